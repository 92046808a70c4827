"""Reinforcement learning with calibrated pruning: Algorithm 1 of Si and Wei."""

import numpy as np
import pandas as pd

from rlinfer.action_sets.calibrator import ThresholdCalibrator
from rlinfer.action_sets.loop_results import RLCPResults, with_running_rates
from rlinfer.action_sets.misses import KINDS, find_misses
from rlinfer.action_sets.protocols import (
    Critic,
    Environment,
    Experience,
    Outcome,
    Requests,
    Selector,
    Verifier,
)
from rlinfer.action_sets.selectors import named_selector
from rlinfer.action_sets.sets import as_flags
from rlinfer.arguments import whole_number
from rlinfer.arrays import Array, Bools
from rlinfer.errors import RLInferError, counted, shown, warn
from rlinfer.progress import Progress, progress_bar


class RLCP:
    """Learn online while choosing only among the actions that a calibrated threshold keeps.

    Each round scores the waiting requests, builds their sets, asks the verifier about them, lets
    the selector choose, and moves the threshold by the raw misses. The critic and the selector
    learn every `learn_every` rounds.

    Parameters
    ----------
    critic
        Has ``q_values(states)``, and ``update(rounds)`` if it learns.
    selector
        ``"uniform"``, ``"softmax"``, ``"greedy"``, or an object with
        ``choose(states, q_values, served, rng)``, and ``update(rounds)`` if it learns.
    calibrator
        Its `batch_size` must be at least the number of parallel requests.
    cap
        The most actions that a served set may hold.
    learn_every
        The number of threshold updates for each update of the critic and the selector.
    seed
        Seeds the generator that the selector receives.
    """

    def __init__(
        self,
        critic: Critic,
        selector: Selector | str,
        calibrator: ThresholdCalibrator,
        cap: int | None = None,
        *,
        learn_every: int = 4,
        seed: int = 0,
    ) -> None:
        self.critic = critic
        self.selector: Selector = named_selector(selector)
        self.calibrator = calibrator
        self.cap = None if cap is None else whole_number("cap", cap)
        self.learn_every = whole_number("learn_every", learn_every)
        _require("critic", self.critic, "q_values")
        _require("selector", self.selector, "choose")
        _require("calibrator", calibrator, "select", "update")
        # An environment with the same seed must not draw the same numbers, or the actions would
        # depend on its noise.
        self._rng = np.random.default_rng([whole_number("seed", seed, 0), *b"selector"])
        self._unlearned: list[Experience] = []
        self._rounds: list[dict[str, float]] = []
        self._resumed_at = calibrator.requests, calibrator.bound

    def run(
        self,
        environment: Environment,
        verifier: Verifier,
        rounds: int,
        *,
        learn: bool = True,
        progress: Progress = "auto",
    ) -> RLCPResults:
        """Play `rounds` more rounds, warn if the cap is too small, and return `results()`.

        Parameters
        ----------
        environment
            Has ``observe()``, which returns `Requests`, and ``step(actions)``, which returns an
            `Outcome`.
        verifier
            ``verifier(states, sets)`` is true where a set holds an acceptable action.
        learn
            False freezes the critic and the selector. The threshold still moves.
        """
        rounds = whole_number("rounds", rounds)
        with progress_bar(progress, "RLCP", rounds, "round") as bar:
            for _ in range(rounds):
                self.step(environment, verifier, learn=learn)
                bar.update()
        results = self.results()
        if warning := results.capacity_warning:
            warn(warning)
        return results

    def step(
        self, environment: Environment, verifier: Verifier, *, learn: bool = True
    ) -> Experience:
        """Play one round, and return what happened in it."""
        _require("environment", environment, "observe", "step")
        _require("verifier", verifier, "__call__")
        requests = environment.observe()
        _require("result of observe()", requests, "states", "available", like="Requests")
        q_values = np.asarray(self.critic.q_values(requests.states))
        if q_values.ndim != 2 or not 0 < len(q_values) <= self.calibrator.batch_size:
            raise RLInferError(
                f"The critic returned the shape {q_values.shape}. It must be (requests, actions), "
                f"with 1 to {self.calibrator.batch_size:,} requests: the calibrator's "
                "`batch_size`. Raise that to serve more at once."
            )
        sets = self.calibrator.select(q_values, self.cap, requests.available)
        misses = find_misses(verifier, requests.states, sets)
        choice = self.selector.choose(requests.states, q_values, sets.served, self._rng)
        actions = _within(np.asarray(choice), sets.served)
        experience = _experience(requests, sets.served, actions, environment.step(actions))
        self.calibrator.update(misses["raw"])
        count = len(q_values)
        self._rounds.append(
            {
                "requests": count,
                "threshold": sets.threshold,
                **{f"{kind}_miss": float(missed.mean()) for kind, missed in misses.items()},
                **{f"{kind}_size": np.count_nonzero(getattr(sets, kind)) / count for kind in KINDS},
                "reward": float(experience.rewards.mean()),
                "bound": self._bound(),
            }
        )
        if learn:
            self._learn(experience)
        return experience

    def results(self) -> RLCPResults:
        """Return the history and the totals of all the rounds so far."""
        if not self._rounds:
            raise RLInferError("No round has been played. Call `run` or `step` first.")
        history = with_running_rates(pd.DataFrame(self._rounds))
        return RLCPResults(history, self.calibrator.alpha, self.cap, self.calibrator.threshold)

    def _bound(self) -> float:
        """Bound this loop's own miss rate, which leaves out what a resumed calibrator had seen."""
        earlier, earlier_bound = self._resumed_at
        if not earlier:
            return self.calibrator.bound
        excess = self.calibrator.bound * self.calibrator.requests + earlier_bound * earlier
        return excess / (self.calibrator.requests - earlier)

    def _learn(self, experience: Experience) -> None:
        self._unlearned.append(experience)
        if len(self._unlearned) < self.learn_every:
            return
        rounds, self._unlearned = tuple(self._unlearned), []
        # One object may play both parts, and must not learn the same rounds twice.
        for part in {id(part): part for part in (self.critic, self.selector)}.values():
            if hasattr(part, "update"):
                part.update(rounds)


def _require(name: str, part: object, *members: str, like: str = "") -> None:
    for member in members:
        if not hasattr(part, member):
            fix = f"rlinfer.action_sets.{like}" if like else "an object that has it"
            raise RLInferError(f"The {name}, {shown(part)}, has no `{member}`. Use {fix}.")


def _within(actions: Array, served: Bools) -> Array:
    """Return the selector's choice if it keeps to the served sets."""
    if actions.dtype == bool and actions.shape == served.shape:
        outside = (actions & ~served).any(axis=1) | ~actions.any(axis=1)
    elif actions.dtype.kind in "iu" and actions.shape == served.shape[:1]:
        known = actions.clip(0, served.shape[1] - 1)
        outside = (actions != known) | ~served[np.arange(len(served)), known]
    else:
        raise RLInferError(
            f"The selector returned {actions.dtype} of shape {actions.shape}. Return action "
            f"numbers of shape {served.shape[:1]}, or booleans of shape {served.shape}."
        )
    if outside.any():
        raise RLInferError(
            f"The selector left the served set on {counted(int(outside.sum()), 'request')} (first: "
            f"request {outside.argmax()}). Choose only actions where `served` is true."
        )
    return actions


def _experience(requests: Requests, served: Bools, actions: Array, outcome: Outcome) -> Experience:
    _require("result of step()", outcome, "rewards", "next_states", like="Outcome")
    rewards = np.asarray(outcome.rewards, dtype=float)
    ended = np.zeros(len(served), bool) if outcome.terminal is None else outcome.terminal
    terminal = as_flags("`terminal`", ended)
    if not (rewards.shape == terminal.shape == (len(served),) and np.isfinite(rewards).all()):
        raise RLInferError(
            "The environment must return one finite reward and one terminal flag for each of "
            f"{counted(len(served), 'request')}, not the rewards {shown(rewards.tolist())} and "
            f"flags of shape {terminal.shape}."
        )
    return Experience(
        states=requests.states,
        served=served,
        actions=actions if outcome.executed is None else np.asarray(outcome.executed),
        rewards=rewards,
        next_states=outcome.next_states,
        terminal=terminal,
        next_available=outcome.next_available,
    )

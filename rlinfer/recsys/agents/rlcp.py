"""The two recommenders with calibrated pruning, and the control that leaves the pruning out."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlinfer.action_sets.calibrator import ThresholdCalibrator
from rlinfer.action_sets.loop import RLCP
from rlinfer.action_sets.protocols import Outcome, Requests
from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.recsys.agents.base import Agent
from rlinfer.recsys.agents.buffer import Batch, Buffer
from rlinfer.recsys.response import EMPTY
from rlinfer.recsys.simulator import Round, Sessions, Simulator


class SingleRLCP(Agent):
    """RLCP-Single: the served set is shown, and its first rewarded item continues the history.

    The critic is Q(s, a) = v(s) + z(s)·e(a), fitted by double Q-learning to each shown item's own
    response. The threshold moves every round and the critic every second one.
    """

    learn_every = 2

    def build(self) -> None:
        self.critic = self.new_critic(outputs=1 + self.catalogue.dimension)
        settings = self.settings
        calibrator = ThresholdCalibrator(settings.alpha, settings.step, batch_size=settings.users)
        self._stage = _Stage(whole_set=settings.display == "set")
        self.loop = RLCP(self._stage, self._stage, calibrator, cap=self.slate_size)

    def serve(self, simulator: Simulator, states: Tensor) -> tuple[Tensor, Round]:
        vectors = self.critic(states)[:, 1:]
        vectors = vectors + self.noise(vectors, self.exploration)
        # v(s) is left out, since it cancels from every score max Q − Q.
        q_values = self.catalogue.scores(vectors).numpy()
        self._stage.prepare(simulator, q_values, lambda slates: self.choose(states, slates))
        self.loop.step(self._stage, simulator.verify, learn=False)
        return vectors, self._stage.played

    @torch.no_grad()
    def play_unpruned(self, simulator: Simulator) -> Round:
        """Show the critic's top M, whatever the threshold."""
        states = torch.from_numpy(self.encoder(simulator.sessions))
        slates = self.catalogue.top(self.critic(states)[:, 1:], self.slate_size).numpy()
        return simulator.step(slates, self.choose(states, slates))

    def choose(self, states: Tensor, slates: Ints) -> Ints | None:
        """Return the place of the item that continues each history, or leave it to the user."""
        return None

    def learn(self, buffer: Buffer) -> None:
        self.learn_from(buffer.sample(self.settings.batch_size))

    def learn_from(self, batch: Batch) -> None:
        """Update the critic on one batch."""
        with torch.no_grad():
            best = self.catalogue.top(self.critic(batch.next_states)[:, 1:], 1)
            following = self.q_values(self.critic.target(batch.next_states), best)[:, 0]
            targets = batch.successes + self.discounted(batch, following)[:, None]
        errors = self.q_values(self.critic(batch.states), batch.items) - targets
        self.critic.descend(errors[batch.items != EMPTY].square().mean())
        self.critic.move_target(self.settings.target_rate)

    def q_values(self, outputs: Tensor, items: Tensor) -> Tensor:
        """Turn the critic's outputs (v, z) into the values of some items."""
        return outputs[:, :1] + self.catalogue.scores_of(outputs[:, 1:], items)


class FullRLCP(SingleRLCP):
    """RLCP: a softmax actor chooses within the served set, before the user responds."""

    entropy_weight = 0.01

    def build(self) -> None:
        super().build()
        self.actor = self.new_actor()

    def choose(self, states: Tensor, slates: Ints) -> Ints:
        log_policy = self.log_policy(states, torch.from_numpy(slates)).numpy()
        return np.asarray((log_policy + self.rng.gumbel(size=slates.shape)).argmax(axis=1))

    def learn_from(self, batch: Batch) -> None:
        super().learn_from(batch)
        with torch.no_grad():
            outputs = self.critic(batch.states)
            # Every set that this critic could serve is part of its top M.
            items = self.catalogue.top(outputs[:, 1:], self.slate_size)
            values = self.q_values(outputs, items)
        log_policy = self.log_policy(batch.states, items)
        gains = log_policy.exp() * (values - self.entropy_weight * log_policy)
        self.actor.descend(-gains.sum(dim=1).mean())

    def log_policy(self, states: Tensor, slates: Tensor) -> Tensor:
        """Return the log chance that the actor chooses each place of the slates."""
        logits = self.catalogue.scores_of(self.actor(states), slates)
        return logits.masked_fill(slates == EMPTY, -1e9).log_softmax(dim=1)


class _Stage:
    """One round of the simulator, as the critic, selector and environment of the RLCP loop."""

    played: Round

    def __init__(self, whole_set: bool) -> None:
        self._whole_set = whole_set

    def prepare(
        self, simulator: Simulator, q_values: Floats, chooser: Callable[[Ints], Ints | None]
    ) -> None:
        self._simulator, self._q_values, self._chooser = simulator, q_values, chooser

    def observe(self) -> Requests:
        return Requests(self._simulator.sessions)

    def q_values(self, states: Sessions) -> Floats:
        return self._q_values

    def choose(
        self, states: Sessions, q_values: Floats, served: Bools, rng: np.random.Generator
    ) -> Array:
        self._slates = ranked(served, q_values)
        self._places = self._chooser(self._slates)
        if self._places is None:
            return served
        return self._slates[np.arange(len(served)), self._places]

    def step(self, actions: Array) -> Outcome:
        if self._whole_set or self._places is None:
            self.played = self._simulator.step(self._slates, self._places)
        else:
            self.played = self._simulator.step(actions[:, None])
        after = self.played.after
        executed = after.histories.items[:, -1]
        return Outcome(self.played.rewards, after, self.played.left, executed=executed)


def ranked(sets: Bools, q_values: Floats) -> Ints:
    """Return the members of each set, best first, with -1 after the end of a short one."""
    rows, items = np.divmod(np.flatnonzero(sets), sets.shape[1])
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    slates = np.full((len(sets), places.max() + 1), EMPTY)
    slates[rows, places] = items[np.lexsort((-q_values[rows, items], rows))]
    return slates

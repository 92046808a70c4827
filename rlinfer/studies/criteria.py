"""The two ways of scoring candidate bases: in simulated studies, and on held-out rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.acting.actors import with_actions
from rlinfer.arrays import Bools, Floats
from rlinfer.basis import build_basis
from rlinfer.bellman.censoring import with_donors
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.sample import Sample
from rlinfer.data.states import States
from rlinfer.data.transitions import Partition, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Discounted
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.save.cuts import folds_of
from rlinfer.estimators.sieve import fit_q
from rlinfer.inference.contrasts import comparison
from rlinfer.inference.sandwich import HC2
from rlinfer.inference.variance import Joint
from rlinfer.model.footprint import check_room
from rlinfer.model.policy_columns import with_policy_columns
from rlinfer.policies import Behavior, Policy
from rlinfer.policies.jumps import Identity
from rlinfer.policies.starting import memories_in
from rlinfer.selection.memory import with_memory
from rlinfer.selection.smoothing import AdaptiveSieve
from rlinfer.studies.fitted_process import FittedProcess, SimulatedRows
from rlinfer.table import Design

FOLDS = 5
# The true value follows each episode until the discount is this small, in so many rows at most.
_NEGLIGIBLE_DISCOUNT = 2e-4
_MAX_TRUTH_ROWS = 3_000_000
_MAX_REFERENCE_STATES = 2_000
# Studies are simulated together, in about so many rows.
_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Contest:
    """A comparison of candidate bases for one policy's value.

    Attributes
    ----------
    designs : sequence of Design
        One table, read once for each candidate. They differ only in their formula's state.
    policy, horizon : Policy, Discounted
        Whose value is estimated, and how its rewards add up.
    seed : int
        Seeds the folds and the simulation.
    after_round : callable
        It is called after each fold or simulated study.
    """

    designs: Sequence[Design]
    policy: Policy
    horizon: Discounted
    seed: int
    after_round: Callable[[], object]

    def by_simulation(self, reference: Reference, replications: int) -> dict[str, Floats]:
        """Return each candidate's coverage, mean length and bias in a model of the data."""
        rng = np.random.default_rng(self.seed)
        self._check_room()
        rows = with_donors(self.designs[0].sample.gather(), self.seed)
        process = FittedProcess(rows, self.seed)
        pieces = reference.parts.collect(lambda part: process.matrix(reference.select(part)))
        points = np.vstack(pieces)
        points = points[rng.permutation(len(points))[:_MAX_REFERENCE_STATES]]
        truth = self._truth(process, rng, points)

        estimands = [self._value_at(process.states(points, each.space)) for each in self.designs]
        intervals = np.zeros((len(self.designs), replications, 3))
        for number, study in enumerate(self._studies(process, rng, replications)):
            for candidate, design in enumerate(self.designs):
                simulated = self._completed(_with_study(design, process, study))
                interval = self._interval(simulated, estimands[candidate])
                intervals[candidate, number] = interval
            self.after_round()
        estimate, low, high = np.moveaxis(intervals, -1, 0)
        return {
            "coverage": ((low <= truth) & (truth <= high)).mean(axis=1),
            "length": (high - low).mean(axis=1),
            "bias": estimate.mean(axis=1) - truth,
        }

    def by_cross_validation(self) -> dict[str, Floats]:
        """Return each candidate's held-out squared error in predicting Y + g·V(X′).

        All are given the same V, their median, or each would be scored on a target of its own.
        `cv_se` is the standard error of each candidate's difference from the best.
        """
        samples = [self._completed(design).sample for design in self.designs]
        tables = [self.horizon.discounting(sample).gather() for sample in samples]
        errors = np.zeros((len(tables), len(tables[0])))
        for held_out in folds_of(tables[0], FOLDS, self.seed):
            by_candidate = [
                self._targets_and_predictions(design, rows, held_out)
                for design, rows in zip(self.designs, tables, strict=True)
            ]
            targets, predictions = np.stack(by_candidate, axis=1)
            errors[:, held_out] = np.square(np.median(targets, axis=0) - predictions)
            self.after_round()
        excess = errors - errors[errors.mean(axis=1).argmin()]
        return {
            "cv_error": errors.mean(axis=1),
            "cv_se": excess.std(axis=1) / np.sqrt(errors.shape[1]),
        }

    def _targets_and_predictions(
        self, design: Design, rows: Transitions, held_out: Bools
    ) -> tuple[Floats, Floats]:
        """Fit to the other rows, and return Y + g·V(X′) and Q(X, A) on the held-out ones."""
        training = Sample.of(rows.take(~held_out))
        basis = build_basis(design.formula, training)
        if memories_in(self.policy):
            panel = AdaptiveSieve(design.formula).panel
            basis = with_memory(basis, training, self._value_at(rows.states), design.formula, panel)
        # As in a fit, the behavior has a Q-function if there are doses.
        needs_q = self.policy.is_identity and design.space.actions.doses
        q_function = fit_q(training, basis, Identity() if needs_q else self.policy)
        test = rows.take(held_out)
        targets = q_function.bellman_targets(test)
        residuals = np.concatenate([q_function.residuals(chunk) for chunk in test.chunks()])
        return targets, targets - residuals

    def _completed(self, design: Design) -> Design:
        """Add the columns that the policy needs beside the state, such as its memory."""
        exponent = AdaptiveSieve(design.formula).exponent
        return with_policy_columns(design, [self.policy], known={}, exponent=exponent)

    def _value_at(self, states: States) -> Estimand:
        return Estimand(self.policy.name, self.policy, self.horizon, Reference.fixed(states, ""))

    @property
    def _truth_steps(self) -> int:
        """The length of the episodes that are simulated for the true value."""
        gamma = self.horizon.gamma
        return math.ceil(math.log(_NEGLIGIBLE_DISCOUNT) / math.log(gamma)) if gamma else 1

    @property
    def _truth_episodes(self) -> int:
        return min(_MAX_TRUTH_ROWS // self._truth_steps, 40 * len(self.designs[0].sample))

    def _check_room(self) -> None:
        """Check the memory for a draw: two copies of each episode's chance of each level."""
        variables = self.designs[0].space.variables.values()
        levels = max(len(variable.levels or ()) for variable in variables)
        advice = (
            f'It simulates a variable of {levels:,} levels. Group rare ones, or use method="cv".'
        )
        check_room(2 * self._truth_episodes * levels, lambda: advice)

    def _truth(self, process: FittedProcess, rng: np.random.Generator, points: Floats) -> float:
        """Return the policy's mean value over `points` in the fitted process, by Monte Carlo."""
        repeats = max(self._truth_episodes // len(points), 1)
        starts = np.tile(points, (repeats, 1))
        total = 0.0
        for time, step in enumerate(process.run(rng, starts, self.policy, self._truth_steps)):
            total += self.horizon.gamma**time * step.reward.sum()
        return float(total / len(starts))

    def _studies(
        self, process: FittedProcess, rng: np.random.Generator, replications: int
    ) -> Iterator[SimulatedRows]:
        """Yield studies of the real one's size, each sorted by episode and time."""
        design = self.designs[0]
        starts = np.vstack(design.parts.collect(lambda part: process.matrix(part.start_states)))
        n_episodes = len(starts)
        if design.sample.summary.has_terminal:
            episode_of_row = np.cumsum(~design.sample.gather().follows)
            n_steps = int(np.bincount(episode_of_row).max())
        else:
            n_steps = max(round(len(design.sample) / n_episodes), 1)

        at_once = max(_ROWS_AT_ONCE // len(design.sample), 1)
        for first in range(0, replications, at_once):
            n_studies = min(at_once, replications - first)
            drawn = rng.choice(starts, n_studies * n_episodes)
            rows = SimulatedRows.concatenate(list(process.run(rng, drawn, Behavior(), n_steps)))
            order = np.argsort(rows.episode, kind="stable")
            cuts = np.searchsorted(rows.episode[order], n_episodes * np.arange(1, n_studies))
            for positions in np.split(order, cuts):
                yield rows.take(positions)

    def _interval(self, design: Design, estimand: Estimand) -> tuple[float, float, float]:
        """Return one candidate's estimate in one study, and the ends of its 95% interval."""
        sample = self.horizon.discounting(design.sample)
        estimates = AdaptiveSieve(design.formula).estimate(sample, [estimand])
        joint = Joint.of(estimates, sample, HC2())
        std_error = np.sqrt(joint.covariance.matrix[0, 0])
        df = joint.covariance.degrees_of_freedom(np.ones(1))
        interval = comparison([(joint.estimates[0].value, std_error, df)])
        return interval.estimate, interval.conf_low, interval.conf_high


def _with_study(design: Design, process: FittedProcess, study: SimulatedRows) -> Design:
    """Put a simulated study in place of a candidate's rows, with each episode as a subject."""
    n_rows = len(study.action)
    row = np.arange(n_rows)
    # Each row's X is followed by its X′ in the table of states.
    pairs = np.stack([study.here, study.ahead], axis=1).reshape(2 * n_rows, -1)
    ids, subject = np.unique(study.episode, return_inverse=True)
    position = row - np.searchsorted(subject, subject)

    # The action at X′ is that of the episode's next row, and is not seen after its last.
    actions = np.column_stack([study.action, study.doses]).astype(float)
    is_followed = np.roll(position > 0, -1)[:, None]
    next_actions = np.where(is_followed, np.roll(actions, -1, axis=0), np.nan)
    natural = np.stack([actions, next_actions], axis=1).reshape(2 * n_rows, -1)
    part = Partition(
        states=with_actions(process.states(pairs, design.space), natural[:, 0], natural[:, 1:]),
        current=2 * row,
        following=2 * row + study.continues,
        ids=ids,
        action=study.action,
        reward=study.reward,
        continues=study.continues,
        subject=subject,
        position=position,
        joined=position > 0,
        row=row,
        starts=2 * row[position == 0],
        start_subject=subject[position == 0],
        observed=2 * row,
    )
    parts: Partitions[Partition] = Partitions([part])
    return design.with_parts(parts)

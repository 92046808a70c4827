"""The model of the behavior whose odds `rl.odds` multiplies.

The odds of a subject who is sure to go on being treated cannot be raised. So the model must know
whatever the behavior did, and not only the state. It is a logistic regression on the basis, by
stage where there are stages. The last action, the subject's rate of treatment so far and the time
each join it if a score test wants them. Its errors are of the second order in the value, so what
such a test cannot see does not matter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats
from rlinfer.basis import Sieve, build_basis
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.basis.coarse import coarse_sieve
from rlinfer.basis.logistic import Logistic, Regressors
from rlinfer.basis.staged import stage_samples, within
from rlinfer.data import Partition, Sample, States, Transitions
from rlinfer.data.added_columns import at_states, begins_episode, with_columns
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import running_sums
from rlinfer.data.states import OwnColumn
from rlinfer.formula import Formula, Input

_LEVEL = 0.01
# A subject's rate so far is drawn towards a half by so many rows. The fit mixes the two rates.
_PRIOR_ROWS = (1.0, 10.0)
# Each time has an intercept, or else each of at most so many periods with enough rows.
_MAX_PERIODS = 100
_ROWS_FOR_A_PERIOD = 10
_MAX_BY_LAST_ACTION = 100

# The code of the last action, or −1; the counts of the earlier rows and treatments; the period.
_LAST = Input(OwnColumn("last action"))
_ROWS = Input(OwnColumn("earlier rows"))
_TREATED = Input(OwnColumn("earlier treatments"))
_TIME = Input(OwnColumn("group of times"))


@dataclass(frozen=True)
class _Levels:
    """An indicator of each of some `levels` of a column."""

    key: Input
    levels: range

    def __len__(self) -> int:
        return len(self.levels)

    def features(self, states: States) -> Floats:
        return np.equal.outer(self.levels, states.columns[self.key]).astype(float)


@dataclass(frozen=True)
class _AfterTreatment:
    """The functions of a `sieve`, where the last action was the `treatment`."""

    sieve: Sieve
    treatment: int

    def __len__(self) -> int:
        return len(self.sieve)

    def features(self, states: States) -> Floats:
        return np.asarray(self.sieve.features(states) * (states.columns[_LAST] == self.treatment))


@dataclass(frozen=True)
class _RateSoFar:
    """The log odds of treatment on the subject's earlier rows, and how few those are."""

    def __len__(self) -> int:
        return 2 * len(_PRIOR_ROWS)

    def features(self, states: States) -> Floats:
        prior = np.array(_PRIOR_ROWS)[:, None]
        rows = states.columns[_ROWS] + prior
        rates = (states.columns[_TREATED] + prior / 2) / rows
        return np.vstack([special.logit(rates), prior / rows])


@dataclass(frozen=True)
class _Choice:
    """The choice between one `action` and those that come `later` in the model's order."""

    action: int
    later: tuple[int, ...]

    def __call__(self, chunk: Transitions) -> tuple[Bools, Bools]:
        """Mark the rows that faced this choice, and those that took the action."""
        is_taken = chunk.action == self.action
        is_open = np.logical_and(*self.sides_available(chunk.states))[chunk.current]
        return is_open & (is_taken | np.isin(chunk.action, self.later)), is_taken

    def sides_available(self, states: States) -> tuple[Bools, Bools]:
        """Tell whether the action is available in each state, and whether a later one is."""
        available = states.available()
        if available is None:
            return np.ones(len(states), dtype=bool), np.ones(len(states), dtype=bool)
        return available[:, self.action], np.asarray(available[:, self.later].any(axis=1))


@dataclass(frozen=True, eq=False)
class BehaviorModel:
    """The behavior as a run of choices: the treatment or not, and then each other action or not.

    Attributes
    ----------
    choices : sequence
        The choices in order. Two actions need only one.
    fits : sequence of sequences of Logistic
        For each stage, or for all the rows as one stage, the fit of each choice.
    times : Grouping
        The times that may have intercepts.
    """

    choices: Sequence[_Choice]
    fits: Sequence[Sequence[Logistic]]
    times: Grouping

    @classmethod
    def fit(
        cls, sample: Sample, formula: Formula, treatment: int, exponent: float
    ) -> "BehaviorModel":
        """Fit it to a sample of whole partitions, on a basis with the fit's own `exponent`."""
        order = [treatment, *(a for a in range(len(sample.space.actions)) if a != treatment)]
        choices = [_Choice(action, tuple(order[k + 1 :])) for k, action in enumerate(order[:-1])]
        times = _times_of(sample)
        sample = Sample(sample.space, sample.parts.map(partial(_with_past, treatment, times)))

        fits = []
        for own in stage_samples(sample, formula) if sample.space.stages else [sample]:
            terms = within(formula, own.space)
            sieves = build_basis(terms, own, exponent).written_out(len(order)).by_action
            optional = list(_optional_blocks(own, terms, treatment, times))
            fits.append([_selected(own, choice, sieves, optional) for choice in choices])
        return cls(choices, fits, times)

    def predict(self, part: Partition) -> tuple[Floats, Floats]:
        """Return each action's probability in each state, and the variance of the treatment's."""
        states = _with_past(self.choices[0].action, self.times, part).states
        shares = np.zeros((len(states), len(states.space.actions)))
        variance = np.zeros(len(states))
        stages = states.stage
        for stage, fits in enumerate(self.fits):
            at = np.flatnonzero(stages == stage)
            if len(at):
                each = [self._of_stage(fits, chunk) for chunk in states.take(at).chunks()]
                shares[at], variance[at] = map(np.concatenate, zip(*each, strict=True))
        return shares, variance

    def _of_stage(self, fits: Sequence[Logistic], states: States) -> tuple[Floats, Floats]:
        shares = np.zeros((len(states), len(states.space.actions)))
        left = np.ones(len(states))
        variances = []
        for choice, fit in zip(self.choices, fits, strict=True):
            p, variance = fit.predict(states)
            can_take, can_pass = choice.sides_available(states)
            shares[:, choice.action] = left * can_take * np.where(can_pass, p, 1.0)
            left = left - shares[:, choice.action]
            variances.append(variance * can_take * can_pass)
        shares[:, self.choices[-1].later[0]] = left
        return shares, variances[0]


def _selected(
    sample: Sample, choice: _Choice, sieves: Sequence[Sieve], optional: Sequence[Regressors]
) -> Logistic:
    """Fit one choice on the sieve of its rarer side, with each block that a score test wants."""
    sieve = min(sieves[choice.action], max((sieves[a] for a in choice.later), key=len), key=len)
    gathered = sample.gathered()
    fit = Logistic.fit(gathered, choice, [sieve])
    for block in optional:
        if fit.p_value_of(block, gathered, choice) < _LEVEL:
            fit = Logistic.fit(gathered, choice, [*fit.blocks, block], start=fit)
    if len(gathered) < len(sample):
        fit = Logistic.fit(sample, choice, fit.blocks, start=fit)
    return fit


def _optional_blocks(
    sample: Sample, formula: Formula, treatment: int, times: Grouping
) -> Iterator[Regressors]:
    """Yield what the behavior may depend on beside the state, in the order in which it is tried."""
    rows = sample.gather()
    last = rows.states.columns[_LAST][rows.current]
    if (last >= 0).any():
        yield _Levels(_LAST, range(len(sample.space.actions)))
        follows_treatment = last == treatment
        fewer = min(follows_treatment, ~follows_treatment, key=np.sum)
        capacity = min(fewer.sum() / ROWS_FOR_A_FUNCTION, _MAX_BY_LAST_ACTION)
        yield _AfterTreatment(coarse_sieve(formula, sample, fewer, capacity), treatment)
        yield _RateSoFar()
    if np.ptp(rows.states.columns[_TIME][rows.current]) > 0:
        yield _Levels(_TIME, range(len(times)))


def _times_of(sample: Sample) -> Grouping:
    """Return each time as a group, or else as many periods as the rows bear."""
    most = int(np.clip(len(sample) // _ROWS_FOR_A_PERIOD, 1, _MAX_PERIODS))
    distinct = np.unique(sample.gather().when)
    if len(distinct) <= most:
        return Grouping("time", None, distinct)
    return Grouping.by_period("time", sample, most)


def _with_past(treatment: int, times: Grouping, part: Partition) -> Partition:
    """Put beside each state what the earlier rows of its episode show of the behavior."""
    begins = begins_episode(part)
    counted = np.column_stack([np.ones(len(part)), part.action == treatment])
    earlier = running_sums(np.cumsum(begins), counted) if len(part) else counted
    period = times.of_rows(part)
    before_and_after = {
        _LAST: (np.where(begins, -1, np.roll(part.action, 1)), part.action),
        _ROWS: (earlier[:, 0], earlier[:, 0] + 1),
        _TREATED: (earlier[:, 1], earlier[:, 1] + counted[:, 1]),
        _TIME: (period, np.minimum(period + 1, len(times) - 1)),
    }
    columns = {}
    for key, (before, after) in before_and_after.items():
        columns[key] = at_states(part, before, after, otherwise=-1 if key == _LAST else 0)
    return with_columns(part, columns)

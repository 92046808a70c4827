"""The weights by which whole rows stand in for those of which only a part is known.

A row with a blank reward is left out, and yet it may show something: that the process ended there,
or that no competing event did. To drop it alone would make that look rarer than it is. So its
weight goes to the whole rows that agree with all that it shows, at its step and with its action.
They share it by their odds of being lost, from a logistic regression on the state.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.coarse import coarse_sieve
from rlinfer.basis.logistic import Logistic
from rlinfer.data import Partition, Sample, States, Transitions, add_up
from rlinfer.data.transitions import by_chunk
from rlinfer.table import Design
from rlinfer.table.natural_actions import NATURAL

# Later steps than this are pooled.
_MAX_STEP = 60
# The regression has a function of the state for so many of its rarer rows, up to a limit.
_ROWS_FOR_A_FUNCTION = 25
_MAX_FUNCTIONS = 30
_MAX_CHANCE = 0.95
_UNKNOWN = -1


@dataclass(frozen=True)
class Pattern:
    """What some rows show, though they lack a reward.

    Attributes
    ----------
    causes : tuple of int
        The places among the rewards of the events that compete.
    shown : tuple of int
        Whether each of those happened, and then whether the process ended, or −1 if not known.
    """

    causes: tuple[int, ...]
    shown: tuple[int, ...]

    @classmethod
    def all_of(cls, design: Design) -> list["Pattern"]:
        """List the patterns that show anything, from the one that shows most."""
        rewards = design.formula.rewards
        causes = tuple(at for at, item in enumerate(rewards) if item in design.causes)

        def distinct(part: Partition) -> Ints:
            return np.unique(_facts(causes, _unrewarded(part)), axis=0)

        found = np.unique(np.vstack(design.parts.collect(distinct)), axis=0).tolist()
        found.sort(key=lambda shown: shown.count(_UNKNOWN))
        return [cls(causes, tuple(shown)) for shown in found if max(shown) != _UNKNOWN]

    def lost(self, part: Partition) -> Transitions:
        """Return the rows that were left out with this pattern."""
        rows = _unrewarded(part)
        return rows.take(np.all(_facts(self.causes, rows) == self.shown, axis=1))

    def agrees(self, rows: Transitions) -> Bools:
        """Mark the whole rows that could be such a one."""
        shown = np.array(self.shown)
        is_alike = (_facts(self.causes, rows) == shown) | (shown == _UNKNOWN)
        return np.asarray(is_alike.all(axis=1))


@dataclass(frozen=True)
class StandIns:
    """The weights for one pattern.

    Attributes
    ----------
    pattern : Pattern
    model : Logistic or None
        The chance of being lost, if the rows bear a regression.
    scales : array of shape (cells,)
        The weight that each unit of odds takes on, in each pair of a step and an action.
    placed, stranded : arrays of shape (steps,)
        The lost weight that was handed on, and that for which no row could stand in.
    """

    pattern: Pattern
    model: Logistic | None
    scales: Floats
    placed: Floats
    stranded: Floats

    @classmethod
    def of(cls, design: Design, pattern: Pattern) -> "StandIns":
        """Fit them. A cell in which all rows agree with the pattern needs none."""
        lost, agreeing, others = add_up(design.parts.collect(partial(_totals, pattern)))
        is_needed = (lost > 0) & (others > 0)
        is_placed = is_needed & (agreeing > 0)
        model = _chance_of_loss(design, pattern, is_placed) if is_placed.any() else None

        def total_odds(part: Partition) -> Floats:
            return by_cell(part, pattern.agrees(part) * _odds(model, part))

        odds = add_up(design.parts.collect(total_odds))
        scales = lost / np.where(is_placed, odds, np.inf)
        placed, stranded = (
            (lost * cells).reshape(_MAX_STEP + 1, -1).sum(axis=1)
            for cells in (is_placed, is_needed & ~is_placed)
        )
        return cls(pattern, model, scales, placed, stranded)

    def factors(self, rows: Transitions) -> Floats:
        """Return one over the chance that an agreeing row is whole, at each row's state."""
        return np.asarray(1 + self.scales[_cells(rows)] * _odds(self.model, rows))


def with_stand_ins(design: Design, is_thinned: bool) -> tuple[Design, list[StandIns]]:
    """Weight up the rows that stand in.

    If the table `is_thinned`, the other rows are weighted down instead, which gives the same means
    at each state and action. It is then as if a row's loss had not depended on how it turned out,
    which is what the weighting methods' model of censoring allows for.
    """
    weighted = design
    fitted = []
    for pattern in Pattern.all_of(design):
        stand_ins = StandIns.of(weighted, pattern)
        fitted.append(stand_ins)
        if stand_ins.placed.any():
            weighted = design.with_parts(weighted.parts.map(partial(_weighted_up, stand_ins)))
    if is_thinned and weighted is not design:
        weighted = design.with_parts(design.parts.map(partial(_weighted_down, fitted)))
    return weighted, fitted


def by_cell(rows: Transitions, values: Floats | Bools) -> Floats:
    """Add up some values, times the rows' weights, in each pair of a step and an action."""
    size = (_MAX_STEP + 1) * len(rows.states.space.actions)
    return np.bincount(_cells(rows), rows.weight * values, size).astype(float)


def _cells(rows: Transitions) -> Ints:
    step = _steps(rows.states)[rows.current]
    return np.asarray(step * len(rows.states.space.actions) + rows.action)


def _weighted_up(stand_ins: StandIns, part: Partition) -> Partition:
    factors = np.where(stand_ins.pattern.agrees(part), stand_ins.factors(part), 1.0)
    return replace(part, weight=part.weight * factors)


def _weighted_down(fitted: Sequence[StandIns], part: Partition) -> Partition:
    weight = part.weight
    for stand_ins in fitted:
        weight = weight / np.where(stand_ins.pattern.agrees(part), 1.0, stand_ins.factors(part))
    return replace(part, weight=weight)


def _unrewarded(part: Partition) -> Transitions:
    assert part.unrewarded is not None
    return part.unrewarded


def _facts(causes: Sequence[int], rows: Transitions) -> Ints:
    """Return whether each cause happened, and whether the process ended, as columns.

    A row that is not marked as an end is known to go on only if the causes are all known.
    """
    happened = np.nan_to_num(rows.rewards[:, list(causes)], nan=_UNKNOWN)
    goes_on = bool(causes) & np.all(happened != _UNKNOWN, axis=1)
    has_ended = np.where(rows.continues, np.where(goes_on, 0, _UNKNOWN), 1)
    return np.column_stack([happened, has_ended]).astype(int)


def _steps(states: States) -> Ints:
    step = np.zeros(len(states)) if states.step is None else states.step
    return np.asarray(np.minimum(step, _MAX_STEP).astype(int))


def _totals(pattern: Pattern, part: Partition) -> Floats:
    """Add up by cell the weights of the lost rows, of the whole that agree, and of the others."""
    lost = pattern.lost(part)
    agrees = pattern.agrees(part)
    of_lost = by_cell(lost, np.ones(len(lost)))
    return np.array([of_lost, by_cell(part, agrees), by_cell(part, ~agrees)])


@dataclass(frozen=True)
class _StepsAndActions:
    """An indicator of each of some steps and each action, and any doses."""

    steps: tuple[int, ...]
    actions: int
    doses: int

    def __len__(self) -> int:
        return len(self.steps) + self.actions + self.doses

    def features(self, states: States) -> Floats:
        at_step = np.equal.outer(self.steps, _steps(states))
        has_action = np.equal.outer(range(self.actions), states.columns[NATURAL])
        return np.vstack([at_step, has_action, np.nan_to_num(states.doses.T)], dtype=float)


def _chance_of_loss(design: Design, pattern: Pattern, is_placed: Bools) -> Logistic | None:
    """Regress being lost on the state, among the lost rows and their stand-ins in some cells."""

    def marked(rows: Transitions, is_lost: bool) -> Transitions:
        rows = rows.take(is_placed[_cells(rows)])
        flags = np.full(len(rows), float(is_lost))
        return replace(rows, reward=flags, outcomes=None, weight=1.0, censored=False, gamma=1.0)

    def both(part: Partition) -> Transitions:
        whole = part.take(pattern.agrees(part))
        return Transitions.concatenate([marked(whole, False), marked(pattern.lost(part), True)])

    sample = Sample(design.space, design.parts.view(both)).gathered()
    rows = sample.gather()
    rarer = min(rows.reward == 1, rows.reward == 0, key=np.sum)
    capacity = min(rarer.sum() / _ROWS_FOR_A_FUNCTION, _MAX_FUNCTIONS)
    if capacity < 2:
        return None
    actions = design.space.actions
    steps = np.unique(_steps(rows.states)[rows.current]).tolist()
    others = _StepsAndActions(tuple(steps), len(actions), len(actions.doses))
    sieve = coarse_sieve(design.formula, sample, rarer, capacity)
    return Logistic.fit(sample, _is_lost, [sieve, others])


def _is_lost(chunk: Transitions) -> tuple[Bools, Bools]:
    return np.ones(len(chunk), dtype=bool), chunk.reward == 1


def _odds(model: Logistic | None, rows: Transitions) -> Floats:
    if model is None or not len(rows):
        return np.ones(len(rows))
    chance = by_chunk(rows, lambda chunk: model.predict(chunk.states)[0][chunk.current])
    chance = np.clip(chance, 1e-12, _MAX_CHANCE)
    return np.asarray(chance / (1 - chance))

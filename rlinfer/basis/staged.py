"""A basis in which each stage has functions of its own, of the variables that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.products import Sieve
from rlinfer.basis.variables.scales import Scale
from rlinfer.data.coding import MAX_DISCRETE_VALUES
from rlinfer.data.sample import Sample
from rlinfer.data.states import STAGE, States, StateSpace, absent_at
from rlinfer.data.transitions import Transitions
from rlinfer.formula.roles import Formula
from rlinfer.linalg.packing import Packed


@dataclass(frozen=True, eq=False)
class StagedSieve(Sieve):
    """One sieve for each stage. The first one's constant is left on at every stage."""

    stages: tuple[Sieve, ...] = ()

    @property
    def names(self) -> list[str]:
        """Each function's name, after that of its stage."""
        each = (f"stage {k + 1}:{name}" for k, own in enumerate(self.stages) for name in own.names)
        return ["Intercept", *list(each)[1:], *super().names[1:]]

    @cached_property
    def _size(self) -> int:
        return sum(map(len, self.stages)) + sum(map(len, self.added))

    @cached_property
    def width(self) -> int:
        """The most functions that are not zero in one state."""
        return 1 + max(sieve.width for sieve in self.stages) + sum(map(len, self.added))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StagedSieve) and self._key == other._key

    def __hash__(self) -> int:
        return self._size

    @property
    def has_gaps(self) -> bool:
        """Whether any stage has levels at which its sieve is zero."""
        return any(sieve.has_gaps for sieve in self.stages)

    def covers(self, states: States) -> Bools:
        """Tell in which states the sieve of their own stage is not zero."""
        covered = np.zeros(len(states), dtype=bool)
        for _, sieve, at in self._by_stage(states):
            covered[at] = sieve.covers(states.take(at)) if sieve.has_gaps else True
        return covered

    @property
    def _key(self) -> tuple[object, ...]:
        return self.stages, self.added

    def _evaluate(self, states: States) -> Floats:
        # The stages alternate, so each state's functions are stored together.
        features = np.zeros((len(self), len(states)), order="F")
        for start, sieve, at in self._by_stage(states):
            features[start : start + len(sieve), at] = sieve.features(states.take(at))
            features[0, at] = features[start, at]
        if self.added:
            features[sum(map(len, self.stages)) :] = super()._evaluate(states)[1:] * features[0]
        return features

    def _packed(self, states: States) -> Packed:
        added = super()._evaluate(states)[1:]
        shape = self.width - len(added), len(states)
        rows = np.zeros(shape, dtype=np.intp)
        values = np.zeros(shape)
        for start, sieve, at in self._by_stage(states):
            own = sieve._packed(states.take(at))
            place = slice(1, 1 + len(own.rows)), at
            rows[place] = start + own.rows
            values[place] = own.values
            values[0, at] = own.values[0] * (start > 0)
        staged = Packed(rows, values, len(self) - len(added))
        return Packed.stacked([staged, Packed.of(added * staged[0])])

    def _by_stage(self, states: States) -> Iterator[tuple[int, Sieve, Ints]]:
        """Yield where each stage's functions start, its sieve, and the positions of its states."""
        start = 0
        for stage, sieve in enumerate(self.stages):
            at = np.flatnonzero(states.columns[STAGE] == stage)
            if len(at):
                yield start, sieve, at
            start += len(sieve)


@dataclass(frozen=True)
class StagedScale(Scale):
    """The scale of a variable at one `stage`."""

    stage: int = 0

    def held(self, states: States) -> Bools:
        """Whether each state is of this stage, and beyond a fence."""
        return np.asarray(super().held(states) & (states.columns[STAGE] == self.stage))


def stage_samples(sample: Sample, formula: Formula) -> list[Sample]:
    """Return each stage's rows, on a space of the variables as that stage has them."""

    def of_stage(stage: int) -> Sample:
        own = sample.where(partial(_is_stage, stage))
        rows = own.gather()
        variables = {}
        for item in formula.variables if len(rows) else ():
            variable = sample.space.variables[item]
            levels = np.unique(rows.states.values(variable)[rows.current])
            is_plain = formula.wrappers(item) == {"plain"} and variable.levels is None
            if is_plain and len(levels) <= MAX_DISCRETE_VALUES:
                # The level that never occurs makes any other value one that has no data.
                variable = replace(variable, levels=(*levels.tolist(), np.inf))
            if not absent_at(sample.space.absent, item)[stage]:
                variables[item] = variable
        space = replace(sample.space, variables=variables, absent=(), held={})
        return Sample(space, own.parts.map(partial(_alone, space)))

    return sample.cached(STAGE, lambda: list(map(of_stage, range(sample.space.stages))))


def within(formula: Formula, space: StateSpace) -> Formula:
    """Return the formula without the terms whose variables a space lacks."""
    terms = (
        term
        for term in formula.terms
        if all(item in space.variables for factor in term for item in factor.expressions)
    )
    plain = (item for item in formula.plain if item in space.variables)
    return replace(formula, plain=tuple(plain), terms=tuple(terms))


def joined(sieves: Sequence[Sieve]) -> StagedSieve:
    """Join a sieve for each stage into one."""
    return StagedSieve((), stages=tuple(sieves))


def _is_stage(stage: int, part: Transitions) -> Bools:
    return np.asarray(part.stage == stage)


def _alone(space: StateSpace, part: Transitions) -> Transitions:
    """Cut the rows off from their next states, which belong to another stage."""
    here = part.here
    index = np.arange(len(part))
    return replace(
        part,
        states=States(space, here.columns, len(here)),
        current=index,
        following=index,
        continues=np.zeros(len(part), dtype=bool),
    )

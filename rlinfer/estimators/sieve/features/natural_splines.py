"""The regressors for an unseen natural action on splines, summed over the cross moment's links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.basis import Sieve
from rlinfer.data import STAGE, Sample, States, Transitions, add_up
from rlinfer.estimators.sieve.features.doses import AtDoses
from rlinfer.estimators.sieve.features.links import Functions, Link, SharedRows, linked
from rlinfer.estimators.sieve.features.natural_regression import (
    NaturalRegressors,
    NextActions,
    RegressorSums,
    lacks_next_action,
    shows_next_action,
)
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.linalg.blocks import Block, Blocks
from rlinfer.linalg.matrices import BlockGram, DenseSystem, Operator
from rlinfer.linalg.packing import Columns, forms
from rlinfer.policies import Policy
from rlinfer.policies.jumps import jumps_of

_ONE = Sieve(())


@dataclass(frozen=True)
class _Jumps:
    """The `conditions` at which a policy changes course, as terms of a sieve with any `stages`.

    The size of a jump differs along its boundary, so each condition multiplies a whole `sieve`.
    Without one, it has a level at each stage.
    """

    conditions: tuple[Policy, ...]
    stages: int
    sieve: Sieve | None

    def __len__(self) -> int:
        each = max(self.stages, 1) if self.sieve is None else len(self.sieve)
        return len(self.conditions) * each

    def evaluate(self, states: States) -> Floats:
        if self.sieve is not None:
            sizes = self.sieve.features(states)
        elif self.stages:
            sizes = 1.0 * (np.arange(self.stages)[:, None] == states.columns[STAGE])
        else:
            sizes = np.ones((1, len(states)))
        return np.vstack([jump.probabilities(states)[:, 1] * sizes for jump in self.conditions])


class SplineRegressors(NaturalRegressors):
    """Regressors whose ψ is the behavior's sieve, and whose E is on each action's own."""

    seen: SplineFeatures
    psi: Sieve

    def __init__(self, seen: SplineFeatures, sample: Sample) -> None:
        self.seen = seen
        self.has_second_step = NextActions.of(sample).has_both
        psi = seen.basis.pooled
        jumps = jumps_of(seen.policy)
        if jumps:
            # A basis that needs smoothing has too many functions to repeat without a penalty.
            sizes = psi if seen.basis.smoothing is None else None
            psi = replace(psi, added=(*psi.added, _Jumps(jumps, sample.space.stages, sizes)))
        self.psi = psi
        self._by_action = seen.basis.by_action if self.has_second_step else ()
        # Where ψ, the constant, and each action's part of E lie among the regressors.
        ends = list(accumulate([len(psi), 1, *map(len, self._by_action)], initial=0))
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self._width = ends[-1]

    def _shared_sums(self, chunk: Transitions) -> RegressorSums:
        weight = chunk.row_weights
        first_step = self._of_first_step(chunk)
        sums = RegressorSums(
            psi_psi=BlockGram([add_up(group.gram(weight) for group in first_step)]),
            psi_one=add_up(group.totals(weight) for group in first_step),
            xi_regressors=self.cross_of_unseen(chunk, weight * chunk.discount),
        )
        if not self.has_second_step:
            return sums
        E_E: list[Floats] = [np.zeros((len(sieve), len(sieve))) for sieve in self._by_action]
        E_psi_one = np.zeros((len(self.seen.constant), len(self.psi) + 1))
        shows = shows_next_action(chunk)
        for group in self._of_second_step(chunk):
            if shows[group.rows].any():
                psi, one, E = (link.cross(weight) for link in self._links(group, shows, chunk))
                E_psi_one[self.seen.entries(group)] = np.hstack([psi, one])
                E_E[group.action] = E
        return replace(sums, E_E=BlockGram(E_E), E_psi_one=E_psi_one)

    def _first_step(self, chunk: Transitions) -> tuple[Floats, Floats]:
        states = chunk.states
        weight = chunk.row_weights
        groups = self._of_first_step(chunk)
        psi_F = np.zeros((len(self.psi), self.seen.width))
        for group in groups:
            for link in group.links_to(self.seen.parts(states), states):
                psi_F[:, link.at] += link.cross(weight)
        action = weight[:, None] * self.seen.mean_action(states)[chunk.current]
        return psi_F, add_up(group.totals(action) for group in groups)

    def _second_step(self, chunk: Transitions) -> Floats:
        E_F = np.zeros((len(self.seen.constant), self.seen.width))
        weight = chunk.weight * shows_next_action(chunk)
        each = zip(self._of_second_step(chunk), self.seen.links(chunk).values(), strict=True)
        for group, links in each:
            for link in links:
                E_F[self.seen.entries(group), link.at] += replace(link, group=group).cross(weight)
        return E_F

    def E(self, chunk: Transitions) -> Blocks:
        """Return E, which has a block for each action's rows."""
        groups = self._of_second_step(chunk)
        blocks = [Block(own.rows, self.seen.entries(own), own.here) for own in groups]
        return Blocks(blocks, (len(chunk), len(self.seen.constant)), are_apart=True)

    def of_unseen(self, chunk: Transitions) -> Blocks:
        """Return (ψ(X′), 1, E) on the rows whose next natural action is unseen."""
        return linked(self._links_to_unseen(chunk), (len(chunk), self._width))

    def cross_of_unseen(self, chunk: Transitions, weight: Floats) -> Floats:
        """Return Σ weight·ξ(ψ(X′), 1, E)ᵀ over those rows."""
        cross = np.zeros((len(self.seen.constant), self._width))
        for link in self._links_to_unseen(chunk):
            cross[self.seen.entries(link.group), link.at] = link.cross(weight)
        return cross

    def leverage(self, S: DenseSystem, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition."""
        leverage = self.seen.leverage(_OfSeenEntries(S, self._width), chunk, discount)
        for link in self._links_to_unseen(chunk):
            if discount[link.rows].any():
                onward = S.first_onward(self._width)[link.at, self.seen.entries(link.group)]
                reached = forms(link.ahead, onward, link.here)
                leverage[link.rows] -= link.share * discount[link.rows] * reached
        return leverage

    def _links_to_unseen(self, chunk: Transitions) -> Sequence[Link]:
        """Link each row whose next natural action is unseen to the regressors that stand in."""
        groups = tuple(self.seen.links(chunk))

        def find() -> Sequence[Link]:
            lacks = lacks_next_action(chunk)
            # They are usually few, so the regressors are evaluated for them alone.
            few = [group.among(lacks) for group in groups] if lacks.any() else []
            return tuple(link for group in few for link in self._links(group, lacks, chunk))

        return chunk.cached((self.psi, self._width, groups, "unseen"), find)

    def _links(self, group: SharedRows, is_linked: Bools, chunk: Transitions) -> list[Link]:
        """Link some of a group's rows to ψ, the constant and any E, at their next states."""
        parts: list[tuple[slice, Functions]] = [
            (self._places[0], self.psi),
            (self._places[1], _ONE),
        ]
        if self.has_second_step:
            E = _carried_on(self._by_action[group.action], chunk)
            parts.append((self._places[2 + group.action], E))
        own = 1.0 * is_linked[group.rows]
        found = (group.link(at, sieve, own, chunk.states) for at, sieve in parts)
        return [link for link in found if link is not None]

    def _of_first_step(self, chunk: Transitions) -> Sequence[SharedRows]:
        """Return each action's rows as the first step has them: ψ(X), and F at X itself."""

        def regrouped(group: SharedRows) -> SharedRows:
            current = chunk.current[group.rows]
            own = self.seen.sieves[group.action]
            psi = group.here if own == self.psi else self.psi.columns_at(chunk.states, current)
            ahead: dict[Functions, Columns] = {own: group.here}
            return replace(group, here=psi, following=current, next_natural=None, ahead=ahead)

        groups = tuple(self.seen.links(chunk))
        return chunk.cached((self.psi, groups, "first"), lambda: tuple(map(regrouped, groups)))

    def _of_second_step(self, chunk: Transitions) -> Sequence[SharedRows]:
        """Return them as the second step has them: with E in place of ξ."""

        def regrouped(group: SharedRows) -> SharedRows:
            E = _carried_on(self._by_action[group.action], chunk)
            return replace(group, here=group.columns_ahead(E, chunk.states))

        groups = tuple(self.seen.links(chunk))
        return chunk.cached((groups, "second"), lambda: tuple(map(regrouped, groups)))


class _OfSeenEntries(DenseSystem):
    """A system as the seen features know it, whose Π lacks so many `first` rows."""

    def __init__(self, whole: DenseSystem, first: int) -> None:
        self.inverse = whole.inverse
        self.Pi = Operator(
            times=lambda beta: (whole.Pi @ beta)[first:],
            transposed_times=lambda F: whole.Pi.T @ np.pad(F, ((first, 0), (0, 0))),
        )


def _carried_on(sieve: Sieve, chunk: Transitions) -> Functions:
    """Return an action's sieve, with each next state's doses those of the row that led to it."""

    def at_doses() -> AtDoses:
        doses = np.tile(chunk.doses[0], (len(chunk.states), 1))
        doses[chunk.following[chunk.has_next]] = chunk.doses[chunk.has_next]
        return AtDoses(sieve, doses)

    if not chunk.states.space.actions.doses:
        return sieve
    return chunk.cached((sieve, "carried on"), at_doses)

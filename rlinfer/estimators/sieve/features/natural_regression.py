"""The regressions that stand in for a natural action which was not seen.

A policy that reads the natural action has a value V(x, A). A is not seen in a last row that has the
state alone, at a next state that no row starts from, or in states that the user gives. V is linear
in F, so F is imputed, in two steps:

1. F(X, A) is regressed on some functions ψ of the state. That gives the mean over usual care.
2. Usual care is sticky: a price or a dose tends to stay as it was. So what the first step leaves
   of F(X′, A′) is regressed on E, the basis at the next state and the row's own action.

A given state has no action before it, and gets the first step alone. See "Policies that read the
natural action" in docs/methods.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.basis import Sieve
from rlinfer.data import STAGE, Sample, States, Transitions
from rlinfer.estimators.sieve.features.doses import AtDoses
from rlinfer.estimators.sieve.features.links import Functions, Link, SharedRows
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.linalg.matrices import BlockGram, Operator
from rlinfer.linalg.packing import Columns
from rlinfer.policies import Policy
from rlinfer.policies.jumps import jumps_of
from rlinfer.policies.natural import has_natural

_ONE = Sieve(())
# What stands for the inverse of a Gram matrix, where the basis is smoothed.
PenalisedInverse = Callable[[Floats], Floats] | None


def shows_next_action(chunk: Transitions) -> Bools:
    """Tell which transitions have a next state whose natural action is seen."""
    return np.asarray(chunk.has_next & has_natural(chunk.states)[chunk.following])


def lacks_next_action(chunk: Transitions) -> Bools:
    """Tell which transitions have a next state whose natural action is not seen."""
    return np.asarray(chunk.has_next & ~has_natural(chunk.states)[chunk.following])


@dataclass(frozen=True)
class NextActions:
    """How many transitions with a future show the next natural action, and how many do not."""

    seen: int
    unseen: int

    @classmethod
    def of(cls, sample: Sample) -> "NextActions":
        """Count them in one pass."""

        def of_chunk(chunk: Transitions) -> NextActions:
            seen = np.count_nonzero(chunk.discount * shows_next_action(chunk))
            return cls(int(seen), int(np.count_nonzero(chunk.discount * lacks_next_action(chunk))))

        return sample.cached("next actions", lambda: sample.total(of_chunk))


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


@dataclass(frozen=True)
class NaturalRegressors:
    """The regressors (ψ, 1, E).

    Attributes
    ----------
    psi
        The behavior's sieve, with the conditions at which the policy changes course.
    by_action
        The sieves behind E. There are none if no next action is unseen, or if none is seen.
    """

    psi: Sieve
    by_action: tuple[Sieve, ...]

    @classmethod
    def of(cls, features: SplineFeatures, sample: Sample) -> "NaturalRegressors":
        """Return those for a policy on its basis."""
        psi = features.basis.pooled
        jumps = jumps_of(features.policy)
        if jumps:
            # A basis that needs smoothing has too many functions to repeat without a penalty.
            sizes = psi if features.basis.smoothing is None else None
            psi = replace(psi, added=(*psi.added, _Jumps(jumps, sample.space.stages, sizes)))
        next_actions = NextActions.of(sample)
        has_both = next_actions.seen and next_actions.unseen
        return cls(psi, features.basis.by_action if has_both else ())

    @cached_property
    def places(self) -> list[slice]:
        """Where ψ, the constant, and each action's part of E lie among the regressors."""
        sizes = [len(self.psi), 1, *map(len, self.by_action)]
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def links_to_unseen(self, seen: SplineFeatures, chunk: Transitions) -> Sequence[Link]:
        """Link each row whose next natural action is unseen to the regressors that stand in."""
        groups = tuple(seen.links(chunk))

        def find() -> Sequence[Link]:
            lacks = lacks_next_action(chunk)
            # They are usually few, so the regressors are evaluated for them alone.
            few = [group.among(lacks) for group in groups] if lacks.any() else []
            return tuple(link for group in few for link in self.links(group, lacks, chunk))

        return chunk.cached((self, groups, "unseen"), find)

    def links(self, group: SharedRows, is_linked: Bools, chunk: Transitions) -> list[Link]:
        """Link some of a group's rows to the regressors at their next states."""
        own = 1.0 * is_linked[group.rows]
        if not own.any():
            return []
        parts: list[tuple[slice, Functions]] = [(self.places[0], self.psi), (self.places[1], _ONE)]
        if self.by_action:
            E = _carried_on(self.by_action[group.action], chunk)
            parts.append((self.places[2 + group.action], E))
        found = (group.link(at, sieve, own, chunk.states) for at, sieve in parts)
        return [link for link in found if link is not None]

    def of_first_step(self, seen: SplineFeatures, chunk: Transitions) -> Sequence[SharedRows]:
        """Return each action's rows as the first step has them: ψ(X), and F at X itself."""

        def regrouped(group: SharedRows) -> SharedRows:
            current = chunk.current[group.rows]
            own = seen.sieves[group.action]
            psi = group.here if own == self.psi else self.psi.columns_at(chunk.states, current)
            ahead: dict[Functions, Columns] = {own: group.here}
            return replace(group, here=psi, following=current, next_natural=None, ahead=ahead)

        groups = tuple(seen.links(chunk))
        return chunk.cached((self, groups, "first"), lambda: tuple(map(regrouped, groups)))

    def of_second_step(self, seen: SplineFeatures, chunk: Transitions) -> Sequence[SharedRows]:
        """Return them as the second step has them, if there is one: with E in place of ξ."""

        def regrouped(group: SharedRows) -> SharedRows:
            E = group.columns_ahead(_carried_on(self.by_action[group.action], chunk), chunk.states)
            return replace(group, here=E)

        groups = tuple(seen.links(chunk)) if self.by_action else ()
        return chunk.cached((self, groups, "second"), lambda: tuple(map(regrouped, groups)))


@dataclass(frozen=True)
class RegressionSums:
    """The moments of both steps. Each is named for its product, with the sampling weights.

    Those with ψ alone are over the transitions' own states. Those with E are over the next states
    whose natural action is seen, and come as a block for each action. `xi_regressors` is over the
    other next states, with the discount, and is what they add to the cross moment.
    """

    psi_psi: Floats
    psi_one: Floats
    psi_F: Floats
    psi_action: Floats
    E_regressors: list[Floats]
    E_F: list[Floats]
    xi_regressors: Floats

    @classmethod
    def of(
        cls, seen: SplineFeatures, regressors: NaturalRegressors, chunk: Transitions
    ) -> "RegressionSums":
        """Sum over one chunk, for the features that are `seen` where the natural action is."""
        states = chunk.states
        weight = chunk.weight * np.ones(len(chunk))
        size = len(regressors.psi)

        psi_psi = np.zeros((size, size))
        psi_F = np.zeros((size, seen.width))
        one_and_action = np.column_stack([weight, seen.mean_action(states)[chunk.current]])
        one_and_action[:, 1:] *= weight[:, None]
        totals = np.zeros((size, one_and_action.shape[1]))
        for group in regressors.of_first_step(seen, chunk):
            psi_psi += group.gram(chunk.weight)
            totals += group.totals(one_and_action)
            for link in group.links_to(seen.parts(states), states):
                psi_F[:, link.at] += link.cross(weight)

        # The columns of `E_regressors` are for ψ, the constant, and the action's own part of E.
        sizes = [len(sieve) for sieve in regressors.by_action]
        E_regressors: list[Floats] = [np.zeros((own, size + 1 + own)) for own in sizes]
        E_F: list[Floats] = [np.zeros((own, seen.width)) for own in sizes]
        shows = shows_next_action(chunk)
        where_seen = weight * shows
        each = zip(regressors.of_second_step(seen, chunk), seen.links(chunk).values(), strict=False)
        for group, links in each:
            own = regressors.links(group, shows, chunk)
            if own:
                E_regressors[group.action] = np.hstack([link.cross(weight) for link in own])
            for link in links:
                E_F[group.action][:, link.at] += replace(link, group=group).cross(where_seen)

        return cls(
            psi_psi=psi_psi,
            psi_one=totals[:, 0],
            psi_F=psi_F,
            psi_action=totals[:, 1:],
            E_regressors=E_regressors,
            E_F=E_F,
            xi_regressors=cross_of_unseen(seen, regressors, chunk, weight * chunk.discount),
        )


def cross_of_unseen(
    seen: SplineFeatures, regressors: NaturalRegressors, chunk: Transitions, weight: Floats
) -> Floats:
    """Return Σ weight·ξ(ψ(X′), 1, E)ᵀ over the rows whose next natural action is unseen."""
    cross = np.zeros((len(seen.constant), regressors.places[-1].stop))
    for link in regressors.links_to_unseen(seen, chunk):
        cross[seen.entries(link.group), link.at] = link.cross(weight)
    return cross


class NaturalRegression:
    """The fitted F̂ = (ψ, 1, E)ᵀM.

    The constant is there for a state that ψ does not cover, which goes to F's last entry and so
    counts as one without data. Where E is not covered, the first step stands.

    Attributes
    ----------
    M : array of shape (regressors, entries of F)
    of_action : array of shape (functions in ψ, columns)
        The first step's coefficients for the policy's choice as numbers.
    """

    def __init__(
        self,
        regressors: NaturalRegressors,
        sums: RegressionSums,
        psi_inverse: PenalisedInverse,
        E_inverse: PenalisedInverse,
    ) -> None:
        self.regressors = regressors
        self._psi_inverse = _inverse(BlockGram([sums.psi_psi]), psi_inverse)
        self.of_action = self._psi_inverse @ sums.psi_action
        self.M = np.pad(self._psi_inverse @ sums.psi_F, ((0, 1), (0, 0)))
        self.M[:, -1] += np.append(-self._psi_inverse @ sums.psi_one, 1.0)
        if regressors.by_action:
            first = len(self.M)
            E_E = [block[:, first:] for block in sums.E_regressors]
            self._E_inverse = _inverse(BlockGram(E_E), E_inverse)
            self._E_psi_one = np.vstack([block[:, :first] for block in sums.E_regressors])
            left = np.vstack(sums.E_F) - self._E_psi_one @ self.M
            self.M = np.vstack([self.M, self._E_inverse @ left])

    def pull_on_states(self, chunk: Transitions) -> Operator:
        """Return what turns totals of the regressors into each row's weight in the first step."""
        size = len(self._psi_inverse)

        def times(totals: Floats) -> Floats:
            of_psi = totals[:size]
            if self.regressors.by_action:
                # The second step takes back whatever it can fit of a change in the first.
                of_psi = of_psi - self._E_psi_one[:, :size].T @ self._of_E(totals)
            pull = self.regressors.psi.columns(chunk.states).T @ (self._psi_inverse @ of_psi)
            return np.asarray(np.reshape(chunk.weight, (-1, 1)) * pull[chunk.current])

        return Operator(times, NotImplemented)

    def pull_on_next_states(self, seen: SplineFeatures, chunk: Transitions) -> Operator:
        """Return the same for the second step."""
        weight = np.reshape(chunk.weight * shows_next_action(chunk), (-1, 1))
        return Operator(
            lambda totals: weight * self._E_times(seen, chunk, self._of_E(totals)), NotImplemented
        )

    def fitted(self, states: States, coefficients: Floats) -> Floats:
        """Return (ψ(x), 1) times the first of the `coefficients`, for each state."""
        size = len(self._psi_inverse)
        psi = self.regressors.psi.columns(states)
        return np.asarray(psi.T @ coefficients[:size] + coefficients[size])

    def fitted_ahead(
        self, seen: SplineFeatures, chunk: Transitions, coefficients: Floats
    ) -> Floats:
        """Return (ψ(X′), 1, E)·`coefficients` for each row."""
        first_step = self.fitted(chunk.states, coefficients)[chunk.following]
        of_E = coefficients[len(self._psi_inverse) + 1 :]
        return np.asarray(first_step + self._E_times(seen, chunk, of_E))

    def _E_times(self, seen: SplineFeatures, chunk: Transitions, coefficients: Floats) -> Floats:
        product = np.empty((len(chunk), coefficients.shape[1]))
        for group in self.regressors.of_second_step(seen, chunk):
            product[group.rows] = group.here.T @ coefficients[seen.entries(group)]
        return product

    def _of_E(self, totals: Floats) -> Floats:
        return np.asarray(self._E_inverse @ totals[len(self._psi_inverse) + 1 :])


def _inverse(gram: BlockGram, penalised: PenalisedInverse) -> Floats:
    return gram.pseudo_inverse if penalised is None else penalised(gram.matrix)


def _carried_on(sieve: Sieve, chunk: Transitions) -> Functions:
    """Return an action's sieve, with each next state's doses those of the row that led to it."""

    def at_doses() -> AtDoses:
        doses = np.tile(chunk.doses[0], (len(chunk.states), 1))
        doses[chunk.following[chunk.has_next]] = chunk.doses[chunk.has_next]
        return AtDoses(sieve, doses)

    if not chunk.states.space.actions.doses:
        return sieve
    return chunk.cached((sieve, "carried on"), at_doses)

"""The automatic sieve: the richest products of plain variables that the data bear."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby, islice, permutations
from math import prod

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools
from rlinfer.basis.products import Product, all_products, size_of
from rlinfer.basis.variables.marginals import Indicators, Marginal
from rlinfer.basis.variables.profile import Profile

MAX_DF = 16
# With fewer functions than this, a spline in one variable is a poor likeness even of a parabola.
_USUAL_DF = 5
ROWS_FOR_A_FUNCTION = 12
_ROWS_FOR_A_SLOPE = 10


@dataclass(frozen=True)
class Choice:
    """The products that were chosen, and their description.

    The choice `falls_short` if a variable's curve or a pair's product is missing.
    """

    products: Sequence[Product]
    description: str
    falls_short: bool = False


@dataclass(frozen=True)
class Planner:
    """Chooses the automatic sieve for the `rows` of one action.

    It spends up to `budget` functions on smoothness. A curve in each variable, and then the product
    of each pair, are needed for validity, so for them it goes on up to the `capacity` that the rows
    bear. No variable gets more than its `finest` functions.
    """

    profiles: Sequence[Profile]
    rows: Bools
    budget: float
    capacity: float
    finest: int = MAX_DF

    def choose(self) -> Choice:
        """Return the full tensor product if the rows bear it, and else pairwise products."""
        if not self.profiles:
            return Choice([], "")
        return self._tensor() or self._pairwise()

    def line_of(self, profile: Profile) -> Marginal:
        """Return a variable's line, or those of its levels that have rows enough for a slope."""
        is_discrete = profile.variable.levels is not None
        return self._common_levels(profile, 2) if is_discrete else profile.marginal(2)

    @cached_property
    def _continuous(self) -> list[Profile]:
        return [profile for profile in self.profiles if profile.variable.levels is None]

    @cached_property
    def _discrete(self) -> list[Profile]:
        varying = (p for p in self.profiles if p.variable.levels is not None)
        return [profile for profile in varying if len(profile.levels) > 1]

    def _tensor(self) -> Choice | None:
        """Return the finest tensor product that fits, or None if none does."""
        cells = prod(len(profile.levels) for profile in self._discrete)
        most = min(self.budget, self.capacity)
        if not self._continuous or cells > most:
            return None
        most = min(most, cells * self._thinnest(self._discrete) / 5)
        largest = min(int((most / cells) ** (1 / len(self._continuous)) + 1e-9), self.finest)
        for df in range(largest, 2, -1):
            marginals: list[Marginal] = [profile.curve(df) for profile in self._continuous]
            marginals += [profile.indicators() for profile in self._discrete]
            sizes = [len(marginal) + 1 for marginal in marginals]
            if prod(sizes) > most:
                continue
            interactions = list(filter(_adds_something, all_products(marginals, least=2)))
            shape = f"tensor product {' x '.join(map(str, sizes))}"
            if len(marginals) == 1:
                shape = "natural spline"
            # Three functions are too few for a variable's own effect, which is most of Q.
            finer = [*self._main_effects(_USUAL_DF), *interactions]
            if df == 3 and len(marginals) > 2 and size_of(finer) <= self.capacity:
                return Choice(finer, f"{shape}, with finer main effects")
            return Choice([*self._main_effects(df), *interactions], shape)
        return None

    def _pairwise(self) -> Choice:
        """Return main effects and as many pairs as fit, refined within the budget."""

        def fits(main: int, pairs: Sequence[Product], most: float) -> bool:
            return size_of([*self._main_effects(main), *pairs]) <= most

        main = next((df for df in range(_USUAL_DF, 2, -1) if fits(df, [], self.capacity)), 2)
        lacks_curves = bool(self._continuous) and main < _USUAL_DF
        # Smaller products come first, and equals together, so the variables' order is immaterial.
        # If the variables alone fill the capacity, one pair is enough to show that some lack.
        tried = islice(self._pairs(2), None if fits(2, [], self.capacity) else 1)
        wanted = sorted(tried, key=lambda pair: size_of([pair]))
        pairs: list[Product] = []
        for _, equals in groupby(wanted, key=lambda pair: size_of([pair])):
            more = [*pairs, *equals]
            if not fits(main, more, self.capacity):
                break
            pairs = more
        most = min(self.budget, self.capacity)
        lacks_pairs = len(pairs) < len(wanted)
        for df in range(_USUAL_DF, self.finest + 1) if self._continuous else ():
            if not fits(df, pairs, most):
                break
            main = df
            if not lacks_pairs:
                finer = list(self._pairs((df + 1) // 2))
                if fits(df, finer, most):
                    pairs = finer
        description = "main effects"
        if self._continuous:
            description = "additive splines" if main > 2 else "linear terms"
        if pairs:
            description += (
                " and some pairwise products" if lacks_pairs else " and pairwise products"
            )
        return Choice([*self._main_effects(main), *pairs], description, lacks_pairs or lacks_curves)

    def _main_effects(self, df: int) -> list[Product]:
        effects: list[Marginal] = [profile.curve(df) for profile in self._continuous]
        # On the asinh scale alone, an effect that is linear in the variable would be biased.
        effects += [p.plain_line() for p in self._continuous if p.guarded.compressed and df > 2]
        effects += [profile.indicators() for profile in self._discrete]
        return [(effect,) for effect in effects]

    def _pairs(self, df: int) -> Iterator[Product]:
        return filter(_adds_something, self._all_pairs(df))

    def _all_pairs(self, df: int) -> Iterator[Product]:
        curves = [profile.marginal(df) for profile in self._continuous]
        yield from combinations(curves, 2)
        for profile in self._discrete:
            yield from ((self._common_levels(profile, df), curve) for curve in curves)
        for pair in combinations(self._discrete, 2):
            if self._thinnest(pair) >= 3:
                yield pair[0].indicators(), pair[1].indicators()

    def _common_levels(self, profile: Profile, df: int) -> Indicators:
        """Leave out the levels that have too few rows for a slope of their own."""
        counts = np.bincount(profile.codes[self.rows], minlength=len(profile.levels))
        thin = (counts > 0) & (counts < _ROWS_FOR_A_SLOPE * (df - 1))
        return profile.indicators(profile.levels[~thin])

    def _thinnest(self, profiles: Sequence[Profile]) -> float:
        """Count the action's rows in its thinnest cell, among levels at which it occurs at all."""
        if not profiles:
            return np.inf
        cell = np.ravel_multi_index([p.codes for p in profiles], [len(p.levels) for p in profiles])
        possible = np.all([np.isin(p.codes, p.codes[self.rows]) for p in profiles], axis=0)
        counts = np.bincount(pd.factorize(cell[possible])[0], self.rows[possible])
        return float(counts.min(initial=np.inf))


def _adds_something(factors: Product) -> bool:
    """Tell whether a product is more than a variable times the indicator of its own gaps."""
    pairs = permutations(factors, 2)
    return not any(one.variable.marks_gaps_of(other.variable) for one, other in pairs)

"""The sieve φ(x, a) of a state and some doses.

A dose is one more variable of the automatic sieve, with three differences. A policy moves it, so
its functions go on past the doses that were seen. Its slope may differ with every state variable,
as a label's own coefficients do. And the state's terms must be fine enough to predict it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION, Choice, Planner
from rlinfer.basis.doses.confounding import predictors_of
from rlinfer.basis.products import Product, all_products, size_of
from rlinfer.basis.variables.marginals import Marginal, Spline, Tails
from rlinfer.basis.variables.profile import Profile
from rlinfer.basis.variables.scales import Scale
from rlinfer.basis.wrapped import written_marginals
from rlinfer.data.sample import Sample
from rlinfer.data.states import Variable
from rlinfer.formula.action import CONTINUOUS
from rlinfer.formula.roles import Formula

# A shift's effect is a slope, which bears fewer knots than a level does. On N rows a dose's spline
# has about the first number times N to the second of functions, but never fewer than the third.
_DF_FACTOR = 1.25
_DF_EXPONENT = 1 / 5
_MIN_DF = 5
# No treatment at all may differ from a little, so a smaller share than usual is a mass at zero.
_MASS_AT_ZERO = 0.02
# A state variable's own curve is as fine as it would be under a label, up to so many functions.
_OWN_DF = 9
# The functions of a dose that the state's terms must predict.
_PREDICTED_DF = 4


@dataclass(frozen=True, eq=False)
class DoseProfile(Profile):
    """A dose as some `rows` took it. Its splines have at most `finest` functions."""

    finest: float = math.inf

    @cached_property
    def ordered(self) -> Floats:
        """The sorted doses."""
        return np.sort(self.rows.states.values(self.variable)[self.rows.current])

    @cached_property
    def guarded(self) -> Scale:
        """A scale with no fences, beyond which Q would be flat. Outliers are compressed instead."""
        fenced = Scale.guarded(self.variable, self._without_mass)
        low, high = fenced.fences
        has_outliers = self._without_mass[0] < low or self._without_mass[-1] > high
        compressed = bool(fenced.compressed or has_outliers)
        return Scale(self.variable, fenced.center, fenced.spread, compressed=compressed)

    def curve(self, df: int) -> Spline:
        """Return the spline of `df` functions, or of as many as the doses bear."""
        return super().curve(int(max(min(df, self.finest, self._values), 2)))

    def marginal(self, df: int) -> Marginal:
        """Return the line or the spline. Even the line has the jump at any mass."""
        return super().marginal(df) if self._mass is None else self.curve(df)

    def bends(self, spline: Spline) -> list[Marginal]:
        """List what a spline lacks for want of knots in the tails, into which a shift steps."""
        if self._values <= len(spline.knots) + 1 or len(spline.knots) < 3:
            return []
        return [Tails(self.guarded, (spline.knots[0], spline.knots[-1]))]

    @cached_property
    def _values(self) -> int:
        return len(np.unique(self._without_mass))

    @cached_property
    def _mass(self) -> float | None:
        values, counts = np.unique(self.ordered, return_counts=True)
        zeros = counts[values == 0].sum()
        enough = max(_MASS_AT_ZERO * len(self.ordered), 2 * ROWS_FOR_A_FUNCTION)
        if len(values) > 2 and zeros >= enough and zeros > 3 * np.sort(counts)[-3]:
            return 0.0
        return super()._mass


def dose_profiles(sample: Sample, label: int | None = None) -> list[DoseProfile]:
    """Return what the sample shows of each dose: on all its rows, or on those with one label."""

    def profiles() -> list[DoseProfile]:
        rows = sample.gather()
        is_own = np.ones(len(rows), dtype=bool) if label is None else rows.action == label
        if sample.space.forced is not None:
            # The flag is in the state, and tells these rows apart without the dose.
            is_own &= rows.states.columns[sample.space.forced.flag][rows.current] != 0
        if is_own.any() and not is_own.all():
            rows = rows.take(is_own)
        return [DoseProfile(item, rows, complete=False) for item in sample.space.dose_variables]

    return sample.cached(("dose profiles", label), profiles)


def confounding_terms(sample: Sample, plain: Sequence[Profile]) -> list[Product]:
    """Return the terms of the `plain` state variables that predict the sample's doses."""

    def terms() -> list[Product]:
        doses = [profile.curve(_PREDICTED_DF) for profile in dose_profiles(sample)]
        rows = sample.gather()
        return predictors_of(np.vstack([dose.evaluate(rows.here) for dose in doses]), plain, rows)

    return sample.cached(("confounding terms", *plain), terms)


@dataclass(frozen=True)
class DosePlanner:
    """Chooses the sieve of one label, or of all if `label` is None.

    Attributes
    ----------
    formula, sample
        The formula, which has doses, and the transitions.
    state : Planner
        The planner of the plain state variables, on the label's rows.
    written : sequence of Product
        The state's other terms.
    """

    formula: Formula
    sample: Sample
    state: Planner
    written: Sequence[Product]
    label: int | None = None

    def choose(self) -> Choice:
        """Return all the products. A dose with a written basis multiplies every other term."""
        own = all_products(self._written_doses)
        copies = size_of(own)
        planner = replace(
            self.state,
            profiles=[*self.state.profiles, *self._automatic],
            budget=self.state.budget / copies,
            capacity=self.state.capacity / copies,
        )
        choice = planner.choose()
        confounding = confounding_terms(self.sample, self.state.profiles)
        planned = _refined(choice.products, self._own_curves(planner), most=planner.capacity)
        planned += self._for_doses(planned[:], planner)
        products = _refined(planned, confounding, most=2 * planner.capacity)
        description = choice.description
        if size_of(products) > size_of(planned):
            description += ", with extra adjustment for what predicts the dose"

        products += self._with_written_terms(planner.budget)
        products += [(*rest, *factors) for factors in own for rest in [(), *products]]
        return Choice(products, description, choice.falls_short)

    @cached_property
    def _automatic(self) -> list[DoseProfile]:
        rows = len(self.sample) * np.mean(self.state.rows) if len(self.sample) else 0
        finest = max(round(_DF_FACTOR * rows**_DF_EXPONENT), _MIN_DF)
        pairs = zip(self.formula.doses, dose_profiles(self.sample, self.label), strict=True)
        return [
            DoseProfile(profile.variable, profile.rows, profile.complete, finest)
            for part, profile in pairs
            if part.wrapper == CONTINUOUS
        ]

    @property
    def _written_doses(self) -> list[Marginal]:
        marginals: list[Marginal] = []
        for part, profile in zip(self.formula.doses, dose_profiles(self.sample), strict=True):
            if part.wrapper != CONTINUOUS:
                marginals += written_marginals(part, {part.expressions[0]: profile})
        return marginals

    def _own_curves(self, planner: Planner) -> list[Product]:
        """Return each variable's own curve, which should not be coarser for sharing the budget."""
        of_state = replace(
            planner, profiles=self.state.profiles, finest=min(planner.finest, _OWN_DF)
        )
        curves = [(dose.curve(_MIN_DF),) for dose in self._automatic]
        return curves + [product for product in of_state.choose().products if len(product) == 1]

    def _for_doses(self, planned: Sequence[Product], planner: Planner) -> Iterator[Product]:
        """Yield what the automatic doses need beyond the `planned` products."""
        held = {_variables(product): product for product in planned[::-1]}
        varying = [p for p in planner.profiles if p.variable.levels is None or len(p.levels) > 1]
        for index, dose in enumerate(self._automatic):
            (curve,) = held[frozenset([dose.variable])]
            assert isinstance(curve, Spline)
            yield from ((bend,) for bend in dose.bends(curve))
            others = [profile for profile in varying if profile not in self._automatic[index:]]
            for other in others:
                line = planner.line_of(other)
                if frozenset([dose.variable, other.variable]) not in held:
                    yield line, dose.marginal(2)
                if dose.guarded.compressed and len(curve.knots) > 2:
                    # On the asinh scale alone, a product with the dose itself would be biased.
                    yield line, dose.plain_line()

    def _with_written_terms(self, budget: float) -> list[Product]:
        """Return the written terms, and their products with as much of each dose as fits."""
        df = int(budget / size_of(self.written) / max(len(self._automatic), 1))
        doses = [dose.marginal(max(df, 2)) for dose in self._automatic]
        return [*self.written, *((*term, dose) for dose in doses for term in self.written)]


def _variables(product: Product) -> frozenset[Variable]:
    return frozenset(factor.variable for factor in product)


def variables_of(products: Iterable[Product]) -> frozenset[frozenset[Variable]]:
    """Return the set of variables that each product is a function of."""
    return frozenset(map(_variables, products))


def _refined(products: Sequence[Product], finer: Sequence[Product], most: float) -> list[Product]:
    """Put each `finer` product in place of a coarser one, within `most` functions in all."""
    products = list(products)
    for new in finer:
        alike = [old for old in products if _variables(old) == _variables(new)][:1]
        growth = size_of([new]) - size_of(alike)
        is_finer = growth > 0 or (growth == 0 and isinstance(new[0], Spline))
        if is_finer and size_of(products) + growth <= most:
            place = products.index(alike[0]) if alike else len(products)
            products[place : place + 1] = [new]
    return products

"""The functions of the state that predict a dose, and which the sieve must therefore hold.

Where a dose follows the state closely, its own functions can stand in for whatever the state's
lack. Curvature that the sieve leaves out is then taken for the dose's effect. That bias is a
product of two errors, in Q and in the dose's regression on the state, so it is enough to make the
second small. The state's terms are therefore refined for as long as finer ones predict the dose.
No reward has a part in that choice.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import special

from rlinfer.arrays import Floats, Ints
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.basis.products import Product, Sieve, size_of
from rlinfer.basis.variables.marginals import Spline
from rlinfer.basis.variables.profile import Profile
from rlinfer.basis.variables.scales import quantiles
from rlinfer.data.runs import run_starts
from rlinfer.data.states import States
from rlinfer.data.transitions import Transitions
from rlinfer.linalg.span import Span

# The sizes through which the spline of one variable grows, and each factor of a pair's product.
_SIZES = {1: (2, 5, 9, 16, 28), 2: (2, 3, 5, 7)}
# The chance that a round adds any term which does not predict a dose.
_LEVEL = 0.05
_MAX_FUNCTIONS = 250
_MAX_LEVELS = 30
# Pairs are tried among so many variables, with those first that predict a dose by themselves.
_MAX_PAIRED = 12
# A subject's doses are alike, so the scores of so many of its rows are added up as one.
_ROWS_IN_A_BLOCK = 25
_ROUNDING = 1e-9

# A fine spline's outer knots have so many values beyond them.
_BEYOND_THE_KNOTS = 5

Variables = tuple[Profile, ...]


@dataclass(frozen=True, eq=False)
class FineProfile(Profile):
    """A state variable whose finer splines reach into its tails.

    Knots at quantiles leave the tails straight, and what a curve does there is enough to confound a
    dose. So each knot is moved halfway to an even spacing, between the most extreme few values.
    """

    @classmethod
    def of(cls, profile: Profile) -> "FineProfile":
        """Return the same variable on the same rows."""
        return cls(profile.variable, profile.rows, profile.complete)

    def curve(self, df: int) -> Spline:
        """Return the spline of `df` functions, which up to the usual size is the usual one."""
        usual = super().curve(df)
        values = self._without_mass
        if df <= _SIZES[1][1] or len(usual.knots) < df or len(np.unique(values)) < 2 * df:
            return usual
        outer = min(_BEYOND_THE_KNOTS / len(values), 0.5 / df)
        at_quantiles = usual.scale.apply(quantiles(values, np.linspace(outer, 1 - outer, df)))
        even = np.linspace(at_quantiles[0], at_quantiles[-1], df)
        if not even[0] < even[-1]:
            return usual
        return replace(usual, knots=tuple((at_quantiles + even) / 2))


def predictors_of(targets: Floats, plain: Sequence[Profile], rows: Transitions) -> list[Product]:
    """Select, from straight lines onwards, the terms of the state that predict the `targets`.

    Those are some functions of the action, as an array of shape (functions, rows).

    Returns
    -------
    list
        The finest product of each variable or pair that was refined, the first to be chosen first.
    """
    usable: list[Profile] = [
        FineProfile.of(p)
        for p in plain
        if p.variable.levels is None or 1 < len(p.levels) <= _MAX_LEVELS
    ]
    lines = {(profile,): _product((profile,), 2) for profile in usable}
    if not usable or size_of(lines.values()) > len(rows) / 3:
        return []
    most = size_of(lines.values()) + min(len(rows) / ROWS_FOR_A_FUNCTION, _MAX_FUNCTIONS)
    states = rows.here
    blocks = _block_starts(rows)

    chosen: dict[Variables, Product] = {}
    while True:
        held = lines | chosen
        regression = _Regression(Sieve.of(held.values()).features(states), targets, blocks)
        finer = dict(_finer(usable, held, chosen))
        p_values = {key: regression.p_value(product, states) for key, product in finer.items()}
        before = dict(chosen)
        for key in sorted(finer, key=p_values.__getitem__):
            has_room = size_of((lines | chosen | {key: finer[key]}).values()) <= most
            if has_room and p_values[key] < _LEVEL / len(finer):
                chosen[key] = finer[key]
        if chosen == before:
            return list(chosen.values())


def _finer(
    usable: Sequence[Profile],
    held: Mapping[Variables, Product],
    chosen: Mapping[Variables, Product],
) -> Iterator[tuple[Variables, Product]]:
    """Yield the next finer product of each variable and each pair, where there is one."""
    paired = usable
    if len(usable) > _MAX_PAIRED:
        paired = [profile for profile in usable if (profile,) in chosen][:_MAX_PAIRED]
    for key in (*combinations(usable, 1), *combinations(paired, 2)):
        size = size_of([held[key]]) if key in held else 1
        products = (_product(key, df) for df in _SIZES[len(key)])
        product = next((each for each in products if size_of([each]) > size), None)
        if product is not None and size_of([product]) <= _MAX_FUNCTIONS:
            yield key, product


def _product(profiles: Variables, df: int) -> Product:
    return tuple(profile.marginal(df) for profile in profiles)


def _block_starts(rows: Transitions) -> Ints:
    """Cut each subject's rows into runs, short enough that there are many even of one subject."""
    length = int(np.clip(len(rows) // 100, 1, _ROWS_IN_A_BLOCK))
    return np.union1d(run_starts(rows.subject), run_starts(rows.position // length))


@dataclass(frozen=True)
class _Regression:
    """The regression of each row of `targets` on the `features`, with the `blocks`' first rows."""

    features: Floats
    targets: Floats
    blocks: Ints

    def p_value(self, product: Product, states: States) -> float:
        """Test whether the functions of a product would improve the fit of any target."""
        functions = Sieve.of([product]).features(states)[1:]
        left = self._residuals(functions)
        variances, directions = np.linalg.eigh(left @ left.T)
        is_new = variances > _ROUNDING * np.square(functions).sum()
        if not is_new.any() or not len(self._errors):
            return 1.0
        new = (directions[:, is_new] / np.sqrt(variances[is_new])).T @ left

        statistics = []
        for errors in self._errors:
            scores = np.add.reduceat(new * errors, self.blocks, axis=1)
            totals = scores.sum(axis=1)
            variance = np.square(scores - totals[:, None] / len(self.blocks)).sum() / len(new)
            statistics.append(totals @ totals / variance if variance else 0.0)
        return float(len(statistics) * special.chdtrc(len(new), max(statistics)))

    @cached_property
    def _errors(self) -> Floats:
        """The residuals of those targets that are not fitted exactly."""
        errors = self._residuals(self.targets)
        is_left = np.square(errors).sum(axis=1) > _ROUNDING * np.square(self.targets).sum(axis=1)
        return np.asarray(errors[is_left])

    @cached_property
    def _orthonormal(self) -> Floats:
        return np.asarray(Span.of(self.features @ self.features.T).basis.T @ self.features)

    def _residuals(self, values: Floats) -> Floats:
        return np.asarray(values - (values @ self._orthonormal.T) @ self._orthonormal)

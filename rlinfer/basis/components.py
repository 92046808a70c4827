"""A sieve rewritten as components of about unit variance, from straight to wiggly.

A smoothing penalty is a variance for each component. The components of one variable come from its
own values alone, so a corner of the state that holds few rows gets no special licence.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, compress, product
from math import prod

import numpy as np
from scipy import linalg

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.products import Sieve
from rlinfer.basis.variables.marginals import Indicators, Marginal, Spline
from rlinfer.data.states import PERIOD, STAGE, States, Variable

# Roughness is measured at so many quantiles. Below `_STRAIGHT` it is that of a line.
_POINTS = 200
_STRAIGHT = 1e-3
_NEGLIGIBLE = 1e-9
_CLOSEST = 1e-4


@dataclass(frozen=True)
class Components:
    """Column j of `coefficients` writes component j in the sieve's functions.

    The first is the constant. Each other has some `variables`, and a `degree`: the product over
    them of 1 for a line or a level, 2 for the gentlest curve, 3 for the next, and so on.
    """

    coefficients: Floats
    variables: list[frozenset[Variable]]
    degree: Floats
    doses: frozenset[Variable] = frozenset()

    @classmethod
    def of(cls, sieve: Sieve, states: States) -> "Components":
        """Decompose a sieve as it varies over some states, leaving out whatever was `added`."""
        ranked = {item: _Ranked.of(item, states) for item in set(chain(*sieve.products))}
        products = [(), *sieve.products]
        ends = list(accumulate((prod(map(len, factors)) for factors in products), initial=0))
        where = dict(zip(products, map(slice, ends, ends[1:]), strict=False))
        coefficients = np.zeros((ends[-1], ends[-1]))
        degree = np.ones(ends[-1])
        variables: list[frozenset[Variable]] = []
        for factors, columns in where.items():
            each = [ranked[factor] for factor in factors]
            # Centring the factors brings in the products of fewer, as far as the sieve has them.
            for kept in product((True, False), repeat=len(factors)):
                rows = where.get(tuple(compress(factors, kept)))
                if rows is not None:
                    parts = (r.mix if keep else r.shift for r, keep in zip(each, kept, strict=True))
                    coefficients[rows, columns] = _kronecker(parts)
            degree[columns] = _kronecker(r.degree[None] for r in each)[0]
            variables += [frozenset(f.variable for f in factors)] * len(degree[columns])
        return cls(coefficients, variables, degree, frozenset(states.space.dose_variables))

    @cached_property
    def inverse(self) -> Floats:
        """What turns coefficients on the sieve into those on the components."""
        return np.asarray(np.linalg.inv(self.coefficients))

    @cached_property
    def by_period(self) -> Bools:
        """Which differ between the periods, or the stages."""
        return np.array([any(map(_is_time, variables)) for variables in self.variables])

    @cached_property
    def order(self) -> Ints:
        """The number of state variables in each, other than the period or stage."""
        return np.asarray(np.array(list(map(len, self.variables))) - self.by_period)

    @property
    def are_lines(self) -> Bools:
        """Which are a constant, or the line or a level of one variable, in all periods or some.

        So is such a line's product with a dose, which is what an action's own slope is to a label.
        """
        has_dose = np.array([not self.doses.isdisjoint(variables) for variables in self.variables])
        return np.asarray((self.order - has_dose < 2) & (self.degree == 1))

    @property
    def are_levels(self) -> Bools:
        """Which are a constant or the levels of one variable, at all stages or some."""
        are_discrete = [all(item.levels for item in variables) for variables in self.variables]
        return np.asarray((self.order < 2) & np.array(are_discrete))


def _is_time(variable: Variable) -> bool:
    return variable.expression.inputs in ((PERIOD,), (STAGE,))


@dataclass(frozen=True)
class _Ranked:
    """A marginal's components: its functions times `mix`, plus `shift`."""

    mix: Floats
    shift: Floats
    degree: Floats

    @classmethod
    def of(cls, marginal: Marginal, states: States) -> "_Ranked":
        """Order a marginal's functions by roughness, with unit variance over the states."""
        values = marginal.evaluate(states)
        size = len(marginal)
        if isinstance(marginal, Indicators):
            # This makes the levels alike, the one without an indicator too.
            mix = np.linalg.cholesky(np.eye(size) + 1)
            degree = np.ones(size)
        else:
            scale = values.std(axis=1, keepdims=True)
            scale[np.ptp(values, axis=1) == 0] = 1.0
            covariance = np.cov(values / scale, bias=True) + _NEGLIGIBLE * np.eye(size)
            bends = _bends(marginal, states.values(marginal.variable), values / scale)
            roughness, mix = linalg.eigh(bends @ bends.T, covariance)
            straight = np.count_nonzero(roughness < _STRAIGHT) if size > 1 else 1
            mix = mix / scale
            degree = np.maximum(np.arange(size) + 2.0 - straight, 1)
        return cls(mix, -(values.mean(axis=1) @ mix)[None], degree)


def _kronecker(factors: Iterable[Floats]) -> Floats:
    """Return the Kronecker product. np.kron is far slower, and a wide sieve needs a thousand."""
    left: Floats = np.ones((1, 1))
    for right in factors:
        left = (left[:, None, :, None] * right[:, None]).reshape(len(left) * len(right), -1)
    return left


def _bends(marginal: Marginal, x: Floats, values: Floats) -> Floats:
    """Return second differences along x, whose squares add up to about ∫f″²."""
    if isinstance(marginal, Spline):
        off_the_mass = x != marginal.mass
        x = marginal.scale.apply(x[off_the_mass])
        values = values[:, off_the_mass]
    x, first = np.unique((x - x.mean()) / (x.std() or 1.0), return_index=True)
    at = np.unique(np.linspace(0, len(x) - 1, _POINTS).astype(int))
    # Between values that all but coincide, a slope is only rounding.
    at = at[np.diff(x[at], prepend=-np.inf) > _CLOSEST]
    x = x[at]
    values = values[:, first[at]]
    return np.asarray(np.diff(np.diff(values) / np.diff(x)) / np.sqrt((x[2:] - x[:-2]) / 2))

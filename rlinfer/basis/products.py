"""A sieve: the constant, and products of functions of single variables."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.tensor import TensorLayout
from rlinfer.basis.variables.marginals import Indicators, Marginal, OneHot
from rlinfer.data.states import States, Variable
from rlinfer.linalg.factored import Factored
from rlinfer.linalg.packing import Columns, Packed, picked

Product = tuple[Marginal, ...]
# Packing pays for a sieve of so many functions, if one in so many at most is not zero in a state.
_MIN_PACKED = 100
_SPARSITY = 12
# The features of fewer states than this are not worth keeping as factors.
_MIN_FACTORED = 500


def size_of(products: Iterable[Product]) -> int:
    """Count the functions, with the constant."""
    return 1 + sum(prod(map(len, factors)) for factors in products)


def all_products(marginals: Sequence[Marginal], least: int = 1) -> list[Product]:
    """Return the products of `least` or more marginals; from 1, they span the tensor product."""
    orders = range(least, len(marginals) + 1)
    return [factors for order in orders for factors in combinations(marginals, order)]


@dataclass(frozen=True)
class Sieve:
    """The constant and some `products` of marginals, as the basis functions of one action.

    All are zero, the constant too, at a level that is not among the `known`. `added` holds
    functions of the whole state, which have names and are evaluated as marginals are.
    """

    products: tuple[Product, ...]
    known: tuple[Indicators, ...] = ()
    added: tuple[Any, ...] = ()

    @classmethod
    def of(cls, products: Iterable[Product], known: Iterable[Indicators] = ()) -> "Sieve":
        """Make a sieve of the products, leaving out repeats and those with an empty factor."""
        unique = {frozenset(f): f for f in products if f and all(map(len, f))}
        return cls(tuple(unique.values()), tuple(known))

    def __len__(self) -> int:
        return self._size

    def __hash__(self) -> int:
        return hash(self._size)

    @property
    def names(self) -> list[str]:
        """The name of each function, with colons between its factors."""
        spelt = (product(*(factor.names for factor in factors)) for factors in self._all)
        return ["Intercept", *(":".join(parts) for names in spelt for parts in names)]

    @property
    def has_gaps(self) -> bool:
        """Whether there are levels at which it is zero."""
        return bool(self.known)

    def is_of_only(self, variables: Collection[Variable]) -> Bools:
        """Tell whether each function is of some of these variables, and of no other."""
        flags = np.zeros(len(self), dtype=bool)
        start = 1
        for factors in self.products:
            stop = start + prod(map(len, factors))
            flags[start:stop] = all(factor.variable in variables for factor in factors)
            start = stop
        return flags

    def covers(self, states: States) -> Bools:
        """Tell in which states it is not zero."""
        return ~self._is_unknown(states)

    def features(self, states: States) -> Floats:
        """Return one row for each function, and one column for each state."""
        return states.cached(self, lambda: self._evaluate(states))

    def columns(self, states: States) -> Columns:
        """Return the `features`, packed if they are nearly all zero."""
        if not self.is_sparse:
            return self.features(states)
        # As a list of arrays, they last from pass to pass.
        rows, values = states.cached((self, "packed"), lambda: self._packed(states).arrays)
        return Packed(rows, values, len(self))

    def columns_at(self, states: States, at: Ints) -> Columns:
        """Return the `columns` at some positions, as two factors if it has a `layout` for that.

        It is quicker to pick out the few marginals and multiply them than to pick out products.
        """
        if self.is_sparse or self._is_additive:
            columns: Columns = picked(self.columns(states), at)
            return columns
        if self.layout is not None and len(at) >= _MIN_FACTORED:
            factored = states.cached((self, "factored"), lambda: self._factored(states))
            return factored.take(at, axis=1)
        values = [each.take(at, axis=1, mode="clip") for each in self._marginals(states)]
        return self._multiplied(values, self._is_unknown(states)[at])

    def columns_at_doses(self, states: States, at: Ints, doses: Floats) -> Columns:
        """Return the `columns` at some positions, with other `doses` at each.

        The marginals of the state are computed once. The `states` need have no doses of their own.
        """
        given = states.take(at).with_doses(doses)
        if self.is_sparse or self.added or not self.products:
            return self.columns(given)
        moved = states.space.dose_variables
        values = [
            each.evaluate(given)
            if each.variable in moved
            else picked(self._marginal(k, states), at)
            for k, each in enumerate(self._factors[0])
        ]
        return self._multiplied(values, self._is_unknown(states)[at])

    @cached_property
    def _size(self) -> int:
        return size_of(self._all)

    @cached_property
    def width(self) -> int:
        """The most functions that are not zero in one state."""
        width = 1
        for factors in self._all:
            width += prod(len(factor) for factor in factors if not isinstance(factor, OneHot))
        return width

    @cached_property
    def is_sparse(self) -> bool:
        """Whether so few functions are nonzero in a state that packing them pays."""
        return len(self) >= max(_MIN_PACKED, _SPARSITY * self.width)

    @cached_property
    def layout(self) -> TensorLayout | None:
        """How it parts into two factors, if it is a large tensor product."""
        return None if self.is_sparse or self._is_additive else TensorLayout.of(self._all)

    @cached_property
    def _is_additive(self) -> bool:
        return all(len(factors) == 1 for factors in self.products)

    @property
    def _all(self) -> tuple[Product, ...]:
        return (*self.products, *((term,) for term in self.added))

    @cached_property
    def _factors(self) -> tuple[list[Marginal], list[list[int]]]:
        """The distinct marginals, and the positions among them of each product's factors."""
        places: dict[Marginal, int] = {}
        products = [[places.setdefault(f, len(places)) for f in factors] for factors in self._all]
        return list(places), products

    def _marginals(self, states: States) -> list[Floats]:
        return [self._marginal(index, states) for index in range(len(self._factors[0]))]

    def _marginal(self, index: int, states: States) -> Floats:
        marginal = self._factors[0][index]
        return states.cached((self, "marginal", index), lambda: marginal.evaluate(states))

    def _is_unknown(self, states: States) -> Bools:
        def find() -> Bools:
            unknown = np.zeros(len(states), dtype=bool)
            for levels in self.known:
                unknown |= ~np.isin(states.values(levels.variable), levels.levels)
            return unknown

        return states.cached((self, "unknown"), find) if self.known else find()

    def _evaluate(self, states: States) -> Floats:
        # Without products the features are the marginals, which need not be cached beside them.
        if self._is_additive:
            values = [marginal.evaluate(states) for marginal in self._factors[0]]
        else:
            values = self._marginals(states)
        return self._multiplied(values, self._is_unknown(states))

    def _factored(self, states: States) -> Factored:
        layout = self.layout
        assert layout is not None
        spline = layout.spline
        values = self._marginals(states)
        left = np.vstack([np.ones(len(states)), values[self._factors[0].index(spline)]])
        right = self._multiplied(values, self._is_unknown(states), layout.others)
        return Factored(spline, spline.scale.read(states), left, right, layout.places)

    def _packed(self, states: States) -> Packed:
        marginals, products = self._factors
        each = [
            Packed.marking(item.cells(states), len(item))
            if isinstance(item, OneHot)
            else Packed.of(item.evaluate(states))
            for item in marginals
        ]
        terms = (reduce(Packed.outer, (each[at] for at in factors)) for factors in products)
        whole = Packed.stacked([Packed.of(np.ones((1, len(states)))), *terms])
        whole.values[:, self._is_unknown(states)] = 0.0
        return whole

    def _multiplied(
        self, values: Sequence[Floats], unknown: Bools, only: Sequence[int] | None = None
    ) -> Floats:
        """Return the features, or `only` some products', given each distinct marginal's values."""
        products = [[values[at] for at in factors] for factors in self._factors[1]]
        if only is not None:
            products = [products[index] for index in only]
        size = 1 + sum(prod(map(len, factors)) for factors in products)
        features: Floats = np.empty((size, len(unknown)))
        features[0] = 1.0
        start = 1
        for *others, last in products:
            block = features[start : start + prod(map(len, others)) * len(last)]
            if others:
                left = reduce(_outer, others)
                np.multiply(left[:, None], last, out=block.reshape(len(left), *last.shape))
            else:
                block[:] = last
            start += len(block)
        if unknown.any():
            features[:, unknown] = 0.0
        return features


def _outer(left: Floats, right: Floats) -> Floats:
    products: Floats = (left[:, None] * right[None]).reshape(len(left) * len(right), -1)
    return products

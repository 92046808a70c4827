"""A sieve: the constant, and products of functions of single variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design.basis.marginals import Indicators, Marginal
from rlinfer.design.table.states import States

Product = tuple[Marginal, ...]


def size_of(products: Iterable[Product]) -> int:
    """Count the functions, with the constant."""
    return 1 + sum(prod(map(len, factors)) for factors in products)


def all_products(marginals: Sequence[Marginal], least: int = 1) -> list[Product]:
    """Return the products of `least` or more marginals; from 1, they span the tensor product."""
    orders = range(least, len(marginals) + 1)
    return [factors for order in orders for factors in combinations(marginals, order)]


@dataclass(frozen=True)
class Sieve:
    """Basis functions. All are zero, the constant too, at a level that is not among `known`.

    `added` holds functions of the whole state, which have names and are evaluated as marginals are.
    """

    products: tuple[Product, ...]
    known: tuple[Indicators, ...] = ()
    added: tuple[Any, ...] = ()

    @classmethod
    def of(cls, products: Iterable[Product], known: Iterable[Indicators] = ()) -> "Sieve":
        unique = {frozenset(f): f for f in products if f and all(map(len, f))}
        return cls(tuple(unique.values()), tuple(known))

    def __len__(self) -> int:
        return self._size

    def __hash__(self) -> int:
        return hash(self._size)

    @property
    def names(self) -> list[str]:
        spelt = (product(*(factor.names for factor in factors)) for factors in self._all)
        return ["Intercept", *(":".join(parts) for names in spelt for parts in names)]

    @property
    def has_gaps(self) -> bool:
        """Whether there are levels at which it is zero."""
        return bool(self.known)

    def features(self, states: States) -> Floats:
        """Return one row for each function, and one column for each state."""
        return states.remembered(self, lambda: self._evaluate(states))

    @cached_property
    def _size(self) -> int:
        return size_of(self._all)

    @property
    def _all(self) -> tuple[Product, ...]:
        return (*self.products, *((term,) for term in self.added))

    def _evaluate(self, states: States) -> Floats:
        marginals = dict.fromkeys(factor for factors in self._all for factor in factors)
        values = {marginal: marginal.evaluate(states) for marginal in marginals}
        features: Floats = np.empty((size_of(self._all), len(states)))
        features[0], start = 1.0, 1
        for *others, last in self._all:
            left = reduce(_outer, (values[factor] for factor in others), features[:1])
            block = features[start : start + len(left) * len(last)]
            shape = len(left), len(last), len(states)
            np.multiply(left[:, None], values[last][None], out=block.reshape(shape))
            start += len(block)
        for levels in self.known:
            features[:, ~np.isin(states.values(levels.variable), levels.levels)] = 0.0
        return features


def _outer(left: Floats, right: Floats) -> Floats:
    products: Floats = (left[:, None] * right[None]).reshape(len(left) * len(right), -1)
    return products

"""How a large sieve parts into two factors: its longest spline, and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

import numpy as np

from rlinfer.arrays import Ints
from rlinfer.basis.variables.marginals import Marginal, Spline
from rlinfer.data.states import States
from rlinfer.linalg.factored import CUBICS

# Factors pay for a sieve of so many functions, if a piece of the spline has at most half as many.
_MIN_FUNCTIONS = 64


@dataclass(frozen=True, eq=False)
class TensorLayout:
    """A sieve as products of a `spline` with those of its functions that do not hold that spline.

    Attributes
    ----------
    spline : Spline
    others : list of int
        The positions of the products that do not hold it. The constant comes before them.
    places : int array
        As in `Factored`.
    """

    spline: Spline
    others: list[int]
    places: Ints

    @classmethod
    def of(cls, products: Sequence[tuple[Marginal, ...]]) -> "TensorLayout | None":
        """Return the layout, or None if the products have no such form or would gain little."""
        size = 1 + sum(prod(map(len, product)) for product in products)
        factors = (factor for product in products if len(product) > 1 for factor in product)
        splines = [item for item in factors if isinstance(item, Spline) and item.mass is None]
        if size < _MIN_FUNCTIONS or not splines:
            return None
        spline = max(splines, key=len)
        others = [index for index, product in enumerate(products) if spline not in product]
        rests = [(), *(products[index] for index in others)]
        starts = list(accumulate((prod(map(len, rest)) for rest in rests), initial=0))
        if 2 * CUBICS * starts[-1] > size:
            return None

        places = []
        for product in [(), *products]:
            rest = tuple(factor for factor in product if factor != spline)
            if rest not in rests or len(rest) < len(product) - 1:
                return None
            index = rests.index(rest)
            own = np.arange(starts[index], starts[index + 1]).reshape(list(map(len, rest)))
            if spline in product:
                own = np.add.outer(starts[-1] * np.arange(1, len(spline) + 1), own)
                own = np.moveaxis(own, 0, product.index(spline))
            places.append(own.ravel())
        return cls(spline, others, np.concatenate(places))

    def pieces(self, states: States) -> Ints:
        """Return the piece of the spline in which each state lies."""
        return self.spline.pieces(self.spline.scale.read(states))

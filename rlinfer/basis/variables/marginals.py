"""Functions of one state variable. None spans the constant, so products do not overlap."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy.interpolate import BSpline

from rlinfer.arrays import Floats, Ints
from rlinfer.basis.variables.scales import Scale, quantiles
from rlinfer.data.states import CHUNK, MAX_STATES_IN_A_CHUNK, States, Variable
from rlinfer.errors import RLInferError
from rlinfer.linalg.packing import concatenated

# Beyond the outer knots a natural spline is straight, which steadies it where data are sparse.
OUTER_KNOT = 0.05


class Marginal(Protocol):
    """Some functions of one variable, from whose products a sieve is made."""

    @property
    def variable(self) -> Variable:
        """The variable that they are functions of."""

    @property
    def names(self) -> list[str]:
        """The name of each function, for a table of coefficients."""

    def __len__(self) -> int: ...

    def evaluate(self, states: States) -> Floats:
        """Return one row for each function, and one column for each state."""


class OneHot(ABC):
    """A marginal of indicators, of which one at most is 1 in a state. It can be stored packed."""

    @abstractmethod
    def cells(self, states: States) -> Ints:
        """Return which indicator is 1 in each state, or a position outside them if none is."""


@dataclass(frozen=True)
class Line:
    """A variable itself, on some scale."""

    scale: Scale

    @property
    def variable(self) -> Variable:
        """The variable on the scale."""
        return self.scale.variable

    @property
    def names(self) -> list[str]:
        """The variable's name, with its centring and scaling written out."""
        scale = self.scale
        name = self.variable.name
        if scale.center:
            name = f"({name} {'+' if scale.center < 0 else '-'} {abs(scale.center):.6g})"
        if scale.spread != 1:
            name = f"{name} / {scale.spread:.6g}"
        return [f"asinh({name})" if scale.compressed else name]

    def __len__(self) -> int:
        return 1

    def evaluate(self, states: States) -> Floats:
        """Return the scaled values as one row."""
        return self.scale.read(states)[None]


@dataclass(frozen=True)
class Tails:
    """Two functions with which a natural spline, whose outer knots are `ends`, may go on bending.

    Each is a parabola in one tail, zero in the other, and a cubic between them.
    """

    scale: Scale
    ends: tuple[float, float]

    @property
    def variable(self) -> Variable:
        """The variable on the scale."""
        return self.scale.variable

    @property
    def names(self) -> list[str]:
        """The name of each tail."""
        return [f"s({self.variable.name})[{side} tail]" for side in ("lower", "upper")]

    def __len__(self) -> int:
        return 2

    def evaluate(self, states: States) -> Floats:
        """Return an array (2, states)."""
        low, high = self.ends
        rise = (self.scale.read(states) - low) / (high - low)
        both = np.array([1 - rise, rise])
        inside = both.clip(0, 1)
        beyond = np.maximum(both - 1, 0)
        return np.asarray(inside * inside * inside + 3 * beyond * (1 + beyond))


@dataclass(frozen=True)
class Spline:
    """A cubic spline with straight tails, and an indicator of the point `mass` if there is one."""

    scale: Scale
    knots: tuple[float, ...]
    kind: str = "natural"
    mass: float | None = None

    @classmethod
    def learn(
        cls,
        scale: Scale,
        ordered: Floats,
        df: int,
        kind: str = "natural",
        mass: float | None = None,
    ) -> "Spline":
        """Place knots at quantiles of the `ordered` values. The constant counts in `df`."""
        count = df if kind == "natural" else df - 2
        outer = min(OUTER_KNOT, 0.5 / count) if kind == "natural" else 0.0
        knots = _apart(scale.apply(quantiles(ordered, np.linspace(outer, 1 - outer, count))))
        if len(knots) < count:
            # Ties merged some knots, so spread them over the distinct values instead.
            values = np.unique(scale.apply(ordered))
            knots = _apart(quantiles(values, np.linspace(0, 1, min(count, len(values)))))
        if len(knots) == 1:
            knots = np.append(knots, knots[0] + 1)
        return cls(scale, tuple(knots), kind, mass)

    @property
    def variable(self) -> Variable:
        """The variable on the scale."""
        return self.scale.variable

    @property
    def names(self) -> list[str]:
        """The numbered curves, and then the point mass."""
        name = self.variable.name
        curves = [f"s({name})[{i + 1}]" for i in range(len(self) - (self.mass is not None))]
        return curves if self.mass is None else [*curves, f"{name}={self.mass:g}"]

    def __len__(self) -> int:
        curves = len(self.knots) - 1 if self.kind == "natural" else len(self.knots) + 1
        return curves if self.mass is None else curves + 1

    def evaluate(self, states: States) -> Floats:
        """Return an array (functions, states)."""
        x = self.scale.read(states)
        # A learner asks for all its rows at once. A run of them fits in the processor's cache.
        runs = np.array_split(x, len(x) // CHUNK) if len(x) > MAX_STATES_IN_A_CHUNK else [x]
        curves: Floats = concatenated([self._interpolated(self._at_knots, run) for run in runs])
        if self.mass is None:
            return curves
        return np.vstack([curves, states.values(self.variable) == self.mass])

    def pieces(self, x: Floats) -> Ints:
        """Return the interval of knots that each scaled value lies in, or is nearest to."""
        # Counting the knots below is several times quicker than a search among so few.
        inner = np.array(self.knots[1:-1])
        return np.asarray((x >= inner[:, None]).sum(axis=0, dtype=np.int16))

    def cubics(self, x: Floats, pieces: Ints) -> Floats:
        """Return the four weights of cubic Hermite interpolation, with straight tails, at each x.

        They are for the values at the two ends of its piece, and then for the slopes there.
        """
        knots = np.array(self.knots)
        pieces = pieces.astype(np.intp, copy=False)
        inside = np.minimum(np.maximum(x, knots[0]), knots[-1])
        width = (knots[1:] - knots[:-1])[pieces]
        u = (inside - knots[pieces]) / width
        rest = 1 - u
        tail = x - inside
        rise = u * u * (3 - 2 * u)
        bend = width * u * rest
        return np.array([1 - rise, rise, (bend + tail) * rest, (tail - bend) * u])

    @cached_property
    def mixtures(self) -> Floats:
        """The constant and each curve as a mixture of the `cubics`: (pieces, functions, 4)."""
        count = len(self.knots)
        at_knots = np.vstack([np.repeat([1.0, 0.0], count), self._at_knots])
        return np.array([at_knots[:, piece + self._offsets] for piece in range(count - 1)])

    @cached_property
    def _offsets(self) -> Ints:
        """Where the first piece's `cubics` stand, among all the knots' values and then slopes."""
        count = len(self.knots)
        return np.array([0, 1, count, count + 1])

    def _interpolated(self, at_knots: Floats, x: Floats) -> Floats:
        """Return some functions at each x, given their values and then slopes `at_knots`."""
        size = len(x)
        pieces = self.pieces(x).astype(np.intp)
        cubics = self.cubics(x, pieces)
        weights = np.zeros(at_knots.shape[1] * size)
        at = pieces * size + np.arange(size)
        for offset, cubic in zip(self._offsets, cubics, strict=True):
            weights[offset * size :][at] = cubic
        return np.asarray(at_knots @ weights.reshape(at_knots.shape[1], size))

    @cached_property
    def _at_knots(self) -> Floats:
        """Each function's values and then slopes. One is left out, as they add up to 1."""
        knots = np.array(self.knots)
        if self.kind == "natural":
            both = np.vstack([np.eye(len(knots)), _natural_slopes(knots)])
        else:
            spline = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2), 3)
            both = np.vstack([spline(knots), spline(knots, nu=1)])
        return np.asarray(both.T[np.arange(both.shape[1]) != both.shape[1] // 2])


def _natural_slopes(knots: Floats) -> Floats:
    """Return the slopes at the knots of the natural splines that are 1 at one and 0 at the others.

    scipy's CubicSpline gives the same, but its checks cost a tenth of a small fit.
    """
    unit = np.eye(len(knots))
    widths = (knots[1:] - knots[:-1])[:, None]
    ends = unit[1:] + unit[:-1]
    chords = (unit[1:] - unit[:-1]) / widths
    # The second derivative is continuous, and zero at both ends.
    system = ends.T @ (ends / widths)
    return np.asarray(np.linalg.solve(system + system * unit, 3 * ends.T @ (chords / widths)))


def _apart(knots: Floats) -> Floats:
    """Drop knots that all but coincide with the one before."""
    kept = np.ones(len(knots), dtype=bool)
    kept[1:] = knots[1:] - knots[:-1] > 1e-7 * (knots[-1] - knots[0])
    return knots[kept]


@dataclass(frozen=True)
class Indicators(OneHot):
    """An indicator for each of `levels`. The variable's commonest level is not among them."""

    variable: Variable
    levels: tuple[float, ...]

    @property
    def names(self) -> list[str]:
        """The variable and the label of each level."""
        return [f"{self.variable.name}={self.variable.coding.label(v)}" for v in self.levels]

    def __len__(self) -> int:
        return len(self.levels)

    def evaluate(self, states: States) -> Floats:
        """Return an array (levels, states)."""
        return np.asarray(np.array(self.levels)[:, None] == states.values(self.variable), float)

    def cells(self, states: States) -> Ints:
        """Return which indicator is 1 in each state, or −1."""
        return np.asarray(pd.Index(self.levels).get_indexer(states.values(self.variable)))


@dataclass(frozen=True, eq=False)
class Borrowed:
    """One of formulaic's bases, with the state that it learned."""

    variable: Variable
    function: str
    options: Mapping[str, Any]
    text: str
    size: int
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        variable: Variable,
        values: Floats,
        function: str,
        options: Mapping[str, Any],
        text: str,
    ) -> "Borrowed":
        """Learn the state of formulaic's `function`, such as its knots, from the `values`."""
        # A reference or a new state may lie outside the range that the knots were learned on.
        if function == "bs":
            options = {"extrapolation": "extend", **options}
        draft = cls(variable, function, options, text, 0)
        try:
            size = len(draft._transform(values))
        except Exception as error:
            raise RLInferError(f"`{text}` could not be built: {error}") from error
        return cls(variable, function, options, text, size, draft.state)

    @property
    def names(self) -> list[str]:
        """The term as it was written, numbered."""
        return [f"{self.text}[{index + 1}]" for index in range(self.size)]

    def __len__(self) -> int:
        return self.size

    def evaluate(self, states: States) -> Floats:
        """Return an array (functions, states)."""
        return self._transform(states.values(self.variable))

    def _transform(self, values: Floats) -> Floats:
        columns = TRANSFORMS[self.function](values, _state=self.state, **self.options).__wrapped__
        if isinstance(columns, dict):
            return np.array(list(columns.values()), dtype=float)
        return np.array(columns, dtype=float).reshape(len(values), -1).T

"""What a sample shows of each state variable, from which its marginals are made."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.basis.variables.marginals import Indicators, Line, Marginal, Spline
from rlinfer.basis.variables.scales import Scale
from rlinfer.data.states import Variable
from rlinfer.data.transitions import Transitions

_POINT_MASS = 0.2


@dataclass(frozen=True, eq=False)
class Profile:
    """One variable in `rows`, which are `complete` if they are the whole sample."""

    variable: Variable
    rows: Transitions
    complete: bool
    _curves: dict[int, Spline] = field(default_factory=dict, init=False)

    @cached_property
    def ordered(self) -> Floats:
        """The sorted values in current and next states together.

        What only fills a number's gaps is left out, so that it draws no knots.
        """
        rows = self.rows
        values = rows.states.values(self.variable)
        positions = np.concatenate([rows.current, rows.following[rows.has_next]])
        if self.variable.fills and self.variable.levels is None:
            seen = positions[~rows.states.is_filled(self.variable)[positions]]
            if len(seen) and np.ptp(values[seen]) > 0:
                positions = seen
        both = values.take(positions)
        both.sort()
        return both

    @cached_property
    def standard(self) -> Scale:
        """The scale of mean 0 and variance 1, for terms that are built as written."""
        return Scale.standard(self.variable, self.ordered)

    @cached_property
    def guarded(self) -> Scale:
        """The automatic sieve's scale, which resists outliers and skewness."""
        scale = Scale.guarded(self.variable, self._without_mass)
        if self._mass is None:
            return scale
        # The indicator accounts for the mass wherever it lies, so it is never an outlier.
        return replace(scale, exempt=self._mass)

    def line(self) -> Line:
        """Return the line on the automatic sieve's scale."""
        return Line(self.guarded)

    def straight(self) -> Marginal:
        """Return a number's line, however few its values, or else the indicators of its labels."""
        return self.indicators() if self.variable.coding.kind == "labels" else self.line()

    def plain_line(self) -> Line:
        """Return the line in the variable itself, even if its spline is on the asinh scale."""
        return Line(replace(self.guarded, compressed=False))

    def curve(self, df: int) -> Spline:
        """Return the automatic spline of `df` functions with the constant, and any point mass."""
        if df not in self._curves:
            self._curves[df] = Spline.learn(self.guarded, self._without_mass, df, mass=self._mass)
        return self._curves[df]

    def marginal(self, df: int) -> Marginal:
        """Return a discrete variable's indicators, or else its spline, or its line for `df` 2."""
        if self.variable.levels is not None:
            return self.indicators()
        return self.line() if df == 2 else self.curve(df)

    @cached_property
    def levels(self) -> Floats:
        """The levels of a discrete variable. A thinned sample may have missed the rare ones."""
        return np.unique(self.ordered) if self.complete else np.array(self.variable.levels)

    @cached_property
    def codes(self) -> Ints:
        """The position among `levels` of each transition's current state."""
        values = self.rows.states.values(self.variable)[self.rows.current]
        return np.searchsorted(self.levels, values)

    def indicators(self, chosen: Floats | None = None) -> Indicators:
        """Return indicators of the `chosen` levels, or of all, but for the commonest."""
        levels = self.levels if chosen is None else chosen
        commonest = self.levels[np.bincount(self.codes).argmax()]
        return Indicators(self.variable, tuple(levels[levels != commonest].tolist()))

    @cached_property
    def _mass(self) -> float | None:
        """The value that holds a large share of the rows, such as a zero, if one does."""
        # A run that holds a share of the sorted values spans two marks that are half as far apart.
        marks = self.ordered[:: max(int(_POINT_MASS * len(self.ordered) / 2), 1)]
        if (marks[1:] != marks[:-1]).all():
            return None
        starts = np.flatnonzero(np.diff(self.ordered, prepend=-np.inf))
        counts = np.diff(starts, append=len(self.ordered))
        # Among a few whole numbers, such as ratings, none is a mass apart from the rest.
        stands_out = len(counts) > 2 and counts.max() > 3 * np.sort(counts)[-3]
        if stands_out and counts.max() >= _POINT_MASS * len(self.ordered):
            return float(self.ordered[starts[counts.argmax()]])
        return None

    @cached_property
    def _without_mass(self) -> Floats:
        return self.ordered if self._mass is None else self.ordered[self.ordered != self._mass]

"""What splines and a table of cells have in common, as a basis for the Q-function."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Self

from rlinfer.basis.smoothing import Smoothing
from rlinfer.basis.variables.scales import Scale
from rlinfer.data.states import Variable
from rlinfer.formula.roles import Formula

if TYPE_CHECKING:
    from rlinfer.basis.splines import SplineBasis


class StateBasis(ABC):
    """The functions of the state on which each action's Q-function is fitted.

    `SplineBasis` holds splines and their products, and `Cells` an indicator for each discrete
    state. Ask either through these members. A test of `is_table` also narrows their union, `Basis`.

    Attributes
    ----------
    is_table : bool
        Whether it is saturated, with a coefficient for each state and action that occurred. It
        then has no approximation error, but one row may be all that stands behind a coefficient.
    scales : tuple of Scale
        The scales of the variables that are held between fences. A table has none.
    falls_short : bool
        Whether some action lacks a curve or a pairwise product, for want of rows.
    formula : Formula or None
        The formula, if the size was automatic and so may be changed.
    smoothing : Smoothing or None
        How it is penalised, if at all. With smoothing, all the actions have one sieve.
    doses : tuple of Variable
        The doses, of which each action's functions are functions too. A table has none.
    """

    is_table: ClassVar[bool]
    scales: tuple[Scale, ...] = ()
    falls_short: bool = False
    formula: Formula | None = None
    smoothing: Smoothing | None = None
    doses: tuple[Variable, ...] = ()

    def of_state(self) -> Self:
        """Return the basis without any doses, on which to regress something on the state."""
        return self

    @abstractmethod
    def describe(self) -> str:
        """Say what it is, for the header of a summary."""

    @abstractmethod
    def sizes(self, actions: int) -> list[int]:
        """Count the functions of each of the `actions`, as if each had every cell of a table."""

    @abstractmethod
    def written_out(self, actions: int) -> "SplineBasis":
        """Return the same functions as a sieve for each of the `actions`, to evaluate or add to."""

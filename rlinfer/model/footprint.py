"""How much memory a fit will take, so that one which cannot fit is refused before it starts.

Each of the package's limits can be met alone, but they multiply. The counts here are of the floats
that are held at the peak. They are rough, and on the low side, so that little is refused which
would have fitted.
"""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import ParamSpec, TypeVar

from rlinfer import limits
from rlinfer.basis import Basis, Cells, SplineBasis
from rlinfer.data import Sample
from rlinfer.data.states import CHUNK
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.horizons import Finite
from rlinfer.estimators.sieve import Panel, coefficients_of, is_beyond_table
from rlinfer.estimators.weighting.method import Weighting
from rlinfer.limits import memory_left
from rlinfer.linalg.matrices import MAX_INVERTED
from rlinfer.model.options import Options
from rlinfer.model.request import Request
from rlinfer.policies import Policy
from rlinfer.selection.memory import remembering

_BYTES_FOR_A_FLOAT = 8

# Copies of a dense system of equations, which is square in the coefficients.
_COPIES_WHILE_SOLVING = 6
_COPIES_KEPT = 3
_COPIES_TO_IMPUTE = 15

# A learned policy keeps several systems, and copies of the features of its training rows.
_SYSTEMS_TO_LEARN = 6
_FEATURES_TO_LEARN = 3
_MAX_ROWS_TO_LEARN = 150_000

# With fewer rows than this for each level and action, a learner's blocks have gaps, and hold more.
_MIN_ROWS_FOR_FULL_BLOCKS = 100
_GROWTH_WITH_GAPS = 2.5
# With fewer still, the table itself has gaps. What fills them joins all the actions in one system.
_MIN_ROWS_FOR_FULL_TABLE = 7
_COPIES_TO_JOIN = 3

# Copies of one chunk's features, and those that the panel model adds, with its moments for a lag.
_FEATURES_OF_A_CHUNK = 6
_FEATURES_OF_A_PANEL = 5
_MOMENTS_FOR_A_LAG = 3

_SMALLER_BASIS = (
    "group rare levels or actions, use fewer variables, or lower `df` or `basis_exponent`"
)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class OutOfMemory(RLInferError, MemoryError):
    """A fit needs more memory than this process can have."""


@dataclass(frozen=True)
class Footprint:
    """All that decides how much memory a fit takes, besides its basis and its rows.

    Attributes
    ----------
    options : Options
        The call's method and horizon.
    fixed : int
        The number of fixed policies, other than the behavior.
    learned : int
        The number of learned policies, each counted once for each of its orderings.
    rewards : int
        The number of outcomes, with the formula's reward.
    panel : Panel
        What the panel model adds, if it is used.
    natural : tuple of Policy
        Those of the `fixed` policies that read the natural action.
    """

    options: Options
    fixed: int = 0
    learned: int = 1
    rewards: int = 1
    panel: Panel = field(default_factory=Panel)
    natural: tuple[Policy, ...] = ()

    @classmethod
    def of(cls, options: Options, request: Request) -> "Footprint":
        """Count the policies and outcomes of a `request`."""
        policies = request.policies
        fixed = sum(policies[name].is_stated for name in policies if name not in request.learned)
        learned = sum(optimal.orderings for optimal in request.learned.values())
        natural = tuple(item for item in policies.values() if item.is_stated and item.reads_natural)
        return cls(options, fixed, learned, rewards=1 + len(request.outcomes), natural=natural)

    def check(self, basis: Basis, sample: Sample, panel: Panel) -> None:
        """Refuse a fit on this basis and model, if it would not fit in memory."""
        whole = replace(self, panel=panel)
        if any(remembering(item) or is_beyond_table(item, sample.space) for item in self.natural):
            basis = basis.written_out(len(sample.space.actions))

        def explain() -> str:
            return f"It has {whole._description(basis, sample)}. To need less: {whole._remedies()}."

        check_room(whole.floats(basis, sample), explain)

    def floats(self, basis: Basis, sample: Sample) -> float:
        """Return about how many floats the fit holds at its peak."""
        size = _coefficients(basis, sample)
        # Each system keeps two vectors of coefficients for each step of a finite horizon.
        total = 2.0 * self._systems * size * self._steps
        if self.panel:
            total += self._floats_of_panel(size, sample)
        if isinstance(self.options.method, Weighting):
            total += 3 * len(sample) * len(sample.space.actions)
        if basis.is_table:
            return total + self._floats_of_table(basis, size)
        return total + self._floats_of_sieve(basis, size, sample)

    def _floats_of_table(self, cells: Cells, size: int) -> float:
        """Count a table's systems, which are sparse unless they are small enough to invert."""
        each = 10 * size
        if cells.size <= MAX_INVERTED and self._steps == 1 and self.options.horizon.gamma > 0:
            each += cells.size**2
        return self._systems * each

    def _floats_of_sieve(self, basis: SplineBasis, size: int, sample: Sample) -> float:
        rows = len(sample)
        width = max(2 * sieve.width if sieve.is_sparse else len(sieve) for sieve in basis.by_action)
        rows_for_a_level = _rows_for_a_level(sample)

        copies = _COPIES_WHILE_SOLVING + _COPIES_KEPT * self.rewards * self._fixed_systems
        if rows_for_a_level < _MIN_ROWS_FOR_FULL_TABLE:
            copies += _COPIES_TO_JOIN
        if sample.summary.censored:
            copies += _COPIES_TO_IMPUTE * self.rewards * (self._fixed_systems + 2 * self.learned)

        to_learn: float = _COPIES_KEPT * _SYSTEMS_TO_LEARN * size**2
        to_learn += _FEATURES_TO_LEARN * min(rows, _MAX_ROWS_TO_LEARN) * width
        if rows_for_a_level < _MIN_ROWS_FOR_FULL_BLOCKS:
            to_learn *= _GROWTH_WITH_GAPS

        features = _FEATURES_OF_A_CHUNK * min(rows, CHUNK) * width
        return copies * size**2 + self.learned * to_learn + features

    def _floats_of_panel(self, size: int, sample: Sample) -> float:
        systems = len(self.panel.effects.fits()) * self.rewards * (self.fixed + self.learned)
        moments = _MOMENTS_FOR_A_LAG * systems * (1 + self._lags) * size**2
        # A subject with a fixed effect lies in one chunk, however long it is.
        longest = sample.summary.longest if self.panel.effects.subjects else 0
        return moments + _FEATURES_OF_A_PANEL * min(len(sample), max(CHUNK, longest)) * size

    @property
    def _fixed_systems(self) -> int:
        """One for each fixed policy, and one more in each fold if a method cross-fits the sieve.

        One that reads the natural action also has the identity's, and a regression for each.
        """
        method = self.options.method
        has_regressor = getattr(method, "regressor", None) is not None
        folds = 0 if has_regressor else getattr(method, "folds", 0)
        return self.fixed * (1 + folds) + 3 * len(self.natural)

    @property
    def _systems(self) -> int:
        return self.rewards * (self._fixed_systems + _SYSTEMS_TO_LEARN * self.learned)

    @property
    def _lags(self) -> int:
        return self.panel.lags(self._steps)

    @property
    def _steps(self) -> int:
        """The steps of a stationary finite horizon. Any other kind of value is solved at once."""
        horizon = self.options.horizon
        return (horizon.steps or 1) if type(horizon) is Finite else 1

    def _description(self, basis: Basis, sample: Sample) -> str:
        counts = []
        for kind, count in (("fixed", self.fixed), ("learned", self.learned)):
            if count:
                counts.append(f"{count:,} {kind} {'policy' if count == 1 else 'policies'}")
        for noun, count in (("reward", self.rewards), ("step", self._steps)):
            if count > 1:
                counts.append(counted(count, noun))
        size = _coefficients(basis, sample)
        actions = counted(len(sample.space.actions), "action")
        return f"{size:,} coefficients over {actions}, for {' and '.join(counts)}"

    def _remedies(self) -> str:
        remedies = {
            "name fewer policies in `policy`": self.fixed > 0 and self.fixed + self.learned > 1,
            "give a fixed `policy`": self.learned > 0 and not self.fixed,
            "give fewer `outcomes`": self.rewards > 1,
            "shorten the `horizon`": self._steps > 1,
            'use method="sieve"': isinstance(self.options.method, Weighting),
            _SMALLER_BASIS: True,
            "pass memory=0": self._lags > 0,
        }
        return "; or ".join(remedy for remedy, helps in remedies.items() if helps)


def check_room(floats: float, explain: Callable[[], str]) -> None:
    """Refuse work that holds too many `floats`, with the words that `explain` gives."""
    needed = _BYTES_FOR_A_FLOAT * floats
    if needed <= limits.MEMORY_TAKEN_FOR_GRANTED:
        return
    room = memory_left()
    if needed > room:
        raise OutOfMemory(
            f"This fit needs about {needed / 1e9:,.1f} GB of memory, and there is room for "
            f"{room / 1e9:,.1f} GB. {explain()}"
        )


def explaining_memory(fit: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap a function so that, if memory runs out all the same, its error names the remedies."""

    @wraps(fit)
    def explained(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return fit(*arguments, **options)
        except OutOfMemory:
            raise
        except MemoryError as error:
            # The traceback would keep the large arrays alive.
            traceback.clear_frames(error.__traceback__)
            raise OutOfMemory(
                "The fit ran out of memory. To need less: name fewer policies in `policy`; or "
                f"{_SMALLER_BASIS}; or pass `checks=False`; or give a long table as a Dask "
                "DataFrame."
            ) from error

    return explained


def _coefficients(basis: Basis, sample: Sample) -> int:
    """Count the coefficients. A table has one only for a state and action that occurred."""
    size = coefficients_of(basis, sample)
    return min(size, len(sample)) if basis.is_table else size


def _rows_for_a_level(sample: Sample) -> float:
    """Return the mean rows for each action and level, of the variable with the most levels."""
    variables = sample.space.variables.values()
    levels = max((len(variable.levels or ()) for variable in variables), default=0)
    return len(sample) / (levels * len(sample.space.actions)) if levels else math.inf

"""The basis of a state that is not a table: a sieve of splines and products for each action."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from rlinfer import limits
from rlinfer.basis.products import Sieve
from rlinfer.basis.protocol import StateBasis
from rlinfer.basis.smoothing import Smoothing
from rlinfer.basis.staged import StagedScale, joined
from rlinfer.basis.variables.scales import Scale
from rlinfer.basis.wrapped import too_large
from rlinfer.data.states import Variable
from rlinfer.errors import counted
from rlinfer.formula.roles import Formula


@dataclass(frozen=True)
class SplineBasis(StateBasis):
    """A sieve for each action's Q-function, and a `pooled` one of the state alone, for V.

    A basis by stage keeps the bases of its `stages`. `StateBasis` describes the other fields.
    """

    by_action: tuple[Sieve, ...]
    pooled: Sieve
    description: str
    scales: tuple[Scale, ...] = ()
    falls_short: bool = False
    formula: Formula | None = field(default=None, compare=False)
    stages: tuple["SplineBasis", ...] = field(default=(), compare=False)
    smoothing: Smoothing | None = None
    doses: tuple[Variable, ...] = ()
    is_table: ClassVar[Literal[False]] = False

    @classmethod
    def by_stage(cls, stages: Sequence["SplineBasis"], formula: Formula | None) -> "SplineBasis":
        """Join the stages' bases into one, whose functions are each zero at the other stages."""
        sizes = size_range(sieve for own in stages for sieve in own.by_action)
        scales = [
            StagedScale(**vars(scale), stage=stage)
            for stage, own in enumerate(stages)
            for scale in own.scales
        ]
        by_action = zip(*(own.by_action for own in stages), strict=True)
        doses = stages[0].doses
        each = each_action(len(stages[0].by_action), doses, "stage")
        basis = cls(
            by_action=tuple(joined(sieves) for sieves in by_action),
            pooled=joined([own.pooled for own in stages]),
            description=f"one for each stage; {sizes}{each}",
            scales=tuple(scales),
            falls_short=any(own.falls_short for own in stages),
            formula=formula,
            stages=tuple(stages),
            doses=doses,
        )
        return basis.within_limits(
            f"Each of the {len(stages)} stages has functions of its own. Give a shorter `horizon`, "
            "group rare levels or actions, lower `df`, or use stationary=True."
        )

    def of_state(self) -> Self:
        """Return the basis with the pooled sieve for every action, if theirs hold doses."""
        if not self.doses:
            return self
        return replace(self, by_action=(self.pooled,) * len(self.by_action), doses=(), stages=())

    def describe(self) -> str:
        """Name its terms and its size, and say how it is smoothed."""
        if self.smoothing is None:
            return self.description
        return f"{self.description}; {self.smoothing.description}"

    def sizes(self, actions: int) -> list[int]:
        """Count the functions in each action's sieve."""
        return [len(sieve) for sieve in self.by_action]

    def written_out(self, actions: int) -> "SplineBasis":
        """Return itself, since it has a sieve for each action already."""
        return self

    def adding(self, terms: Mapping[int, Any]) -> "SplineBasis":
        """Add a function of the state to the sieve of each action that has one in `terms`."""
        sieves = list(self.by_action)
        for action, term in terms.items():
            sieves[action] = replace(sieves[action], added=(*sieves[action].added, term))
        return replace(self, by_action=tuple(sieves))

    def within_limits(self, fix: str) -> "SplineBasis":
        """Return itself, or raise an error that advises the `fix` if it is too large."""
        sizes = [len(sieve) for sieve in self.by_action]
        if max(sizes) > limits.BASIS_FOR_ONE_ACTION:
            raise too_large("The basis for one action", max(sizes), fix)
        if sum(sizes) > limits.BASIS_FOR_ALL_ACTIONS:
            raise too_large(f"The basis for {counted(len(sizes), 'action')}", sum(sizes), fix)
        return self


def each_action(labels: int, doses: Sequence[Variable], *others: str) -> str:
    """Say what has functions of its own, as in " for each stage and action", if anything has."""
    words = list(others)
    if not doses:
        words.append("action")
    elif labels > 1:
        words.append("label")
    return f" for each {' and '.join(words)}" if words else ""


def size_range(sieves: Iterable[Sieve]) -> str:
    """Say how many functions some sieves have, as in "4 to 9 functions"."""
    sizes = [len(sieve) for sieve in sieves]
    largest = counted(max(sizes), "function")
    if min(sizes) == max(sizes):
        return largest
    return f"{min(sizes)} to {largest}"

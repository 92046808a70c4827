"""The choices for the blocks of a learned policy: which are usable, and their learner's model."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from rlinfer.data import Sample, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.existence import OverlapStatistics
from rlinfer.estimators.sieve import Panel, SieveEstimator, may_never_end
from rlinfer.inference.variance import Joint
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.panel.refutation import Refutation

# A block is one of several, so it is given up only well past the point of a warning: at this index
# of extrapolation, this effective size, or so many standard errors outside the possible values.
_MAX_EXTRAPOLATION = 4.0
_MIN_EFFECTIVE_SIZE = 8
_MAX_EXCESS = 3.0
# A learner with so many rows first tests the model on so few.
_MIN_ROWS_FOR_A_PILOT = 30_000
_PILOT = 7_000


class FlawKind(Enum):
    """The reasons for which a block cannot evaluate its policy."""

    MAY_NEVER_END = auto()
    NO_SUPPORT = auto()
    IMPOSSIBLE_VALUE = auto()
    EXTRAPOLATION = auto()
    FEW_ROWS = auto()


@dataclass(frozen=True)
class Flaw:
    """A `kind` of flaw, and the `statistic` that shows it. As text it follows "the block"."""

    kind: FlawKind
    statistic: float | None = None

    def __str__(self) -> str:
        return _WORDS[self.kind].format(self.statistic)


_WORDS = {
    FlawKind.MAY_NEVER_END: "may never end",
    FlawKind.NO_SUPPORT: "has data for only {:.0%} of what the policy does",
    FlawKind.IMPOSSIBLE_VALUE: "gives {:.4g}, which the rewards do not allow",
    FlawKind.EXTRAPOLATION: "must extrapolate far (index {:.1f})",
    FlawKind.FEW_ROWS: "rests on about {:.0f} transitions",
}


def flaw_of(block: Joint, estimand: Estimand) -> Flaw | None:
    """Return why the estimate on a block cannot be used, or None if it can."""
    if may_never_end(block.estimates[0]):
        return Flaw(FlawKind.MAY_NEVER_END)
    overlap = OverlapStatistics.of(block, estimand)
    if not overlap.is_supported:
        return Flaw(FlawKind.NO_SUPPORT, max(overlap.support, 0))
    if overlap.is_impossible(_MAX_EXCESS):
        return Flaw(FlawKind.IMPOSSIBLE_VALUE, overlap.value)
    if not overlap.extrapolation <= _MAX_EXTRAPOLATION:
        return Flaw(FlawKind.EXTRAPOLATION, overlap.extrapolation)
    if overlap.effective_n < _MIN_EFFECTIVE_SIZE:
        return Flaw(FlawKind.FEW_ROWS, overlap.effective_n)
    return None


def sieve_for_learning(
    rows: Transitions, sieve: SieveEstimator, constraints: Constraints
) -> SieveEstimator:
    """Choose the model for a learner that may see nothing but these rows.

    If the table chose the panel model, the rows must refute the paper's model by themselves.
    Otherwise the later blocks would have a say in the policy that they evaluate.
    """
    is_asked_for = constraints.absorb is not None or constraints.memory is not None
    if not sieve.panel or is_asked_for:
        return sieve
    pooled = replace(sieve, panel=Panel())
    sample = Sample.of(rows)
    # Of many rows a few are nearly always enough, since the whole table has refuted it already.
    pilot = [Sample.of(sample.gather(_PILOT))] if len(rows) > _MIN_ROWS_FOR_A_PILOT else []
    for tested in (*pilot, sample):
        if Refutation.of(tested, pooled, constraints.horizon, constraints.is_randomised).refuted:
            return sieve
    return pooled

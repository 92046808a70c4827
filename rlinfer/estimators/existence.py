"""Whether an estimate exists: whether the data hold enough for a number to be reported at all.

This serves every estimator. The diagnostics warn of milder doubts, from the same statistics, but
they withhold no number.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from rlinfer.data import Sample
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.beyond_doses import Beyond
from rlinfer.finding import Finding
from rlinfer.inference.covariance import ROUNDING
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.q_fit.value_function import MIN_SUPPORT
from rlinfer.inference.sandwich import Sandwich
from rlinfer.inference.variance import Joint

# Smoothing may stand in for the data on at most this share of a policy's decisions.
_MAX_WITHOUT_POSITIVITY = 0.25
# A value of so many times the largest reward is nothing but a diverging recursion.
_DIVERGED = 1e20
# Normalized weights that reach less of the horizon than this have nothing to be normalized by.
_MIN_REACHED = 1e-9


class Absence(Enum):
    """Why a policy has no estimate."""

    NO_SUPPORT = auto()
    UNINFORMATIVE = auto()
    NO_POSITIVITY = auto()
    BEYOND_THE_DOSES = auto()


@dataclass(frozen=True)
class OverlapStatistics:
    """How well the data cover what a policy does, and how precise that leaves its estimate.

    Attributes
    ----------
    value, std_error, df : float
        The estimate, its standard error and their degrees of freedom.
    support : float
        The share of the policy's future that the data cover.
    extrapolation : float
        The sum of the sizes of the rows' shares in that future. It is 1 if none is negative.
    effective_n : float
        Kish's effective size, from the sizes of the representer's weights, unless the estimate
        has its own.
    allowed : (float, float)
        The lowest and highest values that the rewards allow.
    subjects : int
        The number of subjects in the sample.
    needs_support : bool
        Whether low support withholds the value. An estimator that gives its own effective size
        has judged its support too.
    clusters : float
        The number of clusters, or infinity if the standard error is not clustered.
    without_positivity : float
        The share of a smoothed fit's decisions that have no data nearby.
    beyond : Beyond
        How much of the policy lies beyond the doses seen in like states, or NaN with no doses.
    is_automatic : bool
        Whether the basis and penalty were left to the data. A fit that the user chose keeps its
        number, however poor.
    """

    value: float
    std_error: float
    df: float
    support: float
    extrapolation: float
    effective_n: float
    allowed: tuple[float, float]
    subjects: int
    needs_support: bool = True
    clusters: float = np.inf
    without_positivity: float = 0.0
    beyond: Beyond = field(default_factory=Beyond)
    is_automatic: bool = False

    @classmethod
    def of(cls, joint: Joint, estimand: Estimand, column: int = 0) -> "OverlapStatistics":
        """Read off the statistics of the estimate at `column` among some joint ones."""
        estimate = joint.estimates[column]
        covariance = joint.covariance
        absolute, squared, extrapolation = joint.weights[:, column]
        is_clustered = not covariance.rows.second.any()
        return cls(
            value=estimate.value,
            std_error=float(np.sqrt(covariance.matrix[column, column])),
            df=covariance.degrees_of_freedom(np.eye(len(joint.estimates))[column]),
            support=estimate.support,
            extrapolation=extrapolation,
            effective_n=estimate.effective_n or absolute**2 / max(squared, np.finfo(float).tiny),
            allowed=estimand.horizon.allowed(joint.sample.summary),
            subjects=joint.sample.summary.subjects,
            needs_support=estimate.effective_n is None,
            clusters=covariance.count if is_clustered else np.inf,
        )

    @classmethod
    def of_one(
        cls, estimate: Estimate, sample: Sample, estimand: Estimand, sandwich: Sandwich
    ) -> "OverlapStatistics":
        """Make the variance pass for an estimate that is not among the joint ones."""
        return cls.of(Joint.of([estimate], sample, sandwich, [estimand.reference]), estimand)

    @property
    def absence(self) -> Absence | None:
        """Why there is no estimate, or None if there is one."""
        if self.beyond.is_out_of_reach and (self.is_automatic or not self.is_supported):
            return Absence.BEYOND_THE_DOSES
        if not self.is_supported:
            return Absence.NO_SUPPORT
        if not self.is_automatic:
            return None
        low, high = self.allowed
        if self.has_variation and self.std_error > high - low:
            return Absence.UNINFORMATIVE
        if self.without_positivity > _MAX_WITHOUT_POSITIVITY:
            return Absence.NO_POSITIVITY
        return None

    def refusals(self, name: str) -> list[Finding]:
        """Return the `absence` as a finding about the policy of this name, if there is one.

        That of a dose is left to its check, which also says what doses were seen.
        """
        match self.absence:
            case Absence.NO_SUPPORT:
                return [_no_support(name, self.support)]
            case Absence.UNINFORMATIVE:
                return [uninformative(name, self.allowed)]
            case Absence.NO_POSITIVITY:
                return [Finding("no positivity", name, self.without_positivity)]
        return []

    @property
    def has_estimate(self) -> bool:
        """Whether the value is reported."""
        return self.absence is None

    @property
    def is_supported(self) -> bool:
        """Whether the data cover most of the policy's future."""
        return is_covered(self.support) or not self.needs_support

    @property
    def has_variation(self) -> bool:
        """Whether the standard error is more than rounding."""
        return self.std_error > ROUNDING * self._size

    def is_impossible(self, std_errors: float, share: float = 1.0) -> bool:
        """Tell whether the value lies over so many `std_errors` outside what the rewards allow.

        A true value near a bound is often estimated just past it. One that is out by more than a
        `share` of the whole range is impossible, whatever its standard error.
        """
        low, high = self.allowed
        excess = max(low - self.value, self.value - high) - 1e-9 * self._size
        return not excess <= min(std_errors * self.std_error, share * (high - low))

    @property
    def _size(self) -> float:
        size = max(map(abs, self.allowed))
        return size if np.isfinite(size) else abs(self.value)


def is_covered(support: float) -> bool:
    """Tell whether an estimate can rest on data for this share of a policy's future."""
    return support >= MIN_SUPPORT


def refusal_of_weights(
    name: str, *, lost: float, action: str, support: float = 1.0, reached: float = 1.0
) -> Finding | None:
    """Return why some importance weights can give no estimate, before one is computed from them.

    Parameters
    ----------
    name : str
        The policy.
    lost, action
        The share of its future that follows an action which the behavior never takes there, and
        the commonest such action.
    support : float
        The share that a density ratio covers.
    reached : float
        The share of the horizon that normalized weights reach.
    """
    if not is_covered(1 - lost):
        return Finding("no overlap", name, lost, facts={"action": action})
    if not is_covered(support):
        return _no_support(name, support)
    if reached < _MIN_REACHED:
        return Finding("no weights", name)
    return None


def uninformative(name: str, allowed: tuple[float, float]) -> Finding:
    """Return the finding that an estimate says less than the range of the rewards does."""
    low, high = allowed
    return Finding("uninformative", name, facts={"low": low, "high": high})


def _no_support(name: str, support: float) -> Finding:
    return Finding("no support", name, max(support, 0), facts={"least": MIN_SUPPORT})


def has_diverged(estimate: Estimate, sample: Sample) -> bool:
    """Tell whether a value is so large that its influences would overflow the joint covariance."""
    return bool(estimate.summands) and not abs(estimate.value) < _DIVERGED * sample.summary.unit

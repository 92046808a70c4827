"""How heavy a penalty a policy's fit needs.

A flexible basis should cost little. Where the data cover what a policy does, its standard error is
near that of a model with straight lines alone. Where they do not, a few rows at the edge of the
state are multiplied from step to step, and the estimate can be anything. So a fit takes the
lightest penalty that keeps its standard error within twice that under the heaviest.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.basis import SplineBasis
from rlinfer.data import Sample
from rlinfer.estimands.estimand import Estimand
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.q_fit.value_function import FULL_SUPPORT
from rlinfer.inference.sandwich import HC2
from rlinfer.inference.variance import Joint

# Multiples of the penalty that is learned from the data.
STRENGTHS = (1.0, 8.0, 64.0)
_MAX_INFLATION = 2.0
# No other fit is made unless a few rows carry the standard error, or it is many times that of a
# mean of the rewards.
_FEW_ROWS = 20
_MANY_TIMES = 10

Fitter = Callable[[Sequence[Estimand], SplineBasis], Mapping[Estimand, Estimate]]


@dataclass(frozen=True)
class _Trial:
    """An estimate, its standard error, and how many rows in effect carry that."""

    estimate: Estimate
    std_error: float
    rows: float

    def is_doubtful(self, estimand: Estimand, sample: Sample) -> bool:
        """Tell whether the fit may be unstable, so that a heavier penalty is worth a trial."""
        spread = sample.gather().reward.std() * estimand.horizon.value_scale(sample)
        of_a_mean = spread / np.sqrt(len(sample))
        return bool(self.rows < _FEW_ROWS or self.std_error > _MANY_TIMES * of_a_mean)


def steadied(
    first: Mapping[Estimand, Estimate],
    heavier: Callable[[], Sequence[SplineBasis]],
    fit: Fitter,
    sample: Sample,
) -> dict[Estimand, Estimate]:
    """Find the unstable estimates, and fit them with the lightest penalty that steadies them.

    Parameters
    ----------
    first : mapping
        The estimates under the lightest penalty, or none.
    heavier : callable
        Gives the bases with heavier penalties, the heaviest last.
    fit : callable
        Estimates some estimands on a basis.
    sample : Sample
        The transitions. If they are many, the standard errors are compared on a part of them.

    Returns
    -------
    dict
        The estimates that are to replace any of the `first`.
    """
    trials = _tried(first, sample) if first else {}
    doubtful = [key for key, trial in trials.items() if trial.is_doubtful(key, sample)]
    bases = heavier() if doubtful else []
    if not bases:
        return {}
    heaviest = _tried(fit(doubtful, bases[-1]), sample)

    def is_inflated(key: Estimand) -> bool:
        return trials[key].std_error > _MAX_INFLATION * heaviest[key].std_error

    unstable = [key for key in doubtful if is_inflated(key)]
    for basis in bases[:-1]:
        inflated = [key for key in unstable if is_inflated(key)]
        if inflated:
            trials |= _tried(fit(inflated, basis), sample)

    replacements = {}
    for key in unstable:
        chosen = heaviest[key] if is_inflated(key) else trials[key]
        replacements[key] = chosen.estimate
    return replacements


def _tried(estimates: Mapping[Estimand, Estimate], sample: Sample) -> dict[Estimand, _Trial]:
    """Measure each fit's precision. One that has overflowed, or lacks full support, has none."""
    part = sample.quick_part()
    covariance = Joint.of(list(estimates.values()), part, HC2()).covariance
    powers = covariance.rows.times(len(sample) / len(part))
    trials = {}
    for column, (key, estimate) in enumerate(estimates.items()):
        second = powers.second[column, column]
        fourth = powers.squares[column, column]
        if np.isfinite([estimate.value, fourth]).all() and estimate.support >= FULL_SUPPORT:
            rows = second**2 / fourth if fourth else np.inf
            trials[key] = _Trial(estimate, covariance.unit * np.sqrt(second), rows)
        else:
            trials[key] = _Trial(estimate, std_error=np.inf, rows=0.0)
    return trials

"""The checks that need only an estimate and its weights: support, extrapolation, size, range."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rlinfer.design.table.sample import Census
from rlinfer.diagnostics.notes import Note, naming
from rlinfer.estimators.covariance import Covariance, WeightSums
from rlinfer.estimators.estimate import Estimate
from rlinfer.learners.iteration import value_range

FULL_SUPPORT, LEAST_SUPPORT = 0.995, 0.9
MOST_EXTRAPOLATION = 2.0
LEAST_EFFECTIVE_SIZE, LEAST_DF = 30, 10
# A block of SAVE is one of several, so it is given up only well past the point of a warning.
_HOPELESS_EXTRAPOLATION, _HOPELESS_SIZE = 4.0, 8


@dataclass(frozen=True)
class Health:
    value: float
    std_error: float
    support: float
    extrapolation: float
    effective_n: float
    df: float
    allowed: tuple[float, float]

    @classmethod
    def of(
        cls,
        column: int,
        estimate: Estimate,
        covariance: Covariance,
        sums: WeightSums,
        census: Census,
        gamma: float,
    ) -> "Health":
        """Read off the estimate that is at `column` of a joint covariance."""
        return cls(
            estimate.value,
            float(np.sqrt(covariance.matrix[column, column])),
            estimate.support,
            float(sums.extrapolation[column]),
            float(sums.effective_size[column]),
            covariance.degrees_of_freedom(np.eye(len(sums.absolute))[column]),
            value_range(census.lowest_reward, census.highest_reward, gamma, census.has_terminal),
        )

    @property
    def is_supported(self) -> bool:
        return self.support >= LEAST_SUPPORT

    @property
    def is_in_range(self) -> bool:
        low, high = self.allowed
        return bool(low - self._rounding <= self.value <= high + self._rounding)

    @property
    def has_variation(self) -> bool:
        return self.std_error > self._rounding / 1_000

    @property
    def flaw(self) -> str | None:
        """Why a block with this health cannot be used, if so."""
        if not self.is_supported:
            return f"has data for only {max(self.support, 0):.0%} of what the policy does"
        low, high = self.allowed
        # A true value near a bound is often estimated just past it, which is only noise.
        excess = max(low - self.value, self.value - high) - self._rounding
        if not excess <= min(3 * self.std_error, high - low):
            return f"gives {self.value:.4g}, which the rewards do not allow"
        if not self.extrapolation <= _HOPELESS_EXTRAPOLATION:
            return f"must extrapolate far (index {self.extrapolation:.1f})"
        if self.effective_n < _HOPELESS_SIZE:
            return f"rests on about {self.effective_n:.0f} transitions"
        return None

    @property
    def _rounding(self) -> float:
        return 1e-9 * max(map(abs, self.allowed))


def unsupported(healths: Mapping[str, Health]) -> str:
    return (
        f"Support: there is no estimate for {naming(healths, _support)}, since the data cover "
        f"under {LEAST_SUPPORT:.0%} of the states and actions to come. Choose a policy nearer to "
        "what was done, use a coarser state, or declare impossible actions with `available`."
    )


def health_notes(healths: Mapping[str, Health]) -> Iterator[Note]:
    """Yield one note for each check that some policy fails."""
    if failing := {name: h for name, h in healths.items() if not h.is_supported}:
        yield Note("support", unsupported(failing))
    healths = {name: health for name, health in healths.items() if health.is_supported}
    if failing := {name: h for name, h in healths.items() if h.support < FULL_SUPPORT}:
        yield Note(
            "support",
            f"Support: some states and actions to come have no data under "
            f"{naming(failing, _support)}. The actions observed there stand in for them, which "
            "biases the value. Collect more data, or use a coarser state.",
        )
    if failing := {name: h for name, h in healths.items() if h.extrapolation > MOST_EXTRAPOLATION}:
        yield Note(
            "extrapolation",
            f"Extrapolation: the index is above {MOST_EXTRAPOLATION:g} for "
            f"{naming(failing, lambda h: f'{h.extrapolation:.1f}')}, so the value rests on the "
            "shape of the basis where there are few data. Choose a policy or a reference nearer "
            "to the data, lower `gamma`, or take any clock out of the state.",
        )
    if failing := {name: h for name, h in healths.items() if _is_thin(h)}:
        yield Note(
            "thin data",
            f"Thin data: few observations carry {naming(failing, _size)}, and the interval may "
            "be too short. Collect more subjects or times, simplify the state, or give a fixed "
            "`reference` if the subjects are few.",
        )
    if failing := {name: h for name, h in healths.items() if not h.is_in_range}:
        low, high = next(iter(failing.values())).allowed
        yield Note(
            "range",
            f"Range: the rewards allow values from {low:.4g} to {high:.4g}, which excludes "
            f"{naming(failing, lambda h: f'{h.value:.4g}')}. Either the reference is far from "
            "the data, or the equation is nearly singular: use a nearer reference or a smaller "
            "basis, and failing those a `ridge`.",
        )


def _is_thin(health: Health) -> bool:
    few = health.effective_n < LEAST_EFFECTIVE_SIZE or health.df < LEAST_DF
    return few or not health.has_variation


def _support(health: Health) -> str:
    return f"support {max(health.support, 0):.3f}"


def _size(health: Health) -> str:
    if not health.has_variation:
        return "its residuals do not vary at all"
    return f"effective size {health.effective_n:,.0f}, {health.df:,.0f} degrees of freedom"

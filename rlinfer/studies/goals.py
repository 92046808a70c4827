"""What a planned study should reach: a length of its interval, or a power."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from rlinfer.arguments import number_in
from rlinfer.errors import RLInferError


@dataclass(frozen=True)
class Goal(ABC):
    """The `wanted` level of a `measure`, which is a column of a coverage study's table."""

    wanted: float
    alpha: float
    measure: ClassVar[str]

    def __str__(self) -> str:
        return f"a {self.measure} of {self.wanted:g}"

    @abstractmethod
    def signal(self, effect: Any, std_error: Any) -> Any:
        """Return the one number that the measure depends on. Larger is better."""

    @abstractmethod
    def reached(self, signal: Any, df: float) -> Any:
        """Return the measure for a t interval with `df` degrees of freedom."""

    @abstractmethod
    def shortfall(self, reached: float) -> float:
        """Return the factor by which the standard error must still fall."""

    def _critical(self, df: float) -> float:
        return float(-special.stdtrit(df, self.alpha / 2))


class Length(Goal):
    measure = "length"

    def signal(self, effect: Any, std_error: Any) -> Any:
        return 1 / std_error

    def reached(self, signal: Any, df: float) -> Any:
        return 2 * self._critical(df) / signal

    def shortfall(self, reached: float) -> float:
        return float(reached / self.wanted)


class Power(Goal):
    measure = "power"

    def signal(self, effect: Any, std_error: Any) -> Any:
        return effect / std_error

    def reached(self, signal: Any, df: float) -> Any:
        """Only a finding in the direction that was planned for counts."""
        # The mean over the estimated standard error is the noncentral t's tail, with no overflow.
        scales = np.sqrt(special.chdtri(df, (np.arange(64) + 0.5) / 64) / df)
        return special.ndtr(np.subtract.outer(signal, self._critical(df) * scales)).mean(axis=-1)

    def shortfall(self, reached: float) -> float:
        critical = special.ndtri(1 - self.alpha / 2)
        beyond = special.ndtri(np.clip(reached, self.alpha, 1 - 1e-9))
        return float((critical + special.ndtri(self.wanted)) / (critical + beyond))


def read_goal(length: float | None, power: float | None, alpha: float) -> Goal:
    if (length is None) == (power is None):
        raise RLInferError("Give one of `length` and `power`.")
    alpha = number_in("alpha", alpha, 0, 1)
    if power is None:
        return Length(number_in("length", length, 0, math.inf), alpha)
    return Power(number_in("power", power, alpha, 1), alpha)

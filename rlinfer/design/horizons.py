"""How the rewards to come are added up into a value."""

from dataclasses import dataclass
from typing import Protocol

from rlinfer.arguments import number_in
from rlinfer.design.table.sample import Census, Sample


class Horizon(Protocol):
    @property
    def gamma(self) -> float: ...

    @property
    def description(self) -> str: ...

    def total_of(self, reward: str) -> str:
        """Say in words what is added up."""

    def discounting(self, sample: Sample) -> Sample:
        """Return the sample with each transition's discount in place."""

    def allowed(self, census: Census) -> tuple[float, float]:
        """Return the lowest and the highest value that these rewards allow."""


@dataclass(frozen=True)
class Discounted:
    """All the rewards to come, each worth `gamma` times the one before."""

    gamma: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", number_in("gamma", self.gamma, 0, 1, "[)"))

    @property
    def description(self) -> str:
        return f"gamma = {self.gamma:g} (horizon 1/(1 - gamma) = {1 / (1 - self.gamma):.4g})"

    def total_of(self, reward: str) -> str:
        return f"{'discounted sum of' if self.gamma else 'next'} {reward}"

    def discounting(self, sample: Sample) -> Sample:
        return sample.carrying(gamma=self.gamma)

    def allowed(self, census: Census) -> tuple[float, float]:
        rewards = census.lowest_reward, census.highest_reward
        return value_range(*rewards, self.gamma, census.has_terminal)


def value_range(lowest: float, highest: float, gamma: float, can_end: bool) -> tuple[float, float]:
    """Return the discounted values that rewards from `lowest` to `highest` allow."""
    low, high = lowest / (1 - gamma), highest / (1 - gamma)
    return (min(low, lowest), max(high, highest)) if can_end else (low, high)

"""Unbroken trajectories, and the importance weights that are multiplied along them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design import Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.methods import Call


@dataclass(frozen=True)
class Episodes:
    """The `first` and `last` row of each episode, and each row's `episode` and `step` in it."""

    rows: Transitions
    first: Ints
    last: Ints
    episode: Ints
    step: Ints

    @classmethod
    def of(
        cls, name: str, call: Call, rows: Transitions, estimands: Sequence[Estimand]
    ) -> "Episodes":
        """Refuse what the method of this `name` cannot weight."""
        first, account = np.flatnonzero(~rows.follows), call.design.account
        if not all(estimand.reference.sampled for estimand in estimands):
            raise RLInferError(
                f'{name} weights whole trajectories, so it needs reference="initial". For other '
                'starting states use method="sieve" or "drl".'
            )
        if breaks := sum(account.losses.values()) or max(len(first) - call.design.episodes, 0):
            raise RLInferError(
                f"{name} needs unbroken trajectories, and gaps or missing values break them in "
                f'{counted(breaks, "place")} (rows: {account}). Use method="sieve" or "drl".'
            )
        episode = np.cumsum(~rows.follows) - 1
        last = np.append(first[1:], len(rows)) - 1
        return cls(rows, first, last, episode, np.arange(len(rows)) - first[episode])

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def starts(self) -> Floats:
        """1/n on each first row, and 0 on the others."""
        return np.asarray((self.step == 0) / len(self))

    @cached_property
    def is_last(self) -> Bools:
        return np.append(self.step[1:] == 0, True)

    @cached_property
    def discount(self) -> Floats:
        """γᵗ for each row."""
        return self.running_product(self.before(self.rows.discount, 1.0))

    def before(self, values: Floats, at_first: float) -> Floats:
        """Return the value on the row before, in the same episode."""
        return np.where(self.step > 0, np.roll(values, 1), at_first)

    def running_product(self, ratios: Floats) -> Floats:
        """Multiply the ratios from each episode's start up to the row itself."""
        terms = np.array([np.log(np.where(ratios > 0, ratios, 1.0)), ratios == 0])
        totals = np.cumsum(terms, axis=1)
        logs, zeros = totals - (totals - terms)[:, self.first[self.episode]]
        products: Floats = np.exp(np.where(zeros > 0.5, -np.inf, np.minimum(logs, 150.0)))
        return products

    def by_step(self, values: Floats) -> Floats:
        return np.bincount(self.step, values).astype(float)


@dataclass(frozen=True)
class Importance:
    """ρ, the running product of π/b, and what it makes of the policy's discounted future."""

    episodes: Episodes
    rho: Floats

    @cached_property
    def plain(self) -> Floats:
        """γᵗρₜ/n."""
        return self.episodes.discount * self.rho / len(self.episodes)

    @cached_property
    def normalized(self) -> Floats:
        """γᵗρₜ/Σρₜ."""
        return self.episodes.discount * self._shares

    @cached_property
    def masses(self) -> Floats:
        """Each episode's weight on the whole future, the part past its end too. Its mean is 1."""
        episodes = self.episodes
        passed_on = episodes.rows.discount * ~episodes.is_last
        return np.add.reduceat(len(episodes) * self.plain * (1 - passed_on), episodes.first)

    @property
    def effective_size(self) -> float:
        """The number of equally weighted episodes that would be as informative."""
        return float(self.masses.sum() ** 2 / max(self.masses @ self.masses, 1e-300))

    @cached_property
    def truncation(self) -> float:
        """The share of the future that lies past the trajectories' ends."""
        last, g = self.episodes.last, self.episodes.rows.discount
        in_data = float(np.mean((self.episodes.discount * g)[last]))
        return max(in_data, float(self.normalized[last] @ g[last]))

    def unreached(self, least: float) -> float:
        """Return the share of the future from the first step that under `least` episodes carry."""
        episodes = self.episodes
        total, squares = episodes.by_step(self.rho), episodes.by_step(self.rho**2)
        thin = np.flatnonzero((total == 0) | (total**2 < least * (1 - 1e-9) * squares))
        if not len(thin) or thin[0] == 0:
            return float(len(thin) > 0)
        going_on = (episodes.step == thin[0] - 1) & ~episodes.is_last
        return float(self.normalized[going_on] @ episodes.rows.discount[going_on])

    def normalized_influence(self, terms: Floats) -> Floats:
        """Return each row's influence on Σ normalized·terms, by leaving it out of its step."""
        episodes, shares, w = self.episodes, self._shares, self.normalized
        step, last = episodes.step, episodes.last
        means = episodes.by_step(shares * terms)
        # A step that one episode carries has no spread of its own, so it borrows the others'.
        plain_means = episodes.by_step(terms) / np.bincount(step)
        left_out = (terms - means[step]) / np.maximum(1 - shares, 1e-6)
        influence = w * np.where(shares > 1 - 1e-6, terms - plain_means[step], left_out)
        # An episode that is over has a term of 0 at every later step.
        later = np.cumsum((episodes.by_step(w * terms) / self._totals)[::-1])[::-1]
        influence[last] -= self.rho[last] * np.append(later[1:], 0.0)[step[last]]
        return np.asarray(influence)

    @cached_property
    def _totals(self) -> Floats:
        """Σρₜ at each step, in which an episode that is over keeps its last ρ."""
        episodes = self.episodes
        over = np.cumsum(episodes.by_step(self.rho * episodes.is_last))
        totals = episodes.by_step(self.rho) + np.append(0.0, over[:-1])
        return np.where(totals > 1e-200, totals, np.inf)

    @cached_property
    def _shares(self) -> Floats:
        return self.rho / self._totals[self.episodes.step]

"""Unbroken trajectories, and the importance weights that are multiplied along them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design import Design, Transitions
from rlinfer.design.table.account import BEFORE_STAGES
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.steps import Steps


def check_episodes(
    name: str, design: Design, rows: Transitions, estimands: Sequence[Estimand]
) -> None:
    """Refuse what the method of this `name` cannot weight."""
    if not all(estimand.reference.sampled for estimand in estimands):
        raise RLInferError(
            f'{name} weights whole trajectories, so it needs reference="initial". For other '
            'starting states use method="sieve" or "drl".'
        )
    if design.stages is not None and design.stages.entry.times:
        raise RLInferError(
            f"{name} weights whole trajectories, and some subjects enter at a later stage. Use "
            'method="sieve" or "drl", or keep only those seen from the start.'
        )
    account, absent = design.account, design.episodes - int((~rows.follows).sum())
    # Leaving before the last stage only cuts a trajectory short.
    breaks = sum(count for fate, count in account.losses.items() if fate != BEFORE_STAGES)
    if not design.formula.is_one_decision and (breaks := breaks or max(-absent, 0)):
        raise RLInferError(
            f"{name} needs unbroken trajectories, and gaps or missing values break them in "
            f'{counted(breaks, "place")} (rows: {account}). Use method="sieve" or "drl".'
        )
    if absent and (design.formula.is_one_decision or estimands[0].horizon.steps):
        keep = ', or missing="impute" to keep those that lack only a next state' * bool(
            design.dropped
        )
        raise RLInferError(
            f"{name} would leave out {counted(absent, 'first state')} with no usable decision, "
            f"and so value the policy for other people (rows: {account}). Use "
            f'method="sieve" or "drl"{keep}.'
        )


@dataclass(frozen=True)
class Episodes:
    """The `first` and `last` row of each episode, and each row's `episode` and `step` in it."""

    rows: Transitions
    steps: Steps
    first: Ints
    last: Ints
    episode: Ints
    step: Ints

    @classmethod
    def of(cls, rows: Transitions, steps: Steps) -> "Episodes":
        first = np.flatnonzero(~rows.follows)
        episode = np.cumsum(~rows.follows) - 1
        last = np.append(first[1:], len(rows)) - 1
        return cls(rows, steps, first, last, episode, np.arange(len(rows)) - first[episode])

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
        """γᵗ for each row, and 0 past the horizon."""
        return self.running_product(self.before(self.rows.discount, 1.0)) * (self.left > 0)

    @cached_property
    def left(self) -> Floats:
        """The share of the future from each row on, over its γᵗ."""
        return self.steps.left(self.step)

    @cached_property
    def passed_on(self) -> Floats:
        """The share of the future after each row, over its γᵗ."""
        return self.rows.discount * self.steps.left(self.step + 1)

    def placed(self, values: Floats) -> Floats:
        """Put each row's value in the column of its step."""
        columns = self.steps.column(self.step)[:, None] == np.arange(len(self.steps))
        return np.asarray(values[:, None] * columns)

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
        kept = episodes.left - episodes.passed_on * ~episodes.is_last
        return np.add.reduceat(len(episodes) * self.plain * kept, episodes.first)

    @property
    def effective_size(self) -> float:
        """The number of equally weighted episodes that would be as informative."""
        return float(self.masses.sum() ** 2 / max(self.masses @ self.masses, 1e-300))

    @cached_property
    def truncation(self) -> float:
        """The share of the future that lies past the trajectories' ends."""
        last, g = self.episodes.last, self.episodes.passed_on
        in_data = float(np.mean((self.episodes.discount * g)[last]))
        return max(in_data, float(self.normalized[last] @ g[last]))

    def arriving(self) -> Floats:
        """Return the share of the future that starts in each row's state."""
        episodes = self.episodes
        return episodes.before(self.plain * episodes.passed_on, 1 / len(episodes))

    def first_thin(self, least: float) -> int | None:
        """Return the first step that under `least` episodes carry, if any."""
        total, squares = self.episodes.by_step(self.rho), self.episodes.by_step(self.rho**2)
        thin = np.flatnonzero((total == 0) | (total**2 < least * (1 - 1e-9) * squares))
        return int(thin[0]) if len(thin) else None

    def unreached(self, least: float) -> float:
        """Return the share of the future from that step on."""
        episodes, step = self.episodes, self.first_thin(least)
        if not step:
            return float(step == 0)
        going_on = (episodes.step == step - 1) & ~episodes.is_last
        return float(self.normalized[going_on] @ episodes.passed_on[going_on])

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

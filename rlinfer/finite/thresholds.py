"""The thresholds that the online calibrator can be measured against (Problem 2.1, C.3)."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rlinfer.arguments import number_in, whole_number
from rlinfer.arrays import Bools, Floats
from rlinfer.finite.control import best_response
from rlinfer.finite.dynamics import Dynamics, best_within, near_best
from rlinfer.progress import Progress, progress_bar

# An occupancy is exact only to rounding, and a miss rate of exactly α is feasible.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class BestThreshold:
    """The solution of Problem 2.1.

    Attributes
    ----------
    threshold
        The feasible threshold with the smallest sets; the lowest, if several tie.
    set_size, miss_rate, value
        Its mean served set, its raw miss rate and its value, under the best policy within its sets.
    smallest_feasible
        The lowest feasible threshold, whose sets may be larger.
    candidates
        One row for each distinct score: `threshold`, `set_size`, `miss_rate`, `value`, `feasible`.
    """

    threshold: float
    set_size: float
    miss_rate: float
    value: float
    smallest_feasible: float
    candidates: pd.DataFrame = field(repr=False)


def threshold_sets(scores: Floats, threshold: float, cap: int | None = None) -> tuple[Bools, ...]:
    """Return the raw, capped and served sets of any scores, the lowest being the best."""
    rank = scores.argsort(axis=1, kind="stable").argsort(axis=1)
    raw = scores <= threshold
    capped = raw if cap is None else raw & (rank < whole_number("cap", cap))
    return raw, capped, capped | (rank == 0)


def margins(scores: Floats, target: Bools) -> Floats:
    """Return the lowest threshold at which each state's raw set meets its target."""
    return np.asarray(np.where(target, scores, np.inf).min(axis=-1))


def quantile_threshold(
    mdp: Dynamics, scores: ArrayLike, policy: ArrayLike, alpha: float = 0.1, epsilon: float = 0.0
) -> float:
    """Return the lowest threshold that meets the miss rate α under a fixed policy (C.3).

    `scores` is (S, A), lower being better; for a critic it is max Q − Q. A set misses if it holds
    no ε-optimal action.
    """
    alpha = number_in("alpha", alpha, 0, 1)
    needed = margins(mdp._table("scores", scores), mdp.optimal_sets(epsilon))
    order = needed.argsort()
    covered = mdp.occupancy(policy)[order].cumsum()
    return float(needed[order][np.argmax(covered >= (1 - alpha - _ROUNDING) * covered[-1])])


def best_threshold(
    mdp: Dynamics,
    scores: ArrayLike,
    alpha: float = 0.1,
    epsilon: float = 0.0,
    *,
    progress: Progress = "auto",
) -> BestThreshold:
    """Try every threshold, each under the best policy within its own sets (Problem 2.1).

    The arguments are those of `quantile_threshold`.
    """
    alpha = number_in("alpha", alpha, 0, 1)
    table = mdp._table("scores", scores)
    needed = margins(table, mdp.optimal_sets(epsilon))
    thresholds = np.unique(table)
    _, _, served = threshold_sets(table, -np.inf)
    q_values = mdp._control(served, mdp.rewards)
    response = best_response(mdp, served, q_values)
    rows = []
    with progress_bar(progress, "Thresholds", len(thresholds), "threshold") as bar:
        for threshold in thresholds:
            admitted = (table <= threshold) & ~served
            served = served | admitted
            # An action that is worse than those already there changes nothing.
            if (admitted & near_best(q_values, 0.0, served)).any():
                q_values = mdp._control(served, mdp.rewards, best_within(q_values, served))
                response = best_response(mdp, served, q_values)
            occupancy = response.occupancy.sum(axis=1)
            size, miss_rate = occupancy @ served.sum(axis=1), occupancy @ (needed > threshold)
            rows.append((threshold, size, miss_rate, response.value))
            bar.update()
    candidates = pd.DataFrame(rows, columns=["threshold", "set_size", "miss_rate", "value"])
    feasible = candidates[candidates["miss_rate"] <= alpha + _ROUNDING]
    smallest = feasible[feasible["set_size"] <= feasible["set_size"].min() * (1 + _ROUNDING)]
    return BestThreshold(
        **{name: float(value) for name, value in smallest.iloc[0].items()},
        smallest_feasible=float(feasible["threshold"].iloc[0]),
        candidates=candidates.assign(feasible=candidates.index.isin(feasible.index)),
    )

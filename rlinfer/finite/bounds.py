"""The paper's bounds for stationary policies, each beside the exact quantity that it bounds.

Every constant that a result assumes, such as α or a critic's error, is computed at the smallest
value for which the assumption is true.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlinfer.arguments import number_in, one_of
from rlinfer.arrays import Bools, Floats
from rlinfer.errors import RLInferError
from rlinfer.finite.checks import numbers, require_unit_rewards, require_within
from rlinfer.finite.control import Decomposition, decompose, selection_gaps
from rlinfer.finite.dynamics import Dynamics, best_within, near_best


@dataclass(frozen=True)
class Bound:
    """An exact quantity, the `bound` on it, and the `terms` that the bound is made of."""

    actual: float
    bound: float
    terms: dict[str, float]

    @property
    def holds(self) -> bool:
        """Whether `actual` is at most `bound`, up to rounding."""
        return self.actual <= self.bound + 1e-9 * max(1.0, abs(self.bound))


def retrieval_bound(
    mdp: Dynamics,
    policy: ArrayLike,
    retrieved: ArrayLike,
    raw: ArrayLike,
    retrieval_epsilon: float = 0.0,
    filter_epsilon: float = 0.0,
) -> Bound:
    """Bound the miss rate of raw sets that were pruned from a retrieved pool (B.1).

    The bound is ρ + (1 − ρ)α under the policy's occupancy, at the sum of the two tolerances.
    """
    pool, kept = mdp._sets("retrieved", retrieved), mdp._sets("raw", raw, may_be_empty=True)
    require_within("raw", kept, "retrieved", pool)
    occupancy = mdp.occupancy(policy)
    found = _hits(pool, mdp.optimal_sets(retrieval_epsilon))
    survived = _hits(kept, near_best(mdp.optimal_q_values(), filter_epsilon, pool))
    rho, reached = float(occupancy @ ~found), float(occupancy @ found)
    alpha = float(occupancy @ (found & ~survived)) / reached if reached else 0.0
    missed = ~_hits(kept, mdp.optimal_sets(retrieval_epsilon + filter_epsilon))
    terms = {"retrieval_miss_rate": rho, "filter_miss_rate": alpha}
    return Bound(float(occupancy @ missed), rho + (1 - rho) * alpha, terms)


def coverage_bound(
    mdp: Dynamics,
    policy: ArrayLike,
    allowed: ArrayLike,
    epsilon: float = 0.0,
    *,
    raw: ArrayLike | None = None,
) -> Bound:
    """Bound the value loss by how often the sets miss the ε-optimal actions (C.5).

    `raw` gives the sets whose misses count, if they are smaller than `allowed`.
    """
    loss = decompose(mdp, policy, allowed)
    terms = _filtering_terms(mdp, loss, allowed, raw, mdp.optimal_sets(epsilon), epsilon)
    terms["selection"] = loss.selection
    return Bound(loss.total, terms["filtering"] + terms["selection"], terms)


def retention_bound(mdp: Dynamics, allowed: ArrayLike, epsilon: float | None = None) -> Bound:
    """Bound the loss from the worst first state, if every set holds an ε-optimal action (D.3).

    The loss is that of the best policy within the sets. `epsilon` is by default the smallest for
    which they all hold one.
    """
    sets, optimal = mdp._sets("allowed", allowed), mdp.optimal_q_values()
    best = optimal.max(axis=1)
    needed = float((best - best_within(optimal, sets)).max())
    if epsilon is not None and (lost := ~_hits(sets, mdp.optimal_sets(epsilon))).any():
        raise RLInferError(
            f"`allowed` holds no action within {epsilon:g} of the best in state {lost.argmax()}, "
            f"and Corollary D.3 needs one in every state. Leave `epsilon` out to use the least "
            f"that will do, about {needed:.4g}; or use coverage_bound, which allows for misses."
        )
    largest_gap = float(np.ptp(optimal, axis=1).max())
    tolerance = min(needed if epsilon is None else float(epsilon), largest_gap)
    loss = float((best - best_within(mdp._control(sets, mdp.rewards), sets)).max())
    terms = {"tolerance": tolerance, "largest_gap": largest_gap}
    return Bound(loss, tolerance / (1 - mdp.gamma), terms)


def proxy_bound(mdp: Dynamics, proxy: ArrayLike | None = None) -> Bound:
    """Bound how far a model of the immediate reward misjudges the gaps of Q* (C.9).

    `proxy` is (S, A), and by default the true rewards.
    """
    model = mdp.rewards if proxy is None else mdp._table("proxy", proxy)
    dynamics, response = _dynamics_error(mdp), float(np.abs(model - mdp.rewards).max())
    terms = {"dynamics_error": dynamics, "response_error": response}
    return Bound(gap_error(mdp.optimal_q_values(), model), dynamics + 2 * response, terms)


def dynamics_bound(mdp: Dynamics) -> Bound:
    """Bound C.9's dynamics error by the total variation between actions (37).

    It needs rewards in [0, 1].
    """
    require_unit_rewards("The total-variation bound (37)", mdp.rewards)
    from scipy.spatial.distance import pdist

    distance = max(pdist(rows, "cityblock").max(initial=0.0) for rows in mdp.transitions) / 2
    terms = {"total_variation": float(distance)}
    return Bound(_dynamics_error(mdp), mdp.gamma * float(distance) / (1 - mdp.gamma), terms)


def practical_bound(
    mdp: Dynamics,
    policy: ArrayLike,
    allowed: ArrayLike,
    critic: ArrayLike,
    proxy: ArrayLike,
    epsilon: float = 0.0,
    *,
    raw: ArrayLike | None = None,
    scale: float = 1.0,
) -> Bound:
    """Bound the value loss by the proxy's miss rate and the proxy's and critic's errors (C.10).

    The target is the ε-best actions of `proxy`, whose gaps times `scale` stand for those of Q*.
    """
    loss, optimal = decompose(mdp, policy, allowed), mdp.optimal_q_values()
    estimates, model = mdp._table("critic", critic), mdp._table("proxy", proxy)
    target = near_best(model, epsilon)
    proxy_error = gap_error(optimal, number_in("scale", scale, 0, np.inf) * model)
    terms = _filtering_terms(mdp, loss, allowed, raw, target, scale * epsilon + proxy_error)
    critic_error = float(np.abs(estimates - optimal).max())
    selector_error = _selector_error(mdp, estimates, policy, allowed)
    terms |= {
        "proxy_error": proxy_error,
        "critic_error": critic_error,
        "selector_error": selector_error,
        "selection": (2 * critic_error + selector_error) / (1 - mdp.gamma),
    }
    return Bound(loss.total, terms["filtering"] + terms["selection"], terms)


def response_bound(
    mdp: Dynamics,
    policy: ArrayLike,
    allowed: ArrayLike,
    epsilon: float = 0.0,
    *,
    rule: str = "item",
    patience: tuple[float, float] | None = None,
) -> Bound:
    """Bound the chance of no positive response, taking the rewards as its probabilities (C.11).

    Parameters
    ----------
    rule
        ``"item"`` counts a response to the policy's action. ``"collection"`` counts one to any
        allowed action; `actual` is then the worst case over the responses' joint distributions.
    patience
        The falls in patience after a response and after none. If given, the result is about the
        expected fall beyond that under the best single action.
    """
    require_unit_rewards("Proposition C.11", mdp.rewards)
    chances, sets = mdp.rewards, mdp._sets("allowed", allowed)
    occupancy = mdp.occupancy(mdp._policy(policy, sets))
    by_item = one_of("rule", rule, ["item", "collection"]) == "item"
    selector_error = _selector_error(mdp, chances, policy, sets) if by_item else 0.0
    alpha = float(occupancy @ ~_hits(sets, near_best(chances, epsilon)))
    floor = float(occupancy @ (1 - chances.max(axis=1)))
    actual = float(occupancy @ (1 - best_within(chances, sets))) + selector_error
    excess = (1 - alpha) * min(epsilon, 1.0) + alpha + selector_error
    terms = {"miss_rate": alpha, "best_action": floor, "selector_error": selector_error}
    if patience is None:
        return Bound(actual, floor + excess, terms)
    after_response, after_none = numbers("patience", patience, (2,)).tolist()
    if after_none <= after_response:
        raise RLInferError(f"`patience` must give the smaller fall first, not {patience}.")
    penalty = after_none - after_response
    return Bound(penalty * (actual - floor), penalty * excess, terms)


def critic_bound(mdp: Dynamics, policy: ArrayLike, allowed: ArrayLike, critic: ArrayLike) -> Bound:
    """Bound the value loss by the critic's error in the gaps between actions (C.13).

    The sets must hold a best action of the critic, as served sets do. If the term `gap_error` is
    below `smallest_gap`, the critic's greedy policy is optimal.
    """
    estimates, sets = mdp._table("critic", critic), mdp._sets("allowed", allowed)
    if (lost := ~_hits(sets, near_best(estimates, 0.0))).any():
        raise RLInferError(
            f"`allowed` leaves out the critic's best action in state {lost.argmax()}, and "
            "Proposition C.13 needs it there. Pass the served sets of this critic."
        )
    optimal = mdp.optimal_q_values()
    gaps = (optimal.max(axis=1, keepdims=True) - optimal)[~mdp.optimal_sets()]
    terms = {
        "gap_error": gap_error(optimal, estimates),
        "selector_error": _selector_error(mdp, estimates, policy, sets),
        "smallest_gap": float(gaps.min(initial=np.inf)),
    }
    bound = (terms["gap_error"] + terms["selector_error"]) / (1 - mdp.gamma)
    return Bound(mdp.optimal_value() - mdp.value(policy), bound, terms)


def gap_error(q_values: Floats, estimates: Floats) -> float:
    """Return the largest error in the difference between two actions of one state."""
    return float(np.ptp(q_values - estimates, axis=-1).max())


def _filtering_terms(
    mdp: Dynamics,
    loss: Decomposition,
    allowed: ArrayLike,
    raw: ArrayLike | None,
    target: Bools,
    tolerance: float,
) -> dict[str, float]:
    """A hit loses at most the tolerance, and a miss at most the largest gap."""
    sets = mdp._sets("allowed", allowed)
    kept = sets if raw is None else mdp._sets("raw", raw, may_be_empty=True)
    require_within("raw", kept, "allowed", sets)
    alpha = float(loss.occupancy @ ~_hits(kept, target))
    largest_gap = float(np.ptp(mdp.optimal_q_values(), axis=1).max())
    per_step = (1 - alpha) * min(tolerance, largest_gap) + alpha * largest_gap
    return {"miss_rate": alpha, "largest_gap": largest_gap, "filtering": per_step / (1 - mdp.gamma)}


def _selector_error(mdp: Dynamics, values: Floats, policy: ArrayLike, allowed: ArrayLike) -> float:
    sets = mdp._sets("allowed", allowed)
    probabilities = mdp._policy(policy, sets)
    return float(mdp.occupancy(probabilities) @ selection_gaps(values, probabilities, sets))


def _dynamics_error(mdp: Dynamics) -> float:
    return mdp.gamma * float(np.ptp(mdp._expected(mdp.optimal_state_values()), axis=1).max())


def _hits(sets: Bools, target: Bools) -> Bools:
    return np.asarray((sets & target).any(axis=1))

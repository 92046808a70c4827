"""The best policy within given sets of actions (Theorem C.1), and the loss against the optimum."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rlinfer.arguments import one_of
from rlinfer.arrays import Bools, Floats
from rlinfer.errors import RLInferError
from rlinfer.finite.dynamics import Dynamics, best_within, near_best


@dataclass(frozen=True, eq=False)
class RestrictedOptimum:
    """The best that can be done within a set of actions for each state.

    Attributes
    ----------
    value, state_values
        The restricted optimum, from the initial distribution and in each state.
    occupancy
        The lexicographically smallest optimal occupancy, of shape (S, A). It sums to 1.
    policy
        The policy with that occupancy. In states that it never visits it takes the first allowed
        action, so it is optimal from the initial distribution only.
    """

    value: float
    state_values: Floats = field(repr=False)
    occupancy: Floats = field(repr=False)
    policy: Floats = field(repr=False)


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A policy's value loss, split as in Theorem 3.2.

    Attributes
    ----------
    filtering
        The part that is due to good actions being left out of the sets.
    selection
        The part that is due to the choice among the actions kept.
    filtering_by_state, selection_by_state
        The losses Δ and ζ of one decision in each state.
    occupancy
        The policy's occupancy, which weights them.
    """

    filtering: float
    selection: float
    filtering_by_state: Floats = field(repr=False)
    selection_by_state: Floats = field(repr=False)
    occupancy: Floats = field(repr=False)

    @property
    def total(self) -> float:
        """The optimal value less the policy's."""
        return self.filtering + self.selection


def decompose(mdp: Dynamics, policy: ArrayLike, allowed: ArrayLike) -> Decomposition:
    """Split the value loss of a policy that keeps to `allowed` into filtering and selection."""
    sets = mdp._sets("allowed", allowed)
    probabilities = mdp._policy(policy, sets)
    q_values, occupancy = mdp.optimal_q_values(), mdp.occupancy(probabilities)
    filtering = q_values.max(axis=1) - best_within(q_values, sets)
    selection = selection_gaps(q_values, probabilities, sets)
    visits = occupancy / (1 - mdp.gamma)
    return Decomposition(
        float(visits @ filtering), float(visits @ selection), filtering, selection, occupancy
    )


def selection_gaps(values: Floats, policy: Floats, allowed: Bools) -> Floats:
    """Return how far the policy's mean of `values` lies below the best allowed, in each state."""
    return np.asarray((policy * (best_within(values, allowed)[:, None] - values)).sum(axis=1))


def restricted_optimum(
    mdp: Dynamics, allowed: ArrayLike, method: str = "value_iteration"
) -> RestrictedOptimum:
    """Find the best policy that keeps to `allowed`, which is (S, A) booleans.

    `method` is ``"value_iteration"`` or ``"linear_program"``. Both break ties by the paper's
    lexicographic rule.
    """
    sets = mdp._sets("allowed", allowed)
    if one_of("method", method, ["value_iteration", "linear_program"]) == "linear_program":
        return best_response(mdp, sets, _linear_program(mdp, sets))
    return best_response(mdp, sets, mdp._control(sets, mdp.rewards))


def best_response(mdp: Dynamics, allowed: Bools, q_values: Floats) -> RestrictedOptimum:
    """Pick the one optimal policy that the tie rule names, given the restricted optimum's Q."""
    actions = _lexicographic(mdp, near_best(q_values, 0.0, allowed)).argmax(axis=1)
    leads_to = mdp.transitions[np.arange(mdp.n_states), actions] > 0
    visited = new = mdp.initial > 0
    while mdp.gamma and new.any():
        new = leads_to[new].any(axis=0) & ~visited
        visited = visited | new
    policy = mdp._certain(np.where(visited, actions, allowed.argmax(axis=1)))
    values = best_within(q_values, allowed)
    occupancy = (mdp.occupancy(policy) * visited)[:, None] * policy
    return RestrictedOptimum(float(mdp.initial @ values), values, occupancy, policy)


def _linear_program(mdp: Dynamics, allowed: Bools) -> Floats:
    """Maximise reward over the occupancies that obey the flow constraints (52, 53)."""
    from scipy.optimize import linprog

    pairs = np.flatnonzero(allowed)
    leaving = sparse.eye_array(mdp.n_states, format="csr")[pairs // mdp.n_actions]
    # Starting from every state gives a solution that is optimal from each, so from any mixture.
    solution = linprog(
        -mdp.rewards.flat[pairs] / (np.abs(mdp.rewards).max() or 1.0),
        A_eq=(leaving - mdp.gamma * mdp._kernel[pairs]).T,
        b_eq=np.ones(mdp.n_states),
        options={"dual_feasibility_tolerance": 1e-10},
    )
    if not solution.success:
        raise RLInferError(
            f'The linear program failed: {solution.message} Use method="value_iteration".'
        )
    occupancy = np.zeros(allowed.shape)
    occupancy.flat[pairs] = solution.x
    return mdp.q_values(mdp._certain(occupancy.argmax(axis=1)))


def _lexicographic(mdp: Dynamics, optimal: Bools) -> Bools:
    """Narrow the optimal actions by minimising each coordinate of the occupancy in turn.

    The optimal occupancies are those that use optimal actions alone. All but a state's last such
    action can be given none. What the last one gets is the time spent in that state, and
    minimising that is a control problem, whose optimal actions remain.
    """
    from scipy.spatial.distance import cdist

    remaining = optimal.copy()
    # Of two actions that lead to the same place the later wins. Settling that first spares most
    # of the control problems.
    for state in np.flatnonzero(remaining.sum(axis=1) > 1).tolist():
        actions = np.flatnonzero(remaining[state])
        rows = mdp.transitions[state, actions]
        alike = cdist(rows, rows, "cityblock") < 1e-13
        remaining[state, actions] = ~np.triu(alike, 1).any(axis=1)
    for state in range(mdp.n_states):
        remaining[state, : np.flatnonzero(remaining[state])[-1]] = False
        if remaining.sum() == mdp.n_states:
            break
        cost = np.zeros(remaining.shape)
        cost[state] = -1
        remaining = near_best(mdp._control(remaining, cost), 0.0, remaining)
    return remaining

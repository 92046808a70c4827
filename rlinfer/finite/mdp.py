"""A finite Markov decision process, with all of its exact results in one place."""

from rlinfer.finite import bounds, control, horizon, simulation, thresholds
from rlinfer.finite.dynamics import Dynamics


class FiniteMDP(Dynamics):
    """A discounted MDP with S states and A actions, in which everything is computed exactly.

    A policy is an (S, A) array of probabilities, and a set of actions for each state is an (S, A)
    array of booleans. Theorem numbers are those of Si and Wei (arXiv:2610.08743).

    Parameters
    ----------
    transitions
        The probabilities of the next state, of shape (S, A, S).
    rewards
        The expected rewards, of shape (S, A); or (S, A, S), if they depend on the next state.
    gamma
        The discount, in [0, 1).
    initial
        The probabilities of the first state, of shape (S,).

    Examples
    --------
    Keeping the best action is worth nothing if it is never chosen:

    >>> mdp = FiniteMDP([[[1.0], [1.0]]], [[1.0, 0.0]], gamma=0.5, initial=[1.0])
    >>> mdp.optimal_value(), mdp.value([[0.0, 1.0]])
    (2.0, 0.0)
    >>> mdp.decompose([[0.0, 1.0]], allowed=[[True, True]])
    Decomposition(filtering=0.0, selection=2.0)
    """

    decompose = control.decompose
    restricted_optimum = control.restricted_optimum

    quantile_threshold = thresholds.quantile_threshold
    best_threshold = thresholds.best_threshold

    retrieval_bound = bounds.retrieval_bound
    coverage_bound = bounds.coverage_bound
    retention_bound = bounds.retention_bound
    proxy_bound = bounds.proxy_bound
    dynamics_bound = bounds.dynamics_bound
    practical_bound = bounds.practical_bound
    response_bound = bounds.response_bound
    critic_bound = bounds.critic_bound

    horizon_q_values = horizon.horizon_q_values
    session_bound = horizon.session_bound

    simulate = simulation.simulate
    as_policy = simulation.as_policy

    def __repr__(self) -> str:
        return f"<FiniteMDP states={self.n_states} actions={self.n_actions} gamma={self.gamma:g}>"

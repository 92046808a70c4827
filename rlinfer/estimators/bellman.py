"""The sieve estimator of fixed policies, on whichever kind of basis the state has."""

from collections.abc import Sequence

from rlinfer.design.sample import Sample
from rlinfer.design.sieve import Basis, Table
from rlinfer.design.states import StateSpace
from rlinfer.estimators.dense import solve_on_sieve
from rlinfer.estimators.solution import Solution, Weigh
from rlinfer.estimators.tabular import solve_on_table
from rlinfer.policies import Policy


def solve(
    sample: Sample,
    basis: Basis | Table,
    policies: Sequence[Policy | None],
    gamma: float,
    ridge: float = 0.0,
    weigh: Weigh | None = None,
) -> list[Solution]:
    """Solve each policy's Bellman equation; None stands for the behaviour."""
    if not policies:
        return []
    if isinstance(basis, Table):
        if all(policy is None or _reads_cells_only(policy, sample.space) for policy in policies):
            return solve_on_table(sample, basis, policies, gamma, ridge, weigh)
        basis = Basis.from_table(basis, len(sample.space.actions))
    return solve_on_sieve(sample, basis, policies, gamma, ridge, weigh)


def _reads_cells_only(policy: Policy, space: StateSpace) -> bool:
    """Whether a state's cell settles all that the policy reads."""
    settled = {item.inputs[0] for item in space.variables if item.is_column}
    return all(
        getattr(part, "space", None) is space
        or settled.issuperset(space.inputs if part.inputs is None else part.inputs)
        for part in policy.parts
    )

"""The sieve estimator of fixed policies, on whichever kind of basis the state has."""

from collections.abc import Sequence

from rlinfer.design.basis import Basis, Cells
from rlinfer.design.basis.sizing import smaller_basis
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.states import StateSpace
from rlinfer.estimators.dense import solve_on_sieve
from rlinfer.estimators.solution import Solution, Weigh
from rlinfer.estimators.tabular import solve_on_table
from rlinfer.policies import Policy


def solve(
    sample: Sample,
    basis: Basis | Cells,
    policies: Sequence[Policy | None],
    gamma: float,
    ridge: float = 0.0,
    weigh: Weigh | None = None,
) -> list[Solution]:
    """Solve each policy's Bellman equation; None stands for the behaviour.

    A policy whose equation is unstable on an automatic sieve gets a smaller one.
    """
    if not policies:
        return []
    if isinstance(basis, Cells):
        if all(policy is None or _reads_cells_only(policy, sample.space) for policy in policies):
            return solve_on_table(sample, basis, policies, gamma, ridge, weigh)
        basis = Basis.from_table(basis, len(sample.space.actions))
    solutions = solve_on_sieve(sample, basis, policies, gamma, ridge, weigh)
    if basis.formula is None or gamma == 0 or weigh:
        return solutions
    unstable = [i for i, solution in enumerate(solutions) if not _is_stable(solution, sample)]
    if unstable and (smaller := smaller_basis(basis, sample)) is not None:
        again = solve(sample, smaller, [policies[i] for i in unstable], gamma, ridge)
        for index, solution in zip(unstable, again, strict=True):
            solutions[index] = solution
    return solutions


def _is_stable(solution: Solution, sample: Sample) -> bool:
    """Whether every leverage is near [0, 1], where those of least squares lie.

    One that is not marks a corner of the state whose few rows lead only to each other. S is
    then nearly singular, and a handful of rows can multiply the standard error.
    """
    leverages = map(solution.leverage, sample.gather().chunks())
    return all(abs(leverage - 0.5).max() <= 1 for leverage in leverages)


def _reads_cells_only(policy: Policy, space: StateSpace) -> bool:
    """Whether a state's cell settles all that the policy reads."""
    settled = {item.inputs[0] for item in space.variables if item.is_column}
    return all(
        getattr(part, "space", None) is space
        or settled.issuperset(space.inputs if part.inputs is None else part.inputs)
        for part in policy.parts
    )

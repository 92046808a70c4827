"""The sample size that a wanted length of interval, or a wanted power, needs."""

import math
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from rlinfer.arguments import whole_number
from rlinfer.environments import Environment
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.policies import named
from rlinfer.reports import Reported, Summary, Table, count, fixed
from rlinfer.results import ValueResults
from rlinfer.studies.coverage import coverage_study, formula_of, read_methods
from rlinfer.studies.goals import Goal, read_goal
from rlinfer.studies.pilot import Pilot
from rlinfer.studies.pilot_plan import PilotPlan, plan_from
from rlinfer.studies.truths import ValueDefinition

# The search starts at a design of about so many transitions.
_FIRST_TRANSITIONS = 1_000
# It stops once a size that is enough is within this factor of one that is not.
_CLOSE_ENOUGH = 1.05
_MIN_SIZE = 2
# A design whose fits fail more often than this is too small, whatever the others reach.
_MAX_FAILURE_RATE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class SampleSize(Reported):
    """The smallest design that met a goal in simulation, as `plan_sample_size` returns it.

    Attributes
    ----------
    n : int
        The number of subjects.
    horizon : int
        The number of decisions for each subject.
    goal : str
        The goal, in words.
    table : DataFrame
        A row of `CoverageStudy.table` for each design that the search tried.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> plan = rl.plan_sample_size(env, "x1 > 0", length=1.0, horizon=20, replications=2)
    >>> plan.goal, plan.horizon
    ('a length of 1 for x1 > 0', 20)
    >>> bool(plan.table.set_index("n").loc[plan.n, "length"] <= 1)
    True
    """

    n: int
    horizon: int
    goal: str
    table: pd.DataFrame

    def summary(self) -> Summary:
        """Report the design, and the others that the search tried.

        Returns
        -------
        Summary
            The length, power and coverage of each design that was simulated.

        Examples
        --------
        >>> import rlinfer as rl
        >>> env = rl.environments.scenario("A")
        >>> plan = rl.plan_sample_size(env, "x1 > 0", length=1.0, horizon=20, replications=2)
        >>> plan.summary().tables[0].title
        'Designs simulated'
        """
        rows = [
            [
                count(row.n),
                count(row.horizon),
                fixed(row.length),
                fixed(row.power),
                fixed(row.coverage),
            ]
            for row in self.table.itertuples()
        ]
        facts = [
            ("Goal", self.goal),
            ("Design", f"{self.n:,} subjects with {self.horizon:,} decisions"),
        ]
        table = Table("Designs simulated", ["n", "T", "length", "power", "coverage"], rows)
        note = "The answer is only as good as the simulator, and has Monte Carlo error."
        return Summary("Sample size", facts, [table], [note])


@overload
def plan_sample_size(env: Environment, policy: Any, **options: Any) -> SampleSize: ...
@overload
def plan_sample_size(env: ValueResults, policy: str, **options: Any) -> PilotPlan: ...
def plan_sample_size(
    env: Environment | ValueResults,
    policy: Any,
    *,
    length: float | None = None,
    power: float | None = None,
    versus: Any = None,
    n: int | None = None,
    horizon: int | None = None,
    most_transitions: int = 200_000,
    replications: int = 200,
    effect: float | None = None,
    **options: Any,
) -> SampleSize | PilotPlan:
    """Find the `n` or the `horizon` that a goal needs, from a fitted pilot or by simulation.

    Parameters
    ----------
    env : ValueResults or Environment
        A pilot's results, whose standard error is scaled; or a process, of which studies are
        simulated until the size is known to within 5%.
    policy : policy or str
        The policy whose value is planned for. With a pilot it is a name in its results.
    length : float, optional
        The mean length that the interval should have. Give this or `power`.
    power : float, optional
        The chance of rejecting zero that a two-sided test should have.
    versus : policy or str, optional
        Plan for the difference from this policy.
    n, horizon : int, optional
        The subjects, and the decisions for each. Give one, and the other is found. With a pilot,
        giving neither keeps its trajectories' length.
    most_transitions : int, default 200000
        For an Environment: the largest design to try.
    replications : int, default 200
        For an Environment: the number of studies to simulate for each design that is tried.
    effect : float, optional
        For a pilot: the value or difference to have `power` against, in place of its estimate.
    **options
        `alpha`; and for an Environment, other arguments of `coverage_study`. Of several `methods`,
        the plan is for the last.

    Returns
    -------
    PilotPlan or SampleSize
        The design. From a pilot it is a `PilotPlan`, with a range for the pilot's chance error.

    Notes
    -----
    If a pilot has n₀ subjects with T₀ transitions each and the variance V, a study of n subjects
    with T transitions is taken to have the variance V·(n₀/n)·(1 − ρ + ρ·T₀/T). Here ρ is the share
    of V that more rows reduce, and the rest falls only with more subjects.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> data = env.simulate(n=40, horizon=30, seed=0)
    >>> pilot = rl.fit(data, env.formula, policy={"a": "x1 > 0", "b": 0})
    >>> plan = rl.plan_sample_size(pilot, "a", versus="b", power=0.8, effect=0.3)
    >>> plan.n, plan.horizon
    (326, 30)
    """
    goal = read_goal(length, power, options.get("alpha", 0.05))
    if effect is not None and (power is None or not isinstance(env, ValueResults)):
        raise RLInferError(
            "`effect` is for a `power` from a fitted pilot. Leave it out: a length does not depend "
            "on it, and an Environment has its own."
        )
    if isinstance(env, Environment):
        options |= {"replications": replications}
        return _by_simulation(env, policy, versus, goal, n, horizon, most_transitions, options)
    if not isinstance(env, ValueResults):
        raise RLInferError(
            f"`env` must be the results of rl.fit, or an Environment, not {shown(env)}."
        )
    others = options.keys() - {"alpha"}
    if others:
        raise RLInferError(
            f"A plan from a pilot keeps the pilot's analysis, so it does not take "
            f"{listed(sorted(others))}. Give them to `fit`, and plan from those results."
        )
    return plan_from(Pilot(env, policy, versus, goal.alpha), goal, effect, n, horizon)


def _by_simulation(
    env: Environment,
    policy: Any,
    versus: Any,
    goal: Goal,
    n: int | None,
    horizon: int | None,
    most_transitions: int,
    options: dict[str, Any],
) -> SampleSize:
    """Search for whichever of `n` and `horizon` is None, with a coverage study at each size."""
    if (n is None) == (horizon is None):
        raise RLInferError("Give one of `n` and `horizon`, and the other is found.")
    given = whole_number("n", n) if horizon is None else whole_number("horizon", horizon)
    truth = _true_values(env, policy, versus, horizon, options)
    options = {"checks": False, **options, "truth": truth}

    max_size = max(whole_number("most_transitions", most_transitions) // given, _MIN_SIZE)
    size = min(max(_FIRST_TRANSITIONS // given, 10), max_size)
    # The answer lies above the largest size that fell short, and at most at the least that did not.
    too_small = _MIN_SIZE - 1
    enough = None
    tried = []
    while True:
        study = coverage_study(
            env, policy, versus=versus, n=n or size, horizon=horizon or size, **options
        )
        row = study.table.iloc[-1]
        tried.append(row)
        often_fails = row.failed > _MAX_FAILURE_RATE * row.replications
        shortfall = 1.5 if often_fails else goal.shortfall(row[goal.measure])
        if shortfall <= 1:
            enough = size
        else:
            too_small = size

        if enough is not None and enough <= max(too_small * _CLOSE_ENOUGH, too_small + 1):
            break
        if enough is None and size == max_size:
            raise RLInferError(
                f"{most_transitions:,} transitions do not reach {goal}: the length is "
                f"{row.length:.3g} and the power {row.power:.2f}. Raise `most_transitions`, or add "
                "subjects: longer trajectories do not reduce the error from sampling them."
            )
        size = min(_next_size(size, shortfall, too_small, enough), max_size)

    table = pd.DataFrame(tried).sort_values(["n", "horizon"], ignore_index=True)
    description = f"{goal} for {row.estimand}"
    if study.table.method.nunique() > 1:
        description += f", by {row.method}"
    return SampleSize(n=n or enough, horizon=horizon or enough, goal=description, table=table)


def _true_values(
    env: Environment, policy: Any, versus: Any, horizon: int | None, options: dict[str, Any]
) -> dict[str, float]:
    """Find the policies' true values once, for all the designs that the search will try."""
    actions = env._actions
    policies = named(policy, actions)
    if len(policies) > 1:
        raise RLInferError("A plan is for one `policy`, and at most one `versus`.")
    if versus is not None:
        policies |= named(versus, actions)
    formula = options.get("formula") or env._with_past_of(env.formula, policies.values())
    # The plan is for the last method, which may have a formula of its own.
    *_, method = read_methods(options.get("methods", "sieve")).values()
    formula = formula_of(method, formula)
    definition = ValueDefinition.among(options).fitted_by(formula, env)
    if horizon is not None:
        definition = definition.of_trajectories(horizon)
    elif definition.follows_the_design:
        raise RLInferError(
            "With stationary=False a longer trajectory has more stages, and so another value. "
            "Give `horizon`, and plan for `n`."
        )
    return definition.true_values(env, policies, options.get("truth"))


def _next_size(size: int, shortfall: float, too_small: int, enough: int | None) -> int:
    """Guess the size that is needed, given that standard errors fall as 1/√size.

    Once some size is `enough`, the guess stays well inside the bracket, so that it must shrink.
    """
    guess = size * float(np.clip(shortfall**2, 1 / 8, 8))
    if enough is None:
        return math.ceil(guess * _CLOSE_ENOUGH)
    has_lower_end = too_small >= _MIN_SIZE
    margin = math.ceil((enough - too_small) / 4 if has_lower_end else enough / 25)
    return int(np.clip(round(guess), too_small + margin, enough - margin))

"""The sample size that a wanted length of interval, or a wanted power, needs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arguments import number_in, whole_number
from rlinfer.design.table.actions import Actions
from rlinfer.environments import Environment
from rlinfer.errors import RLInferError
from rlinfer.policies import named
from rlinfer.reports import Summary, Table, count, fixed
from rlinfer.studies.coverage import coverage_study
from rlinfer.studies.truths import Target

_PILOT_TRANSITIONS = 1_000
_CLOSE_ENOUGH = 1.05


@dataclass(frozen=True, eq=False, repr=False)
class SampleSize:
    """The smallest design that met the goal, and a `table` of all that were simulated."""

    n: int
    horizon: int
    goal: str
    table: pd.DataFrame

    def summary(self) -> Summary:
        """Return a report of the search."""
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

    def __repr__(self) -> str:
        return self.summary().as_text()


def plan_sample_size(
    env: Environment,
    policy: Any,
    *,
    length: float | None = None,
    power: float | None = None,
    versus: Any = None,
    n: int | None = None,
    horizon: int | None = None,
    most_transitions: int = 200_000,
    replications: int = 200,
    **options: Any,
) -> SampleSize:
    """Find, to within 5%, the `n` or the `horizon` that a goal needs, by simulation.

    Parameters
    ----------
    env, policy, versus
        The estimand is the value of one policy, or its difference from `versus`.
    length, power : float
        Give one: the mean length of the interval, or the chance of rejecting zero.
    n, horizon : int
        Give one, and the other is found.
    most_transitions : int
        The largest design to try.
    replications : int
        For each design that is tried.
    **options
        Other arguments of `coverage_study`, such as `value_horizon`.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> plan = rl.plan_sample_size(env, "x1 > 0", length=0.8, horizon=20, replications=5)
    >>> plan.horizon, 30 < plan.n < 300
    (20, True)
    """
    if (length is None) == (power is None) or (n is None) == (horizon is None):
        raise RLInferError("Give one of `length` and `power`, and one of `n` and `horizon`.")
    goal = _Goal(length, power, options.get("alpha", 0.05))
    given = whole_number("n" if horizon is None else "horizon", n if horizon is None else horizon)
    actions = Actions("action", tuple(env.actions))
    policies = named(policy, actions)
    if len(policies) > 1:
        raise RLInferError("A plan is for one `policy`, and at most one `versus`.")
    policies |= {} if versus is None else named(versus, actions)
    target = Target.among(options)
    if horizon is None and target.follows_the_design:
        raise RLInferError(
            "With stationary=False a longer trajectory has more stages, and so another value. "
            "Give `horizon`, and plan for `n`."
        )
    truth = target.of_trajectories(given).true_values(env, policies, options.get("truth"))
    options = {"checks": False, **options, "truth": truth}

    least, most = 2, max(whole_number("most_transitions", most_transitions) // given, 2)
    size, too_small, enough, tried = (
        min(max(_PILOT_TRANSITIONS // given, 10), most),
        least - 1,
        None,
        [],
    )
    while True:
        design: dict[str, Any] = {"n": n or size, "horizon": horizon or size}
        study = coverage_study(
            env, policy, versus=versus, replications=replications, **design, **options
        )
        tried.append(row := study.table.iloc[-1])
        shortfall = goal.shortfall(row)
        too_small, enough = (too_small, size) if shortfall <= 1 else (size, enough)
        if enough is not None and enough <= max(too_small * _CLOSE_ENOUGH, too_small + 1):
            break
        if enough is None and size == most:
            raise RLInferError(
                f"{most_transitions:,} transitions do not reach {goal}: the length is "
                f"{row.length:.3g} and the power {row.power:.2f}. Raise `most_transitions`, or add "
                "subjects: longer trajectories do not reduce the error from sampling them."
            )
        # Lengths fall as 1/√size. The guess stays well inside the bracket, which must shrink.
        guess = size * float(np.clip(shortfall**2, 1 / 8, 8))
        if enough is None:
            size = min(math.ceil(guess * _CLOSE_ENOUGH), most)
        else:
            margin = (
                math.ceil((enough - too_small) / 4)
                if too_small >= least
                else math.ceil(enough / 25)
            )
            size = int(np.clip(round(guess), too_small + margin, enough - margin))
    table = pd.DataFrame(tried).sort_values(["n", "horizon"], ignore_index=True)
    return SampleSize(n or enough, horizon or enough, f"{goal} for {row.estimand}", table)


@dataclass(frozen=True)
class _Goal:
    length: float | None
    power: float | None
    alpha: float

    def __post_init__(self) -> None:
        if self.power is None:
            number_in("length", self.length, 0, math.inf)
        else:
            number_in("power", self.power, self.alpha, 1)

    def __str__(self) -> str:
        return (
            f"a length of {self.length:g}" if self.power is None else f"a power of {self.power:g}"
        )

    def shortfall(self, row: pd.Series) -> float:
        """Return the factor by which the standard error must still fall to meet the goal."""
        if row.failed > 0.05 * row.replications:
            return 1.5
        if self.length is not None:
            return float(row.length / self.length)
        critical = special.ndtri(1 - self.alpha / 2)
        reached = special.ndtri(np.clip(row.power, self.alpha, 1 - 1e-9))
        return float((critical + special.ndtri(self.power)) / (critical + reached))

"""Whether a table could have come from the paper's model.

In that model the state is the whole story. A residual is then unrelated to the subject, the time
and the earlier steps. The tests use one stand-in policy, so that no policy's answer depends on the
others in its call.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arrays import Floats, Ints
from rlinfer.basis import Basis, Cells
from rlinfer.data import Sample, Transitions
from rlinfer.data.runs import lagged, run_firsts, running_sums, traced
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.sieve import (
    Contrasts,
    Lines,
    Panel,
    ScoreTest,
    SieveEstimator,
    SieveQ,
    residuals_of,
    rows_to_test,
)
from rlinfer.inference.simultaneous import bonferroni
from rlinfer.policies import Behavior, Policy
from rlinfer.policies.base import MarginalPolicy
from rlinfer.selection.panel.time_in_state import holds_a_clock

Claim = Literal[
    "subjects", "time", "memory", "delays", "responses", "actions by subject", "actions by time"
]
# The chance that a table from the paper's model refutes each of its claims. They add up to 5%.
LEVELS: dict[Claim, float] = {
    "subjects": 0.008,
    "time": 0.008,
    "memory": 0.006,
    "delays": 0.016,
    "responses": 0.004,
    "actions by subject": 0.004,
    "actions by time": 0.004,
}
_BEYOND_DOUBT = 1e-6
# A time needs so many transitions for its residuals to be tested together.
_ROWS_FOR_A_TIME = 10
# The first few rows say little of a subject, so their mean is shrunk by so many zeros.
_PRIOR_RESIDUALS = 10
_PRIOR_VALUES = 3
# Earlier steps are traced with this decay, and so many earlier actions are also tested apart.
_DECAY = 0.8
_DELAYS = 5
_MAX_VARIABLES = 20
_MAX_ACTIONS = 3


@dataclass(frozen=True)
class Refutation:
    """The p-value against each claim of the paper's model. One that is absent was not tested."""

    p_values: dict[Claim, float]

    @classmethod
    def of(
        cls, sample: Sample, sieve: SieveEstimator, horizon: Horizon, is_randomised: bool
    ) -> "Refutation":
        """Test a sample, or a part of it if it is large.

        A trait or a trend too faint to find still biases a value if the actions follow it. So the
        actions are tested too, unless the table `is_randomised` on the state alone.
        """
        part, basis = _tested(sample, sieve, horizon)
        p_values = _of_outcomes(_outcome_tests(part, sieve, basis, sample.summary.spread))
        if sample.space.actions.can_differ and not is_randomised:
            p_values |= _of_actions(part, sieve, basis)
        return cls(p_values)

    def p(self, claim: Claim) -> float:
        """Return the p-value against a claim, which is 1 if it was not tested."""
        return self.p_values.get(claim, 1.0)

    def refutes(self, claim: Claim) -> bool:
        """Tell whether a claim is rejected at its share of the level."""
        return self.p(claim) < LEVELS[claim]

    @property
    def refuted(self) -> list[Claim]:
        """The claims that are rejected. If there is any, the panel model is used."""
        return [claim for claim in LEVELS if self.refutes(claim)]

    @property
    def clearest(self) -> Claim:
        """The claim that is most clearly refuted. Among those beyond all doubt, it is the first."""
        return min(self.refuted, key=lambda claim: max(self.p(claim), _BEYOND_DOUBT))

    @property
    def markov_p(self) -> float:
        """The p-value against the subject and the earlier steps together."""
        if not self.p_values:
            return np.nan
        return bonferroni([self.p("subjects"), self.p("memory"), self.p("delays")])


def omitted_parts(sample: Sample, sieve: SieveEstimator, horizon: Horizon) -> dict[Claim, Floats]:
    """Return what "subjects" and "time" add to each gathered row, beyond the paper's model."""
    sieve = replace(sieve, panel=Panel())
    unit = sample.summary.spread
    part, basis = _tested(sample, sieve, horizon)
    tests = _outcome_tests(part, sieve, basis, unit)
    return {
        "subjects": unit * tests.fitted("residual", "level"),
        "time": unit * tests.fitted("line", "curve"),
    }


def confounding_p(
    sample: Sample, sieve: SieveEstimator, horizon: Horizon, omitted: Floats
) -> float:
    """Test whether an `omitted` part of the rewards predicts the action, beyond the state."""
    sieve = replace(sieve, panel=Panel())
    part, basis = _tested(sample, sieve, horizon)
    return bonferroni(
        tests.p("omitted") for tests in _action_tests(part, sieve, basis, omitted=[omitted])
    )


def stand_in_policy(sample: Sample) -> Policy:
    """Return a policy that the data cover, for where any will do.

    No one dose need be usual in every state, so for doses it is the behavior.
    """
    return Behavior() if sample.space.actions.doses else MarginalPolicy.of(sample)


def leading_columns(rows: Transitions) -> list[Floats]:
    """Return the action as a few numbers on each row, none of which an outlier can rule.

    They are the rank of each dose, from 0 to 1, and whether the label is the commonest.
    """
    columns = [pd.Series(dose).rank().to_numpy() / len(rows) for dose in rows.doses.T]
    if len(rows.states.space.actions) > 1 or not columns:
        columns.append(1.0 * (rows.action == np.bincount(rows.action).argmax()))
    return columns


def time_ranks(rows: Transitions) -> Floats:
    """Return each transition's place in time, from −1 to 1."""
    return _ranks(_moments(rows))


def _moments(rows: Transitions) -> Ints:
    """Return the place of each transition's time among the distinct times."""
    return np.asarray(pd.factorize(rows.when, sort=True)[0])


def _ranks(moment: Ints) -> Floats:
    counts = np.bincount(moment)
    return np.asarray(((2 * np.cumsum(counts) - counts) / len(moment) - 1)[moment])


def _tested(sample: Sample, sieve: SieveEstimator, horizon: Horizon) -> tuple[Sample, Basis]:
    """Return the rows to test, and the basis to fit to them."""
    tested = rows_to_test(sample, horizon)
    # Rows cache the fits that were made on them. On a copy, these are freed with it.
    rows = tested.gather(len(tested)).take(np.arange(len(tested)))
    # The claims are about the process, and a few heavy subjects would rule the tests.
    part = Sample.of(replace(rows, weight=1.0))
    basis = sieve.basis(sample)
    if basis.is_table and len(part) < len(sample):
        basis = Cells.of(basis.variables, part) or basis
    return part, basis


def _outcome_tests(part: Sample, sieve: SieveEstimator, basis: Basis, unit: float) -> "_Tests":
    """Fit the stand-in policy, and score what the paper's model says its residuals ignore."""
    rows = part.gather(len(part))
    solution = _solved(part, sieve, stand_in_policy(part), basis)
    e = residuals_of(solution, rows, unit)
    values = np.concatenate([solution.values(c.states)[c.current] for c in rows.chunks()]) / unit
    values -= values.mean()
    rewards = (rows.reward - rows.reward.mean()) / unit
    actions = Contrasts.of(part, _MAX_ACTIONS).taken(rows)
    state = Lines.of(part).now(rows)[:, 1 : 1 + _MAX_VARIABLES]
    last_step = np.vstack([e, values, actions.T, np.arcsinh(state - state.mean(axis=0)).T]).T
    follows = 1.0 * rows.follows
    each_delay = [lagged(actions[:, :1], follows)]
    for _ in range(1, _DELAYS):
        each_delay.append(lagged(each_delay[-1], follows))
    leading = leading_columns(rows)[0]
    contrast = leading - leading.mean()
    return _Tests(
        solution,
        rows,
        e,
        residual=[_running_mean(rows, e, _PRIOR_RESIDUALS)],
        # Where a trait sets the state's level, the pooled fit all but hides it from the residuals.
        # It still shows in that the subject's earlier states say more than the present one.
        level=[_running_mean(rows, x, _PRIOR_VALUES) for x in (values, rewards)],
        response=[contrast * _running_mean(rows, contrast * e, _PRIOR_RESIDUALS)],
        last_step=lagged(last_step, follows).T,
        traced_residual=lagged(traced(e[:, None], _DECAY * follows), follows).T,
        traced_actions=lagged(traced(actions, _DECAY * follows), follows).T,
        each_delay=np.vstack([column.T for column in each_delay]),
    )


def _of_outcomes(tests: "_Tests") -> dict[Claim, float]:
    return {
        "subjects": bonferroni([tests.upper_p("residual"), tests.p("residual", "level")]),
        "time": tests.time_p(),
        "memory": tests.p("last_step", "traced_residual"),
        # The first is the score of the multi-step fit, which must agree with the one-step fit.
        "delays": min(tests.p("traced_actions") / 0.75, tests.p("each_delay") / 0.25, 1.0),
        "responses": tests.upper_p("response"),
    }


def _of_actions(part: Sample, sieve: SieveEstimator, basis: Basis) -> dict[Claim, float]:
    each = _action_tests(part, sieve, basis)
    return {
        "actions by subject": bonferroni(tests.upper_p("residual") for tests in each),
        "actions by time": bonferroni(tests.time_p() for tests in each),
    }


def _action_tests(
    part: Sample, sieve: SieveEstimator, basis: Basis, **groups: list[Floats]
) -> list["_Tests"]:
    """Regress each leading column of the action on the state, and test what is left likewise."""
    each = []
    for taken in leading_columns(part.gather(len(part))):
        rows = replace(part.gather(len(part)), reward=taken, outcomes=None, gamma=0.0)
        solution = _solved(Sample.of(rows), sieve, Behavior(), basis.of_state())
        e = residuals_of(solution, rows, 1.0)
        residual = [_running_mean(rows, e, _PRIOR_VALUES)]
        each.append(_Tests(solution, rows, e, residual=residual, **groups))
    return each


def _solved(part: Sample, sieve: SieveEstimator, policy: Policy, basis: Basis) -> SieveQ:
    ((_, solution),) = sieve.solutions(part, policy, basis)
    return solution


class _Tests:
    """The scores of some named groups of terms, and of a trend, against one fit's residuals."""

    def __init__(
        self, solution: SieveQ, rows: Transitions, e: Floats, **groups: Floats | list[Floats]
    ) -> None:
        self.moment = _moments(rows)
        time = _ranks(self.moment)
        groups |= {"line": [time], "curve": [time**2, time**2 * time]}
        self.rows = rows
        self.e = e
        self.names = np.repeat(list(groups), [len(terms) for terms in groups.values()])
        self.terms = np.vstack(list(groups.values()))
        self.scores = ScoreTest.of(solution, rows, e, self.terms)

    def fitted(self, *names: str) -> Floats:
        """Return what these terms would add to each row, if the fit included them."""
        chosen = np.isin(self.names, names)
        return np.asarray(self.scores.slopes(chosen, self.e) @ self.terms[chosen])

    def p(self, *names: str) -> float:
        """Test these groups of terms jointly."""
        return self.scores.p_value(np.isin(self.names, names))

    def upper_p(self, name: str) -> float:
        """Test one term against a positive coefficient."""
        return self.scores.upper_p_value(self.names == name)

    def time_p(self) -> float:
        """Test for any change over time. A steady trend is likeliest, and gets half the level."""
        of_others = bonferroni([self.p("line", "curve"), self._shocks_p()])
        return bonferroni([self.p("line"), of_others])

    def _shocks_p(self) -> float:
        """Test whether the residuals of one time move together, as on a holiday.

        With a clock in the state they do so anyway, through the noise in the fitted curve.
        """
        if holds_a_clock(self.rows):
            return 1.0
        moment = self.moment
        counts = np.bincount(moment)
        sums = np.bincount(moment, self.e)
        squares = np.bincount(moment, np.square(self.e))
        kept = (counts >= _ROWS_FOR_A_TIME) & (squares > 0)
        if kept.sum() < 2:
            return 1.0
        # With skewed residuals either variance alone can be far too small.
        variances = squares, counts * np.mean(np.square(self.e))
        statistic = min(np.sum(sums[kept] ** 2 / variance[kept]) for variance in variances)
        return float(special.chdtrc(kept.sum() - 1, statistic))


def _running_mean(rows: Transitions, values: Floats, prior: int) -> Floats:
    """Return the mean of each subject's earlier values, as if `prior` zeros came before them."""
    earlier = np.arange(len(rows)) - run_firsts(rows.subject)
    return np.asarray(running_sums(rows.subject, values) / (earlier + prior))

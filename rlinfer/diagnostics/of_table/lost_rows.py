"""The checks of the transitions that were dropped: how many, and whether they are like the rest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from rlinfer.data import Partition, Sample, Transitions
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check, asking
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.remedies import Remedy
from rlinfer.diagnostics.remedies.state_terms import wrapped_columns
from rlinfer.errors import counted
from rlinfer.estimators.sieve import SieveQ, fit_q
from rlinfer.finding import Advice, Finding
from rlinfer.formula.expression import Expression
from rlinfer.policies.base import MarginalPolicy
from rlinfer.table import Design
from rlinfer.table.account import BEFORE_STAGES, without

# Losing fewer than this share of the transitions seldom moves a value by a standard error.
MAX_LOST = 0.05
# The level of the test of the dropped rows' rewards, and the fewest rows that it is run on.
_LEVEL = 0.005
_MIN_ROWS = 5
# The bias, in standard errors, that is warned of. It is low because the rewards that were dropped
# are only a part of the bias, as those subjects' futures differ too.
_MIN_BIAS = 0.25
_POOLING = " If the other columns explain the gaps, fit several imputed tables and use rl.pool."


def _test(fit: Fitted) -> Iterator[Finding]:
    yield from _informative_censoring(fit)
    yield from _share_lost(fit.call.design)


def _share_lost(design: Design) -> Iterator[Finding]:
    lost = sum(design.account.losses.values())
    if lost:
        share = lost / (lost + design.account.used)
        facts = {"rows": counted(lost, "transition"), "pooling": ""}
        if design.account.has_missing_cells:
            facts["pooling"] = _POOLING
        yield Finding("lost rows", statistic=share, facts=facts, failed=share > MAX_LOST)


def _informative_censoring(fit: Fitted) -> Iterator[Finding]:
    """Compare the rewards of the rows that lack a next state with what the others predict."""
    call = fit.call
    design = call.design
    sample = design.sample
    if design.layout.imputes or not design.dropped:
        return
    dropped = Sample(design.space, design.parts.view(_dropped_rows))
    gathered = dropped.gather()
    kept = sample.gather()
    # Whoever was there at the planned end did not leave, and a trend may set those rows apart.
    left_early = (gathered.when <= kept.when.max()) & (gathered.position <= kept.position.max())
    rows = gathered.take(np.flatnonzero(left_early))
    if len(rows) < _MIN_ROWS:
        return

    # With a discount of 0, the Q-function is the regression of the reward on state and action.
    one_step = Sample.of(replace(kept, gamma=0.0))
    regression = fit_q(one_step, call.basis, MarginalPolicy.of(sample))
    # Where no kept row is like a dropped one, its residual would be the reward's own level.
    rows = rows.take(np.concatenate([regression.has_data(chunk) for chunk in rows.chunks()]))
    if len(rows) < _MIN_ROWS:
        return
    shift, p = _mean_residual(regression, one_step, replace(rows, gamma=0.0), sample.summary.unit)

    share = len(rows) * len(dropped) / len(gathered) / len(sample)
    bias = share * abs(shift) * call.horizon.value_scale(sample)
    std_error = min(overlap.std_error for overlap in fit.overlaps.values())
    if p < _LEVEL and bias > _MIN_BIAS * std_error:
        facts = {"side": "higher" if shift > 0 else "lower"}
        yield Finding("loss by reward", statistic=abs(shift), facts=facts)


def _mean_residual(
    regression: SieveQ, fitted_on: Sample, rows: Transitions, unit: float
) -> tuple[float, float]:
    """Return the mean residual of some new `rows`, and the p-value of its t test.

    The variance allows for the error of the regression. `unit` is the size of a reward.
    """
    residuals = np.concatenate([regression.residuals(chunk) for chunk in rows.chunks()])
    features = sum(regression.D(chunk).T @ np.ones((len(chunk), 1)) for chunk in rows.chunks())
    prediction = regression.functional(np.asarray(features) / len(rows))
    of_prediction = fitted_on.total(lambda chunk: np.sum(prediction.scores(chunk).influence ** 2))
    squares = fitted_on.total(lambda chunk: np.sum(regression.residuals(chunk) ** 2))
    # A few new rows may vary too little by chance, and a perfect fit only by rounding.
    of_one_row = max(residuals.var(ddof=1), squares / len(fitted_on), (1e-9 * unit) ** 2)
    mean = float(residuals.mean())
    std_error = np.sqrt(of_prediction + of_one_row / len(rows))
    return mean, float(2 * special.stdtr(len(rows) - 1, -abs(mean) / std_error))


def _dropped_rows(part: Partition) -> Transitions:
    return part.take(np.zeros(0, int)) if part.dropped is None else part.dropped


def _imputing(finding: Finding, call: Call) -> Iterator[Remedy]:
    if call.design.dropped and not call.design.layout.imputes:
        yield Remedy({"missing": "impute"}, "sure")


def _lacks_state_values(design: Design) -> bool:
    """Tell whether rows were lost to gaps that missing="indicator" would keep."""
    fates = design.account.fates
    flags = design.layout.availability_columns
    inputs = (key for key in design.space.inputs if key.column not in flags)
    is_lacking = any(fates.get(without(key.name)) for key in inputs)
    return is_lacking and design.layout.missing != "indicator"


def _what_do_blanks_mean(finding: Finding, call: Call) -> Iterator[Advice]:
    design = call.design
    layout = design.layout
    fates = design.account.fates
    if fates.get(BEFORE_STAGES) and layout.terminal is None:
        condition = "the process ended for those who stop early"
        yield Advice("mark that with `terminal`", condition=condition)
    if _lacks_state_values(design):
        condition = "the actions were randomised, or chosen without knowing the missing values"
        text = 'pass missing="indicator", which makes a gap part of the state'
        yield Advice(text, {"missing": "indicator"}, condition=condition)
    if design.formula.is_one_decision:
        return
    action = design.formula.action.text
    if layout.available is None and fates.get(without(action)):
        condition = f"`{action}` is blank because no decision was due"
        yield Advice("name a column that is false there as `available`", condition=condition)
    if not layout.next_state:
        columns = [
            Expression.of_column(key.column)
            for key in design.space.inputs
            if key.is_column and fates.get(without(key.name))
        ]
        condition = "the last value of {} is a fair guess"
        yield from wrapped_columns(call, "carried", columns, condition)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "lost rows",
            check="lost rows",
            sentence="Lost rows: {rows} ({statistic:.1%}) had a missing value or a gap. Dropping "
            "them is valid only if they are missing at random: given the state and action, being "
            "observed must be unrelated to the reward and the next state. {remedy}{pooling}",
            needed="what was lost cannot be brought back, but an analysis of sensitivity "
            "to dropout shows how much it could matter",
            remedies=_imputing,
            questions=_what_do_blanks_mean,
        ),
        Cause(
            "loss by reward",
            check="lost rows",
            sentence="Lost rows: those that were dropped for lack of a next state have rewards "
            "{statistic:.3g} {side} than their states and actions predict. The censoring is "
            "informative, so dropping them biases every value. {remedy}",
            remedies=_imputing,
            questions=asking(
                Advice(
                    "name a column for that as `terminal`",
                    condition="those rows have a terminal event, such as death",
                )
            ),
        ),
    ],
)

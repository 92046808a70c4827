"""The checks that the process is stationary: for a trend, and for an effect that grows or fades.

A trend is tested before the fit, in `selection.panel`, and is reported here only if time
fixed effects could not absorb it. No fixed effect absorbs an action-by-time interaction, so that
has its own score test.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.data import States, Transitions
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_model.markov import WARNING_LEVEL
from rlinfer.diagnostics.remedies import Remedy
from rlinfer.diagnostics.remedies.absorbing import absorbing
from rlinfer.diagnostics.remedies.nearer_estimand import pooled_reference, within_follow_up
from rlinfer.diagnostics.remedies.state_terms import added_terms
from rlinfer.estimators.sieve import SieveQ, solution_of
from rlinfer.finding import Advice, Finding
from rlinfer.formula import Input
from rlinfer.formula.names import quoted
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores
from rlinfer.inference.variance import Joint
from rlinfer.selection.panel.time_in_state import state_tells_time

_INTERACTION_LEVEL = 0.005


def _test(fit: Fitted) -> Iterator[Finding]:
    yield from _unabsorbed_trend(fit)
    yield from _changing_effect(fit)


def _unabsorbed_trend(fit: Fitted) -> Iterator[Finding]:
    specification = fit.call.specification
    obstacle = specification.obstacles.get("time")
    has_trend = specification.refutation.p("time") < WARNING_LEVEL
    if has_trend and obstacle is not None and not state_tells_time(fit.call.design.sample):
        failed = fit.bias.matters(fit.omitted["time"])
        cause = "trend" if failed else "trend, harmless"
        yield Finding(cause, facts={"obstacle": obstacle}, failed=failed)


def _changing_effect(fit: Fitted) -> Iterator[Finding]:
    """Test the residuals of the first stated policy against the action's product with time.

    The score has the fit's own kind of standard error, so dependent rows raise no false alarm.
    Like the check of the basis, it is run only on the policies that have `evidence`.
    """
    sieves = (each for name in fit.evidence for each in fit.estimates[name].fits)
    stated = next((each for each in sieves if each.estimand.policy.is_stated), None)
    if stated is None or stated.sample.space.stages:
        return
    part = stated.sample.quick_part()
    interaction = _InteractionScore.of(solution_of(stated.estimate), part.gather(len(part)))
    score = part.total(lambda chunk: interaction.scores(chunk).influence.sum())
    estimate = Estimate(score, (InfluenceFunction(interaction),))
    covariance = Joint.of([estimate], part, fit.call.specification.sandwich).covariance
    std_error = np.sqrt(covariance.matrix[0, 0])
    if not std_error > 0:
        return
    df = covariance.degrees_of_freedom(np.ones(1))
    p = 2 * special.stdtr(df, -abs(score) / std_error)
    if p < _INTERACTION_LEVEL:
        omitted = interaction.omitted(stated.sample.gather(), score, fit.bias.future)
        yield Finding("fading", facts={"p": p}, failed=fit.bias.matters(omitted))


@dataclass(frozen=True)
class _InteractionScore:
    """Σz·e, where z is the action times the time, less its two main effects.

    The action is its first dose, or else whether it has the commonest label, `action`. Time runs
    from 0 at the `start` to 1 after `length`. z is `_columns` times the `coefficients`, and
    `squares` is Σz².
    """

    solution: SieveQ
    action: int
    start: float
    length: float
    coefficients: Floats
    squares: float

    @classmethod
    def of(cls, solution: SieveQ, rows: Transitions) -> "_InteractionScore":
        action = int(np.bincount(rows.action).argmax())
        start = rows.when.min()
        length = float(np.ptp(rows.when)) or 1.0
        columns = _columns(rows, action, start, length)
        gram = columns.T @ columns
        slopes = np.linalg.lstsq(gram[1:, 1:], gram[1:, 0], rcond=1e-12)[0]
        coefficients = np.append(1, -slopes)
        squares = np.sum(rows.weight * np.square(columns @ coefficients))
        return cls(solution, action, start, length, coefficients, squares)

    def omitted(self, rows: Transitions, score: float, future: Floats) -> Floats:
        """Return how far each row's effect is from that at the mean time of the `future`."""
        columns = _columns(rows, self.action, self.start, self.length)
        slope = score / self.squares
        _, taken, time, _ = columns.T
        return np.asarray(slope * (taken - taken.mean()) * (time - future @ time))

    def scores(self, chunk: Transitions) -> Scores:
        z = _columns(chunk, self.action, self.start, self.length) @ self.coefficients
        without_rounding = np.where(np.abs(z) > 1e-9, z, 0.0)
        w = (chunk.weight * without_rounding)[:, None]
        return Scores(w * self.solution.residuals(chunk)[:, None], w)

    def deviations(self, starts: States) -> Floats:
        return np.zeros(len(starts))


def _columns(rows: Transitions, action: int, start: float, length: float) -> Floats:
    taken = 1.0 * (rows.action == action)
    for dose in rows.states.space.actions.doses[:1]:
        taken = (rows.doses[:, 0] - dose.lowest) / (dose.highest - dose.lowest)
    time = (rows.when - start) / length
    return np.array([taken * time, taken, time, np.ones(len(rows))]).T


def _for_trend(finding: Finding, call: Call) -> list[Remedy]:
    return absorbing(finding.facts["obstacle"], call) or list(_time_in_the_state(call))


def _for_changing_effect(finding: Finding, call: Call) -> Iterator[Remedy]:
    # In a rollout, late times have few untreated rows to fit a curve to, and early few treated.
    if not call.specification.sieve.panel.effects.is_rollout:
        yield from _time_in_the_state(call)
    yield from pooled_reference(call)


def _time_in_the_state(call: Call) -> Iterator[Remedy]:
    design = call.design
    time = design.formula.time
    if time is None or design.dates is not None or design.formula.computed:
        return
    if design.space.stages or not call.state_may_grow or state_tells_time(design.sample):
        return
    if Input(time) in design.formula.state_inputs:
        return
    terms = [quoted(time)]
    shorter = next(within_follow_up(call), None)
    if shorter is None:
        yield added_terms(call, terms)
    else:
        # A clock that runs past the data would be warned of in its turn.
        yield added_terms(call, terms, "doubtful")
        yield added_terms(call, terms) + shorter


def _is_there_a_counter(finding: Finding, call: Call) -> Iterator[Advice]:
    design = call.design
    has_numeric_time = design.formula.time is not None and design.dates is None
    if not (has_numeric_time or design.space.stages):
        condition = "you can count the days or the decisions"
        yield Advice("add that column to the state", condition=condition)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "trend",
            check="time",
            sentence="Change over time: the process has a trend that the state does not record, "
            "which can bias every value. Time fixed effects were not absorbed, since {obstacle}. "
            "{remedy}",
            needed="fit shorter periods separately",
            remedies=_for_trend,
            questions=_is_there_a_counter,
        ),
        Cause(
            "trend, harmless",
            check="time",
            sentence="The process has a trend. Time fixed effects were not absorbed, since "
            "{obstacle}; but each estimate weights the times about as its estimand does, so the "
            "trend adds little bias.",
        ),
        Cause(
            "fading",
            check="time",
            sentence="Change over time: the action's effect grows or fades ({p}), so the values "
            "and their intervals are for an average of its effects at all times. {remedy}",
            needed="report them as means over the study, or fit shorter periods separately",
            remedies=_for_changing_effect,
            questions=_is_there_a_counter,
        ),
    ],
)

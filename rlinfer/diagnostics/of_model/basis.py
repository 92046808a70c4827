"""The check that the basis is rich enough, by refitting on a richer one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.basis.richer import richer_basis
from rlinfer.data import Sample, States, Transitions, add_up
from rlinfer.data.sample import GATHERED
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.omitted_bias import MAX_BIAS
from rlinfer.diagnostics.remedies import Remedy, Standing
from rlinfer.diagnostics.remedies.formula_edits import with_dose_bases
from rlinfer.diagnostics.remedies.state_terms import added_terms, plain_terms, wrapped_columns
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.existence import OverlapStatistics
from rlinfer.estimators.sieve import SieveEstimator, solution_of
from rlinfer.finding import Advice, Finding
from rlinfer.formula.action import CONTINUOUS
from rlinfer.formula.roles import formula_parts
from rlinfer.inference.estimate import Estimate, Fit, reward_weights
from rlinfer.inference.sandwich import MIN_UNEXPLAINED, Sandwich
from rlinfer.selection.panel.time_in_state import is_clock

# The chance of a false alarm in one call, shared among its policies.
BASIS_LEVEL = 0.025
# A change that comes with a clearly better fit needs only to be unlikely, not significant.
_SUGGESTIVE = 0.4
# A pilot has about so many rows, and at least so many of an action's for each of its functions.
PILOT = 7_000
_PILOT_ROWS_FOR_A_FUNCTION = 50
# It clears the basis if its change is this many of its own standard errors short of mattering.
_MARGIN = 4
# A richer basis that removes this share of the squared residuals fits far better.
_MISFIT = 0.05
# A leave-one-out residual is e/(1 − h). Here 1 − h is at least this, so that no one row decides.
_MIN_DIVISOR = 0.7
# A richer automatic sieve has this much more in its exponent.
_EXPONENT_STEP = 0.12
_MAX_EXPONENT = 0.9
# Splines of so many functions are tried for a dose whose automatic one is too stiff.
_FINE_DOSE_DF = (10, 20)
# A tensor product is advised for at most this many variables.
_MAX_IN_A_PRODUCT = 3
# Whole numbers may be the codes of categories if each value recurs this often.
_ROWS_FOR_A_CODE = 20


@dataclass(frozen=True)
class Evidence:
    """What a refit on a richer basis shows of one value.

    Attributes
    ----------
    change, variance : float
        How far the value moves, and the variance of that.
    gain, gain_variance : float
        How far the sum of squared leave-one-out residuals falls, and the variance of that.
    squares : float
        That sum on the basis in use.
    """

    change: float = 0.0
    variance: float = 0.0
    gain: float = 0.0
    gain_variance: float = 0.0
    squares: float = 0.0

    def scaled(self, factor: float) -> "Evidence":
        """Return the evidence about a multiple of the value."""
        return replace(self, change=factor * self.change, variance=factor**2 * self.variance)

    @property
    def basis_p(self) -> float:
        """The p-value of the change, or NaN if there is no richer basis."""
        if not self.variance > 0:
            return np.nan
        return float(2 * special.ndtr(-abs(self.change) / np.sqrt(self.variance)))

    @property
    def shows_misfit(self) -> bool:
        """Whether much of the residual is no noise, but what the basis cannot follow.

        The richer basis then lacks much too, so a value that does not move may still be biased.
        """
        return bool(self.gain > max(_MISFIT * self.squares, 2 * np.sqrt(self.gain_variance)))

    def clears_basis(self, std_error: float) -> bool:
        """Tell whether the change is surely too small to matter, beside the value's `std_error`."""
        largest = abs(self.change) + _MARGIN * np.sqrt(self.variance)
        return bool(self.variance > 0 and largest < MAX_BIAS * std_error)

    def doubts_basis(self, std_error: float, level: float) -> bool:
        """Tell whether the change matters, and is significant or comes with a better fit."""
        fits_better = self.gain > np.sqrt(self.gain_variance) and self.basis_p < _SUGGESTIVE
        matters = abs(self.change) > MAX_BIAS * std_error
        return bool(matters and (self.basis_p < level or fits_better))


def _test(fit: Fitted) -> Iterator[Finding]:
    for name in doubted(fit.evidence, fit.overlaps):
        yield Finding("basis", name, fit.evidence[name].change)


def doubted(
    evidence: Mapping[str, Evidence], overlaps: Mapping[str, OverlapStatistics]
) -> list[str]:
    """List the policies for which the basis is too stiff."""
    level = BASIS_LEVEL / max(len(evidence), 1)
    each = evidence.items()
    return [name for name, own in each if own.doubts_basis(overlaps[name].std_error, level)]


def gather_evidence(
    estimates: Mapping[str, Estimate],
    std_errors: Mapping[str, float],
    sample: Sample,
    sieve: SieveEstimator,
    sandwich: Sandwich,
) -> dict[str, Evidence]:
    """Refit every sieve that the estimates rest on, on no more rows than it takes to decide.

    A large table is first tried on a pilot. Where that shows the change to be too small to matter,
    more rows could raise no warning. This is run before the tests, because the results report the
    evidence whatever it shows.
    """
    refit = partial(_refitted, sieve=sieve, sandwich=sandwich, unit=sample.summary.spread)
    fitted = {name: estimate for name, estimate in estimates.items() if estimate.fits}
    large = {name: own for name, own in fitted.items() if all(map(_has_pilot, own.fits))}
    settled = {
        name: evidence
        for name, evidence in _of_each(large, partial(refit, about=PILOT)).items()
        if evidence.clears_basis(std_errors[name])
    }
    others = {name: own for name, own in fitted.items() if name not in settled}
    found = settled | _of_each(others, partial(refit, about=GATHERED))
    return {name: found[name] for name in fitted}


def _has_pilot(fit: Fit) -> bool:
    """Tell whether a fit's sample is large, and a pilot would have ample rows of every action."""
    if len(fit.sample) <= GATHERED or fit.basis.is_table:
        return False
    rows = fit.sample.summary.actions * (PILOT / len(fit.sample))
    return bool((rows >= _PILOT_ROWS_FOR_A_FUNCTION * np.array(fit.basis.sizes(len(rows)))).all())


def _of_each(
    estimates: Mapping[str, Estimate], refit: Callable[[Sequence[Fit]], list[Evidence]]
) -> dict[str, Evidence]:
    """Add up the evidence of each estimate's fits. Those on one sample and basis share passes."""
    # A learned policy may rest on the very fit that a fixed one does.
    distinct = {id(fit): fit for estimate in estimates.values() for fit in estimate.fits}
    together: dict[tuple[Sample, int], list[Fit]] = {}
    for fit in distinct.values():
        together.setdefault((fit.sample, id(fit.basis)), []).append(fit)

    of_fit = {}
    for fits in together.values():
        for fit, evidence in zip(fits, refit(fits), strict=True):
            of_fit[id(fit)] = evidence.scaled(fit.scale)
    return {
        name: add_up(of_fit[id(fit)] for fit in estimate.fits)
        for name, estimate in estimates.items()
    }


def _refitted(
    fits: Sequence[Fit], about: int, sieve: SieveEstimator, sandwich: Sandwich, unit: float
) -> list[Evidence]:
    """Refit some policies that share a sample and a basis, on `about` so many rows at most."""
    sample = fits[0].sample
    basis = fits[0].basis
    richer = richer_basis(basis, sample.gathered(), sieve.formula)
    if richer == basis:
        return [Evidence()] * len(fits)
    part = sample.gathered(about)
    coarse = {fit.estimand: fit.estimate for fit in fits}
    if len(part) < len(sample):
        coarse = sieve.on_basis(part, list(coarse), basis)
    rich = sieve.on_basis(part, list(coarse), richer)
    return _compare(coarse, rich, part, sandwich, unit)


def _compare(
    coarse: Mapping[Estimand, Estimate],
    rich: Mapping[Estimand, Estimate],
    part: Sample,
    sandwich: Sandwich,
    unit: float,
) -> list[Evidence]:
    """Return each policy's evidence. A cluster's terms are added up before they are squared."""
    rows = part.gather(len(part))
    cluster = sandwich.units_of(rows)
    at_starts = _variances_at_starts(coarse, rich)
    terms: dict[Estimand, list[Floats]] = {key: [] for key in coarse}
    # The policies take each chunk in turn, since they share its cached features.
    for chunk in rows.chunks():
        for key in coarse:
            terms[key].append(_terms(coarse[key], rich[key], chunk, unit))

    found = []
    for key in coarse:
        by_row = np.vstack(terms[key])
        changes = np.bincount(cluster, by_row[:, 0])
        gains = np.bincount(cluster, by_row[:, 1])
        evidence = Evidence(
            change=rich[key].value - coarse[key].value,
            variance=float(changes @ changes) + at_starts.get(key, 0.0),
            gain=gains.sum(),
            gain_variance=float(gains @ gains),
            squares=by_row[:, 2].sum(),
        )
        found.append(evidence)
    return found


def _terms(coarse: Estimate, rich: Estimate, chunk: Transitions, unit: float) -> Floats:
    """Return each row's influence on the change, its gain, and its squared residual.

    With 1 for the coarse fit and 2 for the rich one, the influence is (w₂ − w₁)e₂. Where an
    estimate's influence ψ is not one such product, it is ψ₂ − ψ₁.
    """
    solutions = [solution_of(coarse), solution_of(rich)]
    residuals = np.array([solution.residuals(chunk) for solution in solutions])
    leverages = np.array([solution.leverage(chunk) for solution in solutions])
    unexplained = np.maximum(1 - leverages, MIN_UNEXPLAINED)
    if solutions[0].width > 1:
        change = _influences(rich - coarse, chunk)
    else:
        change = reward_weights((rich - coarse).summands, chunk)[:, 0] * residuals[1]
    left_out = residuals / unit / unexplained.clip(min=_MIN_DIVISOR)
    before, after = chunk.weight * np.square(left_out)
    return np.column_stack([change / np.sqrt(unexplained[1]), before - after, before])


def _influences(estimate: Estimate, chunk: Transitions) -> Floats:
    total = np.zeros(len(chunk))
    for summand in estimate.summands:
        total += summand.scale * summand.source.scores(chunk).influence[:, 0]
    return total


def _variances_at_starts(
    coarse: Mapping[Estimand, Estimate], rich: Mapping[Estimand, Estimate]
) -> dict[Estimand, float]:
    """Return what sampling the first states adds to each change's variance, in one pass."""
    variances: dict[Estimand, float] = {}
    for reference in dict.fromkeys(key.reference for key in coarse if key.reference.sampled):
        keys = [key for key in coarse if key.reference is reference]
        changes = [rich[key] - coarse[key] for key in keys]
        squares = reference.total(partial(_squared_deviations, changes))
        variances.update(zip(keys, squares / reference.mass**2, strict=True))
    return variances


def _squared_deviations(estimates: Sequence[Estimate], states: States) -> Floats:
    return np.array([np.sum((states.weights * item.deviations(states)) ** 2) for item in estimates])


def _richer_bases(finding: Finding, call: Call) -> Iterator[Remedy]:
    """Offer no penalty, and then a richer basis for any dose and for the state."""
    formula = call.design.formula
    if call.specification.sieve.penalty:
        yield Remedy({"penalty": None})
    if any(part.wrapper != CONTINUOUS for part in formula.doses):
        yield _with_dose_basis(call, f"{CONTINUOUS}({{}})", "likely")
    yield from _richer_states(call)
    if len(formula.doses) == 1:
        # The exponent does not add to a dose's own knots.
        for df in _FINE_DOSE_DF:
            yield _with_dose_basis(call, f"s({{}}, df={df})", "doubtful")


def _with_dose_basis(call: Call, basis: str, standing: Standing) -> Remedy:
    formula = with_dose_bases(call.design.formula, basis)
    edit = f"write the action as {formula_parts(formula)[2]}"
    return Remedy({"formula": formula}, standing, edit)


def _richer_states(call: Call) -> Iterator[Remedy]:
    """Offer the automatic basis; more knots; and then a tensor product."""
    formula = call.design.formula
    sieve = call.specification.sieve
    numeric = call.numeric_variables
    if not numeric:
        return
    if any(variable.expression not in formula.plain for variable in numeric):
        yield plain_terms(call)
        return
    exponent = sieve.exponent + _EXPONENT_STEP
    if exponent <= _MAX_EXPONENT:
        yield Remedy({"basis_exponent": round(exponent, 2)})
    basis = call.basis
    if len(numeric) <= _MAX_IN_A_PRODUCT and not (basis.is_table or formula.terms):
        cells = np.prod([len(variable.levels) for variable in call.variables if variable.levels])
        per_cell = max(map(len, basis.by_action)) / cells
        per_variable = per_cell ** (1 / len(numeric))
        df = max(round(1.5 * per_variable), round(per_variable) + 2)
        names = ", ".join(variable.expression.written for variable in numeric)
        yield added_terms(call, [f"te({names}, df={df})"], "doubtful")


def _are_they_categories(finding: Finding, call: Call) -> Iterator[Advice]:
    """Ask about whole numbers that recur, which a spline takes for amounts."""
    design = call.design
    formula = design.formula
    rows = design.sample.gather()
    suspects = []
    for item in formula.plain:
        variable = design.space.variables[item]
        if variable.levels is None and item.is_column and formula.wrappers(item) == {"plain"}:
            values = rows.states.values(variable)
            recurs = len(np.unique(values)) * _ROWS_FOR_A_CODE <= len(rows)
            if recurs and (values % 1 == 0).all() and not is_clock(rows, variable):
                suspects.append(item)
    yield from wrapped_columns(call, "C", suspects, condition="the numbers in {} are codes")


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "basis",
            check="basis",
            sentence="Basis: more spline knots and interactions move the value of {policies}, so "
            "the model is too coarse and the interval may miss. {remedy}",
            detail=" (by {statistic:+.3g})",
            needed="it takes more data to settle the shape",
            remedies=_richer_bases,
            questions=_are_they_categories,
        ),
    ],
)

"""The checks that the state is Markov: that neither who a subject is nor its past adds to it.

The score tests are run before the fit, in `selection.panel`. Where they reject, the fit takes
subject fixed effects, a memory and clustered errors if it can. This reports what it could not take.
"""

from collections.abc import Iterator

import numpy as np

from rlinfer.basis.unchanging import unchanging_variables
from rlinfer.data import Sample, Transitions
from rlinfer.data.runs import run_firsts, run_lengths
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_model.short_follow_up import LITTLE_BEYOND
from rlinfer.diagnostics.remedies import Remedy
from rlinfer.diagnostics.remedies.absorbing import absorbing
from rlinfer.diagnostics.remedies.state_terms import added_terms, smaller_basis
from rlinfer.finding import Advice, Finding
from rlinfer.formula import Input
from rlinfer.selection.panel.obstacles import Reason
from rlinfer.selection.panel.refutation import confounding_p

# A false alarm costs more than a needless panel model does, so a warning takes a smaller p-value.
WARNING_LEVEL = 0.002
# Once subjects clearly differ, a hint that the difference drives the actions is enough.
_CONFOUNDING_LEVEL = 0.05
# The advice names the baseline values of at most this many variables.
_MAX_BASELINES = 2


def _test(fit: Fitted) -> Iterator[Finding]:
    sample = fit.call.design.sample
    specification = fit.call.specification
    refutation = specification.refutation
    obstacles = specification.obstacles

    subjects_p = refutation.p("subjects")
    subjects_differ = subjects_p < WARNING_LEVEL and _can_show_a_trait(sample)
    if subjects_differ and "subjects" in obstacles and sample.summary.subjects > 1:
        yield _unabsorbed_subjects(fit)

    memory_p = min(refutation.p("memory"), refutation.p("delays"))
    has_memory = memory_p < WARNING_LEVEL
    # A trait looks like a memory too, but shows more clearly in its own test.
    if has_memory and memory_p < subjects_p and "memory" in obstacles:
        yield Finding("memory", facts={"obstacle": obstacles["memory"], "p": memory_p})

    is_dependent = subjects_differ or has_memory or refutation.p("responses") < WARNING_LEVEL
    if is_dependent and not specification.sandwich.is_clustered:
        yield Finding("not clustered")


def _unabsorbed_subjects(fit: Fitted) -> Finding:
    """Judge whether the differences between subjects can bias a value."""
    call = fit.call
    sample = call.design.sample
    specification = call.specification
    trait = fit.omitted["subjects"]

    # A trait that drives the action is credited to it, so the residuals show too little of it.
    by_trait = confounding_p(sample, specification.sieve, call.horizon, trait)
    by_subject = specification.refutation.p("actions by subject")
    is_related = 2 * min(by_subject, by_trait) < _CONFOUNDING_LEVEL
    # An action that is given once is beyond any fixed effect, as any hidden confounder is.
    drives = is_related and _actions_change(sample.gather())

    # Any other trait can bias only what the model carries on from the rewards that were seen.
    is_modelled = _beyond_the_trace(call) > LITTLE_BEYOND
    failed = drives or (is_modelled and fit.bias.matters(trait))
    cause = "subjects differ" if failed else "subjects differ, harmless"
    facts = {"obstacle": specification.obstacles["subjects"], "drives": drives}
    return Finding(cause, facts=facts, failed=failed)


def _can_show_a_trait(sample: Sample) -> bool:
    """Tell whether subjects can be told apart. Survivors with fixed states all have one past."""
    states_change = len(unchanging_variables(sample)) < len(sample.space.variables)
    return states_change or not sample.summary.is_of_events


def _actions_change(rows: Transitions) -> bool:
    return bool(np.diff(rows.distinct_action)[rows.follows[1:]].any())


def _beyond_the_trace(call: Call) -> float:
    """Return about the share of a row's future that is not credited to it directly."""
    sample = call.design.sample
    horizon = call.horizon
    decay = call.specification.sieve.panel.decay
    rows = sample.gather()
    runs = np.cumsum(~rows.follows, dtype=int)
    last = run_firsts(runs) + run_lengths(runs) - 1
    reach = np.inf if decay >= horizon.gamma else 1 / (1 - decay)
    seen = np.minimum(1.0 + last - np.arange(len(rows)), reach)
    is_cut_off = rows.continues[last] | (seen == reach)
    return float(np.mean(horizon.beyond(seen, horizon.usual_discount(sample)) * is_cut_off))


def _for_subjects(finding: Finding, call: Call) -> list[Remedy]:
    """Offer fixed effects; or else a subject's past, unless a trait drove the actions."""
    fixed_effects = absorbing(finding.facts["obstacle"], call)
    if fixed_effects or finding.facts["drives"]:
        return fixed_effects
    return list(_adding_the_past(call))


def _did_the_past_drive(finding: Finding, call: Call) -> Iterator[Advice]:
    """Offer a subject's past on a condition, since it silences the warning in any case.

    Terms for the past are what the tests for a trait look at. But if a trait drove the first
    action, no past can stand for it.
    """
    if finding.facts["drives"] and not absorbing(finding.facts["obstacle"], call):
        for remedy in _adding_the_past(call):
            condition = "it was a subject's recorded past that drove the actions"
            yield Advice(remedy.edit, dict(remedy.change), condition=condition)


def _adding_the_past(call: Call) -> Iterator[Remedy]:
    held = {item.written for item in call.design.formula.variables}
    terms = [term for term in _history_terms(call) if term not in held]
    if terms and call.state_may_grow:
        yield added_terms(call, terms)


def _history_terms(call: Call) -> Iterator[str]:
    """Yield the terms of a subject's past that are likeliest to stand for a trait."""
    design = call.design
    formula = design.formula
    space = design.space
    rows = design.sample.gather()

    # With few stages, what an earlier treatment does later looks like a trait.
    lagged = {key.column for key in formula.state_inputs if key.lag > 0}
    is_lagged = lagged >= {key.column for key in formula.action.inputs}
    if space.stages and _actions_change(rows) and not (is_lagged or formula.action.is_combination):
        yield f"lag({formula.action.written})"

    # A terminal event has no past.
    has_past = call.has_early_rewards and not design.sample.summary.is_of_events
    if has_past and all(key.lag >= 0 for key in formula.reward.inputs):
        yield f"past_mean({formula.reward.written})"

    without_baseline = {Input(formula.time)}
    if space.stages:
        without_baseline.update(space.absent[0])
    baselines = []
    for variable in call.numeric_variables:
        item = variable.expression
        is_column = item.is_column and item.inputs[0].is_column
        if not is_column or item.inputs[0] in without_baseline:
            continue
        if np.diff(rows.here.values(variable))[rows.follows[1:]].any():
            baselines.append(f"baseline({item.written})")
    yield from baselines[:_MAX_BASELINES]


def _for_memory(finding: Finding, call: Call) -> Iterator[Remedy]:
    reason = finding.facts["obstacle"].reason
    if reason is Reason.NO_MEMORY:
        yield Remedy({"memory": "auto"}, "sure")
    elif reason is Reason.NOT_THE_SIEVE:
        yield Remedy({"method": "sieve"}, "sure")
    elif reason is Reason.TOO_LARGE:
        yield from smaller_basis(call)


def _for_dependence(finding: Finding, call: Call) -> Iterator[Remedy]:
    yield Remedy({"cov_type": "auto"}, "sure")


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "subjects differ",
            check="markov",
            sentence="Markov check: subjects differ in lasting ways that the state does not "
            "record, which can bias every value. Subject fixed effects were not absorbed, since "
            "{obstacle}. {remedy}",
            needed="it takes covariates that record how they differ",
            remedies=_for_subjects,
            questions=_did_the_past_drive,
        ),
        Cause(
            "subjects differ, harmless",
            check="markov",
            sentence="Subjects differ in lasting ways. Subject fixed effects were not absorbed, "
            "since {obstacle}; but nothing shows that the differences drove the actions, and they "
            "add little bias.",
        ),
        Cause(
            "memory",
            check="markov",
            sentence="Markov check: the residuals depend on earlier steps ({p}), so the state is "
            "not Markov, and any delayed effect in the values may be biased. The fit does not "
            "allow for that, since {obstacle}. {remedy}",
            remedies=_for_memory,
        ),
        Cause(
            "not clustered",
            check="markov",
            sentence="Markov check: a subject's rows are dependent, but these standard errors are "
            "not clustered by subject, so the intervals may be too short. {remedy}",
            remedies=_for_dependence,
        ),
    ],
)

"""The summary's header: the table, the estimand and the specification, in words."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real

import numpy as np

from rlinfer.basis import SplineBasis
from rlinfer.basis.unchanging import unchanging_variables
from rlinfer.diagnostics.notes import p_text
from rlinfer.diagnostics.of_model.short_follow_up import beyond_follow_up
from rlinfer.errors import counted, listed
from rlinfer.estimands.horizons import Average, Horizon
from rlinfer.estimators.save.orderings import Learned
from rlinfer.estimators.sieve import Effects, Panel, Traits
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.ranges import RewardScale
from rlinfer.model import final_outcome
from rlinfer.model.estimation import Estimation
from rlinfer.model.problem import Problem
from rlinfer.selection.boosting import BoostedSieve, BoostingReason
from rlinfer.selection.clustering import SandwichReason
from rlinfer.selection.panel.refutation import Claim
from rlinfer.selection.smoothing import BasisChoice, BasisReason
from rlinfer.selection.specification import Specification
from rlinfer.table import Design

Line = tuple[str, str]
"""A label, and the text that follows it."""

_MAX_LISTED_ACTIONS = 10
_REFUTED: dict[Claim, str] = {
    "subjects": "subjects differ in lasting ways",
    "time": "the process changes over time",
    "memory": "earlier steps add to the state",
    "delays": "earlier actions matter beyond the state",
    "responses": "subjects respond differently",
    "actions by subject": "some subjects take an action more often than others",
    "actions by time": "the actions' shares change over time",
}
_REFUTED_BY_DOSES: dict[Claim, str] = {
    "actions by subject": "a subject's earlier doses predict its next",
    "actions by time": "the doses change over time",
}
# One series has no other subjects to differ from.
_REFUTED_IN_ONE_SERIES = _REFUTED | {
    "subjects": _REFUTED["memory"],
    "responses": "the action's effect changes slowly",
    "actions by subject": "the actions come in runs",
}
_MARKOV = "Markov (Shi et al. 2022), since no test shows that the past matters beyond the state"
_USUAL_CARE = (
    "for it, and for any policy built on it, subjects' fixed effects are removed by forward "
    "orthogonal deviations"
)
_WHY_SMOOTHED = {
    BasisReason.TOO_FEW_ROWS: ", since the rows are too few for an unpenalised fit",
    BasisReason.UNSTABLE: ", since a less penalised fit was unstable",
}
_WHY_CLUSTERED = {
    SandwichReason.SAMPLING_WEIGHTS: ", since they are weighted",
    SandwichReason.ONE_OUTCOME: ", since each has one outcome",
    SandwichReason.FEW_SUBJECTS: ", since so few cannot be shown to be alike",
}


def header(problem: Problem, specification: Specification, estimation: Estimation) -> list[Line]:
    """Return the header's lines, given the `specification` with its bases recorded."""
    design = problem.design
    options = problem.options
    lines = [
        ("Formula", design.formula.text),
        ("Estimand", _estimand(problem)),
        (options.horizon.heading, options.horizon.description),
        *_table_lines(problem),
        ("Basis", _basis(problem, specification)),
    ]
    if design.stages is not None:
        lines.append(("Stages", design.stages.describe(design.space, design.formula.reward)))
    if design.weights is not None:
        lines.append(("Weights", design.weights.description))
    lines.extend(_model_lines(design, options.horizon, specification))
    if options.method is not None:
        lines.append(("Method", f"{options.method.description}, for the fixed policies"))
    if isinstance(specification.sieve, BoostedSieve):
        lines.append(("Method", _boosted(design, specification.sieve)))
    elif options.boosted is not None:
        lines.append(("Method", "the sieve alone, since it has every state's cell already"))
    lines.extend(_learner_lines(estimation.learned))
    lines.append(("Covariance", _covariance(design, specification)))
    lines.extend(_moved_lines(estimation.inference))
    return lines


def _estimand(problem: Problem) -> str:
    """Say what the value is, on what scale, and for whom."""
    design = problem.design
    horizon = problem.options.horizon
    reference = problem.reference
    reward = design.formula.reward
    text = "expected "
    text += (
        final_outcome.in_words(design, horizon)
        if reward.is_final
        else horizon.total_of(reward.text)
    )
    if design.causes:
        text += _with_competing_events(design, horizon)
    elif horizon.gamma == 1 and design.sample.summary.is_of_events:
        text += ", which is the risk of that event"
    if isinstance(horizon, Average):
        lasting = [variable.name for variable in unchanging_variables(design.sample)]
        if lasting:
            text += f", with {listed(lasting)} as in {reference.description}"
        return text
    preposition = "in" if reference.size == 1 else "from"
    text += f", starting {preposition} {reference.description}"
    if design.start_lag > 0 and reference.is_initial:
        text += f", {counted(design.start_lag, 'row')} later because of lag()"
    return text


def _with_competing_events(design: Design, horizon: Horizon) -> str:
    reward = design.formula.reward
    others = " or ".join(item.text for item in design.causes if item != reward)
    if reward in design.causes and horizon.gamma == 1 and others:
        return f", which is its cumulative incidence: the risk that it comes before {others}"
    if reward in design.causes and horizon.gamma == 1:
        return ", which is the risk of that event"
    return f", counting nothing after {others}" if others else ""


def _table_lines(problem: Problem) -> Iterator[Line]:
    design = problem.design
    scope = problem.scope
    summary = design.sample.summary
    has_trajectories = not design.formula.is_one_decision
    if has_trajectories:
        subjects = f"{summary.subjects:,}"
        if design.layout.terminal is not None:
            subjects += f", in {counted(design.episodes, 'episode')}"
        yield "Subjects", subjects + scope.remark
    transitions = scope.transitions or f"{design.account.used:,}"
    if summary.censored and problem.options.horizon.gamma:
        transitions += f", with the next state imputed for {summary.censored:,}"
    if design.partial_rows:
        transitions += f"; {design.partial_rows:,} count in part, by {design.layout.period_weights}"
    yield "Transitions", transitions
    yield "Rows", str(design.account)
    if design.causes:
        events = (f"{item.text} ({count:,})" for item, count in design.causes.items())
        yield "Events", f"{', '.join(events)}; the first to occur ends follow-up"
    if has_trajectories:
        yield "Clock", design.clock.description
    if design.entry.late:
        yield "Entry", design.entry.describe(design.formula.time)
    yield "State", ", ".join(item.text for item in design.formula.variables) or "none"
    yield "Actions", _actions(design) + scope.remark


def _actions(design: Design) -> str:
    actions = design.space.actions
    clauses = [
        f"{dose.name}, a dose from {_rounded(dose.lowest)} to {_rounded(dose.highest)}"
        for dose in actions.doses
    ]
    if len(actions) > _MAX_LISTED_ACTIONS:
        clauses.append(counted(len(actions), "label"))
        if not actions.doses and all(isinstance(label, Real) for label in actions.labels):
            clauses.append(
                f"if they are amounts, write continuous({design.formula.action.written})"
            )
    elif design.formula.label_parts:
        counts = zip(actions.labels, design.sample.summary.actions, strict=True)
        clauses.append(", ".join(f"{label} ({count:,})" for label, count in counts))
    if design.space.availability or design.space.forced:
        clauses.append(f"limited by {', '.join(map(str, design.layout.availability_columns))}")
    return "; ".join(clauses)


def _rounded(dose: float) -> str:
    return f"{dose:.4g}" if abs(dose) < 1_000 else f"{dose:,.0f}"


def _basis(problem: Problem, specification: Specification) -> str:
    """Describe the bases that the estimates rest on, and name the policies with their own."""
    sample = problem.design.sample
    learned = problem.request.learned
    fixed = {name: own[0] for name, own in specification.bases.items() if name not in learned}
    by_block = {name: own for name, own in specification.bases.items() if name in learned and own}

    # The basis that is named first is that of every policy for which no other is named.
    candidates = list(fixed.values()) or [choice for own in by_block.values() for choice in own]
    if not candidates:
        candidates = [specification.sieve.first_choice(sample)]
    steady = (choice for choice in candidates if choice.reason is not BasisReason.UNSTABLE)
    usual = next(steady, candidates[0])
    clauses = [_choice(usual)]
    if problem.options.ridge > 0:
        clauses.append(f"ridge {problem.options.ridge:g}")

    others = {name: choice for name, choice in fixed.items() if not _are_alike(choice, usual)}
    for names, choice in _grouped(others):
        clauses.append(f"for {', '.join(names)}, {_choice(choice)}")
    for name, choice in fixed.items():
        if choice.has_boundary:
            clauses.append(f"and for {name}, its own boundary")
    for name, choices in by_block.items():
        if not all(_are_alike(choice, usual) for choice in choices):
            clauses.append(f"for {name}, {_chosen_by_block(choices)}")
    return "; ".join(clauses)


def _grouped(choices: Mapping[str, BasisChoice]) -> list[tuple[list[str], BasisChoice]]:
    """Gather the names of the policies whose bases are alike, and were chosen for one reason."""
    groups: list[tuple[list[str], BasisChoice]] = []
    for name, choice in choices.items():
        for names, first in groups:
            if choice.reason is first.reason and _are_alike(choice, first):
                names.append(name)
                break
        else:
            groups.append(([name], choice))
    return groups


def _are_alike(one: BasisChoice, other: BasisChoice) -> bool:
    """Tell whether two bases are of one kind, size and penalty, whatever their knots."""
    if one.basis.describe() == other.basis.describe():
        return True
    if one.basis.is_table or other.basis.is_table:
        # A block's table has whichever of the cells occur in it.
        return one.basis.is_table == other.basis.is_table
    return _sizes(one.basis) == _sizes(other.basis) and one.basis.smoothing == other.basis.smoothing


def _sizes(basis: SplineBasis) -> list[int]:
    """Count each action's functions, without those that were added for a rule's boundary."""
    return [len(sieve) - len(sieve.added) for sieve in basis.by_action]


def _choice(choice: BasisChoice) -> str:
    return choice.basis.describe() + _WHY_SMOOTHED.get(choice.reason, "")


def _chosen_by_block(choices: Sequence[BasisChoice]) -> str:
    text = "chosen anew in each block"
    smoothed = sum(choice.basis.smoothing is not None for choice in choices)
    if smoothed:
        text += f", and smoothed in {smoothed} of {len(choices)}"
    return text


def _boosted(design: Design, sieve: BoostedSieve) -> str:
    """Say why the sieve has trees, and what they were found to add."""
    why = {
        BoostingReason.ASKED_FOR: "",
        BoostingReason.WIDE_STATE: f", since the state has {len(design.formula.plain)} variables",
        BoostingReason.STIFF_BASIS: ", since the basis alone was too stiff",
    }
    predictions = sieve.predictions
    found = [f"the {name}" for name in predictions.returns]
    if predictions.chances:
        found.append("the propensity")
    if not all(stack.is_constant for stack in predictions.doses):
        found.append("the usual dose")
    if not found:
        return f"boosted{why[sieve.reason]}; the trees found nothing to add to the basis"
    corrected = "" if sieve.on_half is None else ", and bias-corrected by the jackknife"
    return (
        f"boosted{why[sieve.reason]}; the basis gains predictions of {' and of '.join(found)}, by "
        f"a lasso and trees cross-fitted in {predictions.folds.count} folds{corrected}"
    )


def _interactions(traits: Traits) -> str:
    products = []
    if traits.of_state:
        products.append("the action's effect may vary with each subject's mean state")
    if traits.of_action:
        products.append("the state's effect may vary with each subject's mean action")
    return ", and ".join(products)


def _model_lines(design: Design, horizon: Horizon, specification: Specification) -> Iterator[Line]:
    """Yield the lines on the model, its fixed effects, its memory and the follow-up."""
    panel = specification.sieve.panel
    if not design.formula.is_one_decision:
        yield "Model", _model(design, specification)
    if panel.effects:
        yield "Absorbed", _absorbed(design, panel.effects)
    if panel.for_usual_care is not None and panel.effects.jackknife:
        yield "Usual care", _USUAL_CARE
    if panel.traits is not None and panel.traits.names:
        yield "Interactions", _interactions(panel.traits)
    if panel.decay:
        yield "Carry-over", _memory(panel, horizon)
    if specification.is_panel and horizon.gamma > 0:
        yield "Follow-up", _follow_up(beyond_follow_up(design.sample, horizon))
    if specification.assumptions:
        yield "Assumes", "; ".join(map(str, specification.assumptions))


def _model(design: Design, specification: Specification) -> str:
    if design.is_distal:
        return "a regression of the final outcome on each decision, with no Markov assumption"
    if not specification.is_panel:
        return _MARKOV
    if not specification.refutation.refuted:
        return "panel, since one outcome at the end is too little for a test of the Markov property"
    claim = specification.refutation.clearest
    words = _REFUTED if design.sample.summary.subjects > 1 else _REFUTED_IN_ONE_SERIES
    if design.space.actions.doses:
        words = words | _REFUTED_BY_DOSES
    return f"panel, since {words[claim]} ({p_text(specification.refutation.p(claim))})"


def _absorbed(design: Design, effects: Effects) -> str:
    each = []
    if effects.subjects:
        each.append(f"{design.formula.id} fixed effects{_correction(effects)}")
    for grouping in effects.groupings:
        averaged = ", with values for an average time" if grouping.is_time else ""
        each.append(f"{grouping.name} fixed effects{averaged}")
    return "; ".join(each)


def _correction(effects: Effects) -> str:
    words = ""
    if effects.jackknife and effects.forward_below:
        words = (
            ", bias-corrected by the jackknife, or forward orthogonal deviations for short "
            "trajectories"
        )
    elif effects.jackknife:
        words = ", bias-corrected by the jackknife"
    elif effects.forward_below:
        words = ", by forward orthogonal deviations"
    if effects.by_arm:
        words += ", and the actions compared between subjects"
    return words


def _memory(panel: Panel, horizon: Horizon) -> str:
    decay = min(panel.decay, horizon.gamma)
    later = "all the later rewards"
    if decay < 1:
        count = counted(max(round(decay / (1 - decay)), 1), "later reward")
        later = f"about {count} (weights decay by {decay:.2g})"
    text = f"an action's lasting effect is estimated from {later}, and not only through the state"
    if panel.lagged_terms is not None:
        text += "; the history before a subject's first row is imputed"
    return text


def _follow_up(share: float) -> str:
    if share < 0.005:
        return "under 1% of the value accrues after it ends"
    return f"{share:.0%} of the value accrues after it ends, and rests on the model"


def _learner_lines(learned: Mapping[str, Learned]) -> Iterator[Line]:
    for name, estimate in learned.items():
        prefix = f"{name}: " if len(learned) > 1 else ""
        for label, text in estimate.facts:
            yield label, prefix + text


def _covariance(design: Design, specification: Specification) -> str:
    reason = specification.sandwich_reason
    text = specification.sandwich.description + _WHY_CLUSTERED.get(reason, "")
    if reason is SandwichReason.NO_INDEPENDENT_SUBJECTS:
        subjects = design.sample.summary.subjects
        whom = "this series" if subjects == 1 else f"these {subjects:,} subjects"
        text += f", so the intervals are for {whom} alone"
    kind = "score intervals for events" if RewardScale.of(design).event else "t intervals"
    return f"{text}; {kind}"


def _moved_lines(inference: Inference) -> Iterator[Line]:
    """Say which estimates lay outside what the rewards allow, and what they were."""
    moved = []
    for name, columns in zip(inference.names, inference.columns.T, strict=True):
        raw = np.median(inference.values[columns])
        reported = np.median(inference.reported[columns])
        if columns.min() >= 0 and abs(raw - reported) > 1e-9 * inference.sizes[columns].max():
            moved.append(f"{name} from {raw:.4g} to {reported:.4g}")
    if moved:
        yield "Moved", f"{', '.join(moved)}, the nearest that the rewards allow"

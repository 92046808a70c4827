"""The one decision, between the paper's model and the panel model, and all that follows from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rlinfer.basis import Basis
from rlinfer.data import Sample
from rlinfer.data.states import CHUNK
from rlinfer.errors import RLInferError
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.save.orderings import Learned
from rlinfer.estimators.sieve import (
    MAX_COEFFICIENTS,
    MIN_FOR_JACKKNIFE,
    Contrasts,
    Effects,
    LaggedTerms,
    Panel,
    Traits,
    coefficients_of,
)
from rlinfer.estimators.weighting.importance import IPW
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.sandwich import Sandwich
from rlinfer.selection.baselines import choose_baselines, period_tells_time
from rlinfer.selection.clustering import SandwichReason, choose_sandwich
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.lost_outcomes import with_full_stages, with_lost_outcomes
from rlinfer.selection.panel.fixed_effects import PanelStructure
from rlinfer.selection.panel.fixed_history import has_fixed_history
from rlinfer.selection.panel.obstacles import MAX_ROWS_OF_A_SUBJECT, Obstacle, Part, Reason
from rlinfer.selection.panel.refutation import Refutation
from rlinfer.selection.panel.rollouts import first_action, unusual_past
from rlinfer.selection.panel.schedule import Assumption
from rlinfer.selection.panel.time_in_state import state_tells_time
from rlinfer.selection.smoothing import AdaptiveSieve, BasisChoice
from rlinfer.table import Design
from rlinfer.table.stages.repeats import Repeats, is_measured_once

# A longer trace costs more length than it is worth. What lies beyond it rests on the model.
_MAX_MEMORY = 10
# The terms for subjects' own responses cost only a little length, so a hint is enough for them.
_RESPONSE_LEVEL = 0.05

RoomCheck = Callable[[Basis, Sample, Panel], None]
"""Refuses a fit that would not fit in memory."""


@dataclass(frozen=True)
class Specification:
    """How a table is fitted, and why.

    Attributes
    ----------
    refutation : Refutation
        The tests of the paper's model.
    is_panel : bool
        Whether the panel model is used: if they refute it, or for an outcome too remote to test.
    sieve : AdaptiveSieve
        The estimator, with its fixed effects, memory, baselines and penalty.
    obstacles : mapping
        Why the fit does not allow for "subjects", "time" or "memory", for each that it does not.
    sandwich, sandwich_reason
        The kind of standard error, and why it is that one.
    assumptions : sequence of Assumption
        What is taken on trust because all subjects follow one schedule.
    bases : mapping
        The basis of each policy, or of each block of a learned one. These take trial fits, so
        they are there only after `with_bases`.
    """

    refutation: Refutation
    is_panel: bool
    sieve: AdaptiveSieve
    obstacles: Mapping[Part, Obstacle]
    sandwich: Sandwich
    sandwich_reason: SandwichReason
    assumptions: Sequence[Assumption] = ()
    bases: Mapping[str, Sequence[BasisChoice]] = field(default_factory=dict)

    def with_bases(self, sample: Sample, estimates: Mapping[str, Estimate]) -> "Specification":
        """Record the bases that the sieve settled on for these estimates."""
        bases = {}
        for name, estimate in estimates.items():
            if isinstance(estimate, Learned):
                bases[name] = [self.sieve.choice_behind(b.estimate) for b in estimate.blocks]
            elif estimate.fits:
                bases[name] = [self.sieve.choice_behind(estimate)]
            else:
                bases[name] = [self.sieve.first_choice(sample)]
        return replace(self, bases=bases)


def specify(
    design: Design, constraints: Constraints, check_room: RoomCheck | None = None
) -> tuple[Design, Specification]:
    """Choose the model from the table alone, obeying whatever the call has settled.

    Parameters
    ----------
    design : Design
        The table, as the formula reads it.
    constraints : Constraints
        What the call has settled.
    check_room : callable, optional
        Is called before any large matrix is built.

    Returns
    -------
    design : Design
        The same table, with its transitions discounted and chunked as the model needs them.
    specification : Specification
        The choices, and their reasons.
    """
    design = with_lost_outcomes(design, constraints)
    design = _with_sample(design, constraints.horizon.discounting(design.sample))
    sample = design.sample
    sieve = _choose_sieve(design, constraints)
    basis = sieve.basis(sample)
    if check_room is not None:
        check_room(basis, sample, Panel())

    refutation = Refutation({})
    if not design.formula.is_one_decision:
        refutation = Refutation.of(sample, sieve, constraints.horizon, constraints.is_randomised)
    if design.is_distal:
        # A subject's rows share their reward, so only the claims about the actions could hold.
        tested = refutation.p_values.items()
        refutation = Refutation({claim: p for claim, p in tested if claim.startswith("actions")})
    # Each early action may add a little to a remote outcome, too little for any test to see.
    is_remote = design.has_remote_outcome and constraints.method is None and constraints.memory != 0
    is_panel = bool(refutation.refuted) or is_remote

    structure = PanelStructure(design, constraints, coefficients_of(basis, sample))
    effects, obstacles = _choose_effects(structure, refutation)
    if sieve.baselines is not None and period_tells_time(design):
        obstacles.pop("time", None)
    decay, no_memory = _choose_decay(structure, is_panel)
    if no_memory is not None:
        obstacles["memory"] = no_memory
    panel = _with_terms(Panel(effects, decay), structure, refutation, sieve.baselines is not None)
    if check_room is not None and panel:
        check_room(basis, sample, panel)

    if panel.decay:
        design = with_full_stages(design)
    design = _prepared(design, panel)
    sieve = replace(sieve, panel=_with_usual_care(panel, structure))
    sandwich, sandwich_reason = choose_sandwich(structure, design.sample, sieve, is_panel)
    if sandwich.shocks is not None:
        # The standard errors allow for the time, in place of fixed effects.
        obstacles.pop("time", None)
    specification = Specification(
        refutation=refutation,
        is_panel=is_panel,
        sieve=sieve,
        obstacles=obstacles,
        sandwich=sandwich,
        sandwich_reason=sandwich_reason,
        assumptions=_assumptions(structure, sandwich, no_memory) if is_panel else (),
    )
    return design, specification


def refuse_final_outcome(design: Design, specification: Specification) -> None:
    """Refuse a reward that the subjects' fixed effects would absorb whole."""
    effects = specification.sieve.panel.effects
    if not effects.subjects or effects.by_arm:
        return
    repeats = design.parts.collect(lambda part: Repeats.of(part.subject, part.reward))
    if is_measured_once(repeats):
        raise RLInferError(
            f"The reward `{design.formula.reward.text}` is the same on all of a subject's rows, "
            "as a final outcome is, so it cannot show what one row's action did. Write it as "
            f"final({design.formula.reward.written}), or pass stationary=False, to count it once; "
            "or give each row its own reward."
        )


def _choose_sieve(design: Design, constraints: Constraints) -> AdaptiveSieve:
    """Return the sieve for the paper's model, with any baselines for the periods.

    A table of cells is exact as it stands. So it keeps one baseline for all periods, unless its
    value is a risk, or it shows a change over time.
    """
    sample = design.sample
    sieve = AdaptiveSieve(
        design.formula, constraints.exponent, constraints.ridge, penalty=constraints.penalty
    )
    plain = sieve.plain_basis(sample)
    baselines = choose_baselines(design, constraints, plain)
    if baselines is not None and plain.is_table and not sample.summary.is_of_events:
        refutation = Refutation.of(sample, sieve, constraints.horizon, constraints.is_randomised)
        if not refutation.refuted:
            return sieve
    return replace(sieve, baselines=baselines)


def _choose_effects(
    structure: PanelStructure, refutation: Refutation
) -> tuple[Effects, dict[Part, Obstacle]]:
    """Return the fixed effects, and why the panel model lacks any that it would have."""
    if not refutation.refuted:
        return structure.as_asked(), {}
    if structure.constraints.absorb is None:
        return structure.where_sound(refutation.refutes("subjects"))

    effects = structure.as_asked()
    _, unsound = structure.where_sound(subjects_differ=True)
    obstacles: dict[Part, Obstacle] = {}
    if not effects.subjects:
        obstacles["subjects"] = unsound.get("subjects", Obstacle(Reason.LEFT_OUT))
    if not effects.has_time:
        obstacles["time"] = unsound.get("time", Obstacle(Reason.LEFT_OUT))
    return effects, obstacles


def _choose_decay(structure: PanelStructure, is_panel: bool) -> tuple[float, Obstacle | None]:
    """Return the trace's decay before the discount caps it, and anything that rules one out."""
    constraints = structure.constraints
    horizon = constraints.horizon
    if horizon.gamma == 0 or horizon.steps == 1:
        return 0.0, None
    if constraints.memory == 0:
        return 0.0, Obstacle(Reason.NO_MEMORY)

    obstacle = None
    if constraints.method is not None:
        obstacle = Obstacle(Reason.NOT_THE_SIEVE)
    elif structure.coefficients > MAX_COEFFICIENTS:
        obstacle = Obstacle(Reason.TOO_LARGE)
    elif structure.schedule is not None and not structure.schedule.shows_delays:
        obstacle = Obstacle(Reason.DELAYS_NOT_SHOWN)

    if constraints.memory is not None:
        if obstacle is not None:
            raise RLInferError(f"`memory` must be 0 or left out here, since {obstacle}.")
        return constraints.memory / (1 + constraints.memory), None
    if isinstance(constraints.method, IPW):
        # Weighting whole trajectories does not assume that the state is Markov.
        return 0.0, None
    if has_fixed_history(structure.design.sample, constraints):
        return 0.0, None
    if is_panel and obstacle is None:
        return 1.0 if structure.design.has_remote_outcome else _automatic_decay(horizon), None
    return 0.0, obstacle


def _automatic_decay(horizon: Horizon) -> float:
    if horizon.steps is not None and horizon.steps - 1 <= _MAX_MEMORY:
        return 1.0
    return _MAX_MEMORY / (1 + _MAX_MEMORY)


def _with_terms(
    panel: Panel, structure: PanelStructure, refutation: Refutation, has_baselines: bool
) -> Panel:
    """Add the terms for a subject's past, if the trajectories are long enough to show it."""
    sample = structure.design.sample
    constraints = structure.constraints
    if sample.space.stages or structure.usual_length < MIN_FOR_JACKKNIFE:
        return panel
    if panel.decay:
        panel = replace(panel, lagged_terms=_lagged_terms(panel, structure, has_baselines))
    is_within = panel.effects.subjects and not panel.effects.by_arm
    is_automatic = constraints.absorb is None and constraints.memory != 0 and constraints.jackknife
    if is_within and is_automatic:
        panel = replace(panel, traits=_traits(panel.effects, refutation, sample))
    return panel


def _traits(effects: Effects, refutation: Refutation, sample: Sample) -> Traits | None:
    """Return the products with each subject's means, if its responses or its actions are its own.

    A mean action holds later actions, which earlier errors may have moved. The jackknife corrects
    that, but not in a rollout, where the mean tells only when a subject adopted.
    """
    responds = refutation.p("responses") < _RESPONSE_LEVEL
    has_habit = refutation.refutes("actions by subject")
    has_habit &= effects.jackknife and not effects.is_rollout
    if not (responds or has_habit):
        return None
    return Traits.of(sample, of_state=responds, of_action=has_habit)


def _lagged_terms(panel: Panel, structure: PanelStructure, has_baselines: bool) -> LaggedTerms:
    """Return the terms for the past, with what the table shows of the time before it began."""
    sample = structure.design.sample
    # If no subject changes its action, that action and a clock tell all the earlier ones.
    # The periods' baselines are such a clock.
    are_told = not structure.switchers and (has_baselines or state_tells_time(sample))
    contrasts = Contrasts.none() if are_told else Contrasts.of(sample)
    decay = min(panel.decay, structure.constraints.horizon.gamma)
    history = LaggedTerms.of(sample, contrasts, decay, panel.effects.groupings)
    if structure.has_few_switches:
        return history.starting_from(first_action(history, sample), sample)
    if structure.act_as_one or not structure.switchers:
        return history
    past = unusual_past(history, sample)
    return history if past is None else history.starting_from(past, sample)


def _with_usual_care(panel: Panel, structure: PanelStructure) -> Panel:
    """Allow for the next natural action, which is in the residual of a policy that reads it.

    The jackknife needs its innovation taken out. A rollout's actions do not vary by chance at each
    row, so there it takes forward deviations. A common schedule needs neither.
    """
    effects = panel.effects
    if not panel.decay or structure.act_as_one or effects.by_arm:
        return panel
    if effects.is_rollout:
        forward = replace(effects, jackknife=False, forward_below=np.inf, has_feedback=True)
        return replace(panel, for_usual_care=replace(panel, effects=forward))
    if effects.jackknife:
        return replace(panel, innovations_given=structure.design.formula)
    return panel


def _assumptions(
    structure: PanelStructure, sandwich: Sandwich, no_memory: Obstacle | None
) -> list[Assumption]:
    """List what the panel model takes on trust, if all subjects follow one schedule."""
    assumptions = []
    if sandwich.shocks is not None:
        assumptions.append(Assumption.NO_CHANGE_AT_A_SWITCH)
    elif structure.schedule is not None and (
        structure.has_few_switches or sandwich.samples_subjects
    ):
        assumptions.append(Assumption.NO_COMMON_SHOCKS)
    if no_memory == Obstacle(Reason.DELAYS_NOT_SHOWN):
        assumptions.append(Assumption.NO_DELAYS)
    return assumptions


def _prepared(design: Design, panel: Panel) -> Design:
    """Keep a subject's rows in one chunk. If it has no fixed effect, long runs of them will do."""
    if not panel:
        return design
    together = MAX_ROWS_OF_A_SUBJECT if panel.effects.subjects else CHUNK
    sample = design.sample.carrying(together=together)
    if panel.lagged_terms is not None and panel.lagged_terms.knows_start:
        sample = Sample(sample.space, sample.parts.view(panel.lagged_terms.carried))
    if panel.traits is not None:
        sample = Sample(sample.space, sample.parts.view(panel.traits.carried))
    return _with_sample(design, sample)


def _with_sample(design: Design, sample: Sample) -> Design:
    return replace(design, sample=sample, parts=sample.parts)  # type: ignore[arg-type]

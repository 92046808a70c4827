"""Which rows may be dependent, and so how the standard errors are computed."""

from collections.abc import Hashable
from enum import Enum, auto
from functools import partial

import numpy as np

from rlinfer.arrays import Ints
from rlinfer.data import Partition, Sample
from rlinfer.data.groupings import Grouping
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.sieve import SieveEstimator
from rlinfer.formula import Input
from rlinfer.formula.roles import ORDER_OF_PARTS
from rlinfer.inference.sandwich import HC2, SANDWICHES, Clustered, Sandwich
from rlinfer.inference.shocks import CommonShocks
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.panel.fixed_effects import PanelStructure
from rlinfer.table import Design

# Fewer subjects than the first say too little of their population to be worth an interval. Up to
# the second, they are too few for any test to show that they respond alike.
_MIN_SUBJECTS = 5
_FEW_SUBJECTS = 10


class SandwichReason(Enum):
    """Why the standard errors are of one kind."""

    ASKED_FOR = auto()
    INDEPENDENT_ROWS = auto()
    DEPENDENT_ROWS = auto()
    NO_INDEPENDENT_SUBJECTS = auto()
    SAMPLING_WEIGHTS = auto()
    FEW_SUBJECTS = auto()
    ONE_OUTCOME = auto()


def choose_sandwich(
    structure: PanelStructure, sample: Sample, sieve: SieveEstimator, is_panel: bool
) -> tuple[Sandwich, SandwichReason]:
    """Choose the kind of standard error, for a `sieve` and the `sample` that is prepared for it."""
    design = structure.design
    constraints = structure.constraints
    subjects = design.sample.summary.subjects
    if design.is_distal and structure.schedule is not None:
        raise RLInferError(
            "All subjects take the same action at the same time, so the differences in their "
            f"`{design.formula.reward.text}` say nothing of any action. It takes subjects who act "
            "differently, or a reward for each row."
        )
    if constraints.cluster is not None or constraints.cov_type == "cluster":
        return _clustered_as_asked(design, constraints), SandwichReason.ASKED_FOR
    if constraints.cov_type != "auto":
        return SANDWICHES[constraints.cov_type], SandwichReason.ASKED_FOR
    if design.formula.is_one_decision:
        return HC2(), SandwichReason.INDEPENDENT_ROWS
    if design.is_distal:
        return _clustered_as_asked(design, constraints), SandwichReason.ONE_OUTCOME
    if is_panel:
        shocks = _common_shocks(structure, sample, sieve)
        is_switchback = structure.act_as_one and not structure.has_few_switches
        if subjects < _MIN_SUBJECTS or is_switchback:
            return Clustered(structure.blocks, shocks), SandwichReason.NO_INDEPENDENT_SUBJECTS
        return Clustered(shocks=shocks), SandwichReason.DEPENDENT_ROWS
    if sieve.panel.effects.subjects:
        return Clustered(), SandwichReason.DEPENDENT_ROWS
    if design.weights:
        # If a subject's chance of being sampled told of its outcomes, its rows are dependent.
        return Clustered(), SandwichReason.SAMPLING_WEIGHTS
    if _MIN_SUBJECTS <= subjects <= _FEW_SUBJECTS:
        return Clustered(), SandwichReason.FEW_SUBJECTS
    return HC2(), SandwichReason.INDEPENDENT_ROWS


def _clustered_as_asked(design: Design, constraints: Constraints) -> Clustered:
    clusters = None
    if constraints.cluster is not None and constraints.cluster != design.formula.id:
        clusters = _by_column(constraints.cluster, design)
    if design.sample.summary.subjects < 2:
        raise RLInferError(
            "Clustering by subject, or weighting whole trajectories, needs at least 2 subjects, "
            "and the table has 1. Use the sieve, and leave `cov_type` and `cluster` out."
        )
    weights_trajectories = constraints.method is not None and constraints.method._needs_clustering
    return Clustered(clusters, has_equal_shares=weights_trajectories and clusters is None)


def _common_shocks(
    structure: PanelStructure, sample: Sample, sieve: SieveEstimator
) -> CommonShocks | None:
    """Return the shocks that neither fixed effects nor clusters can allow for, if there are any."""
    if structure.schedule is None or not structure.has_few_switches:
        return None
    constraints = structure.constraints
    shocks = structure.schedule.shocks(sample, sieve, constraints.horizon)
    if shocks is None and constraints.absorb is None:
        remedy = repr(structure.design.formula.id) if sieve.panel.effects.subjects else None
        message = (
            "The actions' effects cannot be told from those of time: all subjects take the same "
            "action at the same time, and each action at one time alone. It takes more times, or "
            "subjects who act differently. If nothing else changed between those times, say so "
            f"with absorb={remedy}."
        )
        if len(structure.design.space.actions) > 2:
            # The column that was read as the action may be the panel's times.
            message += f" {ORDER_OF_PARTS}"
        raise RLInferError(message)
    return shocks


def _by_column(column: Hashable, design: Design) -> Grouping:
    clusters = Grouping.by_column(Input(column), design.sample, "cluster")
    split = sum(design.parts.collect(partial(_split_subjects, clusters)))
    if split:
        raise RLInferError(
            f"`cluster` names `{column}`, which changes within {counted(split, 'subject')}. A "
            f"cluster must hold whole subjects: give each `{design.formula.id}` one `{column}`."
        )
    if len(clusters) < 2:
        raise RLInferError(
            f"`cluster` names `{column}`, which has one value. It needs two or more."
        )
    return clusters


def _split_subjects(clusters: Grouping, part: Partition) -> int:
    """Count the subjects whose rows and first states are not all in one cluster."""
    subjects: Ints = np.concatenate([part.subject, part.start_subject])
    codes = np.concatenate([clusters.of_rows(part), clusters.of_states(part.start_states)])
    some = np.zeros(len(part.ids), dtype=int)
    some[subjects] = codes
    return len(np.unique(subjects[some[subjects] != codes]))

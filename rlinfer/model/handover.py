"""The last step: putting a fit's numbers, header, notes and tables into its results."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from rlinfer.analyses.value_functions import FitOthers, ValueFunctions
from rlinfer.diagnostics.notes import notes_of
from rlinfer.estimators.existence import OverlapStatistics
from rlinfer.estimators.save.orderings import Block, Learned
from rlinfer.estimators.sieve import functional_of
from rlinfer.inference.estimate import Estimate
from rlinfer.learners import LearnedPolicy
from rlinfer.learners.learned.stored_doses import is_storable_dose
from rlinfer.model.diagnosis import Diagnosis
from rlinfer.model.estimation import Estimation
from rlinfer.model.header import header
from rlinfer.model.problem import Problem
from rlinfer.policies.reading import named
from rlinfer.results import ValueResults
from rlinfer.results.record import Record

_BLOCK_COLUMNS = [
    "policy",
    "ordering",
    "block",
    "trained_on",
    "nobs",
    "subjects",
    "estimate",
    "std_error",
    "weight",
    "support",
    "effective_n",
    "extrapolation",
]


def hand_over(
    problem: Problem,
    estimation: Estimation,
    diagnosis: Diagnosis,
    fit_others: FitOthers | None = None,
) -> ValueResults:
    """Return the results: a record that can be stored, and the fitted functions behind it."""
    design = problem.design
    options = problem.options
    learned = estimation.learned
    specification = problem.specification.with_bases(design.sample, estimation.estimates)
    record = Record(
        inference=estimation.inference,
        formula=design.formula.text,
        reward=design.formula.reward.text,
        gamma=options.horizon.gamma,
        horizon=options.horizon.label,
        cov_type=specification.sandwich.name,
        nobs=len(design.sample),
        subjects=design.sample.summary.subjects,
        baseline=problem.behavior_name,
        facts=header(problem, specification, estimation),
        notes=notes_of(diagnosis.findings),
        diagnostics=_diagnostics_table(problem, estimation, diagnosis),
        blocks=_blocks_table(learned) if learned else None,
        rules={
            name: item.policy if _can_be_saved(item.policy) else None
            for name, item in learned.items()
        },
        definitions=_definitions(problem, learned),
    )
    functions = ValueFunctions.of(
        design,
        problem.reader.names,
        specification.sieve.basis(design.sample),
        problem.evaluator,
        problem.estimands,
        estimation.estimates,
        options.minimize,
        problem.scope.table,
    )
    return ValueResults(
        record, replace(functions, fit_others=fit_others, progress=options.progress)
    )


def _definitions(problem: Problem, learned: Mapping[str, Learned]) -> dict[str, str]:
    """Spell each policy as the call wrote it, and a learned one by what its learner aims at."""
    actions = problem.design.space.actions
    request = problem.request
    definitions = {}
    for name, policy in request.written.items():
        (definitions[name],) = named([policy], actions)
    for name, optimal in request.learned.items():
        aim = "lowest" if problem.options.minimize else "highest"
        definitions[name] = f"the {aim} value by {learned[name].learner}"
        if optimal.cost is not None:
            definitions[name] += f", with cost={optimal.cost} and budget={optimal.budget}"
    return definitions


def _can_be_saved(policy: LearnedPolicy) -> bool:
    return bool(policy._policy_summary.branches) or is_storable_dose(policy)


def _diagnostics_table(
    problem: Problem, estimation: Estimation, diagnosis: Diagnosis
) -> pd.DataFrame:
    """Tabulate the checks. Under the panel model, `one_step` has the paper's estimates."""
    names = list(estimation.estimates)
    overlaps = [estimation.overlaps.get(name) for name in names]
    evidence = [diagnosis.evidence.get(name) for name in names]

    def of_overlaps(statistic: str) -> list[float]:
        return [float(getattr(overlap, statistic, np.nan)) for overlap in overlaps]

    columns = {"support": of_overlaps("support")}
    if problem.design.space.actions.doses:
        columns["beyond"] = [np.nan if own is None else own.beyond.share for own in overlaps]
    columns |= {name: of_overlaps(name) for name in ("effective_n", "extrapolation", "df")}
    columns["basis_p"] = [np.nan if item is None else item.basis_p for item in evidence]
    columns["markov_p"] = [problem.specification.refutation.markov_p] * len(names)
    if problem.specification.sieve.panel:
        columns["one_step"] = [_one_step_value(item) for item in estimation.estimates.values()]
    values = np.transpose(list(columns.values()))
    return pd.DataFrame(values, pd.Index(names, name="policy"), list(columns))


def _one_step_value(estimate: Estimate) -> float:
    """Return the value on the same basis, without the panel model's fixed effects and memory."""
    if not estimate.summands:
        return np.nan
    total = 0.0
    for summand in estimate.summands:
        total += summand.scale * functional_of(summand).pooled.value.item()
    return total


def _blocks_table(learned: Mapping[str, Learned]) -> pd.DataFrame:
    """Tabulate each block on which a learned policy was evaluated."""
    rows = []
    for name, estimate in learned.items():
        for number, ordering in enumerate(estimate.orderings, start=1):
            for block, share in zip(ordering.blocks, ordering.shares, strict=True):
                place = {"policy": name, "ordering": number, "weight": share}
                rows.append(place | _block_statistics(block))
    return pd.DataFrame(rows, columns=_BLOCK_COLUMNS)


def _block_statistics(block: Block) -> dict[str, object]:
    overlap = OverlapStatistics.of(block.found, block.estimand)
    low, high = overlap.allowed
    return {
        "block": block.number,
        "trained_on": block.trained_on,
        "nobs": len(block.sample),
        "subjects": block.sample.summary.subjects,
        "estimate": float(np.clip(overlap.value, low, high)),
        "std_error": overlap.std_error,
        "support": overlap.support,
        "effective_n": overlap.effective_n,
        "extrapolation": overlap.extrapolation,
    }

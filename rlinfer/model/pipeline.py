"""One fit from end to end: read the table, choose a specification, estimate, diagnose, hand over.

`fit` and `ValueModel.fit` are both `run`, and `ValueModel.learn` is `learn`. The data go one way.
`specify` chooses the model, and `solve` estimates and diagnoses, with boosted trees if need be.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rlinfer.bellman.predictors import for_outcome
from rlinfer.diagnostics.notes import warn_of
from rlinfer.errors import warn
from rlinfer.estimands.reference import read_reference
from rlinfer.estimators.save.optimal import Optimal
from rlinfer.estimators.save.sequential import MAX_BLOCKS
from rlinfer.inference.outcome_covariance import covariance_across
from rlinfer.learners import LearnedPolicy
from rlinfer.learners.training import NOT_CONVERGED, as_learner, refuse_for_doses
from rlinfer.model.advising import caller_of
from rlinfer.model.call import CheckedCall, read_call
from rlinfer.model.estimation import Estimation
from rlinfer.model.footprint import Footprint, explaining_memory
from rlinfer.model.further_policies import FurtherPolicies
from rlinfer.model.handover import hand_over
from rlinfer.model.input_table import InputTable
from rlinfer.model.learning import Learning
from rlinfer.model.problem import Problem, Scope
from rlinfer.model.request import Request
from rlinfer.model.solving import Solution, solve
from rlinfer.progress import progress_bar
from rlinfer.results import ValueResults
from rlinfer.selection.specification import refuse_final_outcome, specify

# Each outcome's model, estimates, covariance and diagnostics move the progress bar once.
_TICKS_FOR_AN_OUTCOME = 4


@explaining_memory
def run(source: InputTable, **arguments: Any) -> ValueResults:
    """Estimate the values of policies from a table, given the other `arguments` of `fit`."""
    with progress_bar(arguments.get("progress", False), "Reading"):
        call = read_call(source, **arguments)
    design = call.reading.design
    options = call.options
    _refuse_methods_for_labels(call)

    # Advice is tried before it is given, by making the same call with a change.
    refit = partial(_run_changed, replace(source, cached=call.reading), arguments)
    caller = caller_of(refit, design, call.request, options)

    with progress_bar(options.progress, "Fitting", _ticks_of(call.request)) as bar:
        design, specification = specify(design, options, Footprint.of(options, call.request).check)
        refuse_final_outcome(design, specification)
        request = call.request.settled(design, options.horizon.steps)
        design = request.completing(design, options.exponent)
        scope = Scope(table=source.table, caller=caller, tick=bar.update)
        problem = Problem(design, request, call.reader, options, specification, scope)

        solution = solve(problem)
        results = _results_of(solution)
        results = _with_further_outcomes(results, problem, solution.estimation)
    warn_of(results._record.notes)
    return results


@explaining_memory
def learn(source: InputTable, optimal: Optimal, **arguments: Any) -> LearnedPolicy:
    """Learn one policy from the whole table, and estimate nothing about it."""
    with progress_bar("auto", "Reading"):
        call = read_call(source, optimal, **arguments)
    options = call.options
    _refuse_methods_for_labels(call)

    with progress_bar("auto", "Learning"):
        design, specification = specify(call.reading.design, options, Footprint(options).check)
        refuse_final_outcome(design, specification)
        learning = Learning(design, call.reader, options, specification)
        trainer = learning.trainer(optimal, read_reference(options.reference, design, []))
        trained = trainer.train(design.sample)
    if not trained.converged:
        warn(f"The learner did not converge. {NOT_CONVERGED}")
    return trainer.publish(trained)


def answer(problem: Problem) -> ValueResults:
    """Take the last three steps alone, for a table that has its specification already."""
    solution = solve(problem)
    return hand_over(solution.problem, solution.estimation, solution.diagnosis)


def _results_of(solution: Solution) -> ValueResults:
    further = FurtherPolicies.of(solution.problem)
    return hand_over(solution.problem, solution.estimation, solution.diagnosis, further)


def _with_further_outcomes(
    results: ValueResults, problem: Problem, estimation: Estimation
) -> ValueResults:
    """Give each further outcome its own specification, and the reward's learned policies."""
    others = {}
    joints = [estimation.joint]
    for index, name in enumerate(problem.request.outcomes):
        design, specification = specify(for_outcome(problem.design, index), problem.options)
        own = replace(
            problem, design=design, specification=specification, learned=estimation.learned
        )
        solution = solve(own)
        others[name] = _results_of(solution)
        joints.append(solution.estimation.joint)
    return results._with_outcomes(others, covariance_across(joints) if others else None)


def _refuse_methods_for_labels(call: CheckedCall) -> None:
    """Refuse, if the action has a dose, whatever compares or weights a few actions."""
    actions = call.reading.design.space.actions
    if call.options.method is not None:
        actions.require_labels("This `method`", "Leave `method` out, so that the sieve is used")
    for optimal in call.request.learned.values():
        refuse_for_doses(as_learner(optimal.learner), actions)


def _run_changed(
    source: InputTable, arguments: Mapping[str, Any], change: Mapping[str, Any]
) -> ValueResults:
    """Make a call again with a `change`, which may also be to the formula or to `missing`."""
    changed = {**arguments, **change}
    formula = changed.pop("formula", source.formula)
    missing = changed.pop("missing", source.layout.missing)
    return run(source.changed(formula, missing), **changed)


def _ticks_of(request: Request) -> int:
    """Return how many times `run` may move the progress bar."""
    blocks = sum(optimal.orderings * (MAX_BLOCKS - 1) for optimal in request.learned.values())
    return _TICKS_FOR_AN_OUTCOME * (1 + len(request.outcomes)) + blocks

"""One fit: run the estimators and the checks, and hand over to the results."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rlinfer.design import Design
from rlinfer.diagnostics.adequacy import Evidence, basis_findings, gather_evidence
from rlinfer.diagnostics.advice import Adviser
from rlinfer.diagnostics.boundary import WithBoundaries
from rlinfer.diagnostics.clocks import clock_findings
from rlinfer.diagnostics.clusters import cluster_findings
from rlinfer.diagnostics.data import data_findings, switching_findings
from rlinfer.diagnostics.dependence import dependence_findings
from rlinfer.diagnostics.endings import ending_findings
from rlinfer.diagnostics.health import Health
from rlinfer.diagnostics.lookahead import (
    default_findings,
    direction_findings,
    lookahead_findings,
    may_never_end,
)
from rlinfer.diagnostics.losses import loss_findings
from rlinfer.diagnostics.notes import notes_of, text_of
from rlinfer.diagnostics.spacing import spacing_findings
from rlinfer.errors import RLInferError
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate, Estimator
from rlinfer.estimators.imputation import for_outcome
from rlinfer.estimators.methods import Call
from rlinfer.estimators.reference import read_reference
from rlinfer.estimators.save import MOST_BLOCKS, BlockEvaluator, Learned, Revaluation
from rlinfer.estimators.variance import Joint
from rlinfer.finding import Finding
from rlinfer.model.facts import Scope, blocks_table, diagnostics_table, header
from rlinfer.model.learning import Learning
from rlinfer.model.options import Options
from rlinfer.model.remedies import Remedies, choose_remedies
from rlinfer.model.request import Request
from rlinfer.policies import Behavior, Reader
from rlinfer.results import ValueResults
from rlinfer.results.inference import Inference
from rlinfer.results.record import Record
from rlinfer.results.value_functions import ValueFunctions


def estimate(
    design: Design,
    request: Request,
    reader: Reader,
    options: Options,
    remedies: Remedies,
    scope: Scope,
    tick: Callable[[], Any] = bool,
) -> ValueResults:
    """Fit a design that the `remedies` have prepared, and then each of its further outcomes."""
    main = _Analysis(design, request, reader, options, remedies, tick)
    results, others = main.run(scope), {}
    for index, name in enumerate(request.outcomes):
        own, mended = choose_remedies(for_outcome(design, index), options)
        analysis = _Analysis(own, request, reader, options, mended, tick, main.learned)
        others[name] = analysis.run(scope)
    return results._with_outcomes(others)


def steps_of(request: Request) -> int:
    """Count the ticks of a fit: for remedies, estimates, variances and checks, and each block."""
    blocks = sum(item.orderings * (MOST_BLOCKS - 1) for item in request.learned.values())
    return 4 * (1 + len(request.outcomes)) + blocks


class _Analysis:
    """For a further outcome, the policies are those that were `learned` for the reward."""

    def __init__(
        self,
        design: Design,
        request: Request,
        reader: Reader,
        options: Options,
        remedies: Remedies,
        tick: Callable[[], Any],
        learned: Mapping[str, Learned] | None = None,
    ) -> None:
        self.learned, self.is_main = dict(learned or {}), learned is None
        self.design, self.request, self.options, self.tick = design, request, options, tick
        self.sample, self.reader = design.sample, reader
        self.reference = read_reference(options.reference, design, request.policy_inputs)
        self.remedies, self.sieve, self.sandwich = remedies, remedies.sieve, remedies.sandwich
        self.evaluate = BlockEvaluator(self.sieve, self.sandwich)
        self.estimands = {
            name: Estimand(name, policy, options.horizon, self.reference)
            for name, policy in request.policies.items()
        }

    def run(self, scope: Scope) -> ValueResults:
        design, options, basis = self.design, self.options, self.sieve.basis(self.sample)
        fitted = self.reference, self.sieve, self.sandwich, options.horizon, options.method
        self.advised = Adviser(design, *fitted, scope.table, scope.caller)
        self.tick()
        estimates = self._estimates()
        self.tick()
        inference, healths = self._jointly(estimates)
        self.tick()
        sound = {n: estimates[n] for n, h in healths.items() if h.is_supported and h.has_variation}
        clustered = self.sandwich.is_clustered
        evidence = gather_evidence(
            sound if options.checks else {}, self.sample, self.sieve, clustered
        )
        self.tick()
        self.learned = learned = {n: e for n, e in estimates.items() if isinstance(e, Learned)}
        behaviors = (
            n for n, policy in self.request.policies.items() if isinstance(policy, Behavior)
        )
        findings = list(map(self.advised, self._findings(estimates, healths, evidence, inference)))
        mended = [str(item.policy) for item in findings if item.cause == "boundary"]
        record = Record(
            inference=inference,
            formula=design.formula.text,
            reward=design.formula.reward.text,
            gamma=options.horizon.gamma,
            horizon=options.horizon.label,
            cov_type=self.sandwich.name,
            nobs=len(self.sample),
            subjects=self.sample.census.subjects,
            baseline=next(behaviors, None),
            facts=header(
                design, basis, self.reference, options, self.remedies, learned, scope, mended
            ),
            notes=notes_of(findings),
            diagnostics=diagnostics_table(list(estimates), healths, evidence),
            blocks=blocks_table(learned),
            rules={
                n: e.policy if e.policy._portrait.branches else None for n, e in learned.items()
            },
        )
        functions = ValueFunctions.of(
            *(design, self.reader.names, basis, self.evaluate),
            *(self.estimands, estimates, options.minimize),
        )
        return ValueResults(record, functions)

    def _estimates(self) -> dict[str, Estimate]:
        """Give each estimator all of its estimands at once, so that they share its passes."""
        design, options = self.design, self.options
        call = Call(design, self.reader, self.sieve, options.seed, options.progress)
        sieve = WithBoundaries(self.sieve)
        method = sieve if options.method is None else options.method._within(call)
        work: dict[int, tuple[Estimator, list[Estimand]]] = {}
        for name, estimand in self.estimands.items():
            estimator: Estimator = method if estimand.policy.is_stated else sieve
            if name in self.learned:
                estimator = Revaluation(self.learned[name], self.evaluate)
            elif optimal := self.request.learned.get(name):
                learning = Learning(design, self.reader, options, self.remedies)
                estimator = learning.estimator(optimal, self.reference, self.tick)
            work.setdefault(id(estimator), (estimator, []))[1].append(estimand)
        found: dict[Estimand, Estimate] = {}
        for estimator, keys in work.values():
            found.update(zip(keys, estimator.estimate(self.sample, keys), strict=True))
        endless = [key for key, item in found.items() if may_never_end(item)]
        findings = [Finding("never ends", key.name) for key in endless]
        if endless and not self.request.is_default:
            raise RLInferError(text_of(*findings))
        found |= {
            k: Estimate(np.nan, findings=(f,)) for k, f in zip(endless, findings, strict=True)
        }
        return {name: found[estimand] for name, estimand in self.estimands.items()}

    def _jointly(self, estimates: Mapping[str, Estimate]) -> tuple[Inference, dict[str, Health]]:
        """Make the pass for the influences, and judge each policy by its first ordering."""
        versions = {name: estimate.versions for name, estimate in estimates.items()}
        flat = [version for each in versions.values() for version in each]
        if not flat:
            raise RLInferError(text_of(self.advised(next(iter(estimates.values())).findings[0])))
        references = [self.estimands[name].reference for name in versions for _ in versions[name]]
        joint = Joint.of(flat, self.sample, self.sandwich, references)
        orderings = max(map(len, versions.values()))
        columns, healths, first = np.full((orderings, len(versions)), -1), {}, 0
        for position, (name, each) in enumerate(versions.items()):
            if each:
                healths[name] = health = Health.of(joint, self.estimands[name], first)
                if health.is_supported:
                    columns[:, position] = first + np.arange(orderings) % len(each)
                elif len(versions) == 1:
                    raise RLInferError(text_of(*map(self.advised, health.findings(name))))
                first += len(each)
        values = np.array([version.value for version in flat])
        return Inference(tuple(versions), columns, values, joint.covariance), healths

    def _findings(
        self,
        estimates: Mapping[str, Estimate],
        healths: Mapping[str, Health],
        evidence: Mapping[str, Evidence],
        inference: Inference,
    ) -> Iterator[Finding]:
        options, policies = self.options, self.request.policies.values()
        times = "" if self.design.space.stages else " and times"
        yield Finding("assumption", facts={"times": times}, failed=False)
        yield from self.request.findings
        for name, health in healths.items():
            # An outcome such as the number of prompts is certain under a constant policy.
            yield from (
                f for f in health.findings(name) if self.is_main or f.cause != "no variation"
            )
        yield from cluster_findings(estimates, healths, self.sample, self.sandwich)
        std_errors = {name: health.std_error for name, health in healths.items()}
        yield from basis_findings(evidence, std_errors)
        yield from self.remedies.findings
        obstacles = self.remedies.obstacles
        unchecked = any(
            f.cause == "unchecked" for item in estimates.values() for f in item.findings
        )
        yield from dependence_findings(
            evidence,
            inference.reported_errors(),
            self.sieve.absorption,
            obstacles,
            self.sandwich,
            unchecked,
        )
        yield from ending_findings(self.design, options.horizon, self.advised.table)
        yield from spacing_findings(self.design, options.horizon)
        yield from loss_findings(self.design, self.sieve, options.horizon, min(std_errors.values()))
        rules = {
            n: item.policy._policy if isinstance(item, Learned) else self.estimands[n].policy
            for n, item in estimates.items()
        }
        yield from switching_findings(self.sample, rules)
        yield from clock_findings(self.sample, self.reference, options.horizon)
        yield from data_findings(self.design, self.sieve.basis(self.sample), self.reference)
        for name, estimate in estimates.items():
            yield from estimate.findings
            yield from lookahead_findings(self.design, name, estimate)
        if options.is_default_horizon:
            yield from default_findings(self.design, options.horizon)
        if self.request.learned and self.is_main and not options.minimize:
            yield from direction_findings(self.design)
        at_one_state = self.reference.size == 1 and self.design.space.variables
        if at_one_state and any(isinstance(policy, Behavior) for policy in policies):
            yield Finding("smooth behavior", failed=False)
        if not options.checks:
            yield Finding("checks off", failed=False)

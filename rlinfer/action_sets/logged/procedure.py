"""The steps of one call of `fit_action_sets`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.action_sets.logged import notes, targets
from rlinfer.action_sets.logged.calibration import HeldOut, Rankings, conformal_threshold, replay
from rlinfer.action_sets.logged.critics import FittedCritic, given_critic, learn_critic, learner_of
from rlinfer.action_sets.logged.landscape import Landscape
from rlinfer.action_sets.logged.parts import CALIBRATION, CRITIC, HELD_OUT, TARGET, Parts
from rlinfer.action_sets.logged.policy import PrunedPolicy, WithinSets
from rlinfer.action_sets.logged.results import ActionSetResults
from rlinfer.action_sets.misses import capacity_note
from rlinfer.action_sets.selectors import GreedySelector
from rlinfer.action_sets.sets import gap_scores
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data.sample import Sample
from rlinfer.diagnostics.advice import ACTION_SETS
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import RLInferError
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.save.cuts import CutKind
from rlinfer.estimators.save.optimal import Optimal
from rlinfer.estimators.weighting.importance import IPW
from rlinfer.finite.sessions import Probabilities
from rlinfer.formula import Input
from rlinfer.formula.expression import caller_variables
from rlinfer.formula.names import Names
from rlinfer.learners import FQI, GGQ, DoubleFQI
from rlinfer.learners.learned.fingerprint import Fingerprint
from rlinfer.learners.learned.summary import PolicySummary
from rlinfer.model.learning import Learning
from rlinfer.model.options import Options
from rlinfer.model.pipeline import answer
from rlinfer.model.problem import Problem, Scope
from rlinfer.model.request import Request, draft_request
from rlinfer.policies import Behavior, Policy, Reader
from rlinfer.policies.reading import DraftReader
from rlinfer.results import ValueResults
from rlinfer.selection.specification import specify
from rlinfer.table.build import build_design, read_roles
from rlinfer.table.layout import Layout

_USES = {CRITIC: "for the critic", TARGET: "for the target", CALIBRATION: "to calibrate"}


@dataclass(frozen=True)
class SetOptions:
    """The arguments of `fit_action_sets` that `fit` does not have, once they are checked."""

    target: Any
    alpha: float
    cap: int | None
    selector: Probabilities
    selector_name: str
    critic: Any
    threshold_step: float | None
    shuffle: bool


class Procedure:
    """One call of `fit_action_sets`. Making it reads and splits the table; `run` does the rest.

    Attributes
    ----------
    learner : FQI, GGQ or None
        What fits the critic. It is None if the user gave a fitted critic.
    target_model : FittedTarget or None
        The target, if it is to be fitted to the table.
    target_column : hashable or None
        The target, if it is a column of the table. If both are None, it is a verifier.
    parts : Parts
        The transitions, and the part that each belongs to.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        formula: str,
        layout: Layout,
        settings: SetOptions,
        options: Options,
    ) -> None:
        self.table = table
        self.settings = settings
        names = Names(table.columns)
        self.learner = learner_of(settings.critic)
        self.target_column = targets.target_column(settings.target, names)
        is_fitted = isinstance(settings.target, targets.FittedTarget)
        self.target_model: targets.FittedTarget | None = settings.target if is_fitted else None

        context = caller_variables()
        reserved = [] if self.target_column is None else [self.target_column]
        method = options.named_method
        roles, _ = read_roles(table, formula, layout, context, reserved)
        draft = draft_request(None, DraftReader.of(names, roles, context), method)
        groups = options.grouping_columns(roles)
        carried = [*map(Input, groups), *draft.inputs]
        reserved += [*groups, *draft.reserved]
        design = build_design(table, formula, layout, context, carry=carried, reserve=reserved)
        design.space.actions.require_labels("An action set", "Compare doses with rl.fit")
        self.reader = Reader(names, design.space.inputs, design.space.actions, context)
        self.propensity = None if method is None else method._propensity(self.reader)
        self.options = options.for_table(design)
        self.design, self.specification = specify(design, self.options)

        self.parts = self._split()
        self.states = self.parts.rows.here

    def run(self, after_part: Callable[[], object]) -> ActionSetResults:
        """Fit, calibrate and evaluate, calling `after_part` when each of the three is done."""
        settings = self.settings
        held_out_rows = self.parts.positions[HELD_OUT]

        critic = self._critic()
        estimates = critic.estimates(self.states)
        scores = gap_scores(critic.filled(estimates), self.states.available())
        available = np.isfinite(scores)
        target, target_notes = self._target(available)
        after_part()

        calibration_rows = self.parts.in_time_order(CALIBRATION, self.table)
        calibration = self._rank(scores, target.judge, calibration_rows)
        history = replay(calibration, settings.alpha, settings.cap, settings.threshold_step)
        threshold = conformal_threshold(calibration.margins, settings.alpha)
        after_part()

        evaluation = self._rank(scores, target.judge, held_out_rows)
        held_out = HeldOut.of(evaluation, threshold, settings.cap, self._clusters()[held_out_rows])
        pruned = WithinSets(
            name="pruned",
            space=self.design.space,
            critic=critic,
            threshold=threshold,
            cap=settings.cap,
            selector=settings.selector,
        )
        values = self._values(pruned)
        after_part()

        capacity = self._capacity_warning(calibration, evaluation)
        remarks = [Note("capacity", capacity)] if capacity else []
        remarks += notes.reading_notes(history, settings.alpha, self.target_model)
        fitted_apart = self.target_model is not None and self.learner is not None
        remarks += notes.threshold_notes(
            threshold, calibration.margins, settings.alpha, held_out, fitted_apart
        )
        if fitted_apart:
            remarks += notes.width_notes(evaluation, threshold)
        remarks += notes.model_notes(
            CRITIC, critic, estimates[held_out_rows], available[held_out_rows]
        )
        if self.learner is None:
            remarks.append(notes.GIVEN_CRITIC)
        remarks += target_notes
        remarks += values._record.notes

        landscape = Landscape.of(pruned, self.states, target.acceptable, self.options.seed)
        return ActionSetResults(
            threshold=threshold,
            alpha=settings.alpha,
            cap=settings.cap,
            values=values,
            policy=self._public_policy(pruned, landscape),
            history=history,
            capacity_warning=capacity,
            _held_out=held_out,
            _facts=[*values._record.facts, *self._facts(critic, target, threshold)],
            _notes=sorted(remarks, key=lambda note: not note.failed),
            _landscape=landscape,
            _parts=self.parts.names(self.table),
        )

    def _split(self) -> Parts:
        models = []
        if self.learner is not None:
            models.append(CRITIC)
        if self.target_model is not None:
            models.append(TARGET)
        sandwich = self.specification.sandwich
        parts = Parts.of(self.design, models, sandwich, self.settings.shuffle, self.options.seed)
        method = self.options.method
        if isinstance(method, IPW) and parts.cut_by is not CutKind.SUBJECT:
            raise RLInferError(
                f"{type(method).__name__} needs whole trajectories, and with so few subjects the "
                'table is cut by time. Use method="sieve" or "drl".'
            )
        return parts

    def _critic(self) -> FittedCritic:
        if self.learner is None:
            held_out = self.parts.held_out.sample
            return given_critic(self.settings.critic, held_out, self.options.minimize)
        return self._learn(CRITIC, self.learner, self.options.horizon)

    def _learn(self, part: str, learner: FQI | GGQ, horizon: Horizon) -> FittedCritic:
        """Fit the optimal Q-function to one part alone."""
        sample = Sample.of(self.parts.rows.take(self.parts.positions[part]))
        learning = Learning(self.design, self.reader, self.options, self.specification)
        trainer = replace(learning.trainer(Optimal(learner)), horizon=horizon)
        return learn_critic(trainer, sample)

    def _target(self, available: Bools) -> tuple[targets.Acceptance, list[Note]]:
        """Return the target, and any notes on its model."""
        rows = self.parts.rows
        model = self.target_model
        if self.target_column is not None:
            return targets.from_column(self.table[self.target_column], rows), []
        if model is None:
            return targets.from_verifier(self.settings.target, self.table, rows), []

        horizon = model._horizon(self.options.horizon)
        fitted = self._learn(TARGET, DoubleFQI(model.regressor), horizon)
        predictions = fitted.estimates(self.states)
        held_out = self.parts.positions[HELD_OUT]
        remarks = [
            *notes.tolerance_notes(model.epsilon, predictions[held_out], self.settings.alpha),
            *notes.model_notes(TARGET, fitted, predictions[held_out], available[held_out]),
        ]
        return targets.from_model(model, predictions), remarks

    def _rank(self, scores: Floats, judge: targets.Judge, positions: Ints) -> Rankings:
        """Rank the actions of some transitions. `scores` has a row for every transition."""
        index = self.table.index[self.parts.rows.row[positions]]
        targets.require_attainable(judge, positions, np.isfinite(scores[positions]), index)
        return Rankings.of(scores[positions], judge, positions)

    def _clusters(self) -> Ints:
        """Return each transition's cluster, which by default is its subject."""
        clusters = self.specification.sandwich.clusters
        return self.parts.rows.subject if clusters is None else clusters.of_rows(self.parts.rows)

    def _values(self, pruned: WithinSets) -> ValueResults:
        """Estimate the four policies' values on the held-out part."""
        policies: dict[str, Policy] = {
            "pruned": pruned,
            "greedy": replace(pruned, name="greedy", selector=GreedySelector().probabilities),
            "unpruned": replace(pruned, name="unpruned", threshold=math.inf, cap=None),
            "behavior": Behavior(),
        }
        request = Request(policies, {}, self.propensity)
        scope = Scope(" (held out)", self._describe_parts(), self.table, ACTION_SETS)
        held_out = self.parts.held_out
        return answer(
            Problem(held_out, request, self.reader, self.options, self.specification, scope)
        )

    def _describe_parts(self) -> str:
        sizes = [
            f"{len(positions):,} {_USES.get(part, part)}"
            for part, positions in self.parts.positions.items()
        ]
        description = f"{', '.join(sizes)}; cut by {self.parts.cut_by.value}"
        if self.parts.cut_by is CutKind.SUBJECT and self.settings.shuffle:
            description += ", at random"
        return description

    def _capacity_warning(self, calibration: Rankings, evaluation: Rankings) -> str | None:
        """Say if even the critic's best `cap` actions miss more often than α."""
        needed = np.concatenate([calibration.needed, evaluation.needed])
        beyond_cap = needed > (self.settings.cap or math.inf)
        return capacity_note(float(beyond_cap.mean()), self.settings.alpha, self.settings.cap)

    def _public_policy(self, pruned: WithinSets, landscape: Landscape) -> PrunedPolicy:
        """Wrap the policy for users, with a fingerprint of the rows that must not evaluate it."""
        rows = self.parts.rows
        training = np.delete(np.arange(len(rows)), self.parts.positions[HELD_OUT])
        return PrunedPolicy(
            _policy=pruned,
            _space=self.design.space,
            _fingerprint=Fingerprint.of(rows.take(training)),
            description=f"{self.settings.selector_name} within {pruned.threshold:.4g} of the best",
            _policy_summary=PolicySummary.of(pruned, landscape.observed.states),
            _sign=-1.0 if self.options.minimize else 1.0,
        )

    def _facts(
        self, critic: FittedCritic, target: targets.Acceptance, threshold: float
    ) -> list[tuple[str, str]]:
        settings = self.settings
        return [
            ("Critic", critic.description),
            ("Target", target.description),
            ("Target miss rate", f"{settings.alpha:g}"),
            ("Threshold", f"{threshold:.4g}"),
            ("Cap", "none" if settings.cap is None else f"{settings.cap:,}"),
            ("Selector", settings.selector_name),
        ]

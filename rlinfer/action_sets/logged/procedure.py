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
from rlinfer.action_sets.logged.parts import Parts
from rlinfer.action_sets.logged.policy import Probabilities, PrunedPolicy, WithinSets
from rlinfer.action_sets.logged.results import ActionSetResults
from rlinfer.action_sets.misses import capacity_note
from rlinfer.action_sets.selectors import GreedySelector
from rlinfer.action_sets.sets import gap_scores
from rlinfer.arrays import Floats, Ints
from rlinfer.design.formula.expression import caller_variables
from rlinfer.design.formula.names import Names
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.horizons import Discounted, Horizon
from rlinfer.design.table.build import build_design
from rlinfer.design.table.layout import Layout
from rlinfer.design.table.sample import Sample
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import RLInferError
from rlinfer.estimators.importance import IPW
from rlinfer.estimators.optimal import Optimal
from rlinfer.learners import FQI, GGQ
from rlinfer.learners.learned import Fingerprint
from rlinfer.learners.portrait import Portrait
from rlinfer.model.estimation import estimate
from rlinfer.model.facts import Scope
from rlinfer.model.learning import Learning
from rlinfer.model.options import Options
from rlinfer.model.remedies import choose_remedies
from rlinfer.model.request import Request
from rlinfer.policies import Behavior, Policy, Reader
from rlinfer.results import ValueResults


@dataclass(frozen=True)
class SetOptions:
    """The arguments that `fit` does not have."""

    target: Any
    alpha: float
    cap: int | None
    selector: Probabilities
    selector_name: str
    critic: Any
    step: float | None


class Procedure:
    """A table, read and cut into its three parts."""

    def __init__(
        self,
        table: pd.DataFrame,
        formula: str,
        layout: Layout,
        settings: SetOptions,
        options: Options,
    ) -> None:
        self.table, self.settings, self.options = table, settings, options
        names, context = Names(table.columns), caller_variables()
        self.learner = learner_of(settings.critic)
        self.column = targets.target_column(settings.target, names)
        reserved = [] if self.column is None else [self.column]
        design = build_design(table, formula, layout, context, (), reserved)
        self.reader = Reader(names, design.space.inputs, design.space.actions, context)
        method = options.method
        self.propensity = None if method is None else method._propensity(self.reader)
        columns = options.grouping_columns(design.formula)
        columns += self.propensity.columns if self.propensity else ()
        if carried := [*(self.propensity.inputs if self.propensity else ()), *map(Input, columns)]:
            design = build_design(table, formula, layout, context, carried, [*reserved, *columns])
        self.options = options = options.for_table(design)
        self.design, self.remedies = choose_remedies(design, options)
        self.parts = Parts.of(self.design, self.remedies.sandwich.is_clustered)
        if isinstance(method, IPW) and self.parts.by != "subject":
            raise RLInferError(
                f"{type(method).__name__} needs whole trajectories, and with so few subjects the "
                'table is cut by time. Use method="sieve" or "drl".'
            )
        self.states = self.parts.rows.here

    def run(self, tick: Callable[[], Any]) -> ActionSetResults:
        settings, parts, rows = self.settings, self.parts, self.parts.rows
        alpha, cap, space = settings.alpha, settings.cap, self.design.space
        if self.learner is None:
            critic = given_critic(settings.critic, parts.held_out.sample, self.options.minimize)
        else:
            critic = self._learn(self.learner, self.options.horizon)
        estimates, available = critic.estimates(self.states), self.states.available()
        scores = gap_scores(critic.filled(estimates), available)
        judge, target = self._judge(estimates)
        tick()

        second = self._rank(scores, judge, parts.in_time_order(1, self.table))
        history = replay(second, alpha, cap, settings.step)
        threshold = conformal_threshold(second.margins, alpha)
        tick()

        last = np.flatnonzero(parts.block == 2)
        third = self._rank(scores, judge, last)
        held_out = HeldOut.of(third, threshold, cap, rows.subject[last])
        pruned = WithinSets("pruned", space, critic, threshold, cap, settings.selector)
        values = self._values(pruned)
        tick()

        beyond_cap = np.concatenate([second.needed, third.needed]) > (cap or math.inf)
        capacity = capacity_note(float(beyond_cap.mean()), alpha, cap)
        unknown = np.asarray((np.isnan(estimates) & np.isfinite(scores))[parts.block > 0].any(1))
        remarks = [
            *([Note("capacity", capacity)] if capacity else []),
            *notes.guarantee_notes(history, alpha),
            *notes.threshold_notes(threshold, second.margins, alpha, held_out),
            *notes.critic_notes(critic, self.learner is not None, unknown),
            *values._record.notes,
        ]
        seen = Fingerprint.of(rows.take(np.flatnonzero(parts.block < 2)))
        description = f"{settings.selector_name} within {threshold:.4g} of the best"
        portrait, sign = Portrait.of(pruned, rows.here), -1.0 if self.options.minimize else 1.0
        return ActionSetResults(
            threshold=threshold,
            alpha=alpha,
            cap=cap,
            values=values,
            policy=PrunedPolicy(pruned, space, seen, description, portrait, sign),
            history=history,
            capacity_warning=capacity,
            _held_out=held_out,
            _facts=[*values._record.facts, *self._facts(critic, target, threshold)],
            _notes=sorted(remarks, key=lambda note: not note.failed),
        )

    def _learn(self, learner: FQI | GGQ, horizon: Horizon) -> FittedCritic:
        first = Sample.of(self.parts.rows.take(np.flatnonzero(self.parts.block == 0)))
        learning = Learning(self.design, self.reader, self.options, self.remedies)
        trainer = replace(learning.trainer(Optimal(learner)), horizon=horizon)
        return learn_critic(trainer, first)

    def _judge(self, q_values: Floats) -> tuple[targets.Judge, str]:
        """Return the target as a judge of sets, and its description."""
        target, rows = self.settings.target, self.parts.rows
        if self.column is not None:
            judge = targets.judge_by_column(self.table[self.column], rows)
            return judge, f"the actions listed in {self.column}"
        if not isinstance(target, targets.RewardModel):
            name = getattr(target, "__name__", type(target).__name__)
            return targets.judge_by_function(target, self.table, rows), f"the verifier `{name}`"
        predictions = self._learn(FQI(target.regressor), Discounted(0)).estimates(self.states)
        regressor = getattr(self.learner, "regressor", None)
        no_future = self.options.horizon.gamma == 0 or not rows.continues.any()
        same_model = self.learner is not None and repr(regressor) == repr(target.regressor)
        if (no_future and same_model) or _same_gaps(q_values, predictions):
            raise RLInferError(
                "The target is the critic itself: with nothing to look ahead to, as at gamma=0, "
                "the critic is the reward model, so every margin is zero and no set could miss. "
                "Give the target as a column or a verifier, give the RewardModel another "
                "regressor, or raise `gamma`."
            )
        judge = targets.judge_by_model(predictions, target.epsilon)
        return judge, f"the actions within {target.epsilon:g} of the best in a reward model"

    def _rank(self, scores: Floats, judge: targets.Judge, chosen: Ints) -> Rankings:
        index = self.table.index[self.parts.rows.row[chosen]]
        targets.require_attainable(judge, chosen, np.isfinite(scores[chosen]), index)
        return Rankings.of(scores[chosen], judge, chosen)

    def _values(self, pruned: WithinSets) -> ValueResults:
        """Estimate the four policies' values on the third part."""
        policies: dict[str, Policy] = {
            "pruned": pruned,
            "greedy": replace(pruned, name="greedy", selector=GreedySelector().probabilities),
            "unpruned": replace(pruned, name="unpruned", threshold=math.inf, cap=None),
            "behavior": Behavior(),
        }
        sizes, request = self.parts.sizes, Request(policies, {}, self.propensity)
        cut = (
            f"{sizes[0]:,} to learn, {sizes[1]:,} to calibrate, {sizes[2]:,} held out; cut by "
            f"{self.parts.by}"
        )
        scope = Scope(" (held out)", cut, self.table)
        return estimate(
            self.parts.held_out, request, self.reader, self.options, self.remedies, scope
        )

    def _facts(self, critic: FittedCritic, target: str, threshold: float) -> list[tuple[str, str]]:
        settings = self.settings
        return [
            ("Critic", critic.description),
            ("Target", target),
            ("Target miss rate", f"{settings.alpha:g}"),
            ("Threshold", f"{threshold:.4g}"),
            ("Cap", "none" if settings.cap is None else f"{settings.cap:,}"),
            ("Selector", settings.selector_name),
        ]


def _same_gaps(left: Floats, right: Floats) -> bool:
    """Whether two tables of values differ, in each state, by no more than a constant."""
    gaps = [np.fmax.reduce(each, axis=1, keepdims=True) - each for each in (left, right)]
    unit = float(np.fmax.reduce(gaps[0], axis=None, initial=0.0))
    return bool(np.allclose(gaps[0], gaps[1], rtol=0, atol=1e-9 * unit, equal_nan=True))

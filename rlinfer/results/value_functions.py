"""The fitted value functions, which need the transitions and so live only in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rlinfer.arguments import number_in
from rlinfer.arrays import Ints
from rlinfer.design import Basis, Cells, Sample, States
from rlinfer.diagnostics.data import beyond_fences, fence_findings
from rlinfer.diagnostics.health import FULL_SUPPORT, LEAST_DF, LEAST_SUPPORT
from rlinfer.diagnostics.notes import text_of
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.equation import Loadings
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate, Summand
from rlinfer.estimators.pointwise import Pointwise, on_cells, pointwise
from rlinfer.estimators.save import BlockEvaluator, Learned
from rlinfer.estimators.sieve import Functional, Solution
from rlinfer.estimators.variance import Joint
from rlinfer.finding import Finding
from rlinfer.learners import LearnedPolicy
from rlinfer.policies import Behavior, Policy
from rlinfer.results.inference import Comparison, infer

INTERVAL = ["estimate", "std_error", "conf_low", "conf_high"]
Summands = Sequence[Summand]


@dataclass(frozen=True)
class ValueFunctions:
    """Each policy's `summands`, once for each ordering, or else the reason why it has none."""

    sample: Sample
    basis: Basis | Cells
    evaluate: BlockEvaluator
    estimands: Mapping[str, Estimand]
    summands: Mapping[str, Sequence[Summands] | str]
    learned: Mapping[str, LearnedPolicy]

    @classmethod
    def of(
        cls,
        sample: Sample,
        basis: Basis | Cells,
        evaluate: BlockEvaluator,
        estimands: Mapping[str, Estimand],
        estimates: Mapping[str, Estimate],
    ) -> "ValueFunctions":
        def kept(estimate: Estimate) -> Sequence[Summands] | str:
            if not all(isinstance(summand.source, Functional) for summand in estimate.summands):
                return 'Its method estimates the average alone. Fit with method="sieve" to predict.'
            return [item.summands for item in estimate.versions] or "See the summary's notes."

        summands = {name: kept(estimate) for name, estimate in estimates.items()}
        learned = {n: item.policy for n, item in estimates.items() if isinstance(item, Learned)}
        return cls(sample, basis, evaluate, estimands, summands, learned)

    def policies(self, *names: str | None) -> list[Policy]:
        """Return the policies whose value functions were fitted under these names."""
        found = (self.summands[name] for name in names if name is not None)
        return [_policy(item) for each in found if not isinstance(each, str) for item in each[0]]

    def predict(
        self, newdata: Any, name: str, versus: str | None, alpha: float, argument: str, where: str
    ) -> tuple[pd.DataFrame, list[Finding]]:
        """Return the intervals, and the doubts about them. `where` says what the states are."""
        orderings = self._orderings(name)
        if versus is not None:
            others = [
                [replace(s, scale=-s.scale) for s in each] for each in self._orderings(versus)
            ]
            count = max(len(orderings), len(others))
            orderings = [
                [*orderings[r % len(orderings)], *others[r % len(others)]] for r in range(count)
            ]
        policies = self.policies(name, versus)
        index, states = self._read(newdata, policies, argument)
        found = [self._at_states(summands, states) for summands in orderings]
        frame = _intervals(found, alpha, index)
        if any(isinstance(self.estimands[n].policy, Behavior) for n in (name, versus or name)):
            frame.attrs["note"] = text_of(Finding("smooth behavior"))
        return frame, list(self._findings(found[0], states, where))

    def q_values(self, newdata: Any, name: str, alpha: float, argument: str) -> pd.DataFrame:
        summands = self._fixed(name, "Q-function")
        if not self.estimands[name].policy.is_stated:
            raise RLInferError(
                "The behavior's value is estimated without a Q-function. Name a fixed policy."
            )
        index, states = self._read(newdata, self.policies(name), argument)
        actions, available = self.sample.space.actions, states.available()
        frames = []
        for action, label in enumerate(actions.labels):
            found = self._at_states(summands, states, action)
            if available is not None:
                found = replace(found, support=found.support * available[:, action])
            frames.append(_intervals([found], alpha, index))
            frames[-1].insert(0, "action", label)
        order = np.arange(len(actions) * len(states)).reshape(len(actions), -1).T.ravel()
        return pd.concat(frames).iloc[order]

    def coefficients(self, name: str, alpha: float) -> pd.DataFrame:
        summands = self._fixed(name, "set of coefficients")
        features = summands[0].source.solution.equation.features
        identity = sparse.eye_array(size := len(features.constant), format="csc")

        def load(_: Solution, chosen: Ints) -> Loadings:
            return Loadings(columns := identity[:, chosen].toarray(), columns)

        found = pointwise(summands, self.sample, self.evaluate.sandwich, size, load)
        frame = pd.DataFrame(
            infer(found.estimate[None], found.std_error[None], found.df[None], alpha)
        )
        frame.loc[~features.identified()] = np.nan
        slots, terms = zip(*features.names(), strict=True)
        frame.insert(0, "term", terms)
        if features.policy.is_stated:
            frame.insert(0, "action", self.sample.space.actions.decode(np.array(slots)))
        return frame

    def compare_by_block(
        self, name: str, baseline: str, floor: float, alpha: float, alternative: str, margin: float
    ) -> Comparison:
        number_in("floor", floor, 0, np.inf)
        if name not in self.learned:
            raise RLInferError(f"`{name}` has no blocks. Name the learned policy first.")
        self._fixed(baseline, "value on each block")
        other, rows = self.estimands[baseline], []
        for summands in self._orderings(name):
            blocks = {
                (s.rows, s.subjects): replace(other, policy=_policy(s))
                for s in summands
                if not s.is_control
            }
            estimate, added = self.evaluate.difference(self.sample, blocks, other, floor)
            joint = Joint.of([estimate], self.sample, self.evaluate.sandwich, [other.reference])
            std_error = np.sqrt(joint.covariance.matrix[0, 0] + added)
            rows.append(
                [estimate.value, std_error, joint.covariance.degrees_of_freedom(np.ones(1))]
            )
        estimates, std_errors, df = np.array(rows).T
        fields = infer(estimates, std_errors, df, alpha, alternative, margin)
        return Comparison(**{key: float(value) for key, value in fields.items()})

    def _orderings(self, name: str) -> Sequence[Summands]:
        if isinstance(found := self.summands[name], str):
            raise RLInferError(f"`{name}` has no value function. {found}")
        return found

    def _fixed(self, name: str, what: str) -> Summands:
        if name in self.learned:
            raise RLInferError(
                f"`{name}` combines several learned policies, so it has no one {what}. Name a "
                "fixed policy, or see results.learned_policy."
            )
        return self._orderings(name)[0]

    def _read(
        self, newdata: Any, policies: Sequence[Policy], argument: str
    ) -> tuple[pd.Index, States]:
        others = [key for policy in policies for key in policy.named_inputs]
        return self.sample.space.read_complete(newdata, argument, others)

    def _at_states(
        self, summands: Summands, states: States, action: int | None = None
    ) -> Pointwise:
        position: Ints | slice = slice(None)
        if len(states) and on_cells(summands):
            columns = np.column_stack([np.zeros(len(states)), *states.columns.values()])
            _, first, position = np.unique(columns, axis=0, return_index=True, return_inverse=True)
            states, position = states.take(first), np.ravel(position)

        def load(solution: Solution, chosen: Ints) -> Loadings:
            return solution.equation.loadings(states.take(chosen), action)

        found = pointwise(summands, self.sample, self.evaluate.sandwich, len(states), load)
        return Pointwise(*(values[position] for values in vars(found).values()))

    def _findings(self, found: Pointwise, states: States, where: str) -> Iterator[Finding]:
        thin = (found.df < LEAST_DF / 4) & (found.support >= LEAST_SUPPORT)
        for cause, at in (
            ("unsupported states", found.support < FULL_SUPPORT),
            ("thin states", thin),
        ):
            if count := int(at.sum()):
                facts = {"states": counted(count, "state"), "where": where, "least": LEAST_SUPPORT}
                yield Finding(cause, facts=facts)
        if isinstance(self.basis, Basis):
            yield from fence_findings(self.basis, beyond_fences(self.basis, states), where)


def _policy(summand: Summand) -> Policy:
    policy: Policy = summand.source.solution.equation.features.policy
    return policy


def _intervals(found: Sequence[Pointwise], alpha: float, index: pd.Index) -> pd.DataFrame:
    estimate, std_error, df, support = np.stack([list(vars(f).values()) for f in found], axis=1)
    frame = pd.DataFrame(infer(estimate, std_error, df, alpha), columns=INTERVAL)
    frame.loc[~(support.min(axis=0) >= LEAST_SUPPORT)] = np.nan
    return frame.set_axis(index)

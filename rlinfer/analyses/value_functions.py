"""A fit's value functions, which need the transitions and so live only in memory."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from rlinfer.arguments import number_in
from rlinfer.arrays import Floats
from rlinfer.basis import Basis
from rlinfer.data import Sample
from rlinfer.data.coding import Coding
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.save.evaluation import BlockEvaluator
from rlinfer.estimators.save.orderings import Learned
from rlinfer.formula.names import Names
from rlinfer.inference.bounds import Bounds, bounded_difference
from rlinfer.inference.contrasts import Comparison, Inference, comparison
from rlinfer.inference.covariance import Powers
from rlinfer.inference.estimate import Estimate, InfluenceFunction
from rlinfer.inference.pivots import Pivot
from rlinfer.inference.q_fit.value_function import Refitter
from rlinfer.inference.ranges import Range, RewardScale
from rlinfer.inference.sandwich import Sandwich
from rlinfer.inference.variance import Joint
from rlinfer.learners import LearnedPolicy
from rlinfer.policies import Policy
from rlinfer.progress import Progress, with_clock
from rlinfer.selection.boosting import with_local_errors
from rlinfer.table import Design
from rlinfer.table.marks import SourceTable
from rlinfer.table.time.clock import Clock

Summands = Sequence[InfluenceFunction]
# One policy's summand on one block of the rows, and what it estimates.
Piece = tuple[InfluenceFunction, Estimand]
# Values some more policies, by their names, as the fit did its own. It returns their results.
FitOthers = Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True)
class ValueFunctions:
    """What every analysis starts from. The mappings are by the policy's name.

    A learned policy may have been evaluated in several random orderings of the data, and an
    analysis is then repeated for each.

    Attributes
    ----------
    sample, basis
        The transitions, and the basis whose range says which new states are far from them.
    evaluate
        The call's sieve and sandwich, which evaluate a policy on a block.
    estimands
        What was asked for.
    summands
        Those of each ordering's estimate, or else the reason why there is no value function.
    learned
        The policies that were learned from all the data.
    first_ordering
        The summands of the first ordering's estimate, with a value function or without.
    block_policies
        For each ordering, the policy that each block evaluated, by its rows and subjects.
    columns, times, clock
        The table's column names, the coding of its times if they are dates, and their steps.
    minimize, rewards
        Whether lower rewards are better, and what the rewards can be.
    source
        The user's table, for a column that the fit did not read. A pickle leaves it out.
    fit_others
        What values constant doses under the fit's specification, if the action has a dose.
    progress
        The fit's setting, which the analyses follow.
    """

    sample: Sample
    basis: Basis
    evaluate: BlockEvaluator
    estimands: Mapping[str, Estimand]
    summands: Mapping[str, Sequence[Summands] | str]
    learned: Mapping[str, LearnedPolicy]
    first_ordering: Mapping[str, Summands]
    block_policies: Mapping[str, Sequence[Mapping[Any, Policy]]]
    columns: Names
    times: Coding | None
    clock: Clock
    minimize: bool
    rewards: RewardScale
    source: SourceTable | None = None
    fit_others: FitOthers | None = None
    progress: Progress = "auto"

    @classmethod
    def of(
        cls,
        design: Design,
        columns: Names,
        basis: Basis,
        evaluate: BlockEvaluator,
        estimands: Mapping[str, Estimand],
        estimates: Mapping[str, Estimate],
        minimize: bool,
        table: Any = None,
    ) -> "ValueFunctions":
        """Keep what the analyses need of a fit's estimates."""
        learned = {name: item for name, item in estimates.items() if isinstance(item, Learned)}
        return cls(
            sample=design.sample,
            basis=basis,
            evaluate=evaluate,
            estimands=estimands,
            summands={name: _by_ordering(estimate) for name, estimate in estimates.items()},
            learned={name: estimate.policy for name, estimate in learned.items()},
            first_ordering={name: estimate.summands for name, estimate in estimates.items()},
            block_policies={name: _block_policies(estimate) for name, estimate in learned.items()},
            columns=columns,
            times=design.dates,
            clock=design.clock,
            minimize=minimize,
            rewards=RewardScale.of(design),
            source=None if table is None else SourceTable(table, design.formula),
        )

    @property
    def horizon(self) -> Horizon:
        """The horizon that all the policies share."""
        return next(iter(self.estimands.values())).horizon

    @property
    def reference(self) -> Reference:
        """The starting states that all the policies share."""
        return next(iter(self.estimands.values())).reference

    @property
    def sandwich(self) -> Sandwich:
        """The fit's kind of covariance."""
        return self.evaluate.sandwich

    @property
    def allowed(self) -> Range:
        """The range of a value."""
        return self.rewards.over(self.horizon, self.reference)

    @property
    def predictable(self) -> list[str]:
        """The policies that have a value function."""
        return [name for name, found in self.summands.items() if not isinstance(found, str)]

    def sides(self, name: str, versus: str | None) -> list[list[Summands]]:
        """Return the summands of a value, and those of any `versus`, once for each ordering."""
        sides = [self._orderings(item) for item in (name, versus) if item is not None]
        orderings = range(max(map(len, sides)))
        return [[side[ordering % len(side)] for side in sides] for ordering in orderings]

    def contrast(self, name: str, versus: str | None) -> list[Summands]:
        """Return the summands of a value, less that of `versus`, once for each ordering."""
        return list(map(subtracted, self.sides(name, versus)))

    def pieces(self, name: str, versus: str | None) -> list[list[Piece]]:
        """Return the `contrast` with one summand for each policy and block.

        The jackknife's second fit, and the control variates, only correct those.
        """
        orderings = []
        for ordering in range(len(self.sides(name, versus))):
            pieces = list(self._pieces(name, ordering, sign=1.0))
            if versus is not None:
                pieces += self._pieces(versus, ordering, sign=-1.0)
            orderings.append(pieces)
        return orderings

    def fixed(self, name: str, what: str) -> Summands:
        """Return a fixed policy's summands. A learned one is refused, for having no one `what`."""
        if name in self.learned:
            raise RLInferError(
                f"`{name}` combines several learned policies, so it has no one {what}. Name a "
                "fixed policy, or see results.learned_policy."
            )
        return self._orderings(name)[0]

    def policies(self, *names: str | None) -> list[Policy]:
        """Return the policies whose value functions were fitted under these names."""
        found = (self.summands[name] for name in names if name is not None)
        return [item.fit.policy for each in found if not isinstance(each, str) for item in each[0]]

    def refitter(self, summand: InfluenceFunction) -> Refitter:
        """Return the estimator that made a summand, ready for other questions."""
        return summand.fit.refitter(self.evaluate.sieve)

    def jointly(
        self,
        names: Sequence[str],
        orderings: Sequence[Sequence[Estimate]],
        powers: Callable[[Floats], Powers] = Powers.of,
    ) -> Inference:
        """Make the pass for the influences of new estimates on the fit's own reference."""
        flat = [estimate for each in orderings for estimate in each]
        joint = Joint.of(flat, self.sample, self.sandwich, [self.reference] * len(flat), powers)
        joint = with_local_errors(joint, self.reference, self.evaluate.sieve)
        columns = np.arange(len(flat)).reshape(len(orderings), -1)
        values = np.array([estimate.value for estimate in flat])
        return Inference(tuple(names), columns, values, joint.covariance)

    def bounded(self, inference: Inference, values: Sequence[Sequence[Estimate]]) -> Inference:
        """Bound joint estimates, given each as one value, as two to subtract, or as none."""
        allowed = [self.allowed] * len(values)
        bounds = Bounds.of_differences(values, allowed, self.rewards.event, self.sample)
        return replace(inference, bounds=bounds)

    def first_bounded(self, inference: Inference, name: str, versus: str | None) -> Inference:
        """Bound joint estimates of which only the first is a value, less that of any `versus`."""
        values: list[list[Estimate]] = []
        for sides in self.sides(name, versus):
            values.append(list(map(Estimate.of_summands, sides)))
            values += [[] for _ in inference.names[1:]]
        return self.bounded(inference, values)

    @with_clock("Comparing blocks", attrgetter("progress"))
    def compare_by_block(
        self, name: str, baseline: str, floor: float, alpha: float, alternative: str, margin: float
    ) -> Comparison:
        """Value a fixed `baseline` on each of a learned policy's blocks, and compare them there."""
        number_in("floor", floor, 0, np.inf)
        if name not in self.learned:
            raise RLInferError(f"`{name}` has no blocks. Name the learned policy first.")
        # Each of these refuses a policy that has no value function.
        self.fixed(baseline, "value on each block")
        self._orderings(name)
        other = self.estimands[baseline]
        pivots = []
        for policies in self.block_policies[name]:
            blocks = {at: replace(other, policy=policy) for at, policy in policies.items()}
            estimate, added = self.evaluate.difference(self.sample, blocks, other, floor)
            joint = Joint.of([estimate], self.sample, self.sandwich, [other.reference])
            std_error = np.sqrt(joint.covariance.matrix[0, 0] + added)
            df = joint.covariance.degrees_of_freedom(np.ones(1))
            pivots.append(bounded_difference(Pivot(estimate.value, std_error, df), self.allowed))
        return comparison(pivots, alpha, alternative, margin)

    def __getstate__(self) -> dict[str, Any]:
        """Keep only the influences of a fit whose regressor, say, cannot be pickled."""
        summands = dict(self.summands)
        first_ordering = dict(self.first_ordering)
        for name, own in self.first_ordering.items():
            failure = _pickling_failure([item for item in own if item.holds_user_objects])
            if failure is None:
                continue
            rows = self.sample.gather(len(self.sample))
            first_ordering[name] = [item.tabulated(rows, self.reference) for item in own]
            if name in self.predictable:
                summands[name] = (
                    "It was left out when the results were pickled, since the method's "
                    f"`regressor`, `propensity` or own fit cannot be ({failure}). Fit again, or "
                    "define that at the top level of a module."
                )
        return vars(self) | {"summands": summands, "first_ordering": first_ordering, "source": None}

    def _orderings(self, name: str) -> Sequence[Summands]:
        found = self.summands[name]
        if isinstance(found, str):
            raise RLInferError(f"`{name}` has no value function. {found}")
        return found

    def _pieces(self, name: str, ordering: int, sign: float) -> Iterator[Piece]:
        orderings = self._orderings(name)
        ordering %= len(orderings)
        estimand = self.estimands[name]
        summands = [summand for summand in orderings[ordering] if not summand.is_control]
        blocks = self.block_policies.get(name, [{}])[ordering]
        for block, run in groupby(summands, lambda summand: (summand.rows, summand.subjects)):
            first, *others = run
            scale = sign * (first.scale + sum(other.scale for other in others))
            policy = blocks.get(block, estimand.policy)
            yield replace(first, scale=scale), replace(estimand, policy=policy)


def progress_of(fits: ValueFunctions | Sequence[ValueFunctions]) -> Progress:
    """Return the setting for an analysis of one fit, or of the fits to several imputations."""
    return fits.progress if isinstance(fits, ValueFunctions) else fits[0].progress


def subtracted(sides: Sequence[Summands]) -> Summands:
    """Return the summands of the first value, less those of any second."""
    first, *others = sides
    return [*first, *(replace(item, scale=-item.scale) for each in others for item in each)]


def own_rows(summand: InfluenceFunction, sample: Sample) -> Sample:
    """Return the part of a sample that a summand was fitted to."""
    return sample if summand.rows is None else sample.where(summand.rows)


def _by_ordering(estimate: Estimate) -> Sequence[Summands] | str:
    """Return the summands in each ordering, or the reason why they cannot be analysed."""
    if any(summand.summary is None for summand in estimate.summands):
        return (
            'Its method estimates the average alone. Fit with method="sieve" for this, or with an '
            "estimator that returns Estimate.of_q_fit."
        )
    return [version.summands for version in estimate.versions] or "See the summary's notes."


def _pickling_failure(summands: Summands) -> Exception | None:
    try:
        pickle.dumps(summands)
    except Exception as error:  # A user's object may raise anything.
        return error
    return None


def _block_policies(learned: Learned) -> list[dict[Any, Policy]]:
    return [
        {(block.rows, block.subjects): block.estimand.policy for block in ordering.blocks}
        for ordering in learned.orderings
    ]

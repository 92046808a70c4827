"""The default evaluation of a learned policy: two-fold cross-fitting, on two random splits.

The paper's SAVE goes through its blocks in one order. So the first is never evaluated, and the
estimate depends much on which that is. Here each half of the subjects evaluates the policy that
was learned on the other, for two ways of halving them.

A learner reads only so many rows. Where a third of the table has that many, each third evaluates
what was learned on the next. No two thirds then choose each other's policies, so their errors are
uncorrelated, and one split is enough.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.data import Sample
from rlinfer.data.sample import GATHERED
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.save.controls import Controls
from rlinfer.estimators.save.cuts import MIN_ROWS_IN_A_BLOCK, Cut, alternating, random_cut
from rlinfer.estimators.save.evaluation import BlockSelector
from rlinfer.estimators.save.orderings import Block, Control, Ordering, weighted_sum
from rlinfer.inference.estimate import Emphasised, Estimate, Selector
from rlinfer.inference.variance import Joint
from rlinfer.learners import Trainer
from rlinfer.learners.learned.fingerprint import MAX_ROWS
from rlinfer.learners.rules.improvement import any_are_opposed
from rlinfer.policies import Policy

# Where the best action is in doubt, each half's noise chooses the policy for the other, and their
# errors go together. Two splits' influences ψ₁ and ψ₂ on a row show that doubt, so the variance is
# Σ((ψ₁ + ψ₂)/2)² + Σ(ψ₁ − ψ₂)²/2. Factors of 1 ± √2, alternating by subject, give that sum.
_EMPHASES = math.sqrt(2), -math.sqrt(2)
# A rare half learns the opposite of the others, and its complement then shows just as rare a
# loss. Splits that differ by so many standard errors are put to a third, as a median would do.
_CONTRADICTION = 2.5
_THIRDS = 3


class Rotation(Ordering):
    """Parts of the subjects, each of which evaluates what was learned on the next one."""

    @classmethod
    def of(cls, splits: Sequence[Ordering], sample: Sample) -> "Rotation":
        """Join two splits of a sample into one ordering."""
        blocks: list[Block] = []
        for split, size in zip(splits, _EMPHASES, strict=True):
            for block in split.blocks:
                rows = Emphasised(block.rows, alternating(sample, size))
                blocks.append(replace(block, number=len(blocks) + 1, rows=rows))
        return cls(splits[0].cut, blocks, splits[0].control)

    @property
    def description(self) -> str:
        """The words for the summary's header."""
        if self.cut.count == _THIRDS:
            return "cross-fitted on thirds of the subjects, in a circle"
        return "cross-fitted on halves of the subjects, over 2 random splits"

    @property
    def estimate(self) -> Estimate:
        """The mean over all the blocks, with the fits of only the first split.

        The diagnostics take an estimate's fits to be on separate rows. One block is enough for
        them if it has as many rows as they use of a fixed policy.
        """
        count = 1 if len(self.blocks[0].sample) >= GATHERED else self.cut.count
        shares = self.shares[:count]
        values = [block.estimate for block in self.blocks[:count]]
        return replace(super().estimate, fits=weighted_sum(values, shares / shares.sum()).fits)


class Unanimous(Ordering):
    """One block of all the rows, for a constant policy that was learned on every part of them.

    It is its own control, so each part's estimate would only be added and taken away again.
    """

    @property
    def description(self) -> str:
        """The words for the summary's header."""
        return "which learned the same constant policy on every part of the subjects"

    @property
    def estimate(self) -> Estimate:
        """The policy's value on all the rows."""
        return replace(self.blocks[0].estimate, findings=())


@dataclass(frozen=True)
class _Part:
    """Some of the subjects, and the `policy` that was learned on the next part."""

    rows: Selector
    sample: Sample
    policy: Policy
    trained_on: int
    converged: bool


@dataclass(frozen=True, eq=False)
class Rotator:
    """Cross-fits the value of what a `trainer` learns from one `sample`.

    Attributes
    ----------
    sample, estimand
        The transitions, and the value that is asked for.
    trainer, selector
        How a policy is learned on one part, and how another is specified and judged.
    controls : Controls
        Chooses the control variate.
    tick : callable
        Is called after each split is learned from, for the progress bar.
    """

    sample: Sample
    estimand: Estimand
    trainer: Trainer
    selector: BlockSelector
    controls: Controls
    tick: Callable[[], object]

    def rotate(self, seeds: Sequence[int], spare_seed: int) -> Ordering | None:
        """Evaluate on the splits of two `seeds`, or return None if a part cannot be used.

        All the policies are learned first. They settle the control, which can then share each
        part's passes over its rows.
        """
        cuts = self._cuts(seeds)
        if not cuts:
            return None
        learned = []
        for cut in cuts:
            learned.append(self._learn(cut))
            self.tick()
        every_part = [part for parts in learned for part in parts]
        policies = [part.policy for part in every_part]
        constant = self.controls.constant_among(policies)
        if constant and all(self.controls.are_alike(constant.policy, own) for own in policies):
            return self._on_all_rows(cuts[0], every_part, constant)
        control = constant or self.controls.usual()

        splits = []
        for cut, parts in zip(cuts, learned, strict=True):
            split = self._evaluate(cut, parts, control)
            if split is None:
                return None
            splits.append(split)
        if len(splits) == 1:
            return Rotation(cuts[0], splits[0].blocks, control)
        if any_are_opposed(policies, self.sample.gather().here) and self._contradict(*splits):
            splits = self._put_to_a_third(splits, spare_seed, control)
        return Rotation.of(splits, self.sample)

    def _cuts(self, seeds: Sequence[int]) -> list[Cut]:
        """Cut into thirds if that costs a learner no rows, and else into halves for each seed."""
        is_large = len(self.sample) >= _THIRDS * MAX_ROWS
        thirds = self._cut(_THIRDS, seeds[0]) if is_large else None
        if thirds is not None:
            return [thirds]
        halves = [self._cut(2, seed) for seed in seeds]
        return [] if None in halves else [cut for cut in halves if cut is not None]

    def _cut(self, count: int, seed: int) -> Cut | None:
        if len(self.sample) < count * MIN_ROWS_IN_A_BLOCK:
            return None
        return random_cut(self.sample, count, seed, self.selector.evaluate.sandwich.is_clustered)

    def _learn(self, cut: Cut) -> list[_Part]:
        selectors = [cut.rows(part, part) for part in range(cut.count)]
        samples = [self.sample.where(rows) for rows in selectors]
        parts = []
        for rows, own, other in zip(selectors, samples, [*samples[1:], samples[0]], strict=True):
            trained = self.trainer.train(other)
            parts.append(_Part(rows, own, trained.policy, len(other), trained.converged))
        return parts

    def _evaluate(
        self, cut: Cut, parts: Sequence[_Part], control: Control | None
    ) -> Ordering | None:
        control_policy = None if control is None else control.policy
        blocks = []
        for number, part in enumerate(parts, start=1):
            fixed = replace(self.estimand, policy=part.policy)
            found, of_control = self.selector.evaluate.with_control(
                part.sample, fixed, control_policy
            )
            if self.selector.flaw(found, self.estimand) is not None:
                return None
            block = Block(
                number=number,
                rows=part.rows,
                subjects=part.sample.summary.subjects,
                estimand=fixed,
                trained_on=part.trained_on,
                converged=part.converged,
                found=found,
                control=of_control,
            )
            blocks.append(block)
        return Ordering(cut, blocks, control)

    def _on_all_rows(self, cut: Cut, parts: Sequence[_Part], constant: Control) -> Unanimous | None:
        found = self.selector.evaluate.with_variance(constant.estimate, self.sample)
        if self.selector.flaw(found, self.estimand) is not None:
            return None
        block = Block(
            number=1,
            rows=cut.rows(0, cut.count - 1),
            subjects=None,
            estimand=replace(self.estimand, policy=constant.policy),
            trained_on=min(part.trained_on for part in parts),
            converged=all(part.converged for part in parts),
            found=found,
        )
        return Unanimous(cut, [block])

    def _contradict(self, first: Ordering, second: Ordering) -> bool:
        """Tell whether two splits' values differ by much more than the error of that difference."""
        difference = first.estimate - second.estimate
        joint = Joint.of([difference], self.sample, self.selector.evaluate.sandwich)
        std_error = np.sqrt(joint.covariance.matrix.item())
        return bool(abs(difference.value) > _CONTRADICTION * std_error)

    def _put_to_a_third(
        self, splits: list[Ordering], seed: int, control: Control | None
    ) -> list[Ordering]:
        """Return a third split, and whichever of the two agrees better with it."""
        cut = self._cut(2, seed)
        third = None if cut is None else self._evaluate(cut, self._learn(cut), control)
        if third is None:
            return splits
        value = third.estimate.value
        nearer = min(splits, key=lambda split: abs(split.estimate.value - value))
        return [nearer, third]

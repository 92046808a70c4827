"""Sequential value evaluation (SAVE), after Shi, Zhang, Lu and Song (2022).

Each block evaluates the policy that was learned on the blocks before it, and the blocks' values
are averaged. Unless the call asks for that, `rotation` is tried first, as it evaluates every row.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rlinfer.data import Sample
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.save.controls import Controls
from rlinfer.estimators.save.cuts import (
    MIN_ROWS_IN_A_BLOCK,
    Cut,
    CutKind,
    Order,
    column_cut,
    cuts_to_try,
    paper_cut,
    random_order,
)
from rlinfer.estimators.save.evaluation import BlockSelector
from rlinfer.estimators.save.optimal import Optimal
from rlinfer.estimators.save.orderings import Block, Control, Learned, Ordering
from rlinfer.estimators.save.rotation import Rotator
from rlinfer.finding import Finding
from rlinfer.formula import Input
from rlinfer.inference.estimate import Estimate
from rlinfer.learners import DoubleFQI, Trainer
from rlinfer.learners.q_learning.caution import CautiousFQI
from rlinfer.learners.rules.classes import RuleClass
from rlinfer.learners.training import Trained
from rlinfer.policies import Policy

# If the call does not say, there is a block for so many rows, up to so many blocks.
ROWS_FOR_A_BLOCK = 700
MAX_BLOCKS = 4
# The past's σ is held within this factor of the block's own, so that a block with four times
# another's standard error never outweighs it. Ordinary noise does not reach that far.
_MAX_MISJUDGED = 1.9
# A cost over all the observed states is remarked on if it is this far from the budgeted one.
_UNEVEN_SPENDING = 0.25


@dataclass(frozen=True, eq=False)
class SAVE:
    """The `Estimator` of a learned policy's value.

    Attributes
    ----------
    options : Optimal
        The blocks, their weights and their orderings, as the call gave them.
    trainer : Trainer
        Learns a policy from some rows.
    selector : BlockSelector
        How each block is specified and judged.
    tick : callable
        Is called after each block, for the progress bar.
    known : mapping from Policy to Estimate
        The values that the call's sieve has estimated already, any of which may be the control.
    """

    options: Optimal
    trainer: Trainer
    selector: BlockSelector
    tick: Callable[[], object] = bool
    known: Mapping[Policy, Estimate] = field(default_factory=dict)

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        """Return the learned policy's value for each estimand."""
        return [self.learned(sample, estimand) for estimand in estimands]

    def learned(self, sample: Sample, estimand: Estimand) -> Learned:
        """Evaluate the learner on the blocks, and then learn the final policy from all the rows."""
        orderings = self._orderings(sample, estimand)
        if isinstance(orderings, Finding):
            cautious = self._with_caution(sample, estimand)
            if cautious is not None:
                return cautious
            findings = [orderings]
            orderings = []
            first = Estimate(np.nan)
        else:
            findings = [self._meaning(estimand), *_merging_findings(orderings[0], estimand)]
            first = orderings[0].estimate

        final = self.trainer.train(sample)
        blocks = [block for ordering in orderings for block in ordering.blocks]
        if not (final.converged and all(block.converged for block in blocks)):
            findings.append(Finding("not converged", estimand.name))
        findings.extend(_spending_findings(final, estimand))
        return Learned(
            **vars(replace(first, findings=tuple(findings))),
            orderings=orderings,
            policy=self.trainer.publish(final),
            learner=self.trainer.title,
        )

    def versions(self, sample: Sample, estimand: Estimand) -> Sequence[Estimate]:
        """Return the estimate of each ordering, without learning a final policy."""
        orderings = self._orderings(sample, estimand)
        if isinstance(orderings, Finding):
            cautious = self._with_caution(sample, estimand)
            return [] if cautious is None else cautious.versions
        return [ordering.estimate for ordering in orderings]

    def with_learner(self, learner: object) -> "SAVE":
        """Return the same evaluation of another learner, which moves no progress bar."""
        return replace(self, trainer=replace(self.trainer, learner=learner), tick=bool)

    def _orderings(self, sample: Sample, estimand: Estimand) -> list[Ordering] | Finding:
        """Return the evaluated orderings, or else the reason why one has no usable blocks."""
        controls = Controls(sample, estimand, self.selector.evaluate, self.known)
        if not self.options._is_sequential:
            rotator = Rotator(sample, estimand, self.trainer, self.selector, controls, self.tick)
            *seeds, spare_seed = self._seeds(3)
            rotation = rotator.rotate(seeds, spare_seed)
            if rotation is not None:
                return [rotation]

        control = controls.usual()
        orderings = []
        for seed in self._seeds(self.options.orderings):
            order = np.asarray if self.options.order == "ids" else random_order(sample, seed)
            found = self._first_usable(sample, estimand, order, control)
            if isinstance(found, Finding):
                return found
            orderings.append(found)
            if not found.cut.depends_on_order:
                break
        return orderings

    def _seeds(self, count: int) -> list[int]:
        rng = np.random.default_rng(self.trainer.seed)
        return [int(seed) for seed in rng.integers(2**63, size=count)]

    def _cuts(self, sample: Sample, order: Order) -> Iterator[Cut]:
        """Yield the cuts that the options allow, with the most wanted first."""
        blocks = self.options.blocks
        is_clustered = self.selector.evaluate.sandwich.is_clustered
        if isinstance(blocks, tuple):
            yield paper_cut(sample, subjects=blocks[0], times=blocks[1], order=order)
        elif isinstance(blocks, int):
            yield from cuts_to_try(sample, [blocks], order, is_clustered)
        elif blocks is not None:
            yield column_cut(sample, Input(blocks))
        elif len(sample) >= 2 * MIN_ROWS_IN_A_BLOCK:
            most = int(np.clip(len(sample) // ROWS_FOR_A_BLOCK, 2, MAX_BLOCKS))
            yield from cuts_to_try(sample, list(range(most, 1, -1)), order, is_clustered)

    def _is_apart(self, sample: Sample, cut: Cut) -> bool:
        """Tell whether no two blocks share a reward, as a subject's rows do its final outcome."""
        design = self.trainer.design
        if not (design.is_distal and cut.splits_subjects(sample)):
            return True
        if self.options.blocks is None:
            return False
        raise RLInferError(
            f"These `blocks` split subjects, so a policy would be learned from the very "
            f"`{design.formula.reward.text}` that evaluates it. Use blocks of whole subjects, or "
            "fewer of them."
        )

    def _first_usable(
        self, sample: Sample, estimand: Estimand, order: Order, control: Control | None
    ) -> Ordering | Finding:
        """Return the first cut whose blocks have no flaw, or else what was wrong with the last."""
        failure = Finding("no blocks", estimand.name, len(sample))
        for cut in filter(partial(self._is_apart, sample), self._cuts(sample, order)):
            blocks = []
            first = 1
            for last in range(1, cut.count):
                block = self._block(sample, estimand, cut, first, last, control)
                self.tick()
                flaw = self.selector.flaw(block.found, estimand)
                if flaw is None:
                    blocks.append(block)
                    first = last + 1
                    continue
                facts = {
                    "count": cut.count,
                    "by": cut.by,
                    "number": block.number,
                    "flaw": flaw,
                    "asked": self.options.blocks is not None,
                }
                failure = Finding("unsound blocks", estimand.name, facts=facts)
                # Blocks from a column cannot be cut anew, but a small one can wait for the next.
                if cut.kind is not CutKind.COLUMN:
                    blocks = []
                    break
            if blocks:
                return Ordering(cut, blocks, control)
        return failure

    def _block(
        self,
        sample: Sample,
        estimand: Estimand,
        cut: Cut,
        first: int,
        last: int,
        control: Control | None,
    ) -> Block:
        """Evaluate blocks `first` to `last` as one. The learner gets the earlier ones alone."""
        evaluate = self.selector.evaluate
        earlier = sample.where(cut.rows(0, first - 1))
        trained = self.trainer.train(earlier)
        fixed = replace(estimand, policy=trained.policy)

        rows = cut.rows(first, last)
        own = sample.where(rows)
        control_policy = None if control is None else control.policy
        found, of_control = evaluate.with_control(own, fixed, control_policy)
        sigma = found.sigma()
        if self.options.weights == "past":
            past = evaluate.past_sigma(trained, fixed)
            sigma = float(np.clip(past, sigma / _MAX_MISJUDGED, sigma * _MAX_MISJUDGED))
        return Block(
            number=last + 1,
            rows=rows,
            subjects=own.summary.subjects if cut.kind is CutKind.SUBJECT else None,
            estimand=fixed,
            trained_on=len(earlier),
            converged=trained.converged,
            found=found,
            sigma=sigma,
            control=of_control,
        )

    def _with_caution(self, sample: Sample, estimand: Estimand) -> Learned | None:
        """Try again on a thin table, where the default learner may go where a block has no rows."""
        learner = self.trainer.learner
        is_default = type(learner) is DoubleFQI and learner.regressor is None
        if not (is_default and self.selector.evaluate.sieve.basis(sample).is_table):
            return None
        found = self.with_learner(CautiousFQI(**vars(learner))).learned(sample, estimand)
        return found if found.orderings else None

    def _meaning(self, estimand: Estimand) -> Finding:
        """Say what the interval is for. A policy that overspends can beat a budget's optimum."""
        trainer = self.trainer
        is_restricted = isinstance(trainer.learner, RuleClass)
        facts = {
            "way": "falls" if trainer.minimize else "rises",
            "end": "upper" if trainer.minimize else "lower",
            "best": "the best of their class" if is_restricted else "the optimum",
        }
        cause = "learned" if trainer.budget is None else "learned within a budget"
        return Finding(cause, estimand.name, facts=facts, failed=False)


def _merging_findings(ordering: Ordering, estimand: Estimand) -> Iterator[Finding]:
    """Remark on the blocks that could not be evaluated alone."""
    merged = ordering.cut.count - 1 - len(ordering.blocks)
    if merged > 0:
        yield Finding("merged blocks", estimand.name, merged, failed=False)


def _spending_findings(final: Trained, estimand: Estimand) -> Iterator[Finding]:
    """Remark that a discount from the first states puts the budget on the first few decisions."""
    if final.priced and estimand.reference.is_initial and 0 < estimand.horizon.gamma < 1:
        spent = final.priced.cost
        observed = final.observed_cost
        if not math.isclose(spent, observed, rel_tol=_UNEVEN_SPENDING, abs_tol=1e-9):
            yield Finding("uneven spending", estimand.name, observed, failed=False)

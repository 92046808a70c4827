"""The value of a learned policy: finding a cut whose blocks are all sound."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table.sample import Sample
from rlinfer.diagnostics.health import Health
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import counted
from rlinfer.estimators.cuts import Cut, column_cut, cuts_to_try, paper_cut
from rlinfer.estimators.estimate import SieveEstimate
from rlinfer.estimators.optimal import Optimal
from rlinfer.estimators.sequential import Block, Evaluator, combine, evaluate_blocks
from rlinfer.learners import LearnedPolicy, Trainer
from rlinfer.learners.training import NOT_CONVERGED

MOST_BLOCKS = 4
ROWS_FOR_A_BLOCK = 700
LEAST_ROWS_IN_A_BLOCK = 100
BLOCK_COLUMNS = [
    *("policy", "ordering", "block", "trained_on", "nobs", "subjects", "estimate", "std_error"),
    *("weight", "support", "effective_n", "extrapolation"),
]


@dataclass(frozen=True)
class Ordering:
    """The sound blocks of one cut, and their combined estimate."""

    cut: Cut
    blocks: Sequence[Block]
    estimate: SieveEstimate


@dataclass(frozen=True)
class Learning:
    """All that was found for one learned policy. With no `orderings`, `failure` says why."""

    orderings: Sequence[Ordering]
    failure: str
    policy: LearnedPolicy
    converged: bool
    learner: str

    @property
    def description(self) -> str:
        if not self.orderings:
            return self.learner
        cut, repeats = self.orderings[0].cut, len(self.orderings)
        medians = f"; medians over {repeats} orderings" if repeats > 1 else ""
        return f"{self.learner}, evaluated in turn on {cut.count} blocks by {cut.by}{medians}"

    def notes(self, name: str) -> Iterator[Note]:
        if self.orderings:
            yield Note(
                "optimal",
                f"The interval for `{name}` is for the policies learned along the way, whose value "
                "rises to the optimum as the data grow. Its lower end also bounds the optimum.",
                failed=False,
            )
        else:
            yield Note("optimal", f"There is no estimate for `{name}`. {self.failure}")
        blocks = (block for ordering in self.orderings for block in ordering.blocks)
        if not (self.converged and all(block.converged for block in blocks)):
            yield Note(
                "learner",
                f"The learner of `{name}` did not converge. The interval holds for the policies "
                f"it reached, which may be far from the best. {NOT_CONVERGED}",
            )

    def rows(self, name: str, gamma: float) -> Iterator[list[Any]]:
        """Yield a row of `BLOCK_COLUMNS` for each evaluation block."""
        for number, ordering in enumerate(self.orderings, 1):
            for block, piece in zip(ordering.blocks, ordering.estimate.pieces, strict=True):
                health, sample = _health(block, gamma), block.evaluation.sample
                yield [
                    *(name, number, block.number, block.trained_on, len(sample)),
                    *(sample.census.subjects, health.value, health.std_error, piece.share),
                    *(health.support, health.effective_n, health.extrapolation),
                ]


def learn_and_evaluate(
    optimal: Optimal, trainer: Trainer, evaluate: Evaluator, tick: Callable[[], Any]
) -> Learning:
    sample = trainer.design.sample
    shuffles: list[Any] = [None]
    if optimal.orderings > 1:
        shuffles = (
            np.random.default_rng(trainer.seed).integers(2**63, size=optimal.orderings).tolist()
        )
    orderings: list[Ordering] = []
    failure = ""
    for shuffle in shuffles:
        cuts = _cuts(optimal, sample, shuffle, evaluate.cov_type == "cluster")
        found = _first_sound(cuts, optimal, trainer, evaluate, tick)
        if isinstance(found, str):
            orderings, failure = [], found
            break
        orderings.append(found)
        if "subject" not in found.cut.by:
            break
    on_everything = trainer.train(sample)
    policy = trainer.publish(on_everything)
    return Learning(orderings, failure, policy, on_everything.converged, trainer.title)


def blocks_table(learnings: dict[str, Learning], gamma: float) -> pd.DataFrame | None:
    rows = [row for name, learning in learnings.items() for row in learning.rows(name, gamma)]
    return pd.DataFrame(rows, columns=BLOCK_COLUMNS) if learnings else None


def _cuts(optimal: Optimal, sample: Sample, shuffle: int | None, clustered: bool) -> Iterator[Cut]:
    blocks = optimal.blocks
    if isinstance(blocks, tuple):
        yield paper_cut(sample, blocks[0], blocks[1], shuffle)
    elif isinstance(blocks, int):
        yield from cuts_to_try(sample, [blocks], shuffle, clustered)
    elif blocks is not None:
        yield column_cut(sample, Input(blocks))
    elif len(sample) >= 2 * LEAST_ROWS_IN_A_BLOCK:
        most = int(np.clip(len(sample) // ROWS_FOR_A_BLOCK, 2, MOST_BLOCKS))
        yield from cuts_to_try(sample, list(range(most, 1, -1)), shuffle, clustered)


def _first_sound(
    cuts: Iterator[Cut], optimal: Optimal, trainer: Trainer, evaluate: Evaluator, tick: Any
) -> Ordering | str:
    sample = trainer.design.sample
    failure = (
        f"The {counted(len(sample), 'transition')} cannot be cut into two or more sound blocks, "
        "one to learn on and one to evaluate on."
    )
    for cut in (cut for cut in cuts if cut.count > 1):
        blocks = []
        for block in evaluate_blocks(sample, cut, trainer.train, evaluate, optimal.weights):
            tick()
            if flaw := _health(block, evaluate.gamma).flaw:
                failure = (
                    f"No cut gave sound blocks: of {cut.count} blocks by {cut.by}, block "
                    f"{block.number} {flaw}."
                )
                break
            blocks.append(block)
        else:
            return Ordering(cut, blocks, combine(blocks, cut))
    return (
        f"{failure} Collect more data, ask for fewer blocks, simplify the state, or use a "
        'reference within the data, such as "pooled".'
    )


def _health(block: Block, gamma: float) -> Health:
    found = block.evaluation
    return Health.of(
        0, found.estimates[0], found.covariance, found.weight_sums, found.sample.census, gamma
    )

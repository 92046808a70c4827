"""Rankings in sequence, each learned from the folds before the one that judges it.

Folds that rotate would not do. If the gain is the same for all, each fold's noise both shapes the
others' rankings and judges its own, so their estimates are correlated. In sequence their errors
are a martingale (Wager, 2024), and the variances add up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rlinfer import limits
from rlinfer.analyses.ranking.folds import MIN_FOLDS, Folds
from rlinfer.analyses.ranking.judging import Judge, Judged
from rlinfer.analyses.ranking.learning import Ranking, learn, variables_of
from rlinfer.analyses.report import FitRecord
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arguments import whole_number
from rlinfer.arrays import Floats
from rlinfer.data import States
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.horizons import Average
from rlinfer.inference.contrasts import Comparison, Inference
from rlinfer.inference.covariance import Covariance, Powers
from rlinfer.progress import progress_bar
from rlinfer.reports import Cell, Table, fixed, p_value

_MAX_FOLDS = 20
QINI = "Qini"


@dataclass(frozen=True)
class Request:
    """Who gains from the policy `a` in place of `b`, by so many `folds` from a `seed`."""

    a: str
    b: str
    folds: int
    seed: int

    def check(self, functions: ValueFunctions, record: FitRecord) -> None:
        """Refuse a question that this fit cannot answer."""
        whole_number("folds", self.folds, MIN_FOLDS, _MAX_FOLDS)
        whole_number("seed", self.seed, 0)
        if self.a == self.b:
            raise RLInferError(f"`{self.a}` gains nothing over itself. Name two policies.")
        for name in (self.a, self.b):
            if name in functions.learned:
                raise RLInferError(
                    f"`{name}` was learned from every subject's outcomes, so none is left to judge "
                    "a ranking. Compare two fixed policies, or see results.learned_policy."
                )
            functions.fixed(name, "value function")
            if not record.inference.knows(name):
                raise RLInferError(f"`{name}` has no estimate. See the summary's notes.")
        if len(functions.sample) > limits.RANKED_TRANSITIONS:
            raise RLInferError(
                f"A ranking holds the rows in memory, and {len(functions.sample):,} are past the "
                f"limit of {limits.RANKED_TRANSITIONS:,}. Fit to a random part of the subjects."
            )
        X = variables_of(functions.reference.gathered())
        if not (X.size and np.ptp(X, axis=1).any()):
            raise RLInferError(
                "The reference's states are all alike, so there is nothing to rank. Add variables "
                'to the state, or fit with reference="pooled".'
            )


@dataclass(frozen=True)
class Validated:
    """One fit's rankings, and their `judge`.

    Attributes
    ----------
    rankings : sequence of Ranking
        That of the first fold, of the first two, and so on. The last is of all, and is not judged.
    what : str
        The gain, in words. If lower rewards are better, it is `b` less `a`.
    """

    judge: Judge
    rankings: Sequence[Ranking]
    what: str

    @classmethod
    def of(cls, functions: ValueFunctions, record: FitRecord, request: Request) -> "Validated":
        """Learn the rankings, unless an earlier analysis of this fit has done so."""
        request.check(functions, record)
        policies = (request.b, request.a) if functions.minimize else (request.a, request.b)
        sample = functions.sample
        rows = sample.gather(len(sample))
        folds = Folds.of(functions, rows, request.folds, request.seed)

        def rankings() -> list[Ranking]:
            states = functions.reference.gathered()
            found = []
            with progress_bar(functions.progress, "Ranking", folds.count, "fold") as bar:
                for fold in range(folds.count):
                    earlier = rows.take(folds.of_rows <= fold).without_absent_subjects()
                    found.append(Ranking.among(learn(functions, policies, earlier), states))
                    bar.update()
            return found

        estimands = tuple(functions.estimands[name] for name in policies)
        learned = sample.cached((Ranking, estimands, request.folds, request.seed), rankings)
        (summands,) = functions.contrast(*policies)
        judge = Judge(functions, summands, rows, folds)
        return cls(judge, learned, " - ".join(policies))

    def covariances(self, functions: Callable[[Ranking, States], Floats]) -> Judged:
        """Estimate the gain's covariances with some functions of a ranking, as a mean over them."""
        judged = self.rankings[:-1]
        each = []
        with progress_bar(self.judge.functions.progress, "Judging", len(judged), "fold") as bar:
            for fold, ranking in enumerate(judged, start=1):
                each.append(self.judge.covariances(fold, partial(functions, ranking)))
                bar.update()
        return Judged(
            value=np.mean([item.value for item in each], axis=0),
            influence=np.mean([item.influence for item in each], axis=0),
        )

    def inference(self, names: Sequence[Any], found: Judged) -> Inference:
        """Add up the units' influences, with as many degrees of freedom as have judged."""
        unit = self.judge.functions.sample.summary.unit
        count = int(np.count_nonzero(self.judge.folds.of_units))
        powers = Powers.of(found.influence / unit)
        covariance = Covariance(powers.times(0), powers, count, count / (count - 1), unit)
        columns = np.arange(len(names))[None]
        return Inference(tuple(map(str, names)), columns, found.value, covariance)

    @property
    def support(self) -> float:
        """The least share of either policy's future that has data."""
        return min(item.known_summary.support().item() for item in self.judge.summands)

    @property
    def remarks(self) -> list[str]:
        """How the rankings were made and judged, and whether any tell no states apart."""
        folds = self.judge.folds
        remarks = [
            f"The {counted(len(folds.of_units), folds.noun)} were dealt into {folds.count} folds. "
            "Each fold after the first judged a ranking that was learned from those before it. "
            f"The estimates are means over those rankings, with errors clustered by {folds.noun}."
        ]
        judged = self.rankings[:-1]
        level = sum(len(ranking.scores) == 1 for ranking in judged)
        if isinstance(self.judge.functions.horizon, Average):
            remarks.append(
                "The long run forgets where it started, so the states are ranked only by what "
                "never changes within a subject."
            )
        if level:
            remarks.append(
                f"{level} of the {len(judged)} rankings put all the reference's states level, and "
                "so did as chance does. Their folds showed no variation among those states, or "
                "could not value both policies."
            )
        return remarks


def heterogeneity_of(inference: Inference, alpha: float) -> Comparison:
    """Test that the gain does not vary, against rankings that beat chance."""
    test = inference.test(inference.weights(QINI), alpha, alternative="greater")
    return test if test.std_error > 0 else replace(test, statistic=0.0, p_value=1.0)


def heterogeneity_table(test: Comparison) -> Table:
    """Lay out that test."""
    row: list[Cell] = ["the gain does not vary", fixed(test.statistic, 2), p_value(test.p_value)]
    return Table("Test of the Qini area", ["hypothesis", "t", "P>t"], [row])

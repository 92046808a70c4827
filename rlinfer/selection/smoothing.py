"""The choice of the sieve's basis, and of whether to smooth it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from rlinfer.basis import EXPONENT, Basis, SplineBasis
from rlinfer.basis.automatic import MAX_DF
from rlinfer.basis.sizing import MAX_SMOOTHED, smoothed_basis, with_baselines
from rlinfer.basis.smoothing import Smoothing
from rlinfer.basis.variables.periods import Baselines
from rlinfer.data import Sample
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.sieve import Panel, SieveEstimator, solution_of
from rlinfer.finding import Finding
from rlinfer.formula import Input
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.q_fit.value_function import MIN_SUPPORT
from rlinfer.selection.memory import remembering, with_memory
from rlinfer.selection.stability import STRENGTHS, steadied

# With a trace, one variable has at most N to this power of functions, but never fewer than so many.
_TRACED_EXPONENT = 1 / 4
_MIN_DF = 5


class BasisReason(Enum):
    """Why a basis was chosen."""

    FORMULA = auto()
    PENALTY_ASKED_FOR = auto()
    BASELINES = auto()
    TOO_FEW_ROWS = auto()
    UNSTABLE = auto()


@dataclass(frozen=True)
class BasisChoice:
    """A `basis` with any penalty, the `reason` for it, and whether it has a rule's own boundary."""

    basis: Basis
    reason: BasisReason
    has_boundary: bool = False


@dataclass(frozen=True, eq=False)
class AdaptiveSieve(SieveEstimator):
    """The sieve, with its basis and penalty chosen from whichever sample it is given.

    Attributes
    ----------
    penalty : float, "auto" or None
        As in `fit`. None smooths only where the unpenalised basis would do badly.
    baselines : Baselines, optional
        Gives each period a baseline of its own.
    """

    penalty: float | str | None = None
    baselines: Baselines | None = None

    def basis(self, sample: Sample) -> Basis:
        """Return the basis on which every policy is first fitted."""
        return self.first_choice(sample).basis

    def max_df(self, sample: Sample) -> int:
        """Return the most functions of one variable that the basis may have.

        Rows that share their rewards through the eligibility trace hold less information than
        separate ones, and bear fewer knots.
        """
        if not self.panel.decay:
            return MAX_DF
        exponent = _TRACED_EXPONENT * self.exponent / EXPONENT
        return int(np.clip(round(len(sample) ** exponent), _MIN_DF, MAX_DF))

    def estimate(
        self,
        sample: Sample,
        estimands: Sequence[Estimand],
        basis: Basis | None = None,
    ) -> list[Estimate]:
        """Estimate on the given basis or the sample's own, with the penalty that each fit needs."""
        if basis is None:
            basis = self.basis(sample)
        # A fit that overflows is replaced here, or else left without an estimate.
        with np.errstate(over="ignore", invalid="ignore"):
            estimates = self.on_basis(sample, estimands, basis)
            if not basis.is_table and self._may_change(basis):
                estimates |= self._steadied(estimates, basis, sample)
        return [estimates[estimand] for estimand in estimands]

    def on_basis(
        self,
        sample: Sample,
        estimands: Sequence[Estimand],
        basis: Basis,
        of_behavior: Basis | None = None,
    ) -> dict[Estimand, Estimate]:
        """Estimate on this basis. A policy with a memory gets terms for it, which no other has."""
        sharing: dict[tuple[tuple[Input, ...], Panel | None], list[Estimand]] = {}
        for estimand in estimands:
            panel = self.panel.for_usual_care if estimand.policy.reads_natural else None
            sharing.setdefault((remembering(estimand.policy), panel), []).append(estimand)
        estimates: dict[Estimand, Estimate] = {}
        for (memories, panel), each in sharing.items():
            if panel is not None:
                estimates |= replace(self, panel=panel).on_basis(sample, each, basis, of_behavior)
            elif memories:
                own = with_memory(basis, sample, each[0], self.formula, self.panel)
                plain = basis if of_behavior is None else of_behavior
                estimates |= super().on_basis(sample, each, own, plain)
            else:
                estimates |= super().on_basis(sample, each, basis, of_behavior)
        return {estimand: estimates[estimand] for estimand in estimands}

    def first_choice(self, sample: Sample) -> BasisChoice:
        """Choose the basis from the sample alone, before any policy is fitted."""
        key = id(self.formula), self.exponent, self.penalty, self.baselines, self.max_df(sample)
        return sample.cached(key, partial(self._choose, sample))

    def choice_behind(self, estimate: Estimate) -> BasisChoice:
        """Return the basis on which one of this sieve's estimates was made in the end."""
        fit = estimate.fits[0]
        first = self.first_choice(fit.sample)
        is_replaced = _strength(fit.basis) > _strength(first.basis)
        return BasisChoice(
            basis=fit.basis,
            reason=BasisReason.UNSTABLE if is_replaced else first.reason,
            has_boundary=any(finding.cause == "boundary" for finding in estimate.findings),
        )

    def _choose(self, sample: Sample) -> BasisChoice:
        if self.penalty:
            asked = self._smoothed_as_asked(sample, self.penalty)
            return BasisChoice(asked, BasisReason.PENALTY_ASKED_FOR)
        plain = self.plain_basis(sample)
        if self.baselines is not None:
            by_period = self._by_period(plain, sample, self.baselines)
            return BasisChoice(by_period, BasisReason.BASELINES)
        if not plain.is_table and plain.falls_short and self._may_change(plain):
            # The rows cannot bear every curve and pair, but with a penalty they need not.
            smoothed = self._smoothed(sample, Smoothing())
            sizes = [len(own) for stage in plain.stages or [plain] for own in stage.by_action]
            if smoothed is not None and min(sizes) < len(smoothed.by_action[0]) >= max(sizes):
                return BasisChoice(smoothed, BasisReason.TOO_FEW_ROWS)
        return BasisChoice(plain, BasisReason.FORMULA)

    def _by_period(self, plain: Basis, sample: Sample, baselines: Baselines) -> SplineBasis:
        """Add the baselines. An automatic basis lets the slopes differ too, as far as they do."""
        is_automatic = self.formula.plain and self.penalty is None
        smoothed = self._smoothed(sample, Smoothing()) if is_automatic else None
        if smoothed is not None:
            return smoothed
        return with_baselines(plain.written_out(len(sample.space.actions)), sample, baselines)

    def _steadied(
        self, estimates: Mapping[Estimand, Estimate], basis: SplineBasis, sample: Sample
    ) -> dict[Estimand, Estimate]:
        """Return replacements for the unstable estimates, with a remark on each newly smoothed."""
        # A penalty would lend terminal events to a policy that has none.
        candidates = {
            key: estimate
            for key, estimate in estimates.items()
            if not solution_of(estimate).is_endless
        }
        heavier = partial(self._heavier, basis, sample)
        replacements = steadied(candidates, heavier, partial(self.on_basis, sample), sample)
        if basis.smoothing is not None:
            return replacements

        for key, estimate in replacements.items():
            facts = {"basis": estimate.fits[0].basis.describe()}
            findings = [Finding("unstable", key.name, facts=facts, failed=False)]
            support = estimates[key].support
            if support < MIN_SUPPORT:
                findings.append(Finding("positivity", key.name, 1 - max(support, 0)))
            replacements[key] = replace(estimate, findings=tuple(findings))
        return replacements

    def _may_change(self, basis: SplineBasis) -> bool:
        """Tell whether the call has left the penalty to the data. A written basis gets none."""
        if basis.smoothing is not None:
            return basis.smoothing.is_learned
        return basis.formula is not None and self.penalty is None

    def _heavier(self, basis: SplineBasis, sample: Sample) -> list[SplineBasis]:
        """List the bases with heavier penalties than this one's, as far as they can be had."""
        smoothed = basis if basis.smoothing else self._smoothed(sample, Smoothing())
        if smoothed is None or smoothed.smoothing is None:
            return []
        return [
            replace(smoothed, smoothing=replace(smoothed.smoothing, strength=strength))
            for strength in STRENGTHS
            if strength > _strength(basis)
        ]

    def _smoothed(self, sample: Sample, smoothing: Smoothing) -> SplineBasis | None:
        return smoothed_basis(
            self.formula, sample, self.exponent, smoothing, self.baselines, self.max_df(sample)
        )

    def _smoothed_as_asked(self, sample: Sample, penalty: float | str) -> SplineBasis:
        basis = self._smoothed(sample, Smoothing.asked(penalty, len(sample.space.actions)))
        if basis is None:
            raise RLInferError(
                f"Smoothing takes at most {MAX_SMOOTHED:,} functions for all the actions together, "
                "and this state needs more. Leave `penalty` out, lower `df`, or group rare levels."
            )
        return basis


def _strength(basis: Basis) -> float:
    """Return the strength of a basis's penalty, which is 0 if it is not smoothed."""
    return 0.0 if basis.smoothing is None else basis.smoothing.strength

"""When the sieve is given boosted trees, and what it is then."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import Basis, SplineBasis
from rlinfer.basis.sizing import smoothed_basis
from rlinfer.basis.smoothing import Smoothing
from rlinfer.data import Partition, Sample, States, Transitions, add_up
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.boosted.predictions import Predictions
from rlinfer.estimators.boosted.shortlist import LEADING
from rlinfer.estimators.boosted.terms import with_learned_terms
from rlinfer.estimators.boosted.training import Training
from rlinfer.estimators.sieve import SieveEstimator
from rlinfer.estimators.weighting.weights.propensities import Propensity, behavior_of
from rlinfer.formula.expression import Expression
from rlinfer.inference.covariance import Powers
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.variance import Joint
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.smoothing import AdaptiveSieve, BasisChoice, BasisReason
from rlinfer.table import Design

# On fewer transitions, trees find nothing that splines do not.
_MIN_ROWS = 200


class BoostingReason(Enum):
    """Why a fit has boosted trees."""

    ASKED_FOR = auto()
    WIDE_STATE = auto()
    STIFF_BASIS = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class BoostedSieve(AdaptiveSieve):
    """The sieve, with the terms that some `predictions` add to whichever basis it is given.

    Attributes
    ----------
    reason : BoostingReason
        Why it has them.
    predictions : Predictions
        Those that it uses.
    on_half : Predictions or None
        Those from half as many rows, if the trees' bias is to be corrected.
    straight : frozenset of Expression
        In a wide state, the variables that get a line alone. The trees were offered them too.
    """

    reason: BoostingReason
    predictions: Predictions
    on_half: Predictions | None
    straight: frozenset[Expression]

    @property
    def without_trees(self) -> AdaptiveSieve:
        """The sieve as it was specified."""
        return AdaptiveSieve(**{own.name: getattr(self, own.name) for own in fields(AdaptiveSieve)})

    def completed(self, basis: Basis, sample: Sample) -> Basis:
        """Return the basis with the learned terms."""
        return self._with_terms(basis, sample, self.predictions)

    def by_fold(self, states: States) -> list[States]:
        """Return some new states as each fold's trees see them."""
        each = [
            self.predictions.of_fold(states, fold) for fold in range(self.predictions.folds.count)
        ]
        if self.on_half is None:
            return each
        return [self.on_half.of_fold(own, fold) for fold, own in enumerate(each)]

    def on_basis(
        self,
        sample: Sample,
        estimands: Sequence[Estimand],
        basis: Basis,
        of_behavior: Basis | None = None,
    ) -> dict[Estimand, Estimate]:
        """Estimate on this basis with the learned terms, and correct the trees' bias.

        What they have not yet learned is a bias that falls as 1/n at the quickest. So with half as
        many rows it is at most twice as large, and the jackknife removes no more than there is.
        """

        def with_terms(predictions: Predictions) -> dict[Estimand, Estimate]:
            own = self._with_terms(basis, sample, predictions)
            other = of_behavior and self._with_terms(of_behavior, sample, predictions)
            return AdaptiveSieve.on_basis(self, sample, estimands, own, other)

        whole = with_terms(self.predictions)
        if self.on_half is None:
            return whole
        half = with_terms(self.on_half)
        return {key: _jackknifed(whole[key], half[key]) for key in estimands}

    def _with_terms(self, basis: Basis, sample: Sample, predictions: Predictions) -> Basis:
        if basis.is_table:
            return basis
        return with_learned_terms(basis, sample, predictions, like=self.predictions)

    def first_choice(self, sample: Sample) -> BasisChoice:
        """Spend a wide state's curves and products on its leading variables."""
        if self.straight and not self.penalty:
            key = id(self.formula), self.straight, self.max_df(sample)
            basis = sample.cached(key, partial(self._smoothed, sample, Smoothing()))
            if basis is not None:
                return BasisChoice(basis, BasisReason.FORMULA)
        return super().first_choice(sample)

    def _smoothed(self, sample: Sample, smoothing: Smoothing) -> SplineBasis | None:
        basis = smoothed_basis(
            self.formula,
            sample,
            self.exponent,
            smoothing,
            self.baselines,
            self.max_df(sample),
            self.straight,
        )
        if basis is None or not self.straight:
            return basis
        lines = f"lines in {counted(len(self.straight), 'variable')}, and in the rest"
        return replace(basis, description=f"{lines} {basis.description}")


def _jackknifed(whole: Estimate, half: Estimate) -> Estimate:
    """Return twice the first estimate less the second, as one fit on the first's basis."""
    total = replace(2 * whole - half, support=whole.support, fits=())
    return replace(total, fits=(replace(whole.fits[0], estimate=total),))


def with_local_errors(joint: Joint, reference: Reference, sieve: SieveEstimator) -> Joint:
    """Add to the covariance of some values how far the folds' trees disagree at given states.

    A table's own states need nothing: each is judged by its own fold, and they are many.
    """
    by_fold = sieve.by_fold(reference.gathered()) if reference.is_given else []
    if not by_fold:
        return joint

    estimates = joint.estimates
    values = np.array([[own.deviations(states).mean() for own in estimates] for states in by_fold])
    deviations = (values - values.mean(axis=0)) / np.sqrt(len(values))
    covariance = joint.covariance
    rows = add_up([covariance.rows, Powers.of(deviations / covariance.unit)])
    return replace(joint, covariance=replace(covariance, rows=rows))


def may_boost(design: Design, constraints: Constraints, sieve: AdaptiveSieve) -> bool:
    """Tell whether the default may turn to the trees. A basis that the call wrote is obeyed."""
    if not constraints.is_default_method or constraints.penalty is not None:
        return False
    is_automatic = bool(design.formula.plain) and not sieve.basis(design.sample).is_table
    return is_automatic and len(design.sample) >= _MIN_ROWS


def reason_at_outset(
    design: Design, constraints: Constraints, sieve: AdaptiveSieve
) -> BoostingReason | None:
    """Return why the trees are wanted before anything is estimated, if they are.

    In a wide state the basis check has no power, since no richer basis could hold what is missing.
    """
    if constraints.boosted is not None:
        is_exact = sieve.basis(design.sample).is_table or not design.formula.variables
        return None if is_exact else BoostingReason.ASKED_FOR
    if may_boost(design, constraints, sieve) and len(design.formula.plain) > LEADING:
        return BoostingReason.WIDE_STATE
    return None


def boosted(
    design: Design,
    sieve: AdaptiveSieve,
    constraints: Constraints,
    reason: BoostingReason,
    seed: int,
    propensity: Propensity | None,
) -> tuple[Design, BoostedSieve]:
    """Learn the predictions. Return the design whose states carry them, and the sieve."""
    horizon = constraints.horizon
    training = Training(
        design.sample,
        sieve.panel.effects,
        has_future=horizon.gamma > 0 and horizon.steps != 1,
        seed=seed,
        known=None if propensity is None else partial(_known_shares, propensity, design),
    )
    learned = training.learn()
    variables = design.space.variables
    straight = (key for key in design.formula.plain if variables[key] not in learned.leading)
    with_trees = BoostedSieve(
        **{own.name: getattr(sieve, own.name) for own in fields(AdaptiveSieve)},
        reason=reason,
        predictions=learned.predictions,
        on_half=learned.on_half,
        straight=frozenset(straight),
    )
    carrying = partial(_carrying, [learned.predictions, learned.on_half])
    return design.with_parts(design.parts.map(carrying)), with_trees


def _carrying(each: Sequence[Predictions | None], part: Partition) -> Partition:
    for predictions in filter(None, each):
        part = predictions.carried(part)
    return part


def _known_shares(propensity: Propensity, design: Design, rows: Transitions) -> Floats:
    """Return the given probability of every action, refusing any that the actions contradict."""
    actions = design.space.actions
    actions.require_labels("A `propensity`", "Leave it out, so that the usual dose is learned")
    chances = behavior_of(propensity, rows, design.formula)
    if chances.of_all is not None:
        return chances.of_all
    if len(actions) > 2:
        raise RLInferError(
            "Boosted needs the probability of every action, and a column gives only that of the "
            "one taken. Give `propensity` as a dict from action to a column."
        )
    is_taken = rows.action[:, None] == np.arange(len(actions))
    return np.where(is_taken, chances.taken[:, None], 1 - chances.taken[:, None])

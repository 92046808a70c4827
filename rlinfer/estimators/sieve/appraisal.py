"""The sieve's view of a policy that a learner is considering."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import Basis
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.states import CHUNK
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Discounted, Horizon
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.sieve.equation import BellmanErrors, Equation, PooledMoments
from rlinfer.estimators.sieve.estimator import SieveEstimator
from rlinfer.estimators.sieve.solution import functional_of
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.sandwich import HC2
from rlinfer.inference.variance import Joint
from rlinfer.policies import Behavior, Policy

# Every state counts at least this much beside the mean, so that a rule is sensible in them all.
_MIN_WEIGHT = 0.05
# Starting states may truly be alike, so their standard deviation is raised by no more than this.
_MAX_RAISED = 3.0


@dataclass(frozen=True, eq=False)
class SieveAppraisal:
    """The sieve's estimates for one candidate policy, on the rows that a learner has.

    Attributes
    ----------
    sieve, basis
        The estimator, and the learner's basis.
    horizon, reference, policy
        The value that is estimated.
    rows : Transitions
        The learner's transitions, with any further outcomes.
    draws : float
        The number of starting states if they were drawn from a population, and else infinity.
    """

    sieve: SieveEstimator
    basis: Basis
    horizon: Horizon
    reference: Reference
    policy: Policy
    rows: Transitions
    draws: float = np.inf

    @property
    def values(self) -> Floats:
        """The policy's value for the reward, and for each further outcome."""
        return np.array([estimate.value for estimate in self._estimates])

    def std_errors(self, contrast: Floats) -> tuple[float, float]:
        """Return the standard error of a contrast of the `values`, and a more cautious one."""
        pairs = zip(contrast.tolist(), self._estimates, strict=False)
        estimate = reduce(add, [factor * item for factor, item in pairs])
        of_rows = Joint.of([estimate], self._sample, HC2()).covariance.matrix.item()
        own, raised = np.sqrt(of_rows + np.array(self._variances_at_starts(estimate)) / self.draws)
        return float(own), float(raised)

    def _variances_at_starts(self, estimate: Estimate) -> tuple[float, float]:
        """Return the variance of the value over the starting states, as it is and with a floor.

        A few starting states that miss the costly ones look both cheap and certain. So the floor
        is the variance over the observed states.
        """

        def squares(states: States) -> float:
            return float(np.square(states.weights * estimate.deviations(states)).sum())

        reference = self.reference
        own = reference.total(squares) * reference.size / reference.mass**2
        if self.rows.states.space.stages or reference.size > CHUNK:
            return own, own
        observed = self.rows.here.take(slice(None, None, len(self.rows) // CHUNK + 1))
        spread = estimate.deviations(observed).var()
        return own, float(np.clip(spread, own, _MAX_RAISED**2 * own))

    @property
    def immediate(self) -> float:
        """The mean reward of one decision under the policy, over the observed states."""
        rows = replace(self.rows, gamma=0.0)
        states = Reference.fixed(self.rows.here, "")
        rule = self.policy.rules_on(rows.states.space)[0]
        myopic = replace(self, horizon=Discounted(0), reference=states, policy=rule, rows=rows)
        return float(myopic.values[0])

    @cached_property
    def scores(self) -> Floats:
        """The slope of the value in each action's probability: Σₖ wₖ(x)·Qₖ(x, a) over the steps."""
        functional = functional_of(self._estimates[0])
        shape = len(self.rows.states.space.actions), len(self.rows)
        exact = np.zeros(shape)
        typical = np.zeros(shape)
        for errors, d in functional.error_terms():
            visits = self._visits(errors, d[..., 0])
            q_values = self._q_values(errors)
            exact += (q_values * visits).sum(axis=2)
            typical += q_values @ visits.mean(axis=0)
        weight = self._visits(functional.solution.errors, functional.representer)[:, 0]
        scores = np.where(weight > _MIN_WEIGHT * weight.mean(), exact, _MIN_WEIGHT * typical)
        return _without_gaps(scores)

    @cached_property
    def _sample(self) -> Sample:
        return Sample.of(self.rows)

    @cached_property
    def _estimates(self) -> list[Estimate]:
        rewards = range(self.rows.rewards.shape[1])
        keys = [Estimand("", self.policy, self.horizon, self.reference, k) for k in rewards]
        return list(self.sieve.on_basis(self._sample, keys, self.basis).values())

    @cached_property
    def _of_states(self) -> Equation:
        """The behavior's equation, whose ξ holds the functions of the state alone."""
        (equation,) = PooledMoments.of(self._sample, self.basis, [Behavior()]).equations()
        return equation

    def _visits(self, errors: BellmanErrors, d: Floats) -> Floats:
        """Regress the Riesz representer on the state, to keep only where the policy goes."""
        states = self._of_states
        xi = states.features.xi
        Z = errors.equation.Z
        totals = self._sample.total(lambda rows: xi(rows).T @ (Z(rows) @ d))
        smooth = states.G.pseudo_inverse @ totals
        return np.vstack([states.Z(chunk) @ smooth for chunk in self.rows.chunks()])

    def _q_values(self, errors: BellmanErrors) -> Floats:
        """Return Q by action, row and step, with NaN where an action has no data.

        For the action that a row took, what followed stands in for Q. A smooth Q blurs a jump, and
        would draw a threshold to the wrong place.
        """
        features = errors.equation.features
        actions = range(len(self.rows.states.space.actions))
        # The first column is the fit of the constant, which is 0 where an action has no data.
        columns = np.column_stack([features.constant, errors.own])
        found = []
        for chunk in self.rows.chunks():
            each = [features.xi_columns(chunk.states, action).T @ columns for action in actions]
            fitted = np.array(each)[:, chunk.current]
            fitted[chunk.action, np.arange(len(chunk)), 1:] += errors.raw(chunk)
            found.append(np.where(fitted[..., :1] > 0.5, fitted[..., 1:], np.nan))
        return np.hstack(found)


def _without_gaps(scores: Floats) -> Floats:
    """Rank an action that has no data in a state a little below all those that have."""
    scores = scores - np.fmax.reduce(scores)
    worst = np.nan_to_num(np.fmin.reduce(scores))
    return np.asarray(np.where(np.isnan(scores), worst + (worst.mean() or -1.0), scores))

"""Rewards on which a learner that assumes the paper's model learns rightly from a panel."""

from dataclasses import replace

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import Basis, SplineBasis
from rlinfer.basis.coarse import coarse_sieve
from rlinfer.basis.doses.planner import DoseProfile
from rlinfer.bellman import lstd
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.transitions import by_chunk
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.sieve.equation import PooledMoments
from rlinfer.estimators.sieve.estimator import ScaledSolutions, SieveEstimator, discounted_solutions
from rlinfer.estimators.sieve.panel.model import Panel
from rlinfer.formula import Formula
from rlinfer.linalg.span import Span
from rlinfer.policies.base import MarginalPolicy
from rlinfer.policies.jumps import Identity

# The corrections are means over many rows, so they need no more functions than this for an action.
_MAX_FUNCTIONS = 100


def net_rewards(sieve: SieveEstimator, horizon: Horizon, rows: Transitions, basis: Basis) -> Floats:
    """Return the rewards less the fixed effects, plus what each action does beyond the state.

    Otherwise a learner would take a subject's lasting level for the work of the state and chase it,
    and would miss a delayed effect that the state does not show. Both corrections come from these
    rows alone, under a stand-in policy.
    """
    if not sieve.panel:
        return rows.reward
    sample = horizon.stand_in.discounting(Sample.of(rows))
    rows = sample.gather(len(rows))
    basis = _coarser(basis, sieve.formula, sample)
    stand_in = Identity() if basis.doses else MarginalPolicy.of(sample)
    moments = PooledMoments.of(sample, basis, [stand_in], sieve.ridge)
    one_step = discounted_solutions(moments, Panel(sieve.panel.effects))
    net = _less_effects(one_step, rows)
    if not sieve.panel.decay:
        return net
    multi_step = discounted_solutions(moments, sieve.panel)
    stage = rows.stage
    for each in np.unique(stage):
        own = stage == each
        if not basis.is_table and basis.doses:
            net[own] += _delayed_effects_of_doses(one_step, multi_step, rows.take(own), basis)
        else:
            states = rows.states.take(rows.current[own]).probe()
            net[own] += _delayed_effects(one_step, multi_step, states)[rows.action[own]]
    return net


def _coarser(basis: Basis, formula: Formula, sample: Sample) -> Basis:
    """Leave out the products and curves of a wide state, if its lines are few enough."""
    if basis.is_table or basis.doses or basis.stages or len(basis.pooled) <= _MAX_FUNCTIONS:
        return basis
    every = np.ones(len(sample.gather()), dtype=bool)
    coarse = coarse_sieve(formula, sample, every, _MAX_FUNCTIONS)
    if not coarse.products:
        return basis
    by_action = tuple(min(coarse, own, key=len) for own in basis.by_action)
    return replace(basis, by_action=by_action, pooled=coarse)


def _coefficients(fit: ScaledSolutions) -> Floats:
    return np.asarray(np.sum([scale * solution.beta for scale, solution in fit], axis=0))


def _q(fit: ScaledSolutions, states: States, action: int) -> Floats:
    """Return Q of one label in some states, at any doses that are in their columns."""
    _, solution = fit[0]
    return lstd.value(solution.equation.loadings(states, action).full, _coefficients(fit))


def _less_effects(fit: ScaledSolutions, rows: Transitions) -> Floats:
    beta = _coefficients(fit)[:, None]
    _, solution = fit[0]
    errors = replace(solution.errors, onward=beta, own=beta)
    effects = [errors.raw(chunk) - errors.residuals(chunk) for chunk in rows.chunks()]
    return np.asarray(rows.reward - np.vstack(effects)[:, 0])


def _delayed_effects(
    one_step: ScaledSolutions, multi_step: ScaledSolutions, states: States
) -> Floats:
    """Return how much the eligibility trace raises each action's Q beside the others'."""
    _, solution = one_step[0]
    features = solution.equation.features
    actions = range(len(states.space.actions))
    rise = np.array([_q(multi_step, states, a) - _q(one_step, states, a) for a in actions])
    has_data = np.array([features.xi_columns(states, a).T @ features.constant for a in actions])
    has_choice = has_data * (has_data.sum(axis=0) > 1.5)
    usual = (rise * has_choice).sum(axis=0) / np.maximum(has_choice.sum(axis=0), 1)
    return np.asarray(((rise - usual) * has_choice).sum(axis=1) / has_choice.sum(axis=1).clip(1))


def _delayed_effects_of_doses(
    one_step: ScaledSolutions, multi_step: ScaledSolutions, rows: Transitions, basis: SplineBasis
) -> Floats:
    """Return how much the trace raises Q at each row's action, as a parabola for each label.

    As for labels, it is the same in every state, so the state's own part of the rise is left out.
    """

    def rise_on(chunk: Transitions) -> Floats:
        rise = np.zeros(len(chunk))
        for code in np.unique(chunk.action):
            is_own = chunk.action == code
            states = chunk.states.take(chunk.current[is_own])
            rise[is_own] = _q(multi_step, states, code) - _q(one_step, states, code)
        return rise

    here = rows.here
    profiles = [DoseProfile(dose, rows, complete=False) for dose in basis.doses]
    parabolas = np.vstack([np.ones(len(rows)), *(p.curve(3).evaluate(here) for p in profiles)])
    action = np.vstack([parabolas * (rows.action == code) for code in np.unique(rows.action)])
    state = basis.pooled.columns(here)
    span = Span.of(np.asarray(state @ state.T))
    surprises = action - (span.inverse @ (state @ action.T)).T @ state
    slopes = np.linalg.lstsq(surprises.T, by_chunk(rows, rise_on), rcond=1e-7)[0]
    return np.asarray(slopes @ (action - action.mean(axis=1, keepdims=True)))

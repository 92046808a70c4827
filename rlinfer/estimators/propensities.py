"""The behavior's probability of each action that was taken: logged, stated or estimated."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from rlinfer.arguments import number_in
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design import Basis, Cells, Input, States, Transitions
from rlinfer.design.basis.span import Span
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.estimators.calibration import refuse_impossible, refuse_misreading, refuse_too_small
from rlinfer.extras import require
from rlinfer.learners.regressions import ModelInputs, seeded_clone
from rlinfer.policies import Policy, Reader

_LEAST_ESTIMATE, _FOLDS = 1e-3, 5


@dataclass(frozen=True)
class Chances:
    """For each transition, the probability of the action `taken`, and `of_all` if it is known."""

    taken: Floats
    of_all: Floats | None = None
    is_estimated: bool = False

    @classmethod
    def among(cls, shares: Floats, rows: Transitions, is_estimated: bool = False) -> "Chances":
        taken = shares[np.arange(len(rows)), rows.action]
        return cls(
            np.maximum(taken, _LEAST_ESTIMATE) if is_estimated else taken, shares, is_estimated
        )


@dataclass(frozen=True)
class Propensity:
    """`of` gives the transitions' probabilities, from `columns` and a policy's `inputs`."""

    of: Callable[[Transitions], Chances]
    inputs: tuple[Input, ...] = ()
    columns: tuple[Hashable, ...] = ()


def read_propensity(written: Any, reader: Reader) -> Propensity | None:
    """Read a method's `propensity` option."""
    if written is None:
        return None
    if isinstance(written, str):
        column = reader.names.find(written, "`propensity`")
        return Propensity(partial(_of_column, Input(column)), columns=(column,))
    if isinstance(written, Mapping):
        return _by_action(written, reader)
    if hasattr(written, "predict_proba"):
        return Propensity(partial(_classified, written))
    if np.isscalar(written) or hasattr(written, "__len__"):
        raise RLInferError(
            f"`propensity` cannot be {shown(written)}. Name a column of the probability of the "
            "action taken, or give a dict from action to a number or a column, as in {1: 0.6}."
        )
    policy = reader.read("propensity", written)
    return Propensity(partial(_of_policy, policy), policy.named_inputs)


def checked(propensity: Propensity, rows: Transitions) -> Chances:
    """Return the probabilities, refusing impossible ones and any that the actions contradict."""
    chances = propensity.of(rows)
    if len(propensity.columns) == 1:
        key = Input(propensity.columns[0])
        refuse_misreading(chances.taken, key.name, _logged(key, rows), rows)
    refuse_impossible(chances.taken, rows)
    if not chances.is_estimated:
        refuse_too_small(chances.taken, rows)
    return chances


def usual_shares(rows: Transitions) -> Floats:
    """Return, for each row, the share of each action among all the rows of its stage."""
    stage, actions = stage_of(rows), len(rows.states.space.actions)
    counts = np.bincount(stage * actions + rows.action, minlength=(stage.max() + 1) * actions)
    return np.asarray(counts.reshape(-1, actions)[stage] / np.bincount(stage)[stage, None])


def possible_actions(rows: Transitions) -> Bools:
    """Mark, for each row, the actions that were available, and that its stage has."""
    possible = usual_shares(rows) > 0
    available = rows.states.available()
    return possible if available is None else possible & available[rows.current]


def estimated(basis: Basis | Cells, rows: Transitions) -> Chances:
    """Fit the behavior: its shares in each cell, or a multinomial logit on the sieve."""
    from scipy.optimize import minimize

    actions = len(rows.states.space.actions)
    if isinstance(basis, Cells):
        cells = basis.cells(rows.states)[rows.current]
        counts = np.bincount(cells * actions + rows.action, minlength=basis.size * actions)
        shares = counts.reshape(-1, actions)[cells] / np.bincount(cells)[cells, None]
        return Chances(shares[np.arange(len(rows)), rows.action], shares, is_estimated=True)
    features = basis.pooled.columns(rows.states).take(rows.current, axis=1)
    inputs = features.T @ Span.of(features @ features.T).basis * np.sqrt(len(rows))
    available = rows.states.available()
    possible = (usual_shares(rows) > 0) & (True if available is None else available[rows.current])
    barred = np.where(possible, 0.0, -np.inf)
    taken = np.arange(len(rows)), rows.action

    def log_shares(theta: Floats) -> Any:
        return special.log_softmax(inputs @ theta.reshape(-1, actions) + barred, axis=1)

    def loss(theta: Floats) -> tuple[float, Floats]:
        """The penalty of one observation's worth keeps the fit finite under separation."""
        logs = log_shares(theta)
        errors = np.exp(logs)
        errors[taken] -= 1
        value, slope = theta @ theta / 2 - logs[taken].sum(), theta + (inputs.T @ errors).ravel()
        return value / len(rows), slope / len(rows)

    found = minimize(loss, np.zeros(inputs.shape[1] * actions), jac=True, method="L-BFGS-B")
    return Chances.among(np.exp(log_shares(found.x)), rows, is_estimated=True)


def stage_of(rows: Transitions) -> Ints:
    """A table that was not read by stage is all one stage."""
    return rows.stage.astype(int) if rows.states.space.stages else np.zeros(len(rows), dtype=int)


def _numbers(key: Input, states: States) -> Floats:
    if states.space.codings[key].kind in ("labels", "time"):
        raise RLInferError(f"The propensity `{key.name}` must hold numbers.")
    return states.columns[key]


def _logged(key: Input, rows: Transitions) -> Floats:
    return _numbers(key, rows.states)[rows.current]


def _of_column(key: Input, rows: Transitions) -> Chances:
    """Where only one action was available it was certain, whatever was logged."""
    available = rows.states.available()
    forced = available is not None and available[rows.current].sum(axis=1) == 1
    return Chances(np.where(forced, 1.0, _logged(key, rows)))


def _of_policy(policy: Policy, rows: Transitions) -> Chances:
    if policy.stages is not None and not rows.states.space.stages:
        raise RLInferError(
            "A sequence as `propensity` needs stationary=False. Otherwise name a column of the "
            "probability of the action taken."
        )
    return Chances.among(policy.probabilities(rows.here), rows)


def _by_action(written: Mapping[Any, Any], reader: Reader) -> Propensity:
    sources: dict[int, Input | float] = {
        reader.actions.code(label, "`propensity`"): (
            number_in(f"the propensity of {shown(label)}", source, 0, 1, "[]")
            if isinstance(source, Real)
            else Input(reader.names.find(source, "`propensity`"))
        )
        for label, source in written.items()
    }
    omitted = [action for action in range(len(reader.actions)) if action not in sources]
    if len(omitted) > 1:
        raise RLInferError(f"`propensity` leaves out {len(omitted)} actions. At most one may be.")

    def of(rows: Transitions) -> Chances:
        shares = np.zeros((len(rows), len(reader.actions)))
        for action, source in sources.items():
            shares[:, action] = _logged(source, rows) if isinstance(source, Input) else source
        available = rows.states.available()
        allowed = np.ones_like(shares, bool) if available is None else available[rows.current]
        shares[:, omitted] = 1 - shares.sum(axis=1, keepdims=True)
        forced = allowed.sum(axis=1) == 1
        wrong = ~forced & ((np.abs(shares.sum(axis=1) - 1) > 1e-4) | (shares < -1e-9).any(axis=1))
        if wrong.any():
            raise RLInferError(
                f"The propensities are negative or do not sum to 1 in "
                f"{counted(int(wrong.sum()), 'transition')} (first: "
                f"{shares[wrong.argmax()].tolist()}). Correct them."
            )
        shares = np.where(forced[:, None], allowed, shares * allowed)
        return Chances.among(shares / shares.sum(axis=1, keepdims=True), rows)

    return Propensity(of, columns=tuple(s.column for s in sources.values() if isinstance(s, Input)))


def _classified(classifier: Any, rows: Transitions) -> Chances:
    """Fit a classifier to each stage, and predict each row from folds that do not hold it.

    It sees only the rows that had a choice, and an action that was not available gets no share.
    """
    selection = require("sklearn.model_selection", "ml", "A classifier of the behavior")

    def predicted(own: Ints, inputs: Any) -> Any:
        actions = rows.action[own]
        folds = selection.PredefinedSplit(_stratified_folds(rows.subject[own], actions))
        model = seeded_clone(classifier, 0)
        try:
            return selection.cross_val_predict(
                model, inputs, actions, cv=folds, method="predict_proba"
            )
        except ValueError as error:
            raise RLInferError(
                f"The `propensity` classifier {type(classifier).__name__} could not be fitted "
                f"({error}). The rarest action has {counted(_fewest(actions), 'row')}. Leave "
                "`propensity` out, or name a column of probabilities."
            ) from error

    shares, stage = np.zeros((len(rows), len(rows.states.space.actions))), stage_of(rows)
    inputs, available = ModelInputs(rows.states), rows.states.available()
    has_choice = available is None or available[rows.current].sum(axis=1) > 1
    for own in (np.flatnonzero((stage == each) & has_choice) for each in np.unique(stage)):
        taken, counts = np.unique(rows.action[own], return_counts=True)
        found = counts / max(len(own), 1)
        if len(taken) > 1 and len(own) >= _FOLDS:
            found = inputs.offer(partial(predicted, own), rows.current[own])
        shares[np.ix_(own, taken)] = found
    # A tree's probability of exactly 0 is a guess, and does not make the action impossible.
    shares = np.maximum(shares, _LEAST_ESTIMATE)
    if available is not None:
        shares *= available[rows.current]
        shares /= shares.sum(axis=1, keepdims=True)
    return Chances.among(shares, rows, is_estimated=True)


def _fewest(actions: Ints) -> int:
    return int(np.unique(actions, return_counts=True)[1].min())


def _stratified_folds(subjects: Ints, actions: Ints) -> Ints:
    """Return each row's fold: random subjects, or random rows if the subjects are few.

    They are dealt out in the order of their mean action, so that the folds have like shares of
    each action, however the table was sorted.
    """
    present, unit = np.unique(subjects, return_inverse=True)
    if len(present) < 2 * _FOLDS:
        unit = np.arange(len(actions))
    mean_action = np.bincount(unit, actions) / np.bincount(unit)
    shuffled = np.random.default_rng(0).permutation(len(mean_action))
    rank = np.argsort(np.lexsort((shuffled, mean_action)))
    return np.asarray(rank[unit] % _FOLDS)

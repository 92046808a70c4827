"""The behaviour's probability of each action that was taken: logged, stated or estimated."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from rlinfer.arguments import number_in
from rlinfer.arrays import Floats
from rlinfer.design import Basis, Cells, Input, States, Transitions
from rlinfer.design.basis.span import Span
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.extras import require
from rlinfer.learners.regressions import regressor_inputs, seeded_clone
from rlinfer.policies import Policy, Reader

_LEAST_ESTIMATE = 1e-3


@dataclass(frozen=True)
class Propensity:
    """`of` gives one probability for each transition, from `columns` and a policy's `inputs`."""

    of: Callable[[Transitions], Floats]
    inputs: tuple[Input, ...] = ()
    columns: tuple[Hashable, ...] = ()
    is_estimated: bool = False


def read_propensity(written: Any, reader: Reader) -> Propensity | None:
    """Read a method's `propensity` option."""
    if written is None:
        return None
    if isinstance(written, str):
        column = reader.names.find(written, "`propensity`")
        return Propensity(partial(_logged, Input(column)), columns=(column,))
    if isinstance(written, Mapping):
        return _by_action(written, reader)
    if hasattr(written, "predict_proba"):
        return Propensity(partial(_classified, written), is_estimated=True)
    if np.isscalar(written) or hasattr(written, "__len__"):
        raise RLInferError(
            f"`propensity` cannot be {shown(written)}. Name a column of the probability of the "
            "action taken, or give a dict from action to a number or a column, as in {1: 0.6}."
        )
    policy = reader.read("propensity", written)
    return Propensity(partial(_of_policy, policy), policy.named_inputs)


def checked(propensity: Propensity, rows: Transitions) -> Floats:
    """Return the probabilities, refusing impossible ones and any that the actions contradict."""
    values, actions = propensity.of(rows), rows.states.space.actions
    for bad, problem in (
        (np.isnan(values), "missing"),
        ((values <= 0) | (values > 1), "not in (0, 1]"),
    ):
        if bad.any():
            first = int(bad.argmax())
            raise RLInferError(
                f"The propensity is {problem} in {counted(int(bad.sum()), 'transition')} (first: "
                f"{shown(values[first])}, for subject {shown(rows.ids[rows.subject[first]])}). "
                "Every action that was taken needs a probability above 0 and at most 1."
            )
    # If they are right, 1/b for one action (and 0 for the others) has a mean of at most 1.
    for action, label in enumerate(actions.labels) if not propensity.is_estimated else ():
        inverse = (rows.action == action) / values
        if inverse.mean() > 1.02 + 5 * inverse.std() / np.sqrt(len(rows)):
            raise RLInferError(
                f"The propensities contradict the data: the action {shown(label)} was taken about "
                f"{inverse.mean():.2f} times as often as they allow. A column must hold the "
                "probability of the action that was taken; for that of one action, write "
                "{action: column}."
            )
    return values


def estimated(basis: Basis | Cells, rows: Transitions) -> Floats:
    """Fit the behaviour: its shares in each cell, or a multinomial logit on the sieve."""
    from scipy.optimize import minimize

    actions = len(rows.states.space.actions)
    if isinstance(basis, Cells):
        cells = basis.cells(rows.states)[rows.current]
        pairs = cells * actions + rows.action
        shares: Floats = np.bincount(pairs)[pairs] / np.bincount(cells)[cells]
        return shares
    features = basis.pooled.features(rows.states).take(rows.current, axis=1)
    inputs = features.T @ Span.of(features @ features.T).basis * np.sqrt(len(rows))
    available = rows.states.available()
    barred = 0.0 if available is None else np.where(available[rows.current], 0.0, -np.inf)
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
    fitted: Floats = np.maximum(np.exp(log_shares(found.x)[taken]), _LEAST_ESTIMATE)
    return fitted


def _numbers(key: Input, states: States) -> Floats:
    if states.space.codings[key].kind in ("labels", "time"):
        raise RLInferError(f"The propensity `{key.name}` must hold numbers.")
    return states.columns[key]


def _logged(key: Input, rows: Transitions) -> Floats:
    return _numbers(key, rows.states)[rows.current]


def _of_policy(policy: Policy, rows: Transitions) -> Floats:
    return policy.probabilities(rows.states.take(rows.current))[np.arange(len(rows)), rows.action]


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

    def of(rows: Transitions) -> Floats:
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
        taken: Floats = shares[np.arange(len(rows)), rows.action] / shares.sum(axis=1)
        return taken

    return Propensity(of, columns=tuple(s.column for s in sources.values() if isinstance(s, Input)))


def _classified(classifier: Any, rows: Transitions) -> Floats:
    """Fit a classifier, and predict each row from folds that do not hold it."""
    selection = require("sklearn.model_selection", "ml", "A classifier of the behavior")
    inputs = regressor_inputs(rows.states)[rows.current]
    shares = selection.cross_val_predict(
        seeded_clone(classifier, 0),
        inputs,
        rows.action,
        cv=selection.KFold(5),
        method="predict_proba",
    )
    fitted: Floats = np.maximum(shares[np.arange(len(rows)), rows.action], _LEAST_ESTIMATE)
    return fitted

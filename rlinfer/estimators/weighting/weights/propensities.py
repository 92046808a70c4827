"""The behavior's probability of each action that was taken: logged, stated or estimated."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from rlinfer.arguments import number_in
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import States, Transitions
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.estimators.weighting.weights.calibration import (
    refuse_impossible,
    refuse_misreading,
    refuse_too_small,
)
from rlinfer.estimators.weighting.weights.choices import ChoiceModel, Choices
from rlinfer.estimators.weighting.weights.sampling import (
    recorded_shares,
    required_weight_keyword,
    with_shares,
)
from rlinfer.formula import Formula, Input
from rlinfer.learners.q_learning.regressions import ModelInputs, seeded_clone
from rlinfer.policies import Policy, Reader

# A classifier's least probability for an action that was taken, and the folds that it is fitted in.
_MIN_CLASSIFIED = 1e-3
_FOLDS = 5
# An action that was due so often in a group of rows and never came, does not come there.
OVERDUE = 12


@dataclass(frozen=True)
class Chances:
    """For each transition, the probability of the action `taken`, and `of_all` if it is known.

    `model` is there if they come from the logistic model. `settled` counts the rows on which the
    probabilities that were given are replaced by 1.
    """

    taken: Floats
    of_all: Floats | None = None
    is_estimated: bool = False
    model: ChoiceModel | None = None
    settled: int = 0

    @classmethod
    def among(cls, shares: Floats, rows: Transitions, is_estimated: bool = False) -> "Chances":
        """Take the probabilities of all the actions, with a row for each transition."""
        return cls(shares[np.arange(len(rows)), rows.action], shares, is_estimated)


@dataclass(frozen=True)
class Propensity:
    """A method's `propensity` option, once it is read.

    `of` gives the transitions' probabilities, from `columns` and a policy's `inputs`. Without it
    they are estimated, by the `classifier`.
    """

    of: Callable[[Transitions], Chances] | None
    inputs: tuple[Input, ...] = ()
    columns: tuple[Hashable, ...] = ()
    classifier: Any = None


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
        return Propensity(None, classifier=written)
    if np.isscalar(written) or hasattr(written, "__len__"):
        raise RLInferError(
            f"`propensity` cannot be {shown(written)}. Name a column of the probability of the "
            "action taken, or give a dict from action to a number or a column, as in {1: 0.6}."
        )
    policy = reader.read("propensity", written)
    if policy.reads_natural:
        raise RLInferError(
            "`propensity` gives each action's probability from the state, so it cannot depend on "
            "the action that was taken. Leave it out, to have it estimated."
        )
    return Propensity(partial(_of_policy, policy), policy.named_inputs)


def behavior_of(
    propensity: Propensity | None, rows: Transitions, formula: Formula, previous: Ints | None = None
) -> Chances:
    """Return the behavior's probabilities, refusing any given ones that the actions contradict.

    Parameters
    ----------
    propensity : Propensity or None
        By default they are estimated by a logistic model.
    rows : Transitions
    formula : Formula
    previous : ndarray, optional
        A code for each row's previous action, with one of its own for first rows. A product of
        ratios needs each probability given that action, and not only given the state.
    """
    if propensity is None:
        model = _logistic(rows, formula, previous)
        return replace(Chances.among(model.probabilities(), rows, is_estimated=True), model=model)
    if propensity.of is None:
        if previous is not None and _logistic(rows, formula, previous).has_memory:
            # A few changes of action are too few to classify, and keep their plain shares.
            return _classified(propensity.classifier, rows, stage_and(previous, rows), _FOLDS)
        return _classified(propensity.classifier, rows, rows.stage, 1)
    chances = propensity.of(rows)
    is_settled = _is_settled(chances, rows, previous)
    chances = _with_certainty(chances, rows, is_settled)
    if len(propensity.columns) == 1:
        key = Input(propensity.columns[0])
        column = np.where(is_settled, np.nan, _logged(key, rows))
        refuse_misreading(chances.taken, key.name, column, rows)
    refuse_impossible(chances.taken, rows)
    refuse_too_small(chances.taken, rows)
    return chances


def usual_shares(rows: Transitions) -> Floats:
    """Return, for each row, the share of each action among all the rows of its stage."""
    stage = rows.stage
    actions = len(rows.states.space.actions)
    counts = np.bincount(stage * actions + rows.action, minlength=(stage.max() + 1) * actions)
    return np.asarray(counts.reshape(-1, actions)[stage] / np.bincount(stage)[stage, None])


def possible_actions(rows: Transitions) -> Bools:
    """Mark, for each row, the actions that were available, and that its stage has."""
    possible = usual_shares(rows) > 0
    available = rows.states.available()
    return possible if available is None else possible & available[rows.current]


def stage_and(codes: Ints, rows: Transitions) -> Ints:
    """Return a code for each row's pair of its stage and its own code."""
    return np.asarray(rows.stage * (codes.max() + 1) + codes)


def _logistic(rows: Transitions, formula: Formula, previous: Ints | None) -> ChoiceModel:
    choices = Choices(
        with_shares(rows.here, recorded_shares(rows)),
        outcome=rows.action,
        possible=possible_actions(rows),
        period=rows.stage,
        last_action=np.zeros(len(rows), dtype=int) if previous is None else previous,
        covariates=np.zeros((len(rows), 0)),
    )
    return ChoiceModel.fit(choices, formula)


def _is_settled(chances: Chances, rows: Transitions, previous: Ints | None) -> Bools:
    """Mark the rows whose action the previous one settled, though the propensities deny it.

    Those of an arm that is assigned once are often repeated on each of the subject's rows.
    """
    is_settled = np.zeros(len(rows), dtype=bool)
    if previous is None:
        return is_settled
    has_choice = possible_actions(rows).sum(axis=1) > 1
    departures = np.nan_to_num(1 - chances.taken, nan=1.0) * has_choice
    for groups in (previous, stage_and(previous, rows)):
        came = np.zeros((groups.max() + 1, len(rows.states.space.actions)), dtype=bool)
        came[groups[has_choice], rows.action[has_choice]] = True
        is_constant = (came.sum(axis=1) == 1) & (np.bincount(groups, departures) >= OVERDUE)
        is_settled |= is_constant[groups]
    return np.asarray(is_settled & (departures > 0))


def _with_certainty(chances: Chances, rows: Transitions, is_certain: Bools) -> Chances:
    of_all = chances.of_all
    if of_all is not None:
        of_all = np.where(is_certain[:, None], np.eye(of_all.shape[1])[rows.action], of_all)
    return Chances(np.where(is_certain, 1.0, chances.taken), of_all, settled=int(is_certain.sum()))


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
    sources: dict[int, Input | float] = {}
    for label, source in written.items():
        action = reader.actions.code(label, "`propensity`")
        if isinstance(source, Real):
            sources[action] = number_in(f"the propensity of {shown(label)}", source, 0, 1, "[]")
        else:
            sources[action] = Input(reader.names.find(source, "`propensity`"))
    omitted = [action for action in range(len(reader.actions)) if action not in sources]
    if len(omitted) > 1:
        raise RLInferError(f"`propensity` leaves out {len(omitted)} actions. At most one may be.")
    columns = tuple(source.column for source in sources.values() if isinstance(source, Input))
    return Propensity(partial(_of_sources, sources, omitted), columns=columns)


def _of_sources(
    sources: Mapping[int, Input | float], omitted: list[int], rows: Transitions
) -> Chances:
    """Read each action's column or number. An `omitted` action has what the others leave."""
    shares = np.zeros((len(rows), len(rows.states.space.actions)))
    for action, source in sources.items():
        shares[:, action] = _logged(source, rows) if isinstance(source, Input) else source
    shares[:, omitted] = 1 - shares.sum(axis=1, keepdims=True)
    available = rows.states.available()
    allowed = np.ones_like(shares, bool) if available is None else available[rows.current]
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


def _classified(classifier: Any, rows: Transitions, groups: Ints, least: int) -> Chances:
    """Fit a classifier to each group, and predict each row from folds that do not hold it.

    It sees only the rows that had a choice, and an action that was not available gets no share.
    A group needs at `least` so many rows that depart from its commonest action.
    """
    from sklearn import model_selection as selection

    weights = rows.row_weights
    keyword = required_weight_keyword(classifier, "propensity") if np.ndim(rows.weight) else None

    def predicted(own: Ints, inputs: Any) -> Any:
        actions = rows.action[own]
        folds = selection.PredefinedSplit(_stratified_folds(rows.subject[own], actions))
        model = seeded_clone(classifier, 0)
        params = None if keyword is None else {keyword: weights[own]}
        try:
            return selection.cross_val_predict(
                model, inputs, actions, cv=folds, method="predict_proba", params=params
            )
        except ValueError as error:
            raise RLInferError(
                f"The `propensity` classifier {type(classifier).__name__} could not be fitted "
                f"({error}). The rarest action has {counted(_fewest(actions), 'row')}. Leave "
                "`propensity` out, or name a column of probabilities."
            ) from error

    shares = np.zeros((len(rows), len(rows.states.space.actions)))
    inputs = ModelInputs(rows.states)
    available = rows.states.available()
    has_choice = available is None or available[rows.current].sum(axis=1) > 1
    for group in np.unique(groups):
        own = np.flatnonzero((groups == group) & has_choice)
        taken, counts = np.unique(rows.action[own], return_counts=True)
        found = np.bincount(rows.action[own], weights[own] / weights[own].sum())[taken]
        if len(own) >= _FOLDS and len(own) - counts.max() >= least:
            found = inputs.offer(partial(predicted, own), rows.current[own])
        # A tree's probability of exactly 0 is a guess, and does not make the action impossible.
        shares[np.ix_(own, taken)] = np.maximum(found, _MIN_CLASSIFIED)
    if available is not None:
        shares = np.where(np.reshape(has_choice, (-1, 1)), shares, 1.0) * available[rows.current]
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

"""A model of the process behind a table, from which studies like it can be simulated.

It is the parametric bootstrap by which Shi, Zhang, Lu and Song (2022) choose a basis. Here a state
is a row of its coded columns, so a set of states is a matrix of shape (states, columns).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rlinfer.acting.actors import Actor, Decisions, PolicyActor
from rlinfer.acting.history import Row, taken
from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data.states import States, StateSpace
from rlinfer.data.transitions import Transitions
from rlinfer.formula import Input
from rlinfer.policies import Policy, WeightedActions, draw_actions
from rlinfer.policies.starting import memories_in

# A column with at most this many values is drawn by a classifier.
_MAX_CLASSES = 5
_FOREST = {"n_estimators": 40, "max_features": 0.7}


@dataclass(frozen=True)
class SimulatedRows:
    """Simulated transitions (X, A, Y, X′). Each field has one row for each.

    Attributes
    ----------
    episode : ndarray of int
        The number of the episode.
    here, ahead : ndarray of shape (rows, columns)
        X and X′.
    action, reward : ndarray
        The code of A, and Y.
    doses : ndarray of shape (rows, doses)
        Any doses of A.
    continues : ndarray of bool
        False at a terminal event.
    """

    episode: Ints
    here: Floats
    action: Ints
    reward: Floats
    continues: Bools
    ahead: Floats
    doses: Floats

    @classmethod
    def concatenate(cls, pieces: Sequence["SimulatedRows"]) -> "SimulatedRows":
        """Put several sets of rows end to end."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(piece, name) for piece in pieces]) for name in names))

    def take(self, rows: Ints) -> "SimulatedRows":
        """Return the rows at some positions."""
        return SimulatedRows(*(getattr(self, field.name)[rows] for field in fields(self)))


class FittedProcess:
    """A Markov decision process that is fitted to some transitions.

    For each label, (Y, X′) is Gaussian around a linear trend plus a random forest, in the state and
    any doses. Forests also model the behavior, the terminal events, and the discrete columns.
    """

    def __init__(self, rows: Transitions, seed: int) -> None:
        self.space = rows.states.space
        values = _as_matrix(rows.states)
        here = values[rows.current]
        ahead = values[rows.following]
        self._lowest = values.min(axis=0)
        self._highest = values.max(axis=0)
        is_discrete = np.array([len(np.unique(column)) <= _MAX_CLASSES for column in values.T])
        for position, key in enumerate(self.space.inputs):
            is_discrete[position] |= self.space.codings[key].kind == "labels"
        self._behavior = _FittedBehavior(rows, here, seed)
        dosed = np.hstack([here, rows.doses])
        self._action_models = []
        for action in range(len(self.space.actions)):
            own = rows.action == action
            model = _ActionModel(
                dosed[own], rows.reward[own], rows.continues[own], ahead[own], is_discrete, seed
            )
            self._action_models.append(model)

    def matrix(self, states: States) -> Floats:
        """Return some states as a matrix of their coded columns, in the process's own order."""
        return _as_matrix(States(self.space, states.columns, len(states)))

    def states(self, matrix: Floats, space: StateSpace | None = None) -> States:
        """Turn a matrix back into states, in its own space or another with the same columns."""
        values, gaps = np.split(np.ascontiguousarray(matrix.T), [len(self.space.inputs)])
        columns = dict(zip(self.space.inputs, values, strict=True))
        for key, is_missing in zip(self.space.fills, gaps, strict=True):
            columns[key] = np.where(is_missing, np.nan, columns[key])
        return States(space or self.space, columns, len(matrix))

    def run(
        self, rng: np.random.Generator, starts: Floats, policy: Policy, steps: int
    ) -> Iterator[SimulatedRows]:
        """Follow `policy` from each row of `starts`, and yield each step's transitions."""
        here = starts
        episode = np.arange(len(starts))
        actor = PolicyActor(policy, self._behavior)
        memory: dict[Input, Floats] = {}
        for number in range(steps):
            states = self.states(here).with_columns(memory)
            decisions = actor.draw(Row(number, columns={}, states=states, memory={}), rng)
            action = decisions.codes
            dosed = np.hstack([here, decisions.doses])
            reward = np.zeros(len(here))
            continues = np.ones(len(here), bool)
            ahead = here.copy()
            for code, model in enumerate(self._action_models):
                own = action == code
                if own.any():
                    reward[own], continues[own], ahead[own] = model.draw(rng, dosed[own])
            ahead = self.matrix(self.states(ahead.clip(self._lowest, self._highest)))
            yield SimulatedRows(episode, here, action, reward, continues, ahead, decisions.doses)

            memory = {part.key: part.after(states, action) for part in memories_in(policy)}
            memory = taken(memory, continues)
            here = ahead[continues]
            episode = episode[continues]
            if not len(here):
                return


class _FittedBehavior(Actor):
    """A model of the behavior: a forest for the label, and for each label one for any doses."""

    def __init__(self, rows: Transitions, here: Floats, seed: int) -> None:
        actions = rows.states.space.actions
        self._labels = _fit_classifier(here, rows.action, seed)
        self._dose_models = []
        for code in range(len(actions) if actions.doses else 0):
            own = rows.action == code
            self._dose_models.append(_DoseModel(here[own], rows.doses[own], seed))

    def probabilities(self, row: Row) -> Floats:
        """Return the forest's probabilities of the labels that are available."""
        # The floor leaves a choice where the forest gives every available action no chance.
        probabilities = np.full((len(row), len(row.states.space.actions)), 1e-9)
        probabilities[:, self._labels.classes_] += self._labels.predict_proba(
            _as_matrix(row.states)
        )
        available = row.states.available()
        if available is not None:
            probabilities *= available
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def draw(self, row: Row, rng: np.random.Generator) -> Decisions:
        """Draw the labels, and then any doses."""
        codes = super().draw(row, rng).codes
        doses = np.zeros((len(row), len(row.states.space.actions.doses)))
        for code, model in enumerate(self._dose_models):
            own = codes == code
            if own.any():
                doses[own] = model.draw(rng, _as_matrix(row.states)[own])
        return Decisions(codes, row.states.allowed(doses))


class _DoseModel:
    """Draws the doses of a row that shares a leaf of a forest with the state.

    So the doses keep their shape, with any skew and any mass at zero.
    """

    def __init__(self, here: Floats, doses: Floats, seed: int) -> None:
        scaled = doses / np.maximum(doses.std(axis=0), np.finfo(float).tiny ** 0.5)
        self._forest = _ensembles().RandomForestRegressor(
            **_FOREST, min_samples_leaf=50, random_state=seed
        )
        self._forest.fit(here, scaled[:, 0] if scaled.shape[1] == 1 else scaled)
        leaves = self._leaves(here).ravel()
        order = np.argsort(leaves, kind="stable")
        self._sorted_leaves = leaves[order]
        self._donors = order // len(self._forest.estimators_)
        self._doses = doses

    def draw(self, rng: np.random.Generator, here: Floats) -> Floats:
        """Return a row of doses for each state."""
        trees = rng.integers(len(self._forest.estimators_), size=len(here))
        leaves = self._leaves(here)[np.arange(len(here)), trees]
        first = np.searchsorted(self._sorted_leaves, leaves, side="left")
        last = np.searchsorted(self._sorted_leaves, leaves, side="right")
        return np.asarray(self._doses[self._donors[rng.integers(first, last)]])

    def _leaves(self, here: Floats) -> Ints:
        """Return each state's leaf in each tree. No two trees' leaves have the same number."""
        n_trees = len(self._forest.estimators_)
        return np.asarray(self._forest.apply(here) * n_trees + np.arange(n_trees))


class _ActionModel:
    """What follows one label: the reward, whether the process goes on, and the next state.

    A row of `here` is the state, followed by any doses.
    """

    def __init__(
        self,
        here: Floats,
        reward: Floats,
        continues: Bools,
        ahead: Floats,
        is_discrete: Bools,
        seed: int,
    ) -> None:
        # A terminal row has a reward of its own kind, and no next state.
        self._terminal: tuple[Any, _GaussianModel] | None = None
        if not continues.all():
            terminal_reward = _GaussianModel(here[~continues], reward[~continues, None], seed)
            self._terminal = _fit_classifier(here, continues, seed), terminal_reward
        if continues.any():
            here = here[continues]
            reward = reward[continues]
            ahead = ahead[continues]

        self._continuous = np.flatnonzero(~is_discrete)
        outcomes = np.column_stack([reward, ahead[:, self._continuous]])
        self._gaussian = _GaussianModel(here, outcomes, seed)
        self._discrete = []
        for column in np.flatnonzero(is_discrete):
            levels, codes = np.unique(ahead[:, column], return_inverse=True)
            self._discrete.append((column, levels, _fit_classifier(here, codes, seed)))

    def draw(self, rng: np.random.Generator, here: Floats) -> tuple[Floats, Bools, Floats]:
        """Return Y, whether the process continues, and X′, for each state."""
        outcomes = self._gaussian.draw(rng, here)
        reward = outcomes[:, 0]
        ahead = np.zeros((len(here), len(self._continuous) + len(self._discrete)))
        ahead[:, self._continuous] = outcomes[:, 1:]
        for column, levels, classifier in self._discrete:
            ahead[:, column] = levels[_draw_class(rng, classifier, here)]
        if self._terminal is None:
            return reward, np.ones(len(here), dtype=bool), ahead

        classifier, terminal_reward = self._terminal
        continues = _draw_class(rng, classifier, here)
        reward = np.where(continues, reward, terminal_reward.draw(rng, here)[:, 0])
        return reward, continues, ahead


class _GaussianModel:
    """Several outcomes, with one covariance, around a linear trend plus a random forest.

    The trend carries the mean beyond the data, where a forest alone is flat.
    """

    def __init__(self, here: Floats, outcomes: Floats, seed: int) -> None:
        self._center = here.mean(axis=0)
        self._spread = np.where(np.ptp(here, axis=0) > 0, here.std(axis=0), 1.0)
        regressors = self._regressors(here)
        self._trend = np.linalg.lstsq(regressors, outcomes, rcond=None)[0]

        # The forest sees every outcome on one scale, so that none decides all the splits.
        detrended = outcomes - regressors @ self._trend
        self._unit = np.maximum(detrended.std(axis=0), np.finfo(float).tiny ** 0.5)
        scaled = detrended / self._unit
        self._forest = _ensembles().RandomForestRegressor(
            **_FOREST, min_samples_leaf=25, random_state=seed
        )
        self._forest.fit(here, scaled[:, 0] if scaled.shape[1] == 1 else scaled)

        noise = detrended - self._nonlinear_part(here)
        variances, directions = np.linalg.eigh(noise.T @ noise / len(noise))
        self._covariance_root = (directions * np.sqrt(variances.clip(min=0))).T

    def draw(self, rng: np.random.Generator, here: Floats) -> Floats:
        """Return a row of outcomes for each state."""
        mean = self._regressors(here) @ self._trend + self._nonlinear_part(here)
        return np.asarray(mean + rng.standard_normal(mean.shape) @ self._covariance_root)

    def _regressors(self, here: Floats) -> Floats:
        return np.column_stack([np.ones(len(here)), (here - self._center) / self._spread])

    def _nonlinear_part(self, here: Floats) -> Floats:
        return np.asarray(self._forest.predict(here).reshape(len(here), -1) * self._unit)


def _as_matrix(states: States) -> Floats:
    """Return the states as a matrix of their coded columns, and then a flag for each one's gaps."""
    columns = {key: states.columns[key] for key in states.space.inputs}
    gaps = []
    for key, fill in states.space.fills.items():
        gaps.append(np.isnan(columns[key]))
        columns[key] = np.where(gaps[-1], fill, columns[key])
    return np.column_stack([*columns.values(), *gaps])


def _ensembles() -> Any:
    from sklearn import ensemble

    return ensemble


def _fit_classifier(here: Floats, labels: Array, seed: int) -> Any:
    forest = _ensembles().RandomForestClassifier(**_FOREST, min_samples_leaf=50, random_state=seed)
    return forest.fit(here, labels)


def _draw_class(rng: np.random.Generator, classifier: Any, here: Floats) -> Array:
    """Draw a label for each state. A class is drawn as an action is."""
    drawn = draw_actions(WeightedActions(classifier.predict_proba(here)), rng)
    return np.asarray(classifier.classes_[drawn])

"""A learned policy as users hold it, and as it acts on the states of another table."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rlinfer.arguments import whole_number
from rlinfer.arrays import Floats
from rlinfer.data.actions import Actions
from rlinfer.data.frames import as_frame
from rlinfer.data.states import States, StateSpace
from rlinfer.errors import RLInferError, counted, listed
from rlinfer.formula import Input
from rlinfer.learners.learned.dose_tables import chances_of_doses, doses_to_give, q_of_candidates
from rlinfer.learners.learned.fingerprint import Fingerprint
from rlinfer.learners.learned.new_labels import with_known_labels
from rlinfer.learners.learned.summary import PolicySummary
from rlinfer.learners.q_learning.dose_q import DoseQFunction
from rlinfer.learners.q_learning.induction import GreedySchedule
from rlinfer.learners.q_learning.q_function import Greedy
from rlinfer.policies import Policy, Reader
from rlinfer.policies.kinds import Schedule
from rlinfer.policies.weighted import WeightedActions
from rlinfer.reports import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPolicy:
    """A rule learned from data. Call it on a table of states, or pass it to `fit` as a policy.

    `ValueModel.learn` returns one, and so does ``results.learned_policy``. It can be pickled.
    Evaluate it on *other* data only: on its own training data its interval is too optimistic, and
    `fit` warns. ``policy="optimal"`` is the valid way to learn and evaluate on one table.

    Under a finite horizon it may have a rule for each `stage`, counted from 1. If the learner was
    a `Tree` or a `LinearRule`, it prints in words and has an `expression`. If the action has a
    dose, the policy gives one of those that were seen in like states.

    Attributes
    ----------
    description : str
        The learner, and the number of transitions that it saw.

    See Also
    --------
    Optimal : Learn a policy and estimate its value.

    References
    ----------
    Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings. Journal of the Royal Statistical Society, Series B.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=40, horizon=50, seed=0)
    >>> policy = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t").learn()
    >>> policy({"x1": [1.0, -1.0], "x2": [0.0, 0.0]}).tolist()
    [1, 0]
    """

    _policy: Policy
    _space: StateSpace
    _fingerprint: Fingerprint
    description: str
    _policy_summary: PolicySummary
    # It is −1 if the learner maximized the negated rewards.
    _sign: float = 1.0

    @property
    def __name__(self) -> str:
        """The name that its value gets in the results, unless another is given."""
        return "learned"

    def __repr__(self) -> str:
        if self._policy_summary.branches:
            return f"{self._title}\n{self._policy_summary.words()}"
        stages = "" if self.stages is None else f", for {counted(self.stages, 'stage')}"
        return f"<LearnedPolicy: {self.description}{stages}>"

    @property
    def stages(self) -> int | None:
        """The number of stages that it has rules for, or None if it has one rule for all."""
        return self._space.stages or self._policy.stages

    @property
    def expression(self) -> str | list[str]:
        """The rule as text that `policy` accepts; by stage, a list for `rlinfer.sequence`."""
        if self._policy_summary.expression is None:
            raise _NoExpressionError(
                "This policy is not a rule that can be written out. Learn one with rl.Tree() or "
                "rl.LinearRule(), or pass this object itself as the policy."
            )
        return copy(self._policy_summary.expression)

    @property
    def price(self) -> float:
        """The reward that one more unit of cost would buy. It is 0 unless a budget binds."""
        return self._policy_summary.price

    def summary(self) -> Summary:
        """Report the share of each action, or the doses; and a readable rule's branches and value.

        Returns
        -------
        Summary
            A report to print or save. It has the rule's value only if the rule came from `fit`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action")
        >>> print(model.learn().summary())
        Learned policy
        ...
        Actions
        ...
        """
        return self._policy_summary.summary(self.description)

    def plot(self, *, dose: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw a readable rule's branches, a dose against the state, or each action's share.

        A dose is drawn along the variable that it follows most, over the range of the doses that
        were seen. Both are means in groups of the training states, at the first stage.

        Parameters
        ----------
        dose : str, optional
            Which of the action's doses to draw. By default the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import matplotlib.pyplot as plt
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action")
        >>> ax = model.learn(rl.Tree(depth=1)).plot()
        >>> plt.close(ax.figure)
        """
        return self._policy_summary.plot(self._title, ax, dose)

    def __call__(self, states: Any, *, stage: int = 1) -> pd.Series | pd.DataFrame:
        """Return the action to take in each state.

        Parameters
        ----------
        states : DataFrame or dict
            The states, with the columns that the policy reads.
        stage : int
            The stage, counted from 1, if the policy has a rule for each.

        Returns
        -------
        Series or DataFrame
            Each state's action, with a column for each part if it is two doses or a dose and a
            label; or the `probabilities`, if the rule is random in any of them.
        """
        actions = self._space.actions
        if actions.doses:
            step = self._from_zero(stage)
            index, coded = self._read(states, step)
            return doses_to_give(self._policy.at(step), coded).set_axis(index)
        table = self.probabilities(states, stage=stage)
        shares = table.to_numpy()
        if ((shares > 0) & (shares < 1)).any():
            return table
        labels = actions.decode(shares.argmax(axis=1))
        return pd.Series(labels, index=table.index, name=actions.name)

    def probabilities(
        self, states: Any, *, allow_unseen: bool = False, stage: int = 1
    ) -> pd.DataFrame:
        """Return each action's probability in each state.

        Parameters
        ----------
        states : DataFrame or dict
            The states, with the columns that the policy reads.
        allow_unseen : bool
            Whether to accept a level that the training data never had, which is otherwise an
            error. The policy then takes the commonest available action of its training data. A
            readable rule treats the level as none of those that it names.
        stage : int
            The stage, counted from 1, if the policy has a rule for each.

        Returns
        -------
        DataFrame
            A row for each state, and a column for each action. For doses, the columns are those
            that it gives in some of these states.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action")
        >>> policy = model.learn()
        >>> policy.probabilities({"x1": [1.0, -1.0], "x2": [0.0, 0.0]}).to_numpy().tolist()
        [[0.0, 1.0], [1.0, 0.0]]
        """
        step = self._from_zero(stage)
        index, coded = self._read(states, step, allow_unseen)
        if self._space.actions.doses:
            return chances_of_doses(self._policy.at(step), coded).set_axis(index)
        shares = self._stacked(self._policy.at(step).probabilities, coded)
        return pd.DataFrame(shares, index=index, columns=list(self._space.actions.labels))

    def q_values(self, states: Any, *, stage: int = 1) -> pd.DataFrame:
        """Return the learner's Q-function, which has no intervals.

        Only a policy from `FQI`, `DoubleFQI` or `GGQ` has one, and only if no budget binds. Under
        the long-run average, only the differences between its values mean anything.

        Parameters
        ----------
        states : DataFrame or dict
            The states, with the columns that the policy reads.
        stage : int
            The stage, counted from 1, if the policy has a rule for each.

        Returns
        -------
        DataFrame
            The value of taking each action and then following the policy, with a row for each
            state and a column for each action. For doses, the columns are those that the learner
            tried, and a dose that was not seen in like states has NaN.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action")
        >>> q_values = model.learn().q_values({"x1": [1.0, -1.0], "x2": [0.0, 0.0]})
        >>> q_values.idxmax(axis=1).tolist()
        [1, 0]
        """
        policy = self._policy
        step = self._from_zero(stage)
        if self.price or not isinstance(policy, Greedy | GreedySchedule):
            raise RLInferError(
                "This policy came from your own learner, a class of rules or a budget, so it has "
                "no Q-function. Evaluate it on other data, and use results.q_values."
            )
        index, coded = self._read(states, step)
        q_function = policy.q_function if isinstance(policy, Greedy) else policy.q_functions[step]
        if isinstance(q_function, DoseQFunction):
            return self._sign * q_of_candidates(q_function, coded, step).set_axis(index)
        q_values = self._sign * self._stacked(q_function, coded)
        return pd.DataFrame(q_values, index=index, columns=list(self._space.actions.labels))

    def bind(self, name: str, reader: Reader) -> Policy:
        """Attach the rule to another table's columns and actions. `fit` calls this for you.

        Parameters
        ----------
        name : str
            The policy's name in the results and in messages.
        reader : Reader
            The other table's columns and actions.

        Returns
        -------
        Policy
            The same rule, acting on that table's states.

        Examples
        --------
        A rule is bound whenever it is evaluated on new data.

        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action")
        >>> new = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=1)
        >>> results = rl.fit(new, "reward ~ x1 + x2 | action", policy=model.learn())
        >>> results.params.index.tolist()
        ['learned']
        """
        role = f"the state of `{name}`"
        columns = tuple(
            Input(reader.names.find(key.column, role), key.lag) for key in self._space.inputs
        )

        # Stages that share a rule get one object, so that its equation is built once.
        @cache
        def transferred(rule: Policy, stage: int) -> Policy:
            return Transferred(
                name,
                policy=rule,
                home=self._space,
                fingerprint=self._fingerprint,
                columns=columns,
                actions=reader.actions,
                stage=stage,
            )

        rules = []
        for step in range(self.stages or 1):
            # Only a state that holds its stage needs to be told it.
            stage = step if self._space.stages else 0
            rules.append(transferred(self._policy.at(step), stage))
        return rules[0] if self.stages is None else Schedule(name, tuple(rules))

    @property
    def _title(self) -> str:
        return self.description[:1].upper() + self.description[1:]

    def _with_summary(self, **changes: Any) -> Self:
        """Return the same policy, with some fields of its summary changed."""
        return replace(self, _policy_summary=replace(self._policy_summary, **changes))

    def _read(self, states: Any, stage: int, allow_unseen: bool = False) -> tuple[pd.Index, States]:
        """Code a user's table of states as the training data were, and return its index too."""
        named_in_error = None if allow_unseen else "The policy"
        frame = with_known_labels(as_frame(states, "states"), self._space, named_in_error)
        return self._space.read_complete(frame, "states", (), not allow_unseen, stage)

    def _from_zero(self, stage: int) -> int:
        """Check a stage that is counted from 1, and count it from 0."""
        return whole_number("stage", stage, 1, self.stages) - 1

    def _stacked(self, function: Callable[[States], Floats], states: States) -> Floats:
        """Apply a function that gives a column for each action, one chunk of states at a time."""
        no_rows = np.zeros((0, len(self._space.actions)))
        return np.vstack([no_rows, *map(function, states.chunks())])


class _NoExpressionError(RLInferError, AttributeError):
    """Also an AttributeError, so that `hasattr` and other introspection work."""


@dataclass(frozen=True, eq=False)
class Transferred(Policy):
    """A policy that was learned on one table, acting on the states of another.

    Each table codes its labels and actions in its own way, so they are matched by label.

    Attributes
    ----------
    name : str
        The policy's name in messages.
    policy : Policy
        The rule as it was learned.
    home : StateSpace
        The space that it was learned on.
    fingerprint : Fingerprint
        What recognises its training data.
    columns : tuple of Input
        The other table's columns that stand for the inputs of `home`.
    actions : Actions
        The other table's actions.
    stage : int
        The stage, counted from 0, if the states of `home` hold one.
    """

    name: str
    policy: Policy
    home: StateSpace
    fingerprint: Fingerprint
    columns: tuple[Input, ...]
    actions: Actions
    stage: int = 0

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The columns of the other table that the rule reads."""
        return self.columns

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Return the rule's choice, with any doses, as the other table's actions."""
        if not (self.actions.doses or self.home.actions.doses):
            return WeightedActions(self.propose(states))
        order = self._order_of_doses()
        chosen = self.policy.on(self._at_home(states))
        assert chosen.doses is not None
        codes = np.zeros(chosen.weights.shape)
        for code in np.unique(chosen.actions[chosen.weights != 0]):
            label = self.home.actions.labels[int(code)]
            codes[chosen.actions == code] = self.actions.code(label, self._source)
        return WeightedActions(chosen.weights, codes, chosen.doses[:, :, order])

    def propose(self, states: States) -> Floats:
        """Recode the states for the rule, and its probabilities for the other table's actions."""
        shares = self.policy.probabilities(self._at_home(states))
        proposed = np.zeros((len(states), len(self.actions)))
        for label, column in zip(self.home.actions.labels, shares.T, strict=True):
            if column.any():
                proposed[:, self.actions.code(label, self._source)] = column
        return proposed

    @property
    def _source(self) -> str:
        return f"The policy `{self.name}`"

    def _at_home(self, states: States) -> States:
        frame = with_known_labels(states.frame(self.columns), self.home, self._source)
        try:
            return self.home.read_complete(frame, "data", stage=self.stage)[1]
        except RLInferError as error:
            raise RLInferError(f"{self._source} was learned on other states. {error}") from error

    def _order_of_doses(self) -> list[int]:
        """Find each of the other table's doses among the rule's: by name, unless there is one."""
        own, others = ([dose.name for dose in x.doses] for x in (self.home.actions, self.actions))
        if len(own) == len(others) == 1:
            return [0]
        if set(own) != set(others):
            had, has = (listed(names) if names else "none" for names in (own, others))
            raise RLInferError(
                f"{self._source} was learned with other doses ({had}) than this action has "
                f"({has}). Write the action as it was then, with continuous() around each dose."
            )
        return [own.index(name) for name in others]

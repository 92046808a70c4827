"""A simulator that is defined by its first states and its step, and its true values."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count, islice
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.acting.actors import Actor, DoseBehavior, LabelBehavior
from rlinfer.acting.binding import SimulatorPolicy, bind_policy, is_behavior
from rlinfer.acting.columns import Columns, as_columns, count_subjects
from rlinfer.acting.history import Memory, taken
from rlinfer.acting.schema import LABEL, Schema, as_written, simulated_actions
from rlinfer.arguments import as_list, whole_number
from rlinfer.arrays import Floats
from rlinfer.data.frames import as_frame
from rlinfer.environments.monte_carlo import episode_averages, episode_returns
from rlinfer.environments.question import ValueQuestion, read_question
from rlinfer.environments.trajectories import RESERVED_COLUMNS, SimulatedStep, as_table
from rlinfer.environments.truth import Truth
from rlinfer.errors import RLInferError, counted, listed, shown
from rlinfer.formula import Input
from rlinfer.formula.names import quoted
from rlinfer.formula.roles import formula_parts
from rlinfer.policies import Policy
from rlinfer.policies.reading import is_optimal
from rlinfer.progress import progress_bar

# A policy that never ends shows it in a pilot run of this many episodes, at a fraction of the cost.
_PILOT_EPISODES = 100
# An average follows each episode for hundreds of decisions, so it needs this many times fewer.
_FEWER_FOR_AN_AVERAGE = 10


class Environment:
    """A process of your own, from which to simulate studies and compute true values.

    Its functions act on all the subjects at once. The states of n subjects are a dict from each
    state variable to an array of n values.

    Parameters
    ----------
    initial : callable
        ``initial(rng, n)`` returns the first states of n subjects.
    step : callable
        ``step(rng, state, action)`` takes the states and an array of the actions' labels or doses.
        It returns the next states and the rewards, and optionally a third array that is true where
        a terminal event ends the process.
    actions : sequence, optional
        The actions' labels. By default they are 0 and 1, or there are none if there are `doses`.
    behavior : policy or callable, optional
        What chooses the actions in a study, which by default is uniformly random. A function takes
        the states and returns a matrix of probabilities, with a column for each action. With
        `doses` it must be the function ``behavior(rng, state)``, which draws the actions.
    doses : str or sequence of str, optional
        The name of the action, if it is a continuous dose. An action with several doses, or with
        doses and `actions`, is a dict of arrays by name, in which the label is ``"action"``.
    optimal : policy, optional
        The best policy, if it is known. It is taken to be the best for whatever value is asked.
    hidden : sequence of str, optional
        State variables that the simulated tables leave out, such as unmeasured confounders.
    name : str, optional
        What messages call the process.
    clock : str, optional
        A state variable that `step` advances. It becomes the tables' time `t`, in place of the
        count of decisions, and is what `discount_per` measures.

    See Also
    --------
    scenario : Simulators that are ready to use.
    rlinfer.FiniteMDP : Exact values, when there are finitely many states.

    Examples
    --------
    Treatment raises the mood by 1, half of the mood carries over, and the reward is the new mood.
    Under constant treatment the mean rewards are 1, 1.5, 1.75, …, whose discounted sum is 8/3.

    >>> from rlinfer.environments import Environment
    >>> def initial(rng, n):
    ...     return {"mood": rng.normal(size=n)}
    >>> def step(rng, state, action):
    ...     mood = 0.5 * state["mood"] + action + rng.normal(size=len(action))
    ...     return {"mood": mood}, mood
    >>> env = Environment(initial, step, actions=[0, 1])
    >>> env.simulate(n=3, horizon=10).columns.tolist()
    ['id', 't', 'mood', 'action', 'reward']
    >>> truth = env.value(1, gamma=0.5, episodes=10_000)
    >>> abs(truth - 8 / 3) < 4 * truth.error
    True

    Here the action is a price, which is usually about 2. Revenue is price × (4 − price), whose mean
    is 3.96 as things are, and 3.93 with a tenth off every price.

    >>> shop = Environment(
    ...     initial,
    ...     lambda rng, state, price: (state, price * (4 - price)),
    ...     behavior=lambda rng, state: rng.normal(2, 0.2, len(state["mood"])),
    ...     doses="price",
    ... )
    >>> round(shop.value("0.9 * price", gamma=0, episodes=10_000), 2)
    3.93
    """

    def __init__(
        self,
        initial: Callable[[np.random.Generator, int], Mapping[str, Any]],
        step: Callable[[np.random.Generator, Columns, Any], tuple[Any, ...]],
        actions: Sequence[Any] | None = None,
        behavior: Any = None,
        *,
        doses: str | Sequence[str] = (),
        optimal: Any = None,
        hidden: Sequence[str] = (),
        name: str = "a simulated process",
        clock: str | None = None,
    ) -> None:
        self.doses = _read_doses(doses, behavior)
        if actions is None:
            actions = () if self.doses else (0, 1)
        has_actions = len(set(actions)) == len(actions) and (len(actions) > 0 or self.doses)
        if not callable(initial) or not callable(step) or not has_actions:
            raise RLInferError(
                "An Environment needs the functions initial(rng, n) and step(rng, state, action), "
                "and a list of distinct actions."
            )
        self.initial = initial
        self.step = step
        self.actions = list(actions)
        self.optimal = optimal
        self.hidden = tuple(hidden)
        self.name = name
        self.clock = clock
        self._behavior = behavior
        self._actions = simulated_actions(self.actions, self.doses)

    def __repr__(self) -> str:
        return f"<Environment: {self.name}>"

    @cached_property
    def variables(self) -> list[str]:
        """The state variables that a simulated table holds."""
        names = [name for name in self._example if name not in self.hidden and name != self.clock]
        clashes = [name for name in names if name in (*RESERVED_COLUMNS, *self.doses)]
        if clashes:
            raise RLInferError(f"Rename the state variables {listed(clashes)}: tables use them.")
        return names

    @property
    def formula(self) -> str:
        """The formula that fits a simulated table, with the automatic sieve on all `variables`.

        Its state also has any lag or history term that the behavior reads.
        """
        state = " + ".join(quoted(name) for name in self.variables) or "1"
        action = [f"continuous({quoted(dose)})" for dose in self.doses]
        if self._actions.has_labels:
            action.append(LABEL)
        formula = f"reward ~ {state} | {':'.join(action)} | id | t"
        return self._with_past_of(formula, [self._behavior] if self._has_written_behavior else [])

    def behavior(self, states: Any) -> pd.DataFrame:
        """Return the behavior policy's probabilities at the given states.

        Pass this method itself to `fit`, as a policy or as a weighting method's known `propensity`.

        Parameters
        ----------
        states : DataFrame or dict
            The states, with a column for each variable or term that the behavior reads.

        Returns
        -------
        pandas.DataFrame
            A row for each state, and a column for each action.

        Examples
        --------
        In scenario B, action 1 is more likely where the state variables are high.

        >>> import rlinfer as rl
        >>> rl.environments.scenario("B").behavior({"x1": [0, 2], "x2": [0, 2]}).round(2)
              0     1
        0  0.50  0.50
        1  0.12  0.88
        """
        frame = as_frame(states, "states")
        policy = self._bind("behavior", has_past=True)
        if policy.stages is not None:
            raise RLInferError(
                "This behavior depends on the stage as well as the state. Simulate with "
                "propensity=True for its probabilities."
            )
        row = policy.history.given_row(as_columns(frame, len(frame)), frame)
        probabilities = policy.actor.probabilities(row)
        return pd.DataFrame(probabilities, index=frame.index, columns=self.actions)

    def simulate(
        self, n: int, horizon: int, policy: Any = None, seed: Any = 0, *, propensity: bool = False
    ) -> pd.DataFrame:
        """Simulate a study, as a table for `rlinfer.fit`.

        Parameters
        ----------
        n : int
            The number of subjects.
        horizon : int
            The number of decisions for each subject, unless a terminal event comes first.
        policy : policy, optional
            What chooses the actions, in any form that `fit` takes. By default it is the behavior,
            which also gives the natural action, and acts on any first rows that lack a lag.
        seed : int or numpy.random.Generator, default 0
            The seed of the random numbers.
        propensity : bool, default False
            Whether to add the column `propensity`: the probability of the action that was taken.

        Returns
        -------
        pandas.DataFrame
            A row for each decision, with `id`, `t`, the state variables, `action` or the doses, and
            `reward`, and with `terminal` if the process can end. A subject who is still followed at
            the end has one more row, with the state alone.

        Examples
        --------
        Each action adds to a stock, and the reward is the stock before it.

        >>> from rlinfer.environments import Environment
        >>> def step(rng, state, action):
        ...     return {"stock": state["stock"] + action}, state["stock"]
        >>> env = Environment(lambda rng, n: {"stock": 0}, step)
        >>> env.simulate(n=1, horizon=2, policy=1)
           id  t  stock  action  reward
        0   1  0      0     1.0     0.0
        1   1  1      1     1.0     1.0
        2   1  2      2     NaN     NaN
        """
        rng = np.random.default_rng(seed)
        states = self._first_states(rng, whole_number("n", n))
        steps = self._steps(rng, states, self._bind(policy), memory={})
        return as_table(
            list(islice(steps, whole_number("horizon", horizon))),
            variables=self.variables,
            actions=self._actions,
            clock=self.clock,
            with_propensity=propensity,
        )

    def value(
        self,
        policy: Any = "behavior",
        gamma: float | None = None,
        reference: Any = None,
        *,
        episodes: int = 200_000,
        seed: int = 0,
        value_horizon: int | str | None = None,
        discount_per: float | None = None,
        minimize: bool = False,
        formula: str | None = None,
        stationary: bool = True,
        **unknown: Any,
    ) -> Truth:
        """Return a policy's true value: the quantity that `rlinfer.fit` estimates.

        It is the mean over many simulated episodes. The simulators of `scenario` compute it
        without simulation where they can. With one `seed`, all policies meet the same random
        numbers until a terminal event, so a difference of values is more precise than either.

        A fit starts at the first row that has all its lags, and the behavior leads up to that row.
        So does this value. Give the fit's `formula` if it has lags that the policy does not read.

        Parameters
        ----------
        policy : policy, default "behavior"
            The policy, in any form that `fit` takes. "optimal" needs the environment's `optimal`.
        gamma : float, optional
            The discount, with the same default as in `fit`. With no `value_horizon`, 1 gives the
            total reward until a terminal event.
        reference : DataFrame or dict, optional
            The states to start from, which count equally. By default they are drawn by `initial`,
            as hidden variables always are. It needs a column for any lag that is read.
        episodes : int, default 200000
            The number of episodes to simulate. A long-run average uses a tenth as many.
        seed : int, default 0
            The seed of the random numbers.
        value_horizon : int or "average", optional
            The number of rewards to add up, or the long-run reward per decision. This is what
            `fit` calls `horizon`.
        discount_per : float, optional
            The time over which `gamma` applies, on the `clock` if there is one.
        minimize : bool, default False
            Whether "optimal" means the lowest value, in a scenario that finds its own optimum.
        formula : str, optional
            The formula of the fit. Its lags decide where the value starts, and a policy that is a
            function is given its lags and history terms.
        stationary : bool, default True
            As in `fit`. By stage, the value starts at the first row whatever the lags.
        **unknown
            Any other option is refused, with a list of those that there are.

        Returns
        -------
        Truth
            The value, as a float with its standard `error`.

        Examples
        --------
        Each action adds to a stock, and the reward is the stock before it. Always adding 1 earns
        0, 1, 2, and so on.

        >>> from rlinfer.environments import Environment
        >>> def step(rng, state, action):
        ...     return {"stock": state["stock"] + action}, state["stock"]
        >>> env = Environment(lambda rng, n: {"stock": 0}, step)
        >>> env.value(1, value_horizon=3, episodes=10)
        Truth(3, error=0)
        >>> env.value(1, value_horizon=3, reference={"stock": 10}, episodes=10)  # 10 + 11 + 12
        Truth(33, error=0)
        """
        question = read_question(
            gamma,
            self.clock is not None,
            value_horizon=value_horizon,
            discount_per=discount_per,
            minimize=minimize,
            formula=formula,
            stationary=stationary,
            episodes=episodes,
            seed=seed,
            **unknown,
        )
        starts = self._read_reference(reference)
        target = self._bind(policy, question, has_past=starts is not None)
        return self._by_simulation(target, question, starts)

    def _by_simulation(
        self, target: SimulatorPolicy, question: ValueQuestion, starts: pd.DataFrame | None
    ) -> Truth:
        """Return the mean value of many episodes, with its standard error."""
        if question.is_episodic:
            self._simulate_values(target, question, starts, _PILOT_EPISODES)
        n_episodes = question.episodes
        if question.is_average:
            n_episodes //= _FEWER_FOR_AN_AVERAGE
        values = self._simulate_values(target, question, starts, n_episodes)
        # The reference states are fixed, so only the variance within each of them is error.
        variance = values.var(axis=0, ddof=1).mean()
        return Truth(values.mean(), error=math.sqrt(variance / values.size))

    def _simulate_values(
        self,
        policy: SimulatorPolicy,
        question: ValueQuestion,
        starts: pd.DataFrame | None,
        episodes: int,
    ) -> Floats:
        """Return the value of each of about `episodes` episodes, in a column for each start."""
        rng = np.random.default_rng(question.seed)
        n_starts = 1 if starts is None else len(starts)
        repeats = max(math.ceil(episodes / n_starts), 2)
        n_episodes = n_starts * repeats
        states = self._first_states(rng, n_episodes)
        memory: Memory = {}
        if starts is not None:
            repeated = starts.iloc[np.tile(np.arange(n_starts), repeats)]
            for name in self.variables:
                states[name] = repeated[name].to_numpy()
            memory = policy.history.resume(repeated)

        with progress_bar("auto", "Simulating the truth", question.steps, "decision") as bar:
            steps = self._steps(rng, states, policy, memory, after_step=bar.update)
            first = next(islice(steps, policy.start, None), None)
            if first is None or len(first.subjects) < 2:
                raise RLInferError(
                    f"The value starts after {counted(policy.start, 'decision')}, once the lags "
                    f"are known, and {self.name} hardly ever lasts so long. Use shorter lags."
                )
            steps = chain([first], steps)
            if question.is_average:
                values = episode_averages(steps, n_episodes, process=self.name)
            else:
                values = episode_returns(
                    steps, n_episodes, question, clock=self.clock, process=self.name
                )
        return values[first.subjects].reshape(-1, n_starts)

    def _read_reference(self, reference: Any) -> pd.DataFrame | None:
        """Return the states to start from as a table, or None if `initial` is to draw them."""
        if reference is None:
            return None
        frame = as_frame(reference, "reference")
        if not len(frame) or any(name not in frame for name in self.variables):
            raise RLInferError(
                f"`reference` needs a row, and the columns {listed(self.variables)}."
            )
        return frame

    def _bind(
        self, policy: Any, question: ValueQuestion | None = None, has_past: bool = False
    ) -> SimulatorPolicy:
        """Return a policy in the form that `_steps` runs. None stands for the behavior.

        With a `question` it starts where that value does. `has_past` is as in `bind_policy`.
        """
        schema = self._schema
        # The default formula has no lags unless a written behavior reads some.
        if question is not None and (question.formula or self._has_written_behavior):
            schema = schema.as_fitted_by(question.formula or self.formula, question.stationary)
        followed = None if is_behavior(policy) else self._read_policy(policy, schema)
        behavior = self._read_policy(self._behavior, schema) if self._has_written_behavior else None
        bound = bind_policy(schema, self._fallback, behavior, followed, has_past=has_past)
        if question is not None:
            bound.require_stages(question.steps)
        return bound

    def _read_policy(self, policy: Any, schema: Schema) -> Policy:
        if not is_optimal(policy):
            return schema.read(policy)
        if self.optimal is None:
            raise RLInferError(
                f"The optimal policy of {self.name} is not known. Give it to the Environment as "
                "`optimal`, or give the study its `truth`."
            )
        return schema.read(self.optimal)

    def _with_past_of(self, formula: str, policies: Iterable[Any]) -> str:
        """Add to a formula's state the lags and history terms that some written policies read."""
        inputs: list[Input] = []
        for policy in policies:
            # One that is to be learned names no column, and a faulty one is refused when it is run.
            with suppress(RLInferError):
                inputs += self._schema.read(policy).named_inputs
        terms = [as_written(key) for key in inputs if not key.is_column]
        if not terms:
            return formula
        reward, state, *keys = formula_parts(formula)
        present = [] if state == "1" else state.split(" + ")
        state = " + ".join(dict.fromkeys([*present, *terms]))
        return f"{reward} ~ {' | '.join([state, *keys])}"

    def _reads_past(self, formula: str) -> bool:
        """Tell whether a formula's state has a lag or a history term."""
        try:
            return bool(self._schema.as_fitted_by(formula).terms)
        except RLInferError:
            # A subclass may add columns to its tables, which only its fits can read.
            return "lag(" in str(formula)

    @cached_property
    def _example(self) -> Columns:
        return self._first_states(np.random.default_rng(0), 2)

    @property
    def _schema(self) -> Schema:
        return Schema(self.variables, self._actions, self._example)

    @property
    def _has_written_behavior(self) -> bool:
        return not is_behavior(self._behavior) and not callable(self._behavior)

    @property
    def _fallback(self) -> Actor:
        """The behavior if it is a function, and otherwise a uniform choice."""
        if self.doses:
            return DoseBehavior(self._actions, self._behavior)
        function = self._behavior if callable(self._behavior) else None
        return LabelBehavior(len(self.actions), function)

    def _first_states(self, rng: np.random.Generator, n: int) -> Columns:
        states = as_columns(self.initial(rng, n), n)
        if self.clock is None:
            return states
        if self.clock not in states or states[self.clock].dtype.kind not in "iuf":
            raise RLInferError(
                f"`clock` must name a state variable that holds numbers, among {listed(states)}."
            )
        return states

    def _steps(
        self,
        rng: np.random.Generator,
        states: Columns,
        policy: SimulatorPolicy,
        memory: Memory,
        after_step: Callable[[], object] | None = None,
    ) -> Iterator[SimulatedStep]:
        """Yield decisions until every subject has had a terminal event, which may be never."""
        subjects = np.arange(count_subjects(states))
        for number in count():
            n_subjects = len(subjects)
            row = policy.history.open_row(number, self._with_time(states), memory)
            decisions = policy.actor.draw(row, rng)

            # A `step` may update its arguments in place, and the record must not change.
            parts = _copied(decisions.as_columns(self._actions))
            action = parts if len(parts) > 1 else next(iter(parts.values()))
            next_states, rewards, *terminal_flags = self.step(rng, _copied(states), action)
            next_states = as_columns(next_states, n_subjects)
            if self.clock is not None and not (next_states[self.clock] > states[self.clock]).all():
                raise RLInferError(f"`step` must advance the clock `{self.clock}` every time.")
            rewards = np.full(n_subjects, rewards)
            memory = policy.history.close_row(row, decisions.codes, decisions.doses, rewards)

            can_terminate = bool(terminal_flags)
            terminal = np.full(n_subjects, terminal_flags[0] if can_terminate else False, bool)
            if terminal.any():
                next_states = taken(next_states, ~terminal)
                memory = taken(memory, ~terminal)
            if after_step is not None:
                after_step()
            yield SimulatedStep(
                subjects=subjects,
                states=states,
                decisions=decisions,
                rewards=rewards,
                terminal=terminal,
                can_terminate=can_terminate,
                next_states=next_states,
            )

            states = next_states
            subjects = subjects[~terminal]
            if not len(subjects):
                return

    def _with_time(self, states: Columns) -> Columns:
        """Add any clock under the name that it has in a table."""
        return states if self.clock is None else {**states, "t": states[self.clock]}


def _copied(columns: Columns) -> Columns:
    return {name: values.copy() for name, values in columns.items()}


def _read_doses(doses: str | Sequence[str], behavior: Any) -> list[str]:
    """Check the doses' names, and that something draws them."""
    names = as_list(doses)
    is_free = all(isinstance(name, str) and name not in RESERVED_COLUMNS for name in names)
    if not is_free or len(set(names)) < len(names):
        raise RLInferError(
            f'`doses` must be a name such as "price", or a list of distinct names, not '
            f"{shown(doses)}. Tables use {listed(RESERVED_COLUMNS)} for other columns."
        )
    if names and not callable(behavior):
        raise RLInferError(
            "An Environment with `doses` needs the function behavior(rng, state), which draws the "
            "doses that are given in a study."
        )
    return names

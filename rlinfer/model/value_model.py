"""`fit` and `ValueModel`: the arguments and their reference. The work is in `pipeline`."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from rlinfer.basis import EXPONENT
from rlinfer.data.frames import as_table
from rlinfer.estimators.save.optimal import Optimal
from rlinfer.formula.expression import caller_variables
from rlinfer.learners import LearnedPolicy
from rlinfer.model import pipeline
from rlinfer.model.input_table import InputTable, Requirements
from rlinfer.policies import Reader
from rlinfer.progress import Progress, progress_bar
from rlinfer.results import ValueResults
from rlinfer.table.layout import Layout, read_competing


def fit(
    data: Any,
    formula: str,
    *,
    # What is estimated
    policy: Any = None,
    gamma: float | None = None,
    horizon: int | str | None = None,
    discount_per: Any = None,
    reference: Any = None,
    outcomes: Any = None,
    minimize: bool | None = None,
    # The table's layout
    terminal: Hashable | None = None,
    competing: Any = None,
    available: Hashable | Mapping[Any, Hashable] | None = None,
    next_state: Mapping[Hashable, Hashable] | None = None,
    step: Any = "auto",
    max_gap: Any = None,
    missing: str = "impute",
    weights: Hashable | None = None,
    period_weights: Hashable | None = None,
    # The model
    method: Any = "auto",
    stationary: bool = True,
    absorb: Any = "auto",
    jackknife: bool = True,
    memory: float | str = "auto",
    # The basis
    basis_exponent: float = EXPONENT,
    penalty: float | str | None = None,
    ridge: float = 0.0,
    # Inference
    cov_type: str = "auto",
    cluster: Hashable | None = None,
    # Running
    checks: bool = True,
    seed: int = 0,
    progress: Progress = "auto",
) -> ValueResults:
    """Estimate the mean outcome under treatment policies, with confidence intervals and tests.

    The data follow subjects through repeated decisions. At each one a *state* is observed (the
    covariates), an *action* is taken (the treatment), and a *reward* follows (the outcome). A
    *policy*, or dynamic treatment regime, chooses the action from the state. Its *value* is the
    expected sum of the rewards if everyone followed it: discounted by `gamma`, or over a `horizon`.
    Nobody in the data need have followed it throughout.

    A first call needs only `data` and `formula`. Print the result's ``summary()``, whose header
    says what was estimated and how. The other arguments come in six groups, in this order:

    - **What is estimated:** `policy`, `gamma`, `horizon`, `discount_per`, `reference`,
      `outcomes`, `minimize`
    - **The table's layout:** `terminal`, `competing`, `available`, `next_state`, `step`, `max_gap`,
      `missing`, `weights`, `period_weights`
    - **The model:** `method`, `stationary`, `absorb`, `jackknife`, `memory`
    - **The basis:** `basis_exponent`, `penalty`, `ridge`
    - **Inference:** `cov_type`, `cluster`
    - **Running:** `checks`, `seed`, `progress`

    Parameters
    ----------
    data : DataFrame
        A long table, with one row for each subject and decision: the state before the decision,
        the action, and the reward after it. It may be from pandas, Polars, pyarrow or Dask, and is
        not modified.
    formula : str
        ``"reward ~ state | action | id | time"``, as in ``"pain ~ age + sleep | drug | id | day"``.
        The state should hold all that affects both the action and what follows. Its continuous
        variables get splines, unless you write terms such as ``linear(age)``; ``lag(sleep)`` is
        the previous value. Leave out the time if each subject's rows are in order, and the id too
        if each row is a subject with one decision. Write ``final(y)`` as the reward if each subject
        has one outcome, at the end: it counts once, and the table is read by stage.

    policy : policy, list or dict, optional
        **What is estimated.** One policy, a list of them, or a dict that names them. Each may be:

        - ``"behavior"``: whatever chose the actions in the data, such as usual care;
        - an action's label, to take it always, or an expression that gives one, as ``"age > 65"``
          does for the actions 0 and 1;
        - a `rule`, or a policy made by `randomized`, `epsilon_greedy` or `sequence`;
        - a function of a DataFrame of states, a fitted classifier, or a `LearnedPolicy`;
        - a matrix with the probability of each action on each row of `data`;
        - ``"optimal"`` or `Optimal`: a policy that is learned from some of the data, and evaluated
          on the rest.

        By default they are the behavior, each constant action (if there are at most 10), and
        ``"optimal"``. For a dose they are the behavior and a small shift each way.
    gamma : float, optional
        The discount, from 0 to 1: a reward k decisions ahead counts ``gamma ** k`` times. It is
        part of the question, and not a tuning parameter. The default is 0.5, or 1 with a `horizon`.
        0 counts only the immediate reward. With no `horizon`, 1 gives the total until a `terminal`
        event. With ``final(y)`` as the reward the default is 1, and 0 gives one decision's effect.
    horizon : int or "average", optional
        The number of rewards that count, up to 10,000; or ``"average"`` for the long-run mean
        reward of one decision. If the reward marks a terminal event, the value over a horizon is
        the risk of that event.
    discount_per : number or length of time, optional
        The time over which `gamma` applies, such as ``"30D"``, for unevenly spaced visits. By
        default it applies to each decision.
    reference : str, DataFrame or dict, optional
        The starting states that the value is averaged over, which are the target population.
        The default, ``"initial"``, is the population from which the subjects' first states were
        drawn. The others are taken as fixed: ``"pooled"`` for all the observed states; a condition
        such as ``"day < 7"`` for those that meet it; a table of states; or a dict for one state.
        For one decision's effect on a ``final(y)``, the default is ``"pooled"``.
    outcomes : dict or list, optional
        Secondary outcomes, to be estimated under the same policies: columns or expressions, which
        a dict names. `ValueResults.outcome` gives their results.
    minimize : bool, optional
        Whether a learned policy seeks the lowest value, and not the highest. Values keep the
        reward's own sign. If the reward marks a terminal event, which may be a death or a cure,
        ``"optimal"`` is among the default policies only once this is given.

    terminal : column or expression, optional
        **The table's layout.** True on a row whose reward is the last, because of a terminal event
        such as death. A trajectory that stops without one is censored.
    competing : column or expression, or a list or dict of them, optional
        True on the row of an event that ends follow-up and is not the reward, such as death from
        another cause. A reward that marks an event then needs no `terminal`, and its value is a
        cumulative incidence, by default over the whole follow-up. `ValueResults.outcome` gives that
        of each competing event. A subject's rows after its first event are left out.
    available : column or dict, optional
        False where treatment was impossible, as in a micro-randomised trial; or a dict from each
        action to such a column. It joins the state, and every policy is bound by it.
    next_state : dict, optional
        From each state column to the column of its next value, if a row holds a whole transition.
        By default the next state is on the subject's next row.
    step : str, number or pandas offset, default "auto"
        The time between decisions, such as ``1`` or ``"1D"``. Only rows that are one step apart
        form a transition, so a missed visit is a gap. ``"irregular"`` joins each row to the next,
        and ``"auto"`` decides from the times.
    max_gap : number or length of time, optional
        The longest time that still joins two rows, if the steps are irregular.
    missing : {"impute", "indicator", "drop", "raise"}
        ``"impute"`` keeps a transition that lacks only its next state, and drops and counts one
        that needs any other missing cell. ``"drop"`` drops both kinds, unless the table has
        `terminal` or `gamma` is 0. ``"raise"`` makes such a missing cell an error.
        ``"indicator"`` is as ``"impute"``, and a state variable's being missing is itself part of
        the state. That is valid if the actions were chosen without knowing the missing values.
    weights : column, optional
        Sampling weights, each the same on all of a subject's rows. Their scale does not matter.
    period_weights : column, optional
        The share of its period that each row counts for, where censoring cut the period short, as
        `person_periods` gives it. By default every row is a whole period.

    method : str or estimator, default "auto"
        **The model.** How the values are estimated. ``"sieve"`` models the outcome by splines, and
        needs no propensities. ``"boosted"`` adds cross-fitted trees for the outcome and the action.
        ``"auto"`` is the sieve, but is boosted if the state has more than 8 variables or the basis
        check fails. For fixed policies there are also ``"ipw"``, which is inverse probability
        weighting, and the doubly robust ``"aipw"`` and ``"drl"``. To give known propensities, pass
        a `Boosted`, `IPW`, `AIPW` or `DRL`. Your own `Estimator` will also do.
    stationary : bool, default True
        Whether the same model holds at every decision. False gives each subject's first, second, …
        decision its own coefficients, as in a sequential multiple assignment randomised trial
        (SMART). `horizon` is then the longest trajectory by default.
    absorb : str, list of columns or None, default "auto"
        The columns that get fixed effects: the id, the time, or others that no action can change.
        ``"auto"`` takes none under the Markov model, and the id and the time under the panel model
        (see the notes). With `terminal` and a `horizon`, it gives each period a baseline of its own
        instead. None takes none.
    jackknife : bool, default True
        Whether to correct the bias that subject fixed effects have in short trajectories, by the
        half-panel jackknife.
    memory : float or "auto", default "auto"
        For delayed effects: about how many later rewards an action is credited with directly, and
        not through the state. 0 is the one-step estimator. A number m gives an eligibility trace
        with the decay m/(1 + m), or `gamma` if that is less. ``"auto"`` is 0 under the Markov
        model, and under the panel model as many as count, up to about ten.

    basis_exponent : float, default 3/7
        **The basis.** With N transitions, the automatic basis has about ``N ** basis_exponent``
        functions for each action. A larger one has less bias, and gives longer intervals.
    penalty : float or "auto", optional
        Smooths the fit, sharing strength between the actions. ``"auto"`` learns how much from the
        data; a number fixes it, with 1 light and 0 none. By default the automatic basis is smoothed
        only where it is unstable, where the rows are too few for it, and across the periods of a
        process with terminal events and a horizon.
    ridge : float, default 0
        The ridge penalty of Shi et al., on the variation of the Q-function. For a nearly singular
        equation, use `penalty`.

    cov_type : {"auto", "HC2", "HC0", "cluster"}
        **Inference.** The sandwich estimator of the variance. ``"HC0"`` is that of Shi et al., and
        ``"HC2"`` corrects it for leverage. ``"cluster"`` clusters by subject. ``"auto"`` is HC2
        under the Markov model, but clusters under the panel model, with sampling weights, or for
        five to ten subjects.
    cluster : column, optional
        Clusters the standard errors by this column, such as the clinic. Each subject must belong
        to one cluster.

    checks : bool, default True
        **Running.** Whether to run the slower diagnostics, such as those of the basis and of an
        effect that fades. They change no estimate.
    seed : int, default 0
        Seeds the learners and the random splits. Equal calls give equal numbers.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar. ``"auto"`` does for long work in a terminal or notebook.
        The results' analyses follow the same setting.

    Returns
    -------
    ValueResults
        Each policy's value and their joint covariance, with ``params``, ``bse``, ``conf_int()`` and
        ``summary()`` as in statsmodels, and ``compare()`` for a difference. A value that the data
        cannot support is NaN, and ``notes`` says why.

    Raises
    ------
    RLInferError
        If the table or an argument cannot be used, if there is no value to report, or if the fit
        would not fit in memory. The message names the cause and the fix.

    Warns
    -----
    RLInferWarning
        For each reason to doubt a result, such as a lack of positivity. The message names the
        remedy, and is kept in the result's ``notes``.

    See Also
    --------
    ValueModel : Read a table once and fit it many times, or learn a policy from all of it.
    ValueResults : Comparisons, subgroups, sensitivity analyses, tables and plots.
    to_long : Reshape a table that has one row for each subject.
    plan_sample_size : Find how many subjects a study needs.

    Notes
    -----
    **Assumptions.** A value is causal if nothing outside the state affects both the action and
    what follows (no unmeasured confounding, as in a randomised trial), and if the actions that the
    policy takes do occur in such states (positivity). The fit checks positivity. No check can see
    confounding, but `ValueResults.sensitivity` says how much would change a conclusion.

    **The estimator.** The Q-function is the expected sum of rewards from a given state and action,
    if the policy is followed afterwards. The sieve writes it as a linear combination of basis
    functions, and solves the Bellman equation by least-squares temporal differences (LSTD; Bradtke
    and Barto, 1996). At ``gamma=0`` that is a regression, followed by standardisation. The
    intervals follow Shi et al. (2022), and suit many subjects or a few long trajectories.

    **Two models.** The *Markov model*, which the manual calls "the paper's", assumes that the
    state holds all that matters of the past, with the same dynamics for all subjects and times. The
    fit tests that first. If it is refuted, as it nearly always is on real data, the *panel model*
    adds fixed effects, delayed effects and clustered standard errors. An argument that you give is
    obeyed under either, so ``absorb=None, memory=0, cov_type="HC2"`` gives the Markov model's fit.

    **Formulas and policy expressions are Python code**, and may use the caller's variables. Do not
    take them from strangers.

    References
    ----------
    Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings. *Journal of the Royal Statistical Society, Series B*,
    84(3).

    Bradtke and Barto (1996). Linear least-squares algorithms for temporal difference learning.
    *Machine Learning*, 22, 33-57.

    Examples
    --------
    In this simulated trial, 40 people were prompted to walk at random, when they were available.
    Compare never prompting with prompting those who are idle:

    >>> import rlinfer as rl
    >>> trial = rl.datasets.load("simulated_trial")
    >>> formula = "reward ~ activity + location | prompt | person | decision"
    >>> policies = {"never": 0, "if idle": "activity < 0"}
    >>> results = rl.fit(trial, formula, policy=policies, gamma=0.7, available="available")
    >>> results.params.round(2).to_dict()
    {'never': 6.21, 'if idle': 6.84}
    >>> gain = results.compare("if idle", "never")
    >>> print(f"{gain.estimate:.2f} ({gain.conf_low:.2f} to {gain.conf_high:.2f})")
    0.63 (0.42 to 0.85)

    Ask instead for the total over five decisions, starting from the states in which someone was at
    home, with standard errors that are clustered by person:

    >>> results = rl.fit(
    ...     trial,
    ...     formula,
    ...     policy=policies,
    ...     horizon=5,
    ...     reference="location == 'home'",
    ...     available="available",
    ...     cluster="person",
    ... )
    >>> results.tidy()[["term", "estimate", "std_error"]].round(2)
          term  estimate  std_error
    0    never      9.81       0.12
    1  if idle     11.14       0.13
    """
    layout = Layout(terminal, available, next_state, step, max_gap, missing, weights=weights)
    layout = replace(layout, competing=read_competing(competing), period_weights=period_weights)
    return pipeline.run(
        InputTable(as_table(data), formula, layout, context=caller_variables()),
        policy=policy,
        gamma=gamma,
        horizon=horizon,
        discount_per=discount_per,
        reference=reference,
        outcomes=outcomes,
        minimize=minimize,
        method=method,
        stationary=stationary,
        absorb=absorb,
        jackknife=jackknife,
        memory=memory,
        basis_exponent=basis_exponent,
        penalty=penalty,
        ridge=ridge,
        cov_type=cov_type,
        cluster=cluster,
        checks=checks,
        seed=seed,
        progress=progress,
    )


class ValueModel:
    """A table that is read and checked once, to be fitted as often as you like.

    Making one estimates nothing, so it is also the way to see how a table is understood. It takes
    the arguments of `rlinfer.fit` that describe the table, and its `fit` takes the rest. A fit
    reads the table again only if it needs another column, or the rows linked in another way.

    Parameters
    ----------
    data : DataFrame
        A long table, with one row for each subject and decision. Later changes to a pandas table
        do not reach the model.
    formula : str
        ``"reward ~ state | action | id | time"``, as in `rlinfer.fit`.
    terminal : column or expression, optional
        True on a row whose reward is the last, because of a terminal event.
    competing : column or expression, or a list or dict of them, optional
        True on the row of an event that ends follow-up and is not the reward.
    available : column or dict, optional
        False where treatment was impossible; or a dict from each action to such a column.
    next_state : dict, optional
        From each state column to the column of its next value, if a row holds a whole transition.
    step : str, number or pandas offset, default "auto"
        The time between decisions, or ``"irregular"``.
    max_gap : number or length of time, optional
        The longest time that still joins two rows, if the steps are irregular.
    missing : {"impute", "indicator", "drop", "raise"}
        What to do with a transition that lacks a cell, as in `rlinfer.fit`.
    stationary : bool, default True
        False reads the table by stage, so that each decision has its own coefficients. It is
        then the default of `fit` and `learn` too.
    weights : column, optional
        Sampling weights, each the same on all of a subject's rows.
    period_weights : column, optional
        The share of its period that each row counts for, as `person_periods` gives it.

    Attributes
    ----------
    formula : str
        The formula, as it was given.

    Raises
    ------
    RLInferError
        If the table cannot be read in just one way. The message names the cause and the fix.

    See Also
    --------
    rlinfer.fit : Read and fit in one call. It explains every argument in full.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> model.nobs, model.actions
    (750, [0, 1])
    >>> model.account
    {'transitions': 750, 'at the end of observation': 25}
    """

    _is_randomised = False

    def __init__(
        self,
        data: Any,
        formula: str,
        *,
        terminal: Hashable | None = None,
        competing: Any = None,
        available: Hashable | Mapping[Any, Hashable] | None = None,
        next_state: Mapping[Hashable, Hashable] | None = None,
        step: Any = "auto",
        max_gap: Any = None,
        missing: str = "impute",
        stationary: bool = True,
        weights: Hashable | None = None,
        period_weights: Hashable | None = None,
    ) -> None:
        table = as_table(data)
        if isinstance(table, pd.DataFrame):
            # A later fit may read more of the table. pandas 3 copies it only on a write.
            table = table.copy(deep=pd.__version__ < "3")
        layout = Layout(terminal, available, next_state, step, max_gap, missing, weights=weights)
        layout = replace(layout, period_weights=period_weights)
        causes = read_competing(competing)
        layout = replace(layout, competing=causes, outcomes=tuple(causes.values()))
        source = InputTable(table, formula, layout, caller_variables(), self._is_randomised)
        with progress_bar("auto", "Reading"):
            reading = source.read(Requirements(replace(layout, stationary=stationary)))

        self.formula = formula
        self._stationary = stationary
        self._source = replace(source, cached=reading)
        self._design = reading.design

    @property
    def nobs(self) -> int:
        """The number of transitions, which are the rows that a fit uses."""
        return self._design.account.used

    @property
    def actions(self) -> list[Any]:
        """The actions' labels, in order. There are none if the action is only doses."""
        actions = self._design.space.actions
        return list(actions.labels) if actions.has_labels else []

    @property
    def doses(self) -> dict[str, tuple[float, float]]:
        """The lowest and the highest amount of each part of the action that is read as a dose."""
        return {dose.name: (dose.lowest, dose.highest) for dose in self._design.space.actions.doses}

    @property
    def account(self) -> dict[str, int]:
        """How many of the table's rows were used, and how many were left out for each reason."""
        return dict(self._design.account.fates)

    def fit(
        self,
        policy: Any = None,
        *,
        # What is estimated
        gamma: float | None = None,
        horizon: int | str | None = None,
        discount_per: Any = None,
        reference: Any = None,
        outcomes: Any = None,
        minimize: bool | None = None,
        # The model
        method: Any = "auto",
        stationary: bool | None = None,
        absorb: Any = "auto",
        jackknife: bool = True,
        memory: float | str = "auto",
        # The basis
        basis_exponent: float = EXPONENT,
        penalty: float | str | None = None,
        ridge: float = 0.0,
        # Inference
        cov_type: str = "auto",
        cluster: Hashable | None = None,
        # Running
        checks: bool = True,
        seed: int = 0,
        progress: Progress = "auto",
    ) -> ValueResults:
        """Estimate the values of policies, with confidence intervals and tests.

        The results are those of `rlinfer.fit`, which explains each argument in full.

        Parameters
        ----------
        policy : policy, list or dict, optional
            **What is estimated.** One policy, a list of them, or a dict that names them. By default
            they are the behavior, each constant action, and ``"optimal"``; or for a dose, the
            behavior and a small shift each way.
        gamma : float, optional
            The discount, from 0 to 1. The default is 0.5, or 1 with a `horizon`.
        horizon : int or "average", optional
            The number of rewards that count, or ``"average"`` for the long-run mean reward.
        discount_per : number or length of time, optional
            The time over which `gamma` applies, if it is not for each decision.
        reference : str, DataFrame or dict, optional
            The starting states that the value is averaged over.
        outcomes : dict or list, optional
            Secondary outcomes, to be estimated under the same policies.
        minimize : bool, optional
            Whether a learned policy seeks the lowest value, and not the highest.

        method : str or estimator, default "auto"
            **The model.** The estimator: ``"auto"``, ``"sieve"``, ``"boosted"``, ``"drl"``,
            ``"ipw"``, ``"aipw"``, or an object such as `Boosted` or `DRL`.
        stationary : bool, optional
            Whether the same model holds at every decision. By default, as the table was read.
        absorb : str, list of columns or None, default "auto"
            The columns that get fixed effects.
        jackknife : bool, default True
            Whether to correct the bias of subject fixed effects in short trajectories.
        memory : float or "auto", default "auto"
            About how many later rewards an action is credited with directly.

        basis_exponent : float, default 3/7
            **The basis.** The automatic one has about ``nobs ** basis_exponent`` functions for each
            action.
        penalty : float or "auto", optional
            How much to smooth the fit. By default it is smoothed only where that is needed.
        ridge : float, default 0
            The ridge penalty on the variation of the Q-function.

        cov_type : {"auto", "HC2", "HC0", "cluster"}
            **Inference.** The sandwich estimator of the variance.
        cluster : column, optional
            Clusters the standard errors by this column.

        checks : bool, default True
            **Running.** Whether to run the slower diagnostics. They change no estimate.
        seed : int, default 0
            Seeds the learners and the random splits.
        progress : bool or "auto", default "auto"
            Whether to show a progress bar.

        Returns
        -------
        ValueResults
            Each policy's value, and their joint covariance.

        Raises
        ------
        RLInferError
            If an argument cannot be used, or there is no value to report.

        See Also
        --------
        rlinfer.fit : The same in one call, with the assumptions and the references.

        Examples
        --------
        See how a value grows as later rewards count for more:

        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
        >>> for gamma in (0.3, 0.7):
        ...     print(gamma, model.fit("x1 > 0", gamma=gamma).params.round(2).to_dict())
        0.3 {'x1 > 0': 1.61}
        0.7 {'x1 > 0': 3.12}
        """
        return pipeline.run(
            self._source,
            policy=policy,
            gamma=gamma,
            horizon=horizon,
            discount_per=discount_per,
            reference=reference,
            outcomes=outcomes,
            minimize=minimize,
            method=method,
            stationary=self._stationary if stationary is None else stationary,
            absorb=absorb,
            jackknife=jackknife,
            memory=memory,
            basis_exponent=basis_exponent,
            penalty=penalty,
            ridge=ridge,
            cov_type=cov_type,
            cluster=cluster,
            checks=checks,
            seed=seed,
            progress=progress,
        )

    def learn(
        self,
        learner: Any = "double_fqi",
        *,
        # What is sought
        gamma: float | None = None,
        horizon: int | str | None = None,
        discount_per: Any = None,
        reference: Any = None,
        minimize: bool | None = None,
        cost: Any = None,
        budget: float | None = None,
        # The model
        stationary: bool | None = None,
        absorb: Any = "auto",
        jackknife: bool = True,
        memory: float | str = "auto",
        # Running
        seed: int = 0,
    ) -> LearnedPolicy:
        """Learn a policy from all the data, without evaluating it.

        A policy looks better than it is on the data that it was learned from. For its value, fit
        it to new data, or use ``fit("optimal")``, which splits the data.

        Parameters
        ----------
        learner : str or learner, default "double_fqi"
            How to learn, as in `Optimal`. The default is double fitted Q-iteration. `Tree` and
            `LinearRule` give rules that a person can read.
        gamma : float, optional
            The discount, from 0 to 1. The default is 0.5, or 1 with a `horizon`.
        horizon : int or "average", optional
            The number of rewards that count, or ``"average"`` for the long-run mean reward.
        discount_per : number or length of time, optional
            The time over which `gamma` applies, if it is not for each decision.
        reference : str, DataFrame or dict, optional
            The starting states, which matter only to a readable rule or a `budget`.
        minimize : bool, optional
            Whether to seek the lowest value, and not the highest.
        cost : column or expression, optional
            What each decision costs, as in `Optimal`.
        budget : float, optional
            The most that a decision may cost on average, as in `Optimal`.

        stationary : bool, optional
            Whether the same model holds at every decision. By default, as the table was read.
        absorb : str, list of columns or None, default "auto"
            The columns that get fixed effects, as in `rlinfer.fit`.
        jackknife : bool, default True
            Whether to correct the bias of subject fixed effects in short trajectories.
        memory : float or "auto", default "auto"
            About how many later rewards an action is credited with directly.

        seed : int, default 0
            Seeds the learner.

        Returns
        -------
        LearnedPolicy
            The policy. Call it on a table of states for their actions, or pass it as `policy`.

        Raises
        ------
        RLInferError
            If an argument cannot be used.

        Warns
        -----
        RLInferWarning
            If the learner did not converge.

        See Also
        --------
        Optimal : Learn a policy and estimate its value, in one fit.

        Examples
        --------
        >>> import pandas as pd
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
        >>> policy = model.learn(gamma=0.7)
        >>> policy(pd.DataFrame({"x1": [-1, 1], "x2": [1, -1]})).tolist()
        [0, 1]
        """
        return pipeline.learn(
            self._source,
            Optimal(learner, cost=cost, budget=budget),
            gamma=gamma,
            horizon=horizon,
            discount_per=discount_per,
            reference=reference,
            minimize=minimize,
            stationary=self._stationary if stationary is None else stationary,
            absorb=absorb,
            jackknife=jackknife,
            memory=memory,
            cov_type="HC2",
            seed=seed,
        )

    def __repr__(self) -> str:
        return f"<ValueModel {self.formula!r} on {self.nobs:,} transitions>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": self._source.picklable(self._design)}

    def _reader(self) -> Reader:
        return self._source.reader(self._design)


class RandomisedModel(ValueModel):
    """A table whose actions this package drew, from the state alone."""

    _is_randomised = True

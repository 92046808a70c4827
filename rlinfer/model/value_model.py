"""`fit` and `ValueModel`."""

import inspect
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from rlinfer.design import Input
from rlinfer.design.basis import EXPONENT
from rlinfer.design.formula.expression import caller_variables
from rlinfer.design.formula.names import Names
from rlinfer.design.table.build import Design, build_design
from rlinfer.design.table.frames import as_table
from rlinfer.design.table.layout import Layout
from rlinfer.diagnostics.notes import warn_of
from rlinfer.errors import warn
from rlinfer.learners import LearnedPolicy, Trainer
from rlinfer.learners.training import NOT_CONVERGED, as_learner
from rlinfer.model.estimation import estimate
from rlinfer.model.facts import Scope
from rlinfer.model.options import Options
from rlinfer.model.remedies import Remedies, choose_remedies
from rlinfer.model.request import read_request
from rlinfer.policies import Reader
from rlinfer.progress import Progress
from rlinfer.results import ValueResults


class ValueModel:
    """A table read by a formula, to be fitted as often as you like.

    The arguments are those of `fit`.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> model.nobs, model.actions
    (750, [0, 1])
    >>> [model.fit("x1 > 0", gamma=gamma).gamma for gamma in (0.3, 0.7)]
    [0.3, 0.7]
    """

    def __init__(
        self,
        data: Any,
        formula: str,
        *,
        terminal: Hashable | None = None,
        available: Hashable | Mapping[Any, Hashable] | None = None,
        next_state: Mapping[Hashable, Hashable] | None = None,
        step: Any = "auto",
        max_gap: Any = None,
        missing: str = "drop",
    ) -> None:
        self.formula = formula
        self._table = self._kept(as_table(data))
        self._layout = Layout(terminal, available, next_state, step, max_gap, missing)
        self._context = caller_variables()
        self._design = self._build()

    @property
    def nobs(self) -> int:
        """The number of transitions."""
        return self._design.account.used

    @property
    def actions(self) -> list[Any]:
        """The actions' labels, in order."""
        return list(self._design.space.actions.labels)

    @property
    def account(self) -> dict[str, int]:
        """The number of input rows with each fate."""
        return dict(self._design.account.fates)

    def fit(
        self,
        policy: Any = None,
        *,
        gamma: float = 0.5,
        reference: Any = "initial",
        cov_type: str = "auto",
        ridge: float = 0.0,
        method: Any = "sieve",
        checks: bool = True,
        basis_exponent: float = EXPONENT,
        seed: int = 0,
        progress: Progress = "auto",
        absorb: Any = "auto",
        jackknife: bool = True,
        cluster: Hashable | None = None,
    ) -> ValueResults:
        """Estimate the values of policies. The arguments are those of `rlinfer.fit`."""
        options = Options.read(
            self._names(),
            gamma=gamma,
            reference=reference,
            cov_type=cov_type,
            ridge=ridge,
            method=method,
            checks=checks,
            basis_exponent=basis_exponent,
            seed=seed,
            progress=progress,
            absorb=absorb,
            jackknife=jackknife,
            cluster=cluster,
        )
        reader = self._reader()
        request = read_request(policy, reader, self._design, options.method)
        design, remedies = self._prepared(options, request.inputs, request.reserved)
        results = estimate(
            design, request.settled(design), reader, options, remedies, Scope(table=self._table)
        )
        warn_of(results._record.notes)
        return results

    def learn(
        self,
        learner: Any = "double_fqi",
        *,
        gamma: float = 0.5,
        seed: int = 0,
        absorb: Any = "auto",
        jackknife: bool = True,
    ) -> LearnedPolicy:
        """Learn a policy from all the data, without evaluating it. `learner` is as in `Optimal`."""
        learner, given = as_learner(learner), {"absorb": absorb, "jackknife": jackknife}
        options = Options.read(self._names(), gamma=gamma, seed=seed, cov_type="HC2", **given)
        design, remedies = self._prepared(options, [], [])
        trainer = Trainer(
            learner,
            design,
            self._reader(),
            options.horizon,
            options.seed,
            remedies.net_rewards,
        )
        trained = trainer.train(design.sample)
        if not trained.converged:
            warn(f"The learner did not converge. {NOT_CONVERGED}")
        return trainer.publish(trained)

    def __repr__(self) -> str:
        return f"<ValueModel {self.formula!r} on {self.nobs:,} transitions>"

    def __getstate__(self) -> dict[str, Any]:
        """Keep, of the caller's variables, only those that the formula uses."""
        used = self._design.caller_names
        context = {k: v for k, v in self._context.items() if k in used and not inspect.ismodule(v)}
        return vars(self) | {"_context": context}

    def _kept(self, table: Any) -> Any:
        """Copy the table, as a later fit may read more of it. pandas 3 copies only on a write."""
        return table.copy(deep=pd.__version__ < "3") if isinstance(table, pd.DataFrame) else table

    def _prepared(
        self, options: Options, inputs: list[Input], reserved: list[Hashable]
    ) -> tuple[Design, Remedies]:
        """Read the table again if the call needs more of its columns, and choose the remedies."""
        design, groups = self._design, options.grouping_columns(self._design.formula)
        inputs, reserved = [*inputs, *map(Input, groups)], [*reserved, *groups]
        if reserved or not design.space.codings.keys() >= set(inputs):
            design = self._build(inputs, reserved)
        return choose_remedies(design, options)

    def _names(self) -> Names:
        """The columns, with the id and the time even if they are computed."""
        formula = self._design.formula
        keys = [key for key in (formula.id, formula.time) if key is not None]
        return Names(dict.fromkeys([*self._table.columns, *keys]))

    def _build(self, *carry_and_reserve: Any) -> Design:
        return build_design(
            self._table, self.formula, self._layout, self._context, *carry_and_reserve
        )

    def _reader(self) -> Reader:
        space, context = self._design.space, self._context | caller_variables()
        return Reader(Names(self._table.columns), space.inputs, space.actions, context)


class _FittedOnce(ValueModel):
    def _kept(self, table: Any) -> Any:
        return table


def fit(
    data: Any,
    formula: str,
    *,
    policy: Any = None,
    gamma: float = 0.5,
    reference: Any = "initial",
    terminal: Hashable | None = None,
    available: Hashable | Mapping[Any, Hashable] | None = None,
    next_state: Mapping[Hashable, Hashable] | None = None,
    step: Any = "auto",
    max_gap: Any = None,
    missing: str = "drop",
    cov_type: str = "auto",
    ridge: float = 0.0,
    method: Any = "sieve",
    checks: bool = True,
    basis_exponent: float = EXPONENT,
    seed: int = 0,
    progress: Progress = "auto",
    absorb: Any = "auto",
    jackknife: bool = True,
    cluster: Hashable | None = None,
) -> ValueResults:
    """Estimate how good policies are, with intervals and tests, from a long table.

    A policy's value is the expected sum of rewards, discounted by `gamma`, if it were followed
    from now on. Formulas and policy expressions are Python code: do not take them from strangers.

    Parameters
    ----------
    data : DataFrame
        One row for each subject and decision; pandas, Polars, pyarrow or Dask. It is not modified.
    formula : str
        ``"reward ~ state | action | id"``, and ``| time`` unless the rows are in time order.
    policy : policy, list or dict, optional
        "behavior", "optimal" or `Optimal`, an action's label, an expression, `rule`,
        `randomized`, `epsilon_greedy`, a function of a DataFrame of states, a fitted classifier
        or a learned policy. A dict names them. By default: the behavior, each constant action
        (if there are at most 10), and "optimal".
    gamma : float
        The discount, in [0, 1).
    reference : "initial", "pooled", DataFrame or dict
        The starting states to average over: the population that the episodes' first states were
        drawn from; all observed states; the given states; or one state.
    terminal : column, optional
        True where the process ends for good after this row's reward.
    available : column or dict, optional
        False where treatment was impossible; or a dict from each action to such a column.
    next_state : dict, optional
        From each state column to its next-step column, if a row holds a whole transition.
    step : "auto", "irregular", number or pandas offset
        The clock. On a regular one, only rows one step apart form a transition.
    max_gap : number or length of time, optional
        The longest step that still joins two rows on an irregular clock.
    missing : {"drop", "impute", "raise"}
        Whether to lose, and count, the transitions that need a missing cell. "impute" keeps those
        that lack only their next state, as is always done in a table with `terminal`.
    cov_type : {"auto", "HC2", "HC0", "cluster"}
        HC0 is the paper's, and HC2 corrects it for leverage. "cluster" is by subject. "auto" is
        HC2, or clustered where subjects differ.
    ridge : float
        A penalty on the variation of Q, for a nearly singular equation.
    method : {"sieve", "drl", "ipw", "aipw"}, `DRL`, `IPW`, `AIPW` or `Estimator`
        The estimator for fixed policies.
    checks : bool
        Whether to run the basis and Markov checks, which refit the model. It changes no estimate.
    basis_exponent : float
        The automatic sieve has about N ** `basis_exponent` functions for each action.
    seed : int
        For the learners, cross-fitting and random orderings. Equal calls give equal numbers.
    progress : bool or "auto"
        Whether to show a progress bar; "auto" does for long work in a terminal or notebook.
    absorb : "auto", column, list of columns or None
        Additive effects to remove: of the id, the time, or other columns that no action can
        change. "auto" absorbs the id where subjects differ for good, and the time where the
        process drifts. The summary's header says what was absorbed.
    jackknife : bool
        Whether to remove the bias that absorbing the id leaves in short trajectories.
    cluster : column, optional
        Cluster by this column, each of whose groups holds whole subjects.

    Returns
    -------
    ValueResults

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=50, horizon=60, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=["behavior", "x1 > 0"])
    >>> results.nobs
    3000
    >>> results.compare("x1 > 0", "behavior").conf_low > 0
    True
    """
    model = _FittedOnce(
        data,
        formula,
        terminal=terminal,
        available=available,
        next_state=next_state,
        step=step,
        max_gap=max_gap,
        missing=missing,
    )
    return model.fit(
        policy,
        gamma=gamma,
        reference=reference,
        cov_type=cov_type,
        ridge=ridge,
        method=method,
        checks=checks,
        basis_exponent=basis_exponent,
        seed=seed,
        progress=progress,
        absorb=absorb,
        jackknife=jackknife,
        cluster=cluster,
    )

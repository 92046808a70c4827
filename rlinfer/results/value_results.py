"""The results of a fit."""

import pickle
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlinfer.arguments import one_of
from rlinfer.diagnostics.notes import notes_of, warn_of
from rlinfer.errors import RLInferError, listed
from rlinfer.files.atomic import Destination
from rlinfer.learners import LearnedPolicy
from rlinfer.reports import Summary
from rlinfer.results import plots, state_plots
from rlinfer.results.inference import Comparison
from rlinfer.results.record import Record
from rlinfer.results.storage import read_record, write_record
from rlinfer.results.tabulation import adjusted, summarise
from rlinfer.results.value_functions import ValueFunctions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ADJUSTMENTS = ("holm", "bonferroni", "sidak", "holm-sidak", "fdr_bh", "fdr_by", "none")
_FIELDS = list(Comparison.__dataclass_fields__)


@dataclass(frozen=True, eq=False, repr=False)
class ValueResults:
    """The policies' values, with their joint covariance. It is immutable.

    The parameters are the values, indexed by policy name, so the habits of statsmodels carry over.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=50, horizon=60, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t")
    >>> results.params.index.tolist()
    ['behavior', 'always 0', 'always 1', 'optimal']
    >>> results.compare("optimal", "behavior").p_value < 0.001
    True
    >>> results.predict({"x1": 0.5, "x2": 0.5}, "always 1").columns.tolist()
    ['estimate', 'std_error', 'conf_low', 'conf_high']
    """

    _record: Record
    _functions: ValueFunctions | None = None

    @property
    def params(self) -> pd.Series:
        """The estimated values."""
        return self._values()["estimate"].rename(None)

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._values()["std_error"].rename(None)

    @property
    def tvalues(self) -> pd.Series:
        """The statistics for the hypotheses that each value is zero."""
        return self._values()["statistic"].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values for the hypotheses that each value is zero."""
        return self._values()["p_value"].rename(None)

    @property
    def nobs(self) -> int:
        """The number of transitions."""
        return self._record.nobs

    @property
    def nsubjects(self) -> int:
        """The number of subjects that have a transition."""
        return self._record.subjects

    @property
    def gamma(self) -> float:
        """The discount."""
        return self._record.gamma

    @property
    def cov_type(self) -> str:
        """The kind of covariance."""
        return self._record.cov_type

    @property
    def model(self) -> SimpleNamespace:
        """The names that table makers such as statsmodels' ``summary_col`` look for."""
        record = self._record
        names = list(record.inference.names)
        return SimpleNamespace(formula=record.formula, endog_names=record.reward, exog_names=names)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """By policy: `support`, `effective_n`, `extrapolation`, `df`, `basis_p` and `markov_p`."""
        return self._record.diagnostics.copy()

    @property
    def notes(self) -> pd.DataFrame:
        """The summary's notes: the `check`, its `text`, and whether it `failed`."""
        return pd.DataFrame(map(vars, self._record.notes), columns=["check", "text", "failed"])

    @property
    def blocks(self) -> pd.DataFrame:
        """One row for each block on which a learned policy was evaluated."""
        if self._record.blocks is None:
            raise _NotThereError('There are no blocks, since "optimal" was not among the policies.')
        return self._record.blocks.copy()

    @property
    def learned_policy(self) -> LearnedPolicy:
        """The rule that the (first) learner finds on all the data."""
        for policy in self._live("The learned policy").learned.values():
            return policy
        raise _NotThereError('No policy was learned, since "optimal" was not among the policies.')

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ends of each 1 − `alpha` interval, in columns 0 and 1."""
        return self._values(alpha)[["conf_low", "conf_high"]].set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Return the values' covariance matrix."""
        inference = self._record.inference
        return pd.DataFrame(inference.matrix, list(inference.names), list(inference.names))

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one row for each policy: `term`, and the six columns of `compare`."""
        return self._values(alpha).rename_axis("term").reset_index()

    def compare(
        self,
        a: str,
        b: str,
        *,
        alpha: float = 0.05,
        alternative: str = "two-sided",
        margin: float = 0,
    ) -> Comparison:
        """Estimate the value of `a` less that of `b`, and test whether it equals `margin`.

        `alternative` is "two-sided", "greater" or "less"; a one-sided interval has an infinite
        end. For non-inferiority of `a`, give "greater" and a negative margin.
        """
        inference = self._record.inference
        return inference.test(inference.weights(a, b), alpha, alternative, margin)

    def compare_all(
        self, baseline: str = "behavior", adjust: str | None = "holm", *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Compare every other policy with `baseline`.

        `adjust` corrects the p-values, but not the intervals, for multiplicity: "holm",
        "bonferroni", "sidak", "holm-sidak", "fdr_bh", "fdr_by" or None.
        """
        inference = self._record.inference
        method = one_of("adjust", adjust or "none", ADJUSTMENTS)
        others = [name for name in inference.names if name != self._name(baseline)]
        rows = [dict(self.compare(name, baseline, alpha=alpha)) for name in others]
        table = pd.DataFrame(rows, others, _FIELDS)
        return table if method == "none" else table.assign(p_value=adjusted(table.p_value, method))

    def compare_by_block(
        self,
        a: str = "optimal",
        b: str = "behavior",
        *,
        floor: float = 1e-8,
        alpha: float = 0.05,
        alternative: str = "two-sided",
        margin: float = 0,
    ) -> Comparison:
        """Compare a learned policy with a fixed one block by block, as the paper does.

        Both are evaluated on each block, which is weighted by Nₖ/max(σₖ, δ). The floor δ keeps
        the interval valid if `b` is already optimal and the difference has no variance. It is
        sd(Y)·N^(−1/7)/(1 − γ), or `floor` if that is larger.
        `compare` is usually shorter: it values `b` on all the data.
        """
        functions = self._live("A comparison by block")
        names = self._name(a), self._name(b)
        return functions.compare_by_block(*names, floor, alpha, alternative, margin)

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses one by one, such as ``"optimal - behavior = 0"``.

        Names match literally, longest first, or in backticks. ``a = b = c`` is two hypotheses. A
        dict from name to value, a matrix, or a pair (R, q) also serves. The result is
        statsmodels' ``ContrastResults``.
        """
        from rlinfer.results.hypotheses import TTest, read_hypotheses

        inference = self._record.inference
        return TTest(inference, *read_hypotheses(r_matrix, inference))

    def wald_test(self, r_matrix: Any, *, use_f: bool = True, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly, by F or else chi-square. They are written as in `t_test`.

        The statistic is always a scalar; `scalar` is accepted for the sake of statsmodels' habits.
        """
        from rlinfer.results.hypotheses import read_hypotheses, wald_test

        inference = self._record.inference
        return wald_test(inference, *read_hypotheses(r_matrix, inference), use_f)

    def f_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses jointly by F, as `wald_test` does by default."""
        return self.wald_test(r_matrix)

    def predict(
        self,
        newdata: Any,
        policy: str | None = None,
        *,
        versus: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Estimate a policy's value, or its difference from `versus`, at each state of `newdata`.

        `policy` may be left out if there is only one, or only one besides the behavior. A lag
        is supplied as a column named ``lag(x)``.
        """
        names = self._chosen(policy), self._optional(versus)
        table, findings = self._live("Prediction").predict(
            newdata, *names, alpha, "newdata", "`newdata`"
        )
        warn_of(notes_of(findings))
        return table

    def q_values(
        self, newdata: Any, policy: str | None = None, *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate a fixed policy's Q-function: a row for each state and action, on its index.

        An action that is unavailable in a state, or has no data there, gets NaN.
        """
        return self._live("The Q-function").q_values(
            newdata, self._chosen(policy), alpha, "newdata"
        )

    def coefficients(self, policy: str | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Return a fixed policy's sieve coefficients, by `action` and `term`, with intervals.

        A coefficient that the data do not identify is NaN.
        """
        return self._live("The coefficients").coefficients(self._chosen(policy), alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the report: a header, the values, their differences and the notes."""
        return summarise(self._record, alpha)

    def plot(
        self, versus: str | None = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a forest plot of the values, or of their differences from `versus`."""
        return plots.plot_estimates(self._record, self._optional(versus), alpha, ax)

    def plot_value(
        self,
        x: Hashable | None = None,
        y: Hashable | None = None,
        *,
        policy: str | Sequence[str] | None = None,
        versus: str | None = None,
        q: bool = False,
        action: Any = None,
        at: Mapping[Hashable, Any] | None = None,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the value along one or two columns of the state, with pointwise intervals.

        Parameters
        ----------
        x, y : str, optional
            `x` defaults to the first continuous column. A discrete `y` gives a curve for each
            level; two continuous columns give a map, with contours of the interval's half-width.
        policy : str or list, optional
            By default all of them; but where `y`, `q` or `at` multiplies the curves, the learned
            policy, or else the first fixed one.
        versus : str, optional
            Draw the difference from this policy.
        q, action
            Draw a fixed policy's Q-function instead: for every action, or for this one.
        at : dict, optional
            Where to hold other columns, instead of at their median or commonest level. A list
            gives a curve for each of its values.
        """
        functions = self._live("A plot along the state")
        names = [policy] if isinstance(policy, str) else [] if policy is None else policy
        is_q = q or action is not None
        wanted = state_plots.Quantity(functions, self._optional(versus), is_q, action, alpha)
        policies = [self._name(name) for name in names]
        return state_plots.plot_value(self._record, wanted, x, y, policies, at, ax)

    def plot_policy(
        self,
        x: Hashable | None = None,
        y: Hashable | None = None,
        *,
        policy: str | None = None,
        at: Mapping[Hashable, Any] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Map the action of the learned policy, or a named one, over one or two columns.

        By default these are the first two, continuous ones first. `at` is as in `plot_value`.
        """
        functions = self._live("A map of a policy")
        return state_plots.plot_policy(functions, x, y, self._optional(policy), at, ax)

    def plot_diagnostics(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each policy's `diagnostics` beside the limits of the checks."""
        return plots.plot_diagnostics(self._record, ax)

    def plot_blocks(
        self, policy: str | None = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a learned policy's value on each of its `blocks`, and their combination.

        A block's interval takes the starting states as fixed; the combined one is the summary's.
        """
        return plots.plot_blocks(self._record, self.blocks, self._optional(policy), alpha, ax)

    def save(self, path: Destination) -> None:
        """Write the tables, tests and summary, without any subject's rows, for `rlinfer.load`.

        `path` may also be a file that is open for writing bytes.
        """
        write_record(self._record, path)

    def __repr__(self) -> str:
        return f"<ValueResults of {listed(self._record.inference.names)}; see .summary()>"

    def __reduce__(self) -> tuple[Any, ...]:
        functions = self._functions
        for name in functions.estimands if functions else ():
            try:
                pickle.dumps(
                    functions and (functions.policies(name), functions.estimands[name].policy)
                )
            except Exception as error:
                raise _UnpicklableError(
                    f"The policy `{name}` cannot be pickled ({error}). Write it as an expression "
                    "or a module-level function, or keep the tables with results.save(path)."
                ) from error
        return ValueResults, (self._record, self._functions)

    def __copy__(self) -> "ValueResults":
        return self

    def __deepcopy__(self, memo: Any) -> "ValueResults":
        return self

    def _values(self, alpha: float = 0.05) -> pd.DataFrame:
        inference = self._record.inference
        rows = [vars(inference.test(inference.weights(name), alpha)) for name in inference.names]
        return pd.DataFrame(rows, list(inference.names))

    def _name(self, name: str) -> str:
        inference = self._record.inference
        return inference.names[inference.index(name)]

    def _optional(self, name: str | None) -> str | None:
        return None if name is None else self._name(name)

    def _chosen(self, policy: str | None) -> str:
        if policy is not None:
            return self._name(policy)
        names = self._record.inference.names
        targets = [name for name in names if name != self._record.baseline] or names
        if len(targets) == 1:
            return targets[0]
        raise RLInferError(
            f"There are several policies. Name one as `policy`: {listed(names, 20)}."
        )

    def _live(self, what: str) -> ValueFunctions:
        if self._functions is None:
            raise _NotThereError(
                f"{what} needs the transitions, which a saved file does not hold. Fit again, or "
                "keep the results with pickle."
            )
        return self._functions


class _NotThereError(RLInferError, AttributeError):
    """Also an AttributeError, so that `hasattr` and other introspection work."""


class _UnpicklableError(RLInferError, pickle.PicklingError):
    pass


def load(path: Destination) -> ValueResults:
    """Read results that `ValueResults.save` wrote. Loading runs no code from the file.

    The tables, tests, summary and `plot` are restored; prediction is not. `path` may also be a
    file that is open for reading bytes.

    Examples
    --------
    >>> import rlinfer as rl, tempfile
    >>> data = rl.environments.scenario("A").simulate(n=25, horizon=30, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy="behavior")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     results.save(f"{folder}/fit.rlinfer")
    ...     rl.load(f"{folder}/fit.rlinfer").params.equals(results.params)
    True
    """
    return ValueResults(read_record(path))

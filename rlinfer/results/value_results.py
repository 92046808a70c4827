"""The results of a fit."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlinfer.analyses import curves
from rlinfer.analyses.influence import influence_table
from rlinfer.analyses.parameters import Parameters
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arguments import as_list, one_of
from rlinfer.arrays import Floats
from rlinfer.errors import RLInferError, listed, nearest
from rlinfer.files.atomic import Destination
from rlinfer.inference.across_outcomes import AcrossOutcomes, ratio_of_contrasts
from rlinfer.inference.contrasts import Comparison
from rlinfer.inference.ratios import Ratio, read_scale
from rlinfer.reports import Summary
from rlinfer.results.around_a_decision import AroundADecision
from rlinfer.results.by_state import ByState
from rlinfer.results.dose_response import ByDose
from rlinfer.results.for_whom import ForWhom
from rlinfer.results.learned import OfLearnedPolicies
from rlinfer.results.outcomes import inference_for, of_all_outcomes
from rlinfer.results.plotting import overview as plots
from rlinfer.results.storage import read_record, write_record
from rlinfer.results.tabulation import adjusted, summarise
from rlinfer.results.validation import AgainstTheData
from rlinfer.results.violations import UnderViolations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ADJUSTMENTS = ("holm", "bonferroni", "sidak", "holm-sidak", "fdr_bh", "fdr_by", "none")


@dataclass(frozen=True, eq=False, repr=False)
class ValueResults(
    ByState,
    ForWhom,
    ByDose,
    AroundADecision,
    OfLearnedPolicies,
    UnderViolations,
    AgainstTheData,
    Parameters,
):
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
    def outcomes(self) -> list[str]:
        """The names that `outcome` takes."""
        return list(self._record.outcomes)

    @property
    def model(self) -> SimpleNamespace:
        """The names that table makers such as statsmodels' ``summary_col`` look for."""
        record = self._record
        names = list(record.inference.names)
        return SimpleNamespace(formula=record.formula, endog_names=record.reward, exog_names=names)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """By policy: `support`, `effective_n`, `extrapolation`, `df`, `basis_p` and `markov_p`.

        Under the panel model, `one_step` has each value by the paper's estimator. With doses,
        `beyond` is the share of a fixed policy's decisions beyond those seen in like states.
        Pooled results have the fits' medians, and `fmi`, the fraction of missing information.
        """
        return self._record.diagnostics.copy()

    @property
    def notes(self) -> pd.DataFrame:
        """The summary's notes: the `check`, its `text`, whether it `failed`, and its advice.

        `change` holds the arguments of `fit` that mend a warning with nothing more from you, as in
        ``rl.fit(data, **{**call, **change})``. It is empty if there are none. `advice` lists each
        piece of the text's advice, with any `condition` that only you can confirm.
        """
        return self._record.notes_table()

    def cov_params(self, *, outcomes: bool = False) -> pd.DataFrame:
        """Return the values' covariance matrix.

        Parameters
        ----------
        outcomes : bool
            Whether to include the further `outcomes`, with names such as ``"cost[always 1]"``.

        Returns
        -------
        DataFrame
            A row and a column for each policy, or for each outcome and policy.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.cov_params().shape
        (2, 2)
        """
        inference = of_all_outcomes(self._record) if outcomes else self._record.inference
        return pd.DataFrame(inference.matrix, list(inference.names), list(inference.names))

    def compare(
        self,
        a: str,
        b: str,
        *,
        alpha: float = 0.05,
        alternative: str = "two-sided",
        margin: float = 0,
        scale: str = "difference",
    ) -> Comparison:
        """Estimate the value of `a` less that of `b`, or their ratio, and test it.

        Parameters
        ----------
        a, b : str
            The names of two policies. ``"cost[always 1]"`` is a policy's value of one of the
            `outcomes`. Where one is named, either side may be a sum, such as
            ``"cost[always 1] - cost[always 0]"``.
        alpha : float
            The intervals have the level 1 − `alpha`.
        alternative : {"two-sided", "greater", "less"}
            A one-sided interval runs on as far as is possible.
        margin : float
            The difference under the null hypothesis. For non-inferiority of `a`, give "greater" and
            a negative margin. A ratio is tested against 1, unless this gives another.
        scale : {"difference", "ratio", "odds_ratio"}
            With "ratio", it is the value of `a` over that of `b`. An "odds_ratio" is for values
            that are probabilities.

        Returns
        -------
        Comparison
            The estimate, with its standard error, test and interval.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> round(results.compare("always 1", "always 0").estimate, 2)
        -1.65
        """
        inference = inference_for(self._record, [a, b])
        relative = read_scale(scale)
        if relative is None:
            return inference.test(inference.weights(a, b), alpha, alternative, margin)
        is_of_sums = isinstance(inference, AcrossOutcomes) and not {a, b} <= set(inference.names)
        if is_of_sums and relative is read_scale("ratio"):
            return ratio_of_contrasts(inference, a, b, alpha, alternative, margin)
        ratio = Ratio(inference, relative, inference.index(a), inference.index(b), (a, b))
        return ratio.test(alpha, alternative, margin)

    def compare_all(
        self,
        baseline: str = "behavior",
        adjust: str | None = "holm",
        *,
        alpha: float = 0.05,
        joint: bool = False,
    ) -> pd.DataFrame:
        """Compare every other policy with `baseline`.

        Parameters
        ----------
        baseline : str
            The policy that is subtracted from the others.
        adjust : str or None
            The correction of the p-values, but not the intervals, for multiplicity: "holm",
            "bonferroni", "sidak", "holm-sidak", "fdr_bh", "fdr_by" or None.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold all together, and not only each alone.

        Returns
        -------
        DataFrame
            A row for each other policy, with the six fields of a `Comparison`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.compare_all("always 0").estimate.round(2).to_dict()
        {'always 1': -1.65}
        """
        inference = self._record.inference
        method = one_of("adjust", adjust or "none", ADJUSTMENTS)
        others = [name for name in inference.names if name != self._name(baseline)]
        contrasts = np.array([inference.weights(name, baseline) for name in others])
        table = inference.table(contrasts, alpha, joint).set_axis(others)
        return table if method == "none" else table.assign(p_value=adjusted(table.p_value, method))

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses one by one, such as ``"optimal - behavior = 0"``.

        Parameters
        ----------
        r_matrix : str, list, dict, array or tuple
            Text, a list of texts, a dict from name to value, a matrix R, or a pair (R, q). Names
            match literally, longest first, or in backticks. ``a = b = c`` is two hypotheses.
            ``cost[a]`` is the policy's value of one of the `outcomes`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            The statistic and the p-value, as statsmodels gives them.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> round(float(results.t_test("always 1 = always 0").pvalue), 2)
        0.01
        """
        from rlinfer.inference.hypotheses import TTest, read_hypotheses

        inference = inference_for(self._record, r_matrix)
        return TTest(inference, *read_hypotheses(r_matrix, inference))

    def wald_test(self, r_matrix: Any, *, use_f: bool = True, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly.

        Parameters
        ----------
        r_matrix : str, list, dict, array or tuple
            The hypotheses, written as in `ValueResults.t_test`.
        use_f : bool
            Whether to use an F test, or else chi-square.
        scalar : bool
            It is accepted as in statsmodels. The statistic is always a scalar.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            The statistic and the p-value, as statsmodels gives them.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.wald_test("always 1 = 0, always 0 = 0").df_num
        2
        """
        from rlinfer.inference.hypotheses import read_hypotheses, wald_test

        inference = inference_for(self._record, r_matrix)
        return wald_test(inference, *read_hypotheses(r_matrix, inference), use_f)

    def f_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses jointly by F, as `wald_test` does by default.

        Parameters
        ----------
        r_matrix : str, list, dict, array or tuple
            The hypotheses, written as in `ValueResults.t_test`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            The statistic and the p-value, as statsmodels gives them.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> round(float(results.f_test("always 1 = always 0").pvalue), 2)
        0.01
        """
        return self.wald_test(r_matrix)

    def curve(
        self,
        policy: str | None = None,
        versus: str | None = None,
        *,
        alpha: float = 0.05,
        joint: bool = False,
        cumulative: bool = True,
    ) -> pd.DataFrame:
        """Estimate the total of the first 1, 2, … rewards of a finite horizon, with intervals.

        With an event as the reward, it is the risk curve. If no reward is negative, neither a
        policy's curve nor its limits ever fall.

        Parameters
        ----------
        policy : str, optional
            It may be left out if there is only one, or only one besides the behavior.
        versus : str, optional
            A policy whose value is subtracted.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the band holds at all the steps together.
        cumulative : bool
            False gives each step's own reward, with any discount, and not the running total.

        Returns
        -------
        DataFrame
            A row for each step, with `estimate`, `std_error`, `conf_low` and `conf_high`. A risk
            curve also has `at_risk`, the subjects at that step whose actions so far the policy
            could have taken, and `at_risk_versus` for any `versus`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1], horizon=3)
        >>> results.curve("always 1").estimate.round(2).tolist()
        [-0.64, -0.92, -1.49]
        >>> results.curve("always 1", cumulative=False).estimate.round(1).tolist()
        [-0.6, -0.3, -0.6]
        """
        name = self._chosen(policy)
        versus = self._optional(versus)
        fits = self._each("A curve")
        return curves.curve(fits, self._record, name, versus, alpha, joint, cumulative)

    def outcome(self, name: str) -> "ValueResults":
        """Return the same policies' results for a further outcome, competing event or "cost".

        Parameters
        ----------
        name : str
            One of `outcomes`.

        Returns
        -------
        ValueResults
            The results with that column as the reward.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=1, outcomes=["x1"])
        >>> results.outcome("x1").params.round(2).to_dict()
        {'always 1': -0.16}
        """
        records = self._record.outcomes
        if name not in records:
            others = nearest(name, records) if records else "Give `outcomes` to the fit."
            raise RLInferError(f"No outcome here is named `{name}`. {others}")
        fits = tuple(fit.outcome(name) for fit in self._fits)
        return ValueResults(records[name], self._of_outcomes.get(name), _fits=fits)

    def influence(self, policy: str | None = None) -> pd.DataFrame:
        """Return each transition's part in the estimates.

        An influence is about what the estimate would lose without that row. It is mostly the
        row's weight times its residual. Over a finite horizon each step has its own of both, so
        they are NaN.

        Some estimates add up a few fits: the jackknife's, and that of a policy that reads the
        natural action, which is the behavior's plus the policy's less the identity's. The weight
        is then that of the row's reward in the sum. The residual is NaN, as each fit has its own.

        Parameters
        ----------
        policy : str, optional
            By default, all the policies.

        Returns
        -------
        DataFrame
            A row for each `policy`, `id` and `time`, with its `weight`, `residual` and `influence`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.influence("always 1").shape
        (800, 6)
        """
        names = self._record.inference.names if policy is None else [self._name(policy)]
        return influence_table(self._live("The influence of each row"), names)

    def summary(self, alpha: float = 0.05, *, versus: str | None = None) -> Summary:
        """Return the report: a header, the values, their differences and the notes.

        Parameters
        ----------
        alpha : float
            The intervals have the level 1 − `alpha`.
        versus : str, optional
            The policy that differences are taken from: by default the behavior, or else the first.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> [table.title for table in results.summary().tables]
        ['Values', 'Differences from always 0']
        """
        return summarise(self._record, alpha, self._optional(versus))

    def plot(
        self, versus: str | None = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a forest plot of the values, or of their differences from `versus`.

        Parameters
        ----------
        versus : str, optional
            A policy whose value is subtracted.
        alpha : float
            The intervals have the level 1 − `alpha`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> ax = results.plot(ax=Figure().subplots())
        >>> ax.has_data()
        True
        """
        return plots.plot_estimates(self._record, self._optional(versus), alpha, ax)

    def plot_curve(
        self,
        policy: str | Sequence[str] | None = None,
        versus: str | None = None,
        *,
        alpha: float = 0.05,
        joint: bool = False,
        cumulative: bool = True,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the `curve` of one or more policies, by default all, each with its band.

        Parameters
        ----------
        policy : str or list, optional
            By default, all that have a curve.
        versus : str, optional
            A policy whose value is subtracted.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether each band holds at all its steps together.
        cumulative : bool
            False draws each step's own reward, and not the running total.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1], horizon=3)
        >>> ax = results.plot_curve(ax=Figure().subplots())
        >>> ax.get_xlabel()
        'decision'
        """
        names = [self._name(name) for name in ([] if policy is None else as_list(policy))]
        fits = self._each("A curve")
        versus = self._optional(versus)
        return curves.plot_curves(fits, self._record, names, versus, alpha, joint, cumulative, ax)

    def plot_diagnostics(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each policy's `diagnostics` beside the limits of the checks.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> ax = results.plot_diagnostics(ax=Figure().subplots())
        >>> ax.has_data()
        True
        """
        return plots.plot_diagnostics(self._record, ax)

    def save(self, path: Destination) -> None:
        """Write the tables, tests and summary, without any subject's rows, for `rlinfer.load`.

        Parameters
        ----------
        path : path or file
            Where to write, or a file that is open for writing bytes.

        Examples
        --------
        >>> import io
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> file = io.BytesIO()
        >>> results.save(file)
        >>> rl.load(io.BytesIO(file.getvalue())).nobs
        800
        """
        write_record(self._record, path)

    def __repr__(self) -> str:
        return f"<ValueResults of {listed(self._record.inference.names)}; see .summary()>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._functions is not None:
            _check_picklable(self._functions)
        return ValueResults, (self._record, self._functions, self._of_outcomes, self._fits)

    def __copy__(self) -> "ValueResults":
        return self

    def __deepcopy__(self, memo: Any) -> "ValueResults":
        return self

    def _table(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        names = list(self._record.inference.names)
        return self._record.inference.table(np.eye(len(names)), alpha, joint).set_axis(names)

    def _with_outcomes(
        self, others: Mapping[str, "ValueResults"], joint_covariance: Floats | None
    ) -> "ValueResults":
        """Take in further outcomes, and say whatever is doubtful of them alone."""
        notes = list(self._record.notes)
        for name, other in others.items():
            own = (n for n in other._record.notes if n.failed and n not in self._record.notes)
            notes += [
                replace(note, text=f"For the outcome `{name}`. {note.text}", policies=())
                for note in own
            ]
        records = {name: other._record for name, other in others.items()}
        notes.sort(key=lambda note: not note.failed)
        record = replace(
            self._record, notes=notes, outcomes=records, joint_covariance=joint_covariance
        )
        return ValueResults(record, self._functions, {n: r._functions for n, r in others.items()})


class _UnpicklableError(RLInferError, pickle.PicklingError):
    pass


def _check_picklable(functions: ValueFunctions) -> None:
    for name, estimand in functions.estimands.items():
        try:
            pickle.dumps((functions.policies(name), estimand.policy))
        except Exception as error:
            raise _UnpicklableError(
                f"The policy `{name}` cannot be pickled ({error}). Write it as an expression "
                "or a module-level function, or keep the tables with results.save(path)."
            ) from error


def load(path: Destination) -> ValueResults:
    """Read results that `ValueResults.save` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path : path or file
        The saved file, or one that is open for reading bytes.

    Returns
    -------
    ValueResults
        The tables, tests, summary and `plot` are restored. Whatever needs the transitions, as
        prediction does, is not.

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

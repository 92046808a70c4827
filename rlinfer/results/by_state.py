"""What the results say of single states, and of groups of them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlinfer.analyses import prediction, subgroups
from rlinfer.analyses.prediction import Intervals
from rlinfer.analyses.subgroups import Moderation, Subgroups
from rlinfer.arguments import as_list
from rlinfer.diagnostics.notes import notes_of, warn_of
from rlinfer.inference.ratios import read_scale
from rlinfer.results.base import ResultsBase
from rlinfer.results.plotting import states as state_plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ByState(ResultsBase):
    """The methods of `ValueResults` that evaluate the value functions at states."""

    def predict(
        self,
        newdata: Any,
        policy: str | None = None,
        *,
        versus: str | None = None,
        alpha: float = 0.05,
        joint: bool = False,
    ) -> pd.DataFrame:
        """Estimate a policy's value, or its difference from `versus`, at each state of `newdata`.

        Parameters
        ----------
        newdata : DataFrame or dict
            States, in the table's own columns. A lag is a column named ``lag(x)``.
        policy : str, optional
            It may be left out if there is only one, or only one besides the behavior.
        versus : str, optional
            A policy whose value is subtracted.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold all together, and not only each alone.

        Returns
        -------
        DataFrame
            The `estimate`, `std_error`, `conf_low` and `conf_high` of each state, on its index.
            They are NaN where the data do not support the policy.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.predict({"x1": 0.5, "x2": 0}, "always 1").estimate.round(2).tolist()
        [0.92]
        """
        name = self._chosen(policy)
        versus = self._optional(versus)
        table, findings = prediction.predict(
            self._each("Prediction"), newdata, name, versus, Intervals(alpha, joint)
        )
        warn_of(notes_of(findings))
        return table

    def compare_by(
        self,
        a: str,
        b: str | None,
        by: Hashable,
        *,
        alpha: float = 0.05,
        joint: bool = False,
        scale: str = "difference",
    ) -> Subgroups:
        """Compare the value of `a` with that of `b` within groups of the reference's states.

        Parameters
        ----------
        a : str
            The name of a policy.
        b : str or None
            The policy to subtract, or None for the value of `a` itself.
        by : column or str
            A column of the state, or an expression such as ``"day < 7"``.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold all together, and not only each alone.
        scale : {"difference", "ratio", "odds_ratio"}
            How the two values of a group are compared, as in `compare`.

        Returns
        -------
        Subgroups
            The difference or ratio in each group, and the test that it is the same in all.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> groups = results.compare_by("always 1", "always 0", by="x1 > 0")
        >>> groups.table.estimate.round(1).to_dict()
        {False: -4.4, True: 1.4}
        """
        fits = self._each("A comparison by group")
        return subgroups.compare_by(
            fits,
            self._record,
            self._name(a),
            self._optional(b),
            by,
            alpha,
            joint,
            read_scale(scale),
        )

    def moderation(
        self, a: str, b: str | None, moderators: str, *, scale: str = "difference"
    ) -> Moderation:
        """Summarise how the value of `a` less that of `b` varies over the reference's states.

        Parameters
        ----------
        a : str
            The name of a policy.
        b : str or None
            The policy to subtract, or None for the value of `a` itself.
        moderators : str
            Terms in the state's columns, such as ``"day + location"``.
        scale : {"difference", "ratio", "odds_ratio"}
            With either ratio, the coefficients are those of its logarithm. For a reward of 0 or 1
            at ``gamma=0``, "ratio" gives the causal excursion effect's log relative risk.

        Returns
        -------
        Moderation
            The coefficients of the best linear fit to the difference, with their tests.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> found = results.moderation("always 1", "always 0", "x1 + x2")
        >>> found.params.round(1).to_dict()
        {'Intercept': -1.0, 'x1': 3.9, 'x2': -1.4}
        """
        fits = self._each("Moderation")
        return subgroups.moderation(
            fits, self._record, self._name(a), self._optional(b), moderators, read_scale(scale)
        )

    def q_values(
        self, newdata: Any, policy: str | None = None, *, doses: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate a fixed policy's Q-function: the value of each first action in each state.

        Parameters
        ----------
        newdata : DataFrame or dict
            States, in the table's own columns. A lag is a column named ``lag(x)``.
        policy : str, optional
            It may be left out if there is only one, or only one besides the behavior.
        doses : number, list or dict, optional
            If the action has doses, the first ones, written as for `dose_response`. By default
            they are those in any column of `newdata` that has the dose's name, or else the
            quartiles of those that were seen. The behavior has a Q-function too in such a fit.
        alpha : float
            The intervals have the level 1 − `alpha`.

        Returns
        -------
        DataFrame
            A row for each state and `action`, with the columns of `predict`. An action with a dose
            and further parts has a column for each. One that is unavailable in a state, has no data
            there, or lies beyond the doses seen in like states, gets NaN.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.q_values({"x1": 0.5, "x2": 0}, "always 1").estimate.round(2).tolist()
        [-1.02, 0.92]
        """
        fits = self._each("The Q-function")
        name = self._chosen(policy)
        return prediction.q_values(fits, newdata, name, Intervals(alpha), doses=doses)

    def coefficients(self, policy: str | None = None, *, alpha: float = 0.05) -> pd.DataFrame:
        """Return the sieve's coefficients for a fixed policy's Q-function, with intervals.

        Parameters
        ----------
        policy : str, optional
            It may be left out if there is only one, or only one besides the behavior.
        alpha : float
            The intervals have the level 1 − `alpha`.

        Returns
        -------
        DataFrame
            A row for each `action` and `term`, with the fields of a `Comparison`. A coefficient
            that the data do not identify is NaN. A dose is among the terms, so only a label makes
            a column `action`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> results.coefficients("always 1").columns[:4].tolist()
        ['action', 'term', 'estimate', 'std_error']
        """
        return prediction.coefficients(self._live("The coefficients"), self._chosen(policy), alpha)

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
        joint: bool = False,
        average: bool = False,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the value along one or two columns of the state, with intervals.

        A curve has a gap wherever no state was observed nearby.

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
            Draw a fixed policy's Q-function instead: for every action, or for this one. With a
            dose, `action` takes the `doses` of `q_values`.
        at : dict, optional
            Where to hold other columns, instead of at their median or commonest level. A list
            gives a curve for each of its values.
        joint : bool
            Whether each curve's band holds at all its points together.
        average : bool
            Whether to average a curve over a few hundred observed values of the other columns,
            instead of holding them still. The band takes those values as fixed.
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
        >>> ax = results.plot_value("x1", ax=Figure().subplots())
        >>> ax.get_xlabel()
        'x1'
        """
        functions = self._live("A plot along the state")
        names = [] if policy is None else as_list(policy)
        is_q = q or action is not None
        wanted = state_plots.Quantity(
            functions, self._optional(versus), is_q, action, Intervals(alpha, joint), average
        )
        policies = [self._name(name) for name in names]
        return state_plots.plot_value(self._record, wanted, x, y, policies, at, ax)

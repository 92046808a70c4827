"""For whom one policy is better than another: by groups, and by moderators.

Both rest on a `Projection` of the value functions, so neither needs a new fit.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlinfer.analyses.log_projection import log_coefficients
from rlinfer.analyses.parameters import Parameters
from rlinfer.analyses.projection import Projection
from rlinfer.analyses.regressors import Regressors, groups_by, refuse_other_groups, terms_in
from rlinfer.analyses.report import Analysis, FitRecord, difference, interval_table
from rlinfer.analyses.value_functions import ValueFunctions, progress_of
from rlinfer.arrays import Floats
from rlinfer.diagnostics.notes import notes_of, warn_of
from rlinfer.diagnostics.of_estimates.thin_data import MIN_DF
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.finding import Finding
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.pooling import Pooled, pooled
from rlinfer.inference.q_fit.value_function import FULL_SUPPORT, MIN_SUPPORT
from rlinfer.inference.ratios import OddsRatioScale, Ratio, RatioScale, logarithms, ratio_table
from rlinfer.progress import with_clock
from rlinfer.reports import Cell, Summary, Table, count, fixed, forest_plot, p_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A value within so many standard errors of zero may be zero, at the level of 5%.
_CLEAR_OF_ZERO = 1.96


@dataclass(frozen=True)
class JointTest:
    """An F test that several contrasts are all zero."""

    statistic: float
    p_value: float
    df_num: int
    df_denom: float

    @classmethod
    def of(cls, inference: Inference, contrasts: Any) -> "JointTest":
        """Test the rows of `contrasts`. With no rows there is no test."""
        if not len(contrasts):
            return cls(np.nan, np.nan, 0, np.nan)
        from rlinfer.inference.hypotheses import wald_test

        found = wald_test(inference, contrasts, np.zeros(len(contrasts)), use_f=True)
        return cls(float(found.statistic), float(found.pvalue), found.df_num, found.df_denom)

    def __getitem__(self, key: str) -> float:
        value: float = vars(self)[key]
        return value

    def _table(self, hypothesis: str) -> Table:
        degrees = f"{self.df_num}, {min(self.df_denom, 1e6):,.0f}" if self.df_num else "0"
        row: list[Cell] = [hypothesis, fixed(self.statistic, 2), degrees, p_value(self.p_value)]
        return Table("Joint test", ["hypothesis", "F", "df", "P>F"], [row])


@dataclass(frozen=True, eq=False, repr=False)
class _Projected(Analysis):
    """What groups and moderators share. The `_scale` is None for a difference."""

    _scale: RatioScale | None

    @property
    def _noun(self) -> str:
        return "difference" if self._scale is None else self._scale.words

    def _no_test(self, test: JointTest) -> list[str]:
        """Return the remark that explains a missing test, if one is needed."""
        if len(self._inference.names) == 1 or test.df_num >= 1:
            return []
        if np.count_nonzero((self._inference.columns >= 0).all(axis=0)) < 2:
            return ["There is no joint test, since too few of the estimates can enter one."]
        return [
            f"There is no joint test, since the {self._noun} is the same in all these states, as "
            "it is in the long run."
        ]

    def _plot(
        self, table: pd.DataFrame, alpha: float, joint: bool, ax: "Axes | None", log: bool = False
    ) -> "Axes":
        kind = "joint intervals" if joint else "intervals"
        terms = f"({self._record.horizon}, {100 * (1 - alpha):g}% {kind})"
        no_effect = 1.0 if log else 0.0
        return forest_plot(
            table, reference=no_effect, xlabel=f"{self._what} {terms}", log=log, ax=ax
        )


@dataclass(frozen=True, eq=False, repr=False)
class Subgroups(_Projected):
    """A comparison of two policies within groups of states, from `ValueResults.compare_by`.

    Attributes
    ----------
    table : DataFrame
        A row for each group, with the six columns of `ValueResults.compare`.
    heterogeneity : JointTest
        The `statistic` and `p_value` of the test that the difference, or the ratio, is the same in
        every group.
    sizes : Series
        The number of the reference's states in each group.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> results = rl.fit(data, formula, policy=[0, 1])
    >>> groups = results.compare_by("always 1", "always 0", by="x1 > 0")
    >>> groups.sizes.to_dict()
    {False: 21, True: 19}
    >>> groups.heterogeneity.p_value < 0.05
    True
    """

    table: pd.DataFrame
    heterogeneity: JointTest
    sizes: pd.Series
    _alpha: float
    _joint: bool

    def summary(self) -> Summary:
        """Return the report: the difference in each group, and the test that they are alike.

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
        >>> groups = results.compare_by("always 1", "always 0", by="x1 > 0")
        >>> groups.summary().title
        'Differences by group'
        """
        groups = interval_table("Groups", self.table, self._alpha)
        rows = [[*row, count(size)] for row, size in zip(groups.rows, self.sizes, strict=True)]
        tables = [
            Table(groups.title, [*groups.columns, "states"], rows),
            self.heterogeneity._table("the same in every group"),
        ]
        remarks = []
        if self._joint:
            remarks.append("The intervals hold together. The p-values are each for one group.")
        remarks.append(
            "A group holds the states that one starts from. The policy is then followed "
            "wherever it leads."
        )
        if self._scale is not None:
            remarks.append(
                f"Each {self._noun} is tested against 1. The joint test compares their logarithms."
            )
            if (self.table.estimate == 0).any():
                remarks[-1] += " It counts half an event where there was none."
        remarks += self._no_test(self.heterogeneity)
        return self._summary(f"{self._noun.capitalize()}s by group", tables, *remarks)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot of the groups' differences, or of their ratios on a log axis.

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
        >>> groups = results.compare_by("always 1", "always 0", by="x1 > 0")
        >>> ax = groups.plot(ax=Figure().subplots())
        >>> ax.has_data()
        True
        """
        return self._plot(self.table, self._alpha, self._joint, ax, log=self._scale is not None)


@dataclass(frozen=True, eq=False, repr=False)
class Moderation(_Projected, Parameters):
    """The best linear summary of a difference between policies, from `ValueResults.moderation`.

    The parameters are its coefficients, with the `Intercept` first. For a ratio or an odds ratio
    they are on the log scale.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> results = rl.fit(data, formula, policy=[0, 1])
    >>> found = results.moderation("always 1", "always 0", "x1 + x2")
    >>> found.params.index.tolist()
    ['Intercept', 'x1', 'x2']
    >>> found.heterogeneity.p_value < 0.05
    True
    """

    @property
    def heterogeneity(self) -> JointTest:
        """The test that all the slopes are zero."""
        return JointTest.of(self._inference, self._slopes)

    def cov_params(self) -> pd.DataFrame:
        """Return the coefficients' covariance matrix.

        Returns
        -------
        DataFrame
            A row and a column for each term.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=[0, 1])
        >>> found = results.moderation("always 1", "always 0", "x1 + x2")
        >>> found.cov_params().shape
        (3, 3)
        """
        names = list(self._inference.names)
        return pd.DataFrame(self._inference.matrix, names, names)

    def wald_test(self, r_matrix: Any = None, *, use_f: bool = True, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly, such as ``"day = 0"``; by default, all the slopes.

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
        >>> found = results.moderation("always 1", "always 0", "x1 + x2")
        >>> bool(found.wald_test("x1 = 0").pvalue < 0.05)
        True
        """
        from rlinfer.inference.hypotheses import read_hypotheses, wald_test

        hypotheses = self._slopes if r_matrix is None else r_matrix
        return wald_test(self._inference, *read_hypotheses(hypotheses, self._inference), use_f)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the report: the coefficients, and the test that no term moderates.

        Parameters
        ----------
        alpha : float
            The intervals have the level 1 − `alpha`.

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
        >>> found = results.moderation("always 1", "always 0", "x1 + x2")
        >>> found.summary().title
        'Moderation'
        """
        test = self.heterogeneity
        tables = [interval_table("Coefficients", self._table(alpha), alpha)]
        if len(self._slopes):
            tables.append(test._table("no term moderates"))
        return self._summary("Moderation", tables, self._meaning, *self._no_test(test))

    def plot(self, *, alpha: float = 0.05, joint: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot of the coefficients.

        Parameters
        ----------
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold all together, and not only each alone.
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
        >>> found = results.moderation("always 1", "always 0", "x1 + x2")
        >>> ax = found.plot(ax=Figure().subplots())
        >>> ax.has_data()
        True
        """
        return self._plot(self._table(alpha, joint), alpha, joint, ax)

    @property
    def _meaning(self) -> str:
        """The remark that says which summary the coefficients are."""
        if self._scale is None:
            return (
                "The coefficients are those of the least-squares fit to the difference over the "
                "starting states, whether or not the difference is linear in the terms."
            )
        fit = "those of a logistic fit to the first policy's share of the two values"
        if isinstance(self._scale, OddsRatioScale):
            fit = "the differences between logistic fits to the two policies' values"
        return (
            f"The coefficients are on the log scale, so exp() of a slope multiplies the "
            f"{self._noun}. They are {fit}, over the starting states."
        )

    @property
    def _slopes(self) -> Any:
        return np.eye(len(self._inference.names))[1:]

    def _table(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        names = pd.Index(self._inference.names, name="term")
        return self._inference.table(np.eye(len(names)), alpha, joint).set_axis(names)


@with_clock("Comparing groups", progress_of)
def compare_by(
    fits: Sequence[ValueFunctions],
    record: FitRecord,
    a: str,
    b: str | None,
    by: Hashable,
    alpha: float,
    joint: bool,
    scale: RatioScale | None = None,
) -> Subgroups:
    """Compare the value of `a` with that of any `b`, in each group of the reference's states.

    Several `fits` are to imputations of one table, and are pooled.
    """
    what = _contrast(a, b, scale)
    each = _projected(fits, [groups_by(functions, by) for functions in fits], a, b)
    projections = [projection for _, projection in each]
    groups = pd.Index(projections[0].regressors.names, name=by, tupleize_cols=False)
    support = np.min([projection.support for projection in projections], axis=0)
    sizes = np.mean([projection.sizes for projection in projections], axis=0)
    if scale is None:
        inference = pooled([_differences(*own, a, b) for own in each])
        inference = inference.without(support < MIN_SUPPORT)
        table = inference.table(np.eye(len(groups)), alpha, joint)
    else:
        assert b is not None
        places = [f" where `{by}` is {shown(group)}" for group in groups]
        values = pooled([_both_values(*own, (a, b), places) for own in each])
        ratios = [
            Ratio(values, scale, top, top + len(groups), (a, b), place)
            for top, place in enumerate(places)
        ]
        table = ratio_table(ratios, alpha, joint)
        inference = logarithms(ratios)
    notes = notes_of(_doubts(inference, support, groups))
    warn_of(notes)
    known = np.eye(len(groups))[(inference.columns >= 0).all(axis=0)]
    return Subgroups(
        _inference=inference,
        _record=record,
        _what=what,
        _notes=notes,
        _scale=scale,
        table=table.set_axis(groups),
        heterogeneity=JointTest.of(inference, known[1:] - known[:1]),
        sizes=pd.Series(sizes.round().astype(int), groups),
        _alpha=alpha,
        _joint=joint,
    )


@with_clock("Moderation", progress_of)
def moderation(
    fits: Sequence[ValueFunctions],
    record: FitRecord,
    a: str,
    b: str | None,
    moderators: str,
    scale: RatioScale | None = None,
) -> Moderation:
    """Regress a value, a difference or a log ratio on some terms in the reference's states."""
    what = _contrast(a, b, scale)
    each = _projected(fits, [terms_in(functions, moderators) for functions in fits], a, b)
    projections = [projection for _, projection in each]
    names = pd.Index(projections[0].regressors.names)
    # Every term has the constant's support, which is that of the whole reference.
    support = np.full(len(names), min(projection.support[0] for projection in projections))
    if scale is None or support[0] < MIN_SUPPORT:
        inference = pooled([_differences(*own, a, b) for own in each])
        inference = inference.without(support < MIN_SUPPORT)
    else:
        assert b is not None
        inference = pooled([_log_ratio(*own, record.inference, (a, b), scale) for own in each])
    notes = notes_of(_doubts(inference, support, names))
    warn_of(notes)
    return Moderation(inference, record, what if scale is None else f"log {what}", notes, scale)


def _projected(
    fits: Sequence[ValueFunctions], regressors: Sequence[Regressors], a: str, b: str | None
) -> list[tuple[ValueFunctions, Projection]]:
    """Pair each fit with the projection of the contrast on its own `regressors`."""
    refuse_other_groups(regressors)
    return [
        (functions, Projection.of(functions.reference, own, functions.contrast(a, b)))
        for functions, own in zip(fits, regressors, strict=True)
    ]


def _contrast(a: str, b: str | None, scale: RatioScale | None) -> str:
    """Name what is compared, or refuse a ratio that has no base."""
    if scale is None:
        return difference(a, b)
    if b is None:
        raise RLInferError(
            f"The {scale.words} needs a second policy. Name one, or leave `scale` out for the "
            f"value of `{a}` itself."
        )
    return f"{scale.words} of {a} to {b}"


def _differences(
    functions: ValueFunctions, projection: Projection, a: str, b: str | None
) -> Inference:
    """Estimate the coefficients of the value of `a`, less that of any `b`."""
    names = list(map(str, projection.regressors.names))
    inference = functions.jointly(names, list(map(projection.estimates, functions.contrast(a, b))))
    if not projection.regressors.are_groups:
        return inference
    values: list[tuple[Estimate, ...]] = []
    for sides in functions.sides(a, b):
        values += zip(*map(projection.estimates, sides), strict=True)
    return functions.bounded(inference, values)


def _both_values(
    functions: ValueFunctions,
    projection: Projection,
    policies: tuple[str, str],
    places: Sequence[str],
) -> Inference:
    """Estimate one policy's value in each group, and then the other's. `places` name the groups."""
    count = len(places)
    orderings = [
        projection.estimates(top) + projection.estimates(bottom)
        for top, bottom in functions.sides(*policies)
    ]
    names = [policy + place for policy in policies for place in places]
    inference = functions.jointly(names, orderings)
    values = [value for each in orderings for value in each]
    compared = [(top, top + count) for top in inference.columns[:, :count].ravel().tolist()]
    event = functions.rewards.event
    bounds = Bounds.of_policies(values, functions.allowed, event, functions.sample, compared)
    is_unsupported = np.tile(projection.support < MIN_SUPPORT, 2)
    return replace(inference, bounds=bounds).without(is_unsupported)


def _log_ratio(
    functions: ValueFunctions,
    projection: Projection,
    whole: Inference,
    policies: tuple[str, str],
    scale: RatioScale,
) -> Inference:
    """Estimate the coefficients of the log ratio of two values."""
    _check_ratio(functions, whole, projection, policies, scale)
    orderings = [log_coefficients(projection, own, scale) for own in functions.sides(*policies)]
    return functions.jointly(list(projection.regressors.names), orderings)


def _check_ratio(
    functions: ValueFunctions,
    whole: Inference,
    projection: Projection,
    policies: tuple[str, str],
    scale: RatioScale,
) -> None:
    """Refuse moderators of a ratio that has no bounds, as a `whole` or at some of their values.

    Only rewards of both signs let a value cross zero. Its linear fit must then stay clear of it.
    """
    a, b = policies
    Ratio(whole, scale, whole.index(a), whole.index(b), policies).test()
    if functions.rewards.direction:
        return
    X = projection.regressors.at(functions.reference.gathered())
    base = _differences(functions, projection, b, None)
    fitted = X @ np.median(base.values[base.columns], axis=0)
    errors = np.sqrt(np.sum(X @ base.matrix * X, axis=1).clip(min=0))
    if np.any(np.sign(fitted.mean()) * fitted <= _CLEAR_OF_ZERO * errors):
        raise RLInferError(
            f"The value of `{b}` may be zero at some values of the moderators (its linear fit runs "
            f"from {fitted.min():.3g} to {fitted.max():.3g}), so a ratio to it has no bounds. "
            "Use the difference, or a narrower `reference`."
        )


def _doubts(inference: Inference, support: Floats, names: pd.Index) -> Iterator[Finding]:
    # Few imputations also lower the degrees of freedom, and are no sign of thin data.
    parts = inference.parts if isinstance(inference, Pooled) else [inference]
    df = np.median([list(map(own.degrees_of_freedom, np.eye(len(names)))) for own in parts], axis=0)
    for cause, at in (
        ("unsupported groups", support < FULL_SUPPORT),
        ("thin groups", df < MIN_DF / 2),
    ):
        if at.any():
            yield Finding(cause, facts={"groups": listed(names[at]), "least": MIN_SUPPORT})

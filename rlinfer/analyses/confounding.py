"""How far a hidden confounder could move an estimate.

The method is that of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, *Long Story Short*. The
bias of one product Σw·e is at most a factor, which the confounder's strength sets, times σ·ν. Here
σ² is the mean of e², and ν² that of the squared Riesz representer α = Nw. An estimate that adds up
several products has at most the sum of their biases. That sum of σ·ν is its *maximum bias*.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rlinfer.analyses.benchmarking import MAX_STRENGTH, benchmark
from rlinfer.analyses.report import Analysis, FitRecord, difference
from rlinfer.analyses.value_functions import Piece, ValueFunctions, own_rows, progress_of
from rlinfer.arguments import as_list, number_in
from rlinfer.arrays import Bools, Floats
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.inference.contrasts import Comparison
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores
from rlinfer.inference.q_fit.value_function import Products
from rlinfer.policies.jumps import Identity
from rlinfer.progress import with_clock
from rlinfer.reports import Cell, Summary, Table, decimals_for, fixed
from rlinfer.reports.plots.canvas import caption, label_axes
from rlinfer.reports.plots.contours import contour_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SCOPE = (
    "The confounder acts on one step at a time. cf_y is its share of what the state and the "
    "action leave unexplained in what follows, and cf_d its share of the variation in the weights "
    "that would be needed to undo the choice of action. One that lasts is not covered."
)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Analysis):
    """What a hidden confounder of a given strength could do, from `ValueResults.sensitivity`.

    Attributes
    ----------
    cf_y, cf_d, rho : float
        The confounder's strengths, and how closely its two effects line up.
    alpha, null : float
        One less the level of each confidence limit, and the value that would undo the finding.

    References
    ----------
    Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis. Long Story Short.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
    >>> found = results.sensitivity("rule", "never")
    >>> round(found.robustness_value, 2)
    0.15
    """

    cf_y: float
    cf_d: float
    rho: float
    alpha: float
    null: float
    _strengths_of: Callable[[Sequence[Any]], tuple[float, float]]
    _like: str = ""

    def __post_init__(self) -> None:
        number_in("cf_y", self.cf_y, 0, 1, "[)")
        number_in("cf_d", self.cf_d, 0, 1, "[)")
        number_in("rho", self.rho, -1, 1, "[]")
        number_in("alpha", self.alpha, 0, 1)
        number_in("null", self.null, -np.inf, np.inf)

    @property
    def estimate(self) -> float:
        """The estimate that assumes no confounding."""
        return self._bound(1, 0.0, 0.0).estimate

    @property
    def lower(self) -> float:
        """The lowest value that this confounder allows."""
        return self._bound(-1, self.cf_y, self.cf_d).estimate

    @property
    def upper(self) -> float:
        """The highest value that it allows."""
        return self._bound(1, self.cf_y, self.cf_d).estimate

    @property
    def conf_low(self) -> float:
        """The one-sided confidence limit of `lower`."""
        return self._bound(-1, self.cf_y, self.cf_d).conf_low

    @property
    def conf_high(self) -> float:
        """The one-sided confidence limit of `upper`."""
        return self._bound(1, self.cf_y, self.cf_d).conf_high

    @cached_property
    def robustness_value(self) -> float:
        """The least `cf_y` = `cf_d` at which a bound reaches `null`."""
        return self._least_strength(limit=False)

    @cached_property
    def robustness_value_of_limit(self) -> float:
        """The least at which a confidence limit does. It is 0 if one does without confounding."""
        return self._least_strength(limit=True)

    def benchmark(self, column: Hashable | Sequence[Hashable], times: float = 1) -> "Sensitivity":
        """Return the bounds for a confounder as strong as this part of the state is.

        Parameters
        ----------
        column : column or list
            A variable or a column of the state, or several.
        times : float
            How many times as strong the confounder is.

        Returns
        -------
        Sensitivity
            The same analysis, with those strengths as its `cf_y` and `cf_d`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
        >>> found = results.sensitivity("rule", "never")
        >>> round(found.benchmark("x2").cf_y, 2)
        0.62
        """
        times = number_in("times", times, 0, np.inf)
        columns = as_list(column)
        cf_y, cf_d = (min(times * x, MAX_STRENGTH) for x in self._strengths_of(columns))
        like = f"as strong as {' + '.join(map(str, columns))}"
        if times != 1:
            like = f"{times:g} times {like}"
        return replace(self, cf_y=cf_y, cf_d=cf_d, _like=like)

    def summary(self) -> Summary:
        """Return the report: the bounds, the robustness values, and the result in a sentence.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
        >>> found = results.sensitivity("rule", "never")
        >>> found.summary().title
        'Sensitivity to hidden confounding'
        """
        decimals = decimals_for([self._bound(1, 0.0, 0.0).std_error])

        def row(name: str, cf_y: float, cf_d: float) -> list[Cell]:
            low = self._bound(-1, cf_y, cf_d)
            high = self._bound(1, cf_y, cf_d)
            ends = low.conf_low, low.estimate, high.estimate, high.conf_high
            return [name, fixed(cf_y), fixed(cf_d), *(fixed(end, decimals) for end in ends)]

        limits = f"[{self.alpha:.10g}", f"{1 - self.alpha:.10g}]"
        columns = ["confounder", "cf_y", "cf_d", limits[0], "lower", "upper", limits[1]]
        rows = [row("none", 0.0, 0.0), row(self._like or "as given", self.cf_y, self.cf_d)]
        values: list[list[Cell]] = [
            [f"a bound reaches {self.null:g}", fixed(self.robustness_value)],
            [f"a confidence limit reaches {self.null:g}", fixed(self.robustness_value_of_limit)],
        ]
        tables = [
            Table(f"Bounds, with rho = {self.rho:g}", columns, rows),
            Table("Robustness values", ["at which", "cf_y = cf_d"], values),
        ]
        summary = self._summary("Sensitivity to hidden confounding", tables, _SCOPE)
        return replace(summary, facts=[*summary.facts, ("Result", self.conclusion)])

    def plot(self, *, limit: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Draw contours of the bound that is nearer to `null`, or of its confidence `limit`.

        Parameters
        ----------
        limit : bool
            Whether to draw the confidence limit, and not the bound itself.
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
        >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
        >>> found = results.sensitivity("rule", "never")
        >>> ax = found.plot(ax=Figure().subplots())
        >>> ax.get_title("left")
        'Lower bound on rule - never'
        """
        critical = self.robustness_value_of_limit if limit else self.robustness_value
        reach = min(max(0.05, 1.6 * critical, 1.2 * self.cf_y, 1.2 * self.cf_d), MAX_STRENGTH)
        grid = reach * np.linspace(0, 1, 60) ** 2
        along = [self._nearer(strength, limit) for strength in grid]
        heights = np.interp(_factor(grid[:, None], grid), _factor(grid, grid), along)
        points = {self._like or "as given": (self.cf_d, self.cf_y)}
        if critical < reach:
            points["robustness value"] = critical, critical
        ax = contour_plot(grid, heights, self.null, points, ax)
        label_axes(ax, "cf_d: strength on the action", "cf_y: strength on what follows")
        what = "Lower" if self.estimate >= self.null else "Upper"
        what += f" {100 * (1 - self.alpha):g}% limit" if limit else " bound"
        ax.set_title(caption(f"{what} on {self._what}"), loc="left", size="medium")
        return ax

    def _bound(self, side: int, cf_y: float, cf_d: float) -> Comparison:
        contrast = np.array([1.0, side * abs(self.rho) * _factor(cf_y, cf_d)])
        return self._inference.test(contrast, self.alpha, "less" if side > 0 else "greater")

    def _nearer(self, strength: float, limit: bool) -> float:
        """Return the bound or the limit on the side of `null`."""
        side = -1 if self.estimate >= self.null else 1
        found = self._bound(side, strength, strength)
        return found["conf_high" if side > 0 else "conf_low"] if limit else found.estimate

    def _least_strength(self, limit: bool) -> float:
        from scipy.optimize import brentq

        sign = np.sign(self.estimate - self.null)
        most = 1 - 1e-12

        def margin(strength: float) -> float:
            return float(sign * (self._nearer(strength, limit) - self.null))

        if not margin(0.0) > 0:
            return 0.0 if np.isfinite(sign) else np.nan
        if margin(most) > 0:
            return 1.0
        # A bound stays at a `null` that ends the range, and the least strength to reach it counts.
        return float(brentq(lambda strength: margin(strength) or -1.0, 0.0, most))

    @property
    def conclusion(self) -> str:
        """The sentence that says how much confounding would overturn the result."""
        what = self._what
        null = f"{self.null:g}"
        if np.isnan(self.estimate):
            return f"There is no estimate of {what}: see the fit's notes."
        if self.robustness_value == 1:
            return f"No confounder of this kind could bring {what} to {null}."
        chance = "chance alone could do so already"
        if self.robustness_value_of_limit:
            chance = f"{self.robustness_value_of_limit:.1%} would leave it within chance of that"
        return (
            f"A hidden cause would have to explain {self.robustness_value:.1%} of what is left "
            f"unexplained in both the action and what follows to bring {what} to {null}; {chance}."
        )


@with_clock("Sensitivity", progress_of)
def sensitivity(
    functions: ValueFunctions,
    record: FitRecord,
    a: str,
    b: str | None,
    *,
    cf_y: float,
    cf_d: float,
    rho: float,
    alpha: float,
    null: float,
) -> Sensitivity:
    """Estimate a value or a difference jointly with its maximum bias."""
    orderings = []
    for summands, pieces in zip(functions.contrast(a, b), functions.pieces(a, b), strict=True):
        estimate = Estimate.of_summands(summands)
        bias = maximum_bias(functions, pieces)
        orderings.append([estimate, bias])
    inference = functions.jointly(["estimate", "maximum bias"], orderings)
    inference = functions.first_bounded(inference, a, b)
    return Sensitivity(
        _inference=inference.without(np.full(2, not record.inference.knows(a, b))),
        _record=record,
        _what=difference(a, b),
        _notes=(),
        cf_y=cf_y,
        cf_d=cf_d,
        rho=rho,
        alpha=alpha,
        null=null,
        _strengths_of=partial(benchmark, functions, a, b),
    )


def maximum_bias(functions: ValueFunctions, pieces: Sequence[Piece]) -> Estimate:
    """Estimate the sum of σ·ν over all the products in some policies' summands.

    The behavior has none: its value is that of what was seen, whatever made people act so.
    """
    stated = [piece for piece in pieces if piece[0].fit.policy.is_stated]
    if not stated:
        return 0 * Estimate.of_summands([summand for summand, _ in pieces])
    value = 0.0
    influences = []
    for summand, products in _products(functions, stated):
        bias = MaximumBias.of(products, own_rows(summand, functions.sample))
        scale = abs(summand.scale)
        value += scale * bias.value
        influences.append(replace(summand, source=bias, summary=None, scale=scale))
    return Estimate(value, tuple(influences))


def _products(
    functions: ValueFunctions, pieces: Sequence[Piece]
) -> list[tuple[InfluenceFunction, Products]]:
    """List the products with their summands. With no future, two policies may share one."""
    horizon = functions.horizon
    if horizon.effective_steps(horizon.gamma) == 1 and len(pieces) == 2:
        (a, _), (b, _) = pieces
        if a.rows is b.rows:
            joint = a.known_summary.joint_products(b.known_summary, (a.scale, b.scale))
            if joint is not None:
                return [(InfluenceFunction(a.source, rows=a.rows, subjects=a.subjects), joint)]
    return [(piece[0], each) for piece in pieces for each in _own_products(functions, *piece)]


def _own_products(
    functions: ValueFunctions, summand: InfluenceFunction, estimand: Estimand
) -> Sequence[Products]:
    """Return one policy's products. Of one that reads the natural action, only the change counts.

    What it leaves as it was is seen, and no confounder can bias that.
    """
    summary = summand.known_summary
    if not estimand.policy.reads_natural:
        return summary.products()
    sample = own_rows(summand, functions.sample)
    identity = replace(estimand, policy=Identity.like(estimand.policy, bool(sample.space.stages)))
    (found,) = functions.refitter(summand).of_outcomes(sample, [identity], _every_row)
    return summary.products_beyond(found.summands[0].known_summary)


def _every_row(rows: Transitions) -> Bools:
    return np.ones(len(rows), dtype=bool)


@dataclass(frozen=True)
class MaximumBias:
    """Σₖ σₖ·νₖ for some products, on rows whose sampling weights add up to `mass`."""

    products: Products
    mass: float
    sigma: Floats
    nu: Floats

    @classmethod
    def of(cls, products: Products, sample: Sample) -> "MaximumBias":
        """Make one pass for the second moments of the residuals and of the weights."""
        mass, of_residuals, of_weights = sample.total(partial(_second_moments, products))
        sigma = _roots(of_residuals / mass, products.residual_mix)
        nu = _roots(of_weights * mass, products.weight_mix)
        return cls(products, mass, sigma, nu)

    @property
    def value(self) -> float:
        """The estimate."""
        return float(self.sigma @ self.nu)

    def scores(self, chunk: Transitions) -> Scores:
        """Return the influences. A row adds e² − σ² to σ², and ν² − α² to ν²."""
        e, w = self.products.at(chunk)
        e_squared = _quadratic(e, self.products.residual_mix, _ratio(self.nu, self.sigma))
        w_squared = _quadratic(w, self.products.weight_mix, _ratio(self.sigma, self.nu))
        # In σ·ν the two constants cancel.
        psi = chunk.weight * (e_squared / self.mass - w_squared * self.mass) / 2
        return Scores(psi[:, None], np.zeros((len(chunk), 1)))

    def deviations(self, starts: States) -> Floats:
        """Return the starting states' terms. Each adds to ν² twice the policy's mean of α there."""
        return self.products.deviations(starts, self.mass * _ratio(self.sigma, self.nu))


def _second_moments(products: Products, chunk: Transitions) -> list[Any]:
    e, w = products.at(chunk)
    weight = chunk.row_weights
    return [weight.sum(), (e.T * weight) @ e, (w.T * weight) @ w]


def _roots(second: Floats, mix: Floats) -> Floats:
    return np.asarray(np.einsum("ik,ik->k", mix, second @ mix).clip(min=0) ** 0.5)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


def _quadratic(columns: Floats, mix: Floats, factors: Floats) -> Floats:
    """Return Σₖ factorₖ·(columns·mixₖ)² for each row, without forming every k."""
    return np.asarray(np.einsum("ij,ij->i", columns @ ((mix * factors) @ mix.T), columns))


def _factor(cf_y: Any, cf_d: Any) -> Any:
    """Return the bias for each unit of the maximum bias."""
    return np.sqrt(cf_y * cf_d / (1 - cf_d))

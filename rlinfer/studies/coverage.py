"""How often intervals cover the truth, by simulation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlinfer.arguments import as_list, number_in, whole_number
from rlinfer.data.actions import Actions
from rlinfer.environments import Environment
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.model.options import as_method
from rlinfer.policies import named
from rlinfer.progress import Progress, progress_bar
from rlinfer.reports import Cell, Reported, Summary, Table, count, decimals_for, fixed
from rlinfer.reports.plots.coverage import coverage_plot
from rlinfer.studies.replication import Replicator
from rlinfer.studies.truths import ValueDefinition

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The columns of `replications`: those that name a row of `table`, and those that a fit gives.
_KEYS = ["estimand", "method", "n", "horizon"]
_OUTCOMES = ["estimate", "std_error", "p_value", "conf_low", "conf_high", "alarms", "error"]
_HEADINGS = ["method", "n", "T", "coverage", "MC err", "length", "bias", "RMSE", "alarms", "failed"]
# The replications in one task for a worker.
_BATCH = 10


@dataclass(frozen=True, eq=False, repr=False)
class CoverageStudy(Reported):
    """The results of `coverage_study`.

    Attributes
    ----------
    replications : DataFrame
        One row for each replication, method and estimand: the `truth`, the estimate and its
        interval, the checks that raised `alarms`, and the `error` if there is no estimate.
    alpha : float
        One less the intervals' nominal coverage.
    facts : list of (str, str)
        The labels and texts of the summary's header.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> study = rl.coverage_study(env, "x1 > 0", n=[20, 40], replications=3, checks=False)
    >>> study.table[["n", "coverage"]].to_dict("list")
    {'n': [20, 40], 'coverage': [1.0, 1.0]}
    >>> len(study.replications)
    6
    """

    replications: pd.DataFrame
    alpha: float
    facts: list[tuple[str, str]]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each estimand, method and design.

        `coverage`, `length`, `bias`, `mse` and `power` (against zero) each have a Monte Carlo
        standard error, named with ``_se``. A replication that `failed` counts as not covering
        and not rejecting; the others are over those that did not fail. `alarm_rate` is the share
        with a warning or a failure, and `silent_miss_rate` the share that missed with neither.
        """
        runs = self.replications
        failed = runs["estimate"].isna()
        error = runs["estimate"] - runs["truth"]
        covered = (runs["conf_low"] <= runs["truth"]) & (runs["truth"] <= runs["conf_high"])
        alarmed = failed | (runs["alarms"] != "")
        measures = {
            "coverage": covered,
            "length": runs["conf_high"] - runs["conf_low"],
            "bias": error,
            "mse": error**2,
            "power": runs["p_value"] < self.alpha,
        }
        rates = {"alarm_rate": alarmed, "silent_miss_rate": ~covered & ~alarmed}
        groups = runs.assign(failed=failed, **measures, **rates).groupby(_KEYS, sort=False)

        columns = {
            "truth": groups["truth"].first(),
            "replications": groups.size(),
            "failed": groups["failed"].sum(),
        }
        for name in measures:
            columns[name] = groups[name].mean()
            columns[f"{name}_se"] = groups[name].sem()
        for name in rates:
            columns[name] = groups[name].mean()
        return pd.DataFrame(columns).reset_index()

    def summary(self) -> Summary:
        """Report the coverage, length, bias and RMSE of each method and design.

        Returns
        -------
        Summary
            One table for each estimand, and a note on each method that failed.

        Examples
        --------
        >>> import rlinfer as rl
        >>> env = rl.environments.scenario("A")
        >>> study = rl.coverage_study(env, "x1 > 0", n=[20, 40], replications=3, checks=False)
        >>> [table.title for table in study.summary().tables]
        ['x1 > 0 (truth 2.074)']
        """
        by_estimand = self.table.groupby("estimand", sort=False)
        tables = [_estimand_table(str(estimand), rows) for estimand, rows in by_estimand]
        notes = ["The data are simulated. A failed replication counts as one that does not cover."]
        for method, errors in self.replications.query("error != ''").groupby("method", sort=False):
            failures = counted(len(errors.drop_duplicates(["n", "horizon", "replication"])), "run")
            notes.append(f"{method} failed in {failures}. The first: {errors['error'].iloc[0]}")
        return Summary("Coverage study", self.facts, tables, notes)

    def plot(self, measure: str = "coverage", *, ax: "Axes | None" = None) -> "Axes":
        """Draw one measure by design, method and estimand, with its Monte Carlo error.

        Parameters
        ----------
        measure : {"coverage", "length", "bias", "mse", "power"}, default "coverage"
            The column of `table` to draw.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import rlinfer as rl
        >>> env = rl.environments.scenario("A")
        >>> study = rl.coverage_study(env, "x1 > 0", n=[20, 40], replications=3, checks=False)
        >>> ax = study.plot("length")
        """
        return coverage_plot(self.table, self.alpha, measure, ax=ax)


def coverage_study(
    env: Environment,
    policy: Any = "behavior",
    *,
    n: int | Iterable[int] = 25,
    horizon: int | Iterable[int] = 30,
    methods: Any = "sieve",
    versus: Any = None,
    formula: str | None = None,
    gamma: float | None = None,
    reference: Any = "initial",
    truth: float | Mapping[str, float] | None = None,
    replications: int = 1_000,
    alpha: float = 0.05,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: Progress = "auto",
    value_horizon: int | str | None = None,
    **options: Any,
) -> CoverageStudy:
    """Measure coverage, length, bias and MSE over a grid of designs and methods.

    Every method sees the same simulated tables, and the number of workers does not change them.

    Parameters
    ----------
    env : Environment
        The process that simulates the tables and knows the true values.
    policy : policy, list or dict, default "behavior"
        As in `fit`. Each is an estimand.
    n : int or sequence of int, default 25
        The number of subjects.
    horizon : int or sequence of int, default 30
        The decisions for each subject. Every pair of `n` and `horizon` is a design.
    methods : method, list or dict, default "sieve"
        Values of `fit`'s `method`. In a dict from name to method, a method may also be a dict of
        `fit`'s arguments, or a function from a table to `ValueResults`.
    versus : policy, optional
        Also study each policy's difference from this one.
    formula : str, optional
        By default ``env.formula``, with any lags and history terms that the policies read.
    gamma : float, optional
        The discount, as in `fit`.
    reference : "initial", DataFrame or dict, default "initial"
        The states that the value averages over, as in `fit`. "pooled" has no fixed truth.
    value_horizon : int or "average", optional
        What `fit` calls `horizon`. With ``stationary=False`` it defaults to each design's own.
    truth : float or dict, optional
        The true value of the policy, or of each by name. By default from ``env.value``.
    replications : int, default 1000
        The number of tables for each design.
    alpha : float, default 0.05
        One less the intervals' confidence level.
    seed : int, default 0
        The seed of the whole study.
    n_jobs : int, optional
        joblib's workers; -1 is one a core. ``joblib.parallel_config("dask")`` uses a cluster.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar, as in `fit`.
    **options
        Other arguments of `fit`, for all the methods. ``checks=False`` is faster.
        `stationary`, `discount_per` and `minimize` also set the truth.

    Returns
    -------
    CoverageStudy
        Every replication, and a `table` of the measures with their Monte Carlo errors.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> study = rl.coverage_study(env, "x1 > 0", n=[25, 50], replications=5, checks=False)
    >>> study.table[["n", "coverage", "length"]].round(1).to_dict("list")
    {'n': [25, 50], 'coverage': [1.0, 0.8], 'length': [1.3, 0.8]}
    """
    if not isinstance(env, Environment):
        raise RLInferError(
            f"`env` must be an Environment, as rl.environments.scenario gives, not {shown(env)}."
        )
    designs = list(product(_sizes("n", n), _sizes("horizon", horizon)))
    replications = whole_number("replications", replications)
    alpha = number_in("alpha", alpha, 0, 1)
    policies, estimands = _estimands(policy, versus, env._actions)
    formula = formula or env._with_past_of(env.formula, policies.values())
    options |= {"formula": formula, "policy": policies}
    definition = ValueDefinition.among(
        options | {"gamma": gamma, "reference": reference, "value_horizon": value_horizon}
    )
    lengths = {length for _, length in designs}
    by_name = read_methods(methods)
    # A formula's lags decide where the value starts, so a method's own formula has its own truth.
    formulas = {name: formula_of(method, formula) for name, method in by_name.items()}
    values = _true_values(env, definition, formulas, policies, truth, lengths)
    replicator = Replicator(
        env=env,
        methods=by_name,
        options=options,
        definition=definition,
        estimands=estimands,
        alpha=alpha,
        seed=whole_number("seed", seed, 0),
    )

    runs = _run(replicator, designs, replications, n_jobs, progress)
    truths = []
    for estimand, method, length in runs[["estimand", "method", "horizon"]].to_numpy():
        name, baseline = estimands[estimand]
        subtracted = 0.0 if baseline is None else values[method, length][baseline]
        truths.append(values[method, length][name] - subtracted)
    runs.insert(len(_KEYS) + 1, "truth", truths)

    facts = [
        ("Process", env.name),
        ("Formula", options["formula"]),
        (definition.horizon.heading, definition.horizon.description),
    ]
    if definition.minimize:
        facts.append(("Goal", "smaller values are better"))
    intervals = f"{1 - alpha:.4g} nominal coverage; {counted(replications, 'replication')}"
    facts.append(("Intervals", intervals))
    return CoverageStudy(runs, alpha, facts)


def _estimands(
    policy: Any, versus: Any, actions: Actions
) -> tuple[dict[str, Any], dict[str, tuple[str, str | None]]]:
    """Return the policies to fit by name, and each estimand's policy and baseline."""
    policies = named(policy, actions)
    baselines = {} if versus is None else named(versus, actions)
    estimands: dict[str, tuple[str, str | None]] = {name: (name, None) for name in policies}
    for baseline, written in baselines.items():
        for name in policies:
            if name != baseline:
                estimands[f"{name} - {baseline}"] = (name, baseline)
        policies.setdefault(baseline, written)
    return policies, estimands


def _run(
    replicator: Replicator,
    designs: Sequence[tuple[int, int]],
    replications: int,
    n_jobs: int | None,
    progress: Progress,
) -> pd.DataFrame:
    """Run every replication of every design, in batches that joblib hands to the workers."""
    from joblib import Parallel, delayed

    batches = [range(at, min(at + _BATCH, replications)) for at in range(0, replications, _BATCH)]
    tasks = list(product(designs, batches))
    finished = Parallel(n_jobs, return_as="generator")(
        delayed(replicator.replicate)(n, horizon, numbers) for (n, horizon), numbers in tasks
    )
    rows = []
    with progress_bar(progress, "Simulating", len(designs) * replications, "table") as bar:
        for (_, numbers), batch in zip(tasks, finished, strict=True):
            rows += batch
            bar.update(len(numbers))

    runs = pd.DataFrame(rows).reindex(columns=[*_KEYS, "replication", *_OUTCOMES])
    runs[["alarms", "error"]] = runs[["alarms", "error"]].astype(object).fillna("")
    if runs["estimate"].isna().all():
        raise RLInferError(f"Every replication failed. The first: {runs['error'].iloc[0]}")
    return runs


def _true_values(
    env: Environment,
    definition: ValueDefinition,
    formulas: Mapping[str, str],
    policies: Mapping[str, Any],
    truth: float | Mapping[str, float] | None,
    lengths: set[int],
) -> dict[tuple[str, int], dict[str, float]]:
    """Return the policies' values for each method, given its formula, and each length."""
    if definition.follows_the_design and truth is not None and len(lengths) > 1:
        raise RLInferError(
            "With stationary=False each `horizon` has its own truth, so one `truth` cannot serve "
            "them all. Give one `horizon`, or fix the number of stages with `value_horizon`."
        )
    found = {}
    values = {}
    for (method, formula), length in product(formulas.items(), lengths):
        asked = definition.fitted_by(formula, env).of_trajectories(length)
        key = asked.formula, asked.value_horizon
        if key not in found:
            found[key] = asked.true_values(env, policies, truth)
        values[method, length] = found[key]
    return values


def _sizes(name: str, sizes: int | Iterable[int]) -> list[int]:
    """Return the distinct sizes. An empty list is refused, as a missing size is."""
    distinct = dict.fromkeys(as_list(sizes) or [None])
    return [whole_number(name, size) for size in distinct]


def read_methods(methods: Any) -> dict[str, Any]:
    """Return each method by name, as a dict of `fit`'s arguments or a function of a table."""
    if not isinstance(methods, Mapping):
        many = methods if isinstance(methods, list | tuple) else [methods]
        methods = {_name_of(method): method for method in many}
    if not methods:
        raise RLInferError('`methods` is empty. Name one, such as "sieve".')
    by_name: dict[str, Any] = {}
    for name, method in methods.items():
        if isinstance(method, Mapping) or callable(method):
            by_name[str(name)] = method
        else:
            by_name[str(name)] = {"method": as_method(method) or method}
    return by_name


def formula_of(method: Any, shared: str) -> str:
    """Return a method's own formula, or else the one that the methods share."""
    return shared if callable(method) else method.get("formula", shared)


def _name_of(method: Any) -> str:
    return method if isinstance(method, str) else getattr(method, "description", repr(method))


def _estimand_table(estimand: str, measures: pd.DataFrame) -> Table:
    """Format one estimand's rows of `CoverageStudy.table`."""
    digits = decimals_for(np.sqrt(measures["mse"]))
    rows: list[list[Cell]] = [
        [
            row.method,
            count(row.n),
            count(row.horizon),
            fixed(row.coverage),
            fixed(row.coverage_se),
            fixed(row.length, digits),
            fixed(row.bias, digits),
            fixed(row.mse**0.5, digits),
            fixed(row.alarm_rate, 2),
            count(row.failed),
        ]
        for row in measures.itertuples()
    ]
    distinct = measures.drop_duplicates("truth")
    truths = []
    for row in distinct.itertuples():
        where = f" at T = {row.horizon:,}" if distinct["horizon"].nunique() > 1 else ""
        if distinct["method"].nunique() > 1:
            where += f" for {row.method}"
        truths.append(f"{fixed(row.truth, digits)}{where}")
    return Table(f"{estimand} (truth {', '.join(truths)})", _HEADINGS, rows)

"""A value or a difference, if the censored would have done worse than is assumed.

Adding δ to the value that follows a row with no next state is the same as a reward of g·δ on that
row; on a row with no reward either, it is a reward of δ. So the estimate moves by δ times the value
of such a reward, which the fit's own estimator finds, with influences like any other.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlinfer.analyses.last_actions import LastActions
from rlinfer.analyses.report import Analysis, FitRecord, difference, interval_table
from rlinfer.analyses.value_functions import Piece, ValueFunctions, own_rows, progress_of
from rlinfer.arguments import as_list, number_in
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Partition, Sample, Transitions, add_up
from rlinfer.data.runs import run_firsts
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Finite, Horizon
from rlinfer.inference.estimate import Estimate, Selector
from rlinfer.progress import with_clock
from rlinfer.reports import Summary
from rlinfer.reports.plots.canvas import GUIDE, Grid, caption
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.table.marks import Marks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_SHIFTS = 1_000
# The places, among the joint estimates, of the slopes for a common shift and the least favourable.
_COMMON = 1
_WORST = 2
# What a row lacks, which is its first outcome.
_KEPT, _DROPPED, _UNREWARDED = range(3)
_SCOPE = (
    "A shift is how much worse, in units of the value, whatever went unseen would have been "
    "than for others in the same state, after the same action. A row that lacks its state or its "
    "action is covered only through the row before it."
)


@dataclass(frozen=True, eq=False, repr=False)
class DropoutSensitivity(Analysis):
    """The estimate at each shift, from `ValueResults.dropout_sensitivity`.

    Attributes
    ----------
    table : DataFrame
        A row for each shift, with the six columns of `ValueResults.compare`.
    lost : Series
        The number of rows that the shift moves, by their action. A dose counts as low or high.
    least_favourable : Series
        The sign of each action's shift that most undoes the finding.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> data = data.query("t < 10 + id % 11")  # Some subjects leave early.
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
    >>> found = results.dropout_sensitivity("rule", "never", shift=[0, 1])
    >>> round(found.tipping_point, 1)
    7.7
    """

    table: pd.DataFrame
    lost: pd.Series
    least_favourable: pd.Series
    _cause: Hashable | None
    _cuts: str
    _other_losses: int
    _completed: int
    _alpha: float
    _null: float

    @cached_property
    def tipping_point(self) -> float:
        """The least δ for which some shifts within ±δ bring the interval to `null`.

        It is 0 if the interval holds `null` already, and infinite if no shift moves it.
        """
        from scipy.optimize import brentq

        start = self._along(_WORST, [0.0]).iloc[0]
        slope = self._inference.test(self._unit(_WORST))
        sign = 1 if start.estimate > self._null else -1
        end = "conf_low" if sign > 0 else "conf_high"

        def margin(shift: float) -> float:
            return float(sign * (self._along(_WORST, [shift])[end].item() - self._null))

        if not margin(0.0) > 0:
            return 0.0 if np.isfinite(start.estimate) else np.nan
        possible = self._inference.pivots(self._unit(0))[0]
        if not slope.estimate or not possible.floor <= self._null <= possible.ceiling:
            return np.inf
        beyond = abs((start.estimate - self._null) / slope.estimate)
        while margin(beyond) > 0:
            beyond *= 2
        # A limit stays at a `null` that is a bound, and the first shift to bring it there counts.
        return float(brentq(lambda shift: margin(shift) or -1.0, 0.0, beyond))

    def summary(self) -> Summary:
        """Return the report: the estimate at each shift, and the tipping point in a sentence.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> data = data.query("t < 10 + id % 11")  # Some subjects leave early.
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
        >>> found = results.dropout_sensitivity("rule", "never", shift=[0, 1])
        >>> found.summary().title
        'Sensitivity to dropout'
        """
        table = interval_table("By shift", self.table, self._alpha)
        summary = self._summary("Sensitivity to dropout", [table], f"{_SCOPE} {self._cuts}".strip())
        rows = counted(int(self.lost.sum()), "row")
        lost = f"{rows} with no reward or next state, before the planned end"
        if self._cause is not None:
            lost += f", where {self._cause}; {self._other_losses:,} of other causes do not move"
        if self._completed:
            lost += f"; {self._completed:,} more at that end do not move"
        facts = [*summary.facts, ("Lost", lost), ("Result", self.conclusion)]
        return replace(summary, facts=facts)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the estimate along a common shift and along the least favourable ones.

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
        >>> data = data.query("t < 10 + id % 11")  # Some subjects leave early.
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy={"rule": "x1 > 0", "never": 0})
        >>> found = results.dropout_sensitivity("rule", "never", shift=[0, 1])
        >>> ax = found.plot(ax=Figure().subplots())
        >>> ax.get_xlabel()
        'shift'
        """
        asked = [abs(x) for x in self.table.index if isinstance(x, float)]
        tipping = self.tipping_point if 0 < self.tipping_point < np.inf else 0.0
        shifts = np.linspace(0, max([*asked, 1.3 * tipping]) or 1.0, 41)
        curves = {"the same shift for all": self._along(_COMMON, shifts)}
        if self.least_favourable.tolist().count(1) < len(self.least_favourable):
            curves["the least favourable"] = self._along(_WORST, shifts)
        ax = curve_plot(
            Grid("shift", pd.Series(shifts), False), curves, reference=self._null, ax=ax
        )
        if tipping:
            ax.axvline(tipping, **GUIDE)
        level = f"({100 * (1 - self._alpha):g}% intervals)"
        ax.set_ylabel(caption(self._what, level, width=45))
        return ax

    def _unit(self, place: int) -> Floats:
        return np.asarray(np.eye(len(self._inference.names))[place])

    def _along(self, place: int, shifts: Any) -> pd.DataFrame:
        contrasts = self._unit(0) + np.outer(shifts, self._unit(place))
        return self._inference.table(contrasts, self._alpha, null=self._null)

    @property
    def conclusion(self) -> str:
        """The sentence that says how large a shift would overturn the result."""
        tipping = self.tipping_point
        null = f"{self._null:g}"
        if np.isnan(tipping):
            return f"There is no estimate of {self._what}: see the fit's notes."
        if tipping == 0:
            return f"The interval holds {null} already, with no shift."
        if tipping == np.inf:
            return f"No shift can bring the interval to {null}."
        ways = {1: "worse", -1: "better"}
        each = [f"{ways[sign]} after {label}" for label, sign in self.least_favourable.items()]
        if self.least_favourable.nunique() == 1:
            each = [ways[self.least_favourable.iloc[0]]]
        who = "who were lost" if self._cause is None else f"lost where {self._cause}"
        return (
            f"The interval would reach {null} if those {who} would have done {tipping:.3g} "
            f"{' and '.join(each)}."
        )


@with_clock("Sensitivity", progress_of)
def dropout_sensitivity(
    functions: ValueFunctions,
    record: FitRecord,
    a: str,
    b: str | None,
    *,
    shift: Any,
    cause: Hashable | None,
    alpha: float,
    null: float,
) -> DropoutSensitivity:
    """Estimate a value or a difference jointly with its slopes along each kind of shift."""
    last = LastActions.of(functions.sample)
    null = number_in("null", null, -np.inf, np.inf)
    labels, by_action = _read(shift, last)
    orderings = functions.pieces(a, b)
    marks = _marks_of(functions, cause)
    censored = _CensoredRows.of(functions.sample, functions.horizon, last, marks)
    if cause is not None and not censored.counts.any():
        raise RLInferError(
            f"`{cause}`, given as `cause`, is true of none of the "
            f"{counted(censored.other_losses, 'row')} that were lost before the planned end. It "
            "must be true on the last row before a loss. A terminal or competing event is no loss."
        )
    slopes = [censored.slopes(functions, pieces) for pieces in orderings]
    unshifted = [_on_fitted_rows(Estimate.of_summands(each)) for each in functions.contrast(a, b)]

    worse = 1.0 if functions.minimize else -1.0
    side = np.sign(np.median([estimate.value for estimate in unshifted]) - null)
    pulls = np.median([[slope.value for slope in each] for each in slopes], axis=0)
    signs = np.where(worse * side * pulls <= 0, 1, -1)
    directions = [np.ones(len(signs)), signs]
    directions += [sizes[censored.actions] for sizes in by_action.values()]

    def with_slopes(estimate: Estimate, by_last_action: Sequence[Estimate]) -> list[Estimate]:
        found = [estimate]
        for direction in directions:
            pairs = zip(direction, by_last_action, strict=True)
            found.append(sum((worse * size * slope for size, slope in pairs), 0 * estimate))
        return found

    places = list(map(str, range(1 + len(directions))))
    with_censored = replace(functions, sample=censored.sample)
    inference = with_censored.jointly(places, list(map(with_slopes, unshifted, slopes)))
    inference = functions.first_bounded(inference, a, b)
    inference = inference.without(np.full(len(places), not record.inference.knows(a, b)))

    unit = np.eye(len(places))
    own = dict(zip(by_action, unit[_WORST + 1 :], strict=True))
    moves = [own[label] if label in own else label * unit[_COMMON] for label in labels]
    table = inference.table(unit[0] + np.array(moves), alpha, null=null)
    table.index = pd.Index(labels, name="shift")
    # Rows that were put back change the clusters' sizes a little, and no shift means no change.
    fitted = record.inference.test(record.inference.weights(a, b), alpha, null=null)
    table.loc[[label == 0 for label in labels]] = list(fitted.values())
    after = pd.Index(last.names(censored.actions), name="action")
    return DropoutSensitivity(
        _inference=inference,
        _record=record,
        _what=difference(a, b),
        _notes=(),
        table=table,
        lost=pd.Series(censored.counts, after),
        least_favourable=pd.Series(signs, after),
        _cause=cause,
        _cuts=last.remark,
        _other_losses=censored.other_losses,
        _completed=censored.completed,
        _alpha=alpha,
        _null=null,
    )


def _marks_of(functions: ValueFunctions, cause: Hashable | None) -> Marks | None:
    if cause is None:
        return None
    if functions.source is None:
        raise RLInferError(
            "`cause` is read from the table, which a pickle does not hold. Fit again."
        )
    return functions.source.marks(cause, "cause")


def _read(shift: Any, last: LastActions) -> tuple[list[Any], dict[str, Floats]]:
    """Return each shift as a number or a label, and each label's shifts by action."""
    shifts = [shift] if isinstance(shift, Mapping) else as_list(shift)
    if not 0 < len(shifts) <= MAX_SHIFTS:
        raise RLInferError(
            f"`shift` takes 1 to {MAX_SHIFTS:,} shifts, each a number or a dict by action."
        )
    labels: list[Any] = []
    by_action: dict[str, Floats] = {}
    for item in shifts:
        if not isinstance(item, Mapping):
            labels.append(number_in("shift", item, -np.inf, np.inf))
            continue
        each = np.zeros(len(last))
        for label, size in item.items():
            each[last.named(label)] += number_in("shift", size, -np.inf, np.inf)
        labels.append(", ".join(f"{size:g} after {label}" for label, size in item.items()))
        by_action[labels[-1]] = each
    return labels, by_action


@dataclass(frozen=True)
class _CensoredRows:
    """The `sample` with its censored rows put back, and outcomes that mark them by their action.

    `counts` has the censored rows after each of the `actions`. Those that `completed` the study
    lack a next state too, but no shift moves them, nor the `other_losses` of another cause.
    """

    sample: Sample
    actions: Ints
    counts: Ints
    other_losses: int
    completed: int

    @classmethod
    def of(
        cls, sample: Sample, horizon: Horizon, last: LastActions, cause: Marks | None
    ) -> "_CensoredRows":
        middle = (sample.summary.lowest_reward + sample.summary.highest_reward) / 2
        whole = horizon.discounting(Sample(sample.space, sample.parts.map(partial(_whole, middle))))
        ends = np.max(whole.parts.collect(_latest), axis=0)
        each = whole.parts.collect(partial(_counts, ends, cause, last))
        counts, others, completed = add_up(each)
        actions = np.flatnonzero(counts)
        marked = whole.parts.map(partial(_marked, ends, cause, last, actions))
        return cls(Sample(sample.space, marked), actions, counts[actions], others, completed)

    def slopes(self, functions: ValueFunctions, pieces: Sequence[Piece]) -> list[Estimate]:
        """Return, for each action, how far a sum of values moves for a shift of 1 after it."""
        totals = [Estimate(0.0)] * len(self.actions)
        if not totals:
            return []
        for summand, estimand in pieces:
            estimates = functions.refitter(summand).of_outcomes(
                sample=own_rows(summand, self.sample),
                estimands=list(self._estimands(estimand)),
                fitted=partial(_fitted, None),
            )
            for at, found in enumerate(estimates):
                totals[at % len(totals)] += summand.scale * found.on(summand.rows, summand.subjects)
        return totals

    def _estimands(self, estimand: Estimand) -> Iterator[Estimand]:
        """Yield the value of each action's rows with no reward, and then with no next state."""
        count = len(self.actions)
        horizon = estimand.horizon
        yield from (replace(estimand, reward=2 + at) for at in range(count))
        if type(horizon) is Finite:
            # Nothing counts after the last step, so a future that is censored there moves nothing.
            horizon = replace(horizon, steps=(horizon.steps or 1) - 1)
        for at in range(count if horizon.steps != 0 else 0):
            yield replace(estimand, horizon=horizon, reward=2 + count + at)


def _on_fitted_rows(estimate: Estimate) -> Estimate:
    """Confine one of the fit's estimates to the rows that it was made on."""
    selectors = {item.rows: partial(_fitted, item.rows) for item in estimate.summands}
    summands = (replace(item, rows=selectors[item.rows]) for item in estimate.summands)
    return replace(estimate, summands=tuple(summands))


def _whole(reward: float, part: Partition) -> Partition:
    """Put back the rows that were left out, as censored ones.

    A missing reward gets a stand-in, since the regression that imputes needs some number.
    """
    each = [part, part.dropped, part.unrewarded]
    rows = [(kind, own) for kind, own in enumerate(each) if own is not None]
    columns = {
        name: np.concatenate([np.broadcast_to(getattr(own, name), len(own)) for _, own in rows])
        for name, value in (part.by_row() | {"current": part.current}).items()
        if np.ndim(value) == 1 and name != "gamma"
    }
    kind = np.concatenate([np.full(len(own), kind) for kind, own in rows])
    seen = np.concatenate([own.has_next & (kind == _KEPT) for kind, own in rows])
    columns |= {
        "following": columns["current"] + seen,
        "reward": np.nan_to_num(columns["reward"], nan=reward),
        "censored": columns["continues"] & ~seen,
        "outcomes": kind[:, None].astype(float),
    }
    if "weight" in columns:
        # No row need stand for those that had no outcome, now that they are back.
        sampling = part.states.weights[columns["current"]]
        own_weights = np.minimum(columns["weight"], sampling)
        columns["weight"] = np.where(kind == _KEPT, own_weights, sampling)
    order = np.lexsort((columns["position"], columns["subject"]))
    ordered: dict[str, Any] = {name: values[order] for name, values in columns.items()}
    return replace(part, **ordered, gamma=1.0, dropped=None, unrewarded=None)


def _kinds(part: Transitions) -> Floats:
    return part.rewards[:, 1]


def _fitted(rows: Selector | None, chunk: Transitions) -> Bools:
    return np.asarray((_kinds(chunk) == _KEPT) & (rows is None or rows(chunk)))


def _ages(part: Transitions) -> Floats:
    """Return each row's time, and the time since its subject's first row."""
    return np.array([part.when, part.when - part.when[run_firsts(part.subject)]])


def _latest(part: Transitions) -> Floats:
    """Return the highest ages at which a reward was seen, and a next state."""
    seen = _kinds(part) != _UNREWARDED, part.has_next
    return np.array([_ages(part)[:, rows].max(axis=1, initial=-np.inf) for rows in seen])


def _censored(ends: Floats, part: Transitions) -> Bools:
    """Mark the rows that were censored before their reward, and those censored just after it.

    A row is at the planned end instead if nobody's was seen so late, by either age.
    """
    unrewarded = _kinds(part) == _UNREWARDED
    is_early = (_ages(part) <= ends[:, :, None]).all(axis=1)
    return np.asarray(np.array([unrewarded, part.censored & ~unrewarded]) & is_early)


def _is_of(cause: Marks | None, part: Transitions) -> Bools:
    """Mark the rows of a cause. A fitted row and those left out after it count as one loss."""
    if cause is None:
        return np.ones(len(part), dtype=bool)
    loss = np.cumsum((_kinds(part) == _KEPT) | (np.diff(part.subject, prepend=-1) != 0))
    return np.asarray(np.bincount(loss, cause.at_or_after(part))[loss] > 0)


def _counts(
    ends: Floats, cause: Marks | None, last: LastActions, part: Transitions
) -> tuple[Ints, int, int]:
    """Count a cause's censored rows after each action, the others, and those at the planned end."""
    is_early = _censored(ends, part).any(axis=0)
    is_shifted = is_early & _is_of(cause, part)
    counts = np.bincount(last.codes(part)[is_shifted], minlength=len(last))
    return counts, int(np.sum(is_early & ~is_shifted)), int(np.sum(part.censored & ~is_early))


def _marked(
    ends: Floats, cause: Marks | None, last: LastActions, actions: Ints, part: Transitions
) -> Transitions:
    """Mark the censored rows of a cause by their action, in further outcomes.

    Rows at the planned end that were put back are left out again, since they would only dilute.
    """
    reward, future = _censored(ends, part)
    after = (last.codes(part)[:, None] == actions) & _is_of(cause, part)[:, None]
    marks = [_kinds(part), reward[:, None] * after, (part.discount * future)[:, None] * after]
    kept = np.flatnonzero((_kinds(part) == _KEPT) | reward | future)
    rows = replace(part, outcomes=np.column_stack(marks)).by_row(kept)
    return replace(part, **rows, current=part.current[kept], following=part.following[kept])

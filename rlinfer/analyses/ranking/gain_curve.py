"""The gain from giving one policy to the top-ranked share of the starting states."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.analyses.ranking.judging import Judged
from rlinfer.analyses.ranking.learning import Ranking
from rlinfer.analyses.ranking.validated import (
    QINI,
    Request,
    Validated,
    heterogeneity_of,
    heterogeneity_table,
)
from rlinfer.analyses.report import Analysis, FitRecord, interval_table
from rlinfer.analyses.value_functions import ValueFunctions, progress_of
from rlinfer.arguments import as_list, number_in, true_or_false
from rlinfer.arrays import Floats
from rlinfer.data import States, StateSpace
from rlinfer.diagnostics.notes import Note, warn_of
from rlinfer.errors import RLInferError
from rlinfer.inference.contrasts import INTERVAL, Comparison, Inference
from rlinfer.inference.pooling import pooled
from rlinfer.inference.q_fit.value_function import FULL_SUPPORT, MIN_SUPPORT
from rlinfer.progress import with_clock
from rlinfer.reports import Summary
from rlinfer.reports.plots.canvas import GUIDE, Grid, add_legend, caption
from rlinfer.reports.plots.curves import curve_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_MAX_SHARES = 100
_AREAS = ("AUTOC", QINI)


@dataclass(frozen=True, eq=False, repr=False)
class GainCurve(Analysis):
    """What is gained by treating the top-ranked share, from `ValueResults.gain_curve`.

    Attributes
    ----------
    table : DataFrame
        For each share, the value if those starting states get the first policy and the rest get
        the second, less that if all get the second. It is the uplift curve, and has the six
        columns of `ValueResults.compare`.
    toc : DataFrame
        The mean gain within each top share, less that among all: the targeting operator
        characteristic. The share of 1 has no row, since that is zero.
    areas : DataFrame
        The area under that curve, ``"AUTOC"``, and under it times the share, ``"Qini"``.
    heterogeneity : Comparison
        The one-sided test of the Qini area, whose `p_value` is for a gain that does not vary.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
    >>> curve = results.gain_curve("always 1", "always 0")
    >>> curve.areas.index.tolist()
    ['AUTOC', 'Qini']
    >>> curve.heterogeneity.p_value < 0.05
    True
    """

    table: pd.DataFrame
    toc: pd.DataFrame
    areas: pd.DataFrame
    heterogeneity: Comparison
    _request: Request
    _remarks: Sequence[str]
    _rankings: Sequence[tuple[StateSpace, Ranking]]
    _alpha: float
    _joint: bool

    def rank(self, newdata: Any) -> pd.Series:
        """Rank some states, by what was learned from all the subjects.

        This ranking has seen every outcome, so it cannot be judged on this table. The curve is of
        those that were learned from part of it.

        Parameters
        ----------
        newdata : DataFrame or dict
            States, in the table's own columns. A lag is a column named ``lag(x)``.

        Returns
        -------
        Series
            The share of the reference that ranks ahead of each state, counting half of any ties.
            The top fifth are those below 0.2.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> curve = results.gain_curve("always 1", "always 0")
        >>> (curve.rank({"x1": [1, -1], "x2": [0, 0]}) < 0.5).tolist()
        [True, False]
        """
        each = []
        for space, ranking in self._rankings:
            index, states = space.read_complete(newdata, "newdata")
            each.append(ranking.ranks[ranking.levels(states)])
        return pd.Series(np.mean(each, axis=0), index, name="rank")

    def summary(self) -> Summary:
        """Return the report: both curves, their areas, and the test that the gain does not vary.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> results.gain_curve("always 1", "always 0").summary().title
        'Gain curve'
        """
        a = self._request.a
        b = self._request.b
        frames = {
            "Gain from treating the top share": self.table.rename(index=_percent),
            "Mean gain in the top share, less that among all (TOC)": self.toc.rename(_percent),
            "Areas": self.areas,
        }
        tables = [
            interval_table(title, frame[INTERVAL], self._alpha)
            for title, frame in frames.items()
            if len(frame)
        ]
        remarks = [
            f"The starting states are ranked once. The top share then follow `{a}` wherever it "
            f"leads, and the rest follow `{b}`. The gain is over `{b}` for everyone, and is a "
            "mean over all the states.",
            *self._remarks,
        ]
        if self._joint:
            remarks.append("Each curve's intervals hold together.")
        tables.append(heterogeneity_table(self.heterogeneity))
        return self._summary("Gain curve", tables, *remarks)

    def plot(self, *, toc: bool = False, ax: "Axes | None" = None) -> "Axes":
        """Draw the gain along the share that is treated, beside that from treating at random.

        Parameters
        ----------
        toc : bool
            Whether to draw the targeting operator characteristic instead.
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
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> curve = results.gain_curve("always 1", "always 0")
        >>> curve.plot(ax=Figure().subplots()).has_data()
        True
        """
        average = self._inference.test(self._inference.weights("average")).estimate
        table = self.toc.copy() if true_or_false("toc", toc) else self.table.copy()
        table.loc[1.0 if toc else 0.0] = 0.0
        table = table.sort_index()
        shares = Grid(f"top share that gets {self._request.a}", table.index.to_series(), False)
        ax = curve_plot(shares, {"by rank": table}, ax=ax)
        by_rank = ax.lines[-1]
        (at_random,) = ax.plot([0, 1], [0, 0 if toc else average], **GUIDE)
        add_legend(ax, [by_rank, at_random], ["by rank", "at random"])
        what = "mean gain in it, less that among all" if toc else f"gain over {self._request.b}"
        kind = "joint intervals" if self._joint else "intervals"
        terms = f"({self._record.horizon}, {100 * (1 - self._alpha):g}% {kind})"
        ax.set_ylabel(caption(what, terms, width=45))
        return ax


@with_clock("Gain curve", progress_of)
def gain_curve(
    fits: Sequence[ValueFunctions],
    record: FitRecord,
    request: Request,
    shares: Any,
    alpha: float,
    joint: bool,
) -> GainCurve:
    """Estimate the curve at some `shares`. Several `fits` are to imputations, and are pooled."""
    shares = _read_shares(shares)
    number_in("alpha", alpha, 0, 1)
    true_or_false("joint", joint)
    each = [Validated.of(functions, record, request) for functions in fits]
    inference = pooled([_estimates(validated, shares) for validated in each])

    # At worst, all that the data lack is in the top share.
    support = 1 - (1 - min(validated.support for validated in each)) / shares
    is_unsupported = np.concatenate([np.tile(support < MIN_SUPPORT, 2), [False] * 3])
    inference = inference.without(is_unsupported)
    notes = _doubts(shares[support < FULL_SUPPORT])
    warn_of(notes)

    index = pd.Index(shares, name="share")
    gains, tocs, areas, _ = np.split(
        np.eye(len(inference.names)), np.cumsum([*[len(index)] * 2, 2])
    )
    return GainCurve(
        _inference=inference,
        _record=record,
        _what=each[0].what,
        _notes=notes,
        table=inference.table(gains, alpha, joint).set_axis(index),
        toc=inference.table(tocs[shares < 1], alpha, joint).set_axis(index[shares < 1]),
        areas=inference.table(areas, alpha).set_axis(pd.Index(_AREAS, name="area")),
        heterogeneity=heterogeneity_of(inference, alpha),
        _request=request,
        _remarks=each[0].remarks,
        _rankings=[
            (own.sample.space, one.rankings[-1]) for own, one in zip(fits, each, strict=True)
        ],
        _alpha=alpha,
        _joint=joint,
    )


def _estimates(validated: Validated, shares: Floats) -> Inference:
    """Estimate the gains, the TOC, the areas and the average, in that order."""
    found = validated.covariances(partial(_weights, shares))
    average = validated.judge.average()

    def arranged(covariances: Floats, mean: Floats) -> Floats:
        over_chance, areas = np.split(covariances, [len(shares)], axis=-1)
        parts = [over_chance + shares * mean, over_chance / shares, areas, mean]
        return np.concatenate(parts, axis=-1)

    names = [f"{curve} {share}" for curve in ("gain", "TOC") for share in shares]
    value = arranged(found.value, average.value)
    influence = arranged(found.influence, average.influence)
    return validated.inference([*names, *_AREAS, "average"], Judged(value, influence))


def _weights(shares: Floats, ranking: Ranking, states: States) -> Floats:
    """Return whether each state is in each top share, and then its weight in each area.

    Those are −log u and −u for the rank u, as means over its ties.
    """
    first = ranking.ahead
    last = first + ranking.tied
    autoc = (special.xlogy(first, first) - special.xlogy(last, last)) / ranking.tied
    by_level = np.column_stack([ranking.in_top(shares), autoc, -ranking.ranks])
    return np.asarray(by_level[ranking.levels(states)])


def _read_shares(shares: Any) -> Floats:
    each = [number_in("shares", share, 0, 1, "(]") for share in as_list(shares)]
    if not 0 < len(each) <= _MAX_SHARES:
        raise RLInferError(f"`shares` takes from 1 to {_MAX_SHARES} numbers, not {len(each):,}.")
    return np.unique(each)


def _doubts(shares: Floats) -> list[Note]:
    if not len(shares):
        return []
    text = (
        "Support: a policy goes where there are no data, perhaps most from the top-ranked states. "
        f"The estimates for shares up to {_percent(shares[-1])} may be biased, and are NaN if "
        f"their support may be below {MIN_SUPPORT}. Use a coarser state."
    )
    return [Note("support", text)]


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"

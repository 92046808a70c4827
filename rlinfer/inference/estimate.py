"""An estimate is a value with its influence function. Estimates add and scale."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Basis
from rlinfer.data import Sample, States, Transitions
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.reference import Reference
from rlinfer.finding import Finding
from rlinfer.inference.q_fit.protocol import QFit
from rlinfer.inference.q_fit.value_function import ValueFunction, ValueSummary

Selector = Callable[[Transitions], Bools]
Emphasis = Callable[[Transitions], Floats]


@dataclass(frozen=True, eq=False)
class Emphasised:
    """A selector that also gives each of its rows a factor for its influence."""

    select: Selector
    emphasis: Emphasis

    def __call__(self, rows: Transitions) -> Bools:
        """Mark the rows that are selected."""
        return self.select(rows)


@dataclass(frozen=True)
class Scores:
    """An influence function, evaluated on some transitions.

    Attributes
    ----------
    influence, weight : ndarray, shape (rows, estimates)
        Each row's influence ψ, and the weight w of its reward: the Riesz representer, over N.
    residual : ndarray, shape (rows,), optional
        The Bellman residual e, if ψ is the one product w·e.
    leverage, effects_leverage : callable
        They compute the leverage of the basis, and that of any fixed effects, on demand.
    shared : ndarray or float
        A further influence, which belongs to the row's subject as a whole.
    share : ndarray, optional
        The row's share of the policy's future, if that is not w·(1 − g).
    of_next_action : callable, optional
        It computes the part of ψ that the next row's natural action causes.
    """

    influence: Floats
    weight: Floats
    residual: Floats | None = None
    leverage: Callable[[], Floats | float] = float
    effects_leverage: Callable[[], Floats | float] = float
    shared: Floats | float = 0.0
    share: Floats | None = None
    of_next_action: Callable[[], Floats] | None = None


class Source(Protocol):
    """Where a part of an estimate's error comes from."""

    def scores(self, chunk: Transitions) -> Scores:
        """Return the influence of each transition."""

    def deviations(self, starts: States) -> Floats:
        """Return each starting state's value, less the mean over the reference."""


@dataclass(frozen=True)
class InfluenceFunction:
    """One summand of an estimate's influence function.

    Attributes
    ----------
    source, scale
        What gives the influences, and the factor on them.
    rows : callable, optional
        It picks the transitions that the source was fitted to, if those are not all.
    subjects : int, optional
        The number of subjects in those rows, if they are whole, so that their residuals sum to
        about zero.
    is_control : bool
        Whether it is a control variate, whose weights say nothing of positivity.
    emphasis : callable, optional
        It gives a factor for each row's influence, and leaves the value as it is.
    summary : ValueSummary, optional
        The summary of a fitted value function whose error this is. The analyses need it.
    of_starts : ndarray or float
        Each first state's influence, once it is `tabulated`.
    """

    source: Source
    scale: float = 1.0
    rows: Selector | None = None
    subjects: int | None = None
    is_control: bool = False
    emphasis: Emphasis | None = None
    summary: ValueSummary | None = None
    of_starts: Floats | float = 0.0

    @classmethod
    def of(cls, summary: ValueSummary) -> "InfluenceFunction":
        """Return the influence function of some summaries of a value function."""
        return cls(summary, summary=summary)

    def about(self, summary: ValueSummary) -> "InfluenceFunction":
        """Return that of other summaries, with the same scale and on the same rows."""
        return replace(self, source=summary, summary=summary)

    def tabulated(self, rows: Transitions, reference: Reference) -> "InfluenceFunction":
        """Return a single estimate's influences as numbers, apart from the fit that gave them.

        The `rows` are all of the sample's, and the `reference` is the estimate's own.
        """
        own = rows if self.rows is None else rows.where(self.rows)
        found = self.source.scores(own)
        columns = [found.influence, found.weight]
        if found.residual is not None:
            columns.append(found.residual)
        of_starts = self.at_starts
        if reference.sampled:
            starts = reference.gathered()
            of_starts = of_starts + starts.weights * self.source.deviations(starts) / reference.mass
        source = _Listed(RowIndex.of(own), np.column_stack(columns), deviations_of=None)
        return replace(self, source=source, summary=None, of_starts=of_starts)

    @property
    def holds_user_objects(self) -> bool:
        """Whether it may refer to a model or a function that the user gave."""
        return self.summary is None or self.fit.holds_user_objects

    @property
    def known_summary(self) -> ValueSummary:
        """The `summary`, for a caller who knows that there is one."""
        assert self.summary is not None
        return self.summary

    @property
    def fit(self) -> ValueFunction:
        """The value function behind the `known_summary`."""
        return self.known_summary.fit

    @property
    def at_starts(self) -> Floats | float:
        """The influence of each first state, apart from its deviation and its episode's rows."""
        return self.of_starts if self.summary is None else self.summary.at_starts

    @property
    def has_effects(self) -> bool:
        """Whether a part of the influence belongs to whole subjects, through fixed effects."""
        return self.summary is not None and self.fit.has_effects

    @property
    def shares_natural_actions(self) -> bool:
        """Whether a natural action's noise is in its own row's influence and in the one before."""
        return self.summary is not None and self.summary.shares_natural_actions

    @property
    def columns(self) -> int:
        """The number of estimates whose influences it holds side by side."""
        return 1 if self.summary is None else self.summary.value.size


@dataclass(frozen=True)
class Fit:
    """A solved sieve that an estimate rests on, for the checks that refit it."""

    estimand: Estimand
    estimate: "Estimate"
    sample: Sample
    basis: Basis
    scale: float = 1.0


@dataclass(frozen=True)
class Estimate:
    """A value with its influence function, as an `Estimator` returns it.

    Make one with `of_q_fit` or `of_rows`. Standard errors and tests are computed from it alone.
    Estimates can be added, subtracted, and multiplied by a number.

    Attributes
    ----------
    value : float
        The point estimate.
    summands : tuple
        The parts of its influence function. An estimate with none has no value.
    support : float
        The share of the policy's future that the data cover.
    fits : tuple
        The sieves that it rests on, which the checks refit.
    findings : tuple
        What the estimator has to say about it, such as why there is no value.
    effective_n : float, optional
        The effective size, from an estimator that has judged its own weights and support.

    Examples
    --------
    >>> (2 * Estimate(3.0) - Estimate(1.0)).value
    5.0
    """

    value: float
    summands: tuple[InfluenceFunction, ...] = ()
    support: float = 1.0
    fits: tuple[Fit, ...] = ()
    findings: tuple[Finding, ...] = ()
    effective_n: float | None = None

    @classmethod
    def of_q_fit(
        cls,
        q_fit: QFit,
        estimand: Estimand,
        rows: Transitions,
        estimator: "Estimator",
        *,
        handles_censoring: bool = False,
    ) -> "Estimate":
        """Build an estimate from a fitted Q-function, so that it has all the analyses.

        Parameters
        ----------
        q_fit : QFit
            The values, the residuals and the Riesz representers.
        estimand : Estimand
            What it was fitted for.
        rows : Transitions
            All the sample's transitions. Their sampling weights are respected.
        estimator : Estimator
            The estimator itself. Curves and sensitivity analyses call it again, for shorter
            horizons, other rewards, ``gamma=0``, or a state that lacks a variable.
        handles_censoring : bool
            Whether the fit allows for ``rows.censored``, the rows whose next state is unknown.
            Otherwise such rows are refused, since their own state stands in for the next.

        Returns
        -------
        Estimate
            The mean of V over the reference, plus that of the representer times the residual.

        Examples
        --------
        >>> import numpy as np, rlinfer as rl
        >>> class MeanReward:  # It supposes that neither state nor action matters.
        ...     def estimate(self, sample, estimands):
        ...         rows = sample.gather(len(sample))
        ...         fit = Constant(rows.reward.mean())
        ...         return [rl.Estimate.of_q_fit(fit, key, rows, self) for key in estimands]
        >>> class Constant(float):
        ...     def values(self, states, action):
        ...         return np.full(len(states), self)
        ...     def residuals(self, rows):
        ...         return rows.reward - self
        ...     def representer(self, rows, states, coefficients, action):
        ...         return np.ones((len(rows), 1)) * coefficients.sum(axis=0)
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=1, gamma=0, method=MeanReward())
        >>> results.predict({"x1": 0, "x2": 0}).shape
        (1, 4)
        """
        from rlinfer.inference.q_fit.arrays import ArrayFit

        if not isinstance(q_fit, QFit):
            raise RLInferError(
                f"`q_fit` needs the methods values, residuals and representer: {shown(q_fit)} "
                "lacks one. See rl.QFit."
            )
        censored = int(np.sum(rows.censored & (rows.discount > 0)))
        if censored and estimand.horizon.steps != 1 and not handles_censoring:
            raise RLInferError(
                f"{type(estimator).__name__} was given {counted(censored, 'row')} with no next "
                'state. Fit with missing="drop"; or allow for rows.censored in the estimator, and '
                "pass handles_censoring=True to Estimate.of_q_fit."
            )
        fit = ArrayFit(q_fit, estimand, rows, estimator)
        return cls.of_summands([InfluenceFunction.of(fit.mean())])

    @classmethod
    def of_rows(
        cls,
        value: float,
        rows: Transitions,
        influence: Floats,
        weight: Floats | None = None,
        deviations: Callable[[States], Floats] | None = None,
    ) -> "Estimate":
        """Build an estimate from each row's influence. It has intervals, but no analyses.

        Parameters
        ----------
        value : float
            The point estimate.
        rows : Transitions
            All the sample's transitions.
        influence : ndarray, shape (rows,)
            Each row's part of the estimate's error, to first order.
        weight : ndarray, shape (rows,), optional
            The weight of each row's reward in the estimate, which gives the effective size.
        deviations : callable, optional
            If the value is a mean over the reference's states, a function that gives each state's
            term less that mean.

        Returns
        -------
        Estimate
            The value with these influences.

        Examples
        --------
        >>> import rlinfer as rl
        >>> class MeanReward:
        ...     def estimate(self, sample, estimands):
        ...         rows = sample.gather(len(sample))
        ...         mean = rows.reward.mean()
        ...         influence = (rows.reward - mean) / len(rows)
        ...         return [rl.Estimate.of_rows(mean, rows, influence) for _ in estimands]
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=1, gamma=0, method=MeanReward())
        >>> bool(abs(results.params.item() - data.reward.mean()) < 1e-12)
        True
        """
        if weight is None:
            weight = np.full(len(rows), np.nan)
        if np.shape(influence) != (len(rows),) or np.shape(weight) != (len(rows),):
            raise RLInferError(
                f"`influence` and `weight` need one number for each of the {len(rows):,} rows."
            )
        source = _Listed(RowIndex.of(rows), np.column_stack([influence, weight]), deviations)
        return cls(float(value), (InfluenceFunction(source),))

    @classmethod
    def of_summands(cls, summands: Sequence[InfluenceFunction]) -> "Estimate":
        """Add up some of the `summands` of estimates that rest on fitted Q-functions.

        Parameters
        ----------
        summands : sequence
            Each holds a summary of a value function, and a scale.

        Returns
        -------
        Estimate
            The sum of the scaled summaries.

        Examples
        --------
        >>> Estimate.of_summands([]).value
        0
        """
        value = sum(item.scale * item.known_summary.value.item() for item in summands)
        return cls(value, tuple(summands))

    @property
    def versions(self) -> Sequence["Estimate"]:
        """Itself, once for each random ordering of the data that it was repeated on."""
        return [self] if self.summands else []

    @property
    def solutions(self) -> list[tuple[float, ValueFunction]]:
        """The scale and the fitted value function of each summand that has one."""
        return [(item.scale, item.fit) for item in self.summands if item.summary is not None]

    def deviations(self, starts: States) -> Floats:
        """Return how far each starting state's value is from their mean over the reference.

        Parameters
        ----------
        starts : States
            The starting states.

        Returns
        -------
        ndarray, shape (states,)
            The deviations, whose variance is what sampling those states adds to the estimate's.

        Examples
        --------
        >>> def variance_from_starts(estimate, estimand):
        ...     starts = estimand.reference.gathered()
        ...     return estimate.deviations(starts).var() / len(starts)
        """
        total = np.zeros(len(starts))
        for summand in self.summands:
            total += summand.scale * summand.source.deviations(starts)
        return total

    def on(self, rows: Selector | None, subjects: int | None) -> "Estimate":
        """Place an estimate that was made on some of the transitions among all of them.

        Parameters
        ----------
        rows : callable or None
            A function that marks, among any transitions, those that the estimate was made on.
        subjects : int or None
            The number of subjects in them, if they are whole subjects.

        Returns
        -------
        Estimate
            The same value, on which the other transitions have no influence.

        Examples
        --------
        >>> Estimate(3.0).on(lambda rows: rows.position < 10, None).value
        3.0
        """
        emphasis = rows.emphasis if isinstance(rows, Emphasised) else None
        summands = (
            replace(item, rows=rows, subjects=subjects, emphasis=emphasis) for item in self.summands
        )
        return replace(self, summands=tuple(summands))

    def __mul__(self, factor: float) -> "Estimate":
        summands = tuple(replace(item, scale=factor * item.scale) for item in self.summands)
        fits = tuple(replace(item, scale=factor * item.scale) for item in self.fits)
        return Estimate(factor * self.value, summands, self.support, fits, self.findings)

    __rmul__ = __mul__

    def __add__(self, other: "Estimate") -> "Estimate":
        sizes = [sum(abs(s.scale) for s in each.summands) or 1e-300 for each in (self, other)]
        return Estimate(
            value=self.value + other.value,
            summands=self.summands + other.summands,
            support=float(np.average([self.support, other.support], weights=sizes)),
            fits=self.fits + other.fits,
            findings=self.findings + other.findings,
        )

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + -1 * other


@runtime_checkable
class Estimator(Protocol):
    """Anything that `fit` takes as its `method`. The manual's page on extending has examples.

    Examples
    --------
    >>> import rlinfer as rl
    >>> isinstance(rl.DRL(), rl.Estimator)
    True
    """

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        """Estimate each of some values.

        Parameters
        ----------
        sample : Sample
            The transitions, which carry their discount. ``sample.gather(len(sample))`` has all.
        estimands : sequence of Estimand
            The policy, the horizon and the reference of each value that is wanted.

        Returns
        -------
        list of Estimate
            One for each estimand, from `Estimate.of_q_fit` or `Estimate.of_rows`.

        Examples
        --------
        >>> def estimate(self, sample, estimands):
        ...     rows = sample.gather(len(sample))
        ...     return [Estimate.of_q_fit(MyFit(rows, key), key, rows, self) for key in estimands]
        """


def scores_of(
    summands: Sequence[InfluenceFunction], chunk: Transitions
) -> Iterator[tuple[InfluenceFunction, Bools | slice, Scores]]:
    """Yield each summand that has rows in a chunk, with those rows and their unscaled scores."""
    for summand in summands:
        if summand.rows is None:
            yield summand, slice(None), summand.source.scores(chunk)
            continue
        rows = summand.rows(chunk)
        if not rows.any():
            continue
        own = chunk.where(summand.rows)
        found = summand.source.scores(own)
        if summand.emphasis is not None:
            factor = summand.emphasis(own)[:, None]
            found = replace(found, influence=factor * found.influence, shared=factor * found.shared)
            if found.of_next_action is not None:
                part = partial(np.multiply, factor, found.of_next_action())
                found = replace(found, of_next_action=part)
        yield summand, rows, found


def reward_weights(summands: Sequence[InfluenceFunction], chunk: Transitions) -> Floats:
    """Return the weight w of each row's reward in an estimate ΣwY: its Riesz representer.

    There is a column for each estimate that the summands hold. Control variates are left out, and
    an estimator that gives no weights has NaN.
    """
    total = np.zeros((len(chunk), summands[0].columns if summands else 1))
    for summand in summands:
        rows = np.ones(len(chunk), dtype=bool) if summand.rows is None else summand.rows(chunk)
        if summand.is_control or not rows.any():
            continue
        own = chunk if summand.rows is None else chunk.where(summand.rows)
        if summand.summary is not None:
            # The weights alone cost far less than the whole influence.
            total[rows] += summand.scale * summand.summary.weights(own)
        else:
            total[rows] += summand.scale * summand.source.scores(own).weight
    return total


@dataclass(frozen=True)
class RowIndex:
    """Finds any transitions among those of a fit, by their `numbers` in the input table.

    The numbers are sorted, and `positions` has the place of each among the fit's rows.
    """

    numbers: Ints
    positions: Ints

    @classmethod
    def of(cls, rows: Transitions) -> "RowIndex":
        """Index the rows of a fit. Those of a table that is not in memory have no numbers."""
        numbers, positions = np.unique(rows.row, return_index=True)
        if len(numbers) < len(rows):
            raise RLInferError("This estimator needs the table in memory. Call .compute() on it.")
        return cls(numbers, positions)

    def look_up(self, columns: Floats, chunk: Transitions) -> Floats:
        """Return the chunk's rows of `columns`, with zeros for those that the fit did not have."""
        at = np.searchsorted(self.numbers, chunk.row).clip(max=len(self.numbers) - 1)
        is_known = self.numbers[at] == chunk.row
        return np.where(is_known[:, None], columns[self.positions[at]], 0.0)


@dataclass(frozen=True)
class _Listed:
    """Each row's influence and weight, and any residual, as `columns`."""

    index: RowIndex
    columns: Floats
    deviations_of: Callable[[States], Floats] | None

    def scores(self, chunk: Transitions) -> Scores:
        columns = self.index.look_up(self.columns, chunk)
        residual = columns[:, 2] if columns.shape[1] > 2 else None
        return Scores(columns[:, :1], columns[:, 1:2], residual)

    def deviations(self, starts: States) -> Floats:
        return np.zeros(len(starts)) if self.deviations_of is None else self.deviations_of(starts)

"""The balance of the state under the weights that an estimate gives to the rewards.

An estimate is about Σ w·Y. The weights should make the rows look like the decisions that the policy
would meet: those at the starting states, and those at the next states of the weighted rows. So for
any function f of the state and the action, with π for the policy's action and g for the discount,

    Σ w·f(X, A)  ≈  the reference's mean of f(x, π)  +  Σ w·g·f(X′, π).

The right side is the *target*. With no future, this is the usual balance of covariates. It holds
exactly for the functions in a sieve, since that is how the sieve's weights are defined.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.analyses.report import FitRecord, Validation
from rlinfer.analyses.validation.following import agreement, policy_named
from rlinfer.analyses.validation.terms import Terms
from rlinfer.analyses.value_functions import Summands, ValueFunctions, own_rows, progress_of
from rlinfer.arrays import Floats
from rlinfer.data import States, Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.horizons import Average
from rlinfer.inference.estimate import reward_weights
from rlinfer.policies import Policy
from rlinfer.progress import with_clock
from rlinfer.reports import Cell, Summary, Table, fixed
from rlinfer.reports.plots.balance import balance_plot
from rlinfer.reports.plots.canvas import caption

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The customary limit of a standardised difference.
_LIMIT = 0.1
_MAX_SHOWN = 30


@dataclass(frozen=True, eq=False, repr=False)
class Balance(Validation):
    """Each variable's balance under a policy's weights, from `ValueResults.balance`.

    Attributes
    ----------
    table : DataFrame
        A row for each term. `target` is its mean over the decisions that the policy would meet,
        `unweighted` its mean over the rows that took the policy's action, and `weighted` its mean
        under the weights. `before` and `after` are the last two less the target, in the term's
        standard deviations over all the rows.
    effective_n : float
        The number of equally weighted rows that would be as precise, (Σw)²/Σw².

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=40, horizon=20, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1)
    >>> results.balance().table.columns.tolist()
    ['target', 'unweighted', 'weighted', 'before', 'after']
    """

    table: pd.DataFrame
    effective_n: float
    _negative: float

    def summary(self) -> Summary:
        """Return the report: each term's balance, or that of the worst if there are many.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("B").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1)
        >>> results.balance().summary().title
        'Balance'
        """
        rows: list[list[Cell]] = [
            [term, *(fixed(number, 3) for number in numbers)]
            for term, *numbers in self._shown.itertuples()
        ]
        beyond = (self.table[["before", "after"]].abs() > _LIMIT).sum()
        remarks = [
            f"The difference from the target is over {_LIMIT} standard deviations in "
            f"{beyond['before']:,} of {counted(len(self.table), 'term')} before weighting, and in "
            f"{beyond['after']:,} after. The weights count for {self.effective_n:,.1f} rows, so "
            f"chance alone gives about {self.effective_n**-0.5:.2f}.",
            "The target is the mean over the decisions that the policy would meet. The unweighted "
            "mean is over the rows that took its action, at any dose. Squares and products are of "
            "centred variables.",
            "Weights from a sieve balance its own functions by construction, so the tails say "
            "most. No table can show the balance of what the state leaves out.",
        ]
        if self._negative >= 0.005:
            remarks.append(
                f"Negative weights make up {self._negative:.0%} of the weights' total size. They "
                "come from extrapolating, or from the panel model's comparisons within subjects."
            )
        if len(rows) < len(self.table):
            remarks.append(f"The {len(rows)} terms that are worst balanced are shown.")
        table = Table(
            "Balance of means, and standardised differences", ["term", *self.table.columns], rows
        )
        return self._summary("Balance", [table], *remarks)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each term's standardised difference, before and after weighting: a Love plot.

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
        >>> data = rl.environments.scenario("B").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1)
        >>> results.balance().plot(ax=Figure().subplots()).has_data()
        True
        """
        ax = balance_plot(self._shown[["before", "after"]], _LIMIT, ax)
        ax.set_title(caption(self._policy), loc="left", size="medium")
        return ax

    @property
    def _shown(self) -> pd.DataFrame:
        rank = self.table["after"].abs().rank(ascending=False, method="first")
        return self.table[rank <= _MAX_SHOWN]


@dataclass(frozen=True)
class _Sums:
    """Sums of the terms, whose first is the constant 1.

    Attributes
    ----------
    plain, squares, unweighted, weighted : arrays of shape (terms,)
        Over the rows: of f and f², of f where the policy's action was taken, and of w·f.
    arriving : array of shape (terms,)
        Σ w·g·f(X′, π), over the rows that show it.
    unseen, gram, moments : arrays
        For the other rows, Σ w·g·B, where B holds the linear terms of the row itself. The last two
        are the sums for the regression of f(X′, π) on B, which stands in for it.
    weights : array of shape (3,)
        Σw², Σ|w|, and the size of the negative weights.
    """

    plain: Floats
    squares: Floats
    unweighted: Floats
    weighted: Floats
    arriving: Floats
    unseen: Floats
    gram: Floats
    moments: Floats
    weights: Floats


@with_clock("Balance", progress_of)
def balance(functions: ValueFunctions, record: FitRecord, name: str) -> Balance:
    """Compare the weighted rows with their target, for the policy of this `name`."""
    summands = [summand for summand in functions.first_ordering[name] if not summand.is_control]
    if not summands or any(summand.summary is None for summand in summands):
        raise RLInferError(
            f"`{name}` has no weights to judge, since it has no value function. See the summary's "
            'notes, or fit with method="sieve".'
        )
    sample = functions.sample
    policy = policy_named(functions, name)
    # A learned policy differs by block and a sequence by step, so neither has just one rule.
    has_one_rule = name not in functions.learned and len(policy.rules_on(sample.space)) == 1
    rule = policy.rules_on(sample.space)[0] if has_one_rule else None
    gathered = sample.gather()
    terms = Terms.of(gathered, None if policy.is_identity else rule)
    first = gathered.take(np.arange(1))
    names = [term for term, _ in terms.named(first.here, terms.taken(first))]

    onward = _with_a_next_step(summands, functions)
    sums = sample.total(partial(_sums, terms, rule, summands, onward))
    target = sums.arriving + sums.unseen @ np.linalg.lstsq(sums.gram, sums.moments, rcond=None)[0]
    if not isinstance(functions.horizon, Average):
        reference = functions.reference
        target += reference.total(partial(_at_starts, terms)) / reference.mass

    totals = {"target": target, "unweighted": sums.unweighted, "weighted": sums.weighted}
    table = pd.DataFrame(totals, pd.Index(["", *names], name="term"))
    table = table / table.iloc[0]
    mean_square = sums.squares / sums.plain[0]
    variance = mean_square - np.square(sums.plain / sums.plain[0])
    spread = np.sqrt(np.where(variance > 1e-14 * mean_square, variance, np.nan))
    table["before"] = (table["unweighted"] - table["target"]) / spread
    table["after"] = (table["weighted"] - table["target"]) / spread
    table = table[table["after"].notna()]
    if table.empty:
        raise RLInferError("The state has no variable that varies, so there is nothing to balance.")
    squares, size, negative = sums.weights
    return Balance(record, name, table, sums.weighted[0] ** 2 / squares, negative / size)


def _with_a_next_step(summands: Summands, functions: ValueFunctions) -> Summands:
    """Return what weights the steps that another follows: of H like steps, the first H − 1."""
    steps = functions.horizon.steps
    if steps is None or functions.sample.space.stages:
        return summands
    if steps == 1:
        return []
    return [
        item.about(item.known_summary.shortened(own_rows(item, functions.sample), steps - 1))
        for item in summands
    ]


def _sums(
    terms: Terms, rule: Policy | None, summands: Summands, onward: Summands, chunk: Transitions
) -> _Sums:
    here = chunk.here
    action = terms.taken(chunk)
    values = terms.matrix(here, action)
    sampling = chunk.row_weights
    follows: Floats = np.ones(len(chunk))
    if rule is not None:
        follows = agreement(rule, chunk, np.zeros(len(chunk), dtype=int), in_dose=False)
    weight = reward_weights(summands, chunk)[:, 0]
    of_onward = weight if onward is summands else reward_weights(onward, chunk)[:, 0]
    carried = chunk.discount * of_onward

    later = chunk.states.take(chunk.following)
    ahead = terms.matrix(later, terms.chosen(later))
    is_seen = chunk.has_next & np.isfinite(ahead).all(axis=1)
    linear = terms.linear(here, action)
    fitted = linear[is_seen].T * sampling[is_seen]
    return _Sums(
        plain=sampling @ values,
        squares=sampling @ np.square(values),
        unweighted=(sampling * follows) @ values,
        weighted=weight @ values,
        arriving=carried[is_seen] @ ahead[is_seen],
        unseen=carried[~is_seen] @ linear[~is_seen],
        gram=fitted @ linear[is_seen],
        moments=fitted @ ahead[is_seen],
        weights=np.array([weight @ weight, np.abs(weight).sum(), -weight.clip(max=0).sum()]),
    )


def _at_starts(terms: Terms, states: States) -> Floats:
    return states.weights @ terms.matrix(states, terms.chosen(states))

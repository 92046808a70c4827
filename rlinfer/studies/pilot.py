"""What a fitted pilot says about the standard error of a study of another size.

If the pilot has n₀ subjects with T₀ transitions each and the variance V, a study of n subjects with
T transitions has V·(n₀/n)·(1 − ρ + ρ·T₀/T). Here ρ is the share of V that more rows reduce.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Floats
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.estimands.horizons import OneDecision, Staged
from rlinfer.estimators.sieve import MIN_FOR_JACKKNIFE
from rlinfer.inference.contrasts import comparison
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.sandwich import HC2, Clustered
from rlinfer.inference.variance import Joint
from rlinfer.results import ValueResults
from rlinfer.studies.truths import has_final_outcome

# The chance that a pilot of subjects who are alike is planned for as if they differed.
_DIFFERENCE_LEVEL = 0.01
_MAX_DF = 1e9
_DIFFERENCE = np.array([1.0, -1.0])
# A Fibonacci lattice fills the unit square evenly, so its points stand for random pairs.
_LATTICE = (np.arange(2_584) * [[1], [1_597]] % 2_584 + 0.5) / 2_584


@dataclass(frozen=True)
class VarianceComponents:
    """A contrast's variance under three assumptions, whose differences tell rows from subjects.

    Attributes
    ----------
    rows : float
        The variance from the transitions, as if they were unrelated.
    independent : float
        That, with what belongs to subjects by design: their first states, and any fixed effects.
    clustered : float
        The cluster-robust variance, which lets each subject's transitions be related.
    df : float
        The degrees of freedom of `clustered`.
    """

    rows: float
    independent: float
    clustered: float
    df: float

    @classmethod
    def of(cls, functions: ValueFunctions, names: list[str]) -> "VarianceComponents":
        """Compute them for one named policy's value, or for the difference of two."""
        estimates = [Estimate(0.0, tuple(functions.first_ordering[name])) for name in names]
        references = [functions.estimands[name].reference for name in names]
        sandwich = functions.evaluate.sandwich
        if not sandwich.is_clustered:
            sandwich = Clustered()
        independent = Joint.of(estimates, functions.sample, HC2(), references).covariance
        clustered = Joint.of(estimates, functions.sample, sandwich, references).covariance
        contrast = _DIFFERENCE[: len(names)]
        return cls(
            rows=independent.rows.of_contrast(contrast)[0] * independent.unit**2,
            independent=float(contrast @ independent.matrix @ contrast),
            clustered=float(contrast @ clustered.matrix @ contrast),
            df=min(clustered.degrees_of_freedom(contrast), _MAX_DF),
        )

    @property
    def shows_differences(self) -> bool:
        """Whether clustering adds more variance than chance would."""
        limit = special.chdtri(self.df, _DIFFERENCE_LEVEL) / self.df
        return bool(self.clustered > limit * self.independent)

    def row_share(self, length: float, true_to_estimated: Floats | float = 1.0) -> Any:
        """Return ρ, the share of the variance that longer trajectories reduce.

        `length` is the pilot's, and `true_to_estimated` the factor by which `clustered` is off.
        """
        total = np.maximum(self.clustered * true_to_estimated, self.independent)
        # A subject effect of variance B puts B/T into `rows`, and the rest into the excess.
        subjects_in_rows = (total - self.independent) / (length - 1)
        return np.maximum(self.rows - subjects_in_rows, 0) / total


class Pilot:
    """One contrast of a fit: the value of `policy`, less that of `versus` if there is one.

    Attributes
    ----------
    names, estimand : list of str, str
        The one or two policies, and the contrast's name.
    result : Comparison
        The contrast's estimate, standard error and interval.
    df : float
        The degrees of freedom of that standard error.
    orderings : int
        The number of random orderings in which a learned policy was evaluated.
    subjects, length : int, float
        The number of subjects, and their mean number of transitions.
    needs_clustering : bool
        Whether the fit was not clustered and should have been. `result` and `df` then are.
    """

    def __init__(self, results: ValueResults, policy: Any, versus: Any, alpha: float) -> None:
        results._refuse_pooled("A plan from a pilot")
        self._results = results
        self.record = results._record
        inference = self.record.inference
        asked = [policy] if versus is None else [policy, versus]
        for name in asked:
            if not isinstance(name, str):
                raise RLInferError(
                    f"With a fitted pilot, `policy` and `versus` are names among "
                    f"{listed(inference.names)}, not {shown(name)}."
                )
        self.names = [inference.names[inference.index(name)] for name in asked]
        self.estimand = " - ".join(self.names)
        contrast = inference.weights(*self.names)
        self.result = inference.test(contrast, alpha)
        self.df = min(inference.degrees_of_freedom(contrast), _MAX_DF)
        self.orderings = len(inference.by_ordering(contrast[None]))
        self.subjects = self.record.subjects
        self.length = self.record.nobs / self.subjects
        self._require_a_variance()

        # Results that were loaded from a file have no data, and so no components.
        self._components = None
        self.needs_clustering = False
        if results._functions is not None:
            self._components = VarianceComponents.of(results._functions, self.names)
            # Subjects may differ in a contrast, though not in the levels that the fit tests.
            if self._components.shows_differences and self.record.cov_type != "cluster":
                self._cluster(self._components, alpha)

    @property
    def may_need_clustering(self) -> bool:
        """Whether the fit was not clustered, and there are no data to test if it should be."""
        return self._components is None and self.record.cov_type != "cluster"

    @property
    def is_learned(self) -> bool:
        """Whether a policy in the contrast was learned from the pilot."""
        blocks = self.record.blocks
        return blocks is not None and bool(blocks["policy"].isin(self.names).any())

    @property
    def clusters(self) -> int | None:
        """The number of clusters, if they are larger than subjects."""
        count = self.record.inference.covariance.count
        return count if self.record.cov_type == "cluster" and count < self.subjects else None

    @property
    def min_length(self) -> int:
        """The fewest transitions for each subject that the pilot's analysis can be run on."""
        absorbs_subjects = self._functions.evaluate.sieve.panel.effects.subjects
        return MIN_FOR_JACKKNIFE if absorbs_subjects else 1

    def degrees_of_freedom(self, n: int) -> float:
        """Return those of a study of `n` subjects, which grow in proportion to them."""
        return float(np.clip((self.df + 1) * n / self.subjects - 1, 1, _MAX_DF))

    def std_error(self, n: int, length: float) -> float:
        """Return the standard error of `n` subjects with `length` transitions each."""
        row_share = 0.0 if length == self.length else self.components.row_share(self.length)
        return float(self._scaled_error(n, length, row_share, true_to_estimated=1.0))

    def std_errors(self, n: int, length: float) -> Floats:
        """Return equally likely values of it, given that the pilot's variance is an estimate."""
        row_shares = 0.0 if length == self.length else self._row_shares
        return np.asarray(self._scaled_error(n, length, row_shares, self._variance_ratios))

    @cached_property
    def effects(self) -> Floats:
        """Equally likely values of the contrast, one to go with each of `std_errors`."""
        errors = self.std_errors(self.subjects, self.length) * special.ndtri(_LATTICE[1])
        return np.asarray(self.result.estimate + errors)

    @cached_property
    def components(self) -> VarianceComponents:
        """The variance components, if they can serve a plan for another length of trajectory."""
        functions = self._functions
        horizon = functions.estimands[self.names[0]].horizon
        is_linear = all(_has_linear_fit(functions, name) for name in self.names)
        if isinstance(horizon, Staged):
            why = "each stage has its own coefficients, so more stages ask another question"
        elif isinstance(horizon, OneDecision) or self.length < 2:
            why = "it has too few decisions for each subject to tell rows from subjects"
        elif horizon.gamma == 0 and has_final_outcome(self.record.formula):
            why = "each subject has one outcome, and one decision's effect on it would change"
        elif functions.sample.summary.has_terminal:
            why = "they end by themselves, so more follow-up adds an unknown number of rows"
        elif self._components is None or not is_linear:
            why = "only the sieve's variance can be split into that of rows and that of subjects"
        else:
            return self._components
        raise RLInferError(
            f"This pilot cannot speak for trajectories of another length: {why}. Leave out `n` "
            "and `horizon` to plan for more subjects, or plan from an Environment."
        )

    def _require_a_variance(self) -> None:
        if not self.result.std_error > 0:
            why = "has no estimate" if np.isnan(self.result.std_error) else "shows no variation"
            raise RLInferError(
                f"`{self.estimand}` {why} in the pilot, so it cannot be planned for. See the "
                "summary's notes, and choose policies that differ and that the data support."
            )
        if self.subjects < 2:
            raise RLInferError(
                "A pilot of one subject does not show how subjects differ. Fit several, or plan "
                "from an Environment."
            )

    def _cluster(self, components: VarianceComponents, alpha: float) -> None:
        """Widen the pilot's result to the cluster-robust variance."""
        self.needs_clustering = True
        self.df = components.df
        std_error = self.result.std_error * np.sqrt(components.clustered / components.independent)
        in_each_ordering = [(self.result.estimate, std_error, self.df)] * self.orderings
        self.result = comparison(in_each_ordering, alpha)

    @property
    def _functions(self) -> ValueFunctions:
        return self._results._live("A plan for trajectories of another length")

    @cached_property
    def _variance_ratios(self) -> Floats:
        return _true_to_estimated(self.df)

    @cached_property
    def _row_shares(self) -> Any:
        return self.components.row_share(self.length, _true_to_estimated(self.components.df))

    def _scaled_error(
        self, n: int, length: float, row_share: Floats | float, true_to_estimated: Floats | float
    ) -> Any:
        by_length = 1 - row_share + row_share * self.length / length
        return self.result.std_error * np.sqrt(true_to_estimated * by_length * self.subjects / n)


def _has_linear_fit(functions: ValueFunctions, name: str) -> bool:
    """Return whether a policy's value function is linear in coefficients, as the sieve's is.

    Another estimator's weights may span a trajectory, so more rows need not reduce its variance.
    """
    orderings = functions.summands[name]
    # A policy without a value function has the reason in place of its summands.
    if isinstance(orderings, str):
        return False
    return all(summand.fit.linear is not None for summand in orderings[0])


def _true_to_estimated(df: float) -> Floats:
    """Return equally likely ratios of a variance to its estimate, from the χ² distribution."""
    return np.asarray(df / special.chdtri(df, _LATTICE[0]))

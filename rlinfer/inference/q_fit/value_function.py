"""All that the analyses ask of a fit, whichever estimator made it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from typing import TYPE_CHECKING, Protocol

import pandas as pd

from rlinfer.arrays import Bools, Floats
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.reference import Reference
from rlinfer.formula.expression import Expression
from rlinfer.policies import Policy

if TYPE_CHECKING:
    from rlinfer.inference.estimate import Estimate, Estimator, Scores, Selector

# Below this support, the bias of the actions that stand in for one without data can show.
FULL_SUPPORT = 0.995
# Below this the value is mostly theirs.
MIN_SUPPORT = 0.9


class ValueFunction(ABC):
    """One policy's fitted value function, whose linear summaries can be estimated."""

    # About how many products of a weight and a residual a row's influence adds up.
    width = 1
    # Whether it may refer to a model or a function that the user gave, which need not pickle.
    holds_user_objects = False
    # Whether a summary weights whole episodes by their first states, and so rests on no basis.
    weights_episodes = False

    @property
    @abstractmethod
    def policy(self) -> Policy:
        """The policy whose value it is."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """How many summaries to estimate at once."""

    @property
    def has_effects(self) -> bool:
        """Whether it has fixed effects, whose influence belongs to whole subjects."""
        return False

    @property
    def linear(self) -> "LinearFit | None":
        """Its coefficients, if it is linear in some."""
        return None

    @abstractmethod
    def values(self, states: States) -> Floats:
        """Return V(x) for each state."""

    @abstractmethod
    def at(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> "ValueSummary":
        """Estimate V(x), or Q(x, `action`), at each state.

        With `mix`, of shape (states, summaries), estimate Σ mix·V(x) for each column instead. The
        states' sampling weights multiply it.
        """

    def over(self, reference: Reference, mix: Callable[[States], Floats]) -> "ValueSummary":
        """Do as `at` does, over all of a reference's states."""
        states = reference.gathered()
        return self.at(states, mix(states))

    @abstractmethod
    def bellman_targets(self, rows: Transitions) -> Floats:
        """Return Y + g·V(X′) for each row, as the first step has it."""

    @abstractmethod
    def refitter(self, default: "Estimator") -> "Refitter":
        """Return what fits other questions as this was fitted. `default` is the call's sieve."""


class ValueSummary(ABC):
    """Estimates of some linear summaries of one value function, with their influence function."""

    value: Floats
    """The estimates, with shape (summaries,)."""

    @property
    @abstractmethod
    def fit(self) -> ValueFunction:
        """The value function that is summarised."""

    @property
    def may_have_lone_rows(self) -> bool:
        """Whether a row can be the only one behind a coefficient, and so have no residual."""
        return False

    @property
    def shares_natural_actions(self) -> bool:
        """Whether a natural action's noise is in its own row's influence and in the one before."""
        return False

    @property
    def at_starts(self) -> Floats | float:
        """The influence of each first state that was censored at once, with no row to carry it."""
        return 0.0

    @abstractmethod
    def weights(self, chunk: Transitions) -> Floats:
        """Return the weight of each row's reward in each summary: its representer, over N."""

    @abstractmethod
    def scores(self, chunk: Transitions) -> "Scores":
        """Return each row's influence on each summary."""

    @abstractmethod
    def deviations(self, starts: States) -> Floats:
        """Return each starting state's value, less the mean over the reference."""

    def coefficient_deviations(self, starts: States, leverage: Floats, fitted: Floats) -> Floats:
        """Return the starting states' terms, if this is a coefficient of a regression of V.

        Each state moves it by its `leverage` on it, times its residual from its `fitted` value.
        """
        return leverage * (self.fit.values(starts) - fitted)

    @abstractmethod
    def support(self, totals: Floats | float = 1.0) -> Floats:
        """Return the share of the policy's future that has data, in each summary over `totals`."""

    @abstractmethod
    def combined(self, matrix: Floats) -> "ValueSummary":
        """Return the summaries ``value @ matrix``."""

    @abstractmethod
    def running(self, sample: Sample, steps: int) -> Sequence["ValueSummary"]:
        """Return the same summary for the first 1, 2, … `steps` rewards of a finite horizon."""

    def shortened(self, sample: Sample, steps: int) -> "ValueSummary":
        """Return one of those alone, which is for fewer `steps` than the horizon has."""
        return self.running(sample, steps + 1)[-2]

    @abstractmethod
    def products(self) -> Sequence["Products"]:
        """Split a single summary's influence into products of a weight and a residual."""

    def products_beyond(self, identity: "ValueSummary") -> Sequence["Products"]:
        """Do the same for a policy that reads the natural action, less the `identity`'s weights."""
        raise NotImplementedError

    @abstractmethod
    def joint_products(
        self, other: "ValueSummary", scales: tuple[float, float]
    ) -> "Products | None":
        """Return the one product of a scaled sum with `other`, if they share their residuals.

        It is asked only where there is no future, so that the policy does not affect Q.
        """


class Products(Protocol):
    """Products wₖ·eₖ of a weight and a residual, such as one for each step of a horizon.

    Many steps may be mixtures of a few columns, which are all that a pass computes.
    """

    @property
    def residual_mix(self) -> Floats:
        """The matrix whose column k mixes eₖ from the columns of residuals."""

    @property
    def weight_mix(self) -> Floats:
        """The matrix whose column k mixes wₖ from the columns of weights."""

    def at(self, chunk: Transitions) -> tuple[Floats, Floats]:
        """Return the columns of residuals, and those of weights without any sampling weight."""

    def deviations(self, starts: States, factors: Floats) -> Floats:
        """Return the policy's mean of Σₖ factorₖ·wₖ at each state, less that over the reference."""


class LinearFit(Protocol):
    """A value function U(x)ᵀβ. One covariance of β then serves any number of summaries uᵀβ."""

    @property
    def beta(self) -> Floats:
        """The coefficients."""

    @property
    def is_tabular(self) -> bool:
        """Whether they are the cells of a table, which may be too many for a covariance matrix."""

    def loadings(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> tuple[Floats, Floats]:
        """Return the u of the summaries of `ValueFunction.at` as columns, and their support."""

    def functional(self, u: Floats) -> ValueSummary:
        """Estimate uᵀβ for each column of u."""

    def terms(self, sample: Sample) -> tuple[pd.DataFrame, Bools]:
        """Return a row of labels for each coefficient, and whether the data identify it."""


class Refitter(Protocol):
    """A fit's own estimator, for the analyses that need other rewards or another state."""

    def of_outcomes(
        self, sample: Sample, estimands: Sequence[Estimand], fitted: "Selector"
    ) -> list["Estimate"]:
        """Estimate the values of further outcomes, on a sample with censored rows put back.

        `fitted` picks the rows that the fit had.
        """

    def second_moments(
        self, rows: Transitions, estimands: Sequence[Estimand], omitted: Set[Expression]
    ) -> tuple[Floats, float]:
        """Regress outcomes on the action and a state from which some variables were `omitted`.

        Return each estimand's mean squared residual σ², and the mean square ν² of the representer
        that they share. The rows have no future, and their states are the estimands' reference.
        """

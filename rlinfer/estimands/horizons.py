"""The kinds of value: how the rewards to come add up to one number.

Write R_t for the reward of decision t, counted from 0, and E for the expectation when a policy is
followed from the state x. No reward comes after a terminal event.

=============  =====================================  ================================
Class          Usual name                             The value V(x)
=============  =====================================  ================================
`Discounted`   discounted, infinite horizon           E Σ_{t ≥ 0} γ^t R_t, with γ < 1
`OneDecision`  contextual bandit, point treatment     E R_0
`Finite`       finite horizon, stationary dynamics    E Σ_{t < H} γ^t R_t
`Staged`       finite horizon, dynamics by stage      E Σ_{t < H} γ^t R_t
`Episodic`     episodic, total reward                 E Σ_{t ≤ T} R_t, if it ends at T
`Average`      average reward, gain                   lim (1/H) E Σ_{t < H} R_t
=============  =====================================  ================================

A horizon only defines the value; the estimators find it. `read_horizon` picks the class from the
arguments of `fit`. For the criteria, see Puterman (1994), Markov Decision Processes, Wiley.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from rlinfer import limits
from rlinfer.arguments import number_in, true_or_false, whole_number
from rlinfer.data.sample import Sample, SampleSummary
from rlinfer.data.transitions import Transitions
from rlinfer.errors import RLInferError, counted

DEFAULT_GAMMA = 0.5
# The score tests use no higher discount than this, since they lose power as it nears 1.
_MAX_GAMMA_FOR_TESTS = 0.9


@dataclass(frozen=True)
class Horizon:
    """What all kinds of value share: a discount, and perhaps a limit on the number of rewards.

    Attributes
    ----------
    gamma : float
        The discount γ. Each reward counts so many times the one before it.
    per : number, duration or None
        If given, γ applies for each such span of time and not for each decision. A transition
        that takes d spans is then discounted by γ^d.
    steps : int or None
        The number H of rewards that count, or None if there is no limit.
    heading : str
        The label of its line in a summary's header.
    """

    gamma: float
    per: Any = field(default=None, kw_only=True)
    steps: int | None = field(default=None, kw_only=True)
    heading: ClassVar[str] = "Horizon"

    @property
    def description(self) -> str:
        """The words that follow `heading` in a summary."""
        raise NotImplementedError

    @property
    def label(self) -> str:
        """A few words for the axis of a plot."""
        return f"γ = {self.gamma:g}{self._per_text}"

    def total_of(self, reward: str) -> str:
        """Say in words what the value is, for a reward of this name."""
        raise NotImplementedError

    @property
    def stand_in(self) -> "Horizon":
        """A similar horizon whose Q-function meets a single Bellman equation.

        The score tests and the panel corrections need one set of residuals, so they use it.
        """
        return self

    def for_table(self, sample: Sample) -> "Horizon":
        """Return the horizon for this sample, or refuse a sample that does not identify it."""
        needs_next_states = self.gamma > 0 and self.steps != 1
        if needs_next_states and sample.summary.censored == len(sample):
            raise RLInferError(
                "There are no usable transitions: no row is followed, one step later, by another "
                "state of its subject. Check the id, the time and `step`; use `next_state` or "
                "`terminal` if a row holds a whole transition; or pass gamma=0 for the reward of "
                "one decision. If each subject has one outcome, write the reward as final(y)."
            )
        return self

    def discounting(self, sample: Sample) -> Sample:
        """Return the sample with each transition's discount in place."""
        if self.per is None:
            return sample.carrying(gamma=self.gamma)
        parts = sample.parts.view(partial(_discounted_by_time, self.gamma))
        return Sample(sample.space, parts)

    def usual_discount(self, sample: Sample) -> float:
        """Return the mean discount of a transition, where a terminal event counts as 0."""
        return float(sample.gather().discount.mean())

    def value_scale(self, sample: Sample) -> float:
        """Return about the value of a reward of 1 at every step, which is the scale of values."""
        return self.effective_steps(self.usual_discount(sample))

    def effective_steps(self, discount: float) -> float:
        """Return the effective horizon, Σ_{t < H} discount^t."""
        limit = self.steps or math.inf
        if discount >= 1:
            return limit
        return float((1 - discount**limit) / (1 - discount))

    def beyond(self, steps: Any, discount: float) -> Any:
        """Return the share of the effective horizon that comes after so many steps.

        That is how much of a value a follow-up of this length misses. `steps` may be an array.
        """
        limit = self.steps or math.inf
        if discount >= 1:
            return np.maximum(1 - steps / limit, 0)
        return np.maximum(discount**steps - discount**limit, 0) / (1 - discount**limit)

    def allowed(self, summary: SampleSummary) -> tuple[float, float]:
        """Return the lowest and the highest value that the range of a sample's rewards allows."""
        if self.per is None:
            return summary.total_range(self.effective_steps(self.gamma))
        # A long wait leaves as little of the later rewards as a terminal event does.
        with_terminal = replace(summary, has_terminal=True)
        return with_terminal.total_range(self.effective_steps(summary.discount))

    @property
    def _per_text(self) -> str:
        return "" if self.per is None else f" for each {self.per}"


@dataclass(frozen=True)
class Discounted(Horizon):
    """The discounted value over an infinite horizon: E Σ_{t ≥ 0} γ^t R_t, with γ < 1."""

    heading: ClassVar[str] = "Discount"

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", number_in("gamma", self.gamma, 0, 1, "[)"))

    @property
    def description(self) -> str:
        """The discount, with its span of time or else its effective horizon."""
        if self.per is not None:
            return f"gamma = {self.gamma:g}{self._per_text} of time that passes"
        return f"gamma = {self.gamma:g} (horizon 1/(1 - gamma) = {1 / (1 - self.gamma):.4g})"

    def total_of(self, reward: str) -> str:
        """Call it a discounted sum, or the reward of one decision if γ is 0."""
        if self.gamma == 0:
            return f"{reward} of one decision"
        if self.per is not None:
            return f"sum of {reward}, discounted by the time that passes"
        return f"discounted sum of {reward}"

    def usual_discount(self, sample: Sample) -> float:
        """Return γ itself, unless the discount depends on the time that passes."""
        return self.gamma if self.per is None else super().usual_discount(sample)


@dataclass(frozen=True)
class OneDecision(Discounted):
    """The mean reward E R_0 where each row stands alone, as in a contextual bandit."""

    gamma: float = 0.0
    heading: ClassVar[str] = "Horizon"

    @property
    def description(self) -> str:
        """The header's words, which name no discount since nothing follows a row."""
        return "one decision on each row"

    @property
    def label(self) -> str:
        """The same, shortened for an axis."""
        return "one decision"


@dataclass(frozen=True)
class Episodic(Horizon):
    """The episodic value: E Σ_{t ≤ T} R_t, with no discount, where T is the terminal event.

    It is finite only if the process ends under the policy.
    """

    gamma: float = 1.0

    @property
    def description(self) -> str:
        """The header's words, which say that nothing is discounted."""
        return "until the process ends, with no discount"

    @property
    def label(self) -> str:
        """The same, shortened for an axis."""
        return "until the end"

    def total_of(self, reward: str) -> str:
        """Call it the total up to the terminal event."""
        return f"total of {reward} until the process ends"

    def for_table(self, sample: Sample) -> Horizon:
        """Refuse a sample that has no terminal event, in which the total need not be finite."""
        if not sample.summary.has_terminal:
            raise RLInferError(
                "`gamma` must be below 1 unless the process ends, and no row here ends it. Mark "
                "the terminal events with `terminal`; or ask for horizon=12, say, or horizon="
                '"average".'
            )
        return self

    @property
    def stand_in(self) -> Horizon:
        """The highest discount at which the score tests keep their power."""
        return Discounted(_MAX_GAMMA_FOR_TESTS)


@dataclass(frozen=True)
class Finite(Horizon):
    """The finite-horizon value under stationary dynamics: E Σ_{t < H} γ^t R_t.

    The dynamics are the same at every step, so all the rows inform each step of the recursion.
    """

    _noun: ClassVar[str] = "decision"

    @property
    def description(self) -> str:
        """The number of decisions, and the discount."""
        return f"{self._steps_text}; {self._discount_text}"

    @property
    def label(self) -> str:
        """The number of decisions, and the discount only if there is one."""
        if self.gamma < 1:
            return f"{self._steps_text}, {super().label}"
        return self._steps_text

    def total_of(self, reward: str) -> str:
        """Call it the total over the first H decisions."""
        total = "total" if self.gamma == 1 else "discounted total"
        return f"{total} of {reward} over the first {self._steps_text}"

    @property
    def stand_in(self) -> Horizon:
        """The discount with the same effective horizon, up to the highest that the tests use."""
        gamma = 1 - 1 / self.effective_steps(self.gamma)
        return Discounted(min(gamma, _MAX_GAMMA_FOR_TESTS))

    @property
    def _steps_text(self) -> str:
        return counted(self.steps or 0, self._noun)

    @property
    def _discount_text(self) -> str:
        return "no discount" if self.gamma == 1 else f"gamma = {self.gamma:g}{self._per_text}"


@dataclass(frozen=True)
class Staged(Finite):
    """The finite-horizon value where each stage has its own dynamics: E Σ_{t < H} γ^t R_t.

    This is the usual setting of dynamic treatment regimes. The stage is a part of the state, and
    the last stage is a terminal event. `steps` may be None until `for_table` counts the stages.
    """

    _noun: ClassVar[str] = "stage"

    @property
    def description(self) -> str:
        """The number of stages if it is known, and the discount."""
        count = "the stages" if self.steps is None else self._steps_text
        return f"{count}, each with its own coefficients; {self._discount_text}"

    @property
    def stand_in(self) -> Horizon:
        """Itself: with the stage in the state, one Bellman equation covers all the stages."""
        return self

    def for_table(self, sample: Sample) -> Horizon:
        """Take the number of stages from the sample."""
        return replace(self, steps=sample.space.stages)


@dataclass(frozen=True)
class Average(Horizon):
    """The long-run average reward, or gain: the limit of (1/H) E Σ_{t < H} R_t as H grows.

    It is the same from every starting state if the process has one stationary distribution under
    the policy.
    """

    gamma: float = 1.0

    @property
    def description(self) -> str:
        """The header's words, which name no discount since all decisions count alike."""
        return "the long-run average"

    @property
    def label(self) -> str:
        """The same, shortened for an axis."""
        return "long-run average"

    def total_of(self, reward: str) -> str:
        """Call it an average for each decision, and not a total."""
        return f"{reward} for each decision, on average in the long run"

    def for_table(self, sample: Sample) -> Horizon:
        """Refuse a sample that has terminal events, since such a process has no long run."""
        if sample.summary.has_terminal:
            raise RLInferError(
                'horizon="average" is for a process that goes on for ever, and `terminal` ends '
                "this, as `competing` does. Ask for the total until the end with gamma=1, or give "
                "a number as `horizon`."
            )
        return super().for_table(sample)

    @property
    def stand_in(self) -> Horizon:
        """The highest discount at which the score tests keep their power."""
        return Discounted(_MAX_GAMMA_FOR_TESTS)

    def value_scale(self, sample: Sample) -> float:
        """Return 1, since an average is on the scale of one reward."""
        return 1.0

    def allowed(self, summary: SampleSummary) -> tuple[float, float]:
        """Return the range of the rewards themselves."""
        return summary.lowest_reward, summary.highest_reward


def read_horizon(
    gamma: Any = None, horizon: Any = None, stationary: Any = True, discount_per: Any = None
) -> Horizon:
    """Return the kind of value that these arguments of `fit` ask for.

    Parameters
    ----------
    gamma : float, optional
        The discount. By default it is `DEFAULT_GAMMA`, or 1 if `horizon` or `stationary` already
        says how the rewards add up. Alone, gamma=1 asks for the episodic value.
    horizon : int or "average", optional
        The number of rewards that count, or the long-run average.
    stationary : bool
        Whether the dynamics are the same at every step.
    discount_per : number or duration, optional
        The span of time over which `gamma` applies.
    """
    true_or_false("stationary", stationary)
    is_open_ended = horizon is None and stationary
    if gamma is None:
        gamma = DEFAULT_GAMMA if is_open_ended else 1.0
    gamma = number_in("gamma", gamma, 0, 1, "[]")
    if discount_per is not None and gamma == 1:
        raise RLInferError(
            "`discount_per` is the time over which `gamma` applies, and gamma is 1 here. Give a "
            "`gamma` below 1, or leave `discount_per` out."
        )
    if isinstance(horizon, str) and horizon.lower() == "average":
        if gamma < 1 or not stationary:
            raise RLInferError(
                'horizon="average" weighs all decisions alike, and needs the same dynamics at '
                "each. Leave `gamma` and `stationary` out."
            )
        return Average()
    if is_open_ended:
        return Episodic() if gamma == 1 else Discounted(gamma, per=discount_per)
    steps = None if horizon is None else _read_steps(horizon)
    if stationary:
        return Finite(gamma, per=discount_per, steps=steps)
    return Staged(gamma, per=discount_per, steps=steps)


def read_one_decision(gamma: Any, horizon: Any, stationary: Any, discount_per: Any) -> Horizon:
    """Return the horizon of a formula that has no id, refusing arguments that imply a future."""
    if gamma not in (None, 0) or horizon not in (None, 1) or not stationary or discount_per:
        raise RLInferError(
            "A formula with no id is one decision on each row, with no future to discount or add "
            'up. Name the id, as in "reward ~ state | action | id"; or leave out `gamma`, '
            "`horizon`, `stationary` and `discount_per`."
        )
    return OneDecision()


def value_range(lowest: float, highest: float, gamma: float, can_end: bool) -> tuple[float, float]:
    """Return the range of discounted values that rewards from `lowest` to `highest` allow.

    If the process `can_end`, a value may be just one reward.
    """
    low = lowest / (1 - gamma)
    high = highest / (1 - gamma)
    if can_end:
        return min(low, lowest), max(high, highest)
    return low, high


def _read_steps(horizon: Any) -> int:
    try:
        return whole_number("horizon", horizon, 1, limits.HORIZON)
    except RLInferError as error:
        raise RLInferError(f'{error} For the long run, use horizon="average".') from None


def _discounted_by_time(gamma: float, part: Transitions) -> Transitions:
    return replace(part, gamma=gamma**part.elapsed)

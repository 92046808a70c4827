"""What the panel model adds to the paper's. Read it beside "The panel model" in docs/methods.md."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import StateBasis
from rlinfer.bellman.predictors import known_rewards, rewards_alone
from rlinfer.data import Sample, Transitions
from rlinfer.data.runs import run_firsts, running_sums
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.panel.effects import Effects
from rlinfer.estimators.sieve.panel.innovations import Innovations
from rlinfer.estimators.sieve.panel.terms import LaggedTerms, Terms, side_by_side
from rlinfer.estimators.sieve.panel.traits import Traits
from rlinfer.formula import Formula

# The system is dense, in the coefficients and in the groups.
MAX_COEFFICIENTS = 2_000
MAX_GROUPS = 2_000
# Over a finite horizon each lag has moments of its own, so the trace is cut off after so many.
MAX_LAGS = 20


@dataclass(frozen=True)
class Panel:
    """The fixed `effects`, the `decay` of the eligibility trace, and any added terms.

    By default there are none, which is the paper's model. Only a policy that reads the natural
    action needs `Innovations`, so they are fitted on demand, on the state of `innovations_given`.
    The steps of a sequence share their terms, so if one step needs them `all_innovate`.
    In a rollout such a policy, and the behavior, have a model of their own: `for_usual_care`.
    """

    effects: Effects = field(default_factory=Effects)
    decay: float = 0.0
    lagged_terms: LaggedTerms | None = None
    traits: Traits | None = None
    innovations_given: Formula | None = None
    all_innovate: bool = False
    for_usual_care: "Panel | None" = None

    def __bool__(self) -> bool:
        return bool(self.effects) or self.decay > 0

    def terms_of(self, features: Features, sample: Sample) -> list[Terms]:
        """List the terms in a policy's equation. One for V has no action in it."""
        terms: list[Terms | None] = [self.lagged_terms]
        if not features.pools_actions:
            terms.append(self.traits)
            innovates = features.policy.reads_natural or self.all_innovate
            if innovates and self.innovations_given is not None:
                fit = partial(Innovations.of, sample, self.innovations_given, self.effects)
                terms.append(sample.cached((id(self.innovations_given), self.effects), fit))
        return [item for item in terms if item is not None]

    def lags(self, steps: int) -> int:
        """Return how many later rewards count directly, over a horizon of so many steps."""
        return min(steps - 1, MAX_LAGS) if self.decay else 0

    def predictors(self, chunk: Transitions) -> Floats:
        """Return what predicts a censored next state, beside ξ.

        A subject's means so far stand for its fixed effect. Those over all its rows would hold the
        very next states that the regression is fitted to.
        """
        columns = [rewards_alone(chunk)]
        if self.lagged_terms is not None:
            columns.append(self.lagged_terms.here(chunk))
        if self.effects.subjects:
            here = chunk.here
            state = map(here.values, here.space.variables.values())
            own = np.array([*known_rewards(chunk).T, *state]).T
            count = 1 + np.arange(len(chunk)) - run_firsts(chunk.subject)
            columns.append((own + running_sums(chunk.subject, own)) / count[:, None])
        return side_by_side(columns, len(chunk))


def coefficients_of(basis: StateBasis, sample: Sample) -> int:
    """Count the coefficients of a stated policy's basis, as if every action had every cell."""
    return sum(basis.sizes(len(sample.space.actions)))

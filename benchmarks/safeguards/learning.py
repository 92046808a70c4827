"""The rules of the default learner and of SAVE. The truth is the optimum, so regret is an error."""

import numpy as np

from benchmarks import beyond_markov_tables as beyond
from benchmarks.safeguards import tables
from benchmarks.safeguards.tables import EFFECT
from benchmarks.safeguards.trial import Rule, Study, returning

ONE_DECISION = "r ~ . | a"
OPTIMAL = ("optimal",)
GAIN = ("optimal", "behavior")
POOLED = {"gamma": 0, "reference": "pooled"}
MDP = tables.lingering_mdp(40, 3)


def _lifetimes(rng):
    """Every step earns 1, and ends one time in ten whatever is done."""
    return MDP.simulate(150, 500, seed=int(rng.integers(2**31))).assign(reward=1.0)


NOISE = Study(
    "Eight variables, none of which matters",
    tables.advantage(lambda d: 0.3),
    0.3,
    {},
    ONE_DECISION,
    OPTIMAL,
    30,
)
MODERATOR = Study(
    "One of eight variables moderates",
    tables.advantage(lambda d: 0.4 * d.x0),
    0.4 / np.sqrt(2 * np.pi),
    {},
    ONE_DECISION,
    OPTIMAL,
    30,
)
TIED = Study(
    "Two actions that are alike",
    tables.advantage(lambda d: 0.0, 1, 400),
    0.0,
    {},
    ONE_DECISION,
    GAIN,
    60,
)
THIN = Study(
    "60 rare actions in 40 cells", tables.rare_actions, 0.0, {}, "r ~ C(s) | a", OPTIMAL, 10
)
HARM = Study(
    "A later harm that no state shows",
    lambda rng: beyond.later_harm(0.2)(rng, (60, 40)),
    0.0,
    beyond.FAR,
    policies=("optimal", 0),
    replications=15,
)
PROTOCOL = Study(
    "An action never taken at high states",
    tables.rare_when_high,
    EFFECT / 2,
    {},
    ONE_DECISION,
    OPTIMAL,
    40,
)
RISING = Study(
    "Three subjects in a trend",
    tables.rising,
    1 / np.sqrt(2 * np.pi),
    POOLED,
    policies=GAIN,
    replications=20,
)
NOISY_END = Study(
    "One series with a noisy end",
    tables.noisy_end,
    EFFECT,
    POOLED,
    policies=OPTIMAL,
    replications=20,
)
LIFETIME = Study(
    "Steps to the end, in 40 states that linger",
    _lifetimes,
    10.0,
    {"gamma": 1},
    "reward ~ state | action | id | t",
    OPTIMAL,
    20,
)

LEARNING = [
    Rule("Shrinkage", {"learners.q_learning.fitted_q.shrinker": returning(None)}, [NOISE]),
    Rule("Moderators", {"learners.q_learning.shrinkage.MAX_ACTIONS": 0}, [MODERATOR]),
    Rule("Caution", {"estimators.save.sequential.SAVE._with_caution": returning(None)}, [THIN]),
    Rule(
        "The learner's range",
        {"learners.q_learning.sweeps.Sweeps.bounds": (-np.inf, np.inf)},
        [LIFETIME],
    ),
    Rule(
        "No Q far from the data",
        {"learners.q_learning.linear_sweeps._SIZEABLE": np.inf},
        [PROTOCOL],
    ),
    Rule(
        "Net rewards",
        {"model.learning.net_rewards": lambda sieve, horizon, rows, basis: rows.reward},
        [HARM],
    ),
    Rule("Unusable blocks", {"model.learning.flaw_of": returning(None)}, [THIN]),
    Rule(
        "The behavior as control",
        {"estimators.save.controls.Controls.usual": returning(None)},
        [RISING],
    ),
    Rule(
        "A constant as control",
        {"estimators.save.controls.ignores_the_state": returning(False)},
        [TIED],
    ),
    Rule("Noisy blocks", {"estimators.save.sequential._MAX_MISJUDGED": 1e12}, [NOISY_END]),
]

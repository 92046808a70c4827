"""The rules by which `delayed_effects` chooses its design."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, special

import rlinfer as rl
from benchmarks.safeguards.trial import INTERVAL, Rule, Study

CHOICE = "analyses.delayed.choice"
STEP = 2
OPTIONS = {"policy": 0, "gamma": 0, "absorb": ["id", "t"], "checks": False, "progress": False}


@dataclass(frozen=True, eq=False)
class DelayedStudy(Study):
    """The estimand is the effect of the action 1 against 0, two steps later."""

    def replicate(self, seed):
        table = self.draw(np.random.default_rng(seed))
        with rl.errors.silenced():
            results = rl.fit(table, self.formula, **OPTIONS)
            return results.delayed_effects(1, 0, STEP).table.loc[STEP, INTERVAL].tolist()


def _long(action, reward):
    subject, time = np.indices(reward.shape).reshape(2, -1)
    return pd.DataFrame({"id": subject, "t": time, "a": 1 * action.ravel(), "r": reward.ravel()})


def by_a_trait(rng):
    trait = rng.normal(size=(1000, 1))
    action = rng.random((1000, 9)) < special.expit(1.5 * trait)
    effect = signal.lfilter([1.0], [1.0, -0.8], action, axis=1)
    return _long(action, trait + effect + rng.normal(0, 0.5, action.shape))


def staggered(rng):
    trait = rng.normal(size=(100, 1))
    action = np.maximum.accumulate(rng.random((100, 12)) < 0.2 * special.expit(trait), axis=1)
    walk = np.cumsum(rng.normal(0, 0.5, action.shape), axis=1)
    return _long(action, 3 * trait + walk + 0.5 * np.cumsum(action, axis=1))


def staggered_by_the_level(rng):
    trait = rng.normal(size=(500, 1))
    chance = 0.25 * special.expit(1.5 * trait)
    action = np.maximum.accumulate(rng.random((500, 9)) < chance, axis=1)
    return _long(action, trait + action + rng.normal(size=action.shape))


def by_the_start_of_a_walk(rng):
    trait = rng.normal(size=(100, 1))
    action = rng.random((100, 20)) < special.expit(1.5 * trait)
    return _long(action, 3 * trait + np.cumsum(rng.normal(size=action.shape), axis=1))


def by_the_mean_of_a_walk(rng):
    walk = rng.normal(0, 3, (60, 1)) + np.cumsum(rng.normal(size=(60, 15)), axis=1)
    action = rng.random(walk.shape) < special.expit(0.15 * walk.mean(axis=1, keepdims=True))
    return _long(action, walk)


def _nothing(*arguments):
    return 0.0


LAGGED = "r ~ lag(r) | a | id | t"
TRAIT = DelayedStudy("By a trait, 1,000 × 9", by_a_trait, 0.64, formula=LAGGED, replications=40)
ADOPTION = DelayedStudy(
    "A growing effect, 100 × 12", staggered, 1.5, formula=LAGGED, replications=40
)
LEVELS = DelayedStudy(
    "Adoption by a trait, 500 × 9", staggered_by_the_level, 1.0, formula=LAGGED, replications=40
)
START = DelayedStudy(
    "By a walk's start, 100 × 20", by_the_start_of_a_walk, 0.0, formula=LAGGED, replications=40
)
WALK = DelayedStudy(
    "By a walk's mean, 60 × 15", by_the_mean_of_a_walk, 0.0, formula=LAGGED, replications=100
)

DELAYED = [
    Rule("Later actions", {f"{CHOICE}._TRAIT_LEVEL": 0.0}, [START]),
    Rule("Means so far", {f"{CHOICE}._ROWS_FOR_A_CUBE_ROOT": 0}, [TRAIT]),
    Rule("Adoption", {f"{CHOICE}._MIN_ADOPTIONS": 2.0}, [ADOPTION]),
    Rule("Few adoptions", {f"{CHOICE}.ROWS_FOR_A_FUNCTION": 0}, [ADOPTION]),
    Rule("Parallel trends", {f"{CHOICE}._explained_level": _nothing}, [LEVELS]),
    Rule("Hindsight", {f"{CHOICE}._hindsight": _nothing}, [WALK]),
]

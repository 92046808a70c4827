"""The rules of rl.odds and rl.start_when."""

from dataclasses import dataclass

import numpy as np

import rlinfer as rl
from benchmarks import regimes
from benchmarks.safeguards.trial import Rule, Study, returning
from rlinfer.basis.logistic import Logistic


@dataclass(frozen=True)
class _Strong(regimes.Process):
    """Treatment adds 4, and in a cohort only 2 at its first step."""

    def reward(self, x, action, last):
        return np.sin(1.5 * x) + action * (2 + 2 * (last | (not self.cohort)))


def _study(name, process, subjects, policies, moves, replications):
    """Three stages. The estimand is the first policy's value, less that of any second."""

    def truth():
        first, *others = (process.mean_rewards(each, steps=3).sum() for each in moves)
        return first - sum(others)

    def draw(rng):
        return process.simulate(subjects, 3, rng)

    options = {"stationary": False}
    return Study(name, draw, truth, options, regimes.FORMULA, policies, replications)


def _doubled(name, process, subjects, replications):
    moves = process.odds(2), process.odds(1)
    return _study(name, process, subjects, (rl.odds(2), "behavior"), moves, replications)


def _without_variance(fit, states, predict=Logistic.predict):
    return predict(fit, states)[0], np.zeros(len(states))


COHORT = _Strong("cohort", cohort=True)
ON_AND_OFF = _doubled("An effect of 4, with 300 subjects", _Strong("", cohort=False), 300, 150)
NOBODY_STOPS = _doubled("A cohort in which nobody stops", COHORT, 600, 30)
FIRST_DOSE = _study(
    "A first dose with half the effect",
    COHORT,
    600,
    (rl.start_when(f"x > {regimes.THRESHOLD}"),),
    [regimes.starting(0)],
    40,
)

BASIS = [
    Rule("The behavior's past", {"selection.propensity._LEVEL": 0.0}, [NOBODY_STOPS]),
    Rule(
        "The propensity's variance",
        {"basis.logistic.Logistic.predict": _without_variance},
        [ON_AND_OFF],
    ),
    Rule(
        "Continuing treatment",
        {"selection.memory._Chooser.of_continuing": returning([])},
        [FIRST_DOSE],
    ),
]

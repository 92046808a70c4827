"""The rules for doses: those of the basis, and those of the panel model."""

from functools import cache

import numpy as np
import pandas as pd

from benchmarks import planted_doses, planted_panels
from benchmarks.safeguards.trial import Rule, Study, returning

ROWS = 2_000


def _following_a_wave(rng):
    s = rng.normal(size=ROWS)
    a = np.sin(4 * s) + 0.3 * rng.normal(size=ROWS)
    return pd.DataFrame({"s": s, "a": a, "r": 2 * np.sin(4 * s) + a + rng.normal(size=ROWS)})


def _on_a_hill(rng):
    s = rng.normal(size=ROWS)
    a = rng.uniform(-2, 2, ROWS)
    return pd.DataFrame({"s": s, "a": a, "r": s - a**2 + rng.normal(size=ROWS)})


def _on_a_ridge(rng):
    s = rng.normal(size=ROWS)
    a = 25 * s + rng.normal(size=ROWS)
    r = 10 * s + 0.05 * (a - 25 * s) ** 2 + rng.normal(size=ROWS)
    return pd.DataFrame({"s": s, "a": a, "r": r})


def _one_decision(name, draw, shift, truth):
    return Study(name, draw, truth, {}, "r ~ s | a", (f"a + {shift}", "behavior"), 40)


def _planted(name, load, study):
    panel = cache(load)
    plant = planted_doses.STUDIES[study]
    return Study(
        name,
        lambda rng: plant(panel(), rng).table,
        lambda: plant(panel(), np.random.default_rng(0)).truth(gamma=0.8),
        {"gamma": 0.8},
        planted_doses.FORMULA,
        tuple(planted_doses.SHIFT.values()),
        replications=20,
    )


BASIS = [
    Rule(
        "Terms that predict a dose",
        {"basis.doses.planner.predictors_of": returning([])},
        [_one_decision("A dose that follows a wave in the state", _following_a_wave, 0.2, 0.2)],
    ),
    Rule(
        "A dose's tails",
        {"basis.doses.planner.DoseProfile.bends": returning([])},
        [_one_decision("An even dose on a parabola, shifted by a quarter", _on_a_hill, 1, -1.0)],
    ),
    Rule(
        "A bend across the doses seen",
        {"model.estimation.with_bends": returning({})},
        [
            _one_decision(
                "A dose that follows the state, lowered by 15 SD in a third of the states",
                _on_a_ridge,
                "-15 * (s > 0.4307)",
                0.05 * 15**2 / 3,
            )
        ],
    ),
]
PANELS = [
    Rule(
        "The next action's innovation",
        {"estimators.sieve.panel.innovations.Innovations.of": returning(None)},
        [
            _planted(
                "Real wages over 8 years, a sticky dose", planted_panels.wages, "sticky; one step"
            )
        ],
    ),
    Rule(
        "A dose's drift",
        {"estimators.sieve.panel.instrument.Instrument.without_drift": lambda self, whole: self},
        [_planted("Real milk, a dose that rises", planted_panels.milk, "by the time; one step")],
    ),
]

"""The smoothed sieve beside the plain one: python -m benchmarks.smoothing"""

import numpy as np
from scipy import special

import rlinfer as rl
from benchmarks.harness import MEASURES, NORMAL, A, B, main
from benchmarks.panel_processes import panel, survival
from benchmarks.processes import CLINIC_POLICY, QUADRANT, SHOP_POLICY, clinic, shop, wide
from rlinfer.environments import Environment

SMOOTHED, PLAIN = {"smoothed": {"penalty": "auto"}}, {"plain": {"penalty": 0}}
ALARMS = [*MEASURES, "alarm_rate", "silent_miss_rate"]
# The paper's lengths at 25, 50 and 100 subjects by 30, 50 and 70 decisions, read off its figure.
PAPER = {
    A: [0.49, 0.38, 0.32, 0.34, 0.29, 0.24, 0.27, 0.21, 0.17],
    B: [0.44, 0.34, 0.29, 0.31, 0.25, 0.21, 0.22, 0.18, 0.15],
}


def offers(name, reward, count=30):
    """Many offers, made at random, to people whose two states drift by themselves."""

    def initial(rng, n):
        return dict(zip(["x1", "x2"], rng.normal(0, 1, (2, n)), strict=True))

    def step(rng, state, offer):
        noise = rng.normal(0, 0.8, (2, len(offer)))
        following = {"x1": 0.6 * state["x1"] + noise[0], "x2": 0.5 * state["x2"] + noise[1]}
        return following, reward(rng, state["x1"], state["x2"], offer)

    return Environment(initial, step, list(range(count)), name=name)


def clicks(lift):
    """About 3% of offers are taken. They differ a little, and offer 3 by `lift` more."""

    def reward(rng, x1, x2, offer):
        odds = -3.7 + 0.6 * x1 + 0.2 * np.sin(offer) + lift * (offer == 3)
        return 1.0 * (rng.random(len(offer)) < special.expit(odds))

    return reward


def suits_some(slope):
    """Offer 3 alone works better the higher x2 is."""
    return lambda rng, x1, x2, offer: x1 + slope * x2 * (offer == 3) + rng.normal(0, 1, len(x1))


def cells(study):
    """The paper's 18 cells."""
    for env, lengths in PAPER.items():
        sizes = {"n": [25, 50, 100], "horizon": [30, 50, 70]}
        table = study(env, QUADRANT, 500, reference=NORMAL, methods=SMOOTHED, **sizes)
        yield table.assign(paper=lengths, ratio=table.length / lengths)


def thirty(study):
    """Thirty actions: a rare reward; one action that stands out; one that suits some states."""
    rule = "3 if x2 > 0.5 else 7"
    for name, reward, policy in (
        ("a rare reward", clicks(0.0), 3),
        ("a rare reward", clicks(0.0), rule),
        ("one offer is taken 3 times as often", clicks(1.1), 3),
        ("one offer has a slope of 0.3", suits_some(0.3), rule),
        ("one offer has a slope of 1", suits_some(1.0), rule),
    ):
        options = {"n": 100, "horizon": 30, "reference": NORMAL, "methods": PLAIN | SMOOTHED}
        yield study(offers(name, reward), policy, 200, ALARMS, **options)


def singular(study):
    """A nearly singular equation: 36 cubic B-splines for each action, in B at 10 x 30."""
    formula = "reward ~ te(x1, x2, df=6, kind='bspline') | action | id | t"
    methods = PLAIN | {f"ridge {size:g}": {"ridge": size} for size in (0.1, 1)} | SMOOTHED
    options = {"n": 10, "formula": formula, "reference": {"x1": 0.5, "x2": 0.5}, "gamma": 0.9}
    yield study(B, QUADRANT, 300, ALARMS, methods=methods, **options)


def variables(study):
    """Twenty state variables, where the default smooths."""
    options = {"n": [25, 100], "horizon": 30, "methods": PLAIN | {"default": {}}}
    yield study(wide(), "x1 > 0", 250, ALARMS, **options)


def unstable(study):
    """Small studies with skewed states or a long view, in which the default often smooths."""
    methods = PLAIN | {"default": {}} | SMOOTHED
    for env, policy, options in (
        (B, QUADRANT, {"n": 10, "horizon": 30, "gamma": 0.95, "reference": NORMAL}),
        (clinic(), CLINIC_POLICY, {"n": 60, "horizon": 20, "gamma": 0.9}),
        (shop(), SHOP_POLICY, {"n": 100, "horizon": 25, "gamma": 0.95}),
    ):
        yield study(env, policy, 300, ALARMS, methods=methods, **options)


def elsewhere(study):
    """Smoothing beside absorbed traits, censoring, other horizons and learning, with the checks."""
    usual = {"n": 25, "horizon": 30, "checks": True, "methods": SMOOTHED}
    for env, policy, options in (
        (panel("a trait in the state", 1.0), "s > 0", {"n": 40, "gamma": 0.9}),
        (survival(), 1, {"n": 300, "horizon": 6, "gamma": 0.9}),
        (B, {"10 steps": QUADRANT}, {"value_horizon": 10, "reference": NORMAL}),
        (B, {"average": QUADRANT}, {"value_horizon": "average"}),
        (B, {"optimal": rl.Optimal()}, {"n": 50, "horizon": 60, "reference": NORMAL}),
    ):
        yield study(env, policy, 200, ALARMS, **usual | options)


if __name__ == "__main__":
    main(__doc__, [cells, thirty, singular, variables, unstable, elsewhere])

"""The fixed-policy study of Shi, Zhang, Lu and Song (2022): python -m benchmarks.paper"""

import numpy as np

import rlinfer as rl
from benchmarks.harness import NORMAL, A, B, C, main
from benchmarks.processes import QUADRANT

POLICY = {"quadrant": QUADRANT}


def sieve(study):
    """The default estimator in A and B at the paper's nine sizes."""
    for env in (A, B):
        yield study(env, POLICY, 1_000, n=[25, 50, 100], horizon=[30, 50, 70], reference=NORMAL)


def length(study):
    """What shortens the interval at 25 x 30, and at what price."""
    bilinear, small = (f"reward ~ te(x1, x2, df={df}) | action | id | t" for df in (2, 3))
    methods = {
        "HC0": {"cov_type": "HC0"},
        "3 x 3": {"formula": small},
        "2 x 2": {"formula": bilinear},
    }
    yield study(A, POLICY, 1_000, reference=NORMAL, methods=methods)


def rivals(study):
    """DRL, AIPW and IPW on the same tables, with the true propensities."""
    for env in (A, B):
        known = {0: 0.5, 1: 0.5} if env is A else env.behavior
        double = {"DRL": rl.DRL(propensity=known, folds=2)}
        plain = {"propensity": known, "normalize": False}
        weighted = {"AIPW": rl.AIPW(folds=2, **plain), "IPW": rl.IPW(**plain)}
        for n in (25, 50, 100):
            sizes = {"n": n, "horizon": [30, 50, 70]}
            yield study(env, POLICY, 1_000, methods=double, reference=NORMAL, **sizes)
            # These two can only average over the subjects' own first states.
            yield study(env, POLICY, 1_000, methods=weighted, **sizes)


def cliff(study):
    """Scenario C: the optimal path from 500 episodes, at two discounts."""
    methods = {
        "sieve": "sieve",
        "DRL": rl.DRL(propensity=C.behavior, folds=3),
        "AIPW": rl.AIPW(propensity=C.behavior, normalize=False, folds=2),
        "IPW": rl.IPW(propensity=C.behavior, normalize=False),
    }
    for gamma in (0.3, 0.7):
        options = {"n": 500, "horizon": 100, "gamma": gamma, "methods": methods}
        yield study(C, {"shortest path": C.optimal}, 500, **options).assign(gamma=gamma)


def exponent(study):
    """Sensitivity to the exponent of the basis's size, in B at 100 x 100."""
    methods = {f"{e:.3g}": {"basis_exponent": e} for e in (0.25, 0.3, 0.35, 0.4, 3 / 7, 0.45)}
    yield study(B, POLICY, 300, n=100, horizon=100, reference=NORMAL, methods=methods)


def discount(study):
    """Sensitivity to gamma, in B at 50 x 60."""
    for gamma in (0.3, 0.7):
        options = {"n": 50, "horizon": 60, "reference": NORMAL, "gamma": gamma}
        yield study(B, {**POLICY, "optimal": "optimal"}, 500, **options).assign(gamma=gamma)


def ordering(study):
    """Sensitivity of the learned policy's interval to the order of subjects, in B at 50 x 60."""

    def in_order(seed):
        ids = np.random.default_rng(seed).permutation(51)
        options = {"policy": "optimal", "reference": NORMAL, "checks": False}
        return lambda table: rl.fit(table.assign(id=ids[table.id]), B.formula, **options)

    methods = {f"order {seed}": in_order(seed) for seed in (1, 2, 3)}
    yield study(B, "optimal", 200, n=50, horizon=60, reference=NORMAL, methods=methods)


def selected(study):
    """Fitting with the basis that select_basis chose on the same table, in B at 25 x 30."""
    for method, replications in (("cv", 200), ("simulation", 40)):
        sizes = []

        def select_and_fit(table, method=method, sizes=sizes):
            options = {"policy": POLICY, "reference": NORMAL}
            tried = {"method": method, "candidates": [2, 3, 4, 5], "replications": 60}
            chosen = rl.select_basis(table, B.formula, **tried, **options)
            sizes.append(chosen.table.query("chosen").functions.item())
            return rl.fit(table, chosen.formula, checks=False, **options)

        table = study(B, POLICY, replications, reference=NORMAL, methods={method: select_and_fit})
        yield table.assign(median_functions=np.median(sizes) if sizes else np.nan)


def theorem_5(study):
    """Random actions, a constant policy and a linear Q: the sieve's variance is below DRL's."""
    linear = "reward ~ linear(x1) + linear(x2) | action | id | t"
    methods = {
        "sieve": {"formula": linear},
        "DRL": {"method": rl.DRL(propensity={0: 0.5, 1: 0.5}, folds=3)},
    }
    yield study(A, 1, 500, n=100, horizon=50, reference=NORMAL, methods=methods)


if __name__ == "__main__":
    parts = [sieve, length, rivals, cliff, exponent, discount, ordering, selected, theorem_5]
    main(__doc__, parts)

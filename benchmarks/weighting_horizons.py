"""DRL, IPW and AIPW under the other horizons: python -m benchmarks.weighting_horizons"""

import numpy as np
from sklearn.linear_model import LinearRegression

import rlinfer as rl
from benchmarks.harness import B, main
from benchmarks.horizon_processes import (
    COACHING_POLICY,
    VISITS_POLICY,
    WARD_POLICY,
    coaching,
    visits,
    ward,
)
from benchmarks.processes import QUADRANT

REPLICATIONS = 500
SHOWN = ["failed", "coverage", "length", "bias", "alarm_rate", "silent_miss_rate", "alarms"]
KINDS = (rl.IPW, rl.AIPW, rl.DRL)


def plain(kind, propensity):
    """Return a method whose weights are not normalized."""
    options = {} if kind is rl.DRL else {"normalize": False}
    return kind(propensity=propensity, **options)


def with_true_propensities(env):
    return {f"{kind.__name__}, true": plain(kind, env.behavior) for kind in KINDS}


def _opening(steps):
    return {"opening": rl.sequence([1] + [COACHING_POLICY] * (steps - 1))}


def _over(study, steps, **options):
    """Trajectories are as long as the horizon. Coaching has a sequence that opens with a prompt,
    and its propensities are estimated."""
    options |= {"horizon": steps, "value_horizon": steps}
    methods = with_true_propensities(B)
    yield study(
        B,
        {"quadrant": QUADRANT},
        REPLICATIONS,
        SHOWN,
        n=400,
        methods=methods,
        versus="behavior",
        **options,
    )
    methods = {
        "DRL": rl.DRL(),
        "DRL, a straight line": rl.DRL(regressor=LinearRegression(), folds=2),
    }
    yield study(coaching(), _opening(steps), REPLICATIONS, SHOWN, n=400, methods=methods, **options)
    env, rule = ward(censoring=True), {"fluids": WARD_POLICY}
    methods = with_true_propensities(env)
    double = {"DRL, true": methods["DRL, true"]}
    yield study(env, rule, REPLICATIONS, SHOWN, n=800, methods=double, **options)
    methods = {"IPW, true": methods["IPW, true"]}
    yield study(ward(), rule, REPLICATIONS, SHOWN, n=800, methods=methods, **options)


def steps(study):
    """The total of four rewards, with the same dynamics at each."""
    yield from _over(study, 4)


def stages(study):
    """The total of three rewards, by stage."""
    yield from _over(study, 3, stationary=False)


def defaults(study):
    """IPW and AIPW with default arguments, over four steps and over three stages."""
    for count, stationary in ((4, True), (3, False)):
        options = {"horizon": count, "value_horizon": count, "stationary": stationary}
        options["methods"] = {"IPW": "ipw", "AIPW": "aipw"}
        yield study(coaching(), _opening(count), 100, SHOWN, n=400, **options)
        yield study(ward(censoring=True), {"fluids": WARD_POLICY}, 100, SHOWN, n=800, **options)


def one_decision(study):
    """The first decisions alone, with logged propensities and a matrix as the policy."""
    for env, rule in ((B, QUADRANT), (coaching(), COACHING_POLICY), (ward(), WARD_POLICY)):
        methods = {kind.__name__: _logged(env, rule, kind) for kind in KINDS}
        policy, options = {"matrix": rl.epsilon_greedy(rule, 0.2)}, {"horizon": 1, "gamma": 0}
        yield study(env, policy, REPLICATIONS, SHOWN, n=1_000, methods=methods, **options)


def _logged(env, rule, kind):
    formula = env.formula.removesuffix(" | id | t")

    def fitted(table):
        rows = table.dropna()
        chances = np.asarray(env.behavior(rows))[np.arange(len(rows)), rows.action.astype(int)]
        treated = 0.1 + 0.8 * rows.eval(rule).to_numpy()
        matrix, method = np.column_stack([1 - treated, treated]), plain(kind, "p")
        return rl.fit(rows.assign(p=chances), formula, policy=matrix, method=method, checks=False)

    return fitted


def until_the_end(study):
    """The ward's risk of death, at gamma = 1."""
    env, options = ward(), {"n": 300, "horizon": 200, "gamma": 1}
    methods = with_true_propensities(env)
    yield study(env, {"fluids": WARD_POLICY}, REPLICATIONS, SHOWN, methods=methods, **options)


def elapsed(study):
    """Visits, discounted by half for each 30 days."""
    env, options = visits(), {"n": 100, "horizon": 12, "gamma": 0.5, "discount_per": 30}
    methods = with_true_propensities(env)
    yield study(env, {"raise": VISITS_POLICY}, REPLICATIONS, SHOWN, methods=methods, **options)


if __name__ == "__main__":
    main(__doc__, [steps, stages, defaults, one_decision, until_the_end, elapsed])

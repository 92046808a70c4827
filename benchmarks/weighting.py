"""DRL, IPW and AIPW, on healthy studies and where they strain: python -m benchmarks.weighting"""

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from scipy import special  # A ufunc imported into __main__ cannot be sent to a worker.
from sklearn.linear_model import LinearRegression

import rlinfer as rl
from benchmarks.harness import A, B, main
from benchmarks.processes import QUADRANT
from rlinfer.environments import Environment

REPLICATIONS = 300
SHOWN = ["failed", "coverage", "length", "bias", "alarm_rate", "silent_miss_rate", "alarms"]
EVEN = {0: 0.5, 1: 0.5}


def drifting():
    """s′ = 0.5s + 0.3a + noise, and the reward is 0.2s − 0.3a + noise."""

    def step(rng, state, action):
        s, noise = state["s"], rng.normal(size=(2, len(action)))
        return {"s": 0.5 * s + 0.3 * action + noise[0]}, 0.2 * s - 0.3 * action + noise[1]

    return Environment(lambda rng, n: {"s": rng.normal(size=n)}, step, name="drifting")


def always_drifting(gamma):
    """The exact value of always taking the action 1."""
    return (-0.3 + 0.06 * gamma / (1 - 0.5 * gamma)) / (1 - gamma)


def cart_pole():
    """Gymnasium's CartPole, under uniformly random actions."""
    names = ["x1", "x2", "x3", "x4"]

    def initial(rng, n):
        return dict(zip(names, rng.uniform(-0.05, 0.05, (4, n)), strict=True))

    def step(rng, state, action):
        carts = CartPoleVectorEnv(num_envs=len(action))
        carts.reset(seed=0)
        carts.state = np.array([state[name] for name in names])
        _, reward, fallen, *_ = carts.step(action)
        return dict(zip(names, carts.state, strict=True)), reward.astype(float), fallen

    return Environment(initial, step, name="CartPole")


def habit():
    """A skewed count that falls from one extreme first state, with a decision on every day."""

    def initial(rng, n):
        return {"before": np.full(n, 200.0), "day": np.zeros(n)}

    def step(rng, state, action):
        mean = 0.5 * state["before"] + 20 * np.exp(-state["day"] / 20) + 4 * action + 2
        count = rng.gamma(3, mean / 3)
        return {"before": count, "day": state["day"] + 1}, count

    return Environment(initial, step, name="habit")


def survival():
    """A marker that treatment lowers raises the hazard, and the event is the reward."""

    def step(rng, state, action):
        dies = rng.random(len(action)) < special.expit(-2.3 + 0.8 * state["marker"] - 0.3 * action)
        marker = 0.7 * state["marker"] + 0.3 - 0.3 * action + rng.normal(0, 0.6, len(action))
        return {"marker": marker}, 1.0 * dies, dies

    def behavior(state):
        treated = special.expit(0.8 + 0.4 * np.tanh(state["marker"]))
        return np.column_stack([1 - treated, treated])

    def initial(rng, n):
        return {"marker": rng.normal(size=n)}

    return Environment(initial, step, behavior=behavior, name="survival")


def healthy(study):
    """Scenarios A and B, with default arguments and with the true propensities."""
    for env in (A, B):
        known = EVEN if env is A else env.behavior
        methods = {name: name.lower() for name in ("DRL", "IPW", "AIPW")}
        methods["DRL, true"] = rl.DRL(propensity=known)
        methods["IPW, true, plain"] = rl.IPW(propensity=known, normalize=False)
        methods["AIPW, true, plain"] = rl.AIPW(propensity=known, normalize=False)
        yield study(
            env, {"quadrant": QUADRANT}, REPLICATIONS, SHOWN, n=25, methods=methods, checks=True
        )


def horizon(study):
    """Five decisions each, at gamma = 0.99."""
    methods = {"AIPW": "aipw", "IPW, plain": rl.IPW(propensity=EVEN, normalize=False)}
    options = {"n": 600, "horizon": 5, "gamma": 0.99, "truth": always_drifting(0.99)}
    yield study(drifting(), 1, REPLICATIONS, SHOWN, methods=methods, checks=True, **options)


def dying(study):
    """A rule that balances CartPole, from random play, at gamma = 0.99."""
    env, rule = cart_pole(), {"balance": "x3 + 0.3 * x4 > 0"}
    methods = {
        "IPW, plain": rl.IPW(propensity=EVEN, normalize=False),
        "IPW": rl.IPW(propensity=EVEN),
    }
    truth = env.value(rule["balance"], 0.99, episodes=2_000)
    options = {"n": 100, "horizon": 200, "gamma": 0.99, "truth": truth}
    yield study(env, rule, REPLICATIONS, SHOWN, methods=methods, checks=True, **options)


def nine(study):
    """Nine subjects who all start in one extreme state, at gamma = 0."""
    env, method = habit(), rl.DRL(propensity=EVEN)
    options = {"n": 9, "horizon": 60, "gamma": 0, "checks": True}
    yield study(env, 1, REPLICATIONS, SHOWN, methods={"initial": method}, truth=126, **options)

    def pooled(table):
        """The truth depends on the table's own states, so it is taken off the rewards."""
        rows = table.dropna()
        truth = np.mean(0.5 * rows.before + 20 * np.exp(-rows.day / 20) + 6)
        table = table.assign(reward=table.reward - truth)
        return rl.fit(table, env.formula, policy=1, gamma=0, reference=rows, method=method)

    yield study(env, 1, REPLICATIONS, SHOWN, methods={"own states": pooled}, truth=0, **options)


def censored(study):
    """A person-period table of four periods, whose survivors have no next state."""
    env, line = survival(), LinearRegression()
    known = {"propensity": env.behavior, "folds": 2}

    def fitted(method):
        options = {"policy": 1, "terminal": "terminal", "gamma": 0.8, "method": method}
        return lambda table: rl.fit(table.dropna(subset="action"), env.formula, **options)

    methods = {
        "DRL": fitted(rl.DRL(**known)),
        "AIPW, plain": fitted(rl.AIPW(normalize=False, **known)),
        "DRL, a straight line": fitted(rl.DRL(regressor=line, **known)),
        "AIPW, plain, a straight line": fitted(rl.AIPW(regressor=line, normalize=False, **known)),
    }
    yield study(env, 1, REPLICATIONS, SHOWN, n=600, horizon=4, gamma=0.8, methods=methods)


if __name__ == "__main__":
    main(__doc__, [healthy, horizon, dying, nine, censored])

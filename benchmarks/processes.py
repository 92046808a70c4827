"""Simulated processes beyond the paper's, on which the defaults are measured."""

import numpy as np
from scipy.special import expit, softmax

from rlinfer.environments import Environment

QUADRANT = "(x1 > 0) & (x2 > 0)"
MYOPIC = "1.5 * x1 - 0.75 * x2 > 0.25"


def clinic():
    """A log-normal biomarker, a bounded toxicity, three doses, and death that ends an episode."""

    def initial(rng, n):
        return {"marker": np.exp(rng.normal(0.3, 0.8, n)), "toxicity": rng.beta(2, 4, n)}

    def step(rng, state, dose):
        n, level, toxicity = len(dose), np.log(state["marker"]), state["toxicity"]
        level = 0.7 * level + 0.4 - 0.45 * dose * (1 - toxicity) + rng.normal(0, 0.55, n)
        toxicity = expit(-2 + 2.5 * toxicity + 0.6 * dose + rng.normal(0, 0.5, n))
        dies = rng.random(n) < expit(-3.6 + 0.7 * level + 1.5 * toxicity**2)
        reward = 3 - np.sqrt(np.exp(level)) - 2 * toxicity**2 + rng.normal(0, 0.5, n) - 3 * dies
        return {"marker": np.exp(level), "toxicity": toxicity}, reward, dies

    def behavior(state):
        lean = 0.5 * np.tanh(np.log(state["marker"])) - state["toxicity"] + 0.4
        return softmax(np.outer(lean, [0, 1, 2]), axis=1)

    return Environment(initial, step, [0, 1, 2], behavior, name="the clinic")


CLINIC_POLICY = "(marker > 1) * (1 + (toxicity < 0.4))"


def shop():
    """Spending that is mostly zero and else skewed, interest, a plan, three offers, and churn."""

    def spending(rng, interest, push):
        buys = rng.random(len(interest)) < expit(-0.7 + interest + push)
        return buys * rng.gamma(1.5, 8, len(interest)) * np.exp(0.3 * interest)

    def initial(rng, n):
        interest = rng.normal(0, 0.9, n)
        plan = rng.choice(["free", "plus"], n, p=[0.6, 0.4])
        return {"spend": spending(rng, interest, 0), "interest": interest, "plan": plan}

    def step(rng, state, offer):
        n, plus = len(offer), state["plan"] == "plus"
        coupon, email = offer == "coupon", offer == "email"
        interest = 0.6 * state["interest"] + 0.15 * np.log1p(state["spend"]) - 0.15
        interest += 0.4 * email * np.cos(state["interest"]) + rng.normal(0, 0.6, n)
        spend = spending(rng, interest, 0.8 * coupon * ~plus + 0.4 * plus)
        plan = np.where(plus ^ (rng.random(n) < 0.06), "plus", "free")
        churns = rng.random(n) < expit(-3 - 0.6 * interest + 0.3 * email)
        return {"spend": spend, "interest": interest, "plan": plan}, spend - 2.5 * coupon, churns

    def behavior(state):
        lean = np.tanh(state["interest"])
        return softmax(np.column_stack([0.3 + 0 * lean, 0.3 * lean, -0.4 * lean]), axis=1)

    return Environment(initial, step, ["none", "email", "coupon"], behavior, name="the shop")


SHOP_POLICY = "'email' if interest < 0 else 'coupon' if plan == 'free' else 'none'"


def wide(variables=20):
    """Many state variables, of which four act, through steps, waves and products."""
    names = [f"x{index}" for index in range(1, variables + 1)]

    def initial(rng, n):
        return dict(zip(names, rng.normal(0, 0.9, (variables, n)), strict=True))

    def step(rng, state, action):
        x, sign = np.array(list(state.values())), 2 * action - 1
        following = 0.45 * x + rng.normal(0, 0.8, x.shape)
        following[0] += 0.3 * sign * np.tanh(x[1])
        reward = np.sin(1.5 * x[0]) + 0.5 * np.abs(x[1]) + 0.5 * np.tanh(x[2] * x[3])
        reward += sign * (0.5 * (x[0] > 0) - 0.2) + rng.normal(0, 1, len(action))
        return dict(zip(names, following, strict=True)), reward

    def behavior(state):
        treated = expit(0.4 * state["x1"] - 0.4 * state["x3"])
        return np.column_stack([1 - treated, treated])

    return Environment(initial, step, [0, 1], behavior, name=f"{variables} state variables")

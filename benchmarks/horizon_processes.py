"""Simulated processes for the other horizons: one that goes on, one that ends, one with a clock.

With ``effect=False`` the actions do nothing, so every policy has the same value.
"""

import numpy as np
from scipy.special import expit

from benchmarks.panel_processes import Recorded
from rlinfer.environments import Environment


def _treating(lean):
    """Treat with a probability that follows `lean`, and stays within 0.15 to 0.85."""

    def behavior(state):
        share = 0.15 + 0.7 * expit(lean(state))
        return np.column_stack([1 - share, share])

    return behavior


def _named(name, effect):
    return name if effect else f"{name}, with no effect"


def coaching(effect=True):
    """A prompt raises a day's activity, most for the inactive, and adds to a fatigue that blunts
    later prompts. The reward is the day's steps, in thousands. It never ends."""

    def initial(rng, n):
        return {"activity": rng.normal(-0.2, 0.9, n), "fatigue": rng.beta(2, 4, n)}

    def step(rng, state, action):
        activity, fatigue, prompt = state["activity"], state["fatigue"], effect * action
        noise = rng.normal(size=(3, len(action)))
        push = prompt * (1 - fatigue) * (0.3 + 0.8 * expit(-2 * activity))
        activity = 0.6 * activity + push - 0.9 * fatigue**2 + 0.6 * noise[0]
        fatigue = expit(-2 + 2.6 * fatigue + 0.8 * prompt + 0.5 * noise[1])
        steps = 2 + 8 * expit(activity) + noise[2]
        return {"activity": activity, "fatigue": fatigue}, steps

    behavior = _treating(lambda state: 0.6 - 0.8 * state["activity"] - 1.5 * state["fatigue"])
    return Environment(initial, step, [0, 1], behavior, name=_named("coaching", effect))


COACHING_POLICY = "activity < 0.3 and fatigue < 0.5"


def ward(effect=True, censoring=False):
    """Days in intensive care, which end in death or in discharge. The reward is death, so the
    value is a risk. Fluids ease a severe shock, and add to an overload that does harm."""

    def initial(rng, n):
        return {"severity": rng.normal(0.3, 0.9, n), "overload": rng.gamma(3, 0.2, n)}

    def step(rng, state, action):
        severity, overload, fluids = state["severity"], state["overload"], effect * action
        n = len(action)
        severity = 0.7 * severity - 0.7 * fluids * expit(2 * severity) + 0.25 * overload
        severity += rng.normal(0, 0.6, n)
        overload = (0.6 * overload + 0.2 + 0.35 * fluids) * np.exp(rng.normal(0, 0.25, n))
        dies = rng.random(n) < expit(-4 + 0.9 * severity + 0.5 * overload**2)
        leaves = rng.random(n) < expit(-1.9 - 0.8 * severity - 0.5 * overload)
        return {"severity": severity, "overload": overload}, 1.0 * dies, dies | leaves

    behavior = _treating(lambda state: 0.5 + 0.9 * state["severity"] - state["overload"])
    name = _named("the ward" + " with transfers" * censoring, effect)
    record = transferred if censoring else None
    return Recorded(initial, step, [0, 1], behavior, name=name, record=record)


WARD_POLICY = "severity > 0.5 and overload < 1.2"


def transferred(table, rng):
    """Censor the ward's table: about 4% of days, and more of the severe ones, are the last seen.

    Such a day keeps its action, its reward and whether it ended; its next state is lost.
    """
    last = rng.random(len(table)) < expit(-3.4 + 0.6 * table["severity"])
    return table[last.groupby(table["id"]).cumsum() == last].reset_index(drop=True)


def visits(effect=True):
    """Visits for blood pressure, timed in days: sooner when it is high or a dose was raised. The
    longer the gap, the more the state forgets. The reward is the visit's well-being."""

    def initial(rng, n):
        state = {"pressure": rng.normal(0.5, 0.9, n), "side_effects": rng.beta(2, 5, n)}
        return state | {"day": np.zeros(n)}

    def step(rng, state, action):
        pressure, side_effects, raised = state["pressure"], state["side_effects"], effect * action
        noise = rng.normal(size=(3, len(action)))
        gap = rng.gamma(4, 30 / 4, len(action)) * np.exp(-0.3 * np.tanh(pressure) - 0.2 * raised)
        kept = np.exp(-gap / 60)
        lowered = pressure - 0.9 * raised * expit(1.5 * pressure)
        pressure = 0.6 + kept * (lowered - 0.6) + 0.9 * np.sqrt(1 - kept**2) * noise[0]
        side_effects = expit(-1.8 + 3 * kept * side_effects + 0.7 * raised + 0.5 * noise[1])
        reward = 2 - np.logaddexp(0, 1.5 * pressure) - 2 * side_effects**2 + 0.5 * noise[2]
        state = {"pressure": pressure, "side_effects": side_effects, "day": state["day"] + gap}
        return state, reward

    behavior = _treating(lambda state: 0.3 + 0.8 * state["pressure"] - 2 * state["side_effects"])
    return Environment(initial, step, [0, 1], behavior, name=_named("visits", effect), clock="day")


VISITS_POLICY = "pressure > 0.3 and side_effects < 0.5"

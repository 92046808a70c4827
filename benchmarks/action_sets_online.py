"""RLCP on ICU-Sepsis and on a continuous process: miss rates, set sizes, losses and bounds.

python benchmarks/action_sets_online.py
"""

import time

import numpy as np
import pandas as pd
from action_sets_problems import ALPHAS, Dosing, Truth, icu_sepsis

from rlinfer.action_sets import (
    RLCP,
    FiniteEnvironment,
    SieveCritic,
    TabularCritic,
    ThresholdCalibrator,
)

PARALLEL = 64
ROUNDS = 3000
STEP = 0.05


def run(truth, environment, critic, every_state, alpha):
    calibrator = ThresholdCalibrator(alpha, STEP, batch_size=PARALLEL)
    loop, oracle_misses = RLCP(critic, "uniform", calibrator), []
    for _ in range(ROUNDS):
        states = environment.observe().states
        raw = calibrator.select(critic.q_values(states)).raw
        oracle_misses.append(truth.oracle_miss_rate(states, raw))
        loop.step(environment, truth.verifier)
    results, q_values = loop.results(), critic.q_values(every_state)
    sets = calibrator.select(q_values)
    return {
        "raw miss": results.miss_rates["raw"],
        "Theorem 3.1": results.bound,
        "oracle miss": np.mean(oracle_misses),
        "raw size": results.set_sizes["raw"],
        "served size": results.set_sizes["served"],
        **truth.losses(q_values, sets.raw, sets.served),
    }


def main():
    mdp, expert = icu_sepsis()
    sepsis, dosing, rows = Truth.of_sepsis(mdp, expert), Truth.of_dosing(), {}
    for alpha in ALPHAS:
        # Each critic starts at the largest value that the rewards allow.
        critic = TabularCritic(mdp.n_states, mdp.n_actions, mdp.gamma, initial=1.0)
        environment = FiniteEnvironment(mdp, PARALLEL)
        rows["ICU-Sepsis", alpha] = run(sepsis, environment, critic, range(mdp.n_states), alpha)
    for alpha in ALPHAS:
        critic = SieveCritic("x", Dosing(200, seed=1).observe().states, 9, Dosing.gamma, initial=5)
        rows["dosing", alpha] = run(dosing, Dosing(PARALLEL), critic, {"x": Dosing.grid}, alpha)
    print(pd.DataFrame(rows).T.round(4).to_string())
    print(f"Optimal values: {mdp.optimal_value():.4f} and {dosing.mdp.optimal_value():.4f}")
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()

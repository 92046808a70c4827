"""Write simulated_trial.csv, a simulated micro-randomised trial of prompts to walk.

Run ``python data/make_simulated_trial.py`` from the root of a checkout.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def simulate(people: int = 40, decisions: int = 100, seed: int = 0) -> pd.DataFrame:
    """Simulate the trial. Activity, location and availability make a Markov state."""
    random = np.random.default_rng(seed)
    activity = random.normal(size=people)
    at_work = random.random(people) < 0.4
    rows = []
    for decision in range(1, decisions + 1):
        activity = activity.round(3)
        available = random.random(people) < np.where(at_work, 0.7, 0.9)
        prompt = available & (random.random(people) < 0.5)
        # A prompt helps someone who is idle at home, and annoys someone who is busy at work.
        effect = 0.5 - 0.3 * activity - 0.7 * at_work
        reward = 2 + 0.5 * activity - 0.3 * at_work + prompt * effect + random.normal(size=people)
        rows.append(
            pd.DataFrame(
                {
                    "person": np.arange(1, people + 1),
                    "decision": decision,
                    "activity": activity,
                    "location": np.where(at_work, "work", "home"),
                    "available": available,
                    "prompt": prompt.astype(np.int64),
                    "reward": reward.round(3),
                }
            )
        )
        activity = 0.6 * activity + 0.3 * prompt * effect + 0.8 * random.normal(size=people)
        at_work = random.random(people) < np.where(at_work, 0.7, 0.2)
    return pd.concat(rows).sort_values(["person", "decision"], ignore_index=True)


if __name__ == "__main__":
    path = Path(__file__).with_name("simulated_trial.csv")
    simulate().to_csv(path, index=False, lineterminator="\n")

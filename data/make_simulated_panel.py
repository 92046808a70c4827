"""Write simulated_panel.csv, a simulated app's log of people who differ and stay for unequal times.

Run ``python data/make_simulated_panel.py`` from the root of a checkout.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def simulate(people: int = 100, seed: int = 0, always: int | None = None) -> pd.DataFrame:
    """Simulate the log, or what it would be if the action were `always` the same."""
    random = np.random.default_rng(seed)
    fitness, stay = random.normal(size=people), random.integers(15, 61, people)
    activity, rows = 0.8 * fitness + random.normal(size=people), []
    for day in range(1, stay.max() + 1):
        activity = activity.round(2)
        # Coaches write more often to those who have been idle, and nobody recorded the chance.
        message = random.random(people) < 1 / (1 + np.exp(0.5 * activity))
        message = message.astype(np.int64) if always is None else np.full(people, always)
        effect = 0.3 - 0.3 * activity
        mood = 5 + fitness + 0.3 * activity + message * effect + random.normal(size=people)
        row = {"user": np.arange(1, people + 1), "day": day, "activity": activity}
        rows.append(pd.DataFrame(row | {"message": message, "mood": mood.round(2)})[day <= stay])
        activity = 0.5 * activity + 0.4 * fitness + 0.3 * message + 0.8 * random.normal(size=people)
    return pd.concat(rows).sort_values(["user", "day"], ignore_index=True)


if __name__ == "__main__":
    path = Path(__file__).with_name("simulated_panel.csv")
    simulate().to_csv(path, index=False, lineterminator="\n")

"""Write simulated_glucose.csv, eight weeks of six simulated patients with type 1 diabetes.

Run ``python data/make_simulated_glucose.py`` with the package installed.
"""

from pathlib import Path

import pandas as pd

from rlinfer.diabetes import GlucoseSimulator


def simulate(seed: int = 0) -> pd.DataFrame:
    """Simulate the study, and round it as devices would."""
    table = GlucoseSimulator().study(patients=6, weeks=8, seed=seed)
    return table.round({"glucose": 1, "carbs": 2, "basal": 3, "reward": 3})


if __name__ == "__main__":
    path = Path(__file__).with_name("simulated_glucose.csv")
    simulate().to_csv(path, index=False, lineterminator="\n")

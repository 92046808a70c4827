"""Run the main job on the bundled data, with an installed rlinfer that has no extra."""

import importlib.util
import sys
from pathlib import Path

import rlinfer as rl

assert Path(rl.__file__).is_relative_to(sys.prefix), rl.__file__
assert (Path(rl.__file__).parent / "py.typed").exists()
readers = ("openpyxl", "pyarrow", "rdata")
for extra in ("matplotlib", "pywt", *readers, "gymnasium", "dask", "torch"):
    assert importlib.util.find_spec(extra) is None, f"{extra} came with the base install"

trial = rl.datasets.load("simulated_trial")
formula = "reward ~ activity + location | prompt | person | decision"
results = rl.fit(trial, formula, available="available")
assert results.params.notna().all()
assert "Differences from behavior" in results.summary().as_latex()
boosted = rl.fit(trial, formula, policy="behavior", available="available", method="boosted")
assert boosted.params.notna().all()
assert len(rl.datasets.load("simulated_glucose")) > 1_000
assert rl.diabetes.__all__
assert rl.recsys.__all__
print("the installed package runs")

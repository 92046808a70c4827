"""The gain curve and the variables' importance from the command line."""

import json

import numpy as np
import pandas as pd

import rlinfer as rl
from rlinfer.cli import main
from tests.shared import FORMULA


def test_it_gives_what_python_does(tmp_path, capsys):
    table = rl.environments.scenario("A").simulate(n=40, horizon=12, seed=0)
    table.to_csv(tmp_path / "table.csv", index=False)
    command = ["fit", str(tmp_path / "table.csv"), FORMULA, "--policy", "a=1", "--policy", "b=0"]
    command += ["--versus", "b", "--importance", "--gain-curve", "--seed", "3"]
    files = ["--output", str(tmp_path / "out.json"), "--plot", str(tmp_path / "out.png")]
    assert main([*command, *files]) == 0

    results = rl.fit(table, FORMULA, policy={"a": 1, "b": 0})
    written = json.loads((tmp_path / "out.json").read_text())
    for key in ("importance", "gain_curve"):
        expected = getattr(results, key)("a", "b", seed=3).table
        (found,) = written[key]
        np.testing.assert_allclose(pd.DataFrame(found["table"])[list(expected)], expected)
    assert (tmp_path / "out.png").stat().st_size

    assert main(command) == 0
    assert "Gain from treating the top share: a - b" in capsys.readouterr().out

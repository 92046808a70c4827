import io

import numpy as np
import pandas as pd
import pytest
from statsmodels.iolib.summary2 import summary_col

import rlinfer as rl

FORMULA = "reward ~ x1 + x2 | action | id | t"


@pytest.fixture(scope="module")
def data():
    return rl.environments.scenario("A").simulate(n=40, horizon=40, seed=0)


@pytest.fixture(scope="module")
def fits(data):
    model = rl.ValueModel(data, FORMULA)
    return {
        "short": model.fit(policy=["behavior", 1], gamma=0.3),
        "long": model.fit(policy=["behavior", 0, 1], gamma=0.7),
    }


def test_summary_col(fits):
    table = summary_col(
        list(fits.values()), model_names=list(fits), info_dict={"N": lambda fit: str(fit.nobs)}
    ).tables[0]
    assert table.loc["always 0"].tolist() == ["", f"{fits['long'].params['always 0']:.4f}"]
    assert table.iloc[1, 0] == f"({fits['short'].bse['behavior']:.4f})"
    assert table.loc["N"].tolist() == ["1600", "1600"]


def test_maketables(fits):
    maketables = pytest.importorskip("maketables")
    table = maketables.ETable(list(fits.values()), coef_fmt="b:.3f [ci95l:.3f]", model_stats=["N"])
    fit, tex = fits["long"], table.make(type="tex")
    assert f"{fit.params['always 0']:.3f} [{fit.conf_int().loc['always 0', 0]:.3f}]" in tex
    assert "1,600" in tex


def test_side_by_side_aligns_policies_by_name(fits):
    values, differences, settings = rl.side_by_side(fits).tables
    assert [row[0] for row in values.rows[::3]] == ["behavior", "always 1", "always 0"]
    assert [cell.value for cell in values.rows[3][1:]] == [
        f.params["always 1"] for f in fits.values()
    ]
    assert values.rows[6][1] == ""
    assert differences.rows[0][2].value == fits["long"].compare("always 1", "behavior").estimate
    assert [row[:2] for row in settings.rows] == [["Discount", "short"], ["Discount", "long"]]


def test_its_csv_has_one_number_in_each_cell(fits):
    lines = rl.side_by_side(fits, alpha=0.1).as_csv().splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("fit,"))
    table = pd.read_csv(io.StringIO("\n".join(lines[start : start + 6])))
    np.testing.assert_allclose(table[["conf_low", "conf_high"]][2:], fits["long"].conf_int(0.1))


def test_a_failed_check_is_cited_in_its_fits_heading(fits, data):
    data["reward"] += 2 * data.groupby("id").action.shift().fillna(0)
    with pytest.warns(rl.RLInferWarning, match="Markov"):
        poor = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=["behavior", 1], memory=0)
    summary = rl.side_by_side([fits["short"], poor], versus="always 1")
    assert summary.tables[0].columns == ["policy", "(1)", "(2) [3]"]
    assert summary.notes[2].startswith("For (2) only. Markov")
    assert summary.tables[1].title == "Differences from always 1"


def test_side_by_side_refuses_what_it_cannot_show(fits):
    for bad, message in [
        ([], "empty"),
        ([1], "did not return"),
        ({1: fits["long"], "1": fits["long"]}, "same"),
    ]:
        with pytest.raises(rl.RLInferError, match=message):
            rl.side_by_side(bad)
    with pytest.raises(rl.RLInferError, match="No policy here is named `always 0`"):
        rl.side_by_side(fits, versus="always 0")


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e-4, 0), (1e13, 0), (1, 1e8)])
def test_the_summary_shows_the_interval_at_any_scale(data, scale, shift):
    scaled = data.assign(reward=data["reward"] * scale + shift)
    results = rl.fit(
        scaled, FORMULA, policy={"behavior": "behavior", "long " * 30: 1}, checks=False
    )
    text = results.summary().as_text()
    assert max(map(len, text.splitlines())) <= 88
    printed = next(line for line in text.splitlines() if line.startswith("behavior")).split()
    expected = results.tidy().loc[0, ["estimate", "std_error", "conf_low", "conf_high"]]
    errors = np.array(printed[1:5], float) - expected.to_numpy(float)
    assert np.abs(errors).max() < 0.01 * expected["std_error"]

"""A fit to a labelled file gives what the file's owner meant by its labels and codes."""

import io
import pickle

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import rlinfer as rl
from tests.shared import FORMULA, assert_same, quiet_fit

pytestmark = pytest.mark.filterwarnings("error:The time", "ignore:Lost rows")


@pytest.fixture(params=[pyreadstat.write_dta, pyreadstat.write_sav])
def labelled(request, tmp_path):
    def labelled(table, **labels):
        request.param(table, tmp_path / "table", variable_value_labels=labels)
        return rl.read_table(tmp_path / "table")

    return labelled


def fit(table, reward="reward"):
    return quiet_fit(table, FORMULA.replace("reward", reward), policy=1)


@pytest.mark.parametrize(("no", "yes"), [(1, 2), (2, 1), (1, 0)])
def test_a_code_is_not_compared_with_the_truth_of_its_label(data, labelled, no, yes):
    coded = data.assign(smoked=np.where(data.reward > 0, yes, no))
    table = labelled(coded, smoked={no: "No", yes: "Yes"})
    right = fit(coded, f"smoked == {yes}")
    assert_same(fit(table, "smoked == 'Yes'"), right)
    assert_same(fit(table, "smoked"), right)
    with pytest.raises(rl.RLInferError, match="and not their codes"):
        fit(table, "smoked == 1")


def test_no_and_yes_coded_0_and_1_are_booleans(labelled):
    table = labelled(pd.DataFrame({"x": [0, 1]}), x={0: "No", 1: "Yes"})
    assert table["x"].tolist() == [False, True]


def test_a_labelled_scale_as_the_reward_is_told_how_to_use_its_codes(data, labelled):
    coded = data.assign(reward=np.digitize(data.reward, [-1, 1]) + 1)
    table = labelled(coded, reward={1: "poor", 2: "fair", 3: "good"})
    with pytest.raises(rl.RLInferError, match="If their codes are scores") as caught:
        fit(table)
    advice = str(caught.value).partition("place: ")[2].removesuffix(".")
    assert_same(fit(table.assign(reward=eval(advice))), fit(coded))


def through_parquet(table):
    return pd.read_parquet(io.BytesIO(table.to_parquet()))


STEPS = {
    "merge": lambda table: table.merge(pd.DataFrame({"id": table.id.unique(), "age": 50})),
    "concat": lambda table: pd.concat([table[:50], table[50:]], ignore_index=True),
    "pickle": lambda table: pickle.loads(pickle.dumps(table)),
    "parquet": through_parquet,
    "dask": lambda table: pytest.importorskip("dask.dataframe").from_pandas(table, 2),
}


@pytest.mark.parametrize("step", STEPS)
def test_waves_keep_the_gaps_of_their_codes(data, labelled, step):
    waves = {0: "baseline", 1: "spring", 2: "summer", 5: "later", 6: "exit"}
    coded = data.query("t in @waves")
    table = labelled(coded, t=waves)
    if step != "parquet":
        table.attrs = {}
    assert_same(fit(STEPS[step](table)), fit(coded))


def test_codes_that_number_their_labels_from_a_to_z_give_no_order(data, labelled):
    weeks = pd.Categorical(data.t.map("Week {}".format))
    table = labelled(data.assign(t=weeks.codes + 1), t=dict(enumerate(weeks.categories, 1)))
    assert_same(fit(table), fit(data))


@pytest.mark.parametrize(
    ("labels", "doubt"),
    [(["after", "before", "during"], "only alphabetical"), (["V2", "V1", "V3"], "of its codes")],
)
def test_a_doubtful_order_of_codes_raises_a_warning(data, labelled, labels, doubt):
    table = labelled(data.query("t < 3"), t=dict(enumerate(labels)))
    with pytest.warns(rl.RLInferWarning, match=doubt):
        rl.ValueModel(table, FORMULA)


@pytest.mark.parametrize("best", [[1, 0, 1, 0], [0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 0, 0]])
def test_a_tree_takes_labels_as_names_or_as_ranks(labelled, best):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"g": random.integers(len(best), size=2000)})
    table["a"] = random.integers(2, size=2000)
    table["y"] = table.a * (2 * np.take(best, table.g) - 1) + random.normal(size=2000)
    names = list("qwertyu")[: len(best)]
    model = rl.ValueModel(labelled(table, g=dict(enumerate(names))), "y ~ g | a")
    assert model.learn(rl.Tree(1))({"g": names}).tolist() == best

import numpy as np
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import ExtraTreeRegressor

import rlinfer as rl
from rlinfer.learners.regressions import seeded_clone
from tests.shared import FORMULA


def q_values(table, state, *steps):
    model = rl.ValueModel(table, f"reward ~ {state} | action | id | t")
    return model.learn(make_pipeline(*steps, Ridge()), gamma=0.2).q_values(table.head(20))


@pytest.mark.parametrize(
    "picker",
    [
        make_column_transformer(("passthrough", ["x1"])),
        make_column_transformer(("passthrough", make_column_selector("1"))),
        FunctionTransformer(lambda frame: frame[["x1"]]),
        FunctionTransformer(lambda array: array[:, 1:]),
    ],
)
def test_a_pipeline_picks_columns_by_name_or_by_position(data, picker):
    np.testing.assert_allclose(q_values(data, "x2 + x1", picker), q_values(data, "x1"))


def test_labels_reach_a_pipeline_that_codes_them_itself(data):
    data["mood"] = np.where(data.x2 > 0, "good", "bad")
    coder = make_column_transformer((OneHotEncoder(), ["mood"]), remainder="passthrough")
    np.testing.assert_allclose(q_values(data, "x1 + mood", coder), q_values(data, "x1 + mood"))


def test_a_name_that_the_state_lacks_is_explained(data):
    with pytest.raises(rl.RLInferError, match="With the columns 'x1' by name"):
        q_values(data, "x1", make_column_transformer(("passthrough", ["x2"])))


def test_every_random_state_is_seeded_and_the_users_model_is_untouched():
    candidates = {"model": [ExtraTreeRegressor(), ExtraTreeRegressor(random_state=3)]}
    search = GridSearchCV(Pipeline([("model", Ridge())]), candidates, cv=KFold(shuffle=True))
    x, y = np.random.default_rng(0).normal(size=(2, 60, 1))
    first, second = (seeded_clone(search, 7).fit(x, y.ravel()) for _ in range(2))
    np.testing.assert_array_equal(*(m.cv_results_["mean_test_score"] for m in (first, second)))
    assert [model.random_state for model in first.param_grid["model"]] == [7, 3]
    assert search.cv.random_state is candidates["model"][0].random_state is None


def test_a_classifier_without_names_is_told_its_order(data):
    rule = LogisticRegression().fit(data[["x2", "x1"]].to_numpy(), data.x1 > 0)
    with pytest.warns(rl.RLInferWarning, match="given 'x1', 'x2' in that order"):
        rl.fit(data, FORMULA, policy=rule, checks=False)

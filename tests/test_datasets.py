import runpy
import shutil

import pytest
from pandas.testing import assert_frame_equal

import rlinfer as rl
from rlinfer import datasets


@pytest.mark.parametrize("name", datasets.names())
def test_a_table_is_what_its_script_makes(name):
    made = runpy.run_path(str(datasets.path(name).with_name(f"make_{name}.py")))["simulate"]()
    if "bolus" in made:
        made["bolus"] = made["bolus"].astype(float)
    assert_frame_equal(datasets.load(name), made, check_dtype=False, atol=2e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("available", [None, "available"])
def test_the_trial_fits_without_a_warning_and_rewards_a_tailored_rule(available):
    formula = "reward ~ activity + location | prompt | person | decision"
    results = rl.fit(datasets.load("simulated_trial"), formula, available=available)
    assert results.compare("optimal", "always 1").conf_low > 0


def test_the_tables_are_found_inside_an_installed_package(tmp_path):
    package = tmp_path / "rlinfer"
    (package / "data").mkdir(parents=True)
    shutil.copy(datasets.path("simulated_trial"), package / "data")
    installed = runpy.run_path(shutil.copy(datasets.__file__, package))
    assert installed["path"]("simulated_trial").parent == (package / "data").resolve()
    with pytest.raises(rl.RLInferError, match="is missing"):
        installed["load"]("simulated_glucose")


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(rl.RLInferError, match="Did you mean `simulated_trial`"):
        datasets.load("trial")

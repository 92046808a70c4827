import pytest
from hypothesis import settings

import rlinfer as rl
from benchmarks.locations import OUTSIDE_DATA

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of public data sets."""
    if not OUTSIDE_DATA.is_dir():
        pytest.skip("the public data sets are absent; point RLINFER_TEST_DATA at their folder")
    return OUTSIDE_DATA


@pytest.fixture(scope="session")
def scenario_b():
    return rl.environments.scenario("B")


@pytest.fixture(scope="session")
def _trial(scenario_b):
    return scenario_b.simulate(n=30, horizon=30, seed=1)


@pytest.fixture
def data(_trial):
    """900 simulated transitions from Scenario B, for `FORMULA`."""
    return _trial.copy()


@pytest.fixture(params=["pandas", "dask"])
def held(request):
    """A function that holds a table in pandas, or in three partitions of Dask."""
    if request.param == "pandas":
        return lambda table: table
    dataframe = pytest.importorskip("dask.dataframe")
    return lambda table: dataframe.from_pandas(table.reset_index(drop=True), npartitions=3)

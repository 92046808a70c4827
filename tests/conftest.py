import pytest
from hypothesis import settings

from benchmarks.locations import OUTSIDE_DATA

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of public data sets."""
    if not OUTSIDE_DATA.is_dir():
        pytest.skip("the public data sets are absent; point RLINFER_TEST_DATA at their folder")
    return OUTSIDE_DATA

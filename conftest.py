"""What the tests and the doctests share."""

import gc
import os
import sys
from importlib.util import find_spec

import pytest

# These modules cannot be imported without their extra, so their doctests cannot be collected.
collect_ignore = [] if find_spec("torch") else ["rlinfer/recsys/agents"]

# The matrices are small, and the cores are better spent on other tests. A library reads these as
# it is loaded, here or in any process that a test starts.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

# Python's default is to look for cycles after every 700 new objects, which costs the tests dearly.
gc.set_threshold(50_000)


def pytest_collection_finish():
    """Spare the garbage collector the modules and the tests, which last for the whole run."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")

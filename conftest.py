"""What the tests and the doctests share."""

import sys
from importlib.util import find_spec

import pytest

# These modules cannot be imported without their extra, so their doctests cannot be collected.
collect_ignore = [] if find_spec("torch") else ["rlinfer/recsys/agents"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")

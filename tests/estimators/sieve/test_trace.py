"""The eligibility trace, against its recursion taken a row at a time."""

import numpy as np
import pytest

from rlinfer.data.runs import traced

# Neither this nor its eighth is a whole number of stretches.
ROWS = 9_003


@pytest.mark.parametrize("length", [3, 1_000], ids=["short runs", "long runs"])
@pytest.mark.parametrize("shape", [(), (20,)], ids=["vector", "columns"])
def test_the_trace_is_its_recursion(length, shape):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(ROWS, *shape))
    kept = rng.random(ROWS) * (np.arange(ROWS) % length > 0)
    expected = columns.copy()
    for row in range(1, ROWS):
        expected[row] += kept[row] * expected[row - 1]
    np.testing.assert_allclose(traced(columns, kept).reshape(columns.shape), expected, atol=1e-12)

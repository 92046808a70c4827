"""The interactions of two sets of columns."""

from rlinfer.arrays import Floats


def products(left: Floats, right: Floats) -> Floats:
    """Multiply all the columns of `right` by each column of `left` in turn."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), left.shape[1] * right.shape[1])

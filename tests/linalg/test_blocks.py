"""Matrices of blocks, against the same written out entry by entry."""

import numpy as np
import pytest
from scipy import sparse

from rlinfer.linalg.blocks import Block, Blocks, products_with, scaled
from rlinfer.linalg.packing import Packed

ROWS = 60
WIDTH = 9


def blocks_and_array(count, kind, seed):
    rng = np.random.default_rng(seed)
    array = np.zeros((ROWS, WIDTH))
    blocks = []
    for index in range(count):
        rows = rng.choice(ROWS, 10, replace=False)
        at = slice(index % 3 * 3, index % 3 * 3 + 3)
        values = rng.normal(size=(3, 10))
        share = rng.random(10)
        array[rows, at] += (values * share).T
        blocks.append(Block(rows, at, kind(values), share))
    return Blocks(blocks, array.shape), array


@pytest.mark.parametrize("kind", [np.asarray, Packed.of], ids=["dense", "packed"])
@pytest.mark.parametrize("count", [0, 2, 12])
def test_products_are_those_of_the_array(count, kind):
    matrix, array = blocks_and_array(count, kind, seed=0)
    rng = np.random.default_rng(1)
    columns = rng.normal(size=(WIDTH, 2))
    rows = np.array([40, 3, 17])
    np.testing.assert_allclose(matrix @ columns, array @ columns, atol=1e-12)
    np.testing.assert_allclose(matrix[rows] @ columns, array[rows] @ columns, atol=1e-12)
    right = rng.normal(size=(ROWS, 5)) * (rng.random((ROWS, 5)) < 0.3)
    for own in (right, sparse.csr_array(right)):
        np.testing.assert_allclose(matrix.T @ own, array.T @ right, atol=1e-12)


def test_a_block_is_shared_only_where_its_shares_are_equal():
    matrix, array = blocks_and_array(3, np.asarray, seed=0)
    rng = np.random.default_rng(1)
    factor = rng.random(ROWS)
    right = rng.normal(size=(ROWS, 4))
    found = products_with([matrix, scaled(matrix, factor), scaled(matrix, np.ones(ROWS))], right)
    expected = [array.T @ right, (factor * array.T) @ right, array.T @ right]
    np.testing.assert_allclose(found, expected, atol=1e-12)

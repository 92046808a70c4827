"""Sampling weights, as the weighting methods' own models need them."""

from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.data import States, Transitions
from rlinfer.data.states import WEIGHT
from rlinfer.errors import RLInferError
from rlinfer.learners.q_learning.regressions import weight_keyword


def recorded_shares(rows: Transitions) -> Floats:
    """Return the share of each row that counts. The rest is as if censored before its reward."""
    return np.asarray(rows.weight / rows.states.weights[rows.current])


def with_shares(states: States, shares: Floats) -> States:
    """Return the states with their weights multiplied by some shares."""
    if np.all(shares == 1):
        return states
    return states.with_columns({WEIGHT: states.weights * shares})


def share_of(picked: Bools, rows: Transitions) -> float:
    """Return the share of the sampling weights that some of the rows have."""
    return float(np.average(picked, weights=rows.row_weights))


def required_weight_keyword(model: Any, argument: str) -> str:
    """Return a model's `weight_keyword`, or refuse a model that might drop the weights unnoticed.

    `argument` is the option that gave the model.
    """
    keyword, lacking = weight_keyword(model)
    if lacking is not None:
        raise RLInferError(
            f"The `{argument}` {type(lacking).__name__} takes no `sample_weight`, so it would be "
            "fitted to the sample, and not to the population that the rows' weights stand for. "
            f"Give a model that takes it, or leave `{argument}` out."
        )
    return keyword

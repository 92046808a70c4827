"""Values that are not discounted for ever: the total until the end, and the long-run average.

P is a chain of shape (S, S), or a kernel of shape (S, A, S), and r holds its rewards.
"""

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats
from rlinfer.errors import RLInferError


def until_end(P: Floats, r: Floats, terminal: Bools) -> Floats:
    """Return the total reward from each state, or NaN where the chain may never end."""
    sure = ~_reaching(P, ~_reaching(P, terminal))
    going, values = sure & ~terminal, np.where(sure, 0.0, np.nan)
    values[going] = np.linalg.solve(np.eye(going.sum()) - P[np.ix_(going, going)], r[going])
    return values


def average(P: Floats, r: Floats) -> Floats:
    """Return the gain g in each state. (I − P)g = 0 and g + (I − P)h = r fix it in any chain."""
    identity = np.eye(len(P))
    system = np.block([[identity - P, 0 * P], [identity, identity - P]])
    return np.asarray(np.linalg.lstsq(system, np.append(0 * r, r), rcond=None)[0][: len(P)])


def best_until_end(P: Floats, r: Floats, terminal: Bools) -> Floats:
    """Return the least v with v ≥ r + Pv, which is the best total among policies that end."""
    bounds = [(0, 0) if ended else (None, None) for ended in terminal]
    return _least(np.ones(len(P)), _flow(P), r.ravel(), bounds)


def best_average(P: Floats, r: Floats) -> Floats:
    """Return the least g with g ≥ Pg and g + h ≥ r + Ph, which is the best gain."""
    flow, size = _flow(P), len(P)
    system = sparse.bmat([[flow, None], [_flow(0 * P), flow]])
    cost, floor = np.repeat([1.0, 0.0], size), np.append(0 * r, r)
    return _least(cost, system, floor, (None, None))[:size]


def _flow(P: Floats) -> sparse.csr_array:
    """Return I − P, with a row for each state and action."""
    return sparse.csr_array((np.eye(len(P))[:, None] - P).reshape(-1, len(P)))


def _least(cost: Floats, system: sparse.csr_array, floor: Floats, bounds: object) -> Floats:
    from scipy.optimize import linprog

    found = linprog(cost, A_ub=-system, b_ub=-floor, bounds=bounds)
    if not found.success:
        raise RLInferError(
            "There is no best total: some state cannot end, or a policy gains by never ending. "
            "Give a gamma below 1, or a number of steps."
        )
    return np.asarray(found.x)


def _reaching(P: Floats, targets: Bools) -> Bools:
    """Mark the states from which some of `targets` can be reached."""
    found = targets.copy()
    while (new := (P @ found > 0) & ~found).any():
        found |= new
    return found

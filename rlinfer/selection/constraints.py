"""What a call has settled, and so what is left for the table to choose."""

from collections.abc import Hashable
from dataclasses import dataclass

from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.boosted.method import Boosted
from rlinfer.estimators.methods import Method


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """The arguments of `fit` that bear on the specification.

    Attributes
    ----------
    horizon, reference
        How the rewards add up, and the starting states as the call gave them.
    method : Method or None
        The estimator of the fixed policies. None stands for the sieve, with or without trees.
    boosted : Boosted or None
        The trees, if the call asks for them.
    is_default_method : bool
        Whether it is left to the table to ask for them.
    exponent, ridge, penalty
        The size of the basis, and its penalties. A `penalty` of None is left to the table.
    absorb : tuple or None
        The columns with fixed effects, or None if they are left to the table.
    jackknife : bool
        Whether to correct the bias of the subjects' fixed effects.
    memory : float or None
        About how many later rewards count directly, or None if that is left to the table.
    cov_type, cluster
        The kind of standard error, which may be "auto", and any column to cluster by.
    is_randomised : bool
        Whether the actions are known to have been drawn from the state alone.
    """

    horizon: Horizon
    reference: object
    method: Method | None
    exponent: float
    ridge: float
    penalty: float | str | None
    absorb: tuple[Hashable, ...] | None
    jackknife: bool
    memory: float | None
    cov_type: str
    cluster: Hashable | None
    is_randomised: bool = False
    boosted: Boosted | None = None
    is_default_method: bool = False

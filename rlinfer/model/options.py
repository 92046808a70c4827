"""The checked settings of one fit."""

import math
from dataclasses import dataclass
from typing import Any

from rlinfer.arguments import number_in, one_of, whole_number
from rlinfer.design import Discounted, Horizon
from rlinfer.errors import RLInferError, shown
from rlinfer.estimators.drl import DRL
from rlinfer.estimators.estimate import Estimator
from rlinfer.estimators.importance import AIPW, IPW
from rlinfer.estimators.methods import Method, UsersMethod
from rlinfer.estimators.sandwich import SANDWICHES, Sandwich
from rlinfer.progress import Progress


@dataclass(frozen=True)
class Options:
    horizon: Horizon
    reference: Any
    sandwich: Sandwich
    ridge: float
    method: Method | None
    checks: bool
    exponent: float
    seed: int
    progress: Progress

    @classmethod
    def read(
        cls,
        gamma: float,
        reference: Any,
        cov_type: str,
        ridge: float,
        method: Any,
        checks: bool,
        exponent: float,
        seed: int,
        progress: Progress,
    ) -> "Options":
        if checks not in (True, False):
            raise RLInferError(f"`checks` must be True or False, not {shown(checks)}.")
        method, cov_type = as_method(method), one_of("cov_type", cov_type, SANDWICHES)
        return cls(
            horizon=Discounted(gamma),
            reference=reference,
            sandwich=SANDWICHES["cluster" if method and method._needs_clustering else cov_type],
            ridge=number_in("ridge", ridge, 0, math.inf, "[)"),
            method=method,
            checks=checks,
            exponent=number_in("basis_exponent", exponent, 0, 1),
            seed=whole_number("seed", seed, 0),
            progress=progress,
        )


def as_method(method: Any) -> Method | None:
    """Read the `method` argument; None stands for the sieve."""
    known: dict[str, Method | None] = {"sieve": None, "drl": DRL(), "ipw": IPW(), "aipw": AIPW()}
    if isinstance(method, str) and method.lower() in known:
        return known[method.lower()]
    if isinstance(method, Estimator) and not isinstance(method, type):
        return method if isinstance(method, Method) else UsersMethod(method)
    raise RLInferError(
        '`method` must be "sieve", "drl", "ipw" or "aipw"; rl.DRL(...), rl.IPW(...) or '
        f"rl.AIPW(...); or an object that meets rl.Estimator. It is {shown(method)}."
    )

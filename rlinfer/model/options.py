"""The checked settings of one fit."""

import math
from dataclasses import dataclass
from typing import Any

from rlinfer.arguments import number_in, one_of, whole_number
from rlinfer.errors import RLInferError, shown
from rlinfer.estimators.covariance import COV_TYPES
from rlinfer.estimators.methods import IPW, Method, as_method
from rlinfer.progress import Progress


@dataclass(frozen=True)
class Options:
    gamma: float
    reference: Any
    cov_type: str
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
        method, cov_type = as_method(method), one_of("cov_type", cov_type, COV_TYPES)
        return cls(
            gamma=number_in("gamma", gamma, 0, 1, "[)"),
            reference=reference,
            # An importance weight is a product along a trajectory, so a subject is one term.
            cov_type="cluster" if isinstance(method, IPW) else cov_type,
            ridge=number_in("ridge", ridge, 0, math.inf, "[)"),
            method=method,
            checks=checks,
            exponent=number_in("basis_exponent", exponent, 0, 1),
            seed=whole_number("seed", seed, 0),
            progress=progress,
        )

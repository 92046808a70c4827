"""The checked settings of one fit."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlinfer import limits
from rlinfer.arguments import as_list, number_in, one_of, true_or_false, whole_number
from rlinfer.basis import EXPONENT
from rlinfer.data.states import PERIOD
from rlinfer.errors import RLInferError, shown
from rlinfer.estimands.horizons import Finite, Horizon, Staged, read_horizon, read_one_decision
from rlinfer.estimators.boosted.method import Boosted
from rlinfer.estimators.methods import Method, UsersMethod
from rlinfer.estimators.weighting.drl import DRL
from rlinfer.estimators.weighting.importance import AIPW, IPW
from rlinfer.formula import Formula
from rlinfer.formula.names import Names
from rlinfer.formula.roles import formula_parts
from rlinfer.inference.estimate import Estimator
from rlinfer.inference.sandwich import SANDWICHES
from rlinfer.progress import Progress
from rlinfer.selection.constraints import Constraints
from rlinfer.table import Design
from rlinfer.table.layout import Layout

# Each has a model, checks and a pass of its own.
_MAX_OUTCOMES = 100


@dataclass(frozen=True, kw_only=True)
class Options(Constraints):
    """The arguments of `fit`, once they are checked. `Constraints` has those of the model.

    Attributes
    ----------
    checks, seed, progress, minimize
        As in `fit`.
    has_direction : bool
        Whether the call says whether to `minimize`.
    is_default_horizon : bool
        Whether the call names neither `gamma` nor `horizon`.
    """

    checks: bool
    seed: int
    progress: Progress
    minimize: bool
    has_direction: bool
    is_default_horizon: bool

    @classmethod
    def read(
        cls,
        names: Names,
        formula: str,
        *,
        gamma: float | None,
        seed: int,
        absorb: Any,
        jackknife: bool,
        memory: Any,
        reference: Any = "initial",
        cov_type: str = "auto",
        ridge: float = 0.0,
        penalty: Any = None,
        method: Any = "auto",
        checks: bool = True,
        basis_exponent: float = EXPONENT,
        progress: Progress = False,
        cluster: Hashable | None = None,
        horizon: Any = None,
        stationary: bool = True,
        discount_per: Any = None,
        minimize: bool | None = None,
    ) -> "Options":
        """Check the arguments of `fit`, finding any columns that they name among `names`."""
        true_or_false("checks", checks)
        true_or_false("jackknife", jackknife)
        if minimize is not None:
            true_or_false("minimize", minimize)
        is_default_method = isinstance(method, str) and method.lower() == "auto"
        method = as_method(method)
        boosted, method = (method, None) if isinstance(method, Boosted) else (None, method)
        cov_type = one_of("cov_type", cov_type, ["auto", *SANDWICHES])
        if cluster is not None and cov_type not in ("auto", "cluster"):
            raise RLInferError(
                f'`cluster` contradicts cov_type="{cov_type}". Leave one of them out.'
            )
        return cls(
            horizon=horizon_for(formula, gamma, horizon, stationary, discount_per),
            reference=reference,
            cov_type="cluster" if method and method._needs_clustering else cov_type,
            ridge=number_in("ridge", ridge, 0, math.inf, "[)"),
            penalty=_read_penalty(penalty),
            method=method,
            boosted=boosted,
            is_default_method=is_default_method,
            checks=checks,
            exponent=number_in("basis_exponent", basis_exponent, 0, 1),
            seed=whole_number("seed", seed, 0),
            progress=progress,
            absorb=_read_absorb(absorb, names),
            jackknife=bool(jackknife),
            cluster=None if cluster is None else names.find(cluster, "`cluster`"),
            minimize=bool(minimize),
            has_direction=minimize is not None,
            is_default_horizon=gamma is None and horizon is None,
            memory=_read_memory(memory),
        )

    @property
    def named_method(self) -> Method | Boosted | None:
        """The method that the call names, which may come with propensities."""
        return self.method or self.boosted

    def for_table(self, design: Design) -> "Options":
        """Fill in what the horizon leaves to the table, or refuse options that it rules out."""
        horizon = self.horizon
        is_incidence = design.formula.reward in design.causes and design.stages is None
        if is_incidence and self.is_default_horizon and horizon.per is None:
            horizon = Finite(1.0, steps=_periods_followed(design))
        return replace(self, horizon=horizon.for_table(design.sample))

    def grouping_columns(self, formula: Formula) -> list[Hashable]:
        """Return the columns to absorb or cluster by that must travel with the states."""
        absorbed = (column for column in self.absorb or () if column != formula.time)
        return [column for column in (*absorbed, self.cluster) if column not in (None, formula.id)]


def _periods_followed(design: Design) -> int:
    """Return the longest follow-up, which is the default horizon of a cumulative incidence."""
    each = design.parts.collect(
        lambda part: part.states.columns[PERIOD][part.current].max(initial=0)
    )
    return min(int(max(each)) + 1, limits.HORIZON)


def horizon_for(
    formula: str, gamma: Any, horizon: Any, stationary: Any, discount_per: Any
) -> Horizon:
    """Read the arguments that say how rewards add up. A formula with no id has one decision."""
    read = read_horizon if formula_parts(formula)[3:] else read_one_decision
    return read(gamma, horizon, stationary, discount_per)


def layout_for(layout: Layout, horizon: Horizon, is_default: bool = True) -> Layout:
    """Return the layout with what the horizon needs of the table.

    With competing events, a horizon that `is_default` will become the longest follow-up.
    """
    is_staged = isinstance(horizon, Staged)
    stages = horizon.steps if is_staged else None
    can_end = layout.terminal is not None or bool(layout.competing)
    has_steps = horizon.steps is not None or (bool(layout.competing) and is_default)
    if horizon.gamma == 0 and layout.missing == "drop":
        # No next state is needed, so no row is lost for want of one.
        layout = replace(layout, missing="impute")
    return replace(
        layout,
        discount=horizon.gamma if is_staged else 1.0,
        stationary=not is_staged,
        counts_periods=can_end and not is_staged and has_steps,
        stages=stages,
        discount_per=horizon.per,
    )


def _read_absorb(absorb: Any, names: Names) -> tuple[Hashable, ...] | None:
    if isinstance(absorb, str) and absorb == "auto":
        return None
    columns = [] if absorb is None else as_list(absorb)
    return tuple(dict.fromkeys(names.find(column, "`absorb`") for column in columns))


def _read_memory(memory: Any) -> float | None:
    if isinstance(memory, str) and memory == "auto":
        return None
    try:
        return number_in("memory", memory, 0, math.inf, "[)")
    except RLInferError:
        raise RLInferError(
            f'`memory` must be "auto", or a finite number of 0 or more, not {shown(memory)}. It is '
            "about how many later rewards an action is credited with directly."
        ) from None


def _read_penalty(penalty: Any) -> float | str | None:
    if penalty is None or isinstance(penalty, str):
        if penalty not in (None, "auto"):
            raise RLInferError(f'`penalty` must be "auto", a number or None, not {shown(penalty)}.')
        return penalty
    return number_in("penalty", penalty, 0, math.inf, "[)")


def read_outcomes(
    outcomes: Any, competing: Mapping[str, Hashable], costs: Mapping[str, Hashable]
) -> dict[str, Hashable]:
    """Read the `outcomes` argument, and add the competing events and the learners' costs."""
    if outcomes is not None and not isinstance(outcomes, Mapping):
        items = [outcomes] if hasattr(outcomes, "shape") else as_list(outcomes)
        outcomes = {shown(x) if not isinstance(x, str) else x: x for x in items}
    named = {str(name): item for name, item in (outcomes or {}).items()}
    if not all(isinstance(item, str | int) for item in named.values()):
        raise RLInferError(
            '`outcomes` must map names to columns or expressions, as in {"prompts": "send"}. Add '
            "any values to the data as a column, and give its name."
        )
    for role, added in {"a competing event": competing, "the learner's cost": costs}.items():
        for name, item in added.items():
            if named.setdefault(name, item) != item:
                raise RLInferError(f"The outcome `{name}` is {role}. Give yours another name.")
    if len(named) > _MAX_OUTCOMES:
        raise RLInferError(
            f"There are {len(named):,} further outcomes, and the limit is {_MAX_OUTCOMES}. Give "
            "them in several calls."
        )
    return named


def as_method(method: Any) -> Method | Boosted | None:
    """Read the `method` argument; None stands for the sieve."""
    known: dict[str, Method | Boosted | None] = {"auto": None, "sieve": None, "boosted": Boosted()}
    known |= {"drl": DRL(), "ipw": IPW(), "aipw": AIPW()}
    if isinstance(method, Boosted):
        return method
    if isinstance(method, str) and method.lower() in known:
        return known[method.lower()]
    if isinstance(method, Estimator) and not isinstance(method, type):
        return method if isinstance(method, Method) else UsersMethod(method)
    raise RLInferError(
        '`method` must be "auto", "sieve", "boosted", "drl", "ipw" or "aipw"; rl.Boosted(...), '
        "rl.DRL(...), rl.IPW(...) or rl.AIPW(...); or an object that meets rl.Estimator. It is "
        f"{shown(method)}."
    )

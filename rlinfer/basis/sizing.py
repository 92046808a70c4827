"""Choosing the basis for a formula and a sample: a table of cells, or a sieve for each action."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from rlinfer import limits
from rlinfer.arrays import Bools
from rlinfer.basis.automatic import MAX_DF, ROWS_FOR_A_FUNCTION, Choice, Planner
from rlinfer.basis.cells import Cells
from rlinfer.basis.doses.planner import DosePlanner, confounding_terms, variables_of
from rlinfer.basis.products import Product, Sieve, size_of
from rlinfer.basis.smoothing import Smoothing
from rlinfer.basis.splines import SplineBasis, each_action, size_range
from rlinfer.basis.staged import stage_samples, within
from rlinfer.basis.variables.marginals import Indicators
from rlinfer.basis.variables.periods import Baselines, Periods
from rlinfer.basis.variables.profile import Profile
from rlinfer.basis.wrapped import written_products
from rlinfer.data.sample import Sample
from rlinfer.data.states import Variable
from rlinfer.data.transitions import Transitions
from rlinfer.formula.action import CONTINUOUS
from rlinfer.formula.expression import Expression
from rlinfer.formula.roles import Formula

EXPONENT = 3 / 7
_LARGEST_BUDGET = 150
_LARGEST_CAPACITY = 380
_LARGEST_BY_STAGE = 800
# A smoothed system is dense across the actions, so these count the functions of all of them.
_SMOOTHED_CAPACITY = 1_000
MAX_SMOOTHED = 2_500
# Slopes that differ by period may take so many of one action's functions.
_MAX_BY_PERIOD = 150
_MAX_LONE_ROWS = 0.02


def profiles_of(sample: Sample) -> dict[Expression, Profile]:
    """Return what the sample shows of each state variable."""

    def profiles() -> dict[Expression, Profile]:
        rows = sample.gather()
        complete = len(rows) == len(sample)
        return {key: Profile(item, rows, complete) for key, item in sample.space.variables.items()}

    return sample.cached("profiles", profiles)


def build_basis(
    formula: Formula, sample: Sample, exponent: float = EXPONENT, finest: int = MAX_DF
) -> SplineBasis | Cells:
    """Build the basis, with knots and levels learned from `sample` alone.

    Parameters
    ----------
    formula : Formula
        Its plain variables get an automatic sieve, and its other terms are built as written.
    sample : Sample
        The transitions.
    exponent : float
        With N transitions, the budget is N ** `exponent` functions.
    finest : int
        The most functions that one variable may have.

    Returns
    -------
    SplineBasis or Cells
        A table if the state is discrete and the formula asks for all its cells, unless the action
        has a dose; else splines.
    """
    table = None if formula.doses else _table(formula, sample)
    if table is not None:
        return table
    if not sample.space.stages:
        return _automatic(formula, sample, exponent, _LARGEST_CAPACITY, finest)
    stages = stage_samples(sample, formula)
    most = min(_LARGEST_CAPACITY, _LARGEST_BY_STAGE / len(stages))
    each = [_automatic(within(formula, own.space), own, exponent, most, finest) for own in stages]
    return SplineBasis.by_stage(each, formula if _is_automatic(formula) else None)


def smoothed_basis(
    formula: Formula,
    sample: Sample,
    exponent: float,
    smoothing: Smoothing,
    baselines: Baselines | None = None,
    finest: int = MAX_DF,
    straight: Collection[Expression] = (),
) -> SplineBasis | None:
    """Give all the actions, stages and periods one sieve, however few their rows.

    The `straight` ones among the plain variables get a line alone. Return None if it is too large.
    """
    rows = sample.gather()
    profiles = profiles_of(sample)
    actions = len(sample.space.actions)
    plain = [profiles[key] for key in formula.plain if key not in straight]
    every = np.ones(len(rows), dtype=bool)
    capacity = min(_LARGEST_CAPACITY, _SMOOTHED_CAPACITY / actions)
    planner = Planner(plain, every, _budget(sample, exponent), capacity, finest)
    written = written_products(formula.terms, profiles)
    written += [(profiles[key].straight(),) for key in formula.plain if key in straight]
    choice = _choice(formula, sample, planner, written)
    periods = None if baselines is None else baselines.periods(sample)
    if sample.space.stages:
        periods = Periods.of_stages(sample.space.stages)
    by_period: list[Product] = []
    if periods:
        room = min(_MAX_BY_PERIOD, _SMOOTHED_CAPACITY / actions / 2)
        by_period = _by_period(periods, plain, written if sample.space.stages else [], rows, room)
    sieve = Sieve.of([*choice.products, *by_period], _known(profiles))
    pooled = sieve
    if formula.doses:
        of_state = _choice_of_state(planner, written)
        pooled = Sieve.of([*of_state.products, *by_period], _known(profiles))
        smoothing = replace(smoothing, confounding=variables_of(confounding_terms(sample, plain)))
        if periods:
            by_period += _doses_by_period(periods, choice.products, sample, room)
        sieve = Sieve.of([*choice.products, *by_period], _known(profiles))
    if len(sieve) * actions > MAX_SMOOTHED:
        return None
    basis = _assembled(
        formula, plain, choice, [sieve] * actions, pooled, sample.space.dose_variables
    )
    if periods:
        description = f"{basis.description}, with a baseline for each {periods.variable.name}"
        basis = replace(basis, description=description)
    return replace(basis, smoothing=smoothing)


def with_baselines(basis: SplineBasis, sample: Sample, baselines: Baselines) -> SplineBasis:
    """Give each action a baseline for each period, as far as its own rows bear."""

    def extended(sieve: Sieve, action: int | None) -> Sieve:
        return Sieve.of([*sieve.products, (baselines.periods(sample, action),)], sieve.known)

    by_action = [extended(own, action) for action, own in enumerate(basis.by_action)]
    return replace(
        basis,
        by_action=tuple(by_action),
        pooled=extended(basis.pooled, None),
        description=f"{basis.description}, and a baseline for each period",
    )


def _by_period(
    periods: Periods,
    plain: Sequence[Profile],
    written: Sequence[Product],
    rows: Transitions,
    room: float,
) -> list[Product]:
    """List the periods' baselines, and their products with as much of the state as has room.

    If there is too little `room` even for the state's lines, neighbouring periods share those.
    """
    every = np.ones(len(rows), dtype=bool)
    coarse = [*Planner(plain, every, 0, room / len(periods)).choose().products, *written]
    bands = periods.merged(1 + int(room / size_of(coarse)), rows)
    return [(periods,), *((bands, *factors) for factors in coarse)]


def _doses_by_period(
    periods: Periods, products: Sequence[Product], sample: Sample, room: float
) -> list[Product]:
    """Let each dose's own functions differ between the periods, as a label's baseline does."""
    doses = sample.space.dose_variables
    own = [factors for factors in products if len(factors) == 1 and factors[0].variable in doses]
    bands = periods.merged(1 + int(room / size_of(own)), sample.gather())
    return [(bands, *factors) for factors in own]


def _choice(
    formula: Formula,
    sample: Sample,
    planner: Planner,
    written: Sequence[Product],
    label: int | None = None,
) -> Choice:
    """Return all the products of one label's sieve, or of one that all the labels share."""
    if formula.doses:
        return DosePlanner(formula, sample, planner, written, label).choose()
    return _choice_of_state(planner, written)


def _choice_of_state(planner: Planner, written: Sequence[Product]) -> Choice:
    choice = planner.choose()
    return replace(choice, products=[*choice.products, *written])


def _is_automatic(formula: Formula) -> bool:
    """Tell whether the basis is left to the data: by a plain variable, or by a dose and no term."""
    has_plain_dose = any(part.wrapper == CONTINUOUS for part in formula.doses)
    return bool(formula.plain) or (has_plain_dose and not formula.terms)


def _table(formula: Formula, sample: Sample) -> Cells | None:
    """Return the table of cells, if the state is discrete and the formula asks for all of them."""
    variables = {key: sample.space.variables[key] for key in formula.variables}
    for key, variable in variables.items():
        as_cells = {"plain", "C", ""} if variable.coding.kind == "labels" else {"plain", "C"}
        if variable.levels is None or not formula.wrappers(key) <= as_cells:
            return None
    # A table has the cells of the gaps along with those of the variables.
    own = {key for key in variables if not sample.space.marks_gaps(key)}
    written = any(
        {item for factor in term for item in factor.expressions} >= own for term in formula.terms
    )
    if not written and len(formula.plain) < len(variables):
        return None
    table = Cells.of(list(sample.space.variables.values()), sample)
    if table is None or written or len(variables) < 3:
        return table
    # Many discrete variables leave most cells all but empty; pairwise products then do better.
    rows = sample.gather()
    pairs = table.cells(rows.states)[rows.current] * len(sample.space.actions) + rows.action
    # The share of rows that are alone in their cell estimates the chance of meeting an empty one.
    lone = np.count_nonzero(np.unique(pairs, return_counts=True)[1] == 1)
    return table if lone / len(sample) <= _MAX_LONE_ROWS else None


def _budget(sample: Sample, exponent: float) -> float:
    return float(min(len(sample) ** exponent, _LARGEST_BUDGET))


def _known(profiles: Mapping[Expression, Profile]) -> list[Indicators]:
    """List the levels in the sample, of each variable that has others elsewhere."""
    return [
        Indicators(profile.variable, tuple(profile.levels.tolist()))
        for profile in profiles.values()
        if profile.variable.levels is not None
        and len(profile.levels) < len(profile.variable.levels)
    ]


def _automatic(
    formula: Formula, sample: Sample, exponent: float, capacity: float, finest: int
) -> SplineBasis:
    """Give each action the sieve that its own rows bear, of `capacity` functions at most."""
    rows = sample.gather()
    profiles = profiles_of(sample)
    written = written_products(formula.terms, profiles)
    known = _known(profiles)
    plain = [profiles[key] for key in formula.plain]
    budget = _budget(sample, exponent)
    most = min(capacity, limits.BASIS_FOR_ALL_ACTIONS / len(sample.space.actions) - 1)

    def planner(chosen: Bools, count: int) -> Planner:
        return Planner(plain, chosen, budget, min(count / ROWS_FOR_A_FUNCTION, most), finest)

    counts = sample.summary.actions
    choices = [
        _choice(formula, sample, planner(rows.action == action, count), written, action)
        for action, count in enumerate(counts)
    ]
    choices.append(_choice_of_state(planner(np.ones(len(rows), dtype=bool), len(sample)), written))
    # Equal sieves become one object, which the cached features are then quick to match.
    shared: dict[Sieve, Sieve] = {}
    built = (Sieve.of(choice.products, known) for choice in choices)
    *by_action, pooled = (shared.setdefault(sieve, sieve) for sieve in built)
    # With many actions the commonest is not typical, so take that of the middle row.
    order = np.argsort(-counts, kind="stable")
    typical = order[np.searchsorted(counts[order].cumsum(), counts.sum() / 2)]
    falls_short = any(choice.falls_short for choice in compress(choices, counts))
    described = replace(choices[typical], falls_short=falls_short)
    return _assembled(formula, plain, described, by_action, pooled, sample.space.dose_variables)


def _assembled(
    formula: Formula,
    plain: Sequence[Profile],
    typical: Choice,
    by_action: Sequence[Sieve],
    pooled: Sieve,
    doses: tuple[Variable, ...],
) -> SplineBasis:
    """Put the sieves together, under the description of a `typical` action's."""
    terms = [":".join(factor.text for factor in term) for term in formula.terms]
    description = " + ".join(filter(None, [typical.description, *terms])) or "a constant"
    written = [part.text for part in formula.doses if part.wrapper != CONTINUOUS]
    if terms and len(written) < len(doses):
        description += ", and the terms' products with the dose"
    if written:
        description += f", times {' and '.join(written)}"
    basis = SplineBasis(
        by_action=tuple(by_action),
        pooled=pooled,
        description=f"{description}; {size_range(by_action)}{each_action(len(by_action), doses)}",
        scales=tuple(profile.guarded for profile in plain if profile.variable.levels is None),
        falls_short=typical.falls_short,
        formula=formula if _is_automatic(formula) else None,
        doses=doses,
    )
    return basis.within_limits(_fewer_levels(plain, len(pooled)))


def _fewer_levels(plain: Sequence[Profile], size: int) -> str:
    """Name the variable whose levels make up most of a sieve, if there is one."""
    for variable in (profile.variable for profile in plain):
        levels = len(variable.levels or ())
        if levels > size / 2:
            return (
                f"`{variable.name}` has {levels:,} levels, and each needs a function. Group rare "
                "levels, or cut the other variables into a few levels to make the state a table."
            )
    return ""

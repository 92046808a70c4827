"""The checks for outliers, and for codes such as 999 that stand for a missing value."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.basis import SplineBasis
from rlinfer.basis.variables.scales import Scale
from rlinfer.data import States
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check, asking
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.errors import counted
from rlinfer.finding import Advice, Finding
from rlinfer.table import Design

# Outliers in less than this share of the rows are strays.
_STRAY = 0.001
# What people write for "not recorded".
_USUAL_CODES = re.compile(r"-?(9+[789]|8{3,}|7{3,}|6{3,})(\.9+)?|-9")
# What machines write: the ends of the range of each type of number.
_BITS = (8, 16, 32, 64)
_MACHINE_CODES = [
    *(-(2 ** (bits - 1)) for bits in _BITS),
    *(1 - 2 ** (bits - 1) for bits in _BITS),
    *(2 ** (bits - 1) - 1 for bits in _BITS),
    *(2**bits - 1 for bits in _BITS),
    float(np.finfo(np.float32).min),
    float(np.finfo(np.float32).max),
]
# A code lies over this many times the range of the other values away from them.
_FAR = 3.0

_ARE_THEY_CODES = (
    Advice("make them missing", condition="those are codes such as 999"),
    Advice("transform the variable", condition="they are real"),
)


def beyond_fences(basis: SplineBasis, states: States) -> Ints:
    """Count, for each variable, the states beyond the fences at which the basis caps it."""
    return np.array([np.count_nonzero(scale.held(states)) for scale in basis.scales], dtype=int)


def fence_findings(basis: SplineBasis, counts: Ints, where: str) -> Iterator[Finding]:
    """Report the `counts` from `beyond_fences`. `where` says which states they are of."""
    for scale, count in zip(basis.scales, counts, strict=True):
        if count:
            yield _capped(scale, count, where)


def _test(fit: Fitted) -> Iterator[Finding]:
    yield from _uncapped_codes(fit.call.design)
    basis = fit.call.basis
    if not basis.is_table:
        yield from _capped_states(fit.call, basis)


def _uncapped_codes(design: Design) -> Iterator[Finding]:
    """Look for codes in the reward, the doses and the written terms, which have no fences."""
    formula = design.formula
    summary = design.sample.summary
    rows = design.sample.gather()
    for extreme in {summary.lowest_reward, summary.highest_reward}:
        if _is_code(extreme, rows.reward):
            facts = {"role": "reward", "name": formula.reward.text}
            yield Finding("coded value", statistic=extreme, facts=facts)
    for dose, values in zip(design.space.actions.doses, rows.doses.T, strict=True):
        for extreme in (dose.lowest, dose.highest):
            if _is_code(extreme, values):
                facts = {"role": "dose", "name": dose.name}
                yield Finding("coded value", statistic=extreme, facts=facts)
    for item in formula.variables:
        if formula.wrappers(item).isdisjoint({"plain", "C"}):
            values = rows.states.values(design.space.variables[item])
            for extreme in {values.min(), values.max()}:
                if _is_code(extreme, values):
                    facts = {"role": "state variable", "name": item.text}
                    yield Finding("coded value", statistic=extreme, facts=facts)


def _capped_states(call: Call, basis: SplineBasis) -> Iterator[Finding]:
    """Report the capped states of the data, or else those of the reference."""
    design = call.design
    counts = np.sum(design.parts.collect(lambda part: beyond_fences(basis, part.states)), axis=0)
    if not counts.any():
        counts = call.reference.total(lambda states: beyond_fences(basis, states))
        yield from fence_findings(basis, counts, "the reference")
        return
    states = design.sample.gather().states
    for scale, count in zip(basis.scales, counts, strict=True):
        if count:
            # A stray value moves no estimate once it is capped, so it is only a remark.
            is_stray = count <= _STRAY * len(design.sample)
            values = states.values(scale.variable)
            is_code = _is_code(values.min(), values) or _is_code(values.max(), values)
            yield replace(_capped(scale, count, "the data"), failed=is_code or not is_stray)


def _capped(scale: Scale, count: int, where: str) -> Finding:
    low, high = scale.fences
    facts = {
        "variable": scale.variable.name,
        "states": counted(int(count), "state"),
        "where": where,
        "low": low,
        "high": high,
    }
    # It brings its own advice, since a prediction reports it too, and has no call to advise on.
    return Finding("outliers", facts=facts, advice=_ARE_THEY_CODES)


def _is_code(extreme: float, values: Floats) -> bool:
    """Tell whether an extreme value is a usual code, and lies far from most of the values."""
    is_usual = _USUAL_CODES.fullmatch(f"{extreme:.10g}")
    if not (is_usual or np.isclose(extreme, _MACHINE_CODES, rtol=1e-7).any()):
        return False
    # Codes come in runs, such as 997, 998 and 999.
    rest = values[(np.abs(values) < abs(extreme) - 2) | (values * extreme < 0)]
    if len(rest) <= len(values) / 2:
        return False
    return bool(0 < _FAR * np.ptp(rest) < np.abs(extreme - rest).min())


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "coded value",
            check="outliers",
            sentence="Outliers: the {role} `{name}` takes the value {statistic:.10g}, far from all "
            "its others, which can distort every estimate. {remedy}",
            needed="",
            questions=asking(
                Advice("make it missing", condition="that is a code for a missing value"),
                Advice("rescale the column", condition="it is real"),
            ),
        ),
        Cause(
            "outliers",
            check="outliers",
            sentence="Outliers: `{variable}` lies far outside its bulk in {states} of {where}, "
            "and was winsorised to between {low:.4g} and {high:.4g}. {remedy}",
            needed="",
        ),
    ],
)

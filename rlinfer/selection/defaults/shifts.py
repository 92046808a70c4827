"""Changes to a dose that the data support, written as a user would write them.

The default policies for a dose are made of these, and so is the advice for a policy that goes too
far. Each is judged on the observed states, with no fit.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlinfer.arrays import Array, Bools, Floats
from rlinfer.basis.doses.distance import DoseDistance
from rlinfer.basis.doses.planner import dose_profiles
from rlinfer.data import States
from rlinfer.estimators.beyond_doses import Beyond
from rlinfer.formula.names import split_outside_brackets
from rlinfer.policies import BEHAVIOR
from rlinfer.table import Design

# A change is supported if it has no more than this beyond the doses seen, well short of a warning.
_SUPPORTED = Beyond(share=0.02, distance=0.02)
# A small shift is at most this many standard deviations of the doses in like states.
_SMALL = 0.5
_NO_SPREAD = 1e-6
_PROPORTIONS = (0.1, 0.05)
_SIZES_TRIED = 4
# The doses end abruptly, as at a bound, if a change takes this share of them past the extreme.
_ABRUPT = 0.01
# The tops of a proportion's scale and of a percentage's, for doses that reach this share of one.
_CEILINGS = (1.0, 100.0)
_NEAR = 0.7
# A change that is mostly its cap is another policy.
_MAX_CAPPED = 0.5
_SIGNS = "+-*/%<>&| "
_LOGARITHM = re.compile(r"\blog\w*\(")


@dataclass(frozen=True, eq=False)
class Change:
    """The `text` of a policy for one dose, and the `doses` that it gives in the observed states."""

    text: str
    doses: Floats


@dataclass(frozen=True, eq=False)
class Shifts:
    """Writes changes to the dose at `index` among a design's doses."""

    design: Design
    index: int

    @cached_property
    def natural(self) -> Floats:
        """The dose in each of the observed states."""
        return free_states(self.design).doses[:, self.index]

    @property
    def name(self) -> str:
        """The dose as a policy must spell it."""
        item = self.design.formula.doses[self.index].expressions[0]
        is_one_term = all(len(split_outside_brackets(item.written, sign)) == 1 for sign in _SIGNS)
        return item.written if is_one_term else f"({item.written})"

    @cached_property
    def step(self) -> float:
        """The step in which all the doses come, such as 1 or 2.5, or else 0."""
        thousandths = np.unique(self.natural) * 1_000
        if not np.allclose(thousandths, thousandths.round(), rtol=0, atol=1e-6):
            return 0.0
        step = float(np.gcd.reduce(np.diff(thousandths.round()).astype(np.int64))) / 1_000
        # Many values to a few decimals were only rounded.
        return step if step >= 1 or 3 * len(thousandths) < min(len(self.natural), 150) else 0.0

    def added(self, amount: float) -> Change:
        """Return the shift by an `amount`."""
        sign = "+" if amount > 0 else "-"
        return Change(f"{self.name} {sign} {_number(abs(amount))}", self.natural + amount)

    def scaled(self, factor: float) -> Change:
        """Return the change by a `factor`."""
        return Change(f"{_number(factor)} * {self.name}", factor * self.natural)

    def rounded(self, size: float) -> float:
        """Round a positive size down to 1, 2 or 5 times a power of ten, in whole steps."""
        if not self.step:
            return round_down(size)
        return max(round_down(size) // self.step, 1) * self.step

    def small(self, sign: int) -> Iterator[tuple[str, Change]]:
        """Yield small shifts one way with their sizes in words, the most readable first."""
        seen = DoseDistance.of(self.design.sample, self.design.formula)
        # A subject's own doses may vary much less than those of like states do.
        spreads = [self.natural.std()]
        for errors in (seen.rows.doses - seen.medians, seen.within_subjects):
            known = errors[np.isfinite(errors[:, self.index]), self.index]
            if len(known) and known.std() > _NO_SPREAD * spreads[0]:
                spreads.append(known.std())
        size = _SMALL * min(spreads)
        if not size > 0:
            return
        # On a log scale it is a shift that changes the amount by a proportion.
        if self.natural.min() >= 0 and not self.step and not _LOGARITHM.search(self.name):
            usual = np.median(self.natural[self.natural > 0])
            fitting = (share for share in _PROPORTIONS if share * usual <= size)
            yield from ((f"{share:.0%}", self.scaled(1 + sign * share)) for share in fitting)
        for _ in range(_SIZES_TRIED):
            size = self.rounded(size)
            yield _number(size), self.added(sign * size)
            size *= 0.9

    def quartiles(self) -> list[str]:
        """Write the constant doses at the three quartiles, in round numbers."""
        doses = np.quantile(self.natural, [0.25, 0.5, 0.75], method="nearest")
        if not self.step:
            unit = round_down(self.natural.std() / 5)
            doses = unit * np.round(doses / unit)
        return [f"always {_number(dose)}" for dose in np.unique(doses)]

    def guarded(self, change: Change) -> list[Change]:
        """Return a change within the dose's bounds; and then one that also leaves a mass alone."""
        found = [self._capped(change, np.ones(len(self.natural), dtype=bool))]
        mass = dose_profiles(self.design.sample)[self.index].curve(2).mass
        if mass is not None and (self.natural != mass).any():
            is_other = self.natural != mass
            others = self._capped(change, is_other)
            if others is not None and (others.doses[~is_other] != mass).any():
                text = f"np.where({self.name} == {_number(mass)}, {_number(mass)}, {others.text})"
                others = Change(text, np.where(is_other, others.doses, mass))
            found.append(others)
        return [each for each in found if each is not None]

    def _capped(self, change: Change, applies: Array) -> Change | None:
        """Cap a change at any bound of the doses that it passes, on the rows where it `applies`."""
        seen = self.natural[applies]
        given = change.doses[applies]
        floors = [0.0] if seen.min() >= 0 else []
        ceilings = [top for top in _CEILINGS if floors and _NEAR * top < seen.max() <= top]
        if np.sum(seen == seen.min()) > 1 or np.mean(given < seen.min()) > _ABRUPT:
            floors.append(_readable(seen.min(), seen))
        if np.sum(seen == seen.max()) > 1 or np.mean(given > seen.max()) > _ABRUPT:
            ceilings.append(_readable(seen.max(), seen))
        low = max(floors, default=-np.inf)
        high = min(ceilings, default=np.inf)

        capped = given.clip(low, high)
        if np.mean((capped != given) & (capped != seen)) > _MAX_CAPPED:
            return None
        is_low = (given < low).any()
        is_high = (given > high).any()
        text = change.text
        if is_low and is_high:
            text = f"np.clip({text}, {_number(low)}, {_number(high)})"
        elif is_low:
            text = f"np.maximum({text}, {_number(low)})"
        elif is_high:
            text = f"np.minimum({text}, {_number(high)})"
        else:
            return change
        return Change(text, change.doses.clip(low if is_low else -np.inf, high))


def free_states(design: Design) -> States:
    """Return a few thousand observed states in which there was a choice of dose."""
    return _free_rows(design)[0]


def _free_rows(design: Design) -> tuple[States, Bools]:
    """Return the `free_states`, and whether each is a subject's first.

    Those with the extreme doses are among them, since they are the first to pass a bound.
    """

    def free() -> tuple[States, Bools]:
        rows = design.sample.gather()
        few = DoseDistance.of(design.sample, design.formula).rows
        states = few.here
        is_first = few.position <= design.start_lag
        if len(few) < len(rows):
            extremes = np.concatenate([rows.doses.argmin(axis=0), rows.doses.argmax(axis=0)])
            states = States.concatenate([states, rows.states.take(rows.current[extremes])])
            is_first = np.pad(is_first, (0, len(extremes)))
        at = np.flatnonzero(~states.is_forced)
        return states.take(at), is_first[at]

    return design.sample.cached("free states", free)


def is_supported(design: Design, changes: Mapping[int, Change], codes: Array) -> bool:
    """Tell whether the data support some `changes`, by dose, with these labels in `free_states`.

    The first states are also judged by themselves, since a value starts from them. Where the doses
    drift, they lie at one end of the data.
    """
    states, is_first = _free_rows(design)
    doses = states.doses
    for index, change in changes.items():
        doses[:, index] = change.doses
    excess = DoseDistance.of(design.sample, design.formula).excess(states, codes, doses)
    overall = Beyond.of(excess)
    first = Beyond.of(excess[is_first]) if is_first.any() else overall
    share = max(overall.share, first.share / 2)
    distance = max(overall.distance, first.distance / 2)
    return share <= _SUPPORTED.share and distance <= _SUPPORTED.distance


def joined(design: Design, doses: Sequence[str], label: str = BEHAVIOR[0]) -> str:
    """Write a policy from the text for each dose, and for the `label` if the action has one."""
    pieces = list(doses)
    if design.space.actions.label_at is not None:
        pieces.insert(design.space.actions.label_at, label)
    return " : ".join(pieces)


def round_down(size: float) -> float:
    """Round a positive size down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(size) + 1e-9)
    return float(_number(max(k * power for k in (1, 2, 5) if k * power <= size * (1 + 1e-6))))


def _readable(extreme: float, seen: Floats) -> float:
    """Round an extreme dose to about a hundredth of the range, unless it recurs."""
    if np.sum(seen == extreme) > 1 or not np.ptp(seen):
        return float(_number(extreme))
    return round(float(extreme), 2 - math.ceil(math.log10(np.ptp(seen))))


def _number(value: float) -> str:
    return f"{value + 0.0:.12g}"

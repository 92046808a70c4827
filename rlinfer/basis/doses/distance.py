"""How far some doses lie from those that were seen in like states.

`DoseRange` says which doses were seen. A basis that is smooth in the dose bridges a short way past
them, so positivity is a matter of distance. That is counted in *spreads*, of which three reach from
the median dose in like states to the end of their range: for normal doses, standard deviations.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.basis.doses.planner import confounding_terms
from rlinfer.basis.doses.ranges import LEVELS, Distribution, DoseRange, LabelRange
from rlinfer.basis.sizing import profiles_of
from rlinfer.data.sample import Sample
from rlinfer.data.states import States
from rlinfer.data.transitions import Transitions
from rlinfer.formula.roles import Formula

# The range leaves out this share of the doses at each end, and so has this many spreads each side.
TAIL = 0.002
SPREADS = 3
# A smooth basis bridges so many spreads.
MARGIN = 0.5
# A label or a mass is not seen where its chance is below this. It then counts as a spread away.
_RARE = 0.01
_UNSEEN = MARGIN + 1
# The doses are sparse in this share at each end, so no gap is sought there.
_ENDS = 0.02
_BESIDE_A_GAP = 10
# A normal distribution's standard deviation is about as wide as so many of its middling tenths.
_TENTHS_IN_A_SPREAD = 3
# A share is known well enough from about so many rows.
_ROWS = 5_000
_ROUNDING = 1e-8
# A model of doses that have no noise leaves at most this share of their variance.
_UNEXPLAINED = 0.3
# If they come in steps, neighbours differ at most this often, beside any two rows.
_AT_A_STEP = 0.02
# Where doses have no noise, neighbouring states differ by under this share of an error's variance.
_BETWEEN_NEIGHBOURS = 0.25
_NEIGHBOURS = 8
_MIN_PAIRS = 30
_MAX_DIMENSIONS = 4


@dataclass(frozen=True, eq=False)
class DoseDistance:
    """The doses that were `seen` in a sample, and a few thousand of its `rows` to judge others on.

    `medians` has the median of each dose in each row's state, or NaN for a row at a mass.
    `is_fixed` tells whether the action is one dose, which the state determines.
    """

    seen: DoseRange
    rows: Transitions
    medians: Floats
    is_fixed: bool

    @classmethod
    def of(cls, sample: Sample, formula: Formula) -> "DoseDistance":
        """Measure a sample, once."""

        def measure() -> DoseDistance:
            seen = DoseRange.of(sample, formula)
            rows = sample.gather(_ROWS)
            medians = _medians(seen, rows)
            return cls(seen, rows, medians, _is_fixed(sample, rows, medians))

        return sample.cached("dose distance", measure)

    @cached_property
    def within_subjects(self) -> Floats:
        """Each row's doses, less their medians and less the subject's mean of that difference.

        They are scaled to undo the shrinking that this brings, and are NaN for a lone row.
        """
        subject = self.rows.subject
        columns = []
        for errors in (self.rows.doses - self.medians).T:
            counts = np.bincount(subject, np.isfinite(errors))[subject]
            counts = np.where(counts > 1, counts, np.nan)
            means = np.bincount(subject, np.nan_to_num(errors))[subject] / counts
            columns.append((errors - means) / np.sqrt(1 - 1 / counts))
        return np.column_stack(columns)

    def excess(self, states: States, codes: Array, doses: Floats) -> Floats:
        """Return by how many spreads each action lies further out than a basis bridges.

        Parameters
        ----------
        states : States
            The states, with any natural doses. Those were seen, however rare they are, so only
            what an action adds to their distance counts.
        codes : array of shape (m,)
            The label of the action in each state.
        doses : array of shape (m, number of doses)
            Its doses.
        """
        natural = states.doses
        excess = self._distance(states, codes, doses) - MARGIN
        far = np.flatnonzero((excess > 0) & np.isfinite(natural).all(axis=1))
        if len(far) and len(states.space.actions) == 1:
            excess[far] -= self._distance(states.take(far), codes[far], natural[far])
        if self.is_fixed:
            # What looks like a spread is then only the error of the model for the dose.
            is_moved = (np.isfinite(natural) & ~np.isclose(doses, natural))[:, 0]
            excess[is_moved] = np.maximum(excess[is_moved], 1.0)
        return np.where(states.is_forced, 0.0, np.maximum(excess, 0.0))

    def is_given_elsewhere(self, states: States, codes: Array, doses: Floats) -> Bools:
        """Tell whether each action's doses were given in some states, however unlike its own.

        A smooth basis can carry their effect over from there. It carries nothing from one label or
        stage to another, nor between a mass and the other doses.
        """
        found = np.zeros(len(states), dtype=bool)
        if self.is_fixed:
            return found
        for label, at, own in self.seen.by_label(states.with_doses(doses), codes):
            if label not in self._taken:
                continue
            found[at] = label.is_seen(own, _RARE)
            each = zip(label.models, self._taken[label].T, own.doses.T, strict=True)
            for model, taken, given in each:
                seen = model.given(own)
                is_among = seen.has_others(_RARE) & _is_among(taken[taken != model.mass], given)
                found[at] &= np.where(given == model.mass, seen.has_mass(_RARE), is_among)
        return found

    @cached_property
    def _taken(self) -> dict[LabelRange, Floats]:
        """The doses that were chosen with each label, at each stage."""
        each = self.seen.by_label(self.rows.here, self.rows.action)
        return {label: own.doses[~own.is_forced] for label, _, own in each}

    def _distance(self, states: States, codes: Array, doses: Floats) -> Floats:
        """Return the distance of the farthest dose, each given those before it."""
        distance = np.full(len(states), _UNSEEN)
        for label, at, own in self.seen.by_label(states.with_doses(doses), codes):
            each = [np.where(label.is_seen(own, _RARE), 0.0, _UNSEEN)]
            for model, given in zip(label.models, own.doses.T, strict=True):
                each.append(_of_one_dose(model.given(own), given))
            distance[at] = np.max(each, axis=0)
        gaps = map(_into_gap, self.rows.doses.T, doses.T)
        return np.asarray(np.max([distance, *gaps], axis=0))


def _of_one_dose(seen: Distribution, doses: Floats) -> Floats:
    """Return each dose's distance. The basis may jump at a mass, so that is near no other dose."""
    model = seen.model
    least = max(_spacing(model.values), _ROUNDING * (np.abs(model.ends).max() or 1.0))
    downward = np.maximum(seen.reach(TAIL) / SPREADS, least)
    upward = np.maximum(seen.reach(1 - TAIL) / SPREADS, least)
    below = (seen.quantile(TAIL) - doses) / downward
    above = (doses - seen.quantile(1 - TAIL)) / upward
    # A mass at one end is a bound, as zero is, and no curve leads past it.
    lowest, highest = model.ends
    is_past = (doses < model.mass) & (model.mass < lowest)
    is_past |= (doses > model.mass) & (model.mass > highest)
    unseen = _UNSEEN * (is_past | ~seen.has_others(_RARE))
    within = _into_gap_of_state(seen, doses) / ((downward + upward) / 2)
    others = np.max([below, above, within, unseen], axis=0)
    return np.where(doses == model.mass, _UNSEEN * ~seen.has_mass(_RARE), others)


def _is_among(taken: Floats, doses: Floats) -> Bools:
    """Tell whether each dose is within the range of those `taken`, and in no gap among them."""
    if not len(taken):
        return np.zeros(len(doses), dtype=bool)
    low, high = np.quantile(taken, [TAIL, 1 - TAIL])
    return np.asarray((doses >= low) & (doses <= high) & (_into_gap(taken, doses) <= 0))


def _into_gap_of_state(seen: Distribution, doses: Floats) -> Floats:
    """Return how far each dose lies inside a gap that moves with the state."""
    if len(seen.model.values):
        return np.zeros(len(doses))
    quantiles = np.array([seen.quantile(level) for level in LEVELS if _ENDS < level < 1 - _ENDS])
    inside = doses.clip(quantiles[0], quantiles[-1])
    return np.asarray(np.abs(quantiles - inside).min(axis=0))


def _into_gap(taken: Floats, doses: Floats) -> Floats:
    """Return how far each dose lies inside a gap among all those `taken`, in their spreads.

    A gap is wider than the stretch that holds the next few values on either side. So neither a
    sparse tail nor the steps between the arms of a trial make one.
    """
    values = np.unique(taken)
    few = int(np.clip(len(values) // 10, 1, _BESIDE_A_GAP))
    inside = doses.clip(values[0], values[-1])
    above = np.searchsorted(values, inside)
    ends = values.take(above + np.array([[-1 - few], [-1], [0], [few]]), mode="clip")
    usual = np.maximum(ends[1] - ends[0], ends[3] - ends[2])
    depth = np.minimum(inside - ends[1], ends[2] - inside) - usual

    # A gap would inflate a standard deviation, but it widens only one tenth of the doses.
    tenths = np.diff(np.quantile(taken, np.linspace(0.05, 0.95, 10)))
    spread = _TENTHS_IN_A_SPREAD * np.median(tenths[tenths > 0]) if tenths.any() else np.inf
    return np.asarray(depth / spread)


def _spacing(values: Floats) -> float:
    """Return the usual step between some ordered values, or 0 if there is none."""
    return float(np.median(np.diff(values))) if len(values) > 1 else 0.0


def _medians(seen: DoseRange, rows: Transitions) -> Floats:
    bounds = seen.bounds(rows.here, rows.action, tail=0.0)
    return np.where(rows.doses == bounds.mass, np.nan, bounds.median)


def _is_fixed(sample: Sample, rows: Transitions, medians: Floats) -> bool:
    """Tell whether the action is one dose, which is a function of the state.

    No model of such a function is exact. But what it leaves is alike in neighbouring states, as
    noise is not. A subject's own rows are no evidence, since its doses may simply last.
    """
    if medians.shape[1] > 1 or len(sample.space.actions) > 1:
        return False
    is_free = ~rows.here.is_forced
    doses = rows.doses[is_free, 0]
    errors = doses - medians[is_free, 0]
    is_other = np.isfinite(errors)
    if is_other.sum() < _MIN_PAIRS or errors[is_other].var() > _UNEXPLAINED * doses.var():
        return False
    errors[np.abs(errors) < _ROUNDING * doses.std()] = 0.0
    if not errors.any():
        return True

    # Ranks keep the few states that have no near neighbour from deciding.
    ranks = pd.Series(errors).rank().to_numpy()
    any_differ = 1 - np.square(np.unique(doses, return_counts=True)[1] / len(doses)).sum()
    points = _by_relevance(sample, rows.states.take(rows.current[is_free]), doses)
    units = rows.subject[is_free] if sample.summary.subjects > 1 else np.arange(len(doses))
    for count in range(1, min(points.shape[1], _MAX_DIMENSIONS) + 1):
        first, second = _neighbours(points[:, :count], units)
        if len(first) < _MIN_PAIRS:
            continue
        is_in_steps = np.mean(doses[first] != doses[second]) < _AT_A_STEP * any_differ
        if is_in_steps or _are_alike(ranks, first, second):
            return True
    return False


def _by_relevance(sample: Sample, states: States, doses: Floats) -> Floats:
    """Return the state variables as standardised columns, with those that predict a dose first."""
    profiles = list(profiles_of(sample).values())
    curved = {factor.variable for term in confounding_terms(sample, profiles) for factor in term}
    columns = []
    for profile in profiles:
        values = states.values(profile.variable)
        if values.std() > 0:
            standard = (values - values.mean()) / values.std()
            columns.append(((profile.variable in curved, abs(standard @ doses)), standard))
    columns.sort(key=lambda column: column[0], reverse=True)
    return np.array([values for _, values in columns]).reshape(-1, len(doses)).T


def _are_alike(ranks: Floats, first: Ints, second: Ints) -> bool:
    """Tell whether pairs of rows nearly agree in their `ranks`, which are NaN at a mass."""
    at_mass = np.isnan(ranks)
    differences = (ranks[first] - ranks[second])[~at_mass[first] & ~at_mass[second]]
    if len(differences) < _MIN_PAIRS:
        return False
    of_mass = np.mean(at_mass[first] != at_mass[second]) / 2
    of_others = np.mean(np.square(differences)) / 2
    is_mass_fixed = of_mass <= _BETWEEN_NEIGHBOURS / 2 * at_mass.var()
    return bool(is_mass_fixed and of_others <= _BETWEEN_NEIGHBOURS * np.nanvar(ranks))


def _neighbours(points: Floats, units: Ints) -> tuple[Ints, Ints]:
    """Pair each point with the nearest from another unit, if that is among its nearest few."""
    from scipy.spatial import KDTree

    # Ties would pair many points with one, and a nudge parts them.
    points = points + _ROUNDING * np.sin(np.arange(points.size)).reshape(points.shape)
    near = KDTree(points).query(points, k=_NEIGHBOURS)[1]
    is_apart = units[near] != units[:, None]
    first = np.flatnonzero(is_apart.any(axis=1))
    return first, near[first, is_apart[first].argmax(axis=1)]

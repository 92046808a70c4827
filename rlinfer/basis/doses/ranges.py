"""The doses that were seen in like states.

A dose's distribution given the state and the label has two parts: any mass, such as zero, with a
logistic chance; and the other doses, which on a Box–Cox scale are center(x) + spread(x)·ε. Nothing
is assumed of ε but that its quantiles are the same in every state. A second dose is modelled given
the first as well, so a pair is seen only if the two were seen together.

It is fitted to the rows that `Sample.gather` brings, so partitions do not affect it, and it keeps
only coefficients and quantiles. No reward has a part in it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.basis.doses.planner import DoseProfile, confounding_terms, dose_profiles
from rlinfer.basis.logistic import logistic_coefficients
from rlinfer.basis.products import Product, Sieve, size_of
from rlinfer.basis.sizing import profiles_of
from rlinfer.basis.staged import stage_samples
from rlinfer.basis.variables.profile import Profile
from rlinfer.data.sample import Sample
from rlinfer.data.states import States
from rlinfer.formula.roles import Formula

# By default the range leaves out this share of the doses at each end.
TAIL = 0.025
# The levels at which the quantiles of ε are kept.
LEVELS = special.ndtr(np.linspace(-3.5, 3.5, 57))
_POWERS = (1.0, 0.5, 0.0)
_MAX_VALUES = 100
_MAX_LEVELS = 100
# Each coefficient of a chance or a spread is drawn towards 0 as if by so many rows.
_RIDGE = 1.0
_MAX_NEWTON_STEPS = 25
_MAX_LOG = 300
# Two doses are the same if they differ by less than this share of their size.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Chance:
    """The chance of a label or of a mass: its overall `share`, and logistic `coefficients`."""

    share: float
    coefficients: Floats

    @classmethod
    def of(cls, features: Floats, happened: Bools) -> "Chance":
        """Fit a logistic regression on features that have a column for each row."""
        share = float(happened.mean()) if len(happened) else 0.0
        if share in (0.0, 1.0):
            return cls(share, np.zeros(len(features)))
        overall = special.logit(share)
        coefficients = logistic_coefficients(
            features,
            happened,
            weights=np.ones(len(happened)),
            offset=overall,
            prior=_RIDGE * share * (1 - share) * _penalised(features),
        )
        coefficients[0] += overall
        return cls(share, coefficients)

    def at(self, features: Floats) -> Floats:
        """Return the chance at each column of the features."""
        if self.share in (0.0, 1.0):
            return np.full(features.shape[1], self.share)
        return np.asarray(special.expit(self.coefficients @ features))


def is_likely(chance: Floats, share: float, tail: float) -> Bools:
    """Tell where a chance is outside the `tail`, or is not far below its overall `share`."""
    return np.asarray(chance > min(tail, share / 4))


@dataclass(frozen=True, eq=False)
class DoseModel:
    """One dose's distribution, given the state and any earlier doses.

    Attributes
    ----------
    sieve : Sieve
        The functions on which all three regressions are fitted.
    mass, at_mass : float, Chance
        The dose that many rows share, or NaN; and the chance of it.
    power : float
        The Box–Cox power of the scale on which the other doses are modelled.
    center, log_spread : arrays
        The coefficients of their mean, and of the log of their mean distance from it.
    errors : array
        The quantiles of ε at the `LEVELS`.
    ends : tuple of two floats
        The lowest and the highest of those doses.
    values : array
        All those doses, if they are a few values that recur. Bounds are then among them.
    """

    sieve: Sieve
    mass: float
    at_mass: Chance
    power: float
    center: Floats
    log_spread: Floats
    errors: Floats
    ends: tuple[float, float]
    values: Floats

    @classmethod
    def of(cls, sieve: Sieve, states: States, doses: Floats, mass: float) -> "DoseModel":
        """Fit the `doses` that were taken in some states, of which there is at least one."""
        if (doses == mass).all():
            mass = np.nan
        features = sieve.features(states)
        at_mass = Chance.of(features, doses == mass)
        features = features[:, doses != mass]
        doses = doses[doses != mass]

        # The ridge is only enough to settle functions that repeat one another.
        inverse = np.linalg.inv(features @ features.T + 1e-6 * _penalised(features))
        projection = inverse @ features
        power = _best_power(doses, features, projection)
        scaled = _box_cox(doses, power)
        center = projection @ (scaled - scaled.mean())
        center[0] += scaled.mean()

        # A row's residual is taken as if it had been left out, as a new state's would be.
        leverage = np.minimum((projection * features).sum(axis=0), 0.9)
        residuals = (scaled - center @ features) / (1 - leverage)
        least = _ROUNDING * (np.abs(scaled).max() or 1.0)
        log_spread = _log_mean(features, np.maximum(np.abs(residuals), least))
        errors = np.quantile(residuals / np.exp(log_spread @ features), LEVELS)

        values = np.unique(doses)
        ends = float(values[0]), float(values[-1])
        if len(values) > min(_MAX_VALUES, len(doses) / 3):
            values = values[:0]
        return cls(sieve, mass, at_mass, power, center, log_spread, errors, ends, values)

    def given(self, states: States) -> "Distribution":
        """Return the distribution in each state, whose columns hold any earlier doses."""
        features = self.sieve.features(states)
        spread = np.exp((self.log_spread @ features).clip(-300, 300))
        return Distribution(self, self.center @ features, spread, self.at_mass.at(features))


@dataclass(frozen=True, eq=False)
class Distribution:
    """A `model` in m states: the `center`, the `spread` and the `chance` of the mass in each.

    Its methods take doses of shape (m,), or of shape (k, 1) to try each in every state.
    """

    model: DoseModel
    center: Floats
    spread: Floats
    chance: Floats

    def quantile(self, level: float) -> Floats:
        """Return a quantile of the doses other than the mass."""
        model = self.model
        scaled = self.center + self.spread * np.interp(level, LEVELS, model.errors)
        scaled = scaled.clip(*_box_cox(np.array(model.ends), model.power))
        doses = _from_box_cox(scaled, model.power).clip(*model.ends)
        return nearest(model.values, doses) if len(model.values) else doses

    def reach(self, level: float) -> Floats:
        """Return how far a quantile would lie from the median, if the doses had no ends."""
        model = self.model
        errors = np.interp([[level], [0.5]], LEVELS, model.errors)
        center = self.center.clip(*_box_cox(np.array(model.ends), model.power))
        scaled = center + self.spread * errors
        if model.power < 1:
            scaled = np.maximum(scaled, 0) if model.power else np.minimum(scaled, _MAX_LOG)
        far, median = _from_box_cox(scaled, model.power)
        return np.asarray(np.abs(far - median))

    def has_mass(self, tail: float) -> Bools:
        """Tell where the mass is seen."""
        return is_likely(self.chance, self.model.at_mass.share, tail)

    def has_others(self, tail: float) -> Bools:
        """Tell where any dose but the mass is seen."""
        return is_likely(1 - self.chance, 1 - self.model.at_mass.share, tail)

    def holds(self, doses: Floats, tail: float) -> Bools:
        """Tell whether the doses are seen."""
        slack = _ROUNDING * np.abs(self.model.ends).max()
        low = np.where(self.has_others(tail), self.quantile(tail) - slack, np.inf)
        is_between = (doses >= low) & (doses <= self.quantile(1 - tail) + slack)
        return np.where(doses == self.model.mass, self.has_mass(tail), is_between)

    def rarity(self, doses: Floats) -> Floats:
        """Return about how many times less precise Q is at these doses than at the usual one.

        It is a ratio of standard errors, which for a parabola grows as the squared distance.
        """
        model = self.model
        lowest = model.ends[0] if model.power < 1 else -np.inf
        scaled = _box_cox(np.maximum(doses, lowest), model.power)
        # The standard deviation of a normal error is √(π/2) times its mean size.
        distance = (scaled - self.center) / (np.sqrt(np.pi / 2) * self.spread)
        chance = self.chance.clip(_ROUNDING, 1 - _ROUNDING)
        others = (1 + distance * distance) / np.sqrt(1 - chance)
        return np.asarray(np.where(doses == model.mass, 1 / np.sqrt(chance), others))


@dataclass(frozen=True, eq=False)
class LabelRange:
    """One label at one stage: its `chance` on a `sieve`, its `rows`, and a model of each dose.

    A label that was never taken has no `models`.
    """

    sieve: Sieve
    chance: Chance
    rows: int
    models: tuple[DoseModel, ...]

    def is_seen(self, states: States, tail: float) -> Bools:
        """Tell in which states the label is seen, with any dose."""
        if self.chance.share == 1:
            return np.ones(len(states), dtype=bool)
        return is_likely(self.chance.at(self.sieve.features(states)), self.chance.share, tail)


class DoseBounds(NamedTuple):
    """The doses that are seen in m states. Each array has the shape (m, number of doses).

    They are those from `low` to `high`, about the `median`, and the `mass`. What is not seen in a
    state is NaN there.
    """

    low: Floats
    median: Floats
    high: Floats
    mass: Floats


@dataclass(frozen=True, eq=False)
class DoseRange:
    """The doses that were seen in like states, with a `LabelRange` for each stage and label."""

    stages: tuple[tuple[LabelRange, ...], ...]

    @classmethod
    def of(cls, sample: Sample, formula: Formula) -> "DoseRange":
        """Fit the range to a sample, once. Rows whose doses were forced are left out."""

        def fit() -> DoseRange:
            stages = stage_samples(sample, formula) if sample.space.stages else [sample]
            return cls(tuple(tuple(_label_ranges(stage)) for stage in stages))

        return sample.cached("dose range", fit)

    def holds(self, states: States, codes: Array, tail: float = TAIL) -> Bools:
        """Tell whether each state's doses are seen with the label that has its code in `codes`.

        Ask about a policy's doses with `States.with_doses`. A forced dose counts as seen.
        """
        holds = np.zeros(len(states), dtype=bool)
        for label, at, own in self.by_label(states, codes):
            is_seen = label.is_seen(own, tail)
            for model, doses in zip(label.models, own.doses.T, strict=True):
                is_seen &= model.given(own).holds(doses, tail)
            holds[at] = is_seen
        return holds | states.is_forced

    def bounds(self, states: States, codes: Array, tail: float = TAIL) -> DoseBounds:
        """Return the doses that are seen in each state, with the label of its code.

        A later dose's bounds are given the earlier doses that are in the states' columns.
        """
        shape = len(states), len(states.space.actions.doses)
        bounds = DoseBounds(*(np.full(shape, np.nan) for _ in DoseBounds._fields))
        for label, at, own in self.by_label(states, codes):
            is_seen = label.is_seen(own, tail) & ~own.is_forced
            for index, model in enumerate(label.models):
                given = model.given(own)
                has_others = is_seen & given.has_others(tail)
                for array, level in zip(bounds, (tail, 0.5, 1 - tail), strict=False):
                    array[at[has_others], index] = given.quantile(level)[has_others]
                bounds.mass[at[is_seen & given.has_mass(tail)], index] = model.mass
        return bounds

    def by_label(self, states: States, codes: Array) -> Iterator[tuple[LabelRange, Ints, States]]:
        """Yield each label that was ever taken at a stage, with its states and their positions."""
        stage = states.stage
        for number, labels in enumerate(self.stages):
            for code, label in enumerate(labels):
                at = np.flatnonzero((stage == number) & (codes == code))
                if len(at) and label.models:
                    yield label, at, states.take(at)


def nearest(ordered: Floats, doses: Floats) -> Floats:
    """Return, for each of the doses, the nearest among some `ordered` values."""
    return np.asarray(ordered[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, doses)])


def _label_ranges(sample: Sample) -> Iterator[LabelRange]:
    """Yield the range of each label, for a sample of one stage."""
    rows = sample.gather()
    is_free = ~rows.here.is_forced
    states = rows.states.take(rows.current[is_free])
    codes = rows.action[is_free]
    terms = _terms_of_state(sample) if len(codes) else []
    sieve = _within_rows(terms, len(codes))
    for code in range(len(sample.space.actions)):
        is_own = codes == code
        own = states.take(np.flatnonzero(is_own))
        models = []
        earlier: list[Product] = []
        for index, profile in enumerate(dose_profiles(sample, code) if len(own) else ()):
            doses = own.doses[:, index]
            mass = _mass_of(profile)
            own_sieve = _within_rows([*earlier, *terms], int((doses != mass).sum()))
            models.append(DoseModel.of(own_sieve, own, doses, mass))
            earlier.append((profile.curve(4),))
        chance = Chance.of(sieve.features(states), is_own)
        yield LabelRange(sieve, chance, len(own), tuple(models))


def _terms_of_state(sample: Sample) -> list[Product]:
    """List a line in each variable, and then whatever finer terms predict the doses."""
    profiles: list[Profile] = list(profiles_of(sample).values())
    lines: list[Product] = [
        (profile.marginal(2),)
        for profile in profiles
        if profile.variable.levels is None or len(profile.levels) <= _MAX_LEVELS
    ]
    return [*lines, *confounding_terms(sample, profiles)]


def _within_rows(terms: Sequence[Product], rows: int) -> Sieve:
    """Make a sieve of those terms, in order, for which so many rows have room."""
    kept: list[Product] = []
    for term in terms:
        if size_of([*kept, term]) <= max(2, 2 * rows / ROWS_FOR_A_FUNCTION):
            kept.append(term)
    return Sieve.of(kept if rows > 4 else [])


def _mass_of(profile: DoseProfile) -> float:
    """Return the dose at which the basis may jump, or NaN."""
    mass = profile.curve(2).mass
    return np.nan if mass is None else mass


def _penalised(features: Floats) -> Floats:
    """Return the identity, but for the constant, which is first."""
    return np.diag(1.0 * (np.arange(len(features)) > 0))


def _best_power(doses: Floats, features: Floats, projection: Floats) -> float:
    """Choose the scale by Box and Cox's likelihood. Doses that are not all positive keep theirs."""
    if doses.min() <= 0:
        return 1.0
    relative = doses / np.exp(np.log(doses).mean())

    def unexplained(power: float) -> float:
        scaled = _box_cox(relative, power)
        return float(np.square(scaled - (projection @ scaled) @ features).sum())

    return min(_POWERS, key=unexplained)


def _box_cox(doses: Floats, power: float) -> Floats:
    """Return Box and Cox's transformation, up to a constant."""
    return np.asarray(doses**power / power if power else np.log(doses))


def _from_box_cox(scaled: Floats, power: float) -> Floats:
    return np.asarray((power * scaled) ** (1 / power) if power else np.exp(scaled))


def _log_mean(features: Floats, sizes: Floats) -> Floats:
    """Return the coefficients of the log of some positive sizes' mean, by a gamma regression."""
    ridge = _RIDGE * _penalised(features)
    inverse = np.linalg.inv(features @ features.T + ridge)
    coefficients = np.zeros(len(features))
    coefficients[0] = np.log(sizes.mean())
    for _ in range(_MAX_NEWTON_STEPS):
        # The cap keeps one wild dose from widening the range of all the states that are like its.
        ratios = np.minimum(sizes / np.exp(coefficients @ features), 10.0)
        slope = features @ (ratios - 1) - ridge @ coefficients
        change = inverse @ slope
        coefficients += change
        if change @ slope < 0.01:
            break
    return coefficients

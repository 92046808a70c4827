"""A richer basis than the one in use, against which to check it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, takewhile

from rlinfer import limits
from rlinfer.basis.cells import Cells
from rlinfer.basis.doses.confounding import FineProfile
from rlinfer.basis.doses.planner import dose_profiles
from rlinfer.basis.products import Product, Sieve, size_of
from rlinfer.basis.sizing import profiles_of
from rlinfer.basis.splines import SplineBasis
from rlinfer.basis.staged import stage_samples
from rlinfer.basis.variables.marginals import Indicators, Line, Marginal, Spline
from rlinfer.basis.variables.profile import Profile
from rlinfer.data.sample import Sample
from rlinfer.formula.expression import Expression
from rlinfer.formula.roles import Formula

_ROWS_FOR_A_FUNCTION = 5
_MAX_ADDED = 250


def richer_basis(
    basis: SplineBasis | Cells, sample: Sample, formula: Formula
) -> SplineBasis | Cells:
    """Add knots and products, as far as the rows of each action in `sample` bear them.

    Nothing is richer than a table, which is returned as it is.
    """
    if basis.is_table:
        return basis
    sizes = list(map(len, basis.by_action))
    spare = (limits.BASIS_FOR_ALL_ACTIONS - sum(sizes)) / len(sizes)
    if basis.smoothing is not None:
        # The penalty may hide more than the basis lacks, so it is lightened too.
        spare = min(_MAX_ADDED / len(sizes), spare)
        shared = replace(basis, by_action=(replace(basis.by_action[0], added=()),))
        richer = _richer(shared, sample, spare, [len(sample)])
        by_action = tuple(replace(richer.by_action[0], added=old.added) for old in basis.by_action)
        return replace(
            basis,
            smoothing=basis.smoothing.lighter,
            by_action=by_action,
            pooled=richer.pooled,
            formula=None,
        )
    if not basis.stages:
        return _richer(basis, sample, spare, sample.summary.actions)
    largest = max(*sizes, len(basis.pooled))
    spare = min(spare, limits.BASIS_FOR_ONE_ACTION - largest, 2 * _MAX_ADDED) // len(basis.stages)
    stages = zip(basis.stages, stage_samples(sample, formula), strict=True)
    each = [_richer(own, rows, spare, rows.summary.actions) for own, rows in stages]
    richer = SplineBasis.by_stage(each, formula=None)
    pairs = zip(richer.by_action, basis.by_action, strict=True)
    return replace(richer, by_action=tuple(replace(new, added=old.added) for new, old in pairs))


def _richer(basis: SplineBasis, sample: Sample, spare: float, counts: Iterable[int]) -> SplineBasis:
    """Add up to `spare` functions to each sieve, given the `counts` of each action's rows."""
    of_state = profiles_of(sample)
    if basis.doses:
        of_state = {key: FineProfile.of(profile) for key, profile in of_state.items()}
    enriched: dict[tuple[Sieve, int], Sieve] = {}
    shared: dict[Sieve, Sieve] = {}

    def enrich(sieve: Sieve, rows: int, doses: Sequence[Profile] = ()) -> Sieve:
        profiles = {**{dose.variable.expression: dose for dose in doses}, **of_state}
        most = int(min(rows / _ROWS_FOR_A_FUNCTION, len(sieve) + min(_MAX_ADDED, spare)))
        if (sieve, most) not in enriched:
            richer = _enriched(sieve, profiles, most)
            enriched[sieve, most] = shared.setdefault(richer, richer)
        return enriched[sieve, most]

    # One sieve that all the labels share has its knots among the doses of them all.
    labels = range(len(basis.by_action)) if len(basis.by_action) > 1 else [None]
    doses = [dose_profiles(sample, label) for label in labels]
    by_action = tuple(map(enrich, basis.by_action, counts, doses))
    pooled = enrich(basis.pooled, len(sample))
    return replace(basis, by_action=by_action, pooled=pooled, formula=None)


def _enriched(sieve: Sieve, profiles: Mapping[Expression, Profile], most: int) -> Sieve:
    """Make each improvement in turn, if it keeps the sieve within `most` functions."""
    removed: set[int] = set()
    added: list[Product] = []
    size = len(sieve)
    improvements = _improvements(sieve, profiles, has_room=lambda: size < most)
    for old, new in improvements:
        growth = size_of(new) - size_of(old)
        if size + growth <= most:
            removed.update(map(id, old))
            added += new
            size += growth
    kept = [factors for factors in sieve.products if id(factors) not in removed]
    return replace(Sieve.of([*kept, *added], sieve.known), added=sieve.added)


def _improvements(
    sieve: Sieve, profiles: Mapping[Expression, Profile], has_room: Callable[[], bool]
) -> Iterator[tuple[list[Product], list[Product]]]:
    """Yield products to remove and products to add in their place, most useful first."""

    def is_discrete(profile: Profile) -> bool:
        return profile.variable.levels is not None

    @cache
    def coarse(profile: Profile) -> Marginal:
        return profile.indicators() if is_discrete(profile) else profile.line()

    def finer(factor: Marginal, extra: int) -> Marginal:
        profile = profiles.get(factor.variable.expression)
        if isinstance(factor, Indicators) or profile is None or is_discrete(profile):
            return factor
        return profile.curve(len(factor) + 1 + extra)

    present: dict[frozenset[Expression], list[Product]] = {}
    for factors in sieve.products:
        present.setdefault(frozenset(f.variable.expression for f in factors), []).append(factors)
    for key, profile in profiles.items():
        own = present.get(frozenset([key]), [])
        size = max((size_of([factors]) for factors in own), default=1)
        if not is_discrete(profile):
            spanned = (Spline,) if profile.guarded.compressed else (Spline, Line)
            replaced = [factors for factors in own if all(type(f) in spanned for f in factors)]
            yield replaced, [(profile.curve(max(size + 3, 3 * size // 2)),)]
        elif size < len(profile.levels):
            yield own, [(profile.indicators(),)]
    for pair in takewhile(lambda _: has_room(), combinations(profiles, 2)):
        if frozenset(pair) not in present:
            yield [], [tuple(coarse(profiles[key]) for key in pair)]
    for factors in sieve.products:
        if len(factors) == 2:
            yield [factors], [tuple(finer(factor, 1) for factor in factors)]
    if len(profiles) <= 12:
        for triple in combinations(profiles, 3):
            if frozenset(triple) not in present:
                yield [], [tuple(coarse(profiles[key]) for key in triple)]

"""A term that makes an extrapolated value pay for its extrapolation.

Where the dose follows the state closely, the rows lie along a narrow ridge. A sieve in the state
and the dose can bend along that ridge, but hardly across it. So it would carry a straight line far
out, with a standard error that knows nothing of the curvature there. The squared distance from
the ridge is the term that it lacks.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import SplineBasis
from rlinfer.basis.doses.distance import DoseDistance
from rlinfer.basis.doses.ranges import DoseRange
from rlinfer.data import Sample, States
from rlinfer.estimators.sieve import SieveEstimator
from rlinfer.inference.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Bend:
    """Each dose's squared distance from its median in like states, under one `label`.

    `units` has the usual size of each distance.
    """

    seen: DoseRange
    label: int
    names: tuple[str, ...]
    units: Floats

    def __len__(self) -> int:
        return len(self.names)

    def evaluate(self, states: States) -> Floats:
        """Return a row for each dose. It is 0 at a mass, which has a level of its own."""
        bounds = self.seen.bounds(states, np.full(len(states), self.label), tail=0.0)
        distances = np.where(states.doses == bounds.mass, 0.0, states.doses - bounds.median)
        return np.square(np.nan_to_num(distances / self.units)).T


def with_bends(
    sieve: SieveEstimator, sample: Sample, estimates: Mapping[str, Estimate]
) -> dict[str, Estimate]:
    """Estimate these policies again, each on its own basis with the `Bend` of every label."""
    if not estimates:
        return {}
    bends = _bends(DoseDistance.of(sample, sieve.formula))
    sharing: dict[SplineBasis, list[str]] = {}
    for name, estimate in estimates.items():
        basis = estimate.fits[0].basis
        assert isinstance(basis, SplineBasis)
        sharing.setdefault(basis, []).append(name)

    bent = {}
    for basis, names in sharing.items():
        estimands = [estimates[name].fits[0].estimand for name in names]
        found = sieve.on_basis(sample, estimands, basis.adding(bends))
        bent.update({name: found[key] for name, key in zip(names, estimands, strict=True)})
    return bent


def _bends(distance: DoseDistance) -> dict[int, Bend]:
    """Return the term of each label."""
    actions = distance.rows.states.space.actions
    names = tuple(f"bend({dose.name})" for dose in actions.doses)
    errors = np.nan_to_num(distance.rows.doses - distance.medians)
    units = np.where(errors.any(axis=0), np.sqrt(np.square(errors).mean(axis=0)), 1.0)
    return {label: Bend(distance.seen, label, names, units) for label in range(len(actions))}

"""A learned dose as plain data for a saved file, and back.

It is the sieves with their coefficients, the candidates, and the model of the doses that were seen.
Reading evaluates no text, and builds only the few classes that are named here, so a file cannot
run code. The keys are the file format, and must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rlinfer import limits
from rlinfer.arrays import Floats
from rlinfer.basis import Sieve
from rlinfer.basis.doses.ranges import LEVELS, Chance, DoseModel, DoseRange, LabelRange
from rlinfer.basis.variables.marginals import Indicators, Line, Marginal, Spline, Tails
from rlinfer.basis.variables.scales import Scale
from rlinfer.data.actions import Dose
from rlinfer.data.states import STAGE, ForcedDoses, States, StateSpace, Variable
from rlinfer.learners.learned.dose_summary import DoseSummary
from rlinfer.learners.learned.fingerprint import Digest, Fingerprint
from rlinfer.learners.learned.policy import LearnedPolicy
from rlinfer.learners.q_learning.candidates import POINTS, Candidates
from rlinfer.learners.q_learning.dose_q import DoseQFunction, DoseRegression
from rlinfer.learners.q_learning.induction import GreedySchedule
from rlinfer.learners.q_learning.q_function import Greedy, QFunction
from rlinfer.learners.rules.stored import position_of, restored_space, stored_space
from rlinfer.policies import OPTIMAL, Policy
from rlinfer.policies.kinds import Constant, Mixture
from rlinfer.policies.mixtures import by_chance

_OWN = Line | Spline | Tails | Indicators


@dataclass(frozen=True, eq=False)
class _Tabulated:
    """Any functions of a dose, known by their `table` at the ordered `doses` that are tried."""

    variable: Variable
    doses: Floats
    table: Floats

    @property
    def names(self) -> list[str]:
        return [f"{self.variable.name}[{index + 1}]" for index in range(len(self))]

    def __len__(self) -> int:
        return len(self.table)

    def evaluate(self, states: States) -> Floats:
        return self.table[:, np.searchsorted(self.doses, states.values(self.variable))]


def is_storable_dose(learned: LearnedPolicy) -> bool:
    """Tell whether a policy is a built-in learner's dose, with the state on our own splines."""
    parts = [part for part in learned._policy.parts if not isinstance(part, Constant)]
    if not (learned._space.actions.doses and all(isinstance(part, Greedy) for part in parts)):
        return False
    if any(variable.coding.kind == "time" for variable in learned._space.variables.values()):
        return False
    sieves = (sieve for stage in _regression_of(learned._policy).sieves for sieve in stage)
    marginals = (marginal for sieve in sieves for factors in sieve.products for marginal in factors)
    doses = learned._space.dose_variables
    return all(isinstance(own, _OWN) or own.variable in doses for own in marginals)


def stored_dose(learned: LearnedPolicy) -> dict[str, Any]:
    """Return a learned dose as data for JSON. Variables and doses are known by position."""
    # The stage is an argument of the policy, and no column.
    own = {key: item for key, item in learned._space.variables.items() if STAGE not in key.inputs}
    space = replace(learned._space, variables=own)
    variables = list(own.values())
    regression = _regression_of(learned._policy)
    candidates = regression.candidates
    writer = _Writer(space, candidates.doses.reshape(-1, len(space.actions.doses)))
    forced = None
    if space.forced is not None:
        forced = [position_of(space.forced.flag, variables), space.forced.doses]
    return {
        **stored_space(space),
        "levels": [variable.levels for variable in variables],
        "doses": [dose.name for dose in space.actions.doses],
        "label_at": space.actions.label_at,
        "forced": forced,
        "sieves": [list(map(writer.sieve, stage)) for stage in regression.sieves],
        "candidates": candidates.values,
        "seen": [list(map(writer.label_range, stage)) for stage in candidates.seen.stages],
        "rule": _stored_rule(learned._policy),
        "sign": learned._sign,
        "description": learned.description,
        "portrait": asdict(learned._policy_summary),
        "digest": asdict(learned._fingerprint.digest),
    }


def restored_dose(stored: Mapping[str, Any]) -> LearnedPolicy:
    """Return a saved dose on a state space of its own, in which each variable is a column."""
    space = _restored_space(stored)
    reader = _Reader([*space.variables.values(), *space.dose_variables])
    shape = space.stages or 1, len(space.actions)
    doses = len(space.actions.doses)

    seen = DoseRange(_by_slot(stored["seen"], shape, lambda own: reader.label_range(own, doses)))
    values = _by_slot(stored["candidates"], shape, lambda own: _restored_values(own, doses))
    candidates = Candidates(seen, values, None if space.forced is None else space.forced.doses)
    regression = DoseRegression(space, _by_slot(stored["sieves"], shape, reader.sieve), candidates)
    # Evaluating the sieves now makes a damaged one an error of loading.
    _ = regression.factors
    return LearnedPolicy(
        _policy=_restored_rule(stored["rule"], regression),
        _space=space,
        _fingerprint=Fingerprint.from_digest(Digest.restored(stored["digest"])),
        description=str(stored["description"]),
        _policy_summary=DoseSummary.restored(stored["portrait"]),
        _sign=float(stored["sign"]),
    )


def _regression_of(policy: Policy) -> DoseRegression:
    """Return the regression, which all the parts of one learned policy have alike."""
    greedy = next(part for part in policy.parts if isinstance(part, Greedy))
    assert isinstance(greedy.q_function, DoseQFunction)
    return greedy.q_function.regression


def _restored_space(stored: Mapping[str, Any]) -> StateSpace:
    space = restored_space(stored)
    variables = {}
    for (item, variable), levels in zip(space.variables.items(), stored["levels"], strict=True):
        variables[item] = replace(variable, levels=levels and tuple(map(float, levels)))
    doses = tuple(Dose(str(name)) for name in stored["doses"])
    label_at = stored["label_at"]
    if len(doses) not in POINTS or label_at not in (None, *range(len(doses) + 1)):
        raise ValueError("its learned dose has parts that do not match")
    forced = None
    if stored["forced"] is not None:
        flag, amounts = stored["forced"]
        key = list(space.variables)[flag].inputs[0]
        forced = ForcedDoses(key, tuple(_vector(amounts, len(doses)).tolist()))
    actions = replace(space.actions, doses=doses, label_at=label_at)
    return replace(space, variables=variables, actions=actions, forced=forced)


def _stored_rule(rule: Policy) -> dict[str, Any]:
    """Store a budget's mixture, a schedule or one greedy rule."""
    if isinstance(rule, Greedy):
        return _stored_q(rule.q_function)
    if isinstance(rule, GreedySchedule):
        distinct = list(dict.fromkeys(rule.rules))
        return {
            "distinct": list(map(_stored_rule, distinct)),
            "stages": list(map(distinct.index, rule.rules)),
            "q_functions": list(map(_stored_q, rule.q_functions)),
        }
    assert isinstance(rule, Mixture)
    assert isinstance(rule.switch, Constant)
    rules = [_stored_rule(rule.then), _stored_rule(rule.otherwise)]
    return {"chance": rule.switch.shares[1], "rules": rules}


def _restored_rule(stored: Mapping[str, Any], regression: DoseRegression) -> Policy:
    if "chance" in stored:
        then, otherwise = (_restored_rule(rule, regression) for rule in stored["rules"])
        return by_chance(OPTIMAL, float(stored["chance"]), then, otherwise)
    if "stages" not in stored:
        return Greedy(OPTIMAL, regression.space, _restored_q(stored, regression))
    distinct = [_restored_rule(rule, regression) for rule in stored["distinct"]]
    steps = list(zip(stored["stages"], stored["q_functions"], strict=True))
    rules = tuple(distinct[number] for number, _ in steps)
    return GreedySchedule(OPTIMAL, rules, tuple(_restored_q(own, regression) for _, own in steps))


def _stored_q(q_function: QFunction) -> dict[str, Any]:
    assert isinstance(q_function, DoseQFunction)
    (model,) = q_function.models
    return {"coefficients": model, "caution": q_function.caution, "offset": q_function.offset}


def _restored_q(stored: Mapping[str, Any], regression: DoseRegression) -> DoseQFunction:
    model = [
        [_vector(beta, len(sieve)) for beta, sieve in zip(betas, sieves, strict=True)]
        for betas, sieves in zip(stored["coefficients"], regression.sieves, strict=True)
    ]
    caution = stored["caution"] and _vector(stored["caution"], len(model)).tolist()
    offset = float(stored["offset"])
    return DoseQFunction(regression, [model], True, 0.0, offset=offset, caution=caution)


def _by_slot(stored: Any, shape: tuple[int, int], read: Any) -> tuple[tuple[Any, ...], ...]:
    """Read something for each stage and label, of which there must be so many."""
    if len(stored) != shape[0] or any(len(stage) != shape[1] for stage in stored):
        raise ValueError("its learned dose lacks a stage or a label")
    return tuple(tuple(map(read, stage)) for stage in stored)


def _restored_values(stored: Sequence[Any], doses: int) -> list[Floats]:
    values = [_vector(own) for own in stored]
    if len(values) != doses or not all(0 < len(own) <= POINTS[doses] + 1 for own in values):
        raise ValueError("its learned dose has the wrong number of candidates")
    return values


def _vector(numbers: Any, size: int = -1) -> Floats:
    return np.array(numbers, dtype=float).reshape(size)


def _pair(numbers: Any) -> tuple[float, float]:
    first, second = map(float, numbers)
    return first, second


@dataclass(frozen=True)
class _Writer:
    """Writes functions on a `space`, in which the doses are only ever those that are `tried`."""

    space: StateSpace
    tried: Floats

    def label_range(self, label: LabelRange) -> dict[str, Any]:
        models = [
            {**vars(model), "sieve": self.sieve(model.sieve), "at_mass": asdict(model.at_mass)}
            for model in label.models
        ]
        sieve = self.sieve(label.sieve)
        return {
            "sieve": sieve,
            "chance": asdict(label.chance),
            "rows": label.rows,
            "models": models,
        }

    def sieve(self, sieve: Sieve) -> dict[str, Any]:
        products = [list(map(self._marginal, factors)) for factors in sieve.products]
        return {"products": products, "known": list(map(self._marginal, sieve.known))}

    def _marginal(self, marginal: Marginal) -> dict[str, Any]:
        variables = [*self.space.variables.values(), *self.space.dose_variables]
        stored: dict[str, Any] = {"variable": variables.index(marginal.variable)}
        if not isinstance(marginal, _OWN):
            states = States(self.space, {}, len(self.tried)).with_doses(self.tried)
            doses, first = np.unique(states.values(marginal.variable), return_index=True)
            return stored | {"doses": doses, "table": marginal.evaluate(states.take(first))}
        if isinstance(marginal, Indicators):
            return stored | {"levels": marginal.levels}
        scale = marginal.scale
        stored["scale"] = [scale.center, scale.spread, scale.fences, scale.compressed]
        if isinstance(marginal, Spline):
            return stored | {"knots": marginal.knots, "kind": marginal.kind, "mass": marginal.mass}
        return stored | {"ends": marginal.ends} if isinstance(marginal, Tails) else stored


@dataclass(frozen=True)
class _Reader:
    """Reads what a `_Writer` wrote, and checks that the coefficients fit their sieves."""

    variables: list[Variable]

    def label_range(self, stored: Mapping[str, Any], doses: int) -> LabelRange:
        sieve = self.sieve(stored["sieve"])
        models = tuple(map(self._model, stored["models"]))
        if len(models) not in (0, doses):
            raise ValueError("its learned dose lacks the range of a dose")
        return LabelRange(sieve, self._chance(stored["chance"], sieve), int(stored["rows"]), models)

    def sieve(self, stored: Mapping[str, Any]) -> Sieve:
        products = tuple(tuple(map(self._marginal, factors)) for factors in stored["products"])
        sieve = Sieve(products, tuple(map(self._indicators, stored["known"])))
        if not all(products) or len(sieve) > limits.BASIS_FOR_ONE_ACTION:
            raise ValueError("its learned dose has an impossible basis")
        return sieve

    def _model(self, stored: Mapping[str, Any]) -> DoseModel:
        sieve = self.sieve(stored["sieve"])
        return DoseModel(
            sieve=sieve,
            mass=float(stored["mass"]),
            at_mass=self._chance(stored["at_mass"], sieve),
            power=float(stored["power"]),
            center=_vector(stored["center"], len(sieve)),
            log_spread=_vector(stored["log_spread"], len(sieve)),
            errors=_vector(stored["errors"], len(LEVELS)),
            ends=_pair(stored["ends"]),
            values=_vector(stored["values"]),
        )

    def _chance(self, stored: Mapping[str, Any], sieve: Sieve) -> Chance:
        return Chance(float(stored["share"]), _vector(stored["coefficients"], len(sieve)))

    def _indicators(self, stored: Mapping[str, Any]) -> Indicators:
        return Indicators(self.variables[stored["variable"]], tuple(map(float, stored["levels"])))

    def _marginal(self, stored: Mapping[str, Any]) -> Marginal:
        if "levels" in stored:
            return self._indicators(stored)
        variable = self.variables[stored["variable"]]
        if "table" in stored:
            doses = _vector(stored["doses"])
            return _Tabulated(variable, doses, _vector(stored["table"]).reshape(-1, len(doses)))
        center, spread, fences, compressed = stored["scale"]
        scale = Scale(variable, float(center), float(spread), _pair(fences), bool(compressed))
        if "knots" in stored:
            mass = None if stored["mass"] is None else float(stored["mass"])
            return Spline(scale, tuple(map(float, stored["knots"])), str(stored["kind"]), mass)
        return Tails(scale, _pair(stored["ends"])) if "ends" in stored else Line(scale)

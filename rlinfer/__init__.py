"""Confidence intervals and tests for the value of policies in sequential decisions."""

import importlib
import importlib.util
from typing import TYPE_CHECKING

# Editors, type checkers and the manual read these imports. A program makes each on first use.
if TYPE_CHECKING:
    from rlinfer import datasets, diabetes, environments, recsys, reports
    from rlinfer.action_sets import (
        RLCP,
        ActionSetResults,
        NearOptimal,
        RewardModel,
        ThresholdCalibrator,
        fit_action_sets,
    )
    from rlinfer.errors import RLInferError, RLInferWarning
    from rlinfer.estimands.estimand import Estimand
    from rlinfer.estimators.boosted.method import Boosted
    from rlinfer.estimators.save.optimal import Optimal
    from rlinfer.estimators.weighting.drl import DRL
    from rlinfer.estimators.weighting.importance import AIPW, IPW
    from rlinfer.files import read_table
    from rlinfer.finite import FiniteMDP
    from rlinfer.inference.estimate import Estimate, Estimator
    from rlinfer.inference.q_fit.protocol import QFit
    from rlinfer.learners import FQI, GGQ, DoubleFQI, LearnedPolicy, Learner, LinearRule, Tree
    from rlinfer.model import ValueModel, fit
    from rlinfer.online import OnlineEvaluation
    from rlinfer.policies import always, epsilon_greedy, randomized, rule, sequence
    from rlinfer.policies.odds import odds
    from rlinfer.policies.starting import start_when
    from rlinfer.results import (
        Adherence,
        Balance,
        Comparison,
        DelayedEffects,
        DoseResponse,
        DropoutSensitivity,
        GainCurve,
        Importance,
        Moderation,
        NaturalCourse,
        Sensitivity,
        Subgroups,
        ValueResults,
        load,
        pool,
        side_by_side,
    )
    from rlinfer.studies import coverage_study, plan_sample_size, select_basis
    from rlinfer.table.follow_up.periods import person_periods
    from rlinfer.table.wide import to_long

__version__ = "0.2.0"

__all__ = [
    "AIPW",
    "DRL",
    "FQI",
    "GGQ",
    "IPW",
    "RLCP",
    "ActionSetResults",
    "Adherence",
    "Balance",
    "Boosted",
    "Comparison",
    "DelayedEffects",
    "DoseResponse",
    "DoubleFQI",
    "DropoutSensitivity",
    "Estimand",
    "Estimate",
    "Estimator",
    "FiniteMDP",
    "GainCurve",
    "Importance",
    "LearnedPolicy",
    "Learner",
    "LinearRule",
    "Moderation",
    "NaturalCourse",
    "NearOptimal",
    "OnlineEvaluation",
    "Optimal",
    "QFit",
    "RLInferError",
    "RLInferWarning",
    "RewardModel",
    "Sensitivity",
    "Subgroups",
    "ThresholdCalibrator",
    "Tree",
    "ValueModel",
    "ValueResults",
    "always",
    "coverage_study",
    "datasets",
    "diabetes",
    "environments",
    "epsilon_greedy",
    "fit",
    "fit_action_sets",
    "load",
    "odds",
    "person_periods",
    "plan_sample_size",
    "pool",
    "randomized",
    "read_table",
    "recsys",
    "reports",
    "rule",
    "select_basis",
    "sequence",
    "side_by_side",
    "start_when",
    "to_long",
]

_NAMES_BY_MODULE = {
    "action_sets": [
        "RLCP",
        "ActionSetResults",
        "NearOptimal",
        "RewardModel",
        "ThresholdCalibrator",
        "fit_action_sets",
    ],
    "errors": ["RLInferError", "RLInferWarning"],
    "estimands.estimand": ["Estimand"],
    "estimators.save.optimal": ["Optimal"],
    "estimators.boosted.method": ["Boosted"],
    "estimators.weighting.drl": ["DRL"],
    "estimators.weighting.importance": ["AIPW", "IPW"],
    "files": ["read_table"],
    "finite": ["FiniteMDP"],
    "inference.estimate": ["Estimate", "Estimator"],
    "inference.q_fit.protocol": ["QFit"],
    "learners": ["FQI", "GGQ", "DoubleFQI", "LearnedPolicy", "Learner", "LinearRule", "Tree"],
    "model": ["ValueModel", "fit"],
    "online": ["OnlineEvaluation"],
    "policies": ["always", "epsilon_greedy", "randomized", "rule", "sequence"],
    "policies.odds": ["odds"],
    "policies.starting": ["start_when"],
    "results": [
        "Adherence",
        "Balance",
        "Comparison",
        "DelayedEffects",
        "DoseResponse",
        "DropoutSensitivity",
        "GainCurve",
        "Importance",
        "Moderation",
        "NaturalCourse",
        "Sensitivity",
        "Subgroups",
        "ValueResults",
        "load",
        "pool",
        "side_by_side",
    ],
    "studies": ["coverage_study", "plan_sample_size", "select_basis"],
    "table.follow_up.periods": ["person_periods"],
    "table.wide": ["to_long"],
}


def _imported(name: str) -> object:
    """Import a public name or a subpackage, so that a program loads only the parts that it uses."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            found = getattr(importlib.import_module(f"rlinfer.{module}"), name)
            globals()[name] = found
            return found
    is_plain = name.isidentifier() and not name.startswith("_")
    if is_plain and importlib.util.find_spec(f"rlinfer.{name}"):
        return importlib.import_module(f"rlinfer.{name}")
    raise AttributeError(f"module 'rlinfer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _imported

"""Confidence intervals and tests for the value of policies in sequential decisions."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from rlinfer import datasets, environments, reports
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

if TYPE_CHECKING:
    from rlinfer import diabetes, recsys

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
    "Comparison",
    "DelayedEffects",
    "DoseResponse",
    "DoubleFQI",
    "DropoutSensitivity",
    "Estimand",
    "Estimate",
    "Estimator",
    "FiniteMDP",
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


def __getattr__(name: str) -> ModuleType:
    """Import the applications on first use, since most programs need neither."""
    if name in ("diabetes", "recsys"):
        return importlib.import_module(f"rlinfer.{name}")
    raise AttributeError(f"module 'rlinfer' has no attribute {name!r}")

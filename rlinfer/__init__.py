"""Confidence intervals and tests for the value of policies in sequential decisions."""

from rlinfer import datasets, environments
from rlinfer.action_sets import RLCP, ThresholdCalibrator
from rlinfer.errors import RLInferError, RLInferWarning
from rlinfer.estimators.methods import AIPW, DRL, IPW
from rlinfer.estimators.optimal import Optimal
from rlinfer.files import read_table
from rlinfer.finite import FiniteMDP
from rlinfer.learners import FQI, GGQ, DoubleFQI, LearnedPolicy
from rlinfer.model import ValueModel, fit
from rlinfer.online import OnlineEvaluation
from rlinfer.policies import always, epsilon_greedy, randomized, rule
from rlinfer.results import Comparison, ValueResults, load
from rlinfer.studies import coverage_study, plan_sample_size, select_basis

__version__ = "0.1.0"

__all__ = [
    "AIPW",
    "DRL",
    "FQI",
    "GGQ",
    "IPW",
    "RLCP",
    "Comparison",
    "DoubleFQI",
    "FiniteMDP",
    "LearnedPolicy",
    "OnlineEvaluation",
    "Optimal",
    "RLInferError",
    "RLInferWarning",
    "ThresholdCalibrator",
    "ValueModel",
    "ValueResults",
    "always",
    "coverage_study",
    "datasets",
    "environments",
    "epsilon_greedy",
    "fit",
    "load",
    "plan_sample_size",
    "randomized",
    "read_table",
    "rule",
    "select_basis",
]

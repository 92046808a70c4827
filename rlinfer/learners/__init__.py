"""Learning a policy from transitions."""

from rlinfer.learners.fitted_q import FQI, DoubleFQI
from rlinfer.learners.gradient import GGQ
from rlinfer.learners.learned import LearnedPolicy
from rlinfer.learners.q_function import QFunction
from rlinfer.learners.rules.classes import LinearRule, Tree
from rlinfer.learners.training import Learner, Trainer

__all__ = [
    "FQI",
    "GGQ",
    "DoubleFQI",
    "LearnedPolicy",
    "Learner",
    "LinearRule",
    "QFunction",
    "Trainer",
    "Tree",
]

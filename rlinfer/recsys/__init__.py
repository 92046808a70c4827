"""The recommendation study of Si and Wei (arXiv:2610.08743), for any log of responses.

Read a log, fit a response model to it, and run the agents in the simulator that it drives. Only
the training of the agents needs PyTorch, the extra ``deep``.
"""

from rlinfer.recsys.configuration import Configuration, grid, paper_configurations
from rlinfer.recsys.evaluation import evaluate
from rlinfer.recsys.fitting import fit_response_model
from rlinfer.recsys.log import InteractionLog, read_log
from rlinfer.recsys.readers import read_kuairand, read_movielens
from rlinfer.recsys.response import Histories, ResponseModel
from rlinfer.recsys.results import StudyResults
from rlinfer.recsys.settings import AGENTS, ALL_AGENTS, Settings, Tuning
from rlinfer.recsys.simulator import Sessions, Simulator
from rlinfer.recsys.study import run_study
from rlinfer.recsys.synthetic import simulate_log, synthetic_response_model
from rlinfer.recsys.validation import validate_response_model

__all__ = [
    "AGENTS",
    "ALL_AGENTS",
    "Configuration",
    "Histories",
    "InteractionLog",
    "ResponseModel",
    "Sessions",
    "Settings",
    "Simulator",
    "StudyResults",
    "Tuning",
    "evaluate",
    "fit_response_model",
    "grid",
    "paper_configurations",
    "read_kuairand",
    "read_log",
    "read_movielens",
    "run_study",
    "simulate_log",
    "synthetic_response_model",
    "validate_response_model",
]

"""Exact values, and the theory of action sets, for finite MDPs."""

from rlinfer.finite.bounds import Bound
from rlinfer.finite.control import Decomposition, RestrictedOptimum
from rlinfer.finite.mdp import FiniteMDP
from rlinfer.finite.thresholds import BestThreshold

__all__ = ["BestThreshold", "Bound", "Decomposition", "FiniteMDP", "RestrictedOptimum"]

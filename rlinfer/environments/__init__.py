"""Simulators whose true values are known."""

from rlinfer.environments.environment import Environment, Truth
from rlinfer.environments.scenarios import scenario

__all__ = ["Environment", "Truth", "scenario"]

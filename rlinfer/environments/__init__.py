"""Simulators whose true values are known."""

from rlinfer.environments.environment import Environment, Truth
from rlinfer.environments.gym import rollout
from rlinfer.environments.scenarios import scenario

__all__ = ["Environment", "Truth", "rollout", "scenario"]

"""Whatever a user calls a policy, turned into action probabilities."""

from rlinfer.policies.base import Behavior, Policy
from rlinfer.policies.reading import BEHAVIOR, OPTIMAL, Reader, named
from rlinfer.policies.written import always, epsilon_greedy, randomized, rule, sequence

__all__ = [
    "BEHAVIOR",
    "OPTIMAL",
    "Behavior",
    "Policy",
    "Reader",
    "always",
    "epsilon_greedy",
    "named",
    "randomized",
    "rule",
    "sequence",
]

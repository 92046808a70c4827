"""The scenarios of the value-inference paper, by name."""

from typing import Literal, overload

from rlinfer.arguments import one_of
from rlinfer.environments.cliff import CliffWalking
from rlinfer.environments.environment import Environment
from rlinfer.environments.linear import LinearScenario


@overload
def scenario(name: Literal["A", "B", "D"]) -> LinearScenario: ...
@overload
def scenario(name: str) -> Environment: ...
def scenario(name: str) -> Environment:
    """Return one of the paper's simulators.

    Parameters
    ----------
    name : {"A", "B", "C", "D"}
        A and B have two continuous states and two actions, which are randomised in A and depend
        on the state in B. C is Cliff Walking. D is A with actions that do nothing, so that every
        policy is optimal.

    Examples
    --------
    >>> env = scenario("B")
    >>> env.simulate(n=25, horizon=30, seed=0).columns.tolist()
    ['id', 't', 'x1', 'x2', 'action', 'reward']
    >>> round(env.value("x1 > 0 and x2 > 0", gamma=0.5), 3)
    0.288
    """
    name = one_of("name", name, ("A", "B", "C", "D"))
    if name == "C":
        return CliffWalking()
    return LinearScenario(f"Scenario {name}", confounded=name == "B", effect=name != "D")

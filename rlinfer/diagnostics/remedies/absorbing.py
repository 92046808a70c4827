"""The remedy that lets a fit have the fixed effects which its call kept out."""

from collections.abc import Hashable

from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.remedies.remedy import Remedy
from rlinfer.selection.panel.obstacles import Obstacle, Part, Reason


def absorbing(obstacle: Obstacle, call: Call) -> list[Remedy]:
    """Offer fixed effects of the subjects and the time, if the `obstacle` is the call's own doing.

    Any other column that the call absorbs stays.
    """
    if obstacle.reason is Reason.NOT_THE_SIEVE:
        return [Remedy({"method": "sieve"}, "sure")]
    if obstacle.reason is not Reason.LEFT_OUT:
        return []
    formula = call.design.formula
    obstacles = call.specification.obstacles
    columns: dict[Part, Hashable] = {"subjects": formula.id, "time": formula.time}
    left_out = Obstacle(Reason.LEFT_OUT)
    wanted = [name for part, name in columns.items() if obstacles.get(part) == left_out]
    named = call.absorb or ()
    names_others = not set(named) <= set(columns.values())
    if names_others and None not in wanted:
        return [Remedy({"absorb": [*named, *wanted]}, "sure")]
    return [Remedy({"absorb": "auto"}, "sure")]

"""The action's part of a formula: a label, a dose, or several of them joined as ``a:b``."""

import ast
from collections.abc import Mapping
from typing import Any

from rlinfer.errors import RLInferError
from rlinfer.formula.expression import Expression, parse_tree
from rlinfer.formula.names import Names, check_size, split_outside_brackets
from rlinfer.formula.terms import BORROWED, Factor, read_factor

# The wrapper of a dose whose basis is automatic. The others are bases that are used as written.
CONTINUOUS = "continuous"
_WRITTEN = ("linear", "s", *BORROWED)
# Each dose has a product with every other, and with the state.
_MAX_DOSES = 10
_ROLE = "the formula's action"


def parse_action(
    text: str, names: Names, context: Mapping[str, Any]
) -> tuple[Expression, tuple[Factor, ...]]:
    """Return the whole action without its wrappers, and each of its parts.

    A part that has a wrapper is a dose. One that has none is a label, unless the table turns out
    to hold too many values for that.
    """
    check_size(text, _ROLE)
    pieces = split_outside_brackets(text, ":")
    parts = tuple(_read_part(piece, names, context) for piece in pieces)
    doses = sum(bool(part.wrapper) for part in parts)
    if doses > _MAX_DOSES:
        raise RLInferError(
            f"The action has {doses} doses, and the limit is {_MAX_DOSES}. Put those that no "
            "policy changes in the state."
        )
    if doses:
        text = ":".join(part.expressions[0].written for part in parts)
    return Expression.parse(text, names, context, _ROLE).with_hindsight(), parts


def _read_part(text: str, names: Names, context: Mapping[str, Any]) -> Factor:
    disguised = names.disguise(text, _ROLE).strip()
    tree = parse_tree(disguised, names, _ROLE)
    wrapper = getattr(getattr(tree, "func", None), "id", "")
    options: Mapping[str, Any] = {}
    if wrapper in _WRITTEN and not callable(context.get(wrapper)):
        factor = read_factor(disguised, names, context)
        (item,) = factor.expressions
        options = factor.options
    elif wrapper == CONTINUOUS:
        assert isinstance(tree, ast.Call)
        if len(tree.args) != 1 or tree.keywords:
            raise RLInferError(
                f"`{text.strip()}` is malformed. Write continuous(dose), continuous(a):"
                "continuous(b) for two doses, or s(dose, df=4) to choose the size of its spline."
            )
        item = Expression.from_tree(tree.args[0], names, context)
    else:
        wrapper = ""
        item = Expression.from_tree(tree, names, context)
    return Factor(wrapper, (item.with_hindsight(),), options, names.restore(disguised))

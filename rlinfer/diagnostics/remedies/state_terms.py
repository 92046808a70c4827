"""The remedies and questions that write the formula's state in another way."""

from collections.abc import Iterator, Sequence

from rlinfer.data.states import Variable
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.remedies.formula_edits import adding, with_state, wrapping
from rlinfer.diagnostics.remedies.remedy import Remedy, Standing
from rlinfer.finding import Advice
from rlinfer.formula.expression import Expression

# More terms than this are described, and not written out.
_MAX_WRITTEN = 4
# One question names at most this many columns.
_MAX_NAMED = 3


def added_terms(call: Call, terms: Sequence[str], standing: Standing = "likely") -> Remedy:
    """Return the remedy that adds some terms to the state."""
    formula = adding(call.design.formula, terms)
    return Remedy({"formula": formula}, standing, edit=f"add {' + '.join(terms)} to the state")


def plain_terms(call: Call) -> Remedy:
    """Return the remedy that leaves the shape of each numeric variable to the automatic basis."""
    terms = []
    for variable in _own_variables(call):
        written = variable.expression.written
        is_plain = variable.levels is None or variable.expression in call.design.formula.plain
        terms.append(written if is_plain else f"C({written})")
    return _new_state(call, terms, "likely", "write each state variable as a plain term")


def smaller_basis(call: Call) -> Iterator[Remedy]:
    """Offer a penalty, and then straight lines, unless the state is linear already."""
    formula = call.design.formula
    penalty = call.specification.sieve.penalty
    wrappers = [formula.wrappers(variable.expression) for variable in call.numeric_variables]
    if all(each == {"linear"} for each in wrappers):
        return
    if penalty == 0:
        yield Remedy({"penalty": None}, "doubtful")
    if not formula.plain and not penalty:
        yield Remedy({"penalty": "auto"}, "doubtful")
    terms = []
    for variable in _own_variables(call):
        function = "linear" if variable.levels is None else "C"
        terms.append(f"{function}({variable.expression.written})")
    yield _new_state(call, terms, "doubtful", "put each numeric variable in linear()")


def wrapped_columns(
    call: Call, function: str, columns: Sequence[Expression], condition: str
) -> Iterator[Advice]:
    """Offer a `function` around the first few of some columns, as one question.

    The `condition` has ``{}`` where their names go.
    """
    columns = columns[:_MAX_NAMED]
    formula = wrapping(call.design.formula, function, columns)
    if formula != wrapping(call.design.formula, function, []):
        names = " and ".join(f"`{item.text}`" for item in columns)
        terms = " and ".join(f"{function}({item.written})" for item in columns)
        yield Advice(f"write {terms}", {"formula": formula}, condition=condition.format(names))


def _own_variables(call: Call) -> list[Variable]:
    """List the state's variables, but for the indicators of gaps that any formula would get."""
    space = call.design.space
    return [variable for variable in call.variables if not space.marks_gaps(variable.expression)]


def _new_state(call: Call, terms: list[str], standing: Standing, description: str) -> Remedy:
    if len(terms) <= _MAX_WRITTEN:
        description = f"write the state as {' + '.join(terms)}"
    formula = with_state(call.design.formula, terms)
    return Remedy({"formula": formula}, standing, edit=description)

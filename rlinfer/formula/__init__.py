"""The formula ``reward ~ state | action | id | time``, from its text to computable expressions.

Each module imports only those that are listed before it.

- `inputs`: what an expression reads, which is a column at some lag or a history term.
- `names`: the scanning of the text, in which each column's name is swapped for an alias.
- `syntax` and `functions`: reading a syntax tree, and the functions that it may call.
- `rewriting`: making Python's operators act on whole columns.
- `missing`: which missing inputs make a result missing.
- `across_rows`: freezing summaries such as ``x.mean()``, and refusing other uses of other rows.
- `expression`: one parsed expression, which can be evaluated on any rows.
- `terms`: the terms of the state, such as ``te(x, y)``.
- `action`: the parts of the action, which are labels or doses.
- `roles`: the whole formula, with the role of each column.
- `indicators`: the variables that say whether a value is missing, and their terms.
"""

from rlinfer.formula.inputs import Input
from rlinfer.formula.roles import Formula

__all__ = ["Formula", "Input"]

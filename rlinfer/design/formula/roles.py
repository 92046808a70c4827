"""The formula ``reward ~ state | action | id | time``, and the roles it gives to columns."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlinfer.design.formula.expression import Expression
from rlinfer.design.formula.names import Names, check_size, split_outside_brackets
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.formula.terms import Term, parse_terms
from rlinfer.errors import RLInferError, shown


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `plain` variables get the automatic sieve; `terms` are used as written."""

    text: str
    reward: Expression
    plain: tuple[Expression, ...]
    terms: tuple[Term, ...]
    action: Expression
    id: Hashable
    time: Hashable | None

    @property
    def variables(self) -> tuple[Expression, ...]:
        """Every state variable, once."""
        wrapped = (item for term in self.terms for factor in term for item in factor.expressions)
        return tuple(dict.fromkeys((*self.plain, *wrapped)))

    @property
    def state_inputs(self) -> tuple[Input, ...]:
        return tuple(dict.fromkeys(key for item in self.variables for key in item.inputs))

    @property
    def action_is_column(self) -> bool:
        return self.action.is_column and self.action.inputs[0].lag == 0

    def wrappers(self, variable: Expression) -> set[str]:
        """The ways in which a variable is used; "plain" means by the automatic sieve."""
        factors = (factor for term in self.terms for factor in term)
        used = {factor.wrapper for factor in factors if variable in factor.expressions}
        return used | {"plain"} if variable in self.plain else used

    def with_state(self, columns: Collection[Hashable]) -> "Formula":
        """Add columns to the plain state variables."""
        added = map(Expression.of_column, columns)
        return replace(self, plain=tuple(dict.fromkeys((*self.plain, *added))))

    def mapped(self, change: Callable[[Expression], Expression]) -> "Formula":
        """Apply `change` to every expression."""
        new = {variable: change(variable) for variable in self.variables}
        factors = {
            factor: replace(factor, expressions=tuple(new[item] for item in factor.expressions))
            for term in self.terms
            for factor in term
        }
        return replace(
            self,
            reward=change(self.reward),
            action=change(self.action),
            plain=tuple(new[variable] for variable in self.plain),
            terms=tuple(tuple(factors[factor] for factor in term) for term in self.terms),
        )


def formula_parts(text: str) -> list[str]:
    """Cut a formula into its reward, state, action, id and (if it has one) time."""
    if isinstance(text, str):
        check_size(text, "the formula")
        reward, *rest = split_outside_brackets(text, "~")
        parts = [part.strip() for part in (reward, *split_outside_brackets("~".join(rest), "|"))]
        if len(rest) == 1 and len(parts) in (4, 5) and all(parts):
            return parts
    raise RLInferError(
        f"The formula {shown(text)} is malformed. Write it as text of the form "
        '"reward ~ x1 + x2 | action | id" or "reward ~ x1 + x2 | action | id | time", with 1 '
        "for a model without state."
    )


def parse_formula(
    text: str, names: Names, context: Mapping[str, Any], taken: Collection[Hashable] = ()
) -> Formula:
    """Parse `text`. Columns in `taken` have other roles, so ``.`` leaves them out."""
    reward_text, state_text, action_text, *keys = formula_parts(text)
    reward = Expression.parse(reward_text, names, context, "the formula's reward")
    action = Expression.parse(action_text, names, context, "the formula's action")
    subject, *time = (names.find(key.strip("`"), "the formula") for key in keys)
    roles = {*taken, subject, *time, *(key.column for key in reward.inputs + action.inputs)}
    rest = [names.alias(column) for column in names.columns if column not in roles]
    # Bracketed groups keep the parser's recursion shallow, however many columns there are.
    others = " + ".join(f"({' + '.join(rest[at : at + 50])})" for at in range(0, len(rest), 50))
    terms = parse_terms(names.disguise(state_text, "the state", f"({others or 1})"), names, context)

    def is_plain(term: Term) -> bool:
        return len(term) == 1 and not term[0].wrapper

    formula = Formula(
        text=" ".join(text.split()),
        reward=reward,
        plain=tuple(dict.fromkeys(term[0].expressions[0] for term in terms if is_plain(term))),
        terms=tuple(term for term in terms if not is_plain(term)),
        action=action,
        id=subject,
        time=time[0] if time else None,
    )
    _check_roles(formula)
    return formula


def _check_roles(formula: Formula) -> None:
    for key in formula.state_inputs:
        if key.lag < 0:
            raise RLInferError(
                f"The state has `{key.name}`, which is not known when the action is chosen. "
                "lead() belongs in the reward."
            )
        if formula.action.is_column and key in formula.action.inputs:
            raise RLInferError(
                f"The action `{key.name}` is also in the state. Each action already has its own "
                f"coefficients: remove it, or write lag({key.name}) for the previous action."
            )
    keys = [formula.id, formula.time, formula.action.inputs[0].column]
    if len(set(keys)) < len(keys):
        raise RLInferError(
            f"The formula {shown(formula.text)} gives one column two roles. The action, the id "
            "and the time must be different columns."
        )

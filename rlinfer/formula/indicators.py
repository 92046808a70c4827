"""Indicators of missing values, and their place among a formula's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlinfer.formula.expression import Expression
from rlinfer.formula.inputs import Input
from rlinfer.formula.roles import Formula
from rlinfer.formula.terms import Factor, Term


def indicator_of(inputs: Sequence[Input]) -> Expression:
    """Return ``x.isna()``; or for inputs that are missing together, ``x.isna() or z.isna()``."""
    each = list(map(Expression.of_input, inputs))
    return Expression(
        source=_source(len(inputs)),
        inputs=tuple(inputs),
        text=" or ".join(f"{item.text}.isna()" for item in each),
        written=" or ".join(f"{item.written}.isna()" for item in each),
    )


def is_indicator(item: Expression) -> bool:
    """Tell whether an expression says only whether its inputs are missing."""
    return item.source == _source(len(item.inputs))


def with_indicators(formula: Formula, indicators: Sequence[Expression]) -> Formula:
    """Put each indicator wherever a variable stands that needs one of its inputs.

    Beside a plain variable it is plain too. A written term is followed by its copy in which the
    indicator replaces that variable, so ``te(x, z)`` by ``C(x.isna()):te(z)``.
    """
    plain = list(formula.plain)
    terms = list(formula.terms)
    for indicator in indicators:
        if any(_is_marked(item, indicator) for item in formula.plain):
            plain.append(indicator)
        for term in list(terms):
            if any(_is_marked(item, indicator) for own in term for item in own.expressions):
                factor = Factor("C", (indicator,), {}, f"C({indicator.text})")
                terms.append((factor, *_unmarked(term, indicator)))
    distinct = {tuple(factor.text for factor in term): term for term in terms}
    return replace(formula, plain=tuple(dict.fromkeys(plain)), terms=tuple(distinct.values()))


def _source(inputs: int) -> str:
    tests = [f"_input{number}.isna()" for number in range(inputs)]
    return tests[0] if inputs == 1 else f"_or({', '.join(tests)})"


def _is_marked(item: Expression, indicator: Expression) -> bool:
    return not set(item.fillable).isdisjoint(indicator.inputs)


def _unmarked(term: Term, indicator: Expression) -> Iterator[Factor]:
    """Yield the term's factors without the variables whose gaps the indicator marks."""
    for factor in term:
        kept = [at for at, item in enumerate(factor.expressions) if not _is_marked(item, indicator)]
        if len(kept) == len(factor.expressions):
            yield factor
        elif kept:
            expressions = tuple(factor.expressions[at] for at in kept)
            options = dict(factor.options)
            if "df" in options:
                options["df"] = [options["df"][at] for at in kept]
            text = f"{factor.wrapper}({', '.join(item.text for item in expressions)})"
            yield Factor(factor.wrapper, expressions, options, text)

"""The wrapped terms of a formula, built as they are written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from math import prod

from rlinfer import limits
from rlinfer.basis.products import Product, all_products
from rlinfer.basis.variables.marginals import Borrowed, Line, Marginal, Spline
from rlinfer.basis.variables.profile import Profile
from rlinfer.basis.variables.scales import Scale
from rlinfer.basis.variables.wavelets import Wavelet
from rlinfer.errors import RLInferError
from rlinfer.formula.expression import Expression
from rlinfer.formula.terms import BORROWED, Factor, Term


def too_large(what: str, size: float, fix: str = "") -> RLInferError:
    """Return the error for a basis of `size` functions, which is past the limits."""
    usual = (
        "Lower `df`, group rare levels, or write the variables as plain terms and let the "
        "automatic sieve size itself."
    )
    return RLInferError(
        f"{what} has {size:,.0f} functions. The limit is {limits.BASIS_FOR_ONE_ACTION:,} for one "
        f"action and {limits.BASIS_FOR_ALL_ACTIONS:,} for all together. {fix or usual}"
    )


def written_products(
    terms: Sequence[Term], profiles: Mapping[Expression, Profile]
) -> list[Product]:
    """Expand the terms into products of marginals."""
    factors = dict.fromkeys(chain.from_iterable(terms))
    marginals = {factor: list(written_marginals(factor, profiles)) for factor in factors}
    products: list[Product] = []
    for term in terms:
        size = prod(
            len(marginal) + _spans_constant(factor, profiles)
            for factor in term
            for marginal in marginals[factor]
        )
        if size > limits.BASIS_FOR_ONE_ACTION:
            raise too_large(f"`{':'.join(factor.text for factor in term)}`", size)
        choices = []
        for factor in term:
            own = all_products(marginals[factor])
            choices.append([(), *own] if _spans_constant(factor, profiles) else own)
        products += [tuple(chain.from_iterable(parts)) for parts in product(*choices)]
    present = set(map(frozenset, [(), *products]))

    def centred(factor: Marginal, factors: Product) -> Marginal:
        # Centring keeps the span only if the product without this variable is there too.
        if isinstance(factor, Line) and frozenset(factors) - {factor} in present:
            scale = profiles[factor.variable.expression].standard
            far = abs(scale.center) > 30 * scale.spread
            return Line(replace(scale, spread=1.0)) if far else factor
        return factor

    return [tuple(centred(factor, factors) for factor in factors) for factors in products]


def _spans_constant(factor: Factor, profiles: Mapping[Expression, Profile]) -> bool:
    """Whether a factor holds the constant, so that its products bring in lower orders."""
    is_text = profiles[factor.expressions[0]].variable.coding.kind == "labels"
    return factor.wrapper in ("te", "s", "wavelet", "C") or is_text


def written_marginals(factor: Factor, profiles: Mapping[Expression, Profile]) -> Iterator[Marginal]:
    """Yield the functions of each variable that a factor wraps."""
    wrapper = factor.wrapper
    options = factor.options
    for index, expression in enumerate(factor.expressions):
        profile = profiles[expression]
        variable = profile.variable
        if wrapper == "C" or (variable.coding.kind == "labels" and wrapper in ("", "te")):
            indicators = profile.indicators()
            if len(indicators):
                yield indicators
        elif variable.coding.kind == "labels":
            raise RLInferError(
                f"`{factor.text}` needs numbers, but `{variable.name}` holds labels. Write "
                f"C({variable.name}), or convert the column to numbers."
            )
        elif wrapper in ("te", "s"):
            df = options["df"][index]
            yield Spline.learn(profile.standard, profile.ordered, df, options["kind"])
        elif wrapper == "wavelet":
            level = options["level"]
            family = options["family"]
            yield Wavelet.learn(profile.standard, profile.ordered, level, family)
        elif wrapper in BORROWED:
            yield Borrowed.learn(variable, profile.ordered, wrapper, options, factor.text)
        else:
            yield Line(Scale(variable))

"""The header of a fit's summary."""

from collections.abc import Mapping

from rlinfer.design.basis import Basis, Cells
from rlinfer.design.basis.sizing import describe
from rlinfer.design.table.build import Design
from rlinfer.errors import counted
from rlinfer.estimators.reference import Reference
from rlinfer.model.learning import Learning
from rlinfer.model.options import Options

_COVARIANCES = {
    "HC2": "HC2 (sandwich, corrected for leverage)",
    "HC0": "HC0 (sandwich)",
    "cluster": "clustered by subject",
}


def header(
    design: Design,
    basis: Basis | Cells,
    reference: Reference,
    options: Options,
    learnings: Mapping[str, Learning],
) -> list[tuple[str, str]]:
    formula, space, census, gamma = (
        design.formula,
        design.space,
        design.sample.census,
        options.gamma,
    )
    counts = [
        f"{label} ({n:,})" for label, n in zip(space.actions.labels, census.actions, strict=True)
    ]
    actions = ", ".join(counts) if len(counts) <= 10 else counted(len(counts), "label")
    if space.availability:
        actions += f"; limited by {', '.join(map(str, design.layout.availability_columns))}"
    episodes = f", in {counted(design.episodes, 'episode')}" * (design.layout.terminal is not None)
    total = "discounted sum of" if gamma else "next"
    start = "in" if reference.size == 1 else "from"
    facts = [
        ("Formula", formula.text),
        (
            "Estimand",
            f"expected {total} {formula.reward.text}, starting {start} {reference.description}",
        ),
        ("Discount", f"gamma = {gamma:g} (horizon 1/(1 - gamma) = {1 / (1 - gamma):.4g})"),
        ("Subjects", f"{census.subjects:,}{episodes}"),
        ("Transitions", f"{design.account.used:,}"),
        ("Rows", str(design.account)),
        ("Clock", design.clock.description),
        ("State", ", ".join(variable.name for variable in space.variables.values()) or "none"),
        ("Actions", actions),
        ("Basis", describe(basis) + f"; ridge {options.ridge:g}" * (options.ridge > 0)),
    ]
    if options.method is not None:
        facts.append(("Method", f"{options.method.description}, for the fixed policies"))
    facts += [
        ("Learner", f"{name}: " * (len(learnings) > 1) + learning.description)
        for name, learning in learnings.items()
    ]
    return [*facts, ("Covariance", f"{_COVARIANCES[options.cov_type]}; t intervals")]

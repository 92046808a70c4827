"""The words for every cause that a check can find."""

from dataclasses import dataclass

from rlinfer.diagnostics.weighting_wording import WEIGHTING


@dataclass(frozen=True)
class Wording:
    """`sentence` is filled in from a finding, and `detail` follows each policy's name in it."""

    check: str
    sentence: str
    detail: str = ""


_BLOCKS = (
    " Collect more data, ask for fewer blocks, simplify the state, or use a reference within the "
    'data, such as "pooled".'
)

WORDING = {
    **{cause: Wording(*words) for cause, words in WEIGHTING.items()},
    "assumption": Wording(
        "assumption",
        "The estimates assume that the state holds everything that affects both the action and "
        "what follows, with the same dynamics for all subjects and times. The data cannot confirm "
        "this.",
    ),
    "checks off": Wording("checks", "The basis and Markov checks were switched off."),
    # The policies.
    "outside the state": Wording(
        "policy",
        "The policy {policies} reads {columns}, which the state does not hold. Its value is right "
        "only if that says nothing of what follows, given the state. Add it to the formula.",
    ),
    "own data": Wording(
        "policy",
        "The policy {policies} was learned from these same data, so its value is too high and its "
        'interval invalid. Use policy="optimal", which evaluates each learned policy on data that '
        "it has not seen.",
    ),
    "left out": Wording(
        "policy",
        "{policies} is left out: where that action is unavailable, it does not say which of the "
        "others to take. Write it as an rl.rule that does.",
    ),
    "smooth behavior": Wording(
        "behavior",
        "At a single state the behavior's value needs a behavior that is smooth in the state. If "
        "a protocol with a threshold chose the actions, pass that protocol as a policy instead.",
    ),
    "learned": Wording(
        "optimal",
        "The interval for {policies} is for the policies learned along the way, whose value rises "
        "to the optimum as the data grow. Its lower end also bounds the optimum.",
    ),
    "no blocks": Wording(
        "optimal",
        "There is no estimate for {policies}. The {statistic:,} transitions cannot be cut into "
        "two or more sound blocks, one to learn on and one to evaluate on." + _BLOCKS,
    ),
    "unsound blocks": Wording(
        "optimal",
        "There is no estimate for {policies}. No cut gave sound blocks: of {count} blocks by "
        "{by}, block {number} {flaw}." + _BLOCKS,
    ),
    "not converged": Wording(
        "learner",
        "The learner of {policies} did not converge. The interval holds for the policies it "
        "reached, which may be far from the best. Raise its `max_iter`, lower `gamma` or use a "
        "smaller basis.",
    ),
    # The weights.
    "no support": Wording(
        "support",
        "Support: there is no estimate for {policies}, since the data cover under {least:.0%} of "
        "the states and actions to come. Choose a policy nearer to what was done, use a coarser "
        "state, or declare impossible actions with `available`.",
        " (support {statistic:.3f})",
    ),
    "support": Wording(
        "support",
        "Support: some states and actions to come have no data under {policies}. The actions "
        "observed there stand in for them, which biases the value. Collect more data, or use a "
        "coarser state.",
        " (support {statistic:.3f})",
    ),
    "extrapolation": Wording(
        "extrapolation",
        "Extrapolation: the index is above {most:g} for {policies}, so the value rests on the "
        "shape of the basis where there are few data. Choose a policy or a reference nearer to "
        "the data, lower `gamma`, or take any clock out of the state.",
        " ({statistic:.1f})",
    ),
    "clock in the state": Wording(
        "extrapolation",
        "Extrapolation: `{variable}` only {verb}, and about {statistic:.0%} of the discounted "
        "future lies beyond its last value in the data. Take it out of the state, lower `gamma`, "
        "or mark the end of the study as `terminal`.",
    ),
    "thin data": Wording(
        "thin data",
        "Thin data: few observations carry {policies}, and the interval may be too short. Collect "
        "more subjects or times, simplify the state, or give a fixed `reference` if the subjects "
        "are few.",
        " (effective size {statistic:,.0f}, {df:,.0f} degrees of freedom)",
    ),
    "no variation": Wording(
        "thin data",
        "Thin data: the residuals of {policies} do not vary at all, so the interval has no "
        "length. Unless the process is deterministic, collect more data.",
    ),
    "range": Wording(
        "range",
        "Range: the rewards allow values from {low:.4g} to {high:.4g}, which excludes {policies}. "
        "Either the reference is far from the data, or the equation is nearly singular: use a "
        "nearer reference or a smaller basis, and failing those a `ridge`.",
        " ({statistic:.4g})",
    ),
    "unsupported states": Wording(
        "support",
        "Support: from {states} of {where} the policy goes where there are no data. Values there "
        "are biased, and NaN below support {least}. Predict nearer to the data, or use a coarser "
        "state.",
    ),
    "thin states": Wording(
        "thin data",
        "Thin data: at {states} of {where} the interval rests on one or two observations. Predict "
        "nearer to the data.",
    ),
    # The model.
    "basis": Wording(
        "basis",
        "Basis: more knots and products move the value of {policies}, so the basis is too coarse "
        "and the interval may miss. Raise `df`, add te() of the variables that act together, or "
        "see rl.select_basis.",
        " (by {statistic:+.3g})",
    ),
    "smaller basis": Wording(
        "basis",
        "A few extreme states made the equation of {policies} nearly singular, so it was solved "
        "on a smaller basis: {basis}.",
    ),
    "missing products": Wording(
        "basis",
        "The data are too few for every pairwise product of the state variables, so the basis "
        'assumes that the missing ones do not matter. With many variables, method="drl" and a '
        "tree-based regressor assume less.",
    ),
    "subjects differ": Wording(
        "markov",
        "Markov check: subjects differ in lasting ways that the state does not hold, under "
        "{policies}. {remedy}",
        " ({p})",
    ),
    "memory": Wording(
        "markov",
        "Markov check: the previous step predicts what the state does not, under {policies}, so "
        "the value may be biased. {remedy}",
        " ({p})",
    ),
    # The table.
    "reading": Wording("{check}", "{text}"),
    "lost rows": Wording(
        "lost rows",
        "Lost rows: {rows} ({statistic:.1%}) had a missing value or a gap. Dropping them is valid "
        "only if, given the state and action, being observed is unrelated to the reward and the "
        "next state. If it may be related, add its cause to the state, or fill the values in.",
    ),
    "unusable endings": Wording(
        "endings",
        "Endings: {statistic:,} of the {marked} where `{column}` is true lack a state, an action "
        "or a reward, so those endings were lost. Mark the row whose action and reward are the "
        "last, not the state that follows it.",
    ),
    "trailed endings": Wording(
        "endings",
        "Endings: a row with no action follows {statistic:,} of the {marked} where `{column}` is "
        "true, and was taken as the first state of a new episode. If it is the state in which the "
        "process ended, remove it.",
    ),
    "outliers": Wording(
        "outliers",
        "Outliers: `{variable}` lies far outside its bulk in {states} of {where}, and was held "
        "between {low:.4g} and {high:.4g}. If those are codes such as 999, make them missing; if "
        "they are real, transform the variable.",
    ),
}

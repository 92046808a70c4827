"""The words for what is found of learned policies: each cause's check, sentence and detail."""

LEARNING: dict[str, tuple[str, ...]] = {
    "own data": (
        "policy",
        "The policy {policies} was learned from these same data, so its value is too high and its "
        'interval invalid. Use policy="optimal", which evaluates each learned policy on data that '
        "it has not seen.",
    ),
    "maximised event": (
        "optimal",
        "The learned policy makes `{reward}` as likely as it can. If that event is a bad one, "
        "pass minimize=True.",
    ),
    "no direction": (
        "optimal",
        "No optimal policy was learned, because `{reward}` is an event that may be good or bad. "
        "Pass minimize=True for the policy that makes it rarest, or minimize=False for the one "
        "that makes it likeliest.",
    ),
    "learned": (
        "optimal",
        "The interval for {policies} is for the policies learned along the way, whose value {way} "
        "to {best} as the data grow. Its {end} end also bounds the optimum.",
    ),
    "learned within a budget": (
        "optimal",
        "The interval for {policies} is for the policies learned along the way, whose value nears "
        "{best} within the budget as the data grow. They keep to the budget by estimate; the "
        "cost's own interval says what they spent.",
    ),
    "uneven spending": (
        "budget",
        "A budget weighs decisions as the value does, so here it holds the first few. Over all the "
        "observed states, a decision would cost otherwise under {policies}. To spread the budget "
        'over those, pass reference="pooled".',
        " ({statistic:.3g})",
    ),
    "no blocks": (
        "optimal",
        "There is no estimate for {policies}. The {statistic:,} transitions cannot be cut into "
        "two or more sound blocks, one to learn on and one to evaluate on. {remedy}",
    ),
    "unsound blocks": (
        "optimal",
        "There is no estimate for {policies}. No cut gave sound blocks: of {count} blocks by "
        "{by}, block {number} {flaw}. {remedy}",
    ),
    "not converged": (
        "learner",
        "The learner of {policies} did not converge. The interval holds for the policies it "
        "reached, which may be far from the best. Raise its `max_iter`, lower `gamma` or use a "
        "smaller basis.",
    ),
    "merged blocks": (
        "optimal",
        "Of the blocks given for {policies}, {statistic} could not be evaluated alone. Each was "
        "joined to the next, or left out if it was the last.",
    ),
}

"""The words for what DRL, IPW and AIPW find: each cause's check, sentence and detail."""

_IMPOSSIBLE = (
    "If the action was impossible there, say so with `available`. Otherwise there is no remedy but "
    "a policy that keeps to what was done."
)
_BEYOND = "If the policy also leaves the states that have data, no method is a remedy."

WEIGHTING: dict[str, tuple[str, ...]] = {
    "unchecked": (
        "checks",
        "The basis and Markov checks apply to the sieve, so DRL's estimates have not had them.",
    ),
    # The propensities.
    "no overlap": (
        "support",
        "Support: there is no estimate for {policies}. It takes the action {action} where that has "
        "a propensity of 0 or was never taken, in the state or after the action before, so no "
        "weight can stand for it. " + _IMPOSSIBLE,
        " ({statistic:.0%} of its future is lost)",
    ),
    "overlap": (
        "support",
        "Support: {policies} takes the action {action} where that has a propensity of 0 or was "
        "never taken, in the state or after the action before. No weight can stand for it there, "
        "which can bias the value. " + _IMPOSSIBLE,
        " ({statistic:.1%} of its future is lost)",
    ),
    "wrong propensities": (
        "propensities",
        "Propensities: in some states the actions of {policies} were taken less often than the "
        "propensities say. A column must hold the probability of the action that was taken. "
        "Correct it, or leave `propensity` out to have them estimated.",
        " (its weights average {statistic:.2f} there, not 1)",
    ),
    "rare actions": (
        "support",
        "Support: in some states the actions of {policies} were taken less often than the "
        "estimated propensities say, or never. If the true propensities are known, give them as "
        "`propensity`. Otherwise there is no remedy but a policy nearer to what was done.",
        " (its weights average {statistic:.2f} there, not 1)",
    ),
    # The weights along trajectories.
    "behavior with memory": (
        "propensities",
        "Propensities: the behavior depends on the action before, and the propensities do not. "
        "Their product is then the wrong weight for {policies}. {remedy}",
        " (after some action its ratios average {statistic:.2f}, not 1)",
    ),
    "settled actions": (
        "propensities",
        "The given propensities allow a change of action where none ever came, as when an arm is "
        "assigned once. On those {statistic:,.0f} rows the action was taken as certain.",
    ),
    "no weights": (
        "weights",
        "There is no estimate for {policies}: no trajectory keeps to it for long enough. Use "
        'method="sieve", which needs no product of ratios. ' + _BEYOND,
    ),
    "truncation": (
        "truncation",
        "IPW stops where nobody is followed any further, so it has no data on the later rewards of "
        "{policies}. They are counted by {remedy}.",
        " (a share of {statistic:.2g} of its future, worth about {lost:.2g} in size)",
    ),
    "dead weights": (
        "weights",
        "The importance weights die out: hardly any trajectory keeps to {policies} for long, so "
        "IPW misses its later rewards and the interval does not show it. {remedy} " + _BEYOND,
        " ({statistic:.0%} of its future rests on under 5 episodes)",
    ),
    "dead augmented weights": (
        "weights",
        "The importance weights die out: hardly any trajectory keeps to {policies} for long, so "
        "they add noise to AIPW's Q-function and cannot correct it. {remedy} " + _BEYOND,
        " ({statistic:.0%} of its future rests on under 5 episodes)",
    ),
    "short weights": (
        "weights",
        "The importance weights of {policies} fall short, which pulls the value towards 0 by more "
        "than the interval shows. {remedy}",
        " (they average {statistic:.2f}, not 1)",
    ),
    "few episodes": (
        "thin data",
        "Thin data: the importance weights of {policies} rest on a few subjects, and the interval "
        "may be too short. {remedy}",
        " (effective size {statistic:,.1f}, {df:,.0f} degrees of freedom)",
    ),
    "critic": (
        "truncation",
        "AIPW takes a real part of the value of {policies} from its Q-function, where the "
        "trajectories or their weights have ended. The interval allows for that function's "
        "noise, and assumes that the sieve suits it.",
    ),
    "critic beyond the data": (
        "extrapolation",
        "Extrapolation: past the trajectories' ends AIPW values {policies} by its Q-function "
        "alone, in states that have few data or none. There is no remedy but longer trajectories, "
        "or a lower `gamma` or `horizon`, which asks about a nearer future.",
        " (index {statistic:.1f}, support {support:.3f})",
    ),
    # DRL's density ratio.
    "wild ratio": (
        "extrapolation",
        "Extrapolation: DRL's weights for {policies} are large and of both signs, since it starts "
        "or goes where there are few data. {remedy}",
        " (index {statistic:.1f})",
    ),
    "regressor beyond the data": (
        "extrapolation",
        "Extrapolation: few of the data resemble the states in which {policies} would stay. DRL's "
        "weights cannot correct a `regressor` there, so the value may be biased. Use "
        'method="sieve", whose curves are checked, or a lower `gamma` or `horizon`.',
        " (negative weights {statistic:.0%})",
    ),
    "regressor at a point": (
        "thin data",
        "Thin data: a `regressor` has errors of its own at each state, which the interval for "
        "{policies} leaves out unless they average over 30 or more. Give `reference` more states, "
        'or use method="sieve".',
        " (the reference has {statistic:.0f})",
    ),
    "few weighted rows": (
        "thin data",
        "Thin data: DRL's weights for {policies} rest on a few transitions or first states, and "
        "the interval may be too short. {remedy}",
        " (effective size {statistic:,.0f}, {df:,.0f} degrees of freedom)",
    ),
    "weighted out of range": (
        "range",
        "Range: the rewards allow values from {low:.4g} to {high:.4g}, and uneven weights have "
        "carried {policies} outside them. {remedy}",
        " ({statistic:.4g})",
    ),
}

"""The list of all the checks."""

from rlinfer.diagnostics.check import Cause
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_estimates import (
    clock_in_state,
    clusters,
    doses,
    few_at_risk,
    horizon_length,
    overlap,
    switches,
)
from rlinfer.diagnostics.of_methods import (
    boosted_trees,
    chosen_basis,
    importance_weights,
    learned_policies,
    stated_policies,
)
from rlinfer.diagnostics.of_model import (
    assumptions,
    basis,
    distal,
    markov,
    short_follow_up,
    time_trends,
)
from rlinfer.diagnostics.of_table import (
    action_column,
    forgotten_terminal,
    lost_rows,
    outliers,
    reading_doubts,
    reward_column,
    spacing,
    terminal_column,
)
from rlinfer.finding import Finding

# The notes of a fit come in this order, with the warnings before the remarks.
CHECKS = (
    assumptions.CHECK,
    stated_policies.CHECK,
    doses.CHECK,
    overlap.CHECK,
    clusters.CHECK,
    basis.CHECK,
    boosted_trees.CHECK,
    short_follow_up.CHECK,
    markov.CHECK,
    distal.CHECK,
    time_trends.CHECK,
    forgotten_terminal.CHECK,
    spacing.CHECK,
    switches.CHECK,
    clock_in_state.CHECK,
    reading_doubts.CHECK,
    terminal_column.CHECK,
    action_column.CHECK,
    reward_column.CHECK,
    lost_rows.CHECK,
    outliers.CHECK,
    horizon_length.CHECK,
    few_at_risk.CHECK,
    chosen_basis.CHECK,
    learned_policies.CHECK,
    importance_weights.CHECK,
)

CAUSES: dict[str, Cause] = {cause.name: cause for check in CHECKS for cause in check.causes}
"""The words and the advice for a finding, by its `cause`."""


def run_checks(fit: Fitted) -> list[Finding]:
    """Return what every test finds of a fit, and then what its estimators found themselves."""
    findings = [finding for check in CHECKS for finding in check.test(fit)]
    for estimate in fit.estimates.values():
        findings += estimate.findings
    return [finding for finding in findings if CAUSES[finding.cause].applies(finding, fit)]

"""Names and helpers that many tests use."""

import warnings

import numpy as np

import rlinfer as rl

FORMULA = "reward ~ x1 + x2 | action | id | t"
QUADRANT = "(x1 > 0) & (x2 > 0)"
# The paper's estimator, whatever the table shows.
PAPERS = {"absorb": None, "memory": 0}


def quiet_fit(*arguments, **options):
    """Fit without the slow checks, and without warnings, where a test is about something else."""
    with warnings.catch_warnings(action="ignore", category=rl.RLInferWarning):
        return rl.fit(*arguments, **{"checks": False, **options})


def failed_checks(*arguments, **options):
    """Return the checks that a fit fails, having made sure that each was raised as a warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        notes = rl.fit(*arguments, **options).notes.query("failed")
    assert [str(warning.message) for warning in caught] == notes["text"].tolist()
    return set(notes["check"])


def assert_same(left, right, tolerance=1e-8):
    """Assert that two results have the same estimates, errors and intervals."""
    numbers = ["estimate", "std_error", "conf_low", "conf_high"]
    np.testing.assert_allclose(
        left.tidy()[numbers], right.tidy()[numbers], rtol=tolerance, atol=tolerance
    )


def uncensored(table):
    """Blank the action wherever the process went on unseen, so that no next state is imputed."""
    ordered = table.sort_values(["id", "t"])
    seen = ordered.groupby("id").t.diff(-1).eq(-1) | ordered.terminal
    return table.assign(action=table.action.where(seen))

"""IPW with estimated propensities and censoring, row by row. It shares no code with rlinfer.

The table has `id`, `t`, `x`, `a` and `event`. Each model's logit is a straight line in x.
"""

import numpy as np
from scipy.special import expit


def logistic(x, y, groups):
    """Return the fitted chances, with an intercept for each group and rlinfer's weak priors."""
    x = (x - x.mean()) / x.std()
    design = np.column_stack([groups[:, None] == np.unique(groups), x])
    # Each of two classes has a coefficient, so their difference has twice the prior's variance.
    prior = np.diag([0.01] * (design.shape[1] - 1) + [1.0]) / 2
    theta = np.zeros(design.shape[1])
    for _ in range(8):
        p = expit(design @ theta)
        information = design.T @ (design * (p * (1 - p))[:, None]) + prior
        theta += np.linalg.solve(information, design.T @ (y - p) - prior @ theta)
    return expit(design @ theta)


def risk(table, action):
    """Return the weighted product-limit risk. Each model is fitted apart for each last action."""
    subject, t, x, a, event = table[["id", "t", "x", "a", "event"]].to_numpy().T
    previous = np.where(t == 0, -1, np.roll(a, 1))
    treated = np.zeros(len(t))
    for own in (previous == each for each in (-1, 0, 1)):
        treated[own] = logistic(x[own], a[own], np.zeros(own.sum()))
    stays = np.ones(len(t))
    is_seen_again = subject == np.roll(subject, -1)
    for own in ((a == each) & (event == 0) & (t < t.max()) for each in (0, 1)):
        stays[own] = logistic(x[own], is_seen_again[own], t[own])

    at_risk = np.zeros(int(t.max()) + 1)
    events = np.zeros_like(at_risk)
    for row in range(len(t)):
        weight = 1.0 if t[row] == 0 else weight / stays[row - 1]  # noqa: F821
        weight *= (a[row] == action) / (treated[row] if action else 1 - treated[row])
        at_risk[int(t[row])] += weight
        events[int(t[row])] += weight * event[row]
    return 1 - np.prod(1 - events / at_risk)


def kaplan_meier(table):
    """Return the risk by the last period, with Greenwood's standard error."""
    periods = table.dropna(subset="event").groupby("t").event
    at_risk = periods.size()
    events = periods.sum()
    survival = (1 - events / at_risk).prod()
    return 1 - survival, survival * np.sqrt((events / at_risk / (at_risk - events)).sum())

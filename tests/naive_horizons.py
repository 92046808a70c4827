"""The other horizons written row by row from their equations. It shares no code with rlinfer.

`phi` and each policy take one row, and a policy of None is the behavior. Each function returns
the value, and its HC0 variance from the rows and from the first states.
"""

import numpy as np

from tests.naive import kron


def transitions(data):
    """List each subject's (row, next row or None, stage), and the first rows."""
    steps, starts = [], []
    for _, table in data.sort_values(["id", "t"]).groupby("id"):
        rows = table.to_dict("records")
        starts.append(rows[0])
        for stage, (row, after) in enumerate(zip(rows, [*rows[1:], None], strict=True)):
            if row.get("terminal") or after is not None:
                steps.append((row, None if row.get("terminal") else after, stage))
    return steps, starts


def loading(phi, policy, row):
    return phi(row) if policy is None else kron(policy(row), phi(row))


def instrument(phi, policy, row):
    taken = [row["action"] == 0, row["action"] == 1]
    return phi(row) if policy is None else kron(taken, phi(row))


def recursion(rows_of, starts, phi, policies, gamma, products=None):
    """Regress backwards on `rows_of(stage)`; then carry the weights forwards.

    Each stage's weights and residuals are added to any list of `products`.
    """
    first, steps = policies[0], len(policies)
    fits, beta = [None] * steps, None
    for stage in reversed(range(steps)):
        rows = rows_of(stage)
        xi = np.array([instrument(phi, first, row) for row, _, _ in rows])
        ahead = np.zeros_like(xi)
        for i, (_, after, _) in enumerate(rows):
            if stage + 1 < steps and after is not None:
                ahead[i] = gamma * loading(phi, policies[stage + 1], after)
        target = np.array([row["reward"] for row, _, _ in rows])
        target = target if beta is None else target + ahead @ beta
        beta = np.linalg.lstsq(xi, target, rcond=None)[0]
        fits[stage] = rows, xi, ahead, target - xi @ beta
    at_starts = np.array([loading(phi, first, row) for row in starts])
    u, psi = at_starts.mean(axis=0), {}
    for rows, xi, ahead, residuals in fits:
        weights = xi @ np.linalg.solve(xi.T @ xi, u)
        for (row, _, _), term in zip(rows, weights * residuals, strict=True):
            psi[row["id"], row["t"]] = psi.get((row["id"], row["t"]), 0.0) + term
        u = ahead.T @ weights
        if products is not None:
            products.append((weights, residuals))
    values = at_starts @ beta
    return values.mean(), sum(x * x for x in psi.values()) + values.var() / len(values)


def finite(data, phi, policies, gamma=1.0):
    steps, starts = transitions(data)
    return recursion(lambda _: steps, starts, phi, policies, gamma)


def products(data, phi, policies):
    (steps, starts), found = transitions(data), []
    recursion(lambda _: steps, starts, phi, policies, 1.0, found)
    return found


def staged(data, phi, policies, gamma=1.0):
    steps, starts = transitions(data)
    return recursion(lambda k: [s for s in steps if s[2] == k], starts, phi, policies, gamma)


def average(data, phi, policy):
    """Add the mean of ξ to D, at γ = 1."""
    steps, _ = transitions(data)
    xi = np.array([instrument(phi, policy, row) for row, _, _ in steps])
    y, m = np.array([row["reward"] for row, _, _ in steps]), xi.mean(axis=0)
    d = xi - np.array([loading(phi, policy, after) for _, after, _ in steps]) + m
    beta = np.linalg.solve(xi.T @ d, xi.T @ y)
    psi = xi @ np.linalg.solve(d.T @ xi, m) * (y - d @ beta)
    return m @ beta, psi @ psi


def discounted(data, phi, policy, discount):
    """`discount` takes a row and the next."""
    steps, starts = transitions(data)
    xi = np.array([instrument(phi, policy, row) for row, _, _ in steps])
    d, y = xi.copy(), np.array([row["reward"] for row, _, _ in steps])
    for i, (row, after, _) in enumerate(steps):
        if after is not None:
            d[i] -= discount(row, after) * loading(phi, policy, after)
    beta = np.linalg.solve(xi.T @ d, xi.T @ y)
    at_starts = np.array([loading(phi, policy, row) for row in starts])
    psi = xi @ np.linalg.solve(d.T @ xi, at_starts.mean(axis=0)) * (y - d @ beta)
    return at_starts.mean(axis=0) @ beta, psi @ psi + (at_starts @ beta).var() / len(starts)

"""The sieve estimator written row by row from its equations. It shares no code with rlinfer."""

from collections import Counter
from dataclasses import dataclass

import numpy as np


def kron(left, right):
    """Do what np.kron does for two vectors, in a tenth of its time."""
    return np.multiply.outer(left, right).ravel()


@dataclass
class Naive:
    value: float
    by_row: list
    by_start: list

    def variance(self, cov_type):
        return covariance(self, self, cov_type)


def covariance(left, right, cov_type):
    if cov_type == "cluster":
        totals = {}
        for side, estimate in enumerate((left, right)):
            for subject, term, h in estimate.by_row:
                totals.setdefault(subject, [0.0, 0.0])[side] += term / np.sqrt(max(1 - h, 0.05))
            for subject, term in estimate.by_start:
                totals.setdefault(subject, [0.0, 0.0])[side] += term
        rows = Counter(subject for subject, *_ in left.by_row)
        return sum(
            a * b / max(1 - rows[subject] / rows.total(), 0.05)
            for subject, (a, b) in totals.items()
        )
    total = 0.0
    for (_, a, h_a), (_, b, h_b) in zip(left.by_row, right.by_row, strict=True):
        inflation = np.sqrt(max(1 - h_a, 0.05) * max(1 - h_b, 0.05)) if cov_type == "HC2" else 1
        total += a * b / inflation
    n = len(left.by_start)
    for (_, a), (_, b) in zip(left.by_start, right.by_start, strict=True):
        total += a * b * (n / (n - 1) if cov_type == "HC2" else 1)
    return total


def naive_fit(data, phi, policy, gamma, actions=(0, 1), reference=None, ridge=0.0):
    """`phi` and `policy` take one row; a policy of None is the behaviour."""

    def loading(row):
        return phi(row) if policy is None else kron(policy(row), phi(row))

    def instrument(row):
        taken = [float(row["action"] == action) for action in actions]
        return phi(row) if policy is None else kron(taken, phi(row))

    transitions, starts = [], []
    for subject, table in data.sort_values(["id", "t"]).groupby("id"):
        rows = table.to_dict("records")
        for before, row, after in zip([None, *rows], rows, [*rows[1:], None], strict=False):
            if before is None or before.get("terminal"):
                starts.append((subject, row))
            if row.get("terminal"):
                transitions.append((subject, instrument(row), instrument(row), row["reward"]))
            elif after is not None and after["t"] == row["t"] + 1:
                difference = instrument(row) - gamma * loading(after)
                transitions.append((subject, instrument(row), difference, row["reward"]))

    matrix = sum(np.outer(xi, d) for _, xi, d, _ in transitions)
    instruments = np.array([xi for _, xi, _, _ in transitions])
    matrix = matrix + len(transitions) * ridge * np.cov(instruments.T, ddof=0)
    inverse = np.linalg.inv(matrix)
    beta = inverse @ sum(xi * y for _, xi, _, y in transitions)
    states = [row for _, row in starts] if reference is None else reference.to_dict("records")
    u = np.mean([loading(row) for row in states], axis=0)
    by_row = [
        (subject, (u @ inverse @ xi) * (y - d @ beta), d @ inverse @ xi)
        for subject, xi, d, y in transitions
    ]
    by_start = [(subject, (loading(row) - u) @ beta / len(starts)) for subject, row in starts]
    return Naive(u @ beta, by_row, by_start if reference is None else [])

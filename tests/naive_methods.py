"""DRL, IPW, AIPW, SAVE and the learners, written row by row. They share no code with rlinfer.

All use the features (1, x1, x2) for each of two actions. A policy gives a row's probabilities.
For DRL, IPW and AIPW, `gamma` may be a function that gives each step's discount.
"""

from collections import defaultdict, namedtuple
from itertools import pairwise

import numpy as np

from tests.naive import kron, naive_fit

Step = namedtuple("Step", "id row action reward after")
LINEAR = "reward ~ linear(x1) + linear(x2) | action | id | t"


def phi(row):
    return np.array([1.0, row["x1"], row["x2"]])


def xi(step):
    return kron(np.eye(2)[step.action], phi(step.row))


def steps_of(data):
    rows = data.sort_values(["id", "t"]).to_dict("records")
    steps = []
    for row, after in pairwise([*rows, {"id": None}]):
        if row.get("terminal"):
            # Its discount is 0, so any state will do as the next.
            after = row
        if row["id"] == after["id"]:
            steps.append(Step(row["id"], row, int(row["action"]), row["reward"], after))
    return steps


def discount(gamma, step):
    if step.row.get("terminal"):
        return 0.0
    return gamma(step) if callable(gamma) else gamma


def first_rows(data):
    return data.sort_values(["id", "t"]).groupby("id").head(1).to_dict("records")


def folds(steps, count, seed):
    """Yield each fold's steps, and the others."""
    ids = sorted({step.id for step in steps})
    fold = dict(zip(ids, np.random.default_rng(seed).permutation(len(ids)) % count, strict=True))
    for k in range(count):
        yield [s for s in steps if fold[s.id] == k], [s for s in steps if fold[s.id] != k]


def mass(row):
    """A row's sampling weight, which is in a column "weight" if there is one."""
    return row.get("weight", 1.0)


def everyone(row):
    return 1.0


class Critic:
    def __init__(self, steps, policy, gamma):
        self.policy, self.gamma = policy, gamma
        self.matrix = sum(mass(s.row) * np.outer(xi(s), self.difference(s)) for s in steps)
        self.beta = np.linalg.solve(self.matrix, sum(mass(s.row) * xi(s) * s.reward for s in steps))

    def loading(self, row):
        return kron(self.policy(row), phi(row))

    def value(self, row):
        return self.loading(row) @ self.beta

    def difference(self, step):
        return xi(step) - discount(self.gamma, step) * self.loading(step.after)

    def residual(self, step):
        return step.reward - self.difference(step) @ self.beta

    def influence(self, u, step):
        """What one of its own steps adds to uᵀβ."""
        return mass(step.row) * u @ np.linalg.solve(self.matrix, xi(step)) * self.residual(step)


def drl(data, policy, gamma, count, seed=0, group=everyone):
    """Return the value and its variance, with logged propensities.

    It is from those first states that are in the `group`.
    """
    steps, starts = steps_of(data), first_rows(data)
    total, values, influences = 0.0, np.zeros(len(starts)), defaultdict(float)
    of_all = np.array([mass(row) for row in starts]) / sum(map(mass, starts))
    of_group = of_all * [group(row) for row in starts]
    of_group /= of_group.sum()

    def ratio(step):
        return mass(step.row) * policy(step.row)[step.action] / step.row["propensity"]

    for held, training in folds(steps, count, seed):
        critic = Critic(training, policy, gamma)
        share = sum(mass(s.row) for s in held) / sum(mass(s.row) for s in steps)
        matrix = sum(
            ratio(s) * np.outer(phi(s.row), phi(s.row) - discount(gamma, s) * phi(s.after))
            for s in training
        )
        occupancy = np.linalg.solve(matrix.T, of_group @ [phi(row) for row in starts])
        whole = np.linalg.solve(matrix.T, of_all @ [phi(row) for row in starts])
        met = [0.0] + [phi(s.row) @ whole for s in training]
        left = share * of_group @ [critic.loading(row) for row in starts]
        for s in held:
            # A group's ratio is shrunk by as much as the whole's is.
            shrinkage = np.clip(phi(s.row) @ whole, min(met), max(met)) / (phi(s.row) @ whole)
            weight = (1 - share) * shrinkage * (phi(s.row) @ occupancy) * ratio(s)
            total += weight * critic.residual(s)
            influences[s.id, s.row["t"]] += weight * critic.residual(s)
            left -= weight * critic.difference(s)
        for s in training:
            influences[s.id, s.row["t"]] += critic.influence(left, s)
        values += share * np.array([critic.value(row) for row in starts])
    of_starts = np.sum(np.square(of_group * (values - of_group @ values)))
    of_rows = np.sum(np.square(list(influences.values())))
    return of_group @ values + total, of_rows + of_starts * len(starts) / (len(starts) - 1)


def importance_weighting(data, policy, gamma, count=None, seed=0, factor=everyone):
    """Return each subject's term of IPW, or of AIPW if there is a `count` of folds.

    It is multiplied by the sampling weight, and by a `factor` of the first row.
    """
    steps, terms = steps_of(data), defaultdict(float)
    for held, training in folds(steps, count, seed) if count else [(steps, [])]:
        critic, left = training and Critic(training, policy, gamma), np.zeros(6)
        for step in held:
            if step.row["t"] == 0:
                weight = mass(step.row) * factor(step.row)
                terms[step.id] += weight * critic.value(step.row) if critic else 0.0
                left += weight * critic.loading(step.row) if critic else 0.0
            weight *= policy(step.row)[step.action] / step.row["propensity"]
            terms[step.id] += weight * (critic.residual(step) if critic else step.reward)
            left -= weight * critic.difference(step) if critic else 0.0
            weight *= discount(gamma, step)
        # With no future the terms are the textbook's, which leave out the critic's own error.
        for step in training if gamma else []:
            terms[step.id] += critic.influence(left, step)
    return np.array([terms[subject] for subject in sorted(terms)])


def weighted_regression(data, policy, gamma, count, regressors):
    """Return the coefficients of IPW's or AIPW's value on some functions of the first row.

    Their standard errors come second.
    """
    starts = first_rows(data)
    X = np.array([regressors(row) for row in starts], dtype=float)
    weighted = X * np.array([mass(row) for row in starts])[:, None]
    moments = np.column_stack(
        [
            importance_weighting(data, policy, gamma, count, factor=lambda x, j=j: regressors(x)[j])
            for j in range(X.shape[1])
        ]
    )
    inverse = np.linalg.inv(weighted.T @ X)
    coefficients = inverse @ moments.sum(axis=0)
    influences = (moments - weighted * (X @ coefficients)[:, None]) @ inverse
    return coefficients, np.sqrt(np.square(influences).sum(axis=0) * len(X) / (len(X) - 1))


def regress(steps, targets):
    """Return each action's least-squares coefficients, as rows."""
    return np.linalg.lstsq(np.array([xi(s) for s in steps]), targets, rcond=None)[0].reshape(2, -1)


def fitted_q(halves, gamma, iterations):
    """Iterate from the mean reward's value. With two halves, each values the other's choice."""
    rewards = [step.reward for half in halves for step in half]
    ahead = [np.full(len(half), np.mean(rewards) / (1 - gamma)) for half in halves]
    for _ in range(iterations):
        fits = [
            regress(half, [s.reward for s in half] + gamma * values)
            for half, values in zip(halves, ahead, strict=True)
        ]
        ahead = [
            np.array([(other @ phi(s.after))[np.argmax(own @ phi(s.after))] for s in half])
            for half, own, other in zip(halves, fits, fits[::-1], strict=True)
        ]
    return np.mean(fits, axis=0)


def random_halves(steps, seed=0):
    """Shuffle each action's steps, and deal them out in turn."""
    draws = np.random.default_rng(seed).random(len(steps))
    order = sorted(range(len(steps)), key=lambda i: (steps[i].action, draws[i]))
    return [[steps[i] for i in order[half::2]] for half in (0, 1)]


def projected_error(steps, coefficients, gamma):
    """The objective of greedy gradient Q-learning."""
    total = sum(
        xi(s) * (s.reward + gamma * max(coefficients @ phi(s.after)) - xi(s) @ coefficients.ravel())
        for s in steps
    )
    return total @ np.linalg.solve(sum(np.outer(xi(s), xi(s)) for s in steps), total)


def save(data, blocks, learn, gamma, reference, weights):
    """Return SAVE's value and variance. `blocks` lists each block's ids."""
    values, variances, shares = [], [], []
    for k in range(1, len(blocks)):
        earlier, own = data[data.id.isin(np.concatenate(blocks[:k]))], data[data.id.isin(blocks[k])]
        policy = learn(earlier)
        fit, past = (naive_fit(t, phi, policy, gamma, reference=reference) for t in (own, earlier))
        own, before = (np.sqrt(len(x.by_row) * x.variance("HC2")) for x in (fit, past))
        sigma = np.clip(before, own / 1.9, own * 1.9) if weights == "past" else own
        values.append(fit.value)
        variances.append(fit.variance("HC2"))
        shares.append(len(fit.by_row) / sigma)
    shares = np.array(shares) / sum(shares)
    return shares @ values, shares**2 @ variances


def rotation(data, splits, learn, gamma, reference):
    """Return the value and variance from two `splits`, each the ids of one half of the subjects."""
    value, influences = 0.0, defaultdict(list)
    for half in splits:
        for is_own in (data.id.isin(half), ~data.id.isin(half)):
            fit = naive_fit(data[is_own], phi, learn(data[~is_own]), gamma, reference=reference)
            share = len(fit.by_row) / len(steps_of(data))
            value += share * fit.value / 2
            for subject, term, leverage in fit.by_row:
                influences[subject].append(share * term / np.sqrt(1 - leverage))
    variance = 0.0
    for subject, terms in influences.items():
        first, second = np.reshape(terms, (2, -1))
        sign = 1 if subject % 2 else -1
        variance += np.sum(((first + second) / 2 + sign * (first - second) / np.sqrt(2)) ** 2)
    return value, variance


def shrunk_q(features, actions, rewards):
    """Return two actions' Q at each row, shrunk towards a constant advantage, and the spread."""

    def fit(rows, at):
        """Return each action's fitted value at one row, and its variance over σ²."""
        found = []
        for action in (0, 1):
            own = rows & (actions == action)
            solved = np.linalg.solve(features[own].T @ features[own], features[at])
            found.append((solved @ features[own].T @ rewards[own], solved @ features[at]))
        return np.transpose(found)

    def shrunk(q, variance, spread):
        if spread == np.inf:
            return q
        level = np.average(q - [0, advantage], weights=1 / (spread + variance))
        expected = level + np.array([0, advantage])
        return expected + spread / (spread + variance) * (q - expected)

    index = np.arange(len(actions))
    whole = np.array([fit(index >= 0, at) for at in index])
    left_out = [fit(index != at, at) for at in index]
    q, variance = whole[:, 0], whole[:, 1]
    advantage = np.average(q[:, 1] - q[:, 0], weights=variance.prod(1) / variance.sum(1) ** 2)

    def loss(spread):
        return sum((rewards[i] - shrunk(*left_out[i], spread)[actions[i]]) ** 2 for i in index)

    usual = variance[index, actions].mean()
    spread = min([np.inf, 0, *(usual * 2.0**power for power in range(-4, 11))], key=loss)
    return np.array([shrunk(*each, spread) for each in whole]), spread

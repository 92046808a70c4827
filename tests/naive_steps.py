"""IPW, AIPW and DRL over a finite horizon, written row by row. They share no code with rlinfer.

`rules` has a policy for each step. If `by_stage`, a row serves its own step alone, and else all.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tests.naive import kron
from tests.naive_methods import first_rows, folds, phi, steps_of, xi


@dataclass
class Question:
    rules: list
    gamma: float
    by_stage: bool

    def __len__(self):
        return len(self.rules)

    def serving(self, k, steps):
        return [s for s in steps if s.row["t"] == k or not self.by_stage]

    def ratio(self, k, step):
        return self.rules[k](step.row)[step.action] / step.row["propensity"]

    def loading(self, k, row):
        return kron(self.rules[k](row), phi(row)) if k < len(self) else np.zeros(6)


class Critic:
    """One least-squares fit for each step, from the last. `left` gathers the loadings on each β."""

    def __init__(self, steps, question):
        self.steps, self.question = steps, question
        self.betas, self.left = np.zeros((2, len(question) + 1, 6))
        for k in reversed(range(len(question))):
            own = question.serving(k, steps)
            targets = [s.reward + question.gamma * self.value(k + 1, s.after) for s in own]
            self.betas[k] = np.linalg.lstsq(np.array([xi(s) for s in own]), targets, rcond=None)[0]

    def value(self, k, row):
        return self.question.loading(k, row) @ self.betas[k]

    def residual(self, k, step):
        ahead = self.question.gamma * self.value(k + 1, step.after)
        return step.reward + ahead - xi(step) @ self.betas[k]

    def correction(self, k, step, weight):
        """Return a weighted residual, and note how it depends on the coefficients."""
        self.left[k] -= weight * xi(step)
        self.left[k + 1] += weight * self.question.gamma * self.question.loading(k + 1, step.after)
        return weight * self.residual(k, step)

    def influences(self):
        """Yield what each of its own steps adds to Σ left·β."""
        for k in range(len(self.question)):
            own = self.question.serving(k, self.steps)
            d = np.linalg.solve(sum(np.outer(xi(s), xi(s)) for s in own), self.left[k])
            yield from ((s, self.correction(k, s, xi(s) @ d)) for s in own)


def importance_weighting(data, question, count=None):
    """Return each subject's term of IPW, or of AIPW if there is a `count` of folds."""
    steps, terms = steps_of(data), defaultdict(float)
    for held, training in folds(steps, count, 0) if count else [(steps, [])]:
        critic = training and Critic(training, question)
        for step in (s for s in held if s.row["t"] < len(question)):
            if (k := step.row["t"]) == 0:
                weight = 1 / question.gamma
                if critic:
                    terms[step.id] += critic.value(0, step.row)
                    critic.left[0] += question.loading(0, step.row)
            weight *= question.gamma * question.ratio(k, step)
            terms[step.id] += critic.correction(k, step, weight) if critic else weight * step.reward
        for step, influence in critic.influences() if critic else ():
            terms[step.id] += influence
    return np.array(list(terms.values()))


def marginal_ratios(training, starts, question):
    """Return each step's slopes of the ratio of the states, and the range that it is held to."""
    arriving, slopes, met = np.mean([phi(row) for row in starts], axis=0), [], []
    for k in range(len(question)):
        own = [(s, question.ratio(k, s)) for s in question.serving(k, training)]
        d = np.linalg.solve(sum(r * np.outer(phi(s.row), phi(s.row)) for s, r in own), arriving)
        arriving = sum(r * (phi(s.row) @ d) * question.gamma * phi(s.after) for s, r in own)
        slopes.append(d)
        met.append([0.0] + [phi(s.row) @ d for s, r in own if r > 0])
    met = [np.concatenate(met)] * len(met) if question.by_stage else met
    return [(d, min(values), max(values)) for d, values in zip(slopes, met, strict=True)]


def drl(data, question, count):
    """Return the value and its variance, from the first states and with logged propensities."""
    steps, starts = steps_of(data), first_rows(data)
    steps = [s for s in steps if s.row["t"] < len(question) or not question.by_stage]
    total, values, influences = 0.0, np.zeros(len(starts)), defaultdict(float)
    for held, training in folds(steps, count, 0):
        critic, share = Critic(training, question), len(held) / len(steps)
        critic.left[0] += share * np.mean([question.loading(0, row) for row in starts], axis=0)
        for k, (d, low, high) in enumerate(marginal_ratios(training, starts, question)):
            for s in question.serving(k, held):
                weight = (1 - share) * np.clip(phi(s.row) @ d, low, high) * question.ratio(k, s)
                total += (term := critic.correction(k, s, weight))
                influences[s.id, s.row["t"]] += term
        for s, influence in critic.influences():
            influences[s.id, s.row["t"]] += influence
        values += share * np.array([critic.value(0, row) for row in starts])
    variance = np.sum(np.square(list(influences.values()))) + values.var(ddof=1) / len(starts)
    return values.mean() + total, variance

"""The learners that keep to a class of readable rules, as users ask for them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlinfer.arguments import as_list, number_in, whole_number
from rlinfer.arrays import Bools, Floats
from rlinfer.data.states import States
from rlinfer.errors import RLInferError
from rlinfer.learners.rules.forms import (
    ReadableRule,
    ScoreRule,
    TreeRule,
    allowed_actions,
    first_allowed,
)
from rlinfer.learners.rules.linear_search import best_coefficients
from rlinfer.learners.rules.pruning import Pruning, pruned_tree
from rlinfer.learners.rules.terms import RuleTerm, columns_of, terms_over
from rlinfer.learners.rules.tree_search import Split

MAX_DEPTH = 4


class RuleClass(ABC):
    """A class of rules to search by policy iteration, which `improvement.best_rule` runs."""

    over: Any
    prune: float

    @property
    @abstractmethod
    def title(self) -> str:
        """The class's name in a summary."""

    @abstractmethod
    def best(self, states: States, scores: Floats) -> ReadableRule:
        """Return the rule whose actions have the highest total of `scores`, (actions, states)."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "prune", number_in("prune", self.prune, 0, math.inf, "[)"))
        if self.over is None:
            return
        object.__setattr__(self, "over", tuple(map(str, as_list(self.over))))
        if not self.over:
            raise RLInferError("`over` is empty. Name state variables, or leave it out for all.")


@dataclass(frozen=True)
class Tree(RuleClass):
    """Learn a decision tree, whose leaves are actions, by policy iteration.

    Parameters
    ----------
    depth : int
        The most questions on the way to an action, from 1 to 4. Each step's search is exact up to
        depth 2; a deeper tree looks two questions ahead at each split. With more than eight
        variables, it is exact among the pairs that do best with cuts at 32 quantiles.
    over : str or list, optional
        The state variables that it may ask about; by default all. The value still rests on the
        whole state.
    prune : float
        A question is kept if it gains so many standard errors. The best of many splits passes 2
        by chance. At 0 the tree is the best in the sample.

    See Also
    --------
    LinearRule : A linear score in place of a tree.
    Optimal : Learn a rule and estimate its value.

    Notes
    -----
    Each round scores the actions by the current rule's Q-function, and finds the tree with the
    highest total score. That step is the problem that R's policytree solves for one decision. The
    rounds can stop at a tree that is not the best of its depth.

    References
    ----------
    Zhou, Athey and Wager (2023). Offline multi-action policy learning: generalization and
    optimization. Operations Research 71(1). doi:10.1287/opre.2022.2271.

    Sverdrup, Kanodia, Zhou, Athey and Wager (2020). policytree: policy learning via doubly robust
    empirical welfare maximization over trees. doi:10.21105/joss.02232.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=40, horizon=50, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> model.learn(rl.Tree(depth=1, over="x1")).expression
    '1 if x1 > ... else 0'
    """

    depth: int = 2
    over: Any = None
    prune: float = field(default=3.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "depth", whole_number("depth", self.depth, 1, MAX_DEPTH))

    @property
    def title(self) -> str:
        """The learner's name in a summary, with its depth."""
        return f"a tree of depth at most {self.depth}"

    def best(self, states: States, scores: Floats) -> ReadableRule:
        """Find the pruned tree whose actions have the highest total score.

        Policy iteration calls this once in each round. To learn a rule, use `ValueModel.learn`.

        Parameters
        ----------
        states : States
            The states to fit, such as ``rows.here`` in a `Learner`.
        scores : array of shape (actions, states)
            What each action is worth in each state.

        Returns
        -------
        Policy
            The tree, whose ``expression`` is text that `fit` takes.

        Examples
        --------
        A learner of your own can search with scores of its own. These favour action 1 where x1 is
        positive.

        >>> import numpy as np
        >>> import rlinfer as rl
        >>> class OwnScores:
        ...     def learn(self, rows, basis, gamma, seed):
        ...         x1 = rows.here.frame()["x1"]
        ...         rule = rl.Tree(depth=1).best(rows.here, np.array([-x1, x1]))
        ...         print(rule.expression)
        ...         return rule.expression
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> policy = rl.ValueModel(data, "reward ~ x1 + x2 | action").learn(OwnScores())
        1 if x1 > 0 else 0
        """
        terms = terms_over(self.over, states, for_tree=True)
        allowed = allowed_actions(states)
        preference = _by_mean_regret(scores, allowed)
        # Choosing an unavailable action earns the score of the action that takes its place.
        fallback = first_allowed(allowed, preference)
        scores = np.where(allowed, scores, scores[fallback, np.arange(len(states))])
        pruning = Pruning.of(scores, self.prune)
        root = pruned_tree(columns_of(terms, states), scores, self.depth, pruning)
        used: list[RuleTerm] = []
        root = _renumbered(root, terms, used)
        return TreeRule(states.space, tuple(used), root, preference)


@dataclass(frozen=True)
class LinearRule(RuleClass):
    """Learn a linear score for each action, by policy iteration. The rule takes the highest.

    Parameters
    ----------
    over : str or list, optional
        The state variables in the scores; by default all. The value still rests on the whole state.
    prune : float
        A variable is kept if it gains so many standard errors.

    See Also
    --------
    Tree : A decision tree in place of a linear score.
    Optimal : Learn a rule and estimate its value.

    Notes
    -----
    Each round is a weighted classification, as in outcome weighted learning, with weights from the
    current rule's Q-function. It solves a convex surrogate and then climbs a softmax version of the
    objective, so it need not find the global best. Only the boundary between the actions means
    anything: a slope is not an effect, and has no standard error.

    References
    ----------
    Zhao, Zeng, Rush and Kosorok (2012). Estimating individualized treatment rules using outcome
    weighted learning. Journal of the American Statistical Association 107(499), 1106–1118.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=40, horizon=50, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> model.learn(rl.LinearRule()).expression
    '1 if ... x1 ... x2 > 0 else 0'
    """

    over: Any = None
    prune: float = field(default=2.0, kw_only=True)

    @property
    def title(self) -> str:
        """The learner's name in a summary."""
        return "a linear rule"

    def best(self, states: States, scores: Floats) -> ReadableRule:
        """Find a pruned linear rule whose actions have a high total score.

        Policy iteration calls this once in each round. To learn a rule, use `ValueModel.learn`.

        Parameters
        ----------
        states : States
            The states to fit, such as ``rows.here`` in a `Learner`.
        scores : array of shape (actions, states)
            What each action is worth in each state.

        Returns
        -------
        Policy
            The linear rule, whose ``expression`` is text that `fit` takes.

        Examples
        --------
        A learner of your own can search with scores of its own. These favour action 1 where x1 is
        positive.

        >>> import numpy as np
        >>> import rlinfer as rl
        >>> class OwnScores:
        ...     def learn(self, rows, basis, gamma, seed):
        ...         x1 = rows.here.frame()["x1"]
        ...         rule = rl.LinearRule().best(rows.here, np.array([-x1, x1]))
        ...         print(rule.expression)
        ...         return rule.expression
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> policy = rl.ValueModel(data, "reward ~ x1 + x2 | action").learn(OwnScores())
        1 if ... + x1 > 0 else 0
        """
        terms = terms_over(self.over, states, for_tree=False)
        allowed = allowed_actions(states)
        worst = np.where(allowed, scores, np.inf).min(axis=0)
        pruning = Pruning.of(np.where(allowed, scores, worst), self.prune)
        coefficients = best_coefficients(columns_of(terms, states), scores, allowed, pruning)
        used = np.flatnonzero(coefficients[:, 1:].any(axis=0))
        used_terms = tuple(terms[number] for number in used)
        return ScoreRule(states.space, used_terms, coefficients[:, [0, *(used + 1)]])


def _by_mean_regret(scores: Floats, allowed: Bools) -> tuple[int, ...]:
    """Order the actions by their mean regret where available, with the never available last."""
    regrets = np.where(allowed, scores, -np.inf).max(axis=0) - scores
    means = (regrets * allowed).sum(axis=1) / np.maximum(allowed.sum(axis=1), 1)
    is_never_allowed = ~allowed.any(axis=1)
    return tuple(np.lexsort((means, is_never_allowed)).tolist())


def _renumbered(node: Split | int, terms: Sequence[RuleTerm], used: list[RuleTerm]) -> Split | int:
    """Append each split's term to `used`, and return the tree with its columns pointing there."""
    if not isinstance(node, Split):
        return node
    term, threshold = terms[node.column].cut(node.threshold)
    column = len(used)
    used.append(term)
    low = _renumbered(node.low, terms, used)
    high = _renumbered(node.high, terms, used)
    return Split(column, threshold, low, high)

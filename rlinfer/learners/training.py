"""From a sample to a policy, with whichever learner the user chose.

`Trainer.train` prepares the rows and runs the learner. `Trainer.publish` wraps what was learned
as the `LearnedPolicy` that users receive.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.basis import Basis, build_basis
from rlinfer.basis.doses.ranges import DoseRange
from rlinfer.bellman.censoring import with_donors
from rlinfer.data.actions import Actions
from rlinfer.data.sample import Sample
from rlinfer.data.subject_order import gather_anonymously
from rlinfer.data.transitions import Transitions
from rlinfer.errors import RLInferError, counted, listed, shown
from rlinfer.estimands.horizons import Horizon
from rlinfer.learners.appraisal import Appraisal
from rlinfer.learners.budget import Budget, PricedPolicy, PriceSearch
from rlinfer.learners.learned.dose_summary import DoseSummary
from rlinfer.learners.learned.fingerprint import MAX_ROWS, Fingerprint
from rlinfer.learners.learned.policy import LearnedPolicy
from rlinfer.learners.learned.summary import PolicySummary
from rlinfer.learners.q_learning.candidates import POINTS, BasisWithCandidates, Candidates
from rlinfer.learners.q_learning.fitted_q import FQI, DoubleFQI
from rlinfer.learners.q_learning.gradient import GGQ
from rlinfer.learners.q_learning.induction import INDUCTIONS
from rlinfer.learners.q_learning.q_function import Greedy, QFunction
from rlinfer.learners.rules.classes import RuleClass
from rlinfer.learners.rules.forms import narrowed
from rlinfer.learners.rules.improvement import best_rule
from rlinfer.policies import OPTIMAL, Policy, Reader
from rlinfer.policies.kinds import refuse_wrong_length
from rlinfer.table import Design

LEARNERS: dict[str, type[FQI | GGQ]] = {"double_fqi": DoubleFQI, "fqi": FQI, "ggq": GGQ}
NOT_CONVERGED = "Raise its `max_iter`, lower `gamma` or use a smaller basis."
# A learner's basis grows as this power of the number of rows. Choosing well needs less detail than
# valuing well, and a smaller basis has less regret.
_BASIS_EXPONENT = 1 / 3


@runtime_checkable
class Learner(Protocol):
    """The protocol for a learner of your own: any object with a `learn` method.

    Pass one to `Optimal` or to `ValueModel.learn`. Under `Optimal`, each policy that it learns is
    evaluated on rows that it has not seen, so the interval holds however much it overfits.

    See Also
    --------
    Optimal : Learn a policy and estimate its value.
    Tree, LinearRule, FQI, DoubleFQI, GGQ : The built-in learners.

    References
    ----------
    Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings. Journal of the Royal Statistical Society, Series B.

    Examples
    --------
    This learner keeps the threshold that has the best immediate reward.

    >>> import rlinfer as rl
    >>> class BestThreshold:
    ...     def learn(self, rows, basis, gamma, seed):
    ...         x1 = rows.here.frame()["x1"]
    ...         def mean_reward(cut):
    ...             return rows.reward[(x1 > cut) == rows.action].mean()
    ...         return f"x1 > {max([-1, 0, 1], key=mean_reward)}"
    >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> policy = model.learn(BestThreshold())
    >>> policy({"x1": [2.0, -2.0], "x2": [0.0, 0.0]}).tolist()
    [1, 0]
    """

    def learn(self, rows: Transitions, basis: Basis, gamma: float, seed: int) -> Any:
        """Learn a policy from these transitions alone.

        Parameters
        ----------
        rows : Transitions
            The training data. ``rows.here.frame()`` has the states, ``rows.action`` each action's
            position among the sorted labels, ``rows.doses`` any doses, and ``rows.reward`` what is
            to be maximized. That already allows for fixed effects, `minimize` and a budget's price.
        basis : SplineBasis or Cells
            Features of the state that were built from these rows. A learner may ignore them.
        gamma : float
            The discount.
        seed : int
            The seed for any random draws.

        Returns
        -------
        object
            A policy of the state, in any form that `fit` takes, such as an expression.

        Examples
        --------
        >>> import rlinfer as rl
        >>> class BestConstant:
        ...     def learn(self, rows, basis, gamma, seed):
        ...         return max([0, 1], key=lambda a: rows.reward[rows.action == a].mean())
        >>> data = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
        >>> data["reward"] += 2 * data["action"]
        >>> model = rl.ValueModel(data, "reward ~ x1 | action")
        >>> model.learn(BestConstant())({"x1": [2.0, -2.0]}).tolist()
        [1, 1]
        """


@dataclass(frozen=True)
class _FunctionLearner:
    """A user's function from a table of transitions to a policy, as a `Learner`."""

    function: Callable[[pd.DataFrame], Any]
    design: Design

    @property
    def title(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return f"`{name}`"

    def learn(self, rows: Transitions, basis: Basis, gamma: float, seed: int) -> Any:
        table = self._table(rows)
        try:
            return self.function(table)
        except Exception as error:
            raise RLInferError(
                f"The learner {self.title} failed ({type(error).__name__}: {error}). It is called "
                f"with a table of transitions, whose columns are {listed(table.columns, 30)}."
            ) from error

    def _table(self, rows: Transitions) -> pd.DataFrame:
        """Lay out the transitions under the names that the user's formula has."""
        design = self.design
        formula = design.formula
        state = rows.here.frame()
        next_state = rows.states.take(rows.following).frame().add_prefix("next_")

        keys = {formula.id: rows.ids[rows.subject]}
        if formula.time is not None:
            keys[formula.time] = rows.position.astype(np.int64)
        if rows.states.space.stages and "stage" not in state:
            keys["stage"] = rows.stage.astype(np.int64) + 1
        if design.weights:
            keys[design.weights.column] = np.multiply(rows.weight, design.weights.mean)

        events: dict[Any, Any] = {
            **design.space.actions.by_part(rows.action, rows.doses),
            formula.reward.text: rows.reward,
        }
        if design.layout.terminal is not None:
            events[design.layout.terminal] = ~rows.continues

        # Where two columns share a name, the next state's gives way.
        table = pd.DataFrame({**dict(next_state), **keys, **dict(state), **events})
        order = dict.fromkeys([*keys, *state, *events, *next_state])
        return table[list(order)]


def as_learner(learner: Any) -> Any:
    """Read the `learner` argument, as a `Learner`, a class of rules or a function of a table."""
    if isinstance(learner, str) and learner in LEARNERS:
        return LEARNERS[learner]()
    if isinstance(learner, Learner | RuleClass) and not isinstance(learner, type):
        return learner
    if hasattr(learner, "fit") and hasattr(learner, "predict"):
        return DoubleFQI(learner)
    if callable(learner) and not isinstance(learner, type):
        return learner
    raise RLInferError(
        f"`learner` must be one of {listed(LEARNERS)}; rl.FQI(...), rl.DoubleFQI(...) or "
        "rl.GGQ(...); rl.Tree(...) or rl.LinearRule(...); a scikit-learn regressor; a function "
        f"from a table to a policy; or an object that meets rl.Learner. It is {shown(learner)}."
    )


def refuse_for_doses(learner: Any, actions: Actions) -> None:
    """Refuse a built-in learner that compares a few actions, if the action has a dose."""
    otherwise = "Leave `learner` out, so that the dose is learned on the sieve"
    if isinstance(learner, RuleClass | GGQ):
        actions.require_labels(f"rl.{type(learner).__name__}", otherwise)
    if isinstance(learner, FQI) and learner.regressor is not None:
        actions.require_labels("Learning with a `regressor`", otherwise)
    if isinstance(learner, FQI) and len(actions.doses) > max(POINTS):
        raise RLInferError(
            f"`{actions.name}` has {len(actions.doses)} doses, and at most {max(POINTS)} can be "
            "learned at once. Move the others into the state, or name the policies to compare."
        )


@dataclass(frozen=True)
class Trained:
    """A policy that was just learned, with the data that it was learned on.

    Attributes
    ----------
    policy : Policy
        What the learner returned.
    source : Sample
        The sample that the trainer was given.
    sample : Sample
        The rows of `source` that the learner saw, perhaps under pseudonyms.
    basis : SplineBasis or Cells
        The features that were built from those rows.
    priced : PricedPolicy or None
        Under a budget, the policy's price and estimated cost.
    observed_cost : float
        Under a budget, the mean cost of a decision in the states of those rows.
    """

    policy: Policy
    source: Sample
    sample: Sample
    basis: Basis
    priced: PricedPolicy | None = None
    observed_cost: float = np.nan

    @property
    def converged(self) -> bool:
        """Whether the iteration for each Q-function in the policy converged."""
        greedy = (part for part in self.policy.parts if isinstance(part, Greedy))
        return all(part.q_function.converged for part in greedy)


@dataclass(frozen=True)
class Trainer:
    """A learner with all that it needs to be run on any part of a table.

    Attributes
    ----------
    learner : Learner, RuleClass or callable
        What `as_learner` returned.
    design : Design
        The table, for its formula and its state space.
    reader : Reader
        What turns the answer of a user's learner into a `Policy`.
    horizon : Horizon
        How the rewards add up.
    seed : int
        The seed for the learner's draws.
    net_rewards : callable
        The function that corrects the rewards for fixed effects and delayed effects.
    appraise : callable
        The function that evaluates a candidate policy on the learner's rows.
    minimize : bool
        Whether lower values are better. The learner then maximizes the negated rewards.
    budget : Budget or None
        A limit on the policy's cost.
    """

    learner: Any
    design: Design
    reader: Reader
    horizon: Horizon
    seed: int
    net_rewards: Callable[[Transitions, Basis], Floats]
    appraise: Callable[[Basis, Policy, Transitions], Appraisal]
    minimize: bool = False
    budget: Budget | None = None

    @property
    def title(self) -> str:
        """The method's name, for summaries and messages."""
        learner = self.learner if isinstance(self.learner, RuleClass) else self._learner
        title = getattr(learner, "title", f"`{type(learner).__name__}`")
        regressor = getattr(learner, "regressor", None)
        if self._plans_for_horizon:
            if self.horizon.steps is not None:
                method = "backward induction"
            elif regressor is None:
                method = "policy iteration"
            else:
                method = "relative value iteration"
            prefix = title.removesuffix(FQI.title) if isinstance(learner, FQI) else ""
            title = prefix + method
        if regressor is not None:
            title += f" with {type(regressor).__name__}"
        if self.minimize:
            title += " for the lowest value"
        return title

    @property
    def sign(self) -> float:
        """The factor, 1 or −1, that makes the rewards something to maximize."""
        return -1.0 if self.minimize else 1.0

    def train(self, sample: Sample) -> Trained:
        """Learn a policy from this sample alone.

        The basis is built from it too, so that no row that evaluates the policy has shaped it.
        """
        training = self.horizon.discounting(Sample.of(self._gather(sample)))
        rows = training.gather(MAX_ROWS)
        basis = build_basis(self.design.formula, training, _BASIS_EXPONENT)
        rewards = self.sign * self.net_rewards(rows, basis)
        learn = partial(self._policy, self._with_any_candidates(basis, training))
        prepared = with_donors(replace(rows, reward=rewards), self.seed)
        if self.budget is None:
            return Trained(learn(prepared), sample, training, basis)

        search = PriceSearch(
            budget=self.budget.limit,
            costs=self.budget.net_costs(rows, lambda each: self.net_rewards(each, basis)),
            rows=prepared,
            learn=learn,
            appraise=partial(self.appraise, basis),
        )
        priced = search.best()
        observed_cost = search.observed_cost(priced.policy)
        return Trained(priced.policy, sample, training, basis, priced, observed_cost)

    def publish(self, trained: Trained) -> LearnedPolicy:
        """Wrap a trained policy for users, without its rows. Refuse one that breaks the budget."""
        rows = trained.sample.gather(MAX_ROWS)
        states = trained.sample.gather().here
        summary: PolicySummary
        if states.space.actions.doses:
            seen = DoseRange.of(trained.sample, self.design.formula)
            summary = DoseSummary.describing(trained.policy, states, seen)
        else:
            summary = PolicySummary.of(trained.policy, states)
        if self.budget and trained.priced:
            facts = [("Budget", self.budget.describe(trained.priced))]
            summary = replace(summary, facts=facts, price=trained.priced.price)
        return LearnedPolicy(
            _policy=trained.policy,
            _space=narrowed(self.design.space, trained.policy),
            _fingerprint=Fingerprint.of(trained.source.gather(MAX_ROWS)),
            description=f"{self.title} on {counted(len(rows), 'transition')}",
            _policy_summary=summary,
            _sign=self.sign,
        )

    def _gather(self, sample: Sample) -> Transitions:
        """Return the rows to learn from.

        The built-in learners see pseudonyms, so that renaming the subjects changes no random draw.
        """
        if isinstance(self.learner, FQI | GGQ | RuleClass):
            return gather_anonymously(sample, MAX_ROWS)
        return sample.gather(MAX_ROWS)

    def _with_any_candidates(self, basis: Basis, training: Sample) -> Basis:
        """Tell fitted Q-iteration which doses it may choose, if the action has any."""
        if basis.is_table or not (basis.doses and isinstance(self.learner, FQI)):
            return basis
        return BasisWithCandidates.of(basis, Candidates.of(training, self.design.formula))

    def _policy(self, basis: Basis, rows: Transitions) -> Policy:
        """Run the learner once, on rows whose rewards are ready to be maximized."""
        if isinstance(self.learner, RuleClass):
            reward_only = replace(rows, outcomes=None)
            return best_rule(self.learner, reward_only, partial(self.appraise, basis))
        if self._plans_for_horizon:
            planned: Policy = self.learner._plan(rows, basis, self.horizon, self.seed)
            return planned
        learned = self._learner.learn(rows, basis, self.horizon.gamma, self.seed)
        if isinstance(learned, QFunction):
            return Greedy(OPTIMAL, rows.states.space, learned)
        return self._read(learned, rows)

    @property
    def _plans_for_horizon(self) -> bool:
        """Whether a built-in Q-learner has a method of its own for this kind of value."""
        return isinstance(self.learner, FQI | GGQ) and type(self.horizon) in INDUCTIONS

    @property
    def _learner(self) -> Learner:
        if isinstance(self.learner, Learner):
            return self.learner
        return _FunctionLearner(self.learner, self.design)

    def _read(self, written: Any, rows: Transitions) -> Policy:
        """Read the policy that a user's learner returned, which may use only the state."""
        policy = self.reader.read(f"learned by {self.title.strip('`')}", written)
        refuse_wrong_length(policy.name, policy, self.horizon.steps)
        for key in policy.named_inputs:
            if key not in self.design.space.inputs:
                raise RLInferError(
                    f"The policy from {self.title} reads `{key.name}`, which is not in the state. "
                    "Add it to the formula."
                )
        policy = policy.settled(rows.states.probe(), lambda: rows.states)
        if policy.reads_natural:
            raise RLInferError(
                f"The policy from {self.title} depends on the action that would have been taken. "
                "A learned policy must choose from the state alone."
            )
        return policy

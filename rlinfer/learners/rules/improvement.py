"""Policy iteration within a class of rules, and measures of how far two policies differ.

Each round evaluates the current rule, and scores each action in each state by its Q-value times
the rule's occupancy of that state. The next rule is the member of the class with the highest total
score. For policy iteration, see Puterman (1994), Markov Decision Processes, Wiley.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data.sample import Sample
from rlinfer.data.states import STAGE, States
from rlinfer.data.transitions import Transitions
from rlinfer.learners.appraisal import Appraiser
from rlinfer.learners.rules.classes import RuleClass
from rlinfer.learners.rules.forms import allowed_actions
from rlinfer.policies import OPTIMAL, Policy
from rlinfer.policies.base import MarginalPolicy
from rlinfer.policies.doses import given_by
from rlinfer.policies.kinds import Schedule

# A search reads at most so many states, unless they are all discrete.
MAX_STATES = 20_000
_MAX_ROUNDS = 10
# The iteration stops once more rounds than this have lowered the value.
_MAX_SETBACKS = 2
# A new rule that changes the action in a smaller share of the states ends the iteration.
_MIN_CHANGE = 0.01


def best_rule(rules: RuleClass, rows: Transitions, appraise: Appraiser) -> Policy:
    """Run policy iteration from the actions' observed rates, and return the best rule it meets."""
    searched = _rows_to_search(rows)
    states = rows.states.take(rows.current[searched])
    best: Policy = MarginalPolicy.of(Sample.of(rows))
    best_value = -np.inf
    scores = appraise(best, rows).scores
    setbacks = 0
    for _ in range(_MAX_ROUNDS + states.space.stages):
        rule = _improved(rules, states, scores[:, searched])
        appraisal = appraise(rule, rows)
        has_converged = disagreement(rule, best, states).mean() < _MIN_CHANGE
        if appraisal.values[0] < best_value:
            # Within a class a step can overshoot, so the next one heeds both rules.
            scores = (scores + appraisal.scores) / 2
            setbacks += 1
        else:
            best = rule
            best_value = appraisal.values[0]
            scores = appraisal.scores
        # With no future, the scores do not depend on the rule, and one round is enough.
        if has_converged or setbacks > _MAX_SETBACKS or not rows.discount.any():
            break
    return best


def disagreement(one: Policy, other: Policy, states: States) -> Floats:
    """Return, for each state, the total variation distance between two policies' actions.

    If they have a rule for each step, and any state may come at any step, it is the largest over
    the steps.
    """
    steps = one.stages or other.stages
    pairs = [(one, other)]
    if steps and not states.space.stages:
        pairs = list(dict.fromkeys((one.at(step), other.at(step)) for step in range(steps)))
    return np.asarray(np.max([_distance(*pair, states) for pair in pairs], axis=0))


def _distance(one: Policy, other: Policy, states: States) -> Floats:
    """Return the distance between two rules. Doses a standard deviation apart differ wholly."""
    distance = np.abs(one.probabilities(states) - other.probabilities(states)).sum(axis=1) / 2
    if not states.space.actions.doses:
        return np.asarray(distance)
    _, first = given_by(one, states)
    _, second = given_by(other, states)
    spread = states.doses.std(axis=0)
    apart = np.abs(first - second) / np.where(spread > 0, spread, 1.0)
    return np.asarray(np.minimum(distance + apart.max(axis=1), 1.0))


def ignores_the_state(policy: Policy, states: States) -> bool:
    """Say whether a policy acts alike in all of these states that have a choice.

    A dose never counts, since even a constant one was picked from many by the rows' luck.
    """
    if states.space.actions.doses:
        return False
    states = states.take(with_a_choice(states))
    for rule in policy.rules_on(states.space):
        first = rule.probabilities(states.take(slice(1)))
        if not all((rule.probabilities(chunk) == first).all() for chunk in states.chunks()):
            return False
    return True


def any_are_opposed(policies: Sequence[Policy], states: States) -> bool:
    """Say whether two of the policies differ in most of the states that have a choice."""
    probe = states.take(with_a_choice(states)).probe()
    pairs = combinations(policies, 2)
    return any(disagreement(one, other, probe).mean() > 0.5 for one, other in pairs)


def with_a_choice(states: States) -> Ints:
    """Return the positions of the states that have several available actions; if none has, all."""
    has_choice = allowed_actions(states).sum(axis=0) > 1
    if states.space.actions.doses:
        has_choice |= ~states.is_forced
    return np.flatnonzero(has_choice) if has_choice.any() else np.arange(len(states))


def _rows_to_search(rows: Transitions) -> Ints:
    """Return the positions of all the rows, or of a subsample that their hashes choose."""
    if all(variable.levels for variable in rows.states.space.variables.values()):
        return np.arange(len(rows))
    # The ids are pseudonyms here, so their hashes follow from the data.
    return np.sort(np.argsort(rows.hashes())[:MAX_STATES])


def _improved(rules: RuleClass, states: States, scores: Floats) -> Policy:
    """Return the rule with the highest total score, or a schedule of one for each stage."""
    if not states.space.stages:
        return _best_where_there_is_a_choice(rules, states, scores)
    by_stage = []
    for stage in range(states.space.stages):
        stage_scores = scores[:, states.columns[STAGE] == stage]
        by_stage.append(_best_where_there_is_a_choice(rules, states.of_stage(stage), stage_scores))
    return Schedule(OPTIMAL, tuple(by_stage))


def _best_where_there_is_a_choice(rules: RuleClass, states: States, scores: Floats) -> Policy:
    kept = with_a_choice(states)
    return rules.best(states.take(kept), scores[:, kept])

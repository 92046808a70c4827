"""The columns that some policies need beside the state, and that only the whole table can give.

They are the memory of `start_when`, and the behavior's probabilities for `odds`. Each policy has
columns of its own, so none changes another's estimate.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Partition, Transitions
from rlinfer.data.actions import Actions
from rlinfer.data.added_columns import with_columns
from rlinfer.errors import RLInferError
from rlinfer.estimators.weighting.weights.propensities import (
    Propensity,
    behavior_of,
    read_propensity,
)
from rlinfer.formula import Input
from rlinfer.policies import Policy, Reader
from rlinfer.policies.natural import natural_actions
from rlinfer.policies.odds import Incremental, behavior_share, odds_in, share_variance
from rlinfer.policies.reading import DraftReader
from rlinfer.policies.starting import Starting, memories_in
from rlinfer.selection.memory import on_treatment, usual_first_action
from rlinfer.selection.propensity import BehaviorModel
from rlinfer.table import Design

# Gives some columns for the states of one partition.
_Columns = Callable[[Partition], Mapping[Input, Floats]]


def known_propensities(policies: Iterable[Policy], reader: Reader) -> dict[str, Propensity]:
    """Read the probabilities that were given to `odds`, by their source."""
    known = {}
    for policy in policies:
        for part in odds_in(policy):
            own = reader
            if isinstance(reader, DraftReader) and isinstance(part.propensity, Mapping):
                # Propensities that are given by action are taken to name the table's actions.
                own = replace(reader, actions=Actions("action", tuple(part.propensity)))
            propensity = read_propensity(part.propensity, own)
            if propensity is not None:
                known[part.source] = propensity
    return known


def with_policy_columns(
    design: Design, policies: Iterable[Policy], known: Mapping[str, Propensity], exponent: float
) -> Design:
    """Return the design with the columns that some settled policies need.

    Parameters
    ----------
    design : Design
        The table.
    policies : iterable of Policy
        The policies of one call.
    known : mapping
        The result of `known_propensities`.
    exponent : float
        That of the fit's basis, for a model of the behavior.
    """
    makers: dict[object, _Columns] = {}
    for policy in policies:
        for starting in memories_in(policy):
            makers[starting.key] = partial(_memory, starting)
        if odds_in(policy) and on_treatment not in makers:
            makers[on_treatment] = partial(on_treatment, usual_first_action(design))
        for part in odds_in(policy):
            if part.source in makers:
                continue
            if part.source in known:
                makers[part.source] = _checked_shares(part, known[part.source], design)
            else:
                model = BehaviorModel.fit(design.sample, design.formula, part.treatment, exponent)
                makers[part.source] = partial(_fitted_shares, model, part.source)
    if not makers:
        return design
    parts = design.parts.map(partial(_extended, list(makers.values())))
    return design.with_parts(parts)


def _extended(makers: Sequence[_Columns], part: Partition) -> Partition:
    columns: dict[Input, Floats] = {}
    for make in makers:
        columns.update(make(part))
    return with_columns(part, columns)


def _memory(policy: Starting, part: Partition) -> dict[Input, Floats]:
    return {policy.key: policy.along(part)}


def _fitted_shares(model: BehaviorModel, source: str, part: Partition) -> dict[Input, Floats]:
    shares, variance = model.predict(part)
    return _by_action(shares, source) | {share_variance(source): variance}


def _checked_shares(policy: Incremental, propensity: Propensity, design: Design) -> _Columns:
    """Refuse given probabilities that the actions contradict, or that leave the odds open."""
    chances = behavior_of(propensity, design.sample.gather(), design.formula)
    if chances.of_all is None and len(design.space.actions) > 2:
        raise RLInferError(
            f"The policy `{policy.name}` needs the probability of every action, and a column gives "
            "only that of the one taken. Give `propensity` as a dict from action to a column."
        )
    return partial(_given_shares, propensity, policy.source)


def _given_shares(propensity: Propensity, source: str, part: Partition) -> dict[Input, Floats]:
    """Read the probabilities wherever the action is known, since only there are they needed."""
    assert propensity.of is not None
    natural = natural_actions(part.states).copy()
    natural[part.current] = part.action
    at = np.flatnonzero(~np.isnan(natural))
    actions = natural[at].astype(int)
    nothing = np.zeros(len(at), dtype=int)
    ends = nothing.astype(bool)
    rows = Transitions(
        part.states, at, at, part.ids, actions, 0.0 * at, ends, nothing, nothing, ends, nothing
    )
    chances = propensity.of(rows)

    is_taken = actions[:, None] == np.arange(len(part.states.space.actions))
    given = chances.of_all
    if given is None:
        given = np.where(is_taken, chances.taken[:, None], 1 - chances.taken[:, None])
    shares = np.zeros((len(part.states), is_taken.shape[1]))
    shares[at] = given
    is_missing = np.asarray(np.isnan(shares).any(axis=1))
    if is_missing[part.current].any():
        raise RLInferError("The `propensity` of odds is missing in some rows. Fill it in.")
    # A last row may hold an action and no probability. That action is left as it is.
    shares[is_missing] = is_taken[is_missing[at]]
    return _by_action(shares, source)


def _by_action(shares: Floats, source: str) -> dict[Input, Floats]:
    return {behavior_share(code, source): column for code, column in enumerate(shares.T.copy())}

"""A call to `fit`, as the checks and their advice see it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlinfer import limits
from rlinfer.basis import Basis
from rlinfer.data.runs import run_lengths, run_starts
from rlinfer.data.states import Variable
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.methods import Method
from rlinfer.finding import Finding
from rlinfer.policies import Policy
from rlinfer.selection.specification import Specification
from rlinfer.table import Design


@dataclass(frozen=True)
class Call:
    """What was asked and of which table. Advice reads it, so as not to repeat what the call does.

    Attributes
    ----------
    design : Design
        The table, as transitions.
    specification : Specification
        The model that was chosen for it.
    policies : mapping
        Each policy, by its name.
    written : mapping
        Each policy as the call wrote it, by the same names.
    has_default_policies : bool
        Whether the call names no policy.
    horizon : Horizon
        How the rewards add up.
    is_default_horizon : bool
        Whether the call names neither `gamma` nor `horizon`.
    reference : Reference
        The starting states.
    has_given_states : bool
        Whether the user wrote those states out.
    method : Method or None
        The estimator, or None for the sieve.
    absorb : tuple or None
        The columns that have fixed effects, or None if that was left to the table.
    warnings : sequence of Finding
        All that the fit warns of. It is filled in once the tests have run, for their advice.
    """

    design: Design
    specification: Specification
    policies: Mapping[str, Policy]
    written: Mapping[str, object]
    has_default_policies: bool
    horizon: Horizon
    is_default_horizon: bool
    reference: Reference
    has_given_states: bool
    method: Method | None
    absorb: tuple[Hashable, ...] | None
    warnings: Sequence[Finding] = ()

    @cached_property
    def basis(self) -> Basis:
        """The sieve's basis for the whole table."""
        return self.specification.sieve.basis(self.design.sample)

    @property
    def variables(self) -> list[Variable]:
        """The state variables that the formula names."""
        return [self.design.space.variables[item] for item in self.design.formula.variables]

    @property
    def numeric_variables(self) -> list[Variable]:
        """Those of the variables that are not categorical."""
        return [variable for variable in self.variables if variable.levels is None]

    @property
    def state_may_grow(self) -> bool:
        """Whether a variable can be added. The user's own states, or next states, would lack it."""
        return not (self.has_given_states or self.design.layout.next_state)

    @cached_property
    def follow_up(self) -> int:
        """The median follow-up of the censored subjects in steps, or the longest if none is."""
        sample = self.design.sample
        rows = sample.gather()
        if len(rows) < len(sample):
            return int(min(sample.summary.longest, limits.HORIZON))
        last_rows = np.append(run_starts(rows.subject)[1:], len(rows)) - 1
        lengths = run_lengths(rows.subject)[last_rows]
        censored = lengths[rows.continues[last_rows]]
        usual = np.median(censored) if len(censored) else lengths.max()
        return int(min(usual, limits.HORIZON))

    @cached_property
    def has_early_rewards(self) -> bool:
        """Whether anything is earned before the last stage. It is true if there are no stages."""
        stages = self.design.space.stages
        rows = self.design.sample.gather()
        return not stages or bool(rows.reward[rows.stage < stages - 1].any())

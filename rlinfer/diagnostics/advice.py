"""Remedies: what to type for this very table, leaving out whatever the call does already."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlinfer.design import Cells, Design, Horizon, Input
from rlinfer.design.basis.sizing import MOST_SMOOTHED
from rlinfer.design.formula.expression import Expression
from rlinfer.design.formula.names import quoted
from rlinfer.design.horizons import Discounted
from rlinfer.design.table.account import BEFORE_STAGES, without
from rlinfer.design.table.states import Variable
from rlinfer.diagnostics.clocks import is_clock
from rlinfer.diagnostics.health import LEAST_DF
from rlinfer.diagnostics.heterogeneity import LEFT_OUT, LIKE_A_MEMORY, NOT_THE_SIEVE
from rlinfer.diagnostics.markov import ACTION, REWARD
from rlinfer.estimators.importance import IPW
from rlinfer.estimators.methods import Method
from rlinfer.estimators.reference import Reference
from rlinfer.estimators.sandwich import Sandwich
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.finding import Finding

NO_REMEDY = "No argument can mend this: it takes more data, or data of another design."
# Whole numbers may be codes if each value recurs this often.
_ROWS_FOR_A_CODE = 20
# First states are alike if their spread is below this share of all the states'.
_ALIKE = 0.25


@dataclass(frozen=True)
class Caller:
    """The function that the user called: where it keeps the values, and if it takes `horizon`."""

    values: str
    has_horizon: bool


FIT = Caller("results", has_horizon=True)
ACTION_SETS = Caller("results.values", has_horizon=False)


@dataclass(frozen=True)
class Adviser:
    design: Design
    reference: Reference
    sieve: SieveEstimator
    sandwich: Sandwich
    horizon: Horizon
    method: Method | None
    table: Any
    caller: Caller

    def __call__(self, finding: Finding) -> Finding:
        """Return the finding with its remedies, the likeliest first."""
        remedies: Callable[[Finding], Iterator[str]] | None = {
            "no support": self._support,
            "support": self._support,
            "extrapolation": self._extrapolation,
            "range": self._range,
            "thin data": self._thin_data,
            "no blocks": self._blocks,
            "unsound blocks": self._blocks,
            "basis": self._basis,
            "memory": self._memory,
            "subjects differ": self._subjects,
            "short trajectories": self._subjects,
            "trend": self._time,
            "fading": self._time,
            "lost rows": self._lost_rows,
            "loss by reward": self._loss_by_reward,
        }.get(finding.cause)
        if remedies is None:
            return finding
        text = "; or ".join(dict.fromkeys(remedies(finding)))
        return replace(finding, remedy=f"{text[0].upper()}{text[1:]}." if text else NO_REMEDY)

    def _support(self, _: Finding) -> Iterator[str]:
        if self.design.layout.available is None:
            yield "if an action was impossible at times, name a column for that as `available`"
        yield "choose a policy nearer to what was done"
        if self._variables:
            yield "use a coarser state"

    def _extrapolation(self, _: Finding) -> Iterator[str]:
        yield from self._codes()
        yield from self._nearer_reference()
        yield "choose a policy nearer to what was done"
        if (self.horizon.steps or 0) > 1:
            yield "shorten `horizon`"
        elif isinstance(self.horizon, Discounted) and self.horizon.gamma > 0.5:
            yield "lower `gamma`"

    def _range(self, _: Finding) -> Iterator[str]:
        yield from self._codes()
        yield from self._nearer_reference()
        yield from self._smaller_basis()

    def _thin_data(self, finding: Finding) -> Iterator[str]:
        clusters = len(self.sandwich.clusters or ()) or self.design.sample.census.subjects
        if self.sandwich.is_clustered and clusters <= LEAST_DF:
            yield f"collect more than {clusters} clusters, as no argument can make up for too few"
            return
        if self.reference.is_initial and (self.design.episodes <= 30 or self._starts_are_alike):
            yield f"{self._pooled}, which does not rest on a few first states"
        elif not self.reference.is_initial:
            yield from self._nearer_reference()
        yield from self._smaller_basis()
        yield "collect more subjects, since no argument can make up for too few"

    def _blocks(self, finding: Finding) -> Iterator[str]:
        if finding.cause == "unsound blocks":
            if finding.facts["asked"]:
                yield "leave `blocks` out, so that fewer are tried"
            yield from self._codes()
            yield from self._nearer_reference()
            yield from self._smaller_basis()
        yield 'name the fixed policies alone, as in policy=["behavior"], until there are more data'

    def _basis(self, _: Finding) -> Iterator[str]:
        yield from self._codes()
        formula, basis = self.design.formula, self.sieve.basis(self.design.sample)
        if self.sieve.penalty:
            yield "leave `penalty` out"
        smooth = [item.expression for item in self._variables if item.levels is None]
        if set(smooth) - set(formula.plain):
            plain = " + ".join(item.written for item in formula.variables)
            yield f"write the state as {plain}, and let the sieve size itself"
        if 0 < len(smooth) <= 3 and not isinstance(basis, Cells):
            cells = np.prod([len(item.levels) for item in self._variables if item.levels])
            size = max(map(len, basis.by_action)) / cells
            df = max(round(1.5 * size ** (1 / len(smooth))), round(size ** (1 / len(smooth))) + 2)
            yield f"add te({', '.join(item.written for item in smooth)}, df={df}) to the state"
        elif formula.plain:
            yield f"pass basis_exponent={min(self.sieve.exponent + 0.12, 0.9):.2f}"

    def _memory(self, finding: Finding) -> Iterator[str]:
        yield from self._codes()
        formula = self.design.formula
        roles = {REWARD: formula.reward, ACTION: formula.action}
        earlier = [roles.get(term) or term.expression for term in finding.facts["terms"]]
        yield f"add {' + '.join(dict.fromkeys(map(self._unused_lag, earlier)))} to the state"
        if any(key.lag for key in self.design.space.inputs):
            yield (
                "if each lag only asks for another, stop once the estimate settles, and report "
                "this warning beside it"
            )

    def _subjects(self, finding: Finding) -> Iterator[str]:
        if finding.facts.get("obstacle") == LEFT_OUT:
            yield f"add {str(self.design.formula.id)!r} to `absorb`, or leave `absorb` out"
            return
        yield from self._codes()
        if finding.facts.get("obstacle") == NOT_THE_SIEVE:
            yield "leave `method` out, so that the sieve can absorb them"
        if finding.facts.get("obstacle") == LIKE_A_MEMORY and self._may_absorb:
            formula = self.design.formula
            names = [formula.id, *[formula.time] * (self.sieve.absorption.has_time)]
            absorb = f"pass absorb={[x for x in names if x is not None]!r}"
            yield f"if they do differ for good, {self._without_method}{absorb}"
        steps = ["leave `absorb` out"] * (finding.cause == "short trajectories")
        if terms := [term for term in self._history() if term not in self._written]:
            steps.append(f"add {' + '.join(terms)} to the state")
        if not finding.facts.get("clustered", True) and self.design.sample.census.subjects > 1:
            steps.append("leave `cov_type` out")
        if steps:
            yield ", and ".join(steps)

    def _history(self) -> Iterator[str]:
        """Yield the terms of a subject's past that are likeliest to hold what lasts."""
        formula, space = self.design.formula, self.design.space
        if space.stages:
            # With few stages, what an earlier treatment does later looks like a trait.
            yield f"lag({formula.action.written})"
        rows = self.design.sample.gather()
        if not space.stages or rows.reward[rows.stage < space.stages - 1].any():
            yield f"past_mean({formula.reward.written})"
        own = (item.expression for item in self._variables if item.levels is None)
        columns = [x for x in own if x.is_column and x.inputs[0].is_column]
        unknown = {Input(formula.time), *(space.absent[0] if space.stages else ())}
        yield from [f"baseline({x.written})" for x in columns if x.inputs[0] not in unknown][:2]

    def _time(self, finding: Finding) -> Iterator[str]:
        time = self.design.formula.time
        if finding.facts.get("obstacle") == LEFT_OUT:
            yield "leave `absorb` out" if time is None else f"add {str(time)!r} to `absorb`"
        elif finding.facts.get("obstacle") == NOT_THE_SIEVE:
            yield "leave `method` out, so that the sieve can absorb them"
        elif time is None or self.design.dates is not None:
            yield "add a column that counts the days or the decisions, and put it in the state"
        elif Expression.of_column(time) not in self.design.formula.plain:
            finite = ", and a finite `horizon` keeps the value within the study"
            yield (
                f"add {quoted(time)} to the state, as a plain term; {self._on_sieve('moderation')}"
                f" can then test the change{finite * self.caller.has_horizon}"
            )

    def _lost_rows(self, _: Finding) -> Iterator[str]:
        if self.design.account.fates.get(BEFORE_STAGES) and self.design.layout.terminal is None:
            yield "if the process ended for those who stop early, mark that with `terminal`"
        if self.design.dropped and not self.design.layout.imputes:
            yield 'pass missing="impute", which keeps the rows that lack only their next state'
        action = self.design.formula.action.text
        if self.design.layout.available is None and self.design.account.fates.get(without(action)):
            yield (
                f"if `{action}` is blank because no decision was due, name a column that is false "
                "there as `available`"
            )
        for key in self.design.space.inputs:
            if key.is_column and self.design.account.fates.get(without(key.name)):
                yield f"if a last value is a fair guess, write carried({quoted(key.column)})"
        yield (
            "add the cause of the gaps to the state. No argument can bring back what was lost, but "
            f"{self._on_sieve('dropout_sensitivity')} shows how much it could matter"
        )

    def _loss_by_reward(self, _: Finding) -> Iterator[str]:
        yield "if the process ends for good on those rows, name a column for that as `terminal`"
        yield 'if it goes on unseen, pass missing="impute"'

    def _nearer_reference(self) -> Iterator[str]:
        if self.reference.is_initial and self._starts_are_alike:
            yield f"since all the first states are alike, {self._pooled}"
        elif not self.reference.is_pooled:
            yield f"if the starting states are far from most of the data, {self._pooled}"

    def _smaller_basis(self) -> Iterator[str]:
        basis = self.sieve.basis(self.design.sample)
        if isinstance(basis, Cells):
            return
        size = max(map(len, basis.by_action))
        if size > (2 * len(self._variables) + 2) * (self.design.space.stages or 1):
            if (
                not (basis.smoothing or basis.stages)
                and size * len(basis.by_action) <= MOST_SMOOTHED
            ):
                yield 'smooth the basis with penalty="auto"'
            linear = (
                f"linear({v.expression.written})"
                if v.levels is None
                else f"C({v.expression.written})"
                for v in self._variables
            )
            yield f"use a smaller basis, such as {' + '.join(linear)}"

    def _codes(self) -> Iterator[str]:
        """Whole numbers that recur may be codes, which a spline takes for amounts."""
        rows = self.design.sample.gather()
        for item in self._variables:
            values = rows.states.values(item)
            is_amount = item.levels is None and item.expression.is_column
            is_whole = is_amount and (values % 1 == 0).all()
            recurs = is_whole and len(np.unique(values)) * _ROWS_FOR_A_CODE <= len(rows)
            if recurs and not is_clock(rows, item):
                yield f"if `{item.name}` holds codes, write C({item.expression.written})"

    def _unused_lag(self, expression: Expression) -> str:
        """Return the nearest lag of an expression that the state lacks."""
        if not expression.is_column:
            lags = [f"lag({expression.written}{f', {k}' * (k > 1)})" for k in range(1, 20)]
            return next(lag for lag in lags if lag not in self._written)
        key = expression.inputs[0]
        while (key := replace(key, lag=key.lag + 1)) in self.design.space.inputs:
            pass
        name = expression.written if expression.inputs[0].lag == 0 else quoted(key.column)
        return f"lag({name}{f', {key.lag}' * (key.lag > 1)})" if key.lag else name

    def _on_sieve(self, analysis: str) -> str:
        """Name an analysis that needs the value at each state, which no other method gives."""
        return f"{self.caller.values}.{analysis}" + ", with `method` left out," * bool(self.method)

    @property
    def _pooled(self) -> str:
        """IPW and AIPW refuse any reference but the first states."""
        return self._without_method * isinstance(self.method, IPW) + 'pass reference="pooled"'

    @property
    def _without_method(self) -> str:
        return "leave `method` out and " * bool(self.method)

    @property
    def _may_absorb(self) -> bool:
        census, is_even = self.design.sample.census, self.horizon.per is None
        is_whole = not (census.has_terminal or self.design.space.stages)
        return is_even and is_whole and census.subjects > 1

    @property
    def _variables(self) -> Sequence[Variable]:
        return [self.design.space.variables[item] for item in self.design.formula.variables]

    @property
    def _written(self) -> set[str]:
        return {item.written for item in self.design.formula.variables}

    @property
    def _starts_are_alike(self) -> bool:
        rows = self.design.sample.gather()
        values = [rows.states.values(item)[rows.current] for item in self._variables]
        first = rows.position == rows.position.min()
        return any(column[first].std() < _ALIKE * column.std() for column in values)

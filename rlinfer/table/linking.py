"""Sorted rows joined into transitions, with the fate of each row that gives none."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlinfer import limits
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data.actions import NO_LABEL, Actions, Dose, as_doses, joined_labels
from rlinfer.data.coding import Coding, Contents, decoder, distinct
from rlinfer.data.runs import run_starts
from rlinfer.data.states import PERIOD, WEIGHT
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.roles import Formula
from rlinfer.table import account
from rlinfer.table.faults import Fault
from rlinfer.table.layout import Layout
from rlinfer.table.natural_actions import NATURAL, action_inputs, at_next_states
from rlinfer.table.rows import Rows, count_rows
from rlinfer.table.time.clock import Clock
from rlinfer.table.timeline import ENTRY, Timeline

_CORRECT = "Correct those cells, or make them missing."


@dataclass(frozen=True)
class LinkSettings:
    """What was decided for the whole table, before any partition is linked.

    `codings` has every coded column, and `carried` lists the inputs that the states are to hold.
    `fills` has the value that the variables read in each input's gaps, if those are part of the
    state. A table `ends_with_states` if most subjects' last rows hold a state and no decision.
    """

    formula: Formula
    layout: Layout
    codings: Mapping[Hashable, Coding]
    clock: Clock
    carried: Sequence[Input]
    fills: Mapping[Input, float] = field(default_factory=dict)
    ends_with_states: bool = False

    def fills_of(self, variable: Expression) -> dict[Input, float]:
        """Return the `fills` that one state variable reads."""
        return {key: self.fills[key] for key in variable.fillable if key in self.fills}


@dataclass(frozen=True)
class Inventory:
    """What a partition reports, so that the table as a whole can be judged.

    Attributes
    ----------
    faults : list of Fault or None
        An entry for each kind of fault, in the same order in every partition.
    fates : Counter
        The number of rows with each fate.
    actions : Counter
        The number of transitions with each action's label.
    categories : pandas.Index or None
        The action's categories, if its column is categorical.
    surveys : mapping from Expression to Contents
        What each computed state variable holds.
    gaps : Counter
        The number of transitions in whose state each input was filled.
    closing_balance : int
        The subjects whose last row is no decision and follows one, less the others that go on.
    episodes, dropped, partial_rows, terminal_counts
        This partition's share of what `Design` reports.
    """

    faults: list[Fault | None]
    fates: Counter[str]
    actions: Counter[Any]
    categories: Any
    surveys: Mapping[Expression, Contents]
    gaps: Counter[Input]
    closing_balance: int
    episodes: int
    dropped: int
    partial_rows: int
    terminal_counts: account.TerminalCounts


@dataclass(frozen=True)
class Linked:
    """A partition's transitions, before the whole table's actions and levels are known.

    Attributes
    ----------
    columns : dict from Input to float array of shape (size,)
        The columns of the states.
    size : int
        The number of states.
    used : dict
        The fields of a `Partition`, by name.
    dropped, unrewarded : dict
        The fields of the `Transitions` that a `Partition` has under these names.
    labels : list
        The labels behind this partition's own codes for the actions.
    inventory : Inventory
        Its report.
    """

    columns: dict[Input, Floats]
    size: int
    used: dict[str, Any]
    dropped: dict[str, Any]
    unrewarded: dict[str, Any]
    labels: list[Any]
    inventory: Inventory

    def __sizeof__(self) -> int:
        arrays = (*self.columns.values(), *self.used.values())
        return sum(getattr(array, "nbytes", 0) for array in arrays)

    def action_codes(self, actions: Actions, own: Ints) -> Ints:
        """Recode its `own` codes as in the whole table."""
        # A label that no transition has is not an action, and gets the code 0.
        codes = np.array([actions.find(label) or 0 for label in self.labels], dtype=np.int16)
        recoded: Ints = codes[own]
        return recoded

    def natural_codes(self, actions: Actions) -> Floats:
        """Recode the states' natural actions too. One that no transition has counts as unknown."""
        codes = np.array([*map(actions.find, self.labels), None], dtype=np.float32)
        recoded: Floats = codes[np.nan_to_num(self.columns[NATURAL], nan=-1).astype(np.intp)]
        return recoded


@dataclass(frozen=True)
class _StateTable:
    """A partition's table of states.

    `current` holds, for each row, the position of its own state if that is complete. `observed`
    holds those positions for the complete rows alone.
    """

    columns: dict[Input, Floats]
    size: int
    current: Ints
    observed: Ints | slice


def link(settings: LinkSettings, rows: Rows) -> Linked:
    """Join one partition's rows into transitions."""
    return Linker(settings, rows).run()


class Linker(Timeline):
    """Joins one partition's rows into transitions. Reading by stage overrides some of its rules.

    Attributes
    ----------
    ends : bool array of shape (rows,)
        The rows that need no next state.
    outside : bool array of shape (rows,)
        The rows that are no part of the analysis, and so give no state.
    credited : bool array of shape (rows,)
        The rows whose reward has been added to an earlier row's.
    may_start : bool array of shape (rows,)
        The rows that can give an episode's starting state.
    faults, surveys, filled
        What has been found so far for the `Inventory`.
    """

    last_fate = account.LAST

    def __init__(self, settings: LinkSettings, rows: Rows) -> None:
        super().__init__(rows, settings.clock, settings.layout)
        self.settings = settings
        self.faults: list[Fault | None] = []
        self.surveys: dict[Expression, Contents] = {}
        self.filled: dict[Input, Bools] = {}
        self.ends = self.terminal | settings.formula.is_one_decision
        self.outside = np.zeros(len(rows), dtype=bool)
        self.credited = np.zeros(len(rows), dtype=bool)
        self.may_start = self._entered() == 0

    def run(self) -> Linked:
        """Find each row's state, action, reward and next state, and keep the usable rows."""
        layout = self.layout
        rows = self.rows
        formula = self.settings.formula
        self._check_cells()
        weights = self._weights()
        weightless = weights[WEIGHT] == 0 if weights else np.zeros(len(rows), dtype=bool)
        self.outside = self.outside | weightless

        now = {key: self.shifted(key) for key in self.settings.carried} | weights
        reward = self._earned(formula.reward)
        action, labels, categories = self._actions()
        # A gap on any other row may be a visit that was missed, and so censors the row before.
        decides = (action >= 0) & ~np.isnan(reward)
        is_last = ~self.ahead(self.same_subject) & ~self.terminal
        closes = is_last & ~decides & self.joined & np.roll(decides, 1)
        is_state = decides | (closes & self.settings.ends_with_states)
        lacking = self._lacking_state(now, ~self.outside, is_state, steps=0)
        complete = ~_any(lacking, len(rows)) & ~self.outside
        if layout.has_next_state:
            later = {key: self.next_value(key) for key in self.settings.carried} | weights
            was_seen = self._has_next_values(later) | self.ahead(self.joined & decides)
            lacking_next = self._lacking_state(later, ~self.ends & ~self.outside, was_seen, steps=1)
        else:
            later = None
            lacking_next = {key: self.ahead(mask) for key, mask in lacking.items()}
        used, censored, fates = self._fates(lacking, lacking_next, action, reward, weightless)
        has_next = used & ~censored & ~self.ends

        now[NATURAL] = np.where(action < 0, np.nan, action).astype(np.float32)
        now |= {key: np.where(action < 0, np.nan, dose) for key, dose in self.doses.items()}
        if later is not None:
            later |= self._next_actions(now, later)
        states = self._state_table(now, later, complete, has_next)
        by_row = self._fields(states.current, action, reward, used, censored, has_next)
        dropped = self._picked(by_row, censored & ~used)
        unrewarded = self._picked(by_row, self._is_unrewarded(complete, action, reward))
        of_partition = self._partition_fields(states, complete)
        # Each column is let go as soon as its used rows have been copied.
        kept = {name: by_row.pop(name)[used] for name in list(by_row)}
        kept |= of_partition

        inventory = Inventory(
            faults=self.faults,
            fates=fates,
            actions=_count_labels(kept["action"], labels),
            categories=categories,
            surveys=self.surveys,
            gaps=Counter({key: count_rows(mask & used) for key, mask in self.filled.items()}),
            closing_balance=count_rows(closes) - count_rows(is_last & ~closes),
            episodes=len(kept["starts"]),
            dropped=len(dropped["current"]),
            partial_rows=count_rows(kept.get("weight", np.ones(0)) < 1),
            terminal_counts=self._terminal_counts(used, complete, action, reward),
        )
        return Linked(states.columns, states.size, kept, dropped, unrewarded, labels, inventory)

    def _state_table(
        self,
        now: dict[Input, Floats],
        later: dict[Input, Floats] | None,
        complete: Bools,
        has_next: Bools,
    ) -> _StateTable:
        """Keep the complete states, and those `later` ones that a row holds as its next state."""
        if self.layout.terminal is not None and self.layout.stationary:
            now = now | {PERIOD: self._periods(complete)}
            if later is not None:
                later = later | {PERIOD: now[PERIOD] + 1}
        if later is None:
            return _StateTable(
                columns={key: values[complete] for key, values in now.items()},
                size=int(np.count_nonzero(complete)),
                current=np.cumsum(complete, dtype=self.index.dtype) - 1,
                observed=slice(None),
            )
        # Each next state goes just after its own row's state, so that chunks stay compact.
        kept = np.column_stack([complete, has_next]).ravel()
        current = (np.cumsum(kept, dtype=self.index.dtype) - 1)[::2]
        return _StateTable(
            columns={key: np.column_stack([now[key], later[key]]).ravel()[kept] for key in now},
            size=int(np.count_nonzero(kept)),
            current=current,
            observed=current[complete],
        )

    def _fields(
        self,
        current: Ints,
        action: Ints,
        reward: Floats,
        used: Bools,
        censored: Bools,
        has_next: Bools,
    ) -> dict[str, Any]:
        """Return the fields of `Transitions` for every row, whether it is used or not."""
        fields: dict[str, Any] = {
            "current": current,
            "following": current + has_next,
            "action": action,
            "reward": reward,
            "continues": ~self.ends,
            "subject": self.rows.subject,
            "position": self.since(~self.same_subject),
            "joined": self.joined,
            "row": self.rows.row,
        }
        if self.rows.times is not None:
            fields["time"] = self.rows.times.ticks
        if self.layout.imputes:
            fields["censored"] = censored
        if self.settings.clock.period is not None:
            fields["elapsed"] = self.elapsed(has_next)
        if self.layout.period_weights is not None:
            fields["weight"] = self._shares_of_periods()
        if self.settings.formula.outcomes:
            fields["outcomes"] = self._outcomes(used)
        return fields

    def _picked(self, by_row: Mapping[str, Any], mask: Bools) -> dict[str, Any]:
        """Return the fields of `Transitions` for the few rows under a mask."""
        positions = np.flatnonzero(mask)
        fields = {name: values[positions] for name, values in by_row.items()}
        return fields | {"ids": self.rows.ids}

    def _partition_fields(self, states: _StateTable, complete: Bools) -> dict[str, Any]:
        """Return the ids, and the fields that a `Partition` adds to `Transitions`."""
        episode = np.cumsum(~self.same_episode, dtype=self.index.dtype)
        first = run_starts(episode[complete])
        first = first[self.may_start[complete][first]]
        observed = states.observed
        return {
            "ids": self.rows.ids,
            "starts": first if isinstance(observed, slice) else observed[first],
            "start_subject": self.rows.subject[complete][first],
            "observed": observed,
        }

    def _is_unrewarded(self, complete: Bools, action: Ints, reward: Floats) -> Bools:
        """Find the rows that lack just a reward or a cause, and are not too early for a lag."""
        is_blank = np.isnan([reward, *(self.rows.columns[item] for item in self.layout.causes)])
        unrewarded = complete & (action >= 0) & is_blank.any(axis=0)
        lag = self._lagging([self.settings.formula.reward])
        if lag > 0:
            unrewarded &= self.since(~self.joined) >= lag
        return np.asarray(unrewarded)

    def _terminal_counts(
        self, used: Bools, complete: Bools, action: Ints, reward: Floats
    ) -> account.TerminalCounts:
        lone_state = complete & (action < 0) & self.same_subject & ~self.ahead(self.same_episode)
        followed = self.terminal & self.ahead(self.same_subject)
        # With competing events, the flags say whether a row was censored before them or after.
        last = ~self.ends & ~self.ahead(self.same_subject) & (not self.layout.causes)
        return account.TerminalCounts(
            marked=count_rows(self.terminal),
            unusable=count_rows(self.terminal & ~used & ~self.credited),
            trailed=count_rows(self.terminal & self.ahead(lone_state)),
            followed=count_rows(followed),
            repeated=count_rows(followed & self.ahead(self.terminal)),
            unrewarded=count_rows(last & complete & (action >= 0) & np.isnan(reward)),
        )

    def _periods(self, complete: Bools) -> Floats:
        """Count the steps since the episode's first `complete` state, across any gaps."""
        steps = np.cumsum(self.steps())
        episode = np.cumsum(~self.same_episode, dtype=int)
        is_first = np.zeros(len(steps), dtype=bool)
        is_first[np.flatnonzero(complete)[run_starts(episode[complete])]] = True
        return np.asarray(steps - steps[self.latest(is_first)] + self._entered())

    def _entered(self) -> Floats:
        """Return the period in which each row's subject entered, which is 0 unless that is late."""
        return self.rows.columns.get(ENTRY, np.zeros(len(self.rows)))

    def _check_cells(self) -> None:
        for name, values in self.rows.columns.items():
            self._refuse(np.isinf(values), f"`{name}` is infinite in", _CORRECT)

    def _weights(self) -> dict[Input, Floats]:
        """Return any sampling weights, as a column of the states."""
        name = self.layout.weights
        if name is None:
            return {}
        values = self.rows.columns[name]
        fix = "Give each subject one weight of 0 or more."
        self._refuse(np.isnan(values), f"The weight `{name}` is missing in", fix)
        self._refuse(values < 0, f"The weight `{name}` is negative in", fix, values)
        changes = self.same_subject & ~np.isclose(values, np.roll(values, 1), rtol=1e-6, atol=0)
        self._refuse(changes, f"The weight `{name}` varies within a subject in", fix, values)
        return {WEIGHT: values[self.latest(~self.same_subject)]}

    def _shares_of_periods(self) -> Floats:
        """Return the share of its period that each row counts for. A blank is a whole period."""
        name = self.layout.period_weights
        shares = np.nan_to_num(self.rows.columns[name], nan=1.0)
        is_text = self.settings.codings[name].kind in ("labels", "time")
        self._refuse(
            (shares <= 0) | (shares > 1) | is_text,
            f"`{name}` is not a number above 0 and at most 1 in",
            "`period_weights` is the share of a period that was seen, as rl.person_periods gives "
            "it. Pass a sampling weight as `weights`.",
        )
        return np.asarray(shares, dtype=float)

    def _lacking_state(
        self, columns: Mapping[Input, Floats], needed: Bools, may_fill: Bools, steps: int
    ) -> dict[Input, Bools]:
        """Find the rows that lack each input of the state that is so many `steps` on.

        The rows that `may_fill` lack no input that has a fill. On the `needed` rows that lack
        none, each computed variable is checked and surveyed.
        """
        variables = self.settings.formula.variables
        lacking: dict[Input, Bools] = {}
        read = {item: self._with_fills(item, columns, may_fill, steps) for item in variables}
        for variable, own in read.items():
            for key, rows in variable.lacking(own, decoder(self.settings.codings)).items():
                if key in variable.required and 0 < key.lag <= self._lagging([variable]):
                    # To keep those first rows that an `or` happens to settle would select them.
                    rows = rows | (self.since(~self.joined) + steps < key.lag)
                lacking[key] = (rows & self._has(variable, steps)) | lacking.get(key, False)
        complete = needed & ~_any(lacking, len(self.rows))
        for variable, own in read.items():
            if not variable.is_column:
                wanted = complete & self._has(variable, steps)
                survey = Contents.of(self._evaluate(variable, own, wanted)[wanted])
                self.surveys[variable] = self.surveys.get(variable, Contents()) + survey
        return lacking

    def _with_fills(
        self, variable: Expression, columns: Mapping[Input, Floats], may_fill: Bools, steps: int
    ) -> Mapping[Input, Floats]:
        """Return the columns as a variable reads them, and note the rows that needed a fill."""
        fills = self.settings.fills_of(variable)
        if not fills:
            return columns
        lacking = variable.lacking(columns, decoder(self.settings.codings))
        filled = dict(columns)
        for key, value in fills.items():
            filled[key] = np.where(may_fill & np.isnan(columns[key]), value, columns[key])
            if steps == 0:
                is_gap = lacking[key] & self._has(variable, steps)
                self.filled[key] = is_gap | self.filled.get(key, False)
        return filled

    def _has_next_values(self, later: Mapping[Input, Floats]) -> Bools:
        """Tell which whole transitions have a value in any column of their next state."""
        found = np.zeros(len(self.rows), dtype=bool)
        for now, name in (self.layout.next_state or {}).items():
            if name != now and Input(now) in later:
                found |= ~np.isnan(later[Input(now)])
        return found

    def _has(self, variable: Expression, steps: int) -> Bools | bool:
        """Tell whether the state, so many `steps` after each row, has this variable at all."""
        return True

    def _unreachable(self) -> dict[str, Bools]:
        """Return the rows that no transition can start from, by their fate."""
        return {}

    def _lagging(self, items: Sequence[Expression]) -> int:
        """Return the number of earlier rows that a transition needs."""
        return max((key.lag for item in items for key in item.required), default=0)

    def _evaluate(
        self, item: Expression, columns: Mapping[Input, Floats], wanted: Bools | None = None
    ) -> pd.Series:
        result, fault = self.rows.computed(item, self.settings.codings, columns, wanted)
        self.faults.append(fault)
        return result

    def _computed(self, item: Expression) -> pd.Series:
        return self._evaluate(item, {key: self.shifted(key) for key in item.inputs})

    def _outcomes(self, used: Bools) -> Floats:
        """Return the further outcomes, which every used row must have, as columns."""
        columns = {item: self._earned(item) for item in self.settings.formula.outcomes}
        for item, values in columns.items():
            fix = "Fill it in, or make the reward missing there too, so that both lose those rows."
            self._refuse(used & np.isnan(values), f"The outcome `{item.text}` is missing in", fix)
        return np.column_stack([columns[item] for item in self.settings.formula.outcomes])

    def _earned(self, item: Expression) -> Floats:
        """Return a reward, with 0 where a competing event left it blank."""
        values = self.reward(item)
        for cause in self.layout.causes:
            values = np.where(self.rows.columns[cause] == 1, np.nan_to_num(values), values)
        return values

    def reward(self, reward: Expression) -> Floats:
        """Return a reward or a further outcome on each row, with NaN where it is missing."""
        if reward in self.rows.columns:
            values = self.rows.columns[reward]
        elif reward == self.layout.terminal_expression:
            values = self.rows.columns[self.layout.terminal]
        elif reward.is_column and self.settings.codings[reward.inputs[0].column].kind != "labels":
            values = self.shifted(reward.inputs[0])
        else:
            values = Coding(reward.text, "float").encode(self._computed(reward))
        if any(key.lag < 0 for key in reward.inputs):
            self._refuse(
                self.terminal,
                f"The reward `{reward.text}` would come from after the episode's end in",
                "A terminal row has no next row: put each row's reward in a column of its own.",
            )
        return values

    def _actions(self) -> tuple[Ints, list[Any], Any]:
        """Return each row's code, with -1 for none; the labels; and the column's categories."""
        formula = self.settings.formula
        parts = formula.label_parts if formula.doses else [formula.action]
        codes = np.zeros(len(self.rows), dtype=int)
        labels = [NO_LABEL]
        categories = None
        if parts:
            column = joined_labels(list(map(self._part_of_action, parts)))
            codes, labels = distinct(column)
            categories = getattr(column.dtype, "categories", None)
        for dose in self.doses.values():
            codes = np.where(np.isnan(dose), -1, codes)
        return codes.astype(self.index.dtype), labels, categories

    def _part_of_action(self, item: Expression) -> pd.Series:
        return self._computed(item) if self.rows.action is None else self.rows.action

    @cached_property
    def doses(self) -> dict[Input, Floats]:
        """Each row's doses, with NaN for missing, by their columns among the states."""
        doses = {}
        for part in self.settings.formula.doses:
            (item,) = part.expressions
            values = as_doses(item.text, self._part_of_action(item))
            self._refuse(np.isinf(values), f"The dose `{item.text}` is infinite in", _CORRECT)
            doses[Dose(item.text).key] = values
        return doses

    def _next_actions(
        self, now: dict[Input, Floats], later: dict[Input, Floats]
    ) -> dict[Input, Floats]:
        """Return the natural actions at the next states of a table of whole transitions.

        They come from the row below, unless `next_state` names the columns of the next doses.
        """
        formula = self.settings.formula
        state = formula.state_inputs
        of_action = [NATURAL, *self.doses, *action_inputs(formula.action, state)]
        named = self.layout.next_state or {}
        if formula.label_parts or any(key.column not in named for key in formula.action.inputs):
            held = [key for key in of_action if key in now]
            return at_next_states(now, later, self.ahead(self.joined), state, held)
        given = {NATURAL: np.zeros(len(self.rows), dtype=np.float32)}
        for part, key in zip(formula.doses, self.doses, strict=True):
            (item,) = part.expressions
            cells = self._evaluate(item, {each: self.next_value(each) for each in item.inputs})
            given[key] = as_doses(item.text, cells)
        return given

    def _fates(
        self,
        lacking: Mapping[Input, Bools],
        lacking_next: Mapping[Input, Bools],
        action: Ints,
        reward: Floats,
        weightless: Bools,
    ) -> tuple[Bools, Bools, Counter[str]]:
        """Give each row the first fate that applies to it. A row that has none is used.

        Returns
        -------
        used : bool array of shape (rows,)
        censored : bool array of shape (rows,)
            The rows that lack nothing but a next state.
        fates : Counter
            The number of rows with each fate.
        """
        layout = self.layout
        formula = self.settings.formula
        used = np.ones(len(self.rows), dtype=bool)
        fates = Counter({account.USED: 0})

        def settle(fate: str, rows: Bools, is_missing: bool = False) -> None:
            settled = used & rows
            fates[fate] += count_rows(settled)
            used[settled] = False
            if is_missing and layout.missing == "raise":
                fix = 'Fill them in, or use missing="impute" or "indicator" to do without them.'
                self._refuse(settled, f"There is a transition {fate} in", fix)

        blanks = self._blanks(lacking, action, reward)
        censored = _any(lacking_next, len(used))
        if not layout.has_next_state:
            censored |= ~self.ahead(self.joined)
        censored &= ~self.ends & ~self.outside & ~np.any([rows for _, rows in blanks], axis=0)
        needs_next = ~self.ends & ~(censored & layout.imputes)

        # Rows that are no part of the analysis.
        settle(account.WEIGHTLESS, weightless)
        for fate, rows in self._unreachable().items():
            settle(fate, rows)
        if layout.terminal is not None:
            settle(account.AFTER_TERMINAL, self._padding(lacking, reward))

        # Rows that lack a neighbour.
        if not layout.has_next_state:
            settle(self.last_fate, needs_next & ~self.ahead(self.same_episode))
            settle(account.BEFORE_GAP, needs_next & ~self.ahead(self.joined))
        expressions = (*formula.variables, formula.reward, formula.action)
        lag = self._lagging(expressions)
        if lag > 0:
            settle(account.NO_HISTORY, self.since(~self.joined) < lag)
        lead = max((-key.lag for item in expressions for key in item.required), default=0)
        if lead > 0:
            settle(account.NO_FUTURE, self.until(~self.ahead(self.joined)) < lead)

        # Rows that lack a cell.
        for name, rows in blanks:
            settle(account.without(name), rows, is_missing=True)
        if layout.missing == "raise":
            needs_next |= ~self.ends & (self.ahead(self.joined) | layout.has_next_state)
        for key, rows in lacking_next.items():
            settle(account.without_next(key.name), rows & needs_next, is_missing=True)

        fates[account.USED] = count_rows(used)
        return used, censored, fates

    def _blanks(
        self, lacking: Mapping[Input, Bools], action: Ints, reward: Floats
    ) -> list[tuple[Hashable, Bools]]:
        """Pair the name of each thing that a row needs of its own with the rows that lack it."""
        formula = self.settings.formula
        terminal = self.layout.terminal
        blanks = [(key.name, rows) for key, rows in lacking.items()]
        blanks.append((formula.action.text, action < 0))
        blanks.append((formula.reward.text, np.isnan(reward)))
        if terminal is not None:
            blanks.append((terminal, np.isnan(self.rows.columns[terminal])))
        blanks += [(item.text, np.isnan(self.rows.columns[item])) for item in self.layout.endings]
        return blanks

    def _padding(self, lacking: Mapping[Input, Bools], reward: Floats) -> Bools:
        """Find the empty rows after a terminal event, as a table made from a wide one has them."""
        episode = np.cumsum(~self.same_episode)
        has_values = ~_any(lacking, len(episode)) | ~np.isnan(reward)
        is_empty = np.bincount(episode, weights=has_values) == 0
        is_later_episode = self.since(~self.same_episode) < self.since(~self.same_subject)
        return np.asarray(is_empty[episode] & is_later_episode)

    def _refuse(self, bad: Bools, problem: str, fix: str, values: Floats | None = None) -> None:
        self.faults.append(self.rows.fault(bad, problem, fix, values))


def _count_labels(codes: Ints, labels: Sequence[Any]) -> Counter[Any]:
    """Count each label that occurs, up to one more label than the limit on actions."""
    counts = np.bincount(codes, minlength=len(labels))
    seen = np.flatnonzero(counts)[: limits.ACTIONS + 1]
    return Counter({labels[code]: int(counts[code]) for code in seen})


def _any(masks: Mapping[Input, Bools], size: int) -> Bools:
    found = np.zeros(size, dtype=bool)
    for mask in masks.values():
        found |= mask
    return found

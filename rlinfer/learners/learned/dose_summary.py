"""What can be said of a learned dose without its rows: a table of the doses, and a picture.

The field names of these classes are the keys of a saved rule, so they must not change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats, Ints
from rlinfer.basis.doses.ranges import TAIL, DoseBounds, DoseRange
from rlinfer.data.states import States, Variable
from rlinfer.learners.learned.summary import PolicySummary, StageRule, stage_rules
from rlinfer.policies import Policy
from rlinfer.policies.doses import dose_index, given_by
from rlinfer.policies.natural import natural_actions
from rlinfer.reports import Cell, Number, Summary, Table, decimals_for, fixed
from rlinfer.reports.plots.canvas import Grid, caption
from rlinfer.reports.plots.doses import DoseCurve, dose_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A picture has at most so many groups of like states, each of at least so many.
_MAX_GROUPS = 30
_MIN_STATES = 20
# A dose is at an end of the range if it is within this share of the range's width from it.
_NEAR_THE_END = 0.05
_MAX_STATES = 20_000
_RANGE = f"the middle {1 - 2 * TAIL:.0%} of the doses that were taken in like states"


@dataclass(frozen=True)
class DoseRow:
    """What a policy gives of one `dose`, at one stage (`when`) and with one `label`.

    Attributes
    ----------
    share : float
        The share of the states in which it takes the label.
    mean, taken : float
        In those states, its mean dose, and that of the rows that took the label there.
    low, high : float
        The 5% and 95% quantiles of its doses there.
    at_lowest, at_highest : float
        The shares of those states in which it is at an end of the range that was seen.
    """

    when: str
    label: str
    dose: str
    share: float
    mean: float
    taken: float
    low: float
    high: float
    at_lowest: float
    at_highest: float


@dataclass(frozen=True)
class DosePicture:
    """One `dose` along the state `variable` that it follows most, by groups of like states.

    `places` holds each group's mean of the variable, or its name if the variable `is_discrete`.
    """

    dose: str
    when: str
    variable: str
    places: Sequence[Any]
    is_discrete: bool
    curve: DoseCurve


@dataclass(frozen=True, kw_only=True)
class DoseSummary(PolicySummary):
    """The summary of a policy that gives doses, with a picture of each at the first stage.

    `label_name` is the name of the action's label, or is empty if it has none.
    """

    label_name: str
    doses: Sequence[DoseRow]
    pictures: Sequence[DosePicture]

    @classmethod
    def describing(cls, policy: Policy, states: States, seen: DoseRange) -> "DoseSummary":
        """Describe a policy by what it does in those of some states that have a choice."""
        free = np.flatnonzero(~states.is_forced)
        states = states.take(free[:: len(free) // _MAX_STATES + 1])
        actions = states.space.actions
        stages = [_Given.of(stage, seen) for stage in stage_rules(policy, states) if stage.states]
        doses = range(len(actions.doses))
        return cls(
            action=actions.name,
            labels=tuple(map(str, actions.labels)),
            shares=(),
            branches=(),
            expression=None,
            remarks=(),
            label_name=actions.label_name,
            doses=[row for stage in stages for row in stage.rows()],
            pictures=[stage.picture(index) for stage in stages[:1] for index in doses],
        )

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "DoseSummary":
        """Read what `dataclasses.asdict` wrote, checking each type."""
        return cls(
            **vars(replace(PolicySummary.restored(stored), expression=None)),
            label_name=str(stored["label_name"]),
            doses=list(map(_restored_row, stored["doses"])),
            pictures=[_restored_picture(own, len(stored["labels"])) for own in stored["pictures"]],
        )

    def summary(self, description: str) -> Summary:
        """Return the whole report, for a policy whose learner has this description."""
        facts = [("Learner", description), *self.facts]
        return Summary("Learned policy", facts, self.tables("the learned policy"), self.notes)

    def tables(self, name: str) -> list[Table]:
        """Return the table of the doses."""
        cells = [self._cells(row) for row in self.doses]
        columns = list(cells[0]) if cells else []
        return [Table(f"Doses of {name}", columns, [list(own.values()) for own in cells])]

    def _cells(self, row: DoseRow) -> dict[str, Cell]:
        """Return a row's cells, by their columns."""
        cells: dict[str, Cell] = {"when": row.when} if row.when else {}
        if self.label_name:
            cells |= {f"label ({self.label_name})": row.label, "states": _percent(row.share)}
        decimals = decimals_for([self._size_of(row.dose)])
        amounts = {"mean": row.mean, "5%": row.low, "95%": row.high, "in the data": row.taken}
        cells["dose"] = row.dose
        cells |= {column: fixed(amount, decimals) for column, amount in amounts.items()}
        return cells | {"lowest": _percent(row.at_lowest), "highest": _percent(row.at_highest)}

    def _size_of(self, dose: str) -> float:
        """Return the amount of a dose that the table shows to three digits."""
        own = [row for row in self.doses if row.dose == dose]
        spread = max(row.high for row in own) - min(row.low for row in own)
        return max(spread, *(abs(row.mean) / 10 for row in own))

    @property
    def notes(self) -> list[str]:
        """The footnote that goes with the table."""
        return [
            "The learned doses are those of the policy from all the data, in the observed states "
            "that have a choice; `in the data` is the mean that was taken there. `lowest` and "
            f"`highest` are the shares of states in which the dose is at an end of {_RANGE}. A "
            "better one may then lie beyond."
        ]

    def plot(self, title: str, ax: "Axes | None", dose: Any = None) -> "Axes":
        """Draw a dose against the state, with the range that was seen."""
        picture = self.pictures[dose_index([own.dose for own in self.pictures], dose)]
        x = Grid(picture.variable, pd.Series(picture.places), picture.is_discrete)
        names = curve_names(self.label_name, self.labels, "learned")
        ax = dose_plot(x, picture.curve, picture.dose, names, ax=ax)
        detail = ", ".join(filter(None, [picture.when, "means in groups of the observed states"]))
        ax.set_title(caption(title, detail), loc="left", size="medium")
        return ax


def curve_names(label: str, labels: Sequence[Any], otherwise: str) -> list[str]:
    """Name the curve of each label in a legend, or the one curve if there is no `label`."""
    return [f"{label} = {own}" for own in labels] if label else [otherwise]


def dose_curve(codes: Ints, doses: Floats, bounds: DoseBounds, index: int) -> DoseCurve:
    """Return one of the doses that a policy gives in some states, beside those that were seen."""
    return DoseCurve(codes, doses[:, index], *(array[:, index] for array in bounds))


@dataclass(frozen=True)
class _Given:
    """The label's `codes` and the `doses` that a stage's rule gives, and the `bounds` there."""

    when: str
    states: States
    codes: Ints
    doses: Floats
    bounds: DoseBounds

    @classmethod
    def of(cls, stage: StageRule, seen: DoseRange) -> "_Given":
        heading, rule, states = stage
        codes, doses = given_by(rule, states)
        bounds = seen.bounds(states.with_doses(doses), codes)
        return cls(", ".join(heading), states, codes, doses, bounds)

    def rows(self) -> Iterator[DoseRow]:
        actions = self.states.space.actions
        low, _, high, mass = self.bounds
        slack = np.nan_to_num(_NEAR_THE_END * (high - low))
        is_lowest = self.doses <= np.fmin(low + slack, mass)
        is_highest = self.doses >= np.fmax(high - slack, mass)
        for code in np.unique(self.codes):
            is_own = self.codes == code
            was_taken = is_own & (natural_actions(self.states) == code)
            for index, dose in enumerate(actions.doses):
                own = self.doses[is_own, index]
                yield DoseRow(
                    when=self.when,
                    label=str(actions.labels[code]),
                    dose=dose.name,
                    share=float(is_own.mean()),
                    mean=float(own.mean()),
                    taken=_mean(self.states.doses[was_taken, index]),
                    low=float(np.quantile(own, 0.05, method="nearest")),
                    high=float(np.quantile(own, 0.95, method="nearest")),
                    at_lowest=float(is_lowest[is_own, index].mean()),
                    at_highest=float(is_highest[is_own, index].mean()),
                )

    def picture(self, index: int) -> DosePicture:
        """Average over groups of the variable that tells most of the dose and the label."""
        space = self.states.space
        curve = dose_curve(self.codes, self.doses, self.bounds, index)
        variables = [item for item in space.variables.values() if np.ptp(self.states.values(item))]
        variable = max(variables, key=lambda item: self._explained(item, curve), default=None)
        groups = np.zeros_like(self.codes) if variable is None else self._groups(variable)
        curve = _by_group(curve, groups)

        name = space.actions.doses[index].name
        if variable is None:
            return DosePicture(name, self.when, "", ["all states"], True, curve)
        places = pd.Series(self.states.values(variable)).groupby(groups).mean().tolist()
        is_discrete = variable.coding.kind in ("labels", "bool")
        if is_discrete:
            places = [str(variable.coding.label(round(place))) for place in places]
        return DosePicture(name, self.when, variable.name, places, is_discrete, curve)

    def _groups(self, variable: Variable) -> Ints:
        """Return each state's level of a variable, or its place among groups of equal size."""
        values = self.states.values(variable)
        if variable.levels is not None:
            return np.asarray(np.unique(values, return_inverse=True)[1])
        count = int(np.clip(len(values) // _MIN_STATES, 2, _MAX_GROUPS))
        cuts = np.quantile(values, np.arange(1, count) / count, method="lower")
        return np.asarray(np.unique(np.searchsorted(cuts, values), return_inverse=True)[1])

    def _explained(self, variable: Variable, curve: DoseCurve) -> float:
        """Return the variance of the dose, and of the label's code, between a variable's groups."""
        groups = self._groups(variable)
        sizes = np.bincount(groups)
        total = 0.0
        for values in (curve.given, curve.codes):
            standard = (values - values.mean()) / (values.std() or 1.0)
            # Each group would explain 1 by chance.
            total += float(np.sum(np.bincount(groups, standard) ** 2 / sizes - 1))
        return total


def _by_group(curve: DoseCurve, groups: Ints) -> DoseCurve:
    """Average over the states of each group that get its commonest label.

    A bound is left out of a group in which most of those states lack it.
    """
    table = pd.DataFrame(vars(curve)).assign(group=groups)
    commonest = table.groupby("group")["codes"].transform(lambda own: np.bincount(own).argmax())
    grouped = table[table["codes"] == commonest].groupby("group")
    is_mostly_there = grouped.count().ge(grouped.size() / 2, axis="index")
    means = grouped.mean().where(is_mostly_there).astype({"codes": int})
    return DoseCurve(*(means[column].to_numpy() for column in means))


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else np.nan


def _percent(share: float) -> Number:
    return Number(share, f"{share:.0%}")


def _restored_row(stored: Mapping[str, Any]) -> DoseRow:
    texts = ("when", "label", "dose")
    own: dict[str, Any] = {k: str(v) if k in texts else float(v) for k, v in stored.items()}
    return DoseRow(**own)


def _restored_picture(stored: Mapping[str, Any], labels: int) -> DosePicture:
    is_discrete = bool(stored["is_discrete"])
    places = [str(place) if is_discrete else float(place) for place in stored["places"]]
    own: dict[str, Any] = {
        name: np.array(numbers, dtype=float).reshape(len(places))
        for name, numbers in stored["curve"].items()
    }
    # Indexing a range refuses a code that no label has.
    own["codes"] = np.array([range(labels)[code] for code in stored["curve"]["codes"]])
    names = (str(stored[key]) for key in ("dose", "when", "variable"))
    dose, when, variable = names
    return DosePicture(dose, when, variable, places, is_discrete, DoseCurve(**own))

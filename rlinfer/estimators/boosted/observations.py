"""The rows of one regression, as plain arrays."""

from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Array, Floats, Ints

# A gain counts if it is at least so many of its standard errors.
_MIN_GAIN = 1.0


@dataclass(frozen=True)
class Regressors:
    """What some rows are predicted from.

    Attributes
    ----------
    state : array of shape (rows, columns)
        The state's variables, of which the trees use a shortlist.
    setting : array of shape (rows, others)
        What every model is given: any stage, which actions are possible, and any action.
    """

    state: Floats
    setting: Floats

    def __len__(self) -> int:
        return len(self.state)

    def take(self, rows: Array) -> "Regressors":
        """Return those of some rows."""
        return Regressors(self.state[rows], self.setting[rows])

    def written_out(self) -> Floats:
        """Return the state's columns, and then the setting's."""
        return np.hstack([self.state, self.setting])


@dataclass(frozen=True)
class Observations:
    """Some `regressors`, with the outcome, the weight and the fold of each row."""

    regressors: Regressors
    outcome: Floats
    weight: Floats
    fold: Ints

    def __len__(self) -> int:
        return len(self.outcome)

    def take(self, rows: Array) -> "Observations":
        """Return some of the rows."""
        regressors = self.regressors.take(rows)
        return Observations(regressors, self.outcome[rows], self.weight[rows], self.fold[rows])

    def split(self, fold: int) -> tuple["Observations", "Observations"]:
        """Return the rows outside a fold, and those in it."""
        return self.take(self.fold != fold), self.take(self.fold == fold)

    def less(self, fitted: Floats) -> "Observations":
        """Return the same rows, with the outcome less some `fitted` values."""
        return replace(self, outcome=self.outcome - fitted)

    def squared_errors(self, fitted: Floats | float) -> Floats:
        """Return each row's weighted squared error, for one row of `fitted` values or several."""
        return np.asarray(self.weight * np.square(self.outcome - fitted))


def gains(before: Floats, after: Floats, least: float = _MIN_GAIN) -> bool:
    """Tell whether some rows' errors fell in all, by at `least` so many standard errors."""
    falls = before - after
    return bool(len(falls) and falls.sum() > least * np.sqrt(len(falls)) * falls.std())

"""The online threshold that holds the raw sets' miss rate at α."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from rlinfer.action_sets.sets import ActionSets, as_flags, build_sets
from rlinfer.action_sets.state import initial_state, read_state, write_state
from rlinfer.errors import RLInferError
from rlinfer.files.atomic import Destination


class ThresholdCalibrator:
    """Keep the actions within a threshold of the best, and move it to miss at the rate α.

    Each update is τ ← τ + ηₜ Σ(miss − α) / `batch_size`. On every sequence of requests,
    ``abs(miss_rate - alpha) <= bound``. A call that raises leaves the calibrator as it was.

    Parameters
    ----------
    alpha
        The target miss rate, in (0, 1).
    step
        The step size η, in the units of the Q-values; or a list of step sizes that never rise,
        whose last goes on for ever.
    threshold
        The first threshold. It may go negative, which empties the raw sets.
    batch_size
        The most requests that one update may hold. Smaller batches move the threshold less.
    decay
        In [0, 1). The t-th step size is multiplied by t to the power −`decay`.

    Examples
    --------
    >>> calibrator = ThresholdCalibrator(alpha=0.1, step=0.5, threshold=0.25)
    >>> calibrator.select([1.0, 0.8, 0.4, 0.9], cap=2).served.tolist()
    [True, False, False, True]
    >>> calibrator.update(True)
    >>> calibrator.threshold, calibrator.miss_rate
    (0.7, 1.0)
    """

    def __init__(
        self,
        alpha: float = 0.1,
        step: float | Sequence[float] = 0.05,
        threshold: float = 0.0,
        batch_size: int = 1,
        *,
        decay: float = 0.0,
    ) -> None:
        self._state = initial_state(alpha, step, threshold, batch_size, decay)

    def select(
        self, q_values: ArrayLike, cap: int | None = None, available: ArrayLike | None = None
    ) -> ActionSets:
        """Return the raw, capped and served sets at the present threshold.

        Parameters
        ----------
        q_values
            The critic's values, of shape (actions,) or (states, actions).
        cap
            The most actions that a capped or served set may hold.
        available
            Booleans, false for actions that may not be taken. Their values are ignored.
        """
        sets = build_sets(q_values, self.threshold, cap, available)
        if sets.largest_score > self._state.largest_score:
            self._state = replace(self._state, largest_score=sets.largest_score)
        return sets

    def update(self, miss: ArrayLike) -> None:
        """Move the threshold by one request's result, or by a batch that shared a threshold.

        Parameters
        ----------
        miss
            True where the **raw** set held no acceptable action. The misses of capped sets can
            drive the threshold up without end. An empty batch changes nothing.
        """
        state, missed = self._state, as_flags("`miss`", miss)
        if missed.ndim > 1:
            raise RLInferError(
                f"`miss` has the shape {missed.shape}. Give one flag for each request."
            )
        if missed.size > state.batch_size:
            raise RLInferError(
                f"This batch holds {missed.size:,} requests, but `batch_size` is "
                f"{state.batch_size:,}. Create the calibrator with `batch_size={missed.size}` or "
                "more: the bound on the miss rate needs the largest batch in advance."
            )
        if not missed.size:
            return
        misses = int(np.count_nonzero(missed))
        excess = (misses - state.alpha * missed.size) / state.batch_size
        threshold = state.threshold + self.step * excess
        if not math.isfinite(threshold):
            raise RLInferError("The threshold would overflow. Use a smaller `step`.")
        self._state = replace(
            state,
            threshold=threshold,
            lowest_threshold=min(state.lowest_threshold, threshold),
            highest_threshold=max(state.highest_threshold, threshold),
            updates=state.updates + 1,
            requests=state.requests + missed.size,
            misses=state.misses + misses,
        )

    @property
    def alpha(self) -> float:
        """The target miss rate."""
        return self._state.alpha

    @property
    def batch_size(self) -> int:
        """The most requests that one update may hold."""
        return self._state.batch_size

    @property
    def threshold(self) -> float:
        """The threshold τ that the next sets will use."""
        return self._state.threshold

    @property
    def step(self) -> float:
        """The step size of the next update."""
        return self._state.step_at(self._state.updates + 1)

    @property
    def updates(self) -> int:
        """The number of updates so far."""
        return self._state.updates

    @property
    def requests(self) -> int:
        """The number of requests in those updates."""
        return self._state.requests

    @property
    def miss_rate(self) -> float:
        """The share of those requests whose raw set missed; NaN before the first."""
        return self._state.misses / self.requests if self.requests else math.nan

    @property
    def bound(self) -> float:
        """The most that `miss_rate` can differ from α: B(W + η₁)/(η_T N), Theorem 3.1.

        W is the range of the first threshold, 0 and the largest score seen. It is infinite before
        the first update.
        """
        state = self._state
        if not state.updates:
            return math.inf
        start = state.initial_threshold
        width = max(start, state.largest_score) - min(start, 0.0)
        # The proof needs only the range of the threshold's path, which is at most W + η₁ when the
        # feedback is about the sets of `select`. The larger of the two holds for any feedback.
        reach = max(width + state.step_at(1), state.highest_threshold - state.lowest_threshold)
        return state.batch_size * reach / (state.step_at(state.updates) * state.requests)

    def save(self, path: Destination) -> None:
        """Write the whole state to a versioned JSON file, atomically, or to an open file."""
        write_state(self._state, path)

    @classmethod
    def load(cls, path: Destination) -> Self:
        """Return a calibrator that goes on exactly where the saved one stopped."""
        calibrator = cls.__new__(cls)
        calibrator._state = read_state(path)
        return calibrator

    def __repr__(self) -> str:
        return (
            f"<ThresholdCalibrator alpha={self.alpha:g} threshold={self.threshold:.4g} "
            f"requests={self.requests} miss_rate={self.miss_rate:.4g}>"
        )

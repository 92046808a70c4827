"""The options for the value of a learned policy."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from rlinfer.arguments import number_in, one_of, whole_number
from rlinfer.errors import RLInferError, shown
from rlinfer.learners.training import as_learner


@dataclass(frozen=True)
class Optimal:
    """The best rule that can be learned, evaluated on rows that its learner has not seen.

    By default the subjects are halved, twice over, and each half evaluates the policy that was
    learned on the other. From 450,000 transitions they are cut once, into thirds. Setting any of
    `blocks`, `weights`, `orderings` and `order` gives the paper's sequential value evaluation
    (SAVE) instead: each block after the first evaluates the policy that was learned on those
    before it. So does a table with too few subjects to halve. The interval is for the mean value
    of the evaluated policies, which rises to the optimal value.

    Parameters
    ----------
    learner : str, learner, regressor or callable
        ``"double_fqi"``, ``"fqi"`` or ``"ggq"``; `FQI`, `DoubleFQI` or `GGQ` with options;
        `Tree` or `LinearRule`, for a rule that a person can read; a scikit-learn regressor, for
        double FQI; or a function from a table of transitions to a policy. That table has the id,
        the row's number within its subject as the time, the state's columns, the action, the
        reward, any terminal column, and ``next_<column>``.
    blocks : int, (int, int) or str, optional
        A number of blocks; the paper's ``(n_min, T_min)``; or a column that numbers them. If
        SAVE is not told, it takes as many as can be evaluated, up to four.
    weights : {"past", "block"}
        Whether a block's weight comes from the standard deviation on the earlier blocks, or on
        the block itself as in the paper.
    orderings : int
        Above 1, repeat over random orders of the subjects and report medians.
    order : {"random", "ids"}
        The order in which subjects fill the blocks. The ids' order is unsafe if they follow sites
        or enrolment, since the blocks are then not alike.
    cost : column or expression, optional
        What each decision costs. Its value is ``results.outcome("cost")``.
    budget : float, optional
        The most that a decision may cost on average: the value of `cost`, divided by that of a
        constant 1. The learner is given a price for the cost, and the rule may be random.

    References
    ----------
    Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings. *Journal of the Royal Statistical Society, Series B*,
    84(3).

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=50, horizon=60, seed=0)
    >>> paper = rl.Optimal(blocks=(25, 30), weights="block")
    >>> rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=paper).blocks["nobs"].tolist()
    [750, 750, 750]
    """

    learner: Any = "double_fqi"
    blocks: int | tuple[int, int] | Hashable | None = None
    weights: str = "past"
    orderings: int = 1
    order: str = "random"
    cost: Any = field(default=None, kw_only=True)
    budget: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        as_learner(self.learner)
        self._set("weights", one_of("weights", self.weights, ("past", "block")))
        whole_number("orderings", self.orderings, 1, 100)
        self._set("order", one_of("order", self.order, ("random", "ids")))
        self._check_budget()
        if self.order == "ids" and self.orderings > 1:
            raise RLInferError('Several `orderings` are random ones. Leave order="ids" out.')
        self._check_blocks()

    def _check_budget(self) -> None:
        if (self.cost is None) != (self.budget is None):
            raise RLInferError(
                '`cost` and `budget` go together, as in cost="send", budget=0.3: what each '
                "decision costs, and the most that it may cost on average."
            )
        if self.budget is None:
            return
        self._set("budget", number_in("budget", self.budget, -math.inf, math.inf))
        if not isinstance(self.cost, str | int):
            raise RLInferError(f"`cost` must be a column or an expression, not {shown(self.cost)}.")

    def _check_blocks(self) -> None:
        if isinstance(self.blocks, tuple | list):
            if len(self.blocks) != 2:
                raise RLInferError(f"`blocks` must be (n_min, T_min), not {shown(self.blocks)}.")
            subjects, times = self.blocks
            self._set("blocks", (whole_number("n_min", subjects), whole_number("T_min", times)))
        elif self.blocks is not None and not isinstance(self.blocks, str):
            self._set("blocks", whole_number("blocks", self.blocks, 2, 1_000))

    def _set(self, name: str, value: object) -> None:
        """Store the checked form of an option, although the class is frozen."""
        object.__setattr__(self, name, value)

    @property
    def _is_sequential(self) -> bool:
        """Whether any option of the sequential evaluation was set."""
        options = self.blocks, self.weights, self.orderings, self.order
        return options != (None, "past", 1, "random")

    @property
    def __name__(self) -> str:
        return "optimal"

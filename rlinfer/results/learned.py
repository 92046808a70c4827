"""What the results say of the learned policies."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlinfer.inference.contrasts import Comparison
from rlinfer.learners import LearnedPolicy
from rlinfer.results.base import NotThereError, ResultsBase
from rlinfer.results.plotting import overview as plots
from rlinfer.results.plotting import states as state_plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class OfLearnedPolicies(ResultsBase):
    """The methods of `ValueResults` for the policies that were learned, and for their blocks."""

    @property
    def blocks(self) -> pd.DataFrame:
        """One row for each block on which a learned policy was evaluated."""
        self._refuse_pooled("A table of blocks")
        if self._record.blocks is None:
            raise NotThereError('There are no blocks, since "optimal" was not among the policies.')
        return self._record.blocks.copy()

    @property
    def learned_policy(self) -> LearnedPolicy:
        """The rule that the (first) learner finds on all the data."""
        first = next(iter(self._record.rules.values()), None)
        if first is None:
            first = next(iter(self._live("The learned policy").learned.values()), None)
        if first is not None:
            return first
        raise NotThereError('No policy was learned, since "optimal" was not among the policies.')

    @property
    def learned_policies(self) -> dict[str, LearnedPolicy]:
        """Each learner's rule, by name. Loaded results have only trees, linear rules and doses."""
        self._refuse_pooled("A learned policy")
        if self._functions is not None:
            return dict(self._functions.learned)
        return {name: rule for name, rule in self._record.rules.items() if rule}

    def compare_by_block(
        self,
        a: str = "optimal",
        b: str = "behavior",
        *,
        floor: float = 1e-8,
        alpha: float = 0.05,
        alternative: str = "two-sided",
        margin: float = 0,
    ) -> Comparison:
        """Compare a learned policy with a fixed one block by block, as the paper does.

        Both are evaluated on each block, which is weighted by Nₖ/max(σₖ, δ). The floor δ keeps
        the interval valid if `b` is already optimal and the difference has no variance. It is
        sd(Y)·N^(−1/7)/(1 − γ), or `floor` if that is larger.
        `compare` is usually shorter: it values `b` on all the data.

        Parameters
        ----------
        a, b : str
            The names of a learned policy and of a fixed one.
        floor : float
            The least δ.
        alpha : float
            The intervals have the level 1 − `alpha`.
        alternative : {"two-sided", "greater", "less"}
            A one-sided interval runs on as far as is possible.
        margin : float
            The difference under the null hypothesis.

        Returns
        -------
        Comparison
            The estimate, with its standard error, test and interval.

        References
        ----------
        Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for
        reinforcement learning in infinite-horizon settings. Journal of the Royal Statistical
        Society B.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=30, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=["optimal", "behavior"], checks=False)
        >>> results.compare_by_block("optimal", "behavior").conf_low > 0
        True
        """
        functions = self._live("A comparison by block")
        return functions.compare_by_block(
            self._name(a), self._name(b), floor, alpha, alternative, margin
        )

    def plot_policy(
        self,
        x: Hashable | None = None,
        y: Hashable | None = None,
        *,
        policy: str | None = None,
        at: Mapping[Hashable, Any] | None = None,
        stage: int = 1,
        dose: str | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Map the action of the learned policy, or a named one, over one or two columns.

        A dose along one column is drawn over the range of the doses that were seen in like states.

        Parameters
        ----------
        x, y : str, optional
            Columns of the state. By default the first two, continuous ones first; or for a dose,
            the one along which it changes most.
        policy : str, optional
            By default the learned policy, or else the first fixed one.
        at : dict, optional
            Where to hold the other columns, instead of at their median or commonest level.
        stage : int
            Under a finite horizon, the step whose rule is drawn, from 1.
        dose : str, optional
            Which of the action's doses to draw. By default the first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy="x1 > x2")
        >>> ax = results.plot_policy(ax=Figure().subplots())
        >>> ax.get_xlabel()
        'x1'
        """
        functions = self._live("A map of a policy")
        name = self._optional(policy)
        return state_plots.plot_policy(functions, x, y, name, at, stage, dose, ax)

    def plot_blocks(
        self, policy: str | None = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw a learned policy's value on each of its `blocks`, and their combination.

        A block's interval takes the starting states as fixed; the combined one is the summary's.

        Parameters
        ----------
        policy : str, optional
            By default, the first learned policy.
        alpha : float
            The intervals have the level 1 − `alpha`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=30, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> results = rl.fit(data, formula, policy=["optimal", "behavior"], checks=False)
        >>> ax = results.plot_blocks(ax=Figure().subplots())
        >>> ax.get_ylabel()
        'evaluated on'
        """
        return plots.plot_blocks(self._record, self.blocks, self._optional(policy), alpha, ax)

"""What the results say of the rewards that come before and after one decision."""

from collections.abc import Hashable, Iterable
from typing import Any

from rlinfer.analyses.delayed import DEFAULT_STEPS, DelayedEffects, delayed_effects
from rlinfer.results.base import ResultsBase


class AroundADecision(ResultsBase):
    """The method of `ValueResults` that estimates delayed effects directly."""

    def delayed_effects(
        self,
        a: Any,
        b: Any,
        steps: int | Iterable[int] = DEFAULT_STEPS,
        *,
        by: Hashable | None = None,
        scale: str = "difference",
        alpha: float = 0.05,
        joint: bool = False,
    ) -> DelayedEffects:
        """Estimate the effect of one decision, `a` against `b`, on the reward some steps later.

        It is a trial's lagged excursion effect, and an impulse response or an event study. It is
        estimated directly, with no Markov assumption, under the fit's fixed effects. Later
        decisions are made as in the data. Where subjects adopt an action once and keep it, adopters
        are compared with those who have not yet adopted.

        Parameters
        ----------
        a, b : str, label or dose
            Each is the name of one of the fit's fixed policies, or else an action.
        steps : int or iterable of int
            Step 0 is the decision's own reward. Negative steps look back, and should show nothing.
            Of the default steps, those that the trajectories are too short for are left out.
        by : column or str, optional
            A column of the state, or an expression such as ``"day < 7"``, to group the decisions.
        scale : {"difference", "ratio", "odds_ratio"}
            How the two mean rewards at a step are compared.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold all together, and not only each alone.

        Returns
        -------
        DelayedEffects
            The effect at each step, and the joint test of the backward steps.

        References
        ----------
        Boruvka, Almirall, Witkiewitz and Murphy (2018). Assessing time-varying causal effect
        moderation in mobile health. Journal of the American Statistical Association 113.

        Jordà (2005). Estimation and inference of impulse responses by local projections. American
        Economic Review 95.

        Callaway and Sant'Anna (2021). Difference-in-differences with multiple time periods. Journal
        of Econometrics 225.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> effects = results.delayed_effects(1, 0, steps=[0, 1])
        >>> effects.table.estimate.round(1).tolist()
        [-0.6, -0.1]
        """
        fits = self._each("A delayed effect")
        return delayed_effects(
            fits, self._record, a, b, steps, by=by, scale=scale, alpha=alpha, joint=joint
        )

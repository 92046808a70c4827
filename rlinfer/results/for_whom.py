"""What the results say of who gains, when nobody named the moderator."""

from collections.abc import Iterable

from rlinfer.analyses import ranking
from rlinfer.analyses.ranking import DEFAULT_SHARES, GainCurve, Importance, Request
from rlinfer.errors import RLInferError
from rlinfer.results.base import ResultsBase


class ForWhom(ResultsBase):
    """The methods of `ValueResults` that rank the starting states by their gain."""

    def gain_curve(
        self,
        a: str,
        b: str,
        shares: float | Iterable[float] = DEFAULT_SHARES,
        *,
        folds: int = 5,
        seed: int = 0,
        alpha: float = 0.05,
        joint: bool = False,
    ) -> GainCurve:
        """Estimate the gain from giving `a` to the top-ranked share, and `b` to the rest.

        The reference's starting states are ranked once, by how much `a` is predicted to gain over
        `b` from each. Either policy is then followed wherever it leads. Each fold of subjects
        judges a ranking that was learned from the folds before it.

        Parameters
        ----------
        a, b : str
            The names of two fixed policies, or of one and the behavior. In a fit with `minimize`,
            the gain is how much lower the value of `a` is.
        shares : float or iterable of float
            The top shares, above 0 and up to 1.
        folds : int
            The number of folds. Each needs two whole subjects, or clusters.
        seed : int
            It deals out the folds.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether each curve's intervals hold all together, and not only each alone.

        Returns
        -------
        GainCurve
            The uplift curve, the TOC, their areas, and the test that the gain does not vary.

        References
        ----------
        Yadlowsky, Fleming, Shah, Brunskill and Wager (2024). Evaluating treatment prioritization
        rules via rank-weighted average treatment effects. Journal of the American Statistical
        Association.

        Wager (2024). Sequential validation of treatment heterogeneity. arXiv:2405.05534.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> curve = results.gain_curve("always 1", "always 0", shares=[0.5, 1])
        >>> curve.table.estimate.round(1).to_dict()
        {0.5: 0.6, 1.0: -1.7}
        """
        fits = self._each("A gain curve")
        request = self._request(a, b, folds, seed)
        return ranking.gain_curve(fits, self._record, request, shares, alpha, joint)

    def importance(
        self,
        a: str,
        b: str,
        *,
        folds: int = 5,
        seed: int = 0,
        alpha: float = 0.05,
        joint: bool = False,
    ) -> Importance:
        """Find which state variables tell how much `a` gains over `b`.

        It scrambles each variable in the rankings of `gain_curve`, and estimates on held-out
        subjects how much worse they then do.

        Parameters
        ----------
        a, b : str
            The names of two fixed policies, or of one and the behavior.
        folds : int
            The number of folds. Each needs two whole subjects, or clusters.
        seed : int
            It deals out the folds.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold all together, and not only each alone.

        Returns
        -------
        Importance
            Each variable's importance, and the test that the gain does not vary.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> results.importance("always 1", "always 0").table.share.round(1).to_dict()
        {'x1': 0.8, 'x2': 0.2}
        """
        fits = self._each("The variables' importance")
        request = self._request(a, b, folds, seed)
        return ranking.importance(fits, self._record, request, alpha, joint)

    def _request(self, a: str, b: str, folds: int, seed: int) -> Request:
        if b is None:
            raise RLInferError("A gain is over a second policy. Name it, such as the behavior.")
        return Request(self._name(a), self._name(b), folds, seed)

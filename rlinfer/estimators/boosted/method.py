"""The option that asks for boosted trees in the sieve."""

from dataclasses import dataclass
from typing import Any

from rlinfer.errors import RLInferError
from rlinfer.estimators.weighting.weights.propensities import Propensity, read_propensity
from rlinfer.policies import Reader


@dataclass(frozen=True, kw_only=True)
class Boosted:
    """The sieve, with cross-fitted boosted trees for the rewards and for the action.

    Give it to `fit` as `method`, or write ``method="boosted"``. It is the method for many state
    variables, and for thresholds and interactions that nobody has named. The default turns to it
    by itself where the sieve alone will not do. It needs no tuning, and it serves every policy,
    horizon and analysis that the sieve does.

    Parameters
    ----------
    propensity : str, dict or policy, optional
        The behavior's probabilities if they are known, as in `IPW`. By default they are learned.

    See Also
    --------
    DRL : A doubly robust estimator that takes a regressor of your own.

    References
    ----------
    Chernozhukov, Chetverikov, Demirer, Duflo, Hansen, Newey and Robins (2018). Double/debiased
    machine learning for treatment and structural parameters. The Econometrics Journal 21(1).

    Bang and Robins (2005). Doubly robust estimation in missing data and causal inference models.
    Biometrics 61(4).

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=300, horizon=1, seed=0).dropna()
    >>> method = rl.Boosted(propensity={1: 0.5})
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action", policy=[0, 1], method=method)
    >>> results.params.index.tolist()
    ['always 0', 'always 1']
    """

    propensity: Any = None

    def __post_init__(self) -> None:
        if hasattr(self.propensity, "predict_proba"):
            raise RLInferError(
                "The `propensity` of Boosted is for probabilities that are known, and not for a "
                "classifier. Leave it out to have them learned, or give the classifier to rl.AIPW."
            )

    def _propensity(self, reader: Reader) -> Propensity | None:
        return read_propensity(self.propensity, reader)

"""The options of the estimators that the sieve is compared with."""

from dataclasses import dataclass
from typing import Any

from rlinfer.arguments import whole_number
from rlinfer.errors import RLInferError, shown
from rlinfer.learners.regressions import check_regressor


@dataclass(frozen=True, kw_only=True)
class DRL:
    """Double reinforcement learning: a Q-function, corrected by a density ratio, cross-fitted.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        For Q, in place of the sieve. With a forest or boosted trees this is the method for many
        state variables.
    propensity : optional
        As in `IPW`. If it is given, the ratio is one for the state times π/b, as in the paper's
        comparison. If not, the ratio is fitted for states and actions together.
    folds : int
        Of subjects, or of time where subjects are few.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=50, horizon=40, seed=0)
    >>> method = rl.DRL(propensity={0: 0.5, 1: 0.5})
    >>> rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy="x1 > 0", method=method).nobs
    2000
    """

    regressor: Any = None
    propensity: Any = None
    folds: int = 5

    def __post_init__(self) -> None:
        check_regressor(self.regressor)
        whole_number("folds", self.folds, 2, 100)

    @property
    def rests_on_sieve(self) -> bool:
        return self.regressor is None

    @property
    def description(self) -> str:
        return f"DRL with Q from {_source(self.regressor)}, cross-fitted in {self.folds} folds"


@dataclass(frozen=True, kw_only=True)
class IPW:
    """Per-decision importance weighting, with one term for each subject.

    It needs ``reference="initial"`` and unbroken trajectories, and ignores whatever would have
    followed their ends.

    Parameters
    ----------
    propensity : str, dict, policy or classifier, optional
        The behavior's probabilities: a column with the probability of the action that was taken;
        a dict from action to a number or a column (one action may be left out); any random
        policy; or a scikit-learn classifier to fit. By default a logistic model on the sieve.

    Examples
    --------
    >>> IPW(propensity={1: "probability_of_sending"})
    IPW(propensity={1: 'probability_of_sending'})
    """

    propensity: Any = None

    @property
    def rests_on_sieve(self) -> bool:
        return False

    @property
    def description(self) -> str:
        origin = (
            "estimated" if self.propensity is None or hasattr(self.propensity, "fit") else "given"
        )
        return f"{type(self).__name__} with {origin} propensities"


@dataclass(frozen=True, kw_only=True)
class AIPW(IPW):
    """Importance weighting, augmented by a cross-fitted Q-function.

    `propensity` is as in `IPW`, and `regressor` and `folds` as in `DRL`.

    Examples
    --------
    >>> AIPW(propensity="probability", folds=2)
    AIPW(propensity='probability', regressor=None, folds=2)
    """

    regressor: Any = None
    folds: int = 5

    def __post_init__(self) -> None:
        check_regressor(self.regressor)
        whole_number("folds", self.folds, 2, 100)

    @property
    def description(self) -> str:
        return f"{super().description} and Q from {_source(self.regressor)}"


Method = DRL | IPW


def as_method(method: Any) -> Method | None:
    """Read the `method` argument; None stands for the sieve."""
    if isinstance(method, DRL | IPW):
        return method
    known: dict[str, Method | None] = {"sieve": None, "drl": DRL(), "ipw": IPW(), "aipw": AIPW()}
    if isinstance(method, str) and method.lower() in known:
        return known[method.lower()]
    raise RLInferError(
        '`method` must be "sieve", "drl", "ipw" or "aipw", or rl.DRL(...), rl.IPW(...) or '
        f"rl.AIPW(...), not {shown(method)}."
    )


def _source(regressor: Any) -> str:
    return "the sieve" if regressor is None else type(regressor).__name__

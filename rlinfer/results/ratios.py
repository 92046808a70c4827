"""The ratio of two values, inferred on the log scale."""

import numpy as np

from rlinfer.arguments import number_in
from rlinfer.errors import RLInferError, warn
from rlinfer.results.inference import Comparison, Inference, comparison


def ratio(
    inference: Inference, a: str, b: str, alpha: float, alternative: str, margin: float
) -> Comparison:
    """The standard error is the ratio's own, by the delta method; the statistic is the log's."""
    null = number_in("margin", margin, 0, np.inf, "[)") or 1.0
    top, bottom = (inference.test(inference.weights(name), alpha) for name in (a, b))
    if np.isnan(top.estimate + bottom.estimate):
        return Comparison(*[np.nan] * 6)
    if bottom.conf_low <= 0 <= bottom.conf_high:
        raise RLInferError(
            f"The value of `{b}` may be zero ({bottom.conf_low:.3g} to {bottom.conf_high:.3g}), "
            "so a ratio to it has no bounds. Compare them by their difference."
        )
    found = []
    for rows in inference.by_ordering(np.array([inference.weights(a), inference.weights(b)])):
        values = rows @ inference.values
        if not values[0] / values[1] > 0:
            raise RLInferError(
                f"The values of `{a}` and `{b}` do not have one sign, so their ratio has no "
                "logarithm. Compare them by their difference."
            )
        # Both values are scaled to the denominator, so that rounding is judged at their own size.
        _, std_error, df = inference.moments(rows[0] * values[1] / values[0] - rows[1])
        log = np.log(values[0] / values[1])
        found.append([log * (std_error > 0 or abs(log) > 1e-9), std_error / abs(values[1]), df])
    if top.conf_low <= 0 <= top.conf_high:
        warn(
            f"The value of `{a}` may be zero, which a ratio's interval on the log scale cannot "
            "reach. Unless it must have its sign, compare them by their difference."
        )
    of_log = comparison(found, alpha, alternative, np.log(null))
    estimate, low, high = np.exp([of_log.estimate, of_log.conf_low, of_log.conf_high]).tolist()
    std_error = of_log.std_error * estimate
    return Comparison(estimate, std_error, of_log.statistic, of_log.p_value, low, high)

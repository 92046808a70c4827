import numpy as np
import pytest
from scipy import optimize, special

from rlinfer.basis.logistic import logistic_coefficients


@pytest.mark.parametrize(("intercept", "slope"), [(0.0, 1.0), (-6.0, 2.0), (0.0, 1_000.0)])
def test_the_coefficients_maximise_the_penalised_likelihood(intercept, slope):
    """The last two are a rare event, at which a full step overshoots, and separation."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2, 2_000))
    offset = intercept + rng.normal(size=2_000) / 4
    events = rng.random(2_000) < special.expit(offset + slope * features[0])
    weights = rng.uniform(0.5, 2, 2_000)
    prior = np.array([[1.0, 0.3], [0.3, 2.0]])

    def loss(beta):
        logits = offset + beta @ features
        return weights @ (np.logaddexp(0, logits) - events * logits) + beta @ prior @ beta / 2

    found = logistic_coefficients(features, events, weights=weights, offset=offset, prior=prior)
    assert found == pytest.approx(optimize.minimize(loss, np.zeros(2)).x, abs=1e-4)

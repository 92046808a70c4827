"""Coverage of fixed policies with the default settings: python -m benchmarks.coverage"""

from benchmarks.harness import MEASURES, NORMAL, A, B, main
from benchmarks.processes import CLINIC_POLICY, MYOPIC, QUADRANT, SHOP_POLICY, clinic, shop


def designs(study):
    """Other policies, designs and estimands in Scenario B, at gamma = 0.5."""
    quadrant = {"quadrant": QUADRANT}
    yield study(B, {"myopic": MYOPIC}, 1_000, n=100, horizon=70, reference=NORMAL)
    yield study(B, quadrant, 1_000, n=1, horizon=2_000, reference=NORMAL)
    yield study(B, quadrant, 1_000, n=6, horizon=400)
    yield study(B, quadrant, 1_000, n=50, horizon=50, versus="behavior", reference=NORMAL)
    yield study(A, quadrant, 1_000, n=50, horizon=50, versus="behavior", cov_type="cluster")


def nonlinear(study):
    """Skewed states, three actions and terminal rows, with every check on."""
    for env, policy, n, horizon, gamma in [
        (clinic(), CLINIC_POLICY, 300, 20, 0.8),
        (shop(), SHOP_POLICY, 200, 25, 0.95),
    ]:
        options = {"n": n, "horizon": horizon, "gamma": gamma, "checks": True}
        show = [*MEASURES, "alarm_rate"]
        table = study(env, {"rule": policy}, 1_000, show, versus="behavior", **options)
        yield table.assign(gamma=gamma)


if __name__ == "__main__":
    main(__doc__, [designs, nonlinear])

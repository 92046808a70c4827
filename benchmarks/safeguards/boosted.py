"""The rules by which the default turns to boosted trees, and corrects them."""

from benchmarks.boosted_processes import KangSchafer, one_corner
from benchmarks.safeguards.trial import Rule, Study, returning

DEFAULT = {"method": "auto"}
CORNER = Study(
    "A corner of 2 in 12 covariates, 1,000 rows",
    lambda rng: one_corner(1_000, 12, noise=2, seed=rng).drop(columns="treated"),
    1.0,
    DEFAULT,
    "y ~ . | a",
    replications=20,
)
KANG_SCHAFER = Study(
    "Kang and Schafer's design", KangSchafer().table, 10.0, DEFAULT, "y ~ . | a", replications=20
)
TREES = [
    Rule("A wide state", {"model.solving.reason_at_outset": returning(None)}, [CORNER]),
    Rule("A stiff basis", {"model.solving.may_boost": returning(False)}, [KANG_SCHAFER]),
    Rule(
        "The trees' jackknife",
        {"estimators.boosted.training.Training._on_half": returning(None)},
        [CORNER, KANG_SCHAFER],
    ),
]

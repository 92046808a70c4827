"""The sieve estimator: least-squares temporal differences (LSTD) on a growing basis.

Its algebra is in `rlinfer.bellman.lstd`. This folder feeds that algebra: `features` puts a policy
on a basis, `equation` sums the moments, and `solution` and `horizons` solve them. `panel` changes
the instrument, and `penalty` smooths.

The rest of the package uses only the names below, and imports none of the modules.

Estimating
    `SieveEstimator` gives estimates. `fit_q` gives one bare Q-function, on a `suited_basis`.
    `is_beyond_table` tells whether a policy that reads the natural action needs a dense basis.
What is behind an estimate
    `solution_of` gives its Q-function, a `SieveQ`, which has the residuals, the leverage and the
    matrices of LSTD. `functional_of` gives its `Functional`, which has the weights.
Describing the panel model
    A `Panel` has `Effects`, and may add `LaggedTerms` and `Traits`, which are made of `Lines`
    and `Contrasts`. The constants and `coefficients_of` say what it can hold. `Within` takes
    the effects out of some rows.
Judging a fit
    `ScoreTest`, with `rows_to_test` and `residuals_of`, tests terms that were left out.
    `durations`, `may_never_end` and `share_without_positivity` look at the policy's future.
Serving other methods
    `LinearCritic` is for DRL and AIPW. `SieveAppraisal` and `net_rewards` are for the learners.
"""

from rlinfer.estimators.sieve.appraisal import SieveAppraisal
from rlinfer.estimators.sieve.critic import LinearCritic
from rlinfer.estimators.sieve.duration import durations, may_never_end
from rlinfer.estimators.sieve.estimator import SieveEstimator, fit_q, is_beyond_table, suited_basis
from rlinfer.estimators.sieve.panel.effects import MIN_FOR_JACKKNIFE, Effects
from rlinfer.estimators.sieve.panel.model import (
    MAX_COEFFICIENTS,
    MAX_GROUPS,
    Panel,
    coefficients_of,
)
from rlinfer.estimators.sieve.panel.net_rewards import net_rewards
from rlinfer.estimators.sieve.panel.terms import Contrasts, LaggedTerms, Lines
from rlinfer.estimators.sieve.panel.traits import Traits
from rlinfer.estimators.sieve.panel.within import Within
from rlinfer.estimators.sieve.positivity import share_without_positivity
from rlinfer.estimators.sieve.score_tests import ScoreTest, residuals_of, rows_to_test
from rlinfer.estimators.sieve.solution import Functional, SieveQ, functional_of, solution_of

__all__ = [
    "MAX_COEFFICIENTS",
    "MAX_GROUPS",
    "MIN_FOR_JACKKNIFE",
    "Contrasts",
    "Effects",
    "Functional",
    "LaggedTerms",
    "LinearCritic",
    "Lines",
    "Panel",
    "ScoreTest",
    "SieveAppraisal",
    "SieveEstimator",
    "SieveQ",
    "Traits",
    "Within",
    "coefficients_of",
    "durations",
    "fit_q",
    "functional_of",
    "is_beyond_table",
    "may_never_end",
    "net_rewards",
    "residuals_of",
    "rows_to_test",
    "share_without_positivity",
    "solution_of",
    "suited_basis",
]

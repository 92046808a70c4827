"""rlinfer beside other packages, on their own examples: python -m benchmarks.peers

The tables are simulated, and docs/outside-data.md credits them. The peers' numbers are from
lmtp 1.5.3, gFormulaMI and gfoRmulaICE 1.1.1. Every fit has the default settings. `distance` is
how many standard errors an estimate lies from the truth or from the peer, whichever is nearer; for
the peer, both standard errors count.
"""

import numpy as np
import pandas as pd

import rlinfer as rl
from benchmarks.harness import main
from benchmarks.locations import OUTSIDE_DATA


def read(name):
    """Read one of the outside tables."""
    return pd.read_csv(OUTSIDE_DATA / name)


def beside(estimand, estimate, std_error, peer, peer_se=np.nan, truth=np.nan):
    """Return one row of a part's table. A number that is not known is NaN."""
    from_peer = abs(estimate - peer) / np.hypot(std_error, np.nan_to_num(peer_se))
    from_truth = abs(estimate - truth) / std_error
    return {
        "estimand": estimand,
        "estimate": estimate,
        "SE": std_error,
        "peer": peer,
        "peer's SE": peer_se,
        "truth": truth,
        "distance": np.fmin(from_peer, from_truth),
    }


def compared(table, formula, known, **options):
    """Fit some policies. `known` maps a name to a policy, and then the numbers for `beside`."""
    policies = {name: policy for name, (policy, *_) in known.items()}
    with rl.errors.silenced():
        results = rl.fit(table, formula, policy=policies, **options)
    return [
        beside(name, results.params[name], results.bse[name], *numbers)
        for name, (_, *numbers) in known.items()
    ]


def sim_t4(study):
    """lmtp's four stages of a discrete dose: the mean outcome under a shift."""
    table = rl.to_long(read("lmtp/sim_t4.csv"), id="ID")
    known = {"each dose of 2 or more lowered by 1": ("A - (A >= 2)", 0.307, 0.019, 0.305)}
    yield compared(table, "Y ~ L | A | ID | time", known, stationary=False)


def sim_point_surv(study):
    """lmtp's cohort with one treatment and censoring: the risk by step 6."""
    # The steps are pooled. By stage, all the treated of some kinds are censored, and get no value.
    table = read("lmtp/sim_point_surv_long.csv")
    known = {"treated": (1, 0.819, 0.019), "untreated": (0, 0.666, 0.022)}
    yield compared(table, "y ~ W1 + W2 | trt | id | t", known, terminal="y", horizon=6)


def sim_timevary_surv(study):
    """lmtp's cohort with a treatment that varies: the risk by step 2."""
    table = read("lmtp/sim_timevary_surv_long.csv")
    known = {
        "always": (1, 0.290, 0.045),
        "never": (0, 0.019, 0.010),
        "if b > 0.5": ("b > 0.5", 0.132, 0.017),
    }
    yield compared(table, "y ~ L0c + a + b | A | id | t", known, terminal="y", stationary=False)


def gformula_mi(study):
    """gFormulaMI's three stages: the mean outcome."""
    table = rl.to_long(read("gformula_mi/simDataFullyObs.csv"))
    known = {
        "always": (1, 2.957, 0.053, 3.0),
        "never": (0, -0.009, 0.087, 0.0),
        "the odds halved": (rl.odds(0.5), np.nan, np.nan, 1.431),
        "the odds doubled": (rl.odds(2), np.nan, np.nan, 2.244),
    }
    yield compared(table, "y ~ l + lag(a) | a | id | time", known, stationary=False)


def gformula_ice(study):
    """gfoRmulaICE's cohort, with the competing event as censoring: the risk by step 4."""
    known = {
        "the natural course": ("behavior", 0.2687),
        "A2 natural where L1 is 0, else 0": (rl.rule("L1 == 0", "behavior", 0), 0.323),
        "1 for good from the first L1 of 0": (rl.start_when("L1 == 0"), 0.258),
        "the same, with a grace of 2": (rl.start_when("L1 == 0", grace=2), 0.287),
    }
    formula = "Y ~ L1 + L2 + C(A1) | A2 | id | t0"
    table = read("gformula_ice/compData.csv")
    yield compared(table, formula, known, terminal="Y", stationary=False)


def competing_risks(study):
    """lmtp's and gfoRmulaICE's cohorts with a competing event: the cumulative incidence."""
    table = read("lmtp/sim_competing_risks_long.csv")
    known = {"lmtp, treated": (1, 0.300, 0.048), "lmtp, untreated": (0, 0.053, 0.008)}
    formula = "y ~ W1 + W2 + W3 + W4 + W5 | A | id | t"
    yield compared(table, formula, known, competing="d", horizon=5)
    table = read("gformula_ice/compData.csv")
    known = {"gfoRmulaICE, the natural course": ("behavior", 0.2278)}
    yield compared(table, "Y ~ L1 + L2 + C(A1) | A2 | id | t0", known, competing="D", horizon=4)


def lmtp_ex1(study):
    """lmtp's one continuous dose: the mean outcome under a shift."""
    known = {"lowered by 15 where above 80": ("A - 15 * (A > 80)", 507.8, 4.9, 507.9)}
    # Given W, the dose has an SD of 1. So this shift is an extrapolation, and is warned of.
    yield compared(read("lmtp/lmtp_ex1.csv"), "Y ~ W | A", known)


def sim_cens(study):
    """lmtp's two stages of a continuous dose: the mean outcome, had nobody been censored."""
    table = rl.to_long(read("lmtp/sim_cens.csv"))
    known = {
        "the natural doses": ("behavior", 0.797, 0.013, 0.8),
        "both raised by 0.5": ("A + 0.5", 0.887, 0.010),
    }
    yield compared(table, "Y ~ L | A | id | time", known, stationary=False)


def multivariate_data(study):
    """lmtp's two doses at once: the mean outcome under a shift of each."""
    known = {"D1 - 0.1 and D2 - 0.5": ("D1 - 0.1 : D2 - 0.5", -0.707, 0.111)}
    yield compared(read("lmtp/multivariate_data.csv"), "Y ~ C1 + C2 + C3 | D1:D2", known)


def _excursions(name, formula, **options):
    """Fit one decision's effect in one of MRTAnalysis's trials."""
    table = read(f"mrtanalysis/{name}.csv")
    policies = {"treat": 1, "do not": 0}
    with rl.errors.silenced():
        return rl.fit(table, formula, policy=policies, gamma=0, available="avail", **options)


def mrt_lagged(study):
    """MRTAnalysis's mock HeartSteps: one prompt's effect 0, 1 and 2 decisions later."""
    formula = "logstep_30min ~ logstep_pre30min | intervention | userid | decision_point"
    table = _excursions("data_mimicHeartSteps", formula).delayed_effects(1, 0, range(3)).table
    peers = [(0.157, 0.062), (0.066, 0.061), (0.049, 0.065)]
    yield [
        beside(f"step {row.Index}", row.estimate, row.std_error, *peer)
        for row, peer in zip(table.itertuples(), peers, strict=True)
    ]


def mrt_binary(study):
    """MRTAnalysis's binary outcome: the log relative risk over the available decisions."""
    formula = "Y ~ time_var1 + time_var2 + rand_prob | A | userid | time"
    results = _excursions("data_binary", formula, reference="avail")
    whole = results.compare("treat", "do not", scale="ratio")
    line = results.moderation("treat", "do not", "time_var1", scale="ratio")
    yield [
        beside("marginal", np.log(whole.estimate), whole.std_error / whole.estimate, 0.341, 0.050),
        beside("intercept", line.params["Intercept"], line.bse["Intercept"], 0.081, 0.132),
        beside("slope in time_var1", line.params["time_var1"], line.bse["time_var1"], 0.429, 0.191),
    ]


def mrt_distal(study):
    """MRTAnalysis's distal outcome: one decision's effect on it, treating if available."""
    results = _excursions("data_distal_continuous", "final(Y) ~ X + Z | A | userid | dp")
    found = results.compare("treat", "do not")
    yield [beside("marginal", found.estimate, found.std_error, 0.404, 0.585)]


# Each of these yields rows from `beside`, and the tests hold every `distance` to 1.
COMPARISONS = [
    mrt_lagged,
    mrt_binary,
    mrt_distal,
    sim_t4,
    sim_point_surv,
    sim_timevary_surv,
    gformula_mi,
    gformula_ice,
    competing_risks,
    lmtp_ex1,
    sim_cens,
    multivariate_data,
]

if __name__ == "__main__":
    main(__doc__, COMPARISONS)

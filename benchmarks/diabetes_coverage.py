"""Coverage of 95% intervals on the glucose simulator, at six patients for eight weeks.

Run ``python -m benchmarks.diabetes_coverage``. A replication without an interval counts as a miss.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import rlinfer as rl
from rlinfer.diabetes import GlucoseSimulator, analyze
from rlinfer.progress import progress_bar

FORMULA = "reward ~ glucose + carbs + basal | bolus | patient | time"
STATE = ["glucose", "carbs", "basal"]
GAMMA = 0.5
POLICIES = {"behavior": "behavior", "rule": "glucose > 130", "optimal": "optimal"}
CONTRASTS = [("rule", None), ("rule", "behavior"), ("optimal", None), ("optimal", "behavior")]


def true_values(simulator, best_rule, reference, episodes, names=POLICIES, seed=0):
    """Simulate each policy on the same random numbers, which makes their differences precise."""
    policies = POLICIES | {"optimal": best_rule}
    return {
        name: simulator.value(policies[name], GAMMA, reference, episodes=episodes, seed=seed)
        for name in names
    }


def pooled_rows(table, references, truths):
    model = rl.ValueModel(table, FORMULA)
    for label, reference in references.items():
        results = model.fit(POLICIES, gamma=GAMMA, reference=reference, checks=False)
        values, truth = results.tidy().set_index("term"), truths[label]
        for a, b in CONTRASTS:
            found = dict(results.compare(a, b) if b else values.loc[a])
            target = f"{a} − {b}" if b else a
            yield found | {"design": label, "target": target, "truth": truth[a] - truth.get(b, 0)}


def patient_row(table, simulator, best_rule, seed):
    """Analyse the first patient alone, from their own state at 8:00."""
    own = table[table["patient"] == 1]
    truth = true_values(simulator, best_rule, own[STATE][:1], 4_000, ["behavior", "optimal"], seed)
    return dict(analyze(own, gammas=GAMMA, starts="8:00", progress=False).table.iloc[0]) | {
        "design": "one patient, `analyze`",
        "target": "optimal − behavior",
        "truth": truth["optimal"] - truth["behavior"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rl.RLInferWarning)

    simulator = GlucoseSimulator()
    best_rule = simulator.optimal_policy(GAMMA)
    states = simulator.simulate(n=1_000, horizon=1, seed=1).query("t == 0")[STATE]
    references = {"six patients, fixed states": states, 'six patients, `"initial"`': "initial"}
    truths = {
        label: true_values(simulator, best_rule, given, 500_000)
        for label, given in zip(references, [states, None], strict=True)
    }
    rows = []
    with progress_bar("auto", "Replications", arguments.replications, "study") as bar:
        for replication in range(arguments.replications):
            table = simulator.study(6, 8, seed=[arguments.seed, replication])
            rows += pooled_rows(table, references, truths)
            rows.append(patient_row(table, simulator, best_rule, replication))
            bar.update()

    error = max(truth.error for each in truths.values() for truth in each.values())
    print(f"{arguments.replications} replications; fixed truths are within {error:.3f} (1 SE)\n")
    print("| Design | Target | Truth | Bias | Coverage (SE) | Median length | No interval |")
    print("|---|---|---|---|---|---|---|")
    for (design, target), found in pd.DataFrame(rows).groupby(["design", "target"], sort=False):
        coverage = found["truth"].between(found["conf_low"], found["conf_high"]).mean()
        print(
            f"| {design} | {target} | {found['truth'].mean():.2f} "
            f"| {(found['estimate'] - found['truth']).mean():.2f} "
            f"| {coverage:.3f} ({np.sqrt(coverage * (1 - coverage) / len(found)):.3f}) "
            f"| {(found['conf_high'] - found['conf_low']).median():.2f} "
            f"| {found['estimate'].isna().sum()} |"
        )
    print(f"\n{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()

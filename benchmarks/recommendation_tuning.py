"""Tune the six learning agents alike: nine candidates each, judged by total reward.

    python benchmarks/recommendation_tuning.py

The candidates are an orthogonal array over three levels of each setting. Each is run on MovieLens
latest-small's likes and on a synthetic model. The best three are also run on latest-small's clicks,
and the best mean wins. No published figure uses these seeds. The winners are the defaults in
rlinfer/recsys/settings.py.
"""

import itertools
import warnings
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import torch
from locations import OUTSIDE_DATA

from rlinfer import RLInferWarning, recsys

SEED = 100
RUNS = Path(__file__).parent / "runs" / "recommendation_tuning"

CRITIC_RATES = (5e-4, 2e-3, 8e-3)
SUPERVISION = (0.01, 0.1, 0.3)
SOFTMAX_RATES, DETERMINISTIC_RATES = (1e-4, 3e-4, 1e-3), (3e-5, 1e-4, 3e-4)
GENTLE, BOLD = (0.03, 0.1, 0.3), (0.3, 0.6, 1.0)
LEVELS = dict.fromkeys(["RLCP", "RLCP-Single", "A2C"], (SOFTMAX_RATES, GENTLE)) | dict.fromkeys(
    ["DDPG", "TD3", "HAC"], (DETERMINISTIC_RATES, BOLD)
)


def candidates(agent):
    actor_rates, explorations = LEVELS[agent]
    for i, j in itertools.product(range(3), repeat=2):
        supervision = SUPERVISION[(i + 2 * j) % 3 if agent == "HAC" else 1]
        yield recsys.Tuning(CRITIC_RATES[i], actor_rates[(i + j) % 3], explorations[j], supervision)


def total_reward(model, reward, agent, tuning, seed=SEED):
    study = recsys.run_study(
        model,
        recsys.Configuration(reward),
        seeds=[seed],
        agents=agent,
        settings=recsys.Settings(tuning={agent: tuning}),
        folder=RUNS,
    )
    return study.runs["total_reward"].item()


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RLInferWarning)
    movielens = recsys.fit_response_model(recsys.read_movielens(OUTSIDE_DATA / "ml_latest_small"))
    synthetic = recsys.synthetic_response_model(seed=SEED)
    for agent in LEVELS:
        tunings = list(candidates(agent))
        rewards = pd.DataFrame(
            {
                "like": [total_reward(movielens, "like", agent, each) for each in tunings],
                "synthetic": [total_reward(synthetic, "click", agent, each) for each in tunings],
            }
        )
        for finalist in rewards.mean(axis=1).nlargest(3).index:
            again = total_reward(movielens, "click", agent, tunings[finalist], seed=SEED + 1)
            rewards.loc[finalist, "click"] = again
        rewards["mean"] = rewards.mean(axis=1, skipna=False)
        table = pd.DataFrame(map(asdict, tunings)).join(rewards)
        ranked = table.sort_values("mean", ascending=False).to_string(index=False)
        print(f"{agent}, best first\n{ranked}\n", flush=True)


if __name__ == "__main__":
    main()

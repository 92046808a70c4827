"""The simulated users of the published study, and how much room they leave for a recommender.

    python benchmarks/recommendation_setting.py

No agent is trained here. Users are measured by three yardsticks: random slates, the best slate
found that is the same for everyone, and an oracle that knows every probability. The published users
have fatigue, and the weakest taste of 1, 2, 4, 8 and 16 at which the fixed slate fell to about
three quarters of the oracle's likes.
"""

import itertools

import numpy as np
import pandas as pd
from recommendation_data import well_known_films
from recommendation_tables import mean_and_error, show

from rlinfer import recsys

TASTE = 8
PROBLEM = recsys.Configuration("star", patience=(1, 2), slate_size=5)
SEEDS = range(5)
SEARCH_SEED, SEARCH_USERS = 1000, 256
SHORTLIST = 30


def published_model():
    return well_known_films().with_taste(TASTE).with_fatigue()


def oracle(model, problem):
    """Fill each slate item by item for the most reward now. It does not plan ahead."""
    kind = model.position(problem.reward)

    def recommend(sessions):
        histories, rows = sessions.histories, np.arange(len(sessions))
        appeal = model.appeal(histories, problem.reward)
        options = np.argpartition(-appeal, SHORTLIST, axis=1)[:, :SHORTLIST]
        each_option = histories[rows.repeat(SHORTLIST)]
        slates = options[:, :0]
        for _ in range(problem.slate_size):
            longer = np.column_stack([slates.repeat(SHORTLIST, axis=0), options.ravel()])
            rewards = model.slate_probabilities(each_option, longer)[..., kind].sum(axis=1)
            taken = (options[..., None] == slates[:, None]).any(axis=2)
            best = np.where(taken, -1, rewards.reshape(options.shape)).argmax(axis=1)
            slates = np.column_stack([slates, options[rows, best]])
        return slates

    return recommend


def best_fixed_slate(model, problem):
    """Start from the best-liked items, and try a shortlist in each place on simulated sessions."""

    def simulator():
        return recsys.Simulator(model, problem, users=SEARCH_USERS, seed=SEARCH_SEED)

    def total_reward(slate):
        users, staying, total = simulator(), True, 0
        while np.any(staying):
            played = users.step(np.tile(slate, (SEARCH_USERS, 1)))
            total += (played.rewards * staying).sum()
            staying = staying & ~played.left
        return total

    catalogue = np.tile(np.arange(model.n_items), (SEARCH_USERS, 1))
    chances = model.probabilities(simulator().sessions.histories, catalogue)
    liked = np.argsort(-chances[..., model.position(problem.reward)].mean(axis=0))[:SHORTLIST]
    slate = list(liked[: problem.slate_size])
    for place in reversed(range(len(slate))):
        others = slate[:place] + slate[place + 1 :]
        swaps = [[*others[:place], item, *others[place:]] for item in liked if item not in others]
        slate = max(swaps, key=total_reward)
    return lambda sessions: [slate] * len(sessions)


def yardsticks(model, problem):
    """Return rows like a study's `runs`, from the users whom its agents meet at the same seeds."""
    random = recsys.run_study(model, problem, seeds=SEEDS, agents="Random", progress=False).runs
    recommenders = {"Oracle": oracle(model, problem), "Fixed": best_fixed_slate(model, problem)}
    rows = [
        random.iloc[0].to_dict()
        | {"agent": name, "seed": seed, "cpu_seconds": np.nan}
        | dict(recsys.evaluate(recommend, recsys.Simulator(model, problem, seed=2 * seed + 1)))
        for (name, recommend), seed in itertools.product(recommenders.items(), SEEDS)
    ]
    return pd.concat([pd.DataFrame(rows), random], ignore_index=True)


def main():
    fitted = well_known_films()
    print(fitted)
    users = {
        "As fitted": fitted,
        "Fatigue": fitted.with_fatigue(),
        f"Taste {TASTE}": fitted.with_taste(TASTE),
        "Both": fitted.with_taste(TASTE).with_fatigue(),
    }
    rows = []
    for problem, (name, model) in itertools.product(recsys.grid(["star", "like"]), users.items()):
        rewards = yardsticks(model, problem).groupby("agent", sort=False)["total_reward"]
        shares = rewards.mean().drop("Oracle") / rewards.mean()["Oracle"]
        rows.append(
            {"Reward": problem.reward, "Users": name}
            | dict(rewards.agg(mean_and_error))
            | {f"{agent} / oracle": f"{share:.0%}" for agent, share in shares.items()}
        )
    show("Total reward (standard error)", pd.DataFrame(rows))


if __name__ == "__main__":
    main()

# %% [markdown]
# # Action sets
#
# **Instead of one best action, can I offer a short list that usually holds a good one, and what
# does keeping to the list cost?**
#
# The method is that of Si and Wei, *Reinforcement Learning with Conformal Action Sets*. A critic
# scores the actions. A set keeps those within a threshold of the top score, and *misses* if none
# of them is truly good. The threshold rises after a miss and falls after a hit, which steers the
# miss rate to a target α however poor the critic is. All the data here are simulated.
#
# ## A toy MDP
#
# With 20 states and 12 actions the truth is known. Call an action good if it is within 0.05 of the
# best, and give the critic some error.

# %%
import numpy as np
import pandas as pd

import rlinfer as rl
from rlinfer.action_sets import FiniteEnvironment

rng = np.random.default_rng(0)
mdp = rl.FiniteMDP(
    transitions=rng.dirichlet(np.ones(20), size=(20, 12)),
    rewards=rng.random((20, 12)),
    gamma=0.8,
    initial=np.full(20, 1 / 20),
)
good = mdp.optimal_sets(epsilon=0.05)
scores = mdp.optimal_q_values() + rng.normal(0, 0.2, (20, 12))


class Critic:
    def q_values(self, states):
        return scores[states]


def verifier(states, sets):
    return (sets & good[states]).any(axis=1)


calibrator = rl.ThresholdCalibrator(alpha=0.1, step=0.02)
loop = rl.RLCP(Critic(), "uniform", calibrator, cap=4)
run = loop.run(FiniteEnvironment(mdp), verifier, rounds=5000, progress=False)
print(run.summary())

# %% [markdown]
# There are three sets. The *raw* set is all that the threshold keeps. The *capped* set is its best
# four at most. The *served* set is the capped one, or the top action if that is empty.

# %%
run.plot("threshold")

# %%
run.plot("miss_rates")

# %% [markdown]
# The threshold climbs from zero and then hovers. The raw miss rate must stay in the grey band,
# which closes on α. That is an average over the run: a single state may miss every time. The cap
# can only add misses, and the guarantee does not cover those.
#
# ## What a set costs
#
# The value lost has two parts. *Filtering* is lost because good actions were left out, and
# *selection* because we choose among the rest at random. A higher threshold trades the first for
# the second.

# %%
losses = {}
for threshold in (0.0, 0.1, 0.2, 0.4, 0.8):
    served = rl.ThresholdCalibrator(threshold=threshold).select(scores).served
    loss = mdp.decompose(served / served.sum(axis=1, keepdims=True), served)
    losses[threshold] = [served.sum(axis=1).mean(), loss.filtering, loss.selection]
pd.DataFrame(losses, ["mean size", "filtering", "selection"]).T.rename_axis("threshold").round(3)

# %% [markdown]
# So a low miss rate does not make a good policy. It leaves room for someone who chooses well
# within the set, such as a clinician or a user.
#
# ## A logged table
#
# With a log there is no loop to run. `fit_action_sets` cuts the table in three: one part fits the
# critic, one sets the threshold, and the last measures the result, with intervals. It needs a
# *target*, which says what was acceptable on each row. Here a column lists that.

# %%
table = mdp.simulate(n=300, horizon=40, seed=0, noise=1.0)
table["acceptable"] = [np.flatnonzero(good[state]).tolist() for state in table["state"]]
logged = rl.fit_action_sets(
    table, "reward ~ state | action | id | t", target="acceptable", alpha=0.1, gamma=0.8
)
logged.tidy().xs("raw", level="set").round(3)

# %% [markdown]
# The miss rate comes from rows that neither the critic nor the threshold has seen. These are the
# sets, with a column for each state:

# %%
logged.plot_sets()

# %% [markdown]
# And this is what choosing at random within them is worth:

# %%
logged.values.plot(versus="behavior")

# %% [markdown]
# `pruned` beats `unpruned`, a random choice among all the actions, which is also what the log did.
# `greedy` always takes the critic's top action. Any gap between it and `pruned` is the price of
# leaving the choice open, and these data are too few to show one.
#
# ## When nothing says what was acceptable
#
# Real logs have no such column. `rl.NearOptimal(0.05)` makes the target from the table itself. It
# fits a second model of the actions' long-run values, on other subjects than the critic's, and
# accepts what that model puts within 0.05 of the best. The sets then widen until the two agree.
#
# That target is a *proxy*, and the reported miss rate concerns it. In the toy MDP we can also count
# how often a set holds no truly good action, which no real log can tell.

# %%
fitted = rl.fit_action_sets(
    table, "reward ~ state | action | id | t", target=rl.NearOptimal(0.05), gamma=0.8
)
held_out = table[fitted.parts == "held out"]
hits = verifier(held_out["state"].to_numpy(), fitted.predict(held_out).to_numpy())
rates = {"misses the proxy": fitted.miss_rates["raw"], "misses the truth": 1 - hits.mean()}
pd.Series({**rates, "mean size": fitted.set_sizes["raw"]}).round(3)

# %% [markdown]
# The two rates need not agree, and the true one can lie on either side;
# [the manual](../docs/action-sets.md#the-proxy-and-the-truth) measures both on several problems.
#
# Here is the same target on the walking trial of the first vignette. The summary's first table says
# which actions are kept, and where.

# %%
trial = rl.datasets.load("simulated_trial")
walks = rl.fit_action_sets(
    trial,
    "reward ~ activity + location | prompt | person | decision",
    target=rl.NearOptimal(0.02),
    alpha=0.05,
    available="available",
)
print(walks.summary())

# %%
walks.plot_sets()

# %% [markdown]
# At home the sets hold only the prompt, unless the person is already very active. At work they hold
# it only for the idlest. In the orange strips between, the critic finds the two actions too close
# to call, and both are kept. The strips have no intervals of their own: another `seed` deals the
# people differently, and shows how far they can move.
#
# ## The recommender
#
# In the paper the actions are a catalogue, and the set is the slate that a user sees. A slate
# misses if it has no item that the user would like nearly as much as their favourite. Here the
# simulated users come from a synthetic response model, and the critic sees their true chances of
# a click through noise.

# %%
model = rl.recsys.synthetic_response_model(n_users=200, n_items=300)
catalogue = np.tile(np.arange(300), (32, 1))


def serve(critic_error, cap=10, rounds=500):
    simulator = rl.recsys.Simulator(model, rl.recsys.Configuration("click", slate_size=cap))
    calibrator = rl.ThresholdCalibrator(alpha=0.1, step=0.05, batch_size=32)
    noise, history = np.random.default_rng(1), []
    for _ in range(rounds):
        users = simulator.sessions
        chances = model.probabilities(users.histories, catalogue)[..., model.position("click")]
        guesses = chances + noise.normal(0, critic_error, chances.shape)
        sets = calibrator.select(guesses, cap=cap)
        calibrator.update(~simulator.verify(users, sets.raw))

        best = np.argsort(-guesses, axis=1)[:, :cap]
        slates = np.where(np.take_along_axis(sets.served, best, axis=1), best, -1)
        missed = ~simulator.verify(users, sets.served)
        clicks = simulator.step(slates).rewards
        history.append([missed.mean(), sets.served.sum(axis=1).mean(), clicks.mean()])
    return [calibrator.miss_rate, *np.mean(history, axis=0)]


columns = ["raw misses", "served misses", "slate size", "click rate"]
errors = pd.Index([0.03, 0.06, 0.12], name="critic's error")
pd.DataFrame(map(serve, errors), errors, columns).round(3)

# %% [markdown]
# The raw miss rate is near 0.1 whatever the critic; the excess is from the threshold's climb at the
# start. A worse critic pays with longer slates, until the cap of ten cuts them off. From there on
# the miss rate that users meet is no longer controlled.
#
# The full study trains neural critics from the users' responses, and compares them with four
# baselines. It needs PyTorch and several minutes; [the manual](../docs/recommendation.md) has
# its results, and how to fit the response model to your own log.
#
# ```py
# study = rl.recsys.run_study(model, rl.recsys.grid(slate_size=[3, 5]), seeds=3)
# print(study.summary())
# ```

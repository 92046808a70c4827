# %% [markdown]
# # What the interval means
#
# **How can a few short trajectories give the value of a policy that nobody followed, and what
# does "95%" promise?**
#
# ## The Bellman equation
#
# A *Markov decision process* (MDP) is one in which the next state and the reward depend only on the
# present state and action. Here is a tiny one, whose values we can work out exactly.
#
# A patient is ill (state 0) or well (state 1), and we wait (action 0) or treat (action 1). A well
# day is worth 1. Treatment costs 0.3, and makes the next day more likely to be a well one.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rlinfer as rl

well_tomorrow = np.array([[0.1, 0.8], [0.7, 0.9]])  # by state and action
transitions = np.stack([1 - well_tomorrow, well_tomorrow], axis=-1)
rewards = np.array([[0.0, -0.3], [1.0, 0.7]])
gamma = 0.8
mdp = rl.FiniteMDP(transitions, rewards, gamma, initial=[1.0, 0.0])

# %% [markdown]
# Take the policy "treat when ill". Q(x, a) is the value of taking action a in state x and following
# the policy afterwards. With X for today's state, A for the action and X′ for tomorrow's state, it
# equals today's reward Y plus the discount γ times tomorrow's value. That is the *Bellman
# equation*:
#
# ```text
# Q(x, a) = E[ Y + γ Q(X′, policy(X′)) | X = x, A = a ]
# ```
#
# That is four linear equations in four unknowns.

# %%
treat_when_ill = np.array([[0.0, 1.0], [1.0, 0.0]])
following = (transitions[..., None] * treat_when_ill).reshape(4, 4)
exact_q = np.linalg.solve(np.eye(4) - gamma * following, rewards.ravel())
print("Q:", exact_q.round(3), " value when ill:", round(mdp.value(treat_when_ill), 3))

# %% [markdown]
# ## The same equation, from data
#
# The equation speaks of single steps. So it does not matter that no patient followed the policy
# for long: every observed step (X, A, Y, X′) is evidence, whoever chose its action. In this
# simulated study a coin chose.
#
# So replace the expectation by a sum over the steps, in three moves.
#
# 1. Write the four unknown values of Q as a vector β. For each step let ξ be a vector of zeros with
#    a 1 at its own state and action, so that ξᵀβ is its Q. Let U be the same for the next state and
#    the *policy's* action there.
# 2. A step's *residual* is Y + γUᵀβ − ξᵀβ, the amount by which it misses the equation. Choose β so
#    that the residuals add up to zero for each state and action.
# 3. A step's *influence* is its residual times its weight in the answer. The squared influences add
#    up to the variance.

# %%
table = mdp.simulate(n=20, horizon=30, seed=0, noise=0.5)
steps = table.assign(next_state=table.groupby("id")["state"].shift(-1)).dropna()
state, action, next_state = steps[["state", "action", "next_state"]].astype(int).to_numpy().T
reward = steps["reward"].to_numpy()

xi = np.eye(4)[2 * state + action]
difference = xi - gamma * np.eye(4)[2 * next_state + (next_state == 0)]
beta = np.linalg.solve(xi.T @ difference, xi.T @ reward)

start = np.eye(4)[1]  # ill, and so treated
weights = xi @ np.linalg.solve(difference.T @ xi, start)
influence = weights * (reward - difference @ beta)
print(f"estimate {start @ beta:.4f}, standard error {np.sqrt(np.sum(influence**2)):.4f}")

# %% [markdown]
# `rl.fit` gives the same two numbers. `reference` is the state to start from, and `"HC0"` is the
# plain sum of squares above; by default there is also a correction for small samples.

# %%
results = rl.fit(
    table,
    "reward ~ state | action | id | t",
    policy={"treat when ill": "state == 0"},
    gamma=gamma,
    reference={"state": 0},
    cov_type="HC0",
)
results.tidy().drop(columns=["statistic", "p_value"]).round(4)

# %% [markdown]
# A patient's days are dependent, yet we added the influences up as if they were not. That is
# what the Markov assumption buys: given the state and the action, each residual is news. The
# interval therefore holds with many patients, or with few who are followed for long.
#
# ## The sieve
#
# A continuous state has no table of cells. In its place ξ holds splines, which are smooth curves in
# the state that can be added up to almost any shape. That set of functions is the *basis*, and one
# that grows with the data is a *sieve*. Nothing else changes. Scenario B, a simulator with two
# continuous state variables, lets us lay the truth over the estimate.

# %%
env = rl.environments.scenario("B")
data = env.simulate(n=50, horizon=60, seed=0)
policy = {"quadrant": "x1 > 0 and x2 > 0"}
results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=policy)

ax = results.plot_value("x1", at={"x2": 0.5})
places = np.linspace(-1.5, 1.5, 10)
truths = [env.value(policy["quadrant"], reference={"x1": x1, "x2": 0.5}) for x1 in places]
ax.plot(places, truths, "ko", label="truth")
ax.legend()

# %% [markdown]
# The policy changes its action at x1 = 0, so the value has a break there. The splines need not
# follow it: they describe each action's Q-function, which is smoother, and the policy picks
# between the two.
#
# ## Coverage, by simulation
#
# "95%" is a promise about the procedure: over repeated studies, 19 intervals in 20 hold the true
# value. A simulator can repeat the study. We do so 200 times at each of three sizes, and draw every
# interval of the middle size.

# %%
study = rl.coverage_study(
    env, policy, n=[15, 30, 60], horizon=30, replications=200, checks=False, progress=False
)
runs = study.replications.query("n == 30")
missed = (runs["conf_low"] > runs["truth"]) | (runs["conf_high"] < runs["truth"])

_, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
for rows, colour, width, word in [(~missed, "0.7", 1, "hold it"), (missed, "C3", 2, "miss it")]:
    ends = runs.loc[rows, ["replication", "conf_low", "conf_high"]].to_numpy().T
    ax.vlines(*ends, color=colour, linewidth=width, label=f"{rows.sum()} {word}")
ax.axhline(runs["truth"].iloc[0], color="black", linestyle="--", label="the truth")
ax.set(xlabel="repeat of the study", ylabel="value (95% interval)")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))

# %% [markdown]
# About 1 in 20 misses. A real study is one of these lines with no truth drawn across it, and
# nothing about the line tells a miss from a hit. The share that hold is the *coverage*:

# %%
print(study.summary())

# %% [markdown]
# `T` is the number of steps for each subject, `RMSE` the typical error of an estimate, and `alarms`
# the share of fits that warned. Coverage is at or a little above 0.95; `MC err` is its standard
# error from having so few repeats. The bias is small beside the interval, and four times the
# subjects about halve its length. [Validation](../docs/validation.md) has the full-sized studies.
#
# ## Exercises
#
# 1. Add 10 to every reward of the tiny MDP's table. Predict the new estimate and standard error
#    before you run it.
# 2. With the starting state fixed, is it better to follow 100 subjects for 10 steps, or 2 for 500?
#
# ### Solutions
#
# Every day is worth 10 more, so the value rises by 10/(1 − γ) = 50. The residuals stay the same,
# and so does the standard error.

# %%
options = {"policy": "state == 0", "gamma": gamma, "reference": {"state": 0}, "cov_type": "HC0"}
shifted = table.assign(reward=table["reward"] + 10)
raised = rl.fit(shifted, "reward ~ state | action | id | t", **options)
print(f"estimate {raised.params.item():.4f}, standard error {raised.bse.item():.4f}")

# %% [markdown]
# It hardly matters: both designs have 1,000 transitions. More subjects do help when the value is
# averaged over a population of starting states, as it is by default, since each subject shows
# only one.

# %%
tables = {(n, days): mdp.simulate(n, days, seed=1, noise=0.5) for n, days in [(100, 10), (2, 500)]}
errors = {
    design: rl.fit(table, "reward ~ state | action | id | t", **options).bse.item()
    for design, table in tables.items()
}
pd.Series(errors, name="standard error").rename_axis(["subjects", "steps"]).round(3)

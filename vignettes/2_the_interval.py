# %% [markdown]
# # What the interval means
#
# **How can a few short trajectories give the value of a policy that nobody followed, and what
# does "95%" promise?**
#
# ## The Bellman equation on a tiny MDP
#
# A patient is ill (state 0) or well (state 1), and we wait (action 0) or treat (action 1). A well
# day is worth 1. Treatment costs 0.3, and makes the next day more likely to be a well one.

# %%
import numpy as np
import pandas as pd

import rlinfer as rl

well_tomorrow = np.array([[0.1, 0.8], [0.7, 0.9]])  # by state and action
transitions = np.stack([1 - well_tomorrow, well_tomorrow], axis=-1)
rewards = np.array([[0.0, -0.3], [1.0, 0.7]])
gamma = 0.8
mdp = rl.FiniteMDP(transitions, rewards, gamma, initial=[1.0, 0.0])

# %% [markdown]
# Take the policy "treat when ill". Q(x, a) is the value of taking action a in state x and
# following the policy afterwards. It equals today's reward Y plus γ times tomorrow's value:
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
# Let ξ mark the step's own state and action, and U the next state with the *policy's* action.
# Then Q = ξᵀβ, and the sample's equation is Σ ξ (Y + γUᵀβ − ξᵀβ) = 0. Each step's residual, times
# its weight in the answer, is its influence, and the squared influences add up to the variance.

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
# `rl.fit` gives the same two numbers. (Its default, `"HC2"`, adds a correction for small samples.)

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
# A continuous state has no table of cells. In its place ξ holds spline functions of the state,
# and their number grows with the data: a *sieve*. Nothing else changes. Scenario B, a simulator
# with two continuous state variables, lets us lay the truth over the estimate.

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
# value. A simulator can repeat the study. Here are the first 20 repeats at one size.

# %%
study = rl.coverage_study(
    env, policy, n=[15, 30, 60], horizon=30, replications=200, checks=False, progress=False
)
first = study.replications.query("n == 30").head(20)
rl.reports.forest_plot(first, "replication", reference=first["truth"].iloc[0], xlabel="value")

# %% [markdown]
# The dashed line is the truth. Without it, nothing would tell a miss from a hit. Over all the
# repeats:

# %%
print(study.summary())

# %% [markdown]
# Coverage is near 0.95, to within the Monte Carlo error (`MC err`) of so few repeats. The bias is
# small beside the interval, and four times the subjects about halve its length.
# [Validation](../docs/validation.md) has the full-sized studies.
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

# %% [markdown]
# # A first analysis
#
# **A phone prompts people to walk. Do the prompts help, and whom should it prompt?**
#
# In a micro-randomised trial each person is randomised again at every decision. A prompt may
# change the next half hour, and also the state in which the next prompt finds them. So we compare
# *policies*, rules for when to prompt, by their *value*: the sum of the rewards to come, with each
# later one discounted by a further factor γ.
#
# ## The table
#
# The bundled trial is simulated. It has one row for each person and decision.

# %%
import rlinfer as rl

trial = rl.datasets.load("simulated_trial")
trial.head()

# %% [markdown]
# `activity` and `location` were known before the decision, so they can be the *state*: what a
# policy may look at, and what the future is taken to depend on. `prompt` is the action, and
# `reward` is the walking that followed it. Where `available` is false, the person could not be
# prompted.
#
# ## One call
#
# The formula reads `reward ~ state | action | subject | time`.

# %%
formula = "reward ~ activity + location | prompt | person | decision"
results = rl.fit(trial, formula, available="available")
print(results.summary())

# %% [markdown]
# Read it from the top.
#
# - **The header** says what was estimated, and accounts for every row. A *transition* is a row
#   together with the next row's state, so a person's last row is not one. *Basis*, *Learner* and
#   *Covariance* record the method, which the next two vignettes explain.
# - **Values.** `behavior` is the trial's own coin. `always 1` prompts whenever the person is
#   available. `optimal` is a rule learned from the data. With γ = 0.5 the weights 1, ½, ¼, … add
#   up to 2, so a value is about twice a typical reward.
# - **support** is 1 when the data cover all that the policy would do, and **eff. n**, the effective
#   size, is roughly how many transitions carry the estimate.
# - **Differences** answer the question. `Holm p` is the p-value adjusted for making three
#   comparisons.
# - **Notes** state the assumption. A failed check would stand here too, and raise a warning.

# %%
results.plot(versus="behavior")

# %% [markdown]
# Always prompting beats the coin, and never prompting is worse. The values' own intervals overlap,
# but that is no test: all of them share the uncertainty about where people start, which cancels
# in a difference. Always ask for the difference itself. Is the learned rule better than
# always prompting?

# %%
results.compare_all(baseline="always 1").round(3)

# %% [markdown]
# ## Whom does a prompt help?
#
# Here is the gain from always prompting over never prompting, by the state that a person starts in.

# %%
results.plot_value("activity", "location", policy="always 1", versus="always 0")

# %% [markdown]
# The gain is large for someone idle at home. It shrinks as activity rises, and at work it turns
# into a loss. The bands hold at each point separately, and widen where few people were seen. The
# learned rule follows the same pattern:

# %%
results.plot_policy("activity", "location")

# %% [markdown]
# ## Rules of your own
#
# A policy can be an expression in the columns. These two could have been written in the trial's
# protocol. A rule that you read off the plots above is different: it has seen the data, and its
# interval would flatter it ([Learning a policy](3_learning_a_policy.md) shows by how much).

# %%
policies = {
    "behavior": "behavior",
    "at home": "location == 'home'",
    "when idle": "activity < 0",
}
model = rl.ValueModel(trial, formula, available="available")
model.fit(policy=policies).compare_all().round(3)

# %% [markdown]
# ## Does the discount matter?
#
# γ is part of the question, not something to estimate. Zero counts only the next reward, and 0.8
# looks about five decisions ahead. Values grow with the horizon, so compare the signs and the order
# across the columns, not the sizes. (For a plain total or a long-run average, with no discount, see
# [What the value is](../docs/horizons.md).)

# %%
fits = {f"gamma {gamma}": model.fit(policy=policies, gamma=gamma) for gamma in (0, 0.5, 0.8)}
print(rl.side_by_side(fits))

# %% [markdown]
# ## Into the report
#
# Every summary also has `as_html`, `as_markdown` and `as_csv`. A saved fit holds the tables and
# tests but nobody's rows.
#
# ```py
# from pathlib import Path
#
# Path("values.tex").write_text(results.summary().as_latex(), encoding="utf-8")
# results.plot(versus="behavior").figure.savefig("differences.pdf")
# results.save("trial.rlinfer")
# ```
#
# ## The same on HeartSteps
#
# HeartSteps V1 (Klasnja et al. 2019, doi:10.1093/abm/kay067) is a real trial of this kind, with 37
# people. Its data are public under CC BY 4.0, and are not bundled. With the Statistical
# Reinforcement Learning Lab's analysis table saved as `heartsteps.csv`, only the names change:
#
# ```py
# steps = rl.read_table("heartsteps.csv")
# formula = "jbsteps30.log ~ jbsteps30pre.log | send | user | decision.index.nogap"
# results = rl.fit(steps, formula, available="avail")
# results.compare("always True", "always False")
# ```
#
# Real people differ in lasting ways that half an hour of steps does not capture. The fit finds
# that, and its header says that it has *absorbed* the person: each is compared only with
# themselves. [When pooling misleads](8_pooling.md) shows why that matters.
#
# ## Exercises
#
# 1. Fewer prompts are less of a burden. Is prompting only at home *no worse* than always
#    prompting, if a loss of 0.05 is acceptable?
# 2. What is the value of never prompting for one kind of person: at work, available, with
#    activity −1? Why is the interval not the one in the summary?
#
# ### Solutions
#
# The first is a test of non-inferiority: one-sided, against a negative margin. The lower end of
# the interval lies above −0.05, so the answer is yes.

# %%
both = model.fit(policy={"at home": "location == 'home'", "always": 1})
found = both.compare("at home", "always", alternative="greater", margin=-0.05)
print(f"difference {found.estimate:.3f}, at least {found.conf_low:.3f}; p = {found.p_value:.2g}")

# %% [markdown]
# The summary averages over the states in which people start. `predict` fixes the state, so it
# estimates another quantity, from the transitions that resemble it.

# %%
results.predict({"activity": -1, "location": "work", "available": True}, "always 0").round(3)

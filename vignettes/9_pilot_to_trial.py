# %% [markdown]
# # From a pilot to a rule, and the next trial
#
# **We can prompt at only one decision in five. When should we, and how many people does it take to
# confirm that?**
#
# The pilot is the simulated trial of [A first analysis](1_first_analysis.md): 40 people, each with
# 100 decisions at which a coin chose whether to prompt a walk. The team wants a rule short enough
# to print in a protocol, and a size for the trial that will test it.

# %%
import pandas as pd

import rlinfer as rl

pilot = rl.datasets.load("simulated_trial")
formula = "reward ~ activity + location | prompt | person | decision"
model = rl.ValueModel(pilot, formula, available="available")
pilot[["available", "prompt"]].mean().round(2)

# %% [markdown]
# The pilot prompted at 40% of the decisions, twice what we can afford.
#
# ## Fix the question first
#
# - **The value.** The app will run for months, so take the reward for each decision in the long
#   run, `horizon="average"`. It is on the reward's own scale, and needs no discount.
# - **The rule.** A *tree* of depth 2 asks at most two questions about the state.
# - **The budget.** `cost` names what is spent, and `budget` caps its mean for each decision.
# - **The rival.** Beating no prompts at all would not show that the *timing* matters. So compare
#   with a coin that spends as much: one prompt in four of the available decisions.

# %%
policies = {
    "tree": rl.Optimal(rl.Tree(depth=2), cost="prompt", budget=0.2),
    "coin": rl.randomized({0: 0.75, 1: 0.25}),
    "never": 0,
}
results = model.fit(policies, horizon="average")
print(results.learned_policy)

# %% [markdown]
# In words: prompt someone who is at home and less active than usual.

# %%
results.plot_policy("activity", "location", policy="tree")

# %% [markdown]
# ## What does it gain, and what does it spend?

# %%
results.compare_all(baseline="coin").round(3)

# %% [markdown]
# The tree beats the coin, and the coin beats never prompting. The tree was learned from this same
# pilot, yet its interval is fair: each part of the data evaluates a tree that was learned without
# it, as in [Learning a policy](3_learning_a_policy.md). The cost is estimated in the same way.

# %%
shown = ["term", "estimate", "conf_low", "conf_high"]
results.outcome("cost").tidy()[shown].round(3)

# %% [markdown]
# The coin spends about 0.2. The trees spend less, since each was learned on half of the pilot and
# kept a reserve for the error in its cost. The budget holds on average, and someone who is always
# idle at home gets far more. A hard daily limit must be enforced by the app.
#
# Did we lose much by insisting on a short rule? The rule's summary sets it beside a learner that
# may take any shape, under the same budget.

# %%
print(results.learned_policy.summary())

# %% [markdown]
# Very little: the difference is about 0.02, beside a gain of 0.12. *Agreement* says that the trees
# learned on parts of the pilot act almost as the final one does, so the printed rule is no accident
# of a few people. The *price* is roughly the reward that one more prompt would buy, which is the
# number to bring to a discussion of the budget.
#
# ## Write the rule down
#
# A protocol wants one rule and a round number. Take the main tree, and check what it would spend.

# %%
protocol = {"rule": "location == 'home' and activity <= -0.2", "coin": policies["coin"]}
draft = model.fit(protocol, horizon="average", outcomes={"prompts": "prompt"})
draft.outcome("prompts").tidy()[shown].round(3)

# %% [markdown]
# That is at the budget, to within its error. Do not quote this fit's *gain*: we wrote the rule
# after seeing the pilot, so the pilot flatters it, and no warning can tell. The gain to report is
# the tree's, above. What we need from this fit is only how noisy the comparison is.
#
# ## How many people?
#
# The next trial will randomise prompts as the pilot did, and compare the written rule with the
# coin. Its *power* is the chance that it finds a gain, if there is one of a given size. Plan for
# the smallest gain that would be worth having, here 0.05, and not for the pilot's estimate: pilots
# that get a sequel tend to be the lucky ones.

# %%
plan = rl.plan_sample_size(draft, "rule", versus="coin", power=0.9, effect=0.05)
print(plan.summary())

# %%
plan.plot()

# %% [markdown]
# The dashed lines mark the goal and the size that meets it. The pilot gives the noise only roughly,
# hence the range of sizes and the band; *assurance* is the power averaged over that doubt. The
# first note is good news here: the pilot suggests a larger gain than the least that we care about.
#
# Recruiting may be harder than keeping people for longer. `horizon` here is the number of
# transitions for each person, one fewer than their rows:

# %%
goal = {"versus": "coin", "power": 0.9, "effect": 0.05}
sizes = {k: rl.plan_sample_size(draft, "rule", horizon=k, **goal).n for k in (50, 100, 200)}
pd.Series(sizes, name="people").rename_axis("transitions")

# %% [markdown]
# Twice the decisions need about half the people, because these simulated people are all alike and
# never tire of prompts. Real people differ, which the plan allows for if the pilot shows it, and
# longer follow-up then buys less. Nor can a pilot of 100 decisions show whether the effect lasts
# for 200.
#
# ## What goes in the protocol
#
# - The rule, the rival and the kind of value, all fixed before the new data come.
# - The size, with its range, and more people to replace any losses beyond the pilot's.
# - That the trial itself prompts at the pilot's rate. One that must keep to the budget while it
#   runs has another design, and needs
#   [a simulator](../docs/studies.md#sample-size-from-a-simulator).
# - The analysis, which is the call that made `draft`, on the new table. There the rule is a fixed
#   policy, and its interval needs no allowance for learning.
#
# [Readable rules and budgets](../docs/rules.md) has the other options, and
# [Validation](../docs/validation.md#plans-from-a-pilot) the power that such plans deliver.

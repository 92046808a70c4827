# %% [markdown]
# # Diabetes, from device logs to each patient's interval
#
# **Would a learned dosing rule have kept this patient's glucose in range better than their own
# habits did?**
#
# This is the application of Shi, Zhang, Lu and Song (2022), on simulated patients. It is
# observational research, **not dosing advice**.
#
# ## What the devices record
#
# A monitor reads glucose every five minutes, a pump logs insulin, and the patient logs meals.
# Insulin comes as a steady *basal* rate, and as single doses called *boluses*.
# `rl.diabetes.read_t1d_uom` and `read_ohio` turn two public formats into one table of events. We
# simulate such a table, for three patients and half a year.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rlinfer as rl

simulator = rl.diabetes.GlucoseSimulator()
course = simulator.simulate(n=3, horizon=8 * 182, seed=0).rename(columns={"id": "patient"})
course["time"] = pd.Timestamp("2024-03-04 08:00") + course["t"] * pd.Timedelta("3h")


def log(kind, values, minutes_before):
    time = course["time"] - pd.Timedelta(minutes=minutes_before)
    events = {"patient": course["patient"], "time": time, "kind": kind, "value": values}
    return pd.DataFrame(events).query("value > 0")


rng = np.random.default_rng(0)
readings = [
    log("glucose", (course["glucose"] + rng.normal(0, 6, len(course))).round(), minutes)
    for minutes in range(5, 185, 5)
]
others = [
    log("meal", (course["carbs"] / 0.9**6).round(1), 30),
    log("basal", course["basal"].round(2), 180),
    log("bolus", 4 * course["action"], -10),
]
events = pd.concat([*readings, *others]).sort_values(["patient", "time"], ignore_index=True)

# %% [markdown]
# Real logs have faults, so add two: a day without the sensor, and an impossible reading.

# %%
is_reading = events["kind"] == "glucose"
events.loc[events.index[is_reading][500], "value"] = 2
events = events[~(is_reading & (events["patient"] == 2) & (events["time"].dt.day_of_year == 80))]
events.groupby("kind").head(2)

# %% [markdown]
# ## From events to decisions
#
# `trajectories` cuts time into three-hour intervals. A row's state comes from the interval that
# has just *ended*: mean glucose, carbohydrates still acting, and the basal rate. The action is
# whether more than one unit of bolus insulin is given in the next interval.

# %%
decisions = rl.diabetes.trajectories(events)
decisions.table.head().round({"glucose": 0, "carbs": 1, "reward": 2})

# %% [markdown]
# Read the account of what was dropped before you read any estimate. No transition crosses the day
# without a sensor.

# %%
print(decisions.summary())

# %% [markdown]
# The reward is an index of the next interval's glucose. It is zero in range, and punishes a low
# far more steeply than a high.

# %%
glucose = np.arange(50, 301)
_, ax = plt.subplots(figsize=(6, 2.8), layout="constrained")
ax.plot(glucose, rl.diabetes.glycemic_index(glucose))
ax.set_xlabel("glucose (mg/dL)")
ax.set_ylabel("reward")

# %% [markdown]
# ## Each patient's interval
#
# `analyze` learns a rule for each patient and evaluates it sequentially, as in
# [Learning a policy](3_learning_a_policy.md). It reports optimal − behavior, the learned rule's
# gain over the patient's own habits, from the patient's first state at 8:00 and at 14:00. By
# default it uses the paper's small model, made for eight weeks of data. Half a year can bear a more
# flexible one, which we get by naming the plain variables as the state.

# %% tags=["may-warn"]
state = "glucose + carbs + basal"
findings = rl.diabetes.analyze(decisions, gammas=[0.3, 0.5], state=state, progress=False)
short = {"conf_low": "low", "conf_high": "high", "robustness_value": "RV"}
shown = findings.table[["patient", "start", "gamma", "estimate", *short, "warnings"]]
shown.rename(columns=short).round(2)

# %%
panels = findings.plot()

# %% [markdown]
# An interval wholly to the right of zero says that the learned rule would have done better *from
# that starting state*. One that includes zero says that this patient's data cannot tell; it does
# not say that their dosing is the best. The lengths differ because some starting states are rare.
#
# RV is the robustness value. A hidden cause, such as a meal about to be eaten, would have to
# explain that share of what is left in both the dose and the outcome to bring the estimate to zero.
#
# `warnings` names any check that a row failed, and `findings.summary()` explains each. Expect some
# here: a single state of a single patient is a lot to ask. "extrapolation" says
# that few of the patient's intervals resemble the start, and "basis" that the model may be
# too stiff there. Take such a row as a hint and no more.
#
# ## Looking at the rule
#
# The table of decisions is an ordinary input to `rl.fit`. These simulated patients share one
# physiology, so we may pool them. Real ones may not, and the Markov check looks for that.

# %% tags=["may-warn"]
pooled = rl.fit(
    decisions.table,
    f"reward ~ {state} | bolus | patient | time",
    policy=["behavior", "optimal"],
    reference="pooled",
)
pooled.plot_policy("glucose", "carbs")

# %% [markdown]
# The rule holds the bolus back only where glucose is low *and* little has been eaten. After a meal
# it gives insulin even at a glucose of 75 mg/dL, which in a real person could be dangerous. Is that
# a fault of the learner? The simulator knows the best rule, so ask it, and see what follows each
# action from such a state.

# %%
low = pd.DataFrame({"glucose": 75.0, "carbs": [0.0, 20.0, 40.0], "basal": 1.0})
low["learned"], low["best"] = pooled.learned_policy(low), simulator.optimal_policy(0.5)(low)
for bolus in (0, 1):
    low[f"reward if {bolus}"] = [
        simulator.value(bolus, gamma=0, reference=start, episodes=20_000)
        for start in low[["glucose", "carbs", "basal"]].to_dict("records")
    ]
low.round(1)

# %% [markdown]
# The best rule does the same, so the cause is the simulator, which is no model of a body. Its
# glucose drifts back towards 160 by itself, a meal pushes it further, and a bolus only takes a
# quarter off. So after a meal the high to come costs more than the low. The reward is at fault too:
# it sees only a three-hour mean, in which a short and dangerous low would vanish.
#
# A learned rule serves the reward that it was given, and knows no other caution. It is also least
# sure where the data are thin, as they are at low glucose. So read it at the edges, and write any
# limit that matters into the policy. Here is a plain rule that never doses at a low glucose, beside
# the learned one:

# %%
guarded = rl.fit(
    decisions.table,
    f"reward ~ {state} | bolus | patient | time",
    policy={"behavior": "behavior", "above 120": "glucose > 120", "optimal": "optimal"},
    reference="pooled",
)
guarded.compare_all().round(2)

# %% [markdown]
# In the simulator the plain rule keeps most of the gain. Its threshold is only an example. From
# which states does the learned rule gain most over the patients' habits?

# %%
pooled.plot_value("glucose", policy="optimal", versus="behavior")

# %% [markdown]
# It gains most from a high glucose, where these patients often withhold a bolus. The small step
# near 110 is where the rule changes its action. Past 200 the band widens, as the data run thin.
#
# ## Why real data need more caution
#
# In the simulator, dosing depends on the state alone. Real people dose for the meal that they are
# *about* to eat, which is not in the state. A bolus then looks less effective than it is, and
# [no check can see that](4_when_not_to_trust_it.md#what-no-check-can-see).
# [The manual](../docs/diabetes.md) has the options, and the results on real logs. With those logs
# in a folder, the whole analysis is:
#
# ```py
# events = rl.diabetes.read_t1d_uom("T1D-UOM/")
# print(rl.diabetes.analyze(rl.diabetes.trajectories(events)).summary())
# ```

"""The rules that choose the panel model, its parts, and the clusters."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import beyond_markov_tables as beyond
from benchmarks import cohort_tables, competing, planted_doses, planted_panels, planting, regimes
from benchmarks.beyond_markov_tables import linear, linear_gain
from benchmarks.real_panels import pbcseq
from benchmarks.safeguards import doses, tables
from benchmarks.safeguards.trial import Rule, Study, returning
from rlinfer.basis.automatic import MAX_DF
from rlinfer.data.groupings import Grouping
from rlinfer.selection import specification
from rlinfer.selection.panel.fixed_effects import PanelStructure
from rlinfer.selection.panel.obstacles import Obstacle, Reason

_CASES = {
    case.name: case
    for case in [*beyond.DELAYED, *beyond.SUBJECTS, *beyond.ADOPTION, *beyond.SCHEDULES]
}
_REAL = [
    *(planted_panels.cigarettes, planted_panels.unemployment, planted_panels.violence),
    *(planted_panels.milk, planted_panels.savings, planted_panels.wages),
    *(planted_panels.interest, planted_panels.house_sales, planted_panels.petrol),
    planted_panels.road_deaths,
]


def _case(name, replications=20):
    return Study.of_case(_CASES[name], name, replications)


@cache
def _real(index):
    """Scale the rewards, so that the panels count alike."""
    panel = _REAL[index]()
    return panel.assign(y=panel.y / (panel.y - panel.x).std())


def _placebo_rollout(rng):
    return planting.Additive(planting.rollout)(_real(rng.integers(len(_REAL))), rng).table


@cache
def _trial():
    return next(pbcseq())[0]


def _placebo_arms(rng):
    table = _trial()
    return table.assign(trt=beyond.coins(rng, table.id.max() + 1)[table.id])


def _adopting_after_a_dip(rng, subjects=1_000):
    trait = rng.normal(size=subjects)
    s = rng.normal(size=subjects)
    a = np.zeros(subjects, dtype=bool)
    rows = []
    for t in range(4):
        a = a | (rng.random(subjects) < 0.7 * special.expit(-3 * (s + trait)))
        r = trait + s + a + rng.normal(size=subjects)
        rows.append(pd.DataFrame({"t": t, "s": s + trait, "a": 1 * a, "r": r}))
        s = 0.6 * s + 0.8 * rng.normal(size=subjects)
    return pd.concat(rows).rename_axis("id").reset_index()


def _placebo_habit(rng):
    panel = _real(_REAL.index(planted_panels.interest))
    return planted_doses.Linear(planted_doses.by_trait)(panel, rng).table


HABIT = Study(
    "Real interest rates, and a placebo dose that follows each country's level",
    _placebo_habit,
    0.0,
    {"gamma": 0.8},
    planting.FORMULA,
    ("a + 0.5", "behavior"),
    replications=40,
)
_COHORT = regimes.Process("cohort", cohort=True)
COHORT = Study(
    "The behavior where nobody stops treatment, 300 × 8",
    lambda rng: _COHORT.simulate(300, 8, rng),
    lambda: _COHORT.mean_rewards(_COHORT.odds(1), steps=6).sum(),
    {"horizon": 6},
    regimes.FORMULA,
    ("behavior",),
    replications=20,
)
UNABSORBED_COHORT = replace(
    COHORT,
    name="The same, 1,000 × 8, with nothing absorbed",
    draw=lambda rng: _COHORT.simulate(1_000, 8, rng),
    options={"horizon": 6, "absorb": ()},
)
DIP = Study(
    "Adoption after a dip, 1,000 × 4", _adopting_after_a_dip, 3.0, {"horizon": 3}, replications=20
)
HARM = _case("A later harm that no state shows")
THREE_ROWS = _case("Three rows each")
LAW = _case("A law that some adopt late")
MIDPOINT = _case("A law that half adopt at the midpoint")
ROLLOUT = _case("A rollout over four rows")
RESPONSE = _case("A trait that is the effect, and shows in the state")
AT_ONCE = _case("One switch in 12, those and common shocks", 40)
NEARLY_ALL = _case("One switch, but for 2 of 100", 40)
DRIFT = _case("One switch in a drift")
CARRY_OVER = _case("One switch, a delayed effect")
ALTERNATING = _case("Alternating for 12", 40)
NINE = Study(
    "Nine people who respond a little differently",
    beyond.own_responses(9, 0.2),
    0.2,
    {"gamma": 0, "reference": "pooled"},
    replications=200,
)
FEEDBACK = Study(
    "A hidden trait, and the last reward as the state, 800 × 8",
    tables.feedback,
    0.8,
    replications=40,
)
ARMS = Study(
    "Fixed arms, but for 3 of 400",
    linear(400, 10, tables.nearly_fixed_arms),
    linear_gain(0.5),
    replications=20,
)
TOGETHER = Study(
    "Twelve subjects in one switchback",
    beyond.switchback(12, 15),
    0.5,
    beyond.AVERAGE,
    replications=20,
)
FEW = Study(
    "Three subjects in a trend",
    linear(3, 400, trend=0.002),
    linear_gain(0.8),
    beyond.FAR,
    replications=40,
)
OUTLASTING = Study(
    "An effect that outlasts seven rows",
    tables.outlasting,
    1 / 0.2 / 0.36,
    beyond.FAR,
    replications=20,
)
CLOCK = Study(
    "A clock that nearly tells the time",
    tables.with_a_clock(linear(100, 20), 0.2),
    linear_gain(0.8),
    beyond.FAR,
    "r ~ s + day | a | id | t",
    replications=20,
)
OWN_TIMES = Study(
    "Subjects at their own times", tables.at_own_times, linear_gain(0.5), replications=20
)
SEEN_ONCE = Study("Most subjects seen once", tables.seen_once, 0.2, {"gamma": 0}, replications=20)
REAL_ROLLOUT = Study(
    "Real panels, with a placebo rollout",
    _placebo_rollout,
    0.0,
    beyond.FAR,
    planting.FORMULA,
    replications=120,
)
REAL_ARMS = Study(
    "Real visits (pbcseq), with placebo arms",
    _placebo_arms,
    0.0,
    {"terminal": "died", "reference": "pooled"},
    "years ~ log(bili) + albumin + day | trt | id | day",
    replications=20,
)
LATE_ENTRY = Study(
    "Two arms, half of whom enter late",
    competing.late_entrants,
    competing.effect_among_late_entrants,
    {"competing": "died", "horizon": competing.STEPS},
    "relapse ~ 1 | a | id | t",
    replications=100,
)
SIGN_UPS = Study(
    "A log by the day, whose newest users leave most",
    cohort_tables.sign_ups,
    cohort_tables.CHURN_IN_FIVE_DAYS,
    {"terminal": "left", "horizon": 5},
    "left ~ 1 | a | id | t",
    policies=(1,),
    replications=60,
)

_of_subjects = PanelStructure._of_subjects
_where_sound = PanelStructure.where_sound
_with_terms = specification._with_terms
_traits = specification._traits
STRUCTURE = "selection.panel.fixed_effects.PanelStructure"
LEFT_OUT = Obstacle(Reason.LEFT_OUT)


def _subjects_with(**changes):
    return {f"{STRUCTURE}._of_subjects": lambda table: replace(_of_subjects(table), **changes)}


def _panel_with(**changes):
    def changed(*arguments):
        return replace(_with_terms(*arguments), **changes)

    return {"selection.specification._with_terms": changed}


def _traits_with(**changes):
    def changed(*arguments):
        traits = _traits(*arguments)
        return None if traits is None else replace(traits, **changes)

    return {"selection.specification._traits": changed}


def _each_time(table):
    return Grouping.by_time(table.time_name, table.design.sample)


PANELS = [
    Rule("The trace", {"selection.specification._automatic_decay": returning(0.0)}, [HARM]),
    Rule("Subjects' effects", {f"{STRUCTURE}._subjects_obstacle": LEFT_OUT}, [FEEDBACK]),
    Rule("Time's effects", {f"{STRUCTURE}._groups_obstacle": returning(LEFT_OUT)}, [LAW]),
    Rule("The jackknife", _subjects_with(jackknife=False), [FEEDBACK]),
    Rule("Short trajectories", _subjects_with(forward_below=0), [THREE_ROWS]),
    Rule("Halves with one action", _subjects_with(jackknife=True, forward_below=0), [MIDPOINT]),
    Rule("Rollouts", _subjects_with(is_rollout=False), [ROLLOUT]),
    Rule(
        "Feedback", {"selection.panel.fixed_effects.follows_the_outcomes": returning(False)}, [DIP]
    ),
    Rule(
        "Usual care in a rollout",
        {"selection.specification._with_usual_care": lambda panel, structure: panel},
        [COHORT],
    ),
    Rule(
        "A cohort's past",
        {"selection.specification.unusual_past": returning(None)},
        [UNABSORBED_COHORT],
    ),
    Rule("Fixed arms", _subjects_with(by_arm=False), [ARMS]),
    Rule(
        "Single rows",
        {f"{STRUCTURE}.where_sound": lambda table, _: _where_sound(table, True)},
        [SEEN_ONCE],
    ),
    Rule("Periods for times", {f"{STRUCTURE}._times": _each_time}, [OWN_TIMES]),
    Rule("Clocks", {f"{STRUCTURE}._clock": returning(None)}, [CLOCK]),
    Rule("Terms for the past", _panel_with(lagged_terms=None), [OUTLASTING]),
    Rule(
        "Arms and a clock",
        {"selection.specification.state_tells_time": returning(False)},
        [REAL_ARMS],
    ),
    Rule(
        "A fixed history",
        {"selection.specification.has_fixed_history": returning(False)},
        [LATE_ENTRY],
    ),
    Rule("The events' clock", {"table.stages.entry.scale_of_events": returning(None)}, [SIGN_UPS]),
    Rule("Terms for responses", _traits_with(of_state=False), [RESPONSE]),
    Rule("Terms for habits", _traits_with(of_action=False), [HABIT]),
    Rule(
        "Fewer knots",
        {"selection.smoothing.AdaptiveSieve.max_df": returning(MAX_DF)},
        [REAL_ROLLOUT],
    ),
    Rule("Few subjects", {"selection.clustering._FEW_SUBJECTS": 0}, [NINE]),
    Rule("Acting as one", {f"{STRUCTURE}.act_as_one": False}, [TOGETHER]),
    Rule(
        "A few who differ", {"selection.panel.fixed_effects._MAX_DISSENT_OF_A_FEW": 0}, [NEARLY_ALL]
    ),
    Rule("Few switches", {f"{STRUCTURE}.has_few_switches": False}, [AT_ONCE]),
    Rule(
        "Common shocks", {"selection.clustering._common_shocks": returning(None)}, [AT_ONCE, DRIFT]
    ),
    Rule(
        "The first action's past",
        {"estimators.sieve.LaggedTerms.starting_from": lambda history, *others: history},
        [CARRY_OVER],
    ),
    Rule(
        "Delays not shown",
        {"selection.panel.schedule.CommonSchedule.shows_delays": True},
        [ALTERNATING],
    ),
    Rule("Very few subjects", {"selection.clustering._MIN_SUBJECTS": 2}, [FEW]),
    *doses.PANELS,
]

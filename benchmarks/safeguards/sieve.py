"""The rules of the basis, of thin tables, and of the interval."""

from dataclasses import replace
from unittest import mock

import numpy as np
from scipy.special import expit

from benchmarks import final_outcomes
from benchmarks import stability_tables as weak
from benchmarks.beyond_markov_tables import linear
from benchmarks.gallery import Flawed
from benchmarks.panel_processes import jump_at_the_boundary
from benchmarks.processes import CLINIC_POLICY, SHOP_POLICY, clinic, shop
from benchmarks.safeguards import doses, regimes, tables
from benchmarks.safeguards.tables import EFFECT, one_decision
from benchmarks.safeguards.trial import Rule, Study, returning
from rlinfer.basis import automatic, sizing
from rlinfer.inference import covariance
from rlinfer.inference.ranges import Range, RewardScale


def _effect(name, state, baseline, lean, n=1_000, replications=100):
    """The effect of one decision, with all of the state in the formula."""
    draw = one_decision(state, baseline, lean, n)
    return Study(name, draw, EFFECT, {}, "r ~ . | a", replications=replications)


def _following(name, draw, action, options, steps=np.inf, **others):
    """The value of one action, in a table of `stability_tables`."""

    def truth():
        return weak.total(draw(np.random.default_rng(0), 40_000, action), steps)

    return Study(name, draw, truth, options, policies=(action,), **others)


def _cohort(baselines, n):
    return lambda rng, n=n, action=None: weak.cohort(rng, n, action, baselines)


def _lingering(episodes):
    mdp = tables.lingering_mdp()
    return Study(
        f"150 states that linger, {episodes} episodes",
        lambda rng: mdp.simulate(episodes, 500, seed=int(rng.integers(2**31))),
        lambda: mdp.value(np.eye(mdp.n_actions)[np.zeros(mdp.n_states, dtype=int)]),
        {"gamma": mdp.gamma},
        "reward ~ state | action | id | t",
        (0,),
    )


LINGERING = _lingering(800)
CELLS = Study(
    "60 cells, with one or two treated rows in most",
    tables.many_cells,
    EFFECT,
    formula="r ~ s | a",
    replications=200,
)
STARTS = Study(
    "6 subjects with log-normal states",
    tables.skewed_starts(6),
    np.exp(0.5),
    {"gamma": 0},
    policies=(1,),
    replications=200,
)
FEW_ADOPT = Study(
    "4 of 60 subjects are ever treated",
    linear(60, 10, tables.for_four),
    -0.2,
    {"gamma": 0},
    replications=300,
)
FEW_TREATED = Study(
    "5 treated rows among 200", tables.few_treated, EFFECT, {}, "r ~ 1 | a", replications=200
)
CLINIC = Study.of_process(
    "The clinic with `penalty=0`, 60 × 20, γ = 0.9",
    clinic(),
    (CLINIC_POLICY,),
    (60, 20),
    60,
    gamma=0.9,
    penalty=0,
)
CODES = Study.of_process(
    "0.2% of a state coded 9999", Flawed("", record=tables.miscoded), (1,), (40, 50), gamma=0.5
)
JUMP = Study.of_process(
    "A jump of 2 at the rule's boundary", jump_at_the_boundary(), ("x1 > 0",), (100, 30), 30
)
LOG = _effect(
    "A confounder that acts by its logarithm",
    tables.skewed,
    lambda d: np.log(d.s),
    lambda d: 0.7 * np.log(d.s),
    replications=150,
)
LINE = _effect(
    "A skewed confounder that acts linearly",
    tables.skewed,
    lambda d: d.s,
    lambda d: 0.7 * np.log(d.s),
)
ZERO = _effect(
    "A confounder that jumps at zero",
    tables.often_zero,
    lambda d: 3.0 * (d.s == 0),
    lambda d: 2.0 * (d.s == 0) - 1,
    replications=30,
)
FLAGS = _effect(
    "9 binary confounders, 1,000 rows",
    tables.flags(9),
    lambda d: d.sum(axis=1),
    lambda d: 0.5 * (d.sum(axis=1) - 4.5),
    replications=20,
)
RARE_ACTION = _effect(
    "An action in 5% of 600 rows", tables.normals(2), lambda d: d.x0, lambda d: 0.5 * d.x0 - 3, 600
)
SITES = _effect(
    "25 uneven sites, 2,000 rows", tables.sites, lambda d: d.s, lambda d: 0.8 * d.s, 2_000
)
RARE_FLAGS = _effect(
    "Two rare flags, 800 rows", tables.rare_flags, lambda d: d.s, lambda d: 0.8 * d.s, 800
)
WAVES = _effect(
    "A wave in one of three confounders",
    tables.normals(3),
    lambda d: 2 * np.sin(2 * d.x0),
    lambda d: np.sin(2 * d.x0),
    3_000,
    40,
)
PRODUCT = _effect(
    "A product among 10 confounders, 600 rows",
    tables.normals(10),
    lambda d: d.x0 * d.x1,
    lambda d: 0.7 * d.x0 * d.x1,
    600,
    20,
)
SLOPES = Study.of_process(
    'The shop with `penalty="auto"`, 100 × 25, γ = 0.95',
    shop(),
    (SHOP_POLICY,),
    (100, 25),
    200,
    gamma=0.95,
    penalty="auto",
    terminal="terminal",
)
STAGES = _following("Three stages", weak.three_stages, 0, {"stationary": False}, replications=40)
HAZARD = _following(
    "A hazard that jumps after the horizon",
    _cohort(weak.JUMP, 1_500),
    0,
    {"terminal": "r", "horizon": 2},
    2,
    replications=20,
)
TRAIT = Study(
    "A recorded trait and a rare action, in the long run",
    tables.lasting_trait,
    EFFECT,
    {"horizon": "average"},
    "r ~ s + trait | a | id | t",
    replications=20,
)
RARE_EVENTS = Study(
    "Arms of 100 at a risk of 0.01", tables.two_arms(100, [0.01, 0.01]), 0.01, {}, "r ~ 1 | a", (1,)
)
LOW_RISK = Study(
    "A rare cost, at a low state",
    tables.rare_costs,
    expit(-3 - 1.5),
    {"reference": {"s": -1.5}},
    "r ~ s | a",
    (1,),
)

_satterthwaite = covariance.satterthwaite
_assembled = sizing._assembled
_tensor = automatic.Planner._tensor
_of_census = RewardScale.of_census


def _as_if_normal(rows, units, count, inflation):
    return _satterthwaite(rows, (units[0], 0.0), count, inflation)


def _as_if_many_rows(rows, units, count, inflation):
    return _satterthwaite((rows[0], 0.0), units, count, inflation)


def _never_short(*arguments):
    return replace(_assembled(*arguments), falls_short=False)


def _without_plain_lines(planner, df):
    curves = [profile.curve(df) for profile in planner._continuous]
    return [(effect,) for effect in curves + [p.indicators() for p in planner._discrete]]


def _no_events(summary, can_end=False):
    return replace(_of_census(summary, can_end), event=0.0)


def _coarse_tensor(planner):
    with mock.patch.object(automatic, "_USUAL_DF", 3):
        return _tensor(planner)


UNBOUNDED = Range(-np.inf, np.inf, -np.inf, np.inf)
PLANNER = "basis.automatic.Planner"
BASIS = [
    Rule("Rows for a function", {"basis.sizing.ROWS_FOR_A_FUNCTION": 1e-3}, [RARE_ACTION]),
    Rule("Rows for a slope", {"basis.automatic._ROWS_FOR_A_SLOPE": 0}, [SITES]),
    Rule("Rows for a cell", {f"{PLANNER}._thinnest": returning(np.inf)}, [RARE_FLAGS]),
    Rule("Finer main effects", {f"{PLANNER}._tensor": _coarse_tensor}, [WAVES]),
    Rule("Products for cells", {"basis.sizing._MAX_LONE_ROWS": 1.0}, [FLAGS]),
    Rule("Fences", {"basis.variables.scales._reach": returning(np.inf)}, [CODES]),
    Rule("asinh", {"basis.variables.scales._VERY_SKEWED": np.inf}, [LINE, LOG]),
    Rule("A line beside asinh", {f"{PLANNER}._main_effects": _without_plain_lines}, [LINE]),
    Rule("Point masses", {"basis.variables.profile.Profile._mass": None}, [ZERO]),
    Rule("Boundaries", {"selection.boundaries._regions": returning({})}, [JUMP]),
    Rule("Smoothing", {"basis.sizing._assembled": _never_short}, [PRODUCT]),
    Rule("A heavier penalty", {"selection.smoothing.steadied": returning({})}, [STAGES]),
    Rule("Free lines", {"estimators.sieve.penalty.ROWS_FOR_A_FUNCTION": 1e9}, [SLOPES]),
    Rule("Baselines", {"selection.specification.choose_baselines": returning(None)}, [HAZARD]),
    Rule("Shared traits", {"basis.unchanging.unchanging_variables": returning([])}, [TRAIT]),
    Rule("Traps", {"estimators.sieve.features.traps._MAX_ROWS": 0}, [LINGERING]),
    *doses.BASIS,
    *regimes.BASIS,
]
LOST_OUTCOMES = Study(
    "Half end early, and 40% of outcomes are lost",
    final_outcomes.half_end_early,
    1.0,
    {"terminal": "done"},
    "final(y) ~ 1 | a | id | t",
    policies=(1,),
)
REMOTE_OUTCOME = Study(
    "12 stages that each add 0.3, 60 subjects",
    final_outcomes.each_adds_a_little,
    3.6,
    formula="final(y) ~ 1 | a | id | t",
    replications=60,
)
PLAIN_OUTCOME = Study(
    "Two stages, a reward of 0 on the first",
    final_outcomes.PLAIN.simulate,
    lambda: final_outcomes.effect_of(final_outcomes.PLAIN),
    final_outcomes.PLAIN.options,
    formula="y ~ x + group | a | id | t",
    replications=40,
)
INTERVALS = [
    Rule(
        "Lone rows",
        {"inference.variance.with_borrowed_variance": lambda summand, sample: summand},
        [CELLS],
    ),
    Rule("Capped leverage", {"inference.sandwich.MIN_UNEXPLAINED": 1e-12}, [CLINIC]),
    Rule("Skewed first states", {"inference.starts._ENOUGH": 0}, [STARTS]),
    Rule("Rows' kurtosis", {"inference.covariance.satterthwaite": _as_if_many_rows}, [FEW_TREATED]),
    Rule("Subjects' kurtosis", {"inference.covariance.satterthwaite": _as_if_normal}, [FEW_ADOPT]),
    Rule("Score intervals", {"inference.ranges.RewardScale.of_census": _no_events}, [RARE_EVENTS]),
    Rule(
        "Possible values", {"inference.ranges.RewardScale.over": returning(UNBOUNDED)}, [LOW_RISK]
    ),
    Rule(
        "Lost outcomes",
        {"selection.specification.with_lost_outcomes": lambda design, constraints: design},
        [LOST_OUTCOMES],
    ),
    Rule("Remote outcomes", {"table.design.Design.has_remote_outcome": False}, [REMOTE_OUTCOME]),
    Rule(
        "A last-step reward", {"model.call.is_final_in_effect": returning(False)}, [PLAIN_OUTCOME]
    ),
]

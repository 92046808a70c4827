"""`select_basis`: choosing the size of the basis by simulation or by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arguments import one_of, whole_number
from rlinfer.arrays import Floats
from rlinfer.basis import build_basis
from rlinfer.data.frames import is_dask
from rlinfer.errors import RLInferError, counted, listed, warn
from rlinfer.estimands.horizons import Discounted
from rlinfer.estimands.reference import read_reference
from rlinfer.formula import Input
from rlinfer.model import ValueModel
from rlinfer.model.footprint import explaining_memory
from rlinfer.model.input_table import Requirements
from rlinfer.model.request import Request, read_request
from rlinfer.policies import Policy
from rlinfer.policies.modified import Modified
from rlinfer.progress import Progress, progress_bar
from rlinfer.reports import Cell, Reported, Summary, Table, count, decimals_for, fixed
from rlinfer.studies.candidates import default_candidates, state_of_size, with_state
from rlinfer.studies.criteria import FOLDS, Contest
from rlinfer.table import Design

MIN_COVERAGE = 0.93
_MAX_CANDIDATES = 50
_MAX_SIMULATED_ACTIONS = 30
_EXPLANATIONS = {
    "simulation": (
        f"The choice has the shortest interval among those that cover at least {MIN_COVERAGE:.0%}"
        ", or else the best coverage, in studies simulated from a model of these data. A feature "
        "that the model misses cannot show here."
    ),
    "cv": (
        "The choice has the least held-out error; cv_se is that of each difference from it. "
        "Prediction tolerates more bias than an interval does, so heed fit's basis check."
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class BasisSelection(Reported):
    """The results of `select_basis`.

    Attributes
    ----------
    formula : str
        The formula with the chosen basis, ready for `fit`.
    table : DataFrame
        For each candidate, its `state`, its number of `functions`, its scores, and whether it was
        `chosen`. The scores are `coverage`, `length` and `bias`; or `cv_error`, and `cv_se`, the
        standard error of its difference from the best.
    method : {"simulation", "cv"}
        How the candidates were scored.
    facts : list of (str, str)
        The labels and texts of the summary's header.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> chosen = rl.select_basis(data, formula, policy=1, method="cv", candidates=[2, 4])
    >>> chosen.table[["functions", "chosen"]].to_dict("list")
    {'functions': [4, 16], 'chosen': [True, False]}
    """

    formula: str
    table: pd.DataFrame
    method: str
    facts: list[tuple[str, str]]

    def summary(self) -> Summary:
        """Report the candidates and the choice.

        Returns
        -------
        Summary
            A table of the candidates' scores, and a note on how the choice was made.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
        >>> formula = "reward ~ x1 + x2 | action | id | t"
        >>> chosen = rl.select_basis(data, formula, policy=1, method="cv", candidates=[2, 4])
        >>> dict(chosen.summary().facts)["Method"]
        '5-fold cross-validation'
        """
        scores = self.table.columns.drop(["state", "functions", "chosen"])
        # The second score, `length` or `cv_se`, shows how many digits mean something.
        digits = decimals_for(self.table[scores[1]])
        rows = []
        for _, candidate in self.table.iterrows():
            row: list[Cell] = [candidate["state"], count(candidate["functions"])]
            row += [fixed(candidate[name], 3 if name == "coverage" else digits) for name in scores]
            row.append("yes" if candidate["chosen"] else "")
            rows.append(row)
        table = Table("Candidates", list(self.table.columns), rows)
        facts = [*self.facts, ("Chosen", self.formula)]
        return Summary("Choice of basis", facts, [table], [_EXPLANATIONS[self.method]])


@explaining_memory
def select_basis(
    data: Any,
    formula: str,
    *,
    policy: Any = "behavior",
    method: str = "simulation",
    candidates: Sequence[int | str] | None = None,
    gamma: float = 0.5,
    reference: Any = "initial",
    replications: int = 200,
    seed: int = 0,
    progress: Progress = "auto",
    **layout: Any,
) -> BasisSelection:
    """Choose a basis for one fixed policy's value.

    Parameters
    ----------
    data : DataFrame
        The table, as in `fit`. It must be in memory.
    formula : str
        As in `fit`. It names the state variables, whose basis is what is chosen. That of a
        dose stays as the formula has it.
    policy : policy, default "behavior"
        One fixed policy that reads only the state and the natural action.
    method : {"simulation", "cv"}, default "simulation"
        The method of Shi et al. fits a model of the process, simulates studies of the same size,
        and takes the shortest 95% interval that covers at least 93%. It needs scikit-learn.
        Cross-validation takes the least held-out error in predicting the reward plus the next
        state's discounted value, and is much quicker.
    candidates : sequence of int or str, optional
        Values of `df` for each continuous variable, or states written out, such as
        ``"s(x1) + s(x2)"``. By default 2 and up, as far as the data bear.
    gamma : float, default 0.5
        The discount.
    reference : str, DataFrame or dict, default "initial"
        The states that the value averages over, as in `fit`. Cross-validation does not use it.
    replications : int, default 200
        The number of simulated studies.
    seed : int, default 0
        Seeds the simulation or the folds.
    progress : bool or "auto", default "auto"
        Whether to show a progress bar, as in `fit`.
    **layout
        `terminal`, `available`, `next_state`, `step`, `max_gap` and `missing`, as in `fit`.

    Returns
    -------
    BasisSelection
        The chosen formula, and every candidate's scores. An interval from that formula takes no
        account of the choice.

    References
    ----------
    Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings. *Journal of the Royal Statistical Society, Series B*,
    84(3).

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=25, horizon=30, seed=0)
    >>> chosen = rl.select_basis(data, "reward ~ x1 + x2 | action | id | t", policy=1, method="cv")
    >>> chosen.formula
    'reward ~ te(x1, x2, df=2) | action | id | t'
    """
    method = one_of("method", method, _EXPLANATIONS)
    horizon = Discounted(gamma)
    rounds = FOLDS if method == "cv" else whole_number("replications", replications)
    if is_dask(data):
        raise RLInferError("select_basis needs the table in memory. Give it some of the subjects.")
    for argument in ("weights", "period_weights"):
        if layout.get(argument) is not None:
            raise RLInferError(
                f"`select_basis` takes no `{argument}`. Choose without them, then fit with them."
            )
    model = ValueModel(data, formula, **layout)
    request = _one_fixed_policy(model, policy)
    carried = request.action_inputs
    ((name, fixed_policy),) = request.settled(_design_of(model, carried)).policies.items()
    if method == "simulation":
        _require_simulated(fixed_policy, model._design)
    states = _candidate_states(model._design, candidates)
    formulas = [with_state(formula, state) for state in states]
    with progress_bar(progress, "Reading"):
        designs = [_design_of(ValueModel(data, text, **layout), carried) for text in formulas]
    for state, design in zip(states, designs, strict=True):
        if set(design.space.inputs) != set(model._design.space.inputs):
            raise RLInferError(f"The candidate `{state}` must use the same columns as the formula.")
    seed = whole_number("seed", seed, 0)

    with progress_bar(progress, "Choosing a basis", rounds, "round") as bar:
        contest = Contest(designs, fixed_policy, horizon, seed, bar.update)
        if method == "cv":
            scores = contest.by_cross_validation()
            best = int(scores["cv_error"].argmin())
        else:
            scores = contest.by_simulation(read_reference(reference, designs[0], []), rounds)
            best = _shortest_that_covers(scores["coverage"], scores["length"])

    columns = {"state": states, "functions": list(map(_count_functions, designs)), **scores}
    table = pd.DataFrame(columns).assign(chosen=np.arange(len(states)) == best)
    how = f"{FOLDS}-fold cross-validation" if method == "cv" else counted(rounds, "simulation")
    facts = [("Policy", name), ("Discount", f"gamma = {gamma:g}"), ("Method", how)]
    return BasisSelection(formulas[best], table, method, facts)


def _one_fixed_policy(model: ValueModel, policy: Any) -> Request:
    design = model._design
    request = read_request(policy, model._reader(), design, None)
    inputs_beyond_state = set(request.inputs).difference(
        design.space.codings, request.action_inputs
    )
    if len(request.policies) > 1 or request.learned or inputs_beyond_state:
        raise RLInferError(
            'select_basis needs one fixed policy that reads only the state, or "behavior"; it was '
            f"given {listed(request.policies)}. For a learned one, pass results.learned_policy."
        )
    return request


def _design_of(model: ValueModel, carried: tuple[Input, ...]) -> Design:
    """Return a model's design, whose states also hold the `carried` columns."""
    if not carried:
        return model._design
    return model._source.read(Requirements(model._source.layout, carried)).design


def _require_simulated(policy: Policy, design: Design) -> None:
    """Refuse too many actions, or a policy that reads a column which the action is made from."""
    actions = design.space.actions
    if len(actions) > _MAX_SIMULATED_ACTIONS:
        raise RLInferError(
            f"A simulation has a model of the process for each action. There are {len(actions):,}, "
            f'and the limit is {_MAX_SIMULATED_ACTIONS}. Use method="cv", or group the actions.'
        )
    simulated = {actions.name, *(part.name for part in actions.parts)}
    read = [key for part in policy.parts if isinstance(part, Modified) for key in part.columns]
    for key in read:
        if str(key.name) not in simulated:
            raise RLInferError(
                f"The policy reads `{key.name}`, and a model of the process gives only the "
                f'action `{actions.name}` that is made from it. Use method="cv".'
            )


def _candidate_states(design: Design, candidates: Sequence[int | str] | None) -> list[str]:
    """Return each candidate as the text of a formula's state."""
    if candidates is None:
        candidates = default_candidates(design)
    if isinstance(candidates, str) or not 0 < len(candidates) <= _MAX_CANDIDATES:
        raise RLInferError(f"`candidates` must list from 1 to {_MAX_CANDIDATES} sizes or states.")
    return [
        item if isinstance(item, str) else state_of_size(design, whole_number("df", item, 2))[0]
        for item in candidates
    ]


def _count_functions(design: Design) -> int:
    """Return the size of a candidate's basis, for the action that has the largest."""
    basis = build_basis(design.formula, design.sample)
    return max(basis.sizes(len(design.space.actions)))


def _shortest_that_covers(coverage: Floats, length: Floats) -> int:
    """Return the candidate with the shortest interval that covers, or else the best coverage."""
    if coverage.max() >= MIN_COVERAGE:
        return int(np.where(coverage >= MIN_COVERAGE, length, np.inf).argmin())
    warn(
        f"No candidate covered {MIN_COVERAGE:.0%} in the simulation; the best reached "
        f"{coverage.max():.1%}. Try larger `candidates`, or more data."
    )
    return int(coverage.argmax())

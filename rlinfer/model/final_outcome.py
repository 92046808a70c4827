"""What a call means when its reward is ``final(y)``, which comes once and at the end."""

from dataclasses import replace
from functools import partial

from rlinfer.data import Partition, add_up
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.horizons import (
    Average,
    Discounted,
    Episodic,
    Finite,
    Horizon,
    Staged,
    read_horizon,
)
from rlinfer.formula import Formula
from rlinfer.model.options import Options
from rlinfer.table import Design
from rlinfer.table.columns.flags import MIN_ROWS
from rlinfer.table.layout import Layout
from rlinfer.table.rows import count_rows


def with_defaults(options: Options, formula: Formula, layout: Layout) -> Options:
    """Settle the horizon and the reference, whose defaults depend on the kind of reward."""
    reference = "initial"
    if formula.reward.is_final and not formula.is_one_decision:
        options = replace(options, horizon=_horizon(options, formula.reward.text, layout))
        if options.horizon.gamma == 0:
            # A decision's effect on the end depends on how near that is, so no step is typical.
            reference = "pooled"
    return options if options.reference is not None else replace(options, reference=reference)


def _horizon(options: Options, reward: str, layout: Layout) -> Horizon:
    """Read the table by stage, since what a state promises depends on how many steps are left.

    That is not so if the call says that the process runs until a terminal event.
    """
    asked = options.horizon
    if isinstance(asked, Average):
        raise RLInferError(
            f"`{reward}` comes once, at the end, so it has no long-run average. Leave `horizon` "
            "out."
        )
    if asked.gamma == 0 and not isinstance(asked, Discounted):
        raise RLInferError(
            f"With gamma=0 the value is one decision's effect on `{reward}`, which takes neither "
            "`horizon` nor stationary=False. Leave those out; or for the first decision alone, "
            "leave `gamma` out and pass horizon=1."
        )
    if asked.gamma == 0 or (isinstance(asked, Episodic) and layout.terminal is not None):
        return asked
    gamma = None if options.is_default_horizon else asked.gamma
    return read_horizon(gamma, asked.steps, stationary=False, discount_per=asked.per)


def is_final_in_effect(design: Design, options: Options) -> bool:
    """Tell whether a reward that was read as alike at every step comes only at the last one.

    No model that is the same at every step can say that, so such a table must be read by stage.
    A call that says how the steps differ, or what to start from, is obeyed.
    """
    horizon = options.horizon
    formula = design.formula
    if type(horizon) is not Finite or horizon.per is not None or horizon.gamma == 0:
        return False
    has_time = any(key.column == formula.time for key in formula.state_inputs)
    is_initial = isinstance(options.reference, str) and options.reference == "initial"
    if has_time or options.absorb is not None or not is_initial:
        return False
    if design.causes or design.layout.has_next_state:
        return False
    assert horizon.steps is not None
    earlier, at_the_end, elsewhere = add_up(design.parts.collect(partial(_paid, horizon.steps - 1)))
    return min(earlier, at_the_end) >= MIN_ROWS and not elsewhere


def _paid(last: int, part: Partition) -> list[int]:
    """Count the decisions before the `last` step, and the rewards at that step and at others."""
    is_paid = part.reward != 0
    is_last = part.position == last
    earlier = count_rows(part.position < last)
    if part.unrewarded is not None:
        earlier += count_rows(part.unrewarded.position < last)
    return [earlier, count_rows(is_paid & is_last), count_rows(is_paid & ~is_last)]


def check_outcomes(design: Design, horizon: Horizon, has_reference: bool) -> None:
    """Refuse a further outcome that is final, if the reward's estimand has no place for one."""
    formula = design.formula
    if formula.reward.is_final or formula.is_one_decision:
        return
    for item in formula.outcomes:
        if not item.is_final or isinstance(horizon, Staged | Episodic):
            continue
        if not (isinstance(horizon, Discounted) and horizon.gamma == 0):
            raise RLInferError(
                f"The outcome `{item.text}` comes once, at the end, and this kind of value has no "
                "end. Pass stationary=False, or gamma=0 for one decision's effect; or make it the "
                "reward of a fit of its own."
            )
        if not has_reference:
            raise RLInferError(
                f"One decision's effect on the outcome `{item.text}` depends on which decision it "
                'is. Say which count, as with reference="pooled" for all of them.'
            )


def in_words(design: Design, horizon: Horizon) -> str:
    """Say what the value of a final outcome is, to follow "expected" in the header."""
    reward = design.formula.reward
    if design.formula.is_one_decision:
        return horizon.total_of(reward.text)
    if design.is_distal:
        return f"{reward.text} if one decision follows the policy and the rest are as in the data"
    text = f"{reward.text} if the policy is followed to the end"
    if design.stages is not None and not design.stages.rewards[reward].whole:
        stages = counted(len(design.stages), "stage")
        text = f"{reward.text} if the policy is followed for {stages}, and then the behavior"
    return text if horizon.gamma == 1 else f"{text}, discounted from its last stage"

"""The selection of stages under content shares, which keeps the test near a length at which it may stop.

Stages are ordered by their `compute_stopping_delay`, then by eligibility, and then by rank. Without the first
key, the most informative area would stay above its share, and every test would run to the maximum length.
"""

import numpy as np
from numpy.typing import NDArray

from cutline.mastery.engine.constraint_state import (
    ConstraintMatrix,
    ConstraintState,
    add_stage_counts,
    exclude_stage_and_enemies,
)
from cutline.mastery.engine.content_shares import NO_STAGE, compute_stopping_delay, compute_stopping_length
from cutline.mastery.engine.feasibility import UNCHECKED, FeasibilityWorkspace, try_add_feasible_stage
from cutline.numerics.arrays import Ints
from cutline.numerics.jit import inner


@inner
def select_balanced_stages(
    constraints: ConstraintMatrix,
    state: ConstraintState,
    ranking: Ints,
    eligibility_scores: NDArray[np.float32],
    max_steps: int,
    horizon: int,
    workspace: FeasibilityWorkspace,
    selected: Ints,
) -> tuple[int, int]:
    """Select one candidate's alternatives for the next stage, or their plan, under content shares.

    Parameters
    ----------
    constraints, state, ranking, eligibility_scores, max_steps, horizon, workspace, selected
        As for `select_stages`. Alternatives all have the same delay.

    Returns
    -------
    selected_count, required_items : int
        As from `select_stages`. In a plan, the required items end at the first point where it may stop.
    """
    counts, class_supply, available = state
    is_plan, initial_count = horizon > 0, counts[0]
    selected_count, required_items, first_delay, could_stop = 0, 0, 0, False
    while selected_count < len(selected) and counts[0] < constraints.upper_limits[0]:
        length = compute_stopping_length(constraints, counts, NO_STAGE)
        is_required = length > counts[0]
        could_stop |= not is_required
        if is_plan and not is_required and counts[0] - initial_count - required_items >= horizon:
            break
        stage, delay, score = _find_best_stage(constraints, state, ranking, eligibility_scores, length)
        if stage == NO_STAGE or (selected_count and not is_plan and (delay > first_delay or score > 1)):
            break
        # Without the feasibility check, a stage that brings no valid length nearer is of no use.
        is_futile = max_steps == UNCHECKED and delay > 0 and counts[0] >= constraints.lower_limits[0]
        if is_futile or not try_add_feasible_stage(constraints, state, stage, max_steps, workspace):
            class_supply[constraints.class_of_stage[stage]] = 0
            continue
        selected[selected_count], first_delay = stage, delay
        selected_count += 1
        if is_plan:
            exclude_stage_and_enemies(constraints, state, stage)
            add_stage_counts(constraints.content, stage, counts)
        else:
            available[stage] = 0  # Its class keeps the supply, because an alternative is not administered.
        if not could_stop:
            required_items = counts[0] - initial_count if is_plan else 1
        if score > 1 and not is_plan:
            break
    return selected_count, required_items


@inner
def _find_best_stage(
    constraints: ConstraintMatrix,
    state: ConstraintState,
    ranking: Ints,
    eligibility_scores: NDArray[np.float32],
    length: int,
) -> tuple[int, int, float]:
    """Return the first available stage in the module's order, its delay, and its score (1 if eligible)."""
    counts, class_supply, available = state
    best_stage, min_delay, min_score = NO_STAGE, 0, 1.0
    for stage in ranking:
        if not (available[stage] and class_supply[constraints.class_of_stage[stage]]):
            continue
        score = max(float(eligibility_scores[stage]), 1.0) if len(eligibility_scores) else 1.0
        if score > 1 and length == counts[0]:
            continue
        delay = compute_stopping_delay(constraints, counts, stage, length)
        if best_stage == NO_STAGE or delay < min_delay or (delay == min_delay and score < min_score):
            best_stage, min_delay, min_score = stage, delay, score
            if delay == 0 and score == 1:
                break
    return best_stage, min_delay, min_score

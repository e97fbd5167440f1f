"""The feasibility check: whether a partial test can be completed within its constraints.

The check looks for a number of stages ``n[k]`` of each class ``k`` such that

    lower_limits <= counts + sum_k n[k] * content[k] <= upper_limits,    0 <= n[k] <= class_supply[k],

with no two enemies. It is a depth-first search that either takes one more stage of a class or rules the
class out. A bounded subset-sum problem for each unmet minimum prunes the search. Content shares enter as
minimums that increase with the counts.

A stage is administered only if a complete test remains feasible after it, so a test that is feasible at
the start stays feasible.
"""

from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.constraint_state import (
    ConstraintMatrix,
    ConstraintState,
    allocate_state,
    build_initial_state,
    copy_values,
    count_content_shortfall,
    fits_upper_limits,
    try_add_stage,
)
from cutline.mastery.engine.content_shares import (
    NO_STAGE,
    compute_area_minimum,
    compute_stopping_delay,
    compute_stopping_length,
    violates_shares,
)
from cutline.numerics.arrays import Bools, Ints
from cutline.numerics.jit import inner, kernel

# Values of `max_steps`, the iteration limit of the search. UNCHECKED skips the search.
QUICK_SEARCH_STEPS = 2_000
THOROUGH_SEARCH_STEPS = 500_000
UNCHECKED = 0


class FeasibilityWorkspace(NamedTuple):
    """Scratch arrays for `try_add_feasible_stage`."""

    state: ConstraintState
    """The state after the stage being checked."""
    scratch: Ints
    """The seven working arrays of the search, one per row."""


def allocate_feasibility_workspace(
    constraints: ConstraintMatrix, template: ConstraintState
) -> FeasibilityWorkspace:
    """Allocate the scratch arrays of the feasibility check.

    Parameters
    ----------
    constraints
        The constraints to be checked.
    template
        A state with the required array lengths.

    Returns
    -------
    FeasibilityWorkspace
        Uninitialized arrays.
    """
    row_length = max(
        len(constraints.lower_limits),
        len(template.class_supply),
        constraints.upper_limits[0] + 1,
        constraints.content[:, 0].max() + 1,
    )
    return FeasibilityWorkspace(allocate_state(template), np.empty((7, row_length), int))


def is_feasible(constraints: ConstraintMatrix, allowed: Bools) -> bool:
    """Return whether a test that meets the constraints can be assembled from the allowed stages.

    Parameters
    ----------
    constraints
        The test's constraints.
    allowed
        For each stage, whether it may be administered.

    Returns
    -------
    bool
        False also if the search reaches `THOROUGH_SEARCH_STEPS` without a solution.
    """
    allowed_classes = constraints.class_of_stage[allowed & (constraints.content[:, 0] > 0)]
    class_supply = np.bincount(allowed_classes, minlength=len(constraints.class_representatives))
    state = build_initial_state(constraints)
    scratch = allocate_feasibility_workspace(constraints, state).scratch
    # With only a length constraint the search ends at its first step, and is not worth compiling.
    needs_search = len(constraints.lower_limits) > 1 or len(constraints.enemies) > 0
    can_complete = _can_complete_compiled if needs_search else _can_complete
    return can_complete(constraints, state.counts, class_supply, THOROUGH_SEARCH_STEPS, scratch)


@inner
def try_add_feasible_stage(
    constraints: ConstraintMatrix,
    state: ConstraintState,
    stage: int,
    max_steps: int,
    workspace: FeasibilityWorkspace,
) -> bool:
    """Compute the state after a stage, and check that the test can then still be completed.

    Parameters
    ----------
    constraints
        The test's constraints.
    state
        The state before the stage; not modified.
    stage
        The index of the stage.
    max_steps
        The iteration limit of the search, or `UNCHECKED` to check only availability and the maximums.
    workspace
        Scratch arrays. If the result is True, ``workspace.state`` is the state after the stage.

    Returns
    -------
    bool
        Whether the stage may be administered.
    """
    next_state, lower_limits = workspace.state, constraints.lower_limits
    if not try_add_stage(constraints, state, stage, next_state):
        return False
    if max_steps == UNCHECKED:
        return True
    counts = next_state.counts
    meets_minimums = counts[0] >= lower_limits[0] and not count_content_shortfall(counts, lower_limits)
    if meets_minimums and not violates_shares(constraints, counts):
        return True
    return _can_complete(constraints, counts, next_state.class_supply, max_steps, workspace.scratch)


@inner
def _find_min_subset_sum(multiplicities: Ints, min_total: int, max_total: int, used: Ints) -> int:
    """Return the smallest attainable sum in [``min_total``, ``max_total``], or -1 if there is none.

    A sum may use each amount ``n`` up to ``multiplicities[n]`` times. ``used`` is scratch space.
    """
    supply, max_amount = 0, 0
    for amount in range(1, len(multiplicities)):
        supply += amount * multiplicities[amount]
        if multiplicities[amount]:
            max_amount = amount
    if supply < min_total or max_total < min_total:
        return -1
    if max_amount == 1:
        return min_total
    max_total = min(max_total, min_total + max_amount - 1)
    # used[total] is the number of copies of the current amount that the total needs, or -1 if unattainable.
    for total in range(max_total + 1):
        used[total] = 0 if total == 0 else -1
    for amount in range(1, max_amount + 1):
        if not multiplicities[amount]:
            continue
        for total in range(max_total + 1):
            if used[total] >= 0:
                used[total] = 0
            elif total >= amount and 0 <= used[total - amount] < multiplicities[amount]:
                used[total] = used[total - amount] + 1
    for total in range(min_total, max_total + 1):
        if used[total] >= 0:
            return total
    return -1


@inner
def _can_complete(
    constraints: ConstraintMatrix, initial_counts: Ints, class_supply: Ints, max_steps: int, scratch: Ints
) -> bool:
    """Return whether a search of ``max_steps`` iterations finds further stages that meet every minimum."""
    content, lower_limits, upper_limits, class_of_stage, representatives, enemy_starts, enemies, shares = (
        constraints
    )
    class_count, constraint_count = len(class_supply), len(lower_limits)
    max_stage_size = 1
    for stage in representatives:
        max_stage_size = max(max_stage_size, content[stage, 0])

    counts = scratch[0][:constraint_count]
    multiplicities = scratch[1][: max_stage_size + 1]
    path = scratch[2]  # The class taken at each depth.
    subset_sum_scratch = scratch[3]
    taken = scratch[4]  # For each class, its stages on the path.
    conflicts = scratch[5]  # For each class, its enemies on the path.
    ruled_out_at = scratch[6]  # For each class, the depth at which it was ruled out, or -1.
    copy_values(initial_counts, counts)
    for stage_class in range(class_count):
        taken[stage_class], conflicts[stage_class], ruled_out_at[stage_class] = 0, 0, -1

    depth = 0
    for _ in range(max_steps):
        # Select a class that counts toward an unmet minimum, or -1 if some minimum is unattainable.
        remaining_length = upper_limits[0] - counts[0]
        required_items, selected, has_unmet_minimum = 0, -1, False
        min_length = (
            compute_stopping_length(constraints, counts, NO_STAGE) if len(shares) else lower_limits[0]
        )
        for constraint in range(constraint_count):
            minimum = lower_limits[constraint] if constraint else min_length
            if constraint and len(shares):
                minimum = compute_area_minimum(constraints, constraint, min_length)
            if counts[constraint] >= minimum:
                continue
            has_unmet_minimum, selected, min_delay = True, -1, 0
            for amount in range(max_stage_size + 1):
                multiplicities[amount] = 0
            for stage_class in range(class_count):
                amount = content[representatives[stage_class], constraint]
                remaining = class_supply[stage_class] - taken[stage_class]
                if not amount or not remaining or conflicts[stage_class] or ruled_out_at[stage_class] >= 0:
                    continue
                if fits_upper_limits(content, representatives[stage_class], counts, upper_limits):
                    multiplicities[amount] += remaining
                    if selected < 0 or min_delay:  # Under shares, the class of least delay is tried first.
                        stage, delay = representatives[stage_class], 0
                        if len(shares):
                            delay = compute_stopping_delay(constraints, counts, stage, min_length)
                        if selected < 0 or delay < min_delay:
                            selected, min_delay = stage_class, delay
            min_total = minimum - counts[constraint]
            max_total = min(upper_limits[constraint] - counts[constraint], remaining_length)
            total = _find_min_subset_sum(multiplicities, min_total, max_total, subset_sum_scratch)
            if constraint > 0:
                required_items += total
            if total < 0 or required_items > remaining_length:
                selected = -1
                break
        # With only a length constraint, the subset sum is itself a solution.
        if not has_unmet_minimum or (selected >= 0 and constraint_count == 1 and len(enemies) == 0):
            return True

        # Add a stage of the selected class (direction 1), or remove the last stage added (direction -1).
        direction = 1
        if selected >= 0:
            path[depth] = selected
        elif depth == 0:
            return False
        else:
            for stage_class in range(class_count):
                if ruled_out_at[stage_class] == depth:
                    ruled_out_at[stage_class] = -1
            selected, direction = path[depth - 1], -1
            ruled_out_at[selected] = depth - 1
        depth += direction
        taken[selected] += direction
        stage = representatives[selected]
        for constraint in range(constraint_count):
            counts[constraint] += direction * content[stage, constraint]
        for index in range(enemy_starts[stage], enemy_starts[stage + 1]):
            conflicts[class_of_stage[enemies[index]]] += direction
    return False


@kernel
def _can_complete_compiled(
    constraints: ConstraintMatrix, counts: Ints, class_supply: Ints, max_steps: int, scratch: Ints
) -> bool:
    """Run `_can_complete` as machine code."""
    return _can_complete(constraints, counts, class_supply, max_steps, scratch)

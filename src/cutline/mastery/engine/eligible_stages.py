"""The stages that each candidate may receive next, and the plan of stages that would follow.

The *alternatives* are the best-ranked stages that the constraints allow as the next stage. The *plan* is the
sequence of stages that the test would administer if it did not stop (Glas & Vos 2006).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.mastery.engine.balanced_stages import select_balanced_stages
from cutline.mastery.engine.constraint_state import (
    ConstraintMatrix,
    ConstraintState,
    add_stage_counts,
    copy_state,
    copy_values,
    count_content_shortfall,
    exclude_stage,
    exclude_stage_and_enemies,
    fits_upper_limits,
    get_state_row,
)
from cutline.mastery.engine.content_shares import violates_shares
from cutline.mastery.engine.feasibility import (
    QUICK_SEARCH_STEPS,
    THOROUGH_SEARCH_STEPS,
    UNCHECKED,
    FeasibilityWorkspace,
    try_add_feasible_stage,
)
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.jit import inner, kernel

type EligibilityScores = NDArray[np.float32]
"""One score per stage: at most 1 if eligible, above 1 if ineligible, and infinite if excluded.

Exposure control makes a stage ineligible; it is then administered only if a minimum requires it, lowest
score first. An excluded stage is never administered. An array with no columns makes every stage eligible.
"""

NO_HORIZON = 0
"""The ``horizon`` that makes `select_stages` return alternatives instead of a plan."""

# The columns of `StagePlan.plan_state`.
NEXT_STAGE = 0
"""The next stage or resumed entry, or -1 if none can be administered."""
ALTERNATIVE_COUNT = 1
"""The number of valid entries in the candidate's row of `StagePlan.alternatives`."""
MAX_STEPS = 2
"""The iteration limit of the feasibility check under which the alternatives were found."""
RESUMED_COUNT = 3
"""The number of partially answered testlets that open the plan."""
MUST_CONTINUE = 4
"""1 if an unmet minimum forbids stopping."""
HAS_UNUSED_STAGES = 5
"""1 if a stage remains that only the maximum length rules out."""
PLAN_LENGTH = 6
"""The number of valid entries in the candidate's row of `StagePlan.stages`; 0 if no plan was made."""
REQUIRED_ITEMS = 7
"""The number of planned items to administer before stopping is allowed. Set only with a plan."""
PLAN_STATE_WIDTH = 8


class StagePreferences(NamedTuple):
    """The order in which stages are considered for each candidate."""

    rankings: Ints
    """Stage indices, best first: one row per candidate, or a single row for all."""
    eligibility_scores: EligibilityScores
    """Shape (rows, stages), or (rows, 0)."""
    eligibility_rows: Ints
    """Each candidate's row of ``eligibility_scores``."""


class AdministeredStages(NamedTuple):
    """The part of `Histories` that planning reads."""

    counts: Ints
    """Shape (candidates, constraints): the responses counted toward each constraint."""
    starts: Ints
    """Candidate ``i`` has responses in the stages ``stages[starts[i]:starts[i + 1]]``."""
    stages: Ints
    """Stage indices, as ragged rows."""
    resumed_entries: Ints
    """For each element of ``stages``, the row of ``content`` that holds its unanswered items, or -1."""


class StagePlan(NamedTuple):
    """The output of `plan_stages`, with one row per candidate."""

    plan_state: Ints
    """The columns from `NEXT_STAGE` to `REQUIRED_ITEMS`."""
    alternatives: Ints
    """The alternatives for the next stage, best first."""
    stages: Ints
    """The planned stages, in order of administration."""


class Planner(NamedTuple):
    """The settings and working arrays that the planning and lookahead kernels share."""

    constraints: ConstraintMatrix
    """The constraints, with a further row of ``content`` for each partially answered testlet."""
    horizon: int
    """The number of items to plan beyond those that a minimum requires."""
    preferences: StagePreferences
    """The ranking and eligibility of stages for each candidate."""
    candidate_states: ConstraintState
    """Written by `plan_stages`: one row per candidate, or one reused row if no lookahead reads them."""
    scratch_state: ConstraintState
    """A state to which stages are added tentatively."""
    feasibility_workspace: FeasibilityWorkspace
    """Scratch arrays for the feasibility check."""


@inner
def select_stages(
    constraints: ConstraintMatrix,
    state: ConstraintState,
    ranking: Ints,
    eligibility_scores: EligibilityScores,
    max_steps: int,
    horizon: int,
    workspace: FeasibilityWorkspace,
    selected: Ints,
) -> tuple[int, int]:
    """Select one candidate's alternatives for the next stage, or their plan.

    There are four phases. Stages that count toward an unmet content minimum come first, eligible and then
    ineligible; the other stages follow in the same two groups. An ineligible stage is selected only if a
    minimum requires it. Alternatives all come from the first phase that has any. Under content shares,
    use `select_balanced_stages` instead.

    Parameters
    ----------
    constraints
        The test's constraints.
    state
        The candidate's state, which is modified. The stages of a plan are added to it.
    ranking
        Stage indices, best first.
    eligibility_scores
        The candidate's score for each stage, or an empty array.
    max_steps
        The iteration limit of the feasibility check, or `UNCHECKED`.
    horizon
        The number of items to plan beyond those that a minimum requires, or `NO_HORIZON` for alternatives.
    workspace
        Scratch arrays for the feasibility check.
    selected
        Receives the stage indices. Its length limits their number.

    Returns
    -------
    selected_count : int
        The number of stages written to ``selected``.
    required_items : int
        The number of planned items to administer before the test may stop. For alternatives, 1 if a
        minimum requires another stage and otherwise 0.
    """
    content, class_of_stage = constraints.content, constraints.class_of_stage
    lower_limits, upper_limits = constraints.lower_limits, constraints.upper_limits
    counts, class_supply, available = state
    is_plan = horizon != NO_HORIZON
    selected_count, planned_items, required_items = 0, 0, 0
    for phase in range(4):
        for_content, use_ineligible = phase < 2, phase % 2 == 1
        if (selected_count and not is_plan) or (use_ineligible and len(eligibility_scores) == 0):
            continue
        if not for_content and max_steps != UNCHECKED and count_content_shortfall(counts, lower_limits):
            break
        next_rank = 0
        while selected_count < len(selected) and counts[0] < upper_limits[0]:
            if for_content:
                is_required = count_content_shortfall(counts, lower_limits) > 0
            else:
                is_required = counts[0] < lower_limits[0]
            # Only phase 2 selects stages that no minimum requires, and only up to the horizon.
            if not is_required and (phase != 2 or 0 < horizon <= planned_items - required_items):
                break

            # Find the next eligible stage in the ranking, or the ineligible stage of lowest score.
            stage = -1
            for rank in range(0 if use_ineligible else next_rank, len(ranking)):
                other = ranking[rank]
                next_rank = rank + 1
                if not (available[other] and class_supply[class_of_stage[other]]):
                    continue
                if len(eligibility_scores) and (eligibility_scores[other] > 1) != use_ineligible:
                    continue
                suits_phase = not for_content
                for area in range(1, len(counts)):
                    suits_phase |= content[other, area] > 0 and counts[area] < lower_limits[area]
                if suits_phase and (stage < 0 or eligibility_scores[other] < eligibility_scores[stage]):
                    stage = other
                    if not use_ineligible:
                        break
            if stage < 0:
                break

            if not fits_upper_limits(content, stage, counts, upper_limits) or (
                is_required and not try_add_feasible_stage(constraints, state, stage, max_steps, workspace)
            ):
                # No stage of this class can be administered, now or later.
                class_supply[class_of_stage[stage]] = 0
                continue
            selected[selected_count] = stage
            selected_count += 1
            if is_plan:
                exclude_stage_and_enemies(constraints, state, stage)
                add_stage_counts(content, stage, counts)
                planned_items += content[stage, 0]
            if is_required:
                required_items = planned_items if is_plan else 1
            if use_ineligible and not is_plan:
                break
    return selected_count, required_items


@inner
def _apply_history(
    constraints: ConstraintMatrix,
    administered: AdministeredStages,
    candidate: int,
    eligibility_scores: EligibilityScores,
    state: ConstraintState,
    planned: Ints,
) -> tuple[int, bool]:
    """Remove a candidate's excluded and administered stages from ``state``, and resume partial testlets.

    The remainders of partially answered testlets that fit are counted in ``state`` and written to the start
    of ``planned``. Returns their number, and whether there was any remainder, fitting or not.
    """
    for stage in range(len(eligibility_scores)):
        if eligibility_scores[stage] == np.inf:
            exclude_stage(constraints, state, stage)
    resumed_count, has_remainder = 0, False
    for index in range(administered.starts[candidate], administered.starts[candidate + 1]):
        stage, entry = administered.stages[index], administered.resumed_entries[index]
        exclude_stage_and_enemies(constraints, state, stage)
        if entry < 0 or (len(eligibility_scores) and eligibility_scores[stage] == np.inf):
            continue
        has_remainder = True
        if fits_upper_limits(constraints.content, entry, state.counts, constraints.upper_limits):
            add_stage_counts(constraints.content, entry, state.counts)
            planned[resumed_count] = entry
            resumed_count += 1
    return resumed_count, has_remainder


@kernel
def plan_stages(
    planner: Planner,
    initial_state: ConstraintState,
    administered: AdministeredStages,
    randomesque_draws: Floats,
    needs_plan: Bools,
    plan: StagePlan,
) -> None:
    """Find each candidate's alternatives and next stage and, where requested, their plan.

    Partially answered testlets open the plan. The feasibility check is dropped only if no stage passes it
    while a minimum is unmet, which requires responses to items that the test did not select.

    Parameters
    ----------
    planner
        The constraints and stage preferences. Its ``candidate_states`` are written.
    initial_state
        The state before the first stage.
    administered
        The stages in which each candidate has responses.
    randomesque_draws
        For each candidate, a number in [0, 1) that selects among the alternatives; 0 selects the best.
    needs_plan
        Shape (candidates, 2): whether to make a plan if stopping is allowed (column 0) or forbidden (1).
    plan
        Receives the results.
    """
    constraints, horizon, preferences, candidate_states, scratch_state, workspace = planner
    content, lower_limits, max_items = (
        constraints.content,
        constraints.lower_limits,
        constraints.upper_limits[0],
    )
    for candidate in range(len(randomesque_draws)):
        ranking = preferences.rankings[candidate % len(preferences.rankings)]
        eligibility = preferences.eligibility_scores[preferences.eligibility_rows[candidate]]
        plan_state, alternatives = plan.plan_state[candidate], plan.alternatives[candidate]
        planned = plan.stages[candidate]
        response_count = administered.counts[candidate, 0]

        state = get_state_row(candidate_states, candidate % len(candidate_states.counts))
        copy_state(initial_state, state)
        copy_values(administered.counts[candidate], state.counts)
        has_unmet_minimum = (
            response_count < lower_limits[0]
            or count_content_shortfall(state.counts, lower_limits) > 0
            or violates_shares(constraints, state.counts)
        )
        resumed_count, has_unused_stages = _apply_history(
            constraints, administered, candidate, eligibility, state, planned
        )

        # The choice of function is made here, so that the pattern search does not compile both.
        has_shares = len(constraints.shares) > 0
        alternative_count, required_items, max_steps = 0, 0, QUICK_SEARCH_STEPS
        for max_steps in (QUICK_SEARCH_STEPS, THOROUGH_SEARCH_STEPS, UNCHECKED):
            copy_state(state, scratch_state)
            arguments = (
                constraints,
                scratch_state,
                ranking,
                eligibility,
                max_steps,
                NO_HORIZON,
                workspace,
                alternatives,
            )
            alternative_count, required_items = (
                select_balanced_stages(*arguments) if has_shares else select_stages(*arguments)
            )
            if alternative_count or not has_unmet_minimum:
                break

        if resumed_count:
            next_stage = planned[0]
        elif alternative_count:
            next_stage = alternatives[int(randomesque_draws[candidate] * alternative_count)]
        else:
            next_stage = -1
            for stage in range(len(state.available)):
                if state.available[stage] and state.counts[0] + content[stage, 0] > max_items:
                    has_unused_stages = True
                    break
        plan_state[NEXT_STAGE] = next_stage
        plan_state[ALTERNATIVE_COUNT] = alternative_count
        plan_state[MAX_STEPS] = max_steps
        plan_state[RESUMED_COUNT] = resumed_count
        plan_state[MUST_CONTINUE] = has_unmet_minimum if resumed_count else required_items > 0
        plan_state[HAS_UNUSED_STAGES] = has_unused_stages
        plan_state[PLAN_LENGTH] = 0
        if next_stage < 0 or not needs_plan[candidate, plan_state[MUST_CONTINUE]]:
            continue

        # The plan opens with the resumed testlets or, if there are none, with the next stage.
        copy_state(state, scratch_state)
        opening_stages = resumed_count
        if not resumed_count:
            exclude_stage_and_enemies(constraints, scratch_state, next_stage)
            add_stage_counts(content, next_stage, scratch_state.counts)
            planned[0], opening_stages = next_stage, 1
        opening_items = scratch_state.counts[0] - response_count
        plan_arguments = (
            constraints,
            scratch_state,
            ranking,
            eligibility,
            max_steps,
            horizon,
            workspace,
            planned[opening_stages:],
        )
        further_stages, required_items = (
            select_balanced_stages(*plan_arguments) if has_shares else select_stages(*plan_arguments)
        )
        plan_state[PLAN_LENGTH] = opening_stages + further_stages
        if required_items:
            plan_state[REQUIRED_ITEMS] = opening_items + required_items
        else:
            plan_state[REQUIRED_ITEMS] = lower_limits[0] - response_count

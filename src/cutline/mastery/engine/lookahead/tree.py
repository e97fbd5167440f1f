"""The lookahead of a diagnostic test: a depth-first search of a tree of stages and their outcomes.

A sum score does not identify which attribute is uncertain, so every node holds a full posterior:

    risk(node) = min( stop(node), min over stages of  stage cost + sum_x p(x | node) risk(node, stage, x) ).

Each node has a limit on its descendant nodes. With a large limit it tries several stages, and with a small
one only the stage of greatest mean variance reduction per item. A stage's children divide its limit in
proportion to their stopping risks. The test is assumed to stop where the limit is reached, so the resulting
risk is attainable by a real test.
"""

from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.constraint_state import (
    ConstraintMatrix,
    ConstraintState,
    allocate_state_rows,
    copy_state,
    count_content_shortfall,
    get_state_row,
    try_add_stage,
)
from cutline.mastery.engine.content_shares import NO_STAGE, compute_stopping_length
from cutline.mastery.engine.eligible_stages import (
    ALTERNATIVE_COUNT,
    NEXT_STAGE,
    RESUMED_COUNT,
    EligibilityScores,
    Planner,
    StagePlan,
)
from cutline.mastery.engine.outcome_distributions import OutcomeDistributions
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.jit import inner, kernel

MAX_STAGES_PER_NODE = 12
_MAX_DEPTH = 32
# Enough nodes to follow each stage at the root for three responses.
_MIN_NODES_PER_ROOT_STAGE = 8

# The columns of `TreeWorkspace.frames`.
_MIN_RISK = 0  # The lowest risk so far, of stopping or of a fully searched stage.
_STAGE_RISK = 1  # The accumulated risk of the current stage.
_MAX_NODES = 2  # The node limit.
_STAGE_INDEX = 3  # The index of the current stage in the node's row of `stages`.
_STAGE_COUNT = 4  # The number of stages to try.
_NEXT_OUTCOME = 5  # The outcome whose child is searched next; the number of outcomes once all are done.
_TOTAL_CHILD_RISK = 6  # The sum of the current stage's `child_risks`.
_FRAME_WIDTH = 7


class TreeModel(NamedTuple):
    """The response model, loss and search limits of the tree lookahead."""

    score_probabilities: Floats
    """Shape (profiles, columns). A column is any score of a partial-credit item, or 1 on a 0/1 item."""
    stage_of_column: Ints
    """The stage of each column's item."""
    column_weights: Floats
    """The weight of each column's item in the mean over its stage; 0 if it is never administered."""
    complement_weights: Floats
    """1 for the column of a dichotomous item, which also represents the score 0; otherwise 0."""
    outcomes: OutcomeDistributions
    """The outcomes of each stage, followed by those of any remainders of partially answered testlets."""
    mastered: Bools
    """Shape (profiles, attributes): whether the profile has the attribute."""
    error_costs: Floats
    """Shape (2, attributes): the cost of a false pass (row 0) and of a false fail (row 1)."""
    is_separable: bool
    """Whether classifying each attribute separately always gives a permitted profile."""
    item_cost: float
    """The loss of administering one item."""
    max_nodes: float
    """The node limit of the root."""
    root_stage_count: int
    """The number of stages to try at the root; at most `MAX_STAGES_PER_NODE`."""


class TreeWorkspace(NamedTuple):
    """Scratch arrays. The first five are the search stack, with one row per depth of the current path."""

    joints: Floats
    """The joint probability of the path's responses and each profile."""
    constraint_states: ConstraintState
    """The state of the constraints after the path's stages."""
    stages: Ints
    """The stages to try at the node."""
    child_risks: Floats
    """The stopping risk after each outcome of the current stage."""
    frames: Floats
    """The local variables of the node, in the columns from `_MIN_RISK` to `_TOTAL_CHILD_RISK`."""
    column_sums: Floats
    """By column: P(score and mastered) for each attribute, then P(score), then the variance reduction."""
    stage_reductions: Floats
    """The mean variance reduction of each stage's items."""
    marginals: Floats
    """The joint probability of a node and mastery of each attribute."""


def allocate_tree_workspace(model: TreeModel, template: ConstraintState) -> TreeWorkspace:
    """Allocate the scratch arrays of `search_tree` and `compute_variance_reductions`.

    Parameters
    ----------
    model
        The model to be searched.
    template
        A constraint state with the required array lengths.

    Returns
    -------
    TreeWorkspace
        Uninitialized arrays.
    """
    profile_count, column_count = model.score_probabilities.shape
    attribute_count = model.mastered.shape[1]
    return TreeWorkspace(
        joints=np.empty((_MAX_DEPTH + 1, profile_count)),
        constraint_states=allocate_state_rows(template, _MAX_DEPTH + 1),
        child_risks=np.empty((_MAX_DEPTH + 1, model.outcomes.outcome_counts.max())),
        stage_reductions=np.empty(model.stage_of_column.max() + 1),
        stages=np.empty((_MAX_DEPTH + 1, MAX_STAGES_PER_NODE), int),
        frames=np.empty((_MAX_DEPTH + 1, _FRAME_WIDTH)),
        column_sums=np.empty((attribute_count + 2, column_count)),
        marginals=np.empty(attribute_count),
    )


@kernel
def search_tree(
    candidates: Ints,
    posteriors: Floats,
    plan: StagePlan,
    planner: Planner,
    fixed_order: bool,
    model: TreeModel,
    workspace: TreeWorkspace,
    risks: Floats,
) -> None:
    """Compute each candidate's risk of continuing, and the next stage that attains it.

    Parameters
    ----------
    candidates
        The rows of the batch to process. Each must have a next stage.
    posteriors
        Shape (batch, profiles).
    plan
        The output of `plan_stages`, whose alternatives are tried at the root. The column `NEXT_STAGE`
        receives the best of them.
    planner
        The planner that produced ``plan``, with one row of ``candidate_states`` per candidate.
    fixed_order
        If True, try only the existing next stage at the root, as for a candidate with a testlet to resume.
    model
        The response model, loss and search limits.
    workspace
        Scratch arrays.
    risks
        Receives the risk of continuing in the rows ``candidates``.
    """
    preferences = planner.preferences
    for candidate in candidates:
        plan_state = plan.plan_state[candidate]
        eligibility = preferences.eligibility_scores[preferences.eligibility_rows[candidate]]
        if fixed_order or plan_state[RESUMED_COUNT]:
            root_stages = plan_state[NEXT_STAGE : NEXT_STAGE + 1]
        else:
            root_stages = plan.alternatives[candidate][: plan_state[ALTERNATIVE_COUNT]]
        copy_state(
            get_state_row(planner.candidate_states, candidate), get_state_row(workspace.constraint_states, 0)
        )
        risks[candidate], plan_state[NEXT_STAGE] = _search_from_root(
            model, workspace, posteriors[candidate], root_stages, planner.constraints, eligibility
        )


@kernel
def compute_variance_reductions(
    model: TreeModel, workspace: TreeWorkspace, posteriors: Floats, reductions: Floats
) -> None:
    """Compute how much each stage's items are expected to reduce the variance of the attributes, on average.

    Each attribute is weighted by the sum of its two error costs, divided by its posterior SD.

    Parameters
    ----------
    model
        The response model and error costs.
    workspace
        Scratch arrays.
    posteriors
        Shape (candidates, profiles).
    reductions
        Shape (candidates, stages): receives the result.
    """
    for candidate in range(len(posteriors)):
        _score_stages(model, posteriors[candidate], workspace)
        for stage in range(reductions.shape[1]):
            reductions[candidate, stage] = workspace.stage_reductions[stage]


@inner
def _compute_node_risk(model: TreeModel, joint: Floats, marginals: Floats) -> tuple[float, float]:
    """Return a node's probability, and that times its minimum expected loss; fill ``marginals``."""
    mastered, error_costs = model.mastered, model.error_costs
    mass = 0.0
    for attribute in range(len(marginals)):
        marginals[attribute] = 0
    for profile in range(len(joint)):
        mass += joint[profile]
        for attribute in range(len(marginals)):
            marginals[attribute] += joint[profile] * mastered[profile, attribute]
    min_risk = np.inf
    for verdict in range(1 if model.is_separable else len(joint)):
        risk = 0.0
        for attribute in range(len(marginals)):
            pass_risk = error_costs[0, attribute] * (mass - marginals[attribute])
            fail_risk = error_costs[1, attribute] * marginals[attribute]
            if model.is_separable:
                risk += min(pass_risk, fail_risk)
            else:
                risk += pass_risk if mastered[verdict, attribute] else fail_risk
        min_risk = min(min_risk, risk)
    return mass, max(min_risk, 0.0)


@inner
def _score_stages(model: TreeModel, joint: Floats, workspace: TreeWorkspace) -> None:
    """Write each stage's weighted variance reduction to ``workspace.stage_reductions``."""
    sums, score_probabilities = workspace.column_sums, model.score_probabilities
    attribute_count, column_count = len(workspace.marginals), sums.shape[1]
    score_row, reduction_row = attribute_count, attribute_count + 1
    mass = _compute_node_risk(model, joint, workspace.marginals)[0]
    for row in range(attribute_count + 2):
        for column in range(column_count):
            sums[row, column] = 0
    for profile in range(len(joint)):
        weight = joint[profile] / mass
        if weight > 1e-7:
            for row in range(attribute_count + 1):
                if row == score_row or model.mastered[profile, row]:
                    for column in range(column_count):
                        sums[row, column] += weight * score_probabilities[profile, column]
    # An item's reduction is the sum over its scores of cov(attribute, indicator of score) ** 2 / P(score).
    for attribute in range(attribute_count):
        mastery_probability = workspace.marginals[attribute] / mass
        weight = model.error_costs[0, attribute] + model.error_costs[1, attribute]
        # The variance shrinks near probabilities of 0 and 1, so each reduction is relative to the SD.
        weight /= np.sqrt(abs(mastery_probability * (1 - mastery_probability)) + 1e-4)
        for column in range(column_count):
            covariance = sums[attribute, column] - mastery_probability * sums[score_row, column]
            sums[reduction_row, column] += weight * covariance**2
    for column in range(column_count):
        probability = sums[score_row, column]
        sums[reduction_row, column] /= probability * (1 - model.complement_weights[column] * probability)
    for stage in range(len(workspace.stage_reductions)):
        workspace.stage_reductions[stage] = 0
    for column in range(column_count):
        workspace.stage_reductions[model.stage_of_column[column]] += (
            model.column_weights[column] * sums[reduction_row, column]
        )


@inner
def _expand_node(
    model: TreeModel,
    workspace: TreeWorkspace,
    depth: int,
    constraints: ConstraintMatrix,
    eligibility_scores: EligibilityScores,
) -> None:
    """Initialize the frame at ``depth`` with the node's stopping risk and the stages to try."""
    frame, joint = workspace.frames[depth], workspace.joints[depth]
    state = get_state_row(workspace.constraint_states, depth)
    mass, risk = _compute_node_risk(model, joint, workspace.marginals)
    content_shortfall = count_content_shortfall(state.counts, constraints.lower_limits)
    required_items = max(constraints.lower_limits[0] - state.counts[0], content_shortfall, 0)
    if len(constraints.shares):
        required_items = compute_stopping_length(constraints, state.counts, NO_STAGE) - state.counts[0]
    frame[_MIN_RISK] = risk + required_items * mass * model.item_cost
    frame[_STAGE_INDEX], frame[_STAGE_COUNT], frame[_NEXT_OUTCOME] = 0, 0, 0
    # An item can pay for itself only if the risk exceeds its cost; a required item adds no cost.
    marginal_cost = mass * model.item_cost if required_items == 0 else 0.0
    if frame[_MAX_NODES] < 1 or depth == _MAX_DEPTH or risk <= marginal_cost or mass < 1e-100:
        return

    _score_stages(model, joint, workspace)
    remaining_length = constraints.upper_limits[0] - state.counts[0]
    subtree_size = min(2.0 ** min(remaining_length, 6) - 1, 40)
    affordable_subtrees = frame[_MAX_NODES] / max(subtree_size, 1)
    max_stage_count = min(1 + affordable_subtrees**0.4 // 1, MAX_STAGES_PER_NODE)
    reductions = workspace.stage_reductions  # Set to -1 for a stage that cannot be selected.
    for stage in range(len(reductions)):
        is_unavailable = not state.available[stage] or (
            len(eligibility_scores) > 0 and eligibility_scores[stage] > 1
        )
        reductions[stage] = -1 if is_unavailable else reductions[stage]
    while frame[_STAGE_COUNT] < max_stage_count and remaining_length > 0:
        best_stage, max_reduction = 0, -1.0
        for stage in range(len(reductions)):
            if reductions[stage] > max_reduction:
                best_stage, max_reduction = stage, reductions[stage]
        if max_reduction < 0:
            break
        reductions[best_stage] = -1
        if try_add_stage(
            constraints, state, best_stage, get_state_row(workspace.constraint_states, depth + 1)
        ):
            workspace.stages[depth, int(frame[_STAGE_COUNT])] = best_stage
            frame[_STAGE_COUNT] += 1


@inner
def _search_from_root(
    model: TreeModel,
    workspace: TreeWorkspace,
    posterior: Floats,
    root_stages: Ints,
    constraints: ConstraintMatrix,
    eligibility_scores: EligibilityScores,
) -> tuple[float, int]:
    """Return the minimum risk of continuing with one of ``root_stages``, and that stage.

    Row 0 of ``workspace.constraint_states`` must hold the candidate's state.
    """
    joints, states, outcomes = workspace.joints, workspace.constraint_states, model.outcomes
    for profile in range(len(posterior)):
        joints[0, profile] = posterior[profile]
    for index in range(len(root_stages)):
        workspace.stages[0, index] = root_stages[index]
    frame = workspace.frames[0]
    frame[_MIN_RISK] = np.inf
    frame[_STAGE_INDEX], frame[_STAGE_COUNT], frame[_NEXT_OUTCOME] = 0, len(root_stages), 0
    frame[_MAX_NODES] = max(model.max_nodes, _MIN_NODES_PER_ROOT_STAGE * len(root_stages))

    best_root_stage, depth = root_stages[0], 0
    while True:
        frame = workspace.frames[depth]
        if frame[_STAGE_INDEX] == frame[_STAGE_COUNT]:  # The node is complete: return to its parent.
            if depth == 0:
                return frame[_MIN_RISK], best_root_stage
            depth -= 1
            workspace.frames[depth, _STAGE_RISK] += frame[_MIN_RISK]
            continue

        stage, outcome = workspace.stages[depth, int(frame[_STAGE_INDEX])], int(frame[_NEXT_OUTCOME])
        offset, outcome_count = outcomes.offsets[stage], outcomes.outcome_counts[stage]
        is_complete = outcome == outcome_count
        if is_complete or (outcome > 0 and frame[_STAGE_RISK] >= frame[_MIN_RISK]):  # Or pruned.
            if is_complete and frame[_STAGE_RISK] < frame[_MIN_RISK] * (1 - 1e-9):
                frame[_MIN_RISK] = frame[_STAGE_RISK]
                if depth == 0:
                    best_root_stage = stage
            frame[_STAGE_INDEX] += 1
            frame[_NEXT_OUTCOME] = 0
            continue

        # Before the first child, evaluate every child to divide the limit. The loop ends at `outcome`.
        if outcome == 0:
            if stage < len(workspace.stage_reductions):
                try_add_stage(
                    constraints, get_state_row(states, depth), stage, get_state_row(states, depth + 1)
                )
            else:  # The candidate's state already counts a resumed testlet.
                copy_state(get_state_row(states, depth), get_state_row(states, depth + 1))
            frame[_STAGE_RISK] = frame[_TOTAL_CHILD_RISK] = 0
        for child in range(outcome if outcome else outcome_count - 1, outcome - 1, -1):
            for profile in range(len(posterior)):
                joints[depth + 1, profile] = (
                    joints[depth, profile] * outcomes.probabilities[offset + child, profile]
                )
            if outcome == 0:
                mass, risk = _compute_node_risk(model, joints[depth + 1], workspace.marginals)
                workspace.child_risks[depth, child] = risk + 1e-300
                frame[_TOTAL_CHILD_RISK] += risk + 1e-300
                frame[_STAGE_RISK] += mass * model.item_cost * outcomes.item_counts[stage]
        fraction = workspace.child_risks[depth, outcome] / frame[_TOTAL_CHILD_RISK]
        frame[_NEXT_OUTCOME] += 1
        depth += 1
        workspace.frames[depth, _MAX_NODES] = fraction * (frame[_MAX_NODES] - 1) / frame[_STAGE_COUNT]
        _expand_node(model, workspace, depth, constraints, eligibility_scores)

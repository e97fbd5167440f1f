"""Backward induction over the running sum score (Glas & Vos 2006, equations 6 to 9).

A *cell* (s, r) is the event that the first s planned stages yield the sum score r. In the forward pass,
``joint[r] = posterior * p(r | theta)`` gives each cell's expected loss of stopping, and the predictive
probabilities of the next stage's score t. The backward pass computes

    risk(s, r) = min( stop(s, r), cost of stage s + 1  +  sum_t p(t | s, r) risk(s + 1, r + t) ).

The induction is repeated at increasing depths until the result is determined. Stopping at that depth gives
an upper bound on the risk; learning the true state there, at the cost of one more stage, gives a lower bound.

Cells are indexed by score. Costs and the minimum length are counted in items.
"""

from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.eligible_stages import PLAN_LENGTH, REQUIRED_ITEMS, StagePlan
from cutline.mastery.engine.loss_table import LossTable, compute_stopping_risk
from cutline.mastery.engine.outcome_distributions import OutcomeDistributions
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import inner, kernel
from cutline.numerics.mixture import trim_support
from cutline.numerics.simd import (
    LANES,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    store_vector,
    sum_lanes,
)

# States are trimmed from the support below these probabilities, which bound their contribution to any risk:
# in the current posterior, and jointly with a cell.
_MIN_POSTERIOR_PROBABILITY = 1e-10
_MIN_JOINT_PROBABILITY = 1e-15
_MIN_RISK_RATIO = 1e-4
"""Under partial credit, a cell whose risk of stopping is below this share of the item cost has no successors.

The risk of a verdict is a martingale, so the share also bounds the probability that a path from that cell
reaches one where continuing could be optimal.
"""


class SumScoreWorkspace(NamedTuple):
    """Scratch arrays for `run_backward_induction`. Depth ``s`` is the test after ``s`` planned stages."""

    joints: Floats
    """The joint probability of each cell and state. Even depths use the first half of the rows."""
    supports: Ints
    """For each row of ``joints``, the start and end of the range of SIMD chunks that is not negligible."""
    stopping_risks: Floats
    """The expected loss of stopping in cell (s, r), at index ``cell_offsets[s] + r``."""
    predictive: Floats
    """``p(t | s, r)``, at index ``predictive_offsets[s] + r * (m + 1) + t`` if the maximum of t is m."""
    risk_bounds: Floats
    """The upper (row 0) and lower (row 1) bound on the risk of each cell of one depth."""
    depth_tables: Ints
    """Four rows, by depth: cell counts, cell offsets, predictive offsets and cumulative item counts."""


def allocate_sum_score_workspace(max_items: int, max_total_score: int, state_count: int) -> SumScoreWorkspace:
    """Allocate scratch arrays that suffice for any plan. The kernel does not check their bounds.

    Parameters
    ----------
    max_items
        An upper bound on the number of items in a plan.
    max_total_score
        An upper bound on the sum score of a plan. Every item must have a maximum score of at least 1.
    state_count
        The number of latent states.

    Returns
    -------
    SumScoreWorkspace
        Uninitialized arrays.
    """
    max_depth = min(max_items, max_total_score)
    score_count = max_total_score + 1
    # The last depth has at most `score_count` cells, and each earlier depth at least one fewer than the next.
    cell_count = (max_depth + 1) * score_count - max_depth * (max_depth + 1) // 2
    # A stage of maximum score m after c cells needs c + c * m entries. Summed over stages, the second term
    # is at most 1 + 2 + ... + max_total_score.
    predictive_count = cell_count + max_total_score * score_count // 2
    return SumScoreWorkspace(
        joints=allocate_aligned(2 * score_count, state_count, np.empty),
        supports=np.empty((2 * score_count, 2), int),
        stopping_risks=np.empty(cell_count),
        predictive=np.empty(predictive_count),
        risk_bounds=np.empty((2, score_count)),
        depth_tables=np.empty((4, max_depth + 1), int),
    )


@kernel
def run_backward_induction(
    candidates: Ints,
    posteriors: Floats,
    plan: StagePlan,
    score_distributions: OutcomeDistributions,
    loss_table: LossTable,
    risk_thresholds: Floats,
    workspace: SumScoreWorkspace,
    risks: Floats,
) -> None:
    """Compute the expected further loss of administering each candidate's first planned stage.

    Parameters
    ----------
    candidates
        The rows of the batch to process. Each must have a plan.
    posteriors
        Shape (batch, states). The number of states must be a multiple of `LANES`.
    plan
        The output of `plan_stages`.
    score_distributions
        The sum-score distribution of every entry that a plan may contain.
    loss_table
        The losses of the verdicts, and the item cost.
    risk_thresholds
        For each row, NaN to request the exact risk. Otherwise the result may be an upper bound that lies on
        the same side of the threshold as the exact risk.
    workspace
        Scratch arrays.
    risks
        Receives the result in the rows ``candidates``.
    """
    for candidate in candidates:
        plan_state = plan.plan_state[candidate]
        risks[candidate] = _compute_continuation_risk(
            posteriors[candidate],
            plan.stages[candidate][: plan_state[PLAN_LENGTH]],
            plan_state[REQUIRED_ITEMS],
            score_distributions,
            loss_table,
            risk_thresholds[candidate],
            workspace,
        )


@inner
def _compute_continuation_risk(
    posterior: Floats,
    planned: Ints,
    required_items: int,
    score_distributions: OutcomeDistributions,
    loss_table: LossTable,
    risk_threshold: float,
    workspace: SumScoreWorkspace,
) -> float:
    """Return one candidate's risk of continuing; stopping is allowed after ``required_items`` more items."""
    joints, supports, depth_tables = workspace.joints, workspace.supports, workspace.depth_tables
    cell_counts, cell_offsets = depth_tables[0], depth_tables[1]
    predictive_offsets, cumulative_items = depth_tables[2], depth_tables[3]
    chunk_count = len(posterior) // LANES
    supports[0, 0], supports[0, 1] = trim_support(posterior, 0, chunk_count, _MIN_POSTERIOR_PROBABILITY)
    for chunk in range(chunk_count):
        store_vector(joints, chunk, load_vector(posterior, chunk))
    cell_counts[0], cell_offsets[0], predictive_offsets[0], cumulative_items[0] = 1, 0, 0, 0

    next_check_depth = 1
    for depth in range(1, len(planned) + 1):
        _extend_forward_pass(depth, planned[depth - 1], score_distributions, loss_table.losses, workspace)
        has_partial_credit = cell_counts[depth] - 1 > cumulative_items[depth]
        if has_partial_credit and cumulative_items[depth] >= required_items:
            _prune_decided_cells(depth, _MIN_RISK_RATIO * loss_table.item_cost, workspace)
        if depth < len(planned) and (depth < next_check_depth or cumulative_items[depth] < required_items):
            continue
        next_check_depth = depth + 1 + depth // 2
        upper, lower = _run_backward_pass(
            depth, planned, required_items, score_distributions, loss_table.item_cost, workspace
        )
        if upper == lower or upper < risk_threshold or lower >= risk_threshold:
            return upper
    return np.inf


@inner
def _extend_forward_pass(
    depth: int, stage: int, distributions: OutcomeDistributions, losses: Floats, workspace: SumScoreWorkspace
) -> None:
    """Compute the cells of ``depth``, and the predictive probabilities of the score on ``stage``."""
    joints, supports, stopping_risks, predictive, _, depth_tables = workspace
    cell_counts, cell_offsets = depth_tables[0], depth_tables[1]
    predictive_offsets, cumulative_items = depth_tables[2], depth_tables[3]
    probabilities = distributions.probabilities
    max_score, stage_offset = distributions.max_scores[stage], distributions.offsets[stage]
    chunk_count = joints.shape[1] // LANES
    source_base = (depth - 1) % 2 * (len(joints) // 2)
    target_base = len(joints) // 2 - source_base
    source_count, predictive_base = cell_counts[depth - 1], predictive_offsets[depth - 1]
    cell_counts[depth] = source_count + max_score
    cell_offsets[depth] = cell_offsets[depth - 1] + source_count
    predictive_offsets[depth] = predictive_base + source_count * (max_score + 1)
    cumulative_items[depth] = cumulative_items[depth - 1] + distributions.item_counts[stage]

    for score in range(cell_counts[depth]):
        target = target_base + score
        joint = joints[target]
        previous_scores = range(max(score - max_score, 0), min(score + 1, source_count))
        start_chunk, end_chunk = chunk_count, 0
        for previous in previous_scores:
            source = source_base + previous
            if supports[source, 0] < supports[source, 1]:
                start_chunk = min(start_chunk, supports[source, 0])
                end_chunk = max(end_chunk, supports[source, 1])
        for chunk in range(start_chunk, end_chunk):
            store_vector(joint, chunk, broadcast_scalar(0.0))
        for previous in previous_scores:
            source = source_base + previous
            source_chunk = source * chunk_count
            outcome_chunk = (stage_offset + score - previous) * chunk_count
            transition = broadcast_scalar(0.0)
            for chunk in range(supports[source, 0], supports[source, 1]):
                term = load_vector(joints, source_chunk + chunk) * load_vector(
                    probabilities, outcome_chunk + chunk
                )
                store_vector(joint, chunk, load_vector(joint, chunk) + term)
                transition = transition + term
            # The index is previous * (max_score + 1) + t, where t = score - previous.
            predictive[predictive_base + previous * max_score + score] = sum_lanes(transition)
        mass, weighted_risk = compute_stopping_risk(joint, losses, start_chunk, end_chunk)
        stopping_risks[cell_offsets[depth] + score] = weighted_risk / mass if mass > 1e-250 else 0.0
        supports[target, 0], supports[target, 1] = trim_support(
            joint, start_chunk, end_chunk, _MIN_JOINT_PROBABILITY
        )

    for previous in range(source_count):
        offset, mass = predictive_base + previous * (max_score + 1), 1e-300
        for stage_score in range(max_score + 1):
            mass += predictive[offset + stage_score]
        for stage_score in range(max_score + 1):
            predictive[offset + stage_score] /= mass


@inner
def _prune_decided_cells(depth: int, min_risk: float, workspace: SumScoreWorkspace) -> None:
    """Empty the support of each cell of ``depth`` whose risk of stopping is below ``min_risk``."""
    cell_counts, cell_offsets = workspace.depth_tables[0], workspace.depth_tables[1]
    first_row = depth % 2 * (len(workspace.joints) // 2)
    for score in range(cell_counts[depth]):
        if workspace.stopping_risks[cell_offsets[depth] + score] < min_risk:
            workspace.supports[first_row + score, 1] = workspace.supports[first_row + score, 0]


@inner
def _run_backward_pass(
    last_depth: int,
    planned: Ints,
    required_items: int,
    distributions: OutcomeDistributions,
    item_cost: float,
    workspace: SumScoreWorkspace,
) -> tuple[float, float]:
    """Return an upper and a lower bound on the risk of continuing, by induction from ``last_depth``."""
    _, _, stopping_risks, predictive, bounds, depth_tables = workspace
    cell_counts, cell_offsets = depth_tables[0], depth_tables[1]
    predictive_offsets, cumulative_items = depth_tables[2], depth_tables[3]
    next_stage_cost = np.inf
    if last_depth < len(planned):
        next_stage_cost = item_cost * distributions.item_counts[planned[last_depth]]
    for score in range(cell_counts[last_depth]):
        bounds[0, score] = stopping_risks[cell_offsets[last_depth] + score]
        bounds[1, score] = min(bounds[0, score], next_stage_cost)

    for depth in range(last_depth - 1, -1, -1):
        max_score = distributions.max_scores[planned[depth]]
        stage_cost = item_cost * distributions.item_counts[planned[depth]]
        may_stop = depth > 0 and cumulative_items[depth] >= required_items
        # Cell r reads only cells r and above of the next depth, so the update can be in place.
        for score in range(cell_counts[depth]):
            upper = lower = stage_cost
            for stage_score in range(max_score + 1):
                probability = predictive[predictive_offsets[depth] + score * (max_score + 1) + stage_score]
                upper += probability * bounds[0, score + stage_score]
                lower += probability * bounds[1, score + stage_score]
            stopping_risk = stopping_risks[cell_offsets[depth] + score] if may_stop else np.inf
            bounds[0, score], bounds[1, score] = min(upper, stopping_risk), min(lower, stopping_risk)
    return bounds[0, 0], bounds[1, 0]

"""The lookahead of a batch: plan the stages, then run the algorithm that gives the risk of continuing."""

from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.constraint_state import (
    ConstraintMatrix,
    allocate_state,
    allocate_state_rows,
    build_initial_state,
)
from cutline.mastery.engine.eligible_stages import (
    ALTERNATIVE_COUNT,
    HAS_UNUSED_STAGES,
    MUST_CONTINUE,
    NEXT_STAGE,
    PLAN_STATE_WIDTH,
    RESUMED_COUNT,
    AdministeredStages,
    Planner,
    StagePlan,
    StagePreferences,
    plan_stages,
)
from cutline.mastery.engine.feasibility import allocate_feasibility_workspace
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.lookahead.pattern import (
    MAX_SHORTLIST_LENGTH,
    allocate_pattern_workspace,
    search_patterns,
)
from cutline.mastery.engine.lookahead.sum_score import allocate_sum_score_workspace, run_backward_induction
from cutline.mastery.engine.lookahead.tree import allocate_tree_workspace, search_tree
from cutline.mastery.engine.outcome_distributions import (
    OutcomeDistributions,
    split_distributions,
    stack_distributions,
)
from cutline.mastery.engine.selection import rank_stages
from cutline.mastery.engine.tables import RANDOMESQUE_STREAM, DecisionTables
from cutline.mastery.procedure import Procedure
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.counter_rng import derive_keys, draw_uniform
lazy from cutline.mastery.engine.lookahead.dimension_choice import choose_joint_items


class LookaheadResult(NamedTuple):
    """The option of continuing, for each candidate of a batch."""

    risk: Floats
    """The expected further loss, without the cost of past items; infinite if the test cannot continue."""
    next_stage: Ints
    """The stage to administer, or -1 if none can be."""
    required: Bools
    """Whether an unmet minimum forbids stopping."""
    has_unused_stages: Bools
    """Whether a stage remains that only the maximum length rules out."""


class _PlanEntries(NamedTuple):
    """What a plan may contain: every stage, followed by the remainder of each partially answered testlet."""

    score_distributions: OutcomeDistributions
    constraints: ConstraintMatrix
    """With one row of ``content`` per entry."""
    stage_of_entry: Ints
    resumed_entries: Ints
    """For each element of `Histories.stages`, the entry that completes it, or -1."""


def compute_lookahead(
    tables: DecisionTables, histories: Histories, risk_thresholds: Floats
) -> LookaheadResult:
    """Find each candidate's next stage, and the risk of continuing with it.

    Parameters
    ----------
    tables
        The test.
    histories
        The candidates.
    risk_thresholds
        For each candidate, the risk of stopping. The resulting risk may be any bound that lies on the same
        side of it as the exact value, and is unspecified where stopping is forbidden. NaN requests the exact
        value, and infinity means that the risk is not needed.

    Returns
    -------
    LookaheadResult
        One entry per candidate. The next stage does not depend on ``risk_thresholds`` if the test continues.
    """
    if tables.joint_search is not None:
        return _compute_joint_lookahead(tables, histories, risk_thresholds)
    tree_model, loss_table, posteriors = tables.tree_model, tables.loss_table, histories.posteriors
    uses_patterns = tables.rules.lookahead == "pattern"
    fixed_order = _has_fixed_order(tables.rules)
    # A threshold of NaN fails every comparison, so `~(threshold <= cost)` is true for it.
    may_repay_item = ~(risk_thresholds <= loss_table.item_cost)
    needs_risk_if_optional = may_repay_item & (risk_thresholds != np.inf)
    needs_risk_if_required = np.isnan(risk_thresholds)

    needs_plan = np.column_stack((needs_risk_if_optional, needs_risk_if_required))
    alternative_count = 1
    if tree_model is not None:
        needs_plan[:] = False
        alternative_count = tree_model.root_stage_count
    elif uses_patterns:
        needs_plan |= fixed_order
        alternative_count = MAX_SHORTLIST_LENGTH
    if fixed_order:
        alternative_count = tables.rules.constraints.randomesque
    entries = _build_plan_entries(tables, histories)
    # The sum-score induction reads only the plan, and not each candidate's constraint state.
    store_states = uses_patterns or tree_model is not None
    planner, plan = _plan_batch(tables, histories, entries, needs_plan, alternative_count, store_states)

    next_entries = plan.plan_state[:, NEXT_STAGE]  # A view, which the pattern and tree searches update.
    can_continue, required = next_entries >= 0, plan.plan_state[:, MUST_CONTINUE] > 0
    # The cost of the next stage is a lower bound on the risk, and often reaches the threshold by itself.
    risks = np.where(
        can_continue, loss_table.item_cost * entries.score_distributions.item_counts[next_entries], np.inf
    )
    needs_search = np.where(
        required, needs_risk_if_required, needs_risk_if_optional & ~(risk_thresholds <= risks)
    )
    needs_search &= can_continue

    if tree_model is not None:
        if not fixed_order:  # The search also selects the item, so it runs even if continuing is required.
            needs_search |= required & can_continue & (risk_thresholds != np.inf)
        if histories.partial_testlets:
            tree_model = tree_model._replace(outcomes=_append_resumed_entries(tree_model.outcomes, entries))
        tree_workspace = allocate_tree_workspace(tree_model, planner.scratch_state)
        rows = np.flatnonzero(needs_search)
        search_tree(rows, posteriors, plan, planner, fixed_order, tree_model, tree_workspace, risks)
    else:
        if uses_patterns:  # A candidate with a testlet to resume is left to the sum-score induction.
            by_pattern = (plan.plan_state[:, RESUMED_COUNT] == 0) & (
                plan.plan_state[:, ALTERNATIVE_COUNT] > 0
            )
            by_pattern &= required | may_repay_item
            needs_search &= ~by_pattern
            pattern_workspace = allocate_pattern_workspace(tables.outcome_distributions, loss_table)
            rows = np.flatnonzero(by_pattern)
            search_patterns(rows, posteriors, plan, planner, fixed_order, pattern_workspace, risks)
        if needs_search.any():
            max_items = tables.rules.constraints.max_items
            workspace = allocate_sum_score_workspace(max_items, tables.max_total_score, len(tables.prior))
            rows, distributions = np.flatnonzero(needs_search), entries.score_distributions
            run_backward_induction(
                rows, posteriors, plan, distributions, loss_table, risk_thresholds, workspace, risks
            )

    next_stages = np.where(can_continue, entries.stage_of_entry[next_entries], -1)
    return LookaheadResult(risks, next_stages, required, plan.plan_state[:, HAS_UNUSED_STAGES] > 0)


def _compute_joint_lookahead(
    tables: DecisionTables, histories: Histories, risk_thresholds: Floats
) -> LookaheadResult:
    """Implement `compute_lookahead` for a multidimensional test, in which every permitted item is listed."""
    needs_plan = np.zeros((len(risk_thresholds), 2), bool)
    entries = _build_plan_entries(tables, histories)
    planner, plan = _plan_batch(tables, histories, entries, needs_plan, len(tables.offered_items), True)
    draws = _draw_randomesque(tables.rules, histories)
    risks, next_stages = choose_joint_items(tables, histories, planner, plan, draws, risk_thresholds)
    required, has_unused_stages = plan.plan_state[:, [MUST_CONTINUE, HAS_UNUSED_STAGES]].T > 0
    return LookaheadResult(risks, next_stages, required, has_unused_stages)


def _draw_randomesque(rules: Procedure, histories: Histories) -> Floats:
    """Return each candidate's number in [0, 1) that selects among the best stages; 0 selects the best."""
    if rules.constraints.randomesque == 1:
        return np.zeros(len(histories.keys))
    return draw_uniform(derive_keys(histories.keys, RANDOMESQUE_STREAM), np.diff(histories.starts))


def _append_resumed_entries(outcomes: OutcomeDistributions, entries: _PlanEntries) -> OutcomeDistributions:
    """Extend the stages' ``outcomes`` by the sum scores of the remainders of partially answered testlets."""
    by_score = entries.score_distributions
    distributions = split_distributions(outcomes) + split_distributions(by_score)[len(outcomes.offsets) :]
    return stack_distributions(distributions, by_score.item_counts, by_score.max_scores)


def _has_fixed_order(rules: Procedure) -> bool:
    """Return whether selection alone determines the next stage, so that a search may not change it."""
    return (
        rules.select in ("in-order", "random")
        or callable(rules.select)
        or rules.constraints.randomesque > 1
        # The search over subsets of a shortlist cannot alternate between areas, as shares require.
        or (rules.lookahead == "pattern" and bool(rules.constraints.content_shares))
        or not rules.stopping_rule.needs_continuation_risk
    )


def _plan_batch(
    tables: DecisionTables,
    histories: Histories,
    entries: _PlanEntries,
    needs_plan: Bools,
    alternative_count: int,
    store_states: bool,
) -> tuple[Planner, StagePlan]:
    """Allocate the arguments of `plan_stages`, and call it for up to ``alternative_count`` alternatives."""
    rules, candidate_count = tables.rules, len(needs_plan)
    randomesque_draws = _draw_randomesque(rules, histories)
    initial_state = build_initial_state(tables.constraint_matrix)
    state_row_count = candidate_count if store_states else 1
    planner = Planner(
        constraints=entries.constraints,
        horizon=rules.horizon,
        preferences=StagePreferences(
            rank_stages(tables, histories), histories.eligibility_scores, histories.eligibility_rows
        ),
        candidate_states=allocate_state_rows(initial_state, state_row_count),
        scratch_state=allocate_state(initial_state),
        feasibility_workspace=allocate_feasibility_workspace(entries.constraints, initial_state),
    )
    plan = StagePlan(
        plan_state=np.empty((candidate_count, PLAN_STATE_WIDTH), int),
        alternatives=np.empty((candidate_count, alternative_count), int),
        stages=np.empty((candidate_count, rules.constraints.max_items), int),
    )
    administered = AdministeredStages(
        histories.counts, histories.starts, histories.stages, entries.resumed_entries
    )
    plan_stages(planner, initial_state, administered, randomesque_draws, needs_plan, plan)
    return planner, plan


def _build_plan_entries(tables: DecisionTables, histories: Histories) -> _PlanEntries:
    """Extend the stages by one entry for each distinct pattern in ``histories.partial_testlets``."""
    stage_count = len(tables.offered_items)
    resumed_entries = np.full(len(histories.stages), -1)
    if not histories.partial_testlets:
        return _PlanEntries(
            tables.score_distributions, tables.constraint_matrix, np.arange(stage_count), resumed_entries
        )

    distributions = split_distributions(tables.score_distributions)
    content_rows = [tables.constraint_matrix.content]
    stage_of_entry = list(range(stage_count))
    entry_of_pattern: dict[bytes, int] = {}
    for index, responses in histories.partial_testlets.items():
        pattern = responses.tobytes()
        if pattern not in entry_of_pattern:
            stage = int(histories.stages[index])
            entry_of_pattern[pattern] = len(stage_of_entry)
            stage_of_entry.append(stage)
            distributions.append(tables.compute_score_distribution(stage, responses))
            content_rows.append(
                tables.item_incidence[tables.list_unanswered_items(stage, responses)].sum(axis=0)
            )
        resumed_entries[index] = entry_of_pattern[pattern]
    content = np.vstack(content_rows)
    return _PlanEntries(
        stack_distributions(distributions, content[:, 0]),
        tables.constraint_matrix._replace(content=content),
        np.array(stage_of_entry),
        resumed_entries,
    )

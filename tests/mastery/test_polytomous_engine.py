"""The engine with polytomous items, against brute-force recursion over response patterns."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.special import softmax

from cutline.data.response_codes import ResponseCodes
from cutline.irt.stages import Stage
from cutline.mastery.constraints import Constraints
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.decision import CONTINUE, compute_next_steps
from cutline.mastery.engine.enumeration import HistoryEnumerator
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.lookahead.sum_score import allocate_sum_score_workspace
from cutline.mastery.engine.loss_table import LossTable
from cutline.mastery.engine.outcome_distributions import enumerate_response_patterns, run_lord_wingersky
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.procedure import Procedure
from cutline.numerics.mixture import sum_rows

THETAS = np.linspace(-3, 3, 16)
PRIOR = softmax(-(THETAS**2) / 2)
LOSSES = np.array([THETAS.clip(0), 1.5 * (-THETAS).clip(0)])
# The maximum score of each item, by stage. Stages 0 and 2 have equal pattern counts and unequal item counts.
MAX_SCORES = [[2, 3], [4], [1, 2, 1], [3], [2]]


class PartialCreditPool:
    """Generalized partial credit items. With ``slope_sd`` 0, the sum score is a sufficient statistic."""

    set_aside = ()

    def __init__(self, max_scores, slope_sd=0.0):
        rng = np.random.default_rng(1)
        self.max_scores = [*stage for stage in max_scores]
        self.codes = ResponseCodes.from_max_scores(self.max_scores)
        self.items = tuple(f"item{index}" for index in range(len(self.max_scores)))
        self.content = ("",) * len(self.items)
        self.stage_of_item = np.repeat(np.arange(len(max_scores)), [len(stage) for stage in max_scores])
        self.stages = tuple(
            Stage(f"stage{stage}", np.flatnonzero(self.stage_of_item == stage), 0.0)
            for stage in range(len(max_scores))
        )
        self.probabilities = []  # By item, score and state.
        for max_score in self.max_scores:
            steps = 0.6 * rng.lognormal(0, slope_sd) * (THETAS - rng.normal(size=(max_score, 1)))
            self.probabilities.append(softmax(np.cumulative_sum(steps, axis=0, include_initial=True), axis=0))

    def list_patterns(self, items):
        return list(product(*(range(self.max_scores[item] + 1) for item in items)))

    def compute_joint(self, scores):
        """The joint probability of each state and these scores on the first items."""
        return PRIOR * np.prod([self.probabilities[item][score] for item, score in enumerate(scores)], axis=0)


class PartialCreditTables(DecisionTables):
    states = THETAS
    tail_weights = np.array([THETAS > 0], float)

    def __init__(self, pool, rules, item_cost):
        self.item_cost = item_cost
        self.code_probabilities = np.concatenate(pool.probabilities)
        super().__init__(pool, rules, np.ones(len(pool.items), bool), np.log(PRIOR))

    def _build_loss_table(self):
        return LossTable(LOSSES, self.item_cost)

    def compute_log_likelihoods(self, starts, responses):
        return sum_rows(starts, responses, np.log(self.code_probabilities))

    def compute_score_distribution(self, stage, responses):
        items = self.list_unanswered_items(stage, responses)
        return run_lord_wingersky(self.code_probabilities, self.bank.codes, items)

    def compute_selection_scores(self, posteriors):
        return np.ones((1, len(self.bank.stages)))

    def summarize_posterior(self, posteriors):
        return posteriors @ self.tail_weights[0], posteriors @ THETAS, np.full(len(posteriors), np.nan)

    build_result_columns = evaluate_outcomes = group_true_states = None
    simulate_candidates = simulate_strata = None


def build_tables(pool, item_cost, min_items, max_items, lookahead="sum-score"):
    constraints = Constraints(min_items, max_items)
    rules = Procedure(("nonmaster", "master"), "in-order", "bayes", lookahead, max_items, constraints)
    return PartialCreditTables(pool, rules, item_cost)


class BruteForceRule:
    """The optimal stopping rule for stages in the bank's order. ``max_items`` must end a stage."""

    def __init__(self, tables):
        self.pool, self.item_cost, self.constraints = tables.bank, tables.item_cost, tables.rules.constraints
        self.compute_continuation_risk = cache(self._compute_continuation_risk)

    def list_children(self, scores):
        """The histories after the next stage, or after the remainder of a partially answered one."""
        stage = self.pool.stages[self.pool.stage_of_item[len(scores)]]
        return [
            scores + pattern for pattern in self.pool.list_patterns(stage.items[stage.items >= len(scores)])
        ]

    def compute_stopping_risk(self, scores):
        """Both risks include all item costs, and are multiplied by the history's probability."""
        if len(scores) < self.constraints.min_items:
            return np.inf
        return ((LOSSES + self.item_cost * len(scores)) @ self.pool.compute_joint(scores)).min()

    def _compute_continuation_risk(self, scores):
        if len(scores) == self.constraints.max_items:
            return np.inf
        return sum(
            min(self.compute_stopping_risk(child), self.compute_continuation_risk(child))
            for child in self.list_children(scores)
        )

    def choose_action(self, scores):
        if self.compute_continuation_risk(scores) < self.compute_stopping_risk(scores):
            return CONTINUE
        return (LOSSES @ self.pool.compute_joint(scores)).argmin()

    def list_leaves(self, scores=()):
        if self.choose_action(scores) != CONTINUE:
            return [scores]
        return [*self.list_leaves(child) for child in self.list_children(scores)]


def build_histories(tables, score_rows):
    starts = np.cumsum([0, *map(len, score_rows)])
    responses = np.concatenate([tables.bank.codes.encode_scores(range(len(row)), row) for row in score_rows])
    return Histories.from_responses(tables, starts, responses, np.zeros(len(score_rows), np.uint64), None)


def assert_steps_match_brute_force(tables, response_counts):
    pool, rule = tables.bank, BruteForceRule(tables)
    score_rows = [*pool.list_patterns(range(count)) for count in response_counts]
    histories = build_histories(tables, score_rows)
    steps = compute_next_steps(tables, histories)
    expected_risks = [
        rule.compute_continuation_risk(row) / pool.compute_joint(row).sum() for row in score_rows
    ]
    expected_actions = [rule.choose_action(row) for row in score_rows]
    assert steps.expected_loss[:, -1] == pytest.approx(expected_risks, abs=1e-7)
    assert steps.action.tolist() == expected_actions
    assert compute_next_steps(tables, histories, actions_only=True).action.tolist() == expected_actions


def test_lord_wingersky_matches_pattern_enumeration():
    pool, items = PartialCreditPool(MAX_SCORES, slope_sd=0.5), [1, 2, 3, 7]
    expected = np.zeros((11, len(THETAS)))
    for pattern in pool.list_patterns(items):
        factors = [pool.probabilities[item][score] for item, score in zip(items, pattern, strict=True)]
        expected[sum(pattern)] += np.prod(factors, axis=0)
    actual = run_lord_wingersky(np.concatenate(pool.probabilities), pool.codes, np.array(items))
    assert actual == pytest.approx(expected)


def test_patterns_are_enumerated_with_first_item_varying_fastest():
    codes = ResponseCodes.from_max_scores([2, 5, 1])
    patterns = enumerate_response_patterns(codes, np.array([0, 2]))
    assert codes.score_of_code[patterns].tolist() == [[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1]]
    assert (codes.item_of_code[patterns] == [0, 2]).all()


def test_outcome_distributions_separate_items_scores_and_outcomes():
    tables = build_tables(PartialCreditPool([[2, 3], [4], [4, 4, 4]]), 0.01, 1, 3)
    outcomes = tables.outcome_distributions
    assert outcomes.item_counts.tolist() == [2, 1, 3]
    assert outcomes.max_scores.tolist() == [5, 4, 12]
    assert outcomes.outcome_counts.tolist() == [12, 5, 13]  # 125 patterns are reduced to sum scores.
    assert tables.max_total_score == 12


@pytest.mark.parametrize(("item_cost", "min_items"), [(0.004, 1), (0.02, 3), (0.01, 4)])
def test_sum_score_lookahead_matches_brute_force(item_cost, min_items):
    """Histories of 1, 4 or 5 responses end within a testlet."""
    tables = build_tables(PartialCreditPool(MAX_SCORES), item_cost, min_items, 7)
    assert_steps_match_brute_force(tables, range(7))


@pytest.mark.parametrize("min_items", [1, 3, 4])
def test_pattern_lookahead_matches_brute_force(min_items):
    pool = PartialCreditPool([[2, 1], [1], [3, 2]], slope_sd=0.6)
    assert_steps_match_brute_force(build_tables(pool, 0.01, min_items, 5, "pattern"), [0, 2, 3])


def test_plan_with_maximum_total_score_matches_brute_force():
    """The plan has as many stages and points as the workspace allows."""
    assert_steps_match_brute_force(build_tables(PartialCreditPool([[9], [8], [7], [1]]), 0.0, 3, 3), [0, 1])


@pytest.mark.parametrize("max_score", [1, 2, 7])
def test_sum_score_workspace_holds_every_plan(max_score):
    workspace = allocate_sum_score_workspace(6, 6 * max_score, len(THETAS))
    for is_stage_end in product((False, True), repeat=5):
        cumulative_items = np.flatnonzero([True, *is_stage_end, True])
        cell_counts = 1 + max_score * cumulative_items
        assert cell_counts.sum() <= len(workspace.stopping_risks)
        assert cell_counts[:-1] @ (np.diff(cell_counts) + 1) <= len(workspace.predictive)
        assert cell_counts[-1] <= min(len(workspace.joints) // 2, workspace.risk_bounds.shape[1])
        assert len(cell_counts) <= workspace.depth_tables.shape[1]


@pytest.mark.parametrize("min_items", [1, 3])
def test_batch_simulation_matches_brute_force(min_items):
    """There is one candidate for each complete response pattern."""
    tables = build_tables(PartialCreditPool(MAX_SCORES), 0.004, min_items, 7)
    rule, patterns = BruteForceRule(tables), tables.bank.list_patterns(range(7))
    scores = np.array(patterns)
    candidates = Candidates(
        np.zeros(len(scores), np.uint64), scores.sum(axis=1), lambda rows, items: scores[rows, items]
    )
    record = administer_test(tables, candidates)
    verdicts = {leaf: rule.choose_action(leaf) for leaf in rule.list_leaves()}
    for pattern, action, item_count in zip(patterns, record.action, record.item_counts, strict=True):
        assert verdicts[pattern[:item_count]] == action
    assert len(set(record.item_counts)) > 2


@pytest.mark.parametrize("min_items", [1, 3])
def test_enumeration_matches_brute_force(min_items):
    tables = build_tables(PartialCreditPool(MAX_SCORES), 0.004, min_items, 7)
    rule = BruteForceRule(tables)
    expected_joint, expected_length = np.zeros((2, len(THETAS))), 0
    for leaf in rule.list_leaves():
        joint = tables.bank.compute_joint(leaf)
        expected_joint[rule.choose_action(leaf)] += joint
        expected_length += len(leaf) * joint.sum()
    enumerator = HistoryEnumerator(tables, 1e-300)
    assert enumerator.run_to_completion()
    assert enumerator.verdict_probabilities == pytest.approx(expected_joint)
    assert enumerator.expected_item_count == pytest.approx(expected_length)
    pruned = HistoryEnumerator(tables, 1e-3)
    pruned.run_to_completion()
    assert 0 < expected_length - pruned.expected_item_count <= pruned.max_unvisited_items


def test_enumeration_expands_stages_of_different_shapes_at_one_depth():
    """The selector reads the first item's score, and branches to a different stage for each."""

    def score_stages(state):
        return np.arange(5) == (1 + state.answers["item0"] if state.answers else 0)

    pool = PartialCreditPool([[3], [5], [2, 1], [1, 1], [3]], slope_sd=0.5)
    tables = build_tables(pool, 0.0, 1, 7)
    rules = replace(
        tables.rules, select=score_stages, rule=lambda state: "master" if len(state.answers) > 1 else None
    )
    enumerator = HistoryEnumerator(tables.with_rules(rules), 1e-300)
    enumerator.run_to_completion()
    first_score_probabilities = pool.probabilities[0] @ PRIOR
    assert enumerator.exposure_probabilities == pytest.approx([1, *first_score_probabilities])
    assert enumerator.expected_item_count == pytest.approx(1 + first_score_probabilities @ [1, 2, 2, 1])
    assert enumerator.history_count == 1 + 4 + (6 + 6 + 4 + 4)
    assert enumerator.verdict_probabilities[1] == pytest.approx(PRIOR)

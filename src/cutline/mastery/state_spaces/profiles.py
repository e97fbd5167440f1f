"""The procedure and tables of a diagnostic test, whose latent states are the permitted attribute profiles.

The verdicts are the same profiles. The loss of a verdict is the sum over attributes of ``false_pass`` for
each attribute incorrectly classified as mastered, and ``false_fail`` for each incorrectly classified as not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from cutline.cdm.cumulative_success import tabulate_testlet_success
from cutline.cdm.estimation.binary_codes import decode_item, decode_score
from cutline.cdm.profiles import format_profiles, unpack_profiles
from cutline.cdm.testlets import MISSING
from cutline.errors import InputError
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.constraint_state import build_initial_state
from cutline.mastery.engine.lookahead.tree import (
    MAX_STAGES_PER_NODE,
    TreeModel,
    allocate_tree_workspace,
    compute_variance_reductions,
)
from cutline.mastery.engine.loss_table import LossTable
from cutline.mastery.engine.outcome_distributions import run_lord_wingersky
from cutline.mastery.engine.state_space import Skill, StateGroups
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.loss import require_costs
from cutline.mastery.procedure import Procedure
from cutline.mastery.state_spaces.profile_bank import SkillBank
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.mixture import sum_rows
from cutline.numerics.ragged import take_ragged_rows

# The limit for one decision on the products of a profile, an attribute and an item.
_MAX_OPERATIONS = 8e6
_SMALL_BANK_MAX_ITEMS = 16
# Node budgets of the tree search.
_SMALL_BANK_MAX_NODES = 2_000
_DEFAULT_MAX_NODES = 180
_RANDOMIZED_MAX_NODES = 30
_DEFAULT_MAX_ROOT_STAGES = 6
_MAX_STRATA = 32
_MIN_PROBABILITY = 1e-100
"""The floor on the probability of a score, which is a product that could underflow over many steps."""


@dataclass(frozen=True)
class DiagnosticProcedure(Procedure):
    """The settings of a diagnostic test, whose ``levels`` are the permitted profiles.

    Parameters
    ----------
    item_cost
        The loss of administering one item.
    false_pass
        For each attribute, the loss of incorrectly classifying it as mastered.
    false_fail
        For each attribute, the loss of incorrectly classifying it as not mastered.

    Raises
    ------
    InputError
        If a cost is out of range, or ``rule``, ``select`` or ``lookahead`` requires an ability scale.
    """

    item_cost: float
    false_pass: tuple[float, ...]
    false_fail: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_costs(self.item_cost, self.false_pass, self.false_fail, len(self.levels[0]), "attributes")
        reason = "but a diagnostic test has no ability scale"
        if self.stopping_rule.needs_ability_scale:
            raise InputError(f"rule is {self.stopping_rule.name!r}, {reason}. Use 'bayes' or 'fixed'.")
        if self.select in ("cut", "eap", "variance"):
            raise InputError(f"select is {self.select!r}, {reason}. Omit it, or use 'in-order' or 'random'.")
        if self.lookahead != "tree":
            raise InputError(f"lookahead is {self.lookahead!r}, {reason}. Omit it.")


class ProfileTables(DecisionTables):
    """The decision tables of a diagnostic test.

    Parameters
    ----------
    bank
        The fitted model.
    rules
        The test's procedure.
    """

    bank: SkillBank
    rules: DiagnosticProcedure
    # An untested attribute with a mastery probability of one half is not classified as mastered.
    ties_favor_lowest = True

    def __init__(self, bank: SkillBank, rules: DiagnosticProcedure) -> None:
        structure = bank.model.structure
        self.states = structure.profiles.astype(float)
        self.classification_names = bank.attributes
        self.tail_weights = structure.mastery_indicators.T.astype(float)
        self.verdict_classifications = structure.mastery_indicators
        self.accuracy_weights = np.eye(len(self.states))
        super().__init__(bank, rules, bank.usable, np.log(bank.proportions))
        self._steps = steps = bank.model.q.steps
        self._code_probabilities = np.maximum(
            steps.compute_code_probabilities(bank.success), _MIN_PROBABILITY
        )
        self._code_log_probabilities = np.log(self._code_probabilities)
        self._testlet_of_stage = {
            int(bank.stage_of_item[steps.item_of_step[testlet.items[0]]]): index
            for index, testlet in enumerate(structure.testlets)
        }
        # Element [i, j] is whether attribute i is a direct prerequisite of attribute j.
        self._is_prerequisite = np.zeros((len(bank.attributes), len(bank.attributes)), bool)
        for prerequisite, dependent in bank.model.hierarchy.edges:
            self._is_prerequisite[bank.attributes.index(prerequisite), bank.attributes.index(dependent)] = (
                True
            )

    def _build_loss_table(self) -> LossTable:
        rules, classifications = self.rules, self.verdict_classifications
        false_pass_losses = (classifications * rules.false_pass) @ (1 - self.tail_weights)
        false_fail_losses = (~classifications * rules.false_fail) @ self.tail_weights
        return LossTable(false_pass_losses + false_fail_losses, float(rules.item_cost))

    @property
    def tree_model(self) -> TreeModel:
        """The model and search limits of the tree lookahead, under the current ``rules``."""
        error_costs = np.array([self.rules.false_pass, self.rules.false_fail], float)
        # Taken separately, an attribute is classified as mastered above this probability.
        thresholds = error_costs[0] / error_costs.sum(axis=0)
        prerequisites, dependents = np.nonzero(self._is_prerequisite)
        max_nodes, root_stage_count = self._choose_search_limits()
        return TreeModel(
            *self._score_columns,
            outcomes=self.outcome_distributions,
            mastered=self.verdict_classifications,
            error_costs=error_costs,
            is_separable=bool((thresholds[prerequisites] <= thresholds[dependents]).all()),
            item_cost=self.loss_table.item_cost,
            max_nodes=max_nodes,
            root_stage_count=root_stage_count,
        )

    def _choose_search_limits(self) -> tuple[float, int]:
        """Return the node budget of the tree search, and the number of stages to try at its root."""
        operations_per_item = self.verdict_classifications.size / 2 + 2 * len(self.states) + 30
        affordable_nodes = _MAX_OPERATIONS / (operations_per_item * (len(self._score_columns[1]) + 60))
        if len(self.bank) <= _SMALL_BANK_MAX_ITEMS and not self.rules.is_randomized:
            return float(min(affordable_nodes, _SMALL_BANK_MAX_NODES)), MAX_STAGES_PER_NODE
        max_nodes = min(
            affordable_nodes, _RANDOMIZED_MAX_NODES if self.rules.is_randomized else _DEFAULT_MAX_NODES
        )
        return float(max_nodes), int(np.clip(max_nodes // 8, 2, _DEFAULT_MAX_ROOT_STAGES))

    @cached_property
    def _score_columns(self) -> tuple[Floats, Ints, Floats, Floats]:
        """The first four fields of `TreeModel`."""
        codes, stage_of_item = self.bank.codes, self.bank.stage_of_item
        is_dichotomous = codes.max_scores == 1
        is_column = (codes.score_of_code > 0) | ~is_dichotomous[codes.item_of_code]
        items = codes.item_of_code[is_column]
        item_weights = self.usable / np.maximum(self.constraint_matrix.content[stage_of_item, 0], 1)
        probabilities = np.ascontiguousarray(self._code_probabilities[is_column].T)
        return probabilities, stage_of_item[items], item_weights[items], is_dichotomous[items].astype(float)

    @cached_property
    def _testlet_success(self) -> list[Floats]:
        """The result of `tabulate_testlet_success`."""
        return tabulate_testlet_success(self.bank.model.structure, self.bank.parameters)

    def compute_log_likelihoods(self, starts: Ints, responses: Ints) -> Floats:
        log_likelihoods = sum_rows(starts, responses, self._code_log_probabilities)
        if not self._testlet_of_stage:
            return log_likelihoods
        stages, structure = self.stage_of_code[responses[starts[:-1]]], self.bank.model.structure
        log_shares = np.add.reduceat(np.log(self._steps.code_shares)[responses], starts[:-1])
        for stage in self._testlet_of_stage.keys() & set(stages.tolist()):
            testlet, rows = structure.testlets[self._testlet_of_stage[stage]], np.flatnonzero(stages == stage)
            row_starts, codes = self._steps.split_responses(*take_ragged_rows(starts, responses, rows))
            scores = np.full((len(rows), len(testlet.items)), MISSING)
            columns = testlet.items.searchsorted(decode_item(codes))
            scores[np.repeat(np.arange(len(rows)), np.diff(row_starts)), columns] = decode_score(codes)
            likelihoods = testlet.compute_likelihoods(
                scores, self.bank.effect_probabilities, structure.effect_grid
            )
            log_likelihoods[rows] = np.log(likelihoods)[:, testlet.class_of_profile] + log_shares[rows, None]
        return log_likelihoods

    def compute_score_distribution(self, stage: int, responses: Ints) -> Floats:
        items, index = self.list_unanswered_items(stage, responses), self._testlet_of_stage.get(stage)
        codes, structure = self.bank.codes, self.bank.model.structure
        if index is None:
            return run_lord_wingersky(self._code_probabilities, codes, items)
        testlet, stage_items = structure.testlets[index], self.bank.stages[stage].items
        local_steps = self._steps.select_steps(structure.testlet_of_item == index)
        # Shape (codes of the testlet, classes, nodes).
        table = np.maximum(
            local_steps.compute_code_probabilities(self._testlet_success[index]), _MIN_PROBABILITY
        )
        local_codes = local_steps.codes.encode_scores(
            stage_items.searchsorted(codes.item_of_code[responses]), codes.score_of_code[responses]
        )
        weights = table[local_codes].prod(axis=0) * structure.effect_grid.weights
        distribution = run_lord_wingersky(
            table.reshape(len(table), -1), local_steps.codes, stage_items.searchsorted(items)
        )
        joint = (distribution.reshape(-1, *weights.shape) * weights).sum(axis=2)
        return (joint / joint.sum(axis=0))[:, testlet.class_of_profile]

    def compute_selection_scores(self, posteriors: Floats) -> Floats:
        model = self.tree_model
        workspace = allocate_tree_workspace(model, build_initial_state(self.constraint_matrix))
        reductions = np.empty((len(posteriors), len(self.bank.stages)))
        compute_variance_reductions(model, workspace, posteriors, reductions)
        return reductions

    def summarize_posterior(self, posteriors: Floats) -> tuple[Floats, Floats, Floats]:
        undefined = np.full(len(posteriors), np.nan)
        return posteriors[:, -1], undefined, undefined

    def _find_ready_attributes(self, mastered: Bools) -> Bools:
        """Return the mask of attributes that are not ``mastered`` although all their prerequisites are."""
        lacks_prerequisite = ~mastered @ self._is_prerequisite
        return ~mastered & ~lacks_prerequisite

    def describe_skills(self, posterior: Floats, verdict: int) -> tuple[Skill, ...]:
        mastered = self.verdict_classifications[verdict]
        probabilities = np.minimum(self.tail_weights @ posterior, 1)
        ready = self._find_ready_attributes(mastered)
        columns = self.bank.attributes, mastered.tolist(), probabilities.tolist(), ready.tolist()
        return tuple(map(Skill, *columns, strict=True))

    def build_result_columns(self, posteriors: Floats, verdicts: Ints) -> dict[str, Any]:
        attributes, mastered = self.bank.attributes, self.verdict_classifications

        def format_attributes(masks: Bools) -> np.ndarray:
            return np.array([", ".join(compress(attributes, mask)) for mask in masks.tolist()], object)

        columns = {
            "profile": np.array(self.bank.profiles, object)[verdicts],
            "mastered": format_attributes(mastered)[verdicts],
            "ready": format_attributes(self._find_ready_attributes(mastered))[verdicts],
        }
        for attribute, weights in zip(attributes, self.tail_weights, strict=True):
            columns[f"p_{attribute}"] = np.minimum(posteriors @ weights, 1)
        return columns

    def label_losses(self, expected_loss: Floats) -> dict[str, Floats]:
        """Report the best verdict's expected loss as ``stop``, instead of one loss per profile."""
        return {"stop": expected_loss[:, :-1].min(axis=1), "continue": expected_loss[:, -1]}

    def simulate_candidates(self, candidate_count: int, seed: int) -> Candidates:
        return self.bank.simulate_candidates(self.bank.items, candidate_count, seed)

    def simulate_strata(self, candidate_count: int, seed: int) -> Iterator[Candidates]:
        """Yield a group for each of the 32 most probable profiles."""
        for profile in np.argsort(-self.prior)[:_MAX_STRATA]:
            point_mass = self.accuracy_weights[profile]
            yield self.bank.simulate_candidates(self.bank.items, candidate_count, seed, point_mass)

    def evaluate_outcomes(
        self, true_states: Floats, classifications: Bools, item_counts: Ints
    ) -> tuple[Bools, Floats]:
        mastered = unpack_profiles(true_states.astype(int), len(self.tail_weights))
        false_pass_losses = (classifications & ~mastered) @ np.array(self.rules.false_pass)
        false_fail_losses = (mastered & ~classifications) @ np.array(self.rules.false_fail)
        return mastered, false_pass_losses + false_fail_losses + self.loss_table.item_cost * item_counts

    def group_true_states(self, true_states: Floats) -> StateGroups:
        """Group candidates by true profile."""
        profiles, group_indices = np.unique(true_states.astype(int), return_inverse=True)
        names = np.array(format_profiles(profiles, len(self.tail_weights)), object)
        return StateGroups(names[group_indices], {"profile": names}, group_indices)

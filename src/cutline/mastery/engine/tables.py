"""The part of a test that does not depend on the candidate, tabulated over the latent states."""

from abc import abstractmethod
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from cutline.mastery.constraints import ItemPool
from cutline.mastery.engine.constraint_matrix import build_constraint_matrix, build_item_incidence
from cutline.mastery.engine.constraint_state import ConstraintMatrix
from cutline.mastery.engine.eligible_stages import EligibilityScores
from cutline.mastery.engine.lookahead.tree import TreeModel
from cutline.mastery.engine.loss_table import LossTable
from cutline.mastery.engine.outcome_distributions import (
    OutcomeDistributions,
    enumerate_response_patterns,
    split_distributions,
    stack_distributions,
)
from cutline.mastery.engine.state_space import Skill as Skill
from cutline.mastery.engine.state_space import StateSpace
from cutline.mastery.procedure import Procedure
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.counter_rng import Keys, derive_keys, draw_uniform
from cutline.numerics.mixture import normalize_log_weights
lazy from cutline.mastery.engine.lookahead.joint import JointSearch

# Positions that derive a candidate's random streams, distinct from those of their simulated responses.
RANDOM_ORDER_STREAM = 2**40
RANDOMESQUE_STREAM = 2**41
_ELIGIBILITY_STREAM = 2**42

# A testlet with more patterns than this, those of six dichotomous items, is represented by its sum score.
_MAX_PATTERN_COUNT = 64


class DecisionTables(StateSpace):
    """A state space with its response model, loss and constraints: all that the engine reads of a test.

    A subclass sets the attributes of `StateSpace`, calls this constructor, and implements the abstract
    methods of both classes. Responses are passed as the response codes of ``bank.codes``.

    Parameters
    ----------
    bank
        The items, stages and response codes.
    rules
        The test's procedure.
    usable
        For each item, whether the test may administer it.
    log_prior
        The log prior probability of each state, up to a constant.

    Attributes
    ----------
    offered_items
        For each stage, the indices of its usable items.
    ragged_offered_items
        The same as the starts and values of ragged rows.
    stage_of_code, is_usable_code
        For each response code, the stage of its item, and whether that item is usable.
    item_incidence
        Shape (items, constraints): 1 where the item counts toward the constraint.
    constraint_matrix, loss_table
        The constraints and the loss function of ``rules``, as arrays.
    max_total_score
        An upper bound on the sum score of a test of ``max_items`` items.
    eligibility
        For each stage, the probability that exposure control makes it eligible for a candidate.
    dimension_names
        The dimensions of a multidimensional test; otherwise empty.
    joint_search
        What the lookahead of a multidimensional test reads; None in any other test.
    """

    joint_search: JointSearch | None = None
    dimension_names: tuple[str, ...] = ()

    def __init__(self, bank: ItemPool, rules: Procedure, usable: Bools, log_prior: Floats) -> None:
        self.bank, self.usable = bank, usable
        self.log_prior, self.prior = log_prior, normalize_log_weights(log_prior)
        self.stage_of_code = bank.stage_of_item[bank.codes.item_of_code]
        self.is_usable_code = usable[bank.codes.item_of_code]
        self.offered_items = list_offered_items(bank, usable)
        self.item_incidence, self.constraint_matrix = self._build_constraints(rules)
        stage_starts = np.cumulative_sum(self.constraint_matrix.content[:, 0], include_initial=True)
        self.ragged_offered_items = stage_starts, np.concatenate(self.offered_items)
        self._set_rules(rules)

    def _build_constraints(self, rules: Procedure) -> tuple[Ints, ConstraintMatrix]:
        """Return ``item_incidence`` and ``constraint_matrix``."""
        incidence = build_item_incidence(rules.constraints, self.bank)
        return incidence, build_constraint_matrix(rules.constraints, self.bank, self.offered_items)

    def _set_rules(self, rules: Procedure) -> None:
        """Set the attributes that depend on the costs, eligibility and length limits of ``rules``."""
        self.rules = rules
        constraints, matrix = rules.constraints, self.constraint_matrix
        self.loss_table = self._build_loss_table()
        self.eligibility = np.array(
            [constraints.eligibility.get(stage.name, 1.0) for stage in self.bank.stages]
        )
        self.constraint_matrix = matrix._replace(
            lower_limits=np.append(constraints.min_items, matrix.lower_limits[1:]),
            upper_limits=np.append(constraints.max_items, matrix.upper_limits[1:]),
        )
        sorted_max_scores = np.sort(self.bank.codes.max_scores[self.usable])
        self.max_total_score = int(sorted_max_scores[-constraints.max_items :].sum())

    def with_rules(self, rules: Procedure) -> Self:
        """Return a copy for a related procedure, without tabulating the response model again.

        Parameters
        ----------
        rules
            A procedure that differs only in costs, stopping rule, eligibility or length limits. Its
            ``max_items`` must not exceed the length for which these tables were built.

        Returns
        -------
        DecisionTables
            A shallow copy.
        """
        tables = copy(self)
        tables._set_rules(rules)
        return tables

    def with_resolution(self, max_items: int) -> Self:
        """Return tables whose states resolve the posterior after a given number of responses.

        Parameters
        ----------
        max_items
            The number of responses, which may exceed the test's maximum length.

        Returns
        -------
        DecisionTables
            These tables, if the states do not depend on test length.
        """
        return self

    @abstractmethod
    def _build_loss_table(self) -> LossTable:
        """Tabulate the loss function of ``self.rules``."""

    @abstractmethod
    def compute_log_likelihoods(self, starts: Ints, responses: Ints) -> Floats:
        """Compute the log-likelihood of each of several response patterns.

        Parameters
        ----------
        starts, responses
            Ragged rows of response codes. Each row must be nonempty and lie within one stage.

        Returns
        -------
        numpy.ndarray
            Shape (rows, states).
        """

    @abstractmethod
    def compute_score_distribution(self, stage: int, responses: Ints) -> Floats:
        """Compute the sum-score distribution of a stage's unanswered usable items.

        Parameters
        ----------
        stage
            The index of the stage.
        responses
            The response codes of the stage's other items, on which the result is conditional; may be empty.

        Returns
        -------
        numpy.ndarray
            Shape (maximum sum score + 1, states).
        """

    @abstractmethod
    def compute_selection_scores(self, posteriors: Floats) -> Floats:
        """Score every stage under the criterion ``rules.select``; a higher score is selected first.

        Parameters
        ----------
        posteriors
            Shape (candidates, states).

        Returns
        -------
        numpy.ndarray
            Nonnegative float64 scores of shape (candidates, stages), or (1, stages) if equal for all.
        """

    def compute_pattern_statistics(self, starts: Ints, responses: Ints) -> Floats:
        """Compute what each of several response patterns adds to `RuleInputs.statistics`.

        Parameters
        ----------
        starts, responses
            As for `compute_log_likelihoods`.

        Returns
        -------
        numpy.ndarray
            Shape (rows, `statistic_count`).
        """
        return np.empty((len(starts) - 1, 0))

    @property
    def statistic_count(self) -> int:
        """The number of columns of `RuleInputs.statistics`."""
        return 2 if self.rules.stopping_rule.get_score_weights() else 0

    @property
    def population_weights(self) -> Floats:
        """The true population's probability of each state, divided by the prior's."""
        return np.ones(len(self.prior))

    @property
    def true_tail_weights(self) -> Floats:
        """Like ``tail_weights``, but for the true population and its true classifications."""
        return self.tail_weights

    @property
    def true_accuracy_weights(self) -> Floats:
        """Like ``accuracy_weights``, but for the true population and its true classifications."""
        return self.accuracy_weights

    @property
    def true_losses(self) -> Floats:
        """Like the losses of ``loss_table``, but for the true population and its true states."""
        return self.loss_table.losses

    @property
    def tree_model(self) -> TreeModel | None:
        """The model that the tree lookahead searches; None if the test uses another lookahead."""
        return None

    def label_losses(self, expected_loss: Floats) -> dict[str, Floats]:
        """Name the expected losses that results report.

        Parameters
        ----------
        expected_loss
            Shape (candidates, verdicts + 1), with the loss of continuing last.

        Returns
        -------
        dict
            Each candidate's expected loss, by action name.
        """
        return dict(zip(self.rules.actions, expected_loss.T, strict=True))

    @cached_property
    def score_distributions(self) -> OutcomeDistributions:
        """Each stage's sum-score distribution."""
        no_responses = np.empty(0, np.int32)
        stages = range(len(self.offered_items))
        distributions = [self.compute_score_distribution(stage, no_responses) for stage in stages]
        return stack_distributions(distributions, self.constraint_matrix.content[:, 0])

    @cached_property
    def pattern_counts(self) -> Floats:
        """Each stage's number of response patterns, as a float because it overflows for a long testlet."""
        items = self.ragged_offered_items[1]
        counts = np.ones(len(self.offered_items))
        with np.errstate(over="ignore"):
            np.multiply.at(counts, self.bank.stage_of_item[items], self.bank.codes.max_scores[items] + 1)
        return counts

    @cached_property
    def outcome_distributions(self) -> OutcomeDistributions:
        """Each stage's distribution of the response pattern or, if there are over 64, of the sum score."""
        by_score = self.score_distributions
        distributions = split_distributions(by_score)
        for stage in np.flatnonzero((by_score.item_counts > 1) & (self.pattern_counts <= _MAX_PATTERN_COUNT)):
            _, distributions[stage] = self.tabulate_patterns(int(stage))
        return stack_distributions(distributions, by_score.item_counts, by_score.max_scores)

    def tabulate_patterns(self, stage: int) -> tuple[Ints, Floats]:
        """Enumerate the response patterns of a stage, with their likelihoods.

        Parameters
        ----------
        stage
            The index of a stage that has usable items.

        Returns
        -------
        patterns : numpy.ndarray
            Response codes of shape (patterns, items), in the order of `enumerate_response_patterns`.
        likelihoods : numpy.ndarray
            Shape (patterns, states).
        """
        patterns = enumerate_response_patterns(self.bank.codes, self.offered_items[stage])
        starts = np.arange(len(patterns) + 1) * patterns.shape[1]
        return patterns, np.exp(self.compute_log_likelihoods(starts, patterns.ravel()))

    @property
    def batch_size(self) -> int:
        """The number of candidates whose posteriors and rankings hold about a million elements."""
        stage_count = len(self.offered_items)
        has_common_ranking = self.rules.select in ("cut", "in-order") and len(self.tail_weights) == 1
        if not has_common_ranking:
            stage_elements = 4 * stage_count
        elif self.rules.is_randomized:
            stage_elements = stage_count
        else:
            stage_elements = 0
        return max(16, 1_000_000 // (len(self.prior) + stage_elements))

    def draw_eligibility_scores(self, keys: Keys, excluded: Bools | None = None) -> EligibilityScores:
        """Determine which stages are eligible for each candidate.

        Parameters
        ----------
        keys
            Each candidate's random key, which fixes the result.
        excluded
            Shape (candidates, stages): the stages that must not be administered.

        Returns
        -------
        numpy.ndarray
            Shape (candidates, stages), or (candidates, 0) if there is no exposure control or exclusion.
        """
        controlled_stages = np.flatnonzero(self.eligibility < 1)
        if excluded is None and not len(controlled_stages):
            return np.empty((len(keys), 0), np.float32)
        scores = np.zeros((len(keys), len(self.offered_items)), np.float32)
        draws = draw_uniform(derive_keys(keys, _ELIGIBILITY_STREAM)[:, None], controlled_stages)
        scores[:, controlled_stages] = draws / self.eligibility[controlled_stages]
        if excluded is not None:
            scores[excluded] = np.inf
        return scores

    def count_toward_limits(self, starts: Ints, responses: Ints) -> Ints:
        """Count each candidate's responses toward each constraint.

        Parameters
        ----------
        starts, responses
            Ragged rows of response codes, one row per candidate.

        Returns
        -------
        numpy.ndarray
            Shape (candidates, constraints). Column 0 is the number of responses.
        """
        constraint_count = self.item_incidence.shape[1]
        counts = np.repeat(np.diff(starts)[:, None], constraint_count, axis=1)
        for area in range(1, constraint_count):
            in_area = self.item_incidence[self.bank.codes.item_of_code, area].take(responses)
            counts[:, area] = np.diff(np.cumulative_sum(in_area, include_initial=True)[starts])
        return counts

    def list_unanswered_items(self, stage: int, responses: Ints) -> Ints:
        """List the usable items of a stage that have no response.

        Parameters
        ----------
        stage
            The index of the stage.
        responses
            One candidate's response codes.

        Returns
        -------
        numpy.ndarray
            Item indices, in the stage's order.
        """
        items = self.offered_items[stage]
        if not len(responses):
            return items
        answered_items = self.bank.codes.item_of_code[responses]
        return items[(items[:, None] != answered_items).all(axis=1)]


def list_offered_items(bank: ItemPool, usable: Bools) -> list[Ints]:
    """List the items of each stage that a test may administer.

    Parameters
    ----------
    bank
        The items and stages.
    usable
        For each item, whether the test may administer it.

    Returns
    -------
    list of numpy.ndarray
        Item indices for each stage, which may be empty.
    """
    return [stage.items[usable[stage.items]] for stage in bank.stages]

"""Residuals of a bank's items, summed in one pass over the ability posteriors.

Below, ``xi`` is the ability ``theta`` plus the effect of the item's testlet, if it has one, and ``P_j`` is
the expected score of item ``j``. For item fit, see `cutline.model_fit.leave_one_out`.

For pairs, ``U = E[(x_j - P_j(theta)) (x_k - P_k(theta))]`` over the posterior has mean zero for two items
of different testlets. It is a score of the full likelihood, so that also holds under adaptive selection. Each
curve is expanded to degree 2 in the posterior's orthonormal polynomials, which turns the sums of ``U`` for
all pairs into matrix products.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import Responses
from cutline.irt.bank import Bank
from cutline.irt.estimation.pattern_index import PatternIndex
from cutline.irt.models.items import ItemCurves
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature, build_ability_grid
from cutline.model_fit.leave_one_out import LeaveOneOutTables
from cutline.model_fit.residual_kernels import (
    BIN_COUNT,
    EXPANSION_DEGREE,
    FIRST_GAP_DERIVATIVE,
    expand_residuals,
)
from cutline.model_fit.steps import compute_step_offsets
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import compute_scaled_likelihoods
from cutline.numerics.parallel import map_threaded
from cutline.numerics.ragged import as_ragged_arrays, take_ragged_rows
from cutline.numerics.simd import extend_grid_to_lanes, pad_to_lanes

BIN_LIMIT_SDS = 3.5
"""The ability bins cover this many SDs on each side of the mean."""
_MIN_BLOCK_RESPONSES = 75_000
_MAX_BLOCK_RESPONSES = 1_000_000


class PairSums(NamedTuple):
    """Sums over the examinees who responded to both items of a pair.

    Each field has shape (items, items). It is a SciPy sparse array if examinees respond to few of the items.

    Attributes
    ----------
    examinee_count
        The number of those examinees.
    eap_residual, eap_residual_square
        The row item's residual at the posterior mean, and its square.
    eap_residual_product
        The product of the two items' residuals at the posterior mean.
    score
        ``U``.
    empirical_variance, model_variance
        Two estimates of the variance of ``U``: from the squared residuals, and from their expected values.
    """

    examinee_count: Any
    eap_residual: Any
    eap_residual_square: Any
    eap_residual_product: Any
    score: Any
    empirical_variance: Any
    model_variance: Any


@dataclass(frozen=True, eq=False)
class ResidualSums:
    """The inputs to item fit, local dependence and reliability.

    Attributes
    ----------
    bin_sums
        Leave-one-out statistics by step and ability bin, shape (steps, bins, statistics). The last axis is
        indexed by the constants in `cutline.model_fit.residual_kernels`.
    pair_sums
        The sums for item pairs.
    posterior_means, posterior_variances
        The moments of each examinee's ability posterior.
    """

    bin_sums: Floats
    pair_sums: PairSums
    posterior_means: Floats
    posterior_variances: Floats


def compute_residual_sums(
    bank: Bank,
    responses: Responses,
    pattern_indexes: list[PatternIndex],
    mean: float,
    sd: float,
    log_density: Callable[[Floats], Floats] | None = None,
) -> ResidualSums:
    """Sum the residuals of every item and item pair, over blocks of examinees in parallel threads.

    Parameters
    ----------
    bank
        The items, with their parameters held fixed.
    responses
        Responses to the bank's items, in the bank's order. Every examinee must have at least one.
    pattern_indexes
        The result of `build_pattern_indexes` for ``responses`` and the bank's testlets.
    mean, sd
        The normal ability distribution of the examinees.
    log_density
        The log density of ability, if it is not normal. ``mean`` and ``sd`` then only position the grid.

    Returns
    -------
    ResidualSums
        The sums over all examinees.
    """
    evaluator = _ResidualEvaluator(bank, responses, mean, sd, log_density)
    testlet_variances = [variance for _, variance in bank.effects]
    block_size = _choose_block_size(bank, responses)
    bin_sums = np.zeros(evaluator.bin_shape)
    pair_sums = [0] * len(PairSums._fields)
    posterior_means, posterior_variances = [], []
    first_examinee = 0
    for pattern_index in pattern_indexes:
        log_likelihoods = pattern_index.compute_log_likelihood_table(
            evaluator.items, testlet_variances, evaluator.grid
        )
        examinee_count = len(pattern_index.pattern_of_examinee)
        blocks = [slice(start, start + block_size) for start in range(0, examinee_count, block_size)]
        sum_block = partial(evaluator.sum_block, pattern_index, log_likelihoods, first_examinee)
        for block_sums in map_threaded(sum_block, blocks):
            bin_sums += block_sums.bin_sums
            pair_sums = list(map(add, pair_sums, block_sums.pair_sums, strict=True))
            posterior_means.append(block_sums.posterior_means)
            posterior_variances.append(block_sums.posterior_variances)
        first_examinee += examinee_count
    return ResidualSums(
        bin_sums, PairSums(*pair_sums), np.concatenate(posterior_means), np.concatenate(posterior_variances)
    )


def _choose_block_size(bank: Bank, responses: Responses) -> int:
    """Return the examinees per block, such that a block's responses outnumber the sums that it outputs."""
    item_count = len(bank)
    block_responses = max(_MIN_BLOCK_RESPONSES * (1 + len(bank.effects)), 40 * item_count, item_count**2 // 8)
    block_responses = min(block_responses, _MAX_BLOCK_RESPONSES)
    examinee_count = block_responses * len(responses.persons) // len(responses.answers)
    return max(min(examinee_count, block_responses // 20), 1)


class _ItemGroupTables(NamedTuple):
    """The tables of one testlet, or of all items without a testlet effect if ``quadrature`` is None."""

    quadrature: TestletQuadrature | None
    leave_one_out: LeaveOneOutTables
    log_probabilities: Floats


class _ResidualEvaluator:
    """The quadrature tables of one bank and ability distribution, which threads share without modifying.

    Item group 0 holds the items without a testlet effect, and group ``t + 1`` those of testlet ``t``.
    """

    def __init__(
        self,
        bank: Bank,
        responses: Responses,
        mean: float,
        sd: float,
        log_density: Callable[[Floats], Floats] | None,
    ) -> None:
        self.items = build_bank_items(bank)
        max_test_length = int(responses.answered.max())
        self.grid = extend_grid_to_lanes(
            build_ability_grid(
                self.items, bank.effects, max_test_length, (mean, sd), spacing=0.9, anchor=mean
            )
        )
        self._responses = responses
        response_codes = bank.codes
        self._item_of_code = response_codes.item_of_code
        self._score_of_code = response_codes.score_of_code
        self._log_prior = -0.5 * ((self.grid - mean) / sd) ** 2
        if log_density is not None:
            self._log_prior = log_density(self.grid)
        bin_range = (mean - BIN_LIMIT_SDS * sd, 2 * BIN_LIMIT_SDS * sd)
        self._is_dense = len(responses.answers) * 20 > len(bank) * len(responses.persons)

        step_offsets = compute_step_offsets(response_codes)
        gap_count = int(bank.max_scores.max()) - 1
        self.bin_shape = (int(step_offsets[-1]), BIN_COUNT, FIRST_GAP_DERIVATIVE + gap_count)

        # The second moment of a dichotomous score equals the first.
        moment_count = 1 if bank.is_dichotomous else 2
        curves = self.items.compute_curves(self.grid)
        self._score_moments = _compute_score_moments(curves, response_codes, moment_count)
        leave_one_out = LeaveOneOutTables(self.items, step_offsets, self.grid, bin_range)
        self._groups = [_ItemGroupTables(None, leave_one_out, curves.log_probabilities)]
        group_of_item = np.zeros(len(bank), np.int32)
        # A testlet's tables have rows for its own items only; those of group 0 have rows for all items.
        first_table_rows = response_codes.category_offsets[:-1].copy()
        for members, variance in bank.effects:
            testlet_items = self.items[members]
            quadrature = TestletQuadrature.from_items(self.grid, variance, testlet_items)
            curves = testlet_items.compute_curves(quadrature.nodes)
            testlet_codes = testlet_items.codes
            score_moments = _compute_score_moments(curves, testlet_codes, moment_count)
            self._score_moments[:, members] = score_moments @ quadrature.weights.T
            group_of_item[members] = len(self._groups)
            first_table_rows[members] = testlet_codes.category_offsets[:-1]
            leave_one_out = LeaveOneOutTables(
                testlet_items, step_offsets[members], quadrature.nodes, bin_range
            )
            self._groups.append(_ItemGroupTables(quadrature, leave_one_out, curves.log_probabilities))
        self._group_of_code = group_of_item[self._item_of_code]
        self._table_row_of_code = first_table_rows[self._item_of_code] + self._score_of_code

    def sum_block(
        self, pattern_index: PatternIndex, log_likelihoods: Floats, first_examinee: int, block: slice
    ) -> ResidualSums:
        """Sum the residuals of consecutive examinees.

        Parameters
        ----------
        pattern_index
            The index that contains the examinees.
        log_likelihoods
            The log-likelihood table of ``pattern_index`` on ``grid``.
        first_examinee
            The row in the responses of the first examinee of ``pattern_index``.
        block
            The examinees, numbered within ``pattern_index``.

        Returns
        -------
        ResidualSums
            The sums over those examinees.
        """
        patterns = pattern_index.pattern_of_examinee[block]
        pattern_starts, table_rows = take_ragged_rows(pattern_index.starts, pattern_index.rows, patterns)
        posterior = compute_scaled_likelihoods(pattern_starts, table_rows, log_likelihoods, self._log_prior)[
            0
        ]
        posterior /= (posterior @ np.ones_like(self.grid))[:, None]
        offsets = self._responses.starts[first_examinee + block.start :][: len(patterns) + 1]
        starts, codes = as_ragged_arrays(
            offsets - offsets[0], self._responses.answers[offsets[0] : offsets[-1]]
        )
        terms, moments = self._expand_residuals(starts, codes, posterior, self._score_moments[0])
        variances = self._compute_residual_variances(starts, codes, posterior, terms)
        pair_sums = self._sum_pairs(starts, codes, terms, variances)
        return ResidualSums(self._sum_bins(starts, codes, posterior), pair_sums, *moments)

    def _expand_residuals(
        self, starts: Ints, codes: Ints, posterior: Floats, curves: Floats
    ) -> tuple[NDArray[np.float32], Floats]:
        """Return the ``terms`` and ``moments`` of `expand_residuals`."""
        terms = np.empty((EXPANSION_DEGREE + 2, len(codes)), np.float32)
        moments = np.empty((2, len(posterior)))
        basis = np.empty((EXPANSION_DEGREE, len(self.grid)))
        decoding = (self._item_of_code, self._score_of_code)
        expand_residuals(starts, codes, *decoding, posterior, self.grid, curves, moments, terms, basis)
        return terms, moments

    def _compute_residual_variances(
        self, starts: Ints, codes: Ints, posterior: Floats, terms: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Return the posterior predictive variance of each score, less the part that ability explains."""
        if len(self._score_moments) == 1:
            absolute_residuals = np.abs(terms[1])
            return absolute_residuals * (1 - absolute_residuals) - terms[2] ** 2
        scores = self._score_of_code.take(codes).astype(np.float32)
        second_moments = (
            scores - self._expand_residuals(starts, codes, posterior, self._score_moments[1])[0][1]
        )
        return second_moments - (scores - terms[1]) ** 2 - terms[2] ** 2

    def _sum_bins(self, starts: Ints, codes: Ints, posterior: Floats) -> Floats:
        """Return the leave-one-out bin sums of one block, given its posteriors of ``theta``."""
        bin_sums = np.zeros(self.bin_shape)
        if len(self._groups) == 1:
            self._groups[0].leave_one_out.accumulate_sums(starts, codes, posterior, bin_sums)
            return bin_sums
        for group, examinees, group_starts, group_codes in self._split_by_group(starts, codes):
            weights = posterior[examinees]
            table_rows = self._table_row_of_code[group_codes]
            if group.quadrature is not None:  # Convert the posterior of theta to that of the testlet's xi.
                transition = group.quadrature.weights
                likelihoods = compute_scaled_likelihoods(group_starts, table_rows, group.log_probabilities)[0]
                weights = pad_to_lanes(likelihoods * ((weights / (likelihoods @ transition.T)) @ transition))
            group.leave_one_out.accumulate_sums(group_starts, table_rows, weights, bin_sums)
        return bin_sums

    def _split_by_group(
        self, starts: Ints, codes: Ints
    ) -> Iterator[tuple[_ItemGroupTables, Ints, Ints, Ints]]:
        """Yield each item group, the examinees with responses in it, and their ragged starts and codes."""
        examinee_of_response = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        group_of_response = self._group_of_code.take(codes)
        order = np.argsort(group_of_response, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(group_of_response[order])) + 1):
            examinees = examinee_of_response[indices]
            group_starts = np.flatnonzero(np.diff(examinees, prepend=-1, append=-1))
            group = self._groups[group_of_response[indices[0]]]
            yield group, examinees[group_starts[:-1]], group_starts, codes[indices]

    def _sum_pairs(
        self, starts: Ints, codes: Ints, terms: NDArray[np.float32], residual_variances: NDArray[np.float32]
    ) -> PairSums:
        """Return the pair sums of one block: by BLAS if over 5% of responses are observed, else sparsely."""
        shape = (len(starts) - 1, len(self.items))
        is_complete = len(codes) == shape[0] * shape[1]
        item_indices = None if is_complete else self._item_of_code.take(codes)

        def build_matrix(values: NDArray[np.float32]) -> Any:
            """Arrange one value per response by examinee and item, with 0 for missing responses."""
            if is_complete:
                return values.reshape(shape)
            matrix = csr_array((values, item_indices, starts), shape)
            return matrix.toarray() if self._is_dense else matrix

        is_observed = build_matrix(np.ones_like(terms[0]))
        at_eap, constant, linear, quadratic = map(build_matrix, terms)
        squares = constant * constant
        variances = build_matrix(residual_variances)
        sums = PairSums(
            examinee_count=is_observed.T @ is_observed,
            eap_residual=at_eap.T @ is_observed,
            eap_residual_square=(at_eap * at_eap).T @ is_observed,
            eap_residual_product=at_eap.T @ at_eap,
            score=constant.T @ constant + linear.T @ linear + quadratic.T @ quadratic,
            empirical_variance=squares.T @ squares,
            model_variance=variances.T @ variances,
        )
        return PairSums(*((matrix if self._is_dense else csr_array(matrix)).astype(float) for matrix in sums))


def _compute_score_moments(curves: ItemCurves, codes: ResponseCodes, moment_count: int) -> Floats:
    """Return the first one or two raw moments of the item scores, shape (moments, items, nodes)."""
    if moment_count == 1:
        return np.array([curves.expected_scores])
    weighted_squares = curves.probabilities * codes.score_of_code[:, None] ** 2
    return np.array([curves.expected_scores, np.add.reduceat(weighted_squares, codes.category_offsets[:-1])])

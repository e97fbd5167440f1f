"""The observed information of the testlet model, by Louis's identity applied to both theta and xi.

    Hessian = sum over examinees of [ E(Hessian of log L given theta) + Cov(score given theta) ]

The expectation and the covariance are over the posterior of theta, and *score* means the gradient of a
log-likelihood. Given theta the parts are independent, so the first term is block diagonal.
"""

import numpy as np

from cutline.irt.estimation.likelihood import (
    ModelParameters,
    PartLikelihood,
    PosteriorExpectations,
    QuadratureGrid,
)
from cutline.irt.estimation.pattern_index import PatternIndex
from cutline.irt.estimation.score_covariance import RowScores, compute_score_covariance
from cutline.numerics.arrays import Floats, Ints

_BLOCK_CELLS = 100_000
"""The number of score values of testlet sub-patterns that are held at a time."""


def compute_observed_information(
    pattern_index: PatternIndex,
    values: ModelParameters,
    grid: QuadratureGrid,
    columns: Ints,
    counts: Floats | None = None,
) -> Floats:
    """Compute the negative Hessian of the marginal log-likelihood of one chunk of examinees.

    Parameters
    ----------
    pattern_index
        The response patterns.
    values
        The parameter values.
    grid
        The nodes of theta.
    columns
        The index in the result of each entry of the full vector. Tied parameters share an index, and
        parameters with index -1 are omitted.
    counts
        ``PosteriorExpectations.counts`` at ``values``, if already computed.

    Returns
    -------
    numpy.ndarray
        A symmetric matrix of order ``columns.max() + 1``.
    """
    expectations = PosteriorExpectations(pattern_index, values, grid, counts)
    information, row_scores = compute_conditional_terms(expectations, values, columns)
    if row_scores is None:
        return information
    max_steepness = float(values.items.steepness.max())
    return information - compute_score_covariance(
        pattern_index, expectations.table, grid, row_scores, max_steepness, len(information)
    )


def compute_conditional_terms(
    expectations: PosteriorExpectations, values: ModelParameters, columns: Ints
) -> tuple[Floats, RowScores | None]:
    """Differentiate the log-likelihood given theta.

    Parameters
    ----------
    expectations
        The E-step at ``values``.
    values, columns
        As in `compute_observed_information`.

    Returns
    -------
    information : numpy.ndarray
        The posterior expectation of the negative Hessian given theta, summed over examinees.
    row_scores : RowScores or None
        The score of each sub-pattern given theta; None if none depends on the parameters in ``columns``.
    """
    size = int(columns.max()) + 1
    item_columns = values.layout.to_table(columns, fill_value=-1)
    hessian = np.zeros((size + 1, size + 1))  # The last row and column collect the omitted parameters.
    collector = _RowScoreCollector()
    for likelihood in expectations.parts:
        part, quadrature, derivatives = likelihood.part, likelihood.quadrature, likelihood.derivatives
        theta_counts = xi_counts = expectations.counts[part.rows]
        if quadrature is not None:
            xi_counts = likelihood.compute_xi_counts(theta_counts, quadrature.weights)
        part_columns = item_columns[part.item_indices, : derivatives.width]
        item_hessians = derivatives.compute_hessian(likelihood.compute_code_counts(xi_counts))
        np.add.at(hessian, (part_columns[:, :, None], part_columns[:, None, :]), item_hessians)

        if part.testlet is None:
            collector.add_standalone_rows(likelihood, part_columns)
            continue
        part_columns = np.append(part_columns, columns[values.layout.size + part.testlet])
        if (part_columns < 0).all():
            collector.add_empty_rows(len(theta_counts))
            continue
        scores, testlet_hessian = _compute_testlet_terms(likelihood, theta_counts, xi_counts)
        np.add.at(hessian, np.ix_(part_columns, part_columns), testlet_hessian)
        collector.add_testlet_rows(scores, part_columns)

    return -hessian[:size, :size], None if collector.is_empty else collector.build_row_scores()


class _RowScoreCollector:
    """A builder of `RowScores`. The parts must be added in table row order."""

    def __init__(self) -> None:
        self._values: list[Floats] = []
        self._columns: list[Ints] = []
        self._entries: list[Ints] = []
        self._row_lengths: list[Ints] = []
        self._entry_count = 0

    @property
    def is_empty(self) -> bool:
        """Whether no row has a score."""
        return not self._values

    def add_standalone_rows(self, likelihood: PartLikelihood, item_columns: Ints) -> None:
        """Store one entry per response code and parameter, shared by all rows that contain the code."""
        part, width = likelihood.part, likelihood.derivatives.width
        gradients = likelihood.derivatives.compute_code_gradients()
        entries = part.response_codes[:, None] * width + np.arange(width)
        self._row_lengths.append(np.diff(part.starts) * width)
        self._append_entries(gradients, item_columns[part.codes.item_of_code].ravel(), entries.ravel())

    def add_testlet_rows(self, scores: Floats, columns: Ints) -> None:
        """Store one entry per row and parameter; ``scores`` has shape (rows, parameters, abilities)."""
        row_count = len(scores)
        self._row_lengths.append(np.full(row_count, len(columns)))
        self._append_entries(scores, np.tile(columns, row_count), np.arange(row_count * len(columns)))

    def add_empty_rows(self, row_count: int) -> None:
        """Add rows that depend only on omitted parameters."""
        self._row_lengths.append(np.zeros(row_count, int))

    def build_row_scores(self) -> RowScores:
        """Concatenate the parts, without the entries of omitted parameters."""
        entries, columns = np.concatenate(self._entries), np.concatenate(self._columns)
        retained_mask = columns[entries] >= 0
        row_starts = np.cumulative_sum(np.concatenate(self._row_lengths), include_initial=True)
        retained_starts = np.cumulative_sum(retained_mask, include_initial=True)[row_starts]
        return RowScores(retained_starts, entries[retained_mask], columns, np.concatenate(self._values))

    def _append_entries(self, values: Floats, columns: Ints, local_entries: Ints) -> None:
        """Append one part's values, and offset the entry indices that refer to them."""
        self._values.append(values.reshape(len(columns), -1))
        self._columns.append(columns)
        self._entries.append(self._entry_count + local_entries)
        self._entry_count += len(columns)


def _compute_testlet_terms(
    likelihood: PartLikelihood, theta_counts: Floats, xi_counts: Floats
) -> tuple[Floats, Floats]:
    """Apply Louis's identity to xi. The parameters are those of the items, followed by the variance.

    Returns the score of each sub-pattern given theta, shape (rows, parameters, abilities), and the
    testlet's expected Hessian given theta, less the per-item Hessians.
    """
    part, quadrature, derivatives = likelihood.part, likelihood.quadrature, likelihood.derivatives
    assert quadrature is not None
    row_count, ability_count = theta_counts.shape
    node_count = len(quadrature.nodes)
    item_size = len(part.item_indices) * derivatives.width
    item_block, variance_index = slice(item_size), item_size

    # A missing response has the extra code `code_count`, whose gradient is zero.
    code_gradients = np.pad(derivatives.compute_code_gradients(), ((0, 1), (0, 0), (0, 0)))
    dense_codes = np.full((row_count, len(part.item_indices)), part.codes.code_count)
    row_of_response = np.repeat(np.arange(row_count), np.diff(part.starts))
    dense_codes[row_of_response, part.codes.item_of_code.take(part.response_codes)] = part.response_codes

    variance_weights = quadrature.differentiate_by_variance()
    scores = np.empty((row_count, item_size + 1, ability_count))
    scores[:, variance_index] = likelihood.xi_likelihoods @ variance_weights.T
    hessian = np.zeros((item_size + 1, item_size + 1))
    block_size = max(1, _BLOCK_CELLS // (item_size * node_count))
    for first_row in range(0, row_count, block_size):
        rows = slice(first_row, first_row + block_size)
        xi_scores = code_gradients[dense_codes[rows]].reshape(-1, item_size, node_count)
        weighted_scores = (xi_scores * likelihood.xi_likelihoods[rows, None]).reshape(-1, node_count)
        scores[rows, item_block] = (weighted_scores @ quadrature.weights.T).reshape(
            -1, item_size, ability_count
        )
        scores[rows] /= likelihood.theta_likelihoods[rows, None]
        hessian[item_block, item_block] += _compute_gram_matrix(xi_scores, xi_counts[rows])
        hessian -= _compute_gram_matrix(scores[rows], theta_counts[rows])

    count_derivatives = likelihood.compute_xi_counts(theta_counts, variance_weights)
    cross_terms = derivatives.compute_gradient(likelihood.compute_code_counts(count_derivatives)).ravel()
    hessian[item_block, variance_index] += cross_terms
    hessian[variance_index, item_block] += cross_terms
    second_derivative_weights = quadrature.differentiate_twice_by_variance()
    hessian[variance_index, variance_index] += likelihood.compute_xi_counts(
        theta_counts, second_derivative_weights
    ).sum()
    return scores, hessian


def _compute_gram_matrix(vectors: Floats, weights: Floats) -> Floats:
    """Sum the outer products of ``vectors`` (rows, parameters, nodes) with ``weights`` (rows, nodes)."""
    scaled = np.multiply(vectors.transpose(1, 0, 2), np.sqrt(weights), order="C")
    scaled = scaled.reshape(vectors.shape[1], -1)
    return scaled @ scaled.T

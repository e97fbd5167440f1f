"""The observed information of the multidimensional model: the exact Hessian of its EP log-likelihood.

That log-likelihood is the value, at a stationary point in the natural parameters of the sites and cavities,
of

    log Z_q(sites; R) + sum_d log Z_tilted(cavity_d; items_d) - sum_d log Z_normal(site_d + cavity_d)

By the implicit function theorem its Hessian is ``H - C' S^-1 C``. H is the Hessian at fixed natural
parameters, which for the items is Louis's identity within each dimension. S is the Hessian in the natural
parameters, and C holds the mixed derivatives. With the sufficient statistics ``u`` and ``(u^2 - 1) / sqrt 2``
of each standardized posterior, which are orthonormal under q,

    S = [[Cov_q - I, -I], [-I, Cov_tilted - I]]
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.multidimensional.likelihood import JointLikelihood
from cutline.irt.multidimensional.patterns import PatternChunk
from cutline.irt.multidimensional.propagation import JointPosteriors
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import scatter_add_rows
from cutline.numerics.parallel import BLOCK_CELLS, map_threaded


class _MixedDerivatives(NamedTuple):
    """A block of C: its rows, its columns, and its values, shape (patterns, rows, columns)."""

    rows: slice
    columns: Ints
    values: Floats


def compute_joint_information(likelihood: JointLikelihood, x: Floats) -> Floats:
    """Compute the negative Hessian of the log-posterior.

    Parameters
    ----------
    likelihood
        The responses and the grid.
    x
        The free parameters.

    Returns
    -------
    numpy.ndarray
        The matrix for the item parameters of ``x``, followed by the correlations above the diagonal.
    """
    parameters = likelihood.parameters
    derivatives = likelihood.differentiate_items(x, likelihood.nodes)
    compute_chunk = partial(
        _compute_chunk_hessian,
        likelihood,
        parameters.compute_correlations(x),
        [dimension.curves.log_probabilities for dimension in derivatives],
        [np.pad(dimension.compute_code_gradients(), ((0, 1), (0, 0), (0, 0))) for dimension in derivatives],
        [dimension.compute_hessian for dimension in derivatives],
    )
    hessian = reduce(add, map_threaded(compute_chunk, likelihood.chunks + likelihood.pseudo_chunks))
    curvatures = [item_map.compute_log_prior(part).curvature for item_map, part in parameters.split_vector(x)]
    return np.diag(np.concatenate([*curvatures, np.zeros(len(parameters.pairs[0]))])) - hessian


def _compute_chunk_hessian(
    likelihood: JointLikelihood,
    correlations: Floats,
    log_probabilities: Sequence[Floats],
    code_gradients: Sequence[Floats],
    hessian_functions: Sequence[Callable[[Floats], Floats]],
    chunk: PatternChunk,
) -> Floats:
    """Return one chunk's Hessian of the log-likelihood. Each ``code_gradients`` ends in a row of zeros."""
    parameters, weights = likelihood.parameters, chunk.weights
    posteriors = chunk.compute_posteriors(log_probabilities, likelihood.nodes, correlations)
    site_count = 2 * len(correlations)
    size = parameters.item_size + len(parameters.pairs[0])
    hessian = np.zeros((size + 1, size + 1))  # The last row and column receive the padding.

    correlation_hessian, correlation_derivatives = _differentiate_correlations(posteriors, parameters.pairs)
    correlation_columns = np.arange(parameters.item_size, size)
    hessian[np.ix_(correlation_columns, correlation_columns)] = np.tensordot(weights, correlation_hessian, 1)
    blocks = [_MixedDerivatives(slice(site_count), correlation_columns, correlation_derivatives)]

    natural_hessians = _build_natural_hessians(posteriors)
    for d, (item_map, part) in enumerate(zip(parameters.maps, parameters.slices, strict=True)):
        marginals = posteriors.marginals[d]
        standardized = (likelihood.nodes - posteriors.means[:, d, None]) / posteriors.sds[:, d, None]
        statistics = np.stack([standardized, (standardized**2 - 1) / np.sqrt(2)], axis=1)
        statistics -= statistics @ marginals[:, :, None]
        weighted_statistics = statistics * marginals[:, None]
        cavity = slice(site_count + 2 * d, site_count + 2 * d + 2)
        natural_hessians[:, cavity, cavity] += weighted_statistics @ statistics.mT

        item_columns = np.where(item_map.item_indices >= 0, item_map.item_indices + part.start, size)
        code_counts = scatter_add_rows(
            *chunk.rows[d], marginals * weights[:, None], item_map.codes.code_count
        )
        np.add.at(
            hessian, (item_columns[:, :, None], item_columns[:, None]), hessian_functions[d](code_counts)
        )
        items, dense_codes = _expand_rows(*chunk.rows[d], item_map.codes)
        if len(items):
            score_covariance, mixed = _compute_score_covariances(
                code_gradients[d], dense_codes, marginals, weighted_statistics, weights
            )
            columns = item_columns[items].ravel()
            np.add.at(hessian, np.ix_(columns, columns), score_covariance)
            blocks.append(_MixedDerivatives(cavity, columns, mixed))

    inverses = np.linalg.inv(natural_hessians) * weights[:, None, None]
    for left in blocks:
        for right in blocks:
            responses = inverses[:, left.rows, right.rows] @ right.values
            product = np.tensordot(left.values, responses, axes=([0, 1], [0, 1]))
            np.subtract.at(hessian, np.ix_(left.columns, right.columns), product)
    return hessian[:size, :size]


def _build_natural_hessians(posteriors: JointPosteriors) -> Floats:
    """Return S without ``Cov_tilted``. The sites precede the cavities; each has two adjacent statistics."""
    sds = posteriors.sds
    correlations = posteriors.covariances / (sds[:, :, None] * sds[:, None])
    site_count = 2 * sds.shape[1]
    hessians = np.tile(-np.eye(site_count), (len(sds), 2, 2))
    hessians[:, 0:site_count:2, 0:site_count:2] += correlations
    hessians[:, 1:site_count:2, 1:site_count:2] += correlations**2
    return hessians


def _differentiate_correlations(
    posteriors: JointPosteriors, pairs: tuple[Ints, ...]
) -> tuple[Floats, Floats]:
    """Return each pattern's H for the correlations, and the derivatives of q's statistics by them."""
    first, second = pairs
    residuals, precisions = posteriors.compute_site_residuals()

    def multiply_residuals(matrices: Floats) -> Floats:
        """Return ``matrices (dR / dr) residuals``, with a column for each correlation ``r``."""
        left_part = matrices[:, :, first] * residuals[:, None, second]
        return left_part + matrices[:, :, second] * residuals[:, None, first]

    residual_changes = -multiply_residuals(precisions)
    first_rows, second_rows = precisions[:, first], precisions[:, second]
    hessians = (
        residual_changes[:, first] * residuals[:, second, None]
        + residual_changes[:, second] * residuals[:, first, None]
        + first_rows[:, :, first] * second_rows[:, :, second]
        + first_rows[:, :, second] * second_rows[:, :, first]
    )
    sensitivities = np.eye(residuals.shape[1]) - posteriors.covariances * posteriors.precisions[:, None]
    sensitivities /= posteriors.sds[:, :, None]
    variance_changes = np.sqrt(2) * sensitivities[:, :, first] * sensitivities[:, :, second]
    changes = np.stack([multiply_residuals(sensitivities), variance_changes], axis=2)
    return hessians, changes.reshape(len(residuals), -1, len(first))


def _expand_rows(starts: Ints, response_codes: Ints, codes: ResponseCodes) -> tuple[Ints, Ints]:
    """Return the items that have responses, and a matrix of their codes with ``code_count`` for none."""
    items, columns = np.unique(codes.item_of_code[response_codes], return_inverse=True)
    dense_codes = np.full((len(starts) - 1, len(items)), codes.code_count)
    dense_codes[np.repeat(np.arange(len(dense_codes)), np.diff(starts)), columns] = response_codes
    return items, dense_codes


def _compute_score_covariances(
    code_gradients: Floats, dense_codes: Ints, marginals: Floats, weighted_statistics: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the summed tilted covariance of the item scores, and each pattern's with the statistics."""
    node_count = marginals.shape[1]
    size = dense_codes.shape[1] * code_gradients.shape[1]
    covariance, mixed = np.zeros((size, size)), np.empty((len(weights), 2, size))
    gradients_by_node = np.ascontiguousarray(code_gradients.transpose(2, 0, 1))
    block_size = max(8, BLOCK_CELLS // (size * node_count))
    for first in range(0, len(weights), block_size):
        block = slice(first, first + block_size)
        support = np.flatnonzero(marginals[block].max(axis=0) > 1e-9)
        nodes = slice(support[0], support[-1] + 1)
        probabilities = marginals[block, nodes]
        scores = (
            gradients_by_node[nodes].take(dense_codes[block], axis=1).reshape(-1, len(probabilities), size)
        )
        scores = scores.transpose(1, 0, 2)
        scores -= probabilities[:, None] @ scores
        mixed[block] = weighted_statistics[block, :, nodes] @ scores
        scores *= np.sqrt(probabilities * weights[block, None])[:, :, None]
        stacked_scores = scores.transpose(1, 0, 2).reshape(-1, size)
        covariance += stacked_scores.T @ stacked_scores
    return covariance, mixed

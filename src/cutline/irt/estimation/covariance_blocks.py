"""The covariance matrix of the estimates: the inverse of the observed information plus prior curvature.

A large problem is inverted in diagonal blocks. The inverse of a block is conditional on the other blocks,
so it omits the uncertainty of the origin and unit of the ability scale. That uncertainty is added as a
low-rank term ``D C D'``. The columns of D are the directions that shift and rescale the whole scale, and C
is the inverse of the information along them. With groups, D also has the directions of their means and SDs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from cutline.irt.estimation.estimate import CovarianceBlock
from cutline.irt.estimation.likelihood import ModelParameters, PosteriorExpectations, QuadratureGrid
from cutline.irt.estimation.multiple_group import GroupParameters
from cutline.irt.estimation.observed_information import compute_observed_information
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.estimation.pattern_index import PatternIndex
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.covariance import invert_information
from cutline.numerics.parallel import map_threaded
lazy from cutline.irt.estimation.sandwich import compute_score_products

FULL_COVARIANCE_LIMIT = 3_000
"""With more free parameters than this, the information is inverted in blocks of about half as many."""
_DIFFERENCE_STEP = 1e-4

type _Chunk = tuple[PatternIndex, QuadratureGrid, Floats | None]
"""A chunk of examinees, its grid, and its E-step counts if they are precomputed."""
type _ChunkMatrix = Callable[[PatternIndex, ModelParameters, QuadratureGrid, Ints], Floats]
"""`compute_observed_information` or `compute_score_products`."""


def compute_covariance_blocks(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, x: Floats, free_mask: Bools
) -> list[CovarianceBlock]:
    """Compute the inverse information, which without weights is the covariance of the estimates.

    Parameters
    ----------
    optimizer
        The responses and the grid. Blockwise inversion uses up to eight likelihood evaluations per group.
    parameters
        The layout and priors of ``x``.
    x
        The estimates.
    free_mask
        The entries of ``x`` that have no active bound. The others are treated as known.

    Returns
    -------
    list of CovarianceBlock
        One block, or several if ``x`` has more than `FULL_COVARIANCE_LIMIT` entries.
    """
    values = parameters.unpack_vector(x)
    prior_curvature = parameters.compute_log_prior(x).curvature
    partition = list(_partition_parameters(parameters, optimizer.testlets, free_mask))
    is_blockwise = len(partition) > 1

    if isinstance(parameters, GroupParameters) and not is_blockwise:
        (indices,) = partition
        information = compute_group_information(optimizer, parameters, x)[np.ix_(indices, indices)]
        return [CovarianceBlock(indices, invert_information(information).covariance)]

    def prepare_chunk(chunk: tuple[PatternIndex, QuadratureGrid]) -> _Chunk:
        """Run the E-step in advance if several blocks will need it."""
        pattern_index, grid = chunk
        counts = PosteriorExpectations(pattern_index, values, grid).counts if is_blockwise else None
        return pattern_index, grid, counts

    def compute_chunk_information(columns: Ints, chunk: _Chunk) -> Floats:
        pattern_index, grid, counts = chunk
        return compute_observed_information(pattern_index, values, grid, columns, counts)

    chunks = list(map_threaded(prepare_chunk, optimizer.list_chunks(parameters, x)))
    blocks = []
    for indices in partition:
        terms = map_threaded(partial(compute_chunk_information, _map_columns(parameters, indices)), chunks)
        information = reduce(add, terms, np.diag(prior_curvature[indices]))
        blocks.append(CovarianceBlock(indices, invert_information(information).covariance))
    if not is_blockwise:
        return blocks

    if isinstance(parameters, GroupParameters):
        indices = parameters.size + np.flatnonzero(free_mask[parameters.distribution_block])
        blocks.append(CovarianceBlock(indices, np.zeros((len(indices), len(indices)))))
    directions, scale_covariance = _estimate_scale_uncertainty(optimizer, parameters, x, free_mask)
    for block in blocks:
        if block.matrix is not None and scale_covariance is not None:
            block.matrix[:] += directions[block.indices] @ scale_covariance @ directions[block.indices].T
    return blocks


def compute_sandwich_blocks(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, x: Floats, blocks: list[CovarianceBlock]
) -> list[CovarianceBlock]:
    """Convert the inverse information of a weighted fit to the covariance of its estimates.

    Parameters
    ----------
    optimizer, parameters, x
        As in `compute_covariance_blocks`.
    blocks
        The result of that function.

    Returns
    -------
    list of CovarianceBlock
        The sandwich covariances (see `cutline.irt.estimation.sandwich`). Several blocks lack the cross terms
        of the sandwich, and are multiplied by the design effect instead.
    """
    if len(blocks) > 1:
        return [
            block if block.matrix is None else replace(block, matrix=block.matrix * optimizer.design_effect)
            for block in blocks
        ]
    (block,) = blocks
    if block.matrix is None:
        return blocks
    products = compute_gradient_covariance(optimizer, parameters, x)[np.ix_(block.indices, block.indices)]
    return [replace(block, matrix=block.matrix @ products @ block.matrix)]


def compute_group_information(
    optimizer: LikelihoodOptimizer, parameters: GroupParameters, x: Floats
) -> Floats:
    """Compute the negative Hessian of the log-posterior, including the rows of fixed parameters.

    Parameters
    ----------
    optimizer
        The responses and the grid. It is evaluated once, at ``x``.
    parameters
        The layout and priors of ``x``.
    x
        The parameter vector.

    Returns
    -------
    numpy.ndarray
        The matrix, shape (len(x), len(x)).
    """
    optimizer.evaluate_objective(parameters, x)
    information = np.diag(np.pad(parameters.compute_log_prior(x).curvature, (0, len(x) - parameters.size)))
    for standardization, matrix, evaluation in zip(
        parameters.list_standardizations(x),
        _sum_group_matrices(compute_observed_information, optimizer, parameters, x),
        optimizer.group_evaluations,
        strict=True,
    ):
        information += standardization.transform_information(matrix, evaluation.gradient)
    return information


def compute_gradient_covariance(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, x: Floats
) -> Floats:
    """Compute B of the sandwich covariance, including the rows of fixed parameters.

    Parameters
    ----------
    optimizer
        The responses and the grid.
    parameters
        The layout and priors of ``x``.
    x
        The parameter vector.

    Returns
    -------
    numpy.ndarray
        The matrix, shape (len(x), len(x)).
    """
    prior_curvature = np.maximum(parameters.compute_log_prior(x).curvature, 0)
    products = np.diag(np.pad(prior_curvature, (0, len(x) - parameters.size)))
    matrices = _sum_group_matrices(compute_score_products, optimizer, parameters, x)
    if not isinstance(parameters, GroupParameters):
        np.add.at(products, np.ix_(parameters.columns, parameters.columns), next(matrices))
        return products
    for standardization, matrix in zip(parameters.list_standardizations(x), matrices, strict=True):
        products += standardization.transform_products(matrix)
    return products


def _sum_group_matrices(
    compute_matrix: _ChunkMatrix, optimizer: LikelihoodOptimizer, parameters: ParameterMap, x: Floats
) -> Iterator[Floats]:
    """Yield each group's sum over its chunks, over the full vector on its standard scale."""

    def compute_chunk_matrix(values: ModelParameters, pattern_index: PatternIndex) -> Floats:
        return compute_matrix(pattern_index, values, optimizer.grid, np.arange(len(parameters.columns)))

    for group, values in enumerate(parameters.unpack_groups(x)):
        pattern_indexes = optimizer.select_group_chunks(optimizer.pattern_indexes, group)
        yield reduce(add, map_threaded(partial(compute_chunk_matrix, values), pattern_indexes))


def _map_columns(parameters: ParameterMap, indices: Ints) -> Ints:
    """Return the position in ``indices`` of each entry of the full vector, or -1."""
    index_in_block = np.full(parameters.size, -1)
    index_in_block[indices] = np.arange(len(indices))
    return index_in_block[parameters.columns]


def _partition_parameters(
    parameters: ParameterMap, testlets: Sequence[Ints], free_mask: Bools
) -> Iterator[Ints]:
    """Yield the free indices of each block. A testlet is never split; shared parameters are in all blocks."""
    if parameters.size <= FULL_COVARIANCE_LIMIT:
        yield np.flatnonzero(free_mask)
        return
    block_of_item = parameters.intercept_indices * 2 // FULL_COVARIANCE_LIMIT
    block_of_testlet = np.empty(len(testlets), int)
    for testlet, item_indices in enumerate(testlets):
        block_of_item[item_indices] = block_of_testlet[testlet] = block_of_item[item_indices[0]]
    parameter_counts = np.diff(parameters.layout.offsets)
    block_of_column = np.concatenate((np.repeat(block_of_item, parameter_counts), block_of_testlet))
    for block in np.unique(block_of_column):
        in_block = parameters.is_shared.copy()
        in_block[parameters.columns[block_of_column == block]] = True
        yield np.flatnonzero(in_block & free_mask[: parameters.size])


def _estimate_scale_uncertainty(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, x: Floats, free_mask: Bools
) -> tuple[Floats, Floats | None]:
    """Return D and C of the module docstring, by central differences of the gradient. C may be None."""
    shift, rescaling = parameters.compute_scale_directions(x)
    # A common slope is the unit of the scale, and every block already contains it.
    directions = np.column_stack([shift] if parameters.model.has_common_slope else [shift, rescaling])
    directions *= free_mask[:, None]
    if isinstance(parameters, GroupParameters):
        # A group's mean or SD can move alone, or together with the items that mostly this group answered.
        linked, _ = parameters.compute_group_directions(x, optimizer.group_evaluations)
        alone = np.eye(len(linked), len(x), parameters.size)
        is_free = free_mask[parameters.distribution_block]
        directions = np.vstack((directions.T, linked[is_free], alone[is_free])) * free_mask
        basis, singular_values, _ = np.linalg.svd(directions.T, full_matrices=False)
        directions = basis[:, singular_values > 1e-6 * singular_values[0]]
    gradient_differences = [
        optimizer.evaluate_objective(parameters, x - step).gradient
        - optimizer.evaluate_objective(parameters, x + step).gradient
        for step in _DIFFERENCE_STEP * directions.T
    ]
    information = np.array(gradient_differences) @ directions / (2 * _DIFFERENCE_STEP)
    return directions, invert_information(information).covariance

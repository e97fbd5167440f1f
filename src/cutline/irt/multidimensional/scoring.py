"""Ability estimates on each dimension of a multidimensional bank.

The moments are those of expectation propagation. They are corrected by importance sampling only for the
patterns with two posteriors that are both correlated and far from normal, where its error is not negligible.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cutline.data.responses import Responses
from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.models.registry import build_bank_items
from cutline.irt.multidimensional.importance_sampling import NODES_PER_SPACING, ImportanceSampler
from cutline.irt.multidimensional.patterns import (
    INITIAL_GRID_LIMIT,
    PatternChunk,
    build_nodes,
    compress_patterns,
    estimate_min_posterior_sd,
)
from cutline.irt.multidimensional.propagation import JointPosteriors, propagate_expectations
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.parallel import limit_blas_threads, map_threaded

_SPACING_IN_SDS = 0.8
_MAX_EDGE_PROBABILITY = 1e-7
_MAX_NODES = 2_000
_SAMPLE_SIZE = 8_192
_MAX_UNCORRECTED_DEPARTURE = 0.005


class _Grid(NamedTuple):
    """Standardized abilities, and for each dimension the log-probability of each response code at them."""

    nodes: Floats
    log_probabilities: list[Floats]


class AbilityEstimates(NamedTuple):
    """Estimates of shape (examinees, dimensions), with NaN where ``response_counts`` is 0.

    Attributes
    ----------
    means, sds
        The estimates, and their posterior SDs or standard errors.
    response_counts
        The number of responses on each dimension.
    """

    means: Floats
    sds: Floats
    response_counts: Ints

    @staticmethod
    def allocate_arrays(examinee_count: int, dimension_count: int) -> AbilityEstimates:
        """Build the estimates of examinees who have no responses.

        Parameters
        ----------
        examinee_count, dimension_count
            The shape of the arrays.

        Returns
        -------
        AbilityEstimates
            New arrays, to be filled.
        """
        shape = (examinee_count, dimension_count)
        return AbilityEstimates(np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, int))


def split_responses(bank: Bank, responses: Responses) -> dict[int, Responses]:
    """Split responses by dimension.

    Parameters
    ----------
    bank
        A multidimensional bank.
    responses
        Responses whose ``items`` equal the bank's.

    Returns
    -------
    dict
        The responses to the items of each dimension that has any, by its index.
    """
    parts = {
        dimension: responses.with_items(
            [bank.items[row] for row in np.flatnonzero(bank.dimension_indices == dimension)]
        )
        for dimension in np.unique(bank.dimension_indices).tolist()
    }
    return {dimension: part for dimension, part in parts.items() if len(part.answers)}


def compute_posterior_moments(
    bank: Bank, responses: Responses, prior_mean: float | None = None, prior_sd: float | None = None
) -> AbilityEstimates:
    """Compute the mean and SD of each ability under the joint posterior.

    Parameters
    ----------
    bank
        A multidimensional bank.
    responses
        Responses whose ``items`` equal the bank's.
    prior_mean, prior_sd
        Values for every dimension that replace the bank's. The correlations are always the bank's.

    Returns
    -------
    AbilityEstimates
        The moments. A dimension without responses has none, although the others would predict it.

    Raises
    ------
    InputError
        If the prior is so wide or so distant that the grid would exceed its size limit.
    """
    assert bank.dimensions is not None
    estimates = AbilityEstimates.allocate_arrays(len(responses.persons), len(bank.dimensions))
    parts = split_responses(bank, responses)
    if not parts:
        return estimates
    tested = list(parts)
    mean = bank.ability_mean if prior_mean is None else prior_mean
    sds = bank.dimensions.sds[tested] if prior_sd is None else np.full(len(tested), prior_sd)
    correlations = bank.dimensions.correlations[np.ix_(tested, tested)]
    bank_items = build_bank_items(bank)
    items = [bank_items[np.flatnonzero(bank.dimension_indices == dimension)] for dimension in tested]
    chunks, pattern_of_examinee = compress_patterns(list(parts.values()))
    sampler = ImportanceSampler(len(tested), _SAMPLE_SIZE, 1)

    limit = INITIAL_GRID_LIMIT + 1
    while True:
        populations = [(mean, sd) for sd in sds]
        min_sd = estimate_min_posterior_sd(items, list(parts.values()), correlations, populations, limit - 2)
        if 2 * limit > _MAX_NODES * _SPACING_IN_SDS * min_sd:
            raise InputError(
                f"A prior with mean {mean:g} and SD {sds.max():g} does not suit the items of this"
                " multidimensional bank. Specify prior_mean and prior_sd on the scale of their difficulties."
            )
        grids = []
        for spacing in (_SPACING_IN_SDS * min_sd, min_sd / NODES_PER_SPACING):
            nodes = build_nodes(limit, spacing)
            curves = [
                item_set.compute_curves(mean + sd * nodes) for item_set, sd in zip(items, sds, strict=True)
            ]
            grids.append(_Grid(nodes, [dimension.log_probabilities for dimension in curves]))
        with limit_blas_threads():
            summaries = map_threaded(partial(_summarize_chunk, grids, correlations, sampler), chunks)
            means, posterior_sds, edge_probabilities = np.concatenate(list(summaries), axis=1)
        if edge_probabilities.max() < _MAX_EDGE_PROBABILITY:
            break
        limit *= 1.5

    estimates.means[:, tested] = mean + sds * means[pattern_of_examinee]
    estimates.sds[:, tested] = sds * posterior_sds[pattern_of_examinee]
    estimates.response_counts[:, tested] = np.column_stack([part.answered for part in parts.values()])
    estimates.means[estimates.response_counts == 0] = estimates.sds[estimates.response_counts == 0] = np.nan
    return estimates


def _summarize_chunk(
    grids: list[_Grid], correlations: Floats, sampler: ImportanceSampler, chunk: PatternChunk
) -> Floats:
    """Return the standardized means, SDs and masses at the end nodes, shape (3, patterns, dimensions)."""
    grid, fine_grid = grids
    chunk.sites[:] = 0  # Sites that were fitted on a truncated grid are a poor start.
    posteriors = chunk.compute_posteriors(grid.log_probabilities, grid.nodes, correlations)
    summary = np.stack([posteriors.means, posteriors.sds, posteriors.marginals[:, :, [0, -1]].sum(axis=2).T])
    patterns = np.flatnonzero(_measure_departures(posteriors, grid.nodes) > _MAX_UNCORRECTED_DEPARTURE)
    if len(patterns):
        selected, nodes = chunk.select_patterns(patterns), fine_grid.nodes
        log_likelihoods = selected.compute_log_likelihoods(fine_grid.log_probabilities)
        posteriors = propagate_expectations(log_likelihoods, nodes, correlations, selected.sites)
        marginals = (
            posteriors.marginals + sampler.compute_corrections(posteriors, log_likelihoods, nodes).marginals
        )
        means = marginals @ nodes
        summary[:2, patterns] = means.T, np.sqrt(marginals @ nodes**2 - means**2).T
    return summary


def _measure_departures(posteriors: JointPosteriors, nodes: Floats) -> Floats:
    """Return each pattern's largest product of two abilities' non-normality and cubed correlation."""
    sds = posteriors.sds
    standardized = (nodes - posteriors.means.T[:, :, None]) / sds.T[:, :, None]
    weighted_cubes = posteriors.marginals * standardized * standardized * standardized
    skewness, kurtosis = weighted_cubes.sum(axis=2), np.vecdot(weighted_cubes, standardized) - 3
    departures = (np.abs(skewness) + np.abs(kurtosis) / 2).T
    correlations = np.abs(posteriors.covariances) / (sds[:, :, None] * sds[:, None])
    products = correlations**3 * departures[:, :, None] * departures[:, None]
    return np.triu(products, 1).max(axis=(1, 2))

"""The joint posterior of several abilities, as a deterministic importance sample.

Each item measures one dimension, so the likelihood is a product of one factor per dimension. Expectation
propagation (Minka, 2001) replaces each factor by a Gaussian site. A fixed lattice rule with logistic tails is
mapped onto that approximation, and each point is weighted by the factors over their sites. No matrix is
inverted, so the prior may be singular, and no sum depends on a batch or on BLAS.
"""

import math
from typing import NamedTuple

import numpy as np

from cutline.numerics.arrays import Floats
from cutline.numerics.jit import inner, kernel

POINT_COUNT = 4096
_GENERATING_VECTOR = (1, 1557, 1741, 1449, 1873, 1009)
"""A rank-1 lattice that minimizes the criterion P2, with weights 0.25, component by component."""
_LATTICE_SHIFT = (1697, 2998, 967, 2645, 1297, 3503)
"""Without it one point is in the far corner, where guessing can give it nearly all of the weight."""
_LOGISTIC_SCALE = 0.65
"""The proposal's SD is then 1.18 times that of the Gaussian approximation."""
_SWEEP_COUNT = 3

# The columns of a posterior summary. The means, SDs and tail probabilities of the dimensions follow them.
FAIL_LOSS, PASS_LOSS, P_MASTER, COMPOSITE_MEAN, COMPOSITE_SD, SCALAR_COUNT = range(6)


class JointModel(NamedTuple):
    """The prior, the pass region and the loss of a multidimensional test."""

    mean: Floats
    """The prior mean of each ability."""
    covariance: Floats
    """Their prior covariance matrix, which may be singular."""
    grid_starts: Floats
    """The first node of each dimension's grid of log-likelihoods."""
    grid_steps: Floats
    """The spacing of each grid."""
    cuts: Floats
    """One for each dimension. Under a compensatory rule they all equal the cut of the weighted sum."""
    weights: Floats
    """The weights of a compensatory rule, which sum to 1; empty for a conjunctive rule."""
    is_linear: bool
    """Whether the cost of an error is multiplied by the absolute margin."""
    false_pass: float
    """The cost of passing a nonmaster."""
    false_fail: float
    """The cost of failing a master."""
    deviates: Floats
    """Shape (points, dimensions): the standardized points of the proposal."""
    log_ratios: Floats
    """The log of the standard normal density over the proposal's, at each point."""


class JointSample(NamedTuple):
    """Weighted points that represent one posterior."""

    abilities: Floats
    """Shape (points, dimensions)."""
    terms: Floats
    """Shape (points, 3): each point's weight times the loss of failing, the loss of passing, and 1."""


def build_proposal(dimension_count: int) -> tuple[Floats, Floats]:
    """Return the fields ``deviates`` and ``log_ratios`` of a model of ``dimension_count`` abilities."""
    lattice = (np.outer(np.arange(POINT_COUNT), _GENERATING_VECTOR) + _LATTICE_SHIFT) % POINT_COUNT
    uniforms = (lattice[:, :dimension_count] + 0.5) / POINT_COUNT
    deviates = _LOGISTIC_SCALE * np.log(uniforms / (1 - uniforms))
    return deviates, (-(deviates**2) / 2 - np.log(uniforms * (1 - uniforms))).sum(axis=1)


def summarize_joint_posterior(model: JointModel, log_likelihoods: Floats, summary: Floats) -> JointSample:
    """Sample one candidate's posterior, and compute its expectations.

    Parameters
    ----------
    model
        The test's prior and loss.
    log_likelihoods
        Shape (dimensions, nodes): the log-likelihood of each dimension's responses on its grid.
    summary
        Receives the `SCALAR_COUNT` scalars, and then every dimension's mean, SD and probability of reaching
        its cut, in three blocks.

    Returns
    -------
    JointSample
        The points, whose weights sum to 1.
    """
    dimension_count = len(model.mean)
    sample = JointSample(np.empty((POINT_COUNT, dimension_count)), np.empty((POINT_COUNT, 3)))
    vectors, root = np.zeros((4, dimension_count)), np.zeros_like(model.covariance)
    vectors[0] = model.mean
    _draw_sample(model, log_likelihoods, vectors, model.covariance.copy(), root, sample, summary)
    return sample


@inner
def _compute_margin(cuts: Floats, weights: Floats, abilities: Floats, row: int) -> float:
    """Return the margin of ``abilities[row]``, as `compute_margins` defines it."""
    total, smallest = 0.0, np.inf
    for dimension in range(len(cuts)):
        excess = abilities[row, dimension] - cuts[dimension]
        smallest = min(smallest, excess)
        total += weights[dimension] * excess if len(weights) else min(excess, 0.0) ** 2
    if len(weights):
        return total
    return smallest if smallest >= 0 else -math.sqrt(total)


@kernel
def compute_margins(cuts: Floats, weights: Floats, abilities: Floats, margins: Floats) -> None:
    """Compute how far each ability vector lies inside the pass region, or outside it if negative.

    Parameters
    ----------
    cuts, weights
        As in `JointModel`.
    abilities
        Shape (vectors, dimensions).
    margins
        Receives the weighted sum minus its cut or, for a conjunctive rule, the signed Euclidean distance to
        the boundary of the region.
    """
    for row in range(len(margins)):
        margins[row] = _compute_margin(cuts, weights, abilities, row)


@inner
def _update_site(
    model: JointModel, log_likelihoods: Floats, dimension: int, vectors: Floats, covariance: Floats
) -> None:
    """Match one dimension's site to its likelihood, and update the approximation by a rank-1 term."""
    mean, precisions, shifts, column = vectors[0], vectors[1], vectors[2], vectors[3]
    start, step = model.grid_starts[dimension], model.grid_steps[dimension]
    variance = covariance[dimension, dimension]
    cavity_precision = 1 / variance - precisions[dimension]
    cavity_shift = mean[dimension] / variance - shifts[dimension]
    peak, mass, first_moment, second_moment = -np.inf, 0.0, 0.0, 0.0
    for is_second_pass in range(2):
        for node in range(log_likelihoods.shape[1]):
            ability = start + step * node
            value = log_likelihoods[dimension, node] + ability * (
                cavity_shift - cavity_precision * ability / 2
            )
            if not is_second_pass:
                peak = max(peak, value)
            elif value > peak - 20:
                weight = math.exp(value - peak)
                mass += weight
                first_moment += weight * ability
                second_moment += weight * ability**2
    tilted_mean = first_moment / mass
    tilted_variance = max(second_moment / mass - tilted_mean**2, step**2 / 4)
    # Guessing can make a site's precision negative. At 0 the approximation is certain to remain proper.
    precision = max(1 / tilted_variance - cavity_precision, 0.0)
    precisions[dimension] = precision
    shifts[dimension] = tilted_mean * (cavity_precision + precision) - cavity_shift
    mean_change = (tilted_mean - mean[dimension]) / variance
    variance_change = (1 / (cavity_precision + precision) - variance) / variance**2
    for row in range(len(mean)):
        column[row] = covariance[row, dimension]
    for row in range(len(mean)):
        mean[row] += mean_change * column[row]
        for other in range(len(mean)):
            covariance[row, other] += variance_change * column[row] * column[other]


@inner
def _factor_semidefinite(covariance: Floats, root: Floats) -> None:
    """Write a Cholesky factor to the zeroed ``root``. The column of a dependent dimension remains 0."""
    for column in range(len(covariance)):
        for row in range(column, len(covariance)):
            residual = covariance[row, column]
            for earlier in range(column):
                residual -= root[row, earlier] * root[column, earlier]
            if row > column:
                root[row, column] = residual / root[column, column]
            elif residual > 1e-6 * covariance[column, column]:
                root[row, column] = math.sqrt(residual)
            else:
                break


@inner
def _interpolate_cubic(values: Floats, row: int, position: float) -> float:
    """Interpolate ``values[row]`` at a fractional index. Beyond the grid the result is constant."""
    position = min(max(position, 1.0), values.shape[1] - 2.000001)
    node = int(position)
    t = position - node
    outer = values[row, node + 2] * (t + 1) - values[row, node - 1] * (t - 2)
    central = values[row, node] * (t - 1) - values[row, node + 1] * t
    return float(outer * t * (t - 1) / 6 + central * (t + 1) * (t - 2) / 2)


@kernel
def _draw_sample(
    model: JointModel,
    log_likelihoods: Floats,
    vectors: Floats,
    covariance: Floats,
    root: Floats,
    sample: JointSample,
    summary: Floats,
) -> None:
    """Fill ``sample`` and ``summary``. ``vectors[0]`` and ``covariance`` start as the prior's moments."""
    dimension_count = len(model.mean)
    for update in range(_SWEEP_COUNT * dimension_count):
        _update_site(model, log_likelihoods, update % dimension_count, vectors, covariance)
    _factor_semidefinite(covariance, root)
    mean, precisions, shifts = vectors[0], vectors[1], vectors[2]
    abilities, terms = sample
    peak = -np.inf
    for point in range(len(terms)):
        log_weight = model.log_ratios[point]
        for dimension in range(dimension_count):
            ability = mean[dimension]
            for column in range(dimension + 1):
                ability += root[dimension, column] * model.deviates[point, column]
            abilities[point, dimension] = ability
            position = (ability - model.grid_starts[dimension]) / model.grid_steps[dimension]
            log_site = ability * (shifts[dimension] - precisions[dimension] * ability / 2)
            log_weight += _interpolate_cubic(log_likelihoods, dimension, position) - log_site
        terms[point, 2] = log_weight
        peak = max(peak, log_weight)
    total = 0.0
    for point in range(len(terms)):
        terms[point, 2] = math.exp(terms[point, 2] - peak)
        total += terms[point, 2]

    for column in range(len(summary)):
        summary[column] = 0
    for point in range(len(terms)):
        weight = terms[point, 2] / total
        margin = _compute_margin(model.cuts, model.weights, abilities, point)
        error = weight * abs(margin) if model.is_linear else weight
        terms[point, FAIL_LOSS] = model.false_fail * error * (margin >= 0)
        terms[point, PASS_LOSS] = model.false_pass * error * (margin < 0)
        terms[point, 2] = weight
        summary[FAIL_LOSS] += terms[point, FAIL_LOSS]
        summary[PASS_LOSS] += terms[point, PASS_LOSS]
        summary[P_MASTER] += weight * (margin >= 0)
        summary[COMPOSITE_MEAN] += weight * margin
        summary[COMPOSITE_SD] += weight * margin**2
        for dimension in range(dimension_count):
            ability, column = abilities[point, dimension], SCALAR_COUNT + dimension
            summary[column] += weight * ability
            summary[column + dimension_count] += weight * ability**2
            summary[column + 2 * dimension_count] += weight * (ability >= model.cuts[dimension])
    summary[COMPOSITE_SD] = math.sqrt(max(summary[COMPOSITE_SD] - summary[COMPOSITE_MEAN] ** 2, 0.0))
    summary[COMPOSITE_MEAN] += model.cuts[0]
    for column in range(SCALAR_COUNT, SCALAR_COUNT + dimension_count):
        variance = summary[column + dimension_count] - summary[column] ** 2
        summary[column + dimension_count] = math.sqrt(max(variance, 0.0))

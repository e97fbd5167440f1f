"""The joint posterior of correlated abilities, by expectation propagation (EP; Minka, 2001).

    L = integral of N(theta; 0, R) prod_d f_d(theta_d) dtheta

Here f_d is the likelihood of the responses on dimension d. EP replaces each f_d by a Gaussian *site*
``exp(shift theta_d - precision theta_d^2 / 2)``, which gives a normal posterior q. The *cavity* of d is the
marginal of q without site d, and the *tilted* distribution is the cavity times f_d. Each site is adjusted
until q and the tilted distribution have equal means and variances.

Every integral is over one dimension, so the cost is linear in their number. The result is exact if the
abilities are uncorrelated. Only rank-one updates of R are used, so R may be singular.
"""

from dataclasses import dataclass

import numpy as np

from cutline.numerics.arrays import Floats
from cutline.numerics.jit import inner, kernel

_TOLERANCE = 1e-7
"""The largest difference between the moments of q and of a tilted distribution, in units of q's SD."""
_UNDAMPED_SWEEPS, _MAX_SWEEPS = 12, 200
_DAMPING = 0.5
_MIN_CAVITY_PRECISION = 0.05
"""A likelihood with guessing can have a negative site precision, and so make another cavity improper."""
_NEGLIGIBLE_LOG_DENSITY = -28.0
_MIN_VARIANCE_IN_SPACINGS = 0.05
"""The floor of a tilted variance. It is active only while the grid is too coarse for a trial step."""


@dataclass(frozen=True, eq=False)
class JointPosteriors:
    """The fixed point of EP for each response pattern.

    Parameters
    ----------
    precisions, shifts
        The natural parameters of the sites, shape (patterns, dimensions).
    means, covariances
        The moments of q, shapes (patterns, dimensions) and (patterns, dimensions, dimensions).
    marginals
        The tilted probability of each node, shape (dimensions, patterns, nodes).
    log_likelihoods
        The approximation to ``log L``, shape (patterns,).
    """

    precisions: Floats
    shifts: Floats
    means: Floats
    covariances: Floats
    marginals: Floats
    log_likelihoods: Floats

    @property
    def sds(self) -> Floats:
        """The posterior SDs, shape (patterns, dimensions)."""
        return np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))

    def compute_site_residuals(self) -> tuple[Floats, Floats]:
        """Compute the terms of ``d log L / d R = (r r' - K) / 2``, without inverting R.

        Returns
        -------
        residuals : numpy.ndarray
            ``r``, which equals ``R^-1 means``, shape (patterns, dimensions).
        residual_precisions : numpy.ndarray
            ``K``, which equals ``(R + diag(1 / precisions))^-1``, shape (patterns, dimensions, dimensions).
        """
        precisions = self.precisions
        complements = np.eye(precisions.shape[1]) - self.covariances * precisions[:, None]
        return self.shifts - precisions * self.means, precisions[:, :, None] * complements

    def compute_correlation_gradients(self) -> Floats:
        """Differentiate `log_likelihoods` by each correlation.

        Returns
        -------
        numpy.ndarray
            Symmetric matrices, shape (patterns, dimensions, dimensions). The diagonal is to be ignored.
        """
        residuals, residual_precisions = self.compute_site_residuals()
        return residuals[:, :, None] * residuals[:, None] - residual_precisions


def propagate_expectations(
    log_likelihoods: Floats, nodes: Floats, correlations: Floats, sites: Floats
) -> JointPosteriors:
    """Run EP to convergence for each response pattern.

    Parameters
    ----------
    log_likelihoods
        ``log f_d`` at each node, shape (dimensions, patterns, nodes).
    nodes
        Evenly spaced standardized abilities.
    correlations
        The matrix R.
    sites
        The starting precisions and shifts, shape (2, patterns, dimensions). They are updated in place.

    Returns
    -------
    JointPosteriors
        The posteriors.
    """
    dimension_count, pattern_count, _ = log_likelihoods.shape
    means = np.empty((pattern_count, dimension_count))
    covariances = np.empty((pattern_count, dimension_count, dimension_count))
    marginals, log_marginals = np.empty_like(log_likelihoods), np.empty(pattern_count)
    outputs = (means, covariances, marginals, log_marginals)
    _propagate_patterns(
        log_likelihoods, nodes, np.array(correlations, order="C"), sites, *outputs, np.empty(dimension_count)
    )
    return JointPosteriors(sites[0].copy(), sites[1].copy(), *outputs)


@kernel
def _propagate_patterns(
    log_likelihoods: Floats,
    nodes: Floats,
    correlations: Floats,
    sites: Floats,
    means: Floats,
    covariances: Floats,
    marginals: Floats,
    log_marginals: Floats,
    scratch: Floats,
) -> None:
    """Fill the outputs. A pattern that fails restarts once, with its site precisions bounded below by 0."""
    for pattern in range(len(means)):
        precisions, shifts = sites[0, pattern], sites[1, pattern]
        mean, covariance = means[pattern], covariances[pattern]
        for attempt in range(2):
            log_normalizer = _combine_sites(correlations, precisions, shifts, mean, covariance, scratch)
            is_converged, log_ratio = False, 0.0
            for sweep in range(_MAX_SWEEPS if np.isfinite(log_normalizer) else 0):
                step = 1.0 if sweep < _UNDAMPED_SWEEPS else _DAMPING
                log_ratio, largest_change = 0.0, 0.0
                for d in range(len(mean)):
                    center, variance = mean[d], covariance[d, d]
                    cavity_precision = 1 / variance - precisions[d]
                    if not cavity_precision > _MIN_CAVITY_PRECISION:
                        largest_change = np.inf
                        break
                    cavity_slope = precisions[d] * center - shifts[d]
                    log_mass, offset, tilted_variance = _integrate_tilted(
                        log_likelihoods[d, pattern],
                        nodes,
                        center,
                        cavity_slope,
                        cavity_precision,
                        marginals[d, pattern],
                    )
                    log_site = center * (shifts[d] - precisions[d] * center / 2)
                    log_ratio += log_mass - log_site - np.log(2 * np.pi * variance) / 2
                    precision_change = 1 / tilted_variance - 1 / variance
                    if attempt:
                        precision_change = max(precision_change, -precisions[d])
                    shift_change = precision_change * (center + offset) + offset / variance
                    change = abs(offset) / np.sqrt(variance) + abs(precision_change) * variance
                    largest_change = max(largest_change, change)
                    precisions[d] += step * precision_change
                    shifts[d] += step * shift_change
                    # Each term of log_ratio refers to the site before this update.
                    log_normalizer += _multiply_site(
                        d, step * precision_change, step * shift_change, mean, covariance, scratch
                    )
                    log_ratio -= _compute_log_expectation(
                        step * precision_change, step * shift_change, center, variance
                    )
                is_converged = largest_change < _TOLERANCE
                if is_converged or largest_change == np.inf:
                    break
            log_marginals[pattern] = log_normalizer + log_ratio
            if is_converged or attempt:
                break
            for d in range(len(mean)):
                precisions[d] = shifts[d] = 0.0


@inner
def _combine_sites(
    correlations: Floats,
    precisions: Floats,
    shifts: Floats,
    mean: Floats,
    covariance: Floats,
    scratch: Floats,
) -> float:
    """Set the moments of q, and return its log normalizer, which is NaN if q is improper."""
    for row in range(len(mean)):
        mean[row] = 0.0
        for column in range(len(mean)):
            covariance[row, column] = correlations[row, column]
    log_normalizer = 0.0
    for is_negative in range(2):  # In this order every partial product is proper if q is.
        for d in range(len(mean)):
            if (precisions[d] < 0) == is_negative:
                log_normalizer += _multiply_site(d, precisions[d], shifts[d], mean, covariance, scratch)
    return log_normalizer


@inner
def _compute_log_expectation(precision: float, shift: float, mean: float, variance: float) -> float:
    """Return the logarithm of the expectation of a site under a normal distribution."""
    denominator = 1 + precision * variance
    exponent = (2 * shift * mean + shift * shift * variance - precision * mean * mean) / denominator
    return (exponent - np.log(denominator)) / 2


@inner
def _multiply_site(
    dimension: int, precision: float, shift: float, mean: Floats, covariance: Floats, scratch: Floats
) -> float:
    """Multiply q by a site on ``dimension``, and return the increase of its log normalizer."""
    center, variance = mean[dimension], covariance[dimension, dimension]
    denominator = 1 + precision * variance
    mean_gain, covariance_gain = (shift - precision * center) / denominator, precision / denominator
    for row in range(len(mean)):
        scratch[row] = covariance[dimension, row]
    for row in range(len(mean)):
        mean[row] += mean_gain * scratch[row]
        for column in range(len(mean)):
            covariance[row, column] -= covariance_gain * scratch[row] * scratch[column]
    return _compute_log_expectation(precision, shift, center, variance)


@inner
def _integrate_tilted(
    log_likelihoods: Floats, nodes: Floats, center: float, slope: float, precision: float, marginal: Floats
) -> tuple[float, float, float]:
    """Fill ``marginal``, and return its log mass, the offset of its mean from ``center``, and its variance.

    The log-density of the cavity is ``slope u - precision u^2 / 2``, where ``u = theta - center``.
    """
    peak = -np.inf
    for node in range(len(nodes)):
        deviation = nodes[node] - center
        marginal[node] = log_likelihoods[node] + deviation * (slope - precision * deviation / 2)
        peak = max(peak, marginal[node])
    mass, first_moment, second_moment = 0.0, 0.0, 0.0
    for node in range(len(nodes)):
        log_density, density = marginal[node] - peak, 0.0
        if log_density > _NEGLIGIBLE_LOG_DENSITY:
            density, deviation = np.exp(log_density), nodes[node] - center
            mass += density
            first_moment += density * deviation
            second_moment += density * deviation * deviation
        marginal[node] = density
    reciprocal_mass = 1 / mass
    for node in range(len(nodes)):
        marginal[node] *= reciprocal_mass
    spacing, offset = nodes[1] - nodes[0], first_moment / mass
    variance = max(second_moment / mass - offset * offset, _MIN_VARIANCE_IN_SPACINGS * spacing * spacing)
    return peak + np.log(mass * spacing), offset, variance

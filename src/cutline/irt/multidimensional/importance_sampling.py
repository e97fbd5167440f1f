"""The correction from the posteriors of expectation propagation to the exact ones.

With ``r_d`` the ratio of the tilted density of dimension d to the marginal density of q,

    L / L_EP = E_q[prod_d r_d(theta_d)]        (Opper, Paquet and Winther, 2013)

and the exact posterior is proportional to ``q prod_d r_d``. Each expectation is estimated as its difference
from a control variate whose mean EP gives exactly, so the error is proportional to the departure from
normality. The derivative of ``log L`` by the correlation of d and e is the posterior mean of ``g_d g_e``,
where ``g_d = f_d' / f_d`` (Price's theorem), which also holds for a singular matrix.

The points come from a Kronecker sequence, mapped to a widened q. No number is random.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cutline.irt.multidimensional.propagation import JointPosteriors
from cutline.irt.uncertainty.sampling_errors import compute_matrix_roots
from cutline.numerics.arrays import Floats
from cutline.numerics.jit import kernel

NODES_PER_SPACING = 4
"""Interpolation requires a grid that is finer, by this factor, than integration does."""
_PROPOSAL_SD = 1.5
"""In units of q. A skewed posterior has one tail that is heavier than q's."""
_PRIMES = (2, 3, 5, 7, 11, 13)
_MAX_LOG_RATIO = 50.0
_POSITION, _RATIO, _SCORE, _SITE_SCORE = range(4)
"""The rows of the kernel's scratch space."""


class PosteriorCorrections(NamedTuple):
    """The exact values minus those of EP, for each pattern.

    Attributes
    ----------
    log_likelihoods, marginals
        As in `JointPosteriors`.
    correlation_gradients
        As the result of `JointPosteriors.compute_correlation_gradients`.
    """

    log_likelihoods: Floats
    marginals: Floats
    correlation_gradients: Floats


class ImportanceSampler:
    """Weighted points that integrate against a standard normal distribution.

    Parameters
    ----------
    dimension_count
        The number of abilities.
    sample_size
        The number of points for each pattern.
    sample_count
        The number of samples, which consecutive patterns use in turn. With 1, a pattern's correction does
        not depend on its position.
    """

    def __init__(self, dimension_count: int, sample_size: int, sample_count: int) -> None:
        counters = np.arange(1, sample_count * sample_size + 1).reshape(sample_count, sample_size, 1)
        deviates = ndtri(counters * np.sqrt(_PRIMES[:dimension_count]) % 1)
        log_weights = (1 - _PROPOSAL_SD**2) * np.vecdot(deviates, deviates) / 2
        self._points = _PROPOSAL_SD * deviates
        self._weights = _PROPOSAL_SD**dimension_count / sample_size * np.exp(log_weights)

    def compute_corrections(
        self, posteriors: JointPosteriors, log_likelihoods: Floats, nodes: Floats
    ) -> PosteriorCorrections:
        """Estimate the error of EP.

        Parameters
        ----------
        posteriors
            The posteriors at ``nodes``.
        log_likelihoods
            ``log f_d`` at each node, shape (dimensions, patterns, nodes).
        nodes
            Evenly spaced abilities, between which all functions are interpolated linearly.

        Returns
        -------
        PosteriorCorrections
            The corrections.
        """
        spacing = nodes[1] - nodes[0]
        sds = posteriors.sds.T[:, :, None]
        exponents = ((nodes - posteriors.means.T[:, :, None]) / sds) ** 2 / 2
        ratios = posteriors.marginals * np.exp(np.minimum(exponents, _MAX_LOG_RATIO))
        ratios *= np.sqrt(2 * np.pi) * sds / spacing
        scores = np.gradient(log_likelihoods, spacing, axis=2)
        # This cancels the mean errors of the central difference (1 / 6) and of the interpolation (1 / 12).
        scores[:, :, 1:-1] -= np.diff(scores, 2) / 4

        remainders = np.empty(len(posteriors.means))
        masses, products = np.zeros_like(ratios), np.zeros_like(posteriors.covariances)
        _sum_remainders(
            ratios,
            scores,
            posteriors.shifts - posteriors.precisions * nodes[0],
            posteriors.precisions * spacing,
            (posteriors.means - nodes[0]) / spacing,
            compute_matrix_roots(posteriors.covariances) / spacing,
            self._points,
            self._weights,
            remainders,
            masses,
            products,
            np.empty((4, len(ratios))),
        )
        # Normalizing by its own sum keeps each marginal a distribution.
        marginals = posteriors.marginals + masses
        marginals /= marginals.sum(axis=2, keepdims=True)
        gradients = posteriors.compute_correlation_gradients()
        exact_gradients = (gradients + products + products.mT) / (1 + remainders[:, None, None])
        return PosteriorCorrections(
            np.log1p(remainders), marginals - posteriors.marginals, exact_gradients - gradients
        )


@kernel
def _sum_remainders(
    ratios: Floats,
    scores: Floats,
    site_intercepts: Floats,
    site_slopes: Floats,
    centers: Floats,
    roots: Floats,
    points: Floats,
    weights: Floats,
    remainders: Floats,
    masses: Floats,
    products: Floats,
    scratch: Floats,
) -> None:
    """Sum each integrand minus its control variate. A position is an ability as a fractional node index."""
    dimension_count, last_position = len(ratios), ratios.shape[2] - 1.000001
    for pattern in range(len(remainders)):
        sample = pattern % len(points)
        remainder = 0.0
        for point in range(points.shape[1]):
            product, control, weight = 1.0, 1.0, weights[sample, point]
            for d in range(dimension_count):
                position = centers[pattern, d]
                for axis in range(dimension_count):
                    position += roots[pattern, d, axis] * points[sample, point, axis]
                position = min(max(position, 0.0), last_position)
                node = np.uint64(position)
                fraction, next_node = position - node, node + np.uint64(1)
                ratio = (1 - fraction) * ratios[d, pattern, node] + fraction * ratios[d, pattern, next_node]
                score = (1 - fraction) * scores[d, pattern, node] + fraction * scores[d, pattern, next_node]
                scratch[_POSITION, d], scratch[_RATIO, d], scratch[_SCORE, d] = position, ratio, score
                scratch[_SITE_SCORE, d] = site_intercepts[pattern, d] - site_slopes[pattern, d] * position
                product *= ratio
                control += ratio - 1
            remainder += weight * (product - control)
            for d in range(dimension_count):
                node = np.uint64(scratch[_POSITION, d])
                fraction, mass = scratch[_POSITION, d] - node, weight * (product - scratch[_RATIO, d])
                masses[d, pattern, node] += (1 - fraction) * mass
                masses[d, pattern, node + np.uint64(1)] += fraction * mass
                score, site_score = weight * product * scratch[_SCORE, d], weight * scratch[_SITE_SCORE, d]
                for e in range(d):
                    products[pattern, d, e] += (
                        score * scratch[_SCORE, e] - site_score * scratch[_SITE_SCORE, e]
                    )
        remainders[pattern] = remainder

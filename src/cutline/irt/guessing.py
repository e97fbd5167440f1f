"""Detection of guessing that a fitted 2PL omits.

The screen is a score test. A small lower asymptote common to all items changes the logit of item ``j`` by a
multiple of ``h_j(xi) = 1 / (P_j(xi) + 0.1)``, where the constant bounds the influence of very low abilities.
After ``h_j`` is projected off the item's intercept and slope, the statistic is

    z = sum of h_j (r_j - n_j P_j) / sqrt(sum of h_j^2 n_j P_j (1 - P_j)),

summed over items and nodes, with the E-step's expected counts ``n_j`` of responses and ``r_j`` of correct
ones. The denominator treats abilities as known, so the test is conservative. It costs one pass over the data.
Only if it rejects is the 3PL fitted, and guessing is reported if that fit has the higher likelihood.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cutline.irt.estimation.estimate import MarginalEstimate
from cutline.irt.estimation.likelihood import ModelParameters, PosteriorExpectations, QuadratureGrid
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.estimation.pattern_index import PatternIndex
from cutline.numerics.arrays import Floats
from cutline.numerics.parallel import limit_blas_threads, map_threaded

CRITICAL_STATISTIC = 1.645
MIN_LOG_LIKELIHOOD_GAIN = 2.0
_PROBABILITY_OFFSET = 0.1


@dataclass(frozen=True)
class GuessingEvidence:
    """The evidence that the responses show guessing.

    Parameters
    ----------
    statistic
        The score statistic of the 2PL fit.
    log_likelihood_gain
        The log-likelihood of the 3PL, under its default priors, minus that of the 2PL.
    mean_guessing
        The mean of the 3PL's lower asymptotes.
    """

    statistic: float
    log_likelihood_gain: float
    mean_guessing: float

    def format_warning(self, is_polytomous: bool = False) -> str:
        """Describe the evidence and its consequences.

        Parameters
        ----------
        is_polytomous
            Whether the fitted model is polytomous.

        Returns
        -------
        str
            The warning of `calibrate`.
        """
        option = "dichotomous_model" if is_polytomous else "model"
        return (
            f"The responses show guessing, which the 2PL omits: the 3PL's log-likelihood is higher by"
            f" {self.log_likelihood_gain:.1f}, with a mean c of {self.mean_guessing:.2f}. A population skewed"
            " toward high ability looks the same. Tests designed from this bank use the 3PL's curves. To"
            f" score with them too, calibrate with {option}='3pl' (--{option.replace('_', '-')} 3pl)."
        )


def compute_guessing_statistic(optimizer: LikelihoodOptimizer, estimate: MarginalEstimate) -> float:
    """Compute the score statistic for a common lower asymptote.

    Parameters
    ----------
    optimizer
        The optimizer that found ``estimate``, with its patterns and final grid.
    estimate
        A fit without guessing. Only its dichotomous items are tested.

    Returns
    -------
    float
        ``z``, which is large if low-ability examinees succeed more often than the fit predicts.
    """
    values = estimate.parameters.unpack_vector(estimate.x)
    with limit_blas_threads():
        chunks = optimizer.list_chunks(estimate.parameters, estimate.x)
        moments = np.sum(list(map_threaded(partial(_sum_chunk_moments, values), chunks)), axis=0)
    information, scores = moments[:, :, :3], moments[:, :, 3]
    coefficients = np.linalg.solve(information[:, :2, :2] + 1e-9 * np.eye(2), information[:, :2, 2:])[..., 0]
    score = np.sum(scores[:, 2] - np.vecdot(coefficients, scores[:, :2]))
    variance = np.sum(information[:, 2, 2] - np.vecdot(coefficients, information[:, :2, 2]))
    return float(score / np.sqrt(max(variance * optimizer.design_effect, 1e-300)))


def _sum_chunk_moments(values: ModelParameters, chunk: tuple[PatternIndex, QuadratureGrid]) -> Floats:
    """Return each item's information matrix and score vector for ``(1, xi, h)``, with shape (items, 3, 4)."""
    pattern_index, grid = chunk
    expectations = PosteriorExpectations(pattern_index, values, grid)
    moments = np.zeros((len(values.items), 3, 4))
    for likelihood in expectations.parts:
        part, quadrature = likelihood.part, likelihood.quadrature
        counts, nodes = expectations.counts[part.rows], grid.abilities
        if quadrature is not None:
            counts, nodes = likelihood.compute_xi_counts(counts, quadrature.weights), quadrature.nodes
        code_counts = likelihood.compute_code_counts(counts)
        is_dichotomous = part.codes.max_scores == 1
        item_indices = part.item_indices[is_dichotomous]
        incorrect_codes = part.codes.category_offsets[:-1][is_dichotomous]
        correct_counts = code_counts[incorrect_codes + 1]
        response_counts = code_counts[incorrect_codes] + correct_counts
        probabilities = likelihood.derivatives.curves.expected_scores[is_dichotomous]
        predictors = np.stack(
            np.broadcast_arrays(1.0, nodes, 1 / (probabilities + _PROBABILITY_OFFSET)), axis=1
        )
        weights = response_counts * probabilities * (1 - probabilities)
        moments[item_indices, :, :3] = (predictors * weights[:, None]) @ predictors.mT
        moments[item_indices, :, 3] = np.matvec(predictors, correct_counts - response_counts * probabilities)
    return moments

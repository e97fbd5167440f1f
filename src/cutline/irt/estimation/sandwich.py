"""The covariance of estimates under sampling weights (Binder, 1983).

A weighted log-likelihood is a pseudo-likelihood, whose curvature H does not measure precision. With examinees
sampled independently, the covariance of its maximum is

    H^-1 B H^-1,        B = sum over examinees of w^2 s s'

where s is the gradient of an examinee's marginal log-likelihood. The curvature of a prior is added to both H
and B, so that the prior counts as it does without weights.
"""

import numpy as np

from cutline.irt.estimation.likelihood import ModelParameters, PosteriorExpectations, QuadratureGrid
from cutline.irt.estimation.observed_information import compute_conditional_terms
from cutline.irt.estimation.pattern_index import PatternIndex
from cutline.irt.estimation.score_covariance import RowScores
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import kernel
from cutline.numerics.mixture import compute_joint

_BLOCK_PATTERNS = 1_024


def compute_score_products(
    pattern_index: PatternIndex, values: ModelParameters, grid: QuadratureGrid, columns: Ints
) -> Floats:
    """Compute one chunk's contribution to B.

    Parameters
    ----------
    pattern_index, values, grid, columns
        As in `compute_observed_information`.

    Returns
    -------
    numpy.ndarray
        A symmetric matrix of order ``columns.max() + 1``.
    """
    size = int(columns.max()) + 1
    expectations = PosteriorExpectations(pattern_index, values, grid)
    _, row_scores = compute_conditional_terms(expectations, values, columns)
    products = np.zeros((size, size))
    if row_scores is None:
        return products
    root_weights, joint = np.sqrt(pattern_index.squared_weights), np.empty(len(grid.prior))
    for first in range(0, len(root_weights), _BLOCK_PATTERNS):
        starts = pattern_index.starts[first : first + _BLOCK_PATTERNS + 1]
        scores = np.zeros((len(starts) - 1, size))
        _integrate_scores(
            starts, pattern_index.rows, expectations.table, grid.prior, row_scores, joint, scores
        )
        scores *= root_weights[first : first + _BLOCK_PATTERNS, None]
        products += scores.T @ scores
    return products


@kernel
def _integrate_scores(
    starts: Ints,
    rows: Ints,
    table: Floats,
    prior: Floats,
    row_scores: RowScores,
    joint: Floats,
    scores: Floats,
) -> None:
    """Add to each row of ``scores`` the posterior mean of its pattern's score given theta."""
    entry_starts, entries, columns, values = row_scores
    for pattern in range(len(scores)):
        mass, _ = compute_joint(rows, starts[pattern], starts[pattern + 1], table, prior, joint)
        for i in range(starts[pattern], starts[pattern + 1]):
            for j in range(entry_starts[rows[i]], entry_starts[rows[i] + 1]):
                entry, total = entries[j], 0.0
                for node in range(len(joint)):
                    total += values[entry, node] * joint[node]
                scores[pattern, columns[entry]] += total / mass

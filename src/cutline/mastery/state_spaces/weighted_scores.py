"""The weights and the information of response patterns, for `cutline.mastery.rules.boundaries`."""

import numpy as np

from cutline.mastery.rules.base import ScoreWeights
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.interpolation import build_stencils
lazy from cutline.mastery.state_spaces.abilities import AbilityTables

_ROUNDING_OFFSET = 0.5001
"""Symmetric items give exact halves, which floating-point error must not round in different directions."""
_MIN_INFORMATION = 1e-6
"""The floor on a stage's information, so that every stage leads to another row of the boundaries."""


def compute_log_ratios(
    tables: AbilityTables, hypotheses: tuple[float, float], starts: Ints, responses: Ints
) -> Floats:
    """Compute the log-likelihood ratio of the higher hypothesis to the lower.

    Parameters
    ----------
    tables
        The test.
    hypotheses
        Two latent abilities, in increasing order.
    starts, responses
        Ragged rows of response codes, as for `DecisionTables.compute_log_likelihoods`.

    Returns
    -------
    numpy.ndarray
        One ratio per row.
    """
    nodes, coefficients = build_stencils(tables.abilities, np.array(hypotheses))
    lower, upper = np.vecdot(tables.compute_log_likelihoods(starts, responses)[:, nodes], coefficients).T
    return upper - lower


def compute_weighted_scores(
    tables: AbilityTables, weights: ScoreWeights, starts: Ints, responses: Ints
) -> Floats:
    """Compute what each of several response patterns adds to a candidate's score and information.

    The ratio of all-zero scores on the same items and the gain over it are rounded separately. Items of equal
    slope then have equal gains, so under the Rasch model the number right determines the score.

    Parameters
    ----------
    tables
        The test.
    weights
        The definition of the score.
    starts, responses
        Ragged rows of response codes, as for `DecisionTables.compute_log_likelihoods`.

    Returns
    -------
    numpy.ndarray
        Shape (rows, 2): the whole-number weight, and the information at the cut. A partly answered testlet
        has a proportionate share of its information.
    """
    zero_responses = responses - tables.bank.codes.score_of_code[responses].astype(responses.dtype)
    baselines = compute_log_ratios(tables, weights.hypotheses, starts, zero_responses)
    gains = compute_log_ratios(tables, weights.hypotheses, starts, responses) - baselines
    scores = np.floor(np.array([baselines, gains]) / weights.unit + _ROUNDING_OFFSET).sum(axis=0)

    stages = tables.stage_of_code[responses[starts[:-1]]]
    item_counts = np.maximum(tables.constraint_matrix.content[stages, 0], 1)
    shares = np.minimum(np.diff(starts) / item_counts, 1)
    information = np.maximum(tables.information_at_cuts[0, stages] * shares, _MIN_INFORMATION)
    return np.column_stack((scores, information))

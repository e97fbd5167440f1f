"""The response function of an item's own family that is nearest to its posterior mean response function.

The distance is the Kullback-Leibler divergence, summed over a weighted grid of standardized abilities, and
is minimized by Fisher scoring (Mislevy, Wingersky & Sheehan, 1994).
"""

from itertools import product

import numpy as np
from scipy.special import expit

from cutline.irt.bank import Bank
from cutline.irt.models.registry import build_table_items
from cutline.irt.thresholds import FIRST_GAP
from cutline.irt.uncertainty.coordinates import ItemCoordinates, restore_parameters
from cutline.irt.uncertainty.sampling_errors import INTERCEPT, SLOPE
from cutline.numerics.arrays import Floats, Ints

_FIT_ABILITIES = np.linspace(-4, 4, 17)
_FIT_WEIGHTS = np.exp(-0.5 * (_FIT_ABILITIES / 1.5) ** 2)
_FIT_ITERATIONS = 8
_MAX_STEP = 0.5
_MIN_DEVIATE_PAIRS = 32
_DIFFERENCE_STEP = 1e-6
_BLOCK_CODES = 512


def fit_expected_curves(bank: Bank, means: Floats, roots: Floats) -> Floats:
    """Find the parameters that represent each item's expected response function.

    Parameters
    ----------
    bank
        The source of each item's family, maximum score and upper asymptote.
    means, roots
        The posterior, as in `BankPosterior`.

    Returns
    -------
    numpy.ndarray
        Standardized parameters in the layout of `Bank.slope_intercept_table`.
    """
    table = ItemCoordinates.from_bank(bank).restore_table(means)
    is_uncertain = roots.any(axis=(1, 2))
    for max_score in np.unique(bank.max_scores[is_uncertain]).tolist():
        rows = np.flatnonzero(is_uncertain & (bank.max_scores == max_score))
        if max_score == 1:
            table[rows, :FIRST_GAP] = _fit_logistic_curves(
                means[rows, :FIRST_GAP], roots[rows, :FIRST_GAP, :FIRST_GAP], bank.upper[rows]
            )
            continue
        for block in np.array_split(rows, 1 + len(rows) * (max_score + 1) // _BLOCK_CODES):
            table[block] = _fit_polytomous_curves(bank, block, means[block], roots[block])
    return table


def _fit_logistic_curves(means: Floats, roots: Floats, upper: Floats) -> Floats:
    """Return the intercept, the slope and ``E[c]`` of dichotomous items, shape (items, 3)."""
    intercepts, slopes, _ = restore_parameters(means)
    expected_curves, guessing = _average_logistic_curves(means, roots, upper)
    lower = guessing[:, None]
    span = upper[:, None] - lower
    predictors = np.stack([np.ones_like(_FIT_ABILITIES), _FIT_ABILITIES])
    coefficients = np.column_stack([intercepts, slopes])
    for _ in range(_FIT_ITERATIONS):
        logistic = expit(coefficients @ predictors)
        curves = lower + span * logistic
        derivatives = span * logistic * (1 - logistic)
        weights = _FIT_WEIGHTS * derivatives / (curves * (1 - curves) + 1e-300)
        gradients = (weights * (expected_curves - curves)) @ predictors.T
        information = ((weights * derivatives)[:, None] * predictors) @ predictors.T
        coefficients += _compute_scoring_steps(information, gradients)
    return np.column_stack([coefficients, guessing])


def _average_logistic_curves(means: Floats, roots: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Return ``E[P]`` at the fitting abilities and ``E[c]``, by a 27-point Gauss-Hermite product rule."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    expected_curves = np.zeros((len(means), len(_FIT_ABILITIES)))
    expected_guessing = np.zeros(len(means))
    for indices in map(list, product(range(3), repeat=3)):
        weight = np.prod(weights[indices] / weights.sum())
        intercepts, slopes, guessing = restore_parameters(means + roots @ nodes[indices])
        guessing = np.minimum(guessing, 0.99 * upper)
        logistic = expit(intercepts[:, None] + slopes[:, None] * _FIT_ABILITIES)
        expected_curves += weight * (guessing[:, None] + (upper - guessing)[:, None] * logistic)
        expected_guessing += weight * guessing
    return expected_curves, expected_guessing


def _fit_polytomous_curves(bank: Bank, rows: Ints, means: Floats, roots: Floats) -> Floats:
    """Return the parameter table of the items ``rows``, which have equal maximum scores."""
    item_coordinates = ItemCoordinates.from_bank(bank, rows)
    max_score = int(bank.max_scores[rows[0]])
    columns = [INTERCEPT, SLOPE, *range(FIRST_GAP, FIRST_GAP + max_score - 1)]

    def compute_log_probabilities(points: Floats) -> Floats:
        """Map (items, points, coordinates) to (items, points, scores * abilities)."""
        table = np.concatenate(item_coordinates.restore_table(points))
        items = build_table_items(bank, table, rows.repeat(points.shape[1]))
        return items.compute_curves(_FIT_ABILITIES).log_probabilities.reshape(*points.shape[:2], -1)

    samples = means[:, None] + _build_matched_deviates(len(columns)) @ roots[:, columns]
    expected_curves = np.exp(compute_log_probabilities(samples)).mean(axis=1)
    weights = np.tile(_FIT_WEIGHTS, max_score + 1)
    # Row 0 is the current point. Scoring in the coordinates keeps graded thresholds ordered.
    displacements = _DIFFERENCE_STEP * np.pad(np.eye(means.shape[1])[columns], ((1, 0), (0, 0)))
    coordinates = means.copy()
    for _ in range(_FIT_ITERATIONS):
        log_probabilities = compute_log_probabilities(coordinates[:, None] + displacements)
        curves = np.exp(log_probabilities[:, 0])
        derivatives = (log_probabilities[:, 1:] - log_probabilities[:, :1]) / _DIFFERENCE_STEP
        gradients = np.matvec(derivatives, weights * (expected_curves - curves))
        information = (derivatives * (weights * curves)[:, None]) @ derivatives.mT
        coordinates[:, columns] += _compute_scoring_steps(information, gradients)
    return item_coordinates.restore_table(coordinates)


def _build_matched_deviates(dimension: int) -> Floats:
    """Return fixed points, shape (points, dimension), with the first three moments of a standard normal."""
    pair_count = max(_MIN_DEVIATE_PAIRS, 4 * dimension)
    orthonormal, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((pair_count, dimension)))
    return np.sqrt(pair_count) * np.concatenate([orthonormal, -orthonormal])


def _compute_scoring_steps(information: Floats, gradients: Floats) -> Floats:
    """Solve for each item's Fisher scoring step, and limit its size."""
    regularized = information + 1e-9 * np.eye(gradients.shape[1])
    return np.clip(np.linalg.solve(regularized, gradients[..., None])[..., 0], -_MAX_STEP, _MAX_STEP)

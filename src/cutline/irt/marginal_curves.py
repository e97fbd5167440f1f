"""Item response curves with the testlet effect integrated out.

    E[X_j | theta] = integral of E[X_j | xi] N(xi; theta, v) dxi

where v is the variance of the testlet of item j. A stand-alone item has xi = theta.
"""

import numpy as np

from cutline.irt.bank import Bank
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature
from cutline.numerics.arrays import Floats


def compute_marginal_curves(bank: Bank, abilities: Floats) -> Floats:
    """Compute the expected score of each item, averaged over its testlet effect.

    For a dichotomous item this is the marginal probability of a correct response.

    Parameters
    ----------
    bank
        The item parameters and testlet variances.
    abilities
        Values of theta, shape (abilities,).

    Returns
    -------
    numpy.ndarray
        The expected scores, shape (items, abilities).
    """
    items = build_bank_items(bank)
    expected_scores = items.compute_curves(abilities).expected_scores
    for item_indices, variance in bank.effects:
        testlet_items = items[item_indices]
        quadrature = TestletQuadrature.from_items(abilities, variance, testlet_items)
        conditional_scores = testlet_items.compute_curves(quadrature.nodes).expected_scores
        expected_scores[item_indices] = conditional_scores @ quadrature.weights.T
    return expected_scores


def compute_expected_marks(bank: Bank, abilities: Floats) -> tuple[Floats, Floats]:
    """Compute each item's expected mark above its lowest, which is its expected score unless it has marks.

    Parameters
    ----------
    bank
        The item parameters, testlet variances and `Bank.marks`.
    abilities
        Values of theta, shape (abilities,).

    Returns
    -------
    expected_marks : numpy.ndarray
        Shape (items, abilities).
    full_marks : numpy.ndarray
        The highest mark of each item, above its lowest.
    """
    expected_marks, full_marks = compute_marginal_curves(bank, abilities), bank.max_scores.astype(float)
    items = build_bank_items(bank)
    for item in bank.marks.keys() & bank.position.keys():
        row = bank.position[item]
        marks, single_item = np.subtract(bank.marks[item], bank.marks[item][0]), items[np.array([row])]
        if bank.variances[row] > 0:
            quadrature = TestletQuadrature.from_items(abilities, bank.variances[row], single_item)
            probabilities = single_item.compute_curves(quadrature.nodes).probabilities @ quadrature.weights.T
        else:
            probabilities = single_item.compute_curves(abilities).probabilities
        expected_marks[row], full_marks[row] = marks @ probabilities, marks[-1]
    return expected_marks, full_marks

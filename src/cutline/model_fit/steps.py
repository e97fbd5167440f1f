"""The decomposition of an item's score into dichotomous steps, and the derivatives of its response functions.

An examinee *attempts* step ``s`` of an item if the score is at least ``s - 1``, and passes it if the score is
at least ``s``. Given the attempt, passing has the probability

    q_s = P(score >= s) / P(score >= s - 1).

The likelihood of a score is the product over the attempted steps, whatever the item model, so the residuals
of different steps are uncorrelated. A dichotomous item has one step, which every examinee attempts.
"""

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.models.items import ItemSet
from cutline.irt.models.logistic import GUESSING, LogisticItems
from cutline.irt.models.ordinal import OrdinalItems
from cutline.numerics.arrays import Floats, Ints


def compute_step_offsets(codes: ResponseCodes) -> Ints:
    """Number the steps of all items consecutively.

    Parameters
    ----------
    codes
        The score categories of the items.

    Returns
    -------
    numpy.ndarray
        The index of each item's first step, followed by the total number of steps.
    """
    return np.cumulative_sum(codes.max_scores, dtype=np.int32, include_initial=True)


def sum_steps_by_item(codes: ResponseCodes, values: Floats) -> Floats:
    """Sum over the steps of each item.

    Parameters
    ----------
    codes
        The score categories of the items.
    values
        An array with one row for each step.

    Returns
    -------
    numpy.ndarray
        An array with one row for each item.
    """
    if len(values) == len(codes.max_scores):
        return values
    return np.add.reduceat(values, compute_step_offsets(codes)[:-1])


def sum_upper_tails(values: Floats) -> Floats:
    """Convert values for ``score == k`` to values for ``score >= k``.

    Parameters
    ----------
    values
        An array with one row for each score of one item.

    Returns
    -------
    numpy.ndarray
        An array of the same shape.
    """
    return np.cumsum(values[::-1], axis=0)[::-1]


def differentiate_probabilities(item: ItemSet, nodes: Floats) -> tuple[Floats, Floats]:
    """Evaluate one item's category probabilities and their parameter derivatives.

    Parameters
    ----------
    item
        A set of exactly one item.
    nodes
        Values of xi.

    Returns
    -------
    probabilities : numpy.ndarray
        Shape (scores, nodes).
    derivatives : numpy.ndarray
        Shape (scores, 2 + maximum score, nodes), by the columns of `Bank.slope_intercept_table`.
    """
    if isinstance(item, OrdinalItems):
        ordinal = item.compute_derivatives(nodes)
        probabilities = ordinal.curves.probabilities
        gradients = np.insert(ordinal.compute_code_gradients(), GUESSING, 0, axis=1)
        return probabilities, probabilities[:, None] * gradients
    assert isinstance(item, LogisticItems)
    curves = item.compute_curves(nodes)
    by_intercept = (item.upper - item.lower) * curves.logistic * curves.complement
    derivatives = np.concatenate([by_intercept, by_intercept * nodes, curves.complement])
    return curves.probabilities, np.array([-derivatives, derivatives])

"""What the polytomous response functions have in common.

An item with maximum score m has the parameters (intercept, slope, g_2, ..., g_m), and its step k has the
logit ``slope * xi + intercept - (g_2 + ... + g_k)``; see `cutline.irt.thresholds`. Arrays have one row for
each response code, so items may differ in their number of categories.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np

from cutline.data.response_codes import Codes, ResponseCodes
from cutline.irt.models.base import ItemDerivatives
from cutline.irt.models.items import ItemCurves, ItemSet
from cutline.irt.thresholds import compute_step_intercepts
from cutline.numerics.arrays import Floats, Ints

_MIN_LOG_PROBABILITY = -300
"""Probabilities are not reported below the exponential of this, so that callers can divide by them."""


@dataclass(frozen=True, eq=False)
class OrdinalItems(ItemSet):
    """Items with ordered score categories, in slope-intercept form.

    Parameters
    ----------
    slope, intercept
        The coefficients of the logit of the first step, shape (items, 1).
    gaps
        The gaps between consecutive steps, with at least ``max_scores.max() - 1`` columns.
    max_scores
        The maximum score of each item.
    """

    slope: Floats
    intercept: Floats
    gaps: Floats
    max_scores: Codes

    def __getitem__(self, item_indices: Ints | slice) -> Self:
        """Return the items at ``item_indices``."""
        return type(self)(
            self.slope[item_indices],
            self.intercept[item_indices],
            self.gaps[item_indices],
            self.max_scores[item_indices],
        )

    @cached_property
    def codes(self) -> ResponseCodes:
        """One code for each score from 0 to the item's maximum."""
        return ResponseCodes.from_max_scores(self.max_scores)

    @cached_property
    def step_intercepts(self) -> Floats:
        """The intercept of each step, shape (items, steps), padded with minus infinity."""
        intercepts = compute_step_intercepts(self.intercept[:, 0], self.gaps, self.max_scores)
        return np.where(np.isnan(intercepts), -np.inf, intercepts)

    def sum_by_item(self, values: Floats) -> Floats:
        """Sum over the score categories of each item.

        Parameters
        ----------
        values
            An array with one row for each response code.

        Returns
        -------
        numpy.ndarray
            An array with one row for each item.
        """
        return np.add.reduceat(values, self.codes.category_offsets[:-1])

    @abstractmethod
    def compute_derivatives(self, nodes: Floats) -> OrdinalDerivatives:
        """Evaluate the category log-probabilities and their parameter derivatives.

        Parameters
        ----------
        nodes
            Values of xi, shape (nodes,).

        Returns
        -------
        OrdinalDerivatives
            The curves and derivatives at ``nodes``.
        """


class OrdinalCurves(ItemCurves):
    """Category response functions, from their logarithms and the derivatives of those.

    Attributes
    ----------
    items
        The item parameters.
    """

    items: OrdinalItems

    @property
    @abstractmethod
    def log_gradients(self) -> Floats:
        """The derivative of each log-probability by the linear predictor, shape (codes, abilities)."""

    @property
    @abstractmethod
    def log_curvatures(self) -> Floats:
        """Minus the second derivative of the same, shape (codes, abilities)."""

    @cached_property
    def probabilities(self) -> Floats:
        """The exponentials of ``log_probabilities``."""
        return np.exp(np.maximum(self.log_probabilities, _MIN_LOG_PROBABILITY))

    @cached_property
    def expected_scores(self) -> Floats:
        """The sum of k P(k)."""
        return self.items.sum_by_item(self.probabilities * self.items.codes.score_of_code[:, None])

    @property
    def information(self) -> Floats:
        """The expectation of the squared derivative of the log-probability."""
        return self.items.slope**2 * self.items.sum_by_item(self.probabilities * self.log_gradients**2)

    @property
    def warm_j(self) -> Floats:
        """The expectation of l' (l'' + l'^2), where l is the log-probability."""
        terms = self.probabilities * self.log_gradients * (self.log_gradients**2 - self.log_curvatures)
        return self.items.slope**3 * self.items.sum_by_item(terms)

    @override
    def compute_curvature_bound(self) -> Floats:
        first_codes = self.items.codes.category_offsets[:-1]
        return self.items.slope**2 * np.maximum.reduceat(self.log_curvatures, first_codes)

    @override
    def compute_gradient_bound(self, direction: int) -> Floats:
        # The derivative increases with the score, so an extreme score has the largest.
        slope, offsets = direction * self.items.slope, self.items.codes.category_offsets
        extreme_codes = np.where(slope[:, 0] > 0, offsets[1:] - 1, offsets[:-1])
        return np.abs(slope * self.log_gradients[extreme_codes])


class OrdinalDerivatives(ItemDerivatives):
    """The parameter derivatives of `OrdinalItems`. A subclass fills the gap columns of ``gradients``.

    Parameters
    ----------
    curves
        The response functions at ``nodes``.
    nodes
        Values of xi, shape (nodes,).

    Attributes
    ----------
    gradients
        The result of `compute_code_gradients`.
    """

    curves: OrdinalCurves

    def __init__(self, curves: OrdinalCurves, nodes: Floats) -> None:
        self.curves = curves
        self.items = curves.items
        self.width = int(self.items.max_scores.max()) + 1
        self.gradients = np.empty((self.items.codes.code_count, self.width, len(nodes)))
        self.gradients[:, 0] = curves.log_gradients
        self.gradients[:, 1] = curves.log_gradients * nodes

    @override
    def compute_code_gradients(self) -> Floats:
        return self.gradients

    @override
    def compute_gradient(self, counts: Floats) -> Floats:
        return self.items.sum_by_item(np.matvec(self.gradients, counts))

    @override
    def compute_information(self, counts: Floats) -> Floats:
        weights = self.items.sum_by_item(counts)[self.items.codes.item_of_code] * self.curves.probabilities
        return self.items.sum_by_item((self.gradients * weights[:, None]) @ self.gradients.mT)

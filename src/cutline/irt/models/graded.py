"""The response functions of the graded response model (Samejima, 1969), and their derivatives.

With ``r_k = P(score >= k | xi)``, the logistic function of the logit of step k,

    P(k | xi) = r_k - r_(k+1) = r_k (1 - r_(k+1)) (1 - exp(-g_(k+1))),      r_0 = 1, r_(m+1) = 0

The product has no cancellation in the tails. Its last factor is 1 for the lowest and the highest score.
"""

from functools import cached_property
from typing import override

import numpy as np

from cutline.irt.models.layout import SHAPE_COLUMNS
from cutline.irt.models.ordinal import OrdinalCurves, OrdinalDerivatives, OrdinalItems
from cutline.numerics.arrays import Floats, Ints

_MIN_GAP = 1e-100
"""Replaces a gap that has been rounded to zero."""


class GradedItems(OrdinalItems):
    """Items whose step logits are cumulative. The gaps must be positive."""

    @property
    def steepness(self) -> Floats:
        """The absolute slopes times the square root of 2: a middle score has the curvature of two steps."""
        return np.abs(self.slope[:, 0]) * np.sqrt(2)

    @override
    def compute_curves(self, abilities: Floats) -> GradedCurves:
        return GradedCurves(self, abilities)

    @override
    def compute_derivatives(self, nodes: Floats) -> GradedDerivatives:
        return GradedDerivatives(self.compute_curves(nodes), nodes)

    @override
    def sample_scores(self, item_indices: Ints, abilities: Floats, uniforms: Floats) -> Ints:
        with np.errstate(divide="ignore"):
            limits = np.log(uniforms / (1 - uniforms)) - self.slope.ravel().take(item_indices) * abilities
        is_reached = (limits < intercepts.take(item_indices) for intercepts in self.step_intercepts.T)
        return sum(is_reached, np.zeros(limits.shape, np.int64))


class GradedCurves(OrdinalCurves):
    """The response functions of graded items.

    Parameters
    ----------
    items
        The item parameters.
    abilities
        Values of xi, shape (abilities,).

    Attributes
    ----------
    gaps
        ``g_(k+1)`` of each code; infinite for the lowest and the highest score.
    """

    def __init__(self, items: GradedItems, abilities: Floats) -> None:
        self.items = items
        item, score = items.codes.item_of_code, items.codes.score_of_code
        intercepts = np.pad(items.step_intercepts, ((0, 0), (1, 1)), constant_values=(np.inf, -np.inf))
        self.gaps = np.maximum(intercepts[item, score] - intercepts[item, score + 1], _MIN_GAP)
        logits = items.slope[item] * abilities + intercepts[item, score, None]
        log_normalizers = np.log1p(np.exp(-np.abs(logits)))
        self._log_reached = np.minimum(logits, 0) - log_normalizers
        self._log_not_reached = np.minimum(-logits, 0) - log_normalizers

    def _get_next_step(self, values: Floats, last_value: float) -> Floats:
        """Move the row of each score k + 1 to score k. The highest score gets ``last_value``."""
        shifted = np.roll(values, -1, axis=0)
        shifted[self.items.codes.category_offsets[1:] - 1] = last_value
        return shifted

    @cached_property
    def not_reached(self) -> Floats:
        """``1 - r_k`` of each code, shape (codes, abilities)."""
        return np.exp(self._log_not_reached)

    @cached_property
    def exceedance_probabilities(self) -> Floats:
        """``r_(k+1)`` of each code, shape (codes, abilities)."""
        return self._get_next_step(np.exp(self._log_reached), 0)

    @cached_property
    def step_curvatures(self) -> tuple[Floats, Floats]:
        """``r (1 - r)`` of steps k and k + 1, each with shape (codes, abilities)."""
        curvatures = np.exp(self._log_reached + self._log_not_reached)
        return curvatures, self._get_next_step(curvatures, 0)

    @cached_property
    def log_probabilities(self) -> Floats:
        """The logarithm of the product in the module docstring."""
        log_widths = np.log(-np.expm1(-self.gaps))
        return self._log_reached + self._get_next_step(self._log_not_reached, 0) + log_widths[:, None]

    @cached_property
    def log_gradients(self) -> Floats:
        """``1 - r_k - r_(k+1)``."""
        return self.not_reached - self.exceedance_probabilities

    @property
    def log_curvatures(self) -> Floats:
        """The sum of `step_curvatures`."""
        return np.add(*self.step_curvatures)


class GradedDerivatives(OrdinalDerivatives):
    """The parameter derivatives of graded items.

    Parameters
    ----------
    curves, nodes
        As in `OrdinalDerivatives`.
    """

    curves: GradedCurves

    def __init__(self, curves: GradedCurves, nodes: Floats) -> None:
        super().__init__(curves, nodes)
        self._nodes = nodes
        score, gap_numbers = self.items.codes.score_of_code[:, None], np.arange(2, self.width)
        # Whether each gap is part of the logits of steps k and k + 1, shape (codes, gaps, 1).
        self._gap_masks = (gap_numbers <= score)[:, :, None], (gap_numbers <= score + 1)[:, :, None]
        # The derivative of the log of the last factor, shape (codes, gaps).
        width_gradients = -np.exp(-curves.gaps) / np.expm1(-curves.gaps)
        self._width_gradients = (gap_numbers == score + 1) * width_gradients[:, None]
        self.gradients[:, SHAPE_COLUMNS] = (
            self._gap_masks[1] * curves.exceedance_probabilities[:, None]
            - self._gap_masks[0] * curves.not_reached[:, None]
            + self._width_gradients[:, :, None]
        )

    @override
    def compute_hessian(self, counts: Floats) -> Floats:
        curvatures = np.zeros((len(counts), self.width, self.width))
        logit_gradients = np.ones_like(self.gradients)
        logit_gradients[:, 1] = self._nodes
        for gap_mask, step_curvatures in zip(self._gap_masks, self.curves.step_curvatures, strict=True):
            logit_gradients[:, SHAPE_COLUMNS] = -1.0 * gap_mask
            curvatures += (logit_gradients * (counts * step_curvatures)[:, None]) @ logit_gradients.mT
        gap_columns = np.arange(2, self.width)
        width_curvatures = self._width_gradients * (1 + self._width_gradients)
        curvatures[:, gap_columns, gap_columns] += counts.sum(axis=1, keepdims=True) * width_curvatures
        return -self.items.sum_by_item(curvatures)

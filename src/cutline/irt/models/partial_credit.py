"""The response functions of the generalized partial credit model (Muraki, 1992), and their derivatives.

    P(k | xi) is proportional to exp(z_1 + ... + z_k),      z_k = the logit of step k

Given xi this is an exponential family, so the gradient of a log-probability is the sufficient statistic minus
its expectation, and the Hessian does not depend on the score.
"""

from functools import cached_property
from typing import override

import numpy as np

from cutline.irt.models.layout import SHAPE_COLUMNS
from cutline.irt.models.ordinal import OrdinalCurves, OrdinalDerivatives, OrdinalItems
from cutline.numerics.arrays import Floats, Ints


class PartialCreditItems(OrdinalItems):
    """Items whose step logits compare adjacent scores. The gaps may have either sign."""

    @cached_property
    def category_intercepts(self) -> Floats:
        """The sum of the first k step intercepts, shape (items, categories), padded with minus infinity."""
        return np.cumulative_sum(self.step_intercepts, axis=1, include_initial=True)

    @property
    def steepness(self) -> Floats:
        """The absolute slopes times the maximum scores."""
        return np.abs(self.slope[:, 0]) * self.max_scores

    @override
    def compute_curves(self, abilities: Floats) -> PartialCreditCurves:
        return PartialCreditCurves(self, abilities)

    @override
    def compute_derivatives(self, nodes: Floats) -> PartialCreditDerivatives:
        return PartialCreditDerivatives(self.compute_curves(nodes), nodes)

    @override
    def sample_scores(self, item_indices: Ints, abilities: Floats, uniforms: Floats) -> Ints:
        predictors = self.slope.ravel().take(item_indices) * abilities
        logits = np.array(
            [
                score * predictors + intercepts.take(item_indices)
                for score, intercepts in enumerate(self.category_intercepts.T)
            ]
        )
        upper_tails = np.cumsum(np.exp(logits - logits.max(axis=0))[::-1], axis=0)
        limits = uniforms * upper_tails[-1]
        return sum((limits < tail for tail in upper_tails[:-1]), np.zeros(limits.shape, np.int64))


class PartialCreditCurves(OrdinalCurves):
    """The response functions of partial credit items.

    Parameters
    ----------
    items
        The item parameters.
    abilities
        Values of xi, shape (abilities,).
    """

    def __init__(self, items: PartialCreditItems, abilities: Floats) -> None:
        self.items = items
        item, score = items.codes.item_of_code, items.codes.score_of_code
        logits = score[:, None] * items.slope[item] * abilities + items.category_intercepts[item, score, None]
        logits -= np.maximum.reduceat(logits, items.codes.category_offsets[:-1])[item]
        self._log_probabilities = logits - np.log(items.sum_by_item(np.exp(logits)))[item]

    @property
    def log_probabilities(self) -> Floats:
        """The normalized logits."""
        return self._log_probabilities

    @cached_property
    def log_gradients(self) -> Floats:
        """The score minus its expectation."""
        codes = self.items.codes
        return codes.score_of_code[:, None] - self.expected_scores[codes.item_of_code]

    @property
    def log_curvatures(self) -> Floats:
        """The variance of the score."""
        variances = self.items.sum_by_item(self.probabilities * self.log_gradients**2)
        return variances[self.items.codes.item_of_code]


class PartialCreditDerivatives(OrdinalDerivatives):
    """The parameter derivatives of partial credit items.

    Parameters
    ----------
    curves, nodes
        As in `OrdinalDerivatives`.
    """

    def __init__(self, curves: PartialCreditCurves, nodes: Floats) -> None:
        super().__init__(curves, nodes)
        codes = self.items.codes
        # Gap j is subtracted from every step from j to the score.
        statistics = -np.maximum(codes.score_of_code[:, None] + 1 - np.arange(2, self.width), 0)[:, :, None]
        means = self.items.sum_by_item(statistics * curves.probabilities[:, None])
        self.gradients[:, SHAPE_COLUMNS] = statistics - means[codes.item_of_code]

    @override
    def compute_hessian(self, counts: Floats) -> Floats:
        return -self.compute_information(counts)

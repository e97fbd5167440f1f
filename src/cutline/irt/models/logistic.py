"""The four-parameter logistic response function of a dichotomous item, and its derivatives.

    P(correct | xi) = lower + (upper - lower) r,      r = logistic(slope * xi + intercept)

With ``upper = 1``, the gradient of the log-probability of score x with respect to (intercept, slope,
lower) is (x - P) g, where g = (r, xi r, 1 / (1 - lower)) / P. Sums over responses therefore need only one
residual per item and node, instead of one gradient per response code.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.bank import Bank
from cutline.irt.models.base import ItemDerivatives
from cutline.irt.models.items import ItemCurves, ItemSet
from cutline.irt.models.layout import INTERCEPT, LINEAR_COLUMNS, SLOPE
from cutline.numerics.arrays import Bools, Floats, Ints

GUESSING = 2
"""The column of the lower asymptote in a parameter table."""
_LOGIT_LIMIT = 300
"""Logits are clipped to this absolute value, beyond which products of odds would overflow."""


@dataclass(frozen=True, eq=False)
class LogisticItems(ItemSet):
    """Dichotomous logistic items in slope-intercept form. Each field has shape (items, 1).

    Parameters
    ----------
    slope, intercept
        The coefficients of the logit: ``a`` and ``-a * b``.
    lower, upper
        The asymptotes of the probability of a correct response.
    """

    slope: Floats
    intercept: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def from_bank(cls, bank: Bank) -> Self:
        """Convert the parameters of a bank to slope-intercept form.

        Parameters
        ----------
        bank
            A bank of dichotomous items.

        Returns
        -------
        LogisticItems
            The items, in the bank's order.

        Raises
        ------
        ValueError
            If the bank has a polytomous item.
        """
        if not bank.is_dichotomous:
            raise ValueError("LogisticItems requires a dichotomous bank. Use build_bank_items.")
        return cls(bank.a[:, None], -(bank.a * bank.b)[:, None], bank.c[:, None], bank.upper[:, None])

    def __getitem__(self, item_indices: Ints | slice) -> Self:
        """Return the items at ``item_indices``."""
        return type(self)(
            self.slope[item_indices],
            self.intercept[item_indices],
            self.lower[item_indices],
            self.upper[item_indices],
        )

    @cached_property
    def codes(self) -> ResponseCodes:
        """Two codes per item: incorrect, then correct."""
        return ResponseCodes.from_max_scores(np.ones(len(self), np.int32))

    @property
    def steepness(self) -> Floats:
        """The absolute slopes."""
        return np.abs(self.slope[:, 0])

    @override
    def compute_curves(self, abilities: Floats) -> LogisticCurves:
        logistic, complement = _evaluate_logistic(self.slope, self.intercept, abilities)
        return LogisticCurves(
            items=self,
            logistic=logistic,
            complement=complement,
            correct=_apply_asymptotes(logistic, self.lower, self.upper),
            incorrect=1 - self.upper + (self.upper - self.lower) * complement,
        )

    @override
    def sample_scores(self, item_indices: Ints, abilities: Floats, uniforms: Floats) -> Bools:
        slope, intercept, lower, upper = (
            column.ravel().take(item_indices)
            for column in (self.slope, self.intercept, self.lower, self.upper)
        )
        logistic = _evaluate_logistic(slope, intercept, abilities)[0]
        return uniforms < _apply_asymptotes(logistic, lower, upper)


def _evaluate_logistic(slope: Floats, intercept: Floats, abilities: Floats) -> tuple[Floats, Floats]:
    """Return r and 1 - r, each with full relative precision. The arguments are broadcast."""
    logits = slope * abilities + intercept
    np.clip(logits, -_LOGIT_LIMIT, _LOGIT_LIMIT, out=logits)
    odds = np.exp(logits, out=logits)
    complement = 1 + odds
    np.divide(1, complement, out=complement)
    return np.multiply(odds, complement, out=odds), complement


def _apply_asymptotes(logistic: Floats, lower: Floats, upper: Floats) -> Floats:
    """Return the probability of a correct response from the logistic term r."""
    return (upper - lower) * logistic + lower


@dataclass(frozen=True, eq=False)
class LogisticCurves(ItemCurves):
    """The response functions of logistic items. Each array has shape (items, abilities).

    Parameters
    ----------
    items
        The item parameters.
    logistic, complement
        The logistic function r of the logit, and 1 - r.
    correct, incorrect
        The probabilities of scores 1 and 0.
    """

    items: LogisticItems
    logistic: Floats
    complement: Floats
    correct: Floats
    incorrect: Floats

    @property
    def probabilities(self) -> Floats:
        """The rows of `incorrect` and `correct`, interleaved in response code order."""
        return np.stack((self.incorrect, self.correct), axis=1).reshape(-1, self.correct.shape[1])

    @cached_property
    def log_probabilities(self) -> Floats:
        """The logarithms of `probabilities`."""
        return np.log(self.probabilities)

    @property
    def expected_scores(self) -> Floats:
        """The probability of a correct response."""
        return self.correct

    @property
    def information(self) -> Floats:
        """P'^2 / (P (1 - P))."""
        items = self.items
        derivative = items.slope * (items.upper - items.lower) * self.logistic * self.complement
        return (derivative / self.correct) * (derivative / self.incorrect)

    @property
    def warm_j(self) -> Floats:
        """P' P'' / (P (1 - P))."""
        return self.information * self.items.slope * (self.complement - self.logistic)

    @override
    def compute_curvature_bound(self) -> Floats:
        return self.items.slope**2 * self.logistic * self.complement

    @override
    def compute_gradient_bound(self, direction: int) -> Floats:
        slope = direction * self.items.slope
        return np.abs(slope) * np.where(slope > 0, self.complement, self.logistic)


class LogisticDerivatives(ItemDerivatives):
    """The parameter derivatives of logistic items whose upper asymptote is 1.

    Parameters
    ----------
    items
        The item parameters.
    nodes
        Values of xi, shape (nodes,).
    width
        3 to include the derivatives with respect to the lower asymptote, otherwise 2.
    """

    curves: LogisticCurves

    def __init__(self, items: LogisticItems, nodes: Floats, width: int) -> None:
        self.curves = curves = items.compute_curves(nodes)
        self.width = width
        # The factor g of the module docstring, shape (items, width, nodes).
        self._factors = factors = np.empty((len(items), width, len(nodes)))
        np.divide(curves.logistic, curves.correct, out=factors[:, INTERCEPT])
        np.multiply(factors[:, INTERCEPT], nodes, out=factors[:, SLOPE])
        if width > GUESSING:
            np.divide(1 / (1 - items.lower), curves.correct, out=factors[:, GUESSING])

    @override
    def compute_code_gradients(self) -> Floats:
        residuals = np.stack((-self.curves.correct, self.curves.incorrect), axis=1)
        gradients = residuals[:, :, None] * self._factors[:, None]
        return gradients.reshape(-1, *self._factors.shape[1:])

    @override
    def compute_gradient(self, counts: Floats) -> Floats:
        return (self._factors @ self._sum_residuals(counts)[:, :, None])[:, :, 0]

    @override
    def compute_hessian(self, counts: Floats) -> Floats:
        curves = self.curves
        residuals = self._sum_residuals(counts)
        weights = (self._sum_counts(counts) * curves.correct + residuals) * curves.incorrect
        hessians = -_sum_outer_products(self._factors, weights)
        linear_factors = self._factors[:, LINEAR_COLUMNS]
        linear_weights = residuals * curves.complement / np.maximum(self._factors[:, INTERCEPT], 1e-300)
        hessians[:, LINEAR_COLUMNS, LINEAR_COLUMNS] += _sum_outer_products(linear_factors, linear_weights)
        if self.width > GUESSING:
            guessing_gradient = self.compute_gradient(counts)[:, GUESSING]
            hessians[:, GUESSING, GUESSING] += guessing_gradient / (1 - curves.items.lower[:, 0])
        return hessians

    @override
    def compute_information(self, counts: Floats) -> Floats:
        weights = self._sum_counts(counts) * self.curves.correct * self.curves.incorrect
        return _sum_outer_products(self._factors, weights)

    def _sum_residuals(self, counts: Floats) -> Floats:
        """Return the count-weighted sum of x - P, shape (items, nodes)."""
        incorrect_counts, correct_counts = counts[0::2], counts[1::2]
        return correct_counts * self.curves.incorrect - incorrect_counts * self.curves.correct

    @staticmethod
    def _sum_counts(counts: Floats) -> Floats:
        """Return the total count of both scores, shape (items, nodes)."""
        return counts[1::2] + counts[0::2]


def _sum_outer_products(factors: Floats, weights: Floats) -> Floats:
    """Return each item's sum over nodes of ``weights * g g'``, where g is a column of ``factors``."""
    return (factors * weights[:, None]) @ factors.transpose(0, 2, 1)

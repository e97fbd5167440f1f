"""Re-estimation of one item from the full likelihood, with every other item held fixed.

The free curve is the 2PL, or for a polytomous item its generalization, the GPCM, which has no order
constraint. Its logit is ``intercept + slope * z``, where ``z`` is ``xi`` standardized by the bank's ability
distribution. A weak normal penalty keeps the estimates finite when all responses are equal.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np
from scipy.special import expit

from cutline.irt.bank import MAX_SLOPE, Bank
from cutline.irt.models.items import ItemSet
from cutline.irt.models.ordinal import OrdinalItems
from cutline.irt.models.partial_credit import PartialCreditItems
from cutline.model_fit.cavities import ItemCavities
from cutline.numerics.arrays import Floats

_PENALTY_PRECISION = 0.02
_MAX_ITERATIONS = 40
_MAX_STEP = 1.0
_TOLERANCE = 1e-3
_SLOPE_CHANGE_LOG_RATIO = 4.0
"""The gain in log-likelihood over the shifted curve at which the free 2PL curve is preferred.

Each gap of a polytomous item adds 1."""


class ItemRefit(NamedTuple):
    """Two fits of an item: its curve shifted in difficulty, and a free 2PL or GPCM curve.

    Attributes
    ----------
    shift
        The change in difficulty, in the units of the bank.
    slope, slope_error
        The slope of the free curve per SD of the bank's population, and its standard error.
    a, thresholds, c, upper, family
        The preferred fit, as in `Bank`.
    """

    shift: float
    slope: float
    slope_error: float
    a: float
    thresholds: Floats
    c: float
    upper: float
    family: str


@dataclass(frozen=True, eq=False)
class _CurveLikelihood(ABC):
    """The likelihood of an item's category probabilities, as a function of ``coefficient_count`` values."""

    cavities: ItemCavities
    coefficient_count: int

    @abstractmethod
    def evaluate_curves(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the probabilities, and their derivatives of shape (scores, coefficients, nodes)."""

    @abstractmethod
    def sum_second_derivatives(self, coefficients: Floats, weights: Floats) -> Floats:
        """Return the Hessian of ``sum(weights * probabilities)``."""

    def maximize(self) -> tuple[Floats, float, Floats]:
        """Run Newton's method with step halving; return the coefficients, the maximum and the information."""
        coefficients = np.zeros(self.coefficient_count)
        value, gradient, information = self._evaluate_objective(coefficients)
        step_scale = 1.0
        for _ in range(_MAX_ITERATIONS):
            step = step_scale * np.linalg.solve(information, gradient)
            step_size = np.abs(step).max()
            if step_size < _TOLERANCE:
                break
            trial_coefficients = coefficients + step * min(1, _MAX_STEP / step_size)
            trial = self._evaluate_objective(trial_coefficients)
            if trial[0] < value:
                step_scale *= min(1, _MAX_STEP / step_size) / 2
                continue
            coefficients, step_scale = trial_coefficients, 1.0
            value, gradient, information = trial
        return coefficients, value, information

    def _evaluate_objective(self, coefficients: Floats) -> tuple[float, Floats, Floats]:
        """Return the penalized log-likelihood, its gradient, and a positive definite information matrix."""
        penalty = _PENALTY_PRECISION * np.eye(len(coefficients))
        value, gradient = -0.5 * coefficients @ penalty @ coefficients, -penalty @ coefficients
        outer_products = penalty.copy()
        probabilities, derivatives = self.evaluate_curves(coefficients)
        weights = np.empty_like(probabilities)
        for score, cavities in enumerate(self.cavities.by_score):
            likelihoods = cavities @ probabilities[score]
            scores = cavities @ derivatives[score].T / likelihoods[:, None]
            weights[score] = (1 / likelihoods) @ cavities
            value += np.log(likelihoods).sum()
            gradient += scores.sum(axis=0)
            outer_products += scores.T @ scores
        curvature = self.sum_second_derivatives(coefficients, weights)
        observed_information = outer_products - curvature
        is_concave = np.linalg.eigvalsh(observed_information)[0] > 0
        return float(value), gradient, observed_information if is_concave else outer_products


@dataclass(frozen=True, eq=False)
class _LogisticLikelihood(_CurveLikelihood):
    """The likelihood of the curve ``lower + (upper - lower) logistic(offsets + coefficients @ basis)``."""

    offsets: Floats
    basis: Floats
    lower: float
    upper: float

    @override
    def evaluate_curves(self, coefficients: Floats) -> tuple[Floats, Floats]:
        logistic = self._evaluate_logistic(coefficients)
        correct = self.lower + (self.upper - self.lower) * logistic
        derivatives = (self.upper - self.lower) * logistic * (1 - logistic) * self.basis
        return np.array([1 - correct, correct]), np.array([-derivatives, derivatives])

    @override
    def sum_second_derivatives(self, coefficients: Floats, weights: Floats) -> Floats:
        logistic = self._evaluate_logistic(coefficients)
        curvatures = (self.upper - self.lower) * logistic * (1 - logistic) * (1 - 2 * logistic)
        return (self.basis * (weights[1] - weights[0]) * curvatures) @ self.basis.T

    def _evaluate_logistic(self, coefficients: Floats) -> Floats:
        """Return the logistic term at the nodes."""
        return expit(np.clip(self.offsets + coefficients @ self.basis, -30, 30))


@dataclass(frozen=True, eq=False)
class _OrdinalLikelihood(_CurveLikelihood):
    """The likelihood of ``item`` at ``nodes``. The coefficients are added to its leading parameters."""

    item: OrdinalItems
    nodes: Floats

    @override
    def evaluate_curves(self, coefficients: Floats) -> tuple[Floats, Floats]:
        derivatives = self._perturb_item(coefficients).compute_derivatives(self.nodes)
        probabilities = derivatives.curves.probabilities
        gradients = derivatives.compute_code_gradients()[:, : len(coefficients)]
        return probabilities, probabilities[:, None] * gradients

    @override
    def sum_second_derivatives(self, coefficients: Floats, weights: Floats) -> Floats:
        derivatives = self._perturb_item(coefficients).compute_derivatives(self.nodes)
        counts = weights * derivatives.curves.probabilities
        gradients = derivatives.compute_code_gradients()
        hessian = derivatives.compute_hessian(counts)[0] + ((gradients * counts[:, None]) @ gradients.mT).sum(
            axis=0
        )
        return hessian[: len(coefficients), : len(coefficients)]

    def _perturb_item(self, coefficients: Floats) -> OrdinalItems:
        """Add ``coefficients`` to the intercept, the slope and the gaps, in that order."""
        item = self.item
        changes = np.pad(coefficients, (0, 2 + item.gaps.shape[1] - len(coefficients)))
        return replace(
            item,
            intercept=item.intercept + changes[0],
            slope=item.slope + changes[1],
            gaps=item.gaps + changes[2:],
        )


def refit_item(bank: Bank, items: ItemSet, item: int, cavities: ItemCavities) -> ItemRefit:
    """Estimate an item's shift in difficulty and, separately, a free curve for it.

    Parameters
    ----------
    bank, items
        The parameters from which the shift is measured, and their response functions.
    item
        The index of the item.
    cavities
        Its cavity distributions.

    Returns
    -------
    ItemRefit
        Both fits.
    """
    a, b, c, upper = (float(values[item]) for values in (bank.a, bank.b, bank.c, bank.upper))
    z = (cavities.nodes - bank.ability_mean) / bank.ability_sd
    max_score = int(bank.max_scores[item])
    response_function = items[np.array([item])]
    shifted: _CurveLikelihood
    free: _CurveLikelihood
    if isinstance(response_function, OrdinalItems):
        shifted = _OrdinalLikelihood(cavities, 1, response_function, cavities.nodes)
        zero = np.zeros((1, 1))
        flat_item = PartialCreditItems(zero, zero, np.zeros((1, max_score - 1)), response_function.max_scores)
        free = _OrdinalLikelihood(cavities, max_score + 1, flat_item, z)
    else:
        basis = np.stack([np.ones_like(z), z])
        shifted = _LogisticLikelihood(cavities, 1, a * (cavities.nodes - b), basis[:1], c, upper)
        free = _LogisticLikelihood(cavities, 2, np.zeros_like(z), basis, 0.0, 1.0)
    (logit_shift,), shifted_maximum, _ = shifted.maximize()
    shift = -logit_shift / a if a else np.nan
    (intercept, slope, *gaps), free_maximum, information = free.maximize()
    slope_error = float(np.sqrt(np.linalg.inv(information)[1, 1]))

    if a and free_maximum <= shifted_maximum + _SLOPE_CHANGE_LOG_RATIO + len(gaps):
        thresholds = bank.thresholds[item, :max_score] + shift
        return ItemRefit(shift, slope, slope_error, a, thresholds, c, upper, bank.families[item])
    free_a = float(np.clip((slope or 1e-9) / bank.ability_sd, -MAX_SLOPE, MAX_SLOPE))
    thresholds = bank.ability_mean - (intercept - np.cumsum([0, *gaps])) / free_a
    return ItemRefit(shift, slope, slope_error, free_a, thresholds, 0.0, 1.0, "gpcm" if gaps else "logistic")

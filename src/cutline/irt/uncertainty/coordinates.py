"""Coordinates in which the likelihood of an item is close to normal, even in a small sample.

On a scale where ability is standard normal, an item with intercept ``d``, slope ``a`` and guessing ``c`` has

    t = d s        u = asinh(0.7 a)        c        where s = 1 / sqrt(1 + 0.35 a^2)

``t`` is approximately the logit of the item's marginal probability without guessing, which is nearly
uncorrelated with the slope. The standard error of ``a`` grows with ``a``, and that of ``u`` hardly does.

For a polytomous item ``d`` is the mean of the step intercepts, and each gap ``g`` between them has a further
coordinate: ``g s`` in the GPCM, and ``log(g s)`` in the graded model. Every point therefore has ordered
graded thresholds.
"""

from typing import NamedTuple, Self

import numpy as np

from cutline.irt.bank import Bank
from cutline.irt.thresholds import FIRST_GAP
from cutline.irt.uncertainty.empirical_bayes import NormalLikelihoods
from cutline.irt.uncertainty.sampling_errors import GUESSING, INTERCEPT, SLOPE
from cutline.numerics.arrays import Bools, Floats, Ints

_LOGISTIC_PRECISION = 0.35
_SLOPE_SCALE = 0.7
_MAX_GUESSING = 0.98
_COORDINATE_LIMITS = np.array([1e6, 12.0, 1.0])
"""Beyond these a response function is constant or a step. They keep draws finite under huge variances."""
_LOG_GAP_LIMITS = (-20.0, 8.0)
"""The lower limit keeps graded thresholds distinct in floating point."""


class ItemCoordinates(NamedTuple):
    """The conversion between the columns of `Bank.slope_intercept_table` and the coordinates.

    Attributes
    ----------
    gap_weights
        Shape (items, gaps): the mean step intercept is the first one minus this weighted sum of the gaps.
        A gap that an item lacks has the weight 0.
    is_logarithmic
        Shape (items, gaps): the gaps of graded items.
    """

    gap_weights: Floats
    is_logarithmic: Bools

    @classmethod
    def from_bank(cls, bank: Bank, item_indices: Ints | slice = slice(None)) -> Self:
        """Build the conversion for the items of a bank.

        Parameters
        ----------
        bank
            The source of each item's family and maximum score.
        item_indices
            The items; by default all.

        Returns
        -------
        ItemCoordinates
            One row for each selected item.
        """
        max_scores = bank.max_scores[item_indices, None]
        gap_weights = np.maximum(1 - np.arange(1, bank.max_scores.max()) / max_scores, 0)
        is_graded = np.array(bank.families)[item_indices, None] == "graded"
        return cls(gap_weights, is_graded & (gap_weights > 0))

    def transform_likelihoods(self, likelihoods: NormalLikelihoods) -> NormalLikelihoods:
        """Change from parameters to coordinates, by the delta method.

        Parameters
        ----------
        likelihoods
            Estimates on a standard normal scale, with a prior that does not involve the intercept.

        Returns
        -------
        NormalLikelihoods
            The same likelihoods and prior, as functions of the coordinates.
        """
        first_intercepts, slopes, guessing = likelihoods.estimates[:, :FIRST_GAP].T
        gaps = likelihoods.estimates[:, FIRST_GAP:]
        intercepts = first_intercepts - np.vecdot(self.gap_weights, gaps)
        attenuations = 1 / np.sqrt(1 + _LOGISTIC_PRECISION * slopes**2)
        slope_derivatives = np.sqrt(1 + (_SLOPE_SCALE * slopes) ** 2) / _SLOPE_SCALE  # da/du
        gap_coordinates = gaps * attenuations[:, None]
        np.log(gap_coordinates, out=gap_coordinates, where=self.is_logarithmic)
        gap_derivatives = np.where(self.is_logarithmic, np.maximum(gaps, 1e-3), 1 / attenuations[:, None])

        jacobians = np.zeros_like(likelihoods.covariances)
        jacobians[:, INTERCEPT, INTERCEPT] = attenuations
        jacobians[:, INTERCEPT, SLOPE] = -intercepts * _LOGISTIC_PRECISION * slopes * attenuations**3
        jacobians[:, INTERCEPT, FIRST_GAP:] = -self.gap_weights * attenuations[:, None]
        jacobians[:, SLOPE, SLOPE] = 1 / slope_derivatives
        jacobians[:, GUESSING, GUESSING] = 1
        log_attenuation_derivatives = -_LOGISTIC_PRECISION * slopes * attenuations**2
        jacobians[:, FIRST_GAP:, SLOPE] = gaps / gap_derivatives * log_attenuation_derivatives[:, None]
        jacobians[:, FIRST_GAP:, FIRST_GAP:] = np.eye(gaps.shape[1]) / gap_derivatives[:, None]

        gradients = likelihoods.prior_gradients.copy()
        curvatures = likelihoods.prior_curvatures.copy()
        curvatures[:, SLOPE] = curvatures[:, SLOPE] * slope_derivatives**2 - gradients[:, SLOPE] * slopes
        gradients[:, SLOPE] *= slope_derivatives
        gradients[:, FIRST_GAP:] *= gap_derivatives
        curvatures[:, FIRST_GAP:] *= gap_derivatives**2
        curvatures[:, FIRST_GAP:] -= self.is_logarithmic * gradients[:, FIRST_GAP:]
        estimates = np.column_stack(
            [intercepts * attenuations, np.arcsinh(_SLOPE_SCALE * slopes), guessing, gap_coordinates]
        )
        covariances = jacobians @ likelihoods.covariances @ jacobians.mT
        return NormalLikelihoods(estimates, covariances, gradients, curvatures, likelihoods.informs_prior)

    def restore_table(self, coordinates: Floats) -> Floats:
        """Change from coordinates back to parameters.

        Parameters
        ----------
        coordinates
            An array whose first axis indexes the items, and whose last axis holds the coordinates.

        Returns
        -------
        numpy.ndarray
            The same shape, with the columns of `Bank.slope_intercept_table` on the last axis.
        """
        inner_axes = tuple(range(1, coordinates.ndim - 1))
        gap_weights = np.expand_dims(self.gap_weights, inner_axes)
        is_logarithmic = np.expand_dims(self.is_logarithmic, inner_axes)
        intercepts, slopes, guessing = restore_parameters(coordinates[..., :FIRST_GAP])
        gaps = coordinates[..., FIRST_GAP:] * (gap_weights > 0)
        np.exp(np.clip(gaps, *_LOG_GAP_LIMITS), out=gaps, where=is_logarithmic)
        gaps *= np.sqrt(1 + _LOGISTIC_PRECISION * slopes**2)[..., None]
        first_intercepts = intercepts + np.vecdot(gap_weights, gaps)
        return np.concatenate([np.stack([first_intercepts, slopes, guessing], axis=-1), gaps], axis=-1)


def restore_parameters(coordinates: Floats) -> tuple[Floats, Floats, Floats]:
    """Change from ``(t, u, c)`` back to ``(d, a, c)``.

    Parameters
    ----------
    coordinates
        An array whose last axis holds exactly ``t``, ``u`` and ``c``.

    Returns
    -------
    intercepts, slopes, guessing : numpy.ndarray
        The parameters. ``guessing`` is clipped to its valid range.
    """
    coordinates = np.clip(coordinates, -_COORDINATE_LIMITS, _COORDINATE_LIMITS)
    slopes = np.sinh(coordinates[..., SLOPE]) / _SLOPE_SCALE
    intercepts = coordinates[..., INTERCEPT] * np.sqrt(1 + _LOGISTIC_PRECISION * slopes**2)
    return intercepts, slopes, np.clip(coordinates[..., GUESSING], 0, _MAX_GUESSING)

"""The empirical Bayes posterior of a bank's item parameters.

Slopes and gaps are not comparable between families, so the items of each family have their own prior.
"""

from dataclasses import fields
from typing import NamedTuple

import numpy as np

from cutline.irt.bank import Bank
from cutline.irt.thresholds import FIRST_GAP
from cutline.irt.uncertainty.coordinates import ItemCoordinates
from cutline.irt.uncertainty.empirical_bayes import Hyperprior, NormalLikelihoods
from cutline.irt.uncertainty.sampling_errors import GUESSING, INTERCEPT, SLOPE, SamplingErrors
from cutline.numerics.arrays import Floats

# The fields of a `Hyperprior` for one coordinate.
_LOCATION_HYPERPRIOR = (0.0, 0.5, 1.0, 2.0)
_GUESSING_HYPERPRIOR = (0.2, 2.0, 0.07, 1000.0)
"""A pilot hardly informs the spread of ``c``, so that is nearly fixed."""
_DICHOTOMOUS_SLOPE_HYPERPRIOR = (0.65, 0.1, 0.08, 2.0)
_POLYTOMOUS_SLOPE_HYPERPRIOR = (0.65, 0.1, 0.15, 2.0)
"""A bank often has too few polytomous items to overrule a narrow SD."""
_GAP_HYPERPRIOR = (0.3, 0.1, 0.7, 2.0)
_MAX_VARIANCE_RATIO = 2.0
_MAX_VARIANCE = 1e8
"""A larger variance has the same posterior, but makes the linear systems singular."""


class ItemPosterior(NamedTuple):
    """The posterior of all items, in the coordinates of `ItemCoordinates`.

    Attributes
    ----------
    means, covariances
        Shapes (items, coordinates) and (items, coordinates, coordinates).
    log_unit_variance
        Shrinkage toward an estimated mean slope adds an error that acts like one of the scale's unit. This
        is the variance of its logarithm.
    has_fixed_slopes
        Whether no slope was estimated.
    """

    means: Floats
    covariances: Floats
    log_unit_variance: float
    has_fixed_slopes: bool


def compute_item_posterior(bank: Bank, errors: SamplingErrors) -> ItemPosterior:
    """Estimate a prior for each family of items, and combine it with their sampling errors.

    Parameters
    ----------
    bank
        The estimates. Items that no test administers keep them, and do not inform the priors.
    errors
        Their sampling errors.

    Returns
    -------
    ItemPosterior
        The posterior, given the scale.
    """
    likelihoods = ItemCoordinates.from_bank(bank).transform_likelihoods(
        _standardize_likelihoods(bank, errors)
    )
    means, covariances = np.empty_like(likelihoods.estimates), np.empty_like(likelihoods.covariances)
    is_free = np.diagonal(likelihoods.covariances, axis1=1, axis2=2) > 0
    width = means.shape[1]
    log_unit_variance = 0.0
    for family in sorted(set(bank.families)):
        rows = np.flatnonzero(np.array(bank.families) == family)
        members = NormalLikelihoods(
            *(getattr(likelihoods, field.name)[rows] for field in fields(likelihoods))
        )
        posterior = members.compute_posterior(_build_hyperprior(family, width), nonparametric_column=SLOPE)
        # The error of a family's prior mean is common to the bank in proportion to the family's points. The
        # remainder counts as an error of each member.
        common_share = (bank.max_scores[rows].sum() / bank.max_scores.sum()) ** 2
        remainders = (1 - common_share) * posterior.shared_variances * is_free[rows]
        means[rows] = posterior.means
        covariances[rows] = posterior.covariances + remainders[:, None] * np.eye(width)
        mean_slope_coordinate = max(float(posterior.means[:, SLOPE].mean()), 0.1)
        slope_variance = posterior.shared_variances[SLOPE] / np.tanh(mean_slope_coordinate) ** 2
        log_unit_variance += float(common_share * slope_variance)
    return ItemPosterior(means, covariances, log_unit_variance, not is_free[:, SLOPE].any())


def _build_hyperprior(family: str, width: int) -> Hyperprior:
    """Return the hyperprior of the ``width`` coordinates of the items of ``family``."""
    slope = _DICHOTOMOUS_SLOPE_HYPERPRIOR if family == "logistic" else _POLYTOMOUS_SLOPE_HYPERPRIOR
    columns = [_LOCATION_HYPERPRIOR, slope, _GUESSING_HYPERPRIOR, *[_GAP_HYPERPRIOR] * (width - FIRST_GAP)]
    return Hyperprior(*np.array(columns).T)


def _standardize_likelihoods(bank: Bank, errors: SamplingErrors) -> NormalLikelihoods:
    """Express the estimates on the scale where the pilot's abilities have mean 0 and SD 1."""
    table = bank.slope_intercept_table
    item_errors = errors.select_items(bank.items, table.shape[1])
    transform = np.eye(table.shape[1])
    transform[INTERCEPT, SLOPE] = bank.ability_mean
    transform[SLOPE, SLOPE] = bank.ability_sd * errors.pilot_sd_ratio
    covariances = transform @ item_errors.covariances @ transform.T * bank.usable[:, None, None]
    shrinkage = np.maximum(np.diagonal(covariances, axis1=1, axis2=2) / _MAX_VARIANCE, 1) ** -0.5
    covariances *= shrinkage[:, None] * shrinkage[:, :, None]
    # Guessing or a gap that is not estimated is absent or on a bound, and so no draw from the prior.
    informs_prior = np.diagonal(covariances, axis1=1, axis2=2) > 0
    informs_prior[:, :GUESSING] = bank.usable[:, None]
    units = np.diagonal(transform)
    # A variance far above the prior's own shows that the estimate was not obtained under that prior.
    variance_ratios = np.diagonal(item_errors.covariances, axis1=1, axis2=2) * item_errors.prior_curvatures
    prior_weights = 1 / np.maximum(variance_ratios / _MAX_VARIANCE_RATIO, 1)
    return NormalLikelihoods(
        (table + item_errors.offsets) @ transform.T,
        covariances,
        prior_weights * item_errors.prior_gradients / units,
        prior_weights * item_errors.prior_curvatures / units**2,
        informs_prior,
    )

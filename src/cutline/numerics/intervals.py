"""Intervals of a figure: from its values under a sample of parameter draws, or from a binomial count."""

import numpy as np
from scipy.special import betaincinv, expit, logit, ndtri

from cutline.numerics.arrays import Floats

INTERVAL_LEVEL = 0.9


def compute_interval(
    estimate: float, standard_error: float, draws: Floats, is_proportion: bool = True
) -> tuple[float, float]:
    """Compute a central interval for the true value of a proportion or a positive mean.

    The draws come from a small sample, so only their spread is used: it is centred on the more precise
    estimate, on the logit scale for a proportion and otherwise on the log scale. The estimate's Monte Carlo
    error is added in quadrature. A proportion of 0 or 1 has neither a logit nor a standard error, so its
    interval extends to the quantiles of the draws themselves.

    Parameters
    ----------
    estimate, standard_error
        The expected value and its Monte Carlo standard error, for which NaN counts as 0.
    draws
        The value under each posterior draw.
    is_proportion
        Whether the value is at most 1.

    Returns
    -------
    tuple of float
        The limits at `INTERVAL_LEVEL`.
    """
    tails = np.array([1 - INTERVAL_LEVEL, 1 + INTERVAL_LEVEL]) / 2
    if is_proportion and not 0 < estimate < 1:
        limits = [estimate, *np.clip(np.quantile(draws, tails), 0, 1)]
        return float(min(limits)), float(max(limits))
    maximum = 1 - 1e-9 if is_proportion else np.inf
    transform, invert = (logit, expit) if is_proportion else (np.log, np.exp)
    centre, mean, *quantiles = transform(
        np.clip([estimate, draws.mean(), *np.quantile(draws, tails)], 1e-9, maximum)
    )
    deviations = invert(centre - mean + np.array(quantiles)) - estimate
    margins = np.hypot(deviations, ndtri(tails) * np.nan_to_num(standard_error))
    return float(max(estimate - margins[0], 0)), float(min(estimate + margins[1], np.ceil(maximum)))


def compute_clopper_pearson_interval(count: int, total: int) -> tuple[float, float]:
    """Compute the exact 95% confidence interval of a binomial proportion.

    Parameters
    ----------
    count, total
        The numbers of successes and of trials.

    Returns
    -------
    tuple of float
        The lower and upper limit.
    """
    lower = betaincinv(count, total - count + 1, 0.025) if count else 0.0
    upper = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return float(lower), float(upper)

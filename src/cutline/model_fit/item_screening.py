"""Screening of items: weak items, likely miskeys and Cronbach's alpha."""

import math

import numpy as np

from cutline.data.responses import Responses
from cutline.numerics.arrays import Bools, Floats, Ints

WEAK_CORRELATION = 0.1
"""The item-rest correlation below which an item can be flagged as weak."""
WEAK_SLOPE = 0.25
"""The 2PL slope, per SD of ability, that gives about that correlation in a test of fixed form."""
GUESSING_PROPORTION = 1 / 3
"""A lower proportion correct is consistent with guessing or an incorrect key."""


def flag_low_discrimination(
    rest_correlations: Floats, examinee_counts: Floats, proportions_correct: Floats
) -> tuple[Bools, Bools]:
    """Flag the items whose item-rest correlation is low, as either miskeyed or weak.

    A correlation is low if it is below `WEAK_CORRELATION`, and 2.5 standard errors below the median item's.

    Parameters
    ----------
    rest_correlations
        The item-rest correlation of each item; NaN where it is undefined.
    examinee_counts
        The sample size of each correlation.
    proportions_correct
        The proportion correct of each item; NaN for a polytomous item, which has no guessing level.

    Returns
    -------
    is_miskeyed : numpy.ndarray
        Items with a low correlation that is also two standard errors below zero, or with a low correlation
        and a proportion correct below `GUESSING_PROPORTION`.
    is_weak : numpy.ndarray
        The other items with a low correlation.
    """
    defined = rest_correlations[~np.isnan(rest_correlations)]
    median = float(np.median(defined)) if len(defined) else math.nan
    standard_errors = 1 / np.sqrt(np.maximum(examinee_counts, 1))
    is_low = (rest_correlations < WEAK_CORRELATION) & (rest_correlations < median - 2.5 * standard_errors)
    is_negative = rest_correlations < -2 * standard_errors
    is_miskeyed = is_low & (is_negative | (proportions_correct < GUESSING_PROPORTION))
    return is_miskeyed, is_low & ~is_miskeyed


def flag_low_slopes(
    slopes: Floats, standard_errors: Floats, median_slope: float, score_sds: Floats
) -> tuple[Bools, Bools]:
    """Flag the items whose re-estimated slope is low, as either miskeyed or weak.

    A slope is low if it is below `WEAK_SLOPE`, and 2.5 standard errors below ``median_slope``.
    A given slope yields a correlation proportional to the SD of the score, so the limit is divided by twice
    that SD where this exceeds 1, which it can for a polytomous item only.

    Parameters
    ----------
    slopes, standard_errors
        The 2PL or GPCM slope of each item per SD of ability, and its standard error; NaN where there is none.
    median_slope
        The median slope of the bank, in the same unit.
    score_sds
        The SD of each item's observed scores.

    Returns
    -------
    is_miskeyed : numpy.ndarray
        Items with a low slope that is also two standard errors below zero.
    is_weak : numpy.ndarray
        The other items with a low slope.
    """
    is_low = (slopes < WEAK_SLOPE / np.maximum(2 * score_sds, 1)) & (
        slopes < median_slope - 2.5 * standard_errors
    )
    is_miskeyed = is_low & (slopes < -2 * standard_errors)
    return is_miskeyed, is_low & ~is_miskeyed


def compute_score_moments(category_counts: Ints) -> tuple[Floats, Floats]:
    """Compute the mean and the variance of each item's observed scores.

    Parameters
    ----------
    category_counts
        `Responses.tally`, with at least one response to each item.

    Returns
    -------
    means, variances : numpy.ndarray
        One value for each item.
    """
    scores, totals = np.arange(category_counts.shape[1]), category_counts.sum(axis=1)
    means = category_counts @ scores / totals
    return means, np.vecdot(category_counts, (scores - means[:, None]) ** 2) / totals


def compute_cronbach_alpha(responses: Responses, category_counts: Ints) -> float | None:
    """Compute Cronbach's alpha.

    Parameters
    ----------
    responses
        Responses to at least two items.
    category_counts
        ``responses.tally()``.

    Returns
    -------
    float or None
        Alpha; None if any response is missing or the sum scores do not vary.
    """
    item_count = len(category_counts)
    if len(responses.answers) < item_count * len(responses.persons):
        return None
    sum_score_variance = float(responses.dense().sum(axis=1).var())
    if not sum_score_variance:
        return None
    item_variance_sum = float(compute_score_moments(category_counts)[1].sum())
    return item_count / (item_count - 1) * (1 - item_variance_sum / sum_score_variance)

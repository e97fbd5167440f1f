"""Classical item statistics, which assume no item response model."""

import numpy as np

from cutline.data.responses import Responses
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import kernel

_COUNT, _SCORE, _SCORE_SQUARE, _REST, _REST_SQUARE, _PRODUCT = range(6)
"""The columns of the per-item sums."""


def compute_rest_correlations(responses: Responses, category_counts: Ints) -> tuple[Floats, Floats]:
    """Compute the correlation of each item's score with the examinee's rest score.

    The rest score is the mean of the other item scores, each centered on its item mean, so that booklets
    may differ in length and difficulty. On complete data this gives the usual item-rest correlation.

    Parameters
    ----------
    responses
        The scored responses.
    category_counts
        ``responses.tally()``.

    Returns
    -------
    correlations : numpy.ndarray
        One value per item; NaN if the score or the rest score is constant.
    examinee_counts : numpy.ndarray
        The number of examinees who responded to the item and to at least one other.
    """
    codes = responses.codes
    item_means = (
        category_counts @ np.arange(category_counts.shape[1]) / np.maximum(category_counts.sum(axis=1), 1)
    )
    sums = np.zeros((len(category_counts), _PRODUCT + 1))
    _accumulate_rest_sums(
        responses.starts,
        responses.answers,
        codes.item_of_code.astype(np.uint32),
        codes.score_of_code.astype(float),
        item_means[codes.item_of_code],
        sums,
    )
    examinee_counts = sums[:, _COUNT]
    mean_score, mean_square, mean_rest, mean_rest_square, mean_product = sums[:, _SCORE:].T / np.maximum(
        examinee_counts, 1
    )
    covariances = mean_product - mean_score * mean_rest
    variance_products = (mean_square - mean_score**2) * (mean_rest_square - mean_rest**2)
    variance_products = np.where(variance_products > 1e-14, variance_products, np.nan)
    return covariances / np.sqrt(variance_products), examinee_counts


@kernel
def _accumulate_rest_sums(
    starts: Ints,
    response_codes: Ints,
    item_of_code: Ints,
    score_of_code: Floats,
    item_mean_of_code: Floats,
    sums: Floats,
) -> None:
    """Add to ``sums`` the terms of every examinee with at least two responses."""
    for examinee in range(len(starts) - 1):
        examinee_codes = response_codes[starts[examinee] : starts[examinee + 1]]
        if len(examinee_codes) < 2:
            continue
        total = 0.0
        for signed_code in examinee_codes:
            code = np.uint32(signed_code)
            total += score_of_code[code] - item_mean_of_code[code]
        for signed_code in examinee_codes:
            code = np.uint32(signed_code)
            item, score = item_of_code[code], score_of_code[code]
            rest_score = (total - score + item_mean_of_code[code]) / (len(examinee_codes) - 1)
            sums[item, _COUNT] += 1
            sums[item, _SCORE] += score
            sums[item, _SCORE_SQUARE] += score * score
            sums[item, _REST] += rest_score
            sums[item, _REST_SQUARE] += rest_score * rest_score
            sums[item, _PRODUCT] += score * rest_score

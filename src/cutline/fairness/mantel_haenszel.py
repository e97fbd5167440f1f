"""The Mantel-Haenszel comparison of two groups on one item, and its ETS class.

In stratum k of N_k examinees, let x be the score of a reference examinee and y that of a focal one. Summed
over all such pairs,

    R_k = sum max(x - y, 0) / N_k,      S_k = sum max(y - x, 0) / N_k,      odds ratio = sum R_k / sum S_k.

For a dichotomous item this is Mantel and Haenszel's estimator, with the variance of Robins, Breslow and
Greenland. For a polytomous item it is Liu and Agresti's common odds ratio of all cumulative splits, with
the variance of a two-sample U-statistic. The test is Mantel's, which compares the focal group's sum of
scores with its hypergeometric expectation. The ETS delta is ``-2.35 log(odds ratio)``.
"""

from typing import NamedTuple

import numpy as np

from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.wald import compute_chi_square_tail

DELTA_SCALE = -2.35
MODERATE_DELTA, LARGE_DELTA = 1.0, 1.5
_SIGNIFICANCE_LEVEL = 0.05
_ONE_SIDED_CRITICAL_Z = 1.645


class MantelHaenszel(NamedTuple):
    """The comparison of a focal group with the reference group. NaN marks an undefined value.

    Attributes
    ----------
    mh_delta, se_mh_delta
        The ETS delta, which is negative if the item is harder for the focal group, and its standard error.
    mh_chi_square, mh_p_value
        The test of a zero delta, with a continuity correction for a dichotomous item.
    ets_class
        ``"A"`` (negligible), ``"B"`` (moderate) or ``"C"`` (large); None if the groups cannot be compared.
    """

    mh_delta: float = np.nan
    se_mh_delta: float = np.nan
    mh_chi_square: float = np.nan
    mh_p_value: float = np.nan
    ets_class: str | None = None


def compare_scores(scores: Ints, is_focal: Ints, strata: Ints, max_score: int) -> MantelHaenszel:
    """Compare the scores of two groups within strata of matched examinees.

    Parameters
    ----------
    scores
        Each examinee's score on the item.
    is_focal
        1 for an examinee of the focal group, and 0 for one of the reference group.
    strata
        Each examinee's stratum, a non-negative integer.
    max_score
        The maximum score of the item.

    Returns
    -------
    MantelHaenszel
        The statistics. If every pair favors one group, the odds ratio is 0 or infinite; it is then computed
        with half an examinee added to each group's extreme scores in the largest stratum.
    """
    cell_indices = (2 * strata + is_focal) * (max_score + 1) + scores
    cell_count = 2 * (strata.max(initial=0) + 1) * (max_score + 1)
    counts = np.bincount(cell_indices, minlength=cell_count).reshape(-1, 2, max_score + 1).astype(float)
    has_both_groups = counts.any(axis=2).all(axis=1)
    has_variation = np.count_nonzero(counts.sum(axis=1), axis=1) > 1
    counts = counts[has_both_groups & has_variation]
    if not len(counts):
        return MantelHaenszel()
    chi_square = _compute_mantel_statistic(counts)
    p_value = float(compute_chi_square_tail(chi_square, 1))
    log_odds_ratio, variance = _estimate_log_odds_ratio(counts)
    delta, standard_error = DELTA_SCALE * log_odds_ratio, abs(DELTA_SCALE) * float(np.sqrt(variance))
    ets_class = classify_delta(delta, standard_error, p_value)
    return MantelHaenszel(delta, standard_error, chi_square, p_value, ets_class)


def classify_delta(delta: float, standard_error: float, p_value: float) -> str:
    """Apply the ETS rules.

    Parameters
    ----------
    delta, standard_error
        The ETS delta and its standard error.
    p_value
        The p-value of the test of a zero delta.

    Returns
    -------
    str
        ``"A"`` if ``|delta|`` is below 1 or not significantly above 0; ``"C"`` if it is at least 1.5 and
        significantly above 1; otherwise ``"B"``.
    """
    if abs(delta) < MODERATE_DELTA or p_value >= _SIGNIFICANCE_LEVEL:
        return "A"
    exceeds_moderate = abs(delta) - MODERATE_DELTA > _ONE_SIDED_CRITICAL_Z * standard_error
    return "C" if abs(delta) >= LARGE_DELTA and exceeds_moderate else "B"


def _compute_mantel_statistic(counts: Floats) -> float:
    """Compute the chi-square statistic from counts of shape (strata, 2, scores)."""
    scores = np.arange(counts.shape[2])
    score_counts, group_sizes = counts.sum(axis=1), counts.sum(axis=2)
    sizes = group_sizes.sum(axis=1)
    deviations = scores - (score_counts @ scores / sizes)[:, None]
    score_variances = np.vecdot(score_counts, deviations**2) / (sizes - 1)
    difference = abs(float(np.vdot(counts[:, 1], deviations)))
    if len(scores) == 2 and difference >= 0.5:
        difference -= 0.5
    return difference**2 / float(np.sum(group_sizes.prod(axis=1) / sizes * score_variances))


def _estimate_log_odds_ratio(counts: Floats) -> tuple[float, float]:
    """Compute the log odds ratio and its variance from counts of shape (strata, 2, scores)."""
    scores = np.arange(counts.shape[2])
    advantages = np.maximum(scores[:, None] - scores, 0)  # Rows are reference scores, columns focal ones.
    reference, focal, sizes = counts[:, 0], counts[:, 1], counts.sum(axis=(1, 2))
    r = np.vecdot(reference @ advantages, focal) / sizes
    s = np.vecdot(reference @ advantages.T, focal) / sizes
    if not (r.any() and s.any()):
        counts = counts.copy()
        counts[sizes.argmax(), :, [0, -1]] += 0.5
        return _estimate_log_odds_ratio(counts)
    odds_ratio = r.sum() / s.sum()
    if len(scores) == 2:
        concordant_shares = (reference[:, 1] + focal[:, 0]) / sizes
        terms = (r + odds_ratio * s) * (concordant_shares + odds_ratio * (1 - concordant_shares)) / 2
    else:
        kernel = advantages - odds_ratio * advantages.T
        terms = np.vecdot(reference, (focal @ kernel.T) ** 2) + np.vecdot(focal, (reference @ kernel) ** 2)
        terms = (terms - np.vecdot(reference @ kernel**2, focal)) / sizes**2
    return float(np.log(odds_ratio)), max(float(terms.sum() / r.sum() ** 2), 0.0)

"""Chi-square fit of each item's response functions, across levels of ability.

For each step of an item (see `cutline.model_fit.steps`), the examinees who attempted it are divided into at
most ten groups by the ability that their other responses indicate. With ``r_g`` the sum of group ``g``'s
leave-one-out residuals and ``v_g`` its variance,

    statistic = sum over steps and groups of  r_g^2 / v_g,        df = number of groups in all steps.

If the item was calibrated on the same responses, the standardized residuals are first projected
orthogonally to their derivatives in the item's parameters, and ``df`` falls by one per parameter. Otherwise,
with ``D`` those derivatives and ``C`` the sampling covariance of the parameters, the standardized residuals
have the covariance ``I + D C D'``, and the statistic is their quadratic form in its inverse.

Conditioning on the other responses is invalid if their selection depended on this one. Adaptive responses
are tested by `cutline.model_fit.score_tests` instead.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cutline.irt.bank import Bank
from cutline.irt.uncertainty.sampling_errors import GUESSING, SLOPE
from cutline.model_fit.residual_kernels import (
    EXAMINEE_COUNT,
    FIRST_GAP_DERIVATIVE,
    GUESSING_DERIVATIVE,
    INTERCEPT_DERIVATIVE,
    INTERCEPT_INFORMATION,
    INTERCEPT_SCORE,
    RESIDUAL,
    SLOPE_DERIVATIVE,
    VARIANCE,
)
from cutline.model_fit.significance import adjust_p_values
from cutline.model_fit.steps import compute_step_offsets, sum_steps_by_item
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.wald import compute_chi_square_tail

MAX_GROUP_COUNT = 10
MIN_GROUP_VARIANCE = 5.0
"""The variance that a group's number correct needs in order to be approximately normal."""
IN_SAMPLE_SCORE_THRESHOLD = 0.15
"""Limit on the median absolute standardized intercept score, which is about 0.67 in an independent sample."""
_RANK_TOLERANCE = 1e-12
_LINEARIZATION_COUNT = 6


def has_free_slopes(bank: Bank) -> bool:
    """Test whether a calibration estimated each item's slope.

    Parameters
    ----------
    bank
        The items.

    Returns
    -------
    bool
        False if every slope is 1 or -1, as in the Rasch and partial credit models.
    """
    return bool((np.abs(bank.a) != 1).any())


def is_calibration_sample(bank: Bank, bin_sums: Floats) -> bool:
    """Detect whether the bank's parameters maximize the likelihood of these responses.

    Parameters
    ----------
    bank
        The items.
    bin_sums
        `ResidualSums.bin_sums` of those items.

    Returns
    -------
    bool
        Whether the median absolute standardized intercept score is below `IN_SAMPLE_SCORE_THRESHOLD`.
    """
    item_sums = sum_steps_by_item(bank.codes, bin_sums.sum(axis=1))
    standard_errors = np.sqrt(item_sums[:, INTERCEPT_INFORMATION] + 1e-12)
    standardized_scores = np.abs(item_sums[:, INTERCEPT_SCORE]) / standard_errors
    return bool(np.median(standardized_scores) < IN_SAMPLE_SCORE_THRESHOLD)


def select_parameter_derivatives(bank: Bank, sums: Floats) -> Floats:
    """Extract the derivatives of the expected number who pass each step, by its item's parameters.

    Parameters
    ----------
    bank
        The items.
    sums
        Sums in the layout of `ResidualSums.bin_sums`, shape (steps, groups, statistics).

    Returns
    -------
    numpy.ndarray
        Shape (steps, groups, columns of `Bank.slope_intercept_table`).
    """
    gap_columns = range(FIRST_GAP_DERIVATIVE, sums.shape[2])
    derivatives = sums[:, :, [INTERCEPT_DERIVATIVE, SLOPE_DERIVATIVE, GUESSING_DERIVATIVE, *gap_columns]]
    derivatives[:, :, GUESSING] /= np.repeat(1 - bank.c, bank.max_scores)[:, None]
    return derivatives


def build_item_fit_table(bank: Bank, bin_sums: Floats, covariances: Floats | None) -> pd.DataFrame:
    """Test the fit of each item.

    Parameters
    ----------
    bank
        The items.
    bin_sums
        `ResidualSums.bin_sums` of those items.
    covariances
        The sampling covariance matrix of each item's row of `Bank.slope_intercept_table`.
        None if the bank was calibrated on these responses, so that its parameters use degrees of freedom.

    Returns
    -------
    pandas.DataFrame
        Columns ``rmsd, statistic, df, p, p_adjusted``. The statistic and p-values are NaN where ``df`` is 0.
    """
    step_variances = bin_sums[:, :, VARIANCE].sum(axis=1)
    group_sums = _merge_bins(bin_sums, step_variances[:, None])
    examinee_counts = group_sums[:, :, EXAMINEE_COUNT]
    is_tested = (examinee_counts > 0) & (step_variances[:, None] >= MIN_GROUP_VARIANCE)
    standardized = group_sums / np.sqrt(np.where(is_tested, group_sums[:, :, VARIANCE], np.inf))[:, :, None]
    step_derivatives = select_parameter_derivatives(bank, standardized)
    statistics = np.empty(len(bank))
    df = sum_steps_by_item(bank.codes, np.count_nonzero(is_tested, axis=1))
    first_steps = compute_step_offsets(bank.codes)
    for max_score in np.unique(bank.max_scores).tolist():
        items = np.flatnonzero(bank.max_scores == max_score)
        steps = first_steps[items, None] + np.arange(max_score)
        width = 2 + max_score
        residuals = standardized[steps, :, RESIDUAL].reshape(len(items), -1, 1)
        derivatives = step_derivatives[steps, :, :width].reshape(len(items), -1, width)
        if covariances is None:
            derivatives[:, :, SLOPE] *= has_free_slopes(bank)
            derivatives[:, :, GUESSING] *= bank.c[items, None] > 0
            statistics[items], ranks = _project_residuals(residuals, derivatives)
            df[items] -= ranks
        else:
            statistics[items] = _discount_sampling_error(
                residuals,
                derivatives,
                covariances[items, :width, :width],
                group_sums[steps].reshape(len(items), -1, 1, group_sums.shape[2]),
            )
    statistics[df == 0] = np.nan
    p_values = compute_chi_square_tail(statistics, df)
    squared_deviations = group_sums[:, :, RESIDUAL] ** 2 / np.maximum(examinee_counts, 1)
    deviation_sums = sum_steps_by_item(bank.codes, squared_deviations.sum(axis=1))
    return pd.DataFrame(
        {
            "rmsd": np.sqrt(deviation_sums / sum_steps_by_item(bank.codes, examinee_counts.sum(axis=1))),
            "statistic": statistics,
            "df": df,
            "p": p_values,
            "p_adjusted": adjust_p_values(p_values),
        }
    )


def _project_residuals(residuals: Floats, derivatives: Floats) -> tuple[Floats, Ints]:
    """Return each item's sum of squares orthogonal to ``derivatives``, and the rank of those."""
    inverses = np.linalg.pinv(derivatives, rtol=_RANK_TOLERANCE)
    projected = residuals - derivatives @ (inverses @ residuals)
    ranks = np.rint(np.linalg.trace(inverses @ derivatives)).astype(int)
    return (projected**2).sum(axis=(1, 2)), ranks


def _discount_sampling_error(
    residuals: Floats, derivatives: Floats, covariances: Floats, group_sums: Floats
) -> Floats:
    """Return each item's quadratic form in the inverse of ``I + D C D'``, by the Woodbury identity.

    Residuals and derivatives are linearized at the posterior mode of the parameters' error, which shifts
    each group's logit. At the pilot's estimates, a rare outcome's variance can be several times too small.
    """
    counts = np.maximum(group_sums[..., EXAMINEE_COUNT], 1)
    expected = np.clip(1 - group_sums[..., GUESSING_DERIVATIVE] / counts, 1e-9, 1 - 1e-9)
    # The standardized residual per unit of a group's proportion.
    scales = counts / np.sqrt(np.maximum(group_sums[..., VARIANCE], 1e-12))
    logit_derivatives = derivatives / (scales * expected * (1 - expected))
    errors = np.zeros((*covariances.shape[:2], 1))
    for _ in range(_LINEARIZATION_COUNT):
        shifted = expit(logit(expected) + logit_derivatives @ errors)
        sd_ratios = np.sqrt(shifted * (1 - shifted) / (expected * (1 - expected)))
        design = derivatives * sd_ratios
        working_residuals = (residuals - scales * (shifted - expected)) / sd_ratios + design @ errors
        scores = design.mT @ working_residuals
        system = np.eye(errors.shape[1]) + covariances @ design.mT @ design
        modes = np.linalg.solve(system, covariances @ scores)
        # No step changes a logit by more than 1, because Newton's method overshoots for rare outcomes.
        step_sizes = np.abs(logit_derivatives @ (modes - errors)).max(axis=1, keepdims=True)
        errors += (modes - errors) / np.maximum(step_sizes, 1)
    return (working_residuals**2).sum(axis=(1, 2)) - (scores * modes).sum(axis=(1, 2))


def _merge_bins(bin_sums: Floats, step_variances: Floats) -> Floats:
    """Sum adjacent bins into groups of about equal variance, giving shape (steps, groups, statistics)."""
    bin_variances = bin_sums[:, :, VARIANCE]
    group_counts = np.clip(step_variances // MIN_GROUP_VARIANCE, 1, MAX_GROUP_COUNT)
    bin_quantiles = (np.cumsum(bin_variances, axis=1) - bin_variances / 2) / (step_variances + 1e-300)
    group_of_bin = np.minimum(np.floor(bin_quantiles * group_counts), group_counts - 1)
    membership = group_of_bin[:, None] == np.arange(MAX_GROUP_COUNT)[:, None]
    return membership @ bin_sums

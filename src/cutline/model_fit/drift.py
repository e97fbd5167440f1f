"""Shifts in the difficulty of items since their calibration.

Let ``S`` be the score of an item's intercept, ``J`` its information, and ``V`` its variance including the
bank's sampling error. ``S / sqrt(V)`` is referred to the normal distribution, and ``-S / (a J)`` is the
one-step estimate of the shift. The examinees' ability distribution is estimated from the same responses, so
a shift is relative to the other items. All thresholds of a polytomous item shift together.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from cutline.irt.bank import Bank
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.model_fit.item_fit import MIN_GROUP_VARIANCE, select_parameter_derivatives
from cutline.model_fit.residual_kernels import (
    EXAMINEE_COUNT,
    GUESSING_DERIVATIVE,
    INTERCEPT_DERIVATIVE,
    INTERCEPT_INFORMATION,
    INTERCEPT_SCORE,
    RESIDUAL,
    SLOPE_DERIVATIVE,
    VARIANCE,
)
from cutline.model_fit.significance import adjust_p_values
from cutline.model_fit.steps import compute_step_offsets, sum_steps_by_item, sum_upper_tails
from cutline.numerics.arrays import Bools, Floats, Ints

MIN_FLAGGED_SHIFT = 0.3
"""A shift of at most this many SDs of the bank's population is not flagged, whatever its p-value."""
SHIFT_COLUMNS = ["shift", "se_shift", "p_shift"]
_SCORING_ITERATIONS = 12
_DIFFERENCE_STEP = 1e-5


def build_shift_table(
    bank: Bank, scores: Floats, information: Floats, variances: Floats, is_tested: Bools
) -> pd.DataFrame:
    """Test each item's difficulty, and estimate its shift in one step.

    Parameters
    ----------
    bank
        The items.
    scores, information, variances
        ``S``, ``J`` and ``V`` of each item.
    is_tested
        The mask of the items to test. Those without a positive slope are excluded too.

    Returns
    -------
    pandas.DataFrame
        `SHIFT_COLUMNS`, with NaN for an untested item. ``p_shift`` is two-sided, with Holm's adjustment.
    """
    is_tested = is_tested & (bank.a > 0) & (information > 0)
    score_sds = np.sqrt(np.where(is_tested, variances, np.nan))
    derivatives = np.where(is_tested, bank.a * information, np.nan)
    p_values = adjust_p_values(2 * ndtr(-np.abs(scores) / score_sds))
    columns = (-scores / derivatives, score_sds / derivatives, p_values)
    return pd.DataFrame(np.column_stack(columns), columns=SHIFT_COLUMNS)


def estimate_binned_shifts(
    bank: Bank, bin_sums: Floats, covariances: Floats | None, level: float
) -> pd.DataFrame:
    """Test and estimate the shifts from leave-one-out residuals, for responses that are missing at random.

    Parameters
    ----------
    bank
        The items.
    bin_sums
        `ResidualSums.bin_sums` of those items.
    covariances
        As in `build_item_fit_table`. With None, no item is tested.
    level
        An estimate whose ``p_shift`` is at most this is iterated to convergence.

    Returns
    -------
    pandas.DataFrame
        As from `build_shift_table`.
    """
    if covariances is None:
        return pd.DataFrame(np.full((len(bank), len(SHIFT_COLUMNS)), np.nan), columns=SHIFT_COLUMNS)
    totals = sum_steps_by_item(bank.codes, bin_sums.sum(axis=1))
    logit_derivatives = bin_sums[:, :, INTERCEPT_DERIVATIVE] / (bin_sums[:, :, VARIANCE] + 1e-300)
    step_information = np.vecmat(logit_derivatives, select_parameter_derivatives(bank, bin_sums))
    cross_information = sum_steps_by_item(bank.codes, step_information)
    information = totals[:, INTERCEPT_INFORMATION]
    variances = information + np.vecdot(cross_information, np.matvec(covariances, cross_information))
    is_tested = totals[:, VARIANCE] >= MIN_GROUP_VARIANCE
    table = build_shift_table(bank, totals[:, INTERCEPT_SCORE], information, variances, is_tested)
    items, step_offsets = build_bank_items(bank), compute_step_offsets(bank.codes)
    for item in np.flatnonzero(table["p_shift"].to_numpy() <= level).tolist():
        item_bins = bin_sums[step_offsets[item] : step_offsets[item + 1]]
        logit_shift = _fit_logit_shift(items[np.array([item])], item_bins, bank.c[item], bank.upper[item])
        table.at[item, "shift"] = -logit_shift / bank.a[item]
    return table


def _fit_logit_shift(item: ItemSet, item_bins: Floats, lower: float, upper: float) -> float:
    """Estimate the change in one item's intercept by Fisher scoring, with one probability for each bin."""
    is_occupied = item_bins[:, :, EXAMINEE_COUNT] > 0
    bins = item_bins[is_occupied]
    counts, span = bins[:, EXAMINEE_COUNT], upper - lower
    expected = 1 - bins[:, GUESSING_DERIVATIVE] / counts
    observed = expected + bins[:, RESIDUAL] / counts
    initial = np.clip((expected - lower) / span, 1e-9, 1 - 1e-9)
    evaluate_changes = _build_logit_change_function(item, bins, np.nonzero(is_occupied)[0])
    # Averaging over an examinee's posterior attenuates the effect of the intercept on the logit.
    logit_derivatives = bins[:, INTERCEPT_DERIVATIVE] / (counts * span * initial * (1 - initial))
    attenuations = np.minimum(logit_derivatives / evaluate_changes(0.0)[1], 1)
    logit_shift = 0.0
    for _ in range(_SCORING_ITERATIONS):
        changes, change_rates = evaluate_changes(logit_shift)
        logistic = expit(np.clip(logit(initial) + attenuations * changes, -30, 30))
        probabilities = lower + span * logistic
        derivatives = span * attenuations * change_rates * logistic * (1 - logistic)
        weights = counts * derivatives / (probabilities * (1 - probabilities))
        logit_shift += np.clip(weights @ (observed - probabilities) / (weights @ derivatives + 1e-300), -1, 1)
    return logit_shift


def _build_logit_change_function(
    item: ItemSet, bins: Floats, steps: Ints
) -> Callable[[float], tuple[Floats, Floats]]:
    """Return the map from a change in the intercept to that in each bin's step logit, and its derivative.

    It is the identity for a dichotomous item. Otherwise it is evaluated at the bin's effective ability, the
    ratio of the derivatives by the slope and by the intercept.
    """
    if item.codes.code_count == 2:
        return lambda logit_shift: (np.full(len(bins), logit_shift), np.ones(len(bins)))
    abilities = bins[:, SLOPE_DERIVATIVE] / np.maximum(bins[:, INTERCEPT_DERIVATIVE], 1e-300)
    columns = np.arange(len(bins))

    def compute_logits(logit_shift: float) -> Floats:
        probabilities = item.compute_curves(abilities + logit_shift / item.slope.item()).probabilities
        return np.log(sum_upper_tails(probabilities)[steps + 1, columns] / probabilities[steps, columns])

    initial_logits = compute_logits(0.0)

    def evaluate_changes(logit_shift: float) -> tuple[Floats, Floats]:
        logits = compute_logits(logit_shift)
        rates = (compute_logits(logit_shift + _DIFFERENCE_STEP) - logits) / _DIFFERENCE_STEP
        return logits - initial_logits, np.maximum(rates, 1e-6)

    return evaluate_changes

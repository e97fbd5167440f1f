"""The item fit statistic against a bank with sampling error."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from scipy.stats import binom

import cutline
from cutline.model_fit import residual_kernels
from cutline.model_fit.item_fit import build_item_fit_table


@pytest.mark.parametrize("correct_count", [2, 10, 80])
def test_rare_outcome_is_tested_at_the_posterior_mode_of_its_intercept(correct_count):
    """With 80 correct, linearizing at the pilot's estimate would give 31 in place of 3."""
    count, expected, intercept_variance = 2000, 0.005, 1.5
    sums = np.zeros((1, residual_kernels.BIN_COUNT, residual_kernels.FIRST_GAP_DERIVATIVE))
    sums[0, 0, residual_kernels.EXAMINEE_COUNT] = count
    sums[0, 0, residual_kernels.RESIDUAL] = correct_count - count * expected
    sums[0, 0, residual_kernels.GUESSING_DERIVATIVE] = count * (1 - expected)
    variance_columns = [residual_kernels.VARIANCE, residual_kernels.INTERCEPT_DERIVATIVE]
    sums[0, 0, variance_columns] = count * expected * (1 - expected)

    def compute_probability(error):
        return expit(logit(expected) + error)

    def compute_penalized_deviance(error):
        return error**2 / intercept_variance - 2 * binom.logpmf(
            correct_count, count, compute_probability(error)
        )

    mode = minimize_scalar(compute_penalized_deviance, bounds=(-4, 4)).x
    fitted = binom(count, compute_probability(mode))
    pearson = (correct_count - fitted.mean()) ** 2 / fitted.var()
    table = build_item_fit_table(cutline.Bank.of(1, [5.0]), sums, np.diag([intercept_variance, 0, 0])[None])
    assert table.at[0, "statistic"] == pytest.approx(pearson + mode**2 / intercept_variance, abs=0.02)

"""The tabular form of a bank, from which `read_bank` restores it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cutline.irt.bank import ALTERNATIVE_SUFFIX, Bank
from cutline.irt.dimensions import CORRELATION_PREFIX, SD_COLUMN, split_dimensions
from cutline.irt.offsets import apply_offsets
from cutline.irt.thresholds import compute_threshold_covariances, name_step_columns
from cutline.irt.uncertainty.sampling_errors import (
    GUESSING,
    INTERCEPT,
    SLOPE,
    SamplingErrors,
    VarianceError,
    compute_scale_covariances,
    mask_matrices,
)
from cutline.numerics.arrays import Floats


def tabulate_bank(bank: Bank) -> pd.DataFrame:
    """Implement `Bank.table`.

    Parameters
    ----------
    bank
        Any bank.

    Returns
    -------
    pandas.DataFrame
        One row for each item.
    """
    columns: dict[str, object] = {"item": bank.items}
    if not bank.is_dichotomous:
        columns["model"] = bank.families
    columns |= name_parameter_columns(bank.a, bank.thresholds, bank.c)
    if (bank.upper < 1).any():
        columns["upper"] = bank.upper
    if any(bank.testlets):
        columns |= {"testlet": bank.testlets, "testlet_variance": bank.variances}
    if any(bank.content):
        columns["content"] = bank.content
    if bank.marks:
        columns["marks"] = ["; ".join(map(repr, bank.marks.get(item, ()))) for item in bank.items]
    if bank.withheld:
        columns["withheld"] = np.isin(bank.items, bank.withheld).astype(int)
    if (bank.ability_mean, bank.ability_sd) != (0, 1):
        columns |= {"ability_mean": bank.ability_mean, "ability_sd": bank.ability_sd}
    if (dimensions := bank.dimensions) is not None:
        indices = bank.dimension_indices
        columns["dimension"] = [dimensions.names[index] for index in indices]
        if (dimensions.sds != 1).any():
            columns[SD_COLUMN] = dimensions.sds[indices]
        for name, correlations in zip(dimensions.names, dimensions.correlations, strict=True):
            columns[CORRELATION_PREFIX + name] = correlations[indices]
    if bank.sampling_errors is not None:
        columns |= _tabulate_sampling_errors(bank, bank.sampling_errors)
    return pd.DataFrame(columns)


def name_parameter_columns(a: Floats, thresholds: Floats, c: Floats, prefix: str = "") -> dict[str, Floats]:
    """Name the columns of item parameters, or of their standard errors.

    Parameters
    ----------
    a, thresholds, c
        The values, shaped as in `Bank`.
    prefix
        The start of each name.

    Returns
    -------
    dict
        The columns ``a, b, c`` if ``thresholds`` has one column, otherwise ``a, b1, b2, ..., c``.
    """
    return {f"{prefix}a": a, **name_step_columns(thresholds, prefix), f"{prefix}c": c}


def compute_marginal_errors(bank: Bank, errors: SamplingErrors) -> tuple[Floats, Floats, Floats]:
    """Compute standard errors that include the error of the scale.

    Parameters
    ----------
    bank
        The estimates to which ``errors`` refers.
    errors
        The sampling errors.

    Returns
    -------
    se_a, se_thresholds, se_c : numpy.ndarray
        Shaped as the parameters. NaN for an exact parameter.
    """
    if bank.dimensions is not None:
        se_a, se_c = np.full((2, len(bank)), np.nan)
        se_thresholds = np.full(bank.thresholds.shape, np.nan)
        for _, rows, part in split_dimensions(replace(bank, sampling_errors=errors)):
            if part.sampling_errors is not None:
                steps = slice(part.thresholds.shape[1])
                se_a[rows], se_thresholds[rows, steps], se_c[rows] = compute_marginal_errors(
                    part, part.sampling_errors
                )
        return se_a, se_thresholds, se_c
    covariances = errors.select_items(bank.items, bank.slope_intercept_table.shape[1]).covariances
    is_free = np.diagonal(covariances, axis1=1, axis2=2) > 0
    if errors.sample_size:
        population = (bank.ability_mean, bank.ability_sd)
        scale = compute_scale_covariances(
            bank.a, population, 1 / errors.sample_size, 0.5 / errors.sample_size
        )
        covariances[:, :2, :2] += mask_matrices(scale[:, :2, :2], is_free[:, :2])
    variances = np.where(is_free, np.diagonal(covariances, axis1=1, axis2=2), np.nan)
    threshold_covariances = compute_threshold_covariances(bank.a, bank.thresholds, covariances)
    is_estimated = is_free[:, INTERCEPT, None] & ~np.isnan(bank.thresholds)
    threshold_variances = np.where(is_estimated, np.diagonal(threshold_covariances, axis1=1, axis2=2), np.nan)
    return np.sqrt(variances[:, SLOPE]), np.sqrt(threshold_variances), np.sqrt(variances[:, GUESSING])


def _tabulate_sampling_errors(bank: Bank, errors: SamplingErrors) -> dict[str, Floats]:
    """Return the standard error columns of `Bank.table` and, if they differ, the estimates they belong to."""
    fitted = apply_offsets(bank)
    columns = name_parameter_columns(*compute_marginal_errors(fitted, errors), prefix="se_")
    estimates = name_parameter_columns(fitted.a, fitted.thresholds, fitted.c)
    if any(bank.testlets):
        exact = VarianceError(0.0, np.nan)
        estimates["testlet_variance"] = fitted.variances
        columns["se_testlet_variance"] = np.array(
            [errors.variance_errors.get(testlet, exact).standard_error for testlet in bank.testlets]
        )
    if fitted is bank:
        return columns
    return {name + ALTERNATIVE_SUFFIX: column for name, column in (estimates | columns).items()}

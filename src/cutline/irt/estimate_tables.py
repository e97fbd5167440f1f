"""Conversion of estimates to the reported parameterization, with standard errors by the delta method.

A threshold is ``-intercept / slope`` of its step, and ``b`` is the mean of an item's thresholds. A model with
a common slope s is reported on the scale of unit slopes, on which ability has SD s, a threshold is
``-intercept``, and a testlet variance v becomes ``v s^2``.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.irt.estimation.estimate import MarginalEstimate
from cutline.irt.estimation.parameters import VARIANCE_LIMIT
from cutline.irt.flags import flag_items, format_item_flags
from cutline.irt.models.layout import INTERCEPT, SLOPE
from cutline.irt.models.logistic import GUESSING
from cutline.irt.thresholds import (
    FIRST_GAP,
    compute_locations,
    compute_step_intercepts,
    compute_threshold_covariances,
    name_step_columns,
)
from cutline.numerics.arrays import Bools, Floats, Ints


def tabulate_items(
    estimate: MarginalEstimate, responses: Responses, category_counts: Ints, item_testlets: Sequence[str]
) -> tuple[pd.DataFrame, dict[str, Bools]]:
    """Tabulate the item parameters as a, b, c and any thresholds, with standard errors and flags.

    Parameters
    ----------
    estimate
        The fit.
    responses
        The fitted responses.
    category_counts
        ``responses.tally()``.
    item_testlets
        The testlet name of each item; empty for a stand-alone item.

    Returns
    -------
    table : pandas.DataFrame
        The columns of ``Calibration.items``. A parameter that is not estimated has a standard error of NaN.
    flag_masks : dict
        A mask over items for each flag.
    """
    parameter_columns = _convert_item_parameters(estimate)
    flag_masks = flag_items(estimate, parameter_columns, responses, category_counts)
    columns = {
        "item": responses.items,
        "testlet": item_testlets,
        **parameter_columns,
        "answers": category_counts.sum(axis=1),
        "flag": format_item_flags(flag_masks),
    }
    return pd.DataFrame(columns), flag_masks


def _convert_item_parameters(estimate: MarginalEstimate) -> dict[str, Floats]:
    """Return the columns ``a, b, c, se_a, se_b, se_c``, then any ``b1, b2, ..., se_b1, se_b2, ...``."""
    parameters = estimate.parameters
    indices, max_scores = parameters.gap_table_indices, parameters.codes.max_scores
    table = np.where(indices >= 0, estimate.x[indices], 0)
    is_free = (indices >= 0) & ~parameters.is_fixed[indices]
    if parameters.model.has_common_slope:
        table[:, SLOPE], is_free[:, SLOPE] = 1, False
    rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None])
    covariances = estimate.get_covariances(rows.ravel(), columns.ravel()).reshape(rows.shape)
    standard_errors = np.sqrt(np.where(is_free, np.diagonal(covariances, axis1=1, axis2=2), np.nan))
    is_free[:, GUESSING] = False  # It has no variance on a bound, and the thresholds do not depend on it.
    covariances = np.where(is_free[:, None] & is_free[:, :, None], covariances, 0)

    a = np.where(table[:, SLOPE] == 0, 1e-12, table[:, SLOPE])
    thresholds = -compute_step_intercepts(table[:, INTERCEPT], table[:, FIRST_GAP:], max_scores) / a[:, None]
    threshold_covariances = compute_threshold_covariances(a, thresholds, covariances)
    threshold_covariances[~is_free[:, INTERCEPT]] = np.nan
    threshold_errors = np.sqrt(np.diagonal(threshold_covariances, axis1=1, axis2=2))
    threshold_errors[np.isnan(thresholds)] = np.nan
    for item in np.flatnonzero(estimate.is_reversed):
        for values in (thresholds, threshold_errors):
            values[item, : max_scores[item]] = values[item, : max_scores[item]][::-1]
    item_columns = {
        "a": np.where(estimate.is_reversed, -a, a),
        "b": compute_locations(thresholds),
        "c": table[:, GUESSING],
        "se_a": standard_errors[:, SLOPE],
        "se_b": np.sqrt(threshold_covariances.sum(axis=(1, 2))) / max_scores,
        "se_c": standard_errors[:, GUESSING],
    }
    if max_scores.max() > 1:
        item_columns |= name_step_columns(thresholds) | name_step_columns(threshold_errors, "se_")
    return item_columns


def get_thresholds(items: pd.DataFrame) -> Floats:
    """Extract the thresholds from an item table.

    Parameters
    ----------
    items
        A table with the columns of ``Calibration.items``.

    Returns
    -------
    numpy.ndarray
        As `Bank.thresholds`.
    """
    if "b1" not in items:
        return items["b"].to_numpy()[:, None]
    return items.filter(regex=r"^b\d+$").to_numpy(float)


def tabulate_testlets(
    estimate: MarginalEstimate, item_testlets: Sequence[str], estimated_testlets: Sequence[str]
) -> pd.DataFrame:
    """Tabulate the testlet variances, with standard errors and flags.

    Parameters
    ----------
    estimate
        The fit.
    item_testlets
        The testlet name of each item; empty for an item that belongs to no reported testlet.
    estimated_testlets
        The names of the first testlets of the fit, whose variances were estimated. Any other testlet is
        reported with variance 0 and the flag ``not identified``.

    Returns
    -------
    pandas.DataFrame
        The columns of ``Calibration.testlets``, with testlets in order of first appearance.
    """
    parameters = estimate.parameters
    indices = parameters.variance_indices[: len(estimated_testlets)]
    variances = estimate.x[indices]
    squared_errors = estimate.get_variances(indices)
    flags = np.select([variances == 0, variances >= VARIANCE_LIMIT], ["at zero", "at limit"], "")
    if parameters.model.has_common_slope:
        slope_indices = np.full_like(indices, parameters.slope_indices[0])
        sd = estimate.x[slope_indices]
        squared_errors = (
            sd**4 * squared_errors
            + 4 * sd**3 * variances * estimate.get_covariances(indices, slope_indices)
            + 4 * (sd * variances) ** 2 * estimate.get_variances(slope_indices)
        )
        variances = variances * sd**2
    estimates = zip(variances, np.sqrt(squared_errors), flags.tolist(), strict=True)
    estimate_of_testlet = dict(zip(estimated_testlets, estimates, strict=True))
    rows = [
        (testlet, item_count, *estimate_of_testlet.get(testlet, (0.0, np.nan, "not identified")))
        for testlet, item_count in Counter(filter(None, item_testlets)).items()
    ]
    return pd.DataFrame(rows, columns=["testlet", "items", "variance", "se", "flag"])

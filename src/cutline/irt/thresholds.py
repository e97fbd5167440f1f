"""The thresholds of polytomous items: their storage in a bank, and their slope-intercept form.

Step k of an item has the logit ``a (xi - b_k) = a xi + d_k``. Estimates and their errors use the
intercept ``d_1`` and the *gaps* ``g_k = d_(k-1) - d_k = a (b_k - b_(k-1))``. Gaps do not depend on the origin
or unit of the ability scale, and the graded model's order constraint is the bound ``g_k > 0``.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.errors import InputError
from cutline.numerics.arrays import Bools, Floats

POLYTOMOUS_FAMILIES = ("gpcm", "graded")
FIRST_GAP = 3
"""The column of ``g_2`` in `Bank.slope_intercept_table`."""


class PolytomousSteps(NamedTuple):
    """The thresholds and families of a bank that has a polytomous item. Otherwise both are empty.

    Attributes
    ----------
    thresholds
        Shape (items, largest maximum score), padded with NaN. The row of a dichotomous item is not used.
    families
        As `Bank.families`.
    """

    thresholds: Floats
    families: tuple[str, ...]

    def complete_thresholds(self, b: Floats) -> Floats:
        """Insert the difficulties of the dichotomous items.

        Parameters
        ----------
        b
            The difficulty of each item.

        Returns
        -------
        numpy.ndarray
            A new array, as `Bank.thresholds`.
        """
        thresholds = self.thresholds.copy()
        np.copyto(thresholds[:, 0], b, where=np.isnan(thresholds[:, 1:]).all(axis=1))
        return thresholds


NO_STEPS = PolytomousSteps(np.empty((0, 0)), ())


def split_thresholds(
    thresholds: Floats | Sequence[Sequence[float]], model: str | Sequence[str] | None
) -> tuple[Floats, PolytomousSteps]:
    """Convert the arguments of `Bank.of` to the fields ``b`` and ``steps``.

    Parameters
    ----------
    thresholds, model
        As in `Bank.of`.

    Returns
    -------
    b : numpy.ndarray
        The mean threshold of each item.
    steps : PolytomousSteps
        `NO_STEPS` if every item is dichotomous.

    Raises
    ------
    InputError
        If ``thresholds`` is not a sequence of rows, or ``model`` has another length.
    """
    table: Floats
    if isinstance(thresholds, list | tuple) and all(hasattr(row, "__len__") for row in thresholds):
        columns = list(zip_longest(*thresholds, fillvalue=np.nan))
        table = np.array(columns or [(np.nan,) * len(thresholds)], np.float64).T
    else:
        table = np.array(thresholds, float)
    if table.ndim != 2 or table.shape[1] == 0:
        raise InputError(f"thresholds has shape {table.shape}. Specify one row of thresholds for each item.")
    has_step = ~np.isnan(table)
    is_polytomous = has_step[:, 1:].any(axis=1)
    if not is_polytomous.any():
        return table[:, 0].copy(), NO_STEPS
    models = [model or ""] * len(table) if model is None or isinstance(model, str) else list(model)
    if len(models) != len(table):
        raise InputError(
            f"thresholds has {len(table)} rows, but model has length {len(models)}. Specify one model for"
            " all items, or one for each."
        )
    families = np.where(is_polytomous, ["gpcm" if name == "pcm" else name for name in models], "logistic")
    width = np.flatnonzero(has_step.any(axis=0))[-1] + 1
    table = np.ascontiguousarray(table[:, :width])
    return compute_locations(table), PolytomousSteps(table, tuple(families.tolist()))


def compute_locations(thresholds: Floats) -> Floats:
    """Average each item's thresholds.

    Parameters
    ----------
    thresholds
        Shape (items, steps), padded with NaN.

    Returns
    -------
    numpy.ndarray
        The means; NaN for an item without thresholds.
    """
    with np.errstate(invalid="ignore"):
        return np.nansum(thresholds, axis=1) / np.sum(~np.isnan(thresholds), axis=1)


def compute_step_intercepts(intercepts: Floats, gaps: Floats, max_scores: NDArray[Any]) -> Floats:
    """Convert gaps to the step intercepts ``d_k``.

    Parameters
    ----------
    intercepts
        ``d_1`` of each item.
    gaps
        Shape (items, steps - 1). The padding is ignored.
    max_scores
        The number of steps of each item.

    Returns
    -------
    numpy.ndarray
        The step intercepts, shape (items, steps), padded with NaN.
    """
    step_intercepts = intercepts[:, None] - np.cumulative_sum(gaps, axis=1, include_initial=True)
    return np.where(np.arange(step_intercepts.shape[1]) < max_scores[:, None], step_intercepts, np.nan)


def reverse_step_covariances(covariances: Floats, is_reversed: Bools, max_scores: NDArray[Any]) -> Floats:
    """Convert the covariances of items that were fitted with reversed scores to those of the original scores.

    Parameters
    ----------
    covariances
        Each item's covariance matrix over the columns of `Bank.slope_intercept_table`, with a known slope.
    is_reversed
        The items to convert. Their last step becomes the first, with the opposite sign.
    max_scores
        The number of steps of each item.

    Returns
    -------
    numpy.ndarray
        A modified copy of ``covariances``.
    """
    covariances = covariances.copy()
    for item in np.flatnonzero(is_reversed):
        gaps = slice(FIRST_GAP, max_scores[item] + 2)
        jacobian = np.eye(covariances.shape[1])
        jacobian[0, 0], jacobian[0, gaps] = -1, 1
        jacobian[gaps] = jacobian[gaps][::-1]
        covariances[item] = jacobian @ covariances[item] @ jacobian.T
    return covariances


def name_step_columns(values: Floats, prefix: str = "") -> dict[str, Floats]:
    """Split thresholds, or their standard errors, into named columns.

    Parameters
    ----------
    values
        Shape (items, steps).
    prefix
        The start of each name.

    Returns
    -------
    dict
        The columns ``b1, b2, ...``, or ``b`` if there is one step.
    """
    if values.shape[1] == 1:
        return {f"{prefix}b": values[:, 0]}
    return {f"{prefix}b{step}": column for step, column in enumerate(values.T, 1)}


def compute_threshold_covariances(a: Floats, thresholds: Floats, covariances: Floats) -> Floats:
    """Compute the covariance matrix of each item's thresholds by the delta method.

    Parameters
    ----------
    a, thresholds
        The estimates, as in `Bank`.
    covariances
        Each item's covariance matrix over the columns of `Bank.slope_intercept_table`.

    Returns
    -------
    numpy.ndarray
        Shape (items, steps, steps), padded with 0.
    """
    step_count = thresholds.shape[1]
    gradients = np.zeros((len(a), step_count, covariances.shape[1]))
    gradients[:, :, 0] = 1
    gradients[:, :, 1] = thresholds
    gradients[:, :, FIRST_GAP:] = -np.tri(step_count, step_count - 1, -1)
    gradients[np.isnan(thresholds)] = 0
    return gradients @ covariances @ gradients.mT / np.where(a, a, 1)[:, None, None] ** 2

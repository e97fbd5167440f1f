"""The sampling errors of a calibration, in the form that a bank stores.

The error of an estimate has two parts. The pilot's abilities have a sample mean and SD that differ from the
population's, with variances ``1 / N`` and ``1 / (2 N)`` in units of the population SD. That error of the
scale is common to all items. Given the scale, the errors of different items are nearly independent, so one
covariance matrix for each item describes the remainder.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from cutline.numerics.arrays import Bools, Floats

INTERCEPT, SLOPE, GUESSING = range(3)
"""The first columns of `Bank.slope_intercept_table`. The gaps of polytomous items follow them."""


class ItemErrors(NamedTuple):
    """A quadratic approximation to the objective that the calibration maximized, one row for each item.

    The columns are those of `Bank.slope_intercept_table`, so there are 3 if all items are dichotomous.

    Attributes
    ----------
    offsets
        The estimates to which the other arrays refer, minus the bank's parameters, shape (items, width). They
        are zero unless the bank's model was rejected in favor of one with guessing.
    covariances
        The covariance of the estimates given the scale, shape (items, width, width). A parameter that is
        known, fixed or absent has zeros in its row and column.
    prior_gradients, prior_curvatures
        The first derivative, and minus the second derivative, of the calibration's log prior at the
        estimates, shape (items, width). They allow the likelihood to be separated from that prior.
    """

    offsets: Floats
    covariances: Floats
    prior_gradients: Floats
    prior_curvatures: Floats

    def resize_columns(self, width: int) -> ItemErrors:
        """Append columns of zeros, or drop the last columns.

        Parameters
        ----------
        width
            The new number of columns.

        Returns
        -------
        ItemErrors
            New arrays.
        """
        padding = (0, max(width - self.offsets.shape[1], 0))
        tables = []
        for table in self:
            column_axis_count = table.ndim - 1
            padded = np.pad(table, [(0, 0), *[padding] * column_axis_count])
            tables.append(padded[:, *[slice(width)] * column_axis_count])
        return ItemErrors(*tables)


class VarianceError(NamedTuple):
    """The sampling error of a testlet variance.

    Attributes
    ----------
    offset
        The estimate minus the bank's variance, as in `ItemErrors`.
    standard_error
        The standard error of the estimate.
    """

    offset: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class SamplingErrors:
    """What is known about the precision of a bank's parameters. Unlisted items and testlets are exact.

    Parameters
    ----------
    items
        The names of the rows of ``item_errors``.
    item_errors
        The errors of the item parameters, given the scale.
    variance_errors
        The errors of the testlet variances, by testlet name.
    sample_size
        The number of examinees who defined the scale; None if the scale is exact.
    pilot_sd_ratio
        The SD of those examinees' abilities, divided by the bank's ``ability_sd``. It differs from 1 when a
        prior on many slopes has stretched the scale.
    dimension_scales
        In a multidimensional bank, the ``sample_size`` and ``pilot_sd_ratio`` of each dimension, by its name.
        They replace the two fields above when `Bank.select_dimension` extracts it.
    """

    items: tuple[str, ...]
    item_errors: ItemErrors
    variance_errors: Mapping[str, VarianceError]
    sample_size: int | None
    pilot_sd_ratio: float = 1.0
    dimension_scales: Mapping[str, tuple[int | None, float]] = frozendict()

    def select_items(self, items: Sequence[str], width: int | None = None) -> ItemErrors:
        """Look up the errors of items by name.

        Parameters
        ----------
        items
            The item names.
        width
            The number of columns; by default that of ``item_errors``, which may differ from a bank's.

        Returns
        -------
        ItemErrors
            One row for each name, with zeros for an item that has no recorded errors.
        """
        row_by_item = {item: row for row, item in enumerate(self.items)}
        rows = [row_by_item.get(item, -1) for item in items]
        padded = (np.concatenate([table, np.zeros((1, *table.shape[1:]))]) for table in self.item_errors)
        selected = ItemErrors(*(table[rows] for table in padded))
        if width is None or width == selected.offsets.shape[1]:
            return selected
        return selected.resize_columns(width)

    def merge_errors(self, other: SamplingErrors) -> Self:
        """Add the errors of items that were calibrated onto this scale.

        Parameters
        ----------
        other
            The errors of the new or re-estimated items and testlets. Its scale is ignored.

        Returns
        -------
        SamplingErrors
            The errors of all items. Where both have an entry, that of ``other`` is used.
        """
        replaced = set(other.items)
        retained = tuple(item for item in self.items if item not in replaced)
        width = max(errors.item_errors.offsets.shape[1] for errors in (self, other))
        parts = self.select_items(retained, width), other.item_errors.resize_columns(width)
        tables = map(np.concatenate, zip(*parts, strict=True))
        return replace(
            self,
            items=retained + other.items,
            item_errors=ItemErrors(*tables),
            variance_errors={**self.variance_errors, **other.variance_errors},
        )


def combine_dimension_errors(errors_by_dimension: Mapping[str, SamplingErrors]) -> SamplingErrors:
    """Combine the errors of the dimensions of a bank, each of which has its own scale.

    Parameters
    ----------
    errors_by_dimension
        The errors of at least one dimension, by its name.

    Returns
    -------
    SamplingErrors
        The errors of all items. Their ``sample_size`` is the smallest of any dimension.
    """
    scales = {
        name: (errors.sample_size, errors.pilot_sd_ratio) for name, errors in errors_by_dimension.items()
    }
    return replace(
        reduce(SamplingErrors.merge_errors, errors_by_dimension.values()),
        sample_size=min((size for size, _ in scales.values() if size), default=None),
        pilot_sd_ratio=1.0,
        dimension_scales=scales,
    )


def compute_scale_covariances(
    slopes: Floats,
    population: tuple[float, float],
    origin_variance: float,
    log_unit_variance: float,
    width: int = 3,
) -> Floats:
    """Compute the part of each item's covariance matrix that is due to the error of the scale.

    Parameters
    ----------
    slopes
        The slopes of the items.
    population
        The mean and SD of ability, in the units of the bank.
    origin_variance, log_unit_variance
        The variances of the origin, in population SDs, and of the logarithm of the unit.
    width
        The number of parameters. The scale affects only the intercept and the slope.

    Returns
    -------
    numpy.ndarray
        Shape (items, width, width).
    """
    mean, sd = population
    shape_zeros = [0] * (width - 2)
    by_origin = slopes[:, None] * np.array([sd, 0, *shape_zeros])
    by_unit = slopes[:, None] * np.array([-mean, 1, *shape_zeros])
    origin_part = origin_variance * by_origin[:, None] * by_origin[:, :, None]
    return origin_part + log_unit_variance * by_unit[:, None] * by_unit[:, :, None]


def mask_matrices(matrices: Floats, is_free: Bools) -> Floats:
    """Zero the rows and columns of the parameters that are not free.

    Parameters
    ----------
    matrices
        Shape (items, size, size).
    is_free
        Shape (items, size).

    Returns
    -------
    numpy.ndarray
        The masked matrices.
    """
    return matrices * is_free[:, None] * is_free[:, :, None]


def compute_matrix_roots(covariances: Floats) -> Floats:
    """Factorize covariance matrices that may be singular. Negative eigenvalues are set to zero.

    Parameters
    ----------
    covariances
        Symmetric matrices, shape (count, size, size).

    Returns
    -------
    numpy.ndarray
        The symmetric square roots. A row and column of zeros stays zero.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    roots = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]) @ eigenvectors.mT
    return mask_matrices(roots, np.diagonal(covariances, axis1=1, axis2=2) != 0)

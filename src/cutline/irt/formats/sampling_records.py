"""The saved form of a bank's sampling errors."""

from functools import cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from cutline.data.responses import MAX_ITEM_SCORE
from cutline.data.serialization import SavedRecord
from cutline.irt.uncertainty.sampling_errors import ItemErrors, SamplingErrors, VarianceError
from cutline.numerics.arrays import Ints

MAX_MAGNITUDE = 1e100
"""The square of a value must be finite. The variance of an unidentified parameter can be very large."""
MAX_STANDARD_ERROR = 1e30
MAX_SAMPLE_SIZE = 10**12

type BoundedFloat = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
type BoundedNonNegative = Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)]
type SampleSize = Annotated[int, Field(ge=1, le=MAX_SAMPLE_SIZE)]
type SdRatio = Annotated[float, Field(ge=0.01, le=100)]

_MIN_WIDTH = 3
"""Every item has an intercept, a slope and a lower asymptote. A polytomous item's gaps follow them."""
_VECTOR_FIELDS = ("offsets", "prior_gradients", "prior_curvatures")


@cache
def _get_pair_indices(width: int) -> tuple[Ints, Ints]:
    """Return the row and column indices above the diagonal of a matrix of size ``width``."""
    return np.triu_indices(width, 1)


class ItemErrorRecord(SavedRecord):
    """One row of `ItemErrors`. Fields that are all zero are omitted from the file, as are absent gaps.

    Attributes
    ----------
    variances
        The diagonal of the covariance matrix.
    covariances
        Its upper triangle by rows: for a dichotomous item (intercept, slope), (intercept, c) and (slope, c).
    offsets, prior_gradients, prior_curvatures
        As in `ItemErrors`.
    """

    variances: tuple[BoundedNonNegative, ...] = Field(min_length=_MIN_WIDTH, max_length=MAX_ITEM_SCORE + 2)
    covariances: tuple[BoundedFloat, ...] = Field(default=(), exclude_if=lambda values: not any(values))
    offsets: tuple[BoundedFloat, ...] = Field(default=(), exclude_if=lambda values: not any(values))
    prior_gradients: tuple[BoundedFloat, ...] = Field(default=(), exclude_if=lambda values: not any(values))
    prior_curvatures: tuple[BoundedFloat, ...] = Field(default=(), exclude_if=lambda values: not any(values))

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        """Require each field that is present to match the number of variances."""
        width = len(self.variances)
        lengths = dict.fromkeys(_VECTOR_FIELDS, width) | {"covariances": width * (width - 1) // 2}
        for name, expected in lengths.items():
            if (length := len(getattr(self, name))) not in (0, expected):
                raise ValueError(f"{name} has {length} values, but {width} variances require {expected}")
        return self


class SamplingErrorRecord(SavedRecord):
    """The field ``sampling_errors`` of a saved bank.

    Attributes
    ----------
    sample_size, pilot_sd_ratio, dimension_scales
        As in `SamplingErrors`.
    items
        The errors of the item parameters, by item name.
    testlets
        The offset and the standard error of each testlet variance, by testlet name.
    """

    sample_size: SampleSize | None
    pilot_sd_ratio: SdRatio
    dimension_scales: dict[str, tuple[SampleSize | None, SdRatio]] = Field(
        default={}, exclude_if=lambda scales: not scales
    )
    items: dict[str, ItemErrorRecord]
    testlets: dict[str, tuple[BoundedFloat, BoundedNonNegative]]

    @classmethod
    def from_errors(cls, errors: SamplingErrors) -> Self:
        """Convert sampling errors to their saved form.

        Parameters
        ----------
        errors
            The errors to convert.

        Returns
        -------
        SamplingErrorRecord
            A record from which `to_errors` restores them.
        """
        tables = errors.item_errors
        variances = np.diagonal(tables.covariances, axis1=1, axis2=2)
        is_used = (variances != 0) | (tables.offsets != 0)
        is_used[:, :_MIN_WIDTH] = True
        widths = is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)
        records = [
            ItemErrorRecord(
                variances=tuple(variances[row, :width].tolist()),
                covariances=tuple(tables.covariances[row, *_get_pair_indices(width)].tolist()),
                **{name: tuple(getattr(tables, name)[row, :width].tolist()) for name in _VECTOR_FIELDS},
            )
            for row, width in enumerate(widths.tolist())
        ]
        return cls(
            sample_size=errors.sample_size,
            pilot_sd_ratio=errors.pilot_sd_ratio,
            dimension_scales=dict(errors.dimension_scales),
            items=dict(zip(errors.items, records, strict=True)),
            testlets=dict(errors.variance_errors),
        )

    def to_errors(self) -> SamplingErrors:
        """Restore the sampling errors.

        Returns
        -------
        SamplingErrors
            The errors that this record describes.
        """
        records = self.items.values()
        shape = len(records), max((len(record.variances) for record in records), default=_MIN_WIDTH)
        columns = {name: np.zeros(shape) for name in ("variances", *_VECTOR_FIELDS)}
        matrices = np.zeros((*shape, shape[1]))
        for row, record in enumerate(records):
            for name, column in columns.items():
                values = getattr(record, name)
                column[row, : len(values)] = values
            if record.covariances:
                matrices[row, *_get_pair_indices(len(record.variances))] = record.covariances
        matrices = matrices + matrices.mT + columns.pop("variances")[:, None] * np.eye(shape[1])
        return SamplingErrors(
            tuple(self.items),
            ItemErrors(covariances=matrices, **columns),
            {name: VarianceError(*values) for name, values in self.testlets.items()},
            self.sample_size,
            self.pilot_sd_ratio,
            self.dimension_scales,
        )

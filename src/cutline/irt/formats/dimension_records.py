"""The saved form of a bank's dimensions."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from cutline.data.serialization import SavedRecord
from cutline.irt.dimensions import MAX_DIMENSIONS, Dimensions
from cutline.irt.formats.sampling_records import BoundedNonNegative


class DimensionsRecord(SavedRecord):
    """The field ``dimensions`` of a saved bank. Each item's record names its dimension.

    Attributes
    ----------
    names, sds, correlations, correlation_errors
        As in `Dimensions`.
    """

    names: tuple[str, ...] = Field(max_length=MAX_DIMENSIONS)
    sds: list[float]
    correlations: list[list[float]]
    correlation_errors: list[list[BoundedNonNegative]] | None = None

    @model_validator(mode="after")
    def _require_square_matrices(self) -> Self:
        for name in ("correlations", "correlation_errors"):
            if any(len(row) != len(self.names) for row in getattr(self, name) or ()):
                raise ValueError(f"each row of {name} must have {len(self.names)} values")
        return self

    @classmethod
    def from_dimensions(cls, dimensions: Dimensions) -> Self:
        """Convert dimensions to their saved form.

        Parameters
        ----------
        dimensions
            The dimensions to convert.

        Returns
        -------
        DimensionsRecord
            A record from which `to_dimensions` restores them exactly.
        """
        errors = dimensions.correlation_errors
        return cls(
            names=dimensions.names,
            sds=dimensions.sds.tolist(),
            correlations=dimensions.correlations.tolist(),
            correlation_errors=None if errors is None else errors.tolist(),
        )

    def to_dimensions(self, dimension_of_item: Mapping[str, str]) -> Dimensions:
        """Restore the dimensions.

        Parameters
        ----------
        dimension_of_item
            The name of each item's dimension, by item name.

        Returns
        -------
        Dimensions
            The validated dimensions.
        """
        errors = None if self.correlation_errors is None else np.array(self.correlation_errors)
        return Dimensions(
            self.names, dimension_of_item, np.array(self.correlations), np.array(self.sds), errors
        )

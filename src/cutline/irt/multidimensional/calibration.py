"""The result of a multidimensional calibration."""

from dataclasses import dataclass
from typing import Any, override

import pandas as pd

from cutline.display import convert_to_records
from cutline.irt.calibration import Calibration


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultidimensionalCalibration(Calibration):
    """A `Calibration` of several correlated abilities. Its ``items`` also has the column ``dimension``.

    Attributes
    ----------
    dimensions
        One row per dimension: ``dimension, items, n_persons, variance, se_variance, reliability``. The
        variance is 1, without a standard error, unless the model is Rasch or the PCM.
    correlation_pairs
        One row per pair of dimensions: ``first, second, correlation, se, lower, upper``. The last two are
        the limits of a 95% interval.
    """

    dimensions: pd.DataFrame
    correlation_pairs: pd.DataFrame

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlation matrix of the abilities, labeled by dimension."""
        assert self.bank.dimensions is not None
        return self.bank.dimensions.table()

    @override
    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "ability_variance": None,
            "dimensions": convert_to_records(self.dimensions),
            "correlations": self.correlations.to_numpy().tolist(),
            "correlation_pairs": convert_to_records(self.correlation_pairs),
        }

    @override
    def summary(self) -> list[str | pd.DataFrame]:
        heading, likelihood, *_, items = super().summary()
        dimensions = self.dimensions
        if not self.item_model.has_common_slope:
            dimensions = dimensions.drop(columns=["variance", "se_variance"])
        return [
            f"{len(dimensions)}-dimensional {heading}",
            likelihood,
            dimensions,
            "The correlations of the abilities, with standard errors and 95% intervals.",
            self.correlation_pairs,
            items,
        ]

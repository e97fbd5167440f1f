"""The dimensions of a between-item multidimensional bank (Adams, Wilson and Wang, 1997).

Each item measures one dimension, and its response function is that of a unidimensional bank::

    theta ~ N(ability_mean, diag(sds) correlations diag(sds))
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cutline.errors import InputError, format_names, require_range
from cutline.irt.uncertainty.sampling_errors import SamplingErrors
from cutline.numerics.arrays import Floats, Ints
lazy from cutline.irt import bank as bank_module

MAX_DIMENSIONS = 6
CORRELATION_PREFIX, SD_COLUMN = "correlation_", "dimension_sd"
"""The headers of `Bank.table` that hold the correlations and the SDs."""
EIGENVALUE_TOLERANCE = 1e-8
"""A correlation matrix may be singular. An eigenvalue below the negative of this value is invalid."""


@dataclass(frozen=True, eq=False)
class Dimensions:
    """The abilities that a bank measures, and their joint normal distribution. Build one with `of`.

    Raises
    ------
    InputError
        If the number of dimensions is out of range, or ``correlations`` is not a correlation matrix.
    """

    names: tuple[str, ...]
    """The names of 2 to `MAX_DIMENSIONS` dimensions, in the order of every array."""
    dimension_of_item: Mapping[str, str]
    """The name of each item's dimension, by item name. Items that the bank lacks are ignored."""
    correlations: Floats
    """The correlation matrix of the abilities. It is positive semidefinite, and may be singular."""
    sds: Floats
    """The standard deviation of each ability. A calibration fixes it at 1 unless the slopes are fixed."""
    correlation_errors: Floats | None = None
    """The standard errors of ``correlations``, with 0 on the diagonal. None if they count as known."""

    @classmethod
    def of(cls, dimension_of_item: Mapping[str, str], correlations: ArrayLike, sds: ArrayLike = 1.0) -> Self:
        """Build the dimensions, ordered by their first appearance in ``dimension_of_item``.

        Parameters
        ----------
        dimension_of_item
            The name of each item's dimension, by item name.
        correlations
            The correlation matrix, or one correlation for every pair of dimensions.
        sds
            The standard deviation of each ability, or one for all.

        Returns
        -------
        Dimensions
            A validated copy of the arguments.
        """
        names = tuple(dict.fromkeys(dimension_of_item.values()))
        matrix = np.array(correlations, float)
        if matrix.ndim == 0:
            matrix = np.where(np.eye(len(names), dtype=bool), 1.0, matrix)
        sd_vector = np.array(sds, float)
        if sd_vector.ndim == 0:
            sd_vector = np.full(len(names), sd_vector)
        return cls(names, dict(dimension_of_item), matrix, sd_vector)

    def __post_init__(self) -> None:
        """Validate the fields, and make the arrays read-only."""
        count = len(self.names)
        if not 2 <= count <= MAX_DIMENSIONS or len(set(self.names) - {""}) != count:
            raise InputError(
                f"The dimensions are {format_names(self.names)}. Specify 2 to {MAX_DIMENSIONS} distinct,"
                " nonempty names."
            )
        arrays = {"correlations": self.correlations, "sds": self.sds}
        if self.correlation_errors is not None:
            arrays["correlation_errors"] = self.correlation_errors
        for name, array in arrays.items():
            expected_shape = (count,) if name == "sds" else (count, count)
            if array.shape != expected_shape:
                raise InputError(
                    f"{name} has shape {array.shape}, but {count} dimensions require {expected_shape}."
                )
            array.flags.writeable = False
        for name, sd in zip(self.names, self.sds.tolist(), strict=True):
            require_range(
                f"The SD of dimension {name!r}", sd, bank_module.MIN_ABILITY_SD, bank_module.MAX_ABILITY_SD
            )
        self._validate_correlations()

    def _validate_correlations(self) -> None:
        """Raise `InputError` unless ``correlations`` is symmetric and semidefinite, with a unit diagonal."""
        matrix = self.correlations
        for row, column in np.ndindex(matrix.shape):
            value, mirrored = matrix[row, column], matrix[column, row]
            label = f"The correlation of {self.names[row]!r} with {self.names[column]!r}"
            require_range(label, value, -1, 1)
            expected = 1.0 if row == column else mirrored
            if abs(value - expected) > EIGENVALUE_TOLERANCE:
                raise InputError(
                    f"{label} is {value:g}, not {expected:g}. Specify a symmetric matrix with a diagonal of"
                    f" 1."
                )
        if (smallest := np.linalg.eigvalsh(matrix)[0]) < -EIGENVALUE_TOLERANCE:
            raise InputError(
                f"The correlations of {format_names(self.names)} contradict each other: their matrix has the"
                f" eigenvalue {smallest:.2g}. Correct them, or specify more decimal places."
            )

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of the abilities."""
        return self.correlations * np.outer(self.sds, self.sds)

    def table(self) -> pd.DataFrame:
        """Tabulate the correlation matrix.

        Returns
        -------
        pandas.DataFrame
            One row and one column for each dimension, labeled by its name.
        """
        return pd.DataFrame(self.correlations, index=list(self.names), columns=list(self.names))

    def validate_bank(self, bank: bank_module.Bank) -> None:
        """Check that these dimensions describe a bank.

        Parameters
        ----------
        bank
            The bank that holds them.

        Raises
        ------
        InputError
            If an item has no dimension, or the bank has testlets or its own ``ability_sd``.
        """
        if unassigned := [item for item in bank.items if self.dimension_of_item.get(item) not in self.names]:
            raise InputError(
                f"No dimension among {format_names(self.names)} is specified for {format_names(unassigned)}."
                " Specify one for each item."
            )
        if testlets := list(dict.fromkeys(filter(None, bank.testlets))):
            raise InputError(
                f"A multidimensional bank cannot have testlets, but this one has {format_names(testlets)}."
                " Remove the testlets or the dimensions."
            )
        if bank.ability_sd != 1:
            raise InputError(
                f"ability_sd is {bank.ability_sd:g}, but a multidimensional bank has one SD for each"
                f" dimension."
                " Specify them as the sds of its dimensions."
            )

    def __len__(self) -> int:
        """Return the number of dimensions."""
        return len(self.names)


def extract_dimension(bank: bank_module.Bank, name: str) -> bank_module.Bank:
    """Implement `Bank.select_dimension`.

    Parameters
    ----------
    bank
        Any bank.
    name
        The name of a dimension.

    Returns
    -------
    Bank
        A unidimensional bank.
    """
    dimensions = bank.dimensions
    if dimensions is None:
        raise InputError(f"Cannot select dimension {name!r}: the bank is unidimensional. Omit the dimension.")
    if name not in dimensions.names:
        raise InputError(
            f"The bank has no dimension {name!r}. Specify one of {format_names(dimensions.names)}."
        )
    index = dimensions.names.index(name)
    selected = bank.select_items(np.flatnonzero(bank.dimension_indices == index))
    other_items = tuple(item for item in bank.items if item not in selected.position)
    errors = bank.sampling_errors
    if errors is not None:
        sample_size, sd_ratio = errors.dimension_scales.get(name, (errors.sample_size, errors.pilot_sd_ratio))
        items = tuple(item for item in errors.items if item in selected.position)
        item_errors = errors.select_items(items, selected.slope_intercept_table.shape[1])
        errors = SamplingErrors(items, item_errors, {}, sample_size, sd_ratio) if items else None
    return replace(
        selected,
        sampling_errors=errors,
        dimensions=None,
        ability_sd=float(dimensions.sds[index]),
        set_aside=bank.set_aside + other_items,
    )


def split_dimensions(bank: bank_module.Bank) -> Iterator[tuple[str, Ints, bank_module.Bank]]:
    """Extract each dimension that has items.

    Parameters
    ----------
    bank
        A multidimensional bank.

    Yields
    ------
    tuple
        The name of a dimension, the indices of its items in ``bank``, and its unidimensional bank.
    """
    assert bank.dimensions is not None
    for index, name in enumerate(bank.dimensions.names):
        if len(item_indices := np.flatnonzero(bank.dimension_indices == index)):
            yield name, item_indices, extract_dimension(bank, name)


def require_unidimensional(dimension_names: Sequence[str], source_name: str) -> None:
    """Refuse a multidimensional bank on behalf of a consumer that models one ability.

    Parameters
    ----------
    dimension_names
        The names of the bank's dimensions; empty if it is unidimensional.
    source_name
        The subject of the error message.

    Raises
    ------
    InputError
        If ``dimension_names`` is not empty.
    """
    if dimension_names:
        raise InputError(
            f"{source_name} is multidimensional ({format_names(dimension_names)}), but this operation"
            f" requires"
            " a unidimensional bank. Select one dimension with --bank-dimension NAME, or in Python with"
            " bank.select_dimension(name)."
        )

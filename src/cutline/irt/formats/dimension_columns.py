"""The columns of a multidimensional bank's table: ``dimension``, ``dimension_sd`` and ``correlation_<name>``.

Each row repeats the SD of its item's dimension, and that dimension's row of the correlation matrix.
"""

from dataclasses import replace

import numpy as np

from cutline.data.diagnostics import raise_input_errors
from cutline.data.item_tables import ItemTable, parse_testlet_name
from cutline.errors import InputError, format_names
from cutline.irt.dimensions import CORRELATION_PREFIX, EIGENVALUE_TOLERANCE, SD_COLUMN, Dimensions
from cutline.numerics.arrays import Floats

_MAX_ROUNDING_ERROR = 0.005
"""Rounding can give a singular correlation matrix a negative eigenvalue. One up to this size becomes 0."""


def read_dimension_column(table: ItemTable, column: str) -> list[str]:
    """Read the name of each item's dimension.

    Parameters
    ----------
    table
        A table with one row per item.
    column
        The header of the names.

    Returns
    -------
    list of str
        The normalized names.

    Raises
    ------
    InputError
        If a cell is blank, or two names differ only in case.
    """
    names = list(map(parse_testlet_name, table.read_groups(column)))
    raise_input_errors(
        [
            f"{table.format_location(row, column)}: the dimension is blank. Name one for every item."
            for row, name in enumerate(names)
            if not name
        ]
    )
    return names


def extract_dimensions(table: ItemTable) -> tuple[ItemTable, Dimensions | None]:
    """Read and remove the columns that describe dimensions.

    Parameters
    ----------
    table
        A bank's table.

    Returns
    -------
    table : ItemTable
        The other columns.
    dimensions : Dimensions or None
        None unless the column ``dimension`` has several values.

    Raises
    ------
    InputError
        If the correlations are missing, differ within a dimension, or are not a correlation matrix.
    """
    column = next(iter(table.find_columns(("dimension",))), None)
    if column is None:
        if any(header.startswith(CORRELATION_PREFIX) for header in table.columns):
            raise InputError(
                f"{table.source} has columns {CORRELATION_PREFIX}<name> of a multidimensional bank, but no"
                f" column"
                " dimension. Restore it, or delete those columns."
            )
        return table, None
    if len(set(table.read_groups(column))) == 1:
        if SD_COLUMN in table.columns:
            raise InputError(f"{table.source} has only one dimension. Rename {SD_COLUMN} to ability_sd.")
        return table, None
    item_dimensions = read_dimension_column(table, column)
    names = list(dict.fromkeys(item_dimensions))
    correlation_columns = [CORRELATION_PREFIX + name for name in names]
    if missing := [header for header in correlation_columns if header not in table.columns]:
        raise InputError(
            f"{table.source} assigns its items to {len(names)} dimensions, but lacks their correlations. Add"
            f" the"
            f" columns {format_names(missing)}. If all items measure one ability, rename {column!r} to"
            f" content."
        )
    # The columns define the order, so that sorting the rows cannot reassign a list of cuts or weights.
    names.sort(key=lambda name: table.columns[CORRELATION_PREFIX + name])
    correlations = np.column_stack(
        [_read_dimension_values(table, CORRELATION_PREFIX + name, item_dimensions, names) for name in names]
    )
    sds = np.ones(len(names))
    if SD_COLUMN in table.columns:
        sds = _read_dimension_values(table, SD_COLUMN, item_dimensions, names)
    try:
        dimension_of_item = dict(zip(table.items, item_dimensions, strict=True))
        dimensions = Dimensions(tuple(names), dimension_of_item, _repair_rounding(correlations), sds)
    except InputError as error:
        raise InputError(f"{table.source}: {error}") from None
    consumed = {column, SD_COLUMN, *correlation_columns}
    columns = {header: index for header, index in table.columns.items() if header not in consumed}
    return replace(table, columns=columns), dimensions


def _read_dimension_values(
    table: ItemTable, column: str, item_dimensions: list[str], names: list[str]
) -> Floats:
    """Return the value that the rows of each dimension in ``names`` share in ``column``."""
    value_by_dimension: dict[str, float] = {}
    for row, (name, value) in enumerate(zip(item_dimensions, table.read_numbers(column, None), strict=True)):
        if value_by_dimension.setdefault(name, value) != value:
            raise InputError(
                f"{table.format_location(row, column)}: dimension {name!r} has {value:g} here and"
                f" {value_by_dimension[name]:g} above. Specify one value for the dimension."
            )
    return np.array([value_by_dimension[name] for name in names], float)


def _repair_rounding(correlations: Floats) -> Floats:
    """Shrink toward the identity a matrix that is indefinite only by rounding."""
    deficit = -np.linalg.eigvalsh(correlations)[0]
    if not EIGENVALUE_TOLERANCE < deficit <= _MAX_ROUNDING_ERROR or np.abs(correlations).max() > 1:
        return correlations
    return (correlations + deficit * np.eye(len(correlations))) / (1 + deficit)

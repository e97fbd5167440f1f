"""Size limits of inputs. Each is checked before the memory is allocated."""

from cutline.errors import InputError

MAX_FILE_BYTES = 2_000_000_000
MAX_COLUMNS = 50_000
MAX_ROWS = 100_000_000
MAX_CELLS = 1_000_000_000
MAX_WORKBOOK_CELLS = 50_000_000
MAX_ITEMS = 200_000
MAX_GROUPS = 200
MAX_EXPANDED_EXAMINEES = 10_000_000
"""The largest sum of a frequency column."""
MAX_EXPANDED_CELLS = 200_000_000
"""The largest product of that sum and the item count."""


def require_within_limit(source: str, count: int, limit: int, unit: str, remedy: str = "Split it.") -> None:
    """Check one dimension of an input against its limit.

    Parameters
    ----------
    source
        The name of the input in messages.
    count
        The size of the input.
    limit
        The largest accepted size.
    unit
        The plural noun that ``count`` counts, such as ``"rows"``.
    remedy
        The last sentence of the error message.

    Raises
    ------
    InputError
        If ``count`` exceeds ``limit``.
    """
    if count > limit:
        raise InputError(f"{source} has {count:,} {unit}; the limit is {limit:,}. {remedy}")


def require_shape(source: str, row_count: int, column_count: int) -> None:
    """Check the shape of a table against the column, row and cell limits.

    Parameters
    ----------
    source
        The name of the table in messages.
    row_count
        The number of data rows.
    column_count
        The number of columns.

    Raises
    ------
    InputError
        If `MAX_COLUMNS`, `MAX_ROWS` or `MAX_CELLS` is exceeded.
    """
    remedy = "Save it in long format (id, item, resp), with one row per response."
    require_within_limit(source, column_count, MAX_COLUMNS, "columns", remedy)
    require_within_limit(source, row_count, MAX_ROWS, "rows")
    require_within_limit(source, row_count * column_count, MAX_CELLS, "cells")

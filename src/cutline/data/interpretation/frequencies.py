"""Read the column that counts the examinees with each response pattern, and detect an undeclared one."""

import shlex

import numpy as np

from cutline.data import limits
from cutline.data.cells import (
    CategoricalColumn,
    categorize_column,
    may_have_thousands_separator,
    parse_number,
)
from cutline.data.headers import FREQUENCY_WORDS, is_covariate_header, match_names, normalize_header
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.raw_table import RawTable
from cutline.errors import InputError
from cutline.numerics.arrays import Ints

_MIN_DISTINCT_PATTERNS = 8
_MAX_PATTERN_ITEMS = 20


def read_frequencies(table: RawTable, column: int, item_count: int) -> Ints:
    """Parse the column that ``--frequency-column`` names.

    Parameters
    ----------
    table
        A table with one row per response pattern.
    column
        The index of the column.
    item_count
        The number of items, for the size limit.

    Returns
    -------
    numpy.ndarray
        The number of examinees of each row. It can be 0.

    Raises
    ------
    InputError
        If a cell is not a non-negative integer, or the sum is 0 or exceeds a limit.
    """
    cells = categorize_column(table.columns[column])
    counts = [_parse_count(label) for label in cells.labels]
    if None in counts:
        label_index = counts.index(None)
        raise InputError(
            f"{table.format_location(cells.find_rows(label_index)[0], column)}:"
            f" {cells.labels[label_index]!r} is not a number of examinees. Write a whole number of at least"
            f" 0,"
            " with no thousands separator. For sampling weights, use --weight-column."
        )
    total = sum((count or 0) * cell_count for count, cell_count in zip(counts, cells.counts, strict=True))
    if table.row_count and not total:
        raise InputError(f"{table.source}: {table.format_column(column)} is 0 in every row. Correct it.")
    for count, limit, unit in (
        (total, limits.MAX_EXPANDED_EXAMINEES, "examinees"),
        (total * item_count, limits.MAX_EXPANDED_CELLS, "cells"),
    ):
        limits.require_within_limit(table.source, count, limit, f"{unit} by its frequencies", "Use a sample.")
    count_of_code = np.zeros(max(cells.label_codes, default=0) + 1, np.int64)
    count_of_code[cells.label_codes] = [count or 0 for count in counts]
    return count_of_code[cells.codes]


def require_no_frequency_column(
    table: RawTable, cells: dict[int, CategoricalColumn], has_named_ids: bool, context: InterpretationContext
) -> None:
    """Reject a column of counts, because excluding it would reduce the sample to one examinee per pattern.

    Parameters
    ----------
    table
        A wide table for which ``--frequency-column`` is not set.
    cells
        The content of each column except the ids, by index.
    has_named_ids
        Whether the rows have ids. Only a header such as ``freq`` then indicates counts.
    context
        Supplies the declared items and ``--leave-out``, which are exempt.

    Raises
    ------
    InputError
        If a column of counts has a header such as ``freq`` or ``n``, or no response pattern is repeated
        although repeats would be expected among examinees.
    """
    matcher = context.matcher
    exempt_names = [*matcher.excluded_names, *(name for names, _ in matcher.declared_items for name in names)]
    for column, column_cells in cells.items():
        header, word = table.names[column], normalize_header(table.names[column])
        if not header or is_covariate_header(header) or (has_named_ids and not word.startswith("freq")):
            continue
        counts = [_parse_count(label) for label in column_cells.labels]
        if None in counts or set(counts) <= {0, 1} or match_names([header], exempt_names)[0]:
            continue
        if word in FREQUENCY_WORDS or _lists_distinct_patterns(table, cells, column):
            raise InputError(
                f"{table.source}: {table.format_column(column)} seems to count the examinees with each row's"
                f" responses. Pass --frequency-column {shlex.quote(header)}. Only if each row is one"
                f" examinee,"
                " exclude the column with --leave-out."
            )


def _parse_count(label: str) -> int | None:
    """Return the non-negative integer that ``label`` unambiguously denotes, or None."""
    number = None if may_have_thousands_separator(label) else parse_number(label)
    return int(number) if number is not None and number >= 0 and number.is_integer() else None


def _lists_distinct_patterns(table: RawTable, cells: dict[int, CategoricalColumn], column: int) -> bool:
    """Test whether the other columns are binary, and have too many rows to be all distinct by chance."""
    item_count = len(cells) - 1
    if item_count > _MAX_PATTERN_ITEMS or len(set(cells[column].labels)) == table.row_count:
        return False
    # Among n equally likely patterns, 4 * sqrt(n) examinees have a repeat with probability above 0.999.
    min_row_count = max(_MIN_DISTINCT_PATTERNS, min(2**item_count, 4 * 2 ** (item_count / 2)))
    others = [other_cells for index, other_cells in cells.items() if index != column]
    if table.row_count < min_row_count or any(len(other_cells.labels) > 2 for other_cells in others):
        return False
    return np.unique([other_cells.codes for other_cells in others], axis=1).shape[1] == table.row_count

"""Find the id column of a wide table."""

import re

import numpy as np

from cutline.data.cells import TextColumn, cast_to_text, categorize_column, factorize_column, parse_number
from cutline.data.headers import (
    EXAMINEE_ID_WORDS,
    FREQUENCY_WORDS,
    ITEM_WORDS,
    are_row_numbers,
    find_columns,
    is_covariate_header,
    is_row_names_header,
    match_names,
)
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.raw_table import RawTable
from cutline.errors import InputError, format_names

_SAMPLE_ROWS = 1000
_ITEM_NAME_PATTERN = re.compile(r"(q|item|question)[\W_]*\d+[a-z]?", re.IGNORECASE)
MAX_TYPING_ERRORS = 5
"""The most distinct foreign labels that can be attributed to typing errors in an item's column."""


def find_id_column(table: RawTable, columns: list[int], context: InterpretationContext) -> int | None:
    """Find the column of examinee ids.

    A column in ``--leave-out`` is not a candidate. In order of precedence, it is ``--id-column``, a column
    with a recognized header, a data frame's named index, or the first column if its header or its values
    indicate ids.

    Parameters
    ----------
    table
        A wide table.
    columns
        The indices of its columns, without the empty, unnamed ones.
    context
        Its diagnostics receive a warning if the column is inferred from its values.

    Returns
    -------
    int or None
        The column index, or None if no column holds ids.

    Raises
    ------
    InputError
        If ``--id-column`` is not in the table, or the table has one row per item.
    """
    if context.reading.id_column is not None:
        return table.get_column_index(context.reading.id_column, "--id-column")
    excluded_headers = match_names(context.matcher.excluded_names, table.names)
    candidates = [
        column
        for column in find_columns(table.names, EXAMINEE_ID_WORDS)
        if column in columns and table.names[column] not in excluded_headers
    ]
    # Learning platforms export id columns that are empty, so those come last.
    candidates.sort(
        key=lambda column: not any(categorize_column(table.columns[column][:_SAMPLE_ROWS]).labels)
    )
    for column in candidates:
        if not _is_declared_item(table.names[column], context):
            return column
    if table.index_name and table.index_name in table.names and table.index_name not in excluded_headers:
        return table.names.index(table.index_name)
    if not columns or table.index is not None or (table.in_memory and not table.has_header):
        return None

    column, header = columns[0], table.names[columns[0]]
    if header in excluded_headers:
        return None
    if table.has_header and is_row_names_header(header):
        has_better_ids = len(columns) > 1 and _supersedes_row_numbers(table, column, columns[1])
        if not (has_better_ids and _could_be_id_column(table, columns[1], context)):
            return column
        column = columns[1]
    elif find_columns([header], ITEM_WORDS):
        raise InputError(
            f"{table.source} has a column {header!r}, so its rows seem to be items. If its other columns are"
            " examinees, pass --transposed; for one row per response, pass --id-column and --response-column."
        )
    elif not _could_be_id_column(table, column, context):
        return None
    context.diagnostics.warnings.append(
        f"The ids in {table.source} were taken from {table.format_column(column)}. Use --id-column to choose"
        " another."
    )
    return column


def require_consistent_id_columns(table: RawTable, id_column: int) -> None:
    """Check that tables pasted side by side list their examinees in the same order.

    Parameters
    ----------
    table
        A wide table.
    id_column
        The index of its id column.

    Raises
    ------
    InputError
        If another column has the same header and different values.
    """
    header = table.names[id_column]
    for column, name in enumerate(table.names):
        if not name or name != header or column == id_column:
            continue
        differing_rows = np.flatnonzero(np.array(table.read_text(column)) != table.read_text(id_column))
        if len(differing_rows):
            raise InputError(
                f"{table.source}, {table.format_rows(differing_rows[:1])}: columns {id_column + 1} and"
                f" {column + 1} are both named {name!r}, and differ. Use one row per examinee and one id"
                " column."
            )


def require_examinee_rows(table: RawTable, ids: TextColumn, context: InterpretationContext) -> None:
    """Reject a table whose rows are labelled like items, and whose columns are not.

    Parameters
    ----------
    table
        A wide table.
    ids
        The label of each row.
    context
        Supplies the declared items. The check is skipped if ``--id-column`` or ``--transposed`` is set.

    Raises
    ------
    InputError
        If the table seems to have one row per item.
    """
    if context.reading.id_column is not None or context.reading.transposed or len(ids) < 2:
        return
    labels = ids[:_SAMPLE_ROWS].to_pylist()
    items = [item for item_list in context.matcher.declared_items for item in item_list.names]
    if items and not are_row_numbers(items):
        distinct_items = list(dict.fromkeys(items))
        has_item_rows = all(match_names(labels, distinct_items)) and not are_row_numbers(labels)
        has_item_columns = any(match_names(table.names, distinct_items))
    else:
        has_item_rows = all(map(_ITEM_NAME_PATTERN.fullmatch, labels))
        has_item_columns = any(map(_ITEM_NAME_PATTERN.fullmatch, table.names))
    if has_item_rows and not has_item_columns:
        raise InputError(
            f"{table.source} has rows labelled {format_names(labels, 3)}, so its rows seem to be items. If"
            f" its"
            " columns are examinees, pass --transposed; otherwise name the column of ids with --id-column."
        )


def _is_declared_item(header: str, context: InterpretationContext) -> bool:
    """Test whether ``header`` matches a known item or an item of the answer key."""
    known, key = context.matcher.known, context.matcher.key
    items = [*(known.names if known else ()), *(key.items if key else ())]
    return bool(match_names([header], items)[0])


def _supersedes_row_numbers(table: RawTable, row_names_column: int, column: int) -> bool:
    """Test whether R's row names only count the rows, and ``column`` is unique and has no fractions."""
    if not table.row_count or not table.names[column]:
        return False
    row_names = cast_to_text(table.columns[row_names_column][:_SAMPLE_ROWS]).to_pylist()
    sample = cast_to_text(table.columns[column][:_SAMPLE_ROWS]).to_pylist()
    if not are_row_numbers(row_names) or len(set(sample)) < len(sample):
        return False
    if any((parse_number(cell) or 0) % 1 for cell in sample):
        return False
    _, distinct_values = factorize_column(table.columns[column])
    return len(distinct_values) == table.row_count


def _could_be_id_column(table: RawTable, column: int, context: InterpretationContext) -> bool:
    """Test for an uninformative header, and mostly distinct values that are not responses."""
    header = table.names[column]
    if is_covariate_header(header) or find_columns([header], FREQUENCY_WORDS):
        return False
    if _is_declared_item(header, context):
        return False
    if context.matcher.resembles_known_item(header):
        return False
    sample = table.columns[column][:_SAMPLE_ROWS]
    cells = categorize_column(sample)
    labels = [label for label in cells.labels if label]
    nonempty_count = sum(count for label, count in zip(cells.labels, cells.counts, strict=True) if label)
    if 2 * len(labels) <= nonempty_count:
        return False
    foreign_count = len(context.scorer.find_foreign_labels(cells))
    if foreign_count > MAX_TYPING_ERRORS:
        return True
    # So few values could also be responses with typing errors, so stronger evidence is required.
    if len(sample) > 2 and are_row_numbers(cast_to_text(sample).to_pylist()):
        return True
    return 0 < foreign_count == len(labels) and min(map(len, labels)) > 1

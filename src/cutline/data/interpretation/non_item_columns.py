"""Detect the columns of a wide table that are not items, if no other input lists the items."""

import shlex
from collections import Counter

from cutline.data.cells import CategoricalColumn, is_blank, parse_number
from cutline.data.headers import is_covariate_header, is_item_header, mentions_covariate
from cutline.data.interpretation.cell_values import is_conventional_missing_code
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.interpretation.id_column import MAX_TYPING_ERRORS
from cutline.data.interpretation.score_scales import MAX_INFERRED_SCORE
from cutline.data.raw_table import RawTable
from cutline.data.read_options import split_list_option

_BINARY_LABELS = frozenset(("0", "1", ""))
_MAX_INFERRED_MARK_COUNT = 30
"""A column with more distinct numbers is a continuous variable, such as a weight."""


def reject_non_item_columns(
    table: RawTable,
    item_of_column: dict[int, str],
    cells: dict[int, CategoricalColumn],
    context: InterpretationContext,
) -> dict[int, str]:
    """Report and remove the columns whose header or values are not an item's.

    Parameters
    ----------
    table
        A wide table.
    item_of_column
        The name of each column that could be an item, by index.
    cells
        The content of those columns.
    context
        Its diagnostics receive one error for all such columns.

    Returns
    -------
    dict
        The other entries of ``item_of_column``.
    """
    if not any(map(is_covariate_header, item_of_column.values())) and all(
        set(cells[column].labels) <= _BINARY_LABELS for column in item_of_column
    ):
        return item_of_column
    covariate_subjects, text_subjects = {}, {}
    column_counts = Counter(item_of_column.values())
    numbered_count = sum(map(_has_digit, item_of_column.values()))
    are_items_numbered = numbered_count >= max(3, 0.6 * len(item_of_column))
    positive_columns = _find_positive_columns(item_of_column, cells, context)
    for column, item in item_of_column.items():
        if context.scaler.max_scores.names_item(item):
            continue
        if (
            is_covariate_header(item)
            or column in positive_columns
            or _is_numeric_covariate(item, cells[column], are_items_numbered)
        ):
            covariate_subjects[column] = table.format_column(column)
        elif column_counts[item] > 1:
            continue  # --leave-out would exclude the item as well. Stage 3 reports the duplicate header.
        elif example := _find_non_response_example(cells[column], context):
            row, label = example
            text_subjects[column] = f"{table.format_coordinates(row, column)} ({label[:40]!r})"
    subjects = covariate_subjects | text_subjects
    if 2 * len(subjects) > len(item_of_column) > 2:
        # Most columns fail if they are raw responses without a key, which stage 3 reports once.
        subjects = covariate_subjects
    if subjects:
        rejected_columns = sorted(subjects)
        excluded_names = [*context.matcher.excluded_names, *(item_of_column[key] for key in rejected_columns)]
        context.diagnostics.errors.append(
            _explain_non_item_columns(
                table, [subjects[column] for column in rejected_columns], excluded_names
            )
        )
    return {column: item for column, item in item_of_column.items() if column not in subjects}


def _has_digit(header: str) -> bool:
    """Test whether a header contains a number."""
    return any(map(str.isdigit, header))


def _find_positive_columns(
    item_of_column: dict[int, str], cells: dict[int, CategoricalColumn], context: InterpretationContext
) -> set[int]:
    """Find the columns with a word as header and no 0, like codes of groups, if they are a minority."""
    if context.scaler.min_scores.is_set or split_list_option(context.reading.right):
        return set()
    columns = set()
    for column, header in item_of_column.items():
        if not is_item_header(header):
            numbers = _list_numbers(cells[column])
            if numbers - {1} and min(numbers) > 0:
                columns.add(column)
    return columns if 2 * len(columns) < len(item_of_column) else set()


def _list_numbers(cells: CategoricalColumn) -> set[float]:
    """Return the numbers in a column, except conventional missing codes."""
    numbers = (parse_number(label) for label in cells.labels if not is_conventional_missing_code(label))
    return {number for number in numbers if number is not None}


def _is_numeric_covariate(header: str, cells: CategoricalColumn, are_items_numbered: bool) -> bool:
    """Test whether a column of numbers other than 0 and 1 could hold groups or weights, by its header."""
    is_unlike_items = are_items_numbered and not is_item_header(header)
    if not is_unlike_items and not mentions_covariate(header):
        return False
    return bool(_list_numbers(cells) - {0, 1})


def _explain_non_item_columns(table: RawTable, subjects: list[str], excluded_names: list[str]) -> str:
    """Report the columns in ``subjects`` together, with the value of ``--leave-out`` that excludes them."""
    predicate = "does not look like an item" if len(subjects) == 1 else "do not look like items"
    return (
        f"{table.source}, {' and '.join(subjects)} {predicate}. If one identifies the examinees, name it with"
        " --id-column; if it counts them, with --frequency-column; if it holds groups or sampling weights,"
        " with --group-column or --weight-column; if it holds raw responses, pass a --key; if it holds"
        " strings of responses, name it with --string-column; if it holds marks, pass --max-score ITEM=MARKS."
        f" Otherwise use --leave-out {shlex.quote(','.join(excluded_names))}, or list the items with --items."
    )


def _find_non_response_example(
    cells: CategoricalColumn, context: InterpretationContext
) -> tuple[int, str] | None:
    """Return the row and text of an early foreign value, if the column cannot be an item; otherwise None."""
    if set(cells.labels) <= _BINARY_LABELS:
        return None
    foreign_indices = context.scorer.find_foreign_labels(cells)
    if len(foreign_indices) <= _MAX_INFERRED_MARK_COUNT or context.reading.partial_as != "partial":
        lowest = min(0, context.scaler.min_scores.default or 0)
        foreign_indices = [
            index
            for index in foreign_indices
            if not lowest <= (parse_number(cells.labels[index]) or lowest - 1) <= MAX_INFERRED_SCORE
        ]
    nonblank_label_count = sum(not is_blank(label) for label in cells.labels)
    is_foreign = len(foreign_indices) > MAX_TYPING_ERRORS or 0 < len(foreign_indices) == nonblank_label_count
    if not is_foreign or context.scorer.could_be_responses(cells):
        return None
    return min((int(cells.find_rows(index)[0]), cells.labels[index]) for index in foreign_indices[:20])

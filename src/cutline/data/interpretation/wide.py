"""Interpret a response table with one row per examinee and one column per item."""

from dataclasses import replace

import numpy as np

from cutline.data.cells import CategoricalColumn, cast_to_text, categorize_column
from cutline.data.diagnostics import Diagnostics, format_count
from cutline.data.headers import (
    are_row_numbers,
    generate_names,
    is_row_names_header,
    match_names,
)
from cutline.data.interpretation.cell_values import ScoredColumn
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.interpretation.examinee_columns import find_examinee_columns, read_examinee_variables
from cutline.data.interpretation.frequencies import read_frequencies, require_no_frequency_column
from cutline.data.interpretation.id_column import (
    find_id_column,
    require_consistent_id_columns,
    require_examinee_rows,
)
from cutline.data.interpretation.item_matching import ItemMatcher
from cutline.data.interpretation.non_item_columns import reject_non_item_columns
from cutline.data.interpretation.response_coding import ResponseScorer
from cutline.data.interpretation.summary_rows import drop_summary_rows
from cutline.data.interpretation.tables import WideTable
from cutline.data.person_ids import drop_empty_rows, drop_footnotes
from cutline.data.raw_table import RawTable
from cutline.errors import InputError
from cutline.numerics.parallel import map_blocks

type _CellsByColumn = dict[int, CategoricalColumn]


def interpret_wide_table(table: RawTable, context: InterpretationContext) -> WideTable:
    """Identify the id column, the examinee rows and the item columns, and score the responses.

    Parameters
    ----------
    table
        A table for which `find_long_columns` returns None.
    context
        The options, item matcher, scorer and diagnostics.

    Returns
    -------
    WideTable
        The items are in the order of the known items if there are any, and otherwise of the columns.

    Raises
    ------
    InputError
        If the id column is ambiguous, or unnamed columns cannot be matched to items.
    """
    scorer, diagnostics = context.scorer, context.diagnostics
    has_header = table.has_header
    columns = [
        column
        for column, name in enumerate(table.names)
        if name or not has_header or not table.is_empty_column(column)
    ]
    frequency_column = None
    if context.reading.frequency_column is not None:
        frequency_column = table.get_column_index(context.reading.frequency_column, "--frequency-column")
        columns.remove(frequency_column)
        table = table.drop_rows(table.find_empty_rows(np.arange(table.row_count)))
    examinee_columns = find_examinee_columns(table, context.reading)
    columns = [column for column in columns if column not in examinee_columns]
    id_column = find_id_column(table, columns, context)
    columns = _drop_label_columns(table, columns, id_column, scorer)
    table = _select_examinee_rows(table, columns, id_column, context)
    id_cells = table.index if id_column is None else table.columns[id_column]
    ids = table.number_rows(table.row_count) if id_cells is None else cast_to_text(id_cells)
    require_examinee_rows(table, ids, context)
    has_named_ids = id_column is not None and not is_row_names_header(table.names[id_column])
    diagnostics.facts |= {
        "layout": "wide",
        "id_column": None if id_column is None else table.format_column(id_column),
    }

    raw_columns = (table.columns[column] for column in columns)
    categorized = map_blocks(categorize_column, raw_columns, table.row_count * len(columns))
    cells = dict(zip(columns, categorized, strict=True))
    if frequency_column is None:
        require_no_frequency_column(table, cells, has_named_ids, context)
    # These columns are not items in any case, so --leave-out has no effect on them.
    role_columns = (id_column, frequency_column, *examinee_columns)
    role_headers = [table.names[column] for column in role_columns if column is not None]
    item_of_column = _match_item_columns(table, cells, role_headers, context)
    items = tuple(item_of_column.values())
    scored_columns = [
        scorer.score_column(table, column, cells[column], [key] * len(cells[column].labels))
        for column, key in zip(item_of_column, scorer.match_keys(items, diagnostics), strict=True)
    ]
    scaled_items = context.scaler.scale_items(
        items, [column.values for column in scored_columns], diagnostics
    )
    return WideTable(
        raw_table=table,
        ids=ids,
        items=items,
        scored_columns=[
            ScoredColumn(column.index, column.cells, scaled.values)
            for column, scaled in zip(scored_columns, scaled_items, strict=True)
        ],
        item_marks=[scaled.marks for scaled in scaled_items],
        examinee_variables=read_examinee_variables(
            table, examinee_columns, None, context.reading.reference_group, diagnostics
        ),
        is_export=context.is_export,
        scorer=scorer,
        id_cells=id_cells,
        has_named_ids=has_named_ids,
        frequencies=None
        if frequency_column is None
        else read_frequencies(table, frequency_column, len(items)),
    )


def _drop_label_columns(
    table: RawTable, columns: list[int], id_column: int | None, scorer: ResponseScorer
) -> list[int]:
    """Remove the id column, and a first column of row names, from ``columns``."""
    if (
        table.has_header
        and columns
        and columns[0] != id_column
        and is_row_names_header(table.names[columns[0]])
    ):
        first_column, *columns = columns
        is_unnamed = not table.names[first_column] and table.row_count > 2
        if is_unnamed and scorer.could_be_responses(categorize_column(table.columns[first_column])):
            raise InputError(
                f"{table.source}: {table.format_column(first_column)} has responses but no header. Name it."
            )
    return [column for column in columns if column != id_column]


def _select_examinee_rows(
    table: RawTable, columns: list[int], id_column: int | None, context: InterpretationContext
) -> RawTable:
    """Remove the footnotes, empty rows and repeated headers from ``table``."""
    diagnostics = context.diagnostics
    if id_column is not None:
        table = table.clear_declared_missing([id_column])
        require_consistent_id_columns(table, id_column)
        table = drop_footnotes(table, id_column, context.reading.id_column is not None, diagnostics)
        table = drop_summary_rows(table, id_column, diagnostics)
        return drop_empty_rows(table, id_column, diagnostics)
    if table.index is not None or table.in_memory:
        return table
    return _drop_trailing_empty_rows(table, columns, diagnostics)


def _drop_trailing_empty_rows(table: RawTable, columns: list[int], diagnostics: Diagnostics) -> RawTable:
    """Trim a file without ids. An interior empty row is an examinee only if other rows have empty cells."""
    empty_rows = table.find_empty_rows(np.arange(table.row_count))
    is_trailing = empty_rows == np.arange(table.row_count - len(empty_rows), table.row_count)
    if not is_trailing.all():
        other_rows = table.drop_rows(empty_rows)
        if not any("" in categorize_column(other_rows.columns[column]).labels for column in columns):
            diagnostics.errors.append(
                f"{table.source}, {table.format_rows(empty_rows[~is_trailing])}: with no ids, an empty row"
                " could be a separator or an examinee with no responses, which changes the numbers of later"
                " examinees. Delete it, or add ids."
            )
    return table.drop_rows(empty_rows[is_trailing])


def _match_item_columns(
    table: RawTable, cells: _CellsByColumn, role_headers: list[str], context: InterpretationContext
) -> dict[int, str]:
    """Map the index of each item column to its item, in the order of the result's items."""
    matcher = context.matcher
    excluded_names = [name for name in matcher.excluded_names if not match_names([name], role_headers)[0]]
    if table.has_header:
        _report_unnamed_columns(table, cells, context)
        columns = [column for column in cells if table.names[column]]
        names = tuple(table.names[column] for column in columns)
    else:
        columns = list(cells)
        names = _generate_item_names(table, len(columns), matcher)
        # In options, an unnamed column is item1, item2 and so on, whatever another input calls it.
        name_of_default = dict(zip(generate_names(len(names), "item"), names, strict=True))
        if matcher.known is not None and are_row_numbers(matcher.known.names):
            context.diagnostics.column_of_item |= zip(names, name_of_default, strict=True)
        excluded_names = [
            name if name in names else name_of_default.get(name, name) for name in excluded_names
        ]
    item_of_index = replace(matcher, excluded_names=excluded_names).match_items(
        names, lambda index: context.scorer.could_be_responses(cells[columns[index]])
    )
    item_of_column = {columns[index]: item for index, item in item_of_index.items()}
    if not matcher.has_declared_items and not context.is_export:
        return reject_non_item_columns(table, item_of_column, cells, context)
    if matcher.known is None or not set(item_of_column.values()) <= set(matcher.known.names):
        return item_of_column
    rank_of_item = {item: rank for rank, item in enumerate(matcher.known.names)}
    return dict(sorted(item_of_column.items(), key=lambda entry: rank_of_item[entry[1]]))


def _report_unnamed_columns(table: RawTable, cells: _CellsByColumn, context: InterpretationContext) -> None:
    """Report each column without a header: as a warning if it cannot be an item, otherwise as an error."""
    for column, column_cells in cells.items():
        if table.names[column]:
            continue
        if context.matcher.has_declared_items and not context.scorer.could_be_responses(column_cells):
            context.diagnostics.warnings.append(
                f"Left out of {table.source}: {table.format_column(column)}, which has no header."
            )
        else:
            context.diagnostics.errors.append(
                f"{table.source}: {table.format_column(column)} has values but no header. Name it or delete"
                " it."
            )


def _generate_item_names(table: RawTable, column_count: int, matcher: ItemMatcher) -> tuple[str, ...]:
    """Name the columns of a table without a header: as the other input's items, or item1, item2 and so on."""
    default_names = generate_names(column_count, "item")
    if matcher.known is not None:
        names, source = tuple(matcher.known.names), matcher.known.source
    elif matcher.key is not None:
        names, source = tuple(matcher.key.items), matcher.key.source
    else:
        return default_names
    for numbered_names in (
        default_names,
        generate_names(column_count, first=0),
        generate_names(column_count),
    ):
        if set(numbered_names) == set(names):
            return numbered_names
    if not table.in_memory and not are_row_numbers(names):
        raise InputError(
            f"{table.source} has no header, so its columns cannot be matched to the items of {source}."
            " Add a first row with the item names."
        )
    if matcher.known is not None and not matcher.known.is_ordered:
        raise InputError(
            f"{table.source} has unnamed columns, and {source} has items that were set aside, whose positions"
            " it does not record. Name the columns."
        )
    if column_count != len(names):
        is_transposed = table.row_count == len(names)
        raise InputError(
            f"There are {format_count(column_count, 'unnamed column')} in {table.source} and"
            f" {format_count(len(names), 'item')} in {source}. Name the columns, or pass one column per item,"
            " in that order." + (" If its rows are the items, pass --transposed." if is_transposed else "")
        )
    return names

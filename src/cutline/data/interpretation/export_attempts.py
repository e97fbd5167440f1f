"""Select the rows of a platform's export: one finished attempt for each examinee."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.cells import is_blank, parse_number
from cutline.data.headers import find_columns, match_names, normalize_header
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.platforms.export import PlatformExport
from cutline.errors import InputError, format_names

_UNAMBIGUOUS_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d|.*[A-Za-z]{3}.*\d{4}")
"""A date that begins with its year, or has the name of its month."""
_NUMERIC_DATE = re.compile(r"(?P<first>\d\d?)(?P<separator>[/.-])(?P<second>\d\d?)[/.-]\d\d")
_TIME_ZONE = re.compile(r" (?![AP]M$)[A-Z]{2,5}([+-][\d:]+)?$")
_NAME_WORDS = ("firstname", "lastname", "surname", "recipientfirstname", "recipientlastname")


def select_attempts(export: PlatformExport, context: InterpretationContext) -> tuple[list[int], int | None]:
    """Exclude the rows that are not finished attempts, and all but one attempt of each examinee.

    Parameters
    ----------
    export
        The parsed export.
    context
        Supplies ``id_column`` and ``keep_attempt``. Its diagnostics receive a warning for each exclusion.

    Returns
    -------
    rows : list of int
        The indices of the retained rows, in ascending order.
    id_column : int or None
        The index of the column of ids, or None if the export is anonymous.

    Raises
    ------
    InputError
        If ``--id-column`` is not in the export, rows with one id belong to different examinees, or the
        order of an examinee's attempts is ambiguous.
    """
    table, warnings = export.table, context.diagnostics.warnings
    all_rows = np.arange(table.row_count)
    rows = np.setdiff1d(all_rows, table.find_empty_rows(all_rows)).tolist()
    for reason, is_excluded in export.excluded_rows.items():
        if excluded_rows := [row for row in rows if is_excluded[row]]:
            warnings.append(f"Left out of {table.source}, as {reason}: {table.format_rows(excluded_rows)}.")
            rows = [row for row in rows if not is_excluded[row]]
    id_column = _choose_id_column(export, rows, context)
    if id_column is None:
        return rows, None
    header = normalize_header(table.names[id_column])
    is_name = header.endswith("name") and header != "username"
    if context.reading.id_column is None and (is_name or id_column not in export.id_columns):
        _require_unique_fallback_ids(export, id_column, rows)
        return rows, id_column

    ids, rows_of_id = _read_ids(export, id_column), defaultdict(list)
    for row in rows:
        rows_of_id[ids[row]].append(row)
    retakes = {examinee: attempts for examinee, attempts in rows_of_id.items() if examinee and attempts[1:]}
    if not retakes:
        return rows, id_column
    _require_same_examinees(export, id_column, retakes.values())
    choice = context.reading.keep_attempt
    orders, order_name = _list_attempt_orders(export, [row for group in retakes.values() for row in group])
    other_rows = set()
    for attempts in retakes.values():
        kept_rows = {
            sorted(attempts, key=order.__getitem__)[0 if choice == "first" else -1] for order in orders
        }
        if len(kept_rows) > 1:
            raise InputError(
                f"{table.source}, {table.format_rows(attempts)}: the order of these attempts depends on"
                f" whether"
                f" {order_name} has the day or the month first. Write its dates as 2027-01-31."
            )
        other_rows.update(set(attempts) - kept_rows)
    warnings.append(
        f"{table.source} has several finished attempts of {format_names(list(retakes))}. The {choice} by"
        f" {order_name} is used, which leaves out {table.format_rows(sorted(other_rows))}. Choose with"
        " --keep-attempt first or last."
    )
    return [row for row in rows if row not in other_rows], id_column


def _require_unique_fallback_ids(export: PlatformExport, column: int, rows: list[int]) -> None:
    """Raise `InputError` for a repeated name or typed id, which two examinees can share."""
    table, ids = export.table, _read_ids(export, column)
    first_row_of_id: dict[str, int] = {}
    for row in rows:
        first_row = first_row_of_id.setdefault(ids[row], row)
        if ids[row] and first_row != row:
            raise InputError(
                f"{table.source}, {table.format_rows([first_row, row])}: {ids[row]!r} is repeated in"
                f" {table.format_column(column)}, which supplies the ids because the export has no complete"
                " column of email addresses or user ids. Export it with one, or pass --id-column"
                f" {shlex.quote(table.names[column])} if such rows are attempts of one examinee."
            )


def _choose_id_column(export: PlatformExport, rows: list[int], context: InterpretationContext) -> int | None:
    """Return ``--id-column``, else the first candidate that is filled in all ``rows``, else in some."""
    table = export.table
    if context.reading.id_column is not None:
        return table.get_column_index(context.reading.id_column, "--id-column")
    excluded_headers = match_names(context.matcher.excluded_names, table.names)
    ids_of_column = {
        column: _read_ids(export, column)
        for column in (*export.id_columns, *export.fallback_id_columns)
        if table.names[column] not in excluded_headers
    }
    for quantifier in (all, any):
        for column, ids in ids_of_column.items():
            if quantifier(ids[row] for row in rows):
                return column
    return None


def _read_ids(export: PlatformExport, column: int) -> list[str]:
    """Read a column of ids, with placeholders as empty strings and email addresses in lower case."""
    return [
        "" if cell == "-" or is_blank(cell) else cell.lower() if "@" in cell else cell
        for cell in export.table.read_text(column)
    ]


def _require_same_examinees(export: PlatformExport, id_column: int, groups: Iterable[list[int]]) -> None:
    """Raise `InputError` if the rows of a group, which share an id, differ in another id or in a name."""
    table = export.table
    item_headers = {header for item in export.items for header in item.headers}
    name_columns = [
        column for column in find_columns(table.names, _NAME_WORDS) if table.names[column] not in item_headers
    ]
    ids_of_column = {column: _read_ids(export, column) for column in (*export.id_columns, *name_columns)}
    for rows in groups:
        for column, ids in ids_of_column.items():
            if len({ids[row] for row in rows} - {""}) > 1:
                raise InputError(
                    f"{table.source}, {table.format_rows(rows)}: {table.format_column(id_column)} is the same"
                    f" but {table.format_column(column)} differs, so these may be different examinees. Pass"
                    " an --id-column that distinguishes them, or make the rows agree if they are retakes."
                )


def _list_attempt_orders(export: PlatformExport, rows: Sequence[int]) -> tuple[list[dict[int, Any]], str]:
    """Return a sort key for each of ``rows`` under each possible chronology, and the name of their source."""
    if export.attempt_column is not None:
        column_cells = export.table.read_text(export.attempt_column)
        cells = [_TIME_ZONE.sub("", column_cells[row]) for row in rows]
        key_lists: list[Any] = [[parse_number(cell) for cell in cells]]
        if None in key_lists[0]:
            key_lists = [
                pd.to_datetime(cells, format="mixed", dayfirst=is_day_first, errors="coerce", utc=True)
                for is_day_first in _list_day_first_values(cells, column_cells)
            ]
        if key_lists and not any(pd.isna(keys).any() for keys in key_lists):
            orders = [dict(zip(rows, keys, strict=True)) for keys in key_lists]
            return orders, export.table.format_column(export.attempt_column)
    return [{row: row for row in rows}], "row order"


def _list_day_first_values(dates: list[str], column_cells: list[str]) -> list[bool]:
    """List the values of pandas' ``dayfirst`` that fit ``dates`` and their column; none for other text."""
    if all(map(_UNAMBIGUOUS_DATE.match, dates)):
        return [False]
    if not all(map(_NUMERIC_DATE.match, dates)):
        return []
    matches = list(filter(None, map(_NUMERIC_DATE.match, column_cells)))
    is_possible = {
        True: all(int(match["second"]) <= 12 for match in matches),
        False: all(int(match["first"]) <= 12 and match["separator"] != "." for match in matches),
    }
    return [is_day_first for is_day_first, possible in is_possible.items() if possible]

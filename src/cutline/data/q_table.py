"""Read a Q-matrix from a table. `cutline.cdm.qmatrix` validates its structure."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cutline.data.attribute_lists import find_attribute_column, parse_attribute_lists
from cutline.data.cells import canonicalize_cell
from cutline.data.diagnostics import raise_input_errors
from cutline.data.headers import TESTLET_WORDS, generate_names
from cutline.data.item_tables import INDICATOR_VALUES, ItemTable, Source, read_item_table
from cutline.data.read_options import Reading
from cutline.data.readers.formats import read_raw_table
from cutline.data.responses import MAX_ITEM_SCORE
from cutline.data.transposition import transpose_table
from cutline.errors import InputError, format_names

_METADATA_WORDS = (
    *TESTLET_WORDS, "key", "content", "description", "text", "itemtext", "stem", "topic", "note", "notes",
    "comment", "comments", "remark", "remarks",
)  # fmt: skip
"""Headers of item metadata. Such a column is an attribute only if it has indicators and nothing else."""
_CATEGORY_WORDS = ("category", "cat", "step")


@dataclass(frozen=True, eq=False)
class QTable:
    """The content of a Q-matrix file.

    Parameters
    ----------
    source
        The name of the table in messages.
    items
        The name of each item.
    attributes
        The name of each column; A1, A2 and so on if the table has no header.
    entries
        Whether each item requires each attribute, with a row for each item or, with ``max_scores``, for
        each positive score of each item in ascending order.
    excluded_columns
        The headers of the metadata columns that were excluded.
    max_scores
        The highest category of each item; empty if the table has no column of categories.
    """

    source: str
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    entries: NDArray[np.bool_]
    excluded_columns: tuple[str, ...] = ()
    max_scores: tuple[int, ...] = ()


def read_q_table(source: Source, reading: Reading | None = None) -> QTable:
    """Read a Q-matrix whose entries are 1 and 0, TRUE and FALSE, or x and blanks; or a list of attributes.

    Parameters
    ----------
    source
        A table with one row per item and one column per attribute, or a layout of `attribute_lists`. With a
        column ``category``, an item has a row for each score from 1 to its maximum.
    reading
        The file options.

    Returns
    -------
    QTable
        The names and the entries.

    Raises
    ------
    InputError
        If the table is invalid or has no attribute, an entry is not an indicator, a blank is among zeros, or
        an item's categories are not 1 to its maximum.
    """
    reading = reading or Reading()
    raw_table = read_raw_table(source, "the Q-matrix", reading)
    if reading.transposed_q:
        raw_table = transpose_table(raw_table, "item")
    table = read_item_table(raw_table, "the Q-matrix", reading, allow_repeats=True)
    if (category_column := _find_category_column(table)) is not None:
        return _parse_category_table(table, category_column)
    if len(set(table.items)) < len(table.items) and find_attribute_column(table) is None:
        read_item_table(raw_table, "the Q-matrix", reading)  # Raises the error for a repeated item.
    return _parse_entries(table)


def _find_category_column(table: ItemTable) -> str | None:
    """Return the header of a column of score categories, as opposed to content areas or an attribute."""
    for column in table.find_columns(_CATEGORY_WORDS):
        cells = list(map(canonicalize_cell, table.read_text(column)))
        varies_within_item = len(set(zip(table.items, cells, strict=True))) > len(set(table.items))
        if varies_within_item and any(map(str.isdecimal, cells)):
            return column
        if set(cells) == {"1"} and column in table.find_columns(["category"]):
            return column
    return None


def _parse_category_table(table: ItemTable, column: str) -> QTable:
    """Read a Q-matrix whose rows, in any order, are identified by their item and by ``column``."""
    categories_of_item: dict[str, set[int]] = defaultdict(set)
    row_keys = []
    for row, (item, text) in enumerate(zip(table.items, table.read_text(column), strict=True)):
        cell = canonicalize_cell(text)
        if not (cell.isdecimal() and len(cell) <= 3 and 1 <= int(cell) <= MAX_ITEM_SCORE):
            raise InputError(
                f"{table.format_location(row, column)}: {text!r} is not a category. Enter the score, from 1"
                f" to {MAX_ITEM_SCORE}, that the row's attributes are required for. Score 0 has no row."
            )
        categories_of_item[item].add(int(cell))
        row_keys.append(f"{item}:{int(cell)}")
    raise_input_errors(
        [
            f"{table.source}: item {item!r} has no row for category {min(absent)}. Give it one row for each"
            f" score from 1 to {max(categories)}."
            for item, categories in categories_of_item.items()
            if (absent := set(range(1, max(categories))) - categories)
        ]
    )
    columns = {name: index for name, index in table.columns.items() if name != column}
    keyed_table = replace(table, items=tuple(row_keys), columns=columns)
    parsed = _parse_entries(keyed_table)
    if repeated := [key for key, count in Counter(parsed.items).items() if count > 1]:
        raise InputError(
            f"{table.source} has several rows for the item and category {format_names(repeated)}. Retain one."
        )
    row_of_key = {key: row for row, key in enumerate(parsed.items)}
    rows = [
        row_of_key[f"{item}:{category}"]
        for item, categories in categories_of_item.items()
        for category in sorted(categories)
    ]
    max_scores = tuple(map(max, categories_of_item.values()))
    return replace(
        parsed, items=tuple(categories_of_item), entries=parsed.entries[rows], max_scores=max_scores
    )


def _parse_entries(table: ItemTable) -> QTable:
    """Convert a table's columns of indicators, or its column of attribute names, to a matrix."""
    if (list_column := find_attribute_column(table)) is not None:
        items, attributes, entries = parse_attribute_lists(table, list_column)
        unused_headers = tuple(name for name in table.columns if name != list_column)
        return QTable(table.source, items, attributes, entries, unused_headers)
    columns = {name: list(map(canonicalize_cell, table.read_text(name))) for name in table.columns}
    for name in table.find_columns(_METADATA_WORDS):
        values = set(columns[name]) - {""}
        if not values or not values <= INDICATOR_VALUES.keys():
            del columns[name]
    if not columns:
        raise InputError(f"{table.source} has no attributes. Add one column per attribute, beside 'item'.")
    has_zeros = any("0" in cells for cells in columns.values())
    raise_input_errors(
        [*_list_entry_errors(table, name, cells, has_zeros) for name, cells in columns.items()]
    )
    entries = np.array(
        [[INDICATOR_VALUES.get(cell, False) for cell in cells] for cells in columns.values()]
    ).T
    attributes = tuple(columns) if table.raw_table.has_header else generate_names(len(columns), "A")
    excluded_columns = tuple(name for name in table.columns if name not in columns)
    return QTable(table.source, table.items, attributes, np.ascontiguousarray(entries), excluded_columns)


def _list_entry_errors(table: ItemTable, column: str, cells: list[str], has_zeros: bool) -> list[str]:
    """Report the invalid canonical ``cells`` of one attribute. ``has_zeros`` refers to the whole matrix."""
    invalid_rows = [row for row, cell in enumerate(cells) if cell and cell not in INDICATOR_VALUES]
    verbatim_cells = table.read_verbatim(column) if invalid_rows else []
    if len(invalid_rows) > max(3, len(cells) // 2):
        row = invalid_rows[0]
        return [
            f"{table.format_location(row, column)}: {verbatim_cells[row]!r} and most of this column are not"
            " Q-matrix entries. Name the column 'item' if it names the items, or 'attributes' if it lists"
            " each item's attributes; otherwise delete it."
        ]
    errors = []
    if invalid_rows:
        row, *other_rows = invalid_rows
        others = f" (also {table.raw_table.format_rows(other_rows)})" if other_rows else ""
        errors.append(
            f"{table.format_location(row, column)}: {verbatim_cells[row]!r} is not a Q-matrix entry{others}."
            " Use 1 or x where the item requires the attribute, and 0 or a blank where it does not."
        )
    # A column can consistently use blanks for 0. A blank beside zeros, or a single one, may be an omission.
    if has_zeros and "" in cells and ("0" in cells or cells.count("") == 1):
        errors.append(
            f"{table.format_location(cells.index(''), column)} is blank, though the Q-matrix has 0 elsewhere."
            " Fill in 1 or 0."
        )
    return errors

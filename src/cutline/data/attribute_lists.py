"""Read a Q-matrix that names the attributes of each item, in a list or in one row per pair."""

import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from cutline.data import limits
from cutline.data.cells import canonicalize_cell
from cutline.data.headers import ATTRIBUTE_WORDS, fold_name, generate_names, strip_zero_decimal
from cutline.data.item_tables import INDICATOR_VALUES, ItemTable
from cutline.errors import InputError, format_names

_BRACKETED_LIST = re.compile(r"(?:\[|\{|c\()(?P<elements>.*)[\]})]")
_LIST_ELEMENT = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,;]+))""")
_POSSIBLE_SEPARATOR = re.compile(r" and |[\s,;|/+&_~]+")


def find_attribute_column(table: ItemTable) -> str | None:
    """Detect a column that names attributes.

    Parameters
    ----------
    table
        A Q-matrix, read with repeated items allowed.

    Returns
    -------
    str or None
        The header of a column such as ``skills`` that has other values than indicators, or of an only column
        whose cells are bracketed lists or whose items repeat. None for a matrix of indicators.

    Raises
    ------
    InputError
        If another column has indicators, so that the table could be read in either way.
    """
    if len(table.columns) != 1 and not table.find_columns(ATTRIBUTE_WORDS):
        return None
    indicator_columns = [name for name in table.columns if _holds_indicators(table, name)]
    candidates = [name for name in table.find_columns(ATTRIBUTE_WORDS) if name not in indicator_columns]
    if candidates and indicator_columns:
        raise InputError(
            f"{table.source} names attributes in the column {candidates[0]!r}, and has indicators in the"
            f" column"
            f" {indicator_columns[0]!r}. Retain either one column per attribute, or only the names of the"
            " attributes that each item requires."
        )
    if candidates:
        return candidates[0]
    if len(table.columns) != 1 or indicator_columns:
        return None
    (column,) = table.columns
    has_repeats = len(set(table.items)) < len(table.items)
    return column if has_repeats or all(map(_BRACKETED_LIST.fullmatch, table.read_text(column))) else None


def parse_attribute_lists(
    table: ItemTable, column: str
) -> tuple[tuple[str, ...], tuple[str, ...], NDArray[np.bool_]]:
    """Convert attribute names to a matrix of indicators.

    Parameters
    ----------
    table
        A table with one row per item, or per pair of item and attribute.
    column
        The result of `find_attribute_column`.

    Returns
    -------
    items : tuple of str
        The distinct items, in order of first appearance.
    attributes : tuple of str
        The attributes in that order too, or in ascending order if all are numbered.
    entries : numpy.ndarray
        Whether each item requires each attribute.

    Raises
    ------
    InputError
        If two attribute names differ only in case or separators, a name is ambiguous, or there are too many.
    """
    index_of_item = {item: index for index, item in enumerate(dict.fromkeys(table.items))}
    lists = _split_cells(table.read_text(column), has_pairs=len(index_of_item) < len(table.items))
    spelling_of_folded: dict[str, str] = {}
    for row, names in enumerate(lists):
        for name in names:
            if (spelling := spelling_of_folded.setdefault(_fold_attribute(name), name)) != name:
                raise InputError(
                    f"{table.format_location(row, column)}: {name!r} differs from {spelling!r} only in letter"
                    " case or punctuation. Spell them identically if they are one attribute."
                )
    attributes = list(spelling_of_folded.values())
    _require_single_attributes(table, column, lists)
    if all(re.fullmatch(r"A?\d+", name) for name in attributes):
        attributes.sort(key=lambda name: (len(name), name))
    limits.require_shape(table.source, len(index_of_item), len(attributes))
    index_of_attribute = {name: index for index, name in enumerate(attributes)}
    entries = np.zeros((len(index_of_item), len(attributes)), bool)
    for item, names in zip(table.items, lists, strict=True):
        entries[index_of_item[item], [index_of_attribute[name] for name in names]] = True
    return tuple(index_of_item), tuple(attributes), entries


def _require_single_attributes(table: ItemTable, column: str, lists: list[list[str]]) -> None:
    """Raise `InputError` for a name that could be a list of the other names, or a truncated vector."""
    row_of_name = {name: row for row, names in enumerate(lists) for name in names}
    for name, row in row_of_name.items():
        parts = _POSSIBLE_SEPARATOR.split(name)
        if len(parts) > 1 and row_of_name.keys() >= set(parts):
            raise InputError(
                f"{table.format_location(row, column)}: {name!r} could be one attribute, or the attributes"
                f" {format_names(parts)}. Give each attribute its own row, or rename it if it is one."
            )
    if len(row_of_name) > 1 and all(re.fullmatch("1[01]*", name) for name in row_of_name):
        raise InputError(
            f"{table.source}: the values of column {column!r}, {format_names(list(row_of_name))}, seem to be"
            " indicators such as 011 that lost their leading zeros. Restore them as text, or name the"
            " attributes."
        )


def _fold_attribute(name: str) -> str:
    """Remove the differences of case, character width, separator and final punctuation from a name."""
    return fold_name(unicodedata.normalize("NFKC", name).rstrip(".,"))


def _holds_indicators(table: ItemTable, column: str) -> bool:
    """Test whether a column has an indicator such as 1 or x, and otherwise only blanks."""
    values = set(map(canonicalize_cell, table.read_text(column))) - {""}
    return bool(values) and values <= INDICATOR_VALUES.keys()


def _split_cells(cells: list[str], has_pairs: bool) -> list[list[str]]:
    """Split each cell into names. A comma is part of a name in pairs, and beside another separator."""
    matches = [_BRACKETED_LIST.fullmatch(cell) for cell in cells]
    if any(matches):
        lists = [
            ["".join(groups) for groups in _LIST_ELEMENT.findall(match["elements"] if match else cell)]
            for cell, match in zip(cells, matches, strict=True)
        ]
    elif all(re.fullmatch(r"[\d ,;|]*", cell) for cell in cells):
        lists = [re.findall(r"\d+", cell) for cell in cells]
    elif has_pairs:
        lists = [[cell] for cell in cells]
    else:
        separator = r"[;|]|~~" if any(re.search(r"[;|]|~~", cell) for cell in cells) else ","
        lists = [re.split(separator, cell) for cell in cells]
    lists = [[strip_zero_decimal(name.strip()) for name in names if name.strip()] for names in lists]
    return _convert_indicator_vectors(lists)


def _convert_indicator_vectors(lists: list[list[str]]) -> list[list[str]]:
    """Interpret equally long vectors such as ``[0, 1, 1]`` or ``011`` as indicators of A1, A2 and so on."""
    vectors = ["".join(names) for names in lists]
    is_binary = all(re.fullmatch("[01]{2,}", vector) for vector in vectors)
    if not is_binary or len(set(map(len, vectors))) > 1:
        return lists
    names = generate_names(len(vectors[0]), "A")
    return [[name for name, digit in zip(names, vector, strict=True) if digit == "1"] for vector in vectors]

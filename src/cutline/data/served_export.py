"""The layout of the response table that ``cutline results answers`` exports.

It is a long table. Its columns that start with `BANK_PREFIX` hold the bank on which the test was served.
"""

import numpy as np

from cutline.data.cells import canonicalize_cell, categorize_column, factorize_column, parse_number
from cutline.data.headers import find_columns, normalize_header, normalize_name
from cutline.data.raw_table import RawTable
from cutline.data.responses import MAX_ITEM_SCORE

BANK_PREFIX = "bank_"
OUTCOME_HEADERS = ("attemptstatus", "attemptverdict")
"""The normalized headers of the attempt's stored status and verdict."""
_METADATA_HEADERS = ("choice", "pretest", "answeredat", "attempt", "edition", "maxscore", *OUTCOME_HEADERS)
_TRUE_VALUES = frozenset(("1", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"))
"""Canonical spellings of true. A spreadsheet saves a boolean cell as text in its own language."""


def is_served_export(table: RawTable) -> bool:
    """Test whether a long table has the layout of the server's export, of any release.

    Parameters
    ----------
    table
        A response table.

    Returns
    -------
    bool
        True if it has the columns ``pretest`` and ``edition``, or the column ``bank_edition``.
    """
    headers = set(map(normalize_header, table.names))
    return {"pretest", "edition"} <= headers or "bankedition" in headers


def is_export_header(name: str) -> bool:
    """Test whether a header denotes one of the export's metadata or bank columns.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    bool
        False for the examinee, item, response and testlet columns, and for any column that the user added.
    """
    return normalize_header(name) in _METADATA_HEADERS or get_bank_field(name) is not None


def get_bank_field(name: str) -> str | None:
    """Remove `BANK_PREFIX` from a header, ignoring case and the choice of separator.

    Parameters
    ----------
    name
        A column header.

    Returns
    -------
    str or None
        For example ``se_a`` for ``bank_se_a``; None if the header has no such prefix.
    """
    header = normalize_name(name).casefold().replace(" ", "_").replace(".", "_")
    return header.removeprefix(BANK_PREFIX) if header.startswith(BANK_PREFIX) else None


def find_pretest_items(table: RawTable, item_column: int) -> list[str]:
    """Find the items that no edition scored.

    Parameters
    ----------
    table
        An export of the server.
    item_column
        The index of its column of item names.

    Returns
    -------
    list of str
        The items whose ``pretest`` cell is true in every row, in order of first appearance.
    """
    pretest_columns = find_columns(table.names, ("pretest",))
    if not pretest_columns:
        return []
    cells = categorize_column(table.columns[pretest_columns[0]])
    is_scored = cells.map_labels([canonicalize_cell(label) not in _TRUE_VALUES for label in cells.labels])
    name_codes, names = factorize_column(table.columns[item_column])
    scored_counts = np.bincount(name_codes[is_scored == 1], minlength=len(names))
    return [normalize_name(names[int(index)].as_py()) for index in np.flatnonzero(scored_counts == 0)]


def read_max_scores(table: RawTable, item_column: int) -> dict[str, int]:
    """Read the items' maximum scores, which the responses need not reach.

    Parameters
    ----------
    table
        An export of the server.
    item_column
        The index of its column of item names.

    Returns
    -------
    dict
        The highest ``max_score`` of each item over all editions. Empty without that column.
    """
    max_score_columns = find_columns(table.names, ("maxscore",))
    if not max_score_columns:
        return {}
    cells = categorize_column(table.columns[max_score_columns[0]])
    numbers = [parse_number(label) or 0 for label in cells.labels]
    values = cells.map_labels([int(number) if 1 <= number <= MAX_ITEM_SCORE else 0 for number in numbers])
    name_codes, names = factorize_column(table.columns[item_column])
    max_scores = np.zeros(len(names), int)
    np.maximum.at(max_scores, name_codes, values)
    return {
        normalize_name(names[int(index)].as_py()): int(max_scores[index])
        for index in np.flatnonzero(max_scores)
    }

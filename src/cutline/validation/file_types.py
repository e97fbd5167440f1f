"""Detection of an input file's type from its columns.

Only `cutline.check` infers a type. Every other command knows it from the argument that names the file.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from cutline.data.cells import canonicalize_cell, cast_to_text, parse_number
from cutline.data.headers import (
    ATTRIBUTE_WORDS,
    EXAMINEE_ID_WORDS,
    ITEM_WORDS,
    KEY_WORDS,
    TESTLET_WORDS,
    find_columns,
    match_names,
)
from cutline.data.platforms.registry import parse_export
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.readers.fixed_width import has_response_strings
from cutline.data.readers.formats import Source
from cutline.data.readers.input_file import load_input_file
from cutline.data.readers.text import read_text
from cutline.irt.formats.headers import STEP_HEADER, normalize_bank_header
from cutline.irt.formats.table_layouts import LOCATION_ROLES, get_column_role
from cutline.irt.formats.tool_layouts import identify_tool

# The values of FileCheck.kind.
RESPONSES = "responses"
BANK = "bank"
Q_MATRIX = "Q-matrix"
TESTLET_LIST = "testlet list"
DIMENSION_LIST = "dimension list"
ANSWER_KEY = "key"
ITEM_LIST = "item list"
ITEM_MODELS = "item models"
HIERARCHY = "hierarchy"
TEST = "test"
DIAGNOSIS = "diagnosis"
SAVED_FILE = "saved file"
"""A JSON file that has not been loaded yet, or that failed to load."""
UNREADABLE = "unreadable"

_CATSIM_COLUMN_COUNT = 5
_SAMPLE_ROW_COUNT = 50
_SAMPLE_COLUMN_COUNT = 200
_SAMPLE_CHARACTER_COUNT = 1000
_Q_MATRIX_STEM = re.compile(r"(^|[\W_])q([\W_]*mat(rix)?)?($|[\W_])", re.IGNORECASE)
_Q_MATRIX_CELLS = frozenset({"0", "1", "x", ""})
_FIXED_WIDTH_SUFFIXES = (".dat", ".prn", ".txt", ".sdf", "")
_ITEM_HEADER = re.compile(rb"\W*item\b", re.IGNORECASE)
_ARROW = re.compile("[-=]>|\N{RIGHTWARDS ARROW}")


def detect_table_type(table: RawTable, all_tables: Sequence[RawTable], reading: Reading) -> str:
    """Infer a table's type from its headers, its first cells and its file name.

    Parameters
    ----------
    table
        The table to classify.
    all_tables
        Every table that is being checked. The rows of ``table`` are items if they are another's columns.
    reading
        Options whose ``id_column`` and ``item_column`` identify further headers.

    Returns
    -------
    str
        One of this module's constants; `RESPONSES` unless there is evidence of another type.
    """
    headers = table.names
    if find_columns(headers, ("prerequisite",)):
        return HIERARCHY
    if parse_export(table) is not None or reading.frequency_column in headers:
        return RESPONSES
    if reading.transposed and table is max(all_tables, key=lambda other: len(other.names)):
        return RESPONSES
    if reading.transposed_q and find_columns(headers[:1], ("", *ATTRIBUTE_WORDS)):
        return Q_MATRIX
    samples = [
        cast_to_text(column[:_SAMPLE_ROW_COUNT]).to_pylist()
        for column in table.columns[:_SAMPLE_COLUMN_COUNT]
    ]
    has_item_column = bool(find_columns(headers, ITEM_WORDS)) or reading.item_column in headers
    has_id_column = bool(find_columns(headers, EXAMINEE_ID_WORDS)) or reading.id_column in headers

    if identify_tool(table) or _has_fractional_difficulties(table, samples):
        return BANK
    has_a_and_b = {"a", "b"} <= set(map(get_column_role, headers))
    if has_item_column and not has_id_column and has_a_and_b and any(map(_has_negative_number, samples)):
        return BANK
    if has_item_column and (has_id_column or find_columns(headers, ("resp", "response"))):
        return RESPONSES

    has_q_file_name = not has_id_column and _Q_MATRIX_STEM.search(Path(table.source).stem)
    first_column = samples[0] if samples else []
    other_tables = [other_table for other_table in all_tables if other_table is not table]
    if has_item_column or has_q_file_name or _matches_other_headers(first_column, other_tables):
        return _detect_item_table_type(headers, samples)
    return RESPONSES


def is_hierarchy_text(source: Source, reading: Reading) -> bool:
    """Detect a hierarchy in arrow notation (``a -> b``), which cannot be read as a table.

    Parameters
    ----------
    source
        Any input of `cutline.check`.
    reading
        Options whose ``encoding`` decodes the file.

    Returns
    -------
    bool
        Whether ``source`` is a ``.txt`` file with an arrow among its first 1,000 characters.

    Raises
    ------
    InputError
        If ``source`` is a ``.txt`` file that cannot be read.
    """
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() != ".txt":
        return False
    return bool(_ARROW.search(read_text(source, reading.encoding)[:_SAMPLE_CHARACTER_COUNT]))


def is_fixed_width_responses(source: Source, reading: Reading) -> bool:
    """Detect strings of responses, which cannot be read as a delimited table.

    Parameters
    ----------
    source
        Any input of `cutline.check`.
    reading
        Options whose ``fixed_width`` states that some input has fixed-width fields.

    Returns
    -------
    bool
        Whether ``source`` is a file whose lines end in strings of responses or, with ``fixed_width``, is
        named ``.dat``, ``.prn`` or ``.txt`` and has no column of items.

    Raises
    ------
    InputError
        If ``source`` is a path that cannot be read.
    """
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() not in _FIXED_WIDTH_SUFFIXES:
        return False
    file = load_input_file(source, "", reading, is_main_input=True)
    if not file.fixed_width:
        return has_response_strings(file)
    return not _ITEM_HEADER.match(file.content)


def _detect_item_table_type(headers: Sequence[str], samples: Sequence[Sequence[str]]) -> str:
    """Classify a table that has one row for each item and is not a bank."""
    if find_columns(headers, KEY_WORDS):
        return ANSWER_KEY
    if find_columns(headers, ATTRIBUTE_WORDS):
        return Q_MATRIX
    if find_columns(headers, TESTLET_WORDS):
        return TESTLET_LIST
    if find_columns(headers, ("dimension",)):
        return DIMENSION_LIST
    if len(headers) == 2 and find_columns(headers, ("model",)):
        return ITEM_MODELS
    has_binary_column = any(set(map(canonicalize_cell, cells)) <= _Q_MATRIX_CELLS for cells in samples[1:])
    return Q_MATRIX if has_binary_column or len(headers) > 2 else ITEM_LIST


def _has_fractional_difficulties(table: RawTable, samples: Sequence[Sequence[str]]) -> bool:
    """Return whether a non-integer occurs under a location header, or anywhere if there is no header."""
    is_wide = not table.has_header and len(samples) > _CATSIM_COLUMN_COUNT
    if is_wide and all(0 <= (parse_number(cell) or 0) <= 1 for cells in samples for cell in cells):
        return False  # These are scores with partial credit.
    return any(
        not table.has_header or get_column_role(header) in LOCATION_ROLES or _is_step_header(header, table)
        for header, cells in zip(table.names, samples, strict=False)
        if _has_non_integer(cells)
    )


def _is_step_header(header: str, table: RawTable) -> bool:
    """Test for a bank's step column. Items can be named B1 too, so that header requires a slope beside it."""
    match = STEP_HEADER.fullmatch(normalize_bank_header(header))
    if match is None or find_columns(table.names, EXAMINEE_ID_WORDS):
        return False
    return match[1].endswith("j") or "a" in map(get_column_role, table.names)


def _matches_other_headers(cells: Sequence[str], other_tables: Sequence[RawTable]) -> bool:
    """Return whether over half of ``cells`` are headers of one other table. Row numbers never match."""
    if all(cell.isdigit() for cell in cells):
        return False
    for table in other_tables:
        if table.has_header:
            match_count = sum(1 for match in match_names(cells, table.names) if match)
            if match_count > len(cells) / 2:
                return True
    return False


def _has_non_integer(cells: Sequence[str]) -> bool:
    """Return whether any cell is a number with a fractional part."""
    return any(number is not None and number % 1 != 0 for number in map(parse_number, cells))


def _has_negative_number(cells: Sequence[str]) -> bool:
    """Return whether any cell is a number below 0."""
    return any(number is not None and number < 0 for number in map(parse_number, cells))

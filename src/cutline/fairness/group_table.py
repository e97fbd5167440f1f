"""Examinees' groups from a table of their own, such as a registration file, joined to responses by id."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from cutline.data.cells import is_blank
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import EXAMINEE_ID_WORDS, find_columns
from cutline.data.interpretation.examinee_columns import ExamineeColumns, read_examinee_variables
from cutline.data.item_tables import Source
from cutline.data.person_ids import read_unique_ids
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.readers.formats import read_raw_table
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names

DEFAULT_GROUP_COLUMN = "group"
_RETAKE_SUFFIX = r"( \(\d+\))+$"
"""The sitting that the server's export appends to the id of a retake, as in ``ann (2)``."""


def attach_groups(responses: Responses, source: Source, reading: Reading) -> Responses:
    """Give each examinee the group that a table lists for their id.

    Parameters
    ----------
    responses
        The responses, with ids.
    source
        A table with one row per person, or a dictionary or Series from id to group.
    reading
        Its ``group_column``, ``reference_group`` and ``id_column`` apply to the table.

    Returns
    -------
    Responses
        The examinees who have a group. A note counts the others.

    Raises
    ------
    InputError
        If either input lacks ids, an id is repeated or spelled differently in the two, no id matches,
        or the groups are invalid.
    """
    group_column = reading.group_column
    assert group_column is not None
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["person", group_column], dtype=object)
    table = read_raw_table(source, "the group table", reading)
    if not responses.ids_named:
        raise InputError(
            f"{responses.source} has no column of ids to look up in {table.source}. Name one with"
            f" --id-column."
        )
    column = table.get_column_index(group_column, "--group-column")
    table = table.clear_declared_missing([column])
    table = table.drop_rows(table.find_empty_rows(np.arange(table.row_count)))
    diagnostics = Diagnostics()
    ids = _read_ids(table, reading, diagnostics)
    diagnostics.raise_errors()
    _require_identical_spelling(responses, ids, table.source)

    has_group = np.array([not is_blank(cell) for cell in table.read_text(column)], bool)
    if not has_group.any():
        raise InputError(f"{table.source} has no values in the column {group_column!r}. Fill in the groups.")
    is_used = ids.isin(responses.persons) & has_group
    if not is_used.any():
        raise InputError(
            f"No examinee of {responses.source}, such as {responses.persons[0]!r}, has a group in"
            f" {table.source}. Use the same ids in both."
        )
    used_table = table.drop_rows(np.flatnonzero(~is_used))
    columns = ExamineeColumns(group=column, weight=None)
    groups = read_examinee_variables(used_table, columns, None, reading.reference_group, diagnostics).groups
    diagnostics.raise_errors()
    assert groups is not None

    rows = ids[is_used].get_indexer(responses.persons)
    notes = responses.notes
    unmatched = responses.persons[rows < 0]
    first_ids = unmatched.str.replace(_RETAKE_SUFFIX, "", regex=True)
    is_retake = (first_ids != unmatched) & first_ids.isin(ids)
    if is_retake.any():
        notes += (f"Retakes are left out, so that each person counts once: {is_retake.sum():,}.",)
    if len(unmatched := unmatched[~is_retake]):
        notes += (
            f"{len(unmatched):,} of {len(rows):,} examinees have no group in {table.source} and are left"
            f" out: {format_names(unmatched.tolist(), 3)}.",
        )
    matched = responses.select_examinees(np.flatnonzero(rows >= 0))
    return replace(matched, groups=groups[rows[rows >= 0]], notes=notes)


def _require_identical_spelling(responses: Responses, ids: pd.Index[str], source: str) -> None:
    """Reject unmatched ids that differ only in case or leading zeros, as a spreadsheet leaves them."""
    unmatched_persons, unmatched_ids = responses.persons.difference(ids), ids.difference(responses.persons)
    id_of_key = {listed_id.casefold().lstrip("0"): listed_id for listed_id in unmatched_ids}
    for person in unmatched_persons:
        if (listed_id := id_of_key.get(person.casefold().lstrip("0"))) is not None:
            raise InputError(
                f"The id {person!r} in {responses.source} is not in {source}, which has {listed_id!r}. Ids"
                " must have the same case and leading zeros in both; a spreadsheet keeps zeros only in a"
                " column that is formatted as text. If these are two people, delete that row of the table."
            )


def _read_ids(table: RawTable, reading: Reading, diagnostics: Diagnostics) -> pd.Index[str]:
    """Read the column that ``id_column`` names, or else one with a recognized header, or else the index."""
    columns = find_columns(table.names, EXAMINEE_ID_WORDS)
    if reading.id_column in table.names:
        columns = [table.names.index(reading.id_column)]
    if columns:
        return read_unique_ids(table, table.columns[columns[0]], diagnostics)
    if table.index is None:
        raise InputError(
            f"{table.source} has no column of ids among {format_names(table.names)}. Name that column"
            f" 'person'."
        )
    return read_unique_ids(table, table.index, diagnostics)

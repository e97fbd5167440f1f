"""The raw choices behind the scores of a response table, for distractor analysis."""

import numpy as np
import pandas as pd

from cutline.data.cells import CategoricalColumn, categorize_column
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import find_columns
from cutline.data.interpretation.cell_values import CORRECT, INCORRECT, ScoredColumn
from cutline.data.interpretation.dispatch import interpret_table
from cutline.data.interpretation.item_matching import KnownItems
from cutline.data.interpretation.tables import LongTable, WideTable
from cutline.data.item_key import ItemKey
from cutline.data.marks import collect_known_marks
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.response_inputs import read_response_inputs
from cutline.data.responses import Responses
from cutline.data.served_export import is_served_export
from cutline.numerics.arrays import Ints

NO_CHOICE = ""
"""The choice of an item that was administered and not answered."""


def read_raw_choices(raw_table: RawTable, responses: Responses, reading: Reading) -> pd.DataFrame:
    """Read the choices of a table that has an answer key, or of the server's export.

    Parameters
    ----------
    raw_table
        A valid response table.
    responses
        The result of reading it.
    reading
        The options with which it was read.

    Returns
    -------
    pandas.DataFrame
        The columns ``candidate`` (an index into ``responses.persons``), ``item`` and ``choice``. It has no
        rows for an item that the table holds only as scores, and may have rows without a scored response.
    """
    frames = [pd.DataFrame({"candidate": np.empty(0, int), "item": "", "choice": ""})]
    if reading.key is None and not is_served_export(raw_table):
        return frames[0]
    known = KnownItems(responses.items, "the bank", all_required=False)
    marks = collect_known_marks(
        dict(zip(responses.items, responses.max_scores.tolist(), strict=True)), responses.marks
    )
    table = interpret_table(read_response_inputs(raw_table, reading), known, reading, Diagnostics(), marks)
    keys = table.scorer.match_keys(table.items, Diagnostics())
    if isinstance(table, LongTable):
        frames += _list_long_choices(table, keys)
    else:
        frames += _list_wide_choices(table, keys)
    return pd.concat(frames, ignore_index=True)


def _list_wide_choices(table: WideTable, keys: list[ItemKey | None]) -> list[pd.DataFrame]:
    """Return one frame for each keyed column."""
    rows = np.repeat(np.arange(len(table.ids)), 1 if table.frequencies is None else table.frequencies)
    frames = []
    for item, column, key in zip(table.items, table.scored_columns, keys, strict=True):
        if key is not None and key.correct_responses:
            choices = _label_choices(column, _find_label_indices(column.cells)[rows], key)
            frame = pd.DataFrame({"candidate": np.arange(len(rows)), "item": item, "choice": choices})
            frames.append(frame[column.compute_scores()[rows] >= 0])
    return frames


def _list_long_choices(table: LongTable, keys: list[ItemKey | None]) -> list[pd.DataFrame]:
    """Return the export's column ``choice``, or else one frame for each keyed item."""
    frame = pd.DataFrame(
        {"candidate": table.examinee_indices, "item": np.array(table.items)[table.item_indices]}
    )
    choice_columns = find_columns(table.raw_table.names, ("choice",))
    if is_served_export(table.raw_table) and choice_columns:
        cells = categorize_column(table.raw_table.columns[choice_columns[0]])
        return [frame.assign(choice=np.array(cells.labels, object)[_find_label_indices(cells)])]
    (column,) = table.scored_columns
    label_indices = _find_label_indices(column.cells)
    frames = []
    for _, rows in frame.groupby("item"):
        key = keys[table.item_indices[rows.index[0]]]
        if key is not None and key.correct_responses:
            frames.append(rows.assign(choice=_label_choices(column, label_indices[rows.index], key)))
    return frames


def _find_label_indices(cells: CategoricalColumn) -> Ints:
    """Return the index into ``cells.labels`` of each cell."""
    return np.asarray(pd.Index(cells.label_codes).get_indexer(pd.Index(cells.codes)))


def _label_choices(column: ScoredColumn, label_indices: Ints, key: ItemKey) -> np.ndarray:
    """Return each cell's choice, in the commonest of the spellings that ``key`` treats as equal."""
    used_indices, positions, counts = np.unique(label_indices, return_inverse=True, return_counts=True)
    choices = np.full(len(used_indices), NO_CHOICE, object)
    spellings: dict[str, str] = {}
    for position in np.argsort(-counts, kind="stable"):
        value = column.values[used_indices[position]]
        if value.meaning in (CORRECT, INCORRECT):
            choices[position] = spellings.setdefault(key.canonicalize_response(value.label), value.label)
    return np.asarray(choices[positions])

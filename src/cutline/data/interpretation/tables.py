"""The result of stage 2, which stages 3 and 4 consume."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cutline.data.cells import Column, TextColumn
from cutline.data.interpretation.cell_values import ScoredColumn
from cutline.data.interpretation.examinee_columns import ExamineeVariables
from cutline.data.interpretation.response_coding import ResponseScorer
from cutline.data.marks import Marks
from cutline.data.raw_table import RawTable
from cutline.numerics.arrays import Ints

type InterpretedTable = WideTable | LongTable


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredTable:
    """The fields that both layouts have.

    Parameters
    ----------
    raw_table
        The rows that hold responses, for the locations in messages.
    ids
        The id of each examinee.
    items
        The name of each item.
    scored_columns
        The columns that hold responses: one per item in a wide table, and one in total in a long table.
    scorer
        The coding rules that were applied to them.
    item_marks
        For each item, the number that denotes each of its scores.
    examinee_variables
        The group and the weight of each examinee.
    """

    raw_table: RawTable
    ids: TextColumn
    items: tuple[str, ...]
    scored_columns: list[ScoredColumn]
    scorer: ResponseScorer
    item_marks: list[Marks]
    examinee_variables: ExamineeVariables


@dataclass(frozen=True, eq=False, kw_only=True)
class WideTable(ScoredTable):
    """A table with one row per examinee and one column per item.

    Parameters
    ----------
    id_cells
        The column or index that supplied ``ids``, or None if they are generated row numbers.
    has_named_ids
        As `Responses.ids_named`.
    frequencies
        The number of examinees that each row denotes, or None if it is 1 for every row.
    is_export
        As `Responses.is_export`.
    """

    id_cells: Column | None
    has_named_ids: bool
    frequencies: Ints | None
    is_export: bool

    @property
    def item_order(self) -> Ints:
        """The indices into ``items``, in the order of the file's columns."""
        return np.argsort([column.index for column in self.scored_columns])


@dataclass(frozen=True, eq=False)
class LongIdColumn:
    """The id column of a long table, including the rows of excluded items.

    Parameters
    ----------
    raw_table
        Those rows, for the locations in messages.
    examinee_indices
        An index into ``ids`` for each row.
    ids
        The distinct ids, in order of first appearance.
    is_declared
        Whether ``--id-column`` names the column, so that similar ids are distinct examinees.
    """

    raw_table: RawTable
    examinee_indices: Ints
    ids: TextColumn
    is_declared: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class LongTable(ScoredTable):
    """A table with one row per response.

    Parameters
    ----------
    id_column
        The origin of ``ids``.
    examinee_indices
        An index into ``ids`` for each row of ``raw_table``.
    item_indices
        An index into ``items`` for each row of ``raw_table``.
    has_declared_items
        Whether another input lists the items, so that similar names are distinct items.
    testlets
        As `Responses.testlets`.
    """

    id_column: LongIdColumn
    examinee_indices: Ints
    item_indices: Ints
    has_declared_items: bool
    testlets: dict[str, str]

    @property
    def item_order(self) -> Ints:
        """The indices into ``items``, in the order of their first rows."""
        return pd.unique(self.item_indices)

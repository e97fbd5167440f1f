"""Score the marks of a platform's export, or retain its responses unscored."""

from collections.abc import Sequence
from typing import override

from cutline.data.cells import CategoricalColumn, format_cell, parse_number
from cutline.data.interpretation.cell_values import UNSCORED, CellValue, ScoredColumn
from cutline.data.interpretation.response_coding import ResponseScorer
from cutline.data.item_key import ItemKey
from cutline.data.platforms.export import NOT_GRADED
from cutline.data.raw_table import RawTable


def format_mark(cell: str, full_marks: float) -> str:
    """Combine a mark and the marks available into the label that `MarkScorer` interprets.

    Parameters
    ----------
    cell
        An element of `ExportedItem.marks`.
    full_marks
        The marks available.

    Returns
    -------
    str
        Text such as ``0.5 of 2``; ``cell`` itself if it is not a number; empty if no marks are available.
    """
    mark = parse_number(cell)
    if mark is None:
        return cell
    return f"{format_cell(mark)} of {format_cell(float(full_marks))}" if full_marks > 0 else ""


class MarkScorer(ResponseScorer):
    """Reads each mark with the marks available, from which `ScoreScaler` derives its score."""

    valid_values = "a mark"

    @override
    def score_column(
        self, table: RawTable, column: int, cells: CategoricalColumn, keys: Sequence[ItemKey | None]
    ) -> ScoredColumn:
        values = []
        for label, cell_count in zip(cells.labels, cells.counts, strict=True):
            meaning = self._classify_label(label, None)
            mark, _, full_marks = (parse_number(part) for part in label.partition(" of "))
            score = self.score_of_meaning[meaning]
            values.append(CellValue(label, cell_count, meaning, score, "", mark, full_marks or 0))
        return ScoredColumn(column, cells, values)

    @override
    def _classify_other_value(self, value: str) -> str:
        return UNSCORED if value == NOT_GRADED else super()._classify_other_value(value)


class UnkeyedScorer(ResponseScorer):
    """Scores nothing. It describes an export of raw responses for which there is no key."""

    @override
    def _classify_label(self, label: str, key: ItemKey | None) -> str:
        return UNSCORED

    @override
    def _parse_mark(self, value: str, key: ItemKey | None) -> float | None:
        return None

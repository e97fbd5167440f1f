"""The meanings that a response value can have, and the record of each label's interpretation."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.data.cells import CategoricalColumn, canonicalize_cell

# The meanings of a value, as ``cutline check`` reports them.
CORRECT = "right"
INCORRECT = "wrong"
NOT_ADMINISTERED = "not given"
OMITTED = "omitted"
NOT_REACHED = "not reached"
PARTIAL = "partial credit"
UNSCORED = "not scored"
UNDECLARED = "not declared"

MISSING_CODE_OPTIONS = "--not-given, --omitted or --not-reached"
MISSING_CODE_PATTERN = re.compile(r"-9+|-?9+[5-9]|-[78]+|[-*?#]+|#.+[!?]|#n/a|missing|omit(ted)?")


class CellValue(NamedTuple):
    """The interpretation of one label of a response column.

    Attributes
    ----------
    label
        The text of the cells.
    cell_count
        The number of cells.
    meaning
        One of this module's meanings, such as `CORRECT`.
    score
        The item score, or `MISSING` if the cells are ignored or undeclared.
    ambiguity
        If the label has two possible meanings, the explanation and the remedy; ``meaning`` is then
        `UNDECLARED`. Otherwise empty.
    mark
        The number in the cells, if `ScoreScaler` is to decide their score.
    full_marks
        The marks available, if the cells come from a platform's export; otherwise 0.
    """

    label: str
    cell_count: int
    meaning: str
    score: int
    ambiguity: str
    mark: float | None = None
    full_marks: float = 0


@dataclass(frozen=True, eq=False)
class ScoredColumn:
    """A response column with the interpretation of each of its labels.

    Parameters
    ----------
    index
        The index of the column in its `RawTable`.
    cells
        The content of the column.
    values
        One interpretation for each of ``cells.labels``.
    """

    index: int
    cells: CategoricalColumn
    values: list[CellValue]

    def compute_scores(self) -> NDArray[np.int8]:
        """Expand the scores of the labels to the cells.

        Returns
        -------
        numpy.ndarray
            The score of each row, or `MISSING`.
        """
        return self.cells.map_labels([value.score for value in self.values])


def is_conventional_missing_code(label: str) -> bool:
    """Test whether a value is commonly used for a missing response.

    Parameters
    ----------
    label
        The text of a cell.

    Returns
    -------
    bool
        True for values such as ``8``, ``9``, ``-99``, ``*``, ``#N/A`` and ``omitted``.
    """
    value = canonicalize_cell(label)
    return value in ("8", "9") or bool(MISSING_CODE_PATTERN.fullmatch(value))

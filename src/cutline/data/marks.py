"""An item's marks: the number that a file writes for each of its scores, in ascending order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

from cutline.data.cells import format_cell
from cutline.errors import InputError

type Marks = tuple[float, ...]

DICHOTOMOUS_MARKS: Marks = (0.0, 1.0)
_ROUNDING_TOLERANCE = 0.01
"""The share of full marks by which two spellings of a partial mark can differ, as 0.67 and 0.95/1.43 do."""


@cache
def list_whole_marks(lowest: int, highest: int) -> Marks:
    """List consecutive whole numbers as marks.

    Parameters
    ----------
    lowest, highest
        The first and the last mark.

    Returns
    -------
    tuple of float
        The marks.
    """
    return tuple(map(float, range(lowest, highest + 1)))


def collect_known_marks(
    max_scores: Mapping[str, int] | None, marks: Mapping[str, Sequence[float]] | None
) -> dict[str, Marks]:
    """Combine the two ways in which another input defines its items' categories.

    Parameters
    ----------
    max_scores
        The maximum score of each item.
    marks
        The marks of the items that a file does not code as 0 to that maximum.

    Returns
    -------
    dict
        The marks of every item in either.

    Raises
    ------
    InputError
        If an item's marks do not ascend, or their number contradicts its maximum score.
    """
    known_marks = {item: list_whole_marks(0, int(maximum)) for item, maximum in (max_scores or {}).items()}
    for item, item_marks in (marks or {}).items():
        mark_count = max(2, len(known_marks.get(item, item_marks)))
        if len(item_marks) != mark_count or not all(low < high for low, high in pairwise(item_marks)):
            raise InputError(
                f"marks is ({format_marks(item_marks)}) for item {item!r}; pass {mark_count} ascending"
                " numbers, one for each score."
            )
        known_marks[item] = tuple(map(float, item_marks))
    return known_marks


def rescale_marks(marks: Marks, full_marks: float = 1) -> Marks:
    """Map marks linearly onto the range from 0 to ``full_marks``.

    Parameters
    ----------
    marks
        An item's marks.
    full_marks
        The last mark of the result.

    Returns
    -------
    tuple of float
        By default, the fraction of full marks of each score.
    """
    return tuple((mark - marks[0]) / (marks[-1] - marks[0]) * full_marks for mark in marks)


def merge_rounded_marks(marks: Sequence[float]) -> Marks:
    """Remove each partial mark that is a neighbouring one rounded to two or more decimals, such as 0.67.

    Parameters
    ----------
    marks
        Distinct numbers in ascending order.

    Returns
    -------
    tuple of float
        The others.
    """
    rounded_copies = {
        round(mark, digit_count)
        for mark in marks[1:-1]
        for digit_count in range(2, 10)
        if round(mark, digit_count) != mark
    }
    return marks[0], *(mark for mark in marks[1:-1] if mark not in rounded_copies), marks[-1]


def find_score(mark: float, marks: Marks, partial_as: str) -> int | None:
    """Find the category of a mark.

    Parameters
    ----------
    mark
        The number in a cell.
    marks
        The item's marks.
    partial_as
        For a mark between two of them, ``"wrong"`` chooses the lower and ``"right"`` the higher.

    Returns
    -------
    int or None
        An index into ``marks``; None if ``mark`` is outside their range, or between two and not assigned.
    """
    if not marks[0] <= mark <= marks[-1]:
        return None
    upper_score = bisect_left(marks, mark)
    if marks[upper_score] == mark:
        return upper_score
    # Rounding never turns a partial mark into 0 or full marks.
    distances = {
        abs(marks[score] - mark): score
        for score in (upper_score - 1, upper_score)
        if 0 < score < len(marks) - 1
    }
    if distances and min(distances) <= _ROUNDING_TOLERANCE * min(marks[-1] - marks[0], 1):
        return distances[min(distances)]
    return {"wrong": upper_score - 1, "right": upper_score}.get(partial_as)


def format_marks(marks: Sequence[float]) -> str:
    """Format marks for a message.

    Parameters
    ----------
    marks
        An item's marks.

    Returns
    -------
    str
        Text such as ``0, 0.667, 1``.
    """
    return ", ".join(format_cell(round(float(mark), 3)) for mark in marks)

"""Find a pilot's marks for items whose maximum scores a category-level Q-matrix states."""

from collections.abc import Mapping

from cutline.data.interpretation.cell_values import CellValue
from cutline.data.marks import Marks, list_whole_marks, merge_rounded_marks, rescale_marks


def match_pilot_marks(
    known_marks: Mapping[str, Marks], values_by_item: Mapping[str, list[CellValue]]
) -> dict[str, Marks]:
    """Replace the marks 0 to m by the fractions or the platform's marks that the file has instead.

    Parameters
    ----------
    known_marks
        The marks of each item, which are 0 to its maximum score unless another input states them.
    values_by_item
        For each item of the file, its labels as `ResponseScorer` interprets them.

    Returns
    -------
    dict
        An item with one observed mark for each score has those marks. If the file holds only fractions of
        1, an item with any other number of marks has evenly spaced ones. Other items are unchanged.
    """
    numbers = {value.mark for values in values_by_item.values() for value in values if value.mark is not None}
    holds_fractions = max(numbers, default=0) <= 1 and any(0 < number < 1 for number in numbers)
    matched_marks = dict(known_marks)
    for item, values in values_by_item.items():
        marks = known_marks.get(item, ())
        if len(marks) <= 2 or marks != list_whole_marks(0, len(marks) - 1):
            continue
        if len(observed_marks := _list_observed_marks(values)) == len(marks):
            matched_marks[item] = observed_marks
        elif holds_fractions:
            matched_marks[item] = rescale_marks(marks)
    return matched_marks


def _list_observed_marks(values: list[CellValue]) -> Marks:
    """Return an item's distinct marks with 0 and full marks; empty for a plain table's whole numbers."""
    numbers = {value.mark for value in values if value.mark is not None}
    full_marks = {value.full_marks for value in values if value.full_marks}
    if len(full_marks) > 1 or (not full_marks and all(float(number).is_integer() for number in numbers)):
        return ()
    top_mark = max(full_marks or {1.0, *numbers})
    if not full_marks and top_mark > max(number for number in numbers if number % 1) + 2:
        return ()  # The highest number may be a missing code.
    return merge_rounded_marks(
        [0.0, *sorted(number for number in numbers if 0 < number < top_mark), top_mark]
    )

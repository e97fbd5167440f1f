"""Change the score categories of encoded responses: to those of a bank, or to right and wrong."""

from collections.abc import Mapping
from dataclasses import replace

from cutline.data.diagnostics import raise_input_errors
from cutline.data.marks import DICHOTOMOUS_MARKS, Marks, find_score, format_marks, rescale_marks
from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import Responses, select_nondefault_marks


def convert_categories(responses: Responses, known_marks: Mapping[str, Marks], partial_as: str) -> Responses:
    """Give each item the categories that another input defines, and apply ``partial_as``.

    Parameters
    ----------
    responses
        Responses that were read earlier, or simulated.
    known_marks
        The marks of the items whose categories another input defines.
    partial_as
        As `Reading.partial_as`.

    Returns
    -------
    Responses
        The same responses, with the known marks.

    Raises
    ------
    InputError
        If a response belongs to none of its item's known categories.
    """
    old_marks = responses.list_item_marks()
    new_marks = [
        known_marks.get(item, marks if partial_as == "partial" else DICHOTOMOUS_MARKS)
        for item, marks in zip(responses.items, old_marks, strict=True)
    ]
    if new_marks == old_marks:
        return responses
    scores, errors = [], []
    for item, old, new, counts in zip(responses.items, old_marks, new_marks, responses.tally(), strict=True):
        if responses.is_export or (len(new) == 2 and partial_as != "partial"):
            item_scores = [
                find_score(credit, rescale_marks(new), partial_as) for credit in rescale_marks(old)
            ]
        elif item not in responses.marks and (len(old) == len(new) or new[0] != 0):
            item_scores = [score if score < len(new) else None for score in range(len(old))]
        else:
            item_scores = [find_score(mark - old[0] + new[0], new, partial_as) for mark in old]
        scores += [score or 0 for score in item_scores]
        if invalid := [
            old[index] for index, score in enumerate(item_scores) if score is None and counts[index]
        ]:
            errors.append(
                f"{responses.source} has {format_marks(invalid)} on item {item!r}, whose categories are"
                f" {format_marks(new)}. Correct the responses, or pass --partial-as for partial credit."
            )
    raise_input_errors(errors)
    new_codes = ResponseCodes.from_max_scores([len(marks) - 1 for marks in new_marks])
    code_map = new_codes.encode_scores(responses.codes.item_of_code, scores)
    return replace(
        responses,
        answers=code_map[responses.answers],
        max_scores=new_codes.max_scores,
        marks=select_nondefault_marks(responses.items, new_marks),
    )

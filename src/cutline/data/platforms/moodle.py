"""Parse the Grades and Responses reports of a Moodle quiz."""

import re
from dataclasses import replace

import numpy as np

from cutline.data.cells import canonicalize_answer, is_blank, parse_number
from cutline.data.headers import find_columns, normalize_header, normalize_name
from cutline.data.platforms.export import (
    NOT_GRADED,
    SKIPPED,
    UNFINISHED,
    ExportedItem,
    PlatformExport,
    find_id_columns,
)
from cutline.data.raw_table import RawTable
from cutline.errors import InputError, format_names

_MARKS = r"(?P<marks>\d+([.,]\d+)?)"
_MARK_HEADER = re.compile(rf"[^\W\d_]{{1,3}}\.? (?P<number>\d\S*) /{_MARKS}")
"""A header such as ``Q. 1 /1.43``, in any language."""
_GRADE_HEADER = re.compile(rf"[^\d/]+/{_MARKS}")
_RESPONSE_HEADER = re.compile(r"response (?P<number>\d\S*)", re.IGNORECASE)
_RIGHT_ANSWER_HEADER = re.compile(r"right answer (?P<number>\d\S*)", re.IGNORECASE)
_SELECTION_SEPARATOR = re.compile(r"\s*[\r\n]; ")
_UNFINISHED_STATES = frozenset(("in progress", "overdue", "submitted", "never submitted", "not started", "-"))
_SUMMARY_LABELS = frozenset(("overall average", "group average"))
_GRADE_MISMATCH = (
    "Moodle's grades do not confirm that only its right answers earned marks, and this report omits the"
    " marks. Download the Grades report instead, or pass --partial-as wrong to score only the listed right"
    " answers as correct."
)
_MIN_RESIDUAL_DEGREES = 5
"""With fewer attempts than this beyond the rank, some weights would reproduce almost any grades."""


def parse_moodle_report(table: RawTable) -> PlatformExport | None:
    """Parse a quiz report, whose questions are named Q1, Q2 and so on.

    Parameters
    ----------
    table
        Any table with a header.

    Returns
    -------
    PlatformExport or None
        None unless the table has columns of marks or responses, and either a grade or a status.
    """
    mark_headers = _match_headers(table, _MARK_HEADER)
    question_headers = mark_headers or _match_headers(table, _RESPONSE_HEADER)
    if not question_headers:
        return None
    grade_column = next(iter(_match_headers(table, _GRADE_HEADER)), None)
    status_columns = find_columns(table.names, ("status", "state"))
    start_columns = find_columns(table.names, ("started", "startedon"))
    has_weights = any(parse_number(match["marks"]) != 1 for match in mark_headers.values())
    if grade_column is None and not (status_columns and start_columns) and not has_weights:
        return None

    parse_question = _parse_marks if mark_headers else _parse_responses
    items = [parse_question(table, column, match) for column, match in question_headers.items()]
    item_headers = {header for item in items for header in item.headers}
    metadata = {
        column: table.read_text(column)
        for column, name in enumerate(table.names)
        if name and name not in item_headers and column != grade_column
    }
    _require_question_headers(table, min(question_headers))
    filled_metadata = [cells for cells in metadata.values() if any(cells)]
    is_summary = [
        _is_summary_row([cells[row] for cells in metadata.values()], len(filled_metadata))
        for row in range(table.row_count)
    ]
    grades = [""] * table.row_count if grade_column is None else table.read_text(grade_column)
    states = metadata[status_columns[0]] if status_columns else [""] * table.row_count
    is_unfinished = [
        grade == "-" or canonicalize_answer(state) in _UNFINISHED_STATES
        for grade, state in zip(grades, states, strict=True)
    ]
    if mark_headers:
        items = [_flag_ungraded_marks(item, grades) for item in items]
    elif any(item.marks for item in items):
        items = _check_right_answers(table, items, grades)
    return PlatformExport(
        "Moodle grades" if mark_headers else "Moodle responses",
        table,
        items,
        find_id_columns(table, list(metadata)),
        next(iter(start_columns), None),
        {"a summary": is_summary, UNFINISHED: is_unfinished},
        "-",
        find_columns(table.names, ("lastname", "surname")),
    )


def _match_headers(table: RawTable, pattern: re.Pattern[str]) -> dict[int, re.Match[str]]:
    """Return the match of each column whose header is ``pattern``."""
    return {column: match for column, name in enumerate(table.names) if (match := pattern.fullmatch(name))}


def _require_question_headers(table: RawTable, first_question_column: int) -> None:
    """Raise `InputError` for a column among the questions that has values and no header."""
    for column in range(max(first_question_column - 1, 1), len(table.names)):
        if not table.names[column] and not table.is_empty_column(column):
            raise InputError(
                f"{table.source}: {table.format_column(column)} has values but no header, so it may be a"
                " question. Download the report again, or delete the column."
            )


def _is_summary_row(metadata_cells: list[str], filled_column_count: int) -> bool:
    """Test for an average: by its label, or in any language by having no name, state or date beside it."""
    labels = [canonicalize_answer(cell) for cell in metadata_cells if cell]
    if not labels:  # The label is lost if the column of last names was removed.
        return filled_column_count > 3
    return not _SUMMARY_LABELS.isdisjoint(labels) or (len(labels) == 1 and len(metadata_cells) > 5)


def _check_right_answers(table: RawTable, items: list[ExportedItem], grades: list[str]) -> list[ExportedItem]:
    """Add a requirement to the questions that lack right answers, or to all if the grades contradict them."""
    checked_items = []
    for item in items:
        header = f"Right answer {item.name.removeprefix('Q')}"
        columns = find_columns(table.names, (normalize_header(header),))
        if not columns or (any(item.responses or ()) and table.is_empty_column(columns[0])):
            requirement = (
                f"the column {header!r} is absent or empty. Download the report again, pass a --key, or use"
                " --leave-out."
            )
            blanks, full_marks = [""] * table.row_count, [1.0] * table.row_count
            checked_items.append(replace(item, marks=blanks, full_marks=full_marks, requirement=requirement))
        else:
            checked_items.append(item)
    if any(item.requirement for item in checked_items) or _reproduces_grades(items, grades):
        return checked_items
    answered_numbers = {item.name.removeprefix("Q") for item in items if any(item.responses or ())}
    lost_headers = [
        f"Response {match['number']}"
        for match in _match_headers(table, _RIGHT_ANSWER_HEADER).values()
        if match["number"] not in answered_numbers
    ]
    cause = f"{format_names(lost_headers)} is absent or empty, so " if lost_headers else ""
    return [replace(item, requirement=cause + _GRADE_MISMATCH, accepted_treatment="wrong") for item in items]


def _parse_marks(table: RawTable, column: int, header: re.Match[str]) -> ExportedItem:
    """Parse one question of the Grades report."""
    meanings = {"-": SKIPPED, "requires grading": NOT_GRADED, "not yet graded": NOT_GRADED}
    return ExportedItem(
        f"Q{header['number']}",
        [header.string],
        marks=[meanings.get(canonicalize_answer(cell), cell) for cell in table.read_text(column)],
        full_marks=[parse_number(header["marks"]) or 0] * table.row_count,
    )


def _flag_ungraded_marks(item: ExportedItem, grades: list[str]) -> ExportedItem:
    """Recognize "Requires grading" in any language: it is text, in an attempt whose grade is text too."""
    marks = [
        NOT_GRADED if mark[:1].isalpha() and grade[:1].isalpha() and not is_blank(mark) else mark
        for mark, grade in zip(item.marks or (), grades, strict=True)
    ]
    return replace(item, marks=marks)


def _parse_responses(table: RawTable, column: int, header: re.Match[str]) -> ExportedItem:
    """Parse one question of the Responses report, and score it if its right answers are included."""
    number = header["number"]
    responses = [SKIPPED if cell == "-" else _sort_selections(cell) for cell in table.read_text(column)]
    text_columns = find_columns(table.names, (f"question{number}",))
    answer_columns = find_columns(table.names, (f"rightanswer{number}",))
    headers = [table.names[index] for index in (column, *text_columns, *answer_columns)]
    item = ExportedItem(f"Q{number}", headers, responses)
    if not answer_columns:
        return item
    marks = []
    for response, answer in zip(responses, table.read_text(answer_columns[0]), strict=True):
        if response in ("", SKIPPED):
            marks.append(response)
        elif answer in ("", "-"):  # An essay has no right answer.
            marks.append(NOT_GRADED)
        else:
            marks.append(str(int(_equals_right_answer(response, _sort_selections(answer)))))
    return replace(item, marks=marks, full_marks=[1] * table.row_count)


def _equals_right_answer(response: str, answer: str) -> bool:
    """Compare numbers by value, and text exactly: two options can differ only in case."""
    if parse_number(canonicalize_answer(answer)) is None:
        return normalize_name(response) == normalize_name(answer)
    return canonicalize_answer(response) == canonicalize_answer(answer)


def _sort_selections(cell: str) -> str:
    """Sort the options of a multiple selection, which Moodle lists in the order of their shuffled display."""
    return "; ".join(sorted(_SELECTION_SEPARATOR.split(cell)))


def _reproduces_grades(items: list[ExportedItem], grades: list[str]) -> bool:
    """Test whether some weights of the right answers sum to each attempt's grade, within its rounding."""
    grade_of_row = {
        row: grade for row, cell in enumerate(grades) if (grade := parse_number(cell)) is not None
    }
    if not grade_of_row:
        return False
    is_correct = (np.array([item.marks for item in items]).T == "1")[list(grade_of_row)]
    totals = np.array(list(grade_of_row.values()))
    predictors = is_correct.astype(float)
    if len(totals) - np.linalg.matrix_rank(predictors) < _MIN_RESIDUAL_DEGREES:
        predictors = predictors.sum(axis=1, keepdims=True)  # Only equal weights can be tested.
    weights = np.linalg.lstsq(predictors, totals)[0]
    decimal_count = max(len(re.sub(r"^[^.,]*.?", "", grades[row])) for row in grade_of_row)
    return bool(np.abs(predictors @ weights - totals).max() <= 10.0 ** -max(decimal_count, 1))

"""The part of stage 3 that reports ambiguous and undeclared response values, and counts each value."""

import re
import shlex
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from cutline.data.cells import canonicalize_cell
from cutline.data.diagnostics import Diagnostics, format_count
from cutline.data.interpretation.cell_values import (
    CORRECT,
    INCORRECT,
    MISSING_CODE_OPTIONS,
    NOT_ADMINISTERED,
    PARTIAL,
    UNDECLARED,
    UNSCORED,
    CellValue,
    ScoredColumn,
    is_conventional_missing_code,
)
from cutline.data.interpretation.tables import InterpretedTable
from cutline.data.raw_table import RawTable
from cutline.data.responses import MISSING
from cutline.errors import format_names

PARTIAL_CREDIT_REMEDY = (
    "To use the scores, calibrate with --model pcm|gpcm|graded, or diagnose with --sequential. Otherwise"
    " pass --partial-as wrong to score only full marks as correct, or --partial-as right to score any credit"
    " as correct."
)
_MAX_SEPARATE_COLUMNS = 3
MAX_REPORTED_VALUES = 50
MAX_REPORTED_CELLS = 5
_NOT_ADMINISTERED_LABEL = re.compile(
    r"|missing( value| by design)?|not (administered|presented|given|applicable)|n/?a"
)


class _UndeclaredCode(NamedTuple):
    """The cells of ``column`` that hold the undeclared or ambiguous label with index ``label_index``."""

    column: ScoredColumn
    label_index: int

    @property
    def value(self) -> CellValue:
        """The label's text, cell count and interpretation."""
        return self.column.values[self.label_index]


type _CodesByValue = dict[str, list[_UndeclaredCode]]


def validate_values(table: InterpretedTable) -> Diagnostics:
    """Report every response value that has no unambiguous meaning.

    Parameters
    ----------
    table
        The result of stage 2.

    Returns
    -------
    Diagnostics
        The errors, a warning if an SPSS missing value is accepted as a blank, and the fact ``codes``.
    """
    ambiguous: _CodesByValue = defaultdict(list)
    undeclared: _CodesByValue = defaultdict(list)
    for column in table.scored_columns:
        for label_index, value in enumerate(column.values):
            if value.ambiguity:
                ambiguous[f"{value.label!r} {value.ambiguity}"].append(_UndeclaredCode(column, label_index))
            elif value.meaning == UNDECLARED:
                undeclared[canonicalize_cell(value.label)].append(_UndeclaredCode(column, label_index))

    raw_table, diagnostics = table.raw_table, Diagnostics()
    for reason, codes in ambiguous.items():
        diagnostics.errors.append(f"{_format_locations(raw_table, codes)}: {reason}.")
    spss_blank = _find_spss_blank(table, undeclared)
    if spss_blank is not None:
        cell_count = sum(code.value.cell_count for code in undeclared.pop(spss_blank))
        diagnostics.warnings.append(
            f"{raw_table.source} declares {spss_blank} missing, so it is read as not given in"
            f" {format_count(cell_count, 'cell')}. If those items were skipped, use --omitted {spss_blank}."
        )
    diagnostics.facts["codes"] = _summarize_values(table, spss_blank)
    diagnostics.errors += _list_undeclared_value_errors(table, undeclared)
    return diagnostics


def _get_spss_missing_label(table: RawTable, code: _UndeclaredCode) -> str | None:
    """Return the label, possibly empty, of a value that SPSS declares missing; None for any other value."""
    return table.declared_missing.get(code.column.index, {}).get(canonicalize_cell(code.value.label))


def _find_spss_blank(table: InterpretedTable, undeclared: _CodesByValue) -> str | None:
    """Find an SPSS file's only missing value, if it is equivalent to an ignored blank.

    Several missing values have different meanings, so each requires a declaration.
    """
    raw_table = table.raw_table
    missing_values = [
        value
        for value, codes in undeclared.items()
        if _get_spss_missing_label(raw_table, codes[0]) is not None
    ]
    if len(missing_values) != 1 or not table.scorer.ignores_blanks:
        return None
    for code in undeclared[missing_values[0]]:
        label = _get_spss_missing_label(raw_table, code)
        if label is None or not _NOT_ADMINISTERED_LABEL.fullmatch(canonicalize_cell(label)):
            return None
    return missing_values[0]


def _summarize_values(table: InterpretedTable, spss_blank: str | None) -> list[dict[str, Any]]:
    """Build the ``codes`` field of ``cutline check``: the most frequent values and how each is scored."""
    cell_counts: Counter[tuple[str, str, str]] = Counter()
    score_names = {1: CORRECT, 0: INCORRECT, MISSING: "ignored"}
    treatments = {meaning: score_names[score] for meaning, score in table.scorer.score_of_meaning.items()}
    treatments |= {UNDECLARED: "refused", UNSCORED: UNSCORED}
    is_polytomous = any(len(marks) > 2 for marks in table.item_marks)
    for column in table.scored_columns:
        for value in column.values:
            meaning = NOT_ADMINISTERED if canonicalize_cell(value.label) == spss_blank else value.meaning
            has_score = is_polytomous and meaning in (CORRECT, PARTIAL)
            treatment = f"score {value.score}" if has_score else treatments[meaning]
            cell_counts[value.label, meaning, treatment] += value.cell_count
    return [
        {"code": label, "meaning": meaning, "scored": treatment, "cells": cell_count}
        for (label, meaning, treatment), cell_count in sorted(cell_counts.most_common(MAX_REPORTED_VALUES))
    ]


def _list_undeclared_value_errors(table: InterpretedTable, undeclared: _CodesByValue) -> list[str]:
    """Report each undeclared value, or the coding scheme (1/2, or raw responses) that explains them."""
    raw_table, scorer, errors = table.raw_table, table.scorer, []
    has_incorrect = any(
        value.meaning == INCORRECT for column in table.scored_columns for value in column.values
    )
    if scorer.key is None and not has_incorrect:
        if scorer.scores_one_as_correct and undeclared.keys() & {"2", "3", "4"} == {"2"}:
            errors.append(
                f"{_format_locations(raw_table, undeclared['2'])}: the responses are coded 1/2, not 0/1."
                " If 2 is correct, pass --right 2 --wrong 1; if 1 is, --right 1 --wrong 2; if they are"
                " choices, a --key."
            )
            undeclared = {value: codes for value, codes in undeclared.items() if value != "2"}
        elif sum(not is_conventional_missing_code(value) for value in undeclared) > 1:
            examples = [codes[0] for codes in undeclared.values()]
            labels = format_names([code.value.label for code in examples])
            return [
                *errors,
                f"{_format_locations(raw_table, examples[:1])}: values such as {labels} are not scores of 1"
                " and 0. Pass a --key for raw responses, or declare the codes with --right and --wrong.",
            ]
    values_of_remedy: dict[str, _CodesByValue] = defaultdict(dict)
    for value, codes in undeclared.items():
        values_of_remedy[_explain_undeclared_code(table, codes[0])][value] = codes
    for explanation, codes_of_value in values_of_remedy.items():
        first_codes, *other_codes = codes_of_value.values()
        errors.append(
            f"{_format_locations(raw_table, first_codes)}: {first_codes[0].value.label[:40]!r} {explanation}."
        )
        if other_codes:
            labels = format_names([codes[0].value.label[:40] for codes in other_codes])
            errors[-1] += f" The same applies to {labels}."
    return errors


def locate_partial_credit(table: InterpretedTable) -> list[str]:
    """Report the cells that a model of right and wrong responses cannot use, in one message per column.

    Parameters
    ----------
    table
        The result of stage 2.

    Returns
    -------
    list of str
        Empty if there are no such cells, or if more than three columns have them.
    """
    errors = []
    for column in sorted(table.scored_columns, key=lambda column: column.index):
        codes = [
            _UndeclaredCode(column, index)
            for index, value in enumerate(column.values)
            if value.mark != 1 and (value.score > 1 or (value.score == 1 and value.meaning == PARTIAL))
        ]
        if not codes:
            continue
        row, label = min((column.cells.find_rows(code.label_index)[0], code.value.label) for code in codes)
        cell_count = format_count(sum(code.value.cell_count for code in codes), "cell")
        errors.append(
            f"{table.raw_table.format_location(row, column.index)}: {label!r} is partial credit"
            f" ({cell_count} of the column), but a dichotomous model requires right or wrong responses."
            f" {PARTIAL_CREDIT_REMEDY}"
        )
    return errors if len(errors) <= _MAX_SEPARATE_COLUMNS else []


def _explain_undeclared_code(table: InterpretedTable, code: _UndeclaredCode) -> str:
    """State why a value is invalid, and the remedy. Values with the same explanation share a message."""
    label = code.value.label
    declaration = (
        f"--not-given={shlex.quote(label)} if the item was not presented, --omitted={shlex.quote(label)} if"
        " it was skipped, or --not-reached"
    )
    spss_label = _get_spss_missing_label(table.raw_table, code)
    if spss_label is not None:
        description = f" ({spss_label!r})" if spss_label else ""
        return f"is a missing value in {table.raw_table.facts['format']}{description}. Pass {declaration}"
    has_key = table.scorer.key is not None
    cause = "is not one of the item's choices" if has_key else f"is not {table.scorer.valid_values}"
    if is_conventional_missing_code(label):
        return f"{cause}. If it is a missing code, pass {declaration}"
    if has_key:
        remedy = "Correct it, or list it in --choices if it is an incorrect response"
    elif re.fullmatch(r"[1-9]\d?([.,]\d+)?", label):
        remedy = (
            "If the item has partial credit, pass --max-score ITEM=MARKS with its full marks, and either"
            " --partial-as or calibrate --model pcm|gpcm|graded. Otherwise correct it"
        )
    else:
        remedy = "Correct it"
    return f"{cause}. {remedy}. Only if it denotes no response, declare it with {MISSING_CODE_OPTIONS}"


def _format_locations(table: RawTable, codes: list[_UndeclaredCode]) -> str:
    """Identify the first few cells of ``codes`` in a message, and count the others."""
    cells = sorted(
        (row, code.column.index)
        for code in codes[:MAX_REPORTED_VALUES]
        for row in code.column.cells.find_rows(code.label_index)[:MAX_REPORTED_CELLS]
    )
    locations = [table.format_coordinates(*cell) for cell in cells[:MAX_REPORTED_CELLS]]
    if unlisted_count := sum(code.value.cell_count for code in codes) - len(locations):
        locations.append(f"and {unlisted_count:,} more")
    first, *others = locations
    return f"{table.source}, {first}" + (f" (also {'; '.join(others)})" if others else "")

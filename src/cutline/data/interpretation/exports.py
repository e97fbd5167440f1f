"""Interpret a platform's export, by converting it to a wide table of marks or responses."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from cutline.data.cells import (
    build_text_column,
    canonicalize_answer,
    categorize_column,
    parse_number,
)
from cutline.data.diagnostics import format_count
from cutline.data.headers import match_names, normalize_name
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.interpretation.examinee_columns import find_examinee_columns
from cutline.data.interpretation.export_attempts import select_attempts
from cutline.data.interpretation.export_coding import MarkScorer, UnkeyedScorer, format_mark
from cutline.data.interpretation.item_matching import ItemMatcher
from cutline.data.interpretation.response_coding import ResponseScorer
from cutline.data.interpretation.tables import WideTable
from cutline.data.interpretation.wide import interpret_wide_table
from cutline.data.item_key import ItemKey
from cutline.data.platforms.export import NOT_GRADED, SKIPPED, ExportedItem, PlatformExport
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading, split_list_option
from cutline.errors import InputError, format_names

type _ItemsByName = dict[str, ExportedItem]


def interpret_export(export: PlatformExport, context: InterpretationContext) -> WideTable:
    """Select the attempts of an export, and score its questions: by a key if there is one, else by its marks.

    Parameters
    ----------
    export
        The parsed export.
    context
        Its diagnostics receive a warning for each exclusion and assumption, and a requirement if the export
        is valid but cannot be scored as it is.

    Returns
    -------
    WideTable
        One row per examinee.

    Raises
    ------
    InputError
        If an option does not apply to the export, or no attempt is finished.
    """
    source, reading, diagnostics = export.table.source, context.reading, context.diagnostics
    uses_marks = context.matcher.key is None and all(item.marks is not None for item in export.items)
    _require_applicable_options(export, uses_marks, context)
    rows, id_column = select_attempts(export, context)
    if not rows:
        raise InputError(f"{source} has no finished attempt. Export it again after the examinees submit.")
    id_header = None if id_column is None else export.table.names[id_column]
    variable_columns = [
        column for column in find_examinee_columns(export.table, reading) if column is not None
    ]
    role_headers = {id_header, *(export.table.names[column] for column in variable_columns)}
    items = _name_items(
        [item for item in export.items if role_headers.isdisjoint(item.headers)], context.matcher
    )
    if uses_marks:
        cells_of_item = _format_marks(items, rows, context)
    else:
        keys = context.scorer.match_keys(list(items), replace(diagnostics, errors=[]))
        cells_of_item = {
            name: _align_responses(item, key) for (name, item), key in zip(items.items(), keys, strict=True)
        }
    table = _build_table(export.table, rows, id_column, cells_of_item)
    scorer = _choose_scorer(table, uses_marks, replace(context, reading=_declare_skipped(export, reading)))

    used_headers = {*role_headers, *(header for name in cells_of_item for header in items[name].headers)}
    unused_headers = [name for name in export.table.names if name and name not in used_headers]
    # --leave-out can name any column of the export, but only its questions remain in the new table.
    excluded_names = [
        name
        for name in context.matcher.excluded_names
        if match_names([name], table.names)[0] or not match_names([name], [*export.table.names, *items])[0]
    ]
    matcher = replace(context.matcher, excluded_names=excluded_names)
    options = replace(reading, id_column=id_header or None)
    table = replace(
        table,
        names=[*table.names, *(export.table.names[column] for column in variable_columns)],
        columns=[
            *table.columns,
            *(export.table.columns[column].take(sorted(rows)) for column in variable_columns),
        ],
    )
    result = interpret_wide_table(
        table, replace(context, reading=options, matcher=matcher, scorer=scorer, is_export=True)
    )
    diagnostics.facts["layout"] = export.platform
    diagnostics.facts.setdefault("left_out", []).extend(unused_headers)
    if uses_marks:
        selected_names = [table.names[column.index] for column in result.scored_columns]
        _report_marks({name: items[name] for name in selected_names}, rows, context)
    elif isinstance(scorer, UnkeyedScorer):
        diagnostics.requirements.append(
            f"{source} has responses but no marks for its questions. To score them, pass a --key with a row"
            f" for each of {format_names(result.items)} that counts."
        )
    return result


def _require_applicable_options(
    export: PlatformExport, uses_marks: bool, context: InterpretationContext
) -> None:
    """Raise `InputError` for an option that would otherwise be ignored."""
    reading, subject = context.reading, f"{export.table.source} ({export.platform})"
    if reading.frequency_column is not None:
        raise InputError(f"{subject} has one row per attempt. Omit --frequency-column.")
    if context.matcher.key is not None and any(item.responses is None for item in export.items):
        raise InputError(f"{subject} has marks, not responses. Omit --key.")
    if uses_marks and (context.scaler.min_scores.is_set or context.scaler.max_scores.is_set):
        raise InputError(f"{subject} has marks from 0 to full marks. Omit --min-score and --max-score.")
    if uses_marks and split_list_option(reading.right):
        raise InputError(
            f"{subject} has marks, so --right and --wrong do not apply. Omit them; --partial-as sets how"
            " partial credit is scored."
        )


def _name_items(items: list[ExportedItem], matcher: ItemMatcher) -> _ItemsByName:
    """Name each item by its header if another input or an option does so, and number repeated names."""
    declared_names = [
        *matcher.excluded_names,
        *(name for names, _ in matcher.declared_items for name in names),
    ]
    declared_names = list(dict.fromkeys(declared_names))
    name_counts: Counter[str] = Counter()
    named_items = {}
    for item in items:
        uses_header = item.headers and match_names(item.headers[:1], declared_names)[0]
        name = item.headers[0] if uses_header else normalize_name(item.name)
        name_counts[name] += 1
        named_items[name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"] = item
    return named_items


def _format_marks(
    items: _ItemsByName, rows: list[int], context: InterpretationContext
) -> dict[str, list[str]]:
    """Return the labels of each item's marks, without the items for which no marks are available."""
    cells_of_item = {}
    for name, item in items.items():
        marks = item.marks or []
        highest_mark = max((parse_number(mark) or 0 for mark in marks), default=0)
        known_marks = context.scaler.known_marks
        if known_item := match_names([name], list(known_marks))[0]:
            # In a later file, nobody need reach the pilot's highest mark.
            highest_mark = max(
                highest_mark, known_marks[known_item][-1] if len(known_marks[known_item]) > 2 else 0
            )
        full_marks = item.full_marks or [highest_mark or 1] * len(marks)
        if any(full_marks[row] > 0 for row in rows):
            cells_of_item[name] = list(map(format_mark, marks, full_marks, strict=True))
    if unmarked_items := [name for name in items if name not in cells_of_item]:
        context.diagnostics.warnings.append(
            f"Left out of {context.matcher.source}, as worth no marks: {format_names(unmarked_items)}."
        )
    return cells_of_item


def _align_responses(item: ExportedItem, key: ItemKey | None) -> list[str]:
    """Return the responses, with skipped ones marked and multiple selections in the order of the key."""

    def sort_selections(text: str) -> tuple[str, ...]:
        return tuple(sorted(map(canonicalize_answer, text.split(";"))))

    spellings = key.spellings if key is not None and key.match != "exact" else ()
    spelling_of_selections = {
        sort_selections(spelling): spelling for spelling in spellings if ";" in spelling
    }
    responses = item.responses or []
    return [
        SKIPPED if mark == SKIPPED else spelling_of_selections.get(sort_selections(response), response)
        for response, mark in zip(responses, item.marks or responses, strict=True)
    ]


def _build_table(
    table: RawTable, rows: list[int], id_column: int | None, cells_of_item: dict[str, list[str]]
) -> RawTable:
    """Build a table of the ids and the items, with the row numbers of the export."""
    id_columns = [] if id_column is None else [id_column]
    converted = replace(
        table,
        names=[*(table.names[column] for column in id_columns), *cells_of_item],
        columns=[
            *(table.columns[column] for column in id_columns),
            *map(build_text_column, cells_of_item.values()),
        ],
        declared_missing={},
        value_labels={},
    )
    converted = converted.drop_rows(np.setdiff1d(np.arange(table.row_count), rows))
    # An index prevents a question's responses from being taken for the ids of an anonymous export.
    return replace(converted, index=None if id_columns else table.number_rows(len(rows)), index_name="")


def _declare_skipped(export: PlatformExport, reading: Reading) -> Reading:
    """Add `SKIPPED` to the option that lists the export's own code for it; by default to ``omitted``."""
    not_given, not_reached = split_list_option(reading.not_given), split_list_option(reading.not_reached)
    if export.omission_code in not_given:
        return replace(reading, not_given=(*not_given, SKIPPED))
    if export.omission_code in not_reached:
        return replace(reading, not_reached=(*not_reached, SKIPPED))
    return replace(reading, omitted=(*split_list_option(reading.omitted), SKIPPED))


def _choose_scorer(table: RawTable, uses_marks: bool, context: InterpretationContext) -> ResponseScorer:
    """Score by the marks or the key. With neither, score only responses that are already coded 0 and 1."""
    if uses_marks:
        return MarkScorer(context.reading, None)
    scorer = ResponseScorer(context.reading, context.matcher.key, context.scaler.highest_mark)
    if context.matcher.key is not None or split_list_option(context.reading.right):
        return scorer
    first_column = int(table.index is None)
    columns = list(range(first_column, len(table.names)))
    for item_list in context.matcher.declared_items:
        columns = [column for column in columns if match_names([table.names[column]], item_list.names)[0]]
    excluded_headers = match_names(context.matcher.excluded_names, table.names)
    cells = [
        categorize_column(table.columns[column])
        for column in columns
        if table.names[column] not in excluded_headers
    ]
    # TRUE and FALSE are responses here, and choice codes begin at 1.
    labels = {canonicalize_answer(label) for column_cells in cells for label in column_cells.labels}
    is_scored = "0" in labels and not any(map(scorer.find_foreign_labels, cells))
    return (
        scorer if is_scored and labels.isdisjoint(("true", "false")) else UnkeyedScorer(context.reading, None)
    )


def _report_marks(items: _ItemsByName, rows: list[int], context: InterpretationContext) -> None:
    """Report the assumed full marks, the ungraded responses and the requirements of the selected items."""
    source, diagnostics = context.matcher.source, context.diagnostics
    if inferred_items := [name for name, item in items.items() if item.full_marks is None]:
        diagnostics.warnings.append(
            f"{source} does not state the full marks of {format_names(inferred_items)}, so each one's highest"
            " mark is taken as full marks."
        )
    ungraded_counts = Counter(
        name for name, item in items.items() for row in rows if item.marks and item.marks[row] == NOT_GRADED
    )
    if ungraded_counts:
        diagnostics.warnings.append(
            f"{source} has {format_count(ungraded_counts.total(), 'response')} without a mark, to"
            f" {format_names(list(ungraded_counts))}. They are ignored; grade them and export again."
        )
    items_of_requirement = defaultdict(list)
    for name, item in items.items():
        if item.requirement and item.accepted_treatment != context.reading.partial_as:
            items_of_requirement[item.requirement].append(name)
    diagnostics.requirements += [
        f"{source}, {format_names(names)}: {requirement}"
        for requirement, names in items_of_requirement.items()
    ]

"""Interpret a response table with one row per response. No examinee-by-item matrix is built."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cutline.data import limits
from cutline.data.cells import CategoricalColumn, Column, TextColumn, categorize_column, factorize_column
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import (
    EXAMINEE_ID_WORDS,
    ITEM_WORDS,
    RESPONSE_WORDS,
    TESTLET_WORDS,
    find_columns,
    is_row_names_header,
    match_names,
    normalize_header,
    normalize_name,
)
from cutline.data.interpretation.cell_values import CellValue, ScoredColumn
from cutline.data.interpretation.context import InterpretationContext
from cutline.data.interpretation.examinee_columns import find_examinee_columns, read_examinee_variables
from cutline.data.interpretation.item_matching import ItemMatcher
from cutline.data.interpretation.tables import LongIdColumn, LongTable
from cutline.data.item_tables import parse_testlet_name
from cutline.data.marks import DICHOTOMOUS_MARKS, Marks
from cutline.data.person_ids import MAX_REPORTED_DUPLICATES, drop_footnotes, factorize_required_columns
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading, split_list_option
from cutline.data.served_export import find_pretest_items, is_export_header, is_served_export
from cutline.errors import InputError, format_names
from cutline.numerics.arrays import Ints

_MAX_SINGLE_RESPONSE_EXAMINEES = 20
"""Above this many rows, ids that never repeat are more likely to be row numbers."""


class LongColumns(NamedTuple):
    """The column indices of a long table.

    Attributes
    ----------
    examinee
        The column of ids.
    item
        The column of item names.
    response
        The column of responses.
    """

    examinee: int
    item: int
    response: int


def find_long_columns(table: RawTable, reading: Reading) -> LongColumns | None:
    """Detect the long layout from the options and the headers.

    Parameters
    ----------
    table
        A response table.
    reading
        Supplies ``id_column``, ``item_column``, ``response_column`` and ``leave_out``.

    Returns
    -------
    LongColumns or None
        None if the table is wide.

    Raises
    ------
    InputError
        If the table is long, but one of its three columns is absent or ambiguous.
    """
    variable_names = [name for name in (reading.group_column, reading.weight_column) if name is not None]
    excluded_headers = match_names([*split_list_option(reading.leave_out), *variable_names], table.names)

    def find_candidates(declared_name: str | None, option: str, words: tuple[str, ...]) -> list[int]:
        """Return the column that ``option`` names, or else those headed by one of ``words``."""
        if declared_name is not None:
            return [table.get_column_index(declared_name, option)]
        return [
            column
            for column in find_columns(table.names, words)
            if table.names[column] not in excluded_headers
        ]

    item_columns = find_candidates(reading.item_column, "--item-column", ITEM_WORDS)
    if not item_columns and reading.response_column is None:
        return None
    response_columns = find_candidates(reading.response_column, "--response-column", RESPONSE_WORDS)
    id_columns = find_candidates(reading.id_column, "--id-column", EXAMINEE_ID_WORDS)
    if not (response_columns or id_columns or reading.item_column):
        return None
    if len(response_columns) > 1 and table.names[response_columns[0]].casefold() != "resp":
        raise InputError(
            f"{table.source} has one row per response, and the response could be in any of the columns"
            f" {format_names([table.names[column] for column in response_columns])}. Choose with"
            " --response-column."
        )
    id_columns = _disambiguate_id_columns(table, id_columns)
    for option, candidates in (
        ("--id-column", id_columns),
        ("--item-column", item_columns),
        ("--response-column", response_columns),
    ):
        if not candidates:
            raise InputError(
                f"{table.source} seems to have one row per response. Name its columns id, item and resp, or"
                f" choose the {option} among {format_names(table.names)}."
            )
    columns = LongColumns(id_columns[0], item_columns[0], response_columns[0])
    if len(set(columns)) < 3 or any(table.names.count(table.names[column]) > 1 for column in columns):
        raise InputError(
            f"{table.source} requires exactly one column each for the id, the item and the response, but they"
            f" are {format_names([table.names[column] for column in columns])}. Use three unique headers."
        )
    return columns


def interpret_long_table(table: RawTable, columns: LongColumns, context: InterpretationContext) -> LongTable:
    """Identify the examinee and the item of each row, and score the responses.

    Parameters
    ----------
    table
        A long table.
    columns
        The result of `find_long_columns`.
    context
        The options, item matcher, scorer and diagnostics.

    Returns
    -------
    LongTable
        The examinees are in order of first appearance. So are the items, unless there are known items.

    Raises
    ------
    InputError
        If the item count exceeds `limits.MAX_ITEMS`.
    """
    diagnostics = context.diagnostics
    table = table.clear_declared_missing(table.declared_missing.keys() - {columns.response})
    table = drop_footnotes(table, columns.examinee, True, diagnostics)
    table, factors = factorize_required_columns(table, (columns.examinee, columns.item), diagnostics)
    (examinee_indices, ids), (name_codes, item_names) = factors
    limits.require_within_limit(table.source, len(item_names), limits.MAX_ITEMS, "items")

    # In a long table, each value of --leave-out is a column if it matches a header, and otherwise an item.
    excluded_names = context.matcher.excluded_names
    excluded_headers = match_names(excluded_names, table.names)
    excluded_items = [
        name for name, header in zip(excluded_names, excluded_headers, strict=True) if not header
    ]
    is_served = is_served_export(table)
    if is_served:
        excluded_items += _find_unknown_pretest_items(table, columns.item, context)
    matcher = replace(context.matcher, excluded_names=list(dict.fromkeys(excluded_items)))
    examinee_columns = find_examinee_columns(table, context.reading)
    testlet_columns = find_columns(table.names, TESTLET_WORDS)
    testlet_column = next(
        (column for column in testlet_columns if table.names[column] not in excluded_headers), None
    )
    unused_headers = [
        name
        for column, name in enumerate(table.names)
        if column not in (*columns, *examinee_columns, testlet_column) and not is_row_names_header(name)
    ]
    diagnostics.facts |= {
        "layout": "long",
        "id_column": table.format_column(columns.examinee),
        "left_out": list(unused_headers),
    }
    if unknown_headers := [name for name in unused_headers if not (is_served and is_export_header(name))]:
        diagnostics.warnings.append(
            f"Left out of {table.source}, which has one row per response: {format_names(unknown_headers)}."
        )

    id_column = LongIdColumn(table, examinee_indices, ids, is_declared=context.reading.id_column is not None)
    if (
        unused_headers
        and not id_column.is_declared
        and len(ids) == table.row_count > _MAX_SINGLE_RESPONSE_EXAMINEES
    ):
        diagnostics.errors.append(
            f"{table.source}: {table.format_column(columns.examinee)} differs in every row, so it may number"
            " the rows. Name the column of examinee ids with --id-column."
        )
    examinee_variables = read_examinee_variables(
        table, examinee_columns, examinee_indices, context.reading.reference_group, diagnostics
    )
    item_indices, items = _match_item_names(name_codes, item_names, matcher)
    is_excluded = item_indices < 0
    if is_excluded.any():
        table = table.drop_rows(np.flatnonzero(is_excluded))
        examinee_indices, item_indices = examinee_indices[~is_excluded], item_indices[~is_excluded]
    context = replace(context, scaler=replace(context.scaler, is_served=is_served))
    scored_column, item_marks = _score_response_column(table, columns.response, item_indices, items, context)
    testlets = {}
    if testlet_column is not None:
        testlets = _assign_testlets(table, testlet_column, item_indices, items, diagnostics)
    return LongTable(
        raw_table=table,
        ids=ids,
        items=items,
        scored_columns=[scored_column],
        scorer=context.scorer,
        item_marks=item_marks,
        examinee_variables=examinee_variables,
        id_column=id_column,
        examinee_indices=examinee_indices,
        item_indices=item_indices,
        has_declared_items=matcher.has_declared_items,
        testlets=testlets,
    )


def _find_unknown_pretest_items(table: RawTable, column: int, context: InterpretationContext) -> list[str]:
    """Return the pretest items of the server's export that the known items lack, and warn about them."""
    known = context.matcher.known
    if known is None or known.allows_other_items:
        return []
    pretest_items = find_pretest_items(table, column)
    matches = match_names(pretest_items, known.names)
    unknown_items = [item for item, match in zip(pretest_items, matches, strict=True) if match is None]
    if unknown_items:
        context.diagnostics.warnings.append(
            f"Ignored the pretest items of {table.source} that are not in {known.source}:"
            f" {format_names(unknown_items)}."
        )
    return unknown_items


def _disambiguate_id_columns(table: RawTable, candidates: list[int]) -> list[int]:
    """Drop a first candidate that numbers the rows; raise `InputError` if it could merge examinees."""
    # Beside a column 'student', a column 'id' can be a row number.
    if len(candidates) > 1 and table.names[candidates[0]].casefold() == "id":
        _, first_values = factorize_column(table.columns[candidates[0]])
        _, second_values = factorize_column(table.columns[candidates[1]])
        if len(first_values) == table.row_count > len(second_values):
            candidates = candidates[1:]
    # Two examinees can have the same name, and 'subject' can be a school subject.
    if len(candidates) > 1 and normalize_header(table.names[candidates[0]]) in ("subject", "case", "name"):
        examinee_indices, ids = factorize_column(table.columns[candidates[0]])
        for column in candidates[1:]:
            _, label_examinees = _categorize_within_groups(table.columns[column], examinee_indices)
            if len(label_examinees) > len(ids):
                raise InputError(
                    f"{table.source}: the columns"
                    f" {format_names([table.names[index] for index in candidates])} could each identify the"
                    " examinees, and they group the rows differently. Choose with --id-column."
                )
    return candidates


def _categorize_within_groups(column: Column, group_indices: Ints) -> tuple[CategoricalColumn, list[int]]:
    """Categorize ``column`` with one label per (group, value) pair, and return each label's group."""
    value_codes, values = factorize_column(column)
    texts = values.to_pylist()
    codes, pair_keys = pd.factorize(group_indices.astype(np.int64) * len(texts) + value_codes)
    pairs = [divmod(key, len(texts)) for key in pair_keys.tolist()]
    labels = [texts[value_code] for _, value_code in pairs]
    cells = CategoricalColumn(codes, range(len(labels)), labels, np.bincount(codes).tolist())
    return cells, [group_index for group_index, _ in pairs]


def _match_item_names(
    name_codes: Ints, names: TextColumn, matcher: ItemMatcher
) -> tuple[Ints, tuple[str, ...]]:
    """Return each row's index into the matched items, or -1 if its item is excluded, and those items."""
    item_of_name_code = matcher.match_items([normalize_name(name) for name in names.to_pylist()])
    matched_items = dict.fromkeys(item_of_name_code.values())
    if matcher.known is None or not matched_items.keys() <= set(matcher.known.names):
        items = tuple(matched_items)
    else:
        items = tuple(item for item in matcher.known.names if item in matched_items)
    index_of_item = {item: index for index, item in enumerate(items)}
    item_indices = np.full(len(names), -1, np.int32)
    item_indices[list(item_of_name_code)] = [index_of_item[item] for item in item_of_name_code.values()]
    return item_indices.take(name_codes), items


def _score_response_column(
    table: RawTable, column: int, item_indices: Ints, items: tuple[str, ...], context: InterpretationContext
) -> tuple[ScoredColumn, list[Marks]]:
    """Interpret each distinct response, and list each item's marks. Only 0 and 1 are alike in all items."""
    scorer = context.scorer
    if scorer.key is None:
        cells = categorize_column(table.columns[column])
        scored = scorer.score_column(table, column, cells, [None] * len(cells.labels))
        if context.scaler.is_binary(scored.values):
            return scored, [DICHOTOMOUS_MARKS] * len(items)
    keys = scorer.match_keys(items, context.diagnostics)
    cells, label_items = _categorize_within_groups(table.columns[column], item_indices)
    scored = scorer.score_column(table, column, cells, [keys[item_index] for item_index in label_items])
    values_by_item: list[list[CellValue]] = [[] for _ in items]
    for value, item_index in zip(scored.values, label_items, strict=True):
        values_by_item[item_index].append(value)
    scaled_items = context.scaler.scale_items(items, values_by_item, context.diagnostics)
    value_iterators = [iter(scaled.values) for scaled in scaled_items]
    values = [next(value_iterators[item_index]) for item_index in label_items]
    return replace(scored, values=values), [scaled.marks for scaled in scaled_items]


def _assign_testlets(
    table: RawTable, column: int, item_indices: Ints, items: tuple[str, ...], diagnostics: Diagnostics
) -> dict[str, str]:
    """Map each item to its testlet, and report conflicts. The result is empty if no item has one."""
    cells, label_items = _categorize_within_groups(table.columns[column], item_indices)
    testlet_of_item: dict[str, str] = {}
    conflicts = []
    for label_index, label in enumerate(cells.labels):
        item, testlet = items[label_items[label_index]], parse_testlet_name(label)
        if testlet and testlet_of_item.setdefault(item, testlet) != testlet:
            conflicts.append((label_index, item))
    diagnostics.errors += [
        f"{table.format_location(cells.find_rows(label_index)[0], column)}: item {item!r} is in testlet"
        f" {cells.labels[label_index]!r} here and in {testlet_of_item[item]!r} above. Assign it to one"
        " testlet."
        for label_index, item in conflicts[:MAX_REPORTED_DUPLICATES]
    ]
    return {item: testlet_of_item.get(item, "") for item in items} if testlet_of_item else {}

"""Read the columns that assign a group and a sampling weight to each examinee."""

import difflib
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cutline.data import limits
from cutline.data.cells import (
    canonicalize_cell,
    factorize_column,
    is_blank,
    may_have_thousands_separator,
    parse_number,
)
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import fold_name, match_names, normalize_name, strip_zero_decimal
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.errors import InputError, format_names, format_suggestion
from cutline.numerics.arrays import Floats, Ints

_MIN_MISSPELLING_SIMILARITY = 0.85
_MIN_MISSPELLING_SIZE_RATIO = 10
"""A group with a similar name is a misspelling only if the other group is this many times as large."""


class ExamineeColumns(NamedTuple):
    """The indices of the columns that ``--group-column`` and ``--weight-column`` name, or None."""

    group: int | None
    weight: int | None


class ExamineeVariables(NamedTuple):
    """The variables that describe the examinees.

    Attributes
    ----------
    groups
        Each examinee's group, with the reference group as the first category; or None.
    weights
        Each examinee's weight as the file has it; or None.
    """

    groups: pd.Categorical | None = None
    weights: Floats | None = None


def find_examinee_columns(table: RawTable, reading: Reading) -> ExamineeColumns:
    """Look up the group and weight columns.

    Parameters
    ----------
    table
        A response table.
    reading
        Supplies the column options.

    Returns
    -------
    ExamineeColumns
        Their indices.

    Raises
    ------
    InputError
        If a column is absent or repeated, or another option names it too.
    """
    option_of_column: dict[int, str] = {}
    for name in ("id", "item", "response", "frequency", "group", "weight"):
        header, option = getattr(reading, f"{name}_column"), f"--{name}-column"
        if header is None:
            continue
        column = table.get_column_index(header, option)
        other_option = option_of_column.setdefault(column, option)
        if name not in ExamineeColumns._fields:
            continue
        if other_option != option:
            raise InputError(f"{other_option} and {option} both name {header!r}. Use a column for each.")
        if table.names.count(table.names[column]) > 1:
            raise InputError(
                f"{table.source} has several columns {header!r}, which {option} names. Keep one."
            )
    column_of_option = {option: column for column, option in option_of_column.items()}
    return ExamineeColumns(column_of_option.get("--group-column"), column_of_option.get("--weight-column"))


def read_examinee_variables(
    table: RawTable,
    columns: ExamineeColumns,
    examinee_indices: Ints | None,
    reference_group: str | None,
    diagnostics: Diagnostics,
) -> ExamineeVariables:
    """Read one group and one weight for each examinee.

    Parameters
    ----------
    table
        The rows that belong to examinees.
    columns
        The result of `find_examinee_columns`.
    examinee_indices
        The examinee of each row of a long table; None for a wide table.
    reference_group
        The name of the reference group. The default is the first in sorted order.
    diagnostics
        Receives an error for blank, invalid, misspelled and inconsistent values.

    Returns
    -------
    ExamineeVariables
        The values. A variable is None if it has no column, or has an error.
    """
    groups = weights = None
    if not table.row_count:
        return ExamineeVariables()
    table = table.clear_declared_missing([column for column in columns if column is not None])
    if columns.group is not None:
        with diagnostics.collect_errors():
            groups = _read_groups(table, columns.group, examinee_indices, reference_group)
    if columns.weight is not None:
        with diagnostics.collect_errors():
            row_weights = _parse_weights(table, columns.weight)
            weights = row_weights[_find_examinee_rows(table, columns.weight, row_weights, examinee_indices)]
    return ExamineeVariables(groups, weights)


def _factorize_filled_column(table: RawTable, column: int, noun: str) -> tuple[Ints, list[str]]:
    """Return each row's index into the column's distinct labels, and those labels. None may be blank."""
    codes, values = factorize_column(table.columns[column])
    labels = values.to_pylist()
    if blank_codes := [code for code, label in enumerate(labels) if is_blank(label)]:
        rows = np.flatnonzero(np.isin(codes, blank_codes))
        label = labels[codes[rows[0]]]
        spelling = f" ({label!r} denotes a missing value)" if label else ""
        raise InputError(
            f"{table.source}, {table.format_rows(rows)}: {table.format_column(column)} is blank{spelling}."
            f" Give every examinee a {noun}, or delete the rows."
        )
    return codes, labels


def _find_examinee_rows(
    table: RawTable, column: int, values: Ints | Floats, examinee_indices: Ints | None
) -> Ints:
    """Return the first row of each examinee. All of an examinee's rows must have the same value."""
    if examinee_indices is None:
        return np.arange(table.row_count)
    first_rows = np.unique(examinee_indices, return_index=True)[1]
    conflicts = np.flatnonzero(values != values[first_rows][examinee_indices])
    if len(conflicts):
        rows = [int(first_rows[examinee_indices[conflicts[0]]]), int(conflicts[0])]
        cells = table.read_text(column, rows[1] + 1)
        raise InputError(
            f"{table.source}, {table.format_rows(rows)}: one examinee has both {cells[rows[0]]!r} and"
            f" {cells[rows[1]]!r} in {table.format_column(column)}. Use one value for each examinee."
        )
    return first_rows


def _read_groups(
    table: RawTable, column: int, examinee_indices: Ints | None, reference_group: str | None
) -> pd.Categorical:
    """Read the groups, named by their value labels if the file has any."""
    label_codes, labels = _factorize_filled_column(table, column, "group")
    subject = f"{table.source}, {table.format_column(column)},"
    limits.require_within_limit(subject, len(labels), limits.MAX_GROUPS, "groups", "Combine groups.")
    value_labels = table.value_labels.get(column, {})
    spellings = [strip_zero_decimal(normalize_name(label)) for label in labels]
    label_names = [value_labels.get(canonicalize_cell(spelling), spelling) for spelling in spellings]
    names = sorted(set(label_names), key=_build_sort_key)
    if reference_group is not None:
        name_of_alias = dict(zip((*spellings, *label_names), label_names * 2, strict=True))
        alias = match_names([str(reference_group)], list(name_of_alias))[0]
        if alias is None:
            hint = format_suggestion(str(reference_group), names) or f" Its groups are {format_names(names)}."
            raise InputError(
                f"--reference-group is {reference_group!r}, which is not in {subject[:-1]}.{hint}"
            )
        names.sort(key=lambda name: name != name_of_alias[alias])
    row_codes = np.array([names.index(name) for name in label_names])[label_codes]
    _require_distinct_groups(table, column, names, row_codes)
    codes = row_codes[_find_examinee_rows(table, column, row_codes, examinee_indices)]
    categories: list[object] = list(names)
    return pd.Categorical(categories, categories=categories).take(codes)


def _build_sort_key(name: str) -> tuple[list[str | int], str]:
    """Order names alphabetically, whatever their case, and the numbers in them by value."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _require_distinct_groups(table: RawTable, column: int, names: list[str], row_codes: Ints) -> None:
    """Raise `InputError` for a single group, or for a name that could be a misspelling of another."""
    if len(names) < 2:
        raise InputError(
            f"{table.source}: {table.format_column(column)} is {names[0]!r} for every examinee. Omit"
            " --group-column, or name a column with at least two groups."
        )
    row_counts = np.bincount(row_codes)
    codes = np.argsort(-row_counts, kind="stable").tolist()
    for rank, code in enumerate(codes):
        for larger_code in codes[:rank]:
            is_rare = _MIN_MISSPELLING_SIZE_RATIO * row_counts[code] <= row_counts[larger_code]
            if _could_be_same_name(names[code], names[larger_code], is_rare):
                raise InputError(
                    f"{table.format_location(int(np.argmax(row_codes == code)), column)}: {names[code]!r} may"
                    f" be a misspelling of the group {names[larger_code]!r}. Spell them identically if they"
                    " are one group; otherwise rename one."
                )


def _could_be_same_name(name: str, other_name: str, is_rare: bool) -> bool:
    """Test for a difference of case, separators or leading zeros; if ``is_rare``, also for a typing error."""
    folded_names = (
        fold_name(unicodedata.normalize("NFKC", text).strip(".,;:")) for text in (name, other_name)
    )
    parts, other_parts = (_build_sort_key(text)[0] for text in folded_names)
    if parts == other_parts:
        return True
    # Names such as "Form A" and "Form B", or "Year 1" and "Year 2", differ on purpose.
    words = set(re.findall(r"\w+", name.casefold())) ^ set(re.findall(r"\w+", other_name.casefold()))
    if not is_rare or parts[1::2] != other_parts[1::2] or any(len(word) < 3 for word in words):
        return False
    matcher = difflib.SequenceMatcher(None, name.casefold(), other_name.casefold())
    is_transposition = sorted(name.casefold()) == sorted(other_name.casefold())
    return is_transposition or matcher.ratio() >= _MIN_MISSPELLING_SIMILARITY


def _parse_weights(table: RawTable, column: int) -> Floats:
    """Return the weight of each row."""
    codes, labels = _factorize_filled_column(table, column, "weight")
    weights = np.array([parse_number(label) for label in labels], float)
    is_invalid = ~np.isfinite(weights) | (weights < 0)
    problem = "is not a sampling weight. Write a number of at least 0, with no thousands separator"
    if not is_invalid.any() and not isinstance(table.columns[column], np.ndarray):
        is_invalid = _find_ambiguous_weights(labels, weights)
        problem = "could have a decimal mark or a thousands separator. Save the weights without separators"
    if is_invalid.any():
        rows = np.flatnonzero(is_invalid[codes])
        others = f" (also {table.format_rows(rows[1:])})" if len(rows) > 1 else ""
        raise InputError(
            f"{table.format_location(int(rows[0]), column)}{others}: {labels[codes[rows[0]]]!r} {problem}."
        )
    if not weights.any():
        raise InputError(f"{table.source}: {table.format_column(column)} is 0 in every row. Correct it.")
    return weights[codes]


def _find_ambiguous_weights(labels: list[str], weights: Floats) -> NDArray[np.bool_]:
    """Mark weights such as ``1,250``, unless another weight shows that the comma is a decimal mark."""
    is_ambiguous = np.array([may_have_thousands_separator(label) for label in labels])
    other_labels = "".join(label for label, flag in zip(labels, is_ambiguous, strict=True) if not flag)
    if weights[~is_ambiguous].max(initial=0) < 100:  # Then no weight is likely to reach 1,000.
        return np.zeros(len(labels), bool)
    unconfirmed_marks = {",", "."} - set(other_labels)
    return is_ambiguous & np.array([not unconfirmed_marks.isdisjoint(label) for label in labels])

"""The bank that the server's export of responses contains: its encoding as columns, and its decoding.

Each response's row has its item's parameters and sampling errors, with `BANK_PREFIX` before each header, so
that any subset of the rows can be anchored. An adaptive test never administers much of its bank. Those items
have no row, and are listed as JSON in the column ``bank_other_items``, which keeps one row per response.
"""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import batched
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from cutline.data.cells import build_text_column, cast_to_text, format_cell, is_blank, parse_number
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import normalize_name
from cutline.data.item_tables import read_item_table
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.served_export import BANK_PREFIX, get_bank_field
from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.formats.tables import parse_bank_table
from cutline.irt.served_errors import list_error_columns, restore_sampling_errors, tabulate_sampling_errors

type BankFields = dict[str, int | float | str]
"""Values by column name. A missing value has no key."""

ANCHORS_REMEDY = "pass the served test as anchors (--anchors test.json)"
_MAX_ITEMS_PER_CELL = 25
_MAX_CELL_LENGTH = 32_000
"""Below Excel's limit of 32,767 characters."""
_THRESHOLD_FIELD = re.compile(r"b\d*")
_ITEM_LIST = TypeAdapter(list[BankFields])


class BankEncoder:
    """Converts a bank to the ``bank_`` columns of an export.

    Parameters
    ----------
    bank
        The bank of a served test.
    """

    def __init__(self, bank: Bank) -> None:
        table = replace(bank, sampling_errors=None).table().join(tabulate_sampling_errors(bank))
        table = table.assign(position=np.arange(1, len(bank) + 1), size=len(bank))
        self._rows: dict[str, BankFields] = {
            row["item"]: {str(name): value for name, value in row.items() if pd.notna(value) and value != ""}
            for row in table.to_dict("records")
        }
        self._set_aside = bank.set_aside
        self._fields = {
            item: {BANK_PREFIX + name: value for name, value in row.items() if name != "item"}
            for item, row in self._rows.items()
        }

    def get_item_fields(self, item: str) -> BankFields:
        """Look up the columns for a response to an item.

        Parameters
        ----------
        item
            The item's name.

        Returns
        -------
        dict
            The values by prefixed header; empty if the item is not in the bank.
        """
        return self._fields.get(item, {})

    def encode_other_items(self, administered_items: Collection[str], row_count: int) -> list[str]:
        """Build the cells of ``bank_other_items``.

        Parameters
        ----------
        administered_items
            The items that have rows of their own.
        row_count
            The number of available rows; at least 1.

        Returns
        -------
        list of str
            At most ``row_count`` JSON arrays. An item that the bank set aside has only its name.
        """
        rows = [row for item, row in self._rows.items() if item not in administered_items]
        rows += [{"item": item} for item in self._set_aside]
        batch_size = min(max(ceil(len(rows) / row_count), 1), _MAX_ITEMS_PER_CELL)
        row_length = max((len(json.dumps(row)) for row in rows), default=1)
        batch_size = min(batch_size, max(_MAX_CELL_LENGTH // row_length, 1))
        batches = batched(rows, batch_size, strict=False)
        return [json.dumps(batch, separators=(",", ":")) for batch in batches][:row_count]


class ServedBank(NamedTuple):
    """The bank that was decoded from an export.

    Attributes
    ----------
    bank
        The items in their original order, with their sampling errors.
    missing_count
        The number of the served bank's items that the table lacks, because rows were deleted.
    """

    bank: Bank
    missing_count: int


def read_served_bank(table: RawTable, item_column: int) -> ServedBank | None:
    """Decode the bank of an export.

    Parameters
    ----------
    table
        An export of the server.
    item_column
        The index of its column of item names.

    Returns
    -------
    ServedBank or None
        None if ``bank_edition`` is blank throughout, because no edition had item parameters.

    Raises
    ------
    InputError
        If the bank's columns are absent or invalid, or give one item different parameters.
    """
    cells = pd.DataFrame(
        {
            field: cast_to_text(column).to_pandas()
            for name, column in zip(table.names, table.columns, strict=True)
            if (field := get_bank_field(name))
        }
    )
    if list(cells) == ["edition"] and all(map(is_blank, cells["edition"].unique())):
        return None
    difficulty_field = "b1" if "b1" in cells else "b"
    required_fields = ("size", "position", "a", difficulty_field, "c")
    if missing_fields := [field for field in required_fields if field not in cells]:
        absent = f"the column {BANK_PREFIX}{missing_fields[0]}" if "edition" in cells else "its item bank"
        raise InputError(
            f"{table.source} holds the answers of a served test without {absent}, so calibrating it alone"
            " would move every difficulty by the cohort's mean. Export it again with `cutline results"
            f" answers`, or {ANCHORS_REMEDY}. To define a new scale instead, set new_scale (--new-scale)."
        )
    cells["item"] = cast_to_text(table.columns[item_column]).to_pandas()
    rows = pd.concat(
        [
            cells.drop(columns=["edition", "other_items"], errors="ignore").drop_duplicates(),
            _decode_other_items(cells, table),
        ]
    ).fillna("")
    rows["item"] = rows["item"].map(normalize_name)
    has_parameters = ~rows[difficulty_field].map(is_blank)
    listed_items = rows["item"][~has_parameters & rows.index.isin([-1])]
    rows = rows[has_parameters]
    if rows.empty:
        raise InputError(
            f"{table.source}: the column {BANK_PREFIX}{difficulty_field} is blank. Restore it, or"
            f" {ANCHORS_REMEDY}."
        )
    _require_consistent_parameters(rows, table)
    rows = rows.drop_duplicates("item")
    bank = _parse_bank_rows(rows, table)
    set_aside = tuple(sorted(set(listed_items) - set(bank.items)))
    served_size = int(_parse_numbers(rows["size"]).fillna(0).max())
    return ServedBank(replace(bank, set_aside=set_aside), max(served_size - len(bank), 0))


def _parse_numbers(cells: pd.Series[str]) -> pd.Series[float]:
    """Convert text to numbers, with NaN for a cell that is not one."""
    return cells.map(parse_number).astype(float)


def _decode_other_items(cells: pd.DataFrame, table: RawTable) -> pd.DataFrame:
    """Return the items of ``bank_other_items`` as rows of text, each with the index -1."""
    rows = []
    if "other_items" in cells:
        for row, text in cells["other_items"].drop_duplicates().items():
            try:
                rows += [] if is_blank(text) else _ITEM_LIST.validate_json(text)
            except ValidationError:
                raise InputError(
                    f"{table.source}, {table.format_rows(np.array([row]))}: {BANK_PREFIX}other_items is not a"
                    f" JSON list of items. Export the answers again, or {ANCHORS_REMEDY}."
                ) from None
    text_rows = [{name: format_cell(value) for name, value in row.items()} for row in rows]
    return pd.DataFrame(text_rows, index=[-1] * len(rows))


def _require_consistent_parameters(rows: pd.DataFrame, table: RawTable) -> None:
    """Raise `InputError` if an item's rows differ by more than a spreadsheet's rounding."""
    repeated_rows = rows[rows["item"].duplicated(keep=False)]
    for field in ["a", *filter(_THRESHOLD_FIELD.fullmatch, rows.columns), "c"]:
        values = _parse_numbers(repeated_rows[field]).groupby(repeated_rows["item"].to_numpy())
        limits = values.agg(["min", "max"])
        for item, (minimum, maximum) in limits[limits["max"] - limits["min"] > 0.006].iterrows():
            raise InputError(
                f"{table.source}: {BANK_PREFIX}{field} of item {item!r} ranges from {minimum:g} to"
                f" {maximum:g}, as if exports of different banks were combined. Choose one bank:"
                f" {ANCHORS_REMEDY}."
            )


def _parse_bank_rows(rows: pd.DataFrame, table: RawTable) -> Bank:
    """Read one row of text per item as a bank table."""
    rows = rows.sort_values("position", key=_parse_numbers, kind="stable").drop(columns=["position", "size"])
    # A spreadsheet rounds the numeric cells but not the JSON, and a shared parameter must have one value.
    for field in rows.columns.intersection(["ability_mean", "ability_sd"]):
        rows[field] = rows[field].iloc[0]
    if {"testlet", "testlet_variance"} <= set(rows):
        rows["testlet_variance"] = rows.groupby("testlet")["testlet_variance"].transform("first")

    def build_raw_table(fields: list[str]) -> RawTable:
        """Select columns of ``rows``. Messages cite the row of the export, or its first for a JSON item."""
        return RawTable(
            source=f"{table.source} ({BANK_PREFIX} columns)",
            names=fields,
            columns=[build_text_column(rows[field]) for field in fields],
            row_count=len(rows),
            get_row_number=lambda row: table.get_row_number(max(int(rows.index[row]), 0)),
        )

    error_columns = set(list_error_columns(len(list(filter(_THRESHOLD_FIELD.fullmatch, rows.columns)))))
    error_fields = [field for field in rows.columns if field in error_columns]
    parameter_fields = [field for field in rows.columns if field not in error_columns]
    bank = parse_bank_table(build_raw_table(parameter_fields), Reading(), Diagnostics())
    error_table = read_item_table(build_raw_table(["item", *error_fields]), "the bank")
    columns = {field: error_table.read_numbers(field, 0.0) for field in error_fields}
    return replace(
        bank, sampling_errors=restore_sampling_errors(bank, pd.DataFrame(columns, range(len(bank))))
    )

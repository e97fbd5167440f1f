"""The responses, testlets and anchors of a calibration, including those that the server's export implies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cutline.data.headers import match_names
from cutline.data.interpretation.long import find_long_columns
from cutline.data.item_tables import Source, read_testlets
from cutline.data.pipeline import KnownItems, read_responses
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.readers.formats import read_raw_table
from cutline.data.responses import Responses
from cutline.data.served_export import find_pretest_items, is_served_export, read_max_scores
from cutline.errors import InputError, format_names
from cutline.irt.bank_extension import AnchorBank
from cutline.irt.populations import normalize_weights
from cutline.irt.served_bank import ANCHORS_REMEDY, ServedBank, read_served_bank
from cutline.irt.speededness import list_file_items

MIN_PRETEST_RESPONSES = 20
"""A new item of a served test is set aside with fewer responses than this, so that it can stay a pretest."""


@dataclass(frozen=True, eq=False)
class CalibrationInput:
    """The data of one calibration.

    Parameters
    ----------
    responses
        The scored responses. Their ``notes`` include those about the anchors.
    testlet_of_item
        The declared testlet of each item; absent or empty for none.
    anchor_bank
        The bank that defines the scale, or None if the examinees define it.
    is_served
        Whether the responses are an export of the server.
    retired_items
        The items that an earlier edition scored, and that the served bank no longer contains.
    file_items
        The result of `list_file_items`.
    group_column
        The header of the column from which the groups were read, if any.
    """

    responses: Responses
    testlet_of_item: Mapping[str, str]
    anchor_bank: AnchorBank | None
    is_served: bool = False
    retired_items: tuple[str, ...] = ()
    file_items: tuple[str, ...] = ()
    group_column: str | None = None


def read_calibration_input(
    source: Source,
    testlets: Source | None,
    anchors: Source | None,
    new_scale: bool,
    reading: Reading | None,
    is_polytomous: bool = False,
    known_items: KnownItems | None = None,
) -> CalibrationInput:
    """Read the inputs of `calibrate`. An export of the server supplies its own anchors by default.

    Parameters
    ----------
    source
        The responses.
    testlets, anchors, new_scale, reading
        As in `calibrate`.
    is_polytomous
        Whether the requested model accepts partial credit. A polytomous bank of anchors implies that.
    known_items
        The items that the responses must have, if another input lists them all.

    Returns
    -------
    CalibrationInput
        The data.

    Raises
    ------
    InputError
        If an input is invalid, or an export lacks its bank and neither ``anchors`` nor ``new_scale`` is set.
    """
    if new_scale and anchors is not None:
        raise InputError("new_scale=True contradicts anchors, which keep their bank's scale. Omit one.")
    reading = reading or Reading()
    anchor_bank = None if anchors is None else AnchorBank.read_source(anchors, reading)
    testlet_of_item = None
    if testlets is not None:
        testlet_of_item, source_name = read_testlets(testlets, reading)
        known_items = known_items or KnownItems(
            list(testlet_of_item), source_name, allows_other_items=True, allows_partial_credit=is_polytomous
        )
    if not isinstance(source, Responses):
        source = read_raw_table(source, "the responses", reading, is_main_input=True)
    item_column = served_bank = None
    max_scores: dict[str, int] = {}
    if isinstance(source, RawTable) and is_served_export(source):
        columns = find_long_columns(source, reading)
        item_column = None if columns is None else columns.item
    if isinstance(source, RawTable) and item_column is not None:
        max_scores = read_max_scores(source, item_column)
        if anchor_bank is None and not new_scale:
            served_bank = read_served_bank(source, item_column)
    bank_source = anchor_bank or served_bank
    bank = None if bank_source is None else bank_source.bank
    is_polytomous |= bank is not None and not bank.is_dichotomous
    if not is_polytomous:
        max_scores = {}  # Reading options may still convert partial credit to 0 or 1.
    if bank is not None:
        max_scores |= zip(bank.items, bank.max_scores.tolist(), strict=True)
    responses = read_responses(
        source,
        known_items,
        reading,
        allow_partial_credit=is_polytomous,
        max_scores=max_scores,
        marks=None if bank is None else bank.marks,
        allow_groups=True,
        allow_weights=True,
    )
    if anchor_bank is not None and reading.bank_dimension is not None:
        # Items of the other dimensions would otherwise be calibrated as new items of this one.
        matches = zip(responses.items, match_names(responses.items, anchor_bank.bank.set_aside), strict=True)
        responses = responses.with_items([item for item, match in matches if match is None])
    responses = normalize_weights(responses)
    file_items = tuple(list_file_items(source, reading))
    data = CalibrationInput(
        responses,
        testlet_of_item or responses.testlets,
        anchor_bank,
        file_items=file_items,
        group_column=reading.group_column,
    )
    if new_scale or item_column is None or not isinstance(source, RawTable):
        return data
    data = replace(data, is_served=True)
    if anchor_bank is None:
        data = _attach_served_bank(data, served_bank, source, item_column)
    return data if testlets is not None else _remove_standalone_passages(data)


def _attach_served_bank(
    data: CalibrationInput, served_bank: ServedBank | None, table: RawTable, item_column: int
) -> CalibrationInput:
    """Use the bank in ``table`` as anchors, and describe that choice in the notes of the responses."""
    responses = data.responses
    if served_bank is None:
        note = (
            f"{table.source} comes from a beta-binomial or diagnostic test, which has no ability scale. These"
            " examinees define a new one, and rarely administered items can get negative slopes."
        )
        return replace(data, responses=replace(responses, notes=(*responses.notes, note)))
    bank, missing_count = served_bank
    notes = [
        f"{table.source} holds the answers of a served test, so the {len(bank):,} items of its bank keep"
        " their values and anchor the scale."
    ]
    if missing_count:
        notes.append(
            f"{missing_count:,} of the served bank's {len(bank) + missing_count:,} items are not in"
            f" {table.source}, so the result lacks them. For the complete bank, {ANCHORS_REMEDY}."
        )
    current_items = [*bank.items, *find_pretest_items(table, item_column)]
    matches = zip(responses.items, match_names(responses.items, current_items), strict=True)
    retired_items = tuple(item for item, match in matches if match is None)
    if retired_items:
        notes.append(
            f"Only an earlier edition scored {format_names(retired_items)}. No test gives these items."
        )
    return replace(
        data,
        responses=replace(responses, notes=(*responses.notes, *notes)),
        anchor_bank=AnchorBank.read_source(bank, None),
        retired_items=retired_items,
    )


def _remove_standalone_passages(data: CalibrationInput) -> CalibrationInput:
    """Ignore a testlet named after a stand-alone item of the bank. It is only that item's passage."""
    if data.anchor_bank is None:
        return data
    bank = data.anchor_bank.bank
    passages = set(bank.items) - set(bank.testlets)
    testlets = {item: testlet for item, testlet in data.testlet_of_item.items() if testlet not in passages}
    return replace(data, testlet_of_item=testlets)

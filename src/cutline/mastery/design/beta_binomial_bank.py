"""The item bank of the beta-binomial model, in which all items are exchangeable.

Each item has slope 1 and difficulty 0, so the logistic function of ability is the true proportion correct.
"""

import numpy as np

from cutline.data.headers import ITEM_WORDS, find_columns
from cutline.data.item_tables import Source, read_item_table
from cutline.data.read_options import Reading
from cutline.data.serialization import is_saved_file
from cutline.errors import InputError, format_names, require_count
from cutline.irt.bank import Bank
from cutline.irt.formats.json import read_bank
from cutline.mastery.design.constraint_readers import CONTENT_AREA_HEADERS

_MAX_ITEM_COUNT = 100_000


def read_uncalibrated_bank(source: Source | int, reading: Reading | None) -> Bank:
    """Build a bank of exchangeable items.

    Parameters
    ----------
    source
        A number of items, a list of item names, a table of items, or a bank. Only the names, the content
        areas and a bank's usability are used.
    reading
        Options for reading a table.

    Returns
    -------
    Bank
        The items, without testlets.

    Raises
    ------
    InputError
        If the number is out of range, the table is invalid, or the bank has a polytomous item.
    """
    if isinstance(source, int | np.integer):
        require_count("The number of items", int(source), 1, _MAX_ITEM_COUNT)
        return Bank.of(1, np.zeros(source))
    if is_saved_file(source) or isinstance(getattr(source, "bank", source), Bank):
        bank = read_bank(source, reading)
        if polytomous_items := [bank.items[index] for index in np.flatnonzero(bank.codes.max_scores > 1)]:
            raise InputError(
                "The beta-binomial model counts correct responses, but the bank gives partial credit on"
                f" {format_names(polytomous_items)}. Use another rule without beta_prior, or a bank of"
                " dichotomous items."
            )
        # With slope 0, an unusable item is never administered and its responses have no effect.
        slopes = bank.usable.astype(float)
        return Bank.of(
            slopes,
            np.zeros(len(bank)),
            items=bank.items,
            content=bank.content,
            set_aside=bank.set_aside,
            marks=bank.marks,
        )
    if isinstance(source, list | tuple):
        source = {"item": source}
    table = read_item_table(source, "the item list", reading)
    table.require_item_names(table.columns)
    if header_rows := find_columns(table.items, ITEM_WORDS):
        row = header_rows[0]
        raise InputError(
            f"{table.format_location(row, '')}: {table.items[row]!r} seems to be the header. Delete the rows"
            " above it."
        )
    area_columns = table.find_columns(CONTENT_AREA_HEADERS)
    content = table.read_groups(area_columns[0]) if area_columns else None
    return Bank.of(1, np.zeros(len(table.items)), items=table.items, content=content)

"""Reading a response table against the items of a bank."""

from collections.abc import Mapping
from typing import Protocol

from cutline.data.item_tables import Source
from cutline.data.pipeline import KnownItems, read_responses
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.numerics.arrays import Ints


class NamedItems(Protocol):
    """The item names of an IRT bank or a diagnostic bank."""

    @property
    def items(self) -> tuple[str, ...]:
        """The names of the items that have parameters, in bank order."""

    @property
    def set_aside(self) -> tuple[str, ...]:
        """The names of the items that were excluded from estimation."""

    @property
    def max_scores(self) -> Ints:
        """The maximum score of each item."""

    @property
    def marks(self) -> Mapping[str, tuple[float, ...]]:
        """The value that response files hold for each score, by item name, if it is not the score itself."""


def read_bank_responses(
    bank: NamedItems, source: Source, reading: Reading | None = None, *, allow_groups: bool = False
) -> Responses:
    """Read responses to any subset of a bank's items.

    Parameters
    ----------
    bank
        The bank. Responses to its ``set_aside`` items are accepted and dropped, as are those to the pretest
        items of the server's export that it lacks.
    source
        The response table, as a path or in memory.
    reading
        Options for reading the table.
    allow_groups
        Whether the caller uses `Responses.groups`.

    Returns
    -------
    Responses
        The responses, whose ``items`` equal ``bank.items``.

    Raises
    ------
    InputError
        If the table is unreadable or invalid, or its items do not match the bank's.
    """
    known_items = KnownItems(
        bank.items + bank.set_aside, "the bank", all_required=False, is_ordered=not bank.set_aside
    )
    responses = read_responses(
        source,
        known_items,
        reading,
        allow_partial_credit=bool(bank.max_scores.max() > 1),
        max_scores=dict(zip(bank.items, bank.max_scores.tolist(), strict=True)),
        marks=bank.marks,
        allow_groups=allow_groups,
    )
    return responses.with_items(bank.items)

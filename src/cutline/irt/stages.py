"""The stages of a bank (its testlets and stand-alone items), and the error that names invalid items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cutline.data.diagnostics import MultipleInputErrors
from cutline.numerics.arrays import Ints

MAX_TESTLET_ITEMS = 200


class InvalidBankEntry(NamedTuple):
    """One invalid value in a bank."""

    item: str
    """The name of the item."""
    row: int
    """The index of the item in the bank."""
    column: str
    """The column of `Bank.table` that holds the value."""
    message: str
    """The cause and the remedy."""


class ItemError(MultipleInputErrors):
    """One or more values in a bank are invalid.

    Parameters
    ----------
    *entries
        The invalid values, in the order of ``messages``. A table reader converts them to file locations.
    """

    def __init__(self, *entries: InvalidBankEntry) -> None:
        super().__init__(*(f"Item {entry.item!r}: {entry.message}" for entry in entries))
        self.entries = entries


@dataclass(frozen=True, eq=False)
class Stage:
    """The unit of administration: a testlet, or a stand-alone item."""

    name: str
    """The name of the testlet, or of the stand-alone item."""
    items: Ints
    """The bank indices of the stage's items."""
    sd: float
    """The standard deviation of the testlet effect; 0 for a stand-alone item."""


def group_stages(items: Sequence[str], testlets: Sequence[str]) -> dict[str, list[int]]:
    """Group items into stages.

    Parameters
    ----------
    items
        The item names.
    testlets
        Each item's testlet name; empty for a stand-alone item.

    Returns
    -------
    dict
        The item indices of each stage by stage name, in order of first appearance.

    Raises
    ------
    ItemError
        If a stand-alone item has the name of a testlet, or a testlet exceeds `MAX_TESTLET_ITEMS` items.
    """
    testlet_names = set(testlets)
    stages: dict[str, list[int]] = {}
    for row, (item, testlet) in enumerate(zip(items, testlets, strict=True)):
        if not testlet and item in testlet_names:
            message = "a stand-alone item cannot have the name of a testlet. Rename one of them."
            raise ItemError(InvalidBankEntry(item, row, "testlet", message))
        item_indices = stages.setdefault(testlet or item, [])
        item_indices.append(row)
        if len(item_indices) > MAX_TESTLET_ITEMS:
            message = f"testlet {testlet!r} exceeds the limit of {MAX_TESTLET_ITEMS} items. Split it."
            raise ItemError(InvalidBankEntry(item, row, "testlet", message))
    return stages

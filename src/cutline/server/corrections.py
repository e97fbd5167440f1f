"""Corrections of items: a new key or a drop, applied on top of the stored editions, which never change.

A correction identifies its item by name and wording, not by edition. It therefore also applies to an edition
that is published later from the uncorrected content file.
"""

import hashlib
import inspect
import re
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cutline.errors import InputError, emit_warnings
from cutline.mastery.base import Test
from cutline.mastery.engine.tables import DecisionTables
from cutline.server.content import Content
from cutline.server.edition import Edition
from cutline.server.item import Item
from cutline.server.key_notation import format_toml_value

_FORMATTING = re.compile(r'<img[^>]*?src="([^"]*)"[^>]*>|<[^>]*>|[\s*_]')
"""Markup that releases of Cutline may render differently. Group 1 is an image's address, a digest."""


class Correction(NamedTuple):
    """One row of the table ``corrections``.

    Attributes
    ----------
    number
        Its index among the database's corrections, from 1.
    item
        The item's name.
    key
        The new key, or None if the item is dropped.
    wording
        The `compute_wording_digest` of the corrected item.
    file_keys
        The keys that content files had given the item, one per line. A later file with another key prevails.
    reason
        The administrator's reason.
    applied
        The Unix time of the correction.
    """

    number: int
    item: str
    key: str | None
    wording: str
    file_keys: str
    reason: str
    applied: float

    def applies_to(self, content: Content) -> bool:
        """Test whether the corrected item is in some content.

        Parameters
        ----------
        content
            The content as its file defines it.

        Returns
        -------
        bool
            Whether it has the item with the same wording and, unless it is dropped, one of ``file_keys``.
        """
        item = content.items.get(self.item)
        if item is None or compute_wording_digest(item) != self.wording:
            return False
        return self.key is None or self.replaces_key(item.key)

    def replaces_key(self, key: str) -> bool:
        """Test whether ``key`` is one of ``file_keys``."""
        return key in self.file_keys.split("\n")

    def describe_change(self) -> str:
        """Return a phrase such as ``key of q7 changed to B``."""
        return f"key of {self.item} changed to {self.key}" if self.key else f"{self.item} dropped"


def compute_wording_digest(item: Item) -> str:
    """Hash what an item asks.

    Parameters
    ----------
    item
        A rendered item.

    Returns
    -------
    str
        A digest of the text and images of the stem and of each option, without their formatting. It also
        covers the settings without which a corrected key would be invalid.
    """
    texts = [item.question, *(letter + html for letter, html in item.options.items())]
    if item.type != "choice" or item.max_score > 1:
        texts.append(f"{item.type} {item.max_score} {item.scoring}")
    return hashlib.sha256("\n".join(_FORMATTING.sub(r"\1", text) for text in texts).encode()).hexdigest()[:16]


def apply_corrections(edition: Edition, corrections: Iterable[Correction]) -> Edition:
    """Derive the edition that is scored and administered after some corrections.

    Parameters
    ----------
    edition
        An edition as it is stored.
    corrections
        The corrections in order. A new key also restores a dropped item.

    Returns
    -------
    Edition
        A copy with the same id and the new keys, whose design never selects a dropped item.
    """
    items = dict(edition.content.items)
    dropped_items = set()
    for correction in corrections:
        if not correction.applies_to(edition.content):
            continue
        if correction.key is None:
            dropped_items.add(correction.item)
        else:
            dropped_items.discard(correction.item)
            items[correction.item] = items[correction.item].model_copy(update={"key": correction.key})
    corrected = _copy_without_cache(edition)
    corrected.content = edition.content.model_copy(update={"items": items})
    corrected.dropped_items = frozenset(dropped_items)
    if dropped_items & edition.stage_of_item.keys():
        corrected.test = withhold_items(edition.test, dropped_items)
    elif "test" in vars(edition):  # A new key does not change the design, so it is not built again.
        corrected.test = edition.test
    return corrected


def check_new_content(content: Content, corrections: Sequence[Correction], stored: Iterable[Content]) -> None:
    """Compare a content file with the corrections, and warn of each key that they override.

    Parameters
    ----------
    content
        The content that is about to be served.
    corrections
        All corrections, in order.
    stored
        The content of every stored edition.

    Raises
    ------
    InputError
        If ``content`` rewords a corrected item but keeps the key that was replaced. That key may be the old
        error, or correct for the new wording.
    """
    known_wordings = {
        (correction.item, compute_wording_digest(earlier.items[correction.item]))
        for earlier in stored
        for correction in corrections
        if correction.item in earlier.items
    }
    new_keys = {correction.item: correction for correction in corrections if correction.key}
    for name, correction in new_keys.items():
        item = content.items.get(name)
        if item is None or item.key == correction.key or not correction.replaces_key(item.key):
            continue
        max_score_setting = f" and max_score = {item.max_score}" if item.max_score > 1 else ""
        remedy = f"Set key = {format_toml_value(str(correction.key))}{max_score_setting} in the content file"
        if correction.applies_to(content):
            emit_warnings([f"Item {name!r} was rescored, so its key {item.key} is not used. {remedy}."])
        elif (name, compute_wording_digest(item)) not in known_wordings:
            raise InputError(
                f"Item {name!r} was rescored to key {correction.key}. The content file rewords it but keeps"
                f" key {item.key}. {remedy}. If {item.key} is correct for the new wording, rename the item"
                f"{' or reorder its options' if item.options else ''}."
            )


def withhold_items(test: Test, items: Collection[str]) -> Test:
    """Return a copy of ``test`` with the same response model and states, which never selects ``items``."""
    tables = _copy_without_cache(test.tables)
    usable = tables.usable & ~np.isin(test.bank.items, list(items))
    DecisionTables.__init__(tables, tables.bank, tables.rules, usable, tables.log_prior)
    restricted = _copy_without_cache(test)
    vars(restricted)["tables"] = tables
    return restricted


def _copy_without_cache[Instance](instance: Instance) -> Instance:
    """Return a shallow copy whose cached properties will be recomputed."""
    duplicate = copy(instance)
    for name, member in inspect.getmembers_static(type(instance)):
        if isinstance(member, cached_property):
            vars(duplicate).pop(name, None)
    return duplicate

"""Readers of content areas, content limits and enemy items, from Python values, text or tables."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import pandas as pd

from cutline.data.headers import match_names
from cutline.data.item_tables import ItemTable, Source, convert_mapping_to_table, read_item_table
from cutline.data.read_options import Reading
from cutline.errors import InputError, format_names
from cutline.mastery.constraints import MAX_TEST_LENGTH, ItemPool

type ContentLimit = float | str | tuple[float | str | None, float | str | None]
"""An exact value, or a minimum and a maximum. Each is an item count, a proportion or text such as ``20%``."""
type ContentLimits = Mapping[str, ContentLimit] | Sequence[tuple[str, ContentLimit]] | str

CONTENT_AREA_HEADERS = ("content", "contentarea", "area", "domain", "topic")
_ENEMY_GROUP_HEADERS = ("enemygroup", "enemyset", "group", "set")
_BOUND = r"\d+(?:\.\d+)?\s*+%?"
_RANGE_PATTERN = re.compile(
    rf"\s*+(?P<minimum>{_BOUND})?\s*+(?:(?P<range>\.\.|-|\N{{EN DASH}}|to)\s*+(?P<maximum>{_BOUND})?)?\s*+"
)
_CONTENT_LIMIT_PATTERN = re.compile(
    rf"\s*+(?P<area>[^=]+?)\s*+=(?P<limit>{_RANGE_PATTERN.pattern})(?:[,;]|$)"
)
_SYNTAX_HINT = (
    "Write them like 'algebra=3..8, geometry=2.., proofs=..4', or as shares like 'algebra=20%..30%'."
)


class AreaLimits(NamedTuple):
    """The limits by area: ``counts`` is `Constraints.content`, and ``shares`` its ``content_shares``."""

    counts: dict[str, tuple[int, int]]
    shares: dict[str, tuple[float, float]]


def assign_content_areas[Pool: ItemPool](
    bank: Pool, source: Source | None, reading: Reading | None, required_items: Sequence[str] | None = None
) -> Pool:
    """Replace the content areas of a bank's items.

    Parameters
    ----------
    bank
        The items.
    source
        A table of ``item,content`` or a mapping. None changes nothing.
    reading
        Options for reading the table.
    required_items
        The items that ``source`` must list; by default all. An unlisted item keeps its area.

    Returns
    -------
    ItemPool
        A copy of ``bank`` with the new areas, or ``bank`` itself if ``source`` is None.

    Raises
    ------
    InputError
        If the table omits a required item, or has one that is not in the bank.
    """
    if source is None:
        return bank
    table = read_item_table(convert_mapping_to_table(source, "content"), "the content areas", reading)
    area_columns = table.find_columns(CONTENT_AREA_HEADERS)
    items = table.match_items(bank.items + bank.set_aside, "the bank")
    required_items = bank.items if required_items is None else required_items
    areas = table.read_groups(area_columns[0] if area_columns else "content")
    area_of_item = dict(zip(items, areas, strict=True))
    if missing_items := [item for item in required_items if item not in area_of_item]:
        raise InputError(
            f"{table.source} does not list {format_names(missing_items)}. Add a row for each, with a blank if"
            " it has no content area."
        )
    return replace(
        cast(Any, bank), content=tuple(map(area_of_item.get, bank.items, bank.content, strict=True))
    )


def read_content_limits(limits: ContentLimits | None, bank: ItemPool) -> AreaLimits:
    """Convert the ``content`` argument to a minimum and a maximum for each area.

    Parameters
    ----------
    limits
        ``{area: (minimum, maximum)}``, its items, or text such as ``"algebra=3..8, geometry=2..,
        proofs=..4"``. A single number is exact. Percents such as ``"20%..30%"``, and numbers between 0 and 1,
        are shares.
    bank
        The bank to whose spelling the area names are matched. An unmatched name is left unchanged.

    Returns
    -------
    AreaLimits
        The limits by area. An omitted maximum is `MAX_TEST_LENGTH`, or a share of 1.

    Raises
    ------
    InputError
        If ``limits`` cannot be parsed, or gives an area two limits of one kind.
    """
    if isinstance(limits, str):
        limits = _parse_content_limits(limits)
    entries = list(limits.items() if isinstance(limits, Mapping) else limits or ())
    stated_areas = [str(area) for area, _ in entries]
    matched_areas = match_names(stated_areas, sorted(set(bank.content)))
    area_limits = AreaLimits({}, {})
    for stated_area, matched_area, (_, limit) in zip(stated_areas, matched_areas, entries, strict=True):
        area = matched_area or stated_area
        minimum, maximum, is_share = _read_bounds(stated_area, limit)
        limits_by_area: dict[str, Any] = area_limits.shares if is_share else area_limits.counts
        if area in limits_by_area:
            raise InputError(f"content has two limits for area {stated_area!r}. Remove one.")
        default_maximum = 1.0 if is_share else MAX_TEST_LENGTH
        limits_by_area[area] = (minimum or 0, default_maximum if maximum is None else maximum)
    return area_limits


def _read_bounds(area: str, limit: ContentLimit) -> tuple[Any, Any, bool]:
    """Return an area's minimum and maximum, None where omitted, and whether they are proportions."""
    bounds: Sequence[Any] = limit if isinstance(limit, Sequence) else (limit, limit)
    if isinstance(limit, str) and (match := _RANGE_PATTERN.fullmatch(limit)):
        bounds = match["minimum"], match["maximum" if match["range"] else "minimum"]
    texts = [bound for bound in bounds if isinstance(bound, str)]
    is_malformed = not all(re.fullmatch(_BOUND, text) for text in texts)
    if isinstance(bounds, str) or len(bounds) != 2 or is_malformed or (isinstance(limit, str) and not texts):
        raise InputError(f"content for area {area!r} is {limit!r}; give (minimum, maximum). {_SYNTAX_HINT}")
    is_percent = any(text.endswith("%") for text in texts)
    if is_percent and any(map(_is_proportion, bounds)):
        raise InputError(
            f"content for area {area!r} is {limit!r}, which mixes a proportion and a percent. Write both"
            " limits with %."
        )
    numbers = []
    for bound in bounds:
        if isinstance(bound, str):
            number = float(bound.removesuffix("%"))
            bound = int(number) if number.is_integer() else number
        numbers.append(round(bound / 100, 6) if is_percent and bound is not None else bound)
    is_share = is_percent or any(map(_is_proportion, bounds))
    return numbers[0], numbers[1], is_share


def _is_proportion(bound: float | str | None) -> bool:
    """Test whether a bound lacks a percent sign and is strictly between 0 and 1."""
    return bound is not None and not str(bound).endswith("%") and 0 < float(bound) < 1


def read_enemies(
    source: Source | Iterable[Iterable[str]] | None, bank: ItemPool, reading: Reading | None
) -> tuple[tuple[str, ...], ...]:
    """Convert the ``enemies`` argument to groups of item names.

    Parameters
    ----------
    source
        Groups of item names, or a table of ``item,enemy`` or ``item,group``.
    bank
        The items. Those in ``bank.set_aside`` are removed from the groups.
    reading
        Options for reading the table.

    Returns
    -------
    tuple of tuple of str
        The distinct groups that have at least two distinct items.

    Raises
    ------
    InputError
        If ``source`` has neither form, or the table has an unknown item or a malformed group.
    """
    groups: Iterable[Iterable[str]]
    if isinstance(source, str | os.PathLike | pd.DataFrame) or hasattr(source, "columns"):
        groups = _read_enemy_table(source, bank, reading)
    else:
        groups = list(source or ())
        if isinstance(source, Mapping) or any(isinstance(group, str) for group in groups):
            raise InputError(
                f"enemies is a {type(source).__name__} of {format_names(list(map(str, groups)), 3)}; give a"
                " list of groups, such as [['q1', 'q7'], ['q2', 'q3', 'q9']]."
            )
    cleaned_groups = (
        tuple(dict.fromkeys(str(item) for item in group if item not in bank.set_aside)) for group in groups
    )
    return tuple(dict.fromkeys(group for group in cleaned_groups if len(group) > 1))


def _parse_content_limits(text: str) -> list[tuple[str, ContentLimit]]:
    """Parse entries of the form ``area=3..8``, separated by commas or semicolons."""
    entries: list[tuple[str, ContentLimit]] = []
    text = text.strip()
    position = 0
    while position < len(text):
        match = _CONTENT_LIMIT_PATTERN.match(text, position)
        if not match or not (match["minimum"] or match["maximum"]):
            raise InputError(
                f"Cannot parse the content limits at {text[position:].strip()!r}. {_SYNTAX_HINT}"
            )
        entries.append((match["area"], match["limit"]))
        position = match.end()
    return entries


def _read_enemy_table(source: Source, bank: ItemPool, reading: Reading | None) -> list[list[str]]:
    """Read the groups of a table's group column, followed by the pairs of each enemy column."""
    table = read_item_table(source, "the enemy list", reading, allow_repeats=True)
    bank_items = bank.items + bank.set_aside
    items = table.match_items(bank_items, "the bank")
    group_columns = table.find_columns(_ENEMY_GROUP_HEADERS)
    enemy_columns = [
        column
        for column in table.columns
        if column.casefold().startswith("enem") and column not in group_columns
    ]
    if not (group_columns or enemy_columns):
        raise InputError(f"{table.source} needs the columns item and enemy, or item and group.")
    groups = _read_enemy_groups(table, group_columns[0], items) if group_columns else []
    for column in enemy_columns:
        enemies = table.match_items(bank_items, "the bank", column)
        groups += [[item, enemy] for item, enemy in zip(items, enemies, strict=True) if enemy]
    if not groups:
        empty_column = (enemy_columns + group_columns)[0]
        raise InputError(f"{table.source} names no enemies. Fill in its {empty_column!r} column.")
    return groups


def _read_enemy_groups(table: ItemTable, column: str, items: list[str]) -> list[list[str]]:
    """Group ``items`` by their label in ``column``, and reject labels that are probably mistakes."""
    labels = table.read_groups(column)
    groups: dict[str, list[str]] = {}
    for item, label in zip(items, labels, strict=True):
        if label:
            groups.setdefault(label, []).append(item)
    for row, label in enumerate(labels):
        if any(part != label and part in groups for part in re.split(r"\s*[,;|/]\s*", label)):
            raise InputError(
                f"{table.format_location(row, column)}: {label!r} seems to name several groups. Give the item"
                " one row for each group."
            )
        if label and len(groups[label]) == 1:
            raise InputError(
                f"{table.format_location(row, column)}: no other item is in group {label!r}, so it defines no"
                " enemies. Correct its spelling, or clear the cell."
            )
    return list(groups.values())

"""Decide which names in a response table are items, and match them to the items of other inputs."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cutline.data.answer_key import AnswerKey
from cutline.data.diagnostics import Diagnostics, format_count
from cutline.data.headers import are_row_numbers, is_covariate_header, is_item_word, match_names
from cutline.data.item_key import ANY_CHOICE
from cutline.data.item_tables import ItemList
from cutline.errors import format_names, format_suggestion

_MAX_SEPARATE_ERRORS = 3
_MIN_SIMILARITY = 0.8

type ColumnPredicate = Callable[[int], bool]


@dataclass(frozen=True)
class KnownItems:
    """The items that another input defines, such as a bank, a Q-matrix or a testlet list.

    Parameters
    ----------
    names
        The item names, in that input's order.
    source
        The name of that input in messages.
    all_required
        Whether the responses must include every item. False for a bank, of which a response table may
        include only the items administered so far.
    adopts_column_names
        Whether items that are only numbered take the names of the columns that they are paired with.
    is_ordered
        Whether ``names`` has the order of the original columns, so that an array's can be paired with it.
    allows_other_items
        Whether the responses may have further items, as they may beside a testlet list.
    allows_partial_credit
        Whether other items may be polytomous, so that a header such as ``essay`` marks one.
    """

    names: Sequence[str]
    source: str
    all_required: bool = True
    adopts_column_names: bool = False
    is_ordered: bool = True
    allows_other_items: bool = False
    allows_partial_credit: bool = False

    @property
    def is_q_matrix(self) -> bool:
        """Whether the input lists exactly the items of a pilot, as a bank or a testlet list does not."""
        return self.all_required and not self.allows_other_items


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemMatcher:
    """Partitions the names in one response table into items and excluded names.

    Parameters
    ----------
    source
        The name of the response table in messages.
    known
        The items of another input, if any.
    key
        The answer key, if any. It defines the items if ``known`` and ``item_list`` are None.
    item_list
        The content of ``--items``, if it is set.
    excluded_names
        The values of ``--leave-out``.
    diagnostics
        Receives an error for each unmatched item, and the warnings and the fact ``left_out`` for exclusions.
    """

    source: str
    known: KnownItems | None
    key: AnswerKey | None
    item_list: ItemList | None
    excluded_names: Sequence[str]
    diagnostics: Diagnostics

    @property
    def has_declared_items(self) -> bool:
        """Whether any other input lists the items."""
        return bool(self.declared_items)

    @property
    def declared_items(self) -> list[ItemList]:
        """The items of ``--items``, of the key and of the other input, for those that are set."""
        item_lists = [] if self.item_list is None else [self.item_list]
        if self.key is not None:
            item_lists.append(ItemList(tuple(self.key.items), self.key.source))
        if self.known is not None:
            item_lists.append(ItemList(tuple(self.known.names), self.known.source))
        return item_lists

    def match_items(
        self, names: Sequence[str], holds_responses: ColumnPredicate | None = None
    ) -> dict[int, str]:
        """Select the names that are items.

        Parameters
        ----------
        names
            The headers of a wide table, or the distinct item names of a long table.
        holds_responses
            For a wide table, tests whether the column at an index of ``names`` could hold responses. If it is
            None, every name denotes an item, so an unmatched one is an error.

        Returns
        -------
        dict
            The item at each selected index of ``names``, spelled as the other input spells it.
        """
        indices = self._apply_item_list(names, self._apply_exclusions(names))
        known = self.known
        if known is None and self.key is not None and self.item_list is None:
            known = KnownItems(list(self.key.items), self.key.source)
        if known is None:
            return {index: names[index] for index in indices}
        matches = match_names([names[index] for index in indices], known.names)
        item_of_index = {
            index: item for index, item in zip(indices, matches, strict=True) if item is not None
        }
        if not item_of_index and indices and holds_responses and are_row_numbers(known.names):
            return self._match_by_position(names, indices, known, holds_responses)

        deselected_names = [names[index] for index in sorted(set(range(len(names))) - set(indices))]
        present_items = {*item_of_index.values(), *match_names(deselected_names, known.names)}
        absent_items = [item for item in known.names if item not in present_items]
        unmatched_indices = [index for index in indices if index not in item_of_index]
        # If no column is a bank's item, the responses are probably in an unmatched column.
        has_no_bank_item = not item_of_index and not known.all_required
        unknown_items = [
            names[index]
            for index in unmatched_indices
            if holds_responses is None
            or self._could_be_item(names[index], absent_items, holds_responses(index))
            or (has_no_bank_item and not is_covariate_header(names[index]))
        ]
        unmatched_names = [names[index] for index in unmatched_indices]
        if known.allows_other_items and not absent_items:
            item_of_index |= {index: names[index] for index in indices if names[index] in unknown_items}
            self._report_exclusions(
                [name for name in unmatched_names if name not in unknown_items], known.source
            )
            return dict(sorted(item_of_index.items()))
        self.diagnostics.errors += _list_unmatched_item_errors(
            ItemList(tuple(unknown_items), self.source),
            ItemList(tuple(absent_items or known.names), known.source),
            "Correct the name, or use --leave-out if it is not an item of this test.",
        )
        # If no name matches, the error above has already listed both sides.
        if known.all_required and (item_of_index or len(unknown_items) <= _MAX_SEPARATE_ERRORS):
            self.diagnostics.errors += _list_unmatched_item_errors(
                ItemList(tuple(absent_items), known.source),
                ItemList(tuple(unmatched_names or names), self.source),
                "Correct the name, or remove it from the list.",
            )
        self._report_exclusions([name for name in unmatched_names if name not in unknown_items], known.source)
        return item_of_index

    def resembles_known_item(self, name: str) -> bool:
        """Test whether a header could be a misspelling of a known item.

        Parameters
        ----------
        name
            A column header.

        Returns
        -------
        bool
            True if it is similar to a name in ``known``, or differs from one only in numbers and separators.
        """
        return self.known is not None and (
            _has_close_match(name, self.known.names) or _has_same_template(name, self.known.names)
        )

    def _apply_exclusions(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the names that are not in ``--leave-out``."""
        if not self.excluded_names:
            return list(range(len(names)))
        matches = match_names(self.excluded_names, names)
        self.diagnostics.errors += [
            f"--leave-out names {name!r}, which is not in {self.source}.{format_suggestion(name, names)}"
            for name, match in zip(self.excluded_names, matches, strict=True)
            if match is None
        ]
        self.diagnostics.facts.setdefault("left_out", []).extend(filter(None, matches))
        return [index for index, name in enumerate(names) if name not in matches]

    def _apply_item_list(self, names: Sequence[str], indices: list[int]) -> list[int]:
        """Return the elements of ``indices`` whose names are in ``--items``, or all if it is not set."""
        if self.item_list is None:
            return indices
        matches = match_names(names, self.item_list.names)
        matched_items = set(matches)
        absent_items = tuple(item for item in self.item_list.names if item not in matched_items)
        unlisted_names = tuple(names[index] for index in indices if matches[index] is None)
        self.diagnostics.errors += _list_unmatched_item_errors(
            ItemList(absent_items, self.item_list.source),
            ItemList(unlisted_names, self.source),
            "Correct the name or the list.",
        )
        self._report_exclusions(unlisted_names, self.item_list.source)
        return [index for index in indices if matches[index] is not None]

    def _could_be_item(self, name: str, absent_items: Sequence[str], holds_responses: bool) -> bool:
        """Test an unmatched column. Any evidence suffices: excluding a misspelled item changes scores."""
        if _has_close_match(name, absent_items):
            return True
        if is_covariate_header(name):
            return False
        if self.key is not None:
            # The responses to an open item can be any text, so the cells are no evidence against it.
            open_items = [item for item, key in self.key.items.items() if key.choices in (None, ANY_CHOICE)]
            if match_names([name], list(self.key.items))[0] or any(match_names(open_items, absent_items)):
                return True
        # The cells of a partial-credit item are no evidence, so beside a partial list its name must serve.
        if self.known and self.known.allows_other_items and _has_same_template(name, self.known.names):
            return True
        if self.known and self.known.allows_partial_credit and is_item_word(name):
            return True
        return holds_responses or _has_same_template(name, absent_items)

    def _match_by_position(
        self, names: Sequence[str], indices: list[int], known: KnownItems, holds_responses: ColumnPredicate
    ) -> dict[int, str]:
        """Pair the rows of an item table that has no item names with the columns at ``indices``, in order."""
        item_indices = [index for index in indices if not is_covariate_header(names[index])]
        remedy = f"Add a column 'item' to {known.source} with the names that {self.source} uses."
        if len(item_indices) != len(known.names):
            if unlikely_items := [names[index] for index in item_indices if not holds_responses(index)]:
                remedy += f" Or use --leave-out for {format_names(unlikely_items)}."
            self.diagnostics.errors.append(
                f"{known.source} has {format_count(len(known.names), 'item')} without names, and"
                f" {self.source} has {format_count(len(item_indices), 'column')} that could be items."
                f" {remedy}"
            )
            return {}
        headers = [names[index] for index in item_indices]
        numbers = [[int(digits) for digits in re.findall(r"\d+", header)] for header in headers]
        if len(set(map(_extract_template, headers))) == 1 and numbers != sorted(numbers):
            self.diagnostics.errors.append(
                f"{known.source} does not name its items, and the columns of {self.source} are not in the"
                f" order of their numbers, so the two cannot be paired. {remedy}"
            )
        self.diagnostics.warnings.append(
            f"{known.source} does not name its items, so its rows were paired in order with the columns"
            f" {headers[0]!r} to {headers[-1]!r} of {self.source}."
        )
        self._report_exclusions(
            [names[index] for index in indices if index not in item_indices], known.source
        )
        self.diagnostics.column_of_item |= zip(known.names, headers, strict=True)
        return dict(zip(item_indices, known.names, strict=True))

    def _report_exclusions(self, names: Sequence[str], list_source: str) -> None:
        """Record that ``names`` are excluded because the input ``list_source`` does not list them."""
        if names:
            self.diagnostics.facts.setdefault("left_out", []).extend(names)
            self.diagnostics.warnings.append(
                f"Left out of {self.source}, as not in {list_source}: {format_names(names)}."
            )


def _list_unmatched_item_errors(unmatched: ItemList, alternatives: ItemList, remedy: str) -> list[str]:
    """Report one input's ``unmatched`` items, together if many, else each with its closest match."""
    location = f"in {unmatched.source} but not in {alternatives.source}"
    if len(unmatched.names) > _MAX_SEPARATE_ERRORS:
        return [
            f"{len(unmatched.names):,} items are {location}: {format_names(unmatched.names)}. The names there"
            f" are {format_names(alternatives.names)}. Check that both files belong to one test, and spell"
            " the names identically."
        ]
    return [
        f"Item {item!r} is {location}.{format_suggestion(item, alternatives.names)} {remedy}"
        for item in unmatched.names
    ]


def _has_close_match(name: str, items: Sequence[str]) -> bool:
    """Test whether ``name`` is similar to any of ``items`` by difflib's ratio, ignoring case."""
    folded_items = [item.casefold() for item in items]
    return bool(difflib.get_close_matches(name.casefold(), folded_items, n=1, cutoff=_MIN_SIMILARITY))


def _has_same_template(name: str, items: Sequence[str]) -> bool:
    """Test whether ``name`` differs from any of ``items`` only in numbers, case and separators."""
    return _extract_template(name) in map(_extract_template, items)


def _extract_template(name: str) -> str:
    """Remove case and separators, and replace each number by 0: ``Item.7`` and ``item 12`` give ``item0``."""
    return re.sub(r"[\W_]", "", re.sub(r"\d+", "0", name.casefold()))

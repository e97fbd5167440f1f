"""The scoring rule of one item: which raw responses are correct, and which could be read in two ways.

A key's text is split only where a separator cannot be part of the answer, or where that is the documented
meaning: at a bar between whole answers, and between the labels of choices.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cutline.data.cells import canonicalize_answer, may_have_thousands_separator, parse_number
from cutline.data.headers import normalize_name

type ResponseSet = frozenset[str]
"""Raw responses, each in the form that `ItemKey.canonicalize_response` returns."""

ANY_CHOICE = frozenset({"any"})
"""The value of `ItemKey.choices` that accepts every response."""
_ANY_SEPARATOR = re.compile(r" or |[|;,/ ]+")
_LETTER_LIST = re.compile(r"[A-H](( or | OR | ?[;,/ ] ?)[A-H])+")
_DIGIT_ALTERNATIVES = re.compile(r"\d( or \d)+")
_ABSOLUTE_VALUE_TERM = re.compile(r"\w ?[-+*/=<>] ?\|[^|]+\||\|[^|]+\| ?[+*/=<>] ?\w")
_DATE_LIKE_KEY = re.compile(r"\d\d?[/-]\d\d?")
_SPREADSHEET_DATE = re.compile(
    r"\d\d?(-|\. ?)[^\W\d]{3,4}|[^\W\d]{3}-\d\d|\d{4}-\d\d-\d\d.*|\d\d?/\d\d?/\d{4}"
)
_MATCH_REMEDY = "In a column 'match' of the key, write exact if it is incorrect, or loose if it is correct"


@dataclass(frozen=True)
class ItemKey:
    """The scoring rule of one item.

    Parameters
    ----------
    correct_responses
        The responses that score 1. Empty for an item that is already scored.
    choices
        The valid responses; `ANY_CHOICE`; or None for an open item, which accepts any response except the
        conventional missing codes.
    match
        ``"exact"`` compares the text as typed, and never splits it. ``"loose"`` ignores case and number
        format. The default does so too, but reports the responses whose meaning that could change.
    spellings
        The correct responses as typed.
    split_cells
        The whole text of each cell of the key that was split into several responses.
    possible_parts
        The words of an unsplit cell such as ``red;blue``, which could be meant as alternatives.
    """

    correct_responses: ResponseSet
    choices: ResponseSet | None
    match: str = ""
    spellings: frozenset[str] = frozenset()
    split_cells: ResponseSet = frozenset()
    possible_parts: ResponseSet = frozenset()

    @classmethod
    def from_choices(cls, choices: Sequence[str], match: str) -> Self:
        """Create a rule that has no correct response yet.

        Parameters
        ----------
        choices
            The declared choices as typed, if any.
        match
            The declared comparison. It is exact by default if two choices would otherwise be equal.

        Returns
        -------
        ItemKey
            The rule, for `add_cell`.
        """
        canonical_choices = frozenset(map(canonicalize_answer, choices))
        if canonical_choices == ANY_CHOICE:
            return cls(frozenset(), ANY_CHOICE, match)
        has_equivalent_choices = len(canonical_choices) < len(set(choices))
        key = cls(frozenset(), None, match or ("exact" if has_equivalent_choices else ""))
        return replace(key, choices=frozenset(map(key.canonicalize_response, choices)) or None)

    def canonicalize_response(self, text: str) -> str:
        """Convert a response to the form in which it is compared.

        Parameters
        ----------
        text
            A response, or a part of the key.

        Returns
        -------
        str
            A string that is equal for the spellings that ``match`` treats as one.
        """
        return normalize_name(text) if self.match == "exact" else canonicalize_answer(text)

    def add_cell(self, cell: str, has_letter_keys: bool) -> Self:
        """Add the correct responses in one cell of the key.

        Parameters
        ----------
        cell
            The text of the cell.
        has_letter_keys
            Whether other keys are single letters, so that ``a/c`` lists choices and is not a quotient.

        Returns
        -------
        ItemKey
            The extended rule.
        """
        parts = [part.strip() for part in self._split_cell(cell, has_letter_keys)]
        key = replace(
            self,
            correct_responses=self.correct_responses | set(map(self.canonicalize_response, parts)),
            spellings=self.spellings | set(parts),
        )
        if len(parts) > 1:
            return replace(key, split_cells=key.split_cells | {self.canonicalize_response(cell)})
        if self.match != "exact" and re.fullmatch(r"[^;]+(;[^; ][^;]*)+|\S+(; \S+)+", cell):
            return replace(
                key, possible_parts=key.possible_parts | set(map(self.canonicalize_response, cell.split(";")))
            )
        return key

    def _split_cell(self, cell: str, has_letter_keys: bool) -> list[str]:
        """Split a cell into its alternatives. A declared choice is never split."""
        if self.choices and self.choices != ANY_CHOICE:
            for parts in ([cell], cell.split("|"), cell.split(";"), _ANY_SEPARATOR.split(cell)):
                if self.choices.issuperset(map(self.canonicalize_response, parts)):
                    return parts
        if self.match == "exact":
            return [cell]
        if _LETTER_LIST.fullmatch(cell.upper() if has_letter_keys else cell):
            return re.findall(r"\b\w\b", cell)
        if _DIGIT_ALTERNATIVES.fullmatch(cell):
            return cell.split(" or ")
        parts = cell.split("|")
        # In |x|, a || b and P(A|B), the bar does not stand between whole answers.
        is_list = all(part.strip() and _has_balanced_brackets(part) for part in parts)
        return parts if is_list and not _ABSOLUTE_VALUE_TERM.search(cell) else [cell]

    def explain_ambiguity(self, label: str, is_key_answered: bool) -> str:
        """Describe how a response could be either correct or incorrect.

        Parameters
        ----------
        label
            The response as typed.
        is_key_answered
            Whether any response to this item equals a correct one, which rules out ``possible_parts``.

        Returns
        -------
        str
            The predicate of an error message, with the remedy; empty if the response has one meaning.
        """
        response = self.canonicalize_response(label)
        if response in self.correct_responses:
            if label == "NA":
                return (
                    "could be the correct response or R's blank. Spell it as the key does, or empty the cell"
                )
            return "" if self.match else self._explain_loose_match(normalize_name(label), response)
        if response in self.split_cells:
            return (
                "is the whole text of the key, which was read as several correct responses. If it is one"
                " response, write exact in a column 'match' of the key; otherwise give each its own row"
            )
        if not (is_key_answered or self.match) and (reason := self._explain_altered_key(label)):
            return reason
        if response in self.possible_parts and not is_key_answered:
            return (
                "is the part of a key before or after a semicolon. If each part is correct, separate them"
                " with |; if the key is one response, write exact in a column 'match' of the key"
            )
        if not (self.match or self.choices) and response.removesuffix(".") in self.correct_responses:
            return (
                "is the key followed by a full stop. If it is correct, add it to the key; otherwise write"
                " loose in a column 'match' of the key"
            )
        if may_have_thousands_separator(label) and re.sub("[.,]", "", label) in self.correct_responses:
            return "is correct if it has a thousands separator, and incorrect if it has decimals. Retype it"
        return ""

    def _explain_altered_key(self, label: str) -> str:
        """Report a response that could be the key, as a platform or a spreadsheet rewrites it."""
        for spelling in sorted(self.spellings):
            if ";" in spelling and "," in label and _sort_parts(spelling) == _sort_parts(label):
                return (
                    f"is the key {spelling!r} with commas. If it is a multiple selection, write the key with"
                    " commas too; if it is incorrect, write exact in a column 'match' of the key"
                )
            if _DATE_LIKE_KEY.fullmatch(spelling) and _SPREADSHEET_DATE.fullmatch(label):
                return (
                    f"is a date, into which a spreadsheet converts a response such as the key {spelling!r}."
                    " Use the file as it was exported, or import its columns as text"
                )
        return ""

    def _explain_loose_match(self, text: str, response: str) -> str:
        """Report a response that equals its key only without leading zeros, or without significant case."""
        spellings = [spelling for spelling in self.spellings if canonicalize_answer(spelling) == response]
        if text in spellings or not spellings:
            return ""
        spelling = min(spellings)
        if parse_number(response) is not None:
            if re.fullmatch(r"0\d{2,}", spelling):
                return f"differs from the key {spelling!r} in its leading zeros. {_MATCH_REMEDY}"
        elif _has_significant_case(spelling, text):
            return f"differs from the key {spelling!r} only in letter case. {_MATCH_REMEDY}"
        return ""


def _sort_parts(text: str) -> list[str]:
    """Split ``text`` at commas and semicolons, and sort the canonical parts."""
    return sorted(map(canonicalize_answer, re.split("[,;]", text)))


def _has_balanced_brackets(text: str) -> bool:
    """Test whether ``text`` closes as many brackets as it opens."""
    return sum(map(text.count, "([{")) == sum(map(text.count, ")]}"))


def _has_significant_case(spelling: str, text: str) -> bool:
    """Test for symbols such as Co and CO, or mW and MW. A response in lower case is only typed casually."""
    if text.islower() or text.lower() == "no":
        return False
    is_symbol = sum(map(str.isalpha, spelling)) == 2 or re.search("[a-z][A-Z]", spelling)
    return bool(is_symbol) and re.findall("[A-Z]", spelling) != re.findall("[A-Z]", text)

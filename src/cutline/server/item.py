"""An item of the content file, and the score of a response to it.

A response is always one string: a letter, letters joined by commas, or the text as it was typed.
"""

import math
import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from cutline.data.diagnostics import format_count
from cutline.data.serialization import SavedRecord
from cutline.server.key_notation import isolate_answers, parse_key
from cutline.server.numeric_entry import EntryQuery, parse_entry, parse_interval
from cutline.server.text_matching import matches_wildcards, normalize_text

# A `type` statement would add a named component to the OpenAPI schema.
ItemType = Literal["choice", "multiple-response", "numeric", "text"]
SelectionRule = Literal["plus-minus", "all-or-nothing", "weights"]


def _omit_default(default: Any) -> Any:
    """Declare a field that the JSON omits at its default, so that it changes no existing edition's id."""
    return Field(default=default, exclude_if=lambda value: value == default)


def split_letters(text: str) -> list[str]:
    """Return the distinct characters of a selection ``text`` in order, without separators."""
    return sorted(set(re.sub(r"[\s,;]", "", text)))


class Item(SavedRecord):
    """An item of any type.

    Attributes
    ----------
    question
        The stem.
    options
        Each option's text, by upper-case letter in alphabetical order. Empty if the response is typed.
    key
        The key in the canonical form of `key_notation`, such as ``B``, ``A,C`` or ``{"7" = 2, "8" = 1}``.
    pretest
        Whether the item is unscored and absent from the bank.
    testlet
        The name of a pretest item's passage, or empty. The bank assigns scored items to testlets.
    type
        The kind of response.
    max_score
        The score of a fully correct response.
    scoring
        The rule of a multiple-response item whose key has no weights.
    tolerance
        The tolerance of a numeric key: absolute, or a percentage. Empty for 0.
    units, point_groups_digits
        How a numeric entry is read, as in `parse_entry`. The latter follows from the content's language.
    case_sensitive, ignore_accents
        How a text is compared, as in `normalize_text`.
    wildcards
        Whether ``*`` in an answer of a text key matches any text.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    question: Annotated[str, Field(min_length=1)]
    options: dict[str, str]
    key: str
    pretest: bool = False
    testlet: str = ""
    type: ItemType = _omit_default("choice")
    max_score: int = _omit_default(1)
    scoring: Literal["plus-minus", "all-or-nothing"] = _omit_default("plus-minus")
    tolerance: str = _omit_default("")
    units: dict[str, str] = _omit_default({})
    point_groups_digits: bool = _omit_default(False)
    case_sensitive: bool = _omit_default(False)
    ignore_accents: bool = _omit_default(False)
    wildcards: bool = _omit_default(False)

    @property
    def answer_scores(self) -> dict[str, int]:
        """The score of each answer of the key, in order of precedence. Not for a multiple-response item."""
        value = parse_key(self.key)
        if isinstance(value, dict):
            return value
        return dict.fromkeys([value] if isinstance(value, str) else value, self.max_score)

    @property
    def selection_rule(self) -> SelectionRule | None:
        """The rule that scores a multiple-response item; None for any other type."""
        if self.type != "multiple-response":
            return None
        return "weights" if isinstance(parse_key(self.key), dict) else self.scoring

    @property
    def option_weights(self) -> dict[str, Fraction]:
        """The points that each option of a multiple-response item adds when it is selected."""
        value = parse_key(self.key)
        if isinstance(value, dict):
            return {letter: Fraction(value.get(letter, 0)) for letter in self.options}
        return {letter: Fraction(1 if letter in value else -1) for letter in self.options}

    @property
    def keyed_options(self) -> list[str]:
        """The letters of the options that earn credit."""
        numbers = self.option_weights if self.selection_rule else self.answer_scores
        return [letter for letter in self.options if numbers.get(letter, 0) > 0]

    def score_response(self, choice: str | None) -> int:
        """Score a response.

        Parameters
        ----------
        choice
            A stored response, or None for a skipped or unanswered question.

        Returns
        -------
        int
            A score from 0 to ``max_score``. Of the key's answers, the first that matches determines it.
        """
        if choice is None:
            return 0
        if self.type == "choice":
            return self.max_score if choice == self.key else self.answer_scores.get(choice, 0)
        if self.type == "multiple-response":
            return self._score_selection(split_letters(choice))
        matches = self._matches_number if self.type == "numeric" else self._matches_text
        return next((score for answer, score in self.answer_scores.items() if matches(choice, answer)), 0)

    def find_query(self, choice: str | None) -> EntryQuery | None:
        """Return why the numeric entry ``choice`` cannot be scored, or None for any other response."""
        if self.type != "numeric" or choice is None:
            return None
        value = parse_entry(choice, self.point_groups_digits, self.units)
        return value if isinstance(value, EntryQuery) else None

    def covers_answer(self, answer: str, other_answer: str) -> bool:
        """Test whether ``answer`` matches every response that ``other_answer`` matches."""
        if self.type == "numeric":
            outer, inner = (parse_interval(text, self.tolerance) for text in (answer, other_answer))
            return outer.lower <= inner.lower and inner.upper <= outer.upper
        return self._matches_text(other_answer, answer) if self.type == "text" else answer == other_answer

    def describe_key(self) -> str:
        """Return the key in words, with the settings that affect its scores, for an HTML page."""
        if self.selection_rule:
            return f"{self.key}; {self.selection_rule}; {format_count(self.max_score, 'point')}"
        answers = []
        for answer, score in self.answer_scores.items():
            text = isolate_answers(f'"{answer}"') if self.type == "text" else answer
            answers.append(
                f"{text} ({format_count(score, 'point')})" if self.max_score > 1 or not score else text
            )
        settings = {
            f"tolerance {self.tolerance}": self.tolerance,
            "units " + " = ".join(f"{number} {unit}" for unit, number in self.units.items()): self.units,
            "case-sensitive": self.case_sensitive,
            "accents ignored": self.ignore_accents,
            "* is any text": self.wildcards,
        }
        return "; ".join([" or ".join(answers), *(text for text, is_set in settings.items() if is_set)])

    def _score_selection(self, letters: list[str]) -> int:
        """Scale the selected options' points to ``max_score``, rounding down."""
        weights = self.option_weights
        points = sum(weights.get(letter, Fraction(0)) for letter in letters)
        share = Fraction(points) / sum(weight for weight in weights.values() if weight > 0)
        if self.scoring == "all-or-nothing":
            return self.max_score if share == 1 else 0
        if self.selection_rule == "plus-minus" and len(letters) == len(weights):
            return 0
        return max(math.floor(share * self.max_score), 0)

    def _matches_number(self, choice: str, answer: str) -> bool:
        """Test whether the entry ``choice`` is in the interval of ``answer``."""
        value = parse_entry(choice, self.point_groups_digits, self.units)
        lower, upper = parse_interval(answer, self.tolerance)
        return isinstance(value, Fraction) and lower <= value <= upper

    def _matches_text(self, choice: str, answer: str) -> bool:
        """Compare ``choice`` with ``answer`` after normalization."""
        text, pattern = (
            normalize_text(value, self.case_sensitive, self.ignore_accents) for value in (choice, answer)
        )
        return matches_wildcards(text, pattern) if self.wildcards else text == pattern

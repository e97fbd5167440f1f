"""Decide what each response value means: correct, incorrect, a kind of nonresponse, or undeclared."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from cutline.data.answer_key import AnswerKey
from cutline.data.cells import (
    BLANK_VALUES,
    CategoricalColumn,
    canonicalize_cell,
    parse_number,
)
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import match_names
from cutline.data.interpretation.cell_values import (
    CORRECT,
    INCORRECT,
    MISSING_CODE_OPTIONS,
    MISSING_CODE_PATTERN,
    NOT_ADMINISTERED,
    NOT_REACHED,
    OMITTED,
    PARTIAL,
    UNDECLARED,
    UNSCORED,
    CellValue,
    ScoredColumn,
    is_conventional_missing_code,
)
from cutline.data.item_key import ANY_CHOICE, ItemKey
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading, split_list_option
from cutline.data.responses import MISSING
from cutline.errors import InputError, format_names

_MAX_RESPONSE_LABELS = 30
_BINARY_MARKS = frozendict({"0": 0.0, "1": 1.0, "": None})
"""The usual values, which a lookup finds faster than `parse_number` does."""
_EXPORTED_BLANKS = ("", "NA", "N/A", "NaN", "<NA>", "#NULL!", ".")
"""Blanks exactly as programs write them. Other spellings, such as Na or null, can be responses."""
_MEANING_OF_SPSS_LABEL = {
    **dict.fromkeys(("correct", "right", "full credit", "1"), CORRECT),
    **dict.fromkeys(("incorrect", "not correct", "wrong", "no credit", "0"), INCORRECT),
}
_PLACEHOLDER_KEY = ItemKey(frozenset({""}), ANY_CHOICE)
"""Accepts every response to an item that the key lacks, so that only the missing key is reported."""


class ResponseScorer:
    """The rules that map response values to meanings. `ScoreScaler` then scores the numbers.

    Parameters
    ----------
    reading
        The declared codes, and how each kind of nonresponse is scored.
    key
        The answer key for raw responses, if any.
    highest_mark
        The highest number that another input or an option allows as a score.

    Attributes
    ----------
    key
        As above.
    score_of_meaning
        The item score, or `MISSING`, of each meaning.

    Raises
    ------
    InputError
        If a code is declared with two meanings, or a nonresponse code is an item's key.
    """

    valid_values: ClassVar[str] = "1, 0 or blank"
    """What a cell can be without a key or a declaration, for messages."""

    def __init__(self, reading: Reading, key: AnswerKey | None, highest_mark: float = 1) -> None:
        self.key = key
        self._highest_mark = highest_mark
        self.score_of_meaning = {CORRECT: 1, INCORRECT: 0, UNSCORED: MISSING, UNDECLARED: MISSING}
        if reading.partial_as != "partial":
            self.score_of_meaning[PARTIAL] = int(reading.partial_as == "right")
        self._nonresponse_codes: dict[str, str] = {}
        for meaning, codes, treatment in (
            (NOT_ADMINISTERED, reading.not_given, reading.not_given_as),
            (OMITTED, reading.omitted, reading.omitted_as),
            (NOT_REACHED, reading.not_reached, reading.not_reached_as),
        ):
            self.score_of_meaning[meaning] = 0 if treatment == "wrong" else MISSING
            _declare_codes(self._nonresponse_codes, split_list_option(codes), meaning)

        # The codes of items that are already scored. With a key, --omitted 0 overrides the default for 0.
        self._prescored_codes = dict(self._nonresponse_codes)
        self._uses_default_codes = not split_list_option(reading.right)
        is_fallback = self._uses_default_codes and key is not None
        _declare_codes(self._prescored_codes, split_list_option(reading.right) or ["1"], CORRECT, is_fallback)
        _declare_codes(
            self._prescored_codes, split_list_option(reading.wrong) or ["0"], INCORRECT, is_fallback
        )

        for item, item_key in key.items.items() if key else ():
            if conflicts := item_key.correct_responses & self._nonresponse_codes.keys():
                code = min(conflicts)
                raise InputError(
                    f"{code!r} is the key of item {item!r}, so it cannot mean"
                    f" {self._nonresponse_codes[code]}. Correct the key or the option."
                )

    @property
    def ignores_blanks(self) -> bool:
        """Whether an empty cell is scored as `MISSING`, as opposed to incorrect."""
        return self.score_of_meaning[self._blank_meaning] == MISSING

    @property
    def scores_one_as_correct(self) -> bool:
        """Whether the value 1 is correct in an item that is already scored."""
        return self._prescored_codes.get("1") == CORRECT

    @property
    def _blank_meaning(self) -> str:
        """The meaning of an empty cell."""
        return self._nonresponse_codes.get("", NOT_ADMINISTERED)

    @cached_property
    def _closed_keys(self) -> list[ItemKey]:
        """One item key for each distinct finite set of choices."""
        key_of_choices = {key.choices: key for key in self.key.items.values()} if self.key else {}
        return [key for choices, key in key_of_choices.items() if choices not in (None, ANY_CHOICE)]

    def match_keys(self, items: Sequence[str], diagnostics: Diagnostics) -> list[ItemKey | None]:
        """Look up the key of each item.

        Parameters
        ----------
        items
            Item names.
        diagnostics
            Receives an error if the answer key lacks any of them.

        Returns
        -------
        list of ItemKey or None
            One key per item; all None if there is no answer key.
        """
        if self.key is None:
            return [None] * len(items)
        matches = match_names(items, list(self.key.items))
        if unmatched_items := [item for item, match in zip(items, matches, strict=True) if match is None]:
            diagnostics.errors.append(
                f"{self.key.source} has no key for {format_names(unmatched_items)}. Add a row for each, with"
                " a blank key if the item is already scored 1 and 0."
            )
        return [self.key.items[match] if match else _PLACEHOLDER_KEY for match in matches]

    def score_column(
        self, table: RawTable, column: int, cells: CategoricalColumn, keys: Sequence[ItemKey | None]
    ) -> ScoredColumn:
        """Interpret each label of a response column.

        Parameters
        ----------
        table
            Supplies SPSS's value labels and declared missing values.
        column
            The index of the column in ``table``.
        cells
            The content of the column.
        keys
            The item key that applies to each of ``cells.labels``, or None where there is no answer key.

        Returns
        -------
        ScoredColumn
            The meanings and scores. Undeclared and ambiguous values are marked, not raised.
        """
        values = []
        # A response that equals a key's whole text shows that its semicolons are not separators.
        answered_keys = {
            id(key)
            for label, key in zip(cells.labels, keys, strict=True)
            if key is not None and key.canonicalize_response(label) in key.correct_responses
        }
        for label, cell_count, key in zip(cells.labels, cells.counts, keys, strict=True):
            value = canonicalize_cell(label)
            meaning, ambiguity = self._classify_label(label, key), ""
            is_spss_missing = (
                value in table.declared_missing.get(column, ()) and value not in self._nonresponse_codes
            )
            if key is not None and key.correct_responses:
                ambiguity = _explain_raw_ambiguity(label, meaning, key, id(key) in answered_keys)
            elif meaning in (CORRECT, INCORRECT):
                if self._uses_default_codes:
                    spss_label = table.value_labels.get(column, {}).get(value, "")
                    ambiguity = _explain_label_conflict(table, meaning, spss_label, is_spss_missing)
                is_spss_missing = False  # --right and --wrong override SPSS's declaration.
            if ambiguity or is_spss_missing:
                meaning = UNDECLARED
            score = self.score_of_meaning[meaning]
            mark = None if ambiguity or is_spss_missing else self._parse_mark(value, key)
            values.append(CellValue(label, cell_count, meaning, score, ambiguity, mark))
        return ScoredColumn(column, cells, values)

    def find_foreign_labels(self, cells: CategoricalColumn) -> list[int]:
        """Find the labels that suggest that a column does not hold responses.

        Parameters
        ----------
        cells
            The content of a column.

        Returns
        -------
        list of int
            The indices of the labels that are not a score, a blank, a declared code, a conventional missing
            code, or among any item's finite choices.
        """
        return [
            index
            for index, label in enumerate(cells.labels)
            if all(self._classify_label(label, key) == UNDECLARED for key in (None, *self._closed_keys))
            and not is_conventional_missing_code(label)
            and not (self._highest_mark > 1 and 0 < (parse_number(label) or 0) <= self._highest_mark)
        ]

    def could_be_responses(self, cells: CategoricalColumn) -> bool:
        """Test whether a column could hold an item's responses, allowing for some typing errors.

        Parameters
        ----------
        cells
            The content of a column.

        Returns
        -------
        bool
            True if it has at most 30 labels, and less than 10% of its non-blank cells have a foreign label.
        """
        if len(cells.labels) > _MAX_RESPONSE_LABELS:
            return False
        nonblank_count = sum(
            count
            for label, count in zip(cells.labels, cells.counts, strict=True)
            if canonicalize_cell(label) not in BLANK_VALUES
        )
        foreign_count = sum(cells.counts[index] for index in self.find_foreign_labels(cells))
        return 10 * foreign_count < nonblank_count

    def _parse_mark(self, value: str, key: ItemKey | None) -> float | None:
        """Return the number in a canonical value, unless a key or an option gives the value its meaning."""
        has_key = key is not None and key.correct_responses
        if has_key or not self._uses_default_codes or value in self._nonresponse_codes:
            return None
        return _BINARY_MARKS[value] if value in _BINARY_MARKS else parse_number(value)

    def _classify_label(self, label: str, key: ItemKey | None) -> str:
        """Return the meaning of ``label`` in an item with ``key``, without regard to SPSS metadata."""
        value = canonicalize_cell(label)
        if key is None or not key.correct_responses:
            return self._prescored_codes.get(value) or self._classify_other_value(value)
        response = key.canonicalize_response(label)
        if response and response in key.correct_responses:
            return CORRECT
        if value in self._nonresponse_codes:
            return self._nonresponse_codes[value]
        if value in BLANK_VALUES and not _could_be_raw_response(label, key):
            return self._blank_meaning
        if key.choices is None:
            return UNDECLARED if MISSING_CODE_PATTERN.fullmatch(value) else INCORRECT
        return INCORRECT if key.choices == ANY_CHOICE or response in key.choices else UNDECLARED

    def _classify_other_value(self, value: str) -> str:
        """Return the meaning of a canonical value that is not a declared code, in an item without a key."""
        if value in BLANK_VALUES:
            return self._blank_meaning
        is_fraction = 0 < (parse_number(value) or 0) < 1
        return PARTIAL if PARTIAL in self.score_of_meaning and is_fraction else UNDECLARED


def _declare_codes(
    meaning_of_code: dict[str, str], codes: list[str], meaning: str, is_fallback: bool = False
) -> None:
    """Add ``codes`` to ``meaning_of_code``. An existing meaning prevails if ``is_fallback``, else raises."""
    for code in codes:
        value = "" if canonicalize_cell(code) == "blank" else canonicalize_cell(code)
        existing_meaning = meaning_of_code.setdefault(value, meaning)
        if existing_meaning != meaning and not is_fallback:
            raise InputError(
                f"The code {code!r} cannot mean both {existing_meaning} and {meaning}. Choose one."
            )


def _could_be_raw_response(label: str, key: ItemKey) -> bool:
    """Test whether a spelling of a blank, such as Na or null, could be a response to this item."""
    if label in _EXPORTED_BLANKS:
        return False
    has_text_key = any(parse_number(response) is None for response in key.correct_responses)
    if has_text_key and key.choices in (None, ANY_CHOICE):
        return True
    return label == "Na" or canonicalize_cell(label) in (key.choices or ())


def _explain_raw_ambiguity(label: str, meaning: str, key: ItemKey, is_key_answered: bool) -> str:
    """Describe the second meaning that a raw response could have; return an empty string if it has none."""
    if meaning not in (CORRECT, INCORRECT, UNDECLARED):
        return ""
    if ambiguity := key.explain_ambiguity(label, is_key_answered):
        return ambiguity
    is_blank_spelling = canonicalize_cell(label) in BLANK_VALUES and label != "Na"
    if meaning == INCORRECT and key.choices is None and is_blank_spelling:
        return (
            f"could be an incorrect response or a blank. Declare it with {MISSING_CODE_OPTIONS}, or write"
            " 'any' as the item's choices"
        )
    return ""


def _explain_label_conflict(table: RawTable, meaning: str, spss_label: str, is_spss_missing: bool) -> str:
    """Describe how a file's metadata contradicts the default ``meaning`` of 0 or 1; empty if it does not."""
    if not is_spss_missing and _MEANING_OF_SPSS_LABEL.get(canonicalize_cell(spss_label), meaning) == meaning:
        return ""
    score_name = "correct" if meaning == CORRECT else "incorrect"
    metadata = "declares it missing" if is_spss_missing else f"labels it {spss_label!r}"
    return (
        f"would be scored as {score_name}, but {table.facts['format']} {metadata}. Declare the codes with"
        " --right and --wrong"
    )

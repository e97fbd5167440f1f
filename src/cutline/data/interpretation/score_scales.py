"""Map the numbers in each item's cells to ordered scores from 0 to the item's maximum.

An item's *marks* are the numbers that a file writes for its scores: ``(0, 1, 2)`` if the cells are the scores
themselves, ``(0, 0.5, 1)`` for fractions, or ``(1, 2, 3, 4)`` for ratings. They are inferred from a pilot
file, and stored in its bank, so that a later file is read with the same categories.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from cutline.data import limits
from cutline.data.cells import format_cell
from cutline.data.diagnostics import Diagnostics
from cutline.data.interpretation.cell_values import (
    CORRECT,
    INCORRECT,
    MISSING_CODE_OPTIONS,
    PARTIAL,
    UNDECLARED,
    CellValue,
    is_conventional_missing_code,
)
from cutline.data.interpretation.pilot_marks import match_pilot_marks
from cutline.data.marks import (
    DICHOTOMOUS_MARKS,
    Marks,
    find_score,
    format_marks,
    list_whole_marks,
    merge_rounded_marks,
    rescale_marks,
)
from cutline.data.read_options import Reading
from cutline.data.responses import MAX_ITEM_SCORE, MISSING
from cutline.data.score_bounds import ScoreBounds
from cutline.errors import format_names

MAX_INFERRED_SCORE = 10
"""A higher number is a score only if ``--max-score`` or a bank allows it."""
_MIN_CODE_LIKE_SCORE = 6
"""Surveys code nonresponse as 6 to 9, so from here on a score must adjoin a lower one."""
_MIN_POLYTOMOUS_SHARE = 0.01


class ScaledItem(NamedTuple):
    """The categories of one item.

    Attributes
    ----------
    marks
        The number that denotes each score.
    values
        The interpretation of each label, with its score.
    """

    marks: Marks
    values: list[CellValue]


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreScaler:
    """The rules that map numbers to item scores.

    Parameters
    ----------
    source
        The name of the response table in messages.
    reading
        Supplies ``partial_as``.
    min_scores, max_scores
        The values of ``--min-score`` and ``--max-score``.
    known_marks
        The marks of the items whose categories another input defines.
    is_served
        Whether the table is the server's export, whose cells are scores whatever marks the pilot had.
    knows_only_maxima
        Whether ``known_marks`` come from a Q-matrix, which counts an item's categories but has no marks.
    """

    source: str
    reading: Reading
    min_scores: ScoreBounds
    max_scores: ScoreBounds
    known_marks: Mapping[str, Marks] = field(default_factory=dict)
    is_served: bool = False
    knows_only_maxima: bool = False

    @classmethod
    def from_reading(cls, source: str, reading: Reading, known_marks: Mapping[str, Marks]) -> Self:
        """Parse the options that bound the scores.

        Parameters
        ----------
        source, reading, known_marks
            As in `ScoreScaler`.

        Returns
        -------
        ScoreScaler
            The rules for one table.
        """
        return cls(
            source=source,
            reading=reading,
            min_scores=ScoreBounds.parse_option(reading.min_score, "--min-score"),
            max_scores=ScoreBounds.parse_option(reading.max_score, "--max-score"),
            known_marks=known_marks,
        )

    @property
    def highest_mark(self) -> float:
        """The highest number that another input or ``--max-score`` allows as a score; at least 1."""
        return max(1, self.max_scores.default or 1, *(marks[-1] for marks in self.known_marks.values()))

    def is_binary(self, values: Iterable[CellValue]) -> bool:
        """Test whether every item is scored 0 and 1 as written, so that no label needs another score.

        Parameters
        ----------
        values
            The labels of all items, as `ResponseScorer` interprets them.

        Returns
        -------
        bool
            False if there is another number, or if an option or another input defines other marks.
        """
        if self.min_scores.is_set or self.max_scores.is_set:
            return False
        has_binary_marks = all(marks == DICHOTOMOUS_MARKS for marks in self.known_marks.values())
        return has_binary_marks and all(
            value.mark in (None, 0, 1) and not value.full_marks for value in values
        )

    def scale_items(
        self, items: Sequence[str], values_by_item: Sequence[list[CellValue]], diagnostics: Diagnostics
    ) -> list[ScaledItem]:
        """Determine the marks of every item, and score its labels.

        Parameters
        ----------
        items
            The item names.
        values_by_item
            For each item, its labels as `ResponseScorer` interprets them.
        diagnostics
            Receives an error if the scores could start at 1, or an option names an unknown item.

        Returns
        -------
        list of ScaledItem
            One for each item. A number that is not one of its marks is undeclared.

        Raises
        ------
        InputError
            If an item has more distinct marks than scores can denote.
        """
        if self.is_binary(value for values in values_by_item for value in values):
            return [ScaledItem(DICHOTOMOUS_MARKS, values) for values in values_by_item]
        if self.knows_only_maxima:
            known_marks = match_pilot_marks(self.known_marks, dict(zip(items, values_by_item, strict=True)))
            scaler = replace(self, known_marks=known_marks, knows_only_maxima=False)
            return scaler.scale_items(items, values_by_item, diagnostics)
        min_scores = self.min_scores.list_item_bounds(items, self.source, diagnostics)
        max_scores = self.max_scores.list_item_bounds(items, self.source, diagnostics)
        allows_high_scores = self.is_served or self.min_scores.is_set or _has_high_scores(values_by_item)
        scaled_items, unanchored_items, weighted_items = [], {}, set()
        for item, values, lowest, highest in zip(items, values_by_item, min_scores, max_scores, strict=True):
            if any(value.full_marks for value in values):
                scaled_items.append(self._scale_exported_item(item, values))
                weighted_items |= {item} if item not in self.known_marks else set()
                continue
            if self.is_served:
                lowest = 0
            marks = self._get_polytomous_marks(item, lowest)
            if marks is None:
                marks = self._infer_marks(item, values, lowest or 0, highest, allows_high_scores)
                if lowest is None and marks[-1] > 1:
                    unanchored_items[item] = any(value.mark == 0 for value in values)
            scaled_items.append(self._score_values(item, values, marks))
        self._report_missing_zeros(unanchored_items, diagnostics)
        if any(len(scaled.marks) > 2 for scaled in scaled_items):
            return scaled_items
        # Beside partial credit, an exported question keeps its weight. Otherwise each counts once.
        return [
            scaled._replace(marks=DICHOTOMOUS_MARKS) if item in weighted_items else scaled
            for item, scaled in zip(items, scaled_items, strict=True)
        ]

    def _get_polytomous_marks(self, item: str, lowest: int | None) -> Marks | None:
        """Return the known marks of ``item``, starting at ``lowest``; None if they are unknown or 0 and 1."""
        marks = self.known_marks.get(item, DICHOTOMOUS_MARKS)
        if marks == DICHOTOMOUS_MARKS:
            return None
        if self.is_served:
            return list_whole_marks(0, len(marks) - 1)
        return marks if lowest is None else tuple(mark - marks[0] + lowest for mark in marks)

    def _infer_marks(
        self, item: str, values: list[CellValue], lowest: int, highest: int | None, allows_high_scores: bool
    ) -> Marks:
        """Return every whole number up to the top mark, or the observed marks if any is fractional."""
        numbers = sorted({value.mark for value in values if value.mark is not None and value.mark >= lowest})
        is_declared = self.max_scores.names_item(item)
        if item in self.known_marks and self.reading.partial_as == "partial":
            return list_whole_marks(lowest, lowest + 1)
        if highest is not None and (is_declared or item in self.known_marks):
            accepted = [number for number in numbers if number <= highest]
            accepted += [highest] if is_declared else []
        elif highest is not None:
            accepted = _drop_isolated_codes([number for number in numbers if number <= highest])
        elif self.is_served:
            accepted = [number for number in numbers if number <= MAX_ITEM_SCORE]
        elif allows_high_scores and item not in self.known_marks:
            accepted = _select_plausible_marks(numbers, lowest)
        else:
            accepted = [number for number in numbers if number <= lowest + 1]
        top_mark = max([lowest + 1, *accepted])
        if all(float(number).is_integer() for number in accepted):
            return list_whole_marks(lowest, int(top_mark))
        return self._list_distinct_marks(item, [lowest, *accepted, top_mark])

    def _list_distinct_marks(self, item: str, numbers: list[float]) -> Marks:
        """Sort ``numbers``, without repeats and rounded copies, and check their count."""
        marks = sorted(set(map(float, numbers)))
        if self.reading.partial_as != "partial":
            return marks[0], marks[-1]
        limits.require_within_limit(
            f"{self.source}, item {item!r},",
            len(marks) - 2,
            MAX_ITEM_SCORE - 1,
            "distinct partial marks",
            "Pass --partial-as wrong or right, or use --leave-out.",
        )
        return merge_rounded_marks(marks)

    def _score_values(self, item: str, values: list[CellValue], marks: Marks) -> ScaledItem:
        """Score the labels of a table that is not a platform's export."""
        is_known = len(self.known_marks.get(item, ())) > 2
        categories = marks if is_known or self.reading.partial_as == "partial" else (marks[0], marks[-1])
        scored_values = []
        for value in values:
            if value.mark is None:
                is_correct = value.meaning == CORRECT
                scored_values.append(value._replace(score=len(categories) - 1) if is_correct else value)
                continue
            score = find_score(value.mark, categories, self.reading.partial_as)
            if score is not None:
                scored_values.append(_assign_score(value, score, value.mark, categories))
            else:
                explanation = self._explain_invalid_mark(item, value, marks)
                scored_values.append(value._replace(meaning=UNDECLARED, score=MISSING, ambiguity=explanation))
        is_dichotomized = categories != marks or (not is_known and self.reading.partial_as != "partial")
        return ScaledItem(DICHOTOMOUS_MARKS if is_dichotomized else marks, scored_values)

    def _scale_exported_item(self, item: str, values: list[CellValue]) -> ScaledItem:
        """Score marks by their fraction of full marks. A penalty is 0, and a bonus is full marks."""
        credits = {
            index: min(max(value.mark / value.full_marks, 0), 1)
            for index, value in enumerate(values)
            if value.mark is not None and value.full_marks
        }
        marks = self.known_marks.get(item)
        if marks is None:
            full_marks = {value.full_marks for value in values if value.full_marks}
            top_mark = full_marks.pop() if len(full_marks) == 1 else 1
            numbers = [round(credit * top_mark, 9) for credit in credits.values()]
            marks = self._list_distinct_marks(item, [0, *numbers, top_mark])
        categories = rescale_marks(marks)
        scored_values = list(values)
        for index, credit in credits.items():
            value = values[index]
            score = find_score(credit, categories, self.reading.partial_as)
            if score is None:
                explanation = _explain_new_mark(rescale_marks(marks, value.full_marks))
                scored_values[index] = value._replace(meaning=UNDECLARED, ambiguity=explanation)
            else:
                scored_values[index] = _assign_score(value, score, credit, categories)
        return ScaledItem(marks, scored_values)

    def _explain_invalid_mark(self, item: str, value: CellValue, marks: Marks) -> str:
        """Explain a number that is not among ``marks``; empty where the default explanation applies."""
        number = value.mark or 0
        if marks[0] < number < marks[-1]:
            return _explain_new_mark(marks)
        if marks == DICHOTOMOUS_MARKS:
            return ""
        remedy = f"If it denotes no response, declare it with {MISSING_CODE_OPTIONS}"
        if item not in self.known_marks:
            option = "--min-score" if number < marks[0] else "--max-score"
            return (
                f"is outside the item's other scores. {remedy}. If it is a score, pass {option}"
                f" ITEM={format_cell(number)}; otherwise correct it"
            )
        if not is_conventional_missing_code(value.label):
            remedy += ". If the scores start at another number, pass it as --min-score"
        return f"is not among the item's scores ({format_marks(marks)}). Correct it. {remedy}"

    def _report_missing_zeros(self, has_zero_by_item: dict[str, bool], diagnostics: Diagnostics) -> None:
        """Refuse inferred scores above 1 if none of their items has a 0, and warn if only some lack it."""
        items = [item for item, has_zero in has_zero_by_item.items() if not has_zero]
        if not items:
            return
        if 2 * len(items) <= len(has_zero_by_item):
            diagnostics.warnings.append(
                f"{self.source} has no score of 0 on {format_names(items)}. If they are coded from 1, pass"
                " --min-score ITEM=1; if they are not items, use --leave-out."
            )
            return
        diagnostics.errors.append(
            f"{self.source}: the responses to {format_names(items)} are never 0, so they may not be scores."
            " If they are the numbers of options, pass a --key. If they are ratings coded from 1, pass"
            " --min-score 1; if they are coded 1/2 and 2 is correct, --right 2 --wrong 1. If they are scores"
            " and nobody scored 0, pass --min-score 0."
        )


def _has_high_scores(values_by_item: Sequence[list[CellValue]]) -> bool:
    """Test whether numbers above 1 are too frequent to be typing errors: two cells, and 1% of an item's."""
    cell_counts: Counter[bool] = Counter()
    has_frequent_scores = False
    for values in values_by_item:
        numbers = {value.mark for value in values if value.mark is not None and value.mark >= 0}
        if max(numbers, default=0) <= 1:
            continue
        high_marks = {mark for mark in _select_plausible_marks(sorted(numbers), 0) if mark > 1}
        item_counts: Counter[bool] = Counter()
        for value in values:
            item_counts[value.mark in high_marks] += value.cell_count if value.mark is not None else 0
        has_frequent_scores |= item_counts[True] >= _MIN_POLYTOMOUS_SHARE * item_counts.total()
        cell_counts += item_counts
    return has_frequent_scores and cell_counts[True] > 1


def _select_plausible_marks(numbers: list[float], lowest: int) -> list[float]:
    """Return the ascending ``numbers`` below the first gap, without a final 8 or 9."""
    accepted: list[float] = []
    for number in numbers:
        max_step = 1 if number >= _MIN_CODE_LIKE_SCORE else 2
        if number > MAX_INFERRED_SCORE or number - max([lowest + 1, *accepted[-1:]]) > max_step:
            break
        accepted.append(number)
    while accepted and accepted[-1] in (8, 9):
        accepted.pop()
    return accepted


def _drop_isolated_codes(numbers: list[float]) -> list[float]:
    """Remove the highest of the ascending ``numbers`` while it is a missing code far above the others."""
    accepted = list(numbers)
    while accepted and is_conventional_missing_code(format_cell(accepted[-1])):
        lower_numbers = [
            number for number in accepted if not is_conventional_missing_code(format_cell(number))
        ]
        if accepted[-1] - max(lower_numbers, default=0) <= 3:
            break
        accepted.pop()
    return accepted


def _assign_score(value: CellValue, score: int, mark: float, categories: Marks) -> CellValue:
    """Set the score of a label, and the meaning that its ``mark`` has among ``categories``."""
    meaning = INCORRECT if mark <= categories[0] else CORRECT if mark >= categories[-1] else PARTIAL
    return value._replace(meaning=meaning, score=score)


def _explain_new_mark(marks: Marks) -> str:
    """Explain a mark between two categories of an item."""
    return (
        f"is partial credit that the item's categories ({format_marks(marks)}) do not include. Pass"
        " --partial-as wrong to score it as the category below, or --partial-as right as the one above, or"
        " calibrate again"
    )

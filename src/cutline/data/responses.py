"""Scored responses in compressed sparse row form, so that memory is proportional to the response count."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from cutline.data.marks import Marks, list_whole_marks
from cutline.data.response_codes import ResponseCodes
from cutline.errors import InputError
from cutline.numerics.parallel import BLOCK_CELLS, map_blocks
lazy from cutline.numerics.ragged import take_ragged_rows

type PersonIndex = pd.Index[str]
"""Examinee ids. An alias is evaluated lazily, which matters because only pandas' stubs are generic."""

MISSING = -1
"""The entry of a dense score matrix where the examinee has no response to the item."""
MAX_ITEM_SCORE = 127
"""The largest maximum score of an item: dense score matrices have dtype int8."""


@dataclass(frozen=True, eq=False)
class Responses:
    """The item scores of a sample of examinees.

    The response codes of examinee ``i`` are ``answers[starts[i]:starts[i + 1]]``, in ascending order. A
    response code is ``codes.category_offsets[item] + score``, where ``item`` is an index into ``items``.

    Parameters
    ----------
    persons
        The id of each examinee.
    items
        The name of each item.
    starts
        The offset of each examinee's first response in ``answers``, followed by ``len(answers)``.
    answers
        The response codes of all examinees, concatenated.
    source
        The name of the data in messages.
    testlets
        The testlet of each item name, if the response file has a testlet column.
    notes
        Warnings about what the reader excluded or assumed. Results repeat them.
    ids_named
        Whether the ids come from a named column, so that even 1, 2, 3 are more than row numbers.
    groups
        The group of each examinee, or None if all belong to one population.
    weights
        The non-negative weight of each examinee, or None if all weights are 1.
    max_scores
        The maximum score of each item, from 1 to 127. The default is 1 for every item.
    marks
        For each item that the file does not code as 0 to its maximum score, the number that denotes each
        score, such as ``(0, 0.5, 1)``. A bank stores them, to read later files with the same categories.
    excludes_trailing_zeros
        Whether ``trailing_zeros="not-reached"`` has been applied, so that it is not applied twice.
    is_export
        Whether the source is a platform's export, so that each item's maximum score denotes full marks.

    Raises
    ------
    InputError
        If ``groups``, ``weights`` or ``max_scores`` has the wrong length or an invalid value.
    """

    persons: PersonIndex
    items: tuple[str, ...]
    starts: NDArray[np.int64]
    answers: NDArray[np.int32]
    source: str = "the responses"
    testlets: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    ids_named: bool = True
    groups: pd.Categorical | None = None
    weights: NDArray[np.float64] | None = None
    max_scores: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    marks: dict[str, Marks] = field(default_factory=dict)
    excludes_trailing_zeros: bool = False
    is_export: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_scores", _validate_max_scores(self.max_scores, self.items))
        if self.groups is not None:
            object.__setattr__(self, "groups", _validate_groups(self.groups, self.persons))
        if self.weights is not None:
            object.__setattr__(self, "weights", _validate_weights(self.weights, self.persons))

    @classmethod
    def from_dense(
        cls,
        scores: NDArray[np.int8],
        persons: PersonIndex,
        items: Sequence[str],
        source: str,
        *,
        max_scores: ArrayLike = (),
        groups: pd.Categorical | None = None,
        weights: NDArray[np.float64] | None = None,
    ) -> Responses:
        """Encode a dense score matrix.

        Parameters
        ----------
        scores
            Scores of shape (examinees, items), from 0 to the item's maximum, or -1 for no response.
        persons
            The id of each row.
        items
            The name of each column.
        source
            The name of the data in messages.
        max_scores
            The maximum score of each item. The default is 1 for every item.
        groups
            The group of each examinee, if any.
        weights
            The weight of each examinee, if any.

        Returns
        -------
        Responses
            The scores, without the missing entries.

        Raises
        ------
        InputError
            If a score is outside its item's range, or ``max_scores``, ``groups`` or ``weights`` is invalid.
        """
        max_scores = _validate_max_scores(max_scores, items)
        _require_scores_in_range(scores, max_scores, items)
        item_count = len(items)
        is_missing = scores == MISSING
        starts = np.arange(len(scores) + 1) * item_count
        if is_missing.any():
            missing_counts = is_missing.sum(axis=1, dtype=np.min_scalar_type(item_count))
            starts[1:] -= np.cumsum(missing_counts, dtype=np.int64)
        answers = np.empty(starts[-1], np.int32)
        offsets = ResponseCodes.from_max_scores(max_scores).category_offsets[:-1]
        block_rows = max(1, BLOCK_CELLS // max(1, item_count))

        def encode_block(first_row: int) -> None:
            block = np.ascontiguousarray(scores[first_row : first_row + block_rows])
            output = answers[starts[first_row] : starts[first_row + len(block)]]
            if len(output) == block.size:
                np.add(block, offsets, out=output.reshape(block.shape))
            else:
                (block + offsets).take(np.flatnonzero(block != MISSING), out=output, mode="clip")

        map_blocks(encode_block, range(0, len(scores), block_rows), scores.size)
        return cls(
            persons,
            tuple(items),
            starts,
            answers,
            source,
            groups=groups,
            weights=weights,
            max_scores=max_scores,
        )

    def dense(self) -> NDArray[np.int8]:
        """Decode the responses into a dense score matrix.

        Returns
        -------
        numpy.ndarray
            Scores of shape (examinees, items), with -1 for no response.
        """
        shape = (len(self.persons), len(self.items))
        codes = self.codes
        if len(self.answers) == shape[0] * shape[1]:
            # Both casts wrap modulo 256, so the difference is exact.
            return self.answers.astype(np.int8).reshape(shape) - codes.category_offsets[:-1].astype(np.int8)
        scores = np.full(shape, MISSING, np.int8)
        item_indices = codes.item_of_code.astype(np.intp)[self.answers]
        scores[self.person_of_answer(), item_indices] = codes.score_of_code.astype(np.int8)[self.answers]
        return scores

    @cached_property
    def codes(self) -> ResponseCodes:
        """The mapping between item scores and response codes."""
        return ResponseCodes.from_max_scores(self.max_scores)

    def list_item_marks(self) -> list[Marks]:
        """List the number that denotes each score of each item.

        Returns
        -------
        list of tuple of float
            The item's entry in ``marks``, or else the numbers from 0 to its maximum score.
        """
        return [
            self.marks.get(item) or list_whole_marks(0, max_score)
            for item, max_score in zip(self.items, self.max_scores.tolist(), strict=True)
        ]

    @property
    def answered(self) -> NDArray[np.int64]:
        """The response count of each examinee."""
        return np.diff(self.starts)

    def person_of_answer(self) -> NDArray[np.int32]:
        """Expand ``starts`` into one examinee index per response.

        Returns
        -------
        numpy.ndarray
            An index into ``persons`` for each element of ``answers``.
        """
        return np.repeat(np.arange(len(self.persons), dtype=np.int32), self.answered)

    def tally(self) -> NDArray[np.int64]:
        """Count the responses in each score category of each item, without weights.

        Returns
        -------
        numpy.ndarray
            Counts of shape (items, largest maximum score + 1), indexed by score: incorrect, then correct,
            for dichotomous items. Entries above an item's maximum score are 0.
        """
        codes = self.codes
        block_size = max(BLOCK_CELLS, 16 * codes.code_count)
        blocks = np.split(self.answers, range(block_size, len(self.answers), block_size))
        block_counts = map_blocks(
            lambda block: np.bincount(block, minlength=codes.code_count), blocks, len(self.answers)
        )
        counts = np.zeros((len(self.items), self.max_scores.max(initial=1) + 1), np.int64)
        counts[codes.item_of_code, codes.score_of_code] = np.sum(block_counts, axis=0)
        return counts

    def with_items(self, items: Sequence[str]) -> Responses:
        """Select, reorder or add items.

        Parameters
        ----------
        items
            The item names of the result, in order. Responses to other items are dropped. A name that is not
            in ``self.items`` becomes a dichotomous item with no responses.

        Returns
        -------
        Responses
            The same examinees, with their groups and weights.
        """
        if tuple(items) == self.items:
            return self
        index_of_name = {item: index for index, item in enumerate(items)}
        new_item_indices = np.array([index_of_name.get(item, -1) for item in self.items], np.int32)
        is_retained_item = new_item_indices >= 0
        max_scores = np.ones(len(items), np.int32)
        max_scores[new_item_indices[is_retained_item]] = self.max_scores[is_retained_item]

        old_codes, new_codes = self.codes, ResponseCodes.from_max_scores(max_scores)
        code_map = new_codes.encode_scores(new_item_indices[old_codes.item_of_code], old_codes.score_of_code)
        code_map[~is_retained_item[old_codes.item_of_code]] = -1
        starts, answers = self.starts, code_map[self.answers]
        if not is_retained_item.all():
            is_retained = answers >= 0
            starts = np.concatenate(([0], np.cumsum(is_retained)))[starts]
            answers = answers[is_retained]
        if (np.diff(new_item_indices[is_retained_item]) < 0).any():
            # With a disjoint range of values for each examinee, one sort orders every examinee's codes.
            row_offsets = np.repeat(np.arange(len(self.persons)) * new_codes.code_count, np.diff(starts))
            answers = (np.sort(answers + row_offsets) - row_offsets).astype(np.int32)
        marks = {item: item_marks for item, item_marks in self.marks.items() if item in index_of_name}
        return replace(
            self, items=tuple(items), starts=starts, answers=answers, max_scores=max_scores, marks=marks
        )

    def select_examinees(self, indices: NDArray[np.intp]) -> Responses:
        """Select or reorder examinees.

        Parameters
        ----------
        indices
            Non-negative indices into ``persons``.

        Returns
        -------
        Responses
            The responses, groups and weights of those examinees. ``groups`` retains all its categories.
        """
        starts, answers = take_ragged_rows(self.starts, self.answers, indices)
        return replace(
            self,
            persons=self.persons[indices],
            starts=np.asarray(starts, np.int64),
            answers=np.asarray(answers, np.int32),
            groups=None if self.groups is None else self.groups[indices],
            weights=None if self.weights is None else self.weights[indices],
        )


def select_nondefault_marks(items: Sequence[str], item_marks: Sequence[Marks]) -> dict[str, Marks]:
    """Build `Responses.marks`.

    Parameters
    ----------
    items
        The item names.
    item_marks
        The marks of each item.

    Returns
    -------
    dict
        The marks that are not the consecutive whole numbers from 0.
    """
    return {
        item: marks
        for item, marks in zip(items, item_marks, strict=True)
        if marks != list_whole_marks(0, len(marks) - 1)
    }


def _require_shape(parameter: str, shape: tuple[int, ...], length: int, unit: str) -> None:
    """Raise `InputError` unless ``shape`` is that of a vector with one value per ``unit``."""
    if shape != (length,):
        raise InputError(f"{parameter} has shape {shape}; pass one value per {unit}, {length:,} in total.")


def _validate_max_scores(max_scores: ArrayLike, items: Sequence[str]) -> NDArray[np.int32]:
    """Return ``max_scores`` as an int32 vector, with 1 for every item if it is empty."""
    values = np.asarray(max_scores)
    if not values.size:
        return np.ones(len(items), np.int32)
    _require_shape("max_scores", values.shape, len(items), "item")
    if values.dtype.kind not in "iu":
        raise InputError(f"max_scores has dtype {values.dtype}; pass integers.")
    is_invalid = (values < 1) | (values > MAX_ITEM_SCORE)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InputError(
            f"max_scores is {values[index]} for item {items[index]!r}; pass an integer from 1 to"
            f" {MAX_ITEM_SCORE}."
        )
    return values.astype(np.int32, copy=False)


def _validate_groups(groups: pd.Categorical, persons: PersonIndex) -> pd.Categorical:
    """Return ``groups`` as a categorical vector with a group for every examinee."""
    _require_shape("groups", np.shape(groups), len(persons), "examinee")
    categorical = pd.Categorical(groups)
    is_missing = np.asarray(categorical.isna())
    if is_missing.any():
        examinee = persons[int(is_missing.argmax())]
        raise InputError(f"groups is missing for examinee {examinee!r}; assign every examinee to a group.")
    return categorical


def _validate_weights(weights: ArrayLike, persons: PersonIndex) -> NDArray[np.float64]:
    """Return ``weights`` as a float64 vector of finite, non-negative values that are not all 0."""
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"weights is not numeric ({error}); pass one number per examinee.") from None
    _require_shape("weights", values.shape, len(persons), "examinee")
    is_invalid = ~np.isfinite(values) | (values < 0)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InputError(
            f"weights is {values[index]} for examinee {persons[index]!r}; pass a finite, non-negative number."
        )
    if len(values) and not values.any():
        raise InputError("weights is 0 for every examinee; at least one weight must be positive.")
    return values


def _require_scores_in_range(
    scores: NDArray[np.int8], max_scores: NDArray[np.int32], items: Sequence[str]
) -> None:
    """Raise `InputError` for a score that would be encoded as a response to a neighbouring item."""
    if not scores.size or (scores.min() >= MISSING and scores.max() <= max_scores.min()):
        return
    invalid_cells = np.argwhere((scores < MISSING) | (scores > max_scores))
    if len(invalid_cells):
        row, column = invalid_cells[0]
        raise InputError(
            f"scores is {scores[row, column]} in row {row} for item {items[column]!r}; pass a score from 0 to"
            f" its max_scores entry, {max_scores[column]}, or {MISSING} for no response."
        )

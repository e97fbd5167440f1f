"""The Q-matrix, which specifies the attributes that each item measures, and its validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from cutline.cdm.steps import StepLayout
from cutline.data.diagnostics import raise_input_errors
from cutline.data.item_tables import Source
from cutline.data.q_table import QTable, read_q_table
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names
from cutline.numerics.arrays import Bools, Ints

MAX_ATTRIBUTES = 30


@dataclass(frozen=True, eq=False)
class QMatrix:
    """A Q-matrix that has passed the checks which need no responses.

    Parameters
    ----------
    source
        The name of the Q-matrix in messages.
    items, attributes
        The names of the items and of the columns.
    entries
        True where the step measures the attribute, with shape (steps, attributes). A dichotomous item is one
        step.
    categories
        The item and score of each row. None for one row per item, with no declared maximum score.

    Raises
    ------
    InputError
        If the matrix is empty, has more attributes than items or than `MAX_ATTRIBUTES`, or has a zero row,
        a zero column or identical columns.
    """

    source: str
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    entries: Bools
    categories: StepLayout | None = None

    def __post_init__(self) -> None:
        self._validate_shape()
        self._validate_entries()

    @classmethod
    def from_table(cls, table: QTable) -> Self:
        """Validate the content of a Q-matrix file.

        Parameters
        ----------
        table
            The result of `read_q_table`.

        Returns
        -------
        QMatrix
            The validated matrix.
        """
        categories = StepLayout.from_max_scores(table.max_scores) if table.max_scores else None
        return cls(table.source, table.items, table.attributes, table.entries, categories)

    @cached_property
    def steps(self) -> StepLayout:
        """The item and score of each row; without ``categories``, every item is dichotomous."""
        return self.categories or StepLayout.from_max_scores(np.ones(len(self.items), np.int32))

    @cached_property
    def step_names(self) -> tuple[str, ...]:
        """The name of each row: ``item:category``, or for a dichotomous item its name alone."""
        if (steps := self.categories) is None:
            return self.items
        return tuple(
            f"{self.items[item]}:{category}" if steps.max_scores[item] > 1 else self.items[item]
            for item, category in zip(steps.item_of_step, steps.categories, strict=True)
        )

    @cached_property
    def item_entries(self) -> Bools:
        """True where any step of the item measures the attribute, with shape (items, attributes)."""
        if self.categories is None:
            return self.entries
        return np.logical_or.reduceat(self.entries, self.categories.starts[:-1])

    @property
    def max_scores(self) -> dict[str, int]:
        """The maximum score of each item, by name."""
        return dict(zip(self.items, self.steps.max_scores.tolist(), strict=True))

    @property
    def has_partial_credit(self) -> bool:
        """Whether any item has a maximum score above 1."""
        return self.categories is not None and bool(self.categories.max_scores.max() > 1)

    def expand_to_steps(self, max_scores: Ints) -> Self:
        """Repeat the rows of an item-level Q-matrix, so that each step requires its item's attributes.

        Parameters
        ----------
        max_scores
            The maximum score of each item.

        Returns
        -------
        QMatrix
            A matrix with ``categories``.
        """
        steps = StepLayout.from_max_scores(max_scores)
        return replace(self, entries=self.entries[steps.item_of_step], categories=steps)

    def select_steps(self, retained_mask: Bools, source: str) -> Self:
        """Remove rows, and the items that have none left.

        Parameters
        ----------
        retained_mask
            Whether to retain each row.
        source
            The name of the result in messages.

        Returns
        -------
        QMatrix
            The validated matrix.
        """
        items = tuple(self.items[item] for item in np.unique(self.steps.item_of_step[retained_mask]))
        categories = self.categories and self.categories.select_steps(retained_mask)
        return type(self)(source, items, self.attributes, self.entries[retained_mask], categories)

    def split_responses(self, responses: Responses) -> Responses:
        """Convert item scores to dichotomous responses to the steps that they reach.

        Parameters
        ----------
        responses
            Responses over ``items``, with the maximum scores of this matrix.

        Returns
        -------
        Responses
            The same examinees, with ``step_names`` as the items.
        """
        if not self.has_partial_credit:
            return responses
        starts, codes = self.steps.split_responses(responses.starts, responses.answers)
        return replace(
            responses,
            items=self.step_names,
            starts=np.asarray(starts, np.int64),
            answers=np.asarray(codes, np.int32),
            max_scores=np.ones(len(self.entries), np.int32),
            marks={},
        )

    def select_item_values[Value](self, step_values: Sequence[Value]) -> dict[str, Value]:
        """Key by item a property that all steps of an item share, such as their testlet.

        Parameters
        ----------
        step_values
            One value for each row.

        Returns
        -------
        dict
            The value of each item's first step, by item name.
        """
        first_steps = self.steps.starts[:-1].tolist()
        return {item: step_values[step] for item, step in zip(self.items, first_steps, strict=True)}

    @property
    def warnings(self) -> tuple[str, ...]:
        """A message for each attribute with too few items to be identified under any model."""
        messages = []
        for attribute, column in zip(self.attributes, self.item_entries.T, strict=True):
            items = list(compress(self.items, column))
            if len(items) == 1:
                messages.append(
                    f"Attribute {attribute!r} is not identified: only item {items[0]!r} measures it, so other"
                    " mastery rates fit equally well. Measure it with at least three items."
                )
            elif len(items) == 2:
                messages.append(
                    f"Attribute {attribute!r} is at best weakly identified: only items {format_names(items)}"
                    " measure it. Measure it with at least three items."
                )
        return tuple(messages)

    def _validate_shape(self) -> None:
        """Raise `InputError` for an empty matrix or too many attributes."""
        row_count, column_count = self.entries.shape
        transpose_hint = (
            f"It has {row_count} rows and {column_count} columns: if it is transposed, pass --transposed-q;"
            " if its columns are examinees, it holds responses, which require --transposed."
        )
        if column_count > MAX_ATTRIBUTES:
            remedy = "Merge attributes, or diagnose each part of the test separately."
            raise InputError(
                f"{self.source} has {column_count} attributes, and the limit is {MAX_ATTRIBUTES}."
                f" {transpose_hint if column_count > row_count else remedy}"
            )
        if not row_count or not column_count:
            raise InputError(
                f"{self.source} has {row_count} items and {column_count} attributes. It requires a row for"
                " each item and a column for each attribute."
            )
        if column_count > row_count:
            raise InputError(
                f"{self.source} has more attributes than items, so no model is identified. {transpose_hint}"
            )

    def _validate_entries(self) -> None:
        """Raise one `InputError` that lists all zero rows, zero columns and identical columns."""
        errors = []
        if self.categories and len(set(self.step_names)) < len(self.step_names):
            errors.append(
                f"{self.source}: the name of an item equals that of another item's step, item:category."
                " Rename it."
            )
        if zero_rows := list(compress(self.step_names, ~self.entries.any(axis=1))):
            errors.append(
                f"{self.source}: the row of item {format_names(zero_rows)} is all zeros, so it measures no"
                " attribute. Set its attributes to 1, or remove it from the Q-matrix and the responses."
            )
        attribute_of_column: dict[bytes, str] = {}
        for attribute, column in zip(self.attributes, self.entries.T, strict=True):
            if not column.any():
                errors.append(
                    f"{self.source}: column {attribute!r} is all zeros, so no item measures it."
                    " Set its items to 1, or remove the column."
                )
            elif (duplicate := attribute_of_column.setdefault(column.tobytes(), attribute)) != attribute:
                errors.append(
                    f"{self.source}: columns {duplicate!r} and {attribute!r} are identical, so no responses"
                    " can distinguish these attributes. Merge them, or add items that measure only one."
                )
        raise_input_errors(errors)


def read_qmatrix(source: Source, reading: Reading | None = None) -> QMatrix:
    """Read and validate a Q-matrix.

    Parameters
    ----------
    source
        A path, a data frame or an array. A `QMatrix` is returned unchanged.
    reading
        Options for reading the table.

    Returns
    -------
    QMatrix
        The validated matrix.

    Raises
    ------
    InputError
        If the table cannot be read, or fails the checks of `QMatrix`.
    """
    if isinstance(source, QMatrix):
        return source
    return QMatrix.from_table(read_q_table(source, reading))

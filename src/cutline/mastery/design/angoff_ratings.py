"""The reader of Angoff ratings, in wide format (a column per judge) or long (``item,judge,rating``).

A rating of a polytomous item is either the expected points (the extended Angoff method) or the expected
proportion of its points. A value such as 0.8 fits both, so the unit is inferred only where the ratings
exclude the other one.
"""

from typing import Literal, NamedTuple

import numpy as np

from cutline.data.headers import RESPONSE_WORDS, TESTLET_WORDS
from cutline.data.item_tables import ItemTable, Source, convert_mapping_to_table, read_item_table
from cutline.data.read_options import Reading
from cutline.errors import InputError, require_choice
from cutline.irt.bank import Bank
from cutline.mastery.design.constraint_readers import CONTENT_AREA_HEADERS
from cutline.numerics.arrays import Floats, Ints

type RatingUnit = Literal["points", "proportion"]

_MAX_INFERRED_POINTS = 10
"""A higher rating is a plausible percent, even if the item has that many points."""
_JUDGE_HEADERS = ("judge", "rater", "panelist", "panellist", "judgeid", "raterid")
_RATING_HEADERS = ("rating", "angoff", "probability", *RESPONSE_WORDS)
_NON_JUDGE_HEADERS = (
    *TESTLET_WORDS,
    *CONTENT_AREA_HEADERS,
    *("mean", "average", "avg", "meanrating", "averagerating", "median", "total", "sum", "count"),
    *("sd", "std", "stdev", "stddev", "se", "variance", "min", "max", "minimum", "maximum", "range"),
    *("key", "pvalue", "difficulty", "comment", "comments", "notes", "remarks"),
)


class AngoffRatings(NamedTuple):
    """The ratings of the usable items that at least one judge rated.

    Attributes
    ----------
    item_indices
        The index of each item in the bank.
    proportions
        The expected proportion of each item's points, shape (items, judges); NaN where a rating is blank.
    judges
        The names of the judges who rated at least one of these items.
    """

    item_indices: Ints
    proportions: Floats
    judges: list[str]


class _RatingCells(NamedTuple):
    """The rating columns of a table. ``values`` and ``judges`` have the shape (rows, columns)."""

    table: ItemTable
    columns: list[str]
    values: Floats
    judges: np.ndarray

    def describe_cell(self, row: int, column_index: int) -> str:
        """Return the location and the value of a cell."""
        location = self.table.format_location(row, self.columns[column_index])
        return f"{location} is {self.values[row, column_index]:g}"


def read_angoff_ratings(
    source: Source, bank: Bank, reading: Reading | None, unit: RatingUnit | None = None
) -> AngoffRatings:
    """Read a table of Angoff ratings.

    Parameters
    ----------
    source
        A table of ratings in one unit, or a mapping from item to rating.
    bank
        The bank to which the item names are matched.
    reading
        Options for reading the table.
    unit
        As in `Angoff`.

    Returns
    -------
    AngoffRatings
        The ratings, with the items sorted by name.

    Raises
    ------
    InputError
        If a rating is out of range or repeated, the unit is mixed or ambiguous, or no usable item is rated.
    """
    if unit is not None:
        require_choice("The unit of the Angoff ratings", unit, ("points", "proportion"))
    table = read_item_table(
        convert_mapping_to_table(source, "rating"), "the Angoff ratings", reading, allow_repeats=True
    )
    row_items = table.match_items(bank.items + bank.set_aside, "the bank")
    judge_columns = table.find_columns(_JUDGE_HEADERS)
    rating_columns = table.find_columns(_RATING_HEADERS)
    is_long = bool(judge_columns and rating_columns)
    if is_long:
        rating_columns = rating_columns[:1]
        cell_judges = np.array(table.read_text(judge_columns[0]))[:, None]
        row_judges = table.read_groups(judge_columns[0])
    else:
        ignored_columns = table.find_columns(_NON_JUDGE_HEADERS)
        rating_columns = [column for column in table.columns if column not in ignored_columns]
        if not rating_columns:
            raise InputError(f"{table.source} has no ratings. Add a column for each judge.")
        cell_judges = np.tile(rating_columns, (len(row_items), 1))
        row_judges = [""] * len(row_items)
    numbers = [table.read_numbers(column, np.nan, allow_percentages=True) for column in rating_columns]
    cells = _RatingCells(table, rating_columns, np.column_stack(numbers), cell_judges)
    # An item that is set aside has no known maximum score.
    max_score_of_item = dict(zip(bank.items, bank.codes.max_scores.tolist(), strict=True))
    max_scores = np.array([max_score_of_item.get(item, np.nan) for item in row_items], float)[:, None]
    if unit is None and (unit := _infer_unit(cells, max_scores)) == "points":
        _require_plain_scores(bank, row_items)
    values = _convert_points(cells, max_scores) if unit == "points" else _convert_proportions(cells)
    _require_distinct_rows(table, rating_columns[0], row_items, row_judges)

    items, item_of_row = np.unique(row_items, return_inverse=True)
    judge_labels, judge_of_row = np.unique(row_judges, return_inverse=True)
    # Wide format has one judge label, and long format one rating column.
    rating_cube = np.full((len(items), len(judge_labels), len(rating_columns)), np.nan)
    rating_cube[item_of_row, judge_of_row] = values
    ratings = rating_cube.reshape(len(items), -1)
    judges = judge_labels if is_long else np.array(rating_columns)

    item_indices = np.array([bank.position.get(item, -1) for item in items])
    is_retained = (item_indices >= 0) & bank.usable[item_indices] & ~np.isnan(ratings).all(axis=1)
    if not is_retained.any():
        raise InputError(f"{table.source} rates no usable item. Rate items that the test may administer.")
    ratings = ratings[is_retained]
    has_ratings = ~np.isnan(ratings).all(axis=0)
    return AngoffRatings(item_indices[is_retained], ratings[:, has_ratings], judges[has_ratings].tolist())


def _require_distinct_rows(table: ItemTable, column: str, items: list[str], judges: list[str]) -> None:
    """Raise `InputError` at the first row that repeats an (item, judge) pair."""
    seen_pairs: set[tuple[str, str]] = set()
    for row, pair in enumerate(zip(items, judges, strict=True)):
        if pair in seen_pairs:
            raise InputError(
                f"{table.format_location(row, column)}: item {items[row]!r} is rated again. Keep one row."
            )
        seen_pairs.add(pair)


def _infer_unit(cells: _RatingCells, max_scores: Floats) -> RatingUnit:
    """Return the unit that every judge's ratings of polytomous items imply, or raise `InputError`."""
    is_informative = (max_scores > 1) & (cells.values > 0)
    if not is_informative.any():
        return "proportion"
    exceeds_max_score = cells.values > max_scores
    units: set[RatingUnit | None] = set()
    for judge in np.unique(cells.judges[is_informative]):
        mask = is_informative & (cells.judges == judge)
        if exceeds_max_score[mask].mean() > 0.5:
            units.add("proportion")
        else:
            units.add("points" if 1 < cells.values[mask].max() <= _MAX_INFERRED_POINTS else None)
    if len(units) == 1 and (unit := units.pop()):
        return unit
    row, column_index = np.argwhere(is_informative)[0]
    raise InputError(
        f"The rating in {cells.describe_cell(row, column_index)}, for an item of {max_scores[row, 0]:g}"
        " points, and the judges' ratings do not all show whether they are expected points or proportions of"
        " the points. Use one unit for all judges, and state it with --angoff-unit points or --angoff-unit"
        " proportion (in Python, the unit of cutline.Angoff)."
    )


def _require_plain_scores(bank: Bank, items: list[str]) -> None:
    """Raise `InputError` if ratings in points could refer to an item's marks instead of its scores."""
    if item := next((item for item in items if len(bank.marks.get(item, ())) > 2), None):
        marks = bank.marks[item]
        raise InputError(
            f"Item {item!r} has the marks {', '.join(f'{mark:g}' for mark in marks)}, which count as the"
            f" scores 0 to {len(marks) - 1}, and its Angoff rating could refer to either. Give expected"
            " scores with --angoff-unit points, or percents of the maximum score."
        )


def _convert_points(cells: _RatingCells, max_scores: Floats) -> Floats:
    """Convert expected points to proportions of ``max_scores``, which has one row for each row of cells."""
    if len(invalid_cells := np.argwhere((cells.values < 0) | (cells.values > max_scores))):
        row, column_index = invalid_cells[0]
        raise InputError(
            f"The rating in {cells.describe_cell(row, column_index)}, but the ratings are expected points."
            f" Give a number from 0 to the item's maximum score, {max_scores[row, 0]:g}."
        )
    return cells.values / max_scores


def _convert_proportions(cells: _RatingCells) -> Floats:
    """Convert ratings that are all proportions, or all percents, to proportions."""
    values, describe_cell = cells.values, cells.describe_cell
    if len(invalid_cells := np.argwhere((values < 0) | (values > 100))):
        raise InputError(
            f"The rating in {describe_cell(*invalid_cells[0])}. Give a probability from 0 to 1, or a percent."
        )
    is_percent = values > 1
    if not is_percent.any():
        return values
    # A rating of exactly 1 is a percent only if its judge has another rating above 1.
    judge_uses_percents = np.isin(cells.judges, cells.judges[is_percent])
    is_probability = (values > 0) & ((values < 1) | ~judge_uses_percents)
    if is_probability.any():
        raise InputError(
            f"The rating in {describe_cell(*np.argwhere(is_probability)[0])}, but that in"
            f" {describe_cell(*np.argwhere(is_percent)[0])}. Give every rating as a probability from 0 to 1,"
            " or every one as a percent."
        )
    return values / 100

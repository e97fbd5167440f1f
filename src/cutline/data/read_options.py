"""The options that every command and function accepts for its input files."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cutline.errors import InputError, require_choice

# The command line parses these annotations at run time, and accepts only paths and strings. Python callers
# can also pass data frames and numbers.
if TYPE_CHECKING:
    TableOption = Any
    ListOption = str | float | Iterable[str | float]
else:
    TableOption = Path
    ListOption = tuple[str, ...]

MissingTreatment = Literal["ignored", "wrong"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Options for reading the input files.

    Parameters
    ----------
    sheet
        The sheet to read in a workbook that has several. Any file can also be named as book.xlsx#Sheet.
    encoding
        The encoding of text files, if it is not UTF-8, UTF-16 or Windows-1252.
    id_column
        The column of the responses that holds the examinee ids.
    item_column
        The column of long-format responses that holds the item names.
    response_column
        The column of long-format responses that holds the responses.
    frequency_column
        The column of the responses that counts the examinees with each row's pattern.
    group_column
        The column of the responses that holds each examinee's group.
    reference_group
        The group that defines the scale, and that others are compared with. The default is the first in
        sorted order.
    weight_column
        The column of the responses that holds sampling weights. They are rescaled to a mean of 1.
    string_column
        The column of the responses that holds all of an examinee's responses, one character per item.
    fixed_width
        The character positions in a fixed-width file of responses, such as id=1-4,responses=6-45.
    transposed
        The responses have one row per item and one column per examinee.
    transposed_q
        The Q-matrix has one row per attribute and one column per item.
    keep_attempt
        Which finished attempt to use if a platform's export has several for one examinee.
    items
        A list of the items to use. Other columns of the responses are excluded.
    leave_out
        Columns or items of the responses to exclude, separated by commas.
    key
        A table of item and key, to score raw responses. Write several correct responses as A|C.
    choices
        The valid raw responses, separated by commas, or "any".
    right
        The codes of a correct response, instead of 1.
    wrong
        The codes of an incorrect response, instead of 0.
    min_score
        The number that denotes the lowest score, such as 1 for ratings. Write Q1=1 for one item.
    max_score
        The highest number that is a score, such as 20. Write Q1=20 for one item's full marks.
    not_given
        The codes of an item that was not administered. Blanks mean this unless declared otherwise.
    omitted
        The codes of an item that was administered and skipped. The word "blank" denotes an empty cell.
    not_reached
        The codes of an item that the examinee did not reach.
    not_given_as
        How an item that was not administered is scored.
    omitted_as
        How an omitted item is scored.
    not_reached_as
        How an item that was not reached is scored.
    partial_as
        How a mark between zero and full marks is scored. Against a bank, "wrong" and "right" move a mark that
        the item lacks to the category below or above.
    trailing_zeros
        Whether the incorrect responses that end an examinee's row can be items that were not reached.
    metric
        The scaling constant D that a bank table's slopes assume: 1, 1.7 or 1.702.
    covariance
        The factor covariance matrix that accompanies a table of mirt parameters.
    bank_columns
        The parameter that each column of a bank table holds, such as a=alpha,intercept=beta.
    bank_model
        The model of the polytomous items in a bank table whose header serves several models.
    bank_dimension
        The one dimension of a multidimensional bank to use, as a unidimensional bank.
    ability_variance
        The variance of ability on the scale of a bank table that does not state it.

    Raises
    ------
    InputError
        If an option has an invalid value, or lacks another option that it requires.
    """

    sheet: str | None = None
    encoding: str | None = None
    id_column: str | None = None
    item_column: str | None = None
    response_column: str | None = None
    frequency_column: str | None = None
    group_column: str | None = None
    reference_group: str | None = None
    weight_column: str | None = None
    string_column: str | None = None
    fixed_width: ListOption = ()
    transposed: bool = False
    transposed_q: bool = False
    keep_attempt: Literal["first", "last"] = "first"
    items: TableOption | None = None
    leave_out: ListOption = ()
    key: TableOption | None = None
    choices: ListOption = ()
    right: ListOption = ()
    wrong: ListOption = ()
    min_score: ListOption = ()
    max_score: ListOption = ()
    not_given: ListOption = ()
    omitted: ListOption = ()
    not_reached: ListOption = ()
    not_given_as: MissingTreatment = "ignored"
    omitted_as: MissingTreatment = "wrong"
    not_reached_as: MissingTreatment = "ignored"
    partial_as: Literal["partial", "wrong", "right"] = "partial"
    trailing_zeros: Literal["wrong", "not-reached"] = "wrong"
    metric: float = 1.0
    covariance: TableOption | None = None
    bank_columns: ListOption = ()
    bank_model: Literal["pcm", "gpcm", "graded"] | None = None
    bank_dimension: str | None = None
    ability_variance: float | None = None

    def __post_init__(self) -> None:
        for name in ("not_given_as", "omitted_as", "not_reached_as"):
            require_choice(name, getattr(self, name), ("ignored", "wrong"))
        require_choice("partial_as", self.partial_as, ("partial", "wrong", "right"))
        require_choice("keep_attempt", self.keep_attempt, ("first", "last"))
        require_choice("trailing_zeros", self.trailing_zeros, ("wrong", "not-reached"))
        if self.trailing_zeros == "not-reached" and self.not_reached_as == "wrong":
            raise InputError("--not-reached-as wrong cancels --trailing-zeros not-reached. Omit one.")
        if self.metric not in (1, 1.7, 1.702):
            raise InputError(f"--metric is {self.metric}; choose 1, 1.7 or 1.702.")
        if bool(split_list_option(self.right)) != bool(split_list_option(self.wrong)):
            raise InputError(
                "Only one of --right and --wrong is set. Pass them together, as in --right 2 --wrong 1."
            )
        if self.bank_model is not None:
            require_choice("bank_model", self.bank_model, ("pcm", "gpcm", "graded"))
        if self.reference_group is not None and self.group_column is None:
            raise InputError("--reference-group requires --group-column. Name the column of groups as well.")
        if split_list_option(self.right) and split_list_option(self.min_score) + split_list_option(
            self.max_score
        ):
            raise InputError("--right and --wrong replace --min-score and --max-score. Pass only one pair.")
        if split_list_option(self.choices) and self.key is None:
            raise InputError("--choices describes raw responses, so it requires --key. Pass a key as well.")

    @property
    def files(self) -> list[Path]:
        """The paths among ``items``, ``key`` and ``covariance``."""
        sources = (self.items, self.key, self.covariance)
        return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]


def split_list_option(option: ListOption) -> list[str]:
    """Flatten a list-valued field of `Reading`.

    Parameters
    ----------
    option
        One value or an iterable of values. Each can contain several, separated by commas. A mapping gives
        ``name=value`` for each entry.

    Returns
    -------
    list of str
        The values without surrounding whitespace.
    """
    if isinstance(option, Mapping):
        return [f"{name}={value}" for name, value in option.items()]
    values = option if isinstance(option, Iterable) and not isinstance(option, str) else [option]
    return [part.strip() for value in values for part in str(value).split(",")]


def override_reading(reading: Reading | None, **options: Any) -> Reading:
    """Apply the reading options that a function also takes as keywords.

    Parameters
    ----------
    reading
        The options; None for the defaults.
    **options
        New values of its fields. A value of None is ignored.

    Returns
    -------
    Reading
        A validated copy.
    """
    return replace(
        reading or Reading(), **{name: value for name, value in options.items() if value is not None}
    )

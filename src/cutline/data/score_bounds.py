"""The values of ``--min-score`` and ``--max-score``: one number for all items, or ``ITEM=NUMBER``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cutline.data.cells import parse_number
from cutline.data.diagnostics import Diagnostics
from cutline.data.headers import match_names
from cutline.data.read_options import ListOption, split_list_option
from cutline.errors import InputError, format_suggestion

MAX_BOUND = 100


@dataclass(frozen=True)
class ScoreBounds:
    """The lower or the upper bound of each item's scores.

    Parameters
    ----------
    option
        The name of the option in messages.
    default
        The bound of the items that are not named, if there is one.
    bound_of_item
        The bounds that are stated by name.
    """

    option: str
    default: int | None
    bound_of_item: dict[str, int]

    @classmethod
    def parse_option(cls, value: ListOption, option: str) -> Self:
        """Parse a value such as ``4`` or ``4,essay=20``.

        Parameters
        ----------
        value
            A field of `Reading`.
        option
            Its name on the command line.

        Returns
        -------
        ScoreBounds
            The bounds.

        Raises
        ------
        InputError
            If a bound is not a whole number within the limits, or is stated twice.
        """
        bounds: dict[str, int] = {}
        lowest = 1 if option == "--max-score" else -10
        for entry in split_list_option(value):
            item, _, text = (part.strip() for part in entry.rpartition("="))
            number = parse_number(text)
            if number is None or not number.is_integer() or not lowest <= number <= MAX_BOUND:
                raise InputError(
                    f"{option} is {entry!r}; pass a whole number from {lowest} to {MAX_BOUND}, or"
                    " ITEM=NUMBER."
                )
            if bounds.setdefault(item, int(number)) != number:
                raise InputError(f"{option} has two values for {item or 'all items'}. Pass one.")
        return cls(option, bounds.pop("", None), bounds)

    @property
    def is_set(self) -> bool:
        """Whether any item has a bound."""
        return self.default is not None or bool(self.bound_of_item)

    def names_item(self, item: str) -> bool:
        """Test whether the option states a bound for one item by name.

        Parameters
        ----------
        item
            An item name.

        Returns
        -------
        bool
            False if the item has only the default.
        """
        return match_names([item], list(self.bound_of_item))[0] is not None

    def list_item_bounds(
        self, items: Sequence[str], source: str, diagnostics: Diagnostics
    ) -> list[int | None]:
        """Look up the bound of each item.

        Parameters
        ----------
        items
            The items of a response table.
        source
            The name of that table in messages.
        diagnostics
            Receives an error for each name in the option that is not among ``items``.

        Returns
        -------
        list of int or None
            One bound per item.
        """
        names = list(self.bound_of_item)
        matches = match_names(names, items)
        diagnostics.errors += [
            f"{self.option} names {name!r}, which is not an item of {source}.{format_suggestion(name, items)}"
            for name, match in zip(names, matches, strict=True)
            if match is None
        ]
        bound_of_match = dict(zip(matches, self.bound_of_item.values(), strict=True))
        return [bound_of_match.get(item, self.default) for item in items]

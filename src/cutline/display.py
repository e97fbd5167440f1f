"""The base class of results. One summary serves the terminal, the notebook and the default report."""

import html
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

lazy import pandas as pd

MAX_DISPLAYED_ROWS = 60
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""A character other than a line feed that a terminal would obey, or that reorders the text after it."""


class Result(ABC):
    """A read-only result. Declare subclasses with ``@dataclass(frozen=True, eq=False, repr=False)``."""

    report_module: ClassVar[str] = "cutline.reports.pages"
    """The module that registers this result's report page. It is imported only to write a report."""

    @abstractmethod
    def summary(self) -> Sequence[str | pd.DataFrame]:
        """Describe the result for display.

        Returns
        -------
        sequence of str or pandas.DataFrame
            Paragraphs and tables, with the main finding first.
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain Python values.

        Returns
        -------
        dict
            The fields that ``--json`` prints.
        """

    def __repr__(self) -> str:
        return "\n\n".join(
            _wrap_paragraph(part) if isinstance(part, str) else _format_table(part) for part in self.summary()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f'<p style="white-space: pre-wrap">{html.escape(part)}</p>'
            if isinstance(part, str)
            else part.to_html(
                index=False, max_rows=MAX_DISPLAYED_ROWS, na_rep="", float_format="{:.3f}".format
            )
            for part in self.summary()
        )


def escape_control_characters(text: str) -> str:
    """Make text from a user's file safe to print in a terminal.

    Parameters
    ----------
    text
        Any text.

    Returns
    -------
    str
        The text with each control character, except line feeds, spelled as in a Python string literal.
    """
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _wrap_paragraph(text: str) -> str:
    """Wrap to 100 columns, except for indented lines, such as commands to copy."""
    wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
    lines = escape_control_characters(text).splitlines()
    return "\n".join(line if line.startswith(" ") else wrapper.fill(line) for line in lines)


def _format_table(table: pd.DataFrame) -> str:
    """Format as plain text, truncated if the table has over `MAX_DISPLAYED_ROWS` rows."""
    displayed = table if len(table) <= MAX_DISPLAYED_ROWS else table.head(MAX_DISPLAYED_ROWS // 3)
    if nullable_names := [name for name, dtype in table.dtypes.items() if dtype == "Int64"]:
        displayed = displayed.astype(dict.fromkeys(nullable_names, object)).fillna(
            dict.fromkeys(nullable_names, "-")
        )
    text = displayed.to_string(index=False, na_rep="-", float_format="{:.3f}".format)
    lines = [line.rstrip() for line in escape_control_characters(text).splitlines()]
    if len(displayed) < len(table):
        lines.append(f"... and {len(table) - len(displayed):,} more rows")
    return "\n".join(lines)


def convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Convert a table to plain Python values.

    Parameters
    ----------
    table
        The table. Its index is ignored.

    Returns
    -------
    list of dict
        One dictionary for each row, keyed by column name.
    """
    names = [str(name) for name in table.columns]
    columns = [
        [None if value is pd.NA else value for value in column.tolist()]
        if column.dtype == "Int64"
        else column.tolist()
        for _, column in table.items()
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

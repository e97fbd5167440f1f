"""Exception and warning types, argument validation, and formatting helpers for error messages."""

import difflib
import os
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parent}{os.sep}"


class InputError(ValueError):
    """An argument or input file is invalid. The message names the location, the cause and the remedy."""


class CutlineWarning(UserWarning):
    """A result needs attention. The same text is in the result's ``warnings``."""


def emit_warnings(messages: Iterable[str]) -> None:
    """Issue each message as a `CutlineWarning`, attributed to the first caller outside this package.

    Parameters
    ----------
    messages
        The warning texts.
    """
    for message in messages:
        warnings.warn(message, CutlineWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Suggest the valid name that is closest to a misspelled one, ignoring case.

    Parameters
    ----------
    name
        The name that was not recognized.
    valid_names
        The names to choose from.

    Returns
    -------
    str
        A sentence with a leading space, to append to a message; empty if no name is close.
    """
    name_by_folded = {valid_name.casefold(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(name.casefold(), name_by_folded, n=1)
    return f" Did you mean {name_by_folded[matches[0]]!r}?" if matches else ""


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """Format names as a quoted, comma-separated list.

    Parameters
    ----------
    names
        The names to list.
    max_count
        The number of names to display. The remainder is reported as a count.

    Returns
    -------
    str
        For example, ``'a', 'b' and 3 more``.
    """
    displayed = ", ".join(repr(str(name)) for name in names[:max_count])
    return displayed if len(names) <= max_count else f"{displayed} and {len(names) - max_count:,} more"


def require_choice(parameter: str, value: str | None, choices: Sequence[str]) -> None:
    """Validate that an argument is one of the permitted strings.

    Parameters
    ----------
    parameter
        The parameter's name, for the message.
    value
        The argument.
    choices
        The permitted values.

    Raises
    ------
    InputError
        If ``value`` is not in ``choices``.
    """
    if value not in choices:
        raise InputError(f"{parameter} is {value!r}; choose one of {format_names(choices, len(choices))}.")


def require_count(
    parameter: str, value: object, minimum: int, maximum: int | None = None, *, optional: bool = False
) -> None:
    """Validate that an argument is an integer within a range.

    Parameters
    ----------
    parameter
        The parameter's name, for the message.
    value
        The argument.
    minimum, maximum
        The inclusive bounds. A ``maximum`` of None means no upper bound.
    optional
        Whether None is accepted.

    Raises
    ------
    InputError
        If ``value`` is not an integer or is out of range.
    """
    if value is None and optional:
        return
    if isinstance(value, Integral) and minimum <= int(value) and (maximum is None or int(value) <= maximum):
        return
    valid_range = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
    raise InputError(f"{parameter} is {value!r}; give a whole number {valid_range}.")


def require_fraction(parameter: str, value: object, example: float) -> None:
    """Validate that an argument lies strictly between 0 and 1.

    Parameters
    ----------
    parameter
        The parameter's name, for the message.
    value
        The argument.
    example
        A typical value, for the message.

    Raises
    ------
    InputError
        If ``value`` is not a real number in the open interval (0, 1).
    """
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{parameter} is {value!r}; give a number between 0 and 1, such as {example}.")


def require_range(
    parameter: str, value: object, minimum: float, maximum: float, *, optional: bool = False
) -> None:
    """Validate that an argument is a real number within a range. NaN is in no range.

    Parameters
    ----------
    parameter
        The parameter's name, for the message.
    value
        The argument.
    minimum, maximum
        The inclusive bounds.
    optional
        Whether None is accepted.

    Raises
    ------
    InputError
        If ``value`` is not a real number or is out of range.
    """
    if value is None and optional:
        return
    # The comparison precedes any conversion, because a large integer overflows a float.
    if isinstance(value, Real) and value <= maximum and not value < minimum:
        return
    displayed = str(value) if isinstance(value, Real) else repr(value)
    raise InputError(f"{parameter} is {displayed}; give a number from {minimum:,.12g} to {maximum:,.12g}.")

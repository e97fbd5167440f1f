"""Typed numbers and the intervals that accept them, in exact rational arithmetic.

Stored responses are parsed again at each scoring, so a change to the grammar can change stored verdicts.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

from cutline.errors import InputError
from cutline.server.text_matching import normalize_typography

ANY_NUMBER = "*"
"""The answer of a key that accepts every number."""
_ARABIC_DECIMAL_SEPARATOR = "\N{ARABIC DECIMAL SEPARATOR}"
_SYMBOLS = str.maketrans(
    {
        "\N{ARABIC COMMA}": ",",
        "\N{ARABIC THOUSANDS SEPARATOR}": "'",
        "\N{FRACTION SLASH}": "/",
        "\N{DIVISION SLASH}": "/",
        "\N{MULTIPLICATION SIGN}": "x",
        "\N{MIDDLE DOT}": "x",
    }
)
_VULGAR_FRACTION = re.compile("[\u00bc-\u00be\u2150-\u215e]")
_DECIMAL_SEPARATOR = f"[.,{_ARABIC_DECIMAL_SEPARATOR}]"
_DECIMAL = re.compile(
    rf"(?=.?\d)(?P<whole>\d*)(?:{_DECIMAL_SEPARATOR}(?P<decimals>\d*))?"
    r"(?:(?:[eE]| ?[x*] ?10\^)(?P<exponent>[+-]?\d{1,3}))?"
)
"""The exponent has at most three digits, which bounds the size of the value."""
_GROUPED_DECIMAL = re.compile(
    r"(?P<whole>[1-9]\d{0,2}(?P<group>[., '])(?:(?:\d{3}(?P=group))*|(?:\d{2}(?P=group))+)\d{3})"
    rf"(?:(?!(?P=group)){_DECIMAL_SEPARATOR}(?P<decimals>\d+))?"
)
"""Groups of three digits, or of two before the last, as in India."""
_AMBIGUOUS_DECIMAL = re.compile(r"(?P<whole>[1-9]\d{0,2})(?P<separator>[.,])(?P<digits>\d{3})")
_FRACTION = re.compile(r"(?:(?P<whole>\d+) )?(?P<numerator>\d+) ?/ ?(?P<denominator>-?0*[1-9]\d*)")
_TOLERANCE_SEPARATOR = re.compile(r"±|\+/?-")


class EntryQuery(NamedTuple):
    """The reason why a numeric entry cannot be scored.

    Attributes
    ----------
    reason
        ``ambiguous`` if its separator may be decimal or may group thousands; otherwise ``unreadable``.
    readings
        For an ambiguous entry, an unambiguous entry for the whole number and one for the decimal number.
    """

    reason: Literal["ambiguous", "unreadable"]
    readings: tuple[str, ...] = ()


class AcceptedInterval(NamedTuple):
    """The closed interval from ``lower`` to ``upper``. A float is an infinite limit."""

    lower: Fraction | float
    upper: Fraction | float


def parse_entry(
    text: str, point_groups_digits: bool = False, units: Mapping[str, str] | None = None
) -> Fraction | EntryQuery:
    """Read an integer, a decimal number, a fraction, a mixed number or scientific notation.

    Parameters
    ----------
    text
        The entry, in the decimal digits of any script.
    point_groups_digits
        Whether the language groups thousands with a point, so that ``1.234`` is as ambiguous as ``1,234``.
    units
        The units that may follow the number, each with the number of it in one unit of the key.

    Returns
    -------
    fractions.Fraction or EntryQuery
        The exact value, or the reason why there is none.
    """
    text, unit_suffix, multiplier = _split_unit(normalize_typography(text), units or {})
    # Compatibility normalization alone would read 1¾ as 13/4.
    text = _VULGAR_FRACTION.sub(lambda match: " " + unicodedata.normalize("NFKC", match[0]), text)
    text = " ".join(text.translate(_SYMBOLS).split())
    sign = text[0] if text.startswith(("+", "-")) else ""
    text = text.removeprefix(sign).lstrip()
    if (match := _AMBIGUOUS_DECIMAL.fullmatch(text)) and (match["separator"] == "," or point_groups_digits):
        whole, digits = sign + match["whole"], match["digits"]
        decimal = f"{whole},{digits}0" if point_groups_digits else f"{whole}.{digits}"
        return EntryQuery("ambiguous", (whole + digits + unit_suffix, decimal + unit_suffix))
    magnitude = _parse_unsigned(text)
    if magnitude is None:
        return EntryQuery("unreadable")
    return (-magnitude if sign == "-" else magnitude) / multiplier


def _split_unit(text: str, units: Mapping[str, str]) -> tuple[str, str, Fraction]:
    """Return the text before the longest matching unit, that unit after a space, and its multiplier."""
    for unit in sorted(units, key=len, reverse=True):
        if text.endswith(suffix := normalize_typography(unit)):
            return text.removesuffix(suffix), f" {unit}", parse_key_number(units[unit])
    return text, "", Fraction(1)


def _parse_unsigned(text: str) -> Fraction | None:
    """Return the value of a normalized entry without a sign, or None if it is not a number."""
    if match := _DECIMAL.fullmatch(text) or _GROUPED_DECIMAL.fullmatch(text):
        whole = re.sub(r"\D", "", match["whole"])
        if not (whole or match["decimals"]):
            return None
        return Fraction(f"0{whole}.{match['decimals'] or 0}e{match.groupdict().get('exponent') or 0}")
    if match := _FRACTION.fullmatch(text):
        fraction = Fraction(int(match["numerator"]), int(match["denominator"]))
        if match["whole"] is None or 0 < fraction < 1:
            return int(match["whole"] or 0) + fraction
    return None


def parse_key_number(text: str) -> Fraction:
    """Read an author's number ``text``, in which a point is always decimal, or raise `InputError`."""
    value = parse_entry(text.replace("_", ""))
    if isinstance(value, Fraction):
        return value
    if value.readings:
        raise InputError(f"the number {text.strip()!r} is ambiguous. Write {' or '.join(value.readings)}.")
    raise InputError(f'{text.strip()!r} is not a number. Write one such as 1.75, "7/4" or 2e-3.')


@lru_cache(maxsize=4096)
def parse_interval(answer: str, tolerance: str) -> AcceptedInterval:
    """Compute the values that one answer of a numeric key accepts.

    Parameters
    ----------
    answer
        A number, a number with its own tolerance (``1.75 ± 0.01``), a range (``1..2``) or `ANY_NUMBER`.
    tolerance
        The tolerance of a number without its own: absolute, or a percentage of that number. Empty for 0.

    Returns
    -------
    AcceptedInterval
        The exact limits.

    Raises
    ------
    InputError
        If a number is invalid, or the interval is empty.
    """
    if answer == ANY_NUMBER:
        return AcceptedInterval(-math.inf, math.inf)
    lower_text, separator, upper_text = answer.partition("..")
    if separator:
        if upper_text.startswith("."):
            raise InputError(f"the range {answer!r} is ambiguous. Write it with two points, as 1..2.")
        lower, upper = parse_key_number(lower_text), parse_key_number(upper_text)
        if lower > upper:
            raise InputError(f"the range {answer!r} is empty. Write its lower limit first.")
        return AcceptedInterval(lower, upper)
    value_text, *own_tolerances = _TOLERANCE_SEPARATOR.split(answer, maxsplit=1)
    tolerance = (own_tolerances[0] if own_tolerances else tolerance or "0").strip()
    value, radius = parse_key_number(value_text), parse_key_number(tolerance.removesuffix("%"))
    if radius < 0:
        raise InputError(f"the tolerance {tolerance} is negative. Remove its sign.")
    if tolerance.endswith("%"):
        radius *= abs(value) / 100
    return AcceptedInterval(value - radius, value + radius)

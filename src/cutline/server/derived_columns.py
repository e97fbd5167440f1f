"""The columns of ``attempts`` that are functions of its other columns, and exist to make queries fast.

A change to any of these functions requires a migration that recomputes the stored values.
"""

import re
import string
import unicodedata
from collections.abc import Iterable

TOKEN_TERMINATOR = "\x1f"
SKIPPED_MARK = "-"
UNANSWERED_MARK = "?"
_RESPONSE_DELIMITER = "\x1d"
"""A control character, which the API refuses in a response."""
_LETTERS = frozenset(string.ascii_uppercase)

# Unicode has no decomposition for these letters.
_BASE_LETTERS = str.maketrans(
    {
        "ø": "o",
        "ł": "l",
        "đ": "d",
        "ð": "d",
        "ħ": "h",
        "\N{LATIN SMALL LETTER DOTLESS I}": "i",
        "æ": "ae",
        "œ": "oe",
    }
)


def fold_text(text: str) -> str:
    """Remove the distinctions that a search ignores.

    Parameters
    ----------
    text
        An id, a name or a query.

    Returns
    -------
    str
        The text without case, accents and repeated whitespace.
    """
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    letters = "".join(character for character in decomposed if not unicodedata.combining(character))
    return " ".join(letters.translate(_BASE_LETTERS).split())


def build_id_key(person: str) -> str:
    """Map the spellings of an id that typing or a spreadsheet produces to one value.

    Parameters
    ----------
    person
        A candidate's id.

    Returns
    -------
    str
        The folded id. An integer also loses its leading zeros and any zero fraction.
    """
    folded = fold_text(person)
    integer = re.fullmatch(r"0*(\d+)(\.0+)?", folded)
    return integer[1] if integer else folded


def build_name_key(name: str) -> str:
    """Map the spellings of a name to one value.

    Parameters
    ----------
    name
        A display name, or an id that may be one.

    Returns
    -------
    str
        The folded words in sorted order, so that ``Lee, Ann`` equals ``Ann Lee``.
    """
    return " ".join(sorted(fold_text(name).replace(",", " ").split()))


def derive_identity_columns(person: str, name: str) -> dict[str, str]:
    """Compute the columns by which a candidate is searched for and recognized.

    Parameters
    ----------
    person, name
        The candidate's id and display name.

    Returns
    -------
    dict
        The values of ``search_text``, ``id_key`` and ``name_key``.
    """
    return {
        "search_text": f"{fold_text(person)}\n{fold_text(name)}",
        "id_key": build_id_key(person),
        "name_key": build_name_key(name),
    }


def encode_responses(history: Iterable[tuple[int, str, str | None, float | None]]) -> str:
    """Compute ``response_tokens``, which can be counted without parsing JSON.

    Parameters
    ----------
    history
        The fields of each `Question`.

    Returns
    -------
    str
        For each question a mark, the item's name and `TOKEN_TERMINATOR`. The mark is `SKIPPED_MARK`,
        `UNANSWERED_MARK`, a response of one capital letter, or any other response between two delimiters.
    """
    return "".join(
        f"{_encode_mark(choice, answered)}{item}{TOKEN_TERMINATOR}" for _, item, choice, answered in history
    )


def _encode_mark(choice: str | None, answered: float | None) -> str:
    """Return the part of a token that precedes the item's name."""
    if answered is None:
        return UNANSWERED_MARK
    if choice is None:
        return SKIPPED_MARK
    return choice if choice in _LETTERS else f"{_RESPONSE_DELIMITER}{choice}{_RESPONSE_DELIMITER}"


def decode_token(token: str) -> tuple[str, str | None, bool]:
    """Return the item and response of a ``token`` of `encode_responses`, and whether it is answered."""
    mark, remainder = token[0], token[1:]
    if mark == _RESPONSE_DELIMITER:
        choice, _, item = remainder.partition(_RESPONSE_DELIMITER)
        return item, choice, True
    return remainder, mark if mark in _LETTERS else None, mark != UNANSWERED_MARK

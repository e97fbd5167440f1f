"""The normalization under which a typed text equals an answer of the key.

Stored responses are normalized again at each scoring, so a change here can change stored verdicts.
"""

import re
import unicodedata
from fnmatch import fnmatchcase

_PRESENTATION_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\uffef]+")
"""Ligatures, and full- and half-width forms. Other compatibility forms, such as ², have their own meaning."""
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | {"\N{ARABIC TATWEEL}": "", "\N{MICRO SIGN}": "\N{GREEK SMALL LETTER MU}"}
)
_WILDCARD = re.compile(r"(?<!\\)\*")


def normalize_typography(text: str) -> str:
    """Remove the differences between keyboards.

    Parameters
    ----------
    text
        A typed text.

    Returns
    -------
    str
        The text in NFC, with single inner spaces, ASCII digits, quotes and dashes, and no format characters
        such as direction marks.
    """
    text = _PRESENTATION_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    characters = [
        str(unicodedata.decimal(character, character))
        for character in text.translate(_PUNCTUATION)
        if unicodedata.category(character) != "Cf"
    ]
    return " ".join(unicodedata.normalize("NFC", "".join(characters)).split())


def normalize_text(text: str, case_sensitive: bool, ignore_accents: bool) -> str:
    """Normalize a response or an answer of a short-text item.

    Parameters
    ----------
    text
        The text.
    case_sensitive
        Whether to keep the case, which is otherwise folded.
    ignore_accents
        Whether to remove combining marks.

    Returns
    -------
    str
        The result of `normalize_typography`, without those distinctions.
    """
    text = unicodedata.normalize("NFD", normalize_typography(text))
    if not case_sensitive:
        text = text.casefold().replace("i\N{COMBINING DOT ABOVE}", "i")  # The Turkish İ folds to both.
    if ignore_accents:
        text = "".join(character for character in text if not unicodedata.combining(character))
    return unicodedata.normalize("NFC", text)


def matches_wildcards(text: str, pattern: str) -> bool:
    r"""Test whether ``text`` matches ``pattern``, in which ``*`` is any text and ``\*`` is an asterisk."""
    literals = [literal.replace("\\*", "*") for literal in _WILDCARD.split(pattern)]
    return fnmatchcase(text, "*".join(re.sub(r"[*?[]", r"[\g<0>]", literal) for literal in literals))

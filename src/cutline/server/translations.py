"""The candidate page's own words, from the gettext catalogues in ``locales/``, and locale data."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from babel import Locale, UnknownLocaleError
from babel.messages.pofile import read_po
lazy from babel.numbers import get_group_symbol

from cutline.server.layout import TextDirection

LOCALE_DIRECTORY = Path(__file__).with_name("locales")
CATALOG_LANGUAGES = frozenset(path.stem for path in LOCALE_DIRECTORY.glob("*.po"))
"""The languages with a catalogue. English needs none, because it is the language of the message ids."""


@lru_cache(maxsize=256)
def get_text_direction(language: str) -> TextDirection:
    """Look up the direction of a language's script.

    Parameters
    ----------
    language
        A language tag, such as ``ar`` or ``pa-Arab``.

    Returns
    -------
    str
        ``rtl`` or ``ltr``. An unknown language is ``ltr``.
    """
    locale = _find_locale(language)
    return "rtl" if locale and locale.text_direction == "rtl" else "ltr"


def groups_digits_with_point(language: str) -> bool:
    """Test whether the tag ``language`` writes a thousand as ``1.000``. An unknown language does not."""
    locale = _find_locale(language)
    return locale is not None and get_group_symbol(locale) == "."


def _find_locale(language: str) -> Locale | None:
    """Return the locale of a language tag, or else of its primary language."""
    for tag in (language, language.partition("-")[0]):
        try:
            return Locale.parse(tag, sep="-")
        except UnknownLocaleError, ValueError:
            continue
    return None


def build_translation(language: str) -> dict[str, Any]:
    """Select the page's words for a content language.

    Parameters
    ----------
    language
        A language tag. Its region is ignored, and a language without a catalogue gets English.

    Returns
    -------
    dict
        The ``language`` of the words, the content's ``direction``, and the ``messages`` by English text.
    """
    primary_language = language.partition("-")[0].lower()
    has_catalog = primary_language in CATALOG_LANGUAGES
    return {
        "language": primary_language if has_catalog else "en",
        "direction": get_text_direction(language),
        "messages": _read_catalog(primary_language) if has_catalog else {},
    }


@cache
def _read_catalog(language: str) -> dict[str, str]:
    """Return the translated messages of one of `CATALOG_LANGUAGES`, by message id."""
    with (LOCALE_DIRECTORY / f"{language}.po").open("rb") as file:
        return {
            str(message.id): str(message.string) for message in read_po(file) if message.id and message.string
        }

"""The notation in which an item's key is stored, displayed and given to ``rescore``.

A key is one line of text: a single answer as it is typed, or else a TOML array or inline table.
"""

import json
import re
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cutline.errors import InputError

MAX_KEY_LENGTH = 4_000
"""The maximum length of a key in a request."""
type KeyValue = str | list[str] | dict[str, Any]
"""One answer, several answers, or a number for each answer."""
_COLLECTION_PREFIXES = ("[", "{")
_QUOTED_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


@lru_cache(maxsize=4096)
def parse_key(key: str) -> KeyValue:
    """Parse the notation.

    Parameters
    ----------
    key
        A stored key, or an administrator's.

    Returns
    -------
    str, list or dict
        A cached value, which must not be modified. Floats are strings, as in a content file.

    Raises
    ------
    InputError
        If ``key`` starts with a bracket or brace and is not TOML.
    """
    if not key.startswith(_COLLECTION_PREFIXES):
        return key
    try:
        value: KeyValue = tomllib.loads(f"key = {key}", parse_float=str)["key"]
    except ValueError, RecursionError:
        raise InputError(
            f'the key {key!r} is not a TOML array or table. Write it as ["one", "two"] or {{"one" = 2,'
            ' "two" = 1}.'
        ) from None
    return value


def format_answers(scores: Mapping[str, int], max_score: int) -> str:
    """Return the notation of ``scores``, in which an answer without a number earns ``max_score``."""
    if any(score != max_score for score in scores.values()):
        return format_key_table(scores)
    if len(scores) == 1 and not (answer := next(iter(scores))).startswith(_COLLECTION_PREFIXES):
        return answer
    return f"[{', '.join(map(_quote_string, scores))}]"


def format_key_table(numbers: Mapping[str, object]) -> str:
    """Return the inline table of ``numbers``, whose values are TOML numbers or their text."""
    return "{" + ", ".join(f"{_quote_string(answer)} = {number}" for answer, number in numbers.items()) + "}"


def format_toml_value(key: str) -> str:
    """Return what follows ``key =`` in a content file, for the stored ``key``."""
    return key if key.startswith(_COLLECTION_PREFIXES) else _quote_string(key)


def isolate_answers(text: str) -> str:
    """Isolate the direction of each quoted answer in ``text``, so that none reorders the scores around it."""
    return _QUOTED_STRING.sub("\N{FIRST STRONG ISOLATE}\\g<0>\N{POP DIRECTIONAL ISOLATE}", text)


def _quote_string(text: str) -> str:
    """Return a TOML basic string, whose escapes include those of JSON."""
    return json.dumps(text, ensure_ascii=False)

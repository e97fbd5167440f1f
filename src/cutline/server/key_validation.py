"""Validation of a key against its item, for the content file and for corrections.

The error messages start in lower case, because the caller prefixes the item's location.
"""

import re
from decimal import Decimal
from typing import Any

from cutline.data.responses import MAX_ITEM_SCORE
from cutline.errors import InputError, format_names
from cutline.server.item import Item, split_letters
from cutline.server.key_notation import format_answers, format_key_table
from cutline.server.numeric_entry import parse_interval
from cutline.server.text_matching import normalize_typography

MAX_RESPONSE_LENGTH = 200
_WEIGHT = re.compile(r"[+-]?[0-9]{1,9}(\.[0-9]{1,20})?")


def replace_key(item: Item, key: Any, max_score: int | None) -> Item:
    """Validate a key, and give it to an item in canonical form.

    Parameters
    ----------
    item
        The item, whose own key and maximum score are ignored.
    key
        The TOML value of the key.
    max_score
        The required maximum score, or None for the one that ``key`` implies.

    Returns
    -------
    Item
        A copy with the key and the maximum score.

    Raises
    ------
    InputError
        If the key is invalid for the item's type, options or maximum score.
    """
    if key in ([], {}):
        raise InputError("the key is empty. Give at least one answer.")
    build_key = _build_selection_key if item.type == "multiple-response" else _build_answer_key
    notation, max_score = build_key(item, key, max_score)
    if max_score > MAX_ITEM_SCORE:
        raise InputError(
            f"the maximum score is {max_score}, and the limit is {MAX_ITEM_SCORE}. Set a lower max_score."
        )
    return item.model_copy(update={"key": notation, "max_score": max_score})


def add_answer(item: Item, answer: str, score: int | None) -> Item:
    """Extend a key by one answer, which precedes the answers that score less.

    Parameters
    ----------
    item
        An item of any type but multiple-response.
    answer
        An option's letter, a number or a text, as in a key.
    score
        The answer's score, or None for the item's maximum.

    Returns
    -------
    Item
        A copy with the new key; equal to ``item`` if the answer already earns at least ``score``.

    Raises
    ------
    InputError
        If the item's type, ``answer`` or ``score`` is invalid.
    """
    if item.type == "multiple-response":
        raise InputError(
            "accept does not apply to a multiple-response item. Give its whole key, such as A,C."
        )
    score = item.max_score if score is None else score
    if not 1 <= score <= item.max_score:
        raise InputError(f"score is {score}. Give one from 1 to the item's maximum, {item.max_score}.")
    answer = _parse_answer(item, answer)
    entries = list(item.answer_scores.items())
    if next((value for text, value in entries if item.covers_answer(text, answer)), 0) >= score:
        return item
    index = next((index for index, (_, value) in enumerate(entries) if value < score), len(entries))
    later_entries = [entry for entry in entries[index:] if not item.covers_answer(answer, entry[0])]
    return replace_key(item, dict([*entries[:index], (answer, score), *later_entries]), item.max_score)


def _build_answer_key(item: Item, key: Any, max_score: int | None) -> tuple[str, int]:
    """Return the notation and maximum score of a key that lists answers."""
    if isinstance(key, list) and item.type == "choice" and len(key) > 1:
        raise InputError(
            'the key lists several options. Set type = "multiple-response" if candidates select them all. To'
            " accept any one of them, give each a score, as {A = 1, C = 1}."
        )
    if not isinstance(key, dict):
        entries = [(answer, max_score or 1) for answer in (key if isinstance(key, list) else [key])]
    else:
        entries = list(key.items())
    scores: dict[str, int] = {}
    for value, score in entries:
        if type(score) is not int or score < 0:
            raise InputError(
                f"the score of {value!r} is {score!r}. Give a whole number of at least 0, and enclose the"
                ' answer in quotes, as {"1.75" = 2, "1.8" = 1}.'
            )
        answer = _parse_answer(item, value)
        earlier = next((text for text in scores if item.covers_answer(text, answer)), None)
        if earlier is not None and scores[earlier] != score:
            raise InputError(
                f"the answer {answer!r} would never score {score}, because {earlier!r} matches first. Move it"
                " before that answer, or delete it."
            )
        scores[answer] = score
    top_score = max(scores.values())
    if top_score != (max_score or max(top_score, 1)):
        raise InputError(
            f"the key's highest score is {top_score}, but the item's maximum score is {max_score or 1}. Give"
            " the best answer that score."
        )
    return format_answers(scores, top_score), top_score


def _parse_answer(item: Item, value: Any) -> str:
    """Validate one answer or option of a key, and return its canonical text."""
    if type(value) not in (str, int):
        raise InputError(f"the key has the value {value}, which is not text. Enclose it in quotes.")
    answer = str(value).strip()
    if item.options:
        if answer.upper() not in item.options:
            raise InputError(
                f"the key {value!r} is not among its options. Use one of {', '.join(item.options)}."
            )
        return answer.upper()
    is_valid = normalize_typography(answer) and len(answer) <= MAX_RESPONSE_LENGTH
    if not is_valid or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", answer):
        raise InputError(
            f"the answer {answer[:40]!r} cannot be typed. Give one line of 1 to {MAX_RESPONSE_LENGTH}"
            " characters, in single quotes if it has a backslash."
        )
    if item.type == "numeric":
        parse_interval(answer, item.tolerance)
    return answer


def _build_selection_key(item: Item, key: Any, max_score: int | None) -> tuple[str, int]:
    """Return the notation and maximum score of a multiple-response key."""
    if isinstance(key, dict):
        return _build_weighted_key(item, key, max_score)
    values = key if isinstance(key, list) else split_letters(str(key)) or [key]
    letters = sorted({_parse_answer(item, value) for value in values})
    if item.scoring == "all-or-nothing":
        return ",".join(letters), max_score or 1
    if len(letters) == len(item.options):
        raise InputError(
            "the key has every option, and selecting every option scores 0. Add an incorrect option, or set"
            ' scoring = "all-or-nothing".'
        )
    return ",".join(letters), max_score or len(letters)


def _build_weighted_key(item: Item, key: dict[str, Any], max_score: int | None) -> tuple[str, int]:
    """Return the notation and maximum score of a key that gives each option a weight."""
    if item.scoring == "all-or-nothing":
        raise InputError('scoring = "all-or-nothing" takes no weights. List the options, as ["A", "C"].')
    weights = {}
    for letter, weight in key.items():
        if not _WEIGHT.fullmatch(str(weight)):
            raise InputError(f"the weight of {letter!r} is {weight!r}. Give a number, such as 1 or -0.5.")
        weights[_parse_answer(item, letter)] = Decimal(weight)
    if missing_letters := [letter for letter in item.options if letter not in weights]:
        raise InputError(
            f"the key gives no weight to {format_names(missing_letters)}. Give every option one, which is"
            " negative if selecting it loses credit."
        )
    total = sum(weight for weight in weights.values() if weight > 0)
    if not total:
        raise InputError("no weight of the key is positive. Give the correct options positive weights.")
    if max_score is None and total != int(total):
        raise InputError(f"the positive weights sum to {total}, which is not a whole number. Set max_score.")
    notation = format_key_table({letter: f"{weights[letter]:f}" for letter in item.options})
    return notation, max_score or int(total)

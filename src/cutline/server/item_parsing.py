"""Conversion of an item's TOML table to an `Item`."""

import string
from collections.abc import Collection
from typing import Any

from cutline.errors import InputError, format_names, format_suggestion
from cutline.server.item import Item
from cutline.server.key_validation import replace_key
from cutline.server.numeric_entry import parse_interval, parse_key_number
from cutline.server.translations import groups_digits_with_point

_COMMON_FIELDS = ("question", "key", "pretest", "testlet", "type", "max_score")
_FIELDS_BY_TYPE = {
    "choice": (),
    "multiple-response": ("scoring",),
    "numeric": ("tolerance", "units"),
    "text": ("case_sensitive", "ignore_accents", "wildcards"),
}
_TYPE_OF_FIELD = {name: item_type for item_type, names in _FIELDS_BY_TYPE.items() for name in names}
_ITEM_FIELDS = (*_COMMON_FIELDS, *_TYPE_OF_FIELD)


def parse_item(item_table: Any, location: str, language: str, setting_names: Collection[str]) -> Item:
    """Validate an item. Its one-letter names become the options.

    Parameters
    ----------
    item_table
        The item's TOML value.
    location
        The file and the item's name, for error messages.
    language
        The content's language tag.
    setting_names
        The names of the file's settings, which are refused with their own remedy.

    Returns
    -------
    Item
        The item, with its texts as Markdown.

    Raises
    ------
    InputError
        If a name, an option or the key is invalid.
    pydantic.ValidationError
        If a field has a value of the wrong type.
    """
    if not isinstance(item_table, dict):
        raise InputError(
            f"{location} is not a TOML table. Write it as a section with a question, options A, B, ... and a"
            " key."
        )
    fields, options = _split_options(item_table, location, setting_names)
    item_type = _get_item_type(fields, location)
    _validate_options(options, item_type, location)
    if "key" not in fields:
        answer = 'letter of the correct option, as key = "A"' if options else 'answer, as key = "12"'
        raise InputError(f"{location} has no key. Add the {answer}.")
    max_score = fields.pop("max_score", None)
    if max_score is not None and (type(max_score) is not int or max_score < 1):
        raise InputError(f"{location}: max_score is {max_score!r}. Give a whole number of at least 1.")
    point_groups_digits = item_type == "numeric" and groups_digits_with_point(language)
    item = Item.model_validate(
        fields | {"options": options, "key": "", "point_groups_digits": point_groups_digits}
    )
    try:
        parse_interval("1", item.tolerance)
        for unit, multiplier in item.units.items():
            if not unit or unit[0].isdigit() or parse_key_number(multiplier) <= 0:
                raise InputError(
                    f"units has {unit!r} = {multiplier}. Give each unit a name that starts with no digit and"
                    " a positive number, as {m = 1, cm = 100}."
                )
        return replace_key(item, fields["key"], max_score)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def _split_options(
    item_table: dict[str, Any], location: str, setting_names: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the fields by name, and the options by upper-case letter in alphabetical order."""
    fields: dict[str, Any] = {}
    options: dict[str, Any] = {}
    for name, value in item_table.items():
        if name in _ITEM_FIELDS:
            fields[name] = value
        elif len(name) == 1 and name in string.ascii_letters and name.upper() not in options:
            options[name.upper()] = value
        elif isinstance(value, dict) and not format_suggestion(name, _ITEM_FIELDS):
            raise InputError(f'{location}: quote a name that contains a dot, as in [items."Q1.{name}"].')
        elif name in setting_names:
            raise InputError(f"{location}: move {name!r} to the top of the file, above the first section.")
        else:
            remedy = format_suggestion(name, _ITEM_FIELDS) or ' Write each option once, as A = "...".'
            raise InputError(f"{location}: {name!r} is not a field of an item.{remedy}")
    return fields, dict(sorted(options.items()))


def _get_item_type(fields: dict[str, Any], location: str) -> str:
    """Return the item's type, after checking that ``fields`` has no field of another type."""
    item_type = str(fields.get("type", "choice"))
    if item_type not in _FIELDS_BY_TYPE:
        raise InputError(f"{location}: type is {item_type!r}. Use one of {', '.join(_FIELDS_BY_TYPE)}.")
    for name in fields:
        if _TYPE_OF_FIELD.get(name, item_type) != item_type:
            raise InputError(
                f'{location}: {name} applies only with type = "{_TYPE_OF_FIELD[name]}". Set that type, or'
                f" delete {name}."
            )
    return item_type


def _validate_options(options: dict[str, Any], item_type: str, location: str) -> None:
    """Require distinct options of a selected response, and none of a typed one."""
    if item_type in ("numeric", "text"):
        if options:
            raise InputError(
                f"{location}: a {item_type} item has no options. Delete {format_names(list(options))}."
            )
        return
    if len(options) < 2:
        raise InputError(
            f'{location}: define at least two options, as A = "..." and B = "...". For a typed response, set'
            ' type = "numeric" or "text".'
        )
    option_texts = [str(text).strip() for text in options.values()]
    if "" in option_texts or len(set(option_texts)) < len(option_texts):
        raise InputError(f"{location}: an option is empty or duplicates another. Make their texts distinct.")

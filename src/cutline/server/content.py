"""The content file: the texts that candidates read, the answer keys, and the administration settings.

The JSON of a `Content` is hashed into its edition's id. A change to the fields of `Content` or `Item`, or to
their order, therefore gives unchanged files a new edition, unless a new field is omitted at its default.
"""

import codecs
import io
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from cutline.data.diagnostics import Diagnostics
from cutline.data.readers.text import read_bytes
from cutline.data.serialization import FilePath, SavedDocument, SavedRecord
from cutline.errors import InputError, format_suggestion
from cutline.server.control_characters import reject_control_characters
from cutline.server.item import Item
from cutline.server.item_parsing import parse_item
from cutline.server.markdown import Image, MarkdownRenderer, TextKind

MAX_MINUTES = 525_600
"""The upper bound of a time limit and of extra time: one year."""
type ResultDetail = Literal["none", "verdict", "score"]
_REFORMATTED_INTEGER = re.compile(
    rb"\b([A-Za-z]) *= *(0x[0-9A-Fa-f]+|0o[0-7]+|0b[01]+|\+[1-9]\d*|[1-9]\d*(?:_\d+)+)\b"
)
"""Matches an integer whose notation TOML discards."""


def _stringify_boolean(value: object) -> object:
    """Make a Boolean fail validation as a number, so that ``minutes = true`` does not mean 1 minute."""
    return str(value) if isinstance(value, bool) else value


class SkillText(SavedRecord):
    """The author's words for one skill of a diagnosis.

    Attributes
    ----------
    label
        The skill's display name, as plain text. If empty, its name in the design is displayed.
    advice
        The text for a candidate who is ready to learn the skill.
    """

    label: str = ""
    advice: str = ""


def _expand_skill_label(value: object) -> object:
    """Accept a string as a skill's label."""
    return {"label": value} if isinstance(value, str) else value


class Content(SavedDocument):
    """A content file. After `read_content`, instructions, passages, questions, options and advice are HTML.

    Attributes
    ----------
    title
        The test's title, as plain text.
    language
        The content's language tag, which also selects the page's own words and its direction.
    instructions
        The text displayed before the start.
    minutes
        The time limit, or None for no limit.
    unanswered
        Whether the remaining items count as incorrect (``wrong``) or are omitted (``ignored``) on expiry.
    result
        How much of the result a candidate receives.
    pretest_items
        The maximum number of pretest items per attempt.
    verdicts
        Plain-text labels that replace the default ones, by verdict.
    passages
        Each passage, by testlet name.
    items
        The scored and pretest items, by name.
    skills
        The texts of a diagnosis's skills, by name.
    """

    format: str = "cutline.content"
    version: int = 1
    title: Annotated[str, Field(min_length=1)] = "Test"
    language: Annotated[str, Field(pattern=r"^[A-Za-z]{2,3}(-[A-Za-z0-9]+)*$")] = "en"
    instructions: str = ""
    minutes: Annotated[float, Field(gt=0, le=MAX_MINUTES), BeforeValidator(_stringify_boolean)] | None = None
    unanswered: Literal["wrong", "ignored"] = "wrong"
    result: ResultDetail = "verdict"
    pretest_items: Annotated[int, Field(ge=0)] = 5
    verdicts: dict[str, str] = Field(default_factory=dict)
    passages: dict[str, str] = Field(default_factory=dict)
    items: dict[str, Item]
    skills: dict[str, Annotated[SkillText, BeforeValidator(_expand_skill_label)]] = Field(
        default_factory=dict, exclude_if=lambda skills: not skills
    )


def read_content(path: FilePath) -> tuple[Content, dict[str, Image]]:
    """Read and validate a content file, and render its Markdown.

    Parameters
    ----------
    path
        A TOML file in UTF-8, with or without a byte order mark. Image paths are relative to its directory.

    Returns
    -------
    content : Content
        The content, with its texts as HTML.
    images : dict of str to Image
        The referenced images, by SHA-256 digest.

    Raises
    ------
    InputError
        If the file is unreadable, is not UTF-8 or TOML, or has an invalid setting, item, formula or image.
    """
    encoded = read_bytes(Path(path), str(path)).removeprefix(codecs.BOM_UTF8)
    fields = _parse_toml(encoded, path)
    content = _validate_content(fields, str(path))
    _reject_reformatted_integers(encoded, fields["items"], str(path))
    renderer = MarkdownRenderer(Path(path).parent)
    return _render_content(content, fields, renderer, str(path)), renderer.images


def _parse_toml(encoded: bytes, path: FilePath) -> dict[str, Any]:
    """Parse the file. Floats remain strings, so that an option ``0.50`` is not displayed as ``0.5``."""
    try:
        return tomllib.load(io.BytesIO(encoded), parse_float=str)
    except UnicodeDecodeError as error:
        line_number = encoded.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line_number}: byte 0x{encoded[error.start]:02X} is not valid UTF-8, which TOML"
            " requires. Save the file with the encoding UTF-8."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Enclose text in straight quotes, or in ''' if it has several"
            " lines or a backslash, and define each name once."
        ) from None


def _reject_reformatted_integers(encoded: bytes, item_tables: dict[str, Any], source: str) -> None:
    """Refuse an unquoted option such as ``0x1F`` or ``+5``, which would be displayed as 31 or 5."""
    for match in _REFORMATTED_INTEGER.finditer(encoded):
        letter, literal = match[1].decode(), match[2].decode()
        for name, item_table in item_tables.items():
            if item_table.get(letter) == int(literal, 0):
                raise InputError(
                    f"{source}, item {name!r}: {letter} = {literal} would be shown as {item_table[letter]}."
                    f' Enclose it in quotes: {letter} = "{literal}".'
                )


def _validate_content(fields: dict[str, Any], source: str) -> Content:
    """Check the setting names, then the items, then the values. Each phase raises all its errors at once."""
    diagnostics = Diagnostics()
    for name in fields:
        if name not in Content.model_fields:
            remedy = format_suggestion(name, Content.model_fields) or " Delete it."
            diagnostics.errors.append(f"{source}: there is no setting {name!r}.{remedy}")
    if not isinstance(fields.get("items"), dict):
        diagnostics.errors.append(f"{source} has no items. Start each with a line such as [items.Q1].")
    diagnostics.raise_errors()

    def record_errors(error: ValidationError, *parent_path: str) -> None:
        """Add a message for each invalid value."""
        for detail in error.errors():
            field_path = ".".join(map(str, (*parent_path, *detail["loc"])))
            diagnostics.errors.append(f"{source}, {field_path}: {detail['msg']}.")

    items = {}
    language = str(fields.get("language", "en"))
    for name, item_table in fields["items"].items():
        with diagnostics.collect_errors():
            try:
                items[name] = parse_item(
                    item_table, f"{source}, item {name!r}", language, Content.model_fields
                )
            except ValidationError as error:
                record_errors(error, "items", name)
    diagnostics.raise_errors()

    try:
        content = Content.model_validate(fields | {"items": items})
    except ValidationError as error:
        record_errors(error)
    diagnostics.raise_errors()
    return content


def _iterate_strings(value: object) -> Iterator[str]:
    """Yield the strings of a TOML value, which may be a nested table."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for element in value.values():
            yield from _iterate_strings(element)


def _render_content(
    content: Content, fields: dict[str, Any], renderer: MarkdownRenderer, source: str
) -> Content:
    """Return ``content`` with its Markdown as HTML, or raise the errors of all texts at once.

    ``fields`` is the parsed file, whose strings still have the outer whitespace that validation strips.
    """
    diagnostics = Diagnostics()

    def check_strings(value: object, location: str) -> bool:
        """Return whether ``value`` is free of control characters, and record the first one otherwise."""
        with diagnostics.collect_errors():
            for text in _iterate_strings(value):
                reject_control_characters(text, f"{source}, {location}")
            return True
        return False

    def render_text(text: str, location: str, kind: TextKind = "passage") -> str:
        """Return the HTML, or record the error and return an empty string."""
        if check_strings(text, location):
            with diagnostics.collect_errors():
                return renderer.render_html(text, f"{source}, {location}", kind)
        return ""

    items = {}
    for name, item in content.items.items():
        location, item_table = f"item {name!r}", fields["items"][name]
        if check_strings(item_table, location):
            options = {letter: render_text(text, location, "option") for letter, text in item.options.items()}
            question = render_text(str(item_table["question"]), location, "question")
            items[name] = item.model_copy(update={"question": question, "options": options})
    skills = {}
    for name, skill in content.skills.items():
        check_strings(skill.label, f"skill {name!r}")
        skills[name] = skill.model_copy(update={"advice": render_text(skill.advice, f"skill {name!r}")})
    passages = {name: render_text(text, f"passage {name!r}") for name, text in content.passages.items()}
    instructions = render_text(content.instructions, "instructions")
    check_strings(content.title, "title")
    check_strings(content.verdicts, "verdicts")
    diagnostics.raise_errors()
    return content.model_copy(
        update={"items": items, "passages": passages, "instructions": instructions, "skills": skills}
    )

"""The result of `cutline.check`, and its text form."""

import html
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cutline.data.diagnostics import format_count
from cutline.data.marks import format_marks
from cutline.display import Result
from cutline.errors import format_names

_LABEL_WIDTH = 15
_VALUE_INDENT = " " * (_LABEL_WIDTH + 3)


@dataclass(frozen=True)
class FileCheck:
    """The validation result of one input."""

    file: str
    """The path, or ``table N`` for the N-th input if it is in memory."""
    kind: str
    """The file type, such as responses, bank, Q-matrix or unreadable: a constant of `file_types`."""
    facts: dict[str, Any]
    """The interpretation: ``people``, ``items``, ``codes``, ``missing_share``, ``left_out`` and so on."""
    notes: tuple[str, ...]
    """What was excluded or assumed."""
    problems: tuple[str, ...]
    """The errors that make the input unusable."""

    def format_lines(self) -> list[str]:
        """Format the result for the terminal.

        Returns
        -------
        list of str
            A heading, and an indented entry for each non-empty fact, each warning and each error.
        """
        lines = [f"{self.file}: {self.kind}"]
        for name, value in self.facts.items():
            if value not in (None, [], ""):
                label = name.replace("_", " ") + ":"
                lines.append(f"  {label:<{_LABEL_WIDTH}} {_format_fact(name, value)}")
        lines += [f"  Note: {warning}" for warning in self.notes]
        lines += [f"  PROBLEM: {problem}" for problem in self.problems]
        return lines


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    """The validation results of all inputs, as `check` returns them."""

    files: tuple[FileCheck, ...]
    """One result for each input, with the fields file, kind, facts, notes and problems."""

    @property
    def problems(self) -> tuple[str, ...]:
        """The error messages of all inputs."""
        return tuple(problem for file in self.files for problem in file.problems)

    @property
    def ok(self) -> bool:
        """Whether no input has an error. Warnings do not count."""
        return not self.problems

    def table(self) -> pd.DataFrame:
        """Return one row for each error and warning.

        Returns
        -------
        pandas.DataFrame
            The columns ``file``, ``level`` (``problem`` or ``note``) and ``message``.
        """
        rows = [
            (file.file, level, message)
            for file in self.files
            for level, messages in (("problem", file.problems), ("note", file.notes))
            for message in messages
        ]
        return pd.DataFrame(rows, columns=["file", "level", "message"])

    def to_dict(self) -> dict[str, Any]:
        files = [
            {
                "file": file.file,
                "kind": file.kind,
                **file.facts,
                "notes": list(file.notes),
                "problems": list(file.problems),
            }
            for file in self.files
        ]
        return {"ok": self.ok, "problems": list(self.problems), "files": files}

    def summary(self) -> list[str | pd.DataFrame]:
        problem_count = format_count(len(self.problems), "problem") if self.problems else "No problems"
        return [
            f"{problem_count} in {format_count(len(self.files), 'file')}.",
            *("\n".join(file.format_lines()) for file in self.files),
        ]

    def _repr_html_(self) -> str:
        """Return the text form as preformatted HTML, which preserves its alignment in a notebook."""
        return f"<pre>{html.escape(repr(self))}</pre>"


def _format_fact(name: str, value: Any) -> str:
    """Format the entry ``name`` of `FileCheck.facts`."""
    if name == "codes":
        return f"\n{_VALUE_INDENT}".join(map(_format_code, value))
    if name == "categories":
        return f"\n{_VALUE_INDENT}".join(map(_format_categories, value))
    if name == "groups":
        sizes = [f"{group['group']} ({group['people']:,})" for group in value]
        return f"{', '.join(sizes)}; the first is the reference"
    if name == "weights":
        return f"{value['min']:.3g} to {value['max']:.3g}, effective size {value['effective_size']:,.0f}"
    if name == "missing_share":
        return f"{value:.1%}"
    match value:
        case dict():
            return ", ".join(f"{role} from {column!r}" for role, column in value.items())
        case list():
            return format_names(value)
        case int():
            return f"{value:,}"
        case float():
            return f"{value:g}"
    return str(value)


def _format_categories(entry: dict[str, Any]) -> str:
    """Format one polytomous item's marks, and the number of responses with each."""
    counts = ", ".join(f"{count:,}" for count in entry["counts"])
    return f"{entry['item']}: marks {format_marks(entry['marks'])} ({counts} responses)"


def _format_code(code: dict[str, Any]) -> str:
    """Format one cell value with its meaning, its scoring and its frequency."""
    scoring = "" if code["scored"] == code["meaning"] else f", {code['scored']}"
    return f"{code['code'] or 'blank'} = {code['meaning']}{scoring} ({format_count(code['cells'], 'cell')})"

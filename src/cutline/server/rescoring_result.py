"""The effect of a correction, as the command, the page and the API report it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pydantic import BaseModel

from cutline.data.diagnostics import format_count
from cutline.display import Result
from cutline.server.attempt import Status
from cutline.server.corrections import Correction
from cutline.server.item import Item


class ResultChange(BaseModel, use_attribute_docstrings=True):
    """An attempt whose verdict a correction changes, or whose test it leaves incomplete."""

    person: str
    """The candidate's id."""
    name: str
    """The candidate's display name."""
    sitting: int
    """The number of this attempt among the candidate's attempts, from 1."""
    attempt: str
    """The attempt's id."""
    status: Status
    """`finished` or `expired`."""
    old_verdict: str | None
    """The verdict before the correction."""
    new_verdict: str | None
    """The verdict after it; null if no scored response remains."""
    would_continue: bool
    """Whether the test would have continued after the corrected responses, so that a retake may be due."""


@dataclass(frozen=True, eq=False, repr=False)
class Rescore(Result):
    """The effect of a correction, as `rescore` returns it.

    Attributes
    ----------
    correction
        The item, its new key and the reason.
    item
        The item before the correction.
    was_dropped
        Whether an earlier correction had dropped the item, which this one restores.
    applied
        False for a preview.
    rescored_count
        The number of ended attempts whose scores change.
    open_count
        The number of open attempts, which continue under the correction.
    changes
        The attempts whose verdict changes or whose test would have continued, by person.
    is_diagnostic
        Whether the verdicts are attribute profiles.
    warnings
        A message for each edition that words the item differently, and is therefore not corrected.
    """

    correction: Correction
    item: Item
    was_dropped: bool
    applied: bool
    rescored_count: int
    open_count: int
    changes: Sequence[ResultChange]
    is_diagnostic: bool
    warnings: tuple[str, ...]

    @property
    def corrected_item(self) -> Item:
        """The item with its new key; unchanged by a drop."""
        return self.item.model_copy(update={"key": self.correction.key or self.item.key})

    @property
    def table(self) -> pd.DataFrame:
        """One row for each of ``changes``."""
        return pd.DataFrame(list(map(vars, self.changes)), columns=list(ResultChange.model_fields))

    def to_dict(self) -> dict[str, Any]:
        return {
            "item": self.correction.item,
            "key": self.correction.key,
            "previous_key": self.item.key,
            "drop": self.correction.key is None,
            "reason": self.correction.reason,
            "applied": self.applied,
            "rescored": self.rescored_count,
            "open": self.open_count,
            "changed": sum(change.old_verdict != change.new_verdict for change in self.changes),
            "would_continue": sum(change.would_continue for change in self.changes),
            "attempts": [change.model_dump() for change in self.changes],
            "warnings": list(self.warnings),
        }

    def describe_effect(self) -> list[str]:
        """Return the paragraphs of the summary, which name no command-line option."""
        noun = "profile" if self.is_diagnostic else "verdict"
        transitions = Counter(
            (change.old_verdict or "none", change.new_verdict or "none")
            for change in self.changes
            if change.old_verdict != change.new_verdict
        )
        details = ", ".join(f"{count:,} from {old} to {new}" for (old, new), count in transitions.items())
        changes = format_count(transitions.total(), noun)
        if details and not self.is_diagnostic:
            changes += f": {details}"
        paragraphs = [
            f"{'Applied' if self.applied else 'Preview'}: {self.correction.describe_change()}."
            f" {'It had been dropped' if self.was_dropped else f'Its key was {self.item.key}'}. This changes"
            f" the scores of {format_count(self.rescored_count, 'ended attempt')}, and {changes}. It also"
            f" holds for {format_count(self.open_count, 'attempt')} under way, and for all later ones."
        ]
        if continue_count := sum(change.would_continue for change in self.changes):
            paragraphs.append(
                f"{format_count(continue_count, 'test')} would have continued after the corrected answers."
                f" Each gets the {noun} that its answers give at a maximum length. Consider offering a"
                " retake."
            )
        return paragraphs

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [*self.describe_effect()]
        if self.changes:
            table = self.table.drop(columns="attempt")
            parts.append(
                table.rename(columns=lambda name: name.replace("verdict", "profile"))
                if self.is_diagnostic
                else table
            )
        if not self.applied:
            parts.append("Nothing has been stored. Add --apply to store it, or --out to save the whole list.")
        return parts

"""Counts over all started attempts, from one scan of ``response_tokens``.

The database concatenates the rows and Arrow splits them, so no Python code runs per attempt or response.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import and_, case, false, func, select

from cutline.data.diagnostics import format_count
from cutline.server import schema
from cutline.server.database import begin_snapshot
from cutline.server.derived_columns import TOKEN_TERMINATOR, decode_token, encode_responses
from cutline.server.edition import Edition
from cutline.server.scoring import find_measured_skills, mask_unassessed_skills
from cutline.server.service import AttemptService

_ROW_SEPARATOR = "\x1e"
_ATTEMPT_COLUMNS = ["edition", "status", "is_first", "verdict", "length"]
_ITEM_COLUMNS = ["edition", "item", "shown", "answered", "right"]


@dataclass(frozen=True, eq=False)
class AttemptTally:
    """The outcomes and item usage of the started attempts, under all corrections.

    Attributes
    ----------
    attempts
        One row per attempt: ``edition``, ``status``, ``is_first`` (sitting), the ``verdict`` of
        `get_reported_verdict` or an empty string, and ``length``, the number of scored responses.
    items
        One row per edition and administered item: ``edition``, ``item``, and the counts ``shown``,
        ``answered`` and ``right``. A partial score adds its share of the maximum to ``right``.
    person_count, waiting_count
        The numbers of people with a link, and of attempts that have not started.
    """

    attempts: pd.DataFrame
    items: pd.DataFrame
    person_count: int
    waiting_count: int

    @property
    def status_counts(self) -> dict[str, int]:
        """The number of attempts with each status."""
        counts = self.attempts["status"].value_counts()
        started_counts = {status: int(counts.get(status, 0)) for status in ("open", "finished", "expired")}
        return {"waiting": self.waiting_count} | started_counts


def tally_attempts(service: AttemptService) -> AttemptTally:
    """Count the outcomes and responses of every started attempt.

    Parameters
    ----------
    service
        The service of the database.

    Returns
    -------
    AttemptTally
        The counts.
    """
    text, person_count, waiting_count = _read_rows(service)
    if not text:
        return AttemptTally(
            pd.DataFrame(columns=_ATTEMPT_COLUMNS),
            pd.DataFrame(columns=_ITEM_COLUMNS),
            person_count,
            waiting_count,
        )
    # Each row becomes its header, its responses, and an empty token after the last terminator.
    lines = pc.split_pattern(pa.array([text], pa.large_string()), _ROW_SEPARATOR).values
    rows = pc.split_pattern(lines, TOKEN_TERMINATOR)
    encoded = rows.values.dictionary_encode()
    tokens, codes, starts = (
        encoded.dictionary.to_pylist(),
        encoded.indices.to_numpy(),
        rows.offsets.to_numpy(),
    )
    header_codes, header_of_row = np.unique(codes[starts[:-1]], return_inverse=True)
    headers = pd.DataFrame(
        [tokens[code].split(" ", 3) for code in header_codes], columns=_ATTEMPT_COLUMNS[:4]
    )
    headers["is_first"] = headers["is_first"] == "first"
    attempts = headers.take(header_of_row).reset_index(drop=True).assign(length=0)
    is_response = np.array(list(map(bool, tokens)))
    is_response[header_codes] = False

    item_rows = []
    for edition_id in headers["edition"].unique():
        edition = service.get_edition(edition_id)
        is_in_edition = (headers["edition"] == edition_id).to_numpy()[header_of_row]
        counts = np.bincount(codes[np.repeat(is_in_edition, np.diff(starts))], minlength=len(tokens))
        scored_items = {}
        for code in np.flatnonzero(is_response & (counts > 0)).tolist():
            (item, choice, is_answered), count = decode_token(tokens[code]), int(counts[code])
            definition = edition.content.items[item]
            credit = definition.score_response(choice) / definition.max_score
            item_rows.append((edition_id, item, count, count * is_answered, count * credit))
            if is_answered and edition.is_scored(item):
                scored_items[code] = item
        is_scored = np.isin(np.arange(len(tokens)), list(scored_items)).astype(np.int32)
        attempts.loc[is_in_edition, "length"] = np.add.reduceat(is_scored[codes], starts[:-1])[is_in_edition]
        if edition.skills:
            is_masked = is_in_edition & (attempts["status"] == "expired") & (attempts["verdict"] != "")
            masked = attempts.loc[is_masked, "verdict"]
            attempts.loc[is_masked, "verdict"] = _mask_profiles(edition, masked, scored_items, codes, starts)
    items = pd.DataFrame(item_rows, columns=_ITEM_COLUMNS)
    return AttemptTally(
        attempts,
        items.groupby(["edition", "item"], as_index=False, sort=False).sum(),
        person_count,
        waiting_count,
    )


def describe_counts(person_count: int, status_counts: Mapping[str, int]) -> str:
    """State the numbers of people and attempts, in the words of every page and export.

    Parameters
    ----------
    person_count
        The number of people.
    status_counts
        The number of attempts with each status.

    Returns
    -------
    str
        One sentence.
    """
    counts = defaultdict(int, status_counts)
    return (
        f"Of {format_count(sum(counts.values()), 'attempt')} by"
        f" {format_count(person_count, 'person', 'people')},"
        f" {counts['finished']:,} finished, {counts['expired']:,} ran out of time, {counts['open']:,}"
        f" {'is' if counts['open'] == 1 else 'are'} under way and {counts['waiting']:,}"
        f" {'has' if counts['waiting'] == 1 else 'have'} not begun."
    )


def _read_rows(service: AttemptService) -> tuple[str, int, int]:
    """Return a line per started attempt, and the numbers of people and of waiting attempts."""
    columns = schema.attempts.c
    is_overdue = and_(columns.status == "open", func.coalesce(columns.deadline <= service.clock(), false()))
    sitting = case((columns.sitting == 1, " first "), else_=" later ")
    header = columns.edition + " " + columns.status + sitting + func.coalesce(columns.verdict, "")
    lines = select(
        func.aggregate_strings(header + TOKEN_TERMINATOR + columns.response_tokens, _ROW_SEPARATOR)
    )
    with begin_snapshot(service.repository.engine) as connection:
        texts = [connection.scalar(lines.where(columns.edition.is_not(None), ~is_overdue))]
        overdue_ids = connection.scalars(select(columns.id).where(is_overdue)).all()
        person_count = connection.execute(select(func.count()).where(columns.sitting == 1)).scalar_one()
        waiting_count = connection.execute(
            select(func.count()).where(columns.status == "waiting")
        ).scalar_one()
    # A read-only service expires an attempt only in its result.
    for attempt in map(service.get_attempt, overdue_ids):
        fields = (
            attempt.edition,
            attempt.status,
            "first" if attempt.sitting == 1 else "later",
            attempt.verdict,
        )
        texts.append(
            " ".join(field or "" for field in fields) + TOKEN_TERMINATOR + encode_responses(attempt.history)
        )
    return _ROW_SEPARATOR.join(filter(None, texts)), person_count, waiting_count


def _mask_profiles(
    edition: Edition, profiles: pd.Series, scored_items: dict[int, str], codes: np.ndarray, starts: np.ndarray
) -> list[str]:
    """Mask ``profiles``, whose index is the row, once for each profile and set of measured skills."""
    skill_bits = np.zeros(codes.max() + 1, np.int64)
    for code, item in scored_items.items():
        skill_bits[code] = find_measured_skills(edition, [item]) @ (1 << np.arange(len(edition.skills)))
    measured_bits = np.bitwise_or.reduceat(skill_bits[codes], starts[:-1])[profiles.index].tolist()
    keys = list(zip(profiles.tolist(), measured_bits, strict=True))
    masked = {}
    for key, row in dict(zip(keys, profiles.index, strict=True)).items():
        row_codes = codes[starts[row] : starts[row + 1]].tolist()
        items = [scored_items[code] for code in row_codes if code in scored_items]
        masked[key] = mask_unassessed_skills(edition, items, key[0])
    return [masked[key] for key in keys]

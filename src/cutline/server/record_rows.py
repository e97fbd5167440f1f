"""The rows of the results, answers and exposure tables. Field names are JSON fields and export columns."""

from collections import Counter, defaultdict
from functools import lru_cache
from time import gmtime, strftime

from pydantic import BaseModel

from cutline.server.attempt import Attempt, Status
from cutline.server.row_spool import RowValues
from cutline.server.scaled_scores import tabulate_scaled_score
from cutline.server.scoring import get_reported_verdict, parse_skill_mastery, sum_scores
from cutline.server.service import AttemptService
from cutline.server.tallies import tally_attempts


class AttemptRecord(BaseModel, use_attribute_docstrings=True):
    """One attempt's progress and result. Times are ISO 8601, in UTC."""

    attempt: str
    """The attempt's id."""
    person: str
    """The candidate's id."""
    name: str
    """The candidate's display name."""
    sitting: int
    """The number of this attempt among the candidate's attempts, from 1."""
    status: Status
    """`waiting` before the start, then `open`, and finally `finished` or `expired`."""
    verdict: str | None
    """A level or a skill profile; null before the end, and after expiry without a scored response."""
    skills: dict[str, bool | None]
    """Whether each skill is mastered; null if it was not assessed."""
    answered: int
    """The number of responses, including skipped questions and pretest items."""
    scored: int
    """The number of responses to scored items."""
    right: int
    """The number of responses to scored items that earned the item's maximum score."""
    extra_minutes: float
    """Minutes added to the time limit."""
    started: str | None
    """The start time; null while waiting."""
    deadline: str | None
    """The expiry time; null while waiting, and without a time limit."""
    ended: str | None
    """The time at which the attempt finished or expired."""
    edition: str | None
    """The edition's id; null while waiting."""
    rescored: bool
    """Whether a correction changed the attempt's scores after it had ended."""
    original_verdict: str | None
    """The verdict before any such correction."""
    would_continue: bool
    """Whether the test would have continued after the corrected responses, so that a retake may be due."""
    points: int
    """The sum of the scores on scored items."""
    max_points: int
    """The sum of those items' maximum scores."""

    scaled_score: int | None = None
    """The score on the reporting scale; null without a scale or a verdict."""
    scaled_lower: int | None = None
    """The lower limit of its 90% interval; null also if unanswered questions were counted as wrong."""
    scaled_upper: int | None = None
    """The upper limit, likewise."""


class AnswerRecord(BaseModel, use_attribute_docstrings=True, extra="allow"):
    """One response, scored with the key of its attempt's edition after any correction.

    Further fields start with `bank_`. They hold the item's parameters and sampling errors, such as `bank_b`
    and `bank_var_a`, and are absent for an item that is not in that bank.
    """

    person: str
    """The candidate's id; for a retake, followed by its sitting: 'ann (2)'."""
    item: str
    """The item's name."""
    response: int
    """The score, from 0 for incorrect or skipped to `max_score`."""
    testlet: str
    """The name of the item's passage; empty if it has none."""
    choice: str | None
    """The selected letters joined by commas, or the text as it was typed; null after a skip."""
    pretest: bool
    """Whether the item was excluded from the decision."""
    answered_at: str | None
    """The time of the response, as ISO 8601 in UTC."""
    attempt: str
    """The attempt's id."""
    edition: str
    """The edition's id."""
    max_score: int
    """The item's maximum score."""
    attempt_status: Status
    """The attempt's status."""
    attempt_verdict: str | None
    """The attempt's verdict, as in the results table."""
    bank_edition: str | None = None
    """The edition whose bank the `bank_` fields describe; null if none has item parameters."""


class ExposureRecord(BaseModel, use_attribute_docstrings=True):
    """One item's usage over all editions."""

    item: str
    """The item's name."""
    testlet: str
    """The name of the item's passage; empty if it has none."""
    pretest: bool
    """Whether the item is on trial, and unscored."""
    shown: int
    """The number of attempts that administered the item."""
    exposure: float | None
    """The proportion of started attempts that administered the item; null if none has started."""
    answered: int
    """The number of responses, including skips."""
    share_right: float | None
    """The mean score as a proportion of the item's maximum; null without a response."""
    dropped: bool
    """Whether a correction has dropped the item."""


def build_attempt_record(service: AttemptService, attempt: Attempt) -> AttemptRecord:
    """Summarize an attempt.

    Parameters
    ----------
    service
        The source of the attempt's edition.
    attempt
        An attempt of any status.

    Returns
    -------
    AttemptRecord
        Its row of the results table.
    """
    edition = service.get_edition(attempt.edition)
    answered_questions = attempt.answered
    return AttemptRecord(
        attempt=attempt.id,
        person=attempt.person,
        name=attempt.name,
        sitting=attempt.sitting,
        status=attempt.status,
        verdict=get_reported_verdict(edition, attempt),
        skills=parse_skill_mastery(edition, attempt),
        answered=len(answered_questions),
        **sum_scores(edition, answered_questions)._asdict(),
        extra_minutes=attempt.extra_minutes,
        started=_format_timestamp(attempt.started),
        deadline=_format_timestamp(attempt.deadline),
        ended=_format_timestamp(attempt.ended),
        edition=attempt.edition,
        rescored=attempt.is_rescored,
        original_verdict=service.editions.get_original_verdict(attempt),
        would_continue=attempt.would_continue,
        **tabulate_scaled_score(edition, attempt),
    )


def build_answer_rows(service: AttemptService, attempt: Attempt, used_ids: set[str]) -> list[RowValues]:
    """Build one attempt's rows of the answers table, without the cost of validation.

    Parameters
    ----------
    service
        The source of the attempt's edition.
    attempt
        An attempt of any status.
    used_ids
        The examinee ids that a retake must not receive. A retake's id is added to it.

    Returns
    -------
    list of dict
        The fields of `AnswerRecord` for each response or skip, except to a dropped item.
    """
    edition = service.get_edition(attempt.edition)
    examinee_id = attempt.person
    if attempt.sitting > 1:
        examinee_id += f" ({attempt.sitting})"
        while examinee_id in used_ids:  # Another candidate's id may be "ann (2)".
            examinee_id += f" ({attempt.sitting})"
        used_ids.add(examinee_id)
    status, verdict = attempt.status, get_reported_verdict(edition, attempt)
    return [
        {
            "person": examinee_id,
            "item": question.item,
            "response": edition.content.items[question.item].score_response(question.choice),
            "testlet": edition.get_testlet(question.item),
            "choice": question.choice,
            "pretest": not edition.is_scored(question.item),
            "answered_at": _format_timestamp(question.answered),
            "attempt": attempt.id,
            "edition": edition.id,
            "max_score": edition.content.items[question.item].max_score,
            "attempt_status": status,
            "attempt_verdict": verdict,
            "bank_edition": None,
        }
        for question in attempt.answered
        if question.item not in edition.dropped_items
    ]


def build_exposure_records(service: AttemptService) -> list[ExposureRecord]:
    """Count the administrations and responses of each item.

    Parameters
    ----------
    service
        The service of the database.

    Returns
    -------
    list of ExposureRecord
        One row per item that is in the current edition or was administered, by descending exposure.
    """
    current_edition = service.get_edition()
    edition_of_item = dict.fromkeys(current_edition.content.items, current_edition)
    administered_counts = Counter[str]()
    response_counts = Counter[str]()
    correct_counts = defaultdict[str, float](float)
    tally = tally_attempts(service)
    started_count = len(tally.attempts)
    for edition_id, item, shown_count, response_count, correct_count in tally.items.itertuples(index=False):
        edition_of_item.setdefault(item, service.get_edition(edition_id))
        administered_counts[item] += shown_count
        response_counts[item] += response_count
        correct_counts[item] += correct_count
    return [
        ExposureRecord(
            item=item,
            testlet=edition_of_item[item].get_testlet(item),
            pretest=edition_of_item[item].content.items[item].pretest,
            dropped=item in edition_of_item[item].dropped_items,
            shown=administered_counts[item],
            exposure=administered_counts[item] / started_count if started_count else None,
            answered=response_counts[item],
            share_right=correct_counts[item] / response_counts[item] if response_counts[item] else None,
        )
        for item in sorted(edition_of_item, key=lambda item: -administered_counts[item])
    ]


@lru_cache(16)  # The responses of a page have one time.
def _format_timestamp(unix_time: float | None) -> str | None:
    """Format a time as ISO 8601 in UTC, truncated to seconds. None maps to None."""
    if unix_time is None:
        return None
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(unix_time))

"""The state transitions of an attempt, as pure functions that are independent of storage and HTTP.

The status goes from ``waiting`` to ``open``, and then to ``finished`` or ``expired``. A repeated request
returns the same object, which tells the caller that there is nothing to commit. The error messages are sent
to candidates, so they name no item.
"""

from collections.abc import Mapping
from dataclasses import replace

from cutline.errors import InputError
from cutline.server.attempt import Attempt, Draft, Question
from cutline.server.edition import Edition
from cutline.server.errors import ConflictError
from cutline.server.item import Item, split_letters
from cutline.server.pretests import select_page_items
from cutline.server.retakes import find_retake_obstacle
from cutline.server.scoring import (
    build_final_session,
    build_session,
    compute_verdict,
    list_pending_items,
    score_questions,
)


def start_attempt(edition: Edition, attempt: Attempt, now: float) -> Attempt:
    """Bind a waiting attempt to an edition, set its deadline and select its first page.

    Parameters
    ----------
    edition
        The edition to administer.
    attempt
        The attempt.
    now
        The start time, as a Unix time.

    Returns
    -------
    Attempt
        The started attempt, or ``attempt`` itself if it had already started.

    Raises
    ------
    ConflictError
        If the attempt's exclusions leave too few items for the design's constraints or accuracy.
    """
    if attempt.status != "waiting":
        return attempt
    if attempt.checked_pool != edition.pool_id and find_retake_obstacle(edition, attempt.excluded):
        raise ConflictError("Too few questions are left for a retake. Tell your administrator.")
    attempt = replace(attempt, status="open", edition=edition.id, started=now)
    attempt = set_extra_minutes(edition, attempt, attempt.extra_minutes, attempt.extra_percent)
    return _advance_page(edition, attempt, now)


def set_extra_minutes(
    edition: Edition, attempt: Attempt, extra_minutes: float, extra_percent: float | None = None
) -> Attempt:
    """Replace an attempt's extra time and recompute its deadline.

    Parameters
    ----------
    edition
        The edition that defines the time limit.
    attempt
        A waiting or open attempt.
    extra_minutes
        The total extra time, not an increment.
    extra_percent
        The same as a percentage of the time limit. Unless it is None, it replaces ``extra_minutes``.

    Returns
    -------
    Attempt
        The updated attempt. Its deadline is None before the start, and without a time limit.

    Raises
    ------
    ConflictError
        If the attempt has ended.
    """
    if attempt.ended is not None:
        raise ConflictError(
            f"Cannot set extra_minutes to {extra_minutes:g}: attempt {attempt.id} has ended. Issue a retake"
            " or repeat link instead."
        )
    if extra_percent is not None:
        extra_minutes = (edition.content.minutes or 0) * extra_percent / 100
    deadline = None
    if edition.content.minutes is not None and attempt.started is not None:
        deadline = attempt.started + 60 * (edition.content.minutes + extra_minutes)
    return replace(attempt, extra_minutes=extra_minutes, extra_percent=extra_percent, deadline=deadline)


def record_response(
    edition: Edition, attempt: Attempt, question_number: int, choice: str | None, now: float
) -> Attempt:
    """Add a response, and advance to the next page or the verdict if it completes the page.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        The attempt. The caller expires it first if it is overdue.
    question_number
        The question's index in the history, plus 1.
    choice
        An option's letter, several letters or a typed text. None skips the question.
    now
        The time of the response, as a Unix time.

    Returns
    -------
    Attempt
        The updated attempt, or ``attempt`` itself if it already has this response.

    Raises
    ------
    ConflictError
        If the question has not been administered or has a different response, or the attempt has expired.
    InputError
        If ``choice`` has a letter that is not an option, or is an ambiguous or unreadable numeric entry.
    """
    question = _get_question(attempt, question_number)
    item = edition.content.items[question.item]
    choice = _normalize_choice(item, choice)
    if question.answered is not None:
        if question.choice != choice:
            raise ConflictError(f"Question {question_number} already has a different answer, which stands.")
        return attempt
    _validate_choice(item, attempt, question_number, choice)
    if query := item.find_query(choice):
        problem = (
            f"is ambiguous. Send {' or '.join(query.readings)}"
            if query.readings
            else "is not a number. Send one"
        )
        raise InputError(f"choice {choice!r} of question {question_number} {problem}, or null to skip.")
    attempt = _set_response(attempt, question_number, choice, now)
    if len(attempt.answered) < len(attempt.history):
        return attempt
    return _advance_page(edition, attempt, now)


def save_draft(
    edition: Edition,
    attempt: Attempt,
    question_number: int,
    choice: str | None,
    version: int | None,
    now: float,
) -> Attempt:
    """Replace a question's draft.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        The attempt. The caller expires it first if it is overdue.
    question_number
        The question's index in the history, plus 1.
    choice
        A response as for `record_response`, or None to clear it. A numeric entry need not be readable yet.
    version
        The new `Draft.version`, or None to replace any stored draft.
    now
        The time of the change, as a Unix time.

    Returns
    -------
    Attempt
        The updated attempt, or ``attempt`` itself if it already has this draft or this response.

    Raises
    ------
    ConflictError
        If `record_response` would raise it, or a different draft has at least this ``version``.
    InputError
        If ``choice`` has a letter that is not an option.
    """
    question = _get_question(attempt, question_number)
    if question.answered is not None:
        return record_response(edition, attempt, question_number, choice, now)
    item = edition.content.items[question.item]
    choice = _normalize_choice(item, choice)
    _validate_choice(item, attempt, question_number, choice)
    stored = attempt.find_draft(question_number) or Draft(question_number, None, 0, now)
    if version is None or version <= stored.version:
        if choice == stored.choice:
            return attempt
        if version is not None:
            raise ConflictError(
                f"version is {version}, but question {question_number} has a draft of version"
                f" {stored.version}. Send a higher version to replace it."
            )
    draft = Draft(question_number, choice, version or stored.version + 1, now)
    return replace(attempt, drafts=(*_omit_draft(attempt, question_number), draft))


def submit_page(
    edition: Edition, attempt: Attempt, page_number: int, choices: Mapping[int, str | None], now: float
) -> Attempt:
    """Record a response to every question of a page, and advance to the next page or the verdict.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        The attempt. The caller expires it first if it is overdue.
    page_number
        The page's number, from 1.
    choices
        A response, or None to skip, by question number. An omitted question keeps its response, or takes
        its draft, or is skipped.
    now
        The time of the submission, as a Unix time.

    Returns
    -------
    Attempt
        The updated attempt, or ``attempt`` itself if the page already has these responses.

    Raises
    ------
    ConflictError
        If the page has not been administered, or `record_response` raises it for a question.
    InputError
        If ``choices`` has a question of another page, or `record_response` raises it.
    """
    questions = {
        number: question for number, question in enumerate(attempt.history, 1) if question.page == page_number
    }
    if not questions:
        raise ConflictError(f"Page {page_number} has not been shown.")
    if other_numbers := choices.keys() - questions.keys():
        raise InputError(
            f"choices has question {min(other_numbers)}, which is not on page {page_number}. Remove it."
        )
    for number, question in questions.items():
        draft = attempt.find_draft(number)
        choice = choices.get(number, draft.choice if draft else question.choice)
        attempt = record_response(edition, attempt, number, choice, now)
    return attempt


def expire_attempt(edition: Edition, attempt: Attempt) -> Attempt:
    """End an attempt at its deadline. Each draft with a choice becomes a response.

    A numeric entry that is still queried stays on record, but its question remains unanswered.

    Parameters
    ----------
    edition
        The attempt's edition, whose ``unanswered`` setting determines the verdict.
    attempt
        An overdue attempt.

    Returns
    -------
    Attempt
        The expired attempt. Its verdict is None if no scored item has a response.
    """
    for draft in attempt.drafts:
        if draft.choice is not None:
            item = edition.content.items[_get_question(attempt, draft.number).item]
            answered = None if item.find_query(draft.choice) else draft.saved
            attempt = _set_response(attempt, draft.number, draft.choice, answered)
    attempt = replace(attempt, status="expired", ended=attempt.deadline, drafts=())
    if not score_questions(edition, attempt.answered):
        return attempt
    return replace(attempt, verdict=compute_verdict(edition, build_final_session(edition, attempt)))


def _get_question(attempt: Attempt, question_number: int) -> Question:
    """Return an administered question, or raise `ConflictError`."""
    if not 1 <= question_number <= len(attempt.history):
        raise ConflictError(f"Question {question_number} has not been asked.")
    return attempt.history[question_number - 1]


def _normalize_choice(item: Item, choice: str | None) -> str | None:
    """Sort a selection's letters. An empty selection or a blank text becomes None; other text is kept."""
    if choice is None or item.type == "choice":
        return choice
    if item.type == "multiple-response":
        return ",".join(split_letters(choice)) or None
    return choice if choice.strip() else None


def _validate_choice(item: Item, attempt: Attempt, question_number: int, choice: str | None) -> None:
    """Raise an error unless the attempt is open and ``choice`` selects only options of the question."""
    if attempt.status != "open":
        raise ConflictError("Time ran out before this answer arrived.")
    if choice is None or not item.options:
        return
    is_multiple = item.type == "multiple-response"
    if not set(split_letters(choice) if is_multiple else [choice]) <= item.options.keys():
        raise InputError(
            f"choice is {choice!r}, which is not an option of question {question_number}. Send"
            f" {'any' if is_multiple else 'one'} of {', '.join(item.options)}, or null to skip."
        )


def _omit_draft(attempt: Attempt, question_number: int) -> tuple[Draft, ...]:
    """Return the drafts of all other questions."""
    return tuple(draft for draft in attempt.drafts if draft.number != question_number)


def _set_response(attempt: Attempt, question_number: int, choice: str | None, now: float | None) -> Attempt:
    """Store a response in the history, and discard the question's draft."""
    history = list(attempt.history)
    history[question_number - 1] = history[question_number - 1]._replace(choice=choice, answered=now)
    return replace(attempt, history=tuple(history), drafts=_omit_draft(attempt, question_number))


def _advance_page(edition: Edition, attempt: Attempt, now: float) -> Attempt:
    """Append the next page's questions to the history, or finish at ``now`` if the design stops."""
    session = build_session(edition, attempt)
    if session.next is None:
        return replace(attempt, status="finished", ended=now, verdict=session.decision)
    items = select_page_items(edition, attempt, session.next, list_pending_items(session))
    page_number = attempt.history[-1].page + 1 if attempt.history else 1
    questions = tuple(Question(page_number, item) for item in items)
    return replace(attempt, history=attempt.history + questions)

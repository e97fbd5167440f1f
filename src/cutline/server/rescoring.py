"""Previewing and applying a correction: a new key for an item, or its removal from scoring.

The ended attempts are decided before the write lock is taken. The transaction then decides only those that
have ended since, so that it delays candidates briefly, and commits everything or nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select, update

from cutline.errors import InputError, format_names, format_suggestion
from cutline.server import schema
from cutline.server.attempt import Attempt, Rescoring
from cutline.server.corrections import Correction, apply_corrections, compute_wording_digest
from cutline.server.database import begin_exclusive_transaction
from cutline.server.derived_columns import TOKEN_TERMINATOR
from cutline.server.edition import Edition
from cutline.server.errors import ConflictError, NotFoundError
from cutline.server.item import Item
from cutline.server.key_notation import parse_key
from cutline.server.key_validation import add_answer, replace_key
from cutline.server.repository import load_attempt_batches
from cutline.server.rescoring_batch import compute_final_verdicts
from cutline.server.rescoring_result import Rescore, ResultChange
from cutline.server.scoring import get_reported_verdict, score_questions
from cutline.server.service import AttemptService

MAX_REASON_LENGTH = 1_000
_COLUMNS = schema.attempts.c
_UPDATE_BY_ID = update(schema.attempts).where(_COLUMNS.id == bindparam("attempt_id"))


class _KeyChange(NamedTuple):
    """The arguments ``key``, ``accept`` and ``score`` of `rescore_item`. All are None for a drop."""

    key: str | None
    accept: str | None
    score: int | None

    def build_key(self, item: Item, item_name: str) -> str | None:
        """Return the canonical key that replaces the current one of ``item``, or None for a drop."""
        try:
            if self.accept is not None:
                return add_answer(item, self.accept, self.score).key
            if self.key is not None:
                return replace_key(item, parse_key(self.key.strip()), item.max_score).key
        except InputError as error:
            raise InputError(f"Item {item_name!r}: {error}") from None
        return None


@dataclass
class _Rescorer:
    """Accumulates the row updates of one correction."""

    correction: Correction
    editions: dict[str, tuple[Edition, Edition]]
    """The affected editions by id, before and after the correction."""
    examined_ids: set[str] = field(default_factory=set)
    updates: dict[str, dict[str, Any]] = field(default_factory=dict)
    changes: dict[str, ResultChange] = field(default_factory=dict)

    def decide_ended_attempts(self, connection: Connection) -> None:
        """Decide the ended attempts with the item that are not yet examined, and forget the erased ones."""
        query = select(_COLUMNS.id).where(
            _COLUMNS.ended.is_not(None),
            _COLUMNS.edition.in_(self.editions),
            _COLUMNS.response_tokens.contains(self.correction.item + TOKEN_TERMINATOR, autoescape=True),
        )
        attempt_ids = set(connection.scalars(query).all())
        for erased_id in self.examined_ids - attempt_ids:
            self.updates.pop(erased_id, None)
            self.changes.pop(erased_id, None)
        for batch in load_attempt_batches(connection, sorted(attempt_ids - self.examined_ids)):
            for edition_id, (before, after) in self.editions.items():
                affected = [
                    attempt
                    for attempt in batch
                    if attempt.edition == edition_id and self._has_new_score(attempt, before, after)
                ]
                for attempt, result in zip(affected, compute_final_verdicts(after, affected), strict=True):
                    self._record_verdict(attempt, *result)
        self.examined_ids = attempt_ids

    def list_open_updates(self, connection: Connection) -> Iterator[dict[str, Any]]:
        """Yield the update that applies the correction to the remaining pages of each open attempt."""
        query = select(*_COLUMNS["id", "history", "rescorings"]).filter_by(status="open")
        for row in connection.execute(query.where(_COLUMNS.edition.in_(self.editions))).all():
            entry = Rescoring(self.correction.number, len(row.history), False, None, False)
            yield {"attempt_id": row.id, "rescorings": [*row.rescorings, entry]}

    def _has_new_score(self, attempt: Attempt, before: Edition, after: Edition) -> bool:
        """Test whether the correction changes, adds or removes the attempt's score on the item."""
        questions = [question for question in attempt.history if question.item == self.correction.item]
        return score_questions(before, questions) != score_questions(after, questions)

    def _record_verdict(self, attempt: Attempt, verdict: str | None, would_continue: bool) -> None:
        """Add the attempt's update, and its `ResultChange` if there is anything to report."""
        before, after = self.editions[str(attempt.edition)]
        entry = Rescoring(self.correction.number, len(attempt.history), True, attempt.verdict, would_continue)
        self.updates[attempt.id] = {
            "attempt_id": attempt.id,
            "verdict": verdict,
            "rescorings": [*attempt.rescorings, entry],
            "would_continue": would_continue,
            "revision": attempt.revision + 1,
        }
        old_verdict = get_reported_verdict(before, attempt)
        new_verdict = get_reported_verdict(after, replace(attempt, verdict=verdict))
        if would_continue or new_verdict != old_verdict:
            self.changes[attempt.id] = ResultChange(
                person=attempt.person,
                name=attempt.name,
                sitting=attempt.sitting,
                attempt=attempt.id,
                status=attempt.status,
                old_verdict=old_verdict,
                new_verdict=new_verdict,
                would_continue=would_continue,
            )


def rescore_item(
    service: AttemptService,
    *,
    item: str,
    key: str | None,
    accept: str | None,
    score: int | None,
    drop: bool,
    reason: str,
    edition: str | None,
    apply: bool,
) -> Rescore:
    """Preview or apply a correction.

    Parameters
    ----------
    service
        The service of the database.
    item, key, accept, score, drop, reason, edition, apply
        As for `cutline.rescore`, whose errors are raised.

    Returns
    -------
    Rescore
        The effect. Its warnings have not been emitted.
    """
    reason = " ".join(reason.split())
    if drop + (key is not None) + (accept is not None) != 1:
        raise InputError("Give exactly one of key, accept and drop.")
    if score is not None and accept is None:
        raise InputError(f"score is {score}, but it applies only with accept. Give the answer to accept.")
    if (apply and not reason) or len(reason) > MAX_REASON_LENGTH or "\0" in reason:
        raise InputError(f"The reason stays on record. Give one of 1 to {MAX_REASON_LENGTH:,} characters.")
    service.editions.refresh_corrections()
    service.expire_overdue_attempts()
    rescorer, warnings = _prepare_rescorer(service, item, _KeyChange(key, accept, score), reason, edition)
    with service.repository.engine.connect() as connection:
        rescorer.decide_ended_attempts(connection)
        open_count = len(list(rescorer.list_open_updates(connection)))
    if apply:
        open_count = _store_correction(service, rescorer)
        service.editions.refresh_corrections()
    changes = sorted(rescorer.changes.values(), key=lambda change: (change.person, change.sitting))
    is_diagnostic = all(before.skills for before, _ in rescorer.editions.values())
    previous, _ = next(iter(rescorer.editions.values()))
    return Rescore(
        rescorer.correction,
        previous.content.items[item],
        item in previous.dropped_items,
        apply,
        len(rescorer.updates),
        open_count,
        changes,
        is_diagnostic,
        warnings,
    )


def _prepare_rescorer(
    service: AttemptService, item: str, change: _KeyChange, reason: str, edition_id: str | None
) -> tuple[_Rescorer, tuple[str, ...]]:
    """Validate a correction, and return its rescorer with a warning for each other wording of the item."""
    corrections = service.editions.corrections
    stored = _find_item_editions(service, item)
    wordings = {id_: compute_wording_digest(edition.content.items[item]) for id_, edition in stored.items()}
    if edition_id is None and service.editions.current_id in stored:
        edition_id = service.editions.current_id
    elif edition_id is None and len(set(wordings.values())) == 1:
        edition_id = next(iter(stored))
    if edition_id not in stored:
        raise InputError(
            f"Item {item!r} is in the editions {format_names(list(stored))}. Choose one as the edition."
        )
    current_item = service.editions.get_edition(edition_id, len(corrections)).content.items[item]
    key = change.build_key(current_item, item)
    matching = [edition for id_, edition in stored.items() if wordings[id_] == wordings[edition_id]]
    file_keys = "\n".join(sorted({edition.content.items[item].key for edition in matching}))
    correction = Correction(
        len(corrections) + 1, item, key, wordings[edition_id], file_keys, reason, service.clock()
    )
    editions = {}
    for edition in matching:
        before = service.editions.get_edition(edition.id, len(corrections))
        after = apply_corrections(edition, [*corrections, correction])
        if not after.test.tables.usable.any():
            raise ConflictError(f"Item {item!r} is the test's last scored item, so it cannot be dropped.")
        if (before.content.items[item], before.dropped_items) != (
            after.content.items[item],
            after.dropped_items,
        ):
            editions[edition.id] = before, after
    if not editions:
        state = f"already has the key {key}" if key else "is already dropped"
        raise ConflictError(f"Item {item!r} {state}. Nothing was changed.")
    warnings = tuple(
        f"Edition {other_id} words item {item!r} differently, so its attempts are not rescored. If it has the"
        " same fault, rescore again with that edition."
        for other_id in stored
        if wordings[other_id] != correction.wording
    )
    return _Rescorer(correction, editions), warnings


def _find_item_editions(service: AttemptService, item: str) -> dict[str, Edition]:
    """Return the uncorrected editions that contain ``item``, by id, or raise `NotFoundError`."""
    editions = [
        service.editions.get_edition(edition_id, 0) for edition_id in service.repository.list_edition_ids()
    ]
    if matches := {edition.id: edition for edition in editions if item in edition.content.items}:
        return matches
    remedy = (
        format_suggestion(item, service.get_edition().content.items) or " Use its name in the content file."
    )
    raise NotFoundError(f"The test has no item {item!r}.{remedy}")


def _store_correction(service: AttemptService, rescorer: _Rescorer) -> int:
    """Commit the correction with all updates, and return the number of open attempts that it reached."""
    correction = rescorer.correction
    with begin_exclusive_transaction(service.repository.engine) as connection:
        if connection.scalar(select(func.count()).select_from(schema.corrections)) != correction.number - 1:
            raise ConflictError("Another correction was applied meanwhile. Preview this one again.")
        connection.execute(insert(schema.corrections), correction._asdict())
        # This locks the rows, and makes any update that was computed before the correction fail and repeat.
        unfinished = update(schema.attempts).where(_COLUMNS.status.in_(("waiting", "open")))
        connection.execute(unfinished.values(revision=_COLUMNS.revision + 1))
        waiting = update(schema.attempts).filter_by(status="waiting")
        connection.execute(waiting.values(initial_correction=correction.number))
        rescorer.decide_ended_attempts(connection)
        open_updates = list(rescorer.list_open_updates(connection))
        for updates in (open_updates, list(rescorer.updates.values())):
            if updates:
                connection.execute(_UPDATE_BY_ID, updates)
    return len(open_updates)

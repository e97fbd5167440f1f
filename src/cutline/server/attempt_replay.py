"""The replay of one stored attempt through its design, one stage at a time."""

from itertools import groupby
from typing import Any

import pandas as pd
from pydantic import BaseModel, Field

from cutline.errors import format_names
from cutline.mastery.session import Session
from cutline.server.attempt import Attempt, Status
from cutline.server.edition import Edition
from cutline.server.edition_store import EditionStore
from cutline.server.scoring import (
    build_final_session,
    compute_verdict,
    get_reported_verdict,
    list_pending_items,
    resume_session,
    score_questions,
)
from cutline.server.service import AttemptService

_EXPIRY_NOTE = "out of time"
_CORRECTION_NOTE = "corrected"


class AuditStep(BaseModel, use_attribute_docstrings=True):
    """One replayed stage and the decision that followed it."""

    given: str
    """The administered testlet or item; empty if the step has none."""
    answers: dict[str, int]
    """The score of each scored item."""
    max_points: int = 0
    """The sum of those items' maximum scores."""
    note: str = ""
    """`start` for the initial step, `out of time` for a step after expiry, `corrected` for the first
    step after a correction, `correction N` for the rescoring of an ended attempt, otherwise empty."""
    step: dict[str, Any]
    """The decision that followed, with each action's expected loss."""


class Replayed(BaseModel, use_attribute_docstrings=True):
    """The comparison of a stored attempt with its replay."""

    attempt: str
    """The attempt's id."""
    person: str
    """The candidate's id."""
    status: Status
    """The stored status."""
    edition: str | None
    """The edition's id; null before the start."""
    seed: int
    """The seed of random stage selection."""
    excluded: list[str]
    """The items excluded because of earlier attempts."""
    stored_verdict: str | None
    """The verdict in the database."""
    replayed_verdict: str | None
    """The verdict that the stored responses produce."""
    agrees: bool
    """Whether the edition, the stage sequence and the verdict all match."""
    problem: str | None
    """The description of the mismatch, if any."""
    steps: list[AuditStep]
    """The replayed steps, up to any mismatch."""
    outcome: str = Field(default="", exclude=True)
    """The reported verdict or profile, for the summary."""

    def tabulate_steps(self) -> pd.DataFrame:
        """Format the steps for display.

        Returns
        -------
        pandas.DataFrame
            One row per step: the stage, its points, each action's expected loss, and the decision.
        """
        return pd.DataFrame([_format_step(step) for step in self.steps])


def _format_step(audit_step: AuditStep) -> dict[str, Any]:
    """Build one row of `Replayed.tabulate_steps`."""
    stage, note, scores, decision = audit_step.given, audit_step.note, audit_step.answers, audit_step.step
    return {
        "given": f"{stage} ({note})" if stage and note else stage or note,
        "right": f"{sum(scores.values())}/{audit_step.max_points}" if scores else "",
        **{f"loss {action}": loss for action, loss in decision["expected_loss"].items()},
        # This profile may rest on questions that the candidate never saw.
        "action": "stop"
        if decision["skills"] and _EXPIRY_NOTE in note and not decision["next"]
        else decision["action"],
        "reason": decision["reason"],
    }


def replay_attempt(
    service: AttemptService, attempt: Attempt, correction_count: int | None = None
) -> Replayed:
    """Replay an attempt, and compare its stage sequence and verdict with the stored ones.

    Parameters
    ----------
    service
        The source of the attempt's edition.
    attempt
        An attempt of any status.
    correction_count
        The number of corrections that were committed before ``attempt`` was read; by default all.

    Returns
    -------
    Replayed
        The steps and any mismatch. A waiting attempt has no steps.
    """
    steps: list[AuditStep] = []
    verdict = mismatch = None
    if attempt.edition is not None:
        edition = service.get_edition(attempt.edition)
        verdict, mismatch = _replay_history(service.editions, attempt, steps)
        if mismatch is None:
            verdict, mismatch = _replay_rescorings(service.editions, attempt, verdict, steps)
        mismatch = mismatch or find_missed_correction(service.editions, attempt, correction_count)
        if edition.id != attempt.edition:
            mismatch = "The stored design or content is not the one that the attempt began with."
    if mismatch is None and verdict != attempt.verdict:
        mismatch = f"The stored verdict is {attempt.verdict}, but the answers give {verdict}."
    replay = build_replay(attempt, verdict, mismatch, steps)
    edition = service.get_edition(attempt.edition)
    reported_verdict = attempt.verdict if mismatch else get_reported_verdict(edition, attempt)
    replay.outcome = f"{'profile' if edition.skills else 'verdict'} {reported_verdict or 'none'}"
    return replay


def find_missed_correction(
    editions: EditionStore, attempt: Attempt, correction_count: int | None
) -> str | None:
    """Detect a correction that changes an attempt's scores, but was never applied to it.

    Parameters
    ----------
    editions
        The editions and corrections.
    attempt
        A started attempt, all of whose items are in its edition.
    correction_count
        As for `replay_attempt`.

    Returns
    -------
    str or None
        A description of the mismatch, if any.
    """
    for correction in editions.corrections[attempt.latest_correction : correction_count]:
        questions = [question for question in attempt.history if question.item == correction.item]
        if not questions:
            continue
        before, after = (editions.get_edition(attempt.edition, correction.number - lag) for lag in (1, 0))
        if score_questions(before, questions) != score_questions(after, questions):
            return f"Correction {correction.number} ({correction.describe_change()}) was not applied to it."
    return None


def build_replay(
    attempt: Attempt, verdict: str | None, mismatch: str | None, steps: list[AuditStep]
) -> Replayed:
    """Combine the stored fields of ``attempt`` with its replayed ``verdict``, ``mismatch`` and ``steps``."""
    return Replayed(
        attempt=attempt.id,
        person=attempt.person,
        status=attempt.status,
        edition=attempt.edition,
        seed=attempt.seed,
        excluded=list(attempt.excluded),
        stored_verdict=attempt.verdict,
        replayed_verdict=verdict,
        agrees=mismatch is None,
        problem=mismatch,
        steps=steps,
    )


def _build_step(
    edition: Edition, stage: str, scores: dict[str, int], session: Session, note: str = ""
) -> AuditStep:
    """Record a stage's ``scores`` with the decision of ``session``, which already includes them."""
    max_points = sum(edition.content.items[item].max_score for item in scores)
    return AuditStep(
        given=stage, answers=scores, max_points=max_points, note=note, step=session.step.to_dict()
    )


def _replay_history(
    editions: EditionStore, attempt: Attempt, steps: list[AuditStep]
) -> tuple[str | None, str | None]:
    """Append to ``steps``. Return the original verdict and a description of any deviation from the design.

    Each decision is replayed under the corrections that were in force when it was made.
    """
    edition = editions.get_edition(attempt.edition, attempt.initial_correction)
    items = edition.content.items
    if unknown_items := [question.item for question in attempt.history if question.item not in items]:
        return None, f"The attempt's edition does not hold {format_names(unknown_items)}."
    session = resume_session(edition, attempt, ())
    steps.append(_build_step(edition, "", {}, session, "start"))
    end_index = 0
    for page_number, page in groupby(attempt.history, lambda question: question.page):
        all_questions = list(page)
        end_index += len(all_questions)
        questions = [question for question in all_questions if edition.is_scored(question.item)]
        page_items = [question.item for question in questions]
        if page_items and page_items != list_pending_items(session):
            return None, (
                f"Page {page_number} showed {format_names(page_items)}, but the design gives"
                f" {session.next or 'a verdict'}."
            )
        if any(question.answered is None for question in questions):
            break
        next_edition = editions.get_edition(attempt.edition, attempt.find_correction_count(end_index))
        if questions or next_edition is not edition:
            stage, note = (
                str(session.next) if questions else "",
                "" if next_edition is edition else _CORRECTION_NOTE,
            )
            edition = next_edition
            answered = (question for question in attempt.history[:end_index] if question.answered is not None)
            session = resume_session(edition, attempt, score_questions(edition, answered))
            steps.append(
                _build_step(edition, stage, dict(score_questions(edition, questions)), session, note)
            )
    if attempt.status != "expired":
        is_complete = len(attempt.answered) == len(attempt.history)
        verdict = session.decision if is_complete else None
        if attempt.status != ("finished" if verdict else "open"):
            outcome = "end the test" if verdict else "do not end the test"
            return verdict, f"The stored status is {attempt.status}, but the answers {outcome}."
        return verdict, None
    final_edition = editions.get_edition(attempt.edition, attempt.find_correction_count(len(attempt.history)))
    if final_edition is not edition:
        note = f"{_CORRECTION_NOTE}, {_EXPIRY_NOTE}"
        verdict, _ = _replay_final_decision(final_edition, attempt, steps, note)
        return verdict, None
    return _replay_expiry(edition, attempt, session, steps), None


def _replay_expiry(
    edition: Edition, attempt: Attempt, session: Session, steps: list[AuditStep]
) -> str | None:
    """Continue ``session`` from the last complete page, append to ``steps`` and return the verdict."""
    stored_scores = dict(score_questions(edition, attempt.answered))
    if not stored_scores:
        return None
    if edition.content.unanswered == "ignored":
        final_session = build_final_session(edition, attempt)
        partial_page_scores = dict(final_session.history[len(session.history) :])
        steps.append(_build_step(edition, "", partial_page_scores, final_session, _EXPIRY_NOTE))
        return compute_verdict(edition, final_session)
    while stage := session.next:
        scores = {item: stored_scores.get(item, 0) for item in list_pending_items(session)}
        session = resume_session(edition, attempt, (*session.history, *scores.items()))
        steps.append(_build_step(edition, str(stage), scores, session, _EXPIRY_NOTE))
    return session.decision


def _replay_final_decision(
    edition: Edition, attempt: Attempt, steps: list[AuditStep], note: str
) -> tuple[str | None, bool]:
    """Decide an ended attempt and append that step. Return the verdict and `Rescoring.would_continue`."""
    scores = dict(score_questions(edition, attempt.answered))
    is_finished = attempt.status == "finished"
    if not scores:
        return None, is_finished
    session = build_final_session(edition, attempt)
    steps.append(_build_step(edition, "", scores, session, note))
    return compute_verdict(edition, session), is_finished and session.next is not None


def _replay_rescorings(
    editions: EditionStore, attempt: Attempt, verdict: str | None, steps: list[AuditStep]
) -> tuple[str | None, str | None]:
    """Continue from the original ``verdict`` through each later correction, as `_replay_history` does."""
    for entry in attempt.rescorings:
        if not entry.had_ended:
            continue
        if entry.previous_verdict != verdict:
            return verdict, (
                f"The stored verdict before correction {entry.correction} is {entry.previous_verdict}, but"
                f" the answers give {verdict}."
            )
        note = f"correction {entry.correction}" + f", {_EXPIRY_NOTE}" * (attempt.status == "expired")
        edition = editions.get_edition(attempt.edition, entry.correction)
        verdict, would_continue = _replay_final_decision(edition, attempt, steps, note)
        if entry.would_continue != would_continue:
            return verdict, (
                f"The stored would_continue after correction {entry.correction} is {entry.would_continue},"
                f" but the answers give {would_continue}."
            )
    return verdict, None

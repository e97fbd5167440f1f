"""Item scores, mastery sessions and verdicts, derived from an attempt's stored history."""

from collections.abc import Iterable
from copy import copy
from typing import NamedTuple, cast

import numpy as np

from cutline.errors import InputError
from cutline.mastery.session import Session
from cutline.mastery.state_spaces.profile_bank import SkillBank
from cutline.numerics.arrays import Bools
from cutline.server.attempt import Attempt, Question
from cutline.server.edition import Edition

NOT_ASSESSED = "?"
"""The character of a diagnostic verdict for a skill without a classification."""
_MASTERY_OF_CHARACTER = {"1": True, "0": False, NOT_ASSESSED: None}


def score_questions(edition: Edition, questions: Iterable[Question]) -> tuple[tuple[str, int], ...]:
    """Score questions with an edition's keys, omitting pretest and dropped items.

    Parameters
    ----------
    edition
        The edition that contains the items.
    questions
        The questions to score. One without a choice is incorrect.

    Returns
    -------
    tuple of (str, int)
        Each item's name and score, in the order of ``questions``.
    """
    items = edition.content.items
    return tuple(
        (question.item, items[question.item].score_response(question.choice))
        for question in questions
        if edition.is_scored(question.item)
    )


class ScoreTotals(NamedTuple):
    """The totals of some scored responses.

    Attributes
    ----------
    scored, right
        The number of responses, and of those with their item's maximum score.
    points, max_points
        The sum of their scores, and of their items' maximum scores.
    """

    scored: int
    right: int
    points: int
    max_points: int


def sum_scores(edition: Edition, questions: Iterable[Question]) -> ScoreTotals:
    """Total the `score_questions` of ``questions`` under ``edition``."""
    items = edition.content.items
    pairs = [(score, items[item].max_score) for item, score in score_questions(edition, questions)]
    return ScoreTotals(
        scored=len(pairs),
        right=sum(score == max_score for score, max_score in pairs),
        points=sum(score for score, _ in pairs),
        max_points=sum(max_score for _, max_score in pairs),
    )


def select_excluded_items(edition: Edition, attempt: Attempt) -> tuple[str, ...]:
    """Restrict an attempt's exclusions to an edition's bank.

    Parameters
    ----------
    edition
        The edition being administered.
    attempt
        The attempt, whose exclusions may include pretest items and items of other editions.

    Returns
    -------
    tuple of str
        The excluded items that the bank contains.
    """
    return tuple(item for item in attempt.excluded if item in edition.stage_of_item)


def build_session(edition: Edition, attempt: Attempt) -> Session:
    """Reconstruct the mastery session from the stored responses.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        The attempt. Questions without a response are ignored.

    Returns
    -------
    Session
        The session after those responses, with its next stage or decision.

    Raises
    ------
    InputError
        If the exclusions leave too few items to satisfy the design.
    """
    return resume_session(edition, attempt, score_questions(edition, attempt.answered))


def resume_session(edition: Edition, attempt: Attempt, scores: tuple[tuple[str, int], ...]) -> Session:
    """Build the session that follows some scores, with an attempt's seed and exclusions.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        The attempt.
    scores
        Each item's name and score.

    Returns
    -------
    Session
        The session. If a drop has left a started retake with too few items, the minimums on length and
        content do not count the dropped items, and content shares do not apply.

    Raises
    ------
    InputError
        If the exclusions leave too few items to satisfy the design.
    """
    tables, excluded_items = edition.test.tables, select_excluded_items(edition, attempt)
    try:
        return Session.after(tables, attempt.seed, attempt.person, excluded_items, scores)
    except InputError:
        if not (attempt.history and edition.dropped_items):
            raise
    dropped_counts = tables.item_incidence[np.isin(tables.bank.items, list(edition.dropped_items))].sum(
        axis=0
    )
    tables, matrix = copy(tables), tables.constraint_matrix
    lower_limits = np.maximum(matrix.lower_limits - dropped_counts, 0).astype(matrix.lower_limits.dtype)
    tables.constraint_matrix = matrix._replace(lower_limits=lower_limits, shares=matrix.shares[:0])
    return Session.after(tables, attempt.seed, attempt.person, excluded_items, scores)


def list_pending_items(session: Session) -> list[str]:
    """List the items of a session's next stage that have no score.

    Parameters
    ----------
    session
        Any session. Its next stage is partly answered if a correction has restored one of its items.

    Returns
    -------
    list of str
        The items in order; empty after a verdict.
    """
    scores = dict(session.history)
    return [item for item in session.next.items if item not in scores] if session.next else []


def select_final_scores(edition: Edition, attempt: Attempt) -> list[tuple[tuple[str, int], ...]]:
    """List the scores from which an ended attempt's verdict may follow.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        A finished or expired attempt.

    Returns
    -------
    list of tuple
        The scores of the stored responses. If the unanswered questions count as incorrect, the scores that
        include those follow, or replace the former if the last page is partly answered. The former then
        suffice if they end the test, which happens only after a correction.
    """
    own_scores = score_questions(edition, attempt.answered)
    if not is_completed_as_wrong(edition, attempt):
        return [own_scores]
    all_scores = score_questions(edition, attempt.history)
    last_page = attempt.history[-1].page
    if score_questions(edition, (question for question in attempt.answered if question.page == last_page)):
        return [all_scores]
    return [own_scores, all_scores]


def is_completed_as_wrong(edition: Edition, attempt: Attempt) -> bool:
    """Test whether an attempt's verdict comes from running the test to its end with incorrect responses.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        The attempt.

    Returns
    -------
    bool
        Whether it expired under ``unanswered = "wrong"``.
    """
    return attempt.status == "expired" and edition.content.unanswered == "wrong"


def build_final_session(edition: Edition, attempt: Attempt) -> Session:
    """Reconstruct the session that determines an ended attempt's verdict.

    Parameters
    ----------
    edition
        The attempt's edition, whose ``unanswered`` setting applies on expiry.
    attempt
        A finished or expired attempt.

    Returns
    -------
    Session
        After expiry with ``unanswered = "wrong"``, the session continued to a decision with every remaining
        item incorrect. Otherwise the session after the stored responses.
    """
    for scores in select_final_scores(edition, attempt):
        session = resume_session(edition, attempt, scores)
        if session.decision:
            break
    while session.next and is_completed_as_wrong(edition, attempt):
        wrong_scores = tuple((item, 0) for item in list_pending_items(session))
        session = resume_session(edition, attempt, session.history + wrong_scores)
    return session


def compute_verdict(edition: Edition, session: Session) -> str:
    """Return a session's decision, or the provisional one if the session was truncated.

    Parameters
    ----------
    edition
        The session's edition.
    session
        A session with at least one response.

    Returns
    -------
    str
        A level's name, or a profile with one character per skill. A truncated diagnosis passes through
        `mask_unassessed_skills`.
    """
    verdict = session.decision or session.step.verdict
    if session.decision or not edition.skills:
        return verdict
    return mask_unassessed_skills(edition, dict(session.history), verdict)


def get_reported_verdict(edition: Edition, attempt: Attempt) -> str | None:
    """Return the verdict that pages and exports show.

    Parameters
    ----------
    edition
        The attempt's edition.
    attempt
        An attempt of any status.

    Returns
    -------
    str or None
        The stored verdict. An expired diagnosis passes through `mask_unassessed_skills`, because its stored
        profile may rest on questions that the candidate never saw.
    """
    if attempt.verdict is None or attempt.status != "expired" or not edition.skills:
        return attempt.verdict
    return mask_unassessed_skills(edition, dict(score_questions(edition, attempt.answered)), attempt.verdict)


def find_measured_skills(edition: Edition, items: Iterable[str]) -> Bools:
    """Find the skills that at least one answered item measures.

    Parameters
    ----------
    edition
        A diagnostic edition.
    items
        The scored items that have a response.

    Returns
    -------
    numpy.ndarray
        A mask over the edition's skills.
    """
    bank = cast(SkillBank, edition.test.bank)
    item_indices = [bank.position[item] for item in items]
    return np.asarray(bank.model.q.item_entries[item_indices].any(axis=0))


def mask_unassessed_skills(edition: Edition, items: Iterable[str], verdict: str) -> str:
    """Replace the classifications for which the responses give no evidence with `NOT_ASSESSED`.

    Parameters
    ----------
    edition
        A diagnostic edition.
    items
        The scored items that the candidate answered.
    verdict
        A profile with one character per skill.

    Returns
    -------
    str
        The profile, in which a skill is kept if it is measured, or a prerequisite of the measured skills that
        are classified as mastered.
    """
    profiles = cast(SkillBank, edition.test.bank).model.structure.mastery_indicators
    measured_mask = find_measured_skills(edition, items)
    demonstrated_mask = measured_mask & np.array([digit == "1" for digit in verdict])
    prerequisite_mask = profiles[profiles[:, demonstrated_mask].all(axis=1)].all(axis=0)
    return "".join(np.where(measured_mask | prerequisite_mask, list(verdict), NOT_ASSESSED))


def parse_skill_mastery(edition: Edition, attempt: Attempt) -> dict[str, bool | None]:
    """Split a diagnostic verdict into one classification per skill.

    Parameters
    ----------
    edition
        The attempt's edition, which names the skills.
    attempt
        The attempt.

    Returns
    -------
    dict
        Whether each skill is mastered, or None if it was not assessed. Empty if the test is not diagnostic or
        the attempt has no verdict.
    """
    skill_characters = zip(edition.skills, get_reported_verdict(edition, attempt) or "", strict=False)
    return {skill: _MASTERY_OF_CHARACTER[character] for skill, character in skill_characters}

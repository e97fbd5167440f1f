"""The response models of the candidate's API. They have no field for a key, item name, parameter or seed."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from cutline.mastery.area_performance import AreaBand
from cutline.reports.score_report import DEFAULT_VERDICT_LABELS, render_score_details
from cutline.server.attempt import Attempt, Status
from cutline.server.content import Content, ResultDetail, SkillText
from cutline.server.edition import Edition
from cutline.server.item import ItemType, SelectionRule
from cutline.server.layout import lay_out_html
from cutline.server.score_reports import build_score_report
from cutline.server.scoring import (
    NOT_ASSESSED,
    build_final_session,
    build_session,
    find_measured_skills,
    get_reported_verdict,
    parse_skill_mastery,
    sum_scores,
)
from cutline.server.service import AttemptService
from cutline.server.translations import build_translation, get_text_direction


class QueryView(BaseModel, use_attribute_docstrings=True):
    """The reason why a numeric draft cannot be submitted. It does not depend on the key."""

    reason: Literal["ambiguous", "unreadable"]
    """`ambiguous` if the separator may be decimal or may group thousands, as in 1,234."""
    readings: list[str]
    """For an ambiguous draft, an unambiguous entry for the whole number and one for the decimal number."""


class QuestionView(BaseModel, use_attribute_docstrings=True):
    """One question of the current page."""

    number: int
    """The question's number within the attempt, from 1."""
    html: str
    """The stem."""
    options: dict[str, str]
    """Each option's HTML, by its letter; empty if the response is typed."""
    type: ItemType = "choice"
    """The kind of response: one option, any number of options, a number or a short text."""
    scoring: SelectionRule | None = None
    """The rule that scores a multiple-response question; otherwise null."""
    units: list[str] = []
    """The units that may follow a number."""
    case_sensitive: bool = False
    """Whether the case of a text matters."""
    answered: bool
    """Whether a response or skip is stored."""
    choice: str | None
    """The stored letters joined by commas, or the typed text; null after a skip or without a response."""
    draft: str | None = None
    """The saved choice that can still be changed; null if there is none."""
    draft_version: int = 0
    """The version of the latest draft; 0 if there is none."""
    query: QueryView | None = None
    """Null unless `draft` is a numeric entry that must be changed before the page is submitted."""


class PageView(BaseModel, use_attribute_docstrings=True):
    """A testlet or a standalone item."""

    number: int
    """The page's number within the attempt, from 1."""
    passage: str | None
    """The testlet's passage, as HTML."""
    questions: list[QuestionView]
    """The questions, which may be answered in any order."""


class SkillView(BaseModel, use_attribute_docstrings=True):
    """The classification of one skill."""

    name: str
    """The skill's name."""
    label: str
    """The author's words for the skill, or else its name, as plain text."""
    mastered: bool | None
    """Null if the attempt expired before the skill was assessed."""
    probability: float | None = None
    """The posterior probability of mastery, to two decimals, from the candidate's own responses. Only with
    `result = "score"`, for a skill that those responses measure and classify as `mastered` says."""
    ready: bool | None = None
    """Whether this is a skill to learn next. If any skill is unassessed, null unless `mastered` is false."""
    advice: str | None = None
    """The author's advice on a skill to learn next, as HTML."""


class AreaView(BaseModel, use_attribute_docstrings=True):
    """The candidate's performance in one content area."""

    area: str
    """The area's name, as plain text."""
    item_count: int
    """The number of responses to its scored items."""
    band: AreaBand
    """How those responses compare with the lowest cut that was not reached, or else with the highest."""


class ResultView(BaseModel, use_attribute_docstrings=True):
    """The outcome of an ended attempt."""

    verdict: str | None
    """A level, or a profile with `?` for an unassessed skill; null on expiry without a scored response."""
    label: str | None = None
    """The level's display text; null for a diagnosis."""
    has_default_label: bool = False
    """Whether `label` is Cutline's English text rather than the author's, so a client may translate it."""
    skills: list[SkillView] = []
    """Each skill's classification; empty except for a diagnosis."""
    right: int | None = None
    """The number of fully correct responses to scored items. Only with `result = "score"`."""
    scored: int | None = None
    """The number of responses to scored items. Only with `result = "score"`."""
    points: int | None = None
    """The sum of the scores. Only with `result = "score"`."""
    max_points: int | None = None
    """The sum of the scored items' maximum scores. Only with `result = "score"`."""

    scaled_score: int | None = None
    """The score on the test's reporting scale, if it has one. Only with `result = "score"`."""
    scaled_lower: int | None = None
    """The lower limit of its 90% interval; null if unanswered questions were counted as wrong."""
    scaled_upper: int | None = None
    """The upper limit, likewise."""
    areas: list[AreaView] = []
    """The content areas of a mastery test. Only with `result = "score"`."""
    details_html: str | None = None
    """The scaled score and the areas in words, in the page's language; null if there is nothing to add."""


class AttemptView(BaseModel, use_attribute_docstrings=True):
    """The state of an attempt, as its candidate may see it."""

    status: Status
    """`waiting` before the start, then `open`, and finally `finished` or `expired`."""
    title: str
    """The test's title, as plain text."""
    language: str
    """The content's language tag."""
    name: str
    """The candidate's display name, or else id."""
    instructions: str | None
    """HTML; null after the start."""
    minutes: float | None
    """The time limit, including extra time; null if there is none."""
    seconds_left: float | None
    """The time until the deadline; null unless the attempt is open and has a time limit."""
    unanswered: Literal["wrong", "ignored"]
    """How the remaining items are scored on expiry."""
    page: PageView | None
    """The current page; null unless the attempt is open."""
    result: ResultView | None
    """Null before the end, and while the administrator withholds results."""
    unresolved: list[int] = []
    """The numbers of the questions whose numeric draft was still queried at the deadline."""


def build_attempt_view(service: AttemptService, attempt: Attempt) -> AttemptView:
    """Select the data that a candidate receives.

    Parameters
    ----------
    service
        The source of the editions and the clock. The ``result`` setting comes from its current edition, not
        the attempt's, so that a restart can release withheld results.
    attempt
        The candidate's attempt.

    Returns
    -------
    AttemptView
        The instructions, the current page or the result, according to the attempt's status.
    """
    edition = service.get_edition(attempt.edition)
    content = edition.content
    result_detail = service.get_edition().content.result
    page = seconds_left = result = None
    if attempt.status == "open":
        page = _build_page_view(edition, attempt)
        if attempt.deadline:
            seconds_left = max(attempt.deadline - service.clock(), 0)
    if attempt.ended is not None and result_detail != "none":
        result = _build_result_view(edition, attempt, result_detail)
    return AttemptView(
        status=attempt.status,
        title=content.title,
        language=content.language,
        name=attempt.name or attempt.person,
        instructions=lay_out_passage(content, content.instructions) if attempt.status == "waiting" else None,
        minutes=None if content.minutes is None else content.minutes + attempt.extra_minutes,
        seconds_left=seconds_left,
        unanswered=content.unanswered,
        page=page,
        result=result,
        unresolved=[
            number
            for number, question in enumerate(attempt.history, 1)
            if question.answered is None and question.choice is not None
        ],
    )


def build_question_view(content: Content, item_name: str, number: int) -> QuestionView:
    """Lay out an item's texts, for a candidate or for the author's preview.

    Parameters
    ----------
    content
        The content that has the item.
    item_name
        The item's name, which the view omits.
    number
        The question's number.

    Returns
    -------
    QuestionView
        The question, without a response or draft.
    """
    item = content.items[item_name]
    direction = get_text_direction(content.language)
    options = {letter: lay_out_html(html, direction) for letter, html in item.options.items()}
    html = lay_out_html(item.question, direction)
    return QuestionView(
        number=number,
        html=html,
        options=options,
        type=item.type,
        scoring=item.selection_rule,
        units=list(item.units),
        case_sensitive=item.case_sensitive,
        answered=False,
        choice=None,
    )


def lay_out_passage(content: Content, html: str) -> str:
    """Lay out a passage, the instructions or a skill's advice.

    Parameters
    ----------
    content
        The content, whose language determines the direction.
    html
        One of its texts.

    Returns
    -------
    str
        The HTML that a candidate receives.
    """
    return lay_out_html(html, get_text_direction(content.language), is_passage=True)


def _build_page_view(edition: Edition, attempt: Attempt) -> PageView:
    """Return the last page of an open attempt's history."""
    last_question = attempt.history[-1]
    views = []
    for number, question in enumerate(attempt.history, 1):
        if question.page != last_question.page:
            continue
        view = build_question_view(edition.content, question.item, number)
        view.answered, view.choice = question.answered is not None, question.choice
        if draft := attempt.find_draft(number):
            view.draft, view.draft_version = draft.choice, draft.version
            if query := edition.content.items[question.item].find_query(draft.choice):
                view.query = QueryView(reason=query.reason, readings=list(query.readings))
        views.append(view)
    passage = edition.content.passages.get(edition.get_testlet(last_question.item))
    return PageView(
        number=last_question.page,
        passage=passage and lay_out_passage(edition.content, passage),
        questions=views,
    )


def _build_result_view(edition: Edition, attempt: Attempt, detail: ResultDetail) -> ResultView:
    """Return an ended attempt's verdict, with scores and probabilities if ``detail`` is ``"score"``."""
    result = ResultView(verdict=get_reported_verdict(edition, attempt))
    if result.verdict is None:
        return result
    if edition.skills:
        result.skills = build_skill_views(edition, attempt, detail)
    else:
        result.label = edition.get_verdict_label(result.verdict)
        result.has_default_label = (
            result.verdict in DEFAULT_VERDICT_LABELS and not edition.content.verdicts.get(result.verdict)
        )
    if detail != "score":
        return result
    report = build_score_report(edition, attempt)
    if report.score:
        result.scaled_score, result.scaled_lower, result.scaled_upper = report.score
    result.areas = [AreaView(**area._asdict()) for area in report.areas]
    result.details_html = render_score_details(report, build_translation(edition.content.language)) or None
    return result.model_copy(update=sum_scores(edition, attempt.answered)._asdict())


def build_skill_views(edition: Edition, attempt: Attempt, detail: ResultDetail) -> list[SkillView]:
    """Classify each skill, without anything that rests only on unseen questions.

    Parameters
    ----------
    edition, attempt
        A diagnostic edition, and an attempt that has a verdict.
    detail
        With ``"score"``, probabilities are included.

    Returns
    -------
    list of SkillView
        The skills, in profile order.
    """
    verdict = str(get_reported_verdict(edition, attempt))
    own_session = final_session = build_session(edition, attempt)
    if attempt.status == "expired" and not own_session.decision:
        final_session = build_final_session(edition, attempt)
    classifications = parse_skill_mastery(edition, replace(attempt, verdict=verdict))
    measured_mask = find_measured_skills(edition, dict(own_session.history))
    views = []
    for index, (name, mastered) in enumerate(classifications.items()):
        text = edition.content.skills.get(name, SkillText())
        view = SkillView(name=name, label=text.label or name, mastered=mastered)
        if mastered is False or NOT_ASSESSED not in verdict:
            view.ready = mastered is False and final_session.step.skills[index].ready
        if view.ready and text.advice:
            view.advice = lay_out_passage(edition.content, text.advice)
        estimate = own_session.step.skills[index]
        # If unanswered questions reversed the classification, the probability would contradict it.
        if detail == "score" and measured_mask[index] and estimate.mastered == mastered:
            view.probability = round(estimate.probability, 2)
        views.append(view)
    return views

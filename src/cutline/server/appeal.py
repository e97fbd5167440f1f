"""The record of one attempt for an appeals panel: its questions, probabilities and outcome in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from cutline.data.diagnostics import format_count
from cutline.mastery.ability_design import Design
from cutline.mastery.engine.histories import Histories
from cutline.mastery.joint_design import JointDesign
from cutline.server.attempt import Attempt
from cutline.server.corrections import Correction
from cutline.server.edition import Edition
from cutline.server.item import Item
from cutline.server.mark_descriptions import describe_mark, describe_rule
from cutline.server.scaled_scores import classify_attempt_areas
from cutline.server.scoring import (
    NOT_ASSESSED,
    ScoreTotals,
    build_session,
    find_measured_skills,
    get_reported_verdict,
    score_questions,
    sum_scores,
)
from cutline.server.service import AttemptService
from cutline.server.views import QuestionView, build_question_view, lay_out_passage


@dataclass(frozen=True)
class AppealQuestion:
    """One administered question.

    Attributes
    ----------
    view
        Its texts as the candidate received them.
    item
        The item's name.
    choice
        The selected letters or the typed text, if any.
    definition
        The item, with its key after all corrections.
    rule
        How its type is scored, in words.
    mark
        How the response counts, in words.
    corrections
        The corrections of the item since the attempt started.
    original_key
        The key when the attempt started.
    """

    view: QuestionView
    item: str
    choice: str | None
    definition: Item
    rule: str
    mark: str
    corrections: Sequence[Correction]
    original_key: str


@dataclass(frozen=True)
class AppealPage:
    """One administered page.

    Attributes
    ----------
    number
        The page's number, from 1.
    passage
        Its passage as HTML, or an empty string.
    questions
        Its questions.
    totals
        The totals of the scored responses.
    """

    number: int
    passage: str
    questions: Sequence[AppealQuestion]
    totals: ScoreTotals


@dataclass(frozen=True)
class Appeal:
    """The content of the appeal page.

    Attributes
    ----------
    edition
        The attempt's edition, with all corrections.
    outcome
        The result in words.
    explanation
        Paragraphs on why the test stopped, and on any rescoring.
    pages
        The pages in order.
    labels
        The heading of each cut's or attribute's probability.
    probabilities
        The probabilities of mastery before the first page and after each page, from the candidate's own
        responses. None for an attribute that no response has measured yet.
    original_probabilities
        The same under the keys at the start, if they differ.
    """

    edition: Edition
    outcome: str
    explanation: Sequence[str]
    pages: Sequence[AppealPage]
    labels: Sequence[str]
    probabilities: Sequence[Sequence[float | None]]
    original_probabilities: Sequence[Sequence[float | None]] | None


def build_appeal(service: AttemptService, attempt: Attempt) -> Appeal:
    """Explain an attempt.

    Parameters
    ----------
    service
        The source of the editions and corrections.
    attempt
        An attempt of any status.

    Returns
    -------
    Appeal
        The page's content.
    """
    edition = service.get_edition(attempt.edition)
    original = service.editions.get_edition(attempt.edition, attempt.initial_correction)
    stored_content = service.editions.get_edition(attempt.edition, 0).content
    later_corrections = service.editions.corrections[attempt.initial_correction :]
    corrections = [correction for correction in later_corrections if correction.applies_to(stored_content)]
    pages = []
    for page_number, group in groupby(enumerate(attempt.history, 1), lambda entry: entry[1].page):
        entries = list(group)
        questions = [
            AppealQuestion(
                build_question_view(edition.content, question.item, number),
                question.item,
                question.choice,
                edition.content.items[question.item],
                describe_rule(edition.content.items[question.item]),
                describe_mark(edition, attempt, question),
                [correction for correction in corrections if correction.item == question.item],
                original.content.items[question.item].key,
            )
            for number, question in entries
        ]
        passage = edition.content.passages.get(edition.get_testlet(questions[0].item), "")
        totals = sum_scores(edition, (question for _, question in entries if question.answered is not None))
        pages.append(AppealPage(page_number, lay_out_passage(edition.content, passage), questions, totals))
    probabilities = _trace_probabilities(edition, attempt, len(pages))
    has_changed = score_questions(original, attempt.answered) != score_questions(edition, attempt.answered)
    explanation = [*_explain_stop(service, attempt), *_explain_inference(edition, attempt)]
    explanation += _explain_rescoring(service, attempt)
    return Appeal(
        edition,
        describe_verdict(edition, get_reported_verdict(edition, attempt)),
        explanation,
        pages,
        _list_labels(edition),
        probabilities,
        _trace_probabilities(original, attempt, len(pages)) if has_changed else None,
    )


def describe_verdict(edition: Edition, verdict: str | None) -> str:
    """Put a verdict into words.

    Parameters
    ----------
    edition
        The edition that gave it.
    verdict
        A level, a profile, or None.

    Returns
    -------
    str
        The level's label, or the attributes grouped by their classification.
    """
    if verdict is None:
        return "No result"
    if not edition.skills:
        return edition.get_verdict_label(verdict)
    groups = []
    for character, heading in (("1", "Mastered"), ("0", "Not yet mastered"), ("?", "Not assessed")):
        labels = [
            label for label, digit in zip(_list_labels(edition), verdict, strict=True) if digit == character
        ]
        if labels:
            groups.append(f"{heading}: {', '.join(labels)}")
    return ". ".join(groups)


def _list_labels(edition: Edition) -> list[str]:
    """Name each attribute in the author's words, or each cut."""
    if edition.skills:
        texts = edition.content.skills
        return [(texts[name].label if name in texts else "") or name for name in edition.skills]
    levels = edition.test.rules.levels[1:]
    return (
        ["Probability of mastery"]
        if len(levels) == 1
        else [f"At least {edition.get_verdict_label(level)}" for level in levels]
    )


def _trace_probabilities(edition: Edition, attempt: Attempt, page_count: int) -> list[list[float | None]]:
    """Compute the posterior probability of each classification after 0 to ``page_count`` pages."""
    tables, bank = edition.test.tables, edition.test.bank
    trace = []
    for page_number in range(page_count + 1):
        scores = dict(
            score_questions(edition, (entry for entry in attempt.answered if entry.page <= page_number))
        )
        codes = bank.codes.encode_scores([bank.position[item] for item in scores], list(scores.values()))
        histories = Histories.from_responses(
            tables, np.array([0, len(codes)]), codes, np.zeros(1, np.uint64), None
        )
        values = (tables.tail_weights @ histories.posteriors[0]).clip(0, 1).tolist()
        is_shown = find_measured_skills(edition, scores) if edition.skills else [True] * len(values)
        trace.append([value if shown else None for value, shown in zip(values, is_shown, strict=True)])
    return trace


def _explain_stop(service: AttemptService, attempt: Attempt) -> Iterator[str]:
    """Yield why the attempt ended, under the keys that were in force then."""
    if attempt.ended is None:
        yield "The attempt is still under way." if attempt.status == "open" else "The attempt has not begun."
        return
    edition = service.editions.get_edition(
        attempt.edition, attempt.find_correction_count(len(attempt.history))
    )
    answer_count = len(score_questions(edition, attempt.answered))
    answers = format_count(answer_count, "scored answer")
    current_count = len(score_questions(service.get_edition(attempt.edition), attempt.answered))
    if current_count != answer_count:
        answers += f" ({current_count} since the corrections)"
    if attempt.status == "expired":
        yield _explain_timeout(edition, attempt, answers)
        return
    rule, reason = edition.test.rules.stopping_rule, build_session(edition, attempt).step.reason
    if reason == "maximum length" or answer_count >= edition.test.rules.constraints.max_items:
        cause = f"it may not have more than {edition.test.rules.constraints.max_items} scored questions"
    elif reason == "bank exhausted":
        cause = "no question remained that this candidate could be given"
    elif reason == "expected loss":
        cause = "further questions were too unlikely to change the result to be worth asking"
    else:
        cause = f"its stopping rule was met. {rule.describe().removesuffix('.')}"
    yield f"The test stopped after {answers}, because {cause}. The same rule applies to everyone."
    yield from _explain_standard(edition)


def _explain_timeout(edition: Edition, attempt: Attempt, answers: str) -> str:
    """State the time limit, and how the remaining questions counted."""
    minutes = (edition.content.minutes or 0) + attempt.extra_minutes
    text = f"The test stopped because its time limit of {minutes:g} min ran out, after {answers}."
    if attempt.original_verdict is None:
        return f"{text} A result requires at least one scored answer."
    if edition.content.unanswered == "ignored":
        text += " The result rests on those answers alone."
    else:
        text += (
            " By this test's rule, every question that would have followed counts as wrong. The result"
            " includes those questions, and the probabilities below do not."
        )
    if edition.skills:
        text += " An attribute on which the candidate's own answers give no evidence is not assessed."
    return text


def _explain_standard(edition: Edition) -> Iterator[str]:
    """Yield what the probabilities mean, with the probability that passes if the design has one."""
    test = edition.test
    if edition.skills:
        yield "The profile is the one with the least expected cost of error, given all the answers."
        return
    text = (
        "The probability of mastery is the chance that the candidate's ability meets the standard, given"
        " their answers. It allows for how hard each question is, so the number right does not decide by"
        " itself."
    )
    if not isinstance(test, Design):
        assert isinstance(test, JointDesign)
        yield test.describe_standard()
    loss = test.rules.loss
    rule = test.rules.stopping_rule
    if rule.name not in ("bayes", "fixed") or rule.get_score_weights():
        text += " The result follows from the stopping rule."
    elif len(loss.cuts) == 1 and loss.shape == "threshold" and not loss.indifference:
        threshold = loss.false_pass[0] / (loss.false_pass[0] + loss.false_fail[0])
        text += f" A candidate passes if it is at least {threshold:.1%} when the test stops."
    else:
        text += (
            " The result is the one whose error would be expected to cost least, by the costs that were set"
            " in advance. These also weigh how far from the standard the candidate may be."
        )
    yield text


def _explain_inference(edition: Edition, attempt: Attempt) -> Iterator[str]:
    """Yield which dimensions, or attributes of the reported profile, no scored response measures."""
    profile = get_reported_verdict(edition, attempt)
    if profile is not None and edition.test.tables.joint_search:
        areas = classify_attempt_areas(edition, attempt)
        if names := [area.area for area in areas if not area.item_count]:
            basis = "how the abilities correlate"
            if attempt.status == "expired" and edition.content.unanswered == "wrong":
                basis = f"any of its questions that count as wrong, and from {basis}"
            yield (
                f"No scored answer measured: {', '.join(names)}. The result infers that part of the standard"
                f" from {basis}."
            )
    if not edition.skills or profile is None:
        return
    is_measured = find_measured_skills(edition, dict(score_questions(edition, attempt.answered)))
    attributes = zip(_list_labels(edition), profile, is_measured, strict=True)
    if labels := [label for label, digit, measured in attributes if digit != NOT_ASSESSED and not measured]:
        yield (
            f"No scored question measured: {', '.join(labels)}. That part of the profile is inferred from"
            " how the attributes relate to each other."
        )


def _explain_rescoring(service: AttemptService, attempt: Attempt) -> Iterator[str]:
    """Yield the original result of a rescored attempt, and whether its test would have continued."""
    if not attempt.is_rescored:
        return
    edition, original = service.get_edition(attempt.edition), service.editions.get_original_verdict(attempt)
    yield (
        "The attempt was rescored after it ended, because of the corrections that are noted with its"
        f" questions. The original result was: {describe_verdict(edition, original)}."
    )
    if attempt.verdict is None:
        yield "No scored answer remains, so there is no result. A retake can be offered."
    elif attempt.would_continue:
        yield (
            "After the corrected answers the test would have continued. The result is the one that those"
            " answers give when a test must end, so it is less certain than usual. A retake can be offered."
        )

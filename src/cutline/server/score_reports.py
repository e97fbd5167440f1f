"""The score report of a served attempt."""

from collections.abc import Sequence
from time import gmtime, strftime

from cutline.reports.score_report import ScoreReport, SkillResult
from cutline.server.attempt import Attempt
from cutline.server.edition import Edition
from cutline.server.scaled_scores import classify_attempt_areas, compute_scaled_score, get_reporting_scale
from cutline.server.scoring import get_reported_verdict, is_completed_as_wrong


def build_score_report(edition: Edition, attempt: Attempt, skills: Sequence[SkillResult] = ()) -> ScoreReport:
    """Collect the content of an attempt's score report.

    Parameters
    ----------
    edition
        The attempt's edition, with its corrections.
    attempt
        An attempt with a verdict.
    skills
        The attributes, if the test is diagnostic.

    Returns
    -------
    ScoreReport
        The stored verdict, with the score and the content areas of a mastery test.
    """
    levels = () if edition.skills else edition.rules.levels
    return ScoreReport(
        person=attempt.person,
        name=attempt.name,
        sitting=attempt.sitting,
        title=edition.content.title,
        date=strftime("%Y-%m-%d", gmtime(attempt.ended)),
        levels={level: edition.content.verdicts.get(level) for level in levels},
        verdict=str(get_reported_verdict(edition, attempt)),
        scale=get_reporting_scale(edition),
        score=compute_scaled_score(edition, attempt),
        areas=classify_attempt_areas(edition, attempt) if levels else (),
        skills=skills,
        is_expired=attempt.status == "expired",
        is_completed_as_wrong=is_completed_as_wrong(edition, attempt),
        is_rescored=attempt.is_rescored,
    )

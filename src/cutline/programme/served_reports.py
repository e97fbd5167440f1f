"""The score reports of a served test's database."""

from collections.abc import Mapping
from typing import Any

from cutline.reports.score_report import ScoreReport, SkillResult
from cutline.server.attempt import Attempt
from cutline.server.attempt_batches import iterate_attempts
from cutline.server.edition import Edition
from cutline.server.read_only import open_read_only_service
from cutline.server.score_reports import build_score_report
from cutline.server.scoring import find_measured_skills, score_questions
from cutline.server.translations import build_translation
from cutline.server.views import build_skill_views


def list_served_reports(database: str) -> tuple[list[tuple[ScoreReport, Mapping[str, Any]]], list[str]]:
    """Build a report for each attempt that has a verdict, under its own edition.

    Parameters
    ----------
    database
        An SQLite path or a PostgreSQL URL.

    Returns
    -------
    reports : list of tuple
        Each report, with the translation for its edition's language.
    warnings : list of str
        Messages on started attempts without a verdict, and on results that the server withholds.
    """
    reports: list[tuple[ScoreReport, Mapping[str, Any]]] = []
    undecided_count = 0
    with open_read_only_service(database) as service:
        for attempt in iterate_attempts(service):
            if attempt.verdict is None:
                undecided_count += attempt.status != "waiting"
                continue
            edition = service.get_edition(attempt.edition)
            report = build_score_report(edition, attempt, _list_skills(edition, attempt))
            reports.append((report, build_translation(edition.content.language)))
        result_detail = service.get_edition().content.result
    warnings = []
    if undecided_count:
        warnings.append(f"Started attempts without a verdict have no report: {undecided_count:,} in all.")
    if result_detail != "score":
        warnings.append(
            f'The content file has result = "{result_detail}", so these reports show more than candidates see'
            " on the server. Send them only when their results are released."
        )
    return reports, warnings


def _list_skills(edition: Edition, attempt: Attempt) -> list[SkillResult]:
    """Return the attributes as the result page classifies them; empty for a mastery test."""
    if not edition.skills:
        return []
    measured_mask = find_measured_skills(edition, dict(score_questions(edition, attempt.answered))).tolist()
    return [
        SkillResult(view.label, view.mastered, bool(view.ready), is_measured, view.probability)
        for view, is_measured in zip(build_skill_views(edition, attempt, "score"), measured_mask, strict=True)
    ]

"""An attempt's scaled score and content areas, derived from its stored history and verdict."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from cutline.mastery.area_performance import AreaPerformance, classify_areas, classify_dimensions
from cutline.mastery.engine.histories import Histories
from cutline.mastery.reporting_scale import SCALED_COLUMNS, ReportingScale, ScaledScore
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Ints
from cutline.server.attempt import Attempt
from cutline.server.edition import Edition
from cutline.server.scoring import build_final_session, is_completed_as_wrong, score_questions
lazy from cutline.mastery.state_spaces.joint_abilities import JointTables


def get_reporting_scale(edition: Edition) -> ReportingScale | None:
    """Return the scale of ``edition`` without building its test; None if it has none or is diagnostic."""
    return getattr(edition.rules, "scale", None)


def compute_scaled_score(edition: Edition, attempt: Attempt) -> ScaledScore | None:
    """Score the responses from which an attempt's verdict follows.

    Parameters
    ----------
    edition
        The attempt's edition, with its corrections.
    attempt
        An attempt of any status.

    Returns
    -------
    ScaledScore or None
        A score within the range of the stored verdict; None without a scale or a verdict. If unanswered
        questions were counted as wrong, it has no interval, because they are no evidence of ability.
    """
    if attempt.verdict is None or get_reporting_scale(edition) is None:
        return None
    scores = own_scores = score_questions(edition, attempt.answered)
    if is_completed_as_wrong(edition, attempt):
        scores = build_final_session(edition, attempt).history
    tables = cast(AbilityTables, edition.test.tables)
    starts, codes = _encode_scores(tables, scores)
    posteriors = Histories.from_responses(tables, starts, codes, np.zeros(1, np.uint64), None).posteriors
    scaled = tables.compute_scaled_score(posteriors[0], tables.rules.levels.index(attempt.verdict))
    assert scaled is not None
    return scaled if len(scores) == len(own_scores) else ScaledScore(scaled.score, None, None)


def tabulate_scaled_score(edition: Edition, attempt: Attempt) -> dict[str, Any]:
    """Return the `compute_scaled_score` of ``attempt`` by column name; empty if ``edition`` has no scale."""
    if get_reporting_scale(edition) is None:
        return {}
    return dict(zip(SCALED_COLUMNS, compute_scaled_score(edition, attempt) or (None,) * 3, strict=True))


def classify_attempt_areas(edition: Edition, attempt: Attempt) -> tuple[AreaPerformance, ...]:
    """Classify the content areas of an attempt from the candidate's own responses.

    Parameters
    ----------
    edition
        The attempt's edition, which is a mastery test.
    attempt
        An attempt with a verdict.

    Returns
    -------
    tuple of AreaPerformance
        The dimensions of a multidimensional test. Otherwise empty if the bank has no content areas.
    """
    tables = cast(AbilityTables, edition.test.tables)
    starts, codes = _encode_scores(tables, score_questions(edition, attempt.answered))
    if edition.test.tables.joint_search:
        return classify_dimensions(cast("JointTables", tables), codes)
    verdicts = np.array([tables.rules.levels.index(str(attempt.verdict))])
    return classify_areas(tables, starts, codes, verdicts)[0]


def _encode_scores(tables: AbilityTables, scores: Sequence[tuple[str, int]]) -> tuple[Ints, Ints]:
    """Return one ragged row of response codes."""
    bank = tables.bank
    codes = bank.codes.encode_scores(
        [bank.position[item] for item, _ in scores], [score for _, score in scores]
    )
    return np.array([0, len(codes)]), codes

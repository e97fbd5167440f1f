"""A candidate's score report: its content, and its HTML. This module does not import matplotlib.

The server's result page and the printable file share the template ``score-details.html``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from cutline.mastery.reporting_scale import ReportingScale, ScaledScore
from cutline.version import __version__
lazy from cutline.mastery.area_performance import AreaPerformance

DEFAULT_VERDICT_LABELS = frozendict(master="Passed", nonmaster="Not passed")
ENGLISH: Mapping[str, Any] = frozendict(language="en", direction="ltr", messages=frozendict())
"""The translation that needs no catalogue."""


class SkillResult(NamedTuple):
    """One attribute in the score report of a diagnostic test."""

    label: str
    """The text that names the attribute."""
    mastered: bool | None
    """None if the attribute was not assessed."""
    ready: bool
    """Whether it is an attribute to learn next."""
    is_measured: bool
    """Whether the candidate answered an item that measures it."""
    probability: float | None
    """The posterior probability of mastery, if it is reported."""


@dataclass(frozen=True, kw_only=True)
class ScoreReport:
    """The content of one attempt's score report. All texts are plain.

    Parameters
    ----------
    person, name, sitting
        The candidate's id, their display name if any, and the number of the attempt.
    title
        The test's title, if any.
    date
        The day on which the attempt ended, in ISO 8601, if it is known.
    levels
        The name and the author's label of each level, lowest first. Empty for a diagnostic test.
    verdict
        The candidate's level.
    scale, score
        The reporting scale and the candidate's score, if the test has a scale.
    areas
        The performance in each content area.
    skills
        The attributes of a diagnostic test.
    is_expired, is_completed_as_wrong, is_rescored
        Whether time ran out, whether the remaining questions then counted as wrong, and whether a correction
        changed the scores afterwards.
    """

    person: str
    name: str = ""
    sitting: int = 1
    title: str = ""
    date: str = ""
    levels: Mapping[str, str | None] = frozendict()
    verdict: str
    scale: ReportingScale | None = None
    score: ScaledScore | None = None
    areas: Sequence[AreaPerformance] = ()
    skills: Sequence[SkillResult] = ()
    is_expired: bool = False
    is_completed_as_wrong: bool = False
    is_rescored: bool = False


def render_score_report(report: ScoreReport, translation: Mapping[str, Any] = ENGLISH) -> str:
    """Render a self-contained, printable document.

    Parameters
    ----------
    report
        The content.
    translation
        The ``language``, the text ``direction`` and the ``messages`` by English text.

    Returns
    -------
    str
        HTML without scripts.
    """
    return _render_template("score-report.html", report, translation)


def render_score_details(report: ScoreReport, translation: Mapping[str, Any]) -> str:
    """Render the scaled score and the content areas.

    Parameters
    ----------
    report, translation
        As for `render_score_report`.

    Returns
    -------
    str
        An HTML fragment without inline styles; empty if there is neither.
    """
    return _render_template("score-details.html", report, translation).strip()


def _render_template(name: str, report: ScoreReport, translation: Mapping[str, Any]) -> str:
    """Render with the function ``translate``, and the levels' display texts as ``labels``."""

    def translate(message_id: str, **values: object) -> str:
        return str(translation["messages"].get(message_id, message_id)).format(**values)

    labels = {
        level: label
        or (translate(DEFAULT_VERDICT_LABELS[level]) if level in DEFAULT_VERDICT_LABELS else level)
        for level, label in report.levels.items()
    }
    template = _build_environment().get_template(name)
    return template.render(
        report=report, labels=labels, translate=translate, version=__version__, **translation
    )


@cache
def _build_environment() -> Environment:
    """Return the environment, which compiles each template once and escapes every value."""
    loader = PackageLoader("cutline.reports", "")
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )

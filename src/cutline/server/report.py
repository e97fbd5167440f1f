"""The ``--report`` pages of ``cutline results`` and ``cutline audit``."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cutline.errors import InputError
from cutline.reports.figures.style import BLUE, MAX_AXIS_LABELS, label_axes, label_rows
from cutline.reports.page import (
    Block,
    Chart,
    Heading,
    Page,
    Table,
    build_blocks,
    compose_page,
    compute_chart_height,
)
from cutline.server.audit import Audit
from cutline.server.link_tables import LinkTable
from cutline.server.records import ExportTable, RecordTable
from cutline.server.results_report import METHOD, DesignResults, ResultsReport

_COLUMN_DESCRIPTIONS = {
    "attempt": "its id, for cutline audit",
    "sitting": "1 for a first attempt, 2 for a retake",
    "status": "waiting, open, finished, or expired when time ran out",
    "answered": "how many answers were saved",
    "right": "how many answers were right",
    "points": "the sum of the scores",
    "max_points": "the most points that those questions could earn",
    "response": "the score: 0 for wrong or skipped",
    "max_score": "the score of a fully right answer",
    "pretest": "whether the item is on trial and unscored",
    "shown": "in how many attempts it appeared",
    "exposure": "the share of begun attempts in which it appeared",
    "given": "the testlet or item; the columns of loss hold each action's expected cost",
}
_TITLES = {"attempts": "Results", "answers": "Answers", "items": "Item exposure"}


def _plot_counts(ax: Axes, counts: pd.Series) -> None:
    """Draw one labelled horizontal bar per attempt count."""
    ax.bar_label(ax.barh(label_rows(ax, counts.index), counts, 0.6, color=BLUE), padding=3)
    ax.locator_params(axis="x", integer=True)
    label_axes(ax, "Attempts")


def _build_charts(records: RecordTable) -> list[Block]:
    """Return a chart of the most frequent verdicts or items, or no chart for an empty table."""
    table = records.table
    caption = "The most used items."
    if records.json_key == "attempts":
        counts = table["verdict"].fillna(table["status"]).value_counts()
        caption = "The commonest verdicts. An attempt without one is counted by its status."
    elif records.json_key == "answers":
        counts = table["item"].value_counts()
    else:
        counts = table.set_index("item")["shown"]
    counts = counts.astype(int).nlargest(MAX_AXIS_LABELS)
    if counts.empty:
        return []
    return [Chart(partial(_plot_counts, counts=counts), caption, compute_chart_height(len(counts)))]


@compose_page.register
def _compose_records_page(records: RecordTable) -> Page:
    """Compose the report of a results, answers or exposure table."""
    headline, *details = records.summary()
    if isinstance(records, ExportTable) and records.results_report:
        page = compose_page(records.results_report)
        rows = build_blocks(details, _COLUMN_DESCRIPTIONS)
        return replace(page, evidence=[*page.evidence, Heading("Attempts"), *rows])
    return Page(
        f"{_TITLES[records.json_key]} of a served test",
        [str(headline)],
        [*_build_charts(records), *build_blocks(details, _COLUMN_DESCRIPTIONS)],
        ["These are the database's records when the report was written."],
    )


@compose_page.register
def _reject_links_page(links: LinkTable) -> Page:
    """Raise `InputError`, because a report must not contain links."""
    raise InputError("Links are secret, so they have no report. Save them with --out.")


def _plot_lengths(ax: Axes, design: DesignResults) -> None:
    """Draw the number of finished attempts of each length, and the design's mean."""
    ax.bar(*np.unique(design.lengths, return_counts=True), color=BLUE)
    ax.axvline(design.promised.mean_items, color="black", linestyle="--")
    ax.locator_params(integer=True)
    label_axes(ax, "Scored answers", "Attempts")


@compose_page.register
def _compose_results_page(report: ResultsReport) -> Page:
    """Compose the results report, with a chart of each design's test lengths."""
    evidence: list[Block] = []
    for design in report.designs:
        edition_ids = ", ".join(edition.id for edition in design.editions)
        for heading, text, table in design.iterate_topics():
            evidence += [
                Heading(f"{heading}, edition {edition_ids}" if len(report.designs) > 1 else heading),
                text,
                Table(table),
            ]
        if len(design.lengths):
            caption = "The lengths of finished tests. The dashed line is the design's mean."
            evidence.append(Chart(partial(_plot_lengths, design=design), caption))
    return Page(
        "Results of a served test",
        [report.headline, *report.amendments],
        evidence,
        [METHOD],
        settings={"Test": report.title},
    )


@compose_page.register
def _compose_audit_page(audit: Audit) -> Page:
    """Compose the report of an audit, with one warning per mismatch."""
    headline, *details = audit.summary()
    return Page(
        "Audit of a served test",
        [str(headline)],
        build_blocks(details, _COLUMN_DESCRIPTIONS),
        ["Each attempt's answers were replayed through the design that it was given under."],
        [f"Attempt {replay.attempt}: {replay.problem}" for replay in audit.attempts if not replay.agrees],
    )

"""Printable score reports: one HTML file for each attempt."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.data.serialization import FilePath
from cutline.data.writers import write_table
from cutline.errors import InputError, emit_warnings, format_names
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.area_performance import classify_areas, classify_dimensions
from cutline.mastery.base import Test
from cutline.mastery.engine.histories import Histories
from cutline.mastery.reporting_scale import SCALED_COLUMNS, ScaledScore
from cutline.numerics.counter_rng import choose_seed
from cutline.programme.cohort import Cohort
from cutline.programme.sources import read_file_cohort, require_one_source
from cutline.reports.score_report import ENGLISH, ScoreReport, SkillResult, render_score_report
lazy from cutline.mastery.diagnostic.design import SkillDesign
lazy from cutline.mastery.joint_design import JointDesign
lazy from cutline.programme.served_reports import list_served_reports
lazy from cutline.server.translations import CATALOG_LANGUAGES, build_translation

INDEX_FILE_NAME = "index.csv"
_MAX_STEM_LENGTH = 60


def write_score_reports(
    test: Test | FilePath | None = None,
    results: Source | None = None,
    *,
    output_directory: FilePath,
    database: FilePath | None = None,
    title: str | None = None,
    language: str | None = None,
    seed: int = 0,
    exclude: Source | None = None,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Write a printable score report for each candidate who has a verdict.

    Parameters
    ----------
    test, results
        A designed test and a table of responses, as for `decide`.
    output_directory
        A new or empty directory, so that it never holds an outdated report.
    database
        Instead of ``test`` and ``results``, the SQLite path or PostgreSQL URL of a served test. Each attempt
        is reported with its stored verdict, and with the title, labels and language of its edition.
    title
        The test's title.
    language
        The reports' language: ``en`` (the default), ``ar``, ``de``, ``es`` or ``fr``.
    seed, exclude, reading
        As for `decide`.

    Returns
    -------
    pandas.DataFrame
        The ``person``, ``name``, ``sitting``, ``verdict`` and ``file`` of each report. It is also written to
        ``index.csv``, after the last report.

    Raises
    ------
    InputError
        If an input is invalid, nobody has a verdict, or the directory is not empty or cannot be written.
    """
    require_one_source(test, results, database, reading)
    directory = Path(output_directory)
    require_empty_directory(directory)
    if database is None:
        assert test is not None
        translation = _select_translation(language)
        cohort = read_file_cohort(read_test(test), results, reading or Reading(), exclude, choose_seed(seed))
        reports = [(report, translation) for report in _iterate_file_reports(cohort, title or "")]
        warnings = list(cohort.warnings)
        if open_ids := list(cohort.persons.loc[cohort.persons["verdict"].isna(), "person"]):
            warnings.append(f"No score report for {format_names(open_ids)}, whose tests have not ended.")
    elif any(argument is not None for argument in (test, title, language, exclude)):
        raise InputError(
            "database is set, so each attempt's edition supplies the test, title, language and exclusions."
            " Omit those arguments."
        )
    else:
        reports, warnings = list_served_reports(str(database))
    if not reports:
        raise InputError("No candidate has a verdict yet, so there is no score report to write.")
    emit_warnings(warnings)
    return _write_files(reports, directory)


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` unless ``directory`` is empty, or can be created in an existing directory."""
    try:
        is_usable = not any(directory.iterdir()) if directory.exists() else directory.parent.is_dir()
    except OSError as error:
        raise InputError(
            f"Cannot write score reports to {directory}: {error.strerror}. Choose another directory."
        ) from error
    if not is_usable:
        raise InputError(
            f"Cannot write score reports to {directory}: it is not empty, or its parent does not exist. Name"
            " a new directory, so that no outdated report is sent with the others."
        )


def name_report_files(reports: Sequence[ScoreReport]) -> list[str]:
    """Derive file names that are distinct and valid on every file system.

    Parameters
    ----------
    reports
        The reports, of which no two have the same person and sitting.

    Returns
    -------
    list of str
        Names such as ``report-ann.html``, or ``report-ann.2.html`` for a retake. A digest of the id follows
        it if it had to be altered, or differs from another id only in case.
    """
    spelling_counts = Counter(person.casefold() for person in {report.person for report in reports})
    names = []
    for report in reports:
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", report.person)[:_MAX_STEM_LENGTH]
        if stem != report.person or spelling_counts[report.person.casefold()] > 1:
            stem += f".{hashlib.sha256(report.person.encode()).hexdigest()[:16]}"
        names.append(f"report-{stem}.html" if report.sitting == 1 else f"report-{stem}.{report.sitting}.html")
    return names


def _write_files(reports: Sequence[tuple[ScoreReport, Mapping[str, Any]]], directory: Path) -> pd.DataFrame:
    """Write the reports and then their index. A new directory is accessible only to its owner."""
    file_names = name_report_files([report for report, _ in reports])
    try:
        directory.mkdir(0o700, exist_ok=True)
        for (report, translation), file_name in zip(reports, file_names, strict=True):
            with (directory / file_name).open("x", encoding="utf-8") as file:
                file.write(render_score_report(report, translation))
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename or directory}: {error.strerror}. Choose another directory."
        ) from error
    rows = [(report.person, report.name, report.sitting, report.verdict) for report, _ in reports]
    index = pd.DataFrame(rows, columns=["person", "name", "sitting", "verdict"]).assign(file=file_names)
    write_table(index, directory / INDEX_FILE_NAME)
    return index


def _select_translation(language: str | None) -> Mapping[str, Any]:
    """Return the words of ``language``, or raise `InputError` if it has no catalogue."""
    if language is None or (primary_language := language.partition("-")[0].lower()) == "en":
        return ENGLISH
    if primary_language not in CATALOG_LANGUAGES:
        raise InputError(f"language is {language!r}; choose en, {', '.join(sorted(CATALOG_LANGUAGES))}.")
    return build_translation(language)


def _iterate_file_reports(cohort: Cohort, title: str) -> Iterator[ScoreReport]:
    """Yield the report of each row of a response file that has a verdict."""
    if cohort.is_export:
        raise InputError(
            f"{cohort.responses.source} is the server's export, which lacks the retakes and the scores of"
            " timeouts. Write the reports from the database: cutline results --score-reports DIRECTORY."
        )
    test, persons = cohort.test, cohort.persons.iloc[cohort.decided_rows]
    responses = cohort.responses.select_examinees(cohort.decided_rows)
    details: list[dict[str, Any]]
    if isinstance(test, Design):
        scale, levels = test.rules.scale, dict.fromkeys(test.rules.levels)
        areas = classify_areas(test.tables, responses.starts, responses.answers, cohort.verdict_indices)
        scores = persons.filter(SCALED_COLUMNS).to_numpy(int).tolist()
        details = [
            {"levels": levels, "scale": scale, "score": scale and ScaledScore(*score), "areas": bands}
            for score, bands in zip(scores, areas, strict=True)
        ]
    elif isinstance(test, JointDesign):
        details = [
            {"levels": dict.fromkeys(test.rules.levels), "areas": classify_dimensions(test.tables, codes)}
            for codes in np.split(responses.answers, responses.starts[1:-1])[: len(persons)]
        ]
    else:
        skill_lists = _iterate_skills(cast(SkillDesign, test), responses, cohort.verdict_indices.tolist())
        details = [{"skills": skills} for skills in skill_lists]
    for person, verdict, fields in zip(persons["person"], persons["verdict"], details, strict=True):
        yield ScoreReport(person=str(person), title=title, verdict=verdict, **fields)


def _iterate_skills(
    test: SkillDesign, responses: Responses, verdicts: list[int]
) -> Iterator[list[SkillResult]]:
    """Yield each candidate's attributes. One that no answered item measures has no probability."""
    tables, q_matrix = test.tables, test.bank.model.q.item_entries
    for codes, verdict in zip(np.split(responses.answers, responses.starts[1:-1]), verdicts, strict=False):
        histories = Histories.from_responses(
            tables, np.array([0, len(codes)]), codes, np.zeros(1, np.uint64), None
        )
        skills = tables.describe_skills(histories.posteriors[0], verdict)
        measured_mask = q_matrix[responses.codes.item_of_code[codes]].any(axis=0).tolist()
        yield [
            SkillResult(
                skill.attribute,
                skill.mastered,
                skill.ready,
                is_measured,
                skill.probability if is_measured else None,
            )
            for skill, is_measured in zip(skills, measured_mask, strict=True)
        ]

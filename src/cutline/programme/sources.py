"""The reader of a test and its results: a response file, the server's export or a database."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cutline.data.headers import find_columns
from cutline.data.item_tables import Source
from cutline.data.pipeline import read_responses
from cutline.data.raw_choices import read_raw_choices
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.readers.formats import read_raw_table
from cutline.data.responses import Responses
from cutline.data.serialization import FilePath
from cutline.data.served_export import is_served_export
from cutline.errors import InputError
from cutline.irt.bank_responses import read_bank_responses
from cutline.mastery.ability_design import read_test
from cutline.mastery.base import Test
from cutline.mastery.decide import Decisions, decide_responses
from cutline.mastery.reporting_scale import SCALED_COLUMNS
from cutline.programme.cohort import Cohort
from cutline.programme.exported_outcomes import read_stored_outcomes
lazy from cutline.programme.served_cohort import read_served_cohort

_STORED_VERDICTS_NOTE = (
    "The export counts a retake as another person, and does not list the items that a rescoring dropped. Give"
    " the database to allow for those."
)
_RECOMPUTED_VERDICTS_NOTE = (
    "The export does not hold this test's verdicts, so they were recomputed. A timeout, a rescoring or"
    " exposure control can then leave an attempt unfinished, which biases the pass rate. Give the database."
)


def read_cohort(
    test: Test | FilePath | None = None,
    results: Source | None = None,
    *,
    database: FilePath | None = None,
    reading: Reading | None = None,
) -> Cohort:
    """Read a test and its results. It emits no warning: the caller reports `Cohort.warnings`.

    Parameters
    ----------
    test
        A designed test, or the path of a saved one. With ``database``, it selects the attempts of that
        design, and defaults to the one that is being served.
    results
        A table of responses: scores, raw choices with ``reading.key``, or the server's export of answers.
    database
        Instead of ``results``, the SQLite path or PostgreSQL URL of a served test. It is only read.
    reading
        Options for reading ``results``.

    Returns
    -------
    Cohort
        The attempts, with their verdicts, scores and choices.

    Raises
    ------
    InputError
        If not exactly one source is given, or it is invalid.
    """
    require_one_source(test, results, database, reading)
    if database is not None:
        return read_served_cohort(str(database), None if test is None else read_test(test))
    assert test is not None
    return read_file_cohort(read_test(test), results, reading or Reading())


def require_one_source(
    test: Test | FilePath | None, results: Source | None, database: FilePath | None, reading: Reading | None
) -> None:
    """Validate a combination of the arguments of `read_cohort`.

    Parameters
    ----------
    test, results, database, reading
        As for `read_cohort`.

    Raises
    ------
    InputError
        Unless there is either a database without reading options, or a test with a table of results.
    """
    if database is None and (test is None or results is None):
        raise InputError("Give a test and its results (a file of responses), or a database (--database).")
    if database is not None and results is not None:
        raise InputError("results and database are both set. Give only one source of results.")
    if database is not None and reading not in (None, Reading()):
        raise InputError("reading is set, but a database has its own keys and layout. Omit the file options.")


def read_file_cohort(
    test: Test, results: Source, reading: Reading, exclude: Source | None = None, seed: int = 0
) -> Cohort:
    """Read a table of responses, and decide on each row.

    Parameters
    ----------
    test, results, reading
        As for `read_cohort`.
    exclude, seed
        As for `decide`.

    Returns
    -------
    Cohort
        One attempt per examinee, which is ``open`` if the test would continue.

    Raises
    ------
    InputError
        If the table is invalid.
    """
    if not isinstance(results, Responses):
        results = read_raw_table(results, "the responses", reading, is_main_input=True)
    responses = read_bank_responses(test.bank, results, reading)
    decisions = decide_responses(test, responses, seed, exclude, reading)
    cohort = Cohort(test, _tabulate_persons(decisions), responses, pd.DataFrame(), decisions.warnings)
    if isinstance(results, Responses):
        return replace(cohort, answers=_tabulate_scores(responses).assign(choice=None))
    if is_served_export(results):
        persons = read_stored_outcomes(cohort, results, reading)
        note = _RECOMPUTED_VERDICTS_NOTE if persons is None else _STORED_VERDICTS_NOTE
        warnings = (*_describe_editions(results), note, *decisions.warnings[len(responses.notes) :])
        cohort = replace(
            cohort, persons=cohort.persons if persons is None else persons, warnings=warnings, is_export=True
        )
        responses = read_responses(results, None, reading, allow_partial_credit=True)  # With pretest items.
    choices = read_raw_choices(results, responses, reading)
    answers = _tabulate_scores(responses).merge(choices, how="left", on=["candidate", "item"])
    return replace(cohort, answers=answers)


def _tabulate_persons(decisions: Decisions) -> pd.DataFrame:
    """Build `Cohort.persons`."""
    table = decisions.persons
    has_ended = table["action"] != "continue"
    columns = {
        "person": table["person"],
        "sitting": 1,
        "status": np.where(has_ended, "finished", "open"),
        "verdict": table["action"].where(has_ended),
    }
    return pd.DataFrame(columns).join(table.filter(SCALED_COLUMNS))


def _tabulate_scores(responses: Responses) -> pd.DataFrame:
    """Build `Cohort.answers` without its column ``choice``."""
    item_indices = responses.codes.item_of_code[responses.answers]
    return pd.DataFrame(
        {
            "candidate": responses.person_of_answer(),
            "item": pd.Index(responses.items).take(item_indices),
            "score": responses.codes.score_of_code[responses.answers],
            "max_score": responses.max_scores[item_indices],
        }
    )


def _describe_editions(export: RawTable) -> list[str]:
    """Return a warning if the export mixes editions, whose designs and options may differ."""
    columns = find_columns(export.names, ("edition",))
    edition_count = len(set(export.read_text(columns[0]))) if columns else 1
    if edition_count == 1:
        return []
    return [
        f"{export.source} has answers from {edition_count:,} editions, which are all treated as this test. If"
        " their designs or options differ, filter on the column edition, or give the database."
    ]

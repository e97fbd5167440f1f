"""The `Cohort` of a served test's database."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.diagnostics import format_count
from cutline.data.raw_choices import NO_CHOICE
from cutline.data.response_encoding import encode_triples
from cutline.data.responses import Responses
from cutline.data.serialization import serialize_document
from cutline.errors import InputError, format_names
from cutline.mastery.base import Test
from cutline.mastery.reporting_scale import SCALED_COLUMNS
from cutline.programme.cohort import ANSWER_COLUMNS, Cohort
from cutline.server.attempt import Attempt
from cutline.server.attempt_batches import iterate_attempts
from cutline.server.edition import Edition
from cutline.server.item import Item
from cutline.server.read_only import open_read_only_service
from cutline.server.scaled_scores import tabulate_scaled_score
from cutline.server.scoring import get_reported_verdict


def read_served_cohort(database: str, test: Test | None) -> Cohort:
    """Read the started attempts of one design, with their stored verdicts and after every correction.

    Parameters
    ----------
    database
        An SQLite path or a PostgreSQL URL.
    test
        The design; None for the one that is being served.

    Returns
    -------
    Cohort
        The attempts, by person and sitting. If editions differ in an item's options, only the choices among
        the latest options are kept.

    Raises
    ------
    InputError
        If the database cannot be read, or no attempt has used the design.
    """
    with open_read_only_service(database) as service:
        test = test or service.get_edition().test
        design_bytes = serialize_document(test.document())

        @cache
        def has_design(edition_id: str) -> bool:
            """Compare the designs after migration, so that a file of an earlier version matches."""
            return serialize_document(service.get_edition(edition_id).test.document()) == design_bytes

        started = [attempt for attempt in iterate_attempts(service) if attempt.edition]
        pairs = [
            (service.get_edition(attempt.edition), attempt)
            for attempt in started
            if has_design(attempt.edition)
        ]
    if not pairs:
        raise InputError(
            f"None of the {len(started):,} started attempts in the database used this design. Give the test"
            " file that the candidates took."
        )
    warnings = []
    if omitted_count := len(started) - len(pairs):
        warnings.append(
            f"Omitted: {format_count(omitted_count, 'attempt')} of other designs. For their results, give the"
            " test file that they used."
        )
    latest_items: dict[str, Item] = {}
    editions = [edition for edition, _ in sorted(pairs, key=lambda pair: pair[1].started or 0)]
    dropped_items: set[str] = set()
    for edition in dict.fromkeys(editions):
        latest_items |= edition.content.items
        dropped_items.update(item for item in edition.dropped_items if item in test.bank.position)
    if dropped_items:
        warnings.append(
            f"A rescoring dropped {format_names(sorted(dropped_items))}. Simulated figures still include"
            f" every"
            " item of the design, so they overstate the accuracy of the rescored attempts."
        )
    persons = pd.DataFrame([_build_person_row(edition, attempt) for edition, attempt in pairs])
    scaled_columns = dict.fromkeys(persons.filter(SCALED_COLUMNS).columns, "Int64")
    answers = pd.DataFrame(_iterate_answer_rows(pairs, latest_items), columns=list(ANSWER_COLUMNS))
    options = {
        name: {letter: item.score_response(letter) for letter in item.options}
        for name, item in latest_items.items()
        if item.type == "choice"
    }
    responses = _encode_answers(test, persons, answers)
    return Cohort(
        test,
        persons.astype(scaled_columns),
        responses,
        answers,
        tuple(warnings),
        options,
        title=editions[-1].content.title,
    )


def _build_person_row(edition: Edition, attempt: Attempt) -> dict[str, Any]:
    """Return one row of `Cohort.persons`."""
    return {
        "person": attempt.person,
        "sitting": attempt.sitting,
        "status": attempt.status,
        "verdict": get_reported_verdict(edition, attempt),
        **tabulate_scaled_score(edition, attempt),
    }


def _iterate_answer_rows(
    pairs: list[tuple[Edition, Attempt]], latest_items: dict[str, Item]
) -> Iterator[tuple[int, str, int, int, str | None]]:
    """Yield the rows of `Cohort.answers`."""
    for row, (edition, attempt) in enumerate(pairs):
        for question in attempt.answered:
            if question.item in edition.dropped_items:
                continue
            item = edition.content.items[question.item]
            has_latest_options = item.options == latest_items[question.item].options
            choice = (question.choice or NO_CHOICE) if has_latest_options else None
            yield row, question.item, item.score_response(question.choice), item.max_score, choice


def _encode_answers(test: Test, persons: pd.DataFrame, answers: pd.DataFrame) -> Responses:
    """Encode the answers to the bank's items. A retake's id is followed by its sitting."""
    bank = test.bank
    scored = answers[answers["item"].isin(bank.items)]
    item_indices = scored["item"].map(bank.position).to_numpy(int)
    starts, codes = encode_triples(
        scored["candidate"].to_numpy(int),
        item_indices,
        scored["score"].to_numpy(np.int8),
        len(persons),
        bank.codes,
    )
    retake_ids = persons["person"] + " (" + persons["sitting"].astype(str) + ")"
    ids = pd.Index(persons["person"].where(persons["sitting"] == 1, retake_ids))
    return Responses(ids, bank.items, starts, codes, "the database", max_scores=bank.codes.max_scores)

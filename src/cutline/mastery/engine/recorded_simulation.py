"""A simulated administration that also keeps every response."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.batch_simulation import AdministrationRecord, administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.tables import DecisionTables
from cutline.numerics.arrays import Ints


class RecordedAdministration(NamedTuple):
    """The outcomes of simulated tests, with their responses."""

    record: AdministrationRecord
    """The result of `administer_test`."""
    starts: Ints
    """Candidate ``i`` gave the responses ``responses[starts[i]:starts[i + 1]]``."""
    responses: Ints
    """Response codes, in order of administration."""


def record_administration(tables: DecisionTables, candidates: Candidates) -> RecordedAdministration:
    """Administer a test as `administer_test` does, and record the responses.

    Parameters
    ----------
    tables
        The test.
    candidates
        The source of the responses.

    Returns
    -------
    RecordedAdministration
        In the order of ``candidates``, whatever the number of threads.
    """
    batches: list[tuple[Ints, Ints]] = []

    def record_scores(candidate_indices: Ints, items: Ints) -> Ints:
        scores = candidates.respond(candidate_indices, items)
        batches.append((candidate_indices, tables.bank.codes.encode_scores(items, scores)))
        return scores

    record = administer_test(tables, replace(candidates, respond=record_scores))
    candidate_indices, responses = map(np.concatenate, zip(*batches, strict=True))
    starts = np.cumulative_sum(record.item_counts, dtype=int, include_initial=True)
    return RecordedAdministration(record, starts, responses[np.argsort(candidate_indices, stable=True)])

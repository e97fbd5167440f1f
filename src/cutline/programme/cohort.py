"""A test and its results, in one form for every source."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cutline.data.responses import Responses
from cutline.mastery.base import Test
from cutline.numerics.arrays import Ints

ANSWER_COLUMNS = ("candidate", "item", "score", "max_score", "choice")


@dataclass(frozen=True, eq=False)
class Cohort:
    """The attempts at one test, as `read_cohort` returns them.

    Parameters
    ----------
    test
        The test.
    persons
        One row per attempt, with the index 0, 1, ...: ``person``, ``sitting`` (from 1), ``status``
        (``finished``, ``expired`` or ``open``) and ``verdict`` (missing without one). A test with a reporting
        scale adds ``scaled_score, scaled_lower, scaled_upper``.
    responses
        The scores on the items of ``test.bank``, with one row per row of ``persons``. They are the
        candidates' own: a question that time cut off has no response, and neither has a dropped item.
    answers
        One row per response, including those to the server's pretest items, sorted by ``candidate`` (a row of
        ``persons``). The other columns are ``item``, ``score``, ``max_score`` and ``choice``, which is empty
        for a skipped item and missing if only the score is known.
    warnings
        Messages on the source, and on what was omitted from it.
    options
        The score of each option of a single-choice item, by item name, if the source lists the options.
    is_export
        Whether the source is the server's export, which has no sittings, names or dropped items.
    title
        The title of the latest edition, if the source is a database.
    """

    test: Test
    persons: pd.DataFrame
    responses: Responses
    answers: pd.DataFrame
    warnings: tuple[str, ...]
    options: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    is_export: bool = False
    title: str = ""

    @cached_property
    def decided_rows(self) -> NDArray[np.intp]:
        """The rows of ``persons`` that have a verdict."""
        return np.flatnonzero(self.persons["verdict"].notna())

    @cached_property
    def verdict_indices(self) -> Ints:
        """The index in ``test.rules.levels`` of each verdict of `decided_rows`; -1 if it has a ``?``."""
        verdicts = pd.Index(self.persons["verdict"].dropna())
        return np.asarray(pd.Index(self.test.rules.levels).get_indexer(verdicts))

"""Post-hoc simulation: a test is administered from recorded full-length responses."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import MISSING, Responses
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings
from cutline.irt.bank_responses import read_bank_responses
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.base import Test, reject_dimension_selection
from cutline.mastery.engine.batch_simulation import AdministrationRecord, administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.decision import REASONS, choose_min_loss_verdicts, compute_next_steps
from cutline.mastery.engine.feasibility import is_feasible
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.metric_samples import estimate_mean
from cutline.mastery.session import derive_candidate_keys
from cutline.numerics.arrays import Bools, Ints
from cutline.numerics.counter_rng import Keys, choose_seed
from cutline.numerics.ragged import find_distinct_rows, take_ragged_rows
lazy from cutline.cdm.classification import format_profile_legend

MAX_CROSS_TABULATED_VERDICTS = 10
"""With more possible verdicts, the summary lists the commonest pairs of verdicts and omits the full table."""
MAX_DISPLAYED_PAIRS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Replay(Result):
    """The item savings of a test on recorded responses, and its agreement with full-length verdicts.

    Attributes
    ----------
    replayed
        The number of examinees whose responses allow a test that meets the constraints.
    agreement
        The proportion of them whose verdict equals their full-length verdict.
    se_agreement
        The standard error of ``agreement``.
    kappa
        Cohen's kappa of the two verdicts; NaN if both are the same constant.
    mean_items
        The mean test length.
    mean_full_items
        The mean number of recorded responses.
    items_saved
        The proportion of the recorded responses that the test did not use.
    verdicts
        The counts of examinees by full-length verdict (rows) and the test's verdict (columns).
    persons
        Columns ``person, verdict, reason, items, full_verdict, full_items``, for every examinee in the data.
    warnings
        Messages about the data, and the number of examinees who were excluded.
    attributes
        For a diagnostic test, the attribute names in the order of a profile's digits; otherwise empty.
    """

    replayed: int
    agreement: float
    se_agreement: float
    kappa: float
    mean_items: float
    mean_full_items: float
    items_saved: float
    verdicts: pd.DataFrame
    persons: pd.DataFrame
    warnings: tuple[str, ...]
    attributes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "replayed": self.replayed,
            "agreement": self.agreement,
            "se_agreement": self.se_agreement,
            "kappa": self.kappa,
            "mean_items": self.mean_items,
            "mean_full_items": self.mean_full_items,
            "items_saved": self.items_saved,
            "warnings": self.warnings,
            "verdicts": convert_to_records(self.verdicts),
            "persons": convert_to_records(self.persons),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        return [
            f"The test would have given these {self.replayed:,} people {self.mean_items:.1f} items on"
            f" average in place of {self.mean_full_items:.1f}, saving {self.items_saved:.1%}. Its verdict"
            f" agrees with the full-length one for {self.agreement:.1%} (SE {self.se_agreement:.1%}; kappa"
            f" {'undefined' if np.isnan(self.kappa) else f'{self.kappa:.2f}'}).",
            *([format_profile_legend(self.attributes)] if self.attributes else []),
            *self._summarize_verdicts(),
            "Agreement is not accuracy: the two verdicts share answers, and the full-length one can be"
            " wrong.",
        ]

    def _summarize_verdicts(self) -> list[str | pd.DataFrame]:
        """Return the cross-tabulation; or, if it is too wide to display, a caption and its largest cells."""
        if len(self.verdicts) <= MAX_CROSS_TABULATED_VERDICTS:
            return [self.verdicts]
        pair_counts = self.persons.groupby(["full_verdict", "verdict"]).size().nlargest(MAX_DISPLAYED_PAIRS)
        pair_counts = pair_counts.rename_axis(["full-length verdict", "test's verdict"])
        return ["The commonest pairs of verdicts.", pair_counts.reset_index(name="people")]


def replay(
    test: Test | FilePath, responses: Source, *, seed: int = 0, reading: Reading | None = None
) -> Replay:
    """Administer a test to real examinees, using their recorded responses.

    A stage in which an examinee has a missing response is never administered to them. The full-length
    verdict is the one of minimum expected loss given all their responses or, under the minimax rule, which
    uses no prior, that rule's verdict on them.

    Parameters
    ----------
    test
        The result of `design`, or the path of a saved test.
    responses
        A table of responses to the items of the test's bank, or its path.
    seed
        With each examinee's id, it determines any random selection.
    reading
        The options for reading ``responses``.

    Returns
    -------
    Replay
        The test lengths, and the agreement between the two verdicts.

    Raises
    ------
    InputError
        If no examinee has enough complete stages to meet the test's constraints.
    """
    seed, test = choose_seed(seed), read_test(test)
    reject_dimension_selection(test, reading)
    data = read_bank_responses(test.bank, responses, reading)
    tables, levels = test.tables, test.rules.levels
    scores = data.dense()
    excluded = _find_incomplete_stages(tables, scores)
    rows = _find_feasible_rows(tables, excluded)
    if not len(rows):
        raise InputError(
            f"No examinee in {data.source} has enough answered items or complete testlets to meet the"
            " test's minimums. Provide full-length responses, or score missing responses as incorrect."
        )
    keys, response_counts = derive_candidate_keys(seed, data.persons[rows]), data.answered[rows]
    scores, excluded = scores[rows], excluded[rows]
    candidates = Candidates(
        keys,
        abilities=np.where(scores == MISSING, 0, scores).sum(axis=1) / response_counts,
        respond=lambda examinees, items: scores[examinees, items],
        excluded=excluded if excluded.any() else None,
    )
    record = administer_test(tables, candidates)
    full_verdicts = _compute_full_length_verdicts(tables, data, rows, keys)

    cells = full_verdicts * len(levels) + record.action
    confusion_matrix = np.bincount(cells, minlength=len(levels) ** 2).reshape(len(levels), len(levels))
    agreement, se_agreement = estimate_mean(full_verdicts == record.action)
    chance_agreement = confusion_matrix.sum(axis=0) @ confusion_matrix.sum(axis=1) / len(rows) ** 2
    kappa = (agreement - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else np.nan

    warnings, examinee_count = data.notes, len(data.persons)
    if len(rows) < examinee_count:
        warnings += (
            f"{examinee_count - len(rows):,} of {examinee_count:,} examinees were excluded: they have too few"
            " answered items or complete testlets to meet the test's minimums.",
        )
    emit_warnings(warnings)
    return Replay(
        replayed=len(rows),
        agreement=agreement,
        se_agreement=se_agreement,
        kappa=float(kappa),
        mean_items=float(record.item_counts.mean()),
        mean_full_items=float(response_counts.mean()),
        items_saved=float(1 - record.item_counts.sum() / response_counts.sum()),
        verdicts=pd.DataFrame(confusion_matrix, levels, levels)
        .rename_axis("full-length verdict")
        .reset_index(),
        persons=_tabulate_examinees(data, rows, levels, record, full_verdicts),
        warnings=warnings,
        attributes=() if isinstance(test, Design) or tables.joint_search else tables.classification_names,
    )


def _find_incomplete_stages(tables: DecisionTables, scores: Ints) -> Bools:
    """Return the mask, of shape (examinees, stages), of stages with a missing score on a usable item."""
    is_incomplete = np.zeros((len(scores), len(tables.offered_items)), bool)
    examinees, items = np.nonzero((scores == MISSING) & tables.usable)
    is_incomplete[examinees, tables.bank.stage_of_item[items]] = True
    return is_incomplete


def _find_feasible_rows(tables: DecisionTables, excluded: Bools) -> Ints:
    """Return the examinees for whom a test without their ``excluded`` stages can meet the constraints."""
    distinct_rows, mask_of_row = find_distinct_rows(excluded.view(np.int8))
    is_feasible_mask = np.array(
        [is_feasible(tables.constraint_matrix, ~excluded[row]) for row in distinct_rows], bool
    )
    return np.flatnonzero(is_feasible_mask[mask_of_row])


def _compute_full_length_verdicts(tables: DecisionTables, data: Responses, rows: Ints, keys: Keys) -> Ints:
    """Return the verdict given all responses, for the examinees ``rows``."""
    tables = tables.with_resolution(int(data.answered[rows].max()))
    verdicts = np.empty(len(rows), int)
    for block in np.array_split(np.arange(len(rows)), math.ceil(len(rows) / tables.batch_size)):
        starts, responses = take_ragged_rows(data.starts, data.answers, rows[block])
        histories = Histories.from_responses(tables, starts, responses, keys[block], None)
        if tables.rules.stopping_rule.get_score_weights():
            verdicts[block] = compute_next_steps(tables, histories, actions_only=True).verdict
        else:
            verdicts[block], _ = choose_min_loss_verdicts(tables, histories.posteriors)
    return verdicts


def _tabulate_examinees(
    data: Responses, rows: Ints, levels: tuple[str, ...], record: AdministrationRecord, full_verdicts: Ints
) -> pd.DataFrame:
    """Build `Replay.persons`. Examinees outside ``rows`` have no verdicts and 0 items."""
    columns = {
        "verdict": pd.Index(levels).take(record.action),
        "reason": pd.Index(REASONS).take(record.reason),
        "items": pd.array(record.item_counts, "Int64"),
        "full_verdict": pd.Index(levels).take(full_verdicts),
    }
    table = pd.DataFrame(columns, rows).reindex(range(len(data.persons))).assign(full_items=data.answered)
    table = table.fillna({"reason": "too few answers", "items": 0})
    table.insert(0, "person", data.persons)
    return table

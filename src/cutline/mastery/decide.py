"""Batch decisions: the next step of each candidate in a table of responses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cutline.data.headers import are_row_numbers
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, format_names
from cutline.irt.bank_responses import read_bank_responses
from cutline.mastery.ability_design import read_test
from cutline.mastery.base import Test, reject_dimension_selection
from cutline.mastery.engine.content_shares import violates_shares
from cutline.mastery.engine.decision import CONTINUE, REASONS, compute_next_steps
from cutline.mastery.engine.feasibility import is_feasible
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.reporting_scale import SCALED_COLUMNS
from cutline.mastery.session import derive_candidate_keys
from cutline.numerics.arrays import Bools, Ints
from cutline.numerics.counter_rng import Keys, choose_seed
from cutline.numerics.parallel import limit_blas_threads, map_threaded
from cutline.numerics.ragged import find_distinct_ragged_rows, take_ragged_rows

_MIN_BLOCK_COUNT = 8
"""The number of blocks into which candidates are divided for threading, if the blocks are large enough."""
_MIN_BLOCK_SIZE = 100


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Result):
    """The next step of each candidate, as returned by `decide`.

    Parameters
    ----------
    persons
        A row per candidate: ``person, action, next, reason, answers, p_master, theta, sd``, and ``loss_`` of
        each action. A diagnostic test has ``profile, mastered, ready`` and ``p_`` of each attribute instead
        of the three estimates, and ``loss_stop`` instead of each verdict's loss. A reporting scale adds
        ``scaled_score, scaled_lower, scaled_upper``, which are missing until the verdict. A multidimensional
        test adds ``answers_``, ``theta_`` and ``sd_`` of each dimension; a conjunctive one has ``p_above_``
        of each instead of ``theta`` and ``sd``. A dimension without responses has no estimates.
    actions
        The possible actions: the levels, lowest first, and ``continue``.
    warnings
        Messages on the response file, and on verdicts with an unmet minimum or an untested dimension.
    """

    persons: pd.DataFrame
    actions: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def counts(self) -> dict[str, int]:
        """The number of candidates with each action, in the order of ``actions``."""
        counts = self.persons["action"].value_counts()
        return {action: int(counts.get(action, 0)) for action in self.actions}

    def to_dict(self) -> dict[str, Any]:
        action_of_column = {
            column: column.removeprefix("loss_")
            for column in self.persons.columns
            if column.startswith("loss_")
        }
        loss_columns = list(action_of_column)
        loss_records = convert_to_records(self.persons[loss_columns].rename(columns=action_of_column))
        records = convert_to_records(self.persons.drop(columns=loss_columns))
        for record, losses in zip(records, loss_records, strict=True):
            record["expected_loss"] = losses
        return {"counts": self.counts, "persons": records, "warnings": list(self.warnings)}

    def summary(self) -> list[str | pd.DataFrame]:
        verdict_counts = self.counts
        continue_count = verdict_counts.pop("continue")
        if "profile" in self.persons:
            outcomes = f"{len(self.persons) - continue_count:,} have a profile"
        else:
            verbs = {"master": "pass", "nonmaster": "fail"}
            outcomes = ", ".join(
                f"{count:,} {verbs.get(level, f'are placed at {level}')}"
                for level, count in reversed(verdict_counts.items())
            )
        hidden_columns = [*self.persons.filter(regex="^(theta|sd)(_|$)"), "mastered", *SCALED_COLUMNS[1:]]
        return [
            f"Of {len(self.persons):,} people, {outcomes} and {continue_count:,} should continue.",
            self.persons.drop(columns=hidden_columns, errors="ignore"),
        ]


@dataclass(frozen=True, eq=False)
class _Cohort:
    """The candidates' responses, their random keys, and any exclusions, by candidate and stage."""

    responses: Responses
    keys: Keys
    is_excluded: Bools | None


def decide(
    test: Test | FilePath,
    responses: Source,
    *,
    seed: int = 0,
    exclude: Source | None = None,
    reading: Reading | None = None,
) -> Decisions:
    """Compute each candidate's verdict or next stage from all of their responses.

    Parameters
    ----------
    test
        A designed test, or the path of a saved one.
    responses
        The responses so far. A blank means that the item has not been administered.
    seed
        With a candidate's id, it determines randomized selection, so the order is the same in every call.
    exclude
        The responses of earlier attempts. A candidate is not offered a stage that they responded to there.
    reading
        Options for reading ``responses`` and ``exclude``.

    Returns
    -------
    Decisions
        A row per candidate, in the order of ``responses``.

    Raises
    ------
    InputError
        If an input is invalid, if exposure control or ``exclude`` needs person ids and there are none, or if
        the exclusions leave a candidate without a feasible test.
    """
    test, seed = read_test(test), choose_seed(seed)
    decisions = decide_responses(
        test, read_bank_responses(test.bank, responses, reading), seed, exclude, reading
    )
    emit_warnings(decisions.warnings)
    return decisions


def decide_responses(
    test: Test, data: Responses, seed: int, exclude: Source | None, reading: Reading | None
) -> Decisions:
    """Compute the result of `decide` for responses that have been read, without emitting its warnings.

    Parameters
    ----------
    data
        Responses to the items of ``test.bank``, in its order.
    test, seed, exclude, reading
        As for `decide`.

    Returns
    -------
    Decisions
        A row per candidate.
    """
    reject_dimension_selection(test, reading)
    if test.rules.constraints.eligibility:
        _require_person_ids(data, "exposure control would offer the same items to the same row of every file")
    is_excluded = None
    if exclude is not None:
        is_excluded = _find_excluded_stages(test, data, read_bank_responses(test.bank, exclude, reading))

    representatives: Ints
    group_of_candidate: Ints
    if test.rules.is_randomized or exclude is not None:
        representatives = group_of_candidate = np.arange(len(data.persons))
        keys = derive_candidate_keys(seed, data.persons)
    else:  # The decision depends only on the responses, so each distinct pattern is decided once.
        representatives, group_of_candidate = find_distinct_ragged_rows(data.starts, data.answers)
        keys = np.zeros(len(data.persons), np.uint64)
    columns = _compute_columns(test, _Cohort(data, keys, is_excluded), representatives, group_of_candidate)

    action_indices = columns.pop("action")
    for name in columns.keys() & SCALED_COLUMNS:
        columns[name] = pd.arrays.IntegerArray(columns[name], action_indices == CONTINUE)
    stage_names = pd.Index([*(stage.name for stage in test.bank.stages), None])  # Index -1 is None.
    table = {
        "person": data.persons,
        "action": pd.Index(test.rules.actions).take(action_indices),
        "next": stage_names.take(columns.pop("next")),
        "reason": pd.Index(REASONS).take(columns.pop("reason")),
        "answers": data.answered,
        **columns,
    }
    has_ended = action_indices != CONTINUE
    warnings = (
        *data.notes,
        *_describe_unmet_minimums(test.tables, data, has_ended),
        *_describe_untested_dimensions(test, table, has_ended),
    )
    return Decisions(pd.DataFrame(table), test.rules.actions, warnings)


def _compute_columns(
    test: Test, cohort: _Cohort, representatives: Ints, group_of_candidate: Ints
) -> dict[str, Any]:
    """Decide for one representative of each group, and expand the result columns to all candidates."""
    response_counts = cohort.responses.answered
    # More than max_items responses produce a narrower posterior, which needs a finer grid.
    needs_finer_grid = response_counts[representatives] > test.rules.constraints.max_items
    with limit_blas_threads():
        blocks = list(_decide_in_blocks(test.tables, cohort, representatives[~needs_finer_grid]))
        if needs_finer_grid.any():
            finer_tables = test.tables.with_resolution(int(response_counts.max()))
            blocks += _decide_in_blocks(finer_tables, cohort, representatives[needs_finer_grid])
    row_of_group = np.argsort(np.argsort(needs_finer_grid, kind="stable"))
    rows = row_of_group[group_of_candidate]
    return {name: np.concatenate([block[name] for block in blocks])[rows] for name in blocks[0]}


def _decide_in_blocks(
    tables: DecisionTables, cohort: _Cohort, candidate_indices: Ints
) -> Iterable[dict[str, Any]]:
    """Return the result columns of consecutive blocks of candidates. Callbacks run in the calling thread."""

    def decide_block(block: Ints) -> dict[str, Any]:
        starts, codes = take_ragged_rows(cohort.responses.starts, cohort.responses.answers, block)
        is_excluded = None if cohort.is_excluded is None else cohort.is_excluded[block]
        histories = Histories.from_responses(tables, starts, codes, cohort.keys[block], is_excluded)
        steps = compute_next_steps(tables, histories)
        losses = tables.label_losses(np.where(steps.expected_loss < np.inf, steps.expected_loss, np.nan))
        return {
            "action": steps.action,
            "next": steps.next,
            "reason": steps.reason,
            **tables.build_result_columns(histories.posteriors, steps.verdict),
            **{f"loss_{name}": loss for name, loss in losses.items()},
        }

    count = len(candidate_indices)
    block_size = min(tables.batch_size, max(count // _MIN_BLOCK_COUNT, _MIN_BLOCK_SIZE))
    blocks = [candidate_indices[start : start + block_size] for start in range(0, count, block_size)]
    return map(decide_block, blocks) if tables.rules.has_callbacks else map_threaded(decide_block, blocks)


def _require_person_ids(responses: Responses, consequence: str) -> None:
    """Raise `InputError`, with the clause ``consequence``, if the person ids are only row numbers."""
    if not responses.ids_named and are_row_numbers(list(responses.persons)):
        raise InputError(
            f"{responses.source} identifies candidates only by row number, so {consequence}. Give each"
            " candidate an id in a column named person."
        )


def _find_excluded_stages(test: Test, current: Responses, earlier: Responses) -> Bools:
    """Mark, for each candidate of ``current``, the stages in which they have a response in ``earlier``."""
    for responses in (current, earlier):
        _require_person_ids(responses, "their attempts cannot be matched")
    current_rows = current.persons.get_indexer(earlier.persons)
    if (current_rows < 0).all():
        raise InputError(
            f"No person id in {earlier.source} occurs in {current.source}. Use the same ids in both files."
        )
    stage_of_code = test.bank.stage_of_item[earlier.codes.item_of_code]
    # The extra row, index -1, absorbs examinees who occur only in the earlier file.
    is_excluded = np.zeros((len(current.persons) + 1, len(test.bank.stages)), bool)
    is_excluded[current_rows[earlier.person_of_answer()], stage_of_code.take(earlier.answers)] = True
    infeasible_ids = [
        current.persons[row]
        for row in current_rows[current_rows >= 0]
        if not is_feasible(test.tables.constraint_matrix, ~is_excluded[row])
    ]
    if infeasible_ids:
        raise InputError(
            f"Without the items in {earlier.source}, no test for {format_names(infeasible_ids)} satisfies the"
            " limits on length and content. Exclude fewer, or add items to the bank."
        )
    return is_excluded[:-1]


def _describe_untested_dimensions(test: Test, table: dict[str, Any], has_ended: Bools) -> Iterator[str]:
    """Yield a warning for each dimension that a verdict covers without a response to it."""
    for name in test.tables.dimension_names:
        if person_ids := list(table["person"][has_ended & (table[f"answers_{name}"] == 0)]):
            yield (
                f"Dimension {name!r} was not tested for {format_names(person_ids)}. Their verdicts infer it"
                " from how the abilities correlate."
            )


def _describe_unmet_minimums(tables: DecisionTables, responses: Responses, has_ended: Bools) -> Iterator[str]:
    """Yield a warning if any test ended below a minimum on length or content."""
    counts = tables.count_toward_limits(responses.starts, responses.answers)
    is_below_minimum = (counts < tables.constraint_matrix.lower_limits).any(axis=1)
    if tables.rules.constraints.content_shares:
        distinct_counts, rows = np.unique(counts, axis=0, return_inverse=True)
        is_below_minimum |= np.array(
            [violates_shares(tables.constraint_matrix, row) for row in distinct_counts], bool
        )[rows]
    if person_ids := list(responses.persons[has_ended & is_below_minimum]):
        yield (
            f"The answers of {format_names(person_ids)} leave no way to meet the minimums on length and"
            " content. Their verdicts rest on the answers given."
        )

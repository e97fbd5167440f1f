"""Stage 4 of the response pipeline: convert interpreted cells to response codes."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cutline.data.cells import cast_to_text
from cutline.data.interpretation.tables import InterpretedTable, LongTable, WideTable
from cutline.data.person_ids import convert_to_index
from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import MISSING, Responses, select_nondefault_marks
from cutline.numerics.arrays import Ints

_CODE_BITS = 32


def encode_table(table: InterpretedTable) -> Responses:
    """Encode the scores of an interpreted table.

    Parameters
    ----------
    table
        The result of stage 2. It need not be valid: undeclared values are omitted, and duplicates retained.

    Returns
    -------
    Responses
        The scores, with the examinees and items in the order of ``table``.
    """
    max_scores = np.array([len(marks) - 1 for marks in table.item_marks], np.int32)
    if isinstance(table, LongTable):
        responses = _encode_long_table(table, max_scores)
    else:
        responses = _encode_wide_table(table, max_scores)
    groups, weights = table.examinee_variables
    marks = select_nondefault_marks(table.items, table.item_marks)
    if marks or groups is not None or weights is not None:
        responses = replace(responses, marks=marks, groups=groups, weights=weights)
    if isinstance(table, WideTable) and table.frequencies is not None:
        responses = _expand_patterns(responses, table, table.frequencies)
    if responses.weights is not None:
        relative_weights = responses.weights / responses.weights.max()  # The sum then cannot overflow.
        responses = replace(responses, weights=relative_weights / relative_weights.mean())
    return responses


def encode_triples(
    examinee_indices: Ints,
    item_indices: Ints,
    scores: NDArray[np.int8],
    examinee_count: int,
    codes: ResponseCodes,
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Sort (examinee, item, score) triples into compressed sparse rows, without a dense matrix.

    Parameters
    ----------
    examinee_indices
        The examinee of each triple.
    item_indices
        The item of each triple.
    scores
        The score of each triple, from 0 to the item's maximum. Triples with `MISSING` are dropped.
    examinee_count
        The number of examinees, including any with no triple.
    codes
        The response codes of the items.

    Returns
    -------
    starts : numpy.ndarray
        As `Responses.starts`.
    response_codes : numpy.ndarray
        As `Responses.answers`.
    """
    # With the examinee in the high bits and the response code in the low bits, one sort orders both.
    sort_keys = examinee_indices.astype(np.int64)
    sort_keys <<= _CODE_BITS
    sort_keys += codes.encode_scores(item_indices, scores)
    if (scores == MISSING).any():
        sort_keys = sort_keys[scores != MISSING]
    sort_keys.sort()
    starts = np.searchsorted(sort_keys, np.arange(examinee_count + 1) << _CODE_BITS)
    return starts, sort_keys.astype(np.int32)  # The cast discards the high bits.


def _encode_wide_table(table: WideTable, max_scores: Ints) -> Responses:
    """Fill a dense score matrix column by column, and compress it."""
    scores = np.empty((len(table.items), len(table.ids)), np.int8)
    for item_scores, column in zip(scores, table.scored_columns, strict=True):
        item_scores[:] = column.compute_scores()
    responses = Responses.from_dense(
        scores.T,
        convert_to_index(table.ids),
        table.items,
        table.raw_table.source,
        max_scores=max_scores,
    )
    return replace(responses, ids_named=table.has_named_ids, is_export=table.is_export)


def _expand_patterns(patterns: Responses, table: WideTable, frequencies: Ints) -> Responses:
    """Repeat each row. The copies of a row with the id ``a`` are ``a.1``, ``a.2`` and so on."""
    rows = np.repeat(np.arange(len(frequencies)), frequencies)
    if patterns.ids_named:
        copy_numbers = np.arange(1, len(rows) + 1) - (np.cumsum(frequencies) - frequencies)[rows]
        ids = pc.binary_join_element_wise(table.ids.take(rows), cast_to_text(copy_numbers), ".")
    else:
        ids = table.raw_table.number_rows(len(rows))
    return replace(patterns.select_examinees(rows), persons=convert_to_index(ids))


def _encode_long_table(table: LongTable, max_scores: NDArray[np.int32]) -> Responses:
    """Sort the rows of a long table by examinee and item."""
    (column,) = table.scored_columns
    starts, response_codes = encode_triples(
        table.examinee_indices,
        table.item_indices,
        column.compute_scores(),
        len(table.ids),
        ResponseCodes.from_max_scores(max_scores),
    )
    return Responses(
        convert_to_index(table.ids),
        table.items,
        starts,
        response_codes,
        source=table.raw_table.source,
        testlets=table.testlets,
        max_scores=max_scores,
    )

"""Splitting of response patterns into sub-patterns, and detection of the equal ones.

A sub-pattern holds an examinee's responses to one testlet, or to one block of consecutive stand-alone
items. Sub-patterns are compared by integer keys. The responses to a *segment* of consecutive items form one
mixed-radix number: an item's radix is ``max_score + 2``, and its digit is 0 for a missing response and
``score + 1`` otherwise. Each segment adds its own offset, so keys of different segments differ. A block of
stand-alone items is one segment, and a long testlet has several.
"""

from typing import NamedTuple

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.numerics.arrays import Ints
from cutline.numerics.jit import kernel
from cutline.numerics.ragged import as_ragged_arrays, find_distinct_ragged_rows

_MAX_SEGMENT_KEYS = 60_000
"""The largest key range of a segment: ten dichotomous items. The sum over segments must fit an int32."""
_MAX_POLYTOMOUS_SUBPATTERNS = 300
"""Polytomous items need more ability nodes, so a larger block's tables would not fit the CPU cache."""
_BLOCK, _SEGMENT_OFFSET, _INCREMENT = range(3)
"""The columns of the key table."""


class Subpatterns(NamedTuple):
    """The sub-patterns of all examinees, in the order of the responses.

    Attributes
    ----------
    examinee_starts
        Examinee ``i`` has the sub-patterns from ``examinee_starts[i]`` to ``examinee_starts[i + 1]``.
    starts
        Sub-pattern ``j`` has the responses from ``starts[j]`` to ``starts[j + 1]``.
    representatives
        The index of the first occurrence of each distinct sub-pattern.
    distinct_indices
        For each sub-pattern, its index into ``representatives``.
    """

    examinee_starts: Ints
    starts: Ints
    representatives: Ints
    distinct_indices: Ints


def find_subpatterns(
    starts: Ints, response_codes: Ints, codes: ResponseCodes, part_of_item: Ints
) -> Subpatterns:
    """Split each examinee's responses into sub-patterns and group the equal ones.

    Parameters
    ----------
    starts, response_codes
        Examinee ``i`` has the increasing codes ``response_codes[starts[i]:starts[i + 1]]``.
    codes
        The mapping of the response codes.
    part_of_item
        0 for a stand-alone item, otherwise the number of its testlet. It must be non-decreasing.

    Returns
    -------
    Subpatterns
        The boundaries and the equivalence classes of the sub-patterns.
    """
    examinee_count, response_count = len(starts) - 1, len(response_codes)
    max_radix = int(codes.max_scores.max()) + 2
    segment_length = max(1, int(np.log(_MAX_SEGMENT_KEYS) / np.log(max_radix)))
    block_length = _choose_block_length(examinee_count, response_count, codes, segment_length)
    key_table, segment_count = _build_key_table(codes, part_of_item, block_length, segment_length)

    capacity = min(response_count, examinee_count * segment_count) + 1
    examinee_starts = np.empty(examinee_count + 1, int)
    subpattern_starts, key_starts = np.empty((2, capacity), int)
    keys = np.empty(capacity, np.int32)
    _encode_keys(
        *as_ragged_arrays(starts, response_codes),
        key_table,
        examinee_starts,
        subpattern_starts,
        key_starts,
        keys,
    )
    edge_count = examinee_starts[-1] + 1
    representatives, distinct_indices = find_distinct_ragged_rows(key_starts[:edge_count], keys)
    return Subpatterns(examinee_starts, subpattern_starts[:edge_count], representatives, distinct_indices)


def _choose_block_length(
    examinee_count: int, response_count: int, codes: ResponseCodes, max_length: int
) -> int:
    """Return the number of stand-alone items per sub-pattern.

    Longer blocks give fewer table rows per examinee but more distinct rows. The length leaves about 16
    examinees per possible sub-pattern, and is 1 if a block would average at most one response.
    """
    cell_count = examinee_count * len(codes.max_scores)
    outcome_count = int(codes.max_scores.max()) + 1
    if response_count < cell_count:
        outcome_count += 1  # A missing response is a further outcome.
    subpattern_count = max(examinee_count, 1) / 16
    if codes.max_scores.max() > 1:
        subpattern_count = min(subpattern_count, _MAX_POLYTOMOUS_SUBPATTERNS)
    length = int(np.clip(np.log(subpattern_count) / np.log(outcome_count), 1, max_length))
    return length if response_count * length > cell_count else 1


def _build_key_table(
    codes: ResponseCodes, part_of_item: Ints, block_length: int, segment_length: int
) -> tuple[Ints, int]:
    """Return each code's block identifier, segment offset and key increment, and the segment count."""
    item_indices = np.arange(len(part_of_item))
    in_testlet = part_of_item > 0
    block_of_item = np.where(in_testlet, -part_of_item, item_indices // block_length)
    index_in_part = item_indices - np.searchsorted(part_of_item, part_of_item)
    digit_of_item = index_in_part % np.where(in_testlet, segment_length, block_length)
    segment_of_item = np.cumsum(digit_of_item == 0) - 1

    radices = np.ones((segment_of_item[-1] + 1, segment_length), int)
    radices[segment_of_item, digit_of_item] = codes.max_scores + 2
    digit_weights = np.cumulative_prod(radices, axis=1, include_initial=True)
    key_counts = digit_weights[:, -1]
    segment_offsets = np.cumsum(key_counts) - key_counts

    item_table = np.column_stack(
        (block_of_item, segment_offsets[segment_of_item], digit_weights[segment_of_item, digit_of_item])
    )
    key_table = item_table[codes.item_of_code]
    key_table[:, _INCREMENT] *= codes.score_of_code + 1
    return key_table, len(key_counts)


@kernel
def _encode_keys(
    starts: Ints,
    response_codes: Ints,
    key_table: Ints,
    examinee_starts: Ints,
    subpattern_starts: Ints,
    key_starts: Ints,
    keys: Ints,
) -> None:
    """Fill the last four arrays. Sub-pattern ``j`` gets ``keys[key_starts[j]:key_starts[j + 1]]``."""
    subpattern_count, key_count = 0, 0
    for examinee in range(len(starts) - 1):
        examinee_starts[examinee] = subpattern_count
        block, segment_offset, key = len(key_table), -1, 0  # No code has this block or this offset.
        for position in range(starts[examinee], starts[examinee + 1]):
            code = np.uint32(response_codes[np.uint64(position)])
            if key_table[code, _SEGMENT_OFFSET] != segment_offset:
                if key_table[code, _BLOCK] != block:
                    block = key_table[code, _BLOCK]
                    subpattern_starts[subpattern_count] = position
                    key_starts[subpattern_count] = key_count
                    subpattern_count += 1
                segment_offset = key = key_table[code, _SEGMENT_OFFSET]
                key_count += 1
            key += key_table[code, _INCREMENT]
            keys[np.uint64(key_count - 1)] = key
    examinee_starts[-1] = subpattern_count
    subpattern_starts[subpattern_count] = starts[-1]
    key_starts[subpattern_count] = key_count

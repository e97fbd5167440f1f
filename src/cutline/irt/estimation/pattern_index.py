"""Two-level pattern compression, so that the likelihood of each distinct sub-pattern is computed once.

An examinee's responses are split into *sub-patterns*: one per testlet, and one per block of consecutive
stand-alone items. There are far fewer distinct sub-patterns than examinees. Each one is a row of a table of
likelihoods over ability, and the likelihood of a full pattern is the product of a few rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import Responses
from cutline.irt.estimation.subpatterns import find_subpatterns
from cutline.irt.models.items import ItemSet
from cutline.irt.quadrature import TestletQuadrature
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import compute_scaled_likelihoods, sum_rows
from cutline.numerics.parallel import map_threaded
from cutline.numerics.ragged import find_distinct_ragged_rows, find_distinct_rows, take_ragged_rows

_BLOCK_CELLS = 200_000
"""The size of a table of patterns by abilities that fits the CPU cache."""
_CHUNK_RESPONSES = 2_500_000
_LONG_TESTLET_CHUNK_RESPONSES = 200_000
"""The chunk size if a testlet has more than `_LONG_TESTLET_ITEMS` items: most sub-patterns then differ."""
_LONG_TESTLET_ITEMS = 10
_THREADED_RESPONSES = 600_000
"""Above this response count, with polytomous ones doubled, the number of chunks is even, for two threads."""


@dataclass(frozen=True, eq=False)
class PatternPart:
    """The distinct sub-patterns of one testlet, or of all the stand-alone items.

    Parameters
    ----------
    testlet
        The index of the testlet; None for the stand-alone items.
    item_indices
        The indices of the part's items in the responses.
    codes
        The mapping of the part's local response codes, which number its items from 0.
    rows
        The rows of the likelihood table that hold these sub-patterns.
    starts, response_codes
        Sub-pattern ``i`` has the local codes ``response_codes[starts[i]:starts[i + 1]]``.
    """

    testlet: int | None
    item_indices: Ints
    codes: ResponseCodes
    rows: slice
    starts: Ints
    response_codes: Ints


def integrate_testlet_effect(
    starts: Ints, response_codes: Ints, log_probabilities: Floats, quadrature: TestletQuadrature
) -> Floats:
    """Compute the marginal log-likelihood of response patterns to one testlet.

    Parameters
    ----------
    starts, response_codes
        Pattern ``i`` is ``response_codes[starts[i]:starts[i + 1]]``.
    log_probabilities
        The log-probability of each code at each node of ``quadrature``, shape (codes, nodes).
    quadrature
        The rule for the integral over xi.

    Returns
    -------
    numpy.ndarray
        The log-likelihood of each pattern at each theta, shape (patterns, abilities).
    """
    xi_likelihoods, log_scales = compute_scaled_likelihoods(starts, response_codes, log_probabilities)
    return np.log(xi_likelihoods @ quadrature.weights.T) + log_scales[:, None]


@dataclass(frozen=True, eq=False)
class PatternIndex:
    """The distinct response patterns of a chunk of examinees, as lists of likelihood table rows.

    Examinees of different ``Responses.groups`` never share a pattern, though they share table rows.

    Parameters
    ----------
    parts
        The sub-patterns, in table row order. A part without responses is omitted.
    starts, rows
        Pattern ``i`` consists of the table rows ``rows[starts[i]:starts[i + 1]]``.
    pattern_of_examinee
        The pattern index of each examinee of the chunk.
    weights
        The sum of ``Responses.weights`` over the examinees of each pattern, or their number if the
        responses are unweighted.
    squared_weights
        The same sum of the squared weights.
    """

    parts: tuple[PatternPart, ...]
    starts: Ints
    rows: Ints
    pattern_of_examinee: Ints
    weights: Floats
    squared_weights: Floats

    @property
    def row_count(self) -> int:
        """The number of distinct sub-patterns."""
        return self.parts[-1].rows.stop if self.parts else 0

    def compute_log_likelihood_table(
        self, items: ItemSet, variances: Sequence[float], abilities: Floats
    ) -> Floats:
        """Compute the log-likelihood of each sub-pattern, with testlet effects integrated out.

        Parameters
        ----------
        items
            The items, in the order of the responses.
        variances
            The variance of each testlet that was passed to `build_pattern_indexes`.
        abilities
            Values of theta, shape (abilities,).

        Returns
        -------
        numpy.ndarray
            The log-likelihoods, shape (row_count, abilities).
        """
        table = np.empty((self.row_count, len(abilities)))
        for part in self.parts:
            part_items = items[part.item_indices]
            if part.testlet is None:
                log_probabilities = part_items.compute_curves(abilities).log_probabilities
                table[part.rows] = sum_rows(part.starts, part.response_codes, log_probabilities)
            else:
                quadrature = TestletQuadrature.from_items(abilities, variances[part.testlet], part_items)
                log_probabilities = part_items.compute_curves(quadrature.nodes).log_probabilities
                table[part.rows] = integrate_testlet_effect(
                    part.starts, part.response_codes, log_probabilities, quadrature
                )
        return table

    def iterate_blocks(self, column_count: int) -> Iterator[tuple[slice, Ints]]:
        """Split the patterns into blocks whose tables fit the CPU cache.

        Parameters
        ----------
        column_count
            The number of values that the caller computes per pattern.

        Yields
        ------
        block : slice
            The pattern indices of the block.
        starts : numpy.ndarray
            The block's part of `starts`, including its end.
        """
        block_size = max(1, _BLOCK_CELLS // column_count)
        for first in range(0, len(self.weights), block_size):
            yield slice(first, first + block_size), self.starts[first : first + block_size + 1]


def build_pattern_indexes(responses: Responses, testlets: Sequence[Ints]) -> list[PatternIndex]:
    """Compress the responses, in chunks of consecutive examinees that bound the size of the tables.

    Parameters
    ----------
    responses
        The scored responses, with any groups and weights.
    testlets
        The item indices of each testlet that has a testlet effect.

    Returns
    -------
    list of PatternIndex
        One index per chunk, in examinee order.
    """
    # Part 0 holds the stand-alone items. Sorting the items by part makes each sub-pattern contiguous.
    part_of_item = np.zeros(len(responses.items), np.int32)
    for testlet, item_indices in enumerate(testlets):
        part_of_item[item_indices] = testlet + 1
    item_order = np.argsort(part_of_item, kind="stable")
    sorted_responses = responses.with_items([responses.items[item] for item in item_order])

    def index_chunk(examinees: slice) -> PatternIndex:
        return _index_examinees(sorted_responses, examinees, item_order, part_of_item[item_order])

    return list(map_threaded(index_chunk, _split_examinees(sorted_responses, testlets)))


def _split_examinees(responses: Responses, testlets: Sequence[Ints]) -> list[slice]:
    """Split the examinees into chunks with about equal numbers of responses."""
    response_count = len(responses.answers)
    has_long_testlet = any(len(item_indices) > _LONG_TESTLET_ITEMS for item_indices in testlets)
    chunk_size = _LONG_TESTLET_CHUNK_RESPONSES if has_long_testlet else _CHUNK_RESPONSES
    chunk_count = max(1, -(-response_count // chunk_size))
    if response_count * np.minimum(responses.max_scores, 2).mean() > _THREADED_RESPONSES:
        chunk_count += chunk_count % 2
    edges = np.searchsorted(responses.starts, np.linspace(0, response_count, chunk_count + 1))
    edges[-1] = len(responses.persons)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _index_examinees(
    responses: Responses, examinees: slice, item_order: Ints, part_of_item: Ints
) -> PatternIndex:
    """Index one chunk. The items are sorted by part, and ``item_order`` holds their original indices."""
    codes = responses.codes
    starts = responses.starts[examinees.start : examinees.stop + 1]
    response_codes = responses.answers[starts[0] : starts[-1]]
    subpatterns = find_subpatterns(starts - starts[0], response_codes, codes, part_of_item)

    # Each distinct sub-pattern becomes a table row, and the rows are sorted by part.
    first_codes = response_codes[subpatterns.starts[subpatterns.representatives]]
    part_of_distinct = part_of_item[codes.item_of_code].take(first_codes)
    row_order = np.argsort(part_of_distinct, kind="stable")
    row_starts, row_codes = take_ragged_rows(
        subpatterns.starts, response_codes, subpatterns.representatives[row_order]
    )
    part_numbers = np.arange(part_of_item[-1] + 2)
    row_edges = np.searchsorted(part_of_distinct[row_order], part_numbers)
    item_edges = np.searchsorted(part_of_item, part_numbers)
    parts = []
    for part in np.flatnonzero(np.diff(row_edges)).tolist():
        rows = slice(row_edges[part], row_edges[part + 1])
        part_starts = row_starts[rows.start : rows.stop + 1]
        offsets = codes.category_offsets[item_edges[part] : item_edges[part + 1] + 1]
        parts.append(
            PatternPart(
                testlet=part - 1 if part else None,
                item_indices=item_order[item_edges[part] : item_edges[part + 1]],
                codes=ResponseCodes(offsets - offsets[0]),
                rows=rows,
                starts=part_starts - part_starts[0],
                response_codes=row_codes[part_starts[0] : part_starts[-1]] - offsets[0],
            )
        )

    examinee_rows = np.argsort(row_order).astype(np.int32).take(subpatterns.distinct_indices)
    representatives, pattern_indices = find_distinct_ragged_rows(subpatterns.examinee_starts, examinee_rows)
    if responses.groups is not None:
        pairs = np.column_stack((pattern_indices, responses.groups.codes[examinees]))
        representatives, pattern_indices = find_distinct_rows(pairs)
    examinee_weights = None if responses.weights is None else responses.weights[examinees]
    weights = np.bincount(pattern_indices, examinee_weights, len(representatives)).astype(float)
    squared_weights = weights
    if examinee_weights is not None:
        squared_weights = np.bincount(pattern_indices, examinee_weights**2, len(representatives))
    pattern_starts, pattern_rows = take_ragged_rows(
        subpatterns.examinee_starts, examinee_rows, representatives
    )
    return PatternIndex(tuple(parts), pattern_starts, pattern_rows, pattern_indices, weights, squared_weights)

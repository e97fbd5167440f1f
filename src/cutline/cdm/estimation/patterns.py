"""Pattern compression: examinees with identical responses are evaluated once.

`ResponsePatterns.from_responses` is the only conversion from `Responses` to the input of the diagnosis
kernels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cutline.cdm.estimation.binary_codes import (
    convert_to_binary_codes,
    count_codes,
    decode_item,
    decode_score,
    encode_score,
)
from cutline.cdm.estimation.response_tree import ResponseTree, build_response_tree
from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import Responses
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import kernel
from cutline.numerics.ragged import (
    as_ragged_arrays,
    find_distinct_ragged_rows,
    find_distinct_rows,
    take_ragged_rows,
)


@dataclass(frozen=True, eq=False)
class ResponsePatterns:
    """The distinct response patterns of a sample, in order of first appearance."""

    item_count: int
    """The number of items, all dichotomous."""
    starts: Ints
    """The index in ``codes`` of each pattern's first response, then the number of codes."""
    codes: Ints
    """The binary codes of all patterns, ascending within each. A missing response has no code."""
    counts: Floats
    """The number of examinees with each pattern, or the sum of their weights."""
    pattern_of_examinee: Ints
    """The pattern index of each examinee."""
    group_of_pattern: Ints | None = None
    """Each pattern's index into the categories of `Responses.groups`; None for a single population."""
    squared_weights: Floats | None = None
    """The sum of the squared sampling weights of each pattern's examinees; None without weights."""

    @classmethod
    def from_responses(cls, responses: Responses, *, drop_empty: bool = False) -> Self:
        """Compress responses, within each group and with the examinees' weights.

        Parameters
        ----------
        responses
            Scored responses to dichotomous items.
        drop_empty
            Whether to omit the examinees who have no response, or a weight of 0.

        Returns
        -------
        ResponsePatterns
            The patterns. Examinees of different groups never share one.

        Raises
        ------
        InputError
            If an item is not dichotomous.
        """
        codes = convert_to_binary_codes(responses.answers, responses.codes, responses.items)
        starts: Ints = responses.starts
        weights = responses.weights
        groups: Ints | None = None if responses.groups is None else responses.groups.codes
        if drop_empty:
            retained_mask = responses.answered > 0
            if weights is None or weights.all():
                starts = starts[np.append(True, retained_mask)]
            else:
                retained_mask &= weights > 0
                starts, codes = take_ragged_rows(starts, codes, np.flatnonzero(retained_mask))
            groups = None if groups is None else groups[retained_mask]
            weights = None if weights is None else weights[retained_mask]
        return cls.from_ragged(starts, codes, len(responses.items), groups, weights)

    @classmethod
    def from_ragged(
        cls,
        starts: Ints,
        codes: Ints,
        item_count: int,
        groups: Ints | None = None,
        weights: Floats | None = None,
    ) -> Self:
        """Compress ragged rows of binary codes.

        Parameters
        ----------
        starts, codes
            Examinee ``i`` has the ascending binary codes ``codes[starts[i]:starts[i + 1]]``.
        item_count
            The number of items.
        groups
            Each examinee's group index; None for a single population.
        weights
            Each examinee's weight; None if all weights are 1.

        Returns
        -------
        ResponsePatterns
            One pattern for each distinct combination of responses and group.
        """
        first_examinees, pattern_indices = find_distinct_ragged_rows(starts, codes)
        if groups is not None:
            first_examinees, pattern_indices = find_distinct_rows(np.column_stack((pattern_indices, groups)))
            groups = groups[first_examinees]
        starts, codes = as_ragged_arrays(starts, codes)
        if len(first_examinees) < len(pattern_indices):
            starts, codes = take_ragged_rows(starts, codes, first_examinees)
        counts = np.bincount(pattern_indices, weights).astype(float)
        squared_weights = None if weights is None else np.bincount(pattern_indices, weights**2).astype(float)
        return cls(item_count, starts, codes, counts, pattern_indices, groups, squared_weights)

    @classmethod
    def from_scores(cls, scores: Ints) -> Self:
        """Compress a dense table of scores.

        Parameters
        ----------
        scores
            1, 0 or, for a missing response, -1, with shape (examinees, items).

        Returns
        -------
        ResponsePatterns
            The patterns of one unweighted population.
        """
        item_count = scores.shape[1]
        observed_mask = scores >= 0
        starts = np.concatenate(([0], np.cumsum(observed_mask.sum(axis=1))))
        codes = encode_score(np.arange(item_count), scores)[observed_mask]
        return cls.from_ragged(starts, codes, item_count)

    @cached_property
    def response_codes(self) -> ResponseCodes:
        """The mapping between ``codes`` and (item index, score) pairs, for use outside the kernels."""
        return ResponseCodes.from_max_scores(np.ones(self.item_count, np.int32))

    @cached_property
    def examinee_count(self) -> float:
        """The number of examinees, or the sum of their weights."""
        return float(self.counts.sum())

    @property
    def effective_count(self) -> float:
        """Kish's effective sample size, which is `examinee_count` without weights."""
        if self.squared_weights is None:
            return self.examinee_count
        return self.examinee_count**2 / float(self.squared_weights.sum())

    @cached_property
    def groups(self) -> tuple[Self, ...]:
        """The patterns of each group as a single population; only ``self`` if there are no groups."""
        if self.group_of_pattern is None:
            return (self,)
        examinee_counts, parts = np.bincount(self.pattern_of_examinee), []
        for group in range(self.group_of_pattern.max() + 1):
            indices = np.flatnonzero(self.group_of_pattern == group)
            part = self.repeat_patterns(indices, examinee_counts[indices])
            squared = None if self.squared_weights is None else self.squared_weights[indices]
            parts.append(
                replace(part, counts=self.counts[indices], group_of_pattern=None, squared_weights=squared)
            )
        return tuple(parts)

    @cached_property
    def group_shares(self) -> Floats:
        """Each group's proportion of `examinee_count`."""
        return np.array([part.examinee_count for part in self.groups]) / self.examinee_count

    @cached_property
    def response_rates(self) -> Floats:
        """The proportion of `examinee_count` that responded to each item."""
        weights = np.repeat(self.counts, np.diff(self.starts))
        return np.bincount(decode_item(self.codes), weights, self.item_count) / self.examinee_count

    @cached_property
    def halves(self) -> tuple[Self, ...]:
        """The patterns in two consecutive parts (one, for a single pattern), without examinee indices."""
        parts = np.array_split(np.arange(len(self.counts)), min(len(self.counts), 2))
        return tuple(self._select_patterns(indices, self.counts[indices], indices[:0]) for indices in parts)

    @cached_property
    def tree(self) -> ResponseTree:
        """The prefix trees over which the E-step runs."""
        return build_response_tree(self.starts, self.codes, self.item_count)

    def resample_examinees(self, rng: np.random.Generator) -> Self:
        """Draw a nonparametric bootstrap sample of ``examinee_count`` examinees.

        Parameters
        ----------
        rng
            The source of one multinomial draw, with probabilities proportional to ``counts``.

        Returns
        -------
        ResponsePatterns
            The patterns that were drawn at least once, with their new counts.
        """
        counts = rng.multinomial(int(self.examinee_count), self.counts / self.examinee_count)
        indices = np.flatnonzero(counts)
        return self.repeat_patterns(indices, counts[indices])

    def repeat_patterns(self, indices: Ints, counts: Ints) -> Self:
        """Build a sample from some of the patterns.

        Parameters
        ----------
        indices
            The distinct patterns to retain, in their new order.
        counts
            The positive number of examinees with each.

        Returns
        -------
        ResponsePatterns
            The sample, whose examinees are in the order of their patterns.
        """
        return self._select_patterns(
            indices, counts.astype(float), np.repeat(np.arange(len(indices)), counts)
        )

    def reorder_items(self, item_order: Ints) -> Self:
        """Permute the items.

        Parameters
        ----------
        item_order
            The present index of each item of the result.

        Returns
        -------
        ResponsePatterns
            The same patterns, in the same order.
        """
        codes = encode_score(np.argsort(item_order)[decode_item(self.codes)], decode_score(self.codes))
        offsets = np.repeat(np.arange(len(self.counts)) * count_codes(self.item_count), np.diff(self.starts))
        return replace(self, codes=(np.sort(codes + offsets) - offsets).astype(self.codes.dtype))

    def compute_hashes(self) -> NDArray[np.uint64]:
        """Hash each pattern, which must not be empty.

        Returns
        -------
        numpy.ndarray
            A 64-bit value that depends only on the pattern's responses and on ``item_count``.
        """
        code_hashes = np.random.default_rng(0).integers(
            2**63, size=count_codes(self.item_count), dtype=np.uint64
        )
        return np.add.reduceat(code_hashes[self.codes], self.starts[:-1])

    def build_indicators(self, pattern_indices: Ints) -> Floats:
        """Expand some patterns into a dense indicator matrix.

        Parameters
        ----------
        pattern_indices
            The pattern of each row.

        Returns
        -------
        numpy.ndarray
            A matrix with shape (patterns, codes): 1 where the pattern contains the code, and 0 elsewhere.
        """
        indicators = np.zeros((len(pattern_indices), count_codes(self.item_count)))
        _fill_indicators(self.starts, self.codes, pattern_indices, indicators)
        return indicators

    def build_scores(self, pattern_indices: Ints | None = None) -> Ints:
        """Expand patterns into a dense table of scores; the inverse of `from_scores`.

        Parameters
        ----------
        pattern_indices
            The pattern of each row; by default, all.

        Returns
        -------
        numpy.ndarray
            1, 0 or, for a missing response, -1, as int8 with shape (patterns, items).
        """
        starts, codes = self.starts, self.codes
        if pattern_indices is not None:
            starts, codes = take_ragged_rows(starts, codes, pattern_indices)
        scores = np.full((len(starts) - 1, self.item_count), -1, np.int8)
        scores[np.repeat(np.arange(len(scores)), np.diff(starts)), decode_item(codes)] = decode_score(codes)
        return scores

    def _select_patterns(self, indices: Ints, counts: Floats, examinee_patterns: Ints) -> Self:
        """Return the patterns at ``indices``, with new counts and a new pattern index for each examinee."""
        starts, codes = take_ragged_rows(self.starts, self.codes, indices)
        groups = None if self.group_of_pattern is None else self.group_of_pattern[indices]
        return type(self)(self.item_count, starts, codes, counts, examinee_patterns, groups)


@kernel
def _fill_indicators(starts: Ints, codes: Ints, pattern_indices: Ints, indicators: Floats) -> None:
    """Set ``indicators[row, code]`` to 1 for each code of pattern ``pattern_indices[row]``."""
    for row in range(len(pattern_indices)):
        for index in range(starts[pattern_indices[row]], starts[pattern_indices[row] + 1]):
            indicators[row, codes[index]] = 1

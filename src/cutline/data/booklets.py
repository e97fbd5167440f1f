"""Recovery of the booklets of a design from the pattern of missing responses. Scores are not used.

A *block* is a set of at least three items that some examinees mostly answer and the others almost never do.
Examinees are split recursively by whether they answered any item of a block, and each leaf is a candidate
booklet. Sporadic omissions form no block. Items that were not reached do, so a leaf is discarded if it is a
truncation of another leaf whose exposures decline gradually. Every examinee is then assigned to the booklet
under which their pattern is most probable.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cutline.data.responses import Responses
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.ragged import take_ragged_rows

MIN_BOOKLET_SIZE = 30
MAX_BOOKLET_COUNT = 60
MIN_BLOCK_ITEMS = 3
_SAMPLE_SIZE = 1_000
"""The number of examinees on whom a block is sought."""
_MAX_SEED_ITEMS = 200
_MAX_SEED_ATTEMPTS = 5
_MIN_BLOCK_CORRELATION = 0.3
_MIN_BLOCK_EXPOSURE = 0.35
_MAX_LEAKAGE = 0.03
"""An item's exposure outside its booklet is at most this fraction of its exposure within it."""
_MIN_SHARP_RATIO = 0.8
"""A shorter booklet gives each item of a longer one either not at all, or at least this relative exposure."""
_MIN_COVERAGE = 0.9
"""The share of all responses that must be to the items of the examinee's booklet."""


@dataclass(frozen=True, eq=False)
class Booklets:
    """A partition of the examinees by the items that they were given.

    Parameters
    ----------
    booklet_of_examinee
        The booklet index of each examinee. Booklets are numbered in order of first appearance.
    has_item
        Whether each booklet contains each item, shape (booklets, items).
    """

    booklet_of_examinee: Ints
    has_item: Bools


@dataclass(frozen=True, eq=False)
class _Patterns:
    """The items that some examinees answered: ``items[starts[i]:starts[i + 1]]``, never empty."""

    starts: Ints
    items: Ints
    item_count: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    def select_examinees(self, indices: Ints) -> _Patterns:
        """Return the patterns at ``indices``."""
        return _Patterns(*take_ragged_rows(self.starts, self.items, indices), self.item_count)

    def compute_exposures(self) -> Floats:
        """Return the share of the examinees who answered each item."""
        return np.bincount(self.items, minlength=self.item_count) / max(len(self), 1)

    def sum_item_values(self, values: Floats) -> Floats:
        """Return each examinee's sum of ``values`` over the items that they answered."""
        return np.add.reduceat(values.take(self.items), self.starts[:-1])

    def split_by_block(self, is_in_block: Bools) -> tuple[_Patterns, _Patterns]:
        """Return the examinees who answered an item of the block, and the others."""
        has_block = self.sum_item_values(is_in_block.astype(float)) > 0
        return self.select_examinees(np.flatnonzero(has_block)), self.select_examinees(
            np.flatnonzero(~has_block)
        )


def find_booklets(responses: Responses) -> Booklets | None:
    """Partition the examinees into booklets.

    Parameters
    ----------
    responses
        The responses. An examinee without any is assigned to the first booklet.

    Returns
    -------
    Booklets or None
        None if there is one booklet, more than `MAX_BOOKLET_COUNT`, or no fixed booklets, as in an adaptive
        test. The paths of a multistage test are booklets.
    """
    examinee_count, item_count = len(responses.persons), len(responses.items)
    if examinee_count * item_count - len(responses.answers) < MIN_BOOKLET_SIZE * MIN_BLOCK_ITEMS:
        return None
    respondents = np.flatnonzero(responses.answered)
    starts = np.append(responses.starts[respondents], len(responses.answers))
    patterns = _Patterns(starts, responses.codes.item_of_code.take(responses.answers), item_count)
    leaves = _split_recursively(patterns)
    if len(leaves) < 2:
        return None
    exposures = np.array([leaf.compute_exposures() for leaf in leaves])
    exposures = exposures[~_find_truncated_leaves(exposures, np.array([len(leaf) for leaf in leaves]))]
    if not 2 <= len(exposures) <= MAX_BOOKLET_COUNT:
        return None
    labels = _assign_examinees(patterns, exposures)
    used_labels, first_examinees, labels = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first_examinees)
    labels, exposures = np.argsort(order)[labels], exposures[used_labels[order]]
    has_item = exposures >= exposures.max(axis=1, keepdims=True) / 2
    coverage = has_item[np.repeat(labels, np.diff(starts)), patterns.items].mean()
    if len(exposures) < 2 or coverage < _MIN_COVERAGE:
        return None
    booklet_of_examinee = np.zeros(examinee_count, int)
    booklet_of_examinee[respondents] = labels
    return Booklets(booklet_of_examinee, has_item)


def _split_recursively(patterns: _Patterns) -> list[_Patterns]:
    """Return the leaves, or none if there are too many."""
    leaves: list[_Patterns] = []
    pending = [patterns]
    while pending:
        node = pending.pop()
        splits = (node.split_by_block(block) for block in _propose_blocks(node))
        sides = next((sides for sides in splits if min(map(len, sides)) >= MIN_BOOKLET_SIZE), None)
        if sides is not None:
            pending += sides
        else:
            leaves.append(node)
        if len(leaves) + len(pending) > 3 * MAX_BOOKLET_COUNT:
            return []
    return leaves


def _propose_blocks(patterns: _Patterns) -> Iterator[Bools]:
    """Yield blocks, each grown from items whose missingness is correlated; the most even split first."""
    if len(patterns) < 2 * MIN_BOOKLET_SIZE:
        return
    sample = patterns
    if len(patterns) > _SAMPLE_SIZE:  # Random, because booklets often rotate with the row number.
        indices = np.random.default_rng(0).choice(len(patterns), _SAMPLE_SIZE, replace=False)
        sample = patterns.select_examinees(indices)
    exposures = sample.compute_exposures()
    variances = exposures * (1 - exposures)
    seeds = np.argsort(-variances, kind="stable")[: min(_MAX_SEED_ITEMS, np.count_nonzero(variances))]
    if len(seeds) < MIN_BLOCK_ITEMS:
        return
    column_of_item = np.full(sample.item_count, len(seeds))
    column_of_item[seeds] = np.arange(len(seeds))
    indicators = np.zeros((len(sample), len(seeds) + 1), np.float32)
    indicators[np.repeat(np.arange(len(sample)), np.diff(sample.starts)), column_of_item[sample.items]] = 1
    products = (indicators.T @ indicators)[:-1, :-1] / len(sample)
    sds = np.sqrt(variances[seeds])
    correlations = (products - np.outer(exposures[seeds], exposures[seeds])) / np.outer(sds, sds)

    # The correlation of each seed with the last member of the smallest block that contains it.
    strengths = np.sort(correlations, axis=1)[:, -MIN_BLOCK_ITEMS]
    is_candidate = strengths > max(_MIN_BLOCK_CORRELATION, 5 / np.sqrt(len(sample)))
    for _ in range(_MAX_SEED_ATTEMPTS):
        if not is_candidate.any():
            return
        seed = np.argmax(is_candidate * strengths * sds)
        is_member = correlations[seed] >= 0.85 * strengths[seed]
        is_candidate &= ~is_member
        is_in_block = np.zeros(sample.item_count, bool)
        is_in_block[seeds[is_member]] = True
        inside, outside = (side.compute_exposures() for side in sample.split_by_block(is_in_block))
        # Add the items that only these examinees answered, so that fewer omit the whole block by chance.
        is_in_block = (inside >= _MIN_BLOCK_EXPOSURE) & (outside <= _MAX_LEAKAGE * inside)
        if np.count_nonzero(is_in_block) >= MIN_BLOCK_ITEMS:
            yield is_in_block


def _find_truncated_leaves(exposures: Floats, sizes: Ints) -> Bools:
    """Find the leaves that have no items beyond those of a longer leaf, and no sharp end.

    An end is gradual if it has partly answered items, if about as many examinees stop close to it, or if more
    examinees have gradual ends before or after it.
    """
    lengths, has_item = exposures.sum(axis=1), exposures > _MAX_LEAKAGE
    # Entry (i, j) is whether leaf i is nested in leaf j.
    is_nested = (exposures @ ~has_item.T < 0.5) & (lengths[:, None] < lengths)
    is_close = (is_nested | is_nested.T) & (np.abs(lengths[:, None] - lengths) < MIN_BLOCK_ITEMS)
    is_truncated = is_nested.any(axis=1) & (is_close @ sizes > sizes / 3)
    for leaf, long_exposures in enumerate(exposures):
        item_mask = long_exposures >= _MIN_BLOCK_EXPOSURE
        ratios = exposures[:, item_mask] / long_exposures[item_mask]
        partial_counts = np.count_nonzero((ratios > _MAX_LEAKAGE) & (ratios < _MIN_SHARP_RATIO), axis=1)
        is_truncated |= is_nested[:, leaf] & (partial_counts >= 2)
    return is_truncated | (
        is_nested.any(axis=1) & ((is_nested | is_nested.T) @ (sizes * is_truncated) > sizes)
    )


def _assign_examinees(patterns: _Patterns, exposures: Floats) -> Ints:
    """Return each examinee's most probable leaf, with items answered independently at ``exposures``."""
    labels, best = np.zeros(len(patterns), int), np.full(len(patterns), -np.inf)
    for leaf, probabilities in enumerate(exposures.clip(1e-6, 0.9)):
        log_omissions = np.log1p(-probabilities)
        log_likelihoods = (
            patterns.sum_item_values(np.log(probabilities) - log_omissions) + log_omissions.sum()
        )
        labels[log_likelihoods > best] = leaf
        best = np.maximum(best, log_likelihoods)
    return labels

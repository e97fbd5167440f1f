"""The lookahead of a multidimensional test: backward induction over sum scores on every dimension.

Each dimension has a queue of its best permitted items. A *state* is, for each dimension, the number of queued
items given and their sum score. In each state the test stops, or gives the next item of one queue. This is
exact when sum scores are sufficient, as under the Rasch and partial credit models. Otherwise a state's value
is shared among its predecessors by their probabilities under the marginal posterior of the item's dimension.

The losses of a state are sums over the posterior sample. The points are binned, and summed one dimension at
a time from the last, so that points in the same bins of the earlier dimensions share that work. *Level* ``d``
lists the states of the dimensions from ``d`` on, ordered by their total number of items.
"""

from typing import NamedTuple

import numpy as np

from cutline.mastery.engine.joint_posterior import (
    FAIL_LOSS,
    PASS_LOSS,
    POINT_COUNT,
    SCALAR_COUNT,
    JointModel,
    summarize_joint_posterior,
)
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import inner, kernel

_BIN_BITS = 4
_BIN_COUNT = 1 << _BIN_BITS
_BIN_WIDTH = 0.4
"""In posterior SDs. The two outer bins are unbounded, and one edge is at the cut."""


class JointSearch(NamedTuple):
    """What the lookahead reads of a multidimensional test, in which every stage is one item."""

    model: JointModel
    """The prior and the loss."""
    probabilities: Floats
    """Shape (response codes, nodes), on the grid of each item's dimension."""
    category_offsets: Ints
    """Each item's first response code, followed by the number of codes."""
    dimension_of_item: Ints
    """The index of each item's dimension."""
    max_states: int
    """The horizon is shortened until it has at most this many states."""


class _Lattice(NamedTuple):
    """The states of one lookahead. A *row* is a number of items and their sum score on one dimension."""

    row_starts: Ints
    """Shape (dimensions, horizon + 2): the row of sum score 0 after each number of items."""
    total_starts: Ints
    """Shape (dimensions + 1, horizon + 2): each level's first state with each total number of items."""
    block_starts: Ints
    """By dimension, total and the dimension's own number of items: the first such state of its level."""
    states: Ints
    """Shape (states of all levels, 3): the row, the state of the next level, and the row's item count."""


def compute_dimension_risks(
    search: JointSearch, log_likelihoods: Floats, queues: list[Ints], item_costs: Floats
) -> Floats:
    """Compute one candidate's risk of continuing with the first item of each queue.

    Parameters
    ----------
    search
        The test.
    log_likelihoods
        As for `summarize_joint_posterior`.
    queues
        For each dimension, the items that it would give, in order. At least one is not empty.
    item_costs
        The cost of the first, second, ... further item. Its length is the horizon.

    Returns
    -------
    numpy.ndarray
        The expected further loss for each dimension; infinite where its queue is empty.
    """
    dimension_count, horizon = len(queues), len(item_costs)
    summary = np.empty(SCALAR_COUNT + 3 * dimension_count)
    sample = summarize_joint_posterior(search.model, log_likelihoods, summary)
    means, sds = summary[SCALAR_COUNT:].reshape(3, -1)[:2]
    keys, bin_moments = np.empty(POINT_COUNT, np.int64), np.zeros((dimension_count, _BIN_COUNT, 2))
    widths = _BIN_WIDTH * np.maximum(sds, 1e-6)
    origins = search.model.cuts + widths * (np.rint((means - search.model.cuts) / widths) - _BIN_COUNT // 2)
    _bin_points(sample.abilities, sample.terms, origins, widths, keys, bin_moments)
    keys.sort()

    items, row_counts = (
        np.zeros((dimension_count, horizon), int),
        np.zeros((dimension_count, horizon + 1), int),
    )
    row_counts[:, 0] = 1
    offsets = search.category_offsets
    for dimension, full_queue in enumerate(queues):
        queue = full_queue[:horizon]
        items[dimension, : len(queue)] = queue
        row_counts[dimension, 1 : len(queue) + 1] = 1 + np.cumsum(offsets[queue + 1] - offsets[queue] - 1)
    lattice = _build_lattice(row_counts, search.max_states)
    row_count = int(lattice.row_starts[-1, -1])
    likelihoods = np.zeros((_BIN_COUNT, row_count))
    transitions = np.zeros((row_count, int(row_counts.max())))
    _tabulate_rows(search, lattice, items, bin_moments, likelihoods, transitions)
    sums = np.zeros((len(lattice.states), 3))
    _sum_points(lattice, keys, sample.terms, likelihoods, sums)
    risks, path = np.full(dimension_count, np.inf), np.empty((dimension_count, 3), int)
    _run_induction(lattice, transitions, item_costs, path, sums, risks)
    return risks


def count_states(row_counts: Ints) -> Floats:
    """Count the states of each level.

    Parameters
    ----------
    row_counts
        Shape (dimensions, horizon + 1): the number of sum scores after each number of a dimension's items.

    Returns
    -------
    numpy.ndarray
        Shape (dimensions + 1, horizon + 1), as floats: the states with each total number of items.
    """
    dimension_count, width = row_counts.shape
    counts = np.zeros((dimension_count + 1, width))
    counts[-1, 0] = 1
    for dimension in reversed(range(dimension_count)):
        counts[dimension] = np.convolve(row_counts[dimension], counts[dimension + 1])[:width]
    return counts


def _build_lattice(row_counts: Ints, max_states: int) -> _Lattice:
    """Enumerate the states of the longest horizon, of at least 1, that has at most ``max_states``."""
    counts = count_states(row_counts)
    width = max(int((counts[0].cumsum() <= max_states).sum()), 2)

    def compute_starts(sizes: Ints | Floats) -> Ints:
        starts = np.zeros((len(sizes), width + 1), int)
        starts[:, 1:] = sizes[:, :width].cumsum().reshape(-1, width)
        starts[1:, 0] = starts[:-1, -1]
        return starts

    total_starts = compute_starts(counts)
    block_starts = np.empty((len(row_counts), width, width), int)
    lattice = _Lattice(
        compute_starts(row_counts), total_starts, block_starts, np.zeros((total_starts[-1, -1], 3), int)
    )
    _enumerate_states(lattice)
    return lattice


@kernel
def _enumerate_states(lattice: _Lattice) -> None:
    """Fill ``block_starts`` and ``states``."""
    row_starts, total_starts, block_starts, states = lattice
    state = 0
    for dimension in range(len(row_starts)):
        for total in range(block_starts.shape[1]):
            for item_count in range(total + 1):
                block_starts[dimension, total, item_count] = state
                rest = total - item_count
                for row in range(row_starts[dimension, item_count], row_starts[dimension, item_count + 1]):
                    for suffix in range(
                        total_starts[dimension + 1, rest], total_starts[dimension + 1, rest + 1]
                    ):
                        states[state, 0], states[state, 1], states[state, 2] = row, suffix, item_count
                        state += 1


@kernel
def _bin_points(
    abilities: Floats, terms: Floats, origins: Floats, widths: Floats, keys: Ints, bin_moments: Floats
) -> None:
    """Pack each point's bins and index into ``keys``, and add its weight and moment to ``bin_moments``."""
    for point in range(len(keys)):
        key = 0
        for dimension in range(len(origins)):
            ability = abilities[point, dimension]
            index = int(min(max((ability - origins[dimension]) / widths[dimension], 0.0), _BIN_COUNT - 1.0))
            bin_moments[dimension, index, 0] += terms[point, 2]
            bin_moments[dimension, index, 1] += terms[point, 2] * ability
            key = key << _BIN_BITS | index
        keys[point] = key * POINT_COUNT + point


@kernel
def _tabulate_rows(
    search: JointSearch,
    lattice: _Lattice,
    items: Ints,
    bin_moments: Floats,
    likelihoods: Floats,
    transitions: Floats,
) -> None:
    """Run the Lord-Wingersky recursion at the mean ability of each bin.

    ``transitions[row, score]`` receives the probability that ``row`` preceded, given the row that it reaches
    with ``score`` on the next item. The arrays must be zeroed.
    """
    model, probabilities, row_starts = search.model, search.probabilities, lattice.row_starts
    for dimension in range(len(items)):
        for index in range(_BIN_COUNT):
            likelihoods[index, row_starts[dimension, 0]] = 1
        for item_count in range(row_starts.shape[1] - 2):
            start, end = row_starts[dimension, item_count], row_starts[dimension, item_count + 1]
            category_count = row_starts[dimension, item_count + 2] - end - (end - start) + 1
            if row_starts[dimension, item_count + 2] == end:
                break
            first_code = search.category_offsets[items[dimension, item_count]]
            for index in range(_BIN_COUNT):
                mass = bin_moments[dimension, index, 0]
                ability = bin_moments[dimension, index, 1] / max(mass, 1e-300)
                position = (ability - model.grid_starts[dimension]) / model.grid_steps[dimension]
                position = min(max(position, 0.0), probabilities.shape[1] - 1.000001)
                node = int(position)
                for score in range(category_count):
                    lower, upper = (
                        probabilities[first_code + score, node],
                        probabilities[first_code + score, node + 1],
                    )
                    probability = lower + (position - node) * (upper - lower)
                    for row in range(start, end):
                        likelihoods[index, end + row - start + score] += likelihoods[index, row] * probability
                        transitions[row, score] += mass * likelihoods[index, row] * probability
            for row in range(start, end):
                for score in range(category_count):
                    mass = 1e-300
                    for index in range(_BIN_COUNT):
                        mass += (
                            bin_moments[dimension, index, 0] * likelihoods[index, end + row - start + score]
                        )
                    transitions[row, score] /= mass


@kernel
def _sum_points(lattice: _Lattice, keys: Ints, terms: Floats, likelihoods: Floats, sums: Floats) -> None:
    """Add each point's ``terms``, times its likelihood of each state of level 0, to the zeroed ``sums``."""
    total_starts, states, dimension_count = lattice.total_starts, lattice.states, len(lattice.row_starts)
    for rank in range(len(keys)):
        bins = keys[rank] // POINT_COUNT
        next_bins = keys[rank + 1] // POINT_COUNT if rank + 1 < len(keys) else -1
        for column in range(3):
            sums[-1, column] += terms[keys[rank] % POINT_COUNT, column]
        # Fold each level into the previous one when the next point leaves the bins that it was summed for.
        for dimension in range(dimension_count - 1, -1, -1):
            if bins == next_bins:
                break
            index = bins & (_BIN_COUNT - 1)
            # Unsigned indices spare the test for a negative index.
            for state in range(np.uint64(total_starts[dimension, 0]), np.uint64(total_starts[dimension, -1])):
                likelihood, suffix = (
                    likelihoods[index, np.uint64(states[state, 0])],
                    np.uint64(states[state, 1]),
                )
                first, second, third = sums[suffix, 0], sums[suffix, 1], sums[suffix, 2]
                sums[state, 0] += likelihood * first
                sums[state, 1] += likelihood * second
                sums[state, 2] += likelihood * third
            for state in range(
                np.uint64(total_starts[dimension + 1, 0]), np.uint64(total_starts[dimension + 1, -1])
            ):
                sums[state, 0] = sums[state, 1] = sums[state, 2] = 0
            bins, next_bins = bins >> _BIN_BITS, next_bins >> _BIN_BITS


@inner
def _find_successor(lattice: _Lattice, path: Ints, dimension: int, score: int) -> int:
    """Return the state that follows ``score`` on the next item of ``dimension``, from the state ``path``."""
    _, total_starts, block_starts, states = lattice
    suffix = states[path[dimension, 0], 1]
    for level in range(dimension, -1, -1):
        state, total, sum_score = path[level, 0], path[level, 1] + 1, path[level, 2]
        item_count = states[state, 2]
        if level == dimension:
            item_count, sum_score = item_count + 1, sum_score + score
        first, end = (
            total_starts[level + 1, total - item_count],
            total_starts[level + 1, total - item_count + 1],
        )
        suffix = block_starts[level, total, item_count] + sum_score * (end - first) + suffix - first
    return int(suffix)


@kernel
def _run_induction(
    lattice: _Lattice, transitions: Floats, item_costs: Floats, path: Ints, sums: Floats, risks: Floats
) -> None:
    """Write the risks of the first move to ``risks``. Column 0 of ``sums`` becomes each state's risk."""
    row_starts, total_starts, _, states = lattice
    horizon = total_starts.shape[1] - 2
    for total in range(horizon, -1, -1):
        for state in range(total_starts[0, total], total_starts[0, total + 1]):
            sums[state, 0] = min(sums[state, FAIL_LOSS], sums[state, PASS_LOSS])
            if total == horizon:
                continue
            cost = item_costs[total] * sums[state, 2]
            if total and sums[state, 0] <= cost:
                continue
            suffix, remaining = state, total
            for dimension in range(len(risks)):
                row, item_count = states[suffix, 0], states[suffix, 2]
                start, end = row_starts[dimension, item_count], row_starts[dimension, item_count + 1]
                path[dimension, 0], path[dimension, 1], path[dimension, 2] = suffix, remaining, row - start
                suffix, remaining = states[suffix, 1], remaining - item_count
                next_row_count = row_starts[dimension, item_count + 2] - end
                if not next_row_count:
                    continue
                risk = cost
                for score in range(next_row_count - (end - start) + 1):
                    risk += (
                        transitions[row, score] * sums[_find_successor(lattice, path, dimension, score), 0]
                    )
                sums[state, 0] = min(sums[state, 0], risk)
                if not total:
                    risks[dimension] = risk

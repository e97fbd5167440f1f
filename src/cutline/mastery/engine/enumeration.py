"""Enumeration of a deterministic test's decision tree, with the marginal probability of each history.

A history h has the probability ``p(h) = sum over theta of prior(theta) p(h | theta)``. Summing
``p(h) * posterior(theta | h)`` over the leaves gives the joint distribution of verdict and state, from which
error rates and loss follow without simulation. Histories below a probability threshold are pruned, or
subsampled by systematic sampling.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from cutline.mastery.engine.decision import CONTINUE, compute_next_steps
from cutline.mastery.engine.history_nodes import HistoryNodes
from cutline.mastery.engine.tables import DecisionTables
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.parallel import limit_blas_threads

# Its multiples, modulo 1, form a low-discrepancy sequence.
_INVERSE_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2

type _WeightedNodes = tuple[HistoryNodes, Floats]
"""Nodes, and the probability or sampling weight of each."""


class HistoryEnumerator:
    """A depth-first traversal of the decision tree that accumulates the test's operating characteristics.

    Parameters
    ----------
    tables
        A test whose selection is not randomized.
    threshold
        Histories of lower probability are not visited.
    sampler
        If not None, a sample of the histories below ``threshold`` is visited, each with ``threshold`` as its
        weight. The totals are then unbiased, and vary less than those of 1 / ``threshold`` simulated
        candidates.
    posterior_weights
        Shape (rows, states): linear functions of the final posterior, for ``projection_squares``.

    Attributes
    ----------
    verdict_probabilities
        Shape (verdicts, states): the joint probability of each verdict and state.
    projection_squares
        Shape (verdicts, rows): the probability-weighted sum, over the leaves with each verdict, of the
        squared product of the posterior with each row of ``posterior_weights``.
    exposure_probabilities
        The probability that each stage is administered.
    expected_item_count
        The expected number of items administered at the visited nodes.
    history_count
        The number of nodes visited.
    unvisited_by_state
        The joint probability of each state and a pruned history; 0 with a ``sampler``.
    max_unvisited_items
        An upper bound on what the pruned histories add to ``expected_item_count``; 0 with a ``sampler``.
    """

    def __init__(
        self,
        tables: DecisionTables,
        threshold: float,
        sampler: np.random.Generator | None = None,
        posterior_weights: Floats | None = None,
    ) -> None:
        verdict_count, state_count = len(tables.rules.levels), len(tables.prior)
        self.tables = tables
        self.threshold = threshold
        self._sampler = sampler
        self._posterior_weights = (
            np.empty((0, state_count)) if posterior_weights is None else posterior_weights
        )
        self._tabulate_patterns = cache(partial(_tabulate_outcomes, tables))
        # Stages with equal numbers of patterns and of items have pattern tables of the same shape.
        item_counts = tables.score_distributions.item_counts
        self._shape_ids = tables.pattern_counts * (item_counts.max() + 1) + item_counts

        self.verdict_probabilities = np.zeros((verdict_count, state_count))
        self.projection_squares = np.zeros((verdict_count, len(self._posterior_weights)))
        self.exposure_probabilities = np.zeros(len(tables.offered_items))
        self.expected_item_count = 0.0
        self.history_count = 0
        self.unvisited_by_state = np.zeros(state_count)
        self.max_unvisited_items = 0.0

    @property
    def unvisited_probability(self) -> float:
        """The total probability of the pruned histories."""
        return float(self.unvisited_by_state.sum())

    def run_to_completion(
        self, max_histories: float = np.inf, report_progress: Callable[[int], None] | None = None
    ) -> bool:
        """Traverse the tree, and accumulate the attributes. Call it once.

        Parameters
        ----------
        max_histories
            The traversal is abandoned once ``history_count`` exceeds this number.
        report_progress
            Called with ``history_count`` after each batch of nodes.

        Returns
        -------
        bool
            Whether the traversal finished. If not, the totals are incomplete.
        """
        stack = [(HistoryNodes.create_roots(self.tables, 1), np.ones(1))]
        with limit_blas_threads():
            while stack and self.history_count <= max_histories:
                nodes, weights = stack.pop()
                if len(weights) > self.tables.batch_size:
                    halves = np.array_split(np.arange(len(weights)), 2)
                    stack += [(nodes[half], weights[half]) for half in halves]
                elif len(weights):
                    stack += self._visit_nodes(nodes, weights)
                    if report_progress:
                        report_progress(self.history_count)
        return not stack

    def _visit_nodes(self, nodes: HistoryNodes, weights: Floats) -> list[_WeightedNodes]:
        """Decide at every node, add the results to the totals, and return the children to visit."""
        tables = self.tables
        keys = np.zeros(len(weights), np.uint64)
        histories = nodes.to_histories(keys, tables.draw_eligibility_scores(keys), np.arange(len(keys)))
        steps = compute_next_steps(tables, histories, actions_only=True)
        self.history_count += len(weights)

        verdicts = np.arange(len(self.verdict_probabilities))
        weights_by_verdict = weights * (steps.action == verdicts[:, None])
        self.verdict_probabilities += weights_by_verdict @ nodes.posteriors
        self.projection_squares += weights_by_verdict @ (nodes.posteriors @ self._posterior_weights.T) ** 2

        continuing = np.flatnonzero(steps.action == CONTINUE)
        stages = steps.next[continuing]
        self.exposure_probabilities += np.bincount(stages, weights[continuing], len(tables.offered_items))
        self.expected_item_count += float(
            weights[continuing] @ tables.score_distributions.item_counts[stages]
        )

        children = []
        shape_ids = self._shape_ids[stages]
        for shape_id in np.unique(shape_ids).tolist():
            same_shape = continuing[shape_ids == shape_id]
            pattern_count = int(tables.pattern_counts[steps.next[same_shape[0]]])
            block_size = max(2 * tables.batch_size // pattern_count, 1)
            for start in range(0, len(same_shape), block_size):
                parents = same_shape[start : start + block_size]
                children.append(self._expand_nodes(nodes, weights, parents, steps.next[parents]))
        return children

    def _expand_nodes(
        self, nodes: HistoryNodes, weights: Floats, parents: Ints, stages: Ints
    ) -> _WeightedNodes:
        """Return the unpruned children of ``parents``, whose ``stages`` have pattern tables of one shape."""
        distinct_stages, table_of_parent = np.unique(stages, return_inverse=True)
        pattern_tables = [self._tabulate_patterns(stage) for stage in distinct_stages.tolist()]
        patterns, likelihoods, increments = map(np.array, zip(*pattern_tables, strict=True))
        _, pattern_count, item_count = patterns.shape
        rows_by_table = [np.flatnonzero(table_of_parent == table) for table in range(len(distinct_stages))]

        joints = nodes.posteriors[parents] * weights[parents, None]
        probabilities = np.empty((len(parents), pattern_count))
        for rows, likelihood in zip(rows_by_table, likelihoods, strict=True):
            probabilities[rows] = joints[rows] @ likelihood.T
        is_pruned = probabilities < self.threshold
        if self._sampler:
            is_pruned &= ~_sample_systematically(probabilities * is_pruned, self.threshold, self._sampler)
        else:
            for rows, likelihood in zip(rows_by_table, likelihoods, strict=True):
                self.unvisited_by_state += (joints[rows] * (is_pruned[rows] @ likelihood)).sum(axis=0)
            remaining_items = self.tables.rules.constraints.max_items - nodes.counts[parents, 0] - item_count
            self.max_unvisited_items += remaining_items @ (probabilities * is_pruned).sum(axis=1)

        rows, columns = np.nonzero(~is_pruned)
        child_tables, child_probabilities = table_of_parent[rows], probabilities[rows, columns]
        child_patterns = np.arange(len(rows) + 1) * item_count, patterns[child_tables, columns].ravel()
        posteriors = joints[rows] * likelihoods[child_tables, columns] / child_probabilities[:, None]
        children = nodes.create_children(
            self.tables,
            parents[rows],
            stages[rows],
            child_patterns,
            posteriors,
            increments[child_tables, columns],
        )
        return children, np.maximum(child_probabilities, self.threshold)


def _tabulate_outcomes(tables: DecisionTables, stage: int) -> tuple[Ints, Floats, Floats]:
    """Return the response patterns of ``stage``, with their likelihoods and statistics."""
    patterns, likelihoods = tables.tabulate_patterns(stage)
    starts = np.arange(len(patterns) + 1) * patterns.shape[1]
    return patterns, likelihoods, tables.compute_pattern_statistics(starts, patterns.ravel())


def _sample_systematically(probabilities: Floats, interval: float, rng: np.random.Generator) -> Bools:
    """Select one element per ``interval`` of cumulative probability in each row, from a random offset."""
    offsets = (rng.random() + _INVERSE_GOLDEN_RATIO * np.arange(len(probabilities)))[:, None] % 1
    cumulative_counts = np.floor(offsets + np.cumsum(probabilities, axis=1) / interval)
    return np.diff(cumulative_counts, prepend=0) != 0

"""Administration of a test to many candidates at once.

Unless selection is random or stages are excluded, candidates with the same history share one node of the
decision tree, whose next step is computed once.
"""

import math
from dataclasses import dataclass

import numpy as np

from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.decision import CONTINUE, compute_next_steps
from cutline.mastery.engine.history_nodes import HistoryNodes
from cutline.mastery.engine.tables import DecisionTables
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import normalize_log_weights
from cutline.numerics.parallel import limit_blas_threads, map_threaded
from cutline.numerics.ragged import find_distinct_ragged_rows, find_distinct_rows, take_ragged_rows

# Added to every likelihood, so that no response rules out a state and a posterior always has mass.
_MIN_LIKELIHOOD = 1e-150
# The number of candidates in a batch whose candidates share nodes.
_SHARED_BATCH_SIZE = 25_000
# More candidates than this are split into at least two batches, which run in parallel.
_MAX_SERIAL_CANDIDATES = 500


@dataclass(frozen=True, eq=False)
class AdministrationRecord:
    """The outcome of each candidate's test, and the usage of each stage.

    Parameters
    ----------
    action
        The index of each candidate's verdict.
    reason
        The index in `REASONS` of the reason why each test ended.
    item_counts
        The length of each test.
    posterior_projections
        Shape (candidates, rows of ``posterior_weights``): the product of each final posterior with each row.
    exposure_counts
        For each stage, the number of candidates to whom it was administered.
    eligible_counts
        For each stage, the number of candidates for whom it was eligible.
    """

    action: Ints
    reason: Ints
    item_counts: Ints
    posterior_projections: Floats
    exposure_counts: Ints
    eligible_counts: Ints


def administer_test(
    tables: DecisionTables, candidates: Candidates, *, posterior_weights: Floats | None = None
) -> AdministrationRecord:
    """Administer a test to every candidate until it reaches a verdict.

    Parameters
    ----------
    tables
        The test.
    candidates
        The source of the responses.
    posterior_weights
        Shape (rows, states): linear functions to evaluate on each final posterior. By default none.

    Returns
    -------
    AdministrationRecord
        The outcomes, in the order of ``candidates``. They do not depend on the number of threads.
    """
    candidate_count, stage_count = len(candidates.keys), len(tables.offered_items)
    if posterior_weights is None:
        posterior_weights = np.empty((0, len(tables.prior)))
    record = AdministrationRecord(
        action=np.zeros(candidate_count, np.int16),
        reason=np.zeros(candidate_count, np.int16),
        item_counts=np.zeros(candidate_count, np.int16),
        posterior_projections=np.empty((candidate_count, len(posterior_weights))),
        exposure_counts=np.zeros(stage_count, int),
        eligible_counts=np.zeros(stage_count, int),
    )
    share_nodes = not tables.rules.is_randomized and candidates.excluded is None
    batch_size = _SHARED_BATCH_SIZE if share_nodes else tables.batch_size
    min_batch_count = 2 if candidate_count > _MAX_SERIAL_CANDIDATES else 1
    batch_count = max(math.ceil(candidate_count / batch_size), min_batch_count)
    # Candidates of similar ability have more histories in common.
    batches = np.array_split(np.argsort(candidates.abilities), batch_count)

    def administer_batch(candidate_indices: Ints) -> tuple[Ints, Ints]:
        batch = _CandidateBatch(tables, candidates, candidate_indices, posterior_weights, record)
        return batch.run_to_completion(share_nodes)

    with limit_blas_threads():
        if tables.rules.has_callbacks:  # A user's function need not be thread-safe.
            usages = list(map(administer_batch, batches))
        else:
            usages = list(map_threaded(administer_batch, batches))
    for exposure_counts, eligible_counts in usages:
        record.exposure_counts[:] += exposure_counts
        record.eligible_counts[:] += eligible_counts
    return record


@dataclass(frozen=True, eq=False)
class _Frontier:
    """Nodes that await a decision, and the candidates at them. Candidates are indices into the batch."""

    nodes: HistoryNodes
    representatives: Ints
    """One candidate at each node."""
    members: Ints
    """All candidates at the nodes."""
    node_of_member: Ints

    def select_nodes(self, node_indices: Ints) -> _Frontier:
        """Return the nodes ``node_indices`` with their members."""
        new_node_index = np.full(len(self.representatives), -1)
        new_node_index[node_indices] = np.arange(len(node_indices))
        node_of_member = new_node_index[self.node_of_member]
        retained_mask = node_of_member >= 0
        return _Frontier(
            self.nodes[node_indices],
            self.representatives[node_indices],
            self.members[retained_mask],
            node_of_member[retained_mask],
        )


class _CandidateBatch:
    """The tests of the candidates ``candidate_indices``. It writes only their rows of ``record``."""

    def __init__(
        self,
        tables: DecisionTables,
        candidates: Candidates,
        candidate_indices: Ints,
        posterior_weights: Floats,
        record: AdministrationRecord,
    ) -> None:
        self._tables = tables
        self._respond = candidates.respond
        self._candidate_indices = candidate_indices
        self._posterior_weights = posterior_weights
        self._record = record
        self._keys = candidates.keys[candidate_indices]
        excluded = None if candidates.excluded is None else candidates.excluded[candidate_indices]
        self._eligibility_scores = tables.draw_eligibility_scores(self._keys, excluded)
        self._exposure_counts = np.zeros(len(tables.offered_items), int)

    def run_to_completion(self, share_nodes: bool) -> tuple[Ints, Ints]:
        """Complete every test, and return each stage's counts of exposed and of eligible candidates."""
        members = np.arange(len(self._candidate_indices))
        root_count = 1 if share_nodes else len(members)
        roots = HistoryNodes.create_roots(self._tables, root_count)
        stack = [_Frontier(roots, members[:root_count], members, members % root_count)]
        while stack:
            frontier = stack.pop()
            node_count = len(frontier.representatives)
            if node_count > self._tables.batch_size:
                stack += map(frontier.select_nodes, np.array_split(np.arange(node_count), 2))
            elif node_count:
                stack.append(self._expand_frontier(frontier))
        eligible_counts = np.full(len(self._exposure_counts), len(members))
        if self._eligibility_scores.size:
            eligible_counts -= (self._eligibility_scores > 1).sum(axis=0)
        return self._exposure_counts, eligible_counts

    def _expand_frontier(self, frontier: _Frontier) -> _Frontier:
        """Decide at every node, record the tests that end, and administer one stage in the others."""
        nodes, representatives, record = frontier.nodes, frontier.representatives, self._record
        histories = nodes.to_histories(self._keys[representatives], self._eligibility_scores, representatives)
        steps = compute_next_steps(self._tables, histories, actions_only=True)

        has_ended = steps.action[frontier.node_of_member] != CONTINUE
        rows = self._candidate_indices[frontier.members[has_ended]]
        leaves = frontier.node_of_member[has_ended]
        record.action[rows] = steps.action[leaves]
        record.reason[rows] = steps.reason[leaves]
        record.item_counts[rows] = nodes.counts[leaves, 0]
        record.posterior_projections[rows] = (nodes.posteriors @ self._posterior_weights.T)[leaves]

        parents = frontier.node_of_member[~has_ended]
        return self._administer_stages(nodes, frontier.members[~has_ended], parents, steps.next[parents])

    def _administer_stages(
        self, nodes: HistoryNodes, members: Ints, parents: Ints, stages: Ints
    ) -> _Frontier:
        """Administer ``stages[i]`` to ``members[i]`` at node ``parents[i]``, and return the child nodes."""
        tables = self._tables
        self._exposure_counts += np.bincount(stages, minlength=len(self._exposure_counts))
        starts, items = take_ragged_rows(*tables.ragged_offered_items, stages)
        scores = self._respond(np.repeat(self._candidate_indices[members], np.diff(starts)), items)
        responses = tables.bank.codes.encode_scores(items, scores)

        distinct_patterns, pattern_of_member = find_distinct_ragged_rows(starts, responses)
        distinct_rows = take_ragged_rows(starts, responses, distinct_patterns)
        log_likelihoods = tables.compute_log_likelihoods(*distinct_rows)
        likelihoods = normalize_log_weights(log_likelihoods) + _MIN_LIKELIHOOD

        first_members, child_of_member = find_distinct_rows(np.column_stack((parents, pattern_of_member)))
        child_parents = parents[first_members]
        posteriors = nodes.posteriors[child_parents]
        posteriors *= likelihoods[pattern_of_member[first_members]]
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        patterns: tuple[Ints, Ints] = starts, responses
        if tables.rules.has_callbacks:
            patterns = take_ragged_rows(starts, responses, first_members)
        increments = tables.compute_pattern_statistics(*distinct_rows)[pattern_of_member[first_members]]
        children = nodes.create_children(
            tables, child_parents, stages[first_members], patterns, posteriors, increments
        )
        return _Frontier(children, members[first_members], members, child_of_member)

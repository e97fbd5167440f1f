"""Nodes of a test's decision tree, which the batch simulation and the enumeration expand."""

from dataclasses import dataclass

import numpy as np

from cutline.mastery.engine.eligible_stages import EligibilityScores
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.tables import DecisionTables
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.counter_rng import Keys


@dataclass(frozen=True, eq=False)
class HistoryNodes:
    """Histories of the same number of complete stages, one per row.

    Parameters
    ----------
    posteriors
        Shape (nodes, states).
    counts
        Shape (nodes, constraints): the items counted toward each constraint.
    statistics
        As in `RuleInputs`.
    stages
        Shape (nodes, depth): the stages in order of administration.
    responses
        Response codes, padded with -1. It has no columns unless the test has user callbacks.
    """

    posteriors: Floats
    counts: Ints
    statistics: Floats
    stages: Ints
    responses: Ints

    @classmethod
    def create_roots(cls, tables: DecisionTables, node_count: int) -> HistoryNodes:
        """Create empty histories.

        Parameters
        ----------
        tables
            The test.
        node_count
            The number of histories.

        Returns
        -------
        HistoryNodes
            Nodes whose posterior is the prior.
        """
        counts = np.zeros((node_count, len(tables.constraint_matrix.lower_limits)), int)
        no_columns = np.empty((node_count, 0), int)
        statistics = np.zeros((node_count, tables.statistic_count))
        prior = tables.resolve_posteriors(tables.prior[None], np.zeros((1, tables.statistic_count)))
        return cls(np.tile(prior, (node_count, 1)), counts, statistics, no_columns, no_columns)

    def __getitem__(self, rows: Ints) -> HistoryNodes:
        """Return the nodes at the indices ``rows``."""
        return HistoryNodes(
            self.posteriors[rows],
            self.counts[rows],
            self.statistics[rows],
            self.stages[rows],
            self.responses[rows],
        )

    def to_histories(
        self, keys: Keys, eligibility_scores: EligibilityScores, eligibility_rows: Ints
    ) -> Histories:
        """Convert the nodes to the input of `compute_next_steps`.

        Parameters
        ----------
        keys
            The random key of each node.
        eligibility_scores
            The result of `DecisionTables.draw_eligibility_scores`.
        eligibility_rows
            Each node's row of ``eligibility_scores``.

        Returns
        -------
        Histories
            One history per node.
        """
        return Histories(
            posteriors=self.posteriors,
            counts=self.counts,
            statistics=self.statistics,
            starts=np.arange(len(keys) + 1) * self.stages.shape[1],
            stages=self.stages.ravel(),
            keys=keys,
            eligibility_scores=eligibility_scores,
            eligibility_rows=eligibility_rows,
            responses=self.responses[self.responses >= 0],
        )

    def create_children(
        self,
        tables: DecisionTables,
        parents: Ints,
        stages: Ints,
        patterns: tuple[Ints, Ints],
        posteriors: Floats,
        increments: Floats,
    ) -> HistoryNodes:
        """Extend some of the histories by one stage.

        Parameters
        ----------
        tables
            The test.
        parents
            For each child, the index of its parent node.
        stages
            For each child, the stage administered.
        patterns
            The starts and response codes of one ragged row per child. Read only if the test has callbacks.
        posteriors
            Shape (children, states).
        increments
            For each child, the result of `DecisionTables.compute_pattern_statistics`.

        Returns
        -------
        HistoryNodes
            The children.
        """
        responses = self.responses[parents]
        if tables.rules.has_callbacks:
            starts, codes = patterns
            lengths = np.diff(starts)
            padded = np.full((len(parents), lengths.max(initial=0)), -1)
            padded[np.arange(padded.shape[1]) < lengths[:, None]] = codes
            responses = np.hstack((responses, padded))
        counts = self.counts[parents] + tables.constraint_matrix.content[stages]
        statistics = self.statistics[parents] + increments
        posteriors = tables.resolve_posteriors(posteriors, statistics)
        return HistoryNodes(
            posteriors, counts, statistics, np.column_stack((self.stages[parents], stages)), responses
        )

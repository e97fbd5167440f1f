"""Distinct response patterns split by dimension, and the ability grid on which they are integrated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.models.items import ItemSet
from cutline.irt.multidimensional.propagation import JointPosteriors, propagate_expectations
from cutline.irt.quadrature import estimate_max_precision
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import scatter_add_rows, sum_rows
from cutline.numerics.ragged import find_distinct_ragged_rows, find_distinct_rows, take_ragged_rows

INITIAL_GRID_LIMIT = 6.0
_CHUNK_PATTERNS = 512


@dataclass(frozen=True, eq=False)
class PatternChunk:
    """Response patterns that are processed together.

    Parameters
    ----------
    rows
        For each dimension, the ragged array (starts, response codes) of the patterns' responses.
    weights
        The number of examinees with each pattern.
    sites
        The sites of the last `compute_posteriors`, from which the next one starts.
    """

    rows: list[tuple[Ints, Ints]]
    weights: Floats
    sites: Floats

    @classmethod
    def from_rows(cls, rows: list[tuple[Ints, Ints]], weights: Floats) -> Self:
        """Build a chunk whose posteriors start from the prior.

        Parameters
        ----------
        rows, weights
            As in the class.

        Returns
        -------
        PatternChunk
            The chunk.
        """
        return cls(rows, weights, np.zeros((2, len(weights), len(rows))))

    def select_patterns(self, indices: Ints) -> PatternChunk:
        """Copy some of the patterns, with their sites.

        Parameters
        ----------
        indices
            The indices of the patterns.

        Returns
        -------
        PatternChunk
            A new chunk.
        """
        rows = [take_ragged_rows(*dimension_rows, indices) for dimension_rows in self.rows]
        return PatternChunk(rows, self.weights[indices], self.sites.take(indices, axis=1))

    def compute_posteriors(
        self, log_probabilities: Sequence[Floats], nodes: Floats, correlations: Floats
    ) -> JointPosteriors:
        """Compute the posterior of each pattern.

        Parameters
        ----------
        log_probabilities
            For each dimension, the log-probability of each response code, shape (codes, nodes).
        nodes
            Evenly spaced standardized abilities.
        correlations
            The correlation matrix of the abilities.

        Returns
        -------
        JointPosteriors
            The posteriors.
        """
        return propagate_expectations(
            self.compute_log_likelihoods(log_probabilities), nodes, correlations, self.sites
        )

    def compute_log_likelihoods(self, log_probabilities: Sequence[Floats]) -> Floats:
        """Compute the log-likelihood of each pattern's responses on each dimension.

        Parameters
        ----------
        log_probabilities
            As in `compute_posteriors`.

        Returns
        -------
        numpy.ndarray
            Shape (dimensions, patterns, nodes).
        """
        return np.stack(
            [sum_rows(*rows, table) for rows, table in zip(self.rows, log_probabilities, strict=True)]
        )

    def compute_code_counts(self, marginals: Floats, log_probabilities: Sequence[Floats]) -> list[Floats]:
        """Compute the expected count of each response code at each node.

        Parameters
        ----------
        marginals
            As in `JointPosteriors`.
        log_probabilities
            As in `compute_posteriors`. Only the shapes are used.

        Returns
        -------
        list
            The counts of each dimension, shaped as ``log_probabilities``.
        """
        return [
            scatter_add_rows(*rows, probabilities * self.weights[:, None], len(table))
            for rows, probabilities, table in zip(self.rows, marginals, log_probabilities, strict=True)
        ]


def compress_patterns(responses: Sequence[Responses]) -> tuple[list[PatternChunk], Ints]:
    """Find the distinct response patterns.

    Parameters
    ----------
    responses
        For each dimension, the responses of the same examinees to its items.

    Returns
    -------
    chunks : list of PatternChunk
        The patterns.
    pattern_of_examinee : numpy.ndarray
        The index of each examinee's pattern in the concatenated chunks.
    """
    subpatterns = [find_distinct_ragged_rows(part.starts, part.answers)[1] for part in responses]
    examinees, pattern_of_examinee = find_distinct_rows(np.column_stack(subpatterns))
    weights = np.bincount(pattern_of_examinee).astype(float)
    chunks = []
    for first in range(0, len(examinees), _CHUNK_PATTERNS):
        selected = slice(first, first + _CHUNK_PATTERNS)
        rows = [take_ragged_rows(part.starts, part.answers, examinees[selected]) for part in responses]
        chunks.append(PatternChunk.from_rows(rows, weights[selected]))
    return chunks, pattern_of_examinee


def estimate_min_posterior_sd(
    items: Sequence[ItemSet],
    responses: Sequence[Responses],
    correlations: Floats,
    populations: Sequence[tuple[float, float]],
    limit: float = 4,
) -> float:
    """Estimate the smallest posterior SD of any standardized ability, which limits the node spacing.

    Parameters
    ----------
    items, responses
        The items of each dimension, and the responses to them.
    correlations
        The correlation matrix of the abilities.
    populations
        The mean and the SD of each ability, on the scale of ``items``.
    limit
        The largest standardized ability at which the precision is evaluated.

    Returns
    -------
    float
        The SD. It allows for the precision that each dimension gains from the others.
    """
    precisions = [
        sd**2
        * estimate_max_precision(item_set, [], int(part.answered.max()), mean - limit * sd, mean + limit * sd)
        for item_set, part, (mean, sd) in zip(items, responses, populations, strict=True)
    ]
    covariance = np.linalg.solve(np.eye(len(items)) + correlations * precisions, correlations)
    return float(np.sqrt(covariance.diagonal().min()))


def build_nodes(limit: float, max_spacing: float) -> Floats:
    """Build evenly spaced nodes from ``-limit`` to ``limit``.

    Parameters
    ----------
    limit
        The largest node.
    max_spacing
        The largest distance between adjacent nodes.

    Returns
    -------
    numpy.ndarray
        The nodes.
    """
    return np.linspace(-limit, limit, int(2 * limit / max_spacing) + 2)

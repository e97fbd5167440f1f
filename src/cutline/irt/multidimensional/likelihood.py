"""The marginal log-posterior of the multidimensional model, and its gradient.

At a fixed point of expectation propagation, the log-likelihood is stationary in the sites. Its gradient with
respect to the item parameters is therefore Fisher's identity under the tilted distributions, which each
`ItemModel` evaluates from expected counts as in one dimension.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.estimation.empty_categories import build_pseudo_responses
from cutline.irt.estimation.likelihood import LikelihoodEvaluation
from cutline.irt.models.base import ItemDerivatives
from cutline.irt.multidimensional.parameters import JointParameterMap
from cutline.irt.multidimensional.patterns import (
    INITIAL_GRID_LIMIT,
    PatternChunk,
    build_nodes,
    compress_patterns,
    estimate_min_posterior_sd,
)
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.lbfgs import ObjectivePoint, Scaling
from cutline.numerics.parallel import map_threaded

_SPACING_IN_SDS, _MAX_SPACING_IN_SDS = 1.0, 1.15
_MAX_GRID_LIMIT, _GRID_LIMIT_STEP = 12.0, 1.5
_MAX_EDGE_COUNT = 1e-3
"""The grid is widened while the expected number of examinees at its end nodes exceeds this."""


class _Expectations(NamedTuple):
    """The sums of an E-step. ``code_counts`` stacks the response codes of all dimensions."""

    log_likelihood: float
    code_counts: Floats
    correlation_gradient: Floats
    edge_count: float


class JointLikelihood:
    """The compressed responses of one data set, with the grid on which they are integrated.

    Parameters
    ----------
    responses
        For each dimension, the responses of the same examinees to its items.
    parameters
        The layout and priors of the free parameters.

    Attributes
    ----------
    chunks, pseudo_chunks
        The response patterns, and the pseudo-responses of empty categories.
    nodes
        The current standardized abilities, which all dimensions share.
    evaluation_count
        The number of evaluations so far.
    """

    def __init__(self, responses: Sequence[Responses], parameters: JointParameterMap) -> None:
        self.responses = responses
        self.parameters = parameters
        self.chunks = compress_patterns(responses)[0]
        self.pseudo_chunks = _build_pseudo_chunks(responses)
        self.nodes = build_nodes(INITIAL_GRID_LIMIT, 1)
        self.evaluation_count = 0
        self._edge_count = 0.0
        self._sample_sizes = np.array([np.count_nonzero(part.answered) for part in responses])

    def widen_grid(self) -> bool:
        """Extend the nodes if the last evaluation put posterior mass on their ends.

        Returns
        -------
        bool
            Whether the nodes changed.
        """
        if self._edge_count <= _MAX_EDGE_COUNT or self.nodes[-1] >= _MAX_GRID_LIMIT:
            return False
        self.nodes = build_nodes(self.nodes[-1] + _GRID_LIMIT_STEP, self.nodes[1] - self.nodes[0])
        return True

    def _refine_grid(self, x: Floats) -> None:
        """Add nodes until they resolve the narrowest posterior at ``x``."""
        items = [parameters.unpack_vector(part).items for parameters, part in self.parameters.split_vector(x)]
        correlations = self.parameters.compute_correlations(x)
        sd = estimate_min_posterior_sd(items, self.responses, correlations, [(0, 1)] * len(items))
        if self.nodes[1] - self.nodes[0] > _MAX_SPACING_IN_SDS * sd:
            self.nodes = build_nodes(self.nodes[-1], _SPACING_IN_SDS * sd)

    def differentiate_items(self, x: Floats, nodes: Floats) -> list[ItemDerivatives]:
        """Evaluate the items of each dimension.

        Parameters
        ----------
        x
            The free parameters.
        nodes
            Standardized abilities.

        Returns
        -------
        list of ItemDerivatives
            The curves and derivatives at ``nodes``.
        """
        return [
            parameters.model.differentiate_items(parameters.unpack_vector(part).items, nodes)
            for parameters, part in self.parameters.split_vector(x)
        ]

    def evaluate_objective(self, x: Floats) -> ObjectivePoint:
        """Evaluate the log-posterior.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        ObjectivePoint
            The value and the gradient. The items are preconditioned as in one dimension.
        """
        self._refine_grid(x)  # On a coarse grid, the error of integration would reward high correlations.
        derivatives = self.differentiate_items(x, self.nodes)
        log_probabilities = [dimension.curves.log_probabilities for dimension in derivatives]
        compute_chunk = partial(
            _compute_expectations, log_probabilities, self.nodes, self.parameters.compute_correlations(x)
        )
        terms = map_threaded(compute_chunk, self.chunks + self.pseudo_chunks)
        sums = _Expectations(*map(sum, zip(*terms, strict=True)))  # type: ignore[arg-type]
        self.evaluation_count += 1
        self._edge_count = sums.edge_count

        code_counts = np.split(sums.code_counts, np.cumsum([len(table) for table in log_probabilities[:-1]]))
        points = []
        for (parameters, part), dimension, counts in zip(
            self.parameters.split_vector(x), derivatives, code_counts, strict=True
        ):
            evaluation = LikelihoodEvaluation(
                log_likelihood=0.0,
                gradient=parameters.layout.to_vector(dimension.compute_gradient(counts)),
                item_information=dimension.compute_information(counts),
                variance_information=np.empty(0),
                edge_count=0.0,
            )
            points.append(parameters.build_objective_point(part, evaluation))
        factor_gradient = self.parameters.compute_factor_gradient(x, sums.correlation_gradient)
        return ObjectivePoint(
            x,
            sums.log_likelihood + sum(point.value for point in points),
            np.concatenate([*(point.gradient for point in points), factor_gradient]),
            partial(self._build_scaling, points),
        )

    def compute_log_prior(self, x: Floats) -> float:
        """Evaluate the part of the objective that is not the likelihood of the examinees.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        float
            The log-density of the priors, plus the log-likelihood of the pseudo-responses.
        """
        log_prior = sum(
            item_map.compute_log_prior(part).value for item_map, part in self.parameters.split_vector(x)
        )
        tables = [dimension.curves.log_probabilities for dimension in self.differentiate_items(x, self.nodes)]
        correlations = self.parameters.compute_correlations(x)
        for chunk in self.pseudo_chunks:
            log_prior += _compute_expectations(tables, self.nodes, correlations, chunk).log_likelihood
        return log_prior

    def _build_scaling(self, points: Sequence[ObjectivePoint], free_mask: Bools) -> Scaling:
        """Combine the preconditioners of the dimensions. An examinee's information on an angle is near 1."""
        slices = self.parameters.slices
        scalings = [point.scaling(free_mask[part]) for point, part in zip(points, slices, strict=True)]

        def apply_inverse(vector: Floats) -> Floats:
            item_parts = [scaling(vector[part]) for scaling, part in zip(scalings, slices, strict=True)]
            factor_part = self.parameters.get_factor(vector) / self._sample_sizes[:, None]
            return np.concatenate([*item_parts, factor_part.ravel()])

        return apply_inverse


def _compute_expectations(
    log_probabilities: Sequence[Floats], nodes: Floats, correlations: Floats, chunk: PatternChunk
) -> _Expectations:
    """Run the E-step on one chunk."""
    posteriors = chunk.compute_posteriors(log_probabilities, nodes, correlations)
    weights = chunk.weights
    return _Expectations(
        log_likelihood=float(weights @ posteriors.log_likelihoods),
        code_counts=np.concatenate(chunk.compute_code_counts(posteriors.marginals, log_probabilities)),
        correlation_gradient=np.tensordot(weights, posteriors.compute_correlation_gradients(), 1),
        edge_count=float((weights @ posteriors.marginals[:, :, [0, -1]]).sum()) / len(correlations),
    )


def _build_pseudo_chunks(responses: Sequence[Responses]) -> list[PatternChunk]:
    """Return one chunk for each dimension that has empty categories."""
    chunks = []
    for dimension, part in enumerate(responses):
        pseudo_responses = build_pseudo_responses(part, None)
        if pseudo_responses is None or pseudo_responses.weights is None:
            continue
        starts, codes = pseudo_responses.starts, pseudo_responses.answers
        rows: list[tuple[Ints, Ints]] = [(np.zeros_like(starts), codes[:0])] * len(responses)
        rows[dimension] = (starts, codes)
        chunks.append(PatternChunk.from_rows(rows, pseudo_responses.weights))
    return chunks

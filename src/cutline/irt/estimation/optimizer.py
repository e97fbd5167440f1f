"""Maximization of the marginal log-posterior by preconditioned L-BFGS, with adaptive quadrature.

The preconditioner is the complete-data information, so the first step approximates an EM step (see
`cutline.numerics.lbfgs`). After each stage the ability grid is refined to suit the current parameters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from cutline.data.responses import Responses
from cutline.data.sampling_weights import compute_design_effect
from cutline.irt.estimation.empty_categories import build_pseudo_responses
from cutline.irt.estimation.estimate import CovarianceBlock, MarginalEstimate
from cutline.irt.estimation.likelihood import (
    LikelihoodEvaluation,
    ModelParameters,
    PosteriorExpectations,
    QuadratureGrid,
    evaluate_likelihood,
)
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.estimation.pattern_index import PatternIndex, build_pattern_indexes
from cutline.irt.quadrature import estimate_max_precision
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.convergence import Convergence
from cutline.numerics.lbfgs import BoundedLbfgs, ObjectivePoint
from cutline.numerics.parallel import map_threaded

TOLERANCE = 1e-9
"""The predicted improvement of the log-posterior at which a fit has converged."""
COARSE_TOLERANCE = 10.0
"""The tolerance of the first stage of a fit, after which the grid is first refined."""
_STALLED_TOLERANCE = 1e-4
"""The tolerance if the line search fails. Quadrature error can mask improvements smaller than this."""
_INITIAL_GRID_LIMIT, _MAX_GRID_LIMIT, _GRID_LIMIT_STEP = 6, 12, 1.5
_INITIAL_NODE_COUNT = 16
_MAX_EDGE_COUNT = 1e-3
"""The grid is widened while the expected number of examinees at its end nodes exceeds this."""


class LikelihoodOptimizer:
    """The compressed responses of one data set, and the state of the maximization on them.

    Parameters
    ----------
    responses
        The scored responses. If they have groups, each group needs an examinee with a response.
    testlets
        The item indices of each testlet that has a testlet effect.
    max_evaluations
        The limit on `evaluation_count`.
    is_anchor
        The items that have known parameters, if any.

    Attributes
    ----------
    pattern_indexes
        The chunks of examinees that have responses, followed by the pseudo-responses of empty categories.
    group_of_chunk
        The group index of each chunk. The pseudo-responses belong to the first group.
    is_weighted, design_effect
        Whether the responses have sampling weights, and their `compute_design_effect`.
    grid
        The current nodes of theta, on the standard scale.
    evaluation_count
        The number of likelihood evaluations so far, over all calls.
    last_evaluation
        The result of the most recent one, on the scale of its parameter vector.
    group_evaluations
        Its term for each group, on that group's standard scale.
    """

    def __init__(
        self,
        responses: Responses,
        testlets: Sequence[Ints],
        max_evaluations: int,
        is_anchor: Bools | None = None,
    ) -> None:
        self.pattern_indexes: list[PatternIndex] = []
        self.group_of_chunk: list[int] = []
        for group, group_responses in enumerate(_split_groups(responses)):
            indexes = [index for index in build_pattern_indexes(group_responses, testlets) if index.parts]
            self.pattern_indexes += indexes
            self.group_of_chunk += [group] * len(indexes)
        self._pseudo_indexes = []
        if (pseudo_responses := build_pseudo_responses(responses, is_anchor)) is not None:
            # They act as a prior, so their weights are not squared in a sandwich covariance.
            self._pseudo_indexes = [
                replace(index, squared_weights=index.weights)
                for index in build_pattern_indexes(pseudo_responses, testlets)
            ]
        self.pattern_indexes += self._pseudo_indexes
        self.group_of_chunk += [0] * len(self._pseudo_indexes)
        self.is_weighted = responses.weights is not None
        self.design_effect = compute_design_effect(responses)
        self.testlets = testlets
        self.max_evaluations = max_evaluations
        self.evaluation_count = 0
        self.last_evaluation: LikelihoodEvaluation
        self.group_evaluations: list[LikelihoodEvaluation]
        self._max_items = int(responses.answered.max())
        self.reset_grid()

    @property
    def is_exhausted(self) -> bool:
        """Whether the evaluation limit has been reached."""
        return self.evaluation_count >= self.max_evaluations

    def reset_grid(self) -> None:
        """Return to the coarsest grid. Refinement only adds nodes, so call this after reducing slopes."""
        self.grid = QuadratureGrid.build_uniform(_INITIAL_GRID_LIMIT, _INITIAL_NODE_COUNT)

    def evaluate_objective(self, parameters: ParameterMap, x: Floats) -> ObjectivePoint:
        """Evaluate the log-posterior on the current grid, and update `last_evaluation`.

        Parameters
        ----------
        parameters
            The layout and priors of ``x``.
        x
            The free parameters.

        Returns
        -------
        ObjectivePoint
            The value, gradient and preconditioner at ``x``.
        """
        group_values = parameters.unpack_groups(x)

        def evaluate_chunk(chunk: int) -> LikelihoodEvaluation:
            values = group_values[self.group_of_chunk[chunk]]
            return evaluate_likelihood(self.pattern_indexes[chunk], values, self.grid)

        evaluations = list(map_threaded(evaluate_chunk, range(len(self.pattern_indexes))))
        self.group_evaluations = [
            reduce(add, self.select_group_chunks(evaluations, group)) for group in range(len(group_values))
        ]
        self.evaluation_count += 1
        self.last_evaluation, point = parameters.combine_groups(x, self.group_evaluations)
        return point

    def select_group_chunks[Chunk](self, chunks: Sequence[Chunk], group: int) -> list[Chunk]:
        """Select the values that belong to one group.

        Parameters
        ----------
        chunks
            One value for each element of `pattern_indexes`.
        group
            The group index.

        Returns
        -------
        list
            The values of that group's chunks.
        """
        return [chunk for chunk, index in zip(chunks, self.group_of_chunk, strict=True) if index == group]

    def list_chunks(self, parameters: ParameterMap, x: Floats) -> list[tuple[PatternIndex, QuadratureGrid]]:
        """Pair each chunk with its group's grid on the scale of ``parameters.unpack_vector(x)``.

        Parameters
        ----------
        parameters
            The layout of ``x``.
        x
            The free parameters.

        Returns
        -------
        list of tuple
            The patterns and the grid of each chunk.
        """
        grids = [
            replace(self.grid, abilities=mean + sd * self.grid.abilities)
            for mean, sd in parameters.get_distributions(x)
        ]
        chunks = zip(self.pattern_indexes, self.group_of_chunk, strict=True)
        return [(pattern_index, grids[group]) for pattern_index, group in chunks]

    def build_solver(self, parameters: ParameterMap, x: Floats) -> BoundedLbfgs:
        """Create an L-BFGS solver that may use the remaining evaluations.

        Parameters
        ----------
        parameters
            The layout and bounds of ``x``.
        x
            The starting values, which determine the sign constraints of the slopes.

        Returns
        -------
        BoundedLbfgs
            A solver with empty memory.
        """
        return BoundedLbfgs(*parameters.compute_bounds(x), self.max_evaluations - self.evaluation_count)

    def maximize(
        self, parameters: ParameterMap, x: Floats, tolerances: Sequence[float]
    ) -> tuple[ObjectivePoint, BoundedLbfgs]:
        """Maximize the log-posterior to each tolerance in turn, refining the grid after each.

        Parameters
        ----------
        parameters
            The layout, bounds and priors of ``x``.
        x
            The starting values. They are clipped to the bounds.
        tolerances
            Decreasing limits on the predicted improvement of the log-posterior.

        Returns
        -------
        point : ObjectivePoint
            The final iterate.
        solver : BoundedLbfgs
            The solver, which can be resumed from ``point``.
        """
        objective = partial(self.evaluate_objective, parameters)
        solver = self.build_solver(parameters, x)
        self._refine_grid(parameters, x, widen=False)
        point = objective(np.clip(x, solver.lower, solver.upper))
        for tolerance in tolerances:
            point = solver.maximize(objective, point, tolerance)
            while self._refine_grid(parameters, point.x, widen=self._is_grid_too_narrow()):
                point = solver.maximize(objective, objective(point.x), tolerance)
        return point, solver

    def build_estimate(
        self,
        parameters: ParameterMap,
        point: ObjectivePoint,
        solver: BoundedLbfgs,
        covariances: list[CovarianceBlock],
    ) -> MarginalEstimate:
        """Record the result of a maximization.

        Parameters
        ----------
        parameters
            The layout and priors of ``point.x``.
        point
            The final iterate.
        solver
            The solver that reached it.
        covariances
            The covariance blocks at ``point``.

        Returns
        -------
        MarginalEstimate
            The estimate, with no reversed items.
        """
        log_prior = parameters.compute_log_prior(point.x).value
        for pattern_index in self._pseudo_indexes:
            values = parameters.unpack_groups(point.x)[0]
            log_prior += PosteriorExpectations(pattern_index, values, self.grid).log_likelihood
        tolerance = compute_tolerance(len(covariances))
        threshold = tolerance if self.is_exhausted else _STALLED_TOLERANCE
        convergence = Convergence(
            converged=bool(solver.predicted_improvement <= threshold),
            iterations=self.evaluation_count,
            criterion="rise in log-likelihood that a further step promises",
            remaining=solver.predicted_improvement,
            tolerance=tolerance,
        )
        return MarginalEstimate(
            parameters=parameters,
            x=point.x,
            log_likelihood=point.value - log_prior,
            log_prior=log_prior,
            at_bound=~solver.compute_free_mask(point) & ~parameters.is_fixed,
            covariances=covariances,
            is_reversed=np.zeros(len(parameters.slope_indices), bool),
            convergence=convergence,
            node_count=len(self.grid.abilities),
        )

    def _is_grid_too_narrow(self) -> bool:
        """Test whether the last evaluation put posterior mass on the end nodes of a grid that can widen."""
        return self.last_evaluation.edge_count > _MAX_EDGE_COUNT and self.grid.abilities[-1] < _MAX_GRID_LIMIT

    def _refine_grid(self, parameters: ParameterMap, x: Floats, *, widen: bool) -> bool:
        """Limit the node spacing to 1.2 SDs of the narrowest posterior. Return whether the grid changed."""
        limit = self.grid.abilities[-1] + (_GRID_LIMIT_STEP if widen else 0)
        precision = 1 + max(map(self._estimate_precision, parameters.unpack_groups(x)))
        node_count = int(2 * limit * np.sqrt(precision) / 1.2) + 2
        if not widen and node_count <= len(self.grid.abilities):
            return False
        self.grid = QuadratureGrid.build_uniform(limit, node_count)
        return True

    def _estimate_precision(self, values: ModelParameters) -> float:
        """Return the largest curvature of a log-likelihood on one group's standard scale."""
        testlets = list(zip(self.testlets, values.variances, strict=True))
        return estimate_max_precision(values.items, testlets, self._max_items, -4, 4)


def _split_groups(responses: Responses) -> Iterator[Responses]:
    """Yield the responses of each group, or all of them if there are no groups."""
    if responses.groups is None:
        yield responses
        return
    ungrouped = replace(responses, groups=None)
    for group in range(len(responses.groups.categories)):
        yield ungrouped.select_examinees(np.flatnonzero(responses.groups.codes == group))


def compute_tolerance(block_count: int) -> float:
    """Scale the convergence tolerance to the size of the problem.

    Parameters
    ----------
    block_count
        The number of covariance blocks.

    Returns
    -------
    float
        The limit on the predicted improvement of the log-posterior.
    """
    return TOLERANCE * block_count**2

"""A first-improvement local search for the preorder with the lowest criterion.

The search starts at the saturated model. It evaluates the neighbors with an additional prerequisite, the
least violated first, and then the looser neighbors, and moves to the first with a lower criterion. It ends
when no neighbor is better, which need not be the global optimum.
"""

from dataclasses import dataclass, field

import numpy as np

from cutline.cdm.estimation.optimizer import MAX_ITERATIONS, DiagnosisEstimate, DiagnosisEstimator
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.discovery.criteria import compute_penalty, count_free_parameters
from cutline.discovery.partial_orders import (
    EMPTY_ORDER,
    Preorder,
    find_tie_representatives,
    iterate_looser_orders,
    iterate_tighter_orders,
    list_permitted_profiles,
)

SCREENING_TOLERANCE = 2e-3
REFINEMENT_TOLERANCE = 1e-4
REFINEMENT_MARGIN = 15.0
"""A screening fit whose criterion exceeds the best by more than this is not refined."""
START_UNIFORM_MASS = 0.02
"""The probability mass divided among all of a candidate's profiles in its starting point."""
MIN_START_TESTLET_SD = 0.05
"""An SD of 0 is a stationary point, so no fit starts there."""
MAX_CACHED_STRUCTURES = 500


@dataclass(frozen=True, eq=False)
class ScoredOrder:
    """A candidate preorder with its fit."""

    order: Preorder
    """The prerequisites and ties."""
    structure: ModelStructure
    """The model over the profiles that ``order`` permits."""
    estimate: DiagnosisEstimate
    """The fit of ``structure``."""
    parameter_count: int
    """The result of `count_free_parameters`."""
    criterion: float
    """-2 log-likelihood plus the penalty."""


@dataclass(frozen=True, eq=False)
class LocalSearch:
    """The search procedure for the data and for every resample."""

    saturated: ModelStructure
    """The model that permits every profile."""
    start: DiagnosisParameters
    """The estimate of ``saturated`` on ``patterns``."""
    patterns: ResponsePatterns
    """The observed sample."""
    criterion: str
    """One of `CRITERIA`."""
    max_iterations: int = MAX_ITERATIONS
    """The maximum number of E-steps in each stage of a candidate's fit."""
    _structures: dict[Preorder, ModelStructure] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        """Omit the cache of structures when the search is sent to a worker process."""
        return self.__dict__ | {"_structures": {}}

    def search_orders(self, patterns: ResponsePatterns) -> list[ScoredOrder]:
        """Run the search on one sample.

        Parameters
        ----------
        patterns
            The observed sample or a resample.

        Returns
        -------
        list of ScoredOrder
            The selected preorder, then every other one that was fitted, by ascending criterion.
        """
        best = saturated_fit = self.fit_order(EMPTY_ORDER, self.start, patterns)
        visited = {EMPTY_ORDER: saturated_fit}
        while True:
            for order in self._list_neighbors(best, visited):
                if order in visited:
                    continue
                start = build_start(self.get_structure(order), best, saturated_fit)
                scored = self.fit_order(order, start, patterns, best.criterion + REFINEMENT_MARGIN)
                visited[order] = scored
                # Removing only profiles that are equivalent to permitted ones is no evidence of an edge.
                is_vacuous = order > best.order and scored.parameter_count == best.parameter_count
                if scored.criterion < best.criterion and not is_vacuous:
                    best = scored
                    break
            else:
                del visited[best.order]
                return [best, *sorted(visited.values(), key=lambda scored: scored.criterion)]

    def fit_order(
        self,
        order: Preorder,
        start: DiagnosisParameters,
        patterns: ResponsePatterns,
        refinement_threshold: float = np.inf,
        tolerance: float = REFINEMENT_TOLERANCE,
    ) -> ScoredOrder:
        """Fit one preorder to `SCREENING_TOLERANCE` and then, if it is competitive, to ``tolerance``.

        Parameters
        ----------
        order
            The candidate.
        start
            The starting point, in the structure of ``order``.
        patterns
            The sample.
        refinement_threshold
            The criterion above which the screening fit is final.
        tolerance
            The convergence tolerance of the refined fit.

        Returns
        -------
        ScoredOrder
            The last fit, with its criterion.
        """
        structure = self.get_structure(order)
        estimator = DiagnosisEstimator(structure, patterns)
        for stage_tolerance in (SCREENING_TOLERANCE, tolerance):
            estimate = estimator.maximize(start, stage_tolerance, self.max_iterations)
            start = estimate.parameters
            penalty = compute_penalty(self.criterion, structure, estimate.parameters, patterns)
            criterion = penalty - 2 * estimate.log_likelihood
            if criterion > refinement_threshold:
                break
        return ScoredOrder(order, structure, estimate, count_free_parameters(structure), criterion)

    def get_structure(self, order: Preorder) -> ModelStructure:
        """Return the model of a preorder, building and caching it if necessary.

        Parameters
        ----------
        order
            The candidate.

        Returns
        -------
        ModelStructure
            The model over the permitted profiles, in which tied attributes have one common effect.
        """
        if order not in self._structures:
            if len(self._structures) >= MAX_CACHED_STRUCTURES:
                self._structures.clear()
            saturated, attribute_count = self.saturated, self.saturated.attribute_count
            representatives = find_tie_representatives(order, attribute_count)
            merged_q = saturated.q @ np.eye(attribute_count, dtype=bool)[representatives]
            profiles = list_permitted_profiles(order, attribute_count)
            self._structures[order] = ModelStructure.from_q_matrix(
                merged_q,
                profiles,
                saturated.item_models,
                saturated.monotone,
                testlet_names=saturated.testlet_names,
                steps=saturated.steps,
            )
        return self._structures[order]

    def _list_neighbors(self, current: ScoredOrder, visited: dict[Preorder, ScoredOrder]) -> list[Preorder]:
        """List the unvisited tighter neighbors, the least violated first, then all looser neighbors."""
        attribute_count = self.saturated.attribute_count
        proportions = np.zeros(1 << attribute_count)
        proportions[current.structure.profiles] = current.estimate.parameters.proportions
        permitted_mass = {
            order: proportions[list_permitted_profiles(order, attribute_count)].sum()
            for order in dict.fromkeys(iterate_tighter_orders(current.order, attribute_count))
            if order not in visited
        }
        tighter_orders = sorted(permitted_mass, key=lambda order: -permitted_mass[order])
        return [*tighter_orders, *iterate_looser_orders(current.order, attribute_count)]


def build_start(target: ModelStructure, neighbor: ScoredOrder, saturated: ScoredOrder) -> DiagnosisParameters:
    """Start from a neighbor's estimate, with the saturated probabilities for the profiles that it forbids.

    Parameters
    ----------
    target
        The model to be fitted.
    neighbor
        The fit of a similar order.
    saturated
        The fit of the empty order.

    Returns
    -------
    DiagnosisParameters
        A starting point of ``target``.
    """
    neighbor_profiles, neighbor_parameters = neighbor.structure.profiles, neighbor.estimate.parameters
    success = saturated.estimate.parameters.success[saturated.structure.cell_indices]
    success[:, neighbor_profiles] = neighbor_parameters.success[neighbor.structure.cell_indices]
    proportions = np.full(success.shape[1], START_UNIFORM_MASS / len(target.profiles))
    proportions[neighbor_profiles] += neighbor_parameters.proportions
    success, proportions = success[:, target.profiles], proportions[target.profiles]
    cell_means = target.sum_by_cell(success * proportions) / target.sum_by_cell(proportions)
    testlet_sds = np.maximum(neighbor_parameters.testlet_sds, MIN_START_TESTLET_SD)
    return DiagnosisParameters(cell_means.clip(0.01, 0.99), proportions / proportions.sum(), testlet_sds)

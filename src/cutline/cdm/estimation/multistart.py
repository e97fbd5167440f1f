"""Multistart maximization of a likelihood with many local optima, and the generation of starting points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from cutline.cdm.estimation.label_switching import orient_labels
from cutline.cdm.estimation.optimizer import MAX_ITERATIONS, TOLERANCE, DiagnosisEstimate, DiagnosisEstimator
from cutline.cdm.hierarchy.graph import MAX_FREE_PROPORTIONS
from cutline.cdm.links import LINKS, apply_inverse_link, apply_link
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.errors import require_count
from cutline.numerics.arrays import Ints
from cutline.numerics.counter_rng import MAX_SEED
from cutline.numerics.replication import ProgressCallback

AGREEMENT_TOLERANCE = 0.01
"""The log-likelihood difference below which two starts count as reaching the same optimum."""
MIN_IMPROVEMENT = 1e-5
"""A smaller improvement retains the earlier start, so that the seed does not select among equal optima."""
MIN_STARTS, DEFAULT_STARTS, MAX_STARTS = 3, 10, 100
MAX_REQUESTED_STARTS, MAX_REQUESTED_ITERATIONS = 1_000, 1_000_000
START_NOISE = 0.4
"""The half-width of the uniform noise added to each success probability of a dispersed start."""
MAX_SEARCH_COST = 30_000_000
"""The limit on starts times patterns times profiles in the default search, subject to `MIN_STARTS`,
or to one less for a higher-order model of more than 14 attributes."""


@dataclass(frozen=True)
class FitOptions:
    """The settings of a multistart search, for procedures that fit several models alike."""

    start_count: int | None = None
    """The number of generated starts; None for the adaptive default of `run_multistart`."""
    tolerance: float = TOLERANCE
    """The convergence tolerance of `DiagnosisEstimator.maximize`."""
    max_iterations: int = MAX_ITERATIONS
    """The maximum number of E-steps for each start."""


@dataclass(frozen=True, eq=False)
class MultistartResult:
    """The result of `run_multistart`."""

    best: DiagnosisEstimate
    """The selected estimate, with oriented labels."""
    log_likelihoods: tuple[float, ...]
    """The final log-likelihood of each start."""
    reversed_attributes: Ints
    """The attributes whose masters score lower than non-masters under every labeling the model permits."""

    @property
    def agreeing_start_count(self) -> int:
        """The number of starts that ended within `AGREEMENT_TOLERANCE` of the best estimate."""
        best = self.best.log_likelihood
        return sum(abs(value - best) < AGREEMENT_TOLERANCE for value in self.log_likelihoods)


def require_search_options(starts: int | None, seed: int, max_iterations: int) -> None:
    """Validate the options that every public function with a multistart search has.

    Parameters
    ----------
    starts, seed, max_iterations
        As for `diagnose`.

    Raises
    ------
    InputError
        If one is out of range.
    """
    require_count("starts", starts, 1, MAX_REQUESTED_STARTS, optional=True)
    require_count("seed", seed, 0, MAX_SEED)
    require_count("max_iterations", max_iterations, 1, MAX_REQUESTED_ITERATIONS)


def run_multistart(
    estimator: DiagnosisEstimator,
    rng: np.random.Generator,
    start_count: int | None = None,
    supplied_starts: Sequence[DiagnosisParameters] = (),
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    previous_estimates: MultistartResult | None = None,
    progress: ProgressCallback | None = None,
) -> MultistartResult:
    """Maximize from several starting points, and select the best estimate.

    An estimate with fewer reversed attributes is preferred, regardless of its log-likelihood.

    Parameters
    ----------
    estimator
        The model and data.
    rng
        The source of the generated starts.
    start_count
        The number of starts to generate, of which the first is deterministic. By default, the search
        continues beyond `DEFAULT_STARTS` while fewer than half agree, within `MAX_STARTS` and
        `MAX_SEARCH_COST`.
    supplied_starts
        Additional starting points, which are used first.
    tolerance, max_iterations
        As for `DiagnosisEstimator.maximize`.
    previous_estimates
        The result of an earlier search to continue.
    progress
        Called with the number of completed generated starts and their expected total.

    Returns
    -------
    MultistartResult
        The best estimate of this search and the earlier one.
    """
    structure, result = estimator.structure, previous_estimates
    if start_count is None:
        cost_per_start = len(estimator.patterns.counts) * len(structure.profiles)
        min_starts = MIN_STARTS if len(structure.profiles) <= MAX_FREE_PROPORTIONS else MIN_STARTS - 1
        max_starts = min(max(MAX_SEARCH_COST // cost_per_start, min_starts), MAX_STARTS)
    else:
        max_starts = start_count
    for index in range(-len(supplied_starts), max_starts):  # Negative indices are the supplied starts.
        expected_total = (
            max_starts if index >= DEFAULT_STARTS or start_count else min(max_starts, DEFAULT_STARTS)
        )
        on_iteration = partial(progress, max(index, 0), expected_total) if progress else None
        start = supplied_starts[index] if index < 0 else _generate_start(structure, rng, index, result)
        known_optimum = None
        if result and result.best.convergence.converged and not len(result.reversed_attributes):
            known_optimum = result.best
        estimate = estimator.maximize(start, tolerance, max_iterations, known_optimum, on_iteration)
        result = _record_estimate(result, estimate, structure)
        may_stop = start_count is None and index + 1 >= DEFAULT_STARTS
        if may_stop and 2 * result.agreeing_start_count >= len(result.log_likelihoods):
            break
    assert result is not None
    return result


def _record_estimate(
    result: MultistartResult | None, estimate: DiagnosisEstimate, structure: ModelStructure
) -> MultistartResult:
    """Return ``result`` with one more start, whose estimate becomes the best if it is preferable."""
    log_likelihoods = (*(result.log_likelihoods if result else ()), estimate.log_likelihood)
    is_higher = result is None or estimate.log_likelihood > result.best.log_likelihood + MIN_IMPROVEMENT
    if result is not None and not is_higher and not len(result.reversed_attributes):
        return replace(result, log_likelihoods=log_likelihoods)
    parameters, reversed_attributes = orient_labels(structure, estimate.parameters)
    if result is not None:
        added_reversals = len(reversed_attributes) - len(result.reversed_attributes)
        if added_reversals > 0 or (added_reversals == 0 and not is_higher):
            return replace(result, log_likelihoods=log_likelihoods)
    best = replace(estimate, parameters=_equalize_equivalent_profiles(structure, parameters))
    return MultistartResult(best, log_likelihoods, reversed_attributes)


def _equalize_equivalent_profiles(
    structure: ModelStructure, parameters: DiagnosisParameters
) -> DiagnosisParameters:
    """Divide the total proportion of each class of equivalent profiles equally among its members."""
    if structure.higher_order:  # The distribution determines the division.
        return parameters
    classes = structure.equivalence_classes
    proportions = np.bincount(classes, parameters.proportions)[classes] / np.bincount(classes)[classes]
    return replace(parameters, proportions=proportions)


def _generate_start(
    structure: ModelStructure, rng: np.random.Generator, index: int, result: MultistartResult | None
) -> DiagnosisParameters:
    """Generate start number ``index``.

    Start 0 is deterministic, and the rest alternate between no noise and `START_NOISE`. From
    `DEFAULT_STARTS` on, half are the midpoint of a dispersed start and the best estimate so far.
    """
    if index == 0:
        profile_count = len(structure.profiles)
        return DiagnosisParameters(structure.neutral_success, np.full(profile_count, 1 / profile_count))
    if result is None or index < DEFAULT_STARTS or index % 4 < 2:
        return _draw_random_start(structure, rng, 0 if index % 2 else START_NOISE)
    dispersed, best = _draw_random_start(structure, rng, START_NOISE), result.best.parameters
    return DiagnosisParameters(
        (dispersed.success + best.success) / 2, (dispersed.proportions + best.proportions) / 2
    )


def _draw_random_start(
    structure: ModelStructure, rng: np.random.Generator, noise: float
) -> DiagnosisParameters:
    """Draw success probabilities that increase with mastery, plus or minus ``noise``, and proportions."""
    item_count, profile_count = structure.cell_indices.shape
    mastery = structure.proportion_mastered
    low, high = rng.uniform([[0.05], [0.65]], [[0.35], [0.95]], (2, item_count))[:, structure.item_of_cell]
    success = low + (high - low) * mastery ** np.exp(rng.uniform(-0.7, 0.7, len(mastery)))
    success += rng.uniform(-noise, noise, len(mastery))
    return DiagnosisParameters(success.clip(0.03, 0.97), rng.dirichlet(np.ones(profile_count)))


def transfer_parameters(
    parameters: DiagnosisParameters, source: ModelStructure, target: ModelStructure, uniform_mass: float
) -> DiagnosisParameters:
    """Express a solution in a model with the same items and other permitted profiles.

    Parameters
    ----------
    parameters
        The solution of ``source``.
    source, target
        The two models.
    uniform_mass
        The probability mass to add, divided equally among the profiles of ``target``, before normalizing.

    Returns
    -------
    DiagnosisParameters
        Parameters of ``target``. A new cell takes the probability of the last source cell whose attributes
        it includes; an additive item retains its effects instead. Higher-order parameters are omitted.
    """
    source_cells, source_indices, target_indices = _match_structures(source, target)
    success = parameters.success[source_cells]
    for source_item, target_item in zip(source.items, target.items, strict=True):
        if target_item.is_additive:
            link = LINKS[target_item.model]
            effects = source_item.solve_effects(apply_link(link, parameters.success[source_item.cells]))
            success[target_item.cells] = apply_inverse_link(link, target_item.design_matrix @ effects)
    proportions = np.full(len(target.profiles), uniform_mass / len(target.profiles))
    proportions[target_indices] += parameters.proportions[source_indices]
    # An SD of 0 is a stationary point, as an empty profile is.
    testlet_sds = np.maximum(parameters.testlet_sds, uniform_mass)
    return DiagnosisParameters(success, proportions / proportions.sum(), testlet_sds)


@lru_cache(maxsize=2)  # A bootstrap transfers in both directions between two models.
def _match_structures(source: ModelStructure, target: ModelStructure) -> tuple[Ints, Ints, Ints]:
    """Return the source cell of each target cell, and the common profiles' indices in both models."""
    source_cells = []
    for source_item, target_item in zip(source.items, target.items, strict=True):
        is_subset = (
            target_item.attribute_patterns[:, None] & source_item.attribute_patterns
            == source_item.attribute_patterns
        )
        last_subsets = np.where(is_subset, np.arange(len(source_item.attribute_patterns)), 0).max(axis=1)
        source_cells.append(source_item.cells.start + last_subsets)
    _, source_indices, target_indices = np.intersect1d(
        source.profiles, target.profiles, assume_unique=True, return_indices=True
    )
    return np.concatenate(source_cells), source_indices, target_indices

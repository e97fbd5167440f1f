"""Undeclared testlets, whose local dependence can make a true hierarchy be rejected.

Dependence is detected in the saturated fit, in which a false hierarchy leaves no residuals. Each of the two
fits then proposes testlets, because the saturated fit partly absorbs a testlet whose items share an
attribute. The proposal that improves the saturated fit most is kept, and both models are fitted with it.
"""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pandas as pd

from cutline.cdm.estimation.multistart import FitOptions
from cutline.cdm.estimation.optimizer import DiagnosisEstimator
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.hierarchy.comparison import NestedModelFits, compare_nested_models
from cutline.cdm.hierarchy.problem import HierarchyProblem, build_saturated_model
from cutline.cdm.hierarchy.testlet_search import compute_pair_scores, find_item_sets
from cutline.cdm.simulation import simulate_patterns
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.numerics.arrays import Floats

DETECTION_LEVEL = 0.025
"""The corrected p-value at which one set of items establishes dependence."""
SIMULATION_COUNT = 40
"""The number of samples from the saturated fit that calibrate the sum of squares of all pairs' ``z``."""
CRITICAL_DEVIATION = 2.0
"""The number of their standard deviations by which that sum must be high to establish dependence."""
INCLUSION_LEVEL = 10.0
"""The corrected p-value of a proposed set. It is lenient: an omitted testlet is the costlier error."""
MAX_ROUNDS = 5
"""The number of times that a proposal is refitted and extended."""
SEARCH_TOLERANCE = 1e-4
MIN_REPORTED_SD = 0.2
"""A proposed testlet with a smaller fitted SD is not suggested, unless it has the largest."""
MARGIN_DEVIATIONS = 2.0
"""The allowance for dependence that the search misses, in standard deviations of the bootstrap's LR."""


@dataclass(frozen=True, eq=False)
class LocalDependence:
    """Testlets that improve the saturated fit and were not declared."""

    suggested_testlets: list[list[str]]
    """The items of each testlet that is new or extended."""
    pairs: pd.DataFrame
    """The pairs that they join, largest ``z`` first: ``item``, ``other``, and ``z`` in the saturated fit."""
    likelihood_ratio: float
    """The LR of the hierarchy when both models have these testlets."""


class _Proposal(NamedTuple):
    """A model with further testlets, and its estimate."""

    structure: ModelStructure
    parameters: DiagnosisParameters


def find_local_dependence(
    problem: HierarchyProblem, fits: NestedModelFits, rng: np.random.Generator, options: FitOptions
) -> LocalDependence | None:
    """Search for undeclared testlets, and repeat the comparison of both models with them.

    Parameters
    ----------
    problem, fits
        The two models, and their fits.
    rng, options
        The source of the starts, and the settings of each comparison.

    Returns
    -------
    LocalDependence or None
        None if there is no evidence of dependence, or every item is in a declared testlet.
    """
    if all(problem.saturated.testlet_names) or not _detect_dependence(problem, fits, rng):
        return None
    best_log_likelihood, dependence = -math.inf, None
    for structure, fit in ((problem.saturated, fits.saturated), (problem.hierarchical, fits.hierarchical)):
        proposal = _propose_testlets(problem, structure, fit.best.parameters)
        if proposal is None:
            continue
        saturated = build_saturated_model(structure, proposal.structure.testlet_names)
        hierarchical = saturated.with_profiles(problem.hierarchical.profiles)
        refits = compare_nested_models(
            saturated,
            hierarchical,
            problem.dataset.patterns,
            rng,
            options,
            extra_start=proposal.parameters,
            include_wald=False,
        )
        if refits.saturated.best.log_likelihood > best_log_likelihood:
            best_log_likelihood = refits.saturated.best.log_likelihood
            dependence = _describe_testlets(problem, fits, saturated, refits)
    return dependence


def discount_likelihood_ratio(
    original: float, dependence: LocalDependence, draws: Floats, has_declared_testlets: bool
) -> float:
    """Compute the part of LR that local dependence cannot explain.

    Parameters
    ----------
    original
        LR without the suggested testlets.
    dependence
        The result of `find_local_dependence`.
    draws
        The LR of each bootstrap draw.
    has_declared_testlets
        Whether the user declared testlets. No allowance is then made for dependence that the search misses,
        so that declaring them leads to a decision.

    Returns
    -------
    float
        The smaller of LR without and with the suggested testlets, less the allowance, and at least 0.
    """
    allowance = 0 if has_declared_testlets else MARGIN_DEVIATIONS * float(draws.std())
    return max(min(original, dependence.likelihood_ratio) - allowance, 0)


def _detect_dependence(problem: HierarchyProblem, fits: NestedModelFits, rng: np.random.Generator) -> bool:
    """Return whether one set of items, or all pairs together, depart from the saturated fit."""
    structure, parameters, patterns = (
        problem.saturated,
        fits.saturated.best.parameters,
        problem.dataset.patterns,
    )
    if find_item_sets(structure, parameters, patterns, DETECTION_LEVEL):
        return True
    is_standalone = structure.testlet_of_item < 0

    def sum_squares(estimate: DiagnosisParameters, sample: ResponsePatterns) -> float:
        """Sum the squared ``z`` of each stand-alone item with every other item."""
        scores, variances = compute_pair_scores(structure, estimate, sample)
        return float((scores**2 / (variances + 1e-300))[is_standalone].sum())

    simulated = []
    for _ in range(SIMULATION_COUNT):
        sample = simulate_patterns(structure, parameters, patterns, rng)
        estimate = DiagnosisEstimator(structure, sample).maximize(parameters, SEARCH_TOLERANCE).parameters
        simulated.append(sum_squares(estimate, sample))
    return bool(
        sum_squares(parameters, patterns)
        > np.mean(simulated) + CRITICAL_DEVIATION * np.std(simulated, ddof=1)
    )


def _propose_testlets(
    problem: HierarchyProblem, structure: ModelStructure, parameters: DiagnosisParameters
) -> _Proposal | None:
    """Add the testlets that a fit's residuals suggest, and refit, until they suggest no more."""
    patterns, declared_names = problem.dataset.patterns, structure.testlet_names
    proposal = None
    new_names = (name for number in count() if (name := str(number)) not in declared_names)
    for _ in range(MAX_ROUNDS):
        item_sets = find_item_sets(structure, parameters, patterns, INCLUSION_LEVEL)
        if not item_sets:
            break
        names = np.array(structure.testlet_names, object)
        for items in item_sets:
            names[items] = next(new_names)
        structure = replace(structure, testlet_names=tuple(names))
        start = DiagnosisParameters(parameters.success, parameters.proportions)
        parameters = DiagnosisEstimator(structure, patterns).maximize(start, SEARCH_TOLERANCE).parameters
        proposal = _Proposal(structure, parameters)
    return proposal


def _describe_testlets(
    problem: HierarchyProblem, fits: NestedModelFits, extended: ModelStructure, refits: NestedModelFits
) -> LocalDependence:
    """List the testlets and pairs that ``extended`` adds to the saturated model."""
    saturated, q = problem.saturated, problem.dataset.q
    step_names, item_names = np.array(q.step_names, object), np.array(q.items, object)
    scores, variances = compute_pair_scores(
        saturated, fits.saturated.best.parameters, problem.dataset.patterns
    )
    testlets = extended.testlet_of_item
    first, second = np.nonzero(np.triu((testlets[:, None] == testlets) & (testlets >= 0) & (variances > 0)))
    sds = refits.saturated.best.parameters.testlet_sds[testlets[first]]
    is_reported = sds >= min(MIN_REPORTED_SD, sds.max())
    first, second = first[is_reported], second[is_reported]
    z = scores[first, second] / np.sqrt(variances[first, second])
    pairs = pd.DataFrame({"item": step_names[first], "other": step_names[second], "z": z})
    item_testlets = testlets[q.steps.starts[:-1]]
    suggested = [item_names[item_testlets == index].tolist() for index in np.unique(testlets[first])]
    return LocalDependence(
        suggested, pairs.sort_values("z", ascending=False, ignore_index=True), refits.likelihood_ratio
    )

"""A search of a fit's residuals for sets of items that behave as testlets.

With ``r`` an item's residual given the profile, the score for a covariance of two items is

    U = sum over examinees of the posterior mean of r_j r_k,

and the score for the variance of a testlet is the sum of ``U`` over its pairs. A set of items thus has
``z = sum U / sqrt(sum Var U)``. Its p-value has Bonferroni's correction for every set that could have been
selected, where each size ``s`` has the share ``1 / (s (s - 1))`` of the level. Sets are grown greedily from
every item. A testlet of the model is one *unit*, and so is a stand-alone item with all its steps.
"""

import math

import numpy as np
from scipy.special import gammaln, log_ndtr

from cutline.cdm.estimation.extended_derivatives import EffectPosterior, compute_profile_gradients
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.posterior_blocks import MAX_BLOCK_ELEMENTS, iterate_posterior_blocks
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import MAX_TESTLET_LENGTH, MISSING
from cutline.numerics.arrays import Bools, Floats, Ints

MAX_SEED_COUNT = 64
"""The number of units from which sets are grown: those with the largest ``z`` of a pair."""


def find_item_sets(
    structure: ModelStructure,
    parameters: DiagnosisParameters,
    patterns: ResponsePatterns,
    level: float,
) -> list[Ints]:
    """Find disjoint sets of items whose residuals covary.

    Parameters
    ----------
    structure, parameters
        The model and its estimate.
    patterns
        The response patterns to which it was fitted.
    level
        The largest corrected p-value of a set. It may exceed 1.

    Returns
    -------
    list of numpy.ndarray
        Item indices, the most significant set first. Each may include one whole testlet of ``structure``.
    """
    unit_of_item = _assign_units(structure)
    membership = (unit_of_item == np.arange(unit_of_item.max() + 1)[:, None]).astype(float)
    scores, variances = (
        membership @ matrix @ membership.T for matrix in compute_pair_scores(structure, parameters, patterns)
    )
    lengths, is_testlet = membership.sum(axis=1), np.arange(len(membership)) < len(structure.testlets)
    is_available, item_sets = np.ones(len(membership), bool), list[Ints]()
    while True:
        log_p_value, units = _find_best_set(scores, variances, lengths, is_testlet, is_available)
        if log_p_value > math.log(level):
            return item_sets
        is_available[units] = False
        item_sets.append(np.flatnonzero(np.isin(unit_of_item, units)))


def compute_pair_scores(
    structure: ModelStructure, parameters: DiagnosisParameters, patterns: ResponsePatterns
) -> tuple[Floats, Floats]:
    """Compute the score for the covariance of each pair of items, and its variance.

    The variance is the larger of the empirical one and the model's. Each alone is too small in one tail when
    a combination of two responses is rare.

    Parameters
    ----------
    structure, parameters
        The model and its estimate.
    patterns
        The response patterns.

    Returns
    -------
    scores, variances : numpy.ndarray
        Shape (items, items), with zeros on the diagonal, within a testlet and between an item's steps.
    """
    item_count, profile_count = structure.cell_indices.shape
    scores, empirical, expected = np.zeros((3, item_count, item_count))
    success = parameters.success[structure.cell_indices]
    profile_variances = (success * (1 - success) * parameters.proportions) @ (success * (1 - success)).T
    block_size = max(MAX_BLOCK_ELEMENTS // (item_count * max(item_count, profile_count)), 1)
    for start in range(0, len(patterns.counts), block_size):
        block = np.arange(start, min(start + block_size, len(patterns.counts)))
        for indices, _, posterior, _ in iterate_posterior_blocks(structure, parameters, patterns, block):
            responses, counts = patterns.build_scores(indices), patterns.counts[indices]
            residuals = _compute_residuals(structure, parameters, responses) * np.sqrt(posterior)[:, :, None]
            products = residuals.swapaxes(1, 2) @ residuals
            scores += np.tensordot(counts, products, 1)
            empirical += np.tensordot(counts, products**2, 1)
            expected += ((responses != MISSING).T * counts) @ (responses != MISSING) * profile_variances
    units = _assign_units(structure)
    is_tested = units[:, None] != units
    return scores * is_tested, np.maximum(empirical, expected) * is_tested


def _assign_units(structure: ModelStructure) -> Ints:
    """Return the unit of each item: its testlet's index, or a later index for a stand-alone item."""
    units, is_standalone = structure.testlet_of_item.copy(), structure.testlet_of_item < 0
    units[is_standalone] = len(structure.testlets) + np.cumsum(structure.steps.depths[is_standalone] == 0) - 1
    return units


def _compute_residuals(structure: ModelStructure, parameters: DiagnosisParameters, responses: Ints) -> Floats:
    """Return the residuals with shape (patterns, profiles, items); 0 for a missing response."""
    if not structure.testlets:
        success = parameters.success[structure.cell_indices.T]
        return np.asarray((responses != MISSING)[:, None] * (responses[:, None] - success))
    testlet_indices, profile_indices = range(len(structure.testlets)), range(len(structure.profiles))
    effects = [EffectPosterior(structure, parameters, index, responses) for index in testlet_indices]
    gradients = [
        compute_profile_gradients(structure, parameters, responses, effects, index)
        for index in profile_indices
    ]
    return np.stack(gradients, axis=1)[:, :, : len(structure.items)]


def _find_best_set(
    scores: Floats, variances: Floats, lengths: Floats, is_testlet: Bools, is_available: Bools
) -> tuple[float, Ints]:
    """Return the lowest log corrected p-value of a set of available units, and that set.

    ``lengths`` counts each unit's items. A set contains at most one testlet.
    """
    unit_count = len(lengths)
    pair_statistics = (scores / np.sqrt(variances + 1e-300))[:, is_available].max(axis=1, initial=0)
    seeds = np.argsort(-pair_statistics, kind="stable")
    seeds = seeds[is_available[seeds]][:MAX_SEED_COUNT]
    # Each row is the set that grows from one seed, and each column a unit that could be added to it.
    rows, members = np.arange(len(seeds)), seeds[:, None] == np.arange(unit_count)
    extended_scores, extended_variances = scores[seeds], variances[seeds]
    best = math.inf, seeds[:0]
    for size in range(2, min(int(is_available.sum()), MAX_TESTLET_LENGTH) + 1):
        is_eligible = is_available & ~members & ~((members @ is_testlet)[:, None] & is_testlet)
        is_eligible &= ((members @ lengths)[:, None] + lengths <= MAX_TESTLET_LENGTH) & (
            extended_variances > 0
        )
        statistics = np.where(is_eligible, extended_scores / np.sqrt(extended_variances + 1e-300), -np.inf)
        added = statistics.argmax(axis=1)
        members[rows, added] = True
        z = statistics[rows, added]
        log_set_count = gammaln(unit_count + 1) - gammaln(size + 1) - gammaln(unit_count - size + 1)
        log_p_value = float(log_ndtr(-z.max()) + log_set_count + math.log(size * (size - 1)))
        if z.max() > 0 and log_p_value < best[0]:
            best = log_p_value, np.flatnonzero(members[z.argmax()])
        members[np.isinf(z)] = True  # A set that cannot grow has no eligible unit from here on.
        extended_scores, extended_variances = (
            members @ matrix + ((members @ matrix) * members).sum(axis=1, keepdims=True) / 2
            for matrix in (scores, variances)
        )
    return best

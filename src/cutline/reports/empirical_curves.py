"""Empirical item response curves: the observed proportion of each score, by ability.

Each response is distributed over abilities in proportion to the examinee's posterior. Under the model,

    E[1(x_j = k) posterior(theta)] / E[posterior(theta)] = P(x_j = k | theta),

so the weighted proportions lie on the model's curve. Binning examinees by point estimates that include
item j would bias the empirical slope upward.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cutline.data.responses import Responses
from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.irt.formats.json import read_bank
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature, build_ability_grid
from cutline.irt.scoring import Scores
from cutline.model_fit.bank import BankAssessment
from cutline.model_fit.latent_distribution import estimate_ability_distribution
from cutline.numerics.arrays import Floats
from cutline.numerics.mixture import normalize_log_weights, sum_rows

MIN_EXAMINEES_PER_BIN = 10
"""The expected examinee count below which a bin's observed proportion is NaN."""

type ObservedBank = Calibration | BankAssessment | Scores
"""A result that holds a bank and responses to it."""


@dataclass(frozen=True, eq=False)
class EmpiricalCurves:
    """Observed and expected proportions of the maximum score, in ability bins half a standard deviation wide.

    Attributes
    ----------
    abilities
        The center of each bin, shape (bins,).
    examinee_counts
        The approximate number of examinees in each bin who responded to each item, shape (items, bins).
    observed_proportions
        The posterior-weighted mean score over the maximum, shape (items, bins); NaN in bins with fewer than
        ``MIN_EXAMINEES_PER_BIN`` examinees.
    expected_proportions
        The model's marginal expectation of that, shape (items, bins).
    category_proportions
        The posterior-weighted proportion of each response code, shape (codes, bins), with NaN likewise.
    posterior_means
        The EAP estimate of each examinee who has at least one response.
    """

    abilities: Floats
    examinee_counts: Floats
    observed_proportions: Floats
    expected_proportions: Floats
    category_proportions: Floats
    posterior_means: Floats

    @property
    def rmsd(self) -> Floats:
        """Each item's root mean square of observed minus expected proportions, weighted by bin count."""
        residuals = self.observed_proportions - self.expected_proportions
        sums_of_squares = np.nansum(self.examinee_counts * residuals**2, axis=1)
        return np.sqrt(sums_of_squares / np.maximum(self.examinee_counts.sum(axis=1), 1))


_CURVE_CACHE: WeakKeyDictionary[ObservedBank, EmpiricalCurves] = WeakKeyDictionary()
_MOMENT_CACHE: WeakKeyDictionary[Scores, tuple[float, float]] = WeakKeyDictionary()


def get_empirical_curves(result: ObservedBank) -> EmpiricalCurves:
    """Return the empirical curves of all items, computing them once per result.

    Parameters
    ----------
    result
        The bank and its responses. The cache holds only a weak reference to it.

    Returns
    -------
    EmpiricalCurves
        One row per item of ``result.bank``.
    """
    if result not in _CURVE_CACHE:
        _CURVE_CACHE[result] = _compute_empirical_curves(result)
    return _CURVE_CACHE[result]


def get_sample_moments(result: ObservedBank) -> tuple[float, float]:
    """Return the mean and standard deviation of ability in the sample, which can differ from the bank's.

    Parameters
    ----------
    result
        The bank and its responses.

    Returns
    -------
    tuple of float
        The mean and the standard deviation, on the bank's scale.
    """
    bank = read_bank(result.bank)  # This refuses a multidimensional bank.
    if isinstance(result, BankAssessment):
        return result.ability_mean, result.ability_sd
    if isinstance(result, Scores):
        if result not in _MOMENT_CACHE:
            responses = result.responses.with_items(bank.items)
            pattern_indexes = build_pattern_indexes(responses, [members for members, _ in bank.effects])
            _MOMENT_CACHE[result] = estimate_ability_distribution(bank, responses, pattern_indexes)
        return _MOMENT_CACHE[result]
    if result.link:
        return result.link.mean, result.link.sd
    return bank.ability_mean, bank.ability_sd


def compute_category_curves(bank: Bank, item_index: int, abilities: Floats) -> Floats:
    """Compute the probability of each score of one item, averaged over its testlet effect.

    Parameters
    ----------
    bank
        The item parameters and testlet variances.
    item_index
        The index of the item.
    abilities
        Values of theta.

    Returns
    -------
    numpy.ndarray
        Shape (scores, abilities).
    """
    item = build_bank_items(bank)[np.array([item_index])]
    variance = float(bank.variances[item_index])
    if variance == 0:
        return item.compute_curves(abilities).probabilities
    quadrature = TestletQuadrature.from_items(abilities, variance, item)
    return item.compute_curves(quadrature.nodes).probabilities @ quadrature.weights.T


def _compute_empirical_curves(result: ObservedBank) -> EmpiricalCurves:
    """Accumulate posterior-weighted category counts at the grid nodes nearest to 13 bin centers."""
    bank = result.bank
    responses = result.responses.with_items(bank.items)
    mean, sd = get_sample_moments(result)
    max_response_count = int(responses.answered.max())
    grid = build_ability_grid(
        build_bank_items(bank),
        bank.effects,
        max_response_count,
        (mean, sd),
        spacing=0.9,
        anchor=mean,
        max_spacing=sd / 4,
    )
    bin_centers = mean + sd * np.linspace(-3, 3, 13)
    node_indices = np.unique(np.abs(grid[:, None] - bin_centers).argmin(axis=0))
    distributions, weights = np.array([[mean, sd]]), None
    if isinstance(result, Calibration):
        responses, weights = replace(responses, groups=result.examinee_groups), result.examinee_weights
        if len(result.groups):
            distributions = result.groups[["mean", "sd"]].to_numpy()
    log_priors = -0.5 * ((grid - distributions[:, :1]) / distributions[:, 1:]) ** 2
    node_posteriors, posterior_means = _summarize_posteriors(bank, responses, grid, log_priors, node_indices)
    if weights is not None:
        node_posteriors = node_posteriors * weights[:, None]

    codes = bank.codes
    code_indicators = csr_array(
        (np.ones(len(responses.answers)), responses.answers, responses.starts),
        (len(posterior_means), codes.code_count),
    )
    # A node's posterior mass covers one grid step, so it is rescaled to the width of a bin.
    code_counts = (code_indicators.T @ node_posteriors) * (sd / 2) / (grid[1] - grid[0])
    examinee_counts = np.add.reduceat(code_counts, codes.category_offsets[:-1])
    score_sums = np.add.reduceat(code_counts * codes.score_of_code[:, None], codes.category_offsets[:-1])
    max_scores = codes.max_scores[:, None]
    denominators = np.where(examinee_counts >= MIN_EXAMINEES_PER_BIN, examinee_counts, np.nan)
    return EmpiricalCurves(
        abilities=grid[node_indices],
        examinee_counts=examinee_counts,
        observed_proportions=score_sums / denominators / max_scores,
        expected_proportions=compute_marginal_curves(bank, grid[node_indices]) / max_scores,
        category_proportions=code_counts / denominators[codes.item_of_code],
        posterior_means=posterior_means[responses.answered > 0],
    )


def _summarize_posteriors(
    bank: Bank, responses: Responses, grid: Floats, log_priors: Floats, node_indices: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    """Return each examinee's posterior mass at ``grid[node_indices]``, and mean, given their group."""
    items = build_bank_items(bank)
    testlet_item_indices = [item_indices for item_indices, _ in bank.effects]
    testlet_variances = [variance for _, variance in bank.effects]
    examinee_summaries, first_examinee = [], 0
    for pattern_index in build_pattern_indexes(responses, testlet_item_indices):
        examinees = slice(first_examinee, first_examinee + len(pattern_index.pattern_of_examinee))
        first_examinee = examinees.stop
        group_of_pattern = np.zeros(len(pattern_index.weights), int)
        if responses.groups is not None:
            group_of_pattern[pattern_index.pattern_of_examinee] = responses.groups.codes[examinees]
        log_likelihood_table = pattern_index.compute_log_likelihood_table(items, testlet_variances, grid)
        pattern_summaries = np.empty((len(pattern_index.weights), len(node_indices) + 1))
        for block, row_starts in pattern_index.iterate_blocks(len(grid)):
            log_likelihoods = sum_rows(row_starts, pattern_index.rows, log_likelihood_table)
            posteriors = normalize_log_weights(log_likelihoods + log_priors[group_of_pattern[block]])
            pattern_summaries[block] = np.column_stack((posteriors[:, node_indices], posteriors @ grid))
        examinee_summaries.append(pattern_summaries[pattern_index.pattern_of_examinee])
    summaries = np.vstack(examinee_summaries)
    return summaries[:, :-1], summaries[:, -1]

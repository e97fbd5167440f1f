"""Limited-information fit of a diagnosis model: M2, and each item's contribution.

The moments are the proportions of examinees who respond correctly to one item, or to both of two, each
among the examinees who responded to those items. With ``n_a`` examinees observed on moment ``a``, and
``n_ab`` on both ``a`` and ``b``,

    Cov(a, b) = n_ab / (n_a n_b) * (P(all items of a and b correct) - P(a) P(b))
    M2 = e' C e        C = V^-1 - V^-1 D (D' V^-1 D)^+ D' V^-1        df = moments - rank of D

where ``e`` holds the residuals, ``V`` their covariance and ``D`` the Jacobian of the moments. On complete
data this is Maydeu-Olivares and Joe's statistic. With partial credit, an item is a step, which counts as
correct if it is reached and passed, so the moments span each item's and each pair's table of scores.

``V`` is evaluated at the estimates, which overfit: as in a regression on ``k`` terms, an item with ``k``
parameters retains only ``(n - k) / n`` of its variance in ``n`` examinees. P-values therefore use the
statistic times the Bartlett-type factor ``1 - k / n``.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.special import chndtr, chndtrinc

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.posterior_blocks import PATTERN_BLOCK_SIZE
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.model_fit.moments import compute_model_moments, count_identified_parameters
from cutline.model_fit.pairs import PairCounts
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.ragged import find_distinct_ragged_rows, take_ragged_rows
from cutline.numerics.wald import compute_chi_square_tail

MAX_MOMENT_COUNT = 2_100
"""Enough for every pair of 64 items. A longer test uses the pairs with the most examinees."""
RANK_TOLERANCE = 1e-9
_BOOKLET_BLOCK_SIZE = 8 * PATTERN_BLOCK_SIZE


@dataclass(frozen=True, eq=False)
class M2Statistic:
    """M2 and its decomposition by item.

    Attributes
    ----------
    statistic, df
        M2, without the small-sample factor, and its degrees of freedom.
    mean_examinee_count
        The mean number of examinees per moment, which serves as the sample size.
    pair_count
        The number of item pairs among the moments.
    item_statistics, item_df
        The decrease in ``statistic`` and in ``df`` when each item's moments are removed.
    parameters_per_item
        The mean number of parameters per item.
    """

    statistic: float
    df: int
    mean_examinee_count: float
    pair_count: int
    item_statistics: Floats
    item_df: Ints
    parameters_per_item: float

    @property
    def small_sample_factor(self) -> float:
        """``1 - k / n``, which multiplies each statistic for its p-value; 0 if that would be negative."""
        return max(1 - self.parameters_per_item / self.mean_examinee_count, 0)

    @property
    def p_value(self) -> float:
        """The p-value of the test of exact fit."""
        return float(compute_chi_square_tail(self.statistic * self.small_sample_factor, self.df))

    @property
    def item_p_values(self) -> Floats:
        """The p-value of each item's contribution; NaN where it has no degrees of freedom."""
        return compute_chi_square_tail(self.item_statistics * self.small_sample_factor, self.item_df)

    @property
    def rmsea(self) -> float:
        """RMSEA2: the square root of the estimated noncentrality per examinee and degree of freedom."""
        return math.sqrt(max(self.statistic - self.df, 0) / (self.mean_examinee_count * self.df))

    @property
    def rmsea_interval(self) -> tuple[float, float]:
        """The 90% confidence interval of `rmsea`."""
        return self._compute_rmsea_limit(0.95), self._compute_rmsea_limit(0.05)

    def _compute_rmsea_limit(self, probability: float) -> float:
        """Return the RMSEA at which ``statistic`` is the ``probability`` quantile, or 0 if there is none."""
        if chndtr(self.statistic, self.df, 0) <= probability:
            return 0.0
        noncentrality = chndtrinc(self.statistic, self.df, probability)
        return math.sqrt(noncentrality / (self.mean_examinee_count * self.df))


def compute_m2(
    structure: ModelStructure, parameters: DiagnosisParameters, patterns: ResponsePatterns, counts: PairCounts
) -> M2Statistic | None:
    """Compute M2 from every item's moment and those of the usable pairs, up to `MAX_MOMENT_COUNT` in all.

    Parameters
    ----------
    structure
        The model's permitted profiles and item cells.
    parameters
        The maximum likelihood estimates for ``patterns``.
    patterns
        The result of `build_cumulative_patterns`.
    counts
        The pair counts of ``patterns``.

    Returns
    -------
    M2Statistic or None
        None if the model has at least as many parameters as there are moments, or if the moments'
        covariance matrix is not positive definite.
    """
    item_count = patterns.item_count
    first, second = _select_moments(counts, item_count)
    if count_identified_parameters(structure) >= len(first):
        return None

    examinee_counts = counts.both_observed[first, second]
    observed = counts.both_correct[first, second] / examinee_counts
    moments_of_item = [np.flatnonzero((first == item) | (second == item)) for item in range(item_count)]
    expected, covariance, jacobian = compute_model_moments(structure, parameters, first, second)
    covariance *= (
        _count_shared_examinees(patterns, first, second) / examinee_counts / examinee_counts[:, None]
    )

    cholesky, lapack_status = lapack.dpotrf(covariance, lower=True)
    if lapack_status != 0:
        return None
    jacobian = solve_triangular(cholesky, jacobian, lower=True, check_finite=False)
    normalized_jacobian = jacobian / (np.linalg.norm(jacobian, axis=0) + 1e-300)
    left_vectors, singular_values, _ = np.linalg.svd(normalized_jacobian, full_matrices=False)
    jacobian_basis = left_vectors[:, singular_values > RANK_TOLERANCE]
    whitening = lapack.dtrtri(cholesky, lower=True)[0].T
    residuals = (observed - expected) @ whitening
    residuals -= jacobian_basis @ (residuals @ jacobian_basis)
    contributions = [
        _compute_contribution(whitening[moments], jacobian_basis, residuals) for moments in moments_of_item
    ]
    return M2Statistic(
        statistic=float(residuals @ residuals),
        df=len(first) - jacobian_basis.shape[1],
        mean_examinee_count=float(examinee_counts.mean()),
        pair_count=len(first) - item_count,
        item_statistics=np.array([statistic for statistic, _ in contributions]),
        item_df=np.array([df for _, df in contributions]),
        parameters_per_item=structure.item_parameter_count / item_count,
    )


def _select_moments(counts: PairCounts, item_count: int) -> tuple[Ints, Ints]:
    """Return the two item indices of each moment. Single items come first, with both indices equal."""
    first, second = counts.usable_pairs
    # Ties in the examinee count are broken at random, so that they do not favor the first items.
    shuffled = np.random.default_rng(0).permutation(len(first))
    by_descending_count = shuffled[np.argsort(-counts.both_observed[first, second][shuffled], kind="stable")]
    selected = np.sort(by_descending_count[: max(MAX_MOMENT_COUNT - item_count, 0)])
    single_items = np.arange(item_count)
    return np.concatenate((single_items, first[selected])), np.concatenate((single_items, second[selected]))


def _compute_contribution(directions: Floats, jacobian_basis: Floats, residuals: Floats) -> tuple[float, int]:
    """Return the squared norm and the rank of the projection of ``residuals`` on the rows of ``directions``.

    The rows are first made orthogonal to the columns of ``jacobian_basis``.
    """
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    directions -= (directions @ jacobian_basis) @ jacobian_basis.T
    eigenvalues, eigenvectors = np.linalg.eigh(directions @ directions.T)
    is_nonzero = eigenvalues > RANK_TOLERANCE
    coordinates = directions @ residuals @ eigenvectors[:, is_nonzero]
    return float((coordinates**2 / eigenvalues[is_nonzero]).sum()), int(is_nonzero.sum())


def _count_shared_examinees(patterns: ResponsePatterns, first: Ints, second: Ints) -> Floats:
    """Count the examinees who responded to all items of two moments, giving shape (moments, moments).

    Examinees who responded to the same set of items form a booklet, which is processed once.
    """
    item_indices = patterns.response_codes.item_of_code.take(patterns.codes)
    booklet_rows, booklet_of_pattern = find_distinct_ragged_rows(patterns.starts, item_indices)
    root_counts = np.sqrt(np.bincount(booklet_of_pattern, patterns.counts)).astype(np.float32)
    shared_counts = np.zeros((len(first), len(first)))
    for start in range(0, len(booklet_rows), _BOOKLET_BLOCK_SIZE):
        block = slice(start, start + _BOOKLET_BLOCK_SIZE)
        booklet_starts, booklet_items = take_ragged_rows(patterns.starts, item_indices, booklet_rows[block])
        booklet_count = len(booklet_starts) - 1
        is_observed = np.zeros((patterns.item_count, booklet_count), np.float32)
        is_observed[booklet_items, np.repeat(np.arange(booklet_count), np.diff(booklet_starts))] = 1
        weighted = (is_observed * root_counts[block])[first] * is_observed[second]
        shared_counts += weighted @ weighted.T
    return shared_counts.round()

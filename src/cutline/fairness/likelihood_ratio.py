"""Likelihood-ratio tests of DIF, with purification of the anchors.

An item's statistic is twice the log-likelihood that is gained when its parameters may differ between groups.
The *anchors* are the items whose parameters are equal in all groups in both models. They identify the
groups' means and SDs, so an anchor with DIF produces spurious DIF in the other items.

Purification is forward selection. Each round removes the anchors whose statistic is significant and at least
half the largest, and refits. Spurious DIF is much smaller than its cause, so it has vanished before it
could be selected. Score statistics screen the anchors. One that implies a long step is unstable, and is
replaced by the likelihood ratio before its item is removed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutline.fairness.group_model import GroupLikelihood
from cutline.fairness.nested_fits import BaselineFit, NestedFits
from cutline.irt.models.layout import INTERCEPT, SHAPE_COLUMNS, SLOPE
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.mixture import normalize_log_weights
from cutline.numerics.parallel import map_threaded
from cutline.numerics.wald import compute_chi_square_tail

MIN_RESPONSES = 20
"""A group takes part in an item's test only with this many responses to it."""
MIN_SHAPE_RESPONSES = 50
"""With fewer responses, only the item's difficulty may differ in a group, not its slope or single steps."""
_MIN_ANCHOR_COUNT, _MIN_ANCHOR_SHARE = 2, 0.25
"""Purification leaves each group at least this number, and this share, of its tested items as anchors."""
_MOMENT_ITERATIONS = 10


@dataclass(frozen=True, eq=False)
class LikelihoodRatioTests:
    """The test of every item.

    Parameters
    ----------
    baseline
        The model in which the anchors are invariant and the other items are free.
    offset_indices
        The offsets that each item's test frees; none if the item cannot be tested.
    is_anchor
        The items that are invariant in ``baseline``.
    statistics
        The likelihood-ratio statistic of each item; NaN if it was not tested.
    converged
        Whether both fits of each item's test converged.
    tables
        Each item's parameters in the model that frees it, shape (groups, items, parameters).
    """

    baseline: BaselineFit
    offset_indices: Sequence[Ints]
    is_anchor: Bools
    statistics: Floats
    converged: Bools
    tables: Floats

    @property
    def df(self) -> Ints:
        """The degrees of freedom of each test."""
        return np.array([len(indices) for indices in self.offset_indices])


def adjust_p_values(p_values: Floats) -> Floats:
    """Apply Benjamini and Hochberg's control of the false discovery rate.

    Parameters
    ----------
    p_values
        The p-values. NaN marks a test that was not made.

    Returns
    -------
    numpy.ndarray
        For each test, the smallest false discovery rate at which it rejects.
    """
    test_count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:test_count]
    scaled = p_values[order] * test_count / np.arange(1, test_count + 1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted


def find_compared_groups(category_counts: Ints) -> Bools:
    """Find the groups that take part in each item's test.

    Parameters
    ----------
    category_counts
        The number of responses with each score, shape (groups, items, categories).

    Returns
    -------
    numpy.ndarray
        A mask of shape (groups, items), which marks no group or at least two for each item.
    """
    has_enough = category_counts.sum(axis=2) >= MIN_RESPONSES
    return np.asarray(has_enough & (has_enough.sum(axis=0) > 1))


def run_likelihood_ratio_tests(
    likelihood: GroupLikelihood, pooled_estimates: Floats, category_counts: Ints, purification_level: float
) -> LikelihoodRatioTests:
    """Choose the anchors, and test every item against them.

    Parameters
    ----------
    likelihood
        The multiple-group model.
    pooled_estimates
        The common parameters from a fit that ignores the groups.
    category_counts
        The number of responses with each score, shape (groups, items, categories).
    purification_level
        The false discovery rate at which anchors are removed. With 0, all other items anchor each test.

    Returns
    -------
    LikelihoodRatioTests
        The tests.
    """
    offset_indices = _select_offsets(likelihood, category_counts)
    is_free = np.arange(likelihood.size) <= likelihood.sd_indices[-1]
    is_free[[likelihood.mean_indices[0], likelihood.sd_indices[0]]] = False
    baseline = BaselineFit.from_start(likelihood, _estimate_moments(likelihood, pooled_estimates), is_free)
    is_anchor = np.ones(len(offset_indices), bool)
    if purification_level > 0:
        is_compared = find_compared_groups(category_counts)
        baseline, is_anchor = _purify_anchors(baseline, offset_indices, is_compared, purification_level)
    groups = range(len(category_counts))

    def test_item(item: int) -> tuple[float, bool, list[Floats]]:
        fits = NestedFits(baseline.maximum.x, statistic=np.nan, converged=True)
        if len(offset_indices[item]):
            fits = baseline.fit_nested_models(offset_indices[item])
        rows = [likelihood.tabulate_items(fits.x, group)[item].copy() for group in groups]
        return fits.statistic, fits.converged, rows

    statistics, converged, rows = zip(*map_threaded(test_item, range(len(offset_indices))), strict=True)
    return LikelihoodRatioTests(
        baseline, offset_indices, is_anchor, np.array(statistics), np.array(converged), np.stack(rows, axis=1)
    )


def _select_offsets(likelihood: GroupLikelihood, category_counts: Ints) -> list[Ints]:
    """List each item's estimable offsets. The first group that can estimate a parameter has no offset."""
    parameters = likelihood.parameters
    layout, max_scores = parameters.layout, parameters.codes.max_scores
    response_counts = category_counts.sum(axis=2)
    has_shape = response_counts >= MIN_SHAPE_RESPONSES
    has_every_score = np.count_nonzero(category_counts, axis=2) > max_scores

    is_estimable = np.zeros((len(category_counts), *layout.mask.shape), bool)
    is_estimable[:, :, INTERCEPT] = response_counts >= MIN_RESPONSES
    is_estimable[:, :, SLOPE] = has_shape & (not parameters.model.has_common_slope)
    is_estimable[:, :, SHAPE_COLUMNS] = (has_shape & has_every_score & (max_scores > 1))[:, :, None]
    has_offset = (is_estimable & layout.mask & (is_estimable.cumsum(axis=0) > 1))[1:]
    indices = np.stack([layout.to_table(group_indices) for group_indices in likelihood.offset_indices])
    return [indices[:, item][has_offset[:, item]] for item in range(len(max_scores))]


def _estimate_moments(likelihood: GroupLikelihood, pooled_estimates: Floats) -> Floats:
    """Return starting values, with each group's mean and SD from EM steps under the pooled estimates."""
    x = np.zeros(likelihood.size)
    x[: len(pooled_estimates)] = pooled_estimates
    x[likelihood.sd_indices] = 1
    likelihood.refine_grids(x)
    for group in range(len(likelihood.grids)):
        abilities, log_likelihoods = likelihood.compute_examinee_likelihoods(x, group)
        likelihoods = normalize_log_weights(log_likelihoods)
        mean, variance = 0.0, 1.0
        for _ in range(_MOMENT_ITERATIONS):
            prior = np.exp(-0.5 * (abilities - mean) ** 2 / variance) + 1e-100
            density = prior * ((1 / (likelihoods @ prior)) @ likelihoods) / len(likelihoods)
            mean = float(density @ abilities)
            variance = max(float(density @ (abilities - mean) ** 2), 0.1)
        x[likelihood.mean_indices[group]] = mean
        x[likelihood.sd_indices[group]] = np.sqrt(variance)
    return x


def _purify_anchors(
    baseline: BaselineFit, offset_indices: Sequence[Ints], is_compared: Bools, level: float
) -> tuple[BaselineFit, Bools]:
    """Remove anchors until none is significant, or none can be spared. Return the fit and the anchors."""
    df = np.array([len(indices) for indices in offset_indices])
    is_anchor, statistics = np.ones(len(df), bool), np.zeros(len(df))

    def compute_likelihood_ratio(item: int) -> float:
        return baseline.fit_nested_models(offset_indices[item]).statistic

    while True:
        is_reliable = np.ones(len(df), bool)
        for item in np.flatnonzero(is_anchor & (df > 0)).tolist():
            statistics[item], is_reliable[item] = baseline.compute_score_statistic(offset_indices[item])
        while True:
            is_significant = adjust_p_values(compute_chi_square_tail(statistics, df)) <= level
            removed_items = _select_removals(statistics, is_significant, is_anchor, is_compared)
            if not (pending_items := [item for item in removed_items if not is_reliable[item]]):
                break
            statistics[pending_items] = list(map_threaded(compute_likelihood_ratio, pending_items))
            is_reliable[pending_items] = True
        if not removed_items:
            return baseline, is_anchor
        is_anchor[removed_items] = False
        freed_indices = np.concatenate([offset_indices[item] for item in removed_items])
        is_free = baseline.is_free.copy()
        is_free[freed_indices] = True
        scaling = baseline.inverse.free_parameters(freed_indices)
        baseline = BaselineFit.from_start(baseline.likelihood, baseline.maximum.x, is_free, scaling)


def _select_removals(
    statistics: Floats, is_significant: Bools, is_anchor: Bools, is_compared: Bools
) -> list[int]:
    """List the anchors to remove in one round, such that every group retains enough."""
    min_counts = np.maximum(_MIN_ANCHOR_SHARE * is_compared.sum(axis=1), _MIN_ANCHOR_COUNT)
    anchor_counts = (is_compared & is_anchor).sum(axis=1)
    candidates = np.flatnonzero(is_significant & is_anchor)
    items: list[int] = []
    for item in candidates[np.argsort(-statistics[candidates])].tolist():
        if items and statistics[item] < statistics[items[0]] / 2:
            break
        if (anchor_counts - 1 >= min_counts)[is_compared[:, item]].all():
            items.append(item)
            anchor_counts -= is_compared[:, item]
    return items

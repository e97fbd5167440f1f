"""Detection of cohorts: examinees who were given different items and who differ in ability.

A fit with one population shrinks such cohorts toward each other, and the items that only one of them saw
absorb the difference. Each pair of booklets (see `cutline.data.booklets`) is compared on its common items, so
no item response model is assumed.

The paths of a multistage or sequential test differ in ability too, but they are chosen from the responses.
The missing responses are then missing at random, one population is correct, and a normal distribution per
path is not. Routing is recognized where the common responses nearly determine the booklet, or change its
probability in a step. Between cohorts that probability changes gradually.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from cutline.data.booklets import MIN_BLOCK_ITEMS, MIN_BOOKLET_SIZE, Booklets, find_booklets
from cutline.data.responses import Responses
from cutline.errors import format_names
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.ragged import take_ragged_rows

FAMILYWISE_LEVEL = 0.001
"""The rate at which randomly equivalent booklets are taken for cohorts, with a Bonferroni correction."""
MIN_EFFECT_SIZE = 0.05
"""The smallest relevant standardized difference, in the scores or in their absolute deviations."""
_MAX_COMPARED_EXAMINEES = 5_000
"""The number of examinees per booklet that are compared."""
_MIN_ROUTING_AUC = 0.96
"""The separation that counts as routing. Cohorts reach it if their scores are 2.5 SDs apart."""
_MIN_SHORT_ROUTING_AUC = 0.8
"""The same for one or two items. On one item, the proportions correct then differ by 0.6."""
_MIN_STOPPING_AUC = 0.8
"""The same if one booklet is inside the other. A sequential test stops at both extremes, which no linear
discriminant finds, so common items that it does not score blur the separation."""
_MIN_STEP_LOG_LIKELIHOOD_GAIN = 8.0
_MAX_SCORE_BINS = 40


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Populations that were inferred from the items administered.

    Parameters
    ----------
    groups
        The cohort of each examinee, in the form of `Responses.groups`. Cohorts are numbered in order of first
        appearance, and the first category is the first that has at least a quarter of the largest one's size.
    first_examinees
        The id of each category's first examinee.
    """

    groups: pd.Categorical
    first_examinees: tuple[str, ...]

    def describe(self) -> str:
        """State what was found.

        Returns
        -------
        str
            A sentence, to which the caller adds what it did.
        """
        return (
            f"The examinees form {len(self.first_examinees)} cohorts that saw different items and differ on"
            f" their common items; their first examinees are {format_names(self.first_examinees)}."
        )


def find_cohorts(responses: Responses, booklets: Booklets | None = None) -> Cohorts | None:
    """Decide whether the booklets of a design need separate ability distributions.

    Parameters
    ----------
    responses
        The scored responses, with any weights. Their ``groups`` are ignored.
    booklets
        The result of `find_booklets`, if the caller has it.

    Returns
    -------
    Cohorts or None
        One cohort per booklet, if any two differ in the mean or the spread of their common scores. A booklet
        with no chain of common items to the reference cannot be compared with it, so the first of each such
        set joins the reference. None if there are no booklets, they do not differ, or any are due to routing.
    """
    booklets = booklets or find_booklets(responses)
    if booklets is None:
        return None
    is_linked = count_common_items(booklets) >= MIN_BLOCK_ITEMS
    different_pairs = _find_different_pairs(responses, booklets, is_linked)
    if not different_pairs or any(pair.is_routed() for pair in different_pairs):
        return None
    if has_short_routing_stage(responses, booklets):
        return None
    return _build_cohorts(responses, booklets.booklet_of_examinee, is_linked)


def count_common_items(booklets: Booklets) -> Floats:
    """Count the items that each pair of booklets shares.

    Parameters
    ----------
    booklets
        The result of `find_booklets`.

    Returns
    -------
    numpy.ndarray
        A symmetric matrix.
    """
    return booklets.has_item.astype(float) @ booklets.has_item.T


def has_short_routing_stage(responses: Responses, booklets: Booklets) -> bool:
    """Test whether the choice between two booklets depends on fewer than `MIN_BLOCK_ITEMS` common items.

    Parameters
    ----------
    responses, booklets
        The scored responses, and the result of `find_booklets`.

    Returns
    -------
    bool
        Whether those items separate the booklets better than a difference in ability could.
    """
    counts = count_common_items(booklets)
    return any(
        _compute_auc(_tabulate_sides(pair.mean_residuals, pair.is_second)) > _MIN_SHORT_ROUTING_AUC
        for pair in _find_different_pairs(responses, booklets, (counts > 0) & (counts < MIN_BLOCK_ITEMS))
    )


def _find_different_pairs(responses: Responses, booklets: Booklets, pair_mask: Bools) -> list[_BookletPair]:
    """Return the pairs of ``pair_mask`` whose common scores differ at `FAMILYWISE_LEVEL`."""
    index_pairs = np.argwhere(np.triu(pair_mask, 1))
    if not len(index_pairs):
        return []
    samples = [
        _BookletSample.from_responses(responses, booklets.booklet_of_examinee == booklet, item_mask)
        for booklet, item_mask in enumerate(booklets.has_item)
    ]
    critical_value = -NormalDist().inv_cdf(FAMILYWISE_LEVEL / (4 * len(index_pairs)))
    pairs = (_BookletPair.from_samples(samples[first], samples[second]) for first, second in index_pairs)
    return [pair for pair in pairs if pair is not None and pair.is_significant(critical_value)]


def label_components(is_linked: Bools) -> Ints:
    """Find the connected components of a small graph.

    Parameters
    ----------
    is_linked
        The symmetric adjacency matrix.

    Returns
    -------
    numpy.ndarray
        The smallest vertex index of each vertex's component.
    """
    labels = np.arange(len(is_linked))
    while ((lowest := np.where(is_linked, labels, labels[:, None]).min(axis=1)) < labels).any():
        labels = np.minimum(labels, lowest)
    return labels


def _build_cohorts(responses: Responses, labels: Ints, is_linked: Bools) -> Cohorts:
    """Choose the reference booklet, merge one booklet of each other component into it, and name the rest."""
    sizes, components = np.bincount(labels), label_components(is_linked)
    reference = int(np.argmax(4 * sizes >= sizes.max()))
    booklets = np.arange(len(sizes))
    joins_reference = (components == booklets) & (components != components[reference])
    labels = np.where(joins_reference, reference, booklets)[labels]
    codes, cohort_booklets = pd.factorize(labels)
    first_examinees = np.unique(codes, return_index=True)[1]
    order = np.argsort(cohort_booklets != reference, kind="stable")
    names: pd.Index = pd.Index([f"cohort {index + 1}" for index in order])
    groups: pd.Categorical = pd.Categorical.from_codes(np.argsort(order)[codes], names)
    return Cohorts(groups, tuple(str(responses.persons[index]) for index in first_examinees[order].tolist()))


@dataclass(frozen=True, eq=False)
class _BookletSample:
    """Some examinees of one booklet, and their scores on its items; NaN for an omission."""

    item_indices: Ints
    scores: Floats
    weights: Floats

    @classmethod
    def from_responses(cls, responses: Responses, examinee_mask: Bools, item_mask: Bools) -> _BookletSample:
        """Take up to `_MAX_COMPARED_EXAMINEES` evenly spaced examinees."""
        indices, item_indices = np.flatnonzero(examinee_mask), np.flatnonzero(item_mask)
        indices = indices[:: -(-len(indices) // _MAX_COMPARED_EXAMINEES)]
        starts, codes = take_ragged_rows(responses.starts, responses.answers, indices)
        width = len(item_indices) + 1  # The last column collects the items of other booklets.
        column_of_code = np.where(item_mask, np.cumsum(item_mask) - 1, width - 1)[
            responses.codes.item_of_code
        ]
        cells = np.repeat(np.arange(len(indices)) * width, np.diff(starts)) + column_of_code.take(codes)
        scores = np.full(len(indices) * width, np.nan)
        scores[cells] = responses.codes.score_of_code.astype(float).take(codes)
        weights = np.ones(len(indices)) if responses.weights is None else responses.weights[indices]
        return cls(item_indices, scores.reshape(-1, width)[:, :-1], weights)


@dataclass(frozen=True, eq=False)
class _BookletPair:
    """The examinees of two booklets, and their scores on the common items minus the item means."""

    residuals: Floats
    mean_residuals: Floats
    weights: Floats
    is_second: Bools
    is_nested: bool

    @classmethod
    def from_samples(cls, first: _BookletSample, second: _BookletSample) -> _BookletPair | None:
        """Keep the examinees with a common response and a weight. Return None if a booklet has too few."""
        _, *columns = np.intersect1d(first.item_indices, second.item_indices, return_indices=True)
        scores = np.vstack((first.scores[:, columns[0]], second.scores[:, columns[1]]))
        weights = np.concatenate((first.weights, second.weights))
        is_answered = ~np.isnan(scores)
        rows = np.flatnonzero(is_answered.any(axis=1) & (weights > 0))
        is_second = rows >= len(first.scores)
        if np.bincount(is_second, minlength=2).min() < MIN_BOOKLET_SIZE / 2:
            return None
        item_means = np.nansum(scores, axis=0) / np.maximum(is_answered.sum(axis=0), 1)
        residuals = np.where(is_answered, scores - item_means, 0)[rows]
        mean_residuals = residuals.sum(axis=1) / is_answered[rows].sum(axis=1)
        is_nested = scores.shape[1] == min(len(first.item_indices), len(second.item_indices))
        return cls(residuals, mean_residuals, weights[rows], is_second, is_nested)

    def is_significant(self, critical_value: float) -> bool:
        """Apply Welch's test to the scores, and then to their absolute deviations (Levene's test)."""
        values, sides = self.mean_residuals, self.is_second.astype(int)
        totals = np.bincount(sides, self.weights)
        for _ in range(2):
            means = np.bincount(sides, self.weights * values) / totals
            values = np.abs(values - means[sides])
            standard_error = np.linalg.norm(self.weights * values / totals[sides])
            sd = np.sqrt(np.average(values**2, weights=self.weights))
            if abs(means[1] - means[0]) > max(critical_value * standard_error, MIN_EFFECT_SIZE * sd, 1e-9):
                return True
        return False

    def is_routed(self) -> bool:
        """Test the sum score, and a discriminant score in case routing weights or ignores some items."""
        min_auc = _MIN_STOPPING_AUC if self.is_nested else _MIN_ROUTING_AUC
        for scores in (self.mean_residuals, self._compute_discriminant_scores()):
            counts = _tabulate_sides(scores, self.is_second)
            if _compute_auc(counts) > min_auc or _has_step(counts):
                return True
        return False

    def _compute_discriminant_scores(self) -> Floats:
        """Predict the booklet by least squares, each half of the examinees from the other half."""
        scores, targets = np.empty(len(self.is_second)), self.is_second - self.is_second.mean()
        even, odd = slice(0, None, 2), slice(1, None, 2)
        for training, test in ((even, odd), (odd, even)):
            predictors = self.residuals[training]
            products = predictors.T @ predictors + np.eye(predictors.shape[1])
            scores[test] = self.residuals[test] @ np.linalg.solve(products, predictors.T @ targets[training])
        return scores


def _tabulate_sides(scores: Floats, is_second: Bools) -> Floats:
    """Return, for each non-empty bin in ascending order, its mean standard score and each side's count."""
    scores = ((scores - scores.mean()) / max(scores.std(), 1e-12)).round(9)
    edges = np.unique(np.quantile(scores, np.linspace(0, 1, _MAX_SCORE_BINS), method="inverted_cdf"))
    bins = np.searchsorted(edges, scores)
    sizes, second_counts = np.bincount(bins), np.bincount(bins, is_second)
    return np.array([np.bincount(bins, scores) / sizes, sizes - second_counts, second_counts])


def _compute_auc(table: Floats) -> float:
    """Return the area under the ROC curve, with the bins ordered by their share of the second booklet.

    That order also detects a sequential test, which stops at both extremes. Shares are smoothed over three
    bins, so that sampling noise does not count as separation.
    """
    _, first_counts, second_counts = table
    first_sums, second_sums = (np.convolve(counts, (1, 4, 1))[1:-1] for counts in table[1:])
    order = np.argsort(second_sums / (first_sums + second_sums))
    first_counts, second_counts = first_counts[order], second_counts[order]
    lower_counts = np.cumsum(first_counts) - first_counts / 2
    return float(lower_counts @ second_counts / (first_counts.sum() * second_counts.sum()))


def _has_step(table: Floats) -> bool:
    """Test whether one probability inside an interval of scores, and another outside it, fit best.

    The alternative is a logistic function of a quadratic, which holds for two normal distributions.
    """
    scores, first_counts, second_counts = table
    sizes = first_counts + second_counts

    def compute_log_likelihoods(second: Floats, total: Floats, shares: Floats) -> Floats:
        shares = shares.clip(1e-9, 1 - 1e-9)
        return second * np.log(shares) + (total - second) * np.log1p(-shares)

    starts, stops = np.triu_indices(len(sizes) + 1, 1)
    sums = np.cumulative_sum(np.array([second_counts, sizes]), axis=1, include_initial=True)
    inside = sums[:, stops] - sums[:, starts]
    second, total = np.stack((inside, sums[:, -1:] - inside), axis=1)
    step_maximum = compute_log_likelihoods(second, total, second / np.maximum(total, 1)).sum(axis=0).max()

    predictors, logits = np.vander(scores, 3), np.zeros(len(sizes))
    for _ in range(12):
        shares = (1 + np.tanh(logits / 2)) / 2
        information = (predictors.T * sizes * shares * (1 - shares)) @ predictors + 1e-3 * np.eye(3)
        logits += predictors @ np.linalg.solve(information, (second_counts - sizes * shares) @ predictors)
    smooth_maximum = compute_log_likelihoods(second_counts, sizes, (1 + np.tanh(logits / 2)) / 2).sum()
    return bool(step_maximum > smooth_maximum + _MIN_STEP_LOG_LIKELIHOOD_GAIN)

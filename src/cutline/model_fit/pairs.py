"""Observed and model-implied association in each pair of dichotomous items, under a diagnosis model.

Each pair has a 2 x 2 table of observed counts ``O`` and one of expected counts ``E``. The statistic is the
difference between their log odds ratios (Chen, de la Torre and Zhang),

    z = (log OR(O) - log OR(E)) / sqrt(sum over cells of 1 / E),

with 0.5 added to every count, and is referred to both tails of the standard normal distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.posterior_blocks import PATTERN_BLOCK_SIZE
from cutline.cdm.steps import StepSequence
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.model_fit.moments import compute_pair_probabilities
from cutline.model_fit.significance import MIN_PAIR_EXAMINEES, adjust_p_values
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.wald import compute_chi_square_tail

MIN_CELL_COUNT = 5
"""A cell of a pair's 2 x 2 table is sparse if its count is below this."""
MAX_SPARSE_PROPORTION = 0.2
"""The proportion of pairs that may have a sparse expected cell."""


@dataclass(frozen=True, eq=False)
class PairCounts:
    """Counts of examinees per pair of dichotomous items.

    Each array has shape (items, items), and its diagonal holds the counts of single items.

    Attributes
    ----------
    both_observed
        Examinees who responded to both items.
    first_correct
        Examinees who responded to both, and correctly to the row's item.
    both_correct
        Examinees who responded correctly to both.
    steps
        The rows that are steps of one item, and therefore form no pair.
    """

    both_observed: Floats
    first_correct: Floats
    both_correct: Floats
    steps: StepSequence

    @classmethod
    def from_patterns(cls, patterns: ResponsePatterns, steps: StepSequence | None = None) -> Self:
        """Cross-tabulate every pair of items.

        Parameters
        ----------
        patterns
            The result of `build_cumulative_patterns`.
        steps
            The grouping of its columns into items; by default, each is a dichotomous item.

        Returns
        -------
        PairCounts
            The counts, which are whole numbers stored as floats.
        """
        response_codes = patterns.response_codes
        cross_counts = np.zeros((response_codes.code_count, response_codes.code_count))
        for start in range(0, len(patterns.counts), PATTERN_BLOCK_SIZE):
            rows = np.arange(start, min(start + PATTERN_BLOCK_SIZE, len(patterns.counts)))
            weighted = patterns.build_indicators(rows) * np.sqrt(patterns.counts[rows, None])
            cross_counts += weighted.T @ weighted
        cross_counts = cross_counts.round()
        item_offsets = response_codes.category_offsets[:-1]
        correct_codes = response_codes.encode_scores(np.arange(patterns.item_count), 1)
        code_by_item_counts = np.add.reduceat(cross_counts, item_offsets, axis=1)
        return cls(
            both_observed=np.add.reduceat(code_by_item_counts, item_offsets, axis=0),
            first_correct=code_by_item_counts[correct_codes],
            both_correct=cross_counts[np.ix_(correct_codes, correct_codes)],
            steps=steps or StepSequence(np.arange(patterns.item_count)),
        )

    @property
    def usable_pairs(self) -> tuple[Ints, Ints]:
        """The first and second item indices of the pairs with at least `MIN_PAIR_EXAMINEES` examinees."""
        items = self.steps.item_of_step
        first, second = np.nonzero((self.both_observed >= MIN_PAIR_EXAMINEES) & (items[:, None] < items))
        return first, second

    @cached_property
    def has_informative_missingness(self) -> bool:
        """Whether some item's proportion correct depends on whether another item's response is missing.

        The largest chi-square over the ordered pairs is tested at 0.001, with Bonferroni's correction.
        """
        response_counts = np.diag(self.both_observed)[:, None]
        proportions = np.diag(self.both_correct)[:, None] / response_counts
        first_only = response_counts - self.both_observed
        min_expected = np.minimum(self.both_observed, first_only) * np.minimum(proportions, 1 - proportions)
        is_testable = min_expected >= 10
        if not is_testable.any():
            return False
        residuals = (self.first_correct - self.both_observed * proportions)[is_testable]
        variances = proportions * (1 - proportions) * self.both_observed * first_only / response_counts
        max_statistic = (residuals**2 / variances[is_testable]).max()
        return bool(compute_chi_square_tail(max_statistic, 1) * len(residuals) < 0.001)


def build_pair_table(
    structure: ModelStructure, parameters: DiagnosisParameters, counts: PairCounts, item_names: Sequence[str]
) -> tuple[pd.DataFrame, bool]:
    """Test the association of each item pair with enough examinees.

    Parameters
    ----------
    structure
        The model's permitted profiles and item cells.
    parameters
        The fitted success probabilities and profile proportions.
    counts
        The observed counts.
    item_names
        The name of each item.

    Returns
    -------
    table : pandas.DataFrame
        Columns ``item, other, people, observed, expected, z, p, p_adjusted``, by descending ``|z|``.
    is_sparse : bool
        Whether more than `MAX_SPARSE_PROPORTION` of the pairs have a sparse expected cell, so that a
        chi-square statistic over all pairs is unreliable.
    """
    first, second = counts.usable_pairs
    examinee_counts = counts.both_observed[first, second]
    joint = compute_pair_probabilities(structure, parameters)
    marginal = np.diag(joint)
    expected = examinee_counts * _build_cells(1.0, marginal[first], marginal[second], joint[first, second])
    observed = _build_cells(
        examinee_counts,
        counts.first_correct[first, second],
        counts.first_correct[second, first],
        counts.both_correct[first, second],
    )
    # Adding 0.5 to both tables keeps the ratio of an empty cell finite.
    ratios = (observed + 0.5) / (expected + 0.5)
    # Near a count of zero, log(r) diverges faster than its standard error allows for. 2 (sqrt(r) - 1) is
    # bounded, and has the same value and derivative at r = 1.
    is_small_deficit = (observed < MIN_CELL_COUNT) & (ratios < 1)
    log_ratios = np.where(is_small_deficit, 2 * (np.sqrt(ratios) - 1), np.log(ratios))
    standard_errors = np.sqrt((1 / (expected + 0.5)).sum(axis=0))
    z = np.array([1, -1, -1, 1]) @ log_ratios / standard_errors
    p_values = 2 * ndtr(-np.abs(z))
    name_index = pd.Index(item_names)
    columns = {
        "item": name_index[first],
        "other": name_index[second],
        "people": examinee_counts.astype(int),
        "observed": _compute_phi_correlation(observed),
        "expected": _compute_phi_correlation(expected),
        "z": z,
        "p": p_values,
        "p_adjusted": adjust_p_values(p_values),
    }
    table = pd.DataFrame(columns).sort_values("z", key=np.abs, ascending=False, ignore_index=True)
    sparse_pair_count = np.count_nonzero(expected.min(axis=0) < MIN_CELL_COUNT)
    return table, bool(sparse_pair_count > MAX_SPARSE_PROPORTION * len(table))


def _build_cells(total: Floats | float, first: Floats, second: Floats, both: Floats) -> Floats:
    """Stack the cells (neither, first only, second only, both correct), given totals of correct responses."""
    return np.array([total - first - second + both, first - both, second - both, both])


def _compute_phi_correlation(cells: Floats) -> Floats:
    """Return the correlation of each table from `_build_cells`; NaN where an item does not vary."""
    neither, first, second, both = cells
    margins = (neither + first) * (second + both) * (neither + second) * (first + both)
    return (neither * both - first * second) / np.sqrt(np.where(margins > 0, margins, np.nan))

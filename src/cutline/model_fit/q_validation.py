"""Q-matrix validation by the proportion of variance accounted for, PVAF (de la Torre and Chiu).

A q-vector is one item's row of the Q-matrix, held here as a bit mask with the first attribute in the highest
bit. It partitions the permitted profiles into groups, and

    PVAF = variance of the item's success rate between those groups / variance between all permitted profiles.

The suggested q-vector is the one with the fewest attributes that reaches the cutoff. Sampling error alone can
put the true q-vector below the cutoff, so the model is refitted with each suggestion. A suggestion is
supported if AIC and BIC both decrease and, where it adds an attribute, its likelihood ratio is significant.

Under a hierarchy, adding or removing a prerequisite of another attribute in the q-vector does not change
which profiles master all of its attributes. Such a variant is suggested only if it adds an attribute and its
likelihood ratio is significant.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.estimation.optimizer import DiagnosisEstimator
from cutline.cdm.profiles import format_profiles, unpack_profiles
from cutline.cdm.structure import ModelStructure
from cutline.errors import InputError
from cutline.model_fit.accuracy import ProfileStatistics
from cutline.numerics.arrays import Floats
from cutline.numerics.wald import compute_chi_square_tail

MAX_EXHAUSTIVE_ATTRIBUTES = 10
"""With more attributes, q-vectors are found by forward selection instead of exhaustive search."""
MAX_VALIDATED_PROFILES = 2_048
"""With more profiles, the variance between them is mostly sampling error, and each refit is slow."""
REFIT_TOLERANCE = 1e-4
MIN_CRITERION_DECREASE = 0.1
"""The decrease in AIC and BIC that support requires. Two fits of equivalent models differ by less."""


class _RefitOutcome(NamedTuple):
    """The effect of one suggested q-vector; the field names are columns of the validation table."""

    aic_change: float = math.nan
    bic_change: float = math.nan
    supported: bool = False


class _PvafEvaluator:
    """Computes PVAF from the expected response counts of each item and profile."""

    def __init__(self, structure: ModelStructure, statistics: ProfileStatistics) -> None:
        self.profiles = structure.profiles
        self.attribute_count = structure.attribute_count
        self.response_counts = statistics.response_counts + 1e-12
        success_rates = statistics.correct_counts.sum(axis=1) / self.response_counts.sum(axis=1)
        self.deviations = statistics.correct_counts - success_rates[:, None] * self.response_counts
        self.total_squares = (self.deviations**2 / self.response_counts).sum(axis=1) + 1e-300

    def compute_pvaf(self, q_vector: int, items: slice = slice(None)) -> Floats:
        """Compute the PVAF of one q-vector for a range of items.

        Parameters
        ----------
        q_vector
            A bit mask of attributes.
        items
            The item indices; by default all.

        Returns
        -------
        numpy.ndarray
            One proportion per item.
        """
        group_of_profile = self.profiles & q_vector
        order = np.argsort(group_of_profile)
        group_starts = np.flatnonzero(np.diff(group_of_profile[order], prepend=-1))
        deviations = np.add.reduceat(self.deviations[items, order], group_starts, axis=1)
        response_counts = np.add.reduceat(self.response_counts[items, order], group_starts, axis=1)
        return np.minimum((deviations**2 / response_counts).sum(axis=1) / self.total_squares[items], 1)

    def compute_item_pvaf(self, q_vector: int, item_index: int) -> float:
        """Compute the PVAF of one q-vector for one item.

        Parameters
        ----------
        q_vector
            A bit mask of attributes.
        item_index
            The item's row in the Q-matrix.

        Returns
        -------
        float
            The proportion of variance.
        """
        return float(self.compute_pvaf(q_vector, slice(item_index, item_index + 1))[0])

    def search_q_vectors(self) -> list[dict[int, float]]:
        """Evaluate every q-vector, or a forward selection above `MAX_EXHAUSTIVE_ATTRIBUTES` attributes.

        Returns
        -------
        list of dict
            For each item, the PVAF by q-vector. The q-vector with every attribute is always included.
        """
        if self.attribute_count > MAX_EXHAUSTIVE_ATTRIBUTES:
            return [dict(self._select_forward(index)) for index in range(len(self.deviations))]
        q_vectors = range(1, 1 << self.attribute_count)
        pvaf_table = np.array([self.compute_pvaf(q_vector) for q_vector in q_vectors])
        return [dict(zip(q_vectors, item_pvaf, strict=True)) for item_pvaf in pvaf_table.T.tolist()]

    def _select_forward(self, item_index: int) -> Iterator[tuple[int, float]]:
        """Yield q-vectors with their PVAF, adding at each step the attribute that increases it most."""
        attribute_bits = [1 << position for position in range(self.attribute_count)]
        q_vector = 0
        for _ in attribute_bits:
            extensions = [q_vector | bit for bit in attribute_bits if not q_vector & bit]
            pvaf, q_vector = max(
                (self.compute_item_pvaf(extension, item_index), extension) for extension in extensions
            )
            yield q_vector, pvaf


def validate_q_matrix(
    fit: Diagnosis, statistics: ProfileStatistics, pvaf_cutoff: float, level: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Suggest a q-vector for each item, and refit the model with each one that differs from the current.

    Parameters
    ----------
    fit
        The fitted model and its responses.
    statistics
        The expected response counts under ``fit``.
    pvaf_cutoff
        The PVAF that a suggested q-vector must reach.
    level
        The significance level of the likelihood ratio tests, over all entries of the Q-matrix.

    Returns
    -------
    suggestions : pandas.DataFrame
        Columns ``item, attributes, pvaf, suggested, pvaf_suggested, aic_change, bic_change, supported``.
        ``suggested`` is empty where no change is suggested, and ``pvaf`` is NaN if the model has more than
        `MAX_VALIDATED_PROFILES` profiles.
    pvaf_table : pandas.DataFrame
        Columns ``item, row, pvaf``, for every q-vector evaluated.
    """
    structure, item_names = fit.model.structure, fit.model.q.step_names
    attribute_count = structure.attribute_count
    columns = ["item", "attributes", "pvaf", "suggested", "pvaf_suggested", *_RefitOutcome._fields]
    no_suggestion = ("", math.nan, *_RefitOutcome())

    def format_attributes(q_vector: int) -> str:
        """Join the names of the attributes in ``q_vector``."""
        return ", ".join(compress(fit.attributes, unpack_profiles(np.array([q_vector]), attribute_count)[0]))

    if len(structure.profiles) > MAX_VALIDATED_PROFILES:
        unvalidated = [
            (name, format_attributes(item.required_attributes), math.nan, *no_suggestion)
            for name, item in zip(item_names, structure.items, strict=True)
        ]
        return pd.DataFrame(unvalidated, columns=columns), pd.DataFrame(columns=["item", "row", "pvaf"])
    evaluator = _PvafEvaluator(structure, statistics)
    pvaf_by_item = evaluator.search_q_vectors()
    rows = []
    for index, (item, pvaf_by_q_vector) in enumerate(zip(structure.items, pvaf_by_item, strict=True)):
        current = item.required_attributes
        adequate = [q_vector for q_vector, pvaf in pvaf_by_q_vector.items() if pvaf >= pvaf_cutoff]
        suggested = min(
            adequate,
            key=lambda q_vector: (q_vector.bit_count(), -pvaf_by_q_vector[q_vector]),
            default=(1 << attribute_count) - 1,
        )
        outcome = (
            None if suggested == current else _refit_with_q_vector(fit, statistics, index, suggested, level)
        )
        if outcome is None:
            suggestion = no_suggestion
        else:
            suggestion = (format_attributes(suggested), pvaf_by_q_vector[suggested], *outcome)
        current_pvaf = evaluator.compute_item_pvaf(current, index)
        rows.append((item_names[index], format_attributes(current), current_pvaf, *suggestion))
    pvaf_table = {
        "item": np.repeat(item_names, [len(evaluated) for evaluated in pvaf_by_item]),
        "row": format_profiles(np.array([*evaluated for evaluated in pvaf_by_item]), attribute_count),
        "pvaf": [*evaluated.values() for evaluated in pvaf_by_item],
    }
    return pd.DataFrame(rows, columns=columns), pd.DataFrame(pvaf_table)


def _refit_with_q_vector(
    fit: Diagnosis, statistics: ProfileStatistics, item_index: int, q_vector: int, level: float
) -> _RefitOutcome | None:
    """Refit with one item's q-vector replaced; None if the change is not worth suggesting.

    That is so if it leaves the model unchanged, or is a prerequisite variant without significant improvement.
    """
    current, parameters, patterns = fit.model.structure, fit.model.parameters, fit.sample.patterns
    current_q_vector = current.items[item_index].required_attributes
    is_prerequisite_variant = np.array_equal(
        (current.profiles & q_vector) == q_vector, (current.profiles & current_q_vector) == current_q_vector
    )
    only_drops_attributes = (q_vector & current_q_vector) == q_vector
    if is_prerequisite_variant and only_drops_attributes:
        return None
    q = current.q.copy()
    q[item_index] = unpack_profiles(np.array([q_vector]), current.attribute_count)[0]
    item_models = [item.model for item in current.items]
    try:
        revised = ModelStructure.from_q_matrix(
            q,
            current.profiles,
            item_models,
            current.monotone,
            distribution=current.distribution,
            testlet_names=current.testlet_names,
            steps=current.steps,
        )
    except InputError:  # The item would exceed the limit on its parameter count.
        return _RefitOutcome()
    if np.array_equal(
        revised.cell_indices, current.cell_indices
    ):  # For example, a DINO item gains a later attribute.
        return None

    correct_counts = revised.sum_by_cell(statistics.correct_counts)
    success = (correct_counts + 0.01) / (revised.sum_by_cell(statistics.response_counts) + 0.02)
    is_other_item = np.arange(len(q)) != item_index
    success[revised.cell_indices[is_other_item]] = parameters.success[current.cell_indices[is_other_item]]
    start = replace(parameters, success=success)
    refit = DiagnosisEstimator(revised, patterns).maximize(start, REFIT_TOLERANCE)

    added_parameters = revised.parameter_count - current.parameter_count
    likelihood_ratio = 2 * (refit.log_likelihood - fit.log_likelihood)
    aic_change = 2 * added_parameters - likelihood_ratio
    bic_change = math.log(patterns.examinee_count) * added_parameters - likelihood_ratio
    # A refit with a lower likelihood gets a p-value of 1.
    p_value = compute_chi_square_tail(max(likelihood_ratio, 0), max(added_parameters, 1))
    # Bonferroni's correction, since any entry of the Q-matrix could have been selected.
    is_significant = bool(p_value * q.size <= level)
    if is_prerequisite_variant and not is_significant:
        return None
    improves_criteria = max(aic_change, bic_change) < -MIN_CRITERION_DECREASE
    return _RefitOutcome(
        aic_change, bic_change, improves_criteria and (only_drops_attributes or is_significant)
    )

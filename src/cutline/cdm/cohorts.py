"""Separate distributions of profiles for cohorts that were given different items.

With one population, the items that only an abler cohort saw appear too easy. `find_cohorts` compares booklets
on their common items. A diagnosis model also identifies the distributions of booklets that have none, because
the Q-matrix defines the attributes, so those are compared by a likelihood-ratio test.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from cutline.cdm.dataset import DiagnosisDataset
from cutline.cdm.estimation.multiple_groups import MultipleGroupEstimator
from cutline.cdm.estimation.multistart import run_multistart
from cutline.cdm.estimation.optimizer import DiagnosisEstimator
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.groups import count_max_groups, describe_group_problems
from cutline.cdm.structure import ModelStructure
from cutline.data.booklets import MIN_BLOCK_ITEMS, find_booklets
from cutline.data.cohorts import (
    FAMILYWISE_LEVEL,
    count_common_items,
    find_cohorts,
    has_short_routing_stage,
    label_components,
)
from cutline.data.responses import Responses
from cutline.errors import format_names
from cutline.numerics.arrays import Ints
from cutline.numerics.wald import compute_chi_square_p_value

TEST_TOLERANCE = 1e-4
"""The convergence tolerance of the two fits that the likelihood-ratio test compares."""


def separate_cohorts(dataset: DiagnosisDataset, structure: ModelStructure) -> DiagnosisDataset:
    """Make a group of each cohort, if the sample has cohorts whose attributes differ.

    Parameters
    ----------
    dataset
        The sample. Declared groups are retained, with a warning if one contains cohorts.
    structure
        The model.

    Returns
    -------
    DiagnosisDataset
        The sample with inferred groups in its ``patterns``, and a warning that names them; or ``dataset``.
    """
    booklets = find_booklets(dataset.responses)
    if booklets is None:
        return dataset
    if dataset.design.has_declared_groups:
        return replace(dataset, warnings=(*dataset.warnings, *_describe_mixed_groups(dataset.responses)))
    if find_cohorts(dataset.responses, booklets) is not None:
        return _assign_cohorts(dataset, structure, booklets.booklet_of_examinee)
    components = label_components(count_common_items(booklets) >= MIN_BLOCK_ITEMS)
    if not components.any() or has_short_routing_stage(dataset.responses, booklets):
        return dataset
    grouped = _assign_cohorts(dataset, structure, components[booklets.booklet_of_examinee])
    if not grouped.design.has_inferred_groups:
        return grouped
    p_value = _test_equal_distributions(structure, dataset.patterns, grouped.patterns)
    return grouped if p_value < FAMILYWISE_LEVEL else dataset


def _describe_mixed_groups(responses: Responses) -> list[str]:
    """Return a warning about the first declared group that contains cohorts, if any does."""
    assert responses.groups is not None
    for code, name in enumerate(responses.groups.categories):
        if cohorts := find_cohorts(
            responses.select_examinees(np.flatnonzero(responses.groups.codes == code))
        ):
            return [
                f"Group {name!r} is not one population, which biases the items. {cohorts.describe()} Give"
                " each cohort its own value in --group-column."
            ]
    return []


def _assign_cohorts(dataset: DiagnosisDataset, structure: ModelStructure, labels: Ints) -> DiagnosisDataset:
    """Return ``dataset`` with a group for each label among the fitted examinees, in order of appearance."""
    responses = dataset.responses
    is_fitted = responses.answered > 0
    if responses.weights is not None:
        is_fitted &= responses.weights > 0
    responses = responses.select_examinees(np.flatnonzero(is_fitted))
    codes = pd.factorize(labels[is_fitted])[0]
    first_rows = np.unique(codes, return_index=True)[1]
    if len(first_rows) < 2:
        return dataset
    finding = (
        f"The examinees form {len(first_rows)} cohorts that were given different items; their first examinees"
        f" are {format_names(responses.persons[first_rows].tolist())}."
    )
    if len(first_rows) > count_max_groups(len(structure.profiles)):
        warning = (
            f"{finding} They are too many for {len(structure.profiles):,} profiles, so they are fitted as one"
            " population, which can bias the items. Declare fewer groups with --group-column."
        )
        return replace(dataset, warnings=(*dataset.warnings, warning))
    names = tuple(f"cohort {index + 1}" for index in range(len(first_rows)))
    groups: pd.Categorical = pd.Categorical(np.array(names, object)[codes], names)
    responses = replace(responses, groups=groups)
    patterns = ResponsePatterns.from_responses(dataset.q.split_responses(responses))
    design = replace(dataset.design, group_names=names, has_inferred_groups=True)
    warnings = (
        *dataset.warnings,
        f"{finding} Their attributes differ, so each has its own distribution of profiles. To name the groups"
        " use --group-column, or --single-population to pool them.",
        *describe_group_problems(design, structure, patterns, dataset.q.attributes),
    )
    return replace(dataset, patterns=patterns, design=design, warnings=warnings)


def _test_equal_distributions(
    structure: ModelStructure, pooled: ResponsePatterns, grouped: ResponsePatterns
) -> float:
    """Return the likelihood ratio's p-value, with any weights scaled to the effective sample size."""
    rng = np.random.default_rng(0)
    reduced = run_multistart(DiagnosisEstimator(structure, pooled), rng, 1, tolerance=TEST_TOLERANCE).best
    full = MultipleGroupEstimator(structure, grouped).maximize(reduced.parameters, TEST_TOLERANCE)
    gain = (full.log_likelihood - reduced.log_likelihood) * pooled.effective_count / pooled.examinee_count
    df = (len(grouped.groups) - 1) * structure.population_parameter_count
    p_value = compute_chi_square_p_value(2 * max(gain, 0), df)
    return 1.0 if p_value is None else p_value

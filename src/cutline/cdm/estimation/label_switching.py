"""Resolution of label switching, so that mastery of an attribute means higher success.

The likelihood is often invariant to exchanging mastery and non-mastery of an attribute in every profile and
item. If all of an attribute's items are saturated and also measure certain other attributes, its
*co-required* attributes, the exchange can be made separately within each pattern of those.
"""

from dataclasses import replace

import numpy as np

from cutline.cdm.profiles import build_attribute_masks
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.numerics.arrays import Bools, Floats, Ints


def orient_labels(
    structure: ModelStructure, parameters: DiagnosisParameters
) -> tuple[DiagnosisParameters, Ints]:
    """Relabel a solution so that each attribute's masters have the higher expected score on its items.

    Parameters
    ----------
    structure, parameters
        The solution. A monotone one is returned unchanged.

    Returns
    -------
    parameters : DiagnosisParameters
        A solution with the same likelihood.
    reversed_attributes : numpy.ndarray
        The ascending indices of the attributes whose masters score lower, and which the model cannot relabel.
    """
    if structure.monotone:
        return parameters, np.array([], int)
    q, proportions = structure.q, parameters.proportions
    masks = build_attribute_masks(structure.attribute_count)
    corequired_masks = (q.T.astype(float) @ ~q == 0) @ masks - masks
    # Relabeling one attribute leaves the others' overall covariance of mastery and score unchanged, so one
    # evaluation of it excludes most attributes.
    expected_scores = q.T @ parameters.success[structure.cell_indices]
    centered_mastery = structure.mastery_indicators - proportions @ structure.mastery_indicators
    is_oriented = (expected_scores * centered_mastery.T) @ proportions > 0
    pending = np.flatnonzero(~is_oriented | (corequired_masks > 0))
    pending = pending[np.argsort(np.bitwise_count(corequired_masks[pending]), kind="stable")]
    has_additive_item = np.array([item.is_additive for item in structure.items]) @ q
    reversed_attributes = []
    for attribute in pending:
        is_master = structure.mastery_indicators[:, attribute]
        scores = parameters.success[structure.cell_indices[q[:, attribute]]].sum(axis=0)
        can_stratify = corequired_masks[attribute] and not has_additive_item[attribute]
        for stratum_mask in (corequired_masks[attribute], 0) if can_stratify else (0,):
            strata = np.unique(structure.profiles & stratum_mask, return_inverse=True)[1]
            is_reversed = (
                _compute_score_contrasts(scores, parameters.proportions, is_master, strata)[strata] < 0
            )
            if not is_reversed.any():
                break
            relabeled = _flip_labels(structure, parameters, np.where(is_reversed, masks[attribute], 0))
            if relabeled is not None:
                parameters = relabeled
                break
        else:
            reversed_attributes.append(attribute)
    return parameters, np.array(sorted(reversed_attributes), int)


def _compute_score_contrasts(scores: Floats, proportions: Floats, is_master: Bools, strata: Ints) -> Floats:
    """Return each stratum's mean score of masters minus non-masters, times the proportions of both."""
    bins, bin_count = 2 * strata + is_master, 2 * (strata.max() + 1)
    other_mass, master_mass = np.bincount(bins, proportions, bin_count).reshape(-1, 2).T
    other_sums, master_sums = np.bincount(bins, proportions * scores, bin_count).reshape(-1, 2).T
    return master_sums * other_mass - other_sums * master_mass


def _flip_labels(
    structure: ModelStructure, parameters: DiagnosisParameters, flip_masks: Ints
) -> DiagnosisParameters | None:
    """Return the solution with each profile's ``flip_masks`` bits inverted; None if the model excludes it."""
    flipped = structure.profiles ^ flip_masks
    if structure.higher_order or not np.isin(flipped, structure.profiles).all():
        return None
    permutation = np.searchsorted(structure.profiles, flipped)
    source_cells = np.empty(structure.cell_count, np.intp)
    source_cells[structure.cell_indices] = structure.cell_indices[:, permutation]
    if (source_cells[structure.cell_indices] != structure.cell_indices[:, permutation]).any():
        return None
    if len(parameters.group_proportions):
        parameters = replace(parameters, group_proportions=parameters.group_proportions[:, permutation])
    return replace(
        parameters, success=parameters.success[source_cells], proportions=parameters.proportions[permutation]
    )

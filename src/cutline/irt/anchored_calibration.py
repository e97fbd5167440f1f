"""Calibration with anchors, which adds items to a bank and keeps its scale."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from cutline.errors import format_names
from cutline.irt.anchor_values import AnchorValues, compute_anchor_values
from cutline.irt.bank import Bank
from cutline.irt.bank_extension import AnchorBank, generate_link_warnings
from cutline.irt.calibration import Calibration
from cutline.irt.calibration_input import MIN_PRETEST_RESPONSES
from cutline.irt.calibration_steps import (
    CalibrationRequest,
    build_calibration,
    build_fitted_bank,
    get_variance_errors,
)
from cutline.irt.estimate_tables import tabulate_items, tabulate_testlets
from cutline.irt.estimation.estimate import MarginalEstimate
from cutline.irt.flags import generate_fit_warnings
from cutline.irt.linking import Linker, LinkingDesign
from cutline.irt.models.base import ItemModel
from cutline.irt.models.registry import infer_item_model
from cutline.irt.offsets import apply_offsets
from cutline.irt.screening import select_estimable_items
from cutline.irt.speededness import generate_speededness_warnings
from cutline.irt.thresholds import FIRST_GAP
from cutline.irt.uncertainty.from_estimates import (
    complete_variance_errors,
    extract_item_errors,
)
from cutline.irt.uncertainty.sampling_errors import INTERCEPT, SLOPE, ItemErrors, SamplingErrors
from cutline.numerics.arrays import Ints


def calibrate_with_anchors(
    request: CalibrationRequest, anchor_bank: AnchorBank, update_drifted: bool
) -> Calibration:
    """Estimate the new items on the scale of ``anchor_bank``, and append them to it.

    Parameters
    ----------
    request
        The responses and the settings.
    anchor_bank
        The bank to extend.
    update_drifted
        Whether drifted anchors take their new estimates.

    Returns
    -------
    Calibration
        The extended bank, with the link.

    Raises
    ------
    InputError
        If the responses cannot identify the link.
    """
    data, options, bank = request.data, request.options, anchor_bank.bank
    matched_responses, testlet_of_item = anchor_bank.match_items(data.responses, data.testlet_of_item)
    responses, category_counts, warnings = select_estimable_items(
        matched_responses, options.model, bank.items, MIN_PRETEST_RESPONSES if data.is_served else 0
    )
    bank_indices = anchor_bank.locate_anchors(responses)
    responses = request.resolve_groups(responses, warnings, np.flatnonzero(bank_indices >= 0))
    item_testlets = [testlet_of_item[item] for item in responses.items]
    new_item_testlets = ["" if testlet in bank.testlet_variances else testlet for testlet in item_testlets]
    new_testlets, variance_groups = request.analyze_design(responses, new_item_testlets, warnings)
    anchor_values = compute_anchor_values(bank, is_selected=data.is_served)
    design = _build_linking_design(
        bank, anchor_values, bank_indices, item_testlets, new_testlets, variance_groups
    )
    linker = Linker(responses, category_counts, design, options)
    estimate, link = linker.estimate_link()

    item_table, flag_masks = tabulate_items(estimate, responses, category_counts, item_testlets)
    testlet_table = tabulate_testlets(estimate, new_item_testlets, list(new_testlets))
    new_flag_masks = {flag: item_mask & (bank_indices < 0) for flag, item_mask in flag_masks.items()}
    warnings += _generate_model_warnings(options.model, bank, link.new_items)
    warnings += generate_link_warnings(link, update_drifted)
    warnings += generate_fit_warnings(
        estimate, responses.items, new_flag_masks, testlet_table, category_counts
    )
    if responses.groups is None and estimate.at_bound[linker.parameters.distribution_block].any():
        warnings.append("The group's mean or SD ran to its limit: the anchors do not describe these answers.")
    joint_model = estimate.parameters.model
    fitted_bank = build_fitted_bank(item_table, testlet_table, joint_model, link.mean, link.sd)
    if not data.is_served:  # The server records the items that were not reached.
        variances = {**fitted_bank.testlet_variances, **bank.testlet_variances}
        model_bank = replace(fitted_bank, testlet_variances=variances)
        warnings += generate_speededness_warnings(model_bank, responses, data.file_items, in_sample=False)
    errors = _extend_sampling_errors(
        bank,
        estimate,
        fitted_bank,
        item_table["answers"].to_numpy(),
        [*link.new_items, *(link.drifted if update_drifted else ())],
        get_variance_errors(testlet_table),
    )
    item_table = anchor_bank.merge_item_table(item_table, link, update_drifted, data.retired_items)
    extended_bank = anchor_bank.build_extended_bank(
        item_table, testlet_table, link, matched_responses, joint_model.name
    )
    return build_calibration(
        estimate,
        request,
        bank=replace(extended_bank, sampling_errors=errors, is_linked=True),
        responses=responses,
        items=item_table,
        testlets=testlet_table,
        warnings=warnings,
        link=link,
    )


def _generate_model_warnings(model: ItemModel, bank: Bank, new_items: list[str]) -> Iterator[str]:
    """Warn if the new items were fitted with another model than the bank's."""
    bank_model = infer_item_model(apply_offsets(bank))
    if new_items and model.dichotomous_model is not bank_model.dichotomous_model:
        yield (
            f"The bank's curves are {bank_model.display_name}, and model={model.name!r} applies only to the"
            f" new items:"
            f" {format_names(new_items)}. Omit model (--model) to give them the bank's."
        )


def _extend_sampling_errors(
    bank: Bank,
    estimate: MarginalEstimate,
    fitted_bank: Bank,
    response_counts: Ints,
    estimated_items: list[str],
    variance_errors: Mapping[str, float],
) -> SamplingErrors | None:
    """Add the errors of ``estimated_items`` to the bank's. The scale's error remains that of the bank."""
    bank_errors = bank.sampling_errors
    if not estimated_items:
        return bank_errors
    rows = [fitted_bank.position[item] for item in estimated_items]
    item_errors = ItemErrors(
        *(table[rows] for table in extract_item_errors(estimate, fitted_bank, response_counts))
    )
    if bank_errors:
        # An updated anchor retains the errors of the gaps and, about its new difficulty, of a fixed slope.
        previous = bank_errors.select_items(estimated_items, item_errors.offsets.shape[1]).covariances
        slope_variances = previous[:, SLOPE, SLOPE] * (item_errors.covariances[:, SLOPE, SLOPE] == 0)
        directions = np.zeros_like(item_errors.offsets)
        directions[:, INTERCEPT], directions[:, SLOPE] = -fitted_bank.b[rows], 1
        retained = slope_variances[:, None, None] * directions[:, None] * directions[:, :, None]
        retained[:, FIRST_GAP:, FIRST_GAP:] = previous[:, FIRST_GAP:, FIRST_GAP:]
        item_errors = item_errors._replace(covariances=item_errors.covariances + retained)
    new_errors = SamplingErrors(
        tuple(estimated_items),
        item_errors,
        complete_variance_errors(fitted_bank, variance_errors, int(response_counts.max())),
        sample_size=None,
    )
    return bank_errors.merge_errors(new_errors) if bank_errors else new_errors


def _build_linking_design(
    bank: Bank,
    anchor_values: AnchorValues,
    bank_indices: Ints,
    item_testlets: list[str],
    new_testlets: Mapping[str, Ints],
    variance_groups: Ints,
) -> LinkingDesign:
    """List the new testlets first, then the bank's testlets with a positive variance, which stays fixed."""
    bank_variances = anchor_values.bank.testlet_variances
    bank_testlets = [testlet for testlet in dict.fromkeys(item_testlets) if bank_variances.get(testlet)]
    testlet_names = np.array(item_testlets)
    # The groups of the new testlets are stage indices, so numbers from the item count onward are unused.
    bank_groups = len(item_testlets) + np.arange(len(bank_testlets))
    return LinkingDesign(
        bank=bank,
        anchor_values=anchor_values,
        bank_indices=bank_indices,
        testlets=[*new_testlets.values(), *(np.flatnonzero(testlet_names == name) for name in bank_testlets)],
        variance_groups=np.concatenate((variance_groups, bank_groups)),
        fixed_variances=np.array(
            [bank_variances.get(name, np.nan) for name in [*new_testlets, *bank_testlets]]
        ),
    )

"""The data of a DIF analysis: its groups, its estimable items, and a fit that ignores the groups."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cutline.data.interpretation.long import find_long_columns
from cutline.data.item_tables import Source
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.readers.formats import read_raw_table
from cutline.data.responses import Responses
from cutline.data.served_export import find_pretest_items, get_bank_field, is_served_export
from cutline.errors import InputError, format_names
from cutline.fairness.group_table import attach_groups
from cutline.fairness.likelihood_ratio import MIN_RESPONSES, find_compared_groups
from cutline.irt.bank import Bank
from cutline.irt.calibration_input import read_calibration_input
from cutline.irt.estimation.estimate import EstimationOptions, MarginalEstimate
from cutline.irt.estimation.fitting import estimate_parameters
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.flags import format_item_names
from cutline.irt.guessing import CRITICAL_STATISTIC, MIN_LOG_LIKELIHOOD_GAIN, compute_guessing_statistic
from cutline.irt.identification import find_estimable_testlets
from cutline.irt.models.base import ItemModel
from cutline.irt.models.registry import get_guessing_model, get_item_model, resolve_item_model
from cutline.irt.offsets import apply_offsets
from cutline.irt.screening import select_estimable_items
from cutline.irt.served_bank import read_served_bank
from cutline.numerics.arrays import Ints

MAX_PARAMETERS = 6_000
"""The limit on item parameters times groups, which is the order of a dense information matrix."""
_MIN_LINKING_ITEMS = 2
_MAX_EVALUATIONS = 2_000


class _ModelAlternatives(NamedTuple):
    """Whether the graded model may replace the GPCM, and the 3PL the 2PL."""

    graded: bool
    guessing: bool


@dataclass(frozen=True, eq=False)
class GroupedSample:
    """The examinees and items that a DIF analysis can use.

    Parameters
    ----------
    file_items
        All items of the input, in its order.
    group_names
        The retained groups, beginning with the reference group.
    group_responses
        The responses of each group to the estimable items.
    pooled_responses
        The responses of all those groups.
    item_testlets
        The testlet of each estimable item; empty for none.
    testlets
        The item indices of each testlet whose variance is estimated.
    estimate
        The fit of one population to ``pooled_responses``.
    bank
        The bank that was passed, or that the server's export contains; otherwise None.
    pretest_items
        The items that the server's export marks as unscored.
    warnings
        What was excluded or assumed.
    """

    file_items: tuple[str, ...]
    group_names: tuple[str, ...]
    group_responses: list[Responses]
    pooled_responses: Responses
    item_testlets: list[str]
    testlets: dict[str, Ints]
    estimate: MarginalEstimate
    bank: Bank | None
    pretest_items: tuple[str, ...]
    warnings: list[str]


def prepare_sample(
    source: Source,
    groups: Source | None,
    testlets: Source | None,
    bank_source: Source | None,
    model_names: tuple[str | None, str | None],
    reading: Reading,
) -> GroupedSample:
    """Read the inputs of `dif`, choose the item model, and fit it to all examinees together.

    Parameters
    ----------
    source
        The responses.
    groups, testlets, reading
        As in `dif`.
    bank_source
        The items' bank, if any.
    model_names
        The arguments ``model`` and ``dichotomous_model`` of `dif`.

    Returns
    -------
    GroupedSample
        The data.

    Raises
    ------
    InputError
        If an input is invalid, has sampling weights, or has no two groups that can be compared.
    """
    if reading.weight_column is not None or (isinstance(source, Responses) and source.weights is not None):
        raise InputError(
            "dif does not use sampling weights (--weight-column), under which likelihood ratios are not"
            " chi-square. Omit them, and exclude their column with --leave-out."
        )
    name, dichotomous_name = model_names
    response_reading = (
        reading if groups is None else replace(reading, group_column=None, reference_group=None)
    )
    is_polytomous = name is None or get_item_model(name, dichotomous_name).is_polytomous
    pretest_items: list[str] = []
    if not isinstance(source, Responses):
        source = read_raw_table(source, "the responses", response_reading, is_main_input=True)
        if is_served_export(source) and (columns := find_long_columns(source, response_reading)):
            pretest_items = find_pretest_items(source, columns.item)
            bank_source = _find_served_bank(source, columns.item) if bank_source is None else bank_source
    has_new_scale = bank_source is None
    data = read_calibration_input(
        source, testlets, bank_source, has_new_scale, response_reading, is_polytomous
    )
    responses, bank = data.responses, None
    if data.anchor_bank is not None:  # Use the bank's spelling of the item names.
        responses, bank = data.anchor_bank.match_items(responses, {})[0], data.anchor_bank.bank
    file_items = responses.items
    responses = responses if groups is None else attach_groups(responses, groups, reading)
    group_names, responses = _select_groups(responses)

    declared_testlets = (data.testlet_of_item.get(item, "") for item in data.responses.items)
    testlet_of_item = dict(zip(file_items, declared_testlets, strict=True))
    if bank is not None and testlets is None:
        testlet_of_item |= zip(bank.items, bank.testlets, strict=True)
    model = _choose_model(name, dichotomous_name, bank, responses)
    if model.build_layout(responses.codes).size * len(group_names) > MAX_PARAMETERS:
        raise InputError(
            f"{responses.source} has {len(responses.items):,} items and {len(group_names)} groups, which"
            f" exceeds the limit of {MAX_PARAMETERS:,} item parameters over all groups. Analyze fewer groups"
            " at a time, or a part of the items (--items)."
        )
    alternatives = _ModelAlternatives(
        graded=name is None and (bank is None or bank.is_dichotomous),
        guessing=name is None and dichotomous_name is None,
    )
    while True:
        estimable, category_counts, warnings = select_estimable_items(responses, model)
        estimable = estimable.select_examinees(np.flatnonzero(estimable.answered))
        pooled = replace(estimable, groups=None)
        item_testlets = [testlet_of_item.get(item, "") for item in pooled.items]
        has_free_slopes = not model.has_common_slope
        effects, ties = find_estimable_testlets(pooled, item_testlets, has_free_slopes, False, warnings)
        estimate = _fit_pooled_model(pooled, category_counts, effects, ties, model, alternatives)
        if not estimate.is_reversed.any():
            break
        note = (
            f"{format_item_names(pooled.items, estimate.is_reversed)} set aside: scores fall with ability,"
            f" which model={model.name!r} excludes. Check the key."
        )
        retained = [item for item, flag in zip(pooled.items, estimate.is_reversed, strict=True) if not flag]
        responses = replace(estimable.with_items(retained), notes=(*warnings, note))
    return GroupedSample(
        file_items=file_items,
        group_names=group_names,
        group_responses=_split_groups(estimable),
        pooled_responses=pooled,
        item_testlets=item_testlets,
        testlets=effects,
        estimate=estimate,
        bank=bank,
        pretest_items=tuple(pretest_items),
        warnings=warnings,
    )


def _find_served_bank(table: RawTable, item_column: int) -> Bank | None:
    """Return the bank in an export of the server. Unlike a calibration, DIF does not depend on it."""
    has_bank = "size" in map(get_bank_field, table.names)
    served_bank = read_served_bank(table, item_column) if has_bank else None
    return None if served_bank is None else served_bank.bank


def _split_groups(responses: Responses) -> list[Responses]:
    """Return the responses of each group, as those of one population."""
    groups, pooled = responses.groups, replace(responses, groups=None)
    assert groups is not None
    return [
        pooled.select_examinees(np.flatnonzero(groups.codes == code))
        for code in range(len(groups.categories))
    ]


def _select_groups(responses: Responses) -> tuple[tuple[str, ...], Responses]:
    """Exclude the groups that no chain of common items links to the reference group."""
    if responses.groups is None:
        raise InputError(
            f"dif needs each examinee's group. Name its column in {responses.source} with --group-column, or"
            " pass a table of person and group as groups (--groups)."
        )
    groups = responses.groups
    names = np.array([str(name) for name in groups.categories])
    is_compared = find_compared_groups(np.stack([part.tally() for part in _split_groups(responses)]))
    is_linked = np.arange(len(names)) == 0
    for _ in names:
        is_linked |= (is_compared & is_compared[is_linked].any(axis=0)).sum(axis=1) >= _MIN_LINKING_ITEMS
    sizes = np.bincount(groups.codes, minlength=len(names))
    requirement = f"at least {_MIN_LINKING_ITEMS} common items with {MIN_RESPONSES} responses in each group"
    if is_linked.sum() < 2:
        raise InputError(
            f"No group in {responses.source} can be compared with the reference group {str(names[0])!r}"
            f" ({sizes[0]:,} examinees), which takes {requirement}. Choose another --reference-group, combine"
            " groups, or collect more responses."
        )
    if is_linked.all():
        return tuple(names.tolist()), responses
    note = (
        f"Left out: the {sizes[~is_linked].sum():,} examinees of {format_names(names[~is_linked].tolist())}."
        f" A comparison takes {requirement}."
    )
    retained = responses.select_examinees(np.flatnonzero(is_linked[groups.codes]))
    linked_groups = groups[is_linked[groups.codes]].remove_unused_categories()
    return tuple(names[is_linked].tolist()), replace(
        retained, groups=linked_groups, notes=(*responses.notes, note)
    )


def _choose_model(
    name: str | None, dichotomous_name: str | None, bank: Bank | None, responses: Responses
) -> ItemModel:
    """Return the requested model, or else the bank's or the 2PL, extended to any partial credit."""
    if name is not None:
        return get_item_model(name, dichotomous_name)
    model = resolve_item_model(None, None if bank is None else apply_offsets(bank))
    if not model.is_polytomous and (responses.max_scores == 1).all():
        return get_item_model(dichotomous_name or model.name)
    dichotomous_name = dichotomous_name or model.dichotomous_model.name
    if dichotomous_name == "rasch":
        return get_item_model("pcm")
    return get_item_model("graded" if model.name == "graded" else "gpcm", dichotomous_name)


def _fit_pooled_model(
    responses: Responses,
    category_counts: Ints,
    testlets: dict[str, Ints],
    variance_groups: Ints,
    model: ItemModel,
    alternatives: _ModelAlternatives,
) -> MarginalEstimate:
    """Fit ``model``, or an alternative that fits better. Misfit looks like DIF in a less able group."""
    testlet_indices = list(testlets.values())

    def fit_model(item_model: ItemModel) -> tuple[MarginalEstimate, LikelihoodOptimizer]:
        options = EstimationOptions(item_model, item_model.default_priors, _MAX_EVALUATIONS)
        optimizer = LikelihoodOptimizer(responses, testlet_indices, _MAX_EVALUATIONS)
        arguments = (responses, category_counts, testlet_indices, variance_groups, options, optimizer)
        return estimate_parameters(*arguments), optimizer

    def choose_fit(item_model: ItemModel) -> tuple[MarginalEstimate, LikelihoodOptimizer]:
        alternative = fit_model(item_model)
        is_better = alternative[0].log_likelihood - estimate.log_likelihood > MIN_LOG_LIKELIHOOD_GAIN
        return alternative if is_better else (estimate, optimizer)

    estimate, optimizer = fit_model(model)
    if alternatives.graded and model.name == "gpcm":
        estimate, optimizer = choose_fit(get_item_model("graded", model.dichotomous_model.name))
    is_testable = alternatives.guessing and model.guessing_alternative and (responses.max_scores == 1).any()
    if is_testable and compute_guessing_statistic(optimizer, estimate) > CRITICAL_STATISTIC:
        estimate, optimizer = choose_fit(get_guessing_model(estimate.parameters.model))
    return estimate

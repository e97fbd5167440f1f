"""The construction of a mastery test from its specification: defaults, validation and tuning."""

from collections.abc import Mapping
from dataclasses import replace
from typing import get_args

import numpy as np

from cutline.data.item_tables import Source
from cutline.errors import InputError, require_choice
from cutline.irt.bank import Bank
from cutline.irt.formats.json import read_bank
from cutline.irt.scoring import resolve_prior
from cutline.mastery.ability_design import Design
from cutline.mastery.constraints import MAX_TEST_LENGTH
from cutline.mastery.design.beta_binomial_bank import read_uncalibrated_bank
from cutline.mastery.design.constraint_readers import assign_content_areas
from cutline.mastery.design.cut_scores import require_stable_standard, resolve_cuts
from cutline.mastery.design.specification import DesignSpecification
from cutline.mastery.design.tuning_dispatch import tune_test
from cutline.mastery.engine.tables import list_offered_items
from cutline.mastery.joint_procedure import Combination
from cutline.mastery.loss import Loss, broadcast_costs
from cutline.mastery.priors import Beta, Normal, Prior
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.reporting_scale import build_reporting_scale
from cutline.mastery.rules.registry import BETA_BINOMIAL, normalize_rule, resolve_rule
from cutline.mastery.uncertainty import DesignUncertainty
lazy from cutline.mastery.design.joint_builder import build_joint_test
lazy from cutline.mastery.joint_design import JointDesign

MAX_PRIOR_LOGITS = 50
"""The limit on the prior's SD times the median slope, with which the size of every table grows."""
_MAX_PATTERN_HISTORIES = 5e7
"""Up to this many histories (16 dichotomous items, or 5 testlets of 5), the default lookahead is pattern."""
_SHORT_HORIZON = 20
"""The default horizon unless the stopping rule uses stated costs."""


def build_mastery_test(source: Source | int, specification: DesignSpecification) -> Design | JointDesign:
    """Build a mastery test, and tune it to the error targets and the maximum exposure.

    Parameters
    ----------
    source
        The ``bank`` argument of `design`.
    specification
        The other arguments.

    Returns
    -------
    Design or JointDesign
        The tuned test.

    Raises
    ------
    InputError
        If an argument is invalid, or the bank cannot satisfy the constraints or the error targets.
    """
    if (combine := specification.combination.combine) is not None:
        require_choice("combine", combine, get_args(Combination))
    bank, prior = _read_bank_and_prior(source, specification)
    if bank.dimensions is not None:
        return build_joint_test(bank, specification)
    _validate_single_dimension(specification)
    assert not isinstance(specification.scale.cut, Mapping)
    bank = assign_content_areas(bank, specification.constraints.areas, specification.reading)
    if specification.scale.cut is None:
        raise InputError(
            "cut is None, but a mastery test requires one. Give cut in Python, or --cut, --cut-percent or"
            " --angoff."
        )
    if isinstance(prior, Normal):
        require_stable_standard(specification.scale.cut, bank, source, specification.reading)
    targets = _resolve_targets(specification)
    uncertainty = DesignUncertainty.from_bank(bank)
    response_bank = uncertainty.predictive_bank if uncertainty else bank
    cuts, cut_basis, cut_items = resolve_cuts(
        specification.scale.cut, response_bank, prior, specification.reading
    )
    procedure = _build_procedure(specification, bank, prior, cuts, targets is not None)
    test = Design(
        bank, procedure, cut_basis, uncertainty=uncertainty and replace(uncertainty, cut_items=cut_items)
    )

    return tune_test(test, specification, targets)


def _read_bank_and_prior(source: Source | int, specification: DesignSpecification) -> tuple[Bank, Prior]:
    """Read a calibrated bank with a normal prior, or an uncalibrated bank with a beta prior."""
    scale = specification.scale
    if specification.algorithms.rule != BETA_BINOMIAL and not scale.beta_prior:
        bank = read_bank(source, specification.reading, allow_dimensions=True)
        prior = Normal(*resolve_prior(bank, scale.prior_mean, scale.prior_sd))
        _require_prior_on_scale(bank, prior)
        return bank, prior
    if scale.prior_mean is not None or scale.prior_sd is not None:
        raise InputError(
            f"prior_mean is {scale.prior_mean} and prior_sd is {scale.prior_sd}, but the beta-binomial model"
            " has no normal prior. Omit both, and give beta_prior."
        )
    bank = read_uncalibrated_bank(source, specification.reading)
    return bank, Beta(*map(float, scale.beta_prior or (1, 1)))


def _validate_single_dimension(specification: DesignSpecification) -> None:
    """Reject the arguments that need several dimensions. With one, ``combine`` has no effect."""
    combination, cut = specification.combination, specification.scale.cut
    has_dimension_cuts = isinstance(cut, Mapping) or (combination.combine and np.size(cut) > 1)  # type: ignore[arg-type]
    for name, value in (
        ("cut", cut if has_dimension_cuts else None),
        ("dimension_weights", combination.dimension_weights),
        ("min_per_dimension", combination.min_per_dimension),
    ):
        if value is not None:
            raise InputError(
                f"{name} is {value}, which refers to several dimensions, but the bank has one. Calibrate it"
                " with --dimensions, or omit combine, dimension_weights and min_per_dimension."
            )


def _require_prior_on_scale(bank: Bank, prior: Normal) -> None:
    """Raise `InputError` if the prior's SD exceeds `MAX_PRIOR_LOGITS` at the bank's median slope."""
    slope = float(np.median(np.abs(bank.a)))
    if prior.sd * slope > MAX_PRIOR_LOGITS:
        raise InputError(
            f"prior_sd is {prior.sd:g}; the limit for this bank is {MAX_PRIOR_LOGITS / slope:.3g}, which is"
            f" {MAX_PRIOR_LOGITS} divided by its median slope. Give an SD on the scale of its difficulties."
        )


def _resolve_targets(specification: DesignSpecification) -> tuple[float, float] | None:
    """Return the two error targets, or None for a design from costs. Reject a mixture of the two."""
    costs, targets = specification.costs, specification.targets
    if targets.max_false_pass is not None and targets.max_false_fail is not None:
        for name in ("item_cost", "false_pass", "false_fail"):
            if (cost := getattr(costs, name)) is not None:
                raise InputError(
                    f"{name} is {cost}, but max_false_pass and max_false_fail determine the costs. Give costs"
                    " or error targets, not both."
                )
        return float(targets.max_false_pass), float(targets.max_false_fail)
    rule = resolve_rule(specification.algorithms.rule)
    # With costs, the minimax rule takes targets_at as its indifference region.
    unexpected = targets if rule.uses_prior else replace(targets, targets_at=None)
    if any(value is not None for value in vars(unexpected).values()):
        raise InputError(
            f"max_false_pass is {targets.max_false_pass} and max_false_fail is {targets.max_false_fail}."
            " Give both targets (--max-false-pass and --max-false-fail), or neither, and no targets_at or"
            " assurance."
        )
    if costs.item_cost is None and (rule.needs_continuation_risk or not rule.uses_prior):
        raise InputError(
            f"rule={rule.name!r} requires item_cost, or both max_false_pass and max_false_fail; all three are"
            " None. Give error targets, such as --max-false-pass 0.08 --max-false-fail 0.08, or the cost of"
            " an item relative to a misclassification, such as --item-cost 0.002."
        )
    return None


def _build_procedure(
    specification: DesignSpecification, bank: Bank, prior: Prior, cuts: tuple[float, ...], has_targets: bool
) -> MasteryProcedure:
    """Build the untuned procedure, with a default for each omitted argument."""
    algorithms, scale = specification.algorithms, specification.scale
    constraints = specification.constraints.build_constraints(bank, specification.reading)
    uses_stated_costs = resolve_rule(algorithms.rule).needs_continuation_risk and not has_targets
    # Under a beta prior the items are exchangeable, so none is more informative than another.
    defaults_to_information = algorithms.select is None and isinstance(prior, Normal)
    has_exposure_control = constraints.randomesque > 1 or constraints.max_exposure < 1
    defaults_to_patterns = (
        uses_stated_costs and defaults_to_information and not has_exposure_control and _is_small_bank(bank)
    )
    default_horizon = MAX_TEST_LENGTH if uses_stated_costs else _SHORT_HORIZON
    loss = _build_loss(specification, cuts, has_targets)
    return MasteryProcedure(
        levels=_build_level_names(len(cuts)) if scale.levels is None else tuple(map(str, scale.levels)),
        select=algorithms.select or ("cut" if defaults_to_information else "random"),
        rule=normalize_rule(algorithms.rule),
        lookahead=algorithms.lookahead or ("pattern" if defaults_to_patterns else "sum-score"),
        horizon=default_horizon if algorithms.horizon is None else algorithms.horizon,
        constraints=constraints,
        loss=loss,
        prior=prior,
        scale=build_reporting_scale(scale.scale_cut, scale.scale_range, scale.scale_unit, cuts, prior.sd),
    )


def _build_loss(specification: DesignSpecification, cuts: tuple[float, ...], has_targets: bool) -> Loss:
    """Build the loss function. With error targets, the search later replaces its costs."""
    costs, targets_at = specification.costs, specification.targets.targets_at
    return Loss(
        cuts=cuts,
        item_cost=float(costs.item_cost or 0),
        false_pass=broadcast_costs("false_pass", costs.false_pass, len(cuts)),
        false_fail=broadcast_costs("false_fail", costs.false_fail, len(cuts)),
        shape=costs.loss or ("threshold" if has_targets or targets_at else "linear"),
        indifference=None if targets_at is None else (float(targets_at[0]), float(targets_at[1])),
    )


def _is_small_bank(bank: Bank) -> bool:
    """Test whether the number of histories is at most `_MAX_PATTERN_HISTORIES`."""
    category_counts = bank.codes.max_scores + 1
    log_pattern_counts = [
        np.log(category_counts[items]).sum() for items in list_offered_items(bank, bank.usable) if len(items)
    ]
    # In a history, a stage is either unused or has one of its response patterns.
    return bool(np.logaddexp(0, log_pattern_counts).sum() <= np.log(_MAX_PATTERN_HISTORIES))


def _build_level_names(cut_count: int) -> tuple[str, ...]:
    """Name the levels nonmaster and master, with partial, or partial1, partial2, ..., between them."""
    intermediate = ["partial"] if cut_count == 2 else [f"partial{index}" for index in range(1, cut_count)]
    return ("nonmaster", *intermediate, "master")

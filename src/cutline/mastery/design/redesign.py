"""The public function `redesign`: a test's successor on a changed bank, with the same passing standard."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.errors import InputError, format_names, format_suggestion
from cutline.irt.bank import Bank
from cutline.irt.formats.json import read_bank
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.base import reject_joint_test
from cutline.mastery.constraints import format_share_range
from cutline.mastery.design.api import design
from cutline.mastery.design.carry_over import (
    carry_cuts,
    describe_changes,
    find_unchanged_items,
    withhold_items,
)
from cutline.mastery.design.constraint_readers import ContentLimits, assign_content_areas, read_enemies
from cutline.mastery.priors import Normal
from cutline.mastery.rules.boundaries import BoundaryRule, TabulatedBayesRule
from cutline.mastery.uncertainty import DesignUncertainty
from cutline.numerics.replication import ProgressCallback


def redesign(
    test: Design | FilePath,
    bank: Source | None = None,
    *,
    retire: Iterable[str] = (),
    reinstate: Iterable[str] = (),
    areas: Source | None = None,
    enemies: Source | Iterable[Iterable[str]] | None = None,
    content: ContentLimits | None = None,
    min_items: int | None = None,
    max_items: int | None = None,
    max_exposure: float | None = None,
    seed: int = 0,
    progress: ProgressCallback | None = None,
    reading: Reading | None = None,
) -> Design:
    """Design a mastery test again on a changed bank, with its cuts, stakes, constraints and reporting scale.

    Each cut keeps its ability, however it was first stated. Error targets and exposure are tuned again.

    Parameters
    ----------
    test
        The previous test: the result of `design` or `redesign`, or its saved file.
    bank
        The new bank, on the same scale: a calibration with anchors, its saved file, or a table. By default
        the previous test's.
    retire
        Items or testlets to withhold, in addition to those that ``bank`` or the previous test withholds.
    reinstate
        Withheld items or testlets to administer again.
    areas
        A table of ``item,content``, or a dictionary, for the new items. The others keep their areas.
    enemies
        Groups of enemy items, or a table of them, to add to the previous test's.
    content, min_items, max_items, max_exposure
        As for `design`, to replace the previous test's.
    seed, progress, reading
        As for `design`.

    Returns
    -------
    Design
        The new test. Its ``cut_basis``, which the summary includes, reports what changed.

    Raises
    ------
    InputError
        If the test is diagnostic or beta-binomial, ``bank`` is not on its scale, a new item lacks a content
        area that the limits need, or `design` refuses the settings on the new bank.
    """
    previous = read_test(test)
    reject_joint_test(previous, "redesign", "Run design on the new bank.")
    if not isinstance(previous, Design) or not isinstance(previous.rules.prior, Normal):
        raise InputError(
            "test is not a mastery test on one calibrated ability scale, which redesign requires. Use design"
            " for a diagnostic, multidimensional or beta-binomial test."
        )
    new_bank = read_bank(previous if bank is None else bank, reading)
    unchanged_items = find_unchanged_items(previous.bank, new_bank)
    new_bank = withhold_items(previous.bank, new_bank, unchanged_items, retire, reinstate)
    new_bank = replace(new_bank, is_linked=True)  # Its usable items may no longer be those of the first cut.
    has_limits = bool(previous.rules.constraints.limited_areas if content is None else content)
    new_bank = _carry_content_areas(previous.bank, new_bank, areas, has_limits, reading)
    if has_limits and content is None:
        _require_known_areas(previous.bank, new_bank)

    uncertainty = DesignUncertainty.from_bank(new_bank)
    cuts = carry_cuts(previous, uncertainty.predictive_bank if uncertainty else new_bank, unchanged_items)
    settings = _extract_method(previous) | _extract_stakes(previous) | _extract_constraints(previous)
    overrides = {
        "content": content,
        "min_items": min_items,
        "max_items": max_items,
        "max_exposure": max_exposure,
    }
    settings |= {name: value for name, value in overrides.items() if value is not None}
    settings["enemies"] = [
        *(
            [item for item in group if item in new_bank.position]
            for group in previous.rules.constraints.enemies
        ),
        *read_enemies(enemies, new_bank, reading),
    ]
    successor = design(new_bank, cut=cuts, **settings, seed=seed, progress=progress)
    return replace(successor, cut_basis=describe_changes(previous, successor, unchanged_items))


def _carry_content_areas(
    previous: Bank, bank: Bank, areas: Source | None, has_limits: bool, reading: Reading | None
) -> Bank:
    """Take each item's area from ``areas``, or else from the previous test, or else from ``bank``."""
    previous_areas = dict(zip(previous.items, previous.content, strict=True))
    content = tuple(
        previous_areas.get(item) or area for item, area in zip(bank.items, bank.content, strict=True)
    )
    bank = replace(bank, content=content)
    # Under content limits, a new item without an area would escape them unnoticed.
    required_items = [
        item
        for item, area, is_usable in zip(bank.items, content, bank.usable, strict=True)
        if has_limits and is_usable and not area and item not in previous_areas
    ]
    if areas is None and required_items:
        raise InputError(
            f"The test has content limits, but the new items {format_names(required_items)} have no content"
            " area. Pass a table with the columns item and content as areas (--areas)."
        )
    return assign_content_areas(bank, areas, reading, required_items)


def _require_known_areas(previous: Bank, bank: Bank) -> None:
    """Reject a content area that the previous test lacks, because its limits cannot apply to it."""
    known_areas = sorted(set(previous.content) - {""})
    if unknown_areas := sorted(set(bank.content) - {"", *known_areas}):
        hint = format_suggestion(unknown_areas[0], known_areas)
        raise InputError(
            f"The previous test has no content area {format_names(unknown_areas)}, so its limits would not"
            f" cover those items.{hint} Correct the name, or state the new limits in content (--content)."
        )


def _extract_method(test: Design) -> dict[str, Any]:
    """Return the arguments of `design` for the levels, the scales, selection and stopping."""
    procedure, rule = test.rules, test.rules.stopping_rule
    settings: dict[str, Any] = {
        "levels": procedure.levels,
        "prior_mean": procedure.prior.mean,
        "prior_sd": procedure.prior.sd,
        "select": procedure.select,
    }
    if isinstance(rule, TabulatedBayesRule):
        settings["rule"] = "bayes"
    elif isinstance(rule, BoundaryRule):
        settings["rule"] = replace(rule, boundaries=None)
    else:
        settings |= {"rule": procedure.rule, "lookahead": procedure.lookahead, "horizon": procedure.horizon}
    if scale := procedure.scale:
        settings |= {
            "scale_cut": scale.cut_scores,
            "scale_range": (scale.minimum, scale.maximum),
            "scale_unit": scale.unit,
        }
    return settings


def _extract_stakes(test: Design) -> dict[str, Any]:
    """Return the arguments of `design` for the error targets or, if the test has none, for the costs."""
    loss, evidence = test.rules.loss, test.evidence
    settings = {"loss": loss.shape, "targets_at": loss.indifference}
    if evidence:
        targets = {"max_false_pass": evidence.max_false_pass, "max_false_fail": evidence.max_false_fail}
        return {**settings, **targets, "assurance": evidence.assurance}
    return {
        **settings,
        "item_cost": loss.item_cost,
        "false_pass": loss.false_pass,
        "false_fail": loss.false_fail,
    }


def _extract_constraints(test: Design) -> dict[str, Any]:
    """Return the arguments of `design` for length, content and exposure."""
    constraints = test.rules.constraints
    content: list[tuple[str, Any]] = list(constraints.content.items())
    content += [(area, format_share_range(*shares)) for area, shares in constraints.content_shares.items()]
    # With error targets, a fixed length is a result of the design, and not a constraint.
    is_length_tuned = test.evidence is not None and test.rules.stopping_rule.is_fixed_length
    return {
        "min_items": 1 if is_length_tuned and constraints.max_exposure < 1 else constraints.min_items,
        "max_items": None if is_length_tuned else constraints.max_items,
        "content": content,
        "randomesque": constraints.randomesque,
        "max_exposure": constraints.max_exposure,
        "exposure_by_ability": constraints.exposure_by_ability,
    }

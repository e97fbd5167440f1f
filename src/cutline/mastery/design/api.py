"""The public function `design`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from cutline.data import serialization
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.errors import InputError, emit_warnings
from cutline.mastery.ability_design import Design
from cutline.mastery.callbacks import Selector
from cutline.mastery.design.constraint_readers import ContentLimits
from cutline.mastery.design.cut_scores import Cut
from cutline.mastery.design.mastery_builder import build_mastery_test
from cutline.mastery.design.specification import (
    AlgorithmSpecification,
    CombinationSpecification,
    ConstraintSpecification,
    CostSpecification,
    DesignSpecification,
    ScaleSpecification,
    TargetSpecification,
)
from cutline.mastery.joint_procedure import Combination
from cutline.mastery.loss import ErrorCosts, LossShape
from cutline.mastery.procedure import Lookahead, Selection
from cutline.mastery.rules.registry import Rule
from cutline.numerics.counter_rng import choose_seed
from cutline.numerics.replication import ProgressCallback
lazy from cutline.mastery.design.diagnostic_builder import build_diagnostic_test
lazy from cutline.mastery.diagnostic.design import SkillDesign
lazy from cutline.mastery.joint_design import JointDesign

_DIAGNOSIS_MODULES = (
    "cutline.cdm",
    "cutline.mastery.diagnostic",
    "cutline.mastery.state_spaces.profile_bank",
)
"""The modules that define diagnosis fits, diagnostic tests and their banks."""


@overload
def design(bank: Source, *, combine: Combination, **settings: Any) -> JointDesign | Design: ...
@overload
def design(bank: Source | int, *, cut: Cut | Sequence[Cut], **settings: Any) -> Design: ...
@overload
def design(bank: Source, *, cut: None = None, **settings: Any) -> SkillDesign: ...
def design(  # type: ignore[misc]
    bank: Source | int,
    *,
    cut: Cut | Sequence[Cut] | Mapping[str, Cut] | None = None,
    combine: Combination | None = None,
    dimension_weights: Sequence[float] | Mapping[str, float] | None = None,
    min_per_dimension: int | Sequence[int] | Mapping[str, int] | None = None,
    item_cost: float | None = None,
    false_pass: ErrorCosts = None,
    false_fail: ErrorCosts = None,
    false_positive: ErrorCosts = None,
    false_negative: ErrorCosts = None,
    loss: LossShape | None = None,
    max_false_pass: float | None = None,
    max_false_fail: float | None = None,
    targets_at: tuple[float, float] | None = None,
    assurance: float | None = None,
    levels: Sequence[str] | None = None,
    scale_cut: int | Sequence[int] | None = None,
    scale_range: tuple[int, int] | None = None,
    scale_unit: float | None = None,
    min_items: int = 1,
    max_items: int | None = None,
    content: ContentLimits | None = None,
    areas: Source | None = None,
    enemies: Source | Iterable[Iterable[str]] | None = None,
    randomesque: int = 1,
    max_exposure: float = 1.0,
    exposure_by_ability: bool = False,
    exposure_by_profile: bool = False,
    select: Selection | Selector | None = None,
    rule: Rule = "bayes",
    lookahead: Lookahead | None = None,
    horizon: int | None = None,
    prior_mean: float | None = None,
    prior_sd: float | None = None,
    beta_prior: tuple[float, float] | None = None,
    seed: int = 0,
    progress: ProgressCallback | None = None,
    reading: Reading | None = None,
) -> Design | JointDesign | SkillDesign:
    """Design a variable-length test: of mastery from costs or error targets, or of skills from costs.

    Parameters
    ----------
    bank
        A `Bank`, a calibration, a saved calibration or a table of item parameters. Under the beta-binomial
        rule, a list of items or their number. For a diagnostic test, a diagnosis fit or its saved file.
    cut
        The lowest ability that counts as mastery, a `PercentCorrect` or an `Angoff`; or several of these, in
        increasing order. A mastery test requires it. For a multidimensional bank: one cut for every
        dimension, or one for each, in the bank's order or by name.
    combine
        For a multidimensional bank: ``"conjunctive"`` requires every ability to reach its cut, and
        ``"compensatory"`` requires that of their weighted sum.
    dimension_weights
        The weights of that sum, by default equal. They are scaled to a total of 1.
    min_per_dimension
        The minimum number of items on every dimension, 1 by default; or one minimum for each.
    item_cost
        The cost of administering one item, in the unit of ``false_pass`` and ``false_fail``.
    false_pass, false_fail
        The costs of the two errors, 1 by default: one number, or one for each cut or attribute. A diagnostic
        test also accepts a mapping by attribute name.
    false_positive, false_negative
        For a diagnostic test, synonyms of those two: the cost of incorrectly classifying an attribute as
        mastered, and as not mastered.
    loss
        ``"linear"`` multiplies an error's cost by the distance from the cut, and is the default with costs.
        ``"threshold"`` does not, and is the default with targets.
    max_false_pass, max_false_fail
        Instead of costs: the maximum proportions of nonmasters who pass and of masters who fail.
    targets_at
        An ability below the cut and one above it. The targets then apply to candidates of these abilities.
        With costs and the minimax rule, errors between them have 1% of their cost.
    assurance
        The probability, over the uncertainty of the item parameters, with which the true error rates must
        meet the targets; at most 0.99. By default the expected rates must meet them.
    levels
        The names of the verdicts, lowest first.
    scale_cut
        Report scores on a scale on which the cut is this whole number, such as 700; or one for each cut.
    scale_range
        The lowest and highest score; by default about four SDs of the prior beyond the cuts.
    scale_unit
        The points per unit of ability. By default an SD of the prior is a sixth of ``scale_range``, or else
        about a seventh of ``scale_cut``. With several cuts it applies beyond them, and defaults to the slope
        between them.
    min_items, max_items
        The limits on length; by default one item and the whole bank. A testlet is never truncated.
    content
        ``{area: (minimum, maximum)}``, or text such as ``"algebra=3..8, geometry=2.."``. A limit such as
        ``"20%..30%"`` or ``(0.2, 0.3)`` is a share of the length at which the test stops, rounded outward.
    areas
        A table of ``item,content``, or a dictionary, for a bank that has no content areas.
    enemies
        Groups of items of which a candidate receives at most one, or a table of ``item,enemy`` or
        ``item,group``.
    randomesque
        Draw each stage at random from this many of the best permitted stages.
    max_exposure
        The maximum proportion of candidates who receive any one item.
    exposure_by_ability
        Apply ``max_exposure`` at every ability, and not only over the prior.
    exposure_by_profile
        For a diagnostic test, its synonym: apply ``max_exposure`` for each of the 32 most probable profiles.
    select
        Maximum information at the ``"cut"`` or at the ``"eap"``, minimum posterior ``"variance"``,
        ``"in-order"``, ``"random"``, or a function of a `State`.
    rule
        ``"bayes"``, ``"sprt"``, ``"glr"``, ``"interval"``, ``"fixed"``, ``"minimax"`` or ``"beta-binomial"``;
        an `Sprt`, `Glr`, `Interval` or `Minimax` with other settings; or a function of a `State`. The minimax
        rule minimizes the largest risk over ability or, with error targets, the largest expected length.
    lookahead
        ``"sum-score"`` or ``"pattern"``. The second is the default for a small bank with stated costs, no
        ``select`` and no exposure control.
    horizon
        The number of items that the lookahead plans. By default all under stated costs, and otherwise 20.
    prior_mean, prior_sd
        The candidates' distribution of ability; by default the bank's.
    beta_prior
        For the beta-binomial rule: the two shape parameters of the prior; by default (1, 1).
    seed
        The seed of the simulations for exposure control, and for error targets that need them.
    progress
        Called during tuning with the number of completed steps and the total.
    reading
        Options for reading the tables.

    Returns
    -------
    Design, JointDesign or SkillDesign
        A mastery test of one or several abilities, or a diagnostic test if ``bank`` is a diagnosis fit.

    Raises
    ------
    InputError
        If an argument is invalid, or the bank cannot satisfy the constraints or the error targets.
    """
    specification = DesignSpecification(
        scale=ScaleSpecification(
            cut=cut,
            levels=levels,
            prior_mean=prior_mean,
            prior_sd=prior_sd,
            beta_prior=beta_prior,
            scale_cut=scale_cut,
            scale_range=scale_range,
            scale_unit=scale_unit,
        ),
        costs=CostSpecification(
            item_cost=item_cost,
            false_pass=false_pass,
            false_fail=false_fail,
            false_positive=false_positive,
            false_negative=false_negative,
            loss=loss,
        ),
        targets=TargetSpecification(
            max_false_pass=max_false_pass,
            max_false_fail=max_false_fail,
            targets_at=targets_at,
            assurance=assurance,
        ),
        algorithms=AlgorithmSpecification(select=select, rule=rule, lookahead=lookahead, horizon=horizon),
        constraints=ConstraintSpecification(
            min_items=min_items,
            max_items=max_items,
            content=content,
            areas=areas,
            enemies=enemies,
            randomesque=randomesque,
            max_exposure=max_exposure,
            exposure_by_ability=exposure_by_ability or exposure_by_profile,
        ),
        combination=CombinationSpecification(
            combine=combine, dimension_weights=dimension_weights, min_per_dimension=min_per_dimension
        ),
        seed=choose_seed(seed),
        progress=progress,
        reading=reading,
    )
    test: Design | JointDesign | SkillDesign
    if _is_diagnosis(bank):
        if any(value is not None for value in (scale_cut, scale_range, scale_unit)):
            raise InputError(
                "scale_cut, scale_range and scale_unit apply only to a mastery test, and bank is a diagnosis"
                " fit. Omit them: its score reports list the attributes."
            )
        test = build_diagnostic_test(bank, specification)
    elif false_positive is not None or false_negative is not None or exposure_by_profile:
        raise InputError(
            "false_positive, false_negative and exposure_by_profile apply only to a diagnostic test, and bank"
            " is not a diagnosis fit. Use false_pass, false_fail and exposure_by_ability."
        )
    else:
        test = build_mastery_test(bank, specification)
    emit_warnings(test.warnings)
    return test


def _is_diagnosis(source: object) -> bool:
    """Test whether ``source`` holds a diagnosis model, without importing `cutline.cdm`."""
    if isinstance(source, str | os.PathLike):
        return serialization.is_saved_file(source) and serialization.read_format(source).endswith("diagnosis")
    return any(cls.__module__.startswith(_DIAGNOSIS_MODULES) for cls in type(source).__mro__)

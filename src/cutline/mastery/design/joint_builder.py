"""The construction of a multidimensional mastery test from its specification."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cutline.errors import InputError, format_names
from cutline.irt.bank import Bank
from cutline.mastery.design.constraint_readers import assign_content_areas
from cutline.mastery.design.cut_scores import resolve_cuts
from cutline.mastery.design.exposure_control import control_exposure
from cutline.mastery.design.specification import DesignSpecification
from cutline.mastery.engine.lookahead.joint import count_states
from cutline.mastery.joint_design import JointDesign, extract_dimension_banks
from cutline.mastery.joint_procedure import JointProcedure
from cutline.mastery.loss import Loss, broadcast_costs
from cutline.mastery.priors import Normal
from cutline.mastery.rules.registry import resolve_rule
from cutline.mastery.uncertainty import DesignUncertainty

_DEFAULT_STATES_PER_DIMENSION = 1_100
_DEFAULT_MIN_HORIZON, _DEFAULT_MAX_HORIZON = 3, 12


def build_joint_test(bank: Bank, specification: DesignSpecification) -> JointDesign:
    """Build a multidimensional test, and tune it to the maximum exposure.

    Parameters
    ----------
    bank
        A multidimensional bank.
    specification
        The other arguments of `design`.

    Returns
    -------
    JointDesign
        The tuned test.

    Raises
    ------
    InputError
        If an argument is invalid or needs a single ability, or the bank cannot satisfy the constraints.
    """
    assert bank.dimensions is not None
    names, scale, costs = bank.dimensions.names, specification.scale, specification.costs
    combination = specification.combination
    _validate_arguments(specification, names)
    assert combination.combine is not None and costs.item_cost is not None
    bank = assign_content_areas(bank, specification.constraints.areas, specification.reading)
    dimension_banks = extract_dimension_banks(bank)
    uncertainties = list(map(DesignUncertainty.from_bank, dimension_banks))
    response_banks = tuple(
        uncertainty.predictive_bank if uncertainty else dimension_bank
        for uncertainty, dimension_bank in zip(uncertainties, dimension_banks, strict=True)
    )
    prior_mean = float(bank.ability_mean if scale.prior_mean is None else scale.prior_mean)
    cuts, cut_basis = [], []
    for name, cut, response_bank in zip(
        names, _broadcast_to_dimensions("cut", scale.cut, names), response_banks, strict=True
    ):
        prior = Normal(prior_mean, response_bank.ability_sd)
        (ability,), sentences, _ = resolve_cuts(
            [cut], response_bank, prior, specification.reading, scope_name="the dimension"
        )
        cuts.append(ability)
        cut_basis += [f"{name}: {sentence}" for sentence in sentences]
    weights: tuple[float, ...] = ()
    if combination.combine == "compensatory":
        weights = _normalize_weights(combination.dimension_weights, names)
    minimums = 1 if combination.min_per_dimension is None else combination.min_per_dimension
    horizon = specification.algorithms.horizon
    procedure = JointProcedure(
        levels=("nonmaster", "master") if scale.levels is None else tuple(map(str, scale.levels)),
        select="expected-loss",
        rule="bayes",
        lookahead="sum-score",
        horizon=_choose_horizon(dimension_banks) if horizon is None else horizon,
        constraints=specification.constraints.build_constraints(bank, specification.reading),
        combine=combination.combine,
        cuts=tuple(cuts),
        weights=weights,
        loss=Loss(
            cuts=(0.0,),
            item_cost=float(costs.item_cost),
            false_pass=broadcast_costs("false_pass", costs.false_pass, 1),
            false_fail=broadcast_costs("false_fail", costs.false_fail, 1),
            shape=costs.loss or "linear",
        ),
        min_per_dimension=tuple(_broadcast_to_dimensions("min_per_dimension", minimums, names)),
        prior_means=(prior_mean,) * len(names),
    )
    if weights and len(set(cuts)) > 1:
        cut_basis.append(
            f"The cut {procedure.composite_cut:.3f} is the weighted sum of the dimensions' cuts."
        )
    test = JointDesign(bank, procedure, tuple(cut_basis), response_banks if any(uncertainties) else ())
    if procedure.constraints.max_exposure < 1:
        procedure = control_exposure(test.tables, procedure, specification.seed, specification.progress)
        return replace(test, rules=procedure)
    return test


def _validate_arguments(specification: DesignSpecification, names: Sequence[str]) -> None:
    """Raise `InputError` if a required argument is missing, or one that needs a single ability is set."""
    scale, algorithms, combination = specification.scale, specification.algorithms, specification.combination
    if combination.combine is None:
        raise InputError(
            f"bank is multidimensional ({format_names(names)}), and combine is None. Give --combine"
            " conjunctive to require every ability, --combine compensatory for a weighted sum, or"
            " --bank-dimension NAME to test one dimension."
        )
    arguments = {
        **vars(specification.targets),
        **{
            name: getattr(scale, name)
            for name in ("prior_sd", "beta_prior", "scale_cut", "scale_range", "scale_unit")
        },
        "exposure_by_ability": specification.constraints.exposure_by_ability or None,
    }
    invalid_names = [name for name, value in arguments.items() if value is not None]
    rule_name = algorithms.rule if isinstance(algorithms.rule, str) else resolve_rule(algorithms.rule).name
    for name, value, supported in (
        ("rule", rule_name, "bayes"),
        ("select", algorithms.select, "expected-loss"),
        ("lookahead", algorithms.lookahead, "sum-score"),
    ):
        if value not in (None, supported):
            invalid_names.append(f"{name}={value}" if isinstance(value, str) else name)
    if invalid_names:
        raise InputError(
            f"A multidimensional test does not support {format_names(invalid_names, 20)}: it selects and"
            f" stops"
            " by expected loss, from item_cost. Omit that, or test one dimension with --bank-dimension NAME."
        )
    for name, argument, example in (
        ("cut", scale.cut, "--cut 0, for every dimension, or one value for each"),
        (
            "item_cost",
            specification.costs.item_cost,
            "its ratio to the cost of an error, such as --item-cost 0.002",
        ),
    ):
        if argument is None:
            raise InputError(f"{name} is None, but a multidimensional test requires it. Give {example}.")
    for name in ("false_pass", "false_fail"):
        if np.size(cost := getattr(specification.costs, name)) > 1 or isinstance(cost, Mapping):
            raise InputError(f"{name} is {cost}, but a multidimensional test has one verdict. Give one cost.")
    if combination.combine == "conjunctive" and combination.dimension_weights is not None:
        raise InputError(
            f"dimension_weights is {combination.dimension_weights}, but combine is 'conjunctive'. Omit the"
            " weights, or use 'compensatory'."
        )


def _broadcast_to_dimensions(parameter: str, values: Any, names: Sequence[str]) -> list[Any]:
    """Expand one value, a sequence or a mapping by name to one value for each dimension."""
    if isinstance(values, Mapping):
        if set(values) == set(names):
            return [values[name] for name in names]
        description = f"the keys {format_names(list(values))}"
    else:
        values = values.tolist() if isinstance(values, np.ndarray | np.generic) else values
        expanded = list(values) if isinstance(values, list | tuple) else [values]
        if len(expanded) in (1, len(names)):
            return expanded * (len(names) // len(expanded))
        description = f"{len(expanded)} values"
    raise InputError(
        f"{parameter} has {description}; give one value, or one for each of the dimensions"
        f" {format_names(names, len(names))}, in that order."
    )


def _normalize_weights(weights: Any, names: Sequence[str]) -> tuple[float, ...]:
    """Return the weights of a compensatory test, by default equal, scaled to a sum of 1."""
    values = np.array(
        _broadcast_to_dimensions("dimension_weights", 1 if weights is None else weights, names), float
    )
    if not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise InputError(f"dimension_weights is {weights}; give finite, nonnegative numbers, not all 0.")
    return tuple((values / values.sum()).tolist())


def _choose_horizon(dimension_banks: Sequence[Bank]) -> int:
    """Return the longest horizon within the default number of states, for items of average size."""
    mean_max_scores = [bank.codes.max_scores.mean() for bank in dimension_banks]
    row_counts = np.rint(1 + np.outer(mean_max_scores, np.arange(_DEFAULT_MAX_HORIZON + 1))).astype(int)
    max_states = _DEFAULT_STATES_PER_DIMENSION * len(dimension_banks)
    horizon = int((count_states(row_counts)[0].cumsum() <= max_states).sum()) - 1
    return max(horizon, _DEFAULT_MIN_HORIZON)

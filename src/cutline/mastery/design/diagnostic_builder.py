"""The construction of a diagnostic test from its specification."""

from dataclasses import replace

from cutline.data.item_tables import Source
from cutline.errors import InputError, format_names
from cutline.mastery.constraints import MAX_TEST_LENGTH
from cutline.mastery.design.constraint_readers import assign_content_areas
from cutline.mastery.design.exposure_control import control_exposure
from cutline.mastery.design.specification import CostSpecification, DesignSpecification
from cutline.mastery.diagnostic.api import read_skill_bank
from cutline.mastery.diagnostic.design import SkillDesign
from cutline.mastery.loss import broadcast_costs, require_error_costs
from cutline.mastery.rules.registry import BETA_BINOMIAL, normalize_rule, resolve_rule
from cutline.mastery.state_spaces.profiles import DiagnosticProcedure


def build_diagnostic_test(source: Source, specification: DesignSpecification) -> SkillDesign:
    """Build a diagnostic test, and tune it to the maximum exposure.

    Parameters
    ----------
    source
        A diagnosis fit, its saved file, or a diagnostic test.
    specification
        The other arguments of `design`.

    Returns
    -------
    SkillDesign
        The tuned test.

    Raises
    ------
    InputError
        If an argument is invalid or needs an ability scale, or the bank cannot satisfy the constraints.
    """
    _reject_mastery_arguments(specification)
    costs, algorithms = specification.costs, specification.algorithms
    bank = assign_content_areas(
        read_skill_bank(source), specification.constraints.areas, specification.reading
    )
    constraints = specification.constraints.build_constraints(bank, specification.reading)
    rule = resolve_rule(algorithms.rule)
    if costs.item_cost is None and rule.needs_continuation_risk:
        raise InputError(
            f"rule={rule.name!r} requires item_cost, which is None. Give the cost of an item relative to"
            " misclassifying one attribute, such as --item-cost 0.01."
        )
    procedure = DiagnosticProcedure(
        levels=bank.profiles,
        select=algorithms.select or "expected-loss",
        rule=normalize_rule(algorithms.rule),
        lookahead=algorithms.lookahead or "tree",
        horizon=MAX_TEST_LENGTH,
        constraints=constraints,
        item_cost=float(costs.item_cost or 0),
        false_pass=_read_error_costs(costs, ("false_positive", "false_pass"), bank.attributes),
        false_fail=_read_error_costs(costs, ("false_negative", "false_fail"), bank.attributes),
    )
    test = SkillDesign(bank, procedure)
    if constraints.max_exposure < 1:
        procedure = control_exposure(test.tables, procedure, specification.seed, specification.progress)
        return replace(test, rules=procedure)
    return test


def _read_error_costs(
    costs: CostSpecification, synonyms: tuple[str, str], attributes: tuple[str, ...]
) -> tuple[float, ...]:
    """Return each attribute's cost of one kind of error, from whichever of the ``synonyms`` is set."""
    names = [name for name in synonyms if getattr(costs, name) is not None]
    if len(names) > 1:
        raise InputError(f"{' and '.join(names)} are two names of the same cost. Give only {names[0]}.")
    name = names[0] if names else synonyms[0]
    values = broadcast_costs(name, getattr(costs, name), len(attributes), attributes)
    require_error_costs(name, values, len(attributes), "attributes")
    return values


def _reject_mastery_arguments(specification: DesignSpecification) -> None:
    """Raise `InputError` if any argument applies only to a mastery test."""
    arguments = {
        **vars(specification.scale),
        **vars(specification.targets),
        **vars(specification.combination),
        "loss": specification.costs.loss,
        "horizon": specification.algorithms.horizon,
    }
    invalid_names = [name for name, value in arguments.items() if value is not None]
    if specification.algorithms.rule == BETA_BINOMIAL:
        invalid_names.append(f"rule={BETA_BINOMIAL}")
    if invalid_names:
        raise InputError(
            f"A diagnostic test classifies attributes from costs. Omit {format_names(invalid_names)}, which"
            f" only"
            " a mastery test accepts. Give item_cost (--item-cost), and false_positive and false_negative if"
            " a"
            " misclassification does not cost 1."
        )

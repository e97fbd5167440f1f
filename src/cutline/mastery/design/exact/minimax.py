"""Design of the rule whose largest risk over ability is least.

The risk at an ability is the expected loss there, items included, and there is one objective criterion for
each ability. Their multipliers are the least favourable prior: the minimax rule is nearly its Bayes rule.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cutline.errors import InputError
from cutline.mastery.ability_design import Design
from cutline.mastery.design.exact.criteria import DesignProblem, build_point_functionals
from cutline.mastery.design.exact.lower_bound import compute_lower_bound
from cutline.mastery.design.exact.model import SEARCH_ABILITY_COUNT, ExactModel, tabulate_costs
from cutline.mastery.design.exact.plan import find_exact_obstacle
from cutline.mastery.design.exact.refinement import solve_problem
from cutline.mastery.design.exact.search import find_best_rule
from cutline.mastery.design.simulation_runs import DesignPerformance
from cutline.mastery.design.tradeoff_curve import select_frontier
from cutline.mastery.loss import Loss
from cutline.mastery.rules.minimax import Minimax
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats

_NO_LIMITS = np.empty(0)
_CURVE_ITEM_COSTS = np.geomspace(0.1, 1e-5, 9)
"""The item costs of a trade-off curve, relative to the geometric mean of the error costs."""


def require_minimax_support(tables: AbilityTables, has_targets: bool) -> None:
    """Check that the minimax rule can be designed for a test.

    Parameters
    ----------
    tables
        A test whose rule is `Minimax`.
    has_targets
        Whether it has error targets in place of costs.

    Raises
    ------
    InputError
        If the test cannot be evaluated exactly, or the problem is degenerate or depends on the prior.
    """
    rule, loss = tables.rules.stopping_rule, tables.rules.loss
    assert isinstance(rule, Minimax)
    if obstacle := find_exact_obstacle(tables):
        raise InputError(
            f"rule='minimax' needs exact evaluation, with one order of stages for every candidate, but"
            f" {obstacle}. Change that, or use another rule."
        )
    if has_targets and not loss.indifference:
        raise InputError(
            "rule='minimax' with error targets requires targets_at, because the error rates of a population"
            " depend on its prior. Give two abilities (--targets-at), or use another rule."
        )
    if has_targets and loss.shape != "threshold":
        raise InputError(f"loss is {loss.shape!r}, but error targets count every error alike. Omit loss.")
    if loss.shape == "threshold" and not (loss.indifference or rule.abilities):
        raise InputError(
            "rule='minimax' with loss='threshold' requires targets_at, because no test reduces the risk just"
            " beside the cut. Give the two abilities between which errors do not matter (--targets-at), or"
            " use linear loss."
        )


def design_minimax(test: Design, report_iteration: Callable[[], None] = lambda: None) -> Design:
    """Find the deterministic rule whose largest risk is least.

    Parameters
    ----------
    test
        The source of the bank, the costs, the selection and the constraints. Its rule is replaced.
    report_iteration
        Called after each iteration of the search.

    Returns
    -------
    Design
        The minimax test, with its largest risk, the lower bound and the least favourable prior.

    Raises
    ------
    InputError
        If `require_minimax_support` rejects the test.
    """
    rule = test.rules.stopping_rule if isinstance(test.rules.stopping_rule, Minimax) else Minimax()
    tables = test.tables.with_rules(replace(test.rules, rule=rule, lookahead="sum-score"))
    require_minimax_support(tables, has_targets=False)
    model, loss = ExactModel.from_tables(tables), tables.rules.loss
    model, problem, result = solve_problem(model, _build_problem(model), _NO_LIMITS, report_iteration)
    bound = compute_lower_bound(problem, result.multipliers, _NO_LIMITS)
    procedure = model.measure_rule(problem, result.rule, result.multipliers, loss).procedure
    optimality = model.summarize_maximum("largest risk", result, bound)
    return replace(test, rules=procedure, evidence=None, optimality=optimality)


def trace_minimax_curve(tables: AbilityTables) -> tuple[DesignPerformance, ...]:
    """Evaluate minimax rules over a range of item costs.

    Parameters
    ----------
    tables
        A test from `design_minimax`.

    Returns
    -------
    tuple of DesignPerformance
        As from `trace_curve`.
    """
    model, loss = ExactModel.from_tables(tables), tables.rules.loss
    problem, points = _build_problem(model), []
    for item_cost in (_CURVE_ITEM_COSTS * np.sqrt(loss.false_pass[0] * loss.false_fail[0])).tolist():
        variant_loss = replace(loss, item_cost=item_cost)
        variant = replace(problem, criteria=_build_criteria(model, variant_loss))
        result = find_best_rule(variant, _NO_LIMITS, max_iterations=0)
        points.append(model.measure_rule(variant, result.rule, result.multipliers, variant_loss))
    return select_frontier(points)


def _build_problem(model: ExactModel) -> DesignProblem:
    """Build the problem whose functionals are the values at single abilities."""
    functionals = build_point_functionals(model.lattice.tables, model.list_abilities(SEARCH_ABILITY_COUNT))
    return DesignProblem.from_criteria(
        model.lattice, functionals, _build_criteria(model, model.tables.rules.loss)
    )


def _build_criteria(model: ExactModel, loss: Loss) -> Floats:
    """Return the risk at each ability, as `DesignProblem.criteria`."""
    abilities = model.list_abilities(SEARCH_ABILITY_COUNT)
    return np.eye(len(abilities))[:, None, :] * tabulate_costs(loss, abilities)

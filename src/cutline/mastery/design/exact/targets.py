"""Design to error targets by exact evaluation.

The objective is the mean length over the prior or, under the minimax rule, the largest expected length over
ability (Kiefer-Weiss). The limits are the two error rates, as expectations over the uncertainty of the item
parameters. For an assurance they are divided by the safety factors of `cutline.mastery.design.assurance`,
which depend on the design, so the search is repeated until they agree.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from cutline.mastery.design.assurance import compute_assurance, compute_safety_factors, draw_relative_rates
from cutline.mastery.design.exact.criteria import DesignProblem, build_point_functionals
from cutline.mastery.design.exact.induction import FAIL, LENGTH, PASS, build_free_limits
from cutline.mastery.design.exact.lower_bound import compute_lower_bound
from cutline.mastery.design.exact.model import SEARCH_ABILITY_COUNT, ExactModel
from cutline.mastery.design.exact.refinement import Solution, solve_problem
from cutline.mastery.design.simulation_runs import DesignPerformance
from cutline.mastery.design.tradeoff_curve import CURVE_POINTS, select_frontier
from cutline.mastery.design.unattainable_targets import build_unattainable_error
from cutline.mastery.loss import Loss
from cutline.mastery.optimality import Optimality
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.rules.bayes import LOG_SCALE_RANGE
from cutline.mastery.rules.tuning import apply_error_costs, compute_log_cost_ratios
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.validation_results import ValidationResults
from cutline.numerics.arrays import Floats

_SEED = 0
"""The seed of the posterior draws, which is fixed so that the design does not depend on the user's."""
_QUADRATURE_MARGIN = 1e-5
"""The rates are held this far below their targets, or 0.1% of them if that is less."""
_TIE_BREAK_ITEMS = 1e-4
"""The objective includes this many items for each error rate that equals its target. Where the minimum length
already meets the targets, it makes the verdicts as accurate as they can be."""
_ASSURANCE_STEP = 0.99
"""From its third round, the search for an assurance lowers the limits by this further factor each round."""


def design_to_targets(
    tables: AbilityTables,
    targets: tuple[float, float],
    assurance: float | None,
    report_iteration: Callable[[], None],
) -> tuple[MasteryProcedure, ValidationResults, Optimality]:
    """Find the shortest deterministic rule that meets the error targets.

    Parameters
    ----------
    tables
        The tables of a test that `find_exact_obstacle` accepts.
    targets, assurance
        As for `tune_to_targets`.
    report_iteration
        Called after each iteration of the search.

    Returns
    -------
    procedure : MasteryProcedure
        The tabulated rule, with the costs that its multipliers imply.
    evidence : ValidationResults
        The exact error rates, and a trade-off curve.
    optimality : Optimality
        The objective and its lower bound.

    Raises
    ------
    InputError
        If the bank cannot meet the targets.
    """
    model, target_rates = ExactModel.from_tables(tables), np.array(targets)
    problem = _build_problem(model, target_rates)
    limits = target_limits = target_rates - np.minimum(_QUADRATURE_MARGIN, 1e-3 * target_rates)
    probability_met = None
    for round_index in count():
        solution = solve_problem(model, problem, limits, report_iteration)
        result = solution.result
        loss = _build_loss(tables, problem.combine_criteria(result.multipliers)[[PASS, FAIL], [-2, -1]])
        performance = solution.model.measure_rule(solution.problem, result.rule, result.multipliers, loss)
        if result.excess > 0:
            # The estimate of the pilot size needs a rule that adapts to each simulated bank.
            full_length = replace(performance, procedure=replace(performance.procedure, rule="fixed"))
            raise build_unattainable_error(tables, full_length, targets, assurance, _SEED)
        if tables.uncertainty is None:
            break
        relative_rates = draw_relative_rates(tables, performance, _SEED)
        probability_met = compute_assurance(relative_rates, performance.error_rates, targets)
        if assurance is None or probability_met >= assurance:
            break
        factors = compute_safety_factors(relative_rates, assurance)[:, 0]
        limits = target_limits / factors * _ASSURANCE_STEP ** max(round_index - 1, 0)

    curve = tuple(point.tradeoff_point for point in _trace_curve(model, problem, loss))
    point = performance.tradeoff_point
    evidence = ValidationResults(*targets, 0, _SEED, point, curve, assurance, probability_met)
    bounded_rates = limits * target_rates / target_limits
    return performance.procedure, evidence, _assess_optimality(solution, bounded_rates, point.mean_items)


def trace_exact_curve(tables: AbilityTables) -> tuple[DesignPerformance, ...]:
    """Evaluate rules of all lengths that have the same balance of the two errors as a test.

    Parameters
    ----------
    tables
        A test from `design_to_targets`.

    Returns
    -------
    tuple of DesignPerformance
        As from `trace_curve`.
    """
    model = ExactModel.from_tables(tables)
    return _trace_curve(model, _build_problem(model, np.ones(2)), tables.rules.loss)


def _build_problem(model: ExactModel, targets: Floats) -> DesignProblem:
    """Build one criterion for each length that is minimized, then the false-pass and false-fail rates."""
    mean_functional, error_functionals = np.vsplit(model.population_functionals, [1])
    length_functionals = mean_functional
    if not model.tables.rules.stopping_rule.uses_prior:
        abilities = model.list_abilities(SEARCH_ABILITY_COUNT)
        length_functionals = build_point_functionals(model.lattice.tables, abilities)
    functionals = np.vstack((length_functionals, error_functionals))
    criteria = np.zeros((len(functionals), 3, len(functionals)))
    criteria[:-2, LENGTH, :-2] = np.eye(len(length_functionals))
    criteria[:-2, [PASS, FAIL], [-2, -1]] = _TIE_BREAK_ITEMS / targets
    criteria[-2, PASS, -2] = criteria[-1, FAIL, -1] = 1
    return DesignProblem.from_criteria(model.lattice, functionals, criteria)


def _assess_optimality(solution: Solution, limits: Floats, mean_items: float) -> Optimality:
    """Bound the length of every rule whose error rates are within ``limits``."""
    model, problem, result = solution
    order = model.lattice.order
    bound = compute_lower_bound(problem, result.multipliers, limits) - 2 * _TIE_BREAK_ITEMS
    bound = max(bound, float(order.item_counts[: order.min_depth].sum()))
    if model.tables.rules.stopping_rule.uses_prior:
        return Optimality("mean length", mean_items, min(bound, mean_items))
    return model.summarize_maximum("largest expected length", result, bound)


def _compute_group_probabilities(tables: AbilityTables) -> Floats:
    """Return the prior probabilities of the abilities at which a pass, and a fail, has the error cost."""
    unit_loss = replace(tables.rules.loss, false_pass=(1.0,), false_fail=(1.0,))
    losses = unit_loss.tabulate_losses(tables.abilities, tables.rules.prior)
    return np.clip(losses[[PASS, FAIL]] @ tables.prior, 1e-3, 1)


def _build_loss(tables: AbilityTables, error_costs: Floats) -> Loss:
    """Convert the multipliers of the two error rates, in items, to the costs of single errors."""
    log_false_pass, log_false_fail = np.log(error_costs / _compute_group_probabilities(tables)).clip(-12, 15)
    parameters = np.array([[log_false_pass + log_false_fail], [log_false_pass - log_false_fail]]) / 2
    # Where the minimum length meets the targets, the multipliers are only `_TIE_BREAK_ITEMS`.
    parameters[0] = np.maximum(parameters[0], LOG_SCALE_RANGE[0])
    loss, item_cost = apply_error_costs(parameters, tables.rules.loss)
    return replace(loss, item_cost=item_cost)


def _trace_curve(model: ExactModel, problem: DesignProblem, loss: Loss) -> tuple[DesignPerformance, ...]:
    """Scale both error costs of ``loss``. A minimax rule's length is weighted at the cut."""
    multipliers = np.zeros(len(problem.criteria))
    if model.tables.rules.stopping_rule.uses_prior:
        multipliers[0] = 1
    else:
        multipliers[np.abs(model.list_abilities(SEARCH_ABILITY_COUNT) - loss.cuts[0]).argmin()] = 1
    balance = np.exp(compute_log_cost_ratios(loss) * [1, -1]) * _compute_group_probabilities(model.tables)
    free_limits, points = build_free_limits(model.lattice.layout), []
    for log_scale in np.linspace(*LOG_SCALE_RANGE, CURVE_POINTS):
        multipliers[-2:] = balance * np.exp(log_scale)
        rule = problem.find_best_response(multipliers, free_limits).rule
        points.append(
            model.measure_rule(problem, rule, multipliers, _build_loss(model.tables, multipliers[-2:]))
        )
    return select_frontier(points)

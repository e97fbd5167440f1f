"""The choice of the lattice on which a problem is solved.

The band of the first lattice suits any design, which makes the unit coarse in a long test. A rough solution
then shows how wide a band this design needs, and a second lattice has the full precision. Limits that the
best rule only just misses are tried again with a finer unit, which loses less information.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cutline.mastery.design.exact.criteria import DesignProblem
from cutline.mastery.design.exact.induction import evaluate_rule
from cutline.mastery.design.exact.lattice import ScoreLattice
from cutline.mastery.design.exact.model import ExactModel
from cutline.mastery.design.exact.search import SearchResult, find_best_rule
from cutline.numerics.arrays import Floats, Ints

_BAND_RATIO = 1.2
"""The half-width of the second band, relative to the largest score that the rough solution reaches."""
_MIN_VISIT_PROBABILITY = 1e-7
_MAX_NARROW_EXCESS = 0.2
_FINE_UNITS_PER_ITEM = 100


class Solution(NamedTuple):
    """A search result, with the model and the problem of the lattice to which its rule refers."""

    model: ExactModel
    problem: DesignProblem
    result: SearchResult


def solve_problem(
    model: ExactModel, problem: DesignProblem, limits: Floats, report_iteration: Callable[[], None]
) -> Solution:
    """Find the best deterministic rule, on a lattice that is fine enough.

    Parameters
    ----------
    model, problem
        The test and its criteria, on the first lattice.
    limits, report_iteration
        As for `find_best_rule`.

    Returns
    -------
    Solution
        The rule.
    """
    tables, order = model.lattice.tables, model.lattice.order

    def solve_on_lattice(lattice: ScoreLattice) -> Solution:
        variant = problem
        if lattice is not problem.lattice:
            variant = DesignProblem.from_criteria(lattice, problem.functionals, problem.criteria)
        result = find_best_rule(variant, limits, report_iteration=report_iteration)
        return Solution(replace(model, lattice=lattice), variant, result)

    lattice, max_log_ratio = model.lattice, np.inf
    if lattice.is_coarse:
        rough = find_best_rule(problem, limits, 0, report_iteration)
        if rough.excess < _MAX_NARROW_EXCESS:
            max_log_ratio = _BAND_RATIO * _find_max_log_ratio(problem, rough.rule)
            lattice = ScoreLattice.from_order(tables, order, max_log_ratio)
    solution = solve_on_lattice(lattice)
    if 0 < solution.result.excess < _MAX_NARROW_EXCESS and not lattice.is_coarse:
        return solve_on_lattice(ScoreLattice.from_order(tables, order, max_log_ratio, _FINE_UNITS_PER_ITEM))
    return solution


def _find_max_log_ratio(problem: DesignProblem, rule: Ints) -> float:
    """Return the largest absolute log-likelihood ratio at which ``rule`` continues by choice."""
    lattice = problem.lattice
    depths, cells = lattice.list_cell_positions()
    _, visits = evaluate_rule(lattice.layout, rule, problem.reference)
    is_used = (visits > _MIN_VISIT_PROBABILITY) & (depths >= lattice.order.min_depth)
    is_used &= (rule[depths, 0] <= cells) & (cells < rule[depths, 1])
    offsets = lattice.first_scores - lattice.center_scores
    scores = np.append((offsets[depths] + cells)[is_used], rule[-1, 0] + offsets[-1])
    return float(np.abs(scores).max() * lattice.weights.unit)

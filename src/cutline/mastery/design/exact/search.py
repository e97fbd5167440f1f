"""The search for the best deterministic rule, by branch and price.

A linear programme mixes the rules found so far. Its dual solution gives multipliers, the best rule at those
multipliers joins the programme, and so on until none improves it (column generation). The optimal mixture
could give two verdicts for the same responses, so it is not delivered. Instead the search branches on the
cell where its rules disagree most, and solves each branch in the same way, until a single rule is nearly as
good.

The work is limited by a count of rules and not by time, so the result is the same on every run.
"""

import heapq
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np
lazy from scipy import optimize

from cutline.mastery.design.exact.criteria import DesignProblem
from cutline.mastery.design.exact.induction import build_free_limits, evaluate_rule
from cutline.numerics.arrays import Floats, Ints

MAX_ITERATIONS = 150
"""The number of linear programmes after which no further branch is solved."""
_REFERENCE_CELL_COUNT = 40_000
"""A larger lattice has fewer iterations. Its rules differ more finely, so it needs fewer."""
_MAX_BRANCH_ITERATIONS = 80
_GAP_TOLERANCE = 1e-3
"""A branch is discarded unless it could improve on the best rule by this fraction."""
_ROOT_TOLERANCE, _BRANCH_TOLERANCE, _ROUGH_TOLERANCE = 1e-5, 2e-4, 3e-3
"""The relative duality gaps at which column generation ends."""
_MARGINS = (4e-3, 1.2e-3, 3e-4)
"""In turn, the fractions below the limits at which a mixture aims, so that rules near it are within them."""
_NARROW_MARGINS = (1e-4, 2e-5)
"""The margins for limits so close to the best attainable that the others find no rule."""
_INITIAL_PENALTY, _MAX_PENALTY = 10.0, 1e6
"""The cost of exceeding the limits by 100%. It starts low, because high multipliers give long, slow rules."""


class SearchResult(NamedTuple):
    """The outcome of `find_best_rule`."""

    rule: Ints
    """The best rule within the limits or, if there is none, the one that exceeds them least."""
    values: Floats
    """Its criteria."""
    multipliers: Floats
    """The multiplier of each criterion at the optimal mixture. Those of the objectives sum to 1."""
    excess: float
    """The largest fraction by which ``rule`` exceeds a limit; 0 if it is within them."""


class _Mixture(NamedTuple):
    """The solution of the linear programme for one branch."""

    value: float
    excess: float
    rule_indices: Ints
    probabilities: Floats
    multipliers: Floats


def find_best_rule(
    problem: DesignProblem,
    limits: Floats,
    max_iterations: int = MAX_ITERATIONS,
    report_iteration: Callable[[], None] = lambda: None,
) -> SearchResult:
    """Minimize the largest objective over deterministic rules.

    Parameters
    ----------
    problem
        The criteria.
    limits
        The positive upper limits of the last criteria; may be empty.
    max_iterations
        The number of linear programmes after which branching ends; 0 for a rough solution.
    report_iteration
        Called after each linear programme.

    Returns
    -------
    SearchResult
        The best rule found.
    """
    search = _BranchAndPrice(problem, limits, report_iteration)
    free_limits = build_free_limits(problem.lattice.layout)
    root = search.solve_branch(free_limits, 0, _ROOT_TOLERANCE if max_iterations else _ROUGH_TOLERANCE)
    margins = _MARGINS if len(limits) else _MARGINS[-1:]
    size_ratio = max(problem.lattice.layout.cell_offsets[-1] / _REFERENCE_CELL_COUNT, 1)
    last_iteration = search.iteration_count + max_iterations / np.sqrt(size_ratio)
    for index, margin in enumerate(margins if root.excess <= 0 else ()):
        share = (last_iteration - search.iteration_count) / (len(margins) - index)
        search.explore_branches(free_limits, root.value, margin, search.iteration_count + share)
    for margin in _NARROW_MARGINS if root.excess <= 0 else ():
        if np.isinf(search.best_objective):
            search.explore_branches(free_limits, root.value, margin, search.iteration_count + max_iterations)
    return search.build_result(root.multipliers)


class _BranchAndPrice:
    """The rules found so far, with their criteria."""

    def __init__(self, problem: DesignProblem, limits: Floats, report_iteration: Callable[[], None]) -> None:
        self._problem, self._limits, self._report_iteration = problem, limits, report_iteration
        self._objective_count = len(problem.criteria) - len(limits)
        self._penalty = _INITIAL_PENALTY
        self._index_of_rule: dict[bytes, int] = {}
        self.rules: list[Ints] = []
        self.values: list[Floats] = []
        self.best_objective = np.inf
        self.iteration_count = 0
        objective_multipliers = np.full(self._objective_count, 1 / self._objective_count)
        self._latest_multipliers = np.concatenate((objective_multipliers, 1 / limits))

    def build_result(self, multipliers: Floats) -> SearchResult:
        """Select the rule of least excess over the limits and, among those, least objective."""
        objectives, constrained = np.hsplit(np.array(self.values), [self._objective_count])
        excesses = (constrained / self._limits).max(axis=1, initial=1)
        index = np.lexsort((objectives.max(axis=1), excesses))[0]
        return SearchResult(self.rules[index], self.values[index], multipliers, float(excesses[index] - 1))

    def explore_branches(
        self, free_limits: Ints, root_value: float, margin: float, last_iteration: float
    ) -> None:
        """Follow the more probable side of each branch to its end, then resume at the lowest bound."""
        serial_numbers = count()
        pending = [(root_value, next(serial_numbers), free_limits)]
        while pending and self.iteration_count < last_iteration:
            bound, _, rule_limits = heapq.heappop(pending)
            while self._can_improve(bound) and self.iteration_count < last_iteration:
                mixture = self.solve_branch(rule_limits, margin, _BRANCH_TOLERANCE)
                bound = mixture.value
                if mixture.excess > margin or not (sides := self._split_branch(mixture, rule_limits)):
                    break
                rule_limits, other_limits = sides
                heapq.heappush(pending, (bound, next(serial_numbers), other_limits))

    def solve_branch(self, rule_limits: Ints, margin: float, tolerance: float) -> _Mixture:
        """Generate rules within ``rule_limits`` until their best mixture is optimal, or cannot be of use."""
        aims = self._limits * (1 - margin)
        if not len(self._select_rules(rule_limits)):
            self._add_rule(self._problem.find_best_response(self._latest_multipliers, rule_limits).rule)
        for _ in range(_MAX_BRANCH_ITERATIONS):
            mixture = self._solve_programme(self._select_rules(rule_limits), aims)
            multipliers = self._latest_multipliers = mixture.multipliers
            values = self._add_rule(self._problem.find_best_response(multipliers, rule_limits).rule)
            bound = float(multipliers @ values - multipliers[self._objective_count :] @ aims)
            if margin and not self._can_improve(bound):
                return mixture._replace(value=bound)
            is_converged = bound >= (1 - tolerance) * mixture.value
            if mixture.excess > 0 and self._penalty < _MAX_PENALTY and bound > mixture.value / 2:
                self._penalty *= 4
            elif is_converged:
                break
        # To first order, the mean of the boundaries has the criteria of the mixture.
        rules = np.array([self.rules[index] for index in mixture.rule_indices])
        self._add_rule(np.floor(np.tensordot(mixture.probabilities, rules, 1) + 0.5).astype(int))
        return mixture

    def _can_improve(self, bound: float) -> bool:
        """Test whether a branch with the lower bound ``bound`` could hold a clearly better rule."""
        return bool(bound < (1 - _GAP_TOLERANCE) * self.best_objective)

    def _select_rules(self, rule_limits: Ints) -> Ints:
        """Return the indices of the rules that are within ``rule_limits``."""
        rules = np.array(self.rules).reshape(-1, *rule_limits.shape[1:])
        return np.flatnonzero(((rule_limits[0] <= rules) & (rules <= rule_limits[1])).all(axis=(1, 2)))

    def _add_rule(self, rule: Ints) -> Floats:
        """Record ``rule`` if it is new, and return its criteria."""
        index = self._index_of_rule.setdefault(rule.tobytes(), len(self.rules))
        if index == len(self.rules):
            values = self._problem.evaluate_criteria(rule)
            self.rules.append(rule)
            self.values.append(values)
            if (values[self._objective_count :] <= self._limits).all():
                self.best_objective = min(self.best_objective, values[: self._objective_count].max())
        return self.values[index]

    def _solve_programme(self, rule_indices: Ints, aims: Floats) -> _Mixture:
        """Solve for the probabilities of the rules, the largest objective and the relative excess."""
        self.iteration_count += 1
        self._report_iteration()
        objective_count, rule_count = self._objective_count, len(rule_indices)
        values = np.array(self.values)[rule_indices].T
        # The solver's tolerances are absolute, so each row is scaled to about 1.
        objective_scale = max(values[:objective_count].max(axis=0).min(), 1e-100)
        scales = np.concatenate((np.full(objective_count, objective_scale), aims))
        is_objective = np.arange(len(scales)) < objective_count
        solution = optimize.linprog(
            np.concatenate((np.zeros(rule_count), [1, self._penalty / objective_scale * bool(len(aims))])),
            A_ub=np.column_stack((values / scales[:, None], -1.0 * is_objective, -1.0 * ~is_objective)),
            b_ub=1.0 * ~is_objective,
            A_eq=[[1] * rule_count + [0, 0]],
            b_eq=[1],
            method="highs-ds",
            options={"presolve": False},
        )
        probabilities = solution.x[:rule_count]
        is_used = probabilities > 1e-9
        multipliers = np.maximum(-solution.ineqlin.marginals, 0) * objective_scale / scales
        return _Mixture(
            solution.fun * objective_scale,
            solution.x[-1],
            rule_indices[is_used],
            probabilities[is_used],
            multipliers / multipliers[:objective_count].sum(),
        )

    def _split_branch(self, mixture: _Mixture, rule_limits: Ints) -> tuple[Ints, Ints] | None:
        """Return the limits of two branches, the more probable first; None if the rules agree everywhere."""
        layout = self._problem.lattice.layout
        depths, cells = self._problem.lattice.list_cell_positions()
        # The axes are the boundary, whether the cell is below it, and the cell.
        flows = np.zeros((2, 2, len(cells)))
        for index, probability in zip(mixture.rule_indices, mixture.probabilities, strict=True):
            _, visits = evaluate_rule(layout, self.rules[index], self._problem.reference)
            visited = np.flatnonzero(visits * (depths >= layout.min_depth))
            is_below = cells[visited] < self.rules[index][depths[visited]].T
            flows[[[0], [1]], is_below.astype(int), visited] += probability * visits[visited]
        disagreements = flows.min(axis=1)
        if not disagreements.any():
            return None
        boundary, flat_cell = np.unravel_index(disagreements.argmax(), disagreements.shape)
        depth, cell = depths[flat_cell], cells[flat_cell]
        lowered, raised = rule_limits.copy(), rule_limits.copy()
        lowered[1, depth, boundary], raised[0, depth, boundary] = cell, cell + 1
        return (raised, lowered) if flows[boundary, :, flat_cell].argmax() else (lowered, raised)

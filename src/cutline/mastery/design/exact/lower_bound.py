"""A lower bound on a design's objective, over all rules for the same order of stages.

The bound covers rules that read the whole response pattern, and randomized rules. By weak duality, the
objective of any of them is at least the least expected cost at the multipliers, less the multipliers times
the limits. That cost is an optimal stopping problem. The score is not sufficient, so backward induction on it
gives no bound, but any martingale does (Rogers 2002): let the rule see the future, and charge it the
martingale.

The martingale here is that of the tabulated rule's own cost. Along one complete response pattern let ``Y`` be
that rule's expected further cost, ``C`` the same if it first continues, and ``S`` the cost of the better
verdict. Then no rule saves more than the mean of ``D_0``, where

    D_n = max(Y_n - S_n, Y_n - C_n + D_(n+1)),

without the first term where stopping is forbidden, or the second at the last depth. The mean is exact if the
patterns can be enumerated. Otherwise it is sampled with a fixed seed, and raised by four standard errors.
"""

from functools import lru_cache

import numpy as np

from cutline.mastery.design.exact.criteria import DesignProblem
from cutline.mastery.design.exact.induction import FAIL, LENGTH, PASS, build_free_limits
from cutline.mastery.design.exact.lattice import ScoreLattice
from cutline.mastery.design.exact.plan import MAX_STAGE_PATTERNS
from cutline.numerics.arrays import Floats, Ints

_MAX_PATHS, _MIN_PATHS = 4_096, 200
_MAX_ELEMENTS = 8_000_000
"""The product of paths, stages and abilities up to which the sample has more than `_MIN_PATHS`."""
_STANDARD_ERRORS = 4
_MIN_COST_SHARE = 1e-9
"""The costs at an ability with a smaller share of them are omitted."""


def compute_lower_bound(problem: DesignProblem, multipliers: Floats, limits: Floats) -> float:
    """Bound the largest objective of every rule that is within the limits.

    Parameters
    ----------
    problem
        The criteria.
    multipliers
        Nonnegative multipliers of the criteria. Those of the objectives must sum to 1.
    limits
        The upper limits of the last criteria.

    Returns
    -------
    float
        The bound.
    """
    lattice = problem.lattice
    rule = problem.find_best_response(multipliers, build_free_limits(lattice.layout)).rule
    costs = problem.combine_criteria(multipliers) @ problem.functionals
    magnitudes = np.abs(costs) / np.maximum(np.abs(costs).sum(axis=1, keepdims=True), 1e-300)
    nodes = np.flatnonzero(magnitudes.sum(axis=0) > _MIN_COST_SHARE)
    sampling_weights = magnitudes[:, nodes].sum(axis=0) / magnitudes[:, nodes].sum()
    paths = _ResponsePaths(lattice, nodes, sampling_weights)
    rule_cost, savings = _compute_savings(paths, rule, costs[:, nodes])
    if paths.probabilities is None:
        max_saving = savings.mean() + _STANDARD_ERRORS * savings.std() / np.sqrt(len(savings))
    else:
        max_saving = paths.probabilities @ savings
    return float(rule_cost - max_saving - multipliers[len(multipliers) - len(limits) :] @ limits)


class _ResponsePaths:
    """All complete response patterns, or a sample of them from a distribution over the grid's ``nodes``."""

    def __init__(self, lattice: ScoreLattice, nodes: Ints, sampling_weights: Floats) -> None:
        self.lattice, self.nodes, self.sampling_weights = lattice, nodes, sampling_weights
        pattern_counts = np.array([len(outcomes) for outcomes in lattice.pattern_outcomes])
        cached_stage_count = int(MAX_STAGE_PATTERNS // pattern_counts.max())
        self._get_stage_table = lru_cache(cached_stage_count)(self._tabulate_stage)
        is_enumerated = np.log(pattern_counts).sum() < np.log(_MAX_PATHS + 0.5)
        self.patterns: Ints
        if is_enumerated:
            self.patterns = np.indices(pattern_counts.tolist()).reshape(len(pattern_counts), -1)
        else:
            self.patterns = self._draw_patterns()
        self.log_likelihoods = np.zeros((self.patterns.shape[1], len(nodes)))
        for depth in range(len(pattern_counts)):
            self.log_likelihoods += self.compute_stage_log_likelihoods(depth)
        self.probabilities = np.exp(self.log_likelihoods) @ sampling_weights if is_enumerated else None

    def compute_stage_log_likelihoods(self, depth: int) -> Floats:
        """Return the log-likelihood of each path's responses to the stage after ``depth``."""
        return self._get_stage_table(depth)[self.patterns[depth]]

    def _tabulate_stage(self, depth: int) -> Floats:
        """Return the log-likelihoods of the patterns of the stage after ``depth``."""
        _, likelihoods = self.lattice.tables.tabulate_patterns(int(self.lattice.order.stages[depth]))
        return np.log(np.maximum(likelihoods[:, self.nodes], 1e-300))

    def _draw_patterns(self) -> Ints:
        """Draw each path's pattern in each stage, at stratified abilities."""
        stage_count, generator = len(self.lattice.order.stages), np.random.default_rng(0)
        path_count = int(np.clip(_MAX_ELEMENTS / stage_count / len(self.nodes), _MIN_PATHS, _MAX_PATHS))
        quantiles = (np.arange(path_count) + generator.random(path_count)) / path_count
        abilities = np.searchsorted(np.cumsum(self.sampling_weights)[:-1], quantiles)
        patterns = np.empty((stage_count, path_count), int)
        for depth in range(stage_count):
            cumulative = np.cumsum(np.exp(self._get_stage_table(depth)), axis=0)
            patterns[depth] = (cumulative[:-1, abilities] < generator.random(path_count)).sum(axis=0)
        return patterns


def _compute_savings(paths: _ResponsePaths, rule: Ints, costs: Floats) -> tuple[float, Floats]:
    """Return the expected cost of ``rule``, and ``D_0`` of each path."""
    lattice, layout = paths.lattice, paths.lattice.layout
    path_shifts = [
        layout.shifts[outcomes[patterns]]
        for outcomes, patterns in zip(lattice.pattern_outcomes, paths.patterns, strict=True)
    ]
    path_cells = layout.root_cell + np.cumulative_sum(path_shifts, axis=0, include_initial=True)
    log_likelihoods, savings = paths.log_likelihoods, np.zeros(path_cells.shape[1])
    # The rule's further cost at each ability: a row for failing, each continuing cell from `lower`, passing.
    values, lower = costs[[FAIL, PASS]], 0
    for depth in range(len(rule) - 1, -1, -1):
        is_last = depth == len(rule) - 1
        if not is_last:
            log_likelihoods = log_likelihoods - paths.compute_stage_log_likelihoods(depth)
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        likelihoods /= (likelihoods @ paths.sampling_weights)[:, None]
        verdict_costs = likelihoods @ costs[[FAIL, PASS]].T

        next_lower = lower
        lower, upper = rule[depth] if depth >= layout.min_depth else layout.bands[depth]
        current_costs = np.where(path_cells[depth] < lower, *verdict_costs.T)
        if not is_last:
            cells = np.union1d(np.arange(lower, upper), path_cells[depth])
            continuation = np.tile(layout.item_counts[depth] * costs[LENGTH], (len(cells), 1))
            for outcome in range(*layout.outcome_offsets[depth : depth + 2]):
                rows = np.clip(cells + layout.shifts[outcome] - next_lower + 1, 0, len(values) - 1)
                continuation += values[rows] * layout.probabilities[outcome, paths.nodes]
            continuing_costs = np.vecdot(likelihoods, continuation[np.searchsorted(cells, path_cells[depth])])
            continues = (lower <= path_cells[depth]) & (path_cells[depth] < upper)
            current_costs = np.where(continues, continuing_costs, current_costs)
            savings += current_costs - continuing_costs
            values = np.vstack((costs[FAIL], continuation[(lower <= cells) & (cells < upper)], costs[PASS]))
        if depth >= layout.min_depth:
            savings = np.maximum(savings, current_costs - verdict_costs.min(axis=1))
    return float(current_costs[0]), savings

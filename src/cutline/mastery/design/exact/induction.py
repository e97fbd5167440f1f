"""Backward induction for the best rule at given costs, and the exact evaluation of a rule.

Induction treats the score as sufficient, which it nearly is, so its rule is nearly optimal. It carries each
cell's cost relative to failing and to passing there. The error of that approximation is then proportional to
the gain from continuing, which is small near a boundary. Evaluation makes no such assumption: it follows the
probability of each cell at each ability, given that the test has not stopped.
"""

from typing import NamedTuple

import numpy as np

from cutline.mastery.design.exact.lattice import MIN_PROBABILITY, CellTable, LatticeLayout
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import kernel

FAIL, PASS, LENGTH = range(3)
"""The rows of a rule's characteristics, and of the costs that weight them."""


class InducedRule(NamedTuple):
    """The result of backward induction."""

    rule: Ints
    """Shape (depths, 2), as `cutline.mastery.design.exact.lattice` defines it."""
    thresholds: Ints
    """At each depth, the first cell from which passing is cheaper than failing."""


def build_free_limits(layout: LatticeLayout) -> Ints:
    """Build the limits that admit every rule.

    Parameters
    ----------
    layout
        The lattice.

    Returns
    -------
    numpy.ndarray
        Shape (2, depths, 2): the minimum and the maximum of each entry of a rule.
    """
    return np.repeat(layout.bands.T[:, :, None], 2, axis=2)


def induce_rule(layout: LatticeLayout, cells: CellTable, costs: Floats, limits: Ints) -> InducedRule:
    """Find the rule of least expected cost.

    Parameters
    ----------
    layout, cells
        The lattice and its probabilities.
    costs
        Shape (3, functionals): the cost of failing, of passing and of one item, under each functional.
    limits
        As `build_free_limits` returns them, or narrower.

    Returns
    -------
    InducedRule
        A rule within ``limits``.
    """
    is_used = costs.any(axis=0)
    cell_costs = costs[:, is_used] @ (cells.projections if is_used.all() else cells.projections[is_used])
    result = InducedRule(np.empty_like(layout.bands), np.empty(len(layout.bands), int))
    scratch = np.empty((6, np.diff(layout.cell_offsets).max()))
    _run_induction(layout, cells.shares, cell_costs, limits, scratch, result.rule, result.thresholds)
    return result


def evaluate_rule(layout: LatticeLayout, rule: Ints, reference: Floats) -> tuple[Floats, Floats]:
    """Compute a rule's operating characteristics exactly.

    Parameters
    ----------
    layout, rule
        The lattice and a rule on it.
    reference
        A weight for each ability. Those before the first positive weight, or after the last, are omitted.

    Returns
    -------
    characteristics : numpy.ndarray
        Shape (3, abilities): the probabilities of failing and of passing, and the expected length.
    visits : numpy.ndarray
        The probability, under ``reference``, that the test reaches each cell.
    """
    characteristics, visits = np.zeros((3, len(reference))), np.zeros(layout.cell_offsets[-1])
    scratch = np.empty((2, np.diff(layout.cell_offsets).max(), len(reference)))
    _run_forward_pass(layout, rule, reference, scratch, np.empty(len(reference)), characteristics, visits)
    return characteristics, visits


@kernel
def _run_induction(
    layout: LatticeLayout,
    shares: Floats,
    cell_costs: Floats,
    limits: Ints,
    scratch: Floats,
    rule: Ints,
    thresholds: Ints,
) -> None:
    """Write ``rule`` and ``thresholds``, from the last depth to the first."""
    # The cost of continuing, and then the cost of the chosen action, less that of failing or of passing.
    continue_less_fail, continue_less_pass = scratch[0], scratch[1]
    value_less_fail, value_less_pass = scratch[2], scratch[3]
    fail_less_pass, fail_less_continue = scratch[4], scratch[5]
    last_depth, share_index = len(rule) - 1, len(shares)
    for depth in range(last_depth, -1, -1):
        offset = layout.cell_offsets[depth]
        cell_count = layout.cell_offsets[depth + 1] - offset
        first, last = layout.bands[depth, 0], layout.bands[depth, 1]
        item_count = layout.item_counts[depth] if depth < last_depth else 0
        for cell in range(cell_count):
            fail_less_pass[cell] = cell_costs[FAIL, offset + cell] - cell_costs[PASS, offset + cell]
            continue_less_fail[cell] = item_count * cell_costs[LENGTH, offset + cell]
            continue_less_pass[cell] = continue_less_fail[cell]
        if depth < last_depth:
            for outcome in range(
                layout.outcome_offsets[depth + 1] - 1, layout.outcome_offsets[depth] - 1, -1
            ):
                share_index -= last - first
                shift = layout.shifts[outcome]
                for cell in range(first, last):
                    share = shares[share_index + cell - first]
                    continue_less_fail[cell] += share * value_less_fail[cell + shift]
                    continue_less_pass[cell] += share * value_less_pass[cell + shift]
        for cell in range(first, last):
            if fail_less_pass[cell] < 0:
                fail_less_continue[cell] = -continue_less_fail[cell]
            else:
                fail_less_continue[cell] = fail_less_pass[cell] - continue_less_pass[cell]

        # Up to a constant, the cost of (lower, upper) is fail_total at lower minus pass_total at upper.
        fail_total = pass_total = 0.0
        best_fail_total = best_cost = best_threshold_cost = np.inf
        best_lower = lower = upper = first
        for cell in range(first, last + 1):
            is_lower_allowed = limits[0, depth, 0] <= cell <= limits[1, depth, 0]
            if depth == last_depth:
                best_fail_total = np.inf
            if is_lower_allowed and fail_total <= best_fail_total:
                best_fail_total, best_lower = fail_total, cell
            if (
                limits[0, depth, 1] <= cell <= limits[1, depth, 1]
                and best_fail_total - pass_total < best_cost
            ):
                best_cost, lower, upper = best_fail_total - pass_total, best_lower, cell
            if fail_total - pass_total < best_threshold_cost:
                best_threshold_cost, thresholds[depth] = fail_total - pass_total, cell
            if cell < last:
                fail_total += fail_less_continue[cell]
                pass_total += fail_less_continue[cell] - fail_less_pass[cell]
        rule[depth, 0], rule[depth, 1] = lower, upper

        for cell in range(cell_count):
            if depth < layout.min_depth or lower <= cell < upper:
                value_less_fail[cell] = -fail_less_continue[cell]
            else:
                value_less_fail[cell] = 0.0 if cell < lower else -fail_less_pass[cell]
            value_less_pass[cell] = value_less_fail[cell] + fail_less_pass[cell]


@kernel
def _run_forward_pass(
    layout: LatticeLayout,
    rule: Ints,
    reference: Floats,
    scratch: Floats,
    continuing: Floats,
    characteristics: Floats,
    visits: Floats,
) -> None:
    """Add to ``characteristics`` and write ``visits``. The cells ``first`` to ``last`` can be reached."""
    start, stop = 0, len(reference)
    while reference[start] == 0:
        start += 1
    while reference[stop - 1] == 0:
        stop -= 1
    first, last = layout.root_cell, layout.root_cell + 1
    for node in range(start, stop):
        scratch[0, first, node] = 1.0
    for depth in range(len(rule)):
        joint, next_joint = scratch[depth % 2], scratch[1 - depth % 2]
        lower, upper = (rule[depth, 0], rule[depth, 1]) if depth >= layout.min_depth else (first, last)
        for node in range(start, stop):
            continuing[node] = 0.0
        weights = reference[start:stop]
        for cell in range(first, last):
            totals = continuing if lower <= cell < upper else characteristics[FAIL if cell < lower else PASS]
            totals, source, visit = totals[start:stop], joint[cell][start:stop], 0.0
            for node in range(len(source)):
                totals[node] += source[node]
                visit += source[node] * weights[node]
            visits[layout.cell_offsets[depth] + cell] = visit
        while start < stop and continuing[start] < MIN_PROBABILITY:
            start += 1
        while start < stop and continuing[stop - 1] < MIN_PROBABILITY:
            stop -= 1
        if start == stop:
            break

        for node in range(start, stop):
            characteristics[LENGTH, node] += layout.item_counts[depth] * continuing[node]
        lower, upper = max(lower, first), min(upper, last)
        first_outcome, last_outcome = layout.outcome_offsets[depth], layout.outcome_offsets[depth + 1]
        first, last = lower + layout.shifts[first_outcome], upper + layout.shifts[last_outcome - 1]
        for cell in range(first, last):
            target = next_joint[cell][start:stop]
            for node in range(len(target)):
                target[node] = 0.0
        for outcome in range(first_outcome, last_outcome):
            probabilities = layout.probabilities[outcome][start:stop]
            for cell in range(lower, upper):
                source, target = (
                    joint[cell][start:stop],
                    next_joint[cell + layout.shifts[outcome]][start:stop],
                )
                for node in range(len(source)):
                    target[node] += source[node] * probabilities[node]

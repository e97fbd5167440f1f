"""Ability estimates that maximize an objective: MAP, ML and Warm's weighted likelihood (WLE).

    ML: log L(theta)        MAP: log L + log prior        WLE: log L + integral of J / (2 I)

With guessing, a likelihood can be multimodal or monotone. The objective of each pattern is therefore
tabulated on a grid that extends to the asymptotes of every item, and its highest node is refined by
polynomial interpolation. The standard error is ``I**-0.5``, with the prior precision added to I for MAP.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from cutline.irt.bank import Bank
from cutline.irt.estimation.pattern_index import PatternIndex
from cutline.irt.information import compute_testlet_information
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature, estimate_max_precision
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.interpolation import PolynomialStencil
from cutline.numerics.mixture import sum_rows
from cutline.numerics.ragged import find_distinct_ragged_rows, take_ragged_rows

_STENCIL_RADIUS = 3
_STENCIL = PolynomialStencil(-_STENCIL_RADIUS, _STENCIL_RADIUS)
_NEWTON_STEP_COUNT = 6


@dataclass(frozen=True, eq=False)
class StretchedGrid:
    """A grid that is evenly spaced in u, where ``theta = center + width * sinh(u / width)``.

    Parameters
    ----------
    center
        The ability at which the nodes are densest.
    width
        The distance from ``center`` within which the spacing in theta is nearly constant.
    u
        The nodes in the transformed variable, symmetric about 0.
    """

    center: float
    width: float
    u: Floats

    @classmethod
    def from_bank(cls, bank: Bank, max_items: int, mean: float, sd: float) -> Self:
        """Build a grid that covers the asymptotes of the items and the bulk of the prior.

        Parameters
        ----------
        bank
            The item parameters and testlet variances.
        max_items
            The largest number of responses per examinee.
        mean, sd
            The mean and SD of the prior.

        Returns
        -------
        StretchedGrid
            The grid.
        """
        unit = 1 / max(float(np.median(np.abs(bank.a))), 0.01)
        center = float(np.median(bank.b))
        distances = np.nanmax(np.abs(bank.thresholds - center), axis=1)
        width = float(np.clip(distances.max(), 4 * unit, 30 * unit))
        item_scales = 1 / np.maximum(np.abs(bank.a), 1e-9) + np.sqrt(bank.variances) / 3
        item_limit = min(float(np.max(distances + 25 * item_scales)), 300 * unit)
        limit = max(item_limit, abs(mean - center) + 8 * sd)
        precision = estimate_max_precision(
            build_bank_items(bank), bank.effects, max_items, center - width, center + width
        )
        step = 0.3 / np.sqrt(precision + 1 / unit**2)
        half_count = int(width * np.arcsinh(limit / width) / step) + _STENCIL.size
        return cls(center, width, step * np.arange(-half_count, half_count + 1))

    @property
    def step(self) -> float:
        """The node spacing in u."""
        return float(self.u[1] - self.u[0])

    def convert_to_ability(self, u: Floats) -> Floats:
        """Apply the sinh transformation.

        Parameters
        ----------
        u
            Values of the transformed variable.

        Returns
        -------
        numpy.ndarray
            The corresponding values of theta.
        """
        return self.center + self.width * np.sinh(u / self.width)


@dataclass(frozen=True, eq=False)
class ModeEstimator:
    """The MAP, ML or WLE estimator of ability.

    Parameters
    ----------
    items
        The items, in the order of the responses.
    variances
        The variance of each testlet that has a testlet effect.
    grid
        The search grid.
    method
        ``"map"``, ``"ml"`` or ``"wle"``.
    prior_mean, prior_sd
        The normal prior, which only MAP uses.
    """

    items: ItemSet
    variances: list[float]
    grid: StretchedGrid
    method: str
    prior_mean: float
    prior_sd: float

    def estimate_abilities(self, pattern_index: PatternIndex) -> Floats:
        """Estimate the ability of each distinct response pattern.

        Parameters
        ----------
        pattern_index
            The response patterns.

        Returns
        -------
        numpy.ndarray
            A row of estimates and a row of standard errors. An unbounded ML estimate is ±inf with a standard
            error of inf. Both values are NaN if the WLE lies outside the grid.
        """
        grid = self.grid
        top_nodes, objectives, information, nonfinite_estimates = self._search_grid(pattern_index)
        offsets = _maximize_polynomials(_STENCIL.coefficient_matrix @ objectives.T)
        abilities = grid.convert_to_ability(grid.u[top_nodes] + offsets * grid.step)
        prior_precision = 1 / self.prior_sd**2 if self.method == "map" else 1e-300
        log_precision_coefficients = _STENCIL.coefficient_matrix @ np.log(information + prior_precision).T
        standard_errors = np.exp(-polyval(offsets, log_precision_coefficients, tensor=False) / 2)
        return np.where(
            nonfinite_estimates == 0,
            (abilities, standard_errors),
            (nonfinite_estimates, np.abs(nonfinite_estimates)),
        )

    def _search_grid(self, pattern_index: PatternIndex) -> tuple[Ints, Floats, Floats, Floats]:
        """Find the node that maximizes each pattern's objective.

        Returns the nodes, the objective and the information on the stencil around each, and the estimate of
        each pattern that has no finite one (0 for the others).
        """
        abilities = self.grid.convert_to_ability(self.grid.u)
        table = pattern_index.compute_log_likelihood_table(self.items, self.variances, abilities)
        item_set_of_row, (set_information, set_warm_j) = self._tabulate_information(pattern_index, abilities)
        # A form is a distinct set of administered items. Its patterns share I and J.
        item_sets = item_set_of_row[pattern_index.rows]
        form_representatives, form_of_pattern = find_distinct_ragged_rows(pattern_index.starts, item_sets)
        log_prior = None
        if self.method == "map":
            log_prior = -0.5 * ((abilities - self.prior_mean) / self.prior_sd) ** 2

        pattern_count = len(pattern_index.weights)
        top_nodes = np.empty(pattern_count, int)
        stencil_objectives, stencil_information = np.empty((2, pattern_count, _STENCIL.size))
        nonfinite_estimates = np.zeros(pattern_count)
        for block, starts in pattern_index.iterate_blocks(len(abilities)):
            objectives = sum_rows(starts, pattern_index.rows, table, log_prior)
            forms, form_indices = np.unique(form_of_pattern[block], return_inverse=True)
            form_sets = take_ragged_rows(pattern_index.starts, item_sets, form_representatives[forms])
            information = sum_rows(*form_sets, set_information)
            if self.method == "wle":
                log_weights = self._integrate_log_weight(information, sum_rows(*form_sets, set_warm_j))
                objectives += _broadcast_forms(log_weights, form_indices)
                nodes, nonfinite_estimates[block] = _find_wle_nodes(objectives, information, form_indices)
            else:
                nodes = objectives.argmax(axis=1)
                if self.method == "ml":
                    nonfinite_estimates[block] = _detect_unbounded_maxima(objectives, nodes)
            top_nodes[block] = _clip_to_interior(nodes, len(abilities))
            stencil_nodes = top_nodes[block, None] + _STENCIL.offsets
            stencil_objectives[block] = objectives[np.arange(len(objectives))[:, None], stencil_nodes]
            stencil_information[block] = information[form_indices[:, None], stencil_nodes]
        return top_nodes, stencil_objectives, stencil_information, nonfinite_estimates

    def _integrate_log_weight(self, information: Floats, warm_j: Floats) -> Floats:
        """Integrate J / (2 I) along the grid, by the trapezoid rule with its first end correction."""
        grid = self.grid
        ratios = np.clip(warm_j / (2 * information + 1e-300), -100, 100)
        increments = ratios * np.cosh(grid.u / grid.width) * grid.step
        return np.cumsum(increments, axis=1) - increments / 2 - np.gradient(increments, axis=1) / 12

    def _tabulate_information(self, pattern_index: PatternIndex, abilities: Floats) -> tuple[Ints, Floats]:
        """Return the item set of each table row, and I and J with shape (2, item sets, abilities)."""
        tables = [np.empty((2, 0, len(abilities)))]
        item_set_of_row = np.empty(pattern_index.row_count, np.int32)
        item_set_count = 0
        for part in pattern_index.parts:
            items = self.items[part.item_indices]
            item_of_response = part.codes.item_of_code.take(part.response_codes)
            representatives, set_indices = find_distinct_ragged_rows(part.starts, item_of_response)
            starts, set_items = take_ragged_rows(part.starts, item_of_response, representatives)
            item_set_of_row[part.rows] = item_set_count + set_indices
            item_set_count += len(representatives)
            if part.testlet is None:
                curves = items.compute_curves(abilities)
                sums = [sum_rows(starts, set_items, terms) for terms in (curves.information, curves.warm_j)]
                tables.append(np.stack(sums))
            else:
                quadrature = TestletQuadrature.from_items(abilities, self.variances[part.testlet], items)
                set_tables = [
                    compute_testlet_information(items[item_indices], quadrature, abilities)
                    for item_indices in np.split(set_items, starts[1:-1])
                ]
                tables.append(np.stack(set_tables, axis=1))
        return item_set_of_row, np.concatenate(tables, axis=1)


def _broadcast_forms(form_table: Floats, form_indices: Ints) -> Floats:
    """Return the row of each pattern's form. A single row is left to broadcasting, which avoids a copy."""
    return form_table[form_indices] if len(form_table) > 1 else form_table


def _clip_to_interior(nodes: Ints, node_count: int) -> Ints:
    """Return the nearest nodes whose stencils lie inside the grid."""
    return np.clip(nodes, _STENCIL_RADIUS, node_count - 1 - _STENCIL_RADIUS)


def _find_wle_nodes(objectives: Floats, information: Floats, form_indices: Ints) -> tuple[Ints, Floats]:
    """Return each maximizing node, and NaN where it is at the edge of the searchable range (otherwise 0)."""
    # Where the information is negligible, J / I is dominated by rounding error.
    is_negligible = information < 1e-9 * information.max(axis=1, keepdims=True)
    penalties = _broadcast_forms(np.where(is_negligible, -np.inf, 0), form_indices)
    nodes = (objectives + penalties).argmax(axis=1)
    interior_nodes = _clip_to_interior(nodes, objectives.shape[1])
    is_at_edge = (
        (interior_nodes != nodes)
        | is_negligible[form_indices, interior_nodes - 1]
        | is_negligible[form_indices, interior_nodes + 1]
    )
    return nodes, np.where(is_at_edge, np.nan, 0)


def _detect_unbounded_maxima(log_likelihoods: Floats, top_nodes: Ints) -> Floats:
    """Return -inf or inf where the first or last node attains the maximum within 1e-7, and otherwise 0."""
    first_values, last_values = log_likelihoods[:, 0], log_likelihoods[:, -1]
    maxima = log_likelihoods[np.arange(len(top_nodes)), top_nodes]
    is_unbounded = np.maximum(first_values, last_values) >= maxima - 1e-7
    return np.where(is_unbounded, np.where(first_values > last_values, -np.inf, np.inf), 0)


def _maximize_polynomials(coefficients: Floats) -> Floats:
    """Return the maximizer in [-1, 1] of each column's polynomial, by Newton's method from 0."""
    first_derivative, second_derivative = polyder(coefficients, 1), polyder(coefficients, 2)
    offsets = np.zeros(coefficients.shape[1])
    for _ in range(_NEWTON_STEP_COUNT):
        gradients = polyval(offsets, first_derivative, tensor=False)
        curvatures = np.minimum(polyval(offsets, second_derivative, tensor=False), -1e-30)
        offsets = np.clip(offsets - gradients / curvatures, -1, 1)
    return offsets

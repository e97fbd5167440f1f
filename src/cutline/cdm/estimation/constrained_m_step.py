"""The M-step for items whose cells are constrained by main effects, by monotonicity, or by both.

With ``n0`` and ``n1`` a cell's expected counts of incorrect and correct responses, the M-step maximizes

    sum over cells of  n0 log(1 - p) + n1 log(p),        where link(p) = X b  and  A b >= c.

``X`` is the item's design matrix, and ``A b >= c`` expresses the probability bounds and monotonicity. The
objective is concave over that polyhedron. Each Newton step is a small weighted least-squares problem under
the same constraints.
"""

import math

import numpy as np

from cutline.cdm.estimation.binary_codes import CORRECT, INCORRECT
from cutline.cdm.item_structure import ItemStructure
from cutline.cdm.links import IDENTITY, LINKS, LOG, LOGIT, apply_link
from cutline.cdm.structure import PROBABILITY_BOUND, ModelStructure
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import inner, kernel
from cutline.numerics.quadratic_program import solve_constrained_least_squares

ISOTONIC = 3
"""A substitute for the link of a monotone item that is not additive, whose M-step is isotonic regression."""
MAX_NEWTON_STEPS = 30


class ConstrainedMStep:
    """The projection and M-step of all constrained items.

    The methods take the ``state`` of `run_accelerated_em`, whose rows are the point, the EM step and the
    gradient, and whose first columns are the cells.

    Parameters
    ----------
    structure
        A model that is monotone or has at least one additive item.
    """

    def __init__(self, structure: ModelStructure) -> None:
        layout, coefficients, offset = [], [], 0
        link_of_cell = np.full(structure.cell_count, IDENTITY)
        for item in structure.items:
            if not (item.is_additive or structure.monotone):
                continue
            design = item.design_matrix if item.is_additive else np.eye(len(item.attribute_patterns))
            link = LINKS[item.model] if item.is_additive else IDENTITY
            link_of_cell[item.cells] = link
            constraints, lower_bounds = _build_constraints(item, design, link, structure.monotone)
            step_type = link if item.is_additive else ISOTONIC
            layout.append((item.cells.start, *design.shape, len(lower_bounds), offset, step_type))
            coefficients += [design.ravel(), constraints.ravel(), lower_bounds]
            offset += design.size + constraints.size + len(lower_bounds)
        self._layout, self._coefficients = np.array(layout), np.concatenate(coefficients)
        max_cells, max_effects = self._layout[:, 1:3].max(axis=0)
        self._workspaces = np.empty((4, max_cells)), np.empty((3 * max_effects + 6, max_effects))
        self._nonlinear_cells = [
            (link, np.flatnonzero(link_of_cell == link)) for link in (LOGIT, LOG) if link in link_of_cell
        ]

    def apply_links(self, point: Floats) -> None:
        """Transform the cells of additive items from probabilities to the link scale, in place.

        Parameters
        ----------
        point
            A vector that begins with the success probability of each cell.
        """
        for link, cells in self._nonlinear_cells:
            point[cells] = apply_link(link, point[cells])

    def project_point(self, state: Floats, score_counts: Floats, success: Floats) -> None:
        """Replace each item's values by the nearest feasible ones, and write their probabilities.

        Parameters
        ----------
        state
            The optimizer's state. Row 0 is updated.
        score_counts
            The E-step's buffer. It is not read, but `write_em_step` shares the kernel.
        success
            Receives the success probabilities of the constrained cells.
        """
        _update_items(
            self._layout, self._coefficients, state, score_counts, success, False, *self._workspaces
        )

    def write_em_step(self, state: Floats, score_counts: Floats, success: Floats) -> None:
        """Write each item's EM step and the corresponding gradient.

        Parameters
        ----------
        state
            The optimizer's state, at a feasible point. Rows 1 and 2 are updated.
        score_counts
            The expected incorrect and correct responses, with shape (cells, 2).
        success
            The E-step's buffer. It is not changed, but `project_point` shares the kernel.
        """
        _update_items(self._layout, self._coefficients, state, score_counts, success, True, *self._workspaces)


def _build_constraints(
    item: ItemStructure, design: Floats, link: int, monotone: bool
) -> tuple[Floats, Floats]:
    """Return ``A`` and ``c`` of the constraints ``A @ effects >= c``."""
    lower, upper = apply_link(link, np.array([PROBABILITY_BOUND, 1 - PROBABILITY_BOUND]))
    increments, bounded_rows = design[:0], design
    if monotone:
        lower_cells, higher_cells = item.adjacent_cells
        increments = np.unique(design[higher_cells] - design[lower_cells], axis=0)
        bounded_rows = design[[0, -1]]  # Monotonicity then bounds the other cells.
    constraints = np.vstack((increments, bounded_rows, -bounded_rows))
    lower_bounds = np.repeat([0, lower, -upper], [len(increments), len(bounded_rows), len(bounded_rows)])
    return constraints, lower_bounds


@inner
def _compute_probability(link: int, value: float) -> float:
    """Apply the inverse link to a scalar; `ISOTONIC` is the identity."""
    if link == LOGIT:
        return 1 / (1 + math.exp(-value))
    return math.exp(value) if link == LOG else value


@kernel
def _update_items(
    layout: Ints,
    coefficients: Floats,
    state: Floats,
    score_counts: Floats,
    success: Floats,
    is_m_step: bool,
    cell_workspace: Floats,
    solver_workspace: Floats,
) -> None:
    """Run the M-step of each constrained item or, unless ``is_m_step``, its projection.

    A row of ``layout`` is an item's first cell, its numbers of cells, effects and constraints, its offset
    in ``coefficients``, and its link. From that offset, ``coefficients`` contains ``X``, ``A`` and ``c``.
    """
    for item in range(len(layout)):
        first, cell_count, effect_count = layout[item, 0], layout[item, 1], layout[item, 2]
        constraint_count, offset, link = layout[item, 3], layout[item, 4], layout[item, 5]
        design = coefficients[offset : offset + cell_count * effect_count].reshape((cell_count, effect_count))
        offset += cell_count * effect_count
        bounds_offset = offset + constraint_count * effect_count
        constraints = coefficients[offset:bounds_offset].reshape((constraint_count, effect_count))
        lower_bounds = coefficients[bounds_offset : bounds_offset + constraint_count]
        values, weights = cell_workspace[0], cell_workspace[1]
        target, fitted = cell_workspace[2], cell_workspace[3]
        if not is_m_step:
            for cell in range(cell_count):
                weights[cell], target[cell] = 1.0, state[0, first + cell]
            solve_constrained_least_squares(
                design, weights, target, constraints, lower_bounds, fitted, solver_workspace
            )
            for cell in range(cell_count):
                state[0, first + cell] = fitted[cell]
                p = _compute_probability(link, fitted[cell])
                success[first + cell] = min(max(p, PROBABILITY_BOUND), 1 - PROBABILITY_BOUND)
            continue

        ridge = 1e-12  # Keeps a cell with no expected responses at its current value.
        for cell in range(cell_count):
            values[cell] = state[0, first + cell]
            ridge += 1e-8 * (score_counts[first + cell, INCORRECT] + score_counts[first + cell, CORRECT])
        for iteration in range(MAX_NEWTON_STEPS):
            for cell in range(cell_count):
                incorrect, correct = (
                    score_counts[first + cell, INCORRECT],
                    score_counts[first + cell, CORRECT],
                )
                p = _compute_probability(link, values[cell])
                gradient, curvature = correct * (1 - p) - incorrect * p, incorrect + correct
                if link == IDENTITY:
                    gradient = gradient / (p * (1 - p))
                    curvature = correct / (p * p) + incorrect / ((1 - p) * (1 - p))
                elif link == LOGIT:
                    curvature *= p * (1 - p)
                elif link == LOG:
                    gradient = gradient / (1 - p)
                    curvature = incorrect * p / ((1 - p) * (1 - p))
                weights[cell] = curvature + ridge
                target[cell] = values[cell] + gradient / weights[cell]
                if iteration == 0:  # The complete-data information, which scales the step to a gradient.
                    state[2, first + cell] = weights[cell] / (p * (1 - p) if link == ISOTONIC else 1.0)
            solve_constrained_least_squares(
                design, weights, target, constraints, lower_bounds, fitted, solver_workspace
            )
            step_length, max_change = 1.0, 0.0
            for cell in range(cell_count):
                max_change = max(max_change, weights[cell] * (fitted[cell] - values[cell]) ** 2)
            while link != ISOTONIC and max_change > 1e-9 and step_length > 1e-6:
                improvement = 0.0
                for cell in range(cell_count):
                    old = _compute_probability(link, values[cell])
                    new = _compute_probability(
                        link, values[cell] + step_length * (fitted[cell] - values[cell])
                    )
                    improvement += score_counts[first + cell, INCORRECT] * math.log((1 - new) / (1 - old))
                    improvement += score_counts[first + cell, CORRECT] * math.log(new / old)
                if improvement >= 0:
                    break
                step_length /= 2
            for cell in range(cell_count):
                values[cell] += step_length * (fitted[cell] - values[cell])
            if link == ISOTONIC or max_change < 1e-2:
                break
        for cell in range(cell_count):
            state[1, first + cell] = values[cell] - state[0, first + cell]
            state[2, first + cell] *= state[1, first + cell]

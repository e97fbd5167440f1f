"""Standard errors of a diagnosis model's probabilities, effects and proportions.

The covariance of the parameters is ``XPD^-1``, ``Obs^-1`` or the sandwich ``Obs^-1 XPD Obs^-1``, from the
matrices of `information`. The delta method propagates it to the reported quantities.

With groups, the matrices are the sums of each group's, and have columns for each group's distribution. With
sampling weights ``w``, only the sandwich is valid: ``Obs`` is weighted by ``w``, and ``XPD`` by ``w^2``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, null_space

from cutline.cdm.estimation.information import (
    MAX_PARAMETERS,
    compute_information_matrices,
    compute_item_jacobian,
)
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.population_errors import (
    EMPTY_COUNT_THRESHOLD,
    GroupErrors,
    PopulationParameters,
    apply_delta_method,
    compute_group_errors,
    convert_variances,
)
from cutline.cdm.links import LINKS, compute_inverse_link_derivative
from cutline.cdm.structure import PROBABILITY_BOUND, DiagnosisParameters, ModelStructure
from cutline.errors import InputError, require_choice
from cutline.numerics.arrays import Bools, Floats
from cutline.numerics.covariance import invert_information

STANDARD_ERROR_METHODS = ("xpd", "observed", "sandwich", "none")
ACTIVE_CONSTRAINT_TOLERANCE = 1e-6
MAX_PROBABILITY_SD = 0.5
"""The largest SD of a variable between 0 and 1."""
NEGLIGIBLE_TESTLET_SD = 0.01
"""A testlet with a lower SD is treated as having none, and so as on the boundary."""


@dataclass(frozen=True, eq=False)
class StandardErrors:
    """The standard errors of a diagnosis model. NaN marks a quantity that has none."""

    method: str
    """One of `STANDARD_ERROR_METHODS`."""
    status: str
    """The state of the full information matrix: positive definite, indefinite, singular or not computed."""
    note: str
    """Why standard errors are missing, conditional or uninformative; otherwise empty."""
    success: Floats
    """One for each cell's success probability."""
    effects: Floats
    """One for each effect of each item, on the link scale."""
    proportions: Floats
    """One for each permitted profile's proportion."""
    prevalence: Floats
    """One for each attribute's proportion of masters."""
    higher_order: Floats
    """Shape (2, attributes): one for each higher-order intercept and slope."""
    testlet_variances: Floats
    """One for each testlet's variance."""
    groups: tuple[GroupErrors, ...] = ()
    """Those of each group. ``proportions`` and ``prevalence`` are then of the pooled distribution."""


def resolve_error_method(errors: str | None, is_weighted: bool) -> str:
    """Validate the option ``errors``, and supply its default.

    Parameters
    ----------
    errors
        One of `STANDARD_ERROR_METHODS`, or None.
    is_weighted
        Whether the sample has sampling weights.

    Returns
    -------
    str
        The method: by default ``xpd``, or ``sandwich`` with weights.

    Raises
    ------
    InputError
        If the method is unknown, or is not valid with sampling weights.
    """
    if errors is None:
        return "sandwich" if is_weighted else "xpd"
    require_choice("errors", errors, STANDARD_ERROR_METHODS)
    if is_weighted and errors in ("xpd", "observed"):
        raise InputError(
            f"errors is {errors!r}, which is not valid with sampling weights (--weight-column). Omit it, or"
            " use sandwich or none."
        )
    return errors


def compute_standard_errors(
    structure: ModelStructure, parameters: DiagnosisParameters, patterns: ResponsePatterns, method: str
) -> StandardErrors:
    """Compute standard errors from the full information matrix or, failing that, its interior parameters.

    Parameters
    ----------
    structure, parameters
        The fitted model.
    patterns
        The response patterns to which it was fitted.
    method
        One of `STANDARD_ERROR_METHODS`.

    Returns
    -------
    StandardErrors
        The standard errors. All are NaN if ``method`` is ``none``, or if the interior matrix is also too
        large or not positive definite.
    """
    group_count = len(parameters.groups)
    if method == "none":
        return _build_missing_errors(structure, group_count, method, "not computed", "")
    populations = [
        PopulationParameters(structure, group, part)
        for group, part in zip(parameters.groups or (parameters,), patterns.groups, strict=True)
    ]
    matrix_name = f"The {'XPD' if method == 'xpd' else 'observed'} information matrix"
    status, note = "not computed", f"{matrix_name} would have over {MAX_PARAMETERS:,} rows"
    max_population_rows = MAX_PARAMETERS - structure.cell_count - len(structure.testlets)
    includes_all_classes = sum(len(population.free_mask) for population in populations) <= max_population_rows
    if not includes_all_classes:
        for population in populations:
            population.drop_empty_classes()
        if sum(len(population.free_mask) for population in populations) > max_population_rows:
            note += ", so there are no standard errors."
            return _build_missing_errors(structure, group_count, method, status, note)
    information, xpd = _sum_information(structure, populations, observed=method != "xpd")

    covariance = None
    if includes_all_classes:
        inverse = invert_information(information)
        status, covariance = inverse.status, inverse.covariance
        note = "" if covariance is not None else f"{matrix_name} is {status}"
    if covariance is None:
        at_bound = np.minimum(parameters.success, 1 - parameters.success) < PROBABILITY_BOUND * 1.001
        cell_counts = sum(population.count_cell_examinees() for population in populations)
        empty_cells = np.less(cell_counts, EMPTY_COUNT_THRESHOLD)
        is_population_free = np.concatenate([population.free_mask for population in populations])
        basis = _build_interior_basis(structure, parameters, at_bound, empty_cells, is_population_free)
        # The observed matrix is indefinite across an active constraint, and weights permit no other matrix.
        if structure.monotone and patterns.squared_weights is not None:
            constraints = _build_active_constraints(structure, parameters)
            basis = basis @ null_space(constraints @ basis[: structure.item_parameter_count], 1e-9)
        inverse = invert_information(basis.T @ information @ basis)
        if inverse.covariance is None:
            note += (
                f", and without the parameters on the boundary it is {inverse.status}, so there are no"
                " standard errors. These data do not determine every parameter: try a simpler model."
            )
            return _build_missing_errors(structure, group_count, method, status, note)
        covariance = basis @ inverse.covariance @ basis.T
        note += (
            ". The standard errors therefore hold the parameters on the boundary fixed: empty profiles, and"
            " probabilities at a bound or that apply to nobody. Those have none; the rest may be too small."
        )
    if method == "sandwich":
        covariance = covariance @ xpd @ covariance
    columns = slice(structure.item_parameter_count, len(covariance) - len(structure.testlets))
    success, effects = _compute_item_errors(structure, parameters, covariance)
    pooled, groups = compute_group_errors(populations, covariance[columns, columns])
    if undetermined_count := np.count_nonzero(
        np.concatenate((success, pooled.prevalence)) > MAX_PROBABILITY_SD
    ):
        note = (
            f"{note} A standard error above {MAX_PROBABILITY_SD} means that these data do not determine a"
            f" probability: {undetermined_count:,} in all. Try a simpler model."
        ).lstrip()
    variances = 2 * parameters.testlet_sds * convert_variances(np.diag(covariance)[columns.stop :])
    variances[parameters.testlet_sds < NEGLIGIBLE_TESTLET_SD] = np.nan
    return StandardErrors(method, status, note, success, effects, *pooled[:3], variances, groups)


def _sum_information(
    structure: ModelStructure, populations: Sequence[PopulationParameters], observed: bool
) -> tuple[Floats, Floats]:
    """Return the observed or XPD information, and the variance of the score, over all groups' parameters."""
    item_rows = np.arange(structure.item_parameter_count)
    stops = np.cumsum([len(item_rows), *(len(population.free_mask) for population in populations)])
    size = stops[-1] + len(structure.testlets)
    information, variance = np.zeros((2, size, size))
    for population, start, stop in zip(populations, stops[:-1], stops[1:], strict=True):
        parameters, patterns, classes = population.parameters, population.patterns, population.classes
        matrices = compute_information_matrices(structure, parameters, patterns, classes, observed)
        rows = np.r_[item_rows, start:stop, stops[-1] : size]
        block = np.ix_(rows, rows) if len(rows) < size else ...
        information[block] += matrices.xpd if matrices.observed is None else matrices.observed
        if patterns.squared_weights is not None:
            squared = replace(patterns, counts=patterns.squared_weights)
            matrices = compute_information_matrices(structure, parameters, squared, classes, observed=False)
        variance[block] += matrices.xpd
    return information, variance


def _build_interior_basis(
    structure: ModelStructure,
    parameters: DiagnosisParameters,
    at_bound: Bools,
    empty_cells: Bools,
    is_population_free: Bools,
) -> Floats:
    """Return a basis, with shape (parameters, directions), of the moves that stay on the boundary."""
    blocks = [
        null_space(item.design_matrix[at_bound[item.cells]])
        if item.is_additive
        else np.eye(item.parameter_count)[:, ~(at_bound | empty_cells)[item.cells]]
        for item in structure.items
    ]
    is_free = np.concatenate((is_population_free, parameters.testlet_sds >= NEGLIGIBLE_TESTLET_SD))
    return block_diag(*blocks, np.eye(len(is_free))[:, is_free])


def _build_active_constraints(structure: ModelStructure, parameters: DiagnosisParameters) -> Floats:
    """Differentiate, by the item parameters, each difference that monotonicity holds at 0."""
    jacobian, rows = compute_item_jacobian(structure, parameters), []
    for item in structure.items:
        lower, higher = (item.cells.start + cells for cells in item.adjacent_cells)
        is_active = parameters.success[higher] - parameters.success[lower] < ACTIVE_CONSTRAINT_TOLERANCE
        rows.append(jacobian[higher[is_active]] - jacobian[lower[is_active]])
    return np.concatenate(rows)


def _compute_item_errors(
    structure: ModelStructure, parameters: DiagnosisParameters, covariance: Floats
) -> tuple[Floats, Floats]:
    """Return the standard errors of the success probabilities and of the effects."""
    jacobian = compute_item_jacobian(structure, parameters)
    success_errors, effect_errors = [], []
    for item, columns in zip(structure.items, structure.parameter_slices, strict=True):
        success_jacobian, item_covariance = jacobian[item.cells, columns], covariance[columns, columns]
        cell_errors = apply_delta_method(success_jacobian, item_covariance)
        derivatives = compute_inverse_link_derivative(LINKS[item.model], parameters.success[item.cells])
        effect_jacobian = item.solve_effects(success_jacobian / derivatives[:, None])
        errors = apply_delta_method(effect_jacobian, item_covariance)
        if not item.is_additive:  # An effect that depends on a fixed cell has no standard error.
            errors[(abs(effect_jacobian) > 1e-9) @ np.isnan(cell_errors)] = np.nan
        success_errors.append(cell_errors)
        effect_errors.append(errors)
    return np.concatenate(success_errors), np.concatenate(effect_errors)


def _build_missing_errors(
    structure: ModelStructure, group_count: int, method: str, status: str, note: str
) -> StandardErrors:
    """Return standard errors that are all NaN."""
    effect_count = sum(len(item.effect_masks) for item in structure.items)
    success, effects, variances = (
        np.full(size, np.nan) for size in (structure.cell_count, effect_count, len(structure.testlets))
    )
    missing = GroupErrors.build_missing(structure)
    groups = (missing,) * group_count
    return StandardErrors(method, status, note, success, effects, *missing[:3], variances, groups)

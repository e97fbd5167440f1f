"""The fitting procedure: starting values, maximization, and refits after a slope diverges.

A slope prior and a common slope both prevent a slope from changing sign. Fits with either therefore start
from an approximate fit with free slopes, which identifies the items whose slope is clearly negative.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.estimation.covariance_blocks import compute_covariance_blocks, compute_sandwich_blocks
from cutline.irt.estimation.empty_categories import find_sparse_categories
from cutline.irt.estimation.estimate import CovarianceBlock, EstimationOptions, MarginalEstimate
from cutline.irt.estimation.multiple_group import build_parameter_map
from cutline.irt.estimation.optimizer import (
    COARSE_TOLERANCE,
    TOLERANCE,
    LikelihoodOptimizer,
    compute_tolerance,
)
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.models.layout import LINEAR_COLUMNS, SLOPE
from cutline.irt.models.priors import NO_PRIORS
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.lbfgs import ObjectivePoint
from cutline.numerics.parallel import limit_blas_threads

_MAX_IMPROVEMENT_AFTER_COVARIANCE = 2e-4
"""A covariance block is recomputed if later steps improve the log-posterior by more than this, which
corresponds to a move of 0.02 standard errors."""


def estimate_parameters(
    responses: Responses,
    category_counts: Ints,
    testlets: Sequence[Ints],
    variance_groups: Ints,
    options: EstimationOptions,
    optimizer: LikelihoodOptimizer | None = None,
) -> MarginalEstimate:
    """Estimate all item parameters and testlet variances, on the scale of standard normal ability.

    Parameters
    ----------
    responses
        The scored responses. No item may be constant. If they have groups, only the first is standard
        normal, and the others' means and SDs are estimated. Weights give sandwich covariances.
    category_counts
        ``responses.tally()``.
    testlets
        The item indices of each testlet whose variance is estimated.
    variance_groups
        A non-negative integer per testlet. Testlets with equal values share a variance.
    options
        The model, the priors and the evaluation limit.
    optimizer
        A new optimizer for ``responses`` and ``testlets``, for a caller that needs it after the fit.

    Returns
    -------
    MarginalEstimate
        The marginal maximum likelihood estimate or, under priors, the posterior mode.
    """
    model = options.model
    parameters = build_parameter_map(model, responses, variance_groups, options.priors)
    if responses.max_scores.max() > 1:
        parameters.scale_sample_size = int(np.count_nonzero(responses.answered))
    is_reversed = np.zeros(len(responses.items), bool)
    category_counts = category_counts + find_sparse_categories(responses.codes, category_counts)
    with limit_blas_threads():
        optimizer = optimizer or LikelihoodOptimizer(responses, testlets, options.max_evaluations)
        if model.exploratory_model is model and not parameters.has_slope_prior.any():
            table = model.compute_starting_values(category_counts, parameters.priors)
        else:
            exploratory = build_parameter_map(model.exploratory_model, responses, variance_groups, NO_PRIORS)
            slopes, is_negative = _explore_slopes(optimizer, exploratory, category_counts)
            if model.has_common_slope:
                is_reversed = is_negative
                if is_reversed.any():
                    responses = reverse_item_scores(responses, is_reversed)
                    category_counts = responses.tally()
                    category_counts += find_sparse_categories(responses.codes, category_counts)
                    optimizer = LikelihoodOptimizer(responses, testlets, options.max_evaluations)
                table = model.compute_starting_values(category_counts, parameters.priors)
            else:
                signs = np.where(is_negative, -1, 1)
                table = model.refine_starting_values(category_counts, parameters.priors, slopes, signs)
        fit_once = partial(_maximize_with_newton_finish, optimizer, parameters)
        estimate = fit_with_regularization(optimizer, fit_once, parameters.build_start(table))
    return replace(estimate, is_reversed=is_reversed)


def fit_with_regularization(
    optimizer: LikelihoodOptimizer, fit_once: Callable[[Floats], MarginalEstimate], x: Floats
) -> MarginalEstimate:
    """Fit repeatedly until no slope diverges and the scale is oriented so that scores increase with ability.

    Each divergent slope receives the slope prior, which is recorded in the estimate's `ParameterMap`.

    Parameters
    ----------
    optimizer
        The optimizer that ``fit_once`` uses.
    fit_once
        A function that maximizes the log-posterior from given starting values, and computes covariances.
    x
        The starting values of the first fit.

    Returns
    -------
    MarginalEstimate
        The last fit, which may still have a divergent slope if the evaluation limit was reached.
    """
    while True:
        estimate = fit_once(x)
        if optimizer.is_exhausted:
            return estimate
        parameters = estimate.parameters
        is_divergent = estimate.find_divergent_slopes()
        if is_divergent.any():
            parameters.is_regularized[is_divergent] = True
            parameters.has_slope_prior[is_divergent] = True
            x = parameters.restart_slopes(estimate.x, is_divergent)
            optimizer.reset_grid()
        elif parameters.is_reflected(estimate.x):
            x = parameters.reflect_scale(estimate.x)
        else:
            return estimate


def reverse_item_scores(responses: Responses, item_mask: Bools) -> Responses:
    """Replace each score of the selected items by ``max_score - score``.

    Parameters
    ----------
    responses
        The scored responses.
    item_mask
        The items to reverse.

    Returns
    -------
    Responses
        The recoded responses.
    """
    codes = responses.codes
    items, scores = codes.item_of_code, codes.score_of_code
    new_scores = np.where(item_mask[items], codes.max_scores[items] - scores, scores)
    return replace(responses, answers=codes.encode_scores(items, new_scores).take(responses.answers))


def invert_linear_information(item_information: Floats) -> Floats:
    """Approximate the covariance of each item's intercept and slope, with shape parameters held fixed.

    Parameters
    ----------
    item_information
        The complete-data information of each item, shape (items, width, width).

    Returns
    -------
    numpy.ndarray
        The ridge-regularized inverses, shape (items, 2, 2).
    """
    return np.linalg.inv(item_information[:, LINEAR_COLUMNS, LINEAR_COLUMNS] + 1e-6 * np.eye(2))


def _explore_slopes(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, category_counts: Ints
) -> tuple[Floats, Bools]:
    """Return approximate free slopes, and a mask of those that are clearly negative.

    A slope is clearly negative if one Fisher scoring step on its item ends two standard errors below zero.
    """
    table = parameters.model.compute_starting_values(category_counts, NO_PRIORS)
    point, _ = optimizer.maximize(parameters, parameters.build_start(table), (len(table) / 2,))
    optimizer.reset_grid()
    evaluation = optimizer.last_evaluation
    slope_covariances = invert_linear_information(evaluation.item_information)[:, SLOPE]
    gradients = parameters.layout.to_table(evaluation.gradient)[:, LINEAR_COLUMNS]
    slopes = point.x[parameters.slope_indices]
    updated_slopes = slopes + np.sum(slope_covariances * gradients, axis=1)
    return slopes, updated_slopes < -2 * np.sqrt(slope_covariances[:, SLOPE])


def _maximize_with_newton_finish(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, x: Floats
) -> MarginalEstimate:
    """Run L-BFGS, then take Newton steps with the covariance matrix, which the standard errors also need."""
    point, solver = optimizer.maximize(parameters, x, (COARSE_TOLERANCE, 1e-5))
    while True:
        free_mask = solver.compute_free_mask(point)
        blocks = compute_covariance_blocks(optimizer, parameters, point.x, free_mask)
        previous_value = point.value
        if len(blocks) == 1 and blocks[0].matrix is not None:
            point, solver.predicted_improvement = _take_newton_steps(optimizer, parameters, point, blocks[0])
        else:
            objective = partial(optimizer.evaluate_objective, parameters)
            point = solver.maximize(objective, point, compute_tolerance(len(blocks)))
        is_covariance_current = (
            point.value - previous_value < _MAX_IMPROVEMENT_AFTER_COVARIANCE * len(blocks)
            and (solver.compute_free_mask(point) == free_mask).all()
        )
        if is_covariance_current or optimizer.is_exhausted:
            if optimizer.is_weighted:
                blocks = compute_sandwich_blocks(optimizer, parameters, point.x, blocks)
            return optimizer.build_estimate(parameters, point, solver, blocks)
        point, solver = optimizer.maximize(parameters, point.x, (1e-7,))


def _take_newton_steps(
    optimizer: LikelihoodOptimizer, parameters: ParameterMap, start: ObjectivePoint, block: CovarianceBlock
) -> tuple[ObjectivePoint, float]:
    """Maximize with ``block.matrix`` as preconditioner. Return the point and its predicted improvement."""
    covariance = block.matrix
    assert covariance is not None

    def apply_covariance(vector: Floats) -> Floats:
        product = np.zeros_like(vector)
        product[block.indices] = covariance @ vector[block.indices]
        return product

    def replace_preconditioner(point: ObjectivePoint) -> ObjectivePoint:
        return replace(point, scaling=lambda _: apply_covariance)

    def evaluate_objective(x: Floats) -> ObjectivePoint:
        return replace_preconditioner(optimizer.evaluate_objective(parameters, x))

    solver = optimizer.build_solver(parameters, start.x)
    point = solver.maximize(evaluate_objective, replace_preconditioner(start), TOLERANCE)
    return point, solver.predicted_improvement

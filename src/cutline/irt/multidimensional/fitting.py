"""The fit of a multidimensional model, which starts from a separate fit of each dimension."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.estimation.estimate import CovarianceBlock, EstimationOptions, MarginalEstimate
from cutline.irt.estimation.fitting import reverse_item_scores
from cutline.irt.multidimensional.correction import CorrectedLikelihood
from cutline.irt.multidimensional.information import compute_joint_information
from cutline.irt.multidimensional.likelihood import JointLikelihood
from cutline.irt.multidimensional.parameters import JointParameterMap
from cutline.irt.multidimensional.patterns import build_nodes
from cutline.numerics.arrays import Floats
from cutline.numerics.covariance import invert_information
from cutline.numerics.lbfgs import BoundedLbfgs, ObjectivePoint
from cutline.numerics.parallel import limit_blas_threads

TOLERANCE = 1e-7
"""The predicted improvement of the log-posterior at which a fit has converged."""
_COARSE_TOLERANCE = 1e-3
"""The tolerance at which the grid is widened, and the error of expectation propagation is estimated."""
_STALLED_TOLERANCE = 1e-3
"""The tolerance if the line search fails, which the error of integration can cause."""
_STARTING_CORRELATION = 0.6


@dataclass(frozen=True, eq=False)
class JointEstimate:
    """The maximum of the marginal likelihood or, under priors, of the posterior density.

    Parameters
    ----------
    estimates
        The item parameters of each dimension, with their marginal covariances. All have the joint fit's
        ``log_likelihood``, ``log_prior`` and ``convergence``.
    correlations, correlation_errors
        The correlation matrix and its standard errors, which are NaN if the information is not invertible.
    """

    estimates: list[MarginalEstimate]
    correlations: Floats
    correlation_errors: Floats


def estimate_jointly(
    responses: Sequence[Responses], separate_estimates: Sequence[MarginalEstimate], options: EstimationOptions
) -> JointEstimate:
    """Estimate the item parameters and the correlations.

    Parameters
    ----------
    responses
        For each dimension, the responses of the same examinees to its items.
    separate_estimates
        A unidimensional fit of each, which gives the starting values and the sign of each slope. Its
        ``parameters`` are reused, and so modified.
    options
        The model, the priors and the evaluation limit.

    Returns
    -------
    JointEstimate
        The fit. As in one dimension, a divergent slope receives the slope prior.
    """
    fitted_responses = [
        reverse_item_scores(part, estimate.is_reversed) if estimate.is_reversed.any() else part
        for part, estimate in zip(responses, separate_estimates, strict=True)
    ]
    parameters = JointParameterMap([estimate.parameters for estimate in separate_estimates])
    for item_map, part in zip(parameters.maps, responses, strict=True):
        # The other dimensions can determine a slope that diverged in the separate fit.
        item_map.has_slope_prior[item_map.is_regularized] = False
        item_map.is_regularized[:] = False
        item_map.scale_sample_size = int(np.count_nonzero(part.answered))
    x = np.concatenate(
        [*(estimate.x for estimate in separate_estimates), _build_starting_factor(len(responses))]
    )
    with limit_blas_threads():
        likelihood = JointLikelihood(fitted_responses, parameters)
        while True:
            point, solver = _maximize_posterior(likelihood, x, options.max_evaluations)
            fit = _build_estimate(likelihood, point, solver, separate_estimates, options.max_evaluations)
            x = point.x.copy()
            if likelihood.evaluation_count >= options.max_evaluations or not _regularize_slopes(
                fit, parameters, x
            ):
                return fit
            likelihood.nodes = build_nodes(likelihood.nodes[-1], 1)


def _build_starting_factor(dimension_count: int) -> Floats:
    """Return the flattened factor of a matrix whose correlations all equal `_STARTING_CORRELATION`."""
    identity = np.eye(dimension_count)
    return np.linalg.cholesky(identity + _STARTING_CORRELATION * (1 - identity)).ravel()


def _maximize_posterior(
    likelihood: JointLikelihood, x: Floats, max_evaluations: int
) -> tuple[ObjectivePoint, BoundedLbfgs]:
    """Run L-BFGS from ``x``, first on the objective of expectation propagation, then on the corrected one."""
    objective = likelihood.evaluate_objective
    bounds = likelihood.parameters.compute_bounds(x)
    solver = BoundedLbfgs(*bounds, max_evaluations - likelihood.evaluation_count)
    point = objective(np.clip(x, *bounds))
    point = solver.maximize(objective, point, _COARSE_TOLERANCE)
    while likelihood.widen_grid():
        point = solver.maximize(objective, objective(point.x), _COARSE_TOLERANCE)
    objective = CorrectedLikelihood.estimate_error(likelihood, point.x).evaluate_objective
    return solver.maximize(objective, objective(point.x), TOLERANCE), solver


def _build_estimate(
    likelihood: JointLikelihood,
    point: ObjectivePoint,
    solver: BoundedLbfgs,
    separate_estimates: Sequence[MarginalEstimate],
    max_evaluations: int,
) -> JointEstimate:
    """Invert the information at ``point``, and split the result by dimension."""
    parameters = likelihood.parameters
    pair_count = len(parameters.pairs[0])
    is_free = np.append(solver.compute_free_mask(point)[: parameters.item_size], np.ones(pair_count, bool))
    information = compute_joint_information(likelihood, point.x)
    covariance = invert_information(information[np.ix_(is_free, is_free)]).covariance
    threshold = TOLERANCE if likelihood.evaluation_count >= max_evaluations else _STALLED_TOLERANCE
    convergence = replace(
        separate_estimates[0].convergence,
        converged=bool(solver.predicted_improvement <= threshold),
        iterations=likelihood.evaluation_count,
        remaining=solver.predicted_improvement,
        tolerance=TOLERANCE,
    )
    log_prior = likelihood.compute_log_prior(point.x)
    estimates = []
    for separate, part in zip(separate_estimates, parameters.slices, strict=True):
        rows = slice(np.count_nonzero(is_free[: part.start]), np.count_nonzero(is_free[: part.stop]))
        block = CovarianceBlock(
            np.flatnonzero(is_free[part]), None if covariance is None else covariance[rows, rows]
        )
        estimates.append(
            replace(
                separate,
                x=point.x[part],
                log_likelihood=point.value - log_prior,
                log_prior=log_prior,
                at_bound=~is_free[part],
                covariances=[block],
                convergence=convergence,
                node_count=len(likelihood.nodes),
            )
        )
    errors = np.zeros((len(estimates), len(estimates)))
    errors[parameters.pairs] = np.nan if covariance is None else np.sqrt(covariance.diagonal()[-pair_count:])
    return JointEstimate(estimates, parameters.compute_correlations(point.x), errors + errors.T)


def _regularize_slopes(fit: JointEstimate, parameters: JointParameterMap, x: Floats) -> bool:
    """Give each divergent slope the slope prior, and restart it in ``x``. Return whether there was any."""
    has_divergent = False
    for estimate, part in zip(fit.estimates, parameters.slices, strict=True):
        if (is_divergent := estimate.find_divergent_slopes()).any():
            item_map = estimate.parameters
            item_map.is_regularized[is_divergent] = item_map.has_slope_prior[is_divergent] = True
            x[part] = item_map.restart_slopes(estimate.x, is_divergent)
            has_divergent = True
    return has_divergent

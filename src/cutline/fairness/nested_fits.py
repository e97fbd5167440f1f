"""Maximum likelihood fits of models that differ from a baseline by a few free parameters.

Every fit re-estimates all free parameters. It needs few passes over the data, because its preconditioner is
the baseline's inverse observed information ``C``, updated for the parameters ``A`` that change:

    freed      bordered by the Schur complement  S = H_AA - H_AB C H_BA
    fixed      C - C_BA inverse(C_AA) C_AB

The information only directs the search. A statistic is always the difference of two converged maxima.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cutline.fairness.group_model import GroupLikelihood
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.lbfgs import BoundedLbfgs, ObjectivePoint, Scaling

TOLERANCE = 2e-4
"""The predicted improvement of the log-likelihood at which a fit has converged."""
_STALLED_TOLERANCE = 5e-3
"""The tolerance if the line search fails, because quadrature error masks the improvement."""
_RIDGE = 1e-3
_MAX_RELIABLE_STEP = 1.5
_EVALUATIONS_PER_PRECONDITIONER = 25
_MAX_PRECONDITIONERS = 12


class Maximum(NamedTuple):
    """The result of one fit.

    Attributes
    ----------
    x
        The estimates.
    value, gradient
        The log-posterior at ``x``, and its gradient with respect to free and fixed parameters.
    converged
        Whether the fit met its tolerance.
    """

    x: Floats
    value: float
    gradient: Floats
    converged: bool


class NestedFits(NamedTuple):
    """The comparison of a model with a special case of it.

    Attributes
    ----------
    x
        The estimates of the general model.
    statistic
        The likelihood-ratio statistic.
    converged
        Whether both fits met their tolerance.
    """

    x: Floats
    statistic: float
    converged: bool


def _invert_curvature(matrix: Floats) -> Floats:
    """Invert a ridge-regularized information matrix, with any negative eigenvalue made positive."""
    matrix = matrix + _RIDGE * np.eye(len(matrix))
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        return np.asarray((eigenvectors / np.maximum(np.abs(eigenvalues), _RIDGE)) @ eigenvectors.T)
    return np.linalg.inv(matrix)


@dataclass(frozen=True, eq=False)
class InverseInformation:
    """The inverse of the information of the free parameters that are not at a bound.

    Parameters
    ----------
    information
        The information matrix of all parameters.
    indices
        The parameters whose block is inverted.
    """

    information: Floats
    indices: Ints

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of the block."""
        return _invert_curvature(self.information[np.ix_(self.indices, self.indices)])

    def multiply_vector(self, vector: Floats) -> Floats:
        """Apply `covariance`, and the inverse diagonal of the information to the other parameters.

        Parameters
        ----------
        vector
            One value per parameter.

        Returns
        -------
        numpy.ndarray
            The product.
        """
        product = vector / (np.abs(np.diagonal(self.information)) + _RIDGE)
        product[self.indices] = self.covariance @ vector[self.indices]
        return product

    def free_parameters(self, added_indices: Ints) -> Scaling:
        """Update the inverse for further free parameters.

        Parameters
        ----------
        added_indices
            Parameters that are not in `indices`.

        Returns
        -------
        callable
            Multiplication by the bordered inverse.
        """
        border = self.information[np.ix_(self.indices, added_indices)]
        coefficients = self.covariance @ border
        block = self.information[np.ix_(added_indices, added_indices)]
        inverse_complement = _invert_curvature(block - border.T @ coefficients)

        def multiply_bordered(vector: Floats) -> Floats:
            product = self.multiply_vector(vector)
            residual = vector[added_indices] - vector[self.indices] @ coefficients
            product[added_indices] = inverse_complement @ residual
            product[self.indices] -= coefficients @ product[added_indices]
            return product

        return multiply_bordered

    def fix_parameters(self, removed_indices: Ints, x: Floats) -> tuple[Scaling, Floats]:
        """Update the inverse for parameters that become fixed at 0.

        Parameters
        ----------
        removed_indices
            Free parameters.
        x
            The maximum at which they are free.

        Returns
        -------
        scaling : callable
            Multiplication by the inverse information of the remaining parameters.
        start : numpy.ndarray
            The constrained maximum of the quadratic approximation.
        """
        positions = np.flatnonzero(np.isin(self.indices, removed_indices))
        rows = self.covariance[positions]
        coefficients = np.linalg.solve(rows[:, positions], rows).T

        def project_vector(vector: Floats) -> Floats:
            vector[self.indices] -= coefficients @ vector[self.indices[positions]]
            vector[removed_indices] = 0
            return vector

        return lambda vector: project_vector(self.multiply_vector(vector)), project_vector(x.copy())


def _invert_information_at(
    likelihood: GroupLikelihood, maximum: Maximum, is_free: Bools
) -> InverseInformation:
    """Compute the information at ``maximum.x``, for the free parameters that have no active bound."""
    lower, upper = likelihood.compute_bounds(maximum.x)
    at_bound = np.where(maximum.gradient > 0, maximum.x >= upper, maximum.x <= lower)
    return InverseInformation(likelihood.compute_information(maximum.x), np.flatnonzero(is_free & ~at_bound))


def maximize_posterior(
    likelihood: GroupLikelihood, start: Maximum | Floats, is_free: Bools, scaling: Scaling | None
) -> Maximum:
    """Maximize by L-BFGS, with a new preconditioner whenever convergence is slow.

    Parameters
    ----------
    likelihood
        The objective.
    start
        The starting values, with their evaluation on the current grids if it is known.
    is_free
        The parameters to estimate. The others keep their starting values.
    scaling
        The first preconditioner; by default the inverse information at ``start``.

    Returns
    -------
    Maximum
        The last iterate.
    """
    x = start.x if isinstance(start, Maximum) else start
    lower, upper = (np.where(is_free, bounds, x) for bounds in likelihood.compute_bounds(x))
    if not isinstance(start, Maximum):
        x = np.clip(x, lower, upper)
        start = Maximum(x, *likelihood.evaluate_posterior(x), converged=False)
    maximum = start
    for _ in range(_MAX_PRECONDITIONERS):
        scaling = scaling or _invert_information_at(likelihood, maximum, is_free).multiply_vector
        solver = BoundedLbfgs(lower, upper, _EVALUATIONS_PER_PRECONDITIONER)
        maximum, scaling = _run_solver(solver, likelihood, maximum, scaling), None
        if maximum.converged:
            break
    return maximum


def _run_solver(
    solver: BoundedLbfgs, likelihood: GroupLikelihood, start: Maximum, scaling: Scaling
) -> Maximum:
    """Run ``solver`` with one preconditioner."""

    def evaluate_objective(x: Floats) -> ObjectivePoint:
        return ObjectivePoint(x, *likelihood.evaluate_posterior(x), lambda _: scaling)

    point = ObjectivePoint(start.x, start.value, start.gradient, lambda _: scaling)
    point = solver.maximize(evaluate_objective, point, TOLERANCE)
    is_stalled = point.value - start.value < TOLERANCE
    converged = solver.predicted_improvement <= (_STALLED_TOLERANCE if is_stalled else TOLERANCE)
    return Maximum(point.x, point.value, point.gradient, converged)


@dataclass(frozen=True, eq=False)
class BaselineFit:
    """A fitted model, from which nested models are fitted.

    Parameters
    ----------
    likelihood
        The objective. Its grids must not change while this fit is in use.
    is_free
        The estimated parameters.
    maximum
        The estimates.
    inverse
        The inverse information at the estimates.
    """

    likelihood: GroupLikelihood
    is_free: Bools
    maximum: Maximum
    inverse: InverseInformation

    @classmethod
    def from_start(
        cls, likelihood: GroupLikelihood, x: Floats, is_free: Bools, scaling: Scaling | None = None
    ) -> Self:
        """Fit a model, and refine the quadrature to suit its estimates.

        Parameters
        ----------
        likelihood, is_free, scaling
            As in `maximize_posterior`.
        x
            The starting values.

        Returns
        -------
        BaselineFit
            The fit.
        """
        likelihood.refine_grids(x)
        maximum = maximize_posterior(likelihood, x, is_free, scaling)
        likelihood.refine_grids(maximum.x)
        inverse = _invert_information_at(likelihood, maximum, is_free)
        maximum = maximize_posterior(likelihood, maximum.x, is_free, inverse.multiply_vector)
        return cls(likelihood, is_free, maximum, inverse)

    def compute_score_statistic(self, indices: Ints) -> tuple[float, bool]:
        """Approximate a likelihood ratio without a fit.

        Parameters
        ----------
        indices
            Parameters that are fixed in this model.

        Returns
        -------
        statistic : float
            The score statistic of the hypothesis that they equal their fixed values.
        is_reliable : bool
            Whether the Newton step that frees them is short enough for the quadratic approximation.
        """
        gradient = np.zeros_like(self.maximum.gradient)
        gradient[indices] = self.maximum.gradient[indices]
        step = self.inverse.free_parameters(indices)(gradient)
        return float(gradient @ step), bool(np.abs(step).max() <= _MAX_RELIABLE_STEP)

    def fit_nested_models(self, indices: Ints) -> NestedFits:
        """Fit the models in which some parameters are 0 and free. One of the two is this model.

        Parameters
        ----------
        indices
            Parameters that are all free in this model, or all fixed at 0.

        Returns
        -------
        NestedFits
            Their comparison.
        """
        is_free = self.is_free.copy()
        is_free[indices] = ~is_free[indices]
        constrained = unconstrained = self.maximum
        if is_free[indices].all():
            scaling = self.inverse.free_parameters(indices)
            unconstrained = maximize_posterior(self.likelihood, self.maximum, is_free, scaling)
        else:
            scaling, start = self.inverse.fix_parameters(indices, self.maximum.x)
            constrained = maximize_posterior(self.likelihood, start, is_free, scaling)
        statistic = max(2 * (unconstrained.value - constrained.value), 0.0)
        return NestedFits(unconstrained.x, statistic, constrained.converged and unconstrained.converged)

"""The options and the result of marginal maximum likelihood estimation."""

from dataclasses import dataclass

import numpy as np

from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.models.base import SLOPE_LIMIT, ItemModel
from cutline.irt.models.priors import Priors
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.convergence import Convergence

_LARGE_SLOPE = 5
"""A slope above this absolute value is divergent if it is smaller than its standard error."""


@dataclass(frozen=True)
class EstimationOptions:
    """The settings of one fit.

    Parameters
    ----------
    model
        The model of the items to be estimated.
    priors
        The priors of their parameters.
    max_evaluations
        The limit on likelihood evaluations, each of which is one pass over the data.
    """

    model: ItemModel
    priors: Priors
    max_evaluations: int


@dataclass(frozen=True, eq=False)
class CovarianceBlock:
    """The covariance matrix of a subset of the free parameters.

    Parameters
    ----------
    indices
        The indices of those parameters.
    matrix
        Their inverse observed information, or with weights their sandwich covariance; None
        if the information is not positive definite.
    """

    indices: Ints
    matrix: Floats | None


@dataclass(frozen=True, eq=False)
class MarginalEstimate:
    """The maximum of the marginal likelihood or, under priors, of the posterior density.

    Parameters
    ----------
    parameters
        The layout of ``x``.
    x
        The estimates.
    log_likelihood, log_prior
        The two terms of the objective at ``x``.
    at_bound
        The entries of ``x``, other than fixed ones, that have an active bound.
    covariances
        The covariance blocks of the other free entries.
    is_reversed
        The items that a common-slope model fitted with reversed scores. Their reported slope is -1.
    convergence
        The termination record of the optimizer.
    node_count
        The size of the final ability grid.
    """

    parameters: ParameterMap
    x: Floats
    log_likelihood: float
    log_prior: float
    at_bound: Bools
    covariances: list[CovarianceBlock]
    is_reversed: Bools
    convergence: Convergence
    node_count: int

    def get_covariances(self, first_indices: Ints, second_indices: Ints) -> Floats:
        """Look up the covariances of pairs of parameters.

        Parameters
        ----------
        first_indices, second_indices
            Indices into `x`, of equal length.

        Returns
        -------
        numpy.ndarray
            The covariance of each pair; NaN if no block with a matrix contains both parameters.
        """
        covariances = np.full(len(first_indices), np.nan)
        for block in self.covariances:
            if block.matrix is None:
                continue
            index_in_block = np.full(len(self.x), -1)
            index_in_block[block.indices] = np.arange(len(block.indices))
            rows, columns = index_in_block[first_indices], index_in_block[second_indices]
            in_block = (rows >= 0) & (columns >= 0)
            covariances[in_block] = block.matrix[rows[in_block], columns[in_block]]
        return covariances

    def get_variances(self, indices: Ints) -> Floats:
        """Look up the squared standard errors of parameters.

        Parameters
        ----------
        indices
            Indices into `x`.

        Returns
        -------
        numpy.ndarray
            The sampling variance of each parameter; NaN if it has none.
        """
        return self.get_covariances(indices, indices)

    def propagate_errors(self, jacobian: Floats) -> Floats:
        """Compute the standard errors of functions of a few parameters, by the delta method.

        Parameters
        ----------
        jacobian
            The gradient of each function, shape (functions, len(x)).

        Returns
        -------
        numpy.ndarray
            The standard errors; NaN for a function of fixed parameters only. Parameters on a bound, and pairs
            in different covariance blocks, contribute nothing.
        """
        indices = np.flatnonzero(jacobian.any(axis=0))
        covariances = self.get_covariances(np.repeat(indices, len(indices)), np.tile(indices, len(indices)))
        gradients = jacobian[:, indices]
        variances = np.vecdot(
            gradients @ np.nan_to_num(covariances).reshape(len(indices), len(indices)), gradients
        )
        return np.sqrt(np.where(variances > 0, variances, np.nan))

    def find_divergent_slopes(self) -> Bools:
        """Find the items whose slope has no usable maximum, and that a slope prior could regularize.

        Returns
        -------
        numpy.ndarray
            A mask over items. It excludes slopes that are shared or fixed, or that already have a prior.
        """
        parameters = self.parameters
        indices = parameters.slope_indices
        magnitudes = np.abs(self.x[indices])
        is_imprecise = (magnitudes > _LARGE_SLOPE) & (self.get_variances(indices) > magnitudes**2)
        is_exempt = parameters.has_slope_prior | parameters.is_shared[indices] | parameters.is_fixed[indices]
        return ((magnitudes >= SLOPE_LIMIT) | is_imprecise) & ~is_exempt

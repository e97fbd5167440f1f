"""The parameterization of the multiple-group model (Bock and Zimowski, 1997).

Ability is N(mean_g, sd_g^2) in group g, and the items and testlet variances are the same in all groups. The
log-likelihood is the sum over groups, each evaluated on its own standard scale (see `Standardization`). The
first group is the reference, fixed at N(0, 1), unless anchors define the scale.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import override

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.estimation.likelihood import LikelihoodEvaluation, ModelParameters
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.estimation.standardization import Standardization
from cutline.irt.models.base import ItemModel
from cutline.irt.models.layout import INTERCEPT
from cutline.irt.models.priors import Priors
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.lbfgs import ObjectivePoint, Scaling

MEAN_LIMIT = 20.0
MIN_SD, MAX_SD = 0.02, 20.0


class GroupParameters(ParameterMap):
    """A parameter vector with a measurement block, followed by the mean and SD of each group.

    Parameters
    ----------
    model
        The item model.
    responses
        The responses to be fitted. If their ``groups`` is None, they are one group.
    variance_groups
        A non-negative integer per testlet. Testlets with equal values share a variance.
    priors
        The priors of the item parameters.

    Attributes
    ----------
    measurement_block
        The slice of ``x`` with the ``size`` item parameters and testlet variances.
    distribution_block
        The slice of ``x`` with the parameters of the ability distributions.
    mean_indices, sd_indices
        The indices in ``x`` of those parameters, by group.
    group_sizes
        The number of examinees with a response in each group, or the sum of their weights.
    """

    def __init__(self, model: ItemModel, responses: Responses, variance_groups: Ints, priors: Priors) -> None:
        super().__init__(model, responses.codes, variance_groups, priors)
        weights = (responses.answered > 0) * (1.0 if responses.weights is None else responses.weights)
        if responses.groups is None:
            self.group_sizes = weights.sum(keepdims=True)
        else:
            self.group_sizes = np.bincount(responses.groups.codes, weights, len(responses.groups.categories))
        self.measurement_block = slice(0, self.size)
        self.distribution_block = slice(self.size, self.size + 2 * len(self.group_sizes))
        self.mean_indices = np.arange(self.size, self.distribution_block.stop, 2)
        self.sd_indices = self.mean_indices + 1
        self.is_fixed = np.zeros(self.distribution_block.stop, bool)
        self.is_fixed[[self.mean_indices[0], self.sd_indices[0]]] = True
        self.scale_sample_size = round(self.group_sizes.sum())

    def list_standardizations(self, x: Floats) -> list[Standardization]:
        """List the map to each group's standard scale.

        Parameters
        ----------
        x
            The parameter vector.

        Returns
        -------
        list of Standardization
            One per group.
        """
        indices = zip(self.mean_indices.tolist(), self.sd_indices.tolist(), strict=True)
        return [Standardization(self, x, mean_index, sd_index) for mean_index, sd_index in indices]

    def compute_pooled_moments(self, x: Floats) -> tuple[Floats, Floats]:
        """Compute the mean and SD of the mixture of the groups, in the proportions of `group_sizes`.

        Parameters
        ----------
        x
            The parameter vector.

        Returns
        -------
        moments : numpy.ndarray
            The mean and the SD.
        jacobian : numpy.ndarray
            Their derivatives, shape (2, len(x)).
        """
        shares = self.group_sizes / self.group_sizes.sum()
        means, sds = x[self.mean_indices], x[self.sd_indices]
        mean = shares @ means
        sd = np.sqrt(shares @ (sds**2 + (means - mean) ** 2))
        by_mean, by_sd = jacobian = np.zeros((2, len(x)))
        by_mean[self.mean_indices] = shares
        by_sd[self.mean_indices] = shares * (means - mean) / sd
        by_sd[self.sd_indices] = shares * sds / sd
        return np.array([mean, sd]), jacobian

    @override
    def build_start(self, table: Floats) -> Floats:
        return np.append(self.pack_vector(table), np.tile((0.0, 1.0), len(self.group_sizes)))

    @override
    def get_distributions(self, x: Floats) -> Floats:
        return x[self.distribution_block].reshape(-1, 2)

    @override
    def unpack_groups(self, x: Floats) -> list[ModelParameters]:
        return [standardization.build_values() for standardization in self.list_standardizations(x)]

    @override
    def reflect_scale(self, x: Floats) -> Floats:
        x = super().reflect_scale(x)
        x[self.mean_indices[1:]] *= -1
        return x

    @override
    def compute_bounds(self, x: Floats) -> tuple[Floats, Floats]:
        lower, upper = super().compute_bounds(x)
        lower = np.append(lower, np.tile((-MEAN_LIMIT, MIN_SD), len(self.group_sizes)))
        upper = np.append(upper, np.tile((MEAN_LIMIT, MAX_SD), len(self.group_sizes)))
        return np.where(self.is_fixed, x, lower), np.where(self.is_fixed, x, upper)

    @override
    def combine_groups(
        self, x: Floats, evaluations: Sequence[LikelihoodEvaluation]
    ) -> tuple[LikelihoodEvaluation, ObjectivePoint]:
        block, tie_counts = self.measurement_block, np.bincount(self.columns)
        gradient, transformed = np.zeros(len(x)), []
        for standardization, evaluation in zip(self.list_standardizations(x), evaluations, strict=True):
            group_gradient = standardization.apply_chain_rule(evaluation.gradient)
            gradient += group_gradient
            transformed.append(
                LikelihoodEvaluation(
                    evaluation.log_likelihood,
                    (group_gradient[block] / tie_counts)[self.columns],
                    standardization.transform_item_information(evaluation.item_information),
                    evaluation.variance_information / x[standardization.sd_index] ** 4,
                    evaluation.edge_count,
                )
            )
        total = reduce(add, transformed)
        measurement_point = self.build_objective_point(x[block], total)

        def build_scaling(free_mask: Bools) -> Scaling:
            apply_measurement_inverse = measurement_point.scaling(free_mask[block])
            directions, variances = self.compute_group_directions(x, evaluations)
            directions *= free_mask

            def apply_inverse(vector: Floats) -> Floats:
                product = np.zeros_like(vector)
                product[block] = apply_measurement_inverse(vector[block])
                return product + (variances * (directions @ vector)) @ directions

            return apply_inverse

        gradient[block] = measurement_point.gradient
        return total, ObjectivePoint(x, measurement_point.value, gradient, build_scaling)

    def compute_group_directions(
        self, x: Floats, evaluations: Sequence[LikelihoodEvaluation]
    ) -> tuple[Floats, Floats]:
        """Find the directions in which each group's mean and SD move at the least cost in likelihood.

        A free item follows a group in proportion to that group's share of its information. An item that only
        one group answered therefore absorbs any change, and says nothing about the distribution.

        Parameters
        ----------
        x
            The parameter vector.
        evaluations
            The likelihood of each group on its standard scale, at or near ``x``.

        Returns
        -------
        directions : numpy.ndarray
            For each group, one row for the mean and one for the SD; shape (2 * groups, len(x)).
        variances : numpy.ndarray
            The approximate sampling variance along each direction.
        """
        means, sds = self.get_distributions(x).T[:, :, None]
        slopes, groups = x[self.slope_indices], np.arange(len(means))
        information = np.array([group.item_information[:, INTERCEPT, INTERCEPT] for group in evaluations])
        shares = (information + 1e-300) / (information + 1e-300).sum(axis=0)
        has_own_slope = ~(self.is_fixed[self.slope_indices] | self.is_shared[self.slope_indices])
        slope_changes = np.where(has_own_slope, -shares * slopes / sds, 0)
        shares[:, self.is_fixed[self.intercept_indices]] = 0
        size_shares = self.group_sizes[:, None] / self.group_sizes.sum()

        directions = np.zeros((len(groups), 2, len(x)))
        by_mean, by_sd = directions.transpose(1, 0, 2)
        by_mean[groups, self.mean_indices] = 1
        by_mean[:, self.intercept_indices] = -shares * slopes
        by_sd[groups, self.sd_indices] = 1
        by_sd[:, self.slope_indices] = slope_changes
        by_sd[:, self.intercept_indices] = -means * slope_changes
        by_sd[:, self.variance_indices] = 2 * size_shares * x[self.variance_indices] / sds
        if self.is_fixed[self.mean_indices[0]]:
            # Moving the reference group is equivalent to moving all the others in the opposite direction.
            by_mean[0] = -by_mean[1:].sum(axis=0)
            by_sd[0] = -(sds * by_sd + means * by_mean)[1:].sum(axis=0)
        link_information = (information * (1 - shares)) @ slopes**2
        mean_variances = 1 / (link_information + 1e-9) + sds[:, 0] ** 2 / self.group_sizes
        return directions.reshape(-1, len(x)), np.outer(mean_variances, (1, 0.5)).ravel()


def build_parameter_map(
    model: ItemModel, responses: Responses, variance_groups: Ints, priors: Priors
) -> ParameterMap:
    """Lay out the parameters of a fit without anchors.

    Parameters
    ----------
    model, responses, variance_groups, priors
        As in `GroupParameters`.

    Returns
    -------
    ParameterMap
        A `GroupParameters` if the responses have groups.
    """
    if responses.groups is None:
        return ParameterMap(model, responses.codes, variance_groups, priors)
    return GroupParameters(model, responses, variance_groups, priors)

"""The multiple-group item response model in which any item parameter can differ between groups.

    parameters of group g = common parameters + offsets of g            (the reference group has no offsets)
    theta in group g ~ N(mean_g, sd_g^2)

Every hypothesis about DIF is a mask of the offsets that are free, so all hypotheses share one vector ``x``
and one information matrix. Priors apply only to the common parameters. Testlet variances, lower
asymptotes and a common slope never have free offsets.
"""

from collections.abc import Sequence

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.estimation.empty_categories import build_pseudo_responses
from cutline.irt.estimation.likelihood import QuadratureGrid, evaluate_likelihood
from cutline.irt.estimation.observed_information import compute_observed_information
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.irt.estimation.standardization import Standardization
from cutline.irt.models.layout import SLOPE
from cutline.irt.quadrature import estimate_max_precision
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import sum_rows
from cutline.numerics.parallel import map_threaded

_GRID_LIMIT = 6.0
_GRID_SPACING = 1.2
"""The node spacing, in SDs of the narrowest posterior."""
_MAX_OFFSET, _MAX_SLOPE_OFFSET = 15.0, 5.0
"""An offset diverges if a group's responses are constant, or perfectly ordered by ability."""
_MAX_MEAN, _MAX_SD = 8.0, 7.0


class GroupLikelihood:
    """The marginal log-posterior of several groups, and its derivatives.

    The vector ``x`` holds the common parameters, the means, the SDs, and each focal group's offsets.

    Parameters
    ----------
    group_responses
        The responses of each group to the same items, beginning with the reference group. Every examinee
        must have a response.
    pooled_responses
        The responses of all groups.
    testlets
        The item indices of each testlet whose variance is estimated.
    parameters
        The layout, bounds and priors of the common parameters.

    Attributes
    ----------
    mean_indices, sd_indices
        The index in ``x`` of each group's moments.
    offset_indices
        The index in ``x`` of each offset, shape (focal groups, item parameters).
    size
        The length of ``x``.
    item_bounds
        The parameter tables between which every group's item parameters lie.
    grids
        Each group's quadrature nodes, on its standard scale.
    """

    def __init__(
        self,
        group_responses: Sequence[Responses],
        pooled_responses: Responses,
        testlets: Sequence[Ints],
        parameters: ParameterMap,
    ) -> None:
        self.parameters, self.testlets = parameters, testlets
        layout, group_count = parameters.layout, len(group_responses)
        self.mean_indices = parameters.size + np.arange(group_count)
        self.sd_indices = self.mean_indices + group_count
        offset_numbers = np.arange((group_count - 1) * layout.size).reshape(-1, layout.size)
        self.offset_indices = parameters.size + 2 * group_count + offset_numbers
        self.size = int(self.offset_indices.max()) + 1
        self.grids = [QuadratureGrid.build_uniform(_GRID_LIMIT, 1)] * group_count

        self._item_columns = parameters.columns[: layout.size]
        self._index_maps = [self._map_indices(group) for group in range(group_count)]
        self.item_bounds = parameters.model.compute_bounds(layout, parameters.codes)
        self._max_items = int(pooled_responses.answered.max())
        self._pattern_indexes = [build_pattern_indexes(responses, testlets) for responses in group_responses]
        self._chunks = [
            (group, index) for group, indexes in enumerate(self._pattern_indexes) for index in indexes
        ]
        if (pseudo_responses := build_pseudo_responses(pooled_responses, None)) is not None:
            self._chunks += [(0, index) for index in build_pattern_indexes(pseudo_responses, testlets)]

    def compute_bounds(self, x: Floats) -> tuple[Floats, Floats]:
        """Compute the box constraints.

        Parameters
        ----------
        x
            The starting values, which determine the sign constraints of the common slopes.

        Returns
        -------
        lower, upper : numpy.ndarray
            The bounds of each entry of ``x``.
        """
        upper = np.full(self.size, _MAX_OFFSET)
        slope_positions = self.parameters.layout.offsets[:-1] + SLOPE
        upper[self.offset_indices[:, slope_positions]] = _MAX_SLOPE_OFFSET
        upper[self.mean_indices], upper[self.sd_indices] = _MAX_MEAN, _MAX_SD
        lower, common = -upper, slice(self.parameters.size)
        lower[self.sd_indices] = 1 / _MAX_SD
        lower[common], upper[common] = self.parameters.compute_bounds(x[common])
        return lower, upper

    def tabulate_items(self, x: Floats, group: int) -> Floats:
        """Compute the item parameters of one group, on the common scale.

        Parameters
        ----------
        x
            The parameter vector.
        group
            The index of the group.

        Returns
        -------
        numpy.ndarray
            A new parameter table.
        """
        table = self.parameters.tabulate_items(x)
        if group > 0:
            table += self.parameters.layout.to_table(x[self.offset_indices[group - 1]])
        return np.clip(table, *self.item_bounds)

    def refine_grids(self, x: Floats) -> None:
        """Add nodes to `grids` until they resolve every posterior.

        Parameters
        ----------
        x
            The parameter vector.
        """
        for group, grid in enumerate(self.grids):
            values = self._build_standardization(x, group).build_values()
            testlets = list(zip(self.testlets, values.variances, strict=True))
            precision = 1 + estimate_max_precision(values.items, testlets, self._max_items, -4, 4)
            node_count = int(2 * _GRID_LIMIT * np.sqrt(precision) / _GRID_SPACING) + 2
            self.grids[group] = QuadratureGrid.build_uniform(_GRID_LIMIT, max(node_count, len(grid.prior)))

    def evaluate_posterior(self, x: Floats) -> tuple[float, Floats]:
        """Evaluate the log-posterior, which is the log-likelihood if the model has no priors.

        Parameters
        ----------
        x
            The parameter vector.

        Returns
        -------
        value : float
            The log-posterior.
        gradient : numpy.ndarray
            Its gradient with respect to all of ``x``.
        """
        log_prior = self.parameters.compute_log_prior(x[: self.parameters.size])
        value, gradient = log_prior.value, np.zeros(self.size)
        gradient[: self.parameters.size] = log_prior.gradient
        for group, pattern_index in self._chunks:
            standardization = self._build_standardization(x, group)
            evaluation = evaluate_likelihood(pattern_index, standardization.build_values(), self.grids[group])
            value += evaluation.log_likelihood
            indices, group_indices = self._index_maps[group]
            gradient[indices] += standardization.apply_chain_rule(evaluation.gradient)[group_indices]
        return value, gradient

    def compute_information(self, x: Floats) -> Floats:
        """Compute the observed information, without the curvature of the change to the standard scale.

        Parameters
        ----------
        x
            The parameter vector.

        Returns
        -------
        numpy.ndarray
            A symmetric matrix over all of ``x``.
        """
        full_indices = np.arange(len(self.parameters.columns))

        def compute_chunk_information(chunk_index: int) -> Floats:
            group, pattern_index = self._chunks[chunk_index]
            standardization = self._build_standardization(x, group)
            values = standardization.build_values()
            matrix = compute_observed_information(pattern_index, values, self.grids[group], full_indices)
            return standardization.transform_products(matrix)

        information = np.zeros((self.size, self.size))
        common = np.arange(self.parameters.size)
        information[common, common] = np.abs(self.parameters.compute_log_prior(x[common]).curvature)
        matrices = map_threaded(compute_chunk_information, range(len(self._chunks)))
        for (group, _), matrix in zip(self._chunks, matrices, strict=True):
            indices, group_indices = self._index_maps[group]
            information[np.ix_(indices, indices)] += matrix[np.ix_(group_indices, group_indices)]
        return information

    def compute_examinee_likelihoods(self, x: Floats, group: int) -> tuple[Floats, Floats]:
        """Compute each examinee's log-likelihood of ability.

        Parameters
        ----------
        x
            The parameter vector.
        group
            The index of the group.

        Returns
        -------
        abilities : numpy.ndarray
            The group's quadrature nodes, on the common scale.
        log_likelihoods : numpy.ndarray
            Shape (examinees of the group, abilities).
        """
        values = self._build_standardization(x, group).build_values()
        nodes, chunks = self.grids[group].abilities, []
        for index in self._pattern_indexes[group]:
            table = index.compute_log_likelihood_table(values.items, values.variances.tolist(), nodes)
            chunks.append(sum_rows(index.starts, index.rows, table)[index.pattern_of_examinee])
        abilities = x[self.mean_indices[group]] + x[self.sd_indices[group]] * nodes
        return abilities, np.concatenate(chunks)

    def _build_standardization(self, x: Floats, group: int) -> Standardization:
        """Build a group's own vector: its item parameters and the variances, its mean, and its SD."""
        size = self.parameters.size
        vector = np.concatenate((x[:size], x[[self.mean_indices[group], self.sd_indices[group]]]))
        vector[self._item_columns] = self.parameters.layout.to_vector(self.tabulate_items(x, group))
        return Standardization(self.parameters, vector, size, size + 1)

    def _map_indices(self, group: int) -> tuple[Ints, Ints]:
        """Return the entries of ``x`` that affect a group, and the matching entries of its own vector."""
        size = self.parameters.size
        indices = np.append(np.arange(size), (self.mean_indices[group], self.sd_indices[group]))
        if group == 0:
            return indices, np.arange(size + 2)
        return np.append(indices, self.offset_indices[group - 1]), np.append(
            np.arange(size + 2), self._item_columns
        )

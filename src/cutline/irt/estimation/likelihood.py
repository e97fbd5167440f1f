"""The marginal likelihood of the testlet model, and its gradient.

    L(pattern) = integral of N(theta) prod_s [ integral of N(xi; theta, v_s) prod_j P(x_j | xi) dxi ] dtheta

Here s is a testlet with variance v_s, and j is one of its items. By Fisher's identity, the gradient of
log L is the posterior expectation of the complete-data gradient. The E-step therefore reduces the data to
the expected count of each response code at each quadrature node, and the item model differentiates those.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cutline.irt.estimation.pattern_index import PatternIndex, PatternPart
from cutline.irt.models.base import ItemModel
from cutline.irt.models.items import ItemSet
from cutline.irt.models.layout import ParameterLayout
from cutline.irt.quadrature import TestletQuadrature
from cutline.numerics.arrays import Floats
from cutline.numerics.mixture import (
    accumulate_expected_counts,
    compute_scaled_likelihoods,
    normalize_log_weights,
    scatter_add_rows,
)
from cutline.numerics.simd import LANES, allocate_aligned


@dataclass(frozen=True, eq=False)
class ModelParameters:
    """Parameter values on the *standard scale*, on which theta is standard normal.

    Derivatives with respect to them are ordered as the *full vector*: the item parameters in ``layout``
    order, followed by the testlet variances.

    Parameters
    ----------
    model
        The item model.
    layout
        The offsets of the item parameters.
    items
        The items, built by ``model``.
    variances
        The variance of each testlet.
    """

    model: ItemModel
    layout: ParameterLayout
    items: ItemSet
    variances: Floats


@dataclass(frozen=True, eq=False)
class QuadratureGrid:
    """A discretization of the distribution of theta, which is standard normal unless stated.

    Parameters
    ----------
    abilities
        The nodes, in increasing order.
    prior
        The probability of each node.
    """

    abilities: Floats
    prior: Floats

    @classmethod
    def build_uniform(cls, limit: float, min_node_count: int) -> Self:
        """Build an evenly spaced grid that is symmetric about 0.

        Parameters
        ----------
        limit
            The largest node.
        min_node_count
            The number of nodes, which is rounded up to a multiple of the SIMD width.

        Returns
        -------
        QuadratureGrid
            The grid.
        """
        abilities = np.linspace(-limit, limit, LANES * -(-min_node_count // LANES))
        return cls(abilities, normalize_log_weights(-0.5 * abilities**2))


class PartLikelihood:
    """The likelihoods of the sub-patterns of one part, with the item derivatives at the same nodes.

    Parameters
    ----------
    part
        The sub-patterns.
    values
        The parameter values.
    grid
        The nodes of theta.

    Attributes
    ----------
    quadrature
        The rule for the testlet effect; None for stand-alone items, whose xi equals theta.
    derivatives
        The item derivatives at the nodes of xi.
    xi_likelihoods, theta_likelihoods
        The scaled likelihood of each sub-pattern at each node of xi, and of theta.
    log_scales
        The logarithm of the factor by which each sub-pattern's likelihoods were divided.
    """

    def __init__(self, part: PatternPart, values: ModelParameters, grid: QuadratureGrid) -> None:
        self.part = part
        items = values.items[part.item_indices]
        self.quadrature: TestletQuadrature | None = None
        nodes = grid.abilities
        if part.testlet is not None:
            self.quadrature = TestletQuadrature.from_items(
                grid.abilities, values.variances[part.testlet], items
            )
            nodes = self.quadrature.nodes
        self.derivatives = values.model.differentiate_items(items, nodes)
        self.xi_likelihoods, self.log_scales = compute_scaled_likelihoods(
            part.starts, part.response_codes, self.derivatives.curves.log_probabilities
        )
        self.theta_likelihoods = self.xi_likelihoods
        if self.quadrature is not None:
            self.theta_likelihoods = self.xi_likelihoods @ self.quadrature.weights.T

    def compute_xi_counts(self, theta_counts: Floats, weights: Floats) -> Floats:
        """Distribute the expected counts at each theta over the posterior of xi given theta.

        Parameters
        ----------
        theta_counts
            The expected count of each sub-pattern at each theta, shape (sub-patterns, abilities).
        weights
            The weights of `quadrature`, or one of their derivatives, shape (abilities, nodes).

        Returns
        -------
        numpy.ndarray
            The counts at each xi, shape (sub-patterns, nodes).
        """
        return self.xi_likelihoods * ((theta_counts / self.theta_likelihoods) @ weights)

    def compute_code_counts(self, xi_counts: Floats) -> Floats:
        """Sum, for each response code, the counts of the sub-patterns that contain it.

        Parameters
        ----------
        xi_counts
            The count of each sub-pattern at each xi, shape (sub-patterns, nodes).

        Returns
        -------
        numpy.ndarray
            The counts of the part's local codes, shape (codes, nodes).
        """
        part = self.part
        return scatter_add_rows(part.starts, part.response_codes, xi_counts, part.codes.code_count)


class PosteriorExpectations:
    """The E-step for one chunk of examinees.

    Parameters
    ----------
    pattern_index
        The response patterns. It must have at least one part.
    values
        The parameter values.
    grid
        The nodes of theta.
    counts
        The `counts` of an earlier E-step with the same arguments. If given, the pass over the patterns
        is skipped and `log_likelihood` is not set.

    Attributes
    ----------
    parts
        The likelihoods of each part.
    table
        The scaled likelihood of each sub-pattern at each theta, shape (rows, abilities).
    counts
        The expected number of examinees with each sub-pattern at each theta, shape (rows, abilities).
    log_likelihood
        The marginal log-likelihood.
    """

    def __init__(
        self,
        pattern_index: PatternIndex,
        values: ModelParameters,
        grid: QuadratureGrid,
        counts: Floats | None = None,
    ) -> None:
        node_count = len(grid.prior)
        self.parts = [PartLikelihood(part, values, grid) for part in pattern_index.parts]
        if len(self.parts) == 1 and self.parts[0].quadrature is None:
            self.table = self.parts[0].theta_likelihoods  # Already aligned for SIMD loads.
        else:
            self.table = allocate_aligned(pattern_index.row_count, node_count, np.empty)
            np.concatenate([part.theta_likelihoods for part in self.parts], out=self.table)
        if counts is not None:
            self.counts = counts
            return
        self.counts = allocate_aligned(*self.table.shape)
        scaled_log_likelihood = accumulate_expected_counts(
            pattern_index.starts,
            pattern_index.rows,
            pattern_index.weights,
            self.table,
            grid.prior,
            self.counts,
            allocate_aligned(1, node_count)[0],
        )
        log_scales = np.concatenate([part.log_scales for part in self.parts])
        self.log_likelihood = scaled_log_likelihood + float((log_scales @ self.counts).sum())


@dataclass(frozen=True, eq=False)
class LikelihoodEvaluation:
    """The log-likelihood and its derivatives on the standard scale. Evaluations of chunks can be added.

    Parameters
    ----------
    log_likelihood
        The marginal log-likelihood.
    gradient
        Its gradient with respect to the full vector.
    item_information
        The complete-data information matrix of each item, shape (items, width, width).
    variance_information
        The information about each testlet variance if theta were known.
    edge_count
        The approximate expected number of examinees at the first and last nodes of the grid.
    """

    log_likelihood: float
    gradient: Floats
    item_information: Floats
    variance_information: Floats
    edge_count: float

    def __add__(self, other: LikelihoodEvaluation) -> LikelihoodEvaluation:
        """Combine the evaluations of two disjoint sets of examinees."""
        return LikelihoodEvaluation(
            self.log_likelihood + other.log_likelihood,
            self.gradient + other.gradient,
            self.item_information + other.item_information,
            self.variance_information + other.variance_information,
            self.edge_count + other.edge_count,
        )


def evaluate_likelihood(
    pattern_index: PatternIndex, values: ModelParameters, grid: QuadratureGrid
) -> LikelihoodEvaluation:
    """Evaluate the marginal log-likelihood, its gradient and the complete-data information.

    Parameters
    ----------
    pattern_index
        The response patterns of one chunk of examinees. It must have at least one part.
    values
        The parameter values.
    grid
        The nodes of theta.

    Returns
    -------
    LikelihoodEvaluation
        The contribution of the chunk.
    """
    expectations = PosteriorExpectations(pattern_index, values, grid)
    item_count, max_width = values.layout.mask.shape
    item_gradients = np.zeros((item_count, max_width))
    item_information = np.zeros((item_count, max_width, max_width))
    variance_gradient, variance_information = np.zeros((2, len(values.variances)))
    for likelihood in expectations.parts:
        part, quadrature, derivatives = likelihood.part, likelihood.quadrature, likelihood.derivatives
        counts = expectations.counts[part.rows]
        if quadrature is not None:
            likelihood_derivatives = likelihood.xi_likelihoods @ quadrature.differentiate_by_variance().T
            variance_scores = likelihood_derivatives / likelihood.theta_likelihoods
            variance_gradient[part.testlet] = np.vdot(counts, variance_scores)
            variance_information[part.testlet] = np.vdot(counts * variance_scores, variance_scores)
            counts = likelihood.compute_xi_counts(counts, quadrature.weights)
        code_counts = likelihood.compute_code_counts(counts)
        width = derivatives.width
        item_gradients[part.item_indices, :width] = derivatives.compute_gradient(code_counts)
        item_information[part.item_indices, :width, :width] = derivatives.compute_information(code_counts)
    # An examinee is counted in each of their rows, so divide by the mean number of rows per pattern.
    edge_row_count = float(expectations.counts[:, [0, -1]].sum())
    return LikelihoodEvaluation(
        log_likelihood=expectations.log_likelihood,
        gradient=np.concatenate((values.layout.to_vector(item_gradients), variance_gradient)),
        item_information=item_information,
        variance_information=variance_information,
        edge_count=edge_row_count * len(pattern_index.weights) / len(pattern_index.rows),
    )

"""The first-order correction of the objective for the error of expectation propagation.

The exact log-likelihood minus that of EP is small and varies slowly with the parameters. Its value and
gradient are estimated once, near the maximum, and that linear function is added to the objective. Without
it, high correlations of short tests would be underestimated by about 0.003.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cutline.irt.multidimensional.importance_sampling import NODES_PER_SPACING, ImportanceSampler
from cutline.irt.multidimensional.likelihood import JointLikelihood
from cutline.irt.multidimensional.patterns import PatternChunk, build_nodes
from cutline.irt.multidimensional.propagation import propagate_expectations
from cutline.numerics.arrays import Floats
from cutline.numerics.lbfgs import ObjectivePoint
from cutline.numerics.parallel import map_threaded

_SAMPLE_SIZE, _SAMPLE_COUNT = 2_048, 64
"""Consecutive patterns use different points, so that their errors cancel in the sum."""


@dataclass(frozen=True, eq=False)
class CorrectedLikelihood:
    """An objective that is exact to first order at ``origin``.

    Parameters
    ----------
    likelihood
        The objective of EP.
    origin
        The free parameters at which the error was estimated.
    value, item_gradient, correlation_gradient
        The error, and its derivatives by the item parameters and, as a symmetric matrix, the correlations.
    """

    likelihood: JointLikelihood
    origin: Floats
    value: float
    item_gradient: Floats
    correlation_gradient: Floats

    @classmethod
    def estimate_error(cls, likelihood: JointLikelihood, origin: Floats) -> Self:
        """Estimate the error of EP by importance sampling.

        Parameters
        ----------
        likelihood, origin
            As in the class.

        Returns
        -------
        CorrectedLikelihood
            The corrected objective.
        """
        parameters = likelihood.parameters
        spacing = likelihood.nodes[1] - likelihood.nodes[0]
        nodes = build_nodes(likelihood.nodes[-1], spacing / NODES_PER_SPACING)
        derivatives = likelihood.differentiate_items(origin, nodes)
        tables = [dimension.curves.log_probabilities for dimension in derivatives]
        correlations = parameters.compute_correlations(origin)
        sampler = ImportanceSampler(len(correlations), _SAMPLE_SIZE, _SAMPLE_COUNT)

        def sum_corrections(chunk: PatternChunk) -> tuple[float, Floats, Floats]:
            log_likelihoods = chunk.compute_log_likelihoods(tables)
            posteriors = propagate_expectations(log_likelihoods, nodes, correlations, chunk.sites)
            corrections = sampler.compute_corrections(posteriors, log_likelihoods, nodes)
            code_counts = chunk.compute_code_counts(corrections.marginals, tables)
            item_gradients = [
                np.bincount(item_map.columns, item_map.layout.to_vector(dimension.compute_gradient(counts)))
                for item_map, dimension, counts in zip(parameters.maps, derivatives, code_counts, strict=True)
            ]
            return (
                float(chunk.weights @ corrections.log_likelihoods),
                np.concatenate(item_gradients),
                np.tensordot(chunk.weights, corrections.correlation_gradients, 1),
            )

        values, item_gradients, correlation_gradients = zip(
            *map_threaded(sum_corrections, likelihood.chunks), strict=True
        )
        return cls(
            likelihood,
            origin,
            sum(values),
            np.sum(item_gradients, axis=0),
            np.sum(correlation_gradients, axis=0),
        )

    def evaluate_objective(self, x: Floats) -> ObjectivePoint:
        """Evaluate the corrected log-posterior.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        ObjectivePoint
            The result of `JointLikelihood.evaluate_objective`, plus the linear function.
        """
        parameters = self.likelihood.parameters
        point = self.likelihood.evaluate_objective(x)
        correlation_steps = parameters.compute_correlations(x) - parameters.compute_correlations(self.origin)
        change = self.item_gradient @ (x - self.origin)[: parameters.item_size]
        change += np.vdot(self.correlation_gradient, correlation_steps) / 2
        gradient = np.append(
            self.item_gradient, parameters.compute_factor_gradient(x, self.correlation_gradient)
        )
        return replace(
            point, value=point.value + self.value + float(change), gradient=point.gradient + gradient
        )

"""The vector of free parameters: each dimension's item parameters, then a factor of the correlations.

The correlation matrix is ``U U'``, where ``U`` is a square factor with its rows scaled to unit length. Every
factor gives a valid matrix, and a singular matrix is an ordinary point, so the factor needs no bounds.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from cutline.irt.estimation.parameters import ParameterMap
from cutline.numerics.arrays import Floats


class JointParameterMap:
    """The layout of the free parameters of a multidimensional model.

    Parameters
    ----------
    maps
        The item parameters of each dimension, on the scale of standard normal ability.

    Attributes
    ----------
    slices
        The entries of the vector that belong to each of ``maps``.
    item_size
        The number of item parameters. The factor follows them, by rows.
    pairs
        The row and column indices of the correlations above the diagonal.
    """

    def __init__(self, maps: Sequence[ParameterMap]) -> None:
        self.maps = maps
        offsets = np.cumulative_sum([parameters.size for parameters in maps], include_initial=True).tolist()
        self.slices = [slice(start, stop) for start, stop in pairwise(offsets)]
        self.item_size: int = offsets[-1]
        self.pairs = np.triu_indices(len(maps), 1)

    def split_vector(self, x: Floats) -> list[tuple[ParameterMap, Floats]]:
        """Pair each dimension's map with its part of a vector.

        Parameters
        ----------
        x
            A value for each free parameter.

        Returns
        -------
        list
            The map and a view of ``x``, for each dimension.
        """
        return [(parameters, x[part]) for parameters, part in zip(self.maps, self.slices, strict=True)]

    def get_factor(self, x: Floats) -> Floats:
        """Extract the factor of the correlations.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        numpy.ndarray
            A view of ``x``, shape (dimensions, dimensions).
        """
        return x[self.item_size :].reshape(len(self.maps), -1)

    def compute_correlations(self, x: Floats) -> Floats:
        """Convert the factor to a correlation matrix.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        numpy.ndarray
            A symmetric matrix with a diagonal of exactly 1.
        """
        factor = self.get_factor(x)
        directions = factor / np.linalg.norm(factor, axis=1, keepdims=True)
        correlations = np.clip(directions @ directions.T, -1, 1)
        np.fill_diagonal(correlations, 1)
        return correlations

    def compute_factor_gradient(self, x: Floats, correlation_gradient: Floats) -> Floats:
        """Apply the chain rule from the correlations to their factor.

        Parameters
        ----------
        x
            The free parameters.
        correlation_gradient
            A symmetric matrix with the derivative with respect to each correlation. The diagonal is ignored.

        Returns
        -------
        numpy.ndarray
            The gradient with respect to the flattened factor.
        """
        factor = self.get_factor(x)
        lengths = np.linalg.norm(factor, axis=1, keepdims=True)
        directions = factor / lengths
        gradient = correlation_gradient @ directions
        radial_parts = np.vecdot(gradient, directions)[:, None] * directions
        return ((gradient - radial_parts) / lengths).ravel()

    def compute_bounds(self, x: Floats) -> tuple[Floats, Floats]:
        """Compute the box constraints.

        Parameters
        ----------
        x
            The starting values, which determine the sign constraints of the slopes.

        Returns
        -------
        lower, upper : numpy.ndarray
            The bounds of each free parameter.
        """
        lower, upper = np.full(len(x), -np.inf), np.full(len(x), np.inf)
        for parameters, part in zip(self.maps, self.slices, strict=True):
            lower[part], upper[part] = parameters.compute_bounds(x[part])
        return lower, upper

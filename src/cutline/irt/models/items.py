"""The interface to items with known parameters, used by scoring, information, quadrature and simulation.

In every model, ability xi enters only through the linear predictor ``slope * xi + intercept``. Any
further parameter of an item, such as a lower asymptote or a category threshold, is a *shape parameter*.
"""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray

from cutline.data.response_codes import ResponseCodes
from cutline.numerics.arrays import Floats, Ints


class ItemCurves(ABC):
    """The category response functions of an `ItemSet`, evaluated at a vector of abilities."""

    @property
    @abstractmethod
    def probabilities(self) -> Floats:
        """The probability of each response code, shape (codes, abilities)."""

    @property
    @abstractmethod
    def log_probabilities(self) -> Floats:
        """The log-probability of each response code, shape (codes, abilities). All are finite."""

    @property
    @abstractmethod
    def expected_scores(self) -> Floats:
        """The expected item scores, shape (items, abilities)."""

    @property
    @abstractmethod
    def information(self) -> Floats:
        """The Fisher information about ability, the sum of P'^2 / P over scores, shape (items, abilities)."""

    @property
    @abstractmethod
    def warm_j(self) -> Floats:
        """Warm's J, the sum of P' P'' / P over scores, shape (items, abilities)."""

    @abstractmethod
    def compute_curvature_bound(self) -> Floats:
        """Bound the negative second derivative of the log-probability of any score with respect to ability.

        Returns
        -------
        numpy.ndarray
            A new array of upper bounds, shape (items, abilities).
        """

    @abstractmethod
    def compute_gradient_bound(self, direction: int) -> Floats:
        """Bound the directional derivative of the log-probability of any score with respect to ability.

        Parameters
        ----------
        direction
            1 for increasing ability, -1 for decreasing ability.

        Returns
        -------
        numpy.ndarray
            Non-negative upper bounds, shape (items, abilities).
        """


class ItemSet(ABC):
    """A sequence of items, with their parameter values.

    Attributes
    ----------
    slope, intercept
        The coefficients of each item's linear predictor, shape (items, 1).
    """

    slope: Floats
    intercept: Floats

    def __len__(self) -> int:
        """Return the number of items."""
        return len(self.slope)

    @abstractmethod
    def __getitem__(self, item_indices: Ints) -> ItemSet:
        """Return the items at ``item_indices``, in that order, with response codes that start at 0."""

    @property
    @abstractmethod
    def codes(self) -> ResponseCodes:
        """The mapping between item scores and response codes."""

    @property
    @abstractmethod
    def steepness(self) -> Floats:
        """A bound on each item's ``|d log P / d xi|`` over all scores and abilities, shape (items,).

        ``steepness**2 / 4`` must bound the curvature too. Both determine the quadrature spacing.
        """

    @abstractmethod
    def compute_curves(self, abilities: Floats) -> ItemCurves:
        """Evaluate the category response functions of every item.

        Parameters
        ----------
        abilities
            Values of xi, shape (abilities,).

        Returns
        -------
        ItemCurves
            The probabilities and the quantities derived from them.
        """

    @abstractmethod
    def sample_scores(self, item_indices: Ints, abilities: Floats, uniforms: Floats) -> NDArray[Any]:
        """Convert uniform variates to item scores by inverse transform sampling.

        Parameters
        ----------
        item_indices
            The item of each response. The three arrays are broadcast against each other.
        abilities
            The value of xi for each response.
        uniforms
            One variate from [0, 1) for each response.

        Returns
        -------
        numpy.ndarray
            The highest score k with ``uniform < P(score >= k)``: integers, or booleans if every item is
            dichotomous.
        """

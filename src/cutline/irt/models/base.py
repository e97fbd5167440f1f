"""The interface between an item response model and marginal maximum likelihood estimation.

To add a model, implement `ItemSet` and `ItemCurves` (its response functions), `ItemDerivatives` and
`ItemModel`, and add an instance to `cutline.irt.models.registry.ITEM_MODELS`.

Parameter values are exchanged as parameter tables (see `ParameterLayout`): one row per item, with the
intercept, the slope and then the shape parameters.
"""

from abc import ABC, abstractmethod

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.models.items import ItemCurves, ItemSet
from cutline.irt.models.layout import INTERCEPT, SLOPE, ParameterLayout
from cutline.irt.models.priors import DEFAULT_SLOPE_PRIOR, NO_PRIORS, LogPrior, Priors, evaluate_slope_prior
from cutline.numerics.arrays import Bools, Floats, Ints

INTERCEPT_LIMIT = 300.0
SLOPE_LIMIT = 15.0
STARTING_SLOPE_RANGE = (0.3, 3.0)
"""The range of an absolute starting slope that is taken from an exploratory fit."""


class ItemDerivatives(ABC):
    """The derivatives of category log-probabilities with respect to item parameters, at quadrature nodes.

    The parameter axis of every result has length `width` and is zero in the padding.

    Attributes
    ----------
    curves
        The category response functions at the nodes.
    width
        The largest parameter count among these items.
    """

    curves: ItemCurves
    width: int

    @abstractmethod
    def compute_code_gradients(self) -> Floats:
        """Compute the gradient of the log-probability of each response code.

        Returns
        -------
        numpy.ndarray
            Derivatives with respect to the parameters of the code's item, shape (codes, width, nodes).
        """

    @abstractmethod
    def compute_gradient(self, counts: Floats) -> Floats:
        """Compute each item's gradient of ``sum(counts * log_probabilities)``.

        Parameters
        ----------
        counts
            The weight of each response code at each node, shape (codes, nodes). It may be negative.

        Returns
        -------
        numpy.ndarray
            The gradients, shape (items, width).
        """

    @abstractmethod
    def compute_hessian(self, counts: Floats) -> Floats:
        """Compute each item's Hessian of ``sum(counts * log_probabilities)``.

        Parameters
        ----------
        counts
            The expected count of each response code at each node, shape (codes, nodes).

        Returns
        -------
        numpy.ndarray
            The Hessians, shape (items, width, width).
        """

    @abstractmethod
    def compute_information(self, counts: Floats) -> Floats:
        """Compute each item's complete-data Fisher information, which treats abilities as known.

        Parameters
        ----------
        counts
            The expected count of each response code at each node, shape (codes, nodes). Only the total
            of each item matters.

        Returns
        -------
        numpy.ndarray
            Positive semi-definite matrices, shape (items, width, width).
        """


class ItemModel(ABC):
    """A parametric family of category response functions. Instances are immutable.

    Attributes
    ----------
    name
        The value of the ``model`` argument that selects this model.
    display_name
        The name in result summaries.
    parameter_names
        The names of the columns of a dichotomous item in a parameter table.
    reported_parameters
        The columns of ``Calibration.items`` that the model estimates.
    has_common_slope
        Whether all items share one slope. That slope is reported as the SD of ability, with item slopes
        of 1, or -1 for an item with reversed scores.
    min_item_count
        The smallest number of items that identifies the model.
    default_priors
        The priors that apply if the caller specifies none.
    guessing_alternative
        The name of the model against which dichotomous items are tested for guessing; None for no test.
    """

    name: str
    display_name: str
    parameter_names: tuple[str, ...] = ("intercept", "slope")
    reported_parameters: tuple[str, ...] = ("a", "b")
    has_common_slope: bool = False
    min_item_count: int = 3
    default_priors: Priors = NO_PRIORS
    guessing_alternative: str | None = None

    @property
    def dichotomous_model(self) -> ItemModel:
        """The model of the items that are scored 0 or 1."""
        return self

    @property
    def is_polytomous(self) -> bool:
        """Whether the model applies to items with more than two scores."""
        return self.dichotomous_model is not self

    @property
    def exploratory_model(self) -> ItemModel:
        """The free-slope model whose approximate fit determines the sign of each slope."""
        return self

    @abstractmethod
    def build_layout(self, codes: ResponseCodes) -> ParameterLayout:
        """Assign each item its offset in the parameter vector.

        Parameters
        ----------
        codes
            The score categories of the items.

        Returns
        -------
        ParameterLayout
            The layout. Each item has a slope of its own in it, even if `has_common_slope`.
        """

    @abstractmethod
    def build_items(self, table: Floats, codes: ResponseCodes) -> ItemSet:
        """Build the response functions for the given parameter values.

        Parameters
        ----------
        table
            A parameter table.
        codes
            The score categories of the items.

        Returns
        -------
        ItemSet
            The items.
        """

    @abstractmethod
    def extract_parameters(self, items: ItemSet) -> Floats:
        """Invert `build_items`.

        Parameters
        ----------
        items
            Items for which `can_represent` is true.

        Returns
        -------
        numpy.ndarray
            Their parameter table.
        """

    @abstractmethod
    def can_represent(self, items: ItemSet) -> bool:
        """Test whether the items satisfy the constraints of this model.

        Parameters
        ----------
        items
            Items of any model, with slopes as a bank reports them.

        Returns
        -------
        bool
            True if every item does.
        """

    @abstractmethod
    def differentiate_items(self, items: ItemSet, nodes: Floats) -> ItemDerivatives:
        """Evaluate the category log-probabilities and prepare their parameter derivatives.

        Parameters
        ----------
        items
            The result of `build_items`, or a subset of it.
        nodes
            Values of xi, shape (nodes,).

        Returns
        -------
        ItemDerivatives
            The curves and derivatives at ``nodes``.
        """

    @abstractmethod
    def compute_starting_values(self, category_counts: Ints, priors: Priors) -> Floats:
        """Compute starting values with unit slopes, for standard normal ability.

        Parameters
        ----------
        category_counts
            The number of responses with each score, shape (items, categories).
        priors
            The priors of the calibration.

        Returns
        -------
        numpy.ndarray
            A new parameter table.
        """

    @abstractmethod
    def refine_starting_values(
        self, category_counts: Ints, priors: Priors, slopes: Floats, signs: Ints
    ) -> Floats:
        """Compute starting values from an approximate fit of `exploratory_model`.

        Parameters
        ----------
        category_counts
            The number of responses with each score, shape (items, categories).
        priors
            The priors of the calibration.
        slopes
            The slopes of the exploratory fit.
        signs
            The required sign of each starting slope, 1 or -1.

        Returns
        -------
        numpy.ndarray
            A new parameter table.
        """

    def compute_bounds(self, layout: ParameterLayout, codes: ResponseCodes) -> tuple[Floats, Floats]:
        """Compute the box constraints. Shape parameters are unbounded unless a subclass bounds them.

        Parameters
        ----------
        layout
            The result of `build_layout`.
        codes
            The score categories of the items.

        Returns
        -------
        lower, upper : numpy.ndarray
            New parameter tables.
        """
        upper = np.full(layout.mask.shape, np.inf)
        upper[:, INTERCEPT] = INTERCEPT_LIMIT
        upper[:, SLOPE] = SLOPE_LIMIT
        return -upper, upper

    def select_priors(self, priors: Priors) -> Priors:
        """Drop the priors of parameters that this model does not estimate per item.

        Parameters
        ----------
        priors
            The requested priors.

        Returns
        -------
        Priors
            The applicable priors, with None for the others.
        """
        return Priors(
            slope=None if self.has_common_slope else priors.slope,
            guessing=priors.guessing if "guessing" in self.parameter_names else None,
        )

    def compute_log_prior(self, table: Floats, has_prior: Bools, priors: Priors) -> LogPrior:
        """Evaluate the slope prior. A subclass adds the priors of its shape parameters.

        Parameters
        ----------
        table
            A parameter table.
        has_prior
            The entries of ``table`` to which a prior may apply.
        priors
            The priors of the calibration. If ``priors.slope`` is None, the slopes marked in ``has_prior``
            are divergent ones, and have the default slope prior.

        Returns
        -------
        LogPrior
            The log-density, with derivatives as new parameter tables.
        """
        gradient, curvature = np.zeros((2, *table.shape))
        item_mask = has_prior[:, SLOPE]
        if not item_mask.any():
            return LogPrior(0.0, gradient, curvature)
        slope_prior = evaluate_slope_prior(table[item_mask, SLOPE], *(priors.slope or DEFAULT_SLOPE_PRIOR))
        gradient[item_mask, SLOPE] = slope_prior.gradient
        curvature[item_mask, SLOPE] = slope_prior.curvature
        return LogPrior(slope_prior.value, gradient, curvature)

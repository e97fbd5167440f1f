"""The vector of free parameters: its layout, ties, bounds and priors, and the optimizer's preconditioner."""

from collections.abc import Sequence

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.estimation.likelihood import LikelihoodEvaluation, ModelParameters
from cutline.irt.models.base import ItemModel
from cutline.irt.models.layout import INTERCEPT, SHAPE_COLUMNS, SLOPE
from cutline.irt.models.logistic import GUESSING
from cutline.irt.models.priors import LogPrior, Priors
from cutline.irt.thresholds import FIRST_GAP
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.lbfgs import ObjectivePoint, Scaling

VARIANCE_LIMIT = 25.0
STARTING_VARIANCE = 0.3
MIN_SLOPE = 0.01
"""The smallest absolute value of a slope whose sign is constrained."""
RESTART_SLOPE = 2.0
"""The absolute value from which a divergent slope is refitted."""


class ParameterMap:
    """The mapping between the vector ``x`` of free parameters and the full vector of `ModelParameters`.

    Tied parameters share one entry of ``x``. A common slope is one such entry, and equals the SD of ability.

    Parameters
    ----------
    model
        The item model.
    codes
        The score categories of the items.
    variance_groups
        A non-negative integer per testlet. Testlets with equal values share a variance.
    priors
        The priors of the item parameters.

    Attributes
    ----------
    layout
        The offsets of the item parameters in the full vector.
    columns
        The index in ``x`` of each entry of the full vector.
    size
        The number of distinct item parameters and variances.
    item_indices
        The index in ``x`` of each item parameter, as a parameter table padded with -1.
    intercept_indices, slope_indices
        The index in ``x`` of each item's intercept and slope.
    variance_indices
        The index in ``x`` of each testlet's variance.
    is_shared
        The entries of ``x`` that several items or testlets share.
    is_fixed
        The entries of ``x`` that keep their starting value.
    has_prior
        A parameter table that marks the parameters to which a prior may apply.
    is_regularized
        The items that received the slope prior because their slope diverged.
    scale_sample_size
        If set, the number of examinees, with which the preconditioner also steps along the origin and unit
        of the scale (parameter expansion). EM steps are very short in those directions in a precise test.
    """

    def __init__(self, model: ItemModel, codes: ResponseCodes, variance_groups: Ints, priors: Priors) -> None:
        self.model = model
        self.codes = codes
        self.priors = model.select_priors(priors)
        self.layout = layout = model.build_layout(codes)

        tie_labels = np.concatenate((np.arange(layout.size), layout.size + variance_groups))
        if model.has_common_slope:
            tie_labels[layout.offsets[:-1] + SLOPE] = SLOPE
        self.columns: Ints = np.unique(tie_labels, return_inverse=True)[1]
        self.size = int(self.columns.max()) + 1
        self.item_indices: Ints = layout.to_table(self.columns, fill_value=-1)
        self.intercept_indices = self.item_indices[:, INTERCEPT]
        self.slope_indices = self.item_indices[:, SLOPE]
        self.variance_indices = self.columns[layout.size :]

        self.is_shared: Bools = np.bincount(self.columns) > 1
        self.is_fixed: Bools = np.zeros(self.size, bool)
        self.has_prior = layout.mask.copy()
        self.has_prior[codes.max_scores > 1, SHAPE_COLUMNS] = False
        self.has_prior[:, SLOPE] = self.priors.slope is not None
        self.scale_sample_size: int | None = None
        self.is_regularized: Bools = np.zeros(len(self.item_indices), bool)

    @property
    def has_slope_prior(self) -> Bools:
        """The slope column of `has_prior`, as a view."""
        return self.has_prior[:, SLOPE]

    @property
    def gap_table_indices(self) -> Ints:
        """The index in ``x`` of each entry of `Bank.slope_intercept_table`; -1 if there is none."""
        max_scores = self.codes.max_scores
        indices = np.full((len(max_scores), max_scores.max() + 2), -1)
        own_indices = self.item_indices
        indices[:, : own_indices.shape[1]] = own_indices
        if max_scores.max() > 1:  # The gaps take the column of the guessing parameter.
            rows = max_scores > 1
            indices[rows, GUESSING] = -1
            indices[rows, FIRST_GAP:] = own_indices[rows, SHAPE_COLUMNS]
        return indices

    def pack_vector(self, table: Floats, variance: float = STARTING_VARIANCE) -> Floats:
        """Build a vector of free parameters. A tied parameter takes the value of its last item.

        Parameters
        ----------
        table
            The parameter table of the items.
        variance
            The value of every testlet variance.

        Returns
        -------
        numpy.ndarray
            The vector, shape (size,).
        """
        x = np.full(self.size, variance)
        x[self.columns[: self.layout.size]] = self.layout.to_vector(table)
        return x

    def build_start(self, table: Floats) -> Floats:
        """Build the starting values of a fit, with standard normal ability in every group.

        Parameters
        ----------
        table
            The parameter table of the items.

        Returns
        -------
        numpy.ndarray
            The whole parameter vector.
        """
        return self.pack_vector(table)

    def get_distributions(self, x: Floats) -> Floats:
        """Look up the ability distribution of each group.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        numpy.ndarray
            The means and SDs, shape (groups, 2).
        """
        return np.array([[0.0, 1.0]])

    def unpack_groups(self, x: Floats) -> list[ModelParameters]:
        """Convert free parameters to the argument of each group's likelihood.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        list of ModelParameters
            The items and variances on each group's standard scale.
        """
        return [self.unpack_vector(x)]

    def combine_groups(
        self, x: Floats, evaluations: Sequence[LikelihoodEvaluation]
    ) -> tuple[LikelihoodEvaluation, ObjectivePoint]:
        """Sum the likelihoods of the groups, and add the priors.

        Parameters
        ----------
        x
            The free parameters.
        evaluations
            The likelihood of each group at ``unpack_groups(x)``.

        Returns
        -------
        total : LikelihoodEvaluation
            The sum, on the scale of ``x``.
        point : ObjectivePoint
            As in `build_objective_point`.
        """
        (total,) = evaluations
        return total, self.build_objective_point(x, total)

    def tabulate_items(self, x: Floats) -> Floats:
        """Extract the item parameters.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        numpy.ndarray
            A parameter table that shares no memory with ``x``.
        """
        return self.layout.to_table(x[self.columns])

    def unpack_vector(self, x: Floats) -> ModelParameters:
        """Convert free parameters to the argument of the likelihood.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        ModelParameters
            The items and variances on the scale of ``x``, which with one population is the standard scale.
        """
        items = self.model.build_items(self.tabulate_items(x), self.codes)
        return ModelParameters(self.model, self.layout, items, x[self.variance_indices])

    def compute_bounds(self, x: Floats) -> tuple[Floats, Floats]:
        """Compute the box constraints. A common slope, or a slope with a prior, keeps its sign.

        Parameters
        ----------
        x
            The starting values.

        Returns
        -------
        lower, upper : numpy.ndarray
            The bounds of each free parameter.
        """
        lower, upper = self.model.compute_bounds(self.layout, self.codes)
        slopes = x[self.slope_indices]
        keeps_sign = self.has_slope_prior | self.is_shared[self.slope_indices]
        lower[keeps_sign & (slopes > 0), SLOPE] = MIN_SLOPE
        upper[keeps_sign & (slopes < 0), SLOPE] = -MIN_SLOPE
        bounds = self.pack_vector(lower, 0.0), self.pack_vector(upper, VARIANCE_LIMIT)
        lower, upper = np.where(self.is_fixed[: self.size], x[: self.size], bounds)
        return lower, upper

    def compute_log_prior(self, x: Floats) -> LogPrior:
        """Evaluate the priors.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        LogPrior
            The log-density, with derivatives of shape (size,).
        """
        value, gradient, curvature = self.model.compute_log_prior(
            self.tabulate_items(x), self.has_prior, self.priors
        )
        return LogPrior(value, self.pack_vector(gradient, 0.0), self.pack_vector(curvature, 0.0))

    def build_objective_point(self, x: Floats, evaluation: LikelihoodEvaluation) -> ObjectivePoint:
        """Combine the likelihood and the priors into the objective of the optimizer.

        Parameters
        ----------
        x
            The free parameters.
        evaluation
            The likelihood at ``unpack_vector(x)``.

        Returns
        -------
        ObjectivePoint
            The log-posterior and its gradient, preconditioned by the complete-data information.
        """
        log_prior = self.compute_log_prior(x)
        gradient = log_prior.gradient + np.bincount(self.columns, evaluation.gradient)

        def build_scaling(free_mask: Bools) -> Scaling:
            apply_inverse = self._build_preconditioner(
                x, gradient, log_prior.curvature, evaluation, free_mask
            )
            if self.scale_sample_size is None:
                return apply_inverse
            directions = self.compute_scale_directions(x) * free_mask
            variances = np.array([1, 0.5]) / self.scale_sample_size
            return lambda vector: apply_inverse(vector) + (variances * (directions @ vector)) @ directions

        return ObjectivePoint(x, evaluation.log_likelihood + log_prior.value, gradient, build_scaling)

    def compute_scale_directions(self, x: Floats) -> Floats:
        """Compute the directions in which the origin and the logarithm of the unit of ability move ``x``.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        numpy.ndarray
            The shift and the rescaling, shape (2, size).
        """
        shift, rescaling = directions = np.zeros((2, len(x)))
        shift[self.intercept_indices] = x[self.slope_indices]
        rescaling[self.slope_indices] = x[self.slope_indices]
        rescaling[self.variance_indices] = -2 * x[self.variance_indices]
        return directions

    def restart_slopes(self, x: Floats, item_mask: Bools) -> Floats:
        """Build the starting values for a refit of divergent slopes.

        Parameters
        ----------
        x
            The current estimates.
        item_mask
            The items whose slopes diverged.

        Returns
        -------
        numpy.ndarray
            A copy of ``x`` in which those slopes are ±`RESTART_SLOPE`, at unchanged difficulties.
        """
        x = x.copy()
        factors = RESTART_SLOPE / np.abs(x[self.slope_indices[item_mask]])
        indices = np.delete(self.gap_table_indices[item_mask], GUESSING, axis=1)
        rows, columns = np.nonzero(indices >= 0)
        x[indices[rows, columns]] *= factors[rows]
        return x

    def is_reflected(self, x: Floats) -> bool:
        """Test whether the ability scale is reversed. Negating every slope leaves the likelihood unchanged.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        bool
            True if both the majority and the sum of the slopes are negative.
        """
        slopes = x[self.slope_indices]
        return bool(np.sign(slopes).sum() < 0 and slopes.sum() < 0)

    def reflect_scale(self, x: Floats) -> Floats:
        """Reverse the ability scale.

        Parameters
        ----------
        x
            The free parameters.

        Returns
        -------
        numpy.ndarray
            A copy of ``x`` with the same likelihood and negated slopes.
        """
        x = x.copy()
        x[self.slope_indices] *= -1
        return x

    def _build_preconditioner(
        self,
        x: Floats,
        gradient: Floats,
        prior_curvature: Floats,
        evaluation: LikelihoodEvaluation,
        free_mask: Bools,
    ) -> Scaling:
        """Return multiplication by the inverse complete-data information, which has one block per item.

        Shared parameters, variances and parameters at a bound use only their diagonal entries.
        """
        layout, columns = self.layout, self.columns
        item_columns = columns[: layout.size]
        item_diagonals = layout.to_vector(np.diagonal(evaluation.item_information, axis1=1, axis2=2))
        full_diagonal = np.concatenate((item_diagonals, evaluation.variance_information))
        diagonal = np.abs(prior_curvature) + 1e-9 + np.bincount(columns, full_diagonal)

        is_coupled = layout.to_table((free_mask & ~self.is_shared)[item_columns], fill_value=False)
        blocks = evaluation.item_information * (is_coupled[:, :, None] & is_coupled[:, None, :])
        positions = np.arange(blocks.shape[1])
        blocks[:, positions, positions] = layout.to_table(diagonal[item_columns], fill_value=1) * (1 + 1e-9)
        inverses = np.linalg.inv(blocks)

        def apply_inverse(vector: Floats) -> Floats:
            product = vector / diagonal
            item_products = inverses @ layout.to_table(vector[item_columns])[:, :, None]
            product[item_columns] = layout.to_vector(item_products[:, :, 0])
            return product

        # Damp each item separately, so that one weakly determined item does not shorten the whole step.
        damping = np.maximum(1, 2 * np.abs(apply_inverse(gradient * free_mask)) / (2 + np.abs(x)))
        if damping.max() > 1:
            item_damping = np.where(is_coupled, layout.to_table(damping[item_columns]), 1).max(axis=1)
            inverses /= item_damping[:, None, None]
            diagonal *= damping
        return apply_inverse

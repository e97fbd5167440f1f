"""The change from a scale on which a group's ability is N(mean, sd^2) to that group's standard scale.

The likelihood is evaluated on the standard scale, where the intercept, the slope and a testlet variance are

    intercept + slope * mean        slope * sd        variance / sd^2

Derivatives are transformed back by the chain rule.
"""

from dataclasses import dataclass

import numpy as np

from cutline.irt.estimation.likelihood import ModelParameters
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.models.layout import INTERCEPT, LINEAR_COLUMNS, SLOPE
from cutline.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Standardization:
    """The map from a parameter vector to the full vector on one group's standard scale.

    Parameters
    ----------
    parameters
        The layout of the item parameters and testlet variances in ``x``.
    x
        The parameter vector.
    mean_index, sd_index
        The indices in ``x`` of the group's mean and SD.
    """

    parameters: ParameterMap
    x: Floats
    mean_index: int
    sd_index: int

    def build_values(self) -> ModelParameters:
        """Build the argument of the group's likelihood.

        Returns
        -------
        ModelParameters
            The items and variances on the standard scale.
        """
        parameters, x = self.parameters, self.x
        mean, sd = x[self.mean_index], x[self.sd_index]
        table = parameters.tabulate_items(x)
        table[:, INTERCEPT] += table[:, SLOPE] * mean
        table[:, SLOPE] *= sd
        items = parameters.model.build_items(table, parameters.codes)
        variances = x[parameters.variance_indices] / sd**2
        return ModelParameters(parameters.model, parameters.layout, items, variances)

    def apply_chain_rule(self, standard_derivatives: Floats) -> Floats:
        """Convert first derivatives from the full vector on the standard scale to ``x``.

        Parameters
        ----------
        standard_derivatives
            An array whose axis 0 is the full vector.

        Returns
        -------
        numpy.ndarray
            An array whose axis 0 is ``x``.
        """
        parameters, x = self.parameters, self.x
        mean, sd = x[self.mean_index], x[self.sd_index]
        intercept_rows = parameters.layout.offsets[:-1] + INTERCEPT
        slope_rows = parameters.layout.offsets[:-1] + SLOPE
        variance_rows = slice(parameters.layout.size, None)
        by_intercept, by_slope = standard_derivatives[intercept_rows], standard_derivatives[slope_rows]

        transformed = standard_derivatives.copy()
        transformed[slope_rows] = sd * by_slope + mean * by_intercept
        transformed[variance_rows] /= sd**2
        derivatives = np.zeros((len(x), *standard_derivatives.shape[1:]))
        np.add.at(derivatives, parameters.columns, transformed)
        slopes, variances = x[parameters.slope_indices], x[parameters.variance_indices]
        derivatives[self.mean_index] = slopes @ by_intercept
        derivatives[self.sd_index] = slopes @ by_slope - 2 / sd * (variances @ transformed[variance_rows])
        return derivatives

    def transform_products(self, standard_products: Floats) -> Floats:
        """Convert a sum of outer products of gradients from the standard scale to ``x``.

        Parameters
        ----------
        standard_products
            A symmetric matrix over the full vector.

        Returns
        -------
        numpy.ndarray
            The matrix, shape (len(x), len(x)).
        """
        return self.apply_chain_rule(self.apply_chain_rule(standard_products).T)

    def transform_information(self, standard_information: Floats, standard_gradient: Floats) -> Floats:
        """Convert a negative Hessian, including the terms from the curvature of the change of scale.

        Parameters
        ----------
        standard_information, standard_gradient
            The negative Hessian and the gradient of the group's log-likelihood, over the full vector.

        Returns
        -------
        numpy.ndarray
            The negative Hessian, shape (len(x), len(x)).
        """
        parameters, x = self.parameters, self.x
        sd = x[self.sd_index]
        item_gradients = parameters.layout.to_table(standard_gradient)
        variance_gradient = standard_gradient[parameters.layout.size :]
        mean_row, sd_row = terms = np.zeros((2, len(x)))
        np.add.at(mean_row, parameters.slope_indices, item_gradients[:, INTERCEPT])
        np.add.at(sd_row, parameters.slope_indices, item_gradients[:, SLOPE])
        np.add.at(sd_row, parameters.variance_indices, -2 * variance_gradient / sd**3)
        # This entry is halved, because both the rows and their transpose are applied.
        sd_row[self.sd_index] = 3 * (x[parameters.variance_indices] @ variance_gradient) / sd**4

        information = self.transform_products(standard_information)
        information[[self.mean_index, self.sd_index]] -= terms
        information[:, [self.mean_index, self.sd_index]] -= terms.T
        return information

    def transform_item_information(self, standard_information: Floats) -> Floats:
        """Convert the complete-data information of each item.

        Parameters
        ----------
        standard_information
            The matrices on the standard scale, shape (items, width, width).

        Returns
        -------
        numpy.ndarray
            The matrices on the scale of ``x``.
        """
        jacobian = np.eye(standard_information.shape[1])
        jacobian[LINEAR_COLUMNS, SLOPE] = self.x[[self.mean_index, self.sd_index]]
        return jacobian.T @ standard_information @ jacobian

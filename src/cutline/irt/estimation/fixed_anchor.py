"""The parameterization for fixed-anchor calibration, in which some parameters keep a bank's values.

The anchors define the scale, so the mean and SD of every group are estimated.
"""

from typing import override

import numpy as np

from cutline.data.responses import Responses
from cutline.irt.estimation.multiple_group import GroupParameters
from cutline.irt.estimation.parameters import RESTART_SLOPE
from cutline.irt.models.base import ItemModel
from cutline.irt.models.priors import Priors
from cutline.numerics.arrays import Bools, Floats, Ints


class AnchoredParameters(GroupParameters):
    """A parameter vector on a bank's scale: a measurement block followed by a distribution block.

    The caller marks the anchors' parameters in ``is_fixed``.

    Parameters
    ----------
    model
        A model with free slopes that represents both the anchors and the new items.
    responses
        The responses to be fitted.
    variance_groups
        A non-negative integer per testlet. Testlets with equal values share a variance.
    priors
        The priors of the item parameters.
    """

    def __init__(self, model: ItemModel, responses: Responses, variance_groups: Ints, priors: Priors) -> None:
        super().__init__(model, responses, variance_groups, priors)
        self.is_fixed[:] = False
        self.scale_sample_size = None

    def fix_item_parameters(self, item_mask: Bools, table_columns: slice, *, is_fixed: bool = True) -> None:
        """Fix or release parameters of selected items.

        Parameters
        ----------
        item_mask
            The items.
        table_columns
            The columns of the parameter table.
        is_fixed
            The new value of their ``is_fixed`` entries.
        """
        indices = self.item_indices[item_mask, table_columns]
        self.is_fixed[indices[indices >= 0]] = is_fixed

    def replace_slopes(self, x: Floats, item_mask: Bools, slopes: Floats | Ints) -> Floats:
        """Change slopes while preserving each linear predictor at the pooled mean, clipped to ±6.

        Parameters
        ----------
        x
            The parameter vector.
        item_mask
            The items to change.
        slopes
            The new slope of each selected item.

        Returns
        -------
        numpy.ndarray
            A modified copy of ``x``.
        """
        x = x.copy()
        mean = self.compute_pooled_moments(x)[0][0]
        intercept_indices, slope_indices = self.intercept_indices[item_mask], self.slope_indices[item_mask]
        predictors = x[intercept_indices] + x[slope_indices] * mean
        x[intercept_indices] = predictors.clip(-6, 6) - slopes * mean
        x[slope_indices] = slopes
        return x

    @override
    def restart_slopes(self, x: Floats, item_mask: Bools) -> Floats:
        """Reset the divergent slopes to ±`RESTART_SLOPE` with `replace_slopes`."""
        return self.replace_slopes(x, item_mask, RESTART_SLOPE * np.sign(x[self.slope_indices[item_mask]]))

    @override
    def is_reflected(self, x: Floats) -> bool:
        """Return False: the anchors determine the orientation of the scale."""
        return False

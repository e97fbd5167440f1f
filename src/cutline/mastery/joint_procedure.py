"""The settings of a multidimensional mastery test."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from cutline.errors import InputError, require_choice, require_count, require_range
from cutline.irt.bank import MAX_ABILITY
from cutline.mastery.constraints import MAX_TEST_LENGTH
from cutline.mastery.loss import Loss
from cutline.mastery.procedure import Procedure

Combination = Literal["conjunctive", "compensatory"]
MAX_JOINT_HORIZON = 20


@dataclass(frozen=True)
class JointProcedure(Procedure):
    """The settings of `Procedure`, with a pass region in the space of several abilities.

    Parameters
    ----------
    combine
        ``"conjunctive"`` requires every ability to reach its cut, and ``"compensatory"`` their weighted sum.
    cuts
        One for each dimension. Under the compensatory rule, the verdict depends only on `composite_cut`.
    weights
        The weights of the compensatory rule, which sum to 1; empty under the conjunctive rule.
    loss
        The costs, as a function of the signed distance from the boundary of the region. Its one cut is 0.
    min_per_dimension
        For each dimension, the minimum number of items.
    prior_means
        The mean of each ability. Their covariance is the bank's.

    Raises
    ------
    InputError
        If a value is out of range or inconsistent with the others.
    """

    combine: Combination
    cuts: tuple[float, ...]
    weights: tuple[float, ...]
    loss: Loss
    min_per_dimension: tuple[int, ...]
    prior_means: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("combine", self.combine, get_args(Combination))
        require_choice("rule", self.stopping_rule.name, ("bayes",))
        require_choice("select", str(self.select), ("expected-loss",))
        require_count("horizon", self.horizon, 1, MAX_JOINT_HORIZON)
        if len(self.levels) != 2:
            raise InputError(f"levels is {self.levels}; a multidimensional test has two, the lower first.")
        for name, values in (("cut", self.cuts), ("prior_mean", self.prior_means)):
            for value in values:
                require_range(name, value, -MAX_ABILITY, MAX_ABILITY)
        for minimum in self.min_per_dimension:
            require_count("min_per_dimension", minimum, 0, MAX_TEST_LENGTH)
        if self.combine == "conjunctive":
            has_valid_weights = not self.weights
        else:
            is_normalized = min(self.weights, default=-1) >= 0 and abs(sum(self.weights) - 1) < 1e-9
            has_valid_weights = is_normalized and len(self.weights) == len(self.cuts)
        lengths = {len(self.cuts), len(self.min_per_dimension), len(self.prior_means)}
        if not has_valid_weights or len(lengths) > 1 or self.loss.cuts != (0,):
            raise InputError(
                f"cuts {self.cuts}, weights {self.weights}, loss, min_per_dimension and prior_means do not"
                f" describe one {self.combine} test. Design the test again."
            )

    @property
    def composite_cut(self) -> float:
        """The cut of a compensatory test's weighted sum, which is the weighted sum of ``cuts``."""
        if len(set(self.cuts)) == 1:
            return self.cuts[0]  # The weights sum to 1 only up to rounding.
        return math.sumprod(self.weights, self.cuts)

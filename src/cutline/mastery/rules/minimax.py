"""The minimax rule, which uses no prior distribution of ability.

With costs it minimizes the largest risk over ability, where the risk is the expected loss, items included, of
a candidate of that ability. With error targets at two abilities it minimizes the largest expected length,
which is the problem of Kiefer and Weiss. `cutline.mastery.design.exact` computes its boundaries.
"""

from dataclasses import dataclass
from typing import Literal

from cutline.errors import InputError, require_range
from cutline.irt.bank import MAX_ABILITY
from cutline.mastery.rules.boundaries import BoundaryRule

_MAX_ABILITY_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class Minimax(BoundaryRule):
    """The rule whose largest risk, or largest expected length, over ability is least.

    Parameters
    ----------
    abilities
        The abilities over which the maximum is taken, on the scale of the cut. By default all within four
        of the bank's SDs of the cut.
    name
        The rule's tag in saved files.

    Raises
    ------
    InputError
        If ``abilities`` has too many values, or one out of range.
    """

    uses_prior = False

    abilities: tuple[float, ...] = ()
    name: Literal["minimax"] = "minimax"

    def __post_init__(self) -> None:
        if len(self.abilities) > _MAX_ABILITY_COUNT:
            raise InputError(
                f"abilities has {len(self.abilities):,} values; give at most {_MAX_ABILITY_COUNT}."
            )
        for ability in self.abilities:
            require_range("abilities", ability, -MAX_ABILITY, MAX_ABILITY)
        object.__setattr__(self, "abilities", tuple(map(float, self.abilities)))

    def describe(self) -> str:
        return "It stops by a minimax rule, in which the prior has no part."

    def validate_cuts(self, cuts: tuple[float, ...], ability_range: tuple[float, float]) -> None:
        super().validate_cuts(cuts, ability_range)
        lower, upper = ability_range
        if not all(lower < ability < upper for ability in self.abilities):
            raise InputError(
                f"abilities is {self.abilities}; give values in the ability range {lower:.1f} to {upper:.1f}."
            )

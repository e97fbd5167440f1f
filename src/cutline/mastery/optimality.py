"""How far an exactly evaluated design is from the best possible. The fields are saved with the test."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field

type _NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]

BOUND_SCOPE = (
    "every stopping rule, randomized or not, that gives the same stages in the same order within the same"
    " constraints"
)
"""The rules that `Optimality.lower_bound` covers."""


@dataclass(frozen=True)
class Optimality:
    """The quantity that a design minimizes, and a lower bound on it.

    Parameters
    ----------
    objective
        The name of the quantity.
    value
        Its value for the design.
    lower_bound
        No rule within `BOUND_SCOPE` that meets the same targets has a lower value.
    worst_ability
        For a minimax rule, the ability at which the maximum is attained.
    least_favourable_prior
        For a minimax rule, the abilities and probabilities of the prior under which the objective's mean is
        hardest to reduce.
    """

    objective: Literal["mean length", "largest expected length", "largest risk"]
    value: _NonNegative
    lower_bound: _NonNegative
    worst_ability: float | None = None
    least_favourable_prior: tuple[tuple[float, _NonNegative], ...] = ()

    @property
    def gap(self) -> float:
        """The fraction of ``value`` that the best rule could save at most."""
        return 1 - self.lower_bound / self.value if self.value else 0.0

    def to_dict(self) -> dict[str, Any]:
        """Convert the results to fields of the design's JSON.

        Returns
        -------
        dict
            The bound and its scope; for a minimax rule also its maximum and the least favourable prior.
        """
        fields: dict[str, Any] = {
            "objective": self.objective,
            "objective_value": self.value,
            "lower_bound": self.lower_bound,
            "lower_bound_gap": self.gap,
            "lower_bound_covers": BOUND_SCOPE,
        }
        if self.worst_ability is None:
            return fields
        return fields | {
            self.objective.replace(" ", "_"): self.value,
            "worst_ability": self.worst_ability,
            "least_favourable_prior": self._tabulate_prior().to_dict("records"),
        }

    def describe_optimality(self, *, has_assurance: bool) -> Iterator[str | pd.DataFrame]:
        """Describe the results for the design's summary.

        Parameters
        ----------
        has_assurance
            Whether an assurance made the limits on the expected rates lower than the targets.

        Yields
        ------
        str or pandas.DataFrame
            A paragraph on the bound and, for a minimax rule, the least favourable prior with its caption.
        """
        is_risk = self.objective == "largest risk"
        value, bound = (f"{x:.4g}" if is_risk else f"{x:.2f} items" for x in (self.value, self.lower_bound))
        position = "" if self.worst_ability is None else f", at ability {self.worst_ability:z.2f}"
        condition = "" if is_risk else " and meets the same targets"
        if has_assurance:
            condition = " and has expected error rates as low as those that this design's assurance needs"
        yield (
            f"The {self.objective} is {value}{position}. The lower bound is {bound}, which is {self.gap:.1%}"
            f" less. It covers {BOUND_SCOPE}{condition}; another selection of items may do better."
        )
        if self.least_favourable_prior:
            yield "The least favourable prior:"
            yield self._tabulate_prior()

    def _tabulate_prior(self) -> pd.DataFrame:
        """Return ``least_favourable_prior`` with named columns."""
        return pd.DataFrame(self.least_favourable_prior, columns=["ability", "probability"])

"""The performance of a design from error targets. The fields are saved with the test as ``evidence``."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from cutline.mastery.constraints import MAX_TEST_LENGTH
from cutline.mastery.loss import MAX_COST

type Proportion = Annotated[float, Field(ge=0, le=1)]
"""Like every limit in this module, the range is checked when a saved test is loaded."""


@dataclass(frozen=True)
class TradeoffPoint:
    """One design on the trade-off curve of test length against error rates.

    Parameters
    ----------
    item_cost
        The design's item cost.
    mean_items
        The mean test length.
    false_pass_rate, false_fail_rate
        The error rates. With several cuts, each is the maximum over the cuts.
    se_false_pass_rate, se_false_fail_rate
        Their Monte Carlo standard errors.
    """

    item_cost: Annotated[float, Field(ge=0, le=MAX_COST)]
    mean_items: Annotated[float, Field(ge=0, le=MAX_TEST_LENGTH)]
    false_pass_rate: Proportion
    false_fail_rate: Proportion
    se_false_pass_rate: Proportion
    se_false_fail_rate: Proportion


@dataclass(frozen=True)
class ValidationResults:
    """The performance of a tuned design: exact, or on simulated candidates that the search did not use.

    Parameters
    ----------
    max_false_pass, max_false_fail
        The error targets.
    candidates
        The sample size of the confirmation; 0 if the figures are exact.
    seed
        The seed of the confirmation.
    confirmed
        The length and error rates in the confirmation.
    curve
        A coarse trade-off curve at the same balance of the two errors, shortest test first.
    assurance
        The requested probability that the true rates meet the targets; None if only the expected rates must.
    probability_met
        That probability for the confirmed design; None if the item parameters count as known.
    """

    max_false_pass: Proportion
    max_false_fail: Proportion
    candidates: Annotated[int, Field(ge=0, le=10**12)]
    seed: Annotated[int, Field(ge=0, le=2**64)]
    confirmed: TradeoffPoint
    curve: tuple[TradeoffPoint, ...]
    assurance: Proportion | None = None
    probability_met: Proportion | None = None

    @property
    def is_exact(self) -> bool:
        """Whether the figures are computed exactly, without simulated candidates."""
        return self.candidates == 0

"""Stopping rules that are tabulated as boundaries on a weighted score.

The *weight* of a stage's response pattern is its log-likelihood ratio between two abilities on either side of
the cut, rounded to a whole number of units. The *score* is the sum of the weights. The test fails a candidate
whose score is below a lower boundary, passes one who reaches an upper boundary, and otherwise continues.

The boundaries are indexed by the information at the cut of the stages answered. In the planned order of
stages that identifies the number of stages. Any other history, such as a retake or a file with missing
responses, takes the row of the nearest information, because score and information are jointly almost
sufficient.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from cutline.errors import InputError
from cutline.mastery.rules.base import RuleDecision, RuleInputs, ScoreWeights, StoppingRule

type _Scores = tuple[Annotated[int, Field(ge=-(2**53), le=2**53)], ...]


@dataclass(frozen=True)
class ScoreBoundaries:
    """The table of a rule, with one row for each number of planned stages from 0.

    Parameters
    ----------
    weights
        The definition of the score.
    information
        The cumulative information at the cut, in increasing order.
    lower, upper
        The test continues if ``lower <= score < upper``.
    thresholds
        The lowest score that passes if the test ends.

    Raises
    ------
    InputError
        If the columns are inconsistent.
    """

    weights: ScoreWeights
    information: tuple[float, ...]
    lower: _Scores
    upper: _Scores
    thresholds: _Scores

    def __post_init__(self) -> None:
        lengths = {len(column) for column in (self.information, self.lower, self.upper, self.thresholds)}
        if len(lengths) > 1 or len(self.information) < 2 or not (np.diff(self.information) > 0).all():
            raise InputError(
                "boundaries needs at least two rows in each column, by increasing information. Design"
                " the test again."
            )
        lower, upper, thresholds = self._score_columns
        if not ((lower <= thresholds) & (thresholds <= upper)).all():
            raise InputError("boundaries has a threshold outside lower to upper. Design the test again.")

    @cached_property
    def _score_columns(self) -> np.ndarray:
        """``lower``, ``upper`` and ``thresholds`` as the rows of an array."""
        return np.array([self.lower, self.upper, self.thresholds])

    @cached_property
    def _information_midpoints(self) -> np.ndarray:
        """The information at which each row gives way to the next."""
        information = np.array(self.information)
        return (information[:-1] + information[1:]) / 2

    def decide(self, inputs: RuleInputs) -> RuleDecision:
        """Compare each candidate's score with the boundaries at their information.

        Parameters
        ----------
        inputs
            As for `StoppingRule.decide`.

        Returns
        -------
        RuleDecision
            One entry per candidate.
        """
        scores, information = inputs.statistics.T
        rows = np.searchsorted(self._information_midpoints, information)
        lower, upper, thresholds = self._score_columns[:, rows]
        # Where no stage is left, the reason for stopping is the constraint.
        should_stop = ((scores < lower) | (scores >= upper)) & inputs.can_continue
        # Row 0 has no responses, so its boundaries would give the prior's verdict after one weak item.
        should_stop &= rows > 0
        return RuleDecision((scores >= thresholds).astype(int), should_stop)


@dataclass(frozen=True)
class BoundaryRule(StoppingRule):
    """A rule whose table `design` computes.

    Parameters
    ----------
    boundaries
        The table; None until the test is designed.
    """

    needs_ability_scale = True

    boundaries: ScoreBoundaries | None = None

    def decide(self, inputs: RuleInputs) -> RuleDecision:
        if self.boundaries is None:
            raise InputError(f"The rule {self.name!r} has no boundaries. Design the test again.")
        return self.boundaries.decide(inputs)

    def get_score_weights(self) -> ScoreWeights | None:
        return self.boundaries.weights if self.boundaries else None

    def get_settings(self) -> dict[str, Any]:
        return asdict(self)

    def validate_cuts(self, cuts: tuple[float, ...], ability_range: tuple[float, float]) -> None:
        if len(cuts) > 1:
            raise InputError(
                f"cut has {len(cuts)} values, but rule={self.name!r} decides at one cut. Give one, or omit"
                " rule."
            )


@dataclass(frozen=True)
class TabulatedBayesRule(BoundaryRule):
    """The shortest rule on average that meets error targets: a Bayes rule whose costs are their multipliers.

    Parameters
    ----------
    name
        The rule's tag in saved files.
    """

    name: Literal["bayes"] = "bayes"

    def describe(self) -> str:
        return "It stops when the weighted score crosses a boundary."

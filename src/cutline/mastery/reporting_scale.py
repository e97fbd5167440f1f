"""The scale of whole numbers on which candidates' scores are reported.

The scale is a continuous, increasing function of ability that maps each cut to its chosen score. It is linear
between cuts, and has the slope ``unit`` beyond them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cutline.errors import InputError, require_count, require_range
from cutline.numerics.arrays import Floats, Ints

MAX_SCALED_SCORE = 1_000_000
SCALED_COLUMNS = ("scaled_score", "scaled_lower", "scaled_upper")
"""The names of the fields of `ScaledScore` in tables."""
_DEFAULT_RANGE_SDS = 4
"""The default range extends this many SDs of the prior beyond the outer cuts."""
_MIN_POINTS_PER_SD = 1


class ScaledScore(NamedTuple):
    """One candidate's score on the reporting scale."""

    score: int
    """The score, which is within the range of the candidate's verdict."""
    lower: int | None
    """The lower limit of the 90% interval; None if unanswered questions were counted as wrong."""
    upper: int | None
    """The upper limit, likewise."""


@dataclass(frozen=True)
class ReportingScale:
    """The reporting scale of a mastery test. The fields are saved with the test.

    Parameters
    ----------
    cut_scores
        The lowest score of each level above the first.
    minimum, maximum
        The lowest and highest score that is reported.
    unit
        The number of points per unit of ability, below the first cut and above the last.

    Raises
    ------
    InputError
        If a value is out of range, or a level would have no score.
    """

    cut_scores: tuple[int, ...]
    minimum: int
    maximum: int
    unit: float

    def __post_init__(self) -> None:
        _validate_cut_scores(self.cut_scores)
        require_range("scale_unit", self.unit, 1e-6, 1e15)
        for limit in (self.minimum, self.maximum):
            require_count("scale_range", limit, 0, 10 * MAX_SCALED_SCORE)
        if not self.minimum < self.cut_scores[0] <= self.cut_scores[-1] <= self.maximum:
            raise InputError(
                f"scale_range is {self.minimum} to {self.maximum}, and scale_cut is"
                f" {', '.join(map(str, self.cut_scores))}. Give a range that starts below every cut score and"
                " includes them all."
            )

    def convert_abilities(self, abilities: Floats, cuts: Sequence[float]) -> Floats:
        """Map abilities to the scale, without rounding or limits.

        Parameters
        ----------
        abilities
            Values in the unit of ``cuts``.
        cuts
            The test's cuts.

        Returns
        -------
        numpy.ndarray
            An array of the same shape.
        """
        excess = abilities - np.clip(abilities, cuts[0], cuts[-1])
        return np.asarray(np.interp(abilities, cuts, self.cut_scores) + self.unit * excess)

    def round_to_levels(self, points: Floats, verdicts: Ints) -> Ints:
        """Round each value to the nearest score that its verdict permits.

        Parameters
        ----------
        points
            Results of `convert_abilities`.
        verdicts
            The index of each candidate's level, lowest first.

        Returns
        -------
        numpy.ndarray
            Whole scores, each at least its level's cut score and below the next level's.
        """
        edges = np.array([self.minimum, *self.cut_scores, self.maximum + 1])
        return np.clip(np.rint(points), edges[verdicts], edges[verdicts + 1] - 1).astype(np.int64)

    def describe_scale(self, levels: Sequence[str]) -> str:
        """Describe the scale for a summary.

        Parameters
        ----------
        levels
            The names of the verdicts, lowest first.

        Returns
        -------
        str
            The range, the cut scores and the unit.
        """
        starts = (
            f"{level} starts at {score}" for level, score in zip(levels[1:], self.cut_scores, strict=True)
        )
        return (
            f"Scaled scores run from {self.minimum} to {self.maximum}: {', '.join(starts)}. A unit of ability"
            f" is {self.unit:g} points{' beyond the outer cuts' if len(levels) > 2 else ''}."
        )


def build_reporting_scale(
    scale_cut: int | Sequence[int] | None,
    scale_range: tuple[int, int] | None,
    scale_unit: float | None,
    cuts: Sequence[float],
    prior_sd: float,
) -> ReportingScale | None:
    """Build a test's scale, with a default for each omitted argument.

    Parameters
    ----------
    scale_cut, scale_range, scale_unit
        As for `design`.
    cuts
        The test's cuts.
    prior_sd
        The SD of the test's prior, in the unit of ``cuts``.

    Returns
    -------
    ReportingScale or None
        None if all three arguments are None.

    Raises
    ------
    InputError
        If a value is invalid, or ``scale_cut`` does not have one score for each cut.
    """
    if scale_cut is None:
        if scale_range is not None or scale_unit is not None:
            raise InputError(
                f"scale_range is {scale_range} and scale_unit is {scale_unit}, but scale_cut is None. Give"
                " the passing score, such as --scale-cut 700."
            )
        return None
    cut_scores = tuple(np.atleast_1d(scale_cut).tolist())
    if len(cut_scores) != len(cuts):
        raise InputError(f"scale_cut is {list(cut_scores)}; give one score for each cut, {len(cuts)} in all.")
    _validate_cut_scores(cut_scores)
    if scale_range is not None and len(scale_range) != 2:
        raise InputError(f"scale_range is {scale_range}; give the lowest and the highest score.")
    require_range("scale_unit", scale_unit, 1e-6, 1e15, optional=True)
    unit = scale_unit or _choose_unit(cut_scores, scale_range, cuts, prior_sd)
    if scale_range is None:
        margin = math.ceil(_DEFAULT_RANGE_SDS * float(f"{max(unit * prior_sd, _MIN_POINTS_PER_SD):.1g}"))
        scale_range = max(cut_scores[0] - margin, 0), cut_scores[-1] + margin
    minimum, maximum = np.asarray(scale_range).tolist()
    return ReportingScale(cut_scores, minimum, maximum, float(unit))


def _choose_unit(
    cut_scores: tuple[int, ...], scale_range: tuple[int, int] | None, cuts: Sequence[float], prior_sd: float
) -> float:
    """Return the slope between the outer cuts, or else one from the range or the size of the cut score."""
    if len(cuts) > 1:
        return (cut_scores[-1] - cut_scores[0]) / (cuts[-1] - cuts[0])
    if scale_range is None:
        points_per_sd = float(f"{cut_scores[0] / 7:.1g}")
    else:
        points_per_sd = (scale_range[1] - scale_range[0]) / 6
    return float(f"{max(points_per_sd, _MIN_POINTS_PER_SD) / prior_sd:.3g}")


def _validate_cut_scores(cut_scores: tuple[int, ...]) -> None:
    """Raise `InputError` unless the scores are increasing whole numbers."""
    for score in cut_scores:
        require_count("scale_cut", score, 1, MAX_SCALED_SCORE)
    if not cut_scores or any(lower >= upper for lower, upper in pairwise(cut_scores)):
        raise InputError(f"scale_cut is {list(cut_scores)}; give scores in strictly increasing order.")

"""Scaled scores that agree with the verdicts.

Under unequal error costs a test does not pass everyone whose posterior mean exceeds the cut. The reported
estimate is therefore *the highest cut at which the same responses would pass*: the root ``t`` of::

    E[loss of failing | cut = t] = E[loss of passing | cut = t]

That is the posterior mean under equal linear costs, the median under equal threshold costs, and otherwise an
expectile or a quantile. A rule that does not decide by expected loss reports the posterior mean. In every
case the score is then rounded into the range of the verdict, so the two never disagree.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from cutline.mastery.ability_grid import AbilityGrid
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.reporting_scale import ReportingScale
from cutline.numerics.arrays import Floats, Ints

INTERVAL_PROBABILITIES = (0.05, 0.95)
_EDGE_NODE_COUNT = 3
"""The number of nodes at each end of the grid at which a cut cannot be integrated."""


class ScaledScorer:
    """Converts posteriors and verdicts to scaled scores.

    Parameters
    ----------
    scale
        The reporting scale.
    procedure
        The test's settings.
    grid
        The grid of the posteriors.
    """

    def __init__(self, scale: ReportingScale, procedure: MasteryProcedure, grid: AbilityGrid) -> None:
        self._scale, self._procedure, self._grid = scale, procedure, grid
        self._trial_cuts = grid.reported_abilities[_EDGE_NODE_COUNT:-_EDGE_NODE_COUNT]

    def compute_scores(self, posteriors: Floats, verdicts: Ints) -> Ints:
        """Compute each candidate's score and its 90% posterior interval.

        Parameters
        ----------
        posteriors
            Shape (candidates, nodes).
        verdicts
            The index of each candidate's level.

        Returns
        -------
        numpy.ndarray
            Shape (3, candidates): the fields of `ScaledScore`. The interval is extended to include the score.
        """
        scale, grid = self._scale, self._grid
        scores = scale.round_to_levels(self.compute_points(posteriors), verdicts)
        cumulative = np.cumsum(posteriors, axis=1) - posteriors / 2
        quantiles = [
            _find_roots(level - cumulative, grid.reported_abilities) for level in INTERVAL_PROBABILITIES
        ]
        limits = np.rint(scale.convert_abilities(np.array(quantiles), self._procedure.loss.cuts))
        lower, upper = np.clip(limits, scale.minimum, scale.maximum).astype(np.int64)
        return np.array([scores, np.minimum(lower, scores), np.maximum(upper, scores)])

    def compute_points(self, posteriors: Floats) -> Floats:
        """Compute each candidate's estimate on the scale, before it is rounded into a verdict's range.

        Parameters
        ----------
        posteriors
            Shape (candidates, nodes).

        Returns
        -------
        numpy.ndarray
            One value per candidate.
        """
        rule = self._procedure.stopping_rule
        # These rules decide by expected loss, or by boundaries that were derived from the same costs.
        if rule.needs_continuation_risk or rule.is_fixed_length or rule.get_score_weights():
            estimates = _find_roots(posteriors @ self._passing_advantages.T, self._trial_cuts)
        else:
            estimates = posteriors @ self._grid.reported_abilities
        return self._scale.convert_abilities(estimates, self._procedure.loss.cuts)

    @cached_property
    def _passing_advantages(self) -> Floats:
        """The weights of the loss of failing minus that of passing, with shape (trial cuts, nodes)."""
        loss, cuts = self._procedure.loss, self._trial_cuts
        rows = []
        for cut in cuts.tolist():
            indifference = None
            if loss.indifference:
                lower, upper = np.add(loss.indifference, cut - loss.cuts[0])
                indifference = max(lower, cuts[0] - 1e-9), min(upper, cuts[-1] + 1e-9)
            trial_loss = replace(
                loss,
                cuts=(cut,),
                false_pass=(float(np.interp(cut, loss.cuts, loss.false_pass)),),
                false_fail=(float(np.interp(cut, loss.cuts, loss.false_fail)),),
                indifference=indifference,
            )
            failing, passing = trial_loss.tabulate_losses(self._grid.abilities, self._procedure.prior)
            rows.append(failing - passing)
        return np.array(rows)


def _find_roots(values: Floats, nodes: Floats) -> Floats:
    """Interpolate where each row of ``values`` first becomes negative; an end node if it has no such root."""
    is_negative = values < 0
    is_negative[:, -1] = True
    indices, rows = np.maximum(is_negative.argmax(axis=1), 1), np.arange(len(values))
    before, after = values[rows, indices - 1], values[rows, indices]
    fractions = np.clip(before / np.maximum(before - after, 1e-300), 0, 1)
    return np.asarray(nodes[indices - 1] + fractions * (nodes[indices] - nodes[indices - 1]))

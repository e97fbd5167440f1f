"""The lattice of weighted scores, on which a rule is found and evaluated.

A *cell* is a depth and a score. Cells are numbered from 0 within each depth, and outcome ``t`` of the next
stage leads from cell ``i`` to cell ``i + shift[t]``. A rule is an array of shape (depths, 2): at each depth
it fails the cells below its first entry, passes those from its second, and continues in between.

Only a band of scores may continue, which bounds the size of a long test. The root has virtual cells beside
the score 0, with negligible probability. They make every cell reachable, so that a boundary also lies in the
right position for scores that the planned stages cannot produce.

Rounding errors of the weights accumulate over a long test, so the band is centered on their expected sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple, Self

import numpy as np

from cutline.mastery.design.exact.plan import MAX_STAGE_PATTERNS, StageOrder
from cutline.mastery.engine.outcome_distributions import enumerate_response_patterns
from cutline.mastery.rules.base import ScoreWeights
from cutline.mastery.rules.boundaries import ScoreBoundaries
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.state_spaces.weighted_scores import compute_log_ratios, compute_weighted_scores
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.interpolation import build_stencils

_UNITS_PER_ITEM = 20
_MAX_UNIT_RATIO = 1.5
_MAX_CELLS = 120_000
_MAX_TRANSITIONS = 1_000_000
_HYPOTHESIS_LOGITS = 0.6
"""The default distance from the cut to each hypothesis, at the median slope of the planned items."""
_BAND_SDS = 5
"""The half-width of the band, in standard deviations of the score of a candidate at the cut."""
_ROOT_ITEMS = 2
"""The virtual cells extend to each side by this multiple of the mean range of an item's weights."""
_VIRTUAL_PROBABILITY = 1e-7
MIN_PROBABILITY = 1e-13
"""An ability at which the test continues with a lower probability is omitted from later depths."""


class LatticeLayout(NamedTuple):
    """The cells and transitions of a lattice, as compiled loops read them."""

    cell_offsets: Ints
    """The cells of depth ``d`` have the flat indices from ``cell_offsets[d]`` to ``cell_offsets[d + 1]``."""
    outcome_offsets: Ints
    """Likewise for the outcomes of the stage that follows depth ``d``: its distinct weights."""
    shifts: Ints
    """For each outcome, the index of the next cell minus that of the current one."""
    probabilities: Floats
    """Shape (outcomes, abilities)."""
    item_counts: Ints
    """The number of items of each stage."""
    bands: Ints
    """Shape (depths, 2): the first cell that may continue, and the one after the last."""
    min_depth: int
    """The first depth at which the test may stop."""
    root_cell: int
    """The cell of score 0 at depth 0."""


class CellTable(NamedTuple):
    """The probabilities of the cells, as backward induction reads them."""

    projections: Floats
    """Shape (functionals, cells): each functional of the cell's probability as a function of ability."""
    shares: Floats
    """For each depth, outcome and cell of the band: the part of the next cell's probability due to it."""


@dataclass(frozen=True, eq=False)
class ScoreLattice:
    """The weighted scores of a test.

    Parameters
    ----------
    tables, order
        The test and its stages.
    weights
        The definition of the score.
    pattern_outcomes
        For each stage, the index in ``layout.shifts`` of the outcome of each response pattern.
    information
        The cumulative information at each depth.
    first_scores
        The score of cell 0 at each depth.
    center_scores
        At each depth, the expected score of a history whose unrounded log-likelihood ratio is 0.
    layout
        The cells and transitions.
    is_coarse
        Whether the limit on size made the unit much larger than requested.
    """

    tables: AbilityTables
    order: StageOrder
    weights: ScoreWeights
    pattern_outcomes: list[Ints]
    information: Floats
    first_scores: Ints
    center_scores: Ints
    layout: LatticeLayout
    is_coarse: bool

    @classmethod
    def from_order(
        cls,
        tables: AbilityTables,
        order: StageOrder,
        max_log_ratio: float = np.inf,
        units_per_item: int = _UNITS_PER_ITEM,
    ) -> Self:
        """Choose the weights, and tabulate the outcomes of every stage.

        Parameters
        ----------
        tables, order
            The test and its stages.
        max_log_ratio
            A further limit on the half-width of the band, as a log-likelihood ratio.
        units_per_item
            The requested mean range of an item's weights.

        Returns
        -------
        ScoreLattice
            The lattice with the finest unit that its size allows.
        """
        hypotheses = _choose_hypotheses(tables, order)
        codes = tables.bank.codes
        patterns = [enumerate_response_patterns(codes, tables.offered_items[stage]) for stage in order.stages]
        extremes = _flatten_patterns([rows[[0, -1]] for rows in patterns])
        ranges = np.ptp(compute_log_ratios(tables, hypotheses, *extremes).reshape(-1, 2), axis=1)
        item_range = max(ranges.sum() / order.item_counts.sum(), 1e-6)
        information = np.cumulative_sum(tables.information_at_cuts[0, order.stages], include_initial=True)
        half_widths = np.minimum(_BAND_SDS * np.ptp(hypotheses) * np.sqrt(information), max_log_ratio)
        half_widths += _ROOT_ITEMS * item_range

        # Until the test may stop, the band holds every score.
        widths = 2 * half_widths
        widths[1 : order.min_depth + 1] += np.cumsum(ranges[: order.min_depth])
        requested_unit = item_range / units_per_item
        unit = max(requested_unit, widths.sum() / _MAX_CELLS)
        outcome_counts = np.minimum(tables.pattern_counts[order.stages], 1 + ranges / unit)
        unit *= max(widths[:-1] @ outcome_counts / unit / _MAX_TRANSITIONS, 1)
        # A whole number of units for each item prevents equal slopes from all rounding down, or to 0.
        unit = item_range / max(round(item_range / unit), 1)
        weights = ScoreWeights(hypotheses, float(unit))

        pattern_counts = [len(rows) for rows in patterns]
        blocks = batched(patterns, MAX_STAGE_PATTERNS // max(pattern_counts), strict=False)
        statistics = np.vstack(
            [compute_weighted_scores(tables, weights, *_flatten_patterns(block)) for block in blocks]
        )
        starts = np.cumulative_sum(pattern_counts, include_initial=True)[:-1]
        pattern_weights = np.split(statistics[:, 0].astype(int), starts[1:])
        layout, pattern_outcomes, first_scores, center_scores = _build_layout(
            tables, order, weights, pattern_weights, np.ceil(half_widths / unit).astype(int)
        )
        information = np.cumulative_sum(statistics[starts, 1], include_initial=True)
        is_coarse = bool(unit > _MAX_UNIT_RATIO * requested_unit)
        return cls(
            tables,
            order,
            weights,
            pattern_outcomes,
            information,
            first_scores,
            center_scores,
            layout,
            is_coarse,
        )

    def list_cell_positions(self) -> tuple[Ints, Ints]:
        """Locate every cell.

        Returns
        -------
        depths, cells : numpy.ndarray
            For each flat index, the depth and the index within it.
        """
        offsets = self.layout.cell_offsets
        depths = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        return depths, np.arange(len(depths)) - offsets[depths]

    def tabulate_cells(self, functionals: Floats) -> CellTable:
        """Compute the probability of every cell at every ability, and reduce it to what induction needs.

        Parameters
        ----------
        functionals
            Shape (functionals, abilities): the weights of the linear functionals to retain.

        Returns
        -------
        CellTable
            The projections and the shares.
        """
        layout = self.layout
        reference = np.abs(functionals).sum(axis=0)
        start, stop = np.flatnonzero(reference > MIN_PROBABILITY)[[0, -1]] + (0, 1)
        joint = self._compute_root_probabilities(reference)[:, start:stop]
        projections, shares = [functionals[:, start:stop] @ joint.T], []
        for depth, (first, last) in enumerate(layout.bands[:-1].tolist()):
            support = np.flatnonzero(joint[first:last].sum(axis=0) * reference[start:stop] > MIN_PROBABILITY)
            lowest, highest = (support[0], support[-1] + 1) if len(support) else (0, 0)
            sources, start, stop = joint[first:last, lowest:highest], start + lowest, start + highest
            outcomes = slice(*layout.outcome_offsets[depth : depth + 2])
            probabilities, shifts = layout.probabilities[outcomes, start:stop], layout.shifts[outcomes]
            joint = np.zeros((layout.cell_offsets[depth + 2] - layout.cell_offsets[depth + 1], stop - start))
            for shift, probability in zip(shifts.tolist(), probabilities, strict=True):
                joint[first + shift : last + shift] += sources * probability
            flows = (probabilities * reference[start:stop]) @ sources.T
            masses = (joint @ reference[start:stop])[shifts[:, None] + np.arange(first, last)]
            shares.append((flows / np.maximum(masses, 1e-300)).ravel())
            projections.append(functionals[:, start:stop] @ joint.T)
        return CellTable(np.hstack(projections), np.concatenate(shares))

    def build_boundaries(self, rule: Ints, thresholds: Ints) -> ScoreBoundaries:
        """Convert a rule from cells to scores.

        Parameters
        ----------
        rule
            Shape (depths, 2).
        thresholds
            At each depth, the first cell that passes if the test is interrupted.

        Returns
        -------
        ScoreBoundaries
            The table that the test saves.
        """
        columns = np.vstack((rule.T, np.clip(thresholds, *rule.T))) + self.first_scores
        lower, upper, passing = map(tuple, columns.tolist())
        return ScoreBoundaries(
            self.weights, tuple(self.information.round(10).tolist()), lower, upper, passing
        )

    def _compute_root_probabilities(self, reference: Floats) -> Floats:
        """Return the likelihood of each cell of depth 0; a virtual cell has an exponential one."""
        root_cell, hypotheses = self.layout.root_cell, self.weights.hypotheses
        log_ratios = (np.arange(self.layout.cell_offsets[1]) - root_cell) * self.weights.unit
        positions = (self.tables.abilities - np.mean(hypotheses)) / np.ptp(hypotheses)
        likelihoods = np.exp(np.clip(np.outer(log_ratios, positions), -30, 30))
        likelihoods *= _VIRTUAL_PROBABILITY * reference.sum() / (likelihoods @ reference)[:, None]
        likelihoods[root_cell] = 1
        return likelihoods


def compute_hypothesis_distance(tables: AbilityTables, order: StageOrder) -> float:
    """Compute the default distance from the cut to each hypothesis of the score.

    Parameters
    ----------
    tables, order
        The test and its stages.

    Returns
    -------
    float
        The distance on the latent scale.
    """
    items = np.concatenate([tables.offered_items[stage] for stage in order.stages])
    return float(min(_HYPOTHESIS_LOGITS / np.median(tables.bank.a[items]), compute_latent_sd(tables) / 2))


def compute_latent_sd(tables: AbilityTables) -> float:
    """Compute the spread of a test's prior on the latent scale.

    Parameters
    ----------
    tables
        The test.

    Returns
    -------
    float
        Half the distance between the quantiles that lie one SD from the mean of a normal distribution.
    """
    return float(np.ptp(tables.rules.prior.match_quantiles(np.array([-1.0, 1.0]))) / 2)


def _choose_hypotheses(tables: AbilityTables, order: StageOrder) -> tuple[float, float]:
    """Return the latent abilities of ``targets_at``, or else two that are near the cut."""
    if indifference := tables.rules.loss.indifference:
        hypotheses = tables.rules.prior.to_latent_scale(np.array(indifference))
    else:
        hypotheses = tables.grid.latent_cuts[0] + compute_hypothesis_distance(tables, order) * np.array(
            [-1, 1]
        )
    lower, upper = np.clip(hypotheses, *tables.abilities[[0, -1]]).tolist()
    return lower, upper


def _flatten_patterns(matrices: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Convert the rows of several matrices of response codes to ragged rows."""
    row_counts, widths = zip(*(matrix.shape for matrix in matrices), strict=True)
    starts = np.cumulative_sum(np.repeat(widths, row_counts), include_initial=True)
    return starts, np.concatenate([matrix.ravel() for matrix in matrices])


def _build_layout(
    tables: AbilityTables,
    order: StageOrder,
    score_weights: ScoreWeights,
    pattern_weights: list[Ints],
    half_widths: Ints,
) -> tuple[LatticeLayout, list[Ints], Ints, Ints]:
    """Return the layout, each pattern's outcome, and each depth's first score and central score."""
    nodes, coefficients = build_stencils(tables.abilities, np.array(score_weights.hypotheses))
    middle_node = np.abs(tables.abilities - np.mean(score_weights.hypotheses)).argmin()
    rounding_errors = [0.0]
    root_cell = int(half_widths[0])
    first_scores, cell_counts, bands = [-root_cell], [2 * root_cell + 1], [(0, 2 * root_cell + 1)]
    shifts, probabilities, outcome_offsets = [], [], [0]
    pattern_outcomes: list[Ints] = []
    for depth, (stage, weights) in enumerate(zip(order.stages.tolist(), pattern_weights, strict=True), 1):
        distinct_weights, outcomes = np.unique(weights, return_inverse=True)
        merged = np.zeros((len(distinct_weights), len(tables.abilities)))
        _, likelihoods = tables.tabulate_patterns(stage)
        np.add.at(merged, outcomes, likelihoods)
        probabilities.append(merged)
        pattern_outcomes.append(outcome_offsets[-1] + outcomes)
        outcome_offsets.append(outcome_offsets[-1] + len(merged))

        lower, upper = np.vecdot(np.log(np.maximum(likelihoods[:, nodes], 1e-300)), coefficients).T
        pattern_errors = weights - (upper - lower) / score_weights.unit
        rounding_errors.append(rounding_errors[-1] + likelihoods[:, middle_node] @ pattern_errors)

        first, last = bands[-1]
        shifts.append(distinct_weights - distinct_weights[0] - first)
        first_scores.append(first_scores[-1] + first + distinct_weights[0])
        cell_counts.append(last + shifts[-1][-1])
        band = np.array([0, cell_counts[-1]])
        if depth >= order.min_depth:
            center_cell = round(rounding_errors[-1]) - first_scores[-1]
            band = np.clip(center_cell + np.array([-half_widths[depth], half_widths[depth] + 1]), *band)
        bands.append((band[0], band[1]))
    layout = LatticeLayout(
        cell_offsets=np.cumulative_sum(cell_counts, include_initial=True),
        outcome_offsets=np.array(outcome_offsets),
        shifts=np.concatenate(shifts),
        probabilities=np.vstack(probabilities),
        item_counts=np.ascontiguousarray(order.item_counts, int),
        bands=np.array(bands),
        min_depth=order.min_depth,
        root_cell=root_cell,
    )
    return layout, pattern_outcomes, np.array(first_scores), np.rint(rounding_errors).astype(int)

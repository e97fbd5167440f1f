"""Performance by content area, in bands as wide as the few items require.

Each area is judged from its own responses alone, under a prior that is centered at the cut. The population
and the candidate's other areas therefore move no band, and item difficulty and testlet effects count.
"""

from typing import Literal, NamedTuple

import numpy as np

from cutline.mastery.engine.histories import Histories
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import normalize_log_weights
from cutline.numerics.ragged import take_ragged_rows
lazy from cutline.mastery.state_spaces.joint_abilities import JointTables

# A `type` statement would add a named component to the OpenAPI schema.
AreaBand = Literal["below", "unclear", "above", "too few items", "not tested"]
MIN_AREA_ITEMS = 3
BAND_PROBABILITY = 0.9
"""The posterior probability that the bands ``below`` and ``above`` require."""


class AreaPerformance(NamedTuple):
    """One candidate's performance in one content area."""

    area: str
    """The area's name."""
    item_count: int
    """The number of the candidate's scored responses in it."""
    band: AreaBand
    """How those responses compare with the cut."""


def select_reference_cuts(verdicts: Ints, cut_count: int) -> Ints:
    """Select the cut with which each candidate's areas are compared.

    Parameters
    ----------
    verdicts
        The index of each candidate's level.
    cut_count
        The number of cuts.

    Returns
    -------
    numpy.ndarray
        The index of the lowest cut that the candidate did not reach, or else of the highest cut.
    """
    return np.minimum(verdicts, cut_count - 1)


def classify_areas(
    tables: AbilityTables, starts: Ints, responses: Ints, verdicts: Ints
) -> list[tuple[AreaPerformance, ...]]:
    """Assign a band to each candidate in each content area.

    Parameters
    ----------
    tables
        The test.
    starts, responses
        Ragged rows of response codes, one row per candidate.
    verdicts
        The index of each candidate's level.

    Returns
    -------
    list of tuple of AreaPerformance
        For each candidate, every area of the bank in order of first appearance; empty if it has no areas.
    """
    if (longest := int(np.diff(starts).max(initial=0))) > tables.rules.constraints.max_items:
        tables = tables.with_resolution(longest)
    bank = tables.bank
    cut_indices = select_reference_cuts(verdicts, len(tables.tail_weights))
    area_of_code = np.array(bank.content)[bank.codes.item_of_code]
    columns = []
    for area in filter(None, dict.fromkeys(bank.content)):
        is_in_area = (area_of_code == area).take(responses)
        area_starts = np.cumulative_sum(is_in_area, include_initial=True)[starts]
        item_counts = np.diff(area_starts)
        probabilities = np.full(len(verdicts), 0.5)
        judged = np.flatnonzero(item_counts >= MIN_AREA_ITEMS)
        for first in range(0, len(judged), tables.batch_size):
            rows = judged[first : first + tables.batch_size]
            block = take_ragged_rows(area_starts, responses[is_in_area], rows)
            probabilities[rows] = _compute_tail_probabilities(tables, *block, cut_indices[rows])
        pairs = zip(item_counts.tolist(), probabilities.tolist(), strict=True)
        columns.append([AreaPerformance(area, count, _select_band(count, value)) for count, value in pairs])
    return list(zip(*columns, strict=True)) if columns else [()] * len(verdicts)


def classify_dimensions(tables: JointTables, responses: Ints) -> tuple[AreaPerformance, ...]:
    """Assign a band to each dimension, from one candidate's responses to its own items.

    Parameters
    ----------
    tables
        A multidimensional test.
    responses
        The candidate's response codes.

    Returns
    -------
    tuple of AreaPerformance
        One for each dimension. The correlations contribute nothing, so an untested one has no judgment.
    """
    item_counts, probabilities = tables.compute_own_evidence(responses)
    rows = zip(tables.dimension_names, item_counts.tolist(), probabilities.tolist(), strict=True)
    return tuple(AreaPerformance(name, count, _select_band(count, value)) for name, count, value in rows)


def _compute_tail_probabilities(
    tables: AbilityTables, starts: Ints, responses: Ints, cut_indices: Ints
) -> Floats:
    """Return each row's probability of being above its cut, under a normal prior centered there."""
    keys = np.zeros(len(cut_indices), np.uint64)
    posteriors = Histories.from_responses(tables, starts, responses, keys, None).posteriors
    lower, upper = tables.rules.prior.match_quantiles(np.array([-1.0, 1.0]))
    deviates = (tables.abilities - tables.grid.latent_cuts[cut_indices, None]) / ((upper - lower) / 2)
    log_likelihoods = np.log(np.maximum(posteriors, 1e-300)) - tables.log_prior
    return np.asarray(
        np.vecdot(normalize_log_weights(log_likelihoods - deviates**2 / 2), tables.tail_weights[cut_indices])
    )


def _select_band(item_count: int, probability_above: float) -> AreaBand:
    """Return the band that the evidence supports."""
    if item_count < MIN_AREA_ITEMS:
        return "too few items" if item_count else "not tested"
    if probability_above >= BAND_PROBABILITY:
        return "above"
    return "below" if probability_above <= 1 - BAND_PROBABILITY else "unclear"

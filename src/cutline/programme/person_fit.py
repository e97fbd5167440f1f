"""A test of each candidate's response pattern, valid under adaptive selection and stopping.

The statistic is a generalized likelihood ratio. Under the alternative, each stage is answered without regard
to ability with probability `CONTAMINATION`: at random, with full scores, or with zeros. Both likelihoods are
maximized over ability, so a very high or very low score is not in itself unlikely. Selection and stopping
depend only on earlier responses, and cancel from the ratio.

No asymptotic distribution holds on a short adaptive test. The p-value is instead the rank of the statistic
among those of simulated candidates who took the same test with a similar length, which controls the
false-alarm rate by exchangeability. An attempt that the simulation does not represent gets the bound
``max L0 / mean L1``, which is valid for every ability and stopping time (by Ville's inequality), and is
conservative.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import sum_rows
from cutline.numerics.ragged import find_distinct_ragged_rows, take_ragged_rows

CONTAMINATION = 0.3
PATTERN_KINDS = ("erratic", "unexpected successes", "unexpected failures")
"""The three alternatives, in the order of the module's docstring."""
_BLOCK_SIZE = 4_000
_MAX_STRATA = 4
_MIN_STRATUM_EXCEEDANCES = 10
"""A stratum of length has enough simulated candidates to expect this many false alarms."""


class PatternStatistics(NamedTuple):
    """The fit of each candidate's responses."""

    log_ratios: Floats
    """The log likelihood ratio; higher for a less likely pattern."""
    bounds: Floats
    """The conservative p-value."""
    kinds: Ints
    """The index in `PATTERN_KINDS` of the alternative that fits best."""
    lengths: Ints
    """The number of responses."""


def compute_pattern_statistics(tables: AbilityTables, starts: Ints, responses: Ints) -> PatternStatistics:
    """Compare each response pattern's likelihood under the model with that under the alternatives.

    Parameters
    ----------
    tables
        The test's response model.
    starts, responses
        Ragged rows of response codes, one nonempty row per candidate, in any order within a row.

    Returns
    -------
    PatternStatistics
        One entry per candidate.
    """
    rows = np.arange(len(starts) - 1)
    blocks = [
        _evaluate_block(tables, *take_ragged_rows(starts, responses, rows[first : first + _BLOCK_SIZE]))
        for first in rows[::_BLOCK_SIZE]
    ]
    return PatternStatistics(*map(np.concatenate, zip(*blocks, strict=True)))


def _evaluate_block(tables: AbilityTables, starts: Ints, responses: Ints) -> PatternStatistics:
    """Implement `compute_pattern_statistics` for as many candidates as fit in memory."""
    lengths, codes = np.diff(starts), tables.bank.codes
    candidates = np.repeat(np.arange(len(lengths)), lengths)
    stage_keys = candidates * len(tables.offered_items) + tables.stage_of_code[responses]
    order = np.lexsort((responses, stage_keys))
    responses = responses[order]
    stage_starts = np.append(np.flatnonzero(np.diff(stage_keys[order], prepend=-1)), len(responses))
    distinct_rows, pattern_of_row = find_distinct_ragged_rows(stage_starts, responses)
    pattern_starts, patterns = take_ragged_rows(stage_starts, responses, distinct_rows)
    log_likelihoods = tables.compute_log_likelihoods(pattern_starts, patterns)

    scores, max_scores = codes.score_of_code[patterns], codes.max_scores[codes.item_of_code[patterns]]
    with np.errstate(divide="ignore"):
        item_log_probabilities = np.log([1 / (max_scores + 1), scores == max_scores, scores == 0])
    aberrant_log_probabilities = np.add.reduceat(item_log_probabilities, pattern_starts[:-1], axis=1)

    candidate_starts = np.searchsorted(stage_starts, starts)
    null_maxima = sum_rows(candidate_starts, pattern_of_row, log_likelihoods).max(axis=1)
    maxima, marginals = [], []
    for log_probabilities in aberrant_log_probabilities:
        mixture = np.logaddexp(
            np.log1p(-CONTAMINATION) + log_likelihoods, np.log(CONTAMINATION) + log_probabilities[:, None]
        )
        totals = sum_rows(candidate_starts, pattern_of_row, mixture)
        maxima.append(totals.max(axis=1))
        marginals.append(logsumexp(totals, axis=1, b=tables.prior))
    log_bounds = null_maxima - logsumexp(marginals, axis=0, b=1 / len(marginals))
    log_ratios = logsumexp(maxima, axis=0, b=1 / len(maxima)) - null_maxima
    # Rounding makes equal patterns tie, whatever the order of summation.
    return PatternStatistics(
        log_ratios.round(9), np.exp(np.minimum(log_bounds, 0)), np.argmax(maxima, axis=0), lengths
    )


def compute_pattern_p_values(
    observed: PatternStatistics, simulated: PatternStatistics, false_alarm_rate: float
) -> Floats:
    """Rank each observed statistic among the simulated ones of similar length.

    Parameters
    ----------
    observed, simulated
        The statistics of the real candidates, and of candidates who follow the model.
    false_alarm_rate
        The level at which the p-values will be used. A lower one needs fewer and larger strata.

    Returns
    -------
    numpy.ndarray
        The Monte Carlo p-values. Ties count against a flag.
    """
    min_stratum_size = _MIN_STRATUM_EXCEEDANCES / false_alarm_rate
    sorted_lengths = np.sort(simulated.lengths)
    edges, assigned_count = [], 0
    for length in sorted_lengths[np.arange(1, _MAX_STRATA) * len(sorted_lengths) // _MAX_STRATA]:
        shorter_count = int(sorted_lengths.searchsorted(length))
        if min(shorter_count - assigned_count, len(sorted_lengths) - shorter_count) >= min_stratum_size:
            edges.append(length)
            assigned_count = shorter_count
    observed_strata, simulated_strata = (np.digitize(group.lengths, edges) for group in (observed, simulated))
    p_values = np.ones(len(observed.lengths))
    for stratum in range(len(edges) + 1):
        reference, rows = (
            np.sort(simulated.log_ratios[simulated_strata == stratum]),
            observed_strata == stratum,
        )
        exceedance_counts = len(reference) - reference.searchsorted(observed.log_ratios[rows])
        p_values[rows] = (exceedance_counts + 1) / (len(reference) + 1)
    return p_values

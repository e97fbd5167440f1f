"""Detection of speededness: final runs of zeros that are items not reached, and not incorrect responses.

For a window of an examinee's last ``m`` responses, let ``p`` be the model's probability that all are 0, given
the earlier responses, and ``z`` whether they are. The score test for a share of examinees who stop there
sums ``(z - p) / p``. A floor under ``p`` keeps the statistic close to normal::

    Z = sum(w (z - p)) / sqrt(sum(w^2 p (1 - p)))        w = 1 / (p + floor)

An undeclared testlet or a second dimension at the end of the test also raises ``Z``, but it raises the same
statistic for runs of full scores as well. So a window is significant if ``Z0 - 2 max(Z1, 0)`` exceeds 3, and
``Z0`` exceeds every window's ``Z1`` by 1. These constants were chosen by simulation.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.data.cells import cast_to_text
from cutline.data.headers import match_names
from cutline.data.interpretation.long import find_long_columns
from cutline.data.raw_table import RawTable
from cutline.data.read_options import Reading
from cutline.data.responses import MISSING, Responses
from cutline.data.trailing_zeros import MAX_ITEMS, MIN_EXAMINEES
from cutline.irt.adaptivity import generate_adaptivity_warnings
from cutline.irt.bank import Bank
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature
from cutline.numerics.arrays import Bools, Floats, Ints

type ScoreMatrix = NDArray[np.int8]
type Singles = NDArray[np.float32]

_WINDOW_LENGTHS = (3, 5, 8, 12, 20, 32)
_PROBABILITY_FLOOR = 0.03
_CRITICAL_Z = 3.0
_MIN_EXCESS_COUNT = 5
_MAX_EXAMINEES = 2_000
"""A larger sample would cost time, and would detect departures too small to matter."""
_DEVIATES = np.linspace(-4.5, 4.5, 25)
"""The ability grid, in SDs from the mean."""
_MIN_WEIGHT = 1e-15
_ORDER_ROW_COUNT = 20_000
"""The rows of a long table that determine the order of its items."""


class TrailingRunExcess(NamedTuple):
    """The final runs of one score in one window.

    Attributes
    ----------
    length
        The number of responses in the window.
    z
        The statistic of the module's docstring.
    observed, expected
        The number of examinees who have the run, and its expectation under the model.
    """

    length: int
    z: float
    observed: int
    expected: float


def list_file_items(source: RawTable | Responses, reading: Reading) -> list[str]:
    """List the candidates for item names in the order of a response file, which a bank's order may not be.

    Parameters
    ----------
    source
        The responses, before or after they are interpreted.
    reading
        Options that identify the columns of a long table.

    Returns
    -------
    list of str
        The headers of a wide table, or the items of a long table by first appearance.
    """
    if isinstance(source, Responses):
        return list(source.items)
    if (columns := find_long_columns(source, reading)) is None:
        return source.names
    return list(cast_to_text(source.columns[columns.item][:_ORDER_ROW_COUNT]).unique().to_pylist())


def generate_speededness_warnings(
    bank: Bank, responses: Responses, file_items: Sequence[str], *, in_sample: bool
) -> Iterator[str]:
    """Warn if more examinees end with a run of zeros than the model can explain.

    Parameters
    ----------
    bank
        The items of ``responses``, in the same order, with the ability distribution of these examinees.
    responses
        The scored responses.
    file_items
        The result of `list_file_items`, which is taken as the order of administration.
    in_sample
        Whether every item was estimated from ``responses``. If not, the difficulties are first adjusted to
        them, so that drift or sampling error is not mistaken for speededness.

    Yields
    ------
    str
        At most one message.
    """
    examinee_count = len(responses.persons)
    if responses.excludes_trailing_zeros or examinee_count < MIN_EXAMINEES or len(bank) > MAX_ITEMS:
        return
    rows = np.linspace(0, examinee_count - 1, min(examinee_count, _MAX_EXAMINEES)).astype(np.intp)
    sample = responses.select_examinees(rows)
    file_order = [bank.position[item] for item in match_names(file_items, bank.items) if item is not None]
    item_order = np.array(list(dict.fromkeys([*file_order, *range(len(bank))])))
    scores = np.ascontiguousarray(sample.dense().T)
    excess = find_excess_zeros(bank if in_sample else _adjust_difficulties(bank, scores), scores, item_order)
    # In an adaptive test, the last columns are not the last items administered.
    if excess is None or any(generate_adaptivity_warnings(sample, sample.tally())):
        return
    yield (
        f"The test seems speeded: in {responses.source}, {excess.observed / len(rows):.1%} of the examinees"
        f" score 0 on all of their last {excess.length} items, too often after good earlier responses for the"
        f" model to explain (z = {excess.z:.1f}). That inflates the slopes and difficulties of the last"
        " items. If items that were not reached are coded 0, give --trailing-zeros not-reached"
        ' (trailing_zeros="not-reached").'
    )


def find_excess_zeros(bank: Bank, scores: ScoreMatrix, item_order: Ints) -> TrailingRunExcess | None:
    """Test each window of up to half the test for an excess of zeros.

    Parameters
    ----------
    bank
        The model.
    scores
        Shape (items, examinees), with the items in the bank's order.
    item_order
        Every item index, in the order of administration.

    Returns
    -------
    TrailingRunExcess or None
        The significant window with the largest statistic, if there is one.
    """
    is_observed = scores != MISSING
    response_counts = is_observed.sum(axis=0)
    lengths = [length for length in _WINDOW_LENGTHS if 2 * length <= np.median(response_counts)]
    if not lengths:
        return None
    # The last response of each examinee has rank 1.
    ranks = np.empty(scores.shape, np.int16)
    ranks[item_order[::-1]] = np.cumsum(is_observed[item_order[::-1]], axis=0, dtype=np.int16)
    likelihood = _GridLikelihood(bank, scores)

    windows = {length: is_observed & (ranks <= length) & (response_counts > length) for length in lengths}
    zeros = [
        likelihood.compute_run_excess(window, length, is_full=False) for length, window in windows.items()
    ]
    candidates = [
        excess
        for excess in zeros
        if excess.z > _CRITICAL_Z and excess.observed - excess.expected > _MIN_EXCESS_COUNT
    ]
    if not candidates:
        return None
    ones_z = {
        length: max(likelihood.compute_run_excess(window, length, is_full=True).z, 0)
        for length, window in windows.items()
    }
    significant = [
        excess
        for excess in candidates
        if excess.z - 2 * ones_z[excess.length] > _CRITICAL_Z and excess.z > max(ones_z.values()) + 1
    ]
    return max(significant, key=lambda excess: excess.z, default=None)


class _ItemGroup:
    """The stand-alone items, or one testlet whose effect has ``variance``, with the scores on them.

    Scores have the shape (items, examinees) and likelihoods (nodes, examinees), in single precision.
    """

    def __init__(
        self, bank: Bank, items: Ints, variance: float, abilities: Floats, scores: ScoreMatrix
    ) -> None:
        self.items = items
        item_set = build_bank_items(bank)[items]
        nodes, self._mixing_weights = abilities, None
        if variance > 0:
            quadrature = TestletQuadrature.from_items(abilities, variance, item_set)
            nodes, self._mixing_weights = quadrature.nodes, quadrature.weights.astype(np.float32)
            self._mixing_weights[self._mixing_weights < _MIN_WEIGHT] = 0
        probabilities = np.maximum(item_set.compute_curves(nodes).probabilities.T, 1e-6)
        self._log_probabilities = np.log(probabilities).astype(np.float32)
        self._codes = codes = item_set.codes
        self._has_code = scores[items[codes.item_of_code]] == codes.score_of_code.astype(np.int8)[:, None]
        self._node_logs = self._log_probabilities @ self._has_code.astype(np.float32)
        self.log_likelihoods = self._integrate_effect(self._node_logs)

    def compute_window_likelihoods(self, in_window: Bools, is_full: bool) -> tuple[Singles, Singles]:
        """Return the log-likelihoods without the window's responses, and with each full or else zero."""
        mask, codes = in_window[self.items], self._codes
        is_used = mask.any(axis=1)
        if not is_used.any():
            return self.log_likelihoods, self.log_likelihoods
        used_codes = np.flatnonzero(is_used[codes.item_of_code])
        has_code = self._has_code[used_codes] & mask[codes.item_of_code[used_codes]]
        earlier = self._node_logs - self._log_probabilities[:, used_codes] @ has_code.astype(np.float32)
        run_codes = (codes.category_offsets[:-1] + is_full * codes.max_scores)[is_used]
        run = earlier + self._log_probabilities[:, run_codes] @ mask[is_used].astype(np.float32)
        return self._integrate_effect(earlier), self._integrate_effect(run)

    def _integrate_effect(self, node_logs: Singles) -> Singles:
        """Convert log-likelihoods at the nodes to those at the abilities."""
        if self._mixing_weights is None:
            return node_logs
        maxima, weights = _exponentiate_logs(node_logs)
        return np.log(self._mixing_weights @ weights + np.float32(_MIN_WEIGHT**2)) + maxima


def _exponentiate_logs(logs: Singles) -> tuple[Singles, Singles]:
    """Return each column's maximum, and the exponentials relative to it, none of them subnormal."""
    maxima = logs.max(axis=0)
    return maxima, np.exp(np.maximum(logs - maxima, np.float32(np.log(_MIN_WEIGHT))))


class _GridLikelihood:
    """The likelihood of ``scores``, of shape (items, examinees), on a coarse ability grid."""

    def __init__(self, bank: Bank, scores: ScoreMatrix) -> None:
        self.abilities = bank.ability_mean + bank.ability_sd * _DEVIATES
        self._scores = scores
        self._max_scores = bank.max_scores.astype(np.int8)[:, None]
        groups = [(np.flatnonzero(bank.variances == 0), 0.0), *bank.effects]
        self._groups = [_ItemGroup(bank, *group, self.abilities, scores) for group in groups if len(group[0])]
        self._log_prior = (-0.5 * _DEVIATES[:, None] ** 2).astype(np.float32)

    def compute_posteriors(self) -> Singles:
        """Return the posterior of ability, shape (abilities, examinees)."""
        _, weights = _exponentiate_logs(
            sum((group.log_likelihoods for group in self._groups), self._log_prior)
        )
        return weights / weights.sum(axis=0)

    def compute_run_excess(self, in_window: Bools, length: int, is_full: bool) -> TrailingRunExcess:
        """Compare the runs of zeros, or of full scores, that fill the window with their probabilities."""
        log_earlier = log_run = self._log_prior
        for group in self._groups:
            group_earlier, group_run = group.compute_window_likelihoods(in_window, is_full)
            log_earlier, log_run = log_earlier + group_earlier, log_run + group_run
        earlier_maxima, earlier_weights = _exponentiate_logs(log_earlier)
        run_maxima, run_weights = _exponentiate_logs(log_run)
        ratios = np.exp(run_maxima - earlier_maxima) * run_weights.sum(axis=0) / earlier_weights.sum(axis=0)

        has_window = in_window.any(axis=0)
        run_scores = self._max_scores if is_full else 0
        has_run = ~(in_window & (self._scores != run_scores)).any(axis=0)[has_window]
        probabilities = np.minimum(ratios[has_window], 1).astype(float)
        weights = 1 / (probabilities + _PROBABILITY_FLOOR)
        variance = weights**2 @ (probabilities * (1 - probabilities))
        # The variance that is added keeps one improbable run from being significant.
        z = weights @ (has_run - probabilities) / np.sqrt(variance + _PROBABILITY_FLOOR**-2)
        return TrailingRunExcess(length, float(z), int(has_run.sum()), float(probabilities.sum()))


def _adjust_difficulties(bank: Bank, scores: ScoreMatrix) -> Bank:
    """Move each item's thresholds together, so that its expected total score is the observed one."""
    likelihood = _GridLikelihood(bank, scores)
    counts = (scores != MISSING).astype(float) @ likelihood.compute_posteriors().T
    totals = np.maximum(scores, 0).sum(axis=1)
    for _ in range(3):
        curves = compute_marginal_curves(bank, likelihood.abilities)
        derivatives = np.vecdot(counts, np.gradient(curves, likelihood.abilities, axis=1))
        # A prior with the SD of ability keeps the step finite for a flat or a rarely administered item.
        information = np.abs(derivatives) + 1 / bank.ability_sd
        steps = np.sign(derivatives) * (np.vecdot(counts, curves) - totals) / information
        bank = bank.with_thresholds(bank.thresholds + steps.clip(-bank.ability_sd, bank.ability_sd)[:, None])
    return bank

"""Sums of leave-one-out residuals by step and ability bin, for items that share one value of ``xi``.

Each step (see `cutline.model_fit.steps`) is compared with its probability given the examinee's responses to
the other items. With expectations over the posterior given all responses, and ``x`` the observed score,

    P(score >= s | others) = E[P(score >= s | xi) / P(x | xi)] / E[1 / P(x | xi)],

so that residuals have mean zero in any group formed from those other responses, unless the choice of the
other items depended on ``x``.
"""

import numpy as np

from cutline.irt.models.items import ItemSet
from cutline.irt.models.logistic import GUESSING, LogisticItems
from cutline.model_fit.residual_kernels import accumulate_bin_sums, accumulate_step_sums
from cutline.model_fit.steps import differentiate_probabilities, sum_upper_tails
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.ragged import as_ragged_arrays
from cutline.numerics.simd import pad_to_lanes


class LeaveOneOutTables:
    """The integrands of a group of items, which threads share without modifying.

    Parameters
    ----------
    items
        The items of the group.
    first_steps
        The row in the bin sums of each item's first step.
    nodes
        Values of ``xi``.
    bin_range
        The lower limit and the total width of the ability bins.
    """

    def __init__(
        self, items: ItemSet, first_steps: Ints, nodes: Floats, bin_range: tuple[float, float]
    ) -> None:
        codes = items.codes
        self._bin_range = bin_range
        self._score_of_code = codes.score_of_code
        self._first_step_of_code = first_steps[codes.item_of_code]
        self._max_score_of_code = codes.max_scores[codes.item_of_code]
        self._is_dichotomous_code = is_dichotomous = self._max_score_of_code == 1
        # The dichotomous and the polytomous items have separate tables.
        row_counts = np.where(is_dichotomous, np.cumsum(is_dichotomous), np.cumsum(~is_dichotomous))
        self._row_of_code = (row_counts - 1).astype(np.int32)
        self._integrands = self._step_tables = None
        if is_dichotomous.any():
            dichotomous_items = items[np.flatnonzero(codes.max_scores == 1)]
            self._integrands = _build_dichotomous_integrands(dichotomous_items, nodes)
        if not is_dichotomous.all():
            self._step_tables = _build_step_tables(items, nodes)

    def accumulate_sums(self, starts: Ints, codes: Ints, posterior: Floats, bin_sums: Floats) -> None:
        """Add the statistics of a block of responses to their bins.

        Parameters
        ----------
        starts, codes
            The responses to the group's items as ragged rows, in the group's own response codes.
        posterior
            The normalized posterior of ``xi`` given all responses, shape (examinees, padded nodes).
        bin_sums
            `ResidualSums.bin_sums`, updated in place.
        """
        decoding = (self._first_step_of_code, self._score_of_code, self._row_of_code)
        if self._step_tables is not None:
            is_dichotomous = self._is_dichotomous_code.take(codes)
            scratch = np.empty((2, self._step_tables[-1].shape[1]))
            accumulate_step_sums(
                *_select_responses(starts, codes, ~is_dichotomous),
                *decoding,
                self._max_score_of_code,
                posterior,
                *self._step_tables,
                *self._bin_range,
                bin_sums,
                scratch,
            )
            starts, codes = _select_responses(starts, codes, is_dichotomous)
        if self._integrands is not None:
            starts, codes = as_ragged_arrays(starts, codes)
            accumulate_bin_sums(
                starts, codes, *decoding, posterior, self._integrands, *self._bin_range, bin_sums
            )


def _select_responses(starts: Ints, codes: Ints, is_selected: Bools) -> tuple[Ints, Ints]:
    """Return the ragged rows that hold only the selected responses."""
    return as_ragged_arrays(np.cumulative_sum(is_selected, include_initial=True)[starts], codes[is_selected])


def _build_dichotomous_integrands(items: ItemSet, nodes: Floats) -> Floats:
    """Build the ``integrands`` of `accumulate_bin_sums`, with one row per response code of ``items``."""
    assert isinstance(items, LogisticItems)
    curves = items.compute_curves(nodes)
    intercept_derivative = (items.upper - items.lower) * curves.logistic * curves.complement
    factors = np.broadcast_arrays(1.0, nodes, intercept_derivative, intercept_derivative * nodes)
    probabilities = np.stack((curves.incorrect, curves.correct), axis=1)
    integrands = np.stack(factors, axis=1)[:, None] / probabilities[:, :, None]
    return pad_to_lanes(integrands.reshape(-1, len(factors), len(nodes)))


def _build_step_tables(items: ItemSet, nodes: Floats) -> tuple[Floats, Floats]:
    """Build the ``divisors`` and ``tails`` of `accumulate_step_sums` for the polytomous ones of ``items``."""
    max_scores = items.codes.max_scores
    divisors, tails = [], []
    for item in np.flatnonzero(max_scores > 1):
        probabilities, derivatives = differentiate_probabilities(items[np.array([item])], nodes)
        divisors.append(np.stack([1 / probabilities, nodes / probabilities], axis=1))
        values = np.concatenate([probabilities[:, None], np.delete(derivatives, GUESSING, axis=1)], axis=1)
        padding = max_scores.max() - max_scores[item]
        tails.append(np.pad(sum_upper_tails(values), [(0, 0), (0, padding), (0, 0)]))
    return pad_to_lanes(np.concatenate(divisors)), pad_to_lanes(np.concatenate(tails))

"""The sequential model of partial credit (Ma and de la Torre, 2016), as dichotomous *steps*.

An item that is scored from 0 to ``m`` has ``m`` steps. An examinee attempts them in order until one fails,
and the score is the number passed. With ``S_k`` the probability of passing step ``k`` once it is reached,

    P(score = k | profile) = S_1 ... S_k (1 - S_{k+1}),        S_{m+1} = 0.

That is the likelihood of one dichotomous item for each step, with a missing response after the first failure.
Estimation therefore treats each step as an item. Simulation and expected moments cannot, because whether a
step is observed depends on the responses. A dichotomous item is the case of one step.

A step may be absent from the model. The scores on either side of it are then one *merged* category.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cutline.cdm.estimation.binary_codes import encode_score
from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import MISSING
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.ragged import take_ragged_rows


@dataclass(frozen=True, eq=False)
class StepSequence:
    """The grouping of consecutive steps into items."""

    item_of_step: Ints
    """The item index of each step, ascending from 0 without gaps."""

    @cached_property
    def starts(self) -> Ints:
        """The first step of each item, followed by the number of steps."""
        return np.cumulative_sum(np.bincount(self.item_of_step), include_initial=True)

    @cached_property
    def depths(self) -> Ints:
        """For each step, the number of earlier steps of its item."""
        return np.arange(len(self.item_of_step)) - self.starts[self.item_of_step]

    @property
    def is_sequential(self) -> bool:
        """Whether any item has more than one step."""
        return bool(self.item_of_step[-1] + 1 < len(self.item_of_step))

    def select_items(self, steps: Ints) -> StepSequence:
        """Build the sequence of some items.

        Parameters
        ----------
        steps
            All steps of those items, ascending.

        Returns
        -------
        StepSequence
            The sequence, with items and steps numbered from 0.
        """
        return StepSequence(np.cumsum(self.depths[steps] == 0) - 1)

    def list_steps(self, items: Ints) -> tuple[Ints, Ints]:
        """List all steps of some items.

        Parameters
        ----------
        items
            Item indices, which may repeat.

        Returns
        -------
        starts, steps : numpy.ndarray
            A ragged row of step indices for each element of ``items``.
        """
        return take_ragged_rows(self.starts, np.arange(len(self.item_of_step)), items)

    def find_reached_steps(self, steps: Ints, is_passed: Bools) -> Bools:
        """Find the steps that precede or are the first failure of their item.

        Parameters
        ----------
        steps
            The steps that `list_steps` returned.
        is_passed
            For each of them, whether the examinee would pass it.

        Returns
        -------
        numpy.ndarray
            A mask over ``steps``.
        """
        earlier_failures = np.cumulative_sum(~is_passed, include_initial=True)[:-1]
        return np.asarray(
            earlier_failures == earlier_failures[np.arange(len(steps)) - self.depths[steps]], bool
        )

    def mask_unreached_steps(self, scores: Ints) -> Ints:
        """Remove the responses that follow a failed step.

        Parameters
        ----------
        scores
            1, 0 or `MISSING`, with shape (examinees, steps). It is overwritten.

        Returns
        -------
        numpy.ndarray
            ``scores``, with `MISSING` wherever the item's previous step was not passed.
        """
        for step in np.flatnonzero(self.depths):
            scores[scores[:, step - 1] != 1, step] = MISSING
        return scores

    def accumulate_success(self, success: Floats) -> Floats:
        """Convert each step's probability, given that it is reached, to that of reaching and passing it.

        Parameters
        ----------
        success
            An array whose first axis is the step. Any testlet effect must be fixed, not averaged over.

        Returns
        -------
        numpy.ndarray
            The running products within each item; ``success`` itself if every item has one step.
        """
        if not self.is_sequential:
            return success
        cumulative = success.copy()
        for step in np.flatnonzero(self.depths):
            cumulative[step] *= cumulative[step - 1]
        return cumulative


@dataclass(frozen=True, eq=False)
class StepLayout(StepSequence):
    """The steps of each item, and the scores that pass them."""

    categories: Ints
    """For each step, the lowest score that passes it; ascending within an item."""
    max_scores: Ints
    """The maximum score of each item."""

    @classmethod
    def from_max_scores(cls, max_scores: ArrayLike) -> Self:
        """Build the layout that has every step.

        Parameters
        ----------
        max_scores
            The maximum score of each item.

        Returns
        -------
        StepLayout
            One step for each positive score.
        """
        codes = ResponseCodes.from_max_scores(max_scores)
        is_positive = codes.score_of_code > 0
        return cls(codes.item_of_code[is_positive], codes.score_of_code[is_positive], codes.max_scores)

    def select_steps(self, retained_mask: Bools) -> Self:
        """Remove steps, and the items that have none left.

        Parameters
        ----------
        retained_mask
            Whether to retain each step.

        Returns
        -------
        StepLayout
            The layout, with the retained items numbered from 0.
        """
        items, item_of_step = np.unique(self.item_of_step[retained_mask], return_inverse=True)
        return type(self)(item_of_step, self.categories[retained_mask], self.max_scores[items])

    @cached_property
    def codes(self) -> ResponseCodes:
        """The mapping between item scores and response codes."""
        return ResponseCodes.from_max_scores(self.max_scores)

    @cached_property
    def passed_counts(self) -> Ints:
        """For each response code, the number of steps that its score passes."""
        codes = self.codes
        step_codes = codes.encode_scores(self.item_of_step, self.categories)
        counts = step_codes.searchsorted(np.arange(codes.code_count), side="right")
        return counts - self.starts[codes.item_of_code]

    @cached_property
    def code_shares(self) -> Floats:
        """For each response code, its equal share of the probability of its merged category."""
        item_indices = self.codes.item_of_code
        merged_categories = self.starts[item_indices] + item_indices + self.passed_counts
        return 1 / np.bincount(merged_categories)[merged_categories]

    @cached_property
    def _binary_code_table(self) -> tuple[Ints, Ints]:
        """For each response code, a ragged row with the binary codes of the steps that it reaches."""
        starts, steps = self.list_steps(self.codes.item_of_code)
        is_passed = self.depths[steps] < np.repeat(self.passed_counts, np.diff(starts))
        is_reached = self.find_reached_steps(steps, is_passed)
        reached_starts = np.cumulative_sum(is_reached, include_initial=True)[starts]
        return reached_starts, encode_score(steps, is_passed)[is_reached].astype(np.int32)

    def split_responses(self, starts: Ints, responses: Ints) -> tuple[Ints, Ints]:
        """Convert item scores to responses to the steps that they reach.

        Parameters
        ----------
        starts, responses
            Ragged rows of the response codes of ``codes``.

        Returns
        -------
        starts, binary_codes : numpy.ndarray
            The same rows as binary codes, in which the item index is that of a step.
        """
        if self.max_scores.max() == 1:
            return starts, responses
        response_starts, binary_codes = take_ragged_rows(*self._binary_code_table, responses)
        return response_starts[starts], binary_codes

    def compute_code_probabilities(self, cumulative: Floats) -> Floats:
        """Compute the probability of each score of each item.

        Parameters
        ----------
        cumulative
            The result of `accumulate_success`, or an average of it.

        Returns
        -------
        numpy.ndarray
            An array whose first axis is the response code. Merged scores share their probability equally.
        """
        item_indices, step_count = self.codes.item_of_code, len(self.item_of_step)
        padded = np.concatenate((cumulative, np.zeros_like(cumulative[:1]), np.ones_like(cumulative[:1])))
        failed_steps = self.starts[item_indices] + self.passed_counts
        at_least = padded[np.where(self.passed_counts > 0, failed_steps - 1, step_count + 1)]
        above = padded[np.where(failed_steps < self.starts[item_indices + 1], failed_steps, step_count)]
        return ((at_least - above).T * self.code_shares).T

"""The accuracy and consistency that new examinees will get from a classifier, on the true parameters.

New examinees are simulated from the posterior predictive distribution, and respond to the same sets of items
as the calibration sample. Accuracy is the proportion whose reported profile, or one attribute of it, is true.
Consistency is the proportion who get the same classification on an independent retest.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cutline.cdm.classification import classify_patterns
from cutline.cdm.estimation.binary_codes import decode_item, encode_score
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.posterior.predictive import LatentStates, PredictiveDistribution
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.numerics.arrays import Bools, Floats, Ints
from cutline.numerics.intervals import compute_interval
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.ragged import take_ragged_rows

MIN_EXAMINEES, MAX_EXAMINEES = 2_000, 20_000
MAX_SIMULATION_COST = 100_000_000
"""The limit on examinees times profiles, subject to `MIN_EXAMINEES`."""


class AgreementRates(NamedTuple):
    """A rate for the whole profile, followed by one for each attribute."""

    estimates: Floats
    """The rates to expect on the true parameters."""
    intervals: Floats
    """Shape (1 + attributes, 2): their 90% intervals, which include Monte Carlo error."""

    def tabulate_attributes(self, name: str, attributes: Sequence[str]) -> pd.DataFrame:
        """Tabulate the rates of the attributes.

        Parameters
        ----------
        name
            The name of the rate.
        attributes
            The attribute names.

        Returns
        -------
        pandas.DataFrame
            The columns ``attribute``, ``name``, ``name_lower`` and ``name_upper``.
        """
        estimates, (lower, upper) = self.estimates[1:], self.intervals[1:].T
        return pd.DataFrame(
            {"attribute": attributes, name: estimates, f"{name}_lower": lower, f"{name}_upper": upper}
        )


class _SimulatedResponses(NamedTuple):
    """Ragged rows with each examinee's items, or reached steps, and the scores on them."""

    starts: Ints
    items: Ints
    scores: Ints


class ClassifierSimulation:
    """The classification of simulated new examinees.

    Parameters
    ----------
    structure
        The model.
    classifier
        The parameters by which examinees are classified.
    draws
        Draws from the posterior, which generate the responses.
    template
        The calibration sample.
    """

    def __init__(
        self,
        structure: ModelStructure,
        classifier: DiagnosisParameters,
        draws: Sequence[DiagnosisParameters],
        template: ResponsePatterns,
    ) -> None:
        self._structure, self._classifier = structure, classifier
        self._predictive, rng = PredictiveDistribution(structure, draws), np.random.default_rng(1)
        count = int(np.clip(MAX_SIMULATION_COST // len(structure.profiles), MIN_EXAMINEES, MAX_EXAMINEES))
        profiles = rng.choice(len(structure.profiles), count, p=self._predictive.proportions)
        self._states = self._predictive.draw_states(profiles, rng)
        self._starts, codes = take_ragged_rows(
            template.starts, template.codes, rng.choice(template.pattern_of_examinee, count)
        )
        self._items = decode_item(codes)
        if (steps := structure.steps).is_sequential:  # Each item is attempted from its first step.
            is_first = steps.depths[self._items] == 0
            item_starts, self._items = steps.list_steps(steps.item_of_step[self._items[is_first]])
            self._starts = item_starts[np.cumulative_sum(is_first, include_initial=True)[self._starts]]
        self._responses, self._reported = self._administer_test(self._states, rng)

    @cached_property
    def accuracy(self) -> AgreementRates:
        """The proportion of examinees who are classified correctly."""
        weights = self._predictive.compute_draw_weights(self._states, *self._responses)
        return self._summarize_agreement(self._states.profiles, weights)

    @cached_property
    def consistency(self) -> AgreementRates:
        """The proportion of examinees who are classified alike on a retest, with new testlet effects."""
        rng = np.random.default_rng(2)
        states = self._states._replace(nodes=self._predictive.draw_states(self._states.profiles, rng).nodes)
        responses, reported = self._administer_test(states, rng)
        first, second, prior = (
            self._predictive.compute_draw_weights(*arguments)
            for arguments in (
                (self._states, *self._responses),
                (states, *responses),
                (states, np.zeros_like(self._starts), self._items[:0], responses.scores[:0]),
            )
        )
        weights = first * second / prior  # Both factors include the probability of the profile.
        return self._summarize_agreement(reported, weights / weights.sum(axis=1, keepdims=True))

    def _administer_test(
        self, states: LatentStates, rng: np.random.Generator
    ) -> tuple[_SimulatedResponses, Ints]:
        """Simulate the scores of every examinee, and return them with the reported profile indices."""
        examinees = np.repeat(np.arange(len(states.profiles)), np.diff(self._starts))
        success = self._predictive.compute_success(states, examinees, self._items)
        starts, items, is_correct = self._starts, self._items, rng.random(len(success)) < success
        if self._structure.steps.is_sequential:
            is_reached = self._structure.steps.find_reached_steps(items, is_correct)
            starts = np.cumulative_sum(is_reached, include_initial=True)[starts]
            items, is_correct = items[is_reached], is_correct[is_reached]
        scores = is_correct.astype(np.int32)
        patterns = ResponsePatterns.from_ragged(
            starts, encode_score(items, scores), len(self._structure.items)
        )
        with limit_blas_threads():
            reported, _ = classify_patterns(self._structure, self._classifier, patterns)
        return _SimulatedResponses(starts, items, scores), reported[patterns.pattern_of_examinee]

    def _summarize_agreement(self, profiles: Ints, weights: Floats) -> AgreementRates:
        """Compute the agreement of the reported profiles with ``profiles``, overall and under each draw."""
        mastered = self._structure.mastery_indicators
        agrees: Bools = np.column_stack(
            (profiles == self._reported, mastered[profiles] == mastered[self._reported])
        )
        estimates = agrees.mean(axis=0)
        errors = np.sqrt(estimates * (1 - estimates) / len(agrees))
        by_draw = agrees.T @ weights / weights.sum(axis=0)
        intervals = list(map(compute_interval, estimates, errors, by_draw, strict=True))
        return AgreementRates(estimates, np.array(intervals))

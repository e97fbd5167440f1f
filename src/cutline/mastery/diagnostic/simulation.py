"""The administration of a diagnostic test to simulated candidates, with intervals and consistency.

Each candidate responds under their own posterior draw, so a mean over all of them is the figure to expect on
the true parameters. The importance weights of `cutline.cdm.posterior.predictive` turn the same sample into
that figure under each draw. Selection and stopping depend only on the responses, so they cancel in the
weights.
"""

from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from cutline.cdm.estimation.binary_codes import decode_item, decode_score
from cutline.cdm.posterior.predictive import LatentStates, PredictiveDistribution
from cutline.errors import InputError, format_names
from cutline.mastery.diagnostic.field_names import add_field_synonyms, translate_field_name
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.metric_samples import (
    RETEST_COUNTER,
    choose_subsample_size,
    compute_error_indicators,
    compute_metric_samples,
    estimate_mean,
)
from cutline.mastery.rate_draws import Intervals, compute_intervals, record_responses
from cutline.mastery.state_spaces.profile_bank import SkillBank
from cutline.mastery.state_spaces.profiles import ProfileTables
from cutline.numerics.arrays import Bools, Floats
from cutline.numerics.counter_rng import derive_keys
from cutline.numerics.intervals import compute_interval

MAX_WEIGHTED_CANDIDATES = 10_000
_MIN_GROUP_SIZE = 30
"""The number of weighted candidates below which a true profile's accuracy has no interval."""


class DiagnosticSimulation:
    """A diagnostic test's outcomes on simulated candidates. Each figure is computed when first read.

    Parameters
    ----------
    tables
        The test.
    true_bank
        The bank that generates the responses. Its parameters count as known if it has no draws.
    candidate_count, seed
        The number of candidates and their seed. Tests that share them get the same candidates.
    judging_tables
        The test whose costs define the loss; by default ``tables``.

    Attributes
    ----------
    true_profiles
        Each candidate's profile, read as a binary number.
    record
        The outcome of each candidate's test.
    """

    def __init__(
        self,
        tables: ProfileTables,
        true_bank: SkillBank,
        candidate_count: int,
        seed: int,
        judging_tables: ProfileTables | None = None,
    ) -> None:
        self._tables, self._true_bank, self.seed = tables, true_bank, seed
        self._bank_indices = np.array([true_bank.position[item] for item in tables.bank.items])
        is_higher = true_bank.max_scores[self._bank_indices] > tables.bank.max_scores
        if is_higher.any():
            raise InputError(
                f"truth has a higher maximum score than the test on"
                f" {format_names(list(compress(tables.bank.items, is_higher)))}. Fit both to the same"
                f" scoring."
            )
        self._weighted_count = min(candidate_count, MAX_WEIGHTED_CANDIDATES) if true_bank.draws else 0
        candidates = true_bank.simulate_candidates(tables.bank.items, candidate_count, seed)
        self.true_profiles = candidates.abilities
        self.record, self._responses = record_responses(
            tables, candidates, self._bank_indices, self._weighted_count
        )
        self._classifications = tables.verdict_classifications[self.record.action]
        self._true_classifications, self._losses = (judging_tables or tables).evaluate_outcomes(
            self.true_profiles, self._classifications, self.record.item_counts
        )

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        """The result of `compute_metric_samples`."""
        return compute_metric_samples(
            self._true_classifications, self._classifications, self.record.item_counts, self._losses
        )

    @property
    def attribute_samples(self) -> dict[str, list[Floats]]:
        """The result of `compute_error_indicators`, and under ``accuracy`` the correct classifications."""
        is_correct = self._classifications == self._true_classifications
        errors = compute_error_indicators(self._true_classifications, self._classifications)
        return {"accuracy": list(is_correct.T), **errors}

    @cached_property
    def estimates(self) -> dict[str, float]:
        """The expected value of each metric in ``samples``."""
        return {metric: estimate_mean(values)[0] for metric, values in self.samples.items()}

    @cached_property
    def standard_errors(self) -> dict[str, float]:
        """The Monte Carlo standard errors of ``estimates``."""
        return {metric: estimate_mean(values)[1] for metric, values in self.samples.items()}

    @cached_property
    def metric_draws(self) -> dict[str, Floats] | None:
        """The metrics under each posterior draw; None if the generating parameters are known.

        Under every draw, an error rate is that of the attribute whose expected rate is highest.
        """
        if not self._weighted_count:
            return None
        return {metric: self.compute_draw_means(values) for metric, values in self.samples.items()}

    @cached_property
    def intervals(self) -> Intervals | None:
        """The 90% interval of each true metric, by name and by synonym; None for known parameters."""
        if self.metric_draws is None:
            return None
        return add_field_synonyms(compute_intervals(self.estimates, self.standard_errors, self.metric_draws))

    @cached_property
    def consistency(self) -> tuple[float, float]:
        """The proportion who get the same profile on a retest, and its Monte Carlo standard error."""
        return estimate_mean(self._retest_agreement.all(axis=1))

    @cached_property
    def by_attribute(self) -> pd.DataFrame:
        """Each attribute's accuracy and error rates, with standard errors and intervals, and consistency."""
        table = pd.DataFrame({"attribute": self._tables.classification_names})
        for metric, columns in self.attribute_samples.items():
            name = translate_field_name(metric)
            table[[name, f"se_{name}", f"{name}_lower", f"{name}_upper"]] = np.array(
                list(map(self._summarize_proportion, columns))
            )
        return table.assign(consistency=self._retest_agreement.mean(axis=0))

    def compute_profile_intervals(self) -> Floats:
        """Compute the 90% interval of the accuracy for each true profile that occurs.

        Returns
        -------
        numpy.ndarray
            Shape (profiles, 2), in increasing order of the profiles. NaN if the generating parameters are
            known, or the profile has too few candidates, or their verdicts are all correct or all incorrect.
        """
        profiles = np.unique(self.true_profiles)
        limits = np.full((len(profiles), 2), np.nan)
        common_profiles, counts = np.unique(self.true_profiles[: self._weighted_count], return_counts=True)
        for profile in common_profiles[counts >= _MIN_GROUP_SIZE]:
            indicators = np.where(self.true_profiles == profile, self.samples["accuracy"], np.nan)
            accuracy, _, lower, upper = self._summarize_proportion(indicators)
            if 0 < accuracy < 1:
                limits[profiles.searchsorted(profile)] = lower, upper
        return limits

    def compute_draw_means(self, values: np.ndarray) -> Floats:
        """Compute a mean under each posterior draw. The generating bank must have draws.

        Parameters
        ----------
        values
            One value per candidate, or NaN where the metric does not apply.

        Returns
        -------
        numpy.ndarray
            Shape (draws,); zero if the metric applies to no weighted candidate.
        """
        rows = np.flatnonzero(~np.isnan(values[: self._weighted_count]))
        weights = self._weights[rows, :-1]
        return np.einsum("i,id->d", values[rows], weights) / np.maximum(weights.sum(axis=0), 1e-300)

    def estimate_correction(self, values: np.ndarray) -> tuple[float, float]:
        """Estimate a mean under the predictive distribution minus that under the posterior mean.

        The second mean reweights the same candidates. Its weights are near 1, so the difference is much more
        precise than either mean.

        Parameters
        ----------
        values
            As for `compute_draw_means`.

        Returns
        -------
        correction, standard_error : float
            Both are zero if the metric applies to fewer than two weighted candidates.
        """
        rows = np.flatnonzero(~np.isnan(values[: self._weighted_count]))
        if len(rows) < 2:
            return 0.0, 0.0
        values, weights = values[rows].astype(float), self._weights[rows, -1] / self._weights[rows, -1].mean()
        reweighted_mean = (weights * values).mean()
        return estimate_mean((values - reweighted_mean) * (1 - weights))

    def estimate_exposure_corrections(self) -> Floats:
        """Estimate the correction, as in `estimate_correction`, of each item's exposure rate.

        Returns
        -------
        numpy.ndarray
            One correction for each item of the test.
        """
        candidates, items, _ = self._responses
        differences = 1 / self._weighted_count - self._weights[:, -1] / self._weights[:, -1].sum()
        return np.bincount(items, differences[candidates], len(self._true_bank))[self._bank_indices]

    def _summarize_proportion(self, indicators: np.ndarray) -> tuple[float, float, float, float]:
        """Return the mean of the ``indicators`` that are not NaN, its standard error and its interval."""
        estimate, error = estimate_mean(indicators)
        if not self._weighted_count or np.isnan(estimate):
            return estimate, error, np.nan, np.nan
        return estimate, error, *compute_interval(estimate, error, self.compute_draw_means(indicators))

    @cached_property
    def _weights(self) -> Floats:
        """The first candidates' importance weights: a column per draw, then one for the posterior mean."""
        bank = self._true_bank
        _, states = bank.draw_examinees(len(self.true_profiles), self.seed)
        candidates, items, scores = self._responses
        starts = candidates.searchsorted(np.arange(self._weighted_count + 1))
        starts, codes = bank.model.q.steps.split_responses(starts, bank.codes.encode_scores(items, scores))
        points = (*bank.draws, replace(bank.parameters, proportions=bank.proportions))
        distribution = PredictiveDistribution(bank.model.structure, points)
        weights = distribution.compute_draw_weights(states, starts, decode_item(codes), decode_score(codes))
        return weights / weights[:, :-1].sum(axis=1, keepdims=True)

    @cached_property
    def _retest_agreement(self) -> Bools:
        """For a subsample, whether each attribute agrees on a retest, which has new testlet effects."""
        predictive, count = self._true_bank.predictive, choose_subsample_size(len(self.true_profiles))
        keys, states = self._true_bank.draw_examinees(len(self.true_profiles), self.seed)
        keys, profiles = derive_keys(keys[:count], RETEST_COUNTER), states.profiles[:count]
        nodes = predictive.draw_states(profiles, np.random.default_rng([self.seed, RETEST_COUNTER])).nodes
        states = LatentStates(profiles, states.draws[:count], nodes)
        candidates = self._true_bank.build_candidates(self._tables.bank.items, keys, states)
        retest = administer_test(self._tables, candidates)
        return self._tables.verdict_classifications[retest.action] == self._classifications[:count]

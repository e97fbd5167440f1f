"""The ability distribution of a cohort, and its members' posteriors under that distribution."""

from collections.abc import Iterator

import numpy as np

from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.mastery.ability_design import Design
from cutline.mastery.engine.histories import Histories
from cutline.model_fit.cavities import CohortPosteriors, ItemCavities
from cutline.model_fit.latent_distribution import estimate_ability_distribution
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import normalize_log_weights
from cutline.numerics.ragged import take_ragged_rows
from cutline.programme.cohort import Cohort


class CohortAbilities:
    """A smooth estimate of a cohort's latent abilities, which is valid for adaptive data and is not normal.

    Parameters
    ----------
    test
        The mastery test. Its response functions are held fixed.
    cohort
        Its results. Every attempt with a scored response counts.

    Attributes
    ----------
    candidates
        The rows of ``cohort.persons`` that have a scored response.
    nodes, weights
        A grid of latent abilities, and the probability of each.
    mean, sd
        The moments of that distribution.
    """

    def __init__(self, test: Design, cohort: Cohort) -> None:
        self._responses = cohort.responses
        self.candidates = np.flatnonzero(cohort.responses.answered)
        longest = int(cohort.responses.answered.max())
        self._tables = (
            test.tables.with_resolution(longest)
            if longest > test.rules.constraints.max_items
            else test.tables
        )
        self._bank = bank = test.tables.bank.select_items(
            np.flatnonzero(cohort.responses.tally().sum(axis=1))
        )
        responses = cohort.responses.select_examinees(self.candidates).with_items(bank.items)
        pattern_indexes = build_pattern_indexes(responses, [members for members, _ in bank.effects])
        self._posteriors = CohortPosteriors(
            bank, responses, *estimate_ability_distribution(bank, responses, pattern_indexes)
        )
        self.nodes = self._tables.abilities
        self._log_density = self._posteriors.compute_log_density(self.nodes)
        self.weights = normalize_log_weights(self._log_density)
        self.mean = float(self.weights @ self.nodes)
        self.sd = float(np.sqrt(self.weights @ (self.nodes - self.mean) ** 2))

    def match_quantiles(self, probabilities: Floats) -> Floats:
        """Return the latent ability at each cumulative probability of ``probabilities``."""
        fine_nodes = np.linspace(self.nodes[0], self.nodes[-1], 4_000)
        weights = normalize_log_weights(self._posteriors.compute_log_density(fine_nodes))
        return np.interp(probabilities, np.cumsum(weights) - weights / 2, fine_nodes)

    def iterate_cavities(self) -> Iterator[tuple[str, ItemCavities]]:
        """Yield the name and the cavities of each answered item. Rows are in the order of the candidates."""
        for index, cavities in self._posteriors.iterate_cavities(np.ones(len(self._bank), bool)):
            yield self._bank.items[index], cavities

    def compute_posteriors(self, candidates: Ints) -> Floats:
        """Return the posteriors on ``nodes`` of ``candidates``, which are rows of the cohort."""
        starts, codes = take_ragged_rows(self._responses.starts, self._responses.answers, candidates)
        keys = np.zeros(len(candidates), np.uint64)
        posteriors = Histories.from_responses(self._tables, starts, codes, keys, None).posteriors
        return normalize_log_weights(np.log(posteriors + 1e-300) - self._tables.log_prior + self._log_density)

    def get_effect_sd(self, item: str) -> float:
        """Return the SD of the testlet effect of ``item``; 0 if it has none or is not in the bank."""
        index = self._bank.position.get(item)
        return 0.0 if index is None else float(np.sqrt(self._bank.variances[index]))

    def compute_bank_mean(self, item: str) -> float:
        """Return the proportion of the points of ``item`` that the bank predicts for the cohort, or NaN."""
        bank = self._tables.bank
        if (index := bank.position.get(item)) is None:
            return np.nan
        starts = np.arange(bank.max_scores[index] + 2)
        codes = bank.codes.encode_scores(index, starts[:-1])
        shares = np.exp(self._tables.compute_log_likelihoods(starts, codes)) @ self.weights
        return float(shares @ starts[:-1] / shares.sum() / bank.max_scores[index])

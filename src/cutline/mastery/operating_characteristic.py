"""The operating characteristic of a mastery test: the probability of each verdict at each ability.

The error rates of any cohort are integrals of that curve. It is estimated from one simulation by
Rao-Blackwellization: with abilities drawn from a density ``g``, each history ``h`` contributes
``P(h | theta) / P(h)`` to its verdict at every ``theta``, and that ratio follows from its posterior.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cutline.irt.simulation import SimulatedPopulation
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats
from cutline.numerics.interpolation import compute_tail_weights
from cutline.numerics.mixture import normalize_log_weights

STRONGER_COHORT = (0.7, 0.7)
"""The mean and SD of the stronger cohort, in SDs of the prior and relative to its mean."""
PLANNED_COHORT = "as planned"

_CANDIDATE_COUNT, _LONG_TEST_CANDIDATE_COUNT, _LONG_TEST_ITEMS = 4_000, 1_000, 60
_NORMAL_SCORES = np.linspace(-8, 8, 321)


def draw_stratified_candidates(
    tables: AbilityTables, density: Floats, candidate_count: int, seed: int
) -> Candidates:
    """Simulate candidates whose abilities are equally spaced quantiles of a distribution on the grid.

    Parameters
    ----------
    tables
        The test.
    density
        The probability of each of ``tables.abilities``.
    candidate_count, seed
        The sample size, and the seed of the responses.

    Returns
    -------
    Candidates
        The candidates, in ascending order of ability.
    """
    nodes = np.searchsorted(np.cumsum(density), (np.arange(candidate_count) + 0.5) / candidate_count)
    keys = SimulatedPopulation.draw_examinees(tables.bank, candidate_count, 0, 1, seed).keys
    examinees = SimulatedPopulation(tables.bank, tables.abilities[nodes], keys)
    return Candidates.from_examinees(tables.bank.items, examinees, examinees.abilities)


@dataclass(frozen=True, eq=False)
class OperatingCharacteristic:
    """A test's verdict probabilities. The methods refer to true ability, averaged over the scale's error.

    Parameters
    ----------
    tables
        The test.
    verdict_probabilities
        The probability of each verdict at each node of the bank scale, shape (verdicts, nodes).
    mean_items
        The mean test length over the prior.
    """

    tables: AbilityTables
    verdict_probabilities: Floats
    mean_items: float

    @classmethod
    def from_joint(cls, tables: AbilityTables, joint: Floats, mean_items: float) -> Self:
        """Condition a joint distribution of verdict and ability on ability.

        Parameters
        ----------
        tables, mean_items
            The fields of the same names.
        joint
            Shape (verdicts, nodes). Each column may have its own factor.

        Returns
        -------
        OperatingCharacteristic
            The conditional probabilities.
        """
        return cls(tables, joint / np.maximum(joint.sum(axis=0), 1e-300), mean_items)

    @classmethod
    def from_simulation(cls, tables: AbilityTables, seed: int) -> Self:
        """Estimate the curve from candidates drawn half from the prior and half from near the cuts.

        Parameters
        ----------
        tables
            The test.
        seed
            The seed of the responses.

        Returns
        -------
        OperatingCharacteristic
            The estimate, whose standard error near a cut is about 0.01, or 0.02 if ``max_items`` is over 60.
        """
        is_long = tables.rules.constraints.max_items > _LONG_TEST_ITEMS
        candidate_count = _LONG_TEST_CANDIDATE_COUNT if is_long else _CANDIDATE_COUNT
        scores = _compute_normal_scores(tables, tables.abilities)
        cut_scores = _compute_normal_scores(tables, tables.grid.latent_cuts)[:, None]
        near_cuts = normalize_log_weights(tables.log_prior + scores**2 / 2 - 2 * (scores - cut_scores) ** 2)
        density = (tables.prior + near_cuts.mean(axis=0)) / 2
        candidates = draw_stratified_candidates(tables, density, candidate_count, seed)
        prior = np.maximum(tables.prior, 1e-300)
        record = administer_test(tables, candidates, posterior_weights=np.diag(1 / prior))
        ratios = record.posterior_projections / (record.posterior_projections @ density)[:, None]
        is_verdict = record.action == np.arange(len(tables.rules.levels))[:, None]
        mean_items = float(np.average(record.item_counts, weights=ratios @ tables.prior))
        return cls.from_joint(tables, is_verdict @ ratios, mean_items)

    @property
    def pass_rates_at_cuts(self) -> list[float]:
        """For each cut, the probability that a candidate exactly at it is classified above it."""
        cuts = self.tables.grid.latent_cuts
        return np.diagonal(self._compute_pass_probabilities(cuts)).tolist()

    @property
    def half_pass_abilities(self) -> list[float]:
        """For each cut, the ability at which half are classified above it; NaN if there is none."""
        abilities = self.tables.abilities
        abilities = abilities[np.abs(_compute_normal_scores(self.tables, abilities)) < _NORMAL_SCORES[-1]]
        curves = np.maximum.accumulate(self._compute_pass_probabilities(abilities), axis=1)
        crossings = np.array([np.interp(0.5, curve, abilities, np.nan, np.nan) for curve in curves])
        return self.tables.rules.prior.to_reporting_scale(crossings).tolist()

    @property
    def consistency(self) -> float:
        """The probability that two independent administrations to one candidate give the same verdict."""
        population = self.tables.prior * self.tables.population_weights
        return float(population @ np.sum(self.verdict_probabilities**2, axis=0))

    def tabulate_cohorts(self) -> pd.DataFrame:
        """Compute the error rates of the planned population, of a stronger one and of retakers.

        Returns
        -------
        pandas.DataFrame
            The columns ``cohort, call, false_pass_rate, false_fail_rate``, with a row for each cohort and
            cut. Retakers are the planned candidates who were classified below the cut once, and whose ability
            has not changed.
        """
        tables = self.tables
        passing = tables.verdict_classifications.T @ self.verdict_probabilities
        mean, sd = STRONGER_COHORT
        # Each cohort's mass of nonmasters and masters, and of the errors among them: (cohorts, 2, cuts).
        masses, errors = np.zeros((2, 3, 2, len(passing)))
        for weight, abilities, density_ratios in tables.scale_scenarios:
            scores = _compute_normal_scores(tables, abilities)
            planned = tables.prior * density_ratios
            stronger = planned * np.exp(scores**2 / 2 - ((scores - mean) / sd) ** 2 / 2)
            densities = np.array(np.broadcast_arrays(planned, stronger, planned * (1 - passing)))
            is_master = np.array([compute_tail_weights(abilities, cut) for cut in tables.grid.latent_cuts])
            groups = weight * densities[:, None] * np.array([1 - is_master, is_master])
            masses += groups.sum(axis=-1)
            errors += np.vecdot(groups, np.array([passing, 1 - passing]))
        rates = np.clip(errors / np.where(masses > 0, masses, np.nan), 0, 1)
        rows = [
            (cohort, call, *rates[cohort_index, :, cut_index])
            for cohort_index, cohort in enumerate((PLANNED_COHORT, "stronger", "retakers"))
            for cut_index, call in enumerate(tables.classification_names)
        ]
        return pd.DataFrame(rows, columns=["cohort", "call", "false_pass_rate", "false_fail_rate"])

    def _compute_pass_probabilities(self, true_abilities: Floats) -> Floats:
        """Return the probability of a classification above each cut, with shape (cuts, abilities)."""
        passing = self.tables.verdict_classifications.T @ self.verdict_probabilities
        terms = [
            weight * np.array([np.interp(true_abilities, abilities, curve) for curve in passing])
            for weight, abilities, _ in self.tables.scale_scenarios
        ]
        return np.sum(terms, axis=0)


def _compute_normal_scores(tables: AbilityTables, abilities: Floats) -> Floats:
    """Return the standard normal deviate at the same quantile of the prior as each latent ability."""
    return np.interp(abilities, tables.rules.prior.match_quantiles(_NORMAL_SCORES), _NORMAL_SCORES)

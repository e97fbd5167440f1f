"""The tables of `monitor`: a cohort beside simulations of itself and of the design's population."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

from cutline.evaluation.populations import AbilityPopulation
from cutline.evaluation.promised_point import get_promised_point
from cutline.mastery.ability_design import Design
from cutline.mastery.engine.batch_simulation import AdministrationRecord, administer_test
from cutline.mastery.engine.recorded_simulation import RecordedAdministration, record_administration
from cutline.mastery.metric_samples import compute_error_indicators, estimate_mean
from cutline.model_fit.significance import adjust_p_values
from cutline.numerics.arrays import Floats
from cutline.programme.cohort import Cohort
from cutline.programme.cohort_abilities import CohortAbilities
from cutline.programme.person_fit import PATTERN_KINDS, compute_pattern_p_values, compute_pattern_statistics
from cutline.programme.reliability import draw_cohort

LEVEL = 0.05
"""The familywise level of the tests of exposure, and of each family of item tests."""
OVEREXPOSED = "overexposed"
_MAX_EXPOSURE_DISCREPANCY = 0.2
"""Beyond sampling error, the fraction of responses that may be to other items than the test would select."""


@dataclass(frozen=True, eq=False)
class CohortComparison:
    """A cohort, with the two simulations to which it is compared. Build it with `from_cohort`.

    Parameters
    ----------
    test, cohort, abilities
        The test, its results, and their ability distribution.
    expected, expected_abilities
        The simulation of that distribution, and its candidates' true abilities.
    planned, planned_abilities
        The same for the test's prior.
    """

    test: Design
    cohort: Cohort
    abilities: CohortAbilities
    expected: RecordedAdministration
    expected_abilities: Floats
    planned: AdministrationRecord
    planned_abilities: Floats

    @classmethod
    def from_cohort(
        cls, test: Design, cohort: Cohort, shifts: Floats, candidate_count: int, seed: int
    ) -> Self:
        """Estimate a cohort's ability distribution, and run both simulations.

        Parameters
        ----------
        test, cohort
            The test and its results.
        shifts
            The change in each item's difficulty, with which the cohort is taken to respond. The test
            itself still decides on the calibrated values.
        candidate_count, seed
            The size and the seed of each simulation.

        Returns
        -------
        CohortComparison
            The comparison.
        """
        tables = test.tables
        current_bank = tables.bank.with_thresholds(tables.bank.thresholds + shifts[:, None])
        if test.uncertainty:
            current = replace(test, uncertainty=replace(test.uncertainty, predictive_bank=current_bank))
        else:
            current = replace(test, bank=current_bank)
        abilities = CohortAbilities(current, cohort)
        expected = draw_cohort(current, abilities, candidate_count, seed)[0]
        population = AbilityPopulation(tables.bank, test.rules.prior, test.uncertainty)
        planned = population.draw_candidates(test, candidate_count, seed)
        return cls(
            test,
            cohort,
            abilities,
            record_administration(tables, expected),
            expected.abilities,
            administer_test(tables, planned),
            planned.abilities,
        )

    def tabulate_figures(self) -> pd.DataFrame:
        """Return `Monitoring.figures`."""
        test, cohort, prior = self.test, self.cohort, self.test.rules.prior
        planned = self._summarize_simulation(self.planned, self.planned_abilities)
        expected = self._summarize_simulation(self.expected.record, self.expected_abilities)
        states = prior.to_reporting_scale(self.abilities.nodes)
        mean = float(self.abilities.weights @ states)
        sd = float(np.sqrt(self.abilities.weights @ (states - mean) ** 2))
        table = pd.DataFrame(
            {
                "design": {"ability_mean": prior.mean, "ability_sd": prior.sd, **planned["mean"].to_dict()},
                "cohort": {"ability_mean": mean, "ability_sd": sd, **expected["mean"].to_dict()},
                "se_cohort": expected["se"],
            }
        ).reindex(["ability_mean", "ability_sd", *expected.index])
        table.loc["master_share", "design"] = norm.sf(test.rules.loss.cuts[-1], prior.mean, prior.sd)
        if not test.rules.loss.indifference:  # Otherwise the design's stated rates are not a population's.
            point = get_promised_point(test, planned["mean"]["mean_items"])
            table.loc[["false_pass_rate", "false_fail_rate"], "design"] = [
                point.false_pass_rate,
                point.false_fail_rate,
            ]
        observed = {
            "pass_rate": np.mean(cohort.verdict_indices == len(test.rules.levels) - 1),
            "mean_items": cohort.responses.answered[cohort.decided_rows].mean(),
        }
        return table.assign(observed=pd.Series(observed)).rename_axis("figure").reset_index()

    def _summarize_simulation(self, record: AdministrationRecord, true_abilities: Floats) -> pd.DataFrame:
        """Return the ``mean`` and ``se`` of each figure. An error rate is that of the worst cut."""
        tables = self.test.tables
        is_master = true_abilities[:, None] >= tables.grid.latent_cuts
        has_passed = tables.verdict_classifications[record.action]
        samples: dict[str, list[np.ndarray]] = {
            "master_share": [is_master[:, -1]],
            "pass_rate": [has_passed[:, -1]],
            "mean_items": [record.item_counts],
            **compute_error_indicators(is_master, has_passed),
        }
        estimates = {
            name: max(map(estimate_mean, columns), key=lambda pair: np.nan_to_num(pair[0], nan=-1))
            for name, columns in samples.items()
        }
        return pd.DataFrame(estimates, ["mean", "se"]).T

    @cached_property
    def exposure(self) -> pd.DataFrame:
        """The columns of `Monitoring.items` that concern exposure, for every item of the bank."""
        bank, attempt_count = self.test.bank, len(self.cohort.decided_rows)
        counts = self.cohort.responses.select_examinees(self.cohort.decided_rows).tally().sum(axis=1)
        simulated = {
            name: bank.usable * record.exposure_counts[bank.stage_of_item] / len(record.action)
            for name, record in (("design_exposure", self.planned), ("cohort_exposure", self.expected.record))
        }
        p_values = binom.sf(counts - 1, attempt_count, self.test.rules.constraints.max_exposure)
        is_overexposed = adjust_p_values(np.where(bank.usable, p_values, np.nan)) <= LEVEL
        return pd.DataFrame(
            {"item": bank.items, "exposure": counts / attempt_count, **simulated, OVEREXPOSED: is_overexposed}
        )

    @cached_property
    def follows_test(self) -> bool:
        """Whether the items that the cohort answered are about those that the test would administer."""
        observed, expected = self.exposure["exposure"], self.exposure["cohort_exposure"]
        sampling_error = np.sqrt(expected * (1 - expected) / len(self.cohort.decided_rows)).sum()
        tolerance = 2 * sampling_error + _MAX_EXPOSURE_DISCREPANCY * expected.sum()
        return bool((observed - expected).abs().sum() <= tolerance)

    def tabulate_patterns(self, false_alarm_rate: float) -> pd.DataFrame:
        """Return `Monitoring.persons`, with the flags at ``false_alarm_rate``."""
        cohort, tables = self.cohort, self.test.tables
        rows = cohort.decided_rows[cohort.responses.answered[cohort.decided_rows] > 0]
        responses, persons = cohort.responses.select_examinees(rows), cohort.persons.iloc[rows]
        observed = compute_pattern_statistics(tables, responses.starts, responses.answers)
        simulated = compute_pattern_statistics(tables, self.expected.starts, self.expected.responses)
        is_represented = (persons["status"] == "finished") & (persons["sitting"] == 1) & self.follows_test
        is_represented &= observed.lengths <= self.test.rules.constraints.max_items
        p_values = np.where(
            is_represented, compute_pattern_p_values(observed, simulated, false_alarm_rate), observed.bounds
        )
        is_flagged = p_values <= false_alarm_rate
        return (
            persons[["person", "sitting", "verdict"]]
            .reset_index(drop=True)
            .assign(
                items=observed.lengths,
                statistic=observed.log_ratios,
                p_value=p_values,
                flagged=is_flagged,
                pattern=np.where(is_flagged, np.array(PATTERN_KINDS)[observed.kinds], ""),
            )
        )

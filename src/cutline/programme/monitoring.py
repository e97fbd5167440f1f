"""The monitoring of a live cohort against the design of its test."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.stats import binom

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, format_names, require_count, require_range
from cutline.mastery.ability_design import Design
from cutline.mastery.base import reject_joint_test
from cutline.mastery.priors import Normal
from cutline.model_fit.bank import assess_bank
from cutline.model_fit.drift import SHIFT_COLUMNS
from cutline.model_fit.item_table import list_item_warnings
from cutline.numerics.counter_rng import choose_seed
from cutline.numerics.parallel import limit_blas_threads
from cutline.programme.monitoring_tables import LEVEL, OVEREXPOSED, CohortComparison
from cutline.programme.sources import read_cohort
from cutline.programme.technical_report import MAX_SIMULATED_CANDIDATES, MIN_COHORT_SIZE

PATTERN_CAVEAT = (
    "A flag is a reason to look at an attempt, and no evidence of misconduct: chance, guessing, fatigue and"
    " uneven preparation all produce such patterns. It changes no verdict."
)
FIGURE_LABELS = frozendict(
    ability_mean="Mean ability",
    ability_sd="SD of ability",
    master_share="True masters",
    pass_rate="Pass rate",
    mean_items="Mean items",
    false_pass_rate="False-pass rate",
    false_fail_rate="False-fail rate",
)
_FIGURE_FORMATS = frozendict(ability_mean="{:z.2f}", ability_sd="{:.2f}", mean_items="{:.1f}")
_DRIFT_FLAGS = "easier|harder"
_MIN_EXPECTED_EXCEEDANCES = 10
_MAX_RELATIVE_EXCESS = 0.1
"""A cohort's error rate is reported if it exceeds the design's by this fraction and two standard errors."""
_MAX_DISPLAYED_ATTEMPTS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring(Result):
    """A cohort compared with the design of its test, as `monitor` returns it.

    Attributes
    ----------
    test, title
        The test, and its title if the results come from a database.
    figures
        One row per ``figure``: its value under the ``design``; its estimate for this ``cohort``, with the
        simulation's standard error ``se_cohort``; and, for the pass rate and the length, the ``observed``
        one. With several cuts, passing means the highest level, and an error rate is that of the worst cut.
    distribution
        The ``cohort``'s and the ``design``'s density at each ``ability``.
    items
        One row per item: its ``exposure``, the simulated ``design_exposure`` and ``cohort_exposure``, its
        ``answers``, the ``shift`` of its difficulty with ``se_shift`` and ``p_shift``, and ``flag``.
    persons
        One row per attempt with a verdict: ``person, sitting, verdict, items``, the person-fit ``statistic``,
        its ``p_value``, whether it is ``flagged``, and then the kind of ``pattern``.
    false_alarm_rate
        The probability that an attempt which follows the model is flagged.
    candidates, seed
        The size and the seed of the simulations.
    warnings
        Messages on each departure from the design.
    """

    report_module: ClassVar[str] = "cutline.programme.monitoring_page"

    test: Design
    title: str
    figures: pd.DataFrame
    distribution: pd.DataFrame
    items: pd.DataFrame
    persons: pd.DataFrame
    false_alarm_rate: float
    candidates: int
    seed: int
    warnings: tuple[str, ...]

    @property
    def estimates(self) -> dict[str, float]:
        """The column ``cohort`` of ``figures``, by figure."""
        return dict(zip(self.figures["figure"], self.figures["cohort"], strict=True))

    @property
    def drifted_items(self) -> list[str]:
        """The names of the items flagged ``easier`` or ``harder``."""
        return self.items.loc[self.items["flag"].str.contains(_DRIFT_FLAGS), "item"].tolist()

    @property
    def flagged_attempts(self) -> pd.DataFrame:
        """The flagged rows of ``persons``, least likely first."""
        flagged = self.persons[self.persons["flagged"]].drop(columns="flagged")
        return flagged.sort_values(["p_value", "statistic"], ascending=[True, False])

    def to_dict(self) -> dict[str, Any]:
        return {
            "attempts": len(self.persons),
            **self.estimates,
            "drifted_items": self.drifted_items,
            "false_alarm_rate": self.false_alarm_rate,
            "candidates": self.candidates,
            "seed": self.seed,
            "figures": convert_to_records(self.figures),
            "items": convert_to_records(self.items),
            "flagged_attempts": convert_to_records(self.flagged_attempts),
            "warnings": list(self.warnings),
        }

    def format_figures(self) -> pd.DataFrame:
        """Return ``figures`` as text, without the standard errors."""
        rows = [
            (
                FIGURE_LABELS[name],
                *(
                    "" if np.isnan(value) else _FIGURE_FORMATS.get(name, "{:.1%}").format(value)
                    for value in values
                ),
            )
            for name, *values in self.figures[["figure", "design", "cohort", "observed"]].to_numpy()
        ]
        return pd.DataFrame(rows, columns=["figure", "design", "cohort", "observed"])

    def describe_finding(self) -> str:
        """Return the cohort's ability, its error rates and the number of flagged items in words."""
        estimates, prior = self.estimates, self.test.rules.prior
        return (
            f"In {len(self.persons):,} attempts, ability has mean {estimates['ability_mean']:z.2f} and SD"
            f" {estimates['ability_sd']:.2f}; the design assumes {prior.mean:z.2f} and {prior.sd:.2f}. Items"
            f" that have drifted: {len(self.drifted_items):,} of {self.items['shift'].count():,} tested."
        )

    def describe_patterns(self) -> str:
        """Return the number of flagged attempts, beside the number that chance gives."""
        expected_count = self.false_alarm_rate * len(self.persons)
        return (
            f"Attempts with an unlikely response pattern: {self.persons['flagged'].sum():,}. Chance alone"
            f" flags"
            f" about {expected_count:,.{int(expected_count < 10)}f} ({100 * self.false_alarm_rate:g}%)."
            f" {PATTERN_CAVEAT}"
        )

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [self.describe_finding(), self.format_figures()]
        cap = self.test.rules.constraints.max_exposure
        limit = f"the cap is {cap:.1%}" if cap < 1 else "the design has no cap"
        parts.append(f"The highest exposure is {self.items['exposure'].max():.1%}; {limit}.")
        if len(flagged := self.items[self.items["flag"] != ""]):
            parts.append(flagged[["item", "answers", "exposure", "shift", "se_shift", "flag"]])
        parts.append(self.describe_patterns())
        if len(attempts := self.flagged_attempts):
            parts.append(attempts.head(_MAX_DISPLAYED_ATTEMPTS))
        return parts


def monitor(
    test: Design | FilePath | None = None,
    results: Source | None = None,
    *,
    database: FilePath | None = None,
    false_alarm_rate: float = 0.01,
    candidates: int = 10_000,
    seed: int = 0,
    reading: Reading | None = None,
) -> Monitoring:
    """Compare a cohort with its test's design: ability, error rates, exposure, drift and response patterns.

    Parameters
    ----------
    test
        The result of `design`, or the path of a saved test. With ``database``, by default the served one.
    results
        A table of responses, such as the server's export of answers.
    database
        Instead of ``results``, the SQLite path or PostgreSQL URL of a served test. It is only read.
    false_alarm_rate
        The probability that an attempt which follows the model is flagged, from 0.0001 to 0.1.
    candidates
        The size of each simulation, at least ``10 / false_alarm_rate`` and at most 100,000.
    seed
        The seed of the simulations.
    reading
        Options for reading ``results``.

    Returns
    -------
    Monitoring
        The figures and the flags. `report` writes them as a document.

    Raises
    ------
    InputError
        If an input is invalid, the test has no calibrated ability scale, or under 30 attempts have a verdict.
    """
    require_range("false_alarm_rate", false_alarm_rate, 1e-4, 0.1)
    require_count("candidates", candidates, 100, MAX_SIMULATED_CANDIDATES)
    if candidates < (required_count := round(_MIN_EXPECTED_EXCEEDANCES / false_alarm_rate)):
        raise InputError(
            f"candidates is {candidates:,}, but false_alarm_rate={false_alarm_rate:g} requires"
            f" {required_count:,}. Raise one of them."
        )
    seed, cohort = choose_seed(seed), read_cohort(test, results, database=database, reading=reading)
    reject_joint_test(cohort.test, "monitor", "Calibrate the responses again, and compare the banks.")
    if not isinstance(design := cohort.test, Design) or not isinstance(prior := design.rules.prior, Normal):
        raise InputError(
            "test is not a mastery test on one calibrated ability scale, which monitor requires. For a"
            " diagnostic, multidimensional or beta-binomial test, use results and assess."
        )
    if len(cohort.decided_rows) < MIN_COHORT_SIZE:
        raise InputError(
            f"Only {len(cohort.decided_rows)} attempts in {cohort.responses.source} have a verdict;"
            f" monitoring"
            f" requires {MIN_COHORT_SIZE}. Run it again when more have finished."
        )
    responses = replace(cohort.responses, notes=())
    assessment = assess_bank(design.bank, responses, LEVEL, None, None, include_variances=False)
    drifted = assessment.items[assessment.items["flag"].str.contains(_DRIFT_FLAGS)].set_index("item")
    shifts = drifted["shift"].reindex(list(design.bank.items), fill_value=0).to_numpy()
    with limit_blas_threads():
        comparison = CohortComparison.from_cohort(design, cohort, shifts, candidates, seed)
        persons = comparison.tabulate_patterns(false_alarm_rate)
    figures, abilities = comparison.tabulate_figures(), comparison.abilities
    densities = {
        "cohort": abilities.weights / np.gradient(abilities.nodes),
        "design": np.exp(-0.5 * ((abilities.nodes - prior.mean) / prior.sd) ** 2)
        / (prior.sd * np.sqrt(2 * np.pi)),
    }
    warnings = [
        *cohort.warnings,
        *_iterate_design_warnings(comparison, figures),
        *list_item_warnings(assessment.items),
        *_iterate_pattern_warnings(persons, false_alarm_rate),
    ]
    if design.bank.sampling_errors is None:
        warnings.append("The bank has no standard errors, so any error in its values counts as drift.")
    emit_warnings(warnings)
    return Monitoring(
        test=design,
        title=cohort.title,
        figures=figures,
        distribution=pd.DataFrame({"ability": abilities.nodes, **densities}),
        items=_join_item_tables(comparison.exposure, assessment.items),
        persons=persons,
        false_alarm_rate=false_alarm_rate,
        candidates=candidates,
        seed=seed,
        warnings=tuple(warnings),
    )


def _join_item_tables(exposure: pd.DataFrame, item_fit: pd.DataFrame) -> pd.DataFrame:
    """Build `Monitoring.items`."""
    table = exposure.merge(item_fit[["item", "answers", *SHIFT_COLUMNS, "flag"]], how="left", on="item")
    table = table.fillna({"answers": 0, "flag": ""}).astype({"answers": int})
    flags = zip(table["flag"], np.where(table.pop(OVEREXPOSED), OVEREXPOSED, ""), strict=True)
    return table.assign(flag=["; ".join(filter(None, pair)) for pair in flags])


def _iterate_design_warnings(comparison: CohortComparison, figures: pd.DataFrame) -> Iterator[str]:
    """Yield messages on attempts that the figures do not describe, and on rates above the design's."""
    if not comparison.follows_test:
        yield (
            "These candidates did not answer the items that this test administers. The cohort's error rates"
            " describe the test, not these attempts, and patterns are flagged by a conservative bound. Check"
            " that the test and the results belong together."
        )
    attempt_count, decided_count = len(comparison.cohort.persons), len(comparison.cohort.decided_rows)
    if decided_count < attempt_count:
        yield (
            f"Attempts without a verdict, {attempt_count - decided_count:,} of {attempt_count:,}, count in"
            f" the"
            " ability distribution and in drift, but not in the observed figures, exposure or response"
            " patterns."
        )
    for name, design, cohort, error in figures[["figure", "design", "cohort", "se_cohort"]].to_numpy():
        if name.startswith("false_") and cohort > (1 + _MAX_RELATIVE_EXCESS) * design + 2 * error:
            yield (
                f"The {FIGURE_LABELS[name].lower()} is about {cohort:.1%} in this cohort, against"
                f" {design:.1%} in"
                " the design. It rises when more candidates are near the cut, and when items drift."
            )
    exposure = comparison.exposure.sort_values("exposure", ascending=False)
    if names := exposure.loc[exposure[OVEREXPOSED], "item"].tolist():
        yield (
            f"Seen by more than max_exposure={comparison.test.rules.constraints.max_exposure:g} of this"
            f" cohort:"
            f" {format_names(names)}. Lower the cap, or design with --exposure-by-ability."
        )


def _iterate_pattern_warnings(persons: pd.DataFrame, false_alarm_rate: float) -> Iterator[str]:
    """Yield a message if far more attempts are flagged than chance explains."""
    flagged_count = int(persons["flagged"].sum())
    # The factor allows for the simulation's error in the threshold.
    if binom.sf(flagged_count - 1, len(persons), 1.3 * false_alarm_rate) < LEVEL / 5:
        yield (
            f"{flagged_count:,} attempts have an unlikely response pattern, more than chance explains. Look"
            f" first"
            " for a common cause, such as a drifted item, a wrong key or a fault in delivery."
        )

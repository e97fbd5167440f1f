"""The technical report of a mastery test, from the test and its results."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, get_args

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, format_names, require_count
from cutline.mastery.ability_design import Design
from cutline.mastery.area_performance import AreaBand, classify_areas
from cutline.mastery.base import reject_joint_test
from cutline.numerics.counter_rng import choose_seed
from cutline.numerics.parallel import limit_blas_threads
from cutline.programme.cohort import Cohort
from cutline.programme.cohort_abilities import CohortAbilities
from cutline.programme.item_analysis import CHECK_KEY, LOW_CORRELATION, analyze_items
from cutline.programme.reliability import COHORT, tabulate_classification, tabulate_conditional_errors
from cutline.programme.sources import read_cohort

MIN_COHORT_SIZE = 30
MIN_SIMULATED_CANDIDATES = 100
MAX_SIMULATED_CANDIDATES = 100_000
_SMALL_COHORT_SIZE = 200
_CONDITIONAL_DIVISOR = 10
"""Each group of equal ability has this fraction of the simulated candidates, or else the minimum number."""
CLASSIFICATION_COLUMNS = (
    "population",
    "call",
    "accuracy",
    "false_pass_rate",
    "false_fail_rate",
    "consistency",
    "kappa",
)


@dataclass(frozen=True, eq=False, repr=False)
class TechnicalReport(Result):
    """The evidence on one administration of a mastery test, as `technical_report` returns it.

    Attributes
    ----------
    test
        The test.
    title
        Its title, if the results come from a database.
    persons
        One row per attempt with a verdict: ``person, sitting, status, verdict, items`` and any scaled score.
    ability_mean, ability_sd
        The moments of the cohort's estimated distribution of true ability.
    outcomes
        The ``count``, ``share`` and exact 95% interval of each ``verdict``, among first and among all
        ``attempts``.
    classification
        Accuracy, error rates, consistency, kappa and score reliability, by ``population`` and ``call``.
    conditional_errors
        The conditional standard error of measurement, pass rate and length at each ``true_score``.
    areas
        Each content area's mean number of items, and the share of attempts in each band of the score report.
    items
        Each item's difficulty and discrimination, adjusted for who received it.
    choices
        The distractor analysis: a row for each choice of each item. Empty if the results are only scores.
    candidates, seed
        The size and the seed of the simulations.
    warnings
        Messages on the results, and on flagged items.
    """

    report_module: ClassVar[str] = "cutline.programme.technical_page"

    test: Design
    title: str
    persons: pd.DataFrame
    ability_mean: float
    ability_sd: float
    outcomes: pd.DataFrame
    classification: pd.DataFrame
    conditional_errors: pd.DataFrame
    areas: pd.DataFrame
    items: pd.DataFrame
    choices: pd.DataFrame
    candidates: int
    seed: int
    warnings: tuple[str, ...]

    @property
    def accuracy(self) -> float:
        """The expected proportion of this cohort whose verdict is their true level."""
        return float(self.classification["accuracy"].iloc[0])

    @property
    def consistency(self) -> float:
        """The expected proportion of this cohort who get the same verdict on an independent attempt."""
        return float(self.classification["consistency"].iloc[0])

    @property
    def kappa(self) -> float:
        """`consistency`, corrected for chance agreement."""
        return float(self.classification["kappa"].iloc[0])

    @property
    def pass_rate(self) -> float:
        """The proportion of all attempts that reached the highest level."""
        return float(self.outcomes["share"].iloc[-1])

    def to_dict(self) -> dict[str, Any]:
        figures = (
            "pass_rate",
            "accuracy",
            "consistency",
            "kappa",
            "ability_mean",
            "ability_sd",
            "candidates",
            "seed",
        )
        tables = ("outcomes", "classification", "conditional_errors", "areas", "items", "choices")
        return {
            "attempts": len(self.persons),
            "mean_items": float(self.persons["items"].mean()),
            **{name: getattr(self, name) for name in figures},
            "scale": self.test.rules.scale and asdict(self.test.rules.scale),
            **{name: convert_to_records(getattr(self, name)) for name in tables},
            "warnings": list(self.warnings),
        }

    def describe_finding(self) -> str:
        """Return the pass rate, the accuracy and the consistency in words."""
        levels = self.test.rules.levels
        outcome = "passed" if len(levels) == 2 else f"reached {levels[-1]}"
        return (
            f"Of {len(self.persons):,} attempts, {self.pass_rate:.1%} {outcome}. An estimated"
            f" {self.accuracy:.0%} of the verdicts are right, and {self.consistency:.0%} would be the same on"
            f" a second attempt (kappa {self.kappa:.2f})."
        )

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [
            self.describe_finding(),
            self.classification[list(CLASSIFICATION_COLUMNS)],
            "Conditional standard errors of measurement:",
            self.conditional_errors,
        ]
        if len(flagged := self.items[self.items["flag"] != ""]):
            parts += ["Flagged items:", flagged[["item", "responses", "cohort_mean", "correlation", "flag"]]]
        return [*parts, "--report FILE.html writes the whole report, with every item and its distractors."]


def technical_report(
    test: Design | FilePath | None = None,
    results: Source | None = None,
    *,
    database: FilePath | None = None,
    candidates: int = 10_000,
    seed: int = 0,
    reading: Reading | None = None,
) -> TechnicalReport:
    """Compute a mastery test's reliability, conditional errors, item statistics and distractor analysis.

    Parameters
    ----------
    test
        The result of `design`, or the path of a saved test. With ``database``, by default the served one.
    results
        A table of responses: scores, raw choices with ``reading.key``, or the server's export of answers.
    database
        Instead of ``results``, the SQLite path or PostgreSQL URL of a served test. It is only read.
    candidates
        The number of simulated candidates who make two attempts, from 100 to 100,000.
    seed
        The seed of the simulations.
    reading
        Options for reading ``results``.

    Returns
    -------
    TechnicalReport
        The figures. `report` writes them as a document.

    Raises
    ------
    InputError
        If an input is invalid, the test is diagnostic, or fewer than 30 attempts have a verdict.
    """
    require_count("candidates", candidates, MIN_SIMULATED_CANDIDATES, MAX_SIMULATED_CANDIDATES)
    seed, cohort = choose_seed(seed), read_cohort(test, results, database=database, reading=reading)
    reject_joint_test(cohort.test, "technical-report")
    if not isinstance(design := cohort.test, Design):
        raise InputError(
            "test is a diagnostic test, and technical-report requires a mastery test. Use simulate for each"
            " attribute's accuracy and consistency, and assess for the items."
        )
    if len(cohort.decided_rows) < MIN_COHORT_SIZE:
        raise InputError(
            f"Only {len(cohort.decided_rows)} attempts in {cohort.responses.source} have a verdict; the"
            f" cohort's figures require {MIN_COHORT_SIZE}. Use simulate for the design's own figures."
        )
    with limit_blas_threads():
        abilities = CohortAbilities(design, cohort)
        items, choices = analyze_items(cohort, abilities)
    areas = _tabulate_areas(design, cohort)
    warnings = (*cohort.warnings, *_iterate_warnings(cohort, items, areas))
    emit_warnings(warnings)
    persons = cohort.persons.assign(items=cohort.responses.answered).iloc[cohort.decided_rows]
    states = design.rules.prior.to_reporting_scale(abilities.nodes)
    ability_mean = float(abilities.weights @ states)
    return TechnicalReport(
        test=design,
        title=cohort.title,
        persons=persons,
        ability_mean=ability_mean,
        ability_sd=float(np.sqrt(abilities.weights @ (states - ability_mean) ** 2)),
        outcomes=_tabulate_outcomes(persons, design.rules.levels),
        classification=tabulate_classification(design, abilities, candidates, seed),
        conditional_errors=tabulate_conditional_errors(
            design, abilities, max(candidates // _CONDITIONAL_DIVISOR, MIN_SIMULATED_CANDIDATES), seed
        ),
        areas=areas,
        items=items,
        choices=choices,
        candidates=candidates,
        seed=seed,
        warnings=warnings,
    )


def _tabulate_outcomes(persons: pd.DataFrame, levels: tuple[str, ...]) -> pd.DataFrame:
    """Count the verdicts of all attempts, preceded by those of first attempts if there are also retakes."""
    is_first = persons["sitting"] == 1
    groups = {"first": persons[is_first]} if is_first.nunique() > 1 else {}
    rows = []
    for name, group in (groups | {"all": persons}).items():
        for level in levels:
            count = int((group["verdict"] == level).sum())
            rows.append(
                (name, level, count, count / len(group), *binomtest(count, len(group)).proportion_ci())
            )
    return pd.DataFrame(rows, columns=["attempts", "verdict", "count", "share", "lower", "upper"])


def _tabulate_areas(test: Design, cohort: Cohort) -> pd.DataFrame:
    """Summarize what the score reports say of each content area."""
    responses = cohort.responses.select_examinees(cohort.decided_rows)
    candidates = classify_areas(test.tables, responses.starts, responses.answers, cohort.verdict_indices)
    bands, rows = get_args(AreaBand), []
    for performances in zip(*candidates, strict=True):
        counts = Counter(performance.band for performance in performances)
        mean_items = np.mean([performance.item_count for performance in performances])
        rows.append((performances[0].area, mean_items, *(counts[band] / len(performances) for band in bands)))
    return pd.DataFrame(rows, columns=["area", "mean_items", *(band.replace(" ", "_") for band in bands)])


def _iterate_warnings(cohort: Cohort, items: pd.DataFrame, areas: pd.DataFrame) -> Iterator[str]:
    """Yield messages on flagged items, untested areas, and attempts that the figures do not describe."""
    for flag, text in (
        (
            CHECK_KEY,
            "Check the key of {}: the stronger candidates prefer a response that earns less. Until it is"
            " corrected, the test is less accurate than these figures say.",
        ),
        (LOW_CORRELATION, "Scores on {} hardly depend on ability. Review the wording."),
    ):
        if names := items.loc[items["flag"] == flag, "item"].tolist():
            yield text.format(format_names(names))
    if names := areas.loc[areas["not_tested"] > 0.5, "area"].tolist():
        yield f"Most attempts had no item from {format_names(names)}. Set a minimum in --content."
    if undecided_count := len(cohort.persons) - len(cohort.decided_rows):
        yield (
            f"Attempts without a verdict, {undecided_count:,} of {len(cohort.persons):,}, count in the item"
            " statistics and the ability distribution, but not in the pass rate."
        )
    if expired_count := int((cohort.persons["status"] == "expired").sum()):
        yield (
            f"Time ran out in {expired_count:,} of {len(cohort.persons):,} attempts. Accuracy and consistency"
            " are those of tests that are finished."
        )
    if cohort.responses.answered.mean() > cohort.test.rules.constraints.max_items:
        yield (
            f"Candidates answered {cohort.responses.answered.mean():.1f} items on average, more than the"
            " test's maximum. Accuracy, consistency and standard errors describe the test as designed, not"
            " these longer ones."
        )
    if len(cohort.decided_rows) < _SMALL_COHORT_SIZE:
        yield (
            f"With {len(cohort.decided_rows)} attempts the ability distribution is uncertain, and so are the"
            f" figures for {COHORT}. Read those of the design beside them."
        )

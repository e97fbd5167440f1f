"""Paired comparison of tests by common random numbers: the same candidates give the same responses."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, format_names
from cutline.evaluation.metrics import (
    DIAGNOSTIC_METRIC_LABELS,
    INTERVAL_NOTE,
    METRIC_LABELS,
    PROFILE_CONSISTENCY_LABEL,
)
from cutline.evaluation.populations import (
    AbilityPopulation,
    ProfilePopulation,
    define_population,
    validate_population,
)
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.base import Test, reject_joint_test
from cutline.mastery.diagnostic.descriptions import (
    ERROR_DEFINITION,
    describe_parameter_uncertainty,
    format_accuracy_table,
)
from cutline.mastery.diagnostic.field_names import add_column_synonyms, add_field_synonyms
from cutline.mastery.engine.batch_simulation import AdministrationRecord, administer_test
from cutline.mastery.metric_samples import compute_metric_samples, estimate_mean, estimate_paired_difference
from cutline.mastery.priors import Beta
from cutline.mastery.rate_draws import KNOWN_PARAMETERS_NOTE, Intervals, compute_intervals, format_interval
from cutline.numerics.arrays import Floats
from cutline.numerics.counter_rng import choose_seed
from cutline.numerics.intervals import INTERVAL_LEVEL
lazy from cutline.evaluation.largest_risk import estimate_largest_risk, list_risk_abilities
lazy from cutline.mastery.design.exact.minimax import design_minimax

_MINIMAX_NAME = "minimax"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The performance of several tests on the same simulated candidates, as `compare` returns it.

    Attributes
    ----------
    candidates
        The number of candidates.
    seed
        The seed that reproduces the simulation.
    tests
        One row per test: each metric of `Performance`, and its standard error in a column prefixed ``se_``.
        If any test has the minimax rule, also ``largest_risk``, its standard error, and ``worst_ability``.
    differences
        Columns ``test, figure, difference, se``: each later test's metric minus the first test's, with the
        paired standard error. With ``intervals``, also ``low, high``: the 90% interval of the true
        difference.
    intervals
        For each test, by name, the 90% intervals of its true metrics; None if the generating parameters are
        known.
    """

    _metric_labels: ClassVar = METRIC_LABELS

    candidates: int
    seed: int
    tests: pd.DataFrame
    differences: pd.DataFrame
    intervals: dict[str, Intervals] | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "candidates": self.candidates,
            "seed": self.seed,
            "tests": convert_to_records(self.tests),
            "differences": convert_to_records(self.differences),
            "intervals": self.intervals,
            "conditional_on_parameters": self.intervals is None,
        }

    def summary(self) -> list[str | pd.DataFrame]:
        baseline_name, labels = self.tests["test"].iloc[0], self._metric_labels
        metrics = [metric for metric in labels if metric in self.tests]
        estimates = self.tests.set_index("test")[metrics].T.map("{:.4f}".format).rename(index=labels)
        differences = self.differences.assign(
            figure=self.differences["figure"].map(labels),
            difference=self.differences["difference"].map("{:+.4f}".format),
            se=self.differences["se"].map("{:.4f}".format),
        )
        uncertainty: list[str | pd.DataFrame] = [self._describe_uncertainty()]
        if self.intervals:
            limits = {
                name: {
                    labels[metric]: format_interval(intervals, metric)
                    for metric in intervals
                    if metric in labels
                }
                for name, intervals in self.intervals.items()
            }
            uncertainty.append(pd.DataFrame(limits).rename_axis(index="").reset_index())
        return [
            f"{len(self.tests)} tests on the same {self.candidates:,} simulated candidates (seed"
            f" {self.seed}). Every loss is counted at the costs of {baseline_name}.",
            estimates.rename_axis(index="", columns=None).reset_index(),
            *uncertainty,
            *self._summarize_largest_risks(),
            f"Differences from {baseline_name}, with paired Monte Carlo errors:",
            differences,
        ]

    def _summarize_largest_risks(self) -> list[str | pd.DataFrame]:
        """Return the table of largest risks with its caption, if there is one."""
        if "largest_risk" not in self.tests:
            return []
        table = self.tests[["test", "largest_risk", "se_largest_risk", "worst_ability"]]
        formatted = {name: table[name].map("{:.4f}".format) for name in ("largest_risk", "se_largest_risk")}
        return [
            "The largest expected loss at any ability, on each test's own bank:",
            table.assign(**formatted),
        ]

    def _describe_uncertainty(self) -> str:
        """State whether the figures allow for the uncertainty of the parameters."""
        return INTERVAL_NOTE if self.intervals else KNOWN_PARAMETERS_NOTE


@dataclass(frozen=True, eq=False, repr=False)
class DiagnosticComparison(Comparison):
    """The `Comparison` of diagnostic tests. ``tests`` also has ``consistency`` and attribute-worded columns.

    Attributes
    ----------
    by_attribute
        A row for each test and attribute: the column ``test``, then those of a simulation's ``by_attribute``.
    """

    _metric_labels: ClassVar = DIAGNOSTIC_METRIC_LABELS | frozendict(consistency=PROFILE_CONSISTENCY_LABEL)

    by_attribute: pd.DataFrame = field(kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"by_attribute": convert_to_records(self.by_attribute)}

    def summary(self) -> list[str | pd.DataFrame]:
        return [
            *super().summary(),
            f"{ERROR_DEFINITION} By attribute:",
            format_accuracy_table(self.by_attribute),
        ]

    def _describe_uncertainty(self) -> str:
        return describe_parameter_uncertainty(self.intervals is not None)


class _TestOutcomes(NamedTuple):
    """One test's administration, its metrics by candidate, and any metrics by posterior draw."""

    record: AdministrationRecord
    samples: dict[str, np.ndarray]
    draws: dict[str, Floats] | None


def compare(
    tests: Mapping[str, Test | FilePath] | Sequence[Test | FilePath],
    candidates: int = 10_000,
    *,
    minimax: bool = False,
    seed: int | None = None,
    truth: Source | None = None,
    ability_mean: float | None = None,
    ability_sd: float | None = None,
    reading: Reading | None = None,
) -> Comparison:
    """Administer two or more tests to the same simulated candidates.

    Parameters
    ----------
    tests
        Tests, or paths of saved tests, with the same cuts or attributes; a mapping also names them. The
        first is the baseline. It supplies the costs and, unless ``truth`` does, the true bank and population.
    candidates
        The number of candidates, from 2 to 20 million.
    minimax
        Whether to add a test named ``minimax``: the first test with the minimax rule at the same costs. One
        test is then enough.
    seed
        The seed of the abilities and responses. By default a random one, which the result records.
    truth
        The bank or diagnosis fit that generates the responses. It must hold the items of every test.
    ability_mean, ability_sd
        The true distribution of ability, as for `simulate`.
    reading
        The options for reading ``truth``, if it is a table.

    Returns
    -------
    Comparison
        Each test's metrics, and their paired differences from the baseline. For diagnostic tests, a
        `DiagnosticComparison`.

    Raises
    ------
    InputError
        If there are fewer than two tests, a name is repeated, the cuts or attributes differ, the minimax
        rule does not support the first test, or `simulate` would reject an argument.
    """
    validate_population(candidates, ability_mean, ability_sd)
    seed, tests_by_name = choose_seed(seed), _read_comparable_tests(tests, [_MINIMAX_NAME] * minimax)
    baseline_test = next(iter(tests_by_name.values()))
    if minimax:
        if not isinstance(baseline_test, Design):
            raise InputError("minimax is True, but the first test is not a mastery test. Omit minimax.")
        try:
            tests_by_name[_MINIMAX_NAME] = design_minimax(baseline_test)
        except InputError as error:
            raise InputError(
                "minimax is True, but the first test has no minimax counterpart, so omit minimax or design"
                f" that test again: {error}"
            ) from None
    population = define_population(baseline_test, truth, ability_mean, ability_sd, reading)
    if isinstance(population, ProfilePopulation):
        return _compare_diagnostic_tests(tests_by_name, population, candidates, seed)
    outcomes = (
        (name, _simulate_mastery_test(test, baseline_test, population, candidates, seed))
        for name, test in tests_by_name.items()
    )
    return _add_largest_risks(_compare_outcomes(outcomes, candidates, seed), list(tests_by_name.values()))


def _add_largest_risks(comparison: Comparison, tests: list[Test]) -> Comparison:
    """If any of ``tests`` has the minimax rule, add the largest risk of each at the first test's costs."""
    designs = [test for test in tests if isinstance(test, Design)]
    minimax_test = next((test for test in designs if not test.rules.stopping_rule.uses_prior), None)
    if minimax_test is None:
        return comparison
    abilities, loss = list_risk_abilities(minimax_test), designs[0].rules.loss
    rows = [
        estimate_largest_risk(test, loss, abilities, comparison.candidates, comparison.seed)
        for test in designs
    ]
    return replace(comparison, tests=comparison.tests.join(pd.DataFrame(rows)))


def _simulate_mastery_test(
    test: Test, baseline_test: Test, population: AbilityPopulation, candidate_count: int, seed: int
) -> _TestOutcomes:
    """Administer a mastery test, and count its loss at the costs of ``baseline_test``."""
    sample = population.draw_candidates(test, candidate_count, seed)
    record = administer_test(test.tables, sample)
    classifications = test.tables.verdict_classifications[record.action]
    true_classifications, losses = baseline_test.tables.evaluate_outcomes(
        sample.abilities, classifications, record.item_counts
    )
    samples = compute_metric_samples(true_classifications, classifications, record.item_counts, losses)
    mean_items, _ = estimate_mean(record.item_counts)
    return _TestOutcomes(record, samples, population.draw_true_metrics(test, baseline_test, mean_items, seed))


def _compare_diagnostic_tests(
    tests_by_name: dict[str, Test], population: ProfilePopulation, candidate_count: int, seed: int
) -> DiagnosticComparison:
    """Compare diagnostic tests, and add each one's consistency and results by attribute."""
    baseline_test = next(iter(tests_by_name.values()))
    consistencies, attribute_tables = [], {}

    def simulate_tests() -> Iterator[tuple[str, _TestOutcomes]]:
        for name, test in tests_by_name.items():
            simulation = population.simulate_test(test, baseline_test, candidate_count, seed)
            consistencies.append(simulation.consistency)
            attribute_tables[name] = simulation.by_attribute
            yield name, _TestOutcomes(simulation.record, simulation.samples, simulation.metric_draws)

    comparison = _compare_outcomes(simulate_tests(), candidate_count, seed)
    tests = add_column_synonyms(comparison.tests)
    tests[["consistency", "se_consistency"]] = np.array(consistencies)
    intervals = {name: add_field_synonyms(limits) for name, limits in (comparison.intervals or {}).items()}
    by_attribute = pd.concat(attribute_tables, names=["test"]).reset_index("test").reset_index(drop=True)
    return DiagnosticComparison(
        candidate_count, seed, tests, comparison.differences, intervals or None, by_attribute=by_attribute
    )


def _compare_outcomes(
    outcomes: Iterable[tuple[str, _TestOutcomes]], candidate_count: int, seed: int
) -> Comparison:
    """Summarize named outcomes, of which the first is the baseline. Only its samples are kept in memory."""
    test_rows, difference_rows = [], []
    baseline_samples: dict[str, np.ndarray] | None = None
    intervals, draws_by_test = {}, {}
    for name, (record, samples, draws) in outcomes:
        row: dict[str, Any] = {"test": name}
        for metric, values in samples.items():
            row[metric], row[f"se_{metric}"] = estimate_mean(values)
        row["max_exposure"] = record.exposure_counts.max() / candidate_count
        test_rows.append(row)
        if draws:
            draws_by_test[name] = draws
            intervals[name] = compute_intervals(row, {metric: row[f"se_{metric}"] for metric in draws}, draws)
        if baseline_samples is None:
            baseline_samples = samples
        else:
            for metric, values in samples.items():
                difference_rows.append(
                    (name, metric, *estimate_paired_difference(values, baseline_samples[metric]))
                )
    differences = pd.DataFrame(difference_rows, columns=["test", "figure", "difference", "se"])
    if draws_by_test:
        differences = _add_difference_intervals(differences, draws_by_test)
    return Comparison(candidate_count, seed, pd.DataFrame(test_rows), differences, intervals or None)


def _add_difference_intervals(
    differences: pd.DataFrame, draws_by_test: dict[str, dict[str, Floats]]
) -> pd.DataFrame:
    """Add the columns ``low`` and ``high``, from the variance over shared draws and of the simulation."""
    baseline_draws = next(iter(draws_by_test.values()))
    pairs = zip(differences["test"], differences["figure"], strict=True)
    sds = [np.std(draws_by_test[name][metric] - baseline_draws[metric]) for name, metric in pairs]
    margins = ndtri((1 + INTERVAL_LEVEL) / 2) * np.hypot(sds, differences["se"])
    return differences.assign(
        low=differences["difference"] - margins, high=differences["difference"] + margins
    )


def _read_comparable_tests(
    tests: Mapping[str, Test | FilePath] | Sequence[Test | FilePath], added_names: list[str]
) -> dict[str, Test]:
    """Read and name the ``tests`` of `compare`, and check that they make the same classifications."""
    if isinstance(tests, Mapping):
        sources, names = list(tests.values()), [str(name) for name in tests]
    else:
        sources = [tests] if isinstance(tests, Test | str | os.PathLike) else list(tests)
        names = [
            f"test {number}" if isinstance(source, Test) else str(source)
            for number, source in enumerate(sources, 1)
        ]
    all_names = names + added_names
    if len(all_names) < 2 or len(set(all_names)) < len(all_names):
        raise InputError(f"tests is [{format_names(all_names)}]; pass at least two tests, each once.")
    tests_by_name = dict(zip(names, map(read_test, sources), strict=True))
    for test in tests_by_name.values():
        reject_joint_test(test, "compare", "Simulate each test with the same seed.")
    expected = _describe_classifications(tests_by_name[names[0]])
    for name, test in tests_by_name.items():
        actual = _describe_classifications(test)
        if actual != expected:
            has_cuts = any(isinstance(other, Design) for other in tests_by_name.values())
            alternative = "the same cuts, or " if has_cuts else ""
            raise InputError(
                f"{name} has {actual}, and {names[0]} has {expected}. Compare tests with {alternative}the"
                " same attributes in the same order."
            )
    return tests_by_name


def _describe_classifications(test: Test) -> str:
    """Describe the cuts or attributes of ``test``. Tests are comparable if their descriptions are equal."""
    if not isinstance(test, Design):
        return f"the attributes {test.tables.classification_names}"
    scale = " on the proportion-correct scale" if isinstance(test.rules.prior, Beta) else ""
    return f"the cuts {test.rules.loss.cuts}{scale}"

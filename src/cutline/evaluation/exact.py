"""The performance of a deterministic test, by enumeration of its decision tree.

Histories below a probability threshold are not visited. Each metric is then bounded by the best and the
worst outcomes that those histories could have, and the threshold is lowered until their total probability
is within the tolerance. If the tree is too large for that, a sample of those histories estimates each metric
within its bounds. With parameter uncertainty the metrics are expectations over it, by quadrature, and their
intervals come from a simulation.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, require_count
from cutline.evaluation.metrics import INTERVAL_NOTE, METRIC_LABELS, RELIABILITY_LABELS
from cutline.evaluation.populations import AbilityPopulation
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.base import Test, reject_joint_test
from cutline.mastery.engine.enumeration import HistoryEnumerator
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.operating_characteristic import OperatingCharacteristic
from cutline.mastery.rate_draws import (
    INTERVAL_COLUMN,
    KNOWN_PARAMETERS_NOTE,
    Intervals,
    compute_intervals,
    format_interval,
)
from cutline.numerics.arrays import Floats
from cutline.numerics.replication import ProgressCallback
lazy from cutline.evaluation.diagnostic_exact import DiagnosticEvaluation
lazy from cutline.mastery.diagnostic.design import SkillDesign

# The limit for one testlet: the patterns of 12 dichotomous items.
MAX_PATTERN_COUNT = 4_096
_INITIAL_THRESHOLD = 1e-3
_SAMPLING_THRESHOLD = 5e-5


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """The performance of a test over its prior, as `evaluate` returns it.

    Attributes
    ----------
    accuracy, false_pass_rate, false_fail_rate, pass_rate, mean_items, mean_loss, max_exposure
        The population values of the metrics of `Performance`.
    error_bounds
        For each metric, the maximum error that the unvisited histories can cause. Quadrature error is not
        included.
    unvisited
        The total probability of the unvisited histories.
    histories
        The number of histories visited.
    exposure
        Columns ``item, exposure``: the probability that each item is administered.
    warnings
        A message if the unvisited histories were sampled.
    intervals, pass_rate_at_cut, consistency
        As in `Performance`.
    rule
        The name of the test's stopping rule.
    """

    _metric_labels: ClassVar = METRIC_LABELS

    accuracy: float
    false_pass_rate: float
    false_fail_rate: float
    pass_rate: float
    mean_items: float
    mean_loss: float
    max_exposure: float
    error_bounds: dict[str, float]
    unvisited: float
    histories: int
    exposure: pd.DataFrame
    warnings: tuple[str, ...]
    intervals: Intervals | None = None
    pass_rate_at_cut: float | None = None
    consistency: float | None = None
    rule: str = "bayes"

    def to_dict(self) -> dict[str, Any]:
        fields = (
            *METRIC_LABELS,
            *RELIABILITY_LABELS,
            "intervals",
            "error_bounds",
            "unvisited",
            "histories",
            "warnings",
        )
        return {name: getattr(self, name) for name in fields} | {
            "conditional_on_parameters": self.intervals is None,
            "exposure": convert_to_records(self.exposure),
        }

    def table(self) -> pd.DataFrame:
        """Tabulate the metrics.

        Returns
        -------
        pandas.DataFrame
            One row per metric, with the columns ``figure``, ``value`` and ``error bound``.
        """
        rows = [
            (label, getattr(self, name), self.error_bounds[name])
            for name, label in self._metric_labels.items()
        ]
        return pd.DataFrame(rows, columns=["figure", "value", "error bound"])

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [
            f"The verdict is right for {self.accuracy:.1%} of candidates, after {self.mean_items:.1f} items"
            f" on average. {self._describe_enumeration()}",
            self._format_metrics(),
            INTERVAL_NOTE if self.intervals else KNOWN_PARAMETERS_NOTE,
        ]
        if self.consistency is not None:
            parts.append(
                f"Of candidates exactly at the cut, {self.pass_rate_at_cut:.1%} pass. On an independent"
                f" retest, {self.consistency:.1%} of all candidates get the same verdict."
            )
        return parts

    def _describe_enumeration(self) -> str:
        """State the number of visited histories, and the probability of the others."""
        return f"The {self.histories:,} histories visited leave out a probability of {self.unvisited:.2g}."

    def _format_metrics(self) -> pd.DataFrame:
        """Format `table`, with any intervals."""
        table = self.table().map(lambda cell: cell if isinstance(cell, str) else f"{cell:.5f}")
        if self.intervals:
            limits = [format_interval(self.intervals, metric) for metric in METRIC_LABELS]
            table.insert(2, INTERVAL_COLUMN, limits)
        return table


class _MetricBounds(NamedTuple):
    """A metric's total over the visited histories, and the maximum that the unvisited ones can add."""

    lower: Any
    width: Any


def evaluate(
    test: Test | FilePath,
    *,
    tolerance: float = 1e-5,
    max_histories: int = 2_000_000,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Compute a test's performance over its prior by enumerating its decision tree.

    Parameters
    ----------
    test
        The result of `design`, or the path of a saved test.
    tolerance
        The enumeration is refined until the unvisited histories have at most this total probability.
    max_histories
        The limit on the histories that a refinement may visit. If it is reached before ``tolerance``, the
        unvisited histories are sampled, with a warning.
    progress
        Called with the number of histories visited and ``max_histories``.

    Returns
    -------
    Evaluation
        The metrics, with error bounds. For a diagnostic test, a `DiagnosticEvaluation`.

    Raises
    ------
    InputError
        If an argument is out of range, the test's selection is randomized, or a testlet has more than 4,096
        response patterns (12 dichotomous items).
    """
    require_count("max_histories", max_histories, 1, 10**10)
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance is {tolerance}; use a probability from 0 to below 1, such as 0.00001.")
    test = read_test(test)
    reject_joint_test(test, "evaluate")
    _require_enumerable(test)
    tables = test.tables
    enumerator = _enumerate_to_tolerance(tables, tolerance, max_histories, progress)

    estimator, warnings = enumerator, []
    needs_sampling = enumerator.unvisited_probability > tolerance
    if needs_sampling:
        estimator = HistoryEnumerator(tables, _SAMPLING_THRESHOLD, np.random.default_rng(0))
        estimator.run_to_completion()
        warnings.append(
            "The decision tree is too large to enumerate, so its least probable histories, with a total"
            f" probability of {enumerator.unvisited_probability:.2g}, were sampled. The error bounds cover"
            " the worst case for them; simulate gives Monte Carlo errors."
        )
    sampled_bounds = _compute_bounds(estimator)
    estimates: dict[str, Any] = {}
    error_bounds = {}
    for metric, (lower, width) in _compute_bounds(enumerator).items():
        upper = lower + abs(width)
        estimate = (
            np.clip(sampled_bounds[metric].lower, lower, upper) if needs_sampling else (lower + upper) / 2
        )
        estimates[metric] = float(estimate)
        error_bounds[metric] = float(max(estimate - lower, upper - estimate))
    emit_warnings(warnings)
    exposure = np.where(tables.usable, estimator.exposure_probabilities[test.bank.stage_of_item], 0)
    evaluation = Evaluation(
        **estimates,
        **(_evaluate_reliability(test, estimator, estimates) if isinstance(test, Design) else {}),
        error_bounds=error_bounds,
        unvisited=enumerator.unvisited_probability,
        histories=enumerator.history_count,
        exposure=pd.DataFrame({"item": test.bank.items, "exposure": exposure}),
        warnings=tuple(warnings),
        rule=test.rules.stopping_rule.name,
    )
    if isinstance(test, Design):
        return evaluation
    assert isinstance(test, SkillDesign)
    return DiagnosticEvaluation.from_enumeration(test, evaluation, estimator.verdict_probabilities)


def _evaluate_reliability(
    test: Design, enumerator: HistoryEnumerator, estimates: dict[str, float]
) -> dict[str, Any]:
    """Return the fields of `Evaluation` that only a mastery test has."""
    mean_items = estimates["mean_items"]
    characteristic = OperatingCharacteristic.from_joint(
        test.tables, enumerator.verdict_probabilities, mean_items
    )
    population = AbilityPopulation(test.tables.bank, test.rules.prior, test.uncertainty)
    draws = population.draw_true_metrics(test, test, mean_items, seed=0)
    return {
        "intervals": compute_intervals(estimates, {}, draws) if draws else None,
        "pass_rate_at_cut": characteristic.pass_rates_at_cuts[-1],
        "consistency": characteristic.consistency,
    }


def _require_enumerable(test: Test) -> None:
    """Raise `InputError` if ``test`` is randomized, or a testlet has over `MAX_PATTERN_COUNT` patterns."""
    if test.rules.is_randomized:
        raise InputError(
            "test selects stages at random (select='random', randomesque or max_exposure), so it has no"
            " single decision tree to enumerate. Use simulate."
        )
    stage = int(test.tables.pattern_counts.argmax())
    if test.tables.pattern_counts[stage] > MAX_PATTERN_COUNT:
        raise InputError(
            f"Testlet {test.bank.stages[stage].name!r} has {len(test.tables.offered_items[stage])} items, and"
            f" evaluate enumerates at most {MAX_PATTERN_COUNT:,} response patterns per testlet (12"
            " dichotomous items). Use simulate."
        )


def _enumerate_to_tolerance(
    tables: DecisionTables, tolerance: float, max_histories: int, progress: ProgressCallback | None
) -> HistoryEnumerator:
    """Lower the threshold tenfold at a time, and return the last enumeration that finished."""
    enumerator = HistoryEnumerator(tables, _INITIAL_THRESHOLD)
    enumerator.run_to_completion()

    def report_progress(history_count: int) -> None:
        if progress:  # Each refinement restarts its count, but reported progress must not decrease.
            progress(min(max(history_count, enumerator.history_count), max_histories), max_histories)

    growth_factor = 1.0
    while (
        enumerator.unvisited_probability > tolerance
        and enumerator.history_count * growth_factor < max_histories
    ):
        refined = HistoryEnumerator(tables, enumerator.threshold / 10)
        if not refined.run_to_completion(max_histories, report_progress):
            break
        growth_factor = refined.history_count / enumerator.history_count
        enumerator = refined
    return enumerator


def _compute_bounds(enumerator: HistoryEnumerator) -> dict[str, _MetricBounds]:
    """Bound every metric from a finished enumeration."""
    tables, joint = enumerator.tables, enumerator.verdict_probabilities
    unvisited = enumerator.unvisited_probability
    # Shape (classifications, states): the joint probability of the state and of passing, or failing.
    passed = tables.verdict_classifications.T @ joint
    failed = joint.sum(axis=0) - passed
    losses, item_cost = tables.true_losses, tables.loss_table.item_cost
    mean_loss = np.vdot(losses, joint) + item_cost * enumerator.expected_item_count
    max_unvisited_loss = (
        losses.max(axis=0) @ enumerator.unvisited_by_state + item_cost * enumerator.max_unvisited_items
    )
    max_exposure = enumerator.exposure_probabilities.max()
    return {
        "false_pass_rate": _bound_error_rate(
            enumerator, tables.population_weights - tables.true_tail_weights, passed
        ),
        "false_fail_rate": _bound_error_rate(enumerator, tables.true_tail_weights, failed),
        "accuracy": _MetricBounds(np.vdot(tables.true_accuracy_weights, joint), unvisited),
        "pass_rate": _MetricBounds(joint[-1] @ tables.population_weights, unvisited),
        "mean_items": _MetricBounds(enumerator.expected_item_count, enumerator.max_unvisited_items),
        "mean_loss": _MetricBounds(mean_loss, max_unvisited_loss),
        "max_exposure": _MetricBounds(max_exposure, np.minimum(unvisited, 1 - max_exposure)),
    }


def _bound_error_rate(
    enumerator: HistoryEnumerator, group_weights: Floats, classified: Floats
) -> _MetricBounds:
    """Bound the highest rate, over classifications, at which a true group is misclassified.

    Both arrays have shape (classifications, states). ``group_weights`` selects the true masters or
    nonmasters, and ``classified`` is the joint probability of each state and the opposite classification.
    """
    group_probabilities = group_weights @ enumerator.tables.prior
    lower = np.max(np.vecdot(group_weights, classified) / group_probabilities)
    upper = np.max(np.vecdot(group_weights, classified + enumerator.unvisited_by_state) / group_probabilities)
    return _MetricBounds(lower, upper - lower)

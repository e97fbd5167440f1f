"""The trade-off curve between mean test length and error rates."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import pandas as pd

from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, require_count
from cutline.evaluation.metrics import INTERVAL_NOTE
from cutline.mastery.ability_design import Design, read_test
from cutline.mastery.base import Test, reject_joint_test
from cutline.mastery.design.simulation_runs import DesignPerformance
from cutline.mastery.design.tradeoff_curve import CURVE_POINTS, trace_curve
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.rate_draws import (
    ERROR_RATE_NAMES,
    KNOWN_PARAMETERS_NOTE,
    Intervals,
    compute_rate_intervals,
    format_interval,
)
from cutline.mastery.summaries import build_curve_table, format_curve_table
from cutline.mastery.validation_results import TradeoffPoint
from cutline.numerics.counter_rng import choose_seed
from cutline.numerics.replication import ProgressCallback
lazy from cutline.mastery.design.exact.minimax import trace_minimax_curve
lazy from cutline.mastery.design.exact.targets import trace_exact_curve


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Result):
    """The error rates of variants of a test that differ in mean length, as `curve` returns them.

    Attributes
    ----------
    rules
        The procedure of the test that was varied.
    seed
        The seed that reproduces the simulations.
    points
        One point per variant, by increasing mean length.
    intervals
        For each point, the 90% intervals of its true error rates; None if the item parameters count as known.
    """

    rules: MasteryProcedure
    seed: int
    points: tuple[TradeoffPoint, ...]
    intervals: tuple[Intervals, ...] | None = None

    def table(self) -> pd.DataFrame:
        """Tabulate the points.

        Returns
        -------
        pandas.DataFrame
            One row per point: the item cost, the mean length, and both error rates with standard errors.
        """
        return build_curve_table(self.points)

    def to_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "points": convert_to_records(self.table()),
            "intervals": self.intervals,
            "conditional_on_parameters": self.intervals is None,
        }

    def summary(self) -> list[str | pd.DataFrame]:
        table = format_curve_table(self.points, self.rules)
        if self.intervals:
            for metric in ERROR_RATE_NAMES:
                limits = [format_interval(intervals, metric) for intervals in self.intervals]
                table.insert(list(table).index(metric) + 1, metric.replace("_rate", "_interval"), limits)
        scope = ""
        if indifference := self.rules.loss.indifference:
            scope = f", with false passes at {indifference[0]:g} and false fails at {indifference[1]:g}"
        return [
            f"Tests like this one, from the shortest to the longest that its limits allow{scope} (seed"
            f" {self.seed}):",
            table,
            INTERVAL_NOTE if self.intervals else KNOWN_PARAMETERS_NOTE,
        ]


def curve(
    test: Test | FilePath,
    candidates: int = 10_000,
    *,
    seed: int | None = None,
    progress: ProgressCallback | None = None,
) -> Curve:
    """Simulate error rates and mean length over a range of item costs, or of the rule's tuning parameter.

    Every variant keeps the test's constraints and its balance between the two errors. The variants of a test
    that was designed by exact evaluation are evaluated exactly too.

    Parameters
    ----------
    test
        A mastery test from `design`, or the path of a saved one.
    candidates
        The number of candidates for a variant of about 15 items, from 100 to 5 million. Longer variants are
        simulated with fewer.
    seed
        The seed of the simulations. By default a random one, which the result records.
    progress
        Called after each variant with the number completed and the total.

    Returns
    -------
    Curve
        The variants from the shortest to the longest that still reduces the errors.

    Raises
    ------
    InputError
        If the test is diagnostic, or ``candidates`` is out of range.
    """
    require_count("candidates", candidates, 100, 5_000_000)
    seed, test = choose_seed(seed), read_test(test)
    reject_joint_test(test, "curve", "Design it with several values of item_cost, and simulate each.")
    if not isinstance(test, Design):
        raise InputError(
            "test is diagnostic, and curve supports only mastery tests. Design it with several values of"
            " item_cost, and use compare."
        )
    search_tables, constraints = test.tables, test.rules.constraints
    if test.rules.stopping_rule.is_fixed_length and constraints.max_exposure < 1:
        # Under exposure control, min_items serves only to keep a fixed-length test at its full length.
        relaxed_rules = replace(test.rules, constraints=replace(constraints, min_items=1))
        search_tables = search_tables.with_rules(relaxed_rules)
    completed_points = count(1)

    def report_point() -> None:
        if progress:
            progress(next(completed_points), CURVE_POINTS)

    runs: tuple[DesignPerformance, ...]
    if test.optimality:
        runs = trace_exact_curve(test.tables) if test.evidence else trace_minimax_curve(test.tables)
    else:
        runs = trace_curve(test.tables, search_tables, candidates, seed, report_point)
    intervals = None
    if test.uncertainty:
        intervals = tuple(
            compute_rate_intervals(search_tables.with_rules(run.procedure), run.tradeoff_point, seed)
            for run in runs
        )
    return Curve(test.rules, seed, tuple(run.tradeoff_point for run in runs), intervals)

"""The trade-off curve of test length against error rates, traced by varying the log scale parameter."""

from collections.abc import Callable

import numpy as np

from cutline.mastery.design.exposure_control import compute_initial_eligibility
from cutline.mastery.design.simulation_runs import DesignPerformance, SimulationRun, run_simulation
from cutline.mastery.design.tuning_parameters import TuningSpace
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.validation_results import TradeoffPoint

CURVE_POINTS = 14
"""The number of designs that are simulated for a curve."""
_REFERENCE_LENGTH = 15
"""The test length at which a point has the requested sample size."""
_MIN_LENGTH_RATIO = 1.02
"""The minimum ratio between the lengths of consecutive points."""


def trace_curve(
    design_tables: AbilityTables,
    longest_tables: AbilityTables,
    candidate_count: int,
    seed: int,
    report_point: Callable[[], None],
) -> tuple[SimulationRun, ...]:
    """Simulate designs of all lengths that have the same balance of the two errors.

    Parameters
    ----------
    design_tables
        The test whose balance of errors is retained.
    longest_tables
        The same test with the constraints that bound the length on the curve.
    candidate_count
        The sample size for a test of 15 items. It varies inversely with length, by up to a factor of 4.
    seed
        The seed of every simulation.
    report_point
        Called after each of the `CURVE_POINTS` designs.

    Returns
    -------
    tuple of SimulationRun
        The designs, shortest first. Each is longer and has a lower total error rate than the previous one.

    Raises
    ------
    InputError
        If the stopping rule has no tuning parameters.
    """
    space = TuningSpace(longest_tables)
    log_scale, log_ratio = space.extract_parameters(design_tables.rules)
    eligibility = compute_initial_eligibility(longest_tables)
    length = float(min(longest_tables.rules.constraints.max_items, 100))
    runs = []
    # The longest test comes first, because its eligibility is conservative for a shorter one.
    for mean_log_scale in np.linspace(*space.scale_range, CURVE_POINTS)[::-1]:
        parameters = space.clip_parameters(
            np.stack((log_scale - log_scale.mean() + mean_log_scale, log_ratio))
        )
        scaled_count = _REFERENCE_LENGTH * candidate_count / length
        sample_size = int(np.clip(scaled_count, candidate_count / 4, 4 * candidate_count))
        for _ in range(2 if eligibility else 1):  # The first of two runs only updates the eligibility.
            run = run_simulation(
                longest_tables, space.build_procedure(parameters, eligibility), sample_size, seed
            )
            eligibility, length = run.exposure.compute_next_eligibility(), run.mean_items
        runs.append(run)
        report_point()
    return select_frontier(runs[::-1])


def select_frontier[Run: DesignPerformance](runs: list[Run]) -> tuple[Run, ...]:
    """Retain the first design, and each that is clearly longer and more accurate than the last retained.

    Parameters
    ----------
    runs
        Designs, by increasing error costs.

    Returns
    -------
    tuple of DesignPerformance
        The retained designs.
    """
    frontier = [runs[0]]
    for run in runs[1:]:
        point, previous = run.tradeoff_point, frontier[-1].tradeoff_point
        is_longer = point.mean_items > _MIN_LENGTH_RATIO * previous.mean_items
        if is_longer and _sum_error_rates(point) < _sum_error_rates(previous):
            frontier.append(run)
    return tuple(frontier)


def _sum_error_rates(point: TradeoffPoint) -> float:
    """Add the false-pass and false-fail rates."""
    return point.false_pass_rate + point.false_fail_rate

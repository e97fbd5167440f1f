"""The error for unattainable targets, with an estimate of the pilot size that would attain them.

The estimate is by preposterior simulation: the most accurate design is evaluated on a posterior that a larger
pilot could give, and the size is found by bisection on a logarithmic scale.
"""

import math

import numpy as np

from cutline.errors import InputError
from cutline.mastery.design.assurance import compute_safety_factors, draw_relative_rates
from cutline.mastery.design.simulation_runs import DesignPerformance, run_simulation
from cutline.mastery.state_spaces.abilities import AbilityTables

_MAX_LOG2_SIZE_RATIO = 8
_BISECTION_STEPS = 5
_MIN_CANDIDATES, _MAX_CANDIDATES, _MAX_RESPONSES = 600, 6_000, 100_000
_MIN_LOG_MARGIN = 0.03
"""A simulated pilot is sufficient if its rates are this far below the targets, as the search requires."""


def build_unattainable_error(
    tables: AbilityTables,
    run: DesignPerformance,
    targets: tuple[float, float],
    assurance: float | None,
    seed: int,
) -> InputError:
    """Explain why a test cannot meet its targets.

    Parameters
    ----------
    tables
        The tables of the test.
    run
        The performance of its most accurate design.
    targets, assurance
        The requirements that this design misses.
    seed
        The seed of the simulation for each pilot size.

    Returns
    -------
    InputError
        The rates of ``run``, whether the pilot or the items are the cause, and the remedies.
    """
    point, constraints = run.tradeoff_point, tables.rules.constraints
    goal = f"max_false_pass={targets[0]:g} and max_false_fail={targets[1]:g}"
    remedies = ["relax the targets"]
    if constraints.max_items < int(tables.usable.sum()):
        remedies.append("raise max_items")
    if constraints.max_exposure < 1:
        remedies.append("raise max_exposure")
    if assurance is not None:
        goal += f" with assurance={assurance:g}"
        remedies.append("lower assurance")
    rates = (
        f"With {point.mean_items:.1f} items on average it reaches {point.false_pass_rate:.2%} false passes"
        f" and {point.false_fail_rate:.2%} false fails"
    )
    alternatives = ", or ".join(remedies)
    pilot_size = _estimate_pilot_size(tables, run, targets, assurance, seed)
    if pilot_size is None or tables.uncertainty is None:
        return InputError(
            f"This bank cannot meet {goal}. {rates}. Add items that are informative at the cut, or"
            f" {alternatives}."
        )
    return InputError(
        f"The pilot is too small for {goal}: with about {tables.uncertainty.posterior.sample_size:,} people,"
        f" the bank is too uncertain. {rates}, in expectation. A pilot of roughly {pilot_size:,} would do."
        f" Calibrate on more people, or {alternatives}."
    )


def _estimate_pilot_size(
    tables: AbilityTables,
    run: DesignPerformance,
    targets: tuple[float, float],
    assurance: float | None,
    seed: int,
) -> int | None:
    """Return the smallest sufficient pilot size, to two digits; None if no pilot would suffice."""
    uncertainty = tables.uncertainty
    if uncertainty is None or (sample_size := uncertainty.posterior.sample_size) is None:
        return None
    candidate_count = int(np.clip(_MAX_RESPONSES / run.mean_items, _MIN_CANDIDATES, _MAX_CANDIDATES))

    def is_sufficient(size_ratio: float) -> bool:
        larger = uncertainty.simulate_larger_pilot(size_ratio, seed)
        larger_tables = AbilityTables(
            larger.predictive_bank, tables.rules, tables.rules.constraints.max_items, larger
        )
        larger_run = run_simulation(larger_tables, run.procedure, candidate_count, seed)
        rates = larger_run.error_rates
        if assurance is not None:
            rates = rates * compute_safety_factors(
                draw_relative_rates(larger_tables, larger_run, seed), assurance
            )
        # The balance of the two errors can be retuned, so their geometric mean decides.
        return bool(np.log(rates / np.array(targets)[:, None]).mean(axis=0).max() < -_MIN_LOG_MARGIN)

    lower, upper = 0.0, float(_MAX_LOG2_SIZE_RATIO)
    if not is_sufficient(2**upper):
        return None
    for _ in range(_BISECTION_STEPS):
        middle = (lower + upper) / 2
        lower, upper = (lower, middle) if is_sufficient(2**middle) else (middle, upper)
    size = sample_size * 2**upper
    unit = 10 ** max(math.floor(math.log10(size)) - 1, 0)
    return math.ceil(size / unit) * unit

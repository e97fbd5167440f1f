"""Assurance: the posterior probability that a design's true error rates meet all its targets.

The search for a design works on expected rates. It attains an assurance by aiming at targets divided by
*safety factors*: a common quantile of each rate's posterior distribution, relative to its mean.
"""

import numpy as np

from cutline.errors import InputError, require_fraction
from cutline.mastery.design.simulation_runs import DesignPerformance
from cutline.mastery.rate_draws import draw_target_rates
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Floats

MAX_ASSURANCE = 0.99
"""Higher probabilities cannot be resolved by the number of posterior draws."""


def require_valid_assurance(assurance: float | None, *, has_uncertainty: bool) -> None:
    """Validate the argument ``assurance`` of `design`.

    Parameters
    ----------
    assurance
        The argument.
    has_uncertainty
        Whether the bank has sampling errors.

    Raises
    ------
    InputError
        If ``assurance`` is out of range, or the bank's parameters count as known.
    """
    if assurance is None:
        return
    require_fraction("assurance", assurance, 0.9)
    if assurance > MAX_ASSURANCE:
        raise InputError(f"assurance is {assurance}; give at most {MAX_ASSURANCE}.")
    if not has_uncertainty:
        raise InputError(
            f"assurance is {assurance}, but the bank has no standard errors, so its parameters count as"
            " known. Use the bank that calibrate saves or a table with se_a and se_b, or omit assurance."
        )


def draw_relative_rates(tables: AbilityTables, run: DesignPerformance, seed: int) -> Floats:
    """Draw a design's true error rates from their posterior, and divide them by their means.

    Parameters
    ----------
    tables
        The tables of a test with parameter uncertainty.
    run
        The design, with its mean length.
    seed
        The seed of the draws.

    Returns
    -------
    numpy.ndarray
        Shape (2, cuts, draws). A rate that is zero in every draw has ratios of 1.
    """
    rate_draws = draw_target_rates(tables.with_rules(run.procedure), run.mean_items, seed)
    means = rate_draws.mean(axis=-1, keepdims=True)
    return np.divide(rate_draws, means, out=np.ones_like(rate_draws), where=means > 0)


def compute_assurance(relative_rates: Floats, expected_rates: Floats, targets: tuple[float, float]) -> float:
    """Compute the probability that every true rate is within its target.

    Parameters
    ----------
    relative_rates
        The result of `draw_relative_rates`.
    expected_rates
        The expected error rates, shape (2, cuts).
    targets
        The maximum false-pass and false-fail rates.

    Returns
    -------
    float
        The proportion of draws that meet all targets.
    """
    is_met = relative_rates * expected_rates[..., None] <= np.array(targets)[:, None, None]
    return float(is_met.all(axis=(0, 1)).mean())


def compute_safety_factors(relative_rates: Floats, assurance: float) -> Floats:
    """Find the common quantile of the rates below which all of them lie with a given probability.

    Parameters
    ----------
    relative_rates
        The result of `draw_relative_rates`.
    assurance
        The probability.

    Returns
    -------
    numpy.ndarray
        The factors, shape (2, cuts). None is below 1, so the expected rates also meet the targets.
    """
    ranks = relative_rates.argsort(axis=-1).argsort(axis=-1)
    common_rank = int(np.quantile(ranks.max(axis=(0, 1)), assurance, method="higher"))
    return np.maximum(np.sort(relative_rates, axis=-1)[..., common_rank], 1)

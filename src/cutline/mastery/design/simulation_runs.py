"""Estimates of a procedure's error rates and length, for tuning.

The estimator is Rao-Blackwellized. Instead of counting misclassifications, it averages each simulated
candidate's posterior probability that their verdict is incorrect, which has the same mean and less variance.
"""

from dataclasses import dataclass

import numpy as np

from cutline.mastery.design.exposure_control import ExposureEstimate
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.enumeration import HistoryEnumerator
from cutline.mastery.procedure import MasteryProcedure
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.validation_results import TradeoffPoint
from cutline.numerics.arrays import Floats
from cutline.numerics.interpolation import build_stencils

_MAX_ENUMERATED_TESTLET_SIZE = 8
"""Enumeration evaluates every response pattern of a testlet, so it is limited to this many items."""
MIN_ERROR_RATE = 1e-12
"""The floor on an estimated rate, whose logarithm the search takes."""


@dataclass(frozen=True, eq=False)
class DesignPerformance:
    """The length and error rates of one procedure.

    Parameters
    ----------
    procedure
        The evaluated settings.
    error_rates
        Shape (2, cuts): the false-pass rates, then the false-fail rates.
    standard_errors
        The Monte Carlo standard errors of ``error_rates``.
    mean_items
        The mean test length.
    """

    procedure: MasteryProcedure
    error_rates: Floats
    standard_errors: Floats
    mean_items: float

    @property
    def tradeoff_point(self) -> TradeoffPoint:
        """The mean length, with each kind of error rate at the cut where it is highest."""
        maxima = ([0, 1], self.error_rates.argmax(axis=1))
        rates, standard_errors = self.error_rates[maxima].tolist(), self.standard_errors[maxima].tolist()
        return TradeoffPoint(self.procedure.loss.item_cost, self.mean_items, *rates, *standard_errors)


@dataclass(frozen=True, eq=False)
class SimulationRun(DesignPerformance):
    """The simulated performance of one procedure.

    Parameters
    ----------
    candidate_count
        The sample size.
    exposure
        The exposure rates.
    """

    candidate_count: int
    exposure: ExposureEstimate


def run_simulation(
    tables: AbilityTables, procedure: MasteryProcedure, candidate_count: int, seed: int
) -> SimulationRun:
    """Estimate a procedure's performance on candidates simulated from the prior.

    Parameters
    ----------
    tables
        The tables of a test that differs from ``procedure`` only as `DecisionTables.with_rules` permits.
    procedure
        The settings to evaluate.
    candidate_count
        The sample size.
    seed
        The seed of the abilities and responses.

    Returns
    -------
    SimulationRun
        The estimates.
    """
    weights = build_error_weights(tables)
    tables = tables.with_rules(procedure)
    candidates = tables.simulate_candidates(candidate_count, seed)
    record = administer_test(tables, candidates, posterior_weights=weights)
    is_above_cut = tables.verdict_classifications[record.action]
    contributions = record.posterior_projections * np.hstack((is_above_cut, ~is_above_cut))
    return SimulationRun(
        procedure=procedure,
        candidate_count=candidate_count,
        error_rates=np.maximum(contributions.mean(axis=0), MIN_ERROR_RATE).reshape(2, -1),
        standard_errors=(contributions.std(axis=0) / np.sqrt(candidate_count)).reshape(2, -1),
        mean_items=float(record.item_counts.mean()),
        exposure=ExposureEstimate.from_record(tables, record, seed),
    )


def is_enumerable(tables: AbilityTables) -> bool:
    """Test whether `run_enumeration` can evaluate a test.

    Parameters
    ----------
    tables
        The tables of the test.

    Returns
    -------
    bool
        Whether selection is deterministic and every testlet is short.
    """
    procedure = tables.rules
    is_deterministic = not procedure.is_randomized and procedure.constraints.max_exposure == 1
    max_testlet_size = int(tables.score_distributions.item_counts.max())
    return is_deterministic and max_testlet_size <= _MAX_ENUMERATED_TESTLET_SIZE


def run_enumeration(
    tables: AbilityTables, procedure: MasteryProcedure, candidate_count: int, seed: int
) -> SimulationRun:
    """Estimate a procedure's performance by enumerating its probable histories and sampling the others.

    Parameters
    ----------
    tables
        The tables of an enumerable test, as for `run_simulation`.
    procedure
        The settings to evaluate.
    candidate_count
        Histories with a probability below its reciprocal are sampled, so the time is about that of
        simulating this many candidates.
    seed
        The seed of the sampling.

    Returns
    -------
    SimulationRun
        The estimates, with the standard errors that a simulation of ``candidate_count`` would have. In a
        short test the actual errors are far smaller.
    """
    weights = build_error_weights(tables)
    tables = tables.with_rules(procedure)
    enumerator = HistoryEnumerator(tables, 1 / candidate_count, np.random.default_rng(seed), weights)
    enumerator.run_to_completion()
    can_be_error = np.hstack((tables.verdict_classifications, ~tables.verdict_classifications))
    rates = (enumerator.verdict_probabilities @ weights.T * can_be_error).sum(axis=0)
    rates = np.maximum(rates, MIN_ERROR_RATE)
    variances = np.maximum((enumerator.projection_squares * can_be_error).sum(axis=0) - rates**2, 0)
    return SimulationRun(
        procedure=procedure,
        candidate_count=candidate_count,
        error_rates=rates.reshape(2, -1),
        standard_errors=np.sqrt(variances / candidate_count).reshape(2, -1),
        mean_items=enumerator.expected_item_count,
        exposure=ExposureEstimate(tables, candidate_count, enumerator.exposure_probabilities),
    )


def build_error_weights(tables: AbilityTables) -> Floats:
    """Build weights, shape (2 * cuts, nodes), that map a posterior to its contribution to each error rate.

    The false-pass rates come first. A row selects the abilities below or above a cut, or one ability of
    ``targets_at``, and is divided by the prior probability of that selection. Both refer to true
    abilities, so the rates are expectations over the error of the scale.

    Parameters
    ----------
    tables
        The test.

    Returns
    -------
    numpy.ndarray
        The weights.
    """
    if not (indifference := tables.rules.loss.indifference):
        weights = np.vstack((tables.population_weights - tables.true_tail_weights, tables.true_tail_weights))
        return weights / np.maximum(weights @ tables.prior, 1e-300)[:, None]
    edges = tables.rules.prior.to_latent_scale(np.array(indifference))
    average = np.zeros((2, len(tables.abilities)))
    for probability, true_abilities, _ in tables.scale_scenarios:
        weights = np.zeros_like(average)
        np.put_along_axis(
            weights, *build_stencils(true_abilities, np.clip(edges, *true_abilities[[3, -4]])), axis=1
        )
        average += probability * weights / np.maximum(weights @ tables.prior, 1e-300)[:, None]
    return average

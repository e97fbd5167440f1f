"""The distribution of a test's true performance over joint posterior draws of its bank.

Simulating the test again for each draw would be slow and noisy. One sample of candidates takes the test under
the predictive bank instead, and each draw ``d`` reweights them by importance sampling. Selection and stopping
depend only on the responses, so they cancel. The weighted means give the metrics under each draw with common
random numbers.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from cutline.irt.bank import Bank
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.irt.models.registry import build_table_items
from cutline.irt.simulation import SimulatedPopulation
from cutline.mastery.engine.batch_simulation import AdministrationRecord, administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.importance_weights import compute_importance_weights
from cutline.mastery.priors import Normal, Prior
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.mastery.uncertainty import DesignUncertainty
from cutline.mastery.validation_results import TradeoffPoint
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.intervals import compute_interval
lazy from cutline.irt.uncertainty.posterior import ParameterDraws

DRAW_COUNT = 400
INTERVAL_COLUMN = "90% interval"
KNOWN_PARAMETERS_NOTE = (
    "These figures are conditional on known item parameters. If the parameters are estimates, the true error"
    " rates are likely to be higher."
)
ERROR_RATE_NAMES = ("false_pass_rate", "false_fail_rate")
_MAX_CANDIDATES, _MIN_CANDIDATES, _MAX_RESPONSES = 4_000, 1_000, 160_000
_EFFECT_NODE_COUNT = 9
_UNBOUNDED_METRICS = ("mean_items", "mean_loss")

type Intervals = dict[str, tuple[float, float]]
"""The lower and upper limit of each metric, by name."""


class WeightedSample(NamedTuple):
    """Candidates who took a test, and their weights under each posterior draw.

    Attributes
    ----------
    record
        Their verdicts and test lengths.
    weights, true_abilities
        Shape (candidates, draws).
    """

    record: AdministrationRecord
    weights: Floats
    true_abilities: Floats

    def compute_means(self, values: np.ndarray, mask: np.ndarray | bool = True) -> Floats:
        """Compute a weighted mean under each draw.

        Parameters
        ----------
        values, mask
            The quantity and the candidates to include, broadcast to (candidates, draws).

        Returns
        -------
        numpy.ndarray
            Shape (draws,); zero where no candidate is included.
        """
        weights = self.weights * mask
        return (weights * values).sum(axis=0, dtype=float) / np.maximum(
            weights.sum(axis=0, dtype=float), 1e-300
        )


def draw_weighted_sample(
    tables: AbilityTables, uncertainty: DesignUncertainty, population: Prior, mean_items: float, seed: int
) -> WeightedSample:
    """Administer a test to a stratified sample, and weight it by each posterior draw.

    Parameters
    ----------
    tables
        The test.
    uncertainty
        The posterior of the generating bank, which has every item of the test.
    population
        The distribution of ability. With an SD of 0, its mean is every candidate's true ability.
    mean_items
        The approximate mean test length, by which the sample size is limited.
    seed
        The seed of the responses and of the draws.

    Returns
    -------
    WeightedSample
        The sample, with `DRAW_COUNT` draws.
    """
    bank = uncertainty.predictive_bank
    candidate_count = int(np.clip(_MAX_RESPONSES / mean_items, _MIN_CANDIDATES, _MAX_CANDIDATES))
    abilities = population.match_quantiles(ndtri((np.arange(candidate_count) + 0.5) / candidate_count))
    keys = SimulatedPopulation.draw_examinees(bank, candidate_count, 0, 1, seed).keys
    examinees = SimulatedPopulation(bank, abilities, keys)
    candidates = Candidates.from_examinees(tables.bank.items, examinees, abilities)
    bank_indices = np.array([bank.position[item] for item in tables.bank.items])
    record, responses = record_responses(tables, candidates, bank_indices, candidate_count)

    draws = uncertainty.posterior.draw_parameters(DRAW_COUNT, np.random.default_rng(seed))
    offsets, factors = uncertainty.locate_true_scale(draws.origins, draws.units)
    if uncertainty.cut_items:
        offsets = _compute_cut_shifts(uncertainty, draws, float(tables.grid.cuts.mean()))
    if population.sd == 0:
        draws = draws._replace(origins=offsets, units=factors)
    true_abilities = (draws.origins - offsets + draws.units * abilities[:, None]) / factors
    return WeightedSample(record, compute_importance_weights(examinees, responses, draws), true_abilities)


def draw_metrics(
    tables: AbilityTables, sample: WeightedSample, judging_tables: AbilityTables
) -> dict[str, Floats]:
    """Compute the overall performance metrics under each draw.

    Parameters
    ----------
    tables
        The test that ``sample`` took.
    sample
        The result of `draw_weighted_sample`.
    judging_tables
        The test whose costs define the loss.

    Returns
    -------
    dict
        For each metric, an array of shape (draws,). An error rate is that of the worst cut.
    """
    verdicts, item_counts = sample.record.action[:, None], sample.record.item_counts[:, None]
    true_levels = sum(sample.true_abilities >= cut for cut in tables.grid.cuts)
    false_pass_rates, false_fail_rates = _compute_error_rates(tables, sample).max(axis=1)
    abilities, *outcomes = np.broadcast_arrays(sample.true_abilities, verdicts, item_counts)
    losses = judging_tables.rules.loss.compute_incurred_loss(abilities, *outcomes)
    return {
        "accuracy": sample.compute_means(verdicts == true_levels),
        "false_pass_rate": false_pass_rates,
        "false_fail_rate": false_fail_rates,
        "pass_rate": sample.compute_means(verdicts == len(tables.grid.cuts)),
        "mean_items": sample.compute_means(item_counts),
        "mean_loss": sample.compute_means(losses),
    }


def draw_target_rates(tables: AbilityTables, mean_items: float, seed: int) -> Floats:
    """Compute, under each draw, the error rates to which a test's targets apply.

    Parameters
    ----------
    tables
        A test with parameter uncertainty.
    mean_items, seed
        As in `draw_weighted_sample`.

    Returns
    -------
    numpy.ndarray
        Shape (2, cuts, draws): false passes, then false fails. They are the rates at ``targets_at`` if the
        test has those abilities, and otherwise over its prior.
    """
    uncertainty, indifference = tables.uncertainty, tables.rules.loss.indifference
    assert uncertainty is not None
    if not indifference:
        sample = draw_weighted_sample(tables, uncertainty, tables.rules.prior, mean_items, seed)
        return _compute_error_rates(tables, sample)
    samples = (
        draw_weighted_sample(tables, uncertainty, Normal(edge, 0), mean_items, seed) for edge in indifference
    )
    return np.array(
        [
            [sample.compute_means(sample.record.action[:, None] != level)]
            for level, sample in enumerate(samples)
        ]
    )


def compute_rate_intervals(tables: AbilityTables, point: TradeoffPoint, seed: int) -> Intervals:
    """Compute the intervals of the two error rates of `draw_target_rates`, each at its worst cut.

    Parameters
    ----------
    tables
        A test with parameter uncertainty.
    point
        Its expected length and error rates.
    seed
        The seed of the draws.

    Returns
    -------
    dict
        The result of `compute_intervals`.
    """
    worst_rates = draw_target_rates(tables, point.mean_items, seed).max(axis=1)
    standard_errors = {name: getattr(point, f"se_{name}") for name in ERROR_RATE_NAMES}
    return compute_intervals(
        vars(point), standard_errors, dict(zip(ERROR_RATE_NAMES, worst_rates, strict=True))
    )


def compute_intervals(
    estimates: Mapping[str, float], standard_errors: Mapping[str, float], draws: Mapping[str, Floats]
) -> Intervals:
    """Compute central intervals for the true values of metrics, by `compute_interval`.

    Parameters
    ----------
    estimates, standard_errors
        Each metric's expected value and its Monte Carlo standard error. A missing error is zero.
    draws
        Each metric's values under the posterior draws.

    Returns
    -------
    dict
        The limits at `INTERVAL_LEVEL` of each metric in ``draws`` whose estimate is not NaN.
    """
    return {
        metric: compute_interval(
            estimates[metric], standard_errors.get(metric, 0), values, metric not in _UNBOUNDED_METRICS
        )
        for metric, values in draws.items()
        if not np.isnan(estimates[metric])
    }


def format_interval(intervals: Intervals, metric: str) -> str:
    """Format the interval of one metric for a summary table.

    Parameters
    ----------
    intervals
        The limits, by metric.
    metric
        The metric's field name.

    Returns
    -------
    str
        The two limits; empty if the metric has none.
    """
    digits = 1 if metric == "mean_items" else 3
    return " to ".join(f"{limit:.{digits}f}" for limit in intervals.get(metric, ()))


def record_responses(
    tables: DecisionTables, candidates: Candidates, bank_indices: Ints, recorded_count: int
) -> tuple[AdministrationRecord, Ints]:
    """Administer a test, and record the responses that importance weights need.

    Parameters
    ----------
    tables, candidates
        As for `administer_test`.
    bank_indices
        The index of each of the test's items in the generating bank.
    recorded_count
        Only the responses of this many first candidates are recorded.

    Returns
    -------
    record : AdministrationRecord
        The outcomes of all candidates.
    responses : numpy.ndarray
        The rows (candidate, item of the generating bank, score), sorted by candidate and item.
    """
    batches = []

    def record_scores(indices: Ints, items: Ints) -> Ints:
        scores = candidates.respond(indices, items)
        rows = np.flatnonzero(indices < recorded_count)
        batches.append(np.stack([indices[rows], bank_indices[items[rows]], scores[rows]]))
        return scores

    record = administer_test(tables, replace(candidates, respond=record_scores))
    responses = np.concatenate(batches, axis=1)
    return record, responses[:, np.lexsort(responses[1::-1])]


def _compute_error_rates(tables: AbilityTables, sample: WeightedSample) -> Floats:
    """Return the false-pass and false-fail rates over the population, with shape (2, cuts, draws)."""
    rates = np.empty((2, len(tables.grid.cuts), sample.weights.shape[1]))
    for index, cut in enumerate(tables.grid.cuts):
        has_passed, is_master = sample.record.action[:, None] > index, sample.true_abilities >= cut
        rates[:, index] = (
            sample.compute_means(has_passed, ~is_master),
            sample.compute_means(~has_passed, is_master),
        )
    return rates


def _compute_cut_shifts(uncertainty: DesignUncertainty, draws: ParameterDraws, cut: float) -> Floats:
    """Return how far each draw moves a cut that the expected score on ``cut_items`` defines."""
    bank = uncertainty.predictive_bank
    items = np.array([bank.position[item] for item in uncertainty.cut_items])
    step = 0.05 * bank.ability_sd
    below, above = compute_marginal_curves(bank, np.array([cut - step, cut + step]))[items].sum(axis=0)
    is_dichotomous = bank.max_scores[items] == 1
    totals = _sum_correct_probabilities(bank, draws, items[is_dichotomous], cut)
    for item in items[~is_dichotomous].tolist():
        totals += _compute_expected_scores(bank, draws, item, cut)
    return (totals.mean() - totals) * 2 * step / (above - below)


def _sum_correct_probabilities(bank: Bank, draws: ParameterDraws, items: Ints, ability: float) -> Floats:
    """Return the expected total score on dichotomous ``items`` under each draw."""
    # The testlet effect is integrated out by the usual normal approximation to the logistic function.
    slopes, guessing = draws.slopes[items], draws.guessing[items]
    logits = (draws.intercepts[items] + slopes * ability) / np.sqrt(
        1 + 0.35 * (slopes * draws.testlet_sds[items]) ** 2
    )
    return (guessing + (bank.upper[items, None] - guessing) * expit(logits)).sum(axis=0)


def _compute_expected_scores(bank: Bank, draws: ParameterDraws, item: int, ability: float) -> Floats:
    """Return the expected score on a polytomous item under each draw, by Gauss-Hermite quadrature."""
    slopes, testlet_sds = draws.slopes[item], draws.testlet_sds[item]
    nodes, weights = np.polynomial.hermite_e.hermegauss(_EFFECT_NODE_COUNT if testlet_sds.any() else 1)
    # Each draw becomes an item whose latent variable is the standardized testlet effect.
    intercepts = draws.intercepts[item] + slopes * ability
    table = np.column_stack([intercepts, slopes * testlet_sds, draws.guessing[item], draws.gaps[item].T])
    curves = build_table_items(bank, table, np.full(len(table), item)).compute_curves(nodes)
    return curves.expected_scores @ weights / weights.sum()

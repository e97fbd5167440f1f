"""Classification accuracy and consistency, and conditional standard errors, by simulating the test itself.

Each simulated candidate makes two attempts that share only their ability: responses, testlet effects, random
selection and exposure control are drawn anew. Consistency is the proportion with the same verdict twice, and
Cohen's kappa corrects it for the agreement of two unrelated candidates.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cutline.evaluation.populations import AbilityPopulation
from cutline.irt.simulation import SimulatedPopulation
from cutline.mastery.ability_design import Design
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.metric_samples import RETEST_COUNTER, compute_error_indicators, estimate_mean
from cutline.mastery.priors import Normal
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.counter_rng import derive_keys
from cutline.programme.cohort_abilities import CohortAbilities

COHORT, PLANNED = "this cohort", "as designed"
ALL_LEVELS = "all levels"
_CONDITIONAL_QUANTILES = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])


class _Attempts(NamedTuple):
    """The verdict, reported score and length of each simulated attempt."""

    verdicts: Ints
    scores: Floats
    item_counts: Ints


def tabulate_classification(
    test: Design, abilities: CohortAbilities, candidate_count: int, seed: int
) -> pd.DataFrame:
    """Simulate two attempts by the cohort, and by the population that the design assumes.

    Parameters
    ----------
    test
        The test.
    abilities
        The cohort's ability distribution.
    candidate_count, seed
        The number of simulated candidates in each population, and their seed.

    Returns
    -------
    pandas.DataFrame
        For each ``population`` and ``call``: ``pass_rate, accuracy, false_pass_rate, false_fail_rate,
        consistency, kappa``, the Monte Carlo errors ``se_accuracy, se_consistency, se_kappa``, and
        ``reliability``, the correlation of the two scores. A call is one cut, named by the level above it, or
        ``all levels`` if there are several.
    """
    planned = AbilityPopulation(test.tables.bank, test.rules.prior, test.uncertainty)
    pairs = {
        COHORT: draw_cohort(test, abilities, candidate_count, seed),
        PLANNED: [
            planned.draw_candidates(test, candidate_count, seed, is_retest=is_retest)
            for is_retest in (False, True)
        ],
    }
    rows = [
        {"population": name, **row} for name, pair in pairs.items() for row in _compare_attempts(test, *pair)
    ]
    return pd.DataFrame(rows)


def tabulate_conditional_errors(
    test: Design, abilities: CohortAbilities, candidate_count: int, seed: int
) -> pd.DataFrame:
    """Simulate groups of equal true ability, at each cut and at quantiles of the cohort.

    Parameters
    ----------
    test, abilities, seed
        As for `tabulate_classification`.
    candidate_count
        The size of each group.

    Returns
    -------
    pandas.DataFrame
        The ``true_score``, whether it ``is_cut``, the ``mean_score`` and its SD ``csem``, the ``rmse``, the
        ``pass_rate`` (of the highest level) and ``mean_items``. Scores are scaled if the test has a scale.
    """
    tables, scale = test.tables, test.rules.scale
    cuts, quantiles = tables.grid.latent_cuts, abilities.match_quantiles(_CONDITIONAL_QUANTILES)
    is_distinct = np.abs(quantiles[:, None] - cuts).min(axis=1) > 0.1 * abilities.sd
    rows = []
    for ability in np.sort([*cuts, *quantiles[is_distinct]]):
        true_score = test.rules.prior.to_reporting_scale(np.array(ability))
        if scale:
            true_score = scale.convert_abilities(true_score, test.rules.loss.cuts)
            if not scale.minimum <= true_score.round() <= scale.maximum:
                continue
        candidates = Candidates.draw_from_bank(
            tables.bank.items, tables.bank, Normal(ability, 0), candidate_count, seed
        )
        verdicts, scores, item_counts = _administer_attempts(test, candidates)
        rows.append(
            {
                "true_score": float(true_score),
                "is_cut": bool(ability in cuts),
                "mean_score": scores.mean(),
                "csem": scores.std(ddof=1),
                "rmse": np.sqrt(np.mean((scores - true_score) ** 2)),
                "pass_rate": np.mean(verdicts == len(cuts)),
                "mean_items": item_counts.mean(),
            }
        )
    return pd.DataFrame(rows)


def estimate_kappa(first: Ints, second: Ints) -> tuple[float, float]:
    """Compute Cohen's kappa of two exchangeable classifications, which share their marginal distribution.

    Parameters
    ----------
    first, second
        Each candidate's two categories.

    Returns
    -------
    kappa, standard_error : float
        The second is by the delta method. Both are NaN if only one category occurs.
    """
    shares = np.bincount(np.concatenate([first, second])) / (2 * len(first))
    agreement, chance = np.mean(first == second), shares @ shares
    if chance == 1:
        return np.nan, np.nan
    kappa = (agreement - chance) / (1 - chance)
    influence = ((first == second) - (1 - kappa) * (shares[first] + shares[second])) / (1 - chance)
    return float(kappa), estimate_mean(influence)[1]


def draw_cohort(
    test: Design, abilities: CohortAbilities, candidate_count: int, seed: int
) -> list[Candidates]:
    """Draw candidates at equally spaced quantiles of the cohort, with independent errors of the scale.

    Parameters
    ----------
    test, abilities, candidate_count, seed
        As for `tabulate_classification`.

    Returns
    -------
    list of Candidates
        Their first and second attempts.
    """
    bank = test.tables.bank
    keys = SimulatedPopulation.draw_examinees(bank, candidate_count, 0, 1, seed).keys
    true_abilities = latent = abilities.match_quantiles((np.arange(candidate_count) + 0.5) / candidate_count)
    if test.uncertainty:
        offsets, factors = test.uncertainty.locate_true_scale(*test.uncertainty.draw_scale_errors(keys))
        true_abilities = (latent - offsets) / factors
    return [
        Candidates.from_examinees(bank.items, SimulatedPopulation(bank, latent, attempt_keys), true_abilities)
        for attempt_keys in (keys, derive_keys(keys, RETEST_COUNTER))
    ]


def _administer_attempts(test: Design, candidates: Candidates) -> _Attempts:
    """Administer the test. Without a scale, the score is the posterior mean."""
    tables = test.tables
    record = administer_test(tables, candidates, posterior_weights=np.eye(len(tables.prior)))
    verdicts, posteriors = record.action.astype(int), record.posterior_projections
    scorer = tables.scaled_scorer
    scores = scorer.compute_scores(posteriors, verdicts)[0] if scorer else posteriors @ tables.states
    return _Attempts(verdicts, scores.astype(float), record.item_counts)


def _compare_attempts(
    test: Design, candidates: Candidates, retest_candidates: Candidates
) -> Iterator[dict[str, Any]]:
    """Yield one population's rows of `tabulate_classification`."""
    first, second = (_administer_attempts(test, attempt) for attempt in (candidates, retest_candidates))
    true_levels = test.tables.grid.latent_cuts.searchsorted(candidates.abilities, side="right")
    levels = np.array([true_levels, first.verdicts, second.verdicts])
    has_variance = np.ptp(first.scores) > 0 and np.ptp(second.scores) > 0
    reliability = np.corrcoef(first.scores, second.scores)[0, 1] if has_variance else np.nan
    calls = {name: levels > index for index, name in enumerate(test.tables.classification_names)}
    if len(calls) > 1:
        yield {"call": ALL_LEVELS, **_summarize_agreement(*levels), "reliability": reliability}
    for name, is_above in calls.items():
        errors = compute_error_indicators(is_above[0, :, None], is_above[1, :, None])
        yield {
            "call": name,
            **_summarize_agreement(*is_above.astype(int)),
            "pass_rate": is_above[1].mean(),
            **{metric: estimate_mean(values[0])[0] for metric, values in errors.items()},
            "reliability": reliability,
        }


def _summarize_agreement(truth: Ints, first: Ints, second: Ints) -> dict[str, float]:
    """Return accuracy, consistency and kappa, with their standard errors."""
    estimates = {
        "accuracy": estimate_mean(first == truth),
        "consistency": estimate_mean(first == second),
        "kappa": estimate_kappa(first, second),
    }
    return {
        column: value
        for name, pair in estimates.items()
        for column, value in zip((name, f"se_{name}"), pair, strict=True)
    }

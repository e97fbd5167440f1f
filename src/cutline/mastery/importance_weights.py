"""The likelihood ratio of simulated responses under each posterior draw and under the predictive bank.

    w[i, d] = product over administered items j of  P_d(x_ij | xi_ijd) / P(x_ij | xi_ij),

where ``xi_ijd`` includes the draw's scale error and testlet variance. Every response has its own ability, so
the response functions are evaluated here and not through an `ItemSet`. Single precision halves the time, and
suffices for weights.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cutline.irt.bank import Bank
from cutline.irt.simulation import SimulatedPopulation
from cutline.numerics.arrays import Floats, Ints
lazy from cutline.irt.uncertainty.posterior import ParameterDraws

_BLOCK_RESPONSES = 256
_MAX_LOGIT = 15


class _ResponseSample(NamedTuple):
    """One element for each response. ``effects`` are the standard normal deviates of the testlet effects."""

    candidates: Ints
    items: Ints
    scores: Ints
    abilities: Floats
    effects: Floats

    def select_rows(self, rows: np.ndarray) -> _ResponseSample:
        """Return the responses at the indices or mask ``rows``."""
        return _ResponseSample(*(column[rows] for column in self))


def compute_importance_weights(
    examinees: SimulatedPopulation, responses: Ints, draws: ParameterDraws
) -> Floats:
    """Compute the weight of each candidate under each draw.

    Parameters
    ----------
    examinees
        The candidates, whose bank generated the responses.
    responses
        The rows (candidate, item, score), sorted by candidate.
    draws
        Draws of that bank's parameters.

    Returns
    -------
    numpy.ndarray
        Shape (candidates, draws).
    """
    bank = examinees.bank
    candidates, items, scores = responses
    effects = examinees.draw_testlet_deviates(candidates, items)
    sample = _ResponseSample(candidates, items, scores, examinees.abilities[candidates], effects)
    # The logit of the first step is the sum of these rows times 1, the ability and the effect.
    coefficients = np.array(
        [
            draws.intercepts + draws.slopes * draws.origins,
            draws.slopes * draws.units,
            draws.slopes * draws.testlet_sds,
        ],
        np.float32,
    )
    weights: np.ndarray = np.ones((len(examinees.keys), len(draws.units)), np.float32)
    is_dichotomous = bank.max_scores[items] == 1
    _apply_dichotomous_ratios(bank, sample.select_rows(is_dichotomous), coefficients, draws.guessing, weights)
    for item in np.unique(items[~is_dichotomous]).tolist():
        gaps = draws.gaps[item, : bank.max_scores[item] - 1]
        _apply_polytomous_ratios(
            bank, sample.select_rows(items == item), coefficients[:, item], gaps, weights
        )
    return weights


def _apply_dichotomous_ratios(
    bank: Bank, sample: _ResponseSample, coefficients: np.ndarray, guessing: Floats, weights: np.ndarray
) -> None:
    """Multiply ``weights`` by the likelihood ratios of responses to dichotomous items."""
    candidates, items, scores, abilities, effects = sample
    logits = bank.a[items] * (abilities + np.sqrt(bank.variances[items]) * effects - bank.b[items])
    predictive = bank.c[items] + (bank.upper - bank.c)[items] * expit(logits)
    # P(score) is `score_offsets + score_signs * P(correct)`.
    score_offsets, score_signs = 1 - scores, 2 * scores - 1
    scales = 1 / (score_offsets + score_signs * predictive)

    negated = -coefficients
    lower = guessing.astype(np.float32)
    spans = bank.upper[:, None].astype(np.float32) - lower
    columns = np.array([abilities, effects, score_signs * scales, score_offsets * scales], np.float32)
    respondents, starts = np.unique(candidates, return_index=True)
    starts = np.append(starts, len(candidates))
    block_edges = np.append(np.searchsorted(respondents, candidates[::_BLOCK_RESPONSES]), len(respondents))
    for first, last in pairwise(np.unique(block_edges).tolist()):
        rows = slice(starts[first], starts[last])
        block_items, (ability, effect, factor, offset) = items[rows], columns[:, rows, None]
        exponents = negated[0, block_items] + negated[1, block_items] * ability
        if bank.effects:
            exponents += negated[2, block_items] * effect
        denominators = 1 + np.exp(np.clip(exponents, -_MAX_LOGIT, _MAX_LOGIT))
        correct = lower[block_items] + spans[block_items] / denominators
        weights[respondents[first:last]] = np.multiply.reduceat(
            offset + factor * correct, starts[first:last] - starts[first]
        )


def _apply_polytomous_ratios(
    bank: Bank, sample: _ResponseSample, coefficients: np.ndarray, gaps: Floats, weights: np.ndarray
) -> None:
    """Multiply ``weights`` by the likelihood ratios of responses to one polytomous item."""
    item = sample.items[0]
    family, thresholds = bank.families[item], bank.thresholds[item, : len(gaps) + 1]
    step_offsets = np.cumulative_sum(gaps, axis=0, include_initial=True).astype(np.float32)
    predictors = np.column_stack([np.ones(len(sample.items)), sample.abilities, sample.effects])
    xi = sample.abilities + np.sqrt(bank.variances[item]) * sample.effects
    for score in np.unique(sample.scores).tolist():
        score_rows = np.flatnonzero(sample.scores == score)
        for rows in np.array_split(score_rows, 1 + len(score_rows) // _BLOCK_RESPONSES):
            predictive_logits = bank.a[item] * (xi[rows] - thresholds[:, None])
            predictive = _compute_score_probability(family, predictive_logits, score)
            logits = predictors[rows].astype(np.float32) @ coefficients - step_offsets[:, None]
            scales = (1 / np.maximum(predictive, 1e-12)).astype(np.float32)
            weights[sample.candidates[rows]] *= (
                _compute_score_probability(family, logits, score) * scales[:, None]
            )


def _compute_score_probability(family: str, step_logits: np.ndarray, score: int) -> np.ndarray:
    """Return the probability of ``score``, given the logit of each step along the first axis."""
    if family == "graded":
        reached = expit(step_logits[score - 1]) if score > 0 else np.ones_like(step_logits[0])
        return reached - (expit(step_logits[score]) if score < len(step_logits) else 0)
    # The reciprocal is the sum over all scores of their odds against `score`. It is 0 if a term overflows.
    total = np.ones_like(step_logits[0])
    for logits in (step_logits[score:], -step_logits[:score][::-1]):
        log_odds = np.zeros_like(total)
        for logit in logits:
            log_odds += logit
            with np.errstate(over="ignore"):
                total += np.exp(log_odds)
    return 1 / total

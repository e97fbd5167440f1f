"""Simulated item banks and response data, and a reference log-likelihood."""

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax, logsumexp

import cutline
from cutline.cdm.simulation import simulate_scores
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.studies.generating_models import (
    GUESSING_BY_QUALITY,
    build_equal_effect_probabilities,
    compute_correlated_proportions,
    draw_q_matrix,
)


def simulate_bank(item_count, seed, guessing=0.0, testlet_size=0):
    """Draw a bank with lognormal slopes and normal difficulties. ``testlet_size=0`` means no testlets."""
    rng = np.random.default_rng(seed)
    return cutline.Bank.of(
        rng.lognormal(0.1, 0.3, item_count),
        rng.normal(0, 1, item_count),
        guessing,
        testlets=[f"T{item // testlet_size}" for item in range(item_count)] if testlet_size else None,
        testlet_variances=0.5,
    )


def simulate_polytomous_bank(max_scores, seed, model, testlet_size=0):
    """Draw a bank as `simulate_bank` does, with thresholds 0.5 to 1.2 apart around each difficulty."""
    bank, rng = (
        simulate_bank(len(max_scores), seed, testlet_size=testlet_size),
        np.random.default_rng([seed, 1]),
    )
    offsets = [np.cumsum(rng.uniform(0.5, 1.2, max_score)) for max_score in max_scores]
    return cutline.Bank.of(
        bank.a,
        thresholds=[0.7 * b + offset - offset.mean() for b, offset in zip(bank.b, offsets, strict=True)],
        model=model,
        testlets=bank.testlets,
        testlet_variances=bank.testlet_variances,
    )


def simulate_adaptive_responses(bank, examinee_count, test_length, seed):
    """Simulate adaptive tests that select the difficulty nearest the ability estimate, with Gumbel noise."""
    rng, rows = np.random.default_rng(seed), np.arange(examinee_count)
    responses, estimates = np.full((examinee_count, len(bank)), np.nan), np.zeros(examinee_count)
    abilities = rng.normal(size=examinee_count)
    for step in range(test_length):
        distances = np.abs(bank.b - estimates[:, None]) - 0.6 * rng.gumbel(size=responses.shape)
        item = np.where(np.isnan(responses), distances, np.inf).argmin(axis=1)
        responses[rows, item] = is_correct = rng.random(examinee_count) < expit(
            bank.a[item] * (abilities - bank.b[item])
        )
        estimates += (is_correct - expit(bank.a[item] * (estimates - bank.b[item]))) / (1 + step / 4)
    return pd.DataFrame(responses, pd.Index(rows + 1, name="person"), bank.items).astype("Int8")


def format_log_likelihood(responses, a, b, c=0.0, mean=0.0, sd=1.0):
    """Format the marginal log-likelihood of any package's estimates on a common 201-node grid."""
    nodes = np.linspace(-8, 8, 201)[:, None]
    probabilities = np.clip(c + (1 - c) * expit(a * (mean + sd * nodes - b)), 1e-15, 1 - 1e-15)
    log_likelihoods = (responses == 1) @ np.log(probabilities).T + (responses == 0) @ np.log1p(
        -probabilities
    ).T
    return f"{logsumexp(log_likelihoods + log_softmax(-(nodes.T**2) / 2), axis=1).sum():.2f}"


def format_polytomous_log_likelihood(responses, model, a, thresholds):
    """Format the same for a GPCM or graded model, with ``thresholds`` padded with NaN."""
    nodes = np.linspace(-8, 8, 201)
    log_likelihoods = np.zeros((len(responses), len(nodes)))
    for scores, slope, steps in zip(responses.T, a, thresholds, strict=True):
        logits = slope * (nodes - steps[~np.isnan(steps), None])
        if model == "graded":
            log_probabilities = np.log(
                np.maximum(-np.diff(expit(logits), axis=0, prepend=1, append=0), 1e-300)
            )
        else:
            log_probabilities = log_softmax(np.cumulative_sum(logits, axis=0, include_initial=True), axis=0)
        is_observed = scores >= 0
        log_likelihoods[is_observed] += log_probabilities[scores[is_observed].astype(int)]
    return f"{logsumexp(log_likelihoods + log_softmax(-(nodes**2) / 2), axis=1).sum():.2f}"


def simulate_diagnosis_dataset(
    seed, attribute_count, shape="none", *, examinee_count=1000, item_count=30, uniform=True, model="gdina"
):
    """Return responses, the Q-matrix and the generating hierarchy, for items of medium quality."""
    attribute_names = list("abcdefghijkl"[:attribute_count])
    hierarchy = cutline.Hierarchy() if shape == "none" else cutline.Hierarchy.shape(shape, attribute_names)
    structure = ModelStructure.from_q_matrix(
        draw_q_matrix(item_count, attribute_count, seed), hierarchy.profiles(attribute_names), model
    )
    proportions = (
        np.ones(1 << attribute_count) if uniform else compute_correlated_proportions(attribute_count, seed)
    )
    proportions = proportions[structure.profiles] / proportions[structure.profiles].sum()
    success_probabilities = build_equal_effect_probabilities(structure, GUESSING_BY_QUALITY["medium"])
    if model == "acdm":
        success_probabilities = 0.2 + 0.6 * structure.proportion_mastered
    scores, _ = simulate_scores(
        structure,
        DiagnosisParameters(success_probabilities, proportions),
        examinee_count,
        np.random.default_rng([seed, 7]),
    )
    item_names = [f"item{number}" for number in range(1, item_count + 1)]
    q = pd.DataFrame(
        structure.q.astype(int), pd.Index(item_names, name="item"), attribute_names
    ).reset_index()
    return pd.DataFrame(scores, columns=item_names), q, hierarchy


def mask_responses(responses, missing_design, seed):
    """Set responses to missing according to ``missing_design``.

    "none" masks nothing, "30%" masks cells completely at random, and "booklets" assigns each examinee two
    adjacent item blocks out of four.
    """
    if missing_design == "booklets":
        item_blocks = np.arange(responses.shape[1]) % 4
        return responses.mask((item_blocks - np.arange(len(responses))[:, None]) % 4 > 1)
    missing_rate = 0.3 if missing_design == "30%" else 0.0
    return responses.mask(np.random.default_rng([seed, 8]).random(responses.shape) < missing_rate)

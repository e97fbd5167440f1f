"""`assess` and `rank` on mixed-format banks, against the models' definitions."""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import chi2

import cutline
from cutline.data.pipeline import read_responses
from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.irt.models.registry import build_bank_items
from cutline.model_fit.cavities import CohortPosteriors
from cutline.model_fit.item_fit import select_parameter_derivatives
from cutline.model_fit.residual_kernels import RESIDUAL, VARIANCE
from cutline.model_fit.residuals import compute_residual_sums
from cutline.model_fit.score_tests import sum_item_scores

SMALL_BANK = cutline.Bank.of(
    [1.2, 0.8, 1.5, 1.0, 0.9],
    c=[0.2, 0, 0, 0, 0],
    thresholds=[[0.2], [0.3, -0.4, 0.8], [-0.7, 0.5], [-0.2], [-0.5, 0.6]],
    model=["gpcm", "gpcm", "graded", "gpcm", "gpcm"],
    testlets=["A", "A", "", "", ""],
    testlet_variances=0.6,
)
THETAS = np.linspace(-6, 6, 41)
EFFECTS, EFFECT_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
TARGET = "item3"


def build_bank(model, item_count=12):
    locations = np.r_[0.9, -0.9, 0, np.linspace(-1.3, 1.3, item_count - 3)]
    offsets = [[0], [-0.6, 0.6], [-1, 0, 1]] * (item_count // 3)
    slopes = np.ones(item_count) if model == "pcm" else np.resize([1.7, 0.8, 1.3, 1.1], item_count)
    return cutline.Bank.of(slopes, thresholds=list(map(np.add, locations, offsets, strict=True)), model=model)


def compute_probabilities(bank, item, xi, change=(0,) * 6):
    """Return P(score | xi), scores last. ``change`` is added to d0, d1, d2, c and the gaps."""
    thresholds = bank.thresholds[item, : bank.max_scores[item]]
    logits = bank.a[item] * (xi[..., None] - thresholds) + np.polyval(change[2::-1], xi)[..., None]
    logits -= np.cumsum([0, *change[4:]])[: len(thresholds)]
    if bank.families[item] == "gpcm":
        return softmax(np.cumulative_sum(logits, axis=-1, include_initial=True), axis=-1)
    c = bank.c[item] + change[3] * (len(thresholds) == 1)
    return -np.diff(c + (1 - c) * expit(logits), prepend=1, append=0)


def compute_likelihoods(scores, changed_item=None, change=(0,) * 6):
    """Return the likelihood of each row of `SMALL_BANK` scores at `THETAS`. A missing score is -1."""
    likelihoods = np.ones((len(THETAS), len(EFFECTS), len(scores)))
    for item, column in enumerate(scores.T):
        xi = THETAS[:, None] + np.sqrt(SMALL_BANK.variances[item]) * EFFECTS
        probabilities = compute_probabilities(SMALL_BANK, item, xi, np.multiply(change, item == changed_item))
        likelihoods *= np.where(column >= 0, probabilities[..., column], 1)
    return (EFFECT_WEIGHTS / EFFECT_WEIGHTS.sum() @ likelihoods).T


def draw_scores(bank, examinee_count, seed, change=(0,) * 6):
    rng = np.random.default_rng(seed)
    abilities = rng.normal(size=examinee_count)
    columns = {}
    for item, name in enumerate(bank.items):
        probabilities = compute_probabilities(bank, item, abilities, np.multiply(change, name == TARGET))
        columns[name] = (rng.random((examinee_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    return pd.DataFrame(columns)


def select_adaptively(table):
    """Retain a routing test of six items, and the easier or the harder half of the others."""
    is_able = table.iloc[:, :6].sum(axis=1).to_numpy()[:, None] >= 7
    positions = np.arange(table.shape[1])
    return table.where((positions < 6) | (is_able == (positions >= 9)))


def assess_quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=cutline.CutlineWarning):
        return cutline.assess(*arguments, **options)


def get_flags(assessment):
    return {item: flag for item, flag in assessment.items[["item", "flag"]].to_numpy() if flag}


@pytest.fixture(scope="module")
def small_sample():
    table = draw_scores(SMALL_BANK, 40, 1)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.15)
    max_scores = dict(zip(SMALL_BANK.items, SMALL_BANK.max_scores.tolist(), strict=True))
    responses = read_responses(table, allow_partial_credit=True, max_scores=max_scores)
    return table.fillna(-1).to_numpy(int), responses


@pytest.fixture(scope="module")
def small_sums(small_sample):
    responses = small_sample[1]
    return compute_residual_sums(
        SMALL_BANK, responses, build_pattern_indexes(responses, [np.arange(2)]), 0, 1
    )


def test_step_sums_match_leave_one_out_definition(small_sample, small_sums):
    scores, prior = small_sample[0], np.exp(-(THETAS**2) / 2)

    def compute_step_probabilities(item, change):
        """Return q of every step for the examinees who attempted it, with 0 for the others."""
        completions = [
            np.where(np.arange(5) == item, k, scores) for k in range(SMALL_BANK.max_scores[item] + 1)
        ]
        joint = np.array([compute_likelihoods(rows, item, change) @ prior for rows in completions])
        tails = joint[::-1].cumsum(axis=0)[::-1]
        return tails[1:] / tails[:-1] * (scores[:, item] >= np.arange(len(tails) - 1)[:, None])

    residuals, variances, derivatives = [], [], []
    for item in range(5):
        q = compute_step_probabilities(item, np.zeros(6))
        residuals.extend(((scores[:, item] > np.arange(len(q))[:, None]) - q).sum(axis=1))
        variances.extend((q * (1 - q)).sum(axis=1))
        changes = 1e-6 * np.eye(6)[[0, 1, 3, 4, 5]]
        derivatives.extend(
            np.transpose([(compute_step_probabilities(item, h) - q).sum(axis=1) for h in changes])
        )
    totals = small_sums.bin_sums.sum(axis=1)
    assert totals[:, RESIDUAL] == pytest.approx(residuals, abs=2e-3)
    assert totals[:, VARIANCE] == pytest.approx(variances, abs=2e-3)
    computed = select_parameter_derivatives(SMALL_BANK, totals[:, None])[:, 0]
    computed[np.repeat(SMALL_BANK.max_scores > 1, SMALL_BANK.max_scores), 2] = 0  # No lower asymptote.
    assert computed == pytest.approx(np.array(derivatives) / 1e-6, abs=3e-3)


def test_pair_sums_match_posterior_moments(small_sample, small_sums):
    scores = small_sample[0]
    posteriors = compute_likelihoods(scores) * np.exp(-(THETAS**2) / 2)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    deviations = THETAS - (posteriors @ THETAS)[:, None]
    residuals, variances = {}, {}
    for item in range(1, 5):
        values = np.arange(SMALL_BANK.max_scores[item] + 1)
        curves = compute_likelihoods(np.where(np.arange(5) == item, values[:, None], -1))
        means, is_observed = values @ curves, scores[:, item] >= 0
        residuals[item] = (scores[:, item, None] - means) * is_observed[:, None]
        explained = ((posteriors * deviations) @ means) ** 2 / np.vecdot(posteriors, deviations**2)
        variances[item] = (
            posteriors @ (values**2 @ curves) - (posteriors @ means) ** 2 - explained
        ) * is_observed
    for pair in combinations(range(1, 5), 2):
        expected_score = (posteriors * residuals[pair[0]] * residuals[pair[1]]).sum()
        assert small_sums.pair_sums.score[pair] == pytest.approx(expected_score, abs=0.06)
        expected_variance = variances[pair[0]] @ variances[pair[1]]
        assert small_sums.pair_sums.model_variance[pair] == pytest.approx(expected_variance, rel=1e-3)


def test_item_scores_match_numerical_derivatives_of_full_likelihood(small_sample):
    scores, responses = small_sample
    posteriors = CohortPosteriors(SMALL_BANK, responses, 0.0, 1.0)
    prior = np.exp(posteriors.compute_log_density(THETAS))
    log_likelihood = np.log(compute_likelihoods(scores) @ prior).sum()
    for item, cavities in posteriors.iterate_cavities(np.ones(5, bool)):
        changed = [np.log(compute_likelihoods(scores, item, h) @ prior).sum() for h in 1e-6 * np.eye(6)]
        sums = sum_item_scores(SMALL_BANK, build_bank_items(SMALL_BANK), item, cavities)
        assert sums.scores == pytest.approx((np.array(changed) - log_likelihood) / 1e-6, abs=0.02)


@pytest.mark.parametrize("is_adaptive", [False, True])
@pytest.mark.parametrize("model", ["gpcm", "graded"])
def test_only_a_changed_item_is_flagged(model, is_adaptive):
    bank = build_bank(model)

    def assess_table(table):
        assessment = assess_quietly(bank, select_adaptively(table) if is_adaptive else table)
        assert assessment.gaps_related == is_adaptive
        return assessment

    table = draw_scores(bank, 1500, 2)
    sound = assess_table(table)
    assert (get_flags(sound), sound.suggested_testlets) == ({}, [])
    assert sound.items["statistic"].sum() / sound.items["df"].sum() == pytest.approx(1, abs=0.4)
    # The outer thresholds move apart, which leaves the mean score unchanged.
    assert get_flags(assess_table(draw_scores(bank, 1500, 2, (0.6, 0, 0, 0, 0.6, 0.6)))) == {TARGET: "misfit"}
    leaked = assess_table(draw_scores(bank, 1500, 2, (bank.a[2], 0, 0, 0, 0, 0)))
    assert leaked.flagged("easier") == [TARGET]
    assert leaked.items.at[2, "shift"] == pytest.approx(-1, abs=0.17)
    assert assess_table(table.assign(item3=3 - table[TARGET])).flagged("likely miskey") == [TARGET]


def test_classical_statistics_and_dependent_pair():
    bank = build_bank("gpcm")
    table = draw_scores(bank, 600, 3)
    table.loc[:199, "item6"] = table.loc[:199, TARGET]
    assessment = assess_quietly(bank, table)
    assert assessment.suggested_testlets == [[TARGET, "item6"]]
    totals = table.sum(axis=1)
    assert assessment.alpha == pytest.approx(12 / 11 * (1 - table.var().sum() / totals.var()))
    items = assessment.items.set_index("item")
    assert items["share_right"].to_numpy() == pytest.approx(table.mean() / table.max())
    assert items["item_rest"].to_numpy() == pytest.approx([x.corr(totals - x) for _, x in table.items()])
    variances = assess_quietly(
        bank, table, testlets={TARGET: "A", "item6": "A", "item2": "B", "item5": "B"}
    ).variances
    assert (variances.testlets["p"] < 0.01).tolist() == [False, True]


def test_calibration_takes_a_degree_of_freedom_for_each_parameter():
    table = draw_scores(build_bank("gpcm"), 3000, 4)
    assessment = cutline.assess(cutline.calibrate(table, "gpcm"))
    assert assessment.fitted_here
    assert assessment.items["df"].tolist()[:3] == [10 - 2, 20 - 3, 30 - 4]
    assert chi2.sf(assessment.items["statistic"].sum(), assessment.items["df"].sum()) > 0.01


def test_only_the_pcm_is_nested_in_the_gpcm(tmp_path):
    table = draw_scores(build_bank("gpcm"), 500, 5)
    fits = {model: cutline.calibrate(table, model) for model in ("pcm", "gpcm", "graded")}
    fits["gpcm"].save(tmp_path / "gpcm.json")
    ranking = cutline.rank(fits | {"gpcm": tmp_path / "gpcm.json"}, table)
    test = ranking.likelihood_ratio("pcm", "gpcm")
    assert test["df"] == 11
    assert test["statistic"] == pytest.approx(
        2 * (fits["gpcm"].log_likelihood - fits["pcm"].log_likelihood), abs=0.01
    )
    assert (ranking.tests["note"].tolist(), ranking.warnings) == (["", "not nested", "not nested"], ())


def test_polytomous_models_of_dichotomous_items_are_their_special_cases():
    table = draw_scores(build_bank("gpcm"), 300, 6).clip(upper=1)
    ranking = cutline.rank({model: cutline.calibrate(table, model) for model in ("pcm", "graded", "2pl")})
    assert ranking.tests["note"].tolist() == ["", "", "same model"]

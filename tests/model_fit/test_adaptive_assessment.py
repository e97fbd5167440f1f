import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline.irt.models.registry import build_bank_items
from cutline.model_fit.cavities import CohortPosteriors
from cutline.model_fit.score_tests import run_score_tests, sum_item_scores

ITEM_COUNT = 40
ITEM_NAMES = [f"item{number}" for number in range(1, ITEM_COUNT + 1)]
TRUE_SLOPES = np.random.default_rng(0).lognormal(0.1, 0.25, ITEM_COUNT)
TRUE_DIFFICULTIES = np.random.default_rng(1).normal(0, 0.8, ITEM_COUNT)
TRUE_BANK = cutline.Bank.of(TRUE_SLOPES, TRUE_DIFFICULTIES)
FIRST_ITEM = int(np.argmin(np.abs(TRUE_DIFFICULTIES)))


def draw_scores(examinee_count, seed, mean=0.0, shift=0.0):
    rng = np.random.default_rng(seed)
    difficulties = TRUE_DIFFICULTIES + shift * (np.arange(ITEM_COUNT) == FIRST_ITEM)
    probabilities = expit(TRUE_SLOPES * (rng.normal(mean, 1, (examinee_count, 1)) - difficulties))
    return pd.DataFrame((rng.random(probabilities.shape) < probabilities).astype(int), columns=ITEM_NAMES)


def select_adaptively(table, length=12):
    """Retain the responses of a staircase test, which starts with FIRST_ITEM."""
    scores, rows = table.to_numpy(), np.arange(len(table))
    is_administered, targets = np.zeros(scores.shape, bool), np.zeros(len(table))
    for step in range(length):
        items = np.where(is_administered, np.inf, np.abs(TRUE_DIFFICULTIES - targets[:, None])).argmin(axis=1)
        is_administered[rows, items] = True
        targets += (2 * scores[rows, items] - 1) / (1 + step / 2)
    return table.where(is_administered)


def get_flags(assessment):
    return {item: flag for item, flag in assessment.items[["item", "flag"]].to_numpy() if flag}


@pytest.fixture(scope="module")
def pilot_bank():
    return cutline.calibrate(draw_scores(300, 2)).bank


def test_score_statistic_matches_numerical_derivatives_of_full_likelihood():
    bank = cutline.Bank.of(
        [1.2, 0.8, 1.5, 1.0],
        [0.2, -0.4, 0.0, 0.5],
        [0.2, 0.1, 0.15, 0.1],
        testlets=["A", "A", "", ""],
        testlet_variances=0.6,
    )
    table = cutline.draw_responses(bank, 600, 1).astype(float)
    table["item4"] = table["item4"].where(table["item1"] == 1)
    posteriors = CohortPosteriors(bank, cutline.read_responses(table), 0.0, 1.0)
    thetas = np.linspace(-6, 6, 61)
    prior = np.exp(posteriors.compute_log_density(thetas))
    effects, effect_weights = np.polynomial.hermite_e.hermegauss(21)
    patterns, pattern_of_row = np.unique(table.fillna(-1).to_numpy(), axis=0, return_inverse=True)

    def compute_log_likelihoods(item, perturbation):
        likelihoods = np.ones((len(patterns), len(thetas), len(effects)))
        for index in range(len(bank)):
            xi = thetas[:, None] + np.sqrt(bank.variances[index]) * effects
            d0, d1, d2, c_change = perturbation * (index == item)
            c = bank.c[index] + c_change
            p = c + (1 - c) * expit(bank.a[index] * (xi - bank.b[index]) + d0 + d1 * xi + d2 * xi**2)
            scores = patterns[:, index, None, None]
            likelihoods *= np.select([scores == 1, scores == 0], [p, 1 - p], 1)
        return np.log(likelihoods @ effect_weights @ prior)[pattern_of_row]

    covariance = np.array([[0.02, 0.005, -0.002], [0.005, 0.03, 0.001], [-0.002, 0.001, 0.002]])
    tests = run_score_tests(bank, posteriors, np.tile(covariance, (4, 1, 1)), 1e-9).table
    for item, cavities in posteriors.iterate_cavities(np.ones(4, bool)):
        steps = 1e-5 * np.eye(4)
        differences = [compute_log_likelihoods(item, h) - compute_log_likelihoods(item, -h) for h in steps]
        scores = np.array(differences) / 2e-5
        sums = sum_item_scores(bank, build_bank_items(bank), item, cavities)
        assert sums.scores == pytest.approx(scores.sum(axis=1), abs=0.02)
        inflation = sums.information[0, 0] / (scores[0] @ scores[0])
        assert 0.999 < inflation < 1.1
        information, df = inflation * scores @ scores.T, tests.at[item, "df"]
        cross_information = information[:df, [0, 1, 3]]
        variance = information[:df, :df] + cross_information @ covariance @ cross_information.T
        total = scores.sum(axis=1)[:df]
        assert tests.at[item, "statistic"] == pytest.approx(
            total @ np.linalg.solve(variance, total), abs=0.01
        )


@pytest.mark.parametrize("is_estimated", [False, True])
def test_sound_items_are_not_flagged_on_adaptive_responses(is_estimated, pilot_bank):
    responses = select_adaptively(draw_scores(3000, 3, mean=0.5))
    assessment = cutline.assess(pilot_bank if is_estimated else TRUE_BANK, responses)
    assert (assessment.gaps_related, assessment.allows_for_bank_error) == (True, is_estimated)
    assert (get_flags(assessment), assessment.suggested_testlets) == ({}, [])
    assert assessment.items["statistic"].sum() / assessment.items["df"].sum() == pytest.approx(1, abs=0.35)
    assert assessment.items["item_rest"].isna().all()
    assert assessment.ability_mean == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("is_adaptive", [False, True])
@pytest.mark.parametrize(("shift", "flag"), [(-1, "easier"), (1, "harder")])
def test_shifted_item_is_flagged_with_its_shift(shift, flag, is_adaptive):
    table = draw_scores(3000, 4, mean=0.5, shift=shift)
    with pytest.warns(cutline.CutlineWarning, match=f"{flag.title()} than when calibrated"):
        assessment = cutline.assess(TRUE_BANK, select_adaptively(table) if is_adaptive else table)
    assert assessment.gaps_related == is_adaptive
    assert get_flags(assessment) == {ITEM_NAMES[FIRST_ITEM]: f"misfit; {flag}"}
    assert assessment.items.at[FIRST_ITEM, "shift"] == pytest.approx(shift, abs=0.15)


def test_sampling_error_is_not_misfit_on_complete_responses(pilot_bank):
    table = draw_scores(3000, 5, mean=0.5)
    assert get_flags(cutline.assess(pilot_bank, table)) == {}
    with warnings.catch_warnings(action="ignore", category=cutline.CutlineWarning):
        assert len(cutline.assess(replace(pilot_bank, sampling_errors=None), table).misfits) > 10


def test_miskeyed_and_weak_items_are_flagged_on_adaptive_responses():
    table, second_item = draw_scores(3000, 6), np.argsort(np.abs(TRUE_DIFFICULTIES))[1]
    table.iloc[:, FIRST_ITEM] = 1 - table.iloc[:, FIRST_ITEM]
    table.iloc[:, second_item] = np.random.default_rng(0).integers(2, size=len(table))
    with pytest.warns(cutline.CutlineWarning, match="Likely miskey"):
        assessment = cutline.assess(TRUE_BANK, select_adaptively(table))
    expected = {ITEM_NAMES[FIRST_ITEM]: "likely miskey; misfit", ITEM_NAMES[second_item]: "weak; misfit"}
    assert get_flags(assessment) == expected


def test_dependent_pair_is_found_on_adaptive_responses():
    table, pair = draw_scores(3000, 7), np.sort(np.argsort(np.abs(TRUE_DIFFICULTIES))[:2])
    table.iloc[::3, pair[1]] = table.iloc[::3, pair[0]]
    assessment = cutline.assess(TRUE_BANK, select_adaptively(table))
    assert assessment.suggested_testlets == [[ITEM_NAMES[item] for item in pair]]


def test_adaptive_stopping_is_detected_and_random_missingness_is_not():
    table = draw_scores(1000, 8)
    has_stopped = (2 * table - 1).cumsum(axis=1).abs().cummax(axis=1).shift(axis=1) >= 5
    assessment = cutline.assess(TRUE_BANK, table.mask(has_stopped))
    assert (assessment.gaps_related, get_flags(assessment)) == (True, {})
    is_missing = np.random.default_rng(0).random(table.shape) < 0.5
    assert not cutline.assess(TRUE_BANK, table.mask(is_missing)).gaps_related


def test_calibration_sample_loses_degrees_of_freedom_on_adaptive_responses():
    table = pd.concat([draw_scores(300, 9), select_adaptively(draw_scores(2000, 10))], ignore_index=True)
    assessment = cutline.assess(cutline.calibrate(table))
    assert (assessment.fitted_here, assessment.gaps_related, get_flags(assessment)) == (True, True, {})
    assert assessment.items["df"].max() == 1
    assert assessment.items["shift"].isna().all()


def test_variance_tests_are_withheld_on_adaptive_responses():
    responses = select_adaptively(draw_scores(500, 11))
    with pytest.warns(cutline.CutlineWarning, match="testlet variances were not tested"):
        assessment = cutline.assess(TRUE_BANK, responses, testlets=dict.fromkeys(ITEM_NAMES[:4], "A"))
    assert assessment.variances is None


def test_withheld_item_needs_no_responses():
    bank = replace(TRUE_BANK, withheld=("item1",))
    assert len(cutline.assess(bank, draw_scores(200, 12).iloc[:, 1:]).items) == ITEM_COUNT - 1


def test_assess_command_reads_saved_test_and_long_responses(cli, tmp_path, pilot_bank):
    cutline.design(pilot_bank, cut=0, item_cost=0.01, max_items=10).save(tmp_path / "test.json")
    table = select_adaptively(draw_scores(2000, 13, shift=-1)).rename_axis("person").reset_index()
    long_table = table.melt("person", var_name="item", value_name="score").dropna().astype({"score": int})
    long_table.to_csv(tmp_path / "responses.csv", index=False)
    output = cli("assess", tmp_path / "test.json", tmp_path / "responses.csv", "--json").json
    assert (output["gaps_related"], output["allows_for_bank_error"]) == (True, True)
    flags = {row["item"]: row["flag"] for row in output["items"] if row["flag"]}
    assert flags == {ITEM_NAMES[FIRST_ITEM]: "misfit; easier"}
    assert "leaked" in output["warnings"][-1]

"""The statistics of `dif`, against R, a direct maximization, and their definitions."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit, logsumexp
from scipy.stats import false_discovery_control

import cutline
from cutline.fairness.group_model import GroupLikelihood
from cutline.fairness.likelihood_ratio import adjust_p_values
from cutline.fairness.mantel_haenszel import classify_delta, compare_scores
from cutline.fairness.sample import prepare_sample


def test_pisa_matches_mirt_and_mantelhaen_test(shared, cli):
    reference = json.loads((shared / "reference/groups-pisa06Groups.json").read_text())
    path = shared / "data/pisa06Groups/responses.csv"
    items = cli("dif", path, "--group-column", "group", "--no-purify", "--json").json["items"]
    for item, expected in zip(items, reference["dif_likelihood_ratio"]["items"], strict=True):
        assert (item["item"], item["df"]) == (expected["item"], expected["df"])
        assert item["lr_statistic"] == pytest.approx(expected["chi_square"], abs=0.002)
        assert item["p_value"] == pytest.approx(expected["p"], rel=0.002)
    for index, comparison in enumerate(reference["dif_mantel_haenszel"]["comparisons"]):
        for item, expected in zip(items, comparison["items"], strict=True):
            row = item["comparisons"][index]
            assert row["group"] == comparison["focal"]
            assert [row["mh_delta"], row["se_mh_delta"], row["mh_chi_square"]] == pytest.approx(
                [expected["delta"], expected["se_delta"], expected["chi_square"]], abs=1e-4
            )


def maximize_two_group_likelihood(scores, is_focal, free_items):
    """Fit the 2PL by numerical derivatives. ``free_items`` have their own parameters in the focal group."""
    item_count, nodes = scores.shape[1], np.linspace(-6, 6, 31)
    log_weights = -(nodes**2) / 2 - logsumexp(-(nodes**2) / 2)
    patterns = [np.unique(scores[is_focal == side], axis=0, return_counts=True) for side in (False, True)]

    def compute_deviance(x):
        common = x[2 : 2 + 2 * item_count].reshape(-1, 2)
        focal = common.copy()
        focal[free_items] += x[2 + 2 * item_count :].reshape(-1, 2)
        deviance = 0
        for table, abilities, (rows, counts) in zip(
            (common, focal), (nodes, x[0] + np.exp(x[1]) * nodes), patterns, strict=True
        ):
            logits = table[:, :1] + table[:, 1:] * abilities
            likelihoods = np.exp(rows @ logits - np.logaddexp(0, logits).sum(axis=0) + log_weights)
            deviance -= 2 * counts @ np.log(likelihoods.sum(axis=1))
        return deviance

    start = np.concatenate(([0, 0], np.tile([0, 1], item_count), np.zeros(2 * len(free_items))))
    return minimize(compute_deviance, start, method="BFGS", options={"gtol": 0.01}).fun


def test_purified_statistics_are_likelihood_ratios():
    generator = np.random.default_rng(1)
    is_focal = np.arange(1_600) >= 800
    logits = 1.3 * (generator.normal(-0.5 * is_focal)[:, None] - np.linspace(-1, 1, 6))
    logits[is_focal, 2] -= 1.2
    scores = (generator.random(logits.shape) < expit(logits)).astype(int)
    table = pd.DataFrame(scores, columns=[f"q{index}" for index in range(6)])
    items = cutline.dif(table.assign(group=np.where(is_focal, "b", "a")), "group", model="2pl").items
    assert items["anchor"].tolist() == [True, True, False, True, True, True]
    deviances = [maximize_two_group_likelihood(scores, is_focal, free) for free in ([], [2], [2, 4])]
    assert items["lr_statistic"][[2, 4]].tolist() == pytest.approx(-np.diff(deviances), abs=0.005)


def test_gradient_with_graded_items_guessing_and_testlets():
    bank = cutline.Bank.of(
        1.3,
        thresholds=[[-1, 0.5], [0], [-0.5, 0, 1], [0.4], [-0.3], [0.1]],
        model="graded",
        testlets=["t", "t", "t", "", "", ""],
        testlet_variances=0.8,
    )
    table = cutline.draw_responses(bank, 300, 1).assign(group=list("abc") * 100)
    testlets = dict(zip(bank.items, bank.testlets, strict=True))
    reading = cutline.Reading(group_column="group")
    sample = prepare_sample(table, None, testlets, None, ("graded", "3pl"), reading)
    likelihood = GroupLikelihood(
        sample.group_responses, sample.pooled_responses, [np.arange(3)], sample.estimate.parameters
    )
    x = np.random.default_rng(2).uniform(0, 0.2, likelihood.size)
    x[: len(sample.estimate.x)] = sample.estimate.x
    x[likelihood.sd_indices] += 0.9
    likelihood.refine_grids(x)
    expected = approx_fprime(x, lambda point: likelihood.evaluate_posterior(point)[0], 1e-6)
    assert likelihood.evaluate_posterior(x)[1] == pytest.approx(expected, abs=0.005)


def test_polytomous_delta_and_its_standard_error():
    generator = np.random.default_rng(3)
    is_focal, strata = np.tile([0, 1], 200), np.arange(400) // 10
    results = []
    for _ in range(400):
        latent = generator.logistic(strata / 20 - 0.6 * is_focal)
        scores = np.digitize(latent, [-0.5, 0.7, 1.8])
        results.append(compare_scores(scores, is_focal, strata, 3))
    table = pd.DataFrame(results)
    assert table["mh_delta"].mean() == pytest.approx(-2.35 * 0.6, abs=0.07)
    assert table["se_mh_delta"].mean() == pytest.approx(table["mh_delta"].std(), rel=0.1)


def test_degenerate_tables():
    is_focal, strata = np.repeat([0, 1], 30), np.zeros(60, int)
    separated = compare_scores(1 - is_focal, is_focal, strata, 1)
    assert separated.mh_delta == pytest.approx(-2.35 * np.log(30.5**2 / 0.25))
    assert separated.ets_class == "C"
    assert compare_scores(strata, is_focal, strata, 1).ets_class is None
    assert compare_scores(1 - is_focal, is_focal, is_focal, 1).ets_class is None


@pytest.mark.parametrize(
    ("delta", "standard_error", "p_value", "expected"),
    [(-0.99, 0.1, 0, "A"), (2, 1.5, 0.2, "A"), (1.4, 0.1, 0, "B"), (-1.6, 0.5, 0, "B"), (-1.6, 0.3, 0, "C")],
)
def test_ets_classes(delta, standard_error, p_value, expected):
    assert classify_delta(delta, standard_error, p_value) == expected


def test_adjustment_ignores_missing_tests():
    p_values = np.array([0.04, np.nan, 0.001, 0.9, 0.03])
    adjusted = adjust_p_values(p_values)
    assert np.isnan(adjusted[1])
    assert np.delete(adjusted, 1) == pytest.approx(false_discovery_control(np.delete(p_values, 1)))

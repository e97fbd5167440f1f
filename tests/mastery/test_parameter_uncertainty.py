"""Designs and their figures under parameter uncertainty, against simulation of one drawn bank at a time."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline.mastery.design.assurance import compute_assurance, compute_safety_factors
from cutline.mastery.design.exact import search
from cutline.mastery.rate_draws import DRAW_COUNT, draw_metrics, draw_weighted_sample
from cutline.reports.pages.evaluation import compose_page

COSTS = {"loss": "threshold", "item_cost": 0.01, "max_items": 10, "select": "cut"}
RATES = ("accuracy", "false_pass_rate", "false_fail_rate", "pass_rate")


def calibrate_pilot(seed, examinee_count, item_count=40, **options):
    """Return a true 2PL bank, and its calibration from a pilot."""
    generator = np.random.default_rng(seed)
    a, b = np.exp(generator.normal(0.2, 0.3, item_count)), generator.normal(size=item_count)
    probabilities = expit(a * (generator.normal(size=(examinee_count, 1)) - b))
    truth = cutline.Bank.of(a, b)
    scores = pd.DataFrame(
        (generator.random(probabilities.shape) < probabilities).astype(int), columns=truth.items
    )
    return truth, cutline.calibrate(scores, **options).bank


@pytest.fixture(scope="module")
def bank():
    return calibrate_pilot(0, 120)[1]


@pytest.fixture(scope="module")
def design(bank):
    return cutline.design(bank, cut=-0.5, **COSTS)


def build_drawn_bank(test, draws, index):
    """Express one posterior draw as a bank on the scale of the true population."""
    unit, slopes = draws.units[index], draws.slopes[:, index]
    difficulties = (-draws.intercepts[:, index] / slopes - draws.origins[index]) / unit
    variances = dict(zip(test.bank.testlets, (draws.testlet_sds[:, index] / unit) ** 2, strict=True))
    variances.pop("", None)
    parameters = {"a": slopes * unit, "b": difficulties, "c": draws.guessing[:, index].copy()}
    return replace(test.bank, **parameters, testlet_variances=variances, sampling_errors=None)


def test_promise_holds_on_the_true_bank_where_the_plug_in_promise_fails():
    error_rates = np.zeros((2, 2))
    for seed in range(12):
        truth, bank = calibrate_pilot(seed, 120, 80)
        for row, source in enumerate((bank, replace(bank, sampling_errors=None))):
            test = cutline.design(source, cut=0, **COSTS)
            for column, generating_bank in enumerate((None, truth)):
                error_rates[row, column] += (
                    1 - cutline.simulate(test, 4000, seed=seed, truth=generating_bank).accuracy
                )
    predictive_ratio, plug_in_ratio = error_rates[:, 1] / error_rates[:, 0]
    assert predictive_ratio == pytest.approx(1, abs=0.08)
    assert plug_in_ratio > 1.15


@pytest.mark.parametrize("has_testlets", [False, True])
def test_importance_weights_equal_simulation_under_each_draw(has_testlets):
    testlets = {f"item{index + 1}": f"t{index // 4}" for index in range(40)} if has_testlets else None
    test = cutline.design(calibrate_pilot(1, 120, model="3pl", testlets=testlets)[1], cut=-0.3, **COSTS)
    sample = draw_weighted_sample(test.tables, test.uncertainty, test.rules.prior, 5, seed=2)
    metrics = draw_metrics(test.tables, sample, test.tables)
    draws = test.uncertainty.posterior.draw_parameters(DRAW_COUNT, np.random.default_rng(2))
    for index in np.argsort(metrics["pass_rate"])[[10, 200, -10]]:
        direct = cutline.simulate(test, 40_000, seed=3, truth=build_drawn_bank(test, draws, index))
        for metric in RATES:
            assert metrics[metric][index] == pytest.approx(getattr(direct, metric), abs=0.035)
    assert np.ptp(np.quantile(metrics["pass_rate"], [0.025, 0.975])) > 0.12


@pytest.mark.parametrize(
    ("model", "cut"), [("2pl", -0.5), ("rasch", -0.5), ("2pl", cutline.PercentCorrect(40))]
)
def test_enumeration_and_simulation_average_over_the_same_uncertainty(model, cut):
    test = cutline.design(calibrate_pilot(2, 40, 25, model=model)[1], cut=cut, **COSTS)
    exact, simulated = cutline.evaluate(test), cutline.simulate(test, 200_000, seed=1)
    for metric in (*RATES, "mean_loss"):
        assert getattr(exact, metric) == pytest.approx(
            getattr(simulated, metric), abs=4 * simulated.standard_errors[metric]
        )
    for metric in ("pass_rate_at_cut", "consistency"):
        assert getattr(exact, metric) == pytest.approx(getattr(simulated, metric), abs=0.012)
    assert test.to_dict()["pass_rate_at_cut"] == pytest.approx(exact.pass_rate_at_cut, abs=0.03)


def test_scale_error_widens_the_interval_of_an_ability_cut_but_not_of_a_score_cut(bank):
    by_score = cutline.design(bank, cut=cutline.PercentCorrect(50), **COSTS)
    by_ability = cutline.design(bank, cut=by_score.rules.loss.cuts[0], **COSTS)
    score_width, ability_width = (
        np.ptp(cutline.evaluate(test).intervals["false_pass_rate"]) for test in (by_score, by_ability)
    )
    assert ability_width > 1.3 * score_width


def test_interval_does_not_shrink_with_the_number_of_candidates(design):
    small, large = (cutline.simulate(design, count, seed=1) for count in (10_000, 200_000))
    lower, upper = large.intervals["false_pass_rate"]
    assert lower < large.false_pass_rate < upper
    assert upper - lower > 20 * large.standard_errors["false_pass_rate"]
    assert upper - lower == pytest.approx(np.ptp(small.intervals["false_pass_rate"]), rel=0.15)


def test_cohort_rates_and_the_half_pass_ability_match_direct_simulation(design):
    fields = design.to_dict()
    cohorts = {row["cohort"]: row for row in fields["cohorts"]}
    stronger = cutline.simulate(design, 100_000, seed=1, ability_mean=0.7, ability_sd=0.7)
    assert cohorts["stronger"]["false_pass_rate"] == pytest.approx(stronger.false_pass_rate, abs=0.04)
    assert cohorts["stronger"]["false_fail_rate"] == pytest.approx(stronger.false_fail_rate, abs=0.01)
    at_half = cutline.simulate(design, 20_000, seed=1, ability_mean=fields["half_pass_ability"], ability_sd=0)
    assert at_half.pass_rate == pytest.approx(0.5, abs=0.03)


def test_retakers_are_those_who_failed_once(bank):
    known = replace(bank, sampling_errors=None)
    test = cutline.design(known, cut=0, **COSTS)
    generator = np.random.default_rng(0)
    abilities = generator.normal(size=30_000)
    probabilities = expit(known.a * (abilities[:, None] - known.b))
    sittings = (
        pd.DataFrame((generator.random(probabilities.shape) < probabilities).astype(int), columns=known.items)
        for _ in range(2)
    )
    first, second = (
        cutline.replay(test, scores).persons["verdict"].to_numpy() == "master" for scores in sittings
    )
    retakers = test.to_dict()["cohorts"][2]
    assert retakers["false_pass_rate"] == pytest.approx(second[~first & (abilities < 0)].mean(), abs=0.015)
    assert retakers["false_fail_rate"] == pytest.approx(
        1 - second[~first & (abilities >= 0)].mean(), abs=0.04
    )
    assert cutline.evaluate(test).consistency == pytest.approx(np.mean(first == second), abs=0.01)


def test_known_parameters_and_a_given_truth_are_labelled_as_conditional(bank, design):
    known = cutline.design(replace(bank, sampling_errors=None), cut=-0.5, **COSTS)
    for test, is_conditional in ((known, True), (design, False)):
        results = [
            test,
            cutline.simulate(test, 500),
            cutline.evaluate(test),
            cutline.compare({"a": test, "b": test}, 500),
        ]
        for result in (*results, cutline.curve(test, 100, seed=1)):
            fields = result.to_dict()
            assert fields["conditional_on_parameters"] == (fields["intervals"] is None) == is_conditional
            assert ("conditional on known" in " ".join(repr(result).split())) == is_conditional
    assert cutline.simulate(design, 500, truth=bank).intervals is None


def test_saved_test_decides_on_its_saved_curves(design, tmp_path):
    design.save(tmp_path / "test.json")
    loaded = cutline.read_test(tmp_path / "test.json")
    assert loaded.start(0).answer([1]).step == design.start(0).answer([1]).step
    assert "posterior" not in vars(loaded.uncertainty)
    assert loaded.to_dict()["intervals"] == design.to_dict()["intervals"]
    assert np.array_equal(loaded.bank.a, design.bank.a)
    assert not np.allclose(loaded.tables.bank.a, design.bank.a)


def test_version_1_test_keeps_its_curves_and_version_1_bank_gains_errors():
    directory = Path(__file__).parents[1] / "saved"
    test = cutline.read_test(directory / "test-1.json")
    assert test.tables.bank is test.bank
    assert cutline.read_bank(directory / "bank-1-calibrated.json").sampling_errors.sample_size > 0


def test_safety_factors_attain_the_joint_probability():
    deviates = np.random.default_rng(0).normal(size=4000)
    relative_rates = np.exp(np.array([[0.2 * deviates], [-0.1 * deviates]]))
    factors = compute_safety_factors(relative_rates, 0.9)
    assert factors.ravel() == pytest.approx(np.exp(1.645 * np.array([0.2, 0.1])), rel=0.02)
    assert compute_assurance(relative_rates, 0.1 / factors * (1 - 1e-12), (0.1, 0.1)) == pytest.approx(
        0.9, abs=0.002
    )


def test_assured_design_meets_its_targets_under_most_drawn_banks(bank, monkeypatch):
    monkeypatch.setattr(search, "_GAP_TOLERANCE", 0.05)
    test = cutline.design(bank, cut=0, max_false_pass=0.22, max_false_fail=0.22, assurance=0.9, max_items=20)
    assert test.evidence.probability_met >= 0.9
    draws = test.uncertainty.posterior.draw_parameters(60, np.random.default_rng(5))
    results = (
        cutline.simulate(test, 10_000, seed=1, truth=build_drawn_bank(test, draws, index))
        for index in range(60)
    )
    assert (
        np.mean([max(result.false_pass_rate, result.false_fail_rate) <= 0.22 for result in results]) >= 0.83
    )


def test_small_pilot_is_named_with_a_sufficient_size(bank):
    with pytest.raises(cutline.InputError, match=r"pilot is too small.*120 people.*roughly [\d,]+ would do"):
        cutline.design(bank, cut=0, max_false_pass=0.13, max_false_fail=0.13, assurance=0.9, max_items=20)
    with pytest.raises(cutline.InputError, match="This bank cannot meet"):
        cutline.design(bank, cut=0, max_false_pass=0.01, max_false_fail=0.01, max_items=20)


def test_assurance_requires_targets_and_standard_errors(bank):
    targets = {"cut": 0, "max_false_pass": 0.2, "max_false_fail": 0.2}
    with pytest.raises(cutline.InputError, match="no standard errors"):
        cutline.design(replace(bank, sampling_errors=None), **targets, assurance=0.9)
    with pytest.raises(cutline.InputError, match="assurance is 90"):
        cutline.design(bank, **targets, assurance=90)
    with pytest.raises(cutline.InputError, match="assurance"):
        cutline.design(bank, cut=0, item_cost=0.01, assurance=0.9)


def test_rate_of_zero_in_a_small_simulation_has_an_interval_of_positive_width(design):
    population = {"ability_mean": 0.5, "ability_sd": 0}
    expected = cutline.simulate(design, 10_000, seed=1, **population).false_fail_rate
    performance = cutline.simulate(design, 5, seed=1, **population)
    lower, upper = performance.intervals["false_fail_rate"]
    assert performance.false_fail_rate == lower == 0 < expected < upper
    assert performance.intervals["accuracy"][0] < 1 - expected


def test_intervals_contain_their_estimates_for_a_cut_in_the_tail(bank):
    evaluation = cutline.evaluate(cutline.design(bank, cut=-6, **COSTS))
    for metric, (lower, upper) in evaluation.intervals.items():
        assert lower <= getattr(evaluation, metric) <= upper


def test_standard_errors_are_recommended_only_where_a_design_would_use_them(bank, design):
    def recommends_standard_errors(result):
        return "bank with standard errors" in " ".join(repr(result).split())

    assert recommends_standard_errors(cutline.design(replace(bank, sampling_errors=None), cut=0, **COSTS))
    assert not recommends_standard_errors(cutline.simulate(design, 100, truth=bank))
    assert not recommends_standard_errors(cutline.design(10, cut=0.6, rule="beta-binomial", item_cost=0.01))


def test_rates_at_targets_at_are_labelled_with_their_abilities(design):
    rules = replace(design.rules, loss=replace(design.rules.loss, indifference=(-1.0, 0.25)))
    test = replace(design, rules=rules)
    uncertainty, *_ = test.forecast.describe_forecast()
    assert "false-pass rate at -1 from" in uncertainty
    assert "false-fail rate at 0.25 from" in uncertainty
    curve = cutline.curve(test, 100, seed=1)
    assert "false passes at -1 and false fails at 0.25" in curve.summary()[0]
    assert "those at -1 who pass" in compose_page(curve).finding[0]


def test_comparison_report_judges_differences_by_their_intervals(design):
    comparison = cutline.compare({"a": design, "b": design}, 100, seed=1)
    assert "90% interval includes 0" in compose_page(comparison).finding[0]
    assert (comparison.summary()[3] != "").all(axis=None)

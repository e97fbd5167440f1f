"""Designs from error targets, and cuts from a percent correct or Angoff ratings."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from reference_implementations import compute_likelihood, draw_random_bank

import cutline
from cutline import InputError
from cutline.mastery.design import error_targets
from cutline.mastery.validation_results import TradeoffPoint

BANK = draw_random_bank(1, [1, 2, 1, 1] * 6, log_slope_sd=0.3)


@pytest.fixture
def small_search_samples(monkeypatch):
    monkeypatch.setattr(error_targets, "_COARSE_SAMPLE", error_targets._SampleLimits(1_000, 10_000))
    monkeypatch.setattr(error_targets, "_FINE_SAMPLE", error_targets._SampleLimits(5_000, 50_000))
    monkeypatch.setattr(error_targets, "_MIN_NEIGHBOR_COUNT", 12)


@pytest.fixture
def stub_curve(monkeypatch):
    monkeypatch.setattr(
        error_targets,
        "trace_curve",
        lambda *_: (SimpleNamespace(tradeoff_point=TradeoffPoint(*np.ones(6).tolist())),),
    )


@pytest.fixture
def fast_search(small_search_samples, stub_curve, monkeypatch):
    monkeypatch.setattr(error_targets, "_CONFIRMATION_SAMPLE", error_targets._SampleLimits(20_000, 200_000))


@pytest.mark.usefixtures("small_search_samples")
def test_simulated_design_meets_targets_with_small_margin():
    steps = []
    targets = {"max_false_pass": 0.14, "max_false_fail": 0.2}
    test = cutline.design(BANK, cut=0.2, **targets, horizon=20, progress=lambda *step: steps.append(step))
    exact, evidence = cutline.evaluate(test, tolerance=2e-3), test.evidence
    assert 0.125 < exact.false_pass_rate <= 0.14
    assert 0.18 < exact.false_fail_rate <= 0.2
    confirmed = evidence.confirmed
    assert confirmed.false_pass_rate == pytest.approx(
        exact.false_pass_rate, abs=4 * confirmed.se_false_pass_rate + 1e-3
    )
    curve = pd.DataFrame(evidence.curve)
    assert curve["mean_items"].is_monotonic_increasing
    assert curve["mean_items"].iloc[0] < exact.mean_items < curve["mean_items"].iloc[-1]
    completed, (total,) = [step[0] for step in steps], {step[1] for step in steps}
    assert set(np.diff(completed)) <= {0, 1}  # Progress has no jumps, and does not stall at its maximum.
    assert (completed[0], completed[-1], completed.count(completed[-1])) == (1, total - 1, 2)


@pytest.mark.usefixtures("fast_search")
def test_tuned_fixed_length_is_constant_under_exposure_control():
    options = {"max_false_pass": 0.22, "max_false_fail": 0.22, "max_exposure": 0.3}
    test = cutline.design(draw_random_bank(1, [5, 4, 3, 6] * 8), cut=0, rule="fixed", **options)
    result = cutline.simulate(test, seed=3)
    assert set(result.outcomes["items"]) == {test.rules.constraints.max_items}
    assert result.max_exposure <= 0.3
    assert cutline.curve(test, 100, seed=1).points[0].mean_items <= 6


@pytest.mark.usefixtures("fast_search")
@pytest.mark.parametrize("rule", ["bayes", "fixed"])
def test_two_cut_design_is_no_longer_than_reference(rule):
    bank, cuts = draw_random_bank(1, [1] * 60), [-1, 0.5]
    reference = cutline.design(
        bank, cut=cuts, rule="fixed", max_items=8, loss="threshold", false_pass=[4, 0.6]
    )
    tuned = cutline.design(bank, cut=cuts, rule=rule, max_false_pass=0.3, max_false_fail=0.25)
    for test in (reference, tuned):
        exact = cutline.evaluate(test, tolerance=1e-3)
        assert exact.false_pass_rate <= 0.3
        assert exact.false_fail_rate <= 0.25
    assert exact.mean_items < (5 if rule == "bayes" else 8.01)


@pytest.mark.usefixtures("fast_search")
@pytest.mark.parametrize("rule", ["bayes", "sprt", "fixed"])
def test_targets_hold_at_stated_abilities(rule):
    test = cutline.design(
        BANK, cut=0, max_false_pass=0.1, max_false_fail=0.15, targets_at=(-0.8, 0.9), rule=rule
    )
    for ability, name, target in ((-0.8, "false_pass_rate", 0.1), (0.9, "false_fail_rate", 0.15)):
        result = cutline.simulate(test, 20_000, seed=5, ability_mean=ability, ability_sd=0)
        assert 0.5 * target < getattr(result, name) < target + 2 * result.standard_errors[name]


@pytest.mark.usefixtures("fast_search")
def test_tcals_design_meets_targets_with_content_and_exposure_limits(cli, shared, tmp_path):
    content, path = (
        "Audio1=1..4, Audio2=1.., Written1=1.., Written2=1.., Written3=1..",
        tmp_path / "test.json",
    )
    options = ["--max-false-pass", 0.17, "--max-false-fail", 0.08, "--max-exposure", 0.4, "--max-items", 20]
    design = cli(
        "design", shared / "data/tcals/bank.csv", "--cut", -0.5, *options, "--content", content, "--out", path
    )
    assert "It meets its targets" in design.out
    result = cli("simulate", path, "--candidates", 10_000, "--seed", 9, "--json").json
    for name, target in (("false_pass_rate", 0.17), ("false_fail_rate", 0.08)):
        assert result[name] < target + 2 * result["standard_errors"][name]
    assert result["max_exposure"] <= 0.4


@pytest.mark.usefixtures("fast_search")
def test_unattainable_targets_error_reports_attainable_rates():
    bank = draw_random_bank(2, [1] * 6)
    with pytest.raises(InputError, match="cannot meet") as error:
        cutline.design(bank, cut=0, max_false_pass=0.05, max_false_fail=0.05)
    reported_rate = float(str(error.value).split("reaches ")[1].split("%")[0]) / 100
    full_length = cutline.evaluate(cutline.design(bank, cut=0, rule="fixed", loss="threshold"))
    assert reported_rate == pytest.approx(1 - full_length.accuracy, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_false_pass": 0.1}, "both targets"),
        ({"max_false_pass": 5, "max_false_fail": 5}, "between 0 and 1, such as 0.05"),
        ({"max_false_pass": 0.1, "max_false_fail": 0.1, "item_cost": 0.01}, "not both"),
        ({"max_false_pass": 0.1, "max_false_fail": 0.1, "targets_at": (0.1, 0.5)}, "one below"),
        ({"max_false_pass": 0.1, "max_false_fail": 0.1, "rule": "interval"}, "item_cost"),
        ({"item_cost": 0.01, "cut": [0.5, 0]}, "increasing order"),
        ({"item_cost": 0.01, "false_pass": [1, 2]}, "one for each"),
        ({"item_cost": 0.01, "levels": ["fail", "continue"]}, "different names"),
        ({"item_cost": 0.01, "cut": cutline.PercentCorrect(0.7)}, "such as 70"),
        ({"item_cost": 0.01, "cut": cutline.PercentCorrect(10)}, "No ability gives"),
        ({"item_cost": 0.01, "cut": 70, "rule": "beta-binomial"}, "such as 0.7"),
    ],
)
def test_invalid_costs_targets_and_cuts_raise(options, message):
    with pytest.raises(InputError, match=message):
        cutline.design(BANK, **{"cut": 0} | options)


def compute_expected_proportion(items, cut):
    return np.mean([compute_likelihood(BANK, {item: 1}, np.array([cut]))[0] for item in items])


def test_percent_correct_cut_integrates_testlet_effects():
    (cut,) = cutline.design(BANK, cut=cutline.PercentCorrect(70), item_cost=0.01).rules.loss.cuts
    assert compute_expected_proportion(BANK.items, cut) == pytest.approx(0.7, abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "item,ann,bo\nitem2,.5,.7\nitem5,.8,\nitem9,.6,.4\n",
        "Item;Judge 1;Judge 2;Mean\nitem9;60%;40%;50%\nitem2;50%;70%;60%\nitem5;80%;;80%\n",
        "item,p value,ann,bo,Median,Remarks\nitem2,.9,.5,.7,.6,ok\nitem5,.9,.8,,.8,\nitem9,.2,.6,.4,.5,\n",
        "item,judge,rating\nitem2,a,50\nitem2,b,70\nitem5,a,80\nitem9,a,60\nitem9,b,40\n",
    ],
)
def test_angoff_cut_matches_mean_rating(tmp_path, text):
    (path := tmp_path / "ratings.csv").write_text(text)
    test = cutline.design(BANK, cut=cutline.Angoff(path), item_cost=0.01)
    assert compute_expected_proportion(["item2", "item5", "item9"], *test.rules.loss.cuts) == pytest.approx(
        1.9 / 3, abs=1e-6
    )
    assert "2 judges ('" in test.cut_basis[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,ann,bo\nitem2,.5,70\nitem3,.5,60\n", "every one as a percent"),
        ("item,ann\nitem2,50\nitem3,150\n", "row 3"),
        ("item,ann\nitem2,50\nitme3,60\n", "Did you mean 'item3'"),
        ("item,judge,rating\nitem2,Ann,50\nitem3,ann,60\n", "letter case"),
        ("item,ann\nitem2,50\nitem2,60\n", "rated again"),
    ],
)
def test_invalid_angoff_ratings_raise(tmp_path, text, message):
    (path := tmp_path / "ratings.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        cutline.design(BANK, cut=cutline.Angoff(path), item_cost=0.01)

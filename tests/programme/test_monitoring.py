from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.recorded_simulation import record_administration
from cutline.programme.person_fit import compute_pattern_statistics

SIZE, ABERRANT_COUNT = 1500, 60
DIFFICULTIES = np.linspace(-2, 2, 40)


@pytest.fixture(scope="module")
def administration():
    """A cohort bunched at the cut. One item has leaked, and the first candidates answer at random."""
    bank, rng = cutline.Bank.of(np.full(40, 1.8), DIFFICULTIES), np.random.default_rng(0)
    options = {"min_items": 14, "max_items": 24, "horizon": 4, "select": "random"}
    test = cutline.design(bank, cut=0.5, item_cost=0.003, **options)
    abilities = rng.normal(0.5, 0.6, SIZE)
    probabilities = expit(1.8 * (abilities[:, None] - DIFFICULTIES + 0.8 * (np.arange(40) == 25)))
    probabilities[:ABERRANT_COUNT] = 0.5
    scores = (rng.random(probabilities.shape) < probabilities).astype(np.int32)
    keys = rng.integers(0, 2**64, SIZE, np.uint64)
    candidates = Candidates(keys, abilities, lambda rows, items: scores[rows, items])
    record, starts, codes = record_administration(test.tables, candidates)
    responses = np.full(scores.shape, np.nan)
    responses[np.repeat(np.arange(SIZE), np.diff(starts)), codes // 2] = codes % 2
    return test, pd.DataFrame(responses, columns=bank.items), abilities, record.action


def test_monitor_recovers_the_cohort_the_drift_and_the_aberrant_attempts(administration, cli, tmp_path):
    test, responses, abilities, verdicts = administration
    with pytest.warns(cutline.CutlineWarning):
        result = cutline.monitor(test, responses, candidates=3000, false_alarm_rate=0.02)
    assert result.drifted_items == [test.bank.items[25]]
    assert result.estimates["ability_mean"] == pytest.approx(0.5, abs=0.06)
    assert result.figures.set_index("figure")["design"]["master_share"] == pytest.approx(0.3085, abs=1e-4)
    true_rate = verdicts[ABERRANT_COUNT:][abilities[ABERRANT_COUNT:] < 0.5].mean()
    assert result.estimates["false_pass_rate"] == pytest.approx(true_rate, abs=0.04)
    assert any("false-pass rate is about" in warning for warning in result.warnings)
    assert result.items["exposure"].tolist() == pytest.approx(responses.notna().mean().tolist(), abs=0.02)
    is_flagged = result.persons["flagged"].to_numpy()
    assert is_flagged[:ABERRANT_COUNT].mean() > 0.6
    assert 0.008 < is_flagged[ABERRANT_COUNT + 10 :].mean() < 0.035
    assert "no evidence of misconduct" in " ".join(repr(result).split())
    cutline.report(result, tmp_path / "monitoring.html")
    assert "Attempts to look at" in (tmp_path / "monitoring.html").read_text("utf-8")


def test_responses_of_another_form_get_the_bound_and_show_overexposure(administration):
    bank, rng = administration[0].bank, np.random.default_rng(1)
    test = cutline.design(bank, cut=0.5, rule="fixed", max_items=6, max_exposure=0.5)
    scores = rng.random((300, 6)) < expit(1.8 * (rng.normal(size=(300, 1)) - DIFFICULTIES[::7]))
    responses = pd.DataFrame(scores.astype(int), columns=bank.items[::7]).assign(person=range(300))
    with pytest.warns(cutline.CutlineWarning, match="did not answer the items"):
        result = cutline.monitor(test, responses, candidates=1000)
    assert result.items.loc[result.items["flag"].str.contains("overexposed"), "item"].tolist() == list(
        bank.items[::7]
    )
    assert result.persons["flagged"].sum() <= 1


def test_the_bound_is_valid_at_every_ability_with_testlets_and_partial_credit():
    bank = cutline.Bank.of(
        np.full(6, 2.5),
        thresholds=[[-2], [-1, 1], [2], [-1.5], [0, 1.5], [1]],
        model="graded",
        testlets=["T", "", "T", "", "", ""],
        testlet_variances={"T": 0.3},
    )
    tables = cutline.design(bank, cut=0, rule="fixed").tables
    patterns = np.array(list(product(*map(range, bank.max_scores + 1))))
    codes = bank.codes.encode_scores(np.arange(6), patterns).astype(np.int32)
    statistics = compute_pattern_statistics(tables, np.arange(len(codes) + 1) * 6, codes.ravel())
    probabilities = np.exp(
        sum(
            tables.compute_log_likelihoods(
                np.arange(len(codes) + 1) * len(stage.items), codes[:, stage.items].ravel()
            )
            for stage in bank.stages
        )
    )
    assert probabilities.sum(axis=0) == pytest.approx(1, abs=1e-5)
    for level in (0.01, 0.1):
        assert 0 < probabilities[statistics.bounds <= level].sum(axis=0).max() <= level
    assert statistics.log_ratios[[0, -1]].max() < 0.01  # The lowest and the highest score fit.
    assert patterns[statistics.log_ratios.argmax(), [0, 2, 3, 5]].tolist() == [0, 1, 0, 1]


def test_monitor_refuses_too_little_data_and_too_few_simulations(administration):
    test, responses, _, _ = administration
    with pytest.raises(cutline.InputError, match="monitoring requires 30"):
        cutline.monitor(test, responses[:20])
    with pytest.raises(cutline.InputError, match="requires 20,000"):
        cutline.monitor(test, responses, false_alarm_rate=0.0005)

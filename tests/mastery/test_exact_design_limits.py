"""Exactly evaluated designs outside their planned order, on coarse lattices, and in summaries."""

from dataclasses import replace

import numpy as np
import pytest
from reference_implementations import draw_random_bank

import cutline
from cutline import InputError
from cutline.mastery.design.exact import lattice
from cutline.mastery.design.exact.plan import find_stage_order
from cutline.reports.pages.mastery import list_exposure_warnings

BANK = draw_random_bank(1, [1] * 20)


@pytest.fixture(scope="module")
def slack_test():
    return cutline.design(BANK, cut=0, max_false_pass=0.49, max_false_fail=0.49, max_items=3)


def test_retake_on_weak_items_can_pass_against_a_low_prior():
    bank = cutline.Bank.of([1.8] * 4 + [0.8] * 12, [2.3] * 4 + [1.5] * 12)
    test = cutline.design(bank, cut=2.5, max_false_pass=0.03, max_false_fail=0.4)
    session = test.start(0, exclude=bank.items[:4])
    while session.decision is None:
        session = session.answer([1])
    assert session.decision == "master"


def test_coarse_lattice_keeps_the_design_short(monkeypatch):
    """With so few cells, the first lattice has one unit for each item."""
    bank = cutline.Bank.of([1] * 100, np.random.default_rng(0).normal(0, 0.3, 100))
    monkeypatch.setattr(lattice, "_MAX_CELLS", 2_500)
    test = cutline.design(bank, cut=0, max_false_pass=0.13, max_false_fail=0.13)
    assert test.optimality.gap < 0.05


def test_band_is_centered_on_the_accumulated_rounding_error():
    tables = cutline.design(cutline.Bank.of([1] * 200, [-0.9] * 200), cut=0, rule="fixed").tables
    order = replace(find_stage_order(tables), min_depth=1)
    scores = lattice.ScoreLattice.from_order(tables, order, max_log_ratio=3, units_per_item=1)
    # A unit is the whole gain of a correct response, and the baseline of about -0.71 rounds to -1.
    assert scores.center_scores[-1] == pytest.approx(200 * (0.707 - 1), abs=1)
    assert np.mean(scores.layout.bands[-1] + scores.first_scores[-1]) == pytest.approx(-58, abs=2)


def test_slack_targets_imply_an_item_cost_below_the_error_costs(slack_test):
    assert slack_test.evidence.confirmed.mean_items == 1
    assert slack_test.rules.loss.item_cost < 1


def test_full_length_verdicts_of_replay_equal_those_of_decide():
    test = cutline.design(
        BANK, cut=0, max_false_pass=0.2, max_false_fail=0.2, targets_at=(-0.2, 2), max_items=5
    )
    responses = cutline.draw_responses(BANK, 300, 1)
    expected = cutline.decide(test, responses).persons["action"]
    assert list(cutline.replay(test, responses).persons["full_verdict"]) == list(expected)


def test_summary_restricts_the_bound_to_the_rates_of_an_assurance(slack_test):
    assured_test = replace(slack_test, evidence=replace(slack_test.evidence, assurance=0.9))
    assert "meets the same targets" in slack_test.describe_optimality()[0]
    assert "this design's assurance needs" in assured_test.describe_optimality()[0]


def test_exposure_warning_names_the_conflict_with_minimax(slack_test):
    minimax_test = cutline.design(BANK, cut=0, item_cost=0.02, max_items=3, rule="minimax")
    for performance in (cutline.evaluate(minimax_test), cutline.simulate(minimax_test, 200, seed=1)):
        assert "--max-exposure and another rule" in list_exposure_warnings(performance)[0]
    assert list_exposure_warnings(cutline.evaluate(slack_test))[0].endswith("with --max-exposure.")


def test_compare_attributes_a_minimax_refusal_to_the_first_test(slack_test):
    with pytest.raises(InputError, match=r"first test has no minimax counterpart.*requires targets_at"):
        cutline.compare([slack_test], minimax=True)

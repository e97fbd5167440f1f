from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline

ITEMS = [f"q{index}" for index in range(30)]
DIFFICULTIES = np.append(np.linspace(-1.2, 1.2, 20), np.full(10, 1.3))
AREAS = dict(zip(ITEMS, "ab" * 15, strict=True))
NEW_AREAS = {item: AREAS[item] for item in ITEMS[20:]}


def draw_responses(mean, difficulties, seed):
    rng = np.random.default_rng(seed)
    probabilities = expit(1.4 * (rng.normal(mean, 1, (800, 1)) - difficulties))
    return pd.DataFrame((rng.random(probabilities.shape) < probabilities).astype(int), columns=ITEMS)


@pytest.fixture(scope="module")
def previous():
    return cutline.design(
        cutline.calibrate(draw_responses(0, DIFFICULTIES, 0)[ITEMS[:20]]),
        cut=cutline.PercentCorrect(60),
        item_cost=0.002,
        false_pass=2,
        levels=["fail", "pass"],
        scale_cut=700,
        max_items=14,
        areas={item: AREAS[item] for item in ITEMS[:20]},
        content="a=40%..60%, a=2..",
        enemies=[["q1", "q2"]],
    )


@pytest.fixture(scope="module")
def grown(previous):
    """Ten hard items are added by a stronger cohort, for which q10 has leaked."""
    responses = draw_responses(0.6, DIFFICULTIES - 1.2 * (np.arange(30) == 10), 1)
    with pytest.warns(cutline.CutlineWarning, match="drifted: 'q10'"):
        return cutline.calibrate(responses, anchors=previous)


def test_redesign_keeps_every_setting_and_reports_the_change(previous, grown, cli, tmp_path):
    paths = [tmp_path / name for name in ("test.json", "bank.json", "areas.csv", "next.json")]
    previous.save(paths[0])
    grown.save(paths[1])
    pd.DataFrame(NEW_AREAS.items(), columns=["item", "content"]).to_csv(paths[2], index=False)
    run = cli("redesign", *paths[:2], "--areas", paths[2], "--retire", "q0", "--out", paths[3])
    test = cutline.read_test(paths[3])
    assert test.rules == previous.rules
    assert test.bank.withheld == ("q0", "q10")
    assert test.bank.content == tuple(AREAS.values())
    true_percent = 100 * expit(1.4 * (test.rules.loss.cuts[0] - np.delete(DIFFICULTIES, [0, 10]))).mean()
    output = " ".join(run.out.split())
    assert "60.0% of the marks on 20 usable items" in output
    assert float(output.partition("now gives ")[2].partition("%")[0]) == pytest.approx(true_percent, abs=2)
    assert "10 added" in output
    assert "2 retired ('q0', 'q10')" in output

    # The saved bank does not know of the retirement.
    following = cutline.redesign(test, grown)
    assert following.bank.withheld == ("q0", "q10")
    assert following.cut_basis[0] == test.cut_basis[0] == f"In the original design: {previous.cut_basis[0]}"
    assert len(following.cut_basis) == 3
    assert cutline.redesign(test, reinstate="q0").bank.withheld == ("q10",)


def test_a_percent_on_a_grown_bank_needs_a_declared_new_standard(previous, grown, tmp_path):
    grown.save(tmp_path / "bank.json")
    for source in (grown, grown.bank, grown.table(), tmp_path / "bank.json"):
        with pytest.raises(cutline.InputError, match="use redesign"):
            cutline.design(source, cut=cutline.PercentCorrect(60), rule="fixed")
    with pytest.warns(cutline.CutlineWarning, match="withholds"):
        test = cutline.design(grown, cut=cutline.PercentCorrect(60, new_standard=True), rule="fixed")
    assert test.rules.loss.cuts[0] > previous.rules.loss.cuts[0] + 0.3


def test_redesign_refuses_what_would_change_the_standard_or_the_blueprint(previous, grown):
    recalibrated = cutline.calibrate(draw_responses(0.6, DIFFICULTIES, 2))
    stretched = replace(grown.bank, sampling_errors=replace(grown.bank.sampling_errors, pilot_sd_ratio=1.5))
    for bank, options, message in (
        (recalibrated, {}, "may be on another scale"),
        (stretched, {"areas": NEW_AREAS}, "now occurs at"),
        (grown, {}, "'q20', .* have no content area"),
        (grown, {"areas": NEW_AREAS | {"q20": "A."}}, "no content area 'A.'"),
        (grown, {"retire": ["q100"]}, "retire lists 'q100'"),
    ):
        with pytest.raises(cutline.InputError, match=message):
            cutline.redesign(previous, bank, **options)
    with pytest.raises(cutline.InputError, match="beta-binomial"):
        cutline.redesign(cutline.design(20, cut=0.7, rule="beta-binomial", item_cost=0.01))


@pytest.mark.parametrize("rule", ["bayes", "minimax"])
def test_error_targets_are_met_again_after_the_best_items_retire(rule):
    bank = cutline.Bank.of(
        np.linspace(2, 1, 14),
        thresholds=[[0], [-0.4, 0.4]] * 7,
        model="gpcm",
        testlets=["T", "T"] + [""] * 12,
        testlet_variances={"T": 0.1},
    )
    targets = {"max_false_pass": 0.15, "max_false_fail": 0.12, "targets_at": (-0.5, 0.5)}
    first = cutline.design(bank, cut=0, rule=rule, **targets)
    test = cutline.redesign(first, retire=["T", *bank.items[2:6]])
    assert test.rules.loss.indifference == (-0.5, 0.5)
    assert test.evidence.confirmed.false_pass_rate <= 0.15
    assert test.evidence.confirmed.false_fail_rate <= 0.12
    assert test.evidence.confirmed.mean_items > first.evidence.confirmed.mean_items

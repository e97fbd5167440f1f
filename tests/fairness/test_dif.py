"""`dif` on simulated groups that differ in ability."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline import InputError

ITEMS = [f"q{index}" for index in range(15)]
SLOPE, DIFFICULTIES = 1.4, np.linspace(-1.4, 0.8, 15)
SHIFTED_ITEMS = ["q4", "q7", "q10"]
SHIFTS = 0.8 * np.isin(ITEMS, SHIFTED_ITEMS)


def draw_table(group_size, shifts=SHIFTS, guessing=0.0, seed=0):
    """Simulate a reference group, and a focal group that is 0.7 less able."""
    generator = np.random.default_rng(seed)
    is_focal = np.repeat([False, True], group_size)[:, None]
    curves = expit(SLOPE * (generator.normal(-0.7 * is_focal) - DIFFICULTIES - shifts * is_focal))
    scores = generator.random(curves.shape) < guessing + (1 - guessing) * curves
    table = pd.DataFrame(scores.astype(float), columns=ITEMS).rename_axis("person")
    return table.assign(group=np.where(is_focal[:, 0], "b", "a"))


@pytest.fixture(scope="module")
def table():
    return draw_table(1_500)


@pytest.fixture(scope="module")
def analysis(table):
    return cutline.dif(table, "group", cut=cutline.PercentCorrect(60))


def test_purification_removes_spurious_dif(table, analysis):
    assert analysis.flagged == SHIFTED_ITEMS
    assert set(cutline.dif(table, "group", purify=False).flagged) > set(SHIFTED_ITEMS)
    assert analysis.groups["mean"][1] == pytest.approx(-0.7, abs=0.08)
    deltas = analysis.items["mh_delta"].to_numpy()
    assert deltas[SHIFTS > 0].mean() == pytest.approx(-2.35 * SLOPE * 0.8, abs=0.3)
    assert deltas[SHIFTS == 0].mean() == pytest.approx(0, abs=0.1)


def test_effects_and_pass_rates_match_the_generating_model(analysis):
    biased, fair = (draw_table(40_000, shifts).query("group == 'b'")[ITEMS] for shifts in (SHIFTS, 0))
    assert analysis.groups["score_change"].tolist() == pytest.approx(
        [0, (biased - fair).mean().sum()], abs=0.06
    )
    expected = [(scores.sum(axis=1) >= 9).mean() for scores in (biased, fair)]
    row = analysis.pass_rates.iloc[1]
    assert row["pass_rate"] == pytest.approx(expected[0], abs=0.025)
    assert row["change"] == pytest.approx(expected[0] - expected[1], abs=0.012)
    assert 0.001 < row["se_change"] < 0.01
    assert analysis.pass_rates["change"][0] == 0


def test_saved_test_on_another_scale(table):
    def build_bank(shifts):
        return cutline.Bank.of(SLOPE / 2, 2 * (DIFFICULTIES + shifts) + 1, items=ITEMS, ability_sd=2)

    test = cutline.design(build_bank(0), cut=1, rule="fixed", max_items=9)
    row = cutline.dif(table, "group", test=test).pass_rates.iloc[1]
    expected = [
        cutline.simulate(test, 20_000, seed=1, truth=build_bank(shifts), ability_mean=-0.4).to_dict()[
            "pass_rate"
        ]
        for shifts in (SHIFTS, 0)
    ]
    assert [row["pass_rate"], row["pass_rate_without_dif"]] == pytest.approx(expected, abs=0.025)
    assert row["change"] == pytest.approx(expected[0] - expected[1], abs=0.015)
    with pytest.raises(InputError, match="has its own cut"):
        cutline.dif(table, "group", test=test, cut=0)


def test_two_stage_data_are_matched_on_ability():
    table = draw_table(2_500, SHIFTS * np.isin(ITEMS, "q7"))
    is_routed_up = table[ITEMS[5:10]].sum(axis=1) >= 3
    table.loc[is_routed_up, ITEMS[:5]] = table.loc[~is_routed_up, ITEMS[10:]] = np.nan
    analysis = cutline.dif(table, "group")
    assert (analysis.matching, analysis.flagged) == ("ability", ["q7"])
    deltas = analysis.items.set_index("item")["mh_delta"]
    assert deltas["q7"] == pytest.approx(-2.35 * SLOPE * 0.8, abs=0.4)
    assert deltas.drop("q7").mean() == pytest.approx(0, abs=0.15)


def test_guessing_is_not_mistaken_for_dif():
    analysis = cutline.dif(draw_table(4_000, 0, guessing=0.25), "group")
    assert (analysis.model, analysis.flagged) == ("3pl", [])


def test_partial_credit_frees_every_step(table):
    summed = table.assign(q4=table["q4"] + table["q7"], q0=table["q0"] + table["q1"]).drop(
        columns=["q1", "q7"]
    )
    analysis = cutline.dif(summed, "group")
    assert analysis.flagged == ["q4", "q10"]
    assert analysis.items.set_index("item")["df"][["q0", "q4", "q5"]].tolist() == [3, 3, 2]


def test_small_groups_and_untestable_items(table):
    small = table.iloc[:1_545].assign(q0=1.0)
    small.loc[1_540:, "group"] = "c"
    small.loc[1_500:, "q1"] = np.nan
    small.loc[1_500:, "q2"] = 0
    with pytest.warns(cutline.CutlineWarning) as warnings:
        analysis = cutline.dif(small, "group")
    assert analysis.items["item"].tolist() == ITEMS
    assert analysis.items["df"].tolist() == [0, 0] + [1] * 13
    assert "q2" in analysis.flagged
    messages = " ".join(str(warning.message) for warning in warnings)
    for text in (
        "5 examinees of 'c'",
        "'q0' set aside",
        "'q1' not tested",
        "fewer than 200 examinees in 'b'",
    ):
        assert text in messages
    with pytest.raises(InputError, match="reference group 'c'"):
        cutline.dif(small, "group", reference_group="c")


def test_command_joins_a_group_table_and_writes_a_report(table, analysis, cli, tmp_path):
    answers, roster, report = (tmp_path / name for name in ("answers.csv", "roster.csv", "dif.html"))
    extra_rows = table.iloc[:2].set_axis(pd.Index(["7 (2)", "unknown"], name="person"))
    pd.concat([table, extra_rows])[ITEMS].to_csv(answers)
    table["group"].map({"a": "z", "b": "<b>"}).rename("region")[::-1].to_csv(roster)
    options = ("--group-column", "region", "--reference-group", "z", "--report", report, "--json")
    output = cli("dif", answers, "--groups", roster, *options).json
    assert [item["lr_statistic"] for item in output["items"]] == pytest.approx(analysis.items["lr_statistic"])
    retake_note, missing_note = output["warnings"]
    assert "Retakes" in retake_note
    assert "'unknown'" in missing_note
    page = report.read_text()
    assert "Flagged with large DIF (class C): q4, q7, q10." in page
    assert [f"Item {item}. &lt;b&gt;: " in page for item in ITEMS] == (SHIFTS > 0).tolist()


def test_refusals(table):
    with pytest.raises(InputError, match="sampling weights"):
        cutline.dif(table.assign(weight=1), "group", reading=cutline.Reading(weight_column="weight"))
    with pytest.raises(InputError, match="needs each examinee's group"):
        cutline.dif(table[ITEMS])
    with pytest.raises(InputError, match="Use the same ids"):
        cutline.dif(table[ITEMS], groups={"ann": "a", "bo": "b"})
    with pytest.raises(InputError, match="cut is 70"):
        cutline.dif(table, "group", cut=70)

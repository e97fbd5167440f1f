"""`dif` with pretest items, multidimensional banks and ids that a spreadsheet changed."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline import InputError

ITEMS = [f"q{index}" for index in range(12)]
DIFFICULTIES = np.tile(np.linspace(-1, 1, 6), 2)
PERSONS = [f"{index:04}" for index in range(1_200)]
GROUPS = dict(zip(PERSONS, np.repeat(["a", "b"], 600).tolist(), strict=True))


def draw_table(shifts):
    """Simulate two equally able groups, with items that are ``shifts`` harder for the second."""
    generator = np.random.default_rng(0)
    is_focal = np.repeat([False, True], 600)[:, None]
    curves = expit(1.4 * (generator.normal(size=is_focal.shape) - DIFFICULTIES - shifts * is_focal))
    scores = (generator.random(curves.shape) < curves).astype(int)
    return pd.DataFrame(scores, pd.Index(PERSONS, name="person"), ITEMS)


@pytest.mark.parametrize("has_test", [False, True])
def test_pretest_items_change_no_score_or_pass_rate(has_test):
    export = draw_table(1.2 * np.isin(ITEMS, "q8")).rename_axis(columns="item").stack().rename("response")
    export = export.reset_index().assign(pretest=lambda table: table["item"] == "q8", bank_edition="")
    rule = {"cut": cutline.PercentCorrect(60)}
    if has_test:
        bank = cutline.Bank.of(1.4, DIFFICULTIES[:8], items=ITEMS[:8])
        rule = {"test": cutline.design(bank, cut=0, rule="fixed")}
    with pytest.warns(cutline.CutlineWarning, match="'q8' flagged but not scored"):
        analysis = cutline.dif(export, groups=GROUPS, **rule)
    assert analysis.flagged == ["q8"]
    assert analysis.groups["score_change"].tolist() == [0, 0]
    assert analysis.pass_rates["change"].tolist() == [0, 0]
    assert "No flagged item is scored" in analysis.describe_finding()[1]


def test_bank_dimension_ignores_the_other_dimensions():
    dimensions = cutline.Dimensions.of(dict(zip(ITEMS, "xxxxxxyyyyyy", strict=True)), 0.7)
    bank = cutline.Bank.of(1.4, DIFFICULTIES, items=ITEMS, dimensions=dimensions)
    table, reading = draw_table(np.repeat([0, 0.7], 6)), cutline.Reading(bank_dimension="y")
    analysis = cutline.dif(table, groups=GROUPS, bank=bank, reading=reading)
    assert (analysis.items["item"].tolist(), analysis.flagged) == (ITEMS[6:], [])
    assert analysis.groups["mean"][1] == pytest.approx(-0.7, abs=0.15)
    assert cutline.calibrate(table[:600], anchors=bank, reading=reading).bank.items == tuple(ITEMS[6:])


def test_ids_without_their_leading_zeros_are_refused():
    groups = {str(int(person)): group for person, group in GROUPS.items()}
    with pytest.raises(InputError, match=r"'0000' in the responses is not in .* which has '0'"):
        cutline.dif(draw_table(0), groups=groups)


def test_headers_are_matched_to_the_bank():
    bank = cutline.Bank.of(1.4, DIFFICULTIES, items=ITEMS)
    table = draw_table(1.2 * np.isin(ITEMS, "q8")).rename(columns=str.upper)
    analysis = cutline.dif(table, groups=GROUPS, bank=bank, cut=0)
    assert analysis.flagged == ["q8"]
    assert analysis.pass_rates["change"][1] < -0.01


@pytest.mark.parametrize("rows", ["", "0001,\n"])
def test_group_table_without_groups_is_refused(rows, tmp_path):
    (path := tmp_path / "groups.csv").write_text(f"person,group\n{rows}")
    with pytest.raises(InputError, match="no values in the column 'group'"):
        cutline.dif(draw_table(0), groups=path)


def test_standard_errors_of_the_groups_match_a_calibration():
    table = draw_table(0.7).assign(group=pd.Series(GROUPS))
    analysis = cutline.dif(table, "group", purify=False)
    fit = cutline.calibrate(table, reading=cutline.Reading(group_column="group"))
    for column in ("se_mean", "se_sd"):
        assert np.isnan(analysis.groups[column][0])
        assert analysis.groups[column][1] == pytest.approx(fit.groups[column][1], rel=0.03)


def test_multidimensional_test_is_refused():
    dimensions = cutline.Dimensions.of(dict(zip(ITEMS, "xxxxxxyyyyyy", strict=True)), 0.7)
    bank = cutline.Bank.of(1.4, DIFFICULTIES, items=ITEMS, dimensions=dimensions)
    test = cutline.design(bank, cut=0, combine="conjunctive", item_cost=0.05, max_items=4)
    with pytest.raises(InputError, match=r"multidimensional .* --bank-dimension"):
        cutline.dif(draw_table(0), groups=GROUPS, test=test)

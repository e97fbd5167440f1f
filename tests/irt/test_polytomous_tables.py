"""Polytomous banks in the layouts of Cutline, mirt and catR."""

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline import Bank, InputError, Reading

THRESHOLDS = [[0.25], [-1.0, 0.5], [-0.5, 0.25, 1.5]]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read_text_bank(tmp_path, content, **options):
    path = tmp_path / "bank.csv"
    path.write_text(content)
    return cutline.read_bank(path, Reading(**options))


def assert_same_items(actual, expected):
    assert (actual.items, actual.families) == (expected.items, expected.families)
    for name in ("a", "thresholds", "c", "upper", "variances"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-10)


@pytest.mark.parametrize("data", ["Science", "timss07Rus"])
@pytest.mark.parametrize("model", ["pcm", "gpcm", "graded"])
def test_r_layouts_equal_their_expected_file(shared, data, model):
    directory = shared / "bank-layouts" / "polytomous"
    table = pd.read_csv(directory / f"expected_{data}_{model}_D1.csv")
    expected = Bank.of(table["a"], thresholds=table.iloc[:, 2:].to_numpy(), model=model, items=table["item"])
    paths = list(directory.glob(f"*_{data}_{model}*.csv"))
    assert len(paths) == 4
    for path in paths:
        needs_model = path.stem.endswith(("irtpars", "D1"))
        reading = Reading(bank_model=model if needs_model else None, ability_variance=1)
        assert_same_items(cutline.read_bank(path, reading), expected)
        assert cutline.check(path, reading=reading).files[0].kind == "bank"


def test_mirt_intercepts_follow_each_row_s_model(tmp_path):
    content = ",a1,d,g,u,ak0,ak1,ak2,d0,d1,d2\nx,2,1,0.2,1,,,,,,\ny,2,,,,0,1,2,0,2,1\nz,2,,,,,,,,2,1\n"
    bank = read_text_bank(tmp_path, content)
    assert bank.families == ("logistic", "gpcm", "graded")
    np.testing.assert_allclose(bank.thresholds, [[-0.5, np.nan], [-1, 0.5], [-1, -0.5]])
    assert bank.c.tolist() == [0.2, 0, 0]


def test_own_table_and_mirt_export_restore_a_mixed_bank(tmp_path):
    bank = Bank.of(
        [1.2, 0.8, 1.5],
        c=[0.2, 0, 0],
        thresholds=THRESHOLDS,
        model=["gpcm", "gpcm", "graded"],
        testlets=["", "T", "T"],
        testlet_variances=0.5,
        marks={"item2": (0, 0.5, 1)},
    )
    cutline.write_table(bank.table(), tmp_path / "own.csv")
    restored = cutline.read_bank(tmp_path / "own.csv")
    assert_same_items(restored, bank)
    assert restored.marks == bank.marks
    items_path, covariance_path = cutline.export(bank, "mirt", tmp_path / "mirt.csv").files
    assert_same_items(cutline.read_bank(items_path, Reading(covariance=covariance_path)), bank)
    with pytest.raises(InputError, match="one model for a bank"):
        cutline.export(bank, "catR")


def test_table_restores_the_alternative_fit_with_guessing():
    table = Bank.of([1.2, 0.8, 1.5], thresholds=THRESHOLDS, model="gpcm").table()
    alternative = table.iloc[:, 2:].assign(a=table["a"] + 0.1, b2=table["b2"] + 0.05, c=[0.15, 0, 0])
    errors = (alternative * 0 + 0.1).assign(c=[0.05, np.nan, np.nan]).add_prefix("se_")
    bank = cutline.read_bank(table.join(alternative.join(errors).add_suffix("_3pl")))
    restored = bank.table()[[f"{name}_3pl" for name in alternative]]
    np.testing.assert_allclose(restored, alternative, atol=1e-10)


@pytest.mark.parametrize(
    ("model", "slope", "header"), [("pcm", 1, "deltaj1"), ("gpcm", 1.3, "alphaj"), ("graded", 1, "alphaj")]
)
def test_catr_export_restores_the_bank(tmp_path, model, slope, header):
    bank = Bank.of(slope, thresholds=THRESHOLDS, model=model)
    assert cutline.export(bank, "catR", tmp_path / "catr.csv").items.columns[0] == header
    assert_same_items(cutline.read_bank(tmp_path / "catr.csv"), bank)


@pytest.mark.parametrize(
    ("content", "options", "fragment"),
    [
        ("item,a,b1,b2\nx,1.2,-1,1\n", {}, "--bank-model pcm, gpcm or graded"),
        ("item,a,b1,b2\nx,1.2,-1,1\n", {"bank_model": "pcm"}, "slopes of 1"),
        ("item,a,b1,b2\nx,1,-1,1\n", {"bank_model": "pcm"}, "--ability-variance"),
        ("item,a,b1,b2\nx,1.2,1,-1\n", {"bank_model": "graded"}, "row 2.*must increase"),
        ("item,a,b1,b2,b3\nx,1.2,-1,,1\n", {"bank_model": "gpcm"}, "column 'b2': the step is blank"),
        ("item,a,b1,b3\nx,1.2,-1,1\n", {"bank_model": "gpcm"}, "but no b2"),
        ("item,a,b,b1,b2\nx,1.2,0.7,-1,1\n", {"bank_model": "gpcm"}, "relative to it"),
        ("item,model,a,b1,b2\nx,nominal,1.2,-1,1\n", {}, "'nominal' is not supported"),
        ("item,alphaj,betaj1,betaj2\nx,1.2,-1,1\n", {"bank_model": "gpcm"}, "holds a graded item"),
        ("item,a1,ak0,ak1,ak2,d0,d1,d2\nx,1.2,0,0.7,2,0,1,1\n", {}, "nominal model"),
        ("item,a1,b1,b2,c\nx,1.2,-1,1,0\n", {"bank_model": "graded"}, "rating scale"),
        ("item,a,b,d1,d2\nx,1.2,0.3,-1,1\n", {}, "relative to a location"),
        ("item,lambdaj,delta1,delta2\nx,1.2,-1,1\n", {}, "layout that is not supported"),
    ],
)
def test_ambiguous_or_unsupported_steps_are_refused(tmp_path, content, options, fragment):
    with pytest.raises(InputError, match=fragment):
        read_text_bank(tmp_path, content, **options)

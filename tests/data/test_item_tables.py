"""Banks, Q-matrices, item lists and testlet lists."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cutline
from cutline import CutlineWarning, InputError, Reading, read_bank
from cutline.data.item_tables import read_item_list, read_testlets
from cutline.data.q_table import read_q_table

LSAT7 = [
    "catIrt_abc", "catR_abcd", "catR_abcd_D1.7", "catR_abcd_csv2_semicolon", "catsim_items",
    "mirt_irtpars", "mirt_slope_intercept", "mirt_whole_list",
]  # fmt: skip


def compute_scores(shared, layout, **options):
    bank = shared / "bank-layouts" / f"{layout}.csv"
    result = cutline.score(bank, shared / "data/LSAT7/responses.csv", reading=Reading(**options))
    return result.persons[["theta", "sd"]].to_numpy()


@pytest.mark.parametrize("layout", LSAT7)
def test_bank_layouts_give_identical_scores(shared, layout):
    actual = compute_scores(shared, layout, metric=1.7 if "D1.7" in layout else 1)
    np.testing.assert_allclose(actual, compute_scores(shared, "expected_LSAT7_3pl_D1"), rtol=0, atol=1e-12)


def test_both_tam_layouts_agree(shared):
    np.testing.assert_allclose(
        compute_scores(shared, "TAM_2pl_item"),
        compute_scores(shared, "TAM_2pl_item_irt", bank_columns="b=beta,c=0"),
        atol=1e-12,
    )


def test_mirt_testlet_bank_requires_and_uses_covariance(shared):
    items, covariance = (shared / "bank-layouts" / f"mirt_testlet_{part}.csv" for part in ("items", "cov"))
    bank = read_bank(items, Reading(covariance=covariance))
    assert bank.testlets == ("S1",) * 4 + ("S2",) * 4 + ("S3",) * 4
    assert bank.testlet_variances == pytest.approx({"S1": 0.257501, "S2": 0.103047, "S3": 2.085468}, abs=1e-6)
    assert bank.b[0] == pytest.approx(-2.497026 / 1.484489)
    with pytest.raises(InputError, match="--covariance"):
        read_bank(items)


def test_mirt_testlet_slopes_must_be_proportional(write_file):
    reading = Reading(covariance=write_file(",G,S\nG,4,0\nS,0,1\n", "cov.csv"))
    bank = read_bank(write_file(",a1,a2,d\nQ1,1,0.5,0\nQ2,2,1,0\nQ3,1,0,1\n"), reading)
    assert (bank.testlets, bank.testlet_variances, bank.ability_sd) == (("S", "S", ""), {"S": 0.25}, 2)
    with pytest.raises(InputError, match=r"row 3, column 'a2'.*not a testlet model"):
        read_bank(write_file(",a1,a2,d\nQ1,1,0.5,0\nQ2,2,0.5,0\n"), reading)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("item,a1,d,g,u\nQ,2,0.9,0.2,0.95", (2, -0.45, 0.2, 0.95)),
        ("item,a1,d\nQ,2,1", (2, -0.5, 0, 1)),
        ("item,a,d\nQ,2,-1", (2, 0.5, 0, 1)),
        ("item,a,b,c,d\nQ,2,1,0.2,0.9", (2, 1, 0.2, 0.9)),
        ("item,a,b,d\nQ,2,1,-2", (2, 1, 0, 1)),
        ("item,a1,d,b\nQ,2,0.9,-0.45", (2, -0.45, 0, 1)),
        ("item,N,M,est.guess,guess,AXsi_.Cat1,B.Cat1.Dim1\nQ,10,0.5,1,0.2,-1,2", (2, -0.5, 0.2, 1)),
        ("Item ID,Discrimination,Difficulty,Guessing\nQ,2,\N{MINUS SIGN}1,", (2, -1, 0, 1)),
        ("item,b\nQ,0.5", (1, 0.5, 0, 1)),
    ],
)
def test_parameter_columns_are_converted(write_file, content, expected):
    bank = read_bank(write_file(content))
    assert (bank.a[0], bank.b[0], bank.c[0], bank.upper[0]) == pytest.approx(expected)


def test_mirt_list_supplies_ability_distribution(write_file):
    bank = read_bank(write_file(",items.a1,items.d,items.g,items.u,means,F1\nQ,1,1,0,1,0.5,2.25"))
    assert (bank.ability_mean, bank.ability_sd) == (0.5, 1.5)


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ("item,a,c,d\nQ,2,0.2,1", "no difficulty b"),
        ("item,a,b,d\nQ,2,1,0.1", "not clearly an upper asymptote"),
        ("item,a,b,D\nQ,2,1,1.7", "--metric"),
        ("item,a,b,c,g\nQ,2,1,0.1,0.2", "'c' and 'g' both give c"),
        ("item,a,b,intercept\nQ,2,1,2", "different difficulties"),
        ("item,disc,b\nQ,2,1", "'disc' may hold a parameter"),
        ("item,a,b,pseudo\nQ,2,1,0.2", "'pseudo' may hold a parameter"),
        ("item,a,b,testlets\nQ,2,1,T", "'testlets' may hold a parameter"),
        ("item,a,b,testlet,tau\nQ,2,1,T,1", "'tau' may hold a parameter"),
        ("Nr,a,b\n102,1,0\n101,1,1", "If 'Nr' names the items"),
        ("item,a,step1,step2\nQ,2,1,0", "partial credit"),
        ("2,1,0.2,1\n1,0,0.1,1", "no header"),
        ("1,2,1,0.2,1\n2,1,0,0.1,1", "no header"),
        ("item,a,b\nQ,2,", "row 2, column 'b': a blank"),
        ("item,a,b\nQ,inf,1", "row 2, column 'a'"),
        ("item,a,b\nQ,1,5,0,25", "row 2 has 5 cells"),
        ("item,a,b,g\nQ,1,0,20", "row 2, column 'g'"),
        ("item,a1,d\nQ,0,1", "slope of 0"),
        ("item,a,b\nQ,1,0\nQ,1,0", "rows 2 and 3"),
        ("item,a,b,testlet,testlet_variance\nP,1,0,T,1\nQ,1,0,T,2", "variance 2 here and 1 above"),
        ("item,a,b,testlet,testlet_variance\nP,1,0,T,1\nQ,1,0,,1", "but no testlet"),
        ("item,a,b,testlet,testlet_variance\nP,1,0,T,", "needs a variance"),
    ],
)
def test_ambiguous_banks_are_rejected(write_file, content, fragment):
    with pytest.raises(InputError, match=fragment):
        read_bank(write_file(content))


def test_metric_is_rejected_for_slope_intercept_tables(write_file):
    with pytest.raises(InputError, match="Drop --metric"):
        read_bank(write_file("item,a1,d\nQ,1,0"), Reading(metric=1.7))


def test_testlets_without_variances_are_reported(write_file):
    with pytest.warns(CutlineWarning, match="count as independent"):
        read_bank(write_file("item,a,b,testlet\nQ,1,0,T"))


def test_arrays_are_read_as_item_tables():
    assert read_bank(np.array([[1.5, -1, 0.2, 0.9]])).upper.tolist() == [0.9]
    table = read_q_table(np.array([[1, 0], [0, 0], [1, 1]]))
    assert (table.items, table.attributes) == (("1", "2", "3"), ("A1", "A2"))
    assert table.entries.tolist() == [[True, False], [False, False], [True, True]]


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ("item,add,carry\nQ1,1,2\nQ2,0,1", "row 2, column 'carry': '2'"),
        ("item,add,carry\nQ1,1,0\nQ2,0,\nQ3,0,1", "row 3, column 'carry' is blank"),
        ("item,add,add\nQ1,1,0", "2 columns named 'add'"),
        ("item,add,\nQ1,1,0\nQ2,0,1", "column 3 has values but no header"),
        ("item,add\nQ1,1\n,1", "row 3: the item has no name"),
    ],
)
def test_invalid_q_matrices_are_rejected(write_file, content, fragment):
    with pytest.raises(InputError, match=fragment):
        read_q_table(write_file(content))


def test_metadata_columns_are_excluded_from_q_matrix(write_file):
    table = read_q_table(write_file("item,add,Remarks,notes,content\nQ1,1,checked,,1\nQ2,1,,,0"))
    assert (table.attributes, table.excluded_columns) == (("add", "content"), ("Remarks", "notes"))


@pytest.mark.parametrize("preamble", ["", "Item\n", "Spring form\n\nitem\n"])
def test_single_column_item_list_is_read(write_file, preamble):
    assert read_item_list(write_file(preamble + "Q1\nQ2\n"))[0] == ("Q1", "Q2")


def test_testlet_list_sources_agree(write_file, tmp_path):
    expected = {"Q1": "7", "Q2": "7", "Q3": ""}
    assert read_testlets({"Q1": 7, "Q2": 7.0, "Q3": None})[0] == expected
    assert read_testlets(pd.Series({"Q1": 7, "Q2": 7, "Q3": np.nan}))[0] == expected
    workbook = openpyxl.Workbook()
    for row in (["item", "passage"], ["Q1", 7], ["Q2"], ["Q3"]):
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save(tmp_path / "list.xlsx")
    assert read_testlets(tmp_path / "list.xlsx")[0] == expected
    with pytest.raises(InputError, match="letter case"):
        read_testlets(write_file("item,testlet\nQ1,Bees\nQ2,bees"))

"""Score report files from a table of responses."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import cutline
from cutline.cli import main

BANK = cutline.Bank.of(
    1.5,
    thresholds=[[0.0]] * 6 + [[-0.5, 0.5], [0.2]],
    model="gpcm",
    content=["<i>Law</i>"] * 6 + ["Ethics", "Safety"],
)
TEST = cutline.design(BANK, cut=0, rule="fixed", max_items=7, scale_cut=700)


def build_responses(ids):
    return pd.DataFrame([[person, *[0] * 6, 2] for person in ids], columns=["person", *BANK.items[:7]])


@pytest.mark.filterwarnings("default::cutline.errors.CutlineWarning")
def test_decide_writes_a_report_for_each_verdict(tmp_path, capsys):
    TEST.save(tmp_path / "test.json")
    responses = build_responses(["ann", "bob"])
    responses.loc[1, "item1"] = None
    responses.to_csv(tmp_path / "responses.csv", index=False)
    arguments = (
        f"decide {tmp_path}/test.json {tmp_path}/responses.csv --score-reports {tmp_path}/reports".split()
    )
    assert main([*arguments, "--title", "A & B"]) == 0
    assert "No score report for" in capsys.readouterr().err
    assert sorted(path.name for path in (tmp_path / "reports").iterdir()) == ["index.csv", "report-ann.html"]
    page = BeautifulSoup((tmp_path / "reports" / "report-ann.html").read_bytes(), "html.parser")
    score = cutline.decide(TEST, responses).persons["scaled_score"][0]
    assert [page.h1.text, page.h2.text, page.h3.text] == [
        "Score report: A & B",
        "Not passed",
        f"Your score: {score}",
    ]
    assert [" ".join(row.text.split()) for row in page.select("tbody tr")] == [
        "<i>Law</i> Below the standard Questions: 6",
        "Ethics Too few questions to tell Questions: 1",
        "Safety Not tested",
    ]
    assert main(arguments) == 2
    assert "not empty" in capsys.readouterr().err


def test_file_names_are_distinct_and_stay_in_the_directory(tmp_path):
    ids = ["../x", "..\\x", "CON", "Ann", "ann", "李", "王", "a" * 100, "a" * 101]
    reading = cutline.Reading(id_column="person")
    index = cutline.write_score_reports(
        TEST, build_responses(ids), output_directory=tmp_path, language="ar", reading=reading
    )
    assert index["file"].str.fullmatch(r"report-[A-Za-z0-9_.]{1,90}\.html").all()
    assert index["file"].str.lower().is_unique
    for person, name in zip(ids, index["file"], strict=True):
        page = BeautifulSoup((tmp_path / name).read_bytes(), "html.parser")
        assert (page.html["dir"], page.h2.text, page.select_one("header bdi").text) == (
            "rtl",
            "غير ناجح",
            person,
        )


def test_unknown_language_is_refused(tmp_path):
    with pytest.raises(cutline.InputError, match="language is 'xx'"):
        cutline.write_score_reports(TEST, build_responses(["ann"]), output_directory=tmp_path, language="xx")


def test_attribute_report_of_a_sequential_model_uses_the_items_attributes(tmp_path):
    rng = np.random.default_rng(0)
    is_correct = (
        rng.random((300, 7)) < np.where(rng.integers(2, size=(300, 2)), 0.9, 0.1)[:, [0] * 4 + [1] * 3]
    )
    items = ["essay", "a1", "a2", "b1", "b2", "b3"]
    pilot = pd.DataFrame(is_correct[:, 1:].astype(int), columns=items)
    pilot["essay"] = is_correct[:, 0] * (1 + pilot["essay"])
    q = pd.DataFrame({"item": items, "a": [1, 1, 1, 0, 0, 0], "b": [0, 0, 0, 1, 1, 1]})
    fit = cutline.diagnose(pilot, q, model="dina", sequential=True, starts=1, classifier="ml")
    test = cutline.design(fit, item_cost=0.01, max_items=1)
    responses = pd.DataFrame({"person": ["ann"], "b1": [1]})
    cutline.write_score_reports(test, responses, output_directory=tmp_path)
    page = BeautifulSoup((tmp_path / "report-ann.html").read_bytes(), "html.parser")
    assert [row.b.text for row in page.select("li") if "likely to be mastered" in row.text] == ["b"]


@pytest.mark.filterwarnings("ignore::cutline.errors.CutlineWarning")
def test_reports_follow_the_seed_of_decide(tmp_path):
    bank = cutline.Bank.of(np.linspace(0.4, 2.5, 12), np.zeros(12))
    test = cutline.design(bank, cut=0, item_cost=0.02, max_items=4, max_exposure=0.5)
    responses = pd.DataFrame({"person": [f"p{index}" for index in range(30)], "item6": 1, "item7": 1})
    ended_ids = [
        cutline.decide(test, responses, seed=seed).persons.query("action != 'continue'")["person"].tolist()
        for seed in (0, 1)
    ]
    index = cutline.write_score_reports(test, responses, output_directory=tmp_path, seed=1)
    assert index["person"].tolist() == ended_ids[1] != ended_ids[0]

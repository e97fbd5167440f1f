"""Scaled scores, score reports and the cohort of a served test."""

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from server_fixtures import PRETEST_ITEMS, choose_by_checksum, design_mastery_test, run_reference_session
from skill_models import draw_random_model

import cutline
from cutline.cli import main
from cutline.programme.sources import read_cohort

SCALED_FIELDS = ("scaled_score", "scaled_lower", "scaled_upper")
AREAS = {f"item{number}": "early" if number <= 18 else "late" for number in range(1, 21)}


@pytest.fixture(scope="module")
def design():
    return design_mastery_test(scale_cut=700, false_pass=3, areas=AREAS, content="late=..0", max_items=9)


def read_page_text(path):
    return " ".join(BeautifulSoup(path.read_bytes(), "html.parser").main.text.split())


def test_page_export_and_file_agree_with_a_session(start_server, design, tmp_path):
    server = start_server(settings='result = "score"\nlanguage = "de"')
    ann = server.issue_link()
    ann.finish_attempt(choose_by_checksum)
    expected = run_reference_session(design, ann.stored_attempt, choose_by_checksum).step.scaled
    result = ann.get_view()["result"]
    assert tuple(result[name] for name in SCALED_FIELDS) == expected
    assert result["areas"][1] == {"area": "late", "item_count": 0, "band": "not tested"}
    assert f"Ihr Testwert: {expected.score}" in result["details_html"]
    server.issue_link("bob")
    arguments = (
        f"--database {server.database} --score-reports {tmp_path}/reports --out {tmp_path}/results.csv"
    )
    assert main(["results", *arguments.split()]) == 0
    table = pd.read_csv(tmp_path / "results.csv", dtype=str, na_filter=False)[list(SCALED_FIELDS)]
    assert table.to_numpy().tolist() == [list(map(str, expected)), ["", "", ""]]
    assert f"Ihr Testwert: {expected.score}" in read_page_text(tmp_path / "reports" / "report-ann.html")


def test_verdict_setting_sends_no_score_or_area(start_server):
    ann = start_server().issue_link()
    ann.finish_attempt()
    result = ann.get_view()["result"]
    assert result["verdict"] == "master"
    assert not any(result[name] for name in (*SCALED_FIELDS, "areas", "details_html"))


@pytest.mark.parametrize(("unanswered", "verdict"), [("wrong", "nonmaster"), ("ignored", "master")])
def test_timeout_scores_the_responses_that_decided(start_server, clock, unanswered, verdict):
    ann = start_server(settings=f'result = "score"\nminutes = 1\nunanswered = "{unanswered}"').issue_link()
    questions = ann.answer_questions(lambda _: "A")
    for _ in range(3):
        next(questions)
    clock.now += 60
    result = ann.get_view()["result"]
    assert result["verdict"] == verdict
    assert result["scaled_score"] > 700 if verdict == "master" else result["scaled_score"] < 699
    assert (result["scaled_lower"] is None) == (unanswered == "wrong")
    assert result["areas"][0]["item_count"] == 3


def test_rescoring_moves_the_score_with_the_verdict(start_server):
    server = start_server(settings='result = "score"')
    ann = server.issue_link()
    scores = []
    for item in ann.finish_attempt():
        server.call_api("rescore", {"item": item, "key": "B", "reason": "Wrong key", "apply": True})
        result = ann.get_view()["result"]
        assert (result["scaled_score"] >= 700) == (result["verdict"] == "master")
        scores.append(result["scaled_score"])
    assert scores == sorted(set(scores), reverse=True) and scores[0] >= 700 > scores[-1]
    assert "recalculated" in result["details_html"]


def test_database_and_export_give_the_same_cohort(start_server, design, database, tmp_path):
    start_server(database, test=design_mastery_test()).issue_link("earlier").finish_attempt()
    server = start_server(database, extra_items=PRETEST_ITEMS)
    server.issue_link("ann").finish_attempt(choose_by_checksum)
    server.issue_link("bob").finish_attempt(lambda item: None if item.startswith("new") else "B")
    served = read_cohort(database=server.database)
    assert served.persons["person"].tolist() == ["ann", "bob"]
    assert "1 attempt of other designs" in served.warnings[0]
    assert served.options["new_alone"] == {"A": 1, "B": 0}

    assert (
        main(["results", "answers", "--database", server.database, "--out", f"{tmp_path}/answers.csv"]) == 0
    )
    export = pd.read_csv(tmp_path / "answers.csv").query("person != 'earlier'")
    exported = read_cohort(design, export)
    assert exported.persons.to_numpy().tolist() == served.persons.to_numpy().tolist()
    first, second = (sorted(cohort.answers.to_numpy().tolist()) for cohort in (served, exported))
    assert first == second and [1, "new_alone", 0, 1, ""] in first
    with pytest.raises(cutline.InputError, match="from the database"):
        cutline.write_score_reports(design, export, output_directory=tmp_path / "reports")


def test_export_keeps_the_verdicts_of_rescored_and_expired_attempts(start_server, design, clock, tmp_path):
    server = start_server(settings="minutes = 1")
    first_item, *_ = server.issue_link("ann").finish_attempt()
    bob = server.issue_link("bob")
    questions = bob.answer_questions(lambda _: "A")
    for _ in range(3):
        next(questions)
    clock.now += 60
    bob.get_view()
    server.call_api("rescore", {"item": first_item, "drop": True, "reason": "No key", "apply": True})
    assert (
        main(["results", "answers", "--database", server.database, "--out", f"{tmp_path}/answers.csv"]) == 0
    )
    served, exported = read_cohort(database=server.database), read_cohort(design, tmp_path / "answers.csv")
    assert f"dropped {first_item!r}" in served.warnings[0]
    assert exported.persons.iloc[0].tolist() == served.persons.iloc[0].tolist()
    assert exported.persons.iloc[1].dropna().tolist() == ["bob", 1, "expired", served.persons["verdict"][1]]
    recomputed = read_cohort(design, pd.read_csv(tmp_path / "answers.csv").drop(columns="attempt_verdict"))
    assert recomputed.persons["verdict"].isna().all() and "recomputed" in recomputed.warnings[0]


def test_diagnosis_has_attribute_reports_but_no_scale(start_server, clock, tmp_path):
    model = draw_random_model(1, 12, 3, "b -> c")
    with pytest.raises(cutline.InputError, match="only to a mastery test"):
        cutline.design(model, item_cost=0.01, scale_cut=700)
    test = cutline.design(model, item_cost=0.01, select="in-order", max_items=1)
    server = start_server(test=test)
    (item,) = server.issue_link().finish_attempt()  # It measures only skill a.
    cutline.write_score_reports(database=server.database, output_directory=tmp_path / "served")
    cutline.write_score_reports(
        test, pd.DataFrame({"person": ["ann"], item: [1]}), output_directory=tmp_path / "file"
    )
    served, from_file = (read_page_text(tmp_path / name / "report-ann.html") for name in ("served", "file"))
    assert served == from_file
    assert (served.count("likely to be mastered"), served.count("not tested directly")) == (1, 2)
    with pytest.raises(cutline.InputError, match="diagnostic test"):
        cutline.technical_report(database=server.database)

"""Attempts with partial credit through the API, and their administration."""

import io
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from mixed_content import FULL_RESPONSES, MIXED_CONTENT, design_mixed_test
from server_fixtures import ADMIN_HEADERS, read_database_bytes, sign_in

import cutline
from cutline import InputError
from cutline.server.audit import audit_attempts
from cutline.server.batch_replay import BatchReplayer
from cutline.server.export_files import write_export
from cutline.server.records import tabulate_answers
from cutline.server.roster import RosterEntry

PARTIAL_RESPONSES = {"primes": "C", "quotient": "5/4", "polygon": "Hexagone", "square": "B"}


@pytest.fixture(scope="module")
def design():
    return design_mixed_test()


def take_test(server, person, responses):
    candidate = server.issue_link(person)
    candidate.finish_attempt(responses.get)
    return candidate


def list_scores(server, item):
    return [row["response"] for row in server.call_api("answers") if row["item"] == item]


def test_scores_decide_as_in_a_session_and_no_key_is_sent(start_server, design, database):
    server = start_server(database, content=MIXED_CONTENT.replace("pretest_items = 0", ""))
    cases = [
        (FULL_RESPONSES | {"primes": "C A", "new_length": "-75 cm"}, [2, 2, 2, 1]),
        (PARTIAL_RESPONSES | {"new_length": "0,75"}, [1, 1, 1, 0]),
        ({"primes": "A,B,C,D", "quotient": " ", "polygon": "?", "square": "A"}, [0, 0, 0, 1]),
    ]
    verdicts = []
    for index, (responses, scores) in enumerate(cases):
        candidate = take_test(server, f"p{index}", responses)
        result = candidate.get_view()["result"]
        assert result["verdict"] == design.start(0).answer(scores).decision
        assert (result["points"], result["max_points"], result["scored"]) == (sum(scores), 7, 4)
        verdicts.append(result["verdict"])
    assert set(verdicts) == {"master", "nonmaster"}
    for secret in ("hex", "1.2", "0.001", "3/4", "key", "max_score", '"A,C"'):
        assert secret not in "".join(candidate.received_bodies)
    assert list_scores(server, "new_length") == [2, 1, 0]
    exposure = {row["item"]: row for row in server.call_api("exposure")}
    assert [exposure["polygon"][name] for name in ("answered", "share_right")] == [3, 0.5]
    assert [row["right"] for row in server.call_api("attempts")] == [4, 0, 1]
    attempts = server.service.list_attempts()
    assert len(BatchReplayer(server.service.get_edition()).confirm_attempts(attempts)) == 3
    assert candidate.get_audit()["agrees"]
    history = [
        {"item": item, "response": score} for item, score in zip(FULL_RESPONSES, [2, 2, 2, 1], strict=True)
    ]
    assert server.call_api("next", {"history": history})["decision"] == "master"


def test_maximum_score_must_agree_with_the_bank(start_server):
    with pytest.raises(
        InputError, match="'primes' has a maximum score of 3, but the bank scores it from 0 to 2"
    ):
        start_server(content=MIXED_CONTENT.replace('["A", "C"]', '["A", "B", "C"]'))


def test_ambiguous_entry_is_saved_and_queried_but_never_scored(start_server, clock):
    server = start_server(content=MIXED_CONTENT)
    ann = server.issue_link()
    ann.start_attempt()
    assert ann.save_draft(1, "A,E").status_code == ann.save_draft(3, "a\x1fb").status_code == 422
    ann.save_draft(1, "C,A")
    question = ann.save_draft(2, "1,234").json()["page"]["questions"][1]
    assert (question["draft"], question["query"]["readings"]) == ("1,234", ["1234", "1.234"])
    for response in (ann.submit_page(1), ann.submit_choice(2, "1,234")):
        assert (response.status_code, "Send 1234 or 1.234" in response.text) == (422, True)
    assert ann.stored_attempt.answered == []

    clock.now += 601
    view = ann.get_view()
    assert (view["status"], view["unresolved"], view["result"]["points"]) == ("expired", [2], 2)
    assert [row["choice"] for row in server.call_api("answers")] == ["A,C"]
    assert {row["item"]: row["answered"] for row in server.call_api("exposure")}["quotient"] == 0
    assert audit_attempts(server.service).agrees and ann.get_audit()["agrees"]
    sign_in(server)
    record = server.http.get(f"/admin/attempts/{ann.attempt_id}/appeal").text
    assert ">1,234<" in record and "queried as ambiguous" in record


def test_each_type_is_rescored_and_the_corrections_survive_a_restart(start_server, design):
    server = start_server(content=MIXED_CONTENT)
    ann = take_test(server, "ann", PARTIAL_RESPONSES)
    assert ann.stored_attempt.verdict == "nonmaster"
    for correction, expected_scores in [
        ({"item": "polygon", "accept": "hexagone"}, [2]),
        ({"item": "primes", "key": "c"}, [2]),
        ({"item": "quotient", "key": '{"1.25" = 2, "1.234" = 1}'}, [2]),
        ({"item": "square", "accept": "B"}, [1]),
        ({"item": "polygon", "key": "drop"}, [0]),
        ({"item": "polygon", "accept": "HEXAGONE", "score": 1}, [1]),
        ({"item": "polygon", "drop": True}, []),
    ]:
        assert server.call_api("rescore", correction | {"reason": "review", "apply": True})["rescored"] == 1
        assert list_scores(server, correction["item"]) == expected_scores
    assert (ann.stored_attempt.original_verdict, ann.stored_attempt.verdict) == ("nonmaster", "master")
    assert audit_attempts(server.service).agrees and ann.get_audit()["agrees"]
    for correction, status, message in [
        ({"item": "quotient", "accept": "5/4"}, 409, "already has the key"),
        ({"item": "quotient", "key": "1,234"}, 422, "ambiguous"),
        ({"item": "quotient", "key": '{"1" = 3}'}, 422, "maximum score is 2"),
        ({"item": "quotient", "key": "[1"}, 422, "not a TOML array"),
        ({"item": "quotient", "accept": "7", "score": 3}, 422, "score is 3"),
        ({"item": "primes", "accept": "B"}, 422, "whole key"),
    ]:
        response = server.http.post("/api/rescore", json=correction, headers=ADMIN_HEADERS)
        assert (response.status_code, message in response.text) == (status, True), response.text

    with pytest.warns(match="Set key = ") as records:
        server = start_server(content='title = "Revised"' + MIXED_CONTENT)
    assert any('Set key = "C" and max_score = 2' in str(warning.message) for warning in records)
    assert take_test(server, "bob", PARTIAL_RESPONSES).get_view()["result"]["points"] == 5


def test_typed_text_stays_text_until_it_is_erased(start_server):
    server = start_server(content=MIXED_CONTENT)
    text = '=HYPERLINK("<b>Zenobia</b>")'
    ann = take_test(server, "ann", PARTIAL_RESPONSES | {"polygon": text})
    sign_in(server)
    sheet = openpyxl.load_workbook(io.BytesIO(server.http.get("/admin/export/answers.xlsx").content)).active
    cells = next(column for column in sheet.columns if column[0].value == "choice")
    assert [(cell.value, cell.data_type) for cell in cells[2:4]] == [("5/4", "s"), (text, "s")]
    table = pd.read_csv(io.BytesIO(server.http.get("/admin/export/answers.csv").content))
    assert table.loc[2, ["choice", "response", "max_score"]].tolist() == [f"'{text}", 0, 2]
    for path in ("", "/appeal"):
        assert "&lt;b&gt;Zenobia" in server.http.get(f"/admin/attempts/{ann.attempt_id}{path}").text

    retake = server.issue_link("ann", "repeat")
    retake.start_attempt()
    retake.save_draft(3, "I am Zenobia")
    assert b"Zenobia" in read_database_bytes(server.database)
    server.call_api("erase", {"person": "ann", "apply": True})
    assert b"Zenobia" not in read_database_bytes(server.database)


def test_exported_partial_scores_calibrate_a_pretest_item(start_server, design, tmp_path):
    server = start_server(content=MIXED_CONTENT.replace("pretest_items = 0", ""))
    service, rng = server.service, np.random.default_rng(3)
    responses_by_score = {
        "primes": ["B,D", "A", "A,C"],
        "quotient": ["-1,5", "5/4", "1.234"],
        "polygon": ['=é; "a",b', "hex", "hexagon"],
        "square": ["B", "A"],
        "new_length": ["0", "3/4"],  # Nobody reaches its maximum score of 2.
    }
    expected_scores = {}
    for link in service.issue_links([RosterEntry(person=f"p{index:02}") for index in range(30)]):
        ability, choices = rng.normal(), {}
        for number, question in enumerate(service.start_attempt(link.token).history, 1):
            responses = responses_by_score[question.item]
            score = rng.binomial(len(responses) - 1, 1 / (1 + np.exp(-ability)))
            choices[number], expected_scores[link.person, question.item] = responses[score], score
        service.submit_page(link.token, 1, choices)
    export = tabulate_answers(service)
    assert {(row["person"], row["item"]): row["response"] for row in export.rows} == expected_scores
    reference = pd.Series(expected_scores).unstack()[list(FULL_RESPONSES)].rename_axis("person").reset_index()
    for suffix in ("csv", "xlsx"):
        write_export(export, path := tmp_path / f"answers.{suffix}")
        with warnings.catch_warnings(action="ignore"):
            bank = cutline.calibrate(path).bank
            abilities = cutline.score(design.bank, path).persons
            expected_abilities = cutline.score(design.bank, reference).persons
        assert dict(zip(bank.items, bank.max_scores, strict=True))["new_length"] == 2
        rows = [bank.position[item] for item in FULL_RESPONSES]
        assert bank.thresholds[rows] == pytest.approx(design.bank.thresholds, nan_ok=True)
        pd.testing.assert_frame_equal(abilities, expected_abilities)

"""A multidimensional test on the server: in Chromium, audited, rescored and reported."""

import numpy as np
from browser_helpers import PHONE, check_page, listen_on_loopback, open_attempt
from playwright.sync_api import expect

import cutline
from cutline.server.appeal import build_appeal
from cutline.server.audit import audit_attempts

ITEMS = [f"{name}{index}" for index in range(6) for name in ("Algebra", "Geometry", "Data")]


def design_joint_test():
    dimensions = cutline.Dimensions.of({item: item[:-1] for item in ITEMS}, 0.7)
    bank = cutline.Bank.of(np.linspace(1, 2, 18), np.sin(np.arange(18.0)), items=ITEMS, dimensions=dimensions)
    settings = {"min_per_dimension": [3, 1, 0], "randomesque": 2, "horizon": 2, "loss": "threshold"}
    return cutline.design(bank, cut=0, combine="conjunctive", item_cost=0.02, **settings)


def list_audit_results(server):
    server.service.editions.refresh_corrections()
    return [
        replay.agrees
        for include_steps in (False, True)
        for replay in audit_attempts(server.service, include_steps=include_steps).attempts
    ]


def test_multidimensional_test_is_taken_audited_and_rescored(start_server, page, tmp_path):
    server = start_server(test=design_joint_test(), settings='result = "score"')
    page.set_viewport_size(PHONE)
    with listen_on_loopback(server):
        ann = open_attempt(page, server)
        while (attempt := ann.stored_attempt).status == "open":
            question = page.locator(f"#question-{len(attempt.history)}")
            question.locator("input[value=B]").check()
            page.locator(".submit").click()
            expect(question).to_have_count(0)
        expect(page.locator(".verdict")).to_have_text("Not passed")
        bands = ["Below the standard", "Too few questions to tell", "Not tested"]
        expect(page.locator(".areas td")).to_contain_text(bands)
        check_page(page, "joint-result")
    for person in ("bo", "cy"):
        server.issue_link(person).finish_attempt()
    assert list_audit_results(server) == [True] * 6
    appeal = str(build_appeal(server.service, attempt))
    assert "every ability reaches its cut" in appeal
    assert "No scored answer measured: Data." in appeal

    dropped_item = attempt.history[0].item
    cutline.rescore(server.database, item=dropped_item, drop=True, reason="Ambiguous", apply=True)
    assert ann.stored_attempt.is_rescored
    assert list_audit_results(server) == [True] * 6
    index = cutline.write_score_reports(database=server.database, output_directory=tmp_path / "reports")
    assert index["verdict"].tolist() == ["nonmaster", "master", "master"]
    assert "Not tested" in (tmp_path / "reports" / index["file"][0]).read_text(encoding="utf-8")


def test_appeal_of_a_timeout_mentions_the_questions_that_count_as_wrong(start_server, clock):
    server = start_server(test=design_joint_test(), settings="minutes = 10")
    ann = server.issue_link("ann")
    next(ann.answer_questions(lambda _: "A"))
    clock.now += 3600
    assert ann.get_view()["status"] == "expired"
    assert "from any of its questions that count as wrong" in str(
        build_appeal(server.service, ann.stored_attempt)
    )

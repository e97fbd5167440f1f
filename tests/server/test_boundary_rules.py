"""Tests with tabulated boundaries on the server, where histories leave the planned order."""

import pytest
from server_fixtures import choose_by_checksum, design_mastery_test

import cutline
from cutline.mastery.design.exact import search
from cutline.server.appeal import build_appeal
from cutline.server.audit import audit_attempts


@pytest.mark.parametrize(
    "options", [{"item_cost": None, "max_false_pass": 0.2, "max_false_fail": 0.2}, {"rule": "minimax"}]
)
def test_retake_timeout_and_dropped_item_pass_the_audit(start_server, clock, options, monkeypatch):
    monkeypatch.setattr(search, "_GAP_TOLERANCE", 0.5)
    test = design_mastery_test(min_items=1, max_items=9, **options)
    server = start_server(test=test, settings="minutes = 10")
    first = server.issue_link("ann")
    first.finish_attempt()
    seen_items = [question.item for question in first.stored_attempt.answered]
    assert first.stored_attempt.verdict == test.start(0).answer([1] * len(seen_items)).decision == "master"

    retake = server.issue_link("ann", existing="retake")
    retake.finish_attempt(lambda _: "B")
    assert retake.stored_attempt.verdict == "nonmaster"
    assert not {question.item for question in retake.stored_attempt.answered} & set(seen_items)

    server.issue_link("bo").finish_attempt(choose_by_checksum)
    interrupted = server.issue_link("cy")
    interrupted.start_attempt()
    interrupted.submit_choice(1, "A")
    clock.now += 3_600
    interrupted.get_view()
    assert interrupted.stored_attempt.status == "expired"

    cutline.rescore(server.database, item=seen_items[0], drop=True, reason="Checked", apply=True)
    server.service.editions.refresh_corrections()
    for include_steps in (False, True):
        replays = audit_attempts(server.service, include_steps=include_steps).attempts
        assert [replay.agrees for replay in replays] == [True] * 4
    appeal = str(build_appeal(server.service, retake.stored_attempt))
    assert "The result follows from the stopping rule." in appeal

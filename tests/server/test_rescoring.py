"""Corrections of keys and dropped items, compared with `decide` and with sessions of the Python API."""

import random
import subprocess
import sys

import pandas as pd
import pytest
from server_fixtures import ADMIN_HEADERS, PRETEST_ITEMS, build_content, design_mastery_test
from skill_models import draw_random_model
from sqlalchemy import update

import cutline
from cutline.server import audit, rescoring, schema
from cutline.server.audit import audit_attempts
from cutline.server.roster import RosterEntry

SETTINGS = "minutes = 10"


def simulate_cohort(server, count, prefix="p", stop_probability=0.0):
    """Answer at random, and leave an attempt open after each response with ``stop_probability``."""
    rng, service = random.Random(prefix), server.service
    links = service.issue_links([RosterEntry(person=f"{prefix}{index}") for index in range(count)])
    for link in links:
        attempt = service.start_attempt(link.token)
        while attempt.status == "open" and rng.random() >= stop_probability:
            attempt = service.record_response(link.token, len(attempt.answered) + 1, rng.choice("AAB"))
    return links


def finish_open_attempts(server, links):
    for link in links:
        while (attempt := server.service.get_attempt_by_token(link.token)).status == "open":
            server.service.record_response(link.token, len(attempt.answered) + 1, "A")


def correct_item(server, item, key=None, **options):
    """Apply a correction through separate connections, as a command beside a running server does."""
    options = {"key": key, "drop": key is None, "reason": "Checked", "apply": True} | options
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            rescoring.AttemptService.__init__, "__defaults__", (server.service.clock, random.getrandbits)
        )
        return cutline.rescore(server.database, item=item, **options)


def decide_corrected(test, attempts, keys):
    """Run `decide` on choices scored by ``keys``, in which the default is "A" and None omits an item."""
    rows = {
        attempt.person: {
            question.item: int(question.choice == keys.get(question.item, "A"))
            for question in attempt.answered
            if keys.get(question.item, "A") and question.item in test.bank.items
        }
        for attempt in attempts
    }
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=test.bank.items)
    return cutline.decide(test, table.rename_axis("person").reset_index()).persons.set_index("person")


def assert_audit_agrees(server):
    server.service.editions.refresh_corrections()
    for include_steps in (False, True):
        replays = audit_attempts(server.service, include_steps=include_steps).attempts
        assert [replay.problem for replay in replays if not replay.agrees] == []


@pytest.fixture(scope="module")
def design():
    return design_mastery_test(select="in-order", horizon=3)


@pytest.fixture(scope="module")
def diagnostic_design():
    return cutline.design(
        draw_random_model(1, 12, 3, "b -> c"), item_cost=0.02, select="in-order", min_items=3
    )


@pytest.mark.parametrize("key", ["B", None])
@pytest.mark.parametrize("design_name", ["design", "diagnostic_design"])
def test_rescored_results_equal_decide(start_server, request, design_name, key):
    test = request.getfixturevalue(design_name)
    server, item = start_server(test=test), test.bank.items[1]
    simulate_cohort(server, 16)
    originals = server.service.list_attempts()
    preview = correct_item(server, item, key, apply=False)
    assert server.service.list_attempts() == originals
    assert correct_item(server, item, key).changes == preview.changes

    expected = decide_corrected(test, originals, {item: key})["action"]
    records = server.call_api("attempts")
    decided = [record for record in records if expected[record["person"]] != "continue"]
    assert [record["verdict"] for record in decided] == [expected[record["person"]] for record in decided]
    assert not any(record["would_continue"] for record in decided) and len(decided) >= 3
    if key:
        assert all(record["would_continue"] for record in records if record not in decided)
    assert [record["original_verdict"] for record in records] == [attempt.verdict for attempt in originals]
    listed = [row for row in records if row["would_continue"] or row["verdict"] != row["original_verdict"]]
    assert [change.person for change in preview.changes] == [row["person"] for row in listed] != []
    assert [attempt.history for attempt in server.service.list_attempts()] == [
        row.history for row in originals
    ]
    exported = {(row["choice"], row["response"]) for row in server.call_api("answers") if row["item"] == item}
    assert exported == ({("A", 0), ("B", 1)} if key else set())
    assert_audit_agrees(server)


@pytest.mark.parametrize("unanswered", ["wrong", "ignored"])
def test_audit_holds_through_corrections_of_open_and_expired_attempts(
    start_server, design, clock, unanswered
):
    server = start_server(None, f'{SETTINGS}\nunanswered = "{unanswered}"', extra_items=PRETEST_ITEMS)
    items = design.bank.items
    corrections = [(items[0], "B"), (items[4], None), ("new_alone", None), (items[4], "A"), (items[0], "A")]
    for index, (item, key) in enumerate(corrections):
        links = simulate_cohort(server, 4, f"round{index}-", stop_probability=0.12)
        correct_item(server, item, key)
        finish_open_attempts(server, links[:2])
        clock.now += 400
    assert {attempt.status for attempt in server.service.list_attempts()} >= {"finished", "expired"}
    assert_audit_agrees(server)


def test_batch_audit_confirms_rescored_attempts_and_detects_changes(start_server, design, monkeypatch):
    server = start_server()
    simulate_cohort(server, 6)
    correct_item(server, design.bank.items[0], "B")
    with monkeypatch.context() as patch:
        patch.delattr(audit, "replay_attempt")
        assert audit_attempts(server.service).agrees
    first, second, *_ = server.service.list_attempts()
    opposite = {"master": "nonmaster", "nonmaster": "master"}
    entry = second.rescorings[0]._replace(previous_verdict=opposite[second.original_verdict])
    with server.repository.engine.connect() as connection:
        connection.execute(
            update(schema.attempts).filter_by(id=first.id).values(verdict=opposite[first.verdict])
        )
        connection.execute(update(schema.attempts).filter_by(id=second.id).values(rescorings=[entry]))
    assert [replay.agrees for replay in audit_attempts(server.service).attempts] == [
        False,
        False,
        *[True] * 4,
    ]


def test_running_server_applies_correction_to_drafts_and_waiting_attempts(start_server, database, design):
    server = start_server(database, 'result = "score"')
    ann, bob = server.issue_link("ann"), server.issue_link("bob")
    first, second = design.bank.items[:2]
    ann.start_attempt()
    ann.save_draft(1, "B")
    stale = ann.stored_attempt
    correct_item(server, first, "B")
    correct_item(server, second)
    assert not server.repository.compare_and_swap(stale)
    assert ann.get_view()["page"]["questions"][0]["draft"] == "B"
    ann.submit_page(1, {3: "A"})
    ann.finish_attempt()
    assert second not in bob.finish_attempt(lambda item: "B" if item == first else "A")
    for candidate in (ann, bob):
        result = candidate.get_view()["result"]
        assert (result["verdict"], result["right"]) == ("master", result["scored"])
    assert_audit_agrees(server)


def test_attempt_that_ends_during_rescore_is_rescored(start_server, database, design, monkeypatch):
    server = start_server(database)
    ann = server.issue_link()
    ann.start_attempt()
    store_correction = rescoring._store_correction
    monkeypatch.setattr(
        rescoring, "_store_correction", lambda *args: ann.finish_attempt() and store_correction(*args)
    )
    assert correct_item(server, design.bank.items[0], "B").rescored_count == 1
    assert_audit_agrees(server)


def test_restart_with_uncorrected_file_keeps_correction(start_server, design):
    item = design.bank.items[0]
    correct_item(start_server(), item, "B")
    for settings in ("", 'title = "Another edition"'):
        with pytest.warns(cutline.CutlineWarning, match='key = "B"'):
            server = start_server(settings=settings)
        assert server.service.get_edition().content.items[item].key == "B"
    reworded = build_content(design).replace(f'"Ask {item}"', '"Ask the opposite"')
    with pytest.raises(cutline.InputError, match="rewords it but keeps key A"):
        start_server(content=reworded)
    assert start_server(key="B").service.get_edition().content.items[item].key == "B"


def test_edition_with_other_wording_is_corrected_only_on_request(start_server, design):
    item = design.bank.items[0]
    old_server = start_server(content=build_content(design).replace(f'"Ask {item}"', '"Ask the opposite"'))
    simulate_cohort(old_server, 1, "old")
    simulate_cohort(start_server(settings='title = "Same wording"'), 1, "same")
    server = start_server()
    simulate_cohort(server, 1, "current")
    old_id = old_server.service.get_edition().id
    with pytest.warns(cutline.CutlineWarning, match=f"Edition {old_id} words item"):
        assert correct_item(server, item, "B").rescored_count == 2
    with pytest.warns(cutline.CutlineWarning):
        assert correct_item(server, item, "B", edition=old_id).rescored_count == 1
    assert_audit_agrees(server)


def test_drop_shortens_test_that_needs_every_item(start_server):
    test = design_mastery_test(select="in-order", horizon=3, min_items=20)
    server = start_server(test=test)
    correct_item(server, test.bank.items[1])
    assert len(server.issue_link().finish_attempt()) == 19
    assert_audit_agrees(server)


def test_stateless_session_keeps_its_items_after_drop(start_server):
    server = start_server()
    earlier = server.call_api("next", {})
    correct_item(server, "item2")
    later = server.call_api("next", {})
    assert later["items"] == ["item1", "item3"]
    for reply in (earlier, later):
        assert server.call_api("next", {"edition": reply["edition"]}) == reply


def test_open_retake_survives_drop_that_leaves_too_few_items(start_server, monkeypatch):
    monkeypatch.setattr("cutline.server.retakes.ERROR_MARGIN", 1)
    test = cutline.design(
        cutline.Bank.of(1.5, [0.0] * 8), cut=0.0, select="in-order", min_items=4, max_items=4, item_cost=0.001
    )
    server = start_server(test=test)
    server.issue_link().finish_attempt()
    retake = server.issue_link(existing="retake")
    retake.start_attempt()
    correct_item(server, test.bank.items[-1])
    assert retake.finish_attempt() == list(test.bank.items[4:7])
    assert_audit_agrees(server)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"item": "itm1", "key": "B"}, 404, "Did you mean"),
        ({"item": "item1", "key": "E"}, 422, "Use one of A, B"),
        ({"item": "item1", "key": "a"}, 409, "already has the key A"),
        ({"item": "item1", "key": "B", "drop": True}, 422, "exactly one of"),
        ({"item": "item1", "key": "B", "apply": True}, 422, "reason"),
        ({"item": "item1", "key": "B", "edition": "abc"}, 422, "is in the editions"),
    ],
)
def test_invalid_correction_is_refused(start_server, body, status, message):
    response = start_server().http.post("/api/rescore", json=body, headers=ADMIN_HEADERS)
    assert (response.status_code, message in response.json()["detail"]) == (status, True)


KILL_BEFORE_COMMIT = """
import os, signal, sys
from sqlalchemy import Engine, event
import cutline

@event.listens_for(Engine, "after_cursor_execute")
def kill_after_verdicts(connection, cursor, statement, *_):
    if statement.startswith("UPDATE attempts SET verdict"):
        os.kill(os.getpid(), signal.SIGKILL)

cutline.rescore(sys.argv[1], item="item1", key="B", reason="Checked", apply=True)
"""


def test_sigkill_before_commit_leaves_nothing(start_server, database):
    server = start_server(database)
    simulate_cohort(server, 4)
    server.issue_link("open").start_attempt()
    originals = server.service.list_attempts()
    assert subprocess.run([sys.executable, "-c", KILL_BEFORE_COMMIT, database], check=False).returncode == -9
    assert (server.service.list_attempts(), server.repository.list_corrections()) == (originals, [])
    assert correct_item(server, "item1", "B").rescored_count == 4


def test_audit_detects_missed_correction_wrong_flag_and_wrong_status(start_server, design):
    server = start_server()
    simulate_cohort(server, 4)
    correct_item(server, design.bank.items[0], "B")
    missed, flagged, truncated, _ = server.service.list_attempts()
    (entry,) = flagged.rescorings
    changes = {
        missed.id: {"rescorings": [], "verdict": missed.original_verdict},
        flagged.id: {"rescorings": [entry._replace(would_continue=not entry.would_continue)]},
        truncated.id: {"rescorings": [], "verdict": None, "history": []},
    }
    with server.repository.engine.connect() as connection:
        for attempt_id, values in changes.items():
            connection.execute(update(schema.attempts).filter_by(id=attempt_id).values(values))
    server.service.editions.refresh_corrections()
    for include_steps in (False, True):
        *replays, intact = audit_attempts(server.service, include_steps=include_steps).attempts
        assert intact.agrees
        for replay, phrase in zip(replays, ("was not applied", "would_continue", "status"), strict=True):
            assert phrase in replay.problem


def test_new_key_reuses_built_design_and_restored_item_is_named(start_server, design):
    server = start_server()
    simulate_cohort(server, 1)
    correct_item(server, "item1", "B")
    assert (
        server.service.editions.get_edition(None, 1).test is server.service.editions.get_edition(None, 0).test
    )
    correct_item(server, "item1")
    assert "It had been dropped" in correct_item(server, "item1", "B").describe_effect()[0]

import json

from server_fixtures import choose_by_checksum, design_mastery_test

AREAS = {f"item{number}": "odd" if number % 2 else "even" for number in range(1, 21)}


def test_monitor_reads_a_served_test_with_content_shares(start_server, cli):
    test = design_mastery_test(areas=AREAS, content="odd=40%..60%", min_items=4, max_items=8)
    server = start_server(test=test)
    for number in range(30):
        server.issue_link(f"person{number}").finish_attempt(choose_by_checksum)
    server.issue_link("absent")
    run = cli("monitor", "--database", server.database, "--candidates", 1000, "--json")
    result = json.loads(run.out)
    assert result["attempts"] == 30
    exposure = {row["item"]: row["exposure"] for row in result["items"]}
    length = sum(exposure.values())
    assert 4 <= length <= 8
    assert (
        0.4 * length - 1
        < sum(rate for item, rate in exposure.items() if AREAS[item] == "odd")
        < 0.6 * length + 1
    )

"""A test with every item type, in Chromium."""

from browser_helpers import PHONE, check_page, listen_on_loopback, open_attempt, tab_to
from mixed_content import MIXED_CONTENT, design_mixed_test
from playwright.sync_api import expect


def test_mixed_test_is_taken_by_keyboard(start_server, page):
    server = start_server(test=design_mixed_test(), content=MIXED_CONTENT)
    page.set_viewport_size(PHONE)
    with listen_on_loopback(server):
        ann = open_attempt(page, server)
        for letter in "AC":
            tab_to(page, f"#question-1 input[value={letter}]")
            page.keyboard.press("Space")
        tab_to(page, "#question-3 input")
        page.keyboard.type("Hexagone ")
        page.keyboard.press("Enter")
        tab_to(page, "#question-4 input")
        page.keyboard.press("Space")
        expect(page.locator(".save-status")).to_have_text(["Saved", "", "Saved", "Saved"])

        page.reload()
        expect(page.get_by_role("textbox", name="Question 3")).to_have_value("Hexagone ")
        expect(page.locator("#question-1 :checked")).to_have_count(2)
        entry = page.get_by_role("textbox", name="Question 2")
        held_routes = []
        page.route("**/drafts/2", lambda route: held_routes.append(route), times=1)
        entry.press_sequentially("1,234")
        with page.expect_request("**/drafts/2"):
            entry.blur()
        page.locator(".submit").press("Enter")  # The query arrives after the request to submit.
        held_routes[0].continue_()
        expect(entry).to_be_focused()
        expect(page.locator("#query-2")).to_contain_text("two ways")
        assert ann.stored_attempt.answered == []
        check_page(page, "mixed-query")

        tab_to(page, "#query-2 button:last-child")
        page.keyboard.press("Enter")
        expect(entry).to_have_value("1.234")
        tab_to(page, ".submit")
        page.keyboard.press("Enter")
        expect(page.locator(".verdict")).to_have_text("Passed")
        expect(page.locator(".note")).to_have_text("Points on scored questions: 6 of 7.")
    assert [question.choice for question in ann.stored_attempt.history] == ["A,C", "1.234", "Hexagone ", "A"]

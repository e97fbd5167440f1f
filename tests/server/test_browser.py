"""The pages in a real Chromium, checked with axe. Set CUTLINE_SCREENSHOTS to a directory to save images."""

import shutil
import zipfile
from importlib.resources import files
from urllib.parse import urlsplit

import pandas as pd
import pytest
from browser_helpers import PHONE, check_page, listen_on_loopback, open_attempt, tab_to
from playwright.sync_api import expect
from server_fixtures import ADMIN_KEY, build_content, design_mastery_test, read_database_bytes
from skill_models import draw_random_model

import cutline
from cutline.demo.mastery import build_generating_bank
from cutline.server.audit import audit_attempts


@pytest.fixture(scope="module")
def design():
    return design_mastery_test(select="in-order")


def choose_option(page, number, letter, expected_status="Saved"):
    page.locator(f"#question-{number} input[value={letter}]").click()
    expect(page.locator(f"#question-{number} .save-status")).to_have_text(expected_status)


def list_choices(page):
    script = "cards => cards.map(card => card.querySelector(':checked')?.value ?? null)"
    expect(page.locator(".submit")).to_be_visible()
    return page.locator(".question").evaluate_all(script)


def test_admin_pages_and_whole_test_by_keyboard(start_server, tmp_path, page):
    demo_directory = files("cutline.demo")
    shutil.copy(demo_directory / "tides.svg", tmp_path)
    content = (demo_directory / "content.toml").read_text().replace("pretest_items = 2", "pretest_items = 0")
    test = cutline.design(build_generating_bank(), cut=0.0, item_cost=0.005, select="in-order", min_items=9)
    server = start_server(test=test, content=content)
    items = server.service.get_edition().content.items
    with listen_on_loopback(server) as url:
        admin = page.context.new_page()
        admin.goto(f"{url}/admin")
        check_page(admin, "sign-in")
        admin.get_by_label("Administrator key").fill(ADMIN_KEY)
        admin.keyboard.press("Enter")
        admin.get_by_role("link", name="Preview").click()
        expect(admin.locator(".option.key")).to_have_count(len(items))
        admin.get_by_role("link", name="Back").click()
        admin.get_by_role("link", name="Make links").click()
        check_page(admin, "links")
        admin.get_by_label("type the people").fill("Ann <b>Lee</b>\nBob Osei")
        admin.get_by_role("button", name="Preview").press("Enter")
        admin.get_by_role("button", name="Make links").click()
        with admin.expect_download() as download:
            admin.get_by_role("link", name="Download as CSV").click()
        link = pd.read_csv(download.value.path())["link"][0]
        check_page(admin, "issued-links")

        page.goto(link)
        expect(page.locator("#name")).to_have_text("Ann <b>Lee</b>")
        check_page(page, "instructions")
        tab_to(page, "main button")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Part 1")).to_be_focused()
        while (attempt := server.service.get_attempt_by_token(link.split("#")[1])).status == "open":
            page_number = attempt.history[-1].page
            expect(page.get_by_role("heading", name=f"Part {page_number}")).to_be_focused()
            for number, question in list(enumerate(attempt.history, 1))[len(attempt.answered) :]:
                if number != 2:
                    tab_to(page, f"#question-{number} input")
                    for key in ["Space", *["ArrowDown"] * "ABC".index(items[question.item].key), "Enter"]:
                        page.keyboard.press(key)
            tab_to(page, ".submit")
            if page_number == 1:
                page.keyboard.press("Enter")
                expect(page.get_by_role("alertdialog")).to_contain_text("Question 2 has no answer")
                check_page(page, "confirmation")
                page.keyboard.press("Enter")
                expect(page.locator("#question-2")).to_be_focused()
                assert server.service.get_attempt(attempt.id).answered == []
                tab_to(page, ".submit")
                page.keyboard.press("Enter")
                tab_to(page, ".confirm")
            elif page_number == 2:
                assert page.get_by_role("img").evaluate("image => image.decode().then(() => image.width)")
                check_page(page, "testlet")
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name=f"Part {page_number}")).to_have_count(0)
        expect(page.locator(".verdict")).to_have_text("Passed")
        expected_choices = [items[question.item].key for question in attempt.history]
        expected_choices[1] = None
        assert [question.choice for question in attempt.history] == expected_choices
        check_page(page, "result")

        for name, link_text in (("progress", "Progress"), ("attempt", "Ann"), ("exposure", "Exposure")):
            admin.get_by_role("link", name=link_text).first.click()
            expect(admin.get_by_role("heading", level=1)).to_contain_text(link_text, ignore_case=True)
            check_page(admin, name)
        admin.goto(f"{url}/admin/attempts/abc")
        expect(admin.get_by_text("There is no attempt with the id")).to_be_visible()
        check_page(admin, "error")
        page.goto(link[:-1])
        expect(page.get_by_text("This link is not valid")).to_be_visible()
        check_page(page, "invalid-link")


def test_drafts_survive_change_reload_other_device_and_restart(start_server, page):
    server = start_server()
    with listen_on_loopback(server) as url:
        ann = open_attempt(page, server)
        choose_option(page, 1, "A")
        # The server commits the request, but its response is dropped.
        page.route("**/drafts/1", lambda route: (route.fetch(), route.abort()), times=1)
        choose_option(page, 1, "B")
        choose_option(page, 3, "A")
        page.locator("#question-3").get_by_role("button", name="Clear choice").click()
        expect(page.locator("#question-3 .save-status")).to_be_empty()
        ann.save_draft(2, "B")  # Another device, of which this page does not know yet.
        choose_option(page, 2, "A")
        page.reload()
        assert list_choices(page) == ["B", "A", None]
    choose_option(page, 3, "B", "Not saved yet")
    choose_option(page, 1, "A", "Not saved yet")
    expect(page.get_by_role("alert")).to_contain_text("No connection")
    ann.server = server = start_server()
    ann.save_draft(3, "A")  # A later choice on another device outranks the one made offline.
    with listen_on_loopback(server, urlsplit(url).port):
        expect(page.locator(".save-status")).to_have_text(["Saved"] * 3)
        assert list_choices(page) == ["A", "A", "A"]
        page.route("**/pages/1", lambda route: (route.fetch(), route.abort()), times=1)
        page.get_by_role("button", name="Submit and continue").dblclick()
        expect(page.get_by_role("heading", name="Part 2")).to_be_visible()
    assert [question.choice for question in ann.stored_attempt.answered] == ["A", "A", "A"]


def test_second_click_of_double_click_on_button_chooses_no_option(start_server, page):
    server = start_server()
    with listen_on_loopback(server):
        ann = open_attempt(page, server)
        for number in (1, 2, 3):
            choose_option(page, number, "A")
        page.locator(".submit").click()
        page.locator("#question-4 .option").first.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        assert list_choices(page) == [None] * 3
        page.locator("#question-5 .option").first.dblclick()
        expect(page.locator("#question-5 .save-status")).to_have_text("Saved")
    assert [draft.number for draft in ann.stored_attempt.drafts] == [5]


def test_deadline_without_connection_lists_saved_answers_and_drafts_count(start_server, page, clock):
    server = start_server(settings='minutes = 1\nresult = "score"')
    page.clock.install()
    with listen_on_loopback(server):
        open_attempt(page, server)
        choose_option(page, 1, "A")
        page.context.set_offline(True)
        choose_option(page, 2, "A", "Not saved yet")
        clock.now += 60
        page.clock.fast_forward(60_000)
        expect(page.get_by_role("heading", name="Time is up")).to_be_focused()
        expect(page.locator("main li")).to_have_text(
            [
                "Question 1: answer A was saved.",
                "Question 2: no answer was saved. The server has not confirmed your choice of A.",
                "Question 3: no answer was saved.",
            ]
        )
        check_page(page, "offline-timeout")
        page.context.set_offline(False)
        expect(page.get_by_role("heading", name="Time ran out")).to_be_visible()
        for text in ("scored questions: 1 of 1", "did not reach counted as wrong", "these questions: 2"):
            expect(page.locator(".note")).to_contain_text(text)


def test_diagnosis_times_out_with_draft_and_shows_result_once_released(start_server, page, clock):
    test = cutline.design(draw_random_model(1, 12, 3), item_cost=0.01, select="in-order")
    settings = 'minutes = 1\nskills.a = { label = "Adding", advice = "Read **unit 3**." }\n'
    server = start_server(test=test, settings=f'{settings}result = "none"')
    page.clock.install()
    with listen_on_loopback(server) as url:
        open_attempt(page, server)
        choose_option(page, 1, "B")
        clock.now += 60
        page.clock.fast_forward(60_000)
        expect(page.locator(".note")).to_contain_text("once it is released")
    with listen_on_loopback(start_server(test=test, settings=settings), urlsplit(url).port):
        page.clock.fast_forward(11_000)
        expect(page.locator(".skills > *")).to_have_text(
            ["What to learn next", "AddingRead unit 3.", "Not assessed", "bc"]
        )
        check_page(page, "skills")


def test_arabic_page_on_phone(start_server, design, tmp_path, page):
    shutil.copy(files("cutline.demo") / "tides.svg", tmp_path)
    table = "| الاسم " * 12 + r"|\n" + "|-" * 12 + r"|\n" + "| 1 " * 12 + "|"
    formula = r"$\\begin{aligned} x &= 1 \\\\ \\color{red} y &= 2 \\end{aligned}$"
    content = (
        build_content(design, 'language = "ar"\ntitle = "اختبار"\nminutes = 5')
        .replace("Passage T0", rf"اقرأ النص\n\n{table}\n\n![رسم](tides.svg)")
        .replace("Ask item1", "ما ناتج 8 - 2 ؟", 1)
        .replace("Ask item2", rf"حل {formula} <img src=/x onerror=alert(1)>", 1)
    )
    server = start_server(content=content)
    page.set_viewport_size(PHONE)
    with listen_on_loopback(server) as url:
        ann = server.issue_link()
        page.goto(f"{url}/#{ann.token}")
        expect(page.get_by_role("heading", name="قبل أن تبدأ")).to_be_visible()
        check_page(page, "arabic-instructions")
        page.get_by_role("button", name="ابدأ").click()
        choose_option(page, 1, "A", "تم الحفظ")
        left_edges = page.locator("#stem-1").evaluate(
            """stem => Object.fromEntries([...stem.querySelectorAll("p, p *")].flatMap(element =>
                [...element.childNodes].flatMap(node => [...(node.data ?? "")].map((text, index) => {
                    const range = new Range();
                    range.setStart(node, index);
                    range.setEnd(node, index + 1);
                    return [text, range.getBoundingClientRect().left];
                }))))"""
        )
        assert sorted("م8-2؟", key=left_edges.get) == list("؟8-2م")
        expect(page.locator("mi", has_text="y")).to_have_css("color", "rgb(255, 0, 0)")
        expect(page.locator(".passage .scroller")).to_have_attribute("tabindex", "0")
        check_page(page, "arabic-testlet")

        passage_button = page.locator("#question-3").get_by_role("button", name="عرض النص")
        passage_button.click()
        expect(page.get_by_role("dialog")).to_contain_text("اقرأ النص")
        page.locator("#passage-dialog form button").click()
        expect(passage_button).to_be_in_viewport()
        passage_button.click()
        check_page(page, "arabic-passage")
        page.get_by_role("dialog").get_by_role("button", name="تكبير الصورة").click()
        assert page.locator("#image-dialog img").bounding_box()["width"] > 2 * PHONE["width"]
        check_page(page, "arabic-image")

        ann.finish_attempt()
        page.reload()
        expect(page.locator(".verdict")).to_have_text("ناجح")


def test_administrator_amends_released_database(released_server, page, tmp_path):
    def click_element(role, name):
        page.get_by_role(role, name=name).first.click()

    with pd.ExcelWriter(tmp_path / "roster.xlsx", engine="xlsxwriter") as writer:
        for sheet in ("May", "June"):
            roster = pd.DataFrame({"person": [f"id-{sheet}"], "extra time": ["25%"]})
            roster.to_excel(writer, sheet_name=sheet, index=False)
    with listen_on_loopback(released_server) as url:
        page.goto(f"{url}/admin")
        page.get_by_label("Administrator key").fill(ADMIN_KEY)
        page.keyboard.press("Enter")
        for item, key in (("item4", "B"), ("item5", "drop")):
            click_element("link", "Rescore")
            page.locator("[name=item]").select_option(item)
            page.locator("[name=key]").select_option(key)
            page.get_by_label("Reason").fill("Appeal by Zoë Ng")
            click_element("button", "Preview")
            click_element("button", "Apply the correction")
            expect(page.get_by_text("changes the scores of 1 ended attempt")).to_be_visible()
        check_page(page, "rescore-result")
        click_element("link", "See all corrections")
        check_page(page, "rescore")
        click_element("link", "Report")
        check_page(page, "report")
        click_element("link", "Progress")
        click_element("link", "ann")
        click_element("link", "The record for an appeal")
        expect(page.get_by_text("The key was A when the attempt began")).to_be_visible()
        check_page(page, "appeal")
        page.go_back()
        click_element("button", "Erase this person")
        check_page(page, "erase")
        click_element("button", "Erase permanently")
        expect(page.get_by_role("status")).to_contain_text("Erased one person")

        click_element("link", "Links")
        page.get_by_label("A roster file").set_input_files(tmp_path / "roster.xlsx")
        # By keyboard, because a click within 500 ms at the same position is cancelled as a double click.
        page.get_by_role("button", name="Preview").press("Enter")
        page.locator("[name=sheet]").select_option("June")
        expect(page.get_by_role("cell", name="7.5 (25%)")).to_be_visible()
        check_page(page, "roster-preview")
        page.get_by_role("button", name="Make links").dblclick()
        link = page.locator("td code").inner_text()
        page.reload()
        with page.expect_download() as download:
            click_element("link", "Download as Excel")
        assert link in zipfile.ZipFile(download.value.path()).read("xl/worksheets/sheet1.xml").decode()
    assert released_server.service.get_attempt_by_token(link.split("#")[1]).person == "id-June"
    assert audit_attempts(released_server.service).agrees
    content = read_database_bytes(released_server.database)
    assert [text for text in ("ann", "Zoë", "zoe", "bob") if text.encode() in content] == ["bob"]

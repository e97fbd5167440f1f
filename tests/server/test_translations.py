import re
from importlib.resources import files

import pytest
from bs4 import BeautifulSoup

from cutline.server.translations import build_translation


def extract_message_ids():
    package = files("cutline.server")
    layout = (package / "templates" / "candidate-layout.html").read_text(encoding="utf-8")
    elements = BeautifulSoup(layout.replace("template", "div"), "html.parser").select("[data-translate]")
    scripts = "".join(
        path.read_text(encoding="utf-8") for path in (package / "static" / "candidate").iterdir()
    )
    for name in ("score-report.html", "score-details.html"):
        scripts += (files("cutline.reports") / name).read_text(encoding="utf-8")
    return {element.get_text() for element in elements} | set(re.findall(r'translate\(\s*"(.+?)"', scripts))


@pytest.mark.parametrize("language", ["de", "fr", "es", "ar"])
def test_catalog_has_exactly_the_page_messages_and_their_placeholders(language):
    messages = build_translation(language)["messages"]
    assert messages.keys() == extract_message_ids()
    for message_id, text in messages.items():
        assert set(re.findall(r"\{\w+\}", text)) == set(re.findall(r"\{\w+\}", message_id)), message_id


@pytest.mark.parametrize(
    ("tag", "expected"),
    [("de-CH", ["de", "ltr"]), ("AR-eg", ["ar", "rtl"]), ("he", ["en", "rtl"]), ("qq-x", ["en", "ltr"])],
)
def test_language_tag_selects_catalog_and_direction(start_server, tag, expected):
    translation = start_server().http.get(f"/translations/{tag}").json()
    assert [translation["language"], translation["direction"]] == expected

import pytest
from server_fixtures import PRETEST_ITEMS, build_content, write_files

from cutline import InputError
from cutline.server.edition import Edition, read_edition
from cutline.server.item import Item
from cutline.server.service import AttemptService

FIRST_ITEM = '[items.item1]\nquestion = "Ask item1"\nA = "yes"\nB = "no"\nkey = "A"\n'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('key = "A"', 'key = "C"', "item 'item1': the key 'C' is not among its options"),
        ('key = "A"', "", "item 'item1' has no key"),
        ('B = "no"', "", "at least two options"),
        ('B = "no"', 'B = "yes"', "duplicates another"),
        ('B = "no"', 'a = "no"', "each option once"),
        ("question", "qestion", "Did you mean 'question'"),
        ('"Ask item1"', '" "', "item1.question"),
        ('"Ask item1"', "Ask", "not valid TOML.*line 10"),
        (FIRST_ITEM, FIRST_ITEM * 2, "not valid TOML"),
        (FIRST_ITEM, "", "'item1' is missing"),
        ("items.item1]", "items.itme1]", "'item1' is missing. Did you mean 'itme1'"),
        ("items.item1]", "items.item.1]", "contains a dot"),
        ('key = "A"', 'key = "A"\npretest = true', "'item1' is in the bank"),
        ('key = "A"', 'key = "A"\ntestlet = "T3"', "does not assign item 'item1'"),
        ('key = "A"', 'key = "A"\nminutes = 5', "move 'minutes' to the top"),
        ("T0 = ", "T00 = ", "testlet 'T0' has no passage"),
        ("\n", "minuts = 5\n", "Did you mean 'minutes'"),
        ("\n", "minutes = 0\n", "minutes: Input should be greater than 0"),
        ("\n", "minutes = true\n", "minutes"),
        ("\n", 'verdicts.pass = "Yes"\n', "no verdict 'pass'"),
        ("Passage T0", "![a chart](missing.png)", "passage 'T0': cannot read the image 'missing.png'"),
        ("Passage T0", "![a chart](a%00.png)", "cannot read the image"),
        ("Passage T0", "![](missing.png)", "describe the image"),
        ("Passage T0", "![a chart](../outside.png)", "into the content file's directory"),
        ("Passage T0", "![a chart](test.json)", "as PNG"),
        ("Passage T0", "![a chart](my chart.png)", r"passage 'T0': .*\(<my chart.png>\)"),
        ('"yes"', "0x1F", "item 'item1': A = 0x1F would be shown as 31"),
        ('"yes"', "+5", r"A = \+5 would be shown as 5"),
        ('"yes"', "'$2^10$'", r"item 'item1': .* as \^\{10\}"),
        ('"yes"', "'$x^-1$'", r"as \^\{-1\}"),
        ("Ask item1", r"$\frac{1}{2}$", r"item 'item1' contains .* U\+000C, .* \\frac .* single quotes"),
        ('"yes"', r'"\frac12"', r"item 'item1' contains .* U\+000C"),
        ("Ask item1", r"$2 \times 3$", r"U\+0009, .* \\times"),
        ("Ask item1", r"$\theta$", r"U\+0009, .* \\theta"),
        ("Ask item1", r"$a \neq b$", r"U\+000A, .* \\neq"),
        ("Ask item1", r"$\nu$", r"U\+000A, .* \\nu"),
        ("Passage T0", r"$\rho$", r"passage 'T0' contains .* U\+000D"),
        ("\n", 'title = "a\\u0007"\n', r"title contains the control character U\+0007. Delete it"),
        ('"Ask item1"', r"'$\frac{1}$'", r"item 'item1': the formula \$\\frac\{1\}\$ is not valid TeX"),
        ('"yes"', r"'\(\foo\)'", r"item 'item1': .* Unknown command"),
        ('"yes"', r"'$\href{javascript:alert(1)}{x}$'", "not valid TeX"),
        ('"yes"', r"'$\includegraphics{x.png}$'", "not valid TeX"),
        ('"yes"', r"'\(x'", "is not closed"),
        ('"yes"', r"'$x \cdot $'", "is not closed"),
        ('"yes"', "'$50% + 1$'", "% would hide"),
        ('"yes"', "'<math><mn>1</mn></math>'", "Write the formula in TeX"),
        ("Ask item1", r"|a|b|\n|-|-|\n|1|2|3|", "row has 3 cells, but its header has 2"),
        ("\n", 'skills.a = "Adding"\n', "no skill 'a'"),
    ],
)
def test_invalid_content_raises_input_error(design, tmp_path, old, new, message):
    paths = write_files(tmp_path, design, build_content(design).replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_edition(*paths)


def test_pretest_testlet_requires_passage_and_sufficient_pretest_items(design, tmp_path):
    extra_items = PRETEST_ITEMS.replace('testlet = "T0"', "").replace("true", 'true\ntestlet = "fresh"')
    with pytest.raises(InputError, match=r"(?s)'fresh' has no passage.*Raise pretest_items to 2"):
        read_edition(*write_files(tmp_path, design, build_content(design, "pretest_items = 1", extra_items)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_byte_order_mark_crlf_and_key_case_do_not_change_edition(design, tmp_path, encoding):
    text = build_content(design, "title = 'Café'\ninstructions = '''\none\ntwo'''").replace('"no"', "0.50")
    paths = write_files(tmp_path, design, text)
    expected, _ = read_edition(*paths)
    assert expected.content.items["item1"].options["B"] == "0.50"
    paths[1].write_text(text.replace('key = "A"', 'key = "a"'), encoding=encoding, newline="\r\n")
    assert read_edition(*paths)[0].id == expected.id


@pytest.mark.parametrize(
    ("encoding", "location"), [("utf-16", "line 1: byte 0xF[EF]"), ("cp1252", "line 2: byte 0xE9")]
)
def test_other_encodings_raise_with_file_line_and_remedy(design, tmp_path, encoding, location):
    paths = write_files(tmp_path, design, "")
    paths[1].write_text(build_content(design, "minutes = 5\ntitle = 'Café'"), encoding=encoding)
    with pytest.raises(InputError, match=rf"content\.toml, {location} .* Save the file with .*UTF-8"):
        read_edition(*paths)


def test_single_invalid_byte_in_utf8_content_raises(design, tmp_path):
    paths = write_files(tmp_path, design, build_content(design, "title = 'Café'"))
    paths[1].write_bytes(paths[1].read_bytes() + b"# \x92\n")
    with pytest.raises(InputError, match="byte 0x92 is not valid UTF-8"):
        read_edition(*paths)


def test_stored_edition_that_validation_would_refuse_is_still_served(start_server, design, tmp_path):
    server = start_server()
    stored_json = server.service.get_edition().content_json.replace("Ask", r"$\frac{1}$ $\\foo$ \\(")
    server.repository.publish_edition(Edition((tmp_path / "test.json").read_bytes(), stored_json), {}, "")
    ann = server.issue_link()
    AttemptService(server.repository, server.service.clock).start_attempt(ann.token)
    ann.server = start_server()
    assert "$\frac{1}$ $\\foo$ \\(" in ann.get_view()["page"]["questions"][0]["html"]
    ann.finish_attempt()
    assert ann.get_audit()["agrees"]


def test_item_scores_only_its_key_as_correct():
    item = Item(question="?", options={"A": "yes", "B": "no"}, key="B")
    assert [item.score_response(choice) for choice in ("A", "B", None)] == [0, 1, 0]


def test_started_attempt_keeps_image_of_its_edition(start_server, design, tmp_path):
    content = build_content(design).replace("Passage", "![a chart](<my chart.svg>)")
    (tmp_path / "my chart.svg").write_text("<svg>old</svg>")
    ann = start_server(content=content).issue_link()
    ann.start_attempt()
    (tmp_path / "my chart.svg").write_text("<svg>new</svg>")
    ann.server = server = start_server(content=content)
    for candidate, expected in ((ann, "old"), (server.issue_link("bob"), "new")):
        image = server.http.get(candidate.start_attempt()["page"]["passage"].split('"')[1])
        assert expected in image.text
        assert "sandbox" in image.headers["content-security-policy"]

"""Text reaches the candidate as its author typed it."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cutline import InputError
from cutline.server.content import read_content
from cutline.server.control_characters import reject_control_characters
from cutline.server.layout import lay_out_html
from cutline.server.markdown import MarkdownRenderer

RENDERER = MarkdownRenderer(Path())
SPACES = st.sampled_from(["", " "])
OPERATORS = st.sampled_from(["+", "-", "*", "*", "**", "/", "^", "=", "<", ">", "<=", "\u00d7", "÷", ":"])
TEMPLATES = st.sampled_from(["", *["{}{operator}{}"] * 5, "-{}", "- {}", "+ {}", "({})", "[{}]({})"])
OPERANDS = st.sampled_from(["2", "34", "0.5", "1,000", "x", "y", "a_1", "$5", "7%", "3!", "|x|", "1."])


@st.composite
def draw_expression(draw, depth=3):
    """Draw arithmetic with arbitrary spacing."""
    if depth == 0 or not (template := draw(TEMPLATES)):
        return draw(OPERANDS)
    operands = [draw(draw_expression(depth - 1)) for _ in range(template.count("{}"))]
    return template.format(*operands, operator=draw(SPACES) + draw(OPERATORS) + draw(SPACES))


def render_text(text, kind="question", direction="ltr"):
    return lay_out_html(RENDERER.render_html(text, "here", kind), direction, kind == "passage").strip()


def extract_text(html):
    return BeautifulSoup(html.replace("<br>", "\n"), "html.parser").get_text()


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(draw_expression(), min_size=1, max_size=3).map("\n".join),
    st.sampled_from(["", "Compute ", "Compute:\n", "احسب "]),
    st.sampled_from(["question", "option"]),
    st.sampled_from(["ltr", "rtl"]),
)
def test_plain_arithmetic_keeps_every_character(arithmetic, prefix, kind, direction):
    assert extract_text(render_text(prefix + arithmetic, kind, direction)) == prefix + arithmetic


@pytest.mark.parametrize("kind", ["question", "option", "passage"])
@pytest.mark.parametrize(
    "text",
    [
        "- 3 + 5 = ?",
        "+ 4",
        "> 5",
        "2*3*4 and a*b + c*d",
        "2 *3* 4",
        "length*width*height",
        "x**2 + y**2",
        "COUNT(*) and SUM(*)",
        "[2+3](4+5)",
        "[1]: Smith",
        "3. first\n5. second",
        "x + y = 10\n2x - y = 2",
        "$5 or $10",
        "5$, 10$ or US$5-$7",
        "$5+$3=$___",
        "It costs $4.50; total=$?",
        "Price ($) and tax ($)",
        "=$A$1+$B1+$C1",
        "$ or $$ or $$$",
        "x_1 + x_2 = ___",
        "<b>bold</b> & <script>",
        r"C:\Users\*.txt, \\host\share, A\{0} and \d+\.\d+",
        "س*ص*ع",
        "长*宽*高",
        "?*3 = 6*?",
        "3°*2*x",
        "char *a = b*c;",
        "don`t and can`t",
        "handlers[0](event.data)",
        "[1]: https://example.org",
        "- 3 + 5 equals what?",
        "- 5 degrees is cold",
        "- sin x\n- cos x",
        "- ab + c\n- cd + e",
        "x\n=\n5",
        "$20 in CA$.",
    ],
)
def test_text_survives_as_typed(text, kind):
    assert extract_text(render_text(text, kind)) == text


@pytest.mark.parametrize(
    "text",
    [
        "12. Mai 1990",
        "1) add\n2) divide",
        "- 3 degrees",
        "# of apples",
        "> or <",
        "_at and ca_",
        "__init__",
        "a\n---",
        "___",
    ],
)
def test_question_keeps_markers_that_are_markup_in_passage(text):
    assert extract_text(render_text(text)) == text


def test_question_keeps_indentation_and_columns():
    assert render_text("    if x:\n      y") == "<p>if x:<br>\xa0\xa0y</p>"
    column = "  345\n+ 278\n-----\n"
    assert render_text(column) == f"<pre><code>{column}</code></pre>"
    assert render_text("12 cm\n+ 5 cm\n---", "passage") == "<pre><code>12 cm\n+ 5 cm\n---\n</code></pre>"
    assert render_text(f"Add:\n{column}", "passage") == f"<p>Add:</p>\n<pre><code>{column}</code></pre>"


def test_option_keeps_indentation_and_fenced_code():
    assert render_text("if x:\n  y", "option") == "if x:<br>\xa0\xa0y"
    assert render_text("```\nif x:\n  y\n```", "option") == "<pre><code>if x:\n  y\n</code></pre>"


@pytest.mark.parametrize("block", ["| a | b |\n|---|---|\n| 1 | 2 |", "1. Add three\n2. Double it"])
def test_line_after_table_or_list_is_paragraph(block):
    assert render_text(f"{block}\nWhat is the sum?").endswith("<p>What is the sum?</p>")


def test_underlined_title_is_heading_in_passage():
    assert render_text("Title\n=====", "passage") == "<h3>Title</h3>"


def test_trailing_spaces_make_one_line_break():
    assert render_text("one  \ntwo") == "<p>one<br>two</p>"


def test_line_label_between_amounts_is_not_control_character():
    reject_control_characters("d) $4\ne) $5\ni. $6", "here")
    with pytest.raises(InputError, match=r"\\ne in double quotes"):
        reject_control_characters("$4 \ne 5$", "here")


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("passage", "### Title\n\nSome *em*, _em_, **bold**, ***both***, `a*b $x$` and un**believ**able."),
        ("passage", "- apples\n- 4 pears\n  - nested\n\n1. one\n1. two\n\n> A quotation\n\n---"),
        ("passage", "| a | b |\n|---|---|\n| $5 | $6 |\n\n```\n- 1\n$x$\n```\n\n    $y$ code"),
        ("passage", "- 4 pears\n- 5 figs\n\n2\\*3, \\_a\\_, \\$5, *n*th and *f*(*x*)"),
        ("question", "What is the **main** cause in *1990* of **25** deaths?\n\n- apples\n- pears"),
        ("question", "Which is **a** + **b** + **c**?\n\n1. Mix\n2. Bake\n\n> To be\n\n这是**重点**内容"),
    ],
)
def test_ordinary_markdown_equals_commonmark(kind, text):
    """The HTML of such texts is what release 911f277 stored, so their edition ids are unchanged."""
    assert RENDERER.render_html(text, "here", kind) == MarkdownIt("js-default").render(text)


def test_passage_joins_wrapped_prose_but_not_verse():
    prose = "The sea rises and falls about twice a day, pulled mainly by the\nmoon."
    assert "<br>" not in render_text(prose, "passage")
    assert "<br>" in render_text(prose)
    for label in ("Ben:", "(5)", "b)", "10  "):
        assert "<br>" in render_text(prose.replace("\n", f"\n{label} "), "passage")
    assert "<br>" in render_text("The sea is calm tonight.\nThe tide is full", "passage")


@pytest.mark.parametrize(
    ("text", "symbols", "is_block"),
    [
        (r"Pay $5 for $\frac{1}{2}$ or $10", "12", False),
        (r"Is \(\{1, 2\}\) a set?", "{1,2}", False),
        ("$a*b*c$", "a\u2217b\u2217c", False),
        ("$ x^2 $", "x2", False),
        ("Is $x^2 $ even?", "x2", False),
        ("| a |\n|---|\n| $|x|$ |", "|x|", False),
        (r"So \[x_1\] holds", "x1", True),
        ("$$\na\n- b\n=\nc\n$$", "a\u2212b=c", True),
    ],
)
def test_tex_becomes_mathml(text, symbols, is_block):
    (math,) = BeautifulSoup(render_text(text), "html.parser").find_all("math")
    assert (math.get_text(), math.get("display") == "block") == (symbols, is_block)


def test_markup_and_tex_produce_no_script_style_id_or_foreign_source():
    text = r"""<img src=x onerror=alert(1)> [a](javascript:alert(1)) <sup onclick="f()">2</sup> <sub>1</sub>
    $\text{<script>alert(1)</script>} \operatorname{<iframe>} \color{red} x$ [b](https://example.org '$"x"$')
    $$\begin{equation} x \label{main} \end{equation} \eqref{main}$$"""
    elements = BeautifulSoup(render_text(text), "html.parser").find_all()
    assert {element.name for element in elements if element.name[0] != "m"} == {"p", "br", "a", "sub"}
    attributes = {name for element in elements for name in element.attrs}
    assert not {name for name in attributes if re.fullmatch("on.*|style|id|src", name)}
    assert [element["href"] for element in elements if element.get("href")] == ["https://example.org"]
    with pytest.raises(InputError, match="copy the image"):
        render_text("![a](https://example.org/a.png)")


@pytest.mark.parametrize(
    ("text", "isolated"),
    [
        ("8 - 2", ["8 - 2"]),
        ("- 2", ["- 2"]),
        ("احسب: **8** - 2.", ["8 - 2"]),
        ("الحرارة -4 درجات، ولدينا 1 1/2 كعكة", ["-4", "1 1/2"]),
        ("ما قيمة 12 ÷ 4 = ؟ وهل 3 < 5 ؟", ["12 ÷ 4 = ؟", "3 < 5"]),
        ("x + 3 = 7 ما قيمة المجهول", ["x + 3 = 7"]),
        ("مثال (الناتج (3 + 4) \u00d7 2)", ["(3 + 4) \u00d7 2"]),
        ("כמה זה 8 - 2?", ["8 - 2"]),
        ("الصف (الفصل 1)", []),
        ("5 سم + 3 سم = 8 سم", []),
        ("حل س - 3 = 7", []),
    ],
)
def test_arithmetic_in_right_to_left_text_is_isolated(text, isolated):
    paragraph = BeautifulSoup(render_text(text, direction="rtl"), "html.parser").p
    assert paragraph.get("dir") is None
    assert [element.get_text() for element in paragraph.select("bdi[dir=ltr]")] == isolated


def test_paragraph_in_other_script_gets_its_own_direction():
    assert render_text("x + 3 = 7 ما قيمة المجهول").startswith('<p dir="rtl">')
    assert render_text("Which is larger?", direction="rtl") == '<p dir="ltr">Which is larger?</p>'


def test_shared_cases_are_read_or_refused_by_item(shared, tmp_path):
    directory = shared / "cases" / "maths-content"
    for name, expected_items in (("german", ["q02", "q03"]), ("latex", ["q1"])):
        with pytest.raises(InputError) as error:
            read_content(directory / f"{name}.toml")
        assert re.findall(r"item '(\w+)'", str(error.value)) == expected_items
    shutil.copy(files("cutline.demo") / "tides.svg", tmp_path)
    content, _ = read_content(shutil.copy(directory / "arabic.toml", tmp_path))
    assert content.items["comets_3"].question.startswith("<p>&gt; 5 oder")

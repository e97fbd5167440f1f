import re
import shlex
import shutil
import threading
import time
from pathlib import Path

import pytest
import uvicorn

import cutline
from cutline.cli import COMMANDS
from cutline.demo import FILES
from cutline.reports.render import render_page

ROOT = Path(__file__).parents[2]
PAGES = (
    "tutorials/pass-fail",
    "tutorials/hierarchy",
    "choosing",
    "reports",
    "tutorials/delivery",
    "tutorials/partial-credit",
)
ROSTER_NAMES = {"tutorials/delivery": "roster.csv", "tutorials/partial-credit": "class.csv"}


def read_code_blocks(page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def background_server(monkeypatch):
    """Have `cutline serve` return once it answers, from a thread of this process."""
    running = []

    def start_server(app, **options):
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, **options))
        running.append((server, thread := threading.Thread(target=server.run)))
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.02)

    monkeypatch.setattr(uvicorn, "run", start_server)
    monkeypatch.setenv("CUTLINE_WORKER", "")
    yield
    for server, thread in running:
        server.should_exit = True
        thread.join()


@pytest.fixture
def demo(cli, monkeypatch, tmp_path):
    """One run serves every page. Other tests draw the reports, so only the bank's, the largest, is drawn."""
    monkeypatch.chdir(tmp_path)
    renderers = [render_page]
    monkeypatch.setattr(
        "cutline.reports.write.render_page",
        lambda page, **template_variables: renderers.pop()(page, **template_variables) if renderers else "",
    )
    run = cli("demo", "--out", tmp_path / "output directory")
    assert (run.status, run.err) == (0, "")
    shutil.copytree("output directory", "cutline-demo")
    return run.out


@pytest.fixture
def run_command(cli, background_server, monkeypatch, tmp_path):
    def run_program(program, *arguments):
        if program == "cd":
            monkeypatch.chdir(tmp_path / arguments[0])
        elif arguments != ("demo",):
            assert program == "cutline"
            run = cli(*arguments, *["--port=0"] * (arguments[0] == "serve"))
            assert run.status == 0, run.err
            return run.out
        return ""

    return run_program


@pytest.fixture
def run_page_examples(run_command, capsys):
    """Run a page's code blocks, and assert the documented output."""

    def run_examples(name):
        namespace, output = {}, ""
        for language, text in read_code_blocks(name):
            if language == "sh":
                output = "".join(
                    run_command(*shlex.split(line)) for line in text.replace("\\\n", "").splitlines()
                )
            elif language == "python":
                exec(text, namespace)
                output = capsys.readouterr().out
            elif language == "csv" and name in ROSTER_NAMES:
                Path(ROSTER_NAMES[name]).write_text(text)
            elif language == "text":
                assert " ".join(text.split()) in " ".join(output.split()), name

    return run_examples


def test_documented_examples_produce_documented_output(
    demo, run_command, run_page_examples, cli, monkeypatch
):
    assert demo.rstrip().splitlines()[-1].count(".html") == 1
    assert {path.name for path in Path("output directory").glob("[!.]*")} == set(FILES)
    suggested = [shlex.split(line) for line in demo.splitlines() if line.startswith("  cutline ")]
    assert {"decide", "hierarchy", "serve"} < {arguments[1] for arguments in suggested}
    for arguments in suggested:
        run_command(*arguments, *["--draws=19"] * (arguments[1] == "hierarchy"))

    for page in PAGES:
        run_page_examples(page)
    assert {"exam.html", "theory.html", "pass-and-length.png"} <= {path.name for path in Path().iterdir()}

    monkeypatch.setattr("cutline.reports.write.render_page", render_page)
    for arguments in (["results"], ["results", "exposure"], ["audit", "ben"]):
        assert cli(*arguments, "--database", "test.sqlite", "--report", "served.html").status == 0
        assert "of a served test</h1>" in Path("served.html").read_text("utf-8")


def test_the_programme_tutorial_produces_its_documented_output(run_page_examples, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cutline.reports.write.render_page", lambda page, **template_variables: "")
    run_page_examples("tutorials/programme")
    first, second = (cutline.read_test(f"year{year}.json") for year in (1, 2))
    assert second.rules == first.rules
    assert len(list(Path("reports").glob("*year1-*.html"))) == 5


def test_the_site_builds_strictly_with_its_references(tmp_path):
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path), plugins=[]))
    commands, python = ((tmp_path / f"{page}.html").read_text("utf-8") for page in ("commands", "python"))
    assert all(f'id="cutline-{name}"' in commands for name in COMMANDS)
    assert all(f"<code>{name}</code></h3>" in python for name in cutline.__all__)
    report_section = python.partition("<code>report</code></h3>")[2].partition("<h3")[0]
    assert re.findall(r"<strong>(\w+)</strong>", report_section)[:3] == ["Parameters", "Returns", "Raises"]
    assert "<strong>Attributes</strong>" in python
    assert f"version: {cutline.__version__}\n" in (ROOT / "CITATION.cff").read_text()

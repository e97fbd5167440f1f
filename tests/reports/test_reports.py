import hashlib
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

import cutline
from cutline.display import Result
from cutline.reports import pages  # noqa: F401  (Registers the pages.)
from cutline.reports.page import compose_page

SELF_EXPLANATORY_COLUMNS = {
    "item",
    "items",
    "person",
    "people",
    "candidates",
    "given",
    "right",
    "estimate",
    "value",
    "test",
}
SELF_EXPLANATORY_COLUMNS |= {
    "prerequisite",
    "hierarchy",
    "fit",
    "note",
    "mastered",
    "difference",
    "claim",
    "factor",
}
SELF_EXPLANATORY_COLUMNS |= {"name", "master", "nonmaster", "one", "two", "-1", "1"}


def get_responses(fit):
    return fit.responses if isinstance(fit, cutline.Calibration) else fit.sample.responses


RESULT_FACTORIES = {
    "calibration": lambda bank, test, fit, hierarchy_check: bank,
    "design": lambda bank, test, fit, hierarchy_check: test,
    "diagnosis": lambda bank, test, fit, hierarchy_check: fit,
    "hierarchy": lambda bank, test, fit, hierarchy_check: hierarchy_check,
    "scores": lambda bank, *_: cutline.score(bank, get_responses(bank), "ml"),
    "information": lambda bank, *_: cutline.information(bank, [-1, 1]),
    "bank checks": lambda bank, *_: cutline.assess(bank, get_responses(bank)),
    "export": lambda bank, *_: cutline.export(bank, "mirt"),
    "evaluation": lambda bank, test, *_: cutline.evaluate(test),
    "curve": lambda bank, test, *_: cutline.curve(test, 100, seed=1),
    "comparison": lambda bank, test, *_: cutline.compare({"one": test, "two": test}, 100),
    "replay": lambda bank, test, *_: cutline.replay(test, get_responses(bank)),
    "decisions": lambda bank, test, *_: cutline.decide(test, get_responses(bank)),
    "classification": lambda bank, test, fit, _: fit.classify(get_responses(fit)),
    "diagnostic design": lambda bank, test, fit, _: cutline.design(fit, item_cost=0.05),
    "diagnostic decisions": lambda bank, test, fit, _: cutline.decide(
        cutline.design(fit, item_cost=0.05), get_responses(fit)
    ),
    "model checks": lambda bank, test, fit, _: cutline.assess(fit),
    "ranking": lambda *fixtures: cutline.rank({"one": fixtures[2], "two": fixtures[3].hierarchical}),
    "discovery": lambda bank, test, fit, _: cutline.discover(get_responses(fit), fit.model.q, draws=0),
    "power": lambda bank, test, fit, hierarchy_check: cutline.power(
        fit, hierarchy_check.hierarchy, violators=0.1, people=[100], replications=20, workers=1
    ),
    "hierarchy study": lambda *_: cutline.study_hierarchy(
        conditions=pd.DataFrame({"study": ["size"], "people": 100, "attributes": 2, "items": 8}),
        replications=10,
        workers=1,
    ),
    "mastery study": lambda *_: cutline.study_mastery(
        replications=20, only={"tau": 0, "cut": 1, "testlets": 4, "selection": "sequential"}, workers=1
    ),
}


@pytest.mark.parametrize("kind", RESULT_FACTORIES)
def test_report_is_self_contained_escaped_and_defines_columns(
    kind, render_report, calibration, design, diagnosis, hierarchy_check
):
    document = render_report(RESULT_FACTORIES[kind](calibration, design, diagnosis, hierarchy_check))
    assert [part["id"] for part in document("section")] == ["finding", "attention", "evidence", "method"]
    assert document.title.text != "Results"
    assert ("This test" in {text.text for text in document("text")}) == (kind == "design")
    assert len(document("svg")) >= len(document("figcaption")) >= (kind not in ("export", "discovery"))
    assert not document("script") + document("link") + document("img")
    assert "<b>add" not in str(document)
    links = [tag.get("xlink:href") or tag.get("href") for tag in document(True)]
    assert all(link.startswith(("#", "data:")) for link in links if link)
    for table in document.select("#evidence table"):
        defined_columns = {term.text for term in table.find_next(class_="note")("b")}
        assert {name.text for name in table("th")} <= defined_columns | SELF_EXPLANATORY_COLUMNS
        assert len(table("tr")) <= 30


def test_names_are_preserved_in_figures_and_tables(render_report, diagnosis):
    document = render_report(diagnosis, title="<i>Mine</i>")
    names = {*diagnosis.model.q.items, *diagnosis.attributes}
    assert names <= {cell.text for cell in document("td")}
    assert names - {"x" * 300} <= {text.text for text in document("text")}
    assert document.h1.text == "<i>Mine</i>"


def test_a_diagnostic_design_tabulates_its_hierarchy(hierarchy_check):
    overview, _, table = cutline.design(hierarchy_check.hierarchical, item_cost=0.05).describe_settings()
    assert not any(name in overview for name in table["attribute"])
    assert table[["digit", "after"]].to_numpy().tolist() == [[1, "none"], [2, "1"]]


def test_finding_abbreviates_long_hierarchy(hierarchy_check, monkeypatch):
    monkeypatch.setattr(
        "cutline.reports.pages.diagnosis.MAX_INLINE_HIERARCHY_LENGTH", len(str(hierarchy_check.hierarchy))
    )
    assert f"the hierarchy {hierarchy_check.hierarchy} at" in compose_page(hierarchy_check).finding[0]
    monkeypatch.setattr("cutline.reports.pages.diagnosis.MAX_INLINE_HIERARCHY_LENGTH", 10)
    assert (
        compose_page(hierarchy_check)
        .finding[0]
        .endswith("contradict the hierarchy in Figure 1 at the 5% level.")
    )


def test_method_section_mentions_priors(calibration, monkeypatch):
    monkeypatch.setattr(
        "cutline.reports.pages.banks.assess_calibration", lambda _: None
    )  # Other tests do this work.
    monkeypatch.setattr("cutline.reports.pages.banks.build_item_blocks", lambda *_: [])
    with_priors = replace(calibration, priors=cutline.Priors(slope=(0, 0.5)))
    mentions_priors = ["priors" in compose_page(fit).method[1] for fit in (calibration, with_priors)]
    assert mentions_priors == [False, True]


def test_warnings_come_before_the_evidence(render_report, calibration):
    scores = replace(cutline.score(calibration, calibration.responses), warnings=("Look <here>.",))
    assert [line.text for line in render_report(scores).select("#attention li")] == ["Look <here>."]


def test_unregistered_result_reports_its_summary(render_report):
    wide = pd.DataFrame(0.5, range(1_000), [f"column{number}" for number in range(15)])

    class UnregisteredResult(Result):
        def summary(self):
            return ["The finding.", wide]

        def to_dict(self):
            return {}

    document = render_report(UnregisteredResult())
    assert document.select_one("#finding p").text == "The finding."
    assert [len(body("tr")) for body in document.select("#evidence tbody")] == [200, 200]
    assert {name.text for name in document.select("#evidence th")} == set(wide.columns)
    assert "800 more rows" in document.text


@pytest.fixture
def bank(tmp_path):
    path = tmp_path / "bank.csv"
    path.write_text("item,a,b\nq1,1,0\nq2,1,1\n")
    return path


def test_report_records_command_digest_and_version(cli, bank, tmp_path):
    report = tmp_path / "r.html"
    for _ in range(2):  # An earlier report is replaced.
        assert cli("export", bank, "--to", "catr", "--json", "--report", report).json["to"] == "catR"
    text = report.read_text(encoding="utf-8")
    for part in (hashlib.sha256(bank.read_bytes()).hexdigest(), "--to catr --json", cutline.__version__):
        assert part in text


def test_report_overwrites_only_reports(cli, bank, tmp_path):
    before = bank.read_text()
    (tmp_path / "link.html").symlink_to(bank)
    (tmp_path / "mine.html").write_text(before)
    (tmp_path / "folder.html").mkdir()
    for name, cause in {
        "bank.csv": "extension .html",
        "link.html": "one of this command's inputs",
        "mine.html": "not a Cutline report",
        "folder.html": "not a Cutline report",
        "absent/r.html": "does not exist",
    }.items():
        run = cli("information", bank, "--report", tmp_path / name)
        assert (run.status, run.out) == (2, "")
        assert cause in run.err
        with pytest.raises(cutline.InputError):
            cutline.report(cutline.information(bank), tmp_path / name)
    assert bank.read_text() == (tmp_path / "mine.html").read_text() == before


def test_failed_validation_writes_report(cli, tmp_path):
    (tmp_path / "a.csv").write_text("person,q1,q2\nann,1,9\nbob,0,1\n")
    assert cli("check", tmp_path / "a.csv", "--report", tmp_path / "r.html").status == 2
    assert "<li>" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_command_without_report_skips_rendering_imports(bank):
    code = (
        "import sys; from cutline.cli import main; assert main(['information', sys.argv[1]]) == 0;"
        " assert not {'matplotlib', 'jinja2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, bank], check=True, capture_output=True)

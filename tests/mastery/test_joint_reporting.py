"""The cuts, warnings and refusals that accompany the verdicts of a multidimensional test."""

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline.mastery.session import Session

NAMES = ("algebra", "geometry", "data")
ITEMS = [f"{name}{index}" for name in NAMES for index in range(6)]


def build_bank(correlations=0.5):
    dimensions = cutline.Dimensions.of({item: item[:-1] for item in ITEMS}, correlations)
    return cutline.Bank.of(2.5, np.repeat([-1.5, 0, 1.5], 6), items=ITEMS, dimensions=dimensions)


def design_test(bank=None, **settings):
    defaults = {"cut": 0, "combine": "conjunctive", "item_cost": 0.001, "horizon": 2}
    return cutline.design(build_bank() if bank is None else bank, **defaults | settings)


def compute_p_master(test, scores):
    return Session.after(test.tables, 0, "", (), tuple(scores.items())).step.p_master


def test_compensatory_score_report_judges_each_dimension_against_its_own_cut(tmp_path):
    settings = {"combine": "compensatory", "dimension_weights": [2, 1, 1]}
    test = design_test(cut=cutline.PercentCorrect(50), **settings)
    test.save(tmp_path / "test.json")
    assert test.tabulate_dimensions()["cut"].tolist() == pytest.approx([-1.5, 0, 1.5])
    assert test.cut_basis[0].endswith("50% correct on the dimension.")
    assert "is at least -0.375" in test.describe_standard()

    # Half of each dimension's items are correct, which is exactly its standard.
    scores = dict(zip(ITEMS, [1, 0] * 9, strict=True))
    single_cut_test = design_test(cut=-0.375, **settings)
    assert compute_p_master(test, scores) == pytest.approx(compute_p_master(single_cut_test, scores))
    directory = tmp_path / "reports"
    index = cutline.write_score_reports(
        tmp_path / "test.json", pd.DataFrame([scores]), output_directory=directory
    )
    report = (directory / index["file"][0]).read_text(encoding="utf-8")
    assert "Above the standard" not in report
    assert "Below the standard" not in report


def test_decide_names_the_dimensions_that_a_verdict_infers():
    responses = pd.DataFrame([dict.fromkeys(ITEMS[:12], 1), {ITEMS[0]: 1}]).assign(person=["ann", "bo"])
    with pytest.warns(cutline.CutlineWarning):
        decisions = cutline.decide(design_test(max_items=12), responses)
    assert decisions.persons["action"].tolist() == ["master", "continue"]
    assert [warning for warning in decisions.warnings if "not tested" in warning] == [
        "Dimension 'data' was not tested for 'ann'. Their verdicts infer it from how the abilities correlate."
    ]


@pytest.mark.filterwarnings("ignore:A wrong answer")
def test_design_warns_if_a_wrong_answer_can_raise_the_probability_of_mastery():
    bank = build_bank([[1, 0.7, 0.7], [0.7, 1, 0.1], [0.7, 0.1, 1]])
    test = design_test(bank, cut=[-2, -2, 0])
    scores = dict(zip(ITEMS[:6], [1, 0] * 3, strict=True)) | {ITEMS[6]: 1}
    assert compute_p_master(test, scores | {ITEMS[7]: 0}) > compute_p_master(test, scores | {ITEMS[7]: 1})
    assert test.warnings[0].startswith("A wrong answer on 'geometry', 'data' can raise")

    # Equal weights offset the negative effect on one ability with the positive effects on the others.
    assert design_test(bank, combine="compensatory").warnings == ()
    weighted_test = design_test(bank, combine="compensatory", dimension_weights=[0, 0, 1])
    assert weighted_test.warnings[0].startswith("A wrong answer on 'geometry' can raise")
    assert design_test(build_bank(1)).warnings == design_test(build_bank(0), cut=-1).warnings == ()


def test_design_names_the_items_that_a_content_maximum_excludes():
    areas = {item: "retired" if item == "data5" else "active" for item in ITEMS}
    with pytest.warns(cutline.CutlineWarning, match="content maximum: 'data5'"):
        design_test(areas=areas, content="retired=0..0")


def test_saved_test_refuses_to_select_a_dimension():
    test, reading = design_test(), cutline.Reading(bank_dimension="data")
    responses = pd.DataFrame([dict.fromkeys(ITEMS, 1)])
    for operation, argument in (
        (cutline.decide, responses),
        (cutline.replay, responses),
        (cutline.simulate, 10),
    ):
        with pytest.raises(cutline.InputError, match="bank_dimension is 'data'"):
            operation(test, argument, reading=reading)


def test_sorting_a_bank_table_keeps_each_cut_on_its_dimension():
    bank = build_bank([[1, 0.7, 0.5], [0.7, 1, 0.4], [0.5, 0.4, 1]])
    test = design_test(bank.table().sort_values("item"), cut=[-1, -0.5, 0])
    assert test.describe_standard().endswith("algebra -1, geometry -0.5, data 0.")
    assert test.bank.dimensions.table().equals(bank.dimensions.table())


def test_saved_test_supplies_its_bank_and_equal_steps(tmp_path):
    test, path = design_test(), tmp_path / "test.json"
    test.save(path)
    responses = pd.DataFrame([dict(zip(ITEMS, [1, 0] * 9, strict=True))])
    assert cutline.score(path, responses).persons.equals(cutline.score(test.bank, responses).persons)
    session = design_test(path).start(0)
    assert session.step == test.start(0).step
    assert session.answer(1).step != session.answer(0).step

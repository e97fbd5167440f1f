import pandas as pd

from cutline.data.pipeline import KnownItems, read_responses
from cutline.irt.calibration_input import read_calibration_input


def test_a_partial_credit_item_outside_a_testlet_list_is_read():
    table = pd.DataFrame(
        {"q1": [0, 1, 1] * 9, "q2": [1, 0, 1] * 9, "q3": [0, 2, 1] * 9, "age": range(20, 47)}
    )
    known = KnownItems(["q1", "q2"], "the testlet list", allows_other_items=True)
    responses = read_responses(table, known, None, allow_partial_credit=True)
    assert responses.items == ("q1", "q2", "q3")
    assert responses.max_scores.tolist() == [1, 1, 2]


def test_a_pretest_item_outside_a_testlet_list_is_read():
    export = pd.DataFrame(
        {"person": list("aaabbb"), "item": ["q1", "q2", "new"] * 2, "response": [0, 1, 1, 1, 0, 0]}
    ).assign(pretest=[False, False, True] * 2, edition="first")
    known = KnownItems(["q1", "q2"], "the testlet list", allows_other_items=True)
    assert read_responses(export, known, None).items == ("q1", "q2", "new")


def test_an_essay_outside_a_testlet_list_is_read():
    table = pd.DataFrame(
        {"q1": [0, 1, 1] * 9, "q2": [1, 0, 1] * 9, "Essay": [0, 2, 1] * 9, "essay_minutes": range(20, 47)}
    )
    data = read_calibration_input(table, {"q1": "t", "q2": "t"}, None, False, None, is_polytomous=True)
    assert data.responses.items == ("q1", "q2", "Essay")

"""Marks that are not scores: against a Q-matrix, in exports and in simulated tables; and group codes."""

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline import InputError, Reading
from cutline.data.pipeline import KnownItems

SCORES = np.array([[0, 2, 2], [1, 1, 0], [1, 0, 2], [0, 2, 0]])
MAX_SCORES = {"Q1": 1, "Q2": 2, "Q3": 2}
MOODLE_HEADER = "Email address,Status,Started,Grade/10.00,Q. 1 /2.00,Q. 2 /3.00,Q. 3 /5.00\n"


def format_moodle_report(marks):
    rows = (f"s{index}@example.org,Finished,1 May,5,{a},{b},{c}\n" for index, (a, b, c) in enumerate(marks))
    return MOODLE_HEADER + "".join(rows)


def read_against_maxima(source, *, is_pilot=True):
    known = KnownItems(list(MAX_SCORES), "q.csv", all_required=is_pilot)
    return cutline.read_responses(source, known, allow_partial_credit=True, max_scores=MAX_SCORES)


def test_fractions_match_the_categories_of_a_q_matrix():
    table = pd.DataFrame(SCORES / [1, 2, 2], columns=list(MAX_SCORES))
    responses = read_against_maxima(table)
    assert responses.dense().tolist() == SCORES.tolist()
    assert responses.marks == {"Q2": (0, 0.5, 1), "Q3": (0, 0.5, 1)}
    with pytest.raises(InputError, match="partial credit that the item's categories"):
        read_against_maxima(table, is_pilot=False)
    with pytest.raises(InputError, match="'9'"):
        read_against_maxima(table.assign(Q2=[9, 0.5, 0, 0.5]))


def test_uneven_platform_marks_match_the_categories_of_a_q_matrix(write_file):
    report = format_moodle_report([[0, 3, 5], [2, 1, 0], [2, 0, 5], [0, 3, 0]])
    responses = read_against_maxima(write_file(report))
    assert responses.dense().tolist() == SCORES.tolist()
    assert responses.marks == {"Q2": (0, 1, 3)}


def test_exported_questions_keep_their_weights_only_beside_partial_credit(write_file):
    path = write_file(format_moodle_report([[0, 3, 5], [2, 1, 0], [2, 0, 5]]))
    marks = cutline.read_responses(path, allow_partial_credit=True).marks
    assert marks == {"Q1": (0, 2), "Q2": (0, 1, 3), "Q3": (0, 5)}
    assert cutline.read_responses(path, reading=Reading(partial_as="wrong")).marks == {}


def test_simulated_responses_can_be_scored_against_a_bank_with_marks():
    arguments = {"thresholds": [[0], [-1, 1]], "model": "gpcm", "items": ["Q1", "Q2"]}
    banks = [cutline.Bank.of([1, 1], **arguments, marks=marks) for marks in ({}, {"Q2": (0, 0.5, 1)})]
    plain, marked = (cutline.score(bank, cutline.draw_responses(bank, 20, 1)).persons for bank in banks)
    pd.testing.assert_frame_equal(plain, marked)


def test_group_codes_beside_named_items_are_refused():
    items = ["ratio", "angle", "graph", "mean", "volume", "proof"]
    bank = cutline.Bank.of([1.5] * 6, thresholds=[[0]] * 5 + [[-1, 1]], model="gpcm", items=items)
    table = cutline.draw_responses(bank, 600, 1).assign(campus=np.arange(600) % 3)
    with pytest.raises(InputError, match="the numbers in 'campus' have a correlation below"):
        cutline.read_responses(table, allow_partial_credit=True)
    reading = Reading(max_score="campus=2")
    assert len(cutline.read_responses(table, reading=reading, allow_partial_credit=True).items) == 7


def test_graded_intercepts_are_not_silently_taken_from_a_sequential_model(write_file):
    path = write_file("item,a1,d1,d2\nQ1,1.2,1,-1\nQ2,0.8,0.5,-0.5\n")
    with pytest.warns(cutline.CutlineWarning, match="itemtype 'sequential'"):
        cutline.read_bank(path)
    assert set(cutline.read_bank(path, reading=Reading(bank_model="graded")).families) == {"graded"}
    with pytest.raises(InputError, match="itemtype 'sequential'"):
        cutline.read_bank(write_file("item,a1,d1,d2\nQ1,1.2,-1,1\nQ2,0.8,0.5,-0.5\n"))

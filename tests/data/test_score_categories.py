"""Scores from 0 to m: which numbers become categories, and how later files map to a pilot's."""

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline import InputError, Reading
from cutline.data.pipeline import KnownItems

SCORES = np.array([[0, 2, 3], [1, 1, 0], [1, 0, 2], [0, 2, 1], [1, 1, 3], [0, 0, 2]])
ITEMS = ["Q1", "Q2", "Q3"]
MOODLE_HEADER = "Email address,Status,Started,Grade/10.00,Q. 1 /1.00,Q. 2 /{}\n"


def build_frame(scores=SCORES):
    return pd.DataFrame(scores, columns=ITEMS).rename_axis("id").reset_index()


def read_scores(source, pilot=None, **options):
    arguments = {}
    if pilot is not None:
        arguments = {
            "known": KnownItems(pilot.items, "the bank", all_required=False),
            "max_scores": dict(zip(pilot.items, pilot.max_scores, strict=True)),
            "marks": pilot.marks,
        }
    return cutline.read_responses(source, reading=Reading(**options), allow_partial_credit=True, **arguments)


def format_moodle_report(full_marks, marks):
    rows = [f"s{row}@example.org,Finished,1 May,5,1.00,{mark}\n" for row, mark in enumerate(marks)]
    return MOODLE_HEADER.format(full_marks) + "".join(rows)


def test_every_layout_gives_the_same_scores(write_file):
    frame = build_frame()
    strings = "id,answers\n" + "".join(f"p{row},{''.join(map(str, SCORES[row]))}\n" for row in range(6))
    for source, options in (
        (SCORES, {}),
        (frame, {}),
        (frame.melt("id", var_name="item", value_name="resp"), {}),
        (write_file(strings), {"string_column": "answers"}),
        (build_frame(SCORES / [1, 2, 3]), {}),
        (build_frame(SCORES + 1), {"min_score": 1}),
    ):
        responses = read_scores(source, **options)
        assert responses.dense().tolist() == SCORES.tolist()
        assert responses.max_scores.tolist() == [1, 2, 3]


@pytest.mark.parametrize("code", [7, 8, 9, 99, -9])
@pytest.mark.parametrize("options", [{}, {"max_score": 5}])
def test_missing_code_never_becomes_a_category(code, options):
    scores = np.vstack([SCORES, [[code] * 3] * 3])
    with pytest.raises(InputError, match=f"row 6.*'{code}'"):
        read_scores(build_frame(scores), **options)
    responses = read_scores(build_frame(scores), not_given=code, **options)
    assert (responses.max_scores.tolist(), responses.answered[-1]) == ([1, 2, 3], 0)


def test_nine_is_a_score_only_below_ten_or_a_stated_maximum():
    frame = pd.DataFrame({"Q1": [0, 1] * 11, "Q2": [*range(11)] * 2}, index=[f"p{row}" for row in range(22)])
    assert read_scores(frame).max_scores.tolist() == [1, 10]
    with pytest.raises(InputError, match="--max-score"):
        read_scores(frame.clip(upper=9))
    assert read_scores(frame.clip(upper=9), max_score={"Q2": 12}).max_scores.tolist() == [1, 12]


def test_single_cell_above_one_is_a_typing_error():
    scores = SCORES.clip(max=1)
    scores[2, 1] = 2
    with pytest.raises(InputError, match="row 2, column 'Q2': '2' is not 1, 0 or blank"):
        read_scores(build_frame(scores))


def test_option_numbers_and_ratings_from_one_are_not_scores():
    with pytest.raises(InputError, match=r"never 0.*--key.*--min-score 1"):
        read_scores(build_frame(SCORES + 1))


def test_option_numbers_from_zero_are_not_scores():
    generator = np.random.default_rng(3)
    abilities = generator.normal(size=(500, 1))
    is_correct = abilities + generator.logistic(size=(500, 12)) > 0
    keys = np.arange(12) % 4
    options = np.where(is_correct, keys, (keys + generator.integers(1, 4, (500, 12))) % 4)
    with pytest.raises(InputError, match=r"mean correlation.*--key"):
        read_scores(options)
    ratings = np.digitize(0.6 * abilities + generator.logistic(size=(500, 12)), [-1, 0, 1])
    assert read_scores(ratings).dense().tolist() == ratings.tolist()


def test_dichotomous_model_names_the_polytomous_ones():
    with pytest.raises(InputError, match=r"column 'Q2'.*--model pcm\|gpcm\|graded"):
        cutline.read_responses(build_frame())
    reduced = cutline.read_responses(build_frame(), reading=Reading(partial_as="wrong"))
    assert reduced.dense().tolist() == (SCORES == [1, 2, 3]).tolist()


@pytest.mark.parametrize(
    ("convert", "options"),
    [(np.copy, {}), (lambda scores: scores / [1, 2, 3], {}), (lambda scores: scores + 1, {"min_score": 1})],
)
def test_later_file_has_the_categories_of_the_pilot(convert, options):
    pilot = read_scores(build_frame(convert(SCORES)), **options)
    for row in SCORES:
        later = build_frame(convert(row[None]).round(2))
        for source in (later, later.melt("id", var_name="item", value_name="resp")):
            assert read_scores(source, pilot).dense().tolist() == [row.tolist()]
    assert read_scores(build_frame()[["id"]], pilot).max_scores.tolist() == [1, 2, 3]
    with pytest.raises(InputError, match=r"column 'Q2'.*not among the item's scores"):
        read_scores(build_frame(convert(np.array([[1, 4, 0]]))), pilot)


def test_later_export_maps_by_fraction_of_full_marks(write_file):
    pilot = read_scores(write_file(format_moodle_report("2.86", ["0.00", "0.95", "1.90", "2.86"])))
    assert pilot.marks == {"Q2": (0, 0.95, 1.9, 2.86)}
    for marks, expected in ((["0.67", "1.00"], [2, 3]), (["0.00", "1.00"], [0, 3])):
        later = write_file(format_moodle_report("1.00", marks))
        assert read_scores(later, pilot).dense()[:, 1].tolist() == expected
        assert read_scores(read_scores(later), pilot).dense()[:, 1].tolist() == expected
    unseen = write_file(format_moodle_report("2.86", ["1.43", "2.86"]))
    with pytest.raises(InputError, match=r"'1\.43 of 2\.86' is partial credit that the item's categories"):
        read_scores(unseen, pilot)
    assert read_scores(unseen, pilot, partial_as="wrong").dense()[:, 1].tolist() == [1, 3]
    assert read_scores(unseen, pilot, partial_as="right").dense()[:, 1].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("header", "values"),
    [("age_group", [0, 1, 2]), ("TOTWGT", [0.5, 1, 1.5]), ("campus", [0, 1, 2]), ("cohort2", [1, 2, 2])],
)
def test_undeclared_group_or_weight_column_is_not_an_item(header, values):
    with pytest.raises(InputError, match=f"'{header}' does not look like an item"):
        read_scores(build_frame().assign(**{header: values * 2}))


def test_group_codes_are_not_an_item_beside_items_with_names():
    frame = build_frame().set_axis(["id", "Comfort", "Work", "Future"], axis=1)
    with pytest.raises(InputError, match="'campus' does not look like an item"):
        read_scores(frame.assign(campus=[1, 2, 3] * 2))


def test_check_reports_categories_against_a_bank():
    bank = cutline.Bank.of(1.2, thresholds=[[0], [-1, 1], [-1, 0, 1]], model="gpcm", items=ITEMS)
    report = cutline.check(build_frame(), bank)
    assert report.files[0].facts["categories"][0] == {"item": "Q2", "marks": [0, 1, 2], "counts": [2, 2, 2]}
    assert "Q3: marks 0, 1, 2, 3 (1, 1, 2, 2 responses)" in repr(report)
    assert report.ok
    assert not cutline.check(build_frame(SCORES * 2), bank).ok


def test_shared_files_keep_their_partial_marks(shared):
    fractions = read_scores(shared / "cases" / "partial-credit-columns" / "data.txt")
    expected = np.loadtxt(shared / "cases" / "partial-credit-columns" / "data.txt") * fractions.max_scores
    assert fractions.dense().tolist() == expected.round().tolist()
    assert fractions.max_scores[-2:].tolist() == [6, 6]
    for path in (shared / "lms").glob("moodle-grades*"):
        assert read_scores(path).max_scores.tolist() == [1, 1, 5, 2, 2, 1]

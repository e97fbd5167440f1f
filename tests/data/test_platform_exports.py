"""Result files as learning and survey platforms export them."""

import io

import pandas as pd
import pytest

import cutline
from cutline import Reading
from cutline.data.marks import rescale_marks

MOODLE_METADATA = "Last name,First name,ID number,Email address,Status,Started,Completed,Duration,Grade/10.00"
MOODLE_GRADES = f"""\ufeff{MOODLE_METADATA},Q. 1 /2.50,Q. 2 /2.50,Q. 3 /5.00
A,a,,a@x.org,Finished,"2 May 2026  9:00 AM",-,1 min,10.00,2.50,2.50,5.00
A,a,,a@x.org,Finished,"30 April 2026  9:00 AM",-,1 min,3.75,2.50,-,1.25
B,b,7,b@x.org,"In progress","1 May 2026  9:00 AM",-,-,-,-,-,-
C,c,8,c@x.org,Finished,"1 May 2026  9:00 AM",-,1 min,6.25,0.00,2.50,3.75
D,d,9,d@x.org,Finished,"1 May 2026  9:00 AM",-,1 min,"Not yet graded",'-0.83,"Requires grading",5.00
E,e,6,e@x.org,-,-,-,-,-,-,-,-
"Overall average",,,,,,,,6.67,1.25,1.67,3.75
"""
CANVAS_CLASSIC = """name,id,section,submitted,attempt,41: Read this,0.0,42: 2 + 2?,2.0,43: Why?,1.0,score
A,901,M,2026-05-05 09:00:00 UTC,2,,0.0,4,2.0,so,1.0,3.0
A,901,M,2026-05-04 09:00:00 UTC,1,,0.0,5,0.0,so,1.0,1.0
B,902,M,2026-05-04 09:00:00 UTC,1,,0.0,,0.0,,,0.0
"""
NEW_QUIZ = """Name,ID,Attempt,ItemID,ItemType,Sum?,EarnedPoints,Status,ItemID,ItemType,Why?,EarnedPoints,\
Status,PointsPossible
A,901,1,71,choice,4,3,Graded,72,essay,"<p>so,
then</p>",5,Graded,8
B,902,1,71,choice,,0,Graded,72,essay,<p>no</p>,0,NotGraded,8
"""
GOOGLE_FORM = """Horodateur,Nom d'utilisateur,Score total,Âge,Âge [Score],Âge [Commentaires],\
2+2,2+2 [Score],2+2 [Commentaires],Où ?,Où ? [Score],Où ? [Commentaires]
2026/03/01 10:00:00,a@x.org,3.00 / 3,31,-- / 0,,4,2.00 / 2,,Paris,1.00 / 1,
2026/03/01 10:01:00,b@x.org,0.00 / 3,28,-- / 0,,,0.00 / 2,,Lyon,0.00 / 1,
2026/03/01 10:02:00,b@x.org,3.00 / 3,28,-- / 0,,4,2.00 / 2,,Paris,1.00 / 1,
"""
QUALTRICS_ROWS = [
    ["StartDate", "Status", "Finished", "ResponseId", "Q1", "Q2", "Q3_Page Submit", "SC0"],
    ["Start Date", "Response Type", "Finished", "Response ID", "Sum?", "Where?", "Timing", "Score"],
    [
        f'{{"ImportId":"{name}"}}'
        for name in ["startDate", "status", "finished", "_recordId", "QID1", "QID2", "QID3", "SC_1"]
    ],
    ["2026-03-01 09:00:00", "1", "1", "R_0", "2", "3", "1.5", "2"],
    ["2026-03-01 10:00:00", "0", "1", "R_1", "2", "-99", "2.5", "1"],
    ["2026-03-01 10:01:00", "0", "0", "R_2", "2", "", "", "1"],
    ["2026-03-01 10:02:00", "0", "1", "R_3", "1", "", "3.5", "0"],
]
OPEN_EDX = """Student ID,Email,Username,Grade,Exam 1: Sum (Earned),Exam 1: Sum (Possible),\
Exam 1: Why (Earned),Exam 1: Why (Possible)
5,a@x.org,a,0.67,2.0,2.0,Not Attempted,1.0
6,b@x.org,b,0.0,Not Attempted,2.0,Not Attempted,1.0
7,c@x.org,c,0.0,0.0,2.0,Not Available,Not Available
"""
INSPERA = """CandidateExternalId,UserID,QuestionNo,QuestionId,Username,ManuallyGradedScore,AutoGradedScore
100,1,1,501,null,null,2.0
100,1,2,502,grader,3.0,0.0
101,2,1,501,null,null,0.0
101,2,2,502,null,null,null
"""


def format_csv(rows):
    return pd.DataFrame(rows).to_csv(index=False, header=False)


def extract_scores(responses):
    return responses.items, dict(zip(responses.persons, responses.dense().tolist(), strict=True))


EXPORTS = {
    "Moodle grades": (
        MOODLE_GRADES,
        {"partial_as": "wrong"},
        (("Q1", "Q2", "Q3"), {"a@x.org": [1, 0, 0], "c@x.org": [0, 1, 0], "d@x.org": [0, -1, 1]}),
    ),
    "Canvas classic quiz": (CANVAS_CLASSIC, {}, (("42", "43"), {"901": [0, 1], "902": [0, -1]})),
    "Canvas New Quiz": (NEW_QUIZ, {}, (("71", "72"), {"901": [1, 1], "902": [0, -1]})),
    "Google Forms": (GOOGLE_FORM, {}, (("2+2", "Où ?"), {"a@x.org": [1, 1], "b@x.org": [0, 0]})),
    "Google Forms spreadsheet": (
        "Timestamp,Email Address,Score,Sum?,Where?\n3/1/2026 10:00:00,a@x.org,1 / 2,4,\n",
        {"key": {"Sum?": 4, "Where?": "Paris"}},
        (("Sum?", "Where?"), {"a@x.org": [1, 0]}),
    ),
    "Qualtrics": (
        format_csv(QUALTRICS_ROWS),
        {"key": {"Q1": 2, "Q2": 3}},
        (("Q1", "Q2"), {"R_1": [1, 0], "R_3": [0, -1]}),
    ),
    "Open edX problem grades": (OPEN_EDX, {}, (("Exam 1: Sum", "Exam 1: Why"), {"5": [1, 0], "7": [0, -1]})),
    "Inspera marks": (INSPERA, {}, (("501", "502"), {"100": [1, 1], "101": [0, -1]})),
}


@pytest.mark.parametrize("platform", EXPORTS)
def test_export_passes_check_and_gives_the_same_scores_as_a_workbook(
    platform, read_table, write_file, tmp_path
):
    content, options, expected = EXPORTS[platform]
    report = cutline.check(write_file(content))
    assert (report.problems, report.files[0].facts["layout"]) == ((), platform)
    assert extract_scores(read_table(content, **options)) == expected
    cells = pd.read_csv(io.StringIO(content), header=None, dtype=str, keep_default_na=False)
    cells.to_excel(tmp_path / "export.xlsx", header=False, index=False)
    assert extract_scores(read_table(tmp_path / "export.xlsx", **options)) == expected


def test_partial_marks_are_retained_until_an_option_scores_them(read_table, read_error, write_file):
    responses = cutline.read_responses(write_file(MOODLE_GRADES), allow_partial_credit=True)
    assert responses.max_scores.tolist() == [1, 1, 3]
    assert rescale_marks(responses.marks["Q3"])[1:-1] == (0.25, 0.75)
    assert responses.dense()[:, 2].tolist() == [1, 2, 3]
    assert "partial credit on 'Q3'" in read_error(MOODLE_GRADES)
    for source in (MOODLE_GRADES, responses):
        assert read_table(source, partial_as="right").dense()[:, 2].tolist() == [1, 1, 1]
        assert read_table(source, partial_as="wrong").dense()[:, 2].tolist() == [0, 0, 1]
        assert read_table(source, leave_out="Q3").items == ("Q1", "Q2")


def test_every_excluded_row_is_reported(read_table):
    notes = " ".join(read_table(MOODLE_GRADES, partial_as="wrong").notes)
    for fragment in ("summary: row 8", "not started: rows 4 and 7", "leaves out row 2", "without a mark"):
        assert fragment in notes


def test_options_apply_to_an_export(read_table, read_error):
    def read_first_row(**options):
        return read_table(MOODLE_GRADES, partial_as="wrong", **options).dense()[0].tolist()

    assert read_first_row(keep_attempt="last") == [1, 1, 1]
    assert read_first_row(omitted_as="ignored") == read_first_row(not_given="-") == [1, -1, 0]
    assert read_first_row(leave_out="Status,Q. 2 /2.50") == [1, 0]
    assert read_first_row(bank_items=["Q. 3 /5.00", "Q2", "Q1"]) == [0, 0, 1]
    assert read_table(CANVAS_CLASSIC, id_column="name").persons.tolist() == ["A", "B"]
    assert read_table(CANVAS_CLASSIC, key={"42": 5}, choices="any", items=["42"]).dense().tolist() == [
        [1],
        [0],
    ]
    assert "Omit --key" in read_error(MOODLE_GRADES, key={"Q1": "A"})
    assert "do not apply" in read_error(MOODLE_GRADES, right=2, wrong=1)


def test_translated_moodle_report_is_read(read_table):
    content = (
        "Nachname;Vorname;E-Mail-Adresse;Status;Begonnen;Beendet;Zeit;Bewertung/3,00;F 1 /1,50;F 2 /1,50\n"
        "A;a;a@x.org;Beendet;1. Mai 2026;1. Mai 2026;1 Minute;1,50;1,50;0,00\n"
        "B;b;b@x.org;In Bearbeitung;1. Mai 2026;-;-;-;-;-\nGesamtdurchschnitt;;;;;;;1,50;1,50;0,00\n"
    )
    assert extract_scores(read_table(content)) == (("Q1", "Q2"), {"a@x.org": [1, 0]})


def test_examinees_with_one_name_are_not_merged_as_retakes(read_error):
    assert "'A' is repeated" in read_error(CANVAS_CLASSIC, leave_out="id")


def build_moodle_responses(last_grade):
    rows = [["a@x.org", "10.00", "7\n; 2", "1.50"], ["b@x.org", "5.00", "2\n; 7", "-"]]
    rows.append(["c@x.org", last_grade, "2", "'-1.5"])
    header = ["Email address", "Grade/10.00", "Response 1", "Response 2", "Right answer 1", "Right answer 2"]
    return [header, *([*row, "2\n; 7", "1.5"] for row in rows)]


def test_moodle_responses_are_scored_by_right_answers_or_a_key(read_table, read_error):
    expected = [[1, 1], [1, 0], [0, 0]]
    assert read_table(format_csv(build_moodle_responses("0.00"))).dense().tolist() == expected
    with_partial_credit = format_csv(build_moodle_responses("2.50"))
    assert "Download the Grades report" in read_error(with_partial_credit)
    assert read_table(with_partial_credit, partial_as="wrong").dense().tolist() == expected
    responses_only = format_csv([row[:4] for row in build_moodle_responses("0.00")])
    assert "pass a --key" in read_error(responses_only)
    assert read_table(responses_only, key={"Q1": "7; 2", "Q2": 1.5}).dense().tolist() == expected


def test_highest_mark_is_not_full_marks_if_the_total_contradicts_it(read_table, read_error):
    content = NEW_QUIZ.replace(",8\n", ",10\n")
    assert "'72': the highest marks sum to less than PointsPossible" in read_error(content)
    assert read_table(content, leave_out="72").items == ("71",)


def test_qualtrics_layouts_agree(read_table, read_error):
    _, options, expected = EXPORTS["Qualtrics"]
    without_import_ids = [*QUALTRICS_ROWS[:2], *QUALTRICS_ROWS[3:]]
    legacy = [["V1", "V2", "V3", "V4", *QUALTRICS_ROWS[0][4:]], *QUALTRICS_ROWS[1:]]
    for rows in (without_import_ids, legacy, [QUALTRICS_ROWS[0], [""] * 8, *QUALTRICS_ROWS[1:]]):
        assert extract_scores(read_table(format_csv(rows), **options)) == expected
    assert "pass a --key" in read_error(format_csv(QUALTRICS_ROWS))


def test_marks_of_several_graders_are_rejected(read_error):
    assert "several graders" in read_error(INSPERA + "100,1,2,502,other,1.0,0.0\n")


def test_real_moodle_reports_agree(shared):
    directory = shared / "lms"
    reading = Reading(partial_as="wrong")
    paths = [*directory.glob("moodle-grades*"), *directory.glob("moodle-responses-full*")]
    first, *others = (extract_scores(cutline.read_responses(path, reading=reading)) for path in paths)
    assert others == [first] * 4
    assert len(first[1]) == 39
    assert all(cutline.check(path).ok for path in [*paths, directory / "moodle-responses.csv"])

"""Strings of responses, pattern frequencies, transposed tables, attribute lists, and safe advice."""

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline import InputError, Reading
from cutline.data.q_table import read_q_table

SCORES = [[1, 0, 1, 1, 0], [0, -1, 1, 0, 1]]
ITEMS = ["Q1", "Q2", "Q3", "Q4", "Q5"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("01 10110\n02 0.101\n", {}),
        ("01   10110\r\n\r\n02   09101\r\n", {"not_given": 9}),
        ("01X101 10\n02Y0 1 01", {"fixed_width": "id=1-2,responses=4-6,responses=8-9"}),
        (
            "01ACCDA\n02B CAE\n",
            {"fixed_width": "id=1-2,responses=3-7", "key": dict(zip(ITEMS, "ABCDE", strict=True))},
        ),
        ("id,answers\n01,10110\n02,0.101\n", {"string_column": "answers"}),
    ],
)
def test_strings_of_responses_are_split(read_table, content, options):
    responses = read_table(content, **options)
    assert (responses.persons.tolist(), responses.dense().tolist()) == (["01", "02"], SCORES)


def test_strings_are_paired_with_declared_items(read_table, read_error, write_file):
    assert read_table("Lee, A  10110\nRay     0.101\n", bank_items=ITEMS).dense().tolist() == SCORES
    assert read_table("01 ACCDA\n02 B.CAE\n", key=write_file("ABCDE\n", "key.txt")).dense().tolist() == SCORES
    assert "strings of 5 responses, and the bank has 4 items" in read_error(
        "01 10110\n", bank_items=ITEMS[:4]
    )
    report = cutline.check(write_file("0110110\n", "quiz.dat"), reading=Reading(fixed_width="responses=3-7"))
    assert (report.problems, report.files[0].facts["items"]) == ((), 5)


@pytest.mark.parametrize(
    ("content", "options", "fragment"),
    [
        ("0001ABCDA\n0002BBCDA\n", {}, "--fixed-width id=1-4,responses=5-9"),
        ("000110110\n000201101\n", {}, "State their character positions"),
        ("01 101101\n02  01101\n", {}, "State their character positions"),
        ("01 10110 11100\n02 01101 00011\n", {}, "State their character positions"),
        ("01 10110\n", {"fixed_width": "id=1-4,responses=4-8"}, "do not overlap"),
        ("01 10110\n", {"fixed_width": "responses=4-9"}, "has 8 characters"),
        ("01 10110\n", {"fixed_width": "4-8"}, "the entry '4-8'"),
        ("id,answers\na,10110\nb,1101\n", {"string_column": "answers"}, "row 3"),
    ],
)
def test_ambiguous_strings_are_rejected(read_error, content, options, fragment):
    assert fragment in read_error(content, **options)


@pytest.fixture(scope="module")
def patterns():
    rng = np.random.default_rng(2)
    scores = pd.DataFrame(rng.logistic(size=(400, 5)) < 1.5 * rng.normal(size=(400, 1)), columns=ITEMS)
    return scores.astype(int).value_counts().reset_index(name="Freq")


def test_frequencies_give_the_fit_of_the_expanded_table(patterns):
    expanded = patterns.loc[patterns.index.repeat(patterns["Freq"]), ITEMS].reset_index(drop=True)
    q = pd.DataFrame({"item": ITEMS, "skill": 1})
    for fit_model in (
        cutline.calibrate,
        lambda data, **options: cutline.diagnose(data, q=q, starts=1, **options),
    ):
        fit = fit_model(patterns, reading=Reading(frequency_column="freq"))
        np.testing.assert_equal(fit.to_dict(), fit_model(expanded).to_dict())


@pytest.mark.parametrize("header", ["Freq", "n", "Anzahl"])
def test_undeclared_frequencies_are_never_excluded_silently(patterns, read_table, read_error, header):
    table = patterns.rename(columns={"Freq": header})
    for required_items in (None, ITEMS):
        assert f"--frequency-column {header}" in read_error(table, required_items)
    assert len(read_table(table, leave_out=header).persons) == len(table)


def test_frequencies_are_validated(read_table, read_error):
    options = {"frequency_column": "n"}
    assert read_table("id,n,Q1\na,2,1\nb,0,0\nc,1,0\n", **options).persons.tolist() == ["a.1", "a.2", "c.1"]
    for count in ("1.5", "-1", "", "1.000"):
        assert f"row 3, column 'n': '{count}' is not a number of" in read_error(
            f"Q1,n\n1,2\n0,{count}\n", **options
        )
    assert "the limit is 10,000,000" in read_error("Q1,n\n1,1e30\n", **options)
    assert "one row per response pattern" in read_error("id,item,resp,n\na,Q1,1,2\n", **options)


@pytest.mark.parametrize("corner", ["item", "", "Frage"])
def test_transposed_responses_are_detected_and_read(read_table, read_error, corner):
    content = f"{corner},ann,bob\nQ1,1,0\nQ2,0,\nQ3,1,1\nQ4,1,0\nQ5,0,1\n"
    for bank_items in (None, ITEMS):
        assert "--transposed" in read_error(content, bank_items=bank_items)
        responses = read_table(content, bank_items=bank_items, transposed=True)
        assert (responses.persons.tolist(), responses.dense().tolist()) == (["ann", "bob"], SCORES)
    assert "column 3, row 'Q5': '9'" in read_error(content.replace("0,1\n", "0,9\n"), transposed=True)


def test_transposed_tables_in_memory_are_read(read_table):
    frame = pd.DataFrame(SCORES, index=["ann", "bob"], columns=ITEMS).T
    for source in (frame, frame.rename_axis("item"), frame.to_numpy()):
        assert read_table(source, transposed=True, not_given=-1).dense().tolist() == SCORES


@pytest.mark.parametrize(
    ("content", "attributes"),
    [
        ('item_id,knowledge_code\nQ1,[10]\nQ2,"[2, 10]"\nQ3,[2]\n', ("10", "2")),
        ("item,tags\nQ1,['a; b']\nQ2,\"['c', 'a; b']\"\nQ3,['c']\n", ("a; b", "c")),
        ('item,skills,notes\nQ1,add,easy\nQ2,"add, carry",\nQ3,carry,\n', ("add", "carry")),
        ('item,skills\nQ1,"a, b"\nQ2,"c; a, b"\nQ3,c\n', ("a, b", "c")),
        ('item,topic\nQ1,"a, b"\nQ2,"a, b"\nQ2,c\nQ3,c\n', ("a, b", "c")),
        ("item,attribute\nQ1,1\nQ2,1\nQ2,2\nQ3,2\n", ("1", "2")),
        ("item,attributes\nQ1,10\nQ2,11\nQ3,01\n", ("A1", "A2")),
        ("skill,Q1,Q2,Q3\nadd,1,1,0\ncarry,0,1,1\n", ("add", "carry")),
    ],
)
def test_q_matrix_layouts_agree(write_file, content, attributes):
    table = read_q_table(write_file(content), Reading(transposed_q=content.startswith("skill")))
    assert (table.items, sorted(table.attributes)) == (("Q1", "Q2", "Q3"), sorted(attributes))
    columns = [table.attributes.index(name) for name in attributes]
    assert table.entries[:, columns].tolist() == [[1, 0], [1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ("item,skill\nQ1,Add\nQ2,add\n", "only in letter case"),
        ("item,skill,needed\nQ1,add,1\nQ1,carry,0\n", "has indicators in the column 'needed'"),
    ],
)
def test_ambiguous_attribute_lists_are_rejected(write_file, content, fragment):
    with pytest.raises(InputError, match=fragment):
        read_q_table(write_file(content))


def test_fractions_give_one_message_for_each_column(read_table, write_file):
    rows = [f"{index % 2},{index / 10},{1 - index / 10:.1f}\n" for index in range(11)]
    first, second = cutline.check(write_file("Q1,Q2,Q3\n" + "".join(rows))).files[0].notes[:2]
    assert "row 3, column 'Q2': '0.1' is partial credit (9 cells" in first
    assert "column 'Q3'" in second
    assert "--omitted" not in first
    assert read_table("Q1,Q2,Q3\n" + "".join(rows), partial_as="wrong").tally()[:, 1].tolist() == [5, 1, 1]


@pytest.mark.parametrize(
    "content",
    [
        "id,Q1\n" + "".join(f"{index // 2},1\n" for index in range(30)),
        "id,item,resp\n" + "".join(f"{index // 2},Q1,1\n" for index in range(30)),
        "id,Q1,Q2\n" + "".join(f"{index},1,0\n" for index in range(9)) + "a,1\nb,0\nc,1\n",
        "id,Q1,age,gender,school\na,1,9,f,x\nb,0,8,m,y\n",
        "id,Q1,Q2\n" + "".join(f"{index},1,0\n" for index in range(40)) + "a,x,0\nb,1,no idea\n",
    ],
)
def test_one_cause_gives_one_message(write_file, content):
    (problem,) = cutline.check(write_file(content)).problems
    assert "--omitted=" not in problem


def test_unnamed_column_has_one_name_in_options(read_table):
    for items in (None, ["1", "2", "3"]):
        assert read_table("1,0,1\n0,1,1\n", items, leave_out="item2").tally().sum() == 4


def test_leave_out_can_name_the_id_column(read_table):
    content = "name,email,Q1\nA,a@x.org,1\nB,b@x.org,0\n"
    assert read_table(content, leave_out="email").persons.tolist() == ["A", "B"]
    assert read_table(content, leave_out="email,name").persons.tolist() == ["1", "2"]
    assert read_table(content, leave_out="email,name", id_column="name").persons.tolist() == ["A", "B"]


def test_check_recognizes_the_bank_tables_of_other_tools(shared):
    directory = shared / "cases" / "bank-other-layouts"
    for name in ("flexmirt-prm.txt", "testdesign.csv", "concerto.csv"):
        (result,) = cutline.check(directory / name).files
        assert (result.kind, result.problems, result.facts["items"]) == ("bank", (), 2)

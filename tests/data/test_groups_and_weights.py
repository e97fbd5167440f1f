"""The columns that ``--group-column`` and ``--weight-column`` name."""

import pandas as pd
import pytest

import cutline
from cutline import InputError, Reading

FRAME = pd.DataFrame(
    {
        "id": ["a", "b", "c", "d"],
        "site": ["Year 10", "Year 9", "Year 10", "Year 9"],
        "wt": [10, 30, 0, 40],
        "Q1": [1, 0, 1, 0],
        "Q2": [0, 1, 1, 0],
    }
)


def read_variables(source, **options):
    reading = Reading(group_column="site", weight_column="wt", **options)
    return cutline.read_responses(source, reading=reading, allow_groups=True, allow_weights=True)


def convert_to_long(frame):
    return frame.melt(["id", "site", "wt"], var_name="item", value_name="resp")


def test_every_layout_gives_the_same_groups_and_weights(write_file):
    moodle = FRAME.rename(columns={"Q1": "Q. 1 /1.00", "Q2": "Q. 2 /1.00"}).assign(**{"Grade/10.00": 5})
    files = [write_file(frame.to_csv(index=False)) for frame in (moodle,)]
    for source in (FRAME, convert_to_long(FRAME), *files):
        responses = read_variables(source)
        assert responses.items == ("Q1", "Q2")
        assert list(responses.groups) == FRAME["site"].tolist()
        assert responses.groups.categories.tolist() == ["Year 9", "Year 10"]
        assert responses.weights == pytest.approx([0.5, 1.5, 0, 2])
    assert read_variables(FRAME, reference_group="year 10").groups.categories[0] == "Year 10"


def test_weights_are_rescaled_after_frequencies_are_expanded():
    responses = read_variables(FRAME.assign(n=[2, 1, 1, 1]), frequency_column="n")
    assert responses.weights * 18 == pytest.approx([10, 10, 30, 0, 40])
    assert responses.groups.codes.tolist() == [1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("changes", "options", "fragment"),
    [
        ({"site": ["x", "", "y", "y"]}, {}, "row 1: column 'site' is blank"),
        ({"site": ["Girls", "girls", "Boys", "Boys"]}, {}, "misspelling of the group"),
        ({"site": ["Girls", "Girls.", "Boys", "Boys"]}, {}, "misspelling of the group"),
        ({"site": "x"}, {}, "at least two groups"),
        ({}, {"reference_group": "Year 8"}, "--reference-group is 'Year 8'"),
        ({"wt": [1, None, 1, 1]}, {}, "row 1: column 'wt' is blank"),
        ({"wt": [1, -2, 1, 1]}, {}, "'-2' is not a sampling weight"),
        ({"wt": ["950", "1,250", "980", "990"]}, {}, "thousands separator"),
        ({"wt": 0}, {}, "0 in every row"),
        ({}, {"frequency_column": "wt"}, "both name 'wt'"),
    ],
)
def test_invalid_values_are_refused(changes, options, fragment):
    with pytest.raises(InputError, match=fragment):
        read_variables(FRAME.assign(**changes), **options)


def test_rare_similar_name_is_a_misspelling():
    frame = pd.concat([FRAME] * 6, ignore_index=True).drop(columns="id")
    with pytest.raises(InputError, match="'Germny' may be a misspelling of the group 'Germany'"):
        read_variables(frame.assign(site=["Germny", "Korea", *["Germany"] * 22]))
    for rare, common in (("Form A", "Form B"), ("male", "female")):
        assert len(read_variables(frame.assign(site=[rare, *[common] * 23])).groups.categories) == 2


@pytest.mark.parametrize(("column", "value"), [("site", "Year 9"), ("wt", 11)])
def test_examinee_has_one_value_in_a_long_table(column, value):
    frame = convert_to_long(FRAME)
    frame.loc[4, column] = value
    with pytest.raises(InputError, match=f"rows 0 and 4: one examinee has both.*'{column}'"):
        read_variables(frame)


def test_caller_must_allow_each_variable():
    reading = Reading(group_column="site", weight_column="wt")
    with pytest.raises(InputError, match="--weight-column is 'wt', but this analysis does not use weights"):
        cutline.read_responses(FRAME, reading=reading, allow_groups=True)
    assert "Year 9 (2), Year 10 (2); the first is the reference" in repr(
        cutline.check(FRAME, reading=reading)
    )

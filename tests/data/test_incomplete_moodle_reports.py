"""Moodle reports from which a column was removed or emptied."""

import pandas as pd
import pytest

import cutline
from cutline import InputError

ATTEMPTS = {
    "Last name": ["A", "B", "B"],
    "First name": ["x", "y", "y"],
    "Email address": ["a@example.org", "b@example.org", "b@example.org"],
    "Status": "Finished",
    "Started": ["1 May 2027", "1 May 2027", "2 May 2027"],
    "Duration": "5 mins",
    "Grade/2.00": ["2.00", "1.00", "1.00"],
}
AVERAGES = {"Last name": "Overall average", "Grade/2.00": "1.33", "Q. 1 /1.00": "0.67", "Q. 2 /1.00": "0.67"}
GRADES = pd.concat(
    [pd.DataFrame(ATTEMPTS | {"Q. 1 /1.00": [1, 0, 1], "Q. 2 /1.00": [1, 1, 0]}), pd.DataFrame([AVERAGES])]
)
RESPONSES = pd.DataFrame(
    ATTEMPTS
    | {"Response 1": list("aba"), "Right answer 1": "a", "Response 2": list("ccd"), "Right answer 2": "c"}
)


@pytest.fixture(params=["removed", "emptied"])
def read_without(request, write_file):
    def read_report(frame, column):
        frame = frame.drop(columns=column) if request.param == "removed" else frame.assign(**{column: ""})
        return cutline.read_responses(write_file(frame.to_csv(index=False)))

    return read_report


def test_average_is_recognized_without_its_label(read_without):
    assert read_without(GRADES, "Last name").dense().tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("frame", "column", "fragment"),
    [
        (GRADES, "Email address", "no complete column of email addresses"),
        (RESPONSES, "Right answer 1", "'Right answer 1' is absent or empty"),
        (RESPONSES, "Response 1", "'Response 1' is absent or empty"),
    ],
)
def test_message_names_the_lost_column(read_without, frame, column, fragment):
    with pytest.raises(InputError, match=fragment):
        read_without(frame, column)


def test_question_without_a_header_is_refused(write_file):
    with pytest.raises(InputError, match="column 8 has values but no header"):
        cutline.read_responses(write_file(GRADES.rename(columns={"Q. 1 /1.00": ""}).to_csv(index=False)))

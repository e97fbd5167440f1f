"""The scores of each item type, from its TOML. No design or server is involved."""

from fractions import Fraction
from itertools import combinations

import pytest
from server_fixtures import RELEASE_DIRECTORY

from cutline import InputError
from cutline.server.content import read_content
from cutline.server.key_notation import format_toml_value
from cutline.server.key_validation import add_answer
from cutline.server.numeric_entry import parse_entry

OPTIONS = 'A = "a"\nB = "b"\nC = "c"\nD = "d"\nE = "e"\n'
SELECTION = f'type = "multiple-response"\n{OPTIONS}'
NUMERIC, TEXT = 'type = "numeric"\n', 'type = "text"\n'
ALL_SELECTIONS = [set(letters) for count in range(1, 6) for letters in combinations("ABCDE", count)]


@pytest.fixture
def read_item(tmp_path):
    def read_fields(fields, language="en"):
        path = tmp_path / "content.toml"
        path.write_text(f'language = "{language}"\n[items.q]\nquestion = "?"\n{fields}', encoding="utf-8")
        return read_content(path)[0].items["q"]

    return read_fields


def test_entries_have_exact_values():
    entries_by_value = {
        "7/4": ["1.75", "1,75", " +1.750", "7/4", "7 / 4", "1 3/4", "1¾", "175e-2"],
        "-3/4": [
            "-.75",
            "\N{MINUS SIGN}0,750",
            "\N{EN DASH} 3/4",
            "3/-4",
            "-¾",
            "\u200f-\u0660\u066b\u0667\u0665",
        ],
        "25/2": ["१२.५", "\uff11\uff12\uff0e\uff15", "\u06f2\u06f5/\u06f2", "1,25 x 10^1"],
        "1234.5": ["1,234.5", "1.234,5", "1\u202f234,5", "1'234.5", "1234,500", "1\u066c234\u066b5"],
        "1234567": ["1,234,567", "1.234.567", "12,34,567", "1234567."],
        "1.234": ["1.234", "1,2340", "1\u066b234", "1,234e0"],
    }
    for value, entries in entries_by_value.items():
        assert {entry: parse_entry(entry) for entry in entries} == dict.fromkeys(entries, Fraction(value))


def test_entries_that_are_not_numbers_are_queried():
    entries = [
        "abc",
        "-",
        ".",
        ",e5",
        "1/0",
        "1,2,3",
        "1.2.3",
        "12,34.5",
        "1,234,5",
        "10²",
        "1e9999",
        "nan",
        "inf",
        "1_000",
        "--1",
        "5%",
        "3-4",
        "1.5/2",
    ]
    for entry in [*entries, "1 2", "1 5/4"]:
        assert parse_entry(entry) == ("unreadable", ()), entry


@pytest.mark.parametrize(
    ("language", "entry"),
    [("en", "-1,234"), ("de", "-1,234"), ("de", "-1.234"), ("ar", "-\u0661\u060c\u0662\u0663\u0664")],
)
def test_ambiguous_entry_scores_nothing_and_offers_both_readings(read_item, language, entry):
    item = read_item(NUMERIC + 'key = { "-1234" = 2, "-1.234" = 1 }', language)
    query = item.find_query(entry)
    assert (query.reason, item.score_response(entry)) == ("ambiguous", 0)
    assert list(map(item.score_response, query.readings)) == [2, 1]


@pytest.mark.parametrize(
    ("fields", "scores"),
    [
        # In binary floating point, 0.4 - 0.3 exceeds 0.1.
        (NUMERIC + "key = 0.3\ntolerance = 0.1", {"0.4": 1, "1/5": 1, "0.40000000000000000001": 0}),
        (NUMERIC + 'key = -70\ntolerance = "10%"', {"-77": 1, "-63": 1, "-62.99": 0, "70": 0}),
        (NUMERIC + 'key = "1/3"', {"2/6": 1, "0.3333333333333333": 0}),
        (NUMERIC + "key = [2, -2]\nmax_score = 3", {"2": 3, "-2,0": 3, "0": 0}),
        (NUMERIC + 'key = { "5" = 0, "4..6" = 2, "*" = 1 }', {"5": 0, "6": 2, "7": 1, "x": 0}),
        (NUMERIC + "key = 1.5\nunits = { m = 1, cm = 100 }", {"1.5": 1, "150cm": 1, "1,5 m": 1, "150": 0}),
        (TEXT + 'key = "l\'été 2"', {" L\u2019E\u0301TÉ\u00a0 \u0662 ": 1, "l'ete 2": 0, "l'été 2.": 0}),
        (TEXT + 'key = "été"\nignore_accents = true', {"ETE": 1, "et": 0}),
        (TEXT + 'key = "CO"\ncase_sensitive = true', {"\uff23\uff2f": 1, "Co": 0}),
        (TEXT + 'key = ["x²", "2*3", "İzmir"]', {"X²": 1, "x2": 0, "2*3": 1, "2+3": 0, "izmir": 1}),
        (TEXT + "key = '[a]?*\\*'\nwildcards = true", {"[a]?bc*": 1, "[a]?*": 1, "[a]?bc": 0, "ab*": 0}),
        (TEXT + f"key = '{'*a' * 30}*b'\nwildcards = true", {"a" * 200: 0, "a" * 199 + "b": 1}),
        (OPTIONS + "key = { A = 2, c = 1 }", {"A": 2, "B": 0, "C": 1}),
        (SELECTION + 'key = "A,B,C,D"\nmax_score = 2', {"A": 0, "A,B": 1, "A,B,C": 1, "A,B,C,D": 2}),
    ],
)
def test_responses_earn_the_stated_scores(read_item, fields, scores):
    item = read_item(fields)
    assert {response: item.score_response(response) for response in scores} == scores
    assert item.score_response(None) == 0


@pytest.mark.parametrize("key", ["A", "AC", "ABC", "ABCD"])
def test_every_selection_follows_its_rule(read_item, key):
    default_item = read_item(f"{SELECTION}key = {list(key)}")
    strict_item = read_item(f'{SELECTION}key = {list(key)}\nscoring = "all-or-nothing"')
    assert (default_item.max_score, strict_item.max_score) == (len(key), 1)
    for letters in ALL_SELECTIONS:
        net_count = len(letters & set(key)) - len(letters - set(key))
        assert default_item.score_response(",".join(letters)) == (
            0 if len(letters) == 5 else max(net_count, 0)
        )
        assert strict_item.score_response(",".join(letters)) == (letters == set(key))


@pytest.mark.parametrize(
    "fields",
    [
        "key = { A = 2, B = 2, C = 2, D = -3, E = -3 }",
        "key = { A = 0.1, B = 0.1, C = 0.1, D = -0.15, E = -0.15 }\nmax_score = 6",
    ],
)
def test_weights_are_summed_exactly(read_item, fields):
    item = read_item(SELECTION + fields)
    for letters in ALL_SELECTIONS:
        expected_score = max(2 * len(letters & set("ABC")) - 3 * len(letters & set("DE")), 0)
        assert item.score_response(",".join(letters)) == expected_score


def test_accepted_answer_lowers_no_score_and_its_key_can_be_pasted_into_the_file(read_item):
    item = add_answer(read_item(NUMERIC + 'key = { "5" = 3, "0..20" = 1 }'), "4..6", 2)
    assert list(map(item.score_response, ["5", "6", "7"])) == [3, 2, 1]
    assert add_answer(item, "4.5", 1) == item
    assert read_item(f"{NUMERIC}key = {format_toml_value(item.key)}") == item
    item = add_answer(read_item(TEXT + 'key = "[0, 1]"'), 'say "\\"', None)
    assert read_item(f"{TEXT}key = {format_toml_value(item.key)}") == item


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('type = "essay"\nkey = "a"', "type is 'essay'. Use one of"),
        ('key = "hexagon"', 'set type = "numeric" or "text"'),
        (OPTIONS + 'key = ["A", "C"]', 'Set type = "multiple-response"'),
        (TEXT + OPTIONS + 'key = "A"', "has no options"),
        (TEXT + 'key = "a"\ntolerance = 1', 'only with type = "numeric"'),
        (TEXT + 'key = " "', "cannot be typed"),
        (TEXT + 'key = "\\frac"', "single quotes"),
        (TEXT + "key = true", "not text"),
        (TEXT + "key = []", "is empty"),
        (TEXT + "key = { a = 0 }", "highest score is 0"),
        (TEXT + "key = { a = 2 }\nmax_score = 3", "highest score is 2"),
        (TEXT + "key = { a = 0.5 }", "whole number"),
        (TEXT + 'key = "a"\nmax_score = 0', "max_score is 0"),
        (TEXT + 'key = { "hex*" = 1, hexagon = 2 }\nwildcards = true', "'hexagon' would never score 2"),
        (NUMERIC + 'key = { "1..3" = 1, "2" = 2 }', "'2' would never score 2"),
        (NUMERIC + "key = { 1.75 = 2 }", "enclose the answer in quotes"),
        (NUMERIC + 'key = "1,234"', "ambiguous. Write 1234 or 1.234"),
        (NUMERIC + "key = nan", "not a number"),
        (NUMERIC + "key = 1\ntolerance = -1", "negative"),
        (NUMERIC + 'key = "2..1"', "is empty"),
        (NUMERIC + "key = 1\nunits = { m = 0 }", "positive number"),
        (SELECTION + 'key = "A,F"', "'F' is not among its options"),
        (SELECTION + 'key = "ABCDE"', "has every option"),
        (SELECTION + "key = { A = 1, B = 1 }", "no weight to 'C'"),
        (SELECTION + 'key = "A"\nscoring = "sum"', "items.q.scoring"),
    ],
)
def test_invalid_item_raises_with_its_name(read_item, fields, message):
    with pytest.raises(InputError, match=message) as error:
        read_item(fields)
    assert "item 'q'" in str(error.value) or "items.q" in str(error.value)


def test_choice_item_has_only_the_released_fields_in_the_edition_digest():
    content, _ = read_content(RELEASE_DIRECTORY / "content.toml")
    for fields in content.model_dump()["items"].values():
        assert list(fields) == ["question", "options", "key", "pretest", "testlet"]

"""The technical report, against attempts from a separate generator."""

import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.special import expit

import cutline
from cutline.cli import main
from cutline.programme.reliability import estimate_kappa
from cutline.programme.sources import read_cohort

ITEM_COUNT, CANDIDATE_COUNT = 24, 3_000
BANK = cutline.Bank.of(1.5, np.linspace(-1.5, 1.5, ITEM_COUNT), content=["x", "y"] * 12)
KEY = dict.fromkeys(BANK.items, "A")
MISKEYED_ITEM = "item15"


def draw_choices(abilities, rng):
    """Draw every choice: B attracts weak candidates, C is neutral, and D is hardly chosen."""
    shape = (len(abilities), ITEM_COUNT)
    is_correct = rng.random(shape) < expit(1.5 * (abilities[:, None] - BANK.b))
    wrong = np.where(rng.random(shape) < expit(-abilities[:, None]), "B", "C")
    wrong[rng.random(shape) < 0.005] = "D"
    return pd.DataFrame(np.where(is_correct, "A", wrong), columns=BANK.items)


def administer_test(test, choices, key=KEY):
    """Return the choices that the test asks for, and whether each candidate passes."""
    scores = (choices == pd.Series(key)).to_numpy(float)
    is_given, next_items = np.zeros(choices.shape, bool), pd.Series([test.start(0).next] * len(choices))
    while (rows := np.flatnonzero(next_items.notna())).size:
        is_given[rows, next_items[rows].map(BANK.position).to_numpy(int)] = True
        persons = cutline.decide(
            test, pd.DataFrame(np.where(is_given, scores, np.nan), columns=BANK.items)
        ).persons
        next_items = persons["next"]
    return choices.where(is_given), (persons["action"] == "master").to_numpy()


@pytest.fixture(scope="module")
def test():
    return cutline.design(
        BANK, cut=0, rule="interval", select="eap", min_items=6, max_items=10, scale_cut=700
    )


@pytest.fixture(scope="module")
def abilities():
    return np.random.default_rng(1).normal(0.5, 0.9, CANDIDATE_COUNT)


@pytest.fixture(scope="module")
def full_choices(abilities):
    return draw_choices(abilities, np.random.default_rng(2))


@pytest.fixture(scope="module")
def first_attempt(test, full_choices):
    return administer_test(test, full_choices)


@pytest.fixture(scope="module")
def report(test, first_attempt):
    return cutline.technical_report(test, first_attempt[0], reading=cutline.Reading(key=KEY))


def test_consistency_and_accuracy_match_a_second_attempt(test, abilities, first_attempt, report):
    _, passed = first_attempt
    _, passed_again = administer_test(test, draw_choices(abilities, np.random.default_rng(3)))
    agreement, chance = np.mean(passed == passed_again), passed.mean() ** 2 + (1 - passed.mean()) ** 2
    assert report.consistency == pytest.approx(agreement, abs=0.02)
    assert report.kappa == pytest.approx((agreement - chance) / (1 - chance), abs=0.04)
    assert report.accuracy == pytest.approx(np.mean(passed == (abilities >= 0)), abs=0.015)
    assert report.pass_rate == passed.mean()
    near_cut = report.persons["scaled_score"][np.abs(abilities) < 0.15]
    assert report.conditional_errors.query("is_cut")["csem"].item() == pytest.approx(near_cut.std(), rel=0.12)


def test_kappa_and_its_standard_error_match_replications():
    rng = np.random.default_rng(0)
    cells = rng.choice(4, (300, 500), p=[0.15, 0.05, 0.05, 0.75])
    estimates, errors = np.array([estimate_kappa(row // 2, row % 2) for row in cells]).T
    assert estimates.mean() == pytest.approx((0.9 - 0.68) / 0.32, abs=0.01)
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.1)


def test_adaptive_item_statistics_match_the_full_form(abilities, full_choices, report):
    rows = report.choices[report.choices["item"].isin(report.items.query("responses > 800")["item"])]
    rows = rows[rows["choice"] != "D"]
    indicators = [
        full_choices[item] == choice for item, choice in zip(rows["item"], rows["choice"], strict=True)
    ]
    shares = np.mean(indicators, axis=1)
    assert np.abs(rows["raw_share"] - shares).mean() > 0.05
    assert np.abs(rows["cohort_share"] - shares).mean() < 0.015
    correlations = np.corrcoef(abilities, indicators)[0, 1:]
    assert np.abs(rows["correlation"] - correlations).mean() < 0.035
    assert set(report.items["flag"]) == {""}
    assert set(report.choices.query("flag != ''")["choice"]) == {"D"}


def test_command_flags_a_wrong_key_and_escapes_choices(test, full_choices, tmp_path, capsys, monkeypatch):
    key = KEY | {MISKEYED_ITEM: "B"}
    choices, _ = administer_test(test, full_choices[:1000], key)
    choices.replace("C", "<b>c").to_csv(tmp_path / "choices.csv", index=False)
    pd.DataFrame({"item": list(key), "key": list(key.values()), "choices": "A|B|<b>c|D"}).to_csv(
        tmp_path / "key.csv", index=False
    )
    test.save(tmp_path / "test.json")
    arguments = "test.json choices.csv --key key.csv --report report.html"
    monkeypatch.chdir(tmp_path)
    assert main(["technical-report", *arguments.split(), "--candidates", "500", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["item"] for row in result["items"] if row["flag"]] == [MISKEYED_ITEM]
    assert {row["choice"] for row in result["choices"] if row["flag"] == "check key"} >= {"A"}
    page = BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser")
    assert f"Check the key of {MISKEYED_ITEM}" in page.select_one("#attention").text.replace("'", "")
    assert page.find("td", string="<b>c")


def test_wide_long_and_counted_tables_give_the_same_choices(test):
    wide = pd.DataFrame(
        {"person": ["p", "q"], "item1": ["A", "b"], "item2": ["-", None], "item3": ["B", "B"]}
    )
    reading = {"key": KEY, "omitted": "-"}
    long = wide.melt("person", var_name="item", value_name="response").dropna()
    expected = [
        [0, "item1", 1, "a"],
        [0, "item2", 0, ""],
        [0, "item3", 0, "b"],
        [1, "item1", 0, "b"],
        [1, "item3", 0, "b"],
    ]
    for table, options, row_count in (
        (wide, {}, 5),
        (long, {}, 5),
        (wide.assign(n=[1, 2]), {"frequency_column": "n"}, 7),
    ):
        answers = read_cohort(test, table, reading=cutline.Reading(**reading, **options)).answers
        answers = answers.assign(choice=answers["choice"].str.lower())
        assert answers.drop(columns="max_score").to_numpy().tolist()[:5] == expected
        assert len(answers) == row_count


def test_missing_or_insufficient_results_are_refused(test, first_attempt):
    with pytest.raises(cutline.InputError, match="--database"):
        cutline.technical_report(test)
    with pytest.raises(cutline.InputError, match="Only 10 attempts"):
        cutline.technical_report(test, first_attempt[0][:10], reading=cutline.Reading(key=KEY))

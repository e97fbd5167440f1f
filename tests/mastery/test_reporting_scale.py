"""Scaled scores and content-area bands."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import cutline
from cutline.mastery.area_performance import classify_areas

SLOPES, DIFFICULTIES = np.linspace(0.8, 1.8, 9), np.array([-1, 0.3, 0.9, -0.4, 0, 1.3, -0.8, 0.5, 0.1])
BANK = cutline.Bank.of(SLOPES, DIFFICULTIES, content=list("aaaaabbbc"))
PATTERNS = pd.DataFrame(product((0, 1), repeat=9), columns=BANK.items)
ABILITIES = np.linspace(-7, 7, 7001)


def compute_likelihoods(patterns):
    probabilities = expit(SLOPES[:, None] * (ABILITIES - DIFFICULTIES[:, None]))[: patterns.shape[1]]
    return np.exp(patterns @ np.log(probabilities) + (1 - patterns) @ np.log1p(-probabilities))


def design_test(**options):
    return cutline.design(
        BANK, **{"cut": 0.2, "scale_cut": 700, "select": "cut", "item_cost": 0.001} | options
    )


@pytest.mark.parametrize(
    "options",
    [
        {"false_pass": 8},
        {"false_fail": 30, "loss": "threshold"},
        {"rule": cutline.Sprt(0.3, 0.01, 0.3), "prior_mean": 1.5},
        {"rule": "glr"},
        {"rule": "minimax", "false_pass": 3},
        {"item_cost": None, "max_false_pass": 0.1, "max_false_fail": 0.4, "targets_at": (-0.3, 0.6)},
        {"rule": "interval", "false_pass": 9},
        {"scale_cut": 2, "scale_range": (1, 3)},
        {"cut": [-0.5, 0.1, 1], "scale_cut": [50, 51, 90], "false_pass": [1, 9, 1]},
        {"rule": "beta-binomial", "cut": 0.7, "select": None, "false_pass": 3},
    ],
    ids=str,
)
def test_score_of_every_pattern_is_in_the_range_of_its_verdict(options):
    test = design_test(**options)
    persons, scale = cutline.decide(test, PATTERNS).persons, test.rules.scale
    levels = np.searchsorted(scale.cut_scores, persons["scaled_score"], side="right")
    assert np.array(test.rules.levels)[levels].tolist() == persons["action"].tolist()
    assert persons["action"].nunique() > 1
    assert persons["scaled_score"].between(persons["scaled_lower"], persons["scaled_upper"]).all()
    assert persons["scaled_lower"].min() >= scale.minimum and persons["scaled_upper"].max() <= scale.maximum


def test_scores_match_posterior_quantiles_and_means_on_a_fine_grid():
    posteriors = compute_likelihoods(PATTERNS.to_numpy()) * norm.pdf(ABILITIES)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    points = 700 + 100 * (ABILITIES - 0.2)
    quantiles = {
        level: points[(posteriors.cumsum(axis=1) < level).sum(axis=1)] for level in (0.05, 0.2, 0.95)
    }
    persons = cutline.decide(design_test(), PATTERNS).persons
    assert np.abs(persons["scaled_score"] - posteriors @ points).max() <= 1
    assert np.abs(persons["scaled_lower"] - quantiles[0.05]).max() < 2
    assert np.abs(persons["scaled_upper"] - quantiles[0.95]).max() < 2
    # A pass requires a probability of 0.8, so the highest cut that is passed is the 0.2 quantile.
    persons = cutline.decide(design_test(loss="threshold", false_pass=4), PATTERNS).persons
    assert np.abs(persons["scaled_score"] - quantiles[0.2]).max() < 1.5


def test_saved_scale_gives_sessions_and_decide_one_score(tmp_path):
    design_test(scale_range=(200, 900), scale_unit=80).save(tmp_path / "test.json")
    test = cutline.read_test(tmp_path / "test.json")
    assert vars(test.rules.scale) == {"cut_scores": (700,), "minimum": 200, "maximum": 900, "unit": 80}
    session = test.start(0)
    while session.next:
        assert session.step.scaled is None
        session = session.answer(0)
    responses = pd.DataFrame([dict(session.history), dict(session.history[:1])])
    ended, unfinished = json.loads(json.dumps(cutline.decide(test, responses).to_dict()))["persons"]
    assert ended["scaled_score"] == session.step.to_dict()["scaled_score"] < 700
    assert (unfinished["action"], unfinished["scaled_score"]) == ("continue", None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": [0, 1]}, "one score for each cut"),
        ({"cut": [0, 1], "scale_cut": [700, 700]}, "increasing"),
        ({"scale_cut": 70.5}, "scale_cut"),
        ({"scale_range": (700, 900)}, "starts below"),
        ({"scale_unit": 0}, "scale_unit"),
        ({"scale_cut": None, "scale_unit": 10}, "--scale-cut"),
    ],
)
def test_invalid_scale_is_refused(options, message):
    with pytest.raises(cutline.InputError, match=message):
        design_test(**options)


def test_area_bands_use_only_the_area_and_not_the_population():
    patterns = PATTERNS.drop(columns=["item8", "item9"])
    responses = cutline.read_responses(patterns).with_items(BANK.items)
    tables = design_test(prior_mean=1.5).tables
    bands = classify_areas(tables, responses.starts, responses.answers, np.zeros(len(patterns), int))
    posteriors = compute_likelihoods(patterns.to_numpy()[:, :5]) * norm.pdf(ABILITIES, 0.2)
    probabilities = posteriors[:, ABILITIES > 0.2].sum(axis=1) / posteriors.sum(axis=1)
    expected = np.select([probabilities >= 0.9, probabilities <= 0.1], ["above", "below"], "unclear")
    assert [first.band for first, _, _ in bands] == expected.tolist()
    assert set(expected) == {"above", "below", "unclear"}
    assert {areas[1:] for areas in bands} == {(("b", 2, "too few items"), ("c", 0, "not tested"))}

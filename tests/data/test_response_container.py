"""`Responses` with polytomous items, groups and weights, against dense matrices as the reference."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline import InputError, Responses

EXAMINEE_COUNT = 40


def draw_scores(max_scores, has_missing=True):
    lowest = -1 if has_missing else 0
    shape = (EXAMINEE_COUNT, len(max_scores))
    return np.random.default_rng(0).integers(lowest, np.add(max_scores, 1), shape).astype(np.int8)


def build_responses(scores, **fields):
    ids = pd.Index([f"p{row}" for row in range(len(scores))])
    items = [f"Q{column}" for column in range(scores.shape[1])]
    return Responses.from_dense(scores, ids, items, "the sample", **fields)


@pytest.fixture
def covariates():
    return {
        "groups": pd.Categorical(["north", "south"] * (EXAMINEE_COUNT // 2)),
        "weights": np.linspace(0.5, 2, EXAMINEE_COUNT),
    }


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("max_scores", [[1, 1, 1], [3, 1, 4, 2], [127, 5, 127, 100]])
def test_codes_dense_and_tally_follow_category_offsets(max_scores, has_missing):
    scores = draw_scores(max_scores, has_missing)
    responses = build_responses(scores, max_scores=max_scores)
    expected_codes = [
        sum(max_scores[:item]) + item + score
        for row in scores.tolist()
        for item, score in enumerate(row)
        if score >= 0
    ]
    assert responses.answers.tolist() == expected_codes
    assert responses.codes.max_scores.tolist() == max_scores
    assert responses.dense().tolist() == scores.tolist()
    expected_counts = [
        [(column == score).sum() for score in range(max(max_scores) + 1)] for column in scores.T
    ]
    assert responses.tally().tolist() == expected_counts


def test_items_are_dichotomous_by_default():
    assert build_responses(draw_scores([1, 1])).max_scores.tolist() == [1, 1]


def test_with_items_preserves_max_scores_groups_and_weights(covariates):
    scores = draw_scores([3, 1, 4, 2])
    responses = build_responses(scores, max_scores=[3, 1, 4, 2], **covariates)
    selected = responses.with_items(["Q2", "new", "Q0", "Q1"])
    expected = np.insert(scores[:, [2, 0, 1]], 1, -1, axis=1)
    assert selected.max_scores.tolist() == [4, 1, 3, 1]
    assert selected.dense().tolist() == expected.tolist()
    assert selected.answers.tolist() == build_responses(expected, max_scores=[4, 1, 3, 1]).answers.tolist()
    assert selected.groups.tolist() == covariates["groups"].tolist()
    assert selected.weights.tolist() == covariates["weights"].tolist()
    assert responses.with_items([]).tally().shape == (0, 2)


def test_select_examinees_subsets_groups_and_weights(covariates):
    scores, indices = draw_scores([3, 1]), np.array([7, 3, 21])
    selected = build_responses(scores, max_scores=[3, 1], **covariates).select_examinees(indices)
    assert selected.persons.tolist() == ["p7", "p3", "p21"]
    assert selected.dense().tolist() == scores[indices].tolist()
    assert selected.groups.tolist() == ["south"] * 3
    assert selected.groups.categories.tolist() == ["north", "south"]
    assert selected.weights.tolist() == covariates["weights"][indices].tolist()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_scores": [1]}, r"max_scores has shape \(1,\); pass one value per item, 2"),
        ({"max_scores": [1, 0]}, "max_scores is 0 for item 'Q1'"),
        ({"max_scores": [128, 1]}, "max_scores is 128 for item 'Q0'"),
        ({"max_scores": [1.5, 1]}, "max_scores has dtype float64"),
        ({"groups": ["a"]}, r"groups has shape \(1,\)"),
        ({"groups": ["a", None]}, "groups is missing for examinee 'p1'"),
        ({"weights": [1, 1, 1]}, r"weights has shape \(3,\)"),
        ({"weights": [1, -2]}, "weights is -2.0 for examinee 'p1'"),
        ({"weights": [np.nan, 1]}, "weights is nan for examinee 'p0'"),
        ({"weights": ["heavy", 1]}, "weights is not numeric"),
        ({"weights": [0, 0]}, "weights is 0 for every examinee"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        replace(build_responses(np.eye(2, dtype=np.int8)), **fields)


@pytest.mark.parametrize("score", [2, -2])
def test_score_outside_item_range_is_rejected(score):
    with pytest.raises(InputError, match=f"scores is {score} in row 0 for item 'Q1'"):
        build_responses(np.array([[3, score]], np.int8), max_scores=[3, 1])


@pytest.mark.parametrize("field", ["groups", "weights", "max_scores"])
def test_analyses_reject_unsupported_fields_by_name(field, covariates):
    fields = covariates | {"max_scores": [1, 2, 1]}
    scores = draw_scores(fields[field] if field == "max_scores" else [1, 1, 1])
    responses = build_responses(scores, **{field: fields[field]})
    bank = pd.DataFrame({"item": responses.items, "a": 1.0, "b": 0.5})
    fragment = "'Q1'" if field == "max_scores" else f"Responses.{field} "
    q = pd.DataFrame({"item": responses.items, "add": [1, 0, 1], "carry": [0, 1, 1]})
    for analyze in (
        lambda: cutline.score(bank, responses),
        lambda: cutline.discover(responses, q=q),
    ):
        with pytest.raises(InputError, match=fragment):
            analyze()
    assert (fragment if field == "max_scores" else f"{field}: ") in repr(cutline.check(responses))

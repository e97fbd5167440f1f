import math
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest

import cutline
from cutline.mastery.constraints import Constraints
from cutline.mastery.engine.constraint_matrix import build_constraint_matrix
from cutline.mastery.engine.feasibility import is_feasible

PERCENTS = {"a": (20, 30), "b": (20, 30), "c": (10, 25), "d": (25, 40)}
BLUEPRINT = "a=20%..30%, b=20-30%; c = 10 % to 25 %, d=25\N{EN DASH}40%"


def meets_shares(areas, percents):
    return all(
        math.floor(Fraction(low * len(areas), 100))
        <= list(areas).count(area)
        <= math.ceil(Fraction(high * len(areas), 100))
        for area, (low, high) in percents.items()
    )


def build_bank(has_testlets=False):
    """Area a has the steepest items, so an unconstrained test would take little else."""
    rng = np.random.default_rng(0)
    areas = np.repeat(list("abcd"), 21)
    thresholds = [[b] if index % 4 else [b - 0.5, b + 0.5] for index, b in enumerate(rng.normal(0, 0.7, 84))]
    testlets = [f"t{(index + 1) // 3}" if has_testlets and index % 12 < 8 else "" for index in range(84)]
    return cutline.Bank.of(
        rng.uniform(0.7, 1.2, 84) + 0.6 * (areas == "a"),
        thresholds=thresholds,
        model="gpcm",
        content=areas.tolist(),
        testlets=testlets,
        testlet_variances=dict.fromkeys(filter(None, testlets), 0.3),
    )


@pytest.mark.parametrize(
    ("has_testlets", "options"),
    [
        (False, {}),
        (True, {"randomesque": 3, "enemies": [["item10", "item22"]]}),
        (True, {"lookahead": "pattern", "horizon": 5}),
        (False, {"rule": "sprt", "min_items": 5}),
    ],
)
def test_shares_hold_wherever_a_saved_test_stops(tmp_path, has_testlets, options):
    bank = build_bank(has_testlets)
    if "enemies" in options:
        options = options | {"enemies": [[bank.items[10], bank.items[22]]]}
    if options.get("rule"):
        options = options | {"rule": cutline.Sprt(delta=0.4)}
    cutline.design(bank, cut=0, item_cost=0.002, max_items=31, content=BLUEPRINT, **options).save(
        tmp_path / "test.json"
    )
    test, rng, lengths = cutline.read_test(tmp_path / "test.json"), np.random.default_rng(1), set()
    for person in range(20):
        session, success_rate, areas = test.start(0, str(person)), rng.uniform(0.1, 0.9), []
        while session.next:
            indices = [bank.position[item] for item in session.next.items]
            areas += [bank.content[index] for index in indices]
            scores = rng.binomial(bank.max_scores[indices], success_rate).tolist()
            session = session.answer(dict(zip(session.next.items, scores, strict=True)))
        assert meets_shares(areas, PERCENTS)
        lengths.add(len(areas))
    assert len(lengths) >= 4
    assert max(lengths) <= 31


def test_feasibility_agrees_with_enumeration():
    rng, outcomes = np.random.default_rng(2), []
    for _ in range(60):
        stage_of_item = np.sort(np.append(np.arange(6), rng.integers(0, 6, 9)))
        areas = np.array(list("abc"))[np.sort(np.append([0, 1, 2], rng.integers(0, 3, 12)))]
        bank = cutline.Bank.of(
            np.ones(15),
            np.zeros(15),
            testlets=[f"t{stage}" for stage in stage_of_item],
            testlet_variances={f"t{stage}": 0 for stage in range(6)},
            content=areas.tolist(),
        )
        percents = {area: (low := int(rng.integers(10, 45)), low + int(rng.integers(10))) for area in "ab"}
        min_items = int(rng.integers(3, 10))
        shares = {area: (low / 100, high / 100) for area, (low, high) in percents.items()}
        constraints = Constraints(min_items, min_items + 2, content_shares=shares)
        subsets = (areas[np.array(mask)[stage_of_item]] for mask in product([False, True], repeat=6))
        expected = any(
            0 <= len(subset) - min_items <= 2 and meets_shares(subset, percents) for subset in subsets
        )
        matrix = build_constraint_matrix(constraints, bank, [stage.items for stage in bank.stages])
        assert is_feasible(matrix, np.ones(6, bool)) == expected
        outcomes.append(expected)
    assert 10 < sum(outcomes) < 50


def test_every_notation_gives_the_same_limits():
    for content in ("a=12.5%..30%, a=2..", "a=2.., a=0.125..0.3"):
        constraints = cutline.design(build_bank(), cut=0, rule="fixed", content=content).rules.constraints
        assert (constraints.content, constraints.content_shares) == ({"a": (2, 1000)}, {"a": (0.125, 0.3)})
    content = {"a": (0.2, 0.3), "b": "..30%", "c": ("10%", None), "d": "25%"}
    shares = cutline.design(
        build_bank(), cut=0, rule="fixed", content=content
    ).rules.constraints.content_shares
    assert shares == {"a": (0.2, 0.3), "b": (0, 0.3), "c": (0.1, 1), "d": (0.25, 0.25)}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a=60%.., b=50%..", {}, "minimum shares in content total 110%"),
        ("a=..20%, b=..20%, c=..20%, d=..30%", {}, "maximum shares in content total 90%"),
        ("a=30%..20%", {}, "'a' is 30% to 20%"),
        ("a=60%..", {"min_items": 40}, "24 of the shortest test's 40 items, but it has 21 usable"),
        ("a=..10%, a=5..", {"max_items": 30}, "3 of max_items=30, but its minimum count is 5"),
        ("a=50%..", {"min_items": 20, "max_exposure": 0.3}, "exposure rate of 47.6%"),
        ("a=..5%, b=..5%", {"min_items": 60}, "meets the content shares"),
        ({"a": "a fifth"}, {}, "shares like"),
        ({"a": (0.2, "40%")}, {}, "mixes a proportion and a percent"),
    ],
)
def test_an_infeasible_blueprint_is_refused_with_its_cause(content, options, message):
    with pytest.raises(cutline.InputError, match=message):
        cutline.design(build_bank(), cut=0, item_cost=0.002, content=content, **options)


def test_unattainable_lengths_and_responses_are_reported():
    bank = build_bank()
    with pytest.warns(cutline.CutlineWarning, match="No test is longer than 43 items"):
        test = cutline.design(bank, cut=0, item_cost=0.002, max_items=60, content="a=50%..60%")
    responses = pd.DataFrame(np.tile([0, 1], (2, 25)), columns=bank.items[21:71])
    with pytest.warns(cutline.CutlineWarning, match="no way to meet"):
        cutline.decide(test, responses.join(pd.DataFrame(1, [0, 1], list(bank.items[:10]))))


def test_a_fixed_length_that_the_shares_cannot_reach_is_reported():
    """No area alone excludes 23 items, but x may have only 9 of 22 and 10 of 23, beside 12 others."""
    bank = cutline.Bank.of(1.0, np.linspace(-1, 1, 30), content=list("xxxyz" * 6))
    with pytest.warns(cutline.CutlineWarning, match="No test is longer than 21 items"):
        cutline.design(bank, cut=0, rule="fixed", max_items=23, content="x=30..40%, y=30..40%, z=25..40%")

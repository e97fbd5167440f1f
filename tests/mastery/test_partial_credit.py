"""Mastery tests on banks with polytomous items, against response functions that are written out here."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import cutline
from cutline.irt.simulation import SimulatedPopulation
from cutline.irt.uncertainty.coordinates import ItemCoordinates
from cutline.irt.uncertainty.empirical_bayes import NormalLikelihoods
from cutline.irt.uncertainty.from_estimates import ReportedErrors, infer_sampling_errors
from cutline.mastery.importance_weights import compute_importance_weights
from cutline.mastery.rate_draws import _compute_cut_shifts

THRESHOLDS = [[-1, 0.4], [0.2], [-0.9, 0, 1.1], [-0.3], [0.6, -0.4, 0.3], [-0.5, 0.7]]
MODELS = ["gpcm", "", "graded", "", "gpcm", "graded"]
COSTS = {"loss": "threshold", "item_cost": 0.01}
ITEMS = [f"item{number}" for number in range(1, 7)]
MAX_SCORES = np.array([len(row) for row in THRESHOLDS])


def compute_probabilities(family, step_logits, guessing=0.0):
    """Map step logits, on the first axis, to the probabilities of the scores."""
    if family == "gpcm":
        return softmax(np.cumulative_sum(step_logits, axis=0, include_initial=True), axis=0)
    return -np.diff(guessing + (1 - guessing) * expit(step_logits), axis=0, prepend=1, append=0)


def compute_item_curves(bank, item, abilities):
    thresholds = bank.thresholds[item, : bank.max_scores[item], None]
    return compute_probabilities(bank.families[item], bank.a[item] * (abilities - thresholds), bank.c[item])


def compute_drawn_curves(bank, draws, item, abilities):
    """Return probabilities of shape (scores, abilities, draws). ``abilities`` has two axes."""
    offsets = np.cumulative_sum(draws.gaps[item, : bank.max_scores[item] - 1], axis=0, include_initial=True)
    step_logits = draws.intercepts[item] + draws.slopes[item] * abilities - offsets[:, None]
    return compute_probabilities(bank.families[item], step_logits, draws.guessing[item])


def compute_expected_points(bank, ability):
    curves = [compute_item_curves(bank, item, np.array([ability]))[:, 0] for item in range(len(bank))]
    return sum(curve @ np.arange(len(curve)) for curve in curves)


@pytest.fixture(scope="module")
def bank():
    slopes, guessing = [0.9, 1.4, 1.6, 1.1, 0.7, 1.3], [0, 0.2, 0, 0, 0, 0]
    return cutline.Bank.of(slopes, c=guessing, thresholds=THRESHOLDS, model=MODELS)


@pytest.fixture(scope="module")
def uncertain_test(bank):
    """A design on the same items with large standard errors, two of them in a testlet."""
    grouped = replace(bank, testlets=("", "", "", "", "T", "T"), testlet_variances={"T": 0.4})
    errors = ReportedErrors(np.full(6, 0.3), np.full(6, 0.35), np.full(6, 0.05), {"T": 0.2}, sample_size=100)
    grouped = replace(grouped, sampling_errors=infer_sampling_errors(grouped, errors))
    return cutline.design(grouped, cut=cutline.PercentCorrect(55), **COSTS)


@pytest.mark.parametrize(("min_items", "max_items"), [(2, 4), (4, 5)])
def test_induction_equals_pattern_enumeration_for_the_pcm(min_items, max_items):
    """If the limits counted points, they would bind earlier: the first three items have six."""
    bank = cutline.Bank.of(1, thresholds=THRESHOLDS, model="pcm")
    limits = {"min_items": min_items, "max_items": max_items}
    test = cutline.design(bank, cut=0, select="in-order", lookahead="sum-score", **limits, **COSTS)
    abilities = 0.005 * (np.arange(-1400, 1400) + 0.5)
    curves = [compute_item_curves(bank, item, abilities) for item in range(max_items)]

    @cache
    def compute_risks(scores):
        """Return a history's probability, and its products with the risks of stopping and continuing."""
        joint = softmax(-(abilities**2) / 2) * np.prod([curves[i][x] for i, x in enumerate(scores)], axis=0)
        stopping = min(joint[:1400].sum(), joint[1400:].sum()) + 0.01 * len(scores) * joint.sum()
        continuing = np.inf
        if len(scores) < max_items:
            children = [(*scores, score) for score in range(len(curves[len(scores)]))]
            continuing = sum(min(compute_risks(child)[1:]) for child in children)
        return joint.sum(), stopping if len(scores) >= min_items else np.inf, continuing

    sessions, lengths = [test.start(0)], set()
    while sessions:
        session = sessions.pop()
        probability, stopping, continuing = compute_risks(tuple(score for _, score in session.history))
        assert (session.next is not None) == (continuing < stopping)
        if continuing < np.inf:
            assert session.step.expected_loss["continue"] == pytest.approx(continuing / probability, abs=2e-5)
        if session.next:
            sessions += map(session.answer, range(len(curves[len(session.history)])))
        else:
            lengths.add(len(session.history))
    assert lengths == set(range(min_items, max_items + 1))


@pytest.mark.parametrize("score", [3, -1, 0.5, True, "2", np.nan])
def test_session_refuses_a_value_that_is_not_a_score_of_the_item(bank, score):
    session = cutline.design(bank, cut=0, select="in-order", **COSTS).start(0)
    with pytest.raises(cutline.InputError, match=r"'item1'.*whole number from 0 to 2"):
        session.answer(score)


@pytest.mark.parametrize(
    ("rule", "select"),
    [("bayes", "cut"), ("sprt", "eap"), ("glr", "variance"), ("interval", "in-order"), ("fixed", "cut")],
)
def test_evaluation_and_replay_agree_with_every_session(bank, rule, select):
    """The exact pass rate is recomputed from the verdicts of all complete patterns."""
    test = cutline.design(bank, cut=0.1, rule=rule, select=select, min_items=2, max_items=4, **COSTS)
    patterns = np.array(list(product(*map(range, MAX_SCORES + 1))))
    abilities = np.linspace(-6, 6, 61)
    likelihoods = [compute_item_curves(bank, item, abilities)[patterns[:, item]] for item in range(6)]
    probabilities = np.prod(likelihoods, axis=0) @ softmax(-(abilities**2) / 2)
    persons = cutline.replay(test, pd.DataFrame(patterns, columns=ITEMS)).persons
    evaluation = cutline.evaluate(test)
    assert evaluation.pass_rate == pytest.approx(probabilities @ (persons["verdict"] == "master"), abs=1e-4)
    assert evaluation.mean_items == pytest.approx(probabilities @ persons["items"].to_numpy(int), abs=1e-3)
    for row in range(0, len(patterns), 97):
        session = test.start(0)
        while session.next:
            session = session.answer(patterns[row, ITEMS.index(session.next)])
        assert (session.decision, len(session.history)) == tuple(persons.loc[row, ["verdict", "items"]])


def test_percent_correct_is_a_percent_of_the_points(bank):
    test = cutline.design(bank, cut=cutline.PercentCorrect(60), **COSTS)
    assert compute_expected_points(bank, test.rules.loss.cuts[0]) == pytest.approx(0.6 * 12)
    assert "60% of the 12 points" in test.cut_basis[0]


POINTS = np.array([1.2, 0.6, 1.5, 0.7, 0.9, 1.0])


@pytest.mark.parametrize(
    ("ratings", "unit"),
    [
        (POINTS, None),
        (POINTS, "points"),
        (100 * POINTS / MAX_SCORES, None),
        (POINTS / MAX_SCORES, "proportion"),
    ],
)
def test_angoff_cut_has_the_rated_points(bank, ratings, unit):
    table = pd.DataFrame({"item": ITEMS, "first": 0.9 * ratings, "second": 1.1 * ratings})
    test = cutline.design(bank, cut=cutline.Angoff(table, unit), **COSTS)
    assert compute_expected_points(bank, test.rules.loss.cuts[0]) == pytest.approx(POINTS.sum())


@pytest.mark.parametrize(
    ("second_judge", "message"),
    [
        (POINTS / MAX_SCORES, "--angoff-unit"),
        (100 * POINTS / MAX_SCORES, "--angoff-unit"),
        ([1.2, 60, 1.5, 70, 0.9, 1], "is 60, but the ratings are expected points"),
        ([2.5, 0.6, 1.5, 0.7, 0.9, 1], "is 2.5.*maximum score, 2"),
    ],
)
def test_angoff_ratings_in_an_unclear_unit_are_refused(bank, second_judge, message):
    table = pd.DataFrame({"item": ITEMS, "first": POINTS, "second": second_judge})
    for columns in (["item", "first", "second"], ["item", "second"]):
        if len(columns) == 2 and min(second_judge) > 1:  # Percents alone are unambiguous.
            continue
        with pytest.raises(cutline.InputError, match=message):
            cutline.design(bank, cut=cutline.Angoff(table[columns]), **COSTS)


def test_angoff_points_are_not_inferred_for_an_item_with_marks(bank):
    rated_from_one = replace(bank, marks={"item3": (1.0, 2.0, 3.0, 4.0)})
    with pytest.raises(cutline.InputError, match="'item3' has the marks 1, 2, 3, 4"):
        cutline.design(rated_from_one, cut=cutline.Angoff({"item": ITEMS, "rating": POINTS}), **COSTS)


def test_combinations_that_need_equal_scoring_are_refused(bank):
    with pytest.raises(cutline.InputError, match=r"beta-binomial.*partial credit on"):
        cutline.design(bank, cut=0.6, beta_prior=(1, 1), **COSTS)
    test = cutline.design(bank, cut=0, **COSTS)
    with pytest.raises(cutline.InputError, match="'item1' has the maximum score 2 in a test, but 1"):
        cutline.simulate(test, 100, seed=0, truth=cutline.Bank.of(1, np.zeros(6)))


def test_coordinates_invert_and_have_the_numerical_jacobian(bank):
    table, coordinates = bank.slope_intercept_table, ItemCoordinates.from_bank(bank)
    is_free = (table != 0) | (np.arange(5) < 2)
    covariances = is_free[:, None] * np.eye(5)
    zeros = np.zeros_like(table)
    result = coordinates.transform_likelihoods(NormalLikelihoods(table, covariances, zeros, zeros, is_free))
    assert coordinates.restore_table(result.estimates) == pytest.approx(table)
    displaced = coordinates.restore_table(result.estimates[:, None] + 1e-7 * np.eye(5))
    jacobians = (displaced - table[:, None]).mT / 1e-7
    assert jacobians @ result.covariances @ jacobians.mT == pytest.approx(covariances, abs=1e-5)


def test_predictive_curves_are_the_mean_of_ordered_draws(uncertain_test):
    posterior, predictive = uncertain_test.uncertainty.posterior, uncertain_test.tables.bank
    draws = posterior.draw_parameters(10_000, np.random.default_rng(0))
    assert draws.gaps[2].min() > 0 and draws.gaps[2].std(axis=1).min() > 0.1
    abilities = np.linspace(-2, 2, 9)
    for item in range(6):
        expected = compute_drawn_curves(predictive, draws, item, abilities[:, None]).mean(axis=2)
        error, plug_in_error = (
            np.abs(compute_item_curves(source, item, abilities) - expected).max()
            for source in (predictive, uncertain_test.bank)
        )
        assert error < min(0.02, plug_in_error / 2)


def test_importance_weights_are_likelihood_ratios(uncertain_test):
    """Candidate 0 responds to polytomous items only."""
    bank = uncertain_test.tables.bank
    draws = uncertain_test.uncertainty.posterior.draw_parameters(6, np.random.default_rng(0))
    examinees = SimulatedPopulation.draw_examinees(bank, 40, 0, 1, 0)
    candidates, items = np.nonzero((np.arange(40)[:, None] % 3 > 0) | (MAX_SCORES > 1))
    scores = examinees.simulate_scores(candidates, items).astype(int)
    effects = examinees.draw_testlet_deviates(candidates, items)
    expected = np.ones((40, 6))
    for candidate, item, score, effect in zip(candidates, items, scores, effects, strict=True):
        ability = examinees.abilities[candidate]
        drawn_xi = draws.origins + draws.units * ability + draws.testlet_sds[item] * effect
        xi = np.array([ability + np.sqrt(bank.variances[item]) * effect])
        expected[candidate] *= compute_drawn_curves(bank, draws, item, drawn_xi[None])[score, 0]
        expected[candidate] /= compute_item_curves(bank, item, xi)[score]
    weights = compute_importance_weights(examinees, np.array([candidates, items, scores]), draws)
    assert weights == pytest.approx(expected, rel=1e-3)


def test_percent_cut_moves_with_the_drawn_items(uncertain_test):
    uncertainty, [cut] = uncertain_test.uncertainty, uncertain_test.rules.loss.cuts
    draws = uncertainty.posterior.draw_parameters(200, np.random.default_rng(0))
    shifts = _compute_cut_shifts(uncertainty, draws, cut)
    nodes = np.linspace(-4, 4, 21)[:, None]
    points = np.zeros(200)
    for item, max_score in enumerate(MAX_SCORES):
        curves = compute_drawn_curves(
            uncertainty.bank, draws, item, cut + shifts + nodes * draws.testlet_sds[item]
        )
        points += np.einsum("s,n,snd->d", np.arange(max_score + 1), softmax(-(nodes[:, 0] ** 2) / 2), curves)
    assert shifts.std() > 0.05
    assert np.abs(points - 0.55 * 12).mean() < 0.03  # Without the shifts it is about 0.3.


def test_saved_test_keeps_its_curves_and_sampling_errors(uncertain_test, tmp_path):
    uncertain_test.save(tmp_path / "test.json")
    restored = cutline.read_test(tmp_path / "test.json")
    np.testing.assert_array_equal(restored.tables.bank.thresholds, uncertain_test.tables.bank.thresholds)
    assert restored.uncertainty.posterior.roots == pytest.approx(uncertain_test.uncertainty.posterior.roots)
    assert restored.start(0).answer(1).step == uncertain_test.start(0).answer(1).step


def test_timss_goes_from_its_file_to_a_decision_for_each_student(cli, shared, tmp_path):
    responses = shared / "data/timss07Rus/responses.csv"
    bank_path, test_path, decisions_path = (tmp_path / name for name in ("b.json", "t.json", "d.csv"))
    cli("calibrate", responses, "--model", "gpcm", "--out", bank_path)
    cutline.design(bank_path, cut=cutline.PercentCorrect(50), rule="fixed", max_items=20).save(test_path)
    cli("decide", test_path, responses, "--out", decisions_path)
    decisions = pd.read_csv(decisions_path)
    scores = cutline.score(bank_path, responses).persons
    assert len(decisions) == 960 and set(decisions["action"]) == {"master", "nonmaster"}
    assert decisions["theta"].to_numpy() == pytest.approx(scores["theta"].to_numpy(), abs=0.15)

"""Designs by exact evaluation: error targets, their lower bound, and minimax rules."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from reference_implementations import build_prior_nodes, compute_likelihood, draw_random_bank
from scipy.optimize import linprog

import cutline
from cutline import InputError
from cutline.mastery.design import tuning_dispatch
from cutline.mastery.design.exact import lattice, lower_bound, search

SMALL_BANK = draw_random_bank(3, [1, 3, 1, 2], log_slope_sd=0.5)
BANK = draw_random_bank(1, [1] * 60)
TARGETS = {"cut": 0.2, "max_false_pass": 0.25, "max_false_fail": 0.3}
LONG_TARGETS = {"cut": 0, "max_false_pass": 0.15, "max_false_fail": 0.15, "max_items": 20}


@pytest.fixture(scope="module")
def small_test():
    return cutline.design(SMALL_BANK, **TARGETS)


@pytest.fixture(scope="module")
def long_test():
    return cutline.design(BANK, **LONG_TARGETS)


@pytest.fixture(scope="module")
def minimax_test():
    return cutline.design(BANK, cut=0, item_cost=0.01, max_items=12, rule="minimax")


def iterate_sessions(session):
    """Yield every session of the decision tree, each before its descendants."""
    yield session
    if session.next:
        bank = session.tables.bank
        ranges = [range(bank.max_scores[bank.position[item]] + 1) for item in session.next.items]
        for scores in product(*ranges):
            yield from iterate_sessions(session.answer(scores))


def compute_characteristics(test, abilities):
    """Return the pass probability and the expected length, from sessions and the reference likelihood."""
    passes, lengths = np.zeros((2, len(abilities)))
    for session in iterate_sessions(test.start(0)):
        if session.decision:
            likelihood = compute_likelihood(test.bank, dict(session.history), abilities)
            passes += likelihood * (session.decision == "master")
            lengths += likelihood * len(session.history)
    return passes, lengths


def solve_sequence_form(bank, cut, targets):
    """Return the least mean length of any randomized rule on full patterns, in the order of information."""
    sessions = list(iterate_sessions(cutline.design(bank, cut=cut, rule="fixed").start(0)))[1:]
    abilities, weights = build_prior_nodes(cut)
    likelihoods = np.array([compute_likelihood(bank, dict(s.history), abilities) for s in sessions])
    below, above = (likelihoods @ (weights * side) for side in (abilities < cut, abilities >= cut))
    lengths = (below + above) * [len(session.history) for session in sessions]
    # The variables are the probabilities of failing, then of passing, at each history. Along each complete
    # pattern they sum to 1.
    is_prefix = np.array(
        [
            [leaf.history[: len(s.history)] == s.history for s in sessions]
            for leaf in sessions
            if leaf.decision
        ]
    )
    zeros = np.zeros(len(sessions))
    rates = [
        np.append(zeros, below / weights[abilities < cut].sum()),
        np.append(above / weights[abilities >= cut].sum(), zeros),
    ]
    return linprog(np.tile(lengths, 2), rates, targets, np.tile(is_prefix, 2), np.ones(len(is_prefix))).fun


def test_reported_rates_are_those_of_sessions(small_test):
    abilities, weights = build_prior_nodes(0.2)
    passes, lengths = compute_characteristics(small_test, abilities)
    is_master, point = abilities >= 0.2, small_test.evidence.confirmed
    false_pass_rate = np.average(passes[~is_master], weights=weights[~is_master])
    false_fail_rate = 1 - np.average(passes[is_master], weights=weights[is_master])
    assert (point.false_pass_rate, point.false_fail_rate) == pytest.approx(
        (false_pass_rate, false_fail_rate), abs=1e-5
    )
    assert false_pass_rate <= 0.25 and false_fail_rate <= 0.3
    assert point.mean_items == pytest.approx(lengths @ weights, abs=1e-5)


def test_lower_bound_is_just_below_the_optimum_over_all_rules(small_test, monkeypatch):
    optimum = solve_sequence_form(SMALL_BANK, 0.2, (0.25, 0.3))
    assert 0.99 * optimum < small_test.optimality.lower_bound <= optimum <= small_test.optimality.value
    # A coarse score makes the tabulated rule poor, and the patterns are sampled. The bound must still hold.
    monkeypatch.setattr(lattice, "_MAX_CELLS", 90)
    monkeypatch.setattr(lower_bound, "_MAX_PATHS", 100)
    monkeypatch.setattr(lower_bound, "_MIN_PATHS", 100)
    assert 0.5 * optimum < cutline.design(SMALL_BANK, **TARGETS).optimality.lower_bound <= optimum


def test_design_is_independent_of_the_seed_and_survives_saving(small_test, tmp_path):
    steps = []
    other = cutline.design(SMALL_BANK, **TARGETS, seed=7, progress=lambda *step: steps.append(step))
    assert other.document() == small_test.document()
    assert steps == sorted(steps) and steps[0][0] == 1 and steps[-1][0] < steps[-1][1]
    small_test.save(path := tmp_path / "test.json")
    loaded = cutline.read_test(path)
    assert (loaded.rules, loaded.optimality) == (small_test.rules, small_test.optimality)
    document = json.loads(path.read_text())
    document["rules"]["rule"]["boundaries"]["lower"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(InputError):
        cutline.read_test(path)


def test_bank500_design_is_as_short_as_a_tuned_sprt(shared):
    test = cutline.design(
        shared / "data/bank500/bank.csv", cut=0.1, max_false_pass=0.125, max_false_fail=0.1085, max_items=40
    )
    exact, point = cutline.evaluate(test, tolerance=2e-3), test.evidence.confirmed
    for name in ("mean_items", "false_pass_rate", "false_fail_rate"):
        assert getattr(exact, name) == pytest.approx(getattr(point, name), abs=exact.error_bounds[name])
    assert point.false_pass_rate <= 0.125 and point.false_fail_rate <= 0.1085
    assert 0.99 * point.mean_items < test.optimality.lower_bound <= point.mean_items < 3.4


def test_partial_credit_and_constraints_take_the_exact_path():
    bank = cutline.Bank.of(
        [0.9, 1.4, 1.6, 1.1, 0.7, 1.3, 1.5],
        thresholds=[[-1, 0.4], [0.2], [-0.9, 0, 1.1], [-0.3], [0.6, -0.4, 0.3], [-0.5, 0.7], [0]],
        model=["gpcm", "", "graded", "", "gpcm", "graded", ""],
        testlets=["", "", "", "", "T", "T", ""],
        testlet_variances=0.4,
    )
    areas = dict(zip(bank.items, "aaabaaa", strict=True))
    constraints = {"areas": areas, "content": "b=1..", "enemies": [["item2", "item7"]], "min_items": 2}
    test = cutline.design(bank, cut=0, max_false_pass=0.21, max_false_fail=0.21, **constraints)
    exact, point = cutline.evaluate(test, tolerance=0), test.evidence.confirmed
    for name in ("mean_items", "false_pass_rate", "false_fail_rate"):
        assert getattr(exact, name) == pytest.approx(getattr(point, name), abs=1e-8)
    exposure = exact.exposure.set_index("item")["exposure"]
    assert exposure["item4"] == pytest.approx(1) and exposure["item2"] == 0 < exposure["item5"]


@pytest.mark.parametrize(
    "options",
    [
        {"cut": [-0.5, 0.5]},
        {"select": "eap"},
        {"select": "random"},
        {"randomesque": 2},
        {"max_exposure": 0.5},
        {"rule": "sprt"},
        {"lookahead": "sum-score"},
        {"loss": "linear"},
        {"bank": draw_random_bank(1, [13, 1])},
    ],
)
def test_other_designs_fall_back_to_simulation(options, monkeypatch):
    monkeypatch.setattr(tuning_dispatch, "tune_to_targets", lambda tables, *_: (tables.rules, "simulated"))
    test = cutline.design(**{"bank": BANK} | TARGETS | options)
    assert (test.evidence, test.optimality) == ("simulated", None)


def test_retake_keeps_its_error_rates_on_weaker_items(long_test):
    """Boundaries that were indexed by the number of items would close too early."""
    generator = np.random.default_rng(0)
    abilities = generator.normal(size=4_000)
    probabilities = [compute_likelihood(BANK, {item: 1}, abilities) for item in BANK.items]
    scores = pd.DataFrame(
        1.0 * (generator.random((4_000, 60)) < np.transpose(probabilities)), columns=BANK.items
    )
    session = cutline.design(BANK, cut=0, rule="fixed").start(0).answer([0] * 4)
    retakes = cutline.replay(long_test, scores.drop(columns=[item for item, _ in session.history]))
    assert retakes.mean_items > 1.3 * long_test.evidence.confirmed.mean_items
    assert np.mean((retakes.persons["verdict"] == "master") != (abilities > 0)) < 0.175


def test_decide_accepts_any_responses(long_test):
    easiest, hardest = (np.array(BANK.items)[np.argsort(sign * BANK.b)[:3]] for sign in (1, -1))
    rows = [
        dict.fromkeys(BANK.items, 1),
        dict.fromkeys(BANK.items, 0),
        dict.fromkeys(easiest, 1),
        dict.fromkeys(hardest, 0),
    ]
    decisions = cutline.decide(long_test, pd.DataFrame(rows)).persons
    assert list(decisions["action"]) == ["master", "nonmaster", "continue", "continue"]


def test_curve_is_exact_and_surrounds_the_design(long_test):
    points = cutline.curve(long_test).points
    assert points == long_test.evidence.curve
    lengths = [point.mean_items for point in points]
    errors = [point.false_pass_rate + point.false_fail_rate for point in points]
    assert np.interp(long_test.evidence.confirmed.mean_items, lengths, errors) == pytest.approx(0.3, abs=0.01)


def test_four_item_minimax_problem_has_its_enumerated_values():
    abilities = np.array([-1, -0.5, 0.5, 1.5])
    bank, rule = cutline.Bank.of([1] * 4, [0, 0.5, -0.5, 1]), cutline.Minimax(abilities=abilities)
    test = cutline.design(bank, cut=0, item_cost=0.02, select="in-order", rule=rule)
    passes, lengths = compute_characteristics(test, abilities)
    risks = np.abs(abilities) * np.where(abilities < 0, passes, 1 - passes) + 0.02 * lengths
    result = test.to_dict()
    assert (risks.max(), result["largest_risk"], result["lower_bound"]) == pytest.approx(
        (0.229490, 0.229490, 0.219845), abs=1e-6
    )
    assert pd.DataFrame(result["least_favourable_prior"]).to_numpy() == pytest.approx(
        np.array([[-1, 0.46024], [0.5, 0.53976]]), abs=1e-5
    )


def test_minimax_rule_ignores_the_prior(minimax_test):
    other = cutline.design(
        BANK, cut=0, item_cost=0.01, max_items=12, rule="minimax", prior_mean=1.5, prior_sd=0.6
    )
    assert (other.rules.rule, other.optimality) == (minimax_test.rules.rule, minimax_test.optimality)
    responses = cutline.draw_responses(BANK, 300, 1)
    pd.testing.assert_frame_equal(
        *(cutline.replay(test, responses).persons for test in (minimax_test, other))
    )


def test_compare_adds_a_minimax_test_of_lower_largest_risk(minimax_test):
    bayes_test = cutline.design(BANK, cut=0, item_cost=0.01, max_items=12, prior_mean=1)
    result = cutline.compare([bayes_test], 6_000, minimax=True, seed=1)
    bayes, minimax = result.tests.to_dict("records")
    assert minimax["largest_risk"] == pytest.approx(
        minimax_test.optimality.value, abs=3 * minimax["se_largest_risk"]
    )
    assert bayes["largest_risk"] > 1.3 * minimax["largest_risk"] and bayes["worst_ability"] < 0
    assert bayes["mean_loss"] < minimax["mean_loss"]
    assert "largest expected loss" in str(result)


def test_kiefer_weiss_design_trades_mean_length_for_largest_length(monkeypatch):
    monkeypatch.setattr(search, "_GAP_TOLERANCE", 0.01)
    options = {"max_false_pass": 0.05, "max_false_fail": 0.05, "targets_at": (-0.6, 0.6), "max_items": 25}
    tests = [cutline.design(BANK, cut=0, **options, rule=rule, prior_mean=2) for rule in ("bayes", "minimax")]
    assert tests[0].evidence.confirmed.mean_items < 0.97 * tests[1].evidence.confirmed.mean_items
    results = tests[1].to_dict()

    def simulate_ability(test, ability):
        return cutline.simulate(test, 4_000, seed=1, ability_mean=ability, ability_sd=0)

    longer, shorter = (simulate_ability(test, results["worst_ability"]) for test in tests)
    assert shorter.mean_items == pytest.approx(results["largest_expected_length"], rel=0.03)
    assert longer.mean_items > shorter.mean_items
    assert simulate_ability(tests[1], -0.6).false_pass_rate == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": [-1, 1]}, "cut has 2 values"),
        ({"select": "eap"}, "select is 'eap'"),
        ({"max_exposure": 0.5}, "max_exposure is 0.5"),
        ({"randomesque": 3}, "randomesque is 3"),
        ({"lookahead": "pattern"}, "lookahead is 'pattern'"),
        ({"loss": "threshold"}, "requires targets_at"),
        ({"item_cost": None}, "requires item_cost"),
        ({"item_cost": None, "max_false_pass": 0.2, "max_false_fail": 0.2}, "requires targets_at"),
    ],
)
def test_minimax_refuses_unsupported_settings_by_name(options, message):
    with pytest.raises(InputError, match=message):
        cutline.design(BANK, **{"cut": 0, "item_cost": 0.01, "rule": "minimax"} | options)

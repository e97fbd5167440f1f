"""Multidimensional mastery tests, against product quadrature and the enumeration of response patterns."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal, norm

import cutline
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.session import Session

NAMES = ("algebra", "geometry", "data")
CUTS = (-0.4, 0.1, -0.2)
ITEMS = [f"{name}{index}" for index in range(6) for name in NAMES]
CORRELATIONS = np.array([[1, 0.7, 0.3], [0.7, 1, 0.5], [0.3, 0.5, 1]])
SLOPES, DIFFICULTIES = np.linspace(0.8, 2.4, 18), np.sin(np.arange(18) * 2.0)


def build_dimensions(correlations=CORRELATIONS, sds=1.0):
    return cutline.Dimensions.of({item: item[:-1] for item in ITEMS}, correlations, sds)


BANK = cutline.Bank.of(SLOPES, DIFFICULTIES, c=0.2, items=ITEMS, dimensions=build_dimensions())


def design_test(bank=BANK, **settings):
    defaults = {"cut": CUTS, "combine": "conjunctive", "item_cost": 0.005, "loss": "threshold", "horizon": 3}
    return cutline.design(bank, **defaults | settings)


def compute_step(test, scores):
    return Session.after(test.tables, 0, "", (), tuple(scores.items())).step


def build_quadrature(covariance, node_count=36):
    """Return each dimension's Gauss-Legendre nodes, split at its cut, and the joint prior weights."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    axes, axis_weights = [], []
    for cut, sd in zip(CUTS, np.sqrt(np.diag(covariance)), strict=True):
        axes.append(cut + 2.5 * sd * np.concatenate((nodes - 1, nodes + 1)))
        axis_weights.append(np.tile(weights, 2))
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    return points, multivariate_normal(cov=covariance).pdf(points) * reduce(
        np.multiply.outer, axis_weights
    ).ravel()


@pytest.mark.parametrize("combine", ["conjunctive", "compensatory"])
def test_posterior_and_linear_losses_match_quadrature(combine):
    points, weights = build_quadrature(CORRELATIONS)
    scores = dict(zip(ITEMS[:13], [1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1], strict=True))
    for index, score in enumerate(scores.values()):
        success = 0.2 + 0.8 * expit(SLOPES[index] * (points[:, index % 3] - DIFFICULTIES[index]))
        weights = weights * (success if score else 1 - success)
    weights /= weights.sum()
    excess, settings = points - CUTS, {}
    if combine == "conjunctive":
        margins = excess.min(axis=1).clip(0) - np.linalg.norm(excess.clip(max=0), axis=1)
    else:
        margins, settings = excess @ [0.53, 0.31, 0.16], {"dimension_weights": [53, 31, 16]}

    step = compute_step(design_test(combine=combine, loss="linear", false_pass=2, **settings), scores)
    assert step.p_master == pytest.approx(weights @ (margins >= 0), abs=0.004)
    assert step.expected_loss["nonmaster"] - 13 * 0.005 == pytest.approx(weights @ margins.clip(0), abs=0.001)
    assert step.expected_loss["master"] - 13 * 0.005 == pytest.approx(
        -2 * weights @ margins.clip(max=0), abs=0.002
    )
    means = weights @ points
    assert [estimate.theta for estimate in step.dimensions] == pytest.approx(means, abs=0.003)
    sds = np.sqrt(weights @ (points - means) ** 2)
    assert [estimate.sd for estimate in step.dimensions] == pytest.approx(sds, abs=0.003)
    assert [estimate.answers for estimate in step.dimensions] == [5, 4, 4]


def test_lookahead_matches_the_enumeration_of_partial_credit_patterns():
    """Under the partial credit model sum scores are sufficient, so the induction is exact."""
    thresholds = [[b - 0.4, b + 0.5] if index % 4 == 0 else [b] for index, b in enumerate(DIFFICULTIES)]
    dimensions = build_dimensions(sds=[1.5, 1.2, 1.8])
    bank = cutline.Bank.of(1, thresholds=thresholds, model="pcm", items=ITEMS, dimensions=dimensions)
    points, prior = build_quadrature(dimensions.covariance, 12)
    is_master = (points >= CUTS).all(axis=1)

    def compute_probabilities(index, abilities):
        scores = np.arange(len(thresholds[index]) + 1)
        return softmax(np.outer(scores, abilities) - np.cumsum([0, *thresholds[index]])[:, None], axis=0)

    def compute_information(index):
        probabilities = compute_probabilities(index, [CUTS[index % 3]])[:, 0]
        return np.cov(np.arange(len(probabilities)), aweights=probabilities, ddof=0)

    curves = [compute_probabilities(index, points[:, index % 3]) for index in range(18)]

    def compute_risks(weights, queues, depth):
        """Return the unnormalized risk of stopping, and of continuing with each dimension."""
        risks = [min(weights @ is_master, weights @ ~is_master)]
        for dimension in range(3 if depth else 0):
            rest = [queue[index == dimension :] for index, queue in enumerate(queues)]
            outcomes = (
                compute_risks(weights * curve, rest, depth - 1) for curve in curves[queues[dimension][0]]
            )
            risks.append(0.005 * weights.sum() + sum(map(min, outcomes)))
        return risks

    test = design_test(bank, horizon=4)
    queues = [sorted(range(3 + dimension, 18, 3), key=compute_information)[::-1] for dimension in range(3)]
    for scores in ([2, 1, 0], [1, 0, 1], [0, 1, 1]):
        weights = prior * curves[0][scores[0]] * curves[1][scores[1]] * curves[2][scores[2]]
        stopping_risk, *risks = compute_risks(weights / weights.sum(), queues, 4)
        step = compute_step(test, dict(zip(ITEMS, scores, strict=False)))
        assert min(risks) < stopping_risk - 0.01
        assert step.expected_loss["continue"] - 3 * 0.005 == pytest.approx(min(risks), abs=0.003)
        assert step.next == ITEMS[queues[np.argmin(risks)][0]]


def test_six_dimensions_match_quadrature_over_their_common_factor():
    """With steep items and guessing, the likelihood far below the posterior is higher than a Gaussian's."""
    slopes, scores = SLOPES + 3, np.arange(18) % 7 > 0
    dimensions = cutline.Dimensions.of({item: f"d{index % 6}" for index, item in enumerate(ITEMS)}, 0.64)
    bank = cutline.Bank.of(slopes, DIFFICULTIES / 2, c=0.3, items=ITEMS, dimensions=dimensions)
    abilities, factors = np.arange(-7, 7, 0.01) + 0.005, np.arange(-6, 6, 0.1)
    success = 0.3 + 0.7 * expit(slopes[:, None] * (abilities - bank.b[:, None]))
    likelihoods = np.where(scores[:, None], success, 1 - success).reshape(3, 6, -1).prod(axis=0)
    densities = norm.pdf(abilities[:, None], 0.8 * factors, 0.6)
    masses = likelihoods @ densities
    tails = likelihoods * (abilities > -0.5) @ densities / masses
    weights = masses.prod(axis=0) * norm.pdf(factors)
    weights /= weights.sum()
    step = compute_step(design_test(bank, cut=-0.5), dict(zip(ITEMS, scores.astype(int), strict=True)))
    assert [estimate.p_above for estimate in step.dimensions] == pytest.approx(tails @ weights, abs=0.008)
    assert step.p_master == pytest.approx(tails.prod(axis=0) @ weights, abs=0.008)


def test_calibrated_test_decides_on_its_saved_predictive_curves(tmp_path):
    true_bank = cutline.Bank.of(SLOPES, DIFFICULTIES, items=ITEMS, dimensions=build_dimensions())
    pilot = cutline.draw_responses(true_bank, 200, 1)
    test = design_test(cutline.calibrate(pilot, dimensions={item: item[:-1] for item in ITEMS}))
    test.save(tmp_path / "test.json")
    scores = dict.fromkeys(ITEMS[:6], 1)
    step = compute_step(test, scores)
    assert compute_step(cutline.read_test(tmp_path / "test.json"), scores).to_dict() == step.to_dict()
    assert abs(compute_step(replace(test, predictive_banks=()), scores).p_master - step.p_master) > 0.001
    assert "conditional on the estimated correlations" in test.describe_uncertainty()


@pytest.mark.parametrize("combine", ["conjunctive", "compensatory"])
def test_one_dimension_gives_the_unidimensional_results(combine):
    single_bank = cutline.Bank.of(SLOPES, DIFFICULTIES, c=0.2, items=ITEMS)
    settings = {"cut": 0.1, "item_cost": 0.005, "loss": "linear", "horizon": 3}
    expected_test = cutline.design(single_bank, **settings)
    assert cutline.design(single_bank, combine=combine, **settings).document() == expected_test.document()

    # Perfectly correlated dimensions are one ability too, and their covariance is singular.
    bank = cutline.Bank.of(SLOPES, DIFFICULTIES, c=0.2, items=ITEMS, dimensions=build_dimensions(1))
    scores = dict(zip(ITEMS, [1, 0, 1, 1, 0, 1, 1], strict=False))
    step = compute_step(design_test(bank, combine=combine, **settings), scores)
    expected = compute_step(expected_test, scores)
    assert step.p_master == pytest.approx(expected.p_master, abs=5e-4)
    assert step.dimensions[2][2:4] == pytest.approx((expected.theta, expected.sd), abs=5e-4)
    assert step.expected_loss["nonmaster"] == pytest.approx(expected.expected_loss["nonmaster"], abs=5e-4)


@pytest.mark.parametrize("content", ["odd=3..4", "odd=40%..60%"])
def test_sessions_batches_and_simulation_agree_under_constraints(tmp_path, content):
    areas = {item: "odd" if index % 2 else "even" for index, item in enumerate(ITEMS)}
    enemies = ["algebra5", "geometry5", "data5"]
    constraints = {"areas": areas, "content": content, "enemies": [enemies], "max_items": 11}
    test = design_test(combine="compensatory", min_per_dimension=[1, 3, 2], **constraints)
    test.save(tmp_path / "test.json")
    candidates = test.tables.simulate_candidates(10, 3)
    record = administer_test(test.tables, candidates)
    sessions = []
    for index in range(10):
        scores = candidates.respond(np.full(18, index), np.arange(18))
        session = test.start(0)
        while session.next:
            session = session.answer(int(scores[ITEMS.index(session.next)]))
        sessions.append(session)
    assert [test.rules.levels[action] for action in record.action] == [s.decision for s in sessions]
    assert record.item_counts.tolist() == [len(session.history) for session in sessions]

    responses = pd.DataFrame([dict(session.history) for session in sessions]).reindex(columns=ITEMS[::-1])
    persons = cutline.decide(tmp_path / "test.json", responses).persons
    assert persons["p_master"].tolist() == [session.step.p_master for session in sessions]
    assert (persons[[f"answers_{name}" for name in NAMES]] >= [1, 3, 2]).all(axis=None)
    assert responses[enemies].count(axis=1).max() == 1
    odd_counts, lengths = responses[ITEMS[1::2]].count(axis=1), persons["answers"]
    limits = (np.floor(0.4 * lengths), np.ceil(0.6 * lengths)) if "%" in content else (3, 4)
    assert odd_counts.between(*limits).all()


def test_untested_dimension_has_no_estimates_and_no_band(tmp_path):
    test = design_test(min_per_dimension=0)
    scores = dict.fromkeys(ITEMS[1::3], 0)
    step = compute_step(test, scores)
    assert step.action == "nonmaster"
    assert list(step.to_dict()["dimensions"][0].values()) == ["algebra", 0, None, None, None]
    responses = pd.DataFrame([scores]).reindex(columns=ITEMS)
    row = cutline.decide(test, responses).persons.iloc[0]
    assert row[["theta_algebra", "sd_data", "p_above_data"]].isna().all()
    assert row["p_above_geometry"] < 0.1
    index = cutline.write_score_reports(test, responses, output_directory=tmp_path / "reports")
    report = (tmp_path / "reports" / index["file"][0]).read_text(encoding="utf-8")
    assert (report.count("Not tested"), report.count("Below the standard")) == (2, 1)


def test_simulation_follows_the_truth_and_labels_its_figures():
    test = design_test(max_items=4, horizon=1)
    independent = cutline.Bank.of(SLOPES, DIFFICULTIES, c=0.2, items=ITEMS, dimensions=build_dimensions(0))
    performance = cutline.simulate(test, 4000, seed=1, truth=independent)
    assert (performance.outcomes["margin"] >= 0).mean() == pytest.approx(norm.sf(CUTS).prod(), abs=0.02)
    assert performance.by_dimension["mean_items"].sum() == pytest.approx(performance.mean_items)
    assert "conditional on known item parameters and correlations" in str(cutline.simulate(test, 50, seed=1))
    with pytest.raises(cutline.InputError, match="truth must have the test's dimensions"):
        cutline.simulate(test, 10, truth=cutline.Bank.of(SLOPES, DIFFICULTIES, items=ITEMS))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"combine": None}, "--combine conjunctive"),
        ({"cut": [0, 1]}, "cut has 2 values"),
        ({"cut": 7}, "dimension 'algebra' lie between"),
        ({"rule": "sprt"}, "does not support .*rule=sprt"),
        ({"max_false_pass": 0.1, "max_false_fail": 0.1}, "does not support .*max_false_pass"),
        ({"scale_cut": 700}, "does not support .*scale_cut"),
        ({"dimension_weights": [1, 2, 3]}, "combine is 'conjunctive'"),
        ({"combine": "compensatory", "dimension_weights": [1, -1, 3]}, "nonnegative"),
        ({"min_per_dimension": 7}, "min_per_dimension is 7 for 'algebra'"),
        ({"min_per_dimension": 3, "max_items": 8}, "max_items=8"),
    ],
)
def test_invalid_settings_are_refused_by_name(settings, message):
    with pytest.raises(cutline.InputError, match=message):
        design_test(**settings)


def test_unsupported_operations_are_refused_by_name():
    test = design_test()
    for name, arguments in (("evaluate", [test]), ("curve", [test]), ("compare", [[test, test]])):
        with pytest.raises(cutline.InputError, match=f"multidimensional .*which {name} does not support"):
            getattr(cutline, name)(*arguments)

"""Higher-order distributions and testlet effects, against quadrature, numerical derivatives and R GDINA."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.special import expit, logit
from scipy.stats import norm
from skill_models import draw_random_model
from testlet_likelihood import compute_likelihoods

import cutline
from cutline import InputError
from cutline.cdm.estimation.information import compute_information_matrices
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.estimation.testlet_e_step import create_e_step
from cutline.cdm.higher_order import HigherOrderDistribution
from cutline.cdm.simulation import simulate_patterns

SAVED_FIT = Path(__file__).parents[1] / "saved" / "diagnosis-2.json"
TESTLET_NAMES = ("t", "", "t", "u", "u", "t", "")


def test_higher_order_proportions_match_quadrature_under_a_hierarchy():
    def compute_density(theta, profile):
        a, b, c = expit(np.array([0.5, -1, 0.2]) + np.array([2, 1, 3]) * theta)
        b *= profile >> 2  # The first attribute is a prerequisite of the second.
        return (
            norm.pdf(theta) * np.where(profile & np.array([4, 2, 1]), [a, b, c], [1 - a, 1 - b, 1 - c]).prod()
        )

    profiles = np.array([0, 1, 4, 5, 6, 7])
    joint, _ = HigherOrderDistribution("higher-order", profiles, 3).compute_joint(
        np.array([0.5, -1, 0.2, 2, 1, 3])
    )
    assert joint.sum(axis=1) == pytest.approx(
        [quad(compute_density, -8, 8, (profile,))[0] for profile in profiles]
    )


@pytest.mark.parametrize(
    ("distribution", "testlet_names"),
    [("saturated", TESTLET_NAMES), ("higher-order", TESTLET_NAMES), ("higher-order-1pl", ("",) * 7)],
)
def test_likelihood_and_information_match_numerical_derivatives(distribution, testlet_names):
    rng, model = np.random.default_rng(0), draw_random_model(5, 7, 2)
    structure = replace(model.structure, distribution=distribution, testlet_names=testlet_names)
    scores = rng.choice([0, 1, -1], (12, 7), p=[0.45, 0.45, 0.1]).repeat(rng.integers(1, 3, 12), axis=0)
    higher_order = structure.higher_order
    population = rng.uniform(0.5, 1.5, higher_order.parameter_count) if higher_order else [0.2, 0.1, 0.3]
    point = np.concatenate((model.parameters.success, population, [0.9, 0.5][: len(structure.testlets)]))

    def convert_point(point):
        success, values, sds = np.split(point, np.cumsum([structure.cell_count, len(population)]))
        if higher_order:
            proportions = higher_order.compute_joint(values)[0].sum(axis=1)
            return type(model.parameters)(success, proportions, sds, values)
        return type(model.parameters)(success, np.append(values, 1 - values.sum()), sds)

    def compute_log_likelihoods(point):
        parameters = convert_point(point)
        return np.log(compute_likelihoods(structure, parameters, scores) @ parameters.proportions)

    def compute_jacobian(function, point):
        return (
            np.array([function(point + step) - function(point - step) for step in 1e-4 * np.eye(len(point))])
            / 2e-4
        )

    patterns = ResponsePatterns.from_scores(scores)
    log_likelihood = create_e_step(structure, patterns).evaluate_parameters(convert_point(point))
    assert log_likelihood == pytest.approx(compute_log_likelihoods(point).sum(), abs=1e-3)
    matrices = compute_information_matrices(structure, convert_point(point), patterns, np.arange(4))
    score_vectors = compute_jacobian(compute_log_likelihoods, point)
    assert matrices.score == pytest.approx(score_vectors.sum(axis=1), abs=2e-3)
    assert matrices.xpd == pytest.approx(score_vectors @ score_vectors.T, rel=1e-3, abs=5e-3)
    for direction in rng.normal(size=(2, len(point))):
        gradients = [
            compute_jacobian(compute_log_likelihoods, point + sign * 1e-4 * direction).sum(axis=1)
            for sign in (-1, 1)
        ]
        assert matrices.observed @ direction == pytest.approx(
            (gradients[0] - gradients[1]) / 2e-4, rel=2e-3, abs=0.03
        )


@pytest.mark.parametrize(("model", "monotone"), [("gdina", False), ("llm", True)])
def test_testlet_and_higher_order_parameters_are_recovered(model, monotone):
    rng, count = np.random.default_rng(1), 2_000
    q = np.vstack([np.eye(3, dtype=int), 1 - np.eye(3, dtype=int)] * 4)
    mastered = rng.random((count, 3)) < expit([0.8, 0, -0.8] + 1.5 * rng.normal(size=(count, 1)))
    effects = rng.normal(0, [1.0, 0.6, 0, 0], (count, 4)).repeat(6, axis=1)
    scores = rng.random(effects.shape) < expit(-1.5 + 3 * (mastered @ q.T) / q.sum(axis=1) + effects)
    items = [f"i{index}" for index in range(24)]
    fit = cutline.diagnose(
        pd.DataFrame(scores, columns=items).astype(float).mask(rng.random(scores.shape) < 0.1),
        pd.DataFrame(q, pd.Index(items, name="item"), ["a", "b", "c"]).reset_index(),
        model=model,
        monotone=monotone,
        structure="higher-order-1pl",
        testlets={item: f"t{index // 6}" for index, item in enumerate(items[:18])},
        starts=1,
    )
    assert fit.converged
    assert fit.n_parameters == {"gdina": 72, "llm": 60}[model] + 4 + 3
    testlets, higher_order = fit.testlets, fit.higher_order
    assert (abs(testlets["variance"][:2] - [1, 0.36]) < 3 * testlets["se"][:2]).all()
    assert testlets["variance"][2] < 0.1
    assert (abs(higher_order["slope"] - 1.5) < 3 * higher_order["se_slope"]).all()
    assert (abs(higher_order["intercept"] - [0.8, 0, -0.8]) < 3 * higher_order["se_intercept"]).all()
    if model == "gdina":  # With this many examinees, the posterior agrees with the estimate and its errors.
        variances = np.array([draw.testlet_sds[:2] ** 2 for draw in fit.model.posterior.draws])
        assert variances.mean(axis=0) == pytest.approx(testlets["variance"][:2], abs=0.08)
        assert variances.std(axis=0) == pytest.approx(testlets["se"][:2], rel=0.4)
        assert logit(fit.model.posterior.mean.success[:2]) == pytest.approx([-1.5, 1.5], abs=0.2)


def test_simulated_patterns_keep_missing_responses_and_testlet_effects():
    model = draw_random_model(5, 7, 2)
    structure = replace(model.structure, testlet_names=TESTLET_NAMES)
    parameters = replace(model.parameters, testlet_sds=np.array([2.0, 0.5]))
    template = ResponsePatterns.from_scores(np.tile([0, -1, 0, -1, -1, 0, -1], (20_000, 1)))
    sample = simulate_patterns(structure, parameters, template, np.random.default_rng(0))
    expected = compute_likelihoods(structure, parameters, sample.build_scores()) @ parameters.proportions
    assert (len(expected), sample.counts / 20_000) == (8, pytest.approx(expected, abs=0.008))


@pytest.mark.parametrize(
    ("structure", "name"),
    [("higher-order-rasch", "dina_rasch"), ("higher-order-1pl", "dina_1pl"), ("higher-order", "dina_2pl")],
)
def test_higher_order_dina_matches_r_gdina(shared, structure, name):
    expected = json.loads((shared / "reference" / "higher-order-fraction.json").read_text())["models"][name]
    paths = (shared / "data" / "fraction" / file for file in ("responses.csv", "qmatrix.csv"))
    fit = cutline.diagnose(*paths, model="dina", structure=structure, classifier="ml", starts=1)
    assert fit.n_parameters == expected["n_parameters"]
    if name == "dina_2pl":  # R GDINA's estimates are on its tighter bounds.
        assert fit.log_likelihood > expected["loglik"]
        return
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=0.001)
    for column in ("slope", "intercept"):
        assert fit.higher_order[column].tolist() == pytest.approx(
            [row[column] for row in expected["higher_order"]], abs=0.01
        )
    mastery = np.array([row["mastery"] for row in expected["persons"]])
    assert fit.persons.filter(regex="^p_").to_numpy()[: len(mastery)] == pytest.approx(mastery, abs=0.001)


def test_fifteen_attributes_require_a_higher_order_structure():
    rng, q = np.random.default_rng(0), np.tile(np.eye(15, dtype=int), (3, 1))
    with pytest.raises(InputError, match=r"32,768 profiles.* --structure higher-order"):
        cutline.diagnose("nonexistent.csv", q)
    mastered = rng.random((60, 15)) < expit(rng.normal(size=(60, 1)))
    scores = (rng.random((60, 45)) < 0.03 + 0.94 * mastered @ q.T).astype(int)
    fit = cutline.diagnose(
        scores, q, structure="higher-order-rasch", classifier="ml", starts=1, tolerance=1e-3
    )
    assert ((fit.persons.filter(regex="^p_") > 0.5) == mastered).to_numpy().mean() > 0.97


def test_testlet_table_is_validated(simulate_dataset):
    data = simulate_dataset(100)
    with pytest.raises(InputError, match=r"'itme01' is in the testlet list but not in .*'item01'"):
        cutline.diagnose(data.responses, data.q, testlets={"itme01": "t", "item02": "t"})
    responses = data.responses.assign(item02=1)  # Setting this item aside leaves its testlet with one item.
    fit = cutline.diagnose(
        responses, data.q, testlets={"item01": "t", "item02": "t", "ITEM03": "u", "item04": "u"}, starts=1
    )
    assert fit.testlets[["testlet", "items"]].to_numpy().tolist() == [["u", 2]]


def test_version_2_file_restores_every_part():
    model = cutline.DiagnosisModel.load(SAVED_FIT)
    assert (model.structure.distribution, model.structure.testlet_labels) == (
        "higher-order-1pl",
        ("passage",),
    )
    assert (model.classifier, len(model.posterior.draws), len(model.parameters.higher_order)) == (
        "posterior",
        2,
        4,
    )
    assert json.loads(model.document().model_dump_json()) == json.loads(SAVED_FIT.read_text())


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda fit: fit["testlet_sds"].clear(), "testlet_sds must list each testlet"),
        (lambda fit: fit["testlet_sds"].update(passage=1e308), "testlet_sds.passage"),
        (lambda fit: fit["higher_order"].pop(), "higher_order must have 4 values"),
        (lambda fit: fit.update(structure="tree"), "structure"),
        (lambda fit: fit["posterior"]["draws"][1]["success"].pop(), "success must have 24 values"),
        (lambda fit: fit["posterior"]["mean"].update(proportions=[0.5] * 8), "add up to 1"),
    ],
)
def test_corrupt_version_2_file_is_rejected(tmp_path, corrupt, message):
    document = json.loads(SAVED_FIT.read_text())
    corrupt(document)
    (tmp_path / "fit.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        cutline.DiagnosisModel.load(tmp_path / "fit.json")


def test_fit_with_a_testlet_of_duplicate_items_is_saved_and_loaded(tmp_path):
    rng = np.random.default_rng(0)
    mastered, duplicate = rng.integers(2, size=(2, 2_000, 1))
    scores = np.hstack((rng.random((2_000, 6)) < 0.1 + 0.8 * mastered, duplicate.repeat(3, axis=1)))
    responses = pd.DataFrame(scores).add_prefix("item")
    q = pd.DataFrame({"item": responses.columns, "a": 1})
    fit = cutline.diagnose(responses, q, testlets=dict.fromkeys(responses.columns[6:], "passage"), starts=1)
    fit.save(tmp_path / "fit.json")
    persons = cutline.classify(tmp_path / "fit.json", responses).persons
    pd.testing.assert_frame_equal(persons, fit.persons)
    assert (persons["profile"].astype(int) == mastered[:, 0]).mean() > 0.95

"""Multidimensional calibration and scoring, against direct integration and numerical derivatives."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cutline
from cutline import Bank, Dimensions, InputError, Reading, calibrate, draw_responses, read_bank, score
from cutline.data.pipeline import read_responses
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.models.registry import get_item_model
from cutline.irt.multidimensional.information import compute_joint_information
from cutline.irt.multidimensional.likelihood import JointLikelihood
from cutline.irt.multidimensional.parameters import JointParameterMap


def build_bank(dimension_count, correlation, *, item_count=5, max_score=1, model=None, sds=1.0, c=0.0):
    """Interleave the dimensions. The items of the first are always dichotomous."""
    generator = np.random.default_rng(7)
    indices = np.tile(np.arange(dimension_count), item_count)
    dimensions = Dimensions.of(
        {f"item{row + 1}": f"d{index}" for row, index in enumerate(indices)}, correlation, sds
    )
    slopes = 1 if model == "pcm" else generator.uniform(1.2, 2.2, len(indices))
    thresholds = [
        generator.uniform(-1, 1) + np.arange(max_score if index else 1) - 0.5 * (max_score - 1)
        for index in indices
    ]
    return Bank.of(slopes, c=c, thresholds=thresholds, model=model, dimensions=dimensions)


def draw_incomplete_responses(bank, examinee_count):
    responses = draw_responses(bank, examinee_count, 3)
    return responses.mask(np.random.default_rng(4).random(responses.shape) < 0.15)


def integrate_directly(bank, responses):
    """Return the log-likelihood and the posterior moments of a two-dimensional dichotomous bank."""
    deviates = np.stack(np.meshgrid(*[np.linspace(-6, 6, 49)] * 2), axis=-1).reshape(-1, 2)
    prior = np.exp(-(deviates**2).sum(axis=1) / 2)
    eigenvalues, eigenvectors = np.linalg.eigh(bank.dimensions.covariance)
    abilities = deviates @ (eigenvectors * np.sqrt(np.abs(eigenvalues))).T
    probabilities = bank.c + (1 - bank.c) * expit(bank.a * (abilities[:, bank.dimension_indices] - bank.b))
    scores = responses.to_numpy()
    log_likelihoods = (scores == 1) @ np.log(probabilities.T) + (scores == 0) @ np.log1p(
        1e-15 - probabilities.T
    )
    joint = np.exp(log_likelihoods) * prior / prior.sum()
    marginals = joint.sum(axis=1, keepdims=True)
    means = joint @ abilities / marginals
    return np.log(marginals).sum(), means, np.sqrt(joint @ abilities**2 / marginals - means**2)


@pytest.fixture(scope="module")
def responses():
    return draw_incomplete_responses(build_bank(2, 0.85), 600)


@pytest.fixture(scope="module")
def dimensions():
    return build_bank(2, 0.85).dimensions.dimension_of_item


@pytest.fixture(scope="module")
def fit(responses, dimensions):
    return calibrate(responses, dimensions=dimensions)


def test_math_data_match_the_reference(shared):
    reference = json.loads((shared / "reference/multidimensional-math.json").read_text())
    expected = reference["models"]["2pl_between_item"]
    directory = shared / "data/math"
    fit = calibrate(directory / "responses.csv", dimensions=directory / "dimensions.csv")
    record = fit.to_dict()
    assert record["log_likelihood"] == pytest.approx(expected["loglik"], abs=0.02)
    assert record["n_parameters"] == expected["n_parameters"]
    np.testing.assert_allclose(record["correlations"], expected["correlation"], atol=0.002)
    np.testing.assert_allclose(fit.items[["a", "b"]], pd.DataFrame(expected["items"])[["a", "b"]], atol=0.005)
    persons = score(fit, directory / "responses.csv").persons[:20]
    for prefix, field in (("theta", "eap"), ("sd", "sd")):
        expected_values = [person[field] for person in expected["persons"]]
        np.testing.assert_allclose(persons.filter(regex=f"^{prefix}_"), expected_values, atol=0.003)


def test_estimate_maximizes_the_directly_integrated_likelihood(fit, responses):
    correlation, standard_error = fit.correlation_pairs.loc[0, ["correlation", "se"]]
    lower, center, upper = (
        integrate_directly(
            replace(
                fit.bank, dimensions=Dimensions.of(fit.bank.dimensions.dimension_of_item, correlation + step)
            ),
            responses,
        )[0]
        for step in (-0.01, 0, 0.01)
    )
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(center, abs=0.02)
    newton_step = 0.01 * (upper - lower) / 2 / (2 * center - upper - lower)
    assert abs(newton_step) < 0.02 * standard_error


@pytest.mark.parametrize(("model", "max_score"), [("3pl", 1), ("pcm", 2), ("gpcm", 3), ("graded", 2)])
def test_derivatives_match_central_differences(model, max_score):
    bank = build_bank(3, 0.6, item_count=3, max_score=max_score, model=None if max_score == 1 else model)
    scored = read_responses(draw_incomplete_responses(bank, 60), None, None, allow_partial_credit=True)
    item_model = get_item_model(model)
    parts = [scored.with_items(bank.items[index::3]) for index in range(3)]
    maps = [
        ParameterMap(item_model, part.codes, np.empty(0, int), item_model.default_priors) for part in parts
    ]
    starts = [
        item_map.pack_vector(item_model.compute_starting_values(part.tally() + 1, item_map.priors))
        for item_map, part in zip(maps, parts, strict=True)
    ]
    parameters = JointParameterMap(maps)
    likelihood = JointLikelihood(parts, parameters)
    center = np.concatenate([*starts, [0.8, 0.5, 0.3]])

    def convert_to_factor(values):
        correlations = np.eye(3)
        correlations.T[parameters.pairs] = values[-3:]
        return np.append(values[:-3], 1.5 * np.linalg.cholesky(correlations))

    def evaluate_value(x):
        return likelihood.evaluate_objective(x).value

    x = convert_to_factor(center)
    point = likelihood.evaluate_objective(x)
    information = compute_joint_information(likelihood, x)
    generator = np.random.default_rng(0)
    for _ in range(4):
        step = generator.normal(0, 1e-5, len(x))
        difference = evaluate_value(x + step) - evaluate_value(x - step)
        assert difference == pytest.approx(2 * point.gradient @ step, rel=1e-4)
        step = generator.normal(0, 5e-4, len(center))
        values = [evaluate_value(convert_to_factor(center + sign * step)) for sign in (-1, 1)]
        assert 2 * point.value - sum(values) == pytest.approx(step @ information @ step, rel=1e-3)


@pytest.mark.parametrize("model", ["pcm", "gpcm", "graded"])
def test_partial_credit_is_recovered_and_tabulated(model):
    sds = [1.6, 1.0, 1.3] if model == "pcm" else 1.0
    truth = build_bank(3, 0.6, max_score=2, model=model, sds=sds)
    fit = calibrate(
        draw_incomplete_responses(truth, 500), model, dimensions=truth.dimensions.dimension_of_item
    )
    pairs = fit.correlation_pairs
    assert (np.abs(pairs["correlation"] - 0.6) < 3 * pairs["se"]).all()
    assert np.nanmax(np.abs(fit.bank.thresholds - truth.thresholds) / fit.items[["se_b1", "se_b2"]]) < 3.5
    np.testing.assert_allclose(fit.bank.dimensions.sds, truth.dimensions.sds, atol=0.25)
    restored = read_bank(fit.table(), allow_dimensions=True)
    np.testing.assert_allclose(restored.dimensions.covariance, fit.bank.dimensions.covariance)
    np.testing.assert_allclose(restored.table()["se_b1"], fit.items["se_b1"], rtol=0.3)


def test_six_identical_abilities_give_a_singular_matrix():
    truth = build_bank(6, 1.0)
    responses = draw_responses(truth, 400, 5)
    fit = calibrate(responses, dimensions=truth.dimensions.dimension_of_item)
    assert fit.converged
    assert fit.bank.dimensions.correlations.min() > 0.85
    assert any("matrix is singular" in warning for warning in fit.warnings)
    assert any("includes 1" in warning for warning in fit.warnings)
    test = cutline.rank([calibrate(responses), fit]).tests.iloc[0]
    assert (test["df"], test["note"]) == (15, "boundary")
    assert 0 < test["statistic"] < 30
    assert read_bank(fit.table().round(3), allow_dimensions=True).dimensions.names == truth.dimensions.names


def test_one_dimension_equals_the_unidimensional_calibration(responses):
    record = calibrate(responses, dimensions=dict.fromkeys(responses, "all")).to_dict()
    assert json.dumps(record) == json.dumps(calibrate(responses).to_dict())
    assert record["correlations"] == [[1.0]]


def test_guessing_gives_each_dimension_the_curves_of_the_3pl():
    truth = build_bank(2, 0.5, item_count=10, c=0.25)
    truth = replace(truth, a=1.5 * truth.a, b=truth.b + 0.5)
    fit = calibrate(draw_responses(truth, 1_200, 1), dimensions=truth.dimensions.dimension_of_item)
    assert fit.guessing.mean_guessing == pytest.approx(0.25, abs=0.04)
    assert fit.bank.select_dimension("d1").table()["c_3pl"].min() > 0.1


@pytest.mark.parametrize("correlation", [0.0, 0.8, 1.0])
def test_scores_match_direct_integration(correlation):
    bank = build_bank(2, correlation, sds=[1.4, 0.8], c=0.1)
    responses = draw_incomplete_responses(bank, 40)
    _, means, sds = integrate_directly(bank, responses)
    persons = score(bank, responses).persons
    tolerance = 0.003 if correlation else 1e-4
    np.testing.assert_allclose(persons[["theta_d0", "theta_d1"]], means, atol=tolerance)
    np.testing.assert_allclose(persons[["sd_d0", "sd_d1"]], sds, atol=tolerance)


@pytest.mark.parametrize("method", ["eap", "wle"])
def test_dimension_without_responses_is_not_tested(fit, method):
    responses = pd.DataFrame({"item1": [1, 0, None], "item3": [0, 1, None], "item2": [None, 1, None]})
    responses.insert(0, "person", ["partial", "complete", "absent"])
    persons = score(fit, responses, method).persons
    assert persons["flag"].tolist() == ["not tested: d1", "", "no answers"]
    assert persons["theta_d1"].isna().tolist() == [True, False, True]
    expected = score(fit.bank.select_dimension("d0"), responses, method).persons
    assert persons.loc[0, "theta_d0"] == pytest.approx(expected.loc[0, "theta"], abs=1e-5)


def test_scores_follow_a_posterior_far_from_the_prior():
    bank = build_bank(2, 0.0, item_count=20)
    bank = replace(bank, b=bank.b + 9)
    responses = pd.DataFrame(np.ones((1, 40), int), columns=bank.items)
    expected = score(bank.select_dimension("d0"), responses).persons["theta"]
    np.testing.assert_allclose(score(bank, responses).persons["theta_d0"], expected, atol=1e-4)


def test_commands_save_and_reuse_the_bank(fit, responses, cli, tmp_path):
    paths = {name: tmp_path / name for name in ("x.csv", "dimensions.csv", "bank.json")}
    responses.to_csv(paths["x.csv"])
    fit.items[["item", "dimension"]].to_csv(paths["dimensions.csv"], index=False)
    result = cli(
        "calibrate", paths["x.csv"], "--dimensions", paths["dimensions.csv"], "--out", paths["bank.json"]
    )
    assert "2-dimensional 2PL model" in result.out
    saved = read_bank(paths["bank.json"], allow_dimensions=True)
    np.testing.assert_array_equal(saved.dimensions.correlations, fit.correlations)
    assert saved.sampling_errors.dimension_scales == fit.bank.sampling_errors.dimension_scales
    assert "theta_d1" in cli("score", paths["bank.json"], paths["x.csv"]).out
    check = cli("check", paths["x.csv"], paths["dimensions.csv"], paths["bank.json"])
    assert "dimension list" in " ".join(check.out.split())
    for command in (["assess", paths["x.csv"]], ["information"]):
        arguments = [command[0], paths["bank.json"], *command[1:]]
        assert "is multidimensional" in cli(*arguments).err
        assert cli(*arguments, "--bank-dimension", "d1").status == 0


def test_report_shows_the_correlation_and_each_dimension(fit, tmp_path):
    html = cutline.report(fit, tmp_path / "report.html").read_text()
    assert f"a correlation of {fit.correlations.loc['d0', 'd1']:.2f}" in html
    assert "The items of d1" in html


def test_unsupported_combinations_are_refused_by_name(fit, responses, dimensions):
    cases = {
        "testlets": (responses, {"testlets": {"item1": "t", "item3": "t"}}),
        "anchors": (responses, {"anchors": fit.bank.select_dimension("d0")}),
        "group_column": (responses.assign(g=["a", "b"] * 300), {"reading": Reading(group_column="g")}),
        "weight_column": (responses.assign(w=[1, 2] * 300), {"reading": Reading(weight_column="w")}),
    }
    for name, (table, options) in cases.items():
        with pytest.raises(InputError, match=f"dimensions cannot be combined with {name}"):
            calibrate(table, dimensions=dimensions, **options)
    with pytest.raises(InputError, match="method='map'"):
        score(fit, responses, "map")


def test_unidentified_designs_are_refused(responses, dimensions):
    disjoint = responses.copy()
    disjoint.iloc[:300, ::2] = disjoint.iloc[300:, 1::2] = np.nan
    cases = [
        (disjoint, dimensions, "correlation is not identified"),
        (responses, dimensions | {"item1": "d2"}, "'d2' has 1"),
        (responses, dimensions | {"item1": ""}, "dimension is blank"),
        (responses, {item: item for item in dimensions}, "the limit is 6"),
    ]
    for table, assignment, message in cases:
        with pytest.raises(InputError, match=message):
            calibrate(table, dimensions=assignment)
    with pytest.raises(InputError, match="lacks their correlations"):
        read_bank(pd.DataFrame({"item": ["x", "y"], "b": [0.5, 1.5], "dimension": ["d0", "d1"]}))

"""The polytomous models, with unequal parameter counts, against formulas and numerical derivatives."""

from functools import partial
from itertools import product
from typing import get_args, get_type_hints

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference_implementations import build_prior_nodes, draw_random_bank
from scipy.optimize import brentq
from scipy.special import expit, roots_hermitenorm, softmax

from cutline.cli.calibrate import run_calibrate
from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import MISSING, Responses
from cutline.irt import quadrature
from cutline.irt.estimation.covariance_blocks import compute_group_information
from cutline.irt.estimation.estimate import EstimationOptions
from cutline.irt.estimation.fitting import estimate_parameters, reverse_item_scores
from cutline.irt.estimation.fixed_anchor import AnchoredParameters
from cutline.irt.estimation.likelihood import QuadratureGrid
from cutline.irt.estimation.observed_information import compute_observed_information
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.irt.information import compute_testlet_information
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.irt.models.priors import NO_PRIORS, Priors
from cutline.irt.models.registry import ITEM_MODELS, ModelName, get_item_model
from cutline.irt.point_estimates import ModeEstimator, StretchedGrid
from cutline.irt.scoring import EapEstimator

MAX_SCORES = np.array([2, 1, 3, 2, 1, 2])
TABLE = np.array(
    [
        [0.3, 0.9, 0.6, 0],
        [-0.4, 1.4, 0.2, 0],
        [0.5, 0.7, 0.4, 0.7],
        [0.1, 1.1, 0.9, 0],
        [0.6, 1.0, 0.15, 0],
        [-0.2, -0.8, 0.2, 0],
    ]
)
"""The intercept, the slope, and the gaps of a polytomous item or the guessing of a dichotomous one."""
TESTLET, VARIANCE = np.array([0, 3, 4]), 0.6
Z, Z_WEIGHTS = roots_hermitenorm(61)


@pytest.fixture(params=["gpcm", "graded"])
def model(request):
    return get_item_model(request.param, "3pl")


def build_items(model):
    return model.build_items(TABLE, ResponseCodes.from_max_scores(MAX_SCORES))


def compute_reference_probabilities(model, item, xi):
    intercept, slope, *shape = TABLE[item]
    if MAX_SCORES[item] == 1:
        correct = shape[0] + (1 - shape[0]) * expit(slope * xi + intercept)
        return [1 - correct, correct]
    steps = [slope * xi + intercept - sum(shape[:step]) for step in range(MAX_SCORES[item])]
    if model.name == "gpcm":
        return softmax(np.cumsum([0 * xi, *steps], axis=0), axis=0)
    return -np.diff([1 + 0 * xi, *expit(steps), 0 * xi], axis=0)


def compute_reference_likelihood(model, scores, thetas):
    standalone, testlet = np.ones(len(thetas)), np.ones((len(thetas), len(Z)))
    for item in np.flatnonzero(np.asarray(scores) != MISSING):
        xi = thetas[:, None] + np.sqrt(VARIANCE) * Z if item in TESTLET else thetas
        factor = testlet if item in TESTLET else standalone
        factor *= compute_reference_probabilities(model, item, xi)[scores[item]]
    return standalone * (testlet @ Z_WEIGHTS) / Z_WEIGHTS.sum()


def differentiate_reference_likelihood(model, scores, theta):
    low, middle, high = compute_reference_likelihood(model, scores, theta + np.array([-1e-3, 0, 1e-3]))
    return middle, (high - low) / 2e-3, (high - 2 * middle + low) / 1e-6


def compute_reference_information(model, item_indices, theta):
    """Return I and J by enumerating the patterns of these items."""
    categories = [range(MAX_SCORES[item] + 1) if item in item_indices else [MISSING] for item in range(6)]
    likelihoods, first, second = np.transpose(
        [differentiate_reference_likelihood(model, scores, theta) for scores in product(*categories)]
    )
    return np.sum(first**2 / likelihoods), np.sum(first * second / likelihoods)


def encode_scores(scores):
    persons = pd.Index([str(index) for index in range(len(scores))])
    return Responses.from_dense(np.array(scores, np.int8), persons, "abcdef", "test", max_scores=MAX_SCORES)


def draw_scores(model, examinee_count, missing_proportion=0.15):
    rng = np.random.default_rng(1)
    xi = np.repeat(rng.normal(size=(examinee_count, 1)), 6, axis=1)
    xi[:, TESTLET] += rng.normal(0, np.sqrt(VARIANCE), (examinee_count, 1))
    scores = build_items(model).sample_scores(np.arange(6), xi, rng.random(xi.shape))
    return np.where(rng.random(xi.shape) < missing_proportion, MISSING, scores)


def differentiate_objective(optimizer, parameters, x):
    """Return the gradient and the negative Hessian by central differences."""
    objective = partial(optimizer.evaluate_objective, parameters)
    pairs = [(objective(x + step), objective(x - step)) for step in 1e-5 * np.eye(len(x))]
    return [(p.value - q.value) / 2e-5 for p, q in pairs], [
        (q.gradient - p.gradient) / 2e-5 for p, q in pairs
    ]


def test_model_name_annotations_list_the_registry():
    assert get_args(ModelName) == tuple(dict.fromkeys(model.name for model in ITEM_MODELS))
    assert get_type_hints(run_calibrate)["model"] == ModelName | None


def test_polytomous_eap_matches_enumeration(model):
    scores = draw_scores(model, 2000)
    (pattern_index,) = build_pattern_indexes(encode_scores(scores), [TESTLET])
    assert len(pattern_index.weights) == len(np.unique(scores, axis=0))
    grid = quadrature.build_ability_grid(
        build_items(model), [(TESTLET, VARIANCE)], 6, (0.2, 1.1), spacing=0.8, anchor=0.2
    )
    estimates = EapEstimator(build_items(model), [VARIANCE], grid, 0.2, 1.1).estimate_abilities(pattern_index)
    thetas, prior = build_prior_nodes(0.2, 0.2, 1.1, nodes=40)
    for examinee in range(0, 2000, 50):
        posterior = prior * compute_reference_likelihood(model, scores[examinee], thetas)
        mean = np.average(thetas, weights=posterior)
        sd = np.sqrt(np.average((thetas - mean) ** 2, weights=posterior))
        assert_allclose(estimates[:, pattern_index.pattern_of_examinee[examinee]], (mean, sd), atol=1e-5)


def test_polytomous_testlet_information_matches_enumeration(model):
    abilities, items = np.array([-1.0, 0.5]), build_items(model)[TESTLET]
    rule = quadrature.TestletQuadrature.from_items(abilities, VARIANCE, items)
    expected = [compute_reference_information(model, TESTLET, theta) for theta in abilities]
    assert_allclose(compute_testlet_information(items, rule, abilities).T, expected, atol=1e-5)


def test_curve_derivatives_and_bounds_match_finite_differences(model):
    items, abilities = build_items(model), np.linspace(-6, 6, 25)
    curves, item_of_code = items.compute_curves(abilities), items.codes.item_of_code
    low, middle, high = (items.compute_curves(abilities + h).log_probabilities for h in (-1e-3, 0, 1e-3))
    gradients, curvatures = (high - low) / 2e-3, (2 * middle - high - low) / 1e-6
    starts = items.codes.category_offsets[:-1]
    assert_allclose(curves.information, np.add.reduceat(np.exp(middle) * gradients**2, starts), atol=1e-6)
    warm_terms = np.exp(middle) * gradients * (gradients**2 - curvatures)
    assert_allclose(curves.warm_j, np.add.reduceat(warm_terms, starts), atol=1e-6)
    assert (curvatures <= curves.compute_curvature_bound()[item_of_code] + 1e-6).all()
    assert (curves.compute_curvature_bound() <= items.steepness[:, None] ** 2 / 4 + 1e-9).all()
    for direction in (-1, 1):
        assert (direction * gradients <= curves.compute_gradient_bound(direction)[item_of_code] + 1e-6).all()


def test_polytomous_wle_solves_warms_equation(model):
    scores = [2, MISSING, 1, 0, MISSING, MISSING]

    def evaluate_warm_equation(theta):
        likelihood, derivative, _ = differentiate_reference_likelihood(model, scores, theta)
        information, warm_j = compute_reference_information(model, [0, 2, 3], theta)
        return derivative / likelihood + warm_j / (2 * information)

    (pattern_index,) = build_pattern_indexes(encode_scores([scores]), [TESTLET])
    estimator = ModeEstimator(
        build_items(model), [VARIANCE], StretchedGrid(0, 5, np.linspace(-6, 6, 121)), "wle", 0, 1
    )
    expected = brentq(evaluate_warm_equation, -3, 3, xtol=1e-6)
    assert estimator.estimate_abilities(pattern_index)[0, 0] == pytest.approx(expected, abs=1e-3)


def test_polytomous_likelihood_and_derivatives_match_references(model):
    scores = draw_scores(model, 150)
    responses = encode_scores(scores)
    optimizer = LikelihoodOptimizer(responses, [TESTLET], 100)
    optimizer.grid = QuadratureGrid.build_uniform(7, 48)
    parameters = ParameterMap(model, responses.codes, np.arange(1), NO_PRIORS)
    x = parameters.pack_vector(TABLE, VARIANCE)
    assert len(x) == np.count_nonzero(TABLE) + 1

    point = optimizer.evaluate_objective(parameters, x)
    thetas, prior = build_prior_nodes(nodes=30)
    expected = sum(np.log(prior @ compute_reference_likelihood(model, row, thetas)) for row in scores)
    assert point.value == pytest.approx(expected, abs=1e-4)
    gradient, information = differentiate_objective(optimizer, parameters, x)
    assert_allclose(point.gradient, gradient, atol=1e-3)
    actual = compute_observed_information(
        optimizer.pattern_indexes[0], parameters.unpack_vector(x), optimizer.grid, parameters.columns
    )
    assert_allclose(actual, information, atol=0.02)


def test_polytomous_anchored_derivatives_match_finite_differences(model):
    responses = encode_scores(draw_scores(model, 150))
    optimizer = LikelihoodOptimizer(responses, [TESTLET], 100)
    optimizer.grid = QuadratureGrid.build_uniform(7, 48)
    parameters = AnchoredParameters(model, responses, np.arange(1), Priors())
    x = np.append(parameters.pack_vector(TABLE, VARIANCE), (0.3, 1.2))
    gradient, information = differentiate_objective(optimizer, parameters, x)
    assert_allclose(optimizer.evaluate_objective(parameters, x).gradient, gradient, atol=1e-3)
    assert_allclose(compute_group_information(optimizer, parameters, x), information, atol=0.02)


def test_polytomous_estimation_recovers_parameters(model):
    responses = encode_scores(draw_scores(model, 8000))
    options = EstimationOptions(model, Priors(), 500)
    estimate = estimate_parameters(responses, responses.tally(), [TESTLET], np.arange(1), options)
    standard_errors = np.sqrt(estimate.get_variances(np.arange(len(estimate.x))))
    assert estimate.convergence.converged
    assert (np.abs(estimate.x - estimate.parameters.pack_vector(TABLE, VARIANCE)) < 3 * standard_errors).all()
    assert standard_errors.max() < 0.25


def test_reversal_maps_each_score_to_its_complement(model):
    scores = draw_scores(model, 50)
    item_mask = np.array([False, True, True, False, False, True])
    expected = np.where(item_mask & (scores != MISSING), MAX_SCORES - scores, scores)
    assert (reverse_item_scores(encode_scores(scores), item_mask).dense() == expected).all()


def test_marginal_curves_match_gauss_hermite_integration():
    bank, abilities = draw_random_bank(1, [3, 1, 2]), np.array([-1.5, 0, 2])
    xi = abilities[:, None] + np.sqrt(bank.variances)[:, None, None] * Z
    logistic = 1 / (1 + np.exp(-bank.a[:, None, None] * (xi - bank.b[:, None, None])))
    expected = bank.c[:, None] + (1 - bank.c[:, None]) * (logistic @ Z_WEIGHTS) / Z_WEIGHTS.sum()
    assert_allclose(compute_marginal_curves(bank, abilities), expected, atol=1e-6)

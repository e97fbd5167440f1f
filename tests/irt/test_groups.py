"""Multiple-group calibration, sampling weights and inferred cohorts."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cutline
from cutline.data.cohorts import find_cohorts
from cutline.data.pipeline import read_responses
from cutline.irt.estimation import covariance_blocks
from cutline.irt.estimation.likelihood import QuadratureGrid
from cutline.irt.estimation.multiple_group import build_parameter_map
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.models.priors import NO_PRIORS
from cutline.irt.models.registry import get_item_model

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

GROUPED, WEIGHTED = cutline.Reading(group_column="year"), cutline.Reading(weight_column="weight")
YEARS = np.repeat([2025, 2026], 1_000)
DIFFICULTIES = np.tile(np.linspace(-1, 1.5, 8), 3)


def draw_scores(abilities, seed):
    probabilities = 1 / (1 + np.exp(-1.3 * (abilities[:, None] - DIFFICULTIES)))
    scores = np.random.default_rng(seed).random(probabilities.shape) < probabilities
    return pd.DataFrame(scores.astype(float), columns=[f"q{item}" for item in range(len(DIFFICULTIES))])


def assign_forms(scores, is_second):
    """Give everyone the first eight items, and one of the two other blocks."""
    blocks = np.arange(scores.shape[1]) // 8
    return scores.where((blocks == 0) | (blocks == 1 + is_second[:, None]))


@pytest.fixture(scope="module")
def cohort_scores():
    abilities = np.random.default_rng(1).normal(0.7 * (YEARS == 2026))
    return assign_forms(draw_scores(abilities, 2), YEARS == 2026)


@pytest.fixture(scope="module")
def grouped_fit(cohort_scores):
    return cutline.calibrate(cohort_scores.assign(year=YEARS), reading=GROUPED)


def build_small_problem(model_name, has_groups):
    rng = np.random.default_rng(3)
    model = get_item_model(model_name)
    scores = pd.DataFrame(rng.integers(0, [2, 3, 2, 3], (24, 4)), columns=["q1", "q2", "q3", "q4"])
    responses = read_responses(scores.mask(rng.random(scores.shape) < 0.1), allow_partial_credit=True)
    groups = pd.Categorical(np.arange(24) % 3) if has_groups else None
    responses = replace(responses, groups=groups, weights=rng.uniform(0.3, 2, 24))
    parameters = build_parameter_map(model, responses, np.arange(1), NO_PRIORS)
    x = parameters.build_start(model.compute_starting_values(responses.tally(), NO_PRIORS))
    return responses, parameters, x + rng.uniform(0, 0.3, len(x))


def build_optimizer(responses):
    optimizer = LikelihoodOptimizer(responses, [np.arange(2)], 100)
    optimizer.grid = QuadratureGrid.build_uniform(7, 48)
    return optimizer


@pytest.mark.parametrize("model_name", ["pcm", "graded"])
def test_weighted_group_derivatives_match_finite_differences(model_name):
    responses, parameters, x = build_small_problem(model_name, has_groups=True)
    optimizer = build_optimizer(responses)
    pairs = [
        [optimizer.evaluate_objective(parameters, x + sign * step) for sign in (1, -1)]
        for step in 1e-5 * np.eye(len(x))
    ]
    gradient = [(upper.value - lower.value) / 2e-5 for upper, lower in pairs]
    information = [(lower.gradient - upper.gradient) / 2e-5 for upper, lower in pairs]
    assert_allclose(optimizer.evaluate_objective(parameters, x).gradient, gradient, atol=1e-4)
    actual = covariance_blocks.compute_group_information(optimizer, parameters, x)
    assert_allclose(actual, information, atol=0.005)


@pytest.mark.parametrize("has_groups", [False, True])
def test_gradient_covariance_sums_outer_products_of_weighted_examinee_gradients(has_groups):
    responses, parameters, x = build_small_problem("pcm", has_groups)

    def compute_gradient(multipliers):
        optimizer = build_optimizer(replace(responses, weights=responses.weights * multipliers))
        return optimizer.evaluate_objective(parameters, x).gradient

    gradients = np.array([compute_gradient(1 + row) for row in np.eye(24)]) - compute_gradient(1)
    actual = covariance_blocks.compute_gradient_covariance(build_optimizer(responses), parameters, x)
    assert_allclose(actual, gradients.T @ gradients, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "model", "reading"),
    [
        ("groups-pisa06Groups", "2pl_invariant", cutline.Reading(group_column="group")),
        ("weights-pisa00RWeights", "2pl_weighted", WEIGHTED),
    ],
)
def test_fit_matches_mirt(shared, name, model, reading):
    reference = json.loads((shared / "reference" / f"{name}.json").read_text())
    expected = reference["models"][model]
    fit = cutline.calibrate(shared / "data" / reference["dataset"] / "responses.csv", reading=reading)
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=0.002)
    assert fit.n_parameters == expected["n_parameters"]
    assert_allclose(fit.items[["a", "b"]], pd.DataFrame(expected["items"])[["a", "b"]], atol=0.002)
    for actual, group in zip(fit.to_dict()["groups"], expected.get("groups", []), strict=True):
        assert {field: actual[field] for field in group} == pytest.approx(group, abs=0.002)


def test_default_fit_infers_cohorts_and_removes_their_bias(cohort_scores, grouped_fit):
    with pytest.warns(cutline.CutlineWarning, match="2 cohorts that saw different items"):
        fit = cutline.calibrate(cohort_scores)
    assert fit.groups_inferred
    assert_allclose(fit.bank.b, grouped_fit.bank.b, atol=1e-6)
    pooled_fit = cutline.calibrate(cohort_scores, single_population=True)
    errors, pooled_errors = (np.mean(each.bank.b[16:] - each.bank.b[8:16]) for each in (fit, pooled_fit))
    assert abs(errors) < 0.07
    assert pooled_errors < errors - 0.15
    assert cutline.rank({"one": pooled_fit, "two": fit}).likelihood_ratio("one", "two")["df"] == 2


@pytest.mark.parametrize("design", ["equivalent", "routed", "misrouted", "not reached", "omissions"])
def test_one_population_has_no_cohorts(design):
    rng = np.random.default_rng(4)
    abilities = rng.normal(size=2_000)
    scores = draw_scores(abilities, 5)
    is_high = scores.iloc[:, :8].sum(axis=1).to_numpy() > 3
    lengths = np.where(abilities + rng.normal(size=2_000) < -0.7, rng.integers(10, 24, 2_000), 24)
    frames = {
        "equivalent": assign_forms(scores, YEARS == 2026),
        "routed": assign_forms(scores, is_high),
        "misrouted": assign_forms(scores, is_high ^ (rng.random(2_000) < 0.1)),
        "not reached": scores.where(np.arange(24) < lengths[:, None]),
        "omissions": scores.mask(rng.random(scores.shape) < 0.5 / (1 + np.exp(2 * abilities[:, None]))),
    }
    assert find_cohorts(read_responses(frames[design])) is None


def test_cohorts_are_found_despite_omissions(cohort_scores):
    scores = cohort_scores.mask(np.random.default_rng(6).random(cohort_scores.shape) < 0.2)
    assert (find_cohorts(read_responses(scores)).groups.codes == (YEARS == 2026)).all()


def test_bank_has_the_pooled_population_whatever_the_reference_group(cohort_scores, grouped_fit):
    other_fit = cutline.calibrate(
        cohort_scores.assign(year=YEARS), group_column="year", reference_group="2026"
    )
    assert other_fit.groups["group"].tolist() == ["2026", "2025"]
    assert grouped_fit.bank.ability_mean == pytest.approx(grouped_fit.groups["mean"].mean())
    standardized = []
    for bank in (grouped_fit.bank, other_fit.bank):
        abilities = cutline.score(bank, cohort_scores[::200]).persons["theta"]
        slope_errors = np.sqrt(bank.sampling_errors.item_errors.covariances[:, 1, 1])
        standardized.append([*(abilities - bank.ability_mean) / bank.ability_sd, *slope_errors / bank.a])
    assert_allclose(*standardized, atol=1e-4)


def test_anchors_estimate_every_group(cohort_scores):
    anchors = cutline.Bank.of(1.3, DIFFICULTIES[:8], items=cohort_scores.columns[:8])
    frame = cohort_scores.assign(year=YEARS, weight=np.tile([1, 4], 1_000))
    fit = cutline.calibrate(frame, anchors=anchors, reading=replace(GROUPED, weight_column="weight"))
    assert (np.abs(fit.groups["mean"] - [0, 0.7]) < 3 * fit.groups["se_mean"]).all()
    assert fit.link.mean == pytest.approx(fit.groups["mean"].mean())
    assert not fit.link.drifted
    assert fit.bank.ability_mean == 0


def test_blockwise_covariance_approximates_the_full_one(cohort_scores, grouped_fit, monkeypatch):
    monkeypatch.setattr(covariance_blocks, "FULL_COVARIANCE_LIMIT", 32)
    fit = cutline.calibrate(cohort_scores.assign(year=YEARS), reading=GROUPED)
    assert_allclose(fit.groups["se_mean"], grouped_fit.groups["se_mean"], rtol=0.15)
    assert_allclose(fit.items["se_b"], grouped_fit.items["se_b"], rtol=0.25)


def test_saved_group_fit_is_assessed_and_ranked_with_its_groups(cohort_scores, grouped_fit, tmp_path):
    assessment = cutline.assess(grouped_fit, testlets={"q0": "passage", "q1": "passage"})
    assert assessment.fitted_here
    assert not assessment.gaps_related
    assert not assessment.misfits
    frame = cohort_scores.assign(year=YEARS)
    testlet_fit = cutline.calibrate(frame, testlets={"q0": "passage", "q1": "passage"}, reading=GROUPED)
    gain = testlet_fit.log_likelihood - grouped_fit.log_likelihood
    assert assessment.variances.statistic == pytest.approx(2 * gain, abs=0.01)
    grouped_fit.save(tmp_path / "2pl.json")
    rasch_fit = cutline.calibrate(frame, "rasch", reading=GROUPED)
    ranking = cutline.rank({"2pl": tmp_path / "2pl.json", "rasch": rasch_fit}, frame)
    statistic = 2 * (grouped_fit.log_likelihood - rasch_fit.log_likelihood)
    assert ranking.likelihood_ratio("rasch", "2pl")["statistic"] == pytest.approx(statistic, abs=1e-4)


def test_weights_reach_the_sampling_errors_and_disable_likelihood_statistics(cohort_scores):
    scores = cohort_scores.iloc[:1_000, :16]
    fit = cutline.calibrate(scores.assign(weight=np.tile([1, 1e-9], 500)), reading=WEIGHTED)
    half_fit = cutline.calibrate(scores[::2])
    assert fit.bank.sampling_errors.sample_size == 500
    variances = [each.bank.sampling_errors.item_errors.covariances[:, 0, 0] for each in (fit, half_fit)]
    assert np.mean(np.divide(*variances)) == pytest.approx(1, abs=0.1)
    assert np.isnan([fit.aic, fit.bic]).all()
    with pytest.raises(cutline.InputError, match="weight_column"):
        cutline.assess(fit)
    with pytest.raises(cutline.InputError, match="weight_column"):
        cutline.rank([fit, half_fit])


def test_unidentified_groups_are_refused(cohort_scores):
    with pytest.raises(cutline.InputError, match=r"'2026'.*not linked"):
        cutline.calibrate(cohort_scores.iloc[:, 8:].assign(year=YEARS), reading=GROUPED)
    with pytest.raises(cutline.InputError, match=r"'2062'.*fewer than 10"):
        cutline.calibrate(cohort_scores.assign(year=np.append(YEARS[1:], 2062)), reading=GROUPED)
    scores = cohort_scores.iloc[:200, :8].copy()
    scores.iloc[:12] = 1
    with pytest.raises(cutline.InputError, match=r"'2026'.*no finite estimate"):
        cutline.calibrate(scores.assign(year=np.repeat([2026, 2025], [12, 188])), reading=GROUPED)


@pytest.mark.parametrize("is_long", [False, True])
def test_testlet_list_may_omit_standalone_items(cohort_scores, is_long):
    scores = cohort_scores.iloc[:200, :6].rename_axis("person").reset_index()
    source = scores.melt("person", var_name="item", value_name="score") if is_long else scores
    fit = cutline.calibrate(source, testlets={"Q3": "passage", "q4": "passage"})
    assert fit.bank.testlets == ("", "", "", "passage", "passage", "")
    with pytest.raises(cutline.InputError, match="q44"):
        cutline.calibrate(source, testlets={"q3": "passage", "q44": "passage"})


def test_sequential_stopping_with_pretest_items_is_one_population():
    rng = np.random.default_rng(0)
    scores = (rng.logistic(size=(400, 16)) < 1.5 * rng.normal(size=(400, 1))).astype(float)
    has_stopped = np.abs(scores[:, :6].sum(axis=1) - 3) > 1  # Columns 6 to 9 are not scored.
    scores[has_stopped, 10:] = np.nan
    assert find_cohorts(cutline.read_responses(scores)) is None

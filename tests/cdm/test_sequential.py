"""The sequential model, against R's GDINA and against a likelihood that is written over whole scores."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import cutline
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.posterior.accuracy import ClassifierSimulation
from cutline.cdm.qmatrix import read_qmatrix
from cutline.cdm.simulation import simulate_patterns
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.model_fit.loading import load_diagnosis
from cutline.model_fit.moments import compute_model_moments

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")

Q = pd.DataFrame(
    [
        ("p", 1, 1, 0), ("p", 2, 0, 1), ("q", 1, 0, 1), ("r", 1, 0, 1), ("r", 2, 1, 0), ("r", 3, 1, 1),
        ("s", 1, 1, 0), ("s", 2, 1, 0), ("t", 1, 1, 0), ("u", 1, 0, 1),
    ],
    columns=["item", "category", "a", "b"],
)  # fmt: skip
ITEM_Q = Q.drop(columns="category").groupby("item").max().reset_index()
ITEMS = list("pqrstu")
ALL_SCORES = np.array(list(product(*(range(count + 1) for count in Q.groupby("item").size()))))
PROFILES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def compute_likelihoods(model, scores, parameters=None):
    """Return P(scores | profile) with shape (rows, profiles), for a model with at most one testlet."""
    structure, parameters = model.structure, parameters or model.parameters
    nodes, weights = structure.effect_grid
    likelihoods = np.ones((len(scores), 4, len(nodes)))
    for step, (item, category) in enumerate(Q[["item", "category"]].to_numpy()):
        sd = parameters.testlet_sds[0] if structure.testlet_names[step] else 0
        success = expit(logit(parameters.success[structure.cell_indices[step]])[:, None] + sd * nodes)
        item_scores = scores[:, ITEMS.index(item)]
        likelihoods[item_scores >= category] *= success
        likelihoods[item_scores == category - 1] *= 1 - success
    return likelihoods @ weights


def build_model(testlet_items):
    q = read_qmatrix(Q)
    names = ["passage" if item in testlet_items else "" for item in Q["item"]]
    structure = ModelStructure.from_q_matrix(q.entries, testlet_names=names, steps=q.steps)
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, structure.cell_count)
    parameters = DiagnosisParameters(
        structure.neutral_success + noise, np.array([0.3, 0.15, 0.2, 0.35]), np.ones(len(structure.testlets))
    )
    return DiagnosisModel(q, cutline.Hierarchy(), structure, parameters)


@pytest.fixture(scope="module", params=["", "pr"], ids=["independent", "testlet"])
def model(request):
    return build_model(request.param)


@pytest.fixture(scope="module")
def pilot():
    truth, rng = build_model(""), np.random.default_rng(1)
    probabilities = compute_likelihoods(truth, ALL_SCORES) @ truth.parameters.proportions
    scores = pd.DataFrame(rng.choice(ALL_SCORES, 600, p=probabilities), columns=ITEMS)
    return scores.mask(rng.random(scores.shape) < 0.05)


@pytest.fixture(scope="module")
def fit(pilot):
    return cutline.diagnose(pilot, Q, starts=1, classifier="ml")


def convert_to_scores(table):
    return table.fillna(-1).to_numpy(int)


@pytest.mark.parametrize("name", ["gdina", "dina"])
def test_fit_matches_r_gdina(shared, name):
    reference = json.loads((shared / "reference" / "sequential-sim20seqGDINA.json").read_text())
    expected, directory = reference["models"][f"sequential_{name}"], shared / "data" / "sim20seqGDINA"
    result = cutline.diagnose(
        directory / "responses.csv", directory / "qmatrix.csv", model=name, starts=1, classifier="ml"
    )
    assert result.log_likelihood == pytest.approx(expected["loglik"], abs=0.001)
    assert result.n_parameters == expected["n_parameters"]
    mastery = np.array([person["mastery"] for person in expected["persons"]])
    assert result.persons.filter(like="p_").head(20).to_numpy() == pytest.approx(mastery, abs=0.001)
    assert set(result.persons["answered"]) == {20}


@pytest.mark.parametrize(
    "options",
    [
        {"model": {"r": "acdm", "r:3": "rrum"}},
        {"testlets": {"p": "passage", "r": "passage", "s": "one item"}},
        {"model": "dino", "structure": "higher-order-rasch"},
    ],
)
def test_log_likelihood_is_that_of_the_scores(pilot, options):
    result = cutline.diagnose(pilot, Q, starts=1, classifier="ml", **options)
    likelihoods = compute_likelihoods(result.model, convert_to_scores(pilot))
    assert result.log_likelihood == pytest.approx(
        np.log(likelihoods @ result.model.parameters.proportions).sum()
    )
    assert result.testlets["items"].tolist() == ([2] if "testlets" in options else [])
    if isinstance(options.get("model"), dict):
        assert result.model.structure.item_models[2:6] == ["gdina", "acdm", "acdm", "rrum"]


def test_item_level_q_matrix_repeats_each_row(pilot):
    with pytest.raises(cutline.InputError, match="--sequential"):
        cutline.diagnose(pilot, ITEM_Q)
    result = cutline.diagnose(pilot, ITEM_Q, sequential=True, starts=1)
    expected = cutline.diagnose(pilot, Q[["item", "category"]].merge(ITEM_Q), starts=1)
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)
    assert result.items["item"].unique().tolist()[:3] == ["p:1", "p:2", "q"]


def test_q_matrix_layouts_are_equivalent():
    expected = read_qmatrix(Q)
    pairs = Q.melt(["item", "category"], var_name="skill").query("value == 1").drop(columns="value")
    for table in (Q.sort_values("category"), pairs.sort_values(["item", "skill"]).rename(columns=str.title)):
        q = read_qmatrix(table)
        rows = [q.step_names.index(name) for name in expected.step_names]
        assert q.entries[rows].tolist() == expected.entries.tolist()
        assert q.max_scores == expected.max_scores


@pytest.mark.parametrize(
    ("category", "message"), [(3, "no row for category 2"), (0, "'0' is not a category"), (1, "several rows")]
)
def test_invalid_categories_are_rejected(category, message):
    with pytest.raises(cutline.InputError, match=message):
        read_qmatrix(Q.assign(category=Q["category"].mask(Q.index == 1, category)))


def test_empty_score_is_merged_and_the_saved_model_accepts_it(pilot, tmp_path):
    responses = pilot.replace({"r": {1: 2}, "s": {2: 1}})
    responses.loc[responses.index[responses["p"] == 2][3:], "p"] = 1
    result = cutline.diagnose(responses, Q, starts=1, classifier="ml")
    assert "never occurs: 'r:2', 's:2'." in result.warnings[0]
    assert "Fewer than 5" in result.warnings[1]
    assert "'p:2'" in result.warnings[1]
    renumbered = cutline.diagnose(
        responses.replace({"r": {2: 1, 3: 2}}), Q.drop([4, 7]).replace({"category": {3: 2}}), starts=1
    )
    assert result.log_likelihood == pytest.approx(renumbered.log_likelihood)
    result.save(tmp_path / "fit.json")
    later = pd.DataFrame({"person": list("wxyz"), "r": [1, 2, 3, 0], "s": [2, 1, 1, 0]})
    classified = cutline.classify(tmp_path / "fit.json", later).persons["p_a"]
    assert classified[0] == classified[1] != classified[2]
    decided = cutline.decide(cutline.design(tmp_path / "fit.json", item_cost=0.01), later).persons
    assert decided["p_a"].tolist() == pytest.approx(classified.tolist(), abs=1e-4)
    with pytest.raises(cutline.InputError, match="'s'"):
        cutline.classify(result, later.assign(s=[3, 1, 1, 0]))


def test_saved_model_reads_the_marks_of_the_pilot(pilot, tmp_path):
    fractions, path = pilot / Q.groupby("item").size(), tmp_path / "fit.json"
    result = cutline.diagnose(fractions, ITEM_Q, sequential=True, starts=1, classifier="ml")
    result.save(path)
    has_full_marks = (pilot["p"] == 2).to_numpy()  # Without the pilot's marks, 1 would be the score 1.
    classified = cutline.classify(path, fractions[has_full_marks]).persons
    assert classified["p_b"].tolist() == pytest.approx(result.persons["p_b"][has_full_marks].tolist())
    refit = load_diagnosis(path, fractions, None)
    assert refit.log_likelihood == pytest.approx(result.log_likelihood)
    assert refit.model.marks == result.model.marks


def test_bootstrap_redraws_which_steps_are_reached(model):
    scores = np.full((20_000, len(Q)), -1)
    scores[:, Q["category"] == 1] = 0  # No later step is observed in the template.
    scores[::2, 6] = -1
    sample = simulate_patterns(
        model.structure, model.parameters, ResponsePatterns.from_scores(scores), np.random.default_rng(2)
    )
    steps = sample.build_scores(sample.pattern_of_examinee)
    assert ((steps[:, 4] >= 0) == (steps[:, 3] == 1)).all()
    assert ((steps[:, 6] >= 0) == (scores[:, 6] >= 0)).all()
    probabilities = compute_likelihoods(model, ALL_SCORES) @ model.parameters.proportions
    observed = np.bincount((steps[:, 3:6] == 1).sum(axis=1)) / len(steps)
    assert observed == pytest.approx(np.bincount(ALL_SCORES[:, 2], probabilities), abs=0.01)


def test_moments_equal_enumeration(model):
    items = Q["item"].map(ITEMS.index).to_numpy()
    first, second = np.nonzero((items[:, None] < items) | np.eye(len(Q), dtype=bool))
    is_passed = ALL_SCORES[:, items] >= Q["category"].to_numpy()
    indicators, parameters = (is_passed[:, first] & is_passed[:, second]).astype(float), model.parameters

    def compute_probabilities(values):
        success, sds = np.split(values, [len(parameters.success)])
        point = replace(parameters, success=success, testlet_sds=sds)
        return compute_likelihoods(model, ALL_SCORES, point) @ parameters.proportions

    values = np.append(parameters.success, parameters.testlet_sds)
    probabilities = compute_probabilities(values)
    moments = compute_model_moments(model.structure, parameters, first, second)
    assert moments.expected == pytest.approx(probabilities @ indicators)
    assert moments.covariance == pytest.approx(np.cov(indicators.T, aweights=probabilities, ddof=0))
    derivatives = [
        (compute_probabilities(values + step) - probabilities) / 1e-7 for step in 1e-7 * np.eye(len(values))
    ]
    assert moments.jacobian[:, : len(values)] == pytest.approx((derivatives @ indicators).T, abs=1e-6)


def test_accuracy_of_the_classifier_and_of_a_fixed_test_equal_enumeration(model):
    expected = (compute_likelihoods(model, ALL_SCORES) * model.parameters.proportions).max(axis=1).sum()
    template = ResponsePatterns.from_scores(np.where(Q["category"] == 1, 0, -1)[None])
    simulation = ClassifierSimulation(model.structure, model.parameters, [model.parameters] * 2, template)
    assert simulation.accuracy.estimates[0] == pytest.approx(expected, abs=0.01)

    joint = compute_likelihoods(model, ALL_SCORES) * model.parameters.proportions
    verdicts = (joint @ PROFILES > joint.sum(axis=1, keepdims=True) / 2) @ [2, 1]
    expected = joint[np.arange(len(joint)), verdicts].sum()
    test = cutline.design(model, rule="fixed", min_items=6, max_items=6)
    evaluation = cutline.evaluate(test)
    assert (evaluation.accuracy, evaluation.mean_items) == pytest.approx((expected, 6), abs=1e-4)
    assert cutline.simulate(test, 10_000, seed=1).accuracy == pytest.approx(expected, abs=0.015)


def test_adaptive_test_attains_the_optimal_loss_and_counts_items():
    model, cost = build_model(""), 0.03

    def compute_risk(scores, remaining_count):
        joint = compute_likelihoods(model, scores[None])[0] * model.parameters.proportions
        risks = [np.minimum(joint @ PROFILES, joint @ (1 - PROFILES)).sum()] if (scores >= 0).any() else []
        for item in np.flatnonzero(scores < 0) if remaining_count else ():
            children = (np.where(np.arange(6) == item, score, scores) for score in set(ALL_SCORES[:, item]))
            risks.append(
                cost * joint.sum() + sum(compute_risk(child, remaining_count - 1) for child in children)
            )
        return min(risks)

    test = cutline.design(model, item_cost=cost, max_items=2)
    assert cutline.evaluate(test).mean_loss == pytest.approx(compute_risk(np.full(6, -1), 2), abs=1e-6)
    session = cutline.design(model, item_cost=cost, select="in-order", min_items=3, max_items=3).start()
    assert session.answer([2, 1]).decision is None
    assert session.answer([2, 1, 3]).decision == "11"


def test_assessment_ranking_and_hierarchy_test_use_steps(fit, pilot):
    assessment = cutline.assess(fit.model, pilot)
    pair_count = (len(Q) ** 2 - (Q.groupby("item").size() ** 2).sum()) // 2
    assert (len(assessment.pairs), assessment.df) == (pair_count, pair_count + len(Q) - fit.n_parameters)
    assert not assessment.gaps_related
    assert assessment.p_value > 0.05
    reduced = cutline.diagnose(pilot, Q, model=assessment.models | {"r:3": "dina"}, starts=1)
    assert cutline.rank([fit, reduced]).tests["df"].tolist() == [2]
    check = cutline.check_hierarchy(fit, "a -> b", draws=19, starts=1, workers=1)
    assert check.tests["lr"].p_bootstrap == 0.05

"""Calibration, linking and scoring of banks with polytomous items."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cutline
from cutline.irt.classical import compute_rest_correlations
from cutline.irt.models.registry import build_bank_items
from cutline.irt.served_bank import BankEncoder
from cutline.irt.served_errors import restore_sampling_errors, tabulate_sampling_errors

pytestmark = pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")


def build_bank(model, item_count=12, **options):
    """Build items with maximum scores 1, 2, 3, 1, 2, 3, ..."""
    rng = np.random.default_rng(3)
    thresholds = [
        rng.normal(0, 0.5) + 0.9 * (np.arange(item % 3 + 1) - item % 3 / 2) for item in range(item_count)
    ]
    slopes = np.ones(item_count) if model == "pcm" else rng.uniform(0.9, 1.6, item_count)
    return cutline.Bank.of(slopes, thresholds=thresholds, model=model, **options)


def compute_threshold_z(fit, truth):
    standard_errors = fit.items.filter(regex=r"^se_b\d").to_numpy()
    return ((fit.bank.thresholds - truth.thresholds) / standard_errors)[~np.isnan(truth.thresholds)]


@pytest.fixture(scope="module", params=["pcm", "gpcm", "graded"])
def pilot(request):
    truth = build_bank(request.param)
    responses = cutline.draw_responses(truth, 1500, 1)
    return truth, responses, cutline.calibrate(responses, request.param)


@pytest.mark.parametrize("model", ["pcm", "gpcm", "graded"])
@pytest.mark.parametrize("dataset", ["Science", "timss07Rus"])
def test_fit_and_eap_match_mirt(shared, dataset, model):
    expected = json.loads((shared / f"reference/polytomous-{dataset}.json").read_text())["models"][model]
    path = shared / "data" / dataset / "responses.csv"
    fit = cutline.calibrate(path, model)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=0.002)
    assert fit.n_parameters == expected["n_parameters"]
    assert fit.ability_variance == pytest.approx(expected["theta_variance"], abs=0.002)
    for actual_item, expected_item in zip(fit.to_dict()["items"], expected["items"], strict=True):
        assert_allclose(
            [actual_item["a"], *actual_item["thresholds"]],
            [expected_item["a"], *expected_item["b"]],
            atol=0.005,
        )
    scores = cutline.score(fit, path).persons[["theta", "sd"]][:20]
    assert_allclose(scores, pd.DataFrame(expected["persons"])[["eap", "sd"]], atol=0.002)


def test_thresholds_are_recovered_and_saved(pilot, tmp_path):
    truth, _, fit = pilot
    z = compute_threshold_z(fit, truth)
    assert np.abs(z).max() < 3.5
    assert 0.5 < z.std() < 1.5
    fit.save(tmp_path / "bank.json")
    restored = cutline.read_bank(tmp_path / "bank.json")
    assert_array_equal(restored.thresholds, fit.bank.thresholds)
    assert restored.families == truth.families
    columns = ["se_b1", "se_b2", "se_b3"]
    assert_allclose(restored.table()[columns], fit.items[columns], rtol=0.03)
    served_errors = restore_sampling_errors(restored, tabulate_sampling_errors(restored))
    assert_allclose(
        served_errors.item_errors.covariances, fit.bank.sampling_errors.item_errors.covariances, atol=1e-12
    )


def test_anchors_link_new_items_and_expose_drift(pilot):
    _, _, fit = pilot
    truth = build_bank(fit.model, 18)
    old_bank = truth.select_items(np.arange(12))
    drifted_truth = truth.with_thresholds(truth.thresholds + 0.6 * (np.arange(18) == 2)[:, None])
    responses = cutline.draw_responses(replace(drifted_truth, ability_mean=0.5, ability_sd=1.2), 2000, 2)
    extended = cutline.calibrate(responses, anchors=old_bank, update_drifted=True)
    assert extended.model == fit.model
    assert extended.link.drifted == ["item3"]
    assert_allclose((extended.link.mean, extended.link.sd), (0.5, 1.2), atol=0.08)
    assert_array_equal(extended.bank.thresholds[3:12], old_bank.thresholds[3:])
    assert np.nanmax(np.abs(compute_threshold_z(extended, drifted_truth))) < 3.5
    assert extended.link.anchors["b_now"][2] == pytest.approx(drifted_truth.b[2], abs=0.1)


def test_an_anchor_keeps_a_top_score_that_nobody_reached(pilot):
    _, responses, fit = pilot
    later = responses[responses["item3"] < 3][:600].rename(columns={"item11": "item13"})
    extended = cutline.calibrate(later, anchors=fit)
    assert extended.bank.max_scores.tolist() == [*fit.bank.max_scores, 2]
    assert_array_equal(extended.items["se_b3"][:12], fit.items["se_b3"])


def test_a_served_export_anchors_itself(pilot):
    _, responses, fit = pilot
    served = responses[:300].drop(columns="item12").rename(columns={"item11": "item13"})
    rows = served.melt(ignore_index=False, var_name="item", value_name="score").reset_index()
    rows["max_score"] = rows["item"].map(
        {**dict(zip(fit.bank.items, fit.bank.max_scores, strict=True)), "item13": 3}
    )
    encoder = BankEncoder(fit.bank)
    rows = rows.join(pd.DataFrame(map(encoder.get_item_fields, rows["item"])))
    rows["bank_other_items"] = pd.Series(encoder.encode_other_items(set(served), len(rows)))
    extended = cutline.calibrate(rows.assign(pretest=rows["item"] == "item13", bank_edition="e", attempt=1))
    assert extended.model == fit.model
    assert extended.link.new_items == ["item13"]
    assert extended.items["flag"].iloc[-1] == "empty category"
    assert_allclose(extended.bank.thresholds[:12], fit.bank.thresholds)
    assert_allclose(extended.bank.table()["se_b3"][:12], fit.bank.table()["se_b3"], rtol=1e-6)


def test_marks_map_a_later_file_to_the_same_scores(pilot, tmp_path):
    _, responses, fit = pilot
    marks = responses.assign(item2=responses["item2"] / 2)
    cutline.calibrate(marks, fit.model).save(tmp_path / "bank.json")
    is_selected = responses["item2"] != 1
    actual = cutline.score(tmp_path / "bank.json", marks[is_selected]).persons["theta"]
    assert_allclose(actual, cutline.score(fit, responses[is_selected]).persons["theta"], atol=1e-6)


def test_polytomous_items_extend_a_3pl_bank():
    truth = build_bank("graded", c=[0.2, 0, 0] * 4)
    responses = cutline.draw_responses(truth, 2000, 3)
    extended = cutline.calibrate(responses, "graded", anchors=truth.select_items(np.arange(0, 9, 3)))
    assert extended.bank.c.tolist() == [0.2] * 3 + [0] * 9
    assert_allclose(extended.bank.thresholds[extended.bank.position["item3"]], truth.thresholds[2], atol=0.25)
    with pytest.raises(cutline.InputError, match="cannot mix partial credit and graded"):
        cutline.calibrate(responses, "gpcm", anchors=extended)


def test_guessing_is_detected_and_estimated_beside_polytomous_items():
    truth = replace(build_bank("gpcm", c=[0.25, 0, 0] * 4), a=np.full(12, 1.5))
    responses = cutline.draw_responses(truth, 3000, 4)
    with pytest.warns(cutline.CutlineWarning, match="--dichotomous-model 3pl"):
        cutline.calibrate(responses, "gpcm")
    fit = cutline.calibrate(responses, "gpcm", dichotomous_model="3pl")
    assert_allclose(fit.bank.c, truth.c, atol=0.07)
    assert fit.items["se_c"].notna().tolist() == [True, False, False] * 4
    with pytest.raises(cutline.InputError, match=r"dichotomous_model='3pl'.*model='pcm'"):
        cutline.calibrate(responses, "pcm", dichotomous_model="3pl")


def test_an_empty_category_keeps_its_points(pilot):
    _, responses, fit = pilot
    with pytest.warns(cutline.CutlineWarning, match="Score 1 on 'item3': no examinee has that score"):
        sparse_fit = cutline.calibrate(responses.replace({"item3": {1: 0}}), fit.model)
    bank = sparse_fit.bank
    assert sparse_fit.converged
    assert sparse_fit.items["flag"][2] == "empty category"
    abilities = np.linspace(-6, 6, 61)
    probabilities = build_bank_items(bank).compute_curves(bank.ability_sd * abilities).probabilities
    weights = np.exp(-(abilities**2) / 2) / np.exp(-(abilities**2) / 2).sum()
    assert 1500 * probabilities[bank.codes.encode_scores(2, 1)] @ weights == pytest.approx(0.5, abs=0.05)
    # The reported log-likelihood is that of the real examinees.
    codes = sparse_fit.responses.answers.reshape(1500, 12)
    assert sparse_fit.log_likelihood == pytest.approx(
        np.log(probabilities[codes].prod(axis=1) @ weights).sum(), abs=0.01
    )
    later = pd.DataFrame({"item1": 1, "item3": [0, 1, 2, 3]})
    assert (np.diff(cutline.score(bank, later).persons["theta"]) > 0).all()


@pytest.mark.parametrize("model", ["pcm", "graded"])
def test_a_reversed_item_gets_a_negative_slope(model):
    truth = build_bank(model)
    responses = cutline.draw_responses(truth, 1500, 5)
    fit = cutline.calibrate(responses.assign(item3=3 - responses["item3"]), model)
    assert fit.items["flag"][2] == "negative slope"
    assert_allclose(fit.bank.thresholds[2], truth.thresholds[2, ::-1], atol=0.25)
    columns = ["se_b1", "se_b2", "se_b3"]
    assert_allclose(fit.bank.table()[columns], fit.items[columns], rtol=0.03)


def test_the_default_model_names_the_polytomous_models(pilot):
    with pytest.raises(cutline.InputError, match=r"(?s)pcm.*gpcm.*graded"):
        cutline.calibrate(pilot[1])


def test_point_estimates_maximize_their_objectives(pilot):
    truth, responses, _ = pilot
    scores = np.vstack([responses[:5], truth.max_scores])
    abilities = np.linspace(-6, 6, 6001)
    log_probabilities = build_bank_items(truth).compute_curves(abilities).log_probabilities
    log_likelihoods = log_probabilities[truth.codes.encode_scores(np.arange(12), scores)].sum(axis=1)
    ml, modes = (cutline.score(truth, scores, method).persons["theta"] for method in ("ml", "map"))
    assert_allclose(ml, [*abilities[log_likelihoods[:5].argmax(axis=1)], np.inf], atol=0.002)
    assert_allclose(modes, abilities[(log_likelihoods - abilities**2 / 2).argmax(axis=1)], atol=0.002)


def test_rest_correlations_use_the_points(pilot):
    _, responses, fit = pilot
    expected = responses.corrwith(responses.rsub(responses.sum(axis=1), axis=0))
    assert_allclose(compute_rest_correlations(fit.responses, fit.responses.tally())[0], expected)


def test_speededness_is_detected_in_a_mixed_test(pilot):
    _, responses, fit = pilot
    assert not any("speeded" in warning for warning in fit.warnings)
    speeded = responses.copy()
    speeded.iloc[:250, -5:] = 0
    with pytest.warns(cutline.CutlineWarning, match="seems speeded"):
        cutline.calibrate(speeded, fit.model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": [[0, 1]]}, "2 thresholds, but model is ''"),
        ({"thresholds": [[1, 0]], "model": "graded"}, "b1 is 1 and b2 is 0"),
        ({"thresholds": [[0, np.nan, 1]], "model": "gpcm"}, "b2 is nan"),
        ({"thresholds": [[0, 1]], "model": "gpcm", "c": 0.2}, "c is 0.2; it must be 0"),
        ({"thresholds": [[0, 1]], "model": "gpcm", "marks": {"item1": (0, 1)}}, "3 increasing values"),
        ({"thresholds": [[0, 1]], "b": 0}, "either b or thresholds"),
    ],
)
def test_invalid_polytomous_items_are_refused(options, message):
    with pytest.raises(cutline.InputError, match=message):
        cutline.Bank.of(1, **options)

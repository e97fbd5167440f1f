"""Real data, against R GDINA and the published ECPE statistics."""

import json

import numpy as np
import pytest

import cutline

ECPE_HIERARCHY = "lexical -> cohesive -> morphosyntactic"


def fit_dataset(shared, name, q="qmatrix", **options):
    directory = shared / "data" / name
    return cutline.diagnose(directory / "responses.csv", directory / f"{q}.csv", **options)


def load_reference(shared, name):
    return json.loads((shared / "reference" / f"{name}.json").read_text())


def order_by_cell(result, values):
    return [values[item][pattern] for item, pattern in result.items[["item", "pattern"]].to_numpy()]


@pytest.mark.parametrize("model", ["GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM", "GDINA_monotone"])
def test_ecpe_fit_matches_r_gdina(shared, model):
    expected = load_reference(shared, "cdm-ecpe")["models"][model]
    result = fit_dataset(shared, "ecpe", model=model.split("_")[0], monotone="_" in model)
    assert result.log_likelihood == pytest.approx(expected["loglik"], abs=0.001)
    assert (result.n_parameters, result.converged, result.starts_agreed) == (expected["npar"], True, 10)
    assert list(result.items["probability"]) == pytest.approx(
        order_by_cell(result, expected["item_probabilities"]), abs=0.001
    )
    proportions = dict(result.profiles[["profile", "proportion"]].to_numpy())
    assert proportions == pytest.approx(expected["class_proportions"], abs=0.001)
    if "item_probability_se" in expected:
        assert list(result.items["se"]) == pytest.approx(
            order_by_cell(result, expected["item_probability_se"]), rel=0.01
        )


@pytest.mark.parametrize("name", ["fraction", "pisa00R"])
@pytest.mark.parametrize("model", ["DINA", "DINO"])
def test_dina_and_dino_match_r_gdina(shared, name, model):
    expected = load_reference(shared, f"cdm-{name}")["models"][model]
    result = fit_dataset(shared, name, model=model, starts=2)
    assert result.log_likelihood == pytest.approx(expected["loglik"], abs=0.01)
    assert list(result.items["probability"]) == pytest.approx(
        order_by_cell(result, expected["item_probabilities"]), abs=0.01
    )
    assert result.identification.status == "not identified"


@pytest.mark.parametrize("name", ["fraction", "pisa00R"])
def test_default_search_exceeds_r_gdina_on_multimodal_likelihood(shared, name):
    result = fit_dataset(shared, name, classifier="ml")
    assert result.log_likelihood > load_reference(shared, f"cdm-{name}")["models"]["GDINA"]["loglik"]
    assert result.starts_agreed < result.starts
    assert f"{result.starts_agreed} of {result.starts} starts" in "".join(result.summary()[0])


def test_booklet_design_converges(shared):
    result = fit_dataset(shared, "timss11", "qmatrix_content")
    assert (result.converged, result.starts_agreed) == (True, 10)
    assert result.persons["profile"].count() == 1010
    assert np.isfinite(result.prevalence["se"]).all()


def test_hierarchy_statistics_match_published_values(shared):
    expected = load_reference(shared, "hierarchy-ecpe")
    result = cutline.check_hierarchy(fit_dataset(shared, "ecpe"), ECPE_HIERARCHY, draws=0)
    tests = result.tests.values()
    assert [(round(test.statistic, 3), test.df) for test in tests] == [(12.032, 4), (11.678, 4), (25.509, 13)]
    assert [round(test.p_chi_square, 3) for test in tests] == [0.017, 0.020, 0.020]
    assert [test.matrix for test in tests] == ["positive definite", "indefinite", None]
    assert "indefinite" in " ".join(result.notes)
    assert (result.saturated.n_parameters, result.hierarchical.n_parameters) == (81, 68)
    assert result.hierarchical.log_likelihood == pytest.approx(-42751.3149, abs=0.001)
    for name in ("xpd", "obs"):
        block = expected[f"class_covariance_{name}"]
        table = result.forbidden.set_index("profile").loc[block["classes"]]
        variances = np.diag(block["matrix"])
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        assert list(table[f"z_{name}"]) == pytest.approx(
            list(table["proportion"] / errors), abs=0.01, nan_ok=True
        )

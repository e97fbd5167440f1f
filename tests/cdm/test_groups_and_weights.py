"""Multiple-group diagnosis and sampling weights."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import cutline
from cutline.cdm.model import DiagnosisModel
from cutline.errors import InputError
from cutline.reports.pages.diagnosis import compose_page

Q_ENTRIES = np.tile([[1, 0], [0, 1], [1, 1]], (4, 1))
ITEMS = [f"item{number:02}" for number in range(12)]
Q = pd.DataFrame(Q_ENTRIES, pd.Index(ITEMS, name="item"), ["a", "b"]).reset_index()
PROFILES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
IS_CAPABLE = Q_ENTRIES.sum(axis=1) == PROFILES @ Q_ENTRIES.T
GROUP_PROPORTIONS = {"north": [0.5, 0.2, 0.15, 0.15], "south": [0.1, 0.15, 0.2, 0.55]}
GROUP_SIZES = {"north": 350, "south": 250}
FAST_OPTIONS = {"model": "dina", "starts": 1, "classifier": "ml"}


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(4)
    profiles = np.concatenate(
        [rng.choice(4, size, p=GROUP_PROPORTIONS[name]) for name, size in GROUP_SIZES.items()]
    )
    scores = rng.random((len(profiles), 12)) < np.where(IS_CAPABLE[profiles], 0.8, 0.25)
    return pd.DataFrame(scores.astype(int), columns=ITEMS).assign(
        site=np.repeat(list(GROUP_SIZES), list(GROUP_SIZES.values())), wt=rng.integers(4, size=len(profiles))
    )


@pytest.fixture(scope="module")
def grouped_fit(sample):
    return cutline.diagnose(sample.drop(columns="wt"), Q, model="dina", starts=1, group_column="site")


@pytest.fixture(scope="module")
def weighted_fit(sample):
    return cutline.diagnose(sample, Q, model="dina", starts=1, group_column="site", weight_column="wt")


def compute_log_likelihoods(vector, sample):
    """Enumerate two-group DINA: 24 success probabilities, then three proportions for each group."""
    success = np.where(IS_CAPABLE, vector[1:24:2], vector[:24:2])
    free = vector[24:].reshape(2, 3)
    priors = np.column_stack((free, 1 - free.sum(axis=1)))[(sample["site"] == "south").to_numpy(int)]
    likelihoods = np.where(sample[ITEMS].to_numpy()[:, None], success, 1 - success).prod(axis=2)
    return np.log((priors * likelihoods).sum(axis=1))


def test_weighted_groups_match_enumeration_and_a_numerical_sandwich(sample, weighted_fit):
    parameters, weights = weighted_fit.model.parameters, (sample["wt"] / sample["wt"].mean()).to_numpy()
    vector = np.concatenate((parameters.success, parameters.group_proportions[:, :3].ravel()))
    assert weighted_fit.log_likelihood == pytest.approx(weights @ compute_log_likelihoods(vector, sample))

    def compute_scores(point):
        return approx_fprime(point, compute_log_likelihoods, 1e-7, sample) * weights[:, None]

    scores = compute_scores(vector)
    assert np.abs(scores.sum(axis=0)).max() < 0.01
    bread = np.linalg.inv(approx_fprime(vector, lambda point: compute_scores(point).sum(axis=0), 1e-4))
    covariance = bread @ scores.T @ scores @ bread.T
    assert weighted_fit.items["se"].to_numpy() == pytest.approx(np.sqrt(np.diag(covariance))[:24], rel=0.01)
    # The proportion of masters of a is 1 minus those of the profiles 00 and 01.
    contrasts = np.array([[1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0], [-1, -1, 0, 1, 1, 0]])
    expected = np.sqrt(np.diag(contrasts @ covariance[24:, 24:] @ contrasts.T))
    table = weighted_fit.group_prevalence.query("attribute == 'a'")
    assert [*table["se"], table["se_difference"].iloc[1]] == pytest.approx(expected, rel=0.01)


def test_pooled_prevalence_and_its_error_agree_with_one_population(sample, grouped_fit):
    pooled = cutline.diagnose(sample[ITEMS], Q, **FAST_OPTIONS).prevalence
    assert grouped_fit.prevalence["masters"].to_numpy() == pytest.approx(pooled["masters"], abs=0.015)
    assert grouped_fit.prevalence["se"].to_numpy() == pytest.approx(pooled["se"], rel=0.06)


@pytest.mark.parametrize(
    "options",
    [{}, {"structure": "higher-order-rasch"}, {"testlets": dict.fromkeys(ITEMS[:4], "passage")}],
    ids=["saturated", "higher-order", "testlets"],
)
def test_integer_weights_equal_replicated_rows(sample, options):
    options = FAST_OPTIONS | options | {"group_column": "site"}
    weighted = cutline.diagnose(sample, Q, weight_column="wt", **options)
    rows = sample.loc[sample.index.repeat(sample["wt"])].drop(columns="wt").reset_index(drop=True)
    replicated = cutline.diagnose(rows, Q, **options)
    for name in ("success", "proportions", "group_proportions", "testlet_sds"):
        expected = getattr(replicated.model.parameters, name)
        assert getattr(weighted.model.parameters, name) == pytest.approx(expected, abs=1e-4)
    assert weighted.log_likelihood * sample["wt"].mean() == pytest.approx(replicated.log_likelihood)
    assert weighted.persons["profile"].notna().all()


@pytest.mark.parametrize(
    "options",
    [{"structure": "higher-order-rasch"}, {"testlets": dict.fromkeys(["essay", *ITEMS[4:6]], "passage")}],
    ids=["higher-order", "testlets"],
)
def test_two_copies_of_a_sample_reproduce_its_sequential_fit(sample, options):
    scores = sample[ITEMS[4:]].assign(essay=sample["item00"] * (1 + sample["item03"]))
    q = Q.replace({"item00": "essay"}).drop(index=[1, 2, 3])
    options = FAST_OPTIONS | options | {"sequential": True}
    single = cutline.diagnose(scores, q, **options)
    copies = pd.concat([scores.assign(site="x"), scores.assign(site="y")], ignore_index=True)
    double = cutline.diagnose(copies, q, group_column="site", **options)
    assert double.log_likelihood == pytest.approx(2 * single.log_likelihood)
    assert double.items["se"].to_numpy() == pytest.approx(single.items["se"] / np.sqrt(2), rel=0.01)
    assert double.group_prevalence["difference"].to_numpy() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("classifier", ["posterior", "ml"])
def test_a_group_never_changes_a_classification(sample, classifier, tmp_path):
    rows = sample.drop(columns="wt").astype(dict.fromkeys(ITEMS, "Int8"))
    rows.loc[rows["site"] == "north", ITEMS[:2]] = pd.NA
    rows.loc[[0, 599], ITEMS] = [pd.NA, pd.NA, 1, 0, 1, 0, 1, 0, 0, 1, 0, 1]
    options = FAST_OPTIONS | {"classifier": classifier, "group_column": "site"}
    fit = cutline.diagnose(rows, Q, **options)
    assert fit.group_prevalence["difference"].max() > 0.3
    persons = fit.persons.drop(columns="person")
    assert persons.iloc[0].equals(persons.iloc[599])
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(cutline.classify(tmp_path / "fit.json", rows[ITEMS]).persons, fit.persons)
    other = cutline.diagnose(rows, Q, reference_group="south", **options)
    assert other.groups["group"].tolist() == ["south", "north"]
    assert other.persons["p_a"].to_numpy() == pytest.approx(persons["p_a"], abs=1e-5)


@pytest.mark.parametrize("own_count", [3, 6], ids=["linked", "unlinked"])
def test_cohorts_that_saw_different_items_are_groups_by_default(sample, own_count, tmp_path):
    def build_booklets(is_second):
        rows = sample[ITEMS].astype("Int8")
        rows.loc[is_second, ITEMS[:own_count]] = rows.loc[~is_second, ITEMS[-own_count:]] = pd.NA
        return rows

    rows = build_booklets(sample["site"] == "south")
    declared = cutline.diagnose(rows.assign(site=sample["site"]), Q, group_column="site", **FAST_OPTIONS)
    single = cutline.diagnose(rows, Q, single_population=True, **FAST_OPTIONS)
    with pytest.warns(cutline.CutlineWarning, match="2 cohorts that were given different items"):
        fit = cutline.diagnose(rows, Q, **FAST_OPTIONS)
        fit.save(tmp_path / "fit.json")
        ranking = cutline.rank([tmp_path / "fit.json", single], rows)
    assert fit.model.parameters.success == pytest.approx(declared.model.parameters.success)
    assert ranking.tests["statistic"][0] == pytest.approx(2 * (fit.log_likelihood - single.log_likelihood))
    assert single.groups is None
    assert cutline.diagnose(build_booklets(sample.index % 2 == 1), Q, **FAST_OPTIONS).groups is None


@pytest.mark.parametrize(("violator_rate", "expected"), [(0.0, None), (0.2, True)])
def test_cohorts_do_not_reject_a_true_hierarchy(violator_rate, expected):
    rng = np.random.default_rng(1)
    cohorts = np.array([[0.85, 0, 0.1, 0.05], [0.05, 0, 0.7, 0.25]]) * (1 - violator_rate)
    cohorts[:, 1] = violator_rate
    profiles = np.concatenate([rng.choice(4, 1_500, p=proportions) for proportions in cohorts])
    scores = rng.random((3_000, 12)) < np.where(IS_CAPABLE[profiles], 0.85, 0.2)
    is_missing = (np.arange(3_000) < 1_500)[:, None] == (np.arange(12) < 6)
    rows = pd.DataFrame(scores, columns=ITEMS).astype("Int8").mask(is_missing)
    check = cutline.check_hierarchy(rows, "a -> b", q=Q, draws=19, starts=1, workers=1)
    assert (check.p_value, check.rejected, check.explained_by_cohorts) == (0.05, expected, expected is None)


def test_cohorts_within_a_declared_group_are_reported(sample):
    rows, is_south = sample[ITEMS].astype("Int8"), sample["site"] == "south"
    rows.loc[is_south, ITEMS[:3]] = rows.loc[~is_south, ITEMS[-3:]] = pd.NA
    with pytest.warns(cutline.CutlineWarning, match="Group 'x' is not one population"):
        cutline.diagnose(rows.assign(room=["x", "y"] * 300), Q, group_column="room", **FAST_OPTIONS)


@pytest.mark.parametrize("routing_count", [1, 2, 6])
def test_the_paths_of_a_multistage_test_are_one_population(sample, routing_count):
    rows, is_high = sample[ITEMS].astype("Int8"), sample[ITEMS[:routing_count]].mean(axis=1) > 0.5
    rows.loc[is_high, ITEMS[routing_count::2]] = rows.loc[~is_high, ITEMS[routing_count + 1 :: 2]] = pd.NA
    assert cutline.diagnose(rows, Q, **FAST_OPTIONS).groups is None


def test_an_adaptive_test_does_not_read_the_groups(grouped_fit, sample):
    model = grouped_fit.model
    exchanged = replace(model.parameters, group_proportions=model.parameters.group_proportions[[1, 1]])
    first, second = (
        cutline.decide(cutline.design(candidate, item_cost=0.01, max_items=6), sample[ITEMS].head(20)).persons
        for candidate in (model, replace(model, parameters=exchanged))
    )
    pd.testing.assert_frame_equal(first, second)


def test_the_posterior_uses_the_weights(sample):
    rows = sample[ITEMS].assign(wt=np.where(sample["site"] == "south", 9.0, 1.0))
    fit = cutline.diagnose(rows, Q, model="dina", starts=1, weight_column="wt")
    expected = np.average(list(GROUP_PROPORTIONS.values()), axis=0, weights=[350, 9 * 250])
    assert fit.model.posterior.mean.proportions == pytest.approx(expected, abs=0.07)
    spread = np.std([draw.proportions[3] for draw in fit.model.posterior.draws])
    assert spread == pytest.approx(fit.profiles["se"].iloc[3], rel=0.25)


def test_saved_groups_are_assessed_and_ranked(sample, grouped_fit, tmp_path):
    path, rows = tmp_path / "fit.json", sample.drop(columns="wt")
    grouped_fit.save(path)
    loaded = DiagnosisModel.load(path)
    assert loaded.design == grouped_fit.model.design
    assert np.array_equal(loaded.parameters.group_proportions, grouped_fit.model.parameters.group_proportions)
    pooled = cutline.diagnose(sample[ITEMS], Q, **FAST_OPTIONS)
    reading = cutline.Reading(group_column="site", reference_group="south")
    ranking = cutline.rank({"groups": path, "pooled": pooled}, rows, reading=reading)
    test = ranking.likelihood_ratio("pooled", "groups")
    assert test["statistic"] == pytest.approx(2 * (grouped_fit.log_likelihood - pooled.log_likelihood))
    assert (test["df"], ranking.warnings) == (3, ())
    assert cutline.assess(grouped_fit).m2 == pytest.approx(cutline.assess(pooled).m2, abs=0.01)
    with pytest.raises(InputError, match="Name their column with --group-column"):
        cutline.assess(path, sample[ITEMS])
    check, expected = (cutline.check_hierarchy(fit, "a -> b", draws=2) for fit in (grouped_fit, pooled))
    assert check.saturated.log_likelihood == pytest.approx(expected.saturated.log_likelihood)


def test_unrelated_groupings_are_not_nested(sample, grouped_fit):
    rows = sample[ITEMS].assign(room=np.tile(["x", "y", "z"], 200))
    other = cutline.diagnose(rows, Q, group_column="room", **FAST_OPTIONS)
    assert cutline.rank([grouped_fit, other]).tests["note"].tolist() == ["not nested"]


def test_invalid_uses_of_weights_are_refused_by_name(sample, weighted_fit, grouped_fit, tmp_path):
    weighted_fit.save(tmp_path / "fit.json")
    reading = cutline.Reading(weight_column="wt")
    calls = [
        lambda: cutline.assess(weighted_fit),
        lambda: cutline.assess(tmp_path / "fit.json", sample[ITEMS]),
        lambda: cutline.rank([weighted_fit, grouped_fit]),
        lambda: cutline.check_hierarchy(weighted_fit, "a -> b"),
        lambda: cutline.discover(sample.drop(columns="site"), Q, reading=reading),
        lambda: weighted_fit.with_errors("xpd"),
    ]
    for call in calls:
        with pytest.raises(InputError, match="--weight-column"):
            call()
    record = json.loads(json.dumps(weighted_fit.to_dict()))
    assert (record["aic"], record["bic"], record["standard_errors"]["method"]) == (None, None, "sandwich")
    assert [(group["group"], group["reference"]) for group in record["groups"]] == [
        ("north", True),
        ("south", False),
    ]


def test_a_group_without_usable_responses_is_refused(sample):
    rows = sample.assign(wt=(sample["site"] == "north").astype(int))
    with pytest.raises(InputError, match="nobody in group 'south' has a usable response and a weight"):
        cutline.diagnose(rows, Q, group_column="site", weight_column="wt")


def test_an_attribute_that_a_group_was_not_given_has_no_error(sample):
    rows = sample.drop(columns="wt").astype(dict.fromkeys(ITEMS, "Int8"))
    rows.loc[rows["site"] == "south", Q["item"][Q["b"] == 1]] = pd.NA
    with pytest.warns(cutline.CutlineWarning, match="Nobody in group 'south' answered an item that measures"):
        fit = cutline.diagnose(rows, Q, group_column="site", **FAST_OPTIONS)
    assert fit.group_prevalence["se"].isna().tolist() == [False, False, False, True]


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
@pytest.mark.parametrize("model", ["dina", "gdina"])
def test_two_groups_reach_the_log_likelihood_of_r_gdina(shared, model):
    expected = json.loads((shared / "reference" / "cdm-groups-pisa00RGroups.json").read_text())["models"][
        model
    ]
    paths = [shared / "data" / "pisa00RGroups" / name for name in ("responses.csv", "qmatrix.csv")]
    fit = cutline.diagnose(*paths, model=model, group_column="group", starts=3)
    assert fit.n_parameters == expected["n_parameters"]
    assert fit.log_likelihood > expected["loglik"] - 0.01
    assert model == "gdina" or fit.log_likelihood < expected["loglik"] + 0.01


def test_a_dominant_weight_is_reported(sample):
    rows = sample[ITEMS].assign(wt=np.r_[9_999, np.ones(len(sample) - 1)])
    with pytest.warns(cutline.CutlineWarning, match="has 94% of the total sampling weight"):
        cutline.diagnose(rows, Q, weight_column="wt", errors="none", **FAST_OPTIONS)


def test_an_undetermined_probability_is_reported(sample):
    fit = cutline.diagnose(sample[ITEMS].iloc[::15], Q, starts=1, classifier="ml")
    errors = fit.standard_errors
    assert np.nanmax(errors.success) > 0.5 and "do not determine a probability" in errors.note


def test_the_finding_of_a_report_mentions_the_weights(weighted_fit, grouped_fit):
    findings = [compose_page(fit).finding[0] for fit in (weighted_fit, grouped_fit)]
    assert ["sampling weights" in finding for finding in findings] == [True, False]

"""Cognitive diagnosis models, model fit and hierarchies. Fits use one start, as the peers do."""

import numpy as np
import pandas as pd

import cutline
from benchmarks.cases import BenchmarkJob, register_case
from benchmarks.datasets import mask_responses, simulate_diagnosis_dataset
from benchmarks.quality.diagnosis_groups import draw_groups
from benchmarks.quality.true_profiles import TrueDiagnosis, TrueSequentialDiagnosis
from benchmarks.timing import DATA_DIRECTORY

CDM_PEERS = ("GDINA", "CDM", "Python mirt")
ECPE_HIERARCHY = "lexical -> cohesive -> morphosyntactic"


def load_real_dataset(name):
    responses, q = (
        pd.read_csv(DATA_DIRECTORY / name / "responses.csv", index_col=0),
        pd.read_csv(DATA_DIRECTORY / name / "qmatrix.csv"),
    )
    return write_dataset(responses, q)


def simulate_dataset(
    examinee_count, item_count, attribute_count, shape="none", missing_design="none", **options
):
    responses, q, _ = simulate_diagnosis_dataset(
        5, attribute_count, shape, examinee_count=examinee_count, item_count=item_count, **options
    )
    return write_dataset(
        responses
        if missing_design == "none"
        else mask_responses(responses, missing_design, 5).astype("Int8"),
        q,
    )


def write_dataset(responses, q):
    """Write x.csv and q.csv; return the responses, the Q-matrix and a size description."""
    responses.to_csv("x.csv", index_label="person")
    q.to_csv("q.csv", index=False)
    return responses, q, f"{len(responses):,} x {len(q)}, {q.shape[1] - 1} attributes"


def build_fit_job(responses, q, shape, model="gdina", peers=CDM_PEERS, monotone=False):
    matrices = responses.to_numpy(float if responses.isna().any(axis=None) else int), q.iloc[:, 1:].to_numpy()
    return BenchmarkJob(
        shape,
        lambda: cutline.diagnose(*matrices, model=model, monotone=monotone, starts=1),
        f"diagnose x.csv --q q.csv --model {model} --starts 1 --classifier ml"
        + (" --monotone" if monotone else ""),
        lambda fit: f"{fit.log_likelihood:.2f}",
        f"diagnose {model}" + (" monotone" if monotone else ""),
        peers,
        warm_up=lambda: cutline.diagnose(
            matrices[0][:500], matrices[1], model=model, monotone=monotone, starts=1, max_iterations=9
        ),
    )


def fit_and_save(responses, q, path="fit.json", **options):
    fit = cutline.diagnose(responses, q, starts=1, **options)
    fit.save(path)
    return fit


@register_case("G-DINA, ecpe", (1,))
def build_gdina_ecpe_job(_scale):
    return build_fit_job(*load_real_dataset("ecpe"))


@register_case("G-DINA, fraction", (1,))
def build_gdina_fraction_job(_scale):
    return build_fit_job(*load_real_dataset("fraction"), peers=("GDINA",))


@register_case("G-DINA")
def build_gdina_job(scale):
    return build_fit_job(*simulate_dataset(1_000 * scale, 30, 5))


@register_case("G-DINA, large", (1,))
def build_gdina_large_job(_scale):
    return build_fit_job(*simulate_dataset(100_000, 40, 8), peers=("GDINA",))


@register_case("G-DINA, many attributes", (1,))
def build_gdina_many_attributes_job(_scale):
    return build_fit_job(*simulate_dataset(3_000, 60, 11), peers=("GDINA",))


@register_case("G-DINA, booklets")
def build_gdina_booklets_job(scale):
    return build_fit_job(*simulate_dataset(2_000 * scale, 48, 4, missing_design="booklets"))


@register_case("G-DINA, monotone")
def build_gdina_monotone_job(scale):
    return build_fit_job(*simulate_dataset(1_500 * scale, 36, 4), peers=("GDINA",), monotone=True)


@register_case("DINA")
def build_dina_job(scale):
    return build_fit_job(*simulate_dataset(1_500 * scale, 36, 6, model="dina"), "dina")


@register_case("ACDM")
def build_acdm_job(scale):
    return build_fit_job(*simulate_dataset(1_500 * scale, 36, 5, model="acdm"), "acdm")


@register_case("LLM")
def build_llm_job(scale):
    return build_fit_job(*simulate_dataset(1_500 * scale, 36, 5, model="acdm"), "llm", ("GDINA", "CDM"))


def build_sequential_job(responses, q):
    responses.to_csv("x.csv", index_label="person")
    # GDINA takes the item number and the category as the first two columns, after the row names.
    q.assign(item=pd.factorize(q["item"])[0] + 1).to_csv("q.csv", index_label="row")
    q.to_csv("steps.csv", index=False)
    return BenchmarkJob(
        f"{len(responses):,} x {responses.shape[1]} ({len(q)} steps), {q.shape[1] - 2} attributes",
        lambda: cutline.diagnose(responses, q, starts=1),
        "diagnose x.csv --q steps.csv --starts 1 --classifier ml",
        lambda fit: f"{fit.log_likelihood:.2f}",
        "sequential",
        ("GDINA",),
    )


@register_case("sequential G-DINA, sim20seqGDINA", (1,))
def build_sequential_reference_job(_scale):
    directory = DATA_DIRECTORY / "sim20seqGDINA"
    return build_sequential_job(
        pd.read_csv(directory / "responses.csv", index_col=0), pd.read_csv(directory / "qmatrix.csv")
    )


@register_case("sequential G-DINA")
def build_sequential_gdina_job(scale):
    generator = np.random.default_rng(5)
    truth = TrueSequentialDiagnosis.draw_model(
        "uneven", "correlated", generator, 48, np.linspace(-0.5, 0.5, 5)
    )
    responses = truth.draw_responses(truth.draw_profiles(2_000 * scale, generator), generator)
    return build_sequential_job(responses, truth.q_table)


def build_group_job(responses, q, model):
    responses.to_csv("groups.csv", index_label="person")
    _, _, shape = write_dataset(responses.drop(columns="group"), q)
    return BenchmarkJob(
        f"{shape}, {responses['group'].nunique()} groups",
        lambda: cutline.diagnose(responses, q, model=model, group_column="group", starts=1),
        f"diagnose groups.csv --q q.csv --model {model} --group-column group --starts 1 --classifier ml",
        lambda fit: f"{fit.log_likelihood:.2f}",
        f"diagnose-groups {model}",
        ("GDINA",),
    )


@register_case("multiple-group DINA, pisa00RGroups", (1,))
def build_group_reference_job(_scale):
    directory = DATA_DIRECTORY / "pisa00RGroups"
    responses = pd.read_csv(directory / "responses.csv", index_col=0)
    return build_group_job(responses, pd.read_csv(directory / "qmatrix.csv"), "dina")


@register_case("multiple-group G-DINA")
def build_group_gdina_job(scale):
    truth = draw_truth("uneven", 5)
    _, responses, groups = draw_groups(truth, 1_000 * scale, np.random.default_rng(5))
    return build_group_job(responses.assign(group=groups), truth.q_table, "gdina")


def build_higher_order_job(structure, peer_model):
    responses, q, shape = load_real_dataset("fraction")
    matrices = responses.to_numpy(int), q.iloc[:, 1:].to_numpy()
    return BenchmarkJob(
        shape,
        lambda: cutline.diagnose(*matrices, model="dina", structure=structure, starts=1),
        f"diagnose x.csv --q q.csv --model dina --structure {structure} --starts 1 --classifier ml",
        lambda fit: f"{fit.log_likelihood:.2f}",
        f"higher-order {peer_model}",
        ("GDINA",),
    )


@register_case("higher-order Rasch DINA, fraction", (1,))
def build_higher_order_rasch_job(_scale):
    return build_higher_order_job("higher-order-rasch", "Rasch")


@register_case("higher-order 1PL DINA, fraction", (1,))
def build_higher_order_1pl_job(_scale):
    return build_higher_order_job("higher-order-1pl", "1PL")


def build_default_job(truth, examinee_count, structure="saturated"):
    """Time the default search, the posterior and every table of the summary."""
    generator = np.random.default_rng(5)
    pilot = truth.draw_responses(truth.draw_profiles(examinee_count, generator), generator)
    responses, q, shape = write_dataset(pilot, truth.q_table)
    testlets = truth.testlets if truth.testlet_sd else None
    pd.Series(truth.testlets).to_csv("testlets.csv", index_label="item", header=["testlet"])
    return BenchmarkJob(
        shape,
        lambda: cutline.diagnose(responses, q, structure=structure, testlets=testlets).summary(),
        f"diagnose x.csv --q q.csv --structure {structure}"
        + (" --testlets testlets.csv" if testlets else ""),
        warm_up=lambda: cutline.diagnose(responses.iloc[:50, :3], np.eye(3, dtype=int), starts=1).summary(),
    )


def draw_truth(items, attribute_count, **options):
    thresholds = np.linspace(-0.5, 0.5, attribute_count)
    return TrueDiagnosis.draw_model(
        items, "correlated", np.random.default_rng(5), thresholds=thresholds, **options
    )


@register_case("default diagnose")
def build_default_uneven_job(scale):
    return build_default_job(draw_truth("uneven", 5), 1_000 * scale)


@register_case("default diagnose, weak items", (1,))
def build_default_weak_job(_scale):
    return build_default_job(draw_truth("weak", 5), 1_000)


@register_case("default diagnose, testlets", (1,))
def build_default_testlet_job(_scale):
    return build_default_job(draw_truth("uneven", 5, testlet_sd=0.7), 1_000)


@register_case("default diagnose, 15 attributes", (1,))
def build_default_fifteen_attribute_job(_scale):
    return build_default_job(draw_truth("uneven", 15, item_count=60), 5_000, "higher-order")


@register_case("standard errors")
def build_standard_errors_job(scale):
    responses, q, shape = simulate_dataset(2_000 * scale, 34, 4)
    return BenchmarkJob(
        f"{shape}, with the fit",
        lambda: cutline.diagnose(responses, q, starts=1).items,
        "diagnose x.csv --q q.csv --starts 1 --errors observed --json",
        peer_job="errors",
        peers=("GDINA",),
    )


@register_case("classify")
def build_classify_job(scale):
    responses, q, shape = simulate_dataset(20_000 * scale, 34, 6)
    fit = fit_and_save(responses[:3_000], q)
    return BenchmarkJob(
        shape, lambda: cutline.classify(fit, responses).persons, "classify fit.json x.csv --out profiles.csv"
    )


@register_case("assess a diagnosis")
def build_diagnosis_assessment_job(scale):
    responses, q, shape = simulate_dataset(1_500 * scale, 32, 4)
    fit = fit_and_save(responses, q)
    return BenchmarkJob(
        shape,
        lambda: cutline.assess(fit),
        "assess fit.json x.csv",
        lambda result: f"{result.m2:.2f}",
        "assess-diagnosis",
        ("GDINA",),
    )


@register_case("rank")
def build_rank_job(scale):
    responses, q, shape = simulate_dataset(3_000 * scale, 32, 4)
    fits = [fit_and_save(responses, q, f"{model}.json", model=model) for model in ("gdina", "dina", "acdm")]
    return BenchmarkJob(
        f"{shape}, 3 models",
        lambda: cutline.rank(fits),
        "rank x.csv gdina.json dina.json acdm.json",
    )


def register_bootstrap_case(name, workers):
    @register_case(name, (1,))
    def build_job(_scale):
        responses, q, _ = load_real_dataset("ecpe")
        fit = cutline.diagnose(responses, q, starts=1)
        return BenchmarkJob(
            "ecpe, a test over its 999 draws",
            lambda: cutline.check_hierarchy(fit, ECPE_HIERARCHY, workers=workers),
            f"hierarchy x.csv --q q.csv --hierarchy '{ECPE_HIERARCHY}'"
            + (f" --workers {workers}" if workers else ""),
            peer_job="draw",
            peers=("GDINA",),
            repeat_count=999,
            warm_up=lambda: cutline.check_hierarchy(fit, ECPE_HIERARCHY, draws=2),
        )


register_bootstrap_case("bootstrap draw", None)
register_bootstrap_case("bootstrap draw, one core", 1)


@register_case("hierarchy test")
def build_hierarchy_test_job(scale):
    responses, q, shape = simulate_dataset(700 * scale, 26, 4, "linear")
    return BenchmarkJob(
        f"{shape}, 99 draws",
        lambda: cutline.check_hierarchy(responses, "a -> b -> c -> d", q=q, draws=99),
        "hierarchy x.csv --q q.csv --hierarchy 'a -> b -> c -> d' --draws 99",
    )


@register_case("discover")
def build_discover_job(scale):
    responses, q, shape = simulate_dataset(800 * scale, 35, 5, "diamond")
    return BenchmarkJob(
        f"{shape}, 20 draws",
        lambda: cutline.discover(responses, q, draws=20),
        "discover x.csv --q q.csv --draws 20",
    )


@register_case("power")
def build_power_job(scale):
    responses, q, _ = simulate_dataset(1_500, 24, 3, "linear")
    fit, hierarchy = fit_and_save(responses, q), "a -> b -> c"
    return BenchmarkJob(
        f"600 people, {30 * scale} replications",
        lambda: cutline.power(fit, hierarchy, violators=0.05, people=600, replications=30 * scale),
        f"power fit.json --hierarchy '{hierarchy}' --violators 0.05 --people 600 --replications {30 * scale}",
    )


@register_case("hierarchy study")
def build_hierarchy_study_job(scale):
    condition_filter = {"study": "size", "people": 500, "quality": "medium"}
    return BenchmarkJob(
        f"500 people, {10 * scale} replications",
        lambda: cutline.study_hierarchy(only=condition_filter, replications=10 * scale),
        f"study hierarchy --replications {10 * scale} "
        + " ".join(f"--only {key}={value}" for key, value in condition_filter.items()),
    )


@register_case("report a diagnosis")
def build_diagnosis_report_job(scale):
    responses, q, shape = simulate_dataset(2_000 * scale, 30, 4)
    fit = fit_and_save(responses, q)
    return BenchmarkJob(
        shape,
        lambda: cutline.report(fit, "fit.html"),
        "diagnose x.csv --q q.csv --starts 1 --report fit.html",
    )

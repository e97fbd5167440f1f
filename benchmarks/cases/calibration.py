"""IRT calibration (always with standard errors), scoring and item fit."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd

import cutline
from benchmarks.cases import BenchmarkJob, register_case
from benchmarks.datasets import (
    format_log_likelihood,
    format_polytomous_log_likelihood,
    simulate_adaptive_responses,
    simulate_bank,
    simulate_polytomous_bank,
)
from benchmarks.quality import group_designs
from benchmarks.timing import DATA_DIRECTORY

IRT_PEERS = ("Python mirt", "TAM", "R mirt")


def write_dataset(examinee_count, item_count, seed, mean=0.0, **bank_options):
    """Simulate and write x.csv and bank.csv; return the bank, the response matrix and a size description."""
    bank = simulate_bank(item_count, seed, **bank_options)
    responses = cutline.draw_responses(replace(bank, ability_mean=mean), examinee_count, seed)
    responses.to_csv("x.csv")
    bank.table().to_csv("bank.csv", index=False)
    return bank, np.ascontiguousarray(responses, int), f"{examinee_count:,} x {item_count:,}"


def build_calibration_job(responses, shape, model, peers=IRT_PEERS, use_priors=True):
    options = {} if use_priors else {"priors": cutline.Priors(None, None)}
    return BenchmarkJob(
        shape,
        lambda: cutline.calibrate(responses, model, **options),
        f"calibrate x.csv --model {model}" + ("" if use_priors else " --no-priors"),
        lambda fit: format_log_likelihood(
            responses, fit.bank.a, fit.bank.b, fit.bank.c, sd=fit.bank.ability_sd
        ),
        f"calibrate {model}",
        peers,
    )


def build_testlet_job(shape, model, peers=()):
    responses, testlets = pd.read_csv("x.csv", index_col=0), pd.read_csv("testlets.csv")
    return BenchmarkJob(
        shape,
        lambda: cutline.calibrate(responses, model, testlets=testlets),
        f"calibrate x.csv --model {model} --testlets testlets.csv",
        lambda fit: f"{fit.log_likelihood:.2f}",
        "testlets",
        peers,
    )


def build_simulated_testlet_job(examinee_count, item_count, testlet_size, model="2pl", peers=()):
    bank, _, shape = write_dataset(
        examinee_count, item_count, 11, guessing=0.2 if model == "3pl" else 0.0, testlet_size=testlet_size
    )
    bank.table()[["item", "testlet"]].to_csv("testlets.csv", index=False)
    return build_testlet_job(f"{shape}, testlets of {testlet_size}", model, peers)


@register_case("Rasch")
def build_rasch_job(scale):
    return build_calibration_job(*write_dataset(3_000 * scale, 55, 41)[1:], "rasch")


@register_case("2PL")
def build_2pl_job(scale):
    return build_calibration_job(*write_dataset(5_000 * scale, 40, 21)[1:], "2pl")


@register_case("2PL, large", (1,))
def build_2pl_large_job(_scale):
    return build_calibration_job(*write_dataset(100_000, 100, 31)[1:], "2pl", ("Python mirt", "TAM"))


@register_case("2PL, many items")
def build_2pl_many_items_job(scale):
    return build_calibration_job(*write_dataset(2_000, 60 * scale, 42)[1:], "2pl", ("Python mirt", "TAM"))


@register_case("2PL, adaptive-test data")
def build_2pl_adaptive_test_data_job(scale):
    responses = simulate_adaptive_responses(simulate_bank(300, 43), 6_000 * scale, 30, 43)
    responses.to_csv("x.csv")
    return build_calibration_job(
        np.ascontiguousarray(responses.to_numpy(float)),
        f"{len(responses):,} x 300, 30 each",
        "2pl",
        ("Python mirt", "TAM"),
    )


@register_case("3PL")
def build_3pl_job(scale):
    return build_calibration_job(
        *write_dataset(5_000 * scale, 40, 22, guessing=0.2)[1:], "3pl", ("Python mirt",)
    )


@register_case("3PL without priors")
def build_3pl_without_priors_job(scale):
    return build_calibration_job(
        *write_dataset(5_000 * scale, 40, 22, guessing=0.2)[1:], "3pl", ("Python mirt",), use_priors=False
    )


def build_polytomous_job(responses, model, peers):
    responses.to_csv("x.csv")
    matrix = np.ascontiguousarray(responses)
    return BenchmarkJob(
        f"{len(matrix):,} x {matrix.shape[1]}, scored 0 to {np.nanmax(matrix):g}",
        lambda: cutline.calibrate(matrix, model),
        f"calibrate x.csv --model {model}",
        lambda fit: format_polytomous_log_likelihood(matrix, model, fit.bank.a, fit.bank.thresholds),
        f"polytomous {model}",
        peers,
    )


def register_polytomous_case(name, model, peers):
    @register_case(name, (1,))
    def build_job(_scale):
        bank = simulate_polytomous_bank([3] * 30, 51, model)
        return build_polytomous_job(cutline.draw_responses(bank, 20_000, 51).astype(int), model, peers)


register_polytomous_case("graded", "graded", ("Python mirt", "R mirt"))
register_polytomous_case("GPCM", "gpcm", IRT_PEERS)


@register_case("GPCM, timss07Rus", (1,))
def build_gpcm_timss_job(_scale):
    responses = pd.read_csv(DATA_DIRECTORY / "timss07Rus/responses.csv", index_col=0)
    return build_polytomous_job(responses, "gpcm", ("TAM", "R mirt"))


def build_population_job(people, column, is_inferred=False):
    """Time a 2PL fit of a table with the column ``group`` or ``weight``, which inferred cohorts ignore."""
    responses = people.drop(columns=column)
    people.to_csv("people.csv", index_label="person")
    responses.to_csv("x.csv", index_label="person")
    source, options = (responses, {}) if is_inferred else (people, {f"{column}_column": column})
    return BenchmarkJob(
        f"{len(responses):,} x {responses.shape[1]}",
        lambda: cutline.calibrate(source, **options),
        "calibrate x.csv" if is_inferred else f"calibrate people.csv --{column}-column {column}",
        lambda fit: f"{fit.log_likelihood:.2f}",
        f"{column}s",
        ("R mirt",),
    )


@register_case("2PL groups, pisa06Groups", (1,))
def build_2pl_groups_job(_scale):
    return build_population_job(
        pd.read_csv(DATA_DIRECTORY / "pisa06Groups/responses.csv", index_col=0), "group"
    )


@register_case("2PL groups, inferred cohorts")
def build_2pl_cohorts_job(scale):
    responses, cohorts, _ = group_designs.simulate_booklets(
        np.random.default_rng(61), [[(0, 40)], [(0, 20), (40, 60)]], (0, 0.7), 2_000 * scale
    )
    return build_population_job(responses.assign(group=cohorts), "group", is_inferred=True)


@register_case("2PL weights, pisa00RWeights", (1,))
def build_2pl_weights_job(_scale):
    return build_population_job(
        pd.read_csv(DATA_DIRECTORY / "pisa00RWeights/responses.csv", index_col=0), "weight"
    )


def build_multidimensional_job(peers=()):
    responses, dimensions = pd.read_csv("x.csv", index_col=0), pd.read_csv("dimensions.csv")
    return BenchmarkJob(
        f"{len(responses):,} x {responses.shape[1]}, {dimensions['dimension'].nunique()} dimensions",
        lambda: cutline.calibrate(responses, dimensions=dimensions),
        "calibrate x.csv --dimensions dimensions.csv",
        lambda fit: f"{fit.log_likelihood:.2f}",
        "dimensions",
        peers,
    )


@register_case("multidimensional, math", (1,))
def build_multidimensional_math_job(_scale):
    shutil.copy(DATA_DIRECTORY / "math/responses.csv", "x.csv")
    shutil.copy(DATA_DIRECTORY / "math/dimensions.csv", "dimensions.csv")
    return build_multidimensional_job(("R mirt",))


@register_case("multidimensional, six")
def build_six_dimensional_job(scale):
    bank = simulate_bank(60, 61)
    dimension_of_item = {item: f"d{index % 6 + 1}" for index, item in enumerate(bank.items)}
    bank = replace(bank, dimensions=cutline.Dimensions.of(dimension_of_item, 0.7))
    cutline.draw_responses(bank, 5_000 * scale, 61).to_csv("x.csv")
    bank.table()[["item", "dimension"]].to_csv("dimensions.csv", index=False)
    return build_multidimensional_job()


@register_case("2PL testlets, read", (1,))
def build_2pl_testlets_read_dataset_job(_scale):
    shutil.copy(DATA_DIRECTORY / "read/responses.csv", "x.csv")
    shutil.copy(DATA_DIRECTORY / "read/testlets.csv", "testlets.csv")
    return build_testlet_job("328 x 12", "2pl", ("R mirt",))


@register_case("2PL testlets", (1,))
def build_2pl_testlets_job(_scale):
    return build_simulated_testlet_job(5_000, 40, 5, peers=("R mirt",))


@register_case("3PL testlets")
def build_3pl_testlets_job(scale):
    return build_simulated_testlet_job(4_000 * scale, 56, 7, "3pl")


@register_case("2PL, long testlets")
def build_2pl_long_testlets_job(scale):
    return build_simulated_testlet_job(1_500 * scale, 90, 30)


@register_case("2PL with anchors")
def build_2pl_with_anchors_job(scale):
    bank, responses, shape = write_dataset(2_500 * scale, 50, 44, mean=0.5)
    anchors = bank.table()[:25]
    anchors.to_csv("old.csv", index=False)
    responses = pd.DataFrame(responses, columns=bank.items)
    return BenchmarkJob(
        f"{shape}, half anchors",
        lambda: cutline.calibrate(responses, anchors=anchors),
        "calibrate x.csv --anchors old.csv",
        lambda fit: format_log_likelihood(
            responses.to_numpy(), fit.bank.a, fit.bank.b, mean=fit.link.mean, sd=fit.link.sd
        ),
        "anchors",
        IRT_PEERS,
    )


def register_scoring_case(method, peers):
    @register_case(f"score, {method.upper()}")
    def build_job(scale):
        bank, responses, shape = write_dataset(25_000 * scale, 45, 45)
        return BenchmarkJob(
            shape,
            lambda: cutline.score(bank, responses, method),
            f"score bank.csv x.csv --method {method} --out scores.csv",
            lambda result: f"{result.persons['theta'].abs().median():.4f}",
            f"score {method}",
            peers,
        )


register_scoring_case("eap", ("Python mirt", "R mirt"))
register_scoring_case("map", ("Python mirt",))
register_scoring_case("ml", ("Python mirt", "TAM"))
register_scoring_case("wle", ("Python mirt", "TAM"))


@register_case("score, testlets")
def build_score_testlets_job(scale):
    bank, responses, shape = write_dataset(5_000 * scale, 72, 46, guessing=0.2, testlet_size=12)
    return BenchmarkJob(
        f"{shape}, testlets of 12",
        lambda: cutline.score(bank, responses),
        "score bank.csv x.csv --out scores.csv",
    )


@register_case("information")
def build_information_job(scale):
    bank, _, _ = write_dataset(1, 200 * scale, 47, guessing=0.2, testlet_size=8)
    abilities = np.linspace(-3, 3, 61)
    return BenchmarkJob(
        f"{len(bank):,} items, testlets of 8",
        lambda: cutline.information(bank, abilities),
        "information bank.csv",
    )


@register_case("assess a bank")
def build_bank_assessment_job(scale):
    _, responses, shape = write_dataset(3_000 * scale, 48, 48)
    fit = cutline.calibrate(responses)
    fit.save("fit.json")
    return BenchmarkJob(
        shape,
        lambda: cutline.assess(fit, responses),
        "assess fit.json x.csv",
        lambda result: f"{result.pairs['q3'].max():.4f}",
        "assess-bank",
        ("Python mirt", "R mirt"),
    )


@register_case("report a calibration")
def build_calibration_report_job(scale):
    _, responses, shape = write_dataset(2_000, 25 * scale, 49)
    fit = cutline.calibrate(responses)
    return BenchmarkJob(shape, lambda: cutline.report(fit, "fit.html"), "calibrate x.csv --report fit.html")

"""Design, administration, simulation and evaluation of mastery tests."""

import shutil

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import cutline
from benchmarks.cases import BenchmarkJob, register_case
from benchmarks.datasets import simulate_bank, simulate_diagnosis_dataset
from benchmarks.timing import DATA_DIRECTORY

PEER_MEAN_TEST_LENGTH = 15.5
"""Mean length of Python mirt's tests on bank500."""


def design_and_save(bank, path="test.json", **options):
    test = cutline.design(bank, **{"cut": 0.1, "item_cost": 0.001, "max_items": 40} | options)
    test.save(path)
    return test


def load_bank500():
    return cutline.read_bank(shutil.copy(DATA_DIRECTORY / "bank500/bank.csv", "bank.csv"))


def build_constrained_bank(item_count):
    """Return a bank with four content areas, and its content, enemy and exposure constraints."""
    table = (
        simulate_bank(item_count, 51, guessing=0.2).table().assign(content=list("ABCD") * (item_count // 4))
    )
    table.to_csv("bank.csv", index=False)
    enemies = table["item"].to_numpy()[: item_count // 5].reshape(-1, 2).tolist()
    options = {"content": "A=2..12, B=2..12, C=3.., D=1..6", "enemies": enemies, "max_exposure": 0.3}
    return cutline.read_bank(table), options


def design_diagnostic_test(attribute_count, **options):
    responses, q, _ = simulate_diagnosis_dataset(6, attribute_count, examinee_count=2_000, item_count=120)
    test = cutline.design(
        cutline.diagnose(responses, q, starts=1, max_iterations=30), item_cost=0.02, max_items=50, **options
    )
    test.save("test.json")
    return test


def build_simulation_job(test, candidate_count, shape, peer_job="", peers=()):
    return BenchmarkJob(
        f"{candidate_count:,} candidates, {shape}",
        lambda: cutline.simulate(test, candidate_count, seed=1),
        f"simulate test.json --candidates {candidate_count}",
        lambda result: f"{result.mean_items:.1f} items",
        peer_job and f"{peer_job} {candidate_count}",
        peers,
    )


def register_length_matched_case(select):
    """Register a simulation whose item cost is tuned to give PEER_MEAN_TEST_LENGTH."""

    @register_case(f"simulate, select {select}")
    def build_job(scale):
        bank = load_bank500()

        def design_at_cost(log_cost):
            return design_and_save(bank, item_cost=10**log_cost, select=select)

        matched_log_cost = brentq(
            lambda x: cutline.simulate(design_at_cost(x), 5_000, seed=1).mean_items - PEER_MEAN_TEST_LENGTH,
            -4.5,
            -3,
            xtol=0.01,
        )
        return build_simulation_job(
            design_at_cost(matched_log_cost), 10_000 * scale, "bank500", "simulate", ("Python mirt",)
        )


def register_classical_rule_case(rule):
    @register_case(f"simulate, {rule.upper()}")
    def build_job(scale):
        bank = load_bank500()
        cutline.draw_responses(bank, 100, 1).to_csv("x.csv")
        return build_simulation_job(
            design_and_save(bank, rule=rule, min_items=5), 10_000 * scale, "bank500", rule, ("catIrt",)
        )


register_length_matched_case("cut")
register_length_matched_case("eap")
register_classical_rule_case("sprt")
register_classical_rule_case("glr")


@register_case("simulate, testlets")
def build_simulate_testlets_job(scale):
    test = design_and_save(simulate_bank(360, 52, guessing=0.2, testlet_size=12), max_items=72)
    return build_simulation_job(test, 5_000 * scale, "testlets of 12")


@register_case("simulate, constraints")
def build_simulate_constraints_job(scale):
    bank, options = build_constrained_bank(400)
    return build_simulation_job(design_and_save(bank, **options), 5_000 * scale, "400 items")


@register_case("simulate, many items")
def build_simulate_many_items_job(scale):
    return build_simulation_job(
        design_and_save(simulate_bank(800 * scale, 53), select="eap"), 2_000, f"{800 * scale:,} items"
    )


@register_case("simulate, skills")
def build_simulate_diagnostic_job(scale):
    return build_simulation_job(design_diagnostic_test(6), 500 * scale, "64 profiles")


@register_case("design, constraints")
def build_design_constraints_job(scale):
    bank, options = build_constrained_bank(200 * scale)
    pd.DataFrame(options["enemies"], columns=["item", "enemy"]).to_csv("enemies.csv", index=False)
    return BenchmarkJob(
        f"{len(bank):,} items",
        lambda: cutline.design(bank, cut=0.1, item_cost=0.001, max_items=40, **options),
        f"design bank.csv --cut 0.1 --item-cost 0.001 --max-items 40 --content '{options['content']}'"
        " --enemies enemies.csv --max-exposure 0.3",
    )


@register_case("design from targets", (1,))
def build_design_from_targets_job(_scale):
    bank = load_bank500()
    return BenchmarkJob(
        "bank500, 5% and 5%",
        lambda: cutline.design(bank, cut=0.1, max_false_pass=0.05, max_false_fail=0.05),
        "design bank.csv --cut 0.1 --max-false-pass 0.05 --max-false-fail 0.05",
        warm_up=lambda: cutline.design(bank, cut=0.1, max_false_pass=0.2, max_false_fail=0.2, max_items=5),
    )


@register_case("design from targets, short", (1,))
def build_short_design_from_targets_job(_scale):
    bank = load_bank500()
    return BenchmarkJob(
        "bank500, 12.5% and 10.85%, at most 40 items",
        lambda: cutline.design(bank, cut=0.1, max_false_pass=0.125, max_false_fail=0.1085, max_items=40),
        "design bank.csv --cut 0.1 --max-false-pass 0.125 --max-false-fail 0.1085 --max-items 40",
        warm_up=lambda: cutline.design(bank, cut=0.1, max_false_pass=0.2, max_false_fail=0.2, max_items=5),
    )


@register_case("one decision", (1,))
def build_sum_score_decision_job(_scale):
    session = design_and_save(load_bank500(), item_cost=1e-5, max_items=41).start()
    return BenchmarkJob("bank500, 40 stages ahead", lambda: session.answer(1))


def simulate_mixed_bank(item_count, seed):
    """Return a GPCM bank whose items have 1 to 4 points."""
    generator = np.random.default_rng(seed)
    thresholds = [np.sort(generator.normal(size=1 + index % 4)) for index in range(item_count)]
    return cutline.Bank.of(generator.lognormal(-0.2, 0.3, item_count), thresholds=thresholds, model="gpcm")


@register_case("one decision, partial credit", (1,))
def build_partial_credit_decision_job(_scale):
    session = design_and_save(simulate_mixed_bank(500, 57), item_cost=1e-5, max_items=41).start()
    return BenchmarkJob("500 items of 1 to 4 points, 40 stages ahead", lambda: session.answer(2))


@register_case("simulate, partial credit")
def build_simulate_partial_credit_job(scale):
    test = design_and_save(simulate_mixed_bank(500, 57))
    return build_simulation_job(test, 10_000 * scale, "500 items of 1 to 4 points")


@register_case("one decision, patterns", (1,))
def build_pattern_decision_job(_scale):
    test = design_and_save(simulate_bank(160, 54, guessing=0.2, testlet_size=5), lookahead="pattern")
    return BenchmarkJob("testlets of 5", test.start)


@register_case("one decision, skills", (1,))
def build_diagnostic_decision_job(_scale):
    session = design_diagnostic_test(10).start()
    return BenchmarkJob("120 items, 1,024 profiles", lambda: session.answer(1))


def simulate_complete_responses(examinee_count):
    bank = simulate_bank(96, 55, guessing=0.2, testlet_size=4)
    return design_and_save(bank), cutline.draw_responses(bank, examinee_count, 55)


@register_case("decide")
def build_decide_job(scale):
    test, responses = simulate_complete_responses(2_000 * scale)
    is_administered = np.random.default_rng(55).random((len(responses), 24)).repeat(4, axis=1) < 0.15
    responses = responses.astype("Int8").where(is_administered)
    responses.to_csv("x.csv")
    return BenchmarkJob(
        f"{len(responses):,} people, testlets of 4",
        lambda: cutline.decide(test, responses),
        "decide test.json x.csv --out next.csv",
    )


@register_case("replay")
def build_replay_job(scale):
    test, responses = simulate_complete_responses(5_000 * scale)
    responses.to_csv("x.csv")
    return BenchmarkJob(
        f"{len(responses):,} x 96, testlets of 4",
        lambda: cutline.replay(test, responses),
        "replay test.json x.csv",
    )


@register_case("evaluate", (1,))
def build_evaluate_job(_scale):
    test = design_and_save(simulate_bank(250, 56, guessing=0.2), item_cost=0.002, max_items=30)
    return BenchmarkJob("250 items", lambda: cutline.evaluate(test), "evaluate test.json")


@register_case("curve")
def build_curve_job(scale):
    test = design_and_save(simulate_bank(250, 56, guessing=0.2))
    candidate_count = 1_000 * scale
    return BenchmarkJob(
        f"{candidate_count:,} candidates",
        lambda: cutline.curve(test, candidate_count, seed=1),
        f"curve test.json --candidates {candidate_count}",
    )


@register_case("compare")
def build_compare_job(scale):
    bank, candidate_count = simulate_bank(250, 56, guessing=0.2), 5_000 * scale
    tests = [design_and_save(bank, f"{rule}.json", rule=rule) for rule in ("bayes", "sprt", "interval")]
    return BenchmarkJob(
        f"{candidate_count:,} candidates, 3 rules",
        lambda: cutline.compare(tests, candidate_count, seed=1),
        f"compare bayes.json sprt.json interval.json --candidates {candidate_count}",
    )


@register_case("mastery study")
def build_mastery_study_job(scale):
    condition_filter = {"tau": 0.5}
    return BenchmarkJob(
        f"tau 0.5, {20 * scale} replications",
        lambda: cutline.study_mastery(only=condition_filter, replications=20 * scale),
        f"study mastery --only tau=0.5 --replications {20 * scale}",
    )


@register_case("report a simulation")
def build_simulation_report_job(scale):
    candidate_count = 10_000 * scale
    result = cutline.simulate(design_and_save(simulate_bank(250, 56, guessing=0.2)), candidate_count, seed=1)
    return BenchmarkJob(
        f"{candidate_count:,} candidates",
        lambda: cutline.report(result, "test.html"),
        f"simulate test.json --candidates {candidate_count} --report test.html",
    )

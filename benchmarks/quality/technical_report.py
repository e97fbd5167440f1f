"""Compare the technical report and the scaled scores with two attempts from a separate generator.

Run ``python -m benchmarks.quality.technical_report``. Responses come from the formulas in this file, and each
attempt is administered through `cutline.decide`, so no code of Cutline's simulations is involved.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import cutline

COHORT_MEAN, COHORT_SD = 0.4, 0.85
ITEM_COUNT = 120
COSTS = {"item_cost": 0.002}
EXPOSURE_CONTROL = {"max_exposure": 0.35, "randomesque": 3}
CONDITIONS = {
    "plain": ({}, COSTS),
    "testlets": ({"has_testlets": True}, COSTS),
    "exposure control": ({}, COSTS | EXPOSURE_CONTROL),
    "testlets, exposure control": ({"has_testlets": True}, COSTS | EXPOSURE_CONTROL),
    "partial credit, testlets": ({"has_testlets": True, "has_partial_credit": True}, COSTS),
    "selection at the estimate": ({}, COSTS | {"select": "eap"}),
    "false pass costs 5": ({}, COSTS | {"false_pass": 5}),
    "error targets": ({}, {"max_false_pass": 0.04, "max_false_fail": 0.15}),
    "sprt": ({}, {"rule": cutline.Sprt(0.3, 0.02, 0.1)}),
}


def build_bank(rng, has_testlets=False, has_partial_credit=False):
    """Draw a 2PL bank, in which every fourth item may have three steps."""
    step_counts = [3 if has_partial_credit and index % 4 == 0 else 1 for index in range(ITEM_COUNT)]
    return cutline.Bank.of(
        rng.uniform(0.7, 1.7, ITEM_COUNT),
        thresholds=[np.sort(rng.normal(0, 0.9, count)) for count in step_counts],
        model="gpcm",
        testlets=[f"T{index // 4}" for index in range(ITEM_COUNT)] if has_testlets else None,
        testlet_variances=0.5,
    )


def draw_scores(bank, abilities, rng):
    """Draw every candidate's score on every item, with new testlet effects."""
    effects = {
        name: rng.normal(0, np.sqrt(value), len(abilities)) for name, value in bank.testlet_variances.items()
    }
    columns = {}
    for item, slope, thresholds, testlet in zip(
        bank.items, bank.a, bank.thresholds, bank.testlets, strict=True
    ):
        xi, steps = abilities + effects.get(testlet, 0), thresholds[~np.isnan(thresholds)]
        if len(steps) == 1:
            columns[item] = (rng.random(len(xi)) < expit(slope * (xi - steps[0]))).astype(int)
        else:
            logits = np.cumulative_sum(slope * (xi[:, None] - steps), axis=1, include_initial=True)
            columns[item] = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((len(xi), 1))).sum(axis=1)
    return pd.DataFrame(columns, pd.Index([f"p{index}" for index in range(len(abilities))], name="person"))


def administer_scores(test, scores, seed):
    """Reveal the scores of the stages that `decide` asks for. Return those, and the final decisions."""
    items_of_stage = {stage.name: stage.items for stage in test.bank.stages}
    is_given = np.zeros(scores.shape, bool)
    rows = np.arange(len(scores))
    # A table needs one response, so an extra row accompanies the candidates who have none yet.
    blank_table = pd.DataFrame(
        {"person": [*scores.index, "extra"], scores.columns[0]: [np.nan] * len(rows) + [0]}
    )
    next_stages = cutline.decide(test, blank_table, seed=seed).persons["next"].to_numpy(str)[:-1]
    while len(rows):
        for stage in set(next_stages):
            is_given[np.ix_(rows[next_stages == stage], items_of_stage[stage])] = True
        responses = pd.DataFrame(
            np.where(is_given, scores, np.nan), scores.index, scores.columns
        ).reset_index()
        steps = cutline.decide(test, responses.iloc[rows], seed=seed).persons["next"]
        rows, next_stages = rows[steps.notna()], steps.dropna().to_numpy(str)
    return responses, cutline.decide(test, responses, seed=seed).persons


def compare_condition(bank_options, design_options, candidate_count, seed):
    """Return the reported and the observed figures of one design."""
    rng = np.random.default_rng(seed)
    bank = build_bank(rng, **bank_options)
    test = cutline.design(bank, cut=0.0, min_items=8, max_items=32, scale_cut=700, **design_options)
    abilities = rng.normal(COHORT_MEAN, COHORT_SD, candidate_count)
    full_scores = draw_scores(bank, abilities, rng)
    responses, first = administer_scores(test, full_scores, 0)
    _, second = administer_scores(test, draw_scores(bank, abilities, rng), 1)
    report = cutline.technical_report(test, responses, candidates=20_000)

    passed, passed_again = (decisions["action"] == "master" for decisions in (first, second))
    consistency = np.mean(passed == passed_again)
    chance = passed.mean() * passed_again.mean() + (1 - passed.mean()) * (1 - passed_again.mean())
    true_scores = 700 + 100 * abilities
    items = report.items[report.items["responses"] >= 500].set_index("item")
    full_scores = full_scores[items.index]
    full_means = full_scores.mean() / full_scores.max()
    correlation_errors = items["correlation"] - full_scores.corrwith(pd.Series(abilities, full_scores.index))
    return {
        "consistency": report.consistency,
        "observed": consistency,
        "kappa": report.kappa,
        "observed_kappa": (consistency - chance) / (1 - chance),
        "accuracy": report.accuracy,
        "observed_accuracy": np.mean(passed == (abilities >= 0)),
        "csem": report.conditional_errors.query("is_cut")["csem"].item(),
        "observed_csem": first["scaled_score"][np.abs(abilities) < 0.1].std(),
        "contradictions": ((first["scaled_score"] >= 700) != passed).sum(),
        "at_699_or_700": first["scaled_score"].isin((699, 700)).mean(),
        "coverage": np.mean((first["scaled_lower"] <= true_scores) & (true_scores <= first["scaled_upper"])),
        "raw_mean_error": (items["raw_mean"] - full_means).abs().mean(),
        "cohort_mean_error": (items["cohort_mean"] - full_means).abs().mean(),
        "correlation_bias": correlation_errors.mean(),
        "correlation_rms_z": np.sqrt(np.mean((correlation_errors / items["se_correlation"]) ** 2)),
        "flagged_items": (report.items["flag"] != "").sum(),
    }


def main():
    """Print one line for each condition."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", choices=CONDITIONS)
    parser.add_argument("--candidates", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    for name in arguments.conditions or CONDITIONS:
        figures = compare_condition(*CONDITIONS[name], arguments.candidates, arguments.seed)
        print(f"{name}:", ", ".join(f"{key} {value:.3g}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()

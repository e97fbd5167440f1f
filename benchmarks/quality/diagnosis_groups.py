"""Diagnosis of cohorts that saw different items, and of weighted samples.

cohorts   Two cohorts of 1,000 people, 0.7 SD apart, each answer 10 common items and 10 of their own. Reports
          the bias of the success probabilities of those own items, signed so that a positive value makes the
          abler cohort's items too easy.
unlinked  The same, with 15 items each and none in common.
hierarchy Rejections of a true chain of prerequisites in the unlinked design, at 0.05.
coverage  About 1,000 people are sampled with probabilities that depend on their attributes and on their
          response to one item. Reports the coverage of 95% intervals, with and without the weights.
"""

import argparse
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import norm

import cutline
from benchmarks.quality.true_profiles import TrueDiagnosis

COHORT_SIZE, POPULATION_SIZE = 1_000, 3_000
SHIFTS = (-0.35, 0.35)
# 0 for a common item, -1 for an item of the first cohort, and 1 for an item of the second.
LINKED_SIGNS, UNLINKED_SIGNS = np.tile([0, -1, 1], 10), np.repeat([-1, 1, -1, 1], [4, 4, 11, 11])


def draw_groups(truth, size, generator):
    """Return the profiles, responses and group indices of two groups whose thresholds differ by SHIFTS."""
    profiles = np.vstack(
        [
            replace(truth, thresholds=truth.thresholds - shift).draw_profiles(size, generator)
            for shift in SHIFTS
        ]
    )
    return profiles, truth.draw_responses(profiles, generator), np.repeat([0, 1], size)


def compute_item_errors(fit, truth):
    """Return the error and SE of each item's success with none and all of its attributes."""
    items = fit.items.groupby("item", sort=False)
    ends = items.nth(0), items.nth(-1)
    estimates, errors = (np.array([end[name] for end in ends]) for name in ("probability", "se"))
    return estimates - [truth.low, truth.high], errors


def draw_cohorts(index, items, population, signs):
    generator = np.random.default_rng(index)
    truth = TrueDiagnosis.draw_model(items, population, generator)
    _, responses, cohorts = draw_groups(truth, COHORT_SIZE, generator)
    return truth, responses.mask(signs == np.where(cohorts, -1, 1)[:, None]).astype("Int8")


def measure_cohort_bias(index, items, signs=LINKED_SIGNS):
    truth, responses = draw_cohorts(index, items, "correlated", signs)
    options = {"model": "dina" if items == "dina" else "gdina", "starts": 3, "errors": "none"}
    fits = {
        "single population": cutline.diagnose(responses, truth.q_table, single_population=True, **options),
        "default": cutline.diagnose(responses, truth.q_table, **options),
    }
    return {
        name: (compute_item_errors(fit, truth)[0] * signs)[:, signs != 0].mean() for name, fit in fits.items()
    }


def measure_rejections(index, items):
    truth, responses = draw_cohorts(index, items, "hierarchical", UNLINKED_SIGNS)
    check = cutline.check_hierarchy(
        responses, "a1 -> a2 -> a3 -> a4", q=truth.q_table, draws=19, starts=1, seed=index, workers=1
    )
    return {"significant": check.p_value <= 0.05, "rejected": bool(check.rejected)}


def measure_coverage(index, items):
    generator = np.random.default_rng(index)
    truth = TrueDiagnosis.draw_model(items, "correlated", generator)
    profiles, responses, groups = draw_groups(truth, POPULATION_SIZE // 2, generator)
    probabilities = (0.15 + 0.25 * profiles.mean(axis=1)) * (1 + 0.6 * responses["item1"].to_numpy())
    is_sampled = generator.random(len(profiles)) < probabilities
    sample = responses.assign(weight=1 / probabilities, group=groups)[is_sampled].reset_index(drop=True)
    true_prevalence = norm.sf(truth.thresholds - np.array(SHIFTS)[:, None])
    options = {"model": "dina" if items == "dina" else "gdina", "starts": 1}
    row = {}
    for name, columns in {
        "unweighted": {},
        "weighted": {"weight_column": "weight"},
        "weighted groups": {"weight_column": "weight", "group_column": "group"},
    }.items():
        fit = cutline.diagnose(
            sample[[*truth.item_names, *columns.values()]], truth.q_table, **options, **columns
        )
        deviations = {
            "items": compute_item_errors(fit, truth),
            "prevalence": (fit.prevalence["masters"] - true_prevalence.mean(axis=0), fit.prevalence["se"]),
        }
        if (table := fit.group_prevalence) is not None:
            deviations["group prevalence"] = table["masters"] - true_prevalence.ravel(), table["se"]
            second = table.tail(len(truth.thresholds))
            true_differences = true_prevalence[1] - true_prevalence[0]
            deviations["differences"] = second["difference"] - true_differences, second["se_difference"]
        for quantity, (errors, standard_errors) in deviations.items():  # A missing SE counts as a miss.
            row[f"{name}: {quantity}"] = np.mean(np.abs(errors) < 1.96 * standard_errors)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("cohorts", "unlinked", "hierarchy", "coverage"))
    parser.add_argument("--items", choices=("uneven", "weak", "dina"), default="uneven")
    parser.add_argument("--replications", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    measure = {
        "cohorts": measure_cohort_bias,
        "unlinked": partial(measure_cohort_bias, signs=UNLINKED_SIGNS),
        "hierarchy": measure_rejections,
        "coverage": measure_coverage,
    }[arguments.study]
    table = pd.DataFrame(measure(index, arguments.items) for index in range(arguments.replications))
    print(table.astype(float).agg(["mean", "sem"]).T.round(4).to_string())

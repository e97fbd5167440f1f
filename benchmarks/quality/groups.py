"""Cohort detection, the bias of pooled cohorts, and the coverage of intervals under sampling weights.

python -m benchmarks.quality.groups [detection bias weights anchors] [--runs 100]
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

import cutline
from benchmarks.quality import group_designs as designs
from cutline.data.cohorts import find_cohorts
from cutline.data.pipeline import read_responses

TWO_FORMS = [[(0, 40)], [(0, 20), (40, 60)]]
NESTED_FORMS = [[(0, 20)], [(0, 40)]]
FIVE_YEARS = [[(10 * year, 10 * year + 50)] for year in range(5)]
RING = [[(10 * block, 10 * block + 10) for block in (booklet, (booklet + 1) % 7)] for booklet in range(7)]


def bind_booklets(*arguments, **options):
    return lambda rng: designs.simulate_booklets(rng, *arguments, **options)[0]


DESIGNS = {
    "two cohorts 0.7 apart": bind_booklets(TWO_FORMS, (0, 0.7)),
    "... 2.0 apart": bind_booklets(TWO_FORMS, (-1, 1)),
    "... 0.3 apart": bind_booklets(TWO_FORMS, (0, 0.3)),
    "... 150 people each": bind_booklets(TWO_FORMS, (0, 0.7), 150),
    "... 25% omitted": bind_booklets(TWO_FORMS, (0, 0.7), omission=0.25),
    "... 30% speeded": bind_booklets(TWO_FORMS, (0, 0.7), omission=0.05, speeded=0.3),
    "... one form within the other": bind_booklets(NESTED_FORMS, (0, 0.7), omission=0.05),
    "five years, 0.2 apart": bind_booklets(FIVE_YEARS, 0.2 * np.arange(5), 500, omission=0.05),
    "seven equivalent booklets": bind_booklets(RING, np.zeros(7), 300, omission=0.05),
    "one form, 30% speeded": bind_booklets([[(0, 40)]], (0,), 3_000, omission=0.02, speeded=0.3),
    "multistage, 2 paths": designs.simulate_multistage,
    "multistage, 3 paths, weighted score": partial(
        designs.simulate_multistage, path_count=3, is_weighted=True
    ),
    "multistage, 20% routed at random": partial(designs.simulate_multistage, misrouted=0.2),
    "sequential stopping": designs.simulate_sequential,
    "adaptive": designs.simulate_adaptive,
    "adaptive, 1 of the best 5": partial(designs.simulate_adaptive, choice_count=5),
}


def measure_detection(run_count):
    rows = {}
    for name, simulate in DESIGNS.items():
        frames = (simulate(np.random.default_rng(seed)) for seed in range(run_count))
        results = [find_cohorts(read_responses(frame)) for frame in frames]
        counts = [len(cohorts.first_examinees) for cohorts in results if cohorts]
        rows[name] = {"found": len(counts) / run_count, "cohorts": np.mean(counts or np.nan)}
    return pd.DataFrame(rows).T


def measure_bias(run_count):
    rows = []
    for seed in range(run_count):
        frame, cohorts, b = designs.simulate_booklets(np.random.default_rng(seed), TWO_FORMS, (0, 0.7))
        fits = {
            "default": cutline.calibrate(frame),
            "group column": cutline.calibrate(frame.assign(year=cohorts), group_column="year"),
            "single population": cutline.calibrate(frame, single_population=True),
        }
        for name, fit in fits.items():
            common, first, second = (fit.bank.b - b).reshape(3, 20).mean(axis=1)
            rows.append((name, common, first, second, second - first))
    table = pd.DataFrame(rows, columns=["fit", "common", "first only", "second only", "difference"])
    return table.groupby("fit").agg(["mean", "sem"])


def measure_weights(run_count):
    a, b = designs.draw_items(np.random.default_rng(0), 20)
    rows = []
    for seed in range(run_count):
        frame = designs.simulate_informative_sample(np.random.default_rng([seed, 1]), a, b)
        fits = {
            "weighted": cutline.calibrate(frame, weight_column="weight"),
            "unweighted": cutline.calibrate(frame.drop(columns="weight")),
        }
        for name, fit in fits.items():
            for parameter, truth in (("a", a), ("b", b)):
                errors = fit.items[parameter] - truth
                rows.append(
                    (
                        name,
                        parameter,
                        errors.mean(),
                        np.mean(abs(errors) < 1.96 * fit.items[f"se_{parameter}"]),
                    )
                )
    table = pd.DataFrame(rows, columns=["fit", "parameter", "bias", "coverage"])
    return table.groupby(["fit", "parameter"]).agg(["mean", "sem"])


def measure_weighted_anchors(run_count):
    a, b = designs.draw_items(np.random.default_rng(0), 20)
    anchors = cutline.Bank.of(a[:12], b[:12], items=[f"q{item + 1}" for item in range(12)])
    rows = []
    for seed in range(run_count):
        frame = designs.simulate_informative_sample(np.random.default_rng([seed, 2]), a, b)
        link = cutline.calibrate(frame, anchors=anchors, weight_column="weight").link
        rows.append((np.mean(link.anchors["p"] < 0.05), abs(link.mean) < 1.96 * link.se_mean))
    return pd.DataFrame(rows, columns=["drift p < 0.05", "coverage of the mean"], dtype=float).agg(
        ["mean", "sem"]
    )


STUDIES = {
    "anchors": measure_weighted_anchors,
    "detection": measure_detection,
    "bias": measure_bias,
    "weights": measure_weights,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    for study in options.studies:
        print(study, STUDIES[study](options.runs).round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()

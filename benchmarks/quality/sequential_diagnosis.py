"""Promised accuracy, and the levels of the hierarchy test and of M2, for the sequential model.

    python -m benchmarks.quality.sequential_diagnosis accuracy [--replications 20]
    python -m benchmarks.quality.sequential_diagnosis level [--replications 200]

Every pilot has 500 examinees and its own true model of four attributes and 18 items, worth 1, 2 or 3 points.
The adaptive test has an item cost of 0.01 and at most 10 items. The hierarchy is a true chain.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import cutline
from benchmarks.quality.true_profiles import TrueSequentialDiagnosis

PILOT_SIZE, STEP_COUNT = 500, 36
FULL_TEST_COUNT, ADAPTIVE_COUNT = 5_000, 1_000
DRAW_COUNT = 39
"""With 39 draws, a p-value of at most 0.05 has a probability of exactly 0.05 under the generating model."""


def draw_pilot(population, index):
    """Return a true model, a pilot sample from it, and the generator."""
    generator = np.random.default_rng([index, 20])
    truth = TrueSequentialDiagnosis.draw_model("uneven", population, generator, STEP_COUNT)
    return truth, truth.draw_responses(truth.draw_profiles(PILOT_SIZE, generator), generator), generator


def measure_accuracy(index):
    """Return the promised and true whole-profile accuracies of one pilot."""
    truth, pilot, generator = draw_pilot("correlated", index)
    profiles = truth.draw_profiles(FULL_TEST_COUNT, generator)
    responses = truth.draw_responses(profiles, generator)
    labels = np.array(["".join(map(str, row)) for row in profiles.astype(int)])
    fit = cutline.diagnose(pilot, truth.q_table)
    test = cutline.design(fit, item_cost=0.01, max_items=10)
    verdicts = cutline.replay(test, responses[:ADAPTIVE_COUNT]).persons["verdict"]
    row = {
        "full": fit.accuracy,
        "full_true": np.mean(fit.classify(responses).persons["profile"] == labels),
        "adaptive": cutline.simulate(test, ADAPTIVE_COUNT, seed=index).accuracy,
        "adaptive_true": np.mean(verdicts == labels[:ADAPTIVE_COUNT]),
    }
    lower, upper = fit.accuracy_interval
    biases = {f"{name}_bias": row[name] - row[f"{name}_true"] for name in ("full", "adaptive")}
    return row | biases | {"covered": lower <= row["full_true"] <= upper}


def measure_rejections(index):
    """Return whether each test rejects a true model at 0.05."""
    truth, pilot, _ = draw_pilot("hierarchical", index)
    check = cutline.check_hierarchy(
        pilot, "a1 -> a2 -> a3 -> a4", q=truth.q_table, draws=DRAW_COUNT, starts=1, seed=index, workers=1
    )
    return {
        "bootstrap_lr": check.tests["lr"].p_bootstrap <= 0.05,
        "rejected": bool(check.rejected),
        "m2": cutline.assess(check.hierarchical).p_value <= 0.05,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("accuracy", "level"))
    parser.add_argument("--replications", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    measure, default_count = (
        (measure_accuracy, 20) if arguments.study == "accuracy" else (measure_rejections, 200)
    )
    table = pd.DataFrame(map(measure, range(arguments.replications or default_count))).astype(float)
    print(table.agg(["mean", "sem"]).round(3).to_string())

"""Bias, and coverage of 95% intervals, of polytomous testlet models.

python -m benchmarks.quality.polytomous_recovery [gpcm graded] [--runs 200]

Each run has 1,000 examinees and 20 items scored up to 1, 2 or 3, in four testlets, with 20% missing.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import cutline
from benchmarks.datasets import simulate_polytomous_bank


def replicate_calibration(truth, model, seed):
    responses = cutline.draw_responses(truth, 1_000, seed)
    responses = responses.mask(np.random.default_rng([seed, 2]).random(responses.shape) < 0.2)
    fit = cutline.calibrate(responses, model, testlets=dict(zip(truth.items, truth.testlets, strict=True)))
    has_step = ~np.isnan(truth.thresholds)
    errors = {
        "slope": (fit.bank.a - truth.a, fit.items["se_a"]),
        "threshold": (
            (fit.bank.thresholds - truth.thresholds)[has_step],
            fit.items.filter(regex=r"^se_b\d").to_numpy()[has_step],
        ),
        "testlet variance": (fit.testlets["variance"] - truth.variances[0], fit.testlets["se"]),
    }
    return pd.concat(
        pd.DataFrame({"parameter": name, "bias": error, "coverage": np.abs(error) < 1.96 * standard_error})
        for name, (error, standard_error) in errors.items()
    ).assign(converged=fit.converged)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["gpcm", "graded"])
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    for model in options.models:
        truth = simulate_polytomous_bank([1, 2, 3, 2] * 5, 52, model, testlet_size=5)
        runs = pd.concat(replicate_calibration(truth, model, seed) for seed in range(options.runs))
        print(model, runs.groupby("parameter").mean().round(3), sep="\n", flush=True)


if __name__ == "__main__":
    main()

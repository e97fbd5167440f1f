"""Bias, and coverage of 95% intervals, of multidimensional calibration and scoring.

python -m benchmarks.quality.multidimensional_recovery [CONDITION ...] [--runs 100]

Each run has 600 examinees and 8 items on each dimension, with 20% of the responses missing. The generator
shares no code with Cutline.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import cutline

EXAMINEE_COUNT, ITEMS_PER_DIMENSION = 600, 8
CONDITIONS = {
    "three": ("2pl", np.sqrt([0.3, 0.6, 0.9])),
    "six": ("2pl", np.sqrt(np.linspace(0.4, 0.9, 6))),
    "three-high": ("gpcm", np.sqrt([0.95] * 3)),
    "six-high": ("gpcm", np.sqrt([0.9] * 6)),
}
"""The model, and each ability's loading on a common factor. A correlation is the product of two loadings."""


def replicate_calibration(model, loadings, seed):
    generator = np.random.default_rng(seed)
    dimension_count = len(loadings)
    deviates = generator.normal(size=(EXAMINEE_COUNT, dimension_count + 1))
    abilities = loadings * deviates[:, -1:] + np.sqrt(1 - loadings**2) * deviates[:, :-1]
    dimensions = np.repeat(np.arange(dimension_count), ITEMS_PER_DIMENSION)
    slopes = generator.uniform(0.8, 2, len(dimensions))
    thresholds = generator.uniform(-1.5, 1.5, (len(dimensions), 2 if model == "gpcm" else 1))
    steps = slopes[:, None] * (abilities[:, dimensions, None] - thresholds)
    logits = np.cumulative_sum(steps, axis=2, include_initial=True)
    scores = (logits + generator.gumbel(size=logits.shape)).argmax(axis=2)
    responses = pd.DataFrame(scores).add_prefix("q").mask(generator.random(scores.shape) < 0.2)

    names = [f"d{dimension}" for dimension in dimensions]
    fit = cutline.calibrate(responses, model, dimensions=dict(zip(responses.columns, names, strict=True)))
    persons = cutline.score(fit, responses).persons
    true_correlations = np.outer(loadings, loadings)[np.triu_indices(dimension_count, 1)]
    errors = {
        "correlation": (
            fit.correlation_pairs["correlation"] - true_correlations,
            fit.correlation_pairs["se"],
        ),
        "slope": (fit.bank.a - slopes, fit.items["se_a"]),
        "ability": (
            np.ravel(persons.filter(regex="^theta_") - abilities),
            np.ravel(persons.filter(regex="^sd_")),
        ),
    }
    return [
        {
            "parameter": name,
            "bias": np.nanmean(error),
            "mean_square": np.nanmean(error**2),
            "coverage": np.mean((np.abs(error) < 1.96 * standard_error)[~np.isnan(error)]),
            "converged": fit.converged,
        }
        for name, (error, standard_error) in errors.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=list(CONDITIONS))
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    for name in arguments.conditions:
        rows = [
            row for seed in range(arguments.runs) for row in replicate_calibration(*CONDITIONS[name], seed)
        ]
        groups = pd.DataFrame(rows).groupby("parameter")
        table = groups.mean().assign(se_coverage=groups["coverage"].sem())
        table["rmse"] = table.pop("mean_square") ** 0.5
        print(name, table.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()

"""Time one peer package, with its defaults, on the files in the working directory.

Prints the result as JSON, or null if the package is not installed.
"""

import importlib.util
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
lazy import mirt

from benchmarks.datasets import format_log_likelihood, format_polytomous_log_likelihood
from benchmarks.timing import measure_best_time

R_TIMEOUT_SECONDS = 130
"""Timeout of an R process. After a timeout, 10 seconds are attributed to startup and reading input."""
R_PACKAGES = {"R mirt": "mirt", "TAM": "TAM", "GDINA": "GDINA", "CDM": "CDM", "catIrt": "catIrt"}


def time_r_package(package, job, *options):
    """Return the best time in seconds and the comparison metric of a job in peers.R."""
    script = Path(__file__).with_suffix(".R")
    if job == "start":
        r_source = 'library(mirt); mirt(read.csv("x.csv", row.names = 1), 1, verbose = FALSE)'
        return measure_best_time(
            lambda: subprocess.run(["Rscript", "-e", r_source], capture_output=True, check=True), 5, 8
        )[0], ""
    try:
        output = subprocess.check_output(
            ["Rscript", script, package, job, *options], text=True, timeout=R_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return R_TIMEOUT_SECONDS - 10.0, "timed out"
    seconds, _, metric = output.splitlines()[-1].partition(" ")
    if job in ("calibrate", "anchors"):
        metric = format_log_likelihood(read_response_matrix(), *pd.read_csv("estimates.csv").to_numpy().T)
    return float(seconds), metric.strip()


def read_response_matrix():
    return pd.read_csv("x.csv", index_col=0).to_numpy(float)


def time_python_mirt(job, *options):
    """Return the best time in seconds and the comparison metric of a job in Python mirt."""

    def read_mirt_model(path, guessing=False):
        bank = pd.read_csv(path)
        model = (mirt.models.ThreeParameterLogistic if guessing else mirt.models.TwoParameterLogistic)(
            len(bank)
        )
        columns = {"discrimination": "a", "difficulty": "b"} | ({"guessing": "c"} if guessing else {})
        model.set_parameters(**{name: bank[column].to_numpy(copy=True) for name, column in columns.items()})
        model._is_fitted = True
        return model

    if job == "simulate":  # Time is linear in the candidate count, so extrapolate from 400.
        rule = mirt.cat.ClassificationStop(0.1, 0.95)
        engine = mirt.cat.CATEngine(
            read_mirt_model("bank.csv", True), stopping_rule=rule, max_items=40, seed=1
        )
        engine.run_batch_simulation(np.zeros(5))
        seconds, tests = measure_best_time(
            lambda: engine.run_batch_simulation(np.random.default_rng(1).normal(size=400)), 1
        )
        mean_length = np.mean([test.n_items_administered for test in tests])
        return seconds * int(options[0]) / 400, f"{mean_length:.1f} items"
    responses = np.nan_to_num(read_response_matrix(), nan=-1).astype(int, order="C")
    if job == "calibrate":
        seconds, fit = measure_best_time(
            lambda: mirt.fit_mirt(responses, model=options[0].replace("rasch", "1pl").upper())
        )
        estimates = fit.model.parameters
        return seconds, format_log_likelihood(
            read_response_matrix(),
            estimates["discrimination"],
            estimates["difficulty"],
            estimates.get("guessing", 0.0),
        )
    if job == "polytomous":
        model_name, step_name = ("GRM", "thresholds") if options[0] == "graded" else ("GPCM", "steps")
        seconds, fit = measure_best_time(lambda: mirt.fit_mirt(responses, model=model_name))
        estimates = fit.model.parameters
        return seconds, format_polytomous_log_likelihood(
            responses, options[0], estimates["discrimination"], estimates[step_name]
        )
    if job == "anchors":
        anchor_model, initial_model = (
            read_mirt_model("old.csv"),
            mirt.models.TwoParameterLogistic(responses.shape[1]),
        )
        seconds, fit = measure_best_time(
            lambda: mirt.fixed_item_calibration(
                responses, initial_model, list(range(anchor_model.n_items)), anchor_model
            )
        )
        estimates, ability_moments = (
            fit.fit_result.model.parameters,
            (fit.latent_mean.item(), fit.latent_cov.item() ** 0.5),
        )
        return seconds, format_log_likelihood(
            read_response_matrix(),
            estimates["discrimination"],
            estimates["difficulty"],
            0.0,
            *ability_moments,
        )
    if job == "score":
        model = read_mirt_model("bank.csv")
        seconds, estimates = measure_best_time(lambda: mirt.fscores(model, responses, options[0].upper()))
        return seconds, f"{np.median(np.abs(estimates.theta)):.4f}"
    if job == "assess-bank":
        fit = mirt.fit_mirt(responses)

        def run_item_checks():
            mirt.itemstats(responses), mirt.itemfit(fit, responses, ["infit", "outfit", "S_X2"])
            return mirt.diagnostics.compute_q3(fit.model, responses, mirt.fscores(fit, responses).theta)

        seconds, q3 = measure_best_time(run_item_checks)
        return seconds, f"{q3[np.triu_indices_from(q3, 1)].max():.4f}"
    q, model = pd.read_csv("q.csv", index_col=0).to_numpy(), options[0].upper()
    if model == "DINA":
        seconds, (fit, proportions) = measure_best_time(lambda: mirt.fit_cdm(responses, q))
    else:
        item_models = None if model == "GDINA" else [model] * len(q)
        seconds, (fit, proportions) = measure_best_time(
            lambda: mirt.models.fit_gdina(responses, q, item_models)
        )
    success_probabilities = np.clip(fit.probability(fit.attribute_patterns), 1e-12, 1 - 1e-12).T
    log_likelihoods = (responses == 1) @ np.log(success_probabilities)
    log_likelihoods += (responses == 0) @ np.log1p(-success_probabilities)
    return seconds, f"{np.log(np.exp(log_likelihoods) @ proportions).sum():.2f}"


def time_peer(peer, *job):
    """Return the time and metric of ``job``, or a false value if ``peer`` is not installed."""
    if peer == "Python mirt":
        return importlib.util.find_spec("mirt") and time_python_mirt(*job)
    probe = ["Rscript", "-e", f'quit(status = !nzchar(system.file(package = "{R_PACKAGES[peer]}")))']
    return (
        shutil.which("Rscript")
        and not subprocess.run(probe).returncode
        and time_r_package(R_PACKAGES[peer], *job)
    )


def main():
    warnings.simplefilter("ignore")
    result = time_peer(*sys.argv[1:])
    row = {"peer": sys.argv[1], "peer_seconds": result[0], "peer_figure": result[1]} if result else None
    print(json.dumps(row))


if __name__ == "__main__":
    main()

"""The maintenance of a programme: monitoring a cohort, and redesigning on a changed bank."""

from argparse import Namespace

import numpy as np

import cutline
from benchmarks.cases import BenchmarkJob, register_case
from benchmarks.quality.programme_years import TrueBank, administer_cohort, design_from_pilot


def build_programme(rng):
    truth = TrueBank.draw_parameters("mixed", rng)
    test = design_from_pilot("mixed", truth, Namespace(pilot=1_000, min_items=15), rng)
    test.save("test.json")
    return truth, test


@register_case("Monitor a cohort", (1,))
def build_monitor_job(_scale):
    truth, test = build_programme(rng := np.random.default_rng(1))
    responses = administer_cohort(test, truth.draw_scores(rng.normal(0.3, 1, 5_000), rng), rng)
    responses.to_csv("x.csv", index=False)
    return BenchmarkJob(
        "5,000 attempts, 100 items",
        lambda: cutline.monitor(test, responses),
        "monitor test.json x.csv",
        lambda result: f"{result.estimates['ability_mean']:.3f}",
    )


@register_case("Redesign", (1,))
def build_redesign_job(_scale):
    _, test = build_programme(np.random.default_rng(1))
    return BenchmarkJob(
        "100 items, content shares",
        lambda: cutline.redesign(test, retire=["item009"]),
        "redesign test.json --retire item009",
        lambda successor: f"{successor.rules.loss.cuts[0]:.3f}",
    )

"""Differential item functioning, with a likelihood-ratio test of every item."""

import numpy as np
import pandas as pd

import cutline
from benchmarks.cases import BenchmarkJob, register_case
from benchmarks.quality.dif import SHIFT, DifCondition
from benchmarks.timing import DATA_DIRECTORY


def build_dif_job(responses, *, purify, peers=()):
    responses.to_csv("x.csv", index_label="person")
    return BenchmarkJob(
        f"{len(responses):,} x {responses.shape[1] - 1}, {responses['group'].nunique()} groups",
        lambda: cutline.dif(responses, "group", purify=purify),
        "dif x.csv --group-column group" + ("" if purify else " --no-purify"),
        lambda analysis: f"{analysis.items['lr_statistic'].sum():.2f}",
        "dif",
        peers,
    )


def read_pisa_responses():
    return pd.read_csv(DATA_DIRECTORY / "pisa06Groups/responses.csv", index_col=0)


@register_case("DIF, pisa06Groups", (1,))
def build_dif_pisa_job(_scale):
    return build_dif_job(read_pisa_responses(), purify=False, peers=("R mirt",))


@register_case("DIF, pisa06Groups, purified", (1,))
def build_dif_pisa_purified_job(_scale):
    return build_dif_job(read_pisa_responses(), purify=True)


@register_case("DIF, 100 items, purified", (1,))
def build_dif_large_job(_scale):
    responses, _ = DifCondition((10_000, 10_000), 100).draw_scores(np.random.default_rng(1), SHIFT)
    return build_dif_job(responses, purify=True)

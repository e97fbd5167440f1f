"""Level and power of `assess` and `rank` on mixed-format banks.

python -m benchmarks.quality.mixed_assessment [level power adaptive rank] [--runs 100] [--models gpcm graded]

Responses come from `TrueBank`, which shares no code with Cutline's models. Its 20 items have maximum scores
of 1, 2, 3 and 4 in turn. The adaptive test gives 12 of 40 such items by a staircase rule.
"""

import argparse
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import cutline

TARGET = 2
"""The index of the item that a power study changes. It has three points, and starts the adaptive test."""
TESTLET_SIZE = 4


@dataclass(frozen=True)
class TrueBank:
    model: str
    a: np.ndarray
    thresholds: list[np.ndarray]
    testlet_sd: float = 0.0

    @classmethod
    def draw_bank(cls, model, rng, item_count=20, testlet_sd=0.0):
        a = rng.lognormal(0.3 if model == "graded" else -0.1, 0.25, item_count)
        locations = rng.normal(0, 0.8, item_count) * (np.arange(item_count) != TARGET)
        thresholds = []
        for item, location in enumerate(locations):
            offsets = np.cumsum(rng.uniform(0.3 if model == "graded" else -0.3, 1.3, 1 + item % 4))
            thresholds.append(location + offsets - offsets.mean())
        return cls(model, np.ones(item_count) if model == "pcm" else a, thresholds, testlet_sd)

    @property
    def testlets(self):
        return [f"T{item // TESTLET_SIZE}" for item in range(len(self.a))] if self.testlet_sd else None

    def build_bank(self):
        return cutline.Bank.of(
            self.a,
            thresholds=self.thresholds,
            model=self.model,
            testlets=self.testlets,
            testlet_variances=self.testlet_sd**2,
        )

    def move_thresholds(self, change):
        moved = [row + change if item == TARGET else row for item, row in enumerate(self.thresholds)]
        return replace(self, thresholds=moved)

    def draw_scores(self, abilities, rng, effects=None):
        if effects is None:
            shape = (len(abilities), len(self.a) // TESTLET_SIZE)
            effects = rng.normal(0, self.testlet_sd, shape).repeat(TESTLET_SIZE, axis=1)
        columns = {}
        for item, (a, thresholds) in enumerate(zip(self.a, self.thresholds, strict=True)):
            logits = a * ((abilities + effects[:, item])[:, None] - thresholds)
            if self.model == "graded":
                tails = expit(logits)
            else:
                probabilities = softmax(np.cumulative_sum(logits, axis=1, include_initial=True), axis=1)
                tails = 1 - probabilities.cumsum(axis=1)[:, :-1]
            columns[f"item{item + 1}"] = (rng.random((len(abilities), 1)) < tails).sum(axis=1)
        return pd.DataFrame(columns)

    def calibrate_scores(self, scores):
        testlets = self.testlets and dict(zip(scores.columns, self.testlets, strict=True))
        return cutline.calibrate(scores, self.model, testlets=testlets)


def select_adaptively(truth, table, length=12):
    """Retain the responses of a staircase test."""
    locations = np.array([row.mean() for row in truth.thresholds])
    shares = table.to_numpy() / [len(row) for row in truth.thresholds]
    rows = np.arange(len(table))
    is_administered, targets = np.zeros(table.shape, bool), np.zeros(len(table))
    for step in range(length):
        items = np.where(is_administered, np.inf, np.abs(locations - targets[:, None])).argmin(axis=1)
        is_administered[rows, items] = True
        targets += (2 * shares[rows, items] - 1) / (1 + step / 2)
    return table.where(is_administered)


def assess_items(bank, scores):
    """Assess without the tests of testlet variances, which refit the model."""
    return cutline.assess(bank, scores, testlets=dict.fromkeys(scores.columns, ""))


def count_alarms(assessment):
    items = assessment.items
    return {
        "each item": (items.loc[items["max_score"] > 1, "p"].dropna() <= 0.05).mean(),
        "any item": (items["flag"] != "").any(),
        "any shift": (items["p_shift"] <= 0.05).any(),
        "each pair": (assessment.pairs["p"].dropna() <= 0.05).mean(),
        "any pair": len(assessment.flagged_pairs) > 0,
        "fitted here": assessment.fitted_here,
        "adaptive": assessment.gaps_related,
    }


def replicate_level(model, rng):
    truth = TrueBank.draw_bank(model, rng)
    for size, missing in ((100, 0), (300, 0), (1000, 0), (1000, 0.3)):
        scores = truth.draw_scores(rng.normal(size=size), rng)
        scores = scores.mask(rng.random(scores.shape) < missing)
        fit = truth.calibrate_scores(scores)
        yield f"{size}, {missing:.0%} missing", count_alarms(assess_items(fit.bank, scores))
        if size == 300:
            pilot = fit.bank
    scores = truth.draw_scores(rng.normal(0.5, 0.8, 1000), rng)
    yield "new, true values", count_alarms(assess_items(truth.build_bank(), scores))
    # A pilot in which nobody reached an item's top score gives that item a lower maximum.
    scores = scores[list(pilot.items)].clip(upper=pilot.max_scores, axis=1)
    yield "new, pilot of 300", count_alarms(assess_items(pilot, scores))
    truth = replace(truth, testlet_sd=0.7)
    scores = truth.draw_scores(rng.normal(size=1000), rng)
    yield "1000, testlets", count_alarms(assess_items(truth.calibrate_scores(scores).bank, scores))


def detect_changes(truth, bank, size, rng, select):
    """Yield whether each change to the target item is flagged, and the share of other items that are."""
    abilities = rng.normal(size=size)
    target = f"item{TARGET + 1}"
    scores = truth.draw_scores(abilities, rng)
    effects = np.zeros(scores.shape)
    effects[:, [TARGET, TARGET + 1]] = rng.normal(0, 0.7, (size, 1))
    scenarios = {
        "easier": truth.move_thresholds(-1).draw_scores(abilities, rng),
        "misfit": truth.move_thresholds(np.array([-0.4, 0, 0.4])).draw_scores(abilities, rng),
        "likely miskey": scores.assign(**{target: 3 - scores[target]}),
        "weak": scores.assign(**{target: rng.permutation(scores[target])}),
        "dependent": truth.draw_scores(abilities, rng, effects),
    }
    for flag, table in scenarios.items():
        assessment = assess_items(bank, select(table))
        items = assessment.items.set_index("item")
        is_detected = flag in items.at[target, "flag"]
        if flag == "dependent":
            is_detected = [target, f"item{TARGET + 2}"] in assessment.suggested_testlets
        others = (items.drop(target)["flag"] != "").mean()
        yield flag, {"detected": is_detected, "others flagged": others, "shift": items.at[target, "shift"]}


def replicate_power(model, rng):
    truth = TrueBank.draw_bank(model, rng)
    yield from detect_changes(truth, truth.build_bank(), 1000, rng, lambda table: table)


def replicate_adaptive(model, rng):
    truth = TrueBank.draw_bank(model, rng, 40)
    pilot = truth.calibrate_scores(truth.draw_scores(rng.normal(size=500), rng)).bank
    for size in (300, 2000):
        scores = select_adaptively(truth, truth.draw_scores(rng.normal(0.3, 1, size), rng))
        yield f"{size}, true values", count_alarms(assess_items(truth.build_bank(), scores))
        scores = scores[list(pilot.items)].clip(upper=pilot.max_scores, axis=1)
        yield f"{size}, pilot of 500", count_alarms(assess_items(pilot, scores))
    changes = detect_changes(
        truth, truth.build_bank(), 2000, rng, lambda table: select_adaptively(truth, table)
    )
    yield from (change for change in changes if change[0] != "dependent")


def replicate_rank(model, rng):
    """Yield the rejections of the PCM within the GPCM, and of no testlet variance."""
    truth = TrueBank.draw_bank(model, rng)
    for size in (200, 1000):
        scores = truth.draw_scores(rng.normal(size=size), rng)
        ranking = cutline.rank({name: cutline.calibrate(scores, name) for name in ("pcm", "gpcm", "graded")})
        p_value = ranking.likelihood_ratio("pcm", "gpcm")["p"]
        yield f"{size}", {"PCM rejected": p_value <= 0.05, "true model best": ranking.best == model}
    for sd in (0, 0.5):
        scores = replace(truth, testlet_sd=sd).draw_scores(rng.normal(size=500), rng)
        labels = {item: "T" if index < TESTLET_SIZE else "" for index, item in enumerate(scores.columns)}
        test = cutline.assess(truth.build_bank(), scores, testlets=labels).variances
        yield f"500, testlet SD {sd}", {"variance needed": test.p_value <= 0.05}


STUDIES = {
    "level": replicate_level,
    "power": replicate_power,
    "adaptive": replicate_adaptive,
    "rank": replicate_rank,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--models", nargs="+", default=["pcm", "gpcm", "graded"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    for study in options.studies:
        for model in options.models:
            rows = [
                {"scenario": scenario} | results
                for seed in range(options.runs)
                for scenario, results in STUDIES[study](model, np.random.default_rng(seed))
            ]
            means = pd.DataFrame(rows).set_index("scenario").astype(float).groupby(level=0, sort=False).mean()
            print(f"{study}, {model}\n{means.round(3).to_string(na_rep='')}\n", flush=True)


if __name__ == "__main__":
    main()

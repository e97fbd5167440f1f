"""Five years of a programme that replaces a fifth of its bank each year, and the flags of `monitor`.

python -m benchmarks.quality.programme_years standard [2pl mixed 3pl] [--runs 8] [--pilot 2000] [--cohort
4000] python -m benchmarks.quality.programme_years flags [2pl mixed] [--runs 10] [--cohort 2000] [--min-items
15]

The responses come from `TrueBank`, which shares no code with Cutline's models; the engine only selects the
items. The true passing standard is the ability at which half pass, on the items' current true parameters.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import cutline
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates
from cutline.mastery.engine.recorded_simulation import record_administration

BANK_SIZE, NEW_COUNT, YEAR_COUNT, TESTLET_SIZE = 100, 20, 5, 4
ITEMS = np.array([f"item{index:03}" for index in range(BANK_SIZE + NEW_COUNT * YEAR_COUNT)])
AREAS = dict(zip(ITEMS.tolist(), np.resize(list("abcd"), len(ITEMS)).tolist(), strict=True))
BLUEPRINT = dict.fromkeys("abcd", "20%..30%")
COHORTS = ((0.2, 1.0), (0.5, 0.9), (-0.2, 1.1), (0.7, 0.85), (0.4, 1.0))
"""The mean and SD of each year's abilities."""
NEW_ITEM_DIFFICULTY, DRIFT_COUNT, DRIFT_RANGE = 0.5, 3, (0.3, 0.8)
MODEL_OF_CONDITION = {"2pl": "2pl", "3pl": "3pl", "mixed": "gpcm"}


@dataclass
class TrueBank:
    """The generating parameters. A two-point item has its steps at b - 0.5 and b + 0.5."""

    a: np.ndarray
    b: np.ndarray
    c: float
    max_scores: np.ndarray
    testlet_numbers: np.ndarray

    @classmethod
    def draw_parameters(cls, condition, rng):
        indices, is_mixed = np.arange(len(ITEMS)), condition == "mixed"
        return cls(
            rng.lognormal(0.15, 0.25, len(ITEMS)),
            rng.normal(NEW_ITEM_DIFFICULTY * (indices >= BANK_SIZE), 0.8),
            0.2 * (condition == "3pl"),
            1 + (is_mixed & (indices % 5 == 0)),
            np.where(is_mixed & (indices % NEW_COUNT < 2 * TESTLET_SIZE), indices // TESTLET_SIZE, -1),
        )

    def list_testlets(self, items):
        numbers = dict(zip(ITEMS, self.testlet_numbers, strict=True))
        return {item: f"T{numbers[item]}" for item in items if numbers[item] >= 0} or None

    def draw_scores(self, abilities, rng):
        effects = rng.normal(0, 0.5, (len(abilities), len(ITEMS)))[:, self.testlet_numbers]
        logits = self.a * (abilities[:, None] + effects * (self.testlet_numbers >= 0) - self.b)
        uniforms = rng.random(logits.shape)
        middle, top = np.exp(logits + 0.5 * self.a), np.exp(2 * logits)
        thresholds = uniforms * (1 + middle + top)
        points = (thresholds < top).astype(int) + (thresholds < middle + top)
        return np.where(self.max_scores == 2, points, uniforms < self.c + (1 - self.c) * expit(logits))


def build_candidates(test, scores, rng):
    columns = ITEMS.searchsorted(test.bank.items)
    keys = rng.integers(0, 2**64, len(scores), np.uint64)
    return Candidates(
        keys, np.zeros(len(scores)), lambda rows, items: scores[rows, columns[items]].astype(np.int32)
    )


def administer_cohort(test, scores, rng, pretest_items=()):
    """Return the adaptive responses, with each pretest item given to a random half, as an export."""
    _, starts, codes = record_administration(test.tables, build_candidates(test, scores, rng))
    is_administered = np.zeros(scores.shape, bool)
    columns = ITEMS.searchsorted(test.bank.items)[test.bank.codes.item_of_code[codes]]
    is_administered[np.repeat(np.arange(len(scores)), np.diff(starts)), columns] = True
    is_chosen = rng.random((len(scores), len(pretest_items) // TESTLET_SIZE)) < 0.5
    is_administered[:, ITEMS.searchsorted(pretest_items)] = np.repeat(is_chosen, TESTLET_SIZE, axis=1)
    persons, indices = np.nonzero(is_administered)
    table = pd.DataFrame({"person": persons, "item": ITEMS[indices], "response": scores[is_administered]})
    return table.assign(pretest=table["item"].isin(pretest_items), bank_edition="only")


def measure_standard(test, truth, rng, candidate_count=6_000):
    """Return the ability at which half pass, from the share who fail over a wide uniform range."""
    abilities = test.rules.loss.cuts[0] + np.linspace(-0.9, 0.9, candidate_count)
    record = administer_test(test.tables, build_candidates(test, truth.draw_scores(abilities, rng), rng))
    return abilities[0] + np.ptp(abilities) * np.mean(record.action == 0)


def design_from_pilot(condition, truth, options, rng):
    items = ITEMS[:BANK_SIZE].tolist()
    pilot = pd.DataFrame(
        truth.draw_scores(rng.normal(0, 1, options.pilot), rng)[:, :BANK_SIZE], columns=items
    )
    fit = cutline.calibrate(pilot, MODEL_OF_CONDITION[condition], testlets=truth.list_testlets(items))
    return cutline.design(
        fit,
        cut=cutline.PercentCorrect(60 if truth.c else 50),
        item_cost=0.001,
        min_items=options.min_items,
        max_items=options.min_items + 25,
        content=BLUEPRINT,
        areas={item: AREAS[item] for item in items},
        randomesque=5,
        horizon=10,
    )


def choose_exposed_items(test, truth, rng):
    """Return the indices of `DRIFT_COUNT` items that at least a fifth of the candidates see."""
    responses = administer_cohort(test, truth.draw_scores(rng.normal(0, 1, 200), rng), rng)
    counts = responses["item"].value_counts()
    return ITEMS.searchsorted(rng.choice(counts.index[counts >= 40], DRIFT_COUNT, replace=False))


def run_years(condition, rng, options):
    truth = TrueBank.draw_parameters(condition, rng)
    test = design_from_pilot(condition, truth, options, rng)
    first_standard, first_cut = measure_standard(test, truth, rng), test.rules.loss.cuts[0]
    drifted_items, detections, false_alarms = set(), [], 0
    for year, (mean, sd) in enumerate(COHORTS):
        drifting = choose_exposed_items(test, truth, rng)
        truth.b[drifting] -= rng.uniform(*DRIFT_RANGE, DRIFT_COUNT)
        drifted_items |= set(ITEMS[drifting])
        new_items = ITEMS[BANK_SIZE + NEW_COUNT * year :][:NEW_COUNT].tolist()
        responses = administer_cohort(
            test, truth.draw_scores(rng.normal(mean, sd, options.cohort), rng), rng, new_items
        )
        fit = cutline.calibrate(responses, anchors=test, testlets=truth.list_testlets(new_items))
        detections += np.isin(ITEMS[drifting], fit.link.drifted).tolist()
        false_alarms += len(set(fit.link.drifted) - drifted_items)
        oldest_items = ITEMS[NEW_COUNT * year :][:NEW_COUNT].tolist()
        test = cutline.redesign(
            test, fit, retire=oldest_items, areas={item: AREAS[item] for item in new_items}
        )
    movement = measure_standard(test, truth, rng) - first_standard
    restated = cutline.PercentCorrect(60 if truth.c else 50, new_standard=True)
    return {
        "movement": movement,
        "absolute movement": abs(movement),
        "under 0.05": abs(movement) < 0.05,
        "movement of a restated percent": cutline.design(test, cut=restated, rule="fixed").rules.loss.cuts[0]
        - first_cut,
        "drifted items retired at once": np.mean(detections),
        "sound items retired per year": false_alarms / YEAR_COUNT,
    }


def run_flags(condition, rng, options):
    truth = TrueBank.draw_parameters(condition, rng)
    test, size = design_from_pilot(condition, truth, options, rng), options.cohort
    abilities = 0.4 + 0.9 * (rng.gamma(8, 1, size) - 8) / np.sqrt(8)
    result = cutline.monitor(test, administer_cohort(test, truth.draw_scores(abilities, rng), rng))
    is_flagged = result.persons["flagged"].to_numpy()
    distances = abilities[result.persons["person"].astype(int)] - test.rules.loss.cuts[0]
    passed = result.persons["verdict"].to_numpy() == "master"
    statistics = {
        "no drift: any item flagged": bool(result.drifted_items),
        "no aberrance: attempts flagged": is_flagged.mean(),
        "  within 0.5 of the cut": is_flagged[abs(distances) < 0.5].mean(),
        "  over 1 above it": is_flagged[distances > 1].mean(),
        "  over 0.5 below it": is_flagged[distances < -0.5].mean(),
        "attempts with a verdict": len(is_flagged) / size,
        "mean items": result.persons["items"].mean(),
        "error of the mean": result.estimates["ability_mean"] - abilities.mean(),
        "estimated false-pass rate": result.estimates["false_pass_rate"],
        "true false-pass rate": passed[distances < 0].mean(),
        "estimated false-fail rate": result.estimates["false_fail_rate"],
        "true false-fail rate": 1 - passed[distances >= 0].mean(),
    }

    drifting = choose_exposed_items(test, truth, rng)
    truth.b[drifting] -= 0.6
    scores = truth.draw_scores(abilities, rng)
    stages = np.where(truth.testlet_numbers < 0, np.arange(len(ITEMS)), truth.testlet_numbers * TESTLET_SIZE)
    replacements = {"random": rng.integers(0, truth.max_scores + 1, scores.shape), "known": truth.max_scores}
    groups = dict(zip(replacements, np.arange(size // 20).reshape(2, -1), strict=True))
    for kind, rows in groups.items():
        is_affected = (rng.random(scores.shape) < (0.3 if kind == "known" else 0.5))[:, stages]
        scores[rows] = np.where(is_affected, replacements[kind], scores)[rows]
    result = cutline.monitor(test, administer_cohort(test, scores, rng))
    is_flagged = np.isin(np.arange(size), result.flagged_attempts["person"].astype(int))
    return statistics | {
        "with drift: error of the mean": result.estimates["ability_mean"] - abilities.mean(),
        "items easier by 0.6 flagged": np.isin(ITEMS[drifting], result.drifted_items).mean(),
        "beside them, any other flagged": bool(set(result.drifted_items) - set(ITEMS[drifting])),
        "half random: flagged": is_flagged[groups["random"]].mean(),
        "30% known: flagged": is_flagged[groups["known"]].mean(),
        "beside them, others flagged": is_flagged[size // 20 :].mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["standard", "flags"])
    parser.add_argument("conditions", nargs="*", default=["2pl", "mixed"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--pilot", type=int, default=2000)
    parser.add_argument("--cohort", type=int)
    parser.add_argument("--min-items", type=int, default=15)
    options = parser.parse_args()
    run_study, default_cohort = (run_years, 4000) if options.study == "standard" else (run_flags, 2000)
    options.cohort = options.cohort or default_cohort
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    for condition in options.conditions:
        runs = [run_study(condition, np.random.default_rng(seed), options) for seed in range(options.runs)]
        table = pd.DataFrame(runs).astype(float).agg(["mean", "sem", "min", "max"]).T
        print(condition, table.to_string(float_format="{:.4f}".format), sep="\n", flush=True)


if __name__ == "__main__":
    main()

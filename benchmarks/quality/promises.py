"""Promised against true error rates of tests that are designed from a pilot.

    python -m benchmarks.quality.promises rates [--pilots 40] [--only 3pl]
    python -m benchmarks.quality.promises assurance [--pilots 20]
    python -m benchmarks.quality.promises held-out [--pilots 10]
    python -m benchmarks.quality.promises mixed [--pilots 12] [--only graded] [--size 150]
    python -m benchmarks.quality.promises savings [--pilots 4]

Every pilot has its own true bank of 200 items, or of 100 if half of them are polytomous. The *plug-in*
design takes the estimates as known parameters.
"""

import argparse
import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import cutline
from benchmarks.quality.true_banks import TrueBank, TrueMixedBank
from benchmarks.timing import DATA_DIRECTORY
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates

ITEM_COUNT, MAX_ITEMS, ITEM_COST = 200, 40, 0.004
CANDIDATE_COUNT, TRUE_CANDIDATE_COUNT = 10_000, 5_000
PILOT_SIZES = (150, 300, 1_000)
# The kind of the true bank, and the model that is fitted to it.
CONDITIONS = {
    "rasch": ("rasch", "rasch"),
    "2pl": ("2pl", "2pl"),
    "3pl": ("3pl", "3pl"),
    "testlet": ("testlet", "2pl"),
    "non-normal": ("non-normal", "2pl"),
    "3pl as 2pl": ("3pl", "2pl"),
}
MIXED_ITEM_COUNT, MIXED_PILOT_SIZES = 100, (150, 1_000)
MIXED_CONDITIONS = {
    "pcm": ("pcm", "pcm"),
    "gpcm": ("gpcm", "gpcm"),
    "graded": ("graded", "graded"),
    "gpcm testlet": ("gpcm testlet", "gpcm"),
    "graded as gpcm": ("graded", "gpcm"),
    "3pl as gpcm": ("gpcm 3pl", "gpcm"),
}
ALL_CONDITIONS = CONDITIONS | MIXED_CONDITIONS
SAVINGS_ERROR_RATE, SAVINGS_ITEM_COSTS = 0.09, (0.016, 0.008, 0.004, 0.002, 0.001, 0.0002)
# The condition, the pilot size and the common target. The cut is -0.5.
ASSURANCE_CELLS = (("2pl", 150, 0.16), ("3pl", 300, 0.16), ("testlet", 1_000, 0.15))


def run_pilot(condition, pilot_size, replication):
    """Return a true bank, its calibration from a pilot, and the generator for further draws."""
    kind, model = ALL_CONDITIONS[condition]
    generator = np.random.default_rng([list(ALL_CONDITIONS).index(condition), pilot_size, replication])
    if condition in MIXED_CONDITIONS:
        truth = TrueMixedBank.draw_bank(kind, MIXED_ITEM_COUNT, generator)
    else:
        truth = TrueBank.draw_bank(kind, ITEM_COUNT, generator)
    scores = truth.draw_scores(generator.normal(size=pilot_size), generator)
    return truth, cutline.calibrate(scores, model, testlets=truth.testlets), generator


def measure_true_rates(tests, truth, cut, generator, recode_scores=None):
    """Yield each test's error, false-pass and false-fail rates and its risk, on one true population.

    A verdict counts as incorrect with its probability under the true parameters, which has the same mean as
    the count of errors and a third of its standard error. ``recode_scores`` maps the table of true scores to
    those that the tests receive.
    """
    abilities = ndtri((np.arange(TRUE_CANDIDATE_COUNT) + 0.5) / TRUE_CANDIDATE_COUNT)
    scores = truth.draw_scores(abilities, generator).to_numpy(np.int32)
    received_scores = recode_scores(scores) if recode_scores else scores
    for test in tests:
        columns = np.array([truth.items.index(item) for item in test.bank.items])
        is_administered = np.zeros(scores.shape, bool)

        def respond(rows, items):
            is_administered[rows, columns[items]] = True
            return np.minimum(received_scores[rows, columns[items]], test.bank.max_scores[items])

        keys = np.arange(TRUE_CANDIDATE_COUNT, dtype=np.uint64)
        record = administer_test(test.tables, Candidates(keys, abilities, respond))
        p_master = truth.compute_mastery_probabilities(scores, is_administered, cut)
        false_passes, false_fails = np.mean(
            [(record.action == 1) * (1 - p_master), (record.action == 0) * p_master], axis=1
        )
        error_rate = false_passes + false_fails
        risk = error_rate + ITEM_COST * record.item_counts.mean()
        yield error_rate, false_passes / ndtr(cut), false_fails / ndtr(-cut), risk


def compare_promise(condition, pilot_size, replication):
    """Return one pilot's promised and true figures."""
    truth, fit, generator = run_pilot(condition, pilot_size, replication)
    banks = (fit.bank, replace(fit.bank, sampling_errors=None))
    tests = [
        cutline.design(bank, cut=0, loss="threshold", item_cost=ITEM_COST, max_items=MAX_ITEMS)
        for bank in banks
    ]
    promise = cutline.simulate(tests[0], CANDIDATE_COUNT, seed=replication)
    plug_in_promise = cutline.simulate(tests[1], CANDIDATE_COUNT // 5, seed=replication)
    (error, false_pass, false_fail, risk), plug_in = measure_true_rates(tests, truth, 0, generator)
    intervals = promise.intervals
    return {
        "promised": 1 - promise.accuracy,
        "true": error,
        "covers_false_pass": intervals["false_pass_rate"][0] <= false_pass <= intervals["false_pass_rate"][1],
        "covers_false_fail": intervals["false_fail_rate"][0] <= false_fail <= intervals["false_fail_rate"][1],
        "risk": risk,
        "risk_change": risk - plug_in[3],
        "plug_in_promised": 1 - plug_in_promise.accuracy,
        "plug_in_true": plug_in[0],
        "guessing_found": fit.guessing is not None,
    }


def report_rates(arguments):
    pilot_sizes, conditions, pilot_count = PILOT_SIZES, CONDITIONS, 40
    if arguments.job == "mixed":
        pilot_sizes, conditions, pilot_count = MIXED_PILOT_SIZES, MIXED_CONDITIONS, 12
    for pilot_size, condition in product(arguments.size or pilot_sizes, arguments.only or conditions):
        rows = pd.DataFrame(
            [
                compare_promise(condition, pilot_size, index)
                for index in range(arguments.pilots or pilot_count)
            ]
        )
        means = rows.mean()
        print(
            f"{condition:15}{pilot_size:5}  promised {means.promised:.4f} true {means['true']:.4f}"
            f" ratio {means['true'] / means.promised:.3f}"
            f" (SE {(rows['true'] - rows.promised).sem() / means.promised:.3f}; plug-in"
            f" {means.plug_in_true / means.plug_in_promised:.3f})"
            f"  coverage {means.covers_false_pass:.3f} {means.covers_false_fail:.3f}"
            f"  risk {means.risk:.4f} change {means.risk_change:+.4f} (SE {rows.risk_change.sem():.4f})"
            f"  guessing {means.guessing_found:.2f}",
            flush=True,
        )


def report_assurance(arguments):
    for condition, pilot_size, target in ASSURANCE_CELLS:
        outcomes, lengths = [], []
        for replication in range(arguments.pilots or 20):
            truth, fit, generator = run_pilot(condition, pilot_size, replication)
            targets = {"max_false_pass": target, "max_false_fail": target, "assurance": 0.9}
            try:
                test = cutline.design(fit, cut=-0.5, max_items=MAX_ITEMS, **targets)
            except cutline.InputError as error:
                print(f"  refused: {error}", flush=True)
                continue
            [(_, false_pass, false_fail, _)] = measure_true_rates([test], truth, -0.5, generator)
            outcomes.append(max(false_pass, false_fail) <= target)
            lengths.append(test.evidence.confirmed.mean_items)
        print(
            f"{condition:11}{pilot_size:5}  targets {target}: met in {sum(outcomes)} of {len(outcomes)}"
            f" designs,"
            f" with {np.mean(lengths):.1f} items",
            flush=True,
        )


def measure_matched_length(truth, pilot_scores, model, recode_scores, seed):
    """Return the mean test length at which the true error rate is `SAVINGS_ERROR_RATE`, by interpolation."""
    fit = cutline.calibrate(recode_scores(pilot_scores), model)
    tests = [
        cutline.design(fit, cut=0, loss="threshold", item_cost=cost, max_items=MAX_ITEMS)
        for cost in SAVINGS_ITEM_COSTS
    ]
    rates = measure_true_rates(tests, truth, 0, np.random.default_rng(seed), recode_scores)
    error_rates, *_, risks = np.array(list(rates))[::-1].T
    log_lengths = np.log((risks - error_rates) / ITEM_COST)
    return np.exp(np.interp(np.log(SAVINGS_ERROR_RATE), np.log(error_rates), log_lengths, np.nan, np.nan))


def report_savings(arguments):
    """Compare partial credit with two ways to score the same responses 0 or 1, after a pilot of 1,000."""
    for model in arguments.only or ("gpcm", "graded"):
        lengths = []
        for replication in range(arguments.pilots or 4):
            generator = np.random.default_rng(replication)
            truth = TrueMixedBank.draw_bank(model, MIXED_ITEM_COUNT, generator)
            pilot = truth.draw_scores(generator.normal(size=1_000), generator)
            max_scores = np.isfinite(truth.b).sum(axis=1)
            # The split whose pass rate is nearest to one half is nearly the most informative one at the cut.
            pass_rates = (pilot.to_numpy()[..., None] >= np.arange(1, 5)).mean(axis=0)
            median_splits = 1 + np.abs(pass_rates - 0.5).argmin(axis=1)
            scorings = [
                (model, lambda scores: scores),
                ("2pl", lambda scores: (scores >= median_splits).astype(np.int32)),
                ("2pl", lambda scores: (scores >= max_scores).astype(np.int32)),
            ]
            lengths.append(
                [measure_matched_length(truth, pilot, *scoring, replication) for scoring in scorings]
            )
        means, errors = np.mean(lengths, axis=0), pd.DataFrame(lengths).sem()
        labels = ("partial credit", "split at the median", "full marks only")
        cells = (
            f"{label} {mean:.1f} (SE {error:.1f})"
            for label, mean, error in zip(labels, means, errors, strict=True)
        )
        print(f"{model:7} items at a true error rate of {SAVINGS_ERROR_RATE}: {', '.join(cells)}", flush=True)


def simulate_agreement(test, generator):
    """Return the promised agreement with the full test: that of responses drawn from the test's own model."""
    bank = test.tables.bank
    return cutline.replay(test, cutline.draw_responses(bank, 4_000, int(generator.integers(2**32)))).agreement


def report_held_out(arguments):
    """Calibrate on a random pilot of real examinees, and replay the others who answered every item."""
    for name, pilot_size in product(("pirls", "pisa00R"), (150, 300, 600)):
        responses = cutline.read_responses(DATA_DIRECTORY / name / "responses.csv")
        rows = []
        for replication in range(arguments.pilots or 10):
            generator = np.random.default_rng(replication)
            order = generator.permutation(len(responses.persons))
            pilot, others = np.sort(order[:pilot_size]), np.sort(order[pilot_size:])
            held_out = responses.select_examinees(others[responses.answered[others] == len(responses.items)])
            # PIRLS has only two passages, so its items are administered singly and treated as independent.
            testlets = DATA_DIRECTORY / name / "testlets.csv" if name == "pisa00R" else None
            bank = cutline.calibrate(responses.select_examinees(pilot), testlets=testlets).bank
            row = []
            for design_bank in (bank, replace(bank, sampling_errors=None)):
                test = cutline.design(design_bank, cut=0, loss="threshold", item_cost=ITEM_COST)
                row += [simulate_agreement(test, generator), cutline.replay(test, held_out).agreement]
            rows.append(row)
        promised, observed, plug_in_promised, plug_in_observed = np.mean(rows, axis=0)
        print(
            f"{name:8}{pilot_size:5}  promised {promised:.3f} held-out {observed:.3f}"
            f"  plug-in: promised {plug_in_promised:.3f} held-out {plug_in_observed:.3f}",
            flush=True,
        )


def main():
    jobs = {"rates": report_rates, "assurance": report_assurance, "held-out": report_held_out}
    jobs |= {"mixed": report_rates, "savings": report_savings}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--pilots", type=int)
    parser.add_argument("--size", type=int, action="append")
    parser.add_argument("--only", choices=ALL_CONDITIONS, action="append")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    jobs[arguments.job](arguments)


if __name__ == "__main__":
    main()

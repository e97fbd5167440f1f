"""Designs by exact evaluation on bank500, against an independent generator and the classical rules.

python -m benchmarks.quality.exact_designs [targets] [minimax] [peers] [retakes]
"""

import time

import numpy as np

import cutline
from benchmarks.quality.true_banks import TrueBank
from benchmarks.timing import DATA_DIRECTORY, run_selected_jobs
from cutline.mastery.design.exact.plan import find_stage_order
from cutline.mastery.design.simulation_runs import run_enumeration
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates

CUT = 0.1
EDGES = (-0.2, 0.4)
BLOCK_SIZE = 100_000


def design_timed(**options):
    """Return a design on bank500, and its CPU seconds."""
    bank = cutline.read_bank(DATA_DIRECTORY / "bank500/bank.csv")
    start = time.process_time()
    return cutline.design(bank, cut=CUT, **options), time.process_time() - start


def administer_independently(test, abilities, generator, excluded_count=0):
    """Return each candidate's verdict and length. The first ``excluded_count`` planned items are excluded."""
    bank = test.bank
    a, b, c = bank.a[:, None], bank.b[:, None], bank.c[:, None]
    is_excluded = np.isin(np.arange(len(bank)), find_stage_order(test.tables).stages[:excluded_count])
    verdicts, lengths = [], []
    for block in np.array_split(abilities, max(len(abilities) // BLOCK_SIZE, 1)):

        def draw_scores(candidates, items, block=block):
            pairs = TrueBank(a[items], b[items], c[items], np.empty(0))
            return pairs.draw_item_scores(block[candidates, None], generator)[:, 0].astype(np.int32)

        excluded = np.tile(is_excluded, (len(block), 1)) if excluded_count else None
        record = administer_test(
            test.tables, Candidates(np.zeros(len(block), np.uint64), block, draw_scores, excluded)
        )
        verdicts.append(record.action)
        lengths.append(record.item_counts)
    return np.concatenate(verdicts), np.concatenate(lengths)


def format_mean(values):
    return f"{values.mean():.5f} (SE {values.std() / np.sqrt(len(values)):.5f})"


def format_outcomes(abilities, verdicts, lengths):
    is_master = abilities >= CUT
    return (
        f"false passes {format_mean(verdicts[~is_master])},"
        f" false fails {format_mean(1 - verdicts[is_master])}, items {format_mean(lengths)}"
    )


def report_targets(_):
    """Print each design's exact figures, then those of independently simulated candidates."""
    generator = np.random.default_rng(1)
    design_timed(max_false_pass=0.2, max_false_fail=0.2, max_items=5)
    for targets, options, candidate_count in (
        ((0.125, 0.1085), {"max_items": 40}, 1_000_000),
        ((0.125, 0.1085), {}, 100_000),
        ((0.05, 0.05), {}, 20_000),
        ((0.05, 0.05), {"max_items": 60, "targets_at": EDGES}, 20_000),
        ((0.05, 0.05), {"max_items": 60, "targets_at": EDGES, "rule": "minimax"}, 20_000),
        ((0.05, 0.05), {"max_items": 80, "targets_at": EDGES, "rule": "minimax"}, 20_000),
    ):
        test, seconds = design_timed(max_false_pass=targets[0], max_false_fail=targets[1], **options)
        point, optimality = test.evidence.confirmed, test.optimality
        print(
            f"{targets} {options}: {seconds:.2f} CPU s; {optimality.objective} {optimality.value:.3f}, bound"
            f" {optimality.lower_bound:.3f}; rates {point.false_pass_rate:.5f} {point.false_fail_rate:.5f}"
        )
        abilities = generator.normal(size=candidate_count)
        if "targets_at" in options:
            abilities = generator.choice(EDGES, candidate_count)
        print(
            f"  {format_outcomes(abilities, *administer_independently(test, abilities, generator))}",
            flush=True,
        )


def report_minimax(_):
    """Print the largest risk and its bound, and the simulated risk at the worst ability."""
    generator = np.random.default_rng(2)
    for edges, item_cost in ((None, 0.01), (None, 0.002), (EDGES, 0.01), (EDGES, 0.002)):
        test, seconds = design_timed(rule="minimax", item_cost=item_cost, targets_at=edges, max_items=40)
        optimality = test.optimality
        abilities = np.full(30_000, optimality.worst_ability)
        verdicts, lengths = administer_independently(test, abilities, generator)
        losses = (verdicts != (abilities >= CUT)) * (
            1 if edges else abs(abilities - CUT)
        ) + item_cost * lengths
        print(
            f"zone {edges}, item cost {item_cost}: {seconds:.2f} CPU s;"
            f" largest risk {optimality.value:.5f}, bound {optimality.lower_bound:.5f},"
            f" simulated {format_mean(losses)}; {optimality.least_favourable_prior}",
            flush=True,
        )


def integrate_sprt(test):
    """Return the length and error rates of an SPRT, by quadrature and a lattice of a thousandth of delta."""
    rule, items = test.rules.rule, find_stage_order(test.tables).stages
    a, b, c = (values[items, None] for values in (test.bank.a, test.bank.b, test.bank.c))
    nodes, weights = np.polynomial.legendre.leggauss(30)
    abilities = CUT + 3 * np.concatenate((-1 - nodes, 1 + nodes))
    weights = np.tile(weights, 2) * np.exp(-(abilities**2) / 2)
    curves = c + (1 - c) / (1 + np.exp(-a * (np.append(abilities, [CUT - rule.delta, CUT + rule.delta]) - b)))
    unit = rule.delta / 1_000
    bound = np.log((1 - rule.alpha) / rule.alpha) / unit
    joint, scores, passes, lengths = np.ones((1, 60)), np.zeros(1, int), np.zeros(60), np.zeros(60)
    for length, (*probabilities, low, high) in enumerate(curves, 1):
        incorrect, correct = np.rint(np.log([(1 - high) / (1 - low), high / low]) / unit).astype(int)
        lengths += joint.sum(axis=0)
        successes, gain = joint * probabilities, correct - incorrect
        joint = np.pad(joint - successes, ((0, gain), (0, 0))) + np.pad(successes, ((gain, 0), (0, 0)))
        scores = scores[0] + incorrect + np.arange(len(joint))
        if length == len(items):
            passes += joint[scores >= 0].sum(axis=0)
        elif length >= test.rules.constraints.min_items:
            passes += joint[scores >= bound].sum(axis=0)
            joint, scores = joint[abs(scores) < bound], scores[abs(scores) < bound]
    rates = [np.average(passes[:30], weights=weights[:30]), 1 - np.average(passes[30:], weights=weights[30:])]
    return np.average(lengths, weights=weights), np.array(rates)


def report_peers(_):
    """Print the length of a design at each classical rule's error rates, rounded up to four decimals."""
    for rule, min_items, max_items in (
        (cutline.Sprt(), 5, 40),
        (cutline.Sprt(0.2, 0.1, 0.1), 10, 40),
        (cutline.Sprt(0.4, 0.2, 0.2), 1, 40),
        (cutline.Glr(), 1, 40),
        (cutline.Glr(0.2, 0.1, 0.1), 1, 40),
        ("fixed", 3, 3),
    ):
        peer, _ = design_timed(rule=rule, item_cost=0.01, min_items=min_items, max_items=max_items)
        if isinstance(rule, cutline.Sprt):
            mean_items, rates = integrate_sprt(peer)
        else:
            run = run_enumeration(peer.tables, peer.rules, 100_000, 0)
            mean_items, rates = run.mean_items, run.error_rates.ravel()
        false_pass_rate, false_fail_rate = np.ceil(rates * 1e4) / 1e4
        report_lengths(f"{rule}, {mean_items:.3f} items", false_pass_rate, false_fail_rate)
    # The package was measured on 760 candidates, which gave only its accuracy.
    report_lengths("Python mirt, 15.0 items", 1 - 0.913, 1 - 0.913)


def report_lengths(label, false_pass_rate, false_fail_rate):
    """Print the length of a design and its bound, at up to 40 items and with the whole bank."""
    print(f"{label}, at {false_pass_rate:.4f} and {false_fail_rate:.4f}:")
    for max_items in (40, 500):
        test, _ = design_timed(
            max_false_pass=false_pass_rate, max_false_fail=false_fail_rate, max_items=max_items
        )
        optimality = test.optimality
        print(f"  up to {max_items}: {optimality.value:.3f}, bound {optimality.lower_bound:.3f}", flush=True)


def report_retakes(_):
    """Print the performance without the best items, beside that of a design that plans its lookahead."""
    generator = np.random.default_rng(3)
    abilities = generator.normal(size=20_000)
    for options in ({}, {"lookahead": "sum-score"}):
        test, _ = design_timed(max_false_pass=0.1, max_false_fail=0.1, max_items=40, **options)
        for excluded_count in (5, 40):
            outcomes = administer_independently(test, abilities, generator, excluded_count)
            print(f"{options}, without {excluded_count}: {format_outcomes(abilities, *outcomes)}", flush=True)


if __name__ == "__main__":
    run_selected_jobs(
        targets=report_targets, minimax=report_minimax, peers=report_peers, retakes=report_retakes
    )

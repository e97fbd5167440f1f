"""Quality of designs from error-rate targets, of the classical rules against catIrt, and of both lookaheads.

    python -m benchmarks.quality.designs [targets] [rules] [optimum] [lookaheads]

catIrt is skipped if it is not installed.
"""

import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cutline
from benchmarks.timing import DATA_DIRECTORY, measure_best_time, run_selected_jobs
from cutline.mastery.engine.batch_simulation import administer_test
from tests.reference_implementations import compute_optimal_risk, draw_random_bank
from tests.stage_sequences import record_stage_sequences

BANK500_PATH = DATA_DIRECTORY / "bank500/bank.csv"
TESTLET_BANK = draw_random_bank(1, [5, 4, 3, 6] * 8)


def count_constraint_violations(test, candidate_count, seed):
    """Count the simulated tests that violate a length, content or enemy constraint."""
    bank, constraints = test.bank, test.rules.constraints
    stage_mask = np.zeros((candidate_count, len(bank.stages)), bool)
    for row, stage_sequence in zip(
        stage_mask,
        record_stage_sequences(test, test.tables.simulate_candidates(candidate_count, seed)),
        strict=True,
    ):
        row[stage_sequence] = True
    is_administered, has_violation = stage_mask[:, bank.stage_of_item], np.zeros(candidate_count, bool)
    count_limits = [(np.ones(len(bank), bool), constraints.min_items, constraints.max_items)]
    count_limits += [
        (np.array(bank.content) == area, *bounds) for area, bounds in constraints.content.items()
    ]
    count_limits += [(np.isin(bank.items, group), 0, 1) for group in constraints.enemies]
    for item_mask, min_items, max_items in count_limits:
        counts = is_administered[:, item_mask].sum(axis=1)
        has_violation |= (counts < min_items) | (counts > max_items)
    return has_violation.sum()


def report_target_designs(_):
    """Print the design time and the error rates, on a new seed, of designs from error-rate targets."""
    content_limits = "Audio1=1..6, Audio2=2..8, Written1=1..6, Written2=2.., Written3=2.."
    enemies = np.array(TESTLET_BANK.items[:72]).reshape(2, -1).T[::4].tolist()
    for name, bank, target_rates, options in (
        ("bank500, cap 0.2", BANK500_PATH, (0.08, 0.1), {"cut": 0.1, "max_items": 60, "max_exposure": 0.2}),
        (
            "tcals, content, cap 0.4",
            DATA_DIRECTORY / "tcals/bank.csv",
            (0.1, 0.06),
            {"cut": -0.5, "max_items": 40, "content": content_limits, "max_exposure": 0.4},
        ),
        (
            "testlets, enemies, cap 0.35",
            TESTLET_BANK,
            (0.15, 0.15),
            {"cut": 0.1, "enemies": enemies, "max_exposure": 0.35},
        ),
    ):
        cutline.simulate(cutline.design(bank, cut=0, item_cost=0.01), 100)
        start, cpu_seconds = time.perf_counter(), time.process_time()
        test = cutline.design(bank, max_false_pass=target_rates[0], max_false_fail=target_rates[1], **options)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_seconds
        simulation = cutline.simulate(test, 100_000, seed=2024)
        violation_count = count_constraint_violations(test, 20_000, 7)
        print(
            f"{name}: {seconds:.1f} s ({cpu_seconds:.1f} CPU);"
            f" false passes {simulation.false_pass_rate:.4f} of {target_rates[0]},"
            f" false fails {simulation.false_fail_rate:.4f} of {target_rates[1]}"
            f" (SE {simulation.standard_errors['false_pass_rate']:.4f}); {simulation.mean_items:.1f} items;"
            f" exposure {simulation.max_exposure:.3f}; constraint violations {violation_count}"
        )


def has_catirt():
    probe = ["Rscript", "-e", "library(catIrt)"]
    return shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0


def report_classical_rules(scratch_directory):
    """Print the performance of the classical rules and their agreement with catIrt."""
    bank = cutline.read_bank(BANK500_PATH)
    responses, is_peer_installed = cutline.draw_responses(bank, 200, 1), has_catirt()
    responses.to_csv(scratch_directory / "x.csv")
    shutil.copy(BANK500_PATH, scratch_directory / "bank.csv")
    for rule, min_items in (
        (cutline.Sprt(), 5),
        (cutline.Sprt(0.2, 0.1, 0.1), 10),
        (cutline.Sprt(0.4, 0.2, 0.2), 1),
        (cutline.Glr(), 1),
        (cutline.Glr(0.2, 0.1, 0.1), 1),
        ("fixed", 3),
    ):
        max_items = 3 if rule == "fixed" else 40
        test = cutline.design(
            bank, cut=0.1, item_cost=0.01, rule=rule, min_items=min_items, max_items=max_items
        )
        result = cutline.simulate(test, 100_000, seed=1)
        line = (
            f"{rule}, from {min_items}: loss {result.mean_loss:.4f}, {result.mean_items:.2f} items (SE"
            f" {result.standard_errors['mean_items']:.2f}), accuracy {result.accuracy:.4f}"
        )
        if is_peer_installed and rule != "fixed":
            settings = (rule.name, len(responses), rule.delta, rule.alpha, min_items)
            script = Path(__file__).resolve().parents[1] / "peers.R"
            subprocess.check_output(["Rscript", script, "catIrt", *map(str, settings)], cwd=scratch_directory)
            lengths, passed = pd.read_csv(scratch_directory / "tests.csv").to_numpy().T
            replayed = cutline.replay(test, responses).persons
            line += (
                "; against catIrt, same length"
                f" {np.mean(replayed['items'] == lengths):.1%} ({replayed['items'].mean():.2f} against"
                f" {lengths.mean():.2f}), same verdict"
                f" {np.mean((replayed['verdict'] == 'master') == passed):.1%}"
            )
        print(line, flush=True)


def report_optimality_gaps(_):
    """Print the percentage by which each lookahead's risk exceeds that of exhaustive search."""
    for stage_sizes in ([1] * 6, [1] * 9, [1] * 12, [2] * 4, [2] * 6, [3, 1, 2, 1, 4, 1], [4] * 4):
        excess_risks = []
        for seed in range(100, 112):
            bank = draw_random_bank(seed, stage_sizes, log_slope_sd=0.5)
            options = {
                "cut": (0, 0.5, -0.6)[seed % 3],
                "item_cost": (0.01, 0.002, 0.005, 0.0005)[seed % 4],
                "loss": ("linear", "threshold")[seed // 6 % 2],
                "max_items": 2 * sum(stage_sizes) // 3 if seed % 5 == 4 else None,
            }
            tests = [
                cutline.design(bank, lookahead=lookahead, **options) for lookahead in ("sum-score", "pattern")
            ]
            risks = np.array([cutline.evaluate(test, tolerance=1e-9).mean_loss for test in tests])
            excess_risks.append(100 * (risks / compute_optimal_risk(tests[0]) - 1))
        max_pattern_excess = np.diff(excess_risks).max()
        print(
            f"{stage_sizes}: % above the optimum by sum scores and patterns:"
            f" mean {np.mean(excess_risks, axis=0).round(3)},"
            f" worst {np.max(excess_risks, axis=0).round(3)}; patterns at worst {max_pattern_excess:+.3f}",
            flush=True,
        )


def report_lookaheads(_):
    """Compare both lookaheads on large banks, using posterior expected loss to reduce sampling variance."""
    for name, bank in (
        ("bank500", BANK500_PATH),
        ("tcals", DATA_DIRECTORY / "tcals/bank.csv"),
        ("testlets", TESTLET_BANK),
    ):
        for item_cost, loss_type in ((0.01, "linear"), (0.002, "threshold")):
            losses, decision_milliseconds, candidate_count = [], [], 5_000
            for lookahead in ("sum-score", "pattern"):
                test = cutline.design(
                    bank, cut=0.1, item_cost=item_cost, loss=loss_type, max_items=40, lookahead=lookahead
                )
                record = administer_test(
                    test.tables,
                    test.tables.simulate_candidates(candidate_count, 1),
                    posterior_weights=test.tables.loss_table.losses,
                )
                losses.append(
                    record.posterior_projections[np.arange(candidate_count), record.action]
                    + item_cost * record.item_counts
                )
                decision_milliseconds.append(1000 * measure_best_time(test.start)[0])
            change = 100 * (losses[1] - losses[0]) / losses[0].mean()
            print(
                f"{name}, {loss_type} loss, item cost {item_cost}:"
                f" patterns change the risk by {change.mean():+.1f}%"
                f" (SE {change.std() / np.sqrt(candidate_count):.1f});"
                f" first decision {decision_milliseconds[0]:.2f} and {decision_milliseconds[1]:.2f} ms",
                flush=True,
            )


if __name__ == "__main__":
    run_selected_jobs(
        targets=report_target_designs,
        rules=report_classical_rules,
        optimum=report_optimality_gaps,
        lookaheads=report_lookaheads,
    )

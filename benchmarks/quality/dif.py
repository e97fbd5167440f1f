"""How often dif flags fair items and finds shifted ones. The generator uses none of Cutline's code.

    python -m benchmarks.quality.dif [--runs 20] [--only TEXT]

The focal group's mean ability is 0.7 lower. Every condition runs without DIF, and with a fifth of the items
made harder by 0.6 for the focal group.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import cutline

IMPACT, SHIFT, TESTLET_SIZE = 0.7, 0.6, 5


@dataclass(frozen=True)
class DifCondition:
    """The true model and the administration of a test."""

    group_sizes: tuple[int, ...] = (1_000, 1_000)
    item_count: int = 30
    max_score: int = 1
    guessing: float = 0.0
    testlet_variance: float = 0.0
    declares_testlets: bool = True
    is_skewed: bool = False
    is_balanced: bool = False
    design: str = "complete"
    fitted_model: str | None = None

    def draw_scores(self, generator, shift):
        """Return the table of responses, and the mask of the items that are shifted in the last group."""
        groups = np.repeat(np.arange(len(self.group_sizes)), self.group_sizes)
        size = (len(groups), self.item_count)
        slopes = np.exp(generator.normal(0.2, 0.25, self.item_count))
        difficulties = generator.normal(-0.3, 0.9, self.item_count)
        is_shifted = generator.permutation(self.item_count) < self.item_count // 5
        shifts = shift * is_shifted * ((-1) ** is_shifted.cumsum() if self.is_balanced else 1)
        deviates = generator.normal(size=len(groups))
        if self.is_skewed:
            deviates = (generator.gamma(6, 1, len(groups)) - 6) / np.sqrt(6)
        effects = generator.normal(0, np.sqrt(self.testlet_variance), (len(groups), size[1] // TESTLET_SIZE))
        abilities = (deviates - IMPACT * (groups > 0))[:, None] + effects.repeat(TESTLET_SIZE, axis=1)
        logits = slopes * (abilities - difficulties - np.outer(groups == groups[-1], shifts))
        steps = 1.2 * (np.arange(self.max_score) - (self.max_score - 1) / 2)
        probabilities = self.guessing + (1 - self.guessing) * expit(logits[:, :, None] - steps)
        scores = (generator.random(size)[:, :, None] < probabilities).sum(axis=2).astype(float)
        scores[~self.select_items(generator, scores, slopes, difficulties, groups)] = np.nan
        table = pd.DataFrame(scores, columns=[f"q{index}" for index in range(self.item_count)])
        return table.assign(group=[f"g{group}" for group in groups]), is_shifted

    def select_items(self, generator, scores, slopes, difficulties, groups):
        """Return the mask of the administered items."""
        if self.design == "complete":
            return np.ones(scores.shape, bool)
        if self.design == "booklets":  # Each omits a third of the items, and the groups get different mixes.
            booklets = np.minimum(generator.integers(3 + groups), 2)
            return booklets[:, None] != np.arange(self.item_count) % 3
        grid, rows = np.linspace(-4, 4, 41), np.arange(len(scores))
        curves = expit(slopes[:, None] * (grid - difficulties[:, None]))
        posteriors = np.tile(np.exp(-(grid**2) / 2), (len(scores), 1))
        is_given, is_active = np.zeros(scores.shape, bool), np.ones(len(scores), bool)
        for length in range(1, 21):
            posteriors /= posteriors.sum(axis=1, keepdims=True)
            information = posteriors @ (slopes[:, None] ** 2 * curves * (1 - curves)).T
            if self.design == "mastery" and length > 5:
                is_active &= np.abs(posteriors[:, grid > -0.1].sum(axis=1) - 0.5) < 0.47
            items = np.where(is_given, -1, information * generator.random(scores.shape)).argmax(axis=1)
            is_given[rows[is_active], items[is_active]] = True
            posteriors *= np.where(scores[rows, items, None] == 1, curves[items], 1 - curves[items])
        return is_given


CONDITIONS = {
    "2PL": DifCondition(),
    "2PL, shifts in both directions": DifCondition(is_balanced=True),
    "10 items": DifCondition(item_count=10),
    "testlets": DifCondition(testlet_variance=0.6),
    "undeclared testlets": DifCondition(testlet_variance=0.6, declares_testlets=False),
    "guessing": DifCondition(guessing=0.2),
    "skewed ability": DifCondition(is_skewed=True),
    "graded items": DifCondition(item_count=15, max_score=3),
    "graded items, --model gpcm": DifCondition(item_count=15, max_score=3, fitted_model="gpcm"),
    "guessing, --model 2pl": DifCondition(guessing=0.2, fitted_model="2pl"),
    "three groups": DifCondition(group_sizes=(1_000, 1_000, 1_000)),
    "booklets": DifCondition(design="booklets"),
    "adaptive, 20 of 40 items": DifCondition(item_count=40, design="adaptive"),
    "adaptive mastery, 5 to 20 of 40 items": DifCondition(item_count=40, design="mastery"),
    "a focal group of 60": DifCondition(group_sizes=(1_000, 60)),
    "groups of 30": DifCondition(group_sizes=(30, 30)),
    "adaptive, 20 of 150 items": DifCondition(item_count=150, design="adaptive"),
    "guessing and skew, 10,000 a group": DifCondition((10_000, 10_000), guessing=0.2, is_skewed=True),
}


def measure_rates(condition, shift, run_count):
    """Return one row per item and run."""
    tables = []
    for seed in range(run_count):
        responses, is_shifted = condition.draw_scores(np.random.default_rng([seed, int(shift > 0)]), shift)
        testlets = None
        if condition.testlet_variance and condition.declares_testlets:
            testlets = {f"q{index}": f"t{index // TESTLET_SIZE}" for index in range(condition.item_count)}
        analysis = cutline.dif(responses, "group", testlets=testlets, model=condition.fitted_model)
        has_failure = any("converge" in warning for warning in analysis.warnings)
        tables.append(analysis.items.assign(shifted=is_shifted & (shift > 0), has_failure=has_failure))
    return pd.concat(tables).query("df > 0")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cutline.CutlineWarning)
    print(f"{'':38}{'Without DIF':^36}{'With DIF':^18}")
    headers = ("flagged", "LR p<.05", "B or C", "delta", "found", "false", "failures")
    print(f"{'':38}" + "".join(f"{header:>9}" for header in headers))
    for name, condition in CONDITIONS.items():
        if arguments.only not in name:
            continue
        fair, biased = (measure_rates(condition, shift, arguments.runs) for shift in (0, SHIFT))
        print(
            f"{name:38}{fair['flagged'].mean():9.1%}{(fair['p_value'] < 0.05).mean():9.1%}"
            f"{fair['ets_class'].isin(('B', 'C')).mean():9.1%}{fair['mh_delta'].mean():9.2f}"
            f"{biased.query('shifted')['flagged'].mean():9.1%}"
            f"{biased.query('not shifted')['flagged'].mean():9.1%}"
            f"{pd.concat((fair, biased))['has_failure'].mean():9.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()

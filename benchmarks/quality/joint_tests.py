"""The length and accuracy of multidimensional tests, on responses that Cutline does not generate.

python -m benchmarks.quality.joint_tests conjunctive --item-cost 0.0015 --candidates 4000
"""

import argparse

import numpy as np
from scipy.special import expit

import cutline
from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.candidates import Candidates

CUT, CORRELATION, ITEMS_PER_DIMENSION = -0.5, 0.7, 100


def build_joint_bank(dimension_count, log_slope_sd=0.3, guessing=0.0):
    """Return a bank with lognormal slopes and standard normal difficulties."""
    generator = np.random.default_rng(1)
    item_count = dimension_count * ITEMS_PER_DIMENSION
    slopes, difficulties = (
        np.exp(generator.normal(0, log_slope_sd, item_count)),
        generator.normal(size=item_count),
    )
    dimension_of_item = {f"item{index}": f"d{index // ITEMS_PER_DIMENSION}" for index in range(item_count)}
    dimensions = cutline.Dimensions.of(dimension_of_item, CORRELATION)
    return cutline.Bank.of(
        slopes, difficulties, c=guessing, items=list(dimension_of_item), dimensions=dimensions
    )


def design_joint_test(bank, combine, item_cost, **settings):
    return cutline.design(
        bank, cut=CUT, combine=combine, item_cost=item_cost, loss="threshold", max_items=120, **settings
    )


def draw_scores(bank, candidate_count, seed):
    """Return abilities with one common factor, and each candidate's score on every item."""
    generator = np.random.default_rng(seed)
    deviates = generator.normal(size=(candidate_count, len(bank.dimensions) + 1))
    abilities = np.sqrt(CORRELATION) * deviates[:, :1] + np.sqrt(1 - CORRELATION) * deviates[:, 1:]
    logits = bank.a * (np.repeat(abilities, ITEMS_PER_DIMENSION, axis=1) - bank.b)
    return abilities, (generator.random(logits.shape) < bank.c + (1 - bank.c) * expit(logits)).astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("combine", choices=["conjunctive", "compensatory"])
    parser.add_argument("--item-cost", type=float, required=True)
    parser.add_argument("--candidates", type=int, default=4000)
    parser.add_argument("--dimensions", type=int, default=3)
    parser.add_argument("--min-per-dimension", type=int, default=1)
    parser.add_argument("--log-slope-sd", type=float, default=0.3)
    parser.add_argument("--guessing", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    bank = build_joint_bank(arguments.dimensions, arguments.log_slope_sd, arguments.guessing)
    test = design_joint_test(
        bank, arguments.combine, arguments.item_cost, min_per_dimension=arguments.min_per_dimension
    )
    abilities, scores = draw_scores(bank, arguments.candidates, arguments.seed)
    deciding_abilities = (
        abilities.min(axis=1) if arguments.combine == "conjunctive" else abilities.mean(axis=1)
    )
    keys = np.zeros(len(scores), np.uint64)
    candidates = Candidates(keys, deciding_abilities, lambda rows, items: scores[rows, items])
    record = administer_test(test.tables, candidates, posterior_weights=test.tables.tail_weights)
    p_master = record.posterior_projections[:, 0]
    for label, values in (
        ("accuracy", record.action == (deciding_abilities >= CUT)),
        ("posterior probability of the verdict", np.where(record.action, p_master, 1 - p_master)),
        ("mean items", record.item_counts),
    ):
        print(f"{label}: {values.mean():.4f} (SE {values.std() / np.sqrt(len(values)):.4f})")


if __name__ == "__main__":
    main()

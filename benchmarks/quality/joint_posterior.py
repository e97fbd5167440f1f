"""The error of the joint posterior, against quadrature over the common factor of equally correlated
abilities.

python -m benchmarks.quality.joint_posterior
"""

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from benchmarks.quality.joint_tests import (
    CORRELATION,
    CUT,
    ITEMS_PER_DIMENSION,
    build_joint_bank,
    design_joint_test,
    draw_scores,
)
from cutline.mastery.session import Session

CANDIDATE_COUNT = 300
ABILITIES, FACTORS = np.arange(-7, 7, 0.02) + 0.01, np.arange(-6, 6, 0.05)


def integrate_pass_probability(bank, items, scores):
    """Return the conjunctive probability. Given the common factor, the abilities are independent."""
    guessing = bank.c[items][..., None]
    logits = bank.a[items][..., None] * (ABILITIES - bank.b[items][..., None])
    success = guessing + (1 - guessing) * expit(logits)
    likelihoods = np.where(scores[..., None], success, 1 - success).prod(axis=1)
    densities = norm.pdf(ABILITIES[:, None], np.sqrt(CORRELATION) * FACTORS, np.sqrt(1 - CORRELATION))
    passing = (likelihoods * (ABILITIES >= CUT) @ densities).prod(axis=0)
    return passing @ norm.pdf(FACTORS) / ((likelihoods @ densities).prod(axis=0) @ norm.pdf(FACTORS))


def main():
    for dimension_count in (3, 6):
        bank = build_joint_bank(dimension_count, log_slope_sd=0.5, guessing=0.25)
        tables = design_joint_test(bank, "conjunctive", 1e-5, horizon=1).tables
        for length in (3, 10, 40):
            # The steepest items near the cut, as a test would select them.
            suitability = (bank.a * np.exp(-np.abs(bank.b - CUT))).reshape(dimension_count, -1)
            items = (
                np.argsort(-suitability)[:, :length]
                + ITEMS_PER_DIMENSION * np.arange(dimension_count)[:, None]
            )
            errors = []
            for scores in draw_scores(bank, CANDIDATE_COUNT, 1)[1]:
                history = tuple((bank.items[item], scores[item]) for item in items.flat)
                p_master = Session.after(tables, 0, "", (), history).step.p_master
                errors.append(p_master - integrate_pass_probability(bank, items, scores[items]))
            rmse, largest = np.sqrt(np.mean(np.square(errors))), np.abs(errors).max()
            print(
                f"{dimension_count} dimensions, {length} items each: RMSE {rmse:.4f}, largest {largest:.4f}"
            )


if __name__ == "__main__":
    main()

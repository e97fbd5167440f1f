"""Each group's item curves on the reference group's scale, and the size of their differences.

The effect of an item on a focal group is the mean, over that group's respondents to the item, of the
difference between the group's expected score and the reference group's at the same ability. Only the
abilities at which the item was administered count, so an adaptive test involves no extrapolation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cutline.data.responses import Responses
from cutline.fairness.likelihood_ratio import LikelihoodRatioTests
from cutline.fairness.nested_fits import InverseInformation
from cutline.fairness.sample import GroupedSample
from cutline.irt.bank import Bank
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.irt.models.layout import INTERCEPT, SHAPE_COLUMNS, SLOPE
from cutline.irt.models.logistic import GUESSING
from cutline.irt.thresholds import compute_step_intercepts
from cutline.numerics.arrays import Bools, Floats
from cutline.numerics.mixture import normalize_log_weights, scatter_add_rows


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """One group's estimates, on the scale on which the reference group's ability is standard normal.

    Parameters
    ----------
    name
        The name of the group.
    responses
        Its responses.
    bank
        Its ability distribution, and each item's parameters in the model that frees that item.
    abilities
        Quadrature nodes.
    posteriors
        Each examinee's posterior, shape (examinees, abilities).
    response_counts, score_sums
        The expected number of responses to each item and their total score, shape (items, abilities).
    """

    name: str
    responses: Responses
    bank: Bank
    abilities: Floats
    posteriors: Floats
    response_counts: Floats
    score_sums: Floats

    @classmethod
    def from_tests(cls, sample: GroupedSample, tests: LikelihoodRatioTests, group: int) -> Self:
        """Extract the estimates of one group.

        Parameters
        ----------
        sample, tests
            The data and the fits.
        group
            The index of the group.

        Returns
        -------
        GroupEstimates
            The estimates.
        """
        likelihood, x = tests.baseline.likelihood, tests.baseline.maximum.x
        responses, grid = sample.group_responses[group], likelihood.grids[group]
        _, log_likelihoods = likelihood.compute_examinee_likelihoods(x, group)
        posteriors = normalize_log_weights(log_likelihoods + np.log(grid.prior))
        codes = responses.codes
        code_counts = scatter_add_rows(responses.starts, responses.answers, posteriors, codes.code_count)
        first_codes = codes.category_offsets[:-1]
        bank = _build_group_bank(sample, tests, group, tests.tables[group])
        return cls(
            name=sample.group_names[group],
            responses=responses,
            bank=bank,
            abilities=bank.ability_mean + bank.ability_sd * grid.abilities,
            posteriors=posteriors,
            response_counts=np.add.reduceat(code_counts, first_codes),
            score_sums=np.add.reduceat(code_counts * codes.score_of_code[:, None], first_codes),
        )

    def compute_effects(self, reference_bank: Bank) -> tuple[Floats, Floats]:
        """Compare this group's curves with the reference group's.

        Parameters
        ----------
        reference_bank
            The reference group's `bank`.

        Returns
        -------
        signed, unsigned : numpy.ndarray
            Each item's mean difference and mean absolute difference, as shares of its maximum score. They
            are 0 for an item that the group did not receive.
        """
        own_curves = compute_marginal_curves(self.bank, self.abilities)
        differences = own_curves - compute_marginal_curves(reference_bank, self.abilities)
        differences /= self.bank.max_scores[:, None]
        weights = self.response_counts / np.maximum(self.response_counts.sum(axis=1, keepdims=True), 1e-9)
        return np.vecdot(weights, differences), np.vecdot(weights, np.abs(differences))


def draw_group_banks(
    sample: GroupedSample, tests: LikelihoodRatioTests, is_flagged: Bools, draw_count: int
) -> list[list[Bank]]:
    """Draw the flagged items' differences between groups from their asymptotic sampling distribution.

    Parameters
    ----------
    sample, tests
        The data and the fits.
    is_flagged
        The flagged items.
    draw_count
        The number of draws.

    Returns
    -------
    list of list of Bank
        For each group, the draws of its `GroupEstimates.bank`; none if no flagged item differs in it.
    """
    likelihood, inverse = tests.baseline.likelihood, tests.baseline.inverse
    flagged_indices = [
        index for item in np.flatnonzero(is_flagged).tolist() for index in tests.offset_indices[item]
    ]
    indices = np.union1d(inverse.indices, np.array(flagged_indices, int))
    is_drawn = np.isin(indices, flagged_indices)
    covariance = InverseInformation(inverse.information, indices).covariance[np.ix_(is_drawn, is_drawn)]
    deviates = np.random.default_rng(0).standard_normal((draw_count, len(covariance)))
    errors = np.zeros((draw_count, likelihood.size))
    errors[:, indices[is_drawn]] = deviates @ np.linalg.cholesky(covariance).T
    banks: list[list[Bank]] = [[]]
    for group, offset_indices in enumerate(likelihood.offset_indices, start=1):
        offset_errors = [error for error in errors[:, offset_indices] if error.any()]
        tables = [
            tests.tables[group] + likelihood.parameters.layout.to_table(error) for error in offset_errors
        ]
        clipped_tables = np.clip(
            np.reshape(tables, (-1, *tests.tables[group].shape)), *likelihood.item_bounds
        )
        banks.append([_build_group_bank(sample, tests, group, table) for table in clipped_tables])
    return banks


def _build_group_bank(sample: GroupedSample, tests: LikelihoodRatioTests, group: int, table: Floats) -> Bank:
    """Convert a group's parameter table and moments to the reference group's standard scale."""
    likelihood, x = tests.baseline.likelihood, tests.baseline.maximum.x
    means, sds = x[likelihood.mean_indices], x[likelihood.sd_indices]
    model, max_scores = likelihood.parameters.model, sample.pooled_responses.max_scores
    slopes = table[:, SLOPE] * sds[0]
    intercepts = table[:, INTERCEPT] + table[:, SLOPE] * means[0]
    gaps = table[:, SHAPE_COLUMNS][:, : max_scores.max() - 1]
    guessing = np.zeros(len(table))
    if "guessing" in model.parameter_names:
        guessing[max_scores == 1] = table[max_scores == 1, GUESSING]
    variances = x[likelihood.parameters.variance_indices] / sds[0] ** 2
    variance_of_testlet = dict.fromkeys(filter(None, sample.item_testlets), 0.0)
    return Bank.of(
        slopes,
        c=guessing,
        thresholds=-compute_step_intercepts(intercepts, gaps, max_scores) / slopes[:, None],
        model="graded" if model.name == "graded" else "gpcm",
        items=sample.pooled_responses.items,
        testlets=sample.item_testlets,
        testlet_variances=variance_of_testlet | dict(zip(sample.testlets, variances.tolist(), strict=True)),
        ability_mean=(means[group] - means[0]) / sds[0],
        ability_sd=sds[group] / sds[0],
    )

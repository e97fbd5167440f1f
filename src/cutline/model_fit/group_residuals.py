"""Residual sums for examinees who form several groups, each with its own normal distribution of ability.

Under one pooled distribution, the residuals of an item that only one cohort saw would not have mean zero.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.irt.bank import Bank
from cutline.irt.estimation.pattern_index import build_pattern_indexes
from cutline.model_fit.latent_distribution import estimate_ability_distribution
from cutline.model_fit.missingness import has_response_dependent_missingness
from cutline.model_fit.residuals import PairSums, ResidualSums, compute_residual_sums
from cutline.numerics.arrays import Floats


def sum_group_residuals(bank: Bank, responses: Responses) -> tuple[tuple[float, float], ResidualSums, bool]:
    """Estimate each group's distribution of ability, and sum the residuals under it.

    Parameters
    ----------
    bank
        The items, with their parameters held fixed.
    responses
        Responses to the bank's items, in its order, with or without groups. Every examinee has at least one.

    Returns
    -------
    ability : tuple of float
        The mean and SD of all groups pooled, which position the ability bins.
    sums : ResidualSums
        The sums over all examinees. The posterior moments are ordered by group.
    is_adaptive : bool
        Whether the items administered depend on the responses within any group.
    """
    groups = [responses]
    if responses.groups is not None:
        codes, ungrouped = responses.groups.codes, replace(responses, groups=None)
        groups = [ungrouped.select_examinees(np.flatnonzero(codes == code)) for code in pd.unique(codes)]
    indexes = [build_pattern_indexes(group, [members for members, _ in bank.effects]) for group in groups]
    moments = list(map(partial(estimate_ability_distribution, bank), groups, indexes, strict=True))
    mean, sd = moments[0]
    if len(groups) > 1:
        (means, sds), sizes = np.transpose(moments), [len(group.persons) for group in groups]
        mean = float(np.average(means, weights=sizes))
        sd = float(np.sqrt(np.average(sds**2 + (means - mean) ** 2, weights=sizes)))

    total, is_adaptive = None, False
    for group, pattern_indexes, group_moments in zip(groups, indexes, moments, strict=True):
        log_density = partial(_compute_log_density, *group_moments)
        sums = compute_residual_sums(bank, group, pattern_indexes, mean, sd, log_density)
        is_adaptive |= has_response_dependent_missingness(
            group, bank.b, sums.posterior_means, sums.posterior_variances
        )
        total = sums if total is None else _add_sums(total, sums)
    assert total is not None
    return (mean, sd), total, is_adaptive


def _compute_log_density(mean: float, sd: float, abilities: Floats) -> Floats:
    """Return the normal log density, up to a constant."""
    return -0.5 * ((abilities - mean) / sd) ** 2


def _add_sums(first: ResidualSums, second: ResidualSums) -> ResidualSums:
    """Combine the sums of two disjoint sets of examinees."""
    return ResidualSums(
        first.bin_sums + second.bin_sums,
        PairSums(*map(add, first.pair_sums, second.pair_sums, strict=True)),
        np.concatenate((first.posterior_means, second.posterior_means)),
        np.concatenate((first.posterior_variances, second.posterior_variances)),
    )

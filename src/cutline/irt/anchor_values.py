"""The values at which a link fixes its anchors, with their covariances. Both follow from `SamplingErrors`.

An adaptive test prefers the items whose slopes were overestimated. Fixing those at their estimates would
understate the cohort's SD and overstate every new slope. The anchors of a served test are therefore fixed at
their posterior predictive curves, which that selection does not bias.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cutline.irt.bank import Bank
from cutline.irt.offsets import apply_offsets
from cutline.irt.uncertainty.posterior import BankPosterior
from cutline.numerics.arrays import Floats

_DRAW_COUNT = 1_000


class AnchorValues(NamedTuple):
    """The parameters that a link treats as known.

    Attributes
    ----------
    bank
        The parameters, on the scale of the calibrated bank.
    covariances
        The covariance of each item's row of `Bank.slope_intercept_table` given the scale; zero for an exact
        item.
    """

    bank: Bank
    covariances: Floats


def compute_anchor_values(bank: Bank, is_selected: bool) -> AnchorValues:
    """Choose the values of the anchors.

    Parameters
    ----------
    bank
        The calibrated bank.
    is_selected
        Whether the administered items were selected on the bank's estimates.

    Returns
    -------
    AnchorValues
        The predictive curves if ``is_selected`` and the slopes were estimated. Otherwise the estimates to
        which the sampling errors refer: the bank's own or, for a 2PL whose pilot showed guessing, the 3PL's.
    """
    errors = bank.sampling_errors
    width = bank.slope_intercept_table.shape[1]
    if errors is None:
        return AnchorValues(bank, np.zeros((len(bank), width, width)))
    covariances = errors.select_items(bank.items, width).covariances
    posterior = BankPosterior.from_bank(bank) if is_selected else None
    if posterior is None or posterior.scale.has_fixed_slopes:
        return AnchorValues(apply_offsets(bank), covariances)

    # The posterior's unit is the SD of the pilot, which is `ratio` units of the bank.
    ratio, mean, predictive = errors.pilot_sd_ratio, bank.ability_mean, posterior.predictive_bank
    rescaled = replace(
        predictive.with_thresholds(mean + ratio * (predictive.thresholds - mean)),
        a=predictive.a / ratio,
        testlet_variances={name: ratio**2 * value for name, value in predictive.testlet_variances.items()},
    )
    draws = posterior.draw_parameters(_DRAW_COUNT, np.random.default_rng(0))
    slopes = draws.slopes / ratio
    deviations = np.stack([draws.intercepts + (draws.slopes - slopes) * mean, slopes, draws.guessing], axis=1)
    deviations = np.concatenate([deviations, draws.gaps], axis=1)
    deviations -= deviations.mean(axis=2, keepdims=True)
    covariances[bank.usable] = (deviations @ deviations.mT)[bank.usable] / _DRAW_COUNT
    return AnchorValues(rescaled, covariances)

"""The strata in which Mantel-Haenszel matches examinees.

If the groups took one complete form, a stratum is a total score on the anchors and the studied item.
Otherwise total scores are not comparable, and a stratum is an interval of the EAP estimate of ability under
one prior, midway between the two groups. The logit of the probability of being in the focal group, given
the responses, is nearly linear in that estimate. Without DIF the groups therefore have the same responses
within a stratum, however short or adaptive the test, provided that the estimate includes the studied item.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from cutline.data.responses import MISSING, Responses
from cutline.fairness.likelihood_ratio import MIN_RESPONSES, LikelihoodRatioTests
from cutline.fairness.mantel_haenszel import MantelHaenszel, compare_scores
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import normalize_log_weights

_MIN_COMPLETE_SHARE = 0.9
"""If this share of every group responded to every item, the other examinees are omitted from the strata."""
_STRATUM_WIDTH = 0.2
"""The width of a stratum of ability estimates, in SDs of ability."""


def is_complete_form(group_responses: Sequence[Responses]) -> bool:
    """Test whether total scores can match the examinees.

    Parameters
    ----------
    group_responses
        The responses of each group.

    Returns
    -------
    bool
        True if nearly all examinees of every group responded to every item.
    """
    shares = (np.mean(responses.answered == len(responses.items)) for responses in group_responses)
    return bool(min(shares) >= _MIN_COMPLETE_SHARE)


def compare_matched_groups(
    group_responses: Sequence[Responses], focal_group: int, tests: LikelihoodRatioTests
) -> list[MantelHaenszel]:
    """Compare one focal group with the reference group on every item.

    Parameters
    ----------
    group_responses
        The responses of each group, beginning with the reference group.
    focal_group
        The index of the focal group.
    tests
        The source of the anchors and of the model.

    Returns
    -------
    list of MantelHaenszel
        One comparison per item. It is undefined if either group has too few responses to the item.
    """
    reference, focal = group_responses[0], group_responses[focal_group]
    scores = np.concatenate((reference.dense(), focal.dense()))
    is_focal = np.repeat([0, 1], [len(reference.persons), len(focal.persons)])
    is_included = scores != MISSING
    has_enough = [is_included[is_focal == side].sum(axis=0) >= MIN_RESPONSES for side in (0, 1)]
    if is_complete_form(group_responses):
        is_included &= is_included.all(axis=1, keepdims=True)
        item_strata = _generate_score_strata(scores, tests)
    else:
        item_strata = _generate_ability_strata(focal_group, tests)
    comparisons = []
    for item, strata in enumerate(item_strata):
        rows = np.flatnonzero(is_included[:, item] & has_enough[0][item] & has_enough[1][item])
        max_score = int(reference.max_scores[item])
        comparisons.append(compare_scores(scores[rows, item], is_focal[rows], strata[rows], max_score))
    return comparisons


def _generate_score_strata(scores: NDArray[np.int8], tests: LikelihoodRatioTests) -> Iterator[Ints]:
    """Yield, for each item, the total scores on the anchors and that item."""
    totals = scores[:, tests.is_anchor].sum(axis=1, dtype=int)
    for item, is_anchor in enumerate(tests.is_anchor):
        yield totals if is_anchor else totals + scores[:, item]


def _generate_ability_strata(focal_group: int, tests: LikelihoodRatioTests) -> Iterator[Ints]:
    """Yield, for each item, the binned EAP estimates in which that item has no group-specific parameters.

    The other items with DIF keep theirs. Omitting them would ignore responses that chose later items.
    """
    likelihood, x = tests.baseline.likelihood, tests.baseline.maximum.x
    mean = x[likelihood.mean_indices[[0, focal_group]]].mean()
    sd = x[likelihood.sd_indices[[0, focal_group]]].mean()

    def estimate_abilities(parameters: Floats, group: int) -> Floats:
        abilities, log_likelihoods = likelihood.compute_examinee_likelihoods(parameters, group)
        standardized = (abilities - mean) / sd
        return normalize_log_weights(log_likelihoods - standardized**2 / 2) @ standardized

    reference_estimates, anchor_estimates = estimate_abilities(x, 0), estimate_abilities(x, focal_group)
    for is_anchor, offset_indices in zip(tests.is_anchor, tests.offset_indices, strict=True):
        focal_estimates = anchor_estimates
        if not is_anchor:
            invariant = x.copy()
            invariant[offset_indices] = 0
            focal_estimates = estimate_abilities(invariant, focal_group)
        bins = np.floor(np.concatenate((reference_estimates, focal_estimates)) / _STRATUM_WIDTH).astype(int)
        yield bins - bins.min()

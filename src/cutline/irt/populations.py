"""The groups and sampling weights of a calibration: their validation, and the estimates to report.

The reference group defines the scale, but a bank has one ability distribution, that of all groups pooled. A
candidate's group therefore never affects their score or their decision.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from cutline.data.cohorts import find_cohorts, label_components
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names
from cutline.irt.estimation.estimate import MarginalEstimate
from cutline.irt.estimation.multiple_group import MAX_SD, MEAN_LIMIT, MIN_SD, GroupParameters
from cutline.numerics.arrays import Floats, Ints

MIN_GROUP_SIZE = 10
MAX_GROUP_COUNT = 200
MIN_COMMON_ITEMS = 2
"""The number of items that two groups must share for both their means and their SDs to be comparable."""
GROUP_COLUMNS = ("group", "n_persons", "share", "mean", "sd", "variance", "se_mean", "se_sd", "se_variance")


def normalize_weights(responses: Responses) -> Responses:
    """Rescale any weights to sum to the number of examinees, and drop the examinees whose weight is 0.

    Parameters
    ----------
    responses
        The responses as they were read.

    Returns
    -------
    Responses
        The responses, with a note if an examinee was dropped.
    """
    if responses.weights is None:
        return responses
    weights = responses.weights / responses.weights.mean()
    responses = replace(responses, weights=weights)
    if weights.all():
        return responses
    note = f"People with weight 0 are excluded: {np.count_nonzero(weights == 0):,} of {len(weights):,}."
    return replace(responses.select_examinees(np.flatnonzero(weights)), notes=(*responses.notes, note))


def assign_cohorts(responses: Responses, warnings: list[str]) -> Responses:
    """Make groups of any cohorts that saw different items and differ in ability.

    Parameters
    ----------
    responses
        The responses to the estimable items. Groups that they already have are kept.
    warnings
        Receives a description of the cohorts, or of those that the existing groups do not separate.

    Returns
    -------
    Responses
        The responses, with the cohorts as ``groups`` if there were none.
    """
    if responses.groups is not None:
        for code, name in enumerate(responses.groups.categories):
            members = responses.select_examinees(np.flatnonzero(responses.groups.codes == code))
            if cohorts := find_cohorts(members):
                warnings.append(
                    f"Group {name!r} is not one population, which biases the scale. {cohorts.describe()} Give"
                    " each cohort its own value in group_column (--group-column)."
                )
                break
        return responses
    cohorts = find_cohorts(responses)
    if cohorts is None:
        return responses
    warnings.append(
        f"{cohorts.describe()} Each cohort was given its own mean and SD, because one population would bias"
        " the scale. To name the groups, use group_column (--group-column); to fit one population, use"
        " single_population (--single-population)."
    )
    return replace(responses, groups=cohorts.groups)


def validate_groups(responses: Responses, anchor_indices: Ints | None = None) -> None:
    """Check that the responses identify the mean and SD of every group.

    Parameters
    ----------
    responses
        The responses to the estimable items. Without groups they are valid.
    anchor_indices
        The indices of the items that define the scale; None if the reference group defines it.

    Raises
    ------
    InputError
        If there are too many groups, a group is too small, or no chain of common items links it to the scale.
    """
    if responses.groups is None:
        return
    names, codes = responses.groups.categories, responses.groups.codes.astype(int)
    if len(names) > MAX_GROUP_COUNT:
        raise InputError(
            f"group_column has {len(names):,} groups in {responses.source}, and the limit is"
            f" {MAX_GROUP_COUNT}. Merge groups, or name another column."
        )
    is_small = np.bincount(codes[responses.answered > 0], minlength=len(names)) < MIN_GROUP_SIZE
    if is_small.any():
        raise InputError(
            f"Group {format_names(names[is_small].tolist())} of {responses.source} has fewer than"
            f" {MIN_GROUP_SIZE} examinees with responses, too few for a mean and an SD. Correct its name in"
            " group_column, merge it with another group, or remove it."
        )
    # Row 0 stands for the scale: the anchors, or else the reference group.
    has_item = np.zeros((len(names) + 1, len(responses.items)), np.float32)
    has_item[np.repeat(codes + 1, responses.answered), responses.codes.item_of_code[responses.answers]] = 1
    has_item[0, np.flatnonzero(has_item[1]) if anchor_indices is None else anchor_indices] = 1
    is_unlinked = label_components(has_item @ has_item.T >= MIN_COMMON_ITEMS)[1:] > 0
    if is_unlinked.any():
        target = f"the reference group {names[0]!r}" if anchor_indices is None else "the anchors"
        raise InputError(
            f"Group {format_names(names[is_unlinked].tolist())} of {responses.source} is not linked to"
            f" {target} by {MIN_COMMON_ITEMS} common items, directly or through other groups, so its ability"
            " cannot be told from its items' difficulty. Add common items, or omit group_column."
        )


def tabulate_groups(estimate: MarginalEstimate, responses: Responses) -> pd.DataFrame:
    """Tabulate the ability distribution of each group on the reported scale.

    Parameters
    ----------
    estimate
        The fit.
    responses
        The fitted responses.

    Returns
    -------
    pandas.DataFrame
        The table ``Calibration.groups``; without rows if there are no groups.
    """
    parameters = estimate.parameters
    if responses.groups is None or not isinstance(parameters, GroupParameters):
        return pd.DataFrame(columns=list(GROUP_COLUMNS))
    indices = np.concatenate((parameters.mean_indices, parameters.sd_indices))
    jacobian = (indices[:, None] == np.arange(len(estimate.x))).astype(float)
    values, jacobian = _convert_to_reported_scale(estimate, estimate.x[indices], jacobian)
    means, sds = values.reshape(2, -1)
    se_means, se_sds = estimate.propagate_errors(jacobian).reshape(2, -1)
    columns = (
        responses.groups.categories.astype(str),
        np.bincount(responses.groups.codes[responses.answered > 0]),
        parameters.group_sizes / parameters.group_sizes.sum(),
        *(means, sds, sds**2),
        *(se_means, se_sds, 2 * sds * se_sds),
    )
    return pd.DataFrame(dict(zip(GROUP_COLUMNS, columns, strict=True)))


def check_group_estimates(estimate: MarginalEstimate, groups: pd.DataFrame) -> list[str]:
    """Examine the groups whose mean or SD is on a bound.

    Parameters
    ----------
    estimate
        The fit.
    groups
        The result of `tabulate_groups`.

    Returns
    -------
    list of str
        A warning if the SD of a group is at its minimum.

    Raises
    ------
    InputError
        If a mean or SD diverged, which would distort the pooled distribution.
    """
    if groups.empty:
        return []
    means, sds = estimate.parameters.get_distributions(estimate.x).T
    if names := groups["group"][(np.abs(means) >= MEAN_LIMIT) | (sds >= MAX_SD)].tolist():
        raise InputError(
            f"The mean or SD of group {format_names(names)} has no finite estimate, as when all its examinees"
            " have perfect or zero scores. Merge it with another group, remove it, or fit one population."
        )
    names = groups["group"][sds <= MIN_SD].tolist()
    warning = (
        f"The SD of group {format_names(names)} is at its minimum. Merge groups, or collect more answers."
    )
    return [warning] if names else []


def compute_pooled_population(estimate: MarginalEstimate) -> tuple[float, float, float]:
    """Compute the distribution of all examinees on the reported scale of a fit without anchors.

    Parameters
    ----------
    estimate
        The fit.

    Returns
    -------
    mean, sd : float
        The moments. With one population they are 0, and 1 or the common slope.
    se_variance : float
        The standard error of ``sd**2``; NaN if it is fixed.
    """
    moments, jacobian = _differentiate_pooled_moments(estimate)
    mean, sd = moments.tolist()
    return mean, sd, 2 * sd * float(estimate.propagate_errors(jacobian)[1])


def condition_on_pooled_population(estimate: MarginalEstimate) -> MarginalEstimate:
    """Express the covariance of a fit without anchors relative to the pooled population.

    The reported errors are relative to the reference group. A bank's must not depend on that choice, so each
    sample is shifted and rescaled, to first order, until its pooled mean and SD equal the estimates.

    Parameters
    ----------
    estimate
        The fit.

    Returns
    -------
    MarginalEstimate
        The same estimates. It is ``estimate`` if there are no groups, or no complete covariance matrix.
    """
    parameters, x, block = estimate.parameters, estimate.x, estimate.covariances[0]
    if not isinstance(parameters, GroupParameters) or len(estimate.covariances) > 1 or block.matrix is None:
        return estimate
    shift, rescaling = directions = -parameters.compute_scale_directions(x)
    shift[parameters.mean_indices] = 1
    rescaling[parameters.distribution_block] = x[parameters.distribution_block]
    _, jacobian = _differentiate_pooled_moments(estimate)
    if parameters.model.has_common_slope:  # The unit is fixed by the slopes.
        directions, jacobian = directions[:1], jacobian[:1]
    gains = np.linalg.solve(directions @ jacobian.T, directions)[:, block.indices].T
    jacobian = jacobian[:, block.indices]
    matrix = block.matrix - gains @ (jacobian @ block.matrix)
    matrix -= (matrix @ jacobian.T) @ gains.T
    return replace(estimate, covariances=[replace(block, matrix=matrix)])


def _differentiate_pooled_moments(estimate: MarginalEstimate) -> tuple[Floats, Floats]:
    """Return the pooled mean and SD on the reported scale, and their Jacobian."""
    if isinstance(estimate.parameters, GroupParameters):
        moments, jacobian = estimate.parameters.compute_pooled_moments(estimate.x)
    else:
        moments, jacobian = np.array([0.0, 1.0]), np.zeros((2, len(estimate.x)))
    return _convert_to_reported_scale(estimate, moments, jacobian)


def _convert_to_reported_scale(
    estimate: MarginalEstimate, abilities: Floats, jacobian: Floats
) -> tuple[Floats, Floats]:
    """Multiply abilities and their Jacobian by the common slope, if the model has one."""
    if not estimate.parameters.model.has_common_slope:
        return abilities, jacobian
    slope_index = estimate.parameters.slope_indices[0]
    jacobian = jacobian * estimate.x[slope_index]
    jacobian[:, slope_index] += abilities
    return abilities * estimate.x[slope_index], jacobian

"""Sampling errors from the covariance matrices of a calibration, or from a table's standard errors.

A table gives no correlations and no sample size. Both follow from the model: an item answered by ``n``
examinees has approximately the covariance ``(n I + P)^-1 + K / n``, where ``I`` is its Fisher information per
examinee, ``P`` the curvature of the prior and ``K`` the contribution of the scale's error. ``n`` is chosen to
reproduce the tabulated standard error of the difficulty, or of a polytomous item's first threshold.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cutline.irt.bank import Bank
from cutline.irt.dimensions import split_dimensions
from cutline.irt.models.base import ItemDerivatives
from cutline.irt.models.logistic import LogisticDerivatives, LogisticItems
from cutline.irt.models.ordinal import OrdinalItems
from cutline.irt.models.priors import (
    DEFAULT_GUESSING_PRIOR,
    DEFAULT_SLOPE_PRIOR,
    evaluate_guessing_prior,
    evaluate_slope_prior,
)
from cutline.irt.models.registry import build_table_items
from cutline.irt.uncertainty.sampling_errors import (
    GUESSING,
    INTERCEPT,
    SLOPE,
    ItemErrors,
    SamplingErrors,
    VarianceError,
    combine_dimension_errors,
    compute_matrix_roots,
    compute_scale_covariances,
    mask_matrices,
)
from cutline.numerics.arrays import Bools, Floats, Ints
lazy from cutline.irt.estimation.estimate import MarginalEstimate

_STANDARD_NODES = np.linspace(-5, 5, 41)
_NODE_WEIGHTS = np.exp(-0.5 * _STANDARD_NODES**2) / np.exp(-0.5 * _STANDARD_NODES**2).sum()
_SAMPLE_SIZE_RANGE = (10, 1e9)
_SAMPLE_SIZE_ITERATIONS = 25


class ReportedErrors(NamedTuple):
    """The standard errors that a table or a saved calibration reports. NaN means that none is reported.

    Attributes
    ----------
    a, b, c
        One value for each item of the bank. ``b`` may have a column for each step; the first is used.
    testlet_variances
        By testlet name.
    intercept
        For a table in slope-intercept form, the values that take the place of ``b``.
    sample_size
        The size of the pilot, if it is stated.
    has_priors
        Whether Cutline's default priors applied, if that is known.
    dimension_sizes
        For a multidimensional bank, the ``sample_size`` of each dimension, by its name.
    """

    a: Floats
    b: Floats
    c: Floats
    testlet_variances: Mapping[str, float]
    intercept: Floats | None = None
    sample_size: int | None = None
    has_priors: bool | None = None
    dimension_sizes: Mapping[str, int | None] = frozendict()


def extract_item_errors(estimate: MarginalEstimate, items: Bank, response_counts: Ints) -> ItemErrors:
    """Take each item's marginal covariance matrix and prior from a fit.

    Parameters
    ----------
    estimate
        The fit.
    items
        Its estimates as a bank, in the same order.
    response_counts
        The number of responses to each item. If the information matrix could not be inverted, the
        covariances are approximated from these.

    Returns
    -------
    ItemErrors
        The errors, with zero offsets. A fixed or common parameter, or a slope on a bound, has zero variance.
    """
    parameters = estimate.parameters
    indices = parameters.gap_table_indices
    is_held = estimate.at_bound[indices]
    is_held[:, GUESSING] = False  # An estimate of 0 is uncertain too. Its covariances are approximated below.
    is_free = (indices >= 0) & ~(parameters.is_shared[indices] | parameters.is_fixed[indices] | is_held)
    row_indices, column_indices = np.broadcast_arrays(indices[:, :, None], indices[:, None])
    covariances = estimate.get_covariances(row_indices.ravel(), column_indices.ravel())
    covariances = covariances.reshape(row_indices.shape)
    log_prior = parameters.compute_log_prior(estimate.x)
    gradients, curvatures = log_prior.gradient[indices] * is_free, log_prior.curvature[indices] * is_free

    is_missing = (np.isnan(np.diagonal(covariances, axis1=1, axis2=2)) & is_free).any(axis=1)
    if is_missing.any():
        information = mask_matrices(_compute_unit_information(items), is_free)
        sizes = np.maximum(response_counts, 1)
        covariances[is_missing] = _model_covariances(items, information, curvatures, is_free, sizes)[
            is_missing
        ]
    return ItemErrors(
        np.zeros_like(gradients), mask_matrices(np.nan_to_num(covariances), is_free), gradients, curvatures
    )


def express_as_offsets(bank: Bank, alternative: Bank, errors: SamplingErrors) -> SamplingErrors:
    """Attach the estimates and errors of a better-fitting model to a bank, whose own values stay as they are.

    Parameters
    ----------
    bank
        The reported estimates.
    alternative
        The other model's estimates of the same items.
    errors
        The sampling errors of ``alternative``.

    Returns
    -------
    SamplingErrors
        Errors for ``bank``. Their offsets lead to ``alternative``, rescaled to the mean and SD of the
        pilot.
    """
    ratio = errors.pilot_sd_ratio * alternative.ability_sd / bank.ability_sd
    units = np.ones(bank.slope_intercept_table.shape[1])
    units[SLOPE] = ratio
    transform = np.diag(units)
    transform[INTERCEPT, SLOPE] = alternative.ability_mean - ratio * bank.ability_mean
    item_errors = errors.select_items(bank.items, len(units))
    offsets = alternative.slope_intercept_table @ transform.T - bank.slope_intercept_table
    variance_errors = {
        name: VarianceError(
            alternative.testlet_variances[name] / ratio**2 - bank.testlet_variances[name],
            error.standard_error / ratio**2,
        )
        for name, error in errors.variance_errors.items()
    }
    rescaled = ItemErrors(
        offsets,
        transform @ item_errors.covariances @ transform.T,
        item_errors.prior_gradients / units,
        item_errors.prior_curvatures / units**2,
    )
    return SamplingErrors(bank.items, rescaled, variance_errors, errors.sample_size)


def separate_scale_error(
    bank: Bank,
    marginal: ItemErrors,
    variance_errors: Mapping[str, float],
    sample_size: int,
    design_effect: float = 1.0,
) -> SamplingErrors:
    """Remove the scale's error from the covariance matrices of a calibration without anchors.

    Parameters
    ----------
    bank
        The estimates.
    marginal
        Their marginal covariance matrices and the calibration's prior, with zero offsets.
    variance_errors
        The standard error of each estimated testlet variance; NaN for an estimate on a bound.
    sample_size
        The number of examinees or, under sampling weights, their effective number.
    design_effect
        The sum of the weights, divided by ``sample_size``.

    Returns
    -------
    SamplingErrors
        The errors of all the bank's items.
    """
    # At the posterior mode, the derivative of the likelihood with respect to the log unit,
    # N (mean theta^2 - 1), cancels that of the prior.
    prior_derivative = float(bank.a @ marginal.prior_gradients[:, SLOPE])
    second_moment = max(1 - prior_derivative / (sample_size * design_effect), 0.1)
    prior_precision = float(bank.a**2 @ marginal.prior_curvatures[:, SLOPE]) - prior_derivative
    unit_precision = 2 * sample_size * second_moment + max(prior_precision, 0)
    population, width = (bank.ability_mean, bank.ability_sd), marginal.offsets.shape[1]
    scale_covariances = compute_scale_covariances(
        bank.a, population, second_moment / sample_size, 1 / unit_precision, width
    )

    is_free = np.diagonal(marginal.covariances, axis1=1, axis2=2) > 0
    roots = compute_matrix_roots(marginal.covariances - mask_matrices(scale_covariances, is_free))
    return SamplingErrors(
        bank.items,
        marginal._replace(covariances=roots @ roots),
        complete_variance_errors(bank, variance_errors, sample_size),
        sample_size,
        float(np.sqrt(second_moment)),
    )


def complete_variance_errors(
    bank: Bank, standard_errors: Mapping[str, float], sample_size: int
) -> dict[str, VarianceError]:
    """Supply the standard errors of testlet variances that have none, such as estimates of zero.

    Parameters
    ----------
    bank
        The estimates.
    standard_errors
        By testlet name; NaN where there is none. Unlisted testlets are exact.
    sample_size
        The number of examinees, which gives a rough value if no testlet has a standard error.

    Returns
    -------
    dict
        The errors by testlet name. A missing one is the median of the others, relative to the total variance
        of ability within the testlet.
    """
    totals = {name: bank.ability_sd**2 + bank.testlet_variances[name] for name in standard_errors}
    ratios = [error / totals[name] for name, error in standard_errors.items() if not np.isnan(error)]
    typical_ratio = float(np.median(ratios)) if ratios else 2 / sample_size**0.5
    return {
        name: VarianceError(0.0, typical_ratio * totals[name] if np.isnan(error) else float(error))
        for name, error in standard_errors.items()
    }


def infer_sampling_errors(bank: Bank, standard_errors: ReportedErrors) -> SamplingErrors | None:
    """Reconstruct the sampling errors of a bank from its standard errors.

    Parameters
    ----------
    bank
        The estimates.
    standard_errors
        Their standard errors. An item with none, or with zeros, is exact.

    Returns
    -------
    SamplingErrors or None
        None if no item has a positive standard error.
    """
    if bank.dimensions is not None:
        return _infer_dimension_errors(bank, standard_errors)
    locations = _get_location_errors(standard_errors)
    is_estimated = ((locations > 0) | (standard_errors.a > 0)) & (bank.a != 0)
    if not is_estimated.any():
        return None
    has_equal_slopes = np.ptp(np.abs(bank.a[is_estimated])) == 0
    is_free = np.column_stack(
        [
            is_estimated,
            is_estimated & (not has_equal_slopes),
            is_estimated & (standard_errors.c > 0) & (bank.c > 0),
            is_estimated[:, None] & ~np.isnan(bank.thresholds[:, 1:]),
        ]
    )
    # A 3PL is usually estimated under priors, which a table does not state. They are assumed, at Cutline's
    # defaults, if they explain the standard errors better than no priors do.
    prior_choices = (False, True) if is_free[:, GUESSING].any() else (False,)
    if standard_errors.has_priors is not None:
        prior_choices = (standard_errors.has_priors,)
    fits = [_fit_covariances(bank, standard_errors, is_free, has_priors) for has_priors in prior_choices]
    best_fit = min(fits, key=lambda fit: fit.discrepancy)
    # Each item's n is below the size of the pilot, because abilities are not known and responses are missing.
    sample_size = standard_errors.sample_size or round(
        float(np.quantile(best_fit.sample_sizes[is_estimated], 0.9))
    )
    variance_errors = {
        name: standard_errors.testlet_variances.get(name, np.nan)
        for name, variance in bank.testlet_variances.items()
        if variance > 0 or name in standard_errors.testlet_variances
    }
    return separate_scale_error(bank, best_fit.marginal, variance_errors, sample_size)


def _infer_dimension_errors(bank: Bank, reported: ReportedErrors) -> SamplingErrors | None:
    """Apply `infer_sampling_errors` to each dimension."""
    errors_by_dimension = {}
    for name, rows, part in split_dimensions(bank):
        intercept = None if reported.intercept is None else reported.intercept[rows]
        selected = ReportedErrors(
            reported.a[rows],
            reported.b[rows],
            reported.c[rows],
            {},
            intercept,
            reported.dimension_sizes.get(name),
            reported.has_priors,
        )
        if errors := infer_sampling_errors(part, selected):
            errors_by_dimension[name] = errors
    return combine_dimension_errors(errors_by_dimension) if errors_by_dimension else None


def _get_location_errors(standard_errors: ReportedErrors) -> Floats:
    """Return the standard error of each item's first intercept, if reported, or of its first threshold."""
    values = standard_errors.b if standard_errors.intercept is None else standard_errors.intercept
    return values.reshape(len(values), -1)[:, 0]


class _CovarianceFit(NamedTuple):
    """Model-based covariances, the sample sizes they imply, and their misfit to the standard errors."""

    marginal: ItemErrors
    sample_sizes: Floats
    discrepancy: float


def _fit_covariances(
    bank: Bank, standard_errors: ReportedErrors, is_free: Bools, has_priors: bool
) -> _CovarianceFit:
    """Solve the equation of the module docstring for each item's ``n``."""
    width = is_free.shape[1]
    gradients, curvatures = np.zeros((2, len(bank), width))
    if has_priors:
        rows = is_free[:, SLOPE]
        _, gradients[rows, SLOPE], curvatures[rows, SLOPE] = evaluate_slope_prior(
            bank.a[rows], *DEFAULT_SLOPE_PRIOR
        )
        rows = is_free[:, GUESSING]
        guessing_prior = evaluate_guessing_prior(bank.c[rows], *DEFAULT_GUESSING_PRIOR)
        _, gradients[rows, GUESSING], curvatures[rows, GUESSING] = guessing_prior
    information = mask_matrices(_compute_unit_information(bank), is_free)

    # The contrast whose variance determines n: the difficulty, the intercept or, failing those, the slope.
    contrasts = np.zeros((len(bank), width))
    contrasts[:, INTERCEPT] = 1
    if standard_errors.intercept is None:
        contrasts[:, SLOPE] = bank.thresholds[:, 0]
        variances = (bank.a * _get_location_errors(standard_errors)) ** 2
    else:
        variances = _get_location_errors(standard_errors) ** 2
    has_slope_only = ~(variances > 0)
    contrasts[has_slope_only] = np.eye(width)[SLOPE]
    variances = np.where(has_slope_only, standard_errors.a**2, variances)
    variances[~(variances > 0)] = 1

    sample_sizes = np.full(len(bank), 1000.0)
    for _ in range(_SAMPLE_SIZE_ITERATIONS):
        covariances = _model_covariances(bank, information, curvatures, is_free, sample_sizes)
        modelled = np.vecdot(contrasts, np.matvec(covariances, contrasts))
        sample_sizes = np.clip(sample_sizes * modelled / variances, *_SAMPLE_SIZE_RANGE)

    reported = np.full((len(bank), width), np.nan)
    reported[:, SLOPE], reported[:, GUESSING] = standard_errors.a, standard_errors.c
    is_reported = is_free & (reported > 0)
    ratios = np.ones_like(reported)
    ratios[is_reported] = reported[is_reported] / np.sqrt(
        np.diagonal(covariances, axis1=1, axis2=2)[is_reported]
    )
    # The logit at the population's mean stays fixed, so that the origin of the scale is immaterial.
    transforms = ratios[:, None] * np.eye(width)
    transforms[:, INTERCEPT, SLOPE] = bank.ability_mean * (1 - ratios[:, SLOPE])
    covariances = transforms @ covariances @ transforms.mT
    marginal = ItemErrors(np.zeros_like(gradients), covariances, gradients, curvatures)
    return _CovarianceFit(marginal, sample_sizes, float(np.abs(np.log(ratios)).sum()))


def _model_covariances(
    bank: Bank, information: Floats, prior_curvatures: Floats, is_free: Bools, sample_sizes: Floats | Ints
) -> Floats:
    """Return ``(n I + P)^-1 + K / n`` for each item."""
    sizes, width = sample_sizes[:, None, None], is_free.shape[1]
    # The unit diagonal of a fixed parameter keeps the matrix invertible, and is masked afterward.
    diagonals = np.where(is_free, np.maximum(prior_curvatures, 1e-9), 1)[:, None] * np.eye(width)
    scale_covariances = compute_scale_covariances(
        bank.a, (bank.ability_mean, bank.ability_sd), 1.0, 0.5, width
    )
    return mask_matrices(np.linalg.inv(sizes * information + diagonals) + scale_covariances / sizes, is_free)


def _compute_unit_information(bank: Bank) -> Floats:
    """Return each item's information about its parameters from one examinee of known ability."""
    # An item's xi has the variance of ability plus that of its testlet effect.
    sds = np.sqrt(bank.ability_sd**2 + bank.variances)
    table = bank.slope_intercept_table
    table[:, INTERCEPT] += bank.a * bank.ability_mean
    table[:, SLOPE] *= sds
    width = table.shape[1]
    information = np.zeros((len(bank), width, width))
    for family in set(bank.families):
        rows = np.flatnonzero(np.array(bank.families) == family)
        items = build_table_items(bank, table[rows], rows)
        derivatives: ItemDerivatives
        if isinstance(items, OrdinalItems):
            derivatives, columns = (
                items.compute_derivatives(_STANDARD_NODES),
                np.delete(np.arange(width), GUESSING),
            )
        else:
            assert isinstance(items, LogisticItems)
            derivatives, columns = LogisticDerivatives(items, _STANDARD_NODES, width=3), np.arange(3)
        blocks = derivatives.compute_information(derivatives.curves.probabilities * _NODE_WEIGHTS)
        columns = columns[: blocks.shape[1]]
        information[np.ix_(rows, columns, columns)] = blocks
    jacobians = np.tile(np.eye(width), (len(bank), 1, 1))
    jacobians[:, INTERCEPT, SLOPE] = bank.ability_mean
    jacobians[:, SLOPE, SLOPE] = sds
    return jacobians.mT @ information @ jacobians

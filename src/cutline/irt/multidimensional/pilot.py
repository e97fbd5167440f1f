"""Multidimensional calibration, in which the examinees of a pilot define the scale of every dimension."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cutline.data.cohorts import find_cohorts
from cutline.data.responses import Responses
from cutline.errors import InputError
from cutline.irt.adaptivity import generate_adaptivity_warnings
from cutline.irt.bank import Bank
from cutline.irt.calibration_steps import CalibrationRequest, build_calibration
from cutline.irt.dimensions import Dimensions
from cutline.irt.estimate_tables import get_thresholds
from cutline.irt.estimation.estimate import EstimationOptions, MarginalEstimate
from cutline.irt.estimation.fitting import estimate_parameters
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.flags import find_withheld_items, generate_fit_warnings
from cutline.irt.guessing import (
    CRITICAL_STATISTIC,
    MIN_LOG_LIKELIHOOD_GAIN,
    GuessingEvidence,
    compute_guessing_statistic,
)
from cutline.irt.identification import generate_connectivity_warnings
from cutline.irt.models.registry import get_guessing_model
from cutline.irt.multidimensional.calibration import MultidimensionalCalibration
from cutline.irt.multidimensional.fitting import JointEstimate, estimate_jointly
from cutline.irt.multidimensional.identification import validate_dimensions
from cutline.irt.multidimensional.scoring import compute_posterior_moments
from cutline.irt.pilot_calibration import FittedBank, Pilot
from cutline.irt.populations import compute_pooled_population
from cutline.irt.screening import select_estimable_items
from cutline.irt.uncertainty.from_estimates import express_as_offsets
from cutline.irt.uncertainty.sampling_errors import combine_dimension_errors

_NO_TESTLETS = np.empty(0, int)
_SINGULAR_EIGENVALUE = 1e-3
_CRITICAL_Z = 1.959964


class _JointFit(NamedTuple):
    """One model's fit. ``guessing_statistic`` pools the score tests of the dimensions, or is 0 for none."""

    estimate: JointEstimate
    banks: list[FittedBank]
    guessing_statistic: float


def calibrate_dimensions(
    request: CalibrationRequest, dimension_of_item: Mapping[str, str], check_adaptivity: bool
) -> MultidimensionalCalibration:
    """Estimate a bank whose items measure several correlated abilities.

    Parameters
    ----------
    request
        The responses and the settings.
    dimension_of_item
        The dimension of each item of the responses. There are at least two dimensions.
    check_adaptivity
        Whether to warn if the responses seem to come from an adaptive test.

    Returns
    -------
    MultidimensionalCalibration
        The bank, with sampling errors.

    Raises
    ------
    InputError
        If the request has anchors, testlets, groups or weights, or the responses cannot identify the model.
    """
    _require_supported_request(request)
    options = request.options
    responses, category_counts, warnings = select_estimable_items(request.data.responses, options.model)
    parts = {
        name: responses.with_items([item for item in responses.items if dimension_of_item[item] == name])
        for name in dict.fromkeys(dimension_of_item.values())
    }
    validate_dimensions(parts, options.model)
    if not (request.single_population or request.data.is_served) and (cohorts := find_cohorts(responses)):
        raise InputError(
            f"{cohorts.describe()} One population would bias the scale, and dimensions cannot be combined"
            f" with"
            " groups. Calibrate each dimension separately, or confirm with single_population"
            " (--single-population)."
        )
    if check_adaptivity:
        warnings += generate_adaptivity_warnings(responses, category_counts)
    warnings += generate_connectivity_warnings(responses)

    pilots = [Pilot(part, part.tally(), [""] * len(part.items), {}, _NO_TESTLETS) for part in parts.values()]
    fit = _fit_model(pilots, options)
    banks, guessing = _allow_for_guessing(pilots, options, fit)
    items = _merge_item_tables(banks, responses.items)
    items.insert(1, "dimension", items["item"].map(dimension_of_item))
    bank = replace(
        _build_bank(list(parts), banks, items, fit.estimate),
        set_aside=tuple(sorted(set(request.data.responses.items) - set(responses.items))),
        marks={item: marks for item, marks in responses.marks.items() if item in responses.items},
    )
    for pilot, fitted in zip(pilots, banks, strict=True):
        warnings += generate_fit_warnings(
            fitted.estimate,
            pilot.responses.items,
            fitted.flag_masks,
            fitted.testlet_table,
            pilot.category_counts,
        )
    pairs = _tabulate_pairs(list(parts), fit.estimate)
    warnings += _generate_correlation_warnings(pairs, fit.estimate)
    if guessing:
        warnings.append(guessing.format_warning(options.model.is_polytomous))

    calibration = build_calibration(
        banks[0].estimate,
        request,
        bank=bank,
        responses=responses,
        items=items,
        testlets=banks[0].testlet_table,
        warnings=list(dict.fromkeys(warnings)),
        guessing=guessing,
    )
    values = {field.name: getattr(calibration, field.name) for field in fields(calibration)}
    values["n_parameters"] = len(pairs) + sum(fitted.estimate.parameters.size for fitted in banks)
    dimensions = _tabulate_dimensions(bank, responses, fit.estimate.estimates)
    return MultidimensionalCalibration(**values, dimensions=dimensions, correlation_pairs=pairs)


def _require_supported_request(request: CalibrationRequest) -> None:
    """Raise `InputError` if the request has a feature that the multidimensional model lacks."""
    data = request.data
    if data.is_served and data.anchor_bank is not None:
        raise InputError(
            f"dimensions cannot be combined with anchors, and {data.responses.source} is anchored to the bank"
            " on which it was served. Specify new_scale (--new-scale), or omit dimensions."
        )
    if any(data.responses.testlets.values()):
        raise InputError(
            f"dimensions cannot be combined with testlets, which a column of {data.responses.source}"
            f" declares."
            " Delete that column, or omit dimensions."
        )
    features = {
        "anchors": data.anchor_bank is not None,
        "testlets": any(data.testlet_of_item.values()),
        "group_column": data.responses.groups is not None,
        "weight_column": data.responses.weights is not None,
    }
    for name, is_present in features.items():
        if is_present:
            raise InputError(
                f"dimensions cannot be combined with {name} (--{name.replace('_', '-')}). Omit one of them,"
                f" or"
                " calibrate each dimension separately."
            )


def _fit_model(pilots: Sequence[Pilot], options: EstimationOptions) -> _JointFit:
    """Fit each dimension separately and test it for guessing, and then fit all jointly."""
    separate_estimates, statistics = [], []
    for pilot in pilots:
        part = pilot.responses
        optimizer = LikelihoodOptimizer(part, [], options.max_evaluations)
        estimate = estimate_parameters(part, pilot.category_counts, [], _NO_TESTLETS, options, optimizer)
        separate_estimates.append(estimate)
        if options.model.guessing_alternative and (part.max_scores == 1).any():
            statistics.append(compute_guessing_statistic(optimizer, estimate))
    joint = estimate_jointly([pilot.responses for pilot in pilots], separate_estimates, options)
    banks = [pilot.tabulate_fit(estimate) for pilot, estimate in zip(pilots, joint.estimates, strict=True)]
    return _JointFit(joint, banks, sum(statistics) / max(len(statistics), 1) ** 0.5)


def _allow_for_guessing(
    pilots: Sequence[Pilot], options: EstimationOptions, fit: _JointFit
) -> tuple[list[FittedBank], GuessingEvidence | None]:
    """Attach the 3PL's estimates to the sampling errors if they fit better, as in one dimension."""
    estimate = fit.banks[0].estimate
    if fit.guessing_statistic <= CRITICAL_STATISTIC or not estimate.convergence.converged:
        return fit.banks, None
    model = get_guessing_model(options.model)
    alternatives = _fit_model(pilots, replace(options, model=model, priors=model.default_priors)).banks
    gain = alternatives[0].estimate.log_likelihood - estimate.log_likelihood
    if gain <= MIN_LOG_LIKELIHOOD_GAIN:
        return fit.banks, None
    banks = [
        fitted._replace(errors=express_as_offsets(fitted.bank, alternative.bank, alternative.errors))
        for fitted, alternative in zip(fit.banks, alternatives, strict=True)
    ]
    asymptotes = np.concatenate([fitted.bank.c[fitted.bank.max_scores == 1] for fitted in alternatives])
    return banks, GuessingEvidence(fit.guessing_statistic, gain, float(asymptotes.mean()))


def _merge_item_tables(banks: Sequence[FittedBank], item_names: Sequence[str]) -> pd.DataFrame:
    """Stack the item tables in the order of ``item_names``, with the columns of the widest."""
    tables = [fitted.item_table for fitted in banks]
    columns = max((table.columns for table in tables), key=len)
    if "b1" in columns:
        tables = [
            table if "b1" in table else table.assign(b1=table["b"], se_b1=table["se_b"]) for table in tables
        ]
    return pd.concat(tables)[columns].set_index("item").loc[list(item_names)].reset_index()


def _build_bank(
    names: Sequence[str], banks: Sequence[FittedBank], items: pd.DataFrame, estimate: JointEstimate
) -> Bank:
    """Combine the fitted dimensions into one bank, in the order of ``items``."""
    errors = estimate.correlation_errors
    dimensions = Dimensions(
        names=tuple(names),
        dimension_of_item=dict(zip(items["item"], items["dimension"], strict=True)),
        correlations=estimate.correlations,
        sds=np.array([fitted.bank.ability_sd for fitted in banks]),
        correlation_errors=None if np.isnan(errors).any() else errors,
    )
    bank = Bank.of(
        items["a"].to_numpy(),
        c=items["c"].to_numpy(),
        thresholds=get_thresholds(items),
        model=banks[0].estimate.parameters.model.name,
        items=items["item"].tolist(),
        withheld=find_withheld_items(items),
        dimensions=dimensions,
    )
    errors_by_dimension = {name: fitted.errors for name, fitted in zip(names, banks, strict=True)}
    return replace(bank, sampling_errors=combine_dimension_errors(errors_by_dimension))


def _tabulate_dimensions(
    bank: Bank, responses: Responses, estimates: Sequence[MarginalEstimate]
) -> pd.DataFrame:
    """Build `MultidimensionalCalibration.dimensions`. Reliability is that of the EAP scores of the pilot."""
    assert bank.dimensions is not None
    moments = compute_posterior_moments(bank, responses)
    score_variances, error_variances = np.nanvar(moments.means, axis=0), np.nanmean(moments.sds**2, axis=0)
    columns = {
        "dimension": bank.dimensions.names,
        "items": np.bincount(bank.dimension_indices),
        "n_persons": np.count_nonzero(moments.response_counts, axis=0),
        "variance": bank.dimensions.sds**2,
        "se_variance": [compute_pooled_population(estimate)[2] for estimate in estimates],
        "reliability": score_variances / (score_variances + error_variances),
    }
    return pd.DataFrame(columns)


def _tabulate_pairs(names: Sequence[str], estimate: JointEstimate) -> pd.DataFrame:
    """Build `MultidimensionalCalibration.correlation_pairs`, with Wald intervals truncated at -1 and 1."""
    rows, columns = np.triu_indices(len(names), 1)
    correlations, errors = estimate.correlations[rows, columns], estimate.correlation_errors[rows, columns]
    table = {
        "first": [names[row] for row in rows.tolist()],
        "second": [names[column] for column in columns.tolist()],
        "correlation": correlations,
        "se": errors,
        "lower": np.maximum(correlations - _CRITICAL_Z * errors, -1),
        "upper": np.minimum(correlations + _CRITICAL_Z * errors, 1),
    }
    return pd.DataFrame(table)


def _generate_correlation_warnings(pairs: pd.DataFrame, estimate: JointEstimate) -> Iterator[str]:
    """Yield the warnings for dimensions that are indistinguishable, linearly dependent or opposed."""
    labels = pairs["first"].map(repr) + " with " + pairs["second"].map(repr)
    if indistinguishable := labels[pairs["upper"] >= 1].tolist():
        yield (
            f"The 95% interval of the correlation includes 1 for {', '.join(indistinguishable)}, so these"
            " responses do not show separate abilities. Merge those dimensions, or collect more answers."
        )
    if np.linalg.eigvalsh(estimate.correlations)[0] < _SINGULAR_EIGENVALUE:
        yield (
            "The estimated correlation matrix is singular: one ability is a weighted sum of the others. The"
            " bank is usable, but its standard errors are approximate. Merge the most similar dimensions."
        )
    if opposed := labels[pairs["upper"] < 0].tolist():
        yield (
            f"The correlation is negative for {', '.join(opposed)}. If higher scores should mean more"
            " ability in both, check the key."
        )

"""Calibration without anchors, in which the examinees of a pilot define the scale."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from cutline.data.responses import Responses
from cutline.data.sampling_weights import compute_design_effect, compute_effective_sample_size
from cutline.irt.adaptivity import generate_adaptivity_warnings
from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.irt.calibration_steps import (
    CalibrationRequest,
    build_calibration,
    build_fitted_bank,
    get_variance_errors,
)
from cutline.irt.estimate_tables import tabulate_items, tabulate_testlets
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
from cutline.irt.models.registry import get_guessing_model
from cutline.irt.populations import compute_pooled_population, condition_on_pooled_population
from cutline.irt.screening import select_estimable_items
from cutline.irt.speededness import generate_speededness_warnings
from cutline.irt.thresholds import reverse_step_covariances
from cutline.irt.uncertainty.from_estimates import (
    express_as_offsets,
    extract_item_errors,
    separate_scale_error,
)
from cutline.irt.uncertainty.sampling_errors import SamplingErrors
from cutline.numerics.arrays import Bools, Ints


class FittedBank(NamedTuple):
    """One model's fit to a `Pilot`.

    Attributes
    ----------
    estimate
        The fit.
    bank, errors
        Its estimates alone, and their sampling errors.
    item_table, testlet_table, flag_masks
        The results of `tabulate_items` and `tabulate_testlets`.
    """

    estimate: MarginalEstimate
    bank: Bank
    errors: SamplingErrors
    item_table: pd.DataFrame
    testlet_table: pd.DataFrame
    flag_masks: dict[str, Bools]


@dataclass(frozen=True, eq=False)
class Pilot:
    """The estimable part of the responses, for a calibration without anchors.

    Parameters
    ----------
    responses, category_counts
        The responses to the estimable items, and their tally.
    item_testlets
        The testlet name of each item; empty for a stand-alone item.
    testlets, variance_groups
        The result of `CalibrationRequest.analyze_design`.
    """

    responses: Responses
    category_counts: Ints
    item_testlets: list[str]
    testlets: dict[str, Ints]
    variance_groups: Ints

    def fit_bank(
        self, options: EstimationOptions, optimizer: LikelihoodOptimizer | None = None
    ) -> FittedBank:
        """Fit a model, and tabulate its estimates and sampling errors.

        Parameters
        ----------
        options
            The model, the priors and the evaluation limit.
        optimizer
            As in `estimate_parameters`.

        Returns
        -------
        FittedBank
            The fit.
        """
        responses, category_counts = self.responses, self.category_counts
        estimate = estimate_parameters(
            responses, category_counts, list(self.testlets.values()), self.variance_groups, options, optimizer
        )
        return self.tabulate_fit(estimate)

    def tabulate_fit(self, estimate: MarginalEstimate) -> FittedBank:
        """Convert a fit to a bank, tables and sampling errors.

        Parameters
        ----------
        estimate
            A fit to these responses.

        Returns
        -------
        FittedBank
            The fit.
        """
        responses, category_counts = self.responses, self.category_counts
        item_table, flag_masks = tabulate_items(estimate, responses, category_counts, self.item_testlets)
        testlet_table = tabulate_testlets(estimate, self.item_testlets, list(self.testlets))
        mean, sd, _ = compute_pooled_population(estimate)
        bank = build_fitted_bank(item_table, testlet_table, estimate.parameters.model, mean, sd)
        pooled_estimate = condition_on_pooled_population(estimate)
        item_errors = extract_item_errors(pooled_estimate, bank, category_counts.sum(axis=1))
        covariances = reverse_step_covariances(item_errors.covariances, estimate.is_reversed, bank.max_scores)
        errors = separate_scale_error(
            bank,
            item_errors._replace(covariances=covariances),
            get_variance_errors(testlet_table),
            round(compute_effective_sample_size(responses)),
            compute_design_effect(responses),
        )
        return FittedBank(estimate, bank, errors, item_table, testlet_table, flag_masks)


def calibrate_without_anchors(request: CalibrationRequest, check_adaptivity: bool) -> Calibration:
    """Estimate a new bank, whose scale is defined by the ability distribution of the sample.

    Parameters
    ----------
    request
        The responses and the settings.
    check_adaptivity
        Whether to warn if the responses seem to come from an adaptive test.

    Returns
    -------
    Calibration
        The bank, with sampling errors.

    Raises
    ------
    InputError
        If the responses cannot identify the model.
    """
    options = request.options
    responses, category_counts, warnings = select_estimable_items(request.data.responses, options.model)
    responses = request.resolve_groups(responses, warnings)
    if check_adaptivity:
        warnings += generate_adaptivity_warnings(responses, category_counts)
    item_testlets = [request.data.testlet_of_item.get(item, "") for item in responses.items]
    testlets, variance_groups = request.analyze_design(responses, item_testlets, warnings)
    pilot = Pilot(responses, category_counts, item_testlets, testlets, variance_groups)
    optimizer = LikelihoodOptimizer(responses, list(testlets.values()), options.max_evaluations)
    estimate, bank, errors, item_table, testlet_table, flag_masks = pilot.fit_bank(options, optimizer)
    guessing = None
    is_dichotomous = responses.max_scores == 1
    if options.model.guessing_alternative and estimate.convergence.converged and is_dichotomous.any():
        statistic = compute_guessing_statistic(optimizer, estimate)
        if statistic > CRITICAL_STATISTIC:
            model = get_guessing_model(options.model)
            alternative = pilot.fit_bank(replace(options, model=model, priors=model.default_priors))
            gain = alternative.estimate.log_likelihood - estimate.log_likelihood
            if gain > MIN_LOG_LIKELIHOOD_GAIN * optimizer.design_effect:
                errors = express_as_offsets(bank, alternative.bank, alternative.errors)
                guessing = GuessingEvidence(statistic, gain, float(alternative.bank.c[is_dichotomous].mean()))
    bank = replace(
        bank,
        set_aside=tuple(sorted(set(request.data.responses.items) - set(responses.items))),
        withheld=tuple(find_withheld_items(item_table)),
        sampling_errors=errors,
        marks={item: marks for item, marks in responses.marks.items() if item in bank.position},
    )
    warnings += generate_fit_warnings(estimate, responses.items, flag_masks, testlet_table, category_counts)
    if not request.data.is_served:
        warnings += generate_speededness_warnings(bank, responses, request.data.file_items, in_sample=True)
    if guessing:
        warnings.append(guessing.format_warning(options.model.is_polytomous))
    return build_calibration(
        estimate,
        request,
        bank=bank,
        responses=responses,
        items=item_table,
        testlets=testlet_table,
        warnings=warnings,
        se_ability_variance=compute_pooled_population(estimate)[2],
        guessing=guessing,
    )

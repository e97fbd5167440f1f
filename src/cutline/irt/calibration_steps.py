"""The steps that calibrations with and without anchors have in common."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.data.sampling_weights import compute_effective_sample_size
from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.irt.calibration_input import CalibrationInput
from cutline.irt.estimate_tables import get_thresholds
from cutline.irt.estimation.estimate import EstimationOptions, MarginalEstimate
from cutline.irt.guessing import (
    GuessingEvidence,
)
from cutline.irt.identification import find_estimable_testlets, generate_connectivity_warnings
from cutline.irt.linking import LinkingResult
from cutline.irt.models.base import ItemModel
from cutline.irt.populations import assign_cohorts, check_group_estimates, tabulate_groups, validate_groups
from cutline.numerics.arrays import Ints


@dataclass(frozen=True, eq=False)
class CalibrationRequest:
    """The validated arguments of `calibrate` that apply both with and without anchors.

    Parameters
    ----------
    data
        The responses and their testlets.
    common_variance
        Whether all new testlets share one variance.
    options
        The model, the priors and the evaluation limit.
    single_population
        Whether to skip the search for cohorts.
    """

    data: CalibrationInput
    common_variance: bool
    options: EstimationOptions
    single_population: bool = False

    def resolve_groups(
        self, responses: Responses, warnings: list[str], anchor_indices: Ints | None = None
    ) -> Responses:
        """Validate the declared groups, or else infer cohorts from the items administered.

        Parameters
        ----------
        responses
            The responses to the estimable items.
        warnings
            Receives the warnings.
        anchor_indices
            The indices of the anchors, if any.

        Returns
        -------
        Responses
            The responses, whose ``groups`` are those to be fitted.

        Raises
        ------
        InputError
            If the distribution of a declared group is not identified.
        """
        validate_groups(responses, anchor_indices)
        if self.single_population or self.data.is_served:  # The server selects items adaptively.
            return responses
        return assign_cohorts(responses, warnings)

    def analyze_design(
        self, responses: Responses, item_testlets: list[str], warnings: list[str]
    ) -> tuple[dict[str, Ints], Ints]:
        """Run `find_estimable_testlets`, and also warn about disconnected item sets.

        Parameters
        ----------
        responses
            The responses to the estimable items.
        item_testlets
            The testlet of each item whose testlet variance is to be estimated; otherwise empty.
        warnings
            Receives the warnings.

        Returns
        -------
        testlets : dict
            The item indices of each testlet whose variance is identified.
        variance_groups : numpy.ndarray
            An integer per testlet. Testlets with equal values share a variance.
        """
        has_free_slopes = not self.options.model.has_common_slope
        testlets, variance_groups = find_estimable_testlets(
            responses, item_testlets, has_free_slopes, self.common_variance, warnings
        )
        warnings += generate_connectivity_warnings(responses)
        return testlets, variance_groups


def build_fitted_bank(
    items: pd.DataFrame, testlets: pd.DataFrame, model: ItemModel, mean: float, sd: float
) -> Bank:
    """Convert the tables of a fit to a bank.

    Parameters
    ----------
    items, testlets
        The item table and the testlet table. A testlet that is absent from ``testlets`` gets variance 0.
    model
        The fitted model.
    mean, sd
        The ability distribution of the examinees.

    Returns
    -------
    Bank
        A bank without sampling errors.
    """
    variances = dict(zip(testlets["testlet"].tolist(), testlets["variance"].tolist(), strict=True))
    item_testlets = items["testlet"].tolist()
    return Bank.of(
        items["a"].to_numpy(),
        c=items["c"].to_numpy(),
        thresholds=get_thresholds(items),
        model=model.name,
        items=items["item"].tolist(),
        testlets=item_testlets,
        testlet_variances=dict.fromkeys(filter(None, item_testlets), 0.0) | variances,
        ability_mean=mean,
        ability_sd=sd,
    )


def get_variance_errors(testlets: pd.DataFrame) -> dict[str, float]:
    """Look up the standard errors of the estimated testlet variances.

    Parameters
    ----------
    testlets
        The testlet table of a fit.

    Returns
    -------
    dict
        The standard errors by testlet name; NaN for an estimate on a bound.
    """
    if testlets.empty:
        return {}
    rows = zip(testlets["testlet"], testlets["se"], testlets["flag"], strict=True)
    return {name: standard_error for name, standard_error, flag in rows if flag != "not identified"}


def build_calibration(
    estimate: MarginalEstimate,
    request: CalibrationRequest,
    *,
    bank: Bank,
    responses: Responses,
    items: pd.DataFrame,
    testlets: pd.DataFrame,
    warnings: list[str],
    se_ability_variance: float = np.nan,
    link: LinkingResult | None = None,
    guessing: GuessingEvidence | None = None,
) -> Calibration:
    """Combine the keyword arguments with the fields that follow from ``estimate`` and ``request``.

    Parameters
    ----------
    estimate, request
        The fit and its settings.
    responses
        The fitted responses, with their groups and weights.
    bank, items, testlets, warnings, se_ability_variance, link, guessing
        As in `Calibration`.

    Returns
    -------
    Calibration
        The result.

    Raises
    ------
    InputError
        If the mean or SD of a group diverged.
    """
    options, groups = request.options, tabulate_groups(estimate, responses)
    warnings = [*warnings, *check_group_estimates(estimate, groups)]
    return Calibration(
        bank=bank,
        responses=replace(responses, groups=None, weights=None),
        model=options.model.name,
        dichotomous_model=options.model.dichotomous_model.name,
        priors=options.priors,
        items=items,
        testlets=testlets,
        se_ability_variance=se_ability_variance,
        log_likelihood=estimate.log_likelihood,
        log_prior=estimate.log_prior,
        n_persons=int(np.count_nonzero(responses.answered)),
        n_parameters=int(np.count_nonzero(~estimate.parameters.is_fixed)),
        convergence=estimate.convergence,
        nodes=estimate.node_count,
        warnings=tuple(warnings),
        link=link,
        guessing=guessing,
        groups=groups,
        examinee_groups=responses.groups,
        examinee_weights=responses.weights,
        group_column=request.data.group_column,
        groups_inferred=responses.groups is not None and request.data.responses.groups is None,
        effective_sample_size=None if responses.weights is None else compute_effective_sample_size(responses),
    )

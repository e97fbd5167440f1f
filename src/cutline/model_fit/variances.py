"""Likelihood ratio tests that testlet variances are zero.

A variance of zero lies on the boundary of the parameter space, so the statistic for one variance follows an
equal mixture of a point mass at zero and the chi-square distribution with one degree of freedom (Self and
Liang). The overall test compares one variance common to all testlets with no variance, so that it has this
distribution too. Each testlet is then tested with the other variances free. With priors, the ratio is that of
the posterior modes.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from cutline.data.responses import Responses
from cutline.irt.estimation.estimate import EstimationOptions
from cutline.irt.estimation.fitting import estimate_parameters, reverse_item_scores
from cutline.irt.estimation.multiple_group import build_parameter_map
from cutline.irt.estimation.optimizer import LikelihoodOptimizer
from cutline.irt.estimation.parameters import ParameterMap
from cutline.irt.identification import find_estimable_testlets
from cutline.irt.models.base import ItemModel
from cutline.irt.models.priors import Priors
from cutline.irt.populations import validate_groups
from cutline.irt.screening import select_estimable_items
from cutline.model_fit.significance import adjust_p_values
from cutline.numerics.arrays import Floats, Ints

MAX_REFIT_COUNT = 25
"""With more variances, each gets a Wald test instead of a refit, which is more conservative."""
MAX_EVALUATIONS = 2_000
"""The limit on likelihood evaluations in each fit."""
REFIT_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class VarianceTest:
    """The tests of a bank's testlet variances. The field names appear in JSON output.

    Attributes
    ----------
    statistic, p_value
        The likelihood ratio test of one common variance against none.
    testlets
        One row per testlet, with columns ``testlet, items, variance, statistic, p, p_adjusted``.
    """

    statistic: float
    p_value: float
    testlets: pd.DataFrame


def run_variance_tests(
    responses: Responses,
    testlet_of_item: Mapping[str, str],
    model: ItemModel,
    priors: Priors,
    warnings: list[str],
) -> VarianceTest | None:
    """Fit the testlet model to ``responses`` and test its variances, jointly and singly.

    Parameters
    ----------
    responses
        The scored responses, with any groups.
    testlet_of_item
        Testlet labels by item name. An item that is absent, or has an empty label, is in no testlet.
    model
        The item model.
    priors
        The priors on the item parameters.
    warnings
        Messages on inestimable variances and nonconvergence are appended to this list.

    Returns
    -------
    VarianceTest or None
        None if the responses identify no testlet variance.

    Raises
    ------
    InputError
        If the model cannot be fitted to the responses.
    """
    responses, category_counts, _ = select_estimable_items(responses, model)
    validate_groups(responses)
    labels = [testlet_of_item.get(item, "") for item in responses.items]
    testlets, variance_of_testlet = find_estimable_testlets(
        responses, labels, not model.has_common_slope, False, warnings
    )
    if not testlets:
        return None
    members = list(testlets.values())
    options = EstimationOptions(model, priors, MAX_EVALUATIONS)
    fit = estimate_parameters(responses, category_counts, members, variance_of_testlet, options)
    if not fit.convergence.converged:
        warnings.append("The fit behind the tests of the testlet variances did not converge.")
    responses = reverse_item_scores(responses, fit.is_reversed)
    unrestricted = fit.parameters
    variance_indices = unrestricted.variance_indices
    variances = fit.x[variance_indices]
    item_parameters = fit.x[: variance_indices.min()]
    optimizer = LikelihoodOptimizer(responses, members, MAX_EVALUATIONS)

    def maximize_restricted(
        optimizer: LikelihoodOptimizer, variance_groups: Ints, start: Floats, zero_index: int | None = None
    ) -> float:
        """Refit with the variances ``start``, numbered by ``variance_groups``, and one entry fixed at 0."""
        parameters = build_parameter_map(model, responses, variance_groups, priors)
        parameters.has_prior = unrestricted.has_prior
        x = np.concatenate((item_parameters, start, fit.x[unrestricted.size :]))
        if zero_index is not None:
            x[zero_index], parameters.is_fixed[zero_index] = 0, True
        return _maximize_log_posterior(optimizer, parameters, x)

    no_variance_optimizer = LikelihoodOptimizer(responses, [], MAX_EVALUATIONS)
    no_variance_maximum = maximize_restricted(no_variance_optimizer, np.empty(0, int), np.empty(0))
    common_variance_maximum = maximize_restricted(
        optimizer, np.zeros(len(members), int), np.median(variances, keepdims=True)
    )
    overall_statistic = float(max(2 * (common_variance_maximum - no_variance_maximum), 0))

    if len(set(variance_indices)) > MAX_REFIT_COUNT:
        sampling_variances = fit.get_variances(variance_indices)
        statistics = np.where(variances > 0, variances**2 / sampling_variances, 0)
    else:
        unrestricted_maximum = fit.log_likelihood + fit.log_prior
        decreases = {}
        for index in set(variance_indices[variances > 0]):
            start = fit.x[len(item_parameters) : unrestricted.size]
            restricted_maximum = maximize_restricted(optimizer, variance_of_testlet, start, index)
            decreases[index] = unrestricted_maximum - restricted_maximum
        statistics = np.array([max(2 * decreases.get(index, 0), 0) for index in variance_indices])
    p_values = np.where(np.isnan(statistics), np.nan, _compute_boundary_p_values(statistics))
    if model.has_common_slope:  # The common slope is the SD of ability, so this converts to the logit scale.
        variances = variances * fit.x[unrestricted.slope_indices[0]] ** 2
    columns = {
        "testlet": list(testlets),
        "items": [len(item_indices) for item_indices in members],
        "variance": variances,
        "statistic": statistics,
        "p": p_values,
        "p_adjusted": adjust_p_values(p_values),
    }
    overall_p_value = float(_compute_boundary_p_values(overall_statistic))
    return VarianceTest(overall_statistic, overall_p_value, pd.DataFrame(columns))


def _maximize_log_posterior(optimizer: LikelihoodOptimizer, parameters: ParameterMap, start: Floats) -> float:
    """Return the maximum reached from ``start``, after resetting the optimizer's evaluation count."""
    optimizer.evaluation_count = 0
    return optimizer.maximize(parameters, start, (REFIT_TOLERANCE,))[0].value


def _compute_boundary_p_values(statistics: Floats | float) -> Floats:
    """Return the mixture's upper tail; 1 where a statistic is zero to within the convergence error."""
    return np.where(statistics > 10 * REFIT_TOLERANCE, ndtr(-np.sqrt(np.abs(statistics))), 1.0)

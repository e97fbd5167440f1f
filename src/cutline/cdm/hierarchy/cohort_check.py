"""Whether cohorts that were given different items could explain the rejection of a hierarchy.

The test fits one population, which biases the items of such cohorts and can fill forbidden profiles. Both
models are therefore refitted with a distribution for each cohort. Under the hierarchy, that likelihood ratio
is about a sum of one bootstrap draw per cohort, so its mean per cohort is compared with the draws, which is
conservative.
"""

import numpy as np

from cutline.cdm.cohorts import separate_cohorts
from cutline.cdm.estimation.multiple_groups import MultipleGroupEstimator
from cutline.cdm.estimation.multistart import run_multistart, transfer_parameters
from cutline.cdm.hierarchy.comparison import TRANSFER_UNIFORM_MASS, NestedModelFits, compute_likelihood_ratio
from cutline.cdm.hierarchy.problem import HierarchyProblem


def compute_cohort_likelihood_ratio(problem: HierarchyProblem, fits: NestedModelFits) -> float | None:
    """Compute the likelihood ratio per cohort, with a distribution of profiles for each.

    Parameters
    ----------
    problem
        The data and the models.
    fits
        The fits of one population, from which the refits start.

    Returns
    -------
    float or None
        The statistic divided by the number of cohorts; None if the sample has no cohorts that differ.
    """
    dataset = separate_cohorts(problem.dataset, problem.saturated)
    if not dataset.design.has_inferred_groups:
        return None
    rng, refits = np.random.default_rng(0), []
    for model, fit in ((problem.saturated, fits.saturated), (problem.hierarchical, fits.hierarchical)):
        start = transfer_parameters(fit.best.parameters, model, model, TRANSFER_UNIFORM_MASS)
        refits.append(run_multistart(MultipleGroupEstimator(model, dataset.patterns), rng, 1, [start]))
    return compute_likelihood_ratio(*refits) / len(dataset.design.group_names)

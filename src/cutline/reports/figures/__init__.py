"""Plotting functions. Each draws one figure on the matplotlib ``Axes`` passed as ``ax``."""

from cutline.reports.figures.calibration import (
    abilities,
    correlations,
    information,
    people_and_items,
    testlet_variances,
)
from cutline.reports.figures.checks import criteria, item_fit, local_dependence
from cutline.reports.figures.diagnosis import bootstrap, item_probabilities, prevalence, profiles, skills
from cutline.reports.figures.dif import dif_deltas, group_curves
from cutline.reports.figures.graph import hierarchy_graph
from cutline.reports.figures.items import category_curves, item_curve, thresholds
from cutline.reports.figures.mastery import (
    comparison,
    decisions,
    error_rates,
    exposure,
    length,
    length_and_error,
    pass_probability,
    path,
    replayed_lengths,
)
from cutline.reports.figures.studies import against_paper, length_and_accuracy, power, rejection_rates

__all__ = [
    "abilities",
    "against_paper",
    "bootstrap",
    "category_curves",
    "comparison",
    "correlations",
    "criteria",
    "decisions",
    "dif_deltas",
    "error_rates",
    "exposure",
    "group_curves",
    "hierarchy_graph",
    "information",
    "item_curve",
    "item_fit",
    "item_probabilities",
    "length",
    "length_and_accuracy",
    "length_and_error",
    "local_dependence",
    "pass_probability",
    "path",
    "people_and_items",
    "power",
    "prevalence",
    "profiles",
    "rejection_rates",
    "replayed_lengths",
    "skills",
    "testlet_variances",
    "thresholds",
]

"""The partial credit (PCM), generalized partial credit (GPCM) and graded response models.

Each applies to the items with more than two scores, and leaves the others to a logistic model. In a parameter
table, the shape parameters of a polytomous item are its gaps.
"""

from abc import abstractmethod
from typing import ClassVar, override

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.models.base import INTERCEPT_LIMIT, STARTING_SLOPE_RANGE, ItemDerivatives, ItemModel
from cutline.irt.models.dichotomous import LogisticModel, TwoParameterModel
from cutline.irt.models.graded import GradedItems
from cutline.irt.models.items import ItemSet
from cutline.irt.models.layout import INTERCEPT, SHAPE_COLUMNS, SLOPE, ParameterLayout
from cutline.irt.models.mixed import MixedDerivatives, MixedItems, combine_items, split_items
from cutline.irt.models.ordinal import OrdinalItems
from cutline.irt.models.partial_credit import PartialCreditItems
from cutline.irt.models.priors import LogPrior, Priors
from cutline.numerics.arrays import Bools, Floats, Ints

MIN_GRADED_GAP = 1e-7


class PolytomousModel(ItemModel):
    """The shared implementation of the polytomous models.

    Parameters
    ----------
    dichotomous_model
        The model of the items that are scored 0 or 1.

    Attributes
    ----------
    item_class
        The response functions of the other items.
    min_gap
        The lower bound of their gaps.
    """

    item_class: ClassVar[type[OrdinalItems]]
    min_gap: ClassVar[float]

    def __init__(self, dichotomous_model: LogisticModel) -> None:
        self._logistic = dichotomous_model
        self.parameter_names = dichotomous_model.parameter_names
        self.reported_parameters = dichotomous_model.reported_parameters
        self.has_common_slope = dichotomous_model.has_common_slope
        self.min_item_count = dichotomous_model.min_item_count
        self.default_priors = dichotomous_model.default_priors
        self.guessing_alternative = dichotomous_model.guessing_alternative
        if "guessing" in self.parameter_names:
            self.display_name = f"{self.display_name} and {dichotomous_model.display_name}"

    @property
    @override
    def dichotomous_model(self) -> ItemModel:
        return self._logistic

    @override
    def build_layout(self, codes: ResponseCodes) -> ParameterLayout:
        counts = np.where(codes.max_scores > 1, codes.max_scores + 1, len(self.parameter_names))
        return ParameterLayout.from_parameter_counts(counts)

    @override
    def build_items(self, table: Floats, codes: ResponseCodes) -> ItemSet:
        rows, other_rows = np.flatnonzero(codes.max_scores > 1), np.flatnonzero(codes.max_scores == 1)
        values = table[rows]
        items = self.item_class(
            values[:, SLOPE, None],
            values[:, INTERCEPT, None],
            values[:, SHAPE_COLUMNS],
            codes.max_scores[rows],
        )
        other_items = self._logistic.build_items(table[other_rows], codes.select_items(other_rows))
        return combine_items([(other_rows, other_items), (rows, items)])

    @override
    def extract_parameters(self, items: ItemSet) -> Floats:
        table = np.zeros(self.build_layout(items.codes).mask.shape)
        for rows, family in split_items(items):
            if isinstance(family, OrdinalItems):
                values = np.hstack([family.intercept, family.slope, family.gaps])[:, : table.shape[1]]
            else:
                values = self._logistic.extract_parameters(family)
            table[rows, : values.shape[1]] = values
        return table

    @override
    def can_represent(self, items: ItemSet) -> bool:
        if self.has_common_slope and (np.abs(items.slope) != 1).any():
            return False
        return all(
            isinstance(family, self.item_class) or self._logistic.can_represent(family)
            for _, family in split_items(items)
        )

    @override
    def differentiate_items(self, items: ItemSet, nodes: Floats) -> ItemDerivatives:
        if isinstance(items, MixedItems):
            families = [self.differentiate_items(family, nodes) for family in items.families]
            return MixedDerivatives(items, families)
        if isinstance(items, OrdinalItems):
            return items.compute_derivatives(nodes)
        return self._logistic.differentiate_items(items, nodes)

    @override
    def compute_starting_values(self, category_counts: Ints, priors: Priors) -> Floats:
        logistic_table = self._logistic.compute_starting_values(category_counts, priors)
        return self._complete_starting_values(logistic_table, category_counts, np.ones(len(category_counts)))

    @override
    def refine_starting_values(
        self, category_counts: Ints, priors: Priors, slopes: Floats, signs: Ints
    ) -> Floats:
        logistic_table = self._logistic.refine_starting_values(category_counts, priors, slopes, signs)
        slopes = signs * np.clip(signs * slopes, *STARTING_SLOPE_RANGE)
        return self._complete_starting_values(logistic_table, category_counts, slopes)

    @override
    def compute_bounds(self, layout: ParameterLayout, codes: ResponseCodes) -> tuple[Floats, Floats]:
        lower, upper = self._logistic.compute_bounds(layout, codes)
        lower[codes.max_scores > 1, SHAPE_COLUMNS] = self.min_gap
        upper[codes.max_scores > 1, SHAPE_COLUMNS] = INTERCEPT_LIMIT
        return lower, upper

    @override
    def compute_log_prior(self, table: Floats, has_prior: Bools, priors: Priors) -> LogPrior:
        return self._logistic.compute_log_prior(table, has_prior, priors)

    def _complete_starting_values(self, logistic_table: Floats, counts: Ints, slopes: Floats) -> Floats:
        """Replace the rows of the items that have a response above 1."""
        rows = counts[:, 2:].any(axis=1)
        if not rows.any():
            return logistic_table
        table = np.zeros(counts.shape)
        table[:, : logistic_table.shape[1]] = logistic_table
        step_intercepts = self._estimate_step_intercepts(counts[rows].astype(float) + 0.5, slopes[rows, None])
        table[rows] = np.column_stack([step_intercepts[:, 0], slopes[rows], -np.diff(step_intercepts)])
        return table

    @abstractmethod
    def _estimate_step_intercepts(self, counts: Floats, slopes: Floats) -> Floats:
        """Approximate the step intercepts from positive category counts, for standard normal ability."""


class GeneralizedPartialCreditModel(PolytomousModel):
    """The GPCM: each item has a slope, and a threshold between each pair of adjacent scores."""

    name = "gpcm"
    display_name = "GPCM"
    item_class = PartialCreditItems
    min_gap = -INTERCEPT_LIMIT

    @property
    @override
    def exploratory_model(self) -> ItemModel:
        if isinstance(self._logistic, TwoParameterModel):
            return self
        return GeneralizedPartialCreditModel(TwoParameterModel())

    @override
    def _estimate_step_intercepts(self, counts: Floats, slopes: Floats) -> Floats:
        # The odds of adjacent scores are those at the mean ability of the examinees who have either one.
        proportions = counts / counts.sum(axis=1, keepdims=True)
        scores = np.arange(counts.shape[1])
        deviations = scores - (proportions @ scores)[:, None]
        score_variances = np.vecdot(proportions, deviations**2)[:, None]
        # The regression coefficient k of ability on the score satisfies k = slope (1 - k^2 variance).
        coefficients = 2 * slopes / (1 + np.sqrt(1 + 4 * slopes**2 * score_variances))
        return np.diff(np.log(counts)) - slopes * coefficients * (deviations[:, 1:] - 0.5)


class PartialCreditModel(GeneralizedPartialCreditModel):
    """The PCM (Masters, 1982): the GPCM with one slope, which is reported as the SD of ability."""

    name = "pcm"
    display_name = "PCM"


class GradedModel(PolytomousModel):
    """The graded response model: each item has a slope, and ordered thresholds of cumulative logits."""

    name = "graded"
    display_name = "Graded response"
    item_class = GradedItems
    min_gap = MIN_GRADED_GAP

    @property
    @override
    def exploratory_model(self) -> ItemModel:
        return self if isinstance(self._logistic, TwoParameterModel) else GradedModel(TwoParameterModel())

    @override
    def _estimate_step_intercepts(self, counts: Floats, slopes: Floats) -> Floats:
        lower_counts = np.cumsum(counts, axis=1)[:, :-1]
        marginal_logits = np.log(counts.sum(axis=1, keepdims=True) / lower_counts - 1)
        return marginal_logits * np.sqrt(1 + slopes**2 / 3)

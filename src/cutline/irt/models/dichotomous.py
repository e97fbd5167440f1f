"""The Rasch, two-parameter logistic (2PL) and three-parameter logistic (3PL) models.

All three restrict the response function of `cutline.irt.models.logistic`. The upper asymptote is 1, the
2PL also fixes the lower asymptote at 0, and the Rasch model also gives all items one slope.
"""

from typing import override

import numpy as np

from cutline.data.response_codes import ResponseCodes
from cutline.irt.models.base import STARTING_SLOPE_RANGE, ItemModel
from cutline.irt.models.items import ItemSet
from cutline.irt.models.layout import INTERCEPT, SLOPE, ParameterLayout
from cutline.irt.models.logistic import GUESSING, LogisticDerivatives, LogisticItems
from cutline.irt.models.priors import DEFAULT_GUESSING_PRIOR, LogPrior, Priors, evaluate_guessing_prior
from cutline.numerics.arrays import Bools, Floats, Ints

GUESSING_LIMITS = (1e-6, 0.95)


class LogisticModel(ItemModel):
    """The shared implementation of the logistic models, with the lower asymptote fixed at 0."""

    @override
    def build_layout(self, codes: ResponseCodes) -> ParameterLayout:
        parameter_counts = np.full(len(codes.max_scores), len(self.parameter_names))
        return ParameterLayout.from_parameter_counts(parameter_counts)

    @override
    def build_items(self, table: Floats, codes: ResponseCodes) -> LogisticItems:
        return LogisticItems(
            slope=table[:, SLOPE, None],
            intercept=table[:, INTERCEPT, None],
            lower=self._get_lower_asymptotes(table),
            upper=np.ones((len(table), 1)),
        )

    @override
    def extract_parameters(self, items: ItemSet) -> Floats:
        assert isinstance(items, LogisticItems)
        return self._stack_columns(items.intercept, items.slope, items.lower)

    @override
    def can_represent(self, items: ItemSet) -> bool:
        return isinstance(items, LogisticItems) and not items.lower.any()

    @override
    def differentiate_items(self, items: ItemSet, nodes: Floats) -> LogisticDerivatives:
        assert isinstance(items, LogisticItems)
        return LogisticDerivatives(items, nodes, len(self.parameter_names))

    @override
    def compute_starting_values(self, category_counts: Ints, priors: Priors) -> Floats:
        proportions = _estimate_proportions_correct(category_counts)
        guessing = self._compute_starting_guessing(proportions, priors)
        intercepts = 1.2 * np.log((proportions - guessing) / (1 - proportions))
        return self._stack_columns(intercepts, np.ones_like(intercepts), guessing)

    @override
    def refine_starting_values(
        self, category_counts: Ints, priors: Priors, slopes: Floats, signs: Ints
    ) -> Floats:
        proportions = _estimate_proportions_correct(category_counts)
        guessing = self._compute_starting_guessing(proportions, priors)
        # Guessing attenuates the 2PL slope, and the ability distribution attenuates the marginal logit.
        slopes = signs * np.clip(signs * slopes * (1 + guessing / proportions), *STARTING_SLOPE_RANGE)
        marginal_logits = np.log((proportions - guessing) / (1 - proportions))
        return self._stack_columns(marginal_logits * np.sqrt(1 + slopes**2 / 3), slopes, guessing)

    def _stack_columns(self, intercepts: Floats, slopes: Floats, guessing: Floats) -> Floats:
        """Build a parameter table, without ``guessing`` if the model has no such column."""
        return np.column_stack((intercepts, slopes, guessing)[: len(self.parameter_names)])

    def _get_lower_asymptotes(self, table: Floats) -> Floats:
        """Return the lower asymptotes for a parameter table, shape (items, 1)."""
        return np.zeros((len(table), 1))

    def _compute_starting_guessing(self, proportions: Floats, priors: Priors) -> Floats:
        """Return the starting lower asymptotes for items with these proportions correct."""
        return np.zeros_like(proportions)


def _estimate_proportions_correct(category_counts: Ints) -> Floats:
    """Return each item's proportion correct, with half a pseudocount added to both scores."""
    return (category_counts[:, 1] + 0.5) / (category_counts.sum(axis=1) + 1)


class TwoParameterModel(LogisticModel):
    """The 2PL: each item has an intercept and a slope."""

    name = "2pl"
    display_name = "2PL"
    guessing_alternative = "3pl"


class RaschModel(LogisticModel):
    """The Rasch model: each item has an intercept, and the common slope is the SD of ability."""

    name = "rasch"
    display_name = "Rasch"
    reported_parameters = ("b",)
    has_common_slope = True
    min_item_count = 2

    @property
    @override
    def exploratory_model(self) -> ItemModel:
        return TwoParameterModel()

    @override
    def can_represent(self, items: ItemSet) -> bool:
        return super().can_represent(items) and bool((np.abs(items.slope) == 1).all())


class ThreeParameterModel(LogisticModel):
    """The 3PL: each item has an intercept, a slope and a lower asymptote."""

    name = "3pl"
    display_name = "3PL"
    parameter_names = ("intercept", "slope", "guessing")
    reported_parameters = ("a", "b", "c")
    default_priors = Priors()

    @property
    @override
    def exploratory_model(self) -> ItemModel:
        return TwoParameterModel()

    @override
    def can_represent(self, items: ItemSet) -> bool:
        # No model estimates the upper asymptote, so it does not affect the choice of model.
        return isinstance(items, LogisticItems)

    @override
    def compute_bounds(self, layout: ParameterLayout, codes: ResponseCodes) -> tuple[Floats, Floats]:
        lower, upper = super().compute_bounds(layout, codes)
        lower[:, GUESSING], upper[:, GUESSING] = GUESSING_LIMITS
        return lower, upper

    @override
    def compute_log_prior(self, table: Floats, has_prior: Bools, priors: Priors) -> LogPrior:
        value, gradient, curvature = super().compute_log_prior(table, has_prior, priors)
        if priors.guessing is not None:
            item_mask = has_prior[:, GUESSING]
            guessing_prior = evaluate_guessing_prior(table[item_mask, GUESSING], *priors.guessing)
            value += guessing_prior.value
            gradient[item_mask, GUESSING] = guessing_prior.gradient
            curvature[item_mask, GUESSING] = guessing_prior.curvature
        return LogPrior(value, gradient, curvature)

    @override
    def _get_lower_asymptotes(self, table: Floats) -> Floats:
        return table[:, GUESSING, None]

    @override
    def _compute_starting_guessing(self, proportions: Floats, priors: Priors) -> Floats:
        prior_logit, _ = priors.guessing or DEFAULT_GUESSING_PRIOR
        return np.minimum(1 / (1 + np.exp(-prior_logit)), proportions / 2)

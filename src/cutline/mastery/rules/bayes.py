"""The Bayes sequential rule.

Let ``R_stop`` be the minimum posterior expected loss over the verdicts, and ``R_continue`` the expected loss,
item costs included, of administering another stage and then acting optimally. The test stops when
``R_continue >= R_stop``. The engine's lookahead computes ``R_continue`` by backward induction.
"""

from dataclasses import dataclass, replace

import numpy as np

from cutline.mastery.constraints import Constraints
from cutline.mastery.rules.base import RuleDecision, RuleInputs, StoppingRule
from cutline.mastery.rules.tuning import (
    RuleTuning,
    TunableSettings,
    apply_error_costs,
    compute_log_cost_ratios,
)
from cutline.numerics.arrays import Floats

LOG_SCALE_RANGE = (1.0, 13.0)
"""The range of the mean log error cost, in units of the item cost, over which a test is tuned."""
_MIN_ITEM_COST = 1e-9


@dataclass(frozen=True)
class BayesRule(StoppingRule):
    """Stop when continuing does not reduce the expected loss."""

    name = "bayes"
    needs_continuation_risk = True
    stop_reason = "expected loss"

    def decide(self, inputs: RuleInputs) -> RuleDecision:
        stopping_is_optimal = inputs.continuation_risk >= inputs.stopping_risk
        # Where no stage is left, the reason for stopping is the constraint and not the loss.
        return RuleDecision(inputs.min_loss_verdicts, stopping_is_optimal & inputs.can_continue)

    def describe(self) -> str:
        return "It stops when more answers are not worth their cost."

    def get_tuning_parameters(self) -> RuleTuning:
        return CostTuning()


class CostTuning(RuleTuning):
    """Tune the costs: the log scale is the mean log error cost, in units of the item cost."""

    typical_slopes = (0.2, 0.8)

    def compute_scale_range(self, constraints: Constraints, usable_item_count: int) -> tuple[float, float]:
        return LOG_SCALE_RANGE

    def extract_parameters(self, settings: TunableSettings) -> Floats:
        loss = settings.loss
        mean_log_cost = (np.log(loss.false_pass) + np.log(loss.false_fail)) / 2
        log_scale = mean_log_cost - np.log(max(loss.item_cost, _MIN_ITEM_COST))
        return np.stack((log_scale, compute_log_cost_ratios(loss)))

    def apply_parameters(self, parameters: Floats, settings: TunableSettings) -> TunableSettings:
        loss, item_cost = apply_error_costs(parameters, settings.loss)
        return replace(settings, loss=replace(loss, item_cost=item_cost))

"""The single decision path. Sessions, batch decisions and simulations all call `compute_next_steps`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.lookahead.continuation import compute_lookahead
from cutline.mastery.engine.tables import DecisionTables
from cutline.mastery.rules.base import RuleInputs, StoppingRule
from cutline.numerics.arrays import Floats, Ints

CONTINUE = -1
"""The action of a candidate whose test continues."""
REASONS = (
    "expected loss",
    "stopping rule",
    "minimum length",
    "content minimum",
    "maximum length",
    "bank exhausted",
    "no answers",
)
"""The reasons for an action, as output shows them. `StepBatch.reason` indexes this tuple."""
_MINIMUM_LENGTH = REASONS.index("minimum length")
_CONTENT_MINIMUM = REASONS.index("content minimum")
_MAXIMUM_LENGTH = REASONS.index("maximum length")
_BANK_EXHAUSTED = REASONS.index("bank exhausted")
_NO_RESPONSES = REASONS.index("no answers")

_TIE_TOLERANCE = 1e-9
"""Losses within this relative distance are tied, so that rounding error, which differs between a session and
a batch, never determines a verdict."""


@dataclass(frozen=True, eq=False)
class StepBatch:
    """The next step of each candidate in a batch.

    Parameters
    ----------
    action
        The index of the verdict, lowest level first, or `CONTINUE`.
    verdict
        The index of the verdict that the candidate receives if the test ends now.
    reason
        The index in `REASONS` of the reason for the action.
    next
        The index of the stage to administer; -1 after a verdict.
    expected_loss
        Shape (candidates, levels + 1): the expected loss of each verdict and then of continuing, including
        the cost of the items administered. The last column is infinite where the test cannot continue.
    """

    action: Ints
    verdict: Ints
    reason: Ints
    next: Ints
    expected_loss: Floats


def compute_next_steps(
    tables: DecisionTables, histories: Histories, *, actions_only: bool = False
) -> StepBatch:
    """Compute a verdict or the next stage for each candidate. This is a pure function.

    Parameters
    ----------
    tables
        The test's procedure and precomputed tables.
    histories
        The candidates' posteriors and administered stages.
    actions_only
        Whether the lookahead may end as soon as the action is certain. The actions are the same, but the
        expected loss of continuing is then only a bound.

    Returns
    -------
    StepBatch
        One entry per candidate.

    Raises
    ------
    InputError
        If a user's stopping rule or selector returns an invalid value.
    """
    procedure, item_counts = tables.rules, histories.counts[:, 0]
    rule = procedure.stopping_rule
    min_loss_verdicts, verdict_losses = choose_min_loss_verdicts(tables, histories.posteriors)
    stopping_risk = verdict_losses.min(axis=1) * (1 - _TIE_TOLERANCE)
    lookahead = compute_lookahead(tables, histories, _get_risk_thresholds(rule, stopping_risk, actions_only))
    can_continue = lookahead.next_stage >= 0
    verdicts, should_stop = rule.decide(
        RuleInputs(
            posteriors=histories.posteriors,
            log_prior=tables.log_prior,
            grid=tables.grid,
            levels=procedure.levels,
            min_loss_verdicts=min_loss_verdicts,
            stopping_risk=stopping_risk,
            continuation_risk=lookahead.risk,
            can_continue=can_continue,
            statistics=histories.statistics,
            iterate_states=partial(histories.iterate_states, tables),
        )
    )
    continues = can_continue & (lookahead.required | ~should_stop)

    # Later assignments take precedence.
    reasons = np.where(lookahead.has_unused_stages, _MAXIMUM_LENGTH, _BANK_EXHAUSTED)
    reasons[can_continue | should_stop] = REASONS.index(rule.stop_reason)
    reasons[lookahead.required] = _CONTENT_MINIMUM
    reasons[lookahead.required & (item_counts < procedure.constraints.min_items)] = _MINIMUM_LENGTH
    reasons[item_counts == 0] = _NO_RESPONSES

    incurred_costs = tables.loss_table.item_cost * item_counts[:, None]
    return StepBatch(
        action=np.where(continues, CONTINUE, verdicts),
        verdict=verdicts,
        reason=reasons,
        next=np.where(continues, lookahead.next_stage, -1),
        expected_loss=np.column_stack((verdict_losses, lookahead.risk)) + incurred_costs,
    )


def choose_min_loss_verdicts(tables: DecisionTables, posteriors: Floats) -> tuple[Ints, Floats]:
    """Choose the verdict with the minimum posterior expected loss.

    Parameters
    ----------
    tables
        The source of the loss table. Ties go to the highest level unless ``tables.ties_favor_lowest``.
    posteriors
        Shape (candidates, latent states).

    Returns
    -------
    verdicts : numpy.ndarray
        The index of each candidate's verdict.
    losses : numpy.ndarray
        The expected loss of every verdict, without item costs, shape (candidates, levels).
    """
    losses = np.maximum(posteriors @ tables.loss_table.losses.T, 0)
    is_minimal = losses <= losses.min(axis=1, keepdims=True) * (1 + _TIE_TOLERANCE)
    if tables.ties_favor_lowest:
        return is_minimal.argmax(axis=1), losses
    return losses.shape[1] - 1 - is_minimal[:, ::-1].argmax(axis=1), losses


def _get_risk_thresholds(rule: StoppingRule, stopping_risk: Floats, actions_only: bool) -> Floats:
    """Return the lookahead's ``risk_thresholds``: NaN requests the exact risk, and infinity no risk."""
    if not actions_only:
        return np.full(len(stopping_risk), np.nan)
    if rule.needs_continuation_risk:
        return stopping_risk
    return np.full(len(stopping_risk), np.inf)

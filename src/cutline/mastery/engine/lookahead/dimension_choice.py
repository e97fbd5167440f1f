"""The next item of a multidimensional test: the best permitted item of the dimension with the least risk."""

import numpy as np

from cutline.mastery.engine.eligible_stages import ALTERNATIVE_COUNT, MUST_CONTINUE, Planner, StagePlan
from cutline.mastery.engine.histories import Histories
from cutline.mastery.engine.lookahead.joint import compute_dimension_risks
from cutline.mastery.engine.tables import DecisionTables
from cutline.numerics.arrays import Floats, Ints

_TIE_TOLERANCE = 1e-9
"""Among dimensions whose risks are within this relative distance, the best-ranked item is chosen."""


def choose_joint_items(
    tables: DecisionTables,
    histories: Histories,
    planner: Planner,
    plan: StagePlan,
    randomesque_draws: Floats,
    risk_thresholds: Floats,
) -> tuple[Floats, Ints]:
    """Run the lookahead of each candidate separately, so that no result depends on the batch.

    Parameters
    ----------
    tables, histories, risk_thresholds
        As for `compute_lookahead`.
    planner, plan
        The result of `plan_stages`, with every candidate's state and all of their alternatives.
    randomesque_draws
        For each candidate, a number in [0, 1) that selects among the best items of the chosen dimension.

    Returns
    -------
    risks, next_stages : numpy.ndarray
        The fields of `LookaheadResult`.
    """
    search, item_cost = tables.joint_search, tables.loss_table.item_cost
    assert search is not None
    dimension_of_item, dimension_count = search.dimension_of_item, len(search.model.mean)
    risks, next_stages = np.full(len(risk_thresholds), np.inf), np.full(len(risk_thresholds), -1)
    for candidate in np.flatnonzero(plan.plan_state[:, ALTERNATIVE_COUNT]).tolist():
        alternatives = plan.alternatives[candidate, : plan.plan_state[candidate, ALTERNATIVE_COUNT]]
        if not plan.plan_state[candidate, MUST_CONTINUE] and risk_thresholds[candidate] <= item_cost:
            risks[candidate], next_stages[candidate] = item_cost, alternatives[0]
            continue
        counts = histories.counts[candidate]
        items = np.concatenate((alternatives, _list_later_items(planner, candidate, alternatives)))
        queues = [items[dimension_of_item[items] == dimension] for dimension in range(dimension_count)]
        # The items that a minimum requires are paid for whenever the test stops, so their cost is sunk.
        shortfalls = np.maximum(planner.constraints.lower_limits - counts, 0)
        required_count = max(
            shortfalls[0], shortfalls[1:-dimension_count].sum(), shortfalls[-dimension_count:].sum()
        )
        horizon = min(planner.horizon, planner.constraints.upper_limits[0] - counts[0])
        item_costs = item_cost * (np.arange(horizon) >= required_count)
        log_likelihoods = histories.statistics[candidate, :-dimension_count].reshape(dimension_count, -1)
        dimension_risks = compute_dimension_risks(search, log_likelihoods, queues, item_costs)

        dimensions = dimension_of_item[alternatives]
        alternative_risks = dimension_risks[dimensions] + item_cost * required_count
        risks[candidate] = alternative_risks.min()
        chosen = dimensions[(alternative_risks <= risks[candidate] * (1 + _TIE_TOLERANCE)).argmax()]
        shortlist = alternatives[dimensions == chosen][: tables.rules.constraints.randomesque]
        next_stages[candidate] = shortlist[int(randomesque_draws[candidate] * len(shortlist))]
    return risks, next_stages


def _list_later_items(planner: Planner, candidate: int, alternatives: Ints) -> Ints:
    """Rank the items that a candidate may not receive next, but may once the minimums are met."""
    constraints, preferences, states = planner.constraints, planner.preferences, planner.candidate_states
    is_open = states.available[candidate] > 0
    is_open &= ~constraints.content[:, states.counts[candidate] >= constraints.upper_limits].any(axis=1)
    if preferences.eligibility_scores.size:
        is_open &= preferences.eligibility_scores[preferences.eligibility_rows[candidate]] <= 1
    is_open[alternatives] = False
    ranking = preferences.rankings[candidate % len(preferences.rankings)]
    return np.asarray(ranking[is_open[ranking]])

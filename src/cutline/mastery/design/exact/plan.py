"""The order of stages of a test whose selection does not depend on the responses."""

from dataclasses import dataclass

import numpy as np

from cutline.mastery.engine.history_nodes import HistoryNodes
from cutline.mastery.engine.lookahead.continuation import compute_lookahead
from cutline.mastery.priors import Beta
from cutline.mastery.state_spaces.abilities import AbilityTables
from cutline.numerics.arrays import Ints

MAX_STAGE_PATTERNS = 4_096
"""The limit on the response patterns of one testlet: those of 12 dichotomous items."""


@dataclass(frozen=True, eq=False)
class StageOrder:
    """The stages that a candidate receives if the test never stops early.

    Parameters
    ----------
    stages
        Their indices, in order of administration. The *depth* of a history is its number of stages.
    item_counts
        The number of items of each.
    min_depth
        The number of stages that the minimums on length and content require.
    is_contiguous
        Whether the test may stop at every depth from ``min_depth``. Only content shares can prevent that.
    """

    stages: Ints
    item_counts: Ints
    min_depth: int
    is_contiguous: bool = True


def find_exact_obstacle(tables: AbilityTables) -> str | None:
    """Find a setting that rules out exact evaluation.

    Parameters
    ----------
    tables
        The test.

    Returns
    -------
    str or None
        A clause that names the setting and its value; None if there is none.
    """
    procedure, constraints = tables.rules, tables.rules.constraints
    if len(procedure.loss.cuts) > 1:
        return f"cut has {len(procedure.loss.cuts)} values"
    if constraints.max_exposure < 1:
        return f"max_exposure is {constraints.max_exposure:g}"
    # Under a beta prior the items are exchangeable, so their order matters only to the constraints.
    is_exchangeable = isinstance(procedure.prior, Beta) and not (
        constraints.limited_areas or constraints.enemies
    )
    if callable(procedure.select):
        return "select is a function"
    if procedure.select not in ("cut", "in-order") and not is_exchangeable:
        return f"select is {procedure.select!r}"
    if constraints.randomesque > 1 and not is_exchangeable:
        return f"randomesque is {constraints.randomesque}"
    if constraints.content_shares and not find_stage_order(tables).is_contiguous:
        return "the shares in content forbid stopping at some lengths between the shortest and the longest"
    stages = find_stage_order(tables).stages if tables.pattern_counts.max() > MAX_STAGE_PATTERNS else ()
    for stage in stages:
        if tables.pattern_counts[stage] > MAX_STAGE_PATTERNS:
            name = tables.bank.stages[stage].name
            return f"testlet {name!r} has over {MAX_STAGE_PATTERNS:,} response patterns"
    return None


def find_stage_order(tables: AbilityTables) -> StageOrder:
    """Follow the engine's selection from the first stage until the constraints permit no other.

    Parameters
    ----------
    tables
        A test with the sum-score lookahead, whose selection does not depend on the responses.

    Returns
    -------
    StageOrder
        The stages.
    """
    node = HistoryNodes.create_roots(tables, 1)
    keys, root = np.zeros(1, np.uint64), np.zeros(1, int)
    eligibility_scores = tables.draw_eligibility_scores(keys)
    min_depth, is_contiguous = 0, True
    while True:
        histories = node.to_histories(keys, eligibility_scores, root)
        lookahead = compute_lookahead(tables, histories, np.array([np.inf]))
        if lookahead.next_stage[0] < 0:
            stages = node.stages[0]
            return StageOrder(stages, tables.constraint_matrix.content[stages, 0], min_depth, is_contiguous)
        is_contiguous &= not (lookahead.required[0] and min_depth < node.stages.shape[1])
        min_depth += int(lookahead.required[0])
        node = node.create_children(
            tables, root, lookahead.next_stage, (root, root), node.posteriors, node.statistics
        )

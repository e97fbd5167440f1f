"""The report section that follows one simulated candidate through a test."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from cutline.evaluation.populations import AbilityPopulation, define_population
from cutline.mastery.ability_design import Design
from cutline.mastery.base import Test
from cutline.mastery.session import Session
from cutline.reports import figures
from cutline.reports.figures.mastery import replay_session_states
from cutline.reports.page import (
    Block,
    Chart,
    Heading,
    Table,
)

MAX_DECISION_ROWS = 12


def _simulate_example_session(test: Test, seed: int) -> Session:
    """Administer ``test`` to one of 200 simulated candidates.

    The candidate is the one nearest to half a standard deviation above the highest cut, or for any other
    test the one nearest to the mean latent state.
    """
    if isinstance(test, Design):
        population = define_population(test)
        assert isinstance(population, AbilityPopulation)
        candidates = population.draw_candidates(test, 200, seed)
        prior = test.rules.prior
        target_ability = test.rules.loss.cuts[-1] + prior.sd / 2
        deviations = prior.to_reporting_scale(candidates.abilities) - target_ability
    else:
        candidates = test.tables.simulate_candidates(200, seed)
        deviations = candidates.abilities - candidates.abilities.mean()
    candidate_index = np.abs(deviations).argmin()
    item_count = len(test.bank.items)
    scores = candidates.respond(np.full(item_count, candidate_index), np.arange(item_count))
    session = test.start(seed)
    while session.next:
        session = session.answer([scores[test.bank.position[item]] for item in session.next.items])
    return session


def _build_decision_table(session: Session) -> pd.DataFrame:
    """Return one row per stage of ``session``: its score, the expected losses and the action."""
    bank = session.tables.bank
    max_score_of_item = dict(zip(bank.items, bank.codes.max_scores.tolist(), strict=True))
    score_column = "right" if bank.codes.max_scores.max() == 1 else "points"
    rows = []
    for before, after in pairwise(replay_session_states(session)):
        scores = dict(after.history[len(before.history) :])
        max_points = sum(max_score_of_item[item] for item in scores)
        row: dict[str, object] = {
            "given": before.next,
            score_column: f"{sum(scores.values())}\xa0of\xa0{max_points}",
        }
        if not after.step.skills:
            row["p_master"] = after.step.p_master
        for action, loss in after.step.expected_loss.items():
            row[f"loss_{action}"] = loss
        row["action"] = after.step.action
        rows.append(row)
    # NaN fails the comparison, and so remains a missing value.
    return pd.DataFrame(rows).map(
        lambda cell: f"{cell:.4f}" if isinstance(cell, float) and cell >= 0 else cell
    )


def build_example_session_blocks(test: Test, seed: int) -> list[Block]:
    """Return the chart and the decision table of one simulated candidate's session.

    Parameters
    ----------
    test
        The test to administer.
    seed
        The seed of the candidate and of the session.

    Returns
    -------
    list of Block
        A heading, the chart and the table.
    """
    session = _simulate_example_session(test, seed)
    table = _build_decision_table(session)
    chart_caption = "A simulated candidate."
    if isinstance(test, Design):
        chart_caption = "A simulated candidate a little above the cut."
    table_caption = "Each decision."
    if len(table) > MAX_DECISION_ROWS:
        table_caption = f"The last {MAX_DECISION_ROWS} decisions."
    return [
        Heading("One candidate's path"),
        Chart(partial(figures.path, session=session), chart_caption, 2.7 + 0.1 * len(session.step.skills)),
        Table(table.tail(MAX_DECISION_ROWS), table_caption),
    ]

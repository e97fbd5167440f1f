"""Whether the items that a candidate has not seen support the accuracy of the design.

The same simulated candidates take the test with and without those items. Each error rate is the mean
posterior probability of that error, which has less variance than a count of errors.
"""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from cutline.mastery.engine.batch_simulation import administer_test
from cutline.mastery.engine.feasibility import is_feasible
from cutline.numerics.arrays import Floats
from cutline.server.corrections import withhold_items
from cutline.server.edition import Edition

MAX_ERROR_RATIO = 1.25
ERROR_MARGIN = 0.02
"""A retake's error rates may each reach `MAX_ERROR_RATIO` times the design's, plus this margin."""
_CANDIDATE_COUNT = 1_000
_JOINT_CANDIDATE_COUNT = 250
"""The count for a multidimensional test, whose decisions take far longer."""
_SEED = 0


def find_retake_obstacle(edition: Edition, seen_items: Collection[str]) -> str | None:
    """Explain why an edition cannot give a retake without some items.

    Parameters
    ----------
    edition
        The edition to administer, with its corrections.
    seen_items
        The items of earlier attempts. A testlet is excluded with any of its items.

    Returns
    -------
    str or None
        A clause that states the reason, or None if the retake is accurate enough.
    """
    tables, bank = edition.test.tables, edition.test.bank
    seen_stages = {
        int(bank.stage_of_item[bank.position[item]]) for item in seen_items if item in bank.position
    }
    if not seen_stages:
        return None
    is_unseen = ~np.isin(np.arange(len(bank.stages)), list(seen_stages))
    unseen_count = int(tables.constraint_matrix.content[is_unseen, 0].sum())
    remainder = f"the {unseen_count:,} unseen of {int(tables.usable.sum()):,} items"
    if not is_feasible(tables.constraint_matrix, is_unseen):
        return f"{remainder} cannot meet the limits on length and content"
    design_rates = _estimate_error_rates(edition, frozenset())
    retake_rates = _estimate_error_rates(edition, frozenset(seen_stages))
    excess = retake_rates - (MAX_ERROR_RATIO * design_rates + ERROR_MARGIN)
    if excess.max() <= 0:
        return None
    kind, classification = np.unravel_index(excess.argmax(), excess.shape)
    retake_rate, design_rate = retake_rates[kind, classification], design_rates[kind, classification]
    name = tables.classification_names[classification]
    if edition.skills:
        errors = (
            f"credit the attribute {name!r} to {{}} of those without it",
            f"miss the attribute {name!r} in {{}} of those with it",
        )
    elif len(tables.classification_names) > 1:
        errors = (f"award {name!r} to {{}} of those below it", f"deny {name!r} to {{}} of those who reach it")
    else:
        errors = ("pass {} of nonmasters", "fail {} of masters")
    prefix, _, suffix = errors[kind].rpartition("{}")
    return f"{remainder} would {prefix}{retake_rate:.0%}{suffix}, against {design_rate:.0%} with all items"


@lru_cache(maxsize=4_096)
def _estimate_error_rates(edition: Edition, excluded_stages: frozenset[int]) -> Floats:
    """Return a row of false-positive rates and one of false-negative rates, by cut or attribute."""
    stages = edition.test.bank.stages
    items = [edition.test.bank.items[index] for stage in excluded_stages for index in stages[stage].items]
    # Unlike exclusions, withheld items let candidates with equal responses share their decisions.
    tables = withhold_items(edition.test, items).tables
    candidate_count = _JOINT_CANDIDATE_COUNT if tables.joint_search else _CANDIDATE_COUNT
    candidates = edition.test.tables.simulate_candidates(candidate_count, _SEED)
    record = administer_test(tables, candidates, posterior_weights=tables.tail_weights)
    mastery = record.posterior_projections.clip(0, 1)
    is_positive = tables.verdict_classifications[record.action]
    probabilities = np.array([1 - mastery, mastery])
    error_totals = (probabilities * np.array([is_positive, ~is_positive])).sum(axis=1)
    return np.asarray(error_totals / np.maximum(probabilities.sum(axis=1), np.finfo(float).tiny))

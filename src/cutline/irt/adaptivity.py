"""Detection of adaptive administration in a response table that does not record the order of its items.

Two correlations are examined, both of which are 0 for randomly assigned booklets.

- Branching: among the examinees who responded to item j, that of the score on j with whether item k was
  administered.
- Stopping: the multiple correlation of whether item k was administered with the sum score on the items that
  nearly everyone received, and its square. A sequential test stops early at both extremes.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cutline.data.responses import MISSING, Responses
from cutline.numerics.arrays import Floats, Ints

_MAX_EXAMINEES = 2_000
_MAX_ITEMS = 60
"""Only the items with the most responses are examined. An adaptive test begins with them."""
_COMMON_ITEM_EXPOSURE = 0.95
_MIN_CORRELATION = 0.4
_MIN_Z = 6.0
_MIN_GROUP_SIZE = 15
"""The minimum count on each side of both dichotomies, below which the normal approximation is unreliable."""


def generate_adaptivity_warnings(responses: Responses, category_counts: Ints) -> Iterator[str]:
    """Warn if the responses clearly predict which items were administered.

    Parameters
    ----------
    responses
        The scored responses. Groups may differ in their items and ability, so only the largest is examined.
    category_counts
        ``responses.tally()``.

    Yields
    ------
    str
        At most one message.
    """
    if responses.groups is not None:
        codes = responses.groups.codes
        responses = responses.select_examinees(np.flatnonzero(codes == np.bincount(codes).argmax()))
        category_counts = responses.tally()
    examinee_count = len(responses.persons)
    if len(responses.answers) == examinee_count * len(responses.items):
        return
    item_indices = np.sort(np.argsort(-category_counts.sum(axis=1), kind="stable")[:_MAX_ITEMS])
    items = [responses.items[index] for index in item_indices]
    sample = responses.select_examinees(np.arange(0, examinee_count, -(-examinee_count // _MAX_EXAMINEES)))
    scores = sample.with_items(items).dense()
    if _has_branching(scores) or _has_score_dependent_stopping(scores):
        yield (
            f"Which items an examinee received in {responses.source} depends on their responses, as in an"
            " adaptive test. Without anchors these examinees define a new scale, and rarely administered"
            " items can get negative slopes. Pass the test's bank as anchors (--anchors), or confirm with"
            " new_scale (--new-scale)."
        )


def _has_branching(scores: NDArray[np.int8]) -> bool:
    """Test the phi coefficient of a score above the item's mean with the administration of each item."""
    is_administered = (scores != MISSING).astype(float)
    mean_scores = np.maximum(scores, 0).sum(axis=0) / np.maximum(is_administered.sum(axis=0), 1)
    is_correct = (scores > mean_scores).astype(float)
    counts, correct_counts = is_administered.sum(axis=0)[:, None], is_correct.sum(axis=0)[:, None]
    pair_counts = is_administered.T @ is_administered
    margins = np.broadcast_arrays(correct_counts, counts - correct_counts, pair_counts, counts - pair_counts)
    covariances = counts * (is_correct.T @ is_administered) - correct_counts * pair_counts
    correlations = np.abs(covariances) / np.sqrt(np.maximum(np.prod(margins, axis=0), 1))
    return _has_clear_correlation(correlations, counts, np.min(margins, axis=0))


def _has_score_dependent_stopping(scores: NDArray[np.int8]) -> bool:
    """Regress the administration of each item on the sum score of the common items and its square."""
    is_common = (scores != MISSING).mean(axis=0) >= _COMMON_ITEM_EXPOSURE
    scores = scores[(scores[:, is_common] != MISSING).all(axis=1)]
    if len(scores) < 2 * _MIN_GROUP_SIZE:
        return False
    is_administered = (scores != MISSING).astype(float)
    counts = is_administered.sum(axis=0)
    predictors = np.vander(scores[:, is_common].sum(axis=1).astype(float), 3)
    predictions = predictors @ np.linalg.lstsq(predictors, is_administered)[0]
    correlations = predictions.std(axis=0) / np.maximum(is_administered.std(axis=0), 1e-6)
    return _has_clear_correlation(correlations, len(scores), np.minimum(counts, len(scores) - counts))


def _has_clear_correlation(correlations: Floats, sample_sizes: Floats | int, group_sizes: Floats) -> bool:
    """Test whether any correlation is both large and far beyond its standard error under independence."""
    thresholds = np.maximum(_MIN_CORRELATION, _MIN_Z / np.sqrt(np.maximum(sample_sizes, 1)))
    return bool(((correlations > thresholds) & (group_sizes >= _MIN_GROUP_SIZE)).any())

"""Detect option numbers and group codes that include 0, which no single cell distinguishes from scores.

Scores on one test correlate positively. The number of a chosen option rises with ability if the key is high
and falls if it is low, so the mean correlation between such items is near 0.
"""

from itertools import compress

import numpy as np
import pandas as pd

from cutline.data.headers import is_item_header
from cutline.data.read_options import Reading
from cutline.data.responses import MISSING, Responses
from cutline.data.score_bounds import ScoreBounds
from cutline.errors import format_names

_MIN_ITEMS = 5
_MAX_SAMPLED_ITEMS = 50
_MIN_PAIRED_RESPONSES = 100
_MAX_SAMPLED_EXAMINEES = 5_000
_MIN_MEAN_CORRELATION = 0.04
_MIN_REST_CORRELATION = 0.1
_MIN_MEDIAN_REST_CORRELATION = 0.2


def list_option_number_errors(responses: Responses) -> list[str]:
    """Report items with four or more inferred categories that do not correlate with each other.

    Parameters
    ----------
    responses
        Responses whose categories were inferred from a table.

    Returns
    -------
    list of str
        One message if the items resemble unscored multiple-choice items; otherwise empty.
    """
    items = list(compress(responses.items, responses.max_scores >= 3))[:_MAX_SAMPLED_ITEMS]
    examinee_count = len(responses.persons)
    if len(items) < _MIN_ITEMS or examinee_count < _MIN_PAIRED_RESPONSES:
        return []
    frame = _sample_scores(responses, items)
    correlations = frame.corr(min_periods=_MIN_PAIRED_RESPONSES).to_numpy()[np.triu_indices(len(items), 1)]
    correlations = correlations[~np.isnan(correlations)]
    if len(correlations) < _MIN_ITEMS or correlations.mean() >= _MIN_MEAN_CORRELATION:
        return []
    return [
        f"{responses.source}: the responses to {format_names(items)} have a mean correlation of"
        f" {correlations.mean():.2f}, so they may not be scores. If they are the numbers of options, pass a"
        " --key. If some are ratings of reversed statements, recode those. If they are scores, pass"
        " --min-score 0."
    ]


def list_unrelated_column_errors(responses: Responses, reading: Reading) -> list[str]:
    """Report columns of scores above 1, headed by a plain word, that are unrelated to the other items.

    Parameters
    ----------
    responses
        Responses whose items and categories were inferred from a table.
    reading
        An item that its ``max_score`` names is accepted.

    Returns
    -------
    list of str
        One message if any column resembles the codes of groups; otherwise empty.
    """
    max_scores = ScoreBounds.parse_option(reading.max_score, "--max-score")
    suspects = [
        item
        for item in compress(responses.items, responses.max_scores > 1)
        if not is_item_header(item) and not max_scores.names_item(item)
    ]
    if not suspects or len(responses.items) < _MIN_ITEMS or len(responses.persons) < _MIN_PAIRED_RESPONSES:
        return []
    items = list(dict.fromkeys([*suspects[:_MAX_SAMPLED_ITEMS], *responses.items[:_MAX_SAMPLED_ITEMS]]))
    frame = _sample_scores(responses, items)
    frame = frame.loc[:, (frame.count() >= _MIN_PAIRED_RESPONSES) & (frame.std() > 0)]
    deviations = (frame - frame.mean()) / frame.std()
    rest_scores = deviations.rsub(deviations.sum(axis=1), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = deviations.corrwith(rest_scores).abs()
    unrelated = [item for item in suspects if correlations.get(item, 1) < _MIN_REST_CORRELATION]
    if not unrelated or correlations.median() < _MIN_MEDIAN_REST_CORRELATION:
        return []
    return [
        f"{responses.source}: the numbers in {format_names(unrelated)} have a correlation below"
        f" {_MIN_REST_CORRELATION} with the other items, so they may not be scores. If a column holds groups,"
        " name it with --group-column or --leave-out. If it is an item, pass --max-score ITEM=MARKS."
    ]


def _sample_scores(responses: Responses, items: list[str]) -> pd.DataFrame:
    """Return the scores of evenly spaced examinees on ``items``, with NaN for a missing response."""
    examinee_count = len(responses.persons)
    if examinee_count > _MAX_SAMPLED_EXAMINEES:
        indices = np.linspace(0, examinee_count - 1, _MAX_SAMPLED_EXAMINEES, dtype=np.intp)
        responses = responses.select_examinees(indices)
    scores = responses.with_items(items).dense()
    return pd.DataFrame(np.where(scores == MISSING, np.nan, scores), columns=items)

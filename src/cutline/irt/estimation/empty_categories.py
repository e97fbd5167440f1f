"""The rule for a score of a polytomous item that no examinee earned.

Its maximum likelihood probability is 0, with infinite or coinciding thresholds. Merging it with a neighbour
would change what the item's points mean, and leave a later response with that score undefined. Instead it
counts as half a response, from an examinee about whom nothing else is known. That acts as a prior, which is
invariant to the ability scale, and makes the expected count of the score about one half.
"""

import numpy as np
import pandas as pd

from cutline.data.response_codes import ResponseCodes
from cutline.data.responses import Responses
from cutline.numerics.arrays import Bools, Ints

PSEUDO_RESPONSE_WEIGHT = 0.5


def find_sparse_categories(codes: ResponseCodes, category_counts: Ints, limit: int = 1) -> Bools:
    """Find the scores of polytomous items that have few responses.

    Parameters
    ----------
    codes
        The score categories of the items.
    category_counts
        The number of responses with each score, shape (items, categories).
    limit
        The smallest count that is not sparse.

    Returns
    -------
    numpy.ndarray
        A mask with the shape of ``category_counts``.
    """
    max_scores = codes.max_scores[:, None]
    return (category_counts < limit) & (max_scores > 1) & (np.arange(category_counts.shape[1]) <= max_scores)


def build_pseudo_responses(responses: Responses, is_anchor: Bools | None) -> Responses | None:
    """Create one weighted examinee for each empty category.

    Parameters
    ----------
    responses
        The responses to be fitted.
    is_anchor
        The items whose gaps are known, and which need none. None if there are no such items.

    Returns
    -------
    Responses or None
        The examinees, each with one response. None if no category is empty.
    """
    if responses.max_scores.max() == 1:
        return None
    is_empty = find_sparse_categories(responses.codes, responses.tally())
    if is_anchor is not None:
        is_empty[is_anchor] = False
    codes = responses.codes.encode_scores(*np.nonzero(is_empty))
    if not len(codes):
        return None
    return Responses(
        persons=pd.Index(codes.astype(str)),
        items=responses.items,
        starts=np.arange(len(codes) + 1),
        answers=codes,
        weights=np.full(len(codes), PSEUDO_RESPONSE_WEIGHT),
        max_scores=responses.max_scores,
    )

"""Exclusion of the items whose parameters cannot be estimated: constant items and duplicated columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cutline.data.responses import Responses
from cutline.errors import InputError
from cutline.irt.flags import format_item_names
from cutline.irt.models.base import ItemModel
from cutline.numerics.arrays import Bools, Ints
from cutline.numerics.ragged import find_distinct_rows

_MIN_DUPLICATE_CATEGORY_COUNT = 10
"""Items are duplicates only with this many responses off the modal score. Fewer can coincide at random."""


def select_estimable_items(
    responses: Responses, model: ItemModel, anchor_names: Sequence[str] = (), min_response_count: int = 0
) -> tuple[Responses, Ints, list[str]]:
    """Exclude the items that are constant or that duplicate another item.

    Parameters
    ----------
    responses
        The scored responses.
    model
        The model to be fitted.
    anchor_names
        Items with known parameters. They are retained if they have any response.
    min_response_count
        Any other item with fewer responses is excluded.

    Returns
    -------
    responses : Responses
        The responses to the retained items.
    category_counts : numpy.ndarray
        The number of responses with each score, shape (retained items, categories).
    warnings : list of str
        The notes of ``responses``, followed by the reasons for the exclusions.

    Raises
    ------
    InputError
        If too few items remain for ``model``, or no examinee responded to two of them.
    """
    warnings = list(responses.notes)
    category_counts = responses.tally()
    is_anchor = pd.Index(responses.items).isin(anchor_names)
    response_counts, max_scores = category_counts.sum(axis=1), responses.max_scores
    is_constant = np.count_nonzero(category_counts, axis=1) == 1
    modes = category_counts.argmax(axis=1)
    if not model.is_polytomous and (unsupported := (max_scores > 1) & ~is_anchor).any():
        raise InputError(
            f"{format_item_names(responses.items, unsupported)} of {responses.source}: model={model.name!r}"
            " has no partial credit. Specify --model pcm, gpcm or graded."
        )
    has_enough = response_counts >= min_response_count
    for item_mask, reason in (
        (~has_enough, f"there are fewer than {min_response_count} answers. Collect more"),
        (has_enough & is_constant & (modes == max_scores), "every answer is right"),
        (has_enough & is_constant & (modes == 0), "every answer is wrong"),
        (has_enough & is_constant & (modes > 0) & (modes < max_scores), "every answer has the same score"),
        (has_enough & (response_counts == 0), "there are no answers, or --leave-out excludes them"),
    ):
        if (excluded_mask := item_mask & ~is_anchor).any():
            warnings.append(f"{format_item_names(responses.items, excluded_mask)} set aside: {reason}.")
    original_indices = _find_original_items(responses, category_counts, is_anchor)
    is_duplicate = (original_indices != np.arange(len(category_counts))) & ~is_anchor
    for item in np.flatnonzero(is_duplicate):
        warnings.append(
            f"Item {responses.items[item]!r} set aside: its answers are exactly those of"
            f" {responses.items[original_indices[item]]!r}, and would count twice."
        )

    is_informative = (response_counts > 0) & (is_anchor | (has_enough & ~is_constant))
    retained_mask = is_informative & ~is_duplicate
    retained = responses.with_items([responses.items[item] for item in np.flatnonzero(retained_mask)])
    if len(retained.items) < model.min_item_count:
        raise InputError(
            f"model={model.name!r} requires at least {model.min_item_count} items with both correct and"
            f" incorrect responses; {responses.source} has {len(retained.items)}. Collect more responses."
        )
    if retained.answered.max() < 2:
        raise InputError(
            f"No examinee in {responses.source} responded to two or more items, so ability is not identified."
            " Administer at least two items per examinee."
        )
    if empty_count := np.count_nonzero(retained.answered == 0):
        warnings.append(
            f"People with no answers add nothing to the fit: {empty_count:,} of {len(retained.persons):,}."
        )
    return retained, category_counts[retained_mask, : retained.max_scores.max() + 1], warnings


def _find_original_items(responses: Responses, category_counts: Ints, is_preferred: Bools) -> Ints:
    """Map each item to the first item with identical responses, or to itself. Preferred items come first."""
    original_indices = np.arange(len(category_counts))
    _, group_of_item = find_distinct_rows(category_counts)
    has_equal_counts = np.bincount(group_of_item)[group_of_item] > 1
    minority_counts = category_counts.sum(axis=1) - category_counts.max(axis=1)
    is_comparable = has_equal_counts & (minority_counts >= _MIN_DUPLICATE_CATEGORY_COUNT)
    if not is_comparable.any():
        return original_indices
    # The checksum of a response code is the sum of one random number per examinee with that code.
    examinee_hashes = np.random.default_rng(0).random(len(responses.persons))
    offsets = responses.codes.category_offsets
    checksums = np.bincount(responses.answers, np.repeat(examinee_hashes, responses.answered), offsets[-1])
    item_of_checksum: dict[bytes, int] = {}
    for item in sorted(np.flatnonzero(is_comparable).tolist(), key=lambda item: not is_preferred[item]):
        checksum = checksums[offsets[item] : offsets[item + 1]].tobytes()
        original_indices[item] = item_of_checksum.setdefault(checksum, item)
    return original_indices

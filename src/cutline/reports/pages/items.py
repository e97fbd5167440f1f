"""Report blocks that show the response curves and thresholds of a bank's items."""

from functools import partial

import numpy as np

from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.numerics.arrays import Bools, Ints
from cutline.reports import figures
from cutline.reports.empirical_curves import ObservedBank, get_empirical_curves
from cutline.reports.figures.items import THRESHOLD_LIMIT_SDS
from cutline.reports.figures.style import MAX_AXIS_LABELS
from cutline.reports.page import Block, Chart, Heading, Panels, Table

MAX_ITEM_CURVES = 48
"""The item count above which a figure displays only half this many panels."""
THRESHOLD_DESCRIPTIONS = {
    "gpcm": "In the partial credit models (PCM and GPCM), the threshold of a point is the ability at which"
    " that score and the one below it are equally likely. Thresholds out of order mean that some score is"
    " never the likeliest, which is no fault.",
    "graded": "In the graded model, the threshold of a point is the ability at which half of the people"
    " earn at least that score.",
}


def build_curve_blocks(fit: Calibration, is_flagged: Bools) -> list[Block]:
    """Build the panels of all items of a calibration, and the chart of any polytomous items' thresholds.

    Parameters
    ----------
    fit
        The result of `calibrate`.
    is_flagged
        The mask of the flagged items.

    Returns
    -------
    list of Block
        The blocks of the dichotomous items, then those of the polytomous items.
    """
    blocks = _build_category_blocks(fit, is_flagged)
    item_indices, selection_note = _select_items(fit, fit.bank.max_scores == 1, is_flagged)
    if len(item_indices) == 0:
        return blocks
    caption = (
        "The line is the model and the dots are the observed shares of right answers; larger dots hold"
        f" more people. Large dots should lie on the line. A flagged item is shaded.{selection_note}"
    )
    plot_functions = [
        partial(figures.item_curve, fit=fit, item=fit.bank.items[index], flagged=is_flagged[index])
        for index in item_indices
    ]
    return [Panels(plot_functions, caption), *blocks]


def build_partial_credit_section(source: ObservedBank | Bank, is_flagged: Bools | None = None) -> list[Block]:
    """Build the category curves, and the chart and table of thresholds, of the polytomous items.

    Parameters
    ----------
    source
        The bank, with responses if there are any.
    is_flagged
        The mask of the flagged items; by default none is.

    Returns
    -------
    list of Block
        A heading and the blocks; no blocks for a dichotomous bank.
    """
    bank = source if isinstance(source, Bank) else source.bank
    if bank.is_dichotomous:
        return []
    blocks = _build_category_blocks(source, np.zeros(len(bank), bool) if is_flagged is None else is_flagged)
    table = bank.table()[bank.max_scores > 1].filter(regex=r"^(item|model|a|b\d+)$")
    return [Heading("Items with partial credit"), *blocks, Table(table, "Their slopes and thresholds.")]


def describe_locations(bank: Bank) -> dict[str, str]:
    """Define the column ``b`` for a bank in which it is not always a difficulty.

    Parameters
    ----------
    bank
        Any bank.

    Returns
    -------
    dict
        Definitions that override the glossary; empty for a dichotomous bank.
    """
    return {} if bank.is_dichotomous else {"b": "the difficulty: the mean of the item's thresholds"}


def _build_category_blocks(source: ObservedBank | Bank, is_flagged: Bools) -> list[Block]:
    """Return the panels of category curves and the chart of thresholds; nothing without polytomous items."""
    bank = source if isinstance(source, Bank) else source.bank
    item_indices, selection_note = _select_items(source, bank.max_scores > 1, is_flagged)
    if len(item_indices) == 0:
        return []
    caption = "The chance of each score. A line's number is its score."
    if not isinstance(source, Bank):
        caption += (
            " The marks are the observed shares; large ones hold more people and should lie on their line."
        )
    if is_flagged[item_indices].any():
        caption += " A flagged item is shaded."
    plot_functions = [
        partial(figures.category_curves, source=source, item=bank.items[index], flagged=is_flagged[index])
        for index in item_indices
    ]
    items = [bank.items[index] for index in item_indices[:MAX_AXIS_LABELS]]
    descriptions = [text for family, text in THRESHOLD_DESCRIPTIONS.items() if family in bank.families]
    subject = "these items" if len(items) == len(item_indices) else f"the first {len(items)} of these items"
    if (
        np.abs(bank.thresholds[item_indices] - bank.ability_mean) > THRESHOLD_LIMIT_SDS * bank.ability_sd
    ).any():
        descriptions.insert(0, "A grey number lies beyond the end of the scale.")
    threshold_caption = " ".join([f"The thresholds of {subject}, numbered by point.", *descriptions])
    return [
        Panels(plot_functions, caption + selection_note),
        Chart(partial(figures.thresholds, bank=bank, items=items), threshold_caption, 0.7 + 0.3 * len(items)),
    ]


def _select_items(source: ObservedBank | Bank, is_eligible: Bools, is_flagged: Bools) -> tuple[Ints, str]:
    """Return the indices of the items to draw, and a sentence for the caption if others are omitted."""
    displayed_count = MAX_ITEM_CURVES // 2
    if isinstance(source, Bank):
        item_indices = np.flatnonzero(is_eligible)
        note = f" These are the first {displayed_count} items."
    else:
        curves = get_empirical_curves(source)
        item_indices = np.flatnonzero(is_eligible & curves.examinee_counts.any(axis=1))
        note = f" These {displayed_count} items are the flagged ones, then those furthest from their curves."
        if len(item_indices) > MAX_ITEM_CURVES:
            item_indices = item_indices[np.lexsort((-curves.rmsd[item_indices], ~is_flagged[item_indices]))]
    if len(item_indices) > MAX_ITEM_CURVES:
        return item_indices[:displayed_count], note
    return item_indices, ""

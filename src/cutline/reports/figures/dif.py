"""Figures of differential item functioning."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cutline.errors import InputError, format_suggestion
from cutline.fairness.likelihood_ratio import MIN_RESPONSES
from cutline.fairness.mantel_haenszel import LARGE_DELTA, MODERATE_DELTA
from cutline.fairness.result import DifAnalysis
from cutline.irt.marginal_curves import compute_marginal_curves
from cutline.reports.figures.style import (
    GRAY,
    LIGHT_GRAY,
    MAX_AXIS_LABELS,
    Z_95,
    add_legend,
    cycle_series_styles,
    format_distinct_labels,
    format_label,
    label_axes,
    label_rows,
)

_OBSERVED_BIN_COUNT = 6
_MIN_BIN_SIZE = 10
_TAIL_SHARE = 0.01
"""A curve omits this share of the group's respondents at each end."""
_MAX_DELTA = 8
_LABEL_LENGTH = 20


def group_curves(ax: Axes, analysis: DifAnalysis, item: str) -> None:
    """Plot one item's expected score in each group, over the abilities of the group's respondents.

    Markers show the observed mean scores in equally large bins of ability.

    Parameters
    ----------
    ax
        The axes to draw on.
    analysis
        The result of `dif`.
    item
        The name of an item that was not set aside.

    Raises
    ------
    InputError
        If the analysis has no estimates for ``item``.
    """
    groups = analysis.get_group_estimates()
    bank = groups[0].bank
    if item not in bank.position:
        raise InputError(f"The analysis has no estimates for {item!r}.{format_suggestion(item, bank.items)}")
    item_index = bank.position[item]
    for group, style in zip(groups, _generate_group_styles(analysis), strict=True):
        counts = group.response_counts[item_index]
        if round(counts.sum()) < MIN_RESPONSES:
            continue
        quantiles = (counts.cumsum() - counts / 2) / counts.sum()
        limits = np.interp([_TAIL_SHARE, 1 - _TAIL_SHARE], quantiles, group.abilities)
        abilities = np.linspace(limits[0], limits[1], 40)
        curve = compute_marginal_curves(group.bank.select_items(np.array([item_index])), abilities)[0]
        ax.plot(abilities, curve, color=style["color"], linestyle=style["linestyle"], linewidth=1.3)
        ax.plot([], [], **style)  # The legend entry has both the line and the marker.

        bin_count = int(min(_OBSERVED_BIN_COUNT, counts.sum() / _MIN_BIN_SIZE))
        bins = np.minimum(quantiles * bin_count, bin_count - 1).astype(int)
        sizes, ability_sums, score_sums = (
            np.bincount(bins, values)[np.unique(bins)]
            for values in (counts, counts * group.abilities, group.score_sums[item_index])
        )
        marker_style: dict[str, Any] = style | {"linestyle": "", "label": None}
        ax.plot(ability_sums / sizes, score_sums / sizes, **marker_style)
    ax.text(0.02, 0.93, format_label(item, _LABEL_LENGTH), transform=ax.transAxes, va="top", weight="bold")
    max_score = bank.max_scores[item_index]
    ax.set_ylim(-0.03 * max_score, 1.03 * max_score)
    if max_score == 1:
        label_axes(ax, "Ability, in the reference group's SDs", "Right answers", percent_axes="y")
    else:
        label_axes(ax, "Ability, in the reference group's SDs", "Mean points")
    add_legend(ax, 4)


def dif_deltas(ax: Axes, analysis: DifAnalysis) -> None:
    """Plot the Mantel-Haenszel deltas with 95% intervals, for at most 40 items, the flagged ones first.

    Parameters
    ----------
    ax
        The axes to draw on.
    analysis
        The result of `dif`.
    """
    items = analysis.items.dropna(subset="mh_delta")
    order = np.lexsort((-items["mh_delta"].abs(), ~items["flagged"]))
    items = items.iloc[order[:MAX_AXIS_LABELS]]
    positions = np.array(label_rows(ax, items["item"]))
    flagged_count = int(items["flagged"].sum())
    if 0 < flagged_count < len(items):
        ax.axhline(flagged_count - 0.5, color=GRAY, linewidth=0.8)
    ax.axvspan(-MODERATE_DELTA, MODERATE_DELTA, color=LIGHT_GRAY, linewidth=0)
    for limit in (-LARGE_DELTA, LARGE_DELTA):
        ax.axvline(limit, color=GRAY, linewidth=0.8, linestyle=":")
    focal_styles = list(_generate_group_styles(analysis))[1:]
    shifts = np.linspace(-0.5, 0.5, len(focal_styles) + 2)[1:-1]
    for group, style, shift in zip(analysis.groups["group"][1:], focal_styles, shifts, strict=True):
        rows = (
            analysis.comparisons[analysis.comparisons["group"] == group].set_index("item").loc[items["item"]]
        )
        deltas, margins = rows["mh_delta"].clip(-_MAX_DELTA, _MAX_DELTA), Z_95 * rows["se_mh_delta"]
        ax.hlines(positions + shift, deltas - margins, deltas + margins, color=style["color"], linewidth=0.8)
        marker_style: dict[str, Any] = style | {"linestyle": ""}
        ax.plot(deltas, positions + shift, **marker_style)
    limit = min(max(2, *np.abs(ax.get_xlim())), _MAX_DELTA + 0.3)
    ax.set_xlim(-limit, limit)
    label_axes(ax, "Delta: negative is harder for the group")
    add_legend(ax, 4)


def _generate_group_styles(analysis: DifAnalysis) -> Iterator[dict[str, Any]]:
    """Yield each group's line properties and legend label, which are the same in every figure."""
    # Matplotlib omits a label that starts with an underscore, unless a zero-width space precedes it.
    labels = [
        f"\N{ZERO WIDTH SPACE}{label}" if label.startswith("_") else label
        for label in format_distinct_labels(analysis.groups["group"], _LABEL_LENGTH)
    ]
    labels[0] += " (reference)"
    line_styles = cycle(("-", "--", ":", "-."))
    for label, style, line_style in zip(labels, cycle_series_styles(), line_styles, strict=False):
        yield style | {"label": label, "linestyle": line_style}

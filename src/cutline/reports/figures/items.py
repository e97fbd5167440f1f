"""Figures of single items: response curves, category curves and thresholds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from cutline.errors import InputError, format_suggestion
from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.numerics.arrays import Floats
from cutline.reports.empirical_curves import (
    ObservedBank,
    compute_category_curves,
    get_empirical_curves,
    get_sample_moments,
)
from cutline.reports.figures.style import (
    BLUE,
    FOREGROUND,
    GRAY,
    MAX_AXIS_LABELS,
    ORANGE,
    RED,
    cycle_series_styles,
    format_label,
    label_axes,
    label_rows,
)

_STANDARD_ABILITIES = np.linspace(-3.3, 3.3, 45)
THRESHOLD_LIMIT_SDS = 4


def item_curve(ax: Axes, fit: ObservedBank, item: str, flagged: bool | None = None) -> None:
    """Plot one item's fitted response curve and its observed proportions correct.

    The curve is averaged over the testlet effect. Marker size increases with the number of examinees. For
    a polytomous item, the plot is that of `category_curves`.

    Parameters
    ----------
    ax
        The axes to draw on.
    fit
        The result of `calibrate` or `score`, or of `assess` for a bank.
    item
        The name of an item in ``fit.bank``.
    flagged
        Whether to shade the plot and say so in its title. By default, whether a calibration flags the item.

    Raises
    ------
    InputError
        If ``item`` is not in the bank.
    """
    item_index = _find_item(fit.bank, item)
    if fit.bank.max_scores[item_index] > 1:
        category_curves(ax, fit, item, flagged)
        return
    mean, sd = get_sample_moments(fit)
    theta = mean + sd * _STANDARD_ABILITIES
    ax.plot(theta, compute_category_curves(fit.bank, item_index, theta)[1], color=BLUE, label="Model")
    curves = get_empirical_curves(fit)
    marker_sizes = _compute_marker_sizes(curves.examinee_counts[item_index])
    proportions = curves.observed_proportions[item_index]
    ax.scatter(curves.abilities, proportions, marker_sizes, RED, linewidths=0, zorder=3, label="Observed")
    _finish_panel(ax, theta, item, _is_flagged(fit, item) if flagged is None else flagged, "Right answers")


def category_curves(ax: Axes, source: ObservedBank | Bank, item: str, flagged: bool | None = None) -> None:
    """Plot the probability of each score of one item, with the score written at the peak of its curve.

    The curves are averaged over the testlet effect. Markers show the observed proportions, if there are any.

    Parameters
    ----------
    ax
        The axes to draw on.
    source
        A bank, or the result of `calibrate` or `score`, or of `assess` for a bank.
    item
        The name of an item in the bank.
    flagged
        Whether to shade the plot and say so in its title. By default, whether a calibration flags the item.

    Raises
    ------
    InputError
        If ``item`` is not in the bank.
    """
    if isinstance(source, Bank):
        bank, (mean, sd), observed = source, (source.ability_mean, source.ability_sd), None
    else:
        bank, (mean, sd), observed = source.bank, get_sample_moments(source), get_empirical_curves(source)
    item_index = _find_item(bank, item)
    theta = mean + sd * _STANDARD_ABILITIES
    probabilities = compute_category_curves(bank, item_index, theta)
    first_code = bank.codes.category_offsets[item_index]
    for (score, curve), style in zip(enumerate(probabilities), cycle_series_styles(), strict=False):
        ax.plot(theta, curve, color=style["color"], linewidth=1.2, label=f"Score {score}")
        peak = 3 + int(curve[3:-3].argmax())  # The margin keeps the label inside the axes.
        label_height = curve[peak] + (0.11 if curve[peak] < 0.8 else -0.14)
        ax.text(
            theta[peak],
            label_height,
            str(score),
            ha="center",
            va="center",
            color=style["color"],
            weight="bold",
            zorder=4,
        )
        if observed is not None:
            ax.scatter(
                observed.abilities,
                observed.category_proportions[first_code + score],
                0.7 * _compute_marker_sizes(observed.examinee_counts[item_index]),
                style["color"],
                marker=style["marker"],
                linewidths=0,
                zorder=3,
            )
    _finish_panel(ax, theta, item, _is_flagged(source, item) if flagged is None else flagged, "Each score")


def thresholds(ax: Axes, bank: Bank, items: Sequence[str] | None = None) -> None:
    """Plot each item's thresholds on the ability scale, as the numbers of their points.

    Parameters
    ----------
    ax
        The axes to draw on.
    bank
        The item parameters. A threshold beyond four standard deviations is drawn at that limit, in gray.
    items
        The names of the items; by default the first 40.

    Raises
    ------
    InputError
        If an item is not in the bank.
    """
    items = bank.items[:MAX_AXIS_LABELS] if items is None else items
    values = bank.thresholds[[_find_item(bank, item) for item in items]]
    lower, upper = bank.ability_mean + THRESHOLD_LIMIT_SDS * bank.ability_sd * np.array([-1, 1])
    positions = np.clip(values, lower, upper)
    y_positions = label_rows(ax, items)
    ax.hlines(
        y_positions, np.nanmin(positions, axis=1), np.nanmax(positions, axis=1), color=BLUE, linewidth=1
    )
    for step in range(values.shape[1]):
        colors = np.where(positions[:, step] == values[:, step], FOREGROUND, GRAY).tolist()
        # Odd points are above the line and even points below it, so that close thresholds stay legible.
        heights = np.array(y_positions) + (0.25 if step % 2 else -0.25)
        ax.scatter(positions[:, step], heights, 36, colors, marker=f"${step + 1}$", linewidths=0)
        ax.plot(positions[:, step], y_positions, "o", color=BLUE, markersize=3, label=f"Point {step + 1}")
    label_axes(ax, "Threshold, on the scale of ability")


def _find_item(bank: Bank, item: str) -> int:
    """Return the index of ``item`` in ``bank``, or raise InputError."""
    if item not in bank.position:
        raise InputError(f"The bank has no item {item!r}.{format_suggestion(item, bank.items)}")
    return bank.position[item]


def _is_flagged(source: ObservedBank | Bank, item: str) -> bool:
    """Test whether ``source`` is a calibration that flags ``item``."""
    if not isinstance(source, Calibration):
        return False
    return bool(((source.items["item"] == item) & (source.items["flag"] != "")).any())


def _compute_marker_sizes(examinee_counts: Floats) -> Floats:
    """Return marker areas that increase with the counts."""
    return 4 + 22 * examinee_counts / max(examinee_counts.max(), 1)


def _finish_panel(ax: Axes, theta: Floats, item: str, flagged: bool, y_label: str) -> None:
    """Set the limits, title and labels of an item's plot, and shade it if ``flagged``."""
    ax.set(xlim=theta[[0, -1]], ylim=(-0.04, 1.04), yticks=(0, 0.5, 1))
    if flagged:
        ax.patch.set(facecolor=ORANGE, alpha=0.15, visible=True)
    title = f"{format_label(item, 10)} (flagged)" if flagged else format_label(item, 18)
    ax.set_title(title, fontsize="medium", y=1, pad=3)
    label_axes(ax, "Ability", y_label, percent_axes="y")

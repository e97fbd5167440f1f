"""The figure that compares the groups of a diagnosis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cutline.reports.figures.style import (
    BLUE,
    GREEN,
    LIGHT_GRAY,
    ORANGE,
    PURPLE,
    RED,
    SKY_BLUE,
    Z_95,
    add_legend,
    format_distinct_labels,
    label_axes,
    label_rows,
)

_GROUP_STYLES = tuple(zip((BLUE, RED, GREEN, ORANGE, PURPLE, SKY_BLUE), "osD^vP", strict=True))
MAX_PLOTTED_GROUPS = len(_GROUP_STYLES)


def plot_group_prevalence(ax: Axes, table: pd.DataFrame) -> None:
    """Plot each attribute's proportion of masters in the first groups, with 95% intervals.

    Parameters
    ----------
    ax
        The axes to draw on.
    table
        `Diagnosis.group_prevalence`.
    """
    names = table["group"].unique()[:MAX_PLOTTED_GROUPS]
    rows = np.array(label_rows(ax, table["attribute"].unique()))
    offsets = np.linspace(-0.45, 0.45, len(names) + 2)[1:-1]
    for index, label in enumerate(format_distinct_labels(names)):
        group, (color, marker) = table[table["group"] == names[index]], _GROUP_STYLES[index]
        y_positions, margins = rows + offsets[index], Z_95 * group["se"].fillna(0)
        ax.hlines(y_positions, group["masters"] - margins, group["masters"] + margins, color)
        ax.plot(group["masters"], y_positions, marker, color=color, markersize=5, label=label, clip_on=False)
    ax.set_xlim(0, 1)
    ax.grid(axis="x", color=LIGHT_GRAY)
    label_axes(ax, "People who master it", percent_axes="x")
    add_legend(ax)

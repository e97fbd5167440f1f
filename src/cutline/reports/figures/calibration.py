"""Figures of an item bank and of ability estimates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from cutline.errors import require_choice
from cutline.irt.bank import Bank
from cutline.irt.calibration import Calibration
from cutline.irt.dimensions import require_unidimensional
from cutline.irt.information import compute_stage_information
from cutline.irt.models.registry import build_bank_items
from cutline.irt.multidimensional.calibration import MultidimensionalCalibration
from cutline.irt.scoring import Scores
from cutline.reports.empirical_curves import get_empirical_curves, get_sample_moments
from cutline.reports.figures.style import (
    BLUE,
    FOREGROUND,
    GRAY,
    MAX_AXIS_LABELS,
    ORANGE,
    REFERENCE_LINE_STYLE,
    Z_95,
    add_legend,
    format_label,
    label_axes,
    label_rows,
    mark_cuts,
)


def information(ax: Axes, bank: Bank, cuts: Sequence[float] = ()) -> None:
    """Plot the total information of a bank against ability.

    If the bank has testlet effects, a dotted line shows the information when they are ignored.

    Parameters
    ----------
    ax
        The axes to draw on.
    bank
        The item parameters.
    cuts
        Cut scores to mark. The x axis extends three standard deviations beyond them, or beyond the mean
        ability if there are none.
    """
    if bank.dimensions is not None:
        require_unidimensional(bank.dimensions.names, "The bank")
    centers = cuts or [bank.ability_mean]
    theta = np.linspace(min(centers) - 3 * bank.ability_sd, max(centers) + 3 * bank.ability_sd, 61)
    stage_information = compute_stage_information(bank, theta, [stage.items for stage in bank.stages])
    ax.plot(theta, stage_information.sum(axis=0), color=BLUE, linewidth=2, label="Whole bank")
    if bank.effects:
        item_information = build_bank_items(bank).compute_curves(theta).information
        ax.plot(theta, item_information.sum(axis=0), ":", color=GRAY, label="If testlet effects were ignored")
    mark_cuts(ax, cuts)
    ax.set_ylim(bottom=0)
    label_axes(ax, "Ability", "Information")
    add_legend(ax)


def people_and_items(ax: Axes, fit: Calibration) -> None:
    """Plot a person-item map: histograms of EAP abilities (above) and item thresholds (below).

    Parameters
    ----------
    ax
        The axes to draw on.
    fit
        The result of `calibrate`. Values beyond four standard deviations count in the outermost bins.
    """
    mean, sd = get_sample_moments(fit)
    bin_edges = mean + sd * np.linspace(-4, 4, 33)
    thresholds = fit.bank.thresholds
    item_label = "Items, by difficulty (below)" if fit.bank.is_dichotomous else "Points, by threshold (below)"
    for values, sign, color, label in (
        (get_empirical_curves(fit).posterior_means, 1, BLUE, "People, by ability (above)"),
        (thresholds[~np.isnan(thresholds)], -1, ORANGE, item_label),
    ):
        counts, _ = np.histogram(np.clip(values, bin_edges[0], bin_edges[-1]), bin_edges)
        proportions = counts / len(values)
        ax.stairs(sign * proportions, bin_edges, fill=True, color=color, label=label)
    ax.axhline(0, color=FOREGROUND, linewidth=0.8)
    unit = "items" if fit.bank.is_dichotomous else "points"
    label_axes(ax, "Ability, and difficulty", f"Share of people, or of {unit}", percent_axes="y")
    ax.yaxis.set_major_formatter(lambda proportion, _: f"{abs(round(100 * proportion, 6)):.3g}%")
    add_legend(ax)


def testlet_variances(ax: Axes, fit: Calibration) -> None:
    """Plot the 40 largest testlet variances, with 95% confidence intervals truncated at 0.

    Parameters
    ----------
    ax
        The axes to draw on.
    fit
        The result of `calibrate`.
    """
    testlets = fit.testlets.nlargest(MAX_AXIS_LABELS, "variance")
    variances = testlets["variance"].to_numpy()
    half_widths = Z_95 * testlets["se"].to_numpy()
    y_positions = label_rows(ax, testlets["testlet"])
    lower_bounds = np.maximum(variances - half_widths, 0)
    ax.hlines(y_positions, lower_bounds, variances + half_widths, color=BLUE, label="95% interval")
    ax.plot(variances, y_positions, "o", color=BLUE, clip_on=False, label="Estimate")
    ax.axvline(fit.ability_variance, **REFERENCE_LINE_STYLE, label="Variance of ability")
    ax.set_xlim(left=0)
    label_axes(ax, "Variance of the testlet's effect")
    add_legend(ax)


def correlations(ax: Axes, fit: MultidimensionalCalibration) -> None:
    """Plot the correlation of each pair of dimensions, with its 95% confidence interval.

    Parameters
    ----------
    ax
        The axes to draw on.
    fit
        The result of `calibrate` with ``dimensions``.
    """
    pairs = fit.correlation_pairs
    y_positions = np.arange(len(pairs))
    labels = [
        f"{format_label(first, 16)}\n{format_label(second, 16)}"
        for first, second in zip(pairs["first"], pairs["second"], strict=True)
    ]
    ax.set_yticks(y_positions, labels)
    ax.hlines(y_positions, pairs["lower"], pairs["upper"], color=BLUE, label="95% interval")
    ax.plot(pairs["correlation"], y_positions, "o", color=BLUE, clip_on=False, label="Estimate")
    ax.set(
        xlim=(-1 if (pairs[["correlation", "lower"]] < 0).any(axis=None) else 0, 1),
        ylim=(len(pairs) - 0.5, -0.5),
    )
    label_axes(ax, "Correlation of the abilities")
    add_legend(ax)


def abilities(ax: Axes, scores: Scores, dimension: str | None = None) -> None:
    """Plot a histogram of the finite ability estimates.

    Parameters
    ----------
    ax
        The axes to draw on.
    scores
        The result of `score`.
    dimension
        The name of the dimension to plot. It is required for a multidimensional bank.
    """
    dimensions = scores.bank.dimensions
    if dimensions is not None:
        require_choice("dimension", dimension, dimensions.names)
    estimates = scores.persons["theta" if dimensions is None else f"theta_{dimension}"].to_numpy()
    counts, bin_edges = np.histogram(estimates[np.isfinite(estimates)], 30)
    ax.stairs(counts, bin_edges, fill=True, color=BLUE)
    ax.locator_params(axis="y", integer=True)
    label_axes(ax, "Estimated ability", "People")

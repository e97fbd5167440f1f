"""Figures of model fit and model comparison."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from cutline.errors import InputError
from cutline.model_fit.bank import BankAssessment
from cutline.model_fit.diagnosis import DiagnosisAssessment
from cutline.model_fit.model_comparison import Ranking
from cutline.reports.figures.style import (
    BLUE,
    FOREGROUND,
    MAX_AXIS_LABELS,
    RED,
    add_legend,
    format_distinct_labels,
    label_axes,
    label_rows,
)

MAX_ITEM_FIT_ROWS = MAX_AXIS_LABELS // 2
_COLORMAP = LinearSegmentedColormap.from_list("residual", [BLUE, "white", RED]).with_extremes(bad="#B4B4B4")


def local_dependence(ax: Axes, checks: BankAssessment | DiagnosisAssessment) -> None:
    """Plot a heat map of the residual correlations of item pairs: Yen's Q3 for a bank.

    Parameters
    ----------
    ax
        The axes to draw on.
    checks
        The result of `assess`. With more than 40 items, those of the most dependent pairs are displayed.

    Raises
    ------
    InputError
        If ``checks.pairs`` is empty.
    """
    pairs = checks.pairs
    if len(pairs) == 0:
        raise InputError(
            "checks.pairs is empty: no item pair has enough examinees in common. Assess a larger sample."
        )
    if isinstance(checks, BankAssessment):
        residuals = pairs["q3"]
        colorbar_label = "Residual correlation\n(Yen's Q3)"
    else:
        residuals = pairs["observed"] - pairs["expected"]
        colorbar_label = "Observed less\nexpected correlation"
    items = pd.Index(checks.items["item"])
    if len(items) > MAX_AXIS_LABELS:
        items_by_dependence = pd.unique(pairs[["item", "other"]].head(MAX_AXIS_LABELS**2).to_numpy().ravel())
        items = items[items.isin(items_by_dependence[:MAX_AXIS_LABELS])]

    # Shape (2, pairs). An item that is not displayed has index -1, which sorts into the first row.
    pair_indices = np.sort([items.get_indexer(pd.Index(pairs[name])) for name in ("item", "other")], axis=0)
    is_displayed = pair_indices[0] >= 0
    row_indices, column_indices = pair_indices[:, is_displayed]
    matrix = np.full((len(items), len(items)), np.nan)
    matrix[row_indices, column_indices] = residuals[is_displayed]
    matrix[column_indices, row_indices] = residuals[is_displayed]
    limit = max(0.2, float(residuals[is_displayed].abs().max()))
    image = ax.imshow(matrix, _COLORMAP, vmin=-limit, vmax=limit, aspect="auto", interpolation="none")

    flagged = pair_indices[:, is_displayed & pairs.index.isin(checks.flagged_pairs.index)]
    ax.plot(flagged.ravel(), flagged[::-1].ravel(), ".", color=FOREGROUND, markersize=4, label="Flagged pair")
    labels = format_distinct_labels(items, 14)
    ax.set_yticks(range(len(items)), labels)
    ax.set_xticks(range(len(items)), labels, rotation=90)
    ax.tick_params(length=0, labelsize="small")
    ax.figure.colorbar(image, ax=ax, label=colorbar_label, shrink=0.8)
    if flagged.size:
        add_legend(ax)


def select_item_fit_rows(checks: BankAssessment | DiagnosisAssessment) -> pd.DataFrame:
    """Select the items that `item_fit` displays.

    Parameters
    ----------
    checks
        The result of `assess`.

    Returns
    -------
    pandas.DataFrame
        The rows of ``checks.items`` with the largest RMSD. For adaptive responses, untested items are
        excluded if any item is tested, because an RMSD from a few responses is mostly sampling error.
    """
    items = checks.items
    if isinstance(checks, BankAssessment) and checks.gaps_related and items["p"].notna().any():
        items = items[items["p"].notna()]
    return items.nlargest(MAX_ITEM_FIT_ROWS, "rmsd")


def item_fit(ax: Axes, checks: BankAssessment | DiagnosisAssessment) -> None:
    """Plot the 20 largest item RMSD values, with misfitting items hatched.

    Parameters
    ----------
    ax
        The axes to draw on.
    checks
        The result of `assess`.
    """
    items = select_item_fit_rows(checks)
    y_positions = np.array(label_rows(ax, items["item"]), int)
    is_misfit = items["item"].isin(checks.misfits).to_numpy()
    shifted_items = (
        checks.flagged("easier") + checks.flagged("harder") if isinstance(checks, BankAssessment) else []
    )
    is_shifted = items["item"].isin(shifted_items).to_numpy() & ~is_misfit
    for mask, color, hatch, label in (
        (~is_misfit & ~is_shifted, BLUE, "", "Not flagged"),
        (is_shifted, RED, "", "Easier or harder"),
        (is_misfit, RED, "////", "Misfit"),
    ):
        if mask.any():
            ax.barh(y_positions[mask], items["rmsd"][mask], color=color, hatch=hatch, ec="white", label=label)
    label_axes(ax, "Typical gap between the observed and modelled share right (RMSD)", percent_axes="x")
    if len(items):
        add_legend(ax)


def criteria(ax: Axes, ranking: Ranking) -> None:
    """Plot each fit's difference from the lowest AIC and from the lowest BIC.

    Parameters
    ----------
    ax
        The axes to draw on.
    ranking
        The result of `rank`. Its first 40 fits are displayed.
    """
    fits = ranking.fits.head(MAX_AXIS_LABELS)
    y_positions = label_rows(ax, fits["fit"])
    ax.plot(fits["delta_bic"], y_positions, "o", color=BLUE, label="BIC")
    ax.plot(fits["delta_aic"], y_positions, "s", color=RED, markerfacecolor="none", markersize=8, label="AIC")
    label_axes(ax, "Points behind the best fit")
    add_legend(ax)

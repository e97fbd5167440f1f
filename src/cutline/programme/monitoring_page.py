"""The document of a `Monitoring`."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from cutline.model_fit.drift import MIN_FLAGGED_SHIFT
from cutline.programme.monitoring import Monitoring
from cutline.programme.person_fit import CONTAMINATION
from cutline.programme.technical_page import format_percents
from cutline.reports.figures.style import (
    BLUE,
    FOREGROUND,
    RED,
    REFERENCE_LINE_STYLE,
    add_legend,
    label_axes,
    mark_cuts,
)
from cutline.reports.page import Block, Chart, Heading, Page, Table, compose_page

_MAX_EXPOSURE_ROWS = 10
_EXPOSURE_COLUMNS = ("exposure", "cohort_exposure", "design_exposure")
_DEFINITIONS = frozendict(
    figure="with several cuts, passing is the highest level and an error rate is the worst cut's",
    design="for the population that the design assumes",
    cohort="estimated for candidates with this cohort's abilities, including the effect of drifted items",
    observed="counted in the results",
    exposure="the share of attempts that included the item",
    cohort_exposure="the share to expect with this cohort's abilities",
    design_exposure="the share to expect in the design's population",
    shift="the change in difficulty since calibration; negative if it is easier",
    sitting="1 for a first attempt",
    items="the number of scored items",
    statistic="the log likelihood ratio; higher is less likely",
    p_value="the share of model-following attempts with a statistic as high",
    pattern="erratic: as if some answers were random. Unexpected successes or failures: on items that the"
    " other answers make hard, or easy",
)
_METHOD = (
    "The cohort's ability distribution is a mixture of normal components, estimated from all responses. Its"
    " error rates come from administering the test to candidates simulated from that distribution. In both, a"
    " drifted item has its new difficulty, and every other item its bank value.",
    "Each item's difficulty is tested as in assess, allowing for adaptive selection and for the bank's"
    " sampling"
    " error. It is flagged at 5% over all items (Holm's method), if it moved by more than"
    f" {MIN_FLAGGED_SHIFT} SDs of ability. A shift that all items share cannot be told from a change in the"
    " cohort. An item is overexposed if a binomial test puts it above the cap, at 5% over all items.",
    f"A response pattern is compared with an alternative in which {CONTAMINATION:.0%} of the testlets and"
    f" single"
    " items are answered without regard to ability. Its p-value is its rank among the simulated attempts of"
    " similar length. A retake or an attempt that ran out of time gets a conservative bound instead. A short"
    " test reveals few aberrant patterns, so the absence of a flag shows little.",
)


@compose_page.register
def _compose_monitoring_page(result: Monitoring) -> Page:
    """Compose the sections on the cohort, exposure, drift and response patterns."""
    figures = result.format_figures().set_index("figure")
    return Page(
        f"Monitoring: {result.title}" if result.title else "Monitoring",
        [result.describe_finding()],
        [
            Heading("The cohort against the design"),
            Table(result.format_figures(), definitions=_DEFINITIONS),
            Chart(partial(_plot_distribution, result=result), "The distribution of true ability."),
            *_describe_drift(result),
            *_describe_exposure(result),
            *_describe_patterns(result),
        ],
        _METHOD,
        headline={
            "Pass rate": str(figures.at["Pass rate", "observed"]),
            **{name: str(figures.at[name, "cohort"]) for name in ("False-pass rate", "False-fail rate")},
            "Drifted items": f"{len(result.drifted_items):,}",
        },
        settings={"Simulated candidates": f"{result.candidates:,}"},
    )


def _describe_drift(result: Monitoring) -> Iterator[Block]:
    """Yield the shifts in difficulty, and the flagged items."""
    yield Heading("Item drift")
    if result.items["shift"].count():
        yield Chart(
            partial(_plot_shifts, result=result),
            "Each item's change in difficulty. An estimate from few answers is imprecise.",
        )
    flagged = result.items[result.items["flag"] != ""]
    if flagged.empty:
        yield "No item is flagged."
        return
    columns = ["item", "flag", "shift", "se_shift", "answers", "exposure"]
    yield Table(format_percents(flagged[columns], "exposure"), "Flagged items.", _DEFINITIONS)
    yield "To retire an item and keep the standard: cutline redesign TEST.json --retire ITEM --out NEW.json"


def _describe_exposure(result: Monitoring) -> Iterator[Block]:
    """Yield the observed exposure rates beside the simulated ones."""
    items, usable = result.items, result.test.bank.usable
    yield Heading("Exposure")
    yield Chart(
        partial(_plot_exposure, result=result),
        f"{(items['exposure'][usable] > 0).sum():,} of the {usable.sum():,} usable items were administered.",
    )
    highest = items.nlargest(_MAX_EXPOSURE_ROWS, "exposure")[["item", *_EXPOSURE_COLUMNS]]
    yield Table(format_percents(highest, *_EXPOSURE_COLUMNS), "The most exposed items.", _DEFINITIONS)


def _describe_patterns(result: Monitoring) -> Iterator[Block]:
    """Yield the flagged attempts."""
    yield Heading("Attempts to look at")
    yield result.describe_patterns()
    if len(attempts := result.flagged_attempts):
        columns = ["person", "pattern", "p_value", "verdict", "items", "sitting"]
        table = attempts[columns].assign(p_value=attempts["p_value"].map("{:.4f}".format))
        yield Table(table, "Least likely first.", _DEFINITIONS)


def _plot_distribution(ax: Axes, result: Monitoring) -> None:
    """Draw the cohort's density and the prior's."""
    table = result.distribution
    densities = table[["cohort", "design"]]
    table = table[(densities > 0.005 * densities.max()).any(axis=1)]
    ax.plot(table["ability"], table["cohort"], color=BLUE, label="Cohort")
    ax.plot(table["ability"], table["design"], color=FOREGROUND, linestyle=":", label="Design")
    mark_cuts(ax, result.test.rules.loss.cuts)
    ax.set_ylim(bottom=0)
    label_axes(ax, "Ability", "Density")
    add_legend(ax)


def _plot_shifts(ax: Axes, result: Monitoring) -> None:
    """Draw each item's shift against its number of responses."""
    items = result.items
    is_drifted = items["item"].isin(result.drifted_items)
    for rows, color, marker, label in (
        (~is_drifted, BLUE, "o", "Not flagged"),
        (is_drifted, RED, "D", "Drifted"),
    ):
        if rows.any():
            ax.plot(
                items["answers"][rows], items["shift"][rows], marker, color=color, markersize=3.5, label=label
            )
    ax.axhline(0, **REFERENCE_LINE_STYLE)
    label_axes(ax, "Answers", "Change in difficulty")
    add_legend(ax)


def _plot_exposure(ax: Axes, result: Monitoring) -> None:
    """Draw the observed and the planned exposure rates, in descending order of the former."""
    items = result.items[result.test.bank.usable].sort_values("exposure", ascending=False)
    ranks = range(1, len(items) + 1)
    ax.plot(ranks, items["exposure"], color=BLUE, label="Observed")
    ax.plot(ranks, items["design_exposure"], ".", color=FOREGROUND, markersize=2.5, label="Design")
    if (cap := result.test.rules.constraints.max_exposure) < 1:
        ax.axhline(cap, **REFERENCE_LINE_STYLE, label="Cap")
    ax.set_ylim(bottom=0)
    label_axes(ax, "Items, most exposed first", "Exposure", "y")
    add_legend(ax)

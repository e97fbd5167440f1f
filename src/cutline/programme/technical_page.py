"""The document of a `TechnicalReport`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cutline.mastery.area_performance import BAND_PROBABILITY, MIN_AREA_ITEMS
from cutline.mastery.summaries import describe_procedure
from cutline.programme.item_analysis import MIN_CORRELATION, MIN_RESPONSE_COUNT, MIN_SHARE
from cutline.programme.technical_report import CLASSIFICATION_COLUMNS, TechnicalReport
from cutline.reports.figures.style import BLUE, RED, add_legend, label_axes, mark_cuts
from cutline.reports.page import Block, Chart, Heading, Page, Table, compose_page

_MAX_ITEM_ROWS = 1_000
_MAX_DISTRACTOR_ITEMS = 200
_DEFINITIONS = frozendict(
    attempts="first attempts, or all including retakes",
    share="of those attempts",
    lower="the lower limit of its exact 95% interval",
    upper="the upper limit",
    population="the estimated abilities of these candidates, or those that the design assumes",
    is_cut="whether the group is exactly at a cut",
    unclear="neither clearly below nor clearly above the cut",
    call="the cut, named by the level above it",
    accuracy="the share whose verdict is their true level",
    consistency="the share with the same verdict on two independent attempts",
    kappa="consistency beyond chance, from 0 to 1",
    true_score="the true ability of a simulated group",
    mean_score="the mean of their reported scores",
    csem="the conditional standard error of measurement: the SD of their reported scores",
    rmse="the typical distance from the true score, including the pull toward the mean",
    pass_rate="the share who reach the highest level",
    mean_items="the mean number of items",
    responses="the number of candidates who answered",
    raw_mean="their mean score as a share of the maximum",
    cohort_mean="the same if the whole cohort had answered (standard error)",
    bank_mean="what the bank predicts for the whole cohort",
    correlation="with true ability, in the whole cohort (standard error)",
    score="the points that the choice earns",
    raw_share="of those who answered the item",
    cohort_share="if the whole cohort had answered",
)
_METHOD = (
    "The cohort's ability distribution is a mixture of normal components, estimated from all responses with"
    " the items at their bank values. Accuracy, consistency and standard errors come from administering the"
    " test itself, with its selection, stopping rule and exposure control, to candidates simulated from the"
    " item response model. They assume that the model fits, which assess checks. The two attempts share only"
    " the candidate's ability and may repeat items, with no memory or learning.",
    "An adaptive test gives each item to a selected group, so raw proportions and item-total correlations"
    " mislead. Each item's choices are instead fitted with the nominal response model by full likelihood,"
    " which selection does not bias, and the statistics are those of the fitted curves in the whole cohort."
    " They are extrapolations for an item that only a narrow group saw. The correlation is with true ability,"
    " so it is somewhat higher than a point-biserial with an observed score. An item needs"
    f" {MIN_RESPONSE_COUNT} responses.",
    "Check key: a choice that earns less than the key rises faster with ability, or the score falls with"
    " ability (each at 5% over the whole report, by Holm's method). Low discrimination: the correlation is"
    f" significantly below {MIN_CORRELATION}. Rarely chosen: clearly under {MIN_SHARE:.0%} choose the"
    " distractor.",
)


@compose_page.register
def _compose_technical_page(result: TechnicalReport) -> Page:
    """Compose the sections in the order of a programme's technical report."""
    errors = result.conditional_errors
    cut_errors = ", ".join(
        f"{value:.{_get_decimals(result)}f}" for value in errors.loc[errors["is_cut"], "csem"]
    )
    return Page(
        f"Technical report: {result.title}" if result.title else "Technical report",
        [result.describe_finding()],
        [
            *_describe_test(result),
            *_describe_outcomes(result),
            *_describe_classification(result),
            *_describe_conditional_errors(result),
            *_describe_areas(result),
            *_describe_items(result),
            *_describe_distractors(result),
        ],
        _METHOD,
        headline={
            "Accuracy": f"{result.accuracy:.1%}",
            "Consistency": f"{result.consistency:.1%}",
            "Kappa": f"{result.kappa:.2f}",
            "Score error at cut": cut_errors,
            "Mean items": f"{result.persons['items'].mean():.1f}",
        },
        settings={"Simulated candidates": f"{result.candidates:,}"},
    )


def _get_decimals(result: TechnicalReport) -> int:
    """Return the number of decimals of a score: fewer on a scale with many points."""
    scale = result.test.rules.scale
    return 2 if scale is None else int(scale.maximum - scale.minimum < 200)


def format_percents(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Return ``table`` with the proportions in ``columns`` as percentages."""
    return table.assign(**{name: table[name].map("{:.1%}".format, na_action="ignore") for name in columns})


def _join_errors(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Return ``table`` with each of ``columns`` followed by its standard error in parentheses."""
    for name in columns:
        cells = [
            f"{value:z.2f} ({error:.2f})"
            for value, error in zip(table[name], table[f"se_{name}"], strict=True)
        ]
        table = table.assign(**{name: pd.Series(cells, table.index).where(table[name].notna())}).drop(
            columns=f"se_{name}"
        )
    return table


def _describe_test(result: TechnicalReport) -> Iterator[Block]:
    """Yield the test's rules, its standard and its scale."""
    test = result.test
    yield Heading("The test")
    yield str(next(describe_procedure(test.bank, test.rules, test.start(0).step)))
    yield from test.cut_basis
    if test.rules.scale:
        yield test.rules.scale.describe_scale(test.rules.levels)


def _describe_outcomes(result: TechnicalReport) -> Iterator[Block]:
    """Yield the verdicts, the lengths and the scores."""
    prior, lengths = result.test.rules.prior, result.persons["items"]
    yield Heading("Candidates and results")
    yield (
        f"The cohort's true ability has an estimated mean of {result.ability_mean:z.2f} and SD of"
        f" {result.ability_sd:.2f}; the design assumes {prior.mean:z.2f} and {prior.sd:.2f}. Attempts had"
        f" {lengths.min()} to {lengths.max()} scored items, with a median of {lengths.median():g}."
    )
    yield Table(format_percents(result.outcomes, "share", "lower", "upper"), definitions=_DEFINITIONS)
    if (scale := result.test.rules.scale) and result.persons["scaled_score"].notna().any():
        scores = result.persons["scaled_score"].dropna().astype(float)
        adjacent_share = scores.isin([cut + offset for cut in scale.cut_scores for offset in (-1, 0)]).mean()
        yield Chart(
            partial(_plot_scores, result=result),
            f"Scaled scores: mean {scores.mean():.0f}, SD {scores.std():.0f}; {adjacent_share:.1%} are at a"
            " cut score or one point below it. A test that stops once the verdict is clear leaves few scores"
            " near the cut.",
        )


def _describe_classification(result: TechnicalReport) -> Iterator[Block]:
    """Yield accuracy, consistency and kappa."""
    table = result.classification
    displayed = format_percents(table[list(CLASSIFICATION_COLUMNS)], *CLASSIFICATION_COLUMNS[2:-1])
    displayed["kappa"] = table["kappa"].map("{:.2f}".format, na_action="ignore")
    yield Heading("Accuracy and consistency of the verdicts")
    yield Table(
        displayed if table["call"].nunique() > 1 else displayed.drop(columns="call"), definitions=_DEFINITIONS
    )
    yield (
        f"Simulation adds a standard error of up to {100 * table['se_consistency'].max():.1f} percentage"
        f" points to consistency, and {table['se_kappa'].max():.3f} to kappa. The scores of two attempts by"
        f" this cohort correlate {table['reliability'].iloc[0]:.2f}. That is the reliability of the scores,"
        " which is modest in a test that spends its items on the verdict."
    )


def _describe_conditional_errors(result: TechnicalReport) -> Iterator[Block]:
    """Yield the conditional standard errors, as a figure and a table."""
    errors, pattern = result.conditional_errors, f"{{:z.{_get_decimals(result)}f}}"
    columns = {
        name: errors[name].map(pattern.format) for name in ("true_score", "mean_score", "csem", "rmse")
    }
    table = format_percents(errors, "pass_rate").assign(
        **columns, mean_items=errors["mean_items"].map("{:.1f}".format)
    )
    yield Heading("Conditional standard errors")
    yield Chart(
        partial(_plot_conditional_errors, result=result),
        "The error of the reported score at each true score.",
    )
    yield Table(table, definitions=_DEFINITIONS)


def _describe_areas(result: TechnicalReport) -> Iterator[Block]:
    """Yield what the score reports say of each content area."""
    if result.areas.empty:
        return
    table = format_percents(result.areas, *result.areas.columns[2:])
    yield Heading("Content areas")
    yield Table(
        table.assign(mean_items=table["mean_items"].map("{:.1f}".format)),
        f"The share of score reports in each band. Below and above require {MIN_AREA_ITEMS} items and a"
        f" probability of {BAND_PROBABILITY:.0%}.",
        _DEFINITIONS,
    )


def _describe_items(result: TechnicalReport) -> Iterator[Block]:
    """Yield the item statistics, flagged items first."""
    items = result.items.sort_values("flag", key=lambda flags: flags == "", kind="stable")
    table = _join_errors(items, "cohort_mean", "correlation")
    table = table.assign(
        **{name: table[name].map("{:.2f}".format, na_action="ignore") for name in ("raw_mean", "bank_mean")}
    )
    answered_count = int((~items["pretest"]).sum())
    yield Heading("Item statistics")
    yield Table(
        table if items["pretest"].any() else table.drop(columns="pretest"),
        f"Candidates answered {answered_count:,} of the bank's {len(result.test.bank):,} items. Flagged items"
        " are first.",
        _DEFINITIONS,
        _MAX_ITEM_ROWS,
    )


def _describe_distractors(result: TechnicalReport) -> Iterator[Block]:
    """Yield the choices of the items with enough responses, flagged items first."""
    yield Heading("Distractor analysis")
    choices = result.choices
    if choices.empty:
        yield "The results hold only scores. Give raw choices with --key, or the server's export or database."
        return
    choices = choices[choices["cohort_share"].notna()]
    flagged_items = result.items.loc[result.items["flag"] != "", "item"]
    is_flagged = choices["item"].isin(flagged_items)
    names = list(dict.fromkeys((*choices.loc[is_flagged, "item"], *choices["item"])))[:_MAX_DISTRACTOR_ITEMS]
    choices = choices[choices["item"].isin(names)].sort_values(
        "item", key=lambda items: items.map(names.index), kind="stable"
    )
    table = format_percents(_join_errors(choices, "correlation"), "raw_share", "cohort_share")
    is_key = (table["score"] > 0) & (table["score"] == table.groupby("item")["score"].transform("max"))
    table = table.assign(
        item=table["item"].mask(table["item"].duplicated(), ""),
        choice=table["choice"].mask(is_key, table["choice"] + " (key)"),
    )
    yield (
        "A key should correlate positively with ability, and a distractor negatively. The table has"
        f" {len(names):,} of {result.choices['item'].nunique():,} items: those with {MIN_RESPONSE_COUNT}"
        f" responses, flagged ones first, up to {_MAX_DISTRACTOR_ITEMS}. It reveals the keys, so keep it from"
        " candidates."
    )
    if names:
        yield Table(table, definitions=_DEFINITIONS, max_rows=len(table))


def _plot_scores(ax: Axes, result: TechnicalReport) -> None:
    """Draw a histogram of scaled scores, with a bin edge at the highest cut score."""
    scale, scores = result.test.rules.scale, result.persons["scaled_score"].dropna().to_numpy(float)
    assert scale is not None
    width = max(round(np.ptp(scores) / 30), 1)
    bins, counts = np.unique((scores - scale.cut_scores[-1]) // width, return_counts=True)
    ax.bar(scale.cut_scores[-1] + bins * width, counts, width, align="edge", color=BLUE, edgecolor="white")
    mark_cuts(ax, scale.cut_scores)
    label_axes(ax, "Scaled score", "Attempts")
    add_legend(ax)


def _plot_conditional_errors(ax: Axes, result: TechnicalReport) -> None:
    """Draw the SD and the root mean squared error of the reported score against the true score."""
    errors = result.conditional_errors
    ax.plot(errors["true_score"], errors["csem"], "o-", color=BLUE, markersize=3.5, label="Standard error")
    ax.plot(errors["true_score"], errors["rmse"], "s:", color=RED, markersize=3.5, label="With bias (RMSE)")
    mark_cuts(ax, errors.loc[errors["is_cut"], "true_score"].tolist())
    ax.set_ylim(0, 1.1 * errors["rmse"].max())
    label_axes(ax, "True scaled score" if result.test.rules.scale else "True ability", "Error")
    add_legend(ax)

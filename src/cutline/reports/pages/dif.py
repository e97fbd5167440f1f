"""The report of differential item functioning."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cutline.display import convert_to_records
from cutline.fairness.likelihood_ratio import MIN_RESPONSES, MIN_SHAPE_RESPONSES
from cutline.fairness.mantel_haenszel import MODERATE_DELTA
from cutline.fairness.result import DifAnalysis
from cutline.irt.models.registry import get_item_model
from cutline.reports.figures.dif import dif_deltas, group_curves
from cutline.reports.figures.style import MAX_AXIS_LABELS
from cutline.reports.page import Block, Chart, Heading, Page, Table, compose_page, compute_chart_height

_DEFINITIONS = {
    "people": "how many examinees were analyzed",
    "mean": "the group's mean ability; a difference in ability is not DIF",
    "sd": "the standard deviation of the group's ability",
    "se_mean": "the standard error of the mean",
    "se_sd": "the standard error of the standard deviation",
    "score_change": "the points that the flagged items' DIF adds to an average member's total score",
    "pass_rate": "the share of the group that is expected to pass with the items as they are",
    "without_dif": "the same, if the flagged items worked as they do for the reference group",
    "change": "the difference, in percentage points",
    "lr_statistic": "the likelihood-ratio test of whether the item works alike in all groups",
    "df": "its degrees of freedom; 0 if the item could not be tested",
    "p_adjusted": "its p-value, adjusted for the number of items",
    "focal_group": "the group with the most severe ETS class",
    "mh_delta": "the Mantel-Haenszel delta; negative if the item is harder for the focal group",
    "ets_class": "A is negligible, B moderate and C large DIF",
    "effect": "a group's mean distance from the reference group's curve, as a share of the item's points",
    "anchor": "whether the item served to put the groups on one scale",
    "flagged": "whether the DIF is both significant and large enough to matter",
}
_ITEM_COLUMNS = (
    "item",
    "flagged",
    "ets_class",
    "mh_delta",
    "focal_group",
    "effect",
    "lr_statistic",
    "df",
    "p_adjusted",
    "anchor",
)
_ETS_CLASS_NAMES = {"A": "negligible", "B": "moderate", "C": "large"}
_CLASS_COLUMNS = ("C harder", "B harder", "A", "B easier", "C easier")
_MIN_DIRECTIONAL_SHARE = 0.5
"""Curves count as crossing if the signed effect is less than this share of the unsigned one."""
_PASS_RULES = {
    "test": "Simulated members of each group take the saved test.",
    "cut": "Simulated members of each group pass if they reach the total score that is expected at the cut on"
    " the items that they received.",
}


@compose_page.register
def _compose_dif_page(analysis: DifAnalysis) -> Page:
    """Compose the findings, the groups, the flagged items and the table of all items."""
    items, tested_count = analysis.items, int((analysis.items["df"] > 0).sum())
    finding = analysis.describe_finding()
    if analysis.flagged:
        finding.append(
            "DIF means that equally able people score differently according to their group. It is a reason"
            " for"
            " content experts to review an item, and not proof of bias."
        )
    group_table = analysis.groups.rename(columns={"n_persons": "people"})
    estimates = analysis.get_group_estimates()
    answer_counts = pd.Series(
        sum(group.responses.tally().sum(axis=1) for group in estimates), estimates[0].bank.items
    )
    all_items = items[list(_ITEM_COLUMNS)].assign(answers=items["item"].map(answer_counts).astype("Int64"))
    if len(analysis.groups) == 2:
        all_items = all_items.drop(columns="focal_group")
    evidence: list[Block] = [
        Heading("Groups"),
        Table(group_table, "The first group is the reference group.", _DEFINITIONS),
        *_build_pass_rate_blocks(analysis),
        *_build_delta_blocks(analysis),
        *_build_flagged_item_blocks(analysis),
        Heading("Every item"),
        Table(all_items, "In the order of the file.", _DEFINITIONS, max_rows=len(items)),
    ]
    headline = {
        "People": f"{analysis.groups['n_persons'].sum():,}",
        "Items tested": f"{tested_count:,}",
        "Items flagged": f"{len(analysis.flagged):,}",
        "Flagged as large (C)": f"{(items['flagged'] & (items['ets_class'] == 'C')).sum():,}",
    }
    model = get_item_model(analysis.model, analysis.dichotomous_model)
    settings = {
        "Item model": model.display_name,
        "Model of 0/1 items": model.dichotomous_model.display_name if model.is_polytomous else None,
        "Testlets": len(estimates[0].bank.testlet_variances) or None,
        "Reference group": analysis.reference_group,
    }
    method = _describe_method(analysis)
    return Page(
        "Differential item functioning",
        finding,
        evidence,
        method,
        _list_items_to_review(analysis),
        headline=headline,
        settings=settings,
    )


def _list_items_to_review(analysis: DifAnalysis) -> list[str]:
    """Name the flagged items by ETS class, and any unflagged item of class C."""
    items = analysis.items
    is_flagged, is_large, is_moderate = items["flagged"], items["ets_class"] == "C", items["ets_class"] == "B"
    masks = {
        "Flagged with large DIF (class C)": is_flagged & is_large,
        "Flagged with moderate DIF (class B)": is_flagged & is_moderate,
        "Flagged with DIF that is small, or that changes with ability": is_flagged & ~is_large & ~is_moderate,
        "Of class C, but not flagged, because the likelihood-ratio test is not significant": ~is_flagged
        & is_large,
    }
    return [f"{label}: {', '.join(items['item'][mask])}." for label, mask in masks.items() if mask.any()]


def _build_pass_rate_blocks(analysis: DifAnalysis) -> list[Block]:
    """Return the section on pass rates, if there is a test or a cut."""
    rates = analysis.pass_rates
    if rates is None or analysis.pass_rule is None:
        return ["Pass rates were not computed, because no test or cut was given."] if analysis.flagged else []
    table = pd.DataFrame(
        {
            "group": rates["group"],
            "cut": rates["cut"],
            "pass_rate": rates["pass_rate"].map("{:.1%}".format),
            "without_dif": rates["pass_rate_without_dif"].map("{:.1%}".format),
            "change": (100 * rates["change"]).map("{:+z.1f}".format),
            "se": (100 * rates["se_change"]).map("{:.1f}".format),
        }
    )
    caption = f"{_PASS_RULES[analysis.pass_rule]} These are expected rates, not counts of actual results."
    cut_basis = list(analysis.cut_basis)
    if rates["cut"].nunique() == 1:
        table = table.drop(columns="cut")
        cut_basis = cut_basis or [f"The cut is at the ability {rates['cut'].iloc[0]:.3f}."]
    caption = " ".join([*cut_basis, caption])
    return [Heading("What the flagged items do to pass rates"), Table(table, caption, _DEFINITIONS)]


def _build_delta_blocks(analysis: DifAnalysis) -> list[Block]:
    """Return the counts of ETS classes, and the chart of Mantel-Haenszel deltas."""
    item_count = int(analysis.items["mh_delta"].notna().sum())
    if item_count == 0:
        return []
    caption = (
        "Mantel-Haenszel deltas against the reference group, with 95% intervals. The shaded band is"
        " negligible"
        " DIF (class A), and class C begins at the dotted lines."
    )
    if analysis.flagged:
        caption += " The flagged items come first, above the horizontal line."
    if item_count > MAX_AXIS_LABELS:
        caption += (
            f" Only {MAX_AXIS_LABELS} items are drawn; of the unflagged ones, those with the largest deltas."
        )
    row_height = min(max(1, 0.6 * (len(analysis.groups) - 1)), 2)
    row_count = min(round(row_height * min(item_count, MAX_AXIS_LABELS)), MAX_AXIS_LABELS)
    chart = Chart(partial(dif_deltas, analysis=analysis), caption, compute_chart_height(row_count))
    comparisons = analysis.comparisons
    rows = []
    for group in analysis.groups["group"][1:]:
        own_rows = comparisons[comparisons["group"] == group]
        labels = own_rows["ets_class"].where(
            own_rows["ets_class"] == "A",
            own_rows["ets_class"] + np.where(own_rows["mh_delta"] < 0, " harder", " easier"),
        )
        rows.append({"group": group} | {label: int((labels == label).sum()) for label in _CLASS_COLUMNS})
    table_caption = (
        "Items by ETS class: A is negligible, B moderate and C large DIF. Harder and easier"
        " are for the group, compared with equally able members of the reference group."
    )
    return [Heading("Size and direction"), chart, Table(pd.DataFrame(rows), table_caption)]


def _build_flagged_item_blocks(analysis: DifAnalysis) -> list[Block]:
    """Return the curves of each flagged item, in decreasing order of effect."""
    flagged = analysis.items[analysis.items["flagged"]].sort_values("effect", ascending=False)
    if flagged.empty:
        return []
    blocks: list[Block] = [
        Heading("The flagged items"),
        "Lines are each group's fitted curve, and marks are its observed results. On an item without DIF the"
        " lines coincide. The largest effect comes first.",
    ]
    max_scores = analysis.get_group_estimates()[0].bank.max_scores
    positions = analysis.get_group_estimates()[0].bank.position
    for item in flagged["item"]:
        rows = analysis.comparisons[analysis.comparisons["item"] == item].dropna(subset="effect")
        sentences = [
            _describe_comparison(row, max_scores[positions[item]]) for row in convert_to_records(rows)
        ]
        caption = " ".join([f"Item {item}.", *sentences])
        blocks.append(Chart(partial(group_curves, analysis=analysis, item=item), caption, 2.1))
    return blocks


def _describe_comparison(row: dict[str, Any], max_score: int) -> str:
    """Describe one row of `DifAnalysis.comparisons`."""

    def format_effect(share: float) -> str:
        return f"{100 * share:.0f} percentage points" if max_score == 1 else f"{share * max_score:.2f} points"

    signed, unsigned = row["signed_effect"], row["effect"]
    difference = f"{format_effect(abs(signed))} {'lower' if signed < 0 else 'higher'} at equal ability"
    if abs(signed) < _MIN_DIRECTIONAL_SHARE * unsigned:
        difference = f"curves cross, and are {format_effect(unsigned)} apart on average"
    details = f"{row['answers']:,} answers"
    if class_name := _ETS_CLASS_NAMES.get(row["ets_class"]):
        if row["ets_class"] == "A" and abs(row["mh_delta"]) >= MODERATE_DELTA:
            class_name = "not significant"
        details = f"class {row['ets_class']}, {class_name}; delta {row['mh_delta']:z.2f}; {details}"
    return f"{row['group']}: {difference} ({details})."


def _describe_method(analysis: DifAnalysis) -> list[str]:
    """Return the paragraphs on the tests, the matching and the limits."""
    anchors = "All other items served as anchors, which put the groups on one scale."
    if analysis.purify:
        anchors = (
            "Anchor items put the groups on one scale. Items with DIF were removed from them in steps"
            f" (purification), which left {analysis.items['anchor'].sum():,}."
        )
    matching = "their total score on the anchors and the studied item"
    if analysis.matching == "ability":
        matching = "their estimated ability, because they did not all take the same items"
    return [
        "Each item has a likelihood-ratio test of whether its parameters differ between groups, in a model"
        " that"
        f" gives each group its own mean and spread of ability. {anchors} A group takes part in an item's"
        f" test"
        f" with {MIN_RESPONSES} answers to it; below {MIN_SHAPE_RESPONSES}, only the difficulty is compared.",
        "An item is flagged if its test is significant at a false discovery rate of"
        f" {100 * analysis.false_discovery_rate:g}% (Benjamini-Hochberg), and it either is of ETS class B or"
        f" C or"
        f" has an effect of at least {100 * analysis.min_effect:g}% of its points.",
        f"Mantel-Haenszel matches people on {matching}. Items with partial credit use the Liu-Agresti odds"
        " ratio. Class A means a delta below 1 in size or not significant; C, one of at least 1.5 that is"
        " significantly above 1; B, any other. Curves that cross can have class A and still be flagged.",
        "DIF is relative to the other items: a disadvantage that all items share looks like a difference in"
        " ability. Groups serve only this analysis. A person's group never affects their score or decision.",
    ]

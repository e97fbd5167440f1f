"""Report pages for calibration, scoring and bank information."""

from functools import partial

import numpy as np
import pandas as pd

from cutline.data.diagnostics import format_count
from cutline.irt.calibration import Calibration
from cutline.irt.information import Information
from cutline.irt.scoring import Scores
from cutline.model_fit.bank import BankAssessment, assess_bank
from cutline.reports import figures
from cutline.reports.figures.style import MAX_AXIS_LABELS
from cutline.reports.page import (
    Block,
    Chart,
    Heading,
    Page,
    Table,
    build_blocks,
    compose_page,
    compute_chart_height,
)
from cutline.reports.pages.checks import build_dependence_blocks, list_bank_warnings
from cutline.reports.pages.items import build_curve_blocks, build_partial_credit_section, describe_locations

MAX_RESPONSE_PAIRS = 500_000_000
"""The sum over examinees of squared response counts above which the report omits fit statistics."""
IRT_MODEL_DESCRIPTION = (
    "An item's chance of a right answer rises with ability along a logistic curve, with no 1.7 factor. An"
    " item with partial credit has such a curve for each point. Items of one testlet share a normal effect on"
    " ability, so that their answers are not counted as independent."
)
INFORMATION_CAPTION = (
    "How much the whole bank tells about each ability. Higher is more precise: the standard error of an"
    " ability is about 1 over the square root of the information."
)
ESTIMATOR_DESCRIPTIONS = {
    "eap": "the mean of the posterior (EAP)",
    "map": "the mode of the posterior (MAP)",
    "ml": "the maximum of the likelihood (ML)",
    "wle": "Warm's weighted likelihood estimate (WLE)",
}


def assess_calibration(fit: Calibration) -> BankAssessment | None:
    """Run `assess` without the refits that test variances.

    Parameters
    ----------
    fit
        A unidimensional calibration.

    Returns
    -------
    BankAssessment or None
        None if the data are too large, or weighted.
    """
    response_counts = fit.responses.answered
    if fit.is_weighted or response_counts @ response_counts > MAX_RESPONSE_PAIRS:
        return None
    return assess_bank(fit.bank, fit.grouped_responses, 0.05, dict.fromkeys(fit.bank.items, ""), None)


def drop_blank_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the columns that contain only empty strings.

    Parameters
    ----------
    table
        Any table.

    Returns
    -------
    pandas.DataFrame
        The other columns.
    """
    return table.loc[:, (table != "").any()]


def _build_testlet_blocks(fit: Calibration) -> list[Block]:
    """Return the chart and table of testlet variances, or no blocks if there are no testlets."""
    testlets = fit.testlets.sort_values("variance", ascending=False, kind="stable")
    if len(testlets) == 0:
        return []
    caption = "The larger a testlet's variance, the less each of its items adds to the others."
    if len(testlets) > MAX_AXIS_LABELS:
        caption += f" These are the {MAX_AXIS_LABELS} largest."
    height = compute_chart_height(min(len(testlets), MAX_AXIS_LABELS))
    return [
        Chart(partial(figures.testlet_variances, fit=fit), caption, height),
        Table(drop_blank_columns(testlets), max_rows=MAX_AXIS_LABELS),
    ]


def _build_group_blocks(fit: Calibration) -> list[Block]:
    """Return the section on the ability distribution of each group."""
    definitions = {
        "group": "people who share one distribution of ability",
        "n_persons": "how many of them gave an answer",
        "share": "the group's part of the pooled population" + ", by weight" * fit.is_weighted,
        "mean": "the group's mean ability",
        "sd": "the standard deviation of its abilities",
    }
    caption = "The comparison assumes that each item works alike in all groups. The dif command tests that."
    return [
        Heading("How do the groups differ?"),
        Table(fit.groups.drop(columns=["variance", "se_variance"]), caption, definitions),
    ]


def build_item_blocks(fit: Calibration, items: pd.DataFrame) -> list[Block]:
    """Build the panels of item response curves, and the table of items with flagged ones first.

    Parameters
    ----------
    fit
        A unidimensional calibration.
    items
        Its item table, with any further flags.

    Returns
    -------
    list of Block
        The blocks.
    """
    is_flagged = (items["flag"] != "").to_numpy()
    table = items.iloc[np.argsort(~is_flagged, kind="stable")]
    reported = fit.item_model.reported_parameters
    # The slope is displayed even where it is fixed, because its sign marks a miskeyed item.
    unreported = [name for name in ("se_a", "c", "se_c") if name[-1] not in reported]
    table = table.drop(columns=unreported, errors="ignore")
    return [
        *build_curve_blocks(fit, is_flagged),
        Table(
            drop_blank_columns(table),
            "The items, with any flagged ones first.",
            describe_locations(fit.bank),
        ),
    ]


def merge_item_flags(items: pd.DataFrame, assessment: BankAssessment) -> pd.DataFrame:
    """Append the flags of an assessment to the column ``flag``.

    Parameters
    ----------
    items
        The item table of a calibration.
    assessment
        The checks of the same items.

    Returns
    -------
    pandas.DataFrame
        A copy of ``items``.
    """
    assessment_flags = items["item"].map(assessment.items.set_index("item")["flag"]).fillna("")
    return items.assign(flag=(items["flag"] + "; " + assessment_flags).str.strip("; "))


def _describe_calibration(fit: Calibration, flagged_count: int) -> list[str]:
    """Return the finding's paragraphs on convergence, flags, difficulties and testlet variances."""
    bank = fit.bank
    outcome = "were calibrated" if fit.converged else "could NOT be fully calibrated"
    flagged_text = f"{flagged_count:,}" if flagged_count else "None"
    lower, upper = np.quantile(bank.b, [0.1, 0.9])
    paragraphs = [
        f"{len(fit.responses.items):,} items {outcome} on the answers of {fit.n_persons:,} people. "
        f"{flagged_text} of them {'are' if flagged_count > 1 else 'is'} flagged for review.",
        f"The middle 80% of the items have difficulties from {lower:z.1f} to {upper:z.1f}, on a scale where"
        f" ability has mean {bank.ability_mean:.3g} and standard deviation {bank.ability_sd:.3g}.",
    ]
    if (fit.testlets["variance"] > 0).any():
        largest = fit.testlets.nlargest(1, "variance").iloc[0]
        paragraphs.append(
            f"Of {format_count(len(fit.testlets), 'testlet')}, the answers within {largest['testlet']!r}"
            f" depend most on each other (variance {largest['variance']:.2f}). Scores and tests allow for"
            " that."
        )
    return paragraphs


def format_priors(fit: Calibration) -> str:
    """Format the priors on item parameters.

    Parameters
    ----------
    fit
        Any calibration.

    Returns
    -------
    str
        Empty if there are no priors.
    """
    priors = {"log a": fit.priors.slope, "logit c": fit.priors.guessing}
    return "; ".join(f"{name}: mean {prior[0]:g}, SD {prior[1]:g}" for name, prior in priors.items() if prior)


@compose_page.register
def _compose_calibration_page(fit: Calibration) -> Page:
    """Compose the report of `calibrate`, including item and pair fit statistics."""
    model_name = fit.item_model.display_name
    headline = {"Items": f"{len(fit.bank):,}", "People": f"{fit.n_persons:,}", "Model": model_name}
    assessment = assess_calibration(fit)
    if assessment:
        items = merge_item_flags(fit.items, assessment)
        dependence_blocks = build_dependence_blocks(assessment)
        warnings = [*assessment.warnings, *list_bank_warnings(assessment)]
        headline["Reliability, from 0 to 1"] = f"{assessment.reliability:.2f}"
    else:
        items = fit.items
        dependence_blocks = ["These data are large: `cutline assess` checks pairs of items."]
        if fit.is_weighted:
            dependence_blocks = [
                "Items and pairs are not tested, because the tests do not allow for weights."
            ]
        warnings = []

    finding = _describe_calibration(fit, int((items["flag"] != "").sum()))
    evidence: list[Block] = [
        Heading("Does the bank suit these people?"),
        Chart(
            partial(figures.people_and_items, fit=fit),
            "People and items on one scale. An item tells most about the people near its difficulty. Values"
            " beyond the scale are counted at its ends.",
        ),
        Chart(partial(figures.information, bank=fit.bank), INFORMATION_CAPTION),
        Heading("Do items depend on each other?"),
        *_build_testlet_blocks(fit),
        *dependence_blocks,
        Heading("Does the model describe each item?"),
        *build_item_blocks(fit, items),
    ]
    summary = fit.summary()
    if len(fit.groups):
        finding.append(fit.describe_groups())
        evidence[:0] = _build_group_blocks(fit)
    if fit.link:
        finding.append(str(summary[2]))
        evidence += [Heading("Have the anchors held?"), *build_blocks(summary[3:4])]

    priors = format_priors(fit)
    objective = "the marginal likelihood times the priors below" if priors else "the marginal likelihood"
    return Page(
        title="Calibration of an item bank",
        finding=finding,
        evidence=evidence,
        method=[IRT_MODEL_DESCRIPTION, f"Parameters maximise {objective}.", *map(str, summary[:2])],
        attention=warnings,
        headline=headline,
        settings={"Model": model_name, "Priors": priors or "none"},
    )


@compose_page.register
def _compose_scores_page(scores: Scores) -> Page:
    """Compose the report of `score`."""
    persons = scores.persons
    scored = persons[np.isfinite(persons["theta"])]
    finding = f"{len(scored):,} of {len(persons):,} people have an estimate of ability."
    if len(scored):
        lower_quartile, median, upper_quartile = scored["theta"].quantile([0.25, 0.5, 0.75])
        finding += (
            f" The median is {median:z.2f}, and half lie from {lower_quartile:z.2f} to {upper_quartile:z.2f}."
            f" A typical estimate is uncertain by {scored['sd'].median():.2f}."
        )
    estimator = ESTIMATOR_DESCRIPTIONS[scores.method]
    return Page(
        title="Ability estimates",
        finding=[finding],
        evidence=[
            Chart(partial(figures.abilities, scores=scores), "How many people have each estimate."),
            Table(drop_blank_columns(persons)),
            *build_partial_credit_section(scores if len(scored) else scores.bank),
        ],
        method=[IRT_MODEL_DESCRIPTION, f"Each estimate is {estimator}. Item parameters are taken as known."],
        settings={"Method": scores.method.upper()},
    )


@compose_page.register
def _compose_information_page(information: Information) -> Page:
    """Compose the report of `information`."""
    finding = (
        f"Of the abilities asked about, the bank tells most at {information.total.idxmax():g}, where its"
        f" information is {information.total.max():.1f}."
    )
    definitions = {"kind": "the whole bank, a testlet or an item; the numbered columns are abilities"}
    evidence: list[Block] = [
        Chart(partial(figures.information, bank=information.bank), INFORMATION_CAPTION),
        Table(information.table(), str(information.summary()[0]), definitions),
        *build_partial_credit_section(information.bank),
    ]
    return Page("Information of an item bank", [finding], evidence, method=[IRT_MODEL_DESCRIPTION])

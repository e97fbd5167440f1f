"""The section of a diagnosis report that compares groups."""

from functools import partial

from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.diagnosis_summary import GROUP_LEGEND
from cutline.reports.figures.diagnosis_groups import MAX_PLOTTED_GROUPS, plot_group_prevalence
from cutline.reports.page import Block, Chart, Heading, Table


def build_group_blocks(fit: Diagnosis) -> list[Block]:
    """Build the section on each group's attributes.

    Parameters
    ----------
    fit
        The fitted model.

    Returns
    -------
    list of Block
        A heading, a chart and two tables; empty for a single population.
    """
    if fit.groups is None or fit.group_prevalence is None:
        return []
    names = fit.model.design.group_names
    caption = "The estimated share of each group who master each attribute, with 95% intervals."
    if len(names) > MAX_PLOTTED_GROUPS:
        caption += f" The first {MAX_PLOTTED_GROUPS} groups are shown."
    row_height = 0.12 * (min(len(names), MAX_PLOTTED_GROUPS) + 1)
    definitions = {
        "group": "the group of people",
        "people": "how many of its people are in the fit",
        "share": "its part of the whole sample, by any sampling weights",
        "difference": f"its share of masters minus that of {names[0]}",
        "se_difference": "the standard error of that difference",
    }
    return [
        Heading("How do the groups differ?"),
        f"The items are assumed to work alike in every group. {GROUP_LEGEND}",
        Chart(
            partial(plot_group_prevalence, table=fit.group_prevalence),
            caption,
            min(1.1 + row_height * len(fit.attributes), 9),
        ),
        Table(fit.groups, definitions=definitions),
        Table(fit.group_prevalence, definitions=definitions),
    ]

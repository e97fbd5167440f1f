"""Report pages for diagnosis, classification and the hierarchy test."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

import pandas as pd

from cutline.cdm.classification import Classification, format_profile_legend
from cutline.cdm.diagnosis import STEP_LEGEND, Diagnosis
from cutline.cdm.hierarchy.graph import Hierarchy
from cutline.cdm.hierarchy.result import MAX_DISPLAYED_PAIRS, HierarchyCheck
from cutline.reports import figures
from cutline.reports.figures.diagnosis import MAX_DISPLAYED_PROFILES
from cutline.reports.figures.graph import Edge, count_graph_rows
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
from cutline.reports.pages.diagnosis_groups import build_group_blocks

CDM_DESCRIPTION = (
    "A diagnosis model gives each person a profile: the attributes, or skills, that they have mastered. The"
    " Q-matrix says which attributes each item needs."
)
ACCURACY_DESCRIPTION = (
    "Accuracy is measured on simulated new people, and allows for the uncertainty of the parameters."
)
CLASSIFIER_DESCRIPTIONS = {
    "posterior": "People are classified by a posterior that pools information between the items.",
    "ml": "People are classified by the same estimates.",
}
STANDARD_ERROR_DESCRIPTIONS = {
    "xpd": "xpd (from the outer products of the scores)",
    "observed": "observed (from the observed information)",
    "sandwich": "sandwich (robust, and allowing for any sampling weights)",
}
MAX_INLINE_HIERARCHY_LENGTH = 100
"""The number of characters above which a finding refers to the hierarchy's figure instead of quoting it."""
TEST_COLUMN_DEFINITION = (
    "LR compares the fit with and without the hierarchy; the two Wald statistics measure the forbidden"
    " profiles against their standard errors, found in two ways"
)


def build_hierarchy_chart(
    hierarchy: Hierarchy,
    attributes: Sequence[str],
    dashed_edges: Collection[Edge] = (),
    caption_suffix: str = "",
) -> Chart:
    """Build the chart of a hierarchy's graph.

    Parameters
    ----------
    hierarchy
        The prerequisite relations.
    attributes
        Attribute names. Those that are not in ``hierarchy`` are drawn as isolated nodes.
    dashed_edges
        The (prerequisite, attribute) edges to mark as uncertain.
    caption_suffix
        Text appended to the caption.

    Returns
    -------
    Chart
        A chart whose height grows with the number of rows, up to 9 inches.
    """
    return Chart(
        partial(figures.hierarchy_graph, hierarchy=hierarchy, attributes=attributes, doubted=dashed_edges),
        f"An arrow says that nobody masters the later attribute without the earlier one. {caption_suffix}",
        min(0.3 + 0.7 * count_graph_rows(hierarchy, attributes), 9),
    )


def abbreviate_hierarchy(paragraph: str, hierarchy: Hierarchy) -> str:
    """Replace a long hierarchy's text with a reference to Figure 1, which must be its graph.

    Parameters
    ----------
    paragraph
        Text that may contain ``str(hierarchy)``.
    hierarchy
        The hierarchy to abbreviate.

    Returns
    -------
    str
        The paragraph, unchanged if the hierarchy has at most ``MAX_INLINE_HIERARCHY_LENGTH`` characters.
    """
    hierarchy_text = str(hierarchy)
    if len(hierarchy_text) <= MAX_INLINE_HIERARCHY_LENGTH:
        return paragraph
    paragraph = paragraph.replace(f"the hierarchy {hierarchy_text}", hierarchy_text)
    return paragraph.replace(hierarchy_text, "the hierarchy in Figure 1")


def _build_profile_chart(result: Diagnosis | HierarchyCheck, caption: str) -> Chart:
    """Return the chart of profile proportions, noting in the caption if profiles are omitted."""
    fit = result.saturated if isinstance(result, HierarchyCheck) else result
    if len(fit.profiles) > MAX_DISPLAYED_PROFILES:
        caption += f" Of {len(fit.profiles):,} profiles, {MAX_DISPLAYED_PROFILES} are shown."
    return Chart(partial(figures.profiles, result=result), caption, 2.3 + 0.19 * len(fit.attributes))


def _build_prevalence_chart(result: Diagnosis | Classification) -> Chart:
    """Return the chart of mastery proportions by attribute."""
    caption = "The estimated share of people who master each attribute."
    return Chart(partial(figures.prevalence, result=result), caption, 0.7 + 0.25 * len(result.attributes))


def _build_example_examinee_blocks(result: Diagnosis | Classification) -> list[Block]:
    """Chart the first of up to 1,000 classified examinees who masters nearest to half the attributes."""
    persons = result.persons.dropna(subset="profile").head(1_000)
    attribute_count = len(result.attributes)
    mastered_counts = persons["profile"].astype(str).str.count("1")
    distances = (mastered_counts - attribute_count / 2).abs()
    caption = "One person's skills, as an example of what each can be told."
    return [
        Chart(partial(figures.skills, result=result, person=person), caption, 0.7 + 0.25 * attribute_count)
        for person in persons.loc[distances.nsmallest(1).index, "person"]
    ]


def build_fit_settings(fit: Diagnosis) -> dict[str, Any]:
    """Build the ``Page.settings`` entries that record how a diagnosis model was fitted.

    Parameters
    ----------
    fit
        The fitted model.

    Returns
    -------
    dict
        The item models, the monotonicity constraint and the number of starts, by label.
    """
    structure = fit.model.structure
    model_names = dict.fromkeys(item.model.upper().replace("GDINA", "G-DINA") for item in structure.items)
    return {
        "Item models": ("sequential " if fit.model.q.has_partial_credit else "") + ", ".join(model_names),
        "Structure": structure.distribution,
        "Monotone": "yes" if structure.monotone else "no",
        "Starts": f"{fit.starts}, of which {fit.starts_agreed} reached the best solution",
    }


def build_parameter_blocks(fit: Diagnosis) -> list[Block]:
    """Build the sections on a fit's higher-order parameters and testlet variances.

    Parameters
    ----------
    fit
        The fitted model.

    Returns
    -------
    list of Block
        A heading and a table for each of the two that the model has.
    """
    blocks: list[Block] = []
    if fit.higher_order is not None:
        caption = "The attributes are modelled as depending on one general ability. Values are in logits."
        table = Table(fit.higher_order, caption, {"group": "the group of people"})
        blocks += [Heading("How do the attributes go together?"), table]
    if fit.model.structure.testlets:
        caption = "Each testlet has an effect that raises or lowers a person's success on all its items."
        definitions = {
            "items": "how many items it has",
            "variance": "how much that effect varies between people, in squared logits; 0 is no dependence",
        }
        blocks += [Heading("How much do testlets matter?"), Table(fit.testlets, caption, definitions)]
    return blocks


def describe_accuracy(fit: Diagnosis) -> str:
    """Describe the accuracy that new examinees will get.

    Parameters
    ----------
    fit
        The fitted model.

    Returns
    -------
    str
        A sentence with the accuracy of the whole profile and its interval.
    """
    lower, upper = fit.accuracy_interval
    return (
        f"If the model is right, about {fit.accuracy:.0%} of new people will get a wholly correct profile"
        f" (90% interval {lower:.0%} to {upper:.0%})."
    )


def _describe_prevalence(fit: Diagnosis, examinee_count: float) -> str:
    """Return a sentence on the most and the least frequently mastered attributes."""
    proportions = fit.prevalence.set_index("attribute")["masters"]
    sentence = (
        f"Of {examinee_count:,.0f} people, an estimated {proportions.max():.0%} master"
        f" {proportions.idxmax()!r}"
    )
    if len(proportions) > 1:
        sentence += (
            f", the commonest attribute, and {proportions.min():.0%} master {proportions.idxmin()!r}, the"
            " rarest"
        )
    return f"{sentence}."


@compose_page.register
def _compose_diagnosis_page(fit: Diagnosis) -> Page:
    """Compose the report of `diagnose`."""
    fit_summary, *details = fit.summary()
    item_table = next(part for part in details if isinstance(part, pd.DataFrame) and "se_none" in part)
    examinee_count = len(fit.sample.patterns.pattern_of_examinee)
    item_count, step_count = len(fit.model.q.items), len(fit.model.q.step_names)
    evidence: list[Block] = [
        Heading("Who has mastered what?"),
        _build_prevalence_chart(fit),
        *build_blocks([fit.prevalence], {"items": "how many items measure it"}),
        _build_profile_chart(fit, "The commonest combinations of attributes."),
        *_build_example_examinee_blocks(fit),
        *build_group_blocks(fit),
        Heading("How often will a new person's diagnosis be right?"),
        Table(fit.attribute_accuracy),
        *build_parameter_blocks(fit),
    ]
    if fit.model.hierarchy.edges:
        evidence.append(Heading("The hierarchy that was assumed"))
        evidence.append(build_hierarchy_chart(fit.model.hierarchy, fit.attributes))
    item_caption = "The further apart an item's two circles, the more it tells."
    if fit.model.q.has_partial_credit:
        item_caption += f" {STEP_LEGEND}"
    if step_count > MAX_AXIS_LABELS:
        item_caption += f" These are the {MAX_AXIS_LABELS} weakest items."
    if fit.model.structure.testlets:
        item_caption += " Probabilities are at a testlet effect of 0."
    item_chart_height = compute_chart_height(min(step_count, MAX_AXIS_LABELS))
    evidence += [
        Heading("How well does each item tell masters from others?"),
        Chart(partial(figures.item_probabilities, fit=fit), item_caption, item_chart_height),
        *build_blocks([item_table]),
    ]
    standard_errors = STANDARD_ERROR_DESCRIPTIONS.get(fit.errors, fit.errors)
    weight_note = " The estimates use the sampling weights." if fit.model.design.is_weighted else ""
    return Page(
        title="Diagnosis of skills",
        finding=[
            _describe_prevalence(fit, examinee_count) + weight_note,
            describe_accuracy(fit),
        ],
        evidence=evidence,
        method=[
            f"{CDM_DESCRIPTION} The tables of parameters maximise the marginal likelihood.",
            f"{CLASSIFIER_DESCRIPTIONS[fit.model.classifier]} {ACCURACY_DESCRIPTION}",
            str(fit_summary),
        ],
        attention=[fit.standard_errors.note] if fit.standard_errors.note else [],
        headline={
            "People": f"{examinee_count:,.0f}",
            "Items": f"{item_count:,}",
            "Attributes": str(len(fit.attributes)),
            "Profiles expected right": f"{fit.accuracy:.0%}",
        },
        settings=build_fit_settings(fit) | {"Standard errors": standard_errors},
    )


@compose_page.register
def _compose_classification_page(classification: Classification) -> Page:
    """Compose the report of `classify`."""
    persons = classification.persons
    classified = persons.dropna(subset="profile")
    finding = f"{len(classified):,} of {len(persons):,} people were given a profile of skills."
    profile_counts = classified.groupby(["profile", "mastered"]).size()
    profile_table = profile_counts.nlargest(MAX_DISPLAYED_PROFILES).reset_index(name="people")
    evidence: list[Block] = [
        _build_prevalence_chart(classification),
        Table(profile_table, f"The commonest profiles. {format_profile_legend(classification.attributes)}"),
        *_build_example_examinee_blocks(classification),
        Table(persons.drop(columns="mastered")),
    ]
    method = f"{CDM_DESCRIPTION} Each person gets the profile that is most probable under the saved model."
    return Page("Skill profiles", [finding], evidence, method=[method])


def _is_wald_warning(warning: str) -> bool:
    """Return whether ``warning`` concerns a Wald statistic.

    The decision does not depend on those statistics, so their warnings appear below their table instead of
    in the "Needs attention" section.
    """
    return warning.startswith(("Wald", "From as few starts as a draw gets, Wald"))


def build_hierarchy_test_blocks(check: HierarchyCheck) -> list[Block]:
    """Build the evidence of a hierarchy test.

    Parameters
    ----------
    check
        The result of `check_hierarchy`.

    Returns
    -------
    list of Block
        The forbidden profiles, the prerequisites, the bootstrap distribution if there is a p-value, the
        test statistics, and any dependent pairs and testlet variances.
    """
    _, test_table, _, _, prerequisite_table, forbidden_caption, forbidden_table, *_ = check.summary()
    assert isinstance(forbidden_table, pd.DataFrame)
    blocks: list[Block] = [
        Heading("Do people have profiles that it forbids?"),
        _build_profile_chart(
            check,
            "Profiles when the hierarchy is not imposed. If it is true, the forbidden ones are near zero.",
        ),
        Table(forbidden_table, str(forbidden_caption)),
        *build_blocks(["Each prerequisite, the most contradicted first.", prerequisite_table]),
        Heading("Could that be chance?"),
    ]
    if check.p_value is not None:
        caption = (
            "The likelihood ratio measures how much worse the model fits with the hierarchy imposed. The"
            f" shaded area shows it in {check.draws:,} samples simulated with the hierarchy true; the largest"
            " are counted in the last bar. The hierarchy is rejected if the observed value lies in their top"
            f" {100 * check.level:g}%."
        )
        if check.explained_by_dependence:
            caption += " That assumes no dependence between items, which these data have."
        blocks.append(Chart(partial(figures.bootstrap, check=check), caption))
    blocks += build_blocks([test_table], {"test": TEST_COLUMN_DEFINITION})
    blocks += [warning for warning in check.notes if _is_wald_warning(warning)]
    if check.dependence:
        caption = "The pairs that are answered most alike, beyond the model that permits every profile."
        pair_table = Table(check.dependence.pairs, caption, max_rows=MAX_DISPLAYED_PAIRS)
        blocks += [Heading("Which items depend on each other?"), pair_table]
    blocks += build_parameter_blocks(check.saturated)
    return blocks


def _build_hierarchy_accuracy_blocks(check: HierarchyCheck) -> list[Block]:
    """Describe the accuracy of the hierarchical fit if it is not rejected, and otherwise of the other."""
    is_retained = check.rejected is False
    fit = check.hierarchical if is_retained else check.saturated
    model_clause = "imposes the hierarchy" if is_retained else "permits every profile"
    paragraph = f"These figures are for the model that {model_clause}. {describe_accuracy(fit)}"
    if check.dependence:
        paragraph += " Until the dependent items are declared as testlets, they are too high."
    return [
        Heading("How often will a new person's diagnosis be right?"),
        paragraph,
        Table(fit.attribute_accuracy),
    ]


@compose_page.register
def _compose_hierarchy_test_page(check: HierarchyCheck) -> Page:
    """Compose the report of `check_hierarchy`."""
    prerequisite, attribute = check.prerequisites.iloc[0, :2]  # The most contradicted edge.
    dashed_edges = [(prerequisite, attribute)] if check.rejected or check.borderline else []
    first_line, *other_lines = check.finding.splitlines()
    warnings = [line for line in other_lines if line.startswith(("The case is borderline", "Declare"))]
    explanation = " ".join(line for line in other_lines if line not in warnings)
    decision_label = "Verdict (borderline)" if check.borderline else "Verdict"
    headline = {
        decision_label: {True: "Rejected", False: "Not rejected", None: "None"}[check.rejected],
        "p-value": "none" if check.p_value is None else f"{check.p_value:.3g}",
        "People": f"{check.saturated.sample.patterns.examinee_count:,.0f}",
    }
    method = [
        CDM_DESCRIPTION,
        "The model was fitted with every profile, and with only those that the hierarchy permits. The p-value"
        " is the share of samples, simulated with the hierarchy true, in which imposing it cost as much fit"
        " as it did in the data (a parametric bootstrap of the likelihood ratio).",
        str(check.summary()[2]).splitlines()[0],
    ]
    test_settings = {"Level": check.level, "Bootstrap draws": f"{check.draws:,}"}
    return Page(
        title="Test of a skill hierarchy",
        finding=[abbreviate_hierarchy(first_line, check.hierarchy), explanation],
        evidence=[
            Heading("The theory"),
            build_hierarchy_chart(check.hierarchy, check.saturated.attributes, dashed_edges),
            *build_hierarchy_test_blocks(check),
            *_build_hierarchy_accuracy_blocks(check),
        ],
        method=method,
        attention=[*warnings, *filterfalse(_is_wald_warning, check.notes)],
        headline=headline,
        settings=build_fit_settings(check.saturated) | test_settings,
    )

"""The text summary of a fitted diagnosis model."""

from typing import TYPE_CHECKING

import pandas as pd

from cutline.cdm.classification import format_profile_legend
from cutline.data.diagnostics import format_count

if TYPE_CHECKING:
    from cutline.cdm.diagnosis import Diagnosis

MAX_DISPLAYED_PROFILES = 16
STEP_LEGEND = "A name such as item:2 is the step from a score of 1 to a score of 2, for those who reach it."
GROUP_LEGEND = (
    "People are classified by the pooled distribution, so a person's group never changes their result."
)


def summarize_diagnosis(fit: Diagnosis) -> list[str | pd.DataFrame]:
    """Build `Diagnosis.summary`.

    Parameters
    ----------
    fit
        The fitted model.

    Returns
    -------
    list of str or pandas.DataFrame
        Paragraphs and tables, beginning with the model and its fit.
    """
    displayed = fit.profiles.nlargest(MAX_DISPLAYED_PROFILES, "proportion")
    is_complete = len(displayed) == len(fit.profiles)
    heading = "Profiles" if is_complete else f"The {len(displayed)} commonest profiles"
    parts: list[str | pd.DataFrame] = [
        _format_fit(fit),
        *_summarize_accuracy(fit),
        fit.prevalence,
        *_summarize_groups(fit),
        f"{heading}. {format_profile_legend(fit.attributes)}",
        displayed,
        "Probability of success with none, and with all, of an item's attributes."
        + (f" {STEP_LEGEND}" if fit.model.q.has_partial_credit else ""),
        _tabulate_extreme_cells(fit),
    ]
    if fit.higher_order is not None:
        parts += [
            "Each attribute's dependence on the higher-order ability, in logits.",
            fit.higher_order,
        ]
    if len(fit.testlets):
        parts += [
            "Testlet effects, in logits. The probabilities above are at an effect of 0.",
            fit.testlets,
        ]
    if fit.standard_errors.note:
        parts.append(fit.standard_errors.note)
    return parts


def _summarize_accuracy(fit: Diagnosis) -> list[str | pd.DataFrame]:
    """Return the summary's paragraphs and table on the classifier."""
    if fit.model.classifier == "ml":
        return ["People are classified by the maximum likelihood estimates below, as if they were exact."]
    lower, upper = fit.accuracy_interval
    return [
        f"A new person's whole profile is right with probability {fit.accuracy:.2f} (90% interval"
        f" {lower:.2f} to {upper:.2f}).",
        fit.attribute_accuracy,
        "People are classified by the posterior. The tables below are maximum likelihood estimates.",
    ]


def _summarize_groups(fit: Diagnosis) -> list[str | pd.DataFrame]:
    """Return the summary's paragraphs and tables on the groups, if there are any."""
    if fit.groups is None or fit.group_prevalence is None:
        return []
    return [
        f"Each group has its own distribution of profiles. {GROUP_LEGEND}",
        fit.groups,
        f"Masters in each group, and the difference from {fit.model.design.group_names[0]}.",
        fit.group_prevalence,
    ]


def _format_fit(fit: Diagnosis) -> str:
    """Format the summary's first paragraph: the model, its fit and its convergence."""
    model, structure, patterns = fit.model, fit.model.structure, fit.sample.patterns
    model_names = dict.fromkeys(name.upper().replace("GDINA", "G-DINA") for name in structure.item_models)
    title = ", ".join(model_names)
    if len(model_names) > 1:
        title = f"A mixture of {title}"
    if model.q.has_partial_credit:
        title = f"Sequential {title.replace('A mixture', 'mixture')}"
    if structure.monotone:
        title += ", monotone,"
    lines = [
        f"{title} fitted to {len(patterns.pattern_of_examinee):,} people,"
        f" {format_count(len(model.q.items), 'item')} and {format_count(len(fit.attributes), 'attribute')}."
    ]
    if model.hierarchy.edges:
        lines.append(f"Hierarchy: {model.hierarchy}.")
    if structure.higher_order:
        lines.append(f"Structure: {structure.distribution}.")
    status = "Converged" if fit.converged else "NOT converged"
    criteria = f"AIC {fit.aic:.1f}, BIC {fit.bic:.1f}"
    if model.design.is_weighted:
        lines.append(f"Sampling weights: an effective sample of {patterns.effective_count:,.0f} people.")
        criteria = "AIC and BIC are not valid with weights"
    lines += [
        f"Log-likelihood {fit.log_likelihood:.3f} with {fit.n_parameters:,} parameters; {criteria}.",
        f"{status} after {fit.convergence.iterations:,} iterations;"
        f" {fit.starts_agreed} of {fit.starts} starts reached this solution.",
        f"Identifiability, by the Q-matrix: {fit.identification.status}.",
    ]
    return "\n".join(lines)


def _tabulate_extreme_cells(fit: Diagnosis) -> pd.DataFrame:
    """Tabulate each item's success probability with none and with all of its attributes."""
    items = fit.model.structure.items
    first_cells = fit.items.iloc[[item.cells.start for item in items]]
    last_cells = fit.items.iloc[[item.cells.stop - 1 for item in items]]
    return first_cells[["item", "model"]].assign(
        none=first_cells["probability"],
        se_none=first_cells["se"],
        all=last_cells["probability"].to_numpy(),
        se_all=last_cells["se"].to_numpy(),
    )

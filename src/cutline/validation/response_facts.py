"""The facts and warnings that `check` reports about parsed responses."""

from typing import Any

import numpy as np

from cutline.data.diagnostics import format_count
from cutline.data.responses import Responses
from cutline.errors import format_names


def describe_responses(responses: Responses) -> dict[str, Any]:
    """Summarize the size, the score categories, the groups and the weights of responses.

    Parameters
    ----------
    responses
        The result of `parse_responses`.

    Returns
    -------
    dict
        Entries of `FileCheck.facts`. Those for partial credit, groups and weights exist only if they apply.
    """
    cell_count = len(responses.persons) * len(responses.items)
    facts: dict[str, Any] = {
        "people": len(responses.persons),
        "items": len(responses.items),
        "answers": len(responses.answers),
        "missing_share": 1 - len(responses.answers) / cell_count if cell_count else None,
        "testlets": len(set(responses.testlets.values()) - {""}) or None,
    }
    categories = [
        {"item": item, "marks": list(marks), "counts": counts[: len(marks)].tolist()}
        for item, marks, counts in zip(
            responses.items, responses.list_item_marks(), responses.tally(), strict=True
        )
        if len(marks) > 2
    ]
    if categories:
        facts["categories"] = categories
    if responses.groups is not None:
        names = responses.groups.categories.tolist()
        sizes = np.bincount(responses.groups.codes, minlength=len(names)).tolist()
        facts["groups"] = [{"group": name, "people": size} for name, size in zip(names, sizes, strict=True)]
    if (weights := responses.weights) is not None:
        facts["weights"] = {
            "min": float(weights.min()),
            "max": float(weights.max()),
            "effective_size": float(weights.sum() ** 2 / (weights @ weights)),
        }
    return facts


def list_response_warnings(responses: Responses) -> list[str]:
    """Name the examinees without responses, and the items whose scores do not vary or have an empty category.

    Parameters
    ----------
    responses
        Valid responses.

    Returns
    -------
    list of str
        One warning for each cause.
    """
    warnings = []
    if empty_ids := responses.persons[responses.answered == 0].tolist():
        subject = format_count(len(empty_ids), "person has", "people have")
        warnings.append(f"{subject} no answers, and will get no verdict: {format_names(empty_ids)}.")
    score_counts = responses.tally()
    incorrect_counts = score_counts[:, 0]
    correct_counts = score_counts[np.arange(len(score_counts)), responses.max_scores]
    response_counts = score_counts.sum(axis=1)
    masks_by_cause = {
        "Nobody answered": response_counts == 0,
        "Everyone was right on": (correct_counts == response_counts) & (response_counts > 0),
        "Everyone was wrong on": (incorrect_counts == response_counts) & (response_counts > 0),
    }
    for cause, mask in masks_by_cause.items():
        if items := [responses.items[index] for index in np.flatnonzero(mask)]:
            warnings.append(f"{cause} {format_names(items)}. Such items cannot be calibrated.")
    has_empty_category = (score_counts > 0).sum(axis=1) <= responses.max_scores
    if items := [
        responses.items[index] for index in np.flatnonzero(has_empty_category & (responses.max_scores > 1))
    ]:
        warnings.append(f"Some scores of {format_names(items)} do not occur in this file.")
    return warnings

"""Report pages for multidimensional calibration and scoring."""

from dataclasses import fields, replace
from functools import partial

import numpy as np

from cutline.irt.calibration import Calibration
from cutline.irt.multidimensional.calibration import MultidimensionalCalibration
from cutline.irt.multidimensional.scores import MultidimensionalScores
from cutline.reports import figures
from cutline.reports.page import Block, Chart, Heading, Page, Table, compose_page, compute_chart_height
from cutline.reports.pages.banks import (
    ESTIMATOR_DESCRIPTIONS,
    assess_calibration,
    build_item_blocks,
    drop_blank_columns,
    format_priors,
    merge_item_flags,
)
from cutline.reports.pages.checks import list_bank_warnings

MODEL_DESCRIPTION = (
    "Each item measures one of several abilities, which have a joint normal distribution. An item's chance"
    " of a"
    " right answer rises with its own ability along a logistic curve, with no 1.7 factor."
)
_DIMENSION_DEFINITIONS = {
    "dimension": "the name of an ability",
    "items": "how many items measure it",
    "n_persons": "how many people answered at least one of them",
    "variance": "the variance of the ability",
    "se_variance": "the standard error of that variance",
    "reliability": "the share of the ability's variance that its scores explain, using all dimensions",
}
_PAIR_DEFINITIONS = {
    "correlation": "of the two abilities themselves, so it is higher than that of their sum scores",
    "se": "the standard error of the correlation",
    "lower": "the lower limit of its 95% interval",
    "upper": "the upper limit of its 95% interval",
}


def _extract_dimension(fit: MultidimensionalCalibration, name: str) -> Calibration:
    """Return the bank, responses and items of one dimension. The fit statistics remain the joint ones."""
    bank = fit.bank.select_dimension(name)
    items = fit.items[fit.items["dimension"] == name].drop(columns="dimension").reset_index(drop=True)
    if bank.is_dichotomous:
        items = items.drop(columns=items.filter(regex=r"^(se_)?b\d+$").columns)
    values = {field.name: getattr(fit, field.name) for field in fields(Calibration)}
    return replace(
        Calibration(**values), bank=bank, items=items, responses=fit.responses.with_items(bank.items)
    )


@compose_page.register
def _compose_calibration_page(fit: MultidimensionalCalibration) -> Page:
    """Compose the report of `calibrate`. Items and pairs are checked within each dimension."""
    pairs, dimensions = fit.correlation_pairs, fit.dimensions
    if not fit.item_model.has_common_slope:
        dimensions = dimensions.drop(columns=["variance", "se_variance"])
    evidence: list[Block] = [
        Heading("How distinct are the abilities?"),
        Chart(
            partial(figures.correlations, fit=fit),
            "The correlation of each pair of abilities. At 1 they are one ability.",
            compute_chart_height(2 * len(pairs)),
        ),
        Table(pairs, definitions=_PAIR_DEFINITIONS),
        Table(dimensions, definitions=_DIMENSION_DEFINITIONS),
    ]
    warnings, flagged_count = [], 0
    for name in dimensions["dimension"]:
        part = _extract_dimension(fit, name)
        items = part.items
        if assessment := assess_calibration(part):
            items = merge_item_flags(items, assessment)
            warnings += [f"{name}: {warning}" for warning in list_bank_warnings(assessment)]
        flagged_count += int((items["flag"] != "").sum())
        evidence += [
            Heading(f"The items of {name}"),
            Chart(partial(figures.people_and_items, fit=part), f"People and items on the scale of {name}."),
            *build_item_blocks(part, items),
        ]

    if any("testlet" in warning for warning in warnings):
        warnings.append(
            "Testlets cannot be combined with dimensions. Score a testlet as one item with partial credit, or"
            " calibrate its dimension separately."
        )

    outcome = "were calibrated" if fit.converged else "could NOT be fully calibrated"
    closest = pairs.nlargest(1, "correlation").iloc[0]
    verb = "are" if flagged_count > 1 else "is"
    finding = [
        f"{len(fit.bank):,} items on {len(dimensions)} dimensions {outcome} on the answers of"
        f" {fit.n_persons:,}"
        f" people. {flagged_count or 'None'} of them {verb} flagged for review.",
        f"The most similar abilities are {closest['first']!r} and {closest['second']!r}, with a correlation"
        f" of"
        f" {closest['correlation']:z.2f}.",
    ]
    model_name, priors = fit.item_model.display_name, format_priors(fit)
    objective = "the marginal likelihood times the priors below" if priors else "the marginal likelihood"
    return Page(
        title="Calibration of a multidimensional item bank",
        finding=finding,
        evidence=evidence,
        method=[
            MODEL_DESCRIPTION,
            f"Parameters maximise {objective}. Each dimension's figures and checks use its own answers only.",
            *map(str, fit.summary()[:2]),
        ],
        attention=warnings,
        headline={
            "Items": f"{len(fit.bank):,}",
            "People": f"{fit.n_persons:,}",
            "Dimensions": str(len(dimensions)),
            "Model": model_name,
        },
        settings={"Model": model_name, "Priors": priors or "none"},
    )


@compose_page.register
def _compose_scores_page(scores: MultidimensionalScores) -> Page:
    """Compose the report of `score`."""
    persons = scores.persons
    estimates = persons[[f"theta_{name}" for name in scores.dimensions]]
    complete_count = np.count_nonzero(np.isfinite(estimates.to_numpy()).all(axis=1))
    finding = [f"{complete_count:,} of {len(persons):,} people have an estimate on every dimension."]
    evidence: list[Block] = []
    for name in scores.dimensions:
        scored = persons[np.isfinite(persons[f"theta_{name}"])]
        text = f"On {name}, {len(scored):,} of {len(persons):,} people have an estimate."
        if len(scored):
            text += (
                f" The median is {scored[f'theta_{name}'].median():z.2f}, and a typical estimate is"
                f" uncertain by"
                f" {scored[f'sd_{name}'].median():.2f}."
            )
            plot_function = partial(figures.abilities, scores=scores, dimension=name)
            evidence.append(Chart(plot_function, f"How many people have each estimate on {name}.", 2.0))
        finding.append(text)
    uncertainty = "posterior SD" if scores.method == "eap" else "standard error"
    caption = (
        f"For each dimension, theta is the estimate, sd its {uncertainty}, and answers the number of items"
        " answered. A dimension without answers was not tested."
    )
    basis = "the answers on all dimensions" if scores.method == "eap" else "that dimension's answers"
    return Page(
        title="Ability estimates",
        finding=finding,
        evidence=[*evidence, Table(drop_blank_columns(persons), caption)],
        method=[
            MODEL_DESCRIPTION,
            f"Each estimate is {ESTIMATOR_DESCRIPTIONS[scores.method]}, from {basis}. Item parameters and"
            " correlations are taken as known.",
        ],
        settings={"Method": scores.method.upper()},
    )

"""Loading of a fitted diagnosis model together with the responses on which it is assessed."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from cutline.cdm.cohorts import separate_cohorts
from cutline.cdm.dataset import load_dataset
from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.estimation.multiple_groups import create_estimator
from cutline.cdm.estimation.multistart import run_multistart
from cutline.cdm.estimation.optimizer import DiagnosisEstimator
from cutline.cdm.estimation.posterior_blocks import iterate_posterior_blocks
from cutline.cdm.fit import build_diagnosis
from cutline.cdm.groups import require_unweighted
from cutline.cdm.identification import check_identification
from cutline.cdm.model import DiagnosisModel
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names

REFIT_TOLERANCE = 0.05
"""A refit that improves the log-likelihood by at most this is treated as the same solution."""


def load_diagnosis(
    fit: Any, response_source: Source, reading: Reading | None, label: str = "The model"
) -> Diagnosis:
    """Return a diagnosis whose parameters maximize the likelihood of the responses.

    Every fit statistic assumes estimates from the assessed responses, so a model is refitted to
    ``response_source`` from its current estimates, with its distribution, testlets and classifier. If that
    improves the log-likelihood by more than `REFIT_TOLERANCE`, further starting values are tried and the
    result carries a warning. Only a model that was fitted with groups uses the responses' groups.

    Parameters
    ----------
    fit
        A `Diagnosis`, a `DiagnosisModel`, or the path of a saved one.
    response_source
        Scored responses. With None, ``fit`` must be a `Diagnosis` and is returned unchanged.
    reading
        Options for reading ``response_source``.
    label
        The model's name in messages.

    Returns
    -------
    Diagnosis
        The fitted model with its responses.

    Raises
    ------
    InputError
        If ``fit`` is not a diagnosis model or has sampling weights, or the responses or their groups are
        missing or cannot be read.
    """
    model = fit.model if isinstance(fit, Diagnosis) else fit
    if isinstance(model, str | os.PathLike):
        model = DiagnosisModel.load(model)
    if not isinstance(model, DiagnosisModel):
        raise InputError(
            f"{label} has type {type(fit).__name__}. Pass the result of diagnose, or its saved file."
        )
    require_unweighted(model.design, label, "tests of fit, likelihood-ratio tests, AIC and BIC")
    if response_source is None:
        if isinstance(fit, Diagnosis):
            return fit
        raise InputError("responses is None, and a saved model stores no responses. Pass a response table.")
    responses = model.read_responses(response_source, reading, allow_groups=True)
    if not model.design.has_declared_groups:
        responses = replace(responses, groups=None)
    elif responses.groups is None:
        raise InputError(
            f"{label} was fitted with the groups {format_names(model.design.group_names)}, but no"
            f" groups were read from {responses.source}. Name their column with --group-column."
        )
    return _refit_model(model, responses, label)


def fit_pooled_model(fit: Diagnosis) -> Diagnosis:
    """Refit a diagnosis with its groups as one population, from its pooled estimate.

    Parameters
    ----------
    fit
        The fitted model.

    Returns
    -------
    Diagnosis
        The one-population fit; ``fit`` itself if it has no groups.
    """
    if not fit.model.design.group_names:
        return fit
    dataset, model = fit.sample.pool_groups(), fit.model
    estimator = DiagnosisEstimator(model.structure, dataset.patterns)
    search = run_multistart(estimator, np.random.default_rng(0), 0, [model.parameters])
    return build_diagnosis(dataset, model.hierarchy, model.structure, search, fit.identification, fit.seed)


def _refit_model(model: DiagnosisModel, responses: Responses, label: str) -> Diagnosis:
    """Fit ``model`` to ``responses`` from its current estimates, without the items that do not vary."""
    dataset, structure = load_dataset(
        responses,
        model.q,
        model.hierarchy,
        model.structure.item_models,
        model.structure.monotone,
        None,
        distribution=model.structure.distribution,
        testlets=model.q.select_item_values(model.structure.testlet_names),
        allow_design=True,
    )
    if model.design.has_inferred_groups:
        dataset = separate_cohorts(dataset, structure)
    is_retained_cell = np.isin(model.q.step_names, dataset.q.step_names)[model.structure.item_of_cell]
    retained_testlets = [model.structure.testlet_labels.index(label) for label in structure.testlet_labels]
    start = replace(
        model.parameters,
        success=model.parameters.success[is_retained_cell],
        testlet_sds=model.parameters.testlet_sds[retained_testlets],
    )
    names, saved_names = dataset.design.group_names, model.design.group_names
    group_rows = [saved_names.index(name) for name in names] if set(names) <= set(saved_names) else []
    start = replace(
        start,
        group_proportions=start.group_proportions[group_rows],
        group_higher_order=start.group_higher_order[group_rows],
    )
    parts = dataset.patterns.groups
    start_log_likelihood = sum(
        patterns.counts[rows] @ log_likelihoods
        for patterns, parameters in zip(parts, start.groups or (start,) * len(parts), strict=True)
        for rows, _, _, log_likelihoods in iterate_posterior_blocks(structure, parameters, patterns)
    )
    estimator = create_estimator(structure, dataset.patterns)
    rng = np.random.default_rng(0)
    estimates = run_multistart(estimator, rng, 0, [start])
    improvement = estimates.best.log_likelihood - start_log_likelihood
    if improvement > REFIT_TOLERANCE:
        estimates = run_multistart(estimator, rng, previous_estimates=estimates)
        warning = (
            f"{label} was not at its maximum for these answers (the log-likelihood rose by"
            f" {improvement:.1f}), so it was fitted to them again. The results are those of the new fit."
        )
        dataset = replace(dataset, warnings=(*dataset.warnings, warning))
    identification = check_identification(dataset.q, structure)
    return build_diagnosis(
        dataset,
        model.hierarchy,
        structure,
        estimates,
        identification,
        0,
        name=label,
        classifier=model.classifier,
    )

"""The public functions `diagnose`, which fits a diagnosis model, and `classify`, which applies one."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cutline.cdm.classification import Classification
from cutline.cdm.cohorts import separate_cohorts
from cutline.cdm.dataset import DiagnosisDataset, load_dataset
from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.estimation.multiple_groups import create_estimator
from cutline.cdm.estimation.multistart import (
    MultistartResult,
    require_search_options,
    run_multistart,
)
from cutline.cdm.estimation.optimizer import MAX_ITERATIONS, TOLERANCE
from cutline.cdm.estimation.standard_errors import resolve_error_method
from cutline.cdm.hierarchy.graph import Hierarchy, read_hierarchy
from cutline.cdm.higher_order import DISTRIBUTIONS, SATURATED
from cutline.cdm.identification import Identification, check_identification
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.posterior.sampler import sample_posterior
from cutline.cdm.qmatrix import read_qmatrix
from cutline.cdm.structure import ModelStructure
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading, override_reading
from cutline.data.serialization import FilePath
from cutline.errors import (
    InputError,
    emit_warnings,
    format_names,
    require_choice,
    require_fraction,
)
from cutline.numerics.parallel import limit_blas_threads
from cutline.numerics.replication import ProgressCallback

CLASSIFIERS = ("posterior", "ml")


def diagnose(
    responses: Source,
    q: Source,
    *,
    model: Any = "gdina",
    hierarchy: Any = None,
    structure: str = SATURATED,
    testlets: Source = None,
    monotone: bool = False,
    sequential: bool = False,
    group_column: str | None = None,
    reference_group: str | None = None,
    weight_column: str | None = None,
    frequency_column: str | None = None,
    single_population: bool = False,
    classifier: str = "posterior",
    errors: str | None = None,
    starts: int | None = None,
    seed: int = 0,
    tolerance: float = TOLERANCE,
    max_iterations: int = MAX_ITERATIONS,
    reading: Reading | None = None,
    progress: ProgressCallback | None = None,
) -> Diagnosis:
    """Fit a cognitive diagnosis model, by marginal maximum likelihood and by its hierarchical posterior.

    Parameters
    ----------
    responses
        Scored responses: a path, a data frame or an array. A blank is an item that was not administered.
    q
        The Q-matrix, with a row for each item and a column for each attribute. With a column ``category``,
        it has a row for each point of an item, and the sequential model of partial credit is fitted.
    model
        ``gdina``, ``lcdm``, ``dina``, ``dino``, ``acdm``, ``llm`` or ``rrum``. For a mixture: a list in
        the Q-matrix's order, or a mapping or a table of ``item`` and ``model`` (G-DINA for omitted items).
        The name ``item:category`` selects one step.
    hierarchy
        Permit only the profiles that satisfy this hierarchy: text, edges, a file or a `Hierarchy`.
    structure
        The distribution of the profiles: ``saturated`` (each has its own proportion), or attributes that
        depend on one ability with a slope each (``higher-order``), a common slope (``higher-order-1pl``) or
        slopes of 1 (``higher-order-rasch``).
    testlets
        A table of ``item`` and ``testlet``, or ``{item: testlet}``. Omitted items stand alone.
    monotone
        Whether mastering another attribute must not lower a success probability.
    sequential
        Whether to fit the sequential model with a Q-matrix that has no column ``category``. Each point of an
        item then requires all of its attributes.
    group_column, reference_group, weight_column, frequency_column
        These replace the fields of ``reading``. Groups share the item parameters, and each has its own
        distribution of profiles. Examinees are classified by the pooled distribution, whatever their group.
    single_population
        Whether to fit one distribution of profiles even if cohorts that saw different items differ in it.
    classifier
        The parameters by which examinees are classified: the mean of the hierarchical ``posterior``, which is
        sampled when first needed; or the maximum likelihood estimate (``ml``), as in other programs.
    errors
        The method of the standard errors: ``xpd``, ``observed``, ``sandwich`` or ``none``. The default is
        ``xpd``, or ``sandwich`` with sampling weights.
    starts
        The number of starting points. The default is 10, rising to 100 while fewer than half agree, and as
        few as 3 on large problems.
    seed
        The seed of every starting point but the first, which is deterministic.
    tolerance
        The length of an EM step below which a start has converged, in complete-data standard deviations of
        one observation.
    max_iterations
        The maximum number of E-steps for each start.
    reading
        Options for reading the input tables.
    progress
        Called with the number of completed starts and their expected total.

    Returns
    -------
    Diagnosis
        The best solution, with its item, profile and examinee tables.

    Raises
    ------
    InputError
        If an option or input table is invalid, or the model exceeds a size limit.
    """
    reading = override_reading(
        reading,
        group_column=group_column,
        reference_group=reference_group,
        weight_column=weight_column,
        frequency_column=frequency_column,
    )
    resolve_error_method(errors, reading.weight_column is not None)
    require_choice("classifier", classifier, CLASSIFIERS)
    require_choice("structure", structure, DISTRIBUTIONS)
    require_search_options(starts, seed, max_iterations)
    require_fraction("tolerance", tolerance, TOLERANCE)
    q_matrix, graph = read_qmatrix(q, reading), read_hierarchy(hierarchy, reading)
    dataset, model_structure = load_dataset(
        responses,
        q_matrix,
        graph,
        model,
        monotone,
        reading,
        distribution=structure,
        testlets=testlets,
        sequential=sequential,
        allow_design=True,
    )
    errors = resolve_error_method(errors, dataset.design.is_weighted)
    if dataset.design.has_declared_groups and single_population:
        raise InputError("single_population=True contradicts group_column, which declares groups. Omit one.")
    if not single_population:
        with limit_blas_threads():
            dataset = separate_cohorts(dataset, model_structure)
    identification = check_identification(dataset.q, model_structure)
    input_warnings = (*dataset.warnings, *identification.problems)
    emit_warnings(input_warnings)  # Before the fit, which may be slow.
    with limit_blas_threads():
        search = run_multistart(
            create_estimator(model_structure, dataset.patterns),
            np.random.default_rng(seed),
            starts,
            tolerance=tolerance,
            max_iterations=max_iterations,
            progress=progress,
        )
    result = build_diagnosis(
        dataset, graph, model_structure, search, identification, seed, errors, classifier=classifier
    )
    emit_warnings(result.warnings[len(input_warnings) :])
    return result


def build_diagnosis(
    dataset: DiagnosisDataset,
    hierarchy: Hierarchy,
    structure: ModelStructure,
    search: MultistartResult,
    identification: Identification,
    seed: int,
    errors: str = "xpd",
    name: str = "The fit",
    classifier: str = "posterior",
) -> Diagnosis:
    """Assemble a `Diagnosis` from a completed search, without emitting its warnings.

    Parameters
    ----------
    dataset
        The data that were fitted.
    hierarchy, structure
        The model that was fitted.
    search
        The result of `run_multistart`.
    identification
        The result of `check_identification` for ``structure``.
    seed
        The seed of the search.
    errors
        The method of the standard errors.
    name
        The subject of the warnings about the fit.
    classifier
        One of `CLASSIFIERS`.

    Returns
    -------
    Diagnosis
        The result. Its warnings are those of ``dataset``, of ``identification`` and of the fit, in order.
    """
    cautions = (*identification.problems, *_describe_search_problems(search, dataset.q.attributes, name))
    examinee_count = len(dataset.patterns.pattern_of_examinee)
    parameter_count = structure.count_parameters(len(dataset.patterns.groups))
    if parameter_count > examinee_count:
        consequence = (
            "posterior probabilities overstate certainty"
            if classifier == "ml"
            else "its estimates are unreliable and its classification relies on the prior"
        )
        cautions += (
            f"{name} has {parameter_count:,} parameters and only {examinee_count:,} examinees,"
            f" so {consequence}. Use a simpler model or fewer profiles.",
        )
    parameters = search.best.parameters
    sampler = (
        None
        if classifier == "ml"
        else partial(sample_posterior, dataset.q, structure, parameters, dataset.patterns)
    )
    marks = {item: values for item, values in dataset.responses.marks.items() if item in dataset.q.items}
    model = DiagnosisModel(
        dataset.q,
        hierarchy,
        structure,
        parameters,
        dataset.excluded_items,
        cautions,
        sampler,
        marks,
        dataset.design,
    )
    return Diagnosis(model, dataset, search, identification, errors, seed, (*dataset.warnings, *cautions))


def classify(
    fit: Diagnosis | DiagnosisModel | FilePath, responses: Source, *, reading: Reading | None = None
) -> Classification:
    """Classify new examinees with a fitted diagnosis model.

    Parameters
    ----------
    fit
        The result of `diagnose`, its model, or the file to which it was saved.
    responses
        Scored responses to any subset of the model's items: a path, a data frame or an array.
    reading
        Options for reading the responses.

    Returns
    -------
    Classification
        Each examinee's most probable profile and probabilities of mastery.

    Raises
    ------
    InputError
        If ``fit`` is not a diagnosis model, or the responses are invalid.
    """
    if isinstance(fit, str | os.PathLike):
        fit = DiagnosisModel.load(fit)
    if not isinstance(fit, Diagnosis | DiagnosisModel):
        raise InputError(
            f"fit has type {type(fit).__name__}; pass the result of diagnose, or the file it was saved to."
        )
    return fit.classify(responses, reading)


def _describe_search_problems(
    search: MultistartResult, attributes: Sequence[str], fit_name: str
) -> list[str]:
    """Return warnings about non-convergence, an unreplicated optimum and reversed attributes."""
    warnings = []
    convergence, start_count = search.best.convergence, len(search.log_likelihoods)
    if not convergence.converged:
        warnings.append(
            f"{fit_name} reached the iteration limit ({convergence.iterations:,}) before it converged."
            " Increase max_iterations (--max-iterations)."
        )
    elif search.agreeing_start_count == 1 and start_count > 2:
        warnings.append(
            f"{fit_name} has several local optima, and only one of {start_count} starts reached the best"
            " one. More starts (--starts) may find a better one; a simpler model would be more stable."
        )
    if len(search.reversed_attributes):
        names = format_names([attributes[index] for index in search.reversed_attributes])
        warnings.append(
            f"{fit_name} has masters of {names} scoring lower on their items than non-masters. Check the"
            " scoring and the Q-matrix, or fit a monotone model."
        )
    return warnings

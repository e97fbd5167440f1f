"""The validated input of a hierarchy test: the data, and the models without and with the hierarchy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cutline.cdm.dataset import DiagnosisDataset, load_dataset
from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.groups import require_unweighted
from cutline.cdm.hierarchy.graph import MAX_FREE_PROPORTIONS, Hierarchy, read_hierarchy
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.qmatrix import QMatrix, read_qmatrix
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.data.headers import match_names
from cutline.data.item_tables import Source, read_testlets
from cutline.data.read_options import Reading
from cutline.errors import InputError
from cutline.numerics.arrays import Ints


@dataclass(frozen=True, eq=False)
class HierarchyProblem:
    """The validated input of a hierarchy test."""

    hierarchy: Hierarchy
    """The null hypothesis."""
    dataset: DiagnosisDataset
    """The responses and the Q-matrix."""
    saturated: ModelStructure
    """The model that permits every profile."""
    hierarchical: ModelStructure
    """The model of the null hypothesis."""
    extra_start: DiagnosisParameters | None
    """The estimate of an existing fit of either model."""


def prepare_problem(
    fit: Diagnosis | Source,
    hierarchy: Any,
    q: Source,
    model: Any,
    monotone: bool | None,
    testlets: Source,
    reading: Reading | None,
    sequential: bool,
) -> HierarchyProblem:
    """Read and validate the input of a test, and build both models.

    Parameters
    ----------
    fit, hierarchy, q, model, monotone, testlets, reading, sequential
        As for `check_hierarchy`.

    Returns
    -------
    HierarchyProblem
        The data and the models.

    Raises
    ------
    InputError
        If an input is invalid or missing, or conflicts with ``fit``.
    """
    graph, extra_start = read_hierarchy(hierarchy, reading), None
    if isinstance(fit, Diagnosis):
        if not (q is None and model is None and monotone is None):
            raise InputError(
                "q, model and monotone come from the fit when fit is the result of diagnose. Omit them, or"
                " pass the responses as fit."
            )
        require_unweighted(fit.model.design, "fit", "the likelihood-ratio and Wald tests of a hierarchy")
        # A hierarchy holds in every group if and only if it holds in their pooled population.
        graph, dataset = fit.model.hierarchy if hierarchy is None else graph, fit.sample.pool_groups()
        require_testable(graph, dataset.q)
        structure = fit.model.structure
        testlet_names = (
            structure.testlet_names if testlets is None else _read_testlet_names(fit, testlets, reading)
        )
        saturated = build_saturated_model(structure, testlet_names, dataset.q.step_names)
        if testlets is None and fit.model.hierarchy in (graph, Hierarchy()):
            extra_start = fit.model.parameters
    elif q is None or isinstance(fit, DiagnosisModel):
        raise InputError(
            f"The test requires responses and a Q-matrix, but fit has type {type(fit).__name__}"
            f"{' and q is None' if q is None else ''}. Pass the result of diagnose, or the responses and q."
        )
    else:
        q_matrix, model = read_qmatrix(q, reading), "gdina" if model is None else model
        require_testable(graph, q_matrix)
        dataset, saturated = load_dataset(
            fit,
            q_matrix,
            Hierarchy(),
            model,
            bool(monotone),
            reading,
            testlets=testlets,
            sequential=sequential,
        )
    hierarchical = saturated.with_profiles(graph.profiles(dataset.q.attributes))
    return HierarchyProblem(graph, dataset, saturated, hierarchical, extra_start)


def require_testable(hierarchy: Hierarchy, q: QMatrix) -> None:
    """Validate a hierarchy and a Q-matrix for a test, before any responses are read.

    Parameters
    ----------
    hierarchy
        The null hypothesis.
    q
        The Q-matrix.

    Raises
    ------
    InputError
        If ``hierarchy`` has no edge or names an attribute that is not in ``q``, or the saturated model would
        exceed `MAX_FREE_PROPORTIONS`.
    """
    if not hierarchy.edges:
        raise InputError("There is no hierarchy to test. Specify hierarchy, as in 'a -> b -> c, a -> d'.")
    if 1 << len(q.attributes) > MAX_FREE_PROPORTIONS:
        raise InputError(
            f"The test fits every profile of the {len(q.attributes)} attributes in {q.source}, and the"
            f" limit is {MAX_FREE_PROPORTIONS.bit_length() - 1}. Test part of the hierarchy, with that"
            " part's items."
        )
    hierarchy.profiles(q.attributes, q.source)


def describe_untestable_edges(
    hierarchy: Hierarchy, q: QMatrix, saturated: ModelStructure, hierarchical: ModelStructure
) -> list[str]:
    """Find the edges for which every violating profile is equivalent to a profile that satisfies the edge.

    Parameters
    ----------
    hierarchy
        The null hypothesis.
    q
        The Q-matrix.
    saturated, hierarchical
        The models without and with the hierarchy.

    Returns
    -------
    list of str
        A warning message for each such edge.

    Raises
    ------
    InputError
        If every forbidden profile is equivalent to a permitted one, so that nothing can be tested.
    """
    classes = saturated.equivalence_classes

    def covers_all_classes(permitted: Ints) -> bool:
        """Return whether every profile is equivalent to one of ``permitted``."""
        return bool(np.isin(classes, classes[permitted]).all())

    explanation = (
        f"under these item models and {q.source}, each profile that violates it has the same response"
        " distribution as one that satisfies it. Add items that measure the later attribute without its"
        " prerequisite, or use gdina."
    )
    if covers_all_classes(hierarchical.profiles):
        raise InputError(f"No responses could contradict {hierarchy}: {explanation}")
    single_edges = (Hierarchy([edge]) for edge in hierarchy.edges)
    return [
        f"The prerequisite {edge} is not tested: {explanation}"
        for edge in single_edges
        if covers_all_classes(edge.profiles(q.attributes))
    ]


def build_saturated_model(
    structure: ModelStructure, testlet_names: Sequence[str], item_names: Sequence[str] | None = None
) -> ModelStructure:
    """Build the model that has a free proportion for every profile.

    Parameters
    ----------
    structure
        A model with the same items and item models.
    testlet_names
        Each item's testlet, or an empty string.
    item_names
        The names for error messages.

    Returns
    -------
    ModelStructure
        The saturated model.
    """
    return ModelStructure.from_q_matrix(
        structure.q,
        None,
        structure.item_models,
        structure.monotone,
        item_names,
        testlet_names=testlet_names,
        steps=structure.steps,
    )


def _read_testlet_names(fit: Diagnosis, testlets: Source, reading: Reading | None) -> Sequence[str]:
    """Return the testlet of each item of ``fit``. The list may also name items that the fit set aside."""
    listed, _ = read_testlets(testlets, reading)
    excluded = match_names(list(listed), fit.model.set_aside)
    retained = {item: listed[item] for item, match in zip(listed, excluded, strict=True) if match is None}
    _, structure = load_dataset(
        fit.sample.pool_groups().responses, fit.sample.q, Hierarchy(), "dina", False, None, testlets=retained
    )
    return structure.testlet_names

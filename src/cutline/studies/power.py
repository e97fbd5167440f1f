"""`power`: the power of the hierarchy test against a proportion of violators, by sample size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cutline.cdm.diagnosis import Diagnosis
from cutline.cdm.estimation.multistart import transfer_parameters
from cutline.cdm.hierarchy.graph import Hierarchy, read_hierarchy
from cutline.cdm.hierarchy.problem import build_saturated_model, describe_untestable_edges, require_testable
from cutline.cdm.model import DiagnosisModel
from cutline.cdm.qmatrix import QMatrix, read_qmatrix
from cutline.cdm.structure import PROBABILITY_BOUND, DiagnosisParameters, ModelStructure
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath, is_saved_file
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, require_count, require_fraction
from cutline.numerics.arrays import Floats
from cutline.numerics.replication import ProgressCallback
from cutline.studies.checkpoints import compute_digest
from cutline.studies.execution import StudyCell
from cutline.studies.generating_models import build_equal_effect_probabilities, parse_item_quality
from cutline.studies.hierarchy_simulation import (
    BLOCK_SIZE,
    MAX_DRAWS_PER_SAMPLE,
    HierarchySimulation,
    describe_failures,
    validate_sample_size,
)
from cutline.studies.runner import StudyRunOptions, run_cells

DEFAULT_SAMPLE_SIZES = (200, 500, 1000, 2000)
TARGET_POWER = 0.8

type _Edges = Sequence[tuple[str, str]]


@dataclass(frozen=True, eq=False, repr=False)
class Power(Result):
    """The power of the hierarchy test at several sample sizes, as returned by `power`.

    Attributes
    ----------
    hierarchy
        The tested hierarchy.
    violators
        The proportion of examinees who violate it.
    assumed
        A description of the simulated items and examinees.
    cells
        One row per sample size, ``people``: the bootstrap test's ``power`` and its Monte Carlo error ``se``,
        the chi-square tests' rejection rates, failure counts, accuracies and CPU times.
    replications
        The number of samples per sample size.
    level
        The significance level of every test.
    seed
        The seed of the simulation.
    warnings
        The messages that `power` emitted as warnings.
    """

    hierarchy: Hierarchy
    violators: float
    assumed: str
    cells: pd.DataFrame
    replications: int
    level: float
    seed: int
    warnings: tuple[str, ...]

    @property
    def people_needed(self) -> int | None:
        """The smallest simulated size with power of at least 0.8 at it and every larger one, or None."""
        reaches_target = self.cells["power"] >= TARGET_POWER
        all_larger_reach_target = reaches_target[::-1].cummin()[::-1]
        sufficient_sizes = self.cells["people"][all_larger_reach_target]
        return int(sufficient_sizes.iloc[0]) if len(sufficient_sizes) else None

    def summary(self) -> list[str | pd.DataFrame]:
        return [
            self._describe_power(),
            self.cells[["people", "power", "se", "wald_xpd", "wald_obs", "lr"]],
            f"Power is that of the verdict, from {self.replications:,} samples a row. The last three columns"
            f" use chi-square p-values, which do not hold their level.\n{self.assumed}",
            describe_failures(self.cells.rename(columns={"power": "verdict"}), self.replications),
        ]

    def _describe_power(self) -> str:
        """Return the summary's first sentence, on the sample size that reaches `TARGET_POWER`."""
        level = f"{100 * self.level:g}%"
        if self.cells["power"].isna().any():
            return (
                f"The power is unknown: a verdict at the {level} level needs"
                f" {math.ceil(1 / self.level) - 1:,} bootstrap draws for each sample size."
                " Raise replications (--replications) or draws (--draws)."
            )
        if not self.violators:
            return f"Nobody violates {self.hierarchy}, so these are Type I errors at the {level} level."
        subject = (
            f"If {100 * self.violators:g}% of people violate {self.hierarchy}, the test at the {level} level"
        )
        if self.people_needed is None:
            max_size = self.cells["people"].max()
            return f"{subject} does not reach a power of {TARGET_POWER} with {max_size:,} people."
        return f"{subject} has a power of at least {TARGET_POWER} with {self.people_needed:,} people."

    def to_dict(self) -> dict[str, Any]:
        scalar_fields = ("violators", "assumed", "people_needed", "replications", "level", "seed")
        return {
            "hierarchy": [list(edge) for edge in self.hierarchy.edges],
            **{name: getattr(self, name) for name in scalar_fields},
            "cells": convert_to_records(self.cells),
            "warnings": list(self.warnings),
        }


def power(
    source: Diagnosis | DiagnosisModel | Source,
    hierarchy: Any = None,
    *,
    violators: float,
    people: int | Sequence[int] = DEFAULT_SAMPLE_SIZES,
    violated: Any = None,
    quality: str | float | None = None,
    replications: int = 500,
    draws: int = 1,
    level: float = 0.05,
    seed: int = 0,
    keep: FilePath | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    reading: Reading | None = None,
    progress: ProgressCallback | None = None,
) -> Power:
    """Simulate the rate at which `check_hierarchy` rejects a hierarchy that some examinees violate.

    Parameters
    ----------
    source
        A Q-matrix; or the result of `diagnose`, or its saved file, whose items, testlets and profile
        proportions are used.
    hierarchy
        Text, edges, a file or a `Hierarchy`; by default, that of the fit in ``source``.
    violators
        The proportion of examinees who lack one prerequisite of an attribute that they master.
    people
        The sample sizes to simulate, each at least 10.
    violated
        The edges that violators violate, written as a hierarchy; by default, any.
    quality
        With a Q-matrix: ``high``, ``medium`` (the default), ``low``, or the guessing and slip probability.
    replications
        The number of samples per sample size.
    draws
        Bootstrap draws per sample. Fewer than 19, at the 5% level, are pooled within a sample size.
    level
        The significance level of every test.
    seed
        Together with a sample size, it determines that cell's samples.
    keep
        A directory in which completed cells are saved, and from which the run resumes.
    workers
        The number of local processes; by default one per core.
    cluster
        The address of a Dask scheduler, as an alternative to ``workers``.
    reading
        Options for reading the input tables.
    progress
        Called with the completed and total replication counts.

    Returns
    -------
    Power
        The rejection rates at each sample size.

    Raises
    ------
    InputError
        If an option is invalid, the hierarchy is untestable, no examinee can violate only ``violated``,
        ``keep`` holds other settings, or the cluster cannot be used.
    """
    run_options = StudyRunOptions(
        replications=replications, seed=seed, keep=keep, workers=workers, cluster=cluster, progress=progress
    )
    require_count("draws", draws, 1, MAX_DRAWS_PER_SAMPLE)
    require_fraction("level", level, 0.05)
    if violators != 0:
        require_fraction("violators", violators, 0.05)
    sample_sizes = _parse_sample_sizes(people)

    fitted_model = _load_fitted_model(source)
    q = fitted_model.q if fitted_model else read_qmatrix(source, reading)
    if fitted_model and hierarchy is None:
        tested_hierarchy = fitted_model.hierarchy
    else:
        tested_hierarchy = read_hierarchy(hierarchy, reading)
    require_testable(tested_hierarchy, q)
    edges = tested_hierarchy.edges if violated is None else read_hierarchy(violated, reading).edges
    if not edges or set(edges) - set(tested_hierarchy.edges):
        raise InputError(f"violated is {violated!r}; choose one or more of the edges in {tested_hierarchy}.")
    saturated, baseline, assumptions = _build_baseline_model(q, fitted_model, quality)
    validate_sample_size(sample_sizes[-1], len(saturated.items))
    hierarchical = saturated.with_profiles(tested_hierarchy.profiles(q.attributes))
    warnings = (
        *(fitted_model.cautions if fitted_model else q.warnings),
        *describe_untestable_edges(tested_hierarchy, q, saturated, hierarchical),
    )
    emit_warnings(warnings)
    proportions = _mix_in_violators(baseline.proportions, tested_hierarchy, edges, q.attributes, violators)
    true_parameters = replace(baseline, proportions=proportions)

    simulations = [
        HierarchySimulation(saturated, hierarchical, true_parameters, size, draws, level)
        for size in sample_sizes
    ]
    item_models = [item.model for item in saturated.items]
    settings = {
        "study": "power",
        "items": compute_digest(
            q.entries, item_models, saturated.monotone, baseline.success, baseline.proportions
        ),
        **({"max_scores": q.steps.max_scores.tolist()} if q.has_partial_credit else {}),
        "hierarchy": f"{tested_hierarchy} over {', '.join(q.attributes)}",
        "violated": str(Hierarchy(edges)),
        "violators": float(violators),
        "draws": int(draws),
        "level": float(level),
    }
    if saturated.testlets:
        settings["testlets"] = compute_digest(saturated.testlet_of_item, baseline.testlet_sds)
    table = _simulate_power_table(simulations, settings, run_options)
    edge_clause = "" if edges == tested_hierarchy.edges else f" in {Hierarchy(edges)}"
    assumptions += (
        f" A violator is such a person without one prerequisite{edge_clause}. Everyone answers every item."
    )
    return Power(tested_hierarchy, violators, assumptions, table, replications, level, seed, warnings)


def _parse_sample_sizes(requested: int | Sequence[int]) -> list[int]:
    """Validate the ``people`` parameter, and return its distinct values in ascending order."""
    sizes = np.ravel(requested).tolist()
    if not sizes:
        raise InputError(f"people is {requested!r}; pass one or more sample sizes of at least 10.")
    for size in sizes:
        require_count("people", size, 10)
    return sorted(set(sizes))


def _load_fitted_model(source: Diagnosis | DiagnosisModel | Source) -> DiagnosisModel | None:
    """Return the diagnosis model in ``source``, or None if ``source`` is to be read as a Q-matrix."""
    model = source.model if isinstance(source, Diagnosis) else source
    if is_saved_file(model):
        return DiagnosisModel.load(model)
    return model if isinstance(model, DiagnosisModel) else None


def _build_baseline_model(
    q: QMatrix, fitted_model: DiagnosisModel | None, quality: str | float | None
) -> tuple[ModelStructure, DiagnosisParameters, str]:
    """Return the structure over all profiles, its parameters before violators are added, and a description.

    The profile proportions are weights, which need not sum to 1.
    """
    if fitted_model:
        if quality is not None:
            raise InputError(
                f"quality={quality!r} applies only to a Q-matrix, but source is a fitted model. Omit quality,"
                " or pass the Q-matrix as source."
            )
        saturated = build_saturated_model(fitted_model.structure, fitted_model.structure.testlet_names)
        parameters = transfer_parameters(fitted_model.parameters, fitted_model.structure, saturated, 0)
        success = parameters.success.clip(PROBABILITY_BOUND, 1 - PROBABILITY_BOUND)
        description = (
            "Items are as fitted, and people hold the permitted profiles in their fitted proportions."
        )
        if saturated.testlets:
            description += " The testlets have their fitted variances, and are declared in every test."
        return saturated, replace(parameters, success=success), description
    guessing = parse_item_quality("medium" if quality is None else quality)
    saturated = ModelStructure.from_q_matrix(q.entries, names=q.step_names, steps=q.steps)
    success = build_equal_effect_probabilities(saturated, guessing)
    description = (
        f"Success on each item runs from {guessing:g} to {1 - guessing:g}, and people hold the permitted"
        " profiles in equal shares."
    )
    return saturated, DiagnosisParameters(success, np.ones(len(saturated.profiles))), description


def _mix_in_violators(
    weights: Floats,
    hierarchy: Hierarchy,
    edges: _Edges,
    attributes: Sequence[str],
    violator_proportion: float,
) -> Floats:
    """Return profile proportions in which ``violator_proportion`` violate ``edges`` and no other edge.

    ``weights`` has an entry for every profile. Those that ``hierarchy`` forbids are ignored.
    """
    profiles = np.arange(len(weights))
    conforming = np.where(np.isin(profiles, hierarchy.profiles(attributes)), weights, 0)
    violating = _remove_one_prerequisite(conforming, edges, attributes)
    # An attribute can be the prerequisite of several others, so removing it can violate other edges too.
    other_edges = Hierarchy(set(hierarchy.edges) - set(edges))
    violating[~np.isin(profiles, other_edges.profiles(attributes))] = 0
    if not violating.sum() > 1e-6:
        raise InputError(
            f"Under this model, no examinee violates only {Hierarchy(edges)} by lacking one prerequisite."
            " Choose other edges in violated (--violated), or pass the Q-matrix as source."
        )
    conforming_proportions = (1 - violator_proportion) * conforming / conforming.sum()
    return conforming_proportions + violator_proportion * violating / violating.sum()


def _remove_one_prerequisite(weights: Floats, edges: _Edges, attributes: Sequence[str]) -> Floats:
    """Return profile weights, summed over ``edges``, once masters of both ends lose the prerequisite."""
    bit_of_attribute = {name: 1 << position for position, name in enumerate(reversed(attributes))}
    profiles = np.arange(len(weights))
    violator_weights = np.zeros(len(weights))
    for prerequisite, dependent in edges:
        edge_mask = bit_of_attribute[prerequisite] | bit_of_attribute[dependent]
        master_profiles = profiles[(profiles & edge_mask) == edge_mask]
        violator_weights[master_profiles & ~bit_of_attribute[prerequisite]] += weights[master_profiles]
    return violator_weights


def _simulate_power_table(
    simulations: Sequence[HierarchySimulation], settings: dict[str, Any], run_options: StudyRunOptions
) -> pd.DataFrame:
    """Run one cell per sample size, and return `Power.cells`."""
    cells = [
        StudyCell(f"{simulation.examinee_count} people", simulation.run_block, BLOCK_SIZE)
        for simulation in simulations
    ]
    rows_by_cell = run_cells(cells, settings, run_options)
    table = pd.DataFrame(
        {"people": simulation.examinee_count, **simulation.summarize_rows(rows)}
        for simulation, rows in zip(simulations, rows_by_cell, strict=True)
    )
    table.insert(1, "power", table.pop("verdict"))
    table.insert(2, "se", table.pop("verdict_se"))
    return table

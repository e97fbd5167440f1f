"""`study_hierarchy`: the Type I error rate and power of each test of an attribute hierarchy.

The conditions are those of the paper that proposed the Wald test (Frontiers in Psychology 16:1562807).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from cutline.cdm.estimation.multistart import MAX_REQUESTED_STARTS
from cutline.cdm.hierarchy.graph import SHAPES, Hierarchy, is_hierarchy_path, read_hierarchy
from cutline.cdm.hierarchy.problem import describe_untestable_edges, require_testable
from cutline.cdm.qmatrix import QMatrix, read_qmatrix
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.data.diagnostics import format_count
from cutline.data.headers import generate_names
from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.data.serialization import FilePath
from cutline.display import Result, convert_to_records
from cutline.errors import InputError, emit_warnings, format_names, require_count, require_fraction
from cutline.numerics.replication import ProgressCallback
from cutline.studies.checkpoints import compute_digest
from cutline.studies.conditions import Condition, filter_conditions, read_conditions
from cutline.studies.execution import StudyCell
from cutline.studies.generating_models import (
    GUESSING_BY_QUALITY,
    build_equal_effect_probabilities,
    compute_correlated_proportions,
    draw_q_matrix,
    parse_item_quality,
)
from cutline.studies.hierarchy_simulation import (
    BLOCK_SIZE,
    MAX_DRAWS_PER_SAMPLE,
    TEST_NAMES,
    HierarchySimulation,
    describe_failures,
    validate_sample_size,
)
from cutline.studies.runner import StudyRunOptions, run_cells

DEFAULT_DRAW_COUNTS = {"size": 2, "power": 1}
"""The bootstrap draws per sample, by the condition's ``study``."""
STUDY_TITLES = {
    "size": "Type I error: how often a true hierarchy is rejected",
    "power": "Power: how often the hierarchy is rejected when people have every profile",
}
MAX_DISPLAYED_CELLS = 24
"""With more cells in one study, its summary averages over shapes and distributions."""


class HierarchyCondition(Condition):
    """A condition of the hierarchy study.

    Attributes
    ----------
    study
        ``size`` to draw only the profiles that the hierarchy permits, or ``power`` to draw every profile.
    attributes, items, people
        The numbers of attributes, items and examinees.
    shape
        The name of a standard shape, or a hierarchy written with arrows.
    quality
        ``high``, ``medium``, ``low``, or the probability of a guess and of a slip.
    distribution
        ``uniform`` for equally likely profiles, or ``non-uniform`` for correlated attributes.
    """

    study: Literal["size", "power"]
    attributes: int = Field(default=3, ge=2, le=14)
    shape: str = "linear"
    people: int = Field(ge=10)
    quality: str | float = "medium"
    distribution: Literal["uniform", "non-uniform"] = "uniform"
    items: int = Field(default=30, ge=2, le=1000)

    @field_validator("quality", mode="before")
    @classmethod
    def _validate_quality(cls, quality: str | float) -> str | float:
        """Require a value that `parse_item_quality` accepts, and retain it unconverted."""
        parse_item_quality(quality)
        return quality

    @model_validator(mode="after")
    def _validate_shape(self) -> Self:
        """Require a standard shape or text with arrows, so that ``shape`` is never read as a file path."""
        if self.shape not in SHAPES and is_hierarchy_path(self.shape):
            raise ValueError(
                f"shape is {self.shape!r}; choose one of {format_names(SHAPES)}, or write edges as 1 -> 2"
            )
        return self


@dataclass(frozen=True, eq=False, repr=False)
class HierarchyStudy(Result):
    """The rejection rates of the hierarchy tests, as returned by `study_hierarchy`.

    Attributes
    ----------
    cells
        One row per condition: its factors, rejection rates, failure counts, accuracies and CPU times.
    replications
        The number of samples per condition.
    level
        The significance level of every test.
    seed
        The seed of the simulation.
    warnings
        The messages that `study_hierarchy` emitted as warnings.
    """

    cells: pd.DataFrame
    replications: int
    level: float
    seed: int
    warnings: tuple[str, ...]

    def summary(self) -> list[str | pd.DataFrame]:
        parts: list[str | pd.DataFrame] = [
            f"{format_count(len(self.cells), 'condition')}, with {self.replications:,} replications each,"
            f" at the {100 * self.level:g}% level. The paper's three statistics use their chi-square"
            " p-values; the verdict is the bootstrap of LR."
        ]
        for study, cells in self.cells.groupby("study", sort=False):
            title = STUDY_TITLES[str(study)]
            factors = ["attributes", "quality", "people"]
            if cells["items"].nunique() > 1:
                factors.append("items")
            if len(cells) <= MAX_DISPLAYED_CELLS:
                parts += [f"{title}.", cells[["shape", "distribution", *factors, *TEST_NAMES, "verdict_se"]]]
            else:
                means = cells.groupby(factors, sort=False)[list(TEST_NAMES)].mean().reset_index()
                parts += [f"{title}, averaged over shapes and distributions. --out saves every cell.", means]
            rates = cells["verdict"].dropna().round(9)
            if study == "size" and len(rates):
                lower, upper = round(self.level / 2, 9), round(1.5 * self.level, 9)
                parts.append(
                    f"The verdict's rate is between {lower:g} and {upper:g} in"
                    f" {rates.between(lower, upper).sum():,} of {len(rates):,} conditions, and"
                    f" at most {rates.max():.3f}."
                )
        return [*parts, describe_failures(self.cells, self.replications)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "replications": self.replications,
            "level": self.level,
            "seed": self.seed,
            "cells": convert_to_records(self.cells),
            "warnings": list(self.warnings),
        }


def study_hierarchy(
    *,
    replications: int = 500,
    only: Mapping[str, Any] | None = None,
    conditions: Source = None,
    q: Source = None,
    hierarchy: Any = None,
    draws: int | None = None,
    starts: int = 1,
    level: float = 0.05,
    seed: int = 0,
    keep: FilePath | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    reading: Reading | None = None,
    progress: ProgressCallback | None = None,
) -> HierarchyStudy:
    """Replicate the Type I error and power studies of the Wald test's paper, adding the bootstrap test.

    Parameters
    ----------
    replications
        The number of samples per condition.
    only
        Select the conditions with these values, as in ``{"study": "size", "people": [200, 500]}``.
    conditions
        A table of conditions that replaces the paper's.
    q
        A Q-matrix that replaces the randomly drawn ones.
    hierarchy
        A hierarchy that replaces the conditions' shapes. It requires ``q``.
    draws
        Bootstrap draws per sample: by default 2 for size and 1 for power, pooled within each cell. From 19,
        at the 5% level, each sample is tested on its own draws. With 0, only the paper's tests are run.
    starts
        The number of starting values per model, besides the other model's solution.
    level
        The significance level of every test.
    seed
        Together with a condition's values, it determines that cell's samples.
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
    HierarchyStudy
        The rejection rates in each condition.

    Raises
    ------
    InputError
        If an option or a condition is invalid, ``keep`` holds other settings, or the cluster cannot be used.
    """
    run_options = StudyRunOptions(
        replications=replications, seed=seed, keep=keep, workers=workers, cluster=cluster, progress=progress
    )
    require_count("draws", draws, 0, MAX_DRAWS_PER_SAMPLE, optional=True)
    require_count("starts", starts, 1, MAX_REQUESTED_STARTS)
    require_fraction("level", level, 0.05)
    if hierarchy is not None and q is None:
        raise InputError("hierarchy is set but q is None. Pass the Q-matrix that names its attributes (--q).")
    user_q = None if q is None else read_qmatrix(q, reading)
    user_hierarchy = None if hierarchy is None else read_hierarchy(hierarchy, reading)
    selected = filter_conditions(_list_conditions(conditions, user_q, user_hierarchy, reading), only)

    simulations, messages = [], []
    for condition in selected:
        saturated, hierarchical, model_warnings = _build_models(condition, user_q, user_hierarchy, seed)
        validate_sample_size(condition.people, len(saturated.items))
        simulation = HierarchySimulation(
            saturated=saturated,
            hierarchical=hierarchical,
            true_parameters=_build_true_parameters(condition, saturated, hierarchical, seed),
            examinee_count=condition.people,
            draw_count=DEFAULT_DRAW_COUNTS[condition.study] if draws is None else draws,
            level=level,
            start_count=starts,
        )
        simulations.append(simulation)
        messages += model_warnings
    warnings = tuple(dict.fromkeys(messages))
    emit_warnings(warnings)

    settings = {
        "study": "hierarchy",
        "q": None if user_q is None else compute_digest(user_q.entries, user_q.attributes),
        **({"max_scores": user_q.steps.max_scores.tolist()} if user_q and user_q.has_partial_credit else {}),
        "draws": None if draws is None else int(draws),
        "starts": int(starts),
        "level": float(level),
    }
    cells = [
        StudyCell(condition.model_dump_json(), simulation.run_block, BLOCK_SIZE)
        for condition, simulation in zip(selected, simulations, strict=True)
    ]
    rows_by_cell = run_cells(cells, settings, run_options)
    table = pd.DataFrame(
        condition.model_dump() | simulation.summarize_rows(rows)
        for condition, simulation, rows in zip(selected, simulations, rows_by_cell, strict=True)
    )
    return HierarchyStudy(table, replications, level, seed, warnings)


def build_published_conditions(attribute_counts: tuple[int, ...] = (3, 5)) -> list[HierarchyCondition]:
    """Cross the paper's factors, omitting the shapes that need more attributes than a condition has.

    Parameters
    ----------
    attribute_counts
        The numbers of attributes; by default the paper's. They are not validated.

    Returns
    -------
    list of HierarchyCondition
        The Type I error conditions, followed by the power conditions.
    """
    min_attributes_by_shape = {"linear": 1, "inverted-pyramid": 3, "pyramid": 3, "diamond": 4}
    factor_levels = product(
        ("size", "power"),
        attribute_counts,
        GUESSING_BY_QUALITY,
        (200, 500, 1000),
        min_attributes_by_shape,
        ("uniform", "non-uniform"),
    )
    return [
        HierarchyCondition.model_construct(
            study=study,
            attributes=attribute_count,
            shape=shape,
            people=examinee_count,
            quality=quality,
            distribution=distribution,
        )
        for study, attribute_count, quality, examinee_count, shape, distribution in factor_levels
        if attribute_count >= min_attributes_by_shape[shape]
    ]


def _list_conditions(
    source: Source, q: QMatrix | None, hierarchy: Hierarchy | None, reading: Reading | None
) -> list[HierarchyCondition]:
    """Read ``source`` or build the paper's conditions, with fields overridden by ``q`` and ``hierarchy``."""
    if source is not None:
        conditions = read_conditions(source, HierarchyCondition, reading)
    elif q is not None:
        conditions = build_published_conditions((len(q.attributes),))
    else:
        conditions = build_published_conditions()
    overrides: dict[str, Any] = {}
    if hierarchy is not None:
        overrides["shape"] = str(hierarchy)
    if q is not None:
        overrides |= {"attributes": len(q.attributes), "items": len(q.items)}
    return [condition.model_copy(update=overrides) for condition in conditions]


def _build_models(
    condition: HierarchyCondition, q: QMatrix | None, hierarchy: Hierarchy | None, seed: int
) -> tuple[ModelStructure, ModelStructure, list[str]]:
    """Return the saturated and hierarchical structures, and warnings on the Q-matrix and untestable edges."""
    if q is None:
        item_count, attribute_count = condition.items, condition.attributes
        if item_count < 2 * attribute_count:
            raise InputError(
                f"A condition with attributes={attribute_count} requires at least {2 * attribute_count}"
                f" items, but has items={item_count}. Increase items or reduce attributes."
            )
        entries = draw_q_matrix(item_count, attribute_count, seed)
        q = QMatrix(
            "the drawn Q-matrix", generate_names(item_count), generate_names(attribute_count), entries
        )
    if hierarchy is None:
        is_standard_shape = condition.shape in SHAPES
        hierarchy = (
            Hierarchy.shape(condition.shape, q.attributes)
            if is_standard_shape
            else Hierarchy(condition.shape)
        )
    require_testable(hierarchy, q)
    saturated = ModelStructure.from_q_matrix(q.entries, names=q.step_names, steps=q.steps)
    hierarchical = saturated.with_profiles(hierarchy.profiles(q.attributes))
    return (
        saturated,
        hierarchical,
        [*q.warnings, *describe_untestable_edges(hierarchy, q, saturated, hierarchical)],
    )


def _build_true_parameters(
    condition: HierarchyCondition, saturated: ModelStructure, hierarchical: ModelStructure, seed: int
) -> DiagnosisParameters:
    """Return the generating parameters. Under ``size``, forbidden profiles have proportion 0."""
    weights = np.ones(len(saturated.profiles))
    if condition.distribution == "non-uniform":
        weights = compute_correlated_proportions(saturated.attribute_count, seed)
    if condition.study == "size":
        weights = np.where(np.isin(saturated.profiles, hierarchical.profiles), weights, 0)
    success = build_equal_effect_probabilities(saturated, parse_item_quality(condition.quality))
    return DiagnosisParameters(success, weights / weights.sum())

"""Preparation of a fit's input: responses matched to a Q-matrix, and the model and testlet of each item."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.groups import SampleDesign, describe_group_problems, pool_patterns, read_sample_design
from cutline.cdm.hierarchy.graph import MAX_FREE_PROPORTIONS, Hierarchy
from cutline.cdm.higher_order import SATURATED
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.structure import MODELS, ModelStructure
from cutline.cdm.testlets import MAX_TESTLET_LENGTH
from cutline.data.headers import are_row_numbers, match_names
from cutline.data.item_tables import Source, convert_mapping_to_table, read_item_table, read_testlets
from cutline.data.pipeline import KnownItems, read_responses
from cutline.data.read_options import Reading
from cutline.data.responses import Responses
from cutline.errors import InputError, format_names, format_suggestion, require_choice
from cutline.numerics.arrays import Bools, Ints

MIN_CATEGORY_COUNT = 5
"""A score of a partial-credit item that fewer examinees obtained is reported as rare."""


@dataclass(frozen=True, eq=False)
class DiagnosisDataset:
    """The data to which a diagnosis model is fitted."""

    q: QMatrix
    """The Q-matrix, without the excluded items and steps."""
    responses: Responses
    """The responses of all examinees to the items of ``q``."""
    patterns: ResponsePatterns
    """The patterns over the steps of ``q``, of the examinees with a response and a positive weight."""
    excluded_items: tuple[str, ...]
    """The items whose responses do not vary."""
    warnings: tuple[str, ...]
    """Warnings from the reader, and about excluded items and examinees."""
    design: SampleDesign
    """The groups and weights of ``patterns``."""

    def pool_groups(self) -> DiagnosisDataset:
        """Treat all groups as one population.

        Returns
        -------
        DiagnosisDataset
            The same examinees, with their weights.
        """
        return replace(
            self,
            responses=replace(self.responses, groups=None),
            patterns=pool_patterns(self.patterns),
            design=SampleDesign(is_weighted=self.design.is_weighted),
        )


def load_dataset(
    responses: Source,
    q: QMatrix,
    hierarchy: Hierarchy,
    model: Any,
    monotone: bool,
    reading: Reading | None,
    *,
    distribution: str = SATURATED,
    testlets: Source = None,
    sequential: bool = False,
    allow_design: bool = False,
) -> tuple[DiagnosisDataset, ModelStructure]:
    """Read the responses, exclude the steps whose responses do not vary, and build the model structure.

    Parameters
    ----------
    responses
        Scored responses: a path, a data frame, an array or `Responses`.
    q
        The Q-matrix, whose item names are matched to the responses. Numbered items take the names of the
        columns that they are paired with; ``model`` and ``testlets`` can use either.
    hierarchy
        The hierarchy that defines the permitted profiles.
    model, monotone, reading, testlets, sequential
        As for `diagnose`.
    distribution
        One of `DISTRIBUTIONS`.
    allow_design
        Whether to accept groups and sampling weights.

    Returns
    -------
    dataset : DiagnosisDataset
        The data of the retained items.
    structure : ModelStructure
        The model of the retained items.

    Raises
    ------
    InputError
        If the responses or ``model`` are invalid, or no item varies. If the Q-matrix names its items, one
        model for all items that exceeds a size limit is rejected before the responses are read.
    """
    profiles = hierarchy.profiles(q.attributes, q.source)
    if distribution == SATURATED and len(profiles) > MAX_FREE_PROPORTIONS:
        raise InputError(
            f"The {len(q.attributes)} attributes in {q.source} have {len(profiles):,} profiles, and the"
            f" limit is"
            f" {MAX_FREE_PROPORTIONS:,} if each has its own proportion. Use --structure higher-order, or a"
            " hierarchy that permits fewer profiles."
        )

    def build_structure(q: QMatrix, models: Sequence[str], testlet_names: Sequence[str]) -> ModelStructure:
        """Build the structure from a model and a testlet for each row of ``q``."""
        return ModelStructure.from_q_matrix(
            q.entries,
            profiles,
            models,
            monotone,
            q.step_names,
            distribution=distribution,
            testlet_names=testlet_names,
            steps=q.steps,
        )

    listed_q, structure = q, None
    if _is_model_name(model) and not are_row_numbers(q.items):
        structure = build_structure(q, _resolve_item_models(model, q, {}, reading), ())
    scored, q = _read_item_scores(responses, q, sequential, reading, allow_design)
    item_of_alias = dict(zip((*q.items, *listed_q.items), q.items * 2, strict=True))
    models = _resolve_item_models(model, q, item_of_alias, reading)
    testlet_names = _resolve_testlets(testlets, q, item_of_alias, reading)

    if scored.weights is None or scored.weights.all():
        score_counts = scored.tally()
    else:
        score_counts = scored.select_examinees(np.flatnonzero(scored.weights)).tally()
    retained_mask = _find_varying_steps(q, score_counts, scored.source)
    step_warnings = _describe_score_counts(q, score_counts, retained_mask)
    if not retained_mask.all():
        names = format_names(list(compress(q.step_names, ~retained_mask)))
        source = f"{q.source}, without the items whose responses do not vary ({names})"
        q = q.select_steps(retained_mask, source)
        models, testlet_names = (list(compress(values, retained_mask)) for values in (models, testlet_names))
    if structure is None or q is not listed_q or testlets is not None:
        structure = build_structure(q, models, testlet_names)
    retained_items = set(q.items)
    excluded_items = tuple(item for item in scored.items if item not in retained_items)
    scored = scored.with_items(q.items)
    patterns = ResponsePatterns.from_responses(q.split_responses(scored), drop_empty=True)
    design = read_sample_design(scored, patterns, len(profiles))
    group_warnings = describe_group_problems(design, structure, patterns, q.attributes)
    warnings = (*scored.notes, *step_warnings, *describe_empty_examinees(scored), *group_warnings)
    return DiagnosisDataset(q, scored, patterns, excluded_items, warnings, design), structure


def _read_item_scores(
    source: Source, q: QMatrix, sequential: bool, reading: Reading | None, allow_design: bool
) -> tuple[Responses, QMatrix]:
    """Return the responses, and ``q`` with their item names and a row for each step."""
    scored = read_responses(
        source,
        KnownItems(q.items, q.source, adopts_column_names=True),
        reading,
        allow_partial_credit=sequential or q.has_partial_credit,
        max_scores=q.max_scores if q.categories else None,
        marks=source.marks if isinstance(source, Responses) else None,
        allow_groups=allow_design,
        allow_weights=allow_design,
    )
    if scored.items != q.items:
        q = replace(q, items=scored.items)
    if not q.has_partial_credit and scored.max_scores.max() > 1:
        q = q.expand_to_steps(scored.max_scores)
    return scored, q


def describe_empty_examinees(responses: Responses) -> list[str]:
    """Describe the examinees who cannot be classified because they have no response.

    Parameters
    ----------
    responses
        Responses over the model's items.

    Returns
    -------
    list of str
        One warning message that names these examinees; empty if there are none.
    """
    empty_mask = responses.answered == 0
    if not empty_mask.any():
        return []
    examinee_ids = format_names(responses.persons[empty_mask].tolist())
    return [f"These examinees have no usable responses, so they get no profile: {examinee_ids}."]


def _find_varying_steps(q: QMatrix, score_counts: Ints, source: str) -> Bools:
    """Return a mask of the steps that some examinees fail and some pass, given `Responses.tally`."""
    steps = q.steps
    at_least = score_counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    passed_counts = at_least[steps.item_of_step, steps.categories]
    reached_counts = np.where(steps.depths > 0, np.roll(passed_counts, 1), at_least[steps.item_of_step, 0])
    varying_mask: Bools = (passed_counts > 0) & (passed_counts < reached_counts)
    if not varying_mask.any():
        raise InputError(
            f"{source} has no item with both correct and incorrect responses, so no model can be"
            " fitted. Check the scoring."
        )
    return varying_mask


def _describe_score_counts(q: QMatrix, score_counts: Ints, retained_mask: Bools) -> list[str]:
    """Return warnings about the items and steps that are set aside, and about rare scores."""
    steps = q.steps
    is_excluded = np.bincount(steps.item_of_step, retained_mask) == 0
    is_dichotomous, has_responses = steps.max_scores == 1, score_counts.any(axis=1)
    masks_by_reason = {
        "there is no response": ~has_responses,
        "every response is correct": is_dichotomous & (score_counts[:, 1] > 0),
        "every response is incorrect": is_dichotomous & (score_counts[:, 0] > 0),
        "every response has the same score": ~is_dichotomous & has_responses,
    }
    warnings = [
        f"Items set aside, because {reason}: {format_names(items)}."
        for reason, mask in masks_by_reason.items()
        if (items := list(compress(q.items, (mask & is_excluded).tolist())))
    ]
    if merged := list(compress(q.step_names, (~retained_mask & ~is_excluded[steps.item_of_step]).tolist())):
        warnings.append(
            f"Steps set aside, because a score never occurs: {format_names(merged)}. For each such"
            " item:category, that score and the one below count as the same response."
        )
    is_rare = (score_counts > 0) & (score_counts < MIN_CATEGORY_COUNT)
    is_rare[is_dichotomous | is_excluded] = False
    if rare := [f"{q.items[item]}:{score}" for item, score in np.argwhere(is_rare)]:
        warnings.append(
            f"Fewer than {MIN_CATEGORY_COUNT} examinees have these scores, as item:score:"
            f" {format_names(rare)}. They are retained, but the estimates of the adjacent steps are"
            " imprecise. Check the scoring."
        )
    return warnings


def _is_model_name(model: Any) -> bool:
    """Return whether ``model`` is one name for all items, as opposed to a path or a collection."""
    return isinstance(model, str) and "." not in model


def _resolve_item_models(
    model: Any, q: QMatrix, item_of_alias: dict[str, str], reading: Reading | None
) -> list[str]:
    """Return each step's model name from one name, a sequence, a mapping, or a table or its path."""
    if _is_model_name(model):
        return [_normalize_model_name(model, "model")] * len(q.entries)
    source = "model"
    if isinstance(model, list | tuple | np.ndarray):
        names = q.step_names if len(model) == len(q.entries) else q.items
        if len(model) != len(names):
            raise InputError(
                f"model lists {len(model)} models for {len(q.items)} items. Specify one for each item."
            )
        model = dict(zip(names, model, strict=True))
    elif not isinstance(model, Mapping):
        table = read_item_table(convert_mapping_to_table(model, "model"), "the item models", reading)
        model, source = dict(zip(table.items, table.read_text("model"), strict=True)), table.source
    aliases = {name: name for name in q.step_names} | item_of_alias
    model_of_name = {
        item: _normalize_model_name(name, f"In {source}, the model of item {item!r}")
        for item, name in _match_to_q_matrix(model, source, q, aliases).items()
    }
    return [
        model_of_name.get(name, model_of_name.get(q.items[item], "gdina"))
        for name, item in zip(q.step_names, q.steps.item_of_step, strict=True)
    ]


def _resolve_testlets(
    testlets: Source, q: QMatrix, item_of_alias: dict[str, str], reading: Reading | None
) -> list[str]:
    """Return each step's testlet name from a mapping, or a table or its path; empty for an omitted item."""
    if testlets is None:
        return [""] * len(q.entries)
    listed, source = read_testlets(testlets, reading)
    testlet_of_item = _match_to_q_matrix(listed, source, q, item_of_alias)
    testlet_names = [testlet_of_item.get(q.items[item], "") for item in q.steps.item_of_step]
    unit = "steps" if q.has_partial_credit else "items"
    for name, length in Counter(filter(None, testlet_names)).items():
        if length > MAX_TESTLET_LENGTH:
            raise InputError(
                f"Testlet {name!r} in {source} has {length:,} {unit}, and the limit is"
                f" {MAX_TESTLET_LENGTH}. Divide it, or leave its items' testlet blank."
            )
    return testlet_names


def _match_to_q_matrix[Value](
    values: Mapping[Any, Value], source: str, q: QMatrix, item_of_alias: dict[str, str]
) -> dict[str, Value]:
    """Key ``values`` by the Q-matrix's spelling of each item; reject an unknown or repeated item."""
    matched: dict[str, Value] = {}
    spellings = [str(item) for item in values]
    aliases = match_names(spellings, list(item_of_alias))
    for spelling, alias, value in zip(spellings, aliases, values.values(), strict=True):
        if alias is None:
            suggestion = format_suggestion(spelling, q.items) or " Correct its name or remove it."
            raise InputError(f"Item {spelling!r} is in {source} but not in {q.source}.{suggestion}")
        item = item_of_alias[alias]
        if item in matched:
            raise InputError(f"{source} lists item {item!r} twice, in two spellings. Remove one.")
        matched[item] = value
    return matched


def _normalize_model_name(name: object, parameter: str) -> str:
    """Return the member of `MODELS` that equals ``name``, ignoring case and hyphens, or raise an error."""
    normalized = str(name).strip().lower().replace("-", "")
    require_choice(parameter, normalized if normalized in MODELS else str(name), MODELS)
    return normalized

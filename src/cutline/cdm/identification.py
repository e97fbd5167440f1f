"""Identifiability of a diagnosis model, as far as its Q-matrix determines it at any sample size.

DINA and DINO without a hierarchy are identified if and only if Q contains an identity matrix, each attribute
has three items, and the columns of Q without that identity matrix are distinct (Gu and Xu). For the other
models the conditions are sufficient only. Three identity matrices give strict identifiability (Xu). Two
disjoint matchings of attributes to items, with a further item for each attribute, give generic
identifiability (Gu and Xu).

The first steps of a sequential model are a dichotomous model, so three identity matrices among them identify
it: any one item's later steps are then determined by the other items. No weaker condition is applied.
"""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from cutline.cdm.profiles import format_profiles
from cutline.cdm.qmatrix import QMatrix
from cutline.cdm.structure import ModelStructure
from cutline.data.diagnostics import format_count
from cutline.errors import format_names
from cutline.numerics.arrays import Bools

type IdentificationStatus = Literal[
    "identified", "generically identified", "not established", "not identified"
]


@dataclass(frozen=True)
class Identification:
    """The result of `check_identification`."""

    status: IdentificationStatus
    """The strongest conclusion that the conditions support."""
    problems: tuple[str, ...]
    """A warning message for each violated condition."""


def check_identification(q: QMatrix, structure: ModelStructure) -> Identification:
    """Evaluate the identifiability conditions of a model.

    Parameters
    ----------
    q
        The Q-matrix, with the names that messages use.
    structure
        The item models and permitted profiles.

    Returns
    -------
    Identification
        The status, and messages that include the warnings of ``q``.
    """
    entries = q.entries
    min_item_count = q.item_entries.sum(axis=0).min()
    unit_entries = entries & (entries.sum(axis=1) == 1)[:, None]  # Of items that measure one attribute.
    is_sequential = structure.steps.is_sequential
    unit_entries[structure.steps.depths > 0] = False
    is_unrestricted = len(structure.profiles) == 1 << len(q.attributes)
    models = {item.model for item in structure.items if item.required_attributes.bit_count() > 1}
    is_dina_or_dino = models in ({"dina"}, {"dino"}) and is_unrestricted and not is_sequential

    problems = _describe_equivalent_profiles(q, structure)
    count_problems = _describe_excess_parameters(structure)
    problems += count_problems
    if structure.higher_order:  # The other conditions assume free proportions.
        return Identification(
            "not identified" if count_problems else "not established", (*q.warnings, *problems)
        )
    if is_unrestricted and (deficient := _match_items(entries, 1).deficient_attributes):
        names = format_names([q.attributes[index] for index in deficient])
        problems.append(
            f"The model is not identified: attributes {names} are measured by fewer items, together, than"
            " there are attributes. Add items for them."
        )
    if is_dina_or_dino and unit_entries.any(axis=0).all():
        problems += _describe_duplicate_columns(q, np.delete(entries, unit_entries.argmax(axis=0), axis=0))

    # A prerequisite can substitute for items, so a low item count is inconclusive under a hierarchy.
    status: IdentificationStatus = "not established"
    if problems or (is_unrestricted and min_item_count < (3 if is_dina_or_dino else 2)):
        status = "not identified"
    elif structure.testlets:  # The sufficient conditions assume local independence.
        status = "not established"
    elif is_dina_or_dino or (min_item_count >= 3 and unit_entries.sum(axis=0).min() >= 3):
        status = "identified"
    elif is_sequential:
        status = "not established"
    elif is_unrestricted and not models & {"dina", "dino"} and _is_generically_identified(entries):
        status = "generically identified"
    return Identification(status, (*q.warnings, *problems))


def _describe_excess_parameters(structure: ModelStructure) -> list[str]:
    """Return a message for the whole model, and for its distribution, if it has too many parameters."""
    messages, step_counts = [], np.diff(structure.steps.starts).tolist()
    item_count, pattern_count = len(step_counts), math.prod(count + 1 for count in step_counts)
    if structure.parameter_count >= pattern_count:
        messages.append(
            f"The model is not identified: it has {structure.parameter_count:,} parameters, and"
            f" {format_count(item_count, 'item')} can determine at most {pattern_count - 1:,}. Add items or"
            " use a simpler model."
        )
    if structure.higher_order and structure.higher_order.parameter_count >= structure.class_count:
        messages.append(
            f"The structure {structure.distribution!r} is not identified: it has"
            f" {structure.higher_order.parameter_count} slopes and intercepts, and the proportions of"
            f" {structure.class_count} distinguishable profiles can determine at most"
            f" {structure.class_count - 1}. Use a structure with fewer slopes, or 'saturated'."
        )
    return messages


def _describe_equivalent_profiles(q: QMatrix, structure: ModelStructure) -> list[str]:
    """Return one message if some profiles have the same response distribution, and none otherwise."""
    representatives = structure.equivalence_classes
    profile_count = len(representatives)
    duplicates = np.flatnonzero(representatives != np.arange(profile_count))
    if not len(duplicates):
        return []
    ambiguous_mask = (structure.mastery_indicators != structure.mastery_indicators[representatives]).any(
        axis=0
    )
    ambiguous_names = format_names(list(compress(q.attributes, ambiguous_mask)))
    example_profiles = structure.profiles[[representatives[duplicates[0]], duplicates[0]]]
    first, second = format_profiles(example_profiles, len(q.attributes))
    consequence = (
        "The higher-order distribution divides each class"
        if structure.higher_order
        else "Their proportions are not identified"
    )
    return [
        f"The items distinguish only {structure.class_count:,} classes among the {profile_count:,} profiles"
        f" ({first} and {second} have the same response distribution). {consequence}, so mastery of"
        f" {ambiguous_names} is partly inferred from other attributes. Add items that measure each of these"
        " alone."
    ]


def _describe_duplicate_columns(q: QMatrix, remaining_entries: Bools) -> list[str]:
    """Return a message for each repeated nonzero column of the Q-matrix without an identity matrix."""
    messages = []
    attribute_of_column: dict[bytes, str] = {}
    for name, column in zip(q.attributes, remaining_entries.T, strict=True):
        if column.any() and (duplicate := attribute_of_column.setdefault(column.tobytes(), name)) != name:
            messages.append(
                f"Attributes {duplicate!r} and {name!r} are not identified: apart from one item each, they"
                " are always measured together. Add an item that measures only one of them."
            )
    return messages


def _is_generically_identified(entries: Bools) -> bool:
    """Return whether each attribute can be matched to two items, and is measured by an unmatched item."""
    if not _match_items(entries, 3).deficient_attributes:
        return True
    matching = _match_items(entries, 2)
    unmatched_rows = np.delete(entries, matching.matched_items, axis=0)
    return not matching.deficient_attributes and bool(unmatched_rows.any(axis=0).all())


@dataclass(frozen=True)
class _AttributeMatching:
    """A bipartite matching in which each item is assigned to at most one attribute."""

    matched_items: list[int]
    deficient_attributes: list[int]
    """Attributes that together have too few items (Hall's condition); empty if the matching is complete."""


def _match_items(entries: Bools, items_per_attribute: int) -> _AttributeMatching:
    """Match each attribute to distinct items by augmenting paths, preferring items with few attributes."""
    attribute_of_item: dict[int, int] = {}
    item_order = np.argsort(entries.sum(axis=1), kind="stable")
    items_of_attribute = [item_order[column[item_order]].tolist() for column in entries.T]

    def augment_matching(attribute: int, visited: set[int]) -> bool:
        """Assign one more item to ``attribute``, reassigning others if necessary; return success."""
        visited.add(attribute)
        for item in sorted(items_of_attribute[attribute], key=lambda item: item in attribute_of_item):
            current = attribute_of_item.get(item)
            if current is None or (current not in visited and augment_matching(current, visited)):
                attribute_of_item[item] = attribute
                return True
        return False

    for attribute in list(range(entries.shape[1])) * items_per_attribute:
        visited: set[int] = set()
        if not augment_matching(attribute, visited):
            return _AttributeMatching(list(attribute_of_item), sorted(visited))
    return _AttributeMatching(list(attribute_of_item), [])

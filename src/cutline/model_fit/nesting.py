"""Whether one model is a special case of another, judged from their structures."""

from collections.abc import Sequence

import numpy as np

from cutline.cdm.higher_order import SATURATED
from cutline.cdm.item_structure import ItemStructure
from cutline.cdm.links import LINKS
from cutline.cdm.model import DiagnosisModel
from cutline.numerics.arrays import Ints

NESTED_DISTRIBUTIONS = ("higher-order-rasch", "higher-order-1pl", "higher-order", SATURATED)
"""Over the same profiles, each is a special case of the later ones."""


def collect_testlets(items: Sequence[str], testlet_names: Sequence[str]) -> set[frozenset[str]]:
    """Express testlets independently of their names and of the order of the items.

    Parameters
    ----------
    items
        The item names.
    testlet_names
        Each item's testlet; empty for a stand-alone item.

    Returns
    -------
    set of frozenset
        The item names of each testlet that has at least two items.
    """
    items_of_testlet: dict[str, set[str]] = {}
    for item, testlet in zip(items, testlet_names, strict=True):
        items_of_testlet.setdefault(testlet, set()).add(item)
    return {frozenset(members) for name, members in items_of_testlet.items() if name and len(members) > 1}


def is_nested(reduced_model: DiagnosisModel, full_model: DiagnosisModel) -> bool:
    """Test whether ``full_model`` can reproduce every response distribution of ``reduced_model``.

    Parameters
    ----------
    reduced_model, full_model
        Models of the same items. Items and attributes are matched by name, in any order.

    Returns
    -------
    bool
        Whether the attributes are the same, and ``full_model`` imposes no restriction on profiles, their
        distribution, testlet effects, monotonicity or success probabilities that ``reduced_model`` does not.
    """
    reduced, full = reduced_model.structure, full_model.structure
    if set(reduced_model.q.attributes) != set(full_model.q.attributes):
        return False
    if set(reduced_model.q.step_names) != set(full_model.q.step_names):
        return False
    if full.monotone and not reduced.monotone:
        return False
    if NESTED_DISTRIBUTIONS.index(reduced.distribution) > NESTED_DISTRIBUTIONS.index(full.distribution):
        return False
    # A higher-order distribution gives a positive proportion to every profile that it permits.
    if full.higher_order and len(reduced.profiles) != len(full.profiles):
        return False
    reduced_testlets = collect_testlets(reduced_model.q.step_names, reduced.testlet_names)
    if not reduced_testlets <= collect_testlets(full_model.q.step_names, full.testlet_names):
        return False
    # Encode the reduced model's profiles with the full model's attribute order.
    bit_order = full_model.q.attributes[::-1]
    attribute_bits = np.array([1 << bit_order.index(name) for name in reduced_model.q.attributes])
    profiles = reduced.mastery_indicators @ attribute_bits
    if not np.isin(profiles, full.profiles).all():
        return False
    profile_indices = np.searchsorted(full.profiles, profiles)
    for reduced_index, name in enumerate(reduced_model.q.step_names):
        full_index = full_model.q.step_names.index(name)
        reduced_item, full_item = reduced.items[reduced_index], full.items[full_index]
        reduced_cells = reduced.cell_indices[reduced_index] - reduced_item.cells.start
        full_cells = full.cell_indices[full_index, profile_indices] - full_item.cells.start
        if not _is_item_nested(reduced_item, full_item, reduced_cells, full_cells):
            return False
    return True


def _is_item_nested(
    reduced: ItemStructure, full: ItemStructure, reduced_cells: Ints, full_cells: Ints
) -> bool:
    """Test the nesting of one item, given each profile's cell index within the item under both models."""
    reduced_cells, full_cells = np.unique((reduced_cells, full_cells), axis=1)
    if len(set(full_cells)) < len(full_cells):  # A cell of the full item contains two of the reduced item.
        return False
    if not full.is_additive:
        return True
    full_design = full.design_matrix[full_cells]
    full_rank = np.linalg.matrix_rank(full_design)
    if full_rank == len(full_cells):  # Main effects alone saturate these cells.
        return True
    if reduced.is_additive and LINKS[reduced.model] != LINKS[full.model]:
        return False
    joint_design = np.hstack((full_design, reduced.design_matrix[reduced_cells]))
    return bool(np.linalg.matrix_rank(joint_design) <= full_rank)

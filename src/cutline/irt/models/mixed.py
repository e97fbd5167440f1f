"""Items of several families in one `ItemSet`. Each is evaluated separately, and the rows are merged."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from cutline.data.response_codes import ResponseCodes
from cutline.irt.models.base import ItemDerivatives
from cutline.irt.models.items import ItemCurves, ItemSet
from cutline.numerics.arrays import Floats, Ints

type ItemGroup = tuple[Ints, ItemSet]
"""The increasing indices of the items of one family, and those items."""


def combine_items(groups: Sequence[ItemGroup]) -> ItemSet:
    """Merge the items of several families.

    Parameters
    ----------
    groups
        The families, whose indices partition a range that starts at 0. A group may be empty.

    Returns
    -------
    ItemSet
        `MixedItems`, or the items of the only family that has any.
    """
    occupied = [group for group in groups if len(group[0])] or groups[:1]
    return occupied[0][1] if len(occupied) == 1 else MixedItems(occupied)


def split_items(items: ItemSet) -> list[ItemGroup]:
    """Invert `combine_items`.

    Parameters
    ----------
    items
        Items of one or more families.

    Returns
    -------
    list
        The indices and the items of each family.
    """
    if isinstance(items, MixedItems):
        return list(zip(items.item_rows, items.families, strict=True))
    return [(np.arange(len(items)), items)]


def _merge_rows(row_groups: Sequence[Ints], arrays: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Place each array at its rows. The other axes are padded with zeros to the largest shape."""
    arrays = list(arrays)
    shape = [max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays), strict=True)]
    merged = np.zeros((sum(map(len, row_groups)), *shape), arrays[0].dtype)
    for rows, array in zip(row_groups, arrays, strict=True):
        unpadded = merged[tuple(slice(size) for size in (len(merged), *array.shape[1:]))]
        unpadded[rows] = array
    return merged


class MixedItems(ItemSet):
    """Items of two or more families. Build them with `combine_items`.

    Parameters
    ----------
    groups
        The families, none of which is empty.

    Attributes
    ----------
    item_rows, families
        The indices and the items of each group.
    """

    def __init__(self, groups: Sequence[ItemGroup]) -> None:
        self.item_rows = [rows for rows, _ in groups]
        self.families = [items for _, items in groups]
        self.slope = _merge_rows(self.item_rows, (items.slope for items in self.families))
        self.intercept = _merge_rows(self.item_rows, (items.intercept for items in self.families))
        self._index_in_family = _merge_rows(self.item_rows, (np.arange(len(rows)) for rows in self.item_rows))
        self._family_of_item = _merge_rows(
            self.item_rows, (np.full(len(rows), family) for family, rows in enumerate(self.item_rows))
        )

    def __getitem__(self, item_indices: Ints | slice) -> ItemSet:
        """Return the items at ``item_indices``."""
        families, indices = self._family_of_item[item_indices], self._index_in_family[item_indices]
        selections = (np.flatnonzero(families == family) for family in range(len(self.families)))
        return combine_items(
            [(rows, items[indices[rows]]) for rows, items in zip(selections, self.families, strict=True)]
        )

    @cached_property
    def codes(self) -> ResponseCodes:
        """The codes of all items."""
        max_scores = _merge_rows(self.item_rows, (items.codes.max_scores for items in self.families))
        return ResponseCodes.from_max_scores(max_scores)

    @cached_property
    def code_rows(self) -> list[Ints]:
        """The response codes of each group."""
        family_of_code = self._family_of_item[self.codes.item_of_code]
        return [np.flatnonzero(family_of_code == family) for family in range(len(self.families))]

    @property
    def steepness(self) -> Floats:
        """Each family's bound."""
        return _merge_rows(self.item_rows, (items.steepness for items in self.families))

    @override
    def compute_curves(self, abilities: Floats) -> MixedCurves:
        return MixedCurves(self, [items.compute_curves(abilities) for items in self.families])

    @override
    def sample_scores(self, item_indices: Ints, abilities: Floats, uniforms: Floats) -> Ints:
        item_indices, abilities, uniforms = np.broadcast_arrays(item_indices, abilities, uniforms)
        families = self._family_of_item[item_indices]
        scores = np.empty(families.shape, np.int64)
        for family, items in enumerate(self.families):
            mask = families == family
            indices = self._index_in_family[item_indices[mask]]
            scores[mask] = items.sample_scores(indices, abilities[mask], uniforms[mask])
        return scores


class MixedCurves(ItemCurves):
    """The response functions of `MixedItems`.

    Parameters
    ----------
    items
        The items.
    families
        The curves of each of their groups.
    """

    def __init__(self, items: MixedItems, families: Sequence[ItemCurves]) -> None:
        self.items = items
        self.families = families

    @cached_property
    def probabilities(self) -> Floats:
        """The merged probabilities."""
        return _merge_rows(self.items.code_rows, (curves.probabilities for curves in self.families))

    @cached_property
    def log_probabilities(self) -> Floats:
        """The merged log-probabilities."""
        return _merge_rows(self.items.code_rows, (curves.log_probabilities for curves in self.families))

    @property
    def expected_scores(self) -> Floats:
        """The merged expected scores."""
        return _merge_rows(self.items.item_rows, (curves.expected_scores for curves in self.families))

    @property
    def information(self) -> Floats:
        """The merged information."""
        return _merge_rows(self.items.item_rows, (curves.information for curves in self.families))

    @property
    def warm_j(self) -> Floats:
        """The merged values of Warm's J."""
        return _merge_rows(self.items.item_rows, (curves.warm_j for curves in self.families))

    @override
    def compute_curvature_bound(self) -> Floats:
        bounds = (curves.compute_curvature_bound() for curves in self.families)
        return _merge_rows(self.items.item_rows, bounds)

    @override
    def compute_gradient_bound(self, direction: int) -> Floats:
        bounds = (curves.compute_gradient_bound(direction) for curves in self.families)
        return _merge_rows(self.items.item_rows, bounds)


class MixedDerivatives(ItemDerivatives):
    """The parameter derivatives of `MixedItems`.

    Parameters
    ----------
    items
        The items.
    families
        The derivatives of each of their groups.
    """

    def __init__(self, items: MixedItems, families: Sequence[ItemDerivatives]) -> None:
        self._items = items
        self._groups = list(zip(families, items.code_rows, strict=True))
        self.curves = MixedCurves(items, [derivatives.curves for derivatives in families])
        self.width = max(derivatives.width for derivatives in families)

    @override
    def compute_code_gradients(self) -> Floats:
        gradients = (derivatives.compute_code_gradients() for derivatives, _ in self._groups)
        return _merge_rows(self._items.code_rows, gradients)

    @override
    def compute_gradient(self, counts: Floats) -> Floats:
        gradients = (derivatives.compute_gradient(counts[codes]) for derivatives, codes in self._groups)
        return _merge_rows(self._items.item_rows, gradients)

    @override
    def compute_hessian(self, counts: Floats) -> Floats:
        hessians = (derivatives.compute_hessian(counts[codes]) for derivatives, codes in self._groups)
        return _merge_rows(self._items.item_rows, hessians)

    @override
    def compute_information(self, counts: Floats) -> Floats:
        matrices = (derivatives.compute_information(counts[codes]) for derivatives, codes in self._groups)
        return _merge_rows(self._items.item_rows, matrices)

"""The cells and effects of one item of a diagnosis model. `structure` defines the terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutline.numerics.arrays import Floats, Ints

ADDITIVE_MODELS = ("acdm", "llm", "rrum")


@dataclass(frozen=True, eq=False)
class ItemStructure:
    """The cells and parameters of one item."""

    model: str
    """One of `MODELS`."""
    required_attributes: int
    """The item's row of the Q-matrix, as a bit mask."""
    attribute_patterns: Ints
    """Each cell's mastered subset of the required attributes, ascending; none or all for DINA and DINO."""
    cells: slice
    """The item's range within the cells of all items."""

    @cached_property
    def is_additive(self) -> bool:
        """Whether the model has only main effects, and therefore fewer parameters than cells."""
        return (
            self.model in ADDITIVE_MODELS
            and len(self.attribute_patterns) > self.required_attributes.bit_count() + 1
        )

    @property
    def parameter_count(self) -> int:
        """The number of free parameters."""
        return self.required_attributes.bit_count() + 1 if self.is_additive else len(self.attribute_patterns)

    @property
    def effect_masks(self) -> Ints:
        """The attributes that each effect requires, as bit masks; 0 for the intercept."""
        if self.model not in ADDITIVE_MODELS:
            return self.attribute_patterns
        return np.array([0, *self.attribute_masks])

    @property
    def attribute_masks(self) -> list[int]:
        """The bit of each required attribute, in the order of the Q-matrix."""
        masks = (1 << bit for bit in reversed(range(self.required_attributes.bit_length())))
        return [mask for mask in masks if mask & self.required_attributes]

    @property
    def design_matrix(self) -> Floats:
        """The design matrix with shape (cells, effects): 1 where the effect applies to the cell."""
        masks = self.effect_masks
        return (self.attribute_patterns[:, None] & masks == masks).astype(float)

    @property
    def adjacent_cells(self) -> tuple[Ints, Ints]:
        """The lower and higher cell of each pair that differ by one attribute, indexed within the item."""
        if len(self.attribute_patterns) == 2:
            return np.array([0]), np.array([1])
        extended = self.attribute_patterns[:, None] | (1 << np.arange(self.required_attributes.bit_length()))
        lower, bit = np.nonzero(
            np.isin(extended, self.attribute_patterns) & (extended != self.attribute_patterns[:, None])
        )
        return lower, np.searchsorted(self.attribute_patterns, extended[lower, bit])

    def format_cell_labels(self) -> list[str]:
        """Format the attribute pattern of each cell.

        Returns
        -------
        list of str
            One label for each cell, with a digit for each attribute that the item measures.
        """
        masks = self.attribute_masks
        return [
            "".join("01"[pattern & mask > 0] for mask in masks)
            for pattern in self.attribute_patterns.tolist()
        ]

    def solve_effects(self, values: Floats) -> Floats:
        """Solve ``design @ effects = values`` by least squares.

        Parameters
        ----------
        values
            Values on the link scale, with one row for each cell of the item.

        Returns
        -------
        numpy.ndarray
            The effects, in the order of `effect_masks`.
        """
        return np.asarray(np.linalg.lstsq(self.design_matrix, values)[0], float)

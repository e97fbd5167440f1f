"""The structure of a diagnosis model, which does not depend on data: its profiles and each item's cells.

A *profile* is a bit mask of mastered attributes, with the first attribute as the most significant bit. A
*cell* is a set of profiles to which one item assigns the same success probability.

- A saturated item (G-DINA, LCDM) has a cell for each pattern of its required attributes that occurs in a
  permitted profile.
- A DINA or DINO item has two cells.
- An additive item (ACDM, LLM, RRUM) has the saturated cells, constrained by
  ``link(success) = intercept + sum of the main effects of the mastered attributes``.

The proportions of the profiles are free, or follow `higher_order`. Items may share the effects of `testlets`.
An item with partial credit is several consecutive items here, one for each of its `steps`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import compress, pairwise

import numpy as np

from cutline.cdm.higher_order import SATURATED, HigherOrderDistribution
from cutline.cdm.item_structure import ItemStructure
from cutline.cdm.links import LINKS
from cutline.cdm.profiles import build_attribute_masks, unpack_profiles
from cutline.cdm.steps import StepSequence
from cutline.cdm.testlets import EffectGrid, TestletLayout, build_effect_grid
from cutline.errors import InputError
from cutline.numerics.arrays import Bools, Floats, Ints

MODELS = tuple(LINKS)
SATURATED_MODELS = ("gdina", "lcdm")

PROBABILITY_BOUND = 1e-4
"""The minimum distance of a success probability from 0 and from 1."""
MAX_ITEMS_BY_PROFILES = 2**23
MAX_SATURATED_CELLS = 1024
MAX_MONOTONE_CELLS = 128


@dataclass(frozen=True, eq=False)
class CellLayout:
    """The assignment of profiles to cells, which is all that the likelihood needs of a model."""

    profiles: Ints
    """The permitted profiles, as ascending bit masks."""
    cell_indices: Ints
    """The cell index of each item and profile, with shape (items, profiles)."""

    @cached_property
    def cell_count(self) -> int:
        """The number of cells, summed over items."""
        return int(self.cell_indices[-1].max()) + 1

    def sum_by_cell(self, values: Floats) -> Floats:
        """Sum values over the profiles of each cell.

        Parameters
        ----------
        values
            An array with shape (profiles,) or (items, profiles).

        Returns
        -------
        numpy.ndarray
            One sum for each cell.
        """
        weights = np.broadcast_to(values, self.cell_indices.shape).ravel()
        return np.bincount(self.cell_indices.ravel(), weights, self.cell_count).astype(float, copy=False)


@dataclass(frozen=True, eq=False)
class ModelStructure(CellLayout):
    """The permitted profiles and their distribution, and the cells and testlets of all items."""

    q: Bools
    """The Q-matrix, with shape (items, attributes)."""
    items: tuple[ItemStructure, ...]
    """One structure for each row of the Q-matrix."""
    monotone: bool
    """Whether mastering another attribute must not lower a success probability."""
    distribution: str
    """The distribution of the profiles: one of `DISTRIBUTIONS`."""
    testlet_names: tuple[str, ...]
    """Each item's testlet, which has at least two items; an empty string for a stand-alone item."""
    steps: StepSequence
    """The grouping of ``items``, as steps, into the items that examinees are given."""

    @classmethod
    def from_q_matrix(
        cls,
        q: Bools,
        profiles: Ints | None = None,
        models: str | Sequence[str] = "gdina",
        monotone: bool = False,
        names: Sequence[str] | None = None,
        *,
        distribution: str = SATURATED,
        testlet_names: Sequence[str] = (),
        steps: StepSequence | None = None,
    ) -> ModelStructure:
        """Derive each item's cells from the Q-matrix and the permitted profiles.

        Parameters
        ----------
        q
            The Q-matrix, with shape (items, attributes).
        profiles
            The permitted profiles, as ascending bit masks; by default, all.
        models
            One of `MODELS` for all items, or one for each item.
        monotone
            Whether mastering another attribute must not lower a success probability.
        names
            The item names for error messages; by default, row numbers from 1.
        distribution
            One of `DISTRIBUTIONS`.
        testlet_names
            Each item's testlet, or an empty string; by default, no testlets. A testlet of one item is
            ignored.
        steps
            The rows of ``q`` that are steps of one item; by default, each row is a dichotomous item.

        Returns
        -------
        ModelStructure
            The structure, with cells numbered item by item.

        Raises
        ------
        InputError
            If items times profiles, or the cells of a saturated item, exceed their limit.
        """
        item_count, attribute_count = q.shape
        profiles = np.arange(1 << attribute_count) if profiles is None else profiles
        if item_count * len(profiles) > MAX_ITEMS_BY_PROFILES:
            raise InputError(
                f"{item_count:,} items times {len(profiles):,} profiles exceeds the limit of"
                f" {MAX_ITEMS_BY_PROFILES:,}. Use fewer items or attributes, or specify a hierarchy."
            )
        models = [models] * item_count if isinstance(models, str) else models
        max_cells = MAX_MONOTONE_CELLS if monotone else MAX_SATURATED_CELLS

        @cache
        def partition_profiles(required: int, model: str) -> tuple[Ints, Ints]:
            """Return the attribute pattern of each cell, and each profile's index into those."""
            reduced = profiles & required
            if model in ("dina", "dino"):
                reduced = np.where(reduced == required if model == "dina" else reduced > 0, required, 0)
            patterns = np.unique(reduced)
            return patterns, patterns.searchsorted(reduced)

        items, cell_count = [], 0
        cell_indices = np.empty((item_count, len(profiles)), np.intp)
        for row, required in enumerate((q @ build_attribute_masks(attribute_count)).tolist()):
            patterns, local_cells = partition_profiles(required, models[row])
            if models[row] in SATURATED_MODELS and len(patterns) > max_cells:
                limit = "the limit when monotone" if monotone else "the limit"
                raise InputError(
                    f"Item {names[row] if names else row + 1!r} measures {required.bit_count()} attributes,"
                    f" so it has {len(patterns):,} parameters; {limit} is {max_cells:,}. Use a reduced model"
                    " for it, such as acdm."
                )
            cell_indices[row] = cell_count + local_cells
            cells = slice(cell_count, cell_count + len(patterns))
            items.append(ItemStructure(models[row], required, patterns, cells))
            cell_count = cells.stop
        steps = steps or StepSequence(np.arange(item_count))
        lengths = Counter(compress(testlet_names, (steps.depths == 0).tolist()))
        testlets = tuple(name if lengths[name] > 1 else "" for name in testlet_names) or ("",) * item_count
        return cls(profiles, cell_indices, q, tuple(items), monotone, distribution, testlets, steps)

    def with_profiles(self, profiles: Ints | None) -> ModelStructure:
        """Build the structure of the same items, item models and testlets over other profiles.

        Parameters
        ----------
        profiles
            The permitted profiles, as ascending bit masks; None for all.

        Returns
        -------
        ModelStructure
            A structure with only the cells that ``profiles`` reach.
        """
        return ModelStructure.from_q_matrix(
            self.q,
            profiles,
            self.item_models,
            self.monotone,
            distribution=self.distribution,
            testlet_names=self.testlet_names,
            steps=self.steps,
        )

    @property
    def item_models(self) -> list[str]:
        """The model name of each item."""
        return [item.model for item in self.items]

    @property
    def attribute_count(self) -> int:
        """The number of columns of the Q-matrix."""
        return self.q.shape[1]

    @property
    def item_parameter_count(self) -> int:
        """The number of free parameters, summed over items."""
        return self.parameter_slices[-1].stop

    @cached_property
    def parameter_count(self) -> int:
        """The number of free parameters of the items, the distribution of profiles and the testlets."""
        return self.count_parameters(1)

    def count_parameters(self, group_count: int) -> int:
        """Count the free parameters.

        Parameters
        ----------
        group_count
            The number of distributions of profiles.

        Returns
        -------
        int
            The count, with the items and testlets once.
        """
        return self.item_parameter_count + group_count * self.population_parameter_count + len(self.testlets)

    @property
    def population_parameter_count(self) -> int:
        """The number of free parameters of one distribution of profiles."""
        return self.higher_order.parameter_count if self.higher_order else len(self.profiles) - 1

    @cached_property
    def higher_order(self) -> HigherOrderDistribution | None:
        """The distribution of the profiles; None if every proportion is free."""
        if self.distribution == SATURATED:
            return None
        return HigherOrderDistribution(self.distribution, self.profiles, self.attribute_count)

    @cached_property
    def testlet_labels(self) -> tuple[str, ...]:
        """The distinct testlet names, in order of first appearance."""
        return tuple(dict.fromkeys(filter(None, self.testlet_names)))

    @cached_property
    def testlet_of_item(self) -> Ints:
        """Each item's index into `testlet_labels`; -1 for a stand-alone item."""
        index_of_label = {label: index for index, label in enumerate(self.testlet_labels)}
        return np.array([index_of_label.get(name, -1) for name in self.testlet_names])

    @cached_property
    def testlets(self) -> tuple[TestletLayout, ...]:
        """The layout of each testlet in `testlet_labels`."""
        return tuple(
            TestletLayout.from_cell_indices(self.cell_indices, np.flatnonzero(self.testlet_of_item == index))
            for index in range(len(self.testlet_labels))
        )

    @cached_property
    def effect_grid(self) -> EffectGrid:
        """The quadrature of the testlet effects."""
        return build_effect_grid(max((len(testlet.items) for testlet in self.testlets), default=0))

    def expand_testlet_sds(self, testlet_sds: Floats) -> Floats:
        """Look up the SD of each cell's testlet effect.

        Parameters
        ----------
        testlet_sds
            One SD for each testlet.

        Returns
        -------
        numpy.ndarray
            One SD for each cell; 0 for a stand-alone item.
        """
        return np.append(testlet_sds, 0.0)[self.testlet_of_item[self.item_of_cell]]

    @cached_property
    def parameter_slices(self) -> list[slice]:
        """Each item's range within the item parameters."""
        stops = np.cumsum([item.parameter_count for item in self.items]).tolist()
        return [slice(start, stop) for start, stop in pairwise([0, *stops])]

    @cached_property
    def mastery_indicators(self) -> Bools:
        """Whether each profile masters each attribute, with shape (profiles, attributes)."""
        return unpack_profiles(self.profiles, self.attribute_count)

    @cached_property
    def item_of_cell(self) -> Ints:
        """The item index of each cell."""
        return np.repeat(np.arange(len(self.items)), [len(item.attribute_patterns) for item in self.items])

    @cached_property
    def proportion_mastered(self) -> Floats:
        """For each cell, the proportion of the item's required attributes that are mastered."""
        patterns = np.concatenate([item.attribute_patterns for item in self.items])
        return np.bitwise_count(patterns) / self.q.sum(axis=1)[self.item_of_cell]

    @property
    def neutral_success(self) -> Floats:
        """Success probabilities from 0.2 to 0.8, linear in `proportion_mastered`, to start estimation."""
        return 0.2 + 0.6 * self.proportion_mastered

    @cached_property
    def equivalence_classes(self) -> Ints:
        """For each profile, the index of the first equivalent profile: one in the same cell of every item."""
        return find_equivalence_classes(self.cell_indices)

    @property
    def class_count(self) -> int:
        """The number of distinct `equivalence_classes`."""
        return len(np.unique(self.equivalence_classes))


def find_equivalence_classes(cell_indices: Ints) -> Ints:
    """Find the profiles that some items cannot distinguish.

    Parameters
    ----------
    cell_indices
        The rows of `CellLayout.cell_indices` of those items.

    Returns
    -------
    numpy.ndarray
        For each profile, the index of the first one that is in the same cell of every item.
    """
    first_indices: dict[bytes, int] = {}
    return np.array(
        [first_indices.setdefault(cells.tobytes(), index) for index, cells in enumerate(cell_indices.T)]
    )


@dataclass(frozen=True, eq=False)
class DiagnosisParameters:
    """The parameter values of a `ModelStructure`."""

    success: Floats
    """The probability of a correct response in each cell, at a testlet effect of 0."""
    proportions: Floats
    """The population proportion of each permitted profile, pooled over any groups."""
    testlet_sds: Floats = field(default_factory=lambda: np.empty(0))
    """The SD of each testlet's effect on the logit scale. A starting point may omit them."""
    higher_order: Floats = field(default_factory=lambda: np.empty(0))
    """The free parameters of `ModelStructure.higher_order`, if any. A starting point may omit them."""
    group_proportions: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """Shape (groups, profiles); no rows for a single population. Classification never reads them."""
    group_higher_order: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """One row for each group. The first, of the reference group, is also ``higher_order``."""

    @property
    def groups(self) -> tuple[DiagnosisParameters, ...]:
        """The parameters of each group as a single population."""
        return tuple(
            DiagnosisParameters(self.success, proportions, self.testlet_sds, higher_order)
            for proportions, higher_order in zip(self.group_proportions, self.group_higher_order, strict=True)
        )

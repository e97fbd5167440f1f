"""The moments that a diagnosis model implies: the probability that one item, or both of two, is correct.

Given the profile, items are independent between *blocks*. A block is a testlet or a stand-alone item. A
moment is then the product of at most two *factors*: one item, or a pair of items of one testlet. By
Hoeffding's decomposition, the covariance of two moments is the sum of

- the covariance, over the profiles, of their conditional probabilities;
- for each block that both involve, the covariance of their factors in it, times their other factors' means;
- if both involve the same two blocks, the product of those two covariances.

A step of a partial-credit item counts as an item that is correct if it is reached and passed. All steps of an
item are in one block, and no moment pairs two of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cutline.cdm.cumulative_success import compute_cumulative_success, tabulate_testlet_success
from cutline.cdm.estimation.binary_codes import CORRECT
from cutline.cdm.estimation.information import compute_item_jacobian
from cutline.cdm.estimation.patterns import ResponsePatterns
from cutline.cdm.structure import DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import MISSING, tabulate_effect_probabilities
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.ragged import find_distinct_rows

PROFILE_CHUNK_SIZE = 1_024
"""The number of profiles whose conditional moments are stored at one time."""


class ModelMoments(NamedTuple):
    """The result of `compute_model_moments`."""

    expected: Floats
    """The probability of each moment."""
    covariance: Floats
    """Their covariance in one complete record."""
    jacobian: Floats
    """Their derivatives by the item parameters, the testlets' SDs and the distribution of profiles."""


def count_identified_parameters(structure: ModelStructure) -> int:
    """Count the parameters of a model, with one free proportion for each class of equivalent profiles.

    Parameters
    ----------
    structure
        The model.

    Returns
    -------
    int
        The number of columns of `ModelMoments.jacobian`.
    """
    if structure.higher_order:
        return structure.parameter_count
    return structure.parameter_count - len(structure.profiles) + len(np.unique(structure.equivalence_classes))


def build_cumulative_patterns(structure: ModelStructure, patterns: ResponsePatterns) -> ResponsePatterns:
    """Score the steps that follow a failed step as incorrect, so that only whole items are missing.

    Parameters
    ----------
    structure, patterns
        The model and the patterns to which it was fitted.

    Returns
    -------
    ResponsePatterns
        The patterns whose moments this module predicts; ``patterns`` itself if all items are dichotomous.
    """
    steps = structure.steps
    if not steps.is_sequential:
        return patterns
    scores = patterns.build_scores()
    is_administered = scores[:, steps.starts[steps.item_of_step]] != MISSING
    cumulative = ResponsePatterns.from_scores(np.where(is_administered, scores == 1, MISSING))
    return replace(cumulative, counts=patterns.counts, pattern_of_examinee=patterns.pattern_of_examinee)


def compute_marginal_success(structure: ModelStructure, parameters: DiagnosisParameters) -> Floats:
    """Average each success probability over any testlet effect, among the examinees who reach the step.

    Parameters
    ----------
    structure, parameters
        The model.

    Returns
    -------
    numpy.ndarray
        Shape (items, profiles).
    """
    cumulative = compute_cumulative_success(structure, parameters)
    return cumulative / np.where(structure.steps.depths[:, None] > 0, np.roll(cumulative, 1, axis=0), 1)


def compute_pair_probabilities(structure: ModelStructure, parameters: DiagnosisParameters) -> Floats:
    """Compute the probability that both items of each pair are correct.

    Parameters
    ----------
    structure, parameters
        The model.

    Returns
    -------
    numpy.ndarray
        Shape (items, items), with the probabilities of single items on the diagonal. The entries of two
        steps of one item have no meaning.
    """
    success = compute_cumulative_success(structure, parameters)
    joint = (success * parameters.proportions) @ success.T
    for testlet, by_node in zip(
        structure.testlets, tabulate_testlet_success(structure, parameters), strict=True
    ):
        weights = np.outer(
            np.bincount(testlet.class_of_profile, parameters.proportions), structure.effect_grid.weights
        )
        conditional = by_node.reshape(len(testlet.items), -1)
        joint[np.ix_(testlet.items, testlet.items)] = (conditional * weights.ravel()) @ conditional.T
    np.fill_diagonal(joint, success @ parameters.proportions)
    return joint


def compute_model_moments(
    structure: ModelStructure, parameters: DiagnosisParameters, first: Ints, second: Ints
) -> ModelMoments:
    """Compute the expected values of moments, their covariance and their Jacobian.

    Parameters
    ----------
    structure, parameters
        The model.
    first, second
        The two items of each moment, which are equal for a single item.

    Returns
    -------
    ModelMoments
        Free proportions have a column for each class of equivalent profiles but the largest.
    """
    higher_order, moment_count = structure.higher_order, len(first)
    profiles, proportions = np.arange(len(structure.profiles)), parameters.proportions
    if higher_order:
        log_jacobian = higher_order.compute_log_jacobian(parameters.higher_order)
    else:
        profiles = np.unique(structure.equivalence_classes)
        proportions = np.bincount(structure.equivalence_classes, proportions)[profiles]
    expected = compute_pair_probabilities(structure, parameters)[first, second]
    # The last row is the mean of a missing factor.
    success = np.vstack((compute_cumulative_success(structure, parameters), np.ones(len(structure.profiles))))
    blocks = list(_iterate_blocks(structure, parameters, first, second))
    covariance = np.zeros((moment_count, moment_count))
    jacobian = np.zeros((moment_count, structure.cell_count + len(structure.testlets)))
    population_columns = []
    for start in range(0, len(profiles), PROFILE_CHUNK_SIZE):
        chunk = slice(start, start + PROFILE_CHUNK_SIZE)
        indices, weights = profiles[chunk], proportions[chunk]
        chunk_success, conditional = success[:, indices], np.empty((moment_count, len(indices)))
        item_covariances: dict[int, Floats] = {}
        for block in blocks:
            multipliers = chunk_success[block.other_items]
            factors = _BlockFactors(block, structure.cell_indices[np.ix_(block.items, indices)], structure)
            conditional[block.moments] = factors.means[block.factor_of_moment] * multipliers
            item_covariances |= factors.add_covariances(covariance, multipliers, weights)
            factors.add_derivatives(jacobian, multipliers * weights, parameters.success)
        _add_covariance_products(covariance, blocks, item_covariances, weights)
        deviations = conditional - expected[:, None]
        scaled = deviations * np.sqrt(weights)
        covariance += scaled @ scaled.T
        population_columns.append(
            (deviations * weights) @ log_jacobian[chunk] if higher_order else deviations
        )
    if higher_order:
        population_jacobian = np.sum(population_columns, axis=0)
    else:
        population_jacobian = np.delete(np.hstack(population_columns), proportions.argmax(), axis=1)
    cell_jacobian, sd_jacobian = np.hsplit(jacobian, [structure.cell_count])
    item_jacobian = cell_jacobian @ compute_item_jacobian(structure, parameters)
    return ModelMoments(expected, covariance, np.hstack((item_jacobian, sd_jacobian, population_jacobian)))


class _Block(NamedTuple):
    """A testlet or a stand-alone item, and the moments that involve it."""

    items: Ints
    testlet_index: int
    """-1 for a stand-alone item."""
    factors: Ints
    """Two indices into ``items`` for each factor. Single items come first, with a second index of -1."""
    moments: Ints
    factor_of_moment: Ints
    other_items: Ints
    """Each moment's item in another block, or -1."""
    success: Floats
    """The success probability of every cell of the model at each node of this block's effect."""
    node_weights: Floats


def _tabulate_success(structure: ModelStructure, parameters: DiagnosisParameters) -> Floats:
    """Return the success probabilities with shape (cells, nodes of the testlet effect)."""
    cell_sds = structure.expand_testlet_sds(parameters.testlet_sds)
    return tabulate_effect_probabilities(parameters.success, cell_sds, structure.effect_grid)[:, CORRECT]


def _iterate_blocks(
    structure: ModelStructure, parameters: DiagnosisParameters, first: Ints, second: Ints
) -> Iterator[_Block]:
    """Yield the testlets, and then the stand-alone items."""
    by_node = _tabulate_success(structure, parameters), structure.effect_grid.weights
    members = [testlet.items for testlet in structure.testlets]
    members += [
        np.arange(start, stop)
        for start, stop in pairwise(structure.steps.starts)
        if structure.testlet_of_item[start] < 0
    ]
    for items in members:
        has_first, has_second = np.isin(first, items), np.isin(second, items)
        moments = np.flatnonzero(has_first | has_second)
        inner = np.where(has_first, first, second)[moments]
        outer = np.where(has_first, second, first)[moments]
        is_within = (has_first & has_second)[moments]
        is_pair = is_within & (inner != outer)
        factor_of_moment = items.searchsorted(inner)
        singles = np.column_stack((np.arange(len(items)), np.full(len(items), -1)))
        pairs = np.column_stack((factor_of_moment[is_pair], items.searchsorted(outer[is_pair])))
        factor_of_moment[is_pair] = len(items) + np.arange(len(pairs))
        testlet_index = int(structure.testlet_of_item[items[0]])
        success, weights = by_node if testlet_index >= 0 else (parameters.success[:, None], np.ones(1))
        factors, other_items = np.vstack((singles, pairs)), np.where(is_within, -1, outer)
        yield _Block(items, testlet_index, factors, moments, factor_of_moment, other_items, success, weights)


class _BlockFactors:
    """The factors of one block, given the ``cells`` of its items in each profile of a chunk."""

    def __init__(self, block: _Block, cells: Ints, structure: ModelStructure) -> None:
        self._block, self._cells, self._structure = block, cells, structure
        first_profiles, self._class_of_profile = find_distinct_rows(np.ascontiguousarray(cells.T))
        self._steps = structure.steps.select_items(block.items)
        self._success = block.success[cells[:, first_profiles]]  # Shape (items, classes, nodes).
        self._products = self._multiply_steps(self._success)
        self.means = self._average_over_effect(self._products)

    def _multiply_steps(self, success: Floats) -> Floats:
        """Return each factor's product of ``success`` over the steps that it requires."""
        cumulative = np.concatenate((self._steps.accumulate_success(success), np.ones_like(success[:1])))
        return np.asarray(cumulative[self._block.factors].prod(axis=1))

    def _average_over_effect(self, values: Floats) -> Floats:
        """Convert the last two axes from classes and nodes to profiles."""
        return (values @ self._block.node_weights)[..., self._class_of_profile]

    def add_covariances(self, covariance: Floats, multipliers: Floats, weights: Floats) -> dict[int, Floats]:
        """Add this block's term; return each item's covariances with the block's items, by profile."""
        block, item_covariances = self._block, {}
        for index, factor in enumerate(block.factors):
            others = self._success.copy()
            for step in factor[factor >= 0]:  # A score is equal to its square.
                others[step - self._steps.depths[step] : step + 1] = 1
            joint = self._multiply_steps(others) * self._products[index]
            covariances = self._average_over_effect(joint) - self.means * self.means[index]
            is_selected = block.factor_of_moment == index
            columns = covariances[block.factor_of_moment] * multipliers
            rows = multipliers[is_selected] * weights
            covariance[np.ix_(block.moments[is_selected], block.moments)] += rows @ columns.T
            if index < len(block.items):
                item_covariances[int(block.items[index])] = covariances[: len(block.items)]
        return item_covariances

    def add_derivatives(self, jacobian: Floats, weights: Floats, cell_success: Floats) -> None:
        """Add the derivatives by the block's cells and SD; ``weights`` has shape (moments, profiles)."""
        block, structure = self._block, self._structure
        for index, item in enumerate(block.items):
            item_stop = self._steps.starts[self._steps.item_of_step[index] + 1]
            requires_step = ((index <= block.factors) & (block.factors < item_stop)).any(axis=1)
            is_involved = requires_step[block.factor_of_moment]
            rows = (np.cumsum(requires_step) - 1)[block.factor_of_moment[is_involved]]
            moments, cells = block.moments[is_involved], structure.items[item].cells
            # Each row is the derivative of one factor by this item's logit.
            derivatives = self._products[requires_step] * (1 - self._success[index])
            by_logit = self._average_over_effect(derivatives)[rows] * weights[is_involved]
            is_in_cell = self._cells[index, :, None] == np.arange(cells.start, cells.stop)
            jacobian[moments, cells] += by_logit @ is_in_cell / (cell_success * (1 - cell_success))[cells]
            if block.testlet_index >= 0:
                by_sd = self._average_over_effect(derivatives * structure.effect_grid.nodes)[rows]
                column = structure.cell_count + block.testlet_index
                jacobian[moments, column] += (by_sd * weights[is_involved]).sum(axis=1)


def _add_covariance_products(
    covariance: Floats, blocks: list[_Block], item_covariances: dict[int, Floats], weights: Floats
) -> None:
    """Add the term of each two moments that involve the same two blocks."""
    block_of_item, index_in_block = np.zeros((2, len(item_covariances) + 1), int)
    for index, block in enumerate(blocks):
        block_of_item[block.items], index_in_block[block.items] = index, np.arange(len(block.items))
    for index, block in enumerate(blocks):
        other_blocks = block_of_item[block.other_items]  # 0 if there is no other item.
        for row in np.flatnonzero(other_blocks > index):
            columns = np.flatnonzero(other_blocks == other_blocks[row])
            inner = item_covariances[block.items[block.factor_of_moment[row]]][
                block.factor_of_moment[columns]
            ]
            outer = item_covariances[block.other_items[row]][index_in_block[block.other_items[columns]]]
            covariance[block.moments[row], block.moments[columns]] += (inner * outer) @ weights

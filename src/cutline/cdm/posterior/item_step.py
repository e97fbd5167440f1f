"""The prior of the item and testlet parameters, and their update given every examinee's profile and testlet
effects.

An item has a *location* and a *total effect* on the logit scale, which set its success probability with none
and with all of its attributes. Each other cell lies the fraction

    s = m * (1 - conjunctivity) + sum over attributes k of weight_k * (mastered_k - m) + residual

of the way between them, where ``m`` is the proportion of the item's attributes that the cell masters. The
conjunctivity is 0 for an additive item and 1 for a DINA item. The scale of ``s`` is the logit, or the link of
an additive model, which has neither conjunctivity nor residuals. The total effect is
``EFFECT_UNIT * sinh(value)``: nearly lognormal, but negative if the data require it.

Each kind of parameter is one exchangeable group, so the items determine how much they have in common.
"""

import math
from typing import NamedTuple

import numpy as np

from cutline.cdm.estimation.binary_codes import CORRECT, INCORRECT
from cutline.cdm.item_structure import ItemStructure
from cutline.cdm.links import IDENTITY, LINKS, LOG, LOGIT, apply_link
from cutline.cdm.posterior.metropolis import (
    ExchangeableParameters,
    GroupPrior,
    RandomWalk,
    propose_step,
    settle_proposal,
)
from cutline.cdm.structure import PROBABILITY_BOUND, DiagnosisParameters, ModelStructure
from cutline.cdm.testlets import MAX_TESTLET_SD
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.jit import inner, kernel

EFFECT_UNIT = 0.25
PASS_COUNT = 2
"""The updates of each parameter in a sweep."""
_LOCATION, _TOTAL_EFFECT, _CONJUNCTIVITY, _WEIGHT, _RESIDUAL = range(5)
ITEM_PRIORS = (
    GroupPrior(0.0, 1.0, 0.7),
    GroupPrior(2.8, 0.7, 0.3),
    GroupPrior(0.3, 0.5, 0.15),
    GroupPrior(0.0, 0.0, 0.15),
    GroupPrior(0.0, 0.0, 0.07),
)
"""The priors of the groups, from `_LOCATION` to `_RESIDUAL`."""
TESTLET_PRIORS = (GroupPrior(0.5, 0.5, 0.4),)
"""The prior of the signed SDs of the testlets. As in the estimate, they stay within `MAX_TESTLET_SD`."""


class _ItemDesign(NamedTuple):
    """How the parameters enter the cells. They begin with all locations, then all total effects."""

    item_of_parameter: Ints
    entry_starts: Ints
    """The first entry of each parameter, then the number of entries."""
    entry_cells: Ints
    """The cells that a parameter changes."""
    entry_coefficients: Floats
    """The derivative of the cell's ``s`` with respect to the parameter."""
    links: Ints
    """The scale of each item's ``s``."""
    pair_starts: Ints
    """The first row of each item in ``ordered_pairs``, then the number of rows."""
    ordered_pairs: Ints
    """For a monotone model, the lower and higher cell of each adjacent pair."""


class ItemStep:
    """The current item parameters of a chain.

    Parameters
    ----------
    structure
        The model.
    start
        Parameters whose extreme cells give each item's starting location and total effect.

    Attributes
    ----------
    success, testlet_sds
        The current values, as in `DiagnosisParameters`, except that an SD may be negative.
    """

    def __init__(self, structure: ModelStructure, start: DiagnosisParameters) -> None:
        self._design, groups = _build_design(structure)
        extreme_cells = np.array([(item.cells.start, item.cells.stop - 1) for item in structure.items])
        low, high = apply_link(LOGIT, start.success[extreme_cells]).T
        effects = np.maximum(high - low, EFFECT_UNIT) if structure.monotone else high - low
        values = np.zeros(len(groups))
        values[: 2 * len(low)] = np.concatenate(((low + high) / 2, np.arcsinh(effects / EFFECT_UNIT)))
        self._items = ExchangeableParameters(values, groups, ITEM_PRIORS)
        self.success, self.testlet_sds = start.success.copy(), start.testlet_sds.copy()
        self._testlets = ExchangeableParameters(
            self.testlet_sds, np.zeros(len(self.testlet_sds), int), TESTLET_PRIORS
        )
        self._testlet_of_cell = structure.testlet_of_item[structure.item_of_cell]
        self._nodes = structure.effect_grid.nodes
        self._odds_factors = np.exp(np.append(self.testlet_sds, 0)[:, None] * self._nodes)
        self._fractions = structure.proportion_mastered.copy()
        self._workspace = np.empty((3, max(structure.cell_count, len(self._nodes))))
        # Steps of 0 without any response are accepted, which computes `success` from the starting values.
        walk = RandomWalk(
            values, np.zeros(len(values)), np.ones((len(values), 2)), np.full((len(values), 2), 0.5), 0.0
        )
        self._run_item_kernel(walk, np.zeros((structure.cell_count, 2, len(self._nodes))))

    def update_parameters(self, counts: Floats, adaptation_rate: float, rng: np.random.Generator) -> None:
        """Update every parameter, and then the hyperparameters.

        Parameters
        ----------
        counts
            The responses by cell, score and node of the testlet effect.
        adaptation_rate
            As in `RandomWalk`.
        rng
            The source of the random numbers.
        """
        self._run_item_kernel(self._items.start_walk(PASS_COUNT, adaptation_rate, rng), counts)
        self._items.draw_hyperparameters(rng)
        if len(self.testlet_sds):
            walk = self._testlets.start_walk(PASS_COUNT, adaptation_rate, rng)
            _update_testlets(
                walk,
                self._testlet_of_cell,
                self._nodes,
                counts,
                self.success,
                self._odds_factors,
                self._workspace[0],
            )
            self._testlets.draw_hyperparameters(rng)

    def _run_item_kernel(self, walk: RandomWalk, counts: Floats) -> None:
        """Perform the updates of the item parameters in ``walk``."""
        _update_items(
            self._design,
            walk,
            counts,
            self._testlet_of_cell,
            self._odds_factors,
            self._fractions,
            self.success,
            self._workspace,
        )


def _list_shape_columns(item: ItemStructure, mastery: Floats) -> list[tuple[int, Floats]]:
    """List the group of each parameter of an item's ``s``, with its coefficient in each cell."""
    if len(mastery) <= 2:
        return []
    columns = [(_WEIGHT, (item.attribute_patterns & mask > 0) - mastery) for mask in item.attribute_masks]
    if not item.is_additive:
        columns.append((_CONJUNCTIVITY, np.where(mastery < 1, -mastery, 0)))
        columns += [(_RESIDUAL, row) for row in np.eye(len(mastery))[1:-1]]
    return columns


def _build_design(structure: ModelStructure) -> tuple[_ItemDesign, Ints]:
    """Return the design of all items, and each parameter's group."""
    # Each row is a parameter's group and item, and the cells and coefficients of its entries.
    rows = [
        (group, index, np.arange(item.cells.start, item.cells.stop), np.zeros(len(item.attribute_patterns)))
        for group in (_LOCATION, _TOTAL_EFFECT)
        for index, item in enumerate(structure.items)
    ]
    pairs = []
    for index, item in enumerate(structure.items):
        for group, column in _list_shape_columns(item, structure.proportion_mastered[item.cells]):
            rows.append((group, index, item.cells.start + np.flatnonzero(column), column[column != 0]))
        item_pairs = np.column_stack(item.adjacent_cells) if structure.monotone else np.empty((0, 2), int)
        pairs.append(item.cells.start + item_pairs)
    groups, items, cells, coefficients = zip(*rows, strict=True)
    design = _ItemDesign(
        item_of_parameter=np.array(items),
        entry_starts=np.cumsum([0, *map(len, cells)]),
        entry_cells=np.concatenate(cells),
        entry_coefficients=np.concatenate(coefficients),
        links=np.array([LINKS[item.model] if item.is_additive else LOGIT for item in structure.items]),
        pair_starts=np.cumsum([0, *map(len, pairs)]),
        ordered_pairs=np.concatenate(pairs),
    )
    return design, np.array(groups)


@inner
def _convert_logit(link: int, logit: float) -> float:
    """Convert a logit to the scale of ``link``."""
    if link == LOGIT:
        return logit
    return 1 / (1 + math.exp(-logit)) if link == IDENTITY else -math.log1p(math.exp(-logit))


@inner
def _compute_cell_log_likelihood(success: float, counts: Floats, odds_factors: Floats) -> float:
    """Return the log-likelihood of one cell's counts, without the terms ``correct * log(odds factor)``."""
    odds = success / (1 - success)
    correct_count = total = 0.0
    for node in range(len(odds_factors)):
        response_count = counts[INCORRECT, node] + counts[CORRECT, node]
        if response_count > 0:
            correct_count += counts[CORRECT, node]
            total -= response_count * math.log(1 + odds * odds_factors[node])
    return total + correct_count * math.log(odds)


@kernel
def _update_items(
    design: _ItemDesign,
    walk: RandomWalk,
    counts: Floats,
    testlet_of_cell: Ints,
    odds_factors: Floats,
    fractions: Floats,
    success: Floats,
    workspace: Floats,
) -> None:
    """Settle each proposal in turn, and keep each cell's ``s`` (``fractions``) and ``success`` current.

    Row ``t`` of ``odds_factors`` holds the factor of testlet ``t`` at each node. Its last row, for
    stand-alone items, is 1.
    """
    item_count = len(design.links)
    log_likelihoods, new_success, new_log_likelihoods = workspace[0], workspace[1], workspace[2]
    for cell in range(len(success)):
        new_success[cell] = success[cell]
        log_likelihoods[cell] = _compute_cell_log_likelihood(
            success[cell], counts[cell], odds_factors[testlet_of_cell[cell]]
        )
    for update in range(len(walk.uniforms)):
        parameter, step = update % len(walk.values), propose_step(walk, update)
        item, proposal = design.item_of_parameter[parameter], walk.values[parameter] + step
        link = design.links[item]
        location = proposal if parameter == item else walk.values[item]
        effect_value = proposal if parameter == item_count + item else walk.values[item_count + item]
        half_effect = EFFECT_UNIT * math.sinh(effect_value) / 2
        low, high = _convert_logit(link, location - half_effect), _convert_logit(link, location + half_effect)
        entries = range(design.entry_starts[parameter], design.entry_starts[parameter + 1])
        ratio = 0.0
        for entry in entries:
            cell = design.entry_cells[entry]
            value = low + (high - low) * (fractions[cell] + step * design.entry_coefficients[entry])
            if link == LOGIT:
                value = 1 / (1 + math.exp(-value))
            new_success[cell] = p = math.exp(value) if link == LOG else value
            if not PROBABILITY_BOUND <= p <= 1 - PROBABILITY_BOUND:
                ratio = -math.inf
                break
            new_log_likelihoods[cell] = _compute_cell_log_likelihood(
                p, counts[cell], odds_factors[testlet_of_cell[cell]]
            )
            ratio += new_log_likelihoods[cell] - log_likelihoods[cell]
        for pair in range(design.pair_starts[item], design.pair_starts[item + 1]):
            if new_success[design.ordered_pairs[pair, 1]] < new_success[design.ordered_pairs[pair, 0]]:
                ratio = -math.inf
        is_accepted = settle_proposal(walk, update, step, ratio)
        for entry in entries:
            cell = design.entry_cells[entry]
            if is_accepted:
                fractions[cell] += step * design.entry_coefficients[entry]
                success[cell], log_likelihoods[cell] = new_success[cell], new_log_likelihoods[cell]
            else:
                new_success[cell] = success[cell]


@kernel
def _update_testlets(
    walk: RandomWalk,
    testlet_of_cell: Ints,
    nodes: Floats,
    counts: Floats,
    success: Floats,
    odds_factors: Floats,
    workspace: Floats,
) -> None:
    """Settle each proposal of a testlet's SD in turn, and keep its row of ``odds_factors`` current."""
    new_factors = workspace[: len(nodes)]
    for update in range(len(walk.uniforms)):
        testlet, step = update % len(walk.values), propose_step(walk, update)
        for node in range(len(nodes)):
            new_factors[node] = math.exp((walk.values[testlet] + step) * nodes[node])
        ratio = 0.0 if abs(walk.values[testlet] + step) <= MAX_TESTLET_SD else -math.inf
        for cell in range(len(success)):
            if testlet_of_cell[cell] == testlet:
                ratio += _compute_cell_log_likelihood(success[cell], counts[cell], new_factors)
                ratio -= _compute_cell_log_likelihood(success[cell], counts[cell], odds_factors[testlet])
                for node in range(len(nodes)):
                    ratio += counts[cell, CORRECT, node] * step * nodes[node]
        if settle_proposal(walk, update, step, ratio):
            for node in range(len(nodes)):
                odds_factors[testlet, node] = new_factors[node]

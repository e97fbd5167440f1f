"""Fisher information about ability, of items and of testlets.

The information of a testlet is that of its marginal likelihood L, in which the testlet effect is integrated
out. With derivatives taken with respect to theta, and sums over the testlet's response patterns,

    I = sum of L'^2 / L        J = sum of L' L'' / L

J is the term of Warm's weighted likelihood estimator. The testlet effect makes I smaller than the sum of
the item informations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cutline.data.item_tables import Source
from cutline.data.read_options import Reading
from cutline.display import Result, convert_to_records
from cutline.errors import InputError
from cutline.irt.bank import Bank
from cutline.irt.formats.json import read_bank
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.irt.quadrature import TestletQuadrature
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.mixture import scatter_add_rows

_MAX_PATTERN_COUNT = 3072
"""Patterns are merged before the next item is added if it would give at least this many."""
_MERGE_BIN_COUNTS = (96, 8)
"""The number of bins for each of the two posterior means by which patterns are merged."""
_ABILITY_BLOCK_SIZE = 32
_ABILITY_LIMIT = 1_000

type _FloatSeries = pd.Series[float]  # Evaluated lazily, because only pandas' stubs are generic.


def compute_testlet_information(
    items: ItemSet, quadrature: TestletQuadrature, abilities: Floats, *, include_warm_j: bool = True
) -> Floats:
    """Compute the information of a testlet by enumerating its response patterns.

    The result is exact for fewer than `_MAX_PATTERN_COUNT` patterns. For longer testlets, patterns with
    nearly the same posterior of xi are merged.

    Parameters
    ----------
    items
        The items of the testlet.
    quadrature
        The rule for the testlet effect at ``abilities``.
    abilities
        Values of theta, shape (abilities,).
    include_warm_j
        Whether to compute J too.

    Returns
    -------
    numpy.ndarray
        A row with I and, if requested, a row with J; one column per ability.
    """
    probabilities = items.compute_curves(quadrature.nodes).probabilities
    node_count = len(quadrature.nodes)
    xi_likelihoods = np.ones((1, node_count))
    for first_code, stop_code in pairwise(items.codes.category_offsets.tolist()):
        if len(xi_likelihoods) * (stop_code - first_code) >= _MAX_PATTERN_COUNT:
            xi_likelihoods = _merge_patterns(xi_likelihoods, quadrature.nodes, items)
        xi_likelihoods = (xi_likelihoods * probabilities[first_code:stop_code, None]).reshape(-1, node_count)

    # The weights that give L, L' and L''. The normal density satisfies d^2/dtheta^2 = 2 d/dvariance.
    weight_tables = [quadrature.weights, quadrature.differentiate_by_ability(abilities)]
    if include_warm_j:
        weight_tables.append(2 * quadrature.differentiate_by_variance())
    sums = np.empty((len(weight_tables) - 1, len(abilities)))
    for first_ability in range(0, len(abilities), _ABILITY_BLOCK_SIZE):
        block = slice(first_ability, first_ability + _ABILITY_BLOCK_SIZE)
        support = np.flatnonzero((quadrature.weights[block] > 1e-18).any(axis=0))
        nodes = slice(support[0], support[-1] + 1)
        likelihoods, *derivatives = (
            xi_likelihoods[:, nodes] @ weights[block, nodes].T for weights in weight_tables
        )
        log_derivatives = derivatives[0] / np.maximum(likelihoods, 1e-300)
        sums[:, block] = [np.sum(log_derivatives * derivative, axis=0) for derivative in derivatives]
    return sums


def _merge_patterns(xi_likelihoods: Floats, nodes: Floats, items: ItemSet) -> Floats:
    """Sum the patterns (rows) whose posterior means of xi are similar under each of two priors.

    The first prior is centered on the item difficulties. The second lies far below them, and separates
    patterns whose few correct responses may all be guesses. A third, wide prior weights the patterns.
    """
    is_discriminating = np.abs(items.slope) > 0.2
    difficulties = np.zeros(1)
    if is_discriminating.any():
        difficulties = -items.intercept[is_discriminating] / items.slope[is_discriminating]
    z = (nodes - difficulties.mean()) / np.sqrt(1 + difficulties.var())
    priors = np.exp(-0.5 * np.minimum(np.square([z, 2 * z + 5, z / 2]), 600))
    masses = xi_likelihoods @ priors.T + 1e-300
    posterior_means = xi_likelihoods @ (priors[:2] * nodes).T / masses[:, :2]
    weights = np.sqrt(masses[:, 2])

    bins = np.zeros(len(xi_likelihoods), int)
    for means, bin_count in zip(posterior_means.T, _MERGE_BIN_COUNTS, strict=True):
        # Split each existing bin at the weighted quantiles of `means`.
        order = np.lexsort((means, bins))
        sorted_bins = bins[order]
        bin_weights = np.bincount(bins, weights)
        bin_offsets = np.cumsum(bin_weights) - bin_weights
        midpoints = np.cumsum(weights[order]) - weights[order] / 2 - bin_offsets[sorted_bins]
        quantiles = midpoints / bin_weights[sorted_bins]
        bins[order] = sorted_bins * bin_count + np.clip(quantiles * bin_count, 0, bin_count - 1)
    distinct_bins, bin_indices = np.unique(bins, return_inverse=True)
    return scatter_add_rows(np.arange(len(bins) + 1), bin_indices, xi_likelihoods, len(distinct_bins))


def compute_stage_information(bank: Bank, abilities: Floats, stage_items: Sequence[Ints]) -> Floats:
    """Compute the information of each stage, with its testlet effect integrated out.

    Parameters
    ----------
    bank
        The item parameters and testlet variances.
    abilities
        Values of theta, shape (abilities,).
    stage_items
        For each of ``bank.stages``, the indices of the items to include. A stage may have none.

    Returns
    -------
    numpy.ndarray
        The information, shape (stages, abilities).
    """
    items = build_bank_items(bank)
    item_information = items.compute_curves(abilities).information
    table = np.empty((len(stage_items), len(abilities)))
    for row, (stage, item_indices) in enumerate(zip(bank.stages, stage_items, strict=True)):
        if stage.sd > 0 and len(item_indices):
            testlet_items = items[item_indices]
            quadrature = TestletQuadrature.from_items(abilities, stage.sd**2, testlet_items)
            (table[row],) = compute_testlet_information(
                testlet_items, quadrature, abilities, include_warm_j=False
            )
        else:
            table[row] = item_information[item_indices].sum(axis=0)
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Information(Result):
    """The Fisher information of a bank at selected abilities.

    Attributes
    ----------
    bank
        The bank.
    items
        The information of each item, ignoring testlet effects; one column per ability.
    testlets
        The information of each testlet, with its effect integrated out; one column per ability.
    total
        The information of the whole bank, with testlet effects, indexed by ability.
    """

    bank: Bank
    items: pd.DataFrame
    testlets: pd.DataFrame
    total: _FloatSeries

    def table(self) -> pd.DataFrame:
        """Combine the information of the bank, the testlets and the items.

        Returns
        -------
        pandas.DataFrame
            The columns ``kind`` and ``name``, and one column per ability.
        """
        tables = {"bank": self.total.to_frame("").T, "testlet": self.testlets, "item": self.items}
        return pd.concat(tables, names=["kind", "name"]).rename(columns="{:g}".format).reset_index()

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to the structure that ``--json`` prints.

        Returns
        -------
        dict
            The fields ``abilities``, ``total``, ``testlets`` and ``items``.
        """

        def build_records(name_field: str, table: pd.DataFrame) -> list[dict[str, Any]]:
            columns = {name_field: table.index, "information": table.to_numpy().tolist()}
            return convert_to_records(pd.DataFrame(columns))

        return {
            "abilities": self.total.index.tolist(),
            "total": self.total.tolist(),
            "testlets": build_records("testlet", self.testlets),
            "items": build_records("item", self.items),
        }

    def summary(self) -> list[str | pd.DataFrame]:
        """Build the printed form of the result.

        Returns
        -------
        list
            A caption and the result of `table`.
        """
        return [
            "Information at each ability. The bank's and the testlets' allow for testlet effects.",
            self.table(),
        ]


def information(
    bank: Source, at: ArrayLike = (-2, -1, 0, 1, 2), *, reading: Reading | None = None
) -> Information:
    """Compute the Fisher information of a bank, its testlets and its items.

    Parameters
    ----------
    bank
        A `Bank`, a calibration, a saved calibration or a table of item parameters.
    at
        The abilities at which to evaluate the information.
    reading
        The options for reading a table.

    Returns
    -------
    Information
        The information at each ability.

    Raises
    ------
    InputError
        If ``bank`` is invalid, or ``at`` is empty or has a value outside ±1,000.
    """
    bank = read_bank(bank, reading)
    abilities = np.array(at, float).ravel()
    if not len(abilities):
        raise InputError("at is empty; specify at least one ability.")
    if len(invalid := abilities[~(np.abs(abilities) <= _ABILITY_LIMIT)]):
        raise InputError(f"at contains {invalid[0]:g}; specify abilities within ±{_ABILITY_LIMIT:,}.")
    stage_information = compute_stage_information(bank, abilities, [stage.items for stage in bank.stages])
    stages = pd.DataFrame(stage_information, [stage.name for stage in bank.stages], abilities)
    item_information = build_bank_items(bank).compute_curves(abilities).information
    items = pd.DataFrame(item_information, list(bank.items), abilities)
    return Information(bank, items, stages[stages.index.isin(bank.testlets)], stages.sum())

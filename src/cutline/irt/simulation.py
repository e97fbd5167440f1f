"""Simulation of item responses under the testlet model of a bank.

Random numbers are counter-based: an examinee's key and an item index determine the response, and the key
and a stage index determine the testlet effect. Responses therefore do not depend on the order in which
they are requested.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from cutline.irt.bank import Bank
from cutline.irt.models.items import ItemSet
from cutline.irt.models.registry import build_bank_items
from cutline.irt.uncertainty.sampling_errors import compute_matrix_roots
from cutline.numerics.arrays import Floats, Ints
from cutline.numerics.counter_rng import Keys, derive_keys, draw_uniform


@dataclass(frozen=True, eq=False)
class SimulatedPopulation:
    """Simulated examinees, each with a reproducible response to every item of a bank.

    Parameters
    ----------
    bank
        The generating item parameters and testlet variances.
    abilities
        The true theta of each examinee. For a multidimensional bank, one column for each dimension.
    keys
        The key of each examinee's random stream.
    """

    bank: Bank
    abilities: Floats
    keys: Keys

    @classmethod
    def draw_examinees(cls, bank: Bank, size: int, mean: float, sd: float, seed: int) -> Self:
        """Draw examinees with normally distributed abilities.

        Parameters
        ----------
        bank
            The generating item parameters and testlet variances.
        size
            The number of examinees.
        mean, sd
            The mean and SD of ability. For a multidimensional bank, ``sd`` multiplies the SD of each
            dimension.
        seed
            The seed of the abilities and of the responses.

        Returns
        -------
        SimulatedPopulation
            The examinees.
        """
        generator = np.random.default_rng(seed)
        keys = derive_keys(generator.integers(2**64, size=1, dtype=np.uint64), np.arange(size))
        if bank.dimensions is None:
            return cls(bank, generator.normal(mean, sd, size), keys)
        root = compute_matrix_roots(bank.dimensions.covariance[None])[0]
        return cls(bank, mean + generator.normal(0, sd, (size, len(root))) @ root, keys)

    @cached_property
    def _items(self) -> ItemSet:
        """The response functions of the bank's items."""
        return build_bank_items(self.bank)

    def simulate_scores(self, examinee_indices: Ints, item_indices: Ints) -> NDArray[Any]:
        """Simulate the score of each (examinee, item) pair. A pair always has the same score.

        Parameters
        ----------
        examinee_indices
            Indices into `abilities`.
        item_indices
            Indices of items in the bank, broadcast against ``examinee_indices``.

        Returns
        -------
        numpy.ndarray
            The scores; booleans for a bank of dichotomous items.
        """
        bank = self.bank
        keys = self.keys[examinee_indices]
        if bank.dimensions is None:
            xi = self.abilities[examinee_indices]
        else:
            xi = self.abilities[examinee_indices, bank.dimension_indices[item_indices]]
        if bank.effects:
            xi = xi + np.sqrt(bank.variances[item_indices]) * self.draw_testlet_deviates(
                examinee_indices, item_indices
            )
        return self._items.sample_scores(item_indices, xi, draw_uniform(keys, item_indices))

    def draw_testlet_deviates(self, examinee_indices: Ints, item_indices: Ints) -> Floats:
        """Return the standard normal deviate behind each examinee's effect on each item's stage.

        Parameters
        ----------
        examinee_indices, item_indices
            As in `simulate_scores`.

        Returns
        -------
        numpy.ndarray
            The testlet effects divided by their SDs.
        """
        # The counters of the testlet effects follow those of the items.
        stage_counters = len(self.bank) + self.bank.stage_of_item[item_indices]
        return ndtri(draw_uniform(self.keys[examinee_indices], stage_counters))


def draw_responses(bank: Bank, people: int, seed: int) -> pd.DataFrame:
    """Simulate responses to every item, with abilities drawn from the bank's ability distribution.

    Parameters
    ----------
    bank
        The generating item parameters, testlet variances and ability distribution.
    people
        The number of examinees.
    seed
        The random seed.

    Returns
    -------
    pandas.DataFrame
        Item scores, with one column per item and an index ``person`` that starts at 1. An item in
        `Bank.marks` has its marks instead, as in any table that is read against the bank.
    """
    population = SimulatedPopulation.draw_examinees(bank, people, bank.ability_mean, bank.ability_sd, seed)
    scores = population.simulate_scores(np.arange(people)[:, None], np.arange(len(bank)))
    table = pd.DataFrame(
        scores.astype(np.int8), pd.RangeIndex(1, people + 1, name="person"), list(bank.items)
    )
    for item in bank.marks.keys() & bank.position.keys():
        table[item] = np.take(bank.marks[item], table[item])
    return table
